"""A finite factor graph as arrays, for belief propagation. Factors of one variable are part of that one's prior."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np


class Tables(NamedTuple):
    """Factors whose tables have one shape."""

    #: The variables, a row for each factor.
    slots: np.ndarray
    #: With the axes (case, factor, cell). The first two have length 1 where all are alike.
    logs: np.ndarray


class Cardinalities(NamedTuple):
    """Factors that say that their last variable, the total, is the sum of what the others' states weigh.

    A sum past the total's last state wraps round if the factor is modular, and otherwise stays there. So a parity check
    is modular with two states, and a disjunction is not modular and has two states.
    """

    #: Where each one's variables begin.
    first: np.ndarray
    variables: np.ndarray
    #: For each state of each of `variables`.
    weights: np.ndarray
    #: For each factor: what its sum starts from, and whether it is modular.
    starts: np.ndarray
    modular: np.ndarray

    @property
    def totals(self) -> np.ndarray:
        return self.variables[self.first[1:] - 1]


class ScaledTables(NamedTuple):
    """All of a network's tables end to end, each divided by its greatest weight so that none can overflow."""

    #: With the axes (case, cell). The first has length 1 if all cases are alike.
    logs: np.ndarray
    #: For each factor: where its table begins, and that table's least finite entry.
    offsets: np.ndarray
    depths: np.ndarray
    #: For each case, the logarithm of all that was divided out.
    log_scale: np.ndarray


def starts_of(lengths: Sequence[int] | np.ndarray) -> np.ndarray:
    """Give where each of some runs begins when they are put end to end, and where the last one ends."""
    starts = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=starts[1:])
    return starts


def forest_order(first: np.ndarray, variables: np.ndarray, count: int) -> np.ndarray | None:
    """Order the factors so that each comes after the one between it and its tree's root, or give None for a loop.

    `first` has each factor's first edge, and `variables` each edge's variable, of which there are `count`.
    """
    factors = len(first) - 1
    edges = len(variables)
    if edges and edges >= factors + np.count_nonzero(np.bincount(variables)):  # a forest has fewer edges than nodes
        return None
    from scipy.sparse import csgraph, csr_array  # SciPy is slow to load, and most graphs with loops end above

    nodes = factors + count
    row_starts = np.append(first, np.full(count, edges))
    links = csr_array((np.ones(edges), variables + factors, row_starts), (nodes, nodes))
    trees, tree_of_node = csgraph.connected_components(links, directed=False)
    if edges > nodes - trees:
        return None

    # One more node is joined to a root in each tree, so that one search finds all.
    _, roots = np.unique(tree_of_node, return_index=True)
    neighbours = np.append(links.indices, roots)
    row_starts = np.append(row_starts, len(neighbours))
    joined = csr_array((np.ones(len(neighbours)), neighbours, row_starts), (nodes + 1, nodes + 1))
    order = csgraph.breadth_first_order(joined, nodes, directed=False, return_predecessors=False)
    return order[order < factors].astype(np.int64)


@dataclass(eq=False)
class Network:
    """Its factors are numbered with those of cardinality first, and its edges by factor."""

    #: The number of each variable's states.
    sizes: np.ndarray
    #: For each case: the logarithms of all the variables' priors, end to end, and of a constant.
    priors: np.ndarray
    constant: np.ndarray
    tables: Sequence[Tables]
    cardinalities: Cardinalities

    @cached_property
    def starts(self) -> np.ndarray:
        """Where each variable's states begin."""
        return starts_of(self.sizes)

    @cached_property
    def first(self) -> np.ndarray:
        """Each factor's first edge."""
        arities = [np.full(len(slots), slots.shape[1]) for slots, _ in self.tables]
        return starts_of(np.concatenate([np.diff(self.cardinalities.first), *arities]))

    @cached_property
    def variables(self) -> np.ndarray:
        """Each edge's variable."""
        return np.concatenate([self.cardinalities.variables, *[slots.ravel() for slots, _ in self.tables]])

    @cached_property
    def places(self) -> np.ndarray:
        """Where each edge's message begins."""
        return starts_of(self.sizes[self.variables])

    @cached_property
    def degrees(self) -> np.ndarray:
        """The number of each variable's factors."""
        return np.bincount(self.variables, minlength=len(self.sizes))

    @cached_property
    def _running_sums(self) -> np.ndarray:
        """For each cardinality factor, the states of all its running sums."""
        return np.diff(self.cardinalities.first) * self.sizes[self.cardinalities.totals]

    @cached_property
    def room(self) -> int:
        """The most numbers that one factor works on."""
        messages = np.diff(self.places[self.first]).max(initial=0)
        cells = max((logs.shape[2] + 64 for _, logs in self.tables), default=0)
        return int(max(messages, 2 * cells, self._running_sums.max(initial=0)))

    @cached_property
    def work(self) -> float:
        """The cost of one sweep, in states of messages."""
        cells = sum(slots.size * logs.shape[2] for slots, logs in self.tables)
        return 1 + self.starts[-1] + self.places[-1] + cells / 10 + 4.0 * self._running_sums.sum()

    @cached_property
    def forest_order(self) -> np.ndarray | None:
        return forest_order(self.first, self.variables, len(self.sizes))

    def scaled_tables(self) -> ScaledTables:
        cases = max((len(logs) for _, logs in self.tables), default=1)
        parts = [np.zeros((cases, 0))]
        offsets = [np.zeros(0, np.int64)]
        depths = [np.zeros(0)]
        log_scale = np.zeros(len(self.priors))
        start = 0
        for slots, logs in self.tables:
            factors = len(slots)
            _, tables, cells = logs.shape  # the factors have one table each, or share one
            greatest = np.nan_to_num(logs.max(axis=2, keepdims=True), neginf=0.0)
            scaled = logs - greatest
            log_scale += greatest.sum(axis=(1, 2)) * (factors // tables)
            parts.append(np.broadcast_to(scaled.reshape(len(logs), -1), (cases, tables * cells)))
            offsets.append(np.broadcast_to(start + cells * np.arange(tables), factors))
            depths.append(np.broadcast_to(scaled.min(axis=(0, 2), initial=0, where=scaled > -np.inf), factors))
            start += tables * cells
        all_logs = np.ascontiguousarray(np.concatenate(parts, axis=1))
        return ScaledTables(all_logs, np.concatenate(offsets), np.concatenate(depths), log_scale)

    def log_weight(self, states: np.ndarray) -> np.ndarray:
        """Give the log weight of one assignment in each case. `states` has the axes (case, variable)."""
        return self.constant + self.log_weight_shares(states).sum(axis=1)

    def log_weight_shares(self, states: np.ndarray) -> np.ndarray:
        """Give the terms of that over (case, variable). A factor's goes with its first variable."""
        states = self._with_true_totals(states)
        cases = np.arange(len(states))[:, None]
        shares = self.priors[cases, self.starts[:-1] + states]
        for slots, logs in self.tables:
            cells = np.ravel_multi_index([states[:, column] for column in slots.T], self.sizes[slots[0]])
            tables = np.arange(len(slots)) % logs.shape[1]
            bins = slots[:, 0] + len(self.sizes) * cases
            terms = logs[cases % len(logs), tables, cells]
            shares += np.bincount(bins.ravel(), terms.ravel(), shares.size).reshape(shares.shape)
        return shares

    def _with_true_totals(self, states: np.ndarray) -> np.ndarray:
        """Make each total the sum of its terms. One may be a term of another, so this repeats until none changes."""
        cardinalities = self.cardinalities
        totals = cardinalities.totals
        sizes = self.sizes[totals]
        places = self.places[: len(cardinalities.variables)]
        states = states.copy()
        while totals.size:
            weights = cardinalities.weights[places + states[:, cardinalities.variables]]
            sums = cardinalities.starts + np.add.reduceat(weights, cardinalities.first[:-1], axis=1)
            sums = np.where(cardinalities.modular, sums % sizes, sums.clip(max=sizes - 1))
            if np.array_equal(sums, states[:, totals]):
                break
            states[:, totals] = sums
        return states
