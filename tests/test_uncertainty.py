"""`cov` and `stderr`."""

import numpy as np
import pytest
import scipy.optimize
import scipy.stats
import statsmodels.api as sm
from numpy.testing import assert_allclose

import lsq_xp as lx
from lsq_xp import Status

from .support.reference import exact_lstsq, noisy_system, read_nist


def errors_of(xp, params):
    cov, stderr = xp(lambda params: (params.cov, params.stderr), params)
    assert_allclose(stderr**2, np.linalg.diagonal(cov), rtol=10 * xp.eps)
    return cov


def test_a_line_through_four_points(xp):
    x, y = np.arange(4.0), np.array([0.0, 1, 1, 3])
    scaled = xp(lx.fit, lx.Polynomial(1), x, y).params
    assert_allclose(scaled.coef, [-0.1, 0.9], rtol=50 * xp.eps)
    assert_allclose(errors_of(xp, scaled), [[0.245, -0.105], [-0.105, 0.07]], rtol=50 * xp.eps)
    absolute = xp(lx.fit, lx.Linear(), x[:, None], y, absolute_weights=True).params
    assert_allclose(errors_of(xp, absolute), [[0.7, -0.3], [-0.3, 0.2]], rtol=50 * xp.eps)


def test_errors_of_tiny_and_huge_values(xp):
    x, y = np.arange(4.0), np.array([0.0, 1, 1, 3])
    for unit in xp.tolerance(1e200, 1e25), xp.tolerance(1e-200, 1e-25):
        stderr = xp(lx.fit, lx.Polynomial(1), x, y * unit).check().params.stderr
        assert_allclose(stderr / unit, np.sqrt([0.245, 0.07]), rtol=50 * xp.eps)


def test_no_covariance_without_rank_or_spare_rows(xp):
    x, y = np.array([[0.0, 0, 1, 1], [0, 1, 2, 3]]), np.array([0.0, 1, 1, 3])
    where = np.array([[True] * 4, [True] * 3 + [False]])
    fitted = xp(lx.fit, lx.Polynomial(2), x, y, where=where)
    assert fitted.status.tolist() == [Status.RANK_DEFICIENT, Status.OK]
    assert np.isnan(fitted.params.cov).all()
    absolute = xp(lx.fit, lx.Polynomial(2), x, y, where=where, absolute_weights=True).params
    assert np.isfinite(absolute.stderr).all(axis=1).tolist() == [False, True]


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("rows", "columns"), [(24, 2), (3000, 2), (80, 20)])
def test_statsmodels_agrees_on_weighted_data_with_gaps(xp, intercept, rows, columns):
    rng = np.random.default_rng(0)
    X, y = noisy_system(rows=rows, columns=columns, batch=(3,))
    X, weights = X + 2, rng.uniform(0.1, 50, y.shape)
    y[rng.random(y.shape) < 0.15] = np.nan
    params = (
        xp(lx.fit, lx.Linear(intercept), X, y, weights=weights, nan_policy="omit").check().params
    )
    for its_X, its_y, its_weights, cov in zip(X, y, weights, errors_of(xp, params), strict=True):
        design = sm.add_constant(its_X) if intercept else its_X
        expected = sm.WLS(its_y, design, its_weights, missing="drop").fit().cov_params()
        assert_allclose(cov, expected, atol=xp.tolerance(1e-10, 1e-3) * expected.max())


@pytest.mark.float64
@pytest.mark.parametrize("kind", ["nearly dependent", "stiff", "extreme"])
def test_problems_that_take_the_careful_way(xp, kind):
    X, y = noisy_system(columns=2)
    weights = np.ones(24)
    if kind == "nearly dependent":
        X[:, 1] = X[:, 0] + 1e-9 * X[:, 1]
    elif kind == "stiff":
        weights = np.where(np.arange(24) == 7, 1e18, 1e-18)
    unit = 1e200 if kind == "extreme" else 1
    params = (
        xp(lx.fit, lx.Linear(), X * unit, y, weights=weights, absolute_weights=True).check().params
    )
    design = np.column_stack([np.ones(24), X])
    influence = np.array([exact_lstsq(design, row, weights) for row in np.eye(24)])
    assert_allclose(params.stderr * [1, unit, unit], (1 / weights @ influence**2) ** 0.5, rtol=1e-6)


@pytest.mark.float64
@pytest.mark.parametrize(
    "name",
    [
        "Filip",
        "Longley",
        "NoInt1",
        "NoInt2",
        "Norris",
        "Pontius",
        *(f"Wampler{k}" for k in range(1, 6)),
    ],
)
def test_nist(xp, public_data, name):
    design, y, certified, errors = read_nist(public_data, name)
    if name == "Longley" or name.startswith("NoInt"):
        intercept = name == "Longley"
        params = xp(lx.fit, lx.Linear(intercept), design[:, intercept:], y).check().params
    else:
        params = xp(lx.fit, lx.Polynomial(len(certified) - 1), design[:, 1], y).check().params
    assert_allclose(params.stderr, errors, rtol=1e-7, atol=0 if errors.any() else xp.eps * y.max())


def test_exponential_agrees_with_curve_fit(xp):
    rng = np.random.default_rng(0)
    x, sigma = np.linspace(1, 4, 24), rng.uniform(0.02, 0.1, 24)
    y = 5 * np.exp(-0.7 * x) + sigma * rng.normal(size=24)
    for absolute in True, False:
        fitted = xp(lx.fit, lx.Exponential(), x, y, weights=sigma**-2, absolute_weights=absolute)
        _, cov = scipy.optimize.curve_fit(
            lambda x, a, k: a * np.exp(k * x),
            x,
            y,
            (5, -0.7),
            sigma,
            absolute,
            xtol=1e-14,
            ftol=1e-14,
        )
        assert_allclose(errors_of(xp, fitted.check().params), cov, rtol=xp.tolerance(1e-6, 1e-3))

    curve, line = (
        xp(lx.fit, lx.Exponential(log=True), x, y).params,
        lx.fit(lx.Polynomial(1), x, np.log(y)).params,
    )
    lever = np.array([curve.amplitude, 1])
    assert_allclose(errors_of(xp, curve), line.cov * lever * lever[:, None], rtol=200 * xp.eps)


@pytest.mark.parametrize("name", ["linear", "polynomial", "exponential", "log", "york"])
def test_intervals_cover_the_truth(name):
    rng = np.random.default_rng(0)
    x, noise = np.linspace(0, 2, 12), 0.02 * rng.normal(size=(2, 10_000, 12))
    weights = np.linspace(1, 9, 12)
    error, options = noise[0] / weights**0.5, {"weights": weights}
    model, data, truth = {
        "linear": (lx.Linear(), (x[:, None], 1 + 2 * x + error), {"intercept": 1, "coef": 2}),
        "polynomial": (lx.Polynomial(2), (x, 1 + 2 * x - x**2 + error), {"coef": [1, 2, -1]}),
        "exponential": (
            lx.Exponential(),
            (x, 3 * np.exp(-x) + error),
            {"amplitude": 3, "rate": -1},
        ),
        "log": (lx.Exponential(log=True), (x, 3 * np.exp(error - x)), {"amplitude": 3, "rate": -1}),
        "york": (
            lx.York(),
            (x + noise[1], 1 + 2 * x + error, 0.02, 0.02 / weights**0.5),
            {"intercept": 1, "slope": 2},
        ),
    }[name]
    with lx.options(fuse="never"):
        params = lx.fit(model, *data, **({} if name == "york" else options)).check().params
    misses = np.column_stack([getattr(params, key) - value for key, value in truth.items()])
    dof = np.inf if name == "york" else 12 - misses.shape[1]
    covered = np.abs(misses) < scipy.stats.t.ppf(0.975, dof) * params.stderr
    assert_allclose(covered.mean(axis=0), 0.95, atol=0.01)
