"""Levenberg-Marquardt on a model's own moves, from the shape through a sample."""

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Generic, cast

from .._arrays.aliases import Namespace
from .._arrays.status import Status, first_status, has_no_answer
from .._arrays.trees import SomeNamed
from .._kernels import Column, Data, Value
from .._kernels.bounded import Limits, minimise
from .._kernels.dual import Dual, DualNamespace, constants, each_leaf, leaves_of, values_of
from .._kernels.marquardt import State, Structure
from .._kernels.rows import Selection, all_of
from .._linalg.normalisation import Frame, frame_of
from .implicit.stationary import Stationary
from .leverage import Wary
from .marquardt import Descent, Marquardt, Minimum, Start
from .solver import Fitted, Solver, unless_failed
from .uncertainty import Spread, packed_root


@dataclass(frozen=True)
class Refinement(Marquardt, Generic[SomeNamed]):
    """Theta is a move from the params that are `near`, so rotations need no other coordinates."""

    rule: Stationary
    needs_start, rough_iterations = True, 2
    has_several_roots: ClassVar[bool] = False
    """Whether a sample's worth of rows has more than one exact fit."""

    @property
    def structure(self) -> Structure:
        return Structure(is_thorough=True)

    @abstractmethod
    def unit(self, xp: Namespace, frame: Frame) -> Value:
        """The size of the terms that an error is the difference of."""

    def freedom(self, params: SomeNamed) -> int:
        """How many of a move's first entries change the errors."""
        return self.rule.freedom(params)

    def reframed(self, xp: Namespace, frame: Frame, params: SomeNamed) -> SomeNamed:
        """The same shape, in the form that suits these rows."""
        return params

    def start(
        self, xp: Namespace, frame: Frame, data: Data, selection: Selection, near: SomeNamed
    ) -> Start:
        near = self.reframed(xp, frame, near)
        status = first_status(
            xp,
            (frame.status != Status.OK, frame.status),
            (~all_of(map(xp.isfinite, leaves_of(near))), Status.DEGENERATE),
        )
        theta, rows = [xp.lift(0.0)] * self.freedom(near), xp.astype(frame.rows, xp.dtype)
        return Start(theta, self.unit(xp, frame), near, status, bulk=xp.sqrt(rows))

    def params(self, xp: Namespace, context: SomeNamed, theta: list[Value]) -> SomeNamed:
        moved: SomeNamed = self.rule.moved(xp, context, theta)
        return moved

    def errors(self, xp: Namespace, params: SomeNamed, data: Data) -> list[Column]:
        return self.rule.errors(xp, params, data)

    def one_step(
        self, xp: Namespace, data: Data, selection: Selection, near: SomeNamed | None
    ) -> Fitted:
        """A guess by one Gauss-Newton step left unchecked, for nearly linear errors."""
        frame = frame_of(xp, data, selection, fewest_rows=self.fewest_rows)
        start = self.start(xp, frame, data, selection, cast(SomeNamed, near))
        here = Descent(xp, self, frame, start, data, selection).linearised(start.theta)
        theta = unless_failed(xp, start.status, minimise(xp, here.rows, start.theta)[0])
        return Fitted(self.params(xp, start.context, theta), 0.0, frame.rows, start.status)

    def judge(self, descent: Descent, state: State, minimum: Minimum) -> Value:
        xp, status = descent.xp, super().judge(descent, state, minimum)
        is_minimal = descent.frame.rows == self.fewest_rows
        return first_status(
            xp,
            (has_no_answer(minimum.status), minimum.status),
            (~xp.isfinite(minimum.misfit), Status.NO_SOLUTION),
            (~minimum.is_determined(xp), Status.DEGENERATE),
            ((status == Status.OK) & is_minimal & self.has_several_roots, Status.NOT_UNIQUE),
            (status != Status.OK, status),
        )

    def finish(
        self, xp: Namespace, frame: Frame, context: SomeNamed, minimum: Minimum
    ) -> tuple[SomeNamed, Value, Value]:
        params = self.params(xp, context, values_of(minimum.theta))
        found = self.reframed(xp, frame, params), minimum.misfit**2
        failed = has_no_answer(minimum.status)
        params, rss = each_leaf(lambda x: xp.where(failed, xp.nan, x), found)
        return params, rss, minimum.status


@dataclass(frozen=True)
class Measurement(Refinement[SomeNamed], Wary, Generic[SomeNamed]):
    """A refinement of params that have error bars, and lengths that may have bounds."""

    components: int = 1
    limits: Limits | None = field(default=None, compare=False)

    def within(self, limits: Limits | None) -> Solver:
        return replace(self, limits=limits)

    @abstractmethod
    def limits_of_a_move(self, xp: Namespace, params: SomeNamed, limits: Limits) -> list[Limits]:
        """Those of its first entries."""

    @abstractmethod
    def move_between(self, xp: Namespace, first: SomeNamed, second: SomeNamed) -> list[Dual]:
        """The model's move from some params to the same shape, whose slopes alone matter."""

    def start(
        self, xp: Namespace, frame: Frame, data: Data, selection: Selection, near: SomeNamed
    ) -> Start:
        start = super().start(xp, frame, data, selection, near)
        if self.limits is None:
            return start
        limits = self.limits_of_a_move(xp, start.context, self.limits)
        limits += [Limits()] * (len(start.theta) - len(limits))
        theta = [its.clip(xp, each) for its, each in zip(limits, start.theta, strict=True)]
        return start._replace(theta=theta, limits=limits)

    def finish(
        self, xp: Namespace, frame: Frame, context: SomeNamed, minimum: Minimum
    ) -> tuple[SomeNamed, Value, Value]:
        params, rss, status = super().finish(xp, frame, context, minimum)
        root = self._root(xp, params, context, minimum)
        misfit, *root = unless_failed(xp, status, [minimum.misfit, *root])
        dof = frame.rows * self.components - len(minimum.theta)
        spread = Spread.of(xp, root, misfit, dof, xp.lift(xp.nan))
        return params._replace(spread=spread), rss, status

    def _root(
        self, xp: Namespace, params: SomeNamed, context: SomeNamed, minimum: Minimum
    ) -> list[Value]:
        duals = DualNamespace(xp)
        found = self.params(duals, constants(context), minimum.theta)
        return packed_root(xp, self.move_between(duals, constants(params), found))

    def start_at(
        self, xp: Namespace, frame: Frame, data: Data, selection: Selection, params: SomeNamed
    ) -> Start:
        return self.start(xp, frame, data, selection, params)

    def root_at(
        self, xp: Namespace, params: Any, start: Start, minimum: Minimum
    ) -> tuple[list[Value], Value]:
        """A root is in the units of its params, and the last refit may have had other inliers."""
        is_alike = xp.abs(start.context.scale - params.scale) <= 0.05 * params.scale
        return self._root(xp, start.context, start.context, minimum), is_alike
