"""How well a shape fits its problem's rows, by the truncated square (MSAC).

A row within the threshold gains ``weight * (1 - (residual / threshold)^2)``, and others nothing.
"""

from typing import Any, NamedTuple

from .._arrays.aliases import Array, Namespace
from .._arrays.trees import arrays_in, concatenate, spans, take_rows
from .._engine import Candidates, Engine, Rows, rounds_like_eager
from .._kernels import Column, Value
from .._kernels.rows import all_of, at_least, count, dot, select, total
from .._linalg.frame import Data
from .._models.model import Model

_MOST_PARTIAL_SUMS = 2**20


class Evidence(NamedTuple):
    """A problem's rows."""

    data: Data
    weights: Array | None
    used: Array | None

    @property
    def rows(self) -> int:
        return int(self.data[0].shape[1])


class Scale(NamedTuple):
    threshold: Array
    heaviest: Array | None
    """Gains are in units of this weight, so that no row gains more than 1."""


def _reciprocal(xp: Namespace, value: Value) -> Value:
    return 1.0 / at_least(xp, value, float(xp.finfo(value.dtype).smallest_normal))


def _tally(
    xp: Namespace, square: Column, inliers: Column, evidence: Evidence, scale: Scale
) -> list[Value]:
    """The gain and the support, given each squared residual in units of the threshold."""
    gain, vote = 1.0 - square, xp.ones_like(square)
    if evidence.weights is not None:
        vote = evidence.weights * _reciprocal(xp, scale.heaviest)
        gain = gain * vote
    return [total(xp, select(xp, inliers, each)) for each in (gain, vote)]


def _judge(
    xp: Namespace, model: Model, params: Any, evidence: Evidence, scale: Scale
) -> tuple[Column, Column, list[Value]]:
    residual = model.residual(xp, params, evidence.data)
    inliers = all_of([xp.abs(residual) <= scale.threshold, evidence.used])
    ratio = residual * _reciprocal(xp, scale.threshold)
    return residual, inliers, _tally(xp, ratio * ratio, inliers, evidence, scale)


def _score(
    xp: Namespace, model: Model, params: Any, evidence: Evidence, scale: Scale
) -> list[Value]:
    """A distance is scored by its components, which saves a square root."""
    errors = model.errors(xp, params, evidence.data)
    if len(errors) == 1:
        return _judge(xp, model, params, evidence, scale)[2]
    shrink = _reciprocal(xp, scale.threshold)
    ratios = [error * shrink for error in errors]
    square = dot(ratios, ratios)
    return _tally(xp, square, all_of([square <= 1.0, evidence.used]), evidence, scale)


def sum_for_candidates(
    engine: Engine, kernel: Any, model: Model, candidates: Any, evidence: Evidence, values: Any
) -> Array:
    """``kernel(xp, model, params, evidence, values)`` over all rows, for each candidate."""

    def some(span: slice) -> Array:
        chosen = Candidates(take_rows(candidates, span))
        return _over_blocks(
            engine.xp, engine.run_blocks(kernel, model, chosen, Rows(evidence), values), 2
        )

    groups = spans(next(arrays_in(candidates)).shape[1], _MOST_PARTIAL_SUMS * 256 // evidence.rows)
    return concatenate(engine.xp, [some(span) for span in groups], axis=1)


def score(engine: Engine, model: Model, candidates: Any, evidence: Evidence, scale: Scale) -> Array:
    """For each candidate, its gain and its support: the weight of its inliers."""
    return sum_for_candidates(engine, _score, model, candidates, evidence, scale)


class Verdict(NamedTuple):
    inliers: Array
    gain: Array
    support: Array
    rss: Array
    n_inliers: Array
    changes: Array
    """The number of rows that were judged otherwise before."""


@rounds_like_eager
def _classify(
    xp: Namespace, model: Model, params: Any, evidence: Evidence, scale: Scale, before: Column
) -> Any:
    residual, inliers, (gain, support) = _judge(xp, model, params, evidence, scale)
    weighted = residual if evidence.weights is None else residual * evidence.weights
    changed = (inliers & ~before) | (before & ~inliers)
    rss = total(xp, select(xp, inliers, weighted * residual))
    return Rows(inliers), (gain, support, rss, count(xp, inliers), count(xp, changed))


def classify(
    engine: Engine,
    model: Model,
    params: Any,
    evidence: Evidence,
    scale: Scale,
    before: Array | None = None,
) -> Verdict:
    """The inliers are exactly those by ``params.residuals``, on every route."""
    xp = engine.xp
    if before is None:
        before = xp.zeros(
            (params.anchor.shape[0], evidence.rows), dtype=xp.bool, device=engine.device
        )
    inliers, blocks = engine.run_blocks(
        _classify, model, params, Rows(evidence), scale, Rows(before)
    )
    return Verdict(inliers, *(_over_blocks(xp, each, 1) for each in blocks))


def _over_blocks(xp: Namespace, array: Array, axis: int) -> Array:
    if array.shape[axis] == 1:
        return xp.squeeze(array, axis=axis)
    return xp.astype(xp.sum(array, axis=axis), array.dtype, copy=False)
