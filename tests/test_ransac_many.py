"""Several shapes among the same rows, and planes of a given orientation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lsq_xp as lx
from lsq_xp import Status


def corner(noise=0.003):
    """150 points of a wall, 100 of a floor, and 50 of clutter well clear of both."""
    rng = np.random.default_rng(0)
    points = rng.uniform(0.1, 1, (300, 3))
    points[:150, 0], points[150:250, 2] = (
        rng.uniform(-noise, noise, 150),
        rng.uniform(-noise, noise, 100),
    )
    return points, np.repeat([0, 1, -1], [150, 100, 50])


def test_slots_and_labels(xp):
    points, labels = corner()
    batch, where = (
        np.stack([points, points, points * np.nan, points]),
        np.arange(300) >= [[0], [150], [0], [250]],
    )
    found = xp(
        lx.ransac_many,
        lx.Plane(),
        batch,
        where=where,
        threshold=0.01,
        max_models=3,
        min_inliers=30,
        max_trials=500,
    )
    none = Status.NO_SOLUTION
    assert_array_equal(
        found.status, [[0, 0, none], [0, none, none], [Status.NON_FINITE, none, none], [none] * 3]
    )
    assert_array_equal(found.labels, [labels, np.where(labels == 1, 0, -1), [-1] * 300, [-1] * 300])
    assert_array_equal(found.n_inliers, [[150, 100, 0], [100, 0, 0], [0] * 3, [0] * 3])
    assert_allclose(found.params.normal[0], [[1, 0, 0], [0, 0, 1], [np.nan] * 3], atol=0.01)
    distances = np.abs(xp(type(found.params).residuals, found.params, batch[:, None]))
    assert_array_equal(distances[0] <= found.threshold[0, :, None], labels == np.arange(3)[:, None])
    lx.take(found, slice(2)).check()
    with pytest.raises(lx.FitError, match="2 of 4"):
        found.check()


def test_each_shape_gets_its_own_threshold():
    points, labels = corner()
    points[150:250, 2] *= 0.1
    found = lx.ransac_many(lx.Plane(), points, max_models=2, min_inliers=30).check()
    assert {tuple(labels[found.labels == slot]) for slot in (0, 1)} == {(0,) * 150, (1,) * 100}
    assert_allclose(np.sort(found.threshold), [0.0005, 0.005], rtol=0.3)


def test_integers_without_float64(xp):
    points = (
        np.array([[k, 0] for k in range(1, 6)] + [[0, k] for k in range(1, 4)]) + 2**30 + 1
    ).astype(np.int32)
    found = xp(lx.ransac_many, lx.Line(), points, threshold=0.1, max_models=2, min_inliers=3)
    assert_array_equal(
        xp(type(found.params).residuals, found.params, points) < 0.1, found.labels == [[0], [1]]
    )


def test_the_axis_turns_the_normal_and_bounds_its_angle(xp):
    ramp = np.array([[0.0, 0, 1], [1, 0, 1.1], [0, 1, 1], [1, 1, 1.1]])
    down = xp(lx.fit, lx.Plane(axis=(0, 0, -2), max_angle=0.1), ramp).check().params
    assert_allclose(
        [*down.normal, down.offset], np.array([0.1, 0, -1, 1]) / 1.01**0.5, atol=10 * xp.eps
    )
    refused = xp(lx.fit, lx.Plane(axis=np.array([0, 0, 1]), max_angle=0.099), ramp)
    assert refused.status == Status.NO_SOLUTION
    assert np.isnan([*refused.params.normal, *refused.params.centroid, refused.rss]).all()


def test_ransac_finds_the_smaller_plane_that_obeys(xp):
    points, labels = corner()
    floor = xp(lx.ransac, lx.Plane(axis=(0, 0, 1), max_angle=0.1), points, threshold=0.01).check()
    assert_array_equal(floor.inliers, labels == 1)
    walls_only = xp(
        lx.ransac,
        lx.Plane(axis=(0, 0, 1), max_angle=0.01),
        corner(0)[0][:150],
        threshold=0.01,
        max_trials=99,
    )
    assert walls_only.status == Status.NO_SOLUTION


def test_a_refit_cannot_break_the_constraint(xp):
    points = np.array([[0, 0], [1, 0], [2, 0.4], [3, 0.8]])
    found = xp(
        lx.ransac, lx.Plane(axis=(0, 1), max_angle=np.arctan(0.1)), points, threshold=1.0
    ).check()
    assert_allclose([*found.params.normal, found.params.offset], [0, 1, 0], atol=4 * xp.eps)
    assert found.inliers.all()


@pytest.mark.parametrize(
    ("name", "dtype", "threshold", "normal", "inliers"),
    [
        ("room_scan1", np.float64, 0.03, [0.0005, 0.0082, 1], 28_056),
        ("room_scan1", np.float32, 0.03, [0.0005, 0.0082, 1], 28_056),
        ("table_osd55", np.float64, 0.01, [0.03445, 0.80095, 0.59774], 18_246),
        ("table_osd55", np.float32, 0.01, [0.03445, 0.80095, 0.59774], 18_246),
        ("airborne_topography", np.float64, 0.1, [0, 0, 1], 4591),
        ("airborne_topography", np.float32, 0.1, [0, 0, 1], 4591),
    ],
)
def test_real_scans(public_data, name, dtype, threshold, normal, inliers):
    points, successes = np.load(public_data / f"scans/{name}.npz")["points"].astype(dtype), 0
    for seed in range(20):
        found = lx.ransac(lx.Plane(), points, threshold=threshold, seed=seed)
        cosine = abs(found.params.normal @ normal) / np.linalg.norm(normal)
        successes += cosine > np.cos(np.radians(1)) and found.n_inliers >= 0.98 * inliers
    assert successes >= 18


def test_a_real_room(public_data):
    points = np.load(public_data / "scans/room_scan1.npz")["points"]
    params = (
        lx.ransac_many(lx.Plane(), points, threshold=0.03, max_models=10, min_inliers=2000)
        .check()
        .params
    )
    upright, heights = np.abs(params.normal[:, 2]), params.centroid[:, 2]
    assert upright[0] > 0.99
    assert_allclose(heights[0], 1.675, atol=0.03)
    assert ((upright > 0.99) & (heights < -1)).any()
    assert (upright < 0.1).sum() >= 2
