"""Questions about a model's distribution.

Each takes the same three steps: turn what the user wrote into a problem and a query, put those to the planner, and
dress the result in the user's names and labels.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ppl.api.arguments import Memory, as_bytes, as_names, as_options, as_order
from ppl.api.inferred import Inferred
from ppl.api.keys import normal
from ppl.api.misreadings import refuse_unobserved_table
from ppl.api.plans import Plan, explained
from ppl.api.plates import filtered_index
from ppl.api.results import Posterior
from ppl.api.state import State
from ppl.api.values import Mode, Values
from ppl.api.working import as_working
from ppl.elaborate.text.measures import measures_in
from ppl.elaborate.text.outline import question_name
from ppl.errors import ModelError, warn
from ppl.infer import planner
from ppl.infer.marginals import as_labels
from ppl.infer.notices import alarms
from ppl.infer.options import EXACT, Options
from ppl.infer.problem import Problem
from ppl.infer.query import EvidenceQuery, MarginalsQuery, ModeQuery, PartitionQuery
from ppl.infer.questions import measures
from ppl.infer.result import ValueResult
from ppl.infer.vouching import report, vouched
from ppl.ir.domain import Domain
from ppl.syntax import tree as t


def problem_of(state: State, memory: Memory) -> Problem:
    """The problem for a question about the model as a whole."""
    problem, _ = problem_about(state, (), memory)
    return problem


def problem_about(state: State, names: Sequence[Any], memory: Memory) -> tuple[Problem, dict[str, str]]:
    """A problem in which each of some names, cells or expressions is a node; and the name of that node, for each."""
    program, evidence = state.require()
    refuse_unobserved_table(state)
    if not names:
        return Problem(program.graph, evidence, as_bytes(memory)), {}
    asked = {}
    expressions = {}
    for written in as_names(names):
        text = normal(written)
        if text in program.graph.nodes:
            asked[written] = text
        else:
            expressions[written] = _expression(state, text)
            asked[written] = question_name(expressions[written])
    if expressions:
        program, evidence = state.asking(list(expressions.values()))
    return Problem(program.graph, evidence, as_bytes(memory)), asked


def _expression(state: State, text: str) -> t.Expr:
    first, *others = state.text.read_questions(text)
    if others or measures_in(first):
        hint = "give each name as an argument of its own, and ask `P(...)` and `E(...)` with `query`"
        raise ModelError("this is not one name, cell or expression", first.span, hint)
    return first


def _with_init_read(problem: Problem, options: Options) -> Options:
    """The options, with what the user gave as `init` turned into arrays for the problem's unknowns."""
    if isinstance(options.init, dict) and not options.init:
        return options
    from ppl.api.starting import init_of_unknowns

    return options._replace(init=init_of_unknowns(problem, options.init))


# Marginals


@vouched
def infer(
    state: State,
    names: Sequence[Any],
    options: Options,
    filter: str | None = None,
    order: Sequence[str] = (),
    memory: Memory = None,
) -> Posterior:
    problem, asked = problem_about(state, names, memory)
    query = _marginals_query(problem, asked, filter, order)
    result = planner.plan(problem, query, _with_init_read(problem, options)).run()
    if result.warnings:
        report(alarms(result.warnings), options)
    return Posterior(Inferred(state, problem, asked or None, result, query.time))


def explain(
    state: State, names: Sequence[Any], options: Options, filter: str | None, order: Sequence[str], memory: Memory
) -> Plan:
    problem, asked = problem_about(state, names, memory)
    query = _marginals_query(problem, asked, filter, order)
    return explained(planner.plan(problem, query, _with_init_read(problem, options)))


def explain_steps(
    state: State,
    names: Sequence[Any],
    options: Options,
    filter: str | None,
    order: Sequence[str],
    memory: Memory,
    kind: str | None,
) -> Plan:
    """The plan with its working. The `kind` "map" makes the question that of `map`, and not of `infer`."""
    from ppl.api import structure  # a plain query starts without these
    from ppl.working.choice import Request, sections_of

    problem, asked = problem_about(state, names, memory)
    nodes = tuple(dict.fromkeys(asked.values()))
    marginals = _marginals_query(problem, asked, filter, [normal(name) for name in as_names(order)])
    if kind == "map" and (filter or _would_draw(options)):
        raise ModelError("`map` neither filters nor draws", hint="leave that option out")
    query = ModeQuery(nodes, marginals.order) if kind == "map" else marginals
    plan = planner.plan(problem, query, _with_init_read(problem, options))
    request = Request(problem, nodes, kind, marginals.order, marginals.time, lambda: structure.graph(state))
    return explained(plan, as_working(sections_of(request, plan)))


def exact_joint(state: State, names: Sequence[str]) -> Any:
    return infer(state, [names[-1]], EXACT)._further().joint(names, must_be_exact=True)


def _marginals_query(
    problem: Problem, asked: Mapping[str, str], filter: str | None, order: Sequence[str]
) -> MarginalsQuery:
    """The query about the nodes that were asked for or, if none was, about all the user's variables."""
    graph = problem.graph
    names = tuple(dict.fromkeys(asked.values())) if asked else graph.visible
    if not filter:
        return MarginalsQuery(names, None, as_order(problem, order))

    time = filtered_index(problem, filter)
    for written, name in asked.items():
        is_expression = "`" in name
        if is_expression and all(index.domain is not time.domain for index in graph.nodes[name].axes):
            raise ModelError(f"`{written}` has no steps to filter along", hint="ask for the whole variable")
    return MarginalsQuery(names, time, as_order(problem, order))


# Single numbers


def measure(
    state: State, asked: t.Measure, options: Options, memory: Memory, domains: Sequence[Domain] = ()
) -> ValueResult:
    """The result of a plain `P(...)` or `E(...)`, or of a joint over some domains. The caller gives its warnings."""
    program, evidence = state.asking([asked])
    refuse_unobserved_table(state)
    (question,) = program.questions.values()
    problem = Problem(program.graph, evidence, as_bytes(memory))
    options = _with_init_read(problem, options)
    if domains:
        result = measures.distribution(problem, question, domains, options)
    else:
        result = measures.measure(problem, question, options)

    about_model = state.require_program().warnings
    about_query = [warning for warning in program.warnings if warning not in about_model]
    return result._replace(warnings=[*about_query, *result.warnings])


def log_evidence(state: State, memory: Memory) -> Any:
    result = planner.answer(problem_of(state, memory), EvidenceQuery())
    warn(result.warnings)
    return result.value


def log_partition(state: State, method: str, keywords: Mapping[str, Any], memory: Memory) -> Any:
    problem = problem_of(state, memory)
    if not problem.graph.fields:
        raise ModelError("this model has no `var`, and so no partition function", hint="see `log_evidence`")
    if method not in ("exact", "auto", "bp", "mean-field"):
        raise ModelError(f"`log_partition` has no method {method!r}", hint='use "exact", "bp" or "mean-field"')
    is_exact = method in ("exact", "auto")
    if keywords and is_exact:
        raise ModelError(f"the exact partition function takes no option `{min(keywords)}`", hint='pass method="bp"')

    options = EXACT if is_exact else as_options(method, 0, keywords)  # its one seed makes a bound repeatable
    result = planner.answer(problem, PartitionQuery(), options)
    warn(result.warnings)
    return result.value if np.ndim(result.value) else float(result.value)


# Joint values


@vouched
def mode(state: State, names: Sequence[Any], options: Options, order: Sequence[str], memory: Memory) -> Mode:
    problem, asked = problem_about(state, names, memory)
    if _would_draw(options):
        raise ModelError("`map` draws nothing", hint='its methods are "auto", "exact" and "bp"')
    query = ModeQuery(tuple(dict.fromkeys(asked.values())), as_order(problem, order))
    result = planner.answer(problem, query, _with_init_read(problem, options))
    report(result.warnings, options)

    asked = asked or {name: name for name in result.values}
    nodes = {written: problem.graph.nodes[name] for written, name in asked.items()}
    return Mode(result, nodes, problem.memory)


def _would_draw(options: Options) -> bool:
    """Whether some options name a sampler, or are ones that only samplers take."""
    if options.method in ("auto", "exact"):
        return options.is_auto and bool(options.values.keys() - {"time_limit"})
    from ppl.infer.estimates import Sampler  # a plain query starts without the samplers

    method = planner.named(options.method)
    return isinstance(method, Sampler) and not method.is_approximation


@vouched
def sample(state: State, names: Sequence[str], count: int, options: Options, memory: Memory) -> Values:
    from ppl.infer.questions import sampling  # a plain query starts without the samplers

    problem, asked = problem_about(state, names, memory)
    asked = asked or {name: name for name in problem.graph.visible}
    result = sampling.sample(problem, list(asked.values()), count, options)
    report(result.warnings, options)

    nodes = {written: problem.graph.nodes[name] for written, name in asked.items()}
    draws = {written: as_labels(node, result.draws[node.name]) for written, node in nodes.items()}
    return Values(draws, nodes, problem.memory)
