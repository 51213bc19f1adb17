"""Sum out each finite unknown that belongs to one observation, which leaves a likelihood that is a mixture.

    clutter[i] ~ Bernoulli(w)
    x[i] ~ if clutter[i] then Normal(0, 3) else Normal(theta, 1)

becomes the soft evidence log(w N(x[i]; 0, 3) + (1 - w) N(x[i]; theta, 1)) on `theta`.

Each label's term also adds a constant of its own, which is 0. With all but one of those set to -inf, the same site
gives that label's share of its tilted distribution.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ppl.infer.log_joint import LogJoint, Term, log_joint
from ppl.infer.problem import Problem
from ppl.ir import expr as ir
from ppl.ir.expr import Expr, Index
from ppl.ir.graph import Event, Graph, Node
from ppl.ir.inlining import Inliner
from ppl.ir.traversal import replace_reads, walk

_MOST_LABELS = 16


class Switch(NamedTuple):
    """A finite unknown that has been summed out."""

    node: Node
    #: Those of its child, which match its own axes one for one.
    plates: tuple[Index, ...]
    #: For each label, the log of its joint density with the child.
    terms: list[Expr]
    #: The number of the event that has taken their place.
    event: int


def only_label(chosen: int) -> dict[str, np.ndarray]:
    """Give the constants that leave out the terms of all the other labels."""
    return {_constant_of(label): np.where(label == chosen, 0.0, -np.inf) for label in range(_MOST_LABELS)}


def _constant_of(label: int) -> str:
    return f"`label {label}"


def without_switches(problem: Problem) -> tuple[Problem, dict[str, Switch]]:
    """Give a problem with the same posterior of the other unknowns and the same evidence, and what it sums out."""
    graph = problem.graph
    pruned = log_joint(graph, problem.evidence)
    finite = [node for node in pruned.nodes.values() if node.role == "random" and node.domain is not None]
    switches = [node for node in finite if not pruned.has_evidence(node.name)]
    if not switches:
        return problem, {}

    joint = pruned.inlined(Inliner(graph, [name for name in pruned.nodes if not pruned.has_evidence(name)]))
    values = dict(problem.evidence.values)
    events = list(problem.evidence.events)
    summed = {}
    for switch in switches:
        child = _only_child(problem, joint, joint.nodes[switch.name])
        if child is not None and child.name in values:
            likelihood = joint.likelihood(child.name, ir.lookup(values.pop(child.name), *child.axes))
            terms = _terms(joint, switch, likelihood)
            summed[switch.name] = Switch(switch, likelihood.plates, terms, len(events))
            events.append(_sum_of(terms, likelihood))
    evidence = problem.evidence._replace(values=values, events=tuple(events))
    return problem._replace(graph=_with_constants(graph), evidence=evidence), summed


def _with_constants(graph: Graph) -> Graph:
    zeros = dict.fromkeys(only_label(0), np.zeros(()))
    inputs = {name: Node(name, "input", (), None) for name in zeros}
    return replace(graph, nodes={**graph.nodes, **inputs}, constants={**graph.constants, **zeros})


def _only_child(problem: Problem, joint: LogJoint, switch: Node) -> Node | None:
    """Give the observed leaf of which each cell reads its own cell of a switch, if nothing else reads that."""
    assert switch.domain is not None
    readers = [node for node in joint.nodes.values() if switch.name in node.parents]
    readers = [node for node in readers if node.name not in joint.inliner.nodes]
    is_in_event = any(switch.name in term.expr.names for term in joint.event_terms())
    if len(readers) != 1 or is_in_event or switch.domain.size > _MOST_LABELS or switch.defined is not ir.TRUE:
        return None
    (child,) = readers
    if child.name in joint.read or child.name in problem.evidence.bounds or child.event_rank:
        return None
    reads = [read for read in walk(child.expr) if isinstance(read, ir.Read) and read.name == switch.name]
    return child if all(read.args == child.axes for read in reads) else None


def _terms(joint: LogJoint, switch: Node, likelihood: Term) -> list[Expr]:
    assert switch.domain is not None
    in_child = dict(zip(switch.axes, likelihood.plates, strict=True))

    def log_joint_at(value: Expr) -> Expr:
        prior = ir.substitute(joint.density(switch.name, value).expr, in_child)
        return prior + replace_reads(likelihood.expr, [switch.name], lambda _: value)

    return [log_joint_at(ir.Const(value)) for value in switch.domain.values.tolist()]


def _sum_of(terms: list[Expr], likelihood: Term) -> Event:
    assert likelihood.span is not None
    terms = [term + ir.Read(_constant_of(label), ()) for label, term in enumerate(terms)]
    return Event(ir.apply("logaddexp", *terms), likelihood.plates, ir.TRUE, likelihood.span, soft=True)
