"""The rows that samples are drawn from, gathered at the start of their arrays (matrix form)."""

from typing import Any, NamedTuple

from .._arrays.aliases import Array, Namespace
from .._arrays.trees import Tree, map_arrays
from .._engine import Engine, Rows
from .._kernels import Column, Value
from .._kernels.matrices import positions
from .._kernels.random import one_from_each_stratum
from .._kernels.rows import Selection, flat_columns, rows_in_use
from .._linalg.frame import Data

# In medians.
_MOST_TIES = 4


class Voters(NamedTuple):
    data: Data
    weights: Column | None
    count: Value | None  # type: ignore[assignment]
    """So many rows have a vote, or all if it is None."""
    total: Value | None
    """So many are in use. Those without a vote only repeat what others say."""

    def for_kernel(self) -> "Voters":
        return self._replace(data=Rows(self.data), weights=Rows(self.weights))  # type: ignore[arg-type]


def _rows_in_use(xp: Namespace, data: Data, selection: Selection) -> Rows:
    return Rows(rows_in_use(xp, selection, flat_columns(data)))


def _gathered(xp: Namespace, tree: Tree, index: Array) -> Tree:
    """From arrays of shape (problems, rows, ...), the rows `index` of shape (problems, picks)."""

    def pick(array: Array) -> Array:
        count, rows, *item = array.shape
        if index.shape[0] == 1:
            return xp.take(array, index[0, :], axis=1)
        starts = xp.arange(count, device=index.device)[:, None] * rows
        flat = starts + xp.astype(index, starts.dtype, copy=False)
        picked = xp.take(xp.reshape(array, (count * rows, *item)), xp.reshape(flat, (-1,)), axis=0)
        return xp.reshape(picked, (*flat.shape, *item))

    return map_arrays(pick, tree)


def _chosen_first(xp: Namespace, chosen: Array) -> tuple[Array, Array]:
    """The order, which is otherwise kept, and how many they are."""
    order = xp.argsort(xp.astype(~chosen, xp.int8), axis=1, stable=True)
    return order, xp.astype(xp.count_nonzero(chosen, axis=1), xp.int32)


def are_all_voters(data: Data, selection: Selection, bits: int) -> bool:
    return (
        all(each is None for each in selection[:2])
        and not selection.omit
        and data[0].shape[1] <= 2**bits
    )


def gather_voters(engine: Engine, data: Data, selection: Selection, key: int, bits: int) -> Voters:
    """The rows in use, or 2^bits of them."""
    xp, rows = engine.xp, data[0].shape[1]
    used, order, count = selection.where, None, None
    if selection.omit or selection.weights is not None:
        used = engine.run_blocks(_rows_in_use, Rows(data), Rows(selection))
    if used is not None:
        order, count = _chosen_first(xp, used)
    if rows > 2**bits:
        numbers = xp.arange(2**bits, dtype=xp.int32, device=engine.device)[None, :]
        size = xp.full_like(numbers[:, :1], rows) if count is None else count[:, None]
        picks = one_from_each_stratum(xp, key, numbers, size, bits)
        order = picks if order is None else _gathered(xp, order, picks)
        count = None if count is None else xp.where(count > 2**bits, 2**bits, count)
    tables = data, selection.weights
    return Voters(*(tables if order is None else _gathered(xp, tables, order)), count, count)


def _voting(xp: Namespace, voters: Voters) -> Array:
    numbers = positions(xp, voters.data[0], 1)[None, :]
    if voters.count is None:
        return numbers >= 0
    return numbers < xp.astype(voters.count, numbers.dtype)[:, None]


def _without(xp: Namespace, voters: Voters, surplus: Array) -> Voters:
    order, count = _chosen_first(xp, _voting(xp, voters) & ~surplus)
    total = xp.full_like(count, order.shape[1]) if voters.total is None else voters.total
    return Voters(*_gathered(xp, voters[:2], order), count, total)


def without_crowd(xp: Namespace, voters: Voters, crowd: Array, kept: int) -> Voters:
    """Only the first few rows of the crowd keep their votes."""
    places = xp.cumulative_sum(xp.astype(crowd, xp.int32), axis=1)
    return _without(xp, voters, crowd & (places > kept))


def without_repeats(xp: Namespace, voters: Voters, response: int | None, kept: int) -> Voters:
    """A repeated row has one vote. So have few rows of a `response` far more common than others.

    A floor, a saturation or a code for a gap would pass for a level shape without any noise.
    """
    used, data = _voting(xp, voters), voters.data
    key = data[-1 if response is None else response]
    key = xp.where(used, key if key.ndim == 2 else key[..., -1], xp.nan)
    ordered = xp.sort(key, axis=1, stable=False)
    if not xp.any(ordered[:, 1:] == ordered[:, :-1]):
        count = xp.astype(xp.count_nonzero(used, axis=1), xp.int32)
        return voters._replace(count=count, total=count)
    columns = [x if x.ndim == 3 else x[:, :, None] for x in data]
    problems = max(array.shape[0] for array in (used, *data))
    columns = [xp.broadcast_to(x, (problems, *x.shape[1:])) for x in columns]
    table = xp.where(used[:, :, None], xp.concat(columns, axis=2), xp.inf)
    used = used & _is_first_of_its_kind(xp, table)
    if response is not None:
        used = used & ~_piles_up(xp, data[response], used, kept)
    return _without(xp, voters, ~used)


def _is_first_of_its_kind(xp: Namespace, table: Array) -> Array:
    order = xp.argsort(table[..., -1], axis=1, stable=True)
    for k in reversed(range(table.shape[2] - 1)):
        keys = xp.take_along_axis(table[..., k], order, axis=1)
        order = xp.take_along_axis(order, xp.argsort(keys, axis=1, stable=True), axis=1)
    ordered = xp.take_along_axis(table, order[:, :, None], axis=1)
    differs = xp.any(ordered[:, 1:, :] != ordered[:, :-1, :], axis=2)
    first = xp.concat([xp.ones_like(order[:, :1], dtype=xp.bool), differs], axis=1)
    return xp.take_along_axis(first, xp.argsort(order, axis=1), axis=1)


def _piles_up(xp: Namespace, y: Array, used: Array, fewest: int) -> Any:
    """The surplus rows of a value that is far more common than others."""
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
