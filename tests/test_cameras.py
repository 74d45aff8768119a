"""Fundamental matrices, and the poses of calibrated cameras."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lsq_xp as lx
from lsq_xp import Status

from .support import geometry
from .support.backends import ON_THE_CPU
from .support.geometry import OTHER_K, K, degrees_turned, pose_error, stacked, two_views
from .support.reference import assert_same_bits

MODELS = {
    "fundamental": lx.Fundamental(),
    "relative": lx.RelativePose(),
    "absolute": lx.AbsolutePose(),
}
each_model = pytest.mark.parametrize("name", MODELS)
both_views = pytest.mark.parametrize("name", ["fundamental", "relative"])
MOTIONS = {
    "any": {},
    "rectified stereo": {"turn": (0, 0, 0), "shift": (-1, 0, 0)},
    "forward": {"turn": (0, 0, 0), "shift": (0, 0, -1)},
    "half a turn": {"turn": (0, 0, np.pi)},
}


def data_of(name, scene):
    if name == "absolute":
        return scene.points, scene.dst, OTHER_K
    return (scene.src, scene.dst) + (K, OTHER_K) * (name == "relative")


def error_of(name, params, scene):
    """In degrees for a pose, and for a matrix in pixels, on the true matches."""
    if name == "absolute":
        return degrees_turned(params.rotation, scene.rotation)
    if name == "relative":
        return pose_error(params.rotation, params.translation, scene.rotation, scene.translation)
    moved = scene.points @ scene.rotation.mT + scene.translation[..., None, :]
    exact = geometry.pixels(scene.points, K), geometry.pixels(moved, OTHER_K)
    return params.residuals(*exact).mean(axis=-1)


@cache
def scenes(count=20, **options):
    return stacked([two_views(seed, **options) for seed in range(count)])


@each_model
def test_ransac_on_every_backend(xp, name):
    scene = two_views(rows=40, wrong=4, noise=0.1)
    found = xp(lx.ransac, MODELS[name], *data_of(name, scene), threshold=1.0)
    assert found.ok
    assert_array_equal(found.inliers, np.arange(40) < 36)
    assert error_of(name, found.params, scene) < 0.2


@each_model
def test_the_cuda_source_in_float32(name):
    """Its minimal solvers work in float64."""
    scene = two_views(rows=40, wrong=4, noise=0.1)
    with replace(ON_THE_CPU["cuda-on-host"], dtype=np.float32).active() as xp:
        found = xp(lx.ransac, MODELS[name], *data_of(name, scene), threshold=1.0)
    assert_array_equal(found.check().inliers, np.arange(40) < 36)


@each_model
def test_exact_matches_give_the_exact_answer(name):
    scene = stacked([two_views(noise=0, **motion) for motion in MOTIONS.values()])
    data = data_of(name, scene)
    for found in lx.fit(MODELS[name], *data), lx.ransac(MODELS[name], *data, threshold=1.0):
        assert error_of(name, found.check().params, scene).max() < 1e-9


def test_conventions():
    scene = two_views(noise=0)
    matrix, relative, absolute = (
        lx.fit(model, *data_of(name, scene)).params for name, model in MODELS.items()
    )
    assert_allclose(abs(np.sum(matrix.matrix * scene.matrix)), 1)
    assert_allclose(np.linalg.norm(matrix.matrix), 1)
    heading = scene.translation / np.linalg.norm(scene.translation)
    assert_allclose(relative.translation, heading)
    assert_allclose(relative.essential, geometry.crossing(heading) @ scene.rotation)
    assert_allclose(absolute.translation, scene.translation)
    assert_allclose(absolute.project(scene.points, OTHER_K), scene.dst)
    assert_allclose(absolute.project(scene.points, -2 * OTHER_K), scene.dst)
    assert "essential01" in lx.fit(lx.RelativePose(), *data_of("relative", scene)).to_pandas()


@pytest.mark.parametrize("name", ["relative", "absolute"])
def test_a_camera_of_either_sign_will_do_but_not_a_transposed_one(name):
    scene = two_views()
    *data, camera = data_of(name, scene)
    data = MODELS[name], *data, np.stack([camera, -2 * camera, camera.T])
    for found in lx.fit(*data), lx.ransac(*data, threshold=1.0):
        assert found.ok.tolist() == [True, True, False]
        errors = error_of(name, found.params, scene)
        assert_allclose(errors, [errors[0], errors[0], np.nan], atol=1e-6)


def residuals_near(name, params, scene):
    """Plain residuals as a function of a move from the params, and the length of that."""
    if name == "fundamental":
        u, sizes, vh = np.linalg.svd(OTHER_K.T @ params.matrix @ K)

    def residuals(move):
        turn = geometry.rotation(move[:3])
        if name == "absolute":
            moved = scene.points @ (turn @ params.rotation).T + params.translation + move[3:]
            return scene.dst - geometry.pixels(moved, OTHER_K)
        if name == "relative":
            inner = geometry.crossing(params.translation + move[3:]) @ turn @ params.rotation
        else:
            inner = turn @ u * [1, sizes[1] / sizes[0] + move[6], 0] @ vh
            inner = inner @ geometry.rotation(move[3:6])
        matrix = np.linalg.inv(OTHER_K).T @ inner @ np.linalg.inv(K)
        return geometry.sampson(matrix, scene.src, scene.dst)[:, None]

    return residuals, 7 if name == "fundamental" else 6


@pytest.mark.extras
@each_model
def test_fit_minimises_the_geometric_residual(name):
    from scipy.optimize import least_squares

    scene, weights = two_views(noise=2), np.linspace(0.2, 3, 60)
    found = lx.fit(MODELS[name], *data_of(name, scene), weights=weights).check()
    residuals, size = residuals_near(name, found.params, scene)
    distances = np.linalg.norm(residuals(np.zeros(size)), axis=1)
    assert_allclose(found.params.residuals(*data_of(name, scene)), distances, atol=1e-9)
    best = least_squares(
        lambda move: (residuals(move) * weights[:, None] ** 0.5).ravel(), np.full(size, 1e-3)
    )
    assert_allclose(found.rss, 2 * best.cost, rtol=1e-7)


@each_model
@pytest.mark.parametrize("threshold", [1.0, None])
def test_half_of_the_matches_are_wrong(name, threshold):
    scene = scenes(rows=200, wrong=100)
    data = data_of(name, scene)
    found = lx.ransac(MODELS[name], *data, threshold=threshold).check()
    assert error_of(name, found.params, scene).max() < 0.6
    assert_array_equal(found.inliers, found.params.residuals(*data) <= found.threshold[:, None])
    assert_allclose(found.threshold, 1, rtol=0.45)
    again = lx.fit(MODELS[name], *data, where=found.inliers)
    assert_allclose(again.rss, found.rss, rtol=1e-6)


@each_model
def test_float32(name):
    scene = scenes(rows=200, wrong=100)
    data = [each.astype(np.float32) for each in data_of(name, scene)]
    found = lx.ransac(MODELS[name], *data, threshold=1.0).check()
    assert found.rss.dtype == np.float32
    assert error_of(name, found.params, scene).max() < 0.6


@each_model
def test_bad_data_spoils_only_its_own_problem(name):
    scene, where = scenes(5), np.ones((5, 60), bool)
    first, second, *cameras = (np.copy(each) for each in data_of(name, scene))
    cameras = [np.tile(camera, (5, 1, 1)) for camera in cameras]

    def results():
        data = MODELS[name], first, second, *cameras
        return lx.fit(*data, where=where), lx.ransac(*data, where=where, threshold=1.0)

    before = results()
    (cameras[0] if cameras else first)[1, 0, 0] = np.nan
    first[2], where[3, 2:] = first[2, 0], False
    wanted = [Status.OK, Status.NON_FINITE, Status.DEGENERATE, Status.TOO_FEW_POINTS, Status.OK]
    for old, new in zip(before, results(), strict=True):
        assert_array_equal(new.status, wanted)
        assert_same_bits(old, new, [0, 4])
        assert np.isnan(error_of(name, new.params, scene)[1:4]).all()


@each_model
def test_a_minimal_sample_has_several_answers(name):
    size = MODELS[name].sample_size(())
    found = lx.fit(MODELS[name], *data_of(name, scenes(100, rows=size, noise=0)))
    assert (found.status == Status.NOT_UNIQUE).all()
    assert found.rss.max() < 1e-12


@pytest.mark.parametrize("noise", [0, 0.3])
@pytest.mark.parametrize(
    ("name", "trap"),
    [
        ("fundamental", {"on_a_plane": 100}),
        ("fundamental", {"shift": (0, 0, 0)}),
        ("relative", {"shift": (0, 0, 0)}),
        ("relative", {"shift": (0, 0, 0), "turn": (0, 0, 0)}),
        ("relative", {"on_a_plane": 100, "shift": (0.2, 0, 1)}),
    ],
)
def test_a_scene_that_leaves_the_answer_open_is_never_ok(name, trap, noise):
    clean, cluttered = (scenes(rows=100, wrong=wrong, noise=noise, **trap) for wrong in (0, 30))
    for found in (
        lx.fit(MODELS[name], *data_of(name, clean)),
        lx.ransac(MODELS[name], *data_of(name, clean), threshold=1.0),
        lx.ransac(MODELS[name], *data_of(name, cluttered), threshold=1.0),
    ):
        assert_array_equal(found.status, Status.NOT_UNIQUE)
        assert found.params.residuals(*data_of(name, clean))[:, :70].mean() < noise + 0.05
        if name == "relative" and "on_a_plane" not in trap:
            assert degrees_turned(found.params.rotation, clean.rotation).max() < 0.3


def test_a_plane_with_one_motion_in_front_of_it_fixes_the_pose():
    clean, cluttered = (scenes(rows=100, wrong=wrong, on_a_plane=100) for wrong in (0, 30))
    for found in (
        lx.fit(lx.RelativePose(), *data_of("relative", clean)),
        lx.ransac(lx.RelativePose(), *data_of("relative", cluttered), threshold=1.0),
    ):
        assert error_of("relative", found.check().params, clean).max() < 2


@both_views
def test_a_few_points_off_a_dominant_plane_are_found(name):
    scene = scenes(rows=400, wrong=40, on_a_plane=340)
    found = lx.ransac(MODELS[name], *data_of(name, scene), threshold=1.0).check()
    assert found.inliers[:, 340:360].sum(axis=1).min() >= 18


@both_views
def test_a_few_matches_that_all_agree_are_ok(name):
    scene = scenes(100, rows=13, noise=0.5, turn=(0, 0, 0), shift=(0, 0, -1))
    assert lx.ransac(MODELS[name], *data_of(name, scene), threshold=1.5).ok.sum() >= 97


def test_a_repeated_wrong_match_does_not_fix_the_epipole():
    scene = scenes(rows=100, wrong=20, on_a_plane=100)
    src, dst = (np.hstack([x, *[x[:, -2:]] * 5]) for x in (scene.src, scene.dst))
    assert not lx.ransac(lx.Fundamental(), src, dst, threshold=1.0).ok.any()


def test_a_grid_seen_head_on():
    grid = np.stack(np.meshgrid(np.arange(-2.0, 3), np.arange(-2.0, 3), 0.0), -1).reshape(-1, 3)
    shifts = np.array([[0, 0, 10], [1, 1, 10], [2, 0, 4], [0.5, 0.5, 30]])
    corners = np.isin(np.arange(25), [0, 4, 20, 24])
    data = lx.AbsolutePose(), grid, geometry.pixels(grid + shifts[:, None], OTHER_K), OTHER_K
    for where in None, corners:
        for found in lx.fit(*data, where=where), lx.ransac(*data, where=where, threshold=0.5):
            assert_allclose(found.check().params.translation, shifts, atol=1e-6)


def far_scenes(count, rows, wrong, field, baseline):
    """Any motion of that length, with the points within `field` radians of the first axis."""
    rng = np.random.default_rng(0)
    rays = np.dstack([rng.uniform(-field, field, (count, rows, 2)), np.ones((count, rows))])
    points, shifts = rays * rng.uniform(4, 9, (count, rows, 1)), rng.normal(size=(count, 3))
    turns = np.stack([geometry.rotation(x) for x in rng.normal(0, 0.15, (count, 3))])
    shifts *= baseline / np.linalg.norm(shifts, axis=1, keepdims=True)
    views = (
        geometry.pixels(points, K),
        geometry.pixels(points @ turns.mT + shifts[:, None], OTHER_K),
    )
    src, dst = (x + rng.normal(0, 0.5, x.shape) for x in views)
    box = dst.min(axis=1, keepdims=True), dst.max(axis=1, keepdims=True)
    dst[:, rows - wrong :] = rng.uniform(*box, (count, wrong, 2))
    return geometry.TwoViews(points, src, dst, turns, shifts)


@pytest.mark.parametrize(("field", "baseline"), [(0.04, 1.0), (0.4, 0.05)])
def test_a_long_lens_or_a_short_baseline_gives_no_wrong_pose(field, baseline):
    clean, cluttered = (far_scenes(60, 100, wrong, field, baseline) for wrong in (0, 30))
    for found in (
        lx.fit(lx.RelativePose(), *data_of("relative", clean)),
        lx.ransac(lx.RelativePose(), *data_of("relative", cluttered), threshold=1.5),
    ):
        assert found.ok.sum() >= 5
        assert error_of("relative", found.params, clean)[found.ok].max() < 20


def test_a_far_flat_target_has_two_tilts():
    rng, distances = np.random.default_rng(0), np.repeat([6.0, 30, 60], 50)
    target = np.c_[rng.uniform(-1, 1, (30, 2)), np.zeros(30)]
    turns = np.stack([geometry.rotation([0.5 * np.cos(x), 0.5 * np.sin(x), 0]) for x in range(150)])
    seen = geometry.pixels(target @ turns.mT + distances[:, None, None] * [0.05, 0, 1], K)
    data = lx.AbsolutePose(), target, seen + rng.normal(0, 0.5, seen.shape), K
    for found in lx.fit(*data), lx.ransac(*data, threshold=2.0):
        assert found.ok[:50].all()
        assert (found.status[~found.ok] == Status.NOT_UNIQUE).all()
        assert degrees_turned(found.params.rotation, turns)[found.ok].max() < 10


def test_a_point_behind_the_camera_is_no_inlier():
    scene = two_views(noise=0)
    centre = -scene.rotation.T @ scene.translation
    points = np.r_[2 * centre - scene.points[:20], scene.points[20:]]
    found = lx.ransac(lx.AbsolutePose(), points, scene.dst, OTHER_K, threshold=1.0).check()
    assert_array_equal(found.inliers, np.arange(60) >= 20)
    assert np.isinf(found.params.residuals(points, scene.dst, OTHER_K)[:20]).all()
    assert np.isnan(found.params.project(points, OTHER_K)[:20]).all()


def test_map_coordinates_and_points_on_a_line():
    scene, far = two_views(), np.array([5e5, 6e6, 100])
    line = np.linspace(scene.points[0], scene.points[1], 60)
    points = np.stack([scene.points, scene.points + far, line])
    found = lx.fit(lx.AbsolutePose(), points, scene.dst, OTHER_K)
    assert_array_equal(found.status, [Status.OK, Status.OK, Status.DEGENERATE])
    assert_allclose(found.params.rotation[1], found.params.rotation[0], atol=1e-8)


@each_model
def test_ransac_many_finds_two_motions(name):
    pair = two_views(0, 100), two_views(1, 70, turn=(0.2, 0.1, -0.3), shift=(-0.3, 1, 0))
    first, second = (data_of(name, scene) for scene in pair)
    data = *(np.r_[x, y] for x, y in zip(first[:2], second[:2], strict=True)), *first[2:]
    found = lx.ransac_many(MODELS[name], *data, max_models=3, min_inliers=20, threshold=1.0)
    assert found.ok.tolist() == [True, True, False]
    assert np.mean(found.labels == np.repeat([0, 1], [100, 70])) > 0.95


def test_groups_with_a_camera_each():
    scene, codes = scenes(5), np.repeat(np.arange(5), 60)
    cameras = np.tile(OTHER_K, (5, 1, 1)) * np.arange(1.0, 6)[:, None, None]
    data = scene.points.reshape(-1, 3), scene.dst.reshape(-1, 2), cameras
    found = lx.ransac(lx.AbsolutePose(), *data, groups=codes, threshold=1.5).check()
    assert error_of("absolute", found.params, scene).max() < 0.1
    assert_array_equal(found.params.residuals(*data, groups=codes) <= 1.5, found.inliers)


@pytest.mark.extras
@pytest.mark.filterwarnings("ignore:.*torch.jit.script:DeprecationWarning")
@each_model
def test_gradcheck(name):
    import torch

    def outputs(weights, *data):
        found = lx.fit(MODELS[name], *data, weights=weights)
        names = ["matrix"] if name == "fundamental" else ["rotation", "translation"]
        return *(getattr(found.params, x) for x in names), found.rss, found.params.residuals(*data)

    # In units of the focal length, one step suits all the arguments.
    scene, small = two_views(rows=16, noise=1), np.diag([1e-3, 1e-3, 1])
    first, second, *cameras = data_of(name, scene)
    first = first if name == "absolute" else first / 1000
    arrays = np.linspace(0.5, 2, 16), first, second / 1000, *(small @ x for x in cameras)
    given = [torch.tensor(array, requires_grad=True) for array in arrays]
    assert torch.autograd.gradcheck(outputs, given, check_forward_ad=True, fast_mode=True)


@pytest.mark.parametrize(
    ("model", "shapes", "message"),
    [
        (lx.Fundamental(), [(9, 3), (9, 3)], r"src has shape \(9, 3\); pass shape \(..., N, 2\)"),
        (lx.AbsolutePose(), [(9, 2), (9, 3), (3, 3)], r"points .* pass shape \(..., N, 3\)"),
        (lx.AbsolutePose(), [(9, 3), (9, 2), (3, 4)], r"K .* pass shape \(..., 3, 3\)"),
        (lx.RelativePose(), [(9, 2), (9, 2), (3, 3), (9,)], r"K_dst has shape \(9,\)"),
    ],
)
def test_a_wrong_shape_says_what_to_pass(model, shapes, message):
    with pytest.raises(ValueError, match=message):
        lx.fit(model, *map(np.ones, shapes))


def test_real_fundamental_matrices(public_data):
    errors = {}
    for case in geometry.real_cases(public_data, "kusvod2", 5):
        found = lx.ransac(lx.Fundamental(), case["x1"], case["x2"], threshold=1.0)
        error = found.params.residuals(case["true1"], case["true2"]).mean()
        errors.setdefault(case["name"], []).append(error)
    assert np.sum(np.array([*errors.values()]) > 5) <= 6
    assert max(errors["box"]) < 2


def test_real_relative_poses(public_data):
    errors = []
    for case in geometry.real_cases(public_data, "relpose"):
        data = lx.RelativePose(), case["x1"], case["x2"], case["K1"], case["K2"]
        poses = (lx.ransac(*data, threshold=1.0, quality=x).params for x in (None, -case["ratio"]))
        errors.append([pose_error(x.rotation, x.translation, case["R"], case["t"]) for x in poses])
    uniform, guided = map(geometry.area_under_recall, np.transpose(errors))
    assert uniform >= 0.91
    assert guided >= 0.93


def test_real_absolute_poses(public_data):
    errors = []
    for case in geometry.real_cases(public_data, "abspose"):
        found = lx.ransac(lx.AbsolutePose(), case["X"], case["x"], case["K"], threshold=2.0)
        errors.append(degrees_turned(found.check().params.rotation, case["R"]))
    assert np.median(errors) <= 0.066
    assert max(errors) < 1


@pytest.mark.parametrize("threshold", [1.5, None])
def test_a_dozen_matches_through_a_long_lens_give_no_wrong_pose(threshold):
    scene = far_scenes(200, 12, 3, 0.12, 1.0)
    found = lx.ransac(lx.RelativePose(), *data_of("relative", scene), threshold=threshold)
    assert found.ok.any()
    assert error_of("relative", found.params, scene)[found.ok].max() < 15


@pytest.mark.parametrize("threshold", [1.0, None])
def test_the_noise_of_a_dozen_matches_on_a_plane_is_no_parallax(threshold):
    scene = scenes(300, rows=12, wrong=2, on_a_plane=12)
    assert lx.ransac(lx.Fundamental(), scene.src, scene.dst, threshold=threshold).ok.sum() <= 2
