"""Ellipses, cylinders, and circles in three dimensions."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lsq_xp as lx
from lsq_xp import Status

from .support import geometry
from .support.backends import ON_THE_CPU
from .support.geometry import TILT, Shape
from .support.reference import assert_same_bits

MODELS = {"ellipse": lx.Ellipse(), "cylinder": lx.Cylinder(), "ring": lx.Circle()}
each_model = pytest.mark.parametrize("name", MODELS)
# The attribute that may have bounds, a bound that the truth breaks, and the value that meets it.
BOUNDS = {"ellipse": ("axes", 3.9, 2), "cylinder": ("radius", 1.9, 6), "ring": ("radius", 1.9, 3)}


@cache
def shapes(name, count=20, **options):
    data, values = zip(*(getattr(geometry, name)(k, **options) for k in range(count)), strict=True)
    return Shape(tuple(map(np.stack, zip(*data, strict=True))), np.stack(values))


@each_model
def test_ransac_on_every_backend(xp, name):
    data, values = getattr(geometry, name)(rows=30, wrong=2, noise=0.002)
    found = xp(lx.ransac, MODELS[name], *data, threshold=0.02)
    assert found.ok
    assert_array_equal(found.inliers, np.arange(30) < 28)
    assert_allclose(found.params.values, values, atol=0.005)


@each_model
def test_the_cuda_source(name):
    with ON_THE_CPU["cuda-on-host"].active() as xp:
        test_ransac_on_every_backend(xp, name)


@each_model
@pytest.mark.parametrize("arc", [2 * np.pi, 1.0])
def test_exact_points_give_the_exact_shape(name, arc):
    data, values = shapes(name, noise=0, arc=arc)
    for found in lx.fit(MODELS[name], *data), lx.ransac(MODELS[name], *data, threshold=0.01):
        assert_allclose(found.check().params.values, values, atol=1e-8)


def test_the_optimum_of_gander_golub_and_strebel():
    points = np.c_[[1, 2, 5, 7, 9, 3, 6, 8], [7, 6, 8, 7, 5, 7, 2, 4]]
    found = lx.fit(lx.Ellipse(), points).check()
    assert_allclose(found.params.values, [2.6996, 3.8160, 6.5187, 3.0319, 0.3596], atol=5e-5)
    assert_allclose(found.rss**0.5, 1.1719, atol=5e-5)


def test_an_ellipse_has_its_long_axis_first_at_any_angle():
    truths = [(3, 1, 5, 2, angle) for angle in np.radians(np.arange(0, 180, 5))]
    points = np.stack([geometry.on_an_ellipse(each, np.arange(12.0)) for each in truths])
    params = lx.fit(lx.Ellipse(), points).check().params
    assert_allclose(params.values, truths, atol=1e-9)
    assert params.names == ("center0", "center1", "axes0", "axes1", "angle")


@pytest.mark.parametrize("short", [100, 50, 5, 1])
def test_the_residual_of_an_ellipse_is_the_true_distance(short):
    rng, truth = np.random.default_rng(0), (0, 0, 100, short, 0)
    params = lx.fit(lx.Ellipse(), geometry.on_an_ellipse(truth, np.arange(12.0))).check().params
    # Along its normal, a foot stays the nearest point as far as the long axis.
    angles = np.r_[rng.uniform(0, 2 * np.pi, 500), rng.normal(0, 0.05, 500), 0, np.pi / 2]
    normals = np.c_[short * np.cos(angles), 100 * np.sin(angles)]
    sizes = np.linalg.norm(normals, axis=1)
    distances = sizes * short / 100 * np.r_[rng.uniform(-1, 3, 1000), -1, -1]
    points = geometry.on_an_ellipse(truth, angles) + normals * (distances / sizes)[:, None]
    assert_allclose(params.residuals(points), distances, atol=1e-6)


def plain_residuals(name, values, points):
    if name == "ellipse":
        # A dense polygon, and then Newton's method on each foot's own angle.
        grid = np.linspace(0, 2 * np.pi, 200)
        gaps = points[:, None] - geometry.on_an_ellipse(values, grid)
        angles = grid[np.linalg.norm(gaps, axis=2).argmin(axis=1)]
        for _ in range(8):
            foot, way = (geometry.on_an_ellipse(values, angles + x) for x in (0, np.pi / 2))
            gap, way = points - foot, way - values[:2]
            angles = angles + np.vecdot(gap, way) / np.vecdot(way, way)
        return (gap[:, 0] * way[:, 1] - gap[:, 1] * way[:, 0]) / np.linalg.norm(way, axis=1)
    axis, radius = (values[3:6], values[6]) if name == "cylinder" else (values[4:], values[3])
    axis, local = axis / np.linalg.norm(axis), points - values[:3]
    out = np.linalg.norm(np.cross(local, axis), axis=1) - radius
    return out if name == "cylinder" else np.r_[out, local @ axis]


@pytest.mark.extras
@each_model
@pytest.mark.parametrize("is_bounded", [False, True])
def test_fit_minimises_the_true_distances(name, is_bounded):
    from scipy.optimize import least_squares

    (data, values), (attribute, high, place) = getattr(geometry, name)(arc=4.5), BOUNDS[name]
    bounds, highs = {attribute: (None, high)} if is_bounded else None, np.full(len(values), np.inf)
    found = lx.fit(MODELS[name], *data, bounds=bounds).check()
    if is_bounded:
        highs[place] = values[place] = high
        assert found.params.values[place] == high
        assert_array_equal(np.isnan(found.params.stderr), highs < np.inf)
    best = least_squares(
        lambda x: plain_residuals(name, x, data[0]), values, bounds=(-np.inf, highs), ftol=1e-12
    )
    assert found.rss <= 2 * best.cost * (1 + 1e-9)
    assert_allclose(found.rss, np.sum(plain_residuals(name, found.params.values, data[0]) ** 2))
    assert_allclose(found.rss, np.sum(found.params.residuals(*data) ** 2))


@pytest.mark.parametrize(
    ("bounds", "wanted"),
    [((None, 1.5), [1.5, 1.5]), ((3, 3), [3, 3]), (([0, 2.5], [3.5, 9]), [3.5, 2.5])],
)
def test_both_axes_on_a_bound(bounds, wanted):
    points = geometry.on_an_ellipse((1, -2, 4, 2, 0.7), np.arange(12) * np.pi / 6 + 0.1)
    params = lx.fit(lx.Ellipse(), points, bounds={"axes": bounds}).check().params
    assert_array_equal(params.axes, wanted)
    assert_allclose(params.center, [1, -2], atol=1e-6)


@each_model
def test_error_bars_match_the_scatter(name):
    (points, *normals), _ = getattr(geometry, name)(noise=0, arc=4.5)
    points = points + 0.02 * np.random.default_rng(0).normal(size=(1000, *points.shape))
    params = lx.fit(MODELS[name], points, *normals).check().params
    # Where a cylinder's origin lies along its axis is a convention, and has no error.
    values = params.values.copy()
    if name == "cylinder":
        values[:, :3] -= np.outer((points.mean(1) - points.mean((0, 1))) @ TILT[:, 2], TILT[:, 2])
    sizes = values.std(axis=0)
    assert_allclose(params.stderr.mean(axis=0), sizes, rtol=0.1)
    assert_allclose(
        params.cov.mean(axis=0) / np.outer(sizes, sizes), np.corrcoef(values.T), atol=0.2
    )


@each_model
@pytest.mark.parametrize("threshold", [0.07, None])
def test_half_of_the_points_are_clutter(name, threshold):
    data, values = shapes(name, rows=200, wrong=100)
    found = lx.ransac(MODELS[name], *data, threshold=threshold).check()
    assert_allclose(found.params.values, values, atol=0.15 if name == "cylinder" else 0.02)
    assert_array_equal(
        found.inliers, abs(found.params.residuals(*data)) <= found.threshold[:, None]
    )
    assert_allclose(found.threshold, 0.065, rtol=0.35)


@each_model
def test_a_robust_loss(name):
    data, values = shapes(name, rows=60, wrong=6)
    found = lx.fit(MODELS[name], *data, loss="tukey").check()
    assert_allclose(found.params.values, values, atol=0.2 if name == "cylinder" else 0.03)
    assert (found.params.stderr < 0.02).all()


@each_model
def test_bad_data_spoils_only_its_own_problem(name):
    (points, *normals), where = map(np.copy, shapes(name, 5).data), np.ones((5, 60), bool)

    def results():
        data = MODELS[name], points, *normals
        return lx.fit(*data, where=where), lx.ransac(*data, where=where, threshold=0.07)

    before = results()
    points[1, 0, 0], points[2], where[3, 1:] = np.nan, points[2, 0], False
    wanted = [Status.OK, Status.NON_FINITE, Status.DEGENERATE, Status.TOO_FEW_POINTS, Status.OK]
    for old, new in zip(before, results(), strict=True):
        assert_array_equal(new.status, wanted)
        assert_same_bits(old, new, [0, 4])
        assert np.isnan(new.params.values[1:4]).all()


@each_model
@pytest.mark.parametrize("noise", [0, 0.01])
def test_a_flat_is_no_curved_shape(name, noise):
    rng, spans = np.random.default_rng(0), TILT[: 2 if name == "cylinder" else 1]
    points = rng.uniform(-1, 1, (20, 60, len(spans))) @ spans + noise * rng.normal(size=(20, 60, 3))
    data = [points[..., :2].copy() if name == "ellipse" else points]
    data += [TILT[2] + 5 * noise * rng.normal(size=points.shape)] * (name == "cylinder")
    assert not lx.ransac(MODELS[name], *data, threshold=0.04).ok.any()
    assert noise or np.isnan(lx.fit(MODELS[name], *data).rss).all()


def test_points_on_a_parabola_have_no_best_ellipse():
    x = np.linspace(-1, 1, 30)
    assert not lx.fit(
        lx.Ellipse(), np.stack([np.c_[x, x * x], np.c_[x, np.hypot(x, 0.3)]])
    ).ok.any()


@each_model
def test_units_and_origins(name):
    (points, *normals), _ = getattr(geometry, name)()
    units, origins = np.array([1, 1e-30, 1e30, 1]), np.array([0, 0, 0, 6e6])
    found = lx.fit(MODELS[name], (points.T[..., None] * units + origins).T, *normals).check()
    assert_allclose(found.rss / units**2, found.rss[0], rtol=1e-6)


def test_a_cylinder_keeps_to_its_cone():
    data, _ = shapes("cylinder", rows=200, wrong=100)
    found = lx.ransac(lx.Cylinder(-TILT[:, 2] + 0.02, 0.1), *data, threshold=0.07).check()
    assert_allclose(found.params.direction @ TILT[:, 2], -1, atol=1e-4)
    astray = lx.fit(lx.Cylinder(TILT[:, 0], 0.1), *data, where=found.inliers)
    assert not astray.ok.any()


def test_ransac_many_finds_two_pipes():
    (points, normals), _ = geometry.cylinder(rows=200, wrong=50)
    data = np.r_[points, 0.5 * points[:, ::-1] + 9], np.r_[normals, normals[:, ::-1]]
    found = lx.ransac_many(lx.Cylinder(), *data, max_models=3, min_inliers=60, threshold=0.07)
    assert_allclose(np.sort(found.params.radius), [1, 2, np.nan], atol=0.01)


@pytest.mark.extras
@pytest.mark.filterwarnings("ignore:.*torch.jit.script:DeprecationWarning")
@each_model
@pytest.mark.parametrize("is_bounded", [False, True])
def test_gradcheck(name, is_bounded):
    import torch

    ((points, *normals), _), (attribute, high, _) = getattr(geometry, name)(rows=12), BOUNDS[name]
    normals, bounds = list(map(torch.tensor, normals)), {attribute: (None, high)}

    def outputs(weights, points):
        options = {"weights": weights, "bounds": bounds if is_bounded else None}
        found = lx.fit(MODELS[name], points, *normals, **options)
        return found.params.values, found.rss, found.params.residuals(points)

    given = [torch.tensor(x, requires_grad=True) for x in (np.linspace(0.5, 2, 12), points)]
    assert torch.autograd.gradcheck(outputs, given, check_forward_ad=True, fast_mode=True)
    assert is_bounded or torch.autograd.gradgradcheck(outputs, given, fast_mode=True)


def test_real_ellipses_in_clutter(public_data):
    for case in geometry.real_cases(public_data, "ellipse"):
        if case["name"].startswith("clutter"):
            found = lx.ransac(lx.Ellipse(), case["points"], threshold=1.0).check()
            assert geometry.outline_error(found.params.values, case) < 3


@pytest.mark.parametrize("name", ["cylinder", "cylinder_trap", "circle3d"])
def test_real_stems_and_a_mug_beside_its_table(public_data, name):
    for case in geometry.real_cases(public_data, name, 5):
        options = {"threshold": float(case["threshold"])}
        if is_a_ring := name == "circle3d":
            params = lx.ransac(lx.Circle(), case["points"], **options).params
            found = params.center, params.normal
        else:
            params = lx.ransac(lx.Cylinder(), case["points"], case["normals"], **options).params
            found = params.origin, params.direction
        assert geometry.axis_is_found(*found, params.radius, case, is_a_ring), case["name"]


def test_a_long_pipe_or_a_shallow_patch_is_fitted_despite_rough_normals():
    rng = np.random.default_rng(0)
    arcs, heights, noise = np.repeat([[3, 50, 0.02], [1, 2, 0.01]], 50, axis=0).T[..., None, None]
    angles = arcs * rng.uniform(size=(100, 200, 1))
    outward = np.dstack([np.cos(angles), np.sin(angles), 0 * angles])
    points = outward + heights * rng.uniform(-1, 1, (100, 200, 1)) * [0, 0, 1]
    points, normals = (
        x + y * rng.normal(size=x.shape) for x, y in [(points, noise), (outward, 0.1)]
    )
    found = lx.fit(lx.Cylinder(), points @ geometry.TILT, normals @ geometry.TILT).check()
    assert_allclose(found.params.radius, 1, atol=0.1)


def test_an_outlier_beyond_the_end_of_an_arc_does_not_shrink_the_error_bars():
    rng, values = np.random.default_rng(0), (0, 0, 100, 50, 0.7)
    arc = geometry.on_an_ellipse(values, rng.uniform(0, 2, 60 * 60)).reshape(60, 60, 2)
    points = np.hstack([arc + rng.normal(0, 0.5, arc.shape), rng.uniform(-130, 130, (60, 40, 2))])
    params = lx.ransac(lx.Ellipse(), points, threshold=1.5).check().params
    assert np.median(np.abs(params.values - values) / params.stderr) < 1.5


def test_clutter_does_not_bend_an_arc_that_is_too_shallow_to_tell():
    rng = np.random.default_rng(0)
    turns = rng.uniform(0, 0.5, (100, 100))
    points = np.stack([np.cos(turns), np.sin(turns)], -1) + rng.normal(0, 0.01, (100, 100, 2))
    points[:, 60:] = rng.uniform([0.4, -0.5], [1.5, 1], (100, 40, 2))
    found = lx.ransac(lx.Circle(), points, threshold=0.03)
    assert np.count_nonzero(found.ok & (abs(found.params.radius - 1) > 0.3)) <= 6


def test_a_rough_stem_in_clutter():
    rng = np.random.default_rng(0)
    turns = rng.uniform(0, 2, (20, 200))
    normals = np.stack([np.cos(turns), np.sin(turns), 0 * turns], -1)
    points = normals + rng.uniform(-5, 5, (20, 200, 1)) * [0, 0, 1]
    points += rng.normal(0, 0.08, points.shape)
    points[:, 120:] = rng.uniform(-5, 5, (20, 80, 3)) * [0.6, 0.6, 1]
    found = lx.ransac(lx.Cylinder(), points, rng.normal(normals, 0.3), threshold=0.24).params
    truth = lx.fit(lx.Cylinder(), points[:, :120], normals[:, :120]).params
    ours, best = (np.minimum((x.residuals(points) / 0.24) ** 2, 1).sum(1) for x in (found, truth))
    # Refits that reach across the whole stem leave 14 in a worse minimum.
    assert np.count_nonzero(ours > best + 1) <= 3


def arcs_in_clutter(arc, far=0):
    """Unit circles, with so many of their 40 rows all the way round, and 60 rows of clutter."""
    rng = np.random.default_rng(0)
    turns = rng.uniform(0, 1, (100, 100)) * np.where(np.arange(100) < far, 6.3, arc)
    points = np.stack([np.cos(turns), np.sin(turns)], -1) + rng.normal(0, 0.003, (100, 100, 2))
    points[:, 40:] = rng.uniform([0.4, -0.5], [1.5, 1], (100, 60, 2))
    return points


def test_strays_neither_bend_a_circle_nor_shrink_its_error_bars():
    found = lx.ransac(lx.Circle(), arcs_in_clutter(0.5), threshold=0.009)
    errors = abs(found.params.radius - 1)
    assert found.ok.mean() >= 0.95
    assert np.count_nonzero(errors > 0.3) <= 2
    assert np.count_nonzero(errors > 4 * found.params.stderr[:, 2]) <= 3


def test_a_few_true_points_far_from_an_arc_still_fix_its_radius():
    found = lx.ransac(lx.Circle(), arcs_in_clutter(0.5, far=8), threshold=0.009).check()
    assert np.median(abs(found.params.radius - 1)) < 0.002


def test_strays_do_not_flatten_a_shallow_patch_of_a_cylinder():
    rng = np.random.default_rng(0)
    turns = rng.uniform(0, 0.6, (60, 200))
    normals = np.stack([np.cos(turns), np.sin(turns), 0 * turns], -1)
    points = rng.normal(normals + rng.uniform(-1, 1, (60, 200, 1)) * [0, 0, 1], 0.003)
    points[:, 120:] = rng.uniform([0.3, -0.5, -1.5], [1.5, 1, 1.5], (60, 80, 3))
    found = lx.ransac(lx.Cylinder(), points, rng.normal(normals, 0.1))
    assert_allclose(found.params.radius[found.ok], 1, atol=0.15)
    assert found.ok.mean() > 0.9


def test_ransac_keeps_an_ellipse_within_its_bounds():
    (points,), _ = shapes("ellipse", rows=60, wrong=20, arc=4)
    found = lx.ransac(lx.Ellipse(), points, threshold=0.2, bounds={"axes": (None, 3.9)}).check()
    assert_allclose(found.params.axes[:, 0], 3.9, atol=0.1)
    assert found.params.axes.max() <= 3.9
