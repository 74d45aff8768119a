"""Right answers, and data to ask for them with."""

import re

import mpmath
import numpy as np
from numpy.testing import assert_array_equal

from lsq_xp._arrays.trees import arrays_in

DIGITS = 400


def _exact(array):
    array = np.asarray(array)
    return mpmath.matrix(array.astype(np.result_type(array, np.float64)).tolist())


def _rounded(vector):
    values = np.array([complex(entry) for entry in vector])
    return values if values.imag.any() else values.real


def exact_lstsq(a, b, weights=None, *, mixing=None, ridge=0):
    """The solution for the numbers as stored.

    With `mixing`, it is the shortest for the deficient matrix ``a @ mixing``.
    """
    with mpmath.workdps(DIGITS):
        a, b = _exact(a), _exact(b)
        left = a.H if weights is None else a.H * mpmath.diag([float(w) for w in weights])
        x = mpmath.lu_solve(left * a + float(ridge) * mpmath.eye(a.cols), left * b)
        if mixing is not None:
            mixing = _exact(mixing)
            x = mixing.H * mpmath.lu_solve(mixing * mixing.H, x)
        return _rounded(x)


def exact_tls(a, b):
    with mpmath.workdps(DIGITS):
        both = _exact(np.column_stack([a, b]))
        least = mpmath.eigh(both.H * both)[1][:, 0]
        return _rounded(-least[: both.cols - 1] / least[both.cols - 1])


def noisy_system(seed=0, rows=24, columns=3, batch=()):
    rng = np.random.default_rng(seed)
    a = rng.normal(size=(*batch, rows, columns))
    return a, a @ np.arange(2.0, columns + 2) + 0.05 * rng.normal(size=(*batch, rows))


def with_singular_values(rng, rows, values):
    u = np.linalg.qr(rng.normal(size=(rows, len(values))))[0]
    v = np.linalg.qr(rng.normal(size=(len(values), len(values))))[0]
    return u * values @ v.T


def cluttered_plane(seed=0, rows=300, share=0.5, dimensions=3):
    """Points, of which the first `share` lie within 0.01 of a plane, and its normal."""
    rng = np.random.default_rng(seed)
    points, inliers = rng.uniform(-1, 1, (rows, dimensions)), int(rows * share)
    slopes = rng.uniform(-0.3, 0.3, dimensions - 1)
    points[:inliers, -1] = points[:inliers, :-1] @ slopes + rng.uniform(-0.01, 0.01, inliers)
    normal = np.append(-slopes, 1)
    return points, normal / np.linalg.norm(normal)


def assert_same_bits(result, other, problems=...):
    for ours, theirs in zip(arrays_in(result), arrays_in(other), strict=True):
        assert ours.dtype == theirs.dtype
        assert_array_equal(ours[problems], theirs[problems])


def read_nist(folder, name):
    """A linear set of NIST's StRD: the design, y, and the certified values and their errors."""
    path = folder / "nist" / f"{name}.dat"
    rows = [line.split() for line in path.read_text().splitlines()[:60]]
    certified = np.array([row[1:3] for row in rows if row and re.fullmatch(r"B\d+", row[0])], float)
    table = np.loadtxt(path, skiprows=60)
    y, x = table[:, 0], table[:, 1:]
    if name == "Longley":
        x = np.column_stack([np.ones(len(y)), x])
    elif not name.startswith("NoInt"):
        x = x ** np.arange(len(certified))
    return x, y, *certified.T
