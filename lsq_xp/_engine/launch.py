"""What the two compilers share at run time: outputs, and the numbers that locate all operands."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple, Protocol

from .._arrays.aliases import Array, Device, Namespace
from .._arrays.libraries import allocator, strides_of
from .record import SIZES, Record
from .signature import Call, Operand, Runner

Strides = tuple[tuple[int, ...], ...]
Start = Callable[[list[Array]], None]
"""Runs a kernel on its inputs and outputs."""


class Launch(NamedTuple):
    """All that a compiled kernel is told, but for the addresses of its operands.

    The work is a grid of outer x blocks x inner. Inner counts the candidates where there are any,
    and otherwise the problems. Each operand has strides along outer, inner and the rows (or
    blocks), and then those of its item.
    """

    record: Record
    outer: int
    inner: int
    blocks: int
    block_rows: int
    rows: int
    strides: Strides

    def numbers(self) -> list[int]:
        sizes = [self.outer, self.inner, self.blocks, self.block_rows, self.rows]
        return [*sizes, *chain(*self.strides)]


class Compiler(Protocol):
    @property
    def max_rows(self) -> int:
        """The most rows that a kernel takes without cutting them into blocks."""

    def block_rows(self, record: Record) -> int: ...

    def prepare(self, launch: Launch, xp: Namespace, device: Device) -> Start: ...


def row_major(shape: Sequence[int], size: int) -> list[int]:
    strides = []
    for length in reversed(shape):
        strides.append(size)
        size *= length
    return strides[::-1]


def _own_axes(
    operand: Operand, rows: int, blocks: int | None, by_columns: bool
) -> tuple[tuple[int, ...], bool]:
    """Of an output in memory, after the problems and candidates, and whether they are transposed.

    `blocks` is None unless they are wanted.
    """
    if by_columns and operand.per_row and len(operand.item) == 1:
        return (*operand.item, rows), True
    leading = (rows,) if operand.per_row else () if blocks is None else (blocks,)
    return leading + operand.item, False


@lru_cache(maxsize=1024)
def _grid_strides(
    record: Record,
    inputs: Strides,
    candidates: int | None,
    rows: int,
    blocks: int | None,
    by_columns: bool,
) -> Strides:
    has_candidates = candidates is not None

    def along_grid(all_strides: Sequence[int], *present: bool) -> tuple[int, ...]:
        by_problem = next(strides := iter(all_strides))
        by_candidate, down = [next(strides) if has else 0 for has in present]
        across = (by_problem, by_candidate) if has_candidates else (0, by_problem)
        return (*across, down, *strides)

    found = [along_grid(its, *x[:2]) for x, its in zip(record.operands, inputs, strict=False)]
    grid = (1,) if candidates is None else (1, candidates)
    for output in record.operands[record.input_count :]:
        axes, is_transposed = _own_axes(output, rows, blocks, by_columns)
        strides = row_major(grid + axes, SIZES[output.dtype])
        if is_transposed:
            strides[-2:] = strides[-1], strides[-2]
        found.append(along_grid(strides, has_candidates, output.per_row or blocks is not None))
    return tuple(found)


def compiled_runner(
    compiler: Compiler, record: Record, call: Call, xp: Namespace, device: Device, blocked: bool
) -> Runner:
    problems, candidates, rows = call.problems, call.candidates, call.rows
    block_rows = compiler.block_rows(record) if rows > compiler.max_rows else rows
    blocks = -(-rows // block_rows)
    grid = (problems,) if candidates is None else (problems, candidates)
    inputs = [
        strides_of(array) if array.shape[0] == problems else (0, *strides_of(array)[1:])
        for array in call.arrays
    ]
    own = rows, blocks if blocked else None, hasattr(call.kernel, "writes_by_columns")
    strides = _grid_strides(record, tuple(inputs), candidates, *own)
    outputs = []
    for output in record.operands[record.input_count :]:
        axes, is_transposed = _own_axes(output, *own)
        outputs.append((allocator(xp, grid + axes, output.dtype, device), is_transposed))
    outer, inner = (1, *grid)[-2:]
    launch = Launch(record, outer, inner, blocks, block_rows, rows, strides)
    start = compiler.prepare(launch, xp, device)

    def run(arrays: list[Array]) -> tuple[Any, list[Array]]:
        results = [
            xp.matrix_transpose(new()) if is_transposed else new() for new, is_transposed in outputs
        ]
        start(arrays + results)
        return record.results, results

    return run
