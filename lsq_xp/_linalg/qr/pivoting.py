"""QR with column pivoting: each next column is the one farthest from those before it.

That is the rule of Businger and Golub (1965). Cholesky's method finds the same order faster.
"""

from typing import cast

from ..._arrays.aliases import Array, Namespace
from ..._engine import Engine, Rows
from ..._kernels import Column, Value
from ..._kernels.matrices import identity_like, positions
from ..._kernels.pivoting import Pivoted, exact_order, pivoted_cholesky
from ..._kernels.rows import total
from .. import routes
from . import cholesky_qr
from .cholesky import or_identity
from .factor import factor
from .substitution import inverse_of

WithOrder = tuple[Array, Array, Array]
"""Q, R and the order of the columns."""
# Wider matrices would have a Gram matrix far larger than themselves.
_WIDEST_GRAM = 8


def pivoted(engine: Engine, a: Array, mode: str) -> WithOrder:
    """Take a stack of matrices along the route of pivoted QR."""
    names = routes.choose(
        routes.PIVOTED_QR,
        routes.Job(engine, a.shape[1], a.shape[2], 1, [cast(routes.Option, mode)]),
    )
    # Each pivot is a few small steps, which only long batches hide.
    elements = a.shape[1] * a.shape[2] // (8 if _is_compiled(engine, a) else 2)
    methods = [METHODS[name] for name in names]
    found: WithOrder = engine.in_batches(elements, routes.in_turn, methods, a, mode)
    return found


def _is_compiled(engine: Engine, a: Array) -> bool:
    return routes.Job(engine, *a.shape[1:]).is_compiled


def _products(xp: Namespace, columns: list[Column]) -> list[list[Value]]:
    wide = [xp.astype(column, xp.float64) for column in columns]
    upper = [[total(xp, x * y) for y in wide[j:]] for j, x in enumerate(wide)]
    return [[upper[k][j - k] for k in range(j)] + row for j, row in enumerate(upper)]


def _by_gram(engine: Engine, a: Array) -> Pivoted:
    if _is_compiled(engine, a):
        gram = engine.xp.sum(engine.run_blocks(_products, Rows(a)), axis=1)
    else:
        gram = cholesky_qr.wide_gram(engine, a)
    return pivoted_cholesky(engine.xp, gram, min(a.shape[1:]))


def _picked(xp: Namespace, columns: list[Column], order: list[Value]) -> Rows:
    picked = [columns[0]] * len(order)
    for j, column in enumerate(columns[1:], 1):
        picked = [xp.where(k == j, column, old) for k, old in zip(order, picked, strict=True)]
    return Rows(picked)


def by_cholesky_qr(engine: Engine, a: Array, mode: str) -> tuple[WithOrder, Array]:
    """The Cholesky factor that gave the order serves for the first round of CholeskyQR2."""
    xp, (order, rows, lengths, sound) = engine.xp, _by_gram(engine, a)
    is_taken = positions(xp, a, 2)[:, None] == order[:, None, :]
    # Products with this matrix are exact, and faster than indexing.
    turn = or_identity(xp, sound, xp.astype(is_taken, rows.dtype))
    r = xp.triu(rows @ turn)
    if engine.is_complex:
        r = xp.where(identity_like(xp, r) != 0, xp.astype(xp.real(r), r.dtype), r)
    # The last column had no rival, so its pivot may be anything.
    sound = sound & (xp.real(r[:, -1, -1]) > 0)
    r = or_identity(xp, sound, r)
    first = cholesky_qr.triangle_of(
        engine, r @ turn.mT, turn @ inverse_of(engine, r), lengths, sound
    )
    (q, r), certified = cholesky_qr.in_rounds(engine, a, mode, cholesky_qr.BY_PRODUCTS, first)
    return (q, xp.astype(xp.astype(r, turn.dtype) @ turn + 0.0, r.dtype), order), certified


def in_order(engine: Engine, a: Array, mode: str) -> WithOrder:
    """Find the order, and factor the columns in it."""
    xp, order = engine.xp, pivot_order(engine, a)
    if 0 not in a.shape and _is_compiled(engine, a):
        a = engine.run_blocks(_picked, Rows(a), xp.astype(order, xp.int32))
    elif 0 not in a.shape:
        count, rows, size = a.shape
        # Whole columns are far faster to take than their entries one by one.
        index = xp.reshape(positions(xp, a, 0)[:, None] * size + order, (-1,))
        a = xp.reshape(xp.take(xp.reshape(a.mT, (-1, rows)), index, axis=0), (count, size, rows)).mT
    return *factor(engine, a, mode), order


METHODS = routes.by_name(by_cholesky_qr, in_order)


def pivot_order(engine: Engine, a: Array) -> Array:
    """The order alone."""
    xp, (count, rows, size), numbers = engine.xp, a.shape, positions(engine.xp, a, 2)
    if 0 in a.shape:
        return xp.zeros((count, 1), dtype=numbers.dtype, device=engine.device) + numbers
    if size > _WIDEST_GRAM * rows:
        order = _exact_order(engine, a)
    else:
        order, _, _, sound = _by_gram(engine, a)
        order = engine.redo_unless(sound, order, _exact_order, a)
    if rows >= size:
        return order
    taken = xp.astype(xp.any(order[:, :, None] == numbers, axis=1), xp.int32)
    return xp.concat([order, xp.argsort(taken, axis=1, stable=True)[:, : size - rows]], axis=1)


def _exact_order(engine: Engine, a: Array) -> Array:
    # The R factor has the same column lengths and angles as the matrix, and no more rows.
    return exact_order(engine.xp, factor(engine, a, "r")[1])
