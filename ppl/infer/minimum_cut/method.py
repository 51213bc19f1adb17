"""The minimum cut, as the planner sees it. It is asked for a mode that elimination cannot afford."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from ppl.errors import TooLarge, Unsupported, plural, show_bytes
from ppl.infer.elimination.queries import to_decode
from ppl.infer.ground.answering import is_finite, plan_query
from ppl.infer.ground.solution import Solver
from ppl.infer.ground.tables import IMPOSSIBLE, Answer, FactorTables
from ppl.infer.minimum_cut.energies import energy_of
from ppl.infer.minimum_cut.kernels.flow import sink_side
from ppl.infer.minimum_cut.lowering import flow_network
from ppl.infer.plan import Context, Declined, Description, Method, Plan, shown
from ppl.infer.problem import Problem
from ppl.infer.query import ModeQuery, Query
from ppl.infer.result import exact_method

_BYTES_PER_CELL = 48  # of a table: with its energy, and its part of the network
_WORK_PER_CELL = 200  # in multiply-adds, which take as long
_WORK_PER_GROUP = 1e6


class MinimumCut(Method):
    title = "minimum cut"

    def plan(self, problem: Problem, query: Query, context: Context) -> Plan | Declined | None:
        """Where elimination is only dear it is left to run, since the `log_prob` of a field would take as long."""
        if not isinstance(query, ModeQuery) or context.refusal is None or not is_finite(problem, query):
            return None
        domains = {name: problem.graph.nodes[name].domain for name in to_decode(problem, query.names)}
        wide = [name for name, domain in domains.items() if domain is None or domain.size > 2]
        if wide:
            return Declined(f"it takes unknowns with two values only, unlike {shown(wide)}")
        return plan_query(problem, query, context, partial(_Cut, problem.memory))


class _Cut(Solver):
    method = exact_method("minimum cut")

    def __init__(self, memory: float, tables: FactorTables, cases: int) -> None:
        if tables.sums_out:
            raise Unsupported("it cannot sum out the unknowns that are not asked about")
        cells = tables.entry_count
        self._bytes = _BYTES_PER_CELL * cells * cases
        if self._bytes > memory:
            raise TooLarge(f"it needs about {show_bytes(self._bytes)}, past the budget of {show_bytes(memory)}")
        self.work = _WORK_PER_CELL * cells + _WORK_PER_GROUP * (1 + len(tables.groups))
        self._tables = tables
        energy = energy_of(tables)
        self._pair_count = len(energy.pairs)
        has_value = np.isfinite(energy.unary).any(axis=1)
        self._network = flow_network(energy) if has_value.all() else None

    def solve(self, draws: int, rng: np.random.Generator | None) -> Answer:
        network = self._network
        if network is None:
            return IMPOSSIBLE
        is_with_sink = sink_side(network.terminals.copy(), network.heads, network.capacities.copy())
        if is_with_sink is None:
            return IMPOSSIBLE
        states = (is_with_sink ^ network.is_flipped).astype(np.int64)
        return Answer(self._tables.log_weight(states), states=states[None])

    def describe(self, label: Callable[[int], str]) -> Description:
        reason = f"the unknowns have two values, and their {plural(self._pair_count, 'coupling is', 'couplings are')}"
        reason += " attractive"
        if self._network is not None and self._network.is_flipped.any():
            reason += " once some of those are flipped"
        return Description(f"{reason}, so the mode is a minimum cut", self._bytes)
