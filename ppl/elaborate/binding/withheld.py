"""Withheld data, which observes nothing but still gives its variable's plates and values their labels.

`prior()` withholds all the evidence. In `y[i] ~ Normal(mu, 1)`, nothing else says how long `i` is. So each axis keeps
the labels of the withheld data, until newer data has labels or a length for that axis.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from ppl.data.arrays import Data
from ppl.elaborate.binding.alignment import add_clues
from ppl.elaborate.binding.given import Assignments, Given
from ppl.elaborate.context import Context, Symbol
from ppl.elaborate.plates.axes import Axis, Clue, Kind
from ppl.elaborate.plates.matching import match_label
from ppl.elaborate.time.horizon import Window
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope
from ppl.ir.graph import Graph


def recall_labels(context: Context, given: Given) -> dict[str, Data]:
    """Leave the clues of the withheld data. Return the data that still describes all the cells of its variable."""
    for name, data in given.withheld.items():
        symbol = context.symbols[name]
        newer = given.values.get(name)
        # Only the last axes are paired, since a first one over cases may have come or gone.
        axes = [Axis() for _ in data.shape]
        for number in range(-min(len(axes), len(symbol.axes)), 0):
            if not _is_outdated(symbol.axes[number], name, data.shape[number], given.newer):
                axes[number] = symbol.axes[number]
        if _is_ragged(data) and not set(axes[: len(data.places)]) <= set(symbol.axes):
            axes[: len(data.places)] = [Axis() for _ in data.places]  # other sequences have other lengths
        if tuple(axes) != symbol.axes:
            _forget(context, given, name)
        undeclared = [Axis() if axis.declarations else axis for axis in axes]
        add_clues(context, symbol, _beside(data, newer), undeclared)

    standing = {}
    for name, data in given.withheld.items():
        if context.bindings.get(name) is not data:
            continue
        if _fits(context.symbols[name], data, given):
            standing[name] = data
        else:
            _forget(context, given, name)
    return standing


def _is_outdated(axis: Axis, name: str, length: int, newer: Collection[str]) -> bool:
    """Whether newer data speaks of an axis. The variable's own may go by position, as draws from the prior do."""

    def goes_by_position(clue: Clue) -> bool:
        return clue.data == name and clue.kind == Kind.LENGTH and clue.find() == length

    clues = axis.clues_of(Kind.KEYS, Kind.LABELLED, Kind.LENGTH)
    return any(clue.data in newer and not goes_by_position(clue) for clue in clues)


def _is_ragged(data: Data) -> bool:
    return bool(data.places) and len(data.values) < math.prod(data.sizes)


def _beside(withheld: Data, newer: Data | None) -> Data:
    """The withheld data, whose categories must not rule out a value of the variable's newer data."""
    if newer is None or not withheld.categorical:
        return withheld
    if not newer.categorical and set(newer.distinct()) <= set(withheld.labels or ()):
        return withheld
    return replace(withheld, categorical=False)


def _forget(context: Context, given: Given, name: str) -> None:
    """Take withheld data out of the bindings, but for its categories, which say whether the labels have an order."""
    data = given.withheld[name]
    if context.bindings.get(name) is not data:
        return
    bindings = dict(context.bindings)
    del bindings[name]
    if data.categorical:
        bindings[name] = Data(np.array(-1), data.labels, categorical=True, ordered=data.ordered)
    context.bindings = bindings


def _fits(symbol: Symbol, data: Data, given: Given) -> bool:
    """Whether data has a place along the axes that are declared, as by a size that has been given since."""
    if isinstance(given.horizon, Window):
        return False
    for number, axis in enumerate(symbol.axes):
        if not axis.declarations:
            continue
        domain = axis.declarations[0].find()
        labels = data.axis(number)
        if labels is None and data.shape[number] != domain.size:
            return False
        if any(match_label(domain, label) is None for label in labels or ()):
            return False
    return True


def with_input_cells(
    context: Context, graph: Graph, standing: Mapping[str, Data], values: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """The values, with those of the withheld cells that no line defines. Such cells are inputs."""
    with_inputs = dict(values)
    for name, data in standing.items():
        node = graph.nodes[name]
        if node.defined is ir.TRUE:
            continue
        is_defined = Scope(graph.constants).over(node.axes).full(node.defined) == 1
        inputs = np.where(is_defined, np.nan, Assignments(context, {name: data}).arrays()[name])
        later = values.get(name, inputs)
        with_inputs[name] = np.where(np.isnan(later), inputs, later)
    return with_inputs
