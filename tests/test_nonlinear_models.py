"""`Exponential`, `York`, `Circle` and `Sphere`."""

import json

import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose, assert_array_equal

import lsq_xp as lx
from lsq_xp import Status
from lsq_xp._solvers import marquardt


def least_rss(residuals, start):
    return (
        2 * scipy.optimize.least_squares(residuals, start, xtol=1e-15, ftol=1e-15, gtol=1e-15).cost
    )


def test_halving_needs_no_start(xp):
    x = np.arange(0.0, 600, 100)
    params = xp(lx.fit, lx.Exponential(), x, 8 * 2 ** (-x / 100)).check().params
    assert_allclose([params.amplitude, params.rate], [8, -np.log(2) / 100], rtol=20 * xp.eps)


def test_the_log_fit_solves_another_problem(xp):
    x, y = np.arange(4.0), np.array([8, 4, 2, 0.1])
    plain, log = (xp(lx.fit, lx.Exponential(log), x, y).check() for log in (False, True))
    assert_allclose(
        [plain.params.amplitude, plain.params.rate],
        [8.09065, -0.76485],
        atol=xp.tolerance(1e-5, 2e-4),
    )
    assert_allclose([log.params.amplitude, log.params.rate], [12.68, -1.384], rtol=5e-4)
    for fitted, change in (plain, lambda v: v), (log, np.log):
        residuals = xp(type(fitted.params).residuals, fitted.params, x, y)
        assert_allclose(residuals, change(y) - change(fitted.params.predict(x)), atol=20 * xp.eps)
        assert_allclose(fitted.rss, residuals @ residuals, rtol=100 * xp.eps)


@pytest.mark.parametrize("rows", [24, 2500])
def test_noisy_curves_of_either_sign(xp, rows):
    rng = np.random.default_rng(0)
    x = np.linspace(0, 1, rows)
    amplitudes, rates = rng.choice([-2.0, 3], (30, 1)), rng.uniform(-15, 3, (30, 1))
    y = amplitudes * np.exp(rates * x) + 0.1 * rng.normal(size=(30, rows))
    y[:, -1] = 0
    fitted = xp(lx.fit, lx.Exponential(), x, y).check()
    for its_y, a, k, rss in zip(y, amplitudes, rates, fitted.rss, strict=True):
        least = least_rss(lambda p, y=its_y: y - p[0] * np.exp(p[1] * x), [*a, *k])
        assert_allclose(rss, least, rtol=xp.tolerance(1e-10, 1e-4))


@pytest.mark.parametrize("x", [np.append(np.linspace(0, 5, 29), 1e7), np.logspace(-2, 7, 30)])
def test_a_decay_that_is_over_long_before_the_last_x(xp, x):
    y = 3 * np.exp(-x) + 0.1 * np.random.default_rng(0).normal(size=(60, 30))
    assert_allclose(xp(lx.fit, lx.Exponential(), x, y).check().params.rate, -1, atol=0.4)


def test_a_point_pinned_beyond_the_precision_is_flagged(xp):
    x, y = np.arange(10) * np.array([[[1]], [[2]]]) + np.random.default_rng(0).normal(
        0, 0.1, (2, 200, 10)
    )
    sigma = np.append(1e-12, np.full(9, 0.1))
    fitted = xp(lx.fit, lx.York(), *(each.astype(np.float32) for each in (x, y, sigma, sigma)))
    assert_allclose(fitted.params.slope[fitted.ok], 2, atol=0.2)


def test_raw_years_in_float32(xp):
    years = np.arange(1990, 2025, dtype=np.float32)
    y = (40 * np.exp(0.2 * (years.astype(float) - 2000))).astype(np.float32)
    for log in False, True:
        params = xp(lx.fit, lx.Exponential(log), years, y).check().params
        assert params.rate.dtype == np.float32
        assert_allclose(params.rate, 0.2, rtol=1e-6)
        assert_allclose(xp(type(params).predict, params, years), y, rtol=1e-5)


@pytest.mark.float64
def test_polynomials_of_degree_ten_on_timestamps(xp):
    share = np.linspace(-1, 1, 60)
    x, y = 1.75e9 + 43200 * share, np.polynomial.Chebyshev.basis(10)(share)
    params = xp(lx.fit, lx.Polynomial(10), x, y).check().params
    assert_allclose(params.predict(x), y, atol=1e-9)


@pytest.mark.float64
@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_relative_weights_and_extreme_scales(xp, scale):
    x = np.linspace(0, 1, 24)
    y = np.exp(45 * x) * (1 + 0.01 * np.random.default_rng(0).normal(size=24))
    fitted = xp(lx.fit, lx.Exponential(), x * scale, y * scale, weights=y**-2).check()
    best = scipy.optimize.least_squares(
        lambda p: 1 - p[0] * np.exp(p[1] * x) / y, [1, 45], xtol=1e-15
    ).x
    assert_allclose([fitted.params.amplitude / scale, fitted.params.rate * scale], best, rtol=1e-7)


def test_curves_that_have_no_best_exponential(xp):
    y = np.array(
        [
            [0.0, 0, 0, 1],
            [5, -0.1, 0.1, 0],
            [0, 0, -1e-3, 1],
            [0, 0, 0, 0],
            [1, 2, 3, 4],
            [1, 1, np.nan, 1],
            [2, 2, 2, 2],
        ]
    )
    x = np.where(np.arange(7)[:, None] == 4, 1.0, np.arange(4.0))
    fitted = xp(lx.fit, lx.Exponential(), x, y)
    assert_array_equal(
        fitted.status, [Status.NO_SOLUTION] * 3 + [Status.DEGENERATE] * 2 + [Status.NON_FINITE, 0]
    )
    assert np.isnan([fitted.params.rate[:-1], fitted.params.amplitude[:-1], fitted.rss[:-1]]).all()
    assert_allclose([fitted.params.amplitude[-1], fitted.params.rate[-1]], [2, 0], atol=10 * xp.eps)


def test_a_log_fit_counts_other_signs_as_gaps(xp):
    x, y = np.arange(5.0), np.array([1, 2, 0, 8, -1.0])
    assert xp(lx.fit, lx.Exponential(log=True), x, y).status == Status.NON_FINITE
    fitted = xp(lx.fit, lx.Exponential(log=True), x, y, nan_policy="omit").check()
    assert_allclose([fitted.params.rate, fitted.n_used], [np.log(2), 3], rtol=10 * xp.eps)


def test_the_iteration_limit(set_constant):
    set_constant(marquardt, "MAX_ITERATIONS", 1)
    fitted = lx.fit(lx.Exponential(), [0, 1, 2, 3], [[8, 4, 2, 1], [8, 5, 3, -1]])
    assert_array_equal(fitted.status, [Status.OK, Status.NOT_CONVERGED])
    assert np.isfinite(fitted.params.rate).all()


def test_york_on_pearsons_data(xp, public_data):
    x, y, w_x, w_y = np.loadtxt(public_data / "eiv/pearson_york.csv", delimiter=",", skiprows=1).T
    known = json.loads((public_data / "eiv/reference.json").read_text())["pearson_york"]
    fitted = xp(lx.fit, lx.York(), x, y, w_x**-0.5, w_y**-0.5).check()
    found = [fitted.params.intercept, fitted.params.slope, *fitted.params.stderr, fitted.rss / 8]
    names = ["intercept", "slope", "se_intercept", "se_slope", "reduced_chi2"]
    assert_allclose(found, [known[name] for name in names], rtol=xp.tolerance(2e-8, 1e-4))


def test_york_reduces_to_simpler_fits(xp):
    rng = np.random.default_rng(0)
    x, y = np.linspace(0, 5, 24) * np.array([[1], [-40]]) + rng.normal(size=(2, 24))
    rtol = xp.tolerance(1e-8, 1e-3)
    only_y = xp(lx.fit, lx.York(), x, y, 0.0, 2.0).check().params
    ordinary = lx.fit(lx.Polynomial(1), x, y, weights=0.25, absolute_weights=True).params
    assert_allclose([only_y.intercept, only_y.slope], ordinary.coef, rtol=rtol)
    assert_allclose(only_y.cov, ordinary.cov, rtol=rtol)
    only_x = xp(lx.fit, lx.York(), x, y, 1.0, 0.0).check().params
    assert_allclose(1 / only_x.slope, lx.fit(lx.Polynomial(1), y, x).params.coef[1], rtol=rtol)

    both, orthogonal = (
        xp(lx.fit, lx.York(), x, y, 0.5, 0.5).check(),
        lx.fit(lx.Line(), np.column_stack([x, y])),
    )
    assert_allclose(both.params.slope, np.divide(*orthogonal.params.direction[::-1]), rtol=rtol)
    residuals = xp(type(both.params).residuals, both.params, x, y, 0.5, 0.5)
    assert_allclose([both.rss, residuals @ residuals], 4 * orthogonal.rss, rtol=rtol)


def test_york_statuses(xp):
    x, y = np.tile([0.0, 1, 0, 1], (7, 1)), np.tile([0.0, 0, 9, 9], (7, 1))
    sigma_x, sigma_y = np.ones((2, 7, 4))
    sigma_x[0, 0], sigma_y[1, 0], sigma_x[2, 0], sigma_y[2, 0] = -1, np.nan, 0, 0
    x[3], y[5], y[6] = 1, 4, [0, 1e-3, 0, 1e-3]
    fitted = xp(lx.fit, lx.York(), x, y, sigma_x, sigma_y)
    assert_array_equal(
        fitted.status, [Status.INVALID_WEIGHTS] * 3 + [Status.DEGENERATE, Status.NO_SOLUTION, 0, 0]
    )
    assert_allclose(fitted.params.slope, [np.nan] * 5 + [0, 1e-3], atol=10 * xp.eps)


def arc(angle, rows=24, noise=0.0, seed=0):
    """On the unit circle about the origin."""
    rng = np.random.default_rng(seed)
    turns = np.linspace(0.4, 0.4 + angle, rows, endpoint=False)
    return np.column_stack([np.cos(turns), np.sin(turns)]) + noise * rng.normal(size=(rows, 2))


def test_the_circle_of_gander_golub_and_strebel(xp, public_data):
    points = np.loadtxt(public_data / "eiv/ggs_circle.csv", delimiter=",", skiprows=1)
    known = json.loads((public_data / "eiv/reference.json").read_text())["ggs_circle"]["geometric"]
    params = xp(lx.fit, lx.Circle(), points).check().params
    assert_allclose(
        [*params.center, params.radius],
        [*known["center"], known["radius"]],
        atol=xp.tolerance(5e-5, 2e-3),
    )


@pytest.mark.parametrize("angle", [2 * np.pi, 1, 0.1])
def test_noisy_arcs(xp, angle):
    points = np.stack(
        [arc(angle, noise=0.02 * min(angle, 1) ** 2, seed=seed) for seed in range(10)]
    )
    fitted = xp(lx.fit, lx.Circle(), points).check()
    for its_points, rss in zip(points, fitted.rss, strict=True):
        least = least_rss(
            lambda p, q=its_points: np.linalg.norm(q - p[:2], axis=1) - p[2], [0, 0, 1]
        )
        assert_allclose(rss, least, rtol=xp.tolerance(1e-8, 1e-3))
    distances = (
        np.linalg.norm(points - fitted.params.center[:, None], axis=2)
        - fitted.params.radius[:, None]
    )
    assert_allclose(
        xp(type(fitted.params).residuals, fitted.params, points), distances, atol=20 * xp.eps
    )


@pytest.mark.float64
@pytest.mark.parametrize(
    ("angle", "center", "radius", "atol"),
    [
        (1e-4, [0, 0], 1, 1e-6),
        (1, [4.4e5, 5.2e6], 0.2, 1e-7),
        (3, [0, 0], 1e200, 1e187),
        (3, [0, 0], 1e-200, 1e-213),
    ],
)
def test_short_arcs_and_far_or_extreme_circles(xp, angle, center, radius, atol):
    params = xp(lx.fit, lx.Circle(), center + radius * arc(angle)).check().params
    assert_allclose([*params.center, params.radius], [*center, radius], atol=atol, rtol=0)


def test_points_that_define_no_circle(xp):
    t = np.linspace(0, 7, 24)[:, None]
    zigzag = np.tile([[-2.0, -0.01], [-1, 0.01], [1, -0.01], [2, 0.01]], (6, 1))
    points = np.stack(
        [
            t * [0.3, 0.7],
            t * [0.3, 0.7] + 1e4,
            t * [0, 0] + 0.1,
            np.tile(arc(1, 2), (12, 1)),
            zigzag,
        ]
    )
    fitted = xp(lx.fit, lx.Circle(), points)
    assert_array_equal(fitted.status, Status.DEGENERATE)
    assert np.isnan([*fitted.params.center.T, fitted.params.radius, fitted.rss]).all()
    assert (
        xp(lx.fit, lx.Sphere(), np.column_stack([arc(5), np.ones(24)])).status == Status.DEGENERATE
    )


def test_a_point_at_the_very_centre(xp):
    points = np.array([[1.0, 0], [-1, 0], [0, 1], [0, -1], [0, 0]])
    assert xp(lx.fit, lx.Circle(), points).check().rss < 0.7


@pytest.mark.parametrize("dimensions", [3, 5])
def test_spheres(xp, dimensions):
    rng = np.random.default_rng(0)
    directions = np.abs(rng.normal(size=(60, dimensions)))
    points = 3 + directions / np.linalg.norm(directions, axis=1, keepdims=True) * rng.normal(
        2, 0.01, (60, 1)
    )
    weights = rng.uniform(1, 4, 60)
    fitted = xp(lx.fit, lx.Sphere(), points, weights=weights).check()
    least = least_rss(
        lambda p: weights**0.5 * (np.linalg.norm(points - p[1:], axis=1) - p[0]),
        [2] + [3] * dimensions,
    )
    assert_allclose(fitted.rss, least, rtol=xp.tolerance(1e-9, 1e-3))
    assert_allclose(fitted.params.center, 3, atol=0.1)


@pytest.mark.parametrize(
    "model", [lx.Exponential(), lx.Exponential(log=True), lx.York(), lx.Circle()], ids=repr
)
def test_in_ransac(xp, model):
    x, noise = np.linspace(0, 2, 60), np.random.default_rng(0).uniform(-0.01, 0.01, 60)
    error = noise + np.where(np.arange(60) % 3, 0, 0.5 + 40 * np.abs(noise))
    data = {
        lx.Exponential: (x, 2 * np.exp(-0.5 * x) + error),
        lx.York: (x, 1 + x + error, 0.5, 0.5),
        lx.Circle: (arc(4, 60) * (1 + error[:, None]),),
    }[type(model)]
    found = xp(lx.ransac, model, *data, threshold=0.04).check()
    assert_array_equal(found.inliers, np.arange(60) % 3 > 0)
    assert_allclose(
        found.rss, xp(lx.fit, model, *data, where=found.inliers).rss, rtol=xp.tolerance(1e-9, 1e-3)
    )


def test_a_tree_trunk(xp, public_data):
    points = np.load(public_data / "scans/trunk_slice.npz")["points"][:, :2]
    found = xp(lx.ransac, lx.Circle(), points, threshold=0.01).check()
    assert_allclose(
        [*found.params.center, found.params.radius], [101.451, 152.021, 0.144], atol=1e-3
    )
    assert_allclose(found.n_inliers, 975, rtol=0.02)


def test_diffusion_tensors_in_one_call(xp, public_data):
    scan = np.load(public_data / "many/dwi_small_64D.npz")
    signal, b, (x, y, z) = (
        scan["signal"].astype(float),
        scan["bvals"],
        np.nan_to_num(scan["bvecs"]).T,
    )
    design = np.column_stack([*(-b * [x * x, y * y, z * z, x * y, x * z, y * z]), np.ones_like(b)])
    with np.errstate(divide="ignore"):
        solved = xp(lx.lstsq, design[None, None, None], np.log(signal), weights=signal**2).check()
    assert_allclose(np.median(solved.x[..., :3].mean(axis=-1)), 7.246e-4, rtol=1e-4)


def test_symmetric_data_does_not_stop_at_a_saddle(xp):
    turns = np.arange(12)[:, None] * 2 * np.pi / np.array([3, 4, 6, 12])[:, None, None]
    rings = np.concatenate([np.cos(turns), np.sin(turns)], axis=2)
    wheels = np.concatenate([rings, 0.3 * rings[:, :, ::-1]], axis=1)
    fitted = xp(lx.fit, lx.Circle(), wheels).check()
    for points, center, radius, rss in zip(
        wheels, fitted.params.center, fitted.params.radius, fitted.rss, strict=True
    ):
        least = least_rss(
            lambda p, q=points: np.linalg.norm(q - p[:2], axis=1) - p[2],
            np.append(center + np.array([0.01, 0.02]), radius),
        )
        assert rss <= least * (1 + xp.tolerance(1e-6, 2e-3))


@pytest.mark.parametrize("dimensions", [2, 3])
def test_no_sphere_is_worse_than_a_plane(xp, dimensions):
    points = np.random.default_rng(0).normal(size=(20, 15, dimensions))
    points = points / np.linalg.norm(points, axis=2, keepdims=True) * [4, 1, 3][:dimensions]
    points = np.concatenate([points, -points], axis=1)
    fitted, flat = xp(lx.fit, lx.Sphere(), points), lx.fit(lx.Plane(), points)
    assert not (fitted.rss > flat.rss * (1 + 100 * xp.eps)).any()
    assert np.isin(fitted.status, [Status.OK, Status.DEGENERATE]).all()
