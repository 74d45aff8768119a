"""Find the best shape for a given threshold."""

from typing import Any, NamedTuple

from .._arrays.aliases import Array, Namespace
from .._arrays.trees import concatenate, map_arrays, repeat_problems, take_rows
from .._engine import Engine
from .._kernels.rows import Selection, all_of, at_least
from .._models.model import Model
from .._models.sampling import Pool, gather
from .refit import checked_fit
from .scoring import Evidence, Scale, classify, score
from .search import Best, Budget, chosen_first, preview_of, search, trials_needed

# A problem of many rows tries each candidate on this many first.
_PREVIEW_ROWS, _FEWEST_TO_PREVIEW = 1024, 4096
# No row gains more than 1, so the root of a preview's gain has a standard deviation below 0.5.
# A candidate this far behind another is the better of the two less than once in 4,000 times.
_PREVIEW_MARGIN = 2.5
# A shape through a few noisy rows misses many of its inliers, so its first refits reach farther.
_WIDENINGS = (8.0, 4.0, 2.0, 1.0)
# The first quarter of the leaders may always be optimised, and the rest after so many trials.
_LONG_SEARCH = 1024
# A leader would end where the first did, unless so much of its support lies outside that one's.
_DISTINCT = 0.05


class Msac(NamedTuple):
    """The `Judge`. Its notes are the gain and the support."""

    evidence: Evidence
    preview: Evidence | None
    scale: Scale
    size: Array
    heaviest_first: Array | None
    """The running total of the weights in that order, in units of the heaviest."""
    kept: tuple[int]
    share: float = 1.0
    """Of the trials that the leader's support asks for."""
    proven: Array | None = None
    """The support of a shape that was optimised."""

    def rate(
        self, engine: Engine, model: Model, params: Any, best: Best | None
    ) -> tuple[Any, Array]:
        xp, hopeful = engine.xp, None
        if self.preview is not None and params.anchor.shape[0]:
            gain = score(engine, model, params, self.preview, self.scale)[..., 0]
            leader = xp.max(gain, axis=1)
            if best is not None:
                share = _PREVIEW_ROWS / at_least(
                    xp, xp.astype(self.size, gain.dtype), _PREVIEW_ROWS
                )
                leader = xp.maximum(leader, best.notes[:, 0, 0] * share)
            hopeful = ~(xp.sqrt(gain) + _PREVIEW_MARGIN < xp.sqrt(leader)[:, None])
            params, hopeful = chosen_first(xp, params, hopeful)
        notes = score(engine, model, params, self.evidence, self.scale)
        usable = notes[..., 1] > 0 if hopeful is None else hopeful & (notes[..., 1] > 0)
        return params, xp.where(usable[..., None], notes, -1.0)

    def needed(self, engine: Engine, best: Best, size: int, confidence: float) -> Array:
        xp, support = engine.xp, best.notes[:, 0, 1]
        support = support if self.proven is None else xp.maximum(support, self.proven)
        return self.share * self.needed_for(xp, support, size, confidence)

    def needed_for(self, xp: Namespace, support: Array, size: int, confidence: float) -> Array:
        """A rival might have the same support in fewer, heavier rows."""
        if self.heaviest_first is not None:
            short = self.heaviest_first < support[:, None] * (
                1 - 16 * float(xp.finfo(support.dtype).eps)
            )
            support = xp.astype(xp.count_nonzero(short, axis=1) + 1, support.dtype)
        return trials_needed(xp, support, self.size, size, confidence)


def make_judge(
    engine: Engine, model: Model, evidence: Evidence, scale: Scale, pool: Pool, budget: Budget
) -> Msac:
    xp, preview, running = engine.xp, None, None
    if evidence.rows >= _FEWEST_TO_PREVIEW:
        preview = preview_of(engine, evidence, pool, _PREVIEW_ROWS, budget)
    if evidence.weights is not None and scale.heaviest is not None:
        weights = xp.where(evidence.used, evidence.weights, 0.0) / scale.heaviest[:, None]
        weights = xp.astype(-xp.sort(-weights, axis=1), engine.widest_dtype)
        running = xp.astype(xp.cumulative_sum(weights, axis=1), engine.dtype)
    # The more rows a sample has, the less its score says about where its refits will end.
    kept = min(4 ** max(model.sample_size(evidence.data) - 2, 0), 16)
    return Msac(evidence, preview, scale, pool.size, running, (kept,))


def search_and_optimise(
    engine: Engine, model: Model, pool: Pool, judge: Msac, sound: Array, budget: Budget
) -> tuple[Best, Any, Array]:
    """Also gives the params and notes of the best shape, before or after a few refits."""
    (kept,), few, data = judge.kept, -(-judge.kept[0] // 4), judge.evidence.data
    # Large samples understate the support, and so overstate the trials. A refit corrects that.
    best = search(engine, model, data, pool, judge._replace(share=1 / few), sound, budget)
    winner = _optimise_some(engine, model, judge, best, slice(1), take_rows(best[:2], slice(1)))
    stages = []
    if few > 1:
        informed = judge._replace(proven=winner[1][:, 0, 1])
        best = search(engine, model, data, pool, informed, sound, budget, best)
        rivals = _has_rivals(engine, model, judge, take_rows(best[:2], slice(few)), winner[0])
        stages.append((rivals, slice(few)))
    if kept > few:
        stages.append((best.trials >= _LONG_SEARCH, slice(few, kept)))
    for wanted, which in stages:
        winner = engine.redo(wanted, winner, _optimise_some, model, judge, best, which, winner)
    params, notes = map_arrays(lambda array: array[:, 0, ...], winner)
    return best, params, notes


def _has_rivals(engine: Engine, model: Model, judge: Msac, leaders: Any, winner: Any) -> Array:
    xp, evidence, scale = engine.xp, judge.evidence, judge.scale
    winner = map_arrays(lambda array: array[:, 0, ...], winner)
    rest = all_of([~classify(engine, model, winner, evidence, scale).inliers, evidence.used])
    outside = score(engine, model, leaders[0], evidence._replace(used=rest), scale)[..., 1]
    return xp.any(outside > _DISTINCT * xp.abs(leaders[1][..., 1]), axis=1)


def _optimise_some(
    engine: Engine, model: Model, judge: Msac, best: Best, which: slice, winner: Any
) -> Any:
    leaders = take_rows(best[:2], which)
    size = leaders[1].shape[1] * (judge.preview or judge.evidence).rows
    return engine.in_batches(size // 4, _optimise, model, judge, leaders, winner)


def _optimise(engine: Engine, model: Model, judge: Msac, leaders: Any, winner: Any) -> Any:
    xp, (count, kept, _) = engine.xp, leaders[1].shape

    evidence, scale = repeat_problems(xp, (judge.preview or judge.evidence, judge.scale), kept)
    params = map_arrays(lambda x: xp.reshape(x, (count * kept, *x.shape[2:])), leaders[0])
    for widening in _WIDENINGS:
        wide = scale._replace(threshold=scale.threshold * widening)
        inliers = classify(engine, model, params, evidence, wide).inliers
        selection = Selection(evidence.weights, inliers)
        params = checked_fit(engine, model, evidence.data, selection, roughly=True).params
    params = map_arrays(lambda x: xp.reshape(x, (count, kept, *x.shape[1:])), params)
    notes = score(engine, model, params, judge.evidence, judge.scale)
    # A leader that the preview ruled out, or that is no shape, is only a place holder.
    both = concatenate(xp, [winner, (params, xp.where(leaders[1] < 0, -1.0, notes))], axis=1)
    return gather(xp, both, xp.argmax(both[1][..., 0], axis=1, keepdims=True))
