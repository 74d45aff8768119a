"""What a batch asks of a GPU, counted with the host build of its kernels."""

from functools import partial

import array_api_compat.torch as torch_xp
import numpy as np
import pytest
import torch

import lsq_xp as lx
from lsq_xp._engine import Engine
from lsq_xp._fitting.voters import gather_voters
from lsq_xp._kernels.rows import Selection

from .support import curves, scenes
from .support.pretend_gpu import pretend_gpu

(PLANES,), _ = scenes.planes(3, rows=40)
SEARCH = partial(lx.ransac, lx.Plane(), threshold=0.03)


@pytest.mark.parametrize(
    ("call", "data", "waits"),
    [
        (SEARCH, [PLANES], 1),
        # No plan takes two batch axes.
        (SEARCH, [np.stack([PLANES, PLANES])], 1),
        (partial(lx.fit, lx.curves.Decay()), curves.random_cases("Decay", 3, rows=16)[0], 0),
    ],
    ids=["ransac", "ransac without a plan", "curve"],
)
def test_a_batch_is_one_kernel_and_at_most_one_wait(call, data, waits):
    given = list(map(torch.tensor, data))
    with pretend_gpu() as work:
        found = call(*given)
    assert (len(work.kernels), work.waits) == (1, waits)
    assert len(work.operations) <= 3
    torch.testing.assert_close(found.check().rss, call(*given).rss)


def test_choosing_the_voters_takes_few_operations():
    points, quality = torch.tensor(PLANES), torch.linspace(0, 1, 120).reshape(3, 40)
    with pretend_gpu() as work:
        engine = Engine(torch_xp, points.device, points.dtype, None, False, 3)
        voters = gather_voters(engine, (points,), Selection(), 0, 15, quality)
    assert (len(work.operations), work.waits) == (5, 0)
    assert torch.equal(voters.data[0], points.flip(1))
