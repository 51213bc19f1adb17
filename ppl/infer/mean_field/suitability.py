"""What can be told at a glance: the family of an unknown's factor, and whether a model might suit mean field."""

from __future__ import annotations

from collections.abc import Mapping

from ppl.distributions.continuous import BETA, EXPONENTIAL, FLAT, GAMMA, INVERSE_GAMMA, LOG_NORMAL, NORMAL, UNIFORM
from ppl.distributions.densities import dist
from ppl.distributions.family import Family
from ppl.distributions.multivariate import DIRICHLET, INVERSE_WISHART, MV_NORMAL, WISHART
from ppl.infer.log_joint import relevant
from ppl.infer.problem import Problem, unknowns_read
from ppl.ir import expr as ir
from ppl.ir.branching import branches, guarded_branches
from ppl.ir.degree import degree
from ppl.ir.expr import Dist, Expr
from ppl.ir.graph import Node

#: The families whose log density is a quadratic in their mean.
NORMAL_LINES = (NORMAL, MV_NORMAL, LOG_NORMAL)
#: The family of a factor, by that of its unknown's prior.
_FACTORS = {NORMAL: NORMAL, MV_NORMAL: NORMAL, FLAT: NORMAL} | {
    family: family for family in (BETA, DIRICHLET, GAMMA, INVERSE_GAMMA, WISHART, INVERSE_WISHART)
}


def is_whole(distribution: Dist) -> bool:
    """Tell whether a distribution's bounds surely cut nothing off, as `positive` cuts nothing off a gamma."""
    if not distribution.truncated:
        return True
    *arguments, low, high = distribution.args
    least, greatest = distribution.family.support(*arguments)
    return ir.is_const(low <= least, True) and ir.is_const(high >= greatest, True)


def as_prior(distribution: Dist) -> Dist:
    """Write an exponential as the gamma that it is, and Uniform(0, 1) as a beta."""
    first, *others = distribution.args
    if distribution.family is EXPONENTIAL:
        return dist(GAMMA, [ir.ONE, first], distribution.span)
    if distribution.family is UNIFORM and ir.is_const(first, 0) and ir.is_const(others[0], 1):
        return dist(BETA, [ir.ONE, ir.ONE], distribution.span)
    return distribution


def is_sure(branch: Expr) -> bool:
    """Tell whether a branch gives its cells a value, as `x[0] = 0` and `do` do, and not a distribution."""
    return not isinstance(branch, Dist) and branch is not ir.FAULT


def factor_family(problem: Problem, node: Node) -> Family | None:
    """Give the family of the factor for an unknown that is not finite, if all its lines agree on one.

    Cells that are sure of known values need no factor.
    """
    families = set()
    for guard, branch in guarded_branches(node.body or ir.FAULT):
        if isinstance(branch, Dist) and is_whole(branch):
            families.add(_FACTORS.get(as_prior(branch).family))
        elif isinstance(branch, Dist) or (is_sure(branch) and unknowns_read(problem, guard.names | branch.names)):
            return None
    return families.pop() if len(families) == 1 else None


def might_suit(problem: Problem) -> bool:
    """Tell whether nothing in a model plainly rules mean field out."""
    graph = problem.graph
    if graph.case is not None or problem.evidence.bounds:
        return False
    for event in problem.evidence.events:
        if any(graph.nodes[name].domain is None for name in unknowns_read(problem, event.expr.names)):
            return False
    for name in relevant(graph, problem.evidence):
        node = graph.nodes[name]
        if node.role != "random":
            continue
        parents = [graph.nodes[parent] for parent in unknowns_read(problem, node.parents)]
        families = {parent.name: factor_family(problem, parent) for parent in parents if parent.domain is None}
        if families and not _might_be_conjugate(node, families):
            return False
    return True


def _might_be_conjugate(node: Node, families: Mapping[str, Family | None]) -> bool:
    """Only a normal line can read a normal unknown, and that linearly. No family is conjugate to its sd."""
    normal = {name for name, family in families.items() if family is NORMAL}
    lines = [line for line in branches(node.expr) if isinstance(line, Dist) and line.family in NORMAL_LINES]
    for line in lines:
        mean, spread = line.args[:2]
        is_unknown_sd = isinstance(spread, ir.Read) and spread.name in families
        if is_unknown_sd or degree(mean.args[0] if isinstance(mean, ir.Array) else mean, normal) > 1:
            return False
    return None not in families.values() and (bool(lines) or not normal)
