"""Total least squares as a fit by singular vectors: ``(x, -1)`` is the last one of ``[a b]``."""

from dataclasses import dataclass
from typing import NamedTuple

from ..._arrays.aliases import Array, Namespace
from ..._arrays.status import Status, first_status, has_no_answer
from ..._arrays.trees import blank_problems
from ..._engine import Engine, Rows
from ..._kernels import Data, Value
from ..._kernels.rows import Selection
from ..normalisation import Frame, common_scale, framed_columns, rss_from
from .power import Extreme, Sizes
from .principal import Principal
from .svd import from_tall, from_wide


class Corrected(NamedTuple):
    x: Array
    rss: Array
    status: Array


@dataclass(frozen=True)
class Total(Principal):
    coarse_eps: float = 0.0

    def from_vector(
        self, engine: Engine, frame: Frame, first_row: Array, found: Extreme, r: object
    ) -> tuple[Corrected, Array]:
        bundles = [found.vector[:, :-1], found.vector[:, -1:]]
        return engine.run_bundled(_from_last_vector, self, frame, bundles, *found[1:])  # type: ignore[no-any-return]

    def from_r(self, engine: Engine, frame: Frame, r: Array) -> Corrected:
        xp, is_wide = engine.xp, r.shape[1] < r.shape[2] - 1
        x, least, solvable, tied = (from_wide if is_wide else from_tall)(engine, r)
        x = xp.astype(x, engine.dtype)
        status = first_status(
            xp,
            (frame.status != Status.OK, frame.status),
            (~(solvable & xp.all(xp.isfinite(x), axis=1)), Status.NO_SOLUTION),
            (tied, Status.NOT_UNIQUE),
        )
        scale = xp.max(frame.extents, axis=1)
        rss = rss_from(xp, frame, xp.astype(least, scale.dtype) * scale)
        return Corrected(*blank_problems(xp, has_no_answer(status), (x, rss)), status)


def solve(engine: Engine, data: Data, selection: Selection) -> Corrected:
    """The least correction, for `a` and a `b` of one column."""
    stages = Total(data[0].shape[2] + 1, False, 0, engine.coarse_eps)
    if not stages.suits(engine):
        return _solve_matrices(engine, stages, data, selection)
    return Corrected(*engine.solve(solve_columns, stages, Rows(data), Rows(selection)))


def _solve_matrices(engine: Engine, stages: Total, data: Data, selection: Selection) -> Corrected:
    return Corrected(*stages.solve(engine, data, selection))


def solve_columns(xp: Namespace, stages: Total, data: Data, selection: Selection) -> Corrected:
    """The kernel for few columns. `b` may be a column, or a list of one."""
    data = data[0], data[1] if isinstance(data[1], list) else [data[1]]
    if not stages.suits_kernel(xp):
        return Corrected(*xp.in_matrix_form(_solve_matrices, stages, data, selection))
    frame, columns = framed_columns(xp, stages, data, selection)
    _, (values, vectors, converged) = stages.decompose(xp, columns)
    sizes = Sizes(values[0], values[-2], values[-1], values[-1])
    result, certified = _from_last_vector(xp, stages, frame, vectors[-1], sizes, converged)
    return Corrected(*xp.redo_unless(certified, result, _solve_matrices, stages, data, selection))


def _from_last_vector(
    xp: Namespace, stages: Total, frame: Frame, vector: list[Value], sizes: Sizes, converged: Value
) -> tuple[Corrected, Value]:
    """The usual case, in which the last singular vector is clear of the others."""
    *rest, last = vector
    margin = float(xp.finfo(last.dtype).eps) ** 0.5 + 2 * stages.width**0.5 * stages.coarse_eps
    clear = xp.abs(last) * (sizes.inside - sizes.outside) > margin * sizes.largest
    failed, factor = frame.status != Status.OK, -1.0 / last
    x = [xp.where(failed, xp.nan, entry * factor) for entry in rest]
    rss = xp.where(failed, xp.nan, rss_from(xp, frame, sizes.misfit * common_scale(xp, frame)))
    return Corrected(x, rss, frame.status), failed | (converged & clear)
