"""The ways to a QR factorisation. Each takes a stack, and returns Q and R."""

from collections.abc import Callable
from typing import Any

from .._arrays.aliases import Array, Namespace
from .._arrays.libraries import r_only
from .._engine import Engine, Rows
from .._kernels import Column, Value
from .._kernels.certificate import in_range
from .._kernels.gram_schmidt import classical, modified, q_columns, r_rows
from .._kernels.matrices import adjoint, identity_like, peaks, power_of_two, squares
from .._kernels.rows import all_of
from .._kernels.triangular import back_substitute, solve_lower
from .gram import cholesky_of_scaled
from .reduction import as_they_are, condense_columns
from .system import block_rows

Factors = tuple[Array, Array]
# Orthogonalising twice fails only for a column within a few roundings of the earlier ones.
_ROUNDINGS = 256
# A second factor this close to the identity proves that the first Q was well conditioned.
_NEAR_IDENTITY = 0.05
_LARGE = 2.0**-20


def automatic(engine: Engine, a: Array, mode: str) -> Factors:
    _, rows, size = a.shape
    needs_more_columns = rows < size or (mode == "complete" and rows > size)
    worthwhile = engine.beats_lapack or not engine.on_host
    if needs_more_columns or not (engine.suits_columns(size + 1) and worthwhile):
        return householder(engine, a, mode)
    if not engine.is_tall(rows):
        q, r, certified = _gram_schmidt(engine, a, "auto", mode)
    elif mode == "r":
        condensed = condense_columns(engine, as_they_are, (Rows(a),), size - 1)
        q, r, certified = _gram_schmidt(engine, condensed, "auto", mode)
        q = _no_columns(engine, a)
    else:
        q, r, certified = _twice(engine, a, _r_by_blocks, _divide_rows)
    return engine.redo_unless(certified, (q, r), householder, a, mode)


def householder(engine: Engine, a: Array, mode: str) -> Factors:
    """The library's own, which loops over the matrices."""
    xp, (_, rows, size) = engine.xp, a.shape
    a, finite, peak = _without_non_finite(xp, a)
    # LAPACK's reflections overflow just below the top of the range.
    units = xp.where(
        xp.max(peak, axis=1) > _LARGE * float(xp.finfo(peak.dtype).max),
        1 / _LARGE,
        xp.ones_like(peak[:, 0]),
    )
    a = a / units[:, None, None] if xp.any(units > 1) else a
    if rows > block_rows(size):
        # Sums over so many rows would drift in float32.
        a = xp.astype(a, engine.widest_dtype, copy=False)
    q, r = (_no_columns(engine, a), r_only(xp, a)) if mode == "r" else xp.linalg.qr(a, mode=mode)
    q, r = (xp.astype(factor, engine.dtype, copy=False) for factor in (q, r))
    diagonal = xp.real(xp.linalg.diagonal(r))
    signs = xp.where(diagonal < 0, -1.0, xp.ones_like(diagonal))
    if (extra := r.shape[1] - signs.shape[1]) > 0:
        ones = xp.ones((signs.shape[0], extra), dtype=signs.dtype, device=engine.device)
        signs = xp.concat([signs, ones], axis=1)
    signs = xp.where(finite[:, None], signs, xp.nan)
    # Adding zero turns the -0.0 below the diagonal back into 0.0.
    return q if mode == "r" else q * signs[:, None, :], r * (signs * units[:, None])[
        :, :, None
    ] + 0.0


def gram_schmidt(engine: Engine, a: Array, mode: str, method: str) -> Factors:
    q, r, certified = _gram_schmidt(engine, a, method, mode)
    return engine.redo_unless(certified, (q, r), _rescaled_gram_schmidt, a, mode, method)


def cholesky_twice(engine: Engine, a: Array, mode: str) -> Factors:
    q, r, certified = _twice(engine, a, _r_by_cholesky, _divide_matrix)
    factors = (_no_columns(engine, a) if mode == "r" else q), r
    return engine.redo_unless(certified, factors, householder, a, mode)


def _no_columns(engine: Engine, a: Array) -> Array:
    return engine.xp.empty((*a.shape[:2], 0), dtype=engine.dtype, device=engine.device)


def _without_non_finite(xp: Namespace, a: Array) -> tuple[Array, Array, Array]:
    """LAPACK may raise or hang on them. Also which matrices were finite, and their column peaks."""
    peak = peaks(xp, a, 1)
    finite = xp.all(xp.isfinite(peak), axis=1)
    return a if xp.all(finite) else xp.where(finite[:, None, None], a, 0.0), finite, peak


def _orthogonalise(xp: Namespace, columns: list[Column], method: str, with_q: bool) -> Any:
    if method == "mgs":
        found = modified(xp, columns)
    else:
        found = classical(xp, columns, passes=1 if method == "cgs" else 2)
    sizes = [found.column_square(xp, k) for k in range(len(columns))]
    checks = [in_range(xp, size) for size in sizes]
    if method == "auto":
        least = (_ROUNDINGS * float(xp.finfo(sizes[0].dtype).eps)) ** 2
        checks += [left > least * size for left, size in zip(found.squares, sizes, strict=True)]
    return Rows(q_columns(xp, found) if with_q else []), r_rows(xp, found), all_of(checks)


def _gram_schmidt(engine: Engine, a: Array, method: str, mode: str) -> tuple[Array, Array, Array]:
    q, r, certified = engine.run(_orthogonalise, Rows(a), method, mode != "r")
    return q, engine.xp.astype(r, engine.dtype, copy=False), certified


def _rescaled_gram_schmidt(engine: Engine, a: Array, mode: str, method: str) -> Factors:
    xp = engine.xp
    a, finite, peak = _without_non_finite(xp, a)
    units = power_of_two(xp, peak)[:, None, :]
    q, r, _ = _gram_schmidt(engine, a / units, method, mode)
    spoilt = xp.where(finite[:, None, None], xp.ones_like(units[:, :, :1]), xp.nan)
    return q * spoilt, r * units * spoilt


def _twice(
    engine: Engine,
    a: Array,
    find_r: Callable[[Engine, Array], Array],
    divide: Callable[[Engine, Array, Array], Array],
) -> tuple[Array, Array, Array]:
    """Substitution gives ``a = q r`` whatever r is, and a second round makes q orthonormal."""
    xp = engine.xp
    first = find_r(engine, a)
    q = divide(engine, a, first)
    second = find_r(engine, q)
    distance = xp.sum(squares(xp, second - identity_like(xp, second), 2), axis=1)
    r = xp.astype(second, engine.widest_dtype) @ xp.astype(first, engine.widest_dtype)
    return divide(engine, q, second), xp.astype(r, engine.dtype), distance < _NEAR_IDENTITY**2


def _r_by_blocks(engine: Engine, a: Array) -> Array:
    condensed = condense_columns(engine, as_they_are, (Rows(a),), a.shape[2] - 1)
    return _gram_schmidt(engine, condensed, "auto", "r")[1]


def _substitute_rows(xp: Namespace, columns: list[Column], r: list[list[Value]]) -> Rows:
    """``x r = columns`` is an upper triangular system once everything is in reverse order."""
    flipped = [row[::-1] for row in r[::-1]]
    diagonal = [row[k] for k, row in enumerate(flipped)]
    return Rows(back_substitute(flipped, columns[::-1], diagonal)[::-1])


def _divide_rows(engine: Engine, a: Array, r: Array) -> Array:
    return engine.run_blocks(_substitute_rows, Rows(a), r)


def _r_by_cholesky(engine: Engine, a: Array) -> Array:
    xp = engine.xp
    a = xp.astype(a, engine.widest_dtype, copy=False)
    r, lengths, sound = cholesky_of_scaled(xp, adjoint(xp, a) @ a)
    # Where there is no factor, any that is regular and fails the certificate will do.
    return r * xp.where(sound[:, None], lengths, 2.0)[:, None, :]


def _divide_matrix(engine: Engine, a: Array, r: Array) -> Array:
    xp = engine.xp
    a = _without_non_finite(xp, xp.astype(a, r.dtype, copy=False))[0]
    q = solve_lower(xp, xp.matrix_transpose(r), xp.matrix_transpose(a))
    return xp.astype(xp.matrix_transpose(q), engine.dtype)
