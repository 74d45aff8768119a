"""What the two compilers share at run time: a kernel's outputs, and the numbers that it is told.

The work is a grid of outer x blocks x inner. Inner counts the candidates where there are any, and
otherwise the problems.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from itertools import chain
from typing import Any, NamedTuple, Protocol

from .._arrays.aliases import Array, Device, Namespace
from .._arrays.libraries import allocator, strides_of
from .operations import SIZES
from .record import Record
from .signature import Call, Operand, fill

COUNTS = ("outer_count", "inner_count", "block_count", "block_rows", "row_count")
Strides = tuple[int, ...]
"""An operand's strides in bytes: along outer, inner and the rows, and then along its item."""
Program = Callable[[Sequence[Array], Sequence[int], Sequence[float]], None]
"""Runs a kernel, given its inputs and outputs, the counts, and the strides and then the numbers."""


class Layout(NamedTuple):
    """What a kernel assumes about where its operands lie."""

    strides: tuple[tuple[int | None, ...], ...]
    """The inputs' strides that are compiled in, and None for the others."""
    blocked: bool
    """Whether an output that has no rows has an axis of blocks."""


class CompilerError(RuntimeError):
    """The compiler is missing, or does not work on this machine."""


class Compiler(Protocol):
    @property
    def max_rows(self) -> int:
        """The most rows that a straight kernel takes without cutting them into blocks."""

    def block_rows(self, record: Record) -> int: ...

    def takes_whole(self, record: Record, rows: int) -> bool: ...

    def variant(self, record: Record, inner: int, rows: int) -> Hashable:
        """All that the counts change in the kernel."""

    def load(
        self,
        record: Record,
        variant: Any,
        strides: Sequence[Strides],
        blocked: bool,
        xp: Namespace,
        device: Device,
    ) -> Program: ...


def usual_strides(operand: Operand, strides: Strides, with_inner: bool) -> tuple[int | None, ...]:
    """The strides to compile in, and None for the others. They recur whatever the counts are."""
    size, (_, inner, down, *within) = SIZES[operand.dtype], strides
    usual, known = (0, size, size * math.prod(operand.item)), []
    for axis, stride in enumerate(within):
        dense = size * math.prod(operand.item[axis + 1 :])
        known.append(dense if stride == dense or operand.item[axis] == 1 else None)
    inner_known = inner if with_inner and inner in usual else None
    return None, inner_known, down if down in usual else None, *known


def run_compiled(
    compiler: Compiler,
    record: Record,
    call: Call,
    xp: Namespace,
    device: Device,
    blocked: bool,
    batch: int,
) -> Any:
    """Allocate the outputs, run the kernel for a `batch` of so many, and return its results."""
    problems, candidates, rows = call.problems, call.candidates, call.rows
    is_cut = blocked and (rows > compiler.max_rows or record.has_own_rows)
    block_rows = min(compiler.block_rows(record), rows) if is_cut else rows
    blocks = -(-rows // block_rows)
    grid = (problems,) if candidates is None else (problems, candidates)
    outer, inner = (1, *grid)[-2:]

    strides = []
    for operand, array in zip(record.operands, call.arrays, strict=False):
        own = iter(strides_of(array))
        by_problem = next(own) * (array.shape[0] > 1)
        by_candidate, down = [next(own) if has else 0 for has in operand[:2]]
        across = (0, by_problem) if candidates is None else (by_problem, by_candidate)
        strides.append((*across, down, *own))
    variant = compiler.variant(record, batch if candidates is None else candidates, block_rows)
    program = compiler.load(record, variant, strides, blocked, xp, device)

    outputs = []
    for _, per_row, item, dtype in record.operands[record.input_count :]:
        axes = (rows, *item) if per_row else (blocks, *item) if blocked else item
        if record.by_columns and per_row and len(item) == 1:
            outputs.append(xp.matrix_transpose(allocator(xp, grid + axes[::-1], dtype, device)()))
        else:
            outputs.append(allocator(xp, grid + axes, dtype, device)())
    counts = outer, inner, blocks, block_rows, rows
    program(call.arrays + outputs, counts, (*chain(*strides), *call.numbers))
    return fill(record.results, iter(outputs))
