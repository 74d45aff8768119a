"""Residuals in twice the working precision (matrix form).

A number is a pair (high, low). The error-free sum is Knuth's, and the product Dekker's.
"""

import math

from . import Array, Namespace

Doubled = tuple[Array, Array]


def _exact_sum(x: Array, y: Array) -> Doubled:
    total = x + y
    part = total - x
    return total, (x - (total - part)) + (y - part)


def _halves(xp: Namespace, x: Array) -> Doubled:
    digits = 1 - round(math.log2(float(xp.finfo(x.dtype).eps)))
    spread = x * float(2 ** ((digits + 1) // 2) + 1)
    high = spread - (spread - x)
    return high, x - high


def add(x: Doubled, y: Doubled) -> Doubled:
    high, low = _exact_sum(x[0], y[0])
    return _exact_sum(high, low + (x[1] + y[1]))


def scale(xp: Namespace, factor: Array, x: Doubled) -> Doubled:
    product = factor * x[0]
    (a, b), (c, d) = _halves(xp, factor), _halves(xp, x[0])
    return product, (((a * c - product) + a * d + b * c) + b * d) + factor * x[1]


def total(xp: Namespace, x: Doubled) -> Doubled:
    """The sum over axis 1, which is kept."""
    while (length := x[0].shape[1]) > 1:
        if length % 2:
            zeros = xp.zeros_like(x[0][:, :1, ...])
            x = xp.concat([x[0], zeros], axis=1), xp.concat([x[1], zeros], axis=1)
        half = (length + 1) // 2
        x = add(
            (x[0][:, :half, ...], x[1][:, :half, ...]), (x[0][:, half:, ...], x[1][:, half:, ...])
        )
    return x


def product(xp: Namespace, matrix: Array, x: Doubled) -> Doubled:
    """``matrix @ x`` for real stacks."""
    swapped = xp.matrix_transpose(matrix)
    columns = [
        total(xp, scale(xp, swapped, (x[0][:, :, k : k + 1], x[1][:, :, k : k + 1])))
        for k in range(x[0].shape[2])
    ]
    high, low = (
        xp.matrix_transpose(xp.concat(part, axis=1)) for part in zip(*columns, strict=True)
    )
    return high, low
