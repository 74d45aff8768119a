"""The same jobs at ten times the batch, on CUDA tensors and CuPy arrays.

A peer that loops over the matrices gets the first few problems, and its time is scaled up.
"""

import math
import os
import statistics
import time
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import cupy
import jax
import torch
from kornia.geometry.ransac import RANSAC

import lsq_xp as lx
from tests.support import scenes

from .race import verdict

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_default_matmul_precision", "highest")

CONFIDENCE = 0.999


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
    target: float = 2
    bandwidth: float | None = None
    """The share of the copy bandwidth to reach."""
    microseconds: float | None = None


def seconds(call, *data):
    """The answer as a tensor, and the median time until the device has finished."""
    answer, spent = call(*data), []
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
    source = torch.rand(2**29, device="cuda")
    return 2 * source.nbytes / seconds(torch.empty_like(source).copy_, source)[1]


def hold(race):
    data, met = race.make(), True
    print(f"\n{race.title}")
    ours = {
        "lsq_xp, tensors": seconds(race.ours, *data),
        "lsq_xp, CuPy": seconds(race.ours, *map(cupy.from_dlpack, data)),
    }
    fastest = math.inf
    for name, (call, convert, most) in race.peers.items():
        theirs, spent = seconds(call, *(convert(array[:most]) for array in data))
        for answer, _ in ours.values():
            race.check(answer[:most], theirs)
        spent *= max(len(data[0]) / most, 1) if most else 1
        fastest = min(fastest, spent)
        print(f"  {name:28}{1e3 * spent:11.3f} ms{' (scaled)' * bool(most)}")
    for name, (answer, spent) in ours.items():
        notes = {f"{fastest / spent:.2f}x the fastest peer": fastest / spent >= race.target}
        if race.bandwidth:
            share = sum(array.nbytes for array in (*data, answer)) / spent / copy_bandwidth()
            text = f"{share:.2f} of the {copy_bandwidth() / 1e12:.2f} TB/s of a copy"
            notes[text] = share >= race.bandwidth
        if race.microseconds:
            notes[f"at most {race.microseconds} us"] = 1e6 * spent < race.microseconds
        met &= all(notes.values())
        shown = ", ".join(f"{text} ({verdict(ok)})" for text, ok in notes.items())
        print(f"  {name:28}{1e3 * spent:11.3f} ms  {shown}", flush=True)
    del data, ours
    torch.cuda.empty_cache()
    cupy.get_default_memory_pool().free_all_blocks()
    return met


def normal(dtype, *shapes):
    generator = torch.Generator("cuda").manual_seed(0)
    return [torch.randn(s, dtype=dtype, device="cuda", generator=generator) for s in shapes]


def agree(ours, theirs):
    """Among millions of random problems a few are ill conditioned, so those are left out."""
    errors = (ours - theirs).abs().flatten()[:10_000_000]
    assert errors.quantile(0.99) < (1e-3 if ours.dtype == torch.float32 else 1e-9)


def up_to_sign(ours, theirs):
    agree(ours.abs(), theirs.abs())


def normal_equations(solve, a, b):
    return solve(a.mT @ a, a.mT @ b[..., None])[..., 0]


def torch_solve(gram, moments):
    return torch.linalg.solve_ex(gram, moments)[0]


def lstsq(dtype, shape, **targets):
    *batch, rows, _ = shape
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
    most = 1000 if len(shape) == 3 else None
    peers = {
        "torch.linalg.qr": Peer(lambda a: torch.linalg.qr(a)[0], most=most),
        "cupy.linalg.qr": Peer(lambda a: cupy.linalg.qr(a)[0], cupy.from_dlpack, most),
    }
    make = partial(normal, dtype, shape)
    return Race(f"qr {shape}", make, lambda a: lx.qr(a).Q, peers, up_to_sign)


def total_least_squares(dtype, shape):
    def make():
        return [normal(dtype, shape)[0] * torch.tensor([1, 1, 0.05], device="cuda")]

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
    truth = torch.tensor([-0.3, *[0] * (dimensions - 2), 1], device="cuda") / math.hypot(0.3, 1)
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
        samples = points[:, torch.randint(rows, (trials, dimensions), device="cuda")]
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
    )


def homographies(dtype, pairs, rows):
    data, succeeds = scenes.image_pairs(pairs, rows=rows)
    estimator = RANSAC("homography", inl_th=3.0, confidence=CONFIDENCE)

    def check(ours, theirs):
        assert succeeds(ours.double().numpy(force=True)).mean() >= 0.99

    def loop(src, dst):
        return torch.stack([estimator(*pair)[0] for pair in zip(src, dst, strict=True)])

    return Race(
        f"ransac(Homography()) {pairs} pairs of {rows} matches",
        lambda: [torch.tensor(each, dtype=dtype, device="cuda") for each in data],
        lambda src, dst: lx.ransac(lx.Homography(), src, dst, threshold=3.0).params.matrix,
        {"kornia loop": Peer(loop)},
        check,
        20,
    )


def races_in(dtype):
    yield lstsq(dtype, (1024, 16, 3), target=0, microseconds=150)
    yield lstsq(dtype, (1_000_000, 16, 3), bandwidth=0.5)
    for shape in (200_000, 64, 8), (20_000, 256, 16), (5000, 512, 48):
        yield lstsq(dtype, shape)
    for shape in (10_000_000, 8), (10_000_000, 32), (200_000, 256):
        yield lstsq(dtype, shape)
    for shape in (1_000_000, 16, 3), (2_700_000, 3, 3), (10_000_000, 8):
        yield qr(dtype, shape)
    yield from total_least_squares(dtype, (2_000_000, 16, 3))
    yield gappy_parabolas(dtype, 2_000_000, 50)
    yield flats(dtype, 1, 1_000_000, 3, 0.3)
    yield flats(dtype, 1, 10_000_000, 3, 0.1)
    yield flats(dtype, 10_000, 200, 2, 0.5)
    yield homographies(dtype, 256, 1000)


def races():
    print(torch.cuda.get_device_name())
    for name in "float32", "float64":
        for race in races_in(getattr(torch, name)):
            yield race._replace(title=f"{race.title}, {name}")
