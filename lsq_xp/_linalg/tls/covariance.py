"""The first or last singular vector of many columns, from their covariance matrix in float64.

Squaring loses the small singular values. So a second pass over the rows takes the misfit from the
true residuals, and refines the last vector by one step of Newton's method.
"""

from collections.abc import Callable

from ..._arrays.aliases import Array, Namespace
from ..._arrays.libraries import eigh, is_dense
from ..._arrays.trees import count_problems, where_problems
from ..._engine import Candidates, Engine, Rows
from ..._kernels import Column, Data, Value
from ..._kernels.certificate import in_range
from ..._kernels.matrices import identity_like
from ..._kernels.rows import Selection, total
from ..lstsq.certificate import cancels
from ..lstsq.system import Summing, System, summing, weighted_rows
from ..normalisation import Frame
from ..qr.cholesky import Cholesky, factor_of, gram_of, or_identity
from ..qr.substitution import suits_a_kernel
from . import power
from .power import Extreme, Sizes

# The eigenvalue must be so far from the next, beside their sum, for one step to be enough.
_LEAST_GAP = 1e-9
_FAINTEST = 1e-24
# Points are left where they are unless their squared mean is so many times their variance.
_FAR, _SAMPLED_ROWS = 16, 32


def singular_vector(
    engine: Engine, data: Data, selection: Selection, is_first: bool
) -> tuple[Frame, Array, Extreme, Callable[[], Array]]:
    """The vector of ``[a b]``, or of points about their mean, with what `from_vector` takes.

    To save a pass, the frame is made of the Gram matrix: its extents are root mean squares, and its
    unit of weight is their sum. It means nothing unless the vector has converged.
    """
    xp, wide, mean = engine.xp, engine.widest_dtype, None
    if is_centred := len(data) == 1:
        data = data[0], xp.ones((1, data[0].shape[1], 1), dtype=wide, device=engine.device)
    system = System(data[0], data[1], selection)
    origins = _far_origins(engine, system) if is_centred else None
    add_up = summing(engine, system, origins)
    gram, moments, weight = add_up(lambda a, b: (gram_of(engine, a), b.mT @ a, b.mT @ b))
    if is_centred:
        mean = moments / weight
        matrix = gram - moments.mT * mean
    else:
        upper, lower = xp.concat([gram, moments.mT], axis=2), xp.concat([moments, weight], axis=2)
        matrix = gram = xp.concat([upper, lower], axis=1)
    whole, trace = xp.linalg.trace(gram), xp.linalg.trace(matrix)
    mass = xp.ones_like(whole) if mean is None else weight[:, 0, 0]
    sound = (
        in_range(xp, whole * whole)
        & in_range(xp, xp.astype(mass, engine.dtype))
        & (whole < 4 * _FAR * trace)
    )
    matrix = or_identity(xp, sound, matrix)

    if suits_a_kernel(engine):
        found = _by_power_method(engine, matrix, is_first)
        found = engine.redo_unless(found.converged, found, _by_eigh, matrix, is_first)
    else:
        found = _by_eigh(engine, matrix, is_first)
    vector, sizes, _ = found
    sound = sound & (sizes.inside**2 - sizes.outside**2 > _LEAST_GAP * whole)
    v = vector[:, :, None]
    left = (v.mT @ matrix @ v)[:, 0, 0]
    left = trace - left if is_first else left
    # Narrower data has had twice its precision already, unless the subtraction cancelled that.
    is_rough = cancels(engine, left, whole) | (not is_first and engine.dtype == wide)
    if is_first and xp.any(is_rough):
        left = xp.where(is_rough, _squares_across(engine.in_dtype(wide), add_up, mean, v), left)
    elif xp.any(is_rough):
        refined = _refined(xp, add_up, mean, matrix, v, sound)
        v, left = where_problems(xp, is_rough, refined, (v, left))
    # A column that is smaller than the others' rounding may be all of the misfit.
    columns = xp.linalg.diagonal(gram)
    sound = sound & xp.all((columns == 0) | (columns > _FAINTEST * whole[:, None]), axis=1)
    sizes = sizes._replace(misfit=xp.sqrt(xp.where(left > 0, left, 0.0)))

    # Sizes go into the frame's units, as if the weights added up to 1.
    extents = xp.sqrt(xp.linalg.diagonal(gram) / mass[:, None])
    scale, zeros = xp.max(extents, axis=1, keepdims=True), xp.zeros_like(extents)
    row = xp.concat([zeros[:, :1] + 1, zeros if mean is None else mean[:, 0, :] / scale], axis=1)
    sizes = Sizes(*(each / scale[:, 0] / xp.sqrt(mass) for each in sizes))
    used, status = system.rows_used(xp), xp.zeros_like(whole, dtype=xp.int32)
    rows = (
        system.a.shape[1] if used is None else xp.astype(xp.count_nonzero(used, axis=1), xp.int32)
    )
    place = zeros if origins is None else origins, extents, zeros, zeros
    frame = Frame(*place, mass, status + rows, status, xp.full_like(mass, engine.data_eps))

    def r() -> Array:
        unit = scale[:, :, None] * xp.sqrt(mass)[:, None, None]
        return factor_of(xp, _shifted(xp, matrix))[0] / unit

    return frame, row, Extreme(v[:, :, 0], sizes, sound), r


def _shifted(xp: Namespace, matrix: Array) -> Array:
    """A shift changes no vector, and lets exact data be factored."""
    shift = 4 * float(xp.finfo(matrix.dtype).eps) * xp.linalg.trace(matrix)[:, None, None]
    return matrix + shift * identity_like(xp, matrix)


def _far_origins(engine: Engine, system: System) -> Array | None:
    """The mean of a few rows where it is far from zero, and else zero. None if none is needed."""
    xp, rows = engine.xp, system.a.shape[1]
    sample = system.cut(slice(0, rows, max(rows // _SAMPLED_ROWS, 1)))
    a, b = weighted_rows(engine, sample, count_problems(system))
    mean = (b.mT @ a) / (b.mT @ b)
    is_far = power.norm(xp, b * mean) ** 2 > _FAR * power.norm(xp, a - b * mean) ** 2
    # The data's own dtype holds the origin exactly.
    mean = xp.astype(xp.astype(mean[:, 0, :], engine.dtype), a.dtype)
    # A subtraction makes a copy, whose layout must not tell of the other problems.
    is_spared = count_problems(system) == 1 or is_dense(system.a)
    return None if is_spared and not xp.any(is_far) else xp.where(is_far[:, None], mean, 0.0)


def _by_eigh(engine: Engine, matrix: Array, is_first: bool) -> Extreme:
    xp, (values, vectors) = engine.xp, eigh(engine.xp, matrix)
    sizes = xp.sqrt(xp.where(values > 0, values, 0.0))
    inside, outside, own = (-1, -2, -1) if is_first else (1, 0, 0)
    around = Sizes(*(xp.asarray(sizes[:, k], copy=True) for k in (-1, inside, outside, outside)))
    return Extreme(vectors[:, :, own], around, sizes[:, 0] >= 0)


def _by_power_method(engine: Engine, matrix: Array, is_first: bool) -> Extreme:
    xp = engine.xp
    if is_first:
        found = power.first(xp, matrix)
        return found._replace(sizes=Sizes(*map(xp.sqrt, found.sizes)))
    factor = Cholesky.of(engine, _shifted(xp, matrix))
    found = power.last(xp, factor.root, xp.sqrt(xp.linalg.trace(matrix)))
    return found._replace(converged=found.converged & factor.sound)


def _refined(
    xp: Namespace, add_up: Summing, mean: Array | None, matrix: Array, v: Array, sound: Array
) -> tuple[Array, Array]:
    """The last vector after a step of Newton's method, and the sum of squares along it."""
    of_a, of_b = (v[:, :-1, :], v[:, -1:, :]) if mean is None else (v, -(mean @ v))
    on_a, on_b, least = add_up(lambda a, b: ((y := a @ of_a + b * of_b).mT @ a, y.mT @ b, y.mT @ y))
    slope = (xp.concat([on_a, on_b], axis=2) if mean is None else on_a - on_b * mean).mT - least * v
    # Stiffness along the vector itself makes the matrix regular.
    stiffness = xp.linalg.trace(matrix)[:, None, None] * v * v.mT
    hessian = matrix - least * identity_like(xp, matrix) + stiffness
    step = xp.linalg.solve(or_identity(xp, sound, hessian), slope)
    v = v - step
    return v / power.norm(xp, v)[:, None, None], (least - step.mT @ slope)[:, 0, 0]


def _across(xp: Namespace, x: Column, own: list[Value], y: Column, b: Column) -> Value:
    rest = x - y * own[0] - b * own[1]
    return total(xp, rest * rest)


def _squares_across(engine: Engine, add_up: Summing, mean: Array, v: Array) -> Array:
    """The sum of the squared distances from the line along the first vector."""
    xp, ways = engine.xp, Candidates(engine.xp.concat([v, mean.mT - (mean @ v) * v], axis=2))

    def terms(a: Array, b: Array) -> list[Array]:
        rows = Rows((a @ v)[..., 0]), Rows(b[..., 0])
        blocks = engine.run_blocks(_across, Candidates(Rows(a.mT)), ways, *rows)
        return [xp.sum(xp.sum(blocks, axis=2), axis=1)]

    return add_up(terms)[0]
