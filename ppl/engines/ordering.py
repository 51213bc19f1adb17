"""Search for an elimination order whose cliques are small.

The best order is NP-hard to find. Variables whose neighbours already form a clique go first, which is
never a mistake. The rest are ordered greedily by the edges that each would fill in, again and again
with random noise, for as long as a better order could repay the search.
"""

from __future__ import annotations

import heapq
import math
import random
from collections.abc import Collection, Iterable, Sequence

Neighbours = dict[int, set[int]]

_WIDEST = (
    64  # neighbours: no table over more variables than this can be stored, so its fill is not worth counting
)
_CELLS_PER_STEP = (
    1500  # a variable's elimination is planned in about the time that this many cells take, ten times over
)
_MOST_STEPS = 60_000


def elimination_order(
    sizes: Sequence[int],
    scopes: Iterable[Sequence[int]],
    stages: Sequence[Collection[int]],
    repeats: int = 1,
    limit: float = math.inf,
) -> list[int]:
    """An order of the variables in `stages`, one stage after another. A plan will be run `repeats` times.

    Once a clique has more than `limit` cells the order is of no use, so the rest of it is arbitrary.
    """
    graph: Neighbours = {variable: set() for stage in stages for variable in stage}
    for scope in scopes:
        for variable in scope:
            graph.setdefault(variable, set()).update(scope)
    for variable, neighbours in graph.items():
        neighbours.discard(variable)
    order: list[int] = []
    for stage in stages:
        order += _simplicial(graph, stage)
        rest = [variable for variable in stage if variable in graph]
        if rest:
            best, graph = _search(graph, sizes, rest, repeats, limit)
            order += best
    return order


def _simplicial(graph: Neighbours, stage: Collection[int]) -> list[int]:
    order, stack = [], sorted(stage, reverse=True)
    while stack:
        variable = stack.pop()
        neighbours = graph.get(variable)
        if (
            neighbours is not None
            and len(neighbours) <= _WIDEST
            and all(len(neighbours - graph[n]) == 1 for n in neighbours)
        ):
            _eliminate(graph, variable)
            order.append(variable)
            stack += sorted(n for n in neighbours if n in stage)
    return order


def _eliminate(graph: Neighbours, variable: int) -> set[int]:
    """Join a variable's neighbours and remove it. Gives the variables whose fill may have changed."""
    neighbours = graph.pop(variable)
    touched = set(neighbours)
    for a in neighbours:
        graph[a].discard(variable)
    for a in neighbours:
        for b in neighbours - graph[a]:
            if a < b:
                touched |= graph[a] & graph[b]
    for a in neighbours:
        graph[a] |= neighbours
        graph[a].discard(a)
    return touched


def _search(
    graph: Neighbours, sizes: Sequence[int], variables: list[int], repeats: int, limit: float
) -> tuple[list[int], Neighbours]:
    noise = random.Random(0)
    best_cost, best = math.inf, (variables, graph)
    attempt = steps = 0
    while steps < _MOST_STEPS and (attempt == 0 or steps * _CELLS_PER_STEP < best_cost * repeats):
        trial = {variable: set(neighbours) for variable, neighbours in graph.items()}
        order, cost = _greedy(trial, sizes, variables, attempt, noise, min(best_cost, limit * 1e4))
        if cost < best_cost or attempt == 0:
            best_cost, best = cost, (order + [v for v in variables if v in trial], trial)
        attempt, steps = attempt + 1, steps + max(len(order), len(variables) // 2)
        if attempt >= 3 and best_cost > limit * 1e3:
            break
    return best


def _greedy(
    graph: Neighbours,
    sizes: Sequence[int],
    variables: list[int],
    attempt: int,
    noise: random.Random,
    bound: float,
) -> tuple[list[int], float]:
    """One greedy order and its cliques' cells, given up once those pass `bound`. Attempts vary the score."""
    size_of = sizes.__getitem__
    spread = 0.0 if attempt < 3 else noise.choice((0.1, 0.3, 0.6, 1.0))

    def score(variable: int) -> tuple[float, float]:
        neighbours = graph[variable]
        if len(neighbours) > _WIDEST:
            return math.inf, len(neighbours)
        cells = math.prod(map(size_of, neighbours))
        if attempt % 3 == 0:
            fill = float(
                sum(sizes[a] * (sum(map(size_of, neighbours - graph[a])) - sizes[a]) for a in neighbours)
            )
        else:
            fill = sum(len(neighbours - graph[a]) - 1 for a in neighbours)
            fill = fill if attempt % 3 == 1 else fill / sizes[variable] / (1 + len(neighbours))
        return fill * (1 + spread * noise.random()), cells

    scores = {variable: score(variable) for variable in variables}
    heap = [(value, variable) for variable, value in scores.items()]
    heapq.heapify(heap)
    order, cost = [], 0.0
    while heap and cost < bound:
        value, variable = heapq.heappop(heap)
        if scores.get(variable) != value:
            continue
        cost += min(sizes[variable] * math.prod(map(size_of, graph[variable])), 1e300)
        if cost < bound:
            del scores[variable]
            order.append(variable)
            for other in sorted(_eliminate(graph, variable)):
                if other in scores:
                    scores[other] = score(other)
                    heapq.heappush(heap, (scores[other], other))
    return order, cost
