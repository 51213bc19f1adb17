"""Condition on a switch, in each of whose *contexts* the graph is sparse.

    y[i] ~ Normal(if s then A[i] . x else B[i] . x, 1)

The edges of `A` may be a tree, and so may those of `B`, while the two together are too wide to eliminate. But given
`s`, one of the sets is idle. So the query is put once for each value of `s`, and the answers are mixed:

    P(x | e) = sum over c of P(s = c | e) P(x | s = c, e),    where P(s = c | e) is proportional to P(s = c, e)
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from ppl.errors import ImpossibleEvidence, TooLarge, Unsupported, plural
from ppl.infer.elimination.answers import known_marginal
from ppl.infer.elimination.conflict import explain_conflict
from ppl.infer.elimination.partition import Directed, directed
from ppl.infer.ground.answering import is_finite
from ppl.infer.log_joint import log_joint
from ppl.infer.marginals import Marginal
from ppl.infer.mixtures import mixed
from ppl.infer.options import Options
from ppl.infer.plan import Description, Plan, shown, tried
from ppl.infer.problem import MOST_WORK, Problem, count_cells, is_unknown, unknowns
from ppl.infer.query import (
    DrawsQuery,
    EvidenceQuery,
    ExpectationQuery,
    MarginalsQuery,
    ModeQuery,
    Query,
    filtered_plate,
)
from ppl.infer.result import DrawsResult, MarginalsResult, MethodName, ModeResult, NamedDraws, ValueResult, together
from ppl.ir import expr as ir
from ppl.ir.expr import Expr
from ppl.ir.traversal import walk

#: Gives an exact plan, if there is one.
PlanExact = Callable[[Problem, Query, Options], Plan | None]

MOST_CONTEXTS = 128
_SHARE_OF_WORK = 0.1
_MOST_TRIED_ALONE = 2  # switches
_SHARE_OF_LINES = 0.25
_MOST_LOOKED_AT = 5000  # lines


def plan_in_contexts(
    problem: Problem, query: Query, options: Options, plan_exact: PlanExact, work_to_beat: float
) -> Plan | None:
    """The plan that conditions on some switches, if that makes the query exact, in well under some multiply-adds."""
    is_answered = isinstance(query, MarginalsQuery | EvidenceQuery | ExpectationQuery | ModeQuery | DrawsQuery)
    if not is_answered or problem.graph.case is not None or filtered_plate(query) or not is_finite(problem, query):
        return None
    try:
        flat = directed(problem, query.names)
    except (TooLarge, Unsupported):  # a field's Z may be within reach in each context
        flat = Directed(problem, problem)
    most_work = min(_SHARE_OF_WORK * work_to_beat, MOST_WORK if options.is_auto else math.inf)
    for switches in _sets_to_try(flat.problem, query):
        plan = _Contexts(flat, switches, options, plan_exact).plan(query, most_work)
        if plan is not None:
            return plan
    return None


def _sets_to_try(problem: Problem, query: Query) -> Iterator[list[str]]:
    """The likeliest switches, each by itself, and then as many together as there is room for."""
    switches = _switches(problem, query)
    if isinstance(query, ModeQuery):  # a sum cannot be taken outside a maximum
        switches = [name for name in switches if name in (query.names or unknowns(problem))]
    yield from ([name] for name in switches[:_MOST_TRIED_ALONE])
    while _count_contexts(problem, switches) > MOST_CONTEXTS:
        switches = switches[:-1]
    if len(switches) > 1:
        yield switches


def _switches(problem: Problem, query: Query) -> list[str]:
    """The small unknowns that choose something along a plate, or in a good share of the lines. The busiest is first."""
    graph = problem.graph
    joint = log_joint(graph, problem.evidence, query.names)
    lines = [(node.expr, node.plates) for node in joint.nodes.values()]
    potentials = [event for field in graph.fields if field.names[0] in joint.nodes for event in field.potentials]
    lines += [(event.expr, event.plates) for event in (*problem.evidence.events, *potentials)]
    small = set()
    for name, node in joint.nodes.items():
        is_plain = node.domain is not None and node.defined is ir.TRUE and name not in problem.evidence.values
        if is_plain and node.field is None and _count_contexts(problem, [name]) <= MOST_CONTEXTS:
            small.add(name)
    if not small or len(lines) > _MOST_LOOKED_AT:
        return []

    cells: Counter[str] = Counter()
    for expr, plates in lines:
        for name in small & _choosers(expr):
            cells[name] += _cells_reached(expr, plates)
    least = _SHARE_OF_LINES * len(lines)
    ranked = sorted(cells, key=lambda name: (-cells[name], name))
    return [name for name in ranked if cells[name] >= least * count_cells(graph, [name])]


def _choosers(expr: Expr) -> set[str]:
    """The names in an expression's conditions, subscripts and products, where a value can make something else idle."""
    names: set[str] = set()
    for part in walk(expr):
        choices: Sequence[Expr] = ()
        if isinstance(part, ir.Select):
            choices = part.args[:-1:2]
        elif isinstance(part, ir.Reduce):
            choices = part.args[:1]
        elif isinstance(part, ir.Read | ir.Lookup) or getattr(part, "op", None) in ("mul", "and", "or"):
            choices = part.args
        for choice in choices:
            names |= choice.names
    return names


def _cells_reached(expr: Expr, plates: Sequence[ir.Index]) -> int:
    longest_sum = max((part.index.size for part in walk(expr) if isinstance(part, ir.Reduce)), default=1)
    return longest_sum * math.prod(index.size for index in plates)


def _count_contexts(problem: Problem, names: Sequence[str]) -> float:
    nodes = [problem.graph.nodes[name] for name in names]
    bits = sum(math.prod(node.shape) * math.log2(node.domain.size) for node in nodes if node.domain)
    return round(2 ** min(bits, 100))


class _Contexts:
    """The problems in which some switches are observed, at each of their values in turn."""

    def __init__(self, flat: Directed, switches: Sequence[str], options: Options, plan_exact: PlanExact) -> None:
        self._flat = flat
        self._switches = switches
        self._options = options
        self._plan_exact = plan_exact
        problem = flat.problem._replace(traces_conflicts=False)
        self._problems = []
        for values in itertools.product(*map(self._values_of, switches)):
            given = {**problem.evidence.values, **dict(zip(switches, values, strict=True))}
            self._problems.append(problem._replace(evidence=problem.evidence._replace(values=given)))

    def _values_of(self, name: str) -> list[Any]:
        node = self._flat.problem.graph.nodes[name]
        assert node.domain is not None
        cells = itertools.product(node.domain.values.astype(float), repeat=math.prod(node.shape))
        return [np.reshape(values, node.shape)[()] for values in cells]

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
