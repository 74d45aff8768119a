"""Print a record as CUDA C++, compile it with NVRTC and launch it on the caller's stream."""

from functools import lru_cache
from typing import Any

from .._arrays.aliases import Device, Namespace
from .._arrays.libraries import NUMPY, cuda_device, cuda_stream
from .launch import Launch
from .printer import Printer
from .record import Record

THREADS_A_BLOCK = 128
_WARP = 32
_ROWS_A_THREAD = 4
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
  const wide thread = (wide)blockIdx.x * {threads} + threadIdx.x;
  const int lane = thread % {group};
  // Threads past the end repeat the last problem, as all of a warp must reach each shuffle.
  const wide last = outer_count * block_count * inner_count - 1;
  const bool wanted = thread / {group} <= last;
  const wide unit = wanted ? thread / {group} : last;
  const wide line = unit / inner_count, inner = unit - line * inner_count;
  const wide outer = line / block_count, block = line - outer * block_count;
  const int rows = minimum(row_count - block * block_rows, block_rows);
  real scratch[{slots}][{steps}];
{body}
}}
"""


class _CudaPrinter(Printer):
    """A group of threads shares a problem. Unrolled passes keep its rows in their registers."""

    def __init__(self, record: Record, group: int, steps: int) -> None:
        super().__init__(record, split_rows=True)
        self.group, self.steps, self.indent = group, steps, 1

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

    def source(self) -> str:
        self.print_body()
        return _SOURCE.format(
            real=_TYPES[self.record.dtype],
            f="f" if self.record.dtype == "float32" else "",
            group=self.group,
            threads=THREADS_A_BLOCK,
            parameters=", ".join(f"const wide {name}" for name in self.parameters()),
            slots=max(self.slot_count, 1),
            steps=max(self.steps, 1),
            body="\n".join(self.lines),
        )


@lru_cache(maxsize=1024)
def _print(record: Record, padded_rows: int) -> tuple[str, int]:
    """The source for up to so many rows, and the number of threads that share a problem."""
    # With a thread for each candidate, a whole warp reads the same row at once.
    shares_rows = any(o.per_candidate for o in record.operands) and not any(
        o.per_candidate and o.per_row for o in record.operands
    )
    group = 1 if shares_rows else min(max(padded_rows // _ROWS_A_THREAD, 1), _WARP)
    rolled = _CudaPrinter(record, group, steps=0)
    source = rolled.source()
    if rolled.slot_count:
        source = _CudaPrinter(record, group, steps=padded_rows // group).source()
    return source, group


def compile_cubin(source: str, architecture: str) -> Any:
    from cuda.core import Program, ProgramOptions

    # The record has already fused the multiply-adds that may be fused.
    options = ProgramOptions(arch=f"sm_{architecture}", fma=False)
    return Program(source, "c++", options).compile("cubin")


@lru_cache(maxsize=1024)
def _load(source: str, index: int) -> Any:
    from cuda.core import Device

    gpu = Device(index)
    gpu.set_current()
    return compile_cubin(source, gpu.arch).get_kernel("kernel")


class Cuda:
    max_rows = 256

    def block_rows(self, record: Record) -> int:
        return self.max_rows

    def start(self, launch: Launch, xp: Namespace, device: Device) -> None:
        source, group = _print(launch.record, 1 << (launch.block_rows - 1).bit_length())
        threads = launch.outer * launch.blocks * launch.inner * group
        self.enqueue(source, -(-threads // THREADS_A_BLOCK), launch.parameters(), xp, device)

    def enqueue(
        self, source: str, grid: int, parameters: list[int], xp: Namespace, device: Device
    ) -> None:
        from cuda.core import LaunchConfig, Stream, launch

        index, as_current = cuda_device(xp, device)
        with as_current:
            kernel, stream = _load(source, index), Stream.from_handle(cuda_stream(xp))
            config = LaunchConfig(grid=grid, block=THREADS_A_BLOCK)
            launch(stream, config, kernel, *map(NUMPY.int64, parameters))
