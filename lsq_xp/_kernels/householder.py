"""Householder elimination, with row and column pivoting or with none (matrix form).

Powell and Reid (1969) showed that the two together keep each row's error small against that row,
however different the rows' sizes are. Nothing is swapped: pivots are marked, and set to zero.
"""

from typing import NamedTuple

from . import Array, Namespace
from .matrices import adjoint, as_divisor, or_one, peaks, positions, squares
from .triangular import invert_upper, solve_upper

# An entry is noise once it is below this many roundings of the largest term that went into it.
_NOISE = 32


class Eliminated(NamedTuple):
    rows: Array
    """The pivot rows. They are triangular once their first columns are taken in `order`."""
    order: Array
    rest: Array
    """What remains of the columns that were not candidates for a pivot."""
    reflections: list[tuple[Array, Array, Array]]
    """The pivot row's mask, the vector v and the factor t of each ``I - t v v^H``."""


def eliminate(
    xp: Namespace, matrix: Array, pivots: int, *, steps: int | None = None, drop_noise: bool = False
) -> Eliminated:
    """Triangularise the first `pivots` columns, of which there is at least one.

    With `drop_noise`, a row that repeats heavier ones cannot drown lighter rows in its rounding.
    """
    row_numbers, column_numbers = positions(xp, matrix, 1), positions(xp, matrix, 2)
    free_rows = xp.ones_like(matrix[:, :, 0], dtype=xp.bool)
    free_columns = xp.ones_like(matrix[:, 0, :pivots], dtype=xp.bool)
    noise = _NOISE * float(xp.finfo(matrix.dtype).eps)
    history = xp.where(column_numbers < pivots, xp.abs(matrix), 0.0) if drop_noise else None
    rows, order, reflections = [], [], []
    for _ in range(steps or min(matrix.shape[1], pivots)):
        unit = as_divisor(xp, xp.max(peaks(xp, matrix[..., :pivots], 1), axis=1))[:, None, None]
        sizes = squares(xp, matrix[..., :pivots] / unit, 1)
        j = xp.argmax(xp.where(free_columns, sizes, -1.0), axis=1, keepdims=True)
        column = xp.take_along_axis(matrix, j[:, None, :], axis=2)[..., 0]
        i = xp.argmax(xp.where(free_rows, xp.abs(column), -1.0), axis=1, keepdims=True)
        is_row, is_column = row_numbers == i, column_numbers == j

        pivot = xp.take_along_axis(column, i, axis=1)
        column = column / or_one(xp, pivot)
        length = xp.sqrt(squares(xp, column, 1))[:, None]
        vector = xp.where(is_row, column + length, column)[:, :, None]
        factor = (1 / or_one(xp, length * (length + 1)))[:, :, None]
        reflections.append((is_row, vector, factor))
        if history is None:
            matrix = _reflect(xp, matrix, vector, factor)
        else:
            # A library's matrix product would add more rounding than the history allows for.
            change = factor * xp.sum(xp.conj(vector) * matrix, axis=1, keepdims=True)
            matrix, reach = matrix - vector * change, xp.abs(vector)
            inherited = reach * (factor * xp.max(reach * history, axis=1, keepdims=True))
            in_vector = (
                xp.take_along_axis(history, j[:, None, :], axis=2)
                / or_one(xp, xp.abs(pivot))[:, :, None]
            )
            history = xp.maximum(history, xp.maximum(inherited, in_vector * xp.abs(change)))
            history = xp.where(column_numbers < pivots, history, 0.0)
            matrix = xp.where(
                (xp.abs(matrix) <= noise * history) & ~is_row[:, :, None], 0.0, matrix
            )

        rows.append(xp.take_along_axis(matrix, i[:, :, None], axis=1))
        order.append(j)
        done = is_row[:, :, None] | is_column[:, None, :]
        matrix = xp.where(done, 0.0, matrix)
        free_rows, free_columns = free_rows & ~is_row, free_columns & ~is_column[:, :pivots]
    rest = matrix[..., pivots:]
    return Eliminated(xp.concat(rows, axis=1), xp.concat(order, axis=1), rest, reflections)


def _reflect(xp: Namespace, matrix: Array, vector: Array, factor: Array) -> Array:
    return matrix - vector * (factor * (adjoint(xp, vector) @ matrix))


def plain_qr(xp: Namespace, matrix: Array, with_q: bool) -> tuple[Array, Array]:
    """A reduced QR without pivoting. Matrix products are avoided, as they may be set to round."""
    row_numbers, column_numbers = positions(xp, matrix, 1)[:, None], positions(xp, matrix, 2)
    steps, reflections = min(matrix.shape[1:]), []
    for k in range(steps):
        column = xp.where(row_numbers >= k, matrix[:, :, k : k + 1], 0.0)
        unit = as_divisor(xp, peaks(xp, column, 1))[:, None, :]
        column = column / unit
        head, length = column[:, k : k + 1, :], xp.sqrt(squares(xp, column, 1))[:, None, :]
        image = xp.astype(xp.where(xp.real(head) < 0, length, -length), matrix.dtype)
        vector = xp.where(row_numbers == k, 1.0, column / or_one(xp, head - image))
        share = (image - head) / or_one(xp, image)
        along = xp.sum(xp.conj(vector * share) * matrix, axis=1, keepdims=True)
        finished = xp.where(row_numbers == k, image * unit, 0.0)
        is_finished = (row_numbers >= k) & (column_numbers == k)
        matrix = xp.where(is_finished, finished, matrix - vector * along)
        reflections += [(vector, share)] * with_q
    q = xp.astype(row_numbers == column_numbers[: steps * with_q], matrix.dtype)[None, ...]
    for vector, share in reversed(reflections):
        q = q - vector * (share * xp.sum(xp.conj(vector) * q, axis=1, keepdims=True))
    return q, matrix[:, :steps, :]


def q_factor(xp: Namespace, eliminated: Eliminated) -> Array:
    masks = [is_row for is_row, _, _ in eliminated.reflections]
    q = xp.astype(xp.stack(masks, axis=2), eliminated.rows.dtype)
    for _, vector, factor in reversed(eliminated.reflections):
        q = _reflect(xp, q, vector, factor)
    return q


def r_factor(xp: Namespace, eliminated: Eliminated) -> Array:
    """The square triangle of the pivot columns."""
    return xp.take_along_axis(eliminated.rows, eliminated.order[:, None, :], axis=2)


def made_regular(xp: Namespace, r: Array) -> tuple[Array, Array]:
    """A triangle with 1 for each zero on its diagonal, and the mask of the other rows."""
    kept = xp.linalg.diagonal(r) != 0
    numbers = positions(xp, r, 2)
    gaps = ~kept[:, :, None] & (numbers[:, None] == numbers)
    return xp.where(gaps, 1.0, r), kept


def solve_stiff(xp: Namespace, a: Array, b: Array) -> tuple[Array, Array, Array]:
    """Least squares for a tall `a` whose columns are independent or zero.

    Returns x, the rss, and a root of the inverse of the normal matrix.
    """
    size = a.shape[2]
    eliminated = eliminate(xp, xp.concat([a, b], axis=2), size, drop_noise=True)
    r, kept = made_regular(xp, r_factor(xp, eliminated))
    right = eliminated.rows[..., size:]
    reached = xp.where(kept[:, :, None], right, 0.0)
    back = xp.argsort(eliminated.order, axis=1)[:, :, None]
    x = xp.take_along_axis(solve_upper(xp, r, reached), back, axis=1)
    root = xp.take_along_axis(invert_upper(xp, r), back, axis=1)
    return x, squares(xp, eliminated.rest, 1) + squares(xp, right - reached, 1), root
