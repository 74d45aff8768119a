"""Each call as a function of points and weights, which gives all that carries a gradient."""

from functools import partial

import numpy as np

import lsq_xp as lx


def problem(batch=2, rows=9):
    """Points near a curved sheet, with one outlier, and weights."""
    rng = np.random.default_rng(0)
    points = rng.uniform(0.5, 2, (batch, rows, 4))
    points[..., 2] = np.exp(0.4 * points[..., 0]) + 0.2 * points[..., 1] + 0.05 * points[..., 2]
    points[..., 3] = points[..., 1] - 0.3 * points[..., 0] + 0.05 * points[..., 3]
    points[:, 0, 2] += 3
    return points, rng.uniform(0.5, 2, (batch, rows))


def scaled(size=1.0, heavy=1.0):
    """One problem without the outlier, at that size and with one row so much heavier."""
    points, weights = problem(batch=1, rows=12)
    points[:, 0, 2] -= 3
    weights[:, 3] *= heavy
    return points * size, weights


DELICATE = {"stiff": partial(scaled, heavy=1e8), "tiny": partial(scaled, size=1e-20)}


def along_a_line(call, xp):
    """A loss that is not linear in a call's results, as a function of a step in all its data."""
    rng = np.random.default_rng(1)
    lines = [(xp.asarray(x), xp.asarray(0.1 * rng.normal(size=x.shape))) for x in problem()]

    def loss(t):
        outputs = call(*(start + t * way for start, way in lines))
        return sum(xp.real(xp.sin(each)).sum() for each in outputs)

    return loss


def fitted(model, split, *names, call=lx.fit, **options):
    def outputs(p, w):
        data = split(p)
        result = call(model, *data, weights=w, **options)
        shown = [getattr(result.params, name) for name in names]
        if call is lx.ransac_many:
            data = [each[..., None, :, :] for each in data]
        return *shown, result.rss, result.params.residuals(*data)

    return outputs


def curve(p):
    return p[..., 0], p[..., 2]


def cloud(p):
    return (p[..., :3],)


def matches(p):
    return p[..., :2], p[..., 2:]


def with_sigmas(p):
    return p[..., 0], p[..., 2], 0.2 * p[..., 1], 0.3 * p[..., 1]


CALLS = {
    "lstsq": lambda p, w: lx.lstsq(p[..., :2], p[..., 2], weights=w)[:2],
    "sides": lambda p, w: lx.lstsq(p[..., :2], p[..., 2:], weights=w)[:2],
    "ridge": lambda p, w: lx.lstsq(p[..., :2], p[..., 2], weights=w, ridge=w[..., 0])[:2],
    "wide": lambda p, w: lx.lstsq(p[..., :2, :3], p[..., :2, 3], weights=w[..., :2])[:2],
    "wide ridge": lambda p, w: lx.lstsq(p[..., :2, :3], p[..., :2, 3], ridge=w[..., 0])[:2],
    "deficient": lambda p, w: lx.lstsq(p[..., :2] @ p[..., :2, 1:], p[..., 2], weights=w)[:2],
    "tls": lambda p, w: lx.tls(p[..., :2], p[..., 2], weights=w)[:2],
    "qr": lambda p, w: tuple(lx.qr(p)),
    "wide r": lambda p, w: (lx.qr(p[..., :3, :], mode="r").R,),
    "pivoted_qr": lambda p, w: lx.pivoted_qr(p)[:2],
    "solve_triangular": lambda p, w: (lx.solve_triangular(p[..., :4, :], w[..., :4], lower=True),),
    "linear": fitted(lx.Linear(), lambda p: (p[..., :2], p[..., 2]), "coef", "intercept"),
    "origin": fitted(lx.Linear(False), lambda p: (p[..., :2], p[..., 2]), "coef"),
    "polynomial": fitted(lx.Polynomial(2), curve, "coef"),
    "exponential": fitted(lx.Exponential(), curve, "amplitude", "rate"),
    "log": fitted(lx.Exponential(log=True), curve, "amplitude", "rate"),
    "york": fitted(lx.York(), with_sigmas, "intercept", "slope"),
    "line": fitted(lx.Line(), cloud, "origin", "direction"),
    "plane": fitted(lx.Plane(), cloud, "normal", "offset", "centroid"),
    "circle": fitted(lx.Circle(), lambda p: (p[..., 1:3],), "center", "radius"),
    "rigid": fitted(lx.Rigid(scale=True), lambda p: (p[..., :3], p[..., 1:]), "matrix"),
    "affine": fitted(lx.Affine(), matches, "matrix"),
    "homography": fitted(
        lx.Homography(), lambda p: (p[..., :2], p[..., :2] + 0.2 * p[..., 2:]), "matrix"
    ),
    "ransac": fitted(
        lx.Plane(), cloud, "normal", "offset", call=lx.ransac, threshold=0.15, max_trials=64
    ),
    "ransac_many": fitted(
        lx.Line(),
        lambda p: (p[..., 1:3],),
        "direction",
        call=lx.ransac_many,
        threshold=0.3,
        max_trials=64,
        max_models=2,
        min_inliers=2,
    ),
}
