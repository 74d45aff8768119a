"""DEGENSAC (after Chum, Werner and Matas, 2005): see past inliers that leave a shape open.

If most of the winner's inliers obey its model's `Degeneracy`, they would fit many other shapes too.
A second search then tries those, through samples of the other rows.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

from ..._arrays.trees import Params
from ..._engine import KernelNamespace
from ..._kernels import Column, Data, Entry, Value
from ..._kernels.gram_schmidt import Stacked
from ..._kernels.rows import Selection, all_of, count, either, highest, select, total, weigh
from ..._models.degeneracy import Degeneracy, relation_among
from ..sampling import Sampler, Subset
from .a_contrario import FALSE_ALARMS, surprisal
from .msac import Scale, score, within
from .search import Budget, trials_needed

_TRIALS_FOR_A_RELATION, _REFITS = 24, 2
_A_ROUND, _MOST_TRIALS = 32, 1024
# The inliers' band is so many mean residuals, unless the threshold is narrower.
_BAND, _NARROWEST = 4.0, 1e-3
# With so few inliers to spare, a search finds some whose residuals are e times too small.
_FEW = 4.0
# In bands. Farther rows do not obey a relation.
_NEAR = 2.0
# A random direction comes within a small sine of a given line with this chance for each unit.
_ARC = 2 / math.pi
_MOST_DISTINCT = 16
_PARTS = (0.3, 0.1, 0.03, 3e-3, 1e-5)


def _draw(sampler: Sampler, trial: Value, size: int, suits: Callable[[Data], Value]) -> list[Data]:
    picks = sampler.picks_among(trial, size, suits)
    return [sampler.xp.row(sampler.voters.data, pick) for pick in picks]


def _dominant_relation(
    sampler: Sampler, degeneracy: Degeneracy[Params], params: Params, band: Value
) -> list[Value]:
    xp, model, (data, _, used) = sampler.xp, sampler.job.model, sampler.population

    def obeys(relation: list[Value]) -> Column:
        return all_of([degeneracy.distance(xp, params, relation, data) <= _NEAR * band, used])

    def attempt(trial: Value) -> tuple[Entry]:
        def is_inlier(row: Data) -> Value:
            return xp.abs(model.residual(xp, params, row)) <= band

        rows = _draw(sampler, trial, degeneracy.rows_to_relate, is_inlier)
        terms = zip(*(degeneracy.terms(xp, params, row) for row in rows), strict=True)
        relation = relation_among(xp, [Stacked(each, of_values=True) for each in terms])
        return (Entry(xp.astype(count(xp, obeys(relation)), band.dtype), relation),)

    def refit(state: tuple[list[Value], Value]) -> tuple[tuple[list[Value], Value], Value]:
        terms = weigh(xp, degeneracy.terms(xp, params, data), obeys(state[0]), None)
        return (relation_among(xp, terms), state[1] + 1), state[1] + 1 < _REFITS

    start: list[Value] = xp.best_of(attempt, _TRIALS_FOR_A_RELATION)[0].choice
    return xp.repeat(refit, (start, 0))[0]


def _distinct_share(xp: KernelNamespace, values: Column, rows: Column) -> Value:
    """How many of the largest values in those rows are no repeats. Matches often come twice."""

    def step(state: tuple[Value, Value]) -> tuple[tuple[Value, Value], Value]:
        last, found = state
        following = highest(xp, select(xp, rows & (values < last), values, -xp.inf))
        is_new = following > -xp.inf
        return either(xp, is_new, (following, found + 1.0), state), is_new & (
            found < _MOST_DISTINCT
        )

    last, found = xp.repeat(step, (xp.inf, 0.0))
    return found / count(xp, rows & (values >= last))


@dataclass
class _Relation:
    """A relation that many inliers of these params obey."""

    sampler: Sampler
    degeneracy: Degeneracy[Params]
    params: Params
    coefficients: list[Value]

    def distance(self, data: Data) -> Column:
        return self.degeneracy.distance(self.sampler.xp, self.params, self.coefficients, data)

    def split(self, band: Value) -> tuple[Column, Column]:
        """The rows that obey it, and the others."""
        data, _, used = self.sampler.population
        is_near = self.distance(data) <= _NEAR * band
        return all_of([is_near, used]), all_of([~is_near, used])

    def support(self, shape: Params, threshold: Value) -> tuple[Value, Value]:
        """How many of the other rows fit that shape, and how many there are."""
        xp, others = self.sampler.xp, self.split(threshold)[1]
        agree = others & within(
            xp, self.sampler.job.model, shape, self.sampler.population, threshold
        )
        return xp.astype(count(xp, agree), xp.dtype), xp.astype(count(xp, others), xp.dtype)

    def best_completion(self, scale: Scale, budget: Budget) -> Params:
        sampler, size, threshold = self.sampler, self.degeneracy.rows_to_complete, scale.threshold
        xp, (data, weights, used) = sampler.xp, sampler.population
        # The relation's own rows fit any completion, and a slight warp would let them choose it.
        # The farther from it a row is, the less likely it is to agree by chance.
        far = self.distance(data) / (_NEAR * threshold)
        votes = 1.0 + xp.log(xp.where((far > 1) & (far < xp.inf), far, 1.0))
        subset = Subset(data, votes if weights is None else votes * weights, used)
        scale = scale._replace(heaviest=xp.lift(1.0)) if weights is None else scale

        def entry(shape: Params) -> Entry:
            return Entry(score(xp, sampler.job.model, shape, subset, scale)[0], shape)

        def attempt(trial: Value) -> tuple[Entry]:
            rows = _draw(sampler, trial, size, lambda row: self.distance(row) > _NEAR * threshold)
            return (entry(self.degeneracy.completed(xp, self.params, self.coefficients, rows)),)

        def run_round(state: tuple[Entry, Value]) -> tuple[tuple[Entry, Value], Value]:
            best, trials = state[0], state[1] + _A_ROUND
            (new,) = xp.best_of(lambda k: attempt(trials + k), _A_ROUND)
            best = either(xp, new.merit > best.merit, new, best)
            support, rows = self.support(best.choice, threshold)
            needed = trials_needed(xp, support, rows, size, budget.log_risk)
            return (best, trials), trials < xp.minimum(xp.minimum(needed, rows**size), _MOST_TRIALS)

        has_a_sample = self.support(self.params, threshold)[1] >= size
        return xp.repeat(run_round, (entry(self.params), 0), has_a_sample)[0].choice  # type: ignore[no-any-return]

    def fixes(self, shape: Params, band: Value, threshold: Value) -> Value:
        """Whether more of the other rows fit that shape than chance explains.

        A row's direction from the relation would be random, so it would come within a small part
        of its distance with about that chance.
        """
        xp, size, data = self.sampler.xp, self.degeneracy.rows_to_complete, self.sampler.voters.data
        others, distance = self.split(band)[1], self.distance(data)
        residual = xp.abs(self.sampler.job.model.residual(xp, shape, data))
        rows, surprises = xp.astype(count(xp, others), band.dtype), []
        share = _distinct_share(xp, distance, others & (residual <= threshold))
        for part in _PARTS:
            reach = xp.minimum(part * distance, band)
            hits = xp.astype(count(xp, others & (residual <= reach)), band.dtype)
            chance = total(xp, select(xp, others & (distance < xp.inf), reach / distance)) / rows
            surprises.append(surprisal(xp, share * hits - size, share * rows - size, _ARC * chance))
        tests = len(_PARTS) * rows**size / math.factorial(size)
        is_surprising = reduce(xp.maximum, surprises) > xp.log(tests / FALSE_ALARMS)
        # Where no row disagrees, a few beyond those that any completion fits are evidence enough.
        agreeing, clearly_off = self.support(shape, threshold)
        is_unanimous = (agreeing == clearly_off) & (share * agreeing > size + 2.5)
        return (rows > size) & (is_surprising | is_unanimous)


def resolve(
    sampler: Sampler,
    params: Params,
    scale: Scale,
    budget: Budget,
    wanted: Value,
    is_estimated: bool,
) -> tuple[Params, Value]:
    """The best shape that is found, and whether the rows leave it open.

    A threshold that `is_estimated` comes from the same residuals, and so is no bound on the noise.
    """
    xp, model, (data, _, used) = sampler.xp, sampler.job.model, sampler.population
    if (degeneracy := model.degeneracy) is None:
        return params, xp.lift(False)
    residual, threshold = xp.abs(model.residual(xp, params, data)), scale.threshold
    inliers = all_of([residual <= threshold, used])
    size = xp.astype(count(xp, inliers), xp.dtype)
    # A shape bends to few rows, whose noise would then pass for a distance from the relation.
    spare = xp.maximum(size - sampler.job.size, 1.0)
    band = _BAND * total(xp, select(xp, inliers, residual)) / xp.sqrt(size * spare)
    band = xp.maximum(band * xp.exp((_FEW / spare) ** 2), _NARROWEST * threshold)
    if is_estimated:
        scale = scale._replace(threshold=(threshold := xp.maximum(threshold, band)))
    band = xp.minimum(band, threshold)
    coefficients = xp.when(
        wanted,
        lambda: _dominant_relation(sampler, degeneracy, params, band),
        [xp.nan] * degeneracy.rows_to_relate,
    )
    relation = _Relation(sampler, degeneracy, params, coefficients)

    def search_again() -> tuple[Params, Value]:
        best, inside = relation.best_completion(scale, budget), relation.split(band)[0]
        is_fixed = relation.fixes(best, band, threshold)
        return either(xp, is_fixed, best, params), xp.when(
            ~is_fixed,
            lambda: degeneracy.is_open(xp, params, data, Selection(None, inside), 0.1 * band),
            False,
        )

    dominates = 2 * count(xp, relation.split(threshold)[0]) > count(xp, inliers)
    return xp.when(wanted & dominates, search_again, (params, False))
