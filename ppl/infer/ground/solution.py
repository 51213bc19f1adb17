"""Make a solver for each case of a ground factor graph, run them, and read their answers by the model's names."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ppl.errors import TooLarge, Unsupported, show_bytes
from ppl.infer.elimination.fixed_tables import infinite_density
from ppl.infer.elimination.lowering.unrolling import Block
from ppl.infer.elimination.tables import Faults
from ppl.infer.ground.grounding import GroundGraph
from ppl.infer.ground.tables import Answer, FactorTables, Tables
from ppl.infer.plan import Description
from ppl.infer.result import MethodName, together
from ppl.runtime.threads import seed_for

_BYTES_PER_ENTRY = 16  # of a table, and of the arrays from which it is computed


class Solver(ABC):
    """A plan for one `FactorTables`."""

    method: MethodName
    #: What planning and running it take, in multiply-adds or their worth in time.
    work: float

    @abstractmethod
    def solve(self, draws: int, rng: np.random.Generator | None) -> Answer:
        """Give the total, and the watched marginals or the maximiser. With a generator, give so many draws too."""

    @abstractmethod
    def describe(self, label: Callable[[int], str]) -> Description:
        """Say how it goes about that. `label` shows a variable."""


#: Takes some tables, and the number of such that share the budget. It raises `Unsupported` or `TooLarge` to decline.
MakeSolver = Callable[[FactorTables, int], Solver]


class GroundPlan:
    """A solver for each case."""

    def __init__(self, ground: GroundGraph, make_solver: MakeSolver, memory: float) -> None:
        case = ground.model.graph.case
        variables = ground.model.variables.values()
        if case is not None and not ground.batch and all(case in variable.axes for variable in variables):
            raise Unsupported("its cases must have one graph, and these read different cells")
        size = _BYTES_PER_ENTRY * ground.entries
        if size > memory:
            raise TooLarge(f"its tables need about {show_bytes(size)}, past the budget of {show_bytes(memory)}")
        self.ground = ground
        self._is_held = np.zeros(ground.numbering.count, dtype=bool)
        for block in ground.blocks:
            self._is_held[block.slots] = True
        #: The watched scopes of each name whose marginals are wanted, and of each block of a probe.
        self.watched = self._watched()

        faults = Faults(ground.model.graph, -math.inf)
        self._cases = self._tables(faults)
        self.solvers = [make_solver(tables, ground.rows) for tables in self._cases]
        self.method = together(solver.method for solver in self.solvers)
        self.work = sum(solver.work for solver in self.solvers)
        #: The first cell of a table that could not be computed. It has been given the weight 0.
        self.fault = faults.first
        #: If there is one: the solvers with the weight 1 in all such cells.
        self._lenient_solvers = []
        if self.fault is not None:
            lenient = self._tables(Faults(ground.model.graph, 0.0))
            self._lenient_solvers = [make_solver(tables._replace(watched=()), ground.rows) for tables in lenient]

    def _watched(self) -> dict[str | Block, np.ndarray]:
        ground = self.ground
        watched: dict[str | Block, np.ndarray] = {}
        for name in ground.goal.marginals:
            if name in ground.model.variables:
                numbers = ground.numbering.numbers(ground.model.variables[name])
                watched[name] = numbers[self._is_held[numbers], None]
        for blocks in ground.probes:
            watched |= {block: block.slots for block in blocks if block.states}
        return watched

    def _tables(self, faults: Faults) -> list[FactorTables]:
        """Compute the tables of each case."""
        ground = self.ground
        numbering = ground.numbering
        constants = np.zeros(ground.rows)
        groups: list[list[Tables]] = [[] for _ in range(ground.rows)]
        for block, logs in ground.log_tables(faults):
            if logs.max() == math.inf:
                raise infinite_density(block)
            if not block.states:
                constants += logs.sum(axis=(1, 2))
                continue
            for row, of_case in enumerate(groups):
                of_case.append(Tables(block.tables.distinct, logs[row % len(logs)]))

        sizes = np.where(self._is_held, numbering.sizes, 1)
        is_maximised = np.array([variable.maximised for variable in numbering.variables], dtype=bool)
        maximised = is_maximised[numbering.owners(np.arange(numbering.count))]
        watched = [scopes for scopes in self.watched.values() if len(scopes)]
        cases = range(ground.rows)
        return [FactorTables(sizes, groups[case], float(constants[case]), maximised, watched, case) for case in cases]

    def require_faults_out_of_reach(self, log_totals: Sequence[float]) -> None:
        """Raise the fault if its cells have a probability. The weight 1 in them would then change a total.

        Two searches that may miss the mode can differ in any case. There it counts if the lenient one ends in a fault.
        """
        if self.fault is None:
            return
        for tables, solver, log_total in zip(self._cases, self._lenient_solvers, log_totals, strict=True):
            lenient = solver.solve(1, None)
            if lenient.states is not None and not (solver.method.exact and self.method.exact):
                is_reached = tables.log_weight(lenient.states[0]) == -math.inf
            else:
                is_reached = not math.isclose(lenient.log_total, log_total, rel_tol=1e-13, abs_tol=1e-10)
            if is_reached:
                raise self.fault

    def describe(self) -> Description:
        description = self.solvers[0].describe(self.ground.label)
        description = description._replace(reason="; ".join([description.reason, *self.ground.simplifications]))
        if not self.ground.batch:
            return description
        return description._replace(reason=f"each case is solved by itself, and in the first {description.reason}")


class GroundSolution:
    """The run of a `GroundPlan`. It answers as the eliminator's `Solution` does."""

    def __init__(self, plan: GroundPlan, draws: int = 1, seed: np.random.SeedSequence | None = None) -> None:
        self.plan = ground = plan.ground
        self.method = plan.method
        self._watched = plan.watched
        self._draws = draws
        self._answers = []
        for row, solver in enumerate(plan.solvers):
            rng = None if seed is None else np.random.default_rng(seed_for(seed, row))
            self._answers.append(solver.solve(draws, rng))
        log_totals = np.array([answer.log_total for answer in self._answers])
        plan.require_faults_out_of_reach(log_totals.tolist())

        #: That of the directed model, until the caller has divided it by the fields' Z.
        self.log_total: Any = self._by_case(log_totals)
        #: Which cases are impossible; or if there are no cases, whether the evidence is.
        self.impossible = log_totals == -math.inf if ground.batch else None
        self.contradicted = not ground.batch and self.log_total == -math.inf
        self._marginals = self._split_marginals()

    def _by_case(self, values: Sequence[Any] | np.ndarray) -> Any:
        return np.array(values) if self.plan.batch else float(values[0])

    @property
    def diagnostics(self) -> dict[str, Any]:
        """The solvers' figures. A case that lacks one has NaN."""
        keys = dict.fromkeys(key for answer in self._answers for key in answer.diagnostics)
        return {key: self._by_case([answer.diagnostics.get(key, np.nan) for answer in self._answers]) for key in keys}

    def _split_marginals(self) -> dict[str | Block, np.ndarray]:
        """Give the posterior of each set of watched scopes, as (case, scope, cell)."""
        variables = self.plan.model.variables
        shapes = {}
        for key, scopes in self._watched.items():
            shapes[key] = (len(scopes), variables[key].domain.size if isinstance(key, str) else key.size)
        columns = np.zeros((self.plan.rows, sum(map(math.prod, shapes.values()))))
        for row, answer in zip(columns, self._answers, strict=True):
            if answer.marginals is not None:
                row[:] = answer.marginals

        marginals = {}
        start = 0
        for key, shape in shapes.items():
            stop = start + math.prod(shape)
            marginals[key] = columns[:, start:stop].reshape(len(columns), *shape)
            start = stop
        return marginals

    def singles(self) -> tuple[None, Mapping[str, slice]]:
        """The eliminator can give many small marginals in one array. Here each is given by its name."""
        return None, {}

    def marginal(self, name: str) -> np.ndarray:
        """Give a variable's posterior, over its axes and then its labels. The cells that were sliced out are NaN."""
        ground = self.plan
        variable = ground.model.variables[name]
        cell_count = math.prod(ground.numbering.shape(variable))
        probabilities = np.full((ground.rows, cell_count, variable.domain.size), np.nan)
        probabilities[:, self._watched[name][:, 0] - ground.numbering.first[name]] = self._marginals[name]
        return ground.in_axes(probabilities, variable.axes)

    def probe(self, n: int) -> tuple[np.ndarray, list[np.ndarray]]:
        return self.plan.of_probe(n, self._marginals.__getitem__)

    def values(self, name: str) -> np.ndarray:
        """Give the values that were chosen or drawn, with the draws first."""
        ground = self.plan
        variable = ground.model.variables[name]
        numbers = ground.numbering.numbers(variable)
        states = np.zeros((ground.rows, len(numbers), self._draws), np.intp)
        for row, answer in zip(states, self._answers, strict=True):
            if answer.states is not None:
                row[:] = answer.states[:, numbers].T
        return variable.domain.value_at(np.moveaxis(ground.in_axes(states, variable.axes), -1, 0))
