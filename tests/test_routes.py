"""Each problem takes the route that the table gives, and every fast method agrees with the SVD."""

from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lsq_xp as lx
from lsq_xp import Status
from lsq_xp._linalg import routes
from lsq_xp._linalg.lstsq import bounded, solve
from lsq_xp._linalg.qr import factor, pivoting
from lsq_xp._linalg.streaming import condense
from lsq_xp._linalg.tls import principal

from .support.reference import assert_same_bits, exact_lstsq, exact_tls, with_singular_values

TABLES = {
    "LSTSQ": solve.METHODS,
    "BOUNDED": bounded.METHODS,
    "QR": factor.METHODS,
    "PIVOTED_QR": pivoting.METHODS,
    "TLS": principal.METHODS,
    "STREAMING": condense.METHODS,
}


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def lstsq(a, b=None, **options):
    return lambda: lx.lstsq(normal(*a), normal(*(b or a[:-1])), **options)


def stream(*shape, fuse="auto"):
    def call():
        with lx.options(fuse=fuse):
            lx.IncrementalLstsq().update(normal(*shape), normal(*shape[:-1]))

    return call


# One call for each row of each table, in order.
EXAMPLES = {
    "LSTSQ": [
        lstsq((12, 3), refine=True),
        lstsq((3, 12), rtol=1e-9),
        lstsq((3, 12)),
        lstsq((3, 12), ridge=1.0),
        lstsq((300, 12, 3), weights=2.0),
        lstsq((12, 3)),
        lstsq((12, 3), (12, 9)),
        lstsq((40, 20), (40, 50)),
        lstsq((40, 20)),
    ],
    "BOUNDED": [lstsq((12, 3), bounds=([0] * 3, 1)), lstsq((3, 12), bounds=(0, 1))],
    "QR": [
        lambda: lx.qr(normal(12, 3), mode="complete"),
        lambda: lx.qr(normal(20, 300)),
        lambda: lx.qr(normal(3, 12)),
        lambda: lx.qr(normal(12, 3)),
        lambda: lx.qr(normal(3000, 3)),
        lambda: lx.qr(normal(3000, 20)),
        lambda: lx.qr(normal(40, 20)),
    ],
    "PIVOTED_QR": [
        lambda: lx.pivoted_qr(normal(12, 3), mode="complete"),
        lambda: lx.pivoted_qr(normal(12, 3)),
        lambda: lx.pivoted_qr(normal(40, 20)),
        lambda: lx.pivoted_qr(normal(20, 20)),
    ],
    "TLS": [
        lambda: lx.tls(normal(12, 2), normal(12)),
        lambda: lx.tls(normal(12, 2) * 1j, normal(12)),
        lambda: lx.fit(lx.Line(), normal(24, 10)),
        lambda: lx.fit(lx.Line(), normal(40, 20)),
    ],
    "STREAMING": [stream(40, 20), stream(12, 3), stream(12, 3, fuse="never")],
}


@pytest.mark.parametrize("name", TABLES)
def test_each_row_of_a_table_has_a_call_that_takes_it(name):
    table = getattr(routes, name)
    for route, call in zip(table, EXAMPLES[name], strict=True):
        with mock.patch.object(routes, "choose", wraps=routes.choose) as choose:
            call()
        jobs = [each.args[1] for each in choose.call_args_list if each.args[0] is table]
        assert route in [next(row for row in table if row.applies(job)) for job in jobs]


@pytest.mark.parametrize("name", TABLES)
def test_a_table_and_the_manual_name_every_method(name):
    named = {method for route in getattr(routes, name) for method in route.methods}
    assert named - {"jacobi.decompose"} == set(TABLES[name])
    if name == "LSTSQ":
        page = (Path(__file__).parents[1] / "docs/architecture.md").read_text("utf-8")
        assert all(f"`{method}`" in page for method in named)


def by_svd(*arguments, **options):
    only = (routes.Route(lambda job: True, ("svd.solve",), ""),)
    with mock.patch.object(routes, "LSTSQ", only):
        return lx.lstsq(*arguments, **options)


def count_svds(call):
    """The call's result, and how many problems went on to the SVD."""
    spy = mock.Mock(wraps=solve.METHODS["svd.solve"])
    with mock.patch.dict(solve.METHODS, {"svd.solve": spy}):
        return call(), sum(each.args[1].a.shape[0] for each in spy.call_args_list)


def dependent(rng, rows):
    """Matrices of four columns: first the plainly dependent ones, and then the doubtful."""
    u, v, w, z = rng.normal(size=(4, rows))
    one, flag = np.ones(rows), 1.0 * (np.arange(rows) % 3 == 0)
    plain = [(u, v, w, u), (u, 0 * u, v, w), (u, v, u - v, 2 * v), (0 * u, u, u, 0 * u)]
    plain += [(one, flag, one - flag, 1e6 * u), (1e-4 * u, v, w, v + w)]
    doubtful = [(u, v, w, 1e5 * u), (u, u + 1e-3 * v, v, w), (u, v, w, 1e-15 * z), (0 * u,) * 4]
    doubtful += [(u, v, w, u + 10.0**-digits * z) for digits in range(3, 18)]
    return np.array(plain).mT, np.array(doubtful).mT


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("weighted", [False, True])
def test_plainly_dependent_columns_need_no_svd(dtype, weighted):
    rng, eps = np.random.default_rng(0), np.finfo(dtype).eps
    plain, doubtful = zip(*(dependent(rng, 12) for _ in range(50)), strict=True)
    a = np.concat([*plain, *doubtful]).astype(dtype)
    b = rng.normal(size=a.shape[:2]).astype(dtype)
    options = {"weights": rng.integers(0, 9, 12).astype(dtype)} if weighted else {}
    found, expected = lx.lstsq(a, b, **options), by_svd(a, b, **options)
    assert_array_equal(found.rank, expected.rank)
    assert_array_equal(found.status, expected.status)
    chosen = found.status == Status.RANK_DEFICIENT
    scale = np.abs(expected.x).max(axis=1, keepdims=True) + np.finfo(dtype).tiny
    assert_allclose((found.x / scale)[chosen], (expected.x / scale)[chosen], atol=200 * eps)
    assert_allclose(found.rss[chosen], expected.rss[chosen], rtol=200 * eps)

    same, svds = count_svds(lambda: lx.lstsq(a[:300], b[:300], **options))
    assert svds <= 6
    assert_allclose(same.x, found.x[:300], rtol=200 * eps, atol=200 * eps)
    a[1::2] = rng.normal(size=a[1::2].shape)
    assert_same_bits(lx.lstsq(a, b, **options), found, slice(0, None, 2))


def test_stiff_weights_leave_dependent_columns_to_the_svd():
    rng = np.random.default_rng(0)
    a, b = np.tile(dependent(rng, 12)[0][:1], (300, 1, 1)), normal(300, 12)
    weights = np.r_[1e40, np.ones(11)]
    found = lx.lstsq(a, b, weights=weights)
    mixing = np.c_[np.eye(3), [1, 0, 0]]
    assert_allclose(found.x[0], exact_lstsq(a[0, :, :3], b[0], weights, mixing=mixing), rtol=1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_one_tall_problem_with_dependent_columns(dtype):
    a, b = dependent(np.random.default_rng(0), 450_000)[0][4].astype(dtype), normal(450_000)
    b, eps = b.astype(dtype), np.finfo(dtype).eps
    found, svds = count_svds(lambda: lx.lstsq(a, b))
    expected = by_svd(a, b)
    with mock.patch.dict(condense.METHODS, {"condense.by_householder": None}):
        streamed = lx.IncrementalLstsq().update(a, b).solve()
    assert (svds, found.rank, streamed.rank) == (0, 3, 3)
    assert_allclose([found.x, streamed.x], [expected.x] * 2, rtol=2000 * eps)


@pytest.mark.parametrize("kind", [float, complex])
@pytest.mark.parametrize("ridge", [0, 0.3])
def test_wide_problems_with_weights_and_a_ridge(xp, kind, ridge):
    rng = np.random.default_rng(0)
    a, b, weights = normal(6, 6, 30).astype(kind), normal(6, 6), rng.uniform(0.5, 2, (6, 6))
    a = a + 1j * a[::-1] if kind is complex else a
    weights[1, 2], a[1, 2], a[2, 0], weights[3, 0] = 0, np.nan, a[2, 1], -1
    found, svds = count_svds(lambda: xp(lx.lstsq, a, b, weights=weights, ridge=ridge))
    expected = by_svd(a, b, weights=weights, ridge=ridge)
    # Two need it, and a device is given at least four.
    assert svds <= 4 or xp.dtype is np.float32
    assert_array_equal(found.rank, [6, 5, 5, 0, 6, 6])
    assert_array_equal(found.status, expected.status)
    assert_allclose(found.x, expected.x, atol=50 * xp.eps)
    assert_allclose(found.rss, expected.rss, rtol=500 * xp.eps, atol=xp.eps**1.5)


@pytest.mark.parametrize("ridge", [0, 0.3])
def test_many_sides_of_many_columns(xp, ridge):
    """From noise to exact fits, where the rss is no longer what the projection leaves."""
    rng, noise = np.random.default_rng(0), np.geomspace(10, 1e3 * xp.eps, 48)
    a = with_singular_values(rng, 60, np.geomspace(1, 0.01, 20)).astype(xp.dtype)
    b = (a @ normal(20, 48) + noise * normal(60, 48)).astype(xp.dtype)
    b[:, 0], weights = 0, np.r_[0, rng.uniform(0.5, 2, 59)]
    found = xp(lx.lstsq, a, b, weights=weights, ridge=ridge).check()
    expected = by_svd(a.astype(float), b.astype(float), weights=weights, ridge=ridge)
    size = np.abs(expected.x).max(axis=0) + 1
    assert_allclose(found.x / size, expected.x / size, atol=1000 * xp.eps)
    assert_allclose(found.rss**0.5, expected.rss**0.5, rtol=200 * xp.eps, atol=20 * xp.eps)

    b[:, 1], b[5, 2], b[:, 3] = 1e-30 if xp.dtype is np.float32 else 1e-200, np.nan, normal(60)
    other = xp(lx.lstsq, a, b, weights=weights, ridge=ridge)
    assert_same_bits(other, found, (..., slice(4, None)))
    assert_array_equal(other.status[1:3], [Status.OK, Status.NON_FINITE])
    assert other.x[:, 1].any()


@pytest.mark.float64
@pytest.mark.parametrize("count", [1, 9])
@pytest.mark.parametrize("offset", [0, 1e7])
def test_thin_clouds_in_many_dimensions_keep_their_digits(xp, count, offset):
    """The covariance matrix alone would have the thin direction and the rss to half the digits."""
    rng, weights = np.random.default_rng(0), np.r_[0, np.full(79, 3.0)]
    for model, spreads in (lx.Plane(), [1e3, *[1] * 18, 1e-6]), (lx.Line(), [1e6, *[1] * 19]):
        points = np.array([with_singular_values(rng, 80, spreads) for _ in range(count)]) + offset
        centred = points[:, 1:] - points[:, 1:2]
        _, sizes, vh = np.linalg.svd(centred - centred.mean(axis=1, keepdims=True))
        points[:, 0] = np.nan
        with mock.patch.dict(principal.METHODS, {"principal.by_svd": None}):
            found = xp(lx.fit, model, points, weights=weights).check()
        cut, vector = (1, found.params.direction) if spreads[0] > 1e3 else (19, found.params.normal)
        assert_allclose(abs(vector), abs(vh[:, cut - 1 if cut == 1 else cut]), atol=1e-12)
        assert_allclose(
            found.rss**0.5, np.linalg.norm(3**0.5 * sizes[:, cut:], axis=1), rtol=1e-9, atol=1e-12
        )
        assert_array_equal(found.n_used, 79)


@pytest.mark.float64
def test_tls_of_many_ill_conditioned_columns(xp):
    a = with_singular_values(np.random.default_rng(0), 40, np.geomspace(1, 1e-3, 17))
    b = a @ normal(17) + 1e-7 * normal(40)
    with mock.patch.dict(principal.METHODS, {"principal.by_svd": None}):
        assert_allclose(xp(lx.tls, a, b).check().x, exact_tls(a, b), atol=1e-12)


def test_a_column_whose_squares_underflow_is_not_zero():
    a = np.random.default_rng(0).random((600_000, 3))
    b, units = a @ [1, 2, 3], np.array([1e-170, 1, 1])
    few = np.reshape(a[:4800] * [1e-230, 1, 1], (300, 16, 3)), np.reshape(b[:4800], (300, 16))
    for found in (
        lx.lstsq(a * units, b),
        lx.IncrementalLstsq().update(a[:5000] * units, b[:5000]).solve(),
    ):
        assert_allclose(found.check().x * units, [1, 2, 3])
    assert lx.lstsq(*few, weights=np.full(16, 1e-200)).ok.all()


@pytest.mark.parametrize("ridge", [0, 1e-30])
def test_projected_sides_are_met_to_rounding(ridge):
    t = np.linspace(0, 1, 3000)
    a = np.c_[t**0, 1e6 + t, np.sin(6 * t)]
    b = a @ (normal(3, 100) / abs(a).max(axis=0)[:, None])
    assert_allclose(a @ lx.lstsq(a, b, ridge=ridge).check().x, b, rtol=0, atol=1e-13)


@pytest.mark.parametrize("model", [lx.Line(), lx.Plane()])
@pytest.mark.parametrize(("unit", "weight"), [(1e7, 1), (1e9, 1), (1e-7, 1), (1e-20, 1), (1, 1e36)])
def test_the_rss_of_many_float32_columns_in_mixed_units(model, unit, weight):
    points = (normal(200, 20) * [unit, *[1] * 19] * weight**-0.25).astype(np.float32)
    found = lx.fit(model, points, weights=np.full(200, weight, np.float32))
    with mock.patch.object(
        routes, "TLS", [routes.Route(lambda job: True, ("principal.by_svd",), "")]
    ):
        expected = lx.fit(model, points, weights=np.full(200, weight, np.float32))
    assert found.status == expected.status
    assert_allclose(found.rss, expected.rss, rtol=1e-5)


@pytest.mark.parametrize("order", "CF")
def test_a_far_cloud_changes_no_bit_of_another(order):
    points = np.asarray(normal(3, 200, 20), order=order)
    before = lx.fit(lx.Plane(), points)
    points[1] += 1000
    assert_same_bits(lx.fit(lx.Plane(), points), before, [0, 2])


def test_complex_data_keeps_its_promises():
    a = normal(40, 20) + 1j * normal(20, 40).T
    assert not np.diag(lx.pivoted_qr(a).R).imag.any()
    a = (a[:, :3] * [1, 1, 0]).astype(np.complex64)
    a[0, 0] = 3e38 + 3e38j
    assert lx.lstsq(a, a[:, 1]).status == Status.RANK_DEFICIENT
