"""Take a fit by singular vectors along its route: `tls`, `Line`, `Plane` and `Rigid`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from ..._arrays.aliases import Array, Namespace
from ..._arrays.libraries import all_true, has_float64, widened
from ..._arrays.status import Status
from ..._arrays.trees import Tree, map_arrays, spans, take_rows
from ..._engine import Engine, Rows, writes_by_columns
from ..._kernels import Column, Data, Value, jacobi
from ..._kernels.gram_schmidt import modified, r_rows
from ..._kernels.matrices import lengths
from ..._kernels.rows import Selection, flat_columns, localised
from .. import routes
from ..normalisation import Frame, Stages, common_scale, measure, weighted_columns
from ..qr import cholesky_qr
from ..qr.cholesky import or_identity
from ..qr.householder import block_rows
from ..qr.substitution import inverse_of
from ..qr.tsqr import condense_columns, reduce_rows, reduce_slabs
from . import covariance, power
from .power import Extreme


class FromR(Stages, Protocol):
    def from_r(self, engine: Engine, frame: Frame, r: Array) -> Any:
        """The result of any problem, from the R factor of its columns in the widest dtype."""


@dataclass(frozen=True)
class Principal(ABC):
    """A fit that is the first or the last singular vector. Ones complete any centring."""

    dimensions: int
    centred: bool
    fewest_rows: int
    passes = 2
    is_first = False

    @abstractmethod
    def from_r(self, engine: Engine, frame: Frame, r: Array) -> Any:
        """The result of any problem, from the R factor of its columns in the widest dtype."""

    @abstractmethod
    def from_vector(
        self, engine: Engine, frame: Frame, first_row: Array, found: Extreme, r: Callable[[], Array]
    ) -> tuple[Any, Array]:
        """The result, and whether it is certified. R's `first_row` gives any centroid.

        The rest of R is ``r()``, which may take work.
        """

    @property
    def width(self) -> int:
        return self.dimensions + self.centred

    @property
    def is_narrow(self) -> bool:
        return 2 <= self.dimensions <= jacobi.LARGEST_COMPILED

    def suits_kernel(self, xp: Namespace) -> bool:
        """Whether the kernel that is being recorded should `decompose`."""
        return self.is_narrow and (xp.is_whole or self.dimensions <= jacobi.LARGEST)

    def suits(self, engine: Engine) -> bool:
        """Whether the route starts in the fit's own kernel, with `decompose`."""
        return routes.choose(routes.TLS, routes.Job(engine, 0, self.dimensions))[0] not in METHODS

    def columns(self, xp: Namespace, frame: Frame, data: Data) -> list[Column]:
        columns, scale = flat_columns(data), common_scale(xp, frame)
        if not self.centred:
            return [column * (1.0 / scale) for column in columns]
        return [xp.ones_like(columns[0]), *localised(columns, frame.origins, scale)]

    def decompose(
        self, xp: Namespace, columns: list[Column], passes: int = 2
    ) -> tuple[list[list[Value]], jacobi.Singular]:
        """The rows of the R factor, and the decomposition of the centred columns."""
        r = r_rows(xp, modified(xp, columns, passes=passes))
        return r, jacobi.decompose(xp, [row[self.centred :] for row in r[self.centred :]])

    def solve(self, engine: Engine, data: Data, selection: Selection) -> Any:
        """The rest of the route, for a batch in matrix form."""
        names = routes.choose(routes.TLS, routes.Job(engine, data[0].shape[1], self.dimensions))
        return in_turn(engine, [METHODS[x] for x in names if x in METHODS], self, data, selection)


def in_turn(
    engine: Engine,
    methods: Sequence[routes.Method],
    stages: FromR,
    data: Data,
    selection: Selection,
) -> Any:
    """Take some problems at a time through those methods."""
    # Batches must be long enough to hide their many small steps, and enough to share among threads.
    rows = 4 * stages.width if _in_columns(engine, stages, data) else data[0].shape[1] // 4
    elements = stages.width * max(rows, stages.width)
    return engine.in_batches(elements, routes.in_turn, methods, stages, data, selection)


def by_svd(engine: Engine, stages: FromR, data: Data, selection: Selection) -> Any:
    """The fit of any problem, by the library's SVD of its R factor."""
    return stages.from_r(engine, *_r_factor(engine, stages, data, selection))


def by_power_method(
    engine: Engine, stages: Principal, data: Data, selection: Selection
) -> tuple[Any, Array]:
    """The fit by the power method on the R factor."""
    xp, (frame, whole) = engine.xp, _r_factor(engine, stages, data, selection)
    r = whole[:, int(stages.centred) :, int(stages.centred) :]
    if stages.is_first:
        found = power.first(xp, r.mT)
    else:
        largest = power.norm(xp, r)
        regular = xp.all(xp.abs(xp.linalg.diagonal(r)) > 0, axis=1) & xp.isfinite(largest)
        found = power.last(xp, inverse_of(engine, or_identity(xp, regular, r)), largest)
        found = found._replace(converged=found.converged & regular)
    return stages.from_vector(engine, frame, *narrowed(engine, (whole[:, 0, :], found)), lambda: r)


def by_covariance(
    engine: Engine, stages: Principal, data: Data, selection: Selection
) -> tuple[Any, Array]:
    """The fit by the eigenvector of the covariance matrix."""
    found = covariance.singular_vector(engine, data, selection, stages.is_first)
    return stages.from_vector(engine, *narrowed(engine, found))


METHODS = routes.by_name(by_covariance, by_power_method, by_svd)


@writes_by_columns
def _as_rows(xp: Namespace, stages: Stages, frame: Frame, rows: tuple[Data, Selection]) -> Rows:
    return Rows(weighted_columns(xp, stages, frame, *rows))


def _in_columns(engine: Engine, stages: Stages, data: Data) -> bool:
    width, rows = stages.width, data[0].shape[1]
    # The narrowest come here only when a kernel has already failed on them.
    pays = engine.compiler is not None and rows >= width > jacobi.LARGEST + 1
    return engine.suits_columns(width) and (pays or rows > block_rows(width))


def _r_factor(
    engine: Engine, stages: Stages, data: Data, selection: Selection
) -> tuple[Frame, Array]:
    """The frame, and an R factor of its columns in the widest dtype. Zero for unsound data."""
    frame = measure(engine, data, selection, stages.centred, stages.fewest_rows)
    xp, width, sound = engine.xp, stages.width, frame.status == Status.OK

    def cleaned(rows: Array) -> Array:
        rows = widened(xp, engine.device, rows)
        return rows if all_true(sound) else xp.where(sound[:, None, None], rows, 0.0)

    if _in_columns(engine, stages, data):
        arguments = stages, frame, Rows(data), Rows(selection)
        r = cleaned(condense_columns(engine, weighted_columns, arguments, width - 1, 2))
        return frame, r if r.shape[1] == width else _r_by_householder(engine, r)

    def r_of(slab: slice) -> Array:
        rows = cleaned(
            engine.run_blocks(_as_rows, stages, frame, Rows(take_rows((data, selection), slab)))
        )
        # Without float64, the long sums of matrix products would drift.
        if rows.shape[1] <= 2 * width or not has_float64(xp, engine.device):
            return _r_by_householder(engine, rows)
        (_, r), certified = cholesky_qr.factor(engine.in_dtype(rows.dtype), rows, "r")
        return engine.redo_unless(certified, r, _r_by_householder, rows)

    factors = map(r_of, spans(data[0].shape[1], max(32 * engine.piece // width, block_rows(width))))
    return frame, reduce_slabs(xp, ((r, r[..., :0]) for r in factors)).r


def _r_by_householder(engine: Engine, rows: Array) -> Array:
    return reduce_rows(engine.xp, rows, rows[..., :0]).r


def narrowed(engine: Engine, tree: Tree) -> Tree:
    """What was found in the widest dtype, in that of the data."""
    xp, wide = engine.xp, engine.widest_dtype
    if wide == engine.dtype:
        return tree
    return map_arrays(lambda x: xp.astype(x, engine.dtype) if x.dtype == wide else x, tree)


def squared_up(engine: Engine, r: Array) -> Array:
    """An R factor with rows of zeros, where the data had fewer rows than columns."""
    count, rows, width = r.shape
    missing = engine.xp.zeros((count, width - rows, width), dtype=r.dtype, device=engine.device)
    return engine.xp.concat([r, missing], axis=1)


def singular(engine: Engine, r: Array, *, complete: bool) -> tuple[Array, Array]:
    """Singular values, padded with zeros to the number of columns, and right vectors as rows.

    With the longest column first, LAPACK keeps small values accurate among mixed units.
    """
    xp, (count, rows, size) = engine.xp, r.shape
    order = xp.argsort(-lengths(xp, r, 1), axis=1)[:, None, :]
    r = _r_by_householder(engine, xp.take_along_axis(r, order, axis=2))
    _, sizes, vh = xp.linalg.svd(r, full_matrices=complete)
    zeros = xp.zeros((count, size - rows), dtype=sizes.dtype, device=engine.device)
    back = xp.argsort(order, axis=2)
    return xp.concat([sizes, zeros], axis=1), xp.take_along_axis(vh, back, axis=2)
