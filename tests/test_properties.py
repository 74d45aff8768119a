"""What must hold for any input. Few shapes are drawn, as some routes compile each one."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import lsq_xp as lx
from lsq_xp._arrays.trees import arrays_in

from .support.reference import assert_same_bits, cluttered_plane, noisy_system, with_singular_values

seeds = st.integers(0, 2**32 - 1)
shapes = st.sampled_from([(3, 3), (10, 2), (150, 3)])
dtypes = st.sampled_from([np.float64, np.float32])
# LAPACK's own test suite passes a factorisation whose scaled errors are below this.
LAPACK_RATIO = 30


def one_norm(matrix):
    return np.abs(matrix).sum(axis=-2).max(axis=-1, initial=0)


def graded_batch(seed, shape, dtype):
    """Well conditioned, ill conditioned, barely regular, and near both ends of the range."""
    rng, info, (rows, columns) = np.random.default_rng(seed), np.finfo(dtype), shape
    eps, size = float(info.eps), min(shape)
    small = 0.25 * float(info.smallest_normal) / eps
    kinds = [(2, 1), ((0.1 / eps) ** 0.5, 1), (0.1 / eps, 1), (2, small), (2, 1 / small)]
    matrices = [
        with_singular_values(rng, max(shape), scale * np.geomspace(1, 1 / condition, size))
        for condition, scale in kinds
    ]
    stack = np.stack(matrices)
    return (stack if rows >= columns else stack.mT).astype(dtype)


def assert_is_qr(a, q, r):
    eps, rows = np.finfo(q.dtype).eps, a.shape[-2]
    scale = one_norm(a.astype(float))[:, None, None]
    a, q, r = a / scale, q.astype(float), r / scale
    assert (one_norm(r - q.mT @ a) < LAPACK_RATIO * rows * eps).all()
    assert (one_norm(a - q @ r) < LAPACK_RATIO * rows * eps).all()
    assert (one_norm(np.eye(q.shape[-1]) - q.mT @ q) < LAPACK_RATIO * rows * eps).all()
    assert_array_equal(np.tril(r, -1), 0)
    assert (np.linalg.diagonal(r) >= 0).all()


@pytest.mark.everywhere
@given(seeds, shapes, dtypes, st.sampled_from(["auto", "householder"]))
def test_qr_meets_lapacks_ratios(xp, seed, shape, dtype, method):
    a = graded_batch(seed, shape, np.float32 if xp.dtype is np.float32 else dtype)
    assert_is_qr(a, *xp(lx.qr, a, method=method))


@given(seeds, *[st.sampled_from([1, 2, 5, 50])] * 2, st.sampled_from(["reduced", "complete"]))
def test_qr_of_any_shape_meets_them(xp, seed, rows, columns, mode):
    a = graded_batch(seed, (rows, columns), xp.dtype)
    assert_is_qr(a, *xp(lx.qr, a, mode=mode))
    q, r, perm = xp(lx.pivoted_qr, a, mode=mode)
    assert_array_equal(np.sort(perm), np.broadcast_to(np.arange(columns), perm.shape))
    assert_is_qr(np.take_along_axis(a, perm[:, None, :], axis=-1), q, r)
    diagonal = np.linalg.diagonal(r)
    assert (np.diff(diagonal) <= LAPACK_RATIO * xp.eps * diagonal[:, :1]).all()


@pytest.mark.everywhere
@given(seeds, shapes, dtypes)
def test_residuals_are_orthogonal_to_the_columns(xp, seed, shape, dtype):
    dtype = np.float32 if xp.dtype is np.float32 else dtype
    a, b = (each.astype(dtype) for each in noisy_system(seed, *shape, batch=(5,)))
    weights = np.random.default_rng(seed).uniform(0.5, 2, b.shape).astype(dtype)
    solved = xp(lx.lstsq, a, b, weights=weights).check()
    a, x = a.astype(float), solved.x[..., None]
    residuals = b[..., None] - a @ x
    scale = one_norm(a) * (one_norm(b[..., None]) + one_norm(a) * one_norm(x))
    assert (
        one_norm(a.mT @ (weights[..., None] * residuals))
        < LAPACK_RATIO * np.finfo(dtype).eps * scale
    ).all()
    rss = (weights * residuals[..., 0] ** 2).sum(axis=-1)
    assert_allclose(solved.rss, rss, rtol=1e-3, atol=np.finfo(dtype).eps)


CALLS = {
    "lstsq": lambda p, **rows: lx.lstsq(p[..., :2], p[..., 2], **rows),
    "tls": lambda p, **rows: lx.tls(p[..., :2], p[..., 2], **rows),
    "linear": lambda p, **rows: lx.fit(lx.Linear(), p[..., :2], p[..., 2], **rows),
    "polynomial": lambda p, **rows: lx.fit(lx.Polynomial(2), p[..., 0], p[..., 2], **rows),
    "line": lambda p, **rows: lx.fit(lx.Line(), p, **rows),
    "plane": lambda p, **rows: lx.fit(lx.Plane(), p, **rows),
    "exponential": lambda p, **rows: lx.fit(lx.Exponential(), p[..., 0], p[..., 2] + 3, **rows),
    "ransac": lambda p, **rows: lx.ransac(lx.Plane(), p, threshold=0.05, max_trials=64, **rows),
}
calls = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


def clouds(count=48):
    """The slow routes pay by the call, not by the problem, so the examples come as one batch."""
    return np.stack([cluttered_plane(i, 24, share=0.8)[0] for i in range(count)]) * [2, 1, 1]


def summary(result):
    """What a result says, in a form that does not depend on where its params were centred."""
    params = getattr(result, "params", result)
    name = next(n for n in ("x", "coef", "normal", "direction", "rate") if hasattr(params, n))
    return np.column_stack([getattr(params, name), result.rss, result.status])


@pytest.mark.everywhere
@calls
def test_routes_agree(xp, call):
    # Eager JAX compiles each operation for each size of batch, so these two tests keep to one.
    for points in np.split(clouds(), 12)[: 3 if call is CALLS["ransac"] else None]:
        found = xp(call, points)
        with lx.options(fuse="never"):
            expected = call(points)
        assert_allclose(summary(found), summary(expected), atol=xp.tolerance(1e-11, 1e-3))


@pytest.mark.everywhere
@calls
def test_problems_are_independent(xp, call):
    for points in np.split(clouds(8), 2):
        # One problem always takes the careful way, and shares it with the spoilt one or not.
        points[3, :, 1] = points[3, :, 0] / 2
        clean, spoilt = xp(call, points), points.copy()
        for spoil in np.nan, 0, points[1][:, [0, 0, 0]], points[1] * 1e30:
            spoilt[1] = spoil
            assert_same_bits(xp(call, spoilt), clean, [0, 2, 3])


@calls
@pytest.mark.parametrize("how", ["where", "weights"])
def test_unused_rows_may_hold_anything(xp, call, how):
    points = clouds()
    points[3::4, :, 1] = points[3::4, :, 0] / 2
    used = np.random.default_rng(0).random(points.shape[:2]) < 0.8
    rows = {how: used if how == "where" else used * 1.5}
    junk = np.repeat([np.nan, np.inf, -np.inf, 1e30, -0.0, 1e-40], 8)[:, None, None]
    assert_same_bits(
        xp(call, np.where(used[..., None], points, junk), **rows), xp(call, points, **rows)
    )


@calls
def test_omitting_gaps_is_dropping_their_rows(xp, call):
    points = clouds(12 if call is CALLS["ransac"] else 48)
    used = np.random.default_rng(0).random(points.shape[:2]) < 0.8
    gappy = points.copy()
    gappy[::2, :, 0][~used[::2]] = gappy[1::2, :, 2][~used[1::2]] = np.nan
    found = xp(call, gappy, nan_policy="omit")
    with lx.options(fuse="never"):
        alone = [summary(call(each[its][None])) for each, its in zip(points, used, strict=True)]
    assert_allclose(summary(found), np.vstack(alone), atol=xp.tolerance(1e-11, 1e-3))


fits = pytest.mark.parametrize("call", list(CALLS.values())[:-1], ids=list(CALLS)[:-1])


def shuffles(points):
    """An order of the rows for each problem."""
    return np.random.default_rng(0).random(points.shape[:2]).argsort()


@fits
def test_row_order_does_not_matter(xp, call):
    points = clouds()
    shuffled = summary(xp(call, np.take_along_axis(points, shuffles(points)[..., None], axis=1)))
    assert_allclose(shuffled, summary(xp(call, points)), atol=xp.tolerance(1e-11, 1e-3))


@fits
def test_integer_weights_are_repeated_rows(xp, call):
    points = clouds()
    repeats = shuffles(points) % 4
    weighted = summary(xp(call, points, weights=repeats))
    longer = np.stack([np.repeat(*each, axis=0) for each in zip(points, repeats, strict=True)])
    assert_allclose(weighted, summary(xp(call, longer)), atol=xp.tolerance(1e-11, 1e-3))


@given(seeds, st.lists(st.integers(-60, 60), min_size=3, max_size=3), st.booleans())
def test_column_units_change_neither_rank_nor_fitted_values(xp, seed, powers, deficient):
    a, b = noisy_system(seed)
    if deficient:
        b, a[:, 2] = b + 3 * (a[:, 1] - a[:, 2]), a[:, 1]
    rescaled = a * 2.0 ** np.array(powers)
    plain, other = xp(lx.lstsq, a, b), xp(lx.lstsq, rescaled, b)
    assert plain.rank == other.rank == 3 - deficient
    assert_allclose(rescaled @ other.x, a @ plain.x, atol=xp.tolerance(1e-12, 1e-4))

    plain, other = (xp(lx.fit, lx.Linear(), each, b) for each in (a, rescaled))
    assert plain.status == other.status == (lx.Status.RANK_DEFICIENT if deficient else 0)
    assert_allclose(
        other.params.predict(rescaled), plain.params.predict(a), atol=xp.tolerance(1e-12, 1e-4)
    )


@calls
def test_inputs_are_left_alone_and_not_returned(call):
    points, weights = clouds(4), np.ones((4, 24))
    points[1, 0, 0], points[2] = np.nan, 0
    points.flags.writeable = weights.flags.writeable = False
    for array in arrays_in(call(points, weights=weights)):
        assert array.flags.writeable
        assert not np.shares_memory(array, points)
        assert not np.shares_memory(array, weights)
