"""Iteratively reweighted least squares, for one problem (column form)."""

from functools import partial
from typing import NamedTuple

from ..._arrays.aliases import Namespace
from ..._arrays.status import Status, first_status, has_no_answer
from ..._arrays.trees import Params
from ..._engine import KernelNamespace, repays_width
from ..._kernels import Column, Data, Value
from ..._kernels.rows import (
    Selection,
    all_of,
    either,
    flat_columns,
    largest,
    rows_in_use,
    select,
    total,
)
from ..._solvers.implicit.stationary import without_spread
from ..._solvers.robust import MedianScale, RobustLoss, Scale
from ..._solvers.solver import Fitted
from ..sampling import Job, solver_of, with_constants

# Huber's weights can creep: the telephone data takes 150, and few rows a parameter thousands.
MAX_ITERATIONS = 4000
_ROUNDINGS = 4
# After so many small steps that were not the smallest yet, only rounding still moves the fit.
_PATIENCE = 4
# Two steps that reach so many times as far as the second one are heading somewhere.
_ONWARD = 1.5
# With this part of a falling weight, outliers settle only what the other rows leave open.
_FAINT = 1e-3


class Stage(NamedTuple):
    """What is minimised."""

    loss: RobustLoss
    scale: Scale | None
    """How the scale follows the residuals, unless it is held."""


class Estimate(NamedTuple):
    params: Params
    scale: Value
    status: Value


class Residuals(NamedTuple):
    """Those of some params, times the roots of the weights."""

    signed: Column
    sizes: Column
    """One that is undefined is infinite."""
    used: Column | None

    @classmethod
    def of(
        cls, xp: Namespace, job: Job, params: Params, data: Data, selection: Selection
    ) -> "Residuals":
        signed = job.model.residual(xp, params, data)
        signed = signed if selection.weights is None else signed * xp.sqrt(selection.weights)
        # A model may take more for a gap than NaN, as that of logarithms does.
        is_defined = signed == signed
        used = rows_in_use(xp, selection, flat_columns(data))
        used = all_of([used, is_defined if selection.omit else None])
        return cls(signed, xp.where(is_defined, xp.abs(signed), xp.inf), used)

    def weights(self, xp: Namespace, loss: RobustLoss, scale: Value) -> Column:
        return loss.weight(xp, self.sizes * (1.0 / scale))

    def mean_square(self, xp: Namespace, weights: Column, column: Column) -> Value:
        """With the squared weights, under which no outlier counts for much."""
        weighted = xp.where(weights > 0, weights * column, 0.0)
        sums = (total(xp, select(xp, self.used, x * x)) for x in (weighted, weights))
        return next(sums) / next(sums)


def objective(
    xp: Namespace,
    job: Job,
    loss: RobustLoss,
    params: Params,
    scale: Value,
    data: Data,
    selection: Selection,
) -> Value:
    """The sum of the loss's terms, in units of the squared scale."""
    _, sizes, used = Residuals.of(xp, job, params, data, selection)
    return total(xp, select(xp, used, loss.term(xp, sizes * (1.0 / scale))))


def reweighted(selection: Selection, residuals: Residuals, weights: Column) -> Selection:
    own = selection.weights
    return Selection(weights if own is None else own * weights, residuals.used)


def _roundings(
    xp: Namespace, job: Job, params: Params, data: Data, selection: Selection, signed: Column
) -> Column:
    """About how far rounding has moved each residual."""
    k, grain = job.response, _ROUNDINGS * float(xp.finfo(signed.dtype).eps)
    if job.is_regression:
        moved = (*data[:k], data[k] * (1.0 + grain), *data[k + 1 :])
        return Residuals.of(xp, job, params, moved, selection).signed - signed
    size = grain * largest(xp, data[k])
    return size if selection.weights is None else size * xp.sqrt(selection.weights)


def floor_of(
    xp: Namespace, job: Job, estimate: Estimate, data: Data, selection: Selection, loss: RobustLoss
) -> Value:
    """The least scale. Where most rows fit exactly, it keeps their rounding from counting."""
    tiny = float(xp.finfo(xp.dtype).smallest_normal)
    found = Residuals.of(xp, job, estimate.params, data, selection)
    weights = found.weights(xp, loss, estimate.scale)
    roundings = xp.abs(_roundings(xp, job, estimate.params, data, selection, found.signed))
    is_near = all_of([weights > 0, roundings < xp.inf, found.used])
    mean = total(xp, select(xp, is_near, weights * weights * roundings))
    mean = mean / total(xp, select(xp, is_near, weights * weights))
    return xp.where(mean > tiny**0.8, mean, tiny**0.8)


def rescaled(
    xp: Namespace, job: Job, stage: Stage, old: Estimate, data: Data, selection: Selection
) -> tuple[Estimate, Value]:
    """The estimate with the scale of its own residuals, and the floor of that."""
    floor = floor_of(xp, job, old, data, selection, stage.loss)
    if stage.scale is None:
        return old, floor
    _, sizes, used = Residuals.of(xp, job, old.params, data, selection)
    scale = stage.scale.of(xp, sizes, used, old.scale, floor)
    return old._replace(scale=xp.maximum(scale, floor)), floor


def refit(
    xp: Namespace, job: Job, data: Data, selection: Selection, near: Params | None, roughly: bool
) -> Fitted:
    """The solver's fit. A constraint that can only reject it is left for the end."""
    fitted = solver_of(job).fit(xp, with_constants(xp, job, data), selection, near, roughly)
    return job.model.constrain(xp, fitted) if job.model.limits or roughly else fitted


def _unless_collapsing(
    xp: Namespace, job: Job, stage: Stage, found: Estimate, data: Data, selection: Selection
) -> Estimate:
    """The limit of a scale that sinks for ever, as the rows within the cutoff fit exactly."""
    residuals = Residuals.of(xp, job, found.params, data, selection)
    is_within = residuals.sizes <= stage.loss.cutoff * found.scale
    core = reweighted(selection, residuals, xp.astype(is_within, xp.dtype))
    params, _, _, status = refit(xp, job, data, core, found.params, False)
    exact = Estimate(without_spread(params), found.scale, xp.lift(status))
    exact, floor = rescaled(xp, job, stage, exact, data, selection)
    is_sinking = rescaled(xp, job, stage, found, data, selection)[0].scale < found.scale
    is_limit = is_sinking & (exact.status == Status.OK) & (exact.scale <= floor)
    limit: Estimate = either(xp, is_limit, exact, found)
    return limit


class _Progress(NamedTuple):
    estimate: Estimate
    earlier: Params
    """The params one step before."""
    least: Value
    """The smallest step so far, in units of the scale."""
    stale: Value
    steps: Value
    was_open: Value
    """Whether the rows that count have left a coefficient open."""


@repays_width
def settle(
    xp: KernelNamespace,
    job: Job,
    stage: Stage,
    start: Estimate,
    data: Data,
    selection: Selection,
    rough_steps: int = 0,
) -> Estimate:
    """Reweight until the residuals stop moving, or for some rough steps.

    The scale of the `start` is a guess, or inf.
    """
    eps, limit = float(xp.finfo(xp.dtype).eps), rough_steps or MAX_ITERATIONS
    tolerance = 1e-3 if rough_steps else eps**0.7
    # A sample often misses a rare category, whose rows then all pass for outliers.
    fills_in = bool(rough_steps) and job.solver.is_convex

    def signed(params: Params) -> Column:
        return Residuals.of(xp, job, params, data, selection).signed

    def step(state: _Progress) -> tuple[_Progress, Value]:
        old, floor = rescaled(xp, job, stage, state.estimate, data, selection)
        before = Residuals.of(xp, job, old.params, data, selection)
        weights = before.weights(xp, stage.loss, old.scale)
        pulls = weights
        if fills_in:
            faint = _FAINT * (old.scale / xp.maximum(before.sizes, old.scale)) ** 2
            pulls = xp.where(state.was_open & (weights == 0), faint, weights)
        weighted = reweighted(selection, before, pulls)
        fitted = refit(xp, job, data, weighted, old.params, bool(rough_steps))
        params, failed = without_spread(fitted.params), has_no_answer(fitted.status)

        def distance(residuals: Column) -> Value:
            moves = (signed(params) - residuals) * (1.0 / old.scale)
            return xp.sqrt(before.mean_square(xp, weights, moves))

        change, grain = distance(before.signed), floor / old.scale
        is_small = (change >= state.least) & (change < eps**0.35 + 256 * grain)
        # Past a saddle, or along a plateau, small steps add up. Those of rounding do not.
        is_stale = xp.when(
            is_small, lambda: distance(signed(state.earlier)) < _ONWARD * change, False
        )
        stale = xp.where(change < state.least, 0, state.stale + xp.astype(is_stale, xp.int32))
        going = ~failed & (change > tolerance + grain) & (stale < _PATIENCE)
        is_open = state.was_open | (fitted.status == Status.RANK_DEFICIENT)
        going = going | (is_open & ~state.was_open) if fills_in else going
        status = first_status(xp, (failed, fitted.status), (going, Status.NOT_CONVERGED))
        new = Estimate(either(xp, failed, old.params, params), old.scale, status)
        least, steps = xp.minimum(state.least, change), state.steps + 1
        return _Progress(new, old.params, least, stale, steps, is_open), going & (steps < limit)

    begun = _Progress(start, start.params, xp.inf, 0, 0, False)
    found = xp.repeat(step, begun, ~has_no_answer(start.status)).estimate
    if isinstance(stage.scale, MedianScale):
        is_unsettled = found.status == Status.NOT_CONVERGED
        if xp.is_whole and not job.solver.is_narrow:
            # A second wide fit would double the wait for the compiler, and is seldom needed.
            xp.require(~is_unsettled)
        else:
            limit_of = partial(_unless_collapsing, xp, job, stage, found, data, selection)
            found = xp.when(is_unsettled, limit_of, found)
    is_late = (found.status == Status.OK) & (start.status == Status.NOT_CONVERGED)
    return found._replace(status=xp.where(is_late, start.status, found.status))
