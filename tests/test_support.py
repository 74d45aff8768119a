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


@pytest.mark.parametrize("threshold", [0.002, 0.003, 0.006, None])
def test_no_threshold_makes_a_circle_of_a_floor(threshold):
    rng = np.random.default_rng(0)
    points, angles = rng.uniform(-2, 2, (60, 400, 2)) * [1, 0], rng.uniform(0, 7, (60, 100))
    points[:, :100] = 0.2 * np.stack([np.cos(angles), np.sin(angles) + 1], axis=-1)
    points += rng.normal(0, 0.002, points.shape)
    found = lx.ransac(lx.Circle(), points, threshold=threshold)
    assert found.ok.mean() > 0.85
    assert_allclose(found.params.radius[found.ok], 0.2, atol=0.005)
    floors = lx.ransac(lx.Circle(), points[:, 100:200], threshold=threshold, max_trials=500)
    assert not floors.ok.any()


@pytest.mark.parametrize(
    ("degrees", "noise", "threshold"), [(30, 0.0075, 0.023), (90, 0.03, None), (360, 0.08, None)]
)
def test_a_noisy_arc_is_the_circle_of_its_fit(degrees, noise, threshold):
    rng = np.random.default_rng(0)
    angles = rng.uniform(0, np.radians(degrees), (30, 200))
    points = np.stack([np.cos(angles), np.sin(angles)], -1) + rng.normal(0, noise, (30, 200, 2))
    found = lx.ransac(lx.Circle(), points, threshold=threshold)
    assert found.ok.mean() > 0.85
    radii = lx.fit(lx.Circle(), points).params.radius
    assert_allclose(found.params.radius[found.ok], radii[found.ok], rtol=0.1)


@pytest.mark.parametrize("code", [-9999, 99, 0, 9.97e36])
def test_a_code_for_gaps_is_no_step_of_rounding(code):
    x, y = np.arange(100.0), np.full(100, 5.0)
    y[::20] = code
    found = lx.ransac(lx.Polynomial(1), x, y).check()
    assert_allclose(found.params.coef, [5, 0], atol=1e-9)
    assert found.n_inliers == 95


@pytest.mark.parametrize("threshold", [0.4, None])
@pytest.mark.parametrize(("dtype", "rest"), [(np.float32, 1e-4), (np.float64, 1e-13)])
def test_rows_far_from_a_resting_majority_are_no_fill_values(dtype, rest, threshold):
    rng = np.random.default_rng(0)
    x = np.r_[rest * rng.normal(size=160), rng.uniform(20, 100, 40)]
    y = 2 * x + 1 + rng.normal(0, 0.1, 200)
    found = lx.ransac(lx.Polynomial(1), x.astype(dtype), y.astype(dtype), threshold=threshold)
    assert_allclose(found.check().params.coef, [1, 2], atol=0.03)


@pytest.mark.parametrize(
    "store",
    [
        lambda p: np.c_[p[:, :2], p[:, 2].round(2)],
        lambda p: np.c_[p[:, :2].round(3), p[:, 2].round(2)],
        lambda p: (p.round(2) + 1000).astype(np.float32),
        lambda p: (p + np.array([0, 0, 9])).astype(np.float16),
    ],
)
def test_a_level_plane_is_as_noisy_as_the_rounding_of_its_height(store):
    rng = np.random.default_rng(0)
    points = rng.uniform(0, 10, (2000, 3))
    points[:1800, 2] = 1 + 0.0005 * points[:1800, 0] + rng.normal(0, 0.004, 1800)
    found = lx.ransac(lx.Plane(), store(points)).check()
    assert found.inliers[:1800].mean() > 0.98
    assert_allclose(found.params.normal[0], -0.0005, atol=1e-4)


def test_a_grid_of_pixels_is_no_rounding_of_their_depth():
    rng, (i, j) = np.random.default_rng(0), np.indices((30, 30)).reshape(2, -1)
    depth = 0.5 * i + rng.normal(0, 0.001, 900) + np.where(np.arange(900) % 7, 0, 0.1)
    assert lx.ransac(lx.Plane(), np.c_[i, j, depth]).check().threshold < 0.005


@pytest.mark.parametrize(("threshold", "height"), [(0.03, 1), (0.03, 0.1), (None, 1)])
def test_a_blob_inside_the_threshold_cannot_win(threshold, height):
    rng = np.random.default_rng(0)
    points = rng.uniform(-10, 10, (20, 3000, 3))
    points[:, :1000, 2] = rng.normal(-1.5, 0.01, (20, 1000))
    points[:, 1500:] = rng.normal(0, 1e-4, (20, 1500, 3)) * [1, 1, height]
    found = lx.ransac(lx.Plane(), points, threshold=threshold).check()
    assert_allclose(found.params.offset, 1.5, atol=0.002)


@pytest.mark.parametrize("threshold", [1.0, None])
@pytest.mark.parametrize(("levels", "replicates"), [(2, 50), (5, 20), (5, 200)])
def test_replicates_keep_their_votes(levels, replicates, threshold):
    rng, x = np.random.default_rng(0), np.repeat(np.arange(levels, dtype=float), replicates)
    y = np.round(2 * x + 1 + rng.normal(0, 0.3, (20, len(x))))
    y[:, ::5] += rng.integers(4, 20, y[:, ::5].shape)
    found = lx.ransac(lx.Polynomial(1), x, y, threshold=threshold).check()
    assert not found.inliers[:, ::5].any()
    assert_allclose(found.params.coef, [[1, 2]] * 20, atol=0.3)


def test_noise_that_was_copied_is_still_noise():
    x, y = np.tile(np.random.default_rng(0).uniform(size=(2, 20, 60)), 10)
    assert lx.ransac(lx.Polynomial(1), x, y, max_trials=500).ok.sum() <= 1


@pytest.mark.parametrize("threshold", [0.02, 0.35, 0.4])
def test_a_slice_of_a_cloud_is_no_plane(threshold):
    clouds = np.random.default_rng(0).uniform(size=(10, 1000, 3))
    assert not lx.ransac(lx.Plane(), clouds, threshold=threshold, max_trials=2000).ok.any()


@pytest.mark.parametrize(("model", "inputs"), [(lx.Rigid(), 2), (lx.Affine(), 2), (lx.Line(), 1)])
def test_transposed_points_are_refused_at_once(model, inputs):
    with pytest.raises(ValueError, match="transpose"):
        lx.ransac(model, *[np.ones((3, 200 if inputs == 2 else 20_000))] * inputs)


def test_fewer_rows_than_a_long_sample():
    points = np.random.default_rng(0).normal(size=(2, 3, 200))
    points[1, 0, 0] = np.nan
    found = lx.ransac(lx.Plane(), points)
    assert found.status.tolist() == [Status.TOO_FEW_POINTS, Status.NON_FINITE]
    assert np.isnan(found.params.normal).all()
    assert not found.inliers.any()


@pytest.mark.parametrize("model", [lx.Line(), lx.Plane()])
def test_a_generous_threshold_makes_no_crowd_of_a_sharp_shape(model):
    rng = np.random.default_rng(0)
    points = rng.uniform(0, 10, (20, 200, 1)) * [1, 0] + rng.normal(0, 0.01, (20, 200, 2))
    points[:, :20] = rng.uniform(100, 900, (20, 20, 2))
    found = lx.ransac(model, points, threshold=4.0).check()
    assert_array_equal(found.n_inliers, 180)
    assert np.abs(found.params.residuals(points)[:, 20:]).max() < 0.05


@pytest.mark.parametrize("threshold", [0.21, None])
def test_a_compact_shape_among_remote_outliers_is_no_crowd(threshold):
    rng = np.random.default_rng(0)
    points = rng.uniform(0, 1, (50, 200, 2)) * [1, 0] + rng.normal(0, 0.07, (50, 200, 2))
    points[:, :20] = rng.uniform(-20, 20, (50, 20, 2))
    found = lx.ransac(lx.Line(), points, threshold=threshold)
    assert (found.n_inliers > 170).all()
    assert np.abs(found.params.direction[:, 1]).max() < 0.2


def test_a_parallel_surface_is_no_edge():
    rng = np.random.default_rng(0)
    points = rng.uniform(0, 10, (10, 1000, 3))
    points[..., 2] = 0.1 * (np.arange(1000) >= 600) + rng.normal(0, 0.01, (10, 1000))
    found = lx.ransac(lx.Plane(), points, threshold=0.04).check()
    assert_allclose(found.n_inliers, 600, atol=3)


def test_a_few_points_on_an_arc():
    angles = np.radians([0, 1, 2, 3, 4, 5, 40, 80])
    found = lx.ransac(lx.Circle(), 10 * np.c_[np.cos(angles), np.sin(angles)], threshold=0.1)
    assert_allclose(found.check().params.radius, 10)
