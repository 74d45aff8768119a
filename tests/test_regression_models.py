"""`Linear` and `Polynomial`."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lsq_xp as lx
from lsq_xp import Status

from .support.reference import exact_lstsq, noisy_system


def close(xp, found, expected):
    assert_allclose(found, expected, atol=xp.tolerance(1e-11, 1e-4), rtol=xp.tolerance(1e-11, 1e-4))


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("rows", "columns"), [(24, 2), (3000, 2), (80, 20)])
def test_linear(xp, intercept, rows, columns):
    X, y = noisy_system(rows=rows, columns=columns)
    X, y, weights = X + 3, y + 7, np.linspace(0.5, 4, rows)
    fitted = xp(lx.fit, lx.Linear(intercept), X, y, weights=weights).check()
    design = np.column_stack([X, np.full(rows, float(intercept))])
    expected = np.linalg.lstsq(design * weights[:, None] ** 0.5, y * weights**0.5)[0]
    params = fitted.params
    assert_allclose([*params.coef, params.intercept], expected, rtol=xp.tolerance(1e-11, 1e-3))
    residuals = xp(type(params).residuals, params, X, y)
    assert_allclose(residuals, y - design @ expected, atol=xp.tolerance(1e-11, 1e-3))
    assert_allclose(
        xp(type(params).predict, params, X), design @ expected, atol=xp.tolerance(1e-11, 1e-3)
    )
    assert_allclose(fitted.rss, weights @ residuals**2, rtol=xp.tolerance(1e-10, 1e-3))
    assert fitted.n_used == rows


def test_no_features_give_the_mean(xp):
    params = xp(lx.fit, lx.Linear(), np.ones((3, 0)), np.array([1.0, 2, 6])).check().params
    close(xp, xp(type(params).predict, params, np.ones((2, 0))), [3, 3])


@pytest.mark.parametrize("extra", [0, 18])
def test_one_quantity_on_two_scales_is_deficient(xp, extra):
    rng = np.random.default_rng(0)
    celsius, others = 20 + 0.01 * rng.normal(size=200), rng.normal(size=(200, extra))
    X = np.column_stack([celsius, celsius + 273.15, np.full(200, 0.1), others])
    fitted = xp(lx.fit, lx.Linear(), X, 600 * (celsius - 20))
    assert fitted.status == Status.RANK_DEFICIENT
    assert_allclose(fitted.params.coef[:3], [300, 300, 0], atol=xp.tolerance(1e-6, 1))


def test_each_series_has_gaps_of_its_own(xp):
    y = np.array([[0, 1, 2, 7], [1, 3, np.nan, 7], [np.nan] * 4, [np.nan, 1, np.inf, np.nan]])
    fitted = xp(lx.fit, lx.Polynomial(1), np.arange(4.0), y, nan_policy="omit")
    close(xp, fitted.params.coef, [[-0.8, 2.2], [1, 2], [np.nan] * 2, [np.nan] * 2])
    assert_array_equal(fitted.n_used, [4, 3, 0, 1])
    assert_array_equal(fitted.status, [0, 0, Status.TOO_FEW_POINTS, Status.TOO_FEW_POINTS])
    strict = xp(lx.fit, lx.Polynomial(1), np.arange(4.0), y)
    assert_array_equal(strict.status, [0] + [Status.NON_FINITE] * 3)
    assert np.isnan(strict.rss[1:]).all()


@pytest.mark.parametrize("as_list", [False, True])
def test_unix_seconds_even_without_float64(xp, as_list):
    t = np.arange(5)
    x = (1_700_000_077 + t).astype(np.int32)
    x = [float(each) for each in x] if as_list else x
    y = np.array([2.0 * t + 1, t**2])
    params = xp(lx.fit, lx.Polynomial(2), x, y).check().params
    close(xp, params.coef[:, 2], [0, 1])
    close(xp, xp(type(params).predict, params, x), y)
    close(xp, xp(type(params).predict, params, 1_700_000_077 + 6), [13, 36])
    close(xp, xp(type(params).residuals, params, x, y), 0)
    line = xp(lx.fit, lx.Polynomial(1), x, y[0]).params
    assert_allclose(line.coef, [1 - 2 * 1_700_000_077, 2], rtol=8 * xp.eps)
    backwards = xp(lx.fit, lx.Linear(), y[0][:, None], x).params
    assert_allclose([*backwards.coef, backwards.intercept], [0.5, 1_700_000_076.5], rtol=8 * xp.eps)


@pytest.mark.float64
@pytest.mark.parametrize("degree", [0, 3, 10, 17])
def test_raw_years(xp, degree):
    years = np.arange(1970.0, 2025)
    y = np.sin((years - 1990) / 9)
    params = xp(lx.fit, lx.Polynomial(degree), years, y).check().params
    reference = np.polynomial.Chebyshev.fit(years, y, degree)
    assert_allclose(
        xp(type(params).predict, params, years + 0.5), reference(years + 0.5), atol=1e-9
    )
    assert params.coef.shape == (degree + 1,)


@pytest.mark.float64
def test_relative_weights_over_many_decades(xp):
    x = np.geomspace(1e-4, 1e6, 40)
    y = (2 + 3 * x + 0.5 * x**2) * (1 + 0.01 * np.random.default_rng(0).normal(size=40))
    coef = xp(lx.fit, lx.Polynomial(2), x, y, weights=y**-2).check().params.coef
    assert_allclose(coef, exact_lstsq(x[:, None] ** np.arange(3), y, y**-2), rtol=1e-12)


def test_extreme_scales(xp):
    x, size = np.arange(6.0), xp.tolerance(1e200, 1e25)
    for scale in size, 1 / size:
        line = xp(lx.fit, lx.Polynomial(1), x * scale, (2 * x + 1) * scale, weights=scale).check()
        close(xp, line.params.coef / [scale, 1], [1, 2])
        close(xp, xp(lx.fit, lx.Linear(), x[:, None] * scale, x * scale).check().params.coef, [1])


def test_too_few_distinct_x(xp):
    x, y = np.array([[1.0, 1, 3, 3], [2, 2, 2, 2]]), np.array([0.0, 2, 5, 7])
    fitted = xp(lx.fit, lx.Polynomial(2), x, y)
    assert_array_equal(fitted.status, Status.RANK_DEFICIENT)
    close(xp, fitted.params.predict(x), [[1, 1, 6, 6], [3.5] * 4])
    close(xp, fitted.rss, [4, 29])
    close(xp, fitted.params.predict(100.0)[1], 3.5)


def test_no_rows_and_no_problems(xp):
    fitted = xp(lx.fit, lx.Polynomial(1), np.ones(0), np.ones((2, 0)), weights=np.ones(0))
    assert_array_equal(fitted.status, [Status.TOO_FEW_POINTS] * 2)
    assert xp(type(fitted.params).predict, fitted.params, np.ones(0)).shape == (2, 0)
    assert xp(lx.fit, lx.Polynomial(1), np.ones(5), np.ones((0, 5))).params.coef.shape == (0, 2)


def test_predictions_broadcast_with_the_batch():
    x, slopes = np.arange(5.0), np.arange(6.0).reshape(2, 3, 1)
    params = pickle.loads(pickle.dumps(lx.fit(lx.Polynomial(1), x, slopes * x))).params
    assert_allclose(params.predict(10), 10 * slopes[..., 0], atol=1e-13)
    assert_allclose(params.predict([1, 2]), slopes * [1, 2], atol=1e-13)
    assert params.predict(np.ones((4, 1, 3, 7))).shape == (4, 2, 3, 7)
    assert repr(params).startswith("PolynomialParams(coef=array(")
