"""exp and log on LLVM vectors, to within about one rounding.

LLVM would call the C library once for each lane, which takes ten times as long.
"""

import math
from typing import Any, NamedTuple

from llvmlite import ir

from .vectors import on_vectors


class _Format(NamedTuple):
    bits: int
    fraction: int
    bias: int
    exp_terms: int
    log_terms: int


_FORMATS = {"double": _Format(64, 52, 1023, 14, 11), "float": _Format(32, 23, 127, 8, 5)}
# The first part has so few bits that its product with any exponent is exact.
_LN2 = (0.693145751953125, 1.4286068203094172e-06)
_multiply_add = on_vectors("fmuladd")


def _fill(vector: Any, number: float) -> Any:
    return vector([number] * vector.count)


def _polynomial(b: Any, x: Any, coefficients: list[float]) -> Any:
    value = _fill(x.type, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        value = _multiply_add(b, value, x, _fill(x.type, coefficient))
    return value


def exponential(b: Any, x: Any) -> Any:
    """``2^k e^r``, with ``|r| <= ln(2) / 2``."""
    reals, form = x.type, _FORMATS[str(x.type.element)]
    integers = ir.VectorType(ir.IntType(form.bits), reals.count)
    limit = 1.3 * form.bias
    for comparison, bound in (">", _fill(reals, limit)), ("<", _fill(reals, -limit)):
        x = b.select(b.fcmp_ordered(comparison, x, bound), bound, x)
    # Adding this rounds to an integer, and leaves that in the low bits.
    magic = _fill(reals, 1.5 * 2**form.fraction)
    shifted = _multiply_add(b, x, _fill(reals, 1 / math.log(2)), magic)
    k = b.fsub(shifted, magic)
    for part in _LN2:
        x = _multiply_add(b, k, _fill(reals, -part), x)
    value = _polynomial(b, x, [1 / math.factorial(n) for n in range(form.exp_terms)])
    # Two factors, so that overflow and gradual underflow come out right.
    power = b.sub(b.bitcast(shifted, integers), b.bitcast(magic, integers))
    half = b.ashr(power, _fill(integers, 1))
    for each in half, b.sub(power, half):
        bits = b.shl(b.add(each, _fill(integers, form.bias)), _fill(integers, form.fraction))
        value = b.fmul(value, b.bitcast(bits, reals))
    return value


def logarithm(b: Any, x: Any) -> Any:
    """``k ln(2) + 2 artanh((m - 1) / (m + 1))``, with m between the roots of 1/2 and 2."""
    reals, form = x.type, _FORMATS[str(x.type.element)]
    integers = ir.VectorType(ir.IntType(form.bits), reals.count)
    zero, one, fraction = _fill(reals, 0.0), _fill(reals, 1.0), _fill(integers, form.fraction)
    is_small = b.fcmp_ordered("<", x, one)
    bits = b.bitcast(b.select(is_small, b.fmul(x, _fill(reals, 2.0**form.bits)), x), integers)
    power = b.ashr(b.sub(bits, b.bitcast(_fill(reals, 0.5**0.5), integers)), fraction)
    m = b.bitcast(b.sub(bits, b.shl(power, fraction)), reals)
    k = b.fsub(b.sitofp(power, reals), b.select(is_small, _fill(reals, float(form.bits)), zero))
    s = b.fdiv(b.fsub(m, one), b.fadd(m, one))
    series = _polynomial(b, b.fmul(s, s), [2 / (2 * n + 1) for n in range(form.log_terms)])
    value = b.fmul(s, series)
    for part in reversed(_LN2):
        value = _multiply_add(b, k, _fill(reals, part), value)

    infinite = _fill(reals, math.inf)
    special = b.select(b.fcmp_ordered("==", x, zero), b.fneg(infinite), _fill(reals, math.nan))
    value = b.select(b.fcmp_ordered(">", x, zero), value, special)
    return b.select(b.fcmp_ordered("==", x, infinite), infinite, value)
