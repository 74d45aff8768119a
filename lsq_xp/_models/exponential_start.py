"""Where to start an exponential fit.

For a given curve e the best multiple is known, and removes ``(y . e)^2 / (e . e)`` from the rss.
That score picks the best of a ladder of rates, which then competes with the slope of log |y|.
"""

from typing import Any

from .._arrays.aliases import Namespace
from .._arrays.status import Status, first_status
from .._engine import Engine
from .._kernels import Column, Value
from .._kernels.rows import Selection, at_least, best_of
from .._linalg.frame import Data, Frame, is_constant, scale_of, weighted_sum
from .._linalg.nonlinear import Start

# In units of the extent of x. Each rung is twice the last, so its curve is the last one squared.
_LOWEST_RATE, _RUNGS = 0.5, 11


def find_start(engine: Engine, frame: Frame, data: Data, selection: Selection) -> Start:
    rates = engine.run_sums(_ladder_sums, _best_rates, frame, (data, selection))
    start: Start = engine.run_sums(_curve_sums, _start, (frame, rates), (data, selection))
    return start


def _height(xp: Namespace, frame: Frame) -> Value:
    return frame.extents[1] + xp.abs(frame.origins[1])


def _normalised(xp: Namespace, frame: Frame, data: Data) -> tuple[Column, Column]:
    t = (data[0] - frame.origins[0]) * (1.0 / scale_of(xp, frame.extents[0]))
    return t, data[1] * (1.0 / _height(xp, frame))


def _peak(xp: Namespace, frame: Frame, rate: Value) -> Value:
    """The end of the data at which a curve is largest."""
    end = xp.where(rate > 0, frame.highs[0], frame.lows[0])
    return (end - frame.origins[0]) / scale_of(xp, frame.extents[0])


def _ladder_sums(xp: Namespace, frame: Frame, rows: tuple[Data, Selection]) -> Any:
    (t, y), total = _normalised(xp, frame, rows[0]), weighted_sum(xp, frame, *rows)
    # Products of anything smaller would be subnormal, which is slow.
    negligible = float(xp.finfo(y.dtype).smallest_normal) ** 0.4
    overlaps, squares = [total(y)], [total(xp.ones_like(y))]
    for sign in 1.0, -1.0:
        curve = xp.exp(sign * _LOWEST_RATE * (t - _peak(xp, frame, sign * frame.extents[0])))
        for _ in range(_RUNGS):
            overlaps.append(total(y * curve))
            curve = curve * curve
            squares.append(total(curve))
            curve = xp.where(curve < negligible, 0.0, curve)
    # These weights make errors in log |y| count as errors in y.
    weight, log = y * y, xp.log(at_least(xp, xp.abs(y), negligible))
    moments = [total(weight * each) for each in (1.0, t, t * t, log, t * log)]
    return overlaps, squares, moments


def _best_rates(xp: Namespace, frame: Frame, sums: Any) -> list[Value]:
    overlaps, squares, (weight, t, tt, log, t_log) = sums
    rates = [0.0] + [sign * _LOWEST_RATE * 2**rung for sign in (1, -1) for rung in range(_RUNGS)]
    scores = [overlap * overlap / square for overlap, square in zip(overlaps, squares, strict=True)]
    (rate,) = best_of(xp, scores, [[xp.full_like(weight, each)] for each in rates])
    return [rate, (t_log - t / weight * log) / (tt - t / weight * t)]


def _curve_sums(xp: Namespace, values: Any, rows: tuple[Data, Selection]) -> list[list[Value]]:
    frame, rates = values
    (t, y), total = _normalised(xp, frame, rows[0]), weighted_sum(xp, frame, *rows)
    sums = []
    for rate in rates:
        back = t - _peak(xp, frame, rate)
        curve = xp.exp(rate * back)
        sums.append([total(curve * each) for each in (y, curve, curve * back)])
    return sums


def _start(xp: Namespace, values: Any, sums: list[list[Value]]) -> Start:
    frame, rates = values
    scores = [overlap * overlap / square for overlap, square, _ in sums]
    choices = [[rate, *its] for rate, its in zip(rates, sums, strict=True)]
    rate, overlap, square, moment = best_of(xp, scores, choices)
    # About the middle of the curve's own weight, level and rate hardly affect each other.
    back, extent = moment / square, scale_of(xp, frame.extents[0])
    origin = frame.origins[0] + (_peak(xp, frame, rate) + back) * extent
    back = (origin - frame.origins[0]) / extent - _peak(xp, frame, rate)
    height = overlap / square * xp.exp(rate * back) * _height(xp, frame)
    steepness = at_least(xp, xp.abs(rate), 1.0)
    status = first_status(
        xp,
        (frame.status != Status.OK, frame.status),
        (is_constant(xp, frame.extents[0]) | (overlap == 0), Status.DEGENERATE),
    )
    theta = [xp.ones_like(rate), rate / steepness]
    return Start(theta, xp.abs(height), (origin, extent / steepness, height), status)
