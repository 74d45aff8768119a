"""Dual numbers: run a column-form function on them, and it gives its own derivatives."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from . import Namespace
from .elementary import ELEMENTARY

Tree = TypeVar("Tree")


class Dual:
    """A value or a column, and its derivative by each parameter that it depends on."""

    __slots__ = ("slopes", "value")

    def __init__(self, value: Any, slopes: dict[int, Any] | None = None) -> None:
        self.value, self.slopes = value, slopes or {}

    @property
    def dtype(self) -> Any:
        return self.value.dtype

    def chained(self, value: Any, slope: Callable[[], Any]) -> "Dual":
        """A function of this number, given that function's value and derivative."""
        factor = slope() if self.slopes else None
        return Dual(value, {k: each * factor for k, each in self.slopes.items()})

    def __add__(self, other: Any) -> "Dual":
        other, slopes = _dual(other), dict(self.slopes)
        for k, each in other.slopes.items():
            slopes[k] = slopes[k] + each if k in slopes else each
        return Dual(self.value + other.value, slopes)

    def __neg__(self) -> "Dual":
        return Dual(-self.value, {k: -each for k, each in self.slopes.items()})

    def __sub__(self, other: Any) -> "Dual":
        other, slopes = _dual(other), dict(self.slopes)
        for k, each in other.slopes.items():
            slopes[k] = slopes[k] - each if k in slopes else -each
        return Dual(self.value - other.value, slopes)

    def __rsub__(self, other: Any) -> "Dual":
        return _dual(other) - self

    def __mul__(self, other: Any) -> "Dual":
        other = _dual(other)
        slopes = {k: each * other.value for k, each in self.slopes.items()}
        for k, each in other.slopes.items():
            slopes[k] = slopes[k] + each * self.value if k in slopes else each * self.value
        return Dual(self.value * other.value, slopes)

    def __truediv__(self, other: Any) -> "Dual":
        other = _dual(other)
        reciprocal = 1.0 / other.value
        quotient = self.value * reciprocal
        numerator: Dual = self - other.chained(0.0, lambda: quotient)
        return numerator.chained(quotient, lambda: reciprocal)

    def __rtruediv__(self, other: Any) -> "Dual":
        return _dual(other) / self

    def __pow__(self, exponent: float) -> "Dual":
        if isinstance(exponent, Dual):
            raise TypeError("An exponent must be a plain number; write xp.exp(p * xp.log(x)).")
        return self.chained(self.value**exponent, lambda: exponent * self.value ** (exponent - 1))

    __radd__, __rmul__ = __add__, __mul__


def _dual(number: Any) -> Dual:
    return number if isinstance(number, Dual) else Dual(number)


class DualNamespace:
    """The functions that a differentiated formula may call, on top of another namespace."""

    def __init__(self, xp: Namespace) -> None:
        self._xp, self.finfo = xp, xp.finfo

    def finite_slopes(self, x: Dual) -> Dual:
        """Zero for those that do not exist, as that of a distance where it vanishes."""
        xp, zeros = self._xp, self._xp.zeros_like(x.value)
        slopes = {k: zeros + slope for k, slope in x.slopes.items()}
        return Dual(x.value, {k: xp.where(xp.isfinite(s), s, 0.0) for k, s in slopes.items()})

    def __getattr__(self, name: str) -> Callable[[Any], Dual]:
        if name not in ELEMENTARY:
            raise AttributeError(f"A residual cannot call xp.{name}; use {', '.join(ELEMENTARY)}.")
        xp, derivative = self._xp, ELEMENTARY[name].derivative

        def function(x: Dual, /) -> Dual:
            value = getattr(xp, name)(x.value)
            return x.chained(value, lambda: derivative(xp, x.value, value))

        return function


def as_constant(xp: Namespace, value: Any) -> Any:
    """The value as a number of that namespace, however deeply its dual numbers are nested."""
    return Dual(as_constant(xp._xp, value)) if isinstance(xp, DualNamespace) else value


def variables(values: Sequence[Any]) -> list[Dual]:
    return [Dual(value, {k: 1.0}) for k, value in enumerate(values)]


def each_leaf(function: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, list | tuple):
        children = [each_leaf(function, child) for child in tree]
        return tree._make(children) if hasattr(tree, "_make") else type(tree)(children)
    return None if tree is None else function(tree)


def leaves_of(tree: Any) -> list[Any]:
    """What `each_leaf` visits, in order."""
    found: list[Any] = []
    each_leaf(found.append, tree)
    return found


def with_leaves(tree: Tree, leaves: Iterable[Any]) -> Tree:
    """The inverse of `leaves_of`."""
    remaining = iter(leaves)
    return each_leaf(lambda _: next(remaining), tree)  # type: ignore[no-any-return]


def constants(tree: Any) -> Any:
    """Not every library's arrays let a dual number on their right take the operation over."""
    return each_leaf(Dual, tree)


def values_of(tree: Any) -> Any:
    return each_leaf(lambda number: _dual(number).value, tree)
