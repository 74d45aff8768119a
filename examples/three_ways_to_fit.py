"""Least squares, total least squares and RANSAC, each on data that calls for it.

Least squares shortens the vertical gaps, and so takes x to be exact. Total least squares shortens
the perpendicular ones. Both give every point a say, while RANSAC first asks which points agree.
"""

import matplotlib.pyplot as plt
import numpy as np

import lsq_xp as lx

rng = np.random.default_rng(1)
figure, (top, bottom) = plt.subplots(2, 3, figsize=(13, 8), layout="constrained")

# Noise in y alone. A parabola is linear in its coefficients, so it is least squares too.
x = np.linspace(-4, 4, 25)
y = 0.5 * x**2 + x + rng.normal(size=x.size)
parabola = lx.fit(lx.Polynomial(2), x, y).check()
lx.plot.residuals(parabola, x, y, ax=top[0]).set_title("Least squares: vertical gaps")
print("A parabola with coefficients 0, 1 and 0.5")
for value, error in zip(parabola.params.coef, parabola.params.stderr, strict=True):
    print(f"  {value:5.2f} +- {error:.2f}")

# Equal noise in x and y. On a steep line, that in x pulls least squares towards the horizontal.
heights = np.linspace(-4, 4, 60)
steep = np.column_stack([heights / 4, heights]) + rng.normal(scale=0.6, size=(60, 2))
ordinary, total = lx.fit(lx.Polynomial(1), *steep.T).check(), lx.fit(lx.Line(), steep).check()
lx.plot.residuals(total, steep, ax=top[1]).set_title("Total least squares: perpendicular gaps")
lx.plot.fit(total, steep, label="total least squares", ax=top[2])
lx.plot.fit(ordinary, *steep.T, label="least squares", band=False, ax=top[2])
top[2].set_title("Noise in x flattens least squares")
top[2].axis("equal")
run, rise = total.params.direction
print("A slope of 4, with noise in x and y")
print(f"  least squares        {ordinary.params.coef[1]:.2f}")
print(f"  total least squares  {rise / run:.2f}")

# Half of the points have nothing to do with the line.
x = rng.uniform(0, 10, 200)
y = np.where(np.arange(200) < 100, 2 * x + 1 + rng.normal(0, 0.6, 200), rng.uniform(0, 22, 200))
ordinary, robust = lx.fit(lx.Polynomial(1), x, y).check(), lx.ransac(lx.Polynomial(1), x, y).check()
lx.plot.hypotheses(lx.Polynomial(1), x, y, threshold=robust.threshold, ax=bottom[0])
bottom[0].set_title("RANSAC tries lines through two points")
lx.plot.fit(robust, x, y, label="RANSAC", band=False, ax=bottom[1])
lx.plot.fit(ordinary, x, y, label="least squares", band=False, ax=bottom[1])
bottom[1].set_title("It refits the best to its inliers")
lx.plot.histogram(robust, x, y, bins=60, ax=bottom[2]).set_title("The threshold encloses the peak")
print("A slope of 2, among as many outliers")
print(f"  least squares        {ordinary.params.coef[1]:.2f}")
print(f"  RANSAC               {robust.params.coef[1]:.2f}")

figure.savefig("three_ways_to_fit.png")
print("Saved three_ways_to_fit.png.")
