"""Nonlinear fits."""

import numpy as np
import scipy.optimize

import lsq_xp as lx

from .race import Race


def exponentials(count, rows):
    rng, x = np.random.default_rng(0), np.linspace(0, 1, rows)
    truth = rng.uniform([1, -5], [10, 2], (count, 2))
    y = truth[:, :1] * np.exp(truth[:, 1:] * x) + 0.1 * rng.normal(size=(count, rows))

    def curve(x, amplitude, rate):
        return amplitude * np.exp(rate * x)

    def loop():
        pairs = zip(y, truth, strict=True)
        found = np.array(
            [scipy.optimize.curve_fit(curve, x, *pair, check_finite=False)[0] for pair in pairs]
        )
        return np.sum((y - curve(x, found[:, :1], found[:, 1:])) ** 2, axis=1)

    def no_worse(ours, theirs):
        assert np.all(ours <= theirs * (1 + 1e-6))

    return Race(
        f"fit(Exponential()) {y.shape}",
        lambda: lx.fit(lx.Exponential(), x, y).check().rss,
        {"curve_fit loop, from the true values": loop},
        no_worse,
        100,
    )


def races():
    yield exponentials(100_000, 32)
