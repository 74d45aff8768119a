"""`IncrementalLstsq` answers as `lstsq` does, however the rows arrive."""

import pickle
from functools import reduce

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lsq_xp as lx
from lsq_xp import Status

from .support.reference import assert_same_bits, exact_lstsq, noisy_system


def pieces(a, b, step, nan_policy="propagate", **per_row):
    """One for each chunk of `step` rows."""
    for start in range(0, max(a.shape[-2], 1), step):
        rows = slice(start, min(start + step, a.shape[-2]))
        side = b[..., rows, :] if b.ndim == a.ndim else b[..., rows]
        options = {name: x[..., rows] for name, x in per_row.items()}
        yield lx.IncrementalLstsq().update(a[..., rows, :], side, nan_policy=nan_policy, **options)


def streamed(a, b, step=7, *, ridge=0.0, rtol=None, scale_columns=True, **options):
    seen = reduce(lx.IncrementalLstsq.merge, pieces(a, b, step, **options))
    return seen.solve(ridge=ridge, rtol=rtol, scale_columns=scale_columns)


def assert_agree(found, expected, rtol=1e-11):
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        assert_allclose(ours, theirs, rtol=rtol, atol=1e-25)


def assert_as_lstsq(a, b, step=7, **options):
    found = streamed(a, b, step, **options)
    assert_agree(found, lx.lstsq(a, b, **options))
    return found


def test_every_library(xp):
    a, b = noisy_system(rows=16, columns=2, batch=(3,))
    a[1, :, 1], b[2, 5] = a[1, :, 0], np.nan
    weights = np.tile([1.0, 2, 3, 2**-8], 4)
    found = xp(streamed, a, b, 8, weights=weights, nan_policy="omit")
    expected = lx.lstsq(a, b, weights=weights, nan_policy="omit")
    assert found.x.dtype == xp.dtype
    assert_allclose(found.x, expected.x, rtol=xp.tolerance(1e-13, 1e-5))
    assert_array_equal(found.status, [Status.OK, Status.RANK_DEFICIENT, Status.OK])


@pytest.mark.parametrize("step", [1, 7, 100])
@pytest.mark.parametrize(
    ("a_shape", "b_shape", "w_shape"),
    [
        ((30, 3), (30,), (30,)),
        ((30, 9), (30, 6), (30,)),
        ((2, 30, 2), (2, 30, 2), (2, 30)),
        ((1, 2, 30, 3), (4, 1, 30), (30,)),
        ((30, 3), (30,), (2, 30)),
        ((4, 6), (4,), (4,)),
        ((0, 2), (0,), (0,)),
        ((5, 0), (5,), (5,)),
        ((0, 5, 2), (0, 5), (0, 5)),
        ((5, 2), (5, 0), (5,)),
    ],
)
def test_shapes(a_shape, b_shape, w_shape, step):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=a_shape), rng.normal(size=b_shape)
    assert_as_lstsq(a, b, step, weights=rng.uniform(size=w_shape) ** 2)


@pytest.mark.parametrize(
    "options",
    [{"ridge": 0.5}, {"ridge": [[0], [3], [-1]]}, {"rtol": 0.8}, {"scale_columns": False}],
)
def test_options_of_the_solve(options):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 24, 3)) * [1, 1e-20, 1], rng.normal(size=(2, 24, 2))
    assert_as_lstsq(a, b, weights=rng.uniform(1e4, 2e4, 24), **options)


@pytest.mark.parametrize("nan_policy", ["propagate", "omit"])
def test_bad_data_stays_in_its_problem(nan_policy):
    rng = np.random.default_rng(0)
    a, b, weights = rng.normal(size=(6, 24, 2)), rng.normal(size=(6, 24, 2)), np.ones((6, 24))
    where = np.ones((6, 24), bool)
    clean = streamed(a, b, weights=weights, where=where, nan_policy=nan_policy)
    a[0, 3, 1], b[1, 20, 0], weights[2, 9], weights[3, ::5] = np.inf, np.nan, -1, 1e30
    a[4, 2], weights[4, 2], where[4, 2] = np.nan, np.nan, False
    found = assert_as_lstsq(a, b, weights=weights, where=where, nan_policy=nan_policy)
    assert_array_equal(found.status[2], Status.INVALID_WEIGHTS)
    assert_array_equal(found.ok[1], [nan_policy == "omit", True])
    assert_same_bits(found, clean, 5)


def test_chunks_may_differ_in_their_options():
    a, b = noisy_system()
    b = np.ma.masked_greater(np.column_stack([b, -b]), 3)
    seen = lx.IncrementalLstsq().update(a[:9], b.data[:9]).update(a[9:], b[9:], weights=4)
    b.mask[:9] = False
    assert_agree(seen.solve(), lx.lstsq(a, b, weights=np.repeat([1, 4], [9, 15])))


def test_complex():
    a, b = noisy_system(batch=(2,))
    assert_as_lstsq(a[0] + 1j * a[1], b[0] - 1j * b[1], weights=np.logspace(0, 9, 24))


@pytest.mark.parametrize(
    ("a_unit", "b_unit", "weight"),
    [
        (4e307, 1e307, 1),
        (1e-300, 1e-300, 1),
        (1e200, 1e-50, 1e300),
        (1, 1e-9, 1e308),
        (1e-200, 1, 1e-300),
    ],
)
def test_extreme_magnitudes(a_unit, b_unit, weight):
    a, b = noisy_system(rows=60)
    found = streamed(a * a_unit, b * b_unit, weights=np.full(60, weight)).check()
    assert_allclose(found.x * (a_unit / b_unit), exact_lstsq(a, b), rtol=1e-13)
    assert_allclose(found.rss, lx.lstsq(a * a_unit, b * b_unit, weights=weight).rss, rtol=1e-11)


@pytest.mark.parametrize("heavy", [1e6, 1e12, 1e24, 1e100])
def test_heavy_rows_that_repeat_and_disagree(heavy):
    a, b = noisy_system(rows=40)
    a[::4] = a[0]
    weights = np.where(np.arange(40) % 4, 1, heavy)
    weights[::8] *= 1e5
    found = streamed(a, b, weights=weights).check()
    assert_allclose(found.x, exact_lstsq(a, b, weights), rtol=1e-12)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_rounding_never_passes_for_rank(dtype):
    a, b = noisy_system(rows=3000, columns=2)
    a = np.column_stack([a, a @ [0.3, 0.9], np.full((3000, 2), [0.1, 0.3])]).astype(dtype)
    found, expected = streamed(a, b.astype(dtype), 3), lx.lstsq(a, b.astype(dtype))
    assert found.rank == 3
    assert_agree(found, expected, rtol=1e4 * np.finfo(dtype).eps)


def test_large_chunks():
    a, b = noisy_system(rows=150_000, columns=1)
    assert_allclose(streamed(a, b, 75_000).check().x, np.linalg.lstsq(a, b)[0], rtol=1e-13)


def test_any_order_and_pickles():
    a, b = noisy_system(rows=90)
    parts = [pickle.loads(pickle.dumps(part)) for part in pieces(a, b, 4)]
    first, rng = parts[0], np.random.default_rng(0)
    before = first.solve()
    while len(parts) > 1:
        one, other = (parts.pop(rng.integers(len(parts))) for _ in range(2))
        parts.append(one.merge(lx.IncrementalLstsq()).merge(other))
    assert_agree(parts[0].solve(), lx.lstsq(a, b))
    assert_same_bits(first.solve(), before)
    assert "90 rows" in repr(parts[0])


def test_it_keeps_no_rows():
    a, b = noisy_system(rows=100_000)
    seen = reduce(lx.IncrementalLstsq.merge, pieces(a, b, 393))
    assert len(pickle.dumps(seen)) < 8000


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda seen, a, b: lx.IncrementalLstsq().solve(), "what update returns"),
        (lambda seen, a, b: seen.update(a[:, :2], b), "2 columns.*3 columns"),
        (lambda seen, a, b: seen.update(a, b[:, None]), "matrix b of 1 columns"),
        (lambda seen, a, b: seen.update(a[None], b), r"batch \(1,\)"),
        (lambda seen, a, b: seen.update(a.astype("f4"), b.astype("f4")), "float32.*float64"),
        (lambda seen, a, b: seen.update(a, b[1:]), "pass b of shape"),
        (lambda seen, a, b: seen.merge(a), "pass an IncrementalLstsq"),
        (lambda seen, a, b: seen.solve(rtol=2), "rtol is 2"),
    ],
)
def test_mistakes(mistake, advice):
    a, b = noisy_system()
    with pytest.raises((TypeError, ValueError), match=advice):
        mistake(lx.IncrementalLstsq().update(a, b), a, b)


def test_gradients_are_refused_and_not_dropped():
    torch = pytest.importorskip("torch")
    with pytest.raises(TypeError, match="pass detached arrays"):
        lx.IncrementalLstsq().update(torch.ones(3, 1, requires_grad=True), torch.ones(3))


def test_data_frames_keep_their_order_of_columns():
    a = pd.DataFrame(np.eye(3), columns=list("xyz"))
    seen = lx.IncrementalLstsq().update(a, [1, 2, 3]).update(np.eye(3), [1, 2, 3])
    assert_allclose(seen.update(a, [1, 2, 3]).solve().x, [1, 2, 3])
    with pytest.raises(ValueError, match="same order"):
        seen.update(a[list("zyx")], [1, 2, 3])
