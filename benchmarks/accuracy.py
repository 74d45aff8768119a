"""Correct digits of the worst coefficient on ordinary inputs, with every solver's defaults."""

import os
import warnings
from pathlib import Path

import numpy as np
import scipy.linalg
import torch

import lsq_xp as lx
from tests.support.reference import exact_lstsq, noisy_system, read_nist


def by_root_weights(solve):
    def weighted(a, b, weights):
        return (
            solve(a, b) if weights is None else solve(a * weights[:, None] ** 0.5, b * weights**0.5)
        )

    return weighted


def torch_lstsq(driver):
    def solve(a, b):
        return torch.linalg.lstsq(torch.tensor(a), torch.tensor(b[:, None]), driver=driver)[0][:, 0]

    return by_root_weights(solve)


SOLVERS = {
    "lsq_xp": lambda a, b, weights: lx.lstsq(a, b, weights=weights).x,
    "refined": lambda a, b, weights: lx.lstsq(a, b, weights=weights, refine=True).x,
    "NumPy": by_root_weights(lambda a, b: np.linalg.lstsq(a, b)[0]),
    "SciPy": by_root_weights(lambda a, b: scipy.linalg.lstsq(a, b)[0]),
    "torch gelsd": torch_lstsq("gelsd"),
    "torch gels": torch_lstsq("gels"),
}


def case(title, a, b, weights=None, mixing=None, dtype=np.float64):
    a, b = a.astype(dtype), b.astype(dtype)
    matrix = a if mixing is None else (a @ mixing).astype(dtype)
    return title, matrix, b, weights, exact_lstsq(a, b, weights, mixing=mixing)


def cases():
    rng, (a, b) = np.random.default_rng(0), noisy_system()
    share = np.linspace(0, 1, 90)
    y = 12 + 4 * share + share**2 + 0.02 * rng.normal(size=90)
    yield case("well conditioned", a, b)
    yield case("column units 1e-12, 1, 1e12", a * [1e-12, 1, 1e12], b)
    yield case("units 1e-4, 1, 1e4 in float32", a * [1e-4, 1, 1e4], b, dtype=np.float32)
    yield case("line in Unix seconds, one hour", np.vander(1.75e9 + 3600 * share, 2), y)
    yield case("parabola in Unix seconds, one day", np.vander(1.75e9 + 86400 * share, 3), y)
    groups = rng.integers(3, size=3000)
    with_intercept = np.column_stack([np.eye(3), np.ones(3)])
    yield case(
        "indicators and an intercept",
        np.eye(3)[groups],
        groups + rng.normal(size=3000),
        mixing=with_intercept,
    )
    yield case(
        "a rounded sum of columns in float32",
        a,
        b,
        mixing=with_intercept * [1, 1, 1, 0.3],
        dtype=np.float32,
    )
    yield case(
        "two weights of 1e18, the rest 1e-18", a, b, np.where(np.arange(24) % 12 == 5, 1e18, 1e-18)
    )

    x = 8 * rng.random(10**7, np.float32)
    line, y = (
        np.column_stack([x, np.ones_like(x)]),
        2 * x - 5 + rng.standard_normal(10**7, np.float32),
    )
    yield "line through 1e7 points in float32", line, y, None, np.polyfit(x.astype(float), y, 1)
    if folder := os.environ.get("LSQ_XP_DATA"):
        for path in sorted(Path(folder).glob("nist/*.dat")):
            a, b, certified, _ = read_nist(Path(folder), path.stem)
            yield f"NIST {path.stem}", a, b, None, certified


def digits(solve, a, b, weights, expected):
    try:
        with warnings.catch_warnings(action="ignore"):
            error = np.max(np.abs(np.asarray(solve(a, b, weights)) / expected - 1))
    except (np.linalg.LinAlgError, RuntimeError):
        return "raises"
    return f"{np.clip(-np.log10(max(error, 1e-15)), 0, 15) + 0.0:.1f}"


def report():
    print("| Problem |", " | ".join(SOLVERS), "|\n|---|" + "--:|" * len(SOLVERS))
    for title, *problem in cases():
        print(f"| {title} |", " | ".join(digits(s, *problem) for s in SOLVERS.values()), "|")
    return True
