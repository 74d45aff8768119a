"""Ordinary inputs on which a least-squares solver is easily wrong without saying so."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lsq_xp as lx
from lsq_xp import Status

from .support.reference import exact_lstsq, noisy_system, read_nist, with_singular_values

pytestmark = pytest.mark.float64


def assert_solves(xp, a, b, rtol, *, weights=None, mixing=None, **options):
    """Each coefficient is right, however small it is beside the others."""
    matrix = a if mixing is None else (a @ mixing).astype(a.dtype)
    solved = xp(lx.lstsq, matrix, b, weights=weights, **options)
    assert solved.x.dtype == a.dtype
    assert solved.rank == a.shape[1]
    assert solved.status == (Status.OK if mixing is None else Status.RANK_DEFICIENT)
    assert_allclose(solved.x, exact_lstsq(a, b, weights, mixing=mixing), rtol=rtol)


def whole_numbers(rows=24, columns=3, seed=0):
    rng = np.random.default_rng(seed)
    return rng.integers(-50, 50, (rows, columns)).astype(float), rng.normal(size=rows)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    "mixing",
    [
        [[1, 0, 0, 2], [0, 1, 0, -1], [0, 0, 1, 3]],
        [[0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]],
        [[1, 0, 0, 4, 0], [0, 1, 0, 0, 1], [0, 0, 1, 0, -1]],
    ],
    ids=["combination", "zero column", "two dependences"],
)
def test_dependent_columns(xp, dtype, mixing):
    a, b = (each.astype(dtype) for each in whole_numbers())
    assert_solves(xp, a, b, 500 * np.finfo(dtype).eps, mixing=np.array(mixing))


def test_dependence_up_to_rounding(xp):
    a = np.array([[0.1, 0.3], [0.2, 0.6], [0.7, 2.1]])
    assert_allclose(xp(lx.lstsq, a, np.array([1.0, 0, 1])).x, [4 / 27, 4 / 9], rtol=1e-14)
    a, b = (each.astype(np.float32) for each in noisy_system(rows=300, columns=2))
    assert_solves(xp, a, b, 1e-5, mixing=np.array([[1, 0, 0.3], [0, 1, 0.9]]))


@pytest.mark.parametrize("rows", [10, 250, 2000, 100_000])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_constant_columns_are_dependent_at_any_length(xp, rows, dtype):
    values = np.array([[1, 1], [0.1, 0.3], [1 / 3, 0.7]], dtype)
    solved = xp(lx.lstsq, np.repeat(values[:, None], rows, axis=1), np.arange(rows, dtype=dtype))
    assert_array_equal(solved.rank, 1)
    expected = (rows - 1) / 2 * values / (values**2).sum(axis=1, keepdims=True)
    assert_allclose(solved.x, expected, rtol=50 * np.finfo(dtype).eps)


@pytest.mark.parametrize(("rows", "levels"), [(3000, 3), (50_000, 4), (20_000, 60)])
def test_indicators_with_an_intercept(xp, rows, levels):
    rng = np.random.default_rng(0)
    groups = rng.integers(levels, size=(8, rows))
    b = groups + rng.normal(size=groups.shape)
    a = np.concatenate([np.eye(levels)[groups], np.ones((8, rows, 1))], axis=2)
    means = (a[..., :-1] * b[..., None]).sum(axis=1) / a[..., :-1].sum(axis=1)
    shared = means.sum(axis=1, keepdims=True) / (levels + 1)
    assert_allclose(xp(lx.lstsq, a, b).x, np.hstack([means - shared, shared]), atol=1e-10)


@pytest.mark.parametrize("repeated_row", [False, True])
def test_wide(xp, repeated_row):
    a = np.array([[1.0, 0], [0, 1], [2, -1]])[: 2 + repeated_row]
    mixing = whole_numbers(2, 6)[0] * 2.0 ** np.array([0, 3, 0, 12, 0, -9])
    assert_solves(xp, a, np.array([3.0, -1, 2])[: len(a)], 1e-12, mixing=mixing)


@pytest.mark.parametrize(
    ("dtype", "spread"),
    [
        (np.float64, 1e4),
        (np.float64, 1e15),
        (np.float64, 1e200),
        (np.float32, 1e4),
        (np.float32, 1e25),
    ],
)
def test_mixed_units(xp, dtype, spread):
    a, b = noisy_system()
    a = (a * [spread, 1 / spread, 1]).astype(dtype)
    b = b.astype(dtype)
    solved = xp(lx.lstsq, a, b).check()
    units = np.array([spread, 1 / spread, 1])
    assert_allclose(solved.x * units, exact_lstsq(a / units, b), rtol=20 * np.finfo(dtype).eps)


@pytest.mark.parametrize("power", [3, 13, 40])
@pytest.mark.parametrize("copied", [[0], [2], [0, 2], [1, 2]])
def test_mixed_units_with_copied_columns(xp, power, copied):
    a, b = whole_numbers()
    # Without a signal of its own, the smallest column would be rounding residue.
    b += a[:, 0]
    mixing = np.column_stack([np.eye(3), 3 * np.eye(3)[:, copied]])
    assert_solves(xp, a * 2.0 ** np.array([-power, 0, power]), b, 1e-11, mixing=mixing)


@pytest.mark.parametrize("power", [10, 25, 45])
def test_a_dependence_across_units_still_fits(xp, power):
    a, b = whole_numbers()
    units = 2.0 ** np.array([-power, 0, power, 0])
    matrix = np.column_stack([a, a.sum(axis=1)]) * units
    solved = xp(lx.lstsq, matrix, b)
    assert solved.rank == 3
    assert_allclose(matrix @ solved.x, a @ exact_lstsq(a, b), atol=1e-10)


@pytest.mark.parametrize(
    ("seconds", "unit", "degree", "dtype", "rtol"),
    [
        (3600, 1, 1, np.float64, 1e-8),
        (86400, 1e9, 1, np.float64, 1e-9),
        (86400, 1, 2, np.float64, 1e-5),
        (86400, 1, 1, np.float32, 1e-5),
    ],
)
def test_timestamps(xp, seconds, unit, degree, dtype, rtol):
    share = np.linspace(0, 1, 90)
    b = 12 + 4 * share + (degree - 1) * share**2 + 0.02 * np.random.default_rng(0).normal(size=90)
    a = np.vander((1.75e9 + seconds * share) * unit, degree + 1)
    assert_solves(xp, a.astype(dtype), b.astype(dtype), rtol)


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float64, 1e-9), (np.float32, 1e-5)])
def test_map_coordinates(xp, dtype, rtol):
    rng = np.random.default_rng(0)
    local = rng.uniform(0, 120, (90, 2))
    a = np.column_stack([local + np.array([4.4e5, 5.2e6]), np.ones(90)])
    b = 250 + local @ [0.03, -0.04] + 0.02 * rng.normal(size=90)
    assert_solves(xp, a.astype(dtype), b.astype(dtype), rtol)


@pytest.mark.parametrize("rows", [24, 3000])
@pytest.mark.parametrize(
    ("dtype", "a_scale", "b_scale"),
    [
        (np.float64, 1e250, 1e250),
        (np.float64, 1e-250, 1e-250),
        (np.float64, 1e-130, 1e-300),
        (np.float64, 1, 1e300),
        (np.float32, 1e30, 1e30),
        (np.float32, 1e-30, 1e-30),
        (np.float32, 1e-10, 1e-34),
    ],
)
def test_extreme_scales(xp, rows, dtype, a_scale, b_scale):
    a, b = noisy_system(rows=rows)
    solved = xp(lx.lstsq, (a * a_scale).astype(dtype), (b * b_scale).astype(dtype)).check()
    expected = np.linalg.lstsq(a, b)[0] * (b_scale / a_scale)
    assert_allclose(solved.x, expected, rtol=30 * np.finfo(dtype).eps)


def test_a_solution_that_overflows_is_flagged(xp):
    a, b = noisy_system()
    assert xp(lx.lstsq, a * 1e-200, b * 1e200).status == Status.NO_SOLUTION


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("rows", [24, 600])
@pytest.mark.parametrize("kind", ["graded", "constraints", "zero pivot", "repeated constraint"])
def test_stiff_weights(xp, seed, rows, kind):
    a, b = noisy_system(seed, rows)
    weights = np.full(rows, 1e-18)
    weights[[5, 17]] = 1e18
    if kind == "graded":
        weights = np.random.default_rng(seed).permutation(np.geomspace(1e-40, 1e40, rows))
    elif kind == "zero pivot":
        a[[5, 17], 0] = 0
    elif kind == "repeated constraint":
        a[20], b[20], weights[20] = a[5], b[5], 3e17
    assert_solves(xp, a, b, 1e-9, weights=weights)


@pytest.mark.parametrize("heavy", [1e9, 1e14, 1e30])
def test_heavy_rows_that_repeat_and_disagree(xp, heavy):
    x, y = np.array([0.3, 0.3, 1, 2, 3, 4]), np.array([1.0, 2, 2, 5, 9, 17])
    assert_solves(xp, np.vander(x, 3), y, 1e-11, weights=np.array([heavy, heavy / 3, 1, 1, 1, 1]))


def test_sparse_designs_with_classes_of_weights(xp):
    rng = np.random.default_rng(0)
    a, b = rng.integers(2, size=(200, 7, 3)).astype(float), rng.normal(size=(200, 7))
    weights, full = rng.choice([1, 1e8, 1e16, 1e32], b.shape), np.linalg.matrix_rank(a) == 3
    a, b, weights = a[full], b[full], weights[full]
    expected = [exact_lstsq(*problem) for problem in zip(a, b, weights, strict=True)]
    assert_allclose(xp(lx.lstsq, a, b, weights=weights).check().x, expected, atol=1e-9)


def test_a_column_that_only_a_light_row_touches(xp):
    wide = xp(lx.lstsq, np.array([[1.0, 1, 0], [0, 1, 1]]), np.array([1.0, 2]), weights=[1, 1e32])
    assert_allclose(wide.x, [0, 1, 1], atol=1e-14)
    tall = xp(lx.lstsq, np.eye(3)[[1, 0, 0]], np.array([1.0, 2, 3]), weights=[1, 1e32, 1e32])
    assert_allclose(tall.x, [2.5, 1, 0], atol=1e-14)


def test_weights_whose_ratio_underflows(xp):
    assert_solves(
        xp,
        np.array([[1.0, 1], [1, -1]]),
        np.array([2.0, 4]),
        1e-14,
        weights=np.array([1e165, 1e-165]),
    )


def test_weights_that_float32_cannot_hold_are_flagged(xp):
    a, b = (each.astype(np.float32) for each in noisy_system())
    weights = np.array([[1e-44], [1e40], [1]]) * np.geomspace(1, 1e-60, 24)
    assert_array_equal(
        xp(lx.lstsq, a, b, weights=weights).status, [Status.INVALID_WEIGHTS] * 2 + [0]
    )


def test_a_ridge_solves_the_numbers_as_stored(xp):
    x = np.linspace(0, 1, 50, dtype=np.float32)
    a, b = np.vander(x, 14).astype(np.float32), np.sin(9 * x)
    assert_allclose(
        xp(lx.lstsq, a, b, ridge=2.0**-40).x, exact_lstsq(a, b, ridge=2.0**-40), rtol=1e-5
    )


def test_stiff_weights_with_dependent_columns(xp):
    a, b = whole_numbers()
    weights = np.where(np.arange(24) == 9, 1e20, 1e-20)
    assert_solves(xp, a, b, 1e-10, weights=weights, mixing=np.column_stack([np.eye(3), [1, 2, 0]]))


def test_weights_that_undo_the_size_of_their_rows(xp):
    x = np.geomspace(1e-6, 1e9, 40)
    y = (2 + 3 * x + 0.5 * x**2) * (1 + 0.01 * np.random.default_rng(0).normal(size=40))
    assert_solves(xp, np.vander(x, 3), y, 1e-12, weights=y**-2)


def test_a_dependence_that_the_diagonal_hides(xp):
    """Kahan's matrix is triangular with no small diagonal entry, and is singular all the same."""
    size, cosine = 110, 0.4
    a = (1 - cosine**2) ** (np.arange(size)[:, None] / 2) * (
        np.eye(size) - cosine * np.tri(size, k=-1).T
    )
    b = np.random.default_rng(0).normal(size=size)
    solved = xp(lx.lstsq, a, b)
    assert solved.rank == size - 1
    assert_allclose(solved.x, np.linalg.pinv(a, rtol=1e-12) @ b, rtol=1e-6)


@pytest.mark.parametrize("columns", [4, 30])
@pytest.mark.parametrize("condition", [1e2, 1e3, 1e4, 1e6, 1e9])
def test_as_accurate_as_a_stable_solver_at_any_condition(xp, columns, condition):
    rng = np.random.default_rng(0)
    a = with_singular_values(rng, 60, np.geomspace(1, 1 / condition, columns))
    b = a @ rng.normal(size=columns)
    expected = exact_lstsq(a, b)
    error = np.linalg.norm(xp(lx.lstsq, a, b).check().x - expected) / np.linalg.norm(expected)
    assert error < 2 * condition * xp.eps


@pytest.mark.parametrize("noise", [0, 1e-5, 1])
def test_the_rss_of_many_columns_in_single_precision(xp, noise):
    rng = np.random.default_rng(0)
    a = rng.normal(size=(20_000, 20)).astype(np.float32)
    b = (a.sum(1) + noise * rng.normal(size=len(a))).astype(np.float32)
    x, (rss,), *_ = np.linalg.lstsq(a.astype(float), b.astype(float))
    solved, eps = xp(lx.lstsq, a, b).check(), np.finfo(np.float32).eps
    assert_allclose(solved.x, x, rtol=4 * eps)
    assert_allclose(solved.rss**0.5, rss**0.5, atol=eps * np.linalg.norm(b))


@pytest.mark.parametrize("ridge", [0, 1e-20])
def test_refinement_recovers_every_digit(xp, ridge):
    rng = np.random.default_rng(0)
    a, b = with_singular_values(rng, 300, np.geomspace(1, 1e-10, 5)), rng.normal(size=(300, 2))
    weights = rng.uniform(1, 2, 300)
    solved = xp(lx.lstsq, a, b, weights=weights, ridge=ridge, refine=True).check()
    for k in range(2):
        assert_allclose(solved.x[:, k], exact_lstsq(a, b[:, k], weights, ridge=ridge), rtol=1e-14)


# Correct digits of the worst coefficient, against NIST's certified values.
NIST = {
    "Filip": 7,
    "Longley": 10,
    "NoInt1": 14,
    "NoInt2": 14,
    "Norris": 12,
    "Pontius": 12,
    "Wampler1": 9,
    "Wampler2": 12,
    "Wampler3": 9,
    "Wampler4": 7,
    "Wampler5": 5,
}


@pytest.mark.parametrize("name", NIST)
def test_nist(xp, public_data, name):
    a, b, certified, _ = read_nist(public_data, name)
    assert_allclose(xp(lx.lstsq, a, b).check().x, certified, rtol=10.0 ** -NIST[name])
    assert_solves(xp, a, b, 1e-15, refine=True)


@pytest.mark.float64
@pytest.mark.parametrize("rows", [3, 20])
def test_a_wide_problem_whose_multipliers_underflow(xp, rows):
    a, b = noisy_system(rows=rows, columns=30)
    assert_allclose(
        xp(lx.lstsq, a * 1e120, b * 1e-100).x * 1e220, np.linalg.pinv(a) @ b, atol=1e-12
    )


@pytest.mark.parametrize(("columns", "sides"), [(3, 1), (3, 6), (20, 1)])
def test_a_side_that_underflows_when_weighted(xp, columns, sides):
    a, (size, weight) = (
        noisy_system(rows=40, columns=columns)[0],
        xp.tolerance((1e-250, 1e-160), (1e-36, 1e-22)),
    )
    solved = xp(lx.lstsq, a, a @ np.full((columns, sides), size), weights=np.full(40, weight))
    assert_allclose(solved.check().x, size, rtol=200 * xp.eps)
