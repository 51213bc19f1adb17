"""Tell quickly that a sparse factor would fill in.

Where players meet at random, even the search for an order of elimination takes more than linear time. But its first
rounds already show the outcome: on a chain or a grid the edges that remain stay as few as they were, and here they
multiply. Each round eliminates at once all the cells that have fewer neighbours than any of their neighbours.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse

_MOST_ROUNDS = 40
_GROWTH = 3
#: Eliminating n cells with m edges takes at least m^2 / n multiply-adds. Once they grow, it takes many times that.
_MARGIN = 10


def fills_in(rows: sparse.csr_array, work: float) -> bool:
    """Tell whether it is clear that eliminating the cells which these rows tie would pass some multiply-adds."""
    if rows.shape[1] ** 3 <= work:
        return False
    if float(np.diff(rows.indptr).max(initial=0)) ** 3 > work:
        return True
    pattern = rows.astype(bool)
    graph = sparse.csr_array(pattern.T @ pattern + sparse.eye_array(rows.shape[1], dtype=bool))
    fewest = graph.nnz
    rng = np.random.default_rng(0)
    for _ in range(_MOST_ROUNDS):
        rank = np.diff(graph.indptr) + rng.random(graph.shape[0])
        stays = rank > np.minimum.reduceat(rank[graph.indices], graph.indptr[:-1])
        remaining = graph[stays]
        to_eliminated = remaining[:, ~stays]
        graph = remaining[:, stays] + to_eliminated @ to_eliminated.T
        count = graph.shape[0]
        if count**3 <= work:
            return False
        fewest = min(fewest, graph.nnz)
        if graph.nnz > _GROWTH * fewest and _MARGIN * (graph.nnz / 2) ** 2 / count > work:
            return True
    return False
