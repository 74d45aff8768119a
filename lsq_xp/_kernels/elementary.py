"""The elementary functions. A new one is one row of `ELEMENTARY`, and then works on every route.

LLVM would call the C library once for each vector lane, so a function that the processor lacks is
spelled out here, to within about one rounding. Such a formula may use the recorder's `fma`, `bits`
and `from_bits`.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from . import Namespace, Value

# It makes the sign of zero zero, and is normal in float32.
_TINY = 2e-38
# The first part has so few bits that its product with any exponent is exact.
_LN2 = (0.693145751953125, 1.4286068203094172e-06)


class Elementary(NamedTuple):
    derivative: Callable[[Namespace, Value, Value], Value]
    """Given the argument and the function's value."""
    llvm: str | Callable[[Namespace, Value], Value]
    """An intrinsic, or a formula."""
    cuda: str


def _polynomial(xp: Namespace, x: Value, coefficients: Sequence[float]) -> Value:
    value: Value = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        value = xp.fma(value, x, coefficient)
    return value


def _exp(xp: Namespace, x: Value) -> Value:
    """``2^k e^r``, with ``|r| <= ln(2) / 2``."""
    info = xp.finfo(x.dtype)
    fraction, bias = info.nmant, info.maxexp - 1
    x = xp.where(x > 1.3 * bias, 1.3 * bias, x)
    x = xp.where(x < -1.3 * bias, -1.3 * bias, x)
    # Adding this rounds to an integer, and leaves that in the low bits.
    magic = xp.full_like(x, 1.5 * 2**fraction)
    shifted = xp.fma(x, 1 / math.log(2), magic)
    for part in _LN2:
        x = xp.fma(shifted - magic, -part, x)
    value = _polynomial(xp, x, [1 / math.factorial(n) for n in range(14 if info.bits > 32 else 8)])
    # Two factors, so that overflow and gradual underflow come out right.
    power = xp.bits(shifted) - xp.bits(magic)
    for each in power >> 1, power - (power >> 1):
        value = value * xp.from_bits((each + bias) << fraction)
    return value


def _log(xp: Namespace, x: Value) -> Value:
    """``k ln(2) + 2 artanh((m - 1) / (m + 1))``, with m between the roots of 1/2 and 2."""
    info = xp.finfo(x.dtype)
    bits = xp.bits(xp.where(x < 1, x * 2.0**info.bits, x))
    power = (bits - xp.bits(xp.full_like(x, 0.5**0.5))) >> info.nmant
    m = xp.from_bits(bits - (power << info.nmant))
    k = xp.astype(xp.astype(power, xp.int32), x.dtype) - xp.where(x < 1, float(info.bits), 0.0)
    s = (m - 1) / (m + 1)
    terms = [2 / (2 * n + 1) for n in range(11 if info.bits > 32 else 5)]
    value = s * _polynomial(xp, s * s, terms)
    for part in reversed(_LN2):
        value = xp.fma(k, part, value)
    value = xp.where(x > 0, value, xp.where(x == 0, -math.inf, math.nan))
    return xp.where(x == math.inf, x, value)


ELEMENTARY = {
    "abs": Elementary(lambda xp, x, y: x / (y + _TINY), "fabs", "fabs"),
    "sqrt": Elementary(lambda xp, x, y: 0.5 / y, "sqrt", "sqrt"),
    "exp": Elementary(lambda xp, x, y: y, _exp, "exp"),
    "log": Elementary(lambda xp, x, y: 1.0 / x, _log, "log"),
}
