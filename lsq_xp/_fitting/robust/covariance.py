"""Covariances that do not take the residuals for equally normal: sandwiches, and Huber's H1.

They work on the slopes times the root of the fit's own covariance. Its weighted Gram matrix is then
the identity, so nothing here is ill-conditioned.
"""

from itertools import combinations_with_replacement
from typing import Any, NamedTuple

from ..._arrays.aliases import Array, Namespace
from ..._arrays.libraries import eigh
from ..._arrays.status import Status
from ..._arrays.trees import count_problems, for_all_problems
from ..._engine import Engine, Rows
from ..._kernels import Data, Value
from ..._kernels.dual import Dual
from ..._kernels.matrices import identity_like, lengths
from ..._kernels.rows import Selection, dot, select, total
from ..._kernels.triangular import cholesky_rows, invert_rows
from ..._models.model import Model
from ..._solvers.implicit.hessian import in_dtype
from ..._solvers.implicit.stationary import linearised, without_spread
from ..._solvers.linear import Regression
from ..._solvers.robust import Bisquare, Huber, MScale, RobustLoss, Scale
from ..._solvers.uncertainty import Spread, packed, unpacked
from ..sampling import Job
from .irls import Estimate, Residuals, reweighted

# A row within so many roundings of a leverage of 1 says nothing about its own noise.
_ROUNDINGS = 64


class Scaling(NamedTuple):
    """What a robust fit's covariance depends on."""

    loss: RobustLoss
    estimator: Scale | None
    """That of the scale, unless it was given."""
    scaled: Estimate
    """The fit that found the scale."""


def _huber_factor(
    xp: Namespace,
    job: Job,
    loss: RobustLoss,
    found: Estimate,
    dof: Value,
    data: Data,
    selection: Selection,
) -> Value:
    """What H1 multiplies the plain root by, beside the scale (Huber, 1973)."""
    residuals = Residuals.of(xp, job, found.params, data, selection)
    u, d = residuals.sizes * (1.0 / found.scale), job.components
    weight = loss.weight(xp, u)
    slope, psi = weight + (loss.slope(xp, u) - weight) * (1.0 / d), u * weight
    columns = xp.ones_like(u), slope, slope * slope, psi * psi
    rows, first, second, squares = (total(xp, select(xp, residuals.used, x)) for x in columns)
    correction = 1.0 + (1.0 - dof / (d * rows)) * (rows * second / (first * first) - 1.0)
    return correction * xp.sqrt(squares / dof) * rows / first


def huber_spread(
    xp: Namespace,
    job: Job,
    loss: RobustLoss,
    params: Any,
    scale: Value,
    data: Data,
    selection: Selection,
) -> Spread:
    """H1 for a narrow model, given the params of its last weighted fit (column form)."""
    spread: Spread = params.spread
    dof, found = spread.summary[1], Estimate(params, scale, Status.OK)
    factor = xp.where(dof > 0, _huber_factor(xp, job, loss, found, dof, data, selection), xp.nan)
    residuals = Residuals.of(xp, job, params, data, selection)
    lost = reweighted(selection, residuals, 1.0 - residuals.weights(xp, loss, scale))
    is_packed = not isinstance(spread.root[0], list)
    own = unpacked(spread.root) if is_packed else spread.root
    rows = _root_without_the_loss(xp, job, params, own, data, lost)
    root = [[x * factor for x in row] for row in rows]
    return spread._replace(root=packed(root) if is_packed else root)


def _root_without_the_loss(
    xp: Namespace, job: Job, params: Any, root: list[list[Value]], data: Data, lost: Selection
) -> list[list[Value]]:
    """A fit's root, had its rows had those `lost` weights as well."""
    move = [
        Dual(0.0, {k: x for k, x in enumerate(row) if type(x) is not float or x}) for row in root
    ]
    errors, own = linearised(xp, job.model, without_spread(params), data, move)
    gram = [[0.0] * len(root) for _ in root]
    for j, k in combinations_with_replacement(range(len(root)), 2):
        product = dot(*([x.slopes.get(i, 0.0) for x in errors[:own]] for i in (j, k)))
        gram[j][k] = total(xp, select(xp, lost.where, lost.weights * product)) + float(j == k)
    shrink = list(zip(*invert_rows(cholesky_rows(xp, gram)), strict=True))
    return [[dot(row, column) for column in shrink] for row in root]


def _rows(
    xp: Namespace, job: Job, params: Any, data: Data, selection: Selection
) -> tuple[Rows, Rows]:
    """The weighted errors and their slopes, with zeros in the rows not in use, and the others."""
    used = Residuals.of(xp, job, params, data, selection).used
    errors, own = linearised(xp, job.model, params, data)
    ones = xp.ones_like(errors[0].value)
    root = ones if selection.weights is None else xp.sqrt(selection.weights)
    columns = [
        [error.value, *(error.slopes.get(j, 0.0) for j in range(job.model.freedom(params)))]
        for error in errors[:own]
    ]
    found = [[select(xp, used, root * column) for column in each] for each in columns]
    return Rows(found), Rows(select(xp, used, ones))


def _sizes(xp: Namespace, job: Job, found: Estimate, data: Data, selection: Selection) -> Rows:
    _, sizes, used = Residuals.of(xp, job, found.params, data, selection)
    return Rows(select(xp, used, sizes * (1.0 / found.scale)))


def _power(xp: Namespace, matrix: Array, exponent: float) -> Array:
    """Of a symmetric matrix, or NaN. Under a positive one, negative eigenvalues count as zero."""
    sound = xp.all(xp.isfinite(matrix), axis=(1, 2))[:, None, None]
    values, vectors = eigh(xp, xp.where(sound, matrix, identity_like(xp, matrix)))
    values = xp.where(values > 0, values, 0.0 if exponent > 0 else xp.nan) ** exponent
    return xp.where(sound, (vectors * values[:, None, :]) @ vectors.mT, xp.nan)


class _Whitened(NamedTuple):
    """A fit's weighted rows as matrices, with zeros for those not in use."""

    slopes: Array
    """(problems, rows, components, parameters), times the root of the fit's own covariance."""
    sizes: Array
    """The lengths of the residuals."""
    along: Array
    """The slopes of those."""
    used: Array

    @classmethod
    def of(cls, xp: Namespace, table: Array, used: Array, root: Array) -> "_Whitened":
        errors, slopes = table[..., 0], table[..., 1:] @ root[:, None, :, :]
        sizes = lengths(xp, errors, 2)
        # As in the fit, one that is undefined or overflows is a far outlier.
        sizes = xp.where(xp.isnan(sizes), xp.inf, sizes)
        directions = errors / xp.where(sizes > 0, sizes, 1.0)[..., None]
        return cls(slopes, sizes, xp.sum(slopes * directions[..., None], axis=2), used)


def _gram(xp: Namespace, slopes: Array, weights: Array) -> Array:
    # An outlier's slopes may overflow, where its weight is zero.
    slopes = xp.where((weights == 0)[..., None], 0.0, slopes)
    return slopes.mT @ (slopes * weights[..., None])


def respread(
    engine: Engine,
    model: Model,
    data: Data,
    selection: Selection,
    params: Any,
    is_sandwich: bool,
    scaling: Scaling | None,
) -> Spread:
    """The spread of a sandwich, or else that of the robust loss, if there is one."""
    job, size = Job.of(model, data), params.spread.size
    found: Spread
    if scaling and isinstance(scaling.loss, Huber) and not is_sandwich and job.solver.is_narrow:
        rows = Rows(data), Rows(selection)
        found = engine.solve(huber_spread, job, scaling.loss, params, scaling.scaled.scale, *rows)
    else:
        problem = job, params, data, selection, is_sandwich, scaling
        found = engine.in_batches(max(data[0].shape[1], size) * size, _respread, *problem)
    return found


def _respread(
    engine: Engine,
    job: Job,
    params: Any,
    data: Data,
    selection: Selection,
    is_sandwich: bool,
    scaling: Scaling | None,
) -> Spread:
    spread: Spread = params.spread
    xp, plain = engine.xp, without_spread(params)
    rows, count = (Rows(data), Rows(selection)), count_problems(params)
    found = engine.solve(_rows, job, plain, *rows), xp.stack(spread.rows(), axis=1)
    (table, used), root = in_dtype(xp, engine.product_dtype, for_all_problems(xp, found, count))
    whitened = _Whitened.of(xp, table, used, root)

    if scaling is None:
        middle, scale = _sandwich(engine, whitened, isinstance(job.solver, Regression))
    else:
        loss, estimator, scaled = scaling
        scale = xp.astype(scaled.scale, root.dtype)[:, None]
        u = whitened.sizes / scale
        if isinstance(loss, Huber) and not is_sandwich:
            estimate, dof = scaled._replace(params=plain), spread.summary[:, 1]
            factor = engine.solve(_huber_factor, job, loss, estimate, dof, *rows)
            factor = xp.astype(factor, root.dtype)
            middle = _without_the_loss(xp, whitened, loss.weight(xp, u)) * factor[:, None, None]
        else:
            more = 0.0
            if isinstance(estimator, MScale):
                before = xp.astype(engine.solve(_sizes, job, scaled, *rows), root.dtype)
                more = _of_the_scale(xp, whitened, loss, u, estimator.loss, before)
            middle = _robust_sandwich(xp, whitened, loss, u, more)

    root = xp.astype(root @ middle, engine.dtype)
    if is_sandwich:
        root = root * xp.astype(scale, engine.dtype)[:, :, None]
        spread = spread.with_noise(xp.ones_like(spread.noise))
    return spread._replace(root=xp.where(spread.summary[:, 1:2, None] > 0, root, xp.nan))


def _sandwich(engine: Engine, rows: _Whitened, is_hc3: bool) -> tuple[Array, Array]:
    """The root of its middle, and the unit of that, in which the squares stay in range."""
    xp, sizes = engine.xp, rows.sizes
    if is_hc3:
        rest = 1.0 - xp.sum(rows.slopes * rows.slopes, axis=(2, 3))
        sizes = sizes / xp.where(rest > _ROUNDINGS * engine.eps, rest, xp.nan)
    unit = lengths(xp, sizes, 1)[:, None]
    shares = sizes / xp.where(unit > 0, unit, 1.0)
    return _power(xp, _gram(xp, rows.along, shares * shares), 0.5), unit


def _without_the_loss(xp: Namespace, rows: _Whitened, weights: Array) -> Array:
    """What turns the root into that of a fit without the loss's `weights`."""
    lost = sum(_gram(xp, each, 1.0 - weights) for each in xp.unstack(rows.slopes, axis=2))
    return _power(xp, identity_like(xp, lost) + lost, -0.5)


def _robust_sandwich(
    xp: Namespace, rows: _Whitened, loss: RobustLoss, u: Array, more: Array | float
) -> Array:
    """Its root, in units of the scale, with `more` in its middle."""
    weight = loss.weight(xp, u)
    psi = xp.where(weight > 0, u * weight, 0.0)
    meat = _gram(xp, rows.along, psi * psi) + more
    bread = identity_like(xp, meat) + _gram(xp, rows.along, loss.slope(xp, u) - weight)
    return _power(xp, bread, -1) @ _power(xp, meat, 0.5)


def _of_the_scale(
    xp: Namespace, rows: _Whitened, loss: RobustLoss, u: Array, first: Bisquare, before: Array
) -> Array:
    """What the error of an S-estimate's scale adds (Croux, Dhaene and Hoorelbeke, 2003).

    That estimate had the `first` loss, and `before` for its u.
    """
    counts = (weight := loss.weight(xp, u)) > 0
    psi, lever = (xp.where(counts, u * each, 0.0) for each in (weight, loss.slope(xp, u)))
    slopes, chi = xp.where(counts[..., None], rows.along, 0.0), first.chi(xp, before)
    growth = xp.sum(first.chi_growth(xp, before), axis=1)[:, None, None]
    g = (lever[:, None, :] @ slopes) / xp.where(growth > 0, growth, xp.inf)
    v = (psi * chi)[:, None, :] @ slopes
    variance = xp.sum(chi * chi - 0.25 * rows.used, axis=1)[:, None, None]
    return variance * (g.mT * g) - g.mT * v - v.mT * g
