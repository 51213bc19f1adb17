"""The nodes that are integrated out, with what their children count in them."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ppl.distributions.continuous import BETA, FLAT, UNIFORM
from ppl.distributions.multivariate import DIRICHLET
from ppl.errors import Unsupported
from ppl.infer.conjugate.pairs import Conjugate
from ppl.infer.continuous import integrated_names
from ppl.infer.hidden import Hidden
from ppl.infer.problem import Problem
from ppl.ir import expr as ir
from ppl.ir.branching import branches
from ppl.ir.domain import Domain
from ppl.ir.evaluate import Scope
from ppl.ir.graph import Node
from ppl.ir.traversal import reads_any

#: The priors within which the kernel's products and log gamma functions keep their digits.
_LEAST_PRIOR = 1e-100
_GREATEST_PRIOR = 1e9


class Tally(NamedTuple):
    """For each assignment of `over` where `guard` holds, a child counts one cell of a table so many `times`."""

    over: tuple[ir.Index, ...]
    guard: ir.Expr
    subscripts: tuple[ir.Expr, ...]
    times: ir.Expr


class Table:
    """A node whose rows are integrated out. Its `shape` is that of its plates, and then the outcomes of a row."""

    def __init__(self, hidden: Hidden, pair: Conjugate, first_slot: int) -> None:
        self.node = pair.node
        self._priors = _priors(hidden, pair)
        self.shape = self._priors.shape
        self.slots = slice(first_slot, first_slot + self._priors.size)
        self.tallies = _tallies(hidden, pair, self.shape)

        picked = [
            axis
            for tally in self.tallies
            for axis, subscript in enumerate(tally.subscripts)
            if reads_any(subscript, hidden.nodes)
        ]
        outcomes = len(self.shape) - 1
        is_switched = any(reads_any(tally.guard, hidden.nodes) for tally in self.tallies)
        #: Whether unknowns pick its rows, as they do a mixture's components.
        self.has_components = is_switched or any(axis != outcomes for axis in picked)

        # The axis that an unknown picks is stored last, so that the slots of its values lie side by side.
        last = max(picked, key=lambda axis: (axis != outcomes, self.shape[axis]), default=outcomes)
        self._order = [*(axis for axis in range(len(self.shape)) if axis != last), last]
        self._stored_shape = [self.shape[axis] for axis in self._order]

    @property
    def strides(self) -> list[int]:
        """How many slots apart the cells are, along each axis."""
        return [math.prod(self._stored_shape[self._order.index(axis) + 1 :]) for axis in range(len(self.shape))]

    @property
    def priors(self) -> np.ndarray:
        """The prior of each slot."""
        return self._priors.transpose(self._order).ravel()

    @property
    def rows(self) -> np.ndarray:
        """The row of each slot. The rows are counted within this table, in the order in which they are stored."""
        of_rows = [1 if axis == len(self.shape) - 1 else self.shape[axis] for axis in self._order]
        return np.broadcast_to(np.arange(math.prod(of_rows)).reshape(of_rows), self._stored_shape).ravel()

    def draw(self, counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw the node from Dirichlet(prior + counts), for each row of an array over (draw, slot of any table)."""
        stored = counts[:, self.slots].reshape(-1, *self._stored_shape)
        posterior = self._priors + stored.transpose(0, *(1 + np.argsort(self._order)))
        assert DIRICHLET.draw is not None
        rows = DIRICHLET.draw(rng, posterior.shape, posterior)
        return rows if self.node.event_rank else rows[..., 0]


def require_tables(problem: Problem) -> None:
    """Rule most models out at a glance. A Uniform or a Flat on the unit interval is a Beta."""
    for name in integrated_names(problem, ()):
        node = problem.graph.nodes[name]
        families = {branch.family for branch in branches(node.expr) if isinstance(branch, ir.Dist)}
        if not families <= {BETA, DIRICHLET, UNIFORM, FLAT}:
            raise _cannot_integrate(node)


def _priors(hidden: Hidden, pair: Conjugate) -> np.ndarray:
    """The arguments of the prior, over (plates, outcome). Beta(a, b) is Dirichlet([a, b]) on success and failure."""
    node = pair.node
    prior = pair.prior
    is_whole = node.defined is ir.TRUE and node.name not in hidden.fixed
    if prior.family not in (BETA, DIRICHLET) or reads_any(prior, hidden.nodes) or not is_whole:
        raise _cannot_integrate(node)

    scope = Scope(hidden.arrays).over(node.axes)
    first, second = prior.args[:2]
    if isinstance(first, ir.Array):
        priors = np.array(scope.full(first[node.axes[-1]]), dtype=float)
    else:
        priors = np.stack([scope.full(first), scope.full(second)], axis=-1).astype(float)
    if not priors.size or not np.all((priors >= _LEAST_PRIOR) & (priors <= _GREATEST_PRIOR)):
        raise _cannot_integrate(node)
    return priors


def _cannot_integrate(node: Node) -> Unsupported:
    return Unsupported(f"`{node.name}` is no Dirichlet or Beta with known arguments", node.span)


def _tallies(hidden: Hidden, pair: Conjugate, shape: tuple[int, ...]) -> list[Tally]:
    """The children's sufficient statistics. A missing observation that nothing reads counts nothing."""
    node = pair.node
    tallies = []
    for link in pair.links:
        child = link.child
        is_counted: ir.Expr = ir.TRUE
        if child.name not in hidden.nodes:
            first_element = ir.Read(child.name, [*child.plates, *[ir.ZERO] * child.event_rank])
            is_counted = ~ir.apply("missing", first_element)

        for statistic in pair.statistics(link):
            subscripts = statistic.subscripts
            if not node.event_rank:
                subscripts = (*subscripts, ir.Const(statistic.argument))
            inside = [
                ir.within(subscript, Domain(range(size)), node.name, node.span)
                for subscript, size in zip(subscripts, shape, strict=True)
            ]
            tallies.append(Tally(statistic.over, is_counted & statistic.guard, tuple(inside), statistic.value))
    return tallies
