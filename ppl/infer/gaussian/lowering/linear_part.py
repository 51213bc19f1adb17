"""Lower a linear-Gaussian part of a model whose numbers the data fixes, and say when each of its cells happens."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Collection, Mapping, Sequence, Set
from functools import cached_property
from typing import Any

import numpy as np

from ppl.distributions.densities import log_density
from ppl.errors import Error, ModelError, Unsupported
from ppl.infer.continuous_parts import Part, is_blank, observations, time_of
from ppl.infer.gaussian.kernels.steady import Chain
from ppl.infer.gaussian.kernels.system import System
from ppl.infer.gaussian.lowering.equations import Equations, equations, fixed_cells
from ppl.infer.gaussian.lowering.layout import Layout
from ppl.infer.gaussian.lowering.steady import chain, repeating_rows
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope
from ppl.ir.faults import blame
from ppl.ir.graph import Node, names_in
from ppl.ir.ops import faults
from ppl.ir.placeholders import decide, derive


class LinearLines:
    """A part's lines as equations, for any data. Its soft evidence is not among them: that is for `quadratic.py`.

    Making one raises `Unsupported` unless the part is linear-Gaussian.
    """

    def __init__(
        self,
        part: Part,
        wanted: Collection[str],
        memory: float,
        time: ir.Index | None,
        changing: Set[str] = frozenset(),
    ) -> None:
        """The missing cells of a child count only if it is `wanted`. With `time`, each step is given its past.

        The numbers that read the `changing` arrays are left for the caller to write.
        """
        self.part = part
        self.memory = memory
        self.is_filtered = time is not None
        self._changing = changing
        hidden = part.hidden | _wanted_children(part, wanted)
        self._seen = {name: part.arrays[observations(name)] for name in hidden}
        self.timeline = Timeline(part, hidden, time or time_of(part.graph, part.hidden))
        nodes = sorted(part.nodes.values(), key=lambda node: math.prod(node.shape))
        self.hidden = {node.name: node for node in nodes if node.name in hidden}
        self.blocks: list[Equations] = []
        for node in nodes:
            self.blocks += equations(node, hidden, ir.Read(observations(node.name), node.axes), self._tabulated)
        if part.events and any(map(self.is_constraint, self.blocks)):
            raise Unsupported("these factors have no closed form beside an equality", part.events[0].span)
        #: If it may be one long chain: the rows that each block has at every step, where those are alike.
        self.repeating = None
        if self._is_one_hidden_sequence():
            self.repeating = repeating_rows(self.blocks, self.hidden, self.arrays, self.timeline.time, memory)

    @property
    def arrays(self) -> Mapping[str, Any]:
        """What the equations read. A hidden node has its observations, and NaN elsewhere."""
        return ChainMap(self._seen, *self.part.sources)  # type: ignore[arg-type]

    def is_known(self, expr: ir.Expr) -> bool:
        return expr.names.isdisjoint(self._changing)

    def is_constraint(self, block: Equations) -> bool:
        return not isinstance(block.leaf, ir.Dist) and block.node.name not in self.hidden

    def _tabulated(self, expr: ir.Expr) -> ir.Expr:
        if not self.is_known(expr):
            return expr
        axes = sorted(expr.free, key=lambda index: index.size)
        read = {name: self.arrays[name] for name in expr.names}
        return ir.Lookup(derive(_table, expr, axes, read, shape=[index.size for index in axes]), axes)

    def _is_one_hidden_sequence(self) -> bool:
        """Tell whether it is to be smoothed, has no switches or factors, and has no hidden cell that is observed."""
        if self.is_filtered or self.part.events or math.prod(self.part.shape) > 1:
            return False
        if any(map(self.is_constraint, self.blocks)):
            return False
        return self.timeline.time is not None and all(decide(is_blank, seen) for seen in self._seen.values())


def _table(expr: ir.Expr, axes: Sequence[ir.Index], arrays: Mapping[str, Any]) -> np.ndarray:
    return Scope(arrays).over(axes).full(expr)


class LinearPart:
    """A part's equations, laid out for its data."""

    def __init__(self, lines: LinearLines) -> None:
        self.lines = lines
        self.part = lines.part
        self.memory = lines.memory
        self.hidden = lines.hidden.keys()
        self.arrays = lines.arrays
        self.timeline = lines.timeline
        self.layout = Layout(lines.hidden.values(), self.arrays, lines.is_known, lines.memory)
        self._blocks = [(block, self._taken(block)) for block in lines.blocks]
        #: The nodes that are observed with no noise.
        self.constraints = [block.node for block in lines.blocks if lines.is_constraint(block)]

    def _taken(self, block: Equations) -> np.ndarray:
        """Mark the cells of a block's plates that get a factor. A child's missing cell sums to 1, and gets none."""
        node = block.node
        graph = self.part.graph
        seen = self.part.arrays[observations(node.name)]
        scope = Scope(self.arrays).over(node.plates)
        holds = scope.evaluate(block.taken)
        if node.name not in self.hidden:
            first_elements = seen[..., 0] if node.event_rank else seen
            holds = np.where(np.isnan(first_elements), False, holds)
        faulty = faults(holds)
        if faulty is not None:
            raise blame(block.taken, scope, faulty, graph.nodes, node.span)
        taken = np.equal(holds, 1, out=np.empty(scope.shape, bool))
        if isinstance(block.leaf, ir.Dist) or self.lines.is_constraint(block):
            return taken
        taken = taken & ~fixed_cells(graph, node.name, seen)
        if not np.isnan(seen[taken]).all():
            raise Unsupported(f"`{node.name}` is observed in a cell that has no noise", node.span)
        return taken

    def chain(self) -> Chain | None:
        """Write the part as one step that repeats, if it is a single long chain with no hidden cell observed."""
        repeating = self.lines.repeating
        if repeating is None or not self.layout.unknown[:-1].all():
            return None
        return chain(self._blocks, repeating, self.layout.hidden, self.arrays)

    @cached_property
    def system(self) -> System:
        """The equations, with a group for each assignment of the finite unknowns in each cell of the batch."""
        layout = self.layout
        layout.clear()
        for block, taken in self._blocks:
            layout.add(block, taken, self.part.group())
        groups = math.prod(self.part.shape)
        if self.timeline.time is None and groups == 1:
            return layout.system(layout.numbers(), groups)
        return layout.system(layout.numbers(), groups, self.block_keys)

    @cached_property
    def block_keys(self) -> list[np.ndarray]:
        """For each block that is taken somewhere, the timeline's key for each cell of its plates."""
        nodes = [block.node for block, taken in self._blocks if taken.any()]
        return [Scope({}).over(node.plates).evaluate(self.timeline.key(node)) for node in nodes]

    def describe(self, cell: int) -> tuple[Node, str]:
        return self.layout.describe(cell, self.part.graph.nodes)

    def fault(self) -> Error:
        """Find why a number is not finite, by evaluating the lines as written with a zero in each unknown cell."""
        arrays = self.layout.at_origin(self.arrays)
        for block, taken in self.layout.blocks:
            node = block.node
            source = node.name if node.name in self.hidden else observations(node.name)
            value: ir.Expr = ir.Read(source, node.axes)
            if node.event_rank:
                value = ir.Array(node.axes[len(node.plates) :], value)
            density = log_density(block.leaf, value)
            scope = Scope(arrays).over(node.plates)
            faulty = faults(scope.evaluate(density))
            if faulty is not None and (faulty & taken).any():
                return blame(density, scope, faulty & taken, self.part.graph.nodes, node.span)
        return ModelError("these normal distributions have a number that is not finite", self.part.span)


def _wanted_children(part: Part, wanted: Collection[str]) -> set[str]:
    """A child that some line reads has no missing cell, or it would be hidden. That line reads it as data."""
    children = {name for name in part.nodes if name in wanted}
    for node in part.nodes.values():
        children -= node.parents
    for event in part.events:
        children -= event.expr.names
    return children


class Timeline:
    """Gives each cell a *key*, which sorts the cells by their sequence and then by their step.

    A sequence is one assignment of the finite unknowns in one cell of the batch. A node outside time is at the step -1,
    unless it rests on a hidden node in time. Then it comes after the last step.
    """

    def __init__(self, part: Part, hidden: Collection[str], time: ir.Index | None) -> None:
        self.time = time
        self._part = part
        self._hidden = hidden
        self._steps = 0 if time is None else time.size

    def axis(self, node: Node) -> ir.Index | None:
        """Give the plate along which a node runs in time, if it does."""
        if self.time is None:
            return None
        return next((index for index in node.plates if index.domain is self.time.domain), None)

    def key(self, node: Node) -> ir.Expr:
        axis = self.axis(node)
        step = axis or ir.Const(self._steps if node.name in self.after_last_step else -1)
        apart = [index for index in (self._part.assignment, *self._part.batch) if index is not axis]
        sequence = ir.flat_position(apart, [index.size for index in apart])
        return sequence * (self._steps + 2) + step + 1

    def step_of(self, keys: np.ndarray) -> np.ndarray:
        return keys % (self._steps + 2) - 1

    @cached_property
    def after_last_step(self) -> set[str]:
        """The nodes outside time that rest on a hidden node in time."""
        nodes = self._part.nodes
        in_time = {name for name, node in nodes.items() if self.axis(node)}
        reached = set(in_time)
        for step in self._part.graph.steps:
            for name in names_in(step):
                if name in nodes and not (nodes[name].parents & reached).isdisjoint(self._hidden):
                    reached.add(name)
        return reached - in_time
