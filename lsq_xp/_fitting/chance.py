"""Rate shapes without a threshold, by how unlikely their support would be among random rows.

For a ladder of radii, the count of rows within each is set against the share of the data's box
that the radius covers. The merit is the largest Chernoff exponent of such a count.
"""

import math
from typing import Any, NamedTuple

from .._arrays.aliases import Array, Namespace
from .._engine import Candidates, Engine
from .._kernels import Value
from .._kernels.rows import at_least, best_of, select, total
from .._models.model import Model
from .scoring import Evidence, sum_for_candidates
from .search import Best, trials_needed

# In units of the radius that would cover the whole box. Fine steps matter only for weak support.
LADDER = [0.7 ** (k + 1) for k in range(11)] + [0.7**11 * 0.35 ** (k + 1) for k in range(8)]
_FALSE_ALARMS = 0.01
# Wide, rough structure shows early, and would stop the search before anything sharp is seen.
_FEWEST_TRIALS = 128
_EXACT_MERIT = 1e30


class Notes(NamedTuple):
    merit: Any
    closeness: Any
    """How near the nearer half of the rows lies, for when nothing is significant."""
    radius: Any
    excess: Any
    """The rows within the radius beyond those expected."""
    expected: Any
    median: Any


class Chance(NamedTuple):
    """The `Judge`."""

    evidence: Evidence
    """Its weights are votes, which add up to `size`. A repeat of an earlier row has none."""
    size: Array
    rows: Array
    radii: Array
    """The ladder's, and last that of an exact fit."""
    shares: Array
    sample: Array
    """The most votes that a sample can have."""
    kept: tuple[int, int] = (1, 1)

    def rate(
        self, engine: Engine, model: Model, params: Any, best: Best | None
    ) -> tuple[Any, Array]:
        counts = sum_for_candidates(engine, _counts, model, params, self.evidence, self.radii)
        return params, engine.run(
            _notes, Candidates(counts), self._replace(evidence=Evidence((), None, None))
        )

    def is_significant(self, xp: Namespace, best: Best) -> Array:
        tests = xp.astype(best.trials, best.notes.dtype) * len(LADDER)
        return best.notes[:, 0, 0] > xp.log(tests / _FALSE_ALARMS)

    def needed(
        self, engine: Engine, best: Best, size: int, confidence: float, fewest: int = _FEWEST_TRIALS
    ) -> Array:
        xp, excess = engine.xp, best.notes[:, 0, Notes._fields.index("excess")]
        needed = trials_needed(xp, excess + size, self.size, size, confidence)
        return xp.where(self.is_significant(xp, best), at_least(xp, needed, fewest), xp.inf)


def _counts(
    xp: Namespace, model: Model, params: Any, evidence: Evidence, radii: list[Value]
) -> list[Value]:
    size = select(xp, evidence.used, xp.abs(model.residual(xp, params, evidence.data)), xp.nan)
    votes = [total(xp, xp.where(size <= radius, evidence.weights, 0.0)) for radius in radii]
    return [*votes, total(xp, xp.astype(size <= radii[-1], size.dtype))]


def _notes(xp: Namespace, counts: list[Value], judge: Chance) -> list[Value]:
    *counts, exact, exact_rows = counts
    sample, zero = judge.sample, xp.zeros_like(exact)
    free, majority = (
        at_least(xp, judge.size - sample, 1.0),
        xp.minimum(0.5 * (judge.size + sample), judge.size),
    )
    tiny = float(xp.finfo(zero.dtype).smallest_normal)
    merits, choices = [], []
    for count, radius, share in zip(counts, judge.radii, judge.shares, strict=False):
        inside = (count - sample) / free
        outside = at_least(xp, 1.0 - inside, tiny)
        exponent = inside * xp.log(inside / share) + outside * xp.log(outside / (1.0 - share))
        merits.append(xp.where(inside > share, free * exponent, 0.0))
        choices.append([merits[-1], radius + zero, free * (inside - share), free * share + zero])
    # More than half of the rows fitted to rounding need no test, and could pass none if constant.
    is_exact = (exact > majority - 0.25) | ((exact > sample + 0.25) & (2 * exact_rows > judge.rows))
    merits.append(xp.where(is_exact, _EXACT_MERIT * exact, zero))
    choices.append([merits[-1], judge.radii[-1] + zero, exact - sample, zero])
    merit, radius, excess, expected = best_of(xp, merits, choices)

    closeness, median = zero, judge.radii[0] + zero
    for count, its_radius in zip(counts, judge.radii, strict=False):
        closeness = closeness + xp.minimum(count, majority)
        median = xp.where(count >= majority, its_radius, median)
    merit, closeness = (xp.where(counts[0] + exact > 0, each, -1.0) for each in (merit, closeness))
    return list(Notes(merit, closeness, radius, excess, expected, median))


def ball_volume(dimensions: int) -> float:
    return math.exp(dimensions / 2 * math.log(math.pi) - math.lgamma(dimensions / 2 + 1))
