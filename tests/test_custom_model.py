"""A user's own model, and the RANSAC driver on a model with no geometry at all."""

import pickle
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose, assert_array_equal

import lsq_xp as lx
from lsq_xp import Status
from lsq_xp._fitting.search import trials_needed


@dataclass(frozen=True)
class Saturation(lx.Model):
    inputs: ClassVar = {"x": lx.Input(), "y": lx.Input()}

    def sample_size(self, data):
        return 2

    def through(self, xp, x, y):
        half = x[0] * x[1] * (y[1] - y[0]) / (y[0] * x[1] - y[1] * x[0])
        return [y[0] * (half + x[0]) / x[0], half]

    def residual(self, xp, params, data):
        (top, half), (x, y) = params.theta, data
        return y - top * x / (half + x)


def saturating():
    x = np.linspace(1e-4, 5e-3, 60)
    return x, 300 * x / (1e-3 + x) + np.random.default_rng(0).uniform(-2, 2, 60)


def test_fit(xp):
    x, y = saturating()
    weights = np.linspace(1, 2, 60)
    fitted = xp(lx.fit, Saturation(), x, np.stack([y, y * np.nan, 0 * y]), weights=weights)
    assert_array_equal(fitted.status, [0, Status.NON_FINITE, Status.DEGENERATE])
    best, _ = scipy.optimize.curve_fit(
        lambda x, a, b: a * x / (b + x), x, y, (300, 1e-3), weights**-0.5, xtol=1e-14, ftol=1e-14
    )
    assert_allclose(fitted.params.theta[0], best, rtol=xp.tolerance(1e-8, 1e-4))
    params = pickle.loads(pickle.dumps(lx.take(fitted.params, 0)))
    assert_allclose(
        weights @ xp(type(params).residuals, params, x, y) ** 2, fitted.rss[0], rtol=1e3 * xp.eps
    )
    assert repr(params).startswith("SaturationParams(theta=")


@pytest.mark.parametrize("threshold", [4.0, None])
def test_ransac(xp, threshold):
    x, y = saturating()
    y[::3] = np.random.default_rng(1).uniform(-300, -10, 20)
    found = xp(lx.ransac, Saturation(), x, y, threshold=threshold).check()
    assert_array_equal(found.inliers, y > 0)


@dataclass(frozen=True)
class Spot(lx.Model):
    """Its residual has no derivative at the row that it starts from."""

    inputs: ClassVar = {"points": lx.Input(1)}

    def sample_size(self, data):
        return 1

    def through(self, xp, points):
        return points[0]

    def residual(self, xp, params, data):
        return sum(abs(x - at) ** 2 for x, at in zip(data[0], params.theta, strict=True)) ** 0.5


def test_a_distance_as_the_residual(xp):
    points = np.random.default_rng(0).normal(5, 1, (10, 30, 2))
    theta = xp(lx.fit, Spot(), points).check().params.theta
    assert_allclose(theta, points.mean(axis=1), atol=xp.tolerance(1e-6, 1e-2))


@dataclass(frozen=True)
class Label(lx.Model):
    """Rows agree if they hold the same number, and a sample is clean if all of its rows do."""

    size: int
    inputs: ClassVar = {"label": lx.Input()}

    def sample_size(self, data):
        return self.size

    def through(self, xp, labels):
        spread = sum(xp.abs(each - labels[0]) for each in labels)
        return [xp.where(spread == 0, labels[0], -1.0)]

    def residual(self, xp, params, data):
        return data[0] - params.theta[0]


def labels(inliers, rows):
    return np.where(np.arange(rows) < inliers, 0.0, np.arange(rows))


def test_a_search_ends_with_the_round_that_passes_the_bound():
    with lx.options(fuse="never"):
        found = lx.ransac(Label(3), [labels(k, 100) for k in (100, 50, 20)], threshold=0.1).check()
    # The exact chances of a clean sample call for 1, 54 and 977 trials.
    assert_array_equal(found.trials, [32, 64, 1024])
    assert_array_equal(found.n_inliers, [100, 50, 20])


def test_confidence_is_the_chance_of_success():
    rival = np.repeat([0.0, 1, *range(2, 32)], [40, 30] + [1] * 30)
    shuffled = np.random.default_rng(0).permuted(np.tile(rival, (2000, 1)), axis=1)
    with lx.options(fuse="never"):
        found = lx.ransac(Label(4), shuffled, threshold=0.1, confidence=0.9)
    assert np.mean(found.n_inliers == 40) >= 0.9


def test_a_tiny_chance_takes_the_whole_budget(xp):
    needed = trials_needed(np, np.array([5e7], np.float32), np.array([10**9]), 6, 0.99)
    assert_allclose(needed, 2.947e8, rtol=1e-3)
    found = xp(
        lx.ransac, Label(2), labels(5, 100).astype(np.float32), threshold=0.1, max_trials=3000
    )
    assert (found.status, found.trials, found.n_inliers) == (Status.LOW_CONFIDENCE, 3000, 5)
