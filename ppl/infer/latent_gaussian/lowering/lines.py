"""Sort the terms of the log joint by how they read a block of normal unknowns, and choose that block.

A line that is linear in the block, with normal noise, gives equations. Any other line that reads the block must do so
through one predictor, and gives sites. A line that does neither is an *obstacle*. It names the unknowns that would have
to leave the block, and become hyperparameters.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ppl.errors import Span, Unsupported, quoted
from ppl.infer.continuous import continuous_unknowns, names_read
from ppl.infer.gaussian.lowering.equations import Equations, NotGaussian, equations, fixed_cells, is_gaussian
from ppl.infer.latent_gaussian.lowering.definitions import observing_inliner, written_out
from ppl.infer.latent_gaussian.lowering.predictors import SeveralPredictors, through_predictor
from ppl.infer.latent_gaussian.lowering.sites import SiteLine, is_smooth
from ppl.infer.log_joint import LogJoint, Term, is_complete, log_joint
from ppl.infer.problem import Problem, count_cells, is_unknown
from ppl.infer.rewriting.affine import NotAffine
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope
from ppl.ir.evidence import bound_arrays, bound_reads
from ppl.ir.expr import Expr, Index
from ppl.ir.faults import checked
from ppl.ir.graph import Event, Node, with_descendants
from ppl.ir.traversal import reads_any, rewrite


class NoBlock(Unsupported):
    """No unknown is left in the block."""


class Obstacle(Unsupported):
    """A line that does not fit the block. `names` are the hidden nodes that stand in the way."""

    def __init__(self, message: str, span: Span | None, names: Collection[str] = ()) -> None:
        super().__init__(message, span)
        self.names = names


def sorted_lines(
    problem: Problem, wanted: Collection[str], hyperparameters: Sequence[str] | None, smooth: bool
) -> Lines:
    """Choose the block. Unless the hyperparameters are given, each obstacle adds to them until none is left."""
    wanted = [*wanted, *(hyperparameters or ())]
    joint = log_joint(problem.graph, problem.evidence, wanted)
    _require_no_other_unknowns(problem, joint, wanted)
    unknowns = continuous_unknowns(problem, wanted)
    hidden = [name for name in unknowns if name not in (hyperparameters or ())]
    if hyperparameters is None:
        hidden = [name for name in hidden if _is_normal(joint.nodes[name])]
    refusal = NoBlock("there is no block of normal unknowns")
    while hidden:
        try:
            return Lines(problem, joint, hidden, [name for name in unknowns if name not in hidden], smooth)
        except Obstacle as obstacle:
            if hyperparameters is not None:
                raise
            refusal = NoBlock(obstacle.message, obstacle.span)
            hidden = [name for name in hidden if name not in (obstacle.names or hidden)]
    raise refusal


def _require_no_other_unknowns(problem: Problem, joint: LogJoint, wanted: Collection[str]) -> None:
    read = names_read(problem, wanted)
    for name, node in joint.nodes.items():
        if node.field:
            raise Unsupported(f"`{name}` belongs to a field", node.span)
        if node.role == "random" and node.discrete and name in read and is_unknown(problem, name):
            raise Unsupported(f"`{name}` is a discrete unknown", node.span)


def _is_normal(node: Node) -> bool:
    return is_gaussian([node]) and not node.ordered and node.event_rank <= 1


class Lines:
    """The terms of the log joint, for one choice of the block. Making them raises an `Obstacle` if there is one."""

    def __init__(
        self, problem: Problem, joint: LogJoint, hidden: list[str], hyperparameters: list[str], smooth: bool
    ) -> None:
        """With `smooth`, a site that has a jump or a kink is an obstacle."""
        graph = problem.graph
        evidence = problem.evidence
        self.problem = problem
        self.hidden = hidden
        self.hyperparameters = hyperparameters
        self.smooth = smooth
        open_names = {name for name in joint.nodes if is_unknown(problem, name)}
        computed = {name for name in open_names if graph.nodes[name].role == "deterministic"}
        self._joint = written_out(joint, observing_inliner(problem, computed))
        self._nodes = {name: node for name, node in self._joint.nodes.items() if name not in self._joint.inliner.nodes}
        #: The deterministic nodes that are written out wherever they are read.
        self.definitions = self._joint.inliner.nodes
        tied = with_descendants(graph, hidden, open_names)
        #: The nodes whose cells are the unknowns of the Gaussian system: the hidden ones, and their recurrences.
        self.unknowns = {name: node for name, node in self._nodes.items() if name in tied}
        #: The other recurrences, which are computed from the data and the hyperparameters.
        self.recurrences = {name: self._nodes[name] for name in self._nodes if name in computed - tied}
        #: The shape of each array that changes with the hyperparameters.
        self.varying = {name: graph.nodes[name].shape for name in (*hyperparameters, *self.recurrences)}
        missing = {name: np.full(graph.nodes[name].shape, np.nan) for name in (*self.unknowns, *evidence.bounds)}
        self.arrays: dict[str, Any] = {**graph.constants, **missing, **evidence.values, **bound_arrays(evidence.bounds)}

        #: Each branch that is linear and normal, with the cells of its node's plates that take it.
        self.equations: list[tuple[Equations, np.ndarray]] = []
        self.sites: list[SiteLine] = []
        #: The terms that do not read the block.
        self.rest: list[Term] = []
        for node in sorted(self._joint.nodes.values(), key=lambda node: math.prod(node.shape)):
            self._add_node(node)
        #: For each event, the part of `sites` that it gives.
        self.of_events: list[slice] = []
        for event in evidence.events:
            start = len(self.sites)
            self._add_event(event)
            self.of_events.append(slice(start, len(self.sites)))

    def is_known(self, expr: Expr) -> bool:
        return not reads_any(expr, self.varying)

    def terms(self) -> list[Term]:
        """Give every term as it is written, for tracing a fault."""
        random = [node for node in self._nodes.values() if node.role == "random"]
        terms = [self._term(self._joint, node) for node in random if self._is_counted(node)]
        return terms + self._joint.event_terms()

    def _is_counted(self, node: Node) -> bool:
        return node.name in self.unknowns or node.name in self.hyperparameters or self._joint.has_evidence(node.name)

    def _term(self, joint: LogJoint, node: Node) -> Term:
        if node.name in self.varying or node.name in self.unknowns:
            return joint.density(node.name, node.cell)
        return joint.likelihood(node.name, node.cell)

    # Obstacles

    def _sources(self, names: Iterable[str]) -> set[str]:
        """Find the hidden nodes among some names, and those that reach them through recurrences."""
        graph = self.problem.graph
        return {name for name in self.hidden if not with_descendants(graph, [name], graph.nodes).isdisjoint(names)}

    def _smallest(self, rivals: Iterable[Iterable[str]]) -> set[str]:
        """Of some sets of unknowns that cannot all stay in the block, choose that with the fewest cells."""
        sources = [self._sources(names) for names in rivals]
        return min(sources, key=lambda names: (count_cells(self.problem.graph, names), sorted(names)))

    def _require_known(self, structure: Iterable[Expr], title: str, span: Span | None, names: Iterable[str]) -> None:
        """The junction tree is built once, so which cells a row reads must not change."""
        if not all(map(self.is_known, structure)):
            message = f"{title} has a condition or a subscript that rests on an unknown"
            raise Obstacle(message, span, self._sources(names))

    # Nodes

    def _add_node(self, node: Node) -> None:
        name = node.name
        if not self._is_counted(node):
            return
        if name in self.unknowns:
            self._add_prior(node)
        elif name in self.recurrences:
            raise Unsupported(f"the recurrence `{name}` is observed", node.span)
        elif reads_any(node.expr, self.unknowns):
            self._add_child(node)
        elif not ir.is_const((term := self._term(self._joint, node)).expr, 0):
            self.rest.append(term)

    def _add_prior(self, node: Node) -> None:
        name = node.name
        if not _is_normal(node):
            raise Obstacle(f"`{name}` is hidden, and is not a plain normal", node.span, self._sources([name]))
        try:
            self._add_equations(node)
        except NotGaussian as why:
            raise Obstacle(why.message, why.span, self._sources(why.names)) from None
        except NotAffine as why:
            raise Obstacle(why.message, why.span, self._smallest([read.name] for read in why.reads)) from None
        if name in self.problem.evidence.bounds:
            low, high = bound_reads(node)
            is_inside = ir.log_indicator((node.cell >= low) & (node.cell <= high))
            is_bounded = node.defined & ((low > ir.NEVER) | (high < ir.INF))
            self._add_sites(f"the bound on `{name}`", node.span, node.plates, is_bounded, is_inside)

    def _add_child(self, node: Node) -> None:
        if node.role == "random" and node.name not in self.problem.evidence.bounds and _is_normal(node):
            try:
                return self._add_equations(node)
            except (NotGaussian, NotAffine):
                pass

        def log_likelihood(body: Expr) -> Expr:
            changed = replace(node, body=body, defined=ir.TRUE)
            return self._term(replace(self._joint, nodes={node.name: changed}), changed).expr

        is_live = node.defined & self._has_term(node)
        self._add_sites(f"`{node.name}`", node.span, node.plates, is_live, node.body or ir.FAULT, log_likelihood)

    def _has_term(self, node: Node) -> Expr:
        """A child's missing cells sum to 1, unless they are censored."""
        evidence = self.problem.evidence
        if node.name in self.varying or node.name in self.unknowns or is_complete(self.arrays[node.name]):
            return ir.TRUE
        has_term = ~np.isnan(self.arrays[node.name])
        if node.name in evidence.bounds:
            low, high = evidence.bounds[node.name]
            has_term = has_term | (low > -np.inf) | (high < np.inf)
        event_axes = tuple(range(len(node.plates), len(node.axes)))
        return ir.lookup(np.asarray(np.any(has_term, axis=event_axes)), *node.plates)

    def _add_equations(self, node: Node) -> None:
        graph = self.problem.graph
        branches = equations(node, self.unknowns.keys(), node.cell, self._tabulated)
        added = []
        for branch in branches:
            structure = [branch.taken, *[part for term in branch.terms for part in (term.guard, *term.read.args)]]
            self._require_known(structure, f"`{node.name}`", node.span, [node.name, *node.parents])
            taken = self._cells_where(ir.select(self._has_term(node), branch.taken, 0), node.plates, node.span)
            if not isinstance(branch.leaf, ir.Dist):
                taken = taken & ~fixed_cells(graph, node.name, self.arrays[node.name])
                if not np.isnan(self.arrays[node.name][taken]).all():
                    message = f"`{node.name}` is observed in a cell that has no noise"
                    raise Obstacle(message, node.span, self._sources([node.name]))
            added.append((branch, taken))
        self.equations += added

    def _tabulated(self, expr: Expr) -> Expr:
        """Compute a function of a known matrix once."""
        if not self.is_known(expr):
            return expr
        axes = sorted(expr.free, key=lambda index: index.size)
        return ir.Lookup(Scope(self.arrays).over(axes).full(expr), axes)

    def _cells_where(self, condition: Expr, plates: Sequence[Index], span: Span | None) -> np.ndarray:
        if condition is ir.TRUE:
            return np.ones([index.size for index in plates], bool)
        scope = Scope(self.arrays).over(plates)
        return np.broadcast_to(checked(condition, scope, self.problem.graph.nodes, span) == 1, scope.shape)

    # Sites

    def _add_event(self, event: Event) -> None:
        log_weight = self._joint.inliner(event.expr if event.soft else ir.log_indicator(event.expr))
        guard = self._joint.inliner(event.guard)
        is_sum = isinstance(log_weight, ir.Apply) and log_weight.op == "add"
        for term in log_weight.args if is_sum else [log_weight]:
            self._add_sites(f"`{event.span.text}`", event.span, event.plates, guard, term)

    def _add_sites(
        self,
        title: str,
        span: Span | None,
        plates: tuple[Index, ...],
        guard: Expr,
        body: Expr,
        log_likelihood: Callable[[Expr], Expr] = lambda log_weight: log_weight,
    ) -> None:
        """`body` is a distribution or a log weight, which holds where `guard` does."""
        if reads_any(guard, self.unknowns):
            raise Obstacle(f"{title} has a condition on an unknown", span, self._sources(guard.names))
        if not reads_any(body, self.unknowns):
            self.rest.append(Term(plates, ir.select(guard, log_likelihood(body), 0), span))
            return
        self._require_known([guard], title, span, body.names)
        is_live = self._cells_where(guard, plates, span)
        if not is_live.any():
            return
        try:
            of_predictor, predictor = through_predictor(body, plates, self.unknowns)
        except SeveralPredictors as why:
            condition = self._known_condition(body, plates)
            if condition is None:
                names = quoted(sorted(self._sources(body.names)))
                message = f"{title} reads {names} through more than one linear predictor"
                raise Obstacle(message, span, self._smallest(why.rivals)) from None
            add = partial(self._add_sites, title, span, plates)
            add(guard & condition, _supposing(body, condition, ir.TRUE), log_likelihood)
            add(guard & ~condition, _supposing(body, condition, ir.FALSE), log_likelihood)
            return
        structure = [part for term in predictor.terms for part in (term.guard, *term.read.args)]
        self._require_known(structure, title, span, body.names)
        smooth = is_smooth(of_predictor)
        if self.smooth and not smooth:
            raise Obstacle(f"{title} has a jump or a kink", span, self._sources(body.names))
        self.sites.append(SiteLine(title, span, plates, is_live, predictor, log_likelihood(of_predictor), smooth))

    def _known_condition(self, body: Expr, plates: Sequence[Index]) -> Expr | None:
        """Find a condition on the data that chooses how a line reads the block. Each side may have one predictor."""
        for part in reversed(list(ir.leaves_first(body, lambda part: reads_any(part, self.unknowns)))):
            if isinstance(part, ir.Select):
                condition = part.args[0]
                if self.is_known(condition) and not reads_any(condition, self.unknowns) and condition.free <= {*plates}:
                    return condition
        return None


def _supposing(expr: Expr, condition: Expr, value: Expr) -> Expr:
    """Simplify the choices whose first case has a condition that is known to hold, or known not to."""

    def chosen(part: Expr) -> Expr:
        if isinstance(part, ir.Select) and part.args[0] is condition:
            return ir.select(value, *part.args[1:])
        return part

    return rewrite(expr, chosen, lambda part: part.depth > condition.depth)
