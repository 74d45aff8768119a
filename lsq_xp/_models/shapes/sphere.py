"""Circles, and spheres in any number of dimensions.

A sphere is held as ``bend |q|^2 + tilt . q + shift = 0``, in coordinates q centred on the data.
Unlike a centre and a radius, that form stays accurate on a short arc, and lets the curvature pass
through zero. It is a plane through the lifted points ``(|q|^2, q)``, which gives the start.
"""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, Unpack

from ..._arrays.aliases import Array, ArrayLike, Namespace
from ..._arrays.groups import Grouping
from ..._arrays.libraries import quietly
from ..._arrays.status import Status, first_status, has_no_answer
from ..._arrays.tracing import traceable
from ..._kernels import Column, Data, Value, jacobi
from ..._kernels.bounded import Limits
from ..._kernels.certificate import TIE
from ..._kernels.dual import DualNamespace, constants, each_leaf, values_of
from ..._kernels.rows import (
    Selection,
    added,
    all_of,
    dot,
    either,
    largest,
    length,
    localised,
    rows_in_use,
)
from ..._linalg.normalisation import Frame, common_scale
from ..._solvers.leverage import Wary
from ..._solvers.marquardt import Marquardt, Minimum, Rival, Start, doubt
from ..._solvers.solver import Fitted, Solver, only_if, unless_failed
from ..._solvers.uncertainty import Spread, packed_root
from ..estimates import Estimates, joined, numbered, unless_on_bound
from ..model import Model
from ..params import anchored, evaluate
from ..protocol import POINTS, Boundable, Input
from .curved import WIDEST_BAND, Around, beats_a_flat
from .flat import dimensions_of
from .limits import ROUNDINGS, bound_reached, exactly
from .plane import PlaneParams, PlaneSolver, plane_through

# The iteration grows with the cube of the dimensions.
MAX_DIMENSIONS = 64


class _Fields(NamedTuple):
    bend: Any
    tilt: Any
    shift: Any
    origin: Any
    scale: Any
    on_bound: Any
    """If the radius has bounds: the one that it lies on, or else zero."""
    spread: Any
    anchor: Any


class SphereParams(Estimates, _Fields):
    """A fitted `Sphere` or `Circle`. Its fields are private: use the attributes and methods."""

    __slots__ = ()
    _shown = "center", "radius"

    @property
    @traceable
    def center(self) -> Array:
        """``(..., d)``: the centre's coordinates."""
        return anchored(self, self.origin - self.tilt * self.radius[..., None], slice(None))

    @property
    @traceable
    def radius(self) -> Array:
        with quietly():
            return exactly((self.scale / (2 * self.bend))[..., None], self.on_bound)[..., 0]

    @property
    def names(self) -> tuple[str, ...]:
        """``center0``, ``center1``, ... and ``radius``."""
        return *numbered("center", self.tilt.shape[-1]), "radius"

    @property
    @traceable
    def values(self) -> Array:
        return joined(self.center, self.radius, like=self.tilt)

    def _reported(self, rows: list[Array]) -> list[Array]:
        (of_bend, *of_tilt, of_shift), radius = rows, self.radius[..., None]
        bend, shift = self.bend[..., None], self.shift[..., None]
        tilt = [self.tilt[..., j, None] for j in range(len(of_tilt))]
        center = [radius * (x * of_bend / bend - its) for x, its in zip(tilt, of_tilt, strict=True)]
        growth = dot(tilt, of_tilt) - 2 * (shift * of_bend + bend * of_shift) - of_bend / bend
        return [*center, unless_on_bound(radius * growth, self.on_bound, 0)]

    @traceable
    def residuals(self, points: ArrayLike, /, **grouping: Unpack[Grouping]) -> Array:
        """The distance of each point from the centre, minus the radius."""
        return evaluate(
            _residual, self, Sphere.inputs, [points], width=self.tilt.shape[-1], **grouping
        )


def _outward(params: SphereParams, q: list[Column]) -> list[Column]:
    return [2.0 * params.bend * x + each for x, each in zip(q, params.tilt, strict=True)]


def _residual(xp: Namespace, params: SphereParams, data: Data) -> Column:
    bend, tilt, shift, origin, scale, *_ = params
    q = localised(data[0], origin, scale)
    outward = _outward(params, q)
    # A point at the very centre needs some direction, or the fit could rest on that cusp.
    outward[0] = outward[0] + float(xp.finfo(q[0].dtype).eps) ** 2
    power = bend * dot(q, q) + dot(tilt, q) + shift
    return 2.0 * scale * (power / (1.0 + xp.sqrt(dot(outward, outward))))


def _normaliser(xp: Namespace, theta: list[Value]) -> Value:
    bend, *tilt, shift = theta
    return 1.0 / xp.sqrt(dot(tilt, tilt) - 4.0 * bend * shift)


def _params(xp: Namespace, origin: list[Value], scale: Value, theta: list[Value]) -> SphereParams:
    (bend, *tilt, shift), factor = theta, _normaliser(xp, theta)
    return SphereParams(
        bend * factor, [x * factor for x in tilt], shift * factor, origin, scale, [], None, []
    )


def _normal_at(xp: Namespace, params: SphereParams, q: list[Value]) -> list[Value]:
    """The outward unit normal at q. At the very centre, it is along the first axis."""
    outward = _outward(params, q)
    outward[0] = outward[0] + float(xp.finfo(params.scale.dtype).eps) ** 2
    size = length(xp, outward)
    return [each / size for each in outward]


def _with_radius(xp: Namespace, params: SphereParams, radius: Value) -> SphereParams:
    """The sphere of that radius which touches this one where it is nearest to the origin."""
    normal = _normal_at(xp, params, [0.0] * len(params.tilt))
    bend = 0.5 * params.scale / radius
    height = 2.0 * params.shift / (1.0 + dot(normal, params.tilt))
    tilt = [each * (1.0 + 2.0 * bend * height) for each in normal]
    return params._replace(bend=bend, tilt=tilt, shift=height * (1.0 + bend * height))


def _about(context: "_Context", center: list[Value], radius: Value) -> SphereParams:
    """The sphere of that centre and radius, in local coordinates."""
    bend = 0.5 / radius
    tilt, shift = [-2.0 * bend * x for x in center], bend * dot(center, center) - 0.5 * radius
    return SphereParams(bend, tilt, shift, *context, [], None, [])


def _center(params: SphereParams) -> list[Value]:
    """In local coordinates."""
    return [each * (-0.5 / params.bend) for each in params.tilt]


def _finished(
    xp: Namespace, frame: Frame, found: SphereParams, misfit: Value, status: Value
) -> tuple[SphereParams, Value, Value]:
    """The params, the rss and the status, from params of dual numbers."""
    theta, dof = [found.bend, *found.tilt, found.shift], frame.rows - len(found.tilt) - 1
    root = unless_failed(xp, status, packed_root(xp, theta))
    misfit, *theta = unless_failed(xp, status, [misfit, *_outside_positive(xp, values_of(theta))])
    params = values_of(found)._replace(bend=theta[0], tilt=theta[1:-1], shift=theta[-1])
    spread = Spread.of(xp, root, misfit, dof, xp.lift(xp.nan))
    return params._replace(spread=spread), misfit * misfit, status


def _outside_positive(xp: Namespace, theta: list[Value]) -> list[Value]:
    return [xp.where(theta[0] < 0, -each, each) for each in theta]


def _lifted(q: list[Column]) -> list[Column]:
    """The point ``(|q|^2 / 2, q)``.

    The half makes the plane's fit close to Taubin's, which has little bias on short arcs.
    """
    return [0.5 * dot(q, q), *q]


def _theta(plane: PlaneParams) -> list[Value]:
    first, *tilt = plane.axis
    return [0.5 * first, *tilt, plane.height - dot(plane.axis, plane.point)]


_Context = tuple[list[Value], Value]
"""The origin and the unit of the local coordinates."""


@dataclass(frozen=True)
class _Solver(Wary):
    dimensions: int
    limits: Limits | None = field(default=None, compare=False)
    homogeneous = starts_close = True

    @property
    def fewest_rows(self) -> int:
        return self.dimensions + 1

    @property
    def looks_for_strays(self) -> bool:
        """In more dimensions, little of any clutter lies in a band."""
        return self.dimensions <= 3

    def within(self, limits: Limits | None) -> Solver:
        return replace(self, limits=limits)

    def fit(
        self,
        xp: Namespace,
        data: Data,
        selection: Selection,
        near: SphereParams | None = None,
        roughly: bool = False,
    ) -> Fitted:
        free = super().fit(xp, data, selection, near, roughly)
        if self.limits is None or roughly:
            return free
        radius = 0.5 * free.params.scale / free.params.bend
        is_outside = xp.abs(self.limits.clip(xp, radius) - radius) > 0
        again = partial(_Held(self.dimensions, self.limits).fit, xp, data, selection, free.params)
        found: Fitted = xp.when(is_outside, again, free)
        return found

    def start(
        self,
        xp: Namespace,
        frame: Frame,
        data: Data,
        selection: Selection,
        near: SphereParams | None,
    ) -> Start:
        """Start from the algebraic fit. Its basin may lie above the best plane, its rival."""
        scale, d = common_scale(xp, frame), self.dimensions
        local = localised(data[0], frame.origins, scale)
        selection = Selection(selection.weights, rows_in_use(xp, selection, data[0]))
        lifted = PlaneSolver(d + 1, True, d + 1).fit(
            xp, (_lifted(local),), selection, roughly=bool(near)
        )
        flat = PlaneSolver(d, True, d).fit(xp, (local,), selection, roughly=True)
        status = first_status(
            xp,
            (frame.status != Status.OK, frame.status),
            (has_no_answer(lifted.status), lifted.status),
        )
        plane = flat.params._replace(axis=[0.0, *flat.params.axis], point=[0.0, *flat.params.point])
        rival = Rival(_theta(plane), xp.sqrt(flat.rss) * scale)
        theta = _outside_positive(xp, _theta(lifted.params))
        return Start(theta, scale, (frame.origins, scale), status, [rival])

    def start_at(
        self, xp: Namespace, frame: Frame, data: Data, selection: Selection, params: SphereParams
    ) -> Start:
        theta, context = [params.bend, *params.tilt, params.shift], (params.origin, params.scale)
        return Start(theta, params.scale, context, frame.status)

    def root_at(
        self, xp: Namespace, params: SphereParams, start: Start, minimum: Minimum
    ) -> tuple[list[Value], Value]:
        """A radius on a bound is not left to stray rows."""
        is_free = all_of([xp.lift(True), *(bound == 0 for bound in params.on_bound)])
        return packed_root(xp, minimum.theta), is_free

    def params(self, xp: Namespace, context: _Context, theta: list[Value]) -> SphereParams:
        return _params(xp, context[0], context[1], theta)

    def errors(self, xp: Namespace, params: SphereParams, data: Data) -> list[Column]:
        return [_residual(xp, params, data)]

    def finish(
        self, xp: Namespace, frame: Frame, context: _Context, minimum: Minimum
    ) -> tuple[SphereParams, Value, Value]:
        (origin, scale), bend = context, minimum.theta[0]
        theta = [each.value for each in minimum.theta]
        # The rounding of the coordinates alone bends a line this much.
        eps = float(xp.finfo(scale.dtype).eps)
        grain = TIE * eps + frame.eps * dot(
            map(xp.abs, theta[1:-1]), (0.5 + xp.abs(x) / scale for x in origin)
        )
        flat = ~(xp.abs(bend.value) > grain + doubt(xp, bend, minimum.resolution))
        status = minimum.status_unless(xp, flat, Status.DEGENERATE)
        # A move may have any length, so a constant factor will do, and keeps the root a triangle.
        factor = _normaliser(xp, theta)
        bend, *tilt, shift = (each * factor for each in minimum.theta)
        found = SphereParams(bend, tilt, shift, origin, scale, [], None, [])
        return _finished(xp, frame, found, minimum.misfit, status)


@dataclass(frozen=True)
class _Held(Marquardt):
    """Fits the centre and a bounded radius, where the best sphere breaks the bounds."""

    dimensions: int
    limits: Limits
    needs_start, first_damping = True, 1e-3

    @property
    def fewest_rows(self) -> int:
        return self.dimensions + 1

    def start(
        self, xp: Namespace, frame: Frame, data: Data, selection: Selection, near: SphereParams
    ) -> Start:
        """Start with the same centre, with the same tangent, and with that one's mirror image."""
        scale = near.scale
        radius = self.limits.clip(xp, 0.5 * scale / near.bend)
        touching = _center(_with_radius(xp, near, radius))
        rivals = [
            Rival([*center, radius / scale], 0.0) for center in (touching, [-x for x in touching])
        ]
        limits = [Limits()] * self.dimensions + [each_leaf(lambda x: x / scale, self.limits)]
        status = xp.where((radius > 0) & (radius < math.inf), frame.status, Status.NO_SOLUTION)
        theta = [*_center(near), radius / scale]
        return Start(theta, scale, (near.origin, scale), status, rivals, limits)

    def params(self, xp: Namespace, context: _Context, theta: list[Value]) -> SphereParams:
        return _about(context, theta[:-1], theta[-1])

    def errors(self, xp: Namespace, params: SphereParams, data: Data) -> list[Column]:
        return [_residual(xp, params, data)]

    def finish(
        self, xp: Namespace, frame: Frame, context: _Context, minimum: Minimum
    ) -> tuple[SphereParams, Value, Value]:
        found = self.params(DualNamespace(xp), constants(context), minimum.theta)
        return _finished(xp, frame, found, minimum.misfit, minimum.status)


@dataclass(frozen=True)
class Sphere(Model[SphereParams]):
    """The sphere nearest to ``points (..., N, d)``, by distance from its surface.

    Points that a plane fits as well as any sphere are ``DEGENERATE``.

    Examples
    --------
    >>> import lsq_xp as lx
    >>> ball = lx.fit(lx.Sphere(), [[3, 1, 1], [-1, 1, 1], [1, 3, 1], [1, 1, 3]]).params
    >>> print(ball.center, f"{ball.radius:.3f}")
    [1. 1. 1.] 2.000
    """

    inputs: ClassVar[dict[str, Input]] = {"points": POINTS}
    boundable = Boundable("radius", floor=0.0)
    is_slow_to_admit = True

    def sample_size(self, data: Data) -> int:
        if (dimensions := dimensions_of(data)) > MAX_DIMENSIONS:
            raise ValueError(
                f"points has {dimensions:,} coordinates in each row; pass shape (..., N, d) with "
                f"d <= {MAX_DIMENSIONS}, transposing it if its rows are the coordinates."
            )
        return dimensions + 1

    def through(self, xp: Namespace, *sample: list[list[Value]]) -> Any:
        (points,), origin = sample, sample[0][0]
        if len(points) > jacobi.LARGEST:
            return NotImplemented
        scale = largest(
            xp, (x - at for point in points for x, at in zip(point, origin, strict=True))
        )
        lifted = [_lifted(localised(point, origin, scale)) for point in points]
        theta = _theta(plane_through(xp, lifted))
        curved = xp.abs(theta[0]) > TIE * float(xp.finfo(scale.dtype).eps)
        return _params(xp, origin, scale, only_if(xp, curved, _outside_positive(xp, theta)))

    def solver(self, data: Data) -> Solver:
        return _Solver(dimensions_of(data))

    def admits_sample(
        self, xp: Namespace, params: SphereParams, sample: Data, threshold: Value
    ) -> Value:
        """Whether no plane holds the sample. One that did would make a huge sphere of any wall."""
        points = [localised(point, params.origin, params.scale) for point in sample[0]]
        middle = [sum(column[1:], column[0]) / len(points) for column in zip(*points, strict=True)]
        heights = [dot(_normal_at(xp, params, middle), point) for point in points]
        return largest(xp, [each - heights[0] for each in heights]) * params.scale > 0.5 * threshold

    def widest_band(self, xp: Namespace, params: SphereParams) -> Value:
        return WIDEST_BAND * 0.5 * params.scale / params.bend

    def admits(
        self,
        xp: Namespace,
        params: SphereParams,
        data: Data,
        inliers: Column,
        used: Column | None,
        threshold: Value,
    ) -> Value:
        q = localised(data[0], params.origin, params.scale)
        outward, curvature = _outward(params, q), 2.0 * params.bend / params.scale
        shape = Around(data[0], outward, _residual(xp, params, data), curvature)
        return beats_a_flat(xp, shape, inliers, used, threshold)

    def extent(self, xp: Namespace, lower: Data, upper: Data, sides: Data) -> Value:
        """The default extent, reduced as a sphere in a cube has up to pi times its face's area."""
        return super().extent(xp, lower, upper, sides) * (2**0.5 / math.pi)

    def freedom(self, params: SphereParams) -> int:
        return len(params.tilt) + 2

    def moved(self, xp: Namespace, params: SphereParams, move: list[Value]) -> SphereParams:
        """A radius on a bound stays there. Its change goes to `on_bound`, for `pulls` to settle."""
        found = _params(xp, params.origin, params.scale, added(self.gauge(params), move))
        if not params.on_bound:
            return found
        (bound,), held = params.on_bound, _about(found[3:5], _center(found), 0.5 / params.bend)
        chosen: SphereParams = either(xp, bound > 0, held, found)
        return chosen._replace(on_bound=[bound * (params.bend / found.bend)])

    def pulls(self, xp: Namespace, params: SphereParams, data: Data) -> list[Column]:
        radius = 0.5 * params.scale / params.bend
        return [xp.where(bound > 0, bound - radius, 0.0) for bound in params.on_bound]

    def clipped(self, xp: Namespace, params: SphereParams, limits: Limits) -> SphereParams:
        radius = 0.5 * params.scale / params.bend
        bound, slack = (
            bound_reached(xp, radius, limits),
            ROUNDINGS * float(xp.finfo(radius.dtype).eps),
        )
        is_outside = (bound > 0) & (xp.abs(radius - bound) > slack * radius)
        found: SphereParams = either(xp, is_outside, _with_radius(xp, params, bound), params)
        return found._replace(on_bound=[bound])

    def gauge(self, params: SphereParams) -> list[Value]:
        return [params.bend, *params.tilt, params.shift]

    def residual(self, xp: Namespace, params: SphereParams, data: Data) -> Column:
        return _residual(xp, params, data)
