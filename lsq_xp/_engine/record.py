"""A namespace that writes down a kernel's operations instead of doing them."""

import builtins
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from .._arrays.libraries import NUMPY
from .signature import Branch, Kernel, Operand, fill, nest, split_results

# Compile time grows with the record. Beyond this, it would outweigh the gain.
MAX_OPERATIONS = 3000
SIZES = {"float32": 4, "float64": 8, "int32": 4, "int64": 8, "bool": 1}
REDUCTIONS = {"sum": ("add", 0.0), "max": ("maximum", -math.inf), "min": ("minimum", math.inf)}


class _RunEagerlyError(Exception):
    pass


def _operator(name: str, *, swap: bool = False) -> Callable[["Node", Any], "Node"]:
    def apply(self: "Node", other: Any) -> "Node":
        return self.xp.binary(name, *((other, self) if swap else (self, other)))

    return apply


class Node:
    """The result of one operation. Integers are held as floats until they are stored."""

    __slots__ = ("arguments", "dtype", "id", "operation", "per_row", "xp")

    def __init__(
        self, xp: "Recorder", operation: str, arguments: tuple[Any, ...], dtype: str, per_row: bool
    ) -> None:
        self.xp, self.operation, self.arguments = xp, operation, arguments
        self.dtype, self.per_row, self.id = dtype, per_row, len(xp.nodes)

    @property
    def inputs(self) -> list["Node"]:
        return [argument for argument in self.arguments if isinstance(argument, Node)]

    __add__, __radd__ = _operator("add"), _operator("add", swap=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", swap=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", swap=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", swap=True)
    __lt__, __gt__ = _operator("less"), _operator("less", swap=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", swap=True)
    __and__, __or__ = _operator("logical_and"), _operator("logical_or")

    def __eq__(self, other: object) -> Any:
        return self.xp.binary("equal", self, other)

    def __ne__(self, other: object) -> Any:
        return ~self.xp.binary("equal", self, other)

    def __neg__(self) -> "Node":
        return self.xp.apply("negative", self.dtype, self)

    def __abs__(self) -> "Node":
        return self.xp.abs(self)

    def __pow__(self, exponent: float) -> Any:
        if isinstance(exponent, Node) or 2 * exponent % 1:
            return self.xp.exp(exponent * self.xp.log(self))
        power = math.prod(
            [self] * int(abs(exponent)),
            start=self.xp.sqrt(self) if exponent % 1 else self.xp.ones_like(self),
        )
        return power if exponent >= 0 else 1.0 / power

    def __invert__(self) -> "Node":
        return self.xp.apply("logical_not", "bool", self)

    def __bool__(self) -> bool:
        raise TypeError("A kernel cannot branch on its data; use xp.where.")


class Recorder:
    """The part of the Array API standard that column-form kernels may use."""

    inf, nan = math.inf, math.nan
    int32 = "int32"

    def __init__(self, dtype: str, contract: bool) -> None:
        self.dtype, self.contract = dtype, contract
        self.nodes: dict[tuple[Any, ...], Node] = {}

    def node(self, operation: str, arguments: tuple[Any, ...], dtype: str, per_row: bool) -> Node:
        """Record an operation, unless the same one already is."""
        names = (a.id if isinstance(a, Node) else repr(a) for a in arguments)
        key = (operation, dtype, per_row, *names)
        if key not in self.nodes:
            # Many of these are products that a later addition absorbs.
            if len(self.nodes) > 2 * MAX_OPERATIONS:
                raise _RunEagerlyError
            self.nodes[key] = Node(self, operation, arguments, dtype, per_row)
        return self.nodes[key]

    def lift(self, value: Any) -> Node:
        if isinstance(value, Node):
            return value
        return self.node("constant", (float(value),), self.dtype, False)

    def apply(self, operation: str, dtype: str, *arguments: Any) -> Node:
        nodes = tuple(map(self.lift, arguments))
        return self.node(operation, nodes, dtype, builtins.any(node.per_row for node in nodes))

    def binary(self, operation: str, x: Any, y: Any) -> Node:
        x, y = self.lift(x), self.lift(y)
        # Fusing here, not in the compiler, gives every layout of a kernel the same bits.
        if operation in ("add", "subtract"):
            per_row = x.per_row or y.per_row
            if self.is_fusable(y, per_row):
                fused = "multiply_add" if operation == "add" else "subtract_product"
                return self.apply(fused, self.dtype, *y.arguments, x)
            if self.is_fusable(x, per_row):
                other = y if operation == "add" else -y
                return self.apply("multiply_add", self.dtype, *x.arguments, other)
        is_test = operation.startswith(("less", "equal", "logical"))
        return self.apply(operation, "bool" if is_test else self.dtype, x, y)

    def is_fusable(self, node: Node, per_row: bool) -> bool:
        return self.contract and node.operation == "multiply" and node.per_row == per_row

    def reduce(self, operation: str, x: Node, axis: int, keepdims: bool) -> Node:
        if axis != -1 or not keepdims or not x.per_row:
            raise ValueError("A kernel reduces columns only, with axis=-1 and keepdims=True.")
        fused = operation == "sum" and self.is_fusable(x, True)
        return self.node(operation, x.arguments if fused else (x,), x.dtype, False)

    def sum(self, x: Node, /, *, axis: int, keepdims: bool) -> Node:
        return self.reduce("sum", x, axis, keepdims)

    def max(self, x: Node, /, *, axis: int, keepdims: bool) -> Node:
        return self.reduce("max", x, axis, keepdims)

    def min(self, x: Node, /, *, axis: int, keepdims: bool) -> Node:
        return self.reduce("min", x, axis, keepdims)

    def count_nonzero(self, x: Node, /, *, axis: int, keepdims: bool) -> Node:
        return self.reduce("sum", self.astype(x, self.int32), axis, keepdims)

    def any(self, x: Node, /, *, axis: int, keepdims: bool) -> Node:
        return self.count_nonzero(x, axis=axis, keepdims=keepdims) > 0

    def where(self, condition: Node, x: Any, y: Any, /) -> Node:
        return self.apply("where", (x if isinstance(x, Node) else y).dtype, condition, x, y)

    def maximum(self, x: Any, y: Any, /) -> Node:
        return self.binary("maximum", x, y)

    def minimum(self, x: Any, y: Any, /) -> Node:
        return self.binary("minimum", x, y)

    def abs(self, x: Node, /) -> Node:
        return self.apply("absolute", x.dtype, x)

    def sqrt(self, x: Node, /) -> Node:
        return self.apply("square_root", x.dtype, x)

    def exp(self, x: Node, /) -> Node:
        return self.approximate("exponential", x)

    def log(self, x: Node, /) -> Node:
        return self.approximate("logarithm", x)

    def approximate(self, operation: str, x: Node) -> Node:
        """No two libraries round these functions alike."""
        if not self.contract:
            raise _RunEagerlyError
        return self.apply(operation, x.dtype, x)

    def isfinite(self, x: Node, /) -> Node:
        return self.abs(x) < math.inf

    def astype(self, x: Node, dtype: str, /) -> Node:
        if x.dtype == "bool":
            return self.apply("where", dtype, x, 1.0, 0.0)
        return x if x.dtype == dtype else self.apply("multiply", dtype, x, 1.0)

    def full_like(self, x: Node, /, fill_value: float, *, dtype: str | None = None) -> Node:
        return self.node("constant", (float(fill_value),), dtype or x.dtype, x.per_row)

    def zeros_like(self, x: Node, /, *, dtype: str | None = None) -> Node:
        return self.full_like(x, 0.0, dtype=dtype)

    def ones_like(self, x: Node, /, *, dtype: str | None = None) -> Node:
        return self.full_like(x, 1.0, dtype=dtype)

    @staticmethod
    def finfo(dtype: str, /) -> Any:
        return NUMPY.finfo(dtype)

    @staticmethod
    def isdtype(dtype: str, kind: str, /) -> bool:
        return builtins.bool(NUMPY.isdtype(NUMPY.dtype(dtype), kind))


class Store(NamedTuple):
    operand: int
    position: tuple[int, ...]
    node: Node


@dataclass(frozen=True, eq=False)
class Record:
    """A kernel as straight-line code. Its operands are the inputs, then the outputs."""

    dtype: str
    operands: list[Operand]
    input_count: int
    nodes: list[Node]
    stores: list[Store]
    results: Any

    @cached_property
    def shares_rows(self) -> bool:
        """Whether there are candidates, and they have no rows of their own."""
        theirs = [operand for operand in self.operands if operand.per_candidate]
        return bool(theirs) and not any(operand.per_row for operand in theirs)

    @cached_property
    def row_operations(self) -> int:
        return sum(node.per_row or node.operation in REDUCTIONS for node in self.nodes)


@lru_cache(maxsize=1024)
def record(
    kernel: Kernel, skeleton: Branch, inputs: tuple[Operand, ...], dtype: str
) -> Record | None:
    """Run the kernel once on symbols. None if it should run eagerly instead."""
    xp = Recorder(dtype, contract=not hasattr(kernel, "rounds_like_eager"))

    def symbols(number: int, operand: Operand) -> Any:
        kind = dtype if operand.dtype.startswith("float") else operand.dtype
        per_row = operand.per_row
        return nest(operand.item, lambda index: xp.node("load", (number, index), kind, per_row))

    operands, stores = list(inputs), []
    try:
        arguments = fill(skeleton, (symbols(*each) for each in enumerate(inputs)))
        results, outputs = split_results(kernel(xp, *arguments))
        for output, elements in outputs:
            nodes = [xp.lift(element) for element in elements]
            positions = NUMPY.ndindex(*output.item)
            stores += [Store(len(operands), *each) for each in zip(positions, nodes, strict=True)]
            operands.append(output._replace(dtype=nodes[0].dtype if nodes else dtype))
    except _RunEagerlyError:
        return None

    needed = {store.node.id for store in stores}
    for node in reversed(xp.nodes.values()):
        if node.id in needed:
            needed.update(each.id for each in node.inputs)
    nodes = [node for node in xp.nodes.values() if node.id in needed]
    if len(nodes) > MAX_OPERATIONS:
        return None
    return Record(dtype, operands, len(inputs), nodes, stores, results)
