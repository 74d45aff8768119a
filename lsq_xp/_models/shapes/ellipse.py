"""Ellipses in the plane."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Unpack, cast

from ..._arrays.aliases import Array, ArrayLike, Namespace
from ..._arrays.groups import Grouping
from ..._arrays.tracing import traceable
from ..._arrays.trees import Params
from ..._kernels import Column, Data, Value, conics
from ..._kernels.bounded import Limits
from ..._kernels.certificate import TIE
from ..._kernels.composite import atan2
from ..._kernels.gram_schmidt import Stacked, modified
from ..._kernels.rows import Selection, added, all_of, either, largest, length, localised
from ..._kernels.triangular import back_substitute
from ..._kernels.vectors import Vector, entries_of, minus, scaled
from ..._linalg.lstsq.bvls import each_limit
from ..._linalg.normalisation import Frame, common_scale, weigh_in_frame
from ..._linalg.qr.tsqr import condensed
from ..._solvers.marquardt import Rival, Start
from ..._solvers.refinement import Measurement
from ..._solvers.solver import Solver, only_if
from ..derived import derived
from ..estimates import joined, numbered
from ..formulas import ByFormula
from ..model import Model
from ..params import anchored, evaluate
from ..protocol import Boundable, Input, Several
from .curved import Around, beats_a_flat
from .limits import bound_reached, exactly
from .sphere import Sphere

# An algebraic fit is 0 for a circle and 1 for a parabola. Beyond this, a circle is tried too.
_ROUND = 0.5


class _Fields(NamedTuple):
    local: Value
    """The centre and the stretch, in the coordinates ``(point - origin) / scale``."""
    origin: Value
    scale: Value
    on_bound: Value
    """If the axes have bounds: the one that each lies on, or else zero."""
    slack: Value
    """The part of a move that the bounds hold back, for a pull to settle."""
    spread: Value
    anchor: Value


class EllipseParams(ByFormula, _Fields):
    """A fitted `Ellipse`. Its fields are private: use the attributes and methods."""

    __slots__ = ()
    _shown, _bounded = ("center", "axes", "angle"), 2

    @property
    @traceable
    def center(self) -> Array:
        """``(..., 2)``: the centre's coordinates."""
        return anchored(self, self.origin + self.local[..., :2] * self.scale[..., None], slice(2))

    @property
    @traceable
    def axes(self) -> Array:
        """``(..., 2)``: the lengths of the semi-axes, the long one first."""
        return exactly(derived(_axes, self, self.local, self.scale), self.on_bound)

    @property
    @traceable
    def angle(self) -> Array:
        """From the x axis towards the y axis to the long axis, in radians from 0 up to pi."""
        return derived(_angle, self, self.local)

    @traceable
    def residuals(self, points: ArrayLike, /, **grouping: Unpack[Grouping]) -> Array:
        """The distance of each point from the ellipse, positive outside."""
        return evaluate(Ellipse().residual, self, Ellipse.inputs, [points], **grouping)

    @property
    def names(self) -> tuple[str, ...]:
        return *numbered("center", 2), *numbered("axes", 2), "angle"

    @property
    @traceable
    def values(self) -> Array:
        return joined(self.center, self.axes, self.angle, like=self.origin)

    @staticmethod
    def _values_after(xp: Namespace, params: Params, move: Vector) -> Vector:
        local, scale = (
            added(cast(EllipseParams, params).local, move),
            cast(EllipseParams, params).scale,
        )
        return [*scaled(local[:2], scale), *_axes(xp, local, scale), _angle(xp, local)]


def _ellipse(local: Vector, origin: Vector, scale: Value) -> EllipseParams:
    return EllipseParams(local, origin, scale, [], [], None, [])


def _of_each_axis(xp: Namespace, limits: Limits) -> list[Limits]:
    """The long axis is no shorter than the other may be, nor the short one longer."""
    long, short = each_limit(limits, 2)
    low = None if long.low is None else xp.maximum(long.low, short.low)
    high = None if long.high is None else xp.minimum(long.high, short.high)
    return [long._replace(low=low), short._replace(high=high)]


def _centred(params: EllipseParams, data: Data) -> list[Column]:
    return minus(localised(data[0], params.origin, params.scale), params.local[:2])


def _axes(xp: Namespace, local: Vector, scale: Value) -> Vector:
    return scaled(conics.semi_axes(xp, local[2:]), scale)


def _held(xp: Namespace, params: EllipseParams) -> Vector:
    """The centre and the stretch, with each axis that has a bound in `on_bound` set to that."""
    (x, y, *stretch), (long, short) = params.local, params.on_bound
    pairs = zip(params.on_bound, conics.semi_axes(xp, stretch), strict=True)
    axes = [xp.where(bound > 0, bound / params.scale, size) for bound, size in pairs]
    return [
        x,
        y,
        *either(xp, (long > 0) | (short > 0), conics.with_axes(xp, stretch, axes), stretch),
    ]


def _angle(xp: Namespace, local: Vector) -> Value:
    p, q, r = local[2:]
    angle, rounding = 0.5 * atan2(xp, r * p, q * p), TIE * float(xp.finfo(p.dtype).eps)
    # Rounding alone must not turn a level ellipse by half a turn.
    return xp.where(
        angle < -rounding, angle + math.pi, xp.where(angle < 0, angle + rounding, angle)
    )


@dataclass(frozen=True)
class _Solver(Measurement[EllipseParams]):
    is_rough: bool = False
    fewest_rows, finds_start = 5, True

    def errors(self, xp: Namespace, params: EllipseParams, data: Data) -> list[Column]:
        return (Ellipse().rough_errors if self.is_rough else self.rule.errors)(xp, params, data)

    def for_a_guess(self) -> "_Solver":
        return replace(self, is_rough=True)

    def unit(self, xp: Namespace, frame: Frame) -> Value:
        return common_scale(xp, frame)

    def reframed(self, xp: Namespace, frame: Frame, params: EllipseParams) -> EllipseParams:
        scale = common_scale(xp, frame)
        x, y, *stretch = scaled(params.local, params.scale / scale)
        center = added([x, y], localised(params.origin, frame.origins, scale))
        return _ellipse([*center, *stretch], frame.origins, scale)

    def within(self, limits: Limits | None) -> Solver:
        return self if limits is None else _Bounded(self.rule, limits=limits)

    def limits_of_a_move(
        self, xp: Namespace, params: EllipseParams, limits: Limits
    ) -> list[Limits]:
        pairs = zip(_of_each_axis(xp, limits), conics.semi_axes(xp, params.local[2:]), strict=True)
        return [
            Limits(),
            Limits(),
            *(
                Limits(*(None if x is None else x / params.scale - size for x in its))
                for its, size in pairs
            ),
        ]

    def move_between(self, xp: Namespace, first: EllipseParams, second: EllipseParams) -> Vector:
        return list(second.local)

    def _move_to(self, xp: Namespace, start: Start, circle: Vector) -> Vector:
        return minus(circle, start.context.local)

    def start(
        self,
        xp: Namespace,
        frame: Frame,
        data: Data,
        selection: Selection,
        near: EllipseParams | None,
    ) -> Start:
        """With no params that are `near`, start from the algebraic fit, made an ellipse."""
        if near is not None:
            return super().start(xp, frame, data, selection, near)
        scale = common_scale(xp, frame)
        terms = conics.lifted(xp, *localised(data[0], frame.origins, scale))
        found = modified(xp, condensed(xp, weigh_in_frame(xp, frame, terms, data, selection), 5), 5)
        *_, a, b = back_substitute(found.multiples, found.multiples[5])
        reach = xp.sqrt(a * a + b * b)

        def ellipse(factor: Value) -> Vector:
            """With that part of the elongation, and the rest fitted again."""
            rest = minus(found.multiples[5], scaled([*found.multiples[4], 1.0], factor * b))[:3]
            rest = minus(rest, scaled(found.multiples[3], factor * a))
            multiples = [*back_substitute(found.multiples, rest), factor * a, factor * b]
            return conics.ellipse_of(xp, multiples)

        grain = TIE * frame.eps * (1.0 + length(xp, frame.origins) / scale)
        is_defined = all_of(x > grain * grain * found.squares[0] for x in found.squares[1:5])
        first = only_if(xp, is_defined, ellipse(xp.where(reach < 1, 1.0, 0.9 / reach)))
        start = super().start(xp, frame, data, selection, _ellipse(first, frame.origins, scale))
        circle = Rival(
            self._move_to(xp, start, ellipse(0.0)),
            xp.where((reach < _ROUND) & (self.limits is None), xp.inf, 0.0),
        )
        return start._replace(rivals=[circle])


@dataclass(frozen=True)
class _Bounded(_Solver):
    """Theta moves the centre, the two axes and the angle, so that bounds form a box."""

    def params(self, xp: Namespace, context: EllipseParams, theta: Vector) -> EllipseParams:
        axes = added(conics.semi_axes(xp, context.local[2:]), theta[2:4])
        stretch = conics.with_axes(xp, context.local[2:], axes, theta[4])
        local = [*added(context.local[:2], theta[:2]), *stretch]
        return context._replace(local=local, slack=[theta[4]])

    def errors(self, xp: Namespace, params: EllipseParams, data: Data) -> list[Column]:
        """The faintest pull holds the angle of a circle."""
        (error,) = super().errors(xp, params, data)
        pull = params.slack[0] * params.scale * float(xp.finfo(error.dtype).eps) ** 0.4
        return [error, xp.zeros_like(error) + pull]

    def _move_to(self, xp: Namespace, start: Start, circle: Vector) -> Vector:
        x, y, *stretch = start.context.local
        move = minus([*circle[:3], circle[2], 0.0], [x, y, *conics.semi_axes(xp, stretch), 0.0])
        return [its.clip(xp, xp.lift(each)) for its, each in zip(start.limits, move, strict=True)]


@dataclass(frozen=True)
class Ellipse(Model[EllipseParams]):
    """The ellipse nearest to ``points (..., N, 2)``, by true distance from its outline.

    Points on a line are ``DEGENERATE``. Those that ever longer ellipses fit ever better, as points
    on a parabola do, have ``NO_SOLUTION``.

    Examples
    --------
    >>> import lsq_xp as lx
    >>> oval = lx.fit(lx.Ellipse(), [[10, 0], [-10, 0], [0, 5], [0, -5], [6, 4], [-8, 3]]).params
    >>> oval.axes
    array([10.,  5.])
    """

    inputs: ClassVar[dict[str, Input]] = {"points": Input(1, movable=True, item=(2,))}
    needs_distinct_rows, usable_share = True, 0.5
    boundable = Boundable("axes", 1, floor=0.0)
    is_slow_to_admit = True

    def sample_size(self, data: Data) -> int:
        return 5

    def through(self, xp: Namespace, *sample: list[Vector]) -> Several:
        (points,) = sample
        scale = largest(xp, entries_of([minus(point, points[0]) for point in points[1:]]))
        rows = (conics.lifted(xp, *localised(point, points[0], scale)) for point in points)
        terms = [Stacked(each, of_values=True) for each in zip(*rows, strict=True)]
        found = modified(xp, terms, 5, negligible=TIE * xp.data_eps)
        local = conics.ellipse_of(xp, back_substitute(found.multiples, found.multiples[5]))
        # A hyperbola is no shape, but its sample counts.
        is_defined = all_of(square > 0 for square in found.squares[:5])
        params = _ellipse(local, points[0], scale)
        return Several(xp.astype(is_defined, xp.int32), lambda _: params)

    def solver(self, data: Data) -> Solver:
        return _Solver(self)

    def residual(self, xp: Namespace, params: EllipseParams, data: Data) -> Column:
        return conics.distance(xp, params.local[2:], _centred(params, data)) * params.scale

    def rough_errors(self, xp: Namespace, params: EllipseParams, data: Data) -> list[Column]:
        return [conics.sampson(xp, params.local[2:], _centred(params, data)) * params.scale]

    def freedom(self, params: EllipseParams) -> int:
        return 5

    def moved(self, xp: Namespace, params: EllipseParams, move: Vector) -> EllipseParams:
        """An axis on a bound stays there."""
        local = added(params.local, move)
        if not params.on_bound:
            return params._replace(local=local)
        held = _held(xp, params._replace(local=local))
        return params._replace(local=held, slack=added(params.slack, minus(local, held)[2:]))

    def pulls(self, xp: Namespace, params: EllipseParams, data: Data) -> list[Column]:
        return scaled(params.slack, params.scale)

    def clipped(self, xp: Namespace, params: EllipseParams, limits: Limits) -> EllipseParams:
        axes = _axes(xp, params.local, params.scale)
        pairs = zip(axes, _of_each_axis(xp, limits), strict=True)
        bounds = [bound_reached(xp, size, its, axes[0] + params.scale) for size, its in pairs]
        params = params._replace(on_bound=bounds, slack=[xp.zeros_like(params.scale)] * 3)
        return params._replace(local=_held(xp, params))

    def admits(
        self,
        xp: Namespace,
        params: EllipseParams,
        data: Data,
        inliers: Column,
        used: Column | None,
        threshold: Value,
    ) -> Value:
        residual, (long, _) = self.residual(xp, params, data), _axes(xp, params.local, params.scale)
        shape = Around(data[0], _centred(params, data), residual, 1.0 / long, may_be_narrow=True)
        return beats_a_flat(xp, shape, inliers, used, threshold)

    def extent(self, xp: Namespace, lower: Data, upper: Data, sides: Data) -> Value:
        return Sphere().extent(xp, lower, upper, sides)
