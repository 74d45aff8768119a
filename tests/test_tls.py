import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lsq_xp as lx
from lsq_xp import Status

from .support.reference import exact_tls, noisy_system


def with_spectrum(sizes, vectors):
    """[a b] with these singular values, and these right singular vectors as rows."""
    u = np.linalg.qr(np.random.default_rng(0).normal(size=(24, len(sizes))))[0]
    both = u * sizes @ vectors
    return both[:, :-1], both[:, -1]


@pytest.mark.parametrize(
    ("rows", "columns"),
    [(24, 1), (24, 2), (24, 3), (3, 3), (24, 7), (3000, 2), (400, 6), (400, 10)],
)
def test_matches_the_exact_answer(xp, rows, columns):
    a, b = noisy_system(rows=rows, columns=columns)
    solved = xp(lx.tls, a, b).check()
    expected = exact_tls(a, b)
    assert_allclose(solved.x, expected, rtol=500 * xp.eps)
    rss = np.sum((a @ expected - b) ** 2) / (1 + expected @ expected)
    assert_allclose(solved.rss, rss, rtol=xp.tolerance(1e-10, 1e-3), atol=xp.eps)


@pytest.mark.float64
@pytest.mark.parametrize("columns", [6, 10, 20])
@pytest.mark.parametrize("noise", [0, 1e-10, 1e-3])
def test_a_close_fit_of_many_columns_keeps_its_rss(xp, columns, noise):
    rng = np.random.default_rng(0)
    a, x = rng.normal(size=(100, columns)), rng.normal(size=columns)
    b = a @ x + noise * rng.normal(size=100)
    solved, (_, sizes, vectors) = xp(lx.tls, a, b).check(), np.linalg.svd(np.c_[a, b])
    assert_allclose(solved.x, -vectors[-1, :-1] / vectors[-1, -1], atol=200 * xp.eps)
    assert_allclose(solved.rss**0.5, sizes[-1], atol=10 * xp.eps * sizes[0])


def test_complex(xp):
    (a, b), (c, d) = noisy_system(0), noisy_system(1)
    a, b = a + 1j * c, (b + 1j * d) * (1 + 2j)
    assert_allclose(xp(lx.tls, a, b).check().x, exact_tls(a, b), rtol=500 * xp.eps)


@pytest.mark.float64
@pytest.mark.parametrize(
    "units", [[1e-8, 1e-8, 1e-8], [1e8, 1, 1], [1e-6, 1e6, 1], [1e10, 1e10, 1e10]]
)
def test_mixed_units(xp, units):
    a, b = noisy_system()
    assert_allclose(xp(lx.tls, a * units, b).check().x, exact_tls(a * units, b), rtol=1e-8)


@pytest.mark.parametrize("rows", [2, 24])
@pytest.mark.parametrize("size", [1e-16, 600, 1e16])
def test_a_consistent_system_with_a_solution_of_any_size(xp, rows, size):
    a, x = noisy_system(rows=rows, columns=2)[0], np.array([size, 2 * size])
    assert_allclose(xp(lx.tls, a, a @ x).check().x, x, rtol=100 * xp.eps)


def test_extreme_scales(xp):
    a, b = noisy_system(columns=2)
    scales = xp.tolerance(1e250, 1e30) ** np.array([-1, 1])
    solved = xp(lx.tls, a * scales[:, None, None], b * scales[:, None]).check()
    assert_allclose(solved.x, [exact_tls(a, b)] * 2, rtol=100 * xp.eps)


def test_no_solution(xp):
    turned = with_spectrum([5, 3, 1], np.array([[0.6, 0.8, 0], [0, 0, 1], [-0.8, 0.6, 0]]))
    a, b = noisy_system(columns=2)
    wide = np.array([[1.0, 2, 3], [2, 4, 6]]), np.array([1.0, 1])
    for problem in turned, (a[:, [0, 0]], b), (0 * a, b), wide:
        solved = xp(lx.tls, *problem)
        assert solved.status == Status.NO_SOLUTION
        assert np.isnan([*solved.x, solved.rss]).all()


def test_a_tie_gives_the_shortest_solution(xp):
    vectors = np.linalg.qr(np.random.default_rng(1).normal(size=(4, 4)))[0]
    solved = xp(lx.tls, *with_spectrum([5, 4, 2, 2], vectors))
    direction = vectors[2:, -1] @ vectors[2:]
    assert solved.status == Status.NOT_UNIQUE
    assert_allclose(solved.x, -direction[:-1] / direction[-1], atol=100 * xp.eps)
    assert_allclose(solved.rss, 4, rtol=100 * xp.eps)


@pytest.mark.parametrize("rows", [0, 1, 2])
def test_too_few_rows_are_a_tie(xp, rows):
    a, b = noisy_system(rows=rows)
    solved = xp(lx.tls, a, b)
    assert solved.status == Status.NOT_UNIQUE
    assert_allclose(solved.x, np.linalg.pinv(a) @ b, atol=200 * xp.eps)


def test_no_columns_and_no_problems(xp):
    solved = xp(lx.tls, np.ones((4, 0)), np.ones(4)).check()
    assert solved.x.shape == (0,)
    assert_allclose(solved.rss, 4, rtol=8 * xp.eps)
    assert xp(lx.tls, np.ones((0, 4, 2)), np.ones((0, 4))).x.shape == (0, 2)


def test_each_side_is_a_problem_of_its_own(xp):
    a, b = noisy_system(columns=2)
    sides = np.column_stack([b, -2 * b, b])
    sides[0, 2] = np.nan
    solved = xp(lx.tls, a, sides)
    assert_array_equal(solved.status, [0, 0, Status.NON_FINITE])
    expected = [exact_tls(a, b), exact_tls(a, -2 * b), exact_tls(a[1:], b[1:])]
    assert_allclose(xp(lx.tls, a, sides, nan_policy="omit").x.T, expected, rtol=100 * xp.eps)
    assert xp(lx.tls, a, b, weights=-1.0).status == Status.INVALID_WEIGHTS
