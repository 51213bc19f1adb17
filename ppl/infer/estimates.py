"""Monte Carlo estimates. A `Sampler` only has to plan draws: marginals and expectations are then averages of those."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cache, cached_property

import numpy as np

from ppl.errors import Error, Unsupported
from ppl.infer.diagnostics import Diagnostics, diagnose
from ppl.infer.draws import Filtered
from ppl.infer.marginals import Marginal, Pick, Sampled, pick_from_draws
from ppl.infer.notices import FromIndependentDraws, is_past_budget, not_exact
from ppl.infer.options import INDEPENDENT_DRAWS, USUAL_CHAINS, Options
from ppl.infer.plan import Context, Declined, Method, Plan
from ppl.infer.problem import Problem, count_cells, is_unknown, known_values
from ppl.infer.query import DrawsQuery, ExpectationQuery, MarginalsQuery, Query
from ppl.infer.result import DrawsResult, MarginalsResult, ValueResult
from ppl.infer.rewriting.slabs import with_slabs
from ppl.infer.tails import about_tail
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope
from ppl.ir.faults import checked
from ppl.ir.graph import Graph, Node, Question
from ppl.ir.traversal import replace_reads

#: An expectation takes as many exact draws as these allow.
_FEWEST_DRAWS = 1000
_MOST_DRAWS = 100_000
_MOST_DRAWN_CELLS = 20_000_000


class Sampler(Method):
    """A method that answers every query from draws. A subclass writes `plan_draws`."""

    #: Whether it can condition each step of time on the past only.
    can_filter = False

    def plan_draws(self, problem: Problem, query: DrawsQuery, context: Context) -> Plan | Declined | None:
        """A plan whose run gives a `DrawsResult`.

        Wrap the draws of the hidden nodes in `Draws`, which supplies every other name, observed ones included. If they
        were resampled from fewer effective draws, say how many in the result's `worth`, so that errors are honest.
        """
        raise NotImplementedError

    def plan(self, problem: Problem, query: Query, context: Context) -> Plan | Declined | None:
        context = context._replace(options=self._with_as_many_draws(context))
        draws_query = _draws_for(problem, query, context)
        if draws_query is None:
            return None
        if draws_query.time is not None and not self.can_filter:
            whose = "it" if context.options.is_auto else f'the method "{context.options.method}"'
            return Declined(f"{whose} cannot filter", 'use "auto", "exact" or "particle"')
        return self._answering(self.plan_draws(problem, draws_query, context), problem, query, context)

    def could_take_over(self, problem: Problem, query: Query) -> bool:
        return isinstance(query, DrawsQuery | MarginalsQuery | ExpectationQuery) and self.suits_retry(problem, query)

    def suits_retry(self, problem: Problem, query: Query) -> bool:
        """Whether it might succeed where another method has failed its checks."""
        return False

    def _with_as_many_draws(self, context: Context) -> Options:
        """`draws` counts those of each chain. A sampler without chains that takes over makes as many in all."""
        options = context.options
        if not (options.draws and context.failed and context.failed.runs_chains) or self.runs_chains:
            return options
        return options.with_draws(options.draws * options.values.get("chains", USUAL_CHAINS))

    def _answering(
        self, reply: Plan | Declined | None, problem: Problem, query: Query, context: Context
    ) -> Plan | Declined | None:
        """Turn a reply about draws into one about the query."""
        if reply is None or isinstance(query, DrawsQuery):
            return reply
        if isinstance(reply, Declined):
            last_resort = reply.last_resort
            if last_resort is None:
                return reply
            return reply._replace(last_resort=lambda: self._answering(last_resort(), problem, query, context))

        def run() -> MarginalsResult | ValueResult:
            sample = reply.run()
            if isinstance(query, ExpectationQuery):
                return estimate_expectation(problem, query, sample, context.refusal)
            if sample.method.exact or is_past_budget(context.refusal):
                return estimate_marginals(problem, sample, context.refusal)
            return estimate_marginals(problem, sample)  # users expect a sampler where there is no closed form

        return reply._replace(method=reply.method._replace(exact=False), run=run)


def _draws_for(problem: Problem, query: Query, context: Context) -> DrawsQuery | None:
    """The draws that would answer a query, if any would."""
    graph = problem.graph
    match query:
        case DrawsQuery():
            return query
        case MarginalsQuery():
            names = tuple(name for name in query.names if is_unknown(problem, name))
            return DrawsQuery(names, context.options.draws or INDEPENDENT_DRAWS, query.time)
        case ExpectationQuery():
            names = tuple(name for name in query.names if name not in graph.constants)
            affordable = _MOST_DRAWN_CELLS // max(1, count_cells(graph, graph.ancestors(names)))
            plenty = max(_FEWEST_DRAWS, min(_MOST_DRAWS, affordable))
            return DrawsQuery(names, context.options.draws or plenty)
    return None


def slabbed(problem: Problem) -> Problem:
    """The problem with each spike and slab rewritten, so that a sampler can move between the two."""
    graph = problem.graph
    evidence = problem.evidence
    key = ("slabs", *evidence.values, *evidence.bounds)
    return problem._replace(graph=graph.cached(key, lambda: with_slabs(graph, evidence)))


def estimate_marginals(problem: Problem, sample: DrawsResult, refusal: Error | None = None) -> MarginalsResult:
    """The marginals of some draws. With a `refusal`, the first warning says why they are not exact."""
    filtered = sample.draws.steps if isinstance(sample.draws, Filtered) else {}

    @cache
    def marginal(name: str) -> Marginal:
        node = problem.graph.nodes[name]
        if not is_unknown(problem, name):
            return Sampled(node, np.broadcast_to(known_values(problem, name), (2, *node.shape)))
        if sample.worth < math.inf:
            return _Capped(node, sample.draws[name], sample.chains, sample.worth)
        return Sampled(node, filtered[name] if name in filtered else sample.draws[name], sample.chains)

    warnings = list(sample.warnings)
    if refusal is not None:
        warnings.insert(0, not_exact(sample.source or str(sample.method), refusal))
    elif sample.method.exact:
        warnings.insert(0, FromIndependentDraws("these are estimates from independent draws, and not exact"))
    method = sample.method._replace(exact=False)
    return MarginalsResult(
        method, marginal, sample.log_evidence, warnings, sample.diagnostics, sample, notes=sample.notes
    )


class _Capped(Sampled):
    """Draws whose effective sample size is at most `worth`."""

    def __init__(self, node: Node, values: np.ndarray, chains: int, worth: float) -> None:
        super().__init__(node, values, chains)
        self._worth = worth

    def _part(self, node: Node, pick: Pick) -> Marginal:
        return _Capped(node, pick_from_draws(pick, self._values), self._chains, self._worth)

    @cached_property
    def _diagnostics(self) -> Diagnostics:
        apparent = super()._diagnostics
        least_error = self._values.std(axis=0) / math.sqrt(self._worth)
        return apparent._replace(
            ess_bulk=np.minimum(apparent.ess_bulk, self._worth),
            ess_tail=np.minimum(apparent.ess_tail, self._worth),
            mcse=np.maximum(apparent.mcse, least_error),
        )


def estimate_expectation(
    problem: Problem, query: ExpectationQuery, sample: DrawsResult, refusal: Error | None
) -> ValueResult:
    values = in_each_draw(problem, sample, query.subject, query.question)
    error = standard_error(np.where(np.isnan(values), 0.0, values), sample)
    if query.question.kind == "P":  # an event that no draw met may still have a chance of 1 / draws
        error = max(error, 1 / len(values))

    how = f"{len(values):,} draws by {sample.method}"
    warning = f"`{query.question.span.text}` is estimated from {how}, with a standard error of {error:.2g}"
    if refusal is not None and is_past_budget(refusal):
        warning += f", since {refusal.message}"
    warnings = [warning, *sample.warnings, *about_tail(values, problem.graph, query.subject, query.question)]
    return ValueResult(sample.method._replace(exact=False), values.mean(axis=0), warnings, sample)


def standard_error(values: np.ndarray, sample: DrawsResult) -> float:
    """The Monte Carlo error of the mean along the first axis, in the worst cell."""
    if sample.stats is None:
        errors = values.std(axis=0, ddof=1) / math.sqrt(len(values))
    else:
        by_chain = values.reshape(sample.chains, -1, *values.shape[1:])
        errors = np.nan_to_num(diagnose(by_chain).mcse)
    shared_error = np.max(values.std(axis=0)) / math.sqrt(sample.worth)
    return max(np.max(errors), shared_error)


def in_each_draw(problem: Problem, sample: DrawsResult, expr: ir.Expr, question: Question) -> np.ndarray:
    """An expression's values, with the draws first and then the question's plates."""
    if isinstance(sample.draws, Filtered):
        hint = "give that quantity a line of its own along time, and filter it"
        raise Unsupported("a particle filter keeps each step by itself, and has no joint", question.span, hint)
    graph = problem.graph
    draws = {name: sample.draws[name] for name in sorted(expr.names) if name not in graph.constants}
    draw = ir.counter(max(map(len, draws.values()), default=2 * sample.chains))
    in_draw = replace_reads(expr, draws, lambda read: ir.Read(read.name, [draw, *read.args], read.span))
    scope = Scope({**graph.constants, **draws}).over([draw, *question.plates])
    is_empty = empty_cases(graph, draws, question.plates)
    if is_empty.any():
        in_draw = ir.select(ir.lookup(is_empty.ravel(), question.plates[0]), 0, in_draw)
    values = np.broadcast_to(checked(in_draw, scope, graph.nodes, question.span), scope.shape)
    return np.where(is_empty, np.nan, values)


def empty_cases(graph: Graph, reads: Mapping[str, np.ndarray], plates: Sequence[ir.Index]) -> np.ndarray:
    """A mask over some plates of the cases whose evidence is impossible. No cell of those has any draws."""
    in_cases = [draws[0] for name, draws in reads.items() if graph.case in graph.nodes[name].axes]
    if not in_cases or graph.case not in plates:
        return np.array(False)
    is_empty = np.all([np.isnan(draw).reshape(len(draw), -1).all(axis=1) for draw in in_cases], axis=0)
    return is_empty.reshape(-1, *[1] * (len(plates) - 1))


def thinned(
    sample: DrawsResult, names: Sequence[str], count: int, rng: np.random.Generator | None = None
) -> dict[str, np.ndarray]:
    """Just `count` draws of some names, evenly spaced among those of a sample. With `rng`, they are shuffled."""
    draws = {name: sample.draws[name] for name in names}
    available = min(map(len, draws.values()), default=count)
    chosen = np.arange(count) * available // count
    if rng is not None:
        rng.shuffle(chosen)
    return {name: values[chosen] for name, values in draws.items()}
