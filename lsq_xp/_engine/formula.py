"""Trace a caller's function into a formula that says all that it does, but for its numbers.

Kernels are kept by their formulas, so none can go stale, and a new number needs no new kernel.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .._arrays.aliases import Namespace
from .._kernels.dual import as_constant, each_leaf, leaves_of
from .graph import Node, reachable
from .operations import OPERATIONS
from .recorder import Recorder, value_of


class _Tracer(Recorder):
    def __init__(self, dtype: str, numbers: list[float]) -> None:
        super().__init__(dtype)
        self.contract, self.numbers = False, numbers

    def lift(self, value: Any, dtype: str | None = None) -> Node:
        if isinstance(value, Node | bool) or dtype == "bool":
            return super().lift(value, dtype)
        self.numbers.append(float(value))
        return self.new("number", (), self.dtype, None, len(self.numbers) - 1)


class Formula(NamedTuple):
    """Each step is an operation, the kind of its last input, its input steps and a detail."""

    steps: tuple[tuple[str, str, tuple[int, ...], Any], ...]
    places: tuple[int, ...]
    """The steps that are its results."""

    def __call__(self, xp: Namespace, numbers: Sequence[Any], arguments: Any) -> list[Any]:
        """The leaves of the result."""
        leaves = leaves_of(arguments)
        known: list[Any] = []
        for operation, kind, inputs, detail in self.steps:
            if operation == "argument":
                known.append(leaves[detail])
            elif operation in ("number", "constant"):
                known.append(as_constant(xp, numbers[detail] if operation == "number" else detail))
            else:
                function = OPERATIONS[kind][operation].eager
                function = getattr(xp, function) if isinstance(function, str) else function
                known.append(function(*(known[k] for k in inputs)))
        return [known[k] for k in self.places]


def trace(
    function: Callable[[Namespace, Any], Any], arguments: Any, dtype: str, numbers: list[float]
) -> tuple[Formula, Any]:
    """The formula of ``function(xp, arguments)``, and its result. Its numbers join `numbers`."""
    xp = _Tracer(dtype, numbers)
    symbols = each_leaf(lambda _: xp.new("argument", (), dtype, None, xp.count), arguments)
    result = function(xp, symbols)
    leaves = list(map(xp.lift, leaves_of(result)))
    nodes = reachable(leaves, lambda _: False)
    place = {node.id: k for k, node in enumerate(nodes)}
    steps = (
        (
            node.operation,
            node.inputs[-1].dtype[0] if node.inputs else "",
            tuple(place[each.id] for each in node.inputs),
            value_of(node) if node.operation == "constant" else node.detail,
        )
        for node in nodes
    )
    return Formula(tuple(steps), tuple(place[leaf.id] for leaf in leaves)), result
