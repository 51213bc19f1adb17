"""Estimate, before a run, how long a sampler's chains will take.

The unit of work is a *cell*: what one row of a logistic regression with a few terms takes in a gradient, which is about
5 ns. The figures here were measured. How many gradients a transition takes cannot be known, so the estimate is rough.
"""

from __future__ import annotations

import math
from collections.abc import Collection

from ppl.infer.log_joint import relevant
from ppl.infer.mcmc.options import ChainOptions
from ppl.infer.problem import Problem, is_unknown
from ppl.ir import expr as ir
from ppl.ir.expr import Expr
from ppl.ir.traversal import reads_any, walk

#: The gradients in a transition of NUTS, as it is taken to be before any has been made.
USUAL_GRADIENTS = 32
#: A node with fewer cells than this is not looked into.
_FEWEST_WEIGHED = 100
#: A term of a sum, such as one feature of a row.
_SUMMED_TERM = 0.02
#: What a special function adds to its cell, and a family whose density has several.
_SPECIAL_FUNCTION = 4.0
_SPECIAL_FAMILY = 12.0
_SPECIAL_FUNCTIONS = ("normal_cdf", "log_normal_cdf", "erf", "lgamma", "student_cdf", "gamma_cdf", "beta_cdf")
_SPECIAL_FAMILIES = ("NegativeBinomial", "BetaBinomial", "Beta")


def iterations_work(per_iteration: float) -> float:
    """Give the work of the first round, in which the usual number of chains run for the usual length."""
    usual = ChainOptions()
    return usual.chains * usual.iterations * per_iteration


def nuts_work(problem: Problem, reduced: Collection[str] = ()) -> float:
    return iterations_work(USUAL_GRADIENTS * gradient_work(problem, reduced))


def gradient_work(problem: Problem, reduced: Collection[str] = ()) -> float:
    """Give the work of a pass over the terms that the evidence bears on, but for those `reduced` to statistics."""
    graph = problem.graph
    names = relevant(graph, problem.evidence).difference(graph.constants)
    work = 0.0
    for name in sorted(names.difference(reduced)):
        node = graph.nodes[name]
        cells = math.prod(node.shape)
        if node.role == "random":
            work += cells
        if cells >= _FEWEST_WEIGHED:
            unknowns = [parent for parent in node.parents if is_unknown(problem, parent)]
            work += _extra_work(node.expr, unknowns)
    for event in problem.evidence.events:
        work += math.prod(index.size for index in event.plates) + _extra_work(event.expr, names)
    return work


def _extra_work(expr: Expr, unknowns: Collection[str]) -> float:
    """Add up the sums and the special functions that an expression computes from some unknowns."""
    work = 0.0
    for part in walk(expr):
        if not reads_any(part, unknowns):
            continue
        cells = math.prod(index.size for index in part.free)
        if isinstance(part, ir.Reduce):
            work += _SUMMED_TERM * math.prod(index.size for index in part.args[1].free)
        elif isinstance(part, ir.Apply) and part.op in _SPECIAL_FUNCTIONS:
            work += _SPECIAL_FUNCTION * cells
        elif isinstance(part, ir.Dist) and part.family.name in _SPECIAL_FAMILIES:
            work += _SPECIAL_FAMILY * cells
    return work
