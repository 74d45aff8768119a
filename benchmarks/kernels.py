"""Every kind of CUDA kernel, without a GPU. It needs NVRTC, PyTorch and a C++ compiler.

Each job runs in the host build of its kernels, and must agree with the CPU's own route. The report
has what a call asks of the device, and the registers and spills of its kernels on sm_90.
"""

import io
import re
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

import lsq_xp as lx
from lsq_xp._engine.cuda.driver import compile_cubin
from tests.support import curves, differentiable, geometry, scenes
from tests.support.pretend_gpu import pretend_gpu

from .race import verdict

PROBLEMS = 4
# What a batched search or curve fit may ask of the device.
MOST_LAUNCHES, MOST_WAITS = 8, 1
_USAGE = r"Used (\d+) registers", r"(\d+) bytes stack frame", r"(\d+) bytes spill stores"


class Job(NamedTuple):
    title: str
    call: Callable
    data: tuple
    has_targets: bool = False


def usage(source):
    """A thread's registers, and its bytes of stack and of spills."""
    compile_cubin(source, "90", log := io.StringIO())
    return [max(map(int, re.findall(pattern, log.getvalue()))) for pattern in _USAGE]


def _answer(result):
    """What two routes must agree on. The rss is the least sensitive to rounding."""
    if isinstance(result, torch.Tensor):
        return result
    return (result.rss, result.status) if hasattr(result, "rss") else tuple(result)


def hold(job):
    given = list(map(torch.tensor, job.data))
    with pretend_gpu() as work:
        found = job.call(*given)
    tolerance = 1e-3 if given[0].dtype == torch.float32 else 1e-6
    expected = _answer(job.call(*given))
    torch.testing.assert_close(_answer(found), expected, rtol=tolerance, atol=tolerance**2 + 1e-9)

    start, sources = time.perf_counter(), set(work.kernels)
    registers, stack, spills = np.max([(0, 0, 0), *map(usage, sources)], axis=0)
    launches, spent = len(work.kernels) + len(work.operations), time.perf_counter() - start
    met = not job.has_targets or (launches <= MOST_LAUNCHES and work.waits <= MOST_WAITS)
    print(
        f"{job.title:52}{len(work.kernels):8}{len(work.operations):11}{work.waits:6}"
        f"{registers:10}{stack:7}{spills:7}{spent:9.1f}  {verdict(met) * job.has_targets}",
        flush=True,
    )
    return met


def _each(make, **options):
    """A batch of those scenes."""
    return tuple(map(np.stack, zip(*(make(k, **options) for k in range(PROBLEMS)), strict=True)))


def _gradient(call):
    def gradient(first, *rest):
        first = first.clone().requires_grad_()
        return torch.autograd.grad(call(first, *rest).rss.sum(), first)[0]

    return gradient


def _linear_algebra():
    rng = np.random.default_rng(0)
    for shape in (PROBLEMS, 16, 3), (PROBLEMS, 256, 16), (20_000, 8), (PROBLEMS, 512, 48):
        system = rng.normal(size=shape), rng.normal(size=shape[:-1])
        yield Job(f"lstsq {shape}", lx.lstsq, system)
    a = rng.normal(size=(PROBLEMS, 40, 4))
    system = a, a @ [1, -1, 2, 3] + 0.1 * rng.normal(size=(PROBLEMS, 40))
    yield Job("lstsq with bounds", partial(lx.lstsq, bounds=(0, None)), system)
    yield Job("lstsq, backward", _gradient(lx.lstsq), system)
    yield Job("tls", lx.tls, (a[..., :2], a[..., :2] @ [1, 2] + 0.1 * a[..., 2]))
    yield Job("qr", lx.qr, system[:1])
    yield Job("pivoted_qr", lx.pivoted_qr, system[:1])
    yield Job("lstsq with a ridge", partial(lx.lstsq, ridge=0.5), system)
    cloud = rng.normal(size=(PROBLEMS, 40, 8)) * np.linspace(3, 0.1, 8)
    yield Job("fit(Plane) in 8 dimensions", partial(lx.fit, lx.Plane()), (cloud,))


def _curves():
    for name in "Gaussian", "Lorentzian", "Logistic", "Decay", "Sinusoid", "PowerLaw", "Spot":
        data = curves.random_cases(name, PROBLEMS, rows=25)[0]
        yield Job(f"fit({name}())", partial(lx.fit, getattr(lx.curves, name)()), data, True)
    t = np.linspace(0, 10, 24)
    data = t, np.random.default_rng(0).poisson(curves.decay(t, 200, 2, 20), (PROBLEMS, 24)) * 1.0
    fit = partial(lx.fit, lx.Curve(curves.decay), start={"tau": 1.0})
    yield Job("fit(Curve(f))", fit, data, True)
    yield Job("fit(Curve(f)) with bounds", partial(fit, bounds={"tau": (0.1, 1.9)}), data, True)
    for loss in "poisson", "huber", "tukey":
        yield Job(f"fit(Curve(f)), {loss}", partial(fit, loss=loss), data, True)
    search = partial(lx.ransac, lx.Curve(curves.decay), start={"tau": 1.0}, threshold=40.0)
    yield Job("ransac(Curve(f))", search, data, True)


def _models():
    """Each model, its data with a third of outliers, a threshold, and its data with none."""

    def views(seed, **options):
        return geometry.two_views(seed, **options)[:3]

    def shape(name):
        return lambda seed, **options: getattr(geometry, name)(seed, **options).data

    def line(seed, wrong):
        return [x[0] for x in scenes.lines(1, seed, wrong / 60, inliers=60 - wrong)[0]]

    def plane(seed, wrong):
        return [x[0] for x in scenes.planes(1, seed, wrong / 60, rows=60)[0]]

    def matches(seed, wrong):
        return [x[0] for x in scenes.image_pairs(1, seed, wrong / 60, rows=60)[0]]

    for model, make, pick, threshold in (
        (lx.Polynomial(1), line, tuple, 3.0),
        (lx.Plane(), plane, tuple, 0.03),
        (lx.Homography(), matches, tuple, 4.0),
        (lx.Fundamental(), views, lambda x: x[1:], 1.0),
        (lx.RelativePose(), views, lambda x: (*x[1:], geometry.K, geometry.OTHER_K), 1.0),
        (lx.AbsolutePose(), views, lambda x: (x[0], x[2], geometry.OTHER_K), 1.5),
        (lx.Circle(), shape("ring"), tuple, 0.08),
        (lx.Ellipse(), shape("ellipse"), tuple, 0.06),
        (lx.Cylinder(), shape("cylinder"), tuple, 0.06),
    ):
        clean, cluttered = (pick(_each(make, wrong=wrong)) for wrong in (0, 20))
        name, search = type(model).__name__, partial(lx.ransac, model, threshold=threshold)
        yield Job(f"fit({name})", partial(lx.fit, model), clean)
        yield Job(f"ransac({name})", search, cluttered, True)
        if name == "Plane":
            yield from _options(model, search, *cluttered)


def _other_fits():
    points, weights = differentiable.problem(PROBLEMS, rows=30)
    for name in "linear", "exponential", "york", "line", "circle", "rigid", "affine":
        call = differentiable.CALLS[name]
        yield Job(
            f"fit and residuals, {name}",
            lambda *x, f=call: f(*x)[-1].square().sum(-1),
            (points, weights),
        )
    bounded = partial(lx.fit, lx.Linear(), bounds={"coef": (0, 0.5)})
    yield Job("fit(Linear) with bounds", bounded, (points[..., :2], points[..., 2]))


def _options(model, search, points):
    fit, row = partial(lx.fit, model), np.random.default_rng(0).random(points.shape[:2])
    for loss in "huber", "tukey":
        yield Job(f"fit(Plane), {loss}", partial(fit, loss=loss), (points,))
    yield Job("fit(Plane), backward", _gradient(fit), (points,))
    yield Job("ransac(Plane), no threshold", partial(lx.ransac, model), (points,), True)
    for name, value in ("weights", row), ("where", row < 0.9), ("quality", row):
        with_option = lambda points, value, name=name: search(points, **{name: value})  # noqa: E731
        yield Job(f"ransac(Plane) with {name}", with_option, (points, value), True)
    cloud = scenes.planes(1, rows=40_000)[0]
    yield Job("ransac(Plane), one of 40,000 points", search, cloud)


def races():
    print(f"{'':52} kernels operations waits registers  stack spills NVRTC, s")
    for dtype in "float32", "float64":
        for job in *_linear_algebra(), *_curves(), *_models(), *_other_fits():
            data = tuple(x if x.dtype == bool else x.astype(dtype) for x in job.data)
            yield job._replace(title=f"{job.title}, {dtype}", data=data)
