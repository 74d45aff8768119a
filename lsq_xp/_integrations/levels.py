"""RANSAC for a table whose minimal samples are mostly degenerate, as one of categories is.

Few uniform samples hold every level of a category, and fewer hold an inlier of each. So a sample is
built from rows that each add to its rank. Each of its rows is then put to a vote of its own, among
the rows whose predictions depend on it. For a level's only row, those are the rows of that level.

Nothing here depends on how the categories are coded. It runs in NumPy, in float64.
"""

import math
from typing import NamedTuple

import numpy as np

from .._arrays.aliases import Array
from .._arrays.libraries import device_of, dtype_name, namespace_of, quietly, to_numpy
from .._arrays.status import Status
from .._fitting.fit import fit
from .._fitting.ransac.single import ransac
from .._models.regression.linear import Linear
from .regression import Robust, Samples, Search

# Samples to a round, and steps to choose from in a vote.
_DRAWS = 32
# While so many uniform samples in `_DRAWS` are sound, `ransac` only needs a few more trials.
_ENOUGH_SOUND = 8
_MOST_SWEEPS, _MOST_REFITS = 10, 100
# One standard deviation of Gaussian noise, in units of the lower quartile of its magnitudes.
_QUARTILES = 3.1
# In units of the median distance from the median.
_FAR = 1e9
# In the design's units. A row so far out, as a code for a gap is, holds its column's slope at zero.
_REMOTE = 30.0


class Table(NamedTuple):
    """The design matrix and the weights of the rows in use."""

    used: Array
    """The numbers of those rows."""
    design: Array
    weights: Array
    is_remote: Array
    tolerance: float
    rank: int


def table_of_levels(samples: Samples, intercept: bool) -> Table | None:
    """The samples' `Table`, or None if `ransac` suits them or will say what is wrong with them."""
    X, xp, rng = samples.X, namespace_of(samples.X), np.random.default_rng(0)
    weights = np.ones(X.shape[0]) if samples.weights is None else to_numpy(samples.weights)
    used, size = np.flatnonzero(weights), X.shape[1] + intercept
    if len(used) <= size or weights.min() < 0:
        return None
    tolerance = math.sqrt(xp.finfo(X.dtype).eps)
    picks = np.concatenate([rng.choice(used, size, replace=False) for _ in range(_DRAWS)])
    drawn = to_numpy(xp.take(X, xp.asarray(picks, device=device_of(X)), axis=0))
    if not np.isfinite(drawn).all():
        return None
    drawn = _unit_rows(_design(drawn, intercept)).reshape(_DRAWS, size, size)
    ranks = np.linalg.matrix_rank(drawn, tol=tolerance)
    if np.sum(ranks == size) >= _ENOUGH_SOUND or not xp.all(xp.isfinite(X)):
        return None
    design = _design(to_numpy(X)[used], intercept)
    table = Table(
        used, design, weights[used], np.abs(design).max(axis=1) > _REMOTE, tolerance, size
    )
    rank = len(_independent(table, rng.permutation(len(used))))
    return None if np.sum(ranks >= rank) >= _ENOUGH_SOUND else table._replace(rank=rank)


def ransac_by_levels(samples: Samples, table: Table, model: Linear, search: Search) -> Robust:
    xp, X = namespace_of(samples.X), to_numpy(samples.X).astype(float)
    dtype = dtype_name(samples.X.dtype)
    with quietly():
        found = [_one_target(X, y, table, model, search, dtype) for y in to_numpy(samples.y).T]
    fields = (np.array(field) for field in zip(*found, strict=True))
    narrowed = (each.astype(dtype) if each.dtype == float else each for each in fields)
    return Robust(*(xp.asarray(each, device=device_of(samples.X)) for each in narrowed))


def _design(X: Array, intercept: bool) -> Array:
    """The design matrix, in units that outliers do not set, so one tolerance decides every rank."""
    X = X.astype(float)
    if intercept:
        X -= np.quantile(X, 0.5, axis=0, method="lower")
    for column in X.T:
        if column.any():
            column /= np.median(np.abs(column[column != 0]))
    return np.column_stack([np.ones(len(X)), X]) if intercept else X


def _tamed(y: Array) -> Array:
    """Clip far values of y. A fill value that held one level would drown the others in rounding."""
    middle = np.quantile(y, 0.5, method="lower")
    far = _FAR * np.median(np.abs(y - middle)[y != middle]) if np.ptp(y) else 0
    return np.clip(y, middle - far, middle + far)


def _unit_rows(design: Array) -> Array:
    largest = np.abs(design).max(axis=1, keepdims=True)
    return design / np.where(largest > 0, largest, 1)


def _independent(table: Table, order: Array) -> Array:
    """The first rows in that order that each add to the rank. Remote rows come last."""
    order = order[np.argsort(table.is_remote[order], kind="stable")]
    chosen, width = [], table.design.shape[1]
    unspanned = np.eye(width)
    for start in range(0, len(order), 8 * width):
        rows = order[start : start + 8 * width]
        rest = _unit_rows(table.design[rows]) @ unspanned
        while (is_new := (lengths := np.sqrt(np.vecdot(rest, rest))) > table.tolerance).any():
            first = is_new.argmax()
            chosen.append(rows[first])
            if len(chosen) == table.rank:
                return np.array(chosen)
            direction = rest[first] / lengths[first]
            rest -= np.outer(rest @ direction, direction)
            unspanned -= np.outer(unspanned @ direction, direction)
    return np.array(chosen, int)


def _influence(table: Table, sample: Array) -> Array:
    """How far each prediction moves with each row of the sample, ``(sample, rows)``."""
    influence = np.linalg.pinv(table.design[sample]).T @ table.design.T
    return np.where(np.abs(influence) > table.tolerance, influence, 0)


def _inliers_first(inliers: Array, rng: np.random.Generator) -> Array:
    return np.argsort(rng.random(len(inliers)) - inliers)


def _gain(residuals: Array, weights: Array, threshold: float) -> Array:
    return np.fmax(1 - (residuals / threshold) ** 2, 0) @ weights


def _reach(table: Table, residuals: Array, least: float) -> float:
    """A threshold for the search, which narrows as the fit improves.

    It is tight, as outliers widen it. The `rank` rows that any fit can match do not count.
    """
    place = table.rank + (len(residuals) - table.rank) // 4
    return max(_QUARTILES * float(np.partition(np.abs(residuals), place)[place]), least)


def _sweep(
    table: Table, y: Array, residuals: Array, threshold: float, rng: np.random.Generator
) -> Array:
    """The residuals after a vote along each row of a sample, and a refit."""
    residuals = residuals.copy()
    sample = _independent(table, _inliers_first(np.abs(residuals) <= threshold, rng))
    for influence in _influence(table, sample):
        moved = np.flatnonzero(influence)
        near = moved if table.is_remote[moved].all() else moved[~table.is_remote[moved]]
        voters = rng.choice(near, min(len(near), _DRAWS), replace=False)
        steps = np.append(0, residuals[voters] / influence[voters])
        after = residuals[moved] - np.outer(steps, influence[moved])
        residuals[moved] = after[_gain(after, table.weights[moved], threshold).argmax()]
    # Starting from y again leaves behind the rounding of a wild sample.
    inliers = np.abs(residuals) <= threshold
    inliers[_independent(table, np.argsort(np.abs(residuals)))] = True
    roots = np.sqrt(table.weights[inliers])
    coef = np.linalg.lstsq(table.design[inliers] * roots[:, None], y[inliers] * roots)[0]
    return y - table.design @ coef


def _optimise(
    table: Table, y: Array, residuals: Array, least: float, rng: np.random.Generator
) -> Array:
    for _ in range(_MOST_SWEEPS):
        threshold = _reach(table, residuals, least)
        before = _gain(residuals, table.weights, threshold)
        residuals = _sweep(table, y, residuals, threshold, rng)
        if _gain(residuals, table.weights, threshold) <= 1.001 * before:
            break
    return residuals


def _search(table: Table, y: Array, search: Search, least: float) -> tuple[Array, int, bool]:
    """The best residuals, the trials, and whether those were enough."""
    rng, trials = np.random.default_rng(search.seed), 0
    earlier: list[Array] = []

    def best_of(candidates: list[Array]) -> tuple[Array, float]:
        threshold = min(_reach(table, each, least) for each in candidates)
        threshold = threshold if search.threshold is None else least
        return max(candidates, key=lambda each: _gain(each, table.weights, threshold)), threshold

    while trials < search.max_trials:
        count = min(_DRAWS, search.max_trials - trials)
        samples = [_independent(table, rng.permutation(len(y))) for _ in range(count)]
        drawn = [y - table.design @ np.linalg.lstsq(table.design[s], y[s])[0] for s in samples]
        leader = best_of(drawn)[0]
        best, threshold = best_of([*earlier, leader, _optimise(table, y, leader, least, rng)])
        gains = [_gain(each, table.weights, threshold) for each in (best, *earlier)]
        trials, earlier = trials + count, [best]
        # A vote replaces a row that few depend on, so only the others need to be inliers.
        reaches = [np.mean(_influence(table, sample) != 0, axis=1) for sample in samples[:4]]
        share = np.mean(np.abs(best) <= (3 * threshold if search.threshold is None else threshold))
        clean = share ** max(np.sum(each > 0.5) for each in reaches)
        is_sure = (1 - clean) ** trials <= 1 - search.confidence
        if is_sure and len(gains) > 1 and gains[0] < 1.02 * gains[1]:
            break
    return best, trials, is_sure


def _one_target(
    X: Array, y: Array, table: Table, model: Linear, search: Search, dtype: str
) -> Robust:
    mask, rng = np.zeros(len(y), bool), np.random.default_rng(search.seed)
    X, y = X[table.used], y[table.used].astype(float)
    rounding = max(16 * np.finfo(dtype).eps * np.median(np.abs(y)), np.finfo(float).tiny)
    tame, least = _tamed(y), max(search.threshold or 0, rounding)
    residuals, trials, is_sure = _search(table, tame, search, least)

    for _ in range(2):
        # On the predictions, `ransac` estimates the threshold and judges the support as it always
        # does. The rows that any fit could match are no evidence.
        rest = np.argsort(np.abs(residuals))[min(table.rank, len(y) - 2) :]
        judged = ransac(Linear(), (tame - residuals)[rest, None], y[rest], **search._asdict())
        estimated = float(np.fmax(judged.threshold, rounding))
        threshold = estimated if search.threshold is None else search.threshold
        residuals = _sweep(table, tame, residuals, max(threshold, rounding), rng)

    inliers = np.abs(residuals) <= max(threshold, rounding)
    for _ in range(_MOST_REFITS):
        fitted = fit(model, X, y, weights=table.weights, where=inliers)
        earlier, inliers = inliers, np.abs(fitted.params.residuals(X, y)) <= threshold
        if is_settled := np.array_equal(earlier, inliers):
            break
    mask[table.used] = inliers

    # A level that one row holds against the others could as well have gone to any of those.
    moved = _influence(table, _independent(table, _inliers_first(inliers, rng))) != 0
    is_tied = np.any((np.sum(moved & inliers, axis=1) <= 1) & np.any(moved & ~inliers, axis=1))
    status = int(fitted.status) or (Status.OK if is_settled else Status.NOT_CONVERGED)
    if not status and (is_tied or not is_sure or judged.status == Status.LOW_CONFIDENCE):
        status = Status.LOW_CONFIDENCE
    return Robust(fitted.params.coef, fitted.params.intercept, status, mask, threshold, trials)
