"""The derivatives of any fit, from the condition that holds at its minimum.

Let F be half the weighted sum of squares, as a function of a small move d of the params. At the
minimum its gradient g is zero for all data. So the params move with the data as ``-H^-1 g`` does,
with H the full Hessian, held fixed. The rss changes as if the params stood still.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from itertools import combinations_with_replacement
from typing import Any, ClassVar, NamedTuple

from .._arrays.aliases import Array, Namespace
from .._arrays.inputs import Inputs
from .._arrays.status import Status, has_no_answer
from .._arrays.trees import aligned, arrays_in, map_arrays, with_arrays
from .._engine import Engine, Rows, on_values, run_traced
from .._kernels import Column, Value
from .._kernels.dual import Dual, DualNamespace, constants, each_leaf, variables
from .._kernels.rows import Selection, all_of, dot, flat_columns, select, total
from .._kernels.triangular import cholesky_rows, invert_rows
from .frame import Data


class Stationary(ABC):
    """What the rule needs, in column form. `moved`, `errors` and `pulls` run on dual numbers."""

    is_linear: ClassVar[bool] = False
    """Whether a move is in the basis of ``params.spread``, whose root is then that of H^-1."""

    @abstractmethod
    def freedom(self, params: Any) -> int:
        """The length of a move."""

    @abstractmethod
    def moved(self, xp: Namespace, params: Any, move: list[Any]) -> Any:
        """Any smooth way to move the params, in which a zero move leaves them as they are."""

    @abstractmethod
    def errors(self, xp: Namespace, params: Any, data: Data) -> list[Any]:
        """Their squares add up to a row's squared residual."""

    def pulls(self, xp: Namespace, params: Any, data: Data) -> list[Any]:
        """Further errors, which settle what the rss leaves open without changing the rest."""
        return []

    def gauge(self, params: Any) -> list[Value]:
        """A direction of the first entries of a move that changes nothing, if there is one."""
        return []


class _Point(NamedTuple):
    """The plain values at which the derivatives are taken."""

    params: Any
    root: Array
    """Zero where the params are not a smooth function of the data."""
    used: Array
    """Rows of weight zero too, as the derivative by their weight is not zero."""


def with_gradients(
    inputs: Inputs, rule: Stationary, data: Data, selection: Selection, fitted: Any, shown: Any
) -> tuple[Any, Array]:
    """The params and rss in `shown`, with the derivatives of those of the fit `fitted`."""
    xp, tracer, (params, rss, status) = inputs.xp, inputs.tracer, fitted
    assert tracer is not None
    leaves, elements = (
        tuple(arrays_in((data, selection.weights))),
        sum(math.prod(x.shape[1:]) for x in data),
    )
    point = _Point(
        params, *on_values(inputs, elements, _analyse, rule, params, status, data, selection)
    )

    def surrogate(*arrays: Array) -> tuple[Array, Array]:
        rows = arrays[: len(data)], None if selection.weights is None else arrays[-1], point.used
        slope, squares = run_traced(inputs, _slope_and_rss, rule, params, Rows(rows))
        # A matrix product might run in reduced precision.
        along = xp.sum(point.root * slope[:, :, None], axis=1)
        return -xp.sum(point.root * along[:, None, :], axis=2), squares

    def pullback(of_move: Array, of_rss: Array) -> tuple[Array, ...]:
        arguments = rule, point, data, selection.weights, of_move, of_rss
        return tuple(arrays_in(on_values(inputs, elements, _pull_back, *arguments)))

    move, rss = tracer.attach(
        (xp.zeros_like(point.root[..., 0]), shown[1]), surrogate, leaves, pullback
    )
    smooth = xp.any(point.root != 0, axis=(1, 2))

    def follow(move: Array) -> tuple[Array, ...]:
        moved = run_traced(
            inputs, rule.moved, without_spread(params), xp.where(smooth[:, None], move, 0.0)
        )
        return tuple(xp.where(aligned(smooth, each), each, 0.0) for each in arrays_in(moved))

    arrays = tracer.attach(tuple(arrays_in(without_spread(shown[0]))), follow, (move,))
    # No closure above may see these, or the graph would hold itself and never be freed.
    linked = with_arrays(without_spread(shown[0]), arrays)
    return linked._replace(spread=shown[0].spread) if hasattr(linked, "spread") else linked, rss


def without_spread(params: Any) -> Any:
    return params._replace(spread=None) if hasattr(params, "spread") else params


def _halved_squares(
    xp: Namespace, rule: Stationary, params: Any, move: list[Any], data: Data
) -> tuple[Any, Any]:
    """A row's term of F, and the part of it that belongs to the rss."""
    moved = rule.moved(xp, params, move)
    errors, pulls = rule.errors(xp, moved, data), rule.pulls(xp, moved, data)
    own = 0.5 * dot(errors, errors)
    return own + 0.5 * dot(pulls, pulls) if pulls else own, own


def _weighted(xp: Namespace, term: Any, weights: Column | None, used: Column) -> Column:
    return select(xp, used, term if weights is None else term * weights)


def _usable(
    xp: Namespace, rule: Stationary, params: Any, status: Value, data: Data, selection: Selection
) -> Rows:
    errors = rule.errors(xp, params, data)
    columns = [*flat_columns(data), dot(errors, errors), selection.weights]
    finite = [xp.isfinite(column) for column in columns if column is not None]
    return Rows(all_of([~has_no_answer(status), selection.where, *finite]))


def _hessian(xp: Namespace, values: Any, rows: Any) -> list[Value]:
    (rule, params, _), (data, weights, used) = values, rows
    size, duals = rule.freedom(params), DualNamespace(DualNamespace(xp))
    move = variables(variables([0.0] * size))
    term, _ = _halved_squares(
        duals, rule, constants(constants(params)), move, constants(constants(data))
    )
    zeros, nothing = xp.zeros_like(term.value.value), Dual(0.0)
    entries = [
        term.slopes.get(j, nothing).slopes.get(k, 0.0) for j in range(size) for k in range(j, size)
    ]
    return [total(xp, _weighted(xp, zeros + entry, weights, used)) for entry in entries]


def _root(xp: Namespace, values: Any, packed: list[Value] | None = None) -> list[list[Value]]:
    rule, params, status = values
    size, entries = rule.freedom(params), iter(packed or params.spread.root)
    root = hessian = [[0.0] * j + [next(entries) for _ in range(j, size)] for j in range(size)]
    if packed:
        gauge = rule.gauge(params)
        stiffness = sum(hessian[j][j] for j in range(len(gauge)))
        for j, k in combinations_with_replacement(range(len(gauge)), 2):
            hessian[j][k] = hessian[j][k] + stiffness * gauge[j] * gauge[k]
        root = invert_rows(cholesky_rows(xp, hessian))
    finite = all_of(xp.isfinite(entry) for j, row in enumerate(root) for entry in row[j:])
    smooth = finite & ((status == Status.OK) | (status == Status.NOT_CONVERGED))
    return [
        [0.0] * j + [xp.where(smooth, entry, 0.0) for entry in row[j:]]
        for j, row in enumerate(root)
    ]


def _analyse(
    engine: Engine, rule: Stationary, params: Any, status: Array, data: Data, selection: Selection
) -> tuple[Array, Array]:
    xp = engine.xp
    used = engine.run_blocks(_usable, rule, params, status, Rows(data), Rows(selection))
    if rule.is_linear:
        return engine.run(_root, (rule, params, status)), used
    # The Hessian has the square of the fit's condition number.
    wide = replace(engine, dtype=engine.widest_dtype)
    params, rows = map_arrays(
        lambda x: xp.astype(x, wide.dtype, copy=False), (params, (data, selection.weights))
    )
    return xp.astype(
        wide.run_sums(_hessian, _root, (rule, params, status), (*rows, used)), engine.dtype
    ), used


def _slope_and_rss(
    xp: Namespace, rule: Stationary, params: Any, rows: Any
) -> tuple[list[Value], Value]:
    # Whatever an unused row's derivative is, this selection drops it on the way back.
    used = rows[2]
    data, weights = each_leaf(lambda column: select(xp, used, column, 1.0), rows[:2])
    move = variables([0.0] * rule.freedom(params))
    term, own = _halved_squares(DualNamespace(xp), rule, constants(params), move, constants(data))
    slopes = [term.slopes.get(j, 0.0 * own.value) for j in range(len(move))]
    *slopes, rss = (
        total(xp, _weighted(xp, each, weights, used)) for each in [*slopes, 2.0 * own.value]
    )
    return slopes, rss


def row_gradients(
    xp: Namespace, term: Any, data: Data, weights: Column | None, used: Column
) -> Rows:
    """The derivatives of the sum of ``weights * term(data)``, by the data and the weights."""
    columns = iter(variables(flat_columns(data)))
    duals = each_leaf(lambda _: next(columns), data)
    found, zeros = term(duals), xp.zeros_like(flat_columns(data)[0])

    def by(column: Dual) -> Column:
        (k,) = column.slopes
        return _weighted(xp, zeros + found.slopes.get(k, 0.0), weights, used)

    return Rows((each_leaf(by, duals), None if weights is None else select(xp, used, found.value)))


def _row_gradients(
    xp: Namespace, rule: Stationary, params: Any, root: Any, seeds: Any, rows: Any
) -> Rows:
    of_move, of_rss = seeds
    along = [dot(column, of_move) for column in zip(*root, strict=True)]
    move = [Dual(Dual(0.0), {0: Dual(-dot(row, along))}) for row in root]

    def term(data: Data) -> Any:
        duals = DualNamespace(DualNamespace(xp))
        whole, own = _halved_squares(
            duals, rule, constants(constants(params)), move, constants(data)
        )
        return whole.slopes[0] + own.value * (2.0 * of_rss)

    return row_gradients(xp, term, *rows)


def _pull_back(
    engine: Engine,
    rule: Stationary,
    point: _Point,
    data: Data,
    weights: Array | None,
    *seeds: Array,
) -> Any:
    return engine.run_blocks(
        _row_gradients, rule, point.params, point.root, seeds, Rows((data, weights, point.used))
    )
