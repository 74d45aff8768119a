"""Find the compiler for a call. Only static facts count, so the same call gives the same bits."""

from collections.abc import Mapping
from importlib.util import find_spec

from .._arrays.options import Fuse, current_fuse
from .cache import cache_folder
from .cpu import Cpu
from .cuda import Cuda
from .launch import Compiler, CompilerError
from .threads import thread_count

_PACKAGES = {"host": "llvmlite", "cuda": "cuda-core"}
_HOW_TO_GET = {
    "host": "pip install llvmlite",
    "cuda": 'pip install ".[cuda12]" or ".[cuda13]" in the checkout',
}
COMPILERS: dict[str, Compiler | CompilerError] = {}
"""By the kind of memory: its compiler, or why there is none. It is filled at first need."""


def _start(memory: str) -> Compiler | CompilerError:
    if memory not in COMPILERS:
        try:
            if memory == "cuda" and not (find_spec("cuda") and find_spec("cuda.core")):
                raise CompilerError("cuda-core is not installed")
            COMPILERS[memory] = Cpu() if memory == "host" else Cuda()
        except CompilerError as error:
            COMPILERS[memory] = CompilerError(str(error))
    return COMPILERS[memory]


def compiler_for(fuse: Fuse, memory: str, dtype: str) -> Compiler | None:
    if memory not in _PACKAGES and fuse == "always":
        raise RuntimeError(
            "fuse='always' has a compiler only for NumPy, PyTorch and JAX arrays on the CPU, "
            "and for CuPy and PyTorch arrays on CUDA; pass fuse='auto' for these arrays."
        )
    if fuse == "never" or memory not in _PACKAGES:
        return None
    if not isinstance(found := _start(memory), CompilerError):
        return found if dtype.startswith("float") else None
    if fuse == "always":
        raise ImportError(f"fuse='always' needs a compiler, but {found}; {_HOW_TO_GET[memory]}.")
    return None


def give_up(compiler: Compiler, error: CompilerError) -> None:
    """Do without a compiler that has failed, unless the caller insists on it."""
    if current_fuse() == "always":
        raise error
    for memory in [memory for memory, its in COMPILERS.items() if its is compiler]:
        COMPILERS[memory] = CompilerError(str(error))


def describe_compilers(versions: Mapping[str, str]) -> dict[str, str]:
    """Lines for `show_config`, given the versions of the installed packages."""
    lines = {"threads": str(thread_count()), "fuse": current_fuse()}
    for memory, package in _PACKAGES.items():
        lines[package] = versions.get(package, "found")
        if isinstance(found := _start(memory), CompilerError):
            lines[package] = f"{found}; to get it, {_HOW_TO_GET[memory]}"
    return lines | {"kernel cache": str(cache_folder())}
