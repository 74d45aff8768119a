"""The singular value decomposition behind every total-least-squares fit."""

from dataclasses import dataclass
from functools import reduce
from typing import Any

from .._arrays.aliases import Array, Namespace
from .._arrays.libraries import all_true, has_float64
from .._arrays.status import Status
from .._arrays.trees import arrays_in, spans, take_rows
from .._engine import Engine, Rows
from .._kernels import Column, Value, jacobi
from .._kernels.gram_schmidt import modified, r_rows
from .._kernels.matrices import lengths
from .._kernels.rows import Selection, flat_columns
from .frame import Data, Frame, Stages, weighted_columns
from .reduction import condense_columns, reduce_slabs
from .system import block_rows
from .tall import ByProducts, in_rounds

# Singular values that differ by fewer roundings of the largest count as equal.
TIE = 32


def common_scale(xp: Namespace, frame: Frame) -> Value:
    """Distances mix the columns, so they all get one scale."""
    return reduce(xp.maximum, frame.extents)


@dataclass(frozen=True)
class Principal:
    """The `Stages` that such fits share. A first column of ones completes the centring."""

    dimensions: int
    centred: bool
    fewest_rows: int
    passes = 2

    @property
    def width(self) -> int:
        return self.dimensions + self.centred

    def suits(self, engine: Engine) -> bool:
        small = 2 <= self.dimensions <= jacobi.LARGEST
        return small and engine.suits_columns(self.width) and engine.beats_lapack

    def columns(self, xp: Namespace, frame: Frame, data: Data) -> list[Column]:
        columns, shrink = flat_columns(data), 1.0 / common_scale(xp, frame)
        if not self.centred:
            return [column * shrink for column in columns]
        moved = [(c - origin) * shrink for c, origin in zip(columns, frame.origins, strict=True)]
        return [xp.ones_like(columns[0]), *moved]

    def decompose(
        self, xp: Namespace, columns: list[Column]
    ) -> tuple[list[Value], jacobi.Singular]:
        """The first row of the R factor, and the decomposition of the centred columns."""
        r = r_rows(xp, modified(xp, columns, passes=self.passes))
        return r[0], jacobi.decompose(xp, [row[self.centred :] for row in r[self.centred :]])


def _as_rows(xp: Namespace, stages: Stages, frame: Frame, rows: tuple[Data, Selection]) -> Rows:
    return Rows(weighted_columns(xp, stages, frame, *rows))


def r_of_stages(
    engine: Engine, stages: Stages, frame: Frame, data: Data, selection: Selection
) -> Array:
    """A square R factor of the weighted columns, in the widest dtype. Zero for unsound data."""
    xp, width, rows = engine.xp, stages.width, next(arrays_in(data)).shape[1]

    def cleaned(piece: Array) -> Array:
        sound = frame.status == Status.OK
        return piece if all_true(sound) else xp.where(sound[:, None, None], piece, 0.0)

    if engine.suits_columns(width) and rows > block_rows(width):
        arguments = stages, frame, Rows(data), Rows(selection)
        pieces: Any = [cleaned(condense_columns(engine, weighted_columns, arguments, width - 1, 2))]
    else:
        step = max(32 * engine.piece // width, block_rows(width))
        parts = (Rows(take_rows((data, selection), span)) for span in spans(rows, step))
        written = (engine.run_blocks(_as_rows, stages, frame, part) for part in parts)
        pieces = (_shrunk(engine, cleaned(piece)) for piece in written)
    widened = (xp.astype(piece, engine.widest_dtype, copy=False) for piece in pieces)
    return reduce_slabs(xp, ((piece, piece[..., :0]) for piece in widened)).r


def _shrunk(engine: Engine, piece: Array) -> Array:
    """The R factor in place of many rows, unless their long sums would drift in float32."""
    if piece.shape[1] <= block_rows(piece.shape[2]) or not has_float64(engine.xp, engine.device):
        return piece
    _, r, certified = in_rounds(engine, piece, ByProducts(), with_q=False)
    return engine.redo_unless(certified, r, _r_by_householder, piece)


def _r_by_householder(engine: Engine, rows: Array) -> Array:
    wide = engine.xp.astype(rows, engine.widest_dtype, copy=False)
    return engine.xp.astype(reduce_slabs(engine.xp, [(wide, wide[..., :0])]).r, rows.dtype)


def singular(engine: Engine, r: Array, *, complete: bool) -> tuple[Array, Array]:
    """Singular values, padded with zeros to the number of columns, and right vectors as rows.

    With the longest column first, LAPACK keeps small values accurate among mixed units.
    """
    xp, (count, rows, size) = engine.xp, r.shape
    order = xp.argsort(-lengths(xp, r, 1), axis=1)[:, None, :]
    r = xp.take_along_axis(r, order, axis=2)
    r = _r_by_householder(engine, r)
    _, sizes, vh = xp.linalg.svd(r, full_matrices=complete)
    zeros = xp.zeros((count, size - rows), dtype=sizes.dtype, device=engine.device)
    return xp.concat([sizes, zeros], axis=1), xp.take_along_axis(
        vh, xp.argsort(order, axis=2), axis=2
    )
