"""Look for a quite different shape that the winner's own inliers fit about as well.

Few rows hold a shape so loosely that an outlier which fits by chance can decide between two.
"""

from dataclasses import replace

from ..._arrays.trees import Params
from ..._kernels import Data, Entry, Value
from ..._kernels.rows import Selection, all_of, at_least, count, select, total
from ..._solvers.uncertainty import utmost_noise
from ..least_squares import fit_problem
from ..sampling import Sampler
from .msac import squares, within

# More inliers than so many samples hold leave no room for a rival that a few outliers could hide.
_MOST_SAMPLES = 10
_ROUNDS, _TRIALS, _REFITS = 4, 16, 3
# Shapes are scored in a band of so many times the noise, and of at least this part of a threshold.
_BAND, _NARROWEST = 3.0, 1e-3
# The winner must lead by more than one row can give it.
_LEAD = 1.25


def has_a_rival(sampler: Sampler, params: Params, threshold: Value, wanted: Value) -> Value:
    """Whether some rows are outliers, and a distant shape scores nearly as well."""
    xp, job, model, rows = sampler.xp, sampler.job, sampler.job.model, sampler.population
    if not model.has_rivals:
        return xp.lift(False)
    square = squares(xp, model, params, rows, threshold)
    size = count(xp, inliers := all_of([square <= 1.0, rows.used]))
    misfit = xp.sqrt(total(xp, select(xp, inliers, square)))
    noise = utmost_noise(xp, misfit, job.components * (size - job.size))
    band = at_least(xp, _BAND * noise, _NARROWEST) * threshold

    def score(shape: Params) -> Value:
        gain = 1.0 - squares(xp, model, shape, rows, band)
        counts = gain > 0, model.supports(xp, shape, rows.data, band), rows.used
        return total(xp, select(xp, all_of(counts), gain))

    def is_inlier(row: Data) -> Value:
        return xp.abs(model.residual(xp, params, row)) <= threshold

    def rate(shape: Params, sample: Data) -> tuple[Entry]:
        return (Entry(xp.where(model.are_distant(xp, params, shape), score(shape), 0.0), shape),)

    inner = replace(sampler, key=sampler.key ^ (1 << 30), only=(xp.lift(True), is_inlier))
    bar = score(params) - _LEAD

    def refit(state: tuple[Entry, Value]) -> tuple[tuple[Entry, Value], Value]:
        (_, shape), refits = state
        near = Selection(rows.weights, within(xp, model, shape, rows, band))
        (new,) = rate(fit_problem(xp, job, rows.data, near, shape, True).params, ())
        return (new, refits + 1), is_behind(new) & (refits + 1 < _REFITS)

    def is_behind(entry: Entry) -> Value:
        return (entry.merit > 0) & (entry.merit <= bar)

    def run_round(state: tuple[Value, Value]) -> tuple[tuple[Value, Value], Value]:
        trials = state[1] + _TRIALS
        (best,) = xp.best_of(lambda k: inner.best_shape(trials + k, rate)[:1], _TRIALS)
        is_found = xp.repeat(refit, (best, 0), is_behind(best))[0].merit > xp.maximum(bar, 0.0)
        return (is_found, trials), ~is_found & (trials < _ROUNDS * _TRIALS)

    wanted = wanted & (size < sampler.rows) & (size <= _MOST_SAMPLES * job.size)
    return xp.repeat(run_round, (False, 0), wanted)[0]
