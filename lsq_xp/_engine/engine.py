"""The object through which algorithms run their kernels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, cast

from .._arrays.aliases import Array, Device, DType, Namespace
from .._arrays.inputs import Inputs
from .._arrays.libraries import (
    all_true,
    dtype_name,
    has_float64,
    library_name,
    memory_of,
    real_dtype,
)
from .._arrays.options import current_fuse
from .._arrays.shapes import contiguous
from .._arrays.trees import (
    Tree,
    arrays_in,
    concatenate,
    count_problems,
    map_arrays,
    put_problems,
    spans,
    take_problems,
)
from . import threads
from .eager import run_bundled, run_eagerly, with_steady_sums
from .launch import Compiler, CompilerError, run_compiled
from .record import Record, record
from .route import compiler_for, give_up
from .signature import Call, Kernel, Rows, describe
from .stepwise import run_stepwise

# Elements of one column at a time: NumPy should stay in the cache, others must hide their overhead.
_HOST_PIECE, _DEVICE_PIECE = 2**15, 2**22
WIDEST_COLUMN_FORM, _WIDEST_EAGER_ON_HOST = 17, 5
# An iteration is so slow stepwise that it repays a kernel this wide. Ones and a side count too.
WIDEST_WHOLE = 34
_MANY_PROBLEMS = 256
# A wider kernel would be compiled again for each width, which only a job of this size repays.
_MOST_COLUMNS, _LARGE_JOB = WIDEST_COLUMN_FORM + 1, 2**21
# For fewer matrices, the libraries of a GPU switch to routines that round differently.
_FEWEST_ON_A_DEVICE = 4


def _composed(xp: Namespace, kernel: Kernel, finish: Kernel, values: Any, rows: Any) -> Any:
    return finish(xp, values, kernel(xp, values, rows))


@dataclass(frozen=True, slots=True)
class Engine:
    """How one public call runs. It is fixed before any value is read.

    Arrays have one batch axis here, the first, of length 1 in those that all problems share.
    """

    xp: Namespace
    device: Device
    dtype: DType
    compiler: Compiler | None
    on_host: bool
    problems: int
    steady: bool = False
    coarse_eps: float = 0.0
    is_large: bool = False

    @classmethod
    def for_call(cls, inputs: Inputs, problems: int, elements_each: int) -> Self:
        xp, device = inputs.xp, inputs.device
        memory = memory_of(xp, device)
        dtype = xp.dtype(inputs.dtype) if isinstance(inputs.dtype, type) else inputs.dtype
        compiler = compiler_for(current_fuse(), memory, dtype_name(dtype))
        place, is_large = (xp, device, dtype), problems * elements_each >= _LARGE_JOB
        return cls(
            *place,
            compiler,
            memory == "host",
            problems,
            coarse_eps=inputs.coarse_eps,
            is_large=is_large,
        )

    @property
    def piece(self) -> int:
        return _HOST_PIECE if self.on_host else _DEVICE_PIECE

    @property
    def is_complex(self) -> bool:
        return dtype_name(self.dtype).startswith("complex")

    @property
    def eps(self) -> float:
        return float(self.xp.finfo(self.dtype).eps)

    @property
    def data_eps(self) -> float:
        """The rounding that the data came with, by which ranks and ties are judged."""
        return max(self.eps, self.coarse_eps)

    @property
    def real_dtype(self) -> DType:
        return real_dtype(self.xp, self.dtype)

    @property
    def widest_dtype(self) -> DType:
        if not has_float64(self.xp, self.device):
            return self.dtype
        widest = self.xp.complex128 if self.is_complex else self.xp.float64
        return self.xp.dtype(widest) if isinstance(widest, type) else widest

    @property
    def product_dtype(self) -> DType:
        """For matrix products, which other libraries may be set to round coarsely in float32."""
        return self.dtype if library_name(self.xp) == "numpy" else self.widest_dtype

    def in_dtype(self, dtype: DType) -> Self:
        return self if dtype == self.dtype else replace(self, dtype=dtype)

    def suits_columns(self, count: int) -> bool:
        """Whether column form beats matrix products on so many columns."""
        eager_on_host = self.compiler is None and self.on_host
        widest = _WIDEST_EAGER_ON_HOST if eager_on_host else WIDEST_COLUMN_FORM
        return count <= widest and not self.is_complex

    @property
    def beats_lapack(self) -> bool:
        """Whether a long kernel is faster than a library call for each problem."""
        return self.compiler is not None or self.problems >= _MANY_PROBLEMS

    @property
    def suits_values(self) -> bool:
        """Whether arithmetic on each problem's values, without its rows, repays the compiler."""
        return self.compiler is not None and (not self.on_host or self.problems >= _MANY_PROBLEMS)

    def is_tall(self, rows: int) -> bool:
        """Whether the rows should be cut into blocks."""
        return rows > (self.compiler.max_rows if self.compiler else self.piece)

    def run(self, kernel: Kernel, *arguments: Any) -> Any:
        """Run a straight kernel on each problem. `signature` gives its arguments and results."""
        return self._run(kernel, arguments, blocked=False)

    def run_blocks(self, kernel: Kernel, *arguments: Any) -> Any:
        """Run a kernel on each block of rows. Per-problem results gain an axis of blocks."""
        return self._run(kernel, arguments, blocked=True)

    def run_bundled(self, kernel: Kernel, *arguments: Any) -> Any:
        """Run a kernel of values alone, in a few operations however long its vectors are."""
        return run_bundled(self.xp, kernel, arguments, self.dtype, self.device)

    def run_sums(self, kernel: Kernel, finish: Kernel, values: Any, rows: Any) -> Any:
        """``finish(xp, values, kernel(xp, values, rows))``, for a kernel that returns only sums."""
        if not self.is_tall(next(arrays_in(rows)).shape[1]):
            return self.run(_composed, kernel, finish, values, Rows(rows))
        blocks = self.run_blocks(kernel, values, Rows(rows))
        return self.run(finish, values, map_arrays(lambda x: self.xp.sum(x, axis=1), blocks))

    def solve(self, kernel: Kernel, *arguments: Any) -> Any:
        """Run a kernel that may use the `Words`, whole where that is possible and else stepwise."""
        return self.solve_checking(None, kernel, *arguments)[0]

    def solve_checking(
        self, holds: Callable[[Any], Array] | None, kernel: Kernel, *arguments: Any
    ) -> tuple[Any, bool]:
        """`solve`, and whether its one wait for a GPU also showed that every result `holds`."""
        call = describe(kernel, arguments)
        found = self.record_of(call, True)
        if found is None or not self.compiler or not self.compiler.takes_whole(found, call.rows):
            return run_stepwise(self, call), False
        if (results := self._compiled(found, call, blocked=False)) is None:
            return run_stepwise(replace(self, compiler=None), call), False
        result, certified = results
        if all_true(certified & holds(result)) if holds else found.is_certain:
            return result, True

        def again(engine: Self, *arrays: Array) -> Any:
            return run_stepwise(
                engine, call._replace(arrays=list(arrays), problems=count_problems(arrays))
            )

        return self.redo_unless(certified, result, again, *call.arrays), False

    def solve_stepwise(self, kernel: Kernel, *arguments: Any) -> Any:
        return run_stepwise(self, describe(kernel, arguments))

    def record_of(self, call: Call, is_whole: bool) -> Record | None:
        """None for a kernel that is not to be compiled."""
        signature = call.signature
        if self.compiler is None or not call.problems:
            return None
        # A GPU would run out of registers.
        repays = self.on_host and hasattr(signature.kernel, "repays_width")
        most = WIDEST_WHOLE - 2 if repays else _MOST_COLUMNS
        is_wide = any(x.item and x.item[-1] > most for x in signature.operands)
        is_wide = is_wide and not getattr(signature.kernel, "is_narrow", False)
        if is_wide and (is_whole or not self.is_large):
            return None
        return record(signature, dtype_name(self.dtype), self.coarse_eps * is_whole, is_whole)

    def _run(self, kernel: Kernel, arguments: tuple[Any, ...], blocked: bool) -> Any:
        call = describe(kernel, arguments)
        found = self.record_of(call, False) if blocked or not self.is_tall(call.rows) else None
        if found and (results := self._compiled(found, call, blocked)) is not None:
            return results
        return run_eagerly(call, self.xp, self.device, self.dtype, self.piece, blocked)

    def _compiled(self, found: Record, call: Call, blocked: bool) -> Any:
        """None if the compiler turns out not to work."""
        assert self.compiler is not None
        # The number of problems that are redone must not change how they round.
        batch = self.problems if self.steady else call.problems
        try:
            return run_compiled(self.compiler, found, call, self.xp, self.device, blocked, batch)
        except CompilerError as error:
            give_up(self.compiler, error)
            return None

    def for_subset(self) -> Self:
        """The engine for some of the problems, whose bits must not depend on how many they are."""
        return self if self.problems == 1 else self.with_steady_sums()

    def with_steady_sums(self) -> Self:
        """Its eager sums are balanced trees, whatever the array's shape and library."""
        return self if self.steady else replace(self, xp=with_steady_sums(self.xp), steady=True)

    def redo_unless(
        self, certified: Array, result: Tree, solve: Callable[..., Tree], *arguments: Any
    ) -> Tree:
        """`redo` for the problems that are not `certified`, of which there are usually none."""
        return result if all_true(certified) else self.redo(~certified, result, solve, *arguments)

    def redo(
        self, chosen: Array, result: Tree, solve: Callable[..., Tree], *arguments: Any
    ) -> Tree:
        """Overwrite the `chosen` problems of `result` with `solve(engine, *arguments)` on them."""
        count = int(self.xp.count_nonzero(chosen))
        if count == 0:
            return result
        if self.problems == 1 == chosen.shape[0]:
            return solve(self, *arguments)

        def laid_out(tree: Any) -> Any:
            """A matrix product rounds by its layout, which must not tell who else was chosen."""
            return map_arrays(lambda array: contiguous(self.xp, array), tree)

        if count == chosen.shape[0]:
            result = solve(self.for_subset(), *laid_out(arguments))
        else:
            index = padded = self.xp.nonzero(chosen)[0]
            if not self.on_host and count < (fewest := min(_FEWEST_ON_A_DEVICE, chosen.shape[0])):
                padded = self.xp.concat([index] * fewest)[:fewest]
            part = solve(self.for_subset(), *laid_out(take_problems(self.xp, arguments, padded)))
            part = part if padded is index else take_problems(self.xp, part, slice(count))
            result = put_problems(result, chosen, index, part)
        return cast(Tree, laid_out(result))

    def each(
        self, function: Callable[[slice], Tree], parts: Sequence[slice], shared: bool
    ) -> list[Tree]:
        """The result for each part. On the host they may be `shared` among our threads."""
        return threads.apply(function, parts, None if self.on_host and shared else 1)

    def in_batches(self, elements_each: int, solve: Callable[..., Tree], *arguments: Any) -> Tree:
        """Call `solve(engine, *arguments)` on few enough problems at a time to bound its memory."""
        count, most_at_once = count_problems(arguments), 8 * self.piece // max(elements_each, 1)
        parts = len(spans(count, most_at_once))
        if parts == 1:
            return solve(self, *arguments)
        # An odd number of batches would leave a thread idle.
        batches = spans(count, -(-count // (parts - parts % 2)))

        def solve_batch(batch: slice) -> Tree:
            return solve(self, *take_problems(self.xp, arguments, batch))

        # The library's own threads serve large matrices better.
        shared = elements_each <= self.piece
        return concatenate(self.xp, self.each(solve_batch, batches, shared))
