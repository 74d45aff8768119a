"""How points scatter about their centroid. A fit stores a root, whose axes are found later."""

import math
from typing import Any, NamedTuple

from .._arrays.aliases import Array, Namespace
from .._arrays.inputs import accept
from .._arrays.libraries import device_of, namespace_of, quietly
from .._arrays.shapes import flatten, unflatten
from .._arrays.tracing import Arrays, Settle, Tracer
from .._engine import Engine, on_values
from .._kernels import Data, Value, jacobi
from .._kernels.certificate import TIE
from .._kernels.rows import Selection, all_of, largest
from .._kernels.vectors import with_usual_sign
from .._linalg.tls.principal import singular
from .uncertainty import triangle_rows, unpacked

# The root grows with the square of the dimensions, and could dwarf the points.
MOST_DIMENSIONS = 64


class Scatter(NamedTuple):
    root: Any
    """The packed triangle R, with ``R^T R`` the points' covariance.

    R has no derivative where the points are flat, so this array carries that of the covariance.
    """

    def attached(self, tracer: Tracer, data: Data, selection: Selection) -> "Scatter":
        """With its derivative by the points and their weights."""
        xp, (weights, where, _), root = namespace_of(self.root), selection, self.root
        if not root.shape[-1]:
            return self

        def covariance(settle: Settle, points: Array, weights: Array | float = 1.0) -> Arrays:
            weights = xp.ones_like(points[..., 0]) * weights
            finite = xp.all(xp.isfinite(points), axis=2) & xp.isfinite(weights)
            used = all_of([finite, where, xp.isfinite(root[:, :1])])[..., None]
            points, weights = xp.where(used, points, 0.0), xp.where(used, weights[..., None], 0.0)
            mass = xp.sum(weights, axis=1, keepdims=True)
            shares = weights / xp.where(mass > 0, mass, 1.0)
            for _ in range(2):
                points = points - xp.sum(shares * points, axis=1, keepdims=True)
            rows = (shares * points[..., j : j + 1] * points[..., j:] for j in range(size))
            return (xp.concat([xp.sum(row, axis=1) for row in rows], axis=1),)

        size, given = data[0].shape[2], data if weights is None else (*data, weights)
        return Scatter(*tracer.attach_settled((root,), covariance, given))


def principal_axes(root: Array) -> Arrays:
    """The variances, largest first, and their axes as rows."""
    inputs, batch = accept({"root": root}), tuple(root.shape[:-1])
    flat = flatten(inputs.xp, inputs.arguments["root"].array, batch, 1)
    with quietly():
        found = on_values(inputs, root.shape[-1], _decomposed, flat)
        if inputs.tracer is not None and inputs.wants_gradients(flat):
            found = _with_gradients(inputs.xp, inputs.tracer, flat, *found)
    return inputs.give_back(unflatten(inputs.xp, tuple(found), batch))


def _decomposed(engine: Engine, root: Array) -> Arrays:
    if math.isqrt(2 * root.shape[1]) > jacobi.LARGEST:
        return _by_the_library(engine, root)
    found, is_proven = engine.solve(_by_jacobi, root)
    return engine.redo_unless(is_proven, tuple(found), _by_the_library, root)


def _by_jacobi(xp: Namespace, root: list[Value]) -> tuple[tuple[object, ...], Value]:
    unit = largest(xp, root)
    rows = [[xp.lift(entry) for entry in row] for row in unpacked([x / unit for x in root])]
    sizes, vectors, converged = jacobi.decompose(xp, rows)
    # A row that is all rounding points anywhere.
    is_proven = converged & (sizes[-2] > float(xp.finfo(unit.dtype).eps) ** 0.25 * sizes[0])
    found = [(size * unit) ** 2 for size in sizes], [with_usual_sign(xp, x) for x in vectors]
    return found, is_proven | (unit != unit)


def _by_the_library(engine: Engine, root: Array) -> Arrays:
    xp, sound = engine.xp, engine.xp.all(engine.xp.isfinite(root), axis=1, keepdims=True)
    r = xp.stack(triangle_rows(xp, xp.where(sound, root, 0.0)), axis=1)
    sizes, axes = singular(engine, r, complete=True)
    rows = xp.reshape(axes, (-1, axes.shape[2]))
    axes = xp.reshape(engine.run_bundled(with_usual_sign, rows), axes.shape)
    return xp.where(sound, sizes * sizes, xp.nan), xp.where(sound[:, :, None], axes, xp.nan)


def _with_gradients(
    xp: Namespace, tracer: Tracer, root: Array, variances: Array, axes: Array
) -> Arrays:
    """By the perturbation of eigenvectors. Axes of equal variance do not turn into each other."""
    sound = xp.isfinite(variances)
    eye = xp.eye(axes.shape[-1], dtype=axes.dtype, device=device_of(axes))
    values, basis = xp.where(sound, variances, 0.0), xp.where(sound[:, :, None], axes, 0.0)
    gaps = values[:, :, None] - values[:, None, :]
    tie = TIE * float(xp.finfo(values.dtype).eps) * (values[:, :, None] + values[:, None, :])
    is_apart = xp.abs(gaps) > tie
    reciprocals = xp.where(is_apart, 1.0 / xp.where(is_apart, gaps, 1.0), 0.0)

    def times(left: Array, right: Array) -> Array:
        # A matrix product may run in reduced precision.
        return sum(left[:, :, j, None] * right[:, None, j, :] for j in range(left.shape[2]))

    def surrogate(settle: Settle, root: Array) -> Arrays:
        root = xp.where(sound[:, :1], root, 0.0)
        upper = xp.stack(triangle_rows(xp, root - tracer.detach(root)), axis=1)
        change = upper + upper.mT - upper * eye
        matrix = values[:, :, None] * eye + times(times(basis, change), basis.mT)

        def step(state: Arrays) -> Arrays:
            images = times(state[0], matrix)
            found = xp.sum(images * state[0], axis=2, keepdims=True)
            turned = state[0] + reciprocals * (images - found * state[0])
            return turned / xp.sqrt(xp.sum(turned * turned, axis=2, keepdims=True)), found[..., 0]

        turn, found = settle(step, (xp.zeros_like(basis) + eye, values))
        return found, times(turn, basis)

    return tracer.attach_settled((variances, axes), surrogate, (root,))
