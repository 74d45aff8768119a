"""Modes and methods of `qr`, and the triangular solve."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lsq_xp as lx

from .support.reference import assert_same_bits, noisy_system, with_singular_values

METHODS = ["auto", "householder", "cgs", "mgs", "cgs2", "cholqr2"]


def assert_factors(xp, a, q, r):
    assert_allclose(q @ r, a, atol=50 * xp.eps * np.abs(a).max())
    identity = np.broadcast_to(np.eye(q.shape[-1]), q.shape[:-2] + q.shape[-1:] * 2)
    assert_allclose(q.conj().mT @ q, identity, atol=10 * xp.eps * a.shape[-2] ** 0.5)
    assert_array_equal(np.tril(r, -1), 0)
    assert_array_equal(np.linalg.diagonal(r), np.abs(np.linalg.diagonal(r)))


@pytest.mark.parametrize("mode", ["reduced", "complete", "r"])
@pytest.mark.parametrize("shape", [(2, 3, 5, 3), (3, 3), (2, 5), (0, 3), (3, 0), (0, 5, 3)])
def test_shapes(xp, mode, shape):
    *batch, rows, columns = shape
    a = np.random.default_rng(0).normal(size=shape)
    q, r = xp(lx.qr, a, mode=mode)
    inner = rows if mode == "complete" else min(rows, columns)
    assert q.shape == (*batch, rows, 0 if mode == "r" else inner)
    assert r.shape == (*batch, inner, columns)
    assert_allclose(r.mT @ r, a.mT @ a, atol=100 * xp.eps)
    pivoted = xp(lx.pivoted_qr, a, mode=mode)
    assert [each.shape for each in pivoted] == [q.shape, r.shape, (*batch, columns)]
    if mode != "r":
        assert_allclose(q.mT @ q - np.eye(inner), 0, atol=20 * xp.eps)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("kind", ["real", "complex", "tall", "many columns"])
def test_methods(xp, method, kind):
    rows, columns = {"tall": (3000, 3), "many columns": (400, 40)}.get(kind, (24, 3))
    a = noisy_system(0, rows, columns, batch=(2,))[0]
    a = a + 1j * a[:, ::-1, ::-1] if kind == "complex" else a
    q, r = xp(lx.qr, a, method=method)
    assert_factors(xp, a, q, r)
    assert_allclose(xp(lx.qr, a, method=method, mode="r").R, r, atol=20 * xp.eps * rows**0.5)


@pytest.mark.parametrize("method", METHODS)
def test_extreme_and_spoilt_matrices(xp, method):
    a = noisy_system(batch=(5,))[0]
    size = xp.tolerance(1e200, 1e25)
    odd = a * np.array([1, size, 1 / size, 1, 1])[:, None, None]
    odd[3, 2, 1], odd[4, 0, 0] = np.nan, np.inf
    (q, r), plain = xp(lx.qr, odd, method=method), xp(lx.qr, a, method=method)
    assert_same_bits((q, r), plain, 0)
    assert_allclose(q[:3], plain.Q[:3], atol=20 * xp.eps)
    assert_allclose(
        r[1:3] / np.array([size, 1 / size])[:, None, None], plain.R[1:3], atol=50 * xp.eps
    )
    assert np.isnan(q[3:]).all()
    assert np.isnan(r[3:]).all()


@pytest.mark.parametrize("rows", [24, 3000])
@pytest.mark.parametrize("method", ["auto", "householder", "cholqr2"])
def test_q_is_orthonormal_for_dependent_columns(xp, rows, method):
    a = noisy_system(rows=rows, batch=(4,))[0]
    a[0, :, 1], a[1, :, 0], a[2], a[3] = 3 * a[0, :, 0], 0, 0, [0.1, 0.3, 0.7]
    assert_factors(xp, a, *xp(lx.qr, a, method=method))


@pytest.mark.parametrize("method", ["cgs2", "cholqr2"])
def test_twice_is_enough(xp, method):
    a = with_singular_values(np.random.default_rng(0), 24, np.geomspace(1, xp.eps**0.4, 3))
    assert_factors(xp, a, *xp(lx.qr, a, method=method))


def test_the_top_of_the_range(xp):
    top = np.finfo(xp.dtype).max / 1.7
    q, r = xp(lx.qr, np.array([[top, 1], [top, 2]]))
    assert_allclose(q, np.array([[1, -1], [1, 1]]) / 2**0.5, rtol=8 * xp.eps)
    assert_allclose(r, np.array([[top, 1.5], [0, 0.5]]) * 2**0.5, rtol=16 * xp.eps)


def test_many_copies_of_one_matrix(xp):
    q, r = xp(lx.qr, np.tile([[3.0, 0], [4, 5]], (1000, 1, 1)))
    assert_allclose(q, np.tile([[0.6, -0.8], [0.8, 0.6]], (1000, 1, 1)), rtol=8 * xp.eps)
    assert_allclose(r, np.tile([[5, 4], [0, 3]], (1000, 1, 1)), rtol=8 * xp.eps)


def test_pivoting_puts_dependent_columns_last(xp):
    a = noisy_system()[0]
    a = np.column_stack([a[:, 0], a[:, 0] * 2j, a[:, 1] * 10])
    q, r, perm = xp(lx.pivoted_qr, a)
    assert_array_equal(perm, [2, 1, 0])
    assert_factors(xp, a[:, perm], q, r)
    assert abs(r[2, 2]) < 50 * xp.eps


@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize(("size", "sides"), [(3, ()), (3, (5,)), (150, (2,))])
def test_solve_triangular(xp, lower, size, sides):
    rng = np.random.default_rng(0)
    triangle = np.tri(size, dtype=bool) if lower else np.tri(size, dtype=bool).T
    r = rng.uniform(-1, 1, (9, size, size)) + size * np.eye(size)
    b = rng.normal(size=(9, size, *sides))
    expected = np.linalg.solve(r * triangle, b.reshape(9, size, -1)).reshape(b.shape)
    r[1, 1, 1], r[2, 1, 1] = 0, np.inf
    b[3, 0], expected[1:4] = np.nan, np.nan
    x = xp(lx.solve_triangular, np.where(triangle, r, np.nan), b, lower=lower)
    assert_allclose(x, expected, atol=10 * xp.eps)


@pytest.mark.parametrize(
    ("r_shape", "b_shape"), [((0, 0), (0,)), ((0, 2, 2), (0, 2)), ((2, 2), (2, 0))]
)
def test_solve_triangular_with_nothing_to_solve(xp, r_shape, b_shape):
    assert xp(lx.solve_triangular, np.ones(r_shape), np.ones(b_shape)).shape == b_shape


@pytest.mark.parametrize("shape", [(8, 300, 30), (2, 2500, 4), (40, 20, 50), (2, 2100, 40)])
def test_large_jobs_at_every_condition_number(xp, shape):
    """Each matrix takes one round, two or Householder's method, whatever the others take."""
    rng, (count, rows, size) = np.random.default_rng(0), shape
    powers = np.resize([0, 0.05, 0.3, 0.45, 0.6, 1.2], max(count, 6))
    sizes = [np.geomspace(1, xp.eps**power, min(rows, size)) for power in powers]
    a = np.stack([with_singular_values(rng, max(rows, size), each) for each in sizes])
    a = a.mT.copy() if rows < size else a
    found = xp(lx.qr, a)
    assert_factors(xp, a, *found)
    r = xp(lx.qr, a, mode="r").R
    assert_allclose(r.mT @ r, a.mT @ a, atol=20 * xp.eps)
    a[0, -1, -1] = np.inf
    spoilt = xp(lx.qr, a)
    assert all(np.isnan(factor[0]).all() for factor in spoilt)
    assert_same_bits(spoilt, found, slice(1, None))


@pytest.mark.parametrize("shape", [(60, 40), (6, 20), (3, 40)])
def test_each_pivot_is_the_longest_column_left(xp, shape):
    rng = np.random.default_rng(0)
    a = rng.normal(size=(4, *shape))
    a[1] = a[1] * np.geomspace(1, xp.eps, shape[0])[:, None] ** 2
    a[2] = a[2, :, :2] @ rng.normal(size=(2, shape[1]))
    a[3] *= 10.0 ** rng.uniform(-6, 6, shape[1])
    q, r, perm = xp(lx.pivoted_qr, a)
    assert_array_equal(np.sort(perm), np.broadcast_to(np.arange(shape[1]), perm.shape))
    for each in zip(np.take_along_axis(a, perm[:, None], 2), q, r, strict=True):
        assert_factors(xp, *each)
    left = np.cumsum(r[:, ::-1].astype(float) ** 2, axis=1)[:, ::-1] ** 0.5
    noise = 50 * xp.eps * left[:, :1]
    assert np.all(left <= np.linalg.diagonal(r)[..., None] * (1 + xp.eps**0.5) + noise)


@pytest.mark.parametrize("count", [2, 9])
def test_nan_off_the_diagonal_spoils_even_a_solution_of_zero(xp, count):
    r = np.tile(np.eye(70), (count, 1, 1))
    r[0, 0, -1] = np.inf
    x = xp(lx.solve_triangular, r, np.zeros((count, 70)))
    assert np.isnan(x[0]).all()
    assert_array_equal(x[1:], 0)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_equal_complex_columns_whose_remainders_underflow(xp, dtype):
    a = np.full((2, 40, 32), 1 + 0.5j, dtype)
    for q, r, *_ in xp(lx.qr, a), xp(lx.pivoted_qr, a):
        assert_allclose(q @ r, a, atol=200 * np.finfo(q.dtype).eps)
        assert_allclose(q.conj().mT @ q - np.eye(32), 0, atol=200 * np.finfo(q.dtype).eps)
    assert_array_equal(xp(lx.lstsq, a, a[..., 0], weights=np.geomspace(1, 1e20, 40)).rank, 1)
