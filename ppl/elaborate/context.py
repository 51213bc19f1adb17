"""What the steps of elaboration share: the symbols, the plates, the data, and the nodes that have been built."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from ppl.data.arrays import Data
from ppl.elaborate.plates.axes import Axis
from ppl.elaborate.plates.matching import match_axes
from ppl.elaborate.sequences.calendar import Cells, Offset, Ragged, Sequences
from ppl.elaborate.terms import Origin, Term
from ppl.elaborate.text.lines import EDGES
from ppl.elaborate.text.outline import Outline
from ppl.elaborate.text.right_sides import Density
from ppl.errors import Incomplete, ModelError, Span
from ppl.ir import expr as ir
from ppl.ir.domain import Domain, Label
from ppl.ir.evaluate import Scope
from ppl.ir.faults import checked
from ppl.ir.graph import Node
from ppl.ir.order import components, order_cells
from ppl.ir.placeholders import derive, is_open
from ppl.ir.support import Supports
from ppl.ir.watched import unwatched
from ppl.native.generate import compute_or_derive
from ppl.syntax import tree as t

#: For each of some names, the labels that its data has had.
Seen = Mapping[str, Collection[Label]]


@dataclass(eq=False)
class Symbol:
    """A name with cells: an input, a parameter or a variable."""

    name: str
    span: Span
    axes: tuple[Axis, ...]
    #: The domain of its values, unless they are plain numbers.
    labels: Axis | None
    origin: Origin
    #: Makes the node, once domains can be solved. It is None while it runs.
    build: Callable[[], Node] | None = None
    #: How many of the last axes lie within one value, as those of a vector type do.
    value_rank: int = 0
    ragged: Ragged | None = None
    #: For a long table that is kept as a whole array: which cells have a row, unless all do.
    rows: np.ndarray | None = None

    @property
    def plates(self) -> tuple[Axis, ...]:
        return self.axes[: len(self.axes) - self.value_rank]

    @property
    def all_axes(self) -> tuple[Axis, ...]:
        """The axes of its cells, and that of its values."""
        return self.axes if self.labels is None else (*self.axes, self.labels)

    @property
    def domain(self) -> Domain | None:
        if self.labels is None or not self.labels.finite:
            return None
        return self.labels.domain

    def takes_values_in(self, axis: Axis) -> bool:
        return self.labels is not None and self.labels.root is axis.root


class SizedAxis(NamedTuple):
    """An axis whose size is read off the data, as in `plate i in n` or `plate i in 1..n`."""

    axis: Axis
    #: For a range, gives its first label.
    start: Callable[[], int] | None

    def size_for(self, count: int) -> int:
        """The `n` for which the axis has `count` labels."""
        if self.start is None:
            return count
        return self.start() + count - 1


class Picked(NamedTuple):
    """A position along an axis. Beside `first` or `last`, it may tell which sequence's end is meant."""

    axis: Axis
    position: Callable[[], ir.Expr]


class SteppedRead(NamedTuple):
    """A name that is subscripted with an offset, or with `first` or `last`, along an axis."""

    name: str
    axis: Axis


class Integral(NamedTuple):
    """A def's density as it was built, before any caller's type cut it down."""

    density: Density
    #: A `Dist`, or an `Array` of the log probability of each label. None if it cannot be integrated.
    integrand: ir.Expr | None
    #: If it is a multiple of a normal density: that one's mean and sd, and the log of the integral.
    bell: Sequence[ir.Expr] | None = None


class Context:
    #: Reads an expression. `elaborate` sets it, so that the parts of the reader can call the whole.
    term: Callable[[t.Expr], Term]

    def __init__(self, outline: Outline, bindings: Mapping[str, Data], seen_before: Seen) -> None:
        self.outline = outline
        #: The data, by name or by cell.
        self.bindings = bindings
        #: The labels that earlier data had.
        self.seen_before = seen_before
        #: The names that are random, or that rest on one which is. The others are constants.
        self.varying = outline.descendants(outline.random)

        # Filled while the text is read.
        self.symbols: dict[str, Symbol] = {}
        #: By the key of each def's density: the value that its factors read.
        self.drawn: dict[str, Symbol] = {}
        #: The indexes that the expression being read may use.
        self.scope: tuple[str, ...] = ()
        #: Merges of axes to decide on once the whole text has been read.
        self.deferred: list[Callable[[], None]] = []
        #: Clues that rest on which others there are, to leave once all of those have been left.
        self.last_clues: list[Callable[[], None]] = []
        #: By the `id` of each `w^T` that stands before a dot: the vector, which is neither a row nor a column.
        self.transposed_vectors: dict[int, Term] = {}
        #: Checks that need the constants' values, to make once the nodes have been built.
        self.last_checks: list[Callable[[], None]] = []
        self.open_sizes: dict[str, list[SizedAxis]] = {}
        self.stepped: list[SteppedRead] = []
        #: The labels of the inputs whose lines list both those and the data, as `save` does; with each one's name.
        self.listed: dict[Axis, str] = {}
        self._axes: dict[str, Axis] = {}

        # Filled while the nodes are built.
        self.nodes: dict[str, Node] = {}
        self.constants: dict[str, Any] = {}
        self.integrals: list[Integral] = []
        #: The values that interventions impose, with NaN in the other cells.
        self.interventions: Mapping[str, np.ndarray] = {}
        #: Each kind of sequence of unequal length, those with the most owners first.
        self.sequences: list[Sequences] = []
        #: How each subscript such as `t - 1` or `last` was written.
        self.offsets: dict[ir.Expr, Offset] = {}
        #: Checks that rest on which values a variable can take, to make again once interventions have changed those.
        self.rechecks: list[Callable[[], object]] = []
        #: For each name that is known to be a decimal or not: what makes its values whole. See `decimals.py`.
        self.denominators: dict[str, int | None] = {}
        self.denominators_of_exprs: dict[ir.Expr, int | None] = {}
        #: The labels that the text relies on its data to have.
        self.seen: dict[str, Collection[Label]] = {}
        self.warnings: list[str] = []
        self.notes: list[str] = []
        self._indexes: dict[str, ir.Index] = {}

    # Plates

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

    def is_index(self, node: t.Node) -> TypeGuard[t.Name]:
        return isinstance(node, t.Name) and node.id in self.outline.indexes

    def is_edge(self, node: t.Node) -> TypeGuard[t.Name]:
        """Whether a node is `first` or `last`, and the user has no such name."""
        return isinstance(node, t.Name) and node.id in EDGES and not self.outline.knows(node.id)

    def lacks_data(self, name: str) -> bool:
        """Whether a name is an input that is given nothing."""
        return name in self.outline.inputs and name not in self.bindings

    def picked_by_scope(self) -> list[Picked]:
        """The positions that the indexes in scope stand at."""
        return [Picked(self.axis(name), partial(self.index, name)) for name in self.scope]

    # Nodes and constants

    def symbol(self, name: str) -> Symbol:
        """The symbol of a name that an expression reads, which may be the drawn value of a def's density."""
        return self.drawn.get(name) or self.symbols[name]

    def node(self, name: str) -> Node:
        """The node of a name, which is built when it is first asked for."""
        if name not in self.nodes:
            symbol = self.symbols[name]
            build = symbol.build
            if build is None:
                raise Incomplete(f"`{name}` is needed to work out its own definition", symbol.span, "give it a type")
            symbol.build = None
            try:
                self.nodes[name] = build()
            finally:
                symbol.build = build
        return self.nodes[name]

    def build_single_constants(self, names: Iterable[str]) -> None:
        """Build the single constants behind some names, parents first, so that a long chain needs no recursion."""
        parents: dict[str, Collection[str]] = {}
        stack = sorted(names)
        while stack:
            name = stack.pop()
            is_computed_constant = name in self.outline.lines and name not in self.varying
            if not is_computed_constant or name in parents or name in self.nodes:
                continue
            symbol = self.symbols[name]
            if symbol.build is not None and not symbol.axes:
                parents[name] = self.outline.parents[name]
                stack += sorted(parents[name])
        for group in components(parents):
            for name in group:
                self.node(name)

    def is_constant(self, expr: ir.Expr) -> bool:
        return self.varying.isdisjoint(expr.names)

    def compute_constants(self, names: Iterable[str]) -> None:
        """Compute the constants among `names`, and those that they rest on."""
        for group in components(self._uncomputed(names)):
            if group[0] in self.constants:  # building an input's node stores its data
                continue
            step = order_cells([self.nodes[name] for name in group], self.constants)
            # A cell at the edge of a window may never be read, so a fault there is no error yet.
            is_stretched = any(axis.root.stretched for axis in self.symbols[group[0]].axes)
            with unwatched(self.constants):
                compute_or_derive(step, self.nodes, self.constants, lenient=is_stretched)

    def _constants_among(self, names: Iterable[str]) -> dict[str, Any]:
        return {name: self.constants[name] for name in names if name in self.constants}

    def _uncomputed(self, names: Iterable[str]) -> dict[str, frozenset[str]]:
        """The constants behind some names that have no value yet, each with its parents."""
        parents: dict[str, frozenset[str]] = {}
        stack = [name for name in names if name not in self.varying]
        while stack:
            name = stack.pop()
            if name in parents or name in self.constants:
                continue
            node = self.node(name)
            if node.role == "random":
                raise ModelError("a distribution follows `~`, not `=`", node.span, "write `~` on this line")
            parents[name] = node.parents
            stack += sorted(node.parents)
        return parents

    def evaluate(self, expr: ir.Expr, indexes: Sequence[ir.Index], span: Span | None) -> np.ndarray:
        """The values of a constant expression over some indexes."""
        self.compute_constants(sorted(expr.names))
        read = self._constants_among(expr.names)
        if is_open(expr, indexes, read):
            return derive(_evaluated, expr, indexes, read, {}, span, shape=[index.size for index in indexes])
        return _evaluated(expr, indexes, self.constants, self.nodes, span)

    def possible_values(self, expr: ir.Expr) -> Domain | None:
        """The values that an expression can take, if they are finitely many."""
        sources: set[str] = set()
        stack = list(expr.names)
        while stack:
            name = stack.pop()
            if name not in sources:
                sources.add(name)
                if name in self.varying:
                    stack += self._node_or_stand_in(name).parents
        self.compute_constants(sorted(sources))
        return Supports(self._node_or_stand_in, self.constants).domain(expr)

    def _node_or_stand_in(self, name: str) -> Node:
        """A node, or a stand-in that has only its domain. That ends the recursion of a node that reads itself."""
        if name in self.nodes:
            return self.nodes[name]
        symbol = self.symbol(name)
        if symbol.domain is not None:
            return Node(name, "random", (), symbol.span, domain=symbol.domain, discrete=True)
        if symbol.build is None:
            return Node(name, "random", (), symbol.span)
        return self.node(name)

    # Cells, which for sequences of unequal length are not those of a whole array

    def ragged(self, axes: Sequence[Axis]) -> Ragged | None:
        """The sequences that an array with these axes runs along, if any."""
        for sequences in self.sequences:
            places = match_axes([*sequences.owners, sequences.time], axes)
            if places is not None:
                return Ragged(sequences, places)
        return None

    def read(self, name: str, cell: Sequence[ir.Expr], span: Span) -> ir.Expr:
        """The value of a name at a cell, which is given as the text gives it."""
        ragged = self.symbols[name].ragged
        if ragged is None:
            return ir.Read(name, cell, span)
        offset = self.offsets.get(cell[ragged.time_axis])
        return ragged.sequences.read(name, ragged.axes, cell, offset, span)

    def has_row(self, read: ir.Read) -> ir.Expr:
        """Whether the long table that gives a name has a row for the cell that is read."""
        rows = self.symbol(read.name).rows
        if rows is None:
            return ir.TRUE
        return ir.lookup(rows, *read.args[: rows.ndim])

    def cells(self, indexes: Sequence[ir.Index], axes: Sequence[Axis], ragged: Ragged | None, ahead: bool) -> Cells:
        """The cells of some indexes, which run over `axes`. With `ahead`, the steps that a forecast adds count too."""
        if ragged is None:
            return Cells(tuple(indexes))
        sequences = ragged.sequences
        cells = sequences.cells(indexes, ragged.axes, ahead)
        owners = [indexes[place] for place in ragged.owner_axes]
        inside = cells.inside
        for place, axis in enumerate(axes):
            if axis.root is sequences.time.root and place != ragged.time_axis:  # as the `u` of `w[s, t, u]`
                inside = inside & cells.rewrite(sequences.inside(owners, indexes[place], ahead))
        return cells._replace(inside=inside)

    def edge(self, word: str, axis: Axis, beside: Sequence[Picked], steps: ir.Expr = ir.ZERO) -> ir.Expr:
        """The position some steps from `first` or `last`. That is a sequence's own end, if `beside` picks one."""
        for sequences in self.sequences:
            places = match_axes(sequences.owners, [picked.axis for picked in beside])
            if sequences.time.root is axis.root and places is not None:
                owners = [beside[place].position() for place in places]
                return sequences.from_end(word, owners, steps)
        if word == "last":
            return ir.Const(axis.past.size - 1) + steps
        stretched = axis.root.stretched
        return ir.Const(stretched.first if stretched else 0) + steps


def _evaluated(
    expr: ir.Expr, indexes: Sequence[ir.Index], arrays: Mapping[str, Any], nodes: Mapping[str, Node], span: Span | None
) -> np.ndarray:
    scope = Scope(arrays).over(indexes)
    return np.broadcast_to(checked(expr, scope, nodes, span), scope.shape)
