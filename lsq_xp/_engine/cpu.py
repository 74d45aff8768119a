"""Print a record as Python for Numba, and run it on our threads."""

import math
from collections.abc import Callable
from functools import cache, lru_cache

from .._arrays.aliases import Array, Device, Namespace
from .._arrays.libraries import NUMPY, address_of
from . import threads
from .cache import load_numba_kernel
from .launch import Launch, Start
from .printer import Printer
from .record import SIZES, Record

# From this many vectors of rows on, lanes run along a problem's rows instead of across problems.
_VECTORS_TO_SPLIT_ROWS = 16
_FIRST_LEVEL_CACHE = 32 * 1024
# Picking lanes out of whole groups beats loading them one by one up to this group size.
_LARGEST_GROUP = 8

Spacings = tuple[int | None, ...]


@cache
def _vector_bytes() -> int:
    from llvmlite import binding

    return 64 if binding.get_host_cpu_features().get("avx512f") else 32


class _NumbaPrinter(Printer):
    def __init__(self, record: Record, width: int, split_rows: bool, spacings: Spacings) -> None:
        super().__init__(record, split_rows)
        self.width, self.spacings = width, spacings
        self.accessors: dict[str, str] = {}
        self.indent = 2
        self.row = self.live = self.spare = ""

    def define(self, name: str, expression: str) -> None:
        self.do(f"{name} = {expression}")

    def do(self, statement: str) -> None:
        self.lines.append("    " * self.indent + statement)

    def open_pass(self, number: int) -> None:
        # Each pass has names of its own, as Numba is slow to compile reassigned variables.
        self.row, self.live, self.alive, self.spare = (
            f"{name}{number}" for name in ("row", "live", "alive", "spare")
        )
        self.do(f"for step{number} in range(steps):")
        self.indent += 1
        self.define(self.spare, f"scratch + step{number} * step_bytes")
        self.define(self.row, f"step{number} * {self.width if self.split_rows else 1}")
        if self.split_rows:
            self.define(self.live, f"smaller(rows - {self.row}, {self.width})")
            self.define(self.alive, f"first({self.live})")

    def close_pass(self) -> None:
        self.indent -= 1

    def _access(self, operand: int, position: tuple[int, ...], maker: str) -> str:
        name = self.accessors.setdefault(maker, f"access{len(self.accessors)}")
        along_rows = self.split_rows and self.record.operands[operand].per_row
        lanes = f"down{operand}, {self.live}" if along_rows else f"inner{operand}, live"
        return f"{name}({self.address(operand, position, self.row)}, {lanes}"

    def load(self, operand: int, position: tuple[int, ...]) -> str:
        spacing, in_group = self.spacings[operand], 0
        if spacing and spacing > 1:
            in_group, position = position[0], ()
        stored = self.record.operands[operand].dtype
        maker = f"loader({self.record.dtype!r}, {self.width}, {stored!r}, {spacing}, {in_group})"
        return self._access(operand, position, maker) + ")"

    def store(self, operand: int, position: tuple[int, ...], name: str) -> None:
        stored = self.record.operands[operand].dtype
        maker = f"storer({self.width}, {stored!r}, {self.spacings[operand]})"
        self.do(f"{self._access(operand, position, maker)}, {name})")

    def recall(self, slot: int) -> str:
        return f"recall({self.spare}, {slot})"

    def keep(self, slot: int, name: str) -> None:
        self.do(f"keep({self.spare}, {slot}, {name})")

    def source(self) -> str:
        self.print_body()
        rows_a_step, problems_a_step = (self.width, 1) if self.split_rows else (1, self.width)
        accessors = [f"{name} = lanes.{maker}" for maker, name in self.accessors.items()]
        parameters = [f"    {name} = numbers[{i}]" for i, name in enumerate(self.parameters())]
        return _MODULE.format(
            vocabulary=f"{self.record.dtype!r}, {self.width}, {self.split_rows}",
            accessors="\n".join(accessors),
            parameters="\n".join(parameters),
            rows_a_step=rows_a_step,
            problems_a_step=problems_a_step,
            step_bytes=self.slot_count * self.width * SIZES[self.record.dtype],
            body="\n".join(self.lines),
        )


_MODULE = """\
from math import inf as INFINITE, nan as NOT_A_NUMBER
from lsq_xp._engine import lanes

globals().update(lanes.vocabulary({vocabulary}))
{accessors}
SCRATCH_A_ROW = {step_bytes} // {rows_a_step}


def kernel(numbers, scratch, start, stop):
{parameters}
    step_bytes = {step_bytes}
    groups = (inner_count + {problems_a_step} - 1) // {problems_a_step}
    for unit in range(start, stop):
        line = unit // groups
        outer = line // block_count
        block = line - outer * block_count
        inner = (unit - line * groups) * {problems_a_step}
        live = smaller(inner_count - inner, {problems_a_step})
        rows = smaller(row_count - block * block_rows, block_rows)
        steps = (rows + {rows_a_step} - 1) // {rows_a_step}
{body}
"""


def _spacings(launch: Launch, split_rows: bool) -> Spacings:
    """How far apart each operand's lanes lie, where that allows whole vectors to be moved."""
    spacings: list[int | None] = []
    for k, (_, per_row, item, dtype) in enumerate(launch.record.operands):
        _, inner, down, *item_strides = launch.strides[k]
        stride = inner if not split_rows else down if per_row else 0
        size, is_input = SIZES[dtype], k < launch.record.input_count
        if stride in (0, size):
            spacings.append(stride // size)
        elif is_input and item_strides == [size] and stride == item[0] * size:
            spacings.append(item[0] if item[0] <= _LARGEST_GROUP else None)
        else:
            spacings.append(None)
    return tuple(spacings)


@lru_cache(maxsize=1024)
def _compile(
    record: Record, width: int, split_rows: bool, spacings: Spacings
) -> tuple[Callable[..., None], int]:
    return load_numba_kernel(_NumbaPrinter(record, width, split_rows, spacings).source())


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
        split_rows = rows >= _VECTORS_TO_SPLIT_ROWS * width
        kernel, scratch_a_row = _compile(record, width, split_rows, _spacings(launch, split_rows))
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
                kernel(numbers, -(-address_of(scratch) // vector_bytes) * vector_bytes, first, stop)

            threads.run(work, units, cost)

        return start
