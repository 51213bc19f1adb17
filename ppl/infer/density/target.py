"""The log density of the continuous unknowns, over unconstrained numbers, with the finite unknowns summed out.

    log p(u, y) = log |det f'(u)| + log sum over z of p(x = f(u), z, y)

Whatever the numbers u determine is as good as observed. So the eliminator lowers the log joint as it would for exact
inference, and its plan is compiled, with the map f before it, into one function that also gives its gradient.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ppl.errors import Unsupported
from ppl.infer.continuous import integrated_names
from ppl.infer.density.block import Block, find_block, largest_block
from ppl.infer.density.coordinates import Coordinates, Map, constraining_map, reads_only
from ppl.infer.density.factors import FactoredObjective
from ppl.infer.density.summing import log_total
from ppl.infer.density.transforms import Unknown, tuned
from ppl.infer.elimination.lowering.factors import Goal
from ppl.infer.elimination.partition import symbolic_plan_with_fields
from ppl.infer.links import through_links
from ppl.infer.log_joint import LogJoint, log_joint
from ppl.infer.problem import Problem
from ppl.infer.rewriting.conditioning import as_observed
from ppl.ir import expr as ir
from ppl.ir.branching import branches
from ppl.ir.graph import Evidence, Graph, Loop, Node, Step, Waves, names_in
from ppl.native.gradient import Objective

#: Each unknown whose coordinates can change needs a dozen arrays, so only so many have that, the largest first.
_MOST_TUNED = 40


class Target(Coordinates):
    """For sampling, the density of the unconstrained numbers. For a mode, that of the variables themselves."""

    def __init__(
        self,
        problem: Problem,
        names: list[str],
        maximise: tuple[str, ...] | None = None,
        block: Block | None = None,
        tuning: bool = False,
        integrated: Collection[str] = (),
    ) -> None:
        """`maximise` lists the finite unknowns to maximise over, if a mode is wanted. `block` is integrated out.

        With `tuning`, each chain can choose how far to centre the unknowns. All here is in the shared coordinates.
        For a mode, the names that the caller means to have `integrated` out keep their Jacobians.
        """
        self.block = block
        sampling = maximise is None
        self.is_for_sampling = sampling
        goal = Goal(maximise=maximise or ())
        in_block = block.hidden if block else []
        joint = log_joint(problem.graph, problem.evidence, [*names, *goal.maximise, *in_block])
        super().__init__(problem, names, joint, sampling)
        smooth = self._smooth
        mapped = _tuned_map(joint, self._bounded, self._map, smooth) if tuning else self._map
        self.tunables = [unknown.tunable for unknown in mapped.unknowns if unknown.tunable]

        graph, evidence, observed = _finite_rest(joint, mapped, smooth, block.nodes if block else ())
        self.plan = symbolic_plan_with_fields(graph, evidence, goal, problem.memory)
        if self.plan.model.steps:
            recurrence = problem.graph.nodes[names_in(self.plan.model.steps[0])[0]]
            raise Unsupported("a recurrence of whole numbers cannot be differentiated", recurrence.span)

        objective = _computing(mapped, self.plan.model.arrays(evidence))
        for unknown in mapped.unknowns:
            if sampling or unknown.node.name in integrated:
                objective.add(unknown.jacobian, unknown.node.axes)
        if block:
            block.add_to(objective)
        total = log_total(objective, self.plan.root, observed)
        objective.add(total({}))
        self.function = objective.compile()

    def all_values(self, positions: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Give the unknowns at each row, with a draw of the block given those."""
        values = self.values(positions)
        if self.block:
            values |= self.block.draw(self.function, positions, rng)
        return values


def _tuned_map(joint: LogJoint, bounded: Evidence, shared: Map, smooth: set[str]) -> Map:
    """Give the map with coordinates that a chain can change, for each unknown that allows it."""
    graph = joint.graph
    unordered = _in_waves(graph.steps)
    changed: dict[str, Unknown] = {}
    for unknown in sorted(shared.unknowns, key=lambda unknown: -math.prod(unknown.raw.shape)):
        name = unknown.node.name
        if len(changed) < _MOST_TUNED and name not in unordered:
            candidate = tuned(graph, bounded, graph.nodes[name], partial(reads_only, smooth))
            if candidate is not None and candidate.tunable is not None:
                changed[name] = candidate

    while changed:
        mapped = constraining_map(joint, [changed.get(each.node.name, each) for each in shared.unknowns], smooth)
        unordered = _in_waves(mapped.steps) & changed.keys()
        if not unordered:
            return mapped
        changed = {name: unknown for name, unknown in changed.items() if name not in unordered}
    return shared


def _in_waves(steps: Iterable[Step]) -> set[str]:
    """Find the nodes that read their own cells in an order which no compiled loop can follow, as those of a tree do."""
    return {name for step in steps if isinstance(step, Waves) for name in names_in(step)}


def _computing(mapped: Map, constants: Mapping[str, Any]) -> Objective:
    """Begin a density with the stages that compute the map."""
    shapes = {name: node.shape for name, node in mapped.inputs.items()}
    factors = {unknown.node.name: unknown.factor for unknown in mapped.unknowns if unknown.factor}
    lines = {step: mapped.computed[step] for step in mapped.steps if isinstance(step, str)}
    objective = FactoredObjective(constants, shapes, factors, lines)
    for unknown in mapped.unknowns:
        if unknown.tunable:
            for name, shape in unknown.tunable.sites.items():
                objective.declare(shape, name)
    for step in mapped.steps:
        for name in names_in(step):
            objective.declare(mapped.computed[name].shape, name)
        define_step(objective, step, mapped.computed)
    return objective


class _FiniteRest(NamedTuple):
    """The eliminator's problem, in which all that the map computes is observed."""

    graph: Graph
    #: Its values for the computed nodes only hold their places.
    evidence: Evidence
    #: The true observations among those.
    observed: dict[str, np.ndarray]


def _finite_rest(joint: LogJoint, mapped: Map, smooth: set[str], in_block: Collection[str]) -> _FiniteRest:
    """The unknowns' own densities become soft factors. The block counts those of the nodes `in_block`."""
    graph = joint.graph
    evidence = joint.evidence
    observed = {}
    for name, values in evidence.values.items():
        if name not in mapped.computed and (name in smooth or name not in in_block):
            observed[name] = values
    given = mapped.inputs | mapped.computed
    placeholders = {name: np.broadcast_to(0.0, node.shape) for name, node in given.items()}
    bounds = {name: pair for name, pair in evidence.bounds.items() if name not in mapped.computed}
    priors = [unknown.density for unknown in mapped.unknowns if unknown.node.name not in in_block]

    links = mapped.computed.keys() - {unknown.node.name for unknown in mapped.unknowns}
    nodes = {**graph.nodes, **_reading_links(graph, joint.nodes.values(), links)}
    nodes |= {name: as_observed(graph.nodes[name]) for name in in_block if name in observed}
    nodes |= {name: as_observed(node) for name, node in given.items()}
    rest = Evidence(observed | placeholders, bounds, (*evidence.events, *priors))
    return _FiniteRest(Graph(nodes, graph.constants), rest, observed)


def _reading_links(graph: Graph, nodes: Iterable[Node], links: Collection[str]) -> dict[str, Node]:
    """Give those of some nodes whose distribution reads one of the `links`, with its definition written out."""
    changed = {}
    for node in nodes:
        if node.role == "random" and node.body is not None:
            body = through_links(node.body, graph, lambda link: link.name in links)
            if body is not node.body:
                changed[node.name] = replace(node, body=body)
    return changed


def define_step(objective: Objective, step: Step, nodes: Mapping[str, Node]) -> None:
    """Have a compiled density compute the deterministic nodes of one step."""
    if isinstance(step, Waves):
        node = nodes[names_in(step)[0]]
        hint = "order the plate so that each cell reads earlier ones, by a fixed offset or `where k < j`"
        raise Unsupported(f"`{node.name}` reads its own cells in an order that has no native gradient", node.span, hint)
    if isinstance(step, Loop):
        with objective.scan(step.index, step.backwards, names_in(step)):
            for inner in step.steps:
                define_step(objective, inner, nodes)
    else:
        node = nodes[step]
        objective.assign(node.cell, node.expr, node.axes)


def target_for(problem: Problem, names: list[str]) -> Target:
    """Give the density from which to sample `names`."""
    return problem.graph.cached(("target", *names), lambda: Target(problem, names), problem.evidence)


def collapsed_target(problem: Problem, names: list[str]) -> Target:
    """Give the density for NUTS, whose coordinates it can tune. A block of normals is integrated out if that pays."""

    def make() -> Target:
        has_funnel = any(has_unknown_spread(problem.graph, name) for name in names)
        block = largest_block(problem, names) if has_funnel else None
        if block is None or not block.pays:
            return Target(problem, names, tuning=True)
        return Target(problem, [name for name in names if name not in block.hidden], block=block, tuning=True)

    return problem.graph.cached(("collapsed target", *names), make, problem.evidence)


def has_unknown_spread(graph: Graph, name: str) -> bool:
    """Tell whether a node is normal with an unknown scale, which is what makes a funnel."""
    for branch in branches(graph.nodes[name].expr):
        is_normal = isinstance(branch, ir.Dist) and branch.family.name in ("Normal", "MvNormal")
        if is_normal and not graph.is_constant(branch.args[1]):
            return True
    return False


def marginal_target(problem: Problem, names: list[str], maximise: tuple[str, ...] = ()) -> Target:
    """Give the density of `names` themselves, with every other unknown summed or integrated out."""
    hidden = [name for name in integrated_names(problem, names) if name not in names]
    if not hidden:
        return Target(problem, names, maximise)
    block = find_block(problem, hidden, names)
    if isinstance(block, Block):
        return Target(problem, names, maximise, block)
    try:
        return Target(problem, names, maximise)  # their missing cells may be ones that nothing reads
    except Unsupported:
        raise Unsupported(block.message, block.span) from None
