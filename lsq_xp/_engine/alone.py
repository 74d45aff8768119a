"""Run a kernel on one NumPy problem, with scalars for its values.

NumPy takes a tenth as long for an operation on scalars as for one on arrays of one element.
"""

from functools import cache
from typing import Any

from .._arrays.aliases import Array, DType
from .._arrays.libraries import NUMPY
from .signature import Call, Operand, Runner, fill, split_results

_BOOL, _SCALAR, _ARRAY = NUMPY.bool, NUMPY.generic, NUMPY.ndarray


class _WithScalars:
    """NumPy, but that a column has one axis, and reduces to a scalar."""

    abs = staticmethod(abs)
    finfo = staticmethod(cache(NUMPY.finfo))
    isdtype = staticmethod(cache(NUMPY.isdtype))

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, found := getattr(NUMPY, name))
        return found

    def sum(self, x: Array, /, *, axis: int, keepdims: bool) -> Any:
        return NUMPY.add.reduce(x)

    def max(self, x: Array, /, *, axis: int, keepdims: bool) -> Any:
        return NUMPY.maximum.reduce(x)

    def min(self, x: Array, /, *, axis: int, keepdims: bool) -> Any:
        return NUMPY.minimum.reduce(x)

    def any(self, x: Array, /, *, axis: int, keepdims: bool) -> Any:
        return NUMPY.logical_or.reduce(x)

    def count_nonzero(self, x: Array, /, *, axis: int, keepdims: bool) -> Any:
        return NUMPY.int64(NUMPY.count_nonzero(x))

    def where(self, condition: Any, x: Any, y: Any, /) -> Any:
        if type(condition) is _BOOL:
            chosen, other = (x, y) if condition else (y, x)
            if isinstance(chosen, _SCALAR) and type(other) in (type(chosen), float, int):
                return chosen
        return NUMPY.where(condition, x, y)[()]

    def full_like(self, x: Any, /, fill_value: float, *, dtype: DType = None) -> Any:
        if type(x) is _ARRAY:
            return NUMPY.full_like(x, fill_value, dtype=dtype)
        return NUMPY.dtype(dtype or x.dtype).type(fill_value)

    def zeros_like(self, x: Any, /, *, dtype: DType = None) -> Any:
        return self.full_like(x, 0, dtype=dtype)

    def ones_like(self, x: Any, /, *, dtype: DType = None) -> Any:
        return self.full_like(x, 1, dtype=dtype)


_XP = _WithScalars()


def lone_runner(call: Call, dtype: DType, blocked: bool) -> Runner:
    kernel, skeleton, operands, rows = call.kernel, call.skeleton, call.operands, call.rows

    def run(arrays: list[Array]) -> tuple[Any, list[Array]]:
        results, outputs = split_results(kernel(_XP, *fill(skeleton, map(_open, operands, arrays))))
        return results, [_close(*output, rows, dtype, blocked) for output in outputs]

    return run


def _open(operand: Operand, array: Array) -> Any:
    array, depth = array[0], len(operand.item)
    if operand.per_row and depth:
        array = NUMPY.ascontiguousarray(array.transpose(*range(1, depth + 1), 0))
    return _as_lists(array, depth)


def _as_lists(array: Array, depth: int) -> Any:
    if depth <= 1:
        return [array[k] for k in range(len(array))] if depth else array
    return [_as_lists(each, depth - 1) for each in array]


def _close(operand: Operand, elements: list[Any], rows: int, dtype: DType, blocked: bool) -> Array:
    if len(elements) == 1 and not operand.per_row and isinstance(elements[0], _SCALAR):
        return NUMPY.array(elements[0], ndmin=1 + blocked + len(operand.item))
    dtypes = {getattr(element, "dtype", dtype) for element in elements}
    dtype = dtypes.pop() if len(dtypes) == 1 else NUMPY.result_type(dtype, *dtypes)
    if not operand.per_row:
        return NUMPY.array(elements, dtype).reshape((1,) * (1 + blocked) + operand.item)
    array = NUMPY.empty((rows, len(elements)), dtype)
    for k, element in enumerate(elements):
        array[:, k] = element
    return array.reshape((1, rows, *operand.item))
