"""Undo the bend that outliers give a shape, where they fit by chance beyond the end of its arc.

Such *strays* raise the score, so the search seeks them out. The other inliers are the *core*.
"""

from ..._arrays.aliases import Namespace
from ..._arrays.status import has_no_answer
from ..._arrays.trees import Params
from ..._engine import KernelNamespace
from ..._kernels import Column, Value
from ..._kernels.rows import Selection, all_of, count, either
from ..._solvers.leverage import Wary
from ..sampling import Job, Subset, solver_of
from .msac import squares

# Chance may put as many rows in the band as lie around it within so many thresholds, and a few.
_AROUND, _FEW = 4.0, 3
# In standard errors of the core's own fit. Far rows that move it less may as well be true.
_BENT = 3.0
_REFITS = 2


def wary_solver(job: Job) -> Wary | None:
    solver = solver_of(job)
    return solver if isinstance(solver, Wary) and solver.looks_for_strays else None


def most_strays(xp: Namespace, square: Column, used: Column | None) -> Value:
    """How many inliers chance could explain, given the squared residuals in thresholds."""
    outliers = all_of([~(square <= 1.0), used])
    around = count(xp, outliers & (square < _AROUND**2))
    return xp.where(count(xp, outliers) > 0, around + _FEW, 0)


def unbent(
    xp: KernelNamespace, job: Job, params: Params, rows: Subset, threshold: Value, wanted: Value
) -> Params:
    """The shape of the core, if the strays have clearly moved it (a test of Hausman's kind)."""
    if not (solver := wary_solver(job)):
        return params

    def step(state: tuple[Params, Value]) -> tuple[tuple[Params, Value], Value]:
        old, refits = state
        square = squares(xp, job.model, old, rows, threshold)
        inliers = Selection(rows.weights, all_of([square <= 1.0, rows.used]))
        most = most_strays(xp, square, rows.used)
        core, excess = solver.fit_core(xp, old, rows.data, inliers, most)
        core = job.model.constrain(xp, core)
        spare = job.components * (core.n_used - solver.fewest_rows)
        is_bent = (excess * spare > _BENT**2) & ~has_no_answer(core.status)
        return (either(xp, is_bent, core.params, old), refits + 1), is_bent & (refits + 1 < _REFITS)

    return xp.repeat(step, (params, 0), wanted)[0]
