"""Small operations on stacks of matrices, safe from overflow and underflow (matrix form)."""

import math

from . import Array, Namespace
from .rows import at_least

_SHORT, _MANY = 32, 1024


def adjoint(xp: Namespace, matrix: Array) -> Array:
    is_complex = xp.isdtype(matrix.dtype, "complex floating")
    return xp.matrix_transpose(xp.conj(matrix) if is_complex else matrix)


def squares(xp: Namespace, x: Array, axis: int) -> Array:
    """The sum of squared magnitudes, for data that is known to be in range."""
    if xp.isdtype(x.dtype, "complex floating"):
        x = xp.abs(x)
    return xp.sum(x * x, axis=axis)


def peaks(xp: Namespace, x: Array, axis: int) -> Array:
    """The largest magnitude: NaN if any is, and zero along an empty axis."""
    size, before = xp.abs(x), (slice(None),) * axis
    # NumPy reduces slowly while the innermost axis is short, but compares whole halves quickly.
    while x.shape[-1] < _SHORT and math.prod(size.shape) > _MANY and size.shape[axis] > 1:
        half, length = (size.shape[axis] + 1) // 2, size.shape[axis]
        ends = slice(half), slice(length - half, length)
        size = xp.maximum(*(size[(*before, end, ...)] for end in ends))
    return xp.max(size, axis=axis) if x.shape[axis] else xp.sum(size, axis=axis)


def or_one(xp: Namespace, divisor: Array) -> Array:
    return xp.where(divisor == 0, 1.0, divisor)


def as_divisor(xp: Namespace, peak: Array) -> Array:
    """Complex division takes the reciprocal, which overflows for a subnormal number."""
    return at_least(xp, peak, float(xp.finfo(peak.dtype).smallest_normal))


def lengths(xp: Namespace, x: Array, axis: int) -> Array:
    """Euclidean lengths. The libraries' own overflow."""
    unit = as_divisor(xp, peaks(xp, x, axis))
    return unit * xp.sqrt(squares(xp, x / xp.expand_dims(unit, axis=axis), axis))


def power_of_two(xp: Namespace, size: Array) -> Array:
    """The power of two at or below each size, which divides exactly. 1 for zero, NaN or inf."""
    info = xp.finfo(size.dtype)
    eps, tiny = float(info.eps), float(info.smallest_normal)
    size = xp.where((size > 0) & xp.isfinite(size), size, 1.0)
    size = xp.where(size < tiny, tiny, size)
    # The standard has no frexp, but the gap to the next number is a power of two. The shift keeps
    # that gap clear of the subnormal numbers, which some devices flush to zero.
    shift = xp.where(size < 1, xp.full_like(size, 1 / eps), 0.5)
    shifted = size * shift
    return (xp.nextafter(shifted, xp.full_like(size, xp.inf)) - shifted) / eps / shift


def positions(xp: Namespace, x: Array, axis: int) -> Array:
    """0, 1, ... as far as an axis is long, on the array's device."""
    return xp.arange(x.shape[axis], device=x.device)


def identity_like(xp: Namespace, matrix: Array) -> Array:
    return xp.eye(matrix.shape[-1], dtype=matrix.dtype, device=matrix.device)
