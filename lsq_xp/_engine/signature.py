"""How arrays become a kernel's arguments, and its results become arrays.

A kernel is a function ``kernel(xp, *arguments)`` that describes one problem. Its arguments are
nested tuples. An array of shape ``(problems, *item)`` arrives as nested lists of the shape
``item``, holding one value each. A `Number` arrives as one value. Anything else is passed as it is,
and must be hashable. Results go the opposite way.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple, Protocol, TypeVar

from .._arrays.aliases import Array, DType
from .._arrays.libraries import dtype_name
from .._arrays.trees import Tree, rebuild
from .._kernels import Number, Value
from .graph import Node

Kernel = Callable[..., Any]
SomeKernel = TypeVar("SomeKernel", bound=Kernel)


class KernelNamespace(Protocol):
    """The ``xp`` of a kernel that loops: `Words`, as far as it takes to type a loop's state."""

    def repeat(
        self, step: Callable[[Tree], tuple[Tree, Value]], state: Tree, enter: Value = True
    ) -> Tree: ...

    def when(self, condition: Value, compute: Callable[[], Tree], otherwise: Tree) -> Tree: ...

    def row(self, columns: Tree, index: Value) -> Tree: ...

    def __getattr__(self, name: str) -> Any: ...


@dataclass(slots=True)
class Rows:
    """Arrays of shape ``(problems, rows, *item)``: columns, to the kernel."""

    tree: Any


@dataclass(slots=True)
class Candidates:
    """Arrays of shape ``(problems, candidates, *item)``.

    The kernel runs for each candidate on its problem's rows, and all results gain that axis.
    Around `Rows`, it gives each candidate rows of its own.
    """

    tree: Any


def writes_by_columns(kernel: SomeKernel) -> SomeKernel:
    """Lay the results out column by column, which is far faster to write if they are many."""
    kernel.__dict__["writes_by_columns"] = True
    return kernel


def repays_width(kernel: SomeKernel) -> SomeKernel:
    """Compile it whole for up to `WIDEST_WHOLE` columns, as it passes over them many times."""
    kernel.__dict__["repays_width"] = True
    return kernel


class Operand(NamedTuple):
    """All that a compiled kernel knows about one of its arrays."""

    per_candidate: bool
    per_row: bool
    item: tuple[int, ...]
    dtype: str


class Branch(NamedTuple):
    kind: type
    children: tuple[object, ...]


class Signature(NamedTuple):
    """All that shapes a kernel's code."""

    kernel: Kernel
    skeleton: Branch
    operands: tuple[Operand, ...]
    numbers: tuple[type, ...]

    @property
    def columns(self) -> int:
        return sum(math.prod(operand.item) for operand in self.operands if operand.per_row)


class Call(NamedTuple):
    """A kernel's arguments, split into what shapes its code and what it only reads."""

    signature: Signature
    arrays: list[Array]
    numbers: list[float]
    problems: int
    candidates: int | None
    rows: int


class _Reader:
    """Collects a call's arrays and numbers while it reads their skeleton.

    A recursive closure would do, but is a cycle that keeps arrays until the next collection.
    """

    def __init__(self) -> None:
        self.operands: list[Operand] = []
        self.arrays: list[Array] = []
        self.numbers: list[float] = []
        # Not sets, as `torch.compile` has lengths that can be compared but not hashed.
        self.problems: list[int] = []
        self.candidates: list[int] = []
        self.rows: list[int] = []

    def read(self, node: Any, per_candidate: bool, per_row: bool) -> Any:
        if (shape := getattr(node, "shape", None)) is not None:
            if per_candidate and shape[1] not in self.candidates:
                self.candidates.append(shape[1])
            if per_row and shape[1 + per_candidate] not in self.rows:
                self.rows.append(shape[1 + per_candidate])
            if shape[0] != 1 and shape[0] not in self.problems:
                self.problems.append(shape[0])
            self.arrays.append(node)
            item = tuple(map(int, shape[1 + per_candidate + per_row :]))
            self.operands.append(found := _operand(per_candidate, per_row, item, node.dtype))
            return found
        if isinstance(node, tuple):
            return Branch(type(node), tuple([self.read(x, per_candidate, per_row) for x in node]))
        if isinstance(node, Rows):
            return self.read(node.tree, per_candidate, True)
        if isinstance(node, Candidates):
            return self.read(node.tree, True, per_row)
        if isinstance(node, Number):
            self.numbers.append(node.value)
            return Number
        return node


@lru_cache(maxsize=1024, typed=True)
def _operand(per_candidate: bool, per_row: bool, item: tuple[int, ...], dtype: DType) -> Operand:
    return Operand(per_candidate, per_row, item, dtype_name(dtype))


def describe(kernel: Kernel, arguments: tuple[object, ...]) -> Call:
    reader = _Reader()
    skeleton = reader.read(arguments, False, False)
    problems, candidates, rows = reader.problems, reader.candidates, reader.rows
    # Compiled kernels trust these lengths with raw addresses.
    if max(len(problems), len(candidates), len(rows)) > 1:
        raise ValueError("The arrays of a kernel differ in their problems, candidates or rows.")
    grid = min(problems, default=1), min(candidates, default=None), min(rows, default=1)
    signature = Signature(
        kernel, skeleton, tuple(reader.operands), tuple(map(type, reader.numbers))
    )
    return Call(signature, reader.arrays, reader.numbers, *grid)


_NONE: Iterator[object] = iter(())


def fill(skeleton: object, leaves: Iterator[object], numbers: Iterator[object] = _NONE) -> Any:
    """Put one leaf in the place of each operand, and one number in that of each `Number`."""
    if type(skeleton) is Operand:
        return next(leaves)
    if type(skeleton) is not Branch:
        return next(numbers) if skeleton is Number else skeleton
    children = [
        next(leaves) if type(child) is Operand else fill(child, leaves, numbers)
        for child in skeleton.children
    ]
    return rebuild(skeleton.kind, children)


def gathered(
    arguments: tuple[object, ...], lift: Callable[[object], Node]
) -> tuple[Branch, list[Operand], list[Node]]:
    """The inverse of filling a skeleton with symbols. Also gives all the symbols, in order."""
    operands: list[Operand] = []
    symbols: list[Node] = []

    def read(node: object, beside_columns: bool = False) -> Any:
        if isinstance(node, tuple):
            has_columns = any(
                getattr(child, "rows", None) for child in node if not isinstance(child, tuple)
            )
            return Branch(type(node), tuple(read(child, has_columns) for child in node))
        if not isinstance(node, list) and not hasattr(node, "operation"):
            return node
        item, elements = _flattened(node)
        symbols.extend(elements := list(map(lift, elements)))
        dtype = elements[0].dtype if elements else lift(0.0).dtype
        # A list of no columns is known by its company.
        per_row = any(each.rows for each in elements) if elements else beside_columns
        operands.append(Operand(False, per_row, item, dtype))
        return operands[-1]

    return read(arguments), operands, symbols


def nest(
    item: tuple[int, ...], element: Callable[[tuple[int, ...]], object], at: tuple[int, ...] = ()
) -> Any:
    """Nested lists of the shape `item`, made from each element's index."""
    if len(at) == len(item):
        return element(at)
    return [nest(item, element, (*at, i)) for i in range(item[len(at)])]


def split_results(results: object) -> tuple[object, list[tuple[Operand, list[Value]]]]:
    """The skeleton of a kernel's results, and each array's form and elements."""
    found: list[tuple[Operand, list[Value]]] = []
    return _split(results, False, found), found


@lru_cache(maxsize=1024)
def _result(per_row: bool, item: tuple[int, ...]) -> Operand:
    return Operand(False, per_row, item, "")


def _split(
    node: object, per_row: bool, found: list[tuple[Operand, list[Value]]]
) -> Branch | Operand | None:
    if isinstance(node, tuple):
        return Branch(type(node), tuple([_split(child, per_row, found) for child in node]))
    if isinstance(node, Rows):
        return _split(node.tree, True, found)
    if node is None:
        return None
    item, elements = _flattened(node)
    found.append((operand := _result(per_row, item), elements))
    return operand


def _flattened(nested: Any) -> tuple[tuple[int, ...], list[Value]]:
    """The shape of nested lists, and their elements."""
    item: tuple[int, ...] = ()
    elements = [nested]
    while elements and isinstance(elements[0], list):
        item += (len(elements[0]),)
        elements = elements[0] if len(elements) == 1 else list(chain(*elements))
    return item, elements
