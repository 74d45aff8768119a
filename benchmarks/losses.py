"""Bounded solves and robust losses."""

import numpy as np
import scipy.optimize
import statsmodels.api as sm
from numpy.testing import assert_allclose

import lsq_xp as lx

from .race import Race, on_all_cores


def non_negative(count, rows, columns, target=None):
    """About half of each answer ends on the bound."""
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(count, rows, columns)), rng.normal(size=(count, rows))

    def loop(a, b):
        return np.array([scipy.optimize.nnls(*each)[0] for each in zip(a, b, strict=True)])

    peers = {"scipy nnls loop": lambda: loop(a, b)}
    if count == 1:
        (a,), (b,), peers = a, b, {"scipy nnls": lambda: scipy.optimize.nnls(a, b)[0]}
    else:
        peers["scipy nnls loop, on threads"] = lambda: on_all_cores(loop, a, b)

    def check(ours, theirs):
        assert_allclose(ours, theirs, atol=1e-10)

    title = f"lstsq with bounds=(0, None), {a.shape}"
    return Race(
        title, lambda: lx.lstsq(a, b, bounds=(0, None)).x, peers, check, target, eager=False
    )


def unmixing(bands=200, members=5, pixels=50_000):
    rng = np.random.default_rng(0)
    a = rng.random((bands, members))
    b = a @ rng.dirichlet([0.3] * members, pixels).T + 0.02 * rng.normal(size=(bands, pixels))

    def loop():
        q, r = np.linalg.qr(a)
        return np.array([scipy.optimize.nnls(r, side)[0] for side in b.T @ q]).T

    def check(ours, theirs):
        assert_allclose(ours, theirs, atol=1e-10)

    title = f"lstsq with bounds=(0, None), {a.shape} and {pixels:,} sides"
    peers = {"one qr, and a scipy nnls loop": loop}
    return Race(title, lambda: lx.lstsq(a, b, bounds=(0, None)).x, peers, check, 2, eager=False)


def dictionary(echoes=32, atoms=60, pixels=2000):
    """Far more columns than the data can tell apart, as in relaxometry."""
    rng = np.random.default_rng(0)
    a = np.exp(-10 * np.arange(1, echoes + 1)[:, None] / np.geomspace(10, 2000, atoms))
    b = a[:, [8, 25]] @ rng.random((2, pixels)) + 0.005 * rng.normal(size=(echoes, pixels))
    peers = {"scipy nnls loop": lambda: [scipy.optimize.nnls(a, side)[1] ** 2 for side in b.T]}
    title, check = f"lstsq with bounds=(0, None), {a.shape} and {pixels:,} sides", assert_allclose
    return Race(title, lambda: lx.lstsq(a, b, bounds=(0, None)).rss, peers, check, eager=False)


def robust(loss, count, rows, columns, target=None):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(count, rows, columns))
    y = 1 + X.sum(axis=2) + rng.standard_t(3, (count, rows))
    norm = sm.robust.norms.HuberT() if loss == "huber" else sm.robust.norms.TukeyBiweight()
    designs = np.insert(X, 0, 1, axis=2)

    def loop():
        return np.array([sm.RLM(*each, norm).fit().params for each in zip(y, designs, strict=True)])

    def ours():
        return lx.fit(lx.Linear(), *((X, y) if count > 1 else (X[0], y[0])), loss=loss).params.coef

    def check(ours, theirs):
        # RLM's bisquare has another scale than the MM-estimate, and does not search.
        tolerance = 1e-4 if loss == "huber" else 2 / rows**0.5
        assert_allclose(np.atleast_2d(ours), theirs[:, 1:], atol=tolerance)

    title = f'fit(Linear(), loss="{loss}"), {X.shape}'
    return Race(title, ours, {"statsmodels RLM loop": loop}, check, target, eager=False)


def races():
    yield non_negative(20_000, 64, 8, 5)
    yield non_negative(1, 64, 8, 0.5)
    yield non_negative(200, 300, 40)
    yield unmixing()
    yield dictionary()
    yield robust("huber", 500, 100, 3, 100)
    yield robust("huber", 1, 100, 3, 10)
    yield robust("huber", 1, 300_000, 5)
    yield robust("huber", 200, 100, 20)
    yield robust("huber", 1, 2000, 20)
    yield robust("huber", 1, 5000, 40)
    yield robust("tukey", 500, 100, 3)
    yield robust("tukey", 1, 100, 3)
    yield robust("tukey", 1, 300_000, 5)
    yield robust("tukey", 1, 2000, 20)
