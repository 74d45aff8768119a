"""RANSAC with no threshold."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lsq_xp as lx
from lsq_xp import Status

from .support import scenes
from .support.classroom import lesson_data
from .support.reference import assert_same_bits

# Successes in 100. Lines that are not named here must have 97.
RATES = {
    "no outliers": 99,
    "50% outliers": 99,
    "90% outliers": 90,
    "slope 0, 80% outliers": 96,
    "no noise": 93,
    "20 points": 61,
}


@pytest.mark.parametrize("name", scenes.LINES)
def test_success_on_lines(name):
    data, succeeds = scenes.lines(400, **scenes.LINES[name])
    assert 100 * succeeds(lx.ransac(lx.Polynomial(1), *data).params).mean() >= RATES.get(name, 97)


@pytest.mark.parametrize(
    ("model", "columns", "kind"),
    [
        *((lx.Polynomial(1), [0, 1], kind) for kind in ("uniform", "exponential")),
        *((lx.Line(), [slice(2)], kind) for kind in ("uniform", "normal", "exponential")),
        *((lx.Plane(), [slice(3)], kind) for kind in ("uniform", "normal", "exponential")),
    ],
    ids=repr,
)
def test_noise_is_not_ok(kind, model, columns):
    noise = getattr(np.random.default_rng(0), kind)(size=(200, 200, 3))
    status = lx.ransac(model, *(noise[..., each] for each in columns), max_trials=1000).status
    assert np.mean(status == Status.LOW_CONFIDENCE) >= 0.95


@pytest.mark.parametrize(
    ("model", "scene", "told"),
    [(lx.Plane(), scenes.planes, 0.03), (lx.Homography(), scenes.image_pairs, 3.44)],
    ids=["planes", "homographies"],
)
def test_as_good_as_being_told_the_noise(model, scene, told):
    data, succeeds = scene(100)
    found, given = lx.ransac(model, *data).check(), lx.ransac(model, *data, threshold=told)
    assert succeeds(found.params).mean() >= max(succeeds(given.params).mean() - 0.03, 0.95)
    assert_allclose(np.median(found.threshold), told, rtol=0.1)


def test_the_classroom_line(xp):
    x, y = lesson_data()["cluttered"]
    found = xp(lx.ransac, lx.Linear(), x[:, None], y).check()
    assert_allclose(found.params.predict([[0.0], [9.9]]), [-3, 26.7], atol=1)
    assert 2 < found.threshold < 4
    residuals = xp(type(found.params).residuals, found.params, x[:, None], y)
    assert_array_equal(found.inliers, np.abs(residuals) <= found.threshold)


def every_model():
    rng = np.random.default_rng(0)
    x, points = np.linspace(0, 2, 200), rng.uniform(-1, 1, (200, 3))
    errors = np.where(
        np.arange(200)[:, None] % 3, rng.normal(0, 0.003, (200, 3)), rng.uniform(0.1, 1, (200, 3))
    )
    error, turned = errors[:, 0], points[:, [1, 2, 0]]
    yield lx.Exponential(), (x, 2 * np.exp(-x) + error), 0.009
    yield lx.Exponential(log=True), (x, 2 * np.exp(error - x)), 0.009
    yield lx.York(), (x, 1 + x + error, 0.0, 0.003), 3
    yield lx.Line(), (x[:, None] * [1, -1, 0.5] + errors * [1, 1, -1],), 0.0103
    yield (
        lx.Sphere(),
        (points / np.linalg.norm(points, axis=1)[:, None] * (1 + error[:, None]),),
        0.009,
    )
    yield lx.Rigid(), (points, turned + errors), 0.0113
    yield lx.Affine(), (points[:, :2], 2 * points[:, 1::-1] + errors[:, :2]), 0.0103


@pytest.mark.parametrize(
    ("model", "data", "threshold"),
    list(every_model()),
    ids=lambda value: repr(value) if isinstance(value, lx.Model) else "",
)
def test_every_model(model, data, threshold):
    with lx.options(fuse="never"):
        found = lx.ransac(model, *data).check()
    assert not found.inliers[::3].any()
    assert found.n_inliers >= 130
    assert_allclose(found.threshold, threshold, rtol=0.2)


def test_exact_and_constant_data_in_one_padded_batch(xp):
    steep = 100 * np.arange(10.0)
    steep[[2, 7, 9]] += [60, -60, 90]
    y, where = xp(lx.pad, (np.array([4.0, 4, 4, 9, 4, 4]), steep, np.zeros(7), np.array([2.0, 5])))
    found = xp(lx.ransac, lx.Polynomial(1), np.arange(10.0), y, where=where).check()
    assert_allclose(found.params.coef, [[4, 0], [0, 100], [0, 0], [2, 3]], atol=1000 * xp.eps)
    assert_array_equal(found.n_inliers, [5, 7, 7, 2])


T = np.linspace(0, 10, 50)
SPIKED = np.append(np.full(40, 0.1), np.linspace(1, 9, 10)[::-1] ** 1.1)


@pytest.mark.parametrize(
    ("points", "status", "inliers"),
    [
        (np.full((50, 2), 0.1), Status.DEGENERATE, 0),
        (np.column_stack([np.full(50, 2.0), T]), Status.OK, 50),
        (np.column_stack([T, 3 * T - 3]), Status.OK, 50),
        (np.column_stack([T, np.full(50, 0.1)]), Status.OK, 50),
        (np.column_stack([T, SPIKED]), Status.OK, 40),
        (np.array([[1.0, 2]]), Status.TOO_FEW_POINTS, 0),
        (np.array([[1.0, 2], [2, 5]]), Status.OK, 2),
        (np.column_stack([T, np.append(np.nan, T[1:])]), Status.NON_FINITE, 0),
        (T[:, None] * [0.2, 0.6, 0.3] + [3, 1, 2], Status.DEGENERATE, 0),
        (np.full((50, 3), 0.1), Status.DEGENERATE, 0),
        (np.eye(3)[:2], Status.TOO_FEW_POINTS, 0),
    ],
)
def test_degenerate_data(xp, points, status, inliers):
    found = xp(lx.ransac, lx.Plane(), points, max_trials=200)
    assert (found.status, found.n_inliers) == (status, inliers)


@pytest.mark.parametrize("shape", [(0, 3), (0, 5, 3)])
def test_empty(xp, shape):
    found = xp(lx.ransac, lx.Plane(), np.ones(shape))
    assert_array_equal(found.status, np.full(shape[:-2], Status.TOO_FEW_POINTS))


def test_problems_are_independent(xp):
    (x, y), _ = scenes.lines(3)
    other = y.copy()
    other[1] = np.random.default_rng(0).normal(size=200)
    found = [xp(lx.ransac, lx.Polynomial(1), x, each, max_trials=300) for each in (y, other)]
    assert_same_bits(*found, [0, 2])


def test_weights_vote():
    x = np.linspace(0, 10, 100)
    y = np.where(np.arange(100) % 5 < 3, x, 30 - 2 * x) + 0.05 * np.random.default_rng(0).normal(
        size=100
    )
    weights = np.array([[1], [10]]) ** (np.arange(100) % 5 >= 3)
    found = lx.ransac(lx.Polynomial(1), x, y, weights=weights).check()
    assert_allclose(found.params.coef[:, 1], [1, -2], atol=0.02)


@pytest.mark.parametrize("kind", ["relative", "one heavy"])
def test_unequal_weights_keep_clean_rows(kind):
    x, noise = np.linspace(0.1, 10, 100), 0.01 * np.random.default_rng(0).normal(size=(20, 100))
    y, weights = (
        (2 * x + x * noise, x**-2) if kind == "relative" else (2 * x + noise, 1 + 1e3 * (x == 10))
    )
    found = lx.ransac(lx.Polynomial(1), x, y, weights=weights).check()
    assert np.median(found.n_inliers) >= 90


def test_outliers_close_to_the_line():
    rng, x = np.random.default_rng(0), np.linspace(0, 10, 100)
    y = 2 * x + 0.01 * rng.normal(size=(50, 100))
    y[:, ::3] += rng.uniform(0.1, 0.3, (50, 34))
    assert not lx.ransac(lx.Polynomial(1), x, y).check().inliers[:, ::3].any()


@pytest.mark.parametrize("kind", ["floor", "saturation", "zero for a gap"])
def test_a_value_that_piles_up_is_no_line(xp, kind):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4, 300))
    y = 2 * x + 2 + rng.normal(scale=0.3, size=x.shape)
    spoilt = {
        "floor": np.maximum(y, 0),
        "saturation": np.minimum(y, 3),
        "zero for a gap": y * (rng.random(y.shape) < 0.6),
    }
    found = xp(lx.ransac, lx.Polynomial(1), x, spoilt[kind]).check()
    assert_allclose(found.params.coef, 2, atol=0.25)


def test_exact_replicates(xp):
    x = np.repeat(np.arange(5.0), 20)
    y = 3 * x
    y[::10] = [40, -15, 33, 25, -9, 48, -12, 30, 44, -20]
    assert_array_equal(xp(lx.ransac, lx.Polynomial(1), x, y).check().inliers, y == 3 * x)


def test_a_ramp_outside_the_constraint_is_not_ok():
    points = np.random.default_rng(0).uniform(-1, 1, (10, 200, 3))
    points[..., 2] = 0.3 * points[..., 0] + 0.01 * points[..., 2]
    assert not lx.ransac(lx.Plane((0, 0, 1), 0.1), points, max_trials=500).ok.any()


def test_padding_leaves_the_threshold_as_it_is():
    (points,), _ = scenes.planes(1, rows=3000)
    padded, where = lx.pad([points[0], np.zeros((4200, 3))])
    with lx.options(fuse="never"):
        found, alone = (
            lx.ransac(lx.Plane(), padded[0], where=where[0]),
            lx.ransac(lx.Plane(), points[0]),
        )
    assert_allclose(found.threshold, alone.threshold, rtol=1e-9)


def test_many_rows_in_any_units():
    (points,), succeeds = scenes.planes(1, rows=20_000)
    found = lx.ransac(lx.Plane(), points).check()
    assert succeeds(found.params).all()
    assert_allclose(found.threshold, 0.03, rtol=0.1)
    for unit in 2.0**-600, 2.0**600:
        assert_allclose(lx.ransac(lx.Plane(), points * unit).threshold / unit, found.threshold)


@pytest.mark.parametrize(
    ("name", "response", "features"),
    [("stackloss", 0, [1, 2, 3]), ("starsCYG", 1, [0]), ("phones", 1, [0])],
)
def test_classic_data(public_data, name, response, features):
    path = public_data / f"robust/{name}.csv"
    table, gross = (
        np.loadtxt(path, delimiter=",", skiprows=1),
        np.genfromtxt(path, delimiter=",", names=True)["outlier"] == 1,
    )
    for seed in range(5):
        found = lx.ransac(lx.Linear(), table[:, features], table[:, response], seed=seed)
        assert found.status == Status.LOW_CONFIDENCE or not found.check().inliers[gross].any()
