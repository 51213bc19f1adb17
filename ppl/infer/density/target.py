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
from ppl.infer.density.factors import FactoredObjective
from ppl.infer.density.summing import log_total
from ppl.infer.density.transforms import Unknown, transformed, tuned
from ppl.infer.elimination.lowering.factors import Goal
from ppl.infer.elimination.partition import symbolic_plan_with_fields
from ppl.infer.forward.ancestral import draw
from ppl.infer.links import through_links
from ppl.infer.log_joint import LogJoint, log_joint
from ppl.infer.problem import Problem
from ppl.infer.rewriting.conditioning import as_observed, smooth_names, with_implied_bounds
from ppl.ir import expr as ir
from ppl.ir.branching import branches
from ppl.ir.graph import Evidence, Graph, Loop, Node, Step, Waves, names_in
from ppl.ir.order import components, order_cells
from ppl.native.gradient import Objective

#: Each unknown whose coordinates can change needs a dozen arrays, so only so many have that, the largest first.
_MOST_TUNED = 40


class _Map(NamedTuple):
    """The map from the unconstrained numbers to all that they determine."""

    unknowns: list[Unknown]
    #: The arrays of numbers. An unknown with no free cell has none.
    inputs: dict[str, Node]
    #: The unknowns and the deterministic nodes that follow from them, with an order in which to compute those.
    computed: dict[str, Node]
    steps: list[Step]
    #: All of that as a model, which NumPy can evaluate.
    graph: Graph


class Target:
    """For sampling, the density of the unconstrained numbers. For a mode, that of the variables themselves."""

    def __init__(
        self,
        problem: Problem,
        names: list[str],
        maximise: tuple[str, ...] | None = None,
        block: Block | None = None,
        tuning: bool = False,
    ) -> None:
        """`maximise` lists the finite unknowns to maximise over, if a mode is wanted. `block` is integrated out.

        With `tuning`, each chain can choose how far to centre the unknowns. All here is in the shared coordinates.
        """
        self.problem = problem
        self.names = names
        self.block = block
        sampling = maximise is None
        self.is_for_sampling = sampling
        goal = Goal(maximise=maximise or ())
        integrated = block.hidden if block else []
        joint = log_joint(problem.graph, problem.evidence, [*names, *goal.maximise, *integrated])
        joint.require_densities()
        smooth = smooth_names(problem, names, joint.nodes)
        bounded = with_implied_bounds(joint.graph, joint.evidence)
        is_smooth = partial(_reads_only, smooth)
        nodes = [joint.graph.nodes[name] for name in names]
        self.unknowns = [transformed(joint.graph, bounded, node, is_smooth, sampling) for node in nodes]
        self._map = _constraining_map(joint, self.unknowns, smooth)
        mapped = _tuned_map(joint, bounded, self._map, smooth) if tuning else self._map
        self.tunables = [unknown.tunable for unknown in mapped.unknowns if unknown.tunable]

        graph, evidence, observed = _finite_rest(joint, mapped, smooth, block.nodes if block else ())
        self.plan = symbolic_plan_with_fields(graph, evidence, goal, problem.memory)
        if self.plan.model.steps:
            recurrence = problem.graph.nodes[names_in(self.plan.model.steps[0])[0]]
            raise Unsupported("a recurrence of whole numbers cannot be differentiated", recurrence.span)

        objective = _computing(mapped, self.plan.model.arrays(evidence))
        if sampling:
            for unknown in mapped.unknowns:
                objective.add(unknown.jacobian, unknown.node.axes)
        if block:
            block.add_to(objective)
        total = log_total(objective, self.plan.root, observed)
        objective.add(total({}))
        self.function = objective.compile()

    def values(self, positions: np.ndarray, names: Collection[str] = ()) -> dict[str, np.ndarray]:
        """Give the unknowns, or some `names` that follow from them, at each row of unconstrained numbers."""
        names = names or self.names
        count = len(positions)
        inputs = {}
        for name, part in self.function.parts.items():
            inputs[name] = positions[:, part].reshape(count, *self._map.inputs[name].shape)
        graph = self._map.graph
        # Every input is fixed, so this only computes.
        values = draw(graph, count, np.random.SeedSequence(0), graph.ancestors(names), inputs, {})
        return {name: np.asarray(values[name], dtype=float) for name in names}

    def all_values(self, positions: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Give the unknowns at each row, with a draw of the block given those."""
        values = self.values(positions)
        if self.block:
            values |= self.block.draw(self.function, positions, rng)
        return values


def _reads_only(names: set[str], expr: ir.Expr) -> bool:
    return expr.names <= names


def _constraining_map(joint: LogJoint, unknowns: list[Unknown], smooth: set[str]) -> _Map:
    """`smooth` has the names whose values follow from the data and the unknowns."""
    graph = joint.graph
    observed = joint.evidence.values
    inputs = {unknown.raw.name: unknown.raw for unknown in unknowns if 0 not in unknown.raw.shape}
    computed = {}
    for name, node in joint.nodes.items():
        if name in smooth and node.role == "deterministic" and name not in observed:
            computed[name] = node
    computed |= {node.name: node for unknown in unknowns for node in (*unknown.helpers, unknown.node)}

    constants = dict(graph.constants)
    for name, values in observed.items():
        if name in smooth and name not in computed:
            constants[name] = values
    steps = []
    for group in components({name: node.parents for name, node in computed.items()}):
        steps.append(order_cells([computed[name] for name in group], constants))
    as_model = Graph({**graph.nodes, **inputs, **computed}, constants, (*inputs, *steps))
    return _Map(unknowns, inputs, computed, steps, as_model)


def _tuned_map(joint: LogJoint, bounded: Evidence, shared: _Map, smooth: set[str]) -> _Map:
    """Give the map with coordinates that a chain can change, for each unknown that allows it."""
    graph = joint.graph
    unordered = _in_waves(graph.steps)
    changed: dict[str, Unknown] = {}
    for unknown in sorted(shared.unknowns, key=lambda unknown: -math.prod(unknown.raw.shape)):
        name = unknown.node.name
        if len(changed) < _MOST_TUNED and name not in unordered:
            candidate = tuned(graph, bounded, graph.nodes[name], partial(_reads_only, smooth))
            if candidate is not None and candidate.tunable is not None:
                changed[name] = candidate

    while changed:
        mapped = _constraining_map(joint, [changed.get(each.node.name, each) for each in shared.unknowns], smooth)
        unordered = _in_waves(mapped.steps) & changed.keys()
        if not unordered:
            return mapped
        changed = {name: unknown for name, unknown in changed.items() if name not in unordered}
    return shared


def _in_waves(steps: Iterable[Step]) -> set[str]:
    """Find the nodes that read their own cells in an order which no compiled loop can follow, as those of a tree do."""
    return {name for step in steps if isinstance(step, Waves) for name in names_in(step)}


def _computing(mapped: _Map, constants: Mapping[str, Any]) -> Objective:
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


def _finite_rest(joint: LogJoint, mapped: _Map, smooth: set[str], in_block: Collection[str]) -> _FiniteRest:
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
        has_funnel = any(_has_unknown_spread(problem.graph, name) for name in names)
        block = largest_block(problem, names) if has_funnel else None
        if block is None or not block.pays:
            return Target(problem, names, tuning=True)
        return Target(problem, [name for name in names if name not in block.hidden], block=block, tuning=True)

    return problem.graph.cached(("collapsed target", *names), make, problem.evidence)


def _has_unknown_spread(graph: Graph, name: str) -> bool:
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
