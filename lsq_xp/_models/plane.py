"""Planes, and their counterparts in any number of dimensions."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from .._arrays.aliases import Array, ArrayLike, Namespace
from .._arrays.libraries import namespace_of
from .._engine import Engine
from .._kernels import Column, Value, jacobi
from .._kernels.rows import Selection, dot, largest
from .._linalg.frame import Data
from .._linalg.principal import TIE
from .flat import Flat, dimensions_of
from .params import anchored, describe, evaluate
from .protocol import Fitted, Input, propose_by_fitting


class PlaneParams(NamedTuple):
    """A fitted `Plane`. Its fields are private: use the attributes and methods."""

    axis: Any
    point: Any
    height: Any
    anchor: Any

    @property
    def normal(self) -> Array:
        """``(..., d)``: a unit vector, whose first nearly largest component is positive."""
        return self.axis

    @property
    def centroid(self) -> Array:
        """``(..., d)``: the weighted mean of the points."""
        return anchored(self, self.point, slice(None))

    @property
    def offset(self) -> Array:
        """The plane is ``normal @ p + offset = 0``."""
        return self.height - namespace_of(self.axis).sum(self.axis * self.centroid, axis=-1)

    def residuals(self, points: ArrayLike, /) -> Array:
        """The distance of each point from the plane, positive on the normal's side."""
        return evaluate(_residual, self, Plane.inputs, [points], width=self.axis.shape[-1])

    def __repr__(self) -> str:
        return describe(self, "normal", "offset", "centroid")


def _residual(xp: Namespace, params: PlaneParams, data: Data) -> Column:
    terms = zip(params.axis, data[0], params.point, strict=True)
    return sum((entry * (x - origin) for entry, x, origin in terms), params.height)


def _through(xp: Namespace, sample: list[list[Value]]) -> tuple[PlaneParams, Value]:
    first, *others = sample
    edges = [[y - x for x, y in zip(first, point, strict=True)] for point in others]
    shrinks = [1.0 / largest(xp, edge) for edge in edges]
    normal = jacobi.cross([[x * s for x in edge] for s, edge in zip(shrinks, edges, strict=True)])
    volume = xp.sqrt(dot(normal, normal))
    params = PlaneParams([entry / volume for entry in normal], first, 0.0, [])
    return params, volume > TIE * float(xp.finfo(volume.dtype).eps)


class _Stages(Flat):
    @property
    def reported(self) -> int:
        return self.dimensions - 1

    def params(
        self,
        xp: Namespace,
        vector: list[Value],
        origin: list[Value],
        rest: list[Value],
        scale: Value,
    ) -> PlaneParams:
        return PlaneParams(vector, origin, -dot(vector, rest), [])


@dataclass(frozen=True)
class Plane:
    """The plane nearest to ``points (..., N, d)``, by perpendicular distance.

    With d = 2 it is the line ``a x + b y + c = 0``.

    Examples
    --------
    >>> import lsq_xp as lx
    >>> floor = lx.fit(lx.Plane(), [[0, 0, 2], [1, 0, 2], [0, 1, 2], [1, 1, 2]]).params
    >>> floor.normal, float(floor.offset)
    (array([0., 0., 1.]), -2.0)
    """

    inputs: ClassVar[dict[str, Input]] = {"points": Input(axes=1)}

    def sample_size(self, data: Data) -> int:
        return dimensions_of(data)

    def fit(self, engine: Engine, data: Data, selection: Selection) -> Fitted:
        dimensions = dimensions_of(data)
        return _Stages(dimensions, True, dimensions).fit(engine, data, selection)

    def propose(self, engine: Engine, samples: Data) -> tuple[Any, Array]:
        if dimensions_of(samples) > jacobi.LARGEST:
            return propose_by_fitting(self, engine, samples)
        params, valid = engine.run(_through, samples[0])
        return params, valid

    residual = staticmethod(_residual)
