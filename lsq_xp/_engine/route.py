"""Choose how a call runs. Only static facts count, so the same call always gives the same bits."""

from collections.abc import Mapping
from functools import cache
from importlib.util import find_spec
from typing import Literal

from .._arrays.options import Fuse, current_fuse
from .cache import cache_folder
from .threads import thread_count

Route = Literal["eager", "numba", "cuda"]

# Below so many elements a job takes about a millisecond eagerly, and never waits for a compiler.
# On a GPU that is the time of the launches alone, and its compiler takes a fraction of a second.
_SMALLEST_COMPILED_JOB = {"numba": 2**17, "cuda": 2**12}
_COMPILERS: dict[str, Route] = {"host": "numba", "cuda": "cuda"}
_MODULES: dict[Route, str] = {"numba": "numba", "cuda": "cuda.core"}
_HOW_TO_GET = {
    "numba": 'install Numba, with pip install ".[fast]" in the checkout',
    "cuda": 'install cuda-core, with pip install ".[cuda12]" or ".[cuda13]" in the checkout',
}


@cache
def is_installed(route: Route) -> bool:
    try:
        return find_spec(_MODULES[route]) is not None
    except ModuleNotFoundError:
        return False


def choose_route(fuse: Fuse, memory: str, dtype: str, elements: int) -> Route:
    route = _COMPILERS.get(memory)
    if fuse == "always":
        if route is None:
            raise RuntimeError(
                "fuse='always' has a compiler only for NumPy, PyTorch and JAX arrays on the CPU, "
                "and for CuPy and PyTorch arrays on CUDA; pass fuse='auto' for these arrays."
            )
        if not is_installed(route):
            raise ImportError(f"fuse='always' needs a compiler; {_HOW_TO_GET[route]}.")
    elif fuse == "never" or route is None or elements < _SMALLEST_COMPILED_JOB[route]:
        return "eager"
    return route if elements and dtype.startswith("float") and is_installed(route) else "eager"


def describe_compilers(versions: Mapping[str, str]) -> dict[str, str]:
    """Lines for `show_config`, given the versions of the installed packages."""
    lines = {"threads": str(thread_count()), "fuse": current_fuse()}
    for route, module in _MODULES.items():
        version = versions.get(package := module.replace(".", "-"), "found")
        lines[package] = version if is_installed(route) else f"to get it, {_HOW_TO_GET[route]}"
    return lines | {"kernel cache": str(cache_folder())}
