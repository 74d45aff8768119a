"""The derivatives of `lstsq`, QR and the triangular solve, as surrogates in matrix form.

They run in the widest dtype, which neither autocast nor TF32 reduces.
"""

from typing import Any

from .._arrays.aliases import Array, Namespace
from .._arrays.inputs import Inputs
from .._arrays.libraries import widened
from .._arrays.status import has_no_answer
from .._arrays.trees import arrays_in, map_arrays
from .._engine import Engine, Rows, on_values
from .._kernels import Column, Value
from .._kernels.matrices import adjoint, identity_like, lengths
from .._kernels.rows import Selection, all_of, dot, select, total
from .._kernels.triangular import invert_upper
from .implicit import row_gradients
from .system import Solution, System, rows_used

# A column this close to the earlier ones has no direction of its own to follow.
_DEPENDENT = 64
# Beyond this relative error, a narrow dtype's gradient is worth the slower, wider formula.
_TOLERATED = 1e-4


def lstsq_gradients(inputs: Inputs, system: System, solution: Solution) -> Solution:
    """Each Newton step from the solution makes one more derivative right, and there are two.

    At deficient rank, x also follows the row space as that turns (Golub and Pereyra, 1973).
    """
    xp, tracer, (_, rows, size) = inputs.xp, inputs.tracer, system.a.shape
    assert tracer is not None
    given = system.a, system.b, system.selection.weights, system.ridge
    # The caller may write to these before the backward pass.
    where, rank, status = map_arrays(
        lambda array: xp.astype(array, array.dtype, copy=True),
        (system.selection.where, solution.rank, solution.status),
    )
    rows_given = system.a, system.b, system.selection._replace(where=where)
    held = solution._replace(rank=rank, status=status)

    def surrogate(*arrays: Array) -> tuple[Array, Array]:
        passed = iter(arrays)
        a, b, weights, ridge = (
            None if each is None else widened(xp, inputs.device, next(passed)) for each in given
        )
        answered = ~has_no_answer(status)[:, :, None]
        finite: Array = rows_used(xp, Selection(None, where, True), a, b)
        used = finite[:, :, None] & answered
        w = xp.astype(used, xp.real(a).dtype) if weights is None else weights[:, :, None]
        used = used & xp.isfinite(w)
        a, b, w = (xp.where(used, each, 0.0) for each in (a, b, w))
        ridge = 0.0 if ridge is None else xp.where(answered, ridge[:, None, None], 0.0)
        start, root = (
            widened(xp, inputs.device, xp.where(answered, each, 0.0))
            for each in (xp.matrix_transpose(solution.x), solution.root)
        )

        def solved(vector: Array) -> Array:
            return root @ (adjoint(xp, root) @ vector)

        def slope(x: Array) -> Array:
            return adjoint(xp, a) @ (w * (b - a @ x)) - ridge * x

        # Rounding x to the data's dtype can be all of a heavy row's residual.
        start = start + tracer.detach(solved(slope(start)))
        first = slope(start)
        x = start + solved(first)
        fixed, fixed_w = tracer.detach(a), tracer.detach(w)
        turn = adjoint(xp, a) @ (fixed_w * (fixed @ solved(start)))
        fixed_ridge: Any = 0.0
        if system.ridge is not None:
            # A smaller ridge would divide a residual that is mostly rounding.
            fixed_ridge = tracer.detach(ridge)
            share = fixed_ridge * xp.sum(xp.abs(root) ** 2, axis=(1, 2), keepdims=True)
            felt = share > xp.finfo(root.dtype).eps ** 0.5
            turn = xp.where(felt, first / xp.where(felt, fixed_ridge, 1.0), turn)
        turn = turn - solved(adjoint(xp, fixed) @ (fixed_w * (fixed @ turn)) + fixed_ridge * turn)
        x = x + xp.where((rank < size)[:, :, None], turn, solved(slope(x)))
        residual = b - a @ x
        rss = xp.sum(w * xp.real(xp.conj(residual) * residual), axis=1)
        x = xp.matrix_transpose(xp.where(answered, x, 0.0))
        return xp.astype(x, solution.x.dtype), xp.astype(
            xp.where(answered[:, 0, :], rss, 0.0), solution.rss.dtype
        )

    def pullback(of_x: Array, of_rss: Array) -> tuple[Array, ...] | None:
        is_plain = system.ridge is None and of_x.dtype == of_rss.dtype and 0 < size <= 16
        if not is_plain or xp.any((rank < size) & ~has_no_answer(status)):
            return None
        if held.root is not None and held.root.dtype != of_x.dtype:
            error = on_values(inputs, rows * size, _rounding_of_gradient, rows_given, held)
            if xp.any(error > _TOLERATED):
                return None
        found = on_values(inputs, rows * size, _pull_back, rows_given, held, of_x, of_rss)
        return tuple(arrays_in(found))

    x, rss = tracer.attach(solution[:2], surrogate, tuple(arrays_in(given)), pullback)
    return solution._replace(x=x, rss=rss)


def _usable(xp: Namespace, solution: Any, data: Any, selection: Selection) -> Column:
    columns: list[Column] = [*data[0], *data[1], selection.weights]
    finite = [xp.isfinite(column) for column in columns if column is not None]
    return all_of([~has_no_answer(solution.status[0]), selection.where, *finite])


def _squared_condition(xp: Namespace, solution: Any, data: Any, selection: Selection) -> Value:
    """Of the weighted columns at unit length, in the Frobenius norm of their inverse."""
    row = dot([column * column for column in data[0]], [dot(each, each) for each in solution.root])
    row = row if selection.weights is None else row * selection.weights
    return total(xp, select(xp, _usable(xp, solution, data, selection), row))


def _row_gradients(
    xp: Namespace, solution: Any, seeds: Any, data: Any, selection: Selection
) -> Rows:
    """The reverse derivative of the first Newton step."""
    (x,), ((of_x,), (of_rss,)) = solution.x, seeds
    along = [dot(column, of_x) for column in zip(*solution.root, strict=True)]
    direction: list[Value] = [dot(row, along) for row in solution.root]

    def term(duals: Any) -> Any:
        a, (b,) = duals
        residual = b - dot(a, x)
        return residual * (dot(a, direction) + residual * of_rss)

    return row_gradients(xp, term, data, selection.weights, _usable(xp, solution, data, selection))


def _narrowed(engine: Engine, solution: Solution) -> Solution:
    return solution._replace(root=engine.xp.astype(solution.root, engine.dtype, copy=False))


def _rounding_of_gradient(engine: Engine, rows: Any, solution: Solution) -> Array:
    arguments = _narrowed(engine, solution), Rows(rows[:2]), Rows(rows[2])
    return engine.eps * engine.xp.sum(engine.run_blocks(_squared_condition, *arguments), axis=1)


def _pull_back(engine: Engine, rows: Any, solution: Solution, *seeds: Array) -> Any:
    arguments = _narrowed(engine, solution), seeds, Rows(rows[:2]), Rows(rows[2])
    return engine.run_blocks(_row_gradients, *arguments)


def independent_inverse(engine: Engine, r: Array) -> Array:
    """The inverse of a stack of triangles. Dependent columns, and matrices with NaN, get zeros."""
    xp = engine.xp
    r = xp.astype(xp.where(xp.isfinite(r), r, 0.0), engine.widest_dtype)
    kept = xp.abs(xp.linalg.diagonal(r)) > _DEPENDENT * engine.eps * lengths(xp, r, 1)
    both = kept[:, :, None] & kept[:, None, :]
    inverse = invert_upper(xp, xp.where(both, r, identity_like(xp, r)))
    return xp.astype(xp.where(both & xp.isfinite(inverse), inverse, 0.0), engine.dtype)


def qr_gradients(inputs: Inputs, a: Array, q: Array, r: Array) -> tuple[Array, Array]:
    """Within its span, Q turns by the skew matrix with the lower part of ``Q^H dA R^-1``."""
    xp, tracer, inner = inputs.xp, inputs.tracer, r.shape[1]
    assert tracer is not None
    inverse = on_values(inputs, inner * inner, independent_inverse, r[..., :inner])
    finite = xp.isfinite(r[:, :1, :1])

    def surrogate(a: Array) -> tuple[Array, Array]:
        a, basis, factor, undo = (
            widened(xp, inputs.device, xp.where(finite, each, 0.0)) for each in (a, q, r, inverse)
        )
        change = a - tracer.detach(a)
        moved = change[..., :inner] @ undo
        within = adjoint(xp, basis) @ moved
        lower = xp.tril(within, k=-1)
        phases = xp.triu(xp.tril(within - adjoint(xp, within))) / 2
        turn = lower - adjoint(xp, lower) + phases
        dq = moved + basis @ (turn - within)
        dr = xp.triu(adjoint(xp, basis) @ change - turn @ factor)
        return xp.astype(dq, q.dtype), xp.astype(dr, r.dtype)

    q, r = tracer.attach((q, r), surrogate, (a,))
    return q, r


def substitution_gradients(
    inputs: Inputs, r: Array, b: Array, x: Array, inverse: Array, lower: bool
) -> Array:
    """`x` and `inverse` have their columns as rows."""
    xp, tracer = inputs.xp, inputs.tracer
    assert tracer is not None
    solved = xp.all(xp.isfinite(x), axis=2, keepdims=True)
    regular = xp.all(xp.isfinite(inverse), axis=(1, 2))[:, None, None]

    def surrogate(r: Array, b: Array) -> tuple[Array]:
        triangle = xp.tril(r) if lower else xp.triu(r)
        parts = (
            (regular, xp.matrix_transpose(triangle)),
            (regular, inverse),
            (solved, xp.matrix_transpose(b)),
            (solved, x),
        )
        triangle, undo, b, start = (
            widened(xp, inputs.device, xp.where(*part, 0.0)) for part in parts
        )
        return (xp.astype(xp.where(solved, (b - start @ triangle) @ undo, 0.0), x.dtype),)

    return tracer.attach((x,), surrogate, (r, b))[0]
