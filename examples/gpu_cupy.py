"""Fit a circle to each of a million noisy arcs, on a GPU with CuPy.

Pass another count to try it.
"""

import sys
import time

import cupy as cp

import lsq_xp as lx

count = int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000
rng = cp.random.default_rng(0)
radii = 1 + rng.random(count)
angles = cp.pi * rng.random((count, 32))
arcs = radii[:, None, None] * cp.stack([cp.cos(angles), cp.sin(angles)], axis=-1)
arcs += 0.01 * rng.standard_normal(arcs.shape)

lx.fit(lx.Circle(), arcs)  # The first call compiles.
cp.cuda.Device().synchronize()
start = time.perf_counter()
circles = lx.fit(lx.Circle(), arcs)
cp.cuda.Device().synchronize()
milliseconds = 1e3 * (time.perf_counter() - start)

# The results are CuPy arrays too. Only these two numbers leave the GPU.
fitted, error = int(circles.ok.sum()), float(cp.median(abs(circles.params.radius - radii)))
print(f"Fitted {fitted:,} of {count:,} circles in {milliseconds:.1f} ms.")
print(f"The median error of a radius is {error:.4f}.")
