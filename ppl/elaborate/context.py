"""What the parts of elaboration share: the symbols, the plates and the data."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl.codegen.generate import compute
from ppl.data.arrays import Data
from ppl.elaborate.axes import Axis
from ppl.elaborate.outline import Outline
from ppl.elaborate.terms import Term
from ppl.errors import Incomplete, ModelError, Span
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope
from ppl.ir.faults import checked
from ppl.ir.graph import Node
from ppl.ir.order import components, order_cells
from ppl.ir.support import Supports
from ppl.syntax import tree as t


@dataclass(eq=False)
class Symbol:
    """A name with cells: an input, a parameter or a variable."""

    name: str
    span: Span
    axes: tuple[Axis, ...]
    labels: Axis | None
    origin: str
    #: Makes the node, once domains can be solved.
    build: Callable[[], Node] | None = None


class Context:
    #: Reads an expression. Set by `expressions.py`, whose helpers recurse through it.
    term: Callable[[t.Expr], Term]

    def __init__(self, outline: Outline, bindings: Mapping[str, Data]) -> None:
        self.outline, self.bindings = outline, bindings
        self.symbols: dict[str, Symbol] = {}
        #: The indexes that the expression being read may use.
        self.scope: tuple[str, ...] = ()
        #: Merges to decide on once the whole text has been read.
        self.deferred: list[Callable[[], None]] = []
        #: Checks that rest on which values a variable can take, to make again once interventions have changed those.
        self.rechecks: list[Callable[[], Any]] = []
        #: The labels of the inputs whose lines list both those and the data, as `save` does; with each one's name.
        self.listed: dict[Axis, str] = {}
        self.warnings: list[str] = []
        self.notes: list[str] = []
        #: For each size that is read off the data: the axes that it sizes, with their first label if declared.
        self.sizes: dict[str, list[tuple[Axis, Callable[[], int] | None]]] = {}
        #: For sequences of unequal length: the axes, which of them is time, and each one's first and last position.
        self.extents: list[tuple[tuple[Axis, ...], Axis, np.ndarray, np.ndarray]] = []
        self.varying = outline.descendants(outline.random)
        self.nodes: dict[str, Node] = {}
        self.constants: dict[str, Any] = {}
        self._axes: dict[str, Axis] = {}
        self._indexes: dict[str, ir.Index] = {}

    def axis(self, name: str) -> Axis:
        """The plate of an index, or the domain that an undeclared name stands for."""
        if name not in self._axes:
            span = self.outline.indexes.get(name) or self.outline.inputs.get(name)
            self._axes[name] = Axis(span=span, names=[name])
        return self._axes[name]

    def index(self, name: str) -> ir.Index:
        if name not in self._indexes:
            self._indexes[name] = ir.Index(name, self.axis(name).domain)
        return self._indexes[name]

    def node(self, name: str) -> Node:
        if name not in self.nodes:
            symbol = self.symbols[name]
            if symbol.build is None:
                raise Incomplete(f"`{name}` is needed to work out its own definition", symbol.span, "give it a type")
            build, symbol.build = symbol.build, None
            try:
                self.nodes[name] = build()
            finally:
                symbol.build = build
        return self.nodes[name]

    def is_constant(self, expr: ir.Expr) -> bool:
        return self.varying.isdisjoint(expr.names)

    def settle(self, names: Iterable[str]) -> None:
        """Compute the constants among `names`, and those that they rest on."""
        stack = [name for name in names if name not in self.varying and name not in self.constants]
        parents: dict[str, frozenset[str]] = {}
        while stack:
            if (name := stack.pop()) not in parents and name not in self.constants:
                if (node := self.node(name)).role == "random":
                    raise ModelError("a distribution follows `~`, not `=`", node.span, "write `~` on this line")
                parents[name] = node.parents
                stack += sorted(parents[name])
        for group in components(parents):
            if group[0] not in self.constants:  # building an input's node stores its data
                step = order_cells([self.nodes[name] for name in group], self.constants)
                axes = self.symbols[group[0]].axes  # a cell at the edge of a window may never be read
                compute(step, self.nodes, self.constants, lenient=any(axis.root.stretched for axis in axes))

    def evaluate(self, expr: ir.Expr, indexes: Sequence[ir.Index], span: Span) -> np.ndarray:
        """The values of a constant expression over some indexes."""
        self.settle(sorted(expr.names))
        scope = Scope(self.constants).over(indexes)
        return np.broadcast_to(checked(expr, scope, self.nodes, span), scope.shape)

    def supports(self, names: Iterable[str]) -> Supports:
        """For finding the values of an expression that reads `names`."""
        self.settle(sorted(self._value_sources(names)))
        return Supports(self._typed_node, self.constants)

    def _typed_node(self, name: str) -> Node:
        """A node, or a stand-in that has only its domain. That ends the recursion of a node that reads itself."""
        symbol = self.symbols[name]
        if name not in self.nodes and symbol.labels is not None and symbol.labels.finite:
            return Node(name, "random", (), symbol.span, domain=symbol.labels.domain, discrete=True)
        return self.node(name) if symbol.build or name in self.nodes else Node(name, "random", (), symbol.span)

    def _value_sources(self, names: Iterable[str]) -> set[str]:
        found: set[str] = set()
        stack = list(names)
        while stack:
            if (name := stack.pop()) not in found:
                found.add(name)
                stack += self._typed_node(name).parents if name in self.varying else ()
        return found

    def edge(self, word: str, axis: Axis, others: Sequence[tuple[Axis, Callable[[], ir.Expr]]]) -> ir.Expr:
        """The position of `first` or `last`, which is each sequence's own if `others` say which sequence."""
        for sequence, time, *ends in self.extents:
            known = {other.root: position for other, position in reversed(others)}
            if time.root is axis.root and all(other.root in known for other in sequence):
                return ir.lookup(ends[word == "last"], *[known[other.root]() for other in sequence])
        return ir.Const(axis.past.size - 1 if word == "last" else (axis.root.stretched or (0, 0))[1])

    def in_scope(self, names: Iterable[str]) -> list[tuple[Axis, Callable[[], ir.Expr]]]:
        return [(self.axis(name), lambda name=name: self.index(name)) for name in names]  # type: ignore[misc]

    def within_sequences(
        self, names: Sequence[str], among: Sequence[str] | None = None, ahead: bool = False
    ) -> ir.Expr:
        """Whether each time index (of `among`) lies inside the sequence that the other indexes pick.

        With `ahead`, the steps that a forecast adds count too.
        """
        conditions = []
        for name in names if among is None else among:
            axis, index = self.axis(name), self.index(name)
            if any(time.root is axis.root for _, time, *_ in self.extents):
                first, last = (self.edge(word, axis, self.in_scope(names)) for word in ("first", "last"))
                last = last + ahead * (index.size - axis.past.size)
                whole = ir.is_const(first, 0) and ir.is_const(last, index.size - 1)
                conditions += [] if whole else [index >= first, index <= last]
        return ir.apply("and", *conditions) if conditions else ir.TRUE
