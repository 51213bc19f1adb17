"""Data association, as the planner sees it. It rewrites the problem, and the other exact methods answer."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ppl.errors import ImpossibleEvidence, Unsupported
from ppl.infer.association.lowering import NoSources, Selector, by_sources
from ppl.infer.association.missing import Forecast
from ppl.infer.elimination.answers import known_marginal
from ppl.infer.elimination.completion import Completion
from ppl.infer.elimination.conflict import explain_conflict
from ppl.infer.glances import selectors
from ppl.infer.log_joint import relevant
from ppl.infer.marginals import Marginal
from ppl.infer.mixtures import Covariance, Mixture
from ppl.infer.plan import Context, Declined, Description, Method, Plan, shown, tried
from ppl.infer.problem import Problem, is_unknown, unknowns
from ppl.infer.query import (
    CovarianceQuery,
    DrawsQuery,
    EvidenceQuery,
    ExpectationQuery,
    MarginalsQuery,
    ModeQuery,
    Query,
)
from ppl.infer.result import DrawsResult, MarginalsResult, ModeResult, NamedDraws, from_several
from ppl.ir import expr as ir
from ppl.ir.evidence import absorb
from ppl.ir.graph import Event, Question


class Association(Method):
    title = "data association"

    def plan(self, problem: Problem, query: Query, context: Context) -> Plan | Declined | None:
        match query:
            case MarginalsQuery(time=None, order=()):
                return _plan_marginals(problem, query, context)
            case EvidenceQuery():
                return _plan_unchanged(problem, query, context)
            case ExpectationQuery():
                return _plan_unchanged(problem, query, context) or _plan_ratio(problem, query, context)
            case DrawsQuery(time=None):
                return _plan_draws(problem, query, context)
            case ModeQuery(order=()):
                return _plan_mode(problem, query, context)
        return None


class _BySources(NamedTuple):
    """A problem, and the same without its selectors."""

    original: Problem
    problem: Problem
    selectors: dict[str, Selector]

    @property
    def forecasts(self) -> dict[str, Forecast]:
        """By the name of the observed node."""
        return {part.node.name: part for selector in self.selectors.values() for part in selector.forecasts}

    def in_place_of(self, names: Sequence[str], new_names: Callable[[Selector], Sequence[str]]) -> tuple[str, ...]:
        """Some names as the new problem has them. Those that have become inputs are left out."""
        replaced: list[str] = []
        for name in names:
            if name in self.selectors:
                replaced += new_names(self.selectors[name])
            elif is_unknown(self.problem, name):
                replaced.append(name)
        return tuple(replaced)

    def plan(self, query: Query, context: Context, finish: Callable[[Any], Any]) -> Plan | None:
        """The exact plan for a query about the new problem. `finish` puts its result in the original's terms."""
        with self._in_users_terms():
            plan = context.ask("exact", self.problem, query, context.options)
        if not isinstance(plan, Plan):
            return None

        def run() -> Any:
            with self._in_users_terms():
                return finish(plan.run())

        def describe() -> Description:
            description = plan.describe()
            contexts = f"given {shown(self.selectors)}, each observation reads one source"
            reason = f"{contexts}, so the sources are taken one by one, with the subsets of those that they pick"
            return description._replace(reason=f"{reason}; {description.reason}")

        return plan._replace(run=run, describe=describe, declined={})

    @contextlib.contextmanager
    def _in_users_terms(self) -> Iterator[None]:
        """An error must not speak of the new problem's names."""
        try:
            yield
        except ImpossibleEvidence:
            raise explain_conflict(self.original.graph, self.original.evidence, bool, tries=0) from None


def _by_sources(problem: Problem, asked: Collection[str]) -> _BySources | None:
    """Rewrite each selector that can be."""
    rewritten = problem._replace(traces_conflicts=False)
    found: dict[str, Selector] = {}
    names = list(asked)
    needed = relevant(problem.graph, problem.evidence)
    for name in selectors(problem.graph):
        if name in needed and is_unknown(problem, name):
            with contextlib.suppress(NoSources):
                rewritten, found[name] = by_sources(rewritten, name, names)
                names = [*[other for other in names if other != name], found[name].clutter]
                names += [new for forecast in found[name].forecasts for new in forecast.names]
    return _BySources(problem, rewritten, found) if found else None


def _plan_unchanged(problem: Problem, query: Query, context: Context) -> Plan | None:
    """The plan for a query that reads no selector, and no observation that may be missing."""
    model = _by_sources(problem, query.names)
    if model is None or model.forecasts or not model.selectors.keys().isdisjoint(query.names):
        return None
    return model.plan(query, context, lambda result: result)


def _plan_ratio(problem: Problem, query: ExpectationQuery, context: Context) -> Plan | None:
    """P(z[0] = 3 | e) is a ratio of two evidences."""
    question = query.question
    without = _plan_unchanged(problem, EvidenceQuery(), context) if question.kind == "P" else None
    if without is None:
        return None
    given = without.run()
    try:
        event = Event(query.subject, question.plates, ir.TRUE, question.span)
        evidence = absorb(problem.graph, problem.evidence, [event])
        plan = context.ask("exact", problem._replace(evidence=evidence), EvidenceQuery(), context.options)
        if not isinstance(plan, Plan):
            return None
        both = plan.run()
    except ImpossibleEvidence:
        return tried(given._replace(value=0.0), without.describe)
    return tried(from_several(min(np.exp(both.value - given.value), 1.0), [given, both]), without.describe)


def _plan_marginals(problem: Problem, query: MarginalsQuery, context: Context) -> Plan | None:
    model = _by_sources(problem, query.names)
    if model is None:
        return None

    def finish(result: MarginalsResult) -> MarginalsResult:
        def marginal(name: str) -> Marginal:
            if name in model.selectors:
                return _selector_marginal(model.selectors[name], result)
            if name in model.forecasts:
                forecast = model.forecasts[name]
                return forecast.marginal(result.marginal, marginal(forecast.selector))
            if not is_unknown(problem, name):
                return known_marginal(problem, name)
            own = result.marginal(name)
            if isinstance(own, Mixture):
                own._covariance = partial(_covariance, own._covariance, context, problem, name)
            return own

        def moments(question: Question, asked: Problem) -> Any:
            with contextlib.suppress(Unsupported):
                return result.moments and result.moments(question, asked)
            return None

        return result._replace(marginal=marginal, moments=moments)

    wanted = dict.fromkeys([*query.names, *[forecast.selector for forecast in model.forecasts.values()]])
    names = model.in_place_of(list(wanted), lambda selector: [selector.picked, *_clutter_of(selector)])
    forecasts = [new for forecast in model.forecasts.values() for new in forecast.names]
    return model.plan(MarginalsQuery((*names, *forecasts)), context, finish)


def _covariance(
    within_source: Covariance | None, context: Context, problem: Problem, name: str, cells: np.ndarray
) -> np.ndarray:
    """The covariances between two sources take the joint of their picks, and so every assignment."""
    if within_source is not None:
        with contextlib.suppress(Unsupported):
            return within_source(cells)
    return context.exactly(problem._replace(limits_work=False), CovarianceQuery(name, cells))


def _clutter_of(selector: Selector) -> list[str]:
    return [selector.clutter] if selector.has_clutter else []


def _selector_marginal(selector: Selector, result: MarginalsResult) -> Marginal:
    probabilities = np.zeros(selector.shares_of_clutter.shape)
    if selector.has_clutter:
        probabilities += selector.shares_of_clutter * result.marginal(selector.clutter).probs[0, ..., 1:]
    has_state = selector.states >= 0
    picked = result.marginal(selector.picked).probs[has_state, ..., 1]
    probabilities[..., selector.states[has_state]] = np.moveaxis(picked, 0, -1)
    return Marginal(selector.node, probabilities)


def _selector_values(selector: Selector, picked: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draws of a selector, from those of `picked`. Where no source is picked, one of the other values is drawn."""
    assert selector.node.domain is not None
    states = selector.states[picked.argmax(axis=1)]
    if selector.has_clutter:
        cumulative = selector.shares_of_clutter.cumsum(axis=-1)
        thresholds = rng.random((*states.shape, 1)) * cumulative[..., -1:]
        states = np.where(picked.any(axis=1), states, (cumulative <= thresholds).sum(axis=-1))
    return selector.node.domain.value_at(states)


def _plan_draws(problem: Problem, query: DrawsQuery, context: Context) -> Plan | None:
    """Draw what the evidence bears on, and then the rest forwards."""
    model = _by_sources(problem, ())
    if model is None:
        return None
    graph = problem.graph
    needed = relevant(graph, problem.evidence)
    hidden = [name for name in graph.variables if name in needed and graph.nodes[name].role == "random"]
    names = model.in_place_of(hidden, lambda selector: [selector.picked])

    def finish(result: DrawsResult) -> DrawsResult:
        of_clutter, forwards = np.random.SeedSequence(context.options.seed, spawn_key=(3,)).spawn(2)
        rng = np.random.default_rng(of_clutter)
        fixed = {name: result.draws[name] for name in names}
        for name, selector in model.selectors.items():
            fixed[name] = _selector_values(selector, fixed.pop(selector.picked), rng)
        completion = Completion(problem, fixed, query.count, forwards, query.names, {})
        return result._replace(
            draws=NamedDraws({name: completion[name] for name in query.names}, completion.__getitem__)
        )

    return model.plan(DrawsQuery(names, query.count), context, finish)


def _plan_mode(problem: Problem, query: ModeQuery, context: Context) -> Plan | None:
    """The clutter of a selector has been summed out, so one that has any cannot be maximised over."""
    wanted = query.names or unknowns(problem)
    model = _by_sources(problem, wanted)
    if model is None or model.forecasts or not all(is_unknown(problem, name) for name in wanted):
        return None
    if any(selector.has_clutter for name, selector in model.selectors.items() if name in wanted):
        return None

    def finish(result: ModeResult) -> ModeResult:
        values = dict(result.values)
        for name, selector in model.selectors.items():
            if name in wanted:
                (values[name],) = _selector_values(selector, values[selector.picked][None], np.random.default_rng(0))
        return result._replace(values={name: values[name] for name in wanted})

    names = model.in_place_of(wanted, lambda selector: [selector.picked, selector.done])
    return model.plan(ModeQuery(names), context, finish)
