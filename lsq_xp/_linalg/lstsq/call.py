"""The public call `lstsq`."""

from typing import Any, Literal, NamedTuple, Self

from ..._arrays.aliases import Array, ArrayLike
from ..._arrays.checks import check_flag, check_fraction
from ..._arrays.display import describe_result
from ..._arrays.inputs import Inputs, accept
from ..._arrays.lazy import with_dask
from ..._arrays.libraries import dtype_name, quietly, real_dtype, widened
from ..._arrays.results import of_a_matrix
from ..._arrays.shapes import check_unmasked, omits, with_a_row
from ..._arrays.status import Status, check_status
from ..._arrays.tables import DataFrame, data_frame
from ..._arrays.tracing import traceable
from ..._engine import Engine, Recipe, Rows, on_values, planned
from ..._kernels import Number
from ..._kernels.bounded import Limits
from ..._kernels.certificate import RankRule
from .. import routes
from ..arguments import BOUNDS, Sides, SystemPlanner, has_sharded_sides, read_bounds, selection_of
from ..streaming.dask import over_systems
from ..streaming.factors import lstsq_of_factors
from . import bounded, bvls, mgs
from .gradients import bounded_gradients, lstsq_gradients
from .system import Solution, System


class LstsqResult(NamedTuple):
    """What `lstsq` returns. With a matrix `b`, each field has its k sides as the last axis."""

    x: Array
    """The solution, ``(..., n)``."""
    rss: Array
    """The weighted sum of squared residuals, without the ridge's term."""
    rank: Array
    """The rank of the rows in use, or 0 where there is no answer."""
    status: Array
    """A `Status` for each problem."""

    @property
    @traceable
    def ok(self) -> Array:
        """Whether each problem's status is ``OK``."""
        return self.status == Status.OK

    def check(self) -> Self:
        """Return this result, or raise `FitError` if any problem is not ``OK``."""
        check_status(self.status)
        return self

    def to_pandas(self) -> DataFrame:
        """A data frame with a row for each problem, named columns, and statuses by name."""
        return data_frame(self)

    def __repr__(self) -> str:
        return describe_result(self)


def _ridge(*arrays: Array, ridge: float, **options: object) -> tuple[float]:
    return (float(ridge),)


def _for_a_matrix(fields: tuple[Array, ...]) -> LstsqResult:
    return of_a_matrix(LstsqResult._make(fields))


class _Planner(SystemPlanner):
    takes_sides = True

    def recipe(
        self, engine: Engine, a: Array, b: Array, /, *, bounds: object = None, **options: Any
    ) -> Recipe | None:
        has_ridge, is_matrix = "ridge" in options, b.ndim == 3
        if not isinstance(options.pop("ridge", 0), int | float):
            return None
        size, arguments = a.shape[2], (Rows(a), Rows(b), Rows(selection_of(**options)))
        job = routes.Job(engine, size, size, b.shape[2] if is_matrix else 1)
        if not (engine.compiler and routes.choose(routes.LSTSQ, job)[0] == "mgs.solve"):
            return None
        rest = size, engine.compiler.max_rows, _for_a_matrix if is_matrix else LstsqResult._make
        if not (given := read_bounds(bounds)):
            ridge, numbers = (Number(0.0), _ridge) if has_ridge else (None, None)
            return Recipe(
                mgs.solve_as_given, (*arguments, ridge), True, *rest, last_numbers=numbers
            )
        if has_ridge or is_matrix:
            return None
        limits = Limits(*(Number(float(given[side])) if side in given else None for side in BOUNDS))
        return Recipe(bvls.solve_vector, (*arguments, limits), False, *rest)


@traceable
@planned(_Planner(), varying={"ridge"})
@with_dask(over_systems("a", lstsq_of_factors), and_groups=True)
def lstsq(
    a: ArrayLike,
    b: ArrayLike,
    /,
    *,
    weights: ArrayLike | None = None,
    where: ArrayLike | None = None,
    nan_policy: Literal["propagate", "omit"] = "propagate",
    ridge: ArrayLike = 0.0,
    bounds: tuple[ArrayLike | None, ArrayLike | None] | None = None,
    rtol: float | None = None,
    scale_columns: bool = True,
    refine: bool = False,
    groups: ArrayLike | None = None,
    n_groups: int | None = None,
) -> LstsqResult:
    """Minimise ``sum(weights * abs(a @ x - b)**2)`` for each problem of a batch.

    Where the columns are dependent or outnumber the rows, x is the shortest minimiser and the
    status is ``RANK_DEFICIENT``. Bad data gives NaN and a status, for that problem alone.

    Parameters
    ----------
    a : array, shape (..., m, n)
    b : array, shape (..., m) or (..., m, k)
        Vectors if it has fewer axes than `a`, matrices if it has as many.
    weights : scalar or array, shape (..., m), optional
        They multiply squared residuals, so pass ``1 / sigma**2``.
    where : bool array, shape (..., m), optional
        True for the rows to use. Other rows, and those of weight 0, may hold anything.
    nan_policy : {"propagate", "omit"}
        ``"omit"`` drops each problem's own rows that hold NaN or inf.
    ridge : scalar or array, shape (...)
        Adds ``ridge * sum(abs(x)**2)`` to what is minimised.
    bounds : (low, high), optional
        Each is None, a scalar, or broadcasts with ``(..., n)``. x is then the exact minimum within
        them, so ``(0, None)`` is non-negative least squares. ``rank`` is still that of `a`.
    rtol : float, optional
        Singular values up to `rtol` times the largest count as zero, after column scaling. The
        default cutoff lies just above rounding, and does not depend on the number of rows. By
        default a column of rounding residue counts as zero too, unless its coefficient would
        exceed five standard errors. It has entries of both signs, none above 1e-9, beside a column
        that reaches 0.01.
    scale_columns : bool
        Decide the rank with all columns at unit length, so that their units do not matter. Pass
        False if a tiny column means noise.
    refine : bool
        Refine x with residuals in twice the working precision. This is many times slower.
    groups : int array, shape (m,), optional
        For a long table, with no batch axes: the rows with one number are one problem, and a
        negative number drops its row. The result has a batch axis of `n_groups`.
    n_groups : int, optional
        By default the largest of `groups` plus one. Pass it if `groups` is traced.

    Returns
    -------
    LstsqResult
        ``x``, ``rss``, ``rank`` and ``status``.

    Examples
    --------
    >>> import lsq_xp as lx
    >>> a = [[[1, 0], [1, 1], [1, 2]], [[1, 2], [1, 2], [1, 2]]]
    >>> s = lx.lstsq(a, [[1, 3, 5], [1, 2, 6]])
    >>> s.x
    array([[1. , 2. ],
           [0.6, 1.2]])
    >>> s.rank
    array([2, 1], dtype=int32)
    """
    omit = omits(nan_policy)
    rtol = None if rtol is None else check_fraction("rtol", rtol)
    scale_columns, refine = check_flag("scale_columns", scale_columns), check_flag("refine", refine)
    no_ridge = isinstance(ridge, int | float) and ridge == 0
    extras = {"weights": weights, "where": where, "ridge": None if no_ridge else ridge}
    extras |= read_bounds(bounds)
    if refine and bounds is not None:
        raise ValueError("refine=True does not take bounds; leave one of them out.")
    with quietly():
        inputs = accept({"a": a, "b": b}, extras, allow_complex=True)
        check_unmasked(inputs, "ridge")
        # Each side's derivative needs a factor of its own, as its gaps may differ.
        differentiated = inputs.wants_gradients(*(each.array for each in inputs.arguments.values()))
        share = not (differentiated or has_sharded_sides(inputs))
        sides = Sides.of(inputs, omit=omit, share=share)
        xp, (_, rows, size) = inputs.xp, sides.a.shape
        real = real_dtype(xp, inputs.dtype)
        rule = RankRule(
            None if rtol is None else xp.full((1,), rtol, dtype=real, device=inputs.device),
            scale_columns,
            finds_residue=rtol is None,
        )
        (a, b), selection = with_a_row(xp, (sides.a, sides.b), sides.selection)
        system = System(a, b, selection, rule, sides.ridge, None, refine, limits=sides.limits)
        if differentiated and system.limits is None:
            solution = _with_gradients(inputs, system)
        else:
            elements = rows * (size + 1)
            solution = on_values(inputs, elements, bounded.solve, system, sides=b.shape[2])
            if differentiated:
                solution = bounded_gradients(inputs, system, solution, _with_gradients)
        return inputs.give_back(sides.restore(LstsqResult(*solution[:4])))


def _with_gradients(inputs: Inputs, system: System) -> Solution:
    a, (_, rows, size) = system.a, system.a.shape
    widest = dtype_name(widened(inputs.xp, inputs.device, a[:0, ...]).dtype)
    system = system._replace(root_dtype=widest if size else "")
    solution: Solution = on_values(inputs, rows * (size + 1), bounded.solve, system)
    return lstsq_gradients(
        inputs, system, solution if size else solution._replace(root=a[:, :0, :])
    )
