"""What a fit would be without the few rows that outweigh the others.

An outlier that fits by chance often lies where nothing else holds the shape, and then decides it.
"""

import math
from abc import abstractmethod
from typing import Any

from .._arrays.aliases import Namespace
from .._kernels import Column, Data, Value
from .._kernels.marquardt import Linearised, State
from .._kernels.rows import (
    Selection,
    all_of,
    at_least,
    count,
    dot,
    either,
    flat_columns,
    rows_in_use,
    select,
    total,
)
from .._linalg.normalisation import Frame, frame_of
from .implicit.stationary import without_spread
from .marquardt import Descent, Marquardt, Minimum, Start
from .solver import Fitted, as_a_guess
from .uncertainty import Spread

# A row is heavy if its leverage is above so many times the mean, and above this.
_HEAVY, _LEAST_HEAVY = 4.0, 0.2
# Rows far out hide one another. So the first cut is deeper, and rows come back in later ones.
_FIRST_CUT, _TRIMS = 0.5, 6
# In limits. Nearer rows beyond the core may be the arc's own ends.
_FAR = 8.0
# Of the descent on the core. An arc's valley is curved, so the first few often fail.
_STEPS = 16


def _reach(descent: Descent, state: State, minimum: Minimum) -> Column:
    """The leverage that each row would have with a weight of 1."""
    size = len(state.theta)
    roots = [[entry.slopes.get(k, 0.0) for entry in minimum.theta] for k in range(size)]
    pulls = [
        dot(root, [error.slopes.get(k, 0.0) for k in range(size)])
        for error in descent.errors(state.theta, size)
        for root in roots
    ]
    return dot(pulls, pulls)


def heavy_rows(descent: Descent, state: State, minimum: Minimum) -> Column:
    xp, _, frame, _, data, selection = descent
    weights = 1.0 if selection.weights is None else selection.weights
    most = at_least(xp, _HEAVY * len(state.theta) / xp.astype(frame.rows, xp.dtype), _LEAST_HEAVY)
    is_heavy = _reach(descent, state, minimum) * weights > most
    return all_of([is_heavy, rows_in_use(xp, selection, flat_columns(data))])


def without(descent: Descent, state: State, rows: Column) -> State:
    """The state at the same point, as the other rows see it."""
    xp, _, _, _, data, selection = descent
    others = all_of([~rows, rows_in_use(xp, selection, flat_columns(data))])
    rest = descent._replace(selection=Selection(selection.weights, others))
    return state._replace(here=rest.linearised(state.theta))


_Core = tuple[Linearised, Value, Value, Value]
"""Its linear model, the most reach that it allows, the rows left out, and the trims so far."""


class Wary(Marquardt):
    """A solver for shapes of which the rows often cover only a part, such as an arc.

    Its *strays* are the inliers far beyond that part, unless there are more than chance explains.
    """

    @abstractmethod
    def start_at(
        self, xp: Namespace, frame: Frame, data: Data, selection: Selection, params: Any
    ) -> Start:
        """A start at exactly these params."""

    @abstractmethod
    def root_at(
        self, xp: Namespace, params: Any, start: Start, minimum: Minimum
    ) -> tuple[list[Value], Value]:
        """The root of their spread from that start, and whether it may replace their own."""

    @property
    def looks_for_strays(self) -> bool:
        return True

    def for_a_guess(self) -> "Wary":
        """The solver with cheaper errors, if it has any that are nearly right."""
        return self

    def _trimmed(
        self, xp: Namespace, params: Any, data: Data, inliers: Selection, most: Value
    ) -> tuple[Descent, State, Column]:
        frame = frame_of(xp, data, inliers, True)
        start = self.start_at(xp, frame, data, inliers, without_spread(params))
        descent = Descent(xp, self.for_a_guess(), frame, start, data, inliers)
        first = State.at(start.theta, descent.structure, 0.0, False)

        def reach(here: Linearised) -> Column:
            state = first._replace(here=here)
            return select(xp, inliers.where, _reach(descent, state, descent.minimum(state)))

        def trim(old: _Core) -> tuple[_Core, Value]:
            here, limit, beyond, trims = old
            now = count(xp, outside := reach(here) > limit)
            changes = (trims == 0) | (now != beyond)
            core = inliers.where & ~outside
            weight = (
                count(xp, core)
                if inliers.weights is None
                else total(xp, select(xp, core, inliers.weights))
            )
            mean = (len(start.theta) - self.homogeneous) / xp.astype(weight, xp.dtype)
            # At the ends of an even arc, the reach is as many means as the shape needs rows.
            limit = (self.fewest_rows + 1) * xp.where(trims == 0, _FIRST_CUT * mean, mean)
            new = without(descent, first, outside).here, limit, now, trims + 1
            return new, changes & (trims < _TRIMS)

        here, limit, *_ = xp.repeat(trim, (first.here, math.inf, 0, 0), most > 0)
        far = count(xp, (last := reach(here)) > _FAR * limit)
        return descent, first._replace(here=here), (last > limit) & (far <= most)

    def fit_core(
        self, xp: Namespace, params: Any, data: Data, inliers: Selection, most: Value
    ) -> tuple[Fitted, Value]:
        """A guess without at `most` so many strays, and by what share the params' rss is higher.

        That is the rss of the core, and the share is not positive if there are no strays.
        """
        descent, before, strays = self._trimmed(xp, params, data, inliers, most)
        core = descent._replace(selection=inliers._replace(where=inliers.where & ~strays))
        size = descent.frame.rows - count(xp, strays)
        after = core.from_point(before.theta, size < descent.frame.rows, _STEPS)
        found, _, status = self.finish(xp, core.frame, core.start.context, core.minimum(after))
        excess = core.objective(core.errors(before.theta, 0)) / after.here.rss - 1.0
        return as_a_guess(Fitted(found, 0.0, size, status)), excess

    def wary_spread(
        self, xp: Namespace, params: Any, data: Data, inliers: Selection, most: Value
    ) -> Spread:
        """The spread that the inliers give without at `most` so many strays."""
        spread: Spread = params.spread
        descent, state, strays = self._trimmed(xp, params, data, inliers, most)

        def root() -> list[Value]:
            found, is_usable = self.root_at(xp, params, descent.start, descent.minimum(state))
            return list(either(xp, is_usable, found, spread.root))

        return spread._replace(root=xp.when(count(xp, strays) > 0, root, spread.root))
