"""Split the unknown cells into blocks that are independent given the evidence: the components of the moral graph."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ppl.infer.log_joint import relevant
from ppl.infer.problem import Problem
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope
from ppl.ir.reads import edges


def independent_blocks(problem: Problem) -> dict[str, np.ndarray]:
    """For each variable that the evidence bears on, the number of the block that each of its elements is in."""
    graph = problem.graph
    evidence = problem.evidence
    nodes = [graph.nodes[name] for name in sorted(relevant(graph, evidence))]
    shapes = {node.name: node.shape for node in nodes}
    links = _Links()
    vertices = {node.name: links.new_vertices(node.shape) for node in nodes}
    is_unknown = {
        node.name: np.broadcast_to(np.isnan(evidence.values.get(node.name, np.nan)), node.shape) for node in nodes
    }

    def link_to_unknowns(readers: np.ndarray, expr: ir.Expr, axes: Sequence[ir.Index]) -> None:
        """An observed cell links the unknowns that it reads, but nothing is linked by reading it."""
        for batch in edges(expr, Scope(graph.constants).over(axes), shapes, graph.is_constant):
            is_open = is_unknown[batch.read.name].flat[batch.cells]
            links.add(readers.flat[batch.readers[is_open]], vertices[batch.read.name].flat[batch.cells[is_open]])

    for node in nodes:
        own = vertices[node.name]
        link_to_unknowns(own, node.expr, node.axes)
        if node.field:
            links.add(own, vertices[node.field.names[0]].flat[0])
            for parent in node.field.parents & shapes.keys():
                links.add(vertices[parent], own.flat[0])
        elif node.event_rank or node.ordered:
            vectors = own.reshape(*node.shape[: len(node.plates) - node.ordered], -1)
            links.add(vectors, vectors[..., :1])
    for event in evidence.events:
        repeats = links.new_vertices(tuple(index.size for index in event.plates))
        link_to_unknowns(repeats, ir.select(event.guard, event.expr, 0), event.plates)

    components = links.components()
    return {name: components[numbers] for name, numbers in vertices.items()}


class _Links:
    """An undirected graph that grows by whole arrays."""

    def __init__(self) -> None:
        self._count = 0
        self._ends = [np.zeros((2, 0), dtype=np.intp)]

    def new_vertices(self, shape: tuple[int, ...]) -> np.ndarray:
        first = self._count
        self._count += math.prod(shape)
        return np.arange(first, self._count).reshape(shape)

    def add(self, some: np.ndarray, others: np.ndarray) -> None:
        self._ends.append(np.reshape(np.broadcast_arrays(some, others), (2, -1)))

    def components(self) -> np.ndarray:
        some, others = np.concatenate(self._ends, axis=1)
        adjacency = coo_array((np.ones(len(some), dtype=bool), (some, others)), shape=(self._count, self._count))
        _, components = connected_components(adjacency, directed=False)
        return components
