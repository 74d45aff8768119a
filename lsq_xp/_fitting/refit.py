"""Refit a shape to its inliers, until they stop changing."""

from typing import Any, NamedTuple

from .._arrays.aliases import Array
from .._arrays.status import Status, first_status, has_no_answer
from .._arrays.trees import blank_problems, where_problems
from .._engine import Engine
from .._kernels.rows import Selection
from .._linalg.frame import Data
from .._models.model import Model
from .._models.protocol import Fitted
from .scoring import Evidence, Scale, Verdict, classify

# Real scans take 20 to 65.
MAX_REFITS = 100
# A refit never lowers the gain. It has settled once it adds less than this part of it.
_SETTLED = 1e-6


class Refitted(NamedTuple):
    params: Any
    verdict: Verdict
    status: Array
    active: Array
    is_fit: Array
    """False if the last refit was rejected, so that the params are not that of the inliers."""


def checked_fit(
    engine: Engine, model: Model, data: Data, selection: Selection, *, roughly: bool = False
) -> Fitted:
    """A fit that the model does not admit has no solution."""
    xp, fitted = engine.xp, (model.fit_roughly if roughly else model.fit)(engine, data, selection)
    admitted = model.admits(engine, fitted.params, data, selection)
    if admitted is None:
        return fitted
    refused = ~admitted & ~has_no_answer(fitted.status)
    status = xp.where(refused, Status.NO_SOLUTION, fitted.status)
    return fitted._replace(params=blank_problems(xp, refused, fitted.params), status=status)


def refit(
    engine: Engine, model: Model, params: Any, evidence: Evidence, scale: Scale, wanted: Array
) -> Refitted:
    """Problems that are still `active` in the result met the limit."""
    xp = engine.xp
    verdict = classify(engine, model, params, evidence, scale)
    # The sample's own shape is no answer, until a refit confirms that its inliers define one.
    unconfirmed = xp.full_like(wanted, Status.NO_SOLUTION, dtype=xp.int32)
    state = Refitted(
        params, verdict, unconfirmed, xp.asarray(wanted, copy=True), xp.zeros_like(wanted)
    )
    for _ in range(MAX_REFITS):
        if not xp.any(state.active):
            break
        state = engine.update(state.active, state, _step, model, evidence, scale, state)
    return state


def _step(
    engine: Engine, model: Model, evidence: Evidence, scale: Scale, old: Refitted
) -> Refitted:
    xp, before = engine.xp, old.verdict
    fitted = checked_fit(engine, model, evidence.data, Selection(evidence.weights, before.inliers))
    verdict = classify(engine, model, fitted.params, evidence, scale, before.inliers)
    rising = verdict.gain - before.gain > _SETTLED * verdict.gain
    failed = has_no_answer(fitted.status)
    new = Refitted(fitted.params, verdict, fitted.status, (verdict.changes > 0) & rising, ~failed)
    if not xp.any(failed):
        return new
    # A refit that breaks the model's constraint is rejected, and the shape that obeyed it stands.
    first = has_no_answer(old.status)
    status = first_status(
        xp,
        (~first, old.status),
        (fitted.status == Status.DEGENERATE, Status.DEGENERATE),
        (fitted.status != Status.NO_SOLUTION, Status.NO_SOLUTION),
    )
    return where_problems(
        xp, failed, old._replace(status=status, active=~failed, is_fit=~failed), new
    )
