"""A network's marginals and evidence, as the planner takes them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.infer.elimination.answers import known_marginal
from ppl.infer.elimination.description import describe_tree
from ppl.infer.elimination.kernels.steps import TINY
from ppl.infer.elimination.networks.tables import network_of
from ppl.infer.elimination.queries import JUNCTION_TREE
from ppl.infer.log_joint import relevant
from ppl.infer.marginals import Marginal
from ppl.infer.plan import Plan
from ppl.infer.problem import Problem
from ppl.infer.query import ModeQuery, Query
from ppl.infer.result import MarginalsResult, ValueResult
from ppl.ir.graph import Graph

if TYPE_CHECKING:
    from ppl.infer.elimination.networks.plans import Columns, Search

_FEWEST_IF_WIDE = 100  # variables: the search for an order of fewer is short


class _Question:
    """Some variables of a network that are asked about, and the search for a tree of all that matter to those."""

    def __init__(self, graph: Graph, names: Sequence[str], columns: Columns, search: Search) -> None:
        #: Each one's name, its node, and where its marginal lies in a run's result.
        self.asked = [(name, graph.nodes[name], place) for name, place in zip(names, columns.slices, strict=True)]
        self.columns = columns
        self.search = search


class _Marginals(dict[str, Marginal]):
    """Those that were asked for. Any other name that is read is observed, or is a constant."""

    __slots__ = ("_problem",)

    def __init__(self, problem: Problem, question: _Question, probabilities: np.ndarray) -> None:
        for name, node, columns in question.asked:
            self[name] = Marginal(node, probabilities[columns])
        self._problem = problem

    def __missing__(self, name: str) -> Marginal:
        return known_marginal(self._problem, name)


def plan_network(problem: Problem, names: tuple[str, ...] | None, in_general: Callable[[], Any]) -> Plan | None:
    """The plan for the marginals of some names or, with None, for the evidence alone.

    There is one if the model is a network whose tree is within the budget, and the evidence is all values.
    `in_general` answers where the evidence turns out to be so unlikely that it takes logarithms, or is impossible.
    """
    graph = problem.graph
    evidence = problem.evidence
    if len(graph.finite_scalars) < len(graph.variables) or evidence.bounds or evidence.events:
        return None
    if names is graph.visible and len(names) == len(graph.variables):  # then the evidence prunes nothing
        question = graph.cached("all marginals", lambda: _question(problem, graph.visible))
    else:
        question = _question(problem, names or ())
    if question is None:
        return None
    plan = question.search.best()
    if plan is None or plan.bytes > problem.memory:
        return None

    def run() -> Any:
        question.search.runs += 1
        likelihood, probabilities = plan.run(evidence.values, question.columns)
        if not likelihood > TINY:
            return in_general()
        if names is None:
            return ValueResult(JUNCTION_TREE, math.log(likelihood))
        marginals = _Marginals(problem, question, probabilities)
        return MarginalsResult(JUNCTION_TREE, marginals.__getitem__, math.log(likelihood))

    return Plan(JUNCTION_TREE, run, lambda: describe_tree(graph, plan.tree, plan.network.names, plan.bytes))


def is_wide_and_deterministic(problem: Problem, query: Query) -> bool:
    """Whether a query is about a network that has no cheap tree, and whose tables mostly have a single outcome.

    Propagating its zeros takes less time than a long search for an order, and is likely to leave little to eliminate.
    """
    graph = problem.graph
    is_large_network = len(graph.finite_scalars) == len(graph.variables) >= _FEWEST_IF_WIDE
    if not is_large_network or graph.fields or getattr(query, "order", ()):
        return False
    network = graph.cached("network", lambda: network_of(graph))
    if network is None or not network.is_mostly_deterministic:
        return False
    question = _question(problem, query.names or (graph.visible if isinstance(query, ModeQuery) else ()))
    return question is not None and question.search.is_too_wide


def _question(problem: Problem, names: Sequence[str]) -> _Question | None:
    graph = problem.graph
    network = graph.cached("network", lambda: network_of(graph))
    if network is None:
        return None
    from ppl.infer.elimination.networks.plans import Columns, Search  # whose kernel only a network needs

    asked = [name for name in names if name in network.numbers]
    variables: Sequence[int] = range(len(network.names))
    if len(asked) < len(variables):
        variables = sorted([network.numbers[name] for name in relevant(graph, problem.evidence, asked)])
    search = graph.cached(("network", *variables), lambda: Search(network, variables))
    return _Question(graph, asked, Columns(network, asked), search)
