"""Marginals from the eliminator.

A finite variable's marginal comes straight from it. Any other quantity that depends on finite unknowns alone is a
finite mixture, whose weights a probe supplies.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ppl.distributions.continuous import UNIFORM
from ppl.distributions.discrete import CATEGORICAL
from ppl.distributions.family import Family
from ppl.errors import Unsupported
from ppl.infer.elimination.lowering.factors import Goal
from ppl.infer.elimination.queries import JUNCTION_TREE, blank_rows, impossible_rows
from ppl.infer.marginals import Marginal, one_hot
from ppl.infer.mixtures import Component, Mixture, element_of
from ppl.infer.problem import Problem, defined_cells, is_unknown, known_values
from ppl.infer.query import CovarianceQuery, Probe, Query
from ppl.infer.result import MarginalsResult
from ppl.ir import branching
from ppl.ir import expr as ir
from ppl.ir.branching import map_branches
from ppl.ir.domain import BOOL
from ppl.ir.graph import Evidence, Graph, Node
from ppl.ir.templates import kept

if TYPE_CHECKING:
    from ppl.infer.elimination.exact import Solution

#: Puts a question to the planner, and returns its exact result.
Exactly = Callable[[Problem, Query], Any]


def goal_for(problem: Problem, names: tuple[str, ...], time: ir.Index | None, order: tuple[str, ...]) -> Goal:
    """The eliminator's goal for the marginals of some names."""
    graph = problem.graph
    if names is graph.visible and len(graph.finite_scalars) == len(names):  # a plain network, which is asked everything
        return Goal(names, filter=time, order=order)
    wanted = [name for name in names if name in graph.finite_scalars or is_unknown(problem, name)]
    finite = tuple(name for name in wanted if graph.nodes[name].domain is not None)
    probes = tuple(_branches(problem, name).probe for name in wanted if graph.nodes[name].domain is None)
    return Goal(finite, probes, filter=time, order=order)


def marginals_from(problem: Problem, solution: Solution, exactly: Exactly) -> MarginalsResult:
    """Read the marginals off a solution. `exactly` is asked for the covariances of a mixture, if they are wanted."""
    graph = problem.graph
    columns, singles = solution.singles()

    # These are made now, since one may turn out to read a continuous unknown, and so not to be exact.
    mixtures = {}
    if solution.plan.goal.probes:
        mixtures = {name: _mixture(problem, solution, name, exactly) for name in probed(problem, solution.plan.goal)}

    def marginal(name: str) -> Marginal:
        node = graph.nodes[name]
        if name in singles:
            return Marginal(node, columns[singles[name]])
        if node.domain is None:
            return mixtures.get(name) or _mixture(problem, solution, name, exactly)
        return Marginal(node, _probabilities(problem, solution, node))

    return MarginalsResult(JUNCTION_TREE, marginal, solution.log_total, impossible_rows(solution))


def _probabilities(problem: Problem, solution: Solution, node: Node) -> np.ndarray:
    """Of a finite node, over its axes and then its labels. An observed cell is sure, and one with no line is NaN."""
    assert node.domain is not None
    probs = np.broadcast_to(np.nan, (*node.shape, node.domain.size))
    if node.name in solution.plan.model.variables and node.name in solution.plan.goal.marginals:
        probs = solution.marginal(node.name)
        if node.defined is not ir.TRUE:
            probs = np.where(defined_cells(problem.graph, node)[..., None], probs, np.nan)
    known = known_values(problem, node.name)
    if known is not None:
        probs = np.where(np.isnan(known)[..., None], probs, one_hot(known, node.domain))
    return blank_rows(probs, node, solution)


def known_marginal(problem: Problem, name: str) -> Marginal:
    """The marginal of a name with no unknown cell."""
    node = problem.graph.nodes[name]
    known = known_values(problem, name)
    if node.domain:
        return Marginal(node, one_hot(known, node.domain))
    return Mixture(node, [_point_mass(known)], lambda cells: np.zeros((len(cells), len(cells))))


def _point_mass(known: Any) -> Component:
    """The component that has all the weight in each cell with a value, and none in the others."""
    values = np.asarray(known, dtype=float)[..., None]
    return Component(1.0 - np.isnan(values), None, [values])


class _Branches(NamedTuple):
    """How to ask the eliminator about a node that is not finite."""

    #: Its values are the branch that each missing cell takes, and then the arguments of every branch.
    probe: Probe
    #: Each branch's family, or None for one that is a plain value.
    families: list[Family | None]


def _probe_key(problem: Problem, name: str) -> tuple[str, bool]:
    return name, name in problem.evidence.values


def probed(problem: Problem, goal: Goal) -> list[str]:
    """The names that a goal has probes for."""
    kept = {name: problem.graph.probes.get(_probe_key(problem, name)) for name in problem.graph.variables}
    return [name for name, branches in kept.items() if branches and branches.probe in goal.probes]


def _branches(problem: Problem, name: str) -> _Branches:
    """The probe is kept with the graph, and with its template, since plans are kept by their goals."""
    graph = problem.graph
    node = graph.nodes[name]
    is_censored = name in problem.evidence.bounds
    if node.ordered or not all(_has_closed_form(leaf, is_censored) for leaf in _leaves(node)):
        message = f"the distribution of `{name}` has no closed form that ppl knows"
        raise Unsupported(message, node.span, "draw from it with `sample`")

    key = _probe_key(problem, name)
    if key not in graph.probes:
        graph.probes[key] = kept(graph, problem.evidence, key, partial(_new_branches, name))
    return graph.probes[key]


def _leaves(node: Node) -> Sequence[ir.Expr]:
    return branching.branches(node.body or ir.FAULT) if node.role == "random" else [node.cell]


def _new_branches(name: str, graph: Graph, evidence: Evidence) -> _Branches:
    node = graph.nodes[name]
    leaves = _leaves(node)
    choice = _branch_taken(node, len(leaves), is_observed=name in evidence.values)
    values = [choice]
    families = []
    for number, leaf in enumerate(leaves):
        family, arguments = element_of(leaf, node)
        values += [ir.select(ir.equal(choice, number), argument, 0) for argument in arguments]
        families.append(family)
    return _Branches(Probe(tuple(values), node.axes, node.span), families)


def _branch_taken(node: Node, count: int, is_observed: bool) -> ir.Expr:
    """The number of the branch that a cell takes, or -1 where the cell is observed or has no line."""
    choice: ir.Expr = ir.ZERO
    if count > 1:
        numbers = itertools.count()
        choice = map_branches(node.body or ir.FAULT, lambda _: ir.Const(next(numbers)))
    is_open = node.defined
    if is_observed and node.role == "random":
        is_open = is_open & ir.apply("missing", node.cell)
    return ir.select(is_open, choice, -1)


def _has_closed_form(leaf: ir.Expr, is_censored: bool) -> bool:
    """Within bounds, a sure value stays one and a uniform stays uniform. Other families do not keep their form."""
    if not isinstance(leaf, ir.Dist):
        return True
    if is_censored and leaf.family is not UNIFORM:
        return False
    if leaf.truncated or leaf.outcomes not in (None, BOOL) or leaf.family is CATEGORICAL:
        return False
    return bool(leaf.family.moments or leaf.family.element or leaf.family.entry_moments)


def _mixture(problem: Problem, solution: Solution, name: str, exactly: Exactly) -> Mixture:
    node = problem.graph.nodes[name]
    known = known_values(problem, name)
    components = [] if known is None else [_point_mass(known)]
    if is_unknown(problem, name):
        probe, families = _branches(problem, name)
        weights, (choice, *arguments) = solution.probe(solution.plan.goal.probes.index(probe))
        if known is not None:
            weights = weights * np.isnan(np.asarray(known, dtype=float))[..., None]
        for number, family in enumerate(families):
            count = len(family.parameters) if family else 1
            if family is UNIFORM and name in problem.evidence.bounds:
                low, high = problem.evidence.bounds[name]
                arguments[0] = np.maximum(arguments[0], low[..., None])
                arguments[1] = np.minimum(arguments[1], high[..., None])
            components.append(Component(weights * (choice == number), family, arguments[:count]))
            del arguments[:count]

    components = [part._replace(weights=blank_rows(part.weights, node, solution)) for part in components]
    return Mixture(node, components, partial(_covariance, exactly, problem, name, solution.plan.goal.filter))


def _covariance(exactly: Exactly, problem: Problem, name: str, time: ir.Index | None, cells: np.ndarray) -> np.ndarray:
    """No estimate could stand in for a covariance that is read later, so its work is not limited."""
    return exactly(problem._replace(limits_work=False), CovarianceQuery(name, cells, time))
