"""One step of the Levenberg-Marquardt method (column form).

Parameters are expected in units in which 1 is a large change, and residuals of at most about 1.
"""

import math
from functools import reduce
from typing import NamedTuple

from . import Column, Namespace, Value
from .givens import fold_in
from .gram_schmidt import modified, r_rows
from .rows import at_least, dot, either
from .triangular import solve_rows

# A residual is taken to be off by so many roundings of the terms that make it up.
_ROUNDINGS = 4
# A Gauss-Newton step of this part of the parameters is too long to be a final correction.
_LONG_STEP = 0.05
# The first step is off by this part of the residual, if a saddle is possible.
_NUDGE = 0.03


class Linearised(NamedTuple):
    upper: list[list[Value]]
    """The R factor of the Jacobian from its diagonal on, with the projected residual last."""
    rss: Value
    rounding: Value
    """The length of the residual's own rounding error."""

    @property
    def rows(self) -> list[list[Value]]:
        return [[0.0] * j + row for j, row in enumerate(self.upper)]

    @property
    def gain(self) -> Value:
        """What a full Gauss-Newton step should take from the rss."""
        return dot(*[[row[-1] for row in self.upper]] * 2)

    def resolution(self, xp: Namespace) -> Value:
        """The smallest change in the rss that means anything."""
        eps = float(xp.finfo(self.rss.dtype).eps)
        return self.rounding * (self.rounding + 2 * xp.sqrt(self.rss)) + 8 * eps * self.rss


def linearise(
    xp: Namespace, columns: list[Column], theta: list[Value], homogeneous: bool
) -> Linearised:
    """From the columns of the Jacobian and, last, the residual."""
    size = len(theta)
    found = modified(xp, columns, size)
    rows = r_rows(xp, found, size)
    lengths = [xp.sqrt(found.column_square(xp, k)) for k in range(size)]
    if homogeneous:
        # Scaling the parameters changes nothing, so steps are kept at right angles to them.
        longest = reduce(xp.maximum, lengths)
        rows = fold_in(xp, rows, [*(longest * each for each in theta), 0.0])
    eps = float(xp.finfo(lengths[0].dtype).eps)
    rounding = _ROUNDINGS * eps * dot(map(xp.abs, theta), lengths)
    upper = [row[j:] for j, row in enumerate(rows)]
    return Linearised(upper, found.column_square(xp, size), rounding)


def is_short(step: list[Value], theta: list[Value]) -> Value:
    return dot(step, step) <= _LONG_STEP**2 * (1.0 + dot(theta, theta))


class State(NamedTuple):
    theta: list[Value]
    """The best so far."""
    here: Linearised
    """At `theta`. Its rss is inf if that is itself the trial."""
    trial: list[Value]
    promised: Value
    """The gain that the linear model expects of the trial, or 0 if that is too small to see."""
    damping: Value
    """In units of the smallest square on R's diagonal, below which it has little effect."""
    active: Value

    @classmethod
    def at(cls, theta: list[Value], active: Value) -> "State":
        upper = [[math.nan] * (len(theta) + 1 - j) for j in range(len(theta))]
        return cls(theta, Linearised(upper, math.inf, math.nan), theta, 0.0, 0.0, active)


def _nudged(xp: Namespace, here: Linearised, wanted: Value) -> Linearised:
    """Descent from a start in general position does not end on a saddle (Lee and others, 2016).

    Symmetric data gives a start that is not. Its true curvature can differ from the linear model's
    only if the residual is large beside the Jacobian. The rss is raised to let the nudge pass.
    """
    diagonal, size = [row[0] for row in here.upper], _NUDGE * xp.sqrt(here.rss)
    smallest, largest = reduce(xp.minimum, diagonal), reduce(xp.maximum, diagonal)
    may_curve = 4 * xp.sqrt(here.rss) * largest > smallest * smallest
    size = xp.where(wanted & may_curve & (size * size > 16 * here.resolution(xp)), size, 0.0)
    way = [math.sin(1 + 2.4 * j) for j in range(len(diagonal))]
    upper = [
        [*row[:-1], row[-1] + size * (each / math.hypot(*way))]
        for row, each in zip(here.upper, way, strict=True)
    ]
    return here._replace(upper=upper, rss=here.rss + 2 * size * size)


def advance(xp: Namespace, state: State, tried: Linearised) -> State:
    """Judge the trial, which `tried` describes, and choose the next."""
    size, is_first = len(state.theta), state.here.rss == xp.inf
    accepted = tried.rss < state.here.rss
    gain, damping = state.here.rss - tried.rss, state.damping
    raised = at_least(xp, xp.where(accepted, 3.0 * damping, 10.0 * damping), 0.25)
    damping = xp.where(gain > 0.75 * state.promised, 0.25 * damping, damping)
    damping = xp.where(gain > 0.4 * state.promised, damping, raised)
    damping = xp.where(is_first, state.damping, damping)
    theta, here = either(xp, accepted, (state.trial, _nudged(xp, tried, is_first)), state[:2])

    resolution = here.resolution(xp)
    converged = here.gain <= resolution
    diagonal = [row[0] for row in here.upper]
    eps = float(xp.finfo(here.rss.dtype).eps)
    smallest = reduce(xp.minimum, diagonal) + eps * reduce(xp.maximum, diagonal)
    penalty = smallest * xp.sqrt(damping)

    def damped() -> tuple[list[Value], Value]:
        rows = here.rows
        for j in range(size):
            rows = fold_in(xp, rows, [penalty] + [0.0] * (size - j))
        step = solve_rows(rows)
        return step, dot(*[[row[-1] for row in rows]] * 2) + penalty * penalty * dot(step, step)

    step, promised = xp.when(~converged & (damping > 0), damped, (solve_rows(here.rows), here.gain))
    moved = [value - change for value, change in zip(theta, step, strict=True)]
    polish = converged & is_short(step, theta)
    return State(
        either(xp, polish, moved, theta),
        here._replace(rss=xp.where(polish, at_least(xp, here.rss - here.gain, 0.0), here.rss)),
        moved,
        xp.where(promised > resolution, promised, 0.0),
        damping,
        (accepted & ~converged) | (~accepted & (state.promised > 0)),
    )
