"""One problem's search, and the refits that settle it (column form)."""

from typing import Any, NamedTuple

from ..._arrays.aliases import Array, Namespace
from ..._arrays.status import Status, first_status, has_no_answer
from ..._arrays.trees import Params
from ..._engine import Rows
from ..._kernels import Column, Data, Value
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
from ..._linalg.normalisation import frame_of
from ..._solvers.uncertainty import Spread, has_errors
from ..sampling import Job, Sampler, Subset, with_constants
from ..voters import Voters
from . import degensac, lo_ransac
from .a_contrario import beats_chance, is_an_edge
from .ac_ransac import Ladder, Winners
from .box import Box
from .crowds import Crowd, find_crowd
from .local_optimisation import refit
from .mixture import Mixture, choose_threshold, fit_mixture, is_bell_shaped
from .msac import Scale, classify
from .rivals import has_a_rival
from .search import Budget, Progress, trials_needed
from .strays import most_strays, unbent, wary_solver

# The quartiles and the local refits are on at most 2 to this power of the rows.
_PREVIEW_BITS = 9
# An estimated threshold may take in this share of the data's box, or more if it is Gaussian.
_SMALL, _SMALL_BELL = 0.5, 0.8
# A level line is accepted after so many trials, in which a sharp one would probably have shown.
_TRIALS_FOR_A_LEVEL = 512


class Found(NamedTuple):
    """What a search ends with."""

    params: Params
    threshold: Value
    trials: Value
    status: Value
    crowd: Crowd


class Consensus(NamedTuple):
    params: Params
    inliers: Array
    threshold: Array
    rss: Array
    n_inliers: Array
    trials: Array
    status: Array
    is_fit: Array
    crowd: Crowd


def search_and_settle(
    xp: Namespace, job: Job, data: Data, threshold: Value, budget: Budget
) -> Consensus:
    """All of RANSAC, for a given threshold and rows that all have a vote."""
    found = search_voters(xp, job, Voters(data, None, None, None), threshold, budget)
    return settle(xp, job, data, Selection(), found)


def _soundness(
    xp: Namespace, job: Job, data: Data, selection: Selection
) -> tuple[Value, Value | None]:
    """What is wrong with the rows, and their heaviest weight."""
    sigmas = sum(each.is_sigma for each in job.model.inputs.values())
    frame = frame_of(xp, data, selection, fewest_rows=job.size, sigmas=sigmas)
    return frame.status, frame.heaviest


def search_voters(
    xp: Namespace, job: Job, voters: Voters, threshold: Value | None, budget: Budget
) -> Found:
    sampler = Sampler(xp, job, voters, budget.key)
    every = sampler.first(voters.total)
    xp.skip_padding(every.used)
    budget = budget._replace(log_risk=xp.lift(budget.log_risk) * (1 / job.model.usable_share))
    status, heaviest = _soundness(xp, job, every.data, Selection(*every[1:]))
    preview = sampler.preview(_PREVIEW_BITS)
    box = Box.of(xp, preview)
    progress: Progress[Any]
    is_estimated = threshold is None
    if threshold is None:
        progress, params, trial, threshold, trusted = _estimate(
            sampler, box, heaviest, budget, status == Status.OK
        )
        is_found = progress.best.nearest.merit > -xp.inf
    else:
        status = xp.where(has_bad_weights(xp, threshold, threshold), Status.INVALID_WEIGHTS, status)
        scale = Scale(threshold, heaviest)
        progress = lo_ransac.find_best(sampler, box, preview, scale, budget, status == Status.OK)
        params, trial, is_found = progress.best.params, progress.best.trial, progress.best.gain > 0
        trusted = progress.has_enough & beats_chance(
            sampler, box, params, threshold, progress.trials
        )
    crowd = find_crowd(sampler, params, trial, threshold)
    crowd = crowd._replace(row=xp.where(is_found, crowd.row, -1))
    params, is_open = degensac.resolve(
        sampler, params, Scale(threshold, heaviest), budget, is_found, is_estimated
    )
    params = unbent(xp, job, params, preview, threshold, is_found)
    trusted = trusted & ~has_a_rival(sampler, params, threshold, is_found & trusted)
    status = first_status(
        xp,
        (status != Status.OK, status),
        (~is_found & (progress.counted == 0), Status.DEGENERATE),
        (~is_found, Status.NO_SOLUTION),
        (is_open, Status.NOT_UNIQUE),
        (~trusted | (crowd.row >= 0), Status.LOW_CONFIDENCE),
    )
    return Found(params, threshold, progress.trials, status, crowd)


_Stage = tuple[Progress[Winners], Value, Mixture, Value]
"""The search, its next limit of trials, the noise so far, and whether that is bell-shaped."""


def _estimate(
    sampler: Sampler, box: Box, heaviest: Value | None, budget: Budget, sound: Value
) -> tuple[Progress[Winners], Params, Value, Value, Value]:
    """The search, the params, their trial, the threshold, and whether they can be trusted."""
    xp, job, ladder = sampler.xp, sampler.job, Ladder(sampler, box)
    first_limit = budget.max_trials
    if may_be_level := job.is_regression and job.components == 1:
        needed = trials_needed(
            xp, 0.5 * (ladder.size + job.size), ladder.size, job.size, budget.log_risk
        )
        needed = xp.minimum(at_least(xp, needed + 1, _TRIALS_FOR_A_LEVEL), 2.0**30)
        first_limit = xp.minimum(xp.astype(needed, xp.int32), first_limit)

    def stage(state: _Stage) -> tuple[_Stage, Value]:
        progress, limit, _, _ = state
        progress = ladder.search(progress, budget, limit, True)
        mixture = fit_mixture(ladder, progress.best, ladder.is_significant(progress))
        is_bell = is_bell_shaped(ladder, mixture) if job.components == 1 else xp.lift(False)
        # Few samples hold every level of a rare category.
        is_tried = 2 * progress.counted >= first_limit
        unfinished = (
            ~(is_bell & is_tried) & ~progress.has_enough & (progress.trials < budget.max_trials)
        )
        return (progress, budget.max_trials, mixture, is_bell), may_be_level and unfinished

    nothing = Mixture(sampler.no_shape, 0, xp.nan, xp.nan)
    progress, _, mixture, is_bell = xp.repeat(
        stage, (Progress(ladder.nothing), first_limit, nothing, False), sound
    )
    params, threshold = choose_threshold(ladder, mixture, heaviest)
    is_small = (threshold / ladder.whole) ** job.components <= xp.where(
        is_bell, _SMALL_BELL, _SMALL
    )
    is_sharp = (is_small & ~is_an_edge(sampler, params, threshold)) | progress.best.is_exact
    stands_out = is_sharp & (progress.counted >= ladder.needed(progress, budget))
    is_level = is_bell & may_be_level
    # A threshold that grew to cover a shape outside the constraint means nothing.
    return progress, params, mixture.trial, threshold, ~mixture.refused & (stands_out | is_level)


def settle(xp: Namespace, job: Job, data: Data, selection: Selection, found: Found) -> Consensus:
    data = with_constants(xp, job, data)
    unsound, heaviest = _soundness(xp, job, data, selection)
    unsound = xp.where(found.status == Status.INVALID_WEIGHTS, found.status, unsound)
    sound, params, threshold = unsound == Status.OK, found.params, found.threshold
    subset = Subset(data, selection.weights, rows_in_use(xp, selection, flat_columns(data)))
    xp.skip_padding(subset.used)
    if hasattr(params, "spread"):
        params = params._replace(spread=job.solver.unknown_spread(job.model.freedom(params)))
    wanted = sound & ~has_no_answer(found.status)
    params, status, is_fit, is_unsettled, _ = refit(
        xp, job, params, subset, Scale(threshold, heaviest), wanted
    )
    residual, inliers = classify(xp, job.model, params, subset, threshold)
    is_open = found.status == Status.NOT_UNIQUE
    is_fit = is_fit & ~is_open
    admitted = xp.lift(job.model.admits(xp, params, data, inliers, subset.used, threshold))
    status = first_status(
        xp,
        (~sound, unsound),
        (~wanted, found.status),
        (~has_no_answer(status) & ~admitted, Status.NO_SOLUTION),
        (~has_no_answer(status) & is_open, Status.NOT_UNIQUE),
        (status != Status.OK, status),
        (is_unsettled, Status.NOT_CONVERGED),
        (found.status != Status.OK, found.status),
    )
    failed = has_no_answer(status)
    params = each_leaf(lambda x: xp.where(failed, xp.nan, x), params)
    inliers = inliers & ~failed
    weighted = residual if subset.weights is None else residual * subset.weights
    rss, size = (
        xp.where(failed, xp.nan, total(xp, select(xp, inliers, weighted * residual))),
        count(xp, inliers),
    )
    if has_errors(params):
        spread = params.spread
        if solver := wary_solver(job):
            most = xp.where(failed, 0, most_strays(xp, (residual / threshold) ** 2, subset.used))
            spread = solver.wary_spread(xp, params, data, Selection(subset.weights, inliers), most)
        spread = _widened(xp, spread, residual, subset.used, threshold, size)
        params = params._replace(spread=spread)
    trials = xp.where(sound, found.trials, 0)
    crowd = found.crowd._replace(row=xp.where(sound, found.crowd.row, -1))
    return Consensus(params, Rows(inliers), threshold, rss, size, trials, status, is_fit, crowd)


def _widened(
    xp: Namespace,
    spread: Spread,
    residual: Column,
    used: Column | None,
    threshold: Value,
    inliers: Value,
) -> Spread:
    """Widen a spread to the sandwich variance of the skipped mean.

    Rows at the threshold follow the shape as it moves, and so hold it less than a fit assumes.
    Their density there is measured in a band.
    """
    size = xp.abs(residual)
    edge = 2.0 * count(xp, all_of([size > 0.75 * threshold, size < 1.25 * threshold, used]))
    return spread.with_noise(spread.noise / at_least(xp, 1.0 - edge / inliers, 0.1))
