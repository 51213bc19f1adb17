"""Let hidden variables that are not normal join the block, such as gamma frailties or effects with heavy tails.

Each cell becomes a flat unknown z on the whole line, and whatever read the cell reads f(z), where f is the usual map
onto its support. Its own density, times the Jacobian of f, is then one more site. So `x[g] ~ Gamma(k, k)` is integrated
out in its logarithm, in which it is much nearer to normal.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ppl.distributions.bijectors import Change, Interval
from ppl.distributions.constraints import ANY
from ppl.distributions.densities import dist, log_density
from ppl.distributions.family import Parameter as Argument
from ppl.distributions.own import OwnFamily
from ppl.infer.gaussian.lowering.equations import is_gaussian
from ppl.infer.problem import Problem
from ppl.infer.rewriting.conditioning import as_observed
from ppl.ir import expr as ir
from ppl.ir.expr import Dist, Expr
from ppl.ir.graph import Evidence, Graph, Node, with_descendants
from ppl.ir.traversal import replace_reads
from ppl.learning.parameters.groups import Group

#: Gives a cell's value, and the log of the Jacobian, from its number on the whole line.
Map = Callable[[Expr], Change]


class Unbounded(NamedTuple):
    """A group's problem in which some hidden variables stand for their numbers on the whole line."""

    problem: Problem
    maps: dict[str, Map]


def unbounded(group: Group) -> Unbounded:
    """Rewrite each hidden variable that can be, and leave the others for the lowering to take or to refuse."""
    problem = group.problem
    graph = problem.graph
    evidence = problem.evidence
    unknown = with_descendants(graph, group.hidden, graph.nodes)
    maps = {}
    for name in group.hidden:
        has_evidence = name in evidence.values or name in evidence.bounds
        onto_support = _map_for(graph.nodes[name])
        if onto_support is not None and not has_evidence and graph.nodes[name].parents.isdisjoint(unknown):
            maps[name] = onto_support
    if not maps:
        return Unbounded(problem, maps)

    def mapped(expr: Expr) -> Expr:
        return replace_reads(expr, maps, lambda read: maps[read.name](read).value)

    nodes = {name: replace(node, body=node.body and mapped(node.body)) for name, node in graph.nodes.items()}
    densities = [_density_site(graph.nodes[name], maps[name]) for name in maps]
    nodes |= {name: replace(as_observed(graph.nodes[name]), defined=graph.nodes[name].defined) for name in maps}
    nodes |= {node.name: node for node in densities}
    values = {**evidence.values, **{node.name: np.zeros(node.shape) for node in densities}}
    events = tuple(event._replace(expr=mapped(event.expr), guard=mapped(event.guard)) for event in evidence.events)
    rewritten = Graph(nodes, graph.constants, (*graph.steps, *[node.name for node in densities]), graph.case)
    return Unbounded(problem._replace(graph=rewritten, evidence=Evidence(values, evidence.bounds, events)), maps)


def _map_for(node: Node) -> Map | None:
    """Give the map onto a variable's support, if it has one smooth distribution over a number, with fixed bounds."""
    prior = node.body
    if not isinstance(prior, Dist) or node.discrete or node.event_rank or node.ordered or node.field:
        return None
    if is_gaussian([node]) or isinstance(prior.family, OwnFamily) or prior.family.name in ("Laplace", "VonMises"):
        return None
    *args, low, high = prior.args
    least, greatest = prior.family.support(*args)
    low = ir.apply("max", low, least)
    high = ir.apply("min", high, greatest)
    if not (isinstance(low, ir.Const) and isinstance(high, ir.Const)):
        return None
    return lambda number: Interval.expression(number, low, high)


def _density_site(node: Node, onto_support: Map) -> Node:
    """Give a node whose likelihood, whatever it is observed to be, is the density of a variable's numbers."""
    prior = node.body
    assert isinstance(prior, Dist)
    *args, low, high = prior.args

    def log_likelihood(_: Expr, number: Expr, *arguments: Expr) -> Expr:
        value, log_jacobian = onto_support(number)
        return log_density(prior.with_args([*arguments, low, high]), value) + log_jacobian

    family = replace(
        prior.family,
        parameters=(Argument("argument", ANY),) * (1 + len(args)),
        log_density=log_likelihood,
        support=lambda *_: (ir.NEVER, ir.INF),
        observable=None,
        requires=None,
    )
    body = dist(family, [node.cell, *args], prior.span)
    return Node(f"{node.name}`density", "random", node.axes, node.span, body, node.defined)
