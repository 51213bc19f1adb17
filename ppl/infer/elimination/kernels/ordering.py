"""Search for an elimination order whose cliques are small: the fast form of `graphs/ordering.py`.

Variables whose neighbours already form a clique go first. The rest are ordered greedily by weighted min-fill, again
and again with random noise, for as long as a better order could repay the search. A model's graph is searched up to
thousands of times, so that search is a kernel.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np

from ppl.graphs.ordering import Neighbours, eliminate_node, eliminate_simplicial, interaction_graph
from ppl.native.kernels import kernel

_CELLS_PER_STEP = 1000  # the search takes about as long as the arithmetic that it hopes to save
_MOST_STEPS = 300_000
_MOST_TIES = 30  # in a row: the order then hardly matters, as in the slice of a grid
_HOPELESS = 1e12  # cells
_ATTEMPTS_IF_HOPELESS = 6
#: A missing edge counts as the product of its ends' sizes, raised to each of these in turn.
_POWERS = (1, 0, 0.5)
_NOISE_LEVELS = (0.05, 0.15, 0.3)


def elimination_order(
    sizes: Sequence[int],
    scopes: Iterable[Sequence[int]],
    phases: Sequence[Collection[int]],
    repeats: float = 1,
    limit: float = math.inf,
) -> list[int]:
    """An order of the variables in `phases`, one phase after another, for a plan that will be run `repeats` times.

    Once a clique has more than `limit` cells the order is of no use, so the rest of it is arbitrary.
    """
    graph = interaction_graph(_members(phases), scopes)
    order: list[int] = []
    for n, phase in enumerate(phases):
        order += eliminate_simplicial(graph, phase)
        rest = sorted(variable for variable in phase if variable in graph)
        if not rest:
            continue
        best, cost = _search(graph, sizes, rest, repeats, limit)
        order += best
        later = _members(phases[n + 1 :])
        if cost > limit or not later:
            return order + later
        for variable in best:
            eliminate_node(graph, variable)
    return order


def _members(phases: Sequence[Collection[int]]) -> list[int]:
    return [variable for phase in phases for variable in phase]


def least_cells(sizes: np.ndarray, edges: np.ndarray, limit: float) -> float:
    """The cells of all cliques under the better of two greedy orders, counted only until they pass `limit`.

    `edges` has a row for each edge, and none may be listed twice.
    """
    cells = sizes.astype(float)
    edges = np.ascontiguousarray(edges, np.int64)
    no_bias = np.ones(len(cells))
    order = np.empty(len(cells), np.int64)
    return min(_greedy.call(edges, cells, cells**power, no_bias, limit, order) for power in (0, 1))


def _search(
    graph: Neighbours, sizes: Sequence[int], variables: list[int], repeats: float, limit: float
) -> tuple[list[int], float]:
    """The best of many greedy orders of some of a graph's variables, and the cells of its cliques."""
    nodes = variables + sorted(graph.keys() - set(variables))
    edges = _edge_list(graph, nodes)
    cells = np.array([sizes[variable] for variable in nodes], dtype=float)
    steps_per_attempt = len(variables) + 20

    best = np.arange(len(variables))
    best_cost = math.inf
    ties = 0
    for attempts, (weights, bias) in enumerate(_variants(cells), 1):
        order = np.full(len(variables), -1)
        cost = _greedy.call(edges, cells, weights, bias, min(best_cost, limit), order)
        ties = ties + 1 if math.isclose(cost, best_cost, rel_tol=1e-9) else 0
        if cost < best_cost:
            best = order
            best_cost = cost
        affordable_steps = min(_MOST_STEPS, best_cost * repeats / _CELLS_PER_STEP)
        hopeless = attempts >= _ATTEMPTS_IF_HOPELESS and best_cost > min(limit, _HOPELESS)
        if hopeless or ties >= _MOST_TIES or attempts * steps_per_attempt >= affordable_steps:
            break

    ordered = [nodes[n] for n in best.tolist() if n >= 0]
    unreached = sorted(set(variables).difference(ordered))
    return ordered + unreached, best_cost


def _edge_list(graph: Neighbours, nodes: list[int]) -> np.ndarray:
    """A row for each edge, with the places of its ends in `nodes`."""
    place = {variable: n for n, variable in enumerate(nodes)}
    pairs = [(place[a], place[b]) for a in nodes for b in sorted(graph[a]) if a < b]
    return np.array(pairs, dtype=np.int64).reshape(-1, 2)


def _variants(cells: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The weights and the bias of each attempt. The first has no noise, nor has the first with each other power."""
    yield cells, np.ones(len(cells))
    rng = np.random.default_rng(0)
    for attempt in itertools.count(1):
        bias = np.ones(len(cells))
        if attempt >= len(_POWERS):
            level = _NOISE_LEVELS[rng.integers(len(_NOISE_LEVELS))]
            bias = np.exp(level * rng.normal(size=len(cells)))
        if attempt % 2:  # favour the variables with many values
            bias /= cells
        yield cells ** _POWERS[attempt % len(_POWERS)], bias


@kernel("f8(i8[:, ::1], f8[::1], f8[::1], f8[::1], f8, i8[::1])")
def _greedy(
    edges: np.ndarray, cells: np.ndarray, weights: np.ndarray, bias: np.ndarray, bound: float, order: np.ndarray
) -> float:
    """Fill `order` with the first nodes, by least fill times `bias`. Return the cliques' cells, stopping at `bound`.

    A missing edge counts as the product of its ends' `weights`. Each node's fill is kept up to date as edges come and
    go, and a tournament tree holds the least, so the cost is nearly linear in the edges.
    """
    count = len(cells)
    fill = np.zeros(count)
    around = np.zeros(count)  # the total weight of each node's neighbours
    log_clique = np.array([math.log(size) for size in cells])  # the size of a table over each node and its neighbours
    degree = np.zeros(count, np.int64)
    gone = np.zeros(count, np.bool_)

    # An edge is in `joined` as a * count + b, and in a linked list of a's neighbours that starts at head[a].
    # The first entries only tell Numba the types.
    joined = {-1}
    head = np.full(count, -1)
    targets = [0]
    following = [0]

    # Match m of the tournament is between the winners of 2m and 2m + 1. Node `count` is a bye.
    scores = np.full(count + 1, np.inf)
    winners = np.full(2 * count, count)
    changed = list(range(count))

    def join(a: int, b: int) -> None:
        """Add an edge. It is no longer missing for the common neighbours, and gives each end new pairs."""
        sparser, denser = (a, b) if degree[a] < degree[b] else (b, a)
        common = 0.0
        link = head[sparser]
        while link >= 0:
            other = targets[link]
            link = following[link]
            if not gone[other] and denser * count + other in joined:
                common += weights[other]
                fill[other] -= weights[a] * weights[b]
                changed.append(other)
        for end, new in ((a, b), (b, a)):
            fill[end] += weights[new] * (around[end] - common)
            around[end] += weights[new]
            log_clique[end] += math.log(cells[new])
            degree[end] += 1
            joined.add(end * count + new)
            targets.append(new)
            following.append(head[end])
            head[end] = len(following) - 1

    def remove(node: int, neighbours: list[int]) -> None:
        """Take away a node whose neighbours are a clique. Each loses the pairs of the node and an outsider."""
        for other in neighbours:
            outsiders = around[other] - weights[node] - around[node] + weights[other]
            fill[other] -= weights[node] * outsiders
            around[other] -= weights[node]
            log_clique[other] -= math.log(cells[node])
            changed.append(other)
        gone[node] = True
        changed.append(node)

    def rescore(node: int) -> None:
        """Play again the matches on a node's way to the final. The size of its clique breaks ties."""
        score = np.inf
        if node < len(order) and not gone[node]:
            score = (fill[node] + 1e-3 * log_clique[node]) * bias[node]
        if score != scores[node]:
            scores[node] = score
            winners[count + node] = node
            match = (count + node) >> 1
            while match:
                left = winners[2 * match]
                right = winners[2 * match + 1]
                winners[match] = left if scores[left] <= scores[right] else right
                match >>= 1

    cost = 0.0
    neighbours = [0] * 0
    new_edges = [(edges[n, 0], edges[n, 1]) for n in range(len(edges))]
    for step in range(len(order)):
        # Finish eliminating the node of the step before or, at the first step, build the graph.
        while new_edges:
            a, b = new_edges.pop()
            join(a, b)
        if step > 0:
            remove(order[step - 1], neighbours)
        while changed:
            rescore(changed.pop())

        chosen = winners[1]
        order[step] = chosen
        cost += math.exp(min(log_clique[chosen], 600))
        if cost >= bound:
            break

        neighbours = [0] * 0
        link = head[chosen]
        while link >= 0:
            a = targets[link]
            link = following[link]
            if not gone[a]:
                for b in neighbours:
                    if a * count + b not in joined:
                        new_edges.append((a, b))
                neighbours.append(a)
    return cost
