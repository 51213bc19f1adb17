"""The state of one Gibbs chain, and the scheme by which every chain updates its own."""

from __future__ import annotations

import ctypes
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ppl.infer.hidden import Hidden
from ppl.infer.log_joint import Term
from ppl.infer.mcmc.conjugacy import conjugates
from ppl.infer.mcmc.gibbs.kernels.schedule import Schedule
from ppl.infer.mcmc.gibbs.kernels.sweep import FAULT, ZERO, Cells, Workspace, sweep
from ppl.infer.mcmc.gibbs.lowering.factors import SiteFactors
from ppl.infer.mcmc.gibbs.lowering.sites import Sites
from ppl.infer.mcmc.gibbs.updates import ConjugateUpdate, conditional_density, remaining_density
from ppl.ir.evaluate import Scope
from ppl.ir.faults import blame
from ppl.ir.ops import faults
from ppl.native.gradient import Differentiable, Evaluator
from ppl.native.symbols import noise_addresses

#: The kernel returns to Python after so many reads of factors, so that Ctrl-C is heard.
_READS_AT_ONCE = 5_000_000


class Scheme:
    """How each hidden node is updated: by the kernel as a site, by conjugacy, or by NUTS."""

    def __init__(self, hidden: Hidden) -> None:
        self.hidden = hidden
        self.sites = Sites(hidden)
        pairs = {name: pair for name, pair in conjugates(hidden).items() if name not in self.sites.reals}
        self.conjugate_updates = [ConjugateUpdate(hidden, pair) for pair in pairs.values()]
        self.nuts_names = [name for name in self.sites.others if name not in pairs]
        self.nuts_density = conditional_density(hidden, self.nuts_names) if self.nuts_names else None

        example = State(self, np.random.default_rng(0))
        self.factors = SiteFactors(self.sites, example.values)

    @cached_property
    def remaining_density(self) -> Differentiable:
        """The log joint, less `nuts_density`. Only a jump between peaks needs it."""
        return remaining_density(self.hidden, self.nuts_names)


class Snapshot(NamedTuple):
    """A copy of a state."""

    values: np.ndarray
    positions: np.ndarray
    unconstrained: np.ndarray | None


class State:
    """A value for each hidden cell. They need not be possible together."""

    def __init__(self, scheme: Scheme, rng: np.random.Generator) -> None:
        self.scheme = scheme
        self.rng = rng
        #: All hidden cells end to end. Native code has its address, so it is only ever changed in place.
        self.values = np.full(scheme.sites.length, np.nan)
        #: Which of its values each finite site has.
        self.positions = np.zeros(scheme.sites.count, np.int32)
        #: Each hidden node's part of `values`.
        self.views = scheme.sites.views(self.values)
        #: All that the terms read.
        self.arrays = {**scheme.hidden.arrays, **self.views}
        for name, observed in scheme.hidden.fixed.items():
            self.views[name][...] = observed

        #: The full conditional of the nodes that NUTS moves. Evaluating it sets their values.
        self.density = Evaluator(scheme.nuts_density, self.views) if scheme.nuts_density else None
        self.scatter(radius=1)

    def scatter(self, radius: float, corner: int | None = None) -> None:
        """Give random values to the cells that are not sites.

        Unconstrained numbers lie within a radius of 0. In the `corner` 0 they are negative, and in any other positive.
        """
        for update in self.scheme.conjugate_updates:
            update.start(self.views[update.node.name], self.rng)
        if self.density is not None:
            numbers = self.rng.uniform(-radius, radius, len(self.density.position))
            if corner is not None:
                numbers = np.copysign(numbers, 1 if corner else -1)
            self.density(numbers)

    def snapshot(self) -> Snapshot:
        unconstrained = self.density.position.copy() if self.density else None
        return Snapshot(self.values.copy(), self.positions.copy(), unconstrained)

    def restore(self, snapshot: Snapshot) -> None:
        self.values[:] = snapshot.values
        self.positions[:] = snapshot.positions
        if self.density is not None and snapshot.unconstrained is not None:
            self.density(snapshot.unconstrained)

    def zero_term(self) -> Term | None:
        """Find a term that is zero here. If none is, the first that is a fault raises its error."""
        hidden = self.scheme.hidden
        faulty = []
        for term in (*hidden.densities, *hidden.observations):
            scope = Scope(self.arrays).over(term.plates)
            log_values = scope.evaluate(term.expr)
            if np.any(log_values == -np.inf):
                return term
            mask = faults(log_values)
            if mask is not None:
                faulty.append((term, scope, mask))
        if faulty:
            term, scope, mask = faulty[0]
            raise blame(term.expr, scope, mask, hidden.graph.nodes, term.span)
        return None


class SiteSampler:
    """The kernel, bound to the memory of one state."""

    def __init__(self, state: State) -> None:
        self._state = state
        sites = state.scheme.sites
        factors = state.scheme.factors

        # The kernel has only the addresses of these tables of arrays, so they must be kept alive.
        self._array_tables = []
        functions = np.zeros((len(factors.compiled), 2), np.int64)
        for number, term in enumerate(factors.compiled):
            arrays = (state.values, *term.arguments)
            table = (ctypes.c_void_p * len(arrays))(*[array.ctypes.data for array in arrays])
            self._array_tables.append(table)
            functions[number] = term.function.address, ctypes.addressof(table)

        _, uniform, generator = noise_addresses(state.rng)
        most_values = sites.sizes.max(initial=1)
        self._cells = Cells(sites.sizes, sites.first_labels, sites.labels, state.positions, state.values)
        self._work = Workspace(
            random=np.array([uniform, generator], np.int64),
            functions=functions,
            tables=factors.tables.copy(),
            weights=np.zeros(most_values),
            flaws=np.zeros(most_values),
            vanished=np.zeros(len(factors.schedule.factors.bases), np.uint8),
            flaw_counts=np.zeros(3, np.int64),
        )

    def sweep(self, floor: float = -np.inf, schedule: Schedule | None = None) -> None:
        """Draw each site once. A factor of zero counts as exp(`floor`)."""
        scheme = self._state.scheme
        factors, buckets, _ = schedule or scheme.factors.schedule
        for unrolled, place in scheme.factors.changing:
            self._work.tables[place] = scheme.sites.tabulate(unrolled, self._state.values).ravel()

        self._work.flaw_counts[:] = 0
        block = 0
        while block < len(buckets.blocks) - 1:
            block = sweep.call(*factors, *buckets, *self._cells, *self._work, floor, block, _READS_AT_ONCE)

    @property
    def drew_zero(self) -> bool:
        """Whether the last sweep drew a value at which some factor is zero."""
        return bool(self._work.flaw_counts[ZERO])

    @property
    def drew_fault(self) -> bool:
        """Whether the last sweep drew a value at which some factor is a fault, and none is zero."""
        return bool(self._work.flaw_counts[FAULT])

    @property
    def vanished(self) -> np.ndarray:
        """For each factor, whether any sweep has seen it to be zero."""
        return self._work.vanished > 0
