"""Draw a problem's minimal samples, and find the shapes through them (column form)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import Any, NamedTuple

from .._arrays.aliases import Array, Namespace
from .._arrays.status import Status
from .._arrays.trees import Params
from .._engine import WIDEST_WHOLE, Engine, KernelNamespace, Rows
from .._kernels import Column, Data, Entry, Value
from .._kernels.dual import each_leaf, leaves_of, with_leaves
from .._kernels.random import draw, draw_many, one_from_each_stratum, random_integer
from .._kernels.rows import Constants, Selection, all_of, count, either
from .._models.model import Model
from .._models.protocol import Several
from .._solvers.implicit.stationary import without_spread
from .._solvers.solver import Fitted, Proposed, Solver
from .prosac import pool_of
from .voters import Voters

# A longer sample stays in columns, and goes to the solver.
_LONGEST_IN_VALUES = WIDEST_WHOLE - 1
_MOST_DRAWS_A_ROW = 128


class Job(NamedTuple):
    """What is known about a model before it meets a kernel."""

    model: Model
    solver: Solver
    size: int
    """The number of rows in a sample."""
    components: int

    @classmethod
    def of(cls, model: Model, data: Data) -> "Job":
        solver = model.solver(data)
        assert solver is not None
        return cls(model, solver, model.sample_size(data), model.components(data))

    @property
    def response(self) -> int:
        """The input that residuals are measured along."""
        inputs = enumerate(self.model.inputs.values())
        return max(k for k, it in inputs if not (it.is_sigma or it.per_problem or it.is_a_hint))

    @property
    def is_regression(self) -> bool:
        return not list(self.model.inputs.values())[self.response].axes


class Subset(NamedTuple):
    """Some of a problem's rows."""

    data: Data
    weights: Column | None
    used: Column | None


_Drawn = tuple[list[Value], Value, Value]
"""The picks so far, their number, and that of the draws."""


@dataclass
class Sampler:
    xp: KernelNamespace
    job: Job
    voters: Voters
    key: Value
    only: tuple[Value, Callable[[Data], Value]] | None = None
    """Whether samples are to hold only the rows that pass a test, and that test."""

    def __post_init__(self) -> None:
        self.voters = self.voters._replace(data=with_constants(self.xp, self.job, self.voters.data))

    @cached_property
    def rows(self) -> Value:
        """The number of rows that have a vote."""
        xp, given = self.xp, self.voters.count
        return count(xp, xp.row_numbers() >= 0) if given is None else given

    def first(self, rows: Value | None) -> Subset:
        used = None if rows is None else self.xp.row_numbers() < rows
        return Subset(self.voters.data, self.voters.weights, used)

    @cached_property
    def population(self) -> Subset:
        return self.first(self.voters.count)

    def preview(self, bits: int) -> Subset:
        """A stratified sample of at most 2^bits of the voters."""
        xp, numbers = self.xp, self.xp.row_numbers(2**bits)
        picks = one_from_each_stratum(xp, self.key, numbers, self.rows, bits)
        used = None if self.voters.count is None else numbers < self.rows
        return Subset(*xp.row(self.voters[:2], picks), used)

    def pool(self, trial: Value) -> Value:
        """The number of first rows that a trial's sample is drawn from."""
        is_ranked = self.voters.is_ranked
        return pool_of(self.xp, trial, self.rows, self.job.size) if is_ranked else self.rows

    def picks(self, trial: Value, most: int) -> list[Value]:
        """The numbers of a sample's first rows."""
        size = self.job.size
        picks = draw(self.xp, self.key, trial, self.pool(trial), size, min(size, most))
        if self.only is None:
            return picks
        applies, suits = self.only
        return self.xp.when(applies, lambda: self.picks_among(trial, len(picks), suits), picks)

    def picks_among(self, trial: Value, size: int, suits: Callable[[Data], Value]) -> list[Value]:
        """Random rows that suit, found by rejection. If those are too rare, it gives others."""
        xp = self.xp

        def step(state: _Drawn) -> tuple[_Drawn, Value]:
            picks, kept, draws = state
            pick = random_integer(self.key, -1 - trial, draws) % self.rows
            is_kept = all_of([suits(xp.row(self.voters.data, pick)), *(pick != x for x in picks)])
            picks, kept = either(xp, is_kept, ([pick, *picks[:-1]], kept + 1), (picks, kept))
            return (picks, kept, draws + 1), (kept < size) & (draws < _MOST_DRAWS_A_ROW * size)

        return [xp.maximum(pick, 0) for pick in xp.repeat(step, ([-1] * size, 0, 0))[0]]

    def _picks_as_a_column(self, trial: Value) -> Column:
        xp, places = self.xp, self.xp.row_numbers(self.job.size)
        if self.job.size > _LONGEST_IN_VALUES or not (self.job.solver.finds_start or xp.is_whole):
            numbers = random_integer(self.key, trial, places)
            return xp.in_matrix_form(_draw_many, numbers, self.pool(trial))
        column = places
        for place, pick in enumerate(self.picks(trial, self.job.size)):
            column = xp.where(places == place, pick, column)
        return column

    def shapes(self, trial: Value) -> tuple[Value | int, Callable[[Value], Proposed], Data]:
        """How many shapes a trial has, each by its number, and its sample, cut short if long."""
        xp, job = self.xp, self.job
        rows = [xp.row(self.voters.data, pick) for pick in self.picks(trial, _LONGEST_IN_VALUES)]
        sample = tuple(map(list, zip(*rows, strict=True)))
        found = through(xp, job, sample) if job.size <= _LONGEST_IN_VALUES else []
        if not found:
            columns = xp.row(self.voters.data, self._picks_as_a_column(trial))
            solver, counts = solver_of(job).for_sample(trial)
            fitted = solver.fit(xp, columns, Selection(), roughly=True)
            found = [Proposed(fitted.params, (fitted.status == Status.OK) & counts)]

        def shape(k: Value) -> Proposed:
            if isinstance(found, Several):
                params = without_spread(found.shape(k))
                chosen = Proposed(each_leaf(lambda x: xp.astype(x, xp.dtype), params), k >= 0)
            else:
                chosen = found[0]
                for j, other in enumerate(found[1:], 1):
                    chosen = either(xp, k == j, other, chosen)
            # A shape that breaks the model's constraint is NaN, but its sample counts.
            fitted = job.model.constrain(xp, Fitted(chosen.params, 0.0, 0, 0))
            return chosen._replace(params=fitted.params)

        return found.count if isinstance(found, Several) else len(found), shape, sample

    def best_shape(
        self, trial: Value, rate: Callable[[Params, Data], tuple[Entry, ...]]
    ) -> tuple[Any, ...]:
        """``rate(params, sample)`` for the best of a trial's shapes, and whether it counts."""
        size, shape, sample = self.shapes(trial)

        def attempt(k: Value) -> tuple[Any, ...]:
            params, counts = shape(k)
            return *rate(params, sample), counts

        if isinstance(size, int) and size == 1:
            return attempt(0)
        *entries, counted = self.xp.best_of(attempt, size)
        return *entries, counted > 0

    @cached_property
    def no_shape(self) -> Params:
        zero = self.xp.lift(0)
        return with_leaves(self.shapes(zero)[1](zero).params, repeat(self.xp.nan))


def with_constants(xp: Namespace, job: Job, data: Data) -> Data:
    """The data with each problem's own inputs as values, so that no row repeats their work."""
    pairs = zip(data, job.model.inputs.values(), strict=True)
    return tuple(Constants(xp.row(x, xp.lift(0))) if it.per_problem else x for x, it in pairs)


def solver_of(job: Job) -> Solver:
    """The job's solver. That of a caller's model is made anew, as it holds the model's numbers."""
    solver = job.model.solver(()) if job.solver.needs_start else job.solver
    assert solver is not None
    return solver.within(job.model.limits)


def through(xp: Namespace, job: Job, sample: Data) -> list[Proposed] | Several:
    """The shapes through a sample, by the model's formula or else its solver's, if there is one."""
    if (found := job.model.through(xp, *sample)) is NotImplemented:
        proposed = job.solver.through(xp, sample)
        return [proposed] if proposed else []
    if isinstance(found, Several):
        return found
    shapes = map(without_spread, found if isinstance(found, list) else [found])
    return [Proposed(params, is_shape(xp, params)) for params in shapes]


def is_shape(xp: Namespace, params: Params) -> Value:
    return all_of(xp.isfinite(leaf) for leaf in leaves_of(params) if not isinstance(leaf, float))


def _draw_many(engine: Engine, numbers: Array, rows: Array) -> Rows:
    return Rows(draw_many(engine.xp, numbers, rows))
