"""What a solver is, and what it gives."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, NamedTuple

from .._arrays.aliases import Namespace
from .._arrays.status import has_no_answer
from .._arrays.trees import Params
from .._engine import Engine
from .._kernels import Data, Value
from .._kernels.bounded import Limits
from .._kernels.rows import Selection
from .implicit.stationary import without_spread
from .uncertainty import Spread


class Fitted(NamedTuple):
    params: Any
    """The model's params. Their last field is the `anchor`, with no elements as yet."""
    rss: Value
    n_used: Value
    status: Value

    def with_spread(self, spread: object) -> "Fitted":
        return self._replace(params=self.params._replace(spread=spread))


class Proposed(NamedTuple):
    """The shape through a sample, or NaN."""

    params: Params
    counts: Value
    """False for a degenerate sample, which is no evidence that a better shape does not exist."""


class Solver(ABC):
    """Minimises a model's weighted sum of squares. It is hashable, and holds no data."""

    needs_start = False
    """Whether it holds its model's numbers, and starts from any params that are `near`."""
    finds_start = False
    """Whether such a solver can also do without those params."""
    is_convex = False
    """Whether its errors are linear in the params, so that Huber's loss has no local minima."""

    @abstractmethod
    def fit(
        self,
        xp: Namespace,
        data: Data,
        selection: Selection,
        near: Any = None,
        roughly: bool = False,
    ) -> Fitted:
        """Fit one problem, in column form.

        `roughly` asks only for a good guess at the params, which need not be proven or have a
        spread. Params that are `near` are a hint.
        """

    @property
    def is_narrow(self) -> bool:
        """Whether it has so few columns that a kernel can hold all its steps."""
        return True

    def for_sample(self, trial: Value) -> tuple["Solver", Value]:
        """The solver for the rows of that trial of RANSAC, and whether the trial may count."""
        return self, True

    def unknown_spread(self, size: int) -> object:
        """The spread of params that have not been fitted, for so many degrees of freedom."""
        return Spread.unknown(size * self.is_narrow)

    def within(self, limits: Limits | None) -> "Solver":
        """The solver that keeps its model's `boundable` attribute within those limits."""
        if limits is None:
            return self
        raise NotImplementedError

    def suits(self, engine: Engine) -> bool:
        """Whether a whole call should be in column form, and not go to `fit_matrices`."""
        return True

    def fit_matrices(self, engine: Engine, data: Data, selection: Selection) -> Fitted:
        """Fit a batch of problems, in matrix form."""
        raise NotImplementedError

    def through(self, xp: Namespace, sample: Data) -> Proposed | None:
        """The fit to a few rows of values, for a model that has no formula of its own for that."""
        return None


def fit_wide(
    engine: Engine, solver: Solver, data: Data, selection: Selection, limits: Limits | None = None
) -> Fitted:
    """Fit in matrix form for a kernel, without a root that is too large to pass."""
    fitted = solver.within(limits).fit_matrices(engine, data, selection)
    if solver.is_narrow or not hasattr(params := fitted.params, "spread"):
        return fitted
    return fitted.with_spread(params.spread._replace(root=params.spread.root[:, :0]))


def as_a_guess(fitted: Fitted) -> Fitted:
    return fitted._replace(params=without_spread(fitted.params))


def unless_failed(xp: Namespace, status: Value, values: Iterable[Value]) -> list[Value]:
    """The values, or NaN where the status allows no answer."""
    return only_if(xp, ~has_no_answer(status), values)


def only_if(xp: Namespace, condition: Value, values: Iterable[Value]) -> list[Value]:
    return [xp.where(condition, value, xp.nan) for value in values]
