"""What counts as support in RANSAC, with and without a threshold."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lsq_xp as lx
from lsq_xp import Status

from .support import scenes

with_and_without = pytest.mark.parametrize("is_told", [True, False], ids=["told", "estimated"])


def scene(name, rng, rows=200):
    """A model and its data, with noise of 0.01."""
    t, noise = rng.uniform(-1, 1, (rows, 2)), rng.normal(0, 0.01, (rows, 3))
    x, turned = t[:, 0], t @ [[0.6, 0.8], [-0.8, 0.6]] + 2 + noise[:, :2]
    ball = rng.normal(size=(rows, 3))
    model, *data = {
        "polynomial": (lx.Polynomial(2), x, 3 + 2 * x + x * x + noise[:, 0]),
        "linear": (lx.Linear(), t, t @ [1, 2] + noise[:, 0]),
        "exponential": (lx.Exponential(), x, 2 * np.exp(x) + noise[:, 0]),
        "line": (lx.Line(), x[:, None] * [1, -2, 2] + 1 + noise),
        "plane": (lx.Plane(), np.c_[t, 1 + t @ [0.3, 0.2]] + noise),
        "circle": (lx.Circle(), np.c_[np.cos(3 * x), np.sin(3 * x)] + 2 + noise[:, :2]),
        "sphere": (lx.Sphere(), ball / np.linalg.norm(ball, axis=1)[:, None] + 2 + noise),
        "rigid": (lx.Rigid(scale=True), t, turned),
        "affine": (lx.Affine(), t, turned),
        "homography": (lx.Homography(), t, turned),
    }[name]
    return model, data


NAMES = ["polynomial", "linear", "exponential", "line", "plane", "circle", "sphere"]
MAPS = ["rigid", "affine", "homography"]


def assert_finds(model, data, good, threshold):
    found = lx.ransac(model, *data, threshold=threshold).check()
    assert found.inliers[good].mean() > 0.9
    assert not found.inliers[~good].any()


@with_and_without
@pytest.mark.parametrize("name", NAMES + MAPS)
def test_a_repeated_row_cannot_win(name, is_told):
    model, data = scene(name, np.random.default_rng(0))
    for array in data:
        array[70:] = -0.5
    assert_finds(model, data, np.arange(200) < 70, 0.04 if is_told else None)


@with_and_without
@pytest.mark.parametrize("name", MAPS)
def test_matches_that_crowd_onto_points_cannot_win(name, is_told):
    model, (src, dst) = scene(name, rng := np.random.default_rng(0), rows=300)
    dst[80:] = np.repeat([[-1.0, 0], [5, 1]], 110, axis=0) + rng.normal(0, 0.005, (220, 2))
    assert_finds(model, (src, dst), np.arange(300) < 80, 0.04 if is_told else None)


def test_a_crowd_on_every_route(xp):
    model, (points,) = scene("plane", np.random.default_rng(0), rows=90)
    crowded = np.where(np.arange(90)[:, None] < 30, points, 0.0)
    found = xp(lx.ransac, model, np.stack([points, crowded]), threshold=0.04).check()
    assert_array_equal(found.n_inliers, [90, 30])


def test_replicates_at_a_few_places_still_make_a_line():
    x = np.repeat([1.0, 2, 4], 500)
    y = 3 * x
    y[::100] = np.random.default_rng(0).uniform(20, 90, 15)
    assert_finds(lx.Polynomial(1), (x, y), y == 3 * x, 0.1)


@with_and_without
@pytest.mark.parametrize("name", NAMES + MAPS)
def test_fill_values_are_just_outliers(name, is_told):
    for scale, fill, rows in (1, 9.96921e36, 3), (1e-12, -1e10, 60):
        model, data = scene(name, np.random.default_rng(1))
        data = [(array * scale).astype(np.float32) for array in data]
        data[-1].reshape(200, -1)[:rows, 0] = fill
        assert_finds(model, data, np.arange(200) >= rows, 0.04 * scale if is_told else None)


@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_any_unit_in_float32(unit):
    (x, y), succeeds = scenes.lines(20)
    found = lx.ransac(lx.Polynomial(1), x.astype(np.float32), (y * unit).astype(np.float32))
    assert_allclose(found.check().threshold / unit, 3, rtol=0.5)
    assert succeeds(lx.fit(lx.Polynomial(1), x, y, where=found.inliers).params).all()


@pytest.mark.parametrize("rows", [12, 100, 3000])
@pytest.mark.parametrize("name", ["linear", "line", "plane", "circle", "affine", "homography"])
def test_chance_is_no_support(name, rows):
    model, data = scene(name, rng := np.random.default_rng(0), rows)
    clutter = [rng.uniform(-1, 1, (40 if rows > 100 else 200, *x.shape)) for x in data]
    found = lx.ransac(model, *clutter, threshold=0.04, confidence=0.5, max_trials=3000)
    assert found.ok.mean() <= 0.05


@pytest.mark.parametrize("name", NAMES + MAPS)
def test_a_tight_threshold_on_clean_data_is_no_chance(name):
    model, data = scene(name, np.random.default_rng(0))
    assert lx.ransac(model, *data, threshold=0.015).ok


def test_a_level_line_is_ok_at_any_threshold():
    rng = np.random.default_rng(0)
    y = rng.normal(size=(4, 300))
    y[3, ::2] = rng.uniform(-30, 30, 150)
    assert lx.ransac(lx.Polynomial(1), np.arange(300.0), y, threshold=[2, 3, 100, 3]).ok.all()


@pytest.mark.parametrize("slope", [0, 0.004])
def test_gaussian_noise_on_a_level_line_stops_early(slope):
    rng, x = np.random.default_rng(0), np.arange(150.0)
    y = 20 + slope * x + rng.normal(size=(200, 150))
    y[:, ::10] -= rng.uniform(6, 40, (200, 15))
    found = lx.ransac(lx.Polynomial(1), x, y)
    assert found.ok.mean() >= 0.97
    assert np.median(found.trials) <= 512
    assert_allclose(np.median(found.threshold), 3, rtol=0.1)


def test_a_sharp_line_is_found_within_gaussian_clutter():
    rng, x = np.random.default_rng(0), np.linspace(-1, 1, 300)
    y = rng.normal(size=(20, 300))
    y[:, ::5] = x[::5] + rng.normal(0, 0.002, (20, 60))
    assert_allclose(lx.ransac(lx.Polynomial(1), x, y).check().params.coef[:, 1], 1, atol=0.01)


@with_and_without
@pytest.mark.parametrize("dimensions", [2, 3])
def test_a_wall_is_not_a_sphere(dimensions, is_told):
    rng, threshold = np.random.default_rng(0), 0.006 if is_told else None
    wall, ball = rng.uniform(-2, 2, (900, dimensions)), rng.normal(size=(400, dimensions))
    wall[:, 0], ball = 1 + 0.5 * wall[:, 1], 0.3 * ball / np.linalg.norm(ball, axis=1)[:, None]
    points = np.vstack([wall, ball]) + rng.normal(0, 0.002, (1300, dimensions))
    found = lx.ransac(lx.Sphere(), points, threshold=threshold).check()
    assert_allclose(found.params.radius, 0.3, atol=0.002)
    assert not lx.ransac(lx.Sphere(), points[:900], threshold=threshold, max_trials=1000).ok


def test_a_shallow_arc_stands():
    x = np.linspace(-1, 1, 200)
    arc = np.c_[x, np.sqrt(100 - x * x) + np.random.default_rng(0).normal(0, 0.003, 200)]
    assert_allclose(
        lx.ransac(lx.Circle(), arc, threshold=0.01).check().params.radius, 10, rtol=0.05
    )


def test_a_slab_as_thick_as_the_scene_is_not_a_plane():
    points = np.random.default_rng(0).normal(size=(20, 2000, 3)) * [2, 2, 1]
    assert_array_equal(lx.ransac(lx.Plane(), points, max_trials=300).status, Status.LOW_CONFIDENCE)


@pytest.mark.parametrize("name", ["plane", "linear"])
def test_rounded_data_is_as_noisy_as_its_rounding(name):
    rng = np.random.default_rng(0)
    points = rng.uniform(0, 100, (1000, 3))
    points[:800, 2] = 50 + 0.004 * points[:800, 0] + rng.normal(0, 0.3, 800)
    points = points.round()
    model, data = (
        (lx.Plane(), [points]) if name == "plane" else (lx.Linear(), [points[:, :2], points[:, 2]])
    )
    found = lx.ransac(model, *data).check()
    assert 1 <= found.threshold < 2
    assert found.inliers[:800].mean() > 0.98


@pytest.mark.parametrize("depth", [100, 1e4])
def test_a_steep_perspective(depth):
    src = np.random.default_rng(0).uniform(0, 1, (30, 2))
    src[:2, 1] = 0, 1
    dst = src / (1 + depth * src[:, 1:])
    assert lx.ransac(lx.Homography(), src, dst, threshold=1e-9).check().n_inliers == 30


@pytest.mark.parametrize(
    ("outliers", "threshold"), [(0, 2.0), (0.5, 2.0), (0.75, 3.0), (0.6, None)]
)
def test_error_bars_hold_the_truth(outliers, threshold):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, (1500, 240))
    y = np.where(
        rng.random(x.shape) < outliers,
        rng.uniform(-20, 40, x.shape),
        2 * x + rng.normal(size=x.shape),
    )
    found = lx.ransac(lx.Polynomial(1), x, y, threshold=threshold)
    covered = np.abs(found.params.coef - [0, 2]) < 1.96 * found.params.stderr
    assert found.ok.mean() > 0.95
    assert_allclose(covered[found.ok].mean(axis=0), 0.945, atol=0.025)
