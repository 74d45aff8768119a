"""Print a record as CUDA C++, and run it on the caller's stream."""

from collections.abc import Callable
from functools import lru_cache

from .._arrays.aliases import Device, Namespace
from .._arrays.libraries import address_of, cuda_index, cuda_stream
from . import driver
from .launch import Launch, Start, Strides, row_major
from .printer import Printer
from .record import SIZES, Record

THREADS_A_BLOCK = 128
_WARP = 32
Known = tuple[tuple[str, int], ...]
"""Parameters whose values are compiled in."""
_TYPES = {
    "float32": "float",
    "float64": "double",
    "int32": "int",
    "int64": "long long",
    "bool": "bool",
}

# Each name is a macro or a function that `Printer` prints calls of.
_SOURCE = """\
typedef {real} real;
typedef long long wide;
#define INFINITE __longlong_as_double(0x7ff0000000000000LL)
#define NOT_A_NUMBER __longlong_as_double(0x7ff8000000000000LL)
#define constant(x) real(x)
#define cell(x) real(x)
#define content(x) (x)
#define number(x) real(x)
#define truth(x) ((x) != 0)
#define add(x, y) ((x) + (y))
#define subtract(x, y) ((x) - (y))
#define multiply(x, y) ((x) * (y))
#define divide(x, y) ((x) / (y))
#define negative(x) (-(x))
#define multiply_add(x, y, z) fma{f}(x, y, z)
#define subtract_product(x, y, z) fma{f}(-(x), y, z)
#define absolute(x) fabs{f}(x)
#define square_root(x) sqrt{f}(x)
#define exponential(x) exp{f}(x)
#define logarithm(x) log{f}(x)
#define maximum(x, y) ((x) > (y) || (x) != (x) ? (x) : (y))
#define minimum(x, y) ((x) < (y) || (x) != (x) ? (x) : (y))
#define where(c, x, y) ((c) ? (x) : (y))
#define less(x, y) ((x) < (y))
#define less_equal(x, y) ((x) <= (y))
#define equal(x, y) ((x) == (y))
#define logical_and(x, y) ((x) && (y))
#define logical_or(x, y) ((x) || (y))
#define logical_not(x) (!(x))
#define fold_multiply_add(s, x, y, alive) if (alive) s = multiply_add(x, y, s)
#define REDUCTION(step) \\
  __device__ inline void fold_##step(real& s, real x, bool on) {{ if (on) s = step(x, s); }} \\
  __device__ inline real across_##step(real s) {{ \\
    for (int distance = {group} / 2; distance > 0; distance /= 2) {{ \\
      real other = __shfl_xor_sync(0xffffffffu, s, distance); \\
      s = step(s, other); \\
    }} \\
    return s; \\
  }}
REDUCTION(add) REDUCTION(maximum) REDUCTION(minimum)

extern "C" __global__ void __launch_bounds__({threads}) kernel({parameters}) {{
  {known}
  const wide thread = (wide)blockIdx.x * {threads} + threadIdx.x;
  const int lane = thread % {group};
  // Threads past the end repeat the last problem, as all of a warp must reach each shuffle.
  const wide last = outer_count * block_count * inner_count - 1;
  const bool wanted = thread / {group} <= last;
  const wide unit = wanted ? thread / {group} : last;
  // Division is slow, and most grids are a single line.
  const wide line = unit < inner_count ? 0 : unit / inner_count;
  const wide inner = unit - line * inner_count;
  const wide outer = line / block_count, block = line - outer * block_count;
  const int rows = minimum(row_count - block * block_rows, block_rows);
  real scratch[{slots}][{steps}];
{body}
}}
"""


class _CudaPrinter(Printer):
    """A group of threads shares a problem. Unrolled passes keep its rows in their registers."""

    def __init__(self, record: Record, group: int, steps: int, known: Known) -> None:
        super().__init__(record, split_rows=True)
        self.group, self.steps, self.indent = group, steps, 1
        self.known = dict(known)

    def line(self, text: str) -> None:
        self.lines.append("  " * self.indent + text)

    def define(self, name: str, expression: str) -> None:
        self.do(f"auto {name} = {expression}")

    def do(self, statement: str) -> None:
        self.line(statement + ";")

    def open_pass(self, number: int) -> None:
        if self.steps:
            self.line("#pragma unroll")
        more = f"step < {self.steps}" if self.steps else f"step * {self.group} < rows"
        self.line(f"for (int step = 0; {more}; step++) {{")
        self.indent += 1
        self.define("alive", f"step * {self.group} + lane < rows")
        self.define("row", f"alive ? step * {self.group} + lane : rows - 1")

    def close_pass(self) -> None:
        self.indent -= 1
        self.line("}")

    def _element(self, operand: int, position: tuple[int, ...]) -> str:
        stored = _TYPES[self.record.operands[operand].dtype]
        return f"*({stored}*)({self.address(operand, position, 'row')})"

    def load(self, operand: int, position: tuple[int, ...]) -> str:
        kind = "bool" if self.record.operands[operand].dtype == "bool" else "real"
        return f"{kind}({self._element(operand, position)})"

    def store(self, operand: int, position: tuple[int, ...], name: str) -> None:
        writer = "alive" if self.record.operands[operand].per_row else "lane == 0"
        self.do(f"if (wanted && {writer}) {self._element(operand, position)} = {name}")

    def recall(self, slot: int) -> str:
        return f"scratch[{slot}][step]"

    def keep(self, slot: int, name: str) -> None:
        self.do(f"scratch[{slot}][step] = {name}")

    def count_slots(self) -> int:
        self.print_body()
        return self.slot_count

    def source(self) -> str:
        self.print_body()
        return _SOURCE.format(
            real=_TYPES[self.record.dtype],
            f="f" if self.record.dtype == "float32" else "",
            group=self.group,
            threads=THREADS_A_BLOCK,
            parameters=", ".join(f"wide {name}" for name in self.parameters()),
            known=" ".join(f"{name} = {value};" for name, value in self.known.items()),
            slots=max(self.slot_count, 1),
            steps=max(self.steps, 1),
            body="\n".join(self.lines),
        )


@lru_cache(maxsize=1024)
def _known_strides(record: Record, all_strides: Strides, is_whole: bool) -> Known:
    """Within rows that lie densely, addresses differ by constants, which cost no instruction."""
    known = []
    for k, (_, per_row, item, dtype) in enumerate(record.operands):
        names = [f"down{k}", *(f"item{k}_{axis}" for axis in range(len(item)))]
        dense = row_major((1, *item), SIZES[dtype])
        strides = list(zip(names, all_strides[k][2:], dense, strict=True))[not per_row :]
        known += [(name, stride) for name, stride, usual in strides if stride == usual]
    if is_whole:
        known.append(("block_count", 1))
    return tuple(known)


@lru_cache(maxsize=1024)
def _print(record: Record, padded_rows: int, known: Known) -> tuple[str, int]:
    """The source for up to so many rows, and the number of threads that share a problem."""
    slots = _CudaPrinter(record, 1, 0, ()).count_slots()
    # More rows a thread repeat less of a problem's scalar work, and fewer read memory in order.
    rows_a_thread = 4 if padded_rows <= 16 else 8
    # With a thread for each candidate, a whole warp reads the same row at once.
    group = 1 if record.shares_rows else min(max(padded_rows // rows_a_thread, 1), _WARP)
    steps = padded_rows // group if slots else 0
    return _CudaPrinter(record, group, steps, known).source(), group


class Cuda:
    max_rows = 256

    def block_rows(self, record: Record) -> int:
        return self.max_rows

    def prepare(self, launch: Launch, xp: Namespace, device: Device) -> Start:
        padded_rows = 1 << (launch.block_rows - 1).bit_length()
        known = _known_strides(launch.record, launch.strides, launch.blocks == 1)
        source, group = _print(launch.record, padded_rows, known)
        threads, numbers = launch.outer * launch.blocks * launch.inner * group, launch.numbers()
        enqueue = self.launcher(source, -(-threads // THREADS_A_BLOCK), xp, device)
        return lambda arrays: enqueue([*map(address_of, arrays), *numbers])

    def launcher(
        self, source: str, grid: int, xp: Namespace, device: Device
    ) -> Callable[[list[int]], None]:
        index = cuda_index(device)
        enqueue = driver.load(source, THREADS_A_BLOCK, index)
        return lambda parameters: enqueue(parameters, grid, cuda_stream(xp, index))
