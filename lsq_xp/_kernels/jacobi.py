"""Singular values and vectors of small matrices, by one-sided Jacobi (column form)."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple

from . import Namespace, Value
from .rows import all_of, dot, first_best

LARGEST, LARGEST_COMPILED = 4, 8
"""A sweep grows with the cube of the size, which only a compiled kernel can afford for long."""
# Four to six are usual. A matrix that needs more says so, and is done another way.
_MOST_SWEEPS = 10
_TOLERANCE = 8


class Singular(NamedTuple):
    sizes: list[Value]
    """In descending order."""
    vectors: list[list[Value]]
    """The right singular vectors. One whose size is zero is NaN, unless it is the last."""
    converged: Value


def decompose(xp: Namespace, matrix: Sequence[Sequence[Value]]) -> Singular:
    """Rotate the rows until they are orthogonal: each is then a singular vector times its size."""
    rows = [list(row) for row in matrix]
    info = xp.finfo(rows[0][0].dtype)
    eps, pairs = float(info.eps), list(combinations(range(len(rows)), 2))

    def sweep(state: tuple[Value, list[list[Value]]]) -> Any:
        (sweeps, rows), settled = state, []
        for p, q in pairs:
            overlap, first, second = (dot(rows[j], rows[k]) for j, k in ((p, q), (p, p), (q, q)))
            # A sweep squares the cosines. Rounding leaves a short row pointing anywhere.
            bound = eps * first * second + (eps * (first + second)) ** 2
            settled.append(~(overlap * overlap > bound))
            rows[p], rows[q] = _rotate(xp, rows[p], rows[q], float(info.smallest_normal))
        return (sweeps + 1, rows), ~all_of(settled) & (sweeps + 1 < _MOST_SWEEPS)

    # Two rows take a single rotation.
    _, rows = xp.repeat(sweep, (0, rows)) if len(pairs) > 1 else sweep((0, rows))[0]
    squares = [dot(row, row) for row in rows]
    converged = all_of(
        xp.abs(dot(rows[p], rows[q])) <= _TOLERANCE * eps * (squares[p] + squares[q])
        for p, q in pairs
    )

    entries = [[square, *row] for square, row in zip(squares, rows, strict=True)]
    for p, q in pairs:
        swap, both = entries[p][0] < entries[q][0], list(zip(entries[p], entries[q], strict=True))
        entries[p] = [xp.where(swap, y, x) for x, y in both]
        entries[q] = [xp.where(swap, x, y) for x, y in both]
    sizes = [xp.sqrt(entry[0]) for entry in entries]
    reciprocals = [1.0 / size for size in sizes[:-1]]
    vectors = [[x * r for x in entry[1:]] for r, entry in zip(reciprocals, entries, strict=False)]
    # The last row has no direction of its own when the data is exact.
    last = cross(vectors) if len(rows) <= LARGEST else _complement(xp, vectors)
    reciprocal = 1.0 / xp.sqrt(dot(last, last))
    return Singular(sizes, [*vectors, [x * reciprocal for x in last]], converged)


def _rotate(
    xp: Namespace, u: list[Value], v: list[Value], tiny: float
) -> tuple[list[Value], list[Value]]:
    overlap, half_gap = dot(u, v), 0.5 * (dot(v, v) - dot(u, u))
    radius = xp.maximum(xp.sqrt(half_gap * half_gap + overlap * overlap), xp.abs(overlap))
    tangent = xp.where(half_gap < 0, -overlap, overlap) / (xp.abs(half_gap) + radius + tiny)
    cosine = 1.0 / xp.sqrt(1.0 + tangent * tangent)
    sine = cosine * tangent
    both = list(zip(u, v, strict=True))
    return [cosine * x - sine * y for x, y in both], [sine * x + cosine * y for x, y in both]


def _complement(xp: Namespace, vectors: list[list[Value]]) -> list[Value]:
    """What the d - 1 orthonormal vectors leave of the axis that is farthest from them."""
    columns = list(zip(*vectors, strict=True))
    axes = [[float(j == k) for j in range(len(columns))] for k in range(len(columns))]
    rest = first_best(xp, [-dot(column, column) for column in columns], axes)
    for _ in range(2):
        overlaps = [dot(vector, rest) for vector in vectors]
        rest = [x - dot(overlaps, column) for x, column in zip(rest, columns, strict=True)]
    return rest


def cross(vectors: Sequence[Sequence[Value]]) -> list[Value]:
    """The vector orthogonal to d - 1 others in d dimensions, as long as the volume they span."""
    first, *rest = vectors
    if not rest:
        return [first[1], -first[0]]

    def without(vector: Sequence[Value], k: int) -> list[Value]:
        return [*vector[:k], *vector[k + 1 :]]

    minors = [
        dot(without(first, k), cross([without(vector, k) for vector in rest]))
        for k in range(len(first))
    ]
    return [-minor if k % 2 else minor for k, minor in enumerate(minors)]
