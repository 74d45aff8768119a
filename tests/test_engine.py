"""Recording, printing and running kernels, and the choice of route."""

import weakref
from unittest import mock

import array_api_strict
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lsq_xp as lx
from lsq_xp._engine import Candidates, Engine, Rows, cpu, driver, route
from lsq_xp._engine.engine import COMPILERS
from lsq_xp._kernels.rows import count, highest, lowest, total

from .support.cuda_on_host import CudaOnHost
from .support.reference import cluttered_plane, noisy_system


def engine_for(compiler, dtype=np.float64):
    return Engine(np, "cpu", np.dtype(dtype), compiler, on_host=True, problems=2)


@pytest.fixture(params=["numba", "numba-256-bit", "cuda"])
def compiler(request, monkeypatch):
    if request.param == "numba-256-bit":
        monkeypatch.setattr(cpu, "_vector_bytes", lambda: 32)
    return CudaOnHost() if request.param == "cuda" else cpu.Numba()


def every_operation(xp, columns, mask, value):
    x, y = columns
    keep = (mask & xp.isfinite(x)) | (y >= 1.5)
    mean = total(xp, xp.where(keep, x, 0.0)) / xp.astype(count(xp, keep) + 1, x.dtype)
    moved = xp.where(keep, x - mean * y, 1.0 - y / value)
    size = xp.sqrt(total(xp, moved * moved))
    clipped = xp.maximum(xp.minimum(-moved / size, value), y * y - 2.0)
    flags = [xp.any(clipped == y, axis=-1, keepdims=True), (size != mean) & ~(size <= 1.0)]
    extremes = [[highest(xp, x), lowest(xp, x)], [highest(xp, xp.abs(clipped)), 0.0]]
    return Rows(([clipped, moved], keep)), (extremes, flags, count(xp, keep & (clipped > 0)))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(("problems", "rows"), [(1, 1), (37, 7), (3, 255), (2, 256), (2, 2500)])
def test_compiled_kernels_agree_with_eager(compiler, dtype, problems, rows):
    rng = np.random.default_rng(0)
    data = rng.normal(size=(problems, rows, 2)).astype(dtype)
    data[0, 0] = np.nan, 0.5
    arguments = (
        Rows(data),
        Rows(rng.random((1, rows)) < 0.7),
        rng.uniform(1, 2, problems).astype(dtype),
    )
    found = engine_for(compiler, dtype).run(every_operation, *arguments)
    expected = engine_for(None, dtype).run(every_operation, *arguments)
    for ours, theirs in zip([*found[0], *found[1]], [*expected[0], *expected[1]], strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        assert_allclose(ours, theirs, atol=30 * np.finfo(dtype).eps, rtol=30 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_exp_and_log_over_the_whole_range(compiler, dtype):
    info = np.finfo(dtype)
    edge = np.log(info.max) * 1.2
    special = [0, -0.0, np.inf, -np.inf, np.nan, info.max, -info.max, info.smallest_subnormal]
    sizes = np.geomspace(info.smallest_subnormal * 100, info.max / 2, 1000)
    x = np.concatenate([special, np.linspace(-edge, edge, 1000), sizes, np.linspace(0.5, 2, 1000)])
    x = x.astype(dtype)
    found = engine_for(compiler, dtype).run(lambda xp, x: (xp.exp(x), xp.log(x)), x)
    with np.errstate(all="ignore"):
        expected = np.array([np.exp(x.astype(float)), np.log(x.astype(float))]).astype(dtype)
    assert_allclose(found, expected, rtol=2 * info.eps, atol=info.smallest_subnormal)


def distances(xp, centre, column):
    return Rows(column - centre), total(xp, xp.abs(column - centre))


@pytest.mark.parametrize("own_rows", [False, True])
@pytest.mark.parametrize("rows", [5, 4500])
def test_candidates_and_blocks(compiler, own_rows, rows):
    rng = np.random.default_rng(0)
    centres, data = rng.normal(size=(2, 11)), rng.normal(size=(2, 11 if own_rows else 1, rows))
    given = Candidates(Rows(data)) if own_rows else Rows(data[:, 0])
    for engine in engine_for(compiler), engine_for(None):
        moved, sums = engine.run_blocks(distances, Candidates(centres), given)
        assert_array_equal(moved, data - centres[..., None])
        assert_allclose(sums.sum(axis=2), np.abs(moved).sum(axis=2))


@pytest.mark.parametrize("compiled", [False, True])
def test_no_array_outlives_its_call(compiled):
    engine = engine_for(cpu.Numba() if compiled else None)
    engine.run(distances, np.ones(2), Rows(np.ones((2, 5))))
    data = np.ones((2, 5))
    arrays = [weakref.ref(each) for each in (data, *engine.run(distances, np.ones(2), Rows(data)))]
    del data
    assert [each() for each in arrays] == [None] * 3


def test_a_long_kernel_runs_eagerly():
    def long(xp, x):
        for _ in range(4000):
            x = x + 1.0
        return x

    never_used = mock.Mock(max_rows=1)
    assert_array_equal(engine_for(never_used).run(long, np.zeros(2)), 4000)
    never_used.start.assert_not_called()


def test_a_kernel_cannot_branch_or_read_past_an_array():
    engine = engine_for(cpu.Numba())
    with pytest.raises(TypeError, match=r"xp\.where"):
        engine.run(lambda xp, x: x if x > 0 else -x, np.zeros(2))
    with pytest.raises(ValueError, match="candidates or rows"):
        engine.run(lambda xp, x, y: total(xp, x * y), Rows(np.ones((2, 3))), Rows(np.ones((2, 4))))


def test_batch_size_and_row_count_need_no_new_kernel():
    with lx.options(fuse="always"):
        lx.lstsq(*noisy_system(rows=20, batch=(5,)))
        compiled = cpu._compile.cache_info().misses
        lx.lstsq(*noisy_system(rows=33, batch=(1000,)))
        assert cpu._compile.cache_info().misses == compiled


@pytest.mark.parametrize(
    ("fuse", "memory", "dtype", "elements", "expected"),
    [
        ("auto", "host", "float64", 2**17, "numba"),
        ("auto", "host", "float32", 2**17 - 1, "eager"),
        ("auto", "host", "complex128", 10**9, "eager"),
        ("auto", "cuda", "float32", 2**12, "cuda"),
        ("auto", "cuda", "float32", 2**12 - 1, "eager"),
        ("auto", "other", "float32", 10**9, "eager"),
        ("never", "host", "float64", 10**9, "eager"),
        ("always", "host", "float64", 1, "numba"),
        ("always", "cuda", "float32", 1, "cuda"),
    ],
)
def test_route(fuse, memory, dtype, elements, expected):
    assert route.choose_route(fuse, memory, dtype, elements) == expected


def test_without_a_compiler(monkeypatch, capsys):
    with lx.options(fuse="always"), pytest.raises(RuntimeError, match="pass fuse='auto'"):
        lx.qr(array_api_strict.eye(2))
    monkeypatch.setattr(route, "is_installed", lambda name: False)
    assert route.choose_route("auto", "host", "float64", 10**9) == "eager"
    with lx.options(fuse="always"), pytest.raises(ImportError, match=r"\.\[fast\]"):
        lx.qr(np.eye(2))
    lx.show_config()
    printed = capsys.readouterr().out
    assert all(text in printed for text in [np.__version__, "threads", ".[fast]", ".[cuda12]"])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_nvrtc_compiles_what_the_public_calls_print(monkeypatch, dtype):
    monkeypatch.setitem(COMPILERS, "numba", on_host := CudaOnHost())
    points = cluttered_plane(rows=600)[0].astype(dtype)
    with lx.options(fuse="always"):
        lx.lstsq(*(each.astype(dtype) for each in noisy_system(rows=64, columns=8))).check()
        lx.tls(points[:16, :2], points[:16, 2], weights=2.0).check()
        lx.qr(points[:16])
        lx.fit(lx.Exponential(), points[:16, 0], points[:16, 2] + 2).check()
        lx.ransac(lx.Plane(), points, threshold=0.02).check()
    assert len(on_host.sources) > 8
    for source in on_host.sources:
        assert driver.compile_cubin(source, "90").startswith(b"\x7fELF")
