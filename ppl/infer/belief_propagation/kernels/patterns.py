"""Opposed assignments that a network's interactions favour, from which to start its messages.

One variable of each connected part is given a state. Each of the others, after some neighbour, then takes the state
that suits its neighbours best, whatever its own prior says. So a ferromagnet gets all its spins up or all down, and an
antiferromagnet gets either chequerboard. Ties go round the states from the first variable's, so a network that
treats its states alike gets patterns that do too.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ppl.infer.belief_propagation.kernels.network import Network, starts_of
from ppl.native.kernels import kernel, step

_TIED = 1e-9
#: A zero in a table counts as this much below its least other logarithm.
_FORBIDDEN = 10.0
_NO_STATE = -1
# The rows of the scratch space, each with a number for each state of the variable in hand.
_SCORES, _GIVEN, _WITHOUT = range(3)


class Pattern(NamedTuple):
    #: With the axes (case, variable). The first has length 1 if all cases have the same tables.
    states: np.ndarray
    #: For each of those cases, whether some variable could not suit all its neighbours.
    is_frustrated: np.ndarray


class _Graph(NamedTuple):
    sizes: np.ndarray
    #: Each factor's first edge, and each edge's variable and factor.
    first: np.ndarray
    variables: np.ndarray
    factors: np.ndarray
    #: The edges sorted by their variable, and where each variable's begin.
    edges: np.ndarray
    edge_starts: np.ndarray
    #: Where each factor's table begins. A cardinality factor has none, and -1.
    offsets: np.ndarray


class Patterns:
    """A network's connected parts, and its pattern for each state of the parts' first variables."""

    def __init__(self, network: Network) -> None:
        tables = network.scaled_tables()
        least = tables.depths.min(initial=0) - _FORBIDDEN
        self._logs = np.maximum(tables.logs, least)
        self._graph = _Graph(
            sizes=network.sizes.astype(np.int64),
            first=network.first,
            variables=network.variables,
            factors=np.repeat(np.arange(len(network.first) - 1), np.diff(network.first)),
            edges=np.argsort(network.variables, kind="stable"),
            edge_starts=starts_of(network.degrees),
            offsets=np.concatenate([np.full(len(network.cardinalities.starts), -1), tables.offsets]),
        )
        self._order = np.empty(len(network.sizes), np.int64)
        #: The number of each variable's part.
        self.parts = np.full(len(network.sizes), -1)
        _search.call(tuple(self._graph), self._order, self.parts, np.zeros(len(network.first), np.int64))
        if _count_without_earlier_neighbour(self._graph) == self.parts.max() + 1:
            self._order.sort()  # on a grid their own order will do, and is far kinder to the processor's cache

    def starting_with(self, state: int) -> Pattern:
        states = np.full((len(self._logs), len(self._order)), _NO_STATE)
        scratch = np.zeros((3, self._graph.sizes.max()))
        conflicts = [
            _spread.call(tuple(self._graph), self._order, logs, state, row, scratch)
            for logs, row in zip(self._logs, states, strict=True)
        ]
        return Pattern(states, np.array(conflicts) > 0)


def _count_without_earlier_neighbour(graph: _Graph) -> int:
    earliest = np.minimum.reduceat(graph.variables, graph.first[:-1])
    has_one = np.zeros(len(graph.sizes), dtype=bool)
    has_one[graph.variables[graph.variables > earliest[graph.factors]]] = True
    return int(np.count_nonzero(~has_one))


_GRAPH = "UniTuple(i8[::1], 7)"


@kernel(f"void({_GRAPH}, i8[::1], i8[::1], i8[::1])")
def _search(arrays: tuple[np.ndarray, ...], order: np.ndarray, parts: np.ndarray, is_visited: np.ndarray) -> None:
    """List the variables breadth first, one part after another. `order` is the queue too."""
    graph = _Graph(*arrays)
    done = 0
    listed = 0
    part = 0
    for root in range(len(parts)):
        if parts[root] >= 0:
            continue
        parts[root] = part
        order[listed] = root
        listed += 1
        while done < listed:
            v = order[done]
            done += 1
            for n in range(graph.edge_starts[v], graph.edge_starts[v + 1]):
                f = graph.factors[graph.edges[n]]
                if is_visited[f]:
                    continue
                is_visited[f] = 1
                for edge in range(graph.first[f], graph.first[f + 1]):
                    if parts[graph.variables[edge]] < 0:
                        parts[graph.variables[edge]] = part
                        order[listed] = graph.variables[edge]
                        listed += 1
        part += 1


@kernel(f"i8({_GRAPH}, i8[::1], f8[::1], i8, i8[::1], f8[:, ::1])")
def _spread(
    arrays: tuple[np.ndarray, ...],
    order: np.ndarray,
    logs: np.ndarray,
    first_state: int,
    states: np.ndarray,
    scratch: np.ndarray,
) -> int:
    """Give each variable a state in turn. This counts those whose factors do not all favour the same one."""
    graph = _Graph(*arrays)
    scores = scratch[_SCORES]
    conflicts = 0
    for v in order:
        size = graph.sizes[v]
        for k in range(size):
            scores[k] = 0.0
        ideal = 0.0
        for n in range(graph.edge_starts[v], graph.edge_starts[v + 1]):
            ideal += _add_scores(graph, graph.edges[n], logs, states, scratch)
        best = first_state % size
        for turn in range(1, size):
            k = (first_state + turn) % size
            if scores[k] > scores[best] + _TIED:
                best = k
        states[v] = best
        conflicts += scores[best] < ideal - _TIED
    return conflicts


@step
def _add_scores(graph: _Graph, own_edge: int, logs: np.ndarray, states: np.ndarray, scratch: np.ndarray) -> float:
    """Score each state by a table's mean given the states so far, less its mean without them. Give the best score."""
    f = graph.factors[own_edge]
    has_state = False
    for edge in range(graph.first[f], graph.first[f + 1]):
        has_state |= states[graph.variables[edge]] != _NO_STATE
    if graph.offsets[f] < 0 or not has_state:
        return 0.0
    if graph.first[f + 1] - graph.first[f] == 2:
        _means_of_pair(graph, f, own_edge, logs, states, scratch)
    else:
        _means_of_table(graph, f, own_edge, logs, states, scratch)

    best = -np.inf
    for k in range(graph.sizes[graph.variables[own_edge]]):
        score = scratch[_GIVEN, k] - scratch[_WITHOUT, k]
        scratch[_SCORES, k] += score
        best = max(best, score)
    return best


@step
def _means_of_pair(
    graph: _Graph, f: int, own_edge: int, logs: np.ndarray, states: np.ndarray, scratch: np.ndarray
) -> None:
    """The usual case of the next function, which needs no division to tell a cell's states."""
    is_first = own_edge == graph.first[f]
    other = graph.variables[own_edge + 1 if is_first else own_edge - 1]
    size = graph.sizes[graph.variables[own_edge]]
    own_stride = graph.sizes[other] if is_first else 1
    other_stride = 1 if is_first else size
    for k in range(size):
        row = graph.offsets[f] + k * own_stride
        total = 0.0
        for state in range(graph.sizes[other]):
            total += logs[row + state * other_stride]
        scratch[_GIVEN, k] = logs[row + states[other] * other_stride]
        scratch[_WITHOUT, k] = total / graph.sizes[other]


@step
def _means_of_table(
    graph: _Graph, f: int, own_edge: int, logs: np.ndarray, states: np.ndarray, scratch: np.ndarray
) -> None:
    """For each state of one variable, average a table over the cells that fit the states so far, and over all."""
    size = graph.sizes[graph.variables[own_edge]]
    cells = 1
    agreeing = 1
    for edge in range(graph.first[f], graph.first[f + 1]):
        v = graph.variables[edge]
        cells *= graph.sizes[v]
        if states[v] == _NO_STATE:
            agreeing *= graph.sizes[v]
    for k in range(size):
        scratch[_GIVEN, k] = 0.0
        scratch[_WITHOUT, k] = 0.0

    for cell in range(cells):
        rest = cell
        own_state = 0
        agrees = True
        for edge in range(graph.first[f + 1] - 1, graph.first[f] - 1, -1):
            v = graph.variables[edge]
            rest, state = divmod(rest, graph.sizes[v])
            agrees &= states[v] == _NO_STATE or states[v] == state
            if edge == own_edge:
                own_state = state
        log_weight = logs[graph.offsets[f] + cell]
        scratch[_WITHOUT, own_state] += log_weight * size / cells
        if agrees:
            scratch[_GIVEN, own_state] += log_weight * size / agreeing
