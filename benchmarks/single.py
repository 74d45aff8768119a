"""One small problem at a time, with default options and a new row count at each call."""

import math
import os
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import open3d
import scipy.optimize
import sklearn.linear_model
import torch

import lsq_xp as lx
from tests.support import scenes

from .linear import agree, least_eigenvector, parallel
from .race import Race
from .robust import CONFIDENCE, cluttered, trials_for

# Real data has a new size at every call, so nothing that is remembered by shape may help.
EXTRA_ROWS = (0, 3, -2, 1, -4, 2, -1, 4, -3)


def sized(make, rows):
    """The arguments of a call for each row count, from a generator and that count."""
    rng = np.random.default_rng(0)
    return [make(rng, rows + extra) for extra in EXTRA_ROWS]


def in_turn(title, inputs, ours, peers, check, target, together=False):
    """A race through the inputs. `check` gets two answers, or if `together` the lists of them."""

    def through(function):
        return lambda: [function(*arguments) for arguments in inputs]

    def check_each(ours, theirs):
        for pair in zip(ours, theirs, strict=True):
            check(*pair)

    peers = {name: through(peer) for name, peer in peers.items()}
    check_all = check if together else check_each
    return Race(title, through(ours), peers, check_all, target, calls=len(inputs), eager=False)


def linear_algebra():
    systems = sized(lambda rng, n: (rng.normal(size=(n, 3)), rng.normal(size=n)), 50)
    yield in_turn(
        "lstsq (50, 3)",
        systems,
        lambda a, b: lx.lstsq(a, b).x,
        {"numpy.linalg.lstsq": lambda a, b: np.linalg.lstsq(a, b)[0]},
        agree,
        0.8,
    )
    yield in_turn(
        "qr (50, 3)",
        [(a,) for a, _ in systems],
        lx.qr,
        {"numpy.linalg.qr": np.linalg.qr},
        lambda ours, theirs: agree(abs(np.vstack(ours)), abs(np.vstack(theirs))),
        1,
    )
    yield in_turn(
        "fit(Polynomial(2)) 50 points",
        [(a[:, 0].copy(), b) for a, b in systems],
        lambda x, y: lx.fit(lx.Polynomial(2), x, y).params.coef,
        {"numpy.polyfit": lambda x, y: np.polyfit(x, y, 2)},
        lambda ours, theirs: agree(ours, theirs[::-1]),
        1,
    )
    yield in_turn(
        "fit(Plane()) 100 points",
        sized(lambda rng, n: (rng.normal(size=(n, 3)) * [1, 0.5, 0.05],), 100),
        lambda points: lx.fit(lx.Plane(), points).params.normal,
        {"NumPy eigh": lambda points: least_eigenvector(points - points.mean(axis=0))},
        parallel,
        1,
    )


def exponential(rows):
    truth = 3.0, -2.0

    def curve(x, amplitude, rate):
        return amplitude * np.exp(rate * x)

    def jacobian(x, amplitude, rate):
        growth = np.exp(rate * x)
        return np.column_stack([growth, amplitude * x * growth])

    def make(rng, n):
        x = np.linspace(0, 1, n)
        return x, curve(x, *truth) + 0.1 * rng.normal(size=n)

    def ours(x, y):
        params = lx.fit(lx.Exponential(), x, y).params
        return params.amplitude, params.rate

    def by_scipy(jac, x, y):
        return scipy.optimize.curve_fit(curve, x, y, truth, check_finite=False, jac=jac)[0]

    return in_turn(
        f"fit(Exponential()) {rows} points",
        sized(make, rows),
        ours,
        {
            "curve_fit, from the true values": partial(by_scipy, None),
            "the same, with a Jacobian": partial(by_scipy, jacobian),
        },
        partial(np.testing.assert_allclose, rtol=1e-4),
        3,
    )


def moved_cloud(rng, *shape):
    src = rng.normal(size=(*shape, 3)) * [1, 0.7, 0.4]
    rotation = np.array([[0.36, 0.48, -0.8], [-0.8, 0.6, 0], [0.48, 0.64, 0.6]])
    return src, src @ rotation.T + [1, 2, 3] + 0.01 * rng.normal(size=src.shape)


def kabsch(src, dst):
    """NumPy's mean down a narrow table is slow, so the centroids are matrix products."""
    shares = np.full(len(src), 1 / len(src))
    start, end = shares @ src, shares @ dst
    u, _, vh = np.linalg.svd((dst - end).T @ (src - start))
    u[:, -1] *= np.linalg.det(u @ vh)
    rotation = u @ vh
    return rotation, end - rotation @ start


def rigid(title, inputs):
    return in_turn(
        f"fit(Rigid()) {title}",
        inputs,
        lambda src, dst: lx.fit(lx.Rigid(), src, dst).params.matrix,
        {"Kabsch in NumPy": kabsch},
        lambda ours, theirs: agree(ours[:3], np.column_stack(theirs)),
        2,
    )


def consensus(title, inputs, ours, peers, count_inliers, target):
    """Both sides' inliers are counted here, by one rule, and we must have as many in all."""

    def check(*answers):
        ours, theirs = (
            sum(count_inliers(found, *data) for found, data in zip(each, inputs, strict=True))
            for each in answers
        )
        return None if ours >= theirs else f"{ours} inliers against {theirs}"

    return in_turn(title, inputs, ours, peers, check, target, together=True)


def homography(title, inputs, target):
    def by_opencv(src, dst):
        return cv2.findHomography(src, dst, cv2.USAC_FAST, 3.0, None, 10_000, CONFIDENCE)[0]

    def count_inliers(matrix, src, dst):
        if matrix is None:
            return 0
        return np.sum(np.linalg.norm(scenes.project(matrix, src) - dst, axis=1) <= 3)

    return consensus(
        f"ransac(Homography()) {title}",
        inputs,
        lambda src, dst: lx.ransac(lx.Homography(), src, dst, threshold=3.0).params.matrix,
        {"OpenCV USAC_FAST": by_opencv},
        count_inliers,
        target,
    )


def synthetic_homography(rows, share, target):
    def make(rng, n):
        (src, dst), _ = scenes.image_pairs(1, rng.integers(2**31), 1 - share, n)
        return src[0], dst[0]

    return homography(f"{rows} matches, {share:.0%} inliers", sized(make, rows), target)


def ransac_plane(rows, share, target):
    def make(rng, n):
        points = cluttered((n, 3), share, 0.003, rng)[0]
        return points, open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points))

    def ours(points, _):
        params = lx.ransac(lx.Plane(), points, threshold=0.01).params
        return params.normal, params.offset

    def by_open3d(limit, _, cloud):
        plane = cloud.segment_plane(0.01, 3, limit, CONFIDENCE)[0]
        return plane[:3], plane[3]

    return consensus(
        f"ransac(Plane()) {rows} points, {share:.0%} inliers",
        sized(make, rows),
        ours,
        {f"Open3D, limit {limit}": partial(by_open3d, limit) for limit in trials_for(share)},
        lambda plane, points, _: np.sum(abs(points @ plane[0] + plane[1]) <= 0.01),
        target,
    )


def ransac_line(rows):
    def make(rng, n):
        (x, y), _ = scenes.lines(1, rng.integers(2**31), inliers=math.ceil(n / 2))
        return x[0, :n], y[0, :n]

    def by_scikit_learn(x, y):
        with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
            line = sklearn.linear_model.RANSACRegressor(random_state=0).fit(x[:, None], y)
        return line.estimator_.intercept_, line.estimator_.coef_[0]

    def count_inliers(line, x, y):
        """Each side picks its own threshold, so this counts the true line's inliers that it has."""
        return np.sum((abs(line[0] + line[1] * x - y) <= 3) & (abs(3 * x - 3 - y) <= 3))

    return consensus(
        f"ransac(Polynomial(1)) {rows} points, no threshold",
        sized(make, rows),
        lambda x, y: lx.ransac(lx.Polynomial(1), x, y).params.coef,
        {"scikit-learn": by_scikit_learn},
        count_inliers,
        10,
    )


def forward_and_backward(title, make, rows, ours, peer, theirs):
    def leaves(rng, n):
        return [torch.tensor(x, dtype=torch.float32, requires_grad=True) for x in make(rng, n)]

    def gradients(function, *leaves):
        return torch.autograd.grad(function(*leaves).square().sum(), leaves)

    def check(ours, theirs):
        for one, other in zip(ours, theirs, strict=True):
            assert (one - other).norm() <= 1e-3 * other.norm()

    return in_turn(
        f"{title}, float32, forward and backward",
        sized(leaves, rows),
        partial(gradients, ours),
        {peer: partial(gradients, theirs)},
        check,
        1,
    )


def plane_layer(count, rows):
    def by_torch(points):
        centred = points - points.mean(dim=1, keepdim=True)
        return torch.linalg.eigh(centred.mT @ centred).eigenvectors[..., 0, 0]

    return forward_and_backward(
        f"fit(Plane()) {count} x {rows}",
        lambda rng, n: [rng.normal(size=(count, n, 3)) @ [[1, 0, 0.5], [0, 0.5, 0], [0, 0, 0.05]]],
        rows,
        lambda points: lx.fit(lx.Plane(), points).params.normal[..., 0],
        "torch.linalg.eigh",
        by_torch,
    )


def rigid_layer(count, rows):
    def by_torch(src, dst):
        start, end = src.mean(dim=1, keepdim=True), dst.mean(dim=1, keepdim=True)
        u, _, vh = torch.linalg.svd((dst - end).mT @ (src - start))
        signs = torch.ones(count, 1, 3)
        signs[:, 0, 2] = torch.linalg.det((u @ vh).detach())
        row = (u[:, :1] * signs) @ vh
        return torch.cat([row, end[..., :1] - row @ start.mT], dim=2)[:, 0, 1:]

    # The squares of a whole row of a rotation would add up to a constant.
    return forward_and_backward(
        f"fit(Rigid()) {count} x {rows}",
        lambda rng, n: moved_cloud(rng, count, n),
        rows,
        lambda src, dst: lx.fit(lx.Rigid(), src, dst).params.matrix[:, 0, 1:],
        "torch.linalg.svd",
        by_torch,
    )


def real_matches(folder):
    sources, targets, _ = scenes.real_pairs(folder, seed=0)
    pairs = [(src.copy(), dst.copy()) for src, dst in zip(sources, targets, strict=True)]
    yield homography(f"{len(pairs)} real pairs in turn", pairs, 2)
    with np.load(folder / "pairs" / "rigid3d.npz") as matches:
        src, dst = (matches[name].astype(float) for name in ("src", "dst"))
    rows = len(src) - max(EXTRA_ROWS)
    yield rigid(f"{rows} real matches", sized(lambda _, n: (src[:n], dst[:n]), rows))


def races():
    yield from linear_algebra()
    yield exponential(50)
    for rows in 1000, 14_000:
        yield rigid(f"{rows} points", sized(moved_cloud, rows))
    for rows, share, target in (200, 0.5, 2), (1000, 0.5, 2), (5000, 0.5, 3), (1000, 0.25, 1):
        yield synthetic_homography(rows, share, target)
    yield ransac_plane(1000, 0.3, 10)
    yield ransac_line(200)
    yield plane_layer(32, 1024)
    yield rigid_layer(8, 256)
    if os.environ.get("LSQ_XP_DATA"):
        yield from real_matches(Path(os.environ["LSQ_XP_DATA"]))
    else:
        print("\nLSQ_XP_DATA does not name the folder of public data, so real matches are left out")
