"""The words in which an algorithm iterates, searches and samples, for one problem.

A tree is made of tuples and lists, whose leaves are values, Python's numbers or None.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

from .._kernels import Entry
from .._kernels.dual import leaves_of, with_leaves
from .graph import Body, Domain, Loop, Node, Spread
from .recorder import Recorder, TooLongError
from .signature import Branch, Operand, fill, gathered, nest

Tree = TypeVar("Tree")
Tried = TypeVar("Tried", bound=tuple[object, ...])


class Callout(NamedTuple):
    """The detail of a node that hands its inputs to a function in matrix form."""

    function: Callable[..., Any]
    skeleton: Branch
    operands: list[Operand]


class Words(Recorder):
    """A recorder that also has loops, searches and calls to matrix form.

    `shapes_of(callout)` gives a callout's result on no problems. It is None for a whole run.
    """

    def __init__(
        self,
        dtype: str,
        limit: float = math.inf,
        data_eps: float = 0.0,
        shapes_of: Callable[[Callout], tuple[Branch, Sequence[Operand]]] | None = None,
        is_tall: bool = False,
        widest: str = "float64",
    ) -> None:
        super().__init__(dtype, limit)
        self.widest = widest
        """The widest dtype that values may have. Every compiler has float64."""
        self.data_eps = max(data_eps, float(self.finfo(dtype).eps))
        """The rounding that the data came with."""
        self.is_tall, self.is_whole, self._shapes_of = is_tall, shapes_of is None, shapes_of
        self.certified = self.lift(True)
        self._rows_in_use: Node | None = None

    @contextmanager
    def _block(self) -> Iterator[int]:
        self.scopes.append({})
        yield len(self.scopes) - 1
        self.scopes.pop()

    def _results(self, operation: str, body: Body) -> list[Node]:
        node = self.new(operation, (), "", None, body)
        rows = Domain(source=node.id) if operation == "by_blocks" else None
        ends = enumerate(body.ends)
        return [self.new("result", (node,), end.dtype, rows, (body, k)) for k, end in ends]

    def repeat(
        self,
        step: Callable[[Tree], tuple[Tree, Node | bool]],
        state: Tree,
        enter: Node | bool = True,
    ) -> Tree:
        """Replace the state by ``step(state)[0]``, for as long as ``step(state)[1]`` holds.

        A problem takes no step unless `enter` holds, and stops on its own. No column is state.
        """
        starts = [self.lift(leaf) for leaf in leaves_of((state, self.certified))]
        with self._block() as depth:
            loop = Loop(depth, [], [], starts=starts, enter=self.lift(enter), going=None)
            loop.rows = self._rows_in_use if depth == 1 else None
            loop.variables = [
                self.new("variable", (), start.dtype, None, (loop, k))
                for k, start in enumerate(starts)
            ]
            self.certified = loop.variables[-1]
            state, going = step(with_leaves(state, loop.variables))
            pairs = zip(leaves_of((state, self.certified)), starts, strict=True)
            loop.ends = [self.astype(self.lift(end, x.dtype), x.dtype) for end, x in pairs]
            loop.going = None if going is False else self.lift(going)
        assert not any(each.rows for each in (*starts, *loop.ends, loop.enter))
        results = zip(self._results("repeat", loop), starts, loop.variables, loop.ends, strict=True)
        found = [start if end is before else result for result, start, before, end in results]
        self.certified = found[-1]
        return with_leaves(state, found)

    def when(self, condition: Node | bool, compute: Callable[[], Tree], otherwise: Tree) -> Tree:
        """``compute()`` for the problems that meet the condition. The others do not pay for it."""
        return self.repeat(lambda _: (compute(), False), otherwise, condition)

    def best_of(self, attempt: Callable[[Node], Tried], count: Node | int) -> Tried:
        """Try ``attempt(k)`` for each k below `count`, side by side, and keep the best.

        An attempt gives a tuple. For each `Entry` in it, the result has the first of the highest
        merit, or a merit of -inf if none had any. For each truth value, it has how often that held.
        """
        count, certified = self.lift(count), self.certified
        with self._block() as depth:
            spread = Spread(depth, [], [], most=count, contests=[])
            lane, lanes = (self.new("lane", (), "int32") for _ in range(2))
            spread.variables = [lane, lanes]
            with self._block() as inner:
                loop = Loop(inner, [], [], starts=[], enter=self.lift(True), going=None)

                def carried(start: Node, update: Callable[[Node], Node]) -> int:
                    place = loop, len(loop.starts)
                    loop.variables.append(self.new("variable", (), start.dtype, None, place))
                    loop.starts.append(start)
                    loop.ends.append(update(loop.variables[-1]))
                    return place[1]

                carried(lane, lambda k: k + lanes)
                k = loop.variables[0]
                loop.enter, loop.going = lane < count, loop.ends[0] < count
                tried = attempt(k)
                places = [self._keep_best(carried, loop, k, each) for each in tried]
            kept = self._results("repeat", loop)
            for its in places:
                contest = (kept[its[0]], kept[its[-1]]) if len(its) > 1 else None
                spread.ends += [kept[place] for place in its[: -1 if contest else None]]
                spread.contests += [contest] * (len(spread.ends) - len(spread.contests))
        # A candidate is only a guess, which whatever follows will check.
        self.certified = certified
        return with_leaves(tried, self._results("spread", spread))

    def _keep_best(self, carried: Callable[..., int], loop: Loop, k: Node, tried: Any) -> list[int]:
        """Where a lane keeps its count, or else its best merit, that one's choice and its k."""
        if not isinstance(tried, Entry):
            return [carried(self.lift(0), lambda count: count + self.astype(tried, "int32"))]
        merit, *choice = map(self.lift, leaves_of(tried))
        start = self.lift(-math.inf, merit.dtype)
        first = carried(start, lambda best: self.where(merit > best, merit, best))
        better = merit > loop.variables[first]
        return [first] + [
            carried(
                self.lift(math.nan if new.dtype[0] == "f" else 0, new.dtype),
                lambda old, new=new: self.where(better, new, old),
            )
            for new in (*choice, k)
        ]

    def skip_padding(self, used: Node | None) -> None:
        """Let later loops stop at the last `used` row. They must mask the others all the same."""
        if used is not None and self.is_whole:
            # A whole run has too few rows for this to round.
            ends = self.where(used, self.astype(self.row_numbers() + 1, self.dtype), 0.0)
            self._rows_in_use = self.astype(self.max(ends, axis=-1, keepdims=True), "int32")

    def row(self, columns: Tree, index: Node) -> Tree:
        """That row of a tree of the kernel's own arguments. For a column of indices, those rows."""

        def read(column: Node) -> Node:
            if not column.rows:
                return column
            assert column.operation == "load"
            return self.shared("row", (index,), column.dtype, None, column.detail)

        return with_leaves(columns, map(read, leaves_of(columns)))

    def row_numbers(self, most: int | None = None) -> Node:
        """The column 0, 1, 2 and so on, as long as the problem's columns or else `most`."""
        return self.shared("row_numbers", (), "int32", Domain(most))

    def by_blocks(self, condense: Callable[[], list[list[Node | float]]]) -> list[Node]:
        """The columns of all the rows that ``condense()`` gives, when it sees a block at a time.

        Only a kernel that `is_tall` may ask for this.
        """
        # A sum over a block is not the sum over all rows that an outer scope may know.
        outer, self.scopes = self.scopes, [{} for _ in self.scopes]
        with self._block() as depth:
            rows = condense()
            ends = [self.lift(entry, self.dtype) for row in rows for entry in row]
        self.scopes, body = outer, Body(depth, [], ends, list(range(len(ends))))
        body.variables = ends[: len(rows[0])]
        return self._results("by_blocks", body)[: len(rows[0])]

    def require(self, condition: Node) -> None:
        """In a whole run, have the problems that fail the condition run again stepwise."""
        self.certified = self.certified & condition

    def redo_unless(
        self, certified: Node, result: Tree, solve: Callable[..., object], *arguments: object
    ) -> Tree:
        """The result, or where it is not certified, that of `in_matrix_form`."""
        if self.is_whole:
            self.require(certified)
            return result
        return self.when(~certified, lambda: self.in_matrix_form(solve, *arguments), result)

    def in_matrix_form(self, solve: Callable[..., object], *arguments: object) -> Any:
        """``solve(engine, *arguments)``, which takes and gives arrays. It cannot run whole."""
        if self._shapes_of is None:
            raise TooLongError
        skeleton, operands, nodes = gathered(arguments, self.lift)
        callout = Callout(solve, skeleton, operands)
        node = self.new("call", tuple(nodes), "", None, callout)
        rows = next((each.rows for each in nodes if each.rows), None)
        results, outputs = self._shapes_of(callout)

        def symbols(k: int, output: Operand) -> object:
            its = rows if output.per_row else None
            return nest(
                output.item,
                lambda at: self.new("result", (node,), output.dtype, its, (None, (k, at))),
            )

        return fill(results, (symbols(*each) for each in enumerate(outputs)))
