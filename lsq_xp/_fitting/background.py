"""What random rows would look like: the box that a problem's data fills, and its resolution."""

import operator
from functools import reduce
from typing import Any

from .._arrays.aliases import Array, Namespace
from .._arrays.trees import count_problems
from .._engine import Engine
from .._kernels import Value
from .._kernels.matrices import positions
from .._kernels.rows import at_least
from .._models.model import Model
from .chance import LADDER, Chance, ball_volume
from .scoring import Evidence

# Residuals of exact data stay within this many roundings of its typical size.
_ROUNDINGS = 16
# A shape through a minimal sample magnifies them.
_EXACT_SAMPLE = 8
# The largest value counts as typical unless it is this far beyond the quartiles.
_TYPICAL = 16
# In medians. A few rows that outvoted all others would leave nothing to test a shape on.
_HEAVIEST_VOTE = 4.0
# In medians too.
_MOST_TIES = 4


def make_judge(engine: Engine, model: Model, evidence: Evidence) -> tuple[Chance, Evidence, Array]:
    """Also the rows without their repeats, and the smallest threshold that rounding allows."""
    xp, dtype = engine.xp, engine.dtype
    shape = count_problems(evidence), evidence.rows
    used = (
        xp.ones((1, 1), dtype=xp.bool, device=engine.device)
        if evidence.used is None
        else evidence.used
    )
    used = xp.broadcast_to(used, shape)
    matrices = [x if x.ndim == 3 else x[:, :, None] for x in evidence.data]
    table = xp.concat([xp.where(used[:, :, None], matrix, xp.inf) for matrix in matrices], axis=2)
    with_repeats, used = used, used & _is_first_of_its_kind(xp, table)
    inputs = zip(evidence.data, model.inputs.values(), strict=True)
    *_, response = (array for array, its in inputs if not its.is_sigma)
    if response.ndim == 2:
        used = used & ~_piles_up(xp, response, used, 2 * model.sample_size(evidence.data))

    ordered = xp.sort(xp.where(used[:, :, None], table, xp.inf), axis=1)
    last = xp.count_nonzero(used, axis=1)[:, None, None] - 1
    last = xp.where(last < 0, 0, last)
    places = xp.concat([0 * last, last // 4, last - last // 4, last], axis=1)
    steps = xp.concat([ordered[:, 1:, :], ordered[:, :1, :]], axis=1) - ordered
    gaps = xp.min(xp.where(steps > 0, steps, xp.inf), axis=1)
    statistics = [*xp.unstack(xp.take_along_axis(ordered, places, axis=1), axis=1), gaps]
    components = model.components(evidence.data)
    radii, shares, floor = engine.run(
        _ladder, model, components, tuple(_like(evidence.data, each) for each in statistics)
    )

    votes = _votes(xp, evidence.weights, used, last[:, :, 0], dtype)
    sample = model.sample_size(evidence.data) * xp.max(votes, axis=1)
    rows = xp.astype(xp.count_nonzero(with_repeats, axis=1), dtype)
    voters = Evidence(evidence.data, votes, with_repeats)
    judge = Chance(voters, xp.sum(votes, axis=1), rows, radii, shares, sample)
    return judge, evidence._replace(used=used), floor


def _votes(xp: Namespace, weights: Array | None, used: Array, last: Array, dtype: Any) -> Array:
    if weights is None:
        return xp.astype(used, dtype)
    median = xp.take_along_axis(xp.sort(xp.where(used, weights, xp.inf), axis=1), last // 2, axis=1)
    votes = xp.where(used, weights / median, 0.0)
    votes = xp.where(votes > _HEAVIEST_VOTE, _HEAVIEST_VOTE, votes)
    # Unequal votes carry the information of fewer rows (Kish).
    return votes * (xp.sum(votes, axis=1) / xp.sum(votes * votes, axis=1))[:, None]


def _is_first_of_its_kind(xp: Namespace, table: Array) -> Array:
    """A row that is repeated many times would pass for support."""
    order = xp.argsort(table[..., -1], axis=1, stable=True)
    for k in reversed(range(table.shape[2] - 1)):
        keys = xp.take_along_axis(table[..., k], order, axis=1)
        order = xp.take_along_axis(order, xp.argsort(keys, axis=1, stable=True), axis=1)
    ordered = xp.take_along_axis(table, order[:, :, None], axis=1)
    differs = xp.any(ordered[:, 1:, :] != ordered[:, :-1, :], axis=2)
    first = xp.concat([xp.ones_like(order[:, :1], dtype=xp.bool), differs], axis=1)
    return xp.take_along_axis(first, xp.argsort(order, axis=1), axis=1)


def _piles_up(xp: Namespace, y: Array, used: Array, fewest: int) -> Array:
    """The surplus rows of a value that is far more common than others.

    A floor, a saturation or a code for a gap would pass for a level shape without any noise.
    """
    order = xp.argsort(keys := xp.where(used, y, xp.inf), axis=1, stable=True)
    ordered, edge = xp.take_along_axis(keys, order, axis=1), xp.ones_like(used[:, :1])
    is_start = xp.concat([edge, ordered[:, 1:] != ordered[:, :-1], edge], axis=1)
    starts = xp.argsort(xp.astype(~is_start, xp.int8), axis=1, stable=True)
    runs = xp.cumulative_sum(xp.astype(is_start[:, :-1], starts.dtype), axis=1)
    start, stop = (xp.take_along_axis(starts, each, axis=1) for each in (runs - 1, runs))
    ties = xp.sort(xp.where(ordered < xp.inf, stop - start, used.shape[1]), axis=1)
    median = xp.take_along_axis(ties, xp.count_nonzero(used, axis=1)[:, None] // 2, axis=1)
    earlier = positions(xp, used, 1) - start
    surplus = (earlier >= _MOST_TIES * median) & (earlier >= fewest)
    return xp.take_along_axis(surplus, xp.argsort(order, axis=1), axis=1)


def _like(data: tuple[Array, ...], columns: Array) -> tuple[Array, ...]:
    """One number for each column, split as the data's arguments are."""
    parts, start = [], 0
    for array in data:
        width = array.shape[2] if array.ndim == 3 else 1
        parts.append(columns[:, start : start + width] if array.ndim == 3 else columns[:, start])
        start += width
    return tuple(parts)


def _ladder(xp: Namespace, model: Model, components: int, statistics: Any) -> Any:
    def each(function: Any, *boxes: Any) -> Any:
        return tuple(
            list(map(function, *parts)) if isinstance(parts[0], list) else function(*parts)
            for parts in zip(*boxes, strict=True)
        )

    least, lower, upper, most, gaps = statistics
    whole = 2.0 * model.extent(xp, lower, upper, each(lambda x, y: y - x, lower, upper))
    info = xp.finfo(whole.dtype)

    def typical(low: Value, first: Value, third: Value, high: Value) -> Value:
        quartile = xp.maximum(xp.abs(first), xp.abs(third))
        return xp.minimum(xp.maximum(xp.abs(low), xp.abs(high)), _TYPICAL * quartile)

    def finest(gap: Any) -> Any:
        """Points are as finely resolved as their finest coordinate."""
        return [reduce(xp.minimum, gap)] * len(gap) if isinstance(gap, list) and gap else gap

    sizes = each(typical, least, lower, upper, most)
    rounding = _ROUNDINGS * float(info.eps) * model.extent(xp, lower, upper, sizes)
    rounding = at_least(
        xp, xp.where(xp.isfinite(rounding), rounding, 0.0), float(info.smallest_normal) ** 0.75
    )
    # On a lattice, rows fit exactly by chance.
    grain = 0.5 * model.extent(xp, lower, upper, tuple(map(finest, gaps)))
    grain = xp.where(xp.isfinite(grain) & (grain > rounding), grain, rounding)

    whole = xp.maximum(whole * ball_volume(components) ** (-1 / components), rounding)
    radii = [xp.maximum(whole * rung, grain) for rung in LADDER]
    shares = [reduce(operator.mul, [radius / whole] * components) for radius in radii]
    shares = [at_least(xp, share, float(info.smallest_normal) ** 0.5) for share in shares]
    return [*radii, _EXACT_SAMPLE * rounding], shares, rounding
