"""A forward and a backward pass under PyTorch's autograd, in float64."""

from functools import partial

import numpy as np
import torch

import lsq_xp as lx

from .linear import random_system
from .race import Race


def forward_and_backward(function, *arrays):
    leaves = [torch.from_numpy(array).requires_grad_() for array in arrays]
    return torch.autograd.grad(function(*leaves).square().sum(), leaves)


def agree(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=1e-6, atol=1e-8)


def weighted_lstsq(shape):
    arrays = *random_system(*shape), np.random.default_rng(1).uniform(0.5, 2, shape[:-1])

    def by_torch(driver, a, b, weights):
        root = weights.sqrt()[..., None]
        return torch.linalg.lstsq(a * root, b[..., None] * root, driver=driver).solution

    return Race(
        f"weighted lstsq {shape}, forward and backward",
        partial(forward_and_backward, lambda a, b, w: lx.lstsq(a, b, weights=w).x, *arrays),
        {
            f"torch.linalg.lstsq, {driver}": partial(
                forward_and_backward, partial(by_torch, driver), *arrays
            )
            for driver in ("gels", "gelsy")
        },
        agree,
        5,
    )


def plane(shape):
    points = random_system(*shape)[0] * [1, 0.5, 0.05]

    def by_torch(points):
        centred = points - points.mean(dim=1, keepdim=True)
        return torch.linalg.eigh(centred.mT @ centred).eigenvectors[..., 0, 0]

    return Race(
        f"fit(Plane()) {shape}, forward and backward",
        partial(
            forward_and_backward, lambda p: lx.fit(lx.Plane(), p).params.normal[..., 0], points
        ),
        {"torch.linalg.eigh": partial(forward_and_backward, by_torch, points)},
        agree,
        2,
    )


def races():
    yield weighted_lstsq((100_000, 16, 3))
    yield plane((100_000, 16, 3))
