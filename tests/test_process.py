"""What the library does to the process around it: imports, threads, forks and files."""

import ast
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import lsq_xp as lx
from lsq_xp._arrays.options import current_fuse
from lsq_xp._engine import threads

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


@pytest.mark.extras
def test_bits_depend_on_neither_threads_nor_cache(tmp_path):
    cache = tmp_path / "cache"

    def solve(threads):
        return python(SOLVE, LSQ_XP_CACHE=str(cache), LSQ_XP_THREADS=threads)

    with ThreadPoolExecutor() as all_compiling_at_once:
        digests = set(all_compiling_at_once.map(solve, "125"))
    assert cache.stat().st_mode & 0o077 == 0
    compiled = list(cache.rglob("*.nbc"))
    assert compiled
    for path in compiled:
        # Within the machine code, where Numba would not notice.
        stored = path.read_bytes()
        code = stored.index(b"\x7fELF") + 300 if sys.platform == "linux" else 0
        path.write_bytes(stored[:code] + b"\xcc" * 500 + stored[code + 500 :])
    digests.add(solve("2"))
    assert not any(b"\xcc" * 500 in path.read_bytes() for path in compiled)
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


@pytest.mark.extras
@pytest.mark.skipif(sys.platform != "linux", reason="data loaders fork only on Linux")
def test_data_loaders_fork_while_a_thread_compiles(tmp_path):
    code = """if True:
        import threading, time, torch, lsq_xp as lx
        from lsq_xp._engine.cache import compiling
        a = torch.rand(2, 30_000, 16, 2, dtype=torch.float64)
        threading.Thread(target=lx.qr, args=[a]).start()
        while not compiling.locked():
            time.sleep(0.001)
        solve = lambda a: lx.lstsq(a, a.sum(-1)).x
        loader = torch.utils.data.DataLoader(a, None, num_workers=2, collate_fn=solve, timeout=100)
        print(max(float(abs(x - 1).max()) for x in loader))
    """
    assert float(python(code, LSQ_XP_CACHE=str(tmp_path))) < 1e-12


def test_an_interrupted_call_starts_no_more_work():
    started, caller = [], threading.current_thread()

    def work(share):
        started.append(share)
        if threading.current_thread() is caller:
            raise KeyboardInterrupt
        time.sleep(0.01)

    with pytest.raises(KeyboardInterrupt):
        threads.apply(work, [slice(None)] * 1000)
    assert len(started) < 1000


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
