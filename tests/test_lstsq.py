"""Shapes, options and statuses of `lstsq`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lsq_xp as lx
from lsq_xp import Status

from .support.reference import assert_same_bits, exact_lstsq, noisy_system, with_singular_values


def by_pinv(a, b):
    return (np.linalg.pinv(a, rtol=1e-10) @ b[..., None])[..., 0]


def close(xp, found, expected):
    assert_allclose(found, expected, atol=xp.tolerance(1e-11, 2e-4), rtol=xp.tolerance(1e-11, 2e-4))


def test_a_batch_of_different_ranks(xp):
    a = np.array([[[1.0, 0], [1, 1], [1, 2]], [[1, 2], [1, 2], [1, 2]]])
    solved = xp(lx.lstsq, a, np.array([[0.0, 1, 3], [1, 2, 6]]))
    close(xp, solved.x, [[-1 / 6, 3 / 2], [0.6, 1.2]])
    close(xp, solved.rss, [1 / 6, 14])
    assert_array_equal(solved.rank, [2, 1])
    assert_array_equal(solved.status, [Status.OK, Status.RANK_DEFICIENT])
    assert_array_equal(solved.ok, [True, False])


@pytest.mark.parametrize(
    ("rows", "columns"),
    [(24, 1), (24, 8), (40, 16), (300, 70), (5000, 3), (40_000, 2), (3, 7), (70, 150)],
)
def test_sizes(xp, rows, columns):
    a, b = noisy_system(rows=rows, columns=columns, batch=(2,))
    solved = xp(lx.lstsq, a, b)
    assert_allclose(solved.x, by_pinv(a, b), atol=xp.tolerance(1e-12, 2e-5) * columns)
    assert_array_equal(solved.rank, min(rows, columns))


@pytest.mark.everywhere
@pytest.mark.parametrize(
    ("spoil", "status"),
    [
        (np.nan, Status.NON_FINITE),
        (np.inf, Status.NON_FINITE),
        ("duplicate", Status.RANK_DEFICIENT),
        ("zero", Status.RANK_DEFICIENT),
    ],
)
def test_a_bad_problem_affects_only_itself(xp, spoil, status):
    a, b = noisy_system(batch=(4,))
    bad = a.copy()
    if spoil == "duplicate":
        bad[2, :, 2] = bad[2, :, 1]
    elif spoil == "zero":
        bad[2] = 0
    else:
        bad[2, 0, 0] = spoil
    solved = xp(lx.lstsq, bad, b)
    assert_same_bits(solved, xp(lx.lstsq, a, b), [0, 1, 3])
    assert_array_equal(solved.status, [0, 0, status, 0])
    close(xp, solved.x[2], by_pinv(bad[2], b[2]) if isinstance(spoil, str) else np.nan)


@pytest.mark.parametrize("columns", [3, 20])
def test_bad_weights_and_bad_sides(xp, columns):
    a, b = noisy_system(columns=columns, rows=60, batch=(6,))
    weights = np.ones_like(b)
    weights[[0, 1, 2], 5] = -1, np.nan, np.inf
    b[[2, 3, 4], 7] = np.nan, np.nan, -np.inf
    solved = xp(lx.lstsq, a, b, weights=weights)
    assert_array_equal(solved.status, [Status.INVALID_WEIGHTS] * 3 + [Status.NON_FINITE] * 2 + [0])
    assert np.isnan(solved.x[:5]).all()
    assert np.isnan(solved.rss[:5]).all()


def test_a_bad_weight_does_not_count_in_a_dropped_row(xp):
    a, b = noisy_system()
    weights = np.append(np.nan, np.ones(23))
    expected = by_pinv(a[1:], b[1:])
    close(xp, xp(lx.lstsq, a, b, weights=weights, where=np.isfinite(weights)).check().x, expected)
    close(xp, xp(lx.lstsq, a, b * weights, weights=weights, nan_policy="omit").check().x, expected)


def test_weights_multiply_squares(xp):
    ones, y = np.ones((2, 1)), np.array([0.0, 10])
    close(xp, xp(lx.lstsq, ones, y, weights=np.array([1.0, 2])).x, [20 / 3])
    close(xp, xp(lx.lstsq, ones, y, weights=4).rss, 200)
    close(xp, xp(lx.lstsq, np.ones((3, 1)), np.array([0.0, 2, 7]), weights=[1, 1, 0]).x, [1])


@pytest.mark.parametrize(
    ("a_batch", "b_batch", "w_batch"),
    [
        ((1,), (7,), ()),
        ((7,), (), ()),
        ((2, 1), (2, 6), ()),
        ((1, 2), (6, 2), (2,)),
        ((2, 1), (6,), ()),
        ((), (), (3,)),
        ((1, 1), (2, 6), (2, 1)),
    ],
)
def test_batch_axes_broadcast(xp, a_batch, b_batch, w_batch):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(*a_batch, 24, 3)), rng.normal(size=(*b_batch, 24))
    root = rng.uniform(1, 2, (*w_batch, 24))
    solved = xp(lx.lstsq, a, b, weights=root**2)
    expected = by_pinv(a * root[..., None], b * root)
    close(xp, solved.x, expected)
    assert solved.x.shape == expected.shape
    assert solved.rss.shape == solved.rank.shape == solved.status.shape == expected.shape[:-1]


@pytest.mark.parametrize(("columns", "sides"), [(3, 1), (3, 2), (3, 9), (20, 3)])
@pytest.mark.parametrize("nan_policy", ["propagate", "omit"])
def test_each_side_is_a_problem_of_its_own(xp, columns, sides, nan_policy):
    a, _ = noisy_system(rows=60, columns=columns, batch=(3,))
    a[1, :, 1] = a[1, :, 0]
    whole = np.random.default_rng(1).normal(size=(3, 60, sides))
    b = whole.copy()
    b[:2, 4, -1] = np.nan
    solved = xp(lx.lstsq, a, b, nan_policy=nan_policy)
    assert solved.x.shape == (3, columns, sides)
    for k in range(sides):
        with lx.options(fuse="never"):
            alone = lx.lstsq(a, b[..., k], nan_policy=nan_policy)
        for field, expected in zip(solved, alone, strict=True):
            close(xp, field[..., k], expected)
    assert_same_bits(solved, xp(lx.lstsq, a, whole, nan_policy=nan_policy), (..., slice(-1)))


def test_a_shared_matrix_is_factored_once(monkeypatch):
    a, _ = noisy_system(rows=60, columns=20)
    a[:, 1] = a[:, 0]
    b = np.random.default_rng(1).normal(size=(500, 60))
    b[:3, 0] = np.nan
    factored, svd = [], np.linalg.svd
    monkeypatch.setattr(np.linalg, "svd", lambda r, **kw: factored.append(len(r)) or svd(r, **kw))
    solved = lx.lstsq(a[None], b, nan_policy="omit")
    assert sum(factored) == 1 + 3
    assert_allclose(solved.x[3:], by_pinv(a, b[3:]), atol=1e-12)


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((0, 3), (0,)),
        ((5, 0), (5,)),
        ((0, 5, 3), (0, 5)),
        ((0, 0), (0,)),
        ((5, 3), (5, 0)),
        ((1, 5, 3), (0, 5)),
    ],
)
def test_empty(xp, a_shape, b_shape):
    solved = xp(lx.lstsq, np.ones(a_shape), np.ones(b_shape))
    size = a_shape[-1]
    expected = (size, 0) if len(b_shape) == len(a_shape) else (*b_shape[:-1], size)
    assert_array_equal(solved.x, np.zeros(expected, xp.dtype), strict=True)
    assert_array_equal(solved.rank, 0)
    assert_array_equal(solved.status, Status.RANK_DEFICIENT if size else Status.OK)
    close(xp, solved.rss, a_shape[-2])


def test_a_series_of_gaps_alone(xp):
    a = np.vander(np.arange(4.0), 2)
    b = np.array([[0, 1, 2, 7], [1, 3, np.nan, 7], [np.nan] * 4]).T
    solved = xp(lx.lstsq, a, b, nan_policy="omit")
    close(xp, solved.x.T, [[2.2, -0.8], [2, 1], [0, 0]])
    assert_array_equal(solved.rank, [2, 2, 0])
    assert_array_equal(solved.status, [0, 0, Status.RANK_DEFICIENT])


@pytest.mark.parametrize(
    ("rows", "columns", "twin"), [(24, 3, False), (24, 3, True), (60, 20, False), (3, 5, False)]
)
def test_ridge(xp, rows, columns, twin):
    a, b = noisy_system(rows=rows, columns=columns)
    a[:, 1] = a[:, 0] if twin else a[:, 1] * 100
    ridges, weights = np.array([1e-30, 0.5, 1e12, -1, np.nan, 0]), np.linspace(1, 3, rows)
    solved = xp(lx.lstsq, a, b, weights=weights, ridge=ridges)
    for x, rss, ridge in zip(solved.x, solved.rss, ridges[:3], strict=False):
        expected = exact_lstsq(a, b, weights, ridge=ridge)
        assert_allclose(x, expected, atol=xp.tolerance(1e-11, 1e-3) * np.abs(expected).max())
        assert_allclose(
            rss,
            weights @ (a @ expected - b) ** 2,
            rtol=xp.tolerance(1e-9, 1e-2),
            atol=xp.tolerance(1e-20, 1e-6),
        )
    unridged = Status.RANK_DEFICIENT if twin or rows < columns else Status.OK
    assert_array_equal(
        solved.status, [0, 0, 0, Status.INVALID_WEIGHTS, Status.INVALID_WEIGHTS, unridged]
    )
    assert_array_equal(solved.rank[:3], min(rows, columns - twin))


@pytest.mark.parametrize("columns", [3, 20])
def test_rtol_truncates_the_scaled_singular_values(xp, columns):
    a, b = noisy_system(rows=60, columns=columns)
    a[:, 1] = a[:, 0] + 0.01 * a[:, 1]
    a /= np.linalg.norm(a, axis=0)
    assert xp(lx.lstsq, a, b, rtol=1e-4).rank == columns
    solved = xp(lx.lstsq, a, b, rtol=0.05)
    assert solved.rank == columns - 1
    assert_allclose(solved.x, np.linalg.pinv(a, rtol=0.05) @ b, rtol=xp.tolerance(1e-10, 1e-3))
    assert xp(lx.lstsq, a * 10.0 ** (np.arange(columns) % 5), b, rtol=0.05).rank == columns - 1


@pytest.mark.parametrize("columns", [3, 20])
def test_unscaled_columns_can_be_noise(xp, columns):
    a, b = noisy_system(rows=60, columns=columns)
    a[:, -1] *= xp.eps / 4
    assert xp(lx.lstsq, a, b).rank == columns
    solved = xp(lx.lstsq, a, b, scale_columns=False)
    assert solved.rank == columns - 1
    close(xp, solved.x, np.append(by_pinv(a[:, :-1], b), 0))


@pytest.mark.parametrize("kind", ["plain", "deficient", "wide", "refined", "ridge", "stiff"])
def test_complex(xp, kind):
    (a, b), (c, d) = noisy_system(0), noisy_system(1)
    a, b, mixing, options = a + 1j * c, b + 1j * d, None, {}
    if kind in ("deficient", "wide"):
        a, b = (a[:3], b[:3]) if kind == "wide" else (a, b)
        mixing = np.column_stack([np.eye(3), [1024j, 0, 0]])
    elif kind != "plain":
        stiff = np.append(1e14, np.full(23, 1e-14))
        options = {
            "refined": {"refine": True},
            "ridge": {"ridge": 3.0},
            "stiff": {"weights": stiff},
        }[kind]
    solved = xp(lx.lstsq, a if mixing is None else a @ mixing, b, **options)
    close(
        xp,
        solved.x,
        exact_lstsq(a, b, options.get("weights"), mixing=mixing, ridge=options.get("ridge", 0)),
    )
    assert solved.rss.dtype == xp.dtype


@pytest.mark.parametrize("shape", [(3, 7), (20, 45)])
def test_wide_problems_at_every_condition_number(xp, shape):
    rng, (rows, size) = np.random.default_rng(0), shape
    conditions = xp.eps ** -np.linspace(0, 0.6, 9)
    a = np.stack(
        [with_singular_values(rng, size, np.geomspace(1, 1 / c, rows)).T for c in conditions]
    )
    x = (a.mT @ rng.normal(size=(9, rows, 1)))[..., 0]
    found = xp(lx.lstsq, a, np.vecdot(a, x[:, None]))
    assert np.all(np.abs(found.x - x).max(1) < 30 * xp.eps * conditions)
    assert_array_equal(found.rank, rows)
    assert_array_equal(found.status, lx.Status.RANK_DEFICIENT)
    assert_allclose(found.rss, 0, atol=xp.eps**2)
