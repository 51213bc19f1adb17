"""Which cell each entry of some data is for.

Data first leaves clues on the axes of its symbol. Once those are solved, it is laid out along their domains: by its
labels where it has some, and otherwise by position.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ppl.data.arrays import Data, check_dense_cells
from ppl.data.checks.lookalikes import refuse_lookalikes
from ppl.data.estimators import Estimator
from ppl.data.sparse import SparseArray
from ppl.data.tables import sort_labels
from ppl.data.words import twins
from ppl.elaborate.context import Context, Symbol
from ppl.elaborate.plates.axes import Axis, Clue, Kind
from ppl.elaborate.plates.matching import match_label
from ppl.elaborate.terms import Origin
from ppl.errors import DataError, Incomplete, Span, listing, plural
from ppl.ir.domain import Domain, Label
from ppl.ir.expr import Index, counter
from ppl.ir.faults import first_cell
from ppl.ir.graph import CASE, Node
from ppl.ir.placeholders import decide, derive
from ppl.syntax.printer import show_label

# Clues


def add_clues(context: Context, symbol: Symbol, data: Data, axes: Sequence[Axis]) -> None:
    """Leave the clues that some data gives about `axes`, and about the symbol's labels."""
    name = symbol.name
    span = data.span or symbol.span
    if isinstance(data, Estimator):
        raise DataError(f"`{name}` is given an estimator, where values are needed", span, "only `Learned` takes one")
    if len(data.shape) == len(axes):
        for number, axis in enumerate(axes):
            clue = _axis_clue(name, data, number, axis, span)
            axis.add(clue)
            is_plain_key = clue.kind == Kind.KEYS and not clue.is_categorical
            if is_plain_key and not data.raw and not axis.has(Kind.DECLARED):
                _warn_of_twins(context, f"a key column of `{name}`", data.axis(number) or ())
    if symbol.labels is None:
        return
    is_plain_number = symbol.origin is Origin.INPUT and not data.shape and not data.is_text
    if data.categorical:
        what = f"the categories of `{name}`"
        symbol.labels.add(Clue(Kind.LABELLED, lambda: data.labels, what, span, name, is_categorical=True))
    elif not is_plain_number:
        find = partial(_labels_in, context, symbol, data)
        symbol.labels.add(Clue(Kind.VALUES, find, f"the data for `{name}`", span, name))


def _axis_clue(name: str, data: Data, number: int, axis: Axis, span: Span) -> Clue:
    what = f"the data for `{name}`"
    shape = data.shape
    if data.axis(number) is None:
        return Clue(Kind.LENGTH, lambda: shape[number], what, span, name, is_vector=len(shape) == 1, shape=shape)
    find = partial(_labels_along, data, number, axis)
    if number >= len(data.ordered_keys):
        return Clue(Kind.LABELLED, find, what, span, name, shape=shape)
    if data.ordered_keys[number]:
        return Clue(Kind.KEYS, find, f"the categories of the keys of `{name}`", span, name, is_categorical=True)
    return Clue(Kind.KEYS, find, what, span, name, shape=shape)


def _labels_along(data: Data, number: int, axis: Axis) -> Sequence[Label]:
    """The keys of several dicts are in the order in which they were met, which says nothing of their order in time."""
    labels = data.axis(number) or ()
    are_inner_keys = data.is_from_dicts and number > 0
    if are_inner_keys and axis.root.lagged and not axis.has(Kind.LENGTH):
        return sort_labels(labels)
    return labels


def _labels_in(context: Context, symbol: Symbol, data: Data) -> list[Label]:
    """The labels that some data gives a symbol which declares none. A word such as n/a is one if the text has it."""
    if not data.raw:
        labels = decide(_sorted_distinct, data)
        _warn_of_twins(context, f"the data for `{symbol.name}`", labels)
        return labels
    labels = data.distinct()
    mentioned = context.outline.mentioned_labels.get(symbol.name, set())
    refuse_lookalikes(symbol.name, data, symbol.span, mentioned)
    for word in data.labels or ():
        if word in mentioned and data.reading.is_missing(word):
            labels.append(word)
    return labels


def _sorted_distinct(data: Data) -> list[Label]:
    """The order in which words first occur is an accident of the data. Numbers come sorted."""
    labels = data.distinct()
    return labels if data.labels is None else sort_labels(labels)


def _warn_of_twins(context: Context, what: str, labels: Sequence[Label]) -> None:
    pair = twins(labels)
    if pair:
        both = listing(map(show_label, pair))
        context.warnings.append(f"{what} has {both}, which count as different labels; declare its labels to be sure")


def keyed_columns(context: Context) -> dict[str, Data]:
    """The columns that run over the plate of a key in their own table, each laid out by that key."""
    columns = {}
    for name, data in context.bindings.items():
        for key, keyed in data.by_key:
            if _runs_over_key(context, name, key):
                columns[name] = replace(keyed, by_key=())
    return columns


def _runs_over_key(context: Context, name: str, key: str) -> bool:
    """Whether a name has the plate of something that is declared `by` one key."""
    plate = _plate_of_rows(context, name)
    keyed = [other for other, line in context.outline.data.items() if tuple(line.keys) == (key,)]
    return plate is not None and any(_plate_of_rows(context, other) is plate for other in keyed)


def _plate_of_rows(context: Context, name: str) -> Axis | None:
    """The first axis of a name, other than that of the cases."""
    if name not in context.symbols:
        return None
    roots = (axis.root for axis in context.symbols[name].axes)
    return next((root for root in roots if CASE not in root.names), None)


def wrong_rank(symbol: Symbol, data: Data, axes: Sequence[Axis]) -> DataError:
    name = symbol.name
    hint = "give one value for each cell, with its axes in the order of the subscripts"
    if not axes:
        hint = "for one row of data after another use `cases` (`--cases`), or add a subscript"
    elif len(data.shape) == 1 and len(axes) > 1:
        hint += f"; a column of a long table needs its keys: `data {name}[s, t] by id, time`"
    elif data.raw and not data.shape:
        hint = f"write an array in brackets: `{name}=[1, 0, 1]`"
    has = f"shape {data.shape}" if data.shape else "a single value"
    mismatch = f"needs {_shape_needed(axes)}, but its data has {has}"
    plates = [f"`{axis.name}`" for axis in axes if axis.name]
    if plates:
        noun = "plate" if len(plates) == 1 else "plates"
        mismatch = f"runs over the {noun} {listing(plates)}, so it {mismatch}"
    return DataError(f"`{name}` {mismatch}", data.span or symbol.span, hint)


def _shape_needed(axes: Sequence[Axis]) -> str:
    if not axes:
        return "a single value"
    try:
        return f"shape {tuple(axis.domain.size for axis in axes)}"
    except Incomplete:
        return plural(len(axes), "axis", "axes")


# Laying data out


def positions_along(name: str, data: Data, number: int, domain: Domain, span: Span | None) -> np.ndarray:
    """The position in a domain of each entry along one axis of some data."""
    if number == 0 and data.numbered and _is_shuffled_range(domain):
        hint = "other data on this plate has those numbers in another order: reset or sort the indexes"
        raise DataError(f"the rows of `{name}` could align by position or by their row numbers", span, hint)
    labels = data.axis(number)
    if labels is None or (len(labels) == domain.size and labels == tuple(domain.labels)):
        return np.arange(data.shape[number])
    positions = [match_label(domain, label) for label in labels]
    if None in positions:
        label = labels[positions.index(None)]
        message = f"an axis of the data for `{name}` has the label {show_label(label)}, which its domain lacks"
        hint = domain.suggest(label) + "; data with no labels, such as a list, aligns by position"
        raise DataError(message, span, hint)
    if len(set(positions)) < len(positions):
        raise DataError(f"an axis of the data for `{name}` spells one label in two ways", span)
    return np.array(positions)


def _is_shuffled_range(domain: Domain) -> bool:
    if domain.origin is not None:  # a range, in order
        return False
    return np.array_equal(np.sort(domain.values), np.arange(domain.size))


def entries_of(data: Data) -> tuple[np.ndarray, ...]:
    """For each of the data's values, its place along each of the data's own axes. The arrays broadcast together."""
    return data.cell(np.indices(data.values.shape, sparse=True))


def cells_of(name: str, data: Data, axes: Sequence[Index], span: Span | None) -> list[np.ndarray]:
    """For each of the data's values, its position along each of `axes`. The arrays broadcast together."""
    cells = []
    for number, places in enumerate(entries_of(data)):
        positions = positions_along(name, data, number, axes[number].domain, span)
        cells.append(positions[places])
    return cells


def lay_out(name: str, data: Data, axes: Sequence[Index], values: np.ndarray, span: Span | None) -> np.ndarray:
    """The data's `values` as an array over some axes, with missing cells wherever it has no entry."""
    if not data.shape:
        return values
    shape = tuple(index.size for index in axes)
    goes_by_position = not (data.axes or data.places or (data.numbered and _is_shuffled_range(axes[0].domain)))
    if goes_by_position and values.shape == shape:
        return values
    return derive(_by_labels, name, data, axes, values, span, shape=shape)


def _by_labels(name: str, data: Data, axes: Sequence[Index], values: np.ndarray, span: Span | None) -> np.ndarray:
    positions = [positions_along(name, data, number, index.domain, span) for number, index in enumerate(axes)]
    shape = tuple(index.size for index in axes)
    if data.places:
        check_dense_cells(shape)
    elif values.shape == shape and all(map(_increases, positions)):
        return values
    cells = tuple(along[places] for along, places in zip(positions, entries_of(data), strict=True))
    array = np.full(shape, np.nan)
    array[cells] = values
    return array


def lay_out_rows(node: Node, data: Data, axes: Sequence[Index]) -> SparseArray:
    """Sparse data as a node keeps it. Only the numbers of its rows are moved, as an array with one column."""
    numbers = data.values.rows[..., None].astype(float)
    of_rows = replace(data, values=numbers)
    one_column = (*axes[:-1], counter(1))
    if node.layout is None:
        rows = lay_out(node.name, of_rows, one_column, numbers, node.span)
    else:
        rows = np.full((*node.shape[:-1], 1), np.nan)
        scatter(rows, node, cells_of(node.name, of_rows, one_column, node.span), numbers)
    return data.values.with_rows(np.nan_to_num(rows[..., 0], nan=-1).astype(np.intp))


def _increases(positions: np.ndarray) -> bool:
    return bool(np.all(np.diff(positions) > 0))


def scatter(array: np.ndarray, node: Node, shown_cells: Sequence[Any], values: np.ndarray) -> None:
    """Put values in the array of a ragged node, at cells that are given as the user knows them."""
    assert node.layout is not None
    *shown_cells, values = np.broadcast_arrays(*shown_cells, values)
    kept_cells, exists = node.layout.locate(shown_cells)
    is_outside = ~exists & ~np.isnan(values)
    if is_outside.any():
        first = first_cell(is_outside, is_outside.shape)
        raise outside_sequence(node, [positions[first] for positions in shown_cells])
    array[tuple(positions[exists] for positions in kept_cells)] = values[exists]


def in_sequences(node: Node, data: Data, values: np.ndarray) -> np.ndarray:
    """The array of a ragged node, from the `values` of data for all of it."""
    return derive(_in_sequences, node, data, values, shape=node.shape)


def _in_sequences(node: Node, data: Data, values: np.ndarray) -> np.ndarray:
    array = np.full(node.shape, np.nan)
    scatter(array, node, cells_of(node.name, data, node.shown_axes, node.span), values)
    return array


def outside_sequence(node: Node, shown_cell: Sequence[Any]) -> DataError:
    cell = replace(node, axes=node.shown_axes).show_cell(shown_cell)
    hint = "give the sequence that step, with its other values missing"
    return DataError(f"`{cell}` is given a value, but lies outside its sequence", node.span, hint)


def positions_of_rows(symbol: Symbol, data: Data, key: int) -> np.ndarray:
    """For each row of a long table, its position along the axis of one key."""
    return derive(_positions_of_rows, symbol.name, data, key, symbol.axes[key].domain, symbol.span)


def _positions_of_rows(name: str, data: Data, key: int, domain: Domain, span: Span) -> np.ndarray:
    return positions_along(name, data, key, domain, span)[data.places[key]]


def cells_with_rows(symbol: Symbol, data: Data) -> np.ndarray | None:
    """Which cells along its keys a long table has a row for, or None if it has one for each."""
    keys = range(len(data.places))
    shape = tuple(symbol.axes[key].domain.size for key in keys)
    if len(data.values) == math.prod(shape):
        return None
    check_dense_cells(shape)
    has_row = np.zeros(shape, dtype=bool)
    has_row[tuple(positions_of_rows(symbol, data, key) for key in keys)] = True
    return has_row
