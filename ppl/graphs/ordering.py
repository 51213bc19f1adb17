"""Elimination orders, by greedy search.

To eliminate a node is to join all its neighbours and remove it. The node and those neighbours form a clique, and the
cost of exact inference is set by the largest clique that an order makes. The best order is NP-hard to find, so the
search takes, at each turn, the node that a heuristic finds cheapest (Koller and Friedman, Probabilistic Graphical
Models, section 9.4.3).

Triangulation, junction trees and the blocks of a Gibbs sampler use this search. Its fast form, for the graph of a
whole model, is `infer/elimination/kernels/ordering.py`.
"""

from __future__ import annotations

import heapq
import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

#: An undirected graph, as the set of each node's neighbours.
Neighbours = dict[int, set[int]]

_WIDEST = 64  # neighbours: no table over more variables than this can be stored


def interaction_graph(nodes: Iterable[int], scopes: Iterable[Collection[int]]) -> Neighbours:
    """The graph in which two variables are neighbours if some scope holds both. It has `nodes` in any case."""
    graph: Neighbours = {node: set() for node in nodes}
    for scope in scopes:
        for node in scope:
            graph.setdefault(node, set()).update(scope)
    for node, neighbours in graph.items():
        neighbours.discard(node)
    return graph


def eliminate_node(graph: Neighbours, node: int) -> set[int]:
    """Join a node's neighbours to each other, remove the node, and return the neighbours."""
    neighbours = graph.pop(node)
    for other in neighbours:
        graph[other] |= neighbours
        graph[other] -= {other, node}
    return neighbours


def eliminate_simplicial(graph: Neighbours, candidates: Collection[int]) -> list[int]:
    """Eliminate candidates whose neighbours already form a clique until there is none, and return them in order.

    Such a node adds no edge, so taking it first is never a mistake.
    """
    order = []
    stack = sorted(candidates, reverse=True)
    while stack:
        node = stack.pop()
        neighbours = graph.get(node)
        if neighbours is None or len(neighbours) > _WIDEST:
            continue
        if _is_clique(graph, neighbours):
            eliminate_node(graph, node)
            order.append(node)
            stack += sorted([other for other in neighbours if other in candidates])
    return order


def _is_clique(graph: Neighbours, nodes: set[int]) -> bool:
    """Whether the only one of some nodes that each is not joined to is itself."""
    for node in nodes:  # noqa: SIM110
        if len(nodes - graph[node]) > 1:
            return False
    return True


class Heuristic(ABC):
    """A measure of what it costs to eliminate each node of a graph, which the search uses up."""

    def __init__(self, graph: Neighbours) -> None:
        self.graph = graph

    @abstractmethod
    def cost(self, node: int) -> tuple[float, ...]:
        """The cost of eliminating a node next. Later entries break ties."""

    def eliminate(self, node: int) -> set[int]:
        """Eliminate a node, and return those whose costs may have changed."""
        return eliminate_node(self.graph, node)


class MinWeight(Heuristic):
    """A node costs the entries of a table over it and its neighbours."""

    def __init__(self, graph: Neighbours, sizes: Mapping[int, int] | Sequence[int]) -> None:
        super().__init__(graph)
        self._sizes = sizes

    def cost(self, node: int) -> tuple[float]:
        neighbours = self.graph[node]
        if len(neighbours) > _WIDEST:
            return (math.inf,)
        return (self._sizes[node] * math.prod(self._sizes[other] for other in neighbours),)


class MinFill(Heuristic):
    """A node costs the edges that eliminating it would add. Of equals, that with fewer neighbours is cheaper."""

    def __init__(self, graph: Neighbours) -> None:
        super().__init__(graph)
        self._fill = {node: self._count_fill(node) for node in graph}

    def _count_fill(self, node: int) -> int:
        neighbours = self.graph[node]
        pairs = len(neighbours) * (len(neighbours) - 1)
        joined = sum(len(neighbours & self.graph[other]) for other in neighbours)
        return (pairs - joined) // 2

    def cost(self, node: int) -> tuple[int, ...]:
        return self._fill[node], len(self.graph[node])

    def eliminate(self, node: int) -> set[int]:
        graph = self.graph
        neighbours = graph[node]
        if not self._fill[node]:
            # With no new edge, a neighbour only loses the pairs that held the node. That spares a hub a recount.
            for other in neighbours:
                self._fill[other] -= len(graph[other]) - len(neighbours)
            return eliminate_node(graph, node)

        new_edges = [(a, b) for a in neighbours for b in neighbours - graph[a] if a < b]
        eliminate_node(graph, node)
        affected = set(neighbours)
        for a, b in new_edges:
            affected |= graph[a] & graph[b]
        for other in affected:
            self._fill[other] = self._count_fill(other)
        return affected


class InStages(MinFill):
    """Min-fill within each of some sets of nodes, which are eliminated one after another. Any others come last."""

    def __init__(self, graph: Neighbours, stages: Sequence[Iterable[int]]) -> None:
        super().__init__(graph)
        self._stage = dict.fromkeys(graph, len(stages))
        for stage, nodes in enumerate(stages):
            self._stage |= dict.fromkeys(nodes, stage)

    def cost(self, node: int) -> tuple[int, ...]:
        return self._stage[node], *super().cost(node)


def greedy_order(heuristic: Heuristic) -> Iterator[tuple[int, set[int]]]:
    """Eliminate the cheapest node until none is left, and yield each with the neighbours that it had then.

    Of nodes that cost the same, that with the lowest number goes first.
    """
    graph = heuristic.graph
    costs = {node: heuristic.cost(node) for node in graph}
    heap = sorted((cost, node) for node, cost in costs.items())
    while graph:
        cost, node = heapq.heappop(heap)
        if node not in graph or cost != costs[node]:  # a newer entry has taken this one's place
            continue
        yield node, graph[node]
        for other in heuristic.eliminate(node):
            costs[other] = heuristic.cost(other)
            heapq.heappush(heap, (costs[other], other))
