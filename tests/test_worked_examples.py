"""Small classroom problems, whose answers are known to ten digits."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lsq_xp as lx

from .support.classroom import curve_data, lesson_data

pytestmark = pytest.mark.everywhere
LAUCHLI = np.vstack([np.ones(3), 1e-10 * np.eye(3)])
HALF = 0.7071067812


@pytest.fixture(scope="module")
def lesson():
    return SimpleNamespace(**lesson_data())


def assert_digits(xp, found, printed, single=2e-5):
    assert_allclose(found, printed, rtol=xp.tolerance(1e-9, single))


def both_ways(xp, x, y, degree):
    """Coefficients, highest power first, and the rss: by `lstsq` and by `fit`."""
    direct, fitted = (
        xp(lx.lstsq, np.vander(x, degree + 1), y),
        xp(lx.fit, lx.Polynomial(degree), x, y),
    )
    return [(direct.check().x, direct.rss), (fitted.check().params.coef[::-1], fitted.rss)]


def test_line(xp, lesson):
    for coef, rss in both_ways(xp, *lesson.line, 1):
        assert_digits(xp, [*coef, rss], [2.989420612, -2.986720095, 1000.643001])


def test_least_squares_misses_a_vertical_line(xp, lesson):
    for coef, _ in both_ways(xp, *lesson.vertical, 1):
        assert_digits(xp, coef, [29.75660996, 19.74053351])


def test_total_least_squares_finds_it(xp, lesson):
    points = np.column_stack(lesson.vertical)
    fitted = xp(lx.fit, lx.Plane(), points).check()
    (a, b), c = fitted.params.normal, fitted.params.offset
    assert_digits(xp, [a, b, c], [0.9999999490, -0.0003192348523, -0.9842938203])
    assert_digits(xp, [-a / b, -c / b], [3132.489895, -3083.290603])
    assert_digits(xp, fitted.params.centroid, [1.000095996, 49.5])
    assert_digits(xp, fitted.rss, 0.8854261461)
    ends = np.array([points[:, 0].min(), points[:, 0].max()])
    assert_digits(
        xp, [*ends, *(-(a * ends + c) / b)], [0.7637135892, 1.227310511, -690.9655024, 761.2471699]
    )

    centred = points - points.mean(axis=0)
    direct = xp(lx.tls, centred[:, :1], centred[:, 1]).check()
    assert_digits(xp, [*direct.x, direct.rss], [3132.489895, 0.8854261461])
    along = centred @ xp(lx.fit, lx.Line(), points).params.direction
    assert_digits(xp, along @ along, 83325.00849)


def test_parabola(xp, lesson):
    for coef, rss in both_ways(xp, *lesson.parabola, 2):
        assert_digits(xp, [*coef, rss], [0.4996270100, 1.993966358, 5.089187826, 47628.69504])


def test_one_outlier_drags_least_squares_but_not_ransac(xp, lesson):
    for coef, _ in both_ways(xp, *lesson.outlier, 1):
        assert_digits(xp, coef, [32 / 11, 54 / 11])
    robust = xp(lx.ransac, lx.Polynomial(1), *lesson.outlier, threshold=1.0).check()
    assert_digits(xp, robust.params.coef, [2, 4])


def test_half_outliers(xp, lesson):
    x, y = lesson.cluttered
    everything = xp(lx.fit, lx.Linear(), x[:, None], y).params
    assert_digits(xp, [*everything.coef, everything.intercept], [1.613908947, 3.946718487])
    true_ones = xp(lx.fit, lx.Linear(), x[:, None], y, where=np.arange(200) < 100).params
    assert_digits(xp, [*true_ones.coef, true_ones.intercept], [2.973269026, -2.755249748])
    robust = xp(lx.ransac, lx.Linear(), x[:, None], y, threshold=3.0).check().params
    assert_allclose(robust.predict([[0.0], [9.9]]), [-3, 26.7], atol=1)


@pytest.mark.parametrize("method", ["auto", "householder", "cgs", "mgs", "cgs2", "cholqr2"])
def test_three_by_two_qr(xp, method):
    q, r = xp(lx.qr, np.array([[1.0, -4], [2, 3], [2, 2]]), method=method)
    assert_allclose(q, [[1 / 3, -14 / 15], [2 / 3, 1 / 3], [2 / 3, 2 / 15]], atol=4 * xp.eps)
    assert_allclose(r, [[3, 2], [0, 5]], atol=16 * xp.eps)


def lauchli_factors(xp, method):
    q, r = (factor.astype(float) for factor in xp(lx.qr, LAUCHLI, method=method))
    assert_allclose(q @ r, LAUCHLI, rtol=8 * xp.eps, atol=8e-10 * xp.eps)
    assert_digits(xp, r[0], [1, 1, 1])
    assert_digits(xp, r[1, 1], 1.414213562e-10)
    return q, r, q.T @ q - np.eye(3)


def test_classical_gram_schmidt_loses_all_orthogonality(xp):
    q, r, error = lauchli_factors(xp, "cgs")
    assert_digits(xp, [np.linalg.norm(error, 2), np.linalg.norm(error)], [0.5, HALF])
    assert_digits(xp, error[[0, 0, 1], [1, 2, 2]], [-HALF * 1e-10, -HALF * 1e-10, 0.5])
    assert_digits(xp, q.T, [[1, 1e-10, 0, 0], [0, -HALF, HALF, 0], [0, -HALF, 0, HALF]])
    assert_digits(xp, r[1:, 2], [0, 1.414213562e-10])


def test_modified_gram_schmidt_loses_a_little(xp):
    q, r, error = lauchli_factors(xp, "mgs")
    # The rounding of Q itself adds to the loss.
    assert_allclose(np.linalg.norm(error, 2), 8.165e-11, rtol=1e-4, atol=2 * xp.eps)
    assert_allclose(np.linalg.norm(error), 1.154700538e-10, rtol=1e-4, atol=2 * xp.eps)
    assert_digits(xp, error[0, 1:], [-7.071067812e-11, -4.082482905e-11])
    assert_digits(xp, q[:, 2], [0, -0.4082482905, -0.4082482905, 0.8164965809])
    assert_digits(xp, r[1:, 2], [7.071067812e-11, 1.224744871e-10])


@pytest.mark.parametrize("method", ["auto", "householder", "cholqr2"])
def test_stable_methods_lose_none(xp, method):
    assert np.linalg.norm(lauchli_factors(xp, method)[2], 2) < 4 * xp.eps


def test_least_squares_on_the_lauchli_matrix(xp):
    assert_digits(xp, xp(lx.lstsq, LAUCHLI, LAUCHLI @ np.ones(3)).x, [1, 1, 1])


@pytest.mark.parametrize(
    ("name", "coef", "rss"),
    [
        ("linear", [1.50252288, 1.000852598], 1.19820532),
        ("linear", [1.514759711, 0.9884826534, 0.001385304144], 1.18495591),
        ("parabolic", [-33.86829682, 35.73556382], 111074.2326),
        ("parabolic", [1.557556889, -0.07565576892, 4.010481408], 29.16262357),
        ("exponential", [-7176.260931, 4198.027591], 2.738540729e10),
        ("exponential", [6711.009293, -9840.309709, 1572.146701], 1.032095298e10),
        ("sinusoidal", [2.088059971, -0.1323007595], 22.99334162),
        ("sinusoidal", [1.986086104, -0.02921761114, -0.01154423264], 22.0732387),
        ("random", [1.50252288, 0.0008525975107], 1.19820532),
        ("random", [1.514759711, -0.0115173466, 0.001385304144], 1.18495591),
        ("diabetes", [152.1334842, 949.4352604], 1719581.811),
        ("diabetes", [151.4721783, 941.1473555, 292.2971878], 1719248.348),
    ],
)
def test_curves(xp, name, coef, rss):
    for found, its_rss in both_ways(xp, *curve_data(name), len(coef) - 1):
        assert_digits(xp, [*found[::-1], its_rss], [*coef, rss], single=1e-3)


@pytest.mark.parametrize(
    ("name", "log_coef", "log_rss", "least_rss"),
    [
        ("linear", [0.6870524346, 0.2025744851], 112.5532415, 51.78832782),
        ("parabolic", [1.048019908, 0.5896290144], 2147248.372, 41800.20162),
        ("exponential", [1.50252288, 1.000852598], 562443946, 367912380.6),
        ("sinusoidal", [0.7684271824, -0.1096353095], 26.16185405, 24.30156032),
        ("random", [0.4051125683, 0.0005207326216], 1.199514208, 1.198200679),
        ("diabetes", [4.881322924, 6.396515956], 1841937.706, 1745270.341),
    ],
)
def test_exponential_curves(xp, name, log_coef, log_rss, least_rss):
    x, y = curve_data(name)
    params = xp(lx.fit, lx.Exponential(log=True), x, y).check().params
    found = [np.log(params.amplitude), params.rate, np.sum((y - params.predict(x)) ** 2)]
    assert_digits(xp, found, [*log_coef, log_rss], single=1e-4)
    assert_digits(xp, xp(lx.fit, lx.Exponential(), x, y).check().rss, least_rss)
