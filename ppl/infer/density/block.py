"""A block of normal unknowns that a density integrates out, when their means and spreads rest on other unknowns.

Given those others the block is a Gaussian system. The density computes the system's numbers, and the junction tree
gives their evidence and its gradient. That takes away the funnel between a scale and the values that it spreads.
A block of small groups under a few shared cells has a quicker way, in `two_level/`.
"""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ppl.errors import Span, TooLarge, listing
from ppl.infer.continuous_parts import time_of
from ppl.infer.density.two_level.integral import TwoLevel, two_level
from ppl.infer.gaussian.kernels.ordering import junction_tree
from ppl.infer.gaussian.kernels.system import ROWS, WIDTH
from ppl.infer.gaussian.lowering.equations import Equations, NotGaussian, equations, fixed_cells
from ppl.infer.gaussian.lowering.layout import Layout
from ppl.infer.log_joint import log_joint
from ppl.infer.problem import Problem, is_unknown
from ppl.infer.rewriting.affine import NotAffine
from ppl.infer.rewriting.conditioning import smooth_names, with_implied_bounds
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope
from ppl.ir.faults import checked
from ppl.ir.graph import Node, with_descendants
from ppl.ir.inlining import Inliner
from ppl.ir.traversal import replace_reads
from ppl.native.gradient import Differentiable, Objective

if TYPE_CHECKING:
    from ppl.infer.density.tree_integral import TreeIntegral

_CHEAP_WORK = 3e4  # multiply-adds: a gradient through the block that costs no more always pays
_DEAREST = 60  # otherwise, it may cost this many times a plain gradient
_FEW_ROWS = 5  # of evidence for each cell; with more, the data holds the cells and there is no funnel


class Obstacle(NamedTuple):
    """Why some unknowns are no Gaussian block."""

    message: str
    span: Span | None
    #: Those of them that stand in the way.
    names: Collection[str]


class _Branch(NamedTuple):
    """The equations of one branch of a node, and the cells of the node's plates that take it."""

    equations: Equations
    taken: np.ndarray


def largest_block(problem: Problem, names: Sequence[str]) -> Block | None:
    """Of some continuous unknowns, find as many as can be integrated out together given the rest."""
    hidden = list(names)
    while hidden:
        others = [name for name in names if name not in hidden]
        try:
            block = find_block(problem, hidden, others)
        except TooLarge:
            return None
        if isinstance(block, Block):
            return block
        hidden = [name for name in hidden if name not in block.names]
    return None


def find_block(problem: Problem, hidden: Sequence[str], others: Sequence[str]) -> Block | Obstacle:
    """Make the block of `hidden`, for a density that is a function of `others`, or say what stands in the way."""
    lines = _Lines(problem, hidden, others)
    for event in problem.evidence.events:
        if not event.expr.names.isdisjoint(lines.tied):
            message = f"the evidence `{event.span.text}` leaves no closed form"
            return lines.obstacle(message, event.span, event.expr.names)

    all_equations: list[Equations] = []
    for node in sorted(lines.nodes.values(), key=lambda node: math.prod(node.shape)):
        of_node = lines.obstacle_at(node) or lines.equations(node)
        if isinstance(of_node, Obstacle):
            return of_node
        all_equations += of_node

    branches = [_Branch(branch, lines.cells_taking(branch)) for branch in all_equations]
    for branch, taken in branches:
        node = branch.node
        if not _has_noise(branch) and lines.observed_cells(node)[taken].any():
            return lines.obstacle(f"`{node.name}` is observed in a cell that has no noise", node.span, [node.name])
    return Block(lines, branches)


def _has_noise(branch: Equations) -> bool:
    return isinstance(branch.leaf, ir.Dist)


class _Lines:
    """The nodes of the log joint whose terms depend on some hidden ones."""

    def __init__(self, problem: Problem, hidden: Sequence[str], others: Sequence[str]) -> None:
        graph = problem.graph
        evidence = problem.evidence
        joint = log_joint(graph, evidence, [*hidden, *others])
        self.problem = problem
        self.hidden = list(hidden)
        self.others = others
        #: The hidden nodes, and the deterministic ones that depend on them.
        self.tied = with_descendants(graph, hidden, joint.nodes)
        self._smooth = smooth_names(problem, others, joint.nodes)
        #: The names that change with the density's argument.
        self.varying = {name for name in self._smooth if is_unknown(problem, name)}
        self._bounded = with_implied_bounds(graph, evidence).bounds

        inliner = Inliner(graph, self.tied - evidence.values.keys())
        self.nodes: dict[str, Node] = {}
        for name, node in joint.with_children(self.tied).items():
            if name not in inliner.nodes:
                self.nodes[name] = inliner.node(node)
        #: The nodes whose cells are the unknowns of the Gaussian system: the hidden ones, and their recurrences.
        self.unknowns = {name: node for name, node in self.nodes.items() if name in self.tied}
        missing = {name: np.broadcast_to(np.nan, node.shape) for name, node in self.unknowns.items()}
        self.arrays: ChainMap[str, Any] = ChainMap(dict(evidence.values), missing, graph.constants)  # type: ignore[arg-type]

    def is_known(self, expr: ir.Expr) -> bool:
        return expr.names.isdisjoint(self.varying)

    def _sources(self, names: Collection[str]) -> set[str]:
        """Find the hidden nodes among some names, and those that reach them through deterministic ones."""
        graph = self.problem.graph
        return {name for name in self.hidden if not with_descendants(graph, [name], graph.nodes).isdisjoint(names)}

    def obstacle(self, message: str, span: Span | None, names: Collection[str]) -> Obstacle:
        return Obstacle(message, span, self._sources(names))

    def _whole_line(self, message: str, node: Node) -> Obstacle:
        """Blame all the hidden nodes that a line has or reads."""
        return self.obstacle(message, node.span, {node.name, *node.parents})

    def obstacle_at(self, node: Node) -> Obstacle | None:
        """Look for evidence that is not Gaussian, and for a parent that is neither in the block nor given."""
        is_observed_function = node.role != "random" and node.name in self.problem.evidence.values
        if node.field or node.name in self._bounded or is_observed_function:
            return self._whole_line(f"the evidence on `{node.name}` leaves no closed form", node)
        strangers = node.parents - self._smooth - self.tied
        if strangers:
            return self._whole_line(f"`{node.name}` rests on the unknown `{min(strangers)}`", node)
        return None

    def equations(self, node: Node) -> list[Equations] | Obstacle:
        """Write each branch of a node as linear equations with normal noise."""
        try:
            branches = equations(node, self.unknowns.keys(), node.cell)
        except NotGaussian as why:
            return self.obstacle(why.message, why.span, why.names)
        except NotAffine as why:  # in a product, the factor with fewer cells is the one to sample
            sources = self._sources([read.name for read in why.reads])
            smallest = min(sources, key=lambda name: (math.prod(self.nodes[name].shape), name))
            return Obstacle(why.message, why.span, [smallest])
        if not all(map(self._has_known_structure, branches)):
            message = f"`{node.name}` has a condition, or a cell without noise, that rests on an unknown"
            return self._whole_line(message, node)
        return branches

    def _has_known_structure(self, branch: Equations) -> bool:
        """The junction tree is built once, so only the numbers of noisy equations may vary."""
        structure = [branch.taken]
        for term in branch.terms:
            structure += [term.guard, *term.read.args]
        if not _has_noise(branch):
            structure += [branch.target, *[term.coefficient for term in branch.terms]]
        return all(map(self.is_known, structure))

    def observed_cells(self, node: Node) -> np.ndarray:
        """Mark the cells of a node's plates in which some element is observed."""
        values = self.arrays.get(node.name, np.nan)
        is_observed = np.broadcast_to(~np.isnan(values), node.shape)
        return np.asarray(is_observed.any(axis=-1)) if node.event_rank else is_observed

    def cells_taking(self, branch: Equations) -> np.ndarray:
        """Mark the cells of a node's plates that need a branch's equations. A child's missing cells need none."""
        graph = self.problem.graph
        node = branch.node
        is_taken = branch.taken
        if node.name not in self.unknowns and node.name not in self.varying:
            is_taken = ir.select(ir.Lookup(self.observed_cells(node), node.plates), is_taken, 0)
        scope = Scope(self.arrays).over(node.plates)
        taken = np.broadcast_to(checked(is_taken, scope, graph.nodes, node.span) == 1, scope.shape)
        if _has_noise(branch):
            return taken
        return taken & ~fixed_cells(graph, node.name, self.arrays.get(node.name, np.nan))


class Block:
    """A Gaussian system whose numbers are functions of other unknowns, with its junction tree."""

    def __init__(self, lines: _Lines, branches: Sequence[_Branch]) -> None:
        self.hidden = lines.hidden
        #: The nodes whose densities it stands for: the hidden ones, their recurrences, and their children.
        self.nodes = lines.nodes
        self._lines = lines
        self._time = time_of(lines.problem.graph, lines.unknowns)
        memory = lines.problem.memory
        unknowns = list(lines.unknowns.values())

        layout = Layout(unknowns, lines.arrays, lines.is_known, memory)
        for branch, taken in branches:
            layout.add(branch, taken, ir.ZERO)
        self._layout = layout
        self._branches = [branch for branch, _ in layout.blocks]
        times = [self._times(branch.node) for branch in self._branches]
        self._system = layout.system(np.empty(layout.size), 1, times)
        is_sure = layout.by_factor([not _has_noise(branch) for branch in self._branches])
        tree = junction_tree(self._system, is_sure, memory, repeats=10_000)
        if tree is None:
            names = listing((f"`{name}`" for name in self.hidden), 4)
            raise TooLarge(f"the Gaussian cells of {names} are too closely tied for the budget", unknowns[0].span)
        self._tree = tree

    def _times(self, node: Node) -> Any:
        """Give the time step of each cell of a node's plates, or -1 if the node lies outside time."""
        for index in node.plates:
            if self._time is not None and index.domain is self._time.domain:
                return Scope({}).over(node.plates).evaluate(index)
        return -1

    @cached_property
    def _two_level(self) -> TwoLevel | None:
        """Only the junction tree can take a cell that has no noise, or tell if a flat prior is pinned down."""
        if self._layout.flat(self._system).size or not all(map(_has_noise, self._branches)):
            return None
        blocks = []
        for branch, taken in self._layout.blocks:
            terms = tuple(term._replace(coefficient=self._with_data(term.coefficient)) for term in branch.terms)
            target = self._with_data(branch.target)
            blocks.append(
                (branch._replace(terms=terms, target=target, variance=self._with_data(branch.variance)), taken)
            )
        return two_level(self._system, list(self._layout.spans.values()), blocks)

    @cached_property
    def _by_tree(self) -> TreeIntegral:
        from ppl.infer.density.tree_integral import TreeIntegral  # a block of two levels starts without its kernels

        return TreeIntegral(self._layout, self._system, self._tree, self._with_data)

    @property
    def _integral(self) -> TwoLevel | TreeIntegral:
        return self._two_level or self._by_tree

    @property
    def reduced(self) -> set[str]:
        """The children whose cells a gradient does not go through, since they are reduced to sufficient statistics."""
        return self.nodes.keys() - self._lines.unknowns.keys() if self._two_level else set()

    @property
    def pays(self) -> bool:
        """Whether sampling is likely to go better with the block integrated out, though each gradient costs more."""
        lines = self._lines
        priors = [branch for branch in self._branches if branch.node.name in lines.unknowns]
        funnels = [branch for branch in priors if not lines.is_known(branch.variance)]
        if not funnels or not lines.others:
            return False
        if any(branch.node.name in lines.others and not lines.is_known(branch.variance) for branch in self._branches):
            return False  # a sampled child has a funnel too, and cannot be non-centred without its mean
        rows = self._system.factors[:, ROWS].astype(float)
        work = 3 * self._tree.work + 20 * rows.sum()
        if work <= _CHEAP_WORK or self._two_level:
            return True
        widths = self._system.factors[:, WIDTH]
        plain_work = rows @ (widths + 3) + sum(branch.row.size**3 for branch in funnels)
        cells = int(self._system.unknown.sum())
        is_weakly_held = rows.sum() <= (1 + _FEW_ROWS) * cells or self._time is not None
        return bool(is_weakly_held and work <= _DEAREST * plain_work)

    def add_to(self, objective: Objective) -> None:
        """Add its log evidence to a density in which the other unknowns have been defined."""
        self._integral.add_to(objective)

    def _with_data(self, value: ir.Expr) -> ir.Expr:
        """Put the known arrays in place of their reads, since the rest of the density does not have a child's."""

        def looked_up(read: ir.Read) -> ir.Expr:
            return ir.Lookup(np.asarray(self._lines.arrays[read.name]), read.args)

        return replace_reads(value, value.names - self._lines.varying, looked_up)

    def require_proper(self, function: Differentiable, position: np.ndarray) -> None:
        """Refuse flat priors that the evidence does not pin down, as judged at one position of the density."""
        if self._layout.flat(self._system).size:
            self._by_tree.require_proper(function, position, self.nodes)

    def draw(self, function: Differentiable, positions: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Draw the block once for each of the density's `positions`."""
        cells = self._integral.draw(function, positions, rng)
        draws = {}
        for name in self.hidden:
            flat = cells[:, self._layout.spans[name]]
            draws[name] = flat.reshape(-1, *self.nodes[name].shape)
        return draws
