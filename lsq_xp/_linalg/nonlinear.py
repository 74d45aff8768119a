"""Batched nonlinear least squares. Each problem stops when it has converged."""

from typing import Any, NamedTuple, Protocol

from .._arrays.aliases import Array, Namespace
from .._arrays.status import Status, first_status
from .._engine import Engine, Rows
from .._kernels import Column, Value, marquardt
from .._kernels.dual import Dual, DualNamespace, constants, variables
from .._kernels.marquardt import State
from .._kernels.rows import Selection, all_of, dot
from .._kernels.triangular import invert_rows, solve_rows
from .frame import Data, Frame, weigh_in_frame
from .reduction import then_finish

TYPICAL_PASSES, MAX_ITERATIONS = 8, 200
_UNDETERMINED = 1e-3


class Start(NamedTuple):
    theta: list[Value]
    unit: Value
    """About the size of the largest error that could be."""
    context: Any
    """Whatever else the objective needs to make params of theta."""
    status: Value
    """Only problems that are OK are iterated."""


class Minimum(NamedTuple):
    theta: list[Dual]
    """With the rows of the root of its covariance, for absolute weights, as its slopes."""
    misfit: Value
    """The root of the rss."""
    status: Value
    rounding: Value
    """The length of the weighted residual's own rounding error."""
    resolution: Value
    """The root of the smallest change in the rss that can be seen."""

    def is_determined(self, xp: Namespace) -> Value:
        """Whether rounding leaves all the parameters as they are, more or less."""
        return all_of(
            doubt(xp, each, self.rounding) < _UNDETERMINED * (1.0 + xp.abs(each.value))
            for each in self.theta
        )

    def status_unless(self, xp: Namespace, failed: Value, code: int) -> Value:
        """The status, given a failure that comes after those of the data itself."""
        unsound = (self.status != Status.OK) & (self.status < Status.NO_SOLUTION)
        return xp.where(failed & ~unsound, code, self.status)


def doubt(xp: Namespace, quantity: Dual, change: Value) -> Value:
    """How far a `rounding` or `resolution` leaves a quantity of the minimum open."""
    moves = [slope * change for slope in quantity.slopes.values()]
    return xp.sqrt(dot(moves, moves))


class Objective(Protocol):
    """`params` and `errors` run on dual numbers, which gives the Jacobian."""

    @property
    def homogeneous(self) -> bool:
        """Whether only the direction of theta matters."""

    @property
    def components(self) -> int:
        """How many errors each row has."""

    def params(self, xp: Namespace, context: Any, theta: list[Any]) -> Any: ...

    def errors(self, xp: Namespace, params: Any, data: Data) -> list[Any]: ...

    def finish(self, xp: Namespace, frame: Frame, context: Any, minimum: Minimum) -> Any: ...


class _Problem(NamedTuple):
    frame: Frame
    start: Start
    data: Data
    selection: Selection


def minimise(
    engine: Engine,
    objective: Objective,
    frame: Frame,
    start: Start,
    data: Data,
    selection: Selection,
) -> Any:
    """What the objective's `finish` makes of each problem's minimum."""
    xp, problem = engine.xp, _Problem(frame, start, data, selection)
    zeros = xp.zeros_like(start.unit)
    state = State(start.theta, start.theta, zeros + xp.inf, zeros, zeros, start.status == Status.OK)
    state = _iterate(engine.for_subset(), objective, problem, state, MAX_ITERATIONS)
    arguments = objective, frame, start, state.theta, state.active
    return _at(engine, objective, problem, state.theta, _finish, arguments)


def _iterate(
    engine: Engine, objective: Objective, problem: _Problem, state: State, left: int
) -> State:
    for done in range(left):
        active = int(engine.xp.count_nonzero(state.active))
        if active == 0:
            break
        # Gathering the rest costs more than a step on those that have finished, until they are few.
        if done and 3 * active <= state.active.shape[0]:
            return engine.redo(
                state.active, state, _iterate, objective, problem, state, left - done
            )
        state = _at(engine, objective, problem, state.trial, _advance, (objective, state))
    return state


def _at(
    engine: Engine, objective: Objective, problem: _Problem, theta: Array, finish: Any, rest: Any
) -> Any:
    frame, start, data, selection = problem
    arguments = objective, frame, start, theta, Rows(data), Rows(selection)
    condense = engine.is_tall(data[0].shape[1]) or objective.components > 1
    return then_finish(engine, _jacobian, arguments, finish, rest, theta.shape[1] * condense)


def _jacobian(
    xp: Namespace,
    objective: Objective,
    frame: Frame,
    start: Start,
    theta: list[Value],
    data: Data,
    selection: Selection,
) -> list[Column] | tuple[list[Column], ...]:
    """For each component, its derivatives and then the error itself."""
    duals, groups = DualNamespace(xp), []
    params = objective.params(duals, constants(start.context), variables(theta))
    for error in objective.errors(duals, params, constants(data)):
        error = error * (1.0 / start.unit)
        absent = 0.0 if objective.components == 1 else None
        slopes = [error.slopes.get(k, absent) for k in range(len(theta))]
        # A slope that is the same in all rows is still a column.
        columns = [x if x is None else xp.zeros_like(error.value) + x for x in slopes]
        groups.append(weigh_in_frame(xp, frame, [*columns, error.value], data, selection))
    return groups[0] if len(groups) == 1 else tuple(groups)


def _advance(xp: Namespace, objective: Objective, state: State, columns: list[Column]) -> State:
    here = marquardt.linearise(xp, columns, state.trial, objective.homogeneous)
    return marquardt.advance(xp, state, here)


def _finish(
    xp: Namespace,
    objective: Objective,
    frame: Frame,
    start: Start,
    theta: list[Value],
    unsettled: Value,
    columns: list[Column],
) -> Any:
    here = marquardt.linearise(xp, columns, theta, objective.homogeneous)
    status = first_status(
        xp,
        (start.status != Status.OK, start.status),
        (unsettled, Status.NOT_CONVERGED),
        # The rss has stopped falling, but the parameters are on their way to infinity.
        (~marquardt.is_short(solve_rows(here.rows), theta), Status.NO_SOLUTION),
    )
    unit = start.unit if frame.heaviest is None else start.unit * xp.sqrt(frame.heaviest)
    root = invert_rows(here.rows)
    duals = [
        Dual(value, {k: root[j][k] / unit for k in range(j, len(theta))})
        for j, value in enumerate(theta)
    ]
    minimum = Minimum(
        duals,
        xp.sqrt(here.rss) * unit,
        status,
        here.rounding * unit,
        xp.sqrt(here.resolution(xp)) * unit,
    )
    # Rows of vastly different weights can hide the light ones in the rounding of the heavy.
    status = xp.where(
        (status == Status.OK) & ~minimum.is_determined(xp), Status.NOT_CONVERGED, status
    )
    return objective.finish(xp, frame, start.context, minimum._replace(status=status))
