"""One step of the Levenberg-Marquardt method (column form).

Parameters are expected in units in which 1 is a large change, and residuals of at most about 1.
"""

from functools import reduce
from typing import NamedTuple

from . import Column, Namespace, Value
from .givens import fold_in
from .gram_schmidt import modified, r_rows
from .rows import at_least, dot
from .triangular import solve_rows

# A residual is taken to be off by so many roundings of the terms that make it up.
_ROUNDINGS = 4
# A Gauss-Newton step of this part of the parameters is too long to be a final correction.
_LONG_STEP = 0.05


class Linearised(NamedTuple):
    rows: list[list[Value]]
    """The R factor of the Jacobian, with the projected residual as a last column."""
    rss: Value
    rounding: Value
    """The length of the residual's own rounding error."""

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
    return Linearised(rows, found.column_square(xp, size), rounding)


def is_short(step: list[Value], theta: list[Value]) -> Value:
    return dot(step, step) <= _LONG_STEP**2 * (1.0 + dot(theta, theta))


class State(NamedTuple):
    theta: list[Value]
    """The best so far."""
    trial: list[Value]
    rss: Value
    """At `theta`, or inf if that is itself the trial."""
    promised: Value
    """The gain that the linear model expects of the trial, or 0 if that is too small to see."""
    damping: Value
    """In units of the smallest square on R's diagonal, below which it has little effect."""
    active: Value


def advance(xp: Namespace, state: State, here: Linearised) -> State:
    """Judge the trial, which `here` describes, and choose the next.

    After a failure the next trial is `theta` again, so that no factor has to be kept.
    """
    size, resolution = len(state.theta), here.resolution(xp)
    accepted = state.active & (here.rss < state.rss)
    gain, damping = state.rss - here.rss, state.damping
    raised = at_least(xp, xp.where(accepted, 3.0 * damping, 10.0 * damping), 0.25)
    damping = xp.where(gain > 0.75 * state.promised, 0.25 * damping, damping)
    damping = xp.where(gain > 0.4 * state.promised, damping, raised)
    damping = xp.where(state.rss == xp.inf, state.damping, damping)

    projected = [row[-1] for row in here.rows]
    converged = dot(projected, projected) <= resolution
    diagonal = [row[j] for j, row in enumerate(here.rows)]
    eps = float(xp.finfo(here.rss.dtype).eps)
    smallest = reduce(xp.minimum, diagonal) + eps * reduce(xp.maximum, diagonal)
    penalty = smallest * xp.sqrt(xp.where(converged, 0.0, damping))
    rows = here.rows
    for j in range(size):
        rows = fold_in(xp, rows, [penalty] + [0.0] * (size - j))
    step = solve_rows(rows)
    promised = dot(*[[row[-1] for row in rows]] * 2) + penalty * penalty * dot(step, step)

    moved = [value - change for value, change in zip(state.trial, step, strict=True)]
    polish = converged & is_short(step, state.trial)
    theta = [
        xp.where(accepted, xp.where(polish, new, tried), best)
        for new, tried, best in zip(moved, state.trial, state.theta, strict=True)
    ]
    return State(
        theta,
        [xp.where(accepted, new, best) for new, best in zip(moved, theta, strict=True)],
        xp.where(accepted, here.rss, xp.inf),
        xp.where(accepted & (promised > resolution), promised, 0.0),
        damping,
        (accepted & ~converged) | (state.active & ~accepted & (state.promised > 0)),
    )
