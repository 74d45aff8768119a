"""Batches of data with outliers, and what is true of each."""

import numpy as np

# Inliers lie on y = slope * x - 3 over 0 <= x < 10. Outliers fill the box around them.
LINES = {
    "no outliers": {"outliers": 0},
    "50% outliers": {},
    "80% outliers": {"outliers": 0.8},
    "90% outliers": {"outliers": 0.9},
    "slope 100": {"slope": 100},
    "slope 0, 20% outliers": {"slope": 0, "outliers": 0.2},
    "slope 0, 80% outliers": {"slope": 0, "outliers": 0.8},
    "no noise": {"sigma": 0, "tolerance": 1e-9},
    "20 points": {"inliers": 10, "tolerance": 2},
    "five values of -9999": {"spoil": "sentinels"},
    "y rounded to integers": {"spoil": "rounding"},
    "one outlier 30 times": {"spoil": "repeats"},
    "40% in one blob": {"outliers": 0.4, "spoil": "blob"},
}


def _shuffled(rng, *data):
    """Problems get the same samples, so with the same inlier rows they would share their luck."""
    order = rng.random(data[0].shape[:2]).argsort(axis=1)
    return tuple(each[np.arange(len(each))[:, None], order] for each in data)


def lines(count, seed=0, outliers=0.5, slope=3, sigma=1, inliers=100, spoil=None, tolerance=1):
    """x, y, and a function that says which fits stay within `tolerance` of the truth."""
    rng, extra = np.random.default_rng(seed), round(inliers * outliers / (1 - outliers))
    x = np.tile(np.linspace(0, 10, inliers, endpoint=False), (count, 1))
    y, ends = slope * x - 3 + sigma * rng.normal(size=x.shape), x[0, [0, -1]]
    low, high = (y.min(1, keepdims=True), y.max(1, keepdims=True)) if slope else (-18, 12)
    x = np.hstack([x, rng.uniform(*ends, (count, extra))])
    y = np.hstack([y, rng.uniform(low, high, (count, extra))])
    if spoil == "sentinels":
        y[:, -5:] = -9999
    elif spoil == "rounding":
        x, y = x.round(1), y.round()
    elif spoil == "repeats":
        x[:, -30:], y[:, -30:] = x[:, -1:], y[:, -1:]
    elif spoil == "blob":
        x[:, inliers:], y[:, inliers:] = rng.normal(
            [[[8]], [[2]]], [[[0.7]], [[2]]], (2, count, extra)
        )
    return _shuffled(
        rng, x, y
    ), lambda params: np.abs(params.predict(ends) - (slope * ends - 3)).max(1) < tolerance


def planes(count, seed=0, outliers=0.5, rows=200, sigma=0.01):
    """Points in a cube. A fit succeeds if it stays within one sigma of the truth, as an rms."""
    rng, inliers = np.random.default_rng(seed), round(rows * (1 - outliers))
    points, normals = rng.uniform(-1, 1, (count, rows, 3)), rng.normal(size=(count, 1, 3))
    normals /= np.linalg.norm(normals, axis=2, keepdims=True)
    clean = points[:, :inliers] - np.vecdot(points[:, :inliers], normals)[..., None] * normals
    points[:, :inliers] = clean + sigma * rng.normal(size=clean.shape)
    return _shuffled(rng, points), lambda params: _rms(params.residuals(clean)) < sigma


def project(matrix, points):
    images = points @ matrix[..., :-1].mT + matrix[..., None, :, -1]
    return images[..., :-1] / images[..., -1:]


def image_pairs(count, seed=0, outliers=0.5, rows=200, sigma=1.0):
    """Matches between images of 1,000 pixels, with success as for `planes` in each direction."""
    rng, inliers = np.random.default_rng(seed), round(rows * (1 - outliers))
    spreads = np.array([[0.15, 0.15, 50], [0.15, 0.15, 50], [1.5e-4, 1.5e-4, 0]])
    matrices = np.eye(3) + spreads * rng.uniform(-1.7, 1.7, (count, 3, 3))
    src, dst = rng.uniform(0, 1000, (2, count, rows, 2))
    clean = src[:, :inliers].copy(), project(matrices, src[:, :inliers])
    dst[:, :inliers] = clean[1] + sigma * rng.normal(size=clean[1].shape)

    def succeeds(params):
        found = project(getattr(params, "matrix", params), clean[0])
        return _rms(np.linalg.norm(found - clean[1], axis=2)) < sigma * 2**0.5

    return _shuffled(rng, src, dst), succeeds


def _rms(values):
    return np.sqrt(np.mean(values**2, axis=-1))


def real_pairs(folder, seed):
    """The annotated pairs of Lebeda, Matas and Chum, shuffled, and each one's mean error."""
    rng = np.random.default_rng(seed)
    pairs = [dict(np.load(path)) for path in sorted(folder.glob("pairs/homogr/*.npz"))]
    matches = [rng.permutation(np.hstack([pair["src"], pair["dst"]])) for pair in pairs]

    def errors(matrices):
        mapped = [
            project(m, pair["gt_src"]) - pair["gt_dst"]
            for m, pair in zip(matrices, pairs, strict=True)
        ]
        return [np.linalg.norm(each, axis=1).mean() for each in mapped]

    return [each[:, :2] for each in matches], [each[:, 2:] for each in matches], errors
