"""The normal at every point of a cloud, from one call that fits a plane to each neighbourhood."""

import matplotlib.pyplot as plt
import numpy as np

import lsq_xp as lx

POINTS, NEIGHBOURS = 2000, 16

# Rolling ground, whose true normals are known.
rng = np.random.default_rng(0)
x, y = rng.uniform(-2, 2, size=(2, POINTS))
cloud = np.column_stack([x, y, 0.5 * np.sin(2 * x) * np.cos(y) + rng.normal(0, 0.003, POINTS)])
truth = np.column_stack([-np.cos(2 * x) * np.cos(y), 0.5 * np.sin(2 * x) * np.sin(y), x**0])
truth /= np.linalg.norm(truth, axis=1, keepdims=True)

# For a large cloud, scipy.spatial.KDTree(cloud).query(cloud, NEIGHBOURS) gives the same indices.
squares = np.sum(cloud**2, axis=1)
nearest = np.argpartition(squares - 2 * cloud @ cloud.T, NEIGHBOURS, axis=1)[:, :NEIGHBOURS]

# The axis turns every normal upwards. Neighbours on one line would be DEGENERATE, and not ok.
patches = lx.fit(lx.Plane(axis=(0, 0, 1)), cloud[nearest])
normals = patches.params.normal

degrees = np.degrees(np.arcsin(np.linalg.norm(np.cross(normals, truth), axis=1)))
print(f"Found {patches.ok.sum():,} of {POINTS:,} normals.")
print(f"Their median error is {np.median(degrees[patches.ok]):.1f} degrees.")

figure = plt.figure(figsize=(7, 5), layout="constrained")
ax = lx.plot.points(cloud, ax=figure.add_subplot(projection="3d", title="One normal in ten"))
ax.quiver(*cloud[::10].T, *normals[::10].T, length=0.3, color="C3", linewidth=0.8)
figure.savefig("normals.png")
print("Saved normals.png.")
