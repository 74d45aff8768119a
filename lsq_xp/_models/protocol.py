"""What `fit` and `ransac` need from a model."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Protocol

from .._arrays.aliases import Array, Namespace
from .._arrays.status import has_no_answer
from .._engine import Engine
from .._kernels import Column, Value
from .._kernels.rows import Selection
from .._linalg.frame import Data


class Fitted(NamedTuple):
    params: Any
    """A named tuple of arrays. Its last field is the `anchor`, with no elements as yet."""
    rss: Array
    n_used: Array
    status: Array


class Input(NamedTuple):
    """One of a model's data arguments."""

    axes: int = 0
    """How many it has after the rows."""
    movable: bool = True
    """Whether adding a constant to it just moves the fit along."""
    is_sigma: bool = False
    """A standard deviation, which may be a scalar. These come last."""


class Model(Protocol):
    """A small, frozen description of a shape. Its data has the shape (problems, rows, ...)."""

    @property
    def inputs(self) -> Mapping[str, Input]: ...

    def sample_size(self, data: Data) -> int:
        """The fewest rows that define the shape. Raises if the data has the wrong width."""

    def fit(self, engine: Engine, data: Data, selection: Selection) -> Fitted:
        """Minimise the weighted sum of squared residuals."""

    def propose(self, engine: Engine, samples: Data) -> tuple[Any, Array]:
        """The params of the shape through each sample, and whether there is one."""

    def residual(self, xp: Namespace, params: Any, data: Data) -> Column:
        """In column form."""


def propose_by_fitting(model: Model, engine: Engine, samples: Data) -> tuple[Any, Array]:
    fitted = model.fit(engine, samples, Selection())
    return fitted.params, ~has_no_answer(fitted.status)


def unless_failed(xp: Namespace, status: Value, values: Iterable[Value]) -> list[Value]:
    """NaN in their place where the status allows no answer."""
    return [xp.where(has_no_answer(status), xp.nan, value) for value in values]
