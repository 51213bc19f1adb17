"""Find reads outside a plate, such as that of a missing initial line, before anything runs.

An offset such as `t - 1` goes wrong at the ends of a plate or of a sequence, so only the ends are looked at here.
Evaluation checks the rest.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ppl.ir import expr as ir
from ppl.ir.branching import select_known
from ppl.ir.evaluate import Scope, with_rank
from ppl.ir.faults import blame
from ppl.ir.graph import Graph, Node
from ppl.ir.layout import Layout
from ppl.ir.placeholders import decide
from ppl.ir.ranges import narrowed
from ppl.ir.traversal import memoised, walk

_END = 4  # cells at each end of an axis
_MOST_PLATES = 4  # of a node that is checked, since its corners multiply
_LONGEST_REDUCTION = 1000  # that is looked into


def check_reads(graph: Graph) -> None:
    """Raise the error for the first subscript that is sure to fall outside its plate."""
    if not any(node.axes for name, node in graph.nodes.items() if "`" not in name):
        return
    for name in graph.variables:
        node = graph.nodes[name]
        has_subscripts = any(isinstance(part, ir.Within) for part in walk(node.expr))
        if has_subscripts and len(node.plates) <= _MOST_PLATES and not node.is_inner_value:
            _check_node(graph, node)


def _check_node(graph: Graph, node: Node) -> None:
    probe = ir.select(node.defined, _subscript_probe(graph, node.body or ir.ZERO), 0)
    if not _is_surely_inside(probe, node.plates):
        decide(_check_ends, graph, node, probe)


def _is_surely_inside(probe: ir.Expr, plates: Sequence[ir.Index]) -> bool:
    """Whether interval arithmetic shows that a probe is no fault, as for `z[t-1]` after a line for `z[0]`."""
    if isinstance(probe, ir.Const):
        return not math.isnan(probe.value)
    if isinstance(probe, ir.Reduce) and probe.args[0] is ir.TRUE:
        return _is_surely_inside(probe.args[1], plates)
    if isinstance(probe, ir.Apply) and probe.op == "add":
        return all(_is_surely_inside(term, plates) for term in probe.args)
    along = [index for index in plates if index in probe.free]
    if len(along) != 1 or along[0].size <= _END:
        return False
    (index,) = along
    runs = [(position, position) for position in range(_END)]
    runs.append((_END, index.size - 1))
    return all(_is_surely_inside(narrowed(probe, index, run), ()) for run in runs)


def _check_ends(graph: Graph, node: Node, probe: ir.Expr) -> None:
    scope = _ends(graph, node)
    if not math.prod(scope.shape):
        return
    is_fault = np.isnan(with_rank(scope.evaluate(probe), len(scope.shape)))
    if is_fault.any():
        raise blame(probe, scope, is_fault, graph.nodes, node.span)


def _ends(graph: Graph, node: Node) -> Scope:
    """The scope of the cells that lie near an end of each of a node's plates."""
    along_sequences = {}
    if node.layout is not None and node.layout.is_packed:
        along_sequences = _sequence_ends(node.layout)
    # Each axis of the scope gives the positions of one plate, but for one axis that the ragged plates share.
    axes: list[dict[ir.Index, np.ndarray]] = []
    shared: dict[ir.Index, np.ndarray] = {}
    for n, index in enumerate(node.plates):
        if n in along_sequences:
            if not shared:
                axes.append(shared)
            shared[index] = along_sequences[n]
        else:
            whole = range(index.size)
            axes.append({index: np.array(sorted({*whole[:_END], *whole[-_END:]}), dtype=np.intp)})
    positions = {}
    for n, axis in enumerate(axes):
        axes_behind = len(axes) - n - 1
        for index, chosen in axis.items():
            positions[index] = chosen.reshape(-1, *[1] * axes_behind)
    shape = np.broadcast_shapes(*[chosen.shape for chosen in positions.values()])
    return Scope(graph.constants, {index: positions[index] for index in node.plates}, shape)


def _sequence_ends(layout: Layout) -> dict[int, np.ndarray]:
    """For each ragged axis, the positions at which the steps near an end of their sequence are kept."""
    *of_sequence, of_time = layout.shown_rows
    is_end = np.ones(len(of_time), dtype=bool)
    is_end[_END:-_END] = False
    for positions in of_sequence:
        for other in (positions[: -2 * _END], positions[2 * _END :]):
            is_end[_END:-_END] |= positions[_END:-_END] != other
    return {axis: kept[is_end] for axis, kept in zip(layout.ragged, layout.kept_rows, strict=True)}


def _subscript_probe(graph: Graph, expr: ir.Expr) -> ir.Expr:
    """An expression over constants that is a fault wherever `expr` is sure to subscript outside a plate, and else 0."""

    @memoised
    def probe(part: ir.Expr) -> ir.Expr:
        match part:
            case ir.Within() if not part.names:
                return ir.apply("after", part, 0)
            case ir.Select():
                return select_known(part, graph.is_constant, probe, ir.ZERO)
            case ir.Reduce(args=(guard, body)):
                if not graph.is_constant(guard) or part.index.size > _LONGEST_REDUCTION:
                    return ir.ZERO
                term = probe(body)
                return term if ir.is_const(term, 0) else ir.Reduce("add", part.index, guard, term)
            case ir.Apply(op="and" | "or"):  # one operand may excuse another's fault
                return ir.ZERO
        terms = [probe(arg) for arg in part.args]
        return ir.apply("add", *[term for term in terms if term.free.isdisjoint(part.binds)])

    return probe(expr)
