"""The CUDA route without a GPU: the printed source, compiled for the host against a shim."""

import ctypes
import os
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from lsq_xp._engine.cuda import THREADS_A_BLOCK, Cuda


@cache
def _build(source, parameter_count):
    arguments = ", ".join(f"parameters[{i}]" for i in range(parameter_count))
    shim = Path(__file__).with_name("cuda_shim.h").read_text()
    program = f"{shim}\n{source}\nstatic void call_kernel() {{ kernel({arguments}); }}\n"
    with tempfile.TemporaryDirectory() as folder:
        library = os.path.join(folder, "kernel.so")
        flags = ["-shared", "-fPIC", "-ffp-contract=off", "-x", "c++", "-", "-o", library]
        subprocess.run([os.environ.get("CXX", "c++"), *flags], input=program, text=True, check=True)
        launch = ctypes.CDLL(library).launch
    launch.restype = ctypes.c_bool
    return launch


class CudaOnHost(Cuda):
    """Takes NumPy arrays for device memory, and remembers what it ran."""

    def __init__(self):
        self.sources = set()

    def launcher(self, source, xp, device):
        self.sources.add(source)

        def enqueue(parameters, grid):
            converged = _build(source, len(parameters) // 8)(grid, THREADS_A_BLOCK, parameters)
            assert converged, "only some of the lanes that a shuffle names reached it"

        return enqueue
