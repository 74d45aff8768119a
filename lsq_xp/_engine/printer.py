"""Order a record into passes over the rows, and print it. Subclasses supply the language.

Both compilers get the same statements: calls of small functions named as in `record`, on values
that a group of lanes or threads holds together.
"""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from itertools import groupby

from .record import REDUCTIONS, Node, Record, Store

# A kernel's parameters are the address of each operand, these counts, and each operand's strides.
_COUNTS = ("outer_count", "inner_count", "block_count", "block_rows", "row_count")


class Printer(ABC):
    """Prints one record. `split_rows` says whether a problem's rows are shared out in a group."""

    def __init__(self, record: Record, split_rows: bool) -> None:
        self.record, self.split_rows = record, split_rows
        self.lines: list[str] = []
        self.slot_count = 0
        self._free_slots: list[int] = []
        self._slots: dict[int, int] = {}
        self._names: dict[int, str] = {}
        self._passes = self._plan_passes()
        self.pass_count = len(self._passes)

    @abstractmethod
    def define(self, name: str, expression: str) -> None: ...

    @abstractmethod
    def do(self, statement: str) -> None: ...

    @abstractmethod
    def open_pass(self, number: int) -> None:
        """Start a loop over the rows. If they are split, `alive` names the mask of real ones."""

    @abstractmethod
    def close_pass(self) -> None: ...

    @abstractmethod
    def load(self, operand: int, position: tuple[int, ...]) -> str: ...

    @abstractmethod
    def store(self, operand: int, position: tuple[int, ...], name: str) -> None: ...

    @abstractmethod
    def recall(self, slot: int) -> str:
        """This row's value in the scratch space that carries columns from pass to pass."""

    @abstractmethod
    def keep(self, slot: int, name: str) -> None: ...

    def parameters(self) -> list[str]:
        names = [*(f"base{k}" for k in range(len(self.record.operands))), *_COUNTS]
        for k, operand in enumerate(self.record.operands):
            names += [f"outer{k}", f"inner{k}", f"down{k}"]
            names += [f"item{k}_{axis}" for axis in range(len(operand.item))]
        return names

    def address(self, operand: int, position: tuple[int, ...], row: str) -> str:
        terms = [f"at{operand}"]
        if self.record.operands[operand].per_row:
            terms.append(f"{row} * down{operand}")
        terms += [f"{i} * item{operand}_{axis}" for axis, i in enumerate(position) if i]
        return " + ".join(terms)

    def print_body(self) -> None:
        """The work on the block `block` of the problem at `outer` and `inner`."""
        for k, operand in enumerate(self.record.operands):
            down = "block * block_rows" if operand.per_row else "block"
            along = f"outer * outer{k} + inner * inner{k} + {down} * down{k}"
            self.define(f"at{k}", f"base{k} + {along}")
        members, last_read = self._assign_rows()
        for number, (reductions, stores) in enumerate(self._passes):
            self._print_pass(number, reductions, stores, members[number], last_read)
        for store in self.record.stores:
            if not self.record.operands[store.operand].per_row:
                self.store(store.operand, store.position, self._value(store.node))

    def _plan_passes(self) -> list[tuple[list[Node], list[Store]]]:
        """Each reduction and row result goes in the first pass at which its inputs are known."""
        passes: dict[int, tuple[list[Node], list[Store]]] = defaultdict(lambda: ([], []))
        known_at: dict[int, int] = {}
        for node in self.record.nodes:
            known_at[node.id] = max((known_at[each.id] for each in node.inputs), default=0)
            if node.operation in REDUCTIONS:
                passes[known_at[node.id]][0].append(node)
                known_at[node.id] += 1
        # All the columns of an array are stored together, so that its memory is visited once.
        for operand, group in groupby(self.record.stores, key=lambda store: store.operand):
            if self.record.operands[operand].per_row:
                stores = list(group)
                passes[max(known_at[store.node.id] for store in stores)][1].extend(stores)
        return [passes[number] for number in sorted(passes)]

    def _assign_rows(self) -> tuple[list[list[Node]], dict[int, int]]:
        """The columns that each pass is first to need, and the last pass to read each column."""
        first_read: dict[int, int] = {}
        last_read: dict[int, int] = {}

        def read(node: Node, number: int) -> None:
            first_read[node.id] = min(number, first_read.get(node.id, number))
            last_read[node.id] = max(number, last_read.get(node.id, number))

        for number, (reductions, stores) in enumerate(self._passes):
            for node in [s.node for s in stores] + [n for r in reductions for n in r.inputs]:
                read(node, number)
        members: list[list[Node]] = [[] for _ in self._passes]
        for node in reversed(self.record.nodes):
            if _is_column(node):
                members[first_read[node.id]].append(node)
                for each in node.inputs:
                    read(each, first_read[node.id])
        return members, last_read

    def _print_pass(
        self,
        number: int,
        reductions: list[Node],
        stores: list[Store],
        members: list[Node],
        last_read: dict[int, int],
    ) -> None:
        body = sorted(members + reductions, key=lambda node: node.id)
        for read in [each for node in body for each in node.inputs] + [s.node for s in stores]:
            if not _is_column(read):
                self._value(read)
        for node in reductions:
            self.define(f"cell{node.id}", f"cell({_literal(REDUCTIONS[node.operation][1])})")
        local: dict[int, str] = {}

        def name(node: Node) -> str:
            if not _is_column(node):
                return self._names[node.id]
            if node.id not in local:
                local[node.id], slot = f"v{node.id}_{number}", self._slots[node.id]
                kept = self.recall(slot)
                self.define(local[node.id], f"truth({kept})" if node.dtype == "bool" else kept)
                if last_read[node.id] == number:
                    self._free_slots.append(slot)
            return local[node.id]

        self.open_pass(number)
        for node in body:
            inputs = [name(each) for each in node.inputs]
            if node.operation in REDUCTIONS:
                step = "multiply_add" if len(inputs) == 2 else REDUCTIONS[node.operation][0]
                mask = ["alive"] if self.split_rows else []
                self.do(f"fold_{step}({', '.join([f'cell{node.id}', *inputs, *mask])})")
                continue
            local[node.id] = self._define_node(node, inputs)
            if last_read[node.id] > number:
                slot = self._slots[node.id] = self._take_slot()
                self.keep(slot, f"number(v{node.id})" if node.dtype == "bool" else f"v{node.id}")
        for store in stores:
            self.store(store.operand, store.position, name(store.node))
        self.close_pass()
        for node in reductions:
            close = f"across_{REDUCTIONS[node.operation][0]}" if self.split_rows else "content"
            self._names[node.id] = f"v{node.id}"
            self.define(f"v{node.id}", f"{close}(cell{node.id})")

    def _take_slot(self) -> int:
        if self._free_slots:
            return self._free_slots.pop()
        self.slot_count += 1
        return self.slot_count - 1

    def _value(self, wanted: Node) -> str:
        """Print a per-problem value, after all that it needs and is not yet printed."""
        missing: dict[int, Node] = {}
        pending = [wanted]
        while pending:
            node = pending.pop()
            if node.id not in self._names and node.id not in missing:
                missing[node.id] = node
                pending += node.inputs
        for key in sorted(missing):
            inputs = [self._names[each.id] for each in missing[key].inputs]
            self._names[key] = self._define_node(missing[key], inputs)
        return self._names[wanted.id]

    def _define_node(self, node: Node, inputs: list[str]) -> str:
        if node.operation == "load":
            expression = self.load(*node.arguments)
        elif node.operation == "constant":
            expression = f"constant({_literal(node.arguments[0])})"
            expression = f"truth({expression})" if node.dtype == "bool" else expression
        else:
            expression = f"{node.operation}({', '.join(inputs)})"
        self.define(f"v{node.id}", expression)
        return f"v{node.id}"


def _is_column(node: Node) -> bool:
    return node.per_row and node.operation != "constant"


def _literal(number: float) -> str:
    if math.isfinite(number):
        return repr(number)
    return "NOT_A_NUMBER" if math.isnan(number) else "INFINITE" if number > 0 else "-INFINITE"
