"""Try shapes through random samples, until each problem has probably seen a clean one."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from .._arrays.aliases import Array, Namespace
from .._arrays.trees import count_problems, map_arrays, where_problems
from .._engine import Engine
from .._models.protocol import Model
from .sampling import Pool, Table, draw, gather, with_replacement, without_replacement
from .scoring import Evidence, Scale, score

_FIRST_ROUND, _LARGEST_ROUND = 32, 1024
# A problem of many rows tries each candidate on this many first.
_PREVIEW_ROWS, _FEWEST_TO_PREVIEW = 1024, 4096
# No row gains more than 1, so the root of a preview's gain has a standard deviation below 0.5.
# A candidate this far behind another is the better of the two less than once in 4,000 times.
_PREVIEW_MARGIN = 2.5


class Problem(NamedTuple):
    evidence: Evidence
    scale: Scale
    pool: Pool


class Best(NamedTuple):
    params: Any
    gain: Array
    """Negative while no sample has given a shape."""
    n_inliers: Array
    trials: Array
    valid_trials: Array


def search(
    engine: Engine,
    model: Model,
    problem: Problem,
    sound: Array,
    confidence: float,
    max_trials: int,
    seed: int,
) -> Best:
    xp, data = engine.xp, problem.evidence.data
    size, table, preview = model.sample_size(data), Table(engine, seed, 0), None
    if data[0].shape[1] >= _FEWEST_TO_PREVIEW:
        picks = with_replacement(xp, Table(engine, seed, 1).next(_PREVIEW_ROWS), problem.pool)
        preview = draw(xp, problem.evidence._replace(used=None), problem.pool, picks)

    rounds, active = _round_sizes(max_trials), sound
    best = _play(engine.for_subset(), model, problem, preview, table.next(next(rounds), size), None)
    for trials in rounds:
        active = active & ~is_confident(xp, best, best.n_inliers, problem.pool, size, confidence)
        if not xp.any(active):
            break
        numbers = table.next(trials, size)
        best = engine.redo(active, best, _play, model, problem, preview, numbers, best)
    return best


def _round_sizes(max_trials: int) -> Iterator[int]:
    """Each round doubles the trials so far."""
    done = 0
    while done < max_trials:
        trials = min(max(done, _FIRST_ROUND), _LARGEST_ROUND, max_trials - done)
        yield trials
        done += trials


def is_confident(
    xp: Namespace, best: Best, n_inliers: Array, pool: Pool, sample_size: int, confidence: float
) -> Array:
    """Whether a sample of inliers alone would have come up by now, with that confidence."""
    dtype = best.gain.dtype
    drawn = xp.arange(sample_size, dtype=dtype, device=best.gain.device)
    inliers, rows = (xp.astype(each, dtype)[:, None] - drawn for each in (n_inliers, pool.size))
    clean = xp.prod(xp.where(inliers > 0, inliers / rows, 0.0), axis=1)
    # A small chance would vanish from 1 - clean.
    return xp.astype(best.valid_trials, dtype) * xp.log1p(-clean) <= math.log1p(-confidence)


def _play(
    engine: Engine,
    model: Model,
    problem: Problem,
    preview: Evidence | None,
    numbers: Array,
    best: Best | None,
) -> Best:
    _, trials, size = numbers.shape
    data = problem.evidence.data
    # A trial holds its sample, and a score for each block of rows.
    held = size * sum(math.prod(array.shape[2:]) for array in data) + data[0].shape[1] // 256
    return engine.in_batches(trials * held // 4, _round, model, problem, preview, numbers, best)


def _round(
    engine: Engine,
    model: Model,
    problem: Problem,
    preview: Evidence | None,
    numbers: Array,
    best: Best | None,
) -> Best:
    xp, count, (_, trials, size) = engine.xp, count_problems(problem), numbers.shape
    evidence, scale, pool = problem
    picks = without_replacement(xp, numbers, pool)
    samples = draw(xp, evidence.data, pool, xp.reshape(picks, (picks.shape[0], trials * size)))

    def as_problems(array: Array) -> Array:
        array = xp.broadcast_to(array, (count, *array.shape[1:]))
        return xp.reshape(array, (count * trials, size, *array.shape[2:]))

    proposed = model.propose(engine, map_arrays(as_problems, samples))
    params, valid = map_arrays(lambda x: xp.reshape(x, (count, trials, *x.shape[1:])), proposed)
    valid_trials = xp.astype(xp.count_nonzero(valid, axis=1), xp.int32)
    tried = xp.full_like(valid_trials, trials)
    if best is not None:
        tried, valid_trials = tried + best.trials, valid_trials + best.valid_trials

    if preview is not None and count:
        valid = _promising(engine, model, params, valid, problem, preview, best)
        most = int(xp.max(xp.count_nonzero(valid, axis=1)))
        if most == 0 and best is not None:
            return best._replace(trials=tried, valid_trials=valid_trials)
        order = xp.argsort(xp.astype(~valid, xp.int8), axis=1, stable=True)
        params, valid = gather(xp, (params, valid), order[:, : max(most, 1)])
    gain, inliers = score(engine, model, params, evidence, scale)
    gain = xp.where(valid, gain, -1.0)
    winner = gather(xp, (params, gain, inliers), xp.argmax(gain, axis=1, keepdims=True))
    found = map_arrays(lambda array: array[:, 0, ...], winner)
    if best is not None:
        found = where_problems(xp, found[1] > best.gain, found, best[:3])
    return Best(*found, tried, valid_trials)


def _promising(
    engine: Engine,
    model: Model,
    params: Any,
    valid: Array,
    problem: Problem,
    preview: Evidence,
    best: Best | None,
) -> Array:
    """The candidates that the preview cannot rule out."""
    xp = engine.xp
    gain = xp.where(valid, score(engine, model, params, preview, problem.scale)[0], 0.0)
    leader = xp.max(gain, axis=1)
    if best is not None:
        share = _PREVIEW_ROWS / xp.astype(problem.pool.size, gain.dtype)
        leader = xp.maximum(leader, best.gain * share)
    return valid & ~(xp.sqrt(gain) + _PREVIEW_MARGIN < xp.sqrt(leader)[:, None])
