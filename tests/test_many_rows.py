"""In float32, neither the sums nor the rank cutoff may degrade with the number of rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lsq_xp as lx


@pytest.fixture(scope="module")
def long_line():
    rng = np.random.default_rng(0)
    x = 8 * rng.random(10**7, np.float32)
    y = 2 * x - 5 + rng.standard_normal(10**7, np.float32)
    centred = x - x.mean(dtype=float)
    slope = centred @ y / (centred @ centred)
    return x, y, [slope, y.mean(dtype=float) - slope * x.mean(dtype=float)]


def test_ten_million_rows(xp, long_line):
    x, y, expected = long_line
    solved = xp(lx.lstsq, np.column_stack([x, np.ones_like(x)]), y).check()
    assert solved.x.dtype == np.float32
    assert_allclose(solved.x, expected, rtol=1e-5)
    assert_allclose(xp(lx.fit, lx.Polynomial(1), x, y).params.coef[::-1], expected, rtol=1e-5)


def test_a_small_direction_is_kept(xp):
    a = np.tile(np.array([[1, 0.01], [-1, 0.01], [1, -0.01], [-1, -0.01]], np.float32), (50_000, 1))
    solved = xp(lx.lstsq, a, a @ np.array([1, 100], np.float32)).check()
    assert_allclose(solved.x, [1, 100], rtol=1e-5)


@pytest.mark.parametrize("columns", [3, 24])
def test_a_dependence_is_still_found(xp, columns):
    a = 1 + np.random.default_rng(0).random((400_000, columns), np.float32)
    b = a[:, 1:].sum(axis=1)
    assert_allclose(xp(lx.lstsq, a, b).check().x, np.arange(columns) > 0, atol=1e-4)
    a[:, 0] = a[:, 1] + a[:, 2]
    assert xp(lx.lstsq, a, b).rank == columns - 1


def test_a_large_flat_grid(xp):
    x, y = np.meshgrid(np.arange(500, dtype=np.float32), np.arange(400, dtype=np.float32))
    points = np.column_stack([x.ravel(), y.ravel(), np.zeros(x.size, np.float32)])
    fitted = xp(lx.fit, lx.Plane(), points).check()
    assert_allclose(fitted.params.normal, [0, 0, 1], atol=1e-7)
    assert_allclose(fitted.params.centroid, [249.5, 199.5, 0], rtol=1e-6)
    assert fitted.n_used == 200_000


@pytest.mark.parametrize("mode", ["reduced", "r"])
def test_qr(xp, mode):
    a = 1 + np.random.default_rng(0).random((300_000, 3), np.float32)
    q, r = xp(lx.qr, a, mode=mode)
    assert_allclose(r, np.linalg.cholesky(a.T.astype(float) @ a).T, rtol=2e-5)
    assert_allclose(q.T.astype(float) @ q, np.eye(q.shape[1]), atol=1e-5)
