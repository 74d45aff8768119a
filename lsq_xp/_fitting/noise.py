"""Estimate the inliers' noise, and a threshold from it, by expectation-maximisation.

The residuals are taken as Gaussian on an even background. That background is measured in a shell
just outside the inliers, so neither far outliers nor the shape of the data's box affect it.
"""

import math
from typing import Any, NamedTuple

from .._arrays.aliases import Array, Namespace
from .._arrays.status import Status, has_no_answer
from .._arrays.trees import map_arrays, where_problems
from .._engine import Engine, Rows
from .._kernels.rows import Selection, all_of, at_least, select, total
from .._models.model import Model
from .chance import Notes, ball_volume
from .refit import checked_fit, refit
from .scoring import Evidence, Scale
from .search import Best

_MOST_STEPS = 20
_SETTLED = 0.002
# The shell starts so many standard deviations beyond an inlier's typical distance. It is thin, so
# that the edges of the data's box seldom cut into it.
_SHELL_STARTS, _SHELL_RATIO = 2.0, 1.4
_NEGLIGIBLE = 1e-4
_SHARPER = 3
# Thresholds to try, likewise. The first keeps 99.7% of the inliers. Dense clutter or repeated rows
# can drag its refits away from the mixture's params, by more than this many squared standard
# errors for each parameter, and then the next is tried.
_THRESHOLDS = (2.0, 1.5, 1.1, 0.7)
_DRIFT = 0.7


class Rowset(NamedTuple):
    """The rows that a threshold is estimated from."""

    evidence: Evidence
    distinct: Evidence
    heaviest: Array | None
    floor: Array
    """The smallest threshold that rounding allows."""


class _Mixture(NamedTuple):
    params: Any
    sigma: Array
    clutter: Array
    """The background's density over the peak of the inliers'."""
    active: Array
    refused: Array


def estimate_threshold(
    engine: Engine, model: Model, best: Best, significant: Array, wanted: Array, rows: Rowset
) -> tuple[Any, Array, Array]:
    """The params that the estimate ends on, the threshold, and whether the model admitted them."""
    xp, typical = engine.xp, model.components(rows.distinct.data) ** 0.5
    (leader, its), (nearest, notes) = (
        map_arrays(lambda x, k=k: x[:, k, ...], best[:2]) for k in (0, 1)
    )
    its, notes = (Notes(*xp.unstack(each, axis=1)) for each in (its, notes))
    clutter = 0.6 * its.expected / at_least(xp, its.excess, 1.0)
    by_chance = _Mixture(leader, its.radius / (typical + 0.5), clutter, wanted, ~wanted)
    by_median = _Mixture(
        nearest, notes.median / typical, xp.full_like(clutter, 0.05), wanted, ~wanted
    )
    mixture = _settle(engine, model, rows, where_problems(xp, significant, by_chance, by_median))
    # Outliers close to the shape can make a wide band more surprising than its own sharp core.
    has_core = wanted & significant & (2 * by_median.sigma < mixture.sigma)
    mixture = engine.redo(has_core, mixture, _sharper, model, rows, by_median, mixture)

    arguments = model, mixture, rows
    choice = _Choice(mixture.params, mixture.sigma, xp.full_like(mixture.sigma, xp.inf))
    choice = map_arrays(lambda array: xp.asarray(array, copy=True), choice)
    parameters = model.sample_size(rows.distinct.data) * typical**2
    for beyond in _THRESHOLDS:
        drifts = wanted & (choice.drift > _DRIFT * parameters)
        choice = engine.redo(drifts, choice, _try_threshold, typical + beyond, choice, *arguments)
    return choice.params, choice.threshold, ~mixture.refused


def _settle(engine: Engine, model: Model, rows: Rowset, mixture: _Mixture) -> _Mixture:
    mixture = map_arrays(lambda array: engine.xp.asarray(array, copy=True), mixture)
    for _ in range(_MOST_STEPS):
        if not engine.xp.any(mixture.active):
            break
        mixture = engine.redo(
            mixture.active, mixture, _step, model, rows.distinct, rows.floor, mixture
        )
    return mixture


def _sharper(
    engine: Engine, model: Model, rows: Rowset, start: _Mixture, wide: _Mixture
) -> _Mixture:
    core = _settle(engine, model, rows, start)
    return where_problems(engine.xp, _SHARPER * core.sigma < wide.sigma, core, wide)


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
    mixture: _Mixture,
    rows: Rowset,
) -> _Choice:
    evidence, distinct, heaviest, floor = rows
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
    weights, (_, before, _) = _expect(
        xp, model, components, mixture, evidence._replace(weights=None)
    )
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
    density = xp.exp(-0.5 * xp.where(size < outer, square, outer * outer))
    share = density / (density + mixture.clutter)
    counts = all_of([size < outer, share > _NEGLIGIBLE, evidence.used])
    shares = select(xp, counts, share)
    in_shell = all_of([size > inner, size < outer, evidence.used])
    # The threshold is on unweighted residuals, so the weights count only in the fit.
    sums = [shares, select(xp, counts, share * square), xp.astype(in_shell, size.dtype)]
    weights = shares if evidence.weights is None else select(xp, counts, share * evidence.weights)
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
    new = _Mixture(fitted.params, sigma, clutter, active, failed)
    return where_problems(
        xp, failed, old._replace(active=~failed, refused=fitted.status == Status.NO_SOLUTION), new
    )
