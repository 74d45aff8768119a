"""Huber's and Tukey's losses."""

import json

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal

import lsq_xp as lx
from lsq_xp import Status
from lsq_xp._engine import Engine, Rows
from lsq_xp._kernels.quantiles import median
from lsq_xp._kernels.rows import total
from lsq_xp._solvers.robust import tuned, tuning

from .support.reference import assert_same_bits

both_losses = pytest.mark.parametrize("loss", ["huber", "tukey"])


def heavy_tails(rows=40, columns=2, batch=(), seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(*batch, rows, columns))
    return X, 1 + X.sum(axis=-1) + 0.1 * rng.standard_t(2, (*batch, rows))


def rlm(X, y, weights=1.0):
    root = np.sqrt(weights * np.ones_like(y))
    return sm.RLM(y * root, sm.add_constant(X) * root[:, None]).fit(500, 1e-14, conv="coefs")


@pytest.mark.parametrize("name", ["stackloss", "starsCYG", "phones"])
@pytest.mark.parametrize(("loss", "key"), [("huber", "rlm_huber"), ("tukey", "lmrob_mm")])
def test_the_classic_data_sets_in_any_order(public_data, name, loss, key):
    known = json.loads((public_data / "curves/robust_reference.json").read_text())[name]
    table = np.genfromtxt(public_data / f"robust/{name}.csv", delimiter=",", names=True)
    table = np.random.default_rng(0).permuted(np.tile(table, (50, 1)), axis=1)
    X = np.stack([table[column] for column in known["columns"][1:]], axis=-1)
    params = lx.fit(lx.Linear(), X, table[known["y"]], loss=loss).check().params
    for ours, its in ("values", "coef"), ("residual_std", "scale"), ("stderr", "stderr"):
        assert_allclose(getattr(params, ours) / known[key][its], 1, rtol=1e-7)


@pytest.mark.everywhere
def test_huber_is_statsmodels_on_weighted_data_with_gaps(xp):
    X, y = heavy_tails(batch=(2,))
    weights, y[0, 3] = np.linspace(0.5, 4, 40), np.nan
    found = xp(lx.fit, lx.Linear(), X, y, weights=weights, nan_policy="omit", loss="huber").check()
    for k, used in enumerate(np.isfinite(y)):
        expected, params = rlm(X[k, used], y[k, used], weights[used]), lx.take(found, k).params
        assert_allclose(params.values, expected.params, rtol=xp.tolerance(1e-9, 1e-4))
        assert_allclose(params.stderr, expected.bse, rtol=xp.tolerance(1e-9, 1e-3))
        objective = 2 * expected.scale**2 * expected.model.M.rho(expected.sresid).sum()
        assert_allclose(found.rss[k], objective, rtol=xp.tolerance(1e-9, 1e-3))
        assert (found.n_used[k], params.dof) == (used.sum(), expected.df_resid)


@pytest.mark.parametrize(("rows", "columns"), [(120, 20), (5000, 2)])
def test_wide_and_tall_fits(rows, columns):
    X, y = heavy_tails(rows, columns)
    huber, expected = lx.fit(lx.Linear(), X, y, loss="huber").check().params, rlm(X, y)
    assert_allclose([huber.values, huber.stderr], [expected.params, expected.bse], rtol=1e-8)
    X[:6] += 20
    tukey = lx.fit(lx.Linear(), X, y, loss="tukey").check().params
    assert (abs(tukey.values - 1) < 5 * tukey.stderr).all()
    assert (tukey.stderr < 2 * huber.stderr).all()


def test_a_wide_kernel_agrees_with_the_steps_to_which_it_leaves_hard_problems():
    X, y = heavy_tails(120, 20, (4,))
    X[1, :, 3], y[2], y[3, 0] = X[1, :, 2], X[2].sum(axis=1) + 5 * (np.arange(120) < 15), np.nan
    found = lx.fit(lx.Linear(), X, y, loss="huber")
    with lx.options(fuse="never"):
        expected = lx.fit(lx.Linear(), X, y, loss="huber")
    assert_array_equal(found.status, [0, Status.RANK_DEFICIENT, 0, Status.NON_FINITE])
    assert_allclose(found.params.values, expected.params.values, atol=1e-11)


def test_tukey_survives_leverage_points(xp):
    X, y = heavy_tails(batch=(4,))
    clean = lx.fit(lx.Linear(), X[:, 14:], y[:, 14:], loss="tukey").params
    X[:, :14] = 0.1 * X[:, :14] + 9
    found = xp(lx.fit, lx.Linear(), X, y, loss="tukey").check().params
    assert (abs(found.values - clean.values) < 2 * clean.stderr).all()


def test_tukey_fits_rare_categories_that_its_samples_miss():
    rng, coef = np.random.default_rng(0), np.arange(5.0, 45, 5)
    X = np.eye(8)[np.r_[np.zeros(179, int), np.repeat(np.arange(1, 8), 3)]]
    X[:, 0] = rng.normal(size=200)
    y = X @ coef + 0.1 * rng.normal(size=(5, 200))
    X[:30, 0] += 30
    assert abs(lx.fit(lx.Linear(), X, y, loss="tukey").check().params.coef - coef).max() < 0.3


def scene(name, rows=40):
    """A model, its clean data, and what describes a fit."""
    rng = np.random.default_rng(1)
    t, cloud = np.linspace(0.1, 5, rows), rng.normal(size=(rows, 3))
    ring = np.c_[np.cos(t), np.sin(t)]
    model, *data, attribute = {
        "polynomial": (lx.Polynomial(2), t, t * t, "coef"),
        "exponential": (lx.Exponential(), t, 3 * np.exp(-t / 3), "values"),
        "logarithm": (lx.Exponential(log=True), t, 3 * np.exp(-t / 3), "values"),
        "york": (lx.York(), t, 2 * t, 0.5, 1.0, "values"),
        "curve": (lx.curves.Gaussian(), t, 3 * np.exp(-((t - 2) ** 2)), "values"),
        "line": (lx.Line(), t[:, None] * [1, 2, 3], "direction"),
        "plane": (lx.Plane((0, 0, 1), 0.5), cloud * [3, 3, 0], "normal"),
        "circle": (lx.Circle(), 3 * ring, "values"),
        "rigid": (lx.Rigid(), cloud, cloud[:, [1, 2, 0]], "matrix"),
        "homography": (lx.Homography(), cloud[:, :2], cloud[:, :2] + 1, "matrix"),
    }[name]
    k = min(len(data) - 1, 1)
    data[k] = data[k] + 0.01 * rng.normal(size=data[k].shape)
    spoilt = list(data)
    spoilt[k] = data[k].copy()
    spoilt[k][3::7] += rng.uniform(1, 2, data[k][3::7].shape)
    return model, data, spoilt, lambda found: getattr(found.params, attribute)


MODELS = [
    "exponential",
    "logarithm",
    "york",
    "curve",
    "line",
    "plane",
    "circle",
    "rigid",
    "homography",
]


@pytest.mark.parametrize("name", MODELS)
def test_every_model_shrugs_off_outliers(name):
    model, clean, spoilt, answer = scene(name)
    truth = answer(lx.fit(model, *clean))
    plain, huber, tukey = (
        lx.fit(model, *spoilt, loss=x).check() for x in ("squared", "huber", "tukey")
    )
    misses = [abs(answer(each) - truth).max() for each in (plain, huber, tukey)]
    assert misses[1] < misses[0] / 4
    assert misses[2] < 0.01


@both_losses
@pytest.mark.parametrize("name", ["exponential", "circle"])
def test_error_bars_match_the_scatter_of_many_fits(name, loss):
    model, (*x, y), *_ = scene(name, 100)
    noise = 0.05 * np.random.default_rng(0).standard_t(3, (600, *y.shape))
    for cov in "classic", "robust":
        params = lx.fit(model, *x, y + noise, loss=loss, cov=cov).check().params
        assert_allclose(params.stderr.mean(axis=0), params.values.std(axis=0), rtol=0.12)


def test_huber_leaves_a_peak_that_the_plain_fit_put_on_a_spike():
    t = np.linspace(0, 5, 40)
    y = 3 * np.exp(-2 * (t - 2) ** 2) + 0.05 * np.sin(99 * t)
    clean = lx.fit(lx.curves.Gaussian(), t, y).params
    y[[30, 31]] += 7
    assert lx.fit(lx.curves.Gaussian(), t, y).params.center > 3.5
    found = lx.fit(lx.curves.Gaussian(), t, y, loss="huber").check()
    assert_allclose(found.params.values, clean.values, atol=0.02)


@pytest.mark.parametrize(("name", "spike"), [("exponential", 12), ("line", 20), ("circle", 12)])
def test_huber_leaves_a_shape_that_the_plain_fit_put_through_an_outlier(name, spike):
    model, data, _, answer = scene(name)
    truth = answer(lx.fit(model, *data))
    data[-1][-1] += spike * np.array({"line": [3, 0, -1], "circle": [1, 0]}.get(name, 1))
    assert abs(answer(lx.fit(model, *data)) - truth).max() > 0.5
    assert_allclose(answer(lx.fit(model, *data, loss="huber").check()), truth, atol=0.03)


@both_losses
def test_float32_goes_on_past_saddles_and_plateaus(loss):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(5000, 8, 2)).astype(np.float32)
    y = (X @ [1, 2] + rng.standard_cauchy((5000, 8))).astype(np.float32)
    narrow, wide = (lx.fit(lx.Linear(), X, each, loss=loss) for each in (y, y.astype(float)))
    misses = abs(narrow.params.values - wide.params.values) / wide.params.stderr
    assert narrow.ok.mean() > 0.99
    assert misses[narrow.ok & wide.ok].max() < 0.02


@pytest.mark.parametrize(("name", "fill"), [("exponential", -9999), ("circle", -3.4e38)])
def test_tukey_ignores_fill_values_whose_residuals_overflow(name, fill):
    model, data, *_ = scene(name)
    data = [each.astype(np.float32) for each in data]
    data[0][:2] = fill
    clean = lx.fit(model, *(each[2:] for each in data), loss="tukey").params
    found = lx.fit(model, *data, loss="tukey").check().params
    assert (abs(found.values - clean.values) < 0.5 * clean.stderr).all()
    assert_allclose(found.stderr, clean.stderr, rtol=0.2)


def test_the_constants_for_distances():
    assert_allclose(tuned(1), tuning(1), rtol=1e-5)
    # Lopuhaa (1989) has those of the bisquare, and the median is the root of 2 log 2.
    assert_allclose(np.array(tuned(2))[[0, 2, 3]], [1.17741, 5.123, 2.661], rtol=1e-4)


@both_losses
def test_the_scale_of_a_distance_is_the_noise_in_each_component(loss):
    model, (src, dst), *_ = scene("rigid", 3000)
    estimated, given = (lx.fit(model, src, dst, loss=loss, loss_scale=x) for x in (None, 0.01))
    assert_allclose(estimated.rss, given.rss, rtol=0.01)
    assert_allclose(
        lx.fit(model, src, dst, loss=loss, loss_scale=1e3).rss, lx.fit(model, src, dst).rss
    )


@both_losses
@pytest.mark.parametrize("outlier", [0, 5, 1e30])
def test_most_rows_may_fit_exactly(loss, outlier):
    x = np.arange(24.0) / 7
    y = np.array([0 * x, 1e6 + 0.3 * x])
    y[:, [4, 11, 17]] += outlier
    found = lx.fit(lx.Polynomial(1), x, y, loss=loss).check()
    assert_allclose(found.params.coef, [[0, 0], [1e6, 0.3]], atol=1e-8)


def test_a_scale_that_sinks_slowly_reaches_its_limit():
    x, y = np.linspace(0, 1, 30), np.random.default_rng(0).poisson(0.4, (200, 30))
    params = lx.fit(lx.Polynomial(1), x, y, loss="huber").check().params
    is_zero = params.residual_std < 1e-20
    assert 20 < is_zero.sum() < 180
    assert_allclose(params.coef[is_zero], 0, atol=1e-20)
    for k in np.flatnonzero(~is_zero)[:3]:
        assert_allclose(params.coef[k], rlm(x, y[k]).params, atol=1e-6)


@both_losses
def test_a_given_scale_leaves_the_error_bars_of_known_noise_right(loss):
    rng, x = np.random.default_rng(0), np.linspace(0, 1, 500)
    y = x + rng.normal(size=500)
    for model, *data in (lx.Polynomial(1), x, y), (lx.York(), x, y, 0.0, 1.0):
        plain = lx.fit(model, *data, absolute_weights=True).params
        found = lx.fit(model, *data, absolute_weights=True, loss=loss, loss_scale=3.0).params
        assert_allclose(found.stderr, plain.stderr, rtol=0.1)


@both_losses
def test_units_change_nothing(loss):
    X, y = heavy_tails()
    units = np.array([1, 1e-200, 1e200])[:, None]
    params = lx.fit(lx.Linear(), X + 1e6, y * units, loss=loss).check().params
    for found in params.coef / units, params.stderr / units:
        assert_allclose(found, found[[0, 0, 0]], rtol=1e-8)


@both_losses
def test_bad_data_is_a_status_of_its_problem_alone(loss):
    X, y = heavy_tails(batch=(6,))
    weights, scale = np.ones_like(y), np.full(6, 0.2)
    sound = lx.fit(lx.Linear(), X, y, weights=weights, loss=loss, loss_scale=scale)
    assert_allclose(sound.params.residual_std, 0.2)
    y[1, 0], weights[2, 2:], scale[3], X[4, :, 1] = np.nan, 0, -1, X[4, :, 0]
    found = lx.fit(lx.Linear(), X, y, weights=weights, loss=loss, loss_scale=scale)
    failures = Status.NON_FINITE, Status.TOO_FEW_POINTS, Status.INVALID_WEIGHTS
    assert_array_equal(found.status, [0, *failures, Status.RANK_DEFICIENT, 0])
    assert np.isnan(found.params.values[1:4]).all()
    assert_same_bits(found, sound, [0, 5])
    for scale in 0.1, 0.2:
        one = lx.fit(lx.Linear(), X[0], y[0], loss=loss, loss_scale=scale)
    assert_allclose(one.params.values, sound.params.values[0], rtol=1e-9)


@both_losses
def test_bounds_hold_under_a_loss(loss):
    X, y = heavy_tails()
    options = {"loss": loss, "loss_scale": 0.3}
    found = lx.fit(lx.Linear(), X, y, bounds={"coef": (None, [0.8, 9])}, **options).check().params
    rest = lx.fit(lx.Linear(), X[:, 1:], y - 0.8 * X[:, 0], **options).params
    assert_allclose(found.values, np.insert(rest.values, 1, 0.8), rtol=1e-9)
    assert_array_equal(np.isnan(found.stderr), [False, True, False])


@pytest.mark.extras
@both_losses
def test_groups_and_dask(loss):
    import dask.array as da

    X, y = heavy_tails(batch=(2,))
    options = {"loss": loss, "loss_scale": np.array([0.1, 0.3]), "cov": "robust"}
    expected = lx.fit(lx.Linear(), X, y, **options).params.interval()
    long = lx.fit(lx.Linear(), np.concat(X), y.ravel(), groups=np.arange(80) // 40, **options)
    lazy = lx.fit(lx.Linear(), X, da.from_array(y, (1, 40)), **options)
    for found in long, lazy:
        assert_allclose(found.params.interval(), expected, rtol=1e-8)


@pytest.mark.extras
@pytest.mark.filterwarnings("ignore:`torch.jit.script`:DeprecationWarning")
@both_losses
@pytest.mark.parametrize("name", ["polynomial", "curve", "line", "plane", "circle"])
def test_gradients(name, loss):
    import torch

    model, _, data, answer = scene(name, 30 + (name == "line"))
    rng, rows = np.random.default_rng(0), len(data[0])
    data[-1] = data[-1] + 0.05 * rng.normal(size=data[-1].shape)
    where, data[-1][0] = torch.arange(rows) > 0, np.nan
    given = [*data, rng.uniform(1, 2, rows), *[0.1] * (name == "circle")]

    def fit(*tensors):
        options = dict(zip(["weights", "loss_scale"], tensors[len(data) :], strict=False))
        found = lx.fit(model, *tensors[: len(data)], where=where, loss=loss, **options).check()
        return answer(found), found.rss, getattr(found.params, "variances", found.rss)

    tensors = [torch.tensor(each, dtype=torch.float64, requires_grad=True) for each in given]
    torch.manual_seed(0)
    assert torch.autograd.gradcheck(fit, tensors, check_forward_ad=True, fast_mode=True)
    assert name == "curve" or torch.autograd.gradgradcheck(fit, tensors, fast_mode=True)


@pytest.mark.extras
@both_losses
def test_jax_in_float32_agrees_and_a_failed_problem_adds_nothing(loss):
    import jax
    import torch

    X, y = heavy_tails(batch=(2,))
    y[1, 0] = np.nan

    def first(X, y):
        return lx.fit(lx.Linear(), X, y, loss=loss).params.coef[0, 0]

    expected = torch.func.grad(first)(torch.tensor(X[0]), torch.tensor(y))
    assert expected.isfinite().all()
    assert_allclose(jax.jit(jax.grad(first))(X[0], y), expected, atol=1e-4)


def test_the_median_is_exact_from_any_guess():
    rng = np.random.default_rng(0)
    sizes = np.concat([rng.integers(0, 3, (200, 15)), 10 ** rng.uniform(-300, 300, (200, 15))])
    sizes[::5, :8], used = np.inf, rng.random(sizes.shape) < 0.8
    guess = rng.choice([0, 1e-300, 1, 2, 1e300, np.inf], 400)

    def kernel(xp, sizes, used, guess):
        return median(xp, sizes, used, total(xp, xp.astype(used, xp.dtype)), guess)

    with np.errstate(all="ignore"):
        engine = Engine(np, "cpu", np.dtype(float), None, True, 400)
        found = engine.solve(kernel, Rows(sizes), Rows(used), guess)
    assert_array_equal(found, [np.median(x[its]) for x, its in zip(sizes, used, strict=True)])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"loss": "cauchy"}, ValueError, "'huber'"),
        ({"loss": "poisson"}, TypeError, "It is for lsq_xp.Curve"),
        ({"loss_scale": 1.0}, TypeError, 'pass loss="huber"'),
        ({"loss": "huber", "loss_scale": 0}, ValueError, "standard deviation"),
    ],
)
def test_mistakes(options, error, message):
    with pytest.raises(error, match=message):
        lx.fit(lx.Linear(), *heavy_tails(), **options)
