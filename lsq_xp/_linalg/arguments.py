"""Read the shapes of `a` and `b`, and find the right-hand sides that share a matrix."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

from .._arrays.aliases import Array, ArrayLike, Namespace
from .._arrays.inputs import Argument, Inputs, read_argument
from .._arrays.labels import Axes, Axis, check_items, read_labels
from .._arrays.libraries import NUMPY, is_on_a_mesh
from .._arrays.results import of_a_matrix
from .._arrays.shapes import (
    Shape,
    check_matrix,
    check_unmasked,
    common_batch,
    common_rows,
    contiguous,
    flatten,
    omits,
    weights_and_where,
)
from .._arrays.trees import Tree, is_array, map_arrays
from .._kernels.bounded import Limits
from .._kernels.rows import Selection

BOUNDS = "bounds[0]", "bounds[1]"


@dataclass(frozen=True, slots=True)
class Sides:
    """A call's arrays with one axis of problems, and how to undo that.

    The columns of a matrix `b` count as one more batch axis. Axes along which `b` alone varies
    become its sides.
    """

    xp: Namespace
    a: Array
    b: Array
    selection: Selection
    ridge: Array | None
    limits: Limits | None
    batch: Shape
    order: Shape
    """The batch axes of the problems, then those of the sides."""
    b_is_matrix: bool
    own_batch: Shape
    """The batch, with 1 for the axes of the sides."""

    @classmethod
    def of(cls, inputs: Inputs, *, omit: bool = False, share: bool = True, name: str = "a") -> Self:
        xp, arguments = inputs.xp, inputs.arguments
        check_matrix(arguments[name])
        a, b = arguments[name].array, arguments["b"].array
        if b.ndim > a.ndim:
            raise ValueError(too_many_axes(name, tuple(a.shape), tuple(b.shape)))
        is_matrix = b.ndim == a.ndim
        low, high = (
            bound_of(inputs, x, arguments[name]) if x in arguments else None for x in BOUNDS
        )
        rows = common_rows(inputs, {name: -2, "b": -2 if is_matrix else -1})
        ridge = arguments["ridge"].array if "ridge" in arguments else None
        batches = {name: a.shape[:-2], "b": b.shape[: -2 if is_matrix else -1]}
        batches |= {
            side: x.shape[:-1] for side, x in zip(BOUNDS, (low, high), strict=True) if x is not None
        }
        batch = common_batch(inputs, batches | ({} if ridge is None else {"ridge": ridge.shape}))

        a_hidden, b_hidden = arguments[name].hidden, arguments["b"].hidden
        hidden = [] if a_hidden is None else [a_hidden.any(axis=-1)]
        weights, where = weights_and_where(inputs, rows, hidden)
        if is_matrix:
            batch, a, b = (*batch, b.shape[-1]), a[..., None, :, :], xp.matrix_transpose(b)
            weights, where, low, high = (
                None if x is None else x[..., None, :] for x in (weights, where, low, high)
            )
            ridge = None if ridge is None else ridge[..., None]
        if b_hidden is not None:
            shown = ~(b_hidden.mT if is_matrix else b_hidden)
            where = shown if where is None else where & shown

        common = [(a, 2), (weights, 1), (where, 1), (ridge, 0), (low, 1), (high, 1)]
        shared = [
            axis
            for axis in range(len(batch) if share else 0)
            if batch[axis] != 1
            and all(x is None or _leading(x, n, len(batch))[axis] == 1 for x, n in common)
        ]
        own = [axis for axis in range(len(batch)) if axis not in shared]
        own_batch = tuple(1 if axis in shared else length for axis, length in enumerate(batch))
        a, weights, where, ridge, low, high = (flatten(xp, x, own_batch, n) for x, n in common)
        if shared:
            b = xp.reshape(b, (*_leading(b, 1, len(batch)), rows))
            b = xp.permute_dims(b, (*own, *shared, len(batch)))
            b = xp.reshape(b, (*b.shape[: len(own)], math.prod(batch[i] for i in shared), rows))
            b = xp.matrix_transpose(flatten(xp, b, tuple(batch[i] for i in own), 2))
        else:
            b = flatten(xp, b, batch, 1)[:, :, None]
        selection, limits = Selection(weights, where, omit), Limits(low, high)
        given = a, b, selection, ridge, None if limits.is_open else limits
        return cls(xp, *given, batch, (*own, *shared), is_matrix, own_batch)

    def restore(self, tree: Tree) -> Tree:
        """Give arrays of shape `(problems, sides, ...)` the caller's batch axes."""
        xp, axes = self.xp, len(self.batch)
        back = [self.order.index(axis) for axis in range(axes)]

        def restore(array: Array) -> Array:
            shape = (*(self.batch[i] for i in self.order), *array.shape[2:])
            # JAX cannot follow a sharded axis through a reshape that both splits and drops axes.
            array = xp.reshape(array[:, 0, ...] if array.shape[1] == 1 else array, shape)
            order = [*back, *range(axes, array.ndim)]
            if self.b_is_matrix:
                order.append(order.pop(axes - 1))
            if order == sorted(order):
                return array
            return contiguous(xp, xp.permute_dims(array, tuple(order)))

        found = map_arrays(restore, tree)
        return of_a_matrix(found) if self.b_is_matrix else found

    def restore_shared(self, array: Array) -> Array:
        """The same for an array of shape `(problems, ...)`, which the sides share."""
        return self.xp.reshape(array, (*self.own_batch, *array.shape[1:]))


def has_sharded_sides(inputs: Inputs, name: str = "a") -> bool:
    """Whether one matrix has sides on several devices. Only problems are split among those."""
    a, b = (inputs.arguments[each].array for each in (name, "b"))
    return is_on_a_mesh(b) and math.prod(a.shape[:-2]) == 1


def read_bounds(bounds: object) -> dict[str, ArrayLike]:
    """The sides of ``(low, high)`` that are not open, by the names that messages give them."""
    if bounds is None:
        return {}
    if not isinstance(bounds, tuple | list) or len(bounds) != 2:
        raise TypeError(f"bounds is {bounds!r}; pass (low, high), with None for an open side.")
    sides = zip(BOUNDS, bounds, (-math.inf, math.inf), strict=True)
    given = {
        name: x for name, x, far in sides if not (x is None or (isinstance(x, Real) and x == far))
    }
    numbers = [float(x) for x in given.values() if isinstance(x, Real)]
    if not all(map(math.isfinite, numbers)) or numbers != sorted(numbers):
        raise ValueError(
            f"bounds is {bounds!r}, which leaves no room for x; pass (low, high) with low <= high."
        )
    return given


def for_blocks(name: str, matrix: ArrayLike, side: str, bound: ArrayLike) -> ArrayLike:
    """A bound for a call that is cut into blocks, which lose their labels and gain batch axes."""
    if labels := read_labels(side, bound):
        _check_columns({name: read_labels(name, matrix), side: labels})
        bound = read_argument(side, bound).array
    if NUMPY.ndim(bound):
        return bound
    return [float(bound)] if isinstance(bound, Real) else bound[None]


def _check_columns(labels: Mapping[str, Axes]) -> None:
    check_items({name: (Axis(1), axes[-1]) for name, axes in labels.items() if axes})


def bound_of(inputs: Inputs, side: str, matrix: Argument) -> Array:
    """One side of the bounds, as ``(..., columns)`` or ``(..., 1)``."""
    given = inputs.arguments[side]
    check_unmasked(inputs, side)
    if inputs.xp.isdtype(inputs.dtype, "complex floating"):
        raise TypeError("Complex numbers have no order, so x cannot have bounds; pass real data.")
    _check_columns({x.name: x.labels for x in (matrix, given)})
    size, array, given.labels = matrix.array.shape[-1], given.array, ()
    if array.ndim and array.shape[-1] not in (1, size):
        raise ValueError(
            f"{side} has shape {tuple(array.shape)}, but {matrix.name} has {size} columns; pass a "
            f"scalar, or shape (..., {size})."
        )
    return array if array.ndim else array[None]


class SystemPlanner:
    """Plans calls on a matrix and one vector for each problem."""

    takes_sides = False
    """Whether `b` may also be a matrix."""

    def axes(self, a: Array, b: Array, /, **options: Any) -> list[int] | None:
        own = [1 for name, value in options.items() if is_array(value) and value.ndim]
        if not (is_array(a) and is_array(b) and b.ndim < a.ndim + self.takes_sides):
            return None
        return [2, 1 + (b.ndim == a.ndim), *own]


def selection_of(
    weights: Array | None = None, where: Array | None = None, nan_policy: str = "propagate"
) -> Selection:
    """The selection for a plan, which takes no scalar in place of an array."""
    if not all(each is None or getattr(each, "ndim", 0) for each in (weights, where)):
        raise TypeError
    return Selection(weights, where, omits(nan_policy))


def _leading(array: Array, own_axes: int, batch_axes: int) -> Shape:
    leading = tuple(array.shape[: array.ndim - own_axes])
    return (1,) * (batch_axes - len(leading)) + leading


def too_many_axes(name: str, a: Shape, b: Shape) -> str:
    def fix(axes: int) -> str:
        return f"{name}[{', '.join(['None'] * axes)}] of shape {(1,) * axes + a}"

    extra = len(b) - len(a)
    return (
        f"b of shape {b} has more axes than {name} of shape {a}. If b holds vectors (..., rows), "
        f"pass {fix(extra + 1)}; if it holds matrices (..., rows, k), pass {fix(extra)}."
    )
