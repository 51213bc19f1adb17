"""Rewrite a continuous change point as a finite choice of interval, which can be summed out.

If the evidence reads `tau` only in comparisons with known numbers, as in `if t < tau`, then the likelihood is constant
between one of those thresholds and the next. So one point can stand for each interval, with the prior's mass there.
Given its interval, `tau` follows its prior, truncated to that interval.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ppl.distributions.densities import log_probability
from ppl.distributions.discrete import CATEGORICAL
from ppl.infer.forward.ancestral import draw_block, is_improper
from ppl.infer.hidden import Hidden
from ppl.infer.problem import Problem
from ppl.ir import expr as ir
from ppl.ir.domain import Domain
from ppl.ir.evaluate import Scope
from ppl.ir.graph import Graph, Node
from ppl.ir.traversal import walk

#: The combinations of intervals times the cells of the model, which every gradient would have to sum over.
_MOST_SUMMED = 100_000
#: The log of the least mass that an interval may have, short of none. Less would underflow.
_LEAST_LOG_MASS = -600


class Intervals(NamedTuple):
    """The stretches between a change point's thresholds in which its prior has some mass."""

    node: Node
    prior: ir.Dist
    lows: np.ndarray
    highs: np.ndarray
    #: One point inside each.
    points: np.ndarray
    masses: np.ndarray

    def as_choice(self) -> Node:
        """The change point as a finite variable, whose values are the points."""
        domain = Domain(self.points.tolist())
        masses = ir.array([Domain(range(domain.size))], lambda position: ir.lookup(self.masses, position))
        choice = ir.Dist(CATEGORICAL, [masses, ir.NEVER, ir.INF], [self.node.span] * 2, domain)
        return replace(self.node, body=choice, domain=domain, discrete=True)

    def draw_within(self, chosen: np.ndarray, arrays: Mapping[str, np.ndarray], rng: np.random.Generator) -> np.ndarray:
        """Draw from the prior, inside the interval of each chosen point."""
        positions = np.searchsorted(self.points, chosen)
        draw = ir.counter(len(chosen))
        *args, low, high = self.prior.args
        low = ir.apply("max", low, ir.lookup(self.lows[positions], draw))
        high = ir.apply("min", high, ir.lookup(self.highs[positions], draw))
        node = replace(self.node, axes=(draw,), body=self.prior.with_args([*args, low, high]))
        graph = Graph({node.name: node}, arrays, (node.name,))
        return draw_block(graph, 1, rng, graph.nodes, {}, {})[node.name][0]


class ChangePoints(NamedTuple):
    #: The model in which they are finite.
    problem: Problem
    intervals: dict[str, Intervals]


def as_choices(problem: Problem, hidden: Hidden, names: Sequence[str]) -> ChangePoints | None:
    """Make some unknowns finite, if they are all change points and their intervals are cheap to sum over."""
    intervals = {}
    for name in names:
        of_name = _intervals(problem, hidden, name)
        if of_name is None:
            return None
        intervals[name] = of_name
    if math.prod(len(each.points) for each in intervals.values()) * hidden.cells > _MOST_SUMMED:
        return None
    graph = problem.graph
    choices = {name: each.as_choice() for name, each in intervals.items()}
    finite = Graph({**graph.nodes, **choices}, graph.constants, graph.steps, graph.case)
    return ChangePoints(problem._replace(graph=finite), intervals)


def _intervals(problem: Problem, hidden: Hidden, name: str) -> Intervals | None:
    """The intervals of a single number with a known, proper prior, if it is only compared with known numbers."""
    node = problem.graph.nodes[name]
    prior = node.expr
    if node.axes or name in problem.evidence.bounds or not isinstance(prior, ir.Dist):
        return None
    if is_improper(node) or prior.family.log_tails is None or not prior.names <= problem.graph.constants.keys():
        return None
    thresholds = _thresholds(hidden, name)
    if thresholds is None or not len(thresholds):
        return None

    lows = np.append(-np.inf, thresholds)
    highs = np.append(thresholds, np.inf)
    reach = 1 + np.abs(thresholds).max()
    points = (np.maximum(lows, -2 * reach) + np.minimum(highs, 2 * reach)) / 2
    interval = ir.counter(len(points))
    log_mass = log_probability(prior, ir.lookup(lows, interval), ir.lookup(highs, interval))
    log_masses = Scope(hidden.arrays).over([interval]).full(log_mass)
    kept = (log_masses != -np.inf) & (lows < points) & (points < highs)
    if kept.sum() < 2 or not np.all(log_masses[kept] > _LEAST_LOG_MASS):
        return None
    masses = np.exp(log_masses[kept])
    return Intervals(node, prior, lows[kept], highs[kept], points[kept], masses / masses.sum())


def _thresholds(hidden: Hidden, name: str) -> np.ndarray | None:
    """The known numbers with which an unknown is compared, in order, or None if it is read in any other way."""

    def is_the_unknown(part: ir.Expr) -> bool:
        return isinstance(part, ir.Read) and part.name == name

    exprs = [node.expr for node in hidden.counted]
    exprs += [hidden.inline(part) for event in hidden.evidence.events for part in (event.expr, event.guard)]
    if any(map(is_the_unknown, exprs)):
        return None
    readers = [part for expr in exprs for part in walk(expr) if any(map(is_the_unknown, part.args))]
    thresholds = [np.zeros(0)]
    for reader in readers:
        if not (isinstance(reader, ir.Apply) and reader.op in ("lt", "le")):
            return None
        left, right = reader.args
        other = right if is_the_unknown(left) else left
        if not other.names <= hidden.arrays.keys():
            return None
        thresholds.append(np.ravel(Scope(hidden.arrays).over(list(other.free)).full(other)))
    distinct = np.unique(np.concatenate(thresholds))
    return distinct[np.isfinite(distinct)]
