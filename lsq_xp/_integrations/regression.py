"""Regress one or several targets on a table, with an intercept that no norm or error counts."""

from functools import partial
from typing import NamedTuple

from .._arrays.aliases import Array
from .._arrays.libraries import namespace_of, quietly
from .._arrays.options import Fuse, current_fuse
from .._arrays.status import Status
from .._fitting.fit import fit
from .._linalg.lstsq import LstsqResult, lstsq
from .._linalg.tls import tls
from .._models.linear import Linear

# With the intercept and y, these are the most columns that one kernel solves.
_FEW_FEATURES = 14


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


def fuse_for(samples: Samples) -> Fuse:
    """Each number of features has kernels of its own, and wide ones take long to compile."""
    fuse = current_fuse()
    return "never" if fuse == "auto" and samples.X.shape[1] > _FEW_FEATURES else fuse


def least_squares(samples: Samples, intercept: bool) -> Coefficients:
    X, y, weights = samples
    # `Linear` copies nothing of a narrow X, but factors it again for each target.
    if y.shape[1] == 1 and X.shape[1] <= _FEW_FEATURES:
        fitted = fit(Linear(intercept), X, y.mT, weights=weights)
        if fitted.status[0] != Status.TOO_FEW_POINTS:
            return Coefficients(fitted.params.coef, fitted.params.intercept, fitted.status)
    centred, means = _centre(samples, intercept)
    solved = _solve_centred(centred, samples, intercept)
    return _uncentre(solved.x, solved.status, means)


def total_least_squares(samples: Samples, intercept: bool) -> Coefficients:
    centred, means = _centre(samples, intercept)
    (X, y, weights), ordinary = centred, _solve_centred(centred, samples, intercept)
    if ordinary.status[0] != Status.RANK_DEFICIENT:
        solved = tls(X, y, weights=weights)
        return _uncentre(solved.x, solved.status, means)

    # A plane that contains the y axis would fit dependent features exactly, and predict nothing.
    # So the coefficients are kept to the directions in which the samples do vary.
    xp = namespace_of(X)
    in_use = X if weights is None else X * xp.sign(weights)[:, None]
    basis = xp.linalg.svd(in_use, full_matrices=False)[2][: int(ordinary.rank[0]), :].mT
    solved = tls(X @ basis, y, weights=weights)
    return _uncentre(basis @ solved.x, xp.where(solved.ok, ordinary.status, solved.status), means)


def _solve_centred(centred: Samples, samples: Samples, intercept: bool) -> LstsqResult:
    """Centring magnifies the data's rounding, which can hide a dependence from the usual cutoff.

    So a loose one comes first. Where that drops something, `Linear` decides, as it allows for it.
    """
    X, y, weights = samples
    solve = partial(lstsq, centred.X, centred.y, weights=weights)
    if not intercept or X.shape[0] <= X.shape[1]:
        return solve()
    loose = solve(rtol=float(namespace_of(X).finfo(X.dtype).eps) ** 0.5)
    if loose.status[0] != Status.RANK_DEFICIENT:
        return loose
    is_dependent = fit(Linear(), X, y[:, 0], weights=weights).status == Status.RANK_DEFICIENT
    return loose if is_dependent else solve()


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
