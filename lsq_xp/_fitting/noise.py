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
from .refit import checked_fit, refit
from .scoring import Evidence, Scale
from .search import Best

_MOST_STEPS = 20
_SETTLED = 0.002
# The shell starts so many standard deviations beyond an inlier's typical distance. It is thin, so
# that the edges of the data's box seldom cut into it.
_SHELL_STARTS, _SHELL_RATIO = 2.0, 1.4
_NEGLIGIBLE = 1e-4
# Thresholds to try, likewise. The first keeps 99.7% of the inliers. Dense clutter or repeated rows
# can drag its refits away from the mixture's params, by more than this many squared standard
# errors for each parameter, and then the next is tried.
_THRESHOLDS = (2.0, 1.5, 1.1, 0.7)
_DRIFT = 0.7


class _Mixture(NamedTuple):
    params: Any
    sigma: Array
    clutter: Array
    """The background's density over the peak of the inliers'."""
    active: Array


def estimate_threshold(
    engine: Engine,
    model: Model,
    judge: Chance,
    best: Best,
    floor: Array,
    wanted: Array,
    evidence: Evidence,
    heaviest: Array | None,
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

    arguments = model, judge.evidence, mixture, evidence, heaviest, floor
    choice = _Choice(mixture.params, mixture.sigma, xp.full_like(mixture.sigma, xp.inf))
    choice = map_arrays(lambda array: xp.asarray(array, copy=True), choice)
    parameters = model.sample_size(evidence.data) * typical**2
    for beyond in _THRESHOLDS:
        drifts = wanted & (choice.drift > _DRIFT * parameters)
        choice = engine.redo(drifts, choice, _try_threshold, typical + beyond, choice, *arguments)
    return choice.params, choice.threshold


class _Choice(NamedTuple):
    params: Any
    threshold: Array
    drift: Array
    """The squared distance of the params from the mixture's, in standard errors."""


def _try_threshold(
    engine: Engine,
    sigmas: float,
    old: _Choice,
    model: Model,
    distinct: Evidence,
    mixture: _Mixture,
    evidence: Evidence,
    heaviest: Array | None,
    floor: Array,
) -> _Choice:
    xp, components = engine.xp, model.components(evidence.data)
    scale = Scale(xp.maximum(sigmas * mixture.sigma, floor), heaviest)
    params = refit(
        engine, model, mixture.params, evidence, scale, xp.ones_like(mixture.active)
    ).params
    drift = xp.sum(
        engine.run_blocks(_drift, model, components, mixture, params, Rows(distinct)), axis=1
    )
    # No other threshold would be any tighter.
    drift = xp.where(scale.threshold > floor, drift, 0.0)
    better = (drift < old.drift) | (old.drift == xp.inf)
    return where_problems(xp, better, _Choice(params, scale.threshold, drift), old)


def _drift(
    xp: Namespace, model: Model, components: int, mixture: _Mixture, params: Any, evidence: Evidence
) -> Any:
    weights, (_, before, _) = _expect(xp, model, components, mixture, evidence)
    size = model.residual(xp, params, evidence.data) * (1.0 / mixture.sigma)
    return total(xp, select(xp, weights.tree > 0, weights.tree * size * size)) - before


def _shell(components: int) -> tuple[float, float]:
    inner = components**0.5 + _SHELL_STARTS
    return inner, inner * _SHELL_RATIO ** (1 / components**0.5)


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
    fitted = checked_fit(engine, model, evidence.data, Selection(weights), roughly=True)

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
