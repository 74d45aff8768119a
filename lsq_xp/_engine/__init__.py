"""Run column-form kernels: compiled by LLVM or NVRTC, or on the arrays' own library."""

from .engine import WIDEST_COLUMN_FORM, WIDEST_WHOLE, Engine
from .formula import Formula, trace
from .opaque import Opaque
from .plan import Recipe, planned
from .route import describe_compilers
from .signature import Candidates, KernelNamespace, Rows, nest, repays_width, writes_by_columns
from .symbols import UntraceableError, trace_function
from .threads import apply as on_threads
from .values import on_values, run_traced

__all__ = [
    "WIDEST_COLUMN_FORM",
    "WIDEST_WHOLE",
    "Candidates",
    "Engine",
    "Formula",
    "KernelNamespace",
    "Opaque",
    "Recipe",
    "Rows",
    "UntraceableError",
    "describe_compilers",
    "nest",
    "on_threads",
    "on_values",
    "planned",
    "repays_width",
    "run_traced",
    "trace",
    "trace_function",
    "writes_by_columns",
]
