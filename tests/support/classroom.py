"""The data of the worked examples. NumPy's legacy generator keeps its streams for good."""

import numpy as np
import pytest


def lesson_data():
    """Five data sets of (x, y), drawn in this order from one stream."""
    rng = np.random.RandomState(123)
    fine, coarse, wide = np.arange(0, 10, 0.01), np.arange(0, 10, 0.1), np.arange(-10, 10.01, 0.01)
    data = {
        "line": (fine, 3 * fine - 3 + rng.normal(size=1000)),
        "vertical": (1 + rng.normal(scale=0.1, size=100), np.arange(100.0)),
        "parabola": (wide, 0.5 * wide**2 + 2 * wide + 5 + rng.normal(scale=5, size=2001)),
        "outlier": (np.arange(10.0), np.append(4 * np.arange(9.0) + 2, 18)),
    }
    line = coarse, 3 * coarse - 3 + rng.normal(size=100)
    cluttered = [np.append(each, rng.uniform(each.min(), each.max(), 100)) for each in line]
    return data | {"cluttered": tuple(cluttered)}


def curve_data(name):
    if name == "diabetes":
        features, y = pytest.importorskip("sklearn.datasets").load_diabetes(return_X_y=True)
        return features[:, 2], y
    rng = np.random.RandomState(0)
    x = np.append(np.tile(np.linspace(0, 10, 40), 2), rng.rand(40))
    noise = 0.1 * rng.normal(size=120)
    curves = {
        "linear": x + noise + 1.5,
        "parabolic": 4 * x**2 + x * noise + 1.5,
        "exponential": np.exp(x + noise + 1.5),
        "sinusoidal": np.sin(np.pi * x / 5) + noise + 1.5,
        "random": noise + 1.5,
    }
    return x, curves[name]
