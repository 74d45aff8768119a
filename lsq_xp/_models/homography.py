"""Projective maps of the plane.

In coordinates centred on the sources, the matrix's last entry is taken to be 1. That loses nothing
unless the horizon runs through their very centre.
"""

from dataclasses import dataclass
from functools import reduce
from typing import Any

from .._arrays.aliases import Array, Namespace
from .._arrays.libraries import namespace_of, quietly
from .._arrays.status import Status, first_status
from .._arrays.tracing import traceable
from .._engine import Engine, Rows
from .._kernels import Column, Value, jacobi
from .._kernels.dual import values_of
from .._kernels.gram_schmidt import modified
from .._kernels.rows import (
    Selection,
    all_of,
    dot,
    largest,
    localised,
    lowest,
    rows_in_use,
    select,
)
from .._kernels.triangular import back_substitute
from .._linalg.frame import Data, Frame, measure, weigh_in_frame
from .._linalg.nonlinear import TYPICAL_PASSES, Minimum, Start, minimise
from .._linalg.principal import TIE
from .._linalg.reduction import then_finish
from .protocol import Fitted, Proposed, only_if, unless_failed
from .transform import Transform, TransformParams, errors, grain, images, local_data, scales_of

# Areas shrink with the cube of the depth. A sample whose depths differ more than this squeezes most
# of the image into one spot, and claims every match that ends there.
_DEPTHS_IN_A_SAMPLE = 50


class HomographyParams(TransformParams):
    """A fitted `Homography`. Its fields are private: use the attributes and methods."""

    __slots__ = ()

    @property
    @traceable
    def matrix(self) -> Array:
        """``(..., 3, 3)``, of unit Frobenius norm and positive determinant."""
        xp, matrix = namespace_of(self.rows), TransformParams(*self).matrix
        with quietly():
            first, *others = ([self.rows[..., i, j] for j in range(3)] for i in range(3))
            flipped = dot(first, jacobi.cross(others))[..., None, None] < 0
            matrix = xp.where(flipped, -matrix, matrix)
            matrix = matrix / xp.max(xp.abs(matrix), axis=(-2, -1), keepdims=True)
            return matrix / xp.sqrt(xp.sum(matrix * matrix, axis=(-2, -1), keepdims=True))


def _linear_equations(xp: Namespace, frame: Frame, data: Data, selection: Selection) -> Any:
    """Each error times its depth is linear in the matrix."""
    (x, y), dst = local_data(xp, frame, data)
    own, other = [x, y, xp.ones_like(x)], [None] * 3
    return tuple(
        weigh_in_frame(xp, frame, [*first, *second, -u * x, -u * y, u], data, selection)
        for u, first, second in zip(dst, (own, other), (other, own), strict=True)
    )


def _start(xp: Namespace, frame: Frame, columns: list[Column]) -> Start:
    found = modified(xp, columns, 8)
    noise = TIE * (grain(xp, frame, 0) + grain(xp, frame, 1))
    defined = all_of(square > noise * noise * found.squares[2] for square in found.squares[:8])
    status = first_status(
        xp, (frame.status != Status.OK, frame.status), (~defined, Status.DEGENERATE)
    )
    theta = back_substitute(found.multiples, found.multiples[8])
    return Start(theta, xp.ones_like(noise), (frame.origins, scales_of(xp, frame)), status)


class _Objective:
    homogeneous, components = False, 2

    def params(self, xp: Namespace, context: Any, theta: list[Any]) -> HomographyParams:
        return HomographyParams(
            [theta[:3], theta[3:6], [*theta[6:], 1.0]], context[0], context[1], []
        )

    def errors(self, xp: Namespace, params: Any, data: Data) -> list[Any]:
        return errors(params, data)

    def finish(self, xp: Namespace, frame: Frame, context: Any, minimum: Minimum) -> Any:
        theta = values_of(minimum.theta)
        first, *others = self.params(xp, context, theta).rows
        # A singular matrix maps everything onto a line.
        noise = TIE * (grain(xp, frame, 0) + grain(xp, frame, 1)) * dot(theta, theta)
        status = minimum.status_unless(
            xp, ~(xp.abs(dot(first, jacobi.cross(others))) > noise), Status.DEGENERATE
        )
        misfit, *theta = unless_failed(xp, status, [minimum.misfit * context[1][1], *theta])
        return self.params(xp, context, theta), misfit * misfit, status


_OBJECTIVE = _Objective()


def _solve_linear(engine: Engine, data: Data, selection: Selection) -> tuple[Frame, Start]:
    frame = measure(engine, data, selection, True, 4)
    arguments = frame, Rows(data), Rows(selection)
    return frame, then_finish(engine, _linear_equations, arguments, _start, (frame,), 8)


def _unrefined(xp: Namespace, start: Start) -> HomographyParams:
    return _OBJECTIVE.params(xp, start.context, unless_failed(xp, start.status, start.theta))


def _basis(xp: Namespace, points: list[list[Value]]) -> tuple[Any, ...]:
    """With the first point as origin: the scale, the other three, and the areas of the triangles.

    Each area leaves out one of those three, and the last leaves out the origin.
    """
    scale = largest(
        xp, (x - at for point in points[1:] for x, at in zip(point, points[0], strict=True))
    )
    local = [localised(point, points[0], scale) for point in points[1:]]
    areas = [dot(local[k - 2], jacobi.cross([local[k - 1]])) for k in range(3)]
    return scale, [[*point, 1.0] for point in local], [*areas, areas[0] + areas[1] + areas[2]]


def _through(xp: Namespace, src: list[list[Value]], dst: list[list[Value]]) -> Proposed:
    (width, sources, before), (height, targets, after) = _basis(xp, src), _basis(xp, dst)
    tolerance = TIE * float(xp.finfo(width.dtype).eps)
    counts = all_of(xp.abs(area) > tolerance for area in before + after)
    # How a triangle's area changes gives the depth of the point that it leaves out.
    changes = [new / old for old, new in zip(before, after, strict=True)]
    depths = [change / changes[3] for change in changes[:3]]
    nearest, farthest = (reduce(f, depths, xp.ones_like(width)) for f in (xp.minimum, xp.maximum))
    # A depth of the other sign would fold the image.
    admitted = counts & (_DEPTHS_IN_A_SAMPLE * nearest > farthest)

    duals = [jacobi.cross([sources[k - 2], sources[k - 1]]) for k in range(3)]
    weights = only_if(xp, admitted, [depth / before[3] for depth in depths])
    rows = [
        [
            dot([w * t[i] for w, t in zip(weights, targets, strict=True)], column)
            for column in zip(*duals, strict=True)
        ]
        for i in range(3)
    ]
    return Proposed(
        HomographyParams(rows, [*src[0], *dst[0]], [width, height], []), counts, admitted
    )


def _least_depth(
    xp: Namespace, params: HomographyParams, data: Data, selection: Selection
) -> Value:
    return lowest(
        xp, select(xp, rows_in_use(xp, selection, []), images(params, data[0])[2], xp.inf)
    )


@dataclass(frozen=True)
class Homography(Transform):
    """The projective map that brings ``src (..., N, 2)`` nearest to ``dst (..., N, 2)``.

    `ransac` passes over maps that fold the image, or squeeze most of it into one spot.

    Examples
    --------
    >>> import lsq_xp as lx
    >>> square, kite = [[0, 0], [1, 0], [1, 1], [0, 1]], [[0, 0], [2, 0], [3, 3], [0, 2]]
    >>> lx.fit(lx.Homography(), square, kite).params.transform([[0.5, 0.5]])
    array([[1., 1.]])
    """

    passes = TYPICAL_PASSES

    def sample_size(self, data: Data) -> int:
        if self.components(data) != 2:
            raise ValueError(
                f"src has {data[0].shape[2]} coordinates in each row; pass shape (..., N, 2)."
            )
        return 4

    def fit(self, engine: Engine, data: Data, selection: Selection) -> Fitted:
        frame, start = _solve_linear(engine, data, selection)
        params, rss, status = minimise(engine, _OBJECTIVE, frame, start, data, selection)
        return Fitted(params, rss, frame.rows, status)

    def fit_roughly(self, engine: Engine, data: Data, selection: Selection) -> Fitted:
        frame, start = _solve_linear(engine, data, selection)
        return Fitted(engine.run(_unrefined, start), None, frame.rows, start.status)

    def propose(self, engine: Engine, samples: Data) -> Proposed:
        proposed: Proposed = engine.run(_through, *samples)
        return proposed

    def admits(self, engine: Engine, params: Any, data: Data, selection: Selection) -> Array:
        """The depth is 1 at the centre of the sources. A change of sign would fold the image."""
        depths = engine.run_blocks(_least_depth, params, Rows(data), Rows(selection))
        return engine.xp.min(depths, axis=1) > 0
