"""What a ready curve says about itself."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar

from ..._arrays.aliases import Namespace
from ..._kernels import Column, Value
from ..._kernels.bounded import Limits
from ..._linalg.normalisation import Frame
from .starts import Family, Search

Named = Mapping[str, Value]


class Description(ABC):
    """A formula and its starts. It is a frozen dataclass."""

    data_names: ClassVar[tuple[str, ...]] = ("x", "y")
    positions: ClassVar[Mapping[str, int]] = {}
    """The parameters that are positions, each with the input that it lies along."""
    levels: ClassVar[tuple[str, ...]] = ("offset",)
    """The parameters that follow y if a constant is added to it."""
    search_bits: ClassVar[int | None] = None
    """If the search grows with the rows, it gets a preview of 2 to this power of them."""

    @property
    @abstractmethod
    def names(self) -> tuple[str, ...]:
        """The parameters' names, in order."""

    @property
    @abstractmethod
    def linear(self) -> tuple[str, ...]: ...

    @property
    def positive(self) -> tuple[str, ...]:
        """The parameters that stay above zero, unless their bounds say otherwise."""
        return ()

    @abstractmethod
    def formula(self, xp: Namespace, x: Sequence[Column], values: Sequence[Value]) -> Column: ...

    @abstractmethod
    def starts(self, search: Search) -> list[Family]: ...

    def is_a_guess(
        self, xp: Namespace, found: Named, limits: Mapping[str, Limits], frame: Frame, left: Value
    ) -> Value:
        """Whether a search could fit noise as well, leaving that share of the variance.

        It has `found` the values of the parameters that had no start.
        """
        return xp.lift(False)

    def canonical(self, xp: Namespace, values: Named) -> Named:
        """The changes that bring the same curve into its usual form."""
        return {}

    @property
    def tied(self) -> tuple[str, ...]:
        """The parameters that describe the curve at x = 0. It is fitted about its `origin`."""
        return ()

    def origin(self, frame: Frame) -> Value:
        return frame.origins[0]

    def shifted(self, xp: Namespace, values: Named, by: Value) -> Named:
        """The `tied` parameters of the same curve, as a function of ``x - by``."""
        return {}
