"""Which curve relates body mass index to the progress of diabetes? Needs the sklearn extra.

The data is that of Efron, Hastie, Johnstone and Tibshirani (2004), as scikit-learn ships it.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.model_selection import cross_val_score

import lsq_xp as lx
from lsq_xp.sklearn import LinearRegression

CURVES = {
    "line": lx.Polynomial(1),
    "parabola": lx.Polynomial(2),
    "exponential": lx.Exponential(),
}

patients = load_diabetes(scaled=False)
bmi, progress = patients.data[:, patients.feature_names.index("bmi")], patients.target

# Each of the ten folds is a problem of one batch, which leaves out its own tenth of the patients.
held_out = np.arange(len(bmi)) % 10 == np.arange(10)[:, None]

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.5), layout="constrained")
errors = {}
print("Root mean square error on patients left out of the fit")
for name, model in CURVES.items():
    folds = lx.fit(model, bmi, progress, where=~held_out).check()
    errors[name] = np.sqrt(np.mean(folds.params.residuals(bmi, progress)[held_out] ** 2))
    print(f"  {name:18}{errors[name]:.1f}")
    curve = lx.fit(model, bmi, progress).check()
    lx.plot.fit(curve, bmi, progress, label=name, band=name == "line", ax=left)

splits = [(np.flatnonzero(~fold), np.flatnonzero(fold)) for fold in held_out]
scores = cross_val_score(
    LinearRegression(), patients.data, progress, cv=splits, scoring="neg_mean_squared_error"
)
errors["all ten features"] = np.sqrt(-scores.mean())
print(f"  all ten features  {errors['all ten features']:.1f}")
print("More features help, and more bends do not.")

left.set(xlabel="body mass index", ylabel="progress after one year", title="Three curves")
lx.plot.histogram(lx.fit(CURVES["line"], bmi, progress), bmi, progress, ax=right)
right.set_title("What the line leaves unexplained")
figure.savefig("diabetes.png")
print("Saved diabetes.png.")
