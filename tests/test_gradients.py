"""Derivatives, under PyTorch's autograd."""

import gc
import weakref
from functools import partial

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch.autograd import gradcheck, gradgradcheck

import lsq_xp as lx

from .support.differentiable import CALLS, DELICATE, along_a_line, curve, fitted, problem
from .support.reference import noisy_system
from .test_custom_model import Saturation

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script:DeprecationWarning")


def leaves(*arrays, dtype=None):
    return [torch.tensor(np.asarray(array), dtype=dtype, requires_grad=True) for array in arrays]


def gradients(loss, *arrays, dtype=None):
    given = leaves(*arrays, dtype=dtype)
    return [
        each.float().numpy() if dtype else each.numpy()
        for each in torch.autograd.grad(loss(*given), given)
    ]


# Levenberg-Marquardt stops about 1e-9 from its minimum, so differences need a wide step.
STEP = {"eps": 1e-4, "atol": 1e-4, "rtol": 1e-3}


@pytest.mark.parametrize("name", [*CALLS, "custom"])
def test_gradcheck(name):
    call = CALLS.get(name) or fitted(Saturation(), curve, "theta")
    assert gradcheck(
        call, leaves(*problem(batch=1)), check_forward_ad=True, check_batched_grad=True, **STEP
    )


def by_autograd(function, order, at=0.0):
    (t,) = leaves(at)
    found = function(t)
    for left in reversed(range(order)):
        (found,) = torch.autograd.grad(found, t, create_graph=left > 0)
    return found.item()


def by_differences(function, order):
    """From the derivative of one order less."""
    ahead, behind = (by_autograd(function, order - 1, at) for at in (1e-3, -1e-3))
    return (ahead - behind) / 2e-3


def forward(function):
    return lambda t: torch.func.jvp(function, (t,), (torch.ones_like(t),))[1]


ZERO = torch.tensor(0.0, dtype=torch.float64)


@pytest.mark.parametrize("name", [*CALLS, "custom"])
def test_second_derivatives(name):
    loss = along_a_line(CALLS.get(name) or fitted(Saturation(), curve, "theta"), torch)
    found = by_autograd(loss, 2)
    assert_allclose(found, by_differences(loss, 2), rtol=1e-4)
    assert_allclose(forward(torch.func.grad(loss))(ZERO), found, rtol=1e-6)


@pytest.mark.parametrize("name", ["wide ridge", "deficient", "qr", "solve_triangular", "tls"])
def test_third_derivatives(name):
    loss, grad = along_a_line(CALLS[name], torch), torch.func.grad
    found = by_autograd(loss, 3)
    assert_allclose(found, by_differences(loss, 3), rtol=1e-4)
    assert_allclose([grad(grad(grad(loss)))(ZERO), grad(forward(forward(loss)))(ZERO)], found)


@pytest.mark.parametrize("name", ["lstsq", "sides", "ridge"])
def test_gradgradcheck(name):
    assert gradgradcheck(CALLS[name], leaves(*problem(batch=1)), check_fwd_over_rev=True)


@pytest.mark.parametrize("name", ["wide", "qr", "solve_triangular"])
def test_complex_second_derivatives(name):
    loss = along_a_line(lambda p, w: CALLS[name](p + 1j * p.flip(1) ** 2, w), torch)
    assert_allclose(by_autograd(loss, 2), by_differences(loss, 2), rtol=1e-4)


@pytest.mark.parametrize("ridge", [0, 1e-12, 1e-8, 1e-4, 1])
def test_second_derivatives_of_a_wide_problem_at_any_ridge(ridge):
    def dual_form(p, w):
        a, b = p[0, :2, :3], p[0, :2, 3]
        return (a.T @ torch.linalg.solve(a @ a.T + ridge * w[0, 0] * torch.eye(2), b),)

    def ours(p, w):
        return lx.lstsq(p[0, :2, :3], p[0, :2, 3], ridge=ridge * w[0, 0])[:1]

    found, expected = (by_autograd(along_a_line(f, torch), 2) for f in (ours, dual_form))
    assert_allclose(found, expected, rtol=1e-6)


def test_second_derivatives_of_an_rss_with_many_answers():
    def rss(columns):
        return lambda p, w: (lx.fit(lx.Linear(), p[..., columns], p[..., 2], weights=w).rss,)

    found, expected = (by_autograd(along_a_line(rss(c), torch), 2) for c in ([0, 1, 0], [0, 1]))
    assert_allclose(found, expected)
    ring = torch.tensor([[1.0, 0], [0, 1], [-1, 0], [0, -1]]).double()
    assert_allclose(by_autograd(lambda t: lx.fit(lx.Line(), (ring + t) * (1 + t)).rss, 2), 4)


def test_mixed_ways_to_differentiate_are_right_or_raise():
    loss = along_a_line(CALLS["polynomial"], torch)
    expected = by_autograd(loss, 2)

    def mapped(t):
        return torch.func.vmap(loss)(t[None])[0]

    hessian = torch.autograd.functional.hessian
    assert_allclose(hessian(loss, ZERO, vectorize=True), expected)
    assert_allclose(torch.autograd.functional.hvp(loss, ZERO, ZERO + 1)[1], expected)
    for function, order in (mapped, 2), (torch.func.grad(loss), 1), (forward(loss), 1):
        assert_allclose(by_autograd(function, order), expected)
        with pytest.raises(RuntimeError, match="could not foresee"):
            by_autograd(function, order + 1)


def test_a_truncated_solution_has_no_gradient():
    def total(a):
        return lx.lstsq(a, [1, 2, 3], rtol=0.1).x.sum()

    with pytest.raises(ValueError, match="rtol drops singular values"):
        gradients(total, [[1, 1], [1, 1.01], [1, 1]])
    for a in np.ones((3, 2)), np.eye(3, 2):
        assert_allclose(gradients(total, a), gradients(lambda a: lx.lstsq(a, [1, 2, 3]).x.sum(), a))


@pytest.mark.parametrize("name", ["lstsq", "wide", "qr", "solve_triangular"])
def test_complex(name):
    points, weights = problem(batch=1)
    assert gradcheck(
        CALLS[name], leaves(points + 1j * points[:, ::-1] ** 2, weights), check_forward_ad=True
    )


@pytest.mark.parametrize("name", ["lstsq", "tls", "polynomial", "plane", "exponential"])
def test_the_compiled_backward_pass_agrees(name):
    def loss(p, w):
        return sum(each.sum() for each in CALLS[name](p, w))

    with lx.options(fuse="never"):
        eager = gradients(loss, *problem())
    for found, expected in zip(gradients(loss, *problem()), eager, strict=True):
        assert_allclose(found, expected, atol=1e-7)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", ["polynomial", "plane", "exponential", "rigid", "homography"])
def test_the_batch_axes_change_no_gradient(name, dtype):
    """With exactly one, a fit is planned and leaves its curvature to the backward pass."""
    points, weights = problem(batch=3, rows=12)
    points[0, 1], weights[1, 3] = np.nan, 1e6

    def loss(index, p, w):
        return finite_sum(CALLS[name](p[index], w[index])[:-1])

    flat, nested = (
        gradients(partial(loss, index), points, weights, dtype=dtype) for index in (..., None)
    )
    for found, expected in zip(flat, nested, strict=True):
        assert not found[0].any()
        assert_allclose(found, expected, rtol=1e-3, atol=1e-5 * float(abs(expected).max()))


@pytest.mark.parametrize(
    "kind", ["plain", "equal singular values", "deficient", "zero column", "wide"]
)
def test_against_the_derivative_of_the_pseudo_inverse(kind):
    a, b = noisy_system(rows=8)
    a = {
        "equal singular values": np.linalg.qr(a).Q,
        "deficient": a.round(1)[:, [0, 1, 2, 0]] * [1, 1, 1, 2],
        "zero column": np.column_stack([np.zeros(8), a]),
        "wide": a.T[:, :8],
    }.get(kind, a)
    b = b[: len(a)]
    found = gradients(lambda a, b: lx.lstsq(a, b).x.sum(), a, b)
    expected = gradients(lambda a, b: (torch.linalg.pinv(a, rtol=1e-10) @ b).sum(), a, b)
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours, theirs, atol=1e-12)


def test_a_row_of_weight_zero_has_its_true_derivative():
    for call in (
        lambda y, w: lx.lstsq(torch.ones(3, 1), y, weights=w).x[0],
        lambda y, w: lx.fit(lx.Polynomial(0), y * 0, y, weights=w).params.coef[0],
    ):
        by_y, by_weights = gradients(call, [0.0, 2, 7], [1.0, 1, 0])
        assert_allclose(by_weights, [-0.5, 0.5, 3])
        assert_allclose(by_y, [0.5, 0.5, 0], atol=1e-15)


def test_ties_that_do_not_matter():
    (by_a,) = gradients(lambda a: lx.lstsq(a, [1, 2, 3]).x.sum(), np.eye(3, 2))
    assert_allclose(by_a, [[-1, -2], [-1, -2], [3, 3]])

    def tilt(points):
        normal = lx.fit(lx.Plane(), points).params.normal
        return normal[0] / normal[2]

    (by_cross,) = gradients(tilt, [[1.0, 0, 0], [-1, 0, 0], [0, 1, 0], [0, -1, 0]])
    assert_allclose(by_cross, [[0, 0, -0.5], [0, 0, 0.5], [0] * 3, [0] * 3], atol=1e-15)
    grid = np.array([[i, j, 0.0] for i in (-1, 0, 1) for j in (-1, 0, 1)])
    assert_allclose(gradients(tilt, grid)[0], np.outer(-grid[:, 0] / 6, [0, 0, 1]), atol=1e-15)


def test_qr_at_deficient_rank_and_in_complete_mode():
    (by_a,) = gradients(lambda a: lx.qr(a).R[0, 0], [[3.0, 0], [4, 0]])
    assert_allclose(by_a, [[0.6, 0], [0.8, 0]])
    assert not gradients(lambda a: lx.qr(a).Q[:, 1:].sum(), np.eye(4)[:, [0, 0, 1]])[0].any()
    assert np.isfinite(gradients(lambda a: sum(x.sum() for x in lx.qr(a)), np.ones((4, 3)))).all()
    with pytest.raises(ValueError, match="pass mode='reduced'"):
        lx.qr(*leaves(np.eye(3, 2)), mode="complete")
    with pytest.raises(ValueError, match="no gradient for complex"):
        lx.tls(*leaves(np.eye(3, 2) * 1j, np.ones(3)))


def finite_sum(outputs):
    return sum(torch.where(each.isfinite(), each, 0).sum() for each in outputs)


@pytest.mark.parametrize(
    "name", [n for n in CALLS if not n.startswith(("wide", "deficient", "solve", "qr", "pivoted"))]
)
@pytest.mark.parametrize("create_graph", [False, True])
def test_bad_problems_and_padding_add_nothing(name, create_graph):
    points, weights = problem()
    padded = np.pad(points[[0, 1, 0, 0]], [(0, 0), (0, 2), (0, 0)], constant_values=np.nan)
    padded[2, 3], padded[3, :9] = np.nan, 1

    def by_all(points, weights):
        p, w, shared = leaves(points, weights, 0.0)
        # Failed problems are left in, but for those that still have an answer.
        outputs = [
            each[:3]
            if name in ("lstsq", "sides", "ridge", "tls", "linear", "origin", "polynomial", "log")
            else each
            for each in CALLS[name](p + shared, w)
        ]
        return [
            each.detach().numpy()
            for each in torch.autograd.grad(
                finite_sum(outputs), (p, w, shared), create_graph=create_graph
            )
        ]

    by_points, by_weights, by_shared = by_all(
        padded, np.pad(weights[[0, 1, 0, 0]], [(0, 0), (0, 2)])
    )
    good = by_all(points, weights)
    assert_allclose(by_points[:2, :9], good[0], atol=1e-7)
    assert_allclose(by_weights[:2, :9], good[1], atol=1e-7)
    assert_allclose(by_shared, good[2], atol=1e-7)
    assert not np.any(
        [by_points[2:].any(), by_points[:, 9:].any(), by_weights[2:].any(), by_weights[:, 9:].any()]
    )


def test_a_failed_problem_adds_nothing_through_predict():
    def loss(x, y):
        return torch.nan_to_num(lx.fit(lx.Exponential(), [0, 1, 2], y).params.predict(x)).sum()

    by_x, by_y = gradients(loss, [0.5], [[1.0, 2, 4], [1, np.nan, 4]])
    assert_allclose(by_x, np.log(2) * 2**0.5)
    assert_array_equal(by_y[1], 0)


def test_what_carries_no_gradient():
    x, y = leaves(*curve(problem()[0]))
    found = lx.ransac(lx.Exponential(), x, y)
    assert not any(
        each.requires_grad for each in (found.threshold, found.params.cov, found.params.stderr)
    )
    ring = [[1.0, 0], [0, 1], [-1, 0], [0, -1]]
    assert_array_equal(gradients(lambda p: lx.fit(lx.Line(), p).params.direction.sum(), ring)[0], 0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_inputs_get_gradients_of_their_dtype(dtype):
    given = leaves(*problem(), dtype=dtype)
    for name in "lstsq", "plane":
        outputs = CALLS[name](*given)
        assert outputs[0].dtype == torch.float32
        assert [each.dtype for each in torch.autograd.grad(finite_sum(outputs), given)] == [
            dtype
        ] * 2


@pytest.mark.parametrize("name", ["lstsq", "deficient", "qr", "solve_triangular", "plane", "rigid"])
@pytest.mark.parametrize("fuse", ["auto", "never"])
def test_autocast_changes_nothing(name, fuse):
    def both(p, w):
        outputs = CALLS["wide" if name == "deficient" else name](p, w)
        return *outputs, *torch.autograd.grad(finite_sum(outputs), p)

    given = leaves(*problem(), dtype=torch.float32)
    with lx.options(fuse=fuse):
        expected = both(*given)
        with torch.autocast("cpu"):
            torch.testing.assert_close(both(*given), expected, rtol=0, atol=0)
            assert torch.is_autocast_enabled("cpu")


def test_mixed_units_in_float32():
    a, b = noisy_system()
    units = np.array([1e-3, 1, 1e3])
    single, double = (
        gradients(
            lambda a: lx.lstsq(a, a.new_tensor(b)).x @ a.new_tensor(units), a * units, dtype=t
        )[0]
        for t in (torch.float32, torch.float64)
    )
    assert_allclose(single * units, double * units, atol=1e-5)


def test_diffusion_weights_in_float32(public_data):
    scan = np.load(public_data / "many/dwi_small_64D.npz")
    signal, b, (x, y, z) = (
        scan["signal"].astype(float),
        scan["bvals"],
        np.nan_to_num(scan["bvecs"]).T,
    )
    design = np.column_stack([*(-b * [x * x, y * y, z * z, x * y, x * z, y * z]), np.ones_like(b)])

    def diffusivity(w):
        return (
            lx.lstsq(w.new_tensor(design)[None, None, None], w.new_tensor(signal).log(), weights=w)
            .x[..., :3]
            .sum()
        )

    single, double = (
        gradients(diffusivity, signal**2, dtype=t)[0].astype(float)
        for t in (torch.float32, torch.float64)
    )
    assert np.linalg.norm(single - double) < 1e-3 * np.linalg.norm(double)


@pytest.mark.parametrize("name", ["lstsq", "qr", "plane"])
def test_the_graph_is_freed(name):
    points, weights = leaves(*problem())
    scaled = points * 2
    watched = weakref.ref(scaled)
    CALLS[name](scaled, weights)
    del scaled
    gc.collect()
    assert watched() is None


def relative_error_in_float32(loss, *arrays):
    rounded = [np.float32(array) for array in arrays]
    narrow = gradients(loss, *rounded, dtype=torch.float32)
    wide = gradients(loss, *map(np.float64, rounded))
    return max(np.linalg.norm(n - w) / np.linalg.norm(w) for n, w in zip(narrow, wide, strict=True))


@pytest.mark.parametrize("ridge", [0, 1e-12, 1e-6, 1e-2])
def test_wide_float32(ridge):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(3, 6)), rng.normal(size=3)
    assert relative_error_in_float32(lambda a, b: lx.lstsq(a, b, ridge=ridge).x.sum(), a, b) < 1e-5

    def dual_form(a, b):
        return (a.T @ torch.linalg.solve(a @ a.T + ridge * torch.eye(3).double(), b)).sum()

    found = gradients(lambda a, b: lx.lstsq(a, b, ridge=ridge).x.sum(), a, b)
    assert_allclose(found[0], gradients(dual_form, a, b)[0], atol=1e-6)


def test_a_heavy_row_in_float32():
    rng = np.random.default_rng(0)
    a, b, w = rng.normal(size=(12, 3)), rng.normal(size=12), np.r_[1e7, np.ones(11)]
    error = relative_error_in_float32(lambda a, b, w: lx.lstsq(a, b, weights=w).x.sum(), a, b, w)
    assert error < 1e-5


def test_a_heavy_row_that_leaves_the_columns_independent():
    a, b = np.c_[np.ones(5), np.arange(5)], np.array([0.1, 1.3, 1.9, 3.2, 3.7])
    w = np.r_[1e6, np.ones(4)]
    assert relative_error_in_float32(lambda a, b, w: lx.lstsq(a, b, weights=w).x[1], a, b, w) < 1e-5


@pytest.mark.parametrize("name", ["tls", "linear", "log", "york", "plane", "rigid", "affine"])
@pytest.mark.parametrize("kind", DELICATE)
def test_delicate_fits_in_float32(name, kind):
    def loss(p, w):
        return CALLS[name](p, w)[0].sum()

    assert relative_error_in_float32(loss, *DELICATE[kind]()) < 1e-5


def test_second_derivatives_under_stiff_weights_in_float32():
    p, w = (torch.tensor(np.float32(each)) for each in DELICATE["stiff"]())

    def second(dtype):
        def loss(t):
            moved = p.to(dtype) + t.to(dtype) * p.to(dtype).flip(1)
            return CALLS["polynomial"](moved, w.to(dtype))[0].sum()

        return by_autograd(loss, 2)

    assert_allclose(second(torch.float32), second(torch.float64), rtol=1e-5)


def test_a_stiff_problem_changes_no_other_gradient():
    points, weights = problem()
    stiff = weights.copy()
    stiff[1, 3] = 1e8
    found, expected = (
        gradients(lambda p, w: CALLS["plane"](p, w)[0].sum(), points, w, dtype=torch.float32)
        for w in (stiff, weights)
    )
    for ours, theirs in zip(found, expected, strict=True):
        assert_array_equal(ours[0], theirs[0])


def test_a_mask_may_be_reused_before_the_backward_pass():
    rng = np.random.default_rng(0)
    a, b = leaves(rng.normal(size=(2, 8, 2)), rng.normal(size=(2, 8)))
    where = torch.arange(16).reshape(2, 8) % 4 > 0
    loss = lx.lstsq(a, b, where=where).x.sum()
    (expected,) = torch.autograd.grad(loss, a, retain_graph=True)
    where.fill_(True)
    assert_array_equal(torch.autograd.grad(loss, a)[0], expected)


def test_no_rows_have_an_empty_gradient():
    (found,) = gradients(lambda a: lx.lstsq(a, a[..., 0]).x.sum(), np.zeros((2, 0, 3)))
    assert found.shape == (2, 0, 3)


def test_a_shape_whose_refit_was_rejected_has_no_gradient():
    rng = np.random.default_rng(0)
    x, y = rng.uniform(-1, 1, size=(2, 200))
    (points,) = leaves(np.c_[x, y, 0.1 * x + 0.02 * rng.normal(size=200)])
    found = lx.ransac(lx.Plane(axis=(0, 0, 1), max_angle=0.09), points, threshold=0.1)
    assert found.params.normal[2] >= np.cos(0.09)
    assert not torch.autograd.grad(found.params.normal[0], points)[0].any()


def test_take_under_transforms():
    rng = np.random.default_rng(0)
    a, b = torch.tensor(rng.normal(size=(4, 8, 2))), torch.tensor(rng.normal(size=(4, 8)))

    def loss(a, index):
        solved = lx.lstsq(a, b)
        return lx.take(solved, index).x.sum() + lx.take(solved, slice(1, 3)).x.sum()

    index = torch.tensor([3, 0])
    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
    assert_allclose(compiled(a, index), lx.lstsq(a, b).x.sum())
    assert_allclose(
        torch.func.grad(loss)(a, index), gradients(lambda a: lx.lstsq(a, b).x.sum(), a)[0]
    )
