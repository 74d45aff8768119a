"""How arrays become a kernel's arguments, and its results become arrays.

A kernel is a function ``kernel(xp, *arguments)`` that describes one problem. Its arguments are
nested tuples. An array of shape ``(problems, *item)`` arrives as nested lists of the shape
``item``, holding one value each. Anything else is passed as it is, and must be hashable. Results
go the opposite way.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from .._arrays.aliases import Array
from .._arrays.libraries import dtype_name
from .._arrays.trees import common_length, is_array, rebuild

Kernel = Callable[..., Any]
SomeKernel = TypeVar("SomeKernel", bound=Kernel)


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


def rounds_like_eager(kernel: SomeKernel) -> SomeKernel:
    """Give elementwise results the same bits on all routes.

    The kernel gets no fused multiply-adds, and runs eagerly if it calls exp or log.
    """
    kernel.__dict__["rounds_like_eager"] = True
    return kernel


class Operand(NamedTuple):
    """All that a compiled kernel knows about one of its arrays."""

    per_candidate: bool
    per_row: bool
    item: tuple[int, ...]
    dtype: str


class Branch(NamedTuple):
    kind: type
    children: tuple[Any, ...]


class Call(NamedTuple):
    """A kernel's arguments, split into what shapes its code and what it only reads."""

    kernel: Kernel
    skeleton: Branch
    operands: list[Operand]
    arrays: list[Array]
    problems: int
    candidates: int | None
    rows: int


def describe(kernel: Kernel, arguments: tuple[Any, ...]) -> Call:
    operands: list[Operand] = []
    arrays: list[Array] = []
    lengths: dict[str, int] = {}

    def visit(node: Any, per_candidate: bool, per_row: bool) -> Any:
        if isinstance(node, tuple):
            return Branch(type(node), tuple([visit(x, per_candidate, per_row) for x in node]))
        if isinstance(node, Rows):
            return visit(node.tree, per_candidate, True)
        if isinstance(node, Candidates):
            return visit(node.tree, True, per_row)
        if not is_array(node):
            return node
        axes = ("candidates",) * per_candidate + ("rows",) * per_row
        for axis, length in zip(axes, node.shape[1:], strict=False):
            # Compiled kernels trust these lengths with raw addresses.
            if lengths.setdefault(axis, length) != length:
                raise ValueError(f"The arrays of {kernel.__name__} differ in their {axis}.")
        item = tuple(node.shape[1 + len(axes) :])
        arrays.append(node)
        operands.append(Operand(per_candidate, per_row, item, dtype_name(node.dtype)))
        return operands[-1]

    skeleton = visit(arguments, False, False)
    counts = {array.shape[0] for array in arrays} - {1}
    if len(counts) > 1:
        raise ValueError(f"The arrays of {kernel.__name__} differ in their number of problems.")
    problems, candidates = common_length(counts), lengths.get("candidates")
    return Call(kernel, skeleton, operands, arrays, problems, candidates, lengths.get("rows", 1))


def fill(skeleton: Any, leaves: Iterator[Any]) -> Any:
    """Put one leaf in the place of each operand."""
    if isinstance(skeleton, Branch):
        return rebuild(skeleton.kind, [fill(child, leaves) for child in skeleton.children])
    return next(leaves) if isinstance(skeleton, Operand) else skeleton


def nest(item: tuple[int, ...], element: Callable[[tuple[int, ...]], Any]) -> Any:
    """Nested lists of the shape `item`, made from each element's index."""

    def level(index: tuple[int, ...]) -> Any:
        if len(index) == len(item):
            return element(index)
        return [level((*index, i)) for i in range(item[len(index)])]

    return level(())


def split_results(results: Any) -> tuple[Any, list[tuple[Operand, list[Any]]]]:
    """The skeleton of a kernel's results, and each array's form and elements."""
    found = []

    def visit(node: Any, per_row: bool) -> Any:
        if isinstance(node, tuple):
            return Branch(type(node), tuple([visit(child, per_row) for child in node]))
        if isinstance(node, Rows):
            return visit(node.tree, True)
        if node is None:
            return None
        item: tuple[int, ...] = ()
        elements = [node]
        while elements and isinstance(elements[0], list):
            item += (len(elements[0]),)
            elements = [element for inner in elements for element in inner]
        found.append((Operand(False, per_row, item, ""), elements))
        return found[-1][0]

    return visit(results, False), found
