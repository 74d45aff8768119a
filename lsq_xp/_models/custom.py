"""The fit of a model that gives only a minimal solver and a residual."""

import dataclasses
from functools import cache
from typing import Any, ClassVar, NamedTuple

from .._arrays.aliases import Array, ArrayLike, Namespace
from .._arrays.display import describe
from .._arrays.status import Status, first_status
from .._arrays.tracing import traceable
from .._arrays.trees import count_problems
from .._engine import Candidates, Engine, Rows
from .._kernels import Value
from .._kernels.dual import DualNamespace, constants, values_of, variables
from .._kernels.rows import Selection, all_of, largest
from .._linalg.frame import Data, Frame, measure, weighted_sum
from .._linalg.nonlinear import Minimum, Start, minimise
from .params import evaluate
from .protocol import Fitted, Proposed, only_if, unless_failed
from .sampling import Table, draw_samples, gather, make_pool, mask_in_use

_STARTS = 32


class _Fields(NamedTuple):
    theta: Any
    anchor: Any


class Params(_Fields):
    """A fitted model of the user's."""

    __slots__ = ()
    model: ClassVar[Any]

    @traceable
    def residuals(self, *data: ArrayLike) -> Array:
        return evaluate(self.model.residual, self, self.model.inputs, data)

    def __repr__(self) -> str:
        return describe(self, "theta")

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.model, *self)


@cache
def _params_type(model: Any) -> type[Params]:
    """Params hold only arrays, so their type has to know the model."""
    return type(f"{type(model).__name__}Params", (Params,), {"__slots__": (), "model": model})


def _restore(model: Any, theta: Any, anchor: Any) -> Params:
    return _params_type(model)(theta, anchor)


def _params(model: Any, theta: list[Any]) -> Params:
    return _restore(model, theta, [])


def through(xp: Namespace, model: Any, sample: Data) -> Proposed:
    theta = model.through(xp, *sample)
    finite = all_of(xp.isfinite(each) for each in theta)
    return Proposed(_params(model, only_if(xp, finite, theta)), finite)


def fit(model: Any, engine: Engine, data: Data, selection: Selection) -> Fitted:
    xp, size, count = engine.xp, model.sample_size(data), count_problems((data, selection))
    frame = measure(engine, data, selection, fewest_rows=size)
    pool = make_pool(engine, mask_in_use(engine, data, selection), data[0].shape[1])
    samples = draw_samples(xp, data, pool, Table(engine, 0, 0).next(_STARTS, size), count)
    thetas = model.propose(engine, samples).params.theta
    thetas = xp.reshape(thetas, (count, _STARTS, thetas.shape[1]))
    blocks = engine.run_blocks(_misfit, model, frame, Candidates(thetas), Rows((data, selection)))
    misfits = xp.sum(blocks, axis=2)
    best = xp.argmin(xp.where(xp.isfinite(misfits), misfits, xp.inf), axis=1, keepdims=True)
    values = model, frame, gather(xp, thetas, best)[:, 0, :]
    start = engine.run_sums(_slope_squares, _start, values, (data, selection))
    params, rss, status = minimise(engine, _Objective(model), frame, start, data, selection)
    return Fitted(params, rss, frame.rows, status)


def _misfit(xp: Namespace, model: Any, frame: Frame, theta: list[Value], rows: Any) -> Value:
    residual = model.residual(xp, _params(model, theta), rows[0])
    return weighted_sum(xp, frame, *rows)(residual * residual)


def _slope_squares(xp: Namespace, values: Any, rows: Any) -> list[Value]:
    model, frame, theta = values
    params = _params(model, variables(theta))
    (residual,) = _Objective(model).errors(DualNamespace(xp), params, constants(rows[0]))
    total, zeros = weighted_sum(xp, frame, *rows), xp.zeros_like(residual.value)
    columns = [zeros + residual.slopes.get(k, 0.0) for k in range(len(theta))]
    return [total(column * column) for column in [*columns, residual.value]]


def _start(xp: Namespace, values: Any, squares: list[Value]) -> Start:
    """Each parameter gets the unit in which it moves the residuals as much as any other does."""
    _, frame, theta = values
    *slopes, misfit = map(xp.sqrt, squares)
    unit = largest(xp, [misfit, *(each * slope for each, slope in zip(theta, slopes, strict=True))])
    unit = xp.where(unit > float(xp.finfo(unit.dtype).smallest_normal), unit, 1.0)
    units = [unit / slope for slope in slopes]
    status = first_status(
        xp,
        (frame.status != Status.OK, frame.status),
        (~all_of(xp.isfinite(each) for each in units), Status.DEGENERATE),
    )
    return Start([each / its for each, its in zip(theta, units, strict=True)], unit, units, status)


@dataclasses.dataclass(frozen=True)
class _Objective:
    model: Any
    homogeneous = False
    components = 1

    def params(self, xp: Namespace, context: Any, theta: list[Any]) -> Any:
        return _params(self.model, [each * unit for each, unit in zip(theta, context, strict=True)])

    def errors(self, xp: Namespace, params: Any, data: Data) -> list[Any]:
        return [xp.finite_slopes(self.model.residual(xp, params, data))]

    def finish(self, xp: Namespace, frame: Frame, context: Any, minimum: Minimum) -> Any:
        status = minimum.status_unless(xp, ~minimum.is_determined(xp), Status.DEGENERATE)
        misfit, *theta = unless_failed(xp, status, [minimum.misfit, *values_of(minimum.theta)])
        return self.params(xp, context, theta), misfit * misfit, status
