"""Back substitution, in column form and in matrix form."""

from collections.abc import Sequence

from . import Array, Namespace, Value
from .matrices import identity_like

_LARGEST_DIRECT = 64


def back_substitute(
    above: Sequence[Sequence[Value]], right: Sequence[Value], diagonal: Sequence[Value] = ()
) -> list[Value]:
    """Solve with the matrix that has `above[k]` over its k-th diagonal entry, by default 1."""
    x = list(right)
    for k in reversed(range(len(x))):
        if diagonal:
            x[k] = x[k] / diagonal[k]
        for j in range(k):
            x[j] = x[j] - above[k][j] * x[k]
    return x


def solve_upper(xp: Namespace, r: Array, b: Array) -> Array:
    """Solve stacks of upper triangular systems, whose diagonals must have no zero."""
    size = r.shape[-1]
    if size == 0 or 0 in b.shape:
        return b
    if size <= _LARGEST_DIRECT:
        # Elimination finds nothing to do below the diagonal, which leaves back substitution.
        return xp.linalg.solve(r, b)
    half = size // 2
    lower = solve_upper(xp, r[:, half:, half:], b[:, half:, :])
    upper = solve_upper(xp, r[:, :half, :half], b[:, :half, :] - r[:, :half, half:] @ lower)
    return xp.concat([upper, lower], axis=1)


def solve_lower(xp: Namespace, r: Array, b: Array) -> Array:
    return xp.flip(solve_upper(xp, xp.flip(r, axis=(1, 2)), xp.flip(b, axis=1)), axis=1)


def invert_upper(xp: Namespace, r: Array) -> Array:
    size = r.shape[-1]
    if size <= _LARGEST_DIRECT:
        return solve_upper(xp, r, xp.broadcast_to(identity_like(xp, r), r.shape))
    half = size // 2
    first = invert_upper(xp, r[:, :half, :half])
    last = invert_upper(xp, r[:, half:, half:])
    corner = -(first @ r[:, :half, half:]) @ last
    zeros = xp.zeros_like(r[:, half:, :half])
    rows = [xp.concat([first, corner], axis=2), xp.concat([zeros, last], axis=2)]
    return xp.concat(rows, axis=1)
