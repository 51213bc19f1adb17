"""A forecast's model has the old steps and the new. An answer along time is about the new ones only."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from ppl.api.asking.reading import Reading
from ppl.elaborate.time.horizon import Future
from ppl.errors import ModelError, Span, as_written
from ppl.infer.marginals import Marginal
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope
from ppl.ir.graph import Node
from ppl.ir.traversal import walk
from ppl.syntax.printer import show_label


def at_new_steps(reading: Reading, node: Node, whole: Marginal) -> Marginal:
    future = reading.program.future.get(node.name)
    if future is None:
        return whole

    def pick(array: np.ndarray) -> np.ndarray:
        if future.exists.all():
            return array[future.cells]
        return np.where(future.exists[..., None], array[future.cells], np.nan)

    return whole._cut(replace(node, axes=future.axes, layout=None), pick)


def refuse_old_steps(reading: Reading, exprs: Iterable[ir.Expr], span: Span | None) -> None:
    """Refuse what would mean one thing in the whole model, and another to whoever sees only the new steps."""
    futures = reading.program.future
    if not futures:
        return
    parts = [part for expr in exprs for part in walk(expr)]
    reads = [part for part in parts if isinstance(part, ir.Read) and part.name in futures]
    for read in reads:
        node = reading.problem.graph.nodes[read.name]
        time = node.shown_axes[futures[read.name].time]
        if any(_runs_over_all(part, node, time) and part.binds[0] in read.free for part in parts):
            index = as_written(time.name)
            first = _first_new(node, futures[read.name])
            hint = f"say which: `sum(... for {index} where {index} >= {first})` takes the new ones"
            if node.layout is not None:
                hint = "compute it from the forecast's `.draws`, which are of the new steps"
            raise ModelError("in a forecast, this could run over all the steps or over the new ones", span, hint)

    if reads and all(_is_old_cell(reading, read) for read in reads):
        name = reads[0].name
        first = _first_new(reading.problem.graph.nodes[name], futures[name])
        start = "after each sequence's own end" if first is None else f"at {first}"
        hint = f"a subscript is a label, and the new steps start {start}; ask the first posterior about the old ones"
        raise ModelError("this reads none of the forecast's new steps", span, hint)


def _runs_over_all(part: ir.Expr, node: Node, time: ir.Index) -> bool:
    """Whether a part is a reduction over time with no `where`. One over ragged sequences stops at their old ends."""
    if not isinstance(part, ir.Reduce):
        return False
    guard, _ = part.args
    return node.layout is not None or (part.index.domain is time.domain and guard is ir.TRUE)


def _is_old_cell(reading: Reading, read: ir.Read) -> bool:
    graph = reading.problem.graph
    if read.free or not all(map(graph.is_constant, read.args)):
        return False
    scope = Scope(graph.constants)
    future = reading.program.future[read.name]
    is_read = future.exists
    for subscript, positions in zip(read.args, future.cells, strict=True):
        is_read = is_read & (positions == scope.evaluate(subscript))
    return not is_read.any()


def _first_new(node: Node, future: Future) -> str | None:
    """The label of the first new step, unless the sequences end apart."""
    time = future.axes[future.time]
    return show_label(time.domain.labels[0]) if time.name == node.shown_axes[future.time].name else None
