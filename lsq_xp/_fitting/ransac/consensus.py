"""One RANSAC search and its refits, on flattened problems."""

import math
from typing import Any, NamedTuple

from ..._arrays.aliases import Array, Namespace
from ..._arrays.status import Status, first_status, has_no_answer
from ..._engine import Engine, Rows
from ..._kernels import Column, Value
from ..._kernels.dual import each_leaf
from ..._kernels.rows import (
    Selection,
    all_of,
    at_least,
    count,
    flat_columns,
    rows_in_use,
    select,
    total,
)
from ..._kernels.summary import has_bad_weights
from ..._linalg.frame import Data, frame_of
from ..._solvers.uncertainty import Spread, unknown
from ..least_squares import fit_problems
from ..sampling import Evidence, Job, Sampler
from ..voters import Voters, are_all_voters, gather_voters, without_crowd, without_repeats
from . import given_threshold, noise
from .box import Box
from .ladder import Ladder
from .refit import refit
from .scoring import Scale, classify, within
from .search import Budget, Progress, trials_needed
from .significance import beats_chance, find_crowd, is_an_edge, most_in_a_crowd

# A search is on at most 2 to this power of the rows: with a threshold, and without.
GIVEN_BITS, _ESTIMATED_BITS = 15, 12
# Its quartiles and local refits are on fewer still.
_PREVIEW_BITS = 9
_MOST_CROWDS = 16
# A search is recorded number by number.
_WIDEST, _LONG_SAMPLE = 1024, 16
_MOST_TRIALS_A_LAUNCH = 2**15
# An estimated threshold may take in this share of the data's box, or more if it is Gaussian.
_SMALL, _SMALL_BELL = 0.5, 0.8
# A level line is accepted after so many trials, in which a sharp one would probably have shown.
_TRIALS_FOR_A_LEVEL = 512


class Found(NamedTuple):
    """What a search ends with."""

    params: Any
    threshold: Value
    trials: Value
    status: Value
    crowd: Value
    """A row that much of the support only repeats, or -1."""


class Consensus(NamedTuple):
    params: Any
    inliers: Array
    threshold: Array
    rss: Array
    n_inliers: Array
    trials: Array
    status: Array
    is_fit: Array
    crowd: Array


def find_consensus(
    engine: Engine, model: Any, data: Data, selection: Selection, threshold: Any, budget: Budget
) -> Consensus:
    """`threshold` is an array, a `Number` or None."""
    problem = Job.of(model, data), data, selection, threshold, budget
    _check_width(problem[0], data)
    if data[0].shape[1] < problem[0].size > _LONG_SAMPLE:
        return _too_few(engine, model, data, selection)
    if threshold is not None and are_all_voters(data, selection, GIVEN_BITS):
        found = _find_among(engine, *problem, None, _MOST_CROWDS)
    else:
        # The voters are a copy, so they are gathered for only some problems at a time.
        found = engine.in_batches(sum(math.prod(x.shape[1:]) for x in data) // 8, _find, *problem)
    spread = getattr(found.params, "spread", None)
    if spread is None or spread.root.shape[1]:
        return found
    inliers = Selection(selection.weights, found.inliers)
    root = problem[0].solver.fit_matrices(engine, data, inliers).params.spread.root
    return found._replace(params=found.params._replace(spread=spread._replace(root=root)))


def _check_width(job: Job, data: Data) -> None:
    columns = sum(math.prod(array.shape[2:]) for array in data)
    if (width := max(columns, job.size * job.components)) > _WIDEST:
        raise ValueError(
            f"A sample of this data has {width:,} numbers to fit, and ransac takes {_WIDEST:,}; "
            "pass fewer columns, or transpose the data to (..., rows, columns)."
        )


def _too_few(engine: Engine, model: Any, data: Data, selection: Selection) -> Consensus:
    """No problem has a sample's worth of rows, which is known without a search."""
    xp, fitted = engine.xp, fit_problems(engine, model, data, selection)
    status = xp.where(fitted.status < Status.TOO_FEW_POINTS, fitted.status, Status.TOO_FEW_POINTS)
    nothing, zero = xp.full_like(fitted.rss, xp.nan), xp.zeros_like(status)
    inliers = xp.zeros((status.shape[0], data[0].shape[1]), dtype=xp.bool, device=engine.device)
    return Consensus(
        fitted.params, inliers, nothing, nothing, zero, zero, status, zero > 0, zero - 1
    )


def _find(
    engine: Engine, job: Job, data: Data, selection: Selection, threshold: Any, budget: Budget
) -> Consensus:
    bits = _ESTIMATED_BITS if threshold is None else GIVEN_BITS
    voters = gather_voters(engine, data, selection, budget.key.value, bits)
    if threshold is None:
        response = job.response if job.is_regression else None
        voters = without_repeats(engine.xp, voters, response, most_in_a_crowd(job.size))
    return _find_among(engine, job, data, selection, threshold, budget, voters, _MOST_CROWDS)


def is_endless(engine: Engine, budget: Budget) -> bool:
    """Whether one launch could keep a GPU for long. Nothing can interrupt a kernel there."""
    return not engine.on_host and budget.max_trials.value > _MOST_TRIALS_A_LAUNCH


def _find_among(
    engine: Engine,
    job: Job,
    data: Data,
    selection: Selection,
    threshold: Any,
    budget: Budget,
    voters: Voters | None,
    crowds: int,
) -> Consensus:
    """A problem whose winner rests on a crowd is done again without it, up to so many times."""
    solve = engine.solve_stepwise if is_endless(engine, budget) else engine.solve
    if voters is None:
        result = solve(search_and_settle, job, Rows(data), threshold, budget)
        voters = Voters(data, None, None, None)
    else:
        found = solve(_search, job, voters.for_kernel(), threshold, budget)
        result = engine.solve(_settle, job, Rows(data), Rows(selection), found)
    if crowds:
        again = job, data, selection, threshold, budget, voters, crowds - 1, result.crowd
        result = engine.redo_unless(result.crowd < 0, result, _find_again, *again, result.threshold)
    return result  # type: ignore[no-any-return]


def _find_again(engine: Engine, job: Job, *arguments: Any) -> Consensus:
    *problem, voters, crowds, row, threshold = arguments
    crowd = engine.solve(_crowd, job, Rows(voters.data), row, threshold)
    voters = without_crowd(engine.xp, voters, crowd, most_in_a_crowd(job.size))
    return _find_among(engine, job, *problem, voters, crowds)  # type: ignore[call-arg]


def _crowd(xp: Namespace, job: Job, data: Data, row: Value, threshold: Value) -> Rows:
    # The row may lie at the rim of its crowd, and what was left of that could win again.
    return Rows(job.model.crowds(xp, data, xp.row(data, row), 2.5 * threshold))


def search_and_settle(
    xp: Namespace, job: Job, data: Data, threshold: Value, budget: Budget
) -> Consensus:
    """All of RANSAC, for a given threshold and rows that all have a vote."""
    found = _search(xp, job, Voters(data, None, None, None), threshold, budget)
    return _settle(xp, job, data, Selection(), found)


def _soundness(
    xp: Namespace, job: Job, data: Data, selection: Selection
) -> tuple[Value, Value | None]:
    """What is wrong with the rows, and their heaviest weight."""
    sigmas = sum(each.is_sigma for each in job.model.inputs.values())
    frame = frame_of(xp, data, selection, fewest_rows=job.size, sigmas=sigmas)
    return frame.status, frame.heaviest


def _search(
    xp: Namespace, job: Job, voters: Voters, threshold: Value | None, budget: Budget
) -> Found:
    sampler = Sampler(xp, job, voters, budget.key)
    status, heaviest = _soundness(xp, job, voters.data, Selection(*sampler.first(voters.total)[1:]))
    preview = sampler.preview(_PREVIEW_BITS)
    box = Box.of(xp, preview)
    if threshold is None:
        progress, params, trial, threshold, trusted = _estimate(
            sampler, box, heaviest, budget, status == Status.OK
        )
        is_found = progress.best.nearest.merit > -xp.inf
    else:
        status = xp.where(has_bad_weights(xp, threshold, threshold), Status.INVALID_WEIGHTS, status)
        scale = Scale(threshold, heaviest)
        progress = given_threshold.find_best(
            sampler, box, preview, scale, budget, status == Status.OK
        )
        params, trial, is_found = progress.best.params, progress.best.trial, progress.best.gain > 0
        trusted = progress.has_enough & beats_chance(
            sampler, box, params, threshold, progress.trials
        )
    inliers = within(xp, job.model, params, sampler.evidence, threshold)
    crowd = xp.where(is_found, find_crowd(sampler, inliers, trial, threshold), -1)
    status = first_status(
        xp,
        (status != Status.OK, status),
        (~is_found & (progress.counted == 0), Status.DEGENERATE),
        (~is_found, Status.NO_SOLUTION),
        (~trusted | (crowd >= 0), Status.LOW_CONFIDENCE),
    )
    return Found(params, threshold, progress.trials, status, crowd)


def _estimate(
    sampler: Sampler, box: Box, heaviest: Value | None, budget: Budget, sound: Value
) -> Any:
    """The search, the params, their trial, the threshold, and whether they can be trusted."""
    xp, job, ladder = sampler.xp, sampler.job, Ladder(sampler, box)
    first_limit = budget.max_trials
    if may_be_level := job.is_regression and job.components == 1:
        needed = trials_needed(
            xp, 0.5 * (ladder.size + job.size), ladder.size, job.size, budget.doubt
        )
        needed = xp.minimum(at_least(xp, needed + 1, _TRIALS_FOR_A_LEVEL), 2.0**30)
        first_limit = xp.minimum(xp.astype(needed, xp.int32), first_limit)

    def stage(state: Any) -> Any:
        progress, limit, _, _ = state
        progress = ladder.search(progress, budget, limit, True)
        mixture = noise.fit_mixture(ladder, progress.best, ladder.is_significant(progress))
        is_bell = noise.is_bell_shaped(ladder, mixture) if job.components == 1 else xp.lift(False)
        # Few samples hold every level of a rare category.
        is_tried = 2 * progress.counted >= first_limit
        unfinished = (
            ~(is_bell & is_tried) & ~progress.has_enough & (progress.trials < budget.max_trials)
        )
        return (progress, budget.max_trials, mixture, is_bell), may_be_level and unfinished

    nothing = noise.Mixture(sampler.no_shape, 0, xp.nan, xp.nan)
    progress, _, mixture, is_bell = xp.repeat(
        stage, (Progress(ladder.nothing), first_limit, nothing, False), sound
    )
    params, threshold = noise.choose_threshold(ladder, mixture, heaviest)
    is_small = (threshold / ladder.whole) ** job.components <= xp.where(
        is_bell, _SMALL_BELL, _SMALL
    )
    is_sharp = (is_small & ~is_an_edge(sampler, params, threshold)) | progress.best.is_exact
    stands_out = is_sharp & (progress.counted >= ladder.needed(progress, budget))
    is_level = is_bell & may_be_level
    # A threshold that grew to cover a shape outside the constraint means nothing.
    return progress, params, mixture.trial, threshold, ~mixture.refused & (stands_out | is_level)


def _settle(xp: Namespace, job: Job, data: Data, selection: Selection, found: Found) -> Consensus:
    unsound, heaviest = _soundness(xp, job, data, selection)
    unsound = xp.where(found.status == Status.INVALID_WEIGHTS, found.status, unsound)
    sound, params, threshold = unsound == Status.OK, found.params, found.threshold
    evidence = Evidence(data, selection.weights, rows_in_use(xp, selection, flat_columns(data)))
    if has_spread := hasattr(params, "spread"):
        params = params._replace(spread=unknown(job.model.freedom(params) * job.solver.is_narrow))
    wanted = sound & ~has_no_answer(found.status)
    params, status, is_fit, is_unsettled, _ = refit(
        xp, job, params, evidence, Scale(threshold, heaviest), wanted
    )
    inliers = classify(xp, job.model, params, evidence, threshold)[1]
    admitted = xp.lift(job.model.admits(xp, params, data, inliers, evidence.used, threshold))
    status = first_status(
        xp,
        (~sound, unsound),
        (~wanted, found.status),
        (~has_no_answer(status) & ~admitted, Status.NO_SOLUTION),
        (status != Status.OK, status),
        (is_unsettled, Status.NOT_CONVERGED),
        (found.status != Status.OK, found.status),
    )
    failed = has_no_answer(status)
    params = each_leaf(lambda x: xp.where(failed, xp.nan, x), params)
    residual, inliers = classify(xp, job.model, params, evidence, threshold)
    weighted = residual if evidence.weights is None else residual * evidence.weights
    rss, size = (
        xp.where(failed, xp.nan, total(xp, select(xp, inliers, weighted * residual))),
        count(xp, inliers),
    )
    if has_spread:
        spread = _widened(xp, params.spread, residual, evidence.used, threshold, size)
        params = params._replace(spread=spread)
    trials, crowd = xp.where(sound, found.trials, 0), xp.where(sound, found.crowd, -1)
    return Consensus(params, Rows(inliers), threshold, rss, size, trials, status, is_fit, crowd)


def _widened(
    xp: Namespace,
    spread: Spread,
    residual: Column,
    used: Column | None,
    threshold: Value,
    inliers: Value,
) -> Spread:
    """Rows at the threshold follow the shape as it moves, and so hold it less than a fit assumes.

    This is the sandwich variance of the skipped mean. Their density there is measured in a band.
    """
    size = xp.abs(residual)
    edge = 2.0 * count(xp, all_of([size > 0.75 * threshold, size < 1.25 * threshold, used]))
    return spread._replace(noise=spread.noise / at_least(xp, 1.0 - edge / inliers, 0.1))
