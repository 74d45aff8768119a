"""Print a record as Python for Numba, and run it on our threads."""

import math
from collections import defaultdict
from collections.abc import Callable
from functools import cache, lru_cache
from typing import NamedTuple

from .._arrays.aliases import Array, Device, Namespace
from .._arrays.libraries import CACHE_LINE, NUMPY, address_of
from . import threads
from .cache import compiling, load_numba_kernel
from .launch import Launch, Start, Strides, row_major
from .printer import Printer
from .record import SIZES, Record

# From this many vectors of rows on, lanes run along a problem's rows instead of across problems.
_VECTORS_TO_SPLIT_ROWS = 16
_FIRST_LEVEL_CACHE = 32 * 1024
# Picking lanes out of whole groups beats loading them one by one up to this group size.
_LARGEST_GROUP = 8

_MOST_ROWS_ACROSS = 512


class _Layout(NamedTuple):
    """What a kernel assumes about where an operand lies."""

    spacing: int | None
    """The elements from one lane to the next, where whole vectors can be moved."""
    streams: bool
    """It is a tall input whose rows lie densely, so the next block follows this one."""


Layouts = tuple[_Layout, ...]


@cache
def _vector_bytes() -> int:
    with compiling:
        from llvmlite import binding

        return 64 if binding.get_host_cpu_features().get("avx512f") else 32


class _NumbaPrinter(Printer):
    def __init__(self, record: Record, width: int, split_rows: bool, layouts: Layouts) -> None:
        super().__init__(record, split_rows)
        self.width, self.layouts = width, layouts
        self.indent = 2
        self._groups: dict[int, list[str]] = defaultdict(list)

    def define(self, name: str, expression: str) -> None:
        self.do(f"{name} = {expression}")

    def do(self, statement: str) -> None:
        self.lines.append("    " * self.indent + statement)

    def open_pass(self, number: int) -> None:
        steps = "step, live_rows in vectors(rows)" if self.split_rows else "step in loop(0, rows)"
        self.do(f"for {steps}:")
        self.indent += 1
        self.define("spare", "scratch + step * step_bytes")
        self.define("row", f"step * {self.width if self.split_rows else 1}")
        if self.split_rows:
            self.define("alive", "first(live_rows)")
        # Only the first pass reads memory, unless each fetches a share of the next block.
        for line in self._lines_ahead()[number :: self.pass_count]:
            self.do(f"prefetch({line})")

    def _lines_ahead(self) -> list[str]:
        lines = []
        for k, (_, _, item, dtype) in enumerate(self.record.operands):
            if self.layouts[k].streams:
                size = self.width * math.prod(item) * SIZES[dtype]
                ahead = f"at{k} + rows * down{k} + step * {size}"
                lines += [f"{ahead} + {offset}" for offset in range(0, size, CACHE_LINE)]
        return lines

    def close_pass(self) -> None:
        self.indent -= 1

    def _place(self, operand: int, position: tuple[int, ...]) -> str:
        _, per_row, _, stored = self.record.operands[operand]
        along_rows = self.split_rows and per_row
        lanes = f"down{operand}, live_rows" if along_rows else f"inner{operand}, live"
        address = self.address(operand, position, "row")
        return f"{address}, {lanes}, {stored!r}, {self.layouts[operand].spacing}"

    def load(self, operand: int, position: tuple[int, ...]) -> str:
        spacing, per_row = self.layouts[operand].spacing, self.record.operands[operand].per_row
        if spacing == 1 and per_row and not self.split_rows:
            # Each row is a stream of its own, and they are too many for the processor to follow.
            self.do(f"prefetch({self.address(operand, position, 'row')} + {2 * CACHE_LINE})")
        if (spacing or 0) <= 1:
            return f"load({self._place(operand, position)}, 0)"
        in_group = NUMPY.ravel_multi_index(position, self.record.operands[operand].item)
        return f"load({self._place(operand, ())}, {in_group})"

    def store(self, operand: int, position: tuple[int, ...], name: str) -> None:
        if (spacing := self.layouts[operand].spacing or 0) <= 1:
            self.do(f"store({self._place(operand, position)}, {name})")
            return
        self._groups[operand].append(name)
        if len(self._groups[operand]) == spacing:
            self.do(f"store({self._place(operand, ())}, {', '.join(self._groups[operand])})")

    def recall(self, slot: int) -> str:
        return f"recall(spare, {slot})"

    def keep(self, slot: int, name: str) -> None:
        self.do(f"keep(spare, {slot}, {name})")

    def source(self) -> str:
        self.print_body()
        rows_a_step, problems_a_step = (self.width, 1) if self.split_rows else (1, self.width)
        names = enumerate(self.parameters())
        return _MODULE.format(
            dtype=self.record.dtype,
            width=self.width,
            parameters="\n".join(f"    {name} = parameter(table, {i})" for i, name in names),
            rows_a_step=rows_a_step,
            problems_a_step=problems_a_step,
            step_bytes=self.slot_count * self.width * SIZES[self.record.dtype],
            body="\n".join(self.lines),
        )


_MODULE = """\
from lsq_xp._engine.lanes import as_intrinsic

SCRATCH_A_ROW = {step_bytes} // {rows_a_step}


def body(table, scratch, start, stop):
{parameters}
    step_bytes = {step_bytes}
    groups = (inner_count + {problems_a_step} - 1) // {problems_a_step}
    for unit in loop(start, stop):
        line = unit // groups
        outer = line // block_count
        block = line - outer * block_count
        inner = (unit - line * groups) * {problems_a_step}
        live = smaller(inner_count - inner, {problems_a_step})
        rows = smaller(row_count - block * block_rows, block_rows)
{body}


emitted = as_intrinsic(body, "{dtype}", {width})


def kernel(table, scratch, start, stop):
    emitted(table, scratch, start, stop)
"""


@lru_cache(maxsize=1024)
def _layouts(record: Record, strides: Strides, split_rows: bool, is_tall: bool) -> Layouts:
    layouts = []
    for k, (_, per_row, item, dtype) in enumerate(record.operands):
        _, inner, down, *item_strides = strides[k]
        stride = inner if not split_rows else down if per_row else 0
        size, group = SIZES[dtype], math.prod(item)
        usual = zip(item, item_strides, row_major(item, size), strict=True)
        is_dense = all(length == 1 or given == dense for length, given, dense in usual)
        spacing = stride // size if stride in (0, size) else None
        if is_dense and stride == group * size and 0 < group <= _LARGEST_GROUP:
            spacing = group
        is_own = k < record.input_count and not record.shares_rows
        streams = is_own and is_tall and per_row and is_dense and down == group * size
        layouts.append(_Layout(spacing, streams))
    return tuple(layouts)


@lru_cache(maxsize=1024)
def _compile(
    record: Record, width: int, split_rows: bool, layouts: Layouts
) -> tuple[Callable[..., None], int]:
    return load_numba_kernel(_NumbaPrinter(record, width, split_rows, layouts).source())


def _lies_across(launch: Launch) -> bool:
    """Whether the candidates are the columns of a matrix that is not too tall for the cache."""
    inputs = zip(launch.record.operands[: launch.record.input_count], launch.strides, strict=False)
    return launch.rows <= _MOST_ROWS_ACROSS and any(
        x.per_candidate and x.per_row and strides[1] == SIZES[x.dtype] for x, strides in inputs
    )


class Numba:
    max_rows = 2048

    def block_rows(self, record: Record) -> int:
        inputs = record.operands[: record.input_count]
        row_bytes = sum(math.prod(o.item) * SIZES[o.dtype] for o in inputs if o.per_row)
        fitting = _FIRST_LEVEL_CACHE // max(row_bytes, 1) // 64 * 64
        return min(max(fitting, 256), self.max_rows)

    def prepare(self, launch: Launch, xp: Namespace, device: Device) -> Start:
        record, rows = launch.record, launch.block_rows
        vector_bytes = _vector_bytes()
        width = vector_bytes // SIZES[record.dtype]
        split_rows = rows >= _VECTORS_TO_SPLIT_ROWS * width and not _lies_across(launch)
        layouts = _layouts(record, launch.strides, split_rows, launch.blocks > 1)
        kernel, scratch_a_row = _compile(record, width, split_rows, layouts)
        scratch_bytes = scratch_a_row * (rows + width) + vector_bytes
        count = len(record.operands)
        template = NUMPY.array([0] * count + launch.numbers(), dtype="int64")

        groups = launch.inner if split_rows else -(-launch.inner // width)
        steps = -(-rows // width) if split_rows else rows
        units, cost = launch.outer * launch.blocks * groups, record.row_operations * steps
        cost += len(record.nodes)

        def start(arrays: list[Array]) -> None:
            numbers = template.copy()
            numbers[:count] = list(map(address_of, arrays))

            # After Ctrl-C, other threads still use the arrays for a moment.
            def work(first: int, stop: int, alive: list[Array] = arrays) -> None:
                scratch = NUMPY.empty(scratch_bytes, "uint8")
                aligned = -(-address_of(scratch) // vector_bytes) * vector_bytes
                kernel(address_of(numbers), aligned, first, stop)

            threads.run(work, units, cost)

        return start
