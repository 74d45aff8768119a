"""Rotations with a shift, and optionally a change of scale (Kabsch, 1976; Umeyama, 1991)."""

import math
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from .._arrays.aliases import Namespace
from .._arrays.checks import check_flag
from .._arrays.status import Status, first_status
from .._engine import Engine
from .._kernels import Column, Value, jacobi
from .._kernels.gram_schmidt import modified, r_rows
from .._kernels.rows import Selection, added, dot
from .._linalg.frame import Data, Frame, measure, rss_from
from .._linalg.principal import TIE, in_batches_of_factors, narrowed, r_of_stages, squared_up
from .model import fit_in_columns, propose_by_fitting
from .protocol import Fitted, Proposed, unless_failed
from .transform import Transform, TransformParams, grain, local_data, scales_of

Matrix = list[list[Value]]


@dataclass(frozen=True)
class _Stages:
    fewest_rows: int
    """Also the number of dimensions."""
    scale: bool
    centred = True
    passes = 2

    @property
    def width(self) -> int:
        return 2 * self.fewest_rows + 1

    def columns(self, xp: Namespace, frame: Frame, data: Data) -> list[Column]:
        src, dst = local_data(xp, frame, data)
        return [xp.ones_like(src[0]), *src, *dst]

    def finish(self, xp: Namespace, frame: Frame, columns: list[Column]) -> Any:
        r = r_rows(xp, modified(xp, columns, passes=self.passes))
        cross = _cross_products(r, self.fewest_rows)
        _, targets, converged = jacobi.decompose(xp, cross)
        sources: Matrix = []
        for target in targets[:-1]:
            source = [dot(row, target) for row in cross]
            for earlier in sources:
                overlap = dot(source, earlier)
                source = [x - overlap * y for x, y in zip(source, earlier, strict=True)]
            size = xp.sqrt(dot(source, source))
            sources.append([x / size for x in source])
        # Both last vectors are cross products, so the two frames have the same handedness.
        result = _pack(xp, self, frame, r, [*sources, jacobi.cross(sources)], targets)
        return result, converged | (frame.status != Status.OK)


def _cross_products(r: Matrix, d: int) -> Matrix:
    """Of each centred column of src with each of dst."""
    columns = list(zip(*r[1 : d + 1], strict=True))
    return [[dot(src, dst) for dst in columns[d + 1 :]] for src in columns[1 : d + 1]]


def _pack(
    xp: Namespace, stages: _Stages, frame: Frame, r: Matrix, sources: Matrix, targets: Matrix
) -> tuple[TransformParams, Value, Value]:
    """The rotation takes each of the `sources` to its target."""
    d, scales = stages.fewest_rows, scales_of(xp, frame)
    cross, centred = _cross_products(r, d), r[1:]
    sizes = [dot(u, [dot(row, v) for row in cross]) for u, v in zip(sources, targets, strict=True)]
    src, dst = ([x for row in centred for x in row[start : start + d]] for start in (1, d + 1))
    src_square, rows = dot(src, src), xp.abs(r[0][0])
    # Rounding moves the points across the thinnest direction too, but only at second order.
    grains = grain(xp, frame, 0) * grain(xp, frame, 1) * rows * rows
    noise = TIE * float(xp.finfo(rows.dtype).eps) * xp.sqrt(src_square * dot(dst, dst)) + grains
    status = first_status(
        xp,
        (frame.status != Status.OK, frame.status),
        (~(sizes[-2] > noise), Status.DEGENERATE),
        (sizes[-2] + sizes[-1] <= noise, Status.NOT_UNIQUE),
    )

    factor = sum(sizes[1:], sizes[0]) / src_square if stages.scale else scales[0] / scales[1]
    (factor,) = unless_failed(xp, status, [factor])
    linear = [
        [factor * dot(target, source) for source in zip(*sources, strict=True)]
        for target in zip(*targets, strict=True)
    ]

    def missed(row: list[Value]) -> list[Value]:
        return [y - dot(its, row[1 : d + 1]) for y, its in zip(row[d + 1 :], linear, strict=True)]

    misses = [each for row in centred for each in missed(row)]
    rss = rss_from(xp, frame, xp.sqrt(dot(misses, misses)) * scales[1])
    matrix = [[*row, miss / r[0][0]] for row, miss in zip(linear, missed(r[0]), strict=True)]
    return TransformParams(matrix, frame.origins, scales, []), rss, status


def _fit_by_svd(engine: Engine, stages: _Stages, data: Data, selection: Selection) -> Fitted:
    xp, d = engine.xp, stages.fewest_rows
    frame = measure(engine, data, selection, True, d)
    r = squared_up(engine, r_of_stages(engine, stages, frame, data, selection))
    u, _, vh = xp.linalg.svd(xp.matrix_transpose(r[:, 1:, 1 : d + 1]) @ r[:, 1:, d + 1 :])
    handedness = xp.sign(xp.linalg.det(u) * xp.linalg.det(vh))[:, None, None]
    vh = xp.concat([vh[:, :-1, :], vh[:, -1:, :] * handedness], axis=1)
    found = narrowed(engine, (r, xp.matrix_transpose(u), vh))
    params, rss, status = engine.run(_pack, stages, frame, *found)
    return Fitted(params, rss, frame.rows, status)


@dataclass(frozen=True)
class Rigid(Transform):
    """The rotation and shift that bring ``src (..., N, d)`` nearest to ``dst (..., N, d)``.

    It never reflects.

    Parameters
    ----------
    scale : bool
        Also fit one positive factor of scale.

    Examples
    --------
    >>> import lsq_xp as lx
    >>> turn = lx.fit(lx.Rigid(), [[0, 0], [1, 0]], [[5, 5], [5, 6]]).params
    >>> turn.transform([[2, 0]])
    array([[5., 7.]])
    """

    scale: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "scale", check_flag("scale", self.scale))

    def sample_size(self, data: Data) -> int:
        return self.components(data)

    def fit(self, engine: Engine, data: Data, selection: Selection) -> Fitted:
        stages = _Stages(self.components(data), self.scale)
        if stages.fewest_rows > 3 or not (
            engine.suits_columns(stages.width) and engine.beats_lapack
        ):
            return in_batches_of_factors(engine, stages, data, selection, _fit_by_svd)
        return fit_in_columns(engine, stages, data, selection, in_batches_of_factors, _fit_by_svd)

    def propose(self, engine: Engine, samples: Data) -> Proposed:
        return propose_by_fitting(self, engine, samples)

    def freedom(self, params: Any) -> int:
        return math.comb(len(params.rows) + 1, 2) + self.scale

    def moved(self, xp: Namespace, params: Any, move: list[Any]) -> Any:
        d, rows = len(params.rows), [row[:-1] for row in params.rows]
        for (i, j), half in zip(combinations(range(d), 2), move[d:], strict=False):
            # A turn in that plane, by twice the angle whose tangent this is.
            shrink = 1.0 / (1.0 + half * half)
            cosine, sine = (1.0 - half * half) * shrink, 2.0 * half * shrink
            pairs = list(zip(rows[i], rows[j], strict=True))
            rows[i], rows[j] = (
                [x * cosine - y * sine for x, y in pairs],
                [x * sine + y * cosine for x, y in pairs],
            )
        if self.scale:
            rows = [[x * (1.0 + move[-1]) for x in row] for row in rows]
        shifts = added([row[-1] for row in params.rows], move[:d])
        return params._replace(
            rows=[[*row, shift] for row, shift in zip(rows, shifts, strict=True)]
        )
