"""Random rows from a counter, in 32-bit integers alone (column form).

A key therefore picks the same rows in every library, whatever the padding and the other problems.
"""

import operator
from functools import reduce

from . import Array, Column, Namespace, Value


def _mixed(x: Value) -> Value:
    """A bijection in which each bit affects all, with the constants of Wellons's "lowbias32"."""
    x = (x ^ ((x >> 16) & 0xFFFF)) * 0x7FEB352D
    x = (x ^ ((x >> 15) & 0x1FFFF)) * (0x846CA68B - 2**32)
    return x ^ ((x >> 16) & 0xFFFF)


def random_integer(key: Value, counter: Value, place: Value | int = 0) -> Value:
    """From 0 up to 2^31."""
    return _mixed(_mixed(counter ^ key) + place * 0x10001) & 0x7FFFFFFF


def draw(
    xp: Namespace, key: Value, trial: Value, rows: Value, size: int, wanted: int
) -> list[Value]:
    """The first `wanted` of `size` rows, by Floyd's algorithm. Every subset is equally likely."""
    picks: list[Value] = []
    for j in range(wanted):
        last = xp.where(rows < size - j, 0, rows - (size - j))
        pick = random_integer(key, trial, j) % (last + 1)
        if picks:
            pick = xp.where(reduce(operator.or_, (pick == each for each in picks)), last, pick)
        picks.append(pick)
    return picks


def draw_many(xp: Namespace, numbers: Array, rows: Array) -> Array:
    """The same for a long sample (matrix form), given its random integers as (problems, size)."""
    size, picks = numbers.shape[1], numbers[:, :0]
    for j in range(size):
        last = xp.where(rows < size - j, 0, rows - (size - j))[:, None]
        pick = numbers[:, j : j + 1] % (last + 1)
        pick = xp.where(xp.any(picks == pick, axis=1, keepdims=True), last, pick)
        picks = xp.concat([picks, pick], axis=1) if j else pick
    return picks


def one_from_each_stratum(
    xp: Namespace, key: Value, numbers: Column, rows: Value, bits: int
) -> Column:
    """2^bits rows, at most 2^15, from evenly spaced strata. All of them if there are no more."""

    def start(k: Column) -> Column:
        return k * (rows >> bits) + ((k * (rows & (2**bits - 1))) >> bits)

    width = start(numbers + 1) - start(numbers)
    picks = start(numbers) + random_integer(key, numbers, -1) % xp.where(width < 1, 1, width)
    return xp.where(rows > 2**bits, picks, numbers)
