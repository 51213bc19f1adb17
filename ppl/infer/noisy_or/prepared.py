"""Plan the sweeps for one goal: ground the rest of a network, and give each case its findings."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from ppl.errors import TooLarge, Unsupported, plural, show_count
from ppl.infer.elimination.conflict import explain_conflict
from ppl.infer.elimination.lowering.factors import Goal
from ppl.infer.elimination.partition import Directed, directed
from ppl.infer.ground.grounding import GroundGraph
from ppl.infer.ground.solution import GroundPlan, GroundSolution
from ppl.infer.ground.tables import FactorTables, Tables
from ppl.infer.noisy_or.kernels.order import Findings, Links
from ppl.infer.noisy_or.lowering.findings import Network, take_apart
from ppl.infer.noisy_or.lowering.links import ASKED, NEGATIVE, POSITIVE, FindingCells
from ppl.infer.noisy_or.solver import NoisyOrSolver
from ppl.infer.plan import Description, shown
from ppl.infer.problem import MOST_WORK, Problem
from ppl.ir.graph import Evidence, Node

_MOST_VARIABLES = 200_000  # of one case, since a sweep is planned variable by variable
_BYTES_PER_VARIABLE = 3000  # of that plan
_WORK_PER_VARIABLE = 1e6  # sampling one takes about as long as this many multiply-adds
_WORK_ON_A_CONFLICT = 1e10
_MOST_TRIES = 200


def prepare(problem: Problem, goal: Goal) -> Prepared:
    """The sweeps for a goal that asks for no marginals."""
    flat = directed(problem, goal.names)
    network = take_apart(flat.problem, (), goal.names)
    if network is None:
        raise Unsupported("the question is about the findings themselves")
    return Prepared(flat, network, goal, ())


class Prepared:
    """A solver for each case, none of which has been run. Making one raises `TooLarge` if they are past the budget."""

    def __init__(self, flat: Directed, network: Network, goal: Goal, asked: Collection[str]) -> None:
        """`goal` is about the rest of the network. `asked` are the findings whose marginals are wanted."""
        self.flat = flat
        self.network = network
        self._goal = goal
        rest = network.rest
        self.ground = GroundGraph(rest.graph, rest.evidence, goal)
        self._require_few_variables()
        #: For each cause, by name: the case and the variable of each of its cells.
        self._cases = {name: self._cases_of(rest.graph.nodes[name]) for name in network.causes}
        self.variables = {name: self._variables_of(name) for name in network.causes}
        self.cells = FindingCells(network, asked)
        self._finding_cases = np.concatenate([self._cases_of(finding.node) for finding in network.findings])

        self.solvers: list[NoisyOrSolver] = []
        self.plan = GroundPlan(self.ground, self._make_solver, rest.memory)
        if self.plan.fault is not None:  # the eliminator tells whether that has a probability
            raise Unsupported(f"some table cannot be computed: {self.plan.fault.message}")

    def _require_few_variables(self) -> None:
        count = self.ground.numbering.count
        if count > _MOST_VARIABLES or _BYTES_PER_VARIABLE * count * self.ground.rows > self.network.rest.memory:
            raise TooLarge(f"it would have to plan for {plural(count * self.ground.rows, 'cell')}, one by one")

    def _cases_of(self, node: Node) -> np.ndarray:
        if not self.ground.batch:
            return np.zeros(math.prod(node.shape), np.intp)
        (case,) = self.ground.batch
        if case not in node.axes:
            raise Unsupported(f"the cases share `{node.name}`", node.span)
        along_cases = np.indices(node.shape, sparse=True)[node.axes.index(case)]
        return np.broadcast_to(along_cases, node.shape).ravel()

    def _variables_of(self, name: str) -> np.ndarray:
        ground = self.ground
        if name not in ground.model.variables:
            raise Unsupported(f"`{name}` is no unknown of its own")
        variable = ground.model.variables[name]
        numbers = ground.numbering.numbers(variable)
        in_each_case = np.broadcast_to(numbers[:, None], (ground.rows, len(numbers), 1))
        return ground.in_axes(in_each_case, variable.axes).ravel()

    def numbers(self, case: int, status: int) -> np.ndarray:
        """The findings of one case that have some status. Its solver numbers them from 0, in this order."""
        return np.flatnonzero((self._finding_cases == case) & (self.cells.status == status))

    def _findings(self, case: int, status: int) -> Findings:
        numbers = self.numbers(case, status)
        all_links = []
        for name, links in self.cells.links.items():
            findings, causes, logs = links.where(np.isin(links.findings, numbers))
            all_links.append(Links(np.searchsorted(numbers, findings), self.variables[name][causes], logs))
        return Findings(self.cells.log_no_leak[numbers], all_links)

    def _with_negative_findings(self, tables: FactorTables) -> FactorTables:
        groups = list(tables.groups)
        for name, logs in self.cells.negative_logs.items():
            has_links = (self._cases[name] == tables.case) & logs.any(axis=1)
            groups.append(Tables(self.variables[name][has_links, None], logs[has_links]))
        log_no_leaks = self.cells.log_no_leak[self.numbers(tables.case, NEGATIVE)].sum()
        return tables._replace(groups=groups, constant=tables.constant + float(log_no_leaks))

    def _make_solver(self, tables: FactorTables, cases: int) -> NoisyOrSolver:
        problem = self.network.rest
        positive = self._findings(tables.case, POSITIVE)
        asked = self._findings(tables.case, ASKED)
        solver = NoisyOrSolver(self._with_negative_findings(tables), positive, asked, problem.memory)
        budget = max(MOST_WORK / cases, _WORK_PER_VARIABLE * len(tables.sizes))
        if problem.limits_work and solver.work > budget:
            needs = (
                f"it takes {show_count(int(solver.work))} multiply-adds, past the budget of {show_count(int(budget))}"
            )
            if solver.work - solver.work_of_asked <= budget:
                raise TooLarge(f"with the findings that are not observed {needs}", hint="ask for the causes by name")
            raise TooLarge(needs, hint='insist with the method "exact"')
        self.solvers.append(solver)
        return solver

    def attempt(self, *trace: Any) -> Any:
        """The solution, in which the evidence may turn out to be impossible. `trace` is a count of draws and a seed."""
        solution = GroundSolution(self.plan, *trace)
        if self.flat.original.has_evidence:
            solution.log_total = self.flat.normalised(solution.log_total, required=self._goal == Goal())
        else:  # what was just computed is 1, or a field's Z
            solution.log_total = np.where(solution.log_total > -math.inf, 0.0, -math.inf)[()]
        return solution

    def solve(self, *trace: Any) -> Any:
        """The solution. Impossible evidence is an error, unless it is so in single cases only."""
        solution = self.attempt(*trace)
        if not solution.contradicted:
            return solution
        problem = self.flat.original

        def is_impossible(part: Evidence) -> bool:
            return (
                prepare(problem._replace(evidence=part), Goal(including=tuple(self.variables))).attempt().contradicted
            )

        work_of_a_try = self.plan.work + 100 * count_links(self.network)
        tries = int(min(_MOST_TRIES, _WORK_ON_A_CONFLICT / work_of_a_try)) if problem.traces_conflicts else 0
        raise explain_conflict(problem.graph, problem.evidence, is_impossible, tries)

    def describe(self) -> Description:
        names = shown(finding.node.name for finding in self.network.findings)
        reasons = [f"the cells of {names} are noisy-ors of {shown(self.network.causes)}"]
        negatives = int(np.sum(self.cells.status == NEGATIVE))
        if negatives:
            reasons.append(f"{plural(negatives, 'negative finding factorises', 'negative findings factorise')}")
        reasons += self.ground.simplifications
        descriptions = [solver.describe(self._labeller(case)) for case, solver in enumerate(self.solvers)]
        largest = max(descriptions, key=lambda description: description.cells)
        if self.ground.batch:
            reasons.append(f"each case is solved by itself, and in the largest {largest.reason}")
        else:
            reasons.append(largest.reason)
        return largest._replace(reason="; ".join(reasons), cells=sum(part.cells for part in descriptions))

    def _labeller(self, case: int) -> Any:
        """Shows a variable of one case, or one of its positive findings."""

        def label(number: int) -> str:
            count = self.ground.numbering.count
            if number < count:
                return self.ground.label(number)
            return self.cells.label(int(self.numbers(case, POSITIVE)[number - count]))

        return label


def count_links(network: Network) -> int:
    """How many terms the findings have in all."""
    terms = [term for finding in network.findings for term in finding.terms]
    return sum(math.prod(index.size for index in term.place.plates) for term in terms)
