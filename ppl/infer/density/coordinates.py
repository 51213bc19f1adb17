"""The unconstrained numbers of some continuous unknowns, and the map from those to the unknowns' values."""

from __future__ import annotations

import math
from collections.abc import Collection
from functools import partial
from typing import NamedTuple

import numpy as np

from ppl.infer.density.transforms import RAW, Unknown, transformed
from ppl.infer.forward.ancestral import draw, in_draws
from ppl.infer.log_joint import LogJoint
from ppl.infer.problem import Problem
from ppl.infer.rewriting.conditioning import smooth_names, with_implied_bounds
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope
from ppl.ir.graph import Graph, Node, Step
from ppl.ir.order import components, order_cells


class Map(NamedTuple):
    """The map from the unconstrained numbers to all that they determine."""

    unknowns: list[Unknown]
    #: The arrays of numbers. An unknown with no free cell has none.
    inputs: dict[str, Node]
    #: The unknowns and the deterministic nodes that follow from them, with an order in which to compute those.
    computed: dict[str, Node]
    steps: list[Step]
    #: All of that as a model, which NumPy can evaluate.
    graph: Graph


class Coordinates:
    """It lays the numbers of all the unknowns end to end, as one position."""

    def __init__(self, problem: Problem, names: list[str], joint: LogJoint, sampling: bool) -> None:
        """With `sampling`, the map of an unknown may be chosen to suit its prior."""
        joint.require_densities()
        self.problem = problem
        self.names = names
        #: The names whose values follow from the data and the unknowns.
        self._smooth = smooth_names(problem, names, joint.nodes)
        self._bounded = with_implied_bounds(joint.graph, joint.evidence)
        is_smooth = partial(reads_only, self._smooth)
        nodes = [joint.graph.nodes[name] for name in names]
        self.unknowns = [transformed(joint.graph, self._bounded, node, is_smooth, sampling) for node in nodes]
        self._map = constraining_map(joint, self.unknowns, self._smooth)

        #: The length of a position, and where each array of numbers lies in it.
        self.size = 0
        self.parts: dict[str, slice] = {}
        for name, node in self._map.inputs.items():
            self.parts[name] = slice(self.size, self.size + math.prod(node.shape))
            self.size = self.parts[name].stop

    def values(self, positions: np.ndarray, names: Collection[str] = ()) -> dict[str, np.ndarray]:
        """Give the unknowns, or some `names` that follow from them, at each row of unconstrained numbers."""
        names = names or self.names
        count = len(positions)
        inputs = {}
        for name, part in self.parts.items():
            inputs[name] = positions[:, part].reshape(count, *self._map.inputs[name].shape)
        graph = self._map.graph
        # Every input is fixed, so this only computes.
        values = draw(graph, count, np.random.SeedSequence(0), graph.ancestors(names), inputs, {})
        return {name: np.asarray(values[name], dtype=float) for name in names}

    def log_jacobians(self, positions: np.ndarray, names: Collection[str]) -> np.ndarray:
        """Give log |det f'(u)| of the maps of some unknowns, at each row of unconstrained numbers."""
        unknowns = [unknown for unknown in self.unknowns if unknown.node.name in names]
        constants = self._map.graph.constants
        read = {name for unknown in unknowns for name in unknown.jacobian.names if name not in constants}
        values = self.values(positions, read) if read else {}
        row = ir.counter(len(positions))
        total = np.zeros(len(positions))
        for unknown in unknowns:
            scope = Scope({**constants, **values}).over([row, *unknown.node.axes])
            total += scope.full(in_draws(unknown.jacobian, values, row)).reshape(len(positions), -1).sum(axis=1)
        return total

    def owners(self, names: Collection[str] | None = None) -> list[Node]:
        """Give the unknown to which each coordinate belongs. With `names`, only the coordinates of those are listed."""
        nodes = self.problem.graph.nodes
        counts = {name.removesuffix(RAW): part.stop - part.start for name, part in self.parts.items()}
        return [nodes[name] for name, count in counts.items() if names is None or name in names for _ in range(count)]

    def mask(self, names: Collection[str]) -> np.ndarray:
        """Mark the coordinates that belong to some unknowns."""
        return np.array([owner.name in names for owner in self.owners()], bool)


def reads_only(names: set[str], expr: ir.Expr) -> bool:
    return expr.names <= names


def constraining_map(joint: LogJoint, unknowns: list[Unknown], smooth: set[str]) -> Map:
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
    return Map(unknowns, inputs, computed, steps, as_model)
