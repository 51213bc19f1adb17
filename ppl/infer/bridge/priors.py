"""Refuse a prior that is improper, and find the constants that a sampler's density leaves out of a proper one."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ppl.distributions.continuous import FLAT
from ppl.errors import ModelError, Unsupported, as_written
from ppl.infer.bridge.iteration import Estimate
from ppl.infer.continuous import integrated_names
from ppl.infer.forward.ancestral import draw
from ppl.infer.problem import Problem
from ppl.ir import expr as ir
from ppl.ir.branching import branches
from ppl.ir.graph import Graph, Node

#: The cells that are drawn to find how often a vector falls in order, and the least number of its draws.
_CELLS_FOR_ORDER = 1 << 21
_FEWEST_FOR_ORDER = 4000


def require_proper_priors(problem: Problem) -> None:
    """A field's `var`s are flat too, but are normalised by its partition function."""
    for name in integrated_names(problem, ()):
        node = problem.graph.nodes[name]
        if not node.field and any(map(_is_improper, branches(node.expr))):
            message = f"`{as_written(name)}` has an improper prior, so the model has no evidence"
            hint = "give it a proper one, such as `Uniform` between bounds; the wider that is, the lower the evidence"
            raise ModelError(message, node.span, hint)


def _is_improper(branch: ir.Expr) -> bool:
    """`Flat` counts 1 everywhere, even between bounds. That makes it a distribution on the unit interval."""
    if not isinstance(branch, ir.Dist) or branch.family is not FLAT:
        return False
    low, high = branch.args
    return not (ir.is_const(low, 0) and ir.is_const(high, 1))


def missing_constants(problem: Problem, rng: np.random.Generator) -> Estimate:
    """What must be added to the log density for each prior to integrate to 1."""
    total = Estimate(0.0)
    for name in integrated_names(problem, ()):
        node = problem.graph.nodes[name]
        if node.ordered and node.axes[-1] in node.expr.free:
            total = total.plus(_for_order(problem.graph, node, rng))
    return total


def _for_order(graph: Graph, node: Node, rng: np.random.Generator) -> Estimate:
    """An ordered vector with unlike elements is divided by its chance of falling in order, which draws estimate."""
    unordered = Graph({**graph.nodes, node.name: replace(node, ordered=False)}, graph.constants, (node.name,))
    count = max(_FEWEST_FOR_ORDER, _CELLS_FOR_ORDER // math.prod(node.shape))
    seed = np.random.SeedSequence(int(rng.integers(1 << 62)))
    vectors = draw(unordered, count, seed, [node.name], {}, {})[node.name]
    hits = (~(np.diff(vectors) <= 0).any(axis=-1)).sum(axis=0)
    if not np.all(hits):
        message = f"`{as_written(node.name)}` falls in order too seldom for its prior to be normalised"
        raise Unsupported(message, node.span, "give its elements one distribution")
    return Estimate(-float(np.log(hits / count).sum()), math.sqrt(np.sum(1 / hits - 1 / count)))
