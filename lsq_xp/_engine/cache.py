"""Keep printed kernels and their machine code on disk. The folder may be deleted at any time."""

import hashlib
import inspect
import os
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType

_SIGNATURE = "void(int64, int64, int64, int64)"
_lock = threading.Lock()


def cache_folder() -> Path:
    if chosen := os.environ.get("LSQ_XP_CACHE"):
        return Path(chosen).absolute()
    home = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or "~/.cache"
    return Path(os.path.expanduser(home), "lsq_xp")


def _is_private(folder: Path) -> bool:
    """Machine code is loaded from here, so nobody else may be able to write to it."""
    if sys.platform == "win32":
        return True
    status = folder.stat()
    return status.st_uid == os.getuid() and not status.st_mode & 0o022


def _usable_path(name: str) -> Path | None:
    folder = cache_folder()
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if folder.is_absolute() and _is_private(folder):
            return folder / name
    return None


def _write(path: Path, content: bytes) -> bool:
    """All at once, as other processes may be reading."""
    try:
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
            draft.write(content)
        os.replace(draft.name, path)
    except OSError:
        return False
    return True


def _save(name: str, source: str) -> Path | None:
    """Numba caches only functions that lie in a file. None where there can be no such file."""
    path = _usable_path(f"{name}.py")
    return path if path and (os.path.exists(path) or _write(path, source.encode())) else None


def load_binary(recipe: str, build: Callable[[], bytes]) -> bytes:
    """What `build` makes of the recipe. The file starts with a digest, so that damage shows."""
    path = _usable_path(f"lsq_xp_{hashlib.sha256(recipe.encode()).hexdigest()[:32]}.bin")
    if path is None:
        return build()
    with suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[32:]).digest() == stored[:32]:
            return stored[32:]
    binary = build()
    _write(path, hashlib.sha256(binary).digest() + binary)
    return binary


@cache
def _toolchain() -> bytes:
    """Numba does not notice changes to the functions that a kernel calls."""
    import numba

    from . import elementary, lanes, vectors

    sources = [inspect.getsource(module) for module in (elementary, lanes, vectors)]
    return "".join([numba.__version__, *sources]).encode()


def load_numba_kernel(source: str) -> tuple[Callable[..., None], int]:
    """The compiled kernel, and the bytes of scratch space that it needs for each row."""
    import numba

    name = "lsq_xp_" + hashlib.sha256(source.encode() + _toolchain()).hexdigest()[:32]
    with _lock:
        if name not in sys.modules or not hasattr(sys.modules[name], "compiled"):
            path = _save(name, source)
            module = sys.modules[name] = ModuleType(name)
            exec(compile(source, path or "<kernel>", "exec"), vars(module))

            def build(cached: bool) -> Callable[..., None]:
                options = {"nogil": True, "no_cfunc_wrapper": True, "_nrt": False}
                return numba.njit(_SIGNATURE, cache=cached, **options)(module.kernel)  # type: ignore[no-any-return]

            try:
                vars(module)["compiled"] = build(cached=path is not None)
            except Exception:
                # A damaged or read-only cache fails in many ways. A fault of ours fails again.
                vars(module)["compiled"] = build(cached=False)
        return sys.modules[name].compiled, sys.modules[name].SCRATCH_A_ROW


def _unlock() -> None:
    global _lock
    _lock = threading.Lock()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_unlock)
