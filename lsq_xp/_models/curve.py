"""The public model of a caller's own function."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from .._arrays.aliases import ArrayLike
from .._arrays.black_box import BlackBox, Example
from .._arrays.checks import check_integer
from .._arrays.functions import Function, parameters_of
from .._arrays.tracer import watch
from .._engine import Opaque, UntraceableError, trace_function
from .curves.form import Reading
from .curves.problem import BaseCurve
from .settings import Settings

# So many are tried, to explain a function's failure.
_MOST_INPUTS = 8


@dataclass(frozen=True)
class Curve(BaseCurve):
    """``y = f(x, a, b, ...)``, for data ``x (..., N)`` and ``y (..., N)``.

    A parameter's start is, in this order: its entry in ``start``; its default in the signature;
    none at all if it enters linearly; a search between its finite ``bounds``.

    Parameters
    ----------
    f : callable
        As for `scipy.optimize.curve_fit`. It may be written with NumPy, `scipy.special`, PyTorch or
        JAX, whatever library the data is in, and is read afresh at every call. Each y must follow
        from its own row's x alone.
    inputs : int
        With 2, the data is ``x0, x1, y``, and `f` gets the pair as its x. So on for more.

    Examples
    --------
    >>> import numpy as np
    >>> import lsq_xp as lx
    >>> def decay(t, amplitude, tau):
    ...     return amplitude * np.exp(-t / tau)
    >>> found = lx.fit(lx.Curve(decay), [0, 1, 2, 3], [8, 4, 2, 1], start={"tau": 1})
    >>> print(f"{found.params.amplitude:.4f} {found.params.tau:.4f}")
    8.0000 1.4427
    """

    f: Function
    inputs: int = 1

    def __post_init__(self) -> None:
        if not callable(self.f):
            raise TypeError(f"f is {self.f!r}; pass a function f(x, a, b, ...).")
        if self.inputs != 1 or type(self.inputs) is not int:
            object.__setattr__(self, "inputs", check_integer("inputs", self.inputs, 1))

    def __repr__(self) -> str:
        name = getattr(self.f, "__name__", type(self.f).__name__)
        return f"Curve({name})" if self.inputs == 1 else f"Curve({name}, inputs={self.inputs})"

    @property
    def data_names(self) -> tuple[str, ...]:
        return ("x", "y") if self.inputs == 1 else (*(f"x{k}" for k in range(self.inputs)), "y")

    def read(self, data: Sequence[ArrayLike], settings: Settings) -> Reading:
        names, defaults, has_more = parameters_of(self.f)
        if has_more:
            count = sum(isinstance(name, int) for _, name in settings.entries)
            names += tuple(f"p{k}" for k in range(len(names), count))
        if not names:
            raise TypeError(
                f"{self!r} has no parameters to fit; name them after x, as in f(x, a, b), or give "
                "f(x, *p) a start with one value for each."
            )
        try:
            formula, numbers, is_single = trace_function(self.f, self.inputs, len(names))
            watch(lambda: trace_function(self.f, self.inputs, len(names)))
            return Reading(formula, names, defaults, numbers, is_single)
        except UntraceableError as error:
            cause = str(error)
        hints = (_typical(settings, name, k, defaults.get(name)) for k, name in enumerate(names))
        example = Example.of(data[:-1], list(hints))
        try:
            box, example = BlackBox.probed(self.f, cause, example)
        except (ValueError, IndexError) as error:
            self._check_inputs(len(names), error)
            raise
        watch(lambda: box.on_its_example().tolist())
        is_single = box.is_jax and box.eps > 2.0**-52
        return Reading(Opaque(box, example), names, defaults, [], is_single)

    def _check_inputs(self, count: int, error: Exception) -> None:
        """Raise if the function has failed only for want of another number of inputs."""
        if "unpack" not in str(error) and not isinstance(error, IndexError):
            return
        for inputs in (k for k in range(2, _MOST_INPUTS + 1) if k != self.inputs):
            example = Example.of([[1.0, 2.0]] * inputs, [None] * count)
            with suppress(Exception):
                BlackBox.probed(self.f, "", example)
                break
        else:
            return
        data = ", ".join(Curve(self.f, inputs).data_names)
        raise ValueError(
            f"{self!r} unpacks {inputs} inputs from its x; pass Curve(f, inputs={inputs}) and "
            f"the data ({data}), as in fit(curve, *x, y) for x of shape ({inputs}, N)."
        ) from error


def _typical(settings: Settings, name: str, k: int, default: float | None) -> ArrayLike | None:
    """A value of the parameter that the function should be able to take."""
    entries = settings.entries
    low, high = entries.get(("low", name)), entries.get(("high", name))
    middle = (low + high) / 2 if type(low) is type(high) is float else None
    given = (entries.get(key) for key in (("fixed", name), ("start", name), ("start", k)))
    return next((value for value in (*given, default, middle) if value is not None), None)
