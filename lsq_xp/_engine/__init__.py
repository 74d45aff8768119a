"""Run column-form kernels: eagerly, through Numba, or through NVRTC."""

from .engine import Engine
from .route import describe_compilers
from .signature import Candidates, Rows, rounds_like_eager

__all__ = ["Candidates", "Engine", "Rows", "describe_compilers", "rounds_like_eager"]
