"""What the two compilers share at run time: outputs, and the numbers that locate all operands."""

from typing import Any, NamedTuple, Protocol

from .._arrays.aliases import Array, Device, Namespace
from .._arrays.libraries import address_and_strides
from .record import Record
from .signature import Call, fill


class Launch(NamedTuple):
    """One run of a compiled kernel.

    The work is a grid of outer x blocks x inner. Inner counts the candidates where there are any,
    and otherwise the problems. Each layout is an address, the strides along outer, inner and the
    rows (or blocks), and those of the item.
    """

    record: Record
    outer: int
    inner: int
    blocks: int
    block_rows: int
    rows: int
    layouts: list[list[int]]
    arrays: list[Array]
    """Kept alive for as long as their addresses are in use."""

    def parameters(self) -> list[int]:
        sizes = [self.outer, self.inner, self.blocks, self.block_rows, self.rows]
        return sizes + [number for layout in self.layouts for number in layout]


class Compiler(Protocol):
    @property
    def max_rows(self) -> int:
        """The most rows that a kernel takes without cutting them into blocks."""

    def block_rows(self, record: Record) -> int: ...

    def start(self, launch: Launch, xp: Namespace, device: Device) -> None: ...


def run_compiled(
    compiler: Compiler, record: Record, call: Call, xp: Namespace, device: Device, blocked: bool
) -> Any:
    block_rows = compiler.block_rows(record) if call.rows > compiler.max_rows else call.rows
    blocks = -(-call.rows // block_rows)
    grid = (call.problems,) if call.candidates is None else (call.problems, call.candidates)
    arrays, layouts = list(call.arrays), []

    def locate(array: Array, present: tuple[bool, bool]) -> list[int]:
        address, all_strides = address_and_strides(array)
        strides = iter(all_strides)
        by_problem = next(strides) * (array.shape[0] == call.problems)
        by_candidate, down = [next(strides) if has else 0 for has in present]
        across = (0, by_problem) if call.candidates is None else (by_problem, by_candidate)
        return [address, *across, down, *strides]

    for operand, array in zip(call.operands, arrays, strict=True):
        layouts.append(locate(array, (operand.per_candidate, operand.per_row)))
    for _, per_row, item, dtype in record.operands[record.input_count :]:
        down = (call.rows,) if per_row else (blocks,) if blocked else ()
        arrays.append(xp.empty(grid + down + item, dtype=getattr(xp, dtype), device=device))
        layouts.append(locate(arrays[-1], (call.candidates is not None, bool(down))))

    outer, inner = (1, *grid)[-2:]
    launch = Launch(record, outer, inner, blocks, block_rows, call.rows, layouts, arrays)
    compiler.start(launch, xp, device)
    return fill(record.results, iter(arrays[record.input_count :]))
