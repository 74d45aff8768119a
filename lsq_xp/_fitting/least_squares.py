"""Fit a model to all the rows in use, for flattened problems."""

from typing import Any

from .._arrays.aliases import Namespace
from .._arrays.status import has_no_answer
from .._arrays.trees import Params, blank_problems
from .._engine import Engine, Rows
from .._kernels import Data, Entry, Value
from .._kernels.rows import Selection, all_of, count
from .._linalg.normalisation import frame_of, weighted_sum
from .._models.custom import Start, Theta
from .._models.model import Model
from .._solvers.solver import Fitted, as_a_guess
from .._solvers.uncertainty import has_errors
from .sampling import Job, Sampler, solver_of, with_constants
from .starts import with_a_start
from .voters import Voters, gather_voters

# A model that has no start of its own gets the best of so many samples, on at most 2^15 rows.
_STARTS, _BITS = 32, 15
# In root-mean-square residuals.
_SURELY = 3.0


def fit_problems(
    engine: Engine,
    model: Model,
    data: Data,
    selection: Selection,
    near: Params | None = None,
    start: Start = (),
) -> Fitted:
    """Fit each problem.

    A model with no start of its own starts from params `near`, or else from the caller's `start`
    and the best of some samples.
    """
    if near is None:
        model = with_a_start(engine, model, data, selection, robustly=False)
    job = Job.of(model, data)
    if not job.solver.suits(engine):
        fitted = solver_of(job).fit_matrices(engine, data, selection)
        return constrained(engine, model, fitted)
    near = near if job.solver.needs_start else None
    is_complete = bool(start) and all(each is not None for each in start)
    if job.solver.needs_start and not (job.solver.finds_start or near or is_complete):
        voters = gather_voters(engine, data, selection, 0, _BITS)
        near = engine.solve(_best_sample, job, voters.for_kernel())
    kernel, given = (_fit_from, (near, start)) if start else (fit_problem, (near,))
    found: Fitted = engine.solve(kernel, job, Rows(data), Rows(selection), *given)
    return found


def _fit_from(
    xp: Namespace, job: Job, data: Data, selection: Selection, sampled: Theta, start: Start
) -> Fitted:
    theta = [sampled.theta[k] if value is None else value for k, value in enumerate(start)]
    return fit_problem(xp, job, data, selection, Theta(theta, []))


def fit_problem(
    xp: Namespace,
    job: Job,
    data: Data,
    selection: Selection,
    near: Params | None = None,
    roughly: bool = False,
) -> Fitted:
    data = with_constants(xp, job, data)
    return _constrained(xp, job.model, solver_of(job).fit(xp, data, selection, near, roughly))


def with_known_noise(xp: Namespace, fitted: Fitted) -> Fitted:
    """The fit, with the covariance for absolute weights."""
    if not has_errors(fitted.params):
        return fitted
    return fitted.with_spread(fitted.params.spread.absolute(xp.ones_like(fitted.rss)))


def constrained(engine: Engine, model: Model, fitted: Fitted) -> Fitted:
    """Apply the model's constraint to a batch of fits."""
    if not model.is_constrained:
        return fitted
    # A wide fit's root is too large for a kernel.
    found: Fitted = engine.solve(_constrained, model, as_a_guess(fitted))
    if not hasattr(fitted.params, "spread"):
        return found
    spread = blank_problems(engine.xp, has_no_answer(found.status), fitted.params.spread)
    return found.with_spread(spread)


def _constrained(xp: Namespace, model: Model, fitted: Fitted) -> Fitted:
    return model.constrain(xp, fitted)


def _best_sample(xp: Namespace, job: Job, voters: Voters) -> Any:
    job = job._replace(model=job.model.unconstrained or job.model)
    sampler = Sampler(xp, job, voters, xp.lift(0))
    data, selection = sampler.voters.data, Selection(*sampler.population[1:])
    frame = frame_of(xp, data, selection)

    def rate(params: Params, sample: Data) -> tuple[Entry]:
        residual = job.model.residual(xp, params, data)
        misfit: Value = weighted_sum(xp, frame, data, selection)(residual * residual)
        # A start whose squares overflow is better than none.
        merit = -xp.minimum(misfit, float(xp.finfo(misfit.dtype).max))
        noise = xp.sqrt(misfit / xp.astype(frame.rows, misfit.dtype))
        if (supports := job.model.supports(xp, params, data, _SURELY * noise)) is not None:
            # A shape that all rows speak for comes before any other, however well that fits.
            objections = count(xp, all_of([~supports, selection.where]))
            merit = xp.where(objections > 0, merit, -1.0 / merit)
        return (Entry(merit, params),)

    return xp.best_of(lambda trial: sampler.best_shape(trial, rate)[:1], _STARTS)[0].choice
