"""Regress one or several targets on a table, with an intercept that no norm or error counts."""

from typing import NamedTuple

from .._arrays.aliases import Array
from .._arrays.libraries import namespace_of, quietly
from .._arrays.status import Status
from .._fitting.fit import FitResult, fit
from .._linalg.lstsq import lstsq
from .._linalg.tls import tls
from .._models.linear import Linear


class Samples(NamedTuple):
    """In one library, on one device and of one floating dtype."""

    X: Array
    y: Array
    """``(N, targets)``"""
    weights: Array | None


class Coefficients(NamedTuple):
    """The first axis of each counts the targets."""

    coef: Array
    intercept: Array
    status: Array


def least_squares(samples: Samples, intercept: bool) -> Coefficients:
    """`Linear` copies nothing, but refuses wide data and factors X again for each target."""
    first = _fit_first_target(samples, intercept)
    if first is not None and samples.y.shape[1] == 1:
        return Coefficients(first.params.coef, first.params.intercept, first.status)
    centred, means = _centre(samples, intercept)
    solved = lstsq(centred.X, centred.y, weights=samples.weights, rtol=_cutoff(first))
    return _uncentre(solved.x, solved.status, means)


def total_least_squares(samples: Samples, intercept: bool) -> Coefficients:
    first = _fit_first_target(samples, intercept)
    (X, y, weights), means = _centre(samples, intercept)
    if first is not None and first.status[0] != Status.RANK_DEFICIENT:
        solved = tls(X, y, weights=weights)
        return _uncentre(solved.x, solved.status, means)

    # A plane that contains the y axis would fit dependent features exactly, and predict nothing.
    # So the coefficients are kept to the directions in which the samples do vary.
    xp, ordinary = namespace_of(X), lstsq(X, y, weights=weights, rtol=_cutoff(first))
    if ordinary.status[0] not in (Status.OK, Status.RANK_DEFICIENT):
        return _uncentre(ordinary.x, ordinary.status, means)
    in_use = X if weights is None else X * xp.sign(weights)[:, None]
    basis = xp.linalg.svd(in_use, full_matrices=False)[2][: int(ordinary.rank[0]), :].mT
    solved = tls(X @ basis, y, weights=weights)
    return _uncentre(basis @ solved.x, xp.where(solved.ok, ordinary.status, solved.status), means)


def _fit_first_target(samples: Samples, intercept: bool) -> FitResult | None:
    """None if there are too few samples."""
    X, y, weights = samples
    if X.shape[0] < X.shape[1] + intercept:
        return None
    fitted = fit(Linear(intercept), X, y[:, :1].mT, weights=weights)
    return None if fitted.status[0] == Status.TOO_FEW_POINTS else fitted


def _cutoff(first: FitResult | None) -> float | None:
    """Centring magnifies the data's rounding, which can hide a dependence that `Linear` saw."""
    if first is None or first.status[0] != Status.RANK_DEFICIENT:
        return None
    return float(float(namespace_of(first.rss).finfo(first.rss.dtype).eps) ** 0.5)


def _centre(samples: Samples, intercept: bool) -> tuple[Samples, list[Array]]:
    """Also the means of X and of y."""
    X, y, weights = samples
    xp = namespace_of(X)
    if not intercept:
        return samples, [xp.zeros_like(table[0, :]) for table in (X, y)]
    tables, means = [], []
    with quietly():
        heaviest = 0 if weights is None else int(xp.argmax(weights))
        shares = xp.ones_like(y[:, 0]) if weights is None else weights / weights[heaviest]
        shares = shares / xp.sum(shares)
        for table in X, y:
            # Starting from a sample makes a constant column exactly zero, and the mean small.
            moved = table - table[heaviest, :]
            mean = shares @ moved
            moved -= mean
            tables.append(moved)
            means.append(table[heaviest, :] + mean)
    return Samples(tables[0], tables[1], weights), means


def _uncentre(x: Array, status: Array, means: list[Array]) -> Coefficients:
    with quietly():
        return Coefficients(x.mT, means[1] - means[0] @ x, status)
