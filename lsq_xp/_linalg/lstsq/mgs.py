"""Few columns, by modified Gram-Schmidt in a kernel that also proves its answer.

A tall problem's rows are first condensed by TSQR.
"""

from typing import cast

from ..._arrays.aliases import Namespace
from ..._engine import Candidates, Engine, Rows
from ..._kernels import Column, Value, certificate
from ..._kernels.bounded import image
from ..._kernels.certificate import RankRule, Solved, in_range
from ..._kernels.dual import each_leaf
from ..._kernels.givens import fold_in
from ..._kernels.gram_schmidt import Orthogonalised, continued, modified, r_rows
from ..._kernels.rows import Selection, all_of, dot, either, rows_in_use, select, weigh, weigh_side
from ..._kernels.triangular import invert_rows, solve_rows
from ..qr.tsqr import condense_columns
from .certificate import bulk_in_columns, bulk_of
from .system import Attempt, Solution, System, proven


def _weighting(
    xp: Namespace, selection: Selection, watched: list[Column]
) -> tuple[Column | None, Column | None]:
    # A bad weight has no finite root, and so fails the certificate.
    root = None if selection.weights is None else xp.sqrt(selection.weights)
    return rows_in_use(xp, selection, watched), root


def weighted_columns(
    xp: Namespace, a: list[Column], b: list[Column], selection: Selection
) -> list[Column]:
    """The columns of `a` and `b` times the roots of the weights, and zero in rows not in use."""
    used, root = _weighting(xp, selection, a + b if len(b) == 1 else a)
    return weigh(xp, a, used, root) + [select(xp, used, weigh_side(xp, side, root)) for side in b]


def in_float64(
    xp: Namespace, a: list[Column], b: list[Column], selection: Selection
) -> list[Column]:
    """`weighted_columns` in double precision, where no column that underflows becomes zero."""
    a, b, weights = each_leaf(lambda x: xp.astype(x, xp.float64), (a, b, selection.weights))
    used, root = _weighting(xp, selection._replace(weights=weights), a + b if len(b) == 1 else a)
    return [select(xp, used, weigh_side(xp, column, root)) for column in a + b]


def _damped(
    xp: Namespace, rows: list[list[Value]], ridge: Value, plain: Solved
) -> tuple[list[list[Value]], Solved]:
    """R's rows with those of the ridge rotated in, and their solution. The rss has no penalty."""
    size, damped = len(rows), rows
    for j in range(size):
        damped = fold_in(xp, damped, [xp.sqrt(ridge), *[0.0] * (len(rows[0]) - j - 1)])
    is_sound = (ridge >= 0) & in_range(xp, damped[0][0] * damped[0][0])
    xs, sums = [], []
    for k, (free, rss) in enumerate(zip(plain.x, plain.rss, strict=True), size):
        x = solve_rows(damped, [row[k] for row in damped])
        misses = [row[k] - fitted for row, fitted in zip(rows, image(rows, x), strict=True)]
        x, rss = either(xp, ridge == 0, (free, rss), (x, rss + dot(misses, misses)))
        xs.append(x)
        sums.append(rss)
    return damped, Solved(xs, sums, [each & is_sound for each in plain.certified])


def _solve(
    xp: Namespace,
    size: int,
    weighted: bool,
    rule: RankRule,
    wants_root: bool,
    ridge: Value | None,
    columns: list[Column],
) -> Attempt:
    found = modified(xp, columns, size)
    solved = certificate.solve(xp, columns, found, size, weighted, rule)
    rows = r_rows(xp, found, size) if wants_root or ridge is not None else []
    if ridge is not None:
        rows, solved = _damped(xp, rows, ridge, solved)
    (x, rss, certified), root = solved, invert_rows(rows) if wants_root else None
    _, _, ranks, statuses, _ = zip(*(proven(xp, x, each, size) for each in rss), strict=True)
    return Solution(x, rss, list(ranks), list(statuses), root), certified


def _solve_rows(
    xp: Namespace,
    rule: RankRule,
    wants_root: bool,
    ridge: Value | None,
    a: list[Column],
    b: list[Column],
    selection: Selection,
) -> Attempt:
    if (weighted := selection.weights is not None) and rule.finds_residue:
        rule = rule._replace(bulk=bulk_in_columns(xp, a, b, selection))
    columns = weighted_columns(xp, a, b, selection)
    return _solve(xp, len(a), weighted, rule, wants_root, ridge, columns)


def solve_as_given(
    xp: Namespace, a: list[Column], b: Column, selection: Selection, ridge: Value | None
) -> tuple[tuple[Value, ...], Value]:
    """The kernel of a plan: x, the rss, the rank and the status, and whether they are certified."""
    rule, is_matrix = RankRule(finds_residue=True), isinstance(b, list)
    found, certified = _solve_rows(xp, rule, False, ridge, a, b if is_matrix else [b], selection)
    if is_matrix:
        return (list(map(list, zip(*found.x, strict=True))), *found[1:4]), all_of(certified)
    return tuple(each[0] for each in found[:4]), certified[0]


def solve(engine: Engine, system: System) -> Attempt:
    """Solve for a few sides, which are orthogonalised along with the columns."""
    (_, rows, size), rule = system.a.shape, system.rule
    rest = bool(system.root_dtype), system.ridge
    if not engine.is_tall(rows):
        return cast(Attempt, engine.run(_solve_rows, rule, *rest, *map(Rows, system[:3])))
    rule = rule._replace(bulk=bulk_of(engine, system)) if rule.finds_residue else rule
    condensed = condense_columns(engine, weighted_columns, Rows(system[:3]), size)
    weighted = system.selection.weights is not None
    return cast(Attempt, engine.run(_solve, size, weighted, rule, *rest, Rows(condensed)))


def _factor(
    xp: Namespace, a: list[Column], selection: Selection, rule: RankRule
) -> tuple[Rows, tuple[Value, ...]]:
    used, root = _weighting(xp, selection, a)
    found = modified(xp, weigh(xp, a, used, root))
    if root is not None:
        rule = rule._replace(bulk=bulk_in_columns(xp, a, [], selection))
    independent = certificate.has_full_rank(xp, found, len(a), root is not None, rule)
    return Rows((found.vectors, used, root)), (found.squares, tuple(found.multiples), independent)


def _apply(
    xp: Namespace, rows: tuple[Column, ...], values: tuple[Value, ...], b: Column
) -> Attempt:
    (vectors, used, root), (squares, multiples, independent) = rows, values
    b = select(xp, used, weigh_side(xp, b, root))
    found = continued(xp, Orthogonalised(vectors, squares, list(multiples)), b)
    x, is_in_range = certificate.solve_side(xp, found, len(vectors), b)
    return proven(xp, x, found.squares[-1], len(x)), independent & is_in_range


def solve_shared(engine: Engine, system: System) -> Attempt:
    """Solve for many sides: `a` is factored once, and each side is only projected."""
    rows, values = engine.run(_factor, Rows(system.a), Rows(system.selection), system.rule)
    sides = Candidates(Rows(engine.xp.matrix_transpose(system.b)))
    return cast(Attempt, engine.run(_apply, Rows(rows), values, sides))
