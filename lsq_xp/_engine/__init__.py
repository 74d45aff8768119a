"""Run column-form kernels: eagerly, through Numba, or through NVRTC."""

from .engine import Engine
from .route import describe_compilers
from .shortcut import with_shortcuts
from .signature import Candidates, Rows, rounds_like_eager, writes_by_columns
from .values import on_values, run_traced

__all__ = [
    "Candidates",
    "Engine",
    "Rows",
    "describe_compilers",
    "on_values",
    "rounds_like_eager",
    "run_traced",
    "with_shortcuts",
    "writes_by_columns",
]
