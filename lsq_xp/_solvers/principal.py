"""The orthogonal fit that lines and planes share."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from .._arrays.aliases import Array, Namespace
from .._arrays.status import Status, first_status
from .._engine import Engine
from .._kernels import Data, Value
from .._kernels.bundles import across
from .._kernels.certificate import TIE
from .._kernels.matrices import lengths
from .._kernels.rows import Selection, dot
from .._kernels.vectors import with_usual_sign
from .._linalg.normalisation import Frame, common_scale, framed_columns, rss_from
from .._linalg.tls.power import Extreme, Sizes
from .._linalg.tls.principal import Principal, narrowed, singular, squared_up
from .scatter import MOST_DIMENSIONS, Scatter
from .solver import Fitted, Solver, as_a_guess, fit_wide, unless_failed
from .uncertainty import Spread, packed, packed_triangles


@dataclass(frozen=True)
class Flat(Principal, Solver):
    """The solver for a shape that spans the first `fewest_rows - 1` singular vectors."""

    is_guess: bool = False

    @property
    def reported(self) -> int:
        """Which singular vector the params hold."""
        return 0 if self.is_first else self.dimensions - 1

    @abstractmethod
    def params(
        self,
        xp: Namespace,
        vector: list[Value],
        origin: list[Value],
        rest: list[Value],
        scale: Value,
        scatter: Scatter,
    ) -> Any:
        """The centroid is ``origin + rest``, to more digits than the dtype has."""

    def unknown_spread(self, size: int) -> Scatter:
        return Scatter(Spread.unknown(self.dimensions * self.is_narrow).root)

    def fit(
        self,
        xp: Namespace,
        data: Data,
        selection: Selection,
        near: Any = None,
        roughly: bool = False,
    ) -> Fitted:
        if not self.suits_kernel(xp):
            fitted = xp.in_matrix_form(fit_wide, replace(self, is_guess=roughly), data, selection)
            return as_a_guess(fitted) if roughly else fitted
        frame, columns = framed_columns(xp, self, data, selection)
        (first_row, *r), (sizes, vectors, converged) = self.decompose(
            xp, columns, 1 if roughly else 2
        )
        inside, *outside = sizes[self.fewest_rows - 2 :]
        cut = Sizes(sizes[0], inside, outside[0], xp.sqrt(dot(outside, outside)))
        thinnest, vector = vectors[self.fewest_rows - 2], vectors[self.reported]
        fitted = _pack(
            xp, self, frame, first_row, cut, thinnest, vector, packed([x[1:] for x in r])
        )
        if roughly:
            return as_a_guess(fitted)
        proven = converged | (frame.status != Status.OK)
        return xp.redo_unless(proven, fitted, fit_wide, self, data, selection)  # type: ignore[no-any-return]

    def fit_matrices(self, engine: Engine, data: Data, selection: Selection) -> Fitted:
        return Fitted(*self.solve(engine, data, selection))

    def from_vector(
        self, engine: Engine, frame: Frame, first_row: Array, found: Extreme, r: Callable[[], Array]
    ) -> tuple[Fitted, Array]:
        # Without the thinnest direction, all coordinates' rounding counts against the fit.
        thinnest = engine.xp.ones_like(found.vector)
        fitted = self._packed(engine, frame, r, first_row, found.sizes, thinnest, found.vector)
        is_proven = found.converged & (fitted.status == Status.OK)
        return fitted, is_proven | (frame.status != Status.OK)

    def from_r(self, engine: Engine, frame: Frame, r: Array) -> Fitted:
        xp, cut = engine.xp, self.fewest_rows - 1
        centred = r[:, 1:, 1:] if r.shape[1] > 1 else xp.zeros_like(r[:, :, 1:])
        values, vh = singular(engine, centred, complete=self.reported >= centred.shape[1])
        sizes = Sizes(
            values[:, 0], values[:, cut - 1], values[:, cut], lengths(xp, values[:, cut:], 1)
        )
        found = r[:, 0, :], sizes, vh[:, cut - 1, :], vh[:, self.reported, :]
        return self._packed(
            engine, frame, lambda: squared_up(engine, centred), *narrowed(engine, found)
        )

    def _packed(
        self, engine: Engine, frame: Frame, r: Callable[[], Array], row: Array, *rest: Sizes | Array
    ) -> Fitted:
        is_kept = self.dimensions <= MOST_DIMENSIONS and not self.is_guess
        root = narrowed(engine, packed_triangles(engine.xp, r())) if is_kept else row[:, :0]
        return Fitted(
            *engine.run_bundled(_pack, self, frame, [row[:, :1], row[:, 1:]], *rest, root)
        )


def _pack(
    xp: Namespace,
    stages: Flat,
    frame: Frame,
    first_row: list[Value],
    sizes: Sizes,
    thinnest: list[Value],
    vector: list[Value],
    root: list[Value],
) -> Fitted:
    """The fit. `thinnest` is the direction within the shape in which the points spread least."""
    scale, eps = common_scale(xp, frame), float(xp.finfo(sizes.largest.dtype).eps)
    # The rounding of the coordinates alone spreads the points this much.
    reaches = (xp.abs(at) + size for at, size in zip(frame.origins, frame.extents, strict=True))
    grain = 0.5 * frame.eps * across(xp, "sum", [dot(map(xp.abs, thinnest), reaches)])
    noise = TIE * eps * sizes.largest + grain / scale * xp.abs(first_row[0])
    status = first_status(
        xp,
        (frame.status != Status.OK, frame.status),
        (~(sizes.inside > noise), Status.DEGENERATE),
        (sizes.inside - sizes.outside <= noise, Status.NOT_UNIQUE),
    )

    shifts = [entry / first_row[0] * scale for entry in first_row[1:]]
    centroid = [old + shift for old, shift in zip(frame.origins, shifts, strict=True)]
    rest = [(old - new) + s for old, new, s in zip(frame.origins, centroid, shifts, strict=True)]
    vector = unless_failed(xp, status, with_usual_sign(xp, vector))
    rss, *centroid = unless_failed(
        xp, status, [rss_from(xp, frame, sizes.misfit * scale), *centroid]
    )
    (unit,) = unless_failed(xp, status, [scale / first_row[0]])
    params = stages.params(xp, vector, centroid, rest, scale, Scatter([x * unit for x in root]))
    return Fitted(params, rss, frame.rows, status)
