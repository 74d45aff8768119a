"""Huber's M-estimate from the plain fit, and Yohai's (1987) MM-estimate from a search."""

from typing import Any, NamedTuple

from ..._arrays.aliases import Array, Namespace
from ..._arrays.status import Status, first_status, has_no_answer
from ..._engine import Engine, Rows
from ..._kernels import Data, Number, Value
from ..._kernels.rows import Selection, all_of, either
from ..._models.custom import Start
from ..._models.model import Model
from ..._solvers.implicit.stationary import without_spread
from ..._solvers.robust import Bisquare, Huber, MedianScale, MScale, tuning
from ..._solvers.solver import Fitted, as_a_guess, unless_failed
from ..._solvers.uncertainty import Spread, has_errors
from ..least_squares import fit_problem, fit_problems
from ..sampling import Job
from ..starts import with_a_start
from ..voters import gather_voters
from . import fast_s
from .covariance import Scaling, huber_spread, respread
from .irls import Estimate, Residuals, Stage, objective, refit, reweighted, settle

LossScale = Array | Number | None
"""One for each problem, one for all, or None to have it estimated."""


class Robust(NamedTuple):
    """A robust fit, with all that its covariance and its derivatives take."""

    fitted: Fitted
    """Its spread is still that of the last weighted fit."""
    stages: tuple[Stage, Stage]
    """The one that found the scale, and the one that found the params."""
    scaled: Estimate
    """The end of the former."""
    weighted: Selection
    """The rows and weights of the last fit."""

    @property
    def scaling(self) -> Scaling:
        return Scaling(self.stages[1].loss, self.stages[0].scale, self.scaled)


def stages_of(job: Job, loss: str, is_given: bool) -> tuple[Stage, Stage]:
    """As in `Robust`."""
    constants = tuning(job.components)
    if loss == "huber":
        stage = Stage(Huber(constants.huber), None if is_given else MedianScale(constants.median))
        return stage, stage
    last, chi = Stage(Bisquare(constants.tukey), None), Bisquare(constants.breakdown)
    return last if is_given else Stage(chi, MScale(chi, job.size)), last


def _start(xp: Namespace, plain: Fitted, scale: Value | None) -> Estimate:
    is_bad = xp.lift(False) if scale is None else ~((scale > 0) & (scale < xp.inf))
    status = first_status(
        xp, (is_bad, Status.INVALID_WEIGHTS), (has_no_answer(plain.status), plain.status)
    )
    return Estimate(
        without_spread(plain.params), xp.lift(xp.inf) if scale is None else scale, status
    )


def _plain(xp: Namespace, job: Job, data: Data, selection: Selection) -> Fitted:
    return as_a_guess(refit(xp, job, data, selection, None, False))


def _last_weights(
    xp: Namespace, job: Job, stage: Stage, found: Estimate, data: Data, selection: Selection
) -> Selection:
    residuals = Residuals.of(xp, job, found.params, data, selection)
    weights, used, _ = reweighted(
        selection, residuals, residuals.weights(xp, stage.loss, found.scale)
    )
    is_sound = xp.ones_like(weights, dtype=xp.bool) & ~has_no_answer(found.status)
    return Selection(weights, all_of([used, is_sound]))


def _concluded(
    xp: Namespace,
    job: Job,
    stage: Stage,
    found: Estimate,
    rows: Value,
    last: Fitted,
    data: Data,
    selection: Selection,
) -> Fitted:
    """The `last` weighted fit, with the robust one's rss, count, status and summary."""
    status = first_status(
        xp,
        (has_no_answer(found.status), found.status),
        (last.status != Status.OK, last.status),
        (found.status != Status.OK, found.status),
    )
    terms = objective(xp, job, stage.loss, last.params, found.scale, data, selection)
    rss, scale = unless_failed(xp, status, [terms * found.scale * found.scale, found.scale])
    params = last.params
    if isinstance(spread := getattr(params, "spread", None), Spread):
        dof = spread.summary[1] + xp.astype(rows - last.n_used, scale.dtype)
        summary = [xp.where(dof > 0, scale, xp.nan), dof, *spread.summary[2:]]
        params = params._replace(spread=spread._replace(summary=summary))
    return Fitted(params, rss, rows, status)


def _better(
    xp: Namespace, job: Job, stage: Stage, one: Estimate, other: Estimate, *rows: Any
) -> Estimate:
    """The first, unless the other has a clearly lower objective at the smaller scale."""
    scale = xp.where(other.scale < one.scale, other.scale, one.scale)
    ours, theirs = (objective(xp, job, stage.loss, x.params, scale, *rows) for x in (one, other))
    is_lower = theirs < ours * (1.0 - float(xp.finfo(xp.dtype).eps) ** 0.5)
    is_better = (is_lower | has_no_answer(one.status)) & ~has_no_answer(other.status)
    found: Estimate = either(xp, is_better, other, one)
    return found


def fit_by_huber(
    xp: Namespace, job: Job, data: Data, selection: Selection, scale: Value | None
) -> Fitted:
    """All of `fit_robustly` and the covariance, for a narrow, linear model."""
    (stage, _), plain = stages_of(job, "huber", scale is not None), _plain(xp, job, data, selection)
    found = settle(xp, job, stage, _start(xp, plain, scale), data, selection)
    last = fit_problem(xp, job, data, _last_weights(xp, job, stage, found, data, selection))
    fitted = _concluded(xp, job, stage, found, plain.n_used, last, data, selection)
    if not has_errors(params := fitted.params):
        return fitted
    spread = huber_spread(xp, job, stage.loss, params, found.scale, data, selection)
    return fitted.with_spread(spread)


def is_one_kernel(engine: Engine, job: Job, loss: str) -> bool:
    """Whether `fit_by_huber` can do the fit."""
    solver = job.solver
    return loss == "huber" and solver.suits(engine) and solver.is_narrow and solver.is_convex


def fit_with_errors(
    engine: Engine,
    model: Model,
    data: Data,
    selection: Selection,
    loss: str,
    scale: LossScale,
    start: Start,
) -> Fitted:
    """A robust fit with its loss's own covariance."""
    if is_one_kernel(engine, job := Job.of(model, data), loss):
        found: Fitted = engine.solve(fit_by_huber, job, Rows(data), Rows(selection), scale)
        return found
    robust = fit_robustly(engine, model, data, selection, loss, scale, start)
    if not has_errors(params := robust.fitted.params):
        return robust.fitted
    spread = respread(engine, model, data, selection, params, False, robust.scaling)
    return robust.fitted.with_spread(spread)


def fit_robustly(
    engine: Engine,
    model: Model,
    data: Data,
    selection: Selection,
    loss: str,
    scale: LossScale,
    start: Start,
) -> Robust:
    job, rows = Job.of(model, data), (Rows(data), Rows(selection))
    first, second = stages_of(job, loss, scale is not None)
    if job.solver.needs_start or loss == "tukey":
        plain = as_a_guess(fit_problems(engine, model, data, selection, None, start))
    else:
        plain = engine.solve(_plain, job, *rows)
    begun = engine.solve(_start, plain, scale)

    def searched() -> Estimate:
        searcher = Job.of(with_a_start(engine, model, data, selection, robustly=True), data)
        voters = gather_voters(engine, data, selection, 0, fast_s.VOTER_BITS).for_kernel()
        stage, _ = stages_of(job, "tukey", scale is not None)
        best: Estimate = engine.solve(fast_s.search, searcher, stage, voters, begun)
        return best

    found = engine.solve(settle, job, first, searched() if loss == "tukey" else begun, *rows)
    if loss == "huber" and not job.solver.is_convex:
        # Outliers may have led the plain fit to the wrong minimum, and reweighting stays there.
        rival = engine.solve(settle, job, first, searched(), *rows)
        found = engine.solve(_better, job, first, found, rival, *rows)
    scaled = found
    if second != first:
        found = engine.solve(settle, job, second, found, *rows)
    weighted = Selection(*engine.solve(_as_rows, job, second, found, *rows))
    last = fit_problems(engine, model, data, weighted, found.params)
    # A wide fit's root is too large for a kernel.
    spread = getattr(last.params, "spread", None)
    small = spread and last.with_spread(spread._replace(root=None))
    fitted: Fitted = engine.solve(
        _concluded, job, second, found, plain.n_used, small or last, *rows
    )
    if spread:
        fitted = fitted.with_spread(fitted.params.spread._replace(root=spread.root))
    return Robust(fitted, (first, second), scaled, weighted)


def _as_rows(
    xp: Namespace, job: Job, stage: Stage, found: Estimate, data: Data, selection: Selection
) -> Rows:
    return Rows(_last_weights(xp, job, stage, found, data, selection)[:2])
