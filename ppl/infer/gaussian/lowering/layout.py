"""Lay equations out as the flat arrays of a Gaussian system.

A number that does not vary along a plate, such as an entry of a transition matrix, is stored once.
"""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ppl.errors import Span, TooLarge
from ppl.infer.gaussian.kernels.system import (
    CELLS,
    COEFFICIENTS,
    COLUMNS,
    GROUP,
    ROWS,
    TARGETS,
    VARIANCES,
    WIDTH,
    System,
)
from ppl.infer.gaussian.lowering.equations import Equations
from ppl.infer.rewriting.affine import Term
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope
from ppl.ir.expr import Expr, Index, select
from ppl.ir.graph import Node

_BYTES_PER_CELL = 60
_MOST_BYTES = 3e10  # whatever the budget, since places in the flat arrays have 32 bits


class Piece(NamedTuple):
    """The entry of a flat array at `start` plus each index times its stride is `value`."""

    start: int
    strides: Mapping[Index, int]
    value: Expr

    def entries(self, of: np.ndarray) -> np.ndarray:
        """Give a view of its entries, with an axis for each index."""
        shape = [index.size for index in self.strides]
        byte_strides = [stride * of.itemsize for stride in self.strides.values()]
        return as_strided(of[self.start :], shape, byte_strides)

    def write(self, into: np.ndarray, scope: Scope) -> None:
        self.entries(into)[...] = scope.over(list(self.strides)).evaluate(self.value)


class _Place(NamedTuple):
    """Where one factor's entries begin in a flat array: at `start` plus each plate's index times its stride."""

    start: int
    strides: dict[Index, int]


class Layout:
    """Where each number and cell of some equations lies. Only `pieces` depend on anything but the data."""

    def __init__(
        self, hidden: Iterable[Node], arrays: Mapping[str, Any], is_known: Callable[[Expr], bool], memory: float
    ) -> None:
        """`arrays` has each hidden node's observations, with NaN elsewhere. `is_known` says if data fixes a value."""
        self._scope = Scope(arrays)
        self._is_known = is_known
        self._memory = memory
        self.hidden = {node.name: node for node in hidden}
        sizes = {name: math.prod(node.shape) for name, node in self.hidden.items()}
        self.require_room(_BYTES_PER_CELL * sum(sizes.values()))
        #: The numbers of each hidden node's cells, in C order.
        self.spans = end_to_end(sizes)
        #: For each cell: its value, and whether it is unknown. One more, with no value, stands for reads off a plate.
        self.values = np.concatenate([*[np.ravel(arrays[name]) for name in self.hidden], [np.nan]])
        self.unknown = np.append(np.isnan(self.values[:-1]), False)
        for name, node in self.hidden.items():
            if node.defined is not ir.TRUE:
                defined = self._scope.over(node.axes).full(node.defined) == 1
                self.unknown[self.spans[name]] &= defined.ravel()
        self.clear()

    def clear(self) -> None:
        """Drop the equations, and keep the cells."""
        #: The system's numbers, and how many there are.
        self.pieces: list[Piece] = []
        self.size = 0
        #: Each block of equations that is taken somewhere, with the cells of its plates in which it is.
        self.blocks: list[tuple[Equations, np.ndarray]] = []
        self._factors: list[np.ndarray] = []
        self._cell_pieces: list[Piece] = []
        self._cell_count = 0

    def require_room(self, size: float, span: Span | None = None) -> None:
        if size > min(self._memory, _MOST_BYTES):
            span = span or next(iter(self.hidden.values())).span
            raise TooLarge("these Gaussian equations would pass the memory budget", span, "raise `memory`")

    def at_origin(self, arrays: Mapping[str, Any]) -> Mapping[str, Any]:
        """Give some arrays with a zero in each unknown cell."""
        values = np.where(self.unknown, 0.0, self.values)
        zeroed = {name: values[span].reshape(self.hidden[name].shape) for name, span in self.spans.items()}
        return ChainMap(zeroed, arrays)  # type: ignore[arg-type]

    def by_cell(self, expr: Callable[[Node], Expr], last: int) -> np.ndarray:
        """Give a whole number for each cell, from an expression over its node's axes. The extra cell gets `last`."""
        parts = [Scope({}).over(node.axes).full(expr(node)).ravel() for node in self.hidden.values()]
        return np.concatenate([*parts, [last]]).astype(np.intp)

    def by_factor(self, values: Sequence[np.ndarray | bool]) -> np.ndarray:
        """Give a value for each factor, from an array over each block's plates."""
        parts = []
        for array, (_, taken) in zip(values, self.blocks, strict=True):
            parts.append(np.broadcast_to(array, taken.shape)[taken])
        return np.concatenate(parts) if parts else np.zeros(0, int)

    def flat(self, system: System) -> np.ndarray:
        """Give the unknown cells that no equation defines."""
        defined = 0
        for block, taken in self.blocks:
            if block.node.name in self.hidden:
                defined += taken.sum() * block.row.size
        if defined == len(self.values) - 1:  # the usual case needs no search
            return np.zeros(0, int)
        return np.flatnonzero(self.unknown & (system.defining_factors() < 0))

    def node_of(self, cell: int) -> str:
        return next(name for name, span in self.spans.items() if cell < span.stop)

    def describe(self, cell: int, nodes: Mapping[str, Node]) -> tuple[Node, str]:
        """Give a cell's node as `nodes` has it, and the cell as the user would write it."""
        name = self.node_of(cell)
        node = nodes[name]
        place = (cell - self.spans[name].start) % math.prod(node.shape)
        return node, node.show_cell(np.unravel_index(place, node.shape))

    def cell(self, read: ir.Read) -> Expr:
        """Give the number of the hidden cell that is read."""
        shape = self.hidden[read.name].shape
        terms = []
        for axis, subscript in enumerate(read.args):
            if shape[axis] > 1 or subscript.args:
                terms.append(subscript * math.prod(shape[axis + 1 :]))
        number = ir.apply("add", *terms, ir.Const(self.spans[read.name].start))
        if any(subscript.args for subscript in read.args):  # a computed subscript may fall off its plate
            return select(ir.apply("missing", number), len(self.values) - 1, number)
        return number

    def add(self, block: Equations, taken: np.ndarray, group: Expr) -> None:
        """Add a factor for each cell of a block's plates in which `taken` holds."""
        if not taken.any():
            return
        first, *others = block.terms
        terms = [first, *[self._sparse(term, block.row) for term in others]]
        width = sum(_count(term.over) for term in terms)
        places = {
            CELLS: self._add_cells(block, terms, width),
            COEFFICIENTS: self._add_coefficients(block, terms, width),
            TARGETS: self._add_one_for_each_row(block, block.target),
            VARIANCES: self._add_one_for_each_row(block, block.variance),
        }
        self.require_room(16 * (self.size + self._cell_count + 4 * taken.size), block.node.span)

        scope = self._scope.over(block.node.plates)
        factors = np.empty((*taken.shape, COLUMNS), np.int32)
        factors[..., WIDTH] = width
        factors[..., ROWS] = block.row.size
        factors[..., GROUP] = scope.evaluate(group)
        for column, (start, strides) in places.items():
            factors[..., column] = sum((scope.indexes[index] * stride for index, stride in strides.items()), start)
        factors = factors.reshape(-1, COLUMNS)
        if not taken.all():
            factors = factors.compress(taken.ravel(), axis=0)
        self._factors.append(factors)
        self.blocks.append((block, taken))

    def _add_cells(self, block: Equations, terms: Sequence[Term], width: int) -> _Place:
        cells = [self._cell_if_used(term) for term in terms]
        place = _Place(self._cell_count, _strides(_used(block.node.plates, cells), width))
        start = place.start
        for term, cell in zip(terms, cells, strict=True):
            self._cell_pieces.append(Piece(start, place.strides | _strides(term.over, 1), cell))
            start += _count(term.over)
        self._cell_count += width * _count(place.strides)
        return place

    def _cell_if_used(self, term: Term) -> Expr:
        if term.guard is ir.FALSE:
            return ir.Const(-1)
        return select(ir.apply("holds", term.guard), self.cell(term.read), -1)

    def _add_coefficients(self, block: Equations, terms: Sequence[Term], width: int) -> _Place:
        plates = _used(block.node.plates, [term.coefficient for term in terms])
        place = _Place(self.size, _strides(plates, block.row.size * width))
        start = place.start
        for term in terms:
            strides = place.strides | {block.row: width} | _strides(term.over, 1)
            self.pieces.append(Piece(start, strides, term.coefficient))
            start += _count(term.over)
        self.size += block.row.size * width * _count(plates)
        return place

    def _add_one_for_each_row(self, block: Equations, value: Expr) -> _Place:
        plates = _used(block.node.plates, [value])
        place = _Place(self.size, _strides(plates, block.row.size))
        self.pieces.append(Piece(place.start, place.strides | {block.row: 1}, value))
        self.size += block.row.size * _count(plates)
        return place

    def _sparse(self, term: Term, row: Index) -> Term:
        """Leave out the cells whose coefficient is a known zero, if those are most."""
        coefficient = term.coefficient
        if not term.over or not self._is_known(coefficient) or not coefficient.free.issuperset(term.over):
            return term
        axes = sorted(coefficient.free, key=id)
        self.require_room(24 * _count(axes), term.read.span)
        values = self._scope.over(axes).full(coefficient)
        term = term._replace(coefficient=ir.Lookup(values, axes))
        used = values != 0
        if row in axes:  # the rows of a factor share its cells
            used = used.any(axis=axes.index(row))
        if used.mean() >= 0.5:
            return term
        return term._replace(guard=term.guard & ir.Lookup(used, [index for index in axes if index is not row]))

    def numbers(self) -> np.ndarray:
        """Compute the system's numbers, as far as the data fixes them."""
        numbers = np.empty(self.size)
        for piece in self.pieces:
            if self._is_known(piece.value):
                piece.write(numbers, self._scope)
        return numbers

    def system(self, numbers: np.ndarray, groups: int, keys: Sequence[np.ndarray] | None = None) -> System:
        """`keys` say, for each block, about when each cell of its plates happens."""
        cells = np.empty(self._cell_count, np.int32)
        for piece in self._cell_pieces:
            piece.write(cells, self._scope)
        factors = np.concatenate([np.zeros((0, COLUMNS), np.int32), *self._factors])
        sequence = np.argsort(self.by_factor(keys), kind="stable") if keys else np.arange(len(factors))
        return System(factors, cells, numbers, self.unknown, self.values, sequence.astype(np.int32), groups)


def end_to_end(sizes: Mapping[str, int]) -> dict[str, slice]:
    """Give each name a run of its size, one after another."""
    spans = {}
    start = 0
    for name, size in sizes.items():
        spans[name] = slice(start, start + size)
        start += size
    return spans


def _count(indexes: Iterable[Index]) -> int:
    return math.prod(index.size for index in indexes)


def _used(indexes: Sequence[Index], exprs: Sequence[Expr]) -> list[Index]:
    """Keep the indexes that any of the expressions varies along."""
    return [index for index in indexes if any(index in expr.free for expr in exprs)]


def _strides(indexes: Sequence[Index], last: int) -> dict[Index, int]:
    """Give the strides of C order, for items that each take `last` entries."""
    return {index: last * _count(indexes[n + 1 :]) for n, index in enumerate(indexes)}
