"""How often RANSAC finds the truth, on data sets that it was not tuned to."""

import os
from pathlib import Path

import cv2
import numpy as np

import lsq_xp as lx
from tests.support import scenes

from .robust import opencv

SEED = 2027


def percent(flags):
    return f"{100 * np.mean(flags):.1f}"


def row(title, model, data, succeeds, told):
    found, given = lx.ransac(model, *data), lx.ransac(model, *data, threshold=told)
    cells = percent(succeeds(found.params)), percent(found.ok), percent(succeeds(given.params))
    print(f"| {title} |", " | ".join(cells), "|", flush=True)


def report():
    print("| Data | Found | `OK` | Found when told the noise |\n|---|--:|--:|--:|")
    for name, recipe in scenes.LINES.items():
        told = 3 * recipe.get("sigma", 1) or 1e-9
        row(f"line, {name}", lx.Polynomial(1), *scenes.lines(2000, SEED, **recipe), told)
    for outliers in 0.5, 0.8:
        title = f"{outliers:.0%} outliers"
        row(f"plane, {title}", lx.Plane(), *scenes.planes(1000, SEED, outliers), 0.03)
        row(
            f"homography, {title}", lx.Homography(), *scenes.image_pairs(1000, SEED, outliers), 3.44
        )
    for kind in "uniform", "normal", "exponential":
        noise = getattr(np.random.default_rng(SEED), kind)(size=(2, 2000, 200))
        print(f"| {kind} noise alone | | {percent(lx.ransac(lx.Polynomial(1), *noise).ok)} | |")

    print("\nHomographies found among 500 matches, at 3 px")
    for outliers in 0.85, 0.9, 0.93:
        data, succeeds = scenes.image_pairs(200, SEED, outliers, rows=500)
        ours, theirs = (
            lx.ransac(lx.Homography(), *data, threshold=3.0).params,
            opencv(cv2.USAC_MAGSAC, *data),
        )
        rates = f"lsq_xp {percent(succeeds(ours))}, MAGSAC {percent(succeeds(theirs))}"
        print(f"  {outliers:.0%} outliers: {rates}")
    return real_pairs(Path(os.environ["LSQ_XP_DATA"])) if os.environ.get("LSQ_XP_DATA") else True


def real_pairs(folder):
    ours, theirs = [], []
    for seed in range(SEED, SEED + 10):
        sources, targets, errors = scenes.real_pairs(folder, seed)
        (src, where), (dst, _) = lx.pad(sources), lx.pad(targets)
        ours.append(
            errors(lx.ransac(lx.Homography(), src, dst, where=where, threshold=3.0).params.matrix)
        )
        theirs.append(errors(opencv(cv2.USAC_MAGSAC, sources, targets)))
    print("\nError on the annotated points of real pairs, in px")
    for name, each in ("lsq_xp", ours), ("MAGSAC", theirs):
        print(f"  {name}: mean {np.mean(each):.2f}, worst run {np.max(each):.2f}")
    return np.mean(ours) <= np.mean(theirs) and np.max(ours) <= 10
