"""Find the inputs that an online filter can give new values at each step, without elaborating its window again."""

from __future__ import annotations

from ppl.elaborate.context import Context, Symbol
from ppl.elaborate.plates.axes import Kind
from ppl.ir.domain import Domain
from ppl.ir.graph import Graph
from ppl.ir.watched import Watched


def open_inputs(context: Context, graph: Graph) -> dict[str, Domain | None]:
    """The inputs along a window whose values elaboration has not read. Each has the labels that it may take, if any."""
    if not isinstance(context.constants, Watched):
        return {}
    relied_on = context.constants.relied_on(graph)
    inputs = {}
    for name in context.bindings.keys() & graph.constants.keys() - relied_on:
        symbol = context.symbols[name]
        is_along_window = any(axis.is_window for axis in symbol.axes)
        if is_along_window and graph.nodes[name].body is None and not _has_labels_of_its_data(symbol):
            inputs[name] = symbol.domain
    return inputs


def _has_labels_of_its_data(symbol: Symbol) -> bool:
    """Whether its labels are just the values that happen to occur."""
    if symbol.labels is None or symbol.domain is None:
        return False
    source = symbol.labels.root.source
    return source is None or source.kind not in (Kind.DECLARED, Kind.LENGTH, Kind.LABELLED)
