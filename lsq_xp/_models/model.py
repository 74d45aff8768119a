"""The base class of models: all that `fit` and `ransac` know about a shape."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

from .._arrays.aliases import Array, Namespace
from .._arrays.status import Status
from .._engine import Engine
from .._kernels import Column, Value
from .._kernels.rows import Selection, added, length
from .._linalg.frame import Data, Stages, run_stages
from .._linalg.implicit import Stationary
from . import custom
from .protocol import Fitted, Input, Proposed


class Model(Stationary):
    """Subclass this to add a model. **The protocol is provisional, and may change.**

    A subclass gives `inputs`, `sample_size`, `through` and `residual`. It then works with `fit`,
    `ransac` and `ransac_many`, on every array library and compiler. Its ``params`` have the
    attribute ``theta``, of shape ``(..., k)``, and the method ``residuals``.

    `through` and `residual` describe one problem, with plain arithmetic and the functions of the
    ``xp`` that they are given. They cannot branch on their data. A model holds no data and must
    not change, so make it a frozen dataclass.
    """

    @property
    def passes(self) -> int:
        """About how many times over a fit reads the data, which decides when it is compiled."""
        return 1

    @property
    @abstractmethod
    def inputs(self) -> Mapping[str, Input]:
        """By name: ``Input()`` for data ``(..., N)``, and ``Input(1)`` for ``(..., N, d)``."""

    @abstractmethod
    def sample_size(self, data: Data) -> int:
        """The fewest rows that define the shape, for arrays of shape ``(problems, N, ...)``."""

    def through(self, xp: Namespace, *sample: list[Any]) -> list[Value]:
        """Theta for the shape through a sample, or NaN. Each input comes as a list of rows."""
        raise NotImplementedError(f"{type(self).__name__} must define through(xp, *sample).")

    @abstractmethod
    def residual(self, xp: Namespace, params: Any, data: Data) -> Column:
        """Of a row, given ``params.theta`` as a list. `data` has a number or a list for each input.

        It is differentiated too, and so may call only ``xp.sqrt``, ``xp.exp``, ``xp.log`` and
        ``xp.abs``.
        """

    def fit(self, engine: Engine, data: Data, selection: Selection) -> Fitted:
        """Minimise the weighted sum of squared residuals, from the best of a few samples."""
        return custom.fit(self, engine, data, selection)

    def fit_roughly(self, engine: Engine, data: Data, selection: Selection) -> Fitted:
        """A cheaper fit for RANSAC's intermediate steps. It need not give an rss."""
        return self.fit(engine, data, selection)

    def propose(self, engine: Engine, samples: Data) -> Proposed:
        """The shape through each sample."""
        proposed: Proposed = engine.run(custom.through, self, samples)
        return proposed

    def freedom(self, params: Any) -> int:
        return len(params.theta)

    def moved(self, xp: Namespace, params: Any, move: list[Any]) -> Any:
        return params._replace(theta=added(params.theta, move))

    def errors(self, xp: Namespace, params: Any, data: Data) -> list[Any]:
        return [self.residual(xp, params, data)]

    def admits(self, engine: Engine, params: Any, data: Data, selection: Selection) -> Array | None:
        """Whether RANSAC may accept a refit to these rows, or None if it always may."""
        return None

    def components(self, data: Data) -> int:
        """The number of directions in which a row can miss the shape."""
        return 1

    def extent(self, xp: Namespace, lower: Data, upper: Data, sides: Data) -> Value:
        """How widely the residuals spread, in each direction, of rows that fill a box at random.

        The box has those `sides`, and lies between the quartiles `lower` and `upper` of the data.
        """
        if not isinstance(sides[-1], list):
            return sides[-1]
        # No slice of a cube is more than the root of 2 larger than its face.
        return length(xp, sides[-1]) / (2 * len(sides[-1])) ** 0.5


def propose_by_fitting(model: Model, engine: Engine, samples: Data) -> Proposed:
    fitted = model.fit(engine, samples, Selection())
    return Proposed(fitted.params, fitted.status == Status.OK)


def fit_in_columns(
    engine: Engine,
    stages: Stages,
    data: Data,
    selection: Selection,
    fallback: Callable[..., Fitted],
    solve: Callable[..., Any],
) -> Fitted:
    """Problems that the kernel does not certify go to the `fallback`, along with its `solve`."""
    ((params, rss, status), certified), rows = run_stages(engine, stages, data, selection)
    fitted = Fitted(params, rss, rows, status)
    return engine.redo_unless(certified, fitted, fallback, stages, data, selection, solve)
