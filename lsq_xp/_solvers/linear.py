"""The fit of every model that is linear in its coefficients."""

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate
from typing import Any, ClassVar, NamedTuple, Self

import array_api_extra as xpx

from .._arrays.aliases import Array, Namespace
from .._arrays.libraries import dtype_name
from .._arrays.status import Status, first_status
from .._arrays.trees import map_arrays, spans, take_rows
from .._engine import WIDEST_COLUMN_FORM, WIDEST_WHOLE, Engine, Rows
from .._kernels import Column, Data, Number, Value, certificate
from .._kernels.bounded import Limits, held_root
from .._kernels.bundles import across
from .._kernels.certificate import RankRule
from .._kernels.dual import each_leaf
from .._kernels.gram_schmidt import modified, r_rows
from .._kernels.matrices import lengths
from .._kernels.rows import Selection, all_of, rows_in_use, weigh
from .._kernels.triangular import back_substitute, invert_rows
from .._linalg.lstsq import bounded, bvls, svd
from .._linalg.lstsq.residue import has_no_suspect, suspects_in_design
from .._linalg.lstsq.solve import solve
from .._linalg.lstsq.system import Solution, System
from .._linalg.normalisation import (
    Frame,
    as_matrix,
    bundled,
    frame_of_sample,
    framed_columns,
    measure,
    rows_used,
    sample_columns,
    scale_of,
)
from .._linalg.routes import Method
from .solver import Fitted, Proposed, Solver, as_a_guess, fit_wide, only_if, unless_failed
from .uncertainty import Spread, packed, packed_triangles

# In a guess, a column is left out if it is within so many roundings of the earlier ones.
_DEPENDENT = 32


@dataclass(frozen=True)
class Regression(Solver):
    """The solver for `size` coefficients."""

    size: int
    centred: bool
    is_guess: bool = False
    limits: Limits | None = field(default=None, compare=False)
    """Of the coefficients after the intercept."""
    passes = 1
    is_convex = True
    has_spread: ClassVar[bool] = True
    deficient: ClassVar[int] = Status.RANK_DEFICIENT
    """The status for dependent columns."""

    @abstractmethod
    def columns(self, xp: Namespace, frame: Frame, data: Data) -> list[Column]:
        """The design, whose first column is all ones if the fit is centred, and then the sides."""

    @abstractmethod
    def params(self, xp: Namespace, frame: Frame, x: list[list[Value]], spread: Spread) -> Any:
        """From the coefficients for each side."""

    def offsets(self, xp: Namespace, frame: Frame) -> list[Value] | None:
        """What was subtracted from each column, if it is data that may have been rounded."""
        return None

    def unit(self, xp: Namespace, frame: Frame) -> Value:
        """What the sides are divided by, so that the rss stays in range."""
        return scale_of(xp, frame.extents[-1])

    def side(self, xp: Namespace, frame: Frame, y: Column) -> Column:
        return (y - frame.origins[-1]) * (1.0 / self.unit(xp, frame))

    @property
    def sides(self) -> int:
        return 1

    @property
    def fewest_rows(self) -> int:
        return self.size

    @property
    def width(self) -> int:
        return self.size + self.sides

    @property
    def finds_residue(self) -> bool:
        return self.has_spread and not self.is_guess

    @property
    def is_narrow(self) -> bool:
        return self.width <= WIDEST_COLUMN_FORM

    def suits(self, engine: Engine) -> bool:
        return engine.suits_columns(self.width)

    def within(self, limits: Limits | None) -> Self:
        return replace(self, limits=limits)

    def fit(
        self,
        xp: Namespace,
        data: Data,
        selection: Selection,
        near: Any = None,
        roughly: bool = False,
    ) -> Fitted:
        plain, limits = self.within(None), None if roughly else self.limits
        if not (self.is_narrow or (xp.is_whole and self.width <= WIDEST_WHOLE and limits is None)):
            solver = replace(plain, is_guess=roughly)
            fitted = xp.in_matrix_form(fit_wide, solver, data, selection, limits)
            return as_a_guess(fitted) if roughly else fitted
        frame, columns = framed_columns(xp, self, data, selection)
        if roughly:
            return self._guess(xp, frame, columns)
        weighted, found = frame.heaviest is not None, modified(xp, columns, self.size)
        is_coarse = xp.data_eps > xp.finfo(frame.eps.dtype).eps
        rule = RankRule(coarse_eps=xp.data_eps * bool(is_coarse))
        x, rss, certified = certificate.solve(
            xp, columns, found, self.size, weighted, rule, self.offsets(xp, frame)
        )
        if self.finds_residue:
            certified.append(has_no_suspect(frame, self.centred))
        rows, unit = r_rows(xp, found, self.size), self.unit(xp, frame)
        explained = [row[-1] * row[-1] for row in rows[self.centred :]]
        misfit, variation = sum(rss[1:], rss[0]), sum(explained, rss[0])
        if limits is None:
            root = invert_rows(rows) if self.is_narrow else []
            x = [[each * unit for each in side] for side in x]
        else:
            ranges = [Limits()] * self.centred + bvls.each_limit(limits, self.size - self.centred)
            scaled = [each_leaf(lambda end: end / unit, each) for each in ranges]
            best, more, holds = bvls.within(xp, found, x[0], scaled)
            x = [[_rescaled(xp, *each, unit) for each in zip(best, ranges, strict=True)]]
            root, misfit = held_root(xp, rows, best, scaled), misfit + more
            certified.append(holds)
        entries, misfit, variation = packed(root), xp.sqrt(misfit), xp.sqrt(variation)
        if weighted:
            scale = xp.sqrt(frame.heaviest)
            entries = [each / scale for each in entries]
            misfit, variation = misfit * scale, variation * scale
        solved = _Found(x, misfit, variation, entries, self.size, frame.status)
        fitted = _pack(xp, self, frame, solved)
        proven = all_of(certified) | (frame.status != Status.OK)
        again = plain, data, selection, svd.solve, limits
        return xp.redo_unless(proven, fitted, _fit_matrix, *again)  # type: ignore[no-any-return]

    def _guess(self, xp: Namespace, frame: Frame, columns: list[Any]) -> Fitted:
        negligible, unit = _DEPENDENT * float(xp.finfo(frame.eps.dtype).eps), self.unit(xp, frame)
        found = modified(xp, columns, self.size, negligible=negligible)
        sides = (back_substitute(found.multiples, side) for side in found.multiples[self.size :])
        x = [[each * unit for each in side] for side in sides]
        independent = all_of(square > 0 for square in found.squares[: self.size])
        status = xp.where(independent, frame.status, Status.RANK_DEFICIENT)
        return as_a_guess(_pack(xp, self, frame, _Found(x, frame.eps, frame.eps, [], 0, status)))

    def through(self, xp: Namespace, sample: Data) -> Proposed | None:
        if not self.is_narrow:
            return None
        frame = frame_of_sample(xp, sample)
        if not self.centred:
            extents = [
                size + xp.abs(at) for size, at in zip(frame.extents, frame.origins, strict=True)
            ]
            frame = frame._replace(origins=[0.0 * frame.eps] * len(extents), extents=extents)
        fitted = self._guess(xp, frame, sample_columns(xp, self, frame, sample))
        return Proposed(fitted.params, fitted.status == Status.OK)

    def fit_matrices(self, engine: Engine, data: Data, selection: Selection) -> Fitted:
        return _fit_matrix(engine, self.within(None), data, selection, solve, self.limits)


class _Found(NamedTuple):
    x: list[list[Value]]
    """For each side, in the caller's units."""
    misfit: Value
    """The root of the rss, in the frame's units."""
    variation: Value
    """The same for the intercept alone."""
    root: list[Value]
    rank: Value
    status: Value


def _rescaled(xp: Namespace, value: Value, limits: Limits, unit: Value) -> Value:
    """A coefficient in the caller's units. One that lay on a bound lies exactly on it."""
    found = limits.clip(xp, value * unit)
    for end in limits:
        found = found if end is None else xp.where(value == end / unit, end, found)
    return found


def _pack(xp: Namespace, stages: Regression, frame: Frame, found: _Found) -> Fitted:
    x, unit = found.x, stages.unit(xp, frame)
    overflows = ~across(xp, "all", (xp.abs(each) != xp.inf for side in x for each in side))
    status = first_status(
        xp,
        (frame.status != Status.OK, frame.status),
        (overflows, Status.NO_SOLUTION),
        (found.status == Status.RANK_DEFICIENT, stages.deficient),
        (found.status != Status.OK, found.status),
    )
    (misfit,) = unless_failed(xp, status, [found.misfit * unit])
    # Dependent columns have no finite covariance.
    root = only_if(xp, status == Status.OK, found.root)
    spread = Spread.of(xp, root, misfit, frame.rows - found.rank, found.variation * unit)
    x = [unless_failed(xp, status, side) for side in x]
    return Fitted(stages.params(xp, frame, x, spread), misfit * misfit, frame.rows, status)


def _fit_matrix(
    engine: Engine,
    stages: Regression,
    data: Data,
    selection: Selection,
    solver: Method,
    limits: Limits | None,
) -> Fitted:
    frame = measure(engine, data, selection, stages.centred, stages.fewest_rows)
    limits = limits and limits_of_all(engine, stages, limits)
    # The design is written out, so only for some problems at a time.
    problem = stages, frame, data, selection, solver, limits
    solved = engine.in_batches(stages.width * data[0].shape[1] // 2, _solved, *problem)
    return fit_of_solution(engine, stages, frame, data, *solved, limits)


def limits_of_all(engine: Engine, stages: Regression, limits: Limits) -> Limits:
    """The limits as matrices, with a column for the intercept too."""
    xp, size = engine.xp, stages.size - stages.centred

    def side(end: Array | Number | None, far: float) -> Array:
        far_off = xp.full((1, stages.size), far, dtype=engine.dtype, device=engine.device)
        if end is None or isinstance(end, Number):
            end = xp.full_like(far_off[:, 0], far if end is None else end.value)
        ends = xp.broadcast_to(end[:, None] if end.ndim == 1 else end, (end.shape[0], size))
        first = xp.broadcast_to(
            far_off[:, : int(stages.centred)], (end.shape[0], int(stages.centred))
        )
        return xp.concat([first, ends], axis=1)

    return Limits(side(limits.low, -xp.inf), side(limits.high, xp.inf))


def _solved(
    engine: Engine,
    stages: Regression,
    frame: Frame,
    data: Data,
    selection: Selection,
    solver: Method,
    limits: Limits | None,
) -> tuple[Solution, Array]:
    system = system_of(engine, stages, frame, data, selection)
    if limits is not None:
        unit = engine.run_bundled(stages.unit, bundled(frame, data))[:, None]
        system, solver = (
            system._replace(limits=map_arrays(lambda x: x / unit, limits)),
            bounded.solve,
        )
    return Solution(*solver(engine, system)), variation_of(engine, stages, system)


def _variation(
    xp: Namespace, centred: bool, first: Column, side: Column, selection: Selection
) -> Value:
    used = rows_in_use(xp, selection, ())
    root = None if selection.weights is None else xp.sqrt(selection.weights)
    return xp.sqrt(modified(xp, weigh(xp, [first, side], used, root), int(centred)).squares[1])


def variation_of(engine: Engine, stages: Regression, system: System) -> Array:
    """The misfit of the system's first side without any slopes."""
    rows = Rows(system.a[:, :, 0]), Rows(system.b[:, :, 0]), Rows(system.selection)
    return engine.solve(_variation, stages.centred, *rows)


def fit_of_solution(
    engine: Engine,
    stages: Regression,
    frame: Frame,
    data: Data,
    solution: Solution,
    variation: Array,
    limits: Limits | None = None,
) -> Fitted:
    """The fit, given the solution in the frame's units. The data's rows are not read."""
    xp, (x, rss, rank, status, root), own = engine.xp, solution, bundled(frame, data)
    unit = engine.run_bundled(stages.unit, own)[:, None]
    sides = [_rescaled(xp, side, limits or Limits(), unit) for side in xp.unstack(x, axis=1)]
    # An intercept stands apart from the bundle of the other coefficients.
    cuts = [slice(0, 1), slice(1, stages.size)][: stages.size]
    sides = [[side[:, cut] for cut in cuts] for side in sides]
    misfit, status = lengths(xp, xp.sqrt(rss), 1), xp.max(status, axis=1)
    found = _Found(sides, misfit, variation, [], rank[:, 0], status)
    fitted = Fitted(*engine.run_bundled(_pack, stages, own, found))
    if not stages.has_spread:
        return fitted
    if root is None:
        root = xp.zeros((1, stages.size, stages.size), dtype=engine.dtype, device=engine.device)
    root = xp.where((fitted.status == Status.OK)[:, None], packed_triangles(xp, root), xp.nan)
    return fitted.with_spread(fitted.params.spread._replace(root=root))


def _design(engine: Engine, stages: Regression, frame: Frame, data: Data) -> tuple[Array, Array]:
    """`a` and `b` written out, with each of the data's inputs as one bundle."""
    xp, size, rows, count = engine.xp, stages.size, data[0].shape[1], frame.rows.shape[0]
    own, sides = bundled(frame, data, (..., None, slice(None))), as_matrix(data[-1]).shape[2]
    empty = partial(xp.empty, dtype=engine.dtype, device=engine.device)
    # Libraries are slow along a short contiguous axis.
    a = empty((count, size, rows)).mT if size <= 8 else empty((count, rows, size))
    b = empty((count, rows, sides))
    # Slabs stay in the cache until they are written.
    for span in spans(rows, 8 * engine.piece // max(count * (size + sides), 1)):
        inputs = tuple([x] if x.ndim == 3 else as_matrix(x) for x in take_rows(data, span))
        first, *others, side = stages.columns(xp, own, inputs)
        parts = [first[..., :1] if stages.centred else first, *others]
        for part, stop in zip(parts, accumulate(x.shape[2] for x in parts), strict=True):
            a = xpx.at(a)[:, span, stop - part.shape[2] : stop].set(part, xp=xp)
        b = xpx.at(b)[:, span, :].set(side, xp=xp)
    return a, b


def system_of(
    engine: Engine, stages: Regression, frame: Frame, data: Data, selection: Selection
) -> System:
    """The design and the sides in the frame's units. The last input may hold several sides."""
    xp, (a, b) = engine.xp, _design(engine, stages, frame, data)
    (_, rows, size), sides = a.shape, b.shape[2]
    offsets = engine.run_bundled(stages.offsets, bundled(frame, data))
    wants_root = stages.has_spread and rows >= size and sides == 1
    root_dtype = dtype_name(engine.dtype) if wants_root else ""
    in_use = Selection(selection.weights, rows_used(xp, selection, *data))
    system = System(a, b, in_use, offsets=offsets, root_dtype=root_dtype)
    if stages.finds_residue:
        suspects = suspects_in_design(xp, frame, size, sides, stages.centred)
        system = system._replace(suspects=suspects)
    return system
