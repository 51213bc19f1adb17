"""Sum out each finite unknown that belongs to one observation, which leaves a likelihood that is a mixture.

    clutter[i] ~ Bernoulli(w)
    x[i] ~ if clutter[i] then Normal(0, 3) else Normal(theta, 1)

becomes the soft evidence log(w N(x[i]; 0, 3) + (1 - w) N(x[i]; theta, 1)) on `theta`.
"""

from __future__ import annotations

from ppl.infer.log_joint import LogJoint, Term, log_joint
from ppl.infer.problem import Problem
from ppl.ir import expr as ir
from ppl.ir.expr import Expr
from ppl.ir.graph import Event, Node
from ppl.ir.inlining import Inliner
from ppl.ir.traversal import replace_reads, walk

_MOST_LABELS = 16


def without_switches(problem: Problem) -> Problem:
    """Give a problem with the same posterior of the other unknowns, and the same evidence."""
    graph = problem.graph
    pruned = log_joint(graph, problem.evidence)
    finite = [node for node in pruned.nodes.values() if node.role == "random" and node.domain is not None]
    switches = [node for node in finite if not pruned.has_evidence(node.name)]
    if not switches:
        return problem

    joint = pruned.inlined(Inliner(graph, [name for name in pruned.nodes if not pruned.has_evidence(name)]))
    values = dict(problem.evidence.values)
    events = list(problem.evidence.events)
    for switch in switches:
        child = _only_child(problem, joint, joint.nodes[switch.name])
        if child is not None and child.name in values:
            likelihood = joint.likelihood(child.name, ir.lookup(values.pop(child.name), *child.axes))
            events.append(_summed(joint, switch, likelihood))
    return problem._replace(evidence=problem.evidence._replace(values=values, events=tuple(events)))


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


def _summed(joint: LogJoint, switch: Node, likelihood: Term) -> Event:
    assert switch.domain is not None and likelihood.span is not None
    in_child = dict(zip(switch.axes, likelihood.plates, strict=True))

    def log_joint_at(value: Expr) -> Expr:
        prior = ir.substitute(joint.density(switch.name, value).expr, in_child)
        return prior + replace_reads(likelihood.expr, [switch.name], lambda _: value)

    terms = [log_joint_at(ir.Const(value)) for value in switch.domain.values.tolist()]
    return Event(ir.apply("logaddexp", *terms), likelihood.plates, ir.TRUE, likelihood.span, soft=True)
