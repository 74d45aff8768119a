"""The public calls `qr`, `pivoted_qr` and `solve_triangular`."""

from functools import partial
from typing import Any, Literal, NamedTuple, get_args

from ..._arrays.aliases import Array, ArrayLike
from ..._arrays.checks import check_choice, check_flag
from ..._arrays.display import describe_result
from ..._arrays.inputs import Inputs, accept
from ..._arrays.lazy import with_dask
from ..._arrays.libraries import quietly, take_along
from ..._arrays.shapes import Shape, check_matrix, check_unmasked, flatten, unflatten
from ..._arrays.tracing import traceable
from ..._engine import Engine, Recipe, Rows, on_values, planned
from .. import routes
from ..arguments import Sides, has_sharded_sides
from ..streaming.dask import over_matrices, over_systems
from . import substitution
from .factor import factor
from .gradients import qr_gradients, substitution_gradients
from .gram_schmidt import orthogonalise
from .pivoting import pivot_order, pivoted

Mode = Literal["reduced", "complete", "r"]
Method = Literal["auto", "householder", "cgs", "mgs", "cgs2", "cholqr2"]
# 16 GiB in float64, or one matrix of 46,340 rows.
MAX_COMPLETE_ELEMENTS = 2**31


class QRResult(NamedTuple):
    """What `qr` returns."""

    Q: Array
    R: Array

    def __repr__(self) -> str:
        return describe_result(self)


class PivotedQRResult(NamedTuple):
    """What `pivoted_qr` returns."""

    Q: Array
    R: Array
    perm: Array

    def __repr__(self) -> str:
        return describe_result(self)


class _Planner:
    def axes(self, *arguments: Any, **options: Any) -> list[int]:
        return [2]

    def recipe(self, engine: Engine, a: Array, /, *, mode: Mode = "reduced") -> Recipe | None:
        size, compiler = a.shape[2], engine.compiler
        first, *_ = routes.choose(routes.QR, routes.Job(engine, size, size, options=[mode]))
        if not (size and compiler and first == "gram_schmidt.factor" and mode in ("reduced", "r")):
            return None
        arguments = Rows(a), "auto", mode != "r"
        return Recipe(orthogonalise, arguments, True, size, compiler.max_rows, QRResult._make)


@traceable
@planned(_Planner())
@with_dask(partial(over_matrices, merges=True))
def qr(a: ArrayLike, /, *, mode: Mode = "reduced", method: Method = "auto") -> QRResult:
    """Factor each matrix of a batch as ``Q @ R``, with R's diagonal real and not negative.

    A matrix that holds NaN or inf gets factors of NaN, and does not affect the others.

    Parameters
    ----------
    a : array, shape (..., m, n)
    mode : {"reduced", "complete", "r"}
        With k = min(m, n), ``"reduced"`` gives Q (m, k) and R (k, n), and ``"complete"`` gives
        Q (m, m) and R (m, n). ``"r"`` is ``"reduced"`` with a Q of no columns.
    method : {"auto", "householder", "cgs", "mgs", "cgs2", "cholqr2"}
        ``"auto"`` is the fastest way to a result as good as ``"householder"``'s. Only these two
        take wide matrices or ``mode="complete"``, and promise an orthonormal Q for dependent
        columns. Classical and modified Gram-Schmidt lose orthogonality as the square of the
        condition number and in proportion to it. ``"cgs2"`` and ``"cholqr2"`` keep it, by running
        classical Gram-Schmidt or Cholesky QR twice.

    Returns
    -------
    QRResult
        ``Q`` and ``R``.

    Examples
    --------
    >>> import lsq_xp as lx
    >>> Q, R = lx.qr([[3, 0], [4, 5]])
    >>> R
    array([[5., 4.],
           [0., 3.]])
    """
    check_choice("method", method, get_args(Method))
    with quietly():
        inputs, batch, a = _open(a, mode)
        _, rows, size = a.shape
        if method not in ("auto", "householder") and (rows < size or mode == "complete"):
            found = "mode='complete'" if mode == "complete" else f"a wide {rows} x {size} matrix"
            raise ValueError(f"method={method!r} cannot take {found}; pass method='auto'.")
        return inputs.give_back(
            unflatten(inputs.xp, _with_gradients(inputs, a, mode, method), batch)
        )


@traceable
@with_dask(partial(over_matrices, merges=False))
def pivoted_qr(a: ArrayLike, /, *, mode: Mode = "reduced") -> PivotedQRResult:
    """QR with each next column the one farthest from those before it, so R's diagonal descends.

    A small diagonal entry shows a dependence, but not every dependence shows that way. For a rank
    that can be relied on, use `lstsq`.

    Parameters
    ----------
    a, mode
        As for `qr`.

    Returns
    -------
    PivotedQRResult
        ``Q``, ``R`` and ``perm``, with ``take_along_axis(a, perm[..., None, :], axis=-1)`` equal
        to ``Q @ R``.

    Examples
    --------
    >>> import lsq_xp as lx
    >>> lx.pivoted_qr([[1, 0], [0, 2]]).perm
    array([1, 0])
    """
    with quietly():
        inputs, batch, a = _open(a, mode)
        xp, (_, rows, size) = inputs.xp, a.shape
        if inputs.wants_gradients(a) and 0 not in a.shape:
            perm = on_values(inputs, rows * size, pivot_order, a)
            a = take_along(xp, a, perm[:, None, :], 2)
            result = PivotedQRResult(*_with_gradients(inputs, a, mode, "auto"), perm)
        else:
            result = PivotedQRResult(*on_values(inputs, rows * size, pivoted, a, mode))
        return inputs.give_back(unflatten(xp, result, batch))


@traceable
@with_dask(over_systems("r", None))
def solve_triangular(r: ArrayLike, b: ArrayLike, /, *, lower: bool = False) -> Array:
    """Solve ``r @ x = b`` by substitution, for each triangular matrix of a batch.

    The other triangle is never read. A problem with a zero on its diagonal, with NaN or inf in
    its data, or whose solution overflows gets NaN, and does not affect the others.

    Parameters
    ----------
    r : array, shape (..., n, n)
    b : array, shape (..., n) or (..., n, k)
        Vectors if it has fewer axes than `r`, matrices if it has as many.
    lower : bool
        Whether `r` is lower triangular.

    Returns
    -------
    array, shape (..., n) or (..., n, k)

    Examples
    --------
    >>> import lsq_xp as lx
    >>> lx.solve_triangular([[2, 1], [0, 4]], [4, 8])
    array([1., 2.])
    """
    lower = check_flag("lower", lower)
    with quietly():
        inputs = accept({"r": r, "b": b}, allow_complex=True)
        check_unmasked(inputs, "r", "b")
        check_matrix(inputs.arguments["r"])
        shape = tuple(inputs.arguments["r"].array.shape)
        if shape[-1] != shape[-2]:
            raise ValueError(f"r has shape {shape}; pass square matrices, of shape (..., n, n).")
        share = not has_sharded_sides(inputs, "r")
        sides, size = Sides.of(inputs, name="r", share=share), shape[-1]
        r, b, xp = sides.a, sides.b, inputs.xp
        x = on_values(inputs, size * size, substitution.solve, r, b, lower, sides=b.shape[2])
        if size and inputs.wants_gradients(r, b):
            identity = xp.eye(size, dtype=inputs.dtype, device=inputs.device)[None, ...]
            inverse = on_values(
                inputs, size * size, substitution.solve, r, identity, lower, sides=size
            )
            x = substitution_gradients(inputs, r, b, x, inverse, lower)
        return inputs.give_back(sides.restore(x))


def _open(a: ArrayLike, mode: str) -> tuple[Inputs, Shape, Array]:
    check_choice("mode", mode, get_args(Mode))
    inputs = accept({"a": a}, allow_complex=True)
    check_matrix(inputs.arguments["a"])
    check_unmasked(inputs, "a")
    a = inputs.arguments["a"].array
    batch = tuple(a.shape[:-2])
    a = flatten(inputs.xp, a, batch, 2)
    count, rows, size = a.shape
    if mode == "complete" and rows > size and count * rows**2 > MAX_COMPLETE_ELEMENTS:
        raise ValueError(
            f"mode='complete' would make a Q of shape {(*batch, rows, rows)}, past the limit of "
            f"{MAX_COMPLETE_ELEMENTS:,} elements; pass mode='reduced'."
        )
    return inputs, batch, a


def _with_gradients(inputs: Inputs, a: Array, mode: str, method: str) -> QRResult:
    _, rows, size = a.shape
    if not (inputs.tracer and inputs.wants_gradients(a)) or 0 in a.shape:
        return QRResult(*on_values(inputs, rows * size, factor, a, mode, method))
    q, r = on_values(inputs, rows * size, factor, a, "reduced" if mode == "r" else mode, method)
    if mode == "complete" and rows > size:
        message = "mode='complete' has no gradient for tall matrices; pass mode='reduced'."
        return QRResult(*inputs.tracer.forbid((q, r), (a,), message))
    q, r = qr_gradients(inputs, a, q, r)
    return QRResult(q[..., :0] if mode == "r" else q, r)
