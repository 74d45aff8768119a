"""Try shapes through random samples, until each problem has probably seen a clean one."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

from .._arrays.aliases import Array, Namespace
from .._arrays.trees import concatenate, count_problems, map_arrays
from .._engine import Engine
from .._models.model import Model
from .._models.sampling import Pool, Table, draw, draw_samples, gather, with_replacement
from .scoring import Evidence

_FIRST_ROUND, _LARGEST_ROUND = 32, 1024


class Budget(NamedTuple):
    confidence: float
    max_trials: int
    seed: int
    stream: int = 0
    """Which of the seed's searches this is."""


class Best(NamedTuple):
    """The leading candidates so far, along axis 1."""

    params: Any
    notes: Array
    """What the judge made of each. The first are its merits, and are negative for no shape."""
    trials: Array
    counted: Array
    """The trials whose samples were not degenerate."""


class Judge(Protocol):
    """A named tuple of what it needs to know about each problem."""

    @property
    def kept(self) -> tuple[int, ...]:
        """How many candidates to keep by each merit."""

    def rate(
        self, engine: Engine, model: Model, params: Any, best: Best | None
    ) -> tuple[Any, Array]:
        """The candidates that are worth keeping, and the notes on them."""

    def needed(self, engine: Engine, best: Best, size: int, confidence: float) -> Array:
        """How many counted trials each problem should have."""


def search(
    engine: Engine,
    model: Model,
    data: Any,
    pool: Pool,
    judge: Judge,
    sound: Array,
    budget: Budget,
    best: Best | None = None,
) -> Best:
    """Given the `best` of an earlier search, each problem goes on from where that one stopped."""
    xp, size = engine.xp, model.sample_size(data)
    table, rounds = Table(engine, budget.seed, 2 * budget.stream), _round_sizes(budget.max_trials)
    numbers = table.next(done := next(rounds), size)
    if best is None:
        best = _play(engine.for_subset(), model, data, pool, judge, numbers, None)
    active = sound
    for trials in rounds:
        active = active & ~has_enough(xp, best, judge.needed(engine, best, size, budget.confidence))
        if not xp.any(active):
            break
        due, numbers = active & (best.trials == done), table.next(trials, size)
        best = engine.update(due, best, _play, model, data, pool, judge, numbers, best)
        done += trials
    return best


def has_enough(xp: Namespace, best: Best, needed: Array) -> Array:
    return xp.astype(best.counted, needed.dtype) >= needed


def trials_needed(
    xp: Namespace, inliers: Array, rows: Array, size: int, confidence: float
) -> Array:
    """For a sample of inliers alone to come up with that confidence, drawn without replacement."""
    drawn = xp.arange(size, dtype=inliers.dtype, device=inliers.device)
    inliers, rows = inliers[:, None] - drawn, xp.astype(rows, inliers.dtype)[:, None] - drawn
    clean = xp.prod(
        xp.where(inliers > 0, xp.where(inliers < rows, inliers / rows, 1.0), 0.0), axis=1
    )
    # A small chance would vanish from 1 - clean.
    needed = xp.where(clean > 0, math.log1p(-confidence) / xp.log1p(-clean), xp.inf)
    return xp.where(needed < 1, 1.0, needed)


def _round_sizes(max_trials: int) -> Iterator[int]:
    """Each round doubles the trials so far."""
    done = 0
    while done < max_trials:
        trials = min(max(done, _FIRST_ROUND), _LARGEST_ROUND, max_trials - done)
        yield trials
        done += trials


def _play(
    engine: Engine,
    model: Model,
    data: Any,
    pool: Pool,
    judge: Judge,
    numbers: Array,
    best: Best | None,
) -> Best:
    held = numbers.shape[1] * numbers.shape[2] * sum(math.prod(array.shape[2:]) for array in data)
    return engine.in_batches(held // 4, _round, model, data, pool, judge, numbers, best)


def _round(
    engine: Engine,
    model: Model,
    data: Any,
    pool: Pool,
    judge: Judge,
    numbers: Array,
    best: Best | None,
) -> Best:
    xp, count, trials = engine.xp, count_problems((data, pool, judge)), numbers.shape[1]
    proposed = model.propose(engine, draw_samples(xp, data, pool, numbers, count))
    params, counts, admitted = map_arrays(
        lambda x: xp.reshape(x, (count, trials, *x.shape[1:])), proposed
    )
    if admitted is not None and count:
        params, _ = chosen_first(xp, params, admitted)
    counted = xp.astype(xp.count_nonzero(counts, axis=1), xp.int32)
    tried, rated = xp.full_like(counted, trials), judge.rate(engine, model, params, best)
    if best is None:
        # However few candidates there are, places that hold no shape make up the number.
        spare = gather(
            xp, rated, xp.zeros((1, max(judge.kept)), dtype=xp.int32, device=engine.device)
        )
        earlier = spare[0], xp.full_like(spare[1], -1.0)
    else:
        tried, counted, earlier = tried + best.trials, counted + best.counted, best[:2]
    rated = concatenate(xp, [earlier, rated], axis=1)
    return Best(*gather(xp, rated, _leaders(xp, rated[1], judge.kept)), tried, counted)


def chosen_first(xp: Namespace, params: Any, chosen: Array) -> tuple[Any, Array]:
    """As few candidates as hold each problem's chosen ones, and which of them those are."""
    most = max(int(xp.max(xp.count_nonzero(chosen, axis=1))), 1)
    order = xp.argsort(xp.astype(~chosen, xp.int8), axis=1, stable=True)
    return gather(xp, (params, chosen), order[:, :most])


def _leaders(xp: Namespace, notes: Array, kept: tuple[int, ...]) -> Array:
    """The earliest wins a tie."""
    leaders = []
    for column, wanted in enumerate(kept):
        merits = notes[..., column]
        if wanted == 1:
            leaders.append(xp.argmax(merits, axis=1, keepdims=True))
            continue
        order = xp.argsort(-merits, axis=1, stable=True)
        leaders.append(order[:, :wanted])
    return xp.concat(leaders, axis=1)


def preview_of(
    engine: Engine, evidence: Evidence, pool: Pool, rows: int, budget: Budget
) -> Evidence:
    """All the rows in use if they are no more than `rows`, else so many drawn with replacement."""
    xp, numbers = engine.xp, Table(engine, budget.seed, 2 * budget.stream + 1).next(rows)
    picks, used = with_replacement(xp, numbers, pool), None
    if evidence.used is not None:
        places, size = xp.arange(rows, dtype=xp.int32, device=engine.device), pool.size[:, None]
        picks, used = xp.where((size <= rows) & (places < size), places, picks), places < size
    return draw(xp, evidence._replace(used=None), pool, picks)._replace(used=used)
