"""A network's marginals and evidence, as the planner takes them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ppl.infer.elimination.answers import known_marginal
from ppl.infer.elimination.description import describe_tree
from ppl.infer.elimination.kernels.steps import TINY
from ppl.infer.elimination.networks.plans import Columns, Search
from ppl.infer.elimination.networks.tables import Network, network_of
from ppl.infer.elimination.queries import JUNCTION_TREE
from ppl.infer.log_joint import relevant
from ppl.infer.marginals import Marginal
from ppl.infer.plan import Plan
from ppl.infer.problem import Problem
from ppl.infer.query import EvidenceQuery, MarginalsQuery
from ppl.infer.result import MarginalsResult, ValueResult


def plan_network(problem: Problem, query: MarginalsQuery | EvidenceQuery, in_general: Callable[[], Any]) -> Plan | None:
    """The plan, if the model is a network whose tree is within the budget, and the evidence is all values.

    `in_general` answers where the evidence turns out to be so unlikely that it takes logarithms, or is impossible.
    """
    graph = problem.graph
    evidence = problem.evidence
    network = network_of(graph)
    if network is None or evidence.bounds or evidence.events:
        return None
    search, columns = _question(problem, network, query.names if isinstance(query, MarginalsQuery) else ())
    plan = search.best()
    if plan is None or plan.bytes > problem.memory:
        return None

    def run() -> Any:
        search.runs += 1
        probability, marginals = plan.run(evidence.values, columns)
        if not probability > TINY:
            return in_general()
        if isinstance(query, EvidenceQuery):
            return ValueResult(JUNCTION_TREE, math.log(probability))
        return MarginalsResult(JUNCTION_TREE, _reader(problem, marginals, columns), math.log(probability))

    return Plan(JUNCTION_TREE, run, lambda: describe_tree(graph, plan.tree, network.names, plan.bytes))


def _question(problem: Problem, network: Network, names: tuple[str, ...]) -> tuple[Search, Columns]:
    """The search for a tree of the variables that matter, and the places of those that are asked about."""
    graph = problem.graph
    if names is graph.visible and len(names) == len(network.names):
        return graph.cached("all marginals", lambda: (Search(network, range(len(names))), Columns(network, names)))
    variables = sorted(network.numbers[name] for name in relevant(graph, problem.evidence, names))
    search = graph.cached(("network", *variables), lambda: Search(network, variables))
    return search, Columns(network, [name for name in names if name in network.numbers])


def _reader(problem: Problem, marginals: np.ndarray, columns: Columns) -> Callable[[str], Marginal]:
    nodes = problem.graph.nodes
    places = columns.of_name

    def marginal(name: str) -> Marginal:
        if name in places:
            return Marginal(nodes[name], marginals[places[name]])
        return known_marginal(problem, name)

    return marginal
