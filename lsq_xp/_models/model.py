"""The base class of models: all that `fit` and `ransac` know about a shape."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Generic

from .._arrays.aliases import Namespace, Params_co
from .._kernels import Column, Data, Value
from .._kernels.bounded import Limits
from .._kernels.rows import added, all_of, dot, flat_columns, largest, length, localised
from .._solvers.implicit.stationary import Stationary
from .._solvers.solver import Fitted, Solver
from .degeneracy import Degeneracy
from .protocol import Boundable, Input


class Model(Stationary, Generic[Params_co]):
    """Subclass this to add a model. **The protocol is provisional, and may change.**

    A subclass gives `inputs`, `sample_size`, `through` and `residual`. It then works with `fit`,
    `ransac` and `ransac_many`, on every array library and compiler. Its ``params`` have the
    attribute ``theta``, of shape ``(..., k)``, and the method ``residuals``. If it declares
    ``names`` for the entries of theta, those become attributes too.

    `through` and `residual` describe one problem, with plain arithmetic and the functions of the
    ``xp`` that they are given. They cannot branch on their data, and are read afresh at every call.
    A model holds no data, so make it a frozen dataclass.

    For a type checker, ``Model[P]`` is a model whose results have ``params`` of type ``P``. Without
    that argument, they may be of any type.
    """

    is_static: ClassVar[bool] = False
    """Whether equal models always do the same, which is so for those of this library."""

    usable_share: ClassVar[float] = 1.0
    """About how many of the samples without an outlier give a shape that leads to the best.

    Below 1, `ransac` draws more samples, and then searches again among the inliers.
    """

    needs_distinct_rows: ClassVar[bool] = False
    """Whether it is known that one row, however often repeated, defines no shape."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.is_static = cls.__module__.startswith(f"{__package__}.")

    @property
    @abstractmethod
    def inputs(self) -> Mapping[str, Input]:
        """The data arguments by name: ``Input()`` is ``(..., N)``, ``Input(1)`` ``(..., N, d)``."""

    @abstractmethod
    def sample_size(self, data: Data) -> int:
        """The fewest rows that define the shape, for arrays of shape ``(problems, N, ...)``."""

    def through(self, xp: Namespace, *sample: Any) -> Any:
        """Theta for the shape through a sample, or NaN. Each input comes as a list of rows.

        Where a sample has several shapes, it is a list of as many thetas as there can be.
        """
        return NotImplemented

    @abstractmethod
    def residual(self, xp: Namespace, params: Any, data: Data) -> Column:
        """A row's residual, given the list ``params.theta`` and a number or list for each input.

        It is differentiated too, and so may call only ``xp.where``, ``xp.maximum``, ``xp.minimum``
        and the elementary functions, such as ``xp.sqrt``, ``xp.exp`` and ``xp.sin``.
        """

    def components(self, data: Data) -> int:
        """The number of directions in which a row can miss the shape."""
        return 1

    def extent(self, xp: Namespace, lower: Data, upper: Data, sides: Data) -> Value:
        """How widely the residuals spread, in each direction, of rows that fill a box at random.

        The box has those `sides`, and lies between the quartiles `lower` and `upper` of the data.
        """
        pairs = zip(sides, self.inputs.values(), strict=True)
        *_, last = (x for x, it in pairs if not (it.per_problem or it.is_a_hint))
        if not isinstance(last, list):
            return last
        # No slice of a cube is more than the root of 2 larger than its face.
        return length(xp, last) / (2 * len(last)) ** 0.5

    def solver(self, data: Data) -> Solver | None:
        """The solver that fits it. By default, Levenberg-Marquardt on theta, from a few samples."""
        return None

    def for_data(self, data: Data) -> "Model":
        """The model that does this one's work for arrays of these shapes."""
        return self

    def bound(self) -> "Model":
        """This model as kernels take it: a `Bound`, if it holds numbers."""
        return self

    def errors(self, xp: Namespace, params: Any, data: Data) -> list[Column]:
        return [self.residual(xp, params, data)]

    def rough_errors(self, xp: Namespace, params: Any, data: Data) -> list[Column]:
        """Errors that are nearly right where they are small, by which samples are first scored."""
        return self.errors(xp, params, data)

    def freedom(self, params: Any) -> int:
        return len(params.theta)

    def moved(self, xp: Namespace, params: Any, move: list[Value]) -> Any:
        return params._replace(theta=added(params.theta, move))

    is_constrained = False
    """Whether it has a `constrain` of its own."""

    unconstrained: ClassVar["Model | None"] = None
    """The model to find the start of a `fit` by, if the constraint would hide the best shape."""

    def constrain(self, xp: Namespace, fitted: Fitted) -> Fitted:
        """Apply the model's constraint to the solver's fit."""
        return fitted

    boundable: ClassVar[Boundable | None] = None
    """If it has one, it has `clipped` too, and its solver has `within`."""
    limits: ClassVar[Limits | None] = None
    """Those of a call's bounds, which a `Limited` model has."""

    def clipped(self, xp: Namespace, params: Any, limits: Limits) -> Any:
        """The nearest params within the limits, which say what lies on a bound."""
        raise NotImplementedError

    def may_agree(self, xp: Namespace, sample: Data, threshold: Value) -> Value:
        """Whether a sample's rows could all be inliers of one shape, for a given threshold."""
        return True

    def widest_band(self, xp: Namespace, params: Any) -> Value | None:
        """How far from a shape a rough refit may reach, before clutter would drown its form."""
        return None

    def admits_sample(self, xp: Namespace, params: Any, sample: Data, threshold: Value) -> Value:
        """Whether RANSAC should score this shape through these rows."""
        return True

    is_slow_to_admit: ClassVar[bool] = False
    """Whether `admits` costs so much more than a score that it is first asked only of winners."""

    def supports(self, xp: Namespace, params: Any, data: Data, threshold: Value) -> Column | None:
        """Whether a row speaks for this shape if it fits, or None if all do."""
        return None

    def admits(
        self,
        xp: Namespace,
        params: Any,
        data: Data,
        inliers: Column,
        used: Column | None,
        threshold: Value,
    ) -> Value:
        """Whether RANSAC may accept this shape, with these inliers among the rows in use."""
        return True

    has_rivals: ClassVar[bool] = False
    """Whether RANSAC should look for a distant shape that fits the same rows about as well."""

    def are_distant(self, xp: Namespace, first: Any, second: Any) -> Value:
        """Whether two shapes are different answers to the caller, if it `has_rivals`."""
        raise NotImplementedError

    @property
    def degeneracy(self) -> Degeneracy[Any] | None:
        """What rows have in common that fit the shape but leave it open, if that can be."""
        return None

    def crowds(self, xp: Namespace, data: Data, row: Data, threshold: Value) -> Column:
        """Whether a row says no more than that `row`: it is the same, or a point as close."""
        if len(data) == 1 and isinstance(data[0], list):
            gaps = localised(data[0], row[0], largest(xp, [threshold]))
            return dot(gaps, gaps) <= 1.0
        pairs = zip(flat_columns(data), flat_columns(row), strict=True)
        return all_of(x == y for x, y in pairs)
