"""A planned call skips the general way, and must not differ from it in anything but speed."""

import gc
import weakref
from unittest import mock

import numpy as np
import pytest

import lsq_xp as lx
from lsq_xp._arrays.libraries import address_of
from lsq_xp._engine import engine, plan

from .support.reference import assert_same_bits, noisy_system

CALLS = {
    "lstsq": lambda a, b: lx.lstsq(a, b),
    "weights": lambda a, b: lx.lstsq(a, b, weights=abs(b)),
    "ridge": lambda a, b: lx.lstsq(a, b, ridge=float(max(a.flat[0], 0))),
    "sides": lambda a, b: lx.lstsq(a, np.stack([b, b * b, a[..., 0]], axis=-1), nan_policy="omit"),
    "qr": lambda a, b: lx.qr(a),
    "tls": lambda a, b: lx.tls(a, b),
    "fit": lambda a, b: lx.fit(lx.Linear(), a, b),
    "omit": lambda a, b: lx.fit(lx.Linear(), a, b, where=b < 1.5, nan_policy="omit"),
    "axis": lambda a, b: lx.fit(lx.Plane(axis=(0, -1)), a),
    "ransac": lambda a, b: lx.ransac(lx.Line(), a, threshold=0.5, max_trials=20, seed=3),
}


def system(batch, seed, rows=12):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(*batch, rows, 2)), rng.normal(size=(*batch, rows))


@pytest.mark.parametrize("batch", [(), (2,), (37,)])
@pytest.mark.parametrize("name", CALLS)
def test_a_planned_call_has_the_bits_of_the_general_way(name, batch):
    cases = [system(batch, seed) for seed in range(5)]
    cases[2][0].reshape(-1, 12, 2)[0] = 1.0
    cases[3][1].flat[0] = np.nan
    for case in cases:
        found = CALLS[name](*case)
        with mock.patch.object(plan._Plan, "__call__", return_value=None):
            general = CALLS[name](*case)
        assert type(found) is type(general)
        assert_same_bits(found, general)


@pytest.mark.parametrize("name", CALLS)
def test_new_counts_need_no_new_plan(name):
    CALLS[name](*system((300,), 0))
    with (
        mock.patch.object(plan, "describe", side_effect=AssertionError),
        mock.patch.object(engine, "describe", side_effect=AssertionError),
    ):
        assert len(CALLS[name](*system((7,), 0, rows=31))[-1]) == 7


def test_a_plan_keeps_no_array():
    a, b = system((), 0)
    lx.lstsq(a, b)
    kept = weakref.ref(a)
    del a
    gc.collect()
    assert plan.PLANS
    assert kept() is None


def test_a_planned_call_still_checks_its_shapes():
    a, b = system((3,), 0)
    lx.lstsq(a, b)
    with pytest.raises(ValueError, match="has 12 rows"):
        lx.lstsq(a, b[:, :11])
    with pytest.raises(ValueError, match="do not broadcast"):
        lx.lstsq(a, b[:2])
    assert lx.lstsq(a, b[:1]).x.shape == (3, 2)


def test_arguments_that_shared_memory_once():
    x, y = np.arange(5.0), np.arange(5.0) ** 2
    lx.fit(lx.Polynomial(1), x, x)
    assert lx.fit(lx.Polynomial(1), x, y).params.coef == pytest.approx([-2, 4])


def test_layouts_and_options_are_told_apart():
    a, b = noisy_system(rows=4, columns=4)
    with lx.options(fuse="always"):
        for matrix in a, a.T, a[::-1], a.astype(">f8"), np.asfortranarray(a)[:, ::-1], a:
            assert lx.lstsq(matrix, b).x == pytest.approx(np.linalg.solve(matrix, b))
    lx.lstsq(a, b, refine=False)
    with pytest.raises(TypeError, match="pass True or False"):
        lx.lstsq(a, b, refine=0)


def test_an_address_is_the_one_that_numpy_reports():
    array = np.arange(12.0).reshape(3, 4)
    for view in array, array[::-1, 1:], np.broadcast_to(array[1], (5, 4)):
        assert address_of(view) == view.ctypes.data


def test_new_thresholds_and_seeds_need_no_new_plan():
    a, _ = system((), 0, rows=60)
    cases = [{"threshold": 0.1 * k, "seed": k} for k in range(1, 6)]
    lx.ransac(lx.Line(), a, **cases[0])
    with mock.patch.object(plan, "describe", side_effect=AssertionError):
        found = [lx.ransac(lx.Line(), a, **case) for case in cases]
    with mock.patch.object(plan._Plan, "__call__", return_value=None):
        for one, case in zip(found, cases, strict=True):
            assert_same_bits(one, lx.ransac(lx.Line(), a, **case))
    with pytest.raises(ValueError, match="seed"):
        lx.ransac(lx.Line(), a, threshold=0.1, seed=-1)


def test_a_mask_may_be_the_weights_too():
    a, b = system((), 0)
    mask = b > -1
    found = lx.lstsq(a, b, weights=mask, where=mask).x
    np.testing.assert_allclose(found, np.linalg.lstsq(a[mask], b[mask])[0])
