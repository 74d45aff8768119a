"""RANSAC, at the same threshold and confidence as each peer."""

import math
from functools import partial

import cv2
import numpy as np
import open3d
import poselib
import skimage.measure

import lsq_xp as lx
from tests.support import scenes

from .race import Race, on_all_cores

CONFIDENCE = 0.999


def cluttered(shape, share, noise, seed=0):
    """Points in a cube, of which a `share` lie near a tilted plane, and its normal."""
    rng = np.random.default_rng(seed)
    points, inliers = rng.uniform(-1, 1, shape), int(shape[-2] * share)
    points[..., :inliers, -1] = rng.normal(0.3 * points[..., :inliers, 0], noise)
    normal = np.array([-0.3, *[0] * (shape[-1] - 2), 1]) / math.hypot(0.3, 1)
    return np.ascontiguousarray(points[..., rng.permutation(shape[-2]), :]), normal


def succeeds_as_often(truth, ours, theirs):
    """Success is a unit vector within a degree of the truth."""
    rates = [np.mean(abs(found @ truth) > math.cos(math.radians(1))) for found in (ours, theirs)]
    assert rates[0] >= max(rates[1], 0.99), rates


def trials_for(share):
    """Open3D spends time on its limit even when it stops early, so it also gets a tight one."""
    needed = math.ceil(math.log1p(-CONFIDENCE) / math.log1p(-(share**3)))
    return (10_000, needed) if needed < 5000 else (needed,)


def plane(rows, share, target):
    points, normal = cluttered((rows, 3), share, 0.003)
    cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points))
    peers = {
        f"Open3D, limit {limit}": lambda limit=limit: cloud.segment_plane(
            0.01, 3, limit, CONFIDENCE
        )[0][:3]
        for limit in trials_for(share)
    }
    return Race(
        f"ransac(Plane()) {rows} points, {share:.0%} inliers",
        lambda: lx.ransac(lx.Plane(), points, threshold=0.01, confidence=CONFIDENCE).params.normal,
        peers,
        partial(succeeds_as_often, normal),
        target,
    )


def lines(problems, rows):
    points, (a, b) = cluttered((problems, rows, 2), 0.5, 0.01)

    def loop():
        options = {"max_trials": 10_000, "stop_probability": CONFIDENCE, "rng": 0}
        model = skimage.measure.LineModelND
        return np.array(
            [skimage.measure.ransac(p, model, 2, 0.03, **options)[0].direction for p in points]
        )

    return Race(
        f"ransac(Line()) {problems} problems of {rows} points",
        lambda: (
            lx.ransac(lx.Line(), points, threshold=0.03, confidence=CONFIDENCE).params.direction
        ),
        {"scikit-image loop": loop},
        partial(succeeds_as_often, np.array([b, -a])),
        50,
    )


def opencv(method, sources, targets, threshold=3.0):
    options = {"maxIters": 10_000, "confidence": CONFIDENCE}
    found = [
        cv2.findHomography(*pair, method, threshold, **options)[0]
        for pair in zip(sources, targets, strict=True)
    ]
    return np.array([np.eye(3) if matrix is None else matrix for matrix in found])


def by_poselib(sources, targets):
    options = {"max_reproj_error": 3.0, "success_prob": CONFIDENCE, "min_iterations": 0}
    options["dyn_num_trials_mult"] = 1.0
    pairs = zip(sources, targets, strict=True)
    return np.array([poselib.estimate_homography(*pair, options)[0] for pair in pairs])


def homographies(pairs, rows):
    data, succeeds = scenes.image_pairs(pairs, rows=rows)
    methods = {"RANSAC": cv2.RANSAC, "USAC_FAST": cv2.USAC_FAST, "USAC_MAGSAC": cv2.USAC_MAGSAC}

    def check(ours, theirs):
        assert succeeds(ours).mean() >= max(succeeds(theirs).mean(), 0.99)

    return Race(
        f"ransac(Homography()) {pairs} pairs of {rows} matches",
        lambda: (
            lx.ransac(lx.Homography(), *data, threshold=3.0, confidence=CONFIDENCE).params.matrix
        ),
        {
            f"OpenCV {name}, on threads": partial(on_all_cores, partial(opencv, method), *data)
            for name, method in methods.items()
        }
        | {"PoseLib, on threads": partial(on_all_cores, by_poselib, *data)},
        check,
        5,
    )


def races():
    yield plane(100_000, 0.3, 30)
    yield plane(1_000_000, 0.1, 20)
    yield lines(1000, 200)
    yield homographies(256, 1000)
