"""Large batches on CUDA tensors and CuPy arrays, beside PyTorch, CuPy, JAX, kornia and optimistix.

A peer that loops over the matrices gets the first few problems, and its time is scaled up. Without
a GPU this is a rehearsal: each job runs small on the CPU and is checked, but none is timed.
"""

import math
import os
import statistics
import time
import traceback
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import jax
import numpy as np
import torch
from kornia.geometry.ransac import RANSAC

import lsq_xp as lx
from tests.support import geometry, scenes

from . import curves
from .race import verdict

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_default_matmul_precision", "highest")

CONFIDENCE = 0.999
HAS_A_GPU = torch.cuda.is_available()
DEVICE = "cuda" if HAS_A_GPU else "cpu"
if HAS_A_GPU:
    import cupy
else:
    # NumPy has the same functions.
    cupy = np


def sized(count, *others):
    """The shape, with few problems or rows in a rehearsal."""
    return count if HAS_A_GPU else min(count, 20 if len(others) > 1 else 2000), *others


class Peer(NamedTuple):
    call: Callable
    convert: Callable = lambda tensor: tensor
    most: int | None = None
    """The problems that it is timed on."""


class Race(NamedTuple):
    title: str
    make: Callable
    """Gives the data, as tensors."""
    ours: Callable
    peers: dict[str, Peer]
    check: Callable
    """Given all of our answers and those of a peer, raises if ours are wrong."""
    target: float = 2
    """How many times faster than the fastest peer to be."""
    bandwidth: float | None = None
    """The share of the copy bandwidth to reach."""
    milliseconds: float | None = None


def seconds(call, *data):
    """The answer as a tensor, and the median time until the device has finished."""
    answer, spent = call(*data), []
    if not HAS_A_GPU:
        return torch.tensor(np.asarray(answer)), math.nan
    while sum(spent) < 0.05 or (len(spent) < 3 and sum(spent) < 0.2):
        torch.cuda.synchronize()
        start = time.perf_counter()
        if isinstance(found := call(*data), jax.Array):
            found.block_until_ready()
        torch.cuda.synchronize()
        spent.append(time.perf_counter() - start)
    return torch.from_dlpack(answer), statistics.median(spent)


@cache
def copy_bandwidth():
    """In bytes read and written a second."""
    source = torch.rand(2**29, device=DEVICE)
    return 2 * source.nbytes / seconds(torch.empty_like(source).copy_, source)[1]


def hold(race):
    """Whether its targets are met. A job that fails, or whose peer does, stops no other."""
    print(f"\n{race.title}")
    try:
        return _hold(race)
    except Exception:
        traceback.print_exc()
        return False
    finally:
        if HAS_A_GPU:
            torch.cuda.empty_cache()
            cupy.get_default_memory_pool().free_all_blocks()


def _hold(race):
    data, met = race.make(), True
    ours = {
        "lsq_xp, tensors": seconds(race.ours, *data),
        "lsq_xp, CuPy": seconds(race.ours, *map(cupy.from_dlpack, data)),
    }
    fastest = math.inf
    for name, (call, convert, most) in race.peers.items():
        some = (array[:most] if len(array) == len(data[0]) else array for array in data)
        theirs, spent = seconds(call, *map(convert, some))
        for answer, _ in ours.values():
            race.check(answer, theirs)
        spent *= max(len(data[0]) / most, 1) if most else 1
        fastest = min(fastest, spent)
        time_taken = f"{1e3 * spent:11.3f} ms{' (scaled)' * bool(most)}"
        print(f"  {name:28}{time_taken if HAS_A_GPU else 'ran'}")
    if not HAS_A_GPU:
        return True
    for name, (answer, spent) in ours.items():
        notes = {f"{fastest / spent:.2f}x the fastest peer": fastest / spent >= race.target}
        if race.bandwidth:
            share = sum(array.nbytes for array in (*data, answer)) / spent / copy_bandwidth()
            text = f"{share:.2f} of the {copy_bandwidth() / 1e12:.2f} TB/s of a copy"
            notes[text] = share >= race.bandwidth
        if race.milliseconds:
            notes[f"at most {race.milliseconds:g} ms"] = 1e3 * spent <= race.milliseconds
        met &= all(notes.values())
        shown = ", ".join(f"{text} ({verdict(ok)})" for text, ok in notes.items())
        print(f"  {name:28}{1e3 * spent:11.3f} ms  {shown}", flush=True)
    return met


def normal(dtype, *shapes):
    generator = torch.Generator(DEVICE).manual_seed(0)
    return [torch.randn(s, dtype=dtype, device=DEVICE, generator=generator) for s in shapes]


def agree(ours, theirs):
    """Among millions of random problems a few are ill conditioned, so those are left out."""
    errors = (ours[: len(theirs)] - theirs).abs().flatten()[:10_000_000]
    assert errors.quantile(0.99) < (1e-3 if ours.dtype == torch.float32 else 1e-9)


def up_to_sign(ours, theirs):
    agree(ours.abs(), theirs.abs())


def normal_equations(solve, a, b):
    return solve(a.mT @ a, a.mT @ b[..., None])[..., 0]


def torch_solve(gram, moments):
    return torch.linalg.solve_ex(gram, moments)[0]


def lstsq(dtype, shape, **targets):
    *batch, rows, _ = shape = sized(*shape)
    peers = {
        "torch.linalg.lstsq": Peer(
            lambda a, b: torch.linalg.lstsq(a, b[..., None]).solution[..., 0],
            most=200 if batch and rows > 256 else None,
        ),
        "normal equations, PyTorch": Peer(partial(normal_equations, torch_solve)),
        "normal equations, CuPy": Peer(
            partial(normal_equations, cupy.linalg.solve), cupy.from_dlpack
        ),
        "normal equations, JAX": Peer(
            jax.jit(partial(normal_equations, jax.numpy.linalg.solve)), jax.numpy.from_dlpack
        ),
    }
    if rows >= 10_000_000:
        # cuSOLVER refuses so many.
        del peers["torch.linalg.lstsq"]
    make = partial(normal, dtype, shape, shape[:-1])
    return Race(f"lstsq {shape}", make, lambda a, b: lx.lstsq(a, b).x, peers, agree, **targets)


def qr(dtype, shape):
    shape, most = sized(*shape), 1000 if len(shape) == 3 else None
    peers = {
        "torch.linalg.qr": Peer(lambda a: torch.linalg.qr(a)[0], most=most),
        "cupy.linalg.qr": Peer(lambda a: cupy.linalg.qr(a)[0], cupy.from_dlpack, most),
    }
    make = partial(normal, dtype, shape)
    return Race(f"qr {shape}", make, lambda a: lx.qr(a).Q, peers, up_to_sign)


def total_least_squares(dtype, shape):
    shape = sized(*shape)

    def make():
        return [normal(dtype, shape)[0] * torch.tensor([1, 1, 0.05], device=DEVICE)]

    def peers(prepare, finish):
        def by_eigh(linalg, points):
            points = prepare(points)
            return finish(linalg.eigh(points.mT @ points)[1][..., 0])

        def by_svd(points):
            return finish(torch.linalg.svd(prepare(points), full_matrices=False)[2][..., -1, :])

        # cuSOLVER's batched eigh fails on many more.
        return {
            "torch.linalg.eigh": Peer(partial(by_eigh, torch.linalg), most=20_000),
            "cupy.linalg.eigh": Peer(partial(by_eigh, cupy.linalg), cupy.from_dlpack, 20_000),
            "torch.linalg.svd": Peer(by_svd, most=200_000),
        }

    yield Race(
        f"fit(Plane()) {shape}",
        make,
        lambda points: lx.fit(lx.Plane(), points).params.normal,
        peers(lambda points: points - points.mean(1, keepdims=True), lambda vector: vector),
        up_to_sign,
    )
    yield Race(
        f"tls {shape}",
        make,
        lambda points: lx.tls(points[..., :2], points[..., 2]).x,
        peers(lambda points: points, lambda vector: -vector[..., :2] / vector[..., 2:]),
        agree,
    )


def gappy_parabolas(dtype, series, rows):
    series, rows = sized(series, rows)

    def make():
        y, chance = normal(dtype, (series, rows), (series, rows))
        return [torch.linspace(-1, 1, rows).to(y), y.masked_fill(chance > 1.28, math.nan)]

    def masked(x, y):
        powers, present = torch.linalg.vander(x, N=3), y.isfinite()
        gram = present.to(dtype) @ (powers[:, :, None] * powers[:, None, :]).flatten(1)
        moments = torch.where(present, y, 0) @ powers
        return torch_solve(gram.unflatten(1, (3, 3)), moments[..., None])[..., 0]

    return Race(
        f"fit(Polynomial(2)) {(series, rows)}, 10% gaps",
        make,
        lambda x, y: lx.fit(lx.Polynomial(2), x, y, nan_policy="omit").params.coef,
        {"masked normal equations": Peer(masked)},
        agree,
    )


def flats(dtype, problems, rows, dimensions, share):
    """No library has this on a GPU. The peer is told the number of trials, and refits once."""
    (problems,), (rows,) = sized(problems), sized(rows)
    truth = torch.tensor([-0.3, *[0] * (dimensions - 2), 1], device=DEVICE) / math.hypot(0.3, 1)
    trials = math.ceil(math.log1p(-CONFIDENCE) / math.log1p(-(share**dimensions)))

    def make():
        shape = problems, rows, dimensions
        points, chance, noise = normal(dtype, shape, shape[:2], shape[:2])
        points, is_inlier = torch.erf(points / 2**0.5), torch.special.ndtr(chance) < share
        points[..., -1] = torch.where(
            is_inlier, 0.3 * points[..., 0] + 0.003 * noise, points[..., -1]
        )
        return [points]

    def plain(points):
        samples = points[:, torch.randint(rows, (trials, dimensions), device=DEVICE)]
        edges = samples[:, :, 1:] - samples[:, :, :1]
        if dimensions == 2:
            normals = torch.stack([edges[..., 0, 1], -edges[..., 0, 0]], -1)
        else:
            normals = torch.linalg.cross(*edges.unbind(2))
        normals = normals / normals.norm(dim=2, keepdim=True)
        planes = torch.cat([normals, -(normals * samples[:, :, 0]).sum(2, keepdim=True)], 2)
        lifted = torch.cat([points, torch.ones_like(points[..., :1])], 2).mT
        groups = planes.split(max(2**28 // (problems * rows), 1), 1)
        votes = torch.cat([((group @ lifted).abs_() < 0.01).sum(2) for group in groups], 1)
        best = planes.take_along_dim(votes.argmax(1)[:, None, None], 1)
        inliers = ((best @ lifted).abs() < 0.01).mT
        centred = (points - (points * inliers).sum(1, True) / inliers.sum(1, True)) * inliers
        return torch.linalg.eigh(centred.mT @ centred)[1][..., 0]

    def check(ours, theirs):
        rates = [
            ((x @ truth.to(x)).abs() > math.cos(math.radians(1))).sum() for x in (ours, theirs)
        ]
        assert rates[0] >= max(rates[1] - problems // 1000, 0.99 * problems), rates

    return Race(
        f"ransac(Plane()) {(problems, rows, dimensions)}, {share:.0%} inliers",
        make,
        lambda points: lx.ransac(lx.Plane(), points, threshold=0.01).params.normal,
        {"PyTorch, written out": Peer(plain)},
        check,
        3,
    )


def tensors(dtype, *arrays):
    return [torch.tensor(each, dtype=dtype, device=DEVICE) for each in arrays]


def kornia_loop(kind, threshold, prepare=lambda src, dst: (src, dst)):
    estimator = RANSAC(kind, inl_th=threshold, confidence=CONFIDENCE)

    def loop(*data):
        return torch.stack([estimator(*pair)[0] for pair in zip(*prepare(*data), strict=True)])

    return {"kornia loop": Peer(loop, most=16 if HAS_A_GPU else 2)}


def homographies(dtype, pairs, rows):
    pairs, rows, _ = sized(pairs, rows, 2)
    data, succeeds = scenes.image_pairs(pairs, rows=rows)
    return Race(
        f"ransac(Homography()) {pairs} pairs of {rows} matches",
        partial(tensors, dtype, *data),
        lambda src, dst: lx.ransac(lx.Homography(), src, dst, threshold=3.0).params.matrix,
        kornia_loop("homography", 3.0),
        lambda ours, _: mostly(succeeds(ours.double().numpy(force=True))),
        target=1,
        milliseconds=2,
    )


def mostly(flags):
    assert flags.mean() >= 0.99, flags.mean()


def relative_poses(dtype, pairs, rows):
    pairs, rows, _ = sized(pairs, rows, 2)
    views = geometry.stacked([geometry.two_views(k, rows, rows // 2) for k in range(pairs)])
    # Problems get the same samples, so with the same inlier rows they would share their luck.
    order = np.random.default_rng(0).random((pairs, rows, 1)).argsort(axis=1)
    matches = [np.take_along_axis(each, order, axis=1) for each in (views.src, views.dst)]

    def rays(src, dst, *cameras):
        pairs = zip((src, dst), cameras, strict=True)
        return [(x - K[:2, 2]) @ K[:2, :2].inverse().T for x, K in pairs]

    def check(ours, _):
        mostly(geometry.degrees_turned(ours.double().numpy(force=True), views.rotation) < 1)

    return Race(
        f"ransac(RelativePose()) {pairs} pairs of {rows} matches, half inliers",
        partial(tensors, dtype, *matches, geometry.K, geometry.OTHER_K),
        lambda *data: lx.ransac(lx.RelativePose(), *data, threshold=1.0).params.rotation,
        kornia_loop("essential", 1 / geometry.K[0, 0], rays),
        check,
        target=1,
        milliseconds=20,
    )


def curve_fits(dtype, title, ours, formula, x, low, high, count, **targets):
    """The peer starts from the middle of the parameters' range, and is given a million at most."""
    (count, _), middle = sized(count, x.shape[-1]), np.add(low, high) / 2
    is_double = dtype == torch.float64
    # In float32 it would seldom reach a tighter tolerance, and the whole batch waits for its last.
    fit_all = curves.by_optimistix(formula, x.copy(), 1e-6 if is_double else 1e-4)

    def solve(y, *_):
        with jax.enable_x64(is_double):
            return fit_all(y, middle)

    def make():
        chance, noise = normal(dtype, (len(low), count, 1), (count, x.shape[-1]))
        grid, least, most = tensors(dtype, x, low, high)
        truth = least[:, None, None] + (most - least)[:, None, None] * torch.special.ndtr(chance)
        inputs = map(torch.clone, grid.reshape(-1, x.shape[-1]))
        return [formula(torch, grid, *truth) + 0.02 * noise, *inputs]

    def check(ours, theirs):
        mostly(((ours[: len(theirs)] - theirs).abs().amax(1) < 0.02).numpy(force=True))

    peer = Peer(solve, jax.numpy.from_dlpack, 10**6)
    return Race(
        f"{title} {(count, x.shape[-1])}",
        make,
        lambda y, *x: ours(*x, y).params.values,
        {"optimistix, jit and vmap": peer},
        check,
        **targets,
    )


def spots(dtype, count):
    grid, ranges = np.indices((5, 5)).reshape(2, -1), ([1, 1.5, 1.5, 0.8, 0], [2, 2.5, 2.5, 1.2, 1])
    # 100 million fits a second.
    limit = count / 1e5 if dtype == torch.float32 else None
    task = "fit(Spot())", partial(lx.fit, lx.curves.Spot()), curves.spot, grid, *ranges
    return curve_fits(dtype, *task, count, target=1, milliseconds=limit)


def dose_responses(dtype, count):
    formula, x, low, high = curves.USERS["4PL"]

    def four_pl(x, left, right, mid, slope):
        return formula(np, x, left, right, mid, slope)

    ours = partial(lx.fit, lx.Curve(four_pl), start=(np.add(low, high) / 2).tolist())
    return curve_fits(dtype, "fit(Curve(4PL))", ours, formula, x, low, high, count, target=10)


def races_in(dtype):
    yield flats(dtype, 10_000, 200, 2, 0.5)
    yield flats(dtype, 10_000, 200, 3, 0.5)
    yield flats(dtype, 1, 1_000_000, 3, 0.3)
    yield flats(dtype, 1, 10_000_000, 3, 0.1)
    yield homographies(dtype, 256, 1000)
    yield relative_poses(dtype, 256, 1000)
    yield spots(dtype, 10_000_000)
    yield dose_responses(dtype, 10_000_000)
    yield lstsq(dtype, (1024, 16, 3), target=0, milliseconds=0.06)
    yield lstsq(dtype, (1_000_000, 16, 3), bandwidth=0.6)
    for shape in (200_000, 64, 8), (20_000, 256, 16), (10_000_000, 8):
        yield lstsq(dtype, shape)
    for shape in (5000, 512, 48), (10_000_000, 32), (200_000, 256):
        yield lstsq(dtype, shape, target=0.7)
    for shape in (1_000_000, 16, 3), (2_700_000, 3, 3), (10_000_000, 8):
        yield qr(dtype, shape)
    yield from total_least_squares(dtype, (2_000_000, 16, 3))
    yield gappy_parabolas(dtype, 2_000_000, 50)


def races():
    print(torch.cuda.get_device_name() if HAS_A_GPU else "There is no GPU, so nothing is timed.")
    for name in "float32", "float64":
        for race in races_in(getattr(torch, name)):
            yield race._replace(title=f"{race.title}, {name}")
