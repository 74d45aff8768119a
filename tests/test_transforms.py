"""`Rigid`, `Affine` and `Homography`."""

import numpy as np
import pytest
import scipy.optimize
import scipy.spatial
from numpy.testing import assert_allclose, assert_array_equal

import lsq_xp as lx
from lsq_xp import Status

from .support import scenes
from .support.scenes import project


def matches(dimensions, rows=40, seed=0):
    rng = np.random.default_rng(seed)
    src = rng.normal(size=(rows, dimensions)) * np.arange(1, dimensions + 1) + 4
    dst = src @ rng.normal(size=(dimensions, dimensions)) + 0.1 * rng.normal(size=src.shape) - 2
    return src, dst, rng.uniform(0.5, 3, rows)


def assert_describes(xp, fitted, src, dst, weights, matrix):
    atol = xp.tolerance(1e-9, 2e-3)
    assert_allclose(xp(lambda params: params.matrix, fitted.params), matrix, atol=atol)
    assert_allclose(
        xp(type(fitted.params).transform, fitted.params, src), project(matrix, src), atol=atol
    )
    distances = np.linalg.norm(project(matrix, src) - dst, axis=1)
    assert_allclose(
        xp(type(fitted.params).residuals, fitted.params, src, dst), distances, atol=atol
    )
    assert_allclose(fitted.rss, weights @ distances**2, rtol=atol)


@pytest.mark.parametrize(
    ("dimensions", "scale", "seed"),
    [(2, False, 0), (2, True, 1), (3, True, 0), (3, True, 3), (4, False, 0)],
)
def test_rigid(xp, dimensions, scale, seed):
    src, dst, weights = matches(dimensions, seed=seed)
    p, q = (each - np.average(each, axis=0, weights=weights) for each in (src, dst))
    u, sizes, vh = np.linalg.svd(q.T * weights @ p)
    signs = np.append(np.ones(dimensions - 1), np.linalg.det(u @ vh))
    matrix = np.eye(dimensions + 1)
    matrix[:-1, :-1] = u * signs @ vh * (sizes @ signs / np.sum(weights @ p**2) if scale else 1)
    matrix[:-1, -1] = (dst - q)[0] - matrix[:-1, :-1] @ (src - p)[0]
    fitted = xp(lx.fit, lx.Rigid(scale), src, dst, weights=weights).check()
    assert_describes(xp, fitted, src, dst, weights, matrix)


def test_rigid_statuses(xp):
    square = np.array([[1.0, 0, 0], [0, 1, 0], [-1, 0, 0], [0, -1, 0]])
    line, corners = (
        np.arange(4.0)[:, None] * [0.1, 0.7, 0.3],
        np.vstack([1 - 2 * np.eye(3), -np.ones(3)]),
    )
    src, dst = (
        np.stack([square, line, square, corners]),
        np.stack([square * [1, -1, 1], line + 1, 0 * square, -corners]),
    )
    fitted = xp(lx.fit, lx.Rigid(scale=True), src, dst)
    assert_array_equal(fitted.status, [0, Status.DEGENERATE, Status.DEGENERATE, Status.NOT_UNIQUE])
    assert_allclose(fitted.params.matrix[0], np.diag([1, -1, -1, 1]), atol=20 * xp.eps)
    assert np.linalg.det(fitted.params.matrix[3]) > 0
    assert np.isnan(fitted.params.matrix[1:3, :3]).all()


@pytest.mark.parametrize(("dimensions", "rows"), [(2, 40), (2, 3000), (9, 40)])
def test_affine(xp, dimensions, rows):
    src, dst, weights = matches(dimensions, rows)
    root, matrix = weights[:, None] ** 0.5, np.eye(dimensions + 1)
    matrix[:-1] = np.linalg.lstsq(np.column_stack([src, np.ones(rows)]) * root, dst * root)[0].T
    assert_describes(
        xp, xp(lx.fit, lx.Affine(), src, dst, weights=weights).check(), src, dst, weights, matrix
    )


@pytest.mark.parametrize("mirror", [1, -1])
def test_homography_minimises_the_distance_in_dst(xp, mirror):
    rng = np.random.default_rng(0)
    true = np.array([[mirror, 0.2, 1], [-0.1, 0.9, 2], [0.3, -0.2, 1]])
    src, weights = rng.uniform(-1, 1, (40, 2)), rng.uniform(0.5, 3, 40)
    dst = project(true, src) + 0.02 * rng.normal(size=(40, 2))

    def errors(entries):
        return (
            (project(np.append(entries, 1).reshape(3, 3), src) - dst) * weights[:, None] ** 0.5
        ).ravel()

    best = scipy.optimize.least_squares(
        errors, true.ravel()[:8], "cs", xtol=1e-15, ftol=1e-15, gtol=1e-15
    ).x
    matrix = np.append(best, 1).reshape(3, 3)
    matrix *= np.sign(np.linalg.det(matrix)) / np.linalg.norm(matrix)
    assert_describes(
        xp,
        xp(lx.fit, lx.Homography(), src, dst, weights=weights).check(),
        src,
        dst,
        weights,
        matrix,
    )


@pytest.mark.parametrize("model", [lx.Affine(), lx.Homography()], ids=repr)
def test_sources_that_define_no_map(xp, model):
    line = np.arange(40.0)[:, None] * [0.1, 0.7] + 1e3
    src, dst, _ = matches(2)
    fitted = xp(
        lx.fit, model, np.stack([line, 0 * line, src]), dst, where=np.arange(40) < [[40], [40], [2]]
    )
    assert_array_equal(fitted.status, [Status.DEGENERATE] * 2 + [Status.TOO_FEW_POINTS])
    assert np.isnan(fitted.params.transform(src)).all()


def test_three_of_four_in_a_line_define_no_homography(xp):
    square, bent = (
        np.array([[0.0, 0], [1, 0], [1, 1], [0, 1]]),
        np.array([[0.0, 0], [1, 0], [2, 0], [0, 1]]),
    )
    fitted = xp(
        lx.fit, lx.Homography(), np.stack([bent, square, bent]), np.stack([square, bent, bent])
    )
    assert np.isnan(fitted.rss).all()


@pytest.mark.parametrize("model", [lx.Rigid(), lx.Affine(), lx.Homography()], ids=repr)
def test_map_coordinates_as_integers(xp, model):
    local = np.random.default_rng(0).integers(100, size=(40, 2))
    src, dst = (
        (each + 1_500_000_001).astype(np.int32) for each in (local, local[:, ::-1] * [1, -1])
    )
    params = xp(lx.fit, model, src, dst).check().params
    assert_allclose(xp(type(params).residuals, params, src, dst), 0, atol=xp.tolerance(1e-9, 1e-3))
    assert_allclose(xp(type(params).transform, params, src), dst, rtol=2 * xp.eps)


@pytest.mark.parametrize("model", [lx.Rigid(scale=True), lx.Affine(), lx.Homography()], ids=repr)
def test_in_ransac_with_a_popular_target(xp, model):
    rng = np.random.default_rng(0)
    src = rng.uniform(0, 1000, (60, 2))
    dst = 0.7 * src[:, ::-1] * [1, -1] + [30, 900] + rng.uniform(-0.5, 0.5, (60, 2))
    dst[25:55], dst[55:] = [400, 20], rng.uniform(0, 1000, (5, 2))
    found = xp(lx.ransac, model, src, dst, threshold=3.0).check()
    assert_array_equal(found.inliers, np.arange(60) < 25)


def test_a_road_to_the_horizon():
    rng, ground = np.random.default_rng(0), np.array([[1, 0, -500], [0, 0, 1000.0], [0, 1, 0]])
    image = np.column_stack([rng.uniform(0, 1000, 200), np.append(5, rng.uniform(5, 1000, 199))])
    src, dst = project(ground, image), image + 0.5 * rng.normal(size=image.shape)
    found = lx.ransac(lx.Homography(), src, dst, threshold=2).check()
    assert found.n_inliers >= 198
    assert_allclose(found.rss, lx.fit(lx.Homography(), src, dst, where=found.inliers).rss)


def test_both_of_two_equal_shifts_occur():
    src = np.random.default_rng(0).uniform(0, 100, (20, 2))
    dst = src + np.repeat([[5, 0], [0, 40]], 10, axis=0)
    found = [
        lx.ransac(lx.Affine(), src, dst, threshold=0.1, seed=s).params.matrix for s in range(12)
    ]
    assert {tuple(matrix[:2, 2].round()) for matrix in found} == {(5, 0), (0, 40)}


def test_real_image_pairs(public_data):
    errors = []
    for seed in range(10):
        sources, targets, errors_of = scenes.real_pairs(public_data, seed)
        (src, where), (dst, _) = lx.pad(sources), lx.pad(targets)
        found = lx.ransac(lx.Homography(), src, dst, where=where, threshold=3.0).check()
        errors.append(errors_of(found.params.matrix))
    assert np.mean(errors) < 1.85
    assert np.max(errors) < 10


def test_real_matches_in_space(public_data):
    pairs = np.load(public_data / "pairs/rigid3d.npz")
    assert (
        lx.ransac(lx.Rigid(), pairs["src"], pairs["dst"], threshold=0.1).check().n_inliers >= 2880
    )


def test_a_thin_cloud_in_float32_keeps_its_roll(xp):
    rng = np.random.default_rng(0)
    lie, turn = scipy.spatial.transform.Rotation.random(2, rng).as_matrix()
    src = rng.normal(size=(300, 3)) * [1000, 0.2, 0.1] @ lie
    fitted = xp(lx.fit, lx.Rigid(), *(x.astype(np.float32) for x in (src, src @ turn.T + 7)))
    assert_allclose(fitted.check().params.matrix[:3, :3], turn, atol=1e-3)


@pytest.mark.parametrize("model", [lx.Rigid(scale=True), lx.Affine(), lx.Homography()], ids=repr)
def test_coarse_targets_in_float32_define_a_map(xp, model):
    src = np.random.default_rng(0).uniform(0, 3000, (30, 2)).astype(np.float32)
    dst = (0.01 * src + np.array([6e5, 5e6])).astype(np.float32)
    params = xp(lx.fit, model, src, dst).check().params
    assert np.median(xp(type(params).residuals, params, src, dst)) < 0.25


@pytest.mark.parametrize("model", [lx.Rigid(), lx.Affine(), lx.Homography(), lx.Circle()], ids=repr)
def test_a_line_in_float16_is_still_a_line(model):
    rng = np.random.default_rng(0)
    sets = np.stack([np.linspace(1, 2, 30)[:, None] * [0.7, 0.3], rng.normal(size=(30, 2))])
    data = [sets.astype(np.float16)] * len(model.inputs)
    expected = Status.OK if isinstance(model, lx.Rigid) else Status.DEGENERATE
    assert_array_equal(lx.fit(model, *data).status, [expected, Status.OK])


def test_a_rotation_in_many_dimensions():
    rng = np.random.default_rng(0)
    turn, src = np.linalg.qr(rng.normal(size=(300, 300)))[0], rng.normal(size=(400, 300))
    turn[0] *= np.linalg.det(turn)
    assert_allclose(
        lx.fit(lx.Rigid(), src, src @ turn.T).check().params.matrix[:-1, :-1], turn, atol=1e-12
    )
