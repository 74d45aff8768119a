"""Fit a curve by Levenberg-Marquardt: where it starts, and what its end means."""

import math
import operator
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import NamedTuple

from ..._arrays.aliases import Namespace
from ..._arrays.status import Status, first_status
from ..._kernels import Column, Data, Value
from ..._kernels.bounded import Limits, minimise
from ..._kernels.dual import Dual, DualNamespace, constants, values_of
from ..._kernels.marquardt import State, Structure
from ..._kernels.rows import (
    Selection,
    all_of,
    dot,
    either,
    first_best,
    highest,
    largest,
    lowest,
    rows_in_use,
    select,
)
from ..._linalg.normalisation import Frame, frame_of, weighted_sum
from ..._solvers.implicit.stationary import without_spread
from ..._solvers.losses import LOSSES, Loss
from ..._solvers.marquardt import MAX_ITERATIONS, Descent, Marquardt, Minimum, Rival, Start, doubt
from ..._solvers.solver import Fitted, only_if, unless_failed
from ..._solvers.uncertainty import AbsoluteSpread, Spread
from .form import Form
from .params import Solution, prediction
from .starts import Candidate, Pick, Preview, Search, between_bounds

# A rival start gets a descent if its rss is within this factor of the least so far.
_RIVALRY = 10.0
# A parameter is open if rounding alone could move it by this share of its size.
_OPEN = 0.01
# In variances of the noise. A descent may end at a kink, where the linear model promises this much.
_KINK = 0.01
# In ranges of y. So far from zero, any two values are within a factor of two.
_FAR = 8.0


class Held(NamedTuple):
    """What a curve's kernels take beside the data."""

    numbers: tuple[Value, ...]
    """The function's, and then the settings."""
    anchor: list[Value] | None
    guess: Solution | None
    """A start that was found beforehand."""


class Context(NamedTuple):
    """The lists have an entry for each parameter, or for each free one in the solver's order."""

    scales: list[Value]
    fixed: list[Value | None]
    floors: list[Value | None]
    """What a positive parameter must exceed."""
    limits: list[Limits]
    x_origin: list[Value]
    constants: list[Value]


def _power_of_two(xp: Namespace, size: Value) -> Value:
    """One near that size, or else 1. Scaling by it is exact, so a bound stays where it is."""
    huge = size * (2 / float(xp.finfo(xp.dtype).eps))
    above = (huge + size) - huge
    found = xp.where(above == 0, size, above)
    return xp.where((found > 0) & (found < math.inf), found, 1.0)


def _less(data: Data, level: Value) -> Data:
    return *data[:-1], data[-1] - level


@dataclass(frozen=True)
class CurveSolver(Marquardt):
    form: Form
    held: Held | None = field(default=None, compare=False)
    pick: Pick | None = field(default=None, compare=False)
    preview: Preview | None = field(default=None, compare=False)
    looks_again: Value | None = field(default=None, compare=False)
    """Whether to search these rows for a start, although there is a guess."""
    projects: bool = True
    """Whether to solve for the linear parameters at each step."""
    level: Value | None = field(default=None, compare=False)
    """What has been taken from y, and so from the form's `levels`."""

    needs_start = finds_start = predicts = True
    first_damping, rough_iterations = 1e-3, 16

    @property
    def fewest_rows(self) -> int:
        return len(self.form.free)

    @property
    def loss(self) -> Loss | None:
        return LOSSES[self.form.loss]

    @property
    def structure(self) -> Structure:
        linear = len(self.form.linear) if self.projects and not self.loss else 0
        return Structure(linear, may_be_redundant=True, is_cautious=True, is_thorough=True)

    @property
    def searches(self) -> bool:
        return bool(self.form.searched)

    @property
    def search_bits(self) -> int | None:
        return self.form.ready.search_bits if self.form.ready and self.searches else None

    def for_sample(self, trial: Value) -> tuple["CurveSolver", Value]:
        """Outliers may have misled the guess, so every other sample finds a start of its own.

        Some curve passes through nearly any such sample, so it is no evidence that none is better.
        """
        is_odd = (trial & 1) == 1
        return (replace(self, looks_again=is_odd), ~is_odd) if self.searches else (self, True)

    @property
    def _spread(self) -> type[Spread]:
        return AbsoluteSpread if self.loss and self.loss.knows_noise else Spread

    def unknown_spread(self, size: int) -> Spread:
        return self._spread.unknown(0)._replace(root=[[math.nan] * size for _ in range(size)])

    def fit(
        self,
        xp: Namespace,
        data: Data,
        selection: Selection,
        near: Solution | None = None,
        roughly: bool = False,
    ) -> Fitted:
        solver, data, selection = self._levelled(xp, *self._usable(xp, data, selection))
        return Marquardt.fit(solver, xp, data, selection, near, roughly)

    def guess(
        self, xp: Namespace, data: Data, selection: Selection, rows: Value, descends: bool
    ) -> Solution:
        """The start for a problem of so many rows, from some of them."""
        solver, data, selection = self._levelled(xp, *self._usable(xp, data, selection))
        frame = frame_of(xp, data, selection, True, self.fewest_rows)
        start = solver.start(xp, frame._replace(rows=rows), data, selection, None)
        descent = Descent(xp, solver, frame, start, data, selection)
        theta = descent.best(self.rough_iterations).theta if descends else start.theta
        found = without_spread(solver.params(xp, start.context, theta))
        return found._replace(solution=solver._raised(xp, found.solution))

    def _usable(self, xp: Namespace, data: Data, selection: Selection) -> tuple[Data, Selection]:
        data = self.loss.usable(xp, data) if self.loss else data
        if not self.form.is_opaque or (used := rows_in_use(xp, selection, data)) is None:
            return data, selection
        # Unused rows must neither make the function raise, nor sway the steps of its differences.
        x = [xp.where(used, x, lowest(xp, select(xp, used, x, math.inf))) for x in data[:-1]]
        return (*x, data[-1]), Selection(selection.weights, used)

    def _levelled(
        self, xp: Namespace, data: Data, selection: Selection
    ) -> tuple["CurveSolver", Data, Selection]:
        """Measure y from its nearest value if all lie far from zero, which is exact.

        Otherwise each residual would be rounded as that level is, which may hide a clear feature.
        """
        if not self.form.levels:
            return self, data, selection
        used, y = rows_in_use(xp, selection, data), data[-1]
        low = lowest(xp, select(xp, used, y, math.inf))
        high = highest(xp, select(xp, used, y, -math.inf))
        nearest = xp.where(low > 0, low, high)
        level = xp.where(xp.abs(nearest) > _FAR * xp.abs(high - low), nearest, 0.0)
        few = self.preview and (_less(self.preview[0], level), self.preview[1])
        return replace(self, level=level, preview=few), _less(data, level), selection

    def _lowered(self, values: Mapping[int, Value]) -> dict[int, Value]:
        levels = () if self.level is None else self.form.levels
        return {k: value - self.level if k in levels else value for k, value in values.items()}

    def _raised(self, xp: Namespace, values: list[Value]) -> list[Value]:
        """For the caller's y. A fixed value or a bound comes back exactly as it was given."""
        raised = list(values)
        for k in self.form.levels:
            raised[k] = values[k] + self.level
            for kind in (x for x in ("fixed", "low", "high") if self.form.has(x, k)):
                is_given = values[k] == self._settings[kind][k]
                raised[k] = xp.where(is_given, self._anchored[kind][k], raised[k])
        return raised

    # The start

    @cached_property
    def _settings(self) -> dict[str, dict[int, Value]]:
        return {kind: self._lowered(values) for kind, values in self._anchored.items()}

    @cached_property
    def _anchored(self) -> dict[str, dict[int, Value]]:
        """By kind and parameter. Positions are taken from the anchor, as the data is."""
        assert self.held is not None
        (numbers, anchor, _), form = self.held, self.form
        found: dict[str, dict[int, Value]] = {x: {} for x in ("start", "fixed", "low", "high")}
        values = numbers[len(numbers) - len(form.slots) :]
        for (kind, k), value in zip(form.slots, values, strict=True):
            axis = form.ready.positions.get(form.names[k]) if form.ready else None
            found[kind][k] = value - anchor[axis] if anchor and axis is not None else value
        return found

    def _status(self, xp: Namespace, frame: Frame) -> Value:
        start, fixed, low, high = self._settings.values()
        numbers = [xp.isfinite(x) for x in (*start.values(), *fixed.values())]
        numbers += [x == x for x in (*low.values(), *high.values())]
        pairs = (low, fixed), (fixed, high), (low, high)
        ordered = [a[k] <= b[k] for a, b in pairs for k in a.keys() & b.keys()]
        return first_status(
            xp,
            (frame.status != Status.OK, frame.status),
            (~all_of([xp.lift(True), *numbers]), Status.NON_FINITE),
            (~all_of([xp.lift(True), *ordered]), Status.NO_SOLUTION),
        )

    def _context(self, xp: Namespace, frame: Frame, near: Solution | None, unit: Value) -> Context:
        """With the nonlinear parameters in their own units."""
        assert self.held is not None
        form, ready, (_, fixed, low, high) = self.form, self.form.ready, self._settings.values()
        every, (numbers, anchor, _) = range(len(form.names)), self.held
        limits = [Limits(low.get(k), high.get(k)) for k in every]
        floors: list[Value | None] = [None] * len(limits)
        for k in (k for k in form.free if ready and form.names[k] in ready.positive):
            may_fall = [low[k] < 0] if k in low else []
            may_fall += [high[k] <= 0] if k in high else []
            floors[k] = xp.where(reduce(operator.or_, may_fall, xp.lift(False)), -math.inf, 0.0)
        origin: list[Value] = []
        if ready and ready.tied:
            zero = -anchor[0] if anchor else xp.lift(0.0)
            ends = [x for k in form.tied for x in limits[k] if x is not None]
            may_move = all_of([xp.lift(True), *((x == 0) | (xp.abs(x) == math.inf) for x in ends)])
            own_origin = xp.where(may_move, ready.origin(frame), zero) if form.is_centred else zero
            origin = near.x_origin if near else [own_origin]
        scales = [unit if k in form.linear else 1.0 for k in form.free]
        own = list(numbers[: len(numbers) - len(form.slots)])
        return Context(scales, [fixed.get(k) for k in every], floors, limits, origin, own)

    def _given(self, xp: Namespace, context: Context) -> dict[str, Value]:
        """The fixed values and the starts, for x measured from the origin."""
        assert self.held is not None
        form, ready, settings = self.form, self.form.ready, self._settings
        given = {form.names[k]: value for k, value in settings["start"].items()}
        for k, floor in enumerate(context.floors):
            if floor is not None and (name := form.names[k]) in given:
                given[name] = xp.where(given[name] > floor, given[name], -given[name])
        fixed = {form.names[k]: value for k, value in settings["fixed"].items()}
        if ready and ready.tied and (form.searched or form.is_pinned):
            given = {name: value for name, value in given.items() if name not in ready.tied}
        elif ready and form.is_centred:
            by = context.x_origin[0] + (self.held.anchor or [0.0])[0]
            moved = ready.shifted(xp, dict.fromkeys(form.names, 0.0) | given | fixed, by)
            given |= {name: value for name, value in moved.items() if name in given}
        return given | fixed

    def _scaled(self, context: Context) -> list[Limits]:
        if not self.form.has_bounds:
            return []
        pairs = zip(self.form.free, context.scales, strict=True)
        return [Limits(*(x if x is None else x / s for x in context.limits[k])) for k, s in pairs]

    def start(
        self, xp: Namespace, frame: Frame, data: Data, selection: Selection, near: Solution | None
    ) -> Start:
        assert self.held is not None
        form, near = self.form, near or self.held.guess
        unit = _power_of_two(xp, largest(xp, [frame.lows[-1], frame.highs[-1]]))
        unit = xp.where(unit > float(xp.finfo(xp.dtype).smallest_normal), unit, 1.0)
        context, y = self._context(xp, frame, near, unit), data[-1] * (1.0 / unit)
        y = y * self.loss.first_weight(xp, data) if self.loss else y
        bulk = xp.sqrt(weighted_sum(xp, frame, data, selection)(y * y))
        start = Start([], unit, context, self._status(xp, frame), (), self._scaled(context), bulk)

        limits = dict(zip(form.names, context.limits, strict=True))
        descent = Descent(xp, self, frame, start, data, selection)
        given, rows = self._given(xp, context), xp.astype(frame.rows, xp.dtype)
        search = Search(xp, form, descent, limits, given, rows, self.pick, self.preview)
        nearby = self._lowered(dict(enumerate(near.solution))) if near else {}
        known = {form.names[k]: value for k, value in nearby.items()} or given
        if form.is_pinned:
            # A descent cannot pass from one turn of the phase to the next.
            return self._rescaled(search, *self._searched(replace(search, given=known)))
        if form.searched and not near:
            return self._rescaled(search, *self._searched(search))
        free = [form.names[k] for k in form.free]
        values = [limits[name].clip(xp, xp.lift(known.get(name, 0.0))) for name in free]
        theta = [value / scale for value, scale in zip(values, context.scales, strict=True)]
        if self.loss and not known.keys() >= set(free):
            theta = search.completed(theta[len(form.linear) :]).theta
        if self.looks_again is not None:
            brief = replace(search, is_sample=True)
            theta = xp.when(self.looks_again, lambda: self._searched(brief)[0], theta)
        return self._rescaled(search, theta, [])

    def _rescaled(self, search: Search, theta: list[Value], rivals: list[Rival]) -> Start:
        """The start, with each nonlinear parameter in a unit that makes 1 a large change."""
        xp, start, count = search.xp, search.descent.start, len(self.form.linear)
        names = (self.form.names[k] for k in self.form.free[count:])
        sizes = (self._size(xp, search, *each) for each in zip(names, theta[count:], strict=True))
        scales = [_power_of_two(xp, size) for size in sizes]
        context = start.context._replace(scales=start.context.scales[:count] + scales)

        def scaled(point: list[Value]) -> list[Value]:
            return point[:count] + [x / s for x, s in zip(point[count:], scales, strict=True)]

        return start._replace(
            theta=scaled(theta),
            context=context,
            rivals=[Rival(scaled(point), bar) for point, bar in rivals],
            limits=self._scaled(context),
        )

    def _searched(self, search: Search) -> tuple[list[Value], list[Rival]]:
        """The best candidate, and the winners of the other families."""
        xp, ready, unit = search.xp, self.form.ready, search.descent.unit
        families = ready.starts(search) if ready else between_bounds(search)
        winners = search.winners(families)
        may_lead = [family.may_lead for family in families for _ in range(family.parts)]
        leaders: list[Candidate] = [x for x, may in zip(winners, may_lead, strict=True) if may]
        scores, choices = [-x.rss for x in leaders], [[x.rss, *x.theta] for x in leaders]
        least, *theta = first_best(xp, scores, choices)
        bars = (
            xp.where((x.rss == least) & may, math.inf, xp.sqrt(x.rss / _RIVALRY) * unit)
            for x, may in zip(winners, map(xp.lift, may_lead), strict=True)
        )
        rivals = [Rival(x.theta, bar) for x, bar in zip(winners, bars, strict=True)]
        return theta, rivals if len(rivals) > 1 else []

    def _size(self, xp: Namespace, search: Search, name: str, value: Value) -> Value:
        """What would be a large change of a nonlinear parameter."""
        ready, size, (low, high) = self.form.ready, xp.abs(value), search.limits[name]
        if ready and name in ready.positions:
            return search.extent(ready.positions[name])
        if ready and name not in ready.positive:
            return xp.maximum(size, 1.0)
        if low is None or high is None:
            return size
        return xp.where((size > 1e-9 * (high - low)) | (high - low == math.inf), size, high - low)

    # The iteration

    def params(self, xp: Namespace, context: Context, theta: list[Value]) -> Solution:
        values = list(context.fixed)
        for k, entry, scale in zip(self.form.free, theta, context.scales, strict=True):
            value, floor = entry * scale, context.floors[k]
            values[k] = value if floor is None else xp.where(value > floor, value, math.nan)
        spread = self.unknown_spread(len(theta))
        flags = [0.0] * len(values) * self.form.has_bounds
        return Solution(values, context.x_origin, context.constants, flags, spread, [])

    def errors(self, xp: Namespace, params: Solution, data: Data) -> list[Column]:
        return [xp.finite_slopes(data[-1] - prediction(xp, self.form, params, data))]

    # The end

    def confirmed(self, descent: Descent, state: State) -> State:
        """An untraced function may only have seemed linear, as below a level at which it saturates.

        The end is then no minimum. Plain descents follow, from there and from the start.
        """
        if not (self.form.is_opaque and self.structure.linear):
            return state
        xp, start, here = descent.xp, descent.start, descent.linearised(state.theta)
        _, gain = minimise(xp, here.rows, state.theta, start.limits)
        status = xp.where(gain <= here.resolution(xp), Status.NOT_CONVERGED, start.status)
        again = start._replace(theta=state.theta, rivals=[Rival(start.theta, 0.0)], status=status)
        plain = descent._replace(solver=replace(self, projects=False), start=again)
        found = plain.best(MAX_ITERATIONS)._replace(squares=state.squares)
        is_better = found.here.rss + found.here.resolution(xp) < state.here.rss
        return either(xp, is_better, found, state)  # type: ignore[no-any-return]

    def judge(self, descent: Descent, state: State, minimum: Minimum) -> Value:
        xp, here, rows = descent.xp, state.here, descent.frame.rows
        eps, variance = float(xp.finfo(xp.dtype).eps), here.rss / xp.astype(rows, xp.dtype)
        # A standard error far above a parameter's size means that its column has all but vanished.
        blur = xp.maximum(minimum.rounding / _OPEN, xp.sqrt(variance) * descent.unit * eps**0.25)
        settled = []
        for j, (entry, held) in enumerate(
            zip(minimum.theta, descent.held(state.theta), strict=True)
        ):
            least = 1.0 / xp.sqrt(dot(*[here.column(j)] * 2)) if j < len(self.form.linear) else 1.0
            is_known = doubt(xp, entry, blur) < xp.maximum(xp.abs(entry.value), least)
            settled.append(is_known if held is None else is_known | held)

        # With a single nonlinear parameter, every step is along the one line that could lead down.
        slack = 1.0 if len(state.theta) - self.structure.linear == 1 else _KINK
        # But it is no kink if a linear parameter's column is about to leave the dtype's range.
        least = 1e4 * float(xp.finfo(xp.dtype).smallest_normal)
        for square in (dot(*[here.column(j)] * 2) for j in range(self.structure.linear)):
            slack = xp.where((square > least) & (square < 1 / least), slack, 0.0)
        before = here._replace(rss=here.rss + state.gain)
        has_stalled = ~(state.gain <= slack * variance + before.resolution(xp))
        is_defined = here.rss < math.inf
        if self.loss:
            (error,) = descent.errors(state.theta, 0)
            if (allowed := self.loss.allows(xp, error.value, descent.data)) is not None:
                used = rows_in_use(xp, descent.selection, descent.data)
                is_defined = is_defined & ~xp.any(all_of([~allowed, used]), axis=-1, keepdims=True)
        return first_status(
            xp,
            (descent.start.status != Status.OK, descent.start.status),
            (~is_defined, Status.NO_SOLUTION),
            (state.active, Status.NOT_CONVERGED),
            (~all_of(settled) | self._is_a_guess(descent, state, minimum), Status.RANK_DEFICIENT),
            (has_stalled, Status.NOT_CONVERGED),
        )

    def _is_a_guess(self, descent: Descent, state: State, minimum: Minimum) -> Value:
        xp, form, context = descent.xp, self.form, descent.start.context
        if not form.ready:
            return xp.lift(False)
        values = self.params(xp, context, state.theta).solution
        found = {form.names[k]: values[k] for k in form.searched}
        limits = dict(zip(form.names, context.limits, strict=True))
        left = (minimum.misfit / minimum.variation) ** 2
        return form.ready.is_a_guess(xp, found, limits, descent.frame, left)

    def _tidied(self, xp: Namespace, context: Context, values: list[Dual]) -> list[Dual]:
        """In a ready curve's usual form, if the fixed values and the bounds allow that."""
        form, duals = self.form, DualNamespace(xp)
        old: Mapping[str, Dual] = dict(zip(form.names, values, strict=True))
        if not form.ready or not (changes := form.ready.canonical(duals, old)):
            return values
        new, allowed = list({**old, **changes}.values()), [xp.lift(True)]
        for value, fixed, limits in zip(values_of(new), context.fixed, context.limits, strict=True):
            allowed += [value == limits.clip(xp, value), None if fixed is None else value == fixed]
        before, after = (sum(_on_bound(xp, context, each)) for each in (values, new))
        return either(duals, all_of([*allowed, before == after]), new, values)  # type: ignore[no-any-return]

    def finish(
        self, xp: Namespace, frame: Frame, context: Context, minimum: Minimum
    ) -> tuple[Solution, Value, Value]:
        status, size = minimum.status, len(minimum.theta)
        found = self.params(DualNamespace(xp), constants(context), minimum.theta)
        duals = self._tidied(xp, context, found.solution)
        misfit, *values = unless_failed(
            xp, status, [minimum.misfit, *self._raised(xp, values_of(duals))]
        )
        is_firm = (status == Status.OK) | (status == Status.NOT_CONVERGED)
        free = (duals[k].slopes for k in self.form.free)
        root = [only_if(xp, is_firm, (row.get(k, 0.0) for k in range(size))) for row in free]
        spread = self._spread.of(xp, root, misfit, frame.rows - size, minimum.variation)
        flags = _on_bound(xp, context, duals) if self.form.has_bounds else []
        params = Solution(values, context.x_origin, context.constants, flags, spread, [])
        return params, misfit * misfit, status


def _on_bound(xp: Namespace, context: Context, values: list[Dual]) -> list[Value]:
    return [
        xp.lift(0.0) if limits.is_open else xp.astype(limits.stops(value.value), xp.dtype)
        for value, limits in zip(values, context.limits, strict=True)
    ]
