"""Search for the S-estimate, which is the fit with the least robust scale.

Each round scores some samples at the least scale so far, and reweights the best a few times. That
follows fast-S (Salibian-Barrera and Yohai, 2006).
"""

import math

from ..._arrays.status import Status, has_no_answer
from ..._arrays.trees import Params
from ..._engine import KernelNamespace, repays_width
from ..._kernels import Data, Entry, Value
from ..._kernels.rows import Selection, either
from ..sampling import Job, Sampler, is_shape
from ..voters import Voters
from .irls import Estimate, Stage, objective, rescaled, settle

VOTER_BITS = 11
_ROUNDS, _ROUGH_STEPS = 8, 24
_FEWEST_TRIALS, _MOST_TRIALS, _RISK = 128, 2048, 1e-3


@repays_width
def search(
    xp: KernelNamespace, job: Job, stage: Stage, voters: Voters, plain: Estimate
) -> Estimate:
    """The best of the candidates, of which the first is the `plain` fit.

    If the stage holds its scale, that is the plain fit's, and the least objective wins.
    """
    sampler = Sampler(xp, job, voters, xp.lift(0))
    rows = voters.data, Selection(*sampler.population[1:])
    # So many that one has no outlier, if half the rows are outliers.
    trials = min(max(-math.log(_RISK) * 2.0 ** min(job.size, 32), _FEWEST_TRIALS), _MOST_TRIALS)
    each = math.ceil(trials / _ROUNDS)

    def cost(params: Params, scale: Value) -> Value:
        found = objective(xp, job, stage.loss, params, scale, *rows)
        return xp.where(is_shape(xp, params), found, xp.nan)

    def winner(turn: Value, scale: Value) -> Params:
        # Before there is a scale, any will do under which a residual that overflows is no NaN.
        scale = xp.where(scale < xp.inf, scale, 1.0)

        def rate(params: Params, sample: Data) -> tuple[Entry]:
            return (Entry(-cost(params, scale), params),)

        def attempt(k: Value) -> tuple[Entry, ...]:
            return sampler.best_shape((turn - 1) * each + k, rate)[:1]

        found: Params = xp.best_of(attempt, each)[0].choice
        return found

    def play(state: tuple[Estimate, Value, Value]) -> tuple[tuple[Estimate, Value, Value], Value]:
        best, least, turn = state
        params = xp.when(turn > 0, lambda: winner(turn, best.scale), plain.params)
        status = xp.where(is_shape(xp, params), Status.OK, Status.NO_SOLUTION)
        found = settle(xp, job, stage, Estimate(params, best.scale, status), *rows, _ROUGH_STEPS)
        found, _ = rescaled(xp, job, stage, found._replace(status=status), *rows)
        score = cost(found.params, found.scale) if stage.scale is None else found.scale
        is_better = (status == Status.OK) & (score < least)
        best, least = either(xp, is_better, (found, score), (best, least))
        return (best, least, turn + 1), turn < _ROUNDS

    is_sound = ~has_no_answer(plain.status) | (plain.status >= Status.DEGENERATE)
    return xp.repeat(play, (plain, xp.inf, 0), is_sound)[0]
