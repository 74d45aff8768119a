"""One RANSAC search and its refits, on flattened problems."""

import math
from typing import Any, NamedTuple

from .._arrays.aliases import Array
from .._arrays.shapes import contiguous
from .._arrays.status import Status, first_status, has_no_answer
from .._arrays.trees import blank_problems, count_problems, map_arrays
from .._engine import Engine
from .._kernels.rows import Selection
from .._kernels.summary import has_bad_weights
from .._linalg.frame import Data, measure
from .._models.model import Model
from .._models.sampling import make_pool, mask_in_use
from . import background, given_threshold
from .noise import Rowset, estimate_threshold
from .refit import refit
from .scoring import Evidence, Scale
from .search import Budget, has_enough, preview_of, search

# A threshold is estimated from at most so many rows.
_ROWS_FOR_A_THRESHOLD = 4096


class Consensus(NamedTuple):
    params: Any
    inliers: Array
    threshold: Array
    rss: Array
    n_inliers: Array
    trials: Array
    status: Array
    is_fit: Array


def find_consensus(
    engine: Engine,
    model: Model,
    data: Data,
    selection: Selection,
    threshold: Array | None,
    budget: Budget,
) -> Consensus:
    elements = sum(math.prod(array.shape[1:]) for array in data)
    return engine.in_batches(elements // 8, _find, model, data, selection, threshold, budget)


def _find(
    engine: Engine,
    model: Model,
    data: Data,
    selection: Selection,
    threshold: Array | None,
    budget: Budget,
) -> Consensus:
    xp, count, size = (
        engine.xp,
        count_problems((data, selection, threshold)),
        model.sample_size(data),
    )
    # Samples are gathered from flattened rows, again in every round.
    data, selection = map_arrays(lambda x: contiguous(xp, x), (data, selection))
    sigmas = sum(each.is_sigma for each in model.inputs.values())
    frame = measure(engine, data, selection, fewest_rows=size, sigmas=sigmas)
    unsound = frame.status + xp.zeros((count,), dtype=xp.int32, device=engine.device)
    if threshold is not None:
        unsound = xp.where(
            has_bad_weights(xp, threshold, threshold), Status.INVALID_WEIGHTS, unsound
        )
    sound = unsound == Status.OK
    evidence = Evidence(data, selection.weights, mask_in_use(engine, data, selection))
    pool = make_pool(engine, evidence.used, evidence.rows)

    given = threshold is not None
    if threshold is None:
        some = evidence
        if evidence.rows > _ROWS_FOR_A_THRESHOLD:
            some = preview_of(engine, evidence, pool, _ROWS_FOR_A_THRESHOLD, budget)
        chance, distinct, floor = background.make_judge(engine, model, some)
        best = search(engine, model, data, pool, chance, sound, budget)
        found = sound & (best.notes[:, 0, 0] >= 0)
        rows, significant = (
            Rowset(some, distinct, frame.heaviest, floor),
            chance.is_significant(xp, best),
        )
        params, threshold, admitted = estimate_threshold(
            engine, model, best, significant, found, rows
        )
        # A threshold that grew to cover a shape outside the constraint means nothing.
        needed = xp.where(
            admitted, chance.needed(engine, best, size, budget.confidence, fewest=1), xp.inf
        )
        scale = Scale(xp.where(found, threshold, xp.nan), frame.heaviest)
    else:
        scale = Scale(threshold, frame.heaviest)
        msac = given_threshold.make_judge(engine, model, evidence, scale, pool, budget)
        best, params, notes = given_threshold.search_and_optimise(
            engine, model, pool, msac, sound, budget
        )
        found = sound & (notes[:, 0] >= 0)
    params, verdict, status, unsettled, is_fit = refit(
        engine, model, params, evidence, scale, found
    )
    if given:
        proven = xp.maximum(notes[:, 1], verdict.support)
        needed = msac._replace(proven=proven).needed(engine, best, size, budget.confidence)

    status = engine.redo(sound & ~found, status, _why_none, model, data, selection, status)
    status = first_status(
        xp,
        (~sound, unsound),
        (status != Status.OK, status),
        (unsettled, Status.NOT_CONVERGED),
        (~has_enough(xp, best, needed), Status.LOW_CONFIDENCE),
    )
    failed = has_no_answer(status)
    params, rss = blank_problems(xp, failed, (params, verdict.rss))
    return Consensus(
        params,
        verdict.inliers & ~failed[:, None],
        scale.threshold + xp.zeros_like(rss),
        rss,
        xp.where(failed, 0, verdict.n_inliers),
        xp.where(sound, best.trials, 0),
        status,
        is_fit,
    )


def _why_none(
    engine: Engine, model: Model, data: Data, selection: Selection, status: Array
) -> Array:
    """No sample gave a shape. Either the rows define none, or the model admits none."""
    degenerate = model.fit(engine, data, selection).status == Status.DEGENERATE
    return engine.xp.where(
        degenerate, Status.DEGENERATE, engine.xp.full_like(status, Status.NO_SOLUTION)
    )
