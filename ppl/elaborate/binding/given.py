"""Data for variables: observations and interventions, for whole names or for single cells."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ppl.data.arrays import Data
from ppl.elaborate.binding.alignment import add_clues, cells_of, in_sequences, lay_out, scatter, wrong_rank
from ppl.elaborate.binding.encoding import encode
from ppl.elaborate.binding.evidence import sure_cells
from ppl.elaborate.binding.excerpts import Excerpt
from ppl.elaborate.context import Context, Picked, Seen, Symbol
from ppl.elaborate.expressions.subscripts import read_position
from ppl.elaborate.plates.axes import Kind
from ppl.elaborate.text.lines import EDGES
from ppl.elaborate.text.outline import Outline
from ppl.elaborate.time.horizon import Horizon
from ppl.errors import DataError, ModelError
from ppl.ir import expr as ir
from ppl.ir.branching import branches
from ppl.ir.graph import CASE, Graph, Node
from ppl.syntax import tree as t
from ppl.syntax.parser import parse_questions

T = TypeVar("T")


class Given(NamedTuple):
    """All that a model is given beside its text. Keys are names, or cells such as "y[3]"."""

    #: Inputs and observations. None withdraws what the file observes.
    values: Mapping[str, Data | None]
    interventions: Mapping[str, Data]
    horizon: Horizon | None
    #: In a prediction, the labels that the plates keep.
    excerpt: Excerpt | None
    #: The labels that earlier data had, which this data may lack.
    seen: Seen
    #: By variable: data that only gives labels, and only along the axes that none of the `newer` names has data for.
    withheld: Mapping[str, Data] = {}
    newer: Collection[str] = ()


# Keys


class Key(NamedTuple):
    name: str
    subscripts: tuple[t.Expr, ...] = ()


def split_key(outline: Outline, key: str) -> Key | None:
    """The name that a key is about and its constant subscripts, or None if it is nothing that takes data."""
    if outline.accepts(key):
        return Key(key)
    before_bracket, _, _ = key.partition("[")
    if not key.endswith("]") or before_bracket.strip("` ") not in outline.lines:
        return None
    match parse_questions(key):
        case (t.Subscript(base=t.Name(id=name), items=items),):
            for item in items:
                is_edge = isinstance(item, t.Name) and item.id in EDGES
                if t.literal(item) is None and not is_edge:
                    raise ModelError("a cell is named by its labels", item.span, 'write `y[3]` or `y["a"]`')
            return Key(name, items)
    return None


def owner(outline: Outline, key: str) -> str:
    """The name that a key is about: `y`, for "y[3]"."""
    if not key.endswith("]"):
        return key
    return (split_key(outline, key) or Key(key)).name


# Values for variables


class _Assignment(NamedTuple):
    """What one key gives."""

    symbol: Symbol
    data: Data
    #: By axis of the symbol: builds the position that the key picks. The data runs along the other axes.
    picks: Mapping[int, Callable[[], ir.Expr]]
    #: Whether the key is given None, so that its data is one missing value for all the cells that it picks.
    withdraws: bool

    def along_data(self, axes: Sequence[T]) -> list[T]:
        """Of something for each axis of the symbol, those that the data runs along."""
        return [axis for number, axis in enumerate(axes) if number not in self.picks]

    def check_rank(self) -> None:
        axes = self.along_data(self.symbol.axes)
        if len(self.data.shape) != len(axes):
            raise wrong_rank(self.symbol, self.data, axes)


class Assignments:
    """The values that some keys give to variables. Those for single cells are laid over those for whole names."""

    def __init__(self, context: Context, values: Mapping[str, Data | None]) -> None:
        self._context = context
        self._assignments: list[_Assignment] = []
        for text, data in values.items():
            key = split_key(context.outline, text) or Key(text)
            if key.name in context.outline.lines:
                self._assignments.append(self._read(key, data))
        self._assignments.sort(key=lambda assignment: bool(assignment.picks))

    def _read(self, key: Key, data: Data | None) -> _Assignment:
        context = self._context
        symbol = context.symbols[key.name]
        line = context.outline.lines[key.name][0]
        has_cases = t.Name(line.span, CASE) in line.target.subscripts
        first_axis = 1 if has_cases else 0
        if first_axis + len(key.subscripts) > len(symbol.axes):
            raise ModelError(f"`{key.name}` has fewer axes than this", key.subscripts[-1].span, "take a subscript off")
        picks: dict[int, Callable[[], ir.Expr]] = {}
        beside: list[Picked] = []
        for number, item in enumerate(key.subscripts, first_axis):
            axis = symbol.axes[number]
            picks[number] = read_position(context, item, axis, key.name, beside).at
            beside.append(Picked(axis, picks[number]))
        if data is None:
            return _Assignment(symbol, Data(np.array(np.nan)), picks, withdraws=True)
        assignment = _Assignment(symbol, data, picks, withdraws=False)
        add_clues(context, symbol, data, assignment.along_data(symbol.axes))
        return assignment

    @property
    def named_by_cell(self) -> set[str]:
        return {assignment.symbol.name for assignment in self._assignments if assignment.picks}

    @property
    def with_labels_checked(self) -> frozenset[str]:
        """The names whose `arrays` hold only values of their domains."""
        symbols = [assignment.symbol for assignment in self._assignments]
        return frozenset(symbol.name for symbol in symbols if symbol.domain is not None)

    def check_ranks(self) -> None:
        for assignment in self._assignments:
            if not assignment.withdraws:
                assignment.check_rank()

    def arrays(self) -> dict[str, np.ndarray]:
        """Each name's values, with NaN where none is given. A single value stands for every cell that its key picks."""
        arrays: dict[str, np.ndarray] = {}
        for assignment in self._assignments:
            name = assignment.symbol.name
            if not assignment.withdraws:
                arrays[name] = self._laid_over(arrays.get(name), assignment)
            elif name in arrays:
                arrays[name] = np.where(self._mask(assignment), np.nan, arrays[name])
        return arrays

    def withdrawn(self) -> dict[str, np.ndarray]:
        """For each name that has some, a mask of the cells that None withdraws."""
        masks: dict[str, np.ndarray] = {}
        for assignment in self._assignments:
            if assignment.withdraws:
                name = assignment.symbol.name
                masks[name] = masks.get(name, False) | self._mask(assignment)
        return masks

    def _laid_over(self, earlier: np.ndarray | None, assignment: _Assignment) -> np.ndarray:
        """A name's array, with the values of one more key."""
        symbol = assignment.symbol
        data = assignment.data
        node = self._context.nodes[symbol.name]
        if data.shape:
            assignment.check_rank()
        axes = assignment.along_data(node.shown_axes)
        domain = node.domain if symbol.domain is not None else None
        values = encode(replace(node, axes=tuple(axes)), data, domain, self._context.notes)
        is_scattered = node.layout is not None and bool(data.shape or assignment.picks)
        if is_scattered and earlier is None and not assignment.picks:
            return in_sequences(node, data, values)
        if not is_scattered:
            values = lay_out(node.name, data, axes, values, node.span)
            if values.shape == node.shape:
                return values
        array = np.full(node.shape, np.nan) if earlier is None else np.array(earlier)
        if is_scattered:
            scatter(array, node, self._ragged_cells(node, assignment), values)
        else:
            array[self._slices(node, assignment)] = values
        return array

    def _mask(self, assignment: _Assignment) -> np.ndarray:
        """The cells that a key with a single value is for."""
        node = self._context.nodes[assignment.symbol.name]
        marks = np.zeros(node.shape)
        if node.layout is None or not assignment.picks:
            marks[self._slices(node, assignment)] = 1
        else:
            scatter(marks, node, self._ragged_cells(node, assignment), np.array(1.0))
        return marks == 1

    def _positions(self, node: Node, assignment: _Assignment) -> dict[int, int]:
        """By axis, the position that a key picks."""
        positions = {}
        for axis, pick in assignment.picks.items():
            positions[axis] = int(self._context.evaluate(pick(), (), node.span))
        return positions

    def _slices(self, node: Node, assignment: _Assignment) -> tuple[int | slice, ...]:
        positions = self._positions(node, assignment)
        return tuple(positions.get(axis, slice(None)) for axis in range(len(node.axes)))

    def _ragged_cells(self, node: Node, assignment: _Assignment) -> list[Any]:
        """The cells that some data is for, as the user knows them: their positions along each axis."""
        assert node.layout is not None
        picked = self._positions(node, assignment)
        free_axes = assignment.along_data(node.shown_axes)
        if free_axes and not assignment.data.shape:  # a single value, for each cell that exists along those axes
            all_cells, _ = node.layout.cells()
            matches = [all_cells[axis] == position for axis, position in picked.items()]
            is_picked = np.all(matches, axis=0)
            return [positions[is_picked] for positions in all_cells]
        cells: list[Any] = cells_of(node.name, assignment.data, free_axes, node.span)
        for axis, position in picked.items():
            cells.insert(axis, position)
        return cells


# Interventions


def intervene(context: Context, imposed: Assignments) -> dict[str, np.ndarray]:
    """Pearl's do-operator: give each cell that is set its value in place of its definition. Return those values."""
    arrays = imposed.arrays()
    for name, values in arrays.items():
        context.nodes[name] = _with_imposed_values(context.nodes[name], values)
        context.constants.pop(name, None)
    if arrays:
        for recheck in context.rechecks:
            recheck()
    return arrays


def _with_imposed_values(node: Node, values: np.ndarray) -> Node:
    plate_shape = [index.size for index in node.plates]
    has_value = ~np.isnan(values).reshape(*plate_shape, -1)  # (plates..., elements of one draw)
    is_imposed = has_value.all(axis=-1)
    if (has_value.any(axis=-1) != is_imposed).any():
        raise DataError(f"an intervention on `{node.name}` must set whole vectors", node.span)
    value = ir.lookup(values, *node.axes)
    if node.event_rank:
        value = ir.Array(node.axes[len(node.plates) :], value)
    if is_imposed.all():
        return replace(node, body=value, ordered=False)
    where = ir.lookup(is_imposed, *node.plates)
    body = ir.select(where, value, node.body or ir.FAULT)
    return replace(node, body=body, defined=node.defined | where)


# New data for the same graph


def replaceable_names(context: Context, graph: Graph) -> frozenset[str]:
    """The variables on whose data the graph rests in nothing but its shape."""
    return frozenset(name for name in graph.variables if _is_replaceable(context, graph, graph.nodes[name]))


def _is_replaceable(context: Context, graph: Graph, node: Node) -> bool:
    for axis in context.symbols[node.name].all_axes:
        source = axis.root.source
        if source is not None and source.data == node.name and source.kind != Kind.LENGTH:
            return False  # its data gave some labels
    data = context.bindings.get(node.name)
    if node.layout is not None or (data is not None and data.ordered_keys):
        return False
    if node.domain is not None:
        return True
    if any(axis.is_window for axis in context.symbols[node.name].axes):  # whose last step has no data to bound it
        sure = sure_cells(graph, node)
        return node.role == "random" and (sure is None or bool(np.isnan(sure).all()))
    is_drawn_throughout = all(isinstance(branch, ir.Dist) for branch in branches(node.expr))
    return is_drawn_throughout and not node.discrete
