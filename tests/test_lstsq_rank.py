"""Rank follows the data's own rounding: columns of residue, and data in half precision."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lsq_xp as lx
from lsq_xp import Status

from .support.reference import assert_same_bits, noisy_system


def with_a_faint_column(score, rows=40, columns=3, size=1e-13, weights=None, seed=0):
    """The last column peaks at `size`, and its coefficient is `score` standard errors."""
    rng = np.random.default_rng(seed)
    a = rng.normal(size=(rows, columns))
    root = np.ones(rows) if weights is None else np.sqrt(weights / weights.max())
    q = np.linalg.qr(np.c_[a * root[:, None], rng.normal(size=rows)])[0]
    b = a[:, :-1].sum(axis=1) + 0.1 * (score * q[:, -2] + (rows - columns) ** 0.5 * q[:, -1]) / root
    a[:, -1] *= size / np.abs(a[:, -1]).max()
    return a, b


def on_columns(a, b, kept, weights=None, ridge=0.0):
    """The solution with zero for all other columns."""
    root = np.sqrt(np.ones(len(b)) if weights is None else weights)
    design = np.r_[a[:, kept] * root[:, None], ridge**0.5 * np.eye(a.shape[1])[kept][:, kept]]
    units, x = np.abs(design).max(axis=0), np.zeros(a.shape[1], b.dtype)
    x[kept] = np.linalg.lstsq(design / units, np.pad(b * root, (0, len(units))))[0] / units
    return x


def close(xp, found, expected):
    assert_allclose(found, expected, rtol=xp.tolerance(1e-9, 5e-3))


def streamed(a, b, **per_row):
    seen = lx.IncrementalLstsq()
    for rows in slice(1), slice(1, a.shape[-2]):
        options = {name: each[..., rows] for name, each in per_row.items()}
        seen = seen.update(a[..., rows, :], b[..., rows], **options)
    return seen.solve()


ALL, ALL_BUT_LAST = slice(None), slice(-1)


@pytest.mark.parametrize(
    ("rows", "columns", "heaviest", "solve"),
    [
        (40, 3, None, lx.lstsq),
        (40, 3, 1e12, lx.lstsq),
        (60, 20, 1e12, lx.lstsq),
        (33_000, 3, 1e12, lx.lstsq),
        (40, 3, 1e12, streamed),
    ],
)
def test_a_faint_column_stays_only_beyond_five_standard_errors(xp, rows, columns, heaviest, solve):
    weights = heaviest and np.linspace(0.2, 1, rows) * heaviest
    problems = [with_a_faint_column(s, rows, columns, 9e-10, weights) for s in (0.3, 4.9, 5.1)]
    a, b = map(np.stack, zip(*problems, strict=True))
    solved = xp(solve, a, b, **({"weights": weights} if heaviest else {}))
    assert_array_equal(solved.status, [Status.RANK_DEFICIENT] * 2 + [Status.OK])
    assert_array_equal(solved.rank, [columns - 1, columns - 1, columns])
    for k, kept in enumerate([ALL_BUT_LAST, ALL_BUT_LAST, ALL]):
        expected = on_columns(a[k], b[k], kept, weights)
        close(xp, solved.x[k], expected)
        close(
            xp, solved.rss[k], np.sum((weights if heaviest else 1) * (a[k] @ expected - b[k]) ** 2)
        )


@pytest.mark.parametrize("solve", [lx.lstsq, streamed])
def test_which_columns_are_suspects(solve):
    a, b = with_a_faint_column(1.0, size=1e-9 * (1 - 1e-15))
    loud = np.abs(a[:, :2]).max()
    cases = {
        "residue": (a, 2),
        "an entry above 1e-9": (a * [1, 1, 1.01], 3),
        "one sign": (np.c_[a[:, :2], np.maximum(a[:, 2], 0)], 3),
        "beside 0.0101": (a * [0.0101 / loud, 0.0101 / loud, 1], 2),
        "beside 0.0099": (a * [0.0099 / loud, 0.0099 / loud, 1], 3),
    }
    assert {name: solve(design, b).rank for name, (design, _) in cases.items()} == {
        name: rank for name, (_, rank) in cases.items()
    }


@pytest.mark.parametrize("solve", [lx.lstsq, streamed])
def test_unused_rows_neither_clear_a_suspect_nor_count(solve):
    a, b = with_a_faint_column(4.9)
    a, b, used = np.r_[np.ones((30, 3)), a], np.r_[np.ones(30), b], np.arange(70) >= 30
    assert solve(a, b, where=used).rank == solve(a, b, weights=1.0 * used).rank == 2
    assert lx.fit(lx.Linear(intercept=False), a, b, where=used).status == Status.RANK_DEFICIENT
    assert lx.lstsq(a, np.where(used, b, np.nan), nan_policy="omit").rank == 2


@pytest.mark.parametrize("shape", [(40, 3), (60, 20), (33_000, 3)])
@pytest.mark.parametrize("weight", [None, 1e-12])
def test_a_ridge_and_tall_rows_hide_no_suspect(shape, weight):
    a, b = with_a_faint_column(1.0, *shape, size=9e-10)
    assert_array_equal(lx.lstsq(a, b, weights=weight, ridge=[0, 1e-3]).rank, shape[1] - 1)


def test_options_beside_residue():
    a, b = with_a_faint_column(1.0)
    assert lx.lstsq(a, b, rtol=1e-12).rank == 3
    assert lx.IncrementalLstsq().update(a, b).solve(rtol=1e-12).rank == 3
    assert_allclose(lx.lstsq(a, b, refine=True).x, on_columns(a, b, ALL_BUT_LAST))
    ridged = lx.lstsq(a, b, ridge=1e-30).check()
    assert_allclose(ridged.x, on_columns(a, b, ALL_BUT_LAST))
    assert ridged.rank == 2
    for turn in 1j, 1 + 1j:
        assert_allclose(lx.lstsq(a * turn, b * turn).x, on_columns(a, b, ALL_BUT_LAST), atol=1e-14)


def test_an_exact_fit_is_no_evidence():
    t = np.arange(64.0)
    a = np.c_[np.ones(64), t, np.sin(np.pi * t)]
    solved = lx.lstsq(a, np.c_[3 + t / 7, 3 + 1e15 * a[:, 2]])
    assert_array_equal(solved.rank, [2, 3])
    assert_allclose(solved.x[2], [0, 1e15])


@pytest.mark.parametrize(("rows", "columns"), [(2, 3), (3, 3), (20, 24)])
def test_with_no_rows_to_spare_a_suspect_is_dropped(xp, rows, columns):
    a, b = noisy_system(rows=rows, columns=columns)
    a[:, -1] = 1e-9 * np.cos(np.arange(1, rows + 1))
    solved = xp(lx.lstsq, a, b)
    assert solved.status == Status.RANK_DEFICIENT
    close(xp, solved.x, np.append(np.linalg.pinv(a[:, :-1]) @ b, 0))


def test_each_side_keeps_the_suspects_that_it_needs(xp):
    a, _ = noisy_system(rows=40)
    needed = np.array([[1, 0, 0], [1, 1, 1], [1, 1, 0], [1, 0, 1], [1, 0, 0], [1, 0, 0]], bool)
    b = a @ needed.T + 0.1 * np.random.default_rng(1).normal(size=(40, 6))
    a, b[0, -1] = a * [1, 1e-10, 1e-11], np.nan
    solved = xp(lx.lstsq, a, b)
    assert_array_equal(solved.rank, [1, 3, 2, 2, 1, 0])
    for k in range(5):
        close(xp, solved.x[:, k], on_columns(a, b[:, k], needed[k]))
    assert_same_bits(solved, xp(lx.lstsq, a, b[:, [0, 1, 2, 0, 0, 0]]), (..., slice(3)))


def test_two_suspects_with_one_signal_are_not_both_dropped():
    signal, other, noise = np.random.default_rng(0).normal(size=(3, 50))
    a, b = np.c_[np.ones(50), 1e-12 * signal, 1e-12 * (signal + 1e-3 * other)], signal + 0.1 * noise
    solved = lx.lstsq(a, b)
    assert solved.rank == 2
    assert_allclose(a @ solved.x, signal, atol=0.1)


@pytest.mark.parametrize("columns", [2, 5])
def test_linear_judges_its_columns_before_centring(xp, columns):
    a, b = with_a_faint_column(0.0, rows=60, columns=columns)
    X = np.stack([a, a + np.eye(columns)[-1] * 2e-13, a])
    y = np.stack([b, b, b + 1e13 * a[:, -1]]) + 7
    fitted = xp(lx.fit, lx.Linear(), X, y)
    assert_array_equal(fitted.status, [Status.RANK_DEFICIENT, Status.OK, Status.OK])
    for k, kept in (0, ALL_BUT_LAST), (2, ALL):
        close(xp, fitted.params.coef[k], on_columns(np.c_[np.ones(60), a], y[k], kept)[1:])


@pytest.mark.parametrize("model", [lx.Linear(), lx.Polynomial(1), lx.Polynomial(2)])
def test_an_intercept_is_company_enough(model):
    x, noise = np.sin(np.pi * np.arange(50)), np.random.default_rng(0).normal(size=50)
    data = x[:, None] if model == lx.Linear() else x
    fitted = lx.fit(model, data, 4 + noise)
    assert fitted.status == Status.RANK_DEFICIENT
    assert_allclose(fitted.params.predict(data + 0.5), 4 + noise.mean())
    u = x / x.max()
    line = u + (model == lx.Polynomial(2)) * u**2 + 0.01 * noise
    assert lx.ransac(model, data, line, threshold=0.05).check().n_inliers == 50


@pytest.mark.extras
def test_residue_in_chunked_rows():
    da = pytest.importorskip("dask.array")
    a, b = with_a_faint_column(4.9)
    sides = np.c_[b, with_a_faint_column(5.1)[1]]
    solved = lx.lstsq(da.from_array(a, (15, 3)), da.from_array(sides, (15, 2)))
    assert_array_equal(solved.rank.compute(), [2, 3])


def rounded_sum(rows, columns, dtype=np.float16):
    """The last column is a mix of the first two, but for its rounding."""
    a, b = noisy_system(rows=rows, columns=columns)
    a[:, -1] = 0.3 * a[:, 0] - 0.9 * a[:, 1]
    return a.astype(dtype), b.astype(dtype)


@pytest.mark.parametrize("columns", [3, 20])
def test_a_dependence_up_to_half_precision(columns):
    a, b = rounded_sum(60, columns)
    expected = np.linalg.pinv(a.astype(float), rtol=1e-3) @ b
    for solved in lx.lstsq(a, b), streamed(a, b), lx.lstsq(a, b.astype(float)):
        assert solved.rank == columns - 1
        assert_allclose(solved.x, expected, atol=2e-3 * np.abs(expected).max())
    assert lx.lstsq(a.T, b[:columns]).rank == columns - 1
    assert lx.lstsq(a.astype(np.float32), b).rank == columns
    assert lx.fit(lx.Linear(), a, b).status == Status.RANK_DEFICIENT
    assert lx.tls(a, b).status in (Status.NO_SOLUTION, Status.NOT_UNIQUE)


def test_centred_half_precision_keeps_the_rounding_of_its_offset():
    celsius = np.linspace(15, 25, 30)
    X, y = np.c_[celsius, celsius + 273.15].astype(np.float16), np.sin(celsius).astype(np.float16)
    assert lx.fit(lx.Linear(), X, y).status == Status.RANK_DEFICIENT
    assert lx.fit(lx.Affine(), X, X[::-1]).status == Status.DEGENERATE


def test_a_tie_up_to_half_precision():
    rng = np.random.default_rng(0)
    u, v = (np.linalg.qr(rng.normal(size=(rows, 3)))[0] for rows in (30, 3))
    both = (u * [4, 1, 1] @ v).astype(np.float16)
    solved, tied = lx.tls(both[:, :2], both[:, 2]), v[1:, 2] @ v[1:]
    assert solved.status == Status.NOT_UNIQUE
    assert_allclose(solved.x, -tied[:2] / tied[2], rtol=0.02)


@pytest.mark.extras
@pytest.mark.parametrize(("rows", "columns"), [(12, 3), (60, 20), (200, 150)])
def test_sound_bfloat16_problems_have_full_rank(rows, columns):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(0)
    a = rng.normal(size=(4, rows, columns))
    a, b = (torch.asarray(each).bfloat16() for each in (a, a.mean(axis=2)))
    for solved in lx.lstsq(a, b), streamed(a, b), lx.tls(a, b), lx.fit(lx.Linear(), a, b):
        solved.check()
    assert (lx.lstsq(a.mT, b[:, :columns]).rank == columns).all()
    lx.fit(lx.Polynomial(3), a[..., 0], b).check()
    lx.fit(lx.Affine(), a[..., :2] + 10, a[..., 1:3]).check()
