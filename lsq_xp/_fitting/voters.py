"""The rows that samples are drawn from, gathered at the start of their arrays (matrix form)."""

from typing import NamedTuple

from .._arrays.aliases import Array, Namespace
from .._arrays.libraries import has_one_row, pick_rows
from .._arrays.trees import Tree, map_arrays
from .._engine import Engine, Rows
from .._kernels import Column, Data, Value
from .._kernels.matrices import positions
from .._kernels.random import one_from_each_stratum
from .._kernels.rows import Selection, flat_columns, rows_in_use

# In medians.
_MOST_TIES = 4


class Voters(NamedTuple):
    data: Data
    weights: Column | None
    count: Value | None  # type: ignore[assignment]
    """The number of rows that have a vote, or None if all do."""
    total: Value | None
    """The number of rows in use. Those without a vote only repeat what others say."""
    is_ranked: bool = False
    """Whether the best rows come first."""

    def for_kernel(self) -> "Voters":
        return self._replace(data=Rows(self.data), weights=Rows(self.weights))  # type: ignore[arg-type]


def _rows_in_use(xp: Namespace, data: Data, selection: Selection) -> Rows:
    return Rows(rows_in_use(xp, selection, flat_columns(data)))


def _gathered(xp: Namespace, tree: Tree, index: Array) -> Tree:
    """From arrays of shape (problems, rows, ...), the rows `index` of shape (problems, picks)."""

    def pick(array: Array) -> Array:
        count, _, *item = array.shape
        if has_one_row(array):
            return xp.broadcast_to(array[:, :1, ...], (count, index.shape[1], *item))
        return pick_rows(xp, array, index)

    return map_arrays(pick, tree)


def _chosen_first(xp: Namespace, chosen: Array) -> tuple[Array, Array]:
    """The stable order that puts the chosen rows first, and their number."""
    order = xp.argsort(xp.astype(~chosen, xp.int8), axis=1, stable=True)
    return order, xp.astype(xp.count_nonzero(chosen, axis=1), xp.int32)


def are_all_voters(data: Data, selection: Selection, bits: int) -> bool:
    return (
        all(each is None for each in selection[:2])
        and not selection.omit
        and data[0].shape[1] <= 2**bits
    )


def _best_first(xp: Namespace, quality: Array, used: Array | None) -> Array:
    """The stable order of falling quality. NaN is the worst, and unused rows come last."""
    lowest = float(xp.finfo(quality.dtype).min)
    keys = -xp.where(quality > lowest, quality, lowest)
    return xp.argsort(keys if used is None else xp.where(used, keys, xp.inf), axis=1, stable=True)


def gather_voters(
    engine: Engine,
    data: Data,
    selection: Selection,
    key: int,
    bits: int,
    quality: Array | None = None,
) -> Voters:
    """The rows in use, or 2^bits of them, in the order of any `quality`."""
    xp, rows = engine.xp, data[0].shape[1]
    used, order, count = selection.where, None, None
    if selection.omit or selection.weights is not None:
        used = engine.run_blocks(_rows_in_use, Rows(data), Rows(selection))
    if used is not None:
        order, count = _chosen_first(xp, used)
    if quality is not None:
        order = _best_first(xp, quality, used)
    if rows > 2**bits:
        numbers = xp.arange(2**bits, dtype=xp.int32, device=engine.device)[None, :]
        size = xp.full_like(numbers[:, :1], rows) if count is None else count[:, None]
        picks = one_from_each_stratum(xp, key, numbers, size, bits)
        order = picks if order is None else _gathered(xp, order, picks)
        count = None if count is None else xp.where(count > 2**bits, 2**bits, count)
    tables = data, selection.weights
    tables = tables if order is None else _gathered(xp, tables, order)
    return Voters(*tables, count, count, quality is not None)


def _voting(xp: Namespace, voters: Voters) -> Array:
    numbers = positions(xp, voters.data[0], 1)[None, :]
    if voters.count is None:
        return numbers >= 0
    return numbers < xp.astype(voters.count, numbers.dtype)[:, None]


def _without(xp: Namespace, voters: Voters, surplus: Array) -> Voters:
    order, count = _chosen_first(xp, _voting(xp, voters) & ~surplus)
    total = xp.full_like(count, order.shape[1]) if voters.total is None else voters.total
    return Voters(*_gathered(xp, voters[:2], order), count, total, voters.is_ranked)


def without_crowd(xp: Namespace, voters: Voters, crowd: Array, kept: int) -> Voters:
    """Take their votes from all but the first few rows of the crowd."""
    places = xp.cumulative_sum(xp.astype(crowd, xp.int32), axis=1)
    return _without(xp, voters, crowd & (places > kept))


def without_repeats(xp: Namespace, voters: Voters, response: int | None, kept: int) -> Voters:
    """Take their votes from rows that repeat unusually often, or whose `response` does.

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
    used = used & ~_repeats(xp, table, used)
    if response is not None:
        used = used & ~_piles_up(xp, data[response], used, kept)
    return _without(xp, voters, ~used)


def _runs(xp: Namespace, differs: Array) -> tuple[Array, Array]:
    """For sorted rows, how many equal ones come before each, and how many there are in all."""
    edge = xp.ones((differs.shape[0], 1), dtype=xp.bool, device=differs.device)
    is_start = xp.concat([edge, differs, edge], axis=1)
    starts = xp.argsort(xp.astype(~is_start, xp.int8), axis=1, stable=True)
    runs = xp.cumulative_sum(xp.astype(is_start[:, :-1], starts.dtype), axis=1)
    start, stop = (xp.take_along_axis(starts, each, axis=1) for each in (runs - 1, runs))
    return positions(xp, start, 1) - start, stop - start


def _median(xp: Namespace, ties: Array, chosen: Array, without: Array | int = 0) -> Array:
    """The median of the chosen ties, `without` so many of the largest."""
    ordered = xp.sort(xp.where(chosen, ties, ties.shape[1]), axis=1)
    size = xp.astype(xp.count_nonzero(chosen, axis=1), ties.dtype)[:, None] - without
    return xp.take_along_axis(ordered, size // 2, axis=1)


def _repeats(xp: Namespace, table: Array, used: Array) -> Array:
    """The surplus rows. Replicates keep their votes, unless every row has as many."""
    order = xp.argsort(table[..., -1], axis=1, stable=True)
    for k in reversed(range(table.shape[2] - 1)):
        keys = xp.take_along_axis(table[..., k], order, axis=1)
        order = xp.take_along_axis(order, xp.argsort(keys, axis=1, stable=True), axis=1)
    ordered = xp.take_along_axis(table, order[:, :, None], axis=1)
    earlier, ties = _runs(xp, xp.any(ordered[:, 1:, :] != ordered[:, :-1, :], axis=2))
    used = xp.take_along_axis(xp.broadcast_to(used, order.shape), order, axis=1)
    usual = _median(xp, ties, used, xp.max(xp.where(used, ties, 0), axis=1, keepdims=True))
    unit = _median(xp, ties, used & (earlier == 0))
    surplus = (earlier > 0) & ((earlier + 1) * unit > xp.minimum(ties, usual))
    return xp.take_along_axis(surplus, xp.argsort(order, axis=1), axis=1)


def _piles_up(xp: Namespace, y: Array, used: Array, fewest: int) -> Array:
    """The surplus rows of a value that is far more common than others."""
    order = xp.argsort(keys := xp.where(used, y, xp.inf), axis=1, stable=True)
    ordered = xp.take_along_axis(keys, order, axis=1)
    earlier, ties = _runs(xp, ordered[:, 1:] != ordered[:, :-1])
    surplus = (earlier >= _MOST_TIES * _median(xp, ties, ordered < xp.inf)) & (earlier >= fewest)
    return xp.take_along_axis(surplus, xp.argsort(order, axis=1), axis=1)
