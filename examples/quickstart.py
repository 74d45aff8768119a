"""Fit 100,000 lines in one call, then find the plane in each of six cluttered point clouds."""

import time

import matplotlib.pyplot as plt
import numpy as np

import lsq_xp as lx

rng = np.random.default_rng(0)

# Each row of y is a series of its own, and a tenth of the readings are missing.
years = np.arange(2000, 2025)
slopes = rng.normal(size=(100_000, 1))
y = 20 + slopes * (years - 2012) + rng.normal(size=(100_000, years.size))
y[rng.random(y.shape) < 0.1] = np.nan
y[-1] = np.nan

lx.fit(lx.Polynomial(1), years, y, nan_policy="omit")  # The first large call compiles.
start = time.perf_counter()
lines = lx.fit(lx.Polynomial(1), years, y, nan_policy="omit")
milliseconds = 1e3 * (time.perf_counter() - start)

errors = np.abs(lines.params.coef[:, 1] - slopes[:, 0])
print(f"Fitted {lines.ok.sum():,} of {len(y):,} lines in {milliseconds:.1f} ms.")
print(f"The median error of a slope is {np.median(errors[lines.ok]):.3f}.")
print(f"The last series is empty, so its status is {lx.Status.name(lines.status[-1])}.")

# In each cloud, 40% of the points lie near a tilted plane and the rest are clutter.
clouds = rng.uniform(-1, 1, size=(6, 1000, 3))
tilts = rng.uniform(-0.5, 0.5, size=(6, 2, 1))
clouds[:, :400, 2:] = clouds[:, :400, :2] @ tilts + rng.normal(scale=0.01, size=(6, 400, 1))

planes = lx.ransac(lx.Plane(), clouds, threshold=0.03).check()

print("\ncloud  normal                   inliers  trials")
for i, normal in enumerate(planes.params.normal):
    components = " ".join(f"{value:7.3f}" for value in normal)
    print(f"{i:5} {components} {planes.n_inliers[i]:9} {planes.trials[i]:7}")

figure = plt.figure(figsize=(11, 4.5), layout="constrained")
left = figure.add_subplot(1, 2, 1, title="Four of the 100,000 lines", xlabel="year")
for series, fitted in zip(y, lx.take(lines.params, slice(4)).predict(years), strict=False):
    (dots,) = left.plot(years, series, ".")
    left.plot(years, fitted, color=dots.get_color())

right = figure.add_subplot(1, 2, 2, projection="3d", title="The first cloud")
lx.plot.points(clouds[0], planes.inliers[0], ax=right).view_init(elev=12)
figure.savefig("quickstart.png", dpi=120)
print("\nSaved quickstart.png.")
