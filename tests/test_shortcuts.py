"""A call like an earlier one skips its checks of shapes, and must not differ in any other way."""

import numpy as np
import pytest

import lsq_xp as lx
from lsq_xp._arrays.libraries import address_of
from lsq_xp._engine.shortcut import SHORTCUTS

from .support.reference import assert_same_bits, noisy_system

CALLS = {
    "lstsq": lambda a, b: lx.lstsq(a, b),
    "weights": lambda a, b: lx.lstsq(a, b, weights=abs(b)),
    "qr": lambda a, b: lx.qr(a),
    "tls": lambda a, b: lx.tls(a, b),
    "fit": lambda a, b: lx.fit(lx.Linear(), a, b),
}


def system(batch, seed):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(*batch, 12, 2)), rng.normal(size=(*batch, 12))


@pytest.mark.parametrize("batch", [(), (2, 150)])
@pytest.mark.parametrize("name", CALLS)
def test_a_repeated_call_has_the_bits_of_a_first_call(xp, name, batch):
    cases = [system(batch, seed) for seed in range(5)]
    cases[2][0].reshape(-1, 12, 2)[0] = 1.0
    cases[3][1].flat[0] = np.nan
    repeated = [xp(CALLS[name], *case) for case in cases]
    for case, found in zip(cases, repeated, strict=True):
        SHORTCUTS.clear()
        assert_same_bits(found, xp(CALLS[name], *case))


@pytest.mark.parametrize("name", CALLS)
def test_the_usual_calls_leave_one(name):
    CALLS[name](*system((300,), 0))
    assert len(SHORTCUTS) == 1


def test_arguments_that_shared_memory_once():
    x, y = np.arange(5.0), np.arange(5.0) ** 2
    lx.fit(lx.Polynomial(1), x, x)
    assert lx.fit(lx.Polynomial(1), x, y).params.coef == pytest.approx([-2, 4])


@pytest.mark.extras
def test_layouts_and_options_are_told_apart():
    a, b = noisy_system(rows=4, columns=4)
    with lx.options(fuse="always"):
        for matrix in a, a.T, a[::-1], a:
            assert lx.lstsq(matrix, b).x == pytest.approx(np.linalg.solve(matrix, b))
    lx.lstsq(a, b, refine=False)
    with pytest.raises(TypeError, match="pass True or False"):
        lx.lstsq(a, b, refine=0)


def test_an_address_is_the_one_that_numpy_reports():
    array = np.arange(12.0).reshape(3, 4)
    for view in array, array[::-1, 1:], np.broadcast_to(array[1], (5, 4)):
        assert address_of(view) == view.ctypes.data
