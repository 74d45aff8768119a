"""Estimate the inliers' noise, and a threshold from it, by expectation-maximisation.

The residuals are taken as Gaussian on an even background. That background is measured in a shell
just outside the inliers, so neither far outliers nor the shape of the data's box affect it.
"""

import math
from typing import Any, NamedTuple

from .._arrays.aliases import Array, Namespace
from .._arrays.status import has_no_answer
from .._arrays.trees import map_arrays, where_problems
from .._engine import Engine, Rows
from .._kernels.rows import Selection, all_of, at_least, select, total
from .._models.model import Model
from .chance import Chance, Notes, ball_volume
from .refit import checked_fit
from .scoring import Evidence
from .search import Best

_MOST_STEPS = 25
_SETTLED = 0.002
# In standard deviations beyond the typical distance of an inlier.
_SHELL_STARTS, _THRESHOLD, _TIGHTEST = 2.5, 2.0, 1.1
_NEGLIGIBLE = 1e-4


class _Mixture(NamedTuple):
    params: Any
    sigma: Array
    clutter: Array
    """The background's density over the peak of the inliers'."""
    active: Array


def estimate_threshold(
    engine: Engine, model: Model, judge: Chance, best: Best, floor: Array, wanted: Array
) -> tuple[Any, Array]:
    """The params that the estimate ends on, and the threshold."""
    xp, typical = engine.xp, model.components(judge.evidence.data) ** 0.5
    significant = judge.is_significant(xp, best)
    leader, nearest = (map_arrays(lambda x, k=k: x[:, k, ...], best[:2]) for k in (0, 1))
    params, notes = where_problems(xp, significant, leader, nearest)
    notes = Notes(*xp.unstack(notes, axis=1))
    sigma = xp.where(significant, notes.radius / (typical + 0.5), notes.median / typical)
    clutter = xp.where(significant, 0.6 * notes.expected / at_least(xp, notes.excess, 1.0), 0.05)
    mixture = _Mixture(params, sigma, clutter, xp.asarray(wanted, copy=True))
    for _ in range(_MOST_STEPS):
        if not xp.any(mixture.active):
            break
        mixture = engine.redo(mixture.active, mixture, _step, model, judge.evidence, floor, mixture)

    # Among dense clutter a wide band lets the final refits drift.
    reach = xp.sqrt(at_least(xp, -2 * xp.log(mixture.clutter), 0.0)) + _TIGHTEST
    reach = xp.where(reach < typical + _THRESHOLD, reach, typical + _THRESHOLD)
    reach = at_least(xp, reach, typical + _TIGHTEST)
    return mixture.params, xp.maximum(reach * mixture.sigma, floor)


def _shell(components: int) -> tuple[float, float]:
    inner = components**0.5 + _SHELL_STARTS
    return inner, inner * 2.5 ** (1 / components**0.5)


def _expect(
    xp: Namespace, model: Model, components: int, mixture: _Mixture, evidence: Evidence
) -> Any:
    size = xp.abs(model.residual(xp, mixture.params, evidence.data)) * (1.0 / mixture.sigma)
    (inner, outer), square = _shell(components), size * size
    vote = xp.ones_like(size) if evidence.weights is None else evidence.weights
    density = xp.exp(-0.5 * xp.where(size < outer, square, outer * outer))
    share = density / (density + mixture.clutter)
    counts = all_of([size < outer, share > _NEGLIGIBLE, evidence.used])
    weights = select(xp, counts, share * vote)
    in_shell = all_of([size > inner, size < outer, evidence.used])
    sums = [weights, select(xp, counts, weights * square), select(xp, in_shell, vote)]
    return Rows(weights), [total(xp, each) for each in sums]


def _step(
    engine: Engine, model: Model, evidence: Evidence, floor: Array, old: _Mixture
) -> _Mixture:
    xp, components = engine.xp, model.components(evidence.data)
    weights, sums = engine.run_blocks(_expect, model, components, old, Rows(evidence))
    inliers, squares, in_shell = xp.unstack(xp.sum(sums, axis=1), axis=1)
    fitted = checked_fit(engine, model, evidence.data, Selection(weights))

    spare = components * at_least(xp, inliers - model.sample_size(evidence.data), 1.0)
    sigma = xp.maximum(old.sigma * xp.sqrt(squares / spare), floor / 4)
    inner, outer = _shell(components)
    volume = ball_volume(components) * (outer**components - inner**components)
    clutter = (
        (in_shell + 0.5) / at_least(xp, inliers, 1.0) * (math.tau ** (components / 2) / volume)
    )
    active = xp.abs(sigma - old.sigma) > _SETTLED * sigma
    failed = has_no_answer(fitted.status)
    new = _Mixture(fitted.params, sigma, clutter, active)
    return where_problems(xp, failed, old._replace(active=~failed), new)
