"""The fast solve of wide problems whose rows are independent, so that they are met exactly."""

from .._arrays.status import Status
from .._engine import Engine
from .._kernels.certificate import in_range
from .._kernels.matrices import adjoint, peaks, squares
from .gram import gram_slack
from .system import Attempt, Solution, System, slab_size
from .triangles import cholesky_of_scaled

# Well above the careful solve's cutoff.
_ROUNDINGS = 128


def is_plain(system: System) -> bool:
    extras = *system.selection[:2], system.ridge, system.offsets, system.rule.rtol
    return all(each is None for each in extras) and not (system.refine or system.root_dtype)


def solve_wide(engine: Engine, system: System) -> Attempt:
    return engine.in_batches(slab_size(engine, system), _solve_batch, system)


def _solve_batch(engine: Engine, system: System) -> Attempt:
    """``x = a^H (a a^H)^-1 b``, refined and certified as in `gram`."""
    xp, (_, rows, size) = engine.xp, system.a.shape
    a, b = (xp.astype(each, engine.widest_dtype, copy=False) for each in system[:2])
    gram = a @ adjoint(xp, a)
    _, inverse, lengths, sound = cholesky_of_scaled(engine, gram)
    # The rank is decided on scaled columns, where the rows keep this much of their independence.
    kept = xp.min(lengths, axis=1) / xp.sqrt(size * squares(xp, lengths, 1))
    slack = gram_slack(xp, gram, lengths)[:, 0] + _ROUNDINGS * engine.eps / kept
    sound = sound & (slack * slack * xp.sum(squares(xp, inverse, 2), axis=1) < 1)

    root = inverse / lengths[:, :, None]
    x = adjoint(xp, a) @ (root @ (adjoint(xp, root) @ b))
    x = x + adjoint(xp, a) @ (root @ (adjoint(xp, root) @ (b - a @ x)))
    x, peak = xp.astype(xp.matrix_transpose(x), engine.dtype), peaks(xp, b, 1)
    usable = (in_range(xp, peak * peak) | (peak == 0)) & xp.all(xp.isfinite(x), axis=2)
    rank, status = (xp.full_like(usable, n, dtype=xp.int32) for n in (rows, Status.RANK_DEFICIENT))
    rss = xp.zeros_like(usable, dtype=engine.real_dtype)
    return Solution(x, rss, rank, status), sound[:, None] & usable
