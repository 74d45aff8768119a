"""The shortest solution, in the caller's units, of a problem whose rank is known (matrix form).

The rank is found on columns of equal length, where every solution y satisfies ``vh @ y = z``.
With ``y = units * x``, the shortest x lies in the row space of ``vh * units``.
"""

from collections.abc import Callable

from . import Array, Namespace
from .householder import eliminate, made_regular, q_factor, r_factor
from .matrices import adjoint, identity_like, or_one, positions, squares
from .triangular import solve_lower


def with_similar_units(
    xp: Namespace, vh: Array, units: Array, qr: Callable[[Namespace, Array], tuple[Array, Array]]
) -> tuple[Array, Array]:
    """The map from z to y, and a basis for y that is orthonormal in x.

    Rows of `vh` beyond the rank are zero, and so are those columns of both results.
    """
    q, r = qr(xp, adjoint(xp, vh * units[:, None, :]))
    return _lift(xp, q, r, xp.broadcast_to(identity_like(xp, r), r.shape), units)


def with_any_units(
    xp: Namespace, vh: Array, units: Array, uncertainty: Array
) -> tuple[Array, Array]:
    """As `with_similar_units`, given how uncertain each row of `vh` is.

    A large unit would magnify the rounding in `vh` into a dependence that is not there. In reduced
    echelon form a column that takes no part in any dependence shows as exact zeros.
    """
    echelon, steps = _echelon(xp, vh)
    noise = xp.sqrt(squares(xp, steps * uncertainty[:, None, :], 2))[:, :, None]
    reach = xp.sqrt(1 + squares(xp, echelon, 1))[:, None, :]
    size = xp.abs(echelon)
    # Half the size of a pivot is never noise.
    echelon = xp.where((size <= noise * reach) & (size < 0.5), 0.0, echelon)
    eliminated = eliminate(xp, adjoint(xp, echelon * units[:, None, :]), vh.shape[1])
    steps = xp.take_along_axis(steps, eliminated.order[:, :, None], axis=1)
    return _lift(xp, q_factor(xp, eliminated), r_factor(xp, eliminated), steps, units)


def _lift(xp: Namespace, q: Array, r: Array, right: Array, units: Array) -> tuple[Array, Array]:
    r, kept = made_regular(xp, r)
    basis = xp.where(kept[:, None, :], q, 0.0) * units[:, :, None]
    return basis @ solve_lower(xp, adjoint(xp, r), right), basis


def _echelon(xp: Namespace, vh: Array) -> tuple[Array, Array]:
    """Gauss-Jordan elimination on each row's largest entry: the result, and the row operations."""
    count, rank, size = vh.shape
    steps = xp.eye(rank, dtype=vh.dtype, device=vh.device)
    both = xp.concat([vh, xp.broadcast_to(steps, (count, rank, rank))], axis=2)
    row_numbers = positions(xp, vh, 1)[:, None]
    for i in range(rank):
        row = both[:, i : i + 1, :]
        j = xp.argmax(xp.abs(row[..., :size]), axis=2, keepdims=True)
        pivot = xp.take_along_axis(row, j, axis=2)
        row = row / or_one(xp, pivot)
        column = xp.take_along_axis(both, j, axis=2) * xp.astype(pivot != 0, vh.dtype)
        both = xp.where(row_numbers == i, row, both - column * row)
    return both[..., :size], both[..., size:]
