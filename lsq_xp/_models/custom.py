"""A caller's own model: its trace, its params, and its fit by Levenberg-Marquardt."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Unpack, cast

from .._arrays.aliases import Array, ArrayLike, Namespace
from .._arrays.display import describe
from .._arrays.groups import Grouping
from .._arrays.libraries import dtype_name
from .._arrays.status import Status, first_status
from .._arrays.tracer import watch
from .._arrays.tracing import traceable
from .._arrays.trees import Named
from .._engine import Formula, nest, trace
from .._kernels import Column, Data, Number, Value
from .._kernels.dual import DualNamespace, constants, values_of, variables
from .._kernels.rows import Selection, all_of, largest
from .._linalg.normalisation import Frame, weighted_sum
from .._solvers import marquardt
from .._solvers.marquardt import Marquardt, Minimum
from .._solvers.solver import Solver, unless_failed
from .estimates import named_attributes
from .model import Model
from .params import evaluate
from .protocol import Bound, Input
from .settings import Key, positions

Start = tuple[Value | Number | None, ...]
"""What the caller says of each entry of theta, if anything."""


class Theta(NamedTuple):
    theta: Any
    anchor: Any


class Params(Theta):
    """A fitted model of the caller's."""

    __slots__ = ()
    model: ClassVar[Model]

    @property
    def names(self) -> tuple[str, ...]:
        """Those that the model declares, or else theta0, theta1 and so on."""
        return names_of(self.model, self.theta.shape[-1])

    @property
    def values(self) -> Array:
        """The same as `theta`."""
        return self.theta

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Array: ...

    @traceable
    def residuals(self, *data: ArrayLike, **grouping: Unpack[Grouping]) -> Array:
        return evaluate(
            None,
            self,
            self.model.inputs,
            data,
            prepare=partial(_residual_of, self.model),
            **grouping,
        )

    def __repr__(self) -> str:
        return describe(self, "theta")

    def __reduce__(self) -> tuple[Callable[[Model, Named], Named], tuple[Model, Theta]]:
        return own_params, (self.model, Theta(*self))


@lru_cache(maxsize=1024)
def _params_type(model: Model, count: int) -> type[Params]:
    """The class of this model's params. They hold only arrays, so it has to know the model."""
    members = {"__slots__": (), "model": model, **named_attributes(Params, names_of(model, count))}
    return type(f"{type(model).__name__}Params", (Params,), members)


def names_of(model: Model, count: int) -> tuple[str, ...]:
    names = tuple(getattr(model, "names", None) or (f"theta{k}" for k in range(count)))
    if len(set(names)) != count or not all(isinstance(name, str) for name in names):
        raise ValueError(
            f"{type(model).__name__}.names is {names}, but theta has {count} entries; declare a "
            "different string for each."
        )
    return names


def start_of(model: Model, traced: Model, given: Mapping[Key, Array | Number]) -> Start:
    """The caller's start, in the order of theta."""
    count = len(cast(Traced, traced).formulas[0].places) // cast(Traced, traced).shapes
    found = dict(zip(positions(list(given), names_of(model, count)), given.values(), strict=True))
    return tuple(found.get(("start", k)) for k in range(count))


def own_params(model: Model, params: Named) -> Named:
    """The params that a caller gets."""
    if not isinstance(params, Theta):
        return params
    return _params_type(model, params.theta.shape[-1])(*params)


class _Residual(NamedTuple):
    model: Model

    def __call__(self, xp: Namespace, params: Named, data: Data) -> Column:
        return self.model.residual(xp, params, data)


def _residual_of(model: Model, data: Data, items: Sequence[tuple[int, ...]]) -> Any:
    return _Residual(for_kernels(model, data, items))


@dataclass(frozen=True)
class Traced(Model[Theta]):
    """What a caller's model did when it was last read."""

    wanted: tuple[tuple[str, Input], ...]
    size: int
    directions: int
    shapes: int
    """The number of shapes that a sample can give."""
    formulas: tuple[Formula, Formula, Formula]
    """The formulas of `through`, `residual` and `extent`."""
    numbers: Sequence[Value] = field(default=(), compare=False)

    @property
    def inputs(self) -> dict[str, Input]:
        return dict(self.wanted)

    def holding(self, numbers: Sequence[Value]) -> "Traced":
        return replace(self, numbers=numbers)

    def sample_size(self, data: Data) -> int:
        return self.size

    def components(self, data: Data) -> int:
        return self.directions

    def through(self, xp: Namespace, *sample: list[Value]) -> list[Theta]:
        pairs = zip(sample, self.wanted, strict=True)
        given = [rows[0] if it.per_problem else rows for rows, (_, it) in pairs]
        found = list(map(xp.lift, self.formulas[0](xp, self.numbers, given)))
        length = len(found) // self.shapes
        return [Theta(found[k : k + length], []) for k in range(0, len(found), length)]

    def residual(self, xp: Namespace, params: Theta, data: Data) -> Column:
        return self.formulas[1](xp, self.numbers, (params.theta, data))[0]

    def extent(self, xp: Namespace, lower: Data, upper: Data, sides: Data) -> Value:
        return xp.lift(self.formulas[2](xp, self.numbers, (lower, upper, sides))[0])

    def solver(self, data: Data) -> Solver:
        return _Solver(self)


def for_kernels(model: Model, data: Data, items: Sequence[tuple[int, ...]]) -> Model:
    """The model as kernels take it. `items` has the shape of each input's rows."""
    size, dtype = model.sample_size(data), dtype_name(data[0].dtype)
    if model.solver(data) is not None:
        return model.bound()
    name = type(model).__name__
    row = tuple(nest(item, lambda _: 0.0) for item in items)
    pairs = zip(row, model.inputs.values(), strict=True)
    sample = [each if it.per_problem else [each] * size for each, it in pairs]

    def through(xp: Namespace, sample: Sequence[object]) -> list[list[Value]]:
        if (found := model.through(xp, *sample)) is NotImplemented:
            raise NotImplementedError(f"{name} must define through(xp, *sample).")
        several = isinstance(found, list | tuple) and found and isinstance(found[0], list | tuple)
        thetas = list(found) if several else [found]
        if not all(isinstance(x, list | tuple) and 0 < len(x) == len(thetas[0]) for x in thetas):
            raise TypeError(
                f"{name}.through gave {found!r}; return theta as a list, or a list of thetas that "
                "are equally long."
            )
        return list(map(list, thetas))

    def residual(xp: Namespace, given: tuple[list[Value], Data]) -> Column:
        return model.residual(xp, SimpleNamespace(theta=given[0]), given[1])

    def read() -> tuple[tuple[Formula, Formula, Formula], int, list[float]]:
        numbers = list[float]()
        shapes, thetas = trace(through, sample, dtype, numbers)
        errors, _ = trace(residual, (thetas[0], row), dtype, numbers)
        extent, _ = trace(lambda xp, box: model.extent(xp, *box), (row, row, row), dtype, numbers)
        return (shapes, errors, extent), len(thetas), numbers

    formulas, count, numbers = read()
    watch(read)
    traced = Traced(tuple(model.inputs.items()), size, model.components(data), count, formulas)
    return cast(Model, Bound(traced, tuple(map(Number, numbers))))


@dataclass(frozen=True)
class _Solver(Marquardt):
    model: Traced
    needs_start = True

    @property
    def fewest_rows(self) -> int:
        return self.model.size

    def start(
        self, xp: Namespace, frame: Frame, data: Data, selection: Selection, near: Any
    ) -> marquardt.Start:
        """Start from `near`, in units in which all parameters move the residuals equally."""
        theta, total = near.theta, weighted_sum(xp, frame, data, selection)
        (error,) = self.errors(DualNamespace(xp), Theta(variables(theta), []), constants(data))
        zeros = xp.zeros_like(error.value)
        columns = [zeros + error.slopes.get(k, 0.0) for k in range(len(theta))]
        *slopes, misfit = (xp.sqrt(total(x * x)) for x in [*columns, error.value])
        unit = largest(
            xp, [misfit, *(each * slope for each, slope in zip(theta, slopes, strict=True))]
        )
        unit = xp.where(unit > float(xp.finfo(unit.dtype).smallest_normal), unit, 1.0)
        units = [unit / slope for slope in slopes]
        status = first_status(
            xp,
            (frame.status != Status.OK, frame.status),
            (~all_of(xp.isfinite(each) for each in units), Status.DEGENERATE),
        )
        return marquardt.Start(
            [each / its for each, its in zip(theta, units, strict=True)], unit, units, status
        )

    def params(self, xp: Namespace, context: list[Value], theta: list[Value]) -> Theta:
        return Theta([each * unit for each, unit in zip(theta, context, strict=True)], [])

    def errors(self, xp: Namespace, params: Theta, data: Data) -> list[Column]:
        return [xp.finite_slopes(self.model.residual(xp, params, data))]

    def finish(
        self, xp: Namespace, frame: Frame, context: list[Value], minimum: Minimum
    ) -> tuple[Theta, Value, Value]:
        status = minimum.status_unless(xp, ~minimum.is_determined(xp), Status.DEGENERATE)
        misfit, *theta = unless_failed(xp, status, [minimum.misfit, *values_of(minimum.theta)])
        return self.params(xp, context, theta), misfit * misfit, status
