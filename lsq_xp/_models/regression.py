"""The fit of every model that is linear in its coefficients."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from .._arrays.aliases import Namespace
from .._arrays.status import Status, first_status, has_no_answer
from .._engine import Engine, Rows
from .._kernels import Column, Value, certificate
from .._kernels.certificate import RankRule
from .._kernels.rows import Selection, flat_columns, rows_in_use
from .._linalg.careful import solve_carefully
from .._linalg.frame import Data, Frame, measure, run_stages
from .._linalg.solve import solve
from .._linalg.system import System
from .protocol import Fitted


@dataclass(frozen=True)
class Regression(ABC):
    """The `Stages` of such a fit, for `size` coefficients."""

    size: int
    centred: bool
    passes = 1

    @abstractmethod
    def design(self, xp: Namespace, frame: Frame, data: Data) -> list[Column]:
        """A column for each coefficient. If the fit is centred, the first is all ones."""

    @abstractmethod
    def params(self, xp: Namespace, frame: Frame, coefficients: list[Value]) -> Any: ...

    def offsets(self, frame: Frame) -> list[Value] | None:
        """What was subtracted from each column, if it is data that may have been rounded."""
        return None

    @property
    def fewest_rows(self) -> int:
        return self.size

    @property
    def width(self) -> int:
        return self.size + 1

    def columns(self, xp: Namespace, frame: Frame, data: Data) -> list[Column]:
        y = data[-1]
        return [*self.design(xp, frame, data), y - frame.origins[-1] if self.centred else y]

    def finish(self, xp: Namespace, frame: Frame, columns: list[Column]) -> Any:
        weighted, offsets = frame.heaviest is not None, self.offsets(frame)
        (x,), (rss,), (certified,) = certificate.solve(
            xp, columns, self.size, weighted, RankRule(), offsets
        )
        rss = rss * frame.heaviest if weighted else rss
        return _pack(xp, self, frame, x, rss, frame.status), certified | (frame.status != Status.OK)

    def fit(self, engine: Engine, data: Data, selection: Selection) -> Fitted:
        if not engine.suits_columns(self.width):
            return _fit_matrix(engine, self, data, selection, solve)
        ((params, rss, status), certified), rows = run_stages(engine, self, data, selection)
        fitted = Fitted(params, rss, rows, status)
        return engine.redo(~certified, fitted, _fit_matrix, self, data, selection, solve_carefully)


def _pack(
    xp: Namespace, stages: Regression, frame: Frame, x: list[Value], rss: Value, status: Value
) -> tuple[Any, Value, Value]:
    status = first_status(xp, (frame.status != Status.OK, frame.status), (status != 0, status))
    failed = has_no_answer(status)
    params = stages.params(xp, frame, [xp.where(failed, xp.nan, each) for each in x])
    return params, xp.where(failed, xp.nan, rss), status


def _write_out(
    xp: Namespace, stages: Regression, frame: Frame, data: Data, selection: Selection
) -> Any:
    *design, target = stages.columns(xp, frame, data)
    used = rows_in_use(xp, selection, flat_columns(data))
    return Rows((design, [target], used)), stages.offsets(frame)


def _fit_matrix(
    engine: Engine, stages: Regression, data: Data, selection: Selection, solver: Any
) -> Fitted:
    frame = measure(engine, data, selection, stages.centred, stages.fewest_rows)
    (a, b, used), offsets = engine.run_blocks(
        _write_out, stages, frame, Rows(data), Rows(selection)
    )
    offsets = None if offsets is None else offsets[:, 0, :]
    x, rss, _, status = solver(
        engine, System(a, b, Selection(selection.weights, used), offsets=offsets)
    )
    params, rss, status = engine.run(_pack, stages, frame, x[:, 0, :], rss[:, 0], status[:, 0])
    return Fitted(params, rss, frame.rows, status)
