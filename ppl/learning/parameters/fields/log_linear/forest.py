"""A graph with no loops, found from its edges alone, and exact inference on it.

So chains of any lengths, trees and lone cells are all alike, however the model's text has joined them.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ppl.errors import Unsupported
from ppl.infer.elimination.kernels.transfer import normalise
from ppl.learning.parameters.fields.log_linear import sum_product


class Forest(NamedTuple):
    """Its *nodes* are the cells in breadth-first order, so the roots come first, and a parent before its children.

    Neighbours in that order are in different trees, if there are many, and the processor can overlap their work.
    """

    #: For each cell, its node, or -1 if it is absent.
    nodes: np.ndarray
    roots: int
    #: For each node, its parent, or -1.
    parents: np.ndarray


def forest_of(is_present: np.ndarray, edges: np.ndarray) -> Forest:
    """Root each tree at its first cell. `edges` has a row for each end, and may list an edge more than once."""
    from scipy import sparse  # it is slow to import
    from scipy.sparse import csgraph

    def graph(ends: np.ndarray, size: int) -> sparse.csr_array:
        return sparse.csr_array((np.ones(ends.shape[1]), tuple(ends.astype(np.int32))), (size, size))

    count = len(is_present)
    adjacency = graph(np.sort(edges, axis=0), count)
    trees, tree_of_cell = csgraph.connected_components(adjacency, directed=False)
    if adjacency.nnz != count - trees:
        raise Unsupported("the field has loops")

    # One search finds all the trees, from an extra cell that is joined to their roots.
    _, roots = np.unique(tree_of_cell, return_index=True)
    roots = roots[is_present[roots]]
    joined = graph(np.hstack([edges, [np.full(len(roots), count), roots]]), count + 1)
    order, predecessors = csgraph.breadth_first_order(joined, count, directed=False)
    cells = order[1:]
    nodes = np.full(count + 1, -1, np.int32)
    nodes[cells] = np.arange(len(cells))
    return Forest(nodes[:count], len(roots), nodes[predecessors[cells]].astype(np.int64))


class LogTables(NamedTuple):
    """A forest's log potentials. The number of states is a multiple of 4."""

    #: By node and state.
    of_nodes: np.ndarray
    #: By table, and then by a child's state and its parent's, flattened.
    of_edges: np.ndarray
    #: For each node, the table that joins it to its parent.
    edge_tables: np.ndarray


class Marginals(NamedTuple):
    log_z: float
    #: These are laid out as the tables are. That of an edge's table is the sum over the edges that share it.
    of_nodes: np.ndarray
    of_edges: np.ndarray


def by_probabilities(forest: Forest, logs: LogTables) -> Marginals | None:
    """Run sum-product, which uses up the tables. Give None if a probability could be lost to underflow."""
    beliefs, tables, edge_tables = logs
    width = beliefs.shape[1]
    log_scale = _exponentiate(beliefs).sum() + _exponentiate(tables)[edge_tables[forest.roots :]].sum()
    if np.isnan(log_scale):
        return None
    structure = (forest.roots, forest.parents, edge_tables, width)
    messages = np.empty(beliefs.size)
    log_z = log_scale + sum_product.collect.call(*structure, tables.ravel(), beliefs.ravel(), messages)
    if not np.isfinite(log_z):
        return None
    transposed = tables.reshape(-1, width, width).transpose(0, 2, 1).ravel()
    pairs = np.zeros(tables.shape)
    sum_product.distribute.call(*structure, transposed, beliefs.ravel(), messages, pairs.ravel())
    return Marginals(log_z, beliefs, pairs * tables)


def _exponentiate(logs: np.ndarray) -> np.ndarray:
    """Turn each row into shares of its largest entry, and give the logs of those. They are NaN if a share is tiny."""
    shifts = np.zeros((len(logs), 1))
    least = normalise.call(logs[:, None, :, None], shifts, True, True)
    return shifts if least > sum_product.LEAST_LOG else shifts + np.nan


def by_logarithms(forest: Forest, logs: LogTables) -> Marginals:
    """Run sum-product in a way that is many times slower, and takes tables of any range. It uses them up."""
    beliefs, tables, edge_tables = logs
    structure = (forest.roots, forest.parents, edge_tables, beliefs.shape[1])
    messages = np.empty(beliefs.size)
    pairs = np.zeros(tables.shape)
    log_z = sum_product.in_logarithms.call(*structure, tables.ravel(), beliefs.ravel(), messages, pairs.ravel())
    return Marginals(log_z, np.exp(beliefs), pairs)
