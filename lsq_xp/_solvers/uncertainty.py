"""Covariances. A fit stores only their root, in the basis of a move, and a few numbers."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._arrays.aliases import Array, Namespace
from .._arrays.libraries import namespace_of
from .._kernels import Value
from .._kernels.dual import Dual
from .._kernels.givens import fold_in
from .._kernels.matrices import positions
from .._kernels.rows import at_least, largest


class Spread(NamedTuple):
    root: Any
    """U, with ``U U^T`` the covariance for absolute weights. A triangle is packed row by row."""
    summary: Any
    """The residuals' standard deviation, the degrees of freedom, R squared, and any other `noise`.

    Small fits spend much of their time on writing their results, so there is no more than that.
    """

    @classmethod
    def of(
        cls, xp: Namespace, root: list[Any], misfit: Value, dof: Value, variation: Value
    ) -> "Spread":
        """From the lengths of the weighted residual, and of that of a constant fit."""
        dof = xp.where(misfit == misfit, xp.astype(dof, misfit.dtype), xp.nan)
        std = xp.where(dof > 0, misfit / xp.sqrt(dof), xp.nan)
        share = misfit / xp.where(variation > 0, variation, xp.nan)
        return cls(root, [std, dof, 1.0 - share * share] + [1.0] * (cls is AbsoluteSpread))

    @classmethod
    def unknown(cls, size: int) -> "Spread":
        summary = [math.nan] * (3 + (cls is AbsoluteSpread))
        return cls([math.nan] * (size * (size + 1) // 2), summary)

    @property
    def noise(self) -> Value:
        """What the root is multiplied by: as a rule, the residuals' standard deviation."""
        if isinstance(self.summary, list):
            return self.summary[3 * (len(self.summary) > 3)]
        return self.summary[..., 3 * (self.summary.shape[-1] > 3)]

    def with_noise(self, noise: Value) -> "Spread":
        if isinstance(self.summary, list):
            return self._replace(summary=[*self.summary[:3], noise])
        parts = [self.summary[..., :3], noise[..., None]]
        return self._replace(summary=namespace_of(noise).concat(parts, axis=-1))

    def absolute(self, ones: Array) -> "Spread":
        """For weights that are the true reciprocals of the variances."""
        return AbsoluteSpread(*self.with_noise(ones))

    @property
    def size(self) -> int:
        """The length of a move, where the fields are arrays."""
        last: int = self.root.shape[-1]
        return last if self.root.ndim > self.summary.ndim else math.isqrt(2 * last)

    def rows(self) -> list[Array]:
        """The root's rows ``(..., k)``. They transform as the parameters do."""
        if self.root.ndim > self.summary.ndim:
            return [self.root[..., j, :] for j in range(self.size)]
        return triangle_rows(namespace_of(self.root), self.root)

    def attached(self, *_: object) -> "Spread":
        """It has no derivative."""
        return self


class AbsoluteSpread(Spread):
    """That of a fit whose noise is known, and not estimated."""

    __slots__ = ()


def utmost_noise(xp: Namespace, misfit: Value, dof: Value) -> Value:
    """The residuals' standard deviation, raised because a few may all be small by chance.

    The factor is about the ratio of Student's quantile to the normal one, at 99.5%.
    """
    dof = at_least(xp, xp.astype(dof, misfit.dtype), 1.0)
    return misfit / xp.sqrt(dof) * xp.exp(2.5 / dof)


def has_errors(params: object) -> bool:
    """Whether they have error bars."""
    return isinstance(getattr(params, "spread", None), Spread)


def packed(root: Sequence[Sequence[Value]]) -> list[Value]:
    return [entry for j, row in enumerate(root) for entry in row[j:]]


def unpacked(entries: Sequence[Value]) -> list[list[Value]]:
    size, rest = math.isqrt(2 * len(entries)), iter(entries)
    return [[0.0] * j + [next(rest) for _ in range(j, size)] for j in range(size)]


def triangle_rows(xp: Namespace, entries: Array) -> list[Array]:
    """`unpacked`, in matrix form."""
    size = math.isqrt(2 * entries.shape[-1])
    zeros, rows, start = xp.zeros_like(entries[..., :size]), [], 0
    for j in range(size):
        row = entries[..., start : start + size - j]
        # An empty slice of JAX's forgets its devices.
        rows.append(xp.concat([zeros[..., :j], row], axis=-1) if j else row)
        start += size - j
    return rows


def packed_triangles(xp: Namespace, matrices: Array) -> Array:
    """`packed`, in matrix form."""
    count, size, _ = matrices.shape
    numbers = positions(xp, matrices, 1)
    upper = xp.nonzero(xp.reshape(numbers[:, None] <= numbers, (-1,)))[0]
    return xp.take(xp.reshape(matrices, (count, size * size)), upper, axis=1)


def packed_root(xp: Namespace, quantities: Sequence[Dual]) -> list[Value]:
    """The packed root for some quantities, whose slopes are the rows of any root."""
    size = len(quantities)
    if all(j <= k < size for j, each in enumerate(quantities) for k in each.slopes):
        return packed([[each.slopes.get(k, 0.0) for k in range(size)] for each in quantities])
    # In units of each one's largest slope, the squares stay in range.
    backwards, zero = quantities[::-1], xp.lift(0.0)
    units = [largest(xp, [zero, *each.slopes.values()]) for each in backwards]
    r: list[list[Value]] = [[zero] * len(units) for _ in units]
    for k in sorted({k for each in quantities for k in each.slopes}):
        pairs = zip(backwards, units, strict=True)
        r = fold_in(xp, r, [each.slopes.get(k, 0.0) / unit for each, unit in pairs])
    return packed([[row[j] * unit for row in r[::-1]] for j, unit in enumerate(units)][::-1])
