"""A curve together with one call's settings, which is the model that gets fitted."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import cast

from ..._arrays.aliases import Array, ArrayLike, Namespace
from ..._arrays.libraries import dtype_name
from ..._arrays.tracer import outside_the_graph
from ..._kernels import Column, Data, Number, Value
from ..._kernels.dual import DualNamespace
from ..._solvers.losses import LOSSES
from ..model import Model
from ..protocol import Bound, Input
from ..settings import Settings, label
from .description import Description
from .form import Form, Function, Reading
from .params import CurveParams, Solution, params_for, params_type, prediction
from .solver import CurveSolver, Held


def _checked_form(*facts: object) -> Form:
    form = Form.of(*facts)  # type: ignore[arg-type]
    params_type(form)
    return form


_kept_form = lru_cache(maxsize=1024)(_checked_form)


class BaseCurve:
    """What `fit` and `ransac` take for a curve. It is no ABC, as every call looks for one."""

    @property
    def data_names(self) -> tuple[str, ...]:
        raise NotImplementedError

    def read(self, data: Sequence[ArrayLike], settings: Settings) -> Reading:
        raise NotImplementedError

    @property
    def ready(self) -> Description | None:
        return None

    def posed(self, data: Sequence[ArrayLike], settings: Settings) -> "CurveProblem":
        if len(data) != len(data_names := self.data_names):
            raise TypeError(
                f"{self!r} got {len(data)} data arguments; pass ({', '.join(data_names)}), and "
                "any options by keyword."
            )
        with outside_the_graph():
            function, names, defaults, numbers, is_single = self.read(data, settings)
        entries = settings.entries
        if defaults and ("start", 0) not in entries:
            entries = {("start", name): x for name, x in defaults.items()} | dict(entries)
        # A function that is not traced may have changed, although it is the same object.
        make = _checked_form if hasattr(function, "box") else _kept_form
        form = make(function, names, data_names, tuple(entries), settings.loss, self.ready)
        values = [x if type(x) is float else label(key) for key, x in entries.items()]
        return CurveProblem(form, (*numbers, *values), is_single)


def _frozen(function: Function) -> Function:
    box = getattr(function, "box", None)
    return function if box is None else type(function)(box.frozen())  # type: ignore[call-arg]


class CurveProblem(Model[CurveParams]):
    """Problems are equal if they have the same kernels, whatever their numbers are."""

    def __init__(
        self,
        form: Form,
        numbers: tuple[float | str, ...],
        is_single: bool = False,
        held: Held | None = None,
    ) -> None:
        """A number that is an array stands as its label."""
        self.form, self.numbers, self.is_single, self.held = form, numbers, is_single, held
        self.__dict__["is_static"] = not (is_single or form.is_opaque)
        # A curve can bend to a few outliers, and a search among its inliers then finds a better
        # one. That tries single rows, which is too slow for a function that is not traced.
        self.__dict__["usable_share"] = 1.0 if form.is_opaque else 0.9

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CurveProblem) and self.form == other.form

    def __hash__(self) -> int:
        return hash(self.form)

    def __repr__(self) -> str:
        return repr(self.form.ready) if self.form.ready else f"Curve({', '.join(self.form.names)})"

    def frozen(self) -> "CurveProblem":
        """With the function as it is now, for calls that run later."""
        form = replace(self.form, function=_frozen(self.form.function))
        return CurveProblem(form, self.numbers, self.is_single) if form.is_opaque else self

    def own(self, params: Solution) -> CurveParams:
        """The params that a caller gets."""
        return params_for(self.frozen().form if self.form.is_opaque else self.form, params)

    def bound(
        self, arrays: Mapping[str, Array] | None = None, anchor: Array | None = None
    ) -> Model:
        numbers = (Number(x) if isinstance(x, float) else (arrays or {})[x] for x in self.numbers)
        return cast(Model, Bound(self, Held(tuple(numbers), anchor, None)))

    def started_at(self, held: Held, guess: Solution) -> Model:
        return cast(Model, Bound(self, held._replace(guess=guess)))

    def holding(self, held: Held) -> "CurveProblem":
        return CurveProblem(self.form, self.numbers, self.is_single, held)

    @property
    def inputs(self) -> Mapping[str, Input]:
        return self.form.inputs

    def sample_size(self, data: Data) -> int:
        if self.is_single and dtype_name(data[0].dtype) == "float64":
            raise ValueError(
                "The curve's function is written with JAX, which would round this float64 data to "
                "float32; call jax.config.update('jax_enable_x64', True), or pass float32 data."
            )
        return len(self.form.free)

    def solver(self, data: Data) -> CurveSolver:
        # One that is made for a call's arrays keys its kernels, which must not keep any array.
        return CurveSolver(self.form, None if data else self.held)

    def residual(self, xp: Namespace, params: Solution, data: Data) -> Column:
        return data[-1] - prediction(xp, self.form, params, data)

    def errors(self, xp: Namespace, params: Solution, data: Data) -> list[Column]:
        loss = LOSSES[self.form.loss]
        error = self.residual(xp, params, data := loss.usable(xp, data) if loss else data)
        error = xp.finite_slopes(error) if isinstance(xp, DualNamespace) else error
        return [loss.root(xp, error, data) if loss else error]

    def freedom(self, params: Solution) -> int:
        return len(self.form.free)

    def moved(self, xp: Namespace, params: Solution, move: list[Value]) -> Solution:
        """A parameter on a bound stays there. Its move goes to its flag, for `pulls` to settle."""
        values, flags = list(params.solution), list(params.on_bound)
        for k, step in zip(self.form.free, move, strict=True):
            if self.form.is_constrained(k):
                step, flags[k] = step * (1.0 - flags[k]), flags[k] * (1.0 + step)
            values[k] = values[k] + step
        return params._replace(solution=values, on_bound=flags)

    def pulls(self, xp: Namespace, params: Solution, data: Data) -> list[Column]:
        flags = (params.on_bound[k] for k in self.form.free if self.form.is_constrained(k))
        return [flag * (flag - 1.0) for flag in flags]
