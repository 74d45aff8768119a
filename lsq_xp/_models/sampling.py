"""Map one table of random numbers onto each problem's own rows.

The table is drawn on the host, and the mapping uses only 32-bit integers. A seed therefore picks
the same rows in every library, whatever the padding and the other problems are.
"""

from functools import cache
from typing import NamedTuple

from .._arrays.aliases import Array, Namespace
from .._arrays.libraries import NUMPY
from .._arrays.trees import Tree, map_arrays
from .._engine import Engine, Rows
from .._kernels.rows import Selection, flat_columns, rows_in_use
from .._linalg.frame import Data


class Pool(NamedTuple):
    """The rows that may be drawn."""

    size: Array
    """How many there are."""
    rows: Array | None
    """Their numbers come first in here. None if all rows may be drawn."""


def _rows_in_use(xp: Namespace, data: Data, selection: Selection) -> Rows:
    return Rows(rows_in_use(xp, selection, flat_columns(data)))


def mask_in_use(engine: Engine, data: Data, selection: Selection) -> Array | None:
    if not selection.omit and selection.weights is None:
        return selection.where
    return engine.run_blocks(_rows_in_use, Rows(data), Rows(selection))


def make_pool(engine: Engine, used: Array | None, rows: int) -> Pool:
    xp = engine.xp
    if used is None:
        return Pool(xp.asarray([rows], dtype=xp.int32, device=engine.device), None)
    order = xp.argsort(xp.astype(~used, xp.int8), axis=1, stable=True)
    return Pool(xp.astype(xp.count_nonzero(used, axis=1), xp.int32), xp.astype(order, xp.int32))


class Table:
    """An endless stream of rows of random numbers."""

    def __init__(self, engine: Engine, seed: int, stream: int) -> None:
        self._engine, self._generator = engine, NUMPY.random.default_rng([seed, stream])

    def next(self, *shape: int) -> Array:
        """With a leading axis of 1, as all problems share it."""
        numbers = self._generator.integers(2**31, size=(1, *shape), dtype="int32")
        return self._engine.xp.asarray(numbers, device=self._engine.device)


def with_replacement(xp: Namespace, numbers: Array, pool: Pool) -> Array:
    return numbers % xp.where(pool.size < 1, 1, pool.size)[:, None]


def without_replacement(xp: Namespace, numbers: Array, pool: Pool) -> Array:
    """Floyd's algorithm along the last axis, which makes every subset equally likely."""
    size = numbers.shape[2]
    picks = numbers[..., :0]
    for j in range(size):
        last = pool.size[:, None, None] - (size - j)
        last = xp.where(last < 0, 0, last)
        pick = numbers[..., j : j + 1] % (last + 1)
        if j:
            pick = xp.where(xp.any(picks == pick, axis=2, keepdims=True), last, pick)
        picks = xp.concat([picks, pick], axis=2) if j else pick
    return picks


def gather(xp: Namespace, tree: Tree, index: Array) -> Tree:
    """From arrays of shape (problems, rows, ...), the rows `index` of shape (problems, picks)."""

    @cache
    def flat_index(count: int, rows: int) -> tuple[Array, tuple[int, ...]]:
        starts = xp.arange(count, device=index.device)[:, None] * rows
        flat = starts + xp.astype(index, starts.dtype, copy=False)
        return xp.reshape(flat, (-1,)), flat.shape

    def pick(array: Array) -> Array:
        count, rows, *item = array.shape
        flat, shape = flat_index(count, rows)
        picked = xp.take(xp.reshape(array, (count * rows, *item)), flat, axis=0)
        return xp.reshape(picked, (*shape, *item))

    return map_arrays(pick, tree)


def draw(xp: Namespace, tree: Tree, pool: Pool, picks: Array) -> Tree:
    """As `gather`, but counting only the rows of the pool."""
    return gather(xp, tree, picks if pool.rows is None else gather(xp, pool.rows, picks))


def draw_samples(xp: Namespace, data: Data, pool: Pool, numbers: Array, count: int) -> Data:
    """A sample for each row of `numbers` and each of `count` problems, as problems of their own."""
    _, trials, size = numbers.shape
    picks = without_replacement(xp, numbers, pool)

    def as_problems(array: Array) -> Array:
        array = xp.broadcast_to(array, (count, *array.shape[1:]))
        return xp.reshape(array, (count * trials, size, *array.shape[2:]))

    return map_arrays(
        as_problems, draw(xp, data, pool, xp.reshape(picks, (picks.shape[0], trials * size)))
    )
