"""Keep printed kernels and their machine code on disk. The folder may be deleted at any time."""

import hashlib
import inspect
import os
import sys
import threading
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType

_SIGNATURE = "void(int64, int64, int64, int64)"
compiling = threading.Lock()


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
    draft = path.with_name(f"{uuid.uuid4()}.draft")
    try:
        draft.touch(0o600)
        draft.write_bytes(content)
        os.replace(draft, path)
    except OSError:
        with suppress(OSError):
            draft.unlink()
        return False
    return True


def _save(name: str, source: str) -> Path | None:
    """Numba caches only functions that lie in a file. None where there can be no such file."""
    path = _usable_path(f"{name}.py")
    # Beside a read-only file, Numba would turn to a folder of its own.
    if path is None or not os.access(path.parent, os.W_OK):
        return None
    return path if os.path.exists(path) or _write(path, source.encode()) else None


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


def _digest(paths: list[Path]) -> bytes:
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).digest()


def _compile(function: Callable[..., None], source_file: Path | None) -> Callable[..., None]:
    """Numba would run whatever it finds in its cache, so a seal must vouch for those files."""
    import numba

    options = {"nogil": True, "no_cfunc_wrapper": True, "_nrt": False}
    # A full or damaged cache fails in many ways. A fault of ours fails again.
    with suppress(Exception):
        if source_file:
            kernel = numba.njit(cache=True, **options)(function)
            folder, pattern = Path(kernel.stats.cache_path), f"{source_file.stem}.*.nb[ci]"
            seal, files = source_file.with_suffix(".seal"), sorted(folder.glob(pattern))
            if not seal.exists() or seal.read_bytes() != _digest(files):
                for path in files:
                    path.unlink(missing_ok=True)
            kernel.compile(_SIGNATURE)
            kernel.disable_compile()
            if kernel.stats.cache_misses:
                _write(seal, _digest(sorted(folder.glob(pattern))))
            return kernel  # type: ignore[no-any-return]
    return numba.njit(_SIGNATURE, **options)(function)  # type: ignore[no-any-return]


def load_numba_kernel(source: str) -> tuple[Callable[..., None], int]:
    """The compiled kernel, and the bytes of scratch space that it needs for each row."""
    with compiling:
        name = "lsq_xp_" + hashlib.sha256(source.encode() + _toolchain()).hexdigest()[:32]
        if name not in sys.modules or not hasattr(sys.modules[name], "compiled"):
            path = _save(name, source)
            module = sys.modules[name] = ModuleType(name)
            exec(compile(source, path or "<kernel>", "exec"), vars(module))
            vars(module)["compiled"] = _compile(module.kernel, path)
        return sys.modules[name].compiled, sys.modules[name].SCRATCH_A_ROW


if sys.platform != "win32":
    # A child would inherit the compiler's locks from a thread that it does not have.
    os.register_at_fork(
        before=compiling.acquire,
        after_in_parent=compiling.release,
        after_in_child=compiling.release,
    )
