"""Call a curve's function that cannot be traced, on the host and in its own array library."""

import sys
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import array_api_compat as compat
import numpy as np

from .aliases import Array, ArrayLike
from .functions import Function, snapshot
from .lazy import any_lazy
from .libraries import to_numpy
from .tracer import INSIDE_JAX, outside_the_graph
from .tracing import tracer_for
from .trees import spans

_ELEMENTS_AT_ONCE = 2**18
# So many times at most, a difference's step is made a thousand times longer or shorter.
_MOST_RESIZINGS = 5


def mixing_error(cause: str) -> ValueError:
    return ValueError(
        f"The curve's function mixes rows: it {cause}. Each y must follow from its own row's x "
        "alone; pass such things as a number, or as another input with Curve(f, inputs=2)."
    )


def _not_inside_jax(cause: str) -> ValueError:
    return ValueError(
        f"The curve's function {cause}, so it is called at each step, which a JAX function cannot "
        "be under jit or on sharded arrays; call lsq_xp outside jit and on one device, or write it "
        "with NumPy and SciPy."
    )


def check_constant(value: Array) -> None:
    """Raise if a framework is following something that the function closes over."""
    if (tracer := tracer_for([value])) and tracer.may_differentiate([value]):
        raise ValueError(
            "The curve's function closes over an array that is traced or expects a gradient, which "
            "it would not get; pass it as another input with Curve(f, inputs=2), or detach it."
        )


class Example(NamedTuple):
    """Arguments to try a function on."""

    x: Array
    """``(rows, inputs)``"""
    values: Array

    @classmethod
    def of(cls, inputs: Sequence[ArrayLike], values: Sequence[ArrayLike | None]) -> "Example":
        """From the first problem, and made up where that cannot be read."""
        rows = max([_shape(each)[-1] for each in inputs if _shape(each)], default=0) or 1
        # To read a symbolic count would have `torch.compile` compile for each.
        rows = rows if type(rows) is int else 16
        columns = [_first(each, np.linspace(0.5, 2.5, rows) + k) for k, each in enumerate(inputs)]
        numbers = [_first(each, np.array([1.1 + k / 7]))[0] for k, each in enumerate(values)]
        return cls(np.stack(columns, axis=1), np.array(numbers))

    def sampled(self, count: int) -> "Example":
        return self._replace(x=self.x[:: len(self.x) // count + 1])


def _shape(value: ArrayLike) -> tuple[int, ...]:
    return tuple(value.shape if hasattr(value, "shape") else np.shape(value))


def _first(value: ArrayLike | None, otherwise: Array) -> Array:
    """As many of its first numbers as there are in `otherwise`, with none missing."""
    if value is None or any_lazy([value]):
        return otherwise
    # Traced arrays cannot be read, and whatever else is wrong will be reported later.
    with suppress(Exception):
        array = to_numpy(value) if compat.is_array_api_obj(value) else np.asarray(value)
        found = array.flat[: len(otherwise)].astype(float)
        if len(finite := found[np.isfinite(found)]):
            return np.resize(finite, len(otherwise))
    return otherwise


def _in_library(library: str, array: Array) -> Array:
    return array if library == "numpy" else sys.modules[library].asarray(np.array(array))


def _agree(found: Array, expected: Array, size: Array, eps: float) -> bool:
    """To half the digits of the largest finite entry of `size`."""
    slack = eps**0.5 * np.max(np.abs(size), where=np.isfinite(size), initial=0.0)
    return bool(np.allclose(found, expected, rtol=0, atol=slack, equal_nan=True))


@dataclass(frozen=True)
class BlackBox:
    """A function of x ``(problems, rows, inputs)`` and values ``(problems, k)``, in float64.

    Either may have one problem, which all share.
    """

    function: Function = field(compare=False)
    original: Function = field(compare=False)
    """What is pickled, as a snapshot of it cannot be."""
    example: Example = field(compare=False, repr=False)
    """A few rows, and parameters that it is known to take."""
    identity: int
    cause: str
    """What it does that cannot be traced."""
    library: str = "numpy"
    eps: float = 2.0**-52
    is_jax: bool = False
    is_vectorised: bool = False
    """Whether each row may have parameters of its own. If not, each problem takes a call."""
    witness: Array | None = field(default=None, compare=False, repr=False)
    """What it gave for the example when it was frozen. A snapshot cannot hold all of its state."""

    @classmethod
    def probed(cls, function: Function, cause: str, example: Example) -> tuple[Self, Example]:
        """Find out how it must be called, and which of the rows it takes.

        It raises if it mixes rows.
        """
        failures, few = [], example.sampled(16)
        for library in [name for name in ("numpy", "torch", "jax.numpy") if name in sys.modules]:
            box = cls(function, function, few, id(function), cause, library)
            try:
                found = box._raw(example.x, example.values)
                break
            except Exception as failure:
                failures.append(failure)
        else:
            # It may object only to rows that are not in use. If they are, the fit will raise.
            box, x = replace(box, library="numpy"), example.sampled(64).x
            is_taken = [box._takes(row[None], example.values) for row in x]
            if all(is_taken) or not any(is_taken):
                raise failures[0]
            return cls.probed(function, cause, example._replace(x=x[is_taken]))
        if compat.is_jax_array(found) and tracer_for([sys.modules["jax"].numpy.zeros(()) + 1]):
            raise _not_inside_jax(cause)
        check_constant(found)
        dtype = _on_host(found).dtype
        if dtype.kind not in "biuf" or _shape(found) not in ((), example.x.shape[:1]):
            raise ValueError(
                f"The curve's function gave {dtype} of shape {_shape(found)} for {len(example.x)} "
                "rows; return one real number for each row."
            )
        eps = max(float(np.finfo(dtype).eps) if dtype.kind == "f" else 0.0, box.eps)
        box = replace(box, eps=eps, is_jax=compat.is_jax_array(found))
        box(example.x[None], example.values[None])
        x, several = few.x[None], _varied(example.values)
        with suppress(Exception):
            alone = box._each_alone(x, several)
            box = replace(box, is_vectorised=_agree(box._at_once(x, several), alone, alone, eps))
        return box, example

    def on_its_example(self) -> Array:
        return self._rows(*self.example)

    def frozen(self) -> Self:
        twin = snapshot(self.function)
        witness = self.on_its_example() if self.witness is None else self.witness
        return replace(self, function=twin, identity=id(twin), witness=witness)

    def __reduce__(self) -> tuple[Callable[..., "BlackBox"], tuple[object, ...]]:
        facts = self.cause, self.library, self.eps, self.is_jax, self.is_vectorised, self.witness
        return _unpickled, (self.original, self.example, *facts)

    def _check_unchanged(self) -> None:
        if (then := self.witness) is not None and not _agree(
            self.on_its_example(), then, then, self.eps
        ):
            raise ValueError(
                "The curve's function gives other values than it did at the fit. It cannot be "
                "traced, and something that it reads has changed; restore that, or fit again."
            )

    def _takes(self, x: Array, values: Array) -> bool:
        try:
            self._raw(x, values)
        except Exception:
            return False
        return True

    def _raw(self, x: Array, values: Array) -> Array:
        x = np.array(x[:, 0] if x.shape[1] == 1 else x.T)
        with np.errstate(all="ignore"):
            return self.function(*(_in_library(self.library, each) for each in (x, *values)))

    def _rows(self, x: Array, values: Array) -> Array:
        with outside_the_graph():
            return np.broadcast_to(_on_host(self._raw(x, values)).astype(float), len(x))

    def _rows_or_nan(self, x: Array, values: Array) -> Array:
        """Parameters that it objects to, as `math.sqrt` might, are only a failed step."""
        try:
            return self._rows(x, values)
        except (ArithmeticError, ValueError):
            if np.isfinite(x).all() and not self._takes(x, self.example.values):
                raise
            return np.full(len(x), np.nan)

    def _each_alone(self, x: Array, values: Array) -> Array:
        problems = range(max(len(x), len(values)))
        return np.stack(
            [self._rows_or_nan(x[k % len(x)], values[k % len(values)]) for k in problems]
        )

    def _at_once(self, x: Array, values: Array) -> Array:
        problems, (_, rows, inputs) = max(len(x), len(values)), x.shape
        x, values = (np.broadcast_to(each, (problems, *each.shape[1:])) for each in (x, values))
        parts = [
            self._rows(x[some].reshape(-1, inputs), np.repeat(values[some].T, rows, axis=1))
            for some in spans(problems, _ELEMENTS_AT_ONCE // rows)
        ]
        return np.concatenate(parts).reshape(problems, rows)

    def _unchecked(self, x: Array, values: Array) -> Array:
        if self.is_vectorised:
            with suppress(ArithmeticError, ValueError):
                return self._at_once(x, values)
        return self._each_alone(x, values)

    def __call__(self, x: Array, values: Array, moving: Sequence[int] = ()) -> Array:
        """``(problems, rows, 1 + moving)``: the function, and its slopes by those parameters.

        A few rows are done again alone, as the example may have hidden that it mixes them.
        """
        if self.is_jax and INSIDE_JAX.get():
            raise _not_inside_jax(self.cause)
        self._check_unchanged()
        found, rows = self._unchecked(x, values), x.shape[1]
        for problem, row in (0, rows - 1), (-1, 0), (0, rows // 2):
            if np.isnan(found[problem]).all():
                continue
            with suppress(ValueError, IndexError, RuntimeError, TypeError):
                alone = self._rows(x[problem, row : row + 1], values[problem])
                if _agree(alone, found[problem, row], found[problem], self.eps):
                    continue
            if self.is_vectorised:
                return replace(self, is_vectorised=False)(x, values, moving)
            raise mixing_error(f"{self.cause}, and a row alone gives another result")
        with np.errstate(all="ignore"):
            return np.stack([found, *(self._slope(x, values, found, k) for k in moving)], axis=2)

    def is_linear_in(self, indices: Collection[int], example: Example) -> bool:
        """Whether long moves of these parameters together show an effect, and that adds up."""
        first, second, _ = _varied(example.values)
        way = np.isin(np.arange(len(first)), list(indices)) * (np.abs(second) + 1)

        def adds_up(*lengths: float) -> bool:
            steps = np.array([0.0, *lengths])[:, None]
            try:
                found = self._unchecked(example.x[None], first + steps * way)
            except Exception:
                # They lie outside the function's domain, which a linear parameter does not have.
                return False
            # Rows that are not in use may hold anything.
            found = found[:, np.isfinite(found[0]) & ~np.isinf(found).any(axis=0)]
            with np.errstate(all="ignore"):
                slope, *others = (found[1:] - found[0]) / steps[1:]
            return bool(np.any(np.abs(slope) > 0)) and _agree(others, slope, slope, self.eps)

        # The second move might take a function that plainly is not linear far too long.
        return adds_up(1, -3, 7) and adds_up(1, 1e9)

    def _slope(self, x: Array, values: Array, found: Array, k: int) -> Array:
        """The derivative by one parameter, by central differences.

        Each problem's step is resized until neither curvature nor rounding spoils it, since a
        parameter's size need not tell its scale.
        """
        values = np.broadcast_to(values, (len(found), values.shape[1]))
        at, axis, accuracy = values[:, k], np.arange(values.shape[1]) == k, self.eps ** (1 / 3)
        step, noise = accuracy * np.where(at == 0, 1.0, np.abs(at)), self.eps * _largest(found)
        may_grow = np.ones(len(found), bool)
        for _ in range(_MOST_RESIZINGS):
            ends = at + step, at - step
            above, below = (self._unchecked(x, np.where(axis, x_[:, None], values)) for x_ in ends)
            rise, bend = _largest(above - below), _largest(above - 2 * found + below)
            shrinks = (bend > 30 * accuracy * rise + 100 * noise) & (step > 8 * self.eps * abs(at))
            may_grow &= ~shrinks
            grows = may_grow & (rise * accuracy**2 * 1e3 < noise)
            if not np.any(shrinks | grows):
                break
            shorter = step * np.maximum(accuracy * rise / bend, 1e-3)
            shorter = np.maximum(shorter, 4 * self.eps * np.abs(at))
            step = np.where(shrinks, shorter, np.where(grows, 1e3 * step, step))
        # At the edge of the function's domain, one side has to do.
        (high, above), (low, below) = (
            (
                np.where(np.isfinite(y), end[:, None], at[:, None]),
                np.where(np.isfinite(y), y, found),
            )
            for end, y in zip(ends, (above, below), strict=True)
        )
        return (above - below) / (high - low)


def _unpickled(function: Function, example: Example, *facts: object) -> BlackBox:
    return BlackBox(function, function, example, id(function), *facts)  # type: ignore[arg-type]


def _on_host(value: ArrayLike) -> Array:
    return to_numpy(value) if compat.is_array_api_obj(value) else np.asarray(value)


def _varied(values: Array) -> Array:
    """Three sets of parameters, no two of which are in proportion."""
    return values * (1 + 0.2 * np.sin(np.outer([0, 1, 2], 1 + np.arange(len(values)))))


def _largest(table: Array) -> Array:
    return np.max(np.abs(table), axis=1, where=np.isfinite(table), initial=0.0)
