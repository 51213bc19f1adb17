"""What is left of a factor graph once its zeros have been propagated, before any variable is conditioned on."""

from __future__ import annotations

import itertools
from functools import cached_property

import numpy as np

from ppl.infer.conditioning.kernels.network import LIVE, network_of
from ppl.infer.conditioning.kernels.propagation import propagate_all
from ppl.infer.elimination.kernels.contraction import contract
from ppl.infer.elimination.kernels.tree import Scope, SumProduct, Tree
from ppl.infer.ground.tables import FactorTables

_WIDEST = 2.0**62  # cells of a clique, at which the search for an order gives up
_BYTES_PER_ENTRY = 48  # its logarithm, its keys or its place, and its marginal
_BYTES_PER_FACTOR = 1000  # most of which is its part of a contraction tree


class Residual:
    """The open variables with their allowed values, and the factors that still depend on some of those."""

    def __init__(self, tables: FactorTables) -> None:
        self.tables = tables
        self.network, self.state = network_of(tables)
        #: It is false if propagation alone shows that the total is zero. Nothing else here has a meaning then.
        self.is_possible = bool(propagate_all.call(self.network, self.state))

        state = self.state
        self.first_watched = tables.entry_count
        self._settled = state.offsets[state.arities == 0]
        #: The logarithm of the product of all the other factors.
        self.constant = tables.constant + float(self.network.logs[self._settled].sum())
        self.factors = np.flatnonzero(state.arities)
        self.open_variables = np.flatnonzero(state.remaining > 1)
        #: Each variable's allowed slots, end to end, and where each variable's begin.
        self.slots = np.flatnonzero(state.allowed)
        self.first_allowed = np.cumsum(state.remaining) - state.remaining

    @staticmethod
    def bytes_for(tables: FactorTables) -> float:
        """Estimate what a residual takes, with what is planned from it, before any workspace or trace."""
        watched_cells = [len(scopes) * tables.sizes[scopes[0]].prod(dtype=float) for scopes in tables.watched]
        entries = tables.entry_count + sum(watched_cells) + tables.sizes.sum()
        factors = tables.factor_count + len(tables.sizes)
        return float(_BYTES_PER_ENTRY * entries + _BYTES_PER_FACTOR * factors)

    @cached_property
    def edges(self) -> list[np.ndarray]:
        """The live edges of each of the factors."""
        ends = np.cumsum(self.state.arities[self.factors])
        return np.split(np.flatnonzero(self.state.pinned == LIVE), ends)[:-1]

    @cached_property
    def scopes(self) -> list[Scope]:
        return [tuple(self.network.variables[edges].tolist()) for edges in self.edges]

    def values(self, variable: int) -> np.ndarray:
        """Give the values that a variable is allowed."""
        start = self.first_allowed[variable]
        return self.slots[start : start + self.state.remaining[variable]] - self.network.first_slot[variable]

    def tree(self, repeats: int) -> Tree:
        """Search for a contraction tree, for as long as its `repeats` would take.

        Its leaves are the factors, and then a table over each open variable.
        """
        open_variables = self.open_variables.tolist()
        leaves = self.scopes + [(variable,) for variable in open_variables]
        maximised = {variable for variable in open_variables if self.tables.maximised[variable]}
        return contract(SumProduct(self.state.remaining.tolist(), [leaves], maximised=maximised), repeats, _WIDEST)

    def marginals(self, by_entry: np.ndarray) -> np.ndarray:
        """Give the watched posteriors, from an array over all the entries in which the open ones have theirs.

        Each is normalised again, so that a sure value has exactly 1.
        """
        by_entry[self._settled] = 1.0
        watched = by_entry[self.first_watched :]
        cells = [int(self.tables.sizes[scopes[0]].prod()) for scopes in self.tables.watched]
        lengths = [len(scopes) * size for scopes, size in zip(self.tables.watched, cells, strict=True)]
        for size, end, length in zip(cells, itertools.accumulate(lengths), lengths, strict=True):
            posteriors = watched[end - length : end].reshape(-1, size)
            posteriors /= posteriors.sum(axis=1, keepdims=True)
        return watched
