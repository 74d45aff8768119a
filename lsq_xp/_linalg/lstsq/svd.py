"""Any problem, by the SVD of its R factor: deficient, wide, stiff, unsound or out of range.

It works on exactly rescaled data in the widest dtype, and condenses the rows by TSQR first.
"""

from typing import Any, NamedTuple, cast

from ..._arrays.aliases import Array, Namespace
from ..._arrays.status import Status, first_status
from ..._arrays.trees import where_problems
from ..._engine import Engine
from ..._kernels.householder import made_regular, solve_stiff
from ..._kernels.matrices import adjoint, identity_like, lengths, or_one, peaks, positions, squares
from ..._kernels.triangular import invert_upper, solve_upper
from ..qr.householder import r_alone
from ..qr.tsqr import Reduced, by_householder, reduce_slabs
from .equilibration import Survey, penalties, scaled_slabs, survey, weighted_slabs
from .powell_reid import reduce_stiff
from .rank import (
    SIMILAR_WEIGHTS,
    RowSpace,
    Yardstick,
    arithmetic_noise,
    row_space,
    shortest,
    yardstick,
)
from .refinement import refine
from .residue import suspects_of
from .system import Solution, Suspects, System, redo_singly, slab_size

# Up to this ratio of the weights, unpivoted QR will do unless the problem is ill conditioned too.
_STIFF_WEIGHTS = 2**20
_ILL_CONDITIONED = 1e4
# The weights are to blame for a condition number that falls by this factor without them.
_BLAME = 16
# A suspect column stays if its coefficient exceeds so many standard errors.
_SIGNIFICANT = 5
# Several copies of a slab are alive at once, but shorter batches would spend their time in Python.
COPIES = 2


class _Answer(NamedTuple):
    """A solution in the units of the survey."""

    x: Array
    rss: Array
    rank: Array
    condition: Array
    root: Array
    """``root @ root^H`` inverts the normal equations."""
    basis: Array
    """Spans the possible x, and is orthogonal in the caller's units."""
    stiff: Array


def solve(engine: Engine, system: System) -> Solution:
    """The shortest solution and its status. A side with a gap is ``NON_FINITE``, unless alone."""
    return engine.in_batches(COPIES * slab_size(engine, system), _solve_batch, system)


def _solve_batch(engine: Engine, system: System) -> Solution:
    xp, units = engine.xp, survey(engine, system)
    solution = _solve_surveyed(engine, system, units)
    suspects = suspects_of(engine, system, units.a_peaks)
    if suspects is None:
        return solution
    doubtful = xp.any(suspects.columns, axis=1) & _is_sound(xp, units)
    system = system._replace(suspects=suspects)
    return engine.redo(doubtful, solution, _without_residue, system, units, solution)


def _is_sound(xp: Namespace, units: Survey) -> Array:
    return (units.status == Status.OK) & xp.any(units.finite_sides, axis=1)


class _Evidence(NamedTuple):
    """How much each suspect matters. It ignores the ridge, as the rank is that of the data."""

    rss: Array
    noise: Array
    """(problems, sides): a residual's standard deviation. Infinite with no rows to spare."""
    scores: Array
    """(problems, columns, sides): in standard errors for the suspects left, else infinite."""


def _evidence(engine: Engine, system: System, units: Survey) -> _Evidence:
    xp, (columns, rows) = engine.xp, cast(Suspects, system.suspects)
    reduced = reduce_slabs(xp, weighted_slabs(engine, system, units))
    answer = _answer(engine, system._replace(ridge=None), units, reduced)
    spare = (xp.astype(rows, answer.rss.dtype) - xp.astype(answer.rank, answer.rss.dtype))[:, None]
    # An exact fit leaves only our own rounding, which is no evidence for a column.
    sides = xp.sqrt((squares(xp, reduced.c, 1) + reduced.rest) / units.weight_ratio[:, None])
    noise = xp.maximum(xp.sqrt(answer.rss / spare), arithmetic_noise(xp, sides) * sides)
    noise = xp.where(spare > 0, noise, xp.inf)
    scores = xp.abs(answer.x) / lengths(xp, answer.root, 2)[:, :, None] / noise[:, None, :]
    left = columns if units.dropped is None else columns & ~units.dropped
    scores = xp.where(left[:, :, None], xp.where(scores > 0, scores, 0.0), xp.inf)
    return _Evidence(answer.rss, noise, scores)


def _without_residue(engine: Engine, system: System, units: Survey, whole: Solution) -> Solution:
    """Drop each side's idle suspects. Most need none or all, and so share a factorisation."""
    xp, bare = engine.xp, units._replace(dropped=cast(Suspects, system.suspects).columns)
    rss, noise, scores = _evidence(engine, system, units)
    # No suspect can be significant if all together explain less than one would have to.
    needs_none = _evidence(engine, system, bare).rss - rss <= (_SIGNIFICANT * noise) ** 2
    needs_all = xp.all(scores > _SIGNIFICANT, axis=1)
    solution = _solve_surveyed(engine, system, bare)
    # A root is that of a single side.
    chosen = needs_none[:, 0] if system.root_dtype else needs_none
    solution = where_problems(xp, chosen, solution, whole)
    return redo_singly(engine, ~(needs_none | needs_all), solution, _drop_in_turn, system)


def _drop_in_turn(engine: Engine, system: System) -> Solution:
    """Drop the weakest suspect and judge again, as two that carry one signal both look idle."""
    return engine.in_batches(COPIES * slab_size(engine, system), _drop_in_batch, system)


def _drop_in_batch(engine: Engine, system: System) -> Solution:
    xp, units = engine.xp, survey(engine, system)
    dropped = xp.zeros_like(units.a_peaks, dtype=xp.bool)
    while True:
        scores = _evidence(engine, system, units._replace(dropped=dropped)).scores[:, :, 0]
        is_weakest = positions(xp, scores, 1) == xp.argmin(scores, axis=1, keepdims=True)
        going = is_weakest & (scores <= _SIGNIFICANT)
        if not xp.any(going):
            return _solve_surveyed(engine, system, units._replace(dropped=dropped))
        dropped = dropped | going


def _solve_surveyed(engine: Engine, system: System, units: Survey) -> Solution:
    xp, size = engine.xp, system.a.shape[2]
    shape, real = units.finite_sides.shape, engine.real_dtype
    found: tuple[Array, ...] = (
        xp.full((*shape, size), xp.nan, dtype=engine.dtype, device=engine.device),
        xp.full(shape, xp.nan, dtype=real, device=engine.device),
        xp.zeros(shape[:1], dtype=xp.int32, device=engine.device),
    )
    if system.root_dtype:
        shape = shape[0], size, min(system.a.shape[1], size)
        found += (xp.zeros(shape, dtype=getattr(xp, system.root_dtype), device=engine.device),)
    sound = _is_sound(xp, units)
    x, rss, rank, *root = engine.redo(sound, found, _solve_sound, system, units)

    deficient = rank < size if system.ridge is None else (rank < size) & (system.ridge == 0)
    answered = sound[:, None] & units.finite_sides & xp.all(xp.isfinite(x), axis=2)
    status = first_status(
        xp,
        ((units.status != Status.OK)[:, None], units.status[:, None]),
        (~units.finite_sides, Status.NON_FINITE),
        # The solution is too large for the dtype.
        (~answered, Status.NO_SOLUTION),
        (deficient[:, None], Status.RANK_DEFICIENT),
    )
    x = xp.where(answered[:, :, None], x, xp.nan)
    rss, rank = xp.where(answered, rss, xp.nan), xp.where(answered, rank[:, None], 0)
    return Solution(x, rss, rank, status, *root)


def _solve_sound(engine: Engine, system: System, units: Survey) -> tuple[Array, ...]:
    xp, size = engine.xp, system.a.shape[2]
    reduced = reduce_slabs(xp, weighted_slabs(engine, system, units))
    if size == 0:
        x, rss, rank = reduced.c, reduced.rest, xp.zeros_like(units.status)
    else:
        answer = _answer(engine, system, units, reduced)
        x, rss, rank = answer.x, answer.rss, answer.rank
        # Data that is narrower than the arithmetic has had twice its precision already.
        if system.refine and engine.widest_dtype == engine.dtype:
            # The normal equations of a stiff problem lose its light rows even in that.
            x, rss = refine(engine, system, units, x, rss, answer.root, ~answer.stiff)

    x = xp.matrix_transpose(x)
    x = xp.where(x == 0, x, x * (units.b_units[:, :, None] / units.a_units[:, None, :]))
    rss = (xp.sqrt(rss) * xp.sqrt(units.weight_unit)[:, None] * units.b_units) ** 2
    found = xp.astype(x, engine.dtype), xp.astype(rss, engine.real_dtype), rank
    if not system.root_dtype:
        return found
    root = _triangular_root(xp, answer.root, units)
    return *found, xp.astype(root, getattr(xp, system.root_dtype))


def _answer(engine: Engine, system: System, units: Survey, reduced: Reduced) -> _Answer:
    answer = _solve_reduced(engine, system, units, reduced)
    if system.selection.weights is None:
        return answer
    ill = (answer.rank < system.a.shape[2]) | (answer.condition > _ILL_CONDITIONED)
    stiff = (units.weight_ratio > _STIFF_WEIGHTS) | (ill & (units.weight_ratio > SIMILAR_WEIGHTS))
    return engine.redo(stiff, answer, _solve_stiff, system, units, reduced.r)


def _triangular_root(xp: Namespace, root: Array, units: Survey) -> Array:
    """A triangular root with the same product, in the caller's units."""
    flipped = xp.matrix_transpose(xp.flip(xp.where(xp.isfinite(root), root, 0.0), axis=1))
    root = xp.flip(xp.matrix_transpose(r_alone(xp, flipped)), axis=(1, 2))
    unit = units.a_units * xp.sqrt(units.weight_unit)[:, None]
    return root / unit[:, :, None]


def _solve_reduced(engine: Engine, system: System, units: Survey, reduced: Reduced) -> _Answer:
    xp, (_, rows, size) = engine.xp, reduced.r.shape
    stick = yardstick(engine, system, reduced.r, units.a_units)
    scaled = reduced.r / stick.divisors[:, None, :]
    cutoff = stick.relative * size**0.5 + stick.absolute
    proven = xp.all(xp.abs(xp.linalg.diagonal(scaled)) > cutoff, axis=1) & (rows == size)
    answer: Any = None
    if xp.any(proven):
        # The inverse's size often proves the rank full, at a fraction of the cost of an SVD.
        scaled = xp.where(proven[:, None, None], scaled, identity_like(xp, scaled))
        answer = _solve_by_substitution(xp, scaled, reduced, stick)
        proven = proven & (2 * answer.condition * cutoff[:, 0] < 1)
    answer = engine.redo(~proven, answer, _solve_by_svd, reduced, stick)
    return _with_ridge(engine, system, units, reduced, answer, stiff=False)


def _solve_by_substitution(
    xp: Namespace, scaled: Array, reduced: Reduced, stick: Yardstick
) -> _Answer:
    inverse, divisors = invert_upper(xp, scaled), stick.divisors[:, :, None]
    bound = xp.sqrt(xp.sum(squares(xp, inverse, 2), axis=1))
    return _Answer(
        solve_upper(xp, scaled, reduced.c) / divisors,
        xp.asarray(reduced.rest, copy=True),
        xp.full_like(bound, scaled.shape[2], dtype=xp.int32),
        bound,
        inverse / divisors,
        xp.zeros_like(scaled) + identity_like(xp, scaled),
        xp.zeros_like(bound, dtype=xp.bool),
    )


def _solve_by_svd(engine: Engine, reduced: Reduced, stick: Yardstick) -> _Answer:
    xp = engine.xp
    space = row_space(engine, reduced.r, stick)
    along = adjoint(xp, space.u) @ reduced.c
    # CuPy makes NaN of a complex number over infinity.
    shrink = 1 / space.sizes
    x, lift, basis = shortest(engine, space, stick, along * shrink[:, :, None])
    missed = xp.where(xp.isfinite(space.sizes)[:, :, None], 0.0, along)
    rss = reduced.rest + squares(xp, missed, 1)
    root, stiff = lift * shrink[:, None, :], xp.zeros_like(space.rank, dtype=xp.bool)
    return _Answer(x, rss, space.rank, space.condition, root, basis, stiff)


def _solve_stiff(engine: Engine, system: System, units: Survey, weighted_r: Array) -> _Answer:
    """Solve under very unequal weights. Light rows count, so the rank may ignore the weights."""
    xp = engine.xp

    def analyse(r: Array) -> tuple[RowSpace, Yardstick]:
        stick = yardstick(engine, system, r, units.a_units)
        return row_space(engine, r, stick), stick

    unweighted = ((a, b[..., :0]) for a, b, _ in scaled_slabs(engine, system, units))
    without, with_weights = analyse(reduce_slabs(xp, unweighted).r), analyse(weighted_r)
    gained, ratio = (
        without[0].rank - with_weights[0].rank,
        without[0].condition / with_weights[0].condition,
    )
    no_worse = (gained > 0) | ((gained == 0) & (ratio < _BLAME))
    space, stick = where_problems(xp, no_worse, without, with_weights)

    reduced = reduce_stiff(engine, system, units)
    within_rank = (reduced.r / stick.divisors[:, None, :]) @ adjoint(xp, space.vh)
    z, rss, root = solve_stiff(xp, within_rank, reduced.c)
    x, lift, basis = shortest(engine, space, stick, z)
    blamed = (gained > 0) | ((gained == 0) & (_BLAME * ratio < 1))
    answer = _Answer(x, rss + reduced.rest, space.rank, space.condition, lift @ root, basis, blamed)
    return _with_ridge(engine, system, units, reduced, answer, stiff=True)


def _with_ridge(
    engine: Engine, system: System, units: Survey, reduced: Reduced, answer: _Answer, stiff: bool
) -> _Answer:
    """Solve again within the rank, so that a small ridge cannot bring rounding noise back."""
    if system.ridge is None:
        return answer
    xp = engine.xp
    basis = answer.basis / or_one(xp, peaks(xp, answer.basis, 1))[:, None, :]
    penalty = lengths(xp, basis * penalties(engine, system.ridge, units)[:, :, None], 1)
    # With the ridge's rows first, Householder's method is accurate however large they are.
    a = xp.concat([penalty[:, None, :] * identity_like(xp, basis), reduced.r @ basis], axis=1)
    b = xp.concat([xp.zeros_like(reduced.c), reduced.c], axis=1)
    if stiff:
        z, _, root = solve_stiff(xp, a, b)
    else:
        r, c, _ = by_householder(xp, a, b)
        r, _ = made_regular(xp, r)
        z, root = solve_upper(xp, r, c), invert_upper(xp, r)
    x, root = basis @ z, basis @ root
    rss = reduced.rest + squares(xp, reduced.c - reduced.r @ x, 1)
    return where_problems(xp, system.ridge > 0, answer._replace(x=x, rss=rss, root=root), answer)
