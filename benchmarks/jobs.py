"""Every call and model as a job of any shape, with its peers.

A job's arrays have one batch axis. Peers get weights and gaps as `w`, the weight of each row, with
zeros in the gaps; making that is part of their time.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np
import open3d
import scipy.linalg
import scipy.optimize
import skimage.measure
import sklearn.linear_model
import torch

import lsq_xp as lx
import lsq_xp.sklearn
from tests.support import scenes

CONFIDENCE = 0.999


class Job(NamedTuple):
    make: Callable
    """The data, from a generator and a shape (problems, rows, columns). Gaps go in the last."""
    ours: Callable
    """From the data, and the options for weights and gaps, to something the peers give too."""
    batched: dict[str, Callable]
    loops: dict[str, Callable]
    """Peers that take one problem."""
    columns: tuple[int, int] = (1, 512)
    spare_rows: int | None = 0
    """The fewest beyond the columns. None if it may be wide."""
    takes_rows: bool = True
    """Weights and gaps."""
    tolerance: float = 0
    """Beyond rounding."""
    is_batched: bool = True


def regression(rng, shape):
    a = rng.normal(size=shape)
    return a, a.sum(-1) + 0.1 * rng.normal(size=shape[:-1])


def scaled(w, *arrays):
    if w is None:
        return arrays
    root = np.sqrt(w)
    return [array * root[(..., *[None] * (array.ndim - w.ndim))] for array in arrays]


def centred(w, points):
    mean = np.average(points, -2, None if w is None else w[..., None] + 0 * points, keepdims=True)
    return points - mean, mean


def by_torch(driver, w, a, b):
    a, b = map(torch.from_numpy, scaled(w, a, b if b.ndim == a.ndim else b[..., None]))
    return torch.linalg.lstsq(a, b, driver=driver).solution.numpy()


def by_qr(w, a, b):
    a, b = scaled(w, a, b if b.ndim == a.ndim else b[..., None])
    q, r = np.linalg.qr(a.mT if (is_wide := a.shape[-2] < a.shape[-1]) else a)
    return q @ np.linalg.solve(r.mT, b) if is_wide else np.linalg.solve(r, q.mT @ b)


def least_squares(design=lambda w, a, b: (a, b), kept=lambda x: x):
    """The peers of a fit that comes down to least squares."""

    def run(solve, w, *data):
        return kept(solve(w, *design(w, *data)))

    batched = {"torch gels": partial(by_torch, "gels"), "NumPy qr": by_qr}
    loops = {"NumPy lstsq": lambda w, a, b: np.linalg.lstsq(*scaled(w, a, b))[0]}
    return [{name: partial(run, f) for name, f in peers.items()} for peers in (batched, loops)]


def with_ones(w, a, b):
    return np.concat([np.ones_like(a[..., :1]), a], -1), b


def many_sides(rng, shape):
    return rng.normal(size=(1, *shape[1:])), rng.normal(size=(1, shape[1], shape[0]))


def triangles(rng, shape):
    count, _, size = shape
    r = np.triu(rng.normal(size=(count, size, size))) + size * np.eye(size)
    return r, rng.normal(size=(count, size))


def factorisation(mode, part):
    def by(linalg, convert, w, a):
        found = linalg.qr(convert(a), mode=mode)
        return abs(np.asarray(found[part] if isinstance(found, tuple) else found))

    peers = {
        "NumPy qr": partial(by, np.linalg, np.asarray),
        "torch qr": partial(by, torch.linalg, torch.from_numpy),
    }
    return Job(matrices, lambda a: lx.qr(a, mode=mode)[part], peers, {}, (1, 512), None, False)


def matrices(rng, shape):
    return (rng.normal(size=shape),)


def cloud(rng, shape):
    return (rng.normal(size=shape) * [5, *[1] * (shape[-1] - 2), 0.05],)


def principal(which, prepare=lambda w, points: centred(w, points)[0], finish=lambda v: v):
    def by(linalg, convert, w, *data):
        points = convert(scaled(w, prepare(w, *data))[0])
        return finish(np.asarray(linalg.eigh(points.mT @ points)[1][..., which]))

    return {
        "NumPy eigh": partial(by, np.linalg, np.asarray),
        "torch eigh": partial(by, torch.linalg, torch.from_numpy),
    }


def curve(function):
    def make(rng, shape):
        x = rng.uniform(-1, 1, shape[:2])
        return x, function(x) + 0.01 * rng.normal(size=x.shape)

    return make


def by_marquardt(errors, start):
    """SciPy's, started at the truth."""

    def solve(w, *data):
        return scipy.optimize.least_squares(
            lambda theta: scaled(w, errors(theta, *data))[0].ravel(),
            np.array(start(*data), float),
            method="lm",
        ).x

    return {"SciPy least_squares": solve}


def sphere(rng, shape):
    points = rng.normal(size=shape)
    return (points / np.linalg.norm(points, axis=2, keepdims=True) + 0.01 * rng.normal(size=shape),)


def matches(rng, shape):
    src = rng.normal(size=shape)
    return src, src + 1 + 0.01 * rng.normal(size=shape)


def kabsch(w, src, dst):
    (src, _), (dst, _) = centred(w, src), centred(w, dst)
    src, dst = scaled(w, src, dst)
    u, _, vh = np.linalg.svd(dst.mT @ src)
    u[..., -1] *= np.linalg.det(u @ vh)[..., None]
    return u @ vh


def cluttered(rng, shape):
    """Half of the points lie near the plane on which the last coordinate is 0.3 times the first."""
    points = rng.uniform(-1, 1, shape)
    near = 0.3 * points[..., 0] + 0.003 * rng.normal(size=shape[:2])
    points[..., -1] = np.where(rng.random(shape[:2]) < 0.5, near, points[..., -1])
    return (points,)


def with_outliers(rng, shape):
    a, b = regression(rng, shape)
    return a, np.where(rng.random(b.shape) < 0.2, b + rng.uniform(5, 50, b.shape), b)


def image_pairs(rng, shape):
    return scenes.image_pairs(shape[0], rng.integers(2**31), rows=shape[1])[0]


def segment_plane(w, points):
    points = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points.astype(float)))
    return points.segment_plane(0.01, 3, 200, CONFIDENCE)[0][:3]


def find_homography(method, w, src, dst):
    matrix = cv2.findHomography(src, dst, method, 3.0, confidence=CONFIDENCE)[0]
    return (matrix / matrix[2, 2])[:2, :2]


def linear_part(matrix):
    return (matrix / matrix[..., 2:, 2:])[..., :2, :2]


def fitted(model, show, call=lx.fit, **options):
    return lambda *data, **rows: show(call(model, *data, **rows, **options).params)


def estimator(make, tolerance, data, columns, spare_rows):
    def run(module, w, a, b):
        found = make(module).fit(a, b)
        return getattr(found, "estimator_", found).coef_

    loops = {"scikit-learn": partial(run, sklearn.linear_model)}

    def ours(a, b):
        return run(lsq_xp.sklearn, None, np.asarray(a[0]), np.asarray(b[0]))

    return Job(data, ours, {}, loops, columns, spare_rows, False, tolerance, False)


def polynomial(degree):
    peers = least_squares(lambda w, x, y: (np.polynomial.polynomial.polyvander(x, degree), y))
    ours = fitted(lx.Polynomial(degree), lambda params: params.coef)
    return Job(curve(np.cos), ours, *peers, (1, 1), 3 * degree + 3)


JOBS = {
    "lstsq": Job(regression, lambda *x, **rows: lx.lstsq(*x, **rows).x, *least_squares()),
    "lstsq, wide": Job(
        regression, lambda a, b: lx.lstsq(a, b).x, *least_squares(), (4, 512), None, False
    ),
    "lstsq, sides": Job(
        many_sides, lambda a, b: lx.lstsq(a, b).x, *least_squares(), takes_rows=False
    ),
    "qr": factorisation("reduced", 0),
    "qr, r": factorisation("r", 1),
    "pivoted_qr": Job(
        matrices,
        lambda a: lx.pivoted_qr(a).R,
        {},
        {"SciPy": lambda w, a: scipy.linalg.qr(a, mode="economic", pivoting=True)[1]},
        takes_rows=False,
    ),
    "solve_triangular": Job(
        triangles,
        lx.solve_triangular,
        {
            "torch": lambda w, r, b: torch.linalg.solve_triangular(
                torch.from_numpy(r), torch.from_numpy(b)[..., None], upper=True
            ).numpy()
        },
        {},
        takes_rows=False,
    ),
    "tls": Job(
        regression,
        lambda *data, **rows: lx.tls(*data, **rows).x,
        principal(0, lambda w, a, b: np.dstack([a, b]), lambda v: -v[..., :-1] / v[..., -1:]),
        {},
        spare_rows=5,
    ),
    "Linear": Job(
        regression,
        fitted(lx.Linear(), lambda params: params.coef),
        *least_squares(with_ones, lambda x: x[:, 1:] if x.ndim == 3 else x[1:]),
        spare_rows=2,
    ),
    **{f"Polynomial({degree})": polynomial(degree) for degree in (1, 3, 6)},
    "Exponential": Job(
        curve(np.exp),
        fitted(lx.Exponential(), lambda params: params.rate),
        {},
        by_marquardt(lambda t, x, y: t[0] * np.exp(t[1] * x) - y, lambda *_: [1, 1]),
        (1, 1),
        5,
        tolerance=0.05,
    ),
    "York": Job(
        curve(lambda x: x + 1),
        lambda x, y, **rows: lx.fit(lx.York(), x, y, 0.01, 0.01, **rows).params.slope,
        {},
        by_marquardt(lambda t, x, y: (t[0] + t[1] * x - y) / np.hypot(1, t[1]), lambda *_: [1, 1]),
        (1, 1),
        5,
        tolerance=0.05,
    ),
    "Line": Job(cloud, fitted(lx.Line(), lambda p: p.direction), principal(-1), {}, (2, 64), 3),
    "Plane": Job(cloud, fitted(lx.Plane(), lambda p: p.normal), principal(0), {}, (2, 64), 3),
    "Sphere": Job(
        sphere,
        fitted(lx.Sphere(), lambda params: params.radius),
        {},
        by_marquardt(
            lambda t, p: np.linalg.norm(p - t[:-1], axis=1) - t[-1], lambda p: [*0 * p[0], 1]
        ),
        (2, 4),
        8,
        tolerance=0.05,
    ),
    "Rigid": Job(
        matches,
        fitted(lx.Rigid(), lambda params: params.matrix[..., :-1, :-1]),
        {"NumPy svd": kabsch},
        {},
        (2, 8),
        3,
    ),
    "Affine": Job(
        matches,
        fitted(lx.Affine(), lambda params: params.matrix[..., :-1, :-1].mT),
        *least_squares(with_ones, lambda x: x[..., 1:, :]),
        (2, 8),
        3,
    ),
    "Homography": Job(
        matches,
        fitted(lx.Homography(), lambda params: linear_part(params.matrix)),
        {},
        {"OpenCV": partial(find_homography, 0)},
        (2, 2),
        8,
        False,
        0.01,
    ),
    "ransac Plane": Job(
        cluttered,
        fitted(lx.Plane(), lambda params: params.normal, lx.ransac, threshold=0.01),
        {},
        {"Open3D": segment_plane},
        (3, 3),
        60,
        False,
        0.02,
    ),
    "ransac_many Plane": Job(
        cluttered,
        fitted(
            lx.Plane(),
            lambda params: params.normal[:, 0],
            lx.ransac_many,
            threshold=0.01,
            max_models=1,
            min_inliers=10,
        ),
        {},
        {"Open3D": segment_plane},
        (3, 3),
        60,
        False,
        0.02,
    ),
    "ransac Line": Job(
        cluttered,
        fitted(lx.Line(), lambda params: params.direction, lx.ransac, threshold=0.01),
        {},
        {
            "scikit-image": lambda w, p: (
                skimage.measure.ransac(
                    p, skimage.measure.LineModelND, 2, 0.01, stop_probability=CONFIDENCE
                )[0].direction
            )
        },
        (2, 2),
        60,
        False,
        0.02,
    ),
    "ransac Homography": Job(
        image_pairs,
        fitted(lx.Homography(), lambda p: linear_part(p.matrix), lx.ransac, threshold=3.0),
        {},
        {"OpenCV USAC_FAST": partial(find_homography, cv2.USAC_FAST)},
        (2, 2),
        100,
        False,
        0.05,
    ),
    "LinearRegression": estimator(lambda m: m.LinearRegression(), 0, regression, (1, 512), 2),
    "RANSACRegressor": estimator(
        lambda m: m.RANSACRegressor(residual_threshold=0.5), 0.1, with_outliers, (1, 12), 200
    ),
}
