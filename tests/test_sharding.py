"""JAX's arrays are solved where they lie: on each device, and in its own memory."""

import sys
import time
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import jax
import numpy as np
import pytest
import scipy.special
from jax.sharding import AxisType, PartitionSpec
from numpy.testing import assert_allclose

import lsq_xp as lx
from lsq_xp._arrays import jax_search

from .support.differentiable import CALLS, problem
from .test_gradients import gradients

pytestmark = pytest.mark.usefixtures("x64")
each_kind = pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit], ids=str)
BY_PROBLEMS = PartitionSpec("problems")


def sharding(kind, spec=BY_PROBLEMS, **sizes):
    sizes = sizes or {"problems": 4}
    mesh = jax.make_mesh((*sizes.values(),), (*sizes,), axis_types=(kind,) * len(sizes))
    return jax.NamedSharding(mesh, spec)


@pytest.fixture
def check(monkeypatch):
    """Checks a call's values and sharding, and how many problems each search was given."""
    counts, search = set(), jax_search.Sized.__call__

    def counted(job, arrays):
        counts.add(max(map(len, arrays := list(arrays))))
        return search(job, arrays)

    def check(call, expected, wanted, share):
        counts.clear()
        for ours, theirs in zip(call(), expected, strict=True):
            assert_allclose(ours, theirs, rtol=1e-7, atol=1e-9)
            assert wanted is None or ours.sharding.is_equivalent_to(wanted, ours.ndim)
        assert counts == {share}

    monkeypatch.setattr(jax_search.Sized, "__call__", counted)
    return check


@each_kind
@pytest.mark.parametrize("name", ["lstsq", "affine", "ransac"])
def test_a_sharded_batch_stays_sharded(name, kind, check):
    call, plain, wanted = CALLS[name], problem(batch=8), sharding(kind)
    given, expected = jax.device_put(plain, wanted), call(*plain)
    for way in call, jax.jit(call), jax.jit(jax.vmap(call)):
        check(partial(way, *given), expected, wanted, 2)


@pytest.mark.parametrize(("name", "by_hand"), [("lstsq", True), ("tls", False), ("ransac", True)])
def test_gradients_of_a_sharded_batch(name, by_hand, check):
    def loss_of(call):
        return lambda *given: sum((each * each).sum() for each in call(*given))

    call, (points, weights), wanted = CALLS[name], problem(batch=8), sharding(AxisType.Explicit)
    # The gradient of weights that all devices share is a sum over them.
    plain, specs = (points, weights[0]), (BY_PROBLEMS, PartitionSpec())
    given = jax.device_put(plain, tuple(jax.NamedSharding(wanted.mesh, each) for each in specs))
    mapped = jax.shard_map(call, mesh=wanted.mesh, in_specs=specs, out_specs=BY_PROBLEMS)
    by_both = jax.jit(jax.grad(loss_of(mapped if by_hand else call), (0, 1)))
    check(partial(by_both, *given), gradients(loss_of(call), *plain), None, 2)


@each_kind
def test_a_second_axis_of_the_mesh_and_data_that_all_problems_share(kind, check):
    def call(x, y):
        return lx.fit(lx.Polynomial(1), x, y, weights=[1.0] * 9)[1:]

    wanted, (x, y) = sharding(kind, model=2, problems=2), (np.arange(9.0), problem(batch=8)[1])
    given = jax.numpy.asarray(x), jax.device_put(y, wanted)
    check(partial(call, *given), call(x, y), wanted, 4)
    # Under `jit` the compiler decides where an automatic axis is used.
    placed = (wanted, 4) if kind == AxisType.Explicit else (None, 2)
    check(partial(jax.jit(call), *given), call(x, y), *placed)


@each_kind
@pytest.mark.parametrize("solve", [lambda a, b: lx.lstsq(a, b).x, lx.solve_triangular])
def test_the_sides_of_one_matrix_stay_sharded(solve, kind, check):
    a, b, wanted = np.triu(np.ones((1, 3, 3))), problem(batch=8)[1][:, :3], sharding(kind)
    given = jax.numpy.asarray(a), jax.device_put(b, wanted)
    for way in solve, jax.jit(solve):
        check(lambda way=way: [way(*given)], [solve(a, b)], wanted, 2)


def test_arrays_that_only_jit_shards(check):
    call, plain, wanted = CALLS["tls"], problem(batch=8), sharding(AxisType.Auto)
    check(partial(jax.jit(call, in_shardings=wanted), *plain), call(*plain), wanted, 2)


@each_kind
def test_sharded_rows_are_gathered(kind, check):
    call, plain = CALLS["lstsq"], problem(batch=3, rows=12)
    given = jax.device_put(plain, sharding(kind, PartitionSpec(None, "problems")))
    check(partial(call, *given), call(*plain), None, 3)


@pytest.mark.skipif(jax.__version_info__ < (0, 10), reason="JAX 0.8 fails an assertion of its own")
def test_vmap_outside_jit_needs_no_current_mesh(check):
    call, plain, wanted = CALLS["ransac"], problem(batch=8), sharding(AxisType.Explicit)
    mapped = jax.vmap(lambda p, w: lx.ransac(lx.Plane(), p, weights=w, threshold=0.15).rss)
    given = jax.device_put((plain[0][..., :3], plain[1]), wanted)
    check(lambda: [mapped(*given)], call(*plain)[2:3], wanted, 2)


def test_take_pad_and_groups_gather_along_an_explicit_axis():
    def call(a, groups):
        found = lx.lstsq(a[:, :2], a[:, 2], groups=groups, n_groups=4)
        return found.x, lx.take(lx.qr(a[:, :, None]), 5).R, lx.pad([a, a])[0]

    plain = problem(batch=1, rows=16)[0][0], np.arange(16) % 4
    found = jax.jit(call)(*jax.device_put(plain, sharding(AxisType.Explicit)))
    for ours, theirs in zip(found, call(*plain), strict=True):
        assert_allclose(ours, theirs)


def test_a_function_that_cannot_be_traced():
    running, most = [], []

    def bessel(x, size=1.0, rate=1.0):
        running.append(None)
        time.sleep(1e-4)
        most.append(len(running))
        running.pop()
        return size * scipy.special.j0(rate * x)

    def in_jax(x, size=1.0, rate=1.0):
        return size * jax.scipy.special.i0e(rate * x)

    x = np.tile(np.linspace(0, 3, 12), (4, 1))
    given = jax.device_put((x, bessel(x, 2.0, 1.1)), sharding(AxisType.Auto))
    assert_allclose(lx.fit(lx.Curve(bessel), *given).params.values, [[2.0, 1.1]] * 4)
    assert max(most) == 1
    # JAX would wait for itself.
    with pytest.raises(Exception, match="call lsq_xp outside jit and on one device"):
        lx.fit(lx.Curve(in_jax), *given).rss.block_until_ready()


def test_jit_may_be_disabled():
    points = problem()[0]
    with jax.disable_jit():
        found = jax.jit(lx.qr)(jax.device_put(points, sharding(AxisType.Auto, PartitionSpec())))
    assert_allclose(found.R, lx.qr(points).R)


def test_other_devices_copy_to_the_host(monkeypatch):
    on_a_device = jax_search._on_a_device
    monkeypatch.setattr(
        jax_search, "_on_a_device", lambda job, _, *arrays: on_a_device(job, "tpu", *arrays)
    )
    plain = tuple(map(np.float32, problem(batch=4, rows=7)))
    given = jax.device_put(plain, sharding(AxisType.Auto))
    compiled = jax.jit(CALLS["tls"])
    assert "xla_buffer" not in compiled.lower(*given).as_text()
    assert_allclose(compiled(*given)[0], CALLS["tls"](*plain)[0], rtol=1e-5)


def test_the_cpu_is_given_its_buffers_and_no_copies():
    assert "xla_buffer_python_cpu_callback" in jax.jit(CALLS["lstsq"]).lower(*problem()).as_text()


def test_a_search_on_cuda_enters_the_device_and_stream_of_its_buffers(monkeypatch):
    """NumPy stands in for CuPy, so this shows only which stream and device are asked for."""
    entered = []

    @contextmanager
    def entering(what):
        entered.append(what)
        yield

    cuda = SimpleNamespace(
        Device=entering,
        Stream=SimpleNamespace(from_external=lambda stream: entering(stream.__cuda_stream__())),
        runtime=SimpleNamespace(getDevice=lambda: 5, setDevice=entered.append),
    )
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=cuda, asarray=np.asarray))
    buffer = type("Buffer", (np.ndarray,), {"__dlpack_device__": lambda _: (2, 1)})
    output, given = np.zeros(3), np.arange(3.0).view(buffer)
    jax_search._on_cuda(list, SimpleNamespace(stream=77), [output], given)
    assert entered == [1, (0, 77), 5]
    assert_allclose(output, given)
