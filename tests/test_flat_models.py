"""`Line` and `Plane`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lsq_xp as lx
from lsq_xp import Status


def principal_axes(points, weights):
    centroid = weights @ points / weights.sum()
    _, sizes, axes = np.linalg.svd(
        (points - centroid) * weights[:, None] ** 0.5, full_matrices=False
    )
    leading = np.argmax(np.abs(axes) >= 0.9 * np.abs(axes).max(axis=1, keepdims=True), axis=1)
    return centroid, sizes, axes * np.sign(axes[np.arange(len(axes)), leading])[:, None]


def needle(rows=50):
    noise = 0.1 * np.random.default_rng(0).normal(size=(rows, 2))
    return np.linspace(-40, 40, rows)[:, None] * [0.28, 0.96] + noise


@pytest.mark.parametrize(
    ("rows", "dimensions"), [(24, 2), (24, 3), (24, 4), (24, 6), (24, 10), (3000, 3), (400, 20)]
)
def test_against_the_svd(xp, rows, dimensions):
    rng = np.random.default_rng(0)
    turn = np.linalg.qr(rng.normal(size=(dimensions, dimensions)))[0]
    spreads = np.array([9, *[3] * (dimensions - 2), 0.5])
    points, weights = (
        rng.normal(size=(rows, dimensions)) * spreads @ turn + 5,
        rng.uniform(1, 3, rows),
    )
    centroid, sizes, axes = principal_axes(points, weights)
    atol = 200 * xp.eps

    plane = xp(lx.fit, lx.Plane(), points, weights=weights).check()
    assert_allclose(plane.params.normal, axes[-1], atol=atol)
    assert_allclose(plane.params.centroid, centroid, atol=atol)
    assert_allclose(plane.params.offset, -axes[-1] @ centroid, atol=10 * atol)
    assert_allclose(plane.rss, sizes[-1] ** 2, rtol=atol)
    residuals = xp(type(plane.params).residuals, plane.params, points)
    assert_allclose(residuals, (points - centroid) @ axes[-1], atol=10 * atol)

    line = xp(lx.fit, lx.Line(), points, weights=weights).check()
    assert_allclose(line.params.direction, axes[0], atol=atol)
    assert_allclose(line.params.origin, centroid, atol=atol)
    assert_allclose(line.rss, np.sum(sizes[1:] ** 2), rtol=atol)
    residuals = xp(type(line.params).residuals, line.params, points)
    assert_allclose(
        residuals, np.linalg.norm((points - centroid) @ axes[1:].T, axis=1), atol=10 * atol
    )


@pytest.mark.parametrize("dimensions", [3, 4])
def test_thousands_of_shapes_near_a_tie(xp, dimensions):
    points = np.random.default_rng(0).normal(size=(3000, 8, dimensions))
    fitted = xp(lx.fit, lx.Plane(), points)
    centred = points - points.mean(axis=1, keepdims=True)
    least = np.linalg.svdvals(centred)[:, -1]
    reached = np.linalg.norm(centred @ fitted.params.normal[..., None], axis=(1, 2))
    assert_allclose(reached, least, atol=50 * xp.eps)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_far_from_the_origin(xp, dtype):
    points = (needle() + np.array([4.4e5, 5.2e6])).astype(dtype).astype(xp.dtype)
    centroid, _, axes = principal_axes(points.astype(float) - points[0], np.ones(50))
    stored = points.astype(dtype if xp.dtype is np.float64 else np.float32)
    eps = np.finfo(stored.dtype).eps
    line, plane = (xp(lx.fit, model, stored).check().params for model in (lx.Line(), lx.Plane()))
    assert_allclose(line.direction, axes[0], atol=8 * eps)
    distances = (points.astype(float) - points[0] - centroid) @ axes[1]
    assert_allclose(plane.residuals(stored), distances, atol=200 * eps)
    assert_allclose(line.residuals(stored), np.abs(distances), atol=200 * eps)


def test_integer_coordinates_without_float64(xp):
    points = (np.arange(9)[:, None] * [3, 4] + [1_000_000_001, -2_000_000_003]).astype(np.int32)
    line = xp(lx.fit, lx.Line(), points).check().params
    assert_allclose(line.direction, [0.6, 0.8], atol=8 * xp.eps)
    assert_allclose(line.origin, points[4], rtol=xp.eps)
    beside = xp(type(line).residuals, line, points + np.array([4, -3], np.int32))
    assert_allclose(beside, 5, rtol=100 * xp.eps)


def test_extreme_scales(xp):
    points = np.column_stack([needle(), np.zeros(50)])
    plain = xp(lx.fit, lx.Line(), points).params
    for scale in xp.tolerance(1e250, 1e30), xp.tolerance(1e-250, 1e-30):
        line = xp(lx.fit, lx.Line(), points * scale).check().params
        assert_allclose(line.direction, plain.direction, atol=8 * xp.eps)
        distances = xp(type(line).residuals, line, points * scale) / scale
        assert_allclose(distances, plain.residuals(points), atol=500 * xp.eps)


def test_signs(xp):
    along = np.arange(5.0)[:, None] * np.array([[0, -1], [-1, 1], [-0.95, 1], [-0.85, 1]])[:, None]
    direction = xp(lx.fit, lx.Line(), along).check().params.direction
    assert_array_equal(np.sign(direction), [[0, 1], [1, -1], [1, -1], [-1, 1]])


@pytest.mark.parametrize("rows", [12, 2040, 6000])
def test_shapes_that_the_points_do_not_define(xp, rows):
    t, angle = np.linspace(0, 7, rows)[:, None], np.arange(rows) * np.pi / 6
    collinear = t * [0.3, 0.1, 0.9]
    two_points = np.where(np.arange(rows)[:, None] % 2, [0.1, 0.7, 0.3], [0.9, 0.2, -0.4])
    ring = np.column_stack(
        [np.cos(angle % (2 * np.pi)), np.sin(angle % (2 * np.pi)), np.zeros(rows)]
    )
    ring = ring[np.arange(rows) % 12]
    tube = ring + np.array([0, 0, 5]) * (-1) ** np.arange(rows)[:, None]
    points = np.stack([collinear, collinear + 1e4, two_points, np.full((rows, 3), 0.1), ring, tube])
    plane, line = xp(lx.fit, lx.Plane(), points), xp(lx.fit, lx.Line(), points)
    assert_array_equal(plane.status, [Status.DEGENERATE] * 4 + [0, Status.NOT_UNIQUE])
    assert_array_equal(line.status, [0, 0, 0, Status.DEGENERATE, Status.NOT_UNIQUE, 0])
    assert np.isnan(plane.params.normal[:4]).all()
    assert np.isnan(plane.params.offset[:4]).all()
    assert np.isnan(line.params.origin[3]).all()
    assert_allclose(np.linalg.norm(line.params.direction[4, :2]), 1, rtol=8 * xp.eps)


def test_statuses_in_order(xp):
    points = np.tile(np.eye(3), (4, 1, 1))
    points[:2, 0, 0] = np.nan
    weights = np.array([[1.0, -1, 0], [1, 1, 0], [1, 1, 0], [1, 1, 1]])
    fitted = xp(lx.fit, lx.Plane(), points, weights=weights)
    assert_array_equal(
        fitted.status, [Status.INVALID_WEIGHTS, Status.NON_FINITE, Status.TOO_FEW_POINTS, 0]
    )
    assert_allclose(fitted.params.normal[3], 3**-0.5, rtol=8 * xp.eps)
    for rows in 0, 1:
        assert xp(lx.fit, lx.Line(), np.ones((rows, 3))).status == Status.TOO_FEW_POINTS
    assert xp(lx.fit, lx.Plane(), np.ones((0, 5, 3))).params.normal.shape == (0, 3)


@pytest.mark.float64
def test_a_surveyed_patch(xp, public_data):
    points = np.load(public_data / "scans/georef_plane_patch.npz")["points"]
    normal = xp(lx.fit, lx.Plane(), points).check().params.normal
    assert_allclose(normal, [-0.00260357, 0.00161966, 0.9999953], atol=1e-8)


@pytest.mark.float64
@pytest.mark.parametrize(("rows", "dimensions"), [(24, 6), (24, 10), (60, 20)])
def test_many_dimensions_from_a_clear_gap_to_a_tie(xp, rows, dimensions):
    """The first few are found by squaring, which must know when to give up."""
    rng, ratios = np.random.default_rng(0), np.array([0, 1e-9, 0.3, 0.8, 0.86, 0.95, 0.999, 1])
    turn = np.linalg.qr(rng.normal(size=(dimensions, dimensions)))[0]
    centred = np.linalg.qr(np.c_[np.ones(rows), rng.normal(size=(rows, dimensions))])[0][:, 1:]
    others = np.ones((len(ratios), dimensions - 1))
    expected = [Status.OK] * 7 + [Status.NOT_UNIQUE]

    planes = xp(lx.fit, lx.Plane(), centred * np.c_[others, ratios][:, None] @ turn)
    lines = xp(
        lx.fit, lx.Line(), centred * np.c_[others * ratios[:, None], others[:, 0]][:, None] @ turn
    )
    for found, vectors, count in (
        (planes, planes.params.normal, 1),
        (lines, lines.params.direction, dimensions - 1),
    ):
        assert_array_equal(found.status, expected)
        assert_allclose(found.rss**0.5, ratios * count**0.5, atol=50 * xp.eps)
        errors = abs(vectors * np.sign(vectors @ turn[-1])[:, None] - turn[-1]).max(1)
        assert (errors * (1 - ratios) < 4 * dimensions * xp.eps).all()
    flatter = centred * np.r_[others[0, 1:], 0, 0] @ turn
    assert xp(lx.fit, lx.Plane(), flatter).status == Status.DEGENERATE


def test_many_points_in_many_dimensions(xp):
    rng = np.random.default_rng(0)
    turn = np.linalg.qr(rng.normal(size=(20, 20))).Q
    # The corners of a cross polytope spread alike in all directions.
    corners = np.tile(np.vstack([np.eye(20), -np.eye(20)]), (30, 1)) * 0.1
    clouds = np.stack([corners * [*[1] * 19, thickness] @ turn for thickness in (0.5, 1e-3, 0, 1)])
    found = xp(lx.fit, lx.Plane(), clouds)
    assert found.status.tolist() == [0, 0, 0, lx.Status.NOT_UNIQUE]
    assert_allclose(abs(found.params.normal[:3]), abs(turn[[-1] * 3]), atol=30 * xp.eps)
