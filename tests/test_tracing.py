"""`torch.func`, `torch.compile` and JAX's transforms give the answers of a plain call."""

from dataclasses import dataclass
from functools import partial

import jax
import numpy as np
import pytest
import scipy.special
import torch
from numpy.testing import assert_allclose, assert_array_equal

import lsq_xp as lx

from .support.differentiable import CALLS, DELICATE, along_a_line, problem
from .test_gradients import by_autograd, gradients, leaves
from .test_process import python

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script")
each_call = pytest.mark.parametrize("name", CALLS)


def loss_of(name):
    return lambda p, w: sum((each * each).sum() for each in CALLS[name](p, w))


def hard_problems():
    points, weights = problem(batch=4)
    points[2, 1], points[3, :, 1] = np.nan, points[3, :, 0]
    return points, weights


def assert_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(np.asarray(ours), theirs, atol=1e-7, rtol=1e-7)


@each_call
def test_torch_func(name):
    assert_same(
        torch.func.vmap(CALLS[name])(*map(torch.tensor, hard_problems())),
        CALLS[name](*hard_problems()),
    )
    p, w = map(torch.tensor, problem())
    expected = gradients(lambda p, w: loss_of(name)(p, w) + 0 * w.sum(), *problem())
    assert_same(torch.func.vmap(torch.func.grad(loss_of(name), (0, 1)))(p, w), expected)
    _, slope = torch.func.jvp(loss_of(name), (p, w), (p, w))
    assert_allclose(
        slope, sum(np.sum(g * x) for g, x in zip(expected, problem(), strict=True)), atol=1e-7
    )


def test_vmap_over_batched_vectors_and_a_shared_matrix():
    a, b = (
        torch.tensor([[1.0, 0], [1, 1], [1, 2]]).expand(4, 2, 3, 2),
        torch.tensor([0.0, 1, 3]).expand(4, 2, 3),
    )
    for found in torch.func.vmap(lx.lstsq)(a, b), torch.func.vmap(lx.lstsq, (None, 0))(a[0], b):
        assert_allclose(found.x, np.tile([-1 / 6, 3 / 2], (4, 2, 1)), rtol=1e-5)


@each_call
def test_torch_compile_captures_the_whole_call(name):
    torch.compiler.reset()
    compiled = torch.compile(CALLS[name], fullgraph=True, backend="eager")
    assert_same(compiled(*map(torch.tensor, hard_problems())), CALLS[name](*hard_problems()))


def test_a_compiled_function_takes_new_shapes_models_and_options():
    def normal(model, points, threshold):
        found = lx.ransac(model, points, threshold=threshold)
        return lx.take(found, 0).params.normal

    torch.compiler.reset()
    compiled = torch.compile(normal, fullgraph=True, backend="eager")
    for rows, axis, threshold in (
        (9, None, 0.15),
        (12, None, 0.15),
        (12, None, 0.3),
        (12, (0, 0, -1), 0.4),
    ):
        (points,) = leaves(problem(rows=rows)[0][..., :3])
        found, expected = (f(lx.Plane(axis), points, threshold) for f in (compiled, normal))
        torch.testing.assert_close(found, expected)
        torch.testing.assert_close(
            *(torch.autograd.grad(each[0], points) for each in (found, expected))
        )


def compiled_once(function, backend="aot_eager"):
    """The function compiled for symbolic lengths. It raises if it is compiled a second time."""
    torch.compiler.reset()
    compiled = torch.compile(function, dynamic=True, fullgraph=True, backend=backend)
    return torch._dynamo.config.patch(error_on_recompile=True)(compiled)


@pytest.mark.parametrize("name", ["lstsq", "tls", "qr", "polynomial", "ransac"])
def test_one_graph_serves_all_counts_of_rows_and_problems(name):
    compiled = compiled_once(CALLS[name])

    def with_gradients(call, given):
        found = call(*given)
        loss = sum(each.square().sum() for each in found)
        return *found, *torch.autograd.grad(loss, given, materialize_grads=True)

    for batch, rows in (5, 9), (5, 6), (7, 300), (2, 5000):
        given = leaves(*problem(batch, rows))
        torch.testing.assert_close(*(with_gradients(f, given) for f in (compiled, CALLS[name])))


def test_one_graph_predicts_any_count_of_rows_from_params_passed_in():
    params = lx.fit(lx.Polynomial(2), *torch.tensor(problem(5)[0][..., :2]).unbind(-1)).params
    compiled = compiled_once(lambda params, x: params.predict(x))
    for rows in 11, 2, 3, 200:
        x = torch.linspace(0, 1, rows, dtype=torch.float64)
        torch.testing.assert_close(compiled(params, x), params.predict(x))


def test_one_graph_serves_tables_of_any_length():
    def call(a, groups):
        return lx.lstsq(a[:, :2], a[:, 2], groups=groups, n_groups=2).x

    compiled = compiled_once(call, "eager")
    for rows in 20, 37:
        given = torch.tensor(problem(1, rows)[0][0]), torch.arange(rows) % 2
        torch.testing.assert_close(compiled(*given), call(*given))


GAIN = [1.0]


def gain_from_outside(x, slope):
    return GAIN[0] * slope * x


def untraceable_gain(x, slope):
    return GAIN[0] * slope * scipy.special.cbrt(x**3)


@dataclass(frozen=True)
class ThroughZero(lx.Model):
    inputs = {"x": lx.Input(), "y": lx.Input()}  # noqa: RUF012

    def sample_size(self, data):
        return 1

    def through(self, xp, x, y):
        return [y[0] / x[0]]

    def residual(self, xp, params, data):
        return data[1] - gain_from_outside(data[0], *params.theta)


def slope_of(model, x):
    return lx.fit(model, x, 6 * x).params.values[0]


@pytest.mark.parametrize(
    "model", [lx.Curve(gain_from_outside), lx.Curve(untraceable_gain), ThroughZero()], ids=repr
)
def test_a_graph_notices_that_a_function_reads_another_value(model, monkeypatch):
    compiled, x = compiled_once(slope_of), torch.arange(1.0, 9, dtype=torch.float64)
    assert_allclose([compiled(model, x), compiled(model, x[:5].clone())], 6)
    monkeypatch.setitem(globals(), "GAIN", [2.0])
    with pytest.raises(torch._dynamo.exc.RecompileError):
        compiled(model, x)


def test_a_graph_tells_closures_apart():
    def with_gain(gain):
        return lx.Curve(lambda x, slope: gain * slope * x)

    torch.compiler.reset()
    compiled = torch.compile(slope_of, fullgraph=True, backend="aot_eager")
    x, gain = torch.arange(1.0, 9, dtype=torch.float64), torch.tensor(2.0)
    assert_allclose([compiled(with_gain(1.0), x), compiled(model := with_gain(gain), x)], [6, 3])
    gain += 1
    assert_allclose(compiled(model, x), 2)


def test_a_graph_follows_a_curve_that_calls_torch():
    gain = [1.0]
    model = lx.Curve(lambda x, slope: gain[0] * slope * torch.abs(x))
    torch.compiler.reset()
    compiled = torch.compile(slope_of, fullgraph=True, backend="aot_eager")
    x = torch.arange(1.0, 9, dtype=torch.float64)
    assert_allclose(compiled(model, x), 6)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_allclose(compiled(model, x), 6)
    gain[0] = 2.0
    assert_allclose(compiled(model, x), 3)


def test_a_graph_for_tall_matrices_does_not_take_wide_ones():
    torch.compiler.reset()
    compiled = torch.compile(
        lambda a: lx.qr(a).R.shape, dynamic=True, fullgraph=True, backend="eager"
    )
    for rows in 9, 6, 5, 3, 7:
        assert compiled(torch.ones(2, rows, 6)) == (2, min(rows, 6), 6)


def test_a_message_shows_lengths_and_not_their_symbols():
    with pytest.raises(Exception, match=r"b has shape \(7,\), but a of shape \(9, 2\)"):
        compiled_once(lx.lstsq)(torch.ones(9, 2), torch.ones(7))


SEEDS = [3, 0, 3, 2**31 - 1]


def seeded(call, **options):
    """So few trials in so much clutter that each seed finds another line."""

    def inliers(points, seed):
        found = call(lx.Line(), points, threshold=0.02, max_trials=2, seed=seed, **options)
        return found[1]

    points = np.random.default_rng(0).uniform(size=(2, 200, 2))
    expected = np.stack([inliers(points, seed) for seed in SEEDS])
    assert len(np.unique(expected, axis=0)) == len({*SEEDS})
    return inliers, points, expected


@pytest.mark.parametrize("call", [lx.ransac, partial(lx.ransac_many, max_models=2, min_inliers=2)])
@pytest.mark.usefixtures("x64")
def test_jax_traces_a_seed(call):
    inliers, points, expected = seeded(call)
    points, seeds = jax.numpy.asarray(points), jax.numpy.asarray(SEEDS, "uint32")
    # The data is closed over, so nothing else is traced.
    for each in inliers, jax.jit(inliers), lambda _, seed: jax.jit(partial(inliers, points))(seed):
        assert_array_equal(each(points, seeds[0]), expected[0])
    assert_array_equal(jax.vmap(inliers, (None, 0))(points, seeds), expected)
    assert_array_equal(jax.vmap(inliers, (None, 0))(points[0], seeds), expected[:, 0])
    with pytest.raises(Exception, match="seed is -1; pass an int of at least 0"):
        jax.jit(inliers)(points, -1).block_until_ready()
    with pytest.raises(TypeError, match="pass an int"):
        jax.jit(inliers)(points, 1.0)


def test_pytorch_traces_a_seed():
    inliers, points, expected = seeded(lx.ransac)
    points, seeds = torch.tensor(points), torch.tensor(SEEDS)
    assert_array_equal(torch.func.vmap(inliers, (None, 0))(points, seeds), expected)
    for given in seeds, SEEDS:
        compiled = compiled_once(inliers)
        assert_array_equal([compiled(points, seed).numpy() for seed in given], expected)


def test_inductor_from_the_first_call_of_a_process():
    code = """
import lsq_xp as lx, torch

def loss(p, w):
    line = lx.ransac(lx.Polynomial(1), p[..., 0], p[..., 1], weights=w, threshold=0.5)
    solved = lx.lstsq(p[..., :2], p[..., 2], weights=w)
    return torch.where(line.ok, line.rss, 0).sum() + torch.where(solved.ok, solved.rss, 0).sum()

torch.manual_seed(0)
torch._dynamo.config.error_on_recompile = True
compiled = torch.compile(loss, dynamic=True, fullgraph=True)
for rows in 9, 40:
    p, w = torch.randn(5, rows, 3, dtype=torch.float64), torch.rand(5, rows, dtype=torch.float64)
    p[2, 0] = torch.nan
    given = p.requires_grad_(), w.requires_grad_()
    values = [function(*given) for function in (compiled, loss)]
    torch.testing.assert_close(*([value, *torch.autograd.grad(value, given)] for value in values))
print("agrees")
"""
    assert python(code).split() == ["agrees"]


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("name", ["lstsq", "qr", "plane"])
def test_jit_trace_is_refused(name):
    given = tuple(map(torch.tensor, problem()))
    # An earlier call must leave no way round the refusal.
    CALLS[name](*given)
    with pytest.raises(TypeError, match=r"use torch\.compile"):
        torch.jit.trace(CALLS[name], given)


@pytest.mark.skipif(not hasattr(torch.Tag, "cudagraph_unsafe"), reason="PyTorch lacks the tag")
def test_no_cuda_graph_captures_a_search():
    torch.func.vmap(CALLS["lstsq"])(*map(torch.tensor, problem()))
    assert torch.Tag.cudagraph_unsafe in torch.ops.lsq_xp.search.default.tags


@each_call
@pytest.mark.usefixtures("x64")
def test_jax(name):
    assert_same(jax.jit(jax.vmap(CALLS[name]))(*hard_problems()), CALLS[name](*hard_problems()))
    expected = gradients(lambda p, w: loss_of(name)(p, w) + 0 * w.sum(), *problem())
    assert_same(jax.jit(jax.grad(loss_of(name), (0, 1)))(*problem()), expected)


@pytest.mark.usefixtures("x64")
def test_jax_traces_the_axes_of_a_plane():
    params = lx.fit(lx.Plane(), problem()[0][..., :3]).params
    assert_same(jax.jit(lambda p: (p.axes, p.variances))(params), (params.axes, params.variances))


def test_jax_without_float64():
    seconds = (1_700_000_077 + np.arange(5)).astype(np.int32)

    def slope(x, y):
        return lx.fit(lx.Polynomial(1), x, y).params.coef[1]

    for wrap in jax.jit, lambda function: function:
        value, by_y = wrap(jax.value_and_grad(slope, 1))(
            jax.numpy.asarray(seconds), 2 * jax.numpy.arange(5.0)
        )
        assert_allclose([value, *by_y], [2, -0.2, -0.1, 0, 0.1, 0.2], atol=1e-6)


@pytest.mark.usefixtures("x64")
def test_jax_second_derivatives_and_refusals():
    p, w = problem(batch=1)
    found = jax.jit(jax.hessian(loss_of("lstsq"), 1))(p, w)
    assert_allclose(
        found, torch.func.hessian(loss_of("lstsq"), 1)(torch.tensor(p), torch.tensor(w)), atol=1e-10
    )
    complete = jax.jit(lambda a: lx.qr(a, mode="complete").Q)
    assert complete(p).shape == (1, 9, 9)
    with pytest.raises(ValueError, match="pass mode='reduced'"):
        jax.grad(lambda a: complete(a).sum())(p)

    truncated = jax.jit(lambda a: lx.lstsq(a, a[..., 0], rtol=0.9).x.sum())
    assert np.isfinite(truncated(p))
    with pytest.raises(Exception, match="rtol drops singular values"):
        jax.grad(truncated)(p).block_until_ready()


@pytest.mark.parametrize(
    ("name", "order"), [("wide ridge", 2), ("tls", 2), ("solve_triangular", 3)]
)
@pytest.mark.usefixtures("x64")
def test_jax_higher_derivatives(name, order):
    derivative = jax.jit(along_a_line(CALLS[name], jax.numpy))
    for by in (jax.grad, jax.jacfwd, jax.grad)[:order]:
        derivative = by(derivative)
    assert_allclose(jax.jit(derivative)(0.0), by_autograd(along_a_line(CALLS[name], torch), order))


def test_jax_outside_jit_counts_the_differentiations_of_all_inputs():
    def x(r, b):
        return lx.solve_triangular(r[None, None], b[None])[0]

    r, b = jax.numpy.asarray([2.0, 3.0])
    assert_allclose(jax.grad(jax.grad(x, 1))(r, b), -1 / 4)
    assert_allclose(jax.grad(jax.jacfwd(jax.grad(x)))(r, b), -6 * 3 / 2**4)


@pytest.mark.parametrize("name", ["lstsq", "tls"])
def test_delicate_problems_in_jax_without_float64(name):
    def loss(p, w):
        return CALLS[name](p, w)[0].sum()

    problems = [problem(batch=1, rows=12), *(make() for make in DELICATE.values())]
    given = [np.float32(np.concatenate(each)) for each in zip(*problems, strict=True)]
    found = jax.jit(jax.vmap(jax.grad(loss, (0, 1))))(*given)
    for ours, exact in zip(found, gradients(loss, *map(np.float64, given)), strict=True):
        for one, expected in zip(np.float64(ours), exact, strict=True):
            assert np.linalg.norm(one - expected) < 1e-5 * np.linalg.norm(expected)


@pytest.mark.parametrize("batch", [(), (3,)])
def test_jit_may_close_over_its_data(batch):
    points = jax.numpy.asarray(np.random.default_rng(0).normal(size=(*batch, 50, 3)) * [1, 1, 0.01])
    assert jax.jit(lambda: lx.ransac(lx.Plane(), points, threshold=0.05).ok)().all()
