"""The small types in which models describe their data and their results."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from .._arrays.aliases import Array, Namespace
from .._arrays.status import has_no_answer
from .._kernels import Value


class Input(NamedTuple):
    """One of a model's data arguments."""

    axes: int = 0
    """How many it has after the rows: 0 for numbers, 1 for points."""
    movable: bool = False
    """Whether adding a constant to it just moves the fit along."""
    is_sigma: bool = False
    """A standard deviation, which may be a scalar. These come last."""


NUMBERS, POINTS = Input(movable=True), Input(axes=1, movable=True)


class Fitted(NamedTuple):
    params: Any
    """A named tuple of arrays. Its last field is the `anchor`, with no elements as yet."""
    rss: Array
    n_used: Array
    status: Array


class Proposed(NamedTuple):
    params: Any
    """NaN where a sample gives no shape that the model admits."""
    counts: Array
    """False for a degenerate sample, which is no evidence that a better shape does not exist."""
    admitted: Array | None = None
    """A model that rejects most samples says which it admits, so that no others are scored."""


def unless_failed(xp: Namespace, status: Value, values: Iterable[Value]) -> list[Value]:
    """NaN in their place where the status allows no answer."""
    return only_if(xp, ~has_no_answer(status), values)


def only_if(xp: Namespace, condition: Value, values: Iterable[Value]) -> list[Value]:
    return [xp.where(condition, value, xp.nan) for value in values]
