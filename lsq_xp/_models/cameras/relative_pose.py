"""The motion between two calibrated cameras."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Unpack

from ..._arrays.aliases import Array, ArrayLike, Namespace
from ..._arrays.display import describe
from ..._arrays.groups import Grouping
from ..._arrays.status import Status
from ..._arrays.tracing import traceable
from ..._kernels import Column, Data, Value, widened
from ..._kernels.epipolar import five_point
from ..._kernels.gram_schmidt import Stacked, modified
from ..._kernels.marquardt import State
from ..._kernels.rows import (
    Selection,
    added,
    all_of,
    count,
    dot,
    either,
    rows_in_use,
    select,
    total,
)
from ..._kernels.triangular import solve_rows
from ..._kernels.vectors import (
    Matrix,
    Vector,
    aligning,
    as_matrix,
    between_mirrors,
    cofactors,
    cosine_between,
    cross,
    crossed,
    entries_of,
    inverse,
    minus,
    mirrored,
    normalised,
    null_vector,
    product,
    scaled,
    tilted,
    times,
    transposed,
    triad,
    turned,
)
from ..._linalg.normalisation import frame_of, weigh_in_frame, weighted_sum
from ..._linalg.qr.tsqr import condensed
from ..._solvers.leverage import heavy_rows, without
from ..._solvers.marquardt import Descent, Minimum, doubt
from ..._solvers.solver import Fitted, Solver
from ..._solvers.two_starts import TwoStarts
from ..._solvers.uncertainty import utmost_noise
from ..degeneracy import relation_among
from ..derived import derived
from ..params import evaluate
from ..protocol import Input, Several
from .pinhole import CAMERA, PIXELS, SAME_POSE, focal_length, rays
from .two_view import TwoView, TwoViewSolver, Views

# A point is behind the cameras once its rays part by so many thresholds.
_CLEARLY = 2.0
# This share of a pose's inliers may be wrong matches that meet behind a camera.
_BY_CHANCE = 0.03
# In radians. A pose whose standard error is larger is one of many.
_VAGUE = 0.1


class RelativePoseParams(NamedTuple):
    """A fitted `RelativePose`. Its fields are private: use the attributes and methods."""

    turn: Value
    heading: Value
    anchor: Value

    @property
    def rotation(self) -> Array:
        """``(..., 3, 3)``: R, with ``X_dst = R @ X_src + t``."""
        return self.turn

    @property
    def translation(self) -> Array:
        """``(..., 3)``: t, a unit vector, as two images cannot tell its length."""
        return self.heading

    @property
    @traceable
    def essential(self) -> Array:
        """``(..., 3, 3)``: the essential matrix, whose columns are t crossed with those of R."""
        return derived(_essential, self, self.turn, self.heading)

    @traceable
    def residuals(
        self,
        src: ArrayLike,
        dst: ArrayLike,
        K_src: ArrayLike,
        K_dst: ArrayLike,
        /,
        **grouping: Unpack[Grouping],
    ) -> Array:
        """The Sampson distance of each match, in pixels."""
        data, model = [src, dst, K_src, K_dst], RelativePose()
        return evaluate(model.residual, self, model.inputs, data, is_distance=True, **grouping)

    def __repr__(self) -> str:
        return describe(self, "rotation", "translation")


def _essential(xp: Namespace, rotation: Matrix, translation: Vector) -> Matrix:
    return crossed(translation, rotation)


def _rays(xp: Namespace, data: Data) -> tuple[list[Column], list[Column]]:
    return rays(xp, data[2], data[0]), rays(xp, data[3], data[1])


def _convergence(params: RelativePoseParams, src: list[Column], dst: list[Column]) -> Column:
    """About the angle at which two rays meet in front of the cameras. It is negative behind."""
    src = times(params.turn, src)
    return dot(params.heading, dst) * dot(src, dst) - dot(params.heading, src)


def _facing(xp: Namespace, params: RelativePoseParams, votes: Value) -> RelativePoseParams:
    return params._replace(heading=[xp.where(votes < 0, -x, x) for x in params.heading])


def _pose(
    xp: Namespace, essential: Matrix, src: Sequence[Vector], dst: Sequence[Vector]
) -> RelativePoseParams:
    """Of the four poses of an essential matrix of unit norm, the one that suits these rays."""
    heading, pairs = null_vector(xp, transposed(essential)), list(zip(src, dst, strict=True))
    # These are the rotation's parts along the baseline and, but for their sign, across it.
    along, across = cofactors(essential), crossed(heading, essential)
    agreement = sum(dot(q, times(across, p)) for p, q in pairs)
    gain = xp.where(agreement < 0, -(0.5**0.5), xp.zeros_like(agreement) + 0.5**0.5)
    rotation = triad(xp, *(added(along[k], scaled(across[k], gain)) for k in (0, 1)))
    pose = RelativePoseParams(rotation, heading, [])
    return _facing(xp, pose, sum(_convergence(pose, *pair) for pair in pairs))


@dataclass(frozen=True)
class _Forward(TwoViewSolver[RelativePoseParams]):
    def fit(
        self,
        xp: Namespace,
        data: Data,
        selection: Selection,
        near: RelativePoseParams | None = None,
        roughly: bool = False,
    ) -> Fitted:
        """The residuals cannot tell which way the camera went, but the depths can."""
        fitted = super().fit(xp, data, selection, near, roughly)
        angles = _convergence(fitted.params, *_rays(xp, data))
        # A chance match may be far off, and gets no more say than a point with a little parallax.
        votes = xp.minimum(xp.maximum(angles, -0.01), 0.01)
        summed = weighted_sum(xp, frame_of(xp, data, selection), data, selection)
        return fitted._replace(params=_facing(xp, fitted.params, summed(votes)))


@dataclass(frozen=True)
class _Solver(TwoStarts[RelativePoseParams], _Forward):
    reach = 100.0

    def judge(self, descent: Descent, state: State, minimum: Minimum) -> Value:
        """Little parallax or perspective leaves a long valley of poses that fit about as well."""
        xp, status = descent.xp, super().judge(descent, state, minimum)
        noise = utmost_noise(xp, minimum.misfit, descent.frame.rows - self.size)
        heavy = heavy_rows(descent, state, minimum)

        def is_vague(found: Minimum, step: Vector) -> Value:
            doubts = [doubt(xp, each, noise) for each in found.theta]
            angles = [*scaled(doubts[:3] + step[:3], 2.0), *doubts[3:], *step[3:]]
            return dot(angles, angles) > _VAGUE**2

        def rests_on_a_few() -> Value:
            """A wrong match that fits by chance has a huge parallax."""
            others = without(descent, state, heavy)
            return is_vague(descent.minimum(others), solve_rows(others.here.rows))

        is_open = is_vague(minimum, []) | xp.when(count(xp, heavy) > 0, rests_on_a_few, False)
        return xp.where((status == Status.OK) & is_open, Status.NOT_UNIQUE, status)

    def other_start(
        self, xp: Namespace, params: RelativePoseParams, data: Data, selection: Selection
    ) -> RelativePoseParams:
        """With little perspective, a scene looks much the same inside out and turned back."""
        summed = weighted_sum(xp, frame_of(xp, data, selection), data, selection)
        before, after = (normalised(xp, list(map(summed, each))) for each in _rays(xp, data))
        turn = between_mirrors(after, params.turn, before)
        return params._replace(turn=turn, heading=mirrored(params.heading, after))

    def are_distant(
        self, xp: Namespace, first: RelativePoseParams, second: RelativePoseParams
    ) -> Value:
        return RelativePose().are_distant(xp, first, second)

    def is_plausible(
        self, xp: Namespace, first: Fitted, second: Fitted, data: Data, selection: Selection
    ) -> Value:
        """Whether it has hardly more points behind a camera."""
        frame, used = frame_of(xp, data, selection), rows_in_use(xp, selection, data[0] + data[1])
        rows = xp.astype(frame.rows, xp.dtype)
        square = RelativePose().residual(xp, first.params, data) ** 2
        threshold = 3.0 * xp.sqrt(total(xp, select(xp, used, square)) / rows)
        before, after = (
            count(xp, all_of([~RelativePose().supports(xp, x.params, data, threshold), used]))
            for x in (first, second)
        )
        return xp.astype(after - before, xp.dtype) <= _BY_CHANCE * rows


@dataclass(frozen=True)
class RelativePose(TwoView[RelativePoseParams]):
    """The motion of a calibrated camera that took ``src (..., N, 2)`` to ``dst (..., N, 2)``.

    The data is ``src, dst, K_src, K_dst``, with camera matrices of shape ``(..., 3, 3)``. It
    minimises the Sampson distance, in pixels, with the points in front of both cameras. A camera
    that only turns is ``NOT_UNIQUE``, and so is a flat or distant scene that two motions explain.

    Examples
    --------
    >>> import numpy as np
    >>> import lsq_xp as lx
    >>> x, y, disparity = np.random.default_rng(0).uniform(0, 100, (3, 20))
    >>> K = [[100, 0, 50], [0, 100, 50], [0, 0, 1]]
    >>> stereo = lx.fit(lx.RelativePose(), np.c_[x, y], np.c_[x - disparity, y], K, K).params
    >>> stereo.translation.round(6) + 0.0
    array([-1.,  0.,  0.])
    """

    inputs: ClassVar[dict[str, Input]] = {
        "src": PIXELS,
        "dst": PIXELS,
        "K_src": CAMERA,
        "K_dst": CAMERA,
    }
    usable_share, is_slow_to_admit, has_rivals = 0.8, True, True

    def sample_size(self, data: Data) -> int:
        return 5

    def through(self, xp: Namespace, *sample: list[Vector]) -> Several:
        pairs = [_rays(xp, widened(xp, row)) for row in zip(*sample, strict=True)]
        src, dst = zip(*pairs, strict=True)
        roots, essential = five_point(xp, src, dst)
        # If a rotation alone fits to rounding, the equations for the baseline vanish.
        turn = aligning(xp, src[:2], dst[:2])
        misses = entries_of([minus(times(turn, p), q) for p, q in pairs])
        only_turns = dot(misses, misses) < float(xp.finfo(misses[0].dtype).eps)
        still = RelativePoseParams(turn, [0.6, 0.64, 0.48], [])

        def pose(k: Value) -> RelativePoseParams:
            found = _pose(xp, essential(k), src, dst)
            return RelativePoseParams(*either(xp, only_turns, still, found))

        return Several(xp.where(only_turns, 1, roots), pose)

    def solver(self, data: Data) -> Solver:
        return _Solver(self, 5)

    def views(self, params: RelativePoseParams, data: Data) -> Views:
        before, after = (inverse(as_matrix(camera)) for camera in data[2:])
        matrix = product(transposed(after), product(crossed(params.heading, params.turn), before))
        return Views(matrix, data[0], data[1], 1.0)

    def freedom(self, params: RelativePoseParams) -> int:
        return 5

    def moved(self, xp: Namespace, params: RelativePoseParams, move: Vector) -> RelativePoseParams:
        turn, heading = turned(params.turn, move[:3]), tilted(xp, params.heading, move[3:])
        return params._replace(turn=turn, heading=heading)

    def supports(
        self, xp: Namespace, params: RelativePoseParams, data: Data, threshold: Value
    ) -> Column:
        """Whether a match may be of a point in front of both cameras."""
        margin, (src, dst) = _CLEARLY * threshold / focal_length(xp, data[3]), _rays(xp, data)
        # Rays on opposite sides of the baseline meet behind one of the cameras.
        sides = dot(cross(params.heading, times(params.turn, src)), cross(params.heading, dst))
        return (_convergence(params, src, dst) >= -margin) & (sides >= -margin * margin)

    def admits_sample(
        self, xp: Namespace, params: RelativePoseParams, sample: Data, threshold: Value
    ) -> Value:
        return all_of(self.supports(xp, params, x, threshold) for x in zip(*sample, strict=True))

    def admits(
        self,
        xp: Namespace,
        params: RelativePoseParams,
        data: Data,
        inliers: Column,
        used: Column | None,
        threshold: Value,
    ) -> Value:
        """Whether few inliers lie behind a camera, as half of the chance matches do."""
        behind = inliers & ~self.supports(xp, params, data, threshold)
        return 4 * count(xp, behind) <= count(xp, inliers)

    def are_distant(
        self, xp: Namespace, first: RelativePoseParams, second: RelativePoseParams
    ) -> Value:
        cosines = cosine_between(first.turn, second.turn), dot(first.heading, second.heading)
        return xp.minimum(*cosines) < SAME_POSE

    def base_and_epipole(
        self, xp: Namespace, params: RelativePoseParams, data: Data
    ) -> tuple[Matrix, Vector]:
        before, after = map(as_matrix, data[2:])
        return product(after, product(params.turn, inverse(before))), times(after, params.heading)

    def completed(
        self, xp: Namespace, params: RelativePoseParams, relation: Vector, rows: list[Data]
    ) -> RelativePoseParams:
        """The plane of points that are too far off to show any parallax leaves only t open."""
        pairs = [_rays(xp, row) for row in rows]
        heading = cross(*(cross(times(params.turn, p), q) for p, q in pairs))
        pose = params._replace(heading=normalised(xp, heading))
        return _facing(xp, pose, sum(_convergence(pose, *pair) for pair in pairs))

    def plane_leaves_open(
        self,
        xp: Namespace,
        params: RelativePoseParams,
        data: Data,
        selection: Selection,
        slack: Value,
    ) -> Value:
        """Whether a rotation alone fits, or the plane's other motion has no point behind it."""
        frame, (src, dst) = frame_of(xp, data, selection), _rays(xp, data)
        x, y, z = image = times(params.turn, src)
        rows = zip([None, -z, y], [z, None, -x], [-y, x, None], minus(dst, image), strict=True)
        groups = (weigh_in_frame(xp, frame, list(row), data, selection) for row in rows)
        columns = condensed(xp, list(map(Stacked, zip(*groups, strict=True))), 3)
        rss = 0.5 * modified(xp, columns, 3).squares[3] * focal_length(xp, data[3]) ** 2

        # With H = R (I + t n'), H'H - I is symmetric in n and this, the other plane's normal.
        terms = weigh_in_frame(xp, frame, self.terms(xp, params, data), data, selection)
        normal = times(transposed(as_matrix(data[2])), relation_among(xp, terms))
        other = added(times(transposed(params.turn), params.heading), scaled(normal, 0.5))
        used, depths = rows_in_use(xp, selection, [*data[0], *data[1]]), dot(other, src)
        ahead, behind = (count(xp, all_of([side, used])) for side in (depths > 0, depths < 0))
        # The two motions are one where the camera moves along the normal.
        aside = cross(normal, other)
        differs = dot(aside, aside) > 1e-4 * dot(normal, normal) * dot(other, other)
        return (rss <= 2.0 * slack) | (differs & (xp.minimum(ahead, behind) == 0))
