"""How well a shape fits its problem's rows, by the truncated square (MSAC).

A row within the threshold gains ``weight * (1 - (residual / threshold)^2)``, and others nothing.
"""

from typing import Any, NamedTuple

from .._arrays.aliases import Array, Namespace
from .._engine import Candidates, Engine, Rows, rounds_like_eager
from .._kernels import Column, Value
from .._kernels.rows import all_of, at_least, count, select, total
from .._linalg.frame import Data
from .._models.protocol import Model


class Evidence(NamedTuple):
    """A problem's rows."""

    data: Data
    weights: Array | None
    used: Array | None


class Scale(NamedTuple):
    threshold: Array
    heaviest: Array | None
    """Gains are in units of this weight, so that no row gains more than 1."""


def _judge(
    xp: Namespace, model: Model, params: Any, evidence: Evidence, scale: Scale
) -> tuple[Column, Column, Value]:
    residual = model.residual(xp, params, evidence.data)
    inliers = all_of([xp.abs(residual) <= scale.threshold, evidence.used])
    tiny = float(xp.finfo(residual.dtype).smallest_normal)
    ratio = residual * (1.0 / at_least(xp, scale.threshold, tiny))
    gain = 1.0 - ratio * ratio
    if evidence.weights is not None:
        gain = gain * (evidence.weights * (1.0 / at_least(xp, scale.heaviest, tiny)))
    return residual, inliers, total(xp, select(xp, inliers, gain))


def _score(xp: Namespace, model: Model, params: Any, evidence: Evidence, scale: Scale) -> Any:
    _, inliers, gain = _judge(xp, model, params, evidence, scale)
    return gain, count(xp, inliers)


def score(
    engine: Engine, model: Model, candidates: Any, evidence: Evidence, scale: Scale
) -> tuple[Array, Array]:
    """The gain and the number of inliers of each candidate."""
    blocks = engine.run_blocks(_score, model, Candidates(candidates), Rows(evidence), scale)
    gain, inliers = (_over_blocks(engine.xp, each, 2) for each in blocks)
    return gain, inliers


class Verdict(NamedTuple):
    inliers: Array
    gain: Array
    rss: Array
    n_inliers: Array
    changes: Array
    """The number of rows that were judged otherwise before."""


@rounds_like_eager
def _classify(
    xp: Namespace,
    model: Model,
    params: Any,
    evidence: Evidence,
    scale: Scale,
    before: Column | None,
) -> Any:
    residual, inliers, gain = _judge(xp, model, params, evidence, scale)
    weighted = residual if evidence.weights is None else residual * evidence.weights
    changed = inliers if before is None else (inliers & ~before) | (before & ~inliers)
    rss = total(xp, select(xp, inliers, weighted * residual))
    return Rows(inliers), (gain, rss, count(xp, inliers), count(xp, changed))


def classify(
    engine: Engine,
    model: Model,
    params: Any,
    evidence: Evidence,
    scale: Scale,
    before: Array | None,
) -> Verdict:
    """The inliers are exactly those by ``params.residuals``, on every route."""
    inliers, blocks = engine.run_blocks(
        _classify, model, params, Rows(evidence), scale, Rows(before)
    )
    return Verdict(inliers, *(_over_blocks(engine.xp, each, 1) for each in blocks))


def _over_blocks(xp: Namespace, array: Array, axis: int) -> Array:
    if array.shape[axis] == 1:
        return array[..., 0]
    return xp.astype(xp.sum(array, axis=axis), array.dtype, copy=False)
