"""Find the frequency of a sine wave.

A grid finds each peak of the periodogram, but misses its top by more than the aliases of widely
spaced runs differ. So every point that may lie on the highest peak climbs to its top first.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from ..._arrays.aliases import Namespace
from ..._kernels import Column, Entry, Value
from ..._kernels.bounded import Limits
from ..._kernels.rows import either
from ..._linalg.normalisation import weighted_sum
from ..._solvers.solver import only_if
from .spacing import spacing_of
from .starts import Search, least_squares

# Frequencies are tried so many times as densely as the extent of x resolves them.
_OVERSAMPLING = 4
# The point nearest to a top then explains at least this share of what the top does.
_HOPEFUL = 0.8
# Every so manyth point is tried beforehand, to see what is not hopeful.
_STRIDE = 3
_CLIMBS, _FOR_A_SAMPLE = 4, 12
# Crowded rows are searched up to their local rate. So many times as far, if that takes few points.
_REACH, _FEW = 8, 2**16
# If that shows no wave, the search of uneven x goes so many times as far, within as few points.
_FURTHER = 16
# A search may end after each so many frequencies, and is refused if it needs more than the most.
_ROUND, _MOST = 8192, 2**23
# With more rows than a preview has, it is also refused past so many rows times frequencies.
PREVIEW_BITS, _MOST_WORK = 10, 2.0**31
# Noise passes for a wave in one search of e to this power.
_SURE = 8.0
# A preview misjudges the share that a wave explains by at most this much times that share's root.
_DOUBT = 0.12
# In variances of the noise. A frequency that is higher by a factor of e must fit better by so much.
_TILT = 0.05
# Likewise for one above half of the rate. If x is nearly even, it mirrors a wave below that.
_MIRRORED = 9.0


class Wave(NamedTuple):
    """``sine * sin(angle) + cosine * cos(angle)``, whose angle is zero at the mean of x."""

    frequency: Value
    sine: Value
    cosine: Value


class _Grid(NamedTuple):
    first: Value
    step: Value
    size: Value
    utmost: Value
    """The size if no wave shows in those points."""
    aliases: Value
    """About how many points are hopeful."""
    may_stop: Value
    """Whether a frequency that explains half of the variance can have no alias further on."""
    half_rate: Value = math.inf

    @classmethod
    def of(cls, xp: Namespace, first: Value, step: Value, size: int) -> "_Grid":
        return cls(first, step, xp.lift(size), xp.lift(size), 1.0, xp.lift(False))


class _Rows(NamedTuple):
    """Both columns are about their means."""

    x: Column
    y: Column
    total: Callable[[Column], Value]


_Round = tuple[list[Entry], Value, Value, Value]
"""The winners, the most that a point has explained, the points done, and whether that is all."""


def best_waves(
    search: Search, limits: Limits, rate: Callable[[Wave], list[Entry]], size: int
) -> list[list[Value]]:
    """The best choice for each of the `size` entries of `rate`, whose merit is minus the rss.

    The frequency stays within the limits, which are not negative. All is NaN if they hold too many.
    """
    xp, descent, grid = search.xp, search.descent, _grid(search, limits)
    rows = _about_the_means(search, descent.data, search.total)
    eps = float(xp.finfo(xp.dtype).eps)
    floor, most = 64 * eps * rows.total(rows.y * rows.y), int(min(_MOST, 1 / (8 * eps)))
    handicap = 1.0 + _MIRRORED / xp.maximum(search.rows - 4, 1.0)

    def climbed(frequency: Value) -> list[Entry]:
        wave = _top(search, rows, frequency, grid, limits)
        # Exact aliases differ only by rounding, and the lowest is wanted.
        tilt = 1.0 + xp.log(1.0 + wave.frequency / grid.step) * (_TILT / search.rows)
        tilt = xp.where(wave.frequency > grid.half_rate, tilt * handicap, tilt)
        return [Entry((merit - floor) * tilt, choice) for merit, choice in rate(wave)]

    scan = partial(_scan, search, grid, most, climbed, [Entry(-math.inf, [math.nan] * 2)] * size)
    wanted = (descent.start.status == 0) & (grid.may_stop | (grid.size <= most))
    if not search.preview:
        return scan(rows, wanted)
    total, points = weighted_sum(xp, descent.frame, *search.preview), xp.astype(grid.size, xp.dtype)
    few = _about_the_means(search, search.preview[0], total)
    wanted = wanted & (xp.minimum(points, grid.aliases) * search.rows < _MOST_WORK / _CLIMBS)
    found = scan(few, wanted, is_preview=True)
    # A wave may be too faint to show in so few rows.
    again = wanted & ~xp.isfinite(found[0][0]) & (points * search.rows < _MOST_WORK)
    return either(xp, again, scan(rows, again), found)  # type: ignore[no-any-return]


def _scan(
    search: Search,
    grid: _Grid,
    most: int,
    climbed: Callable[[Value], list[Entry]],
    nothing: list[Entry],
    rows: _Rows,
    wanted: Value,
    is_preview: bool = False,
) -> list[list[Value]]:
    """Try the grid. A peak that noise could make counts neither in a preview nor past its size."""
    xp, variance = search.xp, rows.total(rows.y * rows.y)
    seen = xp.minimum(search.rows, 2.0**PREVIEW_BITS) if is_preview else search.rows
    odds = xp.log(xp.astype(grid.utmost, xp.dtype)) + _SURE
    chance = -xp.expm1(-2 * odds / xp.maximum(seen - 3, 1.0))

    def at(k: Value) -> Value:
        return grid.first + xp.astype(k, xp.dtype) * grid.step

    def one_round(state: _Round) -> tuple[_Round, Value]:
        best, record, done, _ = state
        is_usual = done < grid.size
        count = xp.minimum(xp.where(is_usual, grid.size, grid.utmost) - done, _ROUND)

        def glance(k: Value) -> tuple[Entry]:
            return (Entry(_explained(search, rows, at(done + _STRIDE * k)), ()),)

        glances = xp.astype(xp.astype(count - 1, xp.dtype) / _STRIDE, xp.int32) + 1
        bar = _HOPEFUL * xp.maximum(record, xp.best_of(glance, glances)[0].merit)
        bar = bar - _DOUBT * xp.sqrt(bar * variance) if is_preview else bar
        bar = xp.where(is_usual & (not is_preview), bar, xp.maximum(bar, chance * variance))

        def attempt(k: Value) -> tuple[Entry, ...]:
            explained = _explained(search, rows, frequency := at(done + k))
            # Flat data has no peak, and the descent will say so.
            is_hopeful = (explained > bar) | ((done + k == 0) & ((bar <= 0) | (grid.size == 1)))
            return Entry(explained, k), *xp.when(is_hopeful, lambda: climbed(frequency), nothing)

        (highest, place), *found = xp.best_of(attempt, count)
        best = [either(xp, a.merit > b.merit, a, b) for a, b in zip(found, best, strict=True)]
        # A peak at the round's end may have higher neighbours beyond it.
        is_inside = (highest <= record) | (place < _ROUND - 256)
        record, done = xp.maximum(record, highest), done + count
        may_end = is_usual & grid.may_stop & is_inside & (record > 0.5 * variance)
        is_whole = (may_end | (done == grid.size)) & (record > chance * variance)
        is_whole = is_whole | (done >= grid.utmost)
        return (best, record, done, is_whole), ~is_whole & (done < most)

    best, *_, is_whole = xp.repeat(one_round, (nothing, 0.0, 0, False), wanted)
    return [only_if(xp, is_whole, entry.choice) for entry in best]


def _grid(search: Search, limits: Limits) -> _Grid:
    xp, step = search.xp, 1.0 / (_OVERSAMPLING * search.extent())
    if (given := search.given.get("frequency")) is not None:
        return _Grid.of(xp, limits.clip(xp, xp.abs(given)), step, 1)
    first = limits.clip(xp, step)
    if search.is_sample:
        return _Grid.of(xp, first, step, _FOR_A_SAMPLE)
    spacing = spacing_of(search)
    far = Limits(spacing.local_rate, _REACH * spacing.local_rate).clip(xp, _FEW * step)
    usual = xp.where(spacing.is_crowded, far, spacing.mean_rate)
    further = Limits(usual, _FURTHER * usual).clip(xp, _FEW * step)
    # A lattice has only aliases beyond its rate, and those above half of it mirror the others.
    distinct = spacing.lattice_rate * xp.where(first > step, 1.0, 0.5)

    def points(unbounded: Value) -> Value:
        is_bounded = xp.isfinite(limits.high)
        width = xp.where(is_bounded, limits.high - first, unbounded)
        # But they have other phases at x = 0.
        width = xp.where(is_bounded & search.form.is_pinned, width, xp.minimum(width, distinct))
        return xp.astype(xp.minimum(xp.where(width > 0, width / step, 0.0), 2.0**30), xp.int32) + 1

    size = points(usual)
    may_stop = ~spacing.is_crowded & (xp.astype(size, xp.dtype) <= _OVERSAMPLING * search.rows)
    aliases = _OVERSAMPLING * xp.maximum(spacing.local_rate / spacing.mean_rate, 1.0)
    return _Grid(first, step, size, points(further), aliases, may_stop, 0.5 * spacing.mean_rate)


def _about_the_means(
    search: Search, data: tuple[Column, ...], total: Callable[[Column], Value]
) -> _Rows:
    xp, frame = search.xp, search.descent.frame
    y = (data[1] - frame.origins[1]) * (1.0 / search.descent.start.unit)
    return _Rows(data[0] - frame.origins[0], y - total(y) / total(xp.ones_like(y)), total)


def _explained(search: Search, rows: _Rows, frequency: Value) -> Value:
    """What a wave of that frequency takes from the sum of squares."""
    xp, (x, y, total) = search.xp, rows
    angle, weight = math.tau * frequency * x, total(xp.ones_like(y))
    s, c = xp.sin(angle), xp.cos(angle)
    mean_s, mean_c, ss = total(s) / weight, total(c) / weight, total(s * s) / weight
    ss, cc = ss - mean_s * mean_s, 1.0 - ss - mean_c * mean_c
    sc, ys, yc = total(s * c) / weight - mean_s * mean_c, total(y * s), total(y * c)
    # The small term keeps a frequency whose sine or cosine is constant from dividing by zero.
    ss, cc = ss + 1e-5, cc + 1e-5
    return (ys * ys * cc - 2 * ys * yc * sc + yc * yc * ss) / ((ss * cc - sc * sc) * weight)


def _top(search: Search, rows: _Rows, frequency: Value, grid: _Grid, limits: Limits) -> Wave:
    """A few Gauss-Newton steps. The first finds only the sine's and the cosine's shares."""
    xp, (x, y, total) = search.xp, rows

    def climb(state: tuple[Wave, Value]) -> tuple[tuple[Wave, Value], Value]:
        old, steps = state
        angle = math.tau * old.frequency * x
        s, c = xp.sin(angle), xp.cos(angle)
        slope = (old.sine * c - old.cosine * s) * (x * (math.tau * grid.step))
        _, sine, cosine, move = least_squares(xp, total, [xp.ones_like(y), s, c, slope, y])
        wanted = old.frequency + Limits(-1.0, 1.0).clip(xp, move) * grid.step
        new = limits.clip(xp, xp.maximum(wanted, 0.5 * old.frequency))
        return (Wave(new, sine, cosine), steps + 1), steps < _CLIMBS

    found: Wave = xp.repeat(climb, (Wave(frequency, 0.0, 0.0), 0))[0]
    return found
