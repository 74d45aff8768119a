"""What the library does to the process around it: imports, threads, forks and files."""

import ast
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import lsq_xp as lx
from lsq_xp._arrays.options import current_fuse

from .support.reference import assert_same_bits, noisy_system

SOLVE = """
import hashlib, numpy as np, lsq_xp as lx
rng = np.random.default_rng(0)
a, b = rng.normal(size=(60_000, 16, 2)), rng.normal(size=(60_000, 16))
a[::7, :, 1] = a[::7, :, 0]
digest = lambda: hashlib.sha256(lx.lstsq(a, b).x.tobytes()).hexdigest()
print(digest(), flush=True)
"""


def python(code, **environment):
    command, environment = [sys.executable, "-c", code], os.environ | environment
    return subprocess.run(
        command, env=environment, check=True, stdout=subprocess.PIPE, text=True, timeout=120
    ).stdout


def test_a_small_job_imports_no_framework_and_no_compiler():
    code = "import sys, lsq_xp as lx; lx.lstsq([[1.0]], [1.0]); print(*sys.modules)"
    assert not {"torch", "jax", "cupy", "numba", "pandas", "cuda.core"} & set(python(code).split())


def test_bits_depend_on_neither_threads_nor_cache(tmp_path):
    cache = tmp_path / "cache"
    digests = {python(SOLVE, LSQ_XP_CACHE=str(cache), LSQ_XP_THREADS=n) for n in ("1", "5")}
    assert cache.stat().st_mode & 0o077 == 0
    compiled = list(cache.rglob("*.nb[ci]"))
    assert compiled
    for path in compiled:
        path.write_bytes(b"damaged")
    digests.add(python(SOLVE, LSQ_XP_CACHE=str(cache)))
    digests.add(python(SOLVE, LSQ_XP_CACHE=str(compiled[0] / "not a folder")))
    assert len(digests) == 1


def test_a_folder_that_others_can_write_to_is_not_used(tmp_path):
    tmp_path.chmod(0o777)
    python(SOLVE, LSQ_XP_CACHE=str(tmp_path))
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this platform cannot fork")
def test_a_forked_child_can_solve():
    forked = SOLVE + "import os\nif os.fork(): os.wait()\nelse: print(digest())"
    parent, child = python(forked, LSQ_XP_THREADS="2").split()
    assert parent == child


def test_calls_from_many_threads():
    a, b = noisy_system(batch=(20_000,))
    with ThreadPoolExecutor(6) as pool:
        first, *others = pool.map(lambda _: lx.lstsq(a, b), range(12))
    for other in others:
        assert_same_bits(other, first)


def test_options_belong_to_the_calling_thread():
    seen = []
    with lx.options(fuse="never"):
        thread = threading.Thread(target=lambda: seen.append(current_fuse()))
        thread.start()
        thread.join()
        seen.append(current_fuse())
    assert [*seen, current_fuse()] == ["auto", "never", "auto"]


LAYERS = ["_fitting", "_models", "_linalg", "_engine", "_kernels", "_arrays"]
OWNERS = dict.fromkeys(["numpy", "torch", "jax", "cupy"], "_arrays") | dict.fromkeys(
    ["numba", "llvmlite", "cuda"], "_engine"
)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_down(layer):
    below = [] if layer == "_kernels" else LAYERS[LAYERS.index(layer) + 1 :]
    for path in (Path(lx.__file__).parent / layer).glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level == 2:
                assert node.module.partition(".")[0] in below, path
            elif isinstance(node, ast.Import) or (
                isinstance(node, ast.ImportFrom) and not node.level
            ):
                name = node.names[0].name if isinstance(node, ast.Import) else node.module
                assert OWNERS.get(name.partition(".")[0], layer) == layer, path
