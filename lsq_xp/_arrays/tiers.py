"""Sort a table's rows by group, and lay groups of like size side by side as padded batches."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from operator import call
from typing import Any, NamedTuple, Self

import numpy as np

from .aliases import Array, Namespace
from .libraries import NUMPY, device_of, namespace_of, to_numpy


class Tier(NamedTuple):
    """The groups of these `ranks` by size, each padded to `width` rows."""

    ranks: slice
    width: int

    @property
    def size(self) -> int:
        return int(self.ranks.stop - self.ranks.start) * self.width


class Packing(NamedTuple):
    """How to trade padding against the number of calls."""

    fill: float
    """A group joins a tier if it has more than this share of its width."""
    least: int
    """So many rows, padding included, cost less than another call."""
    most: float


ON_THE_HOST = Packing(1 / 2, 2**13, 2**17)
# Each call adds to a graph that is to be compiled, or waits for a GPU.
FEW_CALLS = Packing(1 / 4, 2**15, math.inf)


def tiers_for(sizes: Array, packing: Packing, narrowest: int) -> Iterator[Tier]:
    """The tiers for groups of those sizes, largest first. There is always one."""
    rising, start = to_numpy(sizes)[::-1], 0
    if not (count := len(rising)):
        yield Tier(slice(0, 0), narrowest)
    rising = np.maximum(rising, narrowest)
    while start < count:
        width = int(rising[count - 1 - start])
        alike = count - start - int(np.searchsorted(rising, math.ceil(packing.fill * width)))
        length = min(max(alike * max(width, 1), packing.least), packing.most) // max(width, 1)
        stop = min(start + max(int(length), 1), count)
        yield Tier(slice(start, stop), width)
        start = stop


def tiers_for_any(count: int, rows: int, narrowest: int) -> Iterator[Tier]:
    """The tiers that hold any `count` groups of so many rows in all, for sizes that are traced.

    The k-th largest has at most a k-th of the rows, so no tier holds them more than three times.
    """
    start = 0
    while True:
        stop = min(4 * start + 3, count)
        yield Tier(slice(start, stop), max(rows // (start + 1), narrowest))
        if (start := stop) == count:
            return


@dataclass(frozen=True, slots=True)
class Sorted:
    """The rows in the order of their groups. Within a group they keep the table's order."""

    xp: Namespace
    keys: Array
    """Each row's group. Dropped rows are in one past the last."""
    order: Array
    edges: Array
    """Where each group starts in that order, and where the last one ends."""
    ranking: Array
    """The groups, largest first."""
    sizes: Array
    """In the order of the ranking."""

    @classmethod
    def of(cls, keys: Array, count: int, share: Callable[..., Iterable[Any]]) -> Self:
        """``share(work, parts)`` may run the parts side by side."""
        xp = namespace_of(keys)
        if _suits_radix(keys, count):
            parts = partial(_by_radix, keys), lambda: _ranked(_counted(keys, count), len(keys))
            order, ranked = share(call, parts)
            return cls(xp, keys, order, *ranked)
        numbers = xp.arange(count + 1, dtype=keys.dtype, device=device_of(keys))
        # Under vmap this maps them too, without which PyTorch's search warns of a copy.
        numbers = numbers + xp.sum(keys[:0], dtype=keys.dtype)
        order, edges = _sorted(keys, count, numbers)
        return cls(xp, keys, order, *_ranked(edges, keys.shape[0]))

    def rows_of(self, tier: Tier) -> tuple[Array, Array]:
        """Its rows as (groups, width), and which are real. The others are any of the table's."""
        xp, sizes = self.xp, self.sizes[tier.ranks][:, None]
        starts = xp.take(self.edges, self.ranking[tier.ranks])[:, None]
        steps = xp.arange(tier.width, dtype=sizes.dtype, device=device_of(sizes))
        places = starts + steps
        if xp is NUMPY:
            return np.take(self.order, places, mode="clip"), steps < sizes
        places = xp.where(steps < sizes, places, 0)
        found = xp.take(self.order, xp.reshape(places, (-1,)))
        return xp.reshape(found, places.shape), steps < sizes

    def places_of_rows(self, tiers: list[Tier], ranks: Array) -> Array:
        """Each row's place in all tiers laid end to end, or one past their end if it is dropped."""
        xp, edges, starts, end = self.xp, self.edges, [], 0
        for tier in tiers:
            count = tier.ranks.stop - tier.ranks.start
            numbers = xp.arange(count, dtype=edges.dtype, device=device_of(edges))
            starts.append(end + numbers * tier.width)
            end += tier.size
        if end > xp.iinfo(edges.dtype).max:
            raise ValueError(
                f"These groups are padded to {end:,} rows, too many for 32-bit indices; enable "
                "64-bit ones, or pass groups from outside the traced function."
            )
        shifts = xp.concat([xp.take(xp.concat(starts), ranks) - edges[:-1], edges[:1]])
        places = xp.take(shifts, self.keys) + inverse(self.order)
        return xp.where(self.keys < ranks.shape[0], places, end)


def _ranked(edges: Array, rows: int) -> tuple[Array, Array, Array]:
    """The edges, the ranking and the sizes."""
    sizes = edges[1:] - edges[:-1]
    ranking, _ = _sorted(rows - sizes, rows, edges[:0])
    return edges, ranking, namespace_of(edges).take(sizes, ranking)


def _suits_radix(keys: Array, highest: int) -> bool:
    """NumPy has a radix sort for keys this narrow."""
    return namespace_of(keys) is NUMPY and highest < 2**16 <= len(keys)


def _by_radix(keys: Array) -> Array:
    return np.argsort(keys.astype(np.uint16), stable=True)


def _counted(keys: Array, highest: int) -> Array:
    """How many keys lie below each number from 0 to `highest`."""
    counts = np.bincount(keys, minlength=highest)[:highest]
    return np.cumulative_sum(counts, include_initial=True)


def _sorted(keys: Array, highest: int, sought: Array) -> tuple[Array, Array]:
    """The stable order of keys from 0 to `highest`, and where the `sought` ones start in it."""
    xp, lengths = namespace_of(keys), (keys.shape[0], highest)
    # Under `torch.compile` they may be symbols.
    bits, more = (n.bit_length() if type(n) is int else 64 for n in lengths)
    if bits + more >= xp.iinfo(keys.dtype).bits:
        order = xp.argsort(keys, stable=True)
        return order, xp.searchsorted(xp.take(keys, order), sought)
    # Plain numbers sort several times as fast as a stable order is found.
    order = keys << bits
    order |= xp.arange(keys.shape[0], dtype=keys.dtype, device=device_of(keys))
    order = xp.sort(order, stable=False)
    starts = xp.searchsorted(order, sought << bits)
    order &= 2**bits - 1
    return order, starts


def inverse(permutation: Array) -> Array:
    if namespace_of(permutation) is not NUMPY:
        # The standard has no scatter.
        return _sorted(permutation, permutation.shape[0], permutation[:0])[0]
    found = np.empty_like(permutation)
    found[permutation] = np.arange(len(permutation))
    return found
