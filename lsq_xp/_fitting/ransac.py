"""The public call that fits a model to the rows that agree with it."""

from typing import Any, Literal, NamedTuple, Self

from .._arrays.aliases import Array, ArrayLike, Namespace
from .._arrays.checks import check_fraction, check_integer
from .._arrays.libraries import quietly
from .._arrays.shapes import contiguous
from .._arrays.status import Status, check_status, first_status, has_no_answer
from .._arrays.trees import blank_problems, map_arrays
from .._engine import Rows
from .._kernels.rows import Selection, flat_columns, rows_in_use
from .._kernels.summary import has_bad_weights
from .._linalg.frame import Data, measure
from .._models.protocol import Model
from .call import FitCall
from .refit import refit
from .sampling import make_pool
from .scoring import Evidence, Scale
from .search import Problem, is_confident, search

# Even the shortest search costs about this many plain fits.
_PASSES = 8


class RansacResult(NamedTuple):
    """What `ransac` returns."""

    params: Any
    """The shape, refitted to its inliers."""
    inliers: Array
    """``(..., N)``: the rows in use with ``abs(params.residuals(*data)) <= threshold``."""
    threshold: Array
    rss: Array
    """The weighted sum of the inliers' squared residuals."""
    n_inliers: Array
    trials: Array
    """The number of samples that were drawn for this problem."""
    status: Array
    """A `Status` for each problem."""

    @property
    def ok(self) -> Array:
        """Whether each problem's status is ``OK``."""
        return self.status == Status.OK

    def check(self) -> Self:
        """Return this result, or raise `FitError` if any problem is not ``OK``."""
        check_status(self.status)
        return self


def ransac(
    model: Model,
    /,
    *data: ArrayLike,
    weights: ArrayLike | None = None,
    where: ArrayLike | None = None,
    nan_policy: Literal["propagate", "omit"] = "propagate",
    threshold: ArrayLike | None = None,
    confidence: float = 0.999,
    max_trials: int = 10_000,
    seed: int = 0,
) -> RansacResult:
    """Fit a model despite outliers, for each problem of a batch.

    Shapes through random minimal samples are scored by their truncated squared residuals. The
    best is refitted to its inliers until those stop changing.

    Parameters
    ----------
    model, *data, weights, where, nan_policy
        As for `fit`. Weights count in the score and in the refit, but not in the sampling.
    threshold : scalar or array, shape (...)
        The largest residual of an inlier: about three standard deviations of the noise. It must
        be given.
    confidence : float
        A problem stops once a sample of inliers alone has come up with this probability.
    max_trials : int
        A problem that needs more samples gets the best so far, and ``LOW_CONFIDENCE``.
    seed : int
        The same seed draws the same samples in every array library.

    Returns
    -------
    RansacResult
        ``params``, ``inliers``, ``threshold``, ``rss``, ``n_inliers``, ``trials`` and ``status``.

    Examples
    --------
    >>> import lsq_xp as lx
    >>> found = lx.ransac(lx.Polynomial(1), [0, 1, 2, 3, 4], [1, 3, 50, 7, 9], threshold=0.5)
    >>> found.params.coef, found.inliers
    (array([1., 2.]), array([ True,  True, False,  True,  True]))
    """
    if threshold is None:
        raise ValueError(
            "threshold is None; pass the largest residual of an inlier, in the data's units. "
            "Three standard deviations of the noise is a good choice."
        )
    confidence = check_fraction("confidence", confidence)
    max_trials = check_integer("max_trials", max_trials, 1, 2**31 - 1)
    seed = check_integer("seed", seed, 0)
    extras = {"weights": weights, "where": where, "threshold": threshold}
    with quietly():
        call = FitCall.open(model, data, extras, nan_policy, passes=_PASSES)
        result: RansacResult = call.close(_find(call, model, confidence, max_trials, seed))
        return result


def _rows_in_use(xp: Namespace, data: Data, selection: Selection) -> Rows:
    return Rows(rows_in_use(xp, selection, flat_columns(data)))


def _find(
    call: FitCall, model: Model, confidence: float, max_trials: int, seed: int
) -> RansacResult:
    engine, xp = call.engine, call.engine.xp
    # Samples are gathered from flattened rows, again in every round.
    data, selection = map_arrays(lambda x: contiguous(xp, x), (call.data, call.selection))
    size, threshold = model.sample_size(data), call.threshold
    assert threshold is not None
    sigmas = sum(each.is_sigma for each in model.inputs.values())
    frame = measure(engine, data, selection, fewest_rows=size, sigmas=sigmas)
    invalid = xp.broadcast_to(has_bad_weights(xp, threshold, threshold), (engine.problems,))
    sound = ~invalid & (frame.status == Status.OK)
    used = selection.where
    if selection.omit or selection.weights is not None:
        used = engine.run_blocks(_rows_in_use, Rows(data), Rows(selection))

    evidence, scale = Evidence(data, selection.weights, used), Scale(threshold, frame.heaviest)
    pool = make_pool(engine, used, data[0].shape[1])
    best = search(
        engine, model, Problem(evidence, scale, pool), sound, confidence, max_trials, seed
    )
    found = best.gain >= 0
    params, verdict, status, unsettled = refit(
        engine, model, best.params, evidence, scale, sound & found
    )

    support = xp.maximum(best.n_inliers, verdict.n_inliers)
    status = first_status(
        xp,
        (invalid, Status.INVALID_WEIGHTS),
        (~sound, frame.status),
        (~found, Status.DEGENERATE),
        (status != Status.OK, status),
        (unsettled, Status.NOT_CONVERGED),
        (~is_confident(xp, best, support, pool, size, confidence), Status.LOW_CONFIDENCE),
    )
    failed = has_no_answer(status)
    params, rss = blank_problems(xp, failed, (params, verdict.rss))
    return RansacResult(
        params,
        (verdict.inliers & ~failed[:, None])[:, : call.rows],
        threshold + xp.zeros_like(rss),
        rss,
        xp.where(failed, 0, verdict.n_inliers),
        xp.where(sound, best.trials, 0),
        status,
    )
