"""The words of a printed CPU kernel. Run inside a Numba intrinsic, each emits vector instructions.

LLVM vectorises a plain loop only where it may reorder sums and can rule out aliasing. Spelling
the vectors out makes both the speed and the rounding of a kernel certain. One intrinsic for the
whole kernel also spares Numba the typing of each line, which would take most of its time.

Addresses and strides are integers, in bytes. `live` is the number of lanes that hold data.
"""

from collections.abc import Callable, Iterator
from functools import partial
from math import inf, nan
from types import FunctionType
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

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


def _integer_operator(name: str) -> Callable[["_Integer", Any], "_Integer"]:
    def apply(self: "_Integer", other: Any) -> "_Integer":
        return _Integer(self.builder, getattr(self.builder, name)(self.value, _raw(other)))

    return apply


class _Integer:
    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value

    __add__ = __radd__ = _integer_operator("add")
    __mul__ = __rmul__ = _integer_operator("mul")
    __sub__, __floordiv__ = _integer_operator("sub"), _integer_operator("sdiv")


def _raw(integer: _Integer | int) -> Any:
    return integer.value if isinstance(integer, _Integer) else _INT64(integer)


def _shuffle(builder: Any, vector: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT32, len(order))(order))


def _splat(builder: Any, scalar: Any, width: int) -> Any:
    vector = builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, _INT32(0))
    return _shuffle(builder, vector, [0] * width)


def _extreme(comparison: str) -> Callable[..., Any]:
    def emit(b: Any, x: Any, y: Any) -> Any:
        # The standard's maximum and minimum pass NaN on from either side.
        return b.select(
            b.fcmp_unordered("uno", x, x), x, b.select(b.fcmp_ordered(comparison, x, y), x, y)
        )

    return emit


_ELEMENTWISE: dict[str, Callable[..., Any]] = {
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
    "less": lambda b, x, y: b.fcmp_ordered("<", x, y),
    "less_equal": lambda b, x, y: b.fcmp_ordered("<=", x, y),
    "equal": lambda b, x, y: b.fcmp_ordered("==", x, y),
    "truth": lambda b, x: b.fcmp_ordered("!=", x, x.type(None)),
    "logical_and": lambda b, x, y: b.and_(x, y),
    "logical_or": lambda b, x, y: b.or_(x, y),
    "logical_not": lambda b, x: b.not_(x),
}


class _Words:
    def __init__(self, builder: Any, dtype: str, width: int) -> None:
        self._builder, self._dtype, self._width = builder, dtype, width
        self._vector = ir.VectorType(_IN_MEMORY[dtype], width)

    def by_name(self) -> dict[str, Any]:
        words = {name: partial(emit, self._builder) for name, emit in _ELEMENTWISE.items()}
        for name in ("add", "multiply_add", "maximum", "minimum"):
            words[f"fold_{name}"] = partial(self._fold, words[name])
            words[f"across_{name}"] = partial(self._across, words[name])
        return words | {name: getattr(self, name) for name in vars(_Words) if name[0] != "_"}

    def _pointer(self, address: _Integer, kind: Any) -> Any:
        return self._builder.inttoptr(address.value, kind.as_pointer())

    def _first(self, live: _Integer, width: int) -> Any:
        counts = _splat(self._builder, self._builder.trunc(live.value, _INT32), width)
        return self._builder.icmp_signed("<", counts.type(list(range(width))), counts)

    def _fold(self, step: Callable[..., Any], cell: Any, *terms: Any) -> None:
        """The last term is the mask of the lanes that count, if they are rows."""
        b, old = self._builder, self._builder.load(cell)
        if terms[-1].type != old.type:
            b.store(b.select(terms[-1], step(*terms[:-1], old), old), cell)
        else:
            b.store(step(*terms, old), cell)

    def _across(self, step: Callable[..., Any], cell: Any) -> Any:
        total, lanes = self._builder.load(cell), range(self._width)
        for bit in reversed(range(self._width.bit_length() - 1)):
            total = step(total, _shuffle(self._builder, total, [i ^ 1 << bit for i in lanes]))
        return total

    def _offsets(self, stride: _Integer, live: _Integer) -> list[_Integer]:
        """Lanes past the end of the data lie at the last live one."""
        return [self.smaller(live - 1, lane) * stride for lane in range(self._width)]

    def loop(self, start: _Integer | int, stop: _Integer) -> Iterator[_Integer]:
        with cgutils.for_range(self._builder, stop.value, _raw(start)) as loop:
            yield _Integer(self._builder, loop.index)

    def vectors(self, rows: _Integer) -> Iterator[tuple[_Integer, _Integer]]:
        """Each step and its live rows. The body is emitted twice, so full steps need no mask."""
        full = rows // self._width
        for step in self.loop(0, full):
            yield step, _Integer(self._builder, _raw(self._width))
        left = rows - full * self._width
        with self._builder.if_then(self._builder.icmp_signed(">", left.value, _raw(0))):
            yield full, left

    def parameter(self, table: _Integer, number: int) -> _Integer:
        return _Integer(
            self._builder, self._builder.load(self._pointer(table + 8 * number, _INT64))
        )

    def smaller(self, x: _Integer, y: _Integer | int) -> _Integer:
        b = self._builder
        return _Integer(b, b.select(b.icmp_signed("<", x.value, _raw(y)), x.value, _raw(y)))

    def first(self, live: _Integer) -> Any:
        return self._first(live, self._width)

    def constant(self, value: float) -> Any:
        rounded = self._builder.fptrunc(ir.DoubleType()(value), self._vector.element)
        return _splat(self._builder, rounded, self._width)

    def number(self, truth: Any) -> Any:
        return self._builder.uitofp(truth, self._vector)

    def cell(self, start: float) -> Any:
        """A running total."""
        cell = cgutils.alloca_once(self._builder, self._vector)
        self._builder.store(self.constant(start), cell)
        return cell

    def content(self, cell: Any) -> Any:
        return self._builder.load(cell)

    def recall(self, address: _Integer, slot: int) -> Any:
        b = self._builder
        return b.load(b.gep(self._pointer(address, self._vector), [_INT32(slot)]))

    def keep(self, address: _Integer, slot: int, lanes: Any) -> None:
        b = self._builder
        b.store(lanes, b.gep(self._pointer(address, self._vector), [_INT32(slot)]))

    def prefetch(self, address: _Integer) -> None:
        """Into the second-level cache. Any address is safe."""
        pointer, flags = self._pointer(address, ir.IntType(8)), map(_INT32, (0, 2, 1))
        call(self._builder, "llvm.prefetch.p0", ir.VoidType(), pointer, *flags)

    def load(
        self,
        address: _Integer,
        stride: _Integer,
        live: _Integer,
        stored: str,
        spacing: int | None,
        position: int,
    ) -> Any:
        """For lanes that lie `spacing` elements apart, or `stride` bytes if that is None.

        With a spacing, whole groups are read at once, and `position` is the one wanted from each.
        """
        b, element = self._builder, _IN_MEMORY[stored]
        if spacing == 0:
            lanes = _splat(b, b.load(self._pointer(address, element), align=1), self._width)
        elif spacing is None:
            lanes = ir.VectorType(element, self._width)(None)
            for lane, offset in enumerate(self._offsets(stride, live)):
                scalar = b.load(self._pointer(address + offset, element), align=1)
                lanes = b.insert_element(lanes, scalar, _INT32(lane))
        else:
            groups = ir.VectorType(element, self._width * spacing)
            mask = self._first(live * spacing, groups.count)
            arguments = self._pointer(address, groups), _INT32(1), mask, groups(None)
            loaded = call(b, f"llvm.masked.load.{suffix(groups)}.p0", groups, *arguments)
            lanes = _shuffle(b, loaded, list(range(position, groups.count, spacing)))
        if stored == "bool":
            return b.icmp_unsigned("!=", lanes, lanes.type(None))
        return lanes if stored == self._dtype else b.sitofp(lanes, self._vector)

    def store(
        self,
        address: _Integer,
        stride: _Integer,
        live: _Integer,
        stored: str,
        spacing: int | None,
        *values: Any,
    ) -> None:
        """A spacing of 0 stores the first lane alone. With any other, there are so many values."""
        b, element = self._builder, _IN_MEMORY[stored]
        convert = b.zext if stored == "bool" else b.fptosi if stored[0] == "i" else b.bitcast
        vectors = [convert(each, ir.VectorType(element, self._width)) for each in values]
        if spacing:
            groups = _interleave(b, vectors)
            pointer = self._pointer(address, groups.type)
            mask = self._first(live * spacing, groups.type.count)
            name = f"llvm.masked.store.{suffix(groups.type)}.p0"
            call(b, name, ir.VoidType(), groups, pointer, _INT32(1), mask)
            return
        places = [address] if spacing == 0 else [address + x for x in self._offsets(stride, live)]
        # Backwards, so that the last live lane overwrites the dead ones that share its place.
        for lane, place in reversed(list(enumerate(places))):
            b.store(b.extract_element(vectors[0], _INT32(lane)), self._pointer(place, element))


def _interleave(builder: Any, vectors: list[Any]) -> Any:
    count, width = len(vectors), vectors[0].type.count
    while len(vectors) > 1:
        both = list(range(2 * vectors[0].type.count))
        pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]], strict=False)
        vectors = [
            builder.shuffle_vector(x, y, ir.VectorType(_INT32, len(both))(both)) for x, y in pairs
        ]
    return _shuffle(
        builder, vectors[0], [k * width + i for i in range(width) for k in range(count)]
    )


def as_intrinsic(body: Any, dtype: str, width: int) -> Any:
    """A function for Numba, from one that takes integers and calls our words."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        words = _Words(builder, dtype, width).by_name() | {"INFINITE": inf, "NOT_A_NUMBER": nan}
        FunctionType(body.__code__, words)(*(_Integer(builder, each) for each in arguments))
        return context.get_dummy_value()

    def typer(context: Any, table: Any, scratch: Any, start: Any, stop: Any) -> Any:
        return types.none(*[types.int64] * 4), generate

    return intrinsic(typer)
