"""Move each problem's data to an origin and a scale of its own, and fit it there."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from .._arrays.aliases import Namespace
from .._arrays.status import Status, first_status
from .._arrays.trees import arrays_in
from .._engine import Engine, Rows
from .._kernels import Column, Value
from .._kernels.rows import Selection, all_of, at_least, flat_columns, rows_in_use, total, weigh
from .._kernels.summary import Summary, centres, has_bad_weights, summarise
from .reduction import condense_columns

Data = tuple[Any, ...]


class Frame(NamedTuple):
    """The lists have an entry for each of the data's columns, counted through all its arguments."""

    origins: list[Value]
    extents: list[Value]
    """The greatest distance from the origin, and never zero."""
    lows: list[Value]
    highs: list[Value]
    heaviest: Value | None
    rows: Value
    status: Value
    """What is wrong with the data, whatever is fitted to it."""


class Stages(Protocol):
    """A fit that depends on its rows only through the R factor of some columns."""

    @property
    def centred(self) -> bool: ...

    @property
    def fewest_rows(self) -> int: ...

    @property
    def width(self) -> int:
        """The number of columns."""

    @property
    def passes(self) -> int:
        """Of Gram-Schmidt."""

    def columns(self, xp: Namespace, frame: Frame, data: Data) -> list[Column]: ...

    def finish(self, xp: Namespace, frame: Frame, columns: list[Column]) -> Any:
        """The result, from the weighted columns or from fewer rows with their R factor."""


def _frame(xp: Namespace, centred: bool, fewest_rows: int, sigmas: int, summary: Summary) -> Frame:
    zero = xp.zeros_like(summary.weight)
    empty = summary.rows == 0
    origins = centres(xp, summary) if centred else [zero] * len(summary.lows)
    tiny = float(xp.finfo(zero.dtype).smallest_normal)
    extents = [
        at_least(xp, xp.maximum(high - origin, origin - low), tiny)
        for low, high, origin in zip(summary.lows, summary.highs, origins, strict=True)
    ]
    cases = [
        (~(all_of(xp.isfinite(extent) for extent in extents) | empty), Status.NON_FINITE),
        (summary.rows < fewest_rows, Status.TOO_FEW_POINTS),
    ]
    for low, high in list(zip(summary.lows, summary.highs, strict=True))[len(extents) - sigmas :]:
        cases.insert(0, (has_bad_weights(xp, low, high) & ~empty, Status.INVALID_WEIGHTS))
    heaviest = summary.heaviest
    if heaviest is not None:
        cases.insert(0, (has_bad_weights(xp, summary.lightest, heaviest), Status.INVALID_WEIGHTS))
        heaviest = xp.where(empty, 1.0, heaviest)
    return Frame(
        origins,
        extents,
        summary.lows,
        summary.highs,
        heaviest,
        summary.rows,
        first_status(xp, *cases),
    )


def _summarise(xp: Namespace, data: Data, selection: Selection) -> Summary:
    return summarise(xp, flat_columns(data), selection)


def measure(
    engine: Engine,
    data: Data,
    selection: Selection,
    centred: bool = False,
    fewest_rows: int = 0,
    sigmas: int = 0,
) -> Frame:
    """The last `sigmas` columns are standard deviations."""
    xp = engine.xp
    blocks = engine.run_blocks(_summarise, Rows(data), Rows(selection))
    merges = xp.sum, xp.sum, xp.min, xp.max, xp.min, xp.max, xp.sum
    summary = Summary._make(
        (None if x is None else merge(x, axis=1) for merge, x in zip(merges, blocks, strict=True))
    )
    rows = xp.astype(summary.rows, xp.int32)
    # Kernels hold integers as floats, which would round a large count.
    frame: Frame = engine.run(_frame, centred, fewest_rows, sigmas, summary._replace(rows=rows))
    return frame._replace(rows=rows)


def weigh_in_frame(
    xp: Namespace, frame: Frame, columns: list[Column], data: Data, selection: Selection
) -> list[Column]:
    """With the weights in units of the heaviest, and zero in the rows of `data` not in use."""
    used, root = rows_in_use(xp, selection, flat_columns(data)), None
    if selection.weights is not None:
        root = xp.sqrt(selection.weights) * (1.0 / xp.sqrt(frame.heaviest))
    return weigh(xp, columns, used, root)


def weighted_sum(
    xp: Namespace, frame: Frame, data: Data, selection: Selection
) -> Callable[[Column], Value]:
    """The sum over the rows in use, with the weights in units of the heaviest."""
    used = rows_in_use(xp, selection, flat_columns(data))
    weights = None if selection.weights is None else selection.weights / frame.heaviest
    return lambda column: total(xp, weigh(xp, [column], used, weights)[0])


def weighted_columns(
    xp: Namespace, stages: Stages, frame: Frame, data: Data, selection: Selection
) -> list[Column]:
    return weigh_in_frame(xp, frame, stages.columns(xp, frame, data), data, selection)


def scale_of(xp: Namespace, extent: Value) -> Value:
    """What to divide a column by: its extent, or 1 if it is constant."""
    return xp.where(is_constant(xp, extent), 1.0, extent)


def is_constant(xp: Namespace, extent: Value) -> Value:
    return extent <= float(xp.finfo(extent.dtype).smallest_normal)


def rss_from(xp: Namespace, frame: Frame, length: Value) -> Value:
    """The rss, given the length of a residual that was weighted by `weigh_in_frame`."""
    length = length if frame.heaviest is None else length * xp.sqrt(frame.heaviest)
    return length * length


def _all_stages(xp: Namespace, stages: Stages, data: Data, selection: Selection) -> Any:
    frame = _frame(xp, stages.centred, stages.fewest_rows, 0, _summarise(xp, data, selection))
    return _finish(xp, stages, frame, weighted_columns(xp, stages, frame, data, selection))


def _finish(xp: Namespace, stages: Stages, frame: Frame, columns: list[Column]) -> Any:
    return stages.finish(xp, frame, columns), frame.rows


def run_stages(engine: Engine, stages: Stages, data: Data, selection: Selection) -> Any:
    """The result and the number of rows in use. A short problem is read only once."""
    if not engine.is_tall(next(arrays_in(data)).shape[1]):
        return engine.run(_all_stages, stages, Rows(data), Rows(selection))
    frame = measure(engine, data, selection, stages.centred, stages.fewest_rows)
    arguments = stages, frame, Rows(data), Rows(selection)
    condensed = condense_columns(
        engine, weighted_columns, arguments, stages.width - 1, stages.passes
    )
    return engine.run(_finish, stages, frame, Rows(condensed))[0], frame.rows
