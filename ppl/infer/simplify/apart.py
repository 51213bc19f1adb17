"""Plan the independent parts of a problem one by one, so that a hard part does not make an easy one an estimate."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ppl.infer.elimination.answers import known_marginal
from ppl.infer.elimination.completion import Completion
from ppl.infer.estimates import thinned
from ppl.infer.marginals import Marginal, as_labels
from ppl.infer.notices import alarms
from ppl.infer.options import INDEPENDENT_DRAWS, Options
from ppl.infer.plan import Description, Plan, shown
from ppl.infer.problem import Problem, is_unknown, known_values
from ppl.infer.query import DrawsQuery, MarginalsQuery, ModeQuery, Query, filtered_plate
from ppl.infer.result import DrawsResult, MarginalsResult, ModeResult, together
from ppl.infer.simplify.parts import Part, few_parts, independent_parts, merged, merged_by_kind, problem_of
from ppl.infer.simplify.unasked import PlanAny, PlanExact, log_evidence_of, total
from ppl.infer.vouching import report


class Planned(NamedTuple):
    part: Part
    problem: Problem
    plan: Plan


def plan_apart(
    problem: Problem, query: Query, options: Options, plan_exact: PlanExact, plan_any: PlanAny
) -> Plan | None:
    """The plan that treats the parts apart, or None if that would gain nothing.

    Cases and filters are not split: an impossible case is left empty in every part, and a filter has no joint draws.
    """
    if not query.names or problem.graph.case is not None or filtered_plate(query) is not None:
        return None
    parts = independent_parts(problem, query.names)
    if sum(1 for part in parts if part.unknowns) < 2:
        return None
    if isinstance(query, MarginalsQuery):
        return _Marginals(problem, query, options, plan_exact, plan_any).plan(parts)
    return _plan_without_other_parts(problem, query, options, parts, plan_exact, plan_any)


def _plan_without_other_parts(
    problem: Problem, query: Query, options: Options, parts: Sequence[Part], plan_exact: PlanExact, plan_any: PlanAny
) -> Plan | None:
    """An exact plan for the parts that a query reads or, for a mode, any plan."""
    asked = merged([part for part in parts if not part.names.isdisjoint(query.names)])
    others = [part for part in parts if part.names.isdisjoint(query.names)]
    if not any(part.unknowns for part in others):
        return None
    own_problem = problem_of(problem, asked)
    plan = plan_exact(own_problem, query)
    if plan is None and isinstance(query, ModeQuery) and options.is_auto:
        plan = plan_any(own_problem, query, options)
    if plan is None:
        return None

    def run() -> Any:
        result = plan.run()
        log_evidence = log_evidence_of(problem, others, plan_exact, plan_any)
        if isinstance(result, ModeResult):
            return result._replace(log_prob=total([result.log_prob, log_evidence]))
        if isinstance(result, DrawsResult):
            return result._replace(log_evidence=total([result.log_evidence, log_evidence]))
        return result

    return plan._replace(run=run)


def _with_own_seed(options: Options, number: int) -> Options:
    """Two parts that drew the same random numbers would not be independent."""
    if options.seed is None or number == 0:
        return options
    (seed,) = np.random.SeedSequence(options.seed, spawn_key=(2, number)).generate_state(1, np.uint64)
    return options._replace(seed=int(seed))


class _Marginals:
    """Marginals, part by part. The parts that have no exact answer are estimated together, by their kind."""

    def __init__(
        self, problem: Problem, query: MarginalsQuery, options: Options, plan_exact: PlanExact, plan_any: PlanAny
    ) -> None:
        self._problem = problem
        self._query = query
        self._options = options
        self._plan_exact = plan_exact
        self._plan_any = plan_any
        self._planned: list[Planned] = []
        self._unasked: list[Part] = []

    @cached_property
    def _others(self) -> Part:
        return merged(self._unasked)

    def plan(self, parts: Sequence[Part]) -> Plan | None:
        graph = self._problem.graph
        names = set(self._query.names)
        self._unasked = [part for part in parts if part.unknowns.isdisjoint(names)]
        hard = []
        for part in few_parts(graph, [part for part in parts if not part.unknowns.isdisjoint(names)]):
            problem = problem_of(self._problem, part)
            exact = self._plan_exact(problem, self._query_about(part))
            if exact is None:
                hard.append(part)
            else:
                self._planned.append(Planned(part, problem, exact))

        hard = merged_by_kind(graph, hard)
        gains_nothing = len(hard) == 1 and not self._planned and not self._others.unknowns
        if gains_nothing or (hard and not self._options.is_auto) or not (hard or self._planned):
            return None
        for number, part in enumerate(hard):
            problem = problem_of(self._problem, part)
            estimate = self._plan_any(problem, self._query_about(part), _with_own_seed(self._options, number))
            self._planned.append(Planned(part, problem, estimate))

        method = together(planned.plan.method for planned in self._planned)
        return Plan(method, self._run, self._describe, self._declined())

    def _declined(self) -> dict[str, str]:
        """Why each method declined, for each of the parts that it did decline."""
        reasons: dict[str, list[str]] = defaultdict(list)
        for planned in self._planned:
            for method, reason in planned.plan.declined.items():
                reasons[method].append(f"in the part with {self._shown(planned.part)}, {reason}")
        return {method: "; ".join(of_parts) for method, of_parts in reasons.items()}

    def _query_about(self, part: Part) -> MarginalsQuery:
        names = tuple(name for name in self._query.names if name in part.unknowns)
        order = tuple(cell for cell in self._query.order if {cell, cell.partition("[")[0]} & part.names)
        return MarginalsQuery(names, None, order)

    def _shown(self, part: Part) -> str:
        graph = self._problem.graph
        visible = [name for name in graph.visible if name in part.unknowns]
        return shown(visible or sorted(part.unknowns))

    def _describe(self) -> Description:
        descriptions = [planned.plan.describe() for planned in self._planned]
        reasons = ["the model has independent parts, which are planned apart"]
        for planned, description in zip(self._planned, descriptions, strict=True):
            reasons.append(f"For {self._shown(planned.part)}, {planned.plan.method}: {description.reason}")
        if self._others.unknowns:
            reasons.append(f"The part with {self._shown(self._others)} cannot affect the answer")
        return Description(
            ". ".join(reasons),
            sum(description.bytes for description in descriptions),
            tuple(clique for description in descriptions for clique in description.cliques),
            max(description.width for description in descriptions),
            sum(description.cells for description in descriptions),
        )

    def _run(self) -> MarginalsResult:
        others_log_evidence = log_evidence_of(self._problem, self._unasked, self._plan_exact, self._plan_any)
        results: list[MarginalsResult] = [planned.plan.run() for planned in self._planned]
        method = together(result.method for result in results)
        log_evidence = total([others_log_evidence, *[result.log_evidence for result in results]])
        warnings = [warning for result in results for warning in result.warnings]
        diagnostics = {key: figure for result in results for key, figure in result.diagnostics.items()}
        sampled = self._draws_of_all(results)

        owners: dict[str, MarginalsResult] = {}
        for planned, result in zip(self._planned, results, strict=True):
            owners |= dict.fromkeys(planned.part.unknowns, result)

        def marginal(name: str) -> Marginal:
            is_known = name not in owners
            own = known_marginal(self._problem, name) if is_known else owners[name].marginal(name)
            if sampled is not None and (is_known or owners[name].sampled is None):
                node = self._problem.graph.nodes[name]
                own._draws = lambda: as_labels(node, sampled.draws[name]).reshape(sampled.chains, -1, *node.shape)
            return own

        if sampled is not None:
            sampled = sampled._replace(method=method, warnings=warnings, log_evidence=log_evidence)
        exact_names = frozenset(name for name, result in owners.items() if result.method.exact)
        notes = [note for result in results for note in result.notes]
        return MarginalsResult(method, marginal, log_evidence, warnings, diagnostics, sampled, exact_names, notes=notes)

    def _draws_of_all(self, results: Sequence[MarginalsResult]) -> DrawsResult | None:
        """If some part was sampled: its result, with as many draws of every other variable."""
        parts = [planned.part for planned in self._planned]
        samples = [result.sampled for result in results]
        for part, leader in zip(parts, samples, strict=True):
            if leader is not None:
                count = len(leader.draws[self._query_about(part).names[0]])
                draws = _DrawsOfAll(
                    self._problem, [*parts, self._others], [*samples, None], count, self._options, self._plan_any
                )
                return leader._replace(draws=draws)
        return None


class _DrawsOfAll:
    """Joint draws of a model from those of its parts. A part that was not sampled is drawn when it is first wanted."""

    def __init__(
        self,
        problem: Problem,
        parts: Sequence[Part],
        samples: Sequence[DrawsResult | None],
        count: int,
        options: Options,
        plan_any: PlanAny,
    ) -> None:
        self._problem = problem
        self._parts = parts
        self._samples = samples
        self._count = count
        self._options = options
        self._plan_any = plan_any
        self._drawn: dict[int, dict[str, np.ndarray]] = {}

    def __getitem__(self, name: str) -> np.ndarray:
        for number, part in enumerate(self._parts):
            if name in part.unknowns:
                return self._draws_of_part(number)[name]
        if is_unknown(self._problem, name):  # it lies below the parts, and is drawn forwards
            return self._completion[name]
        shape = self._problem.graph.nodes[name].shape
        return np.broadcast_to(known_values(self._problem, name), (self._count, *shape))

    def _seed(self, number: int) -> int | None:
        return _with_own_seed(self._options, len(self._parts) + number).seed

    def _draws_of_part(self, number: int) -> dict[str, np.ndarray]:
        if number not in self._drawn:
            part = self._parts[number]
            names = tuple(name for name in self._problem.graph.variables if name in part.unknowns)
            sample = self._samples[number]
            if sample is None:
                options = Options(seed=self._seed(number), enough=max(self._count, INDEPENDENT_DRAWS))
                sample = self._plan_any(problem_of(self._problem, part), DrawsQuery(names, self._count), options).run()
                report(alarms(sample.warnings), options)
            self._drawn[number] = thinned(sample, names, self._count)
        return self._drawn[number]

    @cached_property
    def _completion(self) -> Completion:
        nodes = self._problem.graph.nodes
        hidden = {name: self[name] for part in self._parts for name in part.unknowns if nodes[name].role == "random"}
        seed = np.random.SeedSequence(self._seed(len(self._parts)))
        return Completion(self._problem, hidden, self._count, seed, ())
