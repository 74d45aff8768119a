"""Circles, and spheres in any number of dimensions.

A sphere is held as ``bend |q|^2 + tilt . q + shift = 0``, in coordinates q centred on the data.
Unlike a centre and a radius, that form stays accurate on a short arc, and lets the curvature pass
through zero. It is a plane through the lifted points ``(|q|^2, q)``, which gives the start.
"""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from .._arrays.aliases import Array, ArrayLike, Namespace
from .._arrays.display import describe
from .._arrays.libraries import quietly
from .._arrays.status import Status, first_status, has_no_answer
from .._arrays.tracing import traceable
from .._engine import Engine, Rows
from .._kernels import Column, Value
from .._kernels.rows import Selection, added, dot, largest, localised, rows_in_use
from .._linalg.frame import Data, Frame, measure
from .._linalg.nonlinear import TYPICAL_PASSES, Minimum, Start, doubt, minimise
from .._linalg.principal import TIE, common_scale
from .flat import dimensions_of
from .model import Model
from .params import anchored, evaluate
from .plane import Plane, PlaneParams
from .protocol import POINTS, Fitted, Input, Proposed, only_if, unless_failed


class SphereParams(NamedTuple):
    """A fitted `Sphere` or `Circle`. Its fields are private: use the attributes and methods."""

    bend: Any
    tilt: Any
    shift: Any
    origin: Any
    scale: Any
    anchor: Any

    @property
    @traceable
    def center(self) -> Array:
        """``(..., d)``"""
        return anchored(self, self.origin - self.tilt * self.radius[..., None], slice(None))

    @property
    @traceable
    def radius(self) -> Array:
        with quietly():
            return self.scale / (2 * self.bend)

    @traceable
    def residuals(self, points: ArrayLike, /) -> Array:
        """The distance of each point from the centre, minus the radius."""
        return evaluate(_residual, self, Sphere.inputs, [points], width=self.tilt.shape[-1])

    def __repr__(self) -> str:
        return describe(self, "center", "radius")


def _residual(xp: Namespace, params: SphereParams, data: Data) -> Column:
    bend, tilt, shift, origin, scale, _ = params
    q = localised(data[0], origin, scale)
    outward = [2.0 * bend * x + each for x, each in zip(q, tilt, strict=True)]
    # A point at the very centre needs some direction, or the fit could rest on that cusp.
    outward[0] = outward[0] + float(xp.finfo(q[0].dtype).eps) ** 2
    power = bend * dot(q, q) + dot(tilt, q) + shift
    return 2.0 * scale * (power / (1.0 + xp.sqrt(dot(outward, outward))))


def _params(xp: Namespace, origin: list[Any], scale: Any, theta: list[Any]) -> SphereParams:
    bend, *tilt, shift = theta
    factor = 1.0 / xp.sqrt(dot(tilt, tilt) - 4.0 * bend * shift)
    return SphereParams(
        bend * factor, [x * factor for x in tilt], shift * factor, origin, scale, []
    )


def _outside_positive(xp: Namespace, theta: list[Value]) -> list[Value]:
    return [xp.where(theta[0] < 0, -each, each) for each in theta]


def _lifted(q: list[Any]) -> list[Any]:
    """The half makes the plane's fit close to Taubin's, which has little bias on short arcs."""
    return [0.5 * dot(q, q), *q]


def _theta(plane: PlaneParams) -> list[Value]:
    first, *tilt = plane.axis
    return [0.5 * first, *tilt, plane.height - dot(plane.axis, plane.point)]


def _lift_rows(xp: Namespace, frame: Frame, points: list[Column], selection: Selection) -> Rows:
    lifted = _lifted(localised(points, frame.origins, common_scale(xp, frame)))
    return Rows((lifted, rows_in_use(xp, selection, points)))


def _start(xp: Namespace, frame: Frame, plane: PlaneParams, status: Value) -> Start:
    scale = common_scale(xp, frame)
    status = first_status(
        xp, (frame.status != Status.OK, frame.status), (has_no_answer(status), status)
    )
    return Start(_theta(plane), scale, (frame.origins, scale), status)


class _Objective:
    homogeneous, components = True, 1

    def params(self, xp: Namespace, context: Any, theta: list[Any]) -> SphereParams:
        return _params(xp, context[0], context[1], theta)

    def errors(self, xp: Namespace, params: Any, data: Data) -> list[Any]:
        return [_residual(xp, params, data)]

    def finish(self, xp: Namespace, frame: Frame, context: Any, minimum: Minimum) -> Any:
        (origin, scale), bend = context, minimum.theta[0]
        theta = [each.value for each in minimum.theta]
        # Far from zero, the rounding of the coordinates alone bends a line this much.
        eps = float(xp.finfo(scale.dtype).eps)
        grain = eps * (TIE + dot(map(xp.abs, theta[1:-1]), map(xp.abs, origin)) / scale)
        flat = ~(xp.abs(bend.value) > grain + doubt(xp, bend, minimum.resolution))
        status = minimum.status_unless(xp, flat, Status.DEGENERATE)
        misfit, *theta = unless_failed(xp, status, [minimum.misfit, *_outside_positive(xp, theta)])
        return _params(xp, origin, scale, theta), misfit * misfit, status


_OBJECTIVE = _Objective()


def _lift_sample(xp: Namespace, sample: list[list[Value]]) -> Any:
    origin = sample[0]
    scale = largest(xp, (x - at for point in sample for x, at in zip(point, origin, strict=True)))
    return [_lifted(localised(point, origin, scale)) for point in sample], origin, scale


def _through(
    xp: Namespace, plane: PlaneParams, valid: Value, origin: list[Value], scale: Value
) -> Proposed:
    theta = _outside_positive(xp, _theta(plane))
    curved = theta[0] > TIE * float(xp.finfo(scale.dtype).eps)
    return Proposed(_params(xp, origin, scale, only_if(xp, curved, theta)), valid & curved)


@dataclass(frozen=True)
class Sphere(Model):
    """The sphere nearest to ``points (..., N, d)``, by distance from its surface.

    Points that a plane fits as well as any sphere are ``DEGENERATE``.

    Examples
    --------
    >>> import lsq_xp as lx
    >>> ball = lx.fit(lx.Sphere(), [[3, 1, 1], [-1, 1, 1], [1, 3, 1], [1, 1, 3]]).params
    >>> print(ball.center, f"{ball.radius:.3f}")
    [1. 1. 1.] 2.000
    """

    passes = TYPICAL_PASSES
    inputs: ClassVar[dict[str, Input]] = {"points": POINTS}

    def sample_size(self, data: Data) -> int:
        return dimensions_of(data) + 1

    def fit(self, engine: Engine, data: Data, selection: Selection) -> Fitted:
        frame = measure(engine, data, selection, True, self.sample_size(data))
        lifted, used = engine.run_blocks(_lift_rows, frame, Rows(data[0]), Rows(selection))
        plane = Plane().fit(engine, (lifted,), Selection(selection.weights, used))
        start = engine.run(_start, frame, plane.params, plane.status)
        params, rss, status = minimise(engine, _OBJECTIVE, frame, start, data, selection)
        return Fitted(params, rss, frame.rows, status)

    def propose(self, engine: Engine, samples: Data) -> Proposed:
        lifted, origin, scale = engine.run(_lift_sample, samples[0])
        proposed: Proposed = engine.run(
            _through, *Plane().propose(engine, (lifted,))[:2], origin, scale
        )
        return proposed

    def extent(self, xp: Namespace, lower: Data, upper: Data, sides: Data) -> Value:
        """A sphere in a cube has up to pi times the area of its face."""
        return super().extent(xp, lower, upper, sides) * (2**0.5 / math.pi)

    def freedom(self, params: Any) -> int:
        return len(params.tilt) + 2

    def moved(self, xp: Namespace, params: Any, move: list[Any]) -> Any:
        return _params(xp, params.origin, params.scale, added(self.gauge(params), move))

    def gauge(self, params: Any) -> list[Value]:
        return [params.bend, *params.tilt, params.shift]

    def residual(self, xp: Namespace, params: Any, data: Data) -> Column:
        return _residual(xp, params, data)


@dataclass(frozen=True)
class Circle(Sphere):
    """The circle nearest to ``points (..., N, 2)``. Collinear points are ``DEGENERATE``.

    Examples
    --------
    >>> import lsq_xp as lx
    >>> lx.fit(lx.Circle(), [[0, 0], [6, 0], [0, 8]]).params.center
    array([3., 4.])
    """

    def sample_size(self, data: Data) -> int:
        if data[0].shape[2] != 2:
            raise ValueError(
                f"points has {data[0].shape[2]} coordinates in each row; pass shape (..., N, 2), "
                "or fit a Sphere."
            )
        return 3
