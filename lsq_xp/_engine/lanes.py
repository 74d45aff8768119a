"""A vector type for Numba, and the functions that printed kernels call on it.

LLVM vectorises a plain loop only where it may reorder sums and can rule out aliasing. Spelling
the vectors out makes both the speed and the rounding of a kernel certain.

Addresses and strides are integers, in bytes. `live` is the number of lanes that hold data.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from .elementary import exponential, logarithm
from .vectors import call, on_vectors, suffix

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
_IN_MEMORY = {
    "float32": ir.FloatType(),
    "float64": ir.DoubleType(),
    "int32": _INT32,
    "int64": _INT64,
    "bool": ir.IntType(8),
}


class Lanes(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: str, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"Lanes({dtype}, {width})")

    def in_llvm(self) -> Any:
        element = ir.IntType(1) if self.dtype == "bool" else _IN_MEMORY[self.dtype]
        return ir.VectorType(element, self.width)


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, lanes.in_llvm())


def _function(result: Any, emit: Callable[..., Any]) -> Any:
    """A function for Numba that inlines `emit(builder, *arguments)`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = emit(builder, *cgutils.unpack_tuple(builder, arguments[0]))
        return context.get_dummy_value() if result is types.none else value

    def typer(context: Any, *arguments: Any) -> Any:
        return result(types.StarArgTuple.from_types(arguments)), generate

    return intrinsic(typer)


def _shuffle(builder: Any, vector: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT32, len(order))(order))


def _splat(builder: Any, scalar: Any, width: int) -> Any:
    vector = builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, _INT32(0))
    return _shuffle(builder, vector, [0] * width)


def _first(builder: Any, live: Any, width: int) -> Any:
    counts = _splat(builder, builder.trunc(live, _INT32), width)
    return builder.icmp_signed("<", counts.type(list(range(width))), counts)


def _extreme(comparison: str) -> Callable[..., Any]:
    def emit(b: Any, x: Any, y: Any) -> Any:
        # The standard's maximum and minimum pass NaN on from either side.
        return b.select(
            b.fcmp_unordered("uno", x, x), x, b.select(b.fcmp_ordered(comparison, x, y), x, y)
        )

    return emit


_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": lambda b, x, y: b.fadd(x, y),
    "subtract": lambda b, x, y: b.fsub(x, y),
    "multiply": lambda b, x, y: b.fmul(x, y),
    "divide": lambda b, x, y: b.fdiv(x, y),
    "negative": lambda b, x: b.fneg(x),
    "multiply_add": on_vectors("fmuladd"),
    "subtract_product": lambda b, x, y, z: on_vectors("fmuladd")(b, b.fneg(x), y, z),
    "absolute": on_vectors("fabs"),
    "square_root": on_vectors("sqrt"),
    "exponential": exponential,
    "logarithm": logarithm,
    "maximum": _extreme(">"),
    "minimum": _extreme("<"),
    "where": lambda b, condition, x, y: b.select(condition, x, y),
}
_TESTS: dict[str, Callable[..., Any]] = {
    "less": lambda b, x, y: b.fcmp_ordered("<", x, y),
    "less_equal": lambda b, x, y: b.fcmp_ordered("<=", x, y),
    "equal": lambda b, x, y: b.fcmp_ordered("==", x, y),
    "truth": lambda b, x: b.fcmp_ordered("!=", x, x.type(None)),
    "logical_and": lambda b, x, y: b.and_(x, y),
    "logical_or": lambda b, x, y: b.or_(x, y),
    "logical_not": lambda b, x: b.not_(x),
}


@cache
def vocabulary(dtype: str, width: int, split_rows: bool) -> dict[str, Any]:
    """The functions of a printed kernel, by name, but for its loads and stores."""
    numbers, truths = Lanes(dtype, width), Lanes("bool", width)
    vector = numbers.in_llvm()
    # A running total lives in a cell, as Numba is slow to compile reassigned variables.
    cells = types.CPointer(numbers)

    def constant(b: Any, value: Any) -> Any:
        return _splat(b, b.fptrunc(value, vector.element), width)

    def cell(b: Any, start: Any) -> Any:
        pointer = cgutils.alloca_once(b, vector)
        b.store(constant(b, start), pointer)
        return pointer

    def fold(step: Callable[..., Any]) -> Callable[..., Any]:
        def emit(b: Any, pointer: Any, *terms: Any) -> None:
            old = b.load(pointer)
            if split_rows:
                b.store(b.select(terms[-1], step(b, *terms[:-1], old), old), pointer)
            else:
                b.store(step(b, *terms, old), pointer)

        return emit

    def across(step: Callable[..., Any]) -> Callable[..., Any]:
        def emit(b: Any, pointer: Any) -> Any:
            total = b.load(pointer)
            for bit in reversed(range(width.bit_length() - 1)):
                total = step(b, total, _shuffle(b, total, [i ^ 1 << bit for i in range(width)]))
            return total

        return emit

    def slot(b: Any, address: Any, number: Any) -> Any:
        return b.gep(b.inttoptr(address, vector.as_pointer()), [number])

    words = {name: _function(numbers, emit) for name, emit in _ARITHMETIC.items()}
    words |= {name: _function(truths, emit) for name, emit in _TESTS.items()}
    for name in ("add", "multiply_add", "maximum", "minimum"):
        words[f"fold_{name}"] = _function(types.none, fold(_ARITHMETIC[name]))
        words[f"across_{name}"] = _function(numbers, across(_ARITHMETIC[name]))
    return words | {
        "constant": _function(numbers, constant),
        "number": _function(numbers, lambda b, x: b.uitofp(x, vector)),
        "first": _function(truths, lambda b, live: _first(b, live, width)),
        "smaller": _function(types.int64, lambda b, x, y: b.select(b.icmp_signed("<", x, y), x, y)),
        "cell": _function(cells, cell),
        "content": _function(numbers, lambda b, pointer: b.load(pointer)),
        "recall": _function(numbers, lambda b, *at: b.load(slot(b, *at))),
        "keep": _function(types.none, lambda b, at, n, x: b.store(x, slot(b, at, n))),
    }


def _lane_pointers(b: Any, element: Any, width: int, address: Any, stride: Any, live: Any) -> Any:
    """Lanes past the end of the data point at the last live one."""
    base = b.inttoptr(address, ir.IntType(8).as_pointer())
    last = b.sub(live, _INT64(1))
    for lane in map(_INT64, range(width)):
        offset = b.mul(b.select(b.icmp_signed("<", lane, last), lane, last), stride)
        yield b.bitcast(b.gep(base, [offset]), element.as_pointer())


@cache
def loader(dtype: str, width: int, stored: str, spacing: int | None, position: int) -> Any:
    """``load(address, stride, live)``, for lanes that lie `spacing` elements apart.

    With a spacing of None they lie `stride` apart. Otherwise whole groups of `spacing` elements
    are read at once, and `position` is the one wanted from each.
    """
    result = Lanes("bool" if stored == "bool" else dtype, width)
    element = _IN_MEMORY[stored]

    def read(b: Any, address: Any, stride: Any, live: Any) -> Any:
        if spacing == 0:
            return _splat(b, b.load(b.inttoptr(address, element.as_pointer()), align=1), width)
        if spacing is None:
            lanes = ir.VectorType(element, width)(None)
            for lane, at in enumerate(_lane_pointers(b, element, width, address, stride, live)):
                lanes = b.insert_element(lanes, b.load(at, align=1), _INT32(lane))
            return lanes
        groups = ir.VectorType(element, width * spacing)
        mask = _first(b, b.mul(live, _INT64(spacing)), groups.count)
        arguments = b.inttoptr(address, groups.as_pointer()), _INT32(1), mask, groups(None)
        loaded = call(b, f"llvm.masked.load.{suffix(groups)}.p0", groups, *arguments)
        return _shuffle(b, loaded, list(range(position, groups.count, spacing)))

    def emit(b: Any, *arguments: Any) -> Any:
        lanes = read(b, *arguments)
        if stored == "bool":
            return b.icmp_unsigned("!=", lanes, lanes.type(None))
        return lanes if stored == dtype else b.sitofp(lanes, result.in_llvm())

    return _function(result, emit)


@cache
def storer(width: int, stored: str, spacing: int | None) -> Any:
    """``store(address, stride, live, value)``. A spacing of 0 stores the first lane alone."""
    element = _IN_MEMORY[stored]
    vector = ir.VectorType(element, width)

    def emit(b: Any, address: Any, stride: Any, live: Any, lanes: Any) -> None:
        if stored == "bool":
            lanes = b.zext(lanes, vector)
        elif stored.startswith("int"):
            lanes = b.fptosi(lanes, vector)
        if spacing == 1:
            pointer, mask = b.inttoptr(address, vector.as_pointer()), _first(b, live, width)
            name = f"llvm.masked.store.{suffix(vector)}.p0"
            call(b, name, ir.VoidType(), lanes, pointer, _INT32(1), mask)
            return
        pointers = _lane_pointers(b, element, 1 if spacing == 0 else width, address, stride, live)
        # Backwards, so that the last live lane overwrites the dead ones that share its place.
        for lane, pointer in reversed(list(enumerate(pointers))):
            b.store(b.extract_element(lanes, _INT32(lane)), pointer)

    return _function(types.none, emit)
