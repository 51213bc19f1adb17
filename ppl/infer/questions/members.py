"""A model whose plates have gained members after the old ones. Nothing observed reads the new members.

`larger` is always the part of that model which has some of the unknowns, on the longer plates.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from ppl.infer.elimination.completion import Completion
from ppl.infer.problem import Problem, is_unknown
from ppl.ir import expr as ir
from ppl.ir.graph import Evidence, Graph, Node, Step, names_in
from ppl.ir.traversal import replace_reads
from ppl.runtime.threads import seed_for

_LARGER = "`larger"  # the suffix of the larger model's constants
_CELLS_AT_ONCE = 1 << 22


def with_members(old: Problem, larger: Problem) -> Problem:
    """The old model, with each variable that has grown in the place of the smaller one."""
    graph = old.graph
    grown = {name for name in larger.graph.variables if larger.graph.nodes[name].shape != graph.nodes[name].shape}
    constants = larger.graph.constants

    def of_old_cells(expr: ir.Expr) -> ir.Expr:
        return replace_reads(expr, grown, _by_lookup)

    def of_larger(expr: ir.Expr) -> ir.Expr:
        return replace_reads(expr, constants, lambda read: ir.Read(read.name + _LARGER, read.args, read.span))

    nodes = {name + _LARGER: replace(larger.graph.nodes[name], body=None) for name in constants}
    for name, node in graph.nodes.items():
        rewrite = of_larger if name in grown else of_old_cells
        node = larger.graph.nodes[name] if name in grown else node
        nodes[name] = replace(node, body=node.body and rewrite(node.body), defined=rewrite(node.defined))
    all_constants = {**graph.constants, **{name + _LARGER: array for name, array in constants.items()}}
    steps = tuple(_steps_of(step, larger.graph, grown) for step in graph.steps)

    evidence = old.evidence
    values = {name: array for name, array in evidence.values.items() if name not in grown}
    values |= {name: array for name, array in larger.evidence.values.items() if name in grown}
    bounds = dict(evidence.bounds)
    for name in grown & bounds.keys():
        low, high = bounds[name]
        bounds[name] = _padded(low, nodes[name].shape, -np.inf), _padded(high, nodes[name].shape, np.inf)
    events = tuple(event._replace(expr=of_old_cells(event.expr)) for event in evidence.events)
    return Problem(Graph(nodes, all_constants, steps, graph.case), Evidence(values, bounds, events), old.memory)


def _by_lookup(read: ir.Read) -> ir.Expr:
    """An index that is a subscript by itself is taken to cover its axis, which an old plate's no longer does."""
    args = [ir.Lookup(np.arange(arg.size), [arg]) if isinstance(arg, ir.Index) else arg for arg in read.args]
    return ir.Read(read.name, args, read.span)


def _steps_of(step: Step, larger: Graph, grown: Collection[str]) -> Step:
    first = names_in(step)[0]
    if first not in grown:
        return step
    return next(other for other in larger.steps if first in names_in(other))


def _padded(array: np.ndarray, shape: tuple[int, ...], blank: float) -> np.ndarray:
    """An array with more cells at the end of each of its last axes."""
    leading = array.shape[: array.ndim - len(shape)]
    padded = np.full(leading + shape, blank)
    padded[tuple(map(slice, array.shape))] = array
    return padded


def draw_members(
    larger: Problem, draws: Mapping[str, np.ndarray], count: int, seed: np.random.SeedSequence
) -> dict[str, np.ndarray]:
    """Complete each of some draws of the old cells with the new ones, given it."""
    graph = larger.graph
    names = [name for name in draws if name in graph.nodes and is_unknown(larger, name)]
    grown = [name for name in names if draws[name].shape[1:] != graph.nodes[name].shape]
    completed = {name: _padded(draws[name], graph.nodes[name].shape, np.nan) for name in grown}
    for name in larger.evidence.values.keys() & completed:
        np.copyto(completed[name], larger.evidence.values[name], where=np.isnan(completed[name]))

    length = max(1, _CELLS_AT_ONCE // max(_cells_of(graph.nodes[name]) for name in graph.variables))
    for start in range(0, count, length):
        batch = slice(start, min(start + length, count))
        whole = {name: draws[name][batch] for name in names if name not in grown}
        partial = {name: completed[name][batch] for name in grown}
        completion = Completion(larger, whole, batch.stop - start, seed_for(seed, start), grown, partial)
        for name in grown:
            completed[name][batch] = completion[name]
    return {**draws, **completed}


def _cells_of(node: Node) -> int:
    """How many numbers it takes to draw a node once. A vector needs its covariance."""
    cells = math.prod(node.shape)
    return cells * node.shape[-1] if node.event_rank else cells
