"""The contraction tree for a network, or for the part of one that a question needs.

The search for a tree takes no longer than the runs that are known to be wanted. At first that is one. A tree that has
been run many times is expected to be run as often again, so it is searched for afresh, and for that much longer.
Another tree would break ties and use random numbers in another way, so modes and draws do not come from here.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ppl.infer.elimination.kernels.contraction import MOST_AT_STAKE, search_tree
from ppl.infer.elimination.kernels.rotation import STORING
from ppl.infer.elimination.kernels.tree import SumProduct, Tree
from ppl.infer.elimination.networks.kernels.layout import UNOBSERVED
from ppl.infer.elimination.networks.kernels.passes import UNWANTED, propagate
from ppl.infer.elimination.networks.tables import Network

_MOST_WORK = 4e8  # multiply-adds: the kernel cannot be interrupted
_LARGEST_KEPT = 1 << 26  # numbers in a workspace that is kept for the next run
_SHARE = 0.2  # of a tree's work: the time of one run, against that of the search, since evidence and zeros spare most
_WORK_PER_VARIABLE = 2e5  # of runs, before they are worth even the shortest new search
_GROWTH = 8  # of the runs, from one search to the next
_LEAST_SAVING = 0.05  # of the cost: after a search that saves less, the next is put off for longer


class Columns:
    """Where the marginals of some variables lie in a run's result."""

    def __init__(self, network: Network, names: Iterable[str]) -> None:
        self.slices = []
        self.width = 0
        starts = [UNWANTED] * len(network.names)
        for name in names:
            variable = network.numbers[name]
            starts[variable] = self.width
            self.width += network.sizes[variable]
            self.slices.append(slice(starts[variable], self.width))
        self.starts = np.array(starts, np.int64)


class NetworkPlan:
    """A tree, as the arrays that the kernel takes."""

    def __init__(self, network: Network, tree: Tree, origins: Sequence[int]) -> None:
        """`origins` has the place of each leaf among the network's entries."""
        self.network = network
        self.tree = tree
        self._arrays = (
            np.array(network.sizes, np.int64),
            np.fromiter(itertools.chain.from_iterable(tree.scopes), np.int64),
            np.fromiter(itertools.accumulate(map(len, tree.scopes), initial=0), np.int64),
            np.array([(a, b, out) for a, b, out, _ in tree.merges], np.int64),
            network.entries,
            np.array([0, *origins], np.int64),
        )
        self._nothing_observed = np.full(len(network.sizes), UNOBSERVED, np.int64)
        cells = list(map(tree.cells, tree.scopes))
        #: The most that a run stores, which it does if nothing is observed.
        self.numbers = sum(cells) + 2 * max(cells)
        self.bytes = 8 * (self.numbers + network.entries.size)
        self.cost = tree.work + STORING * sum(cells)
        self._spares: list[np.ndarray] = []

    def run(self, values: Mapping[str, Any], columns: Columns) -> tuple[float, np.ndarray]:
        """The probability of some observed values, and the marginals given those."""
        observed = self._nothing_observed.copy()
        marginals = np.zeros(columns.width)
        numbers = self.network.numbers
        domains = self.network.domains
        for name, value in values.items():
            variable = numbers[name]
            position = domains[variable].position_of_value(float(value))
            if position is None:
                return 0.0, marginals
            observed[variable] = position

        try:
            memory = self._spares.pop()
        except IndexError:  # testing first would leave another thread time to take it
            memory = np.empty(self.numbers)
        probability = propagate.call(*self._arrays, observed, columns.starts, memory, marginals)
        if self.numbers * (1 + len(self._spares)) <= _LARGEST_KEPT:
            self._spares.append(memory)
        return probability, marginals


class Search:
    """The best plan so far for some of a network's variables, among which are the parents of each."""

    def __init__(self, network: Network, variables: Sequence[int]) -> None:
        self._network = network
        scopes = [network.scopes[variable] for variable in variables]
        parents = {parent for scope in scopes for parent in scope[:-1]}
        # The kernel sums only over what both operands hold, so a variable with no child gets a table of ones.
        ones = [(variable,) for variable in variables if variable not in parents]
        self._sum_product = SumProduct(network.sizes, [scopes + ones])
        self._origins = [network.origins[variable] for variable in variables] + [0] * len(ones)
        self._best: NetworkPlan | None = None
        #: How often its plans have been run. Whoever runs one counts it.
        self.runs = 0
        self._runs_before_next = 0 if variables else math.inf

    def best(self) -> NetworkPlan | None:
        """The plan for the next run. There is none if every tree that was found takes too long."""
        if self.runs >= self._runs_before_next:
            self._search(max(1, self.runs))
        return self._best

    @property
    def is_too_wide(self) -> bool:
        """Whether it has variables, and no plan. That does not change with use."""
        return bool(self._origins) and self.best() is None

    def _search(self, runs: int) -> None:
        before = self._best
        tree = search_tree(self._sum_product, _SHARE * runs, _MOST_WORK)
        if tree.work <= _MOST_WORK:
            plan = NetworkPlan(self._network, tree, self._origins)
            if before is None or plan.cost < before.cost:
                self._best = plan

        best = self._best
        if best is None or _SHARE * runs * best.tree.work >= MOST_AT_STAKE:
            self._runs_before_next = math.inf
            return
        has_paid = before is None or best.cost < (1 - _LEAST_SAVING) * before.cost
        growth = _GROWTH if has_paid else 4 * _GROWTH
        worth_a_search = _WORK_PER_VARIABLE * len(self._origins) / best.tree.work
        self._runs_before_next = max(growth * runs, worth_a_search)
