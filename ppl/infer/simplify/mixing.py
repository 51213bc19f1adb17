"""Put a query to each of some *contexts*, which are problems that between them cover every case, and mix the answers.

P(x | e) = sum over c of P(c | e) P(x | c, e),    where P(c | e) is proportional to P(c, e)
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ppl.errors import ImpossibleEvidence, TooLarge, Unsupported, plural
from ppl.infer.elimination.answers import known_marginal
from ppl.infer.elimination.conflict import explain_conflict
from ppl.infer.elimination.partition import Directed
from ppl.infer.ground.answering import is_finite
from ppl.infer.marginals import Marginal
from ppl.infer.mixtures import mixed
from ppl.infer.options import Options
from ppl.infer.plan import Description, Plan, shown, tried
from ppl.infer.problem import Problem, is_unknown, unknowns
from ppl.infer.query import (
    DrawsQuery,
    EvidenceQuery,
    ExpectationQuery,
    MarginalsQuery,
    ModeQuery,
    ProbesQuery,
    Query,
    filtered_plate,
)
from ppl.infer.result import DrawsResult, MarginalsResult, MethodName, ModeResult, NamedDraws, ValueResult, together

#: Gives an exact plan, if there is one.
PlanExact = Callable[[Problem, Query, Options], Plan | None]


def can_be_mixed(problem: Problem, query: Query) -> bool:
    """Whether the answer to a query follows from those in some contexts."""
    kinds = (MarginalsQuery, EvidenceQuery, ExpectationQuery, ProbesQuery, ModeQuery, DrawsQuery)
    is_plain = problem.graph.case is None and filtered_plate(query) is None
    return isinstance(query, kinds) and is_plain and is_finite(problem, query)


class _Probed(NamedTuple):
    """What is read of the eliminator's solution for some probes."""

    log_total: Any
    #: For each probe: the weights of some assignments, along the last axis, and its expressions' values at those.
    probes: Sequence[tuple[np.ndarray, list[np.ndarray]]]
    impossible: None = None

    def probe(self, number: int) -> tuple[np.ndarray, list[np.ndarray]]:
        return self.probes[number]


class Contexts:
    """Some problems that differ in the values at which some `switches` are observed."""

    def __init__(
        self,
        flat: Directed,
        problems: Sequence[Problem],
        switches: Sequence[str],
        options: Options,
        plan_exact: PlanExact,
    ) -> None:
        self._flat = flat
        self._switches = switches
        self._options = options._replace(method="exact")  # so that no part of an answer is estimated
        self._plan_exact = plan_exact
        limits_work = flat.problem.limits_work or options.is_auto
        self._problems = [problem._replace(limits_work=limits_work, traces_conflicts=False) for problem in problems]

    def plan(self, query: Query, most_work: float) -> Plan | None:
        """A plan holds its memory once it has run. So those of the contexts are only checked here, and made again."""
        needs_evidence = isinstance(query, ExpectationQuery) or self._flat.problem.graph.fields
        stand_in = EvidenceQuery() if needs_evidence else query
        methods: list[MethodName] = []
        first = None
        work = 0.0
        for problem in self._problems:
            try:
                plan = self._plan_exact(problem, stand_in, self._options)
            except ImpossibleEvidence:
                continue
            if plan is None:
                return None
            work += plan.multiply_adds
            if work * len(self._problems) > most_work * (1 + len(methods)):  # as the others are likely to be alike
                return None
            methods.append(plan.method)
            first = first or plan
        if first is None:
            raise self._impossible()
        method = together(methods)
        run = partial(self._runner(query), query)
        if isinstance(query, ExpectationQuery):  # which is planned by doing the arithmetic, and may yet be refused
            try:
                return tried(run(), partial(self._describe, first))
            except (TooLarge, Unsupported):
                return None
        return Plan(method, run, partial(self._describe, first), multiply_adds=work)

    def _runner(self, query: Query) -> Callable[[Any], Any]:
        runners: dict[type, Callable[[Any], Any]] = {
            MarginalsQuery: self._marginals,
            EvidenceQuery: self._evidence,
            ExpectationQuery: self._expectation,
            ProbesQuery: self._probes,
            ModeQuery: self._mode,
            DrawsQuery: self._draws,
        }
        return runners[type(query)]

    def _describe(self, first: Plan) -> Description:
        description = first.describe()
        contexts = f"{plural(len(self._problems), 'context')} of {shown(self._switches)}"
        reason = f"the model is simplified in each of {contexts}, and in the first {description.reason}"
        return description._replace(reason=reason, cells=description.cells * len(self._problems))

    def _impossible(self) -> ImpossibleEvidence:
        original = self._flat.original
        evidence = original.evidence if original.has_evidence else self._flat.problem.evidence
        return explain_conflict(original.graph, evidence, bool, tries=0)

    def _answer(self, problem: Problem, query: Query, options: Options | None = None) -> Any:
        plan = self._plan_exact(problem, query, options or self._options)
        if plan is None:
            raise TooLarge(f"one context of {shown(self._switches)} is past the budget")
        return plan.run()

    def _results(self, query: Query) -> Iterator[tuple[Problem, Any]]:
        """Each context that is possible, with its result."""
        is_any_possible = False
        for problem in self._problems:
            try:
                result = self._answer(problem, query)
            except ImpossibleEvidence:
                continue
            is_any_possible = True
            yield problem, result
        if not is_any_possible:
            raise self._impossible()

    def _weighed(self, logs: Sequence[float], required: bool = False) -> tuple[np.ndarray, Any]:
        """The contexts' posterior, and the log evidence, from the log evidence in each."""
        log_total = np.logaddexp.reduce(logs)
        weights = np.exp(np.array(logs) - log_total)
        if not self._flat.original.has_evidence:
            return weights, 0.0
        return weights, self._flat.normalised(float(log_total), required)

    def _evidence(self, query: EvidenceQuery) -> ValueResult:
        results = [result for _, result in self._results(query)]
        _, log_evidence = self._weighed([result.value for result in results], required=True)
        return ValueResult(together(result.method for result in results), log_evidence)

    def _expectation(self, query: ExpectationQuery) -> ValueResult:
        problems, evidences = zip(*self._results(EvidenceQuery()), strict=True)
        weights, _ = self._weighed([result.value for result in evidences])
        results = [self._answer(problem, query) for problem in problems]
        mean = sum(weight * result.value for weight, result in zip(weights, results, strict=True))
        return ValueResult(together(result.method for result in results), mean)

    def _marginals(self, query: MarginalsQuery) -> MarginalsResult:
        original = self._flat.original
        parts: dict[str, list[Marginal]] = {name: [] for name in query.names if is_unknown(original, name)}
        methods = []
        logs = []
        for _, result in self._results(query):
            methods.append(result.method)
            logs.append(result.log_evidence)
            for name, marginals in parts.items():
                marginals.append(result.marginal(name))
        weights, log_evidence = self._weighed(logs)

        def marginal(name: str) -> Marginal:
            if name in parts:
                return mixed(original.graph.nodes[name], parts[name], weights)
            return known_marginal(original, name)

        return MarginalsResult(together(methods), marginal, log_evidence)

    def _probes(self, query: ProbesQuery) -> _Probed:
        """The assignments of all the contexts lie end to end."""
        parts: list[list[list[np.ndarray]]] = [[] for _ in query.probes]
        problems, evidences = zip(*self._results(EvidenceQuery()), strict=True)
        shares, log_evidence = self._weighed([result.value for result in evidences])
        for problem, share in zip(problems, shares, strict=True):
            solution = self._answer(problem, query)
            for number, of_probe in enumerate(parts):
                weights, values = solution.probe(number)
                of_probe.append(list(np.broadcast_arrays(share * weights, *values)))
        joined = [[np.concatenate(arrays, axis=-1) for arrays in zip(*part, strict=True)] for part in parts]
        return _Probed(log_evidence, [(weights, values) for weights, *values in joined])

    def _mode(self, query: ModeQuery) -> ModeResult:
        problem, best = max(self._results(query), key=lambda pair: pair[1].log_prob)
        found = {**problem.evidence.values, **best.values}
        values = {name: found[name] for name in query.names or unknowns(self._flat.original)}
        return best._replace(values=values, log_prob=self._flat.normalised(best.log_prob))

    def _draws(self, query: DrawsQuery) -> DrawsResult:
        """Draw a context for each draw, and then all the draws of each context together."""
        problems, evidences = zip(*self._results(EvidenceQuery()), strict=True)
        weights, log_evidence = self._weighed([result.value for result in evidences])
        rng = np.random.default_rng(self._options.seed)
        contexts = rng.choice(len(weights), query.count, p=weights / weights.sum())
        results: list[DrawsResult] = []
        for context, count in zip(*np.unique(contexts, return_counts=True), strict=True):
            options = self._options._replace(seed=int(rng.integers(2**63)))
            results.append(self._answer(problems[context], DrawsQuery(query.names, int(count)), options))
        places = np.argsort(np.argsort(contexts, kind="stable"))

        def draws_of(name: str) -> np.ndarray:
            return np.concatenate([result.draws[name] for result in results])[places]

        draws = NamedDraws({name: draws_of(name) for name in query.names}, draws_of)
        return results[0]._replace(draws=draws, log_evidence=log_evidence)
