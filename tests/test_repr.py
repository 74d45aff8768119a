"""Results print briefly, with their statuses counted, whatever they hold."""

import pickle

import numpy as np
import pytest

import lsq_xp as lx
from lsq_xp._arrays.trees import map_arrays

from .support.reference import noisy_system


def test_one_problem():
    assert repr(lx.lstsq([[2.0]], [1.0])).splitlines() == [
        "LstsqResult",
        "  status: OK",
        "  x: array([0.5])",
        "  rss: array(0.)",
        "  rank: array(1, dtype=int32)",
    ]


def test_a_batch_counts_its_statuses(xp):
    y = np.array([[0.0, 1, 3], [1, np.nan, 2], [0, 1, 2]])
    shown = xp(lambda y: repr(lx.fit(lx.Polynomial(1), [0, 1, 2], y)), y)
    assert shown.startswith("FitResult, batch of shape (3,)\n  status: 2 OK, 1 NON_FINITE\n")
    assert "params: PolynomialParams(coef=" in shown


def test_a_million_problems_fit_on_a_screen():
    one = lx.fit(lx.Plane(), noisy_system()[0])
    shown = repr(map_arrays(lambda x: np.broadcast_to(x, (1_000_000, *x.shape)), one))
    assert "1,000,000 OK" in shown
    assert all(f"{name}=" in shown for name in ("normal", "offset", "centroid"))
    assert len(shown.splitlines()) < 24


def test_every_kind_of_result():
    a, b = noisy_system(batch=(2,))
    many = lx.ransac_many(lx.Line(), a, max_models=1, min_inliers=2, threshold=9)
    results = [lx.qr(a), lx.pivoted_qr(a), lx.tls(a, b), lx.ransac(lx.Line(), a, threshold=9), many]
    for result in results:
        shown = repr(pickle.loads(pickle.dumps(result)))
        assert shown.startswith(f"{type(result).__name__}, batch of shape (2,")
        assert all(f"\n  {name}: " in shown for name in result._fields)
    assert "status: none" in repr(lx.lstsq(a[:0], b[:0]))


def test_fields_that_are_not_arrays():
    shown = repr(map_arrays(np.ndim, lx.fit(lx.Polynomial(1), [0, 1], [0, 1])))
    assert "terms=1" in shown
    assert "status: 0" in shown


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_traced_values_are_not_read(library):
    module, shown = pytest.importorskip(library), []

    def rss(y):
        fitted = lx.fit(lx.Polynomial(1), [0, 1, 2], y)
        shown.append(repr(fitted))
        return fitted.rss

    if library == "torch":
        module.vmap(rss)(module.ones(2, 3))
    else:
        module.eval_shape(rss, module.numpy.ones(3))
    assert "status: <traced int32 of shape ()>" in shown[0]
    assert "coef=<traced float" in shown[0]
