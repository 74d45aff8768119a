"""The estimators, against scikit-learn's own and its checks."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import LinAlgWarning
from sklearn import linear_model
from sklearn.datasets import load_diabetes
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from sklearn.utils.estimator_checks import check_estimator

import lsq_xp as lx
from lsq_xp._arrays.libraries import to_numpy
from lsq_xp._engine import engine
from lsq_xp.sklearn import LinearRegression, RANSACRegressor, TLSRegressor

from .support.classroom import lesson_data

ESTIMATORS = [LinearRegression, TLSRegressor, RANSACRegressor]
COEF = np.array([1.0, -2.0, 3.0])


def table(rows=60, targets=()):
    rng = np.random.default_rng(0)
    X = 5 + rng.normal(size=(rows, 3))
    return X, (X @ COEF + 4 + 0.01 * rng.normal(size=(*targets, rows))).T


def seeded(kind):
    return kind(residual_threshold=0.1, random_state=0) if kind is RANSACRegressor else kind()


@pytest.fixture
def array_api(monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")


# The checks fit noise and redundant features, and skip the devices that the machine lacks.
@pytest.mark.filterwarnings("ignore::scipy.linalg.LinAlgWarning")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.usefixtures("array_api")
@pytest.mark.parametrize(
    "estimator", [LinearRegression(), TLSRegressor(), RANSACRegressor(max_trials=32)], ids=repr
)
def test_check_estimator(estimator):
    with lx.options(fuse="never"):
        results = check_estimator(estimator, on_skip=None, on_fail=None)
    failed = {
        each["check_name"]: each["exception"] for each in results if each["status"] == "failed"
    }
    if isinstance(estimator, RANSACRegressor):
        # Its data has more features than samples, so no minimal sample exists.
        assert "TOO_FEW_POINTS" in str(failed.pop("check_sample_weight_equivalence_on_dense_data"))
    assert not failed
    passed = {each["check_name"] for each in results if each["status"] == "passed"}
    assert {"check_regressors_train", "check_array_api_input"} <= passed


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("targets", [(), (1,), (3,)])
@pytest.mark.parametrize("weights", [None, 2.0, np.arange(60.0)])
def test_linear_regression_is_that_of_scikit_learn(fit_intercept, targets, weights):
    X, y = table(targets=targets)
    ours, theirs = (
        kind(fit_intercept=fit_intercept).fit(X, y, sample_weight=weights)
        for kind in (LinearRegression, linear_model.LinearRegression)
    )
    assert_allclose(ours.coef_, theirs.coef_, rtol=1e-12, strict=True)
    assert_allclose(ours.intercept_, theirs.intercept_, rtol=1e-12)
    assert_allclose(ours.predict(X), theirs.predict(X), rtol=1e-12, strict=True)


@pytest.mark.parametrize("kind", [LinearRegression, TLSRegressor])
def test_wide_data_gets_the_shortest_coefficients(kind):
    rng = np.random.default_rng(0)
    centred, y = rng.integers(-9, 9, (5, 12)).astype(float), rng.normal(size=5)
    centred[-1] = -centred[:-1].sum(axis=0)
    with pytest.warns(LinAlgWarning, match="shortest"):
        fitted = kind().fit(centred + 1e4, y)
    assert_allclose(fitted.coef_, np.linalg.pinv(centred, rtol=1e-9) @ y, atol=1e-13)


@pytest.mark.parametrize("kind", ESTIMATORS)
@pytest.mark.parametrize("targets", [(), (2,)])
def test_a_feature_repeated_from_another_zero_shares_its_coefficient(kind, targets):
    X, y = table(targets=targets)
    estimator = seeded(kind).set_params(**{"max_trials": 32} if kind is RANSACRegressor else {})
    with pytest.warns(LinAlgWarning, match="RANK_DEFICIENT"):
        estimator.fit(np.column_stack([X, X[:, 2] + 273.15, np.full(60, 0.1)]), y)
    assert_allclose(estimator.coef_, np.tile([1, -2, 1.5, 1.5, 0], (*targets, 1)), atol=0.01)


def test_features_that_are_only_nearly_dependent_are_kept():
    X, _ = table()
    X[:, 1] = X[:, 0] + 1e-9 * X[:, 1]
    fitted = LinearRegression().fit(X, np.column_stack([X @ COEF, X @ -COEF]))
    assert_allclose(fitted.coef_, [COEF, -COEF], atol=1e-4)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_many_features_wait_for_no_long_kernel(kind):
    X = np.random.default_rng(0).normal(size=(8000, 20))
    with mock.patch.object(engine, "run_compiled", wraps=engine.run_compiled) as compiled:
        assert_allclose(seeded(kind).fit(X, X @ np.arange(20)).coef_, np.arange(20), atol=1e-12)
    assert all(call.args[1].length < 2000 for call in compiled.call_args_list)


@pytest.mark.parametrize("kind", [LinearRegression, TLSRegressor])
def test_a_constant_feature_costs_no_other_direction(kind):
    X = np.random.default_rng(0).normal(size=(1000, 16))
    y, X[:, 1], X[:, -1] = X[:, 1].copy(), X[:, 0] + 3e-4 * X[:, 1], 1
    X = X.astype(np.float32)
    with pytest.warns(LinAlgWarning):
        assert kind().fit(X, y).score(X, y) > 0.9999


def test_wide_data_of_low_rank_far_from_zero():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(20, 5)) @ rng.normal(size=(5, 30)), rng.normal(size=20)
    expected = np.linalg.lstsq(X - X.mean(0), y - y.mean(), rcond=1e-10)[0]
    with pytest.warns(LinAlgWarning):
        assert_allclose(LinearRegression().fit(X + 1000, y).coef_, expected, atol=1e-10)


def test_the_units_of_a_feature_do_not_matter():
    X, y = table()
    units = np.array([1e-9, 1, 1e9])
    assert_allclose(LinearRegression().fit(X * units, y).coef_ * units, COEF, atol=0.01)


@pytest.mark.parametrize("targets", [1, 2])
@pytest.mark.parametrize("period", [12, 24])
def test_a_harmonic_of_rounding_residue_gets_no_coefficient(period, targets):
    angles = 2 * np.pi * np.arange(240)[:, None] * np.arange(1, period // 2 + 1) / period
    X = np.c_[np.cos(angles), np.sin(angles)]
    y = X[:, :1] + np.random.default_rng(0).normal(size=(240, targets))
    for estimator in LinearRegression, TLSRegressor:
        with pytest.warns(LinAlgWarning):
            found = estimator().fit(X, y).coef_
        assert_allclose(found[:, :-1], estimator().fit(X[:, :-1], y).coef_, atol=1e-9)
        assert_allclose(found[:, -1], 0, atol=1e-9)
    # A tiny feature of one sign is only in other units.
    X[:, -1] = np.arange(240)
    plain = LinearRegression().fit(X, y).coef_[:, -1]
    X[:, -1] *= 1e-19
    assert_allclose(LinearRegression().fit(X, y).coef_[:, -1], plain * 1e19)


def test_tls_is_the_nearest_plane():
    X, y = table()
    weights = np.arange(60.0)
    plane = lx.fit(lx.Plane(), np.column_stack([X, y]), weights=weights).params
    fitted = TLSRegressor().fit(X, y, sample_weight=weights)
    expected = -np.append(plane.normal[:3], plane.offset) / plane.normal[3]
    assert_allclose([*fitted.coef_, fitted.intercept_], expected, rtol=1e-12)
    assert_allclose(TLSRegressor(fit_intercept=False).fit(X, y).coef_, lx.tls(X, y).x, rtol=1e-12)


def test_ransac_finds_the_cluttered_line_with_its_defaults():
    x, y = lesson_data()["cluttered"]
    fits = [RANSACRegressor(random_state=seed).fit(x[:, None], y) for seed in range(100)]
    errors = np.abs([each.predict([[0], [9.9]]) - [-3, 26.7] for each in fits])
    assert np.sum(errors.max(axis=1) < 1) >= 99


@pytest.mark.parametrize(("loss", "threshold"), [("absolute_error", 0.1), ("squared_error", 0.01)])
def test_ransac_takes_the_arguments_of_scikit_learn(loss, threshold):
    X, y = table()
    y[:9] += [0.05, 0.2, 1, 2, 3, -4, -5, -6, -7]
    ours, theirs = (
        kind(
            linear_model.LinearRegression(),
            min_samples=4,
            residual_threshold=threshold,
            stop_probability=1,
            loss=loss,
            random_state=np.random.RandomState(0),
        ).fit(X, y)
        for kind in (RANSACRegressor, linear_model.RANSACRegressor)
    )
    assert_array_equal(ours.inlier_mask_, theirs.inlier_mask_)
    assert_allclose(ours.estimator_.coef_, theirs.estimator_.coef_, rtol=1e-12)
    assert_allclose(ours.estimator_.predict(X), theirs.predict(X), rtol=1e-12)
    assert ours.residual_threshold_ == pytest.approx(threshold)
    assert 0 < ours.n_trials_ < ours.max_trials


def test_an_inlier_is_one_for_every_target():
    X, y = table(targets=(2,))
    y[3, 0] = y[7, 1] = 100
    fitted = seeded(RANSACRegressor).fit(X, y)
    assert_array_equal(np.flatnonzero(~fitted.inlier_mask_), [3, 7])
    assert_allclose(fitted.coef_, [COEF, COEF], atol=0.01)


def categories(levels, seed=0, rows=600, dropped=1):
    """X, y with a fifth of outliers, and the true y. Some levels are much rarer than others."""
    rng, shares = np.random.default_rng(seed), 1 / np.arange(3, levels + 3)
    level = rng.choice(levels, rows, p=rng.permutation(shares / shares.sum()))
    x = rng.normal(size=rows)
    truth = 2 * x + rng.normal(0, 5, levels)[level]
    errors = np.where(rng.random(rows) < 0.2, rng.uniform(2, 30, rows), rng.normal(0, 0.1, rows))
    return np.column_stack([x, np.eye(levels)[level, dropped:]]), truth + errors, truth


@pytest.mark.parametrize("threshold", [0.3, None])
@pytest.mark.parametrize("levels", [6, 12, 30])
def test_ransac_keeps_every_level_of_a_category(levels, threshold):
    X, y, truth = categories(levels, seed=levels, rows=50 * levels)
    fitted = RANSACRegressor(residual_threshold=threshold, random_state=0).fit(X, y)
    assert_allclose(fitted.predict(X), truth, atol=0.15)
    assert fitted.residual_threshold_ == pytest.approx(0.3, rel=0.2)
    assert_array_equal(
        fitted.inlier_mask_, abs(y - fitted.predict(X)) <= fitted.residual_threshold_
    )
    assert fitted.n_trials_ < 200


def test_levels_in_any_coding_with_weights_fill_values_and_two_targets():
    X, y, truth = categories(12)
    X, weights = ((X - X.mean(0)) / X.std(0)).astype(np.float32), np.arange(600) % 4
    targets = np.column_stack([y, np.where(y > truth + 1, 9.97e36, -y)])
    fitted = RANSACRegressor(random_state=0).fit(X, targets, sample_weight=weights)
    assert fitted.coef_.dtype == np.float32
    assert_allclose(fitted.predict(X), np.column_stack([truth, -truth]), atol=0.15)
    assert not fitted.inlier_mask_[weights == 0].any()


def test_an_indicator_for_every_level_warns_but_loses_none():
    X, y, truth = categories(12, dropped=0)
    with pytest.warns(LinAlgWarning, match="RANK_DEFICIENT"):
        assert_allclose(RANSACRegressor(random_state=0).fit(X, y).predict(X), truth, atol=0.15)


def test_a_level_whose_rows_all_disagree_is_in_doubt():
    X, y, _ = categories(12)
    y[X[:, 1] == 1] = 100 * np.arange(np.sum(X[:, 1]))
    with pytest.warns(ConvergenceWarning, match="LOW_CONFIDENCE"):
        RANSACRegressor(residual_threshold=0.3, random_state=0).fit(X, y)


@pytest.mark.usefixtures("array_api")
@pytest.mark.parametrize("library", ["torch", "array_api_strict"])
def test_levels_follow_x(library):
    X, y, truth = categories(12)
    moved = __import__(library).asarray(X)
    with sklearn.config_context(array_api_dispatch=True):
        fitted = RANSACRegressor(random_state=0).fit(moved, y)
        assert_allclose(to_numpy(fitted.predict(moved)), truth, atol=0.15)
    assert type(fitted.inlier_mask_) is type(moved)


@pytest.mark.parametrize("inner", [LinearRegression, linear_model.LinearRegression])
@pytest.mark.parametrize(("request_", "name"), [(True, "sample_weight"), ("trust", "trust")])
def test_weights_are_routed_as_the_inner_estimator_asks(inner, request_, name):
    (X, y), weights = table(), np.arange(60.0)
    expected = seeded(RANSACRegressor).fit(X, y, sample_weight=weights)
    with sklearn.config_context(enable_metadata_routing=True):
        asking = inner().set_fit_request(sample_weight=request_)
        asking.set_score_request(sample_weight=request_)
        pipeline = make_pipeline(seeded(RANSACRegressor).set_params(estimator=asking))
        assert_array_equal(pipeline.fit(X, y, **{name: weights})[-1].coef_, expected.coef_)
        assert pipeline.get_metadata_routing().consumes("score", [name]) == {name}


def test_weights_that_the_inner_estimator_declines_are_not_used():
    (X, y), weights = table(), np.arange(60.0)
    with sklearn.config_context(enable_metadata_routing=True):
        robust = RANSACRegressor(LinearRegression().set_fit_request(sample_weight=False))
        with pytest.raises(TypeError, match="declined"):
            robust.fit(X, y, sample_weight=weights)
        assert not robust.get_metadata_routing().consumes("fit", ["sample_weight"])
        robust.set_fit_request(sample_weight=True)
        assert robust.get_metadata_routing().consumes("fit", ["sample_weight"])


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_a_failed_fit_changes_nothing(kind):
    X, y = table()
    for estimator in seeded(kind), seeded(kind).fit(pd.DataFrame(X, columns=list("abc")), y):
        before = dict(vars(estimator))
        with pytest.raises(ValueError, match="NaN"):
            estimator.fit(X[:30, :2] * [1, np.nan], y[:30])
        assert vars(estimator).keys() == before.keys()
        assert all(getattr(estimator, name) is value for name, value in before.items())


def test_ransac_warns_of_a_fit_to_noise():
    X, y = np.random.default_rng(0).uniform(size=(2, 100))
    with pytest.warns(ConvergenceWarning, match="LOW_CONFIDENCE") as caught:
        RANSACRegressor(max_trials=200, random_state=0).fit(X[:, None], y)
    assert caught[0].filename == __file__


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_a_search_over_a_pipeline(kind):
    x = np.random.default_rng(0).permutation(np.linspace(-2, 2, 40))
    pipeline = make_pipeline(PolynomialFeatures(include_bias=False), seeded(kind))
    pipeline[-1].set_params(**{"residual_threshold": 9} if kind is RANSACRegressor else {})
    search = GridSearchCV(pipeline, {"polynomialfeatures__degree": [1, 2]}, cv=2)
    assert_allclose(search.fit(x[:, None], 1 + 3 * x + x**2).predict([[3]]), [19])


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_data_frames(kind):
    X, y = table()
    frame = pd.DataFrame(X, columns=list("abc"))
    fitted = seeded(kind).fit(frame, pd.Series(y), sample_weight=pd.Series(np.ones(60)))
    assert fitted.feature_names_in_.tolist() == list("abc")
    assert fitted.score(frame, y) > 0.999
    with pytest.raises(ValueError, match="feature names"):
        fitted.predict(frame[list("cba")])


def test_the_diabetes_data():
    X, y = load_diabetes(return_X_y=True)
    theirs = linear_model.LinearRegression().fit(X, y)
    assert_allclose(LinearRegression().fit(X, y).coef_, theirs.coef_, rtol=1e-11)


@pytest.mark.usefixtures("array_api")
@pytest.mark.parametrize("kind", ESTIMATORS)
@pytest.mark.parametrize("library", ["torch", "array_api_strict"])
def test_everything_follows_x(kind, library):
    module = __import__(library)
    X, y = table()
    moved = module.asarray(X, dtype=module.float32)
    with sklearn.config_context(array_api_dispatch=True):
        fitted = seeded(kind).fit(moved, y[::-1].copy()[::-1], sample_weight=[1] * 60)
        predicted = fitted.predict(moved)
        with pytest.raises(ValueError, match="same namespace"):
            fitted.predict(X)
    assert (type(predicted), predicted.dtype) == (type(moved), moved.dtype)
    assert_allclose(to_numpy(predicted), y, atol=0.05)


SQUARE = [[0], [1], [0], [1]], [0, 0, 5, 5]


@pytest.mark.parametrize(
    ("estimator", "arguments", "message"),
    [
        (TLSRegressor(), SQUARE, "NO_SOLUTION"),
        (RANSACRegressor(), ([[1, 2]], [1]), r"1 sample\(s\) in use for 2 feature"),
        (RANSACRegressor(linear_model.Ridge()), SQUARE, "pass an unconstrained"),
        (RANSACRegressor(linear_model.LinearRegression(positive=True)), SQUARE, "unconstrained"),
        (RANSACRegressor(residual_threshold=-1), SQUARE, "residual_threshold is -1"),
        (RANSACRegressor(stop_probability=2), SQUARE, "stop_probability is 2"),
        (RANSACRegressor(loss="huber"), SQUARE, "loss is 'huber'"),
        (LinearRegression(), (SQUARE[0], [1, 2]), "one entry for each sample"),
        (LinearRegression(), ([[np.nan, 1, 2], [1, 2, 3]], [1, 2]), "X contains NaN"),
        (TLSRegressor(), ([[np.nan, 1, 2], [1, 2, 3]], [1, 2]), "X contains NaN"),
        *[(kind(), (*SQUARE, [1, 1, 1, -1]), "sample_weight is negative") for kind in ESTIMATORS],
    ],
)
def test_mistakes_say_what_to_pass(estimator, arguments, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(*arguments)


@pytest.mark.parametrize("threshold", [0.3, None])
def test_a_code_for_gaps_beside_levels_does_not_hold_a_slope_at_zero(threshold):
    X, _, _ = categories(12)
    truth = X @ np.r_[0.3, np.arange(11.0)]
    y, gappy = np.random.default_rng(0).normal(truth, 0.1), X.copy()
    gappy[::5, 0] = -9.9e9
    for seed in range(3):
        fitted = RANSACRegressor(residual_threshold=threshold, random_state=seed).fit(gappy, y)
        assert_allclose(fitted.predict(X), truth, atol=0.15)
