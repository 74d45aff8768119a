"""Long tables: run a public call on each group of rows, and apply each group's params to its rows.

Groups of like size make one padded batch, so every model and option works as it does on a batch.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypedDict

import numpy as np

from .aliases import Array, ArrayLike, Device, Namespace
from .checks import check_integer
from .inputs import Argument, Inputs, check_dtype, common_place, read_argument
from .labels import Labels, label_result
from .lazy import any_lazy, has_groups
from .libraries import (
    NUMPY,
    device_of,
    dtype_name,
    has_float64,
    library_name,
    memory_of,
    namespace_of,
    quietly,
    return_from_host,
    to_numpy,
    unsharded,
)
from .progress import is_watched
from .results import OF_ROWS
from .shapes import check_matrix, common_rows
from .tiers import FEW_CALLS, ON_THE_HOST, Sorted, Tier, inverse, tiers_for, tiers_for_any
from .tracing import tracer_for
from .trees import SomeNamed, aligned, map_arrays, spans

_MOST_GROUPS = 2**31 - 1
# Numbers far above the row count are identifiers. Each unused one would take a problem's memory.
_SPARSEST, _FEW_GROUPS = 10, 1000
_FACTORIZE = (
    "number the groups from 0 with codes, keys = pandas.factorize(column), and pass groups=codes"
)
# So many numbers of the params are copied for the rows at a time.
_MOST_COPIED = 2**19
# Of a column's extent.
_MOST_LOST = 1e-4
# On fewer rows, threads would mostly wait for each other's Python.
_WORTH_SHARING = 2**17


class Grouping(TypedDict, total=False):
    """The keywords that apply each problem's params to its own rows of a long table."""

    groups: ArrayLike | None
    n_groups: int | None


def grouping_in(options: dict[str, ArrayLike]) -> Grouping:
    """Take its keywords out of a call's options. It is empty for a call without groups."""
    found = Grouping(groups=options.pop("groups", None), n_groups=options.pop("n_groups", None))
    return found if has_groups(found) else {}


@dataclass(frozen=True, slots=True)
class Groups:
    """A call's arguments, by whether they have an entry for each row, for each group, or one."""

    xp: Namespace
    device: Device
    by_row: Mapping[str, Argument]
    by_group: Mapping[str, Argument]
    shared: Mapping[str, ArrayLike]
    keys: Array
    """Each row's group, or `count` if it is dropped. In NumPy, unless traced or on a GPU."""
    count: int
    labels: Labels
    is_plain: bool
    """Whether the arrays lie on the host, and nothing traces them."""

    @classmethod
    def of(
        cls,
        given: Mapping[str, ArrayLike | None],
        row_axes: Mapping[str, int],
        own_axes: Mapping[str, int],
        groups: ArrayLike | None = None,
        n_groups: int | None = None,
    ) -> Self:
        """Check the arguments, which are described as for `chunks_of`."""
        if groups is None:
            raise TypeError(f"n_groups is {n_groups!r}, but there are no groups; pass groups too.")
        given = {name: value for name, value in given.items() if value is not None}
        if any_lazy([groups, *given.values()]):
            raise TypeError("groups takes no Dask arrays; pass what dask.compute makes of them.")
        arguments = {name: read_argument(name, unsharded(value)) for name, value in given.items()}
        numbers = _read_groups(unsharded(groups))
        xp, device = common_place([*arguments.values(), numbers])

        others = [name for name in given if name not in own_axes and arguments[name].array.ndim]
        row_axes = {**row_axes, **{name: -1 for name in others if name not in row_axes}}
        inputs = Inputs(xp, device, None, {**arguments, "groups": numbers}, None)
        _check_rows(inputs, row_axes)
        simple = {name: axes for name, axes in inputs.labels.items() if not own_axes.get(name)}
        labels = Labels.of(simple, {**row_axes, "groups": -1})
        labels.check_coordinates()

        keys, count = _keys(numbers, n_groups)
        once = {name: axes for name, axes in own_axes.items() if name in arguments}
        varying = [name for name, axes in once.items() if _varies(arguments[name], axes, count)]
        is_plain = not tracer_for(each.array for each in inputs.arguments.values()) and (
            xp is NUMPY or return_from_host(xp, device) is not None
        )
        return cls(
            xp,
            device,
            {name: arguments[name] for name in row_axes},
            {name: _contiguous(arguments[name]) for name in varying},
            {name: x for name, x in given.items() if name not in row_axes and name not in varying},
            keys,
            count,
            labels,
            is_plain,
        )

    def map(
        self,
        function: Callable[..., SomeNamed],
        on_threads: Callable[..., list[Any]],
        narrowest: Callable[[int], int] = lambda _: 1,
    ) -> SomeNamed:
        """The result of ``function(**arguments)``, with a problem for each group.

        ``on_threads(work, parts, most)`` shares out the calls.
        `narrowest` gives the fewest rows, padding included, for so many columns.
        """
        rows = self.keys.shape[0]
        # A progress bar would count the sort as a pass.
        share = on_threads if self.is_plain and not is_watched() else map
        order = Sorted.of(self.keys, self.count, share)
        by_row = {name: _contiguous(each) for name, each in self.by_row.items()}
        columns = max(math.prod(each.array.shape[1:]) for each in by_row.values())
        least = narrowest(columns) if rows else 0
        if tracer_for([self.keys]):
            for each in by_row.values() if not has_float64(self.xp, self.device) else ():
                _check_rounding(each)
            tiers = list(tiers_for_any(self.count, rows, least))
        else:
            tiers = list(tiers_for(order.sizes, ON_THE_HOST if self.is_plain else FEW_CALLS, least))

        def arguments_of(tier: Tier) -> dict[str, ArrayLike]:
            index, used = order.rows_of(tier)
            found = {**self.shared, **self._of_groups(order.ranking[tier.ranks])}
            found |= {name: self._picked(each, index) for name, each in by_row.items()}
            return found | {"where": self._both(used, found.get("where"))}

        # The frameworks keep their modes for each thread.
        most = None if self.xp is NUMPY and rows >= _WORTH_SHARING else 1
        results: list[SomeNamed] = on_threads(lambda x: function(**arguments_of(x)), tiers, most)
        return label_result(_joined(results, order, tiers), self.labels, 1)

    def map_rows(self, function: Callable[..., Array]) -> Array:
        """``function(**arguments)`` with each row as a problem of its own, or NaN if dropped."""
        xp, rows = self.xp, self.keys.shape[0]
        size = sum(math.prod(each.array.shape[1:]) for each in self.by_group.values())
        kept = self.keys < self.count
        keys = namespace_of(self.keys).where(kept, self.keys, 0)

        def of_rows(span: slice) -> Array:
            own = {name: self._column(each, span) for name, each in self.by_row.items()}
            return function(**self.shared, **self._of_groups(keys[span]), **own)[:, 0, ...]

        parts = spans(rows, _MOST_COPIED // max(size, 1)) if self.is_plain else [slice(None)]
        values = xp.concat(list(map(of_rows, parts)))
        return xp.where(aligned(self._here(kept), values), values, xp.nan)

    def _of_groups(self, index: Array) -> dict[str, ArrayLike]:
        def some(argument: Argument) -> Argument:
            if self.count or not index.shape[0]:
                return argument
            # Rows that are all dropped still need params to be applied to.
            array, xp = argument.array, namespace_of(argument.array)
            zeros = xp.zeros((1, *array.shape[1:]), dtype=array.dtype, device=device_of(array))
            return Argument(argument.name, zeros)

        return {name: self._picked(some(each), index) for name, each in self.by_group.items()}

    def _picked(self, argument: Argument, index: Array) -> ArrayLike:
        if argument.follows and not isinstance(index, np.ndarray):
            return _taken([self._here(argument.array)], index)
        return self._as_given(argument, lambda array: _taken([array], index))

    def _column(self, argument: Argument, span: slice) -> ArrayLike:
        return self._as_given(argument, lambda array: array[span, None, ...])

    def _as_given(self, argument: Argument, part: Callable[[Array], Array]) -> ArrayLike:
        """A part of the argument, still masked or a list, so that a call converts it as usual."""
        found = part(argument.array)
        if argument.hidden is not None:
            return np.ma.array(found, mask=part(argument.hidden))
        return found.tolist() if argument.follows and self.xp is not NUMPY else found

    def _here(self, array: Array) -> Array:
        return _moved(array, self.xp, self.device)

    def _both(self, used: Array, where: ArrayLike | None) -> Array:
        if where is None:
            return self._here(used)
        check_dtype(given := read_argument("where", where), allow_complex=False)
        mask = given.array if given.hidden is None else given.array & ~given.hidden
        return self._here(used) & self._here(mask)


def _read_groups(groups: ArrayLike) -> Argument:
    try:
        argument = read_argument("groups", groups)
    except ValueError as error:
        raise TypeError(f"groups is a {type(groups).__name__}; {_FACTORIZE}.") from error
    shape, dtype = tuple(argument.array.shape), dtype_name(argument.array.dtype)
    if len(shape) != 1:
        raise ValueError(
            f"groups has shape {shape}; pass one integer for each row. For a table's columns, "
            "table.groupby(names).ngroup() gives those."
        )
    if not dtype.startswith(("int", "uint")) and shape[0]:
        array = argument.array
        if isinstance(array, np.ndarray) and array.dtype.kind == "f" and np.isnan(array).any():
            raise TypeError(
                "groups has missing values; pass integers with -1 for rows of no group, as in "
                f"groups.fillna(-1).astype(int), or {_FACTORIZE}."
            )
        raise TypeError(f"groups has dtype {dtype}; {_FACTORIZE}.")
    return argument


def _check_rows(inputs: Inputs, row_axes: Mapping[str, int]) -> None:
    for name, axis in row_axes.items():
        if axis == -2:
            check_matrix(inputs.arguments[name])
    common_rows(inputs, {**row_axes, "groups": -1})
    for name, axis in row_axes.items():
        if len(shape := tuple(inputs.arguments[name].array.shape)) > -axis:
            raise ValueError(
                f"{name} has shape {shape}, but groups takes data with no batch axes; pass shape "
                f"{shape[axis:]}."
            )


def _keys(groups: Argument, n_groups: int | None) -> tuple[Array, int]:
    """Each row's group as an index, with one past the last for dropped rows, and their number."""
    count = None if n_groups is None else check_integer("n_groups", n_groups, 0, _MOST_GROUPS)
    keys, is_traced = groups.array, tracer_for([groups.array]) is not None
    if not is_traced and memory_of(namespace_of(keys), device_of(keys)) != "cuda":
        keys = to_numpy(keys)
    xp, is_unsigned = namespace_of(keys), dtype_name(keys.dtype).startswith("u")
    keys = xp.astype(keys, xp.arange(0).dtype, copy=False)
    if groups.hidden is not None:
        keys, is_unsigned = np.where(groups.hidden, -1, keys), False
    if is_traced:
        if count is None:
            raise TypeError(
                "groups is traced, so its largest number cannot decide the result's shape; pass "
                "n_groups, as a Python int."
            )
        return xp.where((keys < 0) | (keys >= count), count, keys), count

    rows = keys.shape[0]
    lowest, highest = (int(xp.min(keys)), int(xp.max(keys))) if rows else (0, -1)
    highest = lowest + 2**64 if is_unsigned and lowest < 0 else highest
    if count is None:
        if highest >= _SPARSEST * rows + _FEW_GROUPS:
            raise ValueError(
                f"groups holds {highest}, but has only {rows:,} rows; {_FACTORIZE}. To keep so "
                "many empty groups, pass n_groups."
            )
        count = max(highest + 1, 0)
    elif highest >= count:
        raise ValueError(
            f"groups holds {highest}, but there are {count:,} groups; pass numbers below that, "
            "and negative ones for rows of no group."
        )
    return xp.where(keys < 0, count, keys) if lowest < 0 else keys, count


def _varies(argument: Argument, own_axes: int, count: int) -> bool:
    """Whether an argument without rows has an entry for each group, and not one for all."""
    shape = tuple(argument.array.shape)
    batch = shape[: max(len(shape) - own_axes, 0)]
    if batch not in ((), (1,), (count,)):
        raise ValueError(
            f"{argument.name} has shape {shape}, but there are {count:,} groups; pass one for all "
            f"of them, or shape {(count, *shape[len(batch) :])}."
        )
    index = argument.labels[0].index if batch and argument.labels else None
    if batch == (count,) and index is not None and list(index) != list(range(count)):
        raise ValueError(
            f"{argument.name} has labels, but groups has only numbers; pass its values in the "
            f"order of those, as in {argument.name}.reindex(keys).to_numpy()."
        )
    return batch == (count,)


def _contiguous(argument: Argument) -> Argument:
    """NumPy's `take` would otherwise copy the whole array at every call."""
    if not isinstance(argument.array, np.ndarray):
        return argument
    return replace(argument, array=np.ascontiguousarray(argument.array))


def _check_rounding(argument: Argument) -> None:
    """Traced groups take a list to float32 before any model can subtract its origin."""
    if argument.follows and argument.name not in ("weights", "where") and argument.array.size:
        with quietly():
            values = np.where(np.isfinite(argument.array), argument.array, np.nan)
            lost, extent = (
                abs(values - values.astype(np.float32)),
                np.fmax.reduce(values) - np.fmin.reduce(values),
            )
        if np.any((extent > 0) & (lost > _MOST_LOST * extent)):
            raise ValueError(
                f"{argument.name} lies so far from zero that float32 would blur it, which traced "
                "groups cannot avoid; subtract an origin from it, or close over groups."
            )


def _moved(array: Array, xp: Namespace, device: Device) -> Array:
    """An array of that library and device, given one that is already so or is NumPy's."""
    if xp is NUMPY or not isinstance(array, np.ndarray):
        return array
    back = return_from_host(xp, device) if library_name(xp) == "jax" else None
    return back(array) if back else xp.asarray(array, device=device)


def _taken(parts: Sequence[Array], index: Array, fill: float | None = None) -> Array:
    """The entries of the joined parts. With a `fill`, they are laid flat and followed by that."""
    xp, device = namespace_of(parts[0]), device_of(parts[0])
    is_readable = isinstance(index, np.ndarray) and not tracer_for(parts)
    if library_name(xp) == "jax" and is_readable and return_from_host(xp, device):
        # JAX would compile each operation for each new shape.
        return _moved(_taken(list(map(to_numpy, parts)), index, fill), xp, device)
    if fill is not None:
        last = xp.full((1,), fill, dtype=parts[0].dtype, device=device)
        parts = [*(xp.reshape(part, (-1,)) for part in parts), last]
    whole = parts[0] if len(parts) == 1 else xp.concat(parts)
    found = xp.take(whole, xp.reshape(_moved(index, xp, device), (-1,)), axis=0)
    return xp.reshape(found, (*index.shape, *whole.shape[1:]))


def _joined(results: Sequence[SomeNamed], order: Sorted, tiers: list[Tier]) -> SomeNamed:
    """The tiers' results as one, with problems in the groups' order and rows in the table's."""
    ranks, fields = inverse(order.ranking), {}
    for name in results[0]._fields:
        parts = [getattr(result, name) for result in results]
        if name in OF_ROWS:
            fields[name] = _taken(parts, order.places_of_rows(tiers, ranks), OF_ROWS[name])
        else:
            fields[name] = map_arrays(lambda *arrays: _taken(arrays, ranks), *parts)
    return results[0]._replace(**fields)
