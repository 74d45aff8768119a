"""Bounded-variable least squares of few independent columns, by active sets in one kernel."""

from collections.abc import Sequence

from ..._arrays.aliases import Array, Namespace
from ..._engine import Engine, Rows
from ..._kernels import Column, Value, certificate
from ..._kernels.bounded import Limits, image, minimise
from ..._kernels.certificate import RankRule
from ..._kernels.gram_schmidt import Orthogonalised, modified, r_rows
from ..._kernels.rows import Selection, all_of, dot
from .certificate import bulk_in_columns
from .mgs import weighted_columns
from .system import Attempt, Solution, System, proven

# The slope at a minimum may be so many roundings of the terms that make it up.
_ROUNDINGS = 32


def solve(engine: Engine, system: System) -> Attempt:
    """The solution within the limits, for one side and no ridge."""
    arguments = system.rule, Rows(system.a), Rows(system.b[:, :, 0]), Rows(system.selection)
    found, certified = engine.solve(_with_a_verdict, *arguments, system.limits)
    return Solution(*(each[:, None, ...] for each in found)), certified[:, None]


def each_limit(limits: Limits, size: int) -> list[Limits]:
    """The limits of each entry, from sides that are None, one value, or a list."""
    sides = (x * (size // len(x)) if isinstance(x, list) else [x] * size for x in limits)
    return [Limits(*pair) for pair in zip(*sides, strict=True)]


def within(
    xp: Namespace, found: Orthogonalised, x: list[Value], limits: Sequence[Limits]
) -> tuple[list[Value], Value, Value]:
    """The best point within the limits, what that adds to the rss, and whether it is proven.

    `found` has factored the columns and then one side, whose solution without limits is `x`.
    """
    size, rows = len(x), r_rows(xp, found, len(x))

    def misses(point: list[Value]) -> list[Value]:
        return [move - row[-1] for row, move in zip(rows, image(rows, point), strict=True)]

    start = [each.clip(xp, value) for each, value in zip(limits, x, strict=True)]
    is_inside = all_of(old == new for old, new in zip(x, start, strict=True))
    posed = [[*row[:-1], miss] for row, miss in zip(rows, misses(start), strict=True)]
    best: list[Value] = xp.when(~is_inside, lambda: minimise(xp, posed, start, limits)[0], x)

    # The conditions of Karush, Kuhn and Tucker, to within rounding.
    left, proofs = misses(best), []
    *lengths, side = (xp.sqrt(found.column_square(xp, k)) for k in range(size + 1))
    noise = _ROUNDINGS * float(xp.finfo(side.dtype).eps) * (side + dot(lengths, map(xp.abs, best)))
    for j, (each, value) in enumerate(zip(limits, best, strict=True)):
        slope = dot((row[j] for row in rows[: j + 1]), left[: j + 1])
        is_held = False if each.is_open else each.stops(value, slope >= 0, slope <= 0)
        proofs += [(xp.abs(slope) <= noise * lengths[j]) | is_held, xp.isfinite(value)]
        proofs += [
            None if x is None else sign * (value - x) >= 0
            for sign, x in zip((1, -1), each, strict=True)
        ]
    return best, xp.where(is_inside, 0.0, dot(left, left)), all_of(proofs) | is_inside


def _with_a_verdict(
    xp: Namespace, rule: RankRule, a: list[Column], b: Column, selection: Selection, limits: Limits
) -> tuple[tuple[Value, ...], Value]:
    size, weighted = len(a), selection.weights is not None
    if weighted and rule.finds_residue:
        rule = rule._replace(bulk=bulk_in_columns(xp, a, [b], selection))
    columns = weighted_columns(xp, a, [b], selection)
    found = modified(xp, columns, size)
    (x,), (rss,), (certified,) = certificate.solve(xp, columns, found, size, weighted, rule)
    x, more, holds = within(xp, found, x, each_limit(limits, size))
    return proven(xp, x, rss + more, size)[:4], certified & holds


def solve_vector(
    xp: Namespace, a: list[Column], b: Column, selection: Selection, limits: Limits
) -> tuple[Array, ...]:
    """The kernel of a plan: x, the rss, the rank and the status, under default options."""
    found, certified = _with_a_verdict(xp, RankRule(finds_residue=True), a, b, selection, limits)
    xp.require(certified)
    return found
