"""Fit a plane to each of a million ragged patches of points, on PyTorch's GPU if it has one.

Pass another count to try it.
"""

import sys
import time

import torch

import lsq_xp as lx

count = int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
wait = torch.get_device_module(device).synchronize
torch.manual_seed(0)

with device:
    normals = torch.nn.functional.normalize(torch.randn(count, 1, 3), dim=-1)
    points = torch.randn(count, 24, 3)
    heights = (points * normals).sum(-1, keepdim=True)
    points += (0.01 * torch.randn(count, 24, 1) - heights) * normals
    # Each patch has 12 to 24 points. The rest is padding, which may hold anything.
    present = torch.arange(24) < torch.randint(12, 25, (count, 1))
    points[~present] = torch.nan

lx.fit(lx.Plane(), points, where=present)  # The first call compiles.
wait()
start = time.perf_counter()
planes = lx.fit(lx.Plane(), points, where=present)
wait()
milliseconds = 1e3 * (time.perf_counter() - start)

errors = torch.linalg.cross(planes.params.normal, normals[:, 0]).norm(dim=-1)
print(f"Fitted {planes.ok.sum():,} of {count:,} planes on {device} in {milliseconds:.1f} ms.")
print(f"The median error of a normal is {errors.median():.4f} radians.")
