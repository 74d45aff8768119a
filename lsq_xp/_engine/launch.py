"""What the two compilers share at run time: outputs, and the numbers that locate all operands."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from .._arrays.aliases import Array, Device, Namespace
from .._arrays.libraries import strides_of
from .record import SIZES, Record
from .signature import Call, Runner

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
    strides: list[list[int]]

    def numbers(self) -> list[int]:
        sizes = [self.outer, self.inner, self.blocks, self.block_rows, self.rows]
        return sizes + [number for its in self.strides for number in its]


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


def compiled_runner(
    compiler: Compiler, record: Record, call: Call, xp: Namespace, device: Device, blocked: bool
) -> Runner:
    block_rows = compiler.block_rows(record) if call.rows > compiler.max_rows else call.rows
    blocks = -(-call.rows // block_rows)
    has_candidates = call.candidates is not None
    grid = (call.problems,) if call.candidates is None else (call.problems, call.candidates)

    def along_grid(all_strides: Sequence[int], shared: bool, *present: bool) -> list[int]:
        strides = iter(all_strides)
        by_problem = next(strides) * (not shared)
        by_candidate, down = [next(strides) if has else 0 for has in present]
        across = (by_problem, by_candidate) if has_candidates else (0, by_problem)
        return [*across, down, *strides]

    strides = [
        along_grid(strides_of(array), array.shape[0] != call.problems, *operand[:2])
        for operand, array in zip(call.operands, call.arrays, strict=True)
    ]
    outputs = []
    for _, per_row, item, dtype in record.operands[record.input_count :]:
        down = (call.rows,) if per_row else (blocks,) if blocked else ()
        outputs.append((shape := grid + down + item, getattr(xp, dtype)))
        strides.append(
            along_grid(row_major(shape, SIZES[dtype]), False, has_candidates, bool(down))
        )

    outer, inner = (1, *grid)[-2:]
    launch = Launch(record, outer, inner, blocks, block_rows, call.rows, strides)
    start = compiler.prepare(launch, xp, device)

    def run(arrays: list[Array]) -> tuple[Any, list[Array]]:
        results = [xp.empty(shape, dtype=dtype, device=device) for shape, dtype in outputs]
        start(arrays + results)
        return record.results, results

    return run
