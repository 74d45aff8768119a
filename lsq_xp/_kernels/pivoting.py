"""The order in which QR with column pivoting takes the columns (matrix form)."""

from . import Array, Namespace
from .certificate import in_range
from .householder import eliminate
from .matrices import adjoint, peaks, positions

_PANEL = 32


def exact_order(xp: Namespace, r: Array) -> Array:
    """As many pivots as the factor has rows."""
    return eliminate(xp, xp.where(xp.isfinite(r), r, 0.0), r.shape[2]).order


def order_by_cholesky(xp: Namespace, r: Array) -> tuple[Array, Array]:
    """The same from the Gram matrix, and whether each choice was made on at least half the digits.

    That is as many as LAPACK's running column norms keep.
    """
    (count, steps, size), numbers = r.shape, positions(xp, r, 2)
    gram, starts = adjoint(xp, r) @ r, positions(xp, r, 0) * size
    left = xp.abs(xp.linalg.diagonal(gram))
    sound = xp.all(in_range(xp, left) | (peaks(xp, r, 1) == 0), axis=1)
    left = xp.where(sound[:, None], left, 0.0)
    doubts, panel, order = left * float(xp.finfo(r.dtype).eps) ** 0.5, gram[:, :0, :], []
    for step in range(steps):
        j, pivot = xp.argmax(left, axis=1, keepdims=True), xp.max(left, axis=1, keepdims=True)
        if step < size - 1:
            sound = sound & xp.all(pivot >= doubts, axis=1)
        row = xp.take(xp.reshape(gram, (count * size, size)), starts + j[:, 0], axis=0)[:, None, :]
        if panel.shape[1]:
            row = row - adjoint(xp, xp.take_along_axis(panel, j[:, None, :], axis=2)) @ panel
        row = row * (1 / xp.sqrt(xp.where(pivot > 0, pivot, xp.inf)))[:, :, None]
        taken, less = (numbers == j) | (left < 0), left - xp.abs(row[:, 0, :]) ** 2
        left = xp.where(taken, -1.0, xp.where(less > 0, less, 0.0))
        doubts, panel = xp.where(taken, 0.0, doubts), xp.concat([panel, row], axis=1)
        order.append(j)
        if panel.shape[1] == _PANEL:
            gram, panel = gram - adjoint(xp, panel) @ panel, panel[:, :0, :]
    return xp.concat(order, axis=1), sound
