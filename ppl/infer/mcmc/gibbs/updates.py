"""The steps of a Gibbs sweep for continuous cells: an exact draw where the prior is conjugate, and else NUTS."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ppl.errors import Unsupported
from ppl.infer.conjugate.pairs import Conjugate, Statistic
from ppl.infer.density.target import define_step
from ppl.infer.density.transforms import Unknown, transformed
from ppl.infer.hidden import Hidden
from ppl.infer.log_joint import seen
from ppl.infer.rewriting.conditioning import with_implied_bounds
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope, as_positions
from ppl.ir.evidence import open_cells
from ppl.ir.graph import Node
from ppl.ir.order import components, order_cells
from ppl.ir.traversal import replace_reads
from ppl.native.gradient import Differentiable, Objective

#: A distribution's last arguments are the bounds at which it is truncated.
_BOUNDS = 2


class _Increment(NamedTuple):
    """For each assignment of `over`, add `value` to one cell of the sum for one of the prior's arguments."""

    argument: int
    over: tuple[ir.Index, ...]
    #: The cell's number, in C order.
    cell: ir.Expr
    value: ir.Expr


class ConjugateUpdate:
    """An exact draw of one node from its full conditional.

    That is its prior, with the sufficient statistics of its children added to the arguments. Under a Beta(a, b) prior,
    for example, s successes and f failures give Beta(a + s, b + f).
    """

    def __init__(self, hidden: Hidden, pair: Conjugate) -> None:
        self.node = pair.node
        self._is_free = open_cells(hidden.graph, hidden.evidence, pair.node)

        sum_axes = [pair.sum_axes(argument) for argument in range(len(pair.prior.args) - _BOUNDS)]
        self._sum_shapes = [tuple(index.size for index in axes) for axes in sum_axes]
        posterior = pair.posterior([ir.Read(_sum_name(argument), axes) for argument, axes in enumerate(sum_axes)])
        self._family = posterior.family
        self._args = posterior.args[:-_BOUNDS]
        #: A number is drawn by a formula in standard noise. A vector or a matrix has none.
        self._formula = None if pair.node.event_rank else posterior.family.draw(*self._args)

        self._increments = []
        for link in pair.links:
            for statistic in pair.statistics(link):
                self._increments.append(self._increment(hidden, link.child, statistic))

    def _increment(self, hidden: Hidden, child: Node, statistic: Statistic) -> _Increment:
        """Where a statistic's guard fails, or an observed child is missing, it adds 0 to the first cell."""
        guard = statistic.guard
        is_observed = child.name not in hidden.nodes
        if is_observed and np.isnan(hidden.evidence.values[child.name]).any():
            first_element = ir.Read(child.name, [*child.plates, *[ir.ZERO] * child.event_rank])
            guard = ~ir.apply("missing", first_element) & guard

        def guarded(expr: ir.Expr) -> ir.Expr:
            expr = ir.select(guard, expr, 0)
            return replace_reads(expr, [child.name], _as_seen) if is_observed else expr

        cell = _cell_number(statistic.subscripts, self._sum_shapes[statistic.argument])
        return _Increment(statistic.argument, statistic.over, guarded(cell), guarded(statistic.value))

    def start(self, values: np.ndarray, rng: np.random.Generator) -> None:
        """Give the node moderate values, since a vague prior's own draws are absurd."""
        moderate = rng.uniform(0.2, 0.8, self.node.shape)
        if self.node.event_rank == 1:  # a simplex
            moderate /= moderate.sum(axis=-1, keepdims=True)
        elif self.node.event_rank == 2:  # a covariance
            moderate *= np.eye(self.node.shape[-1])
        np.copyto(values, moderate, where=self._is_free)

    def draw(self, arrays: dict[str, Any], rng: np.random.Generator) -> None:
        """Replace the node's values in `arrays` by a draw given all the others there."""

        def noise(expr: ir.Noise, scope: Scope) -> np.ndarray:
            return getattr(rng, expr.kind)(*map(scope.evaluate, expr.args), size=scope.shape)

        root = Scope(arrays, noise=noise)
        arrays.update(self._sufficient_statistics(root))
        scope = root.over(self.node.plates)
        if self._formula is None:
            args = [_evaluate_argument(scope, arg) for arg in self._args]
            drawn = self._family.draw(rng, self.node.shape, *args)
        else:
            drawn = scope.evaluate(self._formula)
        np.copyto(arrays[self.node.name], drawn, where=self._is_free)

    def _sufficient_statistics(self, root: Scope) -> dict[str, np.ndarray]:
        """What the children add to each of the prior's arguments, under the name by which the posterior reads it."""
        sums = [np.zeros(shape) for shape in self._sum_shapes]
        for increment in self._increments:
            scope = root.over(increment.over)
            totals = sums[increment.argument].reshape(-1)
            if isinstance(increment.cell, ir.Const):
                totals[int(increment.cell.value)] += scope.full(increment.value).sum()
            else:
                cells = np.ravel(as_positions(scope.full(increment.cell)))
                totals += np.bincount(cells, scope.full(increment.value).ravel(), len(totals))
        return {_sum_name(argument): totals for argument, totals in enumerate(sums)}


def _sum_name(argument: int) -> str:
    return f"`sum{argument}"


def _as_seen(read: ir.Read) -> ir.Read:
    return ir.Read(seen(read.name), read.args)


def _cell_number(subscripts: Sequence[ir.Expr], shape: Sequence[int]) -> ir.Expr:
    number: ir.Expr = ir.ZERO
    for subscript, size in zip(subscripts, shape, strict=True):
        number = subscript if number is ir.ZERO else number * size + subscript
    return number


def _evaluate_argument(scope: Scope, arg: ir.Expr) -> np.ndarray:
    if isinstance(arg, ir.Array):
        return scope.stack(arg)
    return np.asarray(scope.full(arg), float)


def conditional_density(hidden: Hidden, names: Sequence[str]) -> Differentiable:
    """Compile the log full conditional of some continuous nodes, over unconstrained numbers, for NUTS.

    The `names` are the random nodes, and the recurrences that follow from those. Evaluating the density leaves their
    values in the state. The map to them rests on the data alone, so that it stays put while the other nodes move.
    """
    unknowns = _unconstrained(hidden, names)
    nodes = {name: hidden.nodes[name] for name in names}
    helpers = {node.name: node for unknown in unknowns for node in unknown.helpers}
    nodes |= helpers | {unknown.node.name: unknown.node for unknown in unknowns}

    raw_shapes = {unknown.raw.name: unknown.raw.shape for unknown in unknowns if 0 not in unknown.raw.shape}
    objective = Objective(hidden.arrays, raw_shapes)
    for name, node in (hidden.nodes | helpers).items():
        objective.declare(node.shape, name, plain=True)
    for group in components({name: node.parents for name, node in nodes.items()}):
        define_step(objective, order_cells([nodes[name] for name in group], hidden.arrays), nodes)

    held = hidden.nodes.keys() - names

    def add_term(expr: ir.Expr, plates: Sequence[ir.Index]) -> None:
        objective.add(replace_reads(expr, held, lambda read: ir.Apply("held", [read])), plates)

    other_densities = [term for term in hidden.densities if term.owner not in names]
    for term in (*other_densities, *hidden.observations):
        if not term.expr.names.isdisjoint(names):
            add_term(term.expr, term.plates)
    for unknown in unknowns:
        add_term(unknown.density.expr, unknown.density.plates)
        add_term(unknown.jacobian, unknown.node.axes)
    return objective.compile()


def remaining_density(hidden: Hidden, names: Sequence[str]) -> Differentiable:
    """Compile the sum of the terms that the `conditional_density` of some nodes leaves out. It reads only the state."""
    objective = Objective(hidden.arrays, {})
    for name, node in hidden.nodes.items():
        objective.declare(node.shape, name, plain=True)
    for term in (*hidden.densities, *hidden.observations):
        if term.owner not in names and term.expr.names.isdisjoint(names):
            objective.add(replace_reads(term.expr, hidden.nodes, lambda read: ir.Apply("held", [read])), term.plates)
    return objective.compile()


def _unconstrained(hidden: Hidden, names: Sequence[str]) -> list[Unknown]:
    """Write each of the random nodes among some as a function of unconstrained numbers."""
    evidence = with_implied_bounds(hidden.graph, hidden.evidence)

    def is_smooth(expr: ir.Expr) -> bool:
        return all(name in names or name in hidden.arrays for name in expr.names)

    nodes = [hidden.nodes[name] for name in names]
    for node in nodes:
        if node.role != "random" and not is_smooth(node.expr):
            message = f"the recurrence `{node.name}` reads a discrete unknown, which Gibbs sampling cannot follow"
            raise Unsupported(message, node.span, 'use the method "particle"')
    random = [node for node in nodes if node.role == "random"]
    return [transformed(hidden.graph, evidence, node, is_smooth, sampling=True) for node in random]
