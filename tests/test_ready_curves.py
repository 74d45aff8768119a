"""The curves of `lsq_xp.curves`, which need no start."""

import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose, assert_array_equal

import lsq_xp as lx
from lsq_xp import Status

from .support import curves
from .support.curves import FORMULAS, READY, random_cases

X = np.linspace(0, 10, 40)
NOISE = 0.01 * np.random.default_rng(0).normal(size=40)
EXAMPLES = {
    "Gaussian": [-2, 4, 0.7, 1],
    "Lorentzian": [2, 6, 0.5, -1],
    "Logistic": [3, 1, 4, 2],
    "Decay": [3, 2, 1],
    "Decay(2)": [3, 0.5, 2, 3, 1],
    "Sinusoid": [2, 0.7, -2, 1],
    "PowerLaw": [0.1, 1.5],
}


@pytest.mark.parametrize("name", READY)
def test_random_cases_reach_the_true_rss(name):
    data, _, true_rss = random_cases(name, 1000)
    fitted = lx.fit(READY[name], *data)
    assert np.mean(fitted.rss <= true_rss) >= 0.99
    assert not np.any(fitted.ok & (fitted.rss > true_rss))
    for positive in READY[name].positive:
        assert (getattr(fitted.params, positive) > 0).all()


@pytest.mark.parametrize("name", EXAMPLES)
def test_values_and_errors_are_those_of_curve_fit(name):
    x, y = X + 1, FORMULAS[name](X + 1, *EXAMPLES[name]) + NOISE
    values, cov = scipy.optimize.curve_fit(
        FORMULAS[name], x, y, EXAMPLES[name], xtol=1e-14, ftol=1e-14
    )
    params = lx.fit(READY[name], x, y[None].repeat(3, 0)).check().params
    assert_allclose(params.values[0], values, rtol=1e-6)
    units = np.sqrt(np.outer(np.diag(cov), np.diag(cov)))
    assert_allclose(params.cov[0] / units, cov / units, atol=1e-4)


@pytest.mark.parametrize("name", ["Gaussian", "Sinusoid"])
def test_on_every_backend(xp, name):
    y = FORMULAS[name](X, *EXAMPLES[name]) + NOISE
    params = xp(lx.fit, READY[name], X, y).check().params
    assert_allclose(xp(lambda params: params.values, params), EXAMPLES[name], atol=0.02)


@pytest.mark.everywhere
def test_a_search_within_bounds(xp):
    y = FORMULAS["Logistic"](X, *EXAMPLES["Logistic"]) + NOISE
    bounds = {"right": (1.1, None), "slope": (0.2, 5)}
    params = xp(lx.fit, READY["Logistic"], X, y, bounds=bounds).check().params
    limits = [-9, 1.1, -9, 0.2], [9, 9, 9, 5]
    best, _ = scipy.optimize.curve_fit(FORMULAS["Logistic"], X, y, [3, 2, 4, 2], bounds=limits)
    assert_allclose(params.values, best, rtol=1e-3)


def test_the_best_known_fits_of_public_data(public_data):
    shares = curves.shares_at_the_best_known(public_data)
    assert shares["dose response"] >= 0.98
    assert min(shares["qPCR"], shares["centred stars"]) >= 0.995


def test_the_poisson_fits_of_stars(public_data):
    stars = curves.load(public_data, "spitzer_stars")
    known = np.isfinite(stars["poisson_deviance"])
    fitted = lx.fit(READY["Spot"], *stars["x"], stars["y"][known], loss="poisson")
    assert np.mean(fitted.rss <= stars["poisson_deviance"][known] * (1 + 1e-6)) >= 0.995


@pytest.mark.parametrize("name", ["Gaussian", "Decay", "Sinusoid"])
def test_unix_seconds(xp, name):
    """Even a device without float64 keeps integers of 32 bits."""
    x, origin = np.arange(40, dtype=np.int32), 1_750_000_000
    y = FORMULAS[name](x / 4, *EXAMPLES[name]) + NOISE
    params = xp(lx.fit, READY[name], x + origin, y).check().params
    expected = lx.fit(READY[name], x, y).params.predict(x)
    found = xp(type(params).predict, params, x + origin)
    assert_allclose(found, expected, atol=xp.tolerance(1e-6, 1e-3))


def test_bounds_may_turn_a_slope_round():
    y, logistic = FORMULAS["Logistic"](X, *EXAMPLES["Logistic"]), READY["Logistic"]
    assert_allclose(
        lx.fit(logistic, X, y, bounds={"slope": (None, 0)}).params.values, [1, 3, 4, -2]
    )
    bounds = {"slope": (-9, 9), "left": (0, [2, 9])}
    assert_allclose(lx.fit(logistic, X, y, bounds=bounds).params.slope, [-2, 2])


@pytest.mark.parametrize("bounds", [(None, 0), (-100, 100)])
def test_bounds_may_turn_a_decay_into_growth(bounds):
    y = FORMULAS["Decay"](X, 2, -3, 1)
    params = lx.fit(READY["Decay"], X, y, bounds={"tau": bounds}).check().params
    assert_allclose(params.values, [2, -3, 1])


@pytest.mark.parametrize(
    "options", [{"fixed": {"amplitude": -2}}, {"bounds": {"amplitude": (None, 0)}}]
)
def test_a_wave_whose_amplitude_must_be_negative(options):
    y = FORMULAS["Sinusoid"](X, -2, 0.7, 1, 3)
    params = lx.fit(READY["Sinusoid"], X, y, **options).check().params
    assert_allclose(params.values, [-2, 0.7, 1, 3])


@pytest.mark.parametrize(
    ("name", "x", "values"),
    [
        ("Logistic", np.logspace(-3, 3, 40), [0, 1, 0.1, 50]),
        ("Lorentzian", np.logspace(-3, 3, 40), [1, 0.01, 0.004, 0]),
        ("Gaussian", np.r_[X[1:], 1e5], [2, 4, 0.5, 1]),
    ],
)
def test_a_feature_where_the_rows_crowd(name, x, values):
    fitted = lx.fit(READY[name], x, FORMULAS[name](x, *values) + NOISE).check()
    assert fitted.rss <= NOISE @ NOISE


def test_a_descent_that_runs_out_of_range_is_not_ok():
    x = np.logspace(-9, -8, 40)
    y = (x / x[-1]) ** np.linspace(2.3, 2.6, 30)[:, None] + 5 * NOISE
    exact = lx.fit(READY["PowerLaw"], x, y).params
    single = lx.fit(READY["PowerLaw"], x.astype("f"), y.astype("f"))
    errors = np.abs(single.params.exponent - exact.exponent) / exact.stderr[:, 1]
    assert (errors[single.ok] < 0.2).all()


def test_parameters_that_describe_the_curve_at_zero_can_be_held():
    x, wave, decay = X + 5, READY["Sinusoid"], READY["Decay"]
    y = FORMULAS["Sinusoid"](x, 2, 0.7, -2, 1)
    assert_allclose(lx.fit(wave, x, y, fixed={"phase": -2}).params.values, [2, 0.7, -2, 1])
    turned = lx.fit(wave, x, y, bounds={"phase": (0, 2)}).params
    assert_allclose(turned.values, [-2, 0.7, np.pi - 2, 1])
    assert_allclose(lx.fit(wave, x, y, start=[1, 0.69, -1.5, 0]).params.values, [2, 0.7, -2, 1])
    params = lx.fit(decay, x, curves.decay(x, 30, 2, 1), fixed={"amplitude": 30}).params
    assert_allclose([params.values, params.stderr], [[30, 2, 1], [0, 0, 0]], atol=1e-12)


def test_the_shortest_tau_comes_first_if_it_may():
    y, two = FORMULAS["Decay(2)"](X, *EXAMPLES["Decay(2)"]) + NOISE, READY["Decay(2)"]
    plain = lx.fit(two, X, y).params
    swapped = lx.fit(two, X, y, start={"tau1": 4, "tau2": 0.4}).params
    assert_allclose([swapped.values, swapped.stderr], [plain.values, plain.stderr], rtol=1e-5)
    assert_allclose(lx.fit(two, X, y, fixed={"tau2": 0.5}).params.tau1, 3, rtol=0.05)


def test_a_fast_wave_in_a_long_series():
    x = np.arange(20_000.0)
    y = FORMULAS["Sinusoid"](x, 1, 0.4321, 1, 0) + np.random.default_rng(0).normal(size=len(x))
    assert_allclose(lx.fit(READY["Sinusoid"], x, y).check().params.frequency, 0.4321, atol=1e-5)


def waves(x, frequency, phases=(0, 6.28), noise=0.2):
    """x, y and the rss of the true curves."""
    rng = np.random.default_rng(1)
    errors, phase = rng.normal(0, noise, x.shape), rng.uniform(*phases, (len(x), 1))
    return x, FORMULAS["Sinusoid"](x, 1, frequency, phase, 0.5) + errors, np.sum(errors**2, axis=1)


def assert_reaches(x, y, true_rss, **options):
    fitted = lx.fit(READY["Sinusoid"], x, y, **options).check()
    assert (fitted.rss <= true_rss).all()
    return fitted.params


def runs(count, rows, apart=365.25):
    """Four of ten days each."""
    days = np.random.default_rng(0).uniform(0, 10, (count, 4, rows))
    return (days + apart * np.arange(4)[:, None]).reshape(count, -1)


@pytest.mark.parametrize("bounds", [{"frequency": (0.1, 5)}, {}])
@pytest.mark.parametrize(("count", "rows"), [(12, 8), (12, 15), (1, 270)])
def test_a_wave_in_runs_that_lie_far_apart(count, rows, bounds):
    assert_reaches(*waves(runs(count, rows), 2.3), bounds=bounds)


def test_a_wave_faster_than_the_mean_rate_of_nightly_rows():
    rng = np.random.default_rng(0)
    x = rng.choice(300, (20, 60)) + rng.normal(0, 0.03, (20, 60))
    assert_reaches(*waves(x, 2.3))


def test_runs_on_a_lattice_give_the_lowest_alias():
    x = np.tile((np.arange(15) / 2 + 365 * np.arange(4)[:, None]).ravel(), (8, 1))
    for bounds in {}, {"frequency": (0, 1e9)}:
        assert_allclose(assert_reaches(*waves(x, 0.8), bounds=bounds).frequency, 0.8, atol=0.01)


def test_a_search_of_too_many_frequencies_is_refused():
    x, y, _ = waves(runs(2, 15, apart=1e6), 2.3)
    fitted = lx.fit(READY["Sinusoid"], x, y, bounds={"frequency": (0.1, 5)})
    assert_array_equal(fitted.status, Status.NO_SOLUTION)


def test_a_wave_too_faint_for_a_preview():
    assert_reaches(*waves(np.arange(6000.0)[None], 0.3, noise=7))


def test_a_frequency_that_must_be_negative():
    x = np.random.default_rng(0).uniform(0, 10, (12, 60))
    for high in -0.1, 0.2:
        params = assert_reaches(*waves(x, 0.7), bounds={"frequency": (-3, high)})
        assert_allclose(params.frequency, -0.7, atol=0.02)


@pytest.mark.parametrize("origin", [0, 20, 2000])
@pytest.mark.parametrize(
    ("phases", "options"),
    [
        ((0, 6.28), {"bounds": {"phase": (0, 6.28), "amplitude": (0, None)}}),
        ((1, 1.5), {"bounds": {"phase": (1, 1.5), "amplitude": (0, None)}}),
        ((1, 1), {"fixed": {"phase": 1}, "start": {"frequency": 0.71}}),
    ],
)
def test_a_constrained_phase_far_from_zero(origin, phases, options):
    x = origin + np.random.default_rng(0).uniform(0, 10, (100, 60))
    phase = assert_reaches(*waves(x, 0.7, phases), **options).phase
    assert ((phases[0] <= phase) & (phase <= phases[1])).all()


@pytest.mark.parametrize("origin", [2000, 1.7e9])
def test_a_bound_of_zero_on_an_amplitude_holds_at_any_origin(origin):
    y, options = FORMULAS["Decay"](X, 3, 2, 1) + NOISE, {"bounds": {"amplitude": (0, None)}}
    near, far = (lx.fit(READY["Decay"], X + x, [y, -y], **options) for x in (0, origin))
    assert_array_equal(far.status, near.status)
    assert_allclose(far.params.values[0, 1:], near.params.values[0, 1:], rtol=1e-6)
    assert_array_equal(far.params.amplitude, [np.inf, 0])


def logistic(x, left, right, mid=5.0, slope=1.0):
    return left + (right - left) / (1 + np.exp(-slope * (x - mid)))


@pytest.mark.parametrize(
    ("curve", "name", "options"),
    [
        (READY["Gaussian"], "Gaussian", {}),
        (READY["Gaussian"], "Gaussian", {"bounds": {"offset": (0.1, 100_000.9)}}),
        (lx.Curve(logistic), "Logistic", {}),
    ],
)
def test_a_small_feature_on_a_high_level_in_float32(curve, name, options):
    x, y = X.astype("f"), (FORMULAS[name](X, *EXAMPLES[name]) + 5 * NOISE + 1e5).astype("f")
    single = lx.fit(curve, x, y, **options).check().params
    exact = lx.fit(curve, x.astype(float), y.astype(float), **options).params
    assert_allclose(single.values, exact.values, rtol=1e-7, atol=2e-3)
    assert_array_equal(np.isnan(single.stderr), np.isnan(exact.stderr))


def test_data_without_the_feature_is_flagged():
    for name, y in ("Gaussian", 1 + 0 * X), ("Logistic", 1.0 * (X > 4)), ("Decay", np.exp(X / 5)):
        assert not lx.fit(READY[name], X, np.tile(y, (3, 1))).ok.any(), name
    assert lx.fit(READY["PowerLaw"], X - 1, X).status == Status.NO_SOLUTION


def test_ransac_on_every_backend(xp):
    y = FORMULAS["Gaussian"](X, *EXAMPLES["Gaussian"]) + NOISE
    y[::5] += 3
    found = xp(lx.ransac, READY["Gaussian"], X, y, threshold=0.05, max_trials=64)
    assert_array_equal(found.inliers, np.arange(40) % 5 > 0)


def test_ransac_finds_a_sine_among_outliers():
    rng, ((x, y), truth, rss) = np.random.default_rng(1), random_cases("Sinusoid", 100, 100)
    wild, threshold = rng.random(y.shape) < 0.25, 0.35 * np.sqrt(rss)
    y += wild * rng.choice([-1, 1], y.shape) * rng.uniform(1, 6, y.shape) * truth[:, :1]
    found = lx.ransac(READY["Sinusoid"], x, y, threshold=threshold, max_trials=1000)
    is_right = np.sum(found.inliers & ~wild, axis=1) >= 0.97 * np.sum(~wild, axis=1)
    assert is_right[found.ok].all()
    assert is_right.mean() >= 0.98


def test_ransac_tells_aliases_apart():
    x, y, _ = waves(runs(6, 25), 2.3, noise=0.05)
    y[:, ::4] += np.random.default_rng(0).uniform(-6, 6, (6, 25))
    found = lx.ransac(READY["Sinusoid"], x, y, threshold=np.full(6, 0.15), max_trials=1000)
    assert_allclose(found.check().params.frequency, 2.3, atol=1e-4)


def test_ransac_finds_a_narrow_peak_among_wild_outliers():
    rng, x = np.random.default_rng(0), np.linspace(0, 10, 100)
    centers, wild = rng.uniform(2, 8, (50, 1)), rng.random((50, 100)) < 0.2
    y = FORMULAS["Gaussian"](x, 1, centers, 0.4, 0) + rng.uniform(-0.02, 0.02, wild.shape)
    y += wild * rng.choice([-1, 1], wild.shape) * np.exp(rng.uniform(0, 6, wild.shape))
    found = lx.ransac(READY["Gaussian"], x, y, threshold=0.05)
    assert_array_equal(found.inliers, ~wild)
    assert_allclose(found.check().params.center, centers[:, 0], atol=0.03)


def test_the_jitter_of_even_x_does_not_pick_the_mirror_image():
    x = np.arange(40) + np.random.default_rng(0).normal(0, 0.01, (100, 40))
    fitted = lx.fit(READY["Sinusoid"], *waves(x, 0.2)[:2]).check()
    assert_allclose(fitted.params.frequency, 0.2, atol=0.01)


def test_a_wave_beyond_the_mean_rate_is_found_or_flagged():
    x = np.random.default_rng(0).uniform(0, 20, (100, 20))
    near, far = (lx.fit(READY["Sinusoid"], *waves(x, f, noise=0.1)[:2]) for f in (2.3, 30))
    assert np.mean(near.ok & (abs(near.params.frequency - 2.3) < 0.02)) >= 0.95
    assert np.mean(far.status == Status.RANK_DEFICIENT) >= 0.9
