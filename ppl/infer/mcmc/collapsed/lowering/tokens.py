"""Put hidden labels back into a mixture that was summed by hand, so that its tables are conjugate again.

    x[d] ~ Multinomial(n[d], theta[d] . phi)      becomes      label[t] ~ Categorical(theta[d of t])
                                                               outcome[t] ~ Categorical(phi[label[t]])

There is one *token* t for each outcome that was counted in `x`. The tables keep their posterior.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ppl.distributions.densities import dist
from ppl.distributions.discrete import CATEGORICAL
from ppl.distributions.sufficient_statistics import Counts, last_argument, sufficient_statistics
from ppl.errors import TooLarge, Unsupported
from ppl.infer.hidden import Hidden
from ppl.infer.log_joint import whole_value
from ppl.infer.problem import Problem
from ppl.ir import expr as ir
from ppl.ir.domain import Domain
from ppl.ir.evaluate import Scope
from ppl.ir.graph import Graph, Node
from ppl.ir.traversal import replace_reads

_BYTES_PER_TOKEN = 200


class _Mixture(NamedTuple):
    """An observed node whose outcome has the probability Σ_component weight · share."""

    node: Node
    counts: Counts
    component: ir.Index
    outcome: ir.Index
    weight: ir.Read
    share: ir.Read


def with_tokens(problem: Problem) -> Problem:
    """The model with tokens in the place of each such mixture, or the model itself if it has none."""
    hidden = Hidden(problem.graph, problem.evidence)
    mixtures = [mixture for node in hidden.counted if (mixture := _as_mixture(hidden, node))]
    if not mixtures:
        return problem

    graph = problem.graph
    known = {**problem.evidence.values, **hidden.arrays}
    values = dict(problem.evidence.values)
    added: dict[str, Node] = {}
    for mixture in mixtures:
        _require_valid(hidden, mixture)
        label, outcome, seen = _tokens(mixture, known, problem.memory)
        added |= {label.name: label, outcome.name: outcome}
        values[outcome.name] = seen
        del values[mixture.node.name]
    augmented = Graph({**graph.nodes, **added}, graph.constants, (*graph.steps, *added), graph.case)
    return problem._replace(graph=augmented, evidence=problem.evidence._replace(values=values))


def _as_mixture(hidden: Hidden, node: Node) -> _Mixture | None:
    """Read an observed node as such a mixture, if it is one and nothing else that matters reads it."""
    body = node.body
    is_read = any(node.name in expr.names for expr in _all_lines(hidden))
    if not isinstance(body, ir.Dist) or node.name in hidden.nodes or node.name in hidden.evidence.bounds or is_read:
        return None
    counts = sufficient_statistics(body, whole_value(node, node.cell))
    if not isinstance(counts, Counts) or any(arg.names & hidden.nodes.keys() for arg in body.args[:-3]):
        return None

    probabilities = last_argument(body)
    (outcome,) = probabilities.binds
    match _unchecked(probabilities.args[0]):
        case ir.Reduce(op="add", index=component, args=(ir.TRUE, ir.Apply(op="mul", args=(first, second)))):
            for weight, share in ((first, second), (second, first)):
                is_weight = _is_row(hidden, weight, component) and outcome not in weight.free
                if is_weight and _is_row(hidden, share, outcome):
                    assert isinstance(weight, ir.Read) and isinstance(share, ir.Read)
                    return _Mixture(node, counts, component, outcome, weight, share)
    return None


def _all_lines(hidden: Hidden) -> list[ir.Expr]:
    """The expressions of all that bears on the evidence, as they were written."""
    nodes = [hidden.graph.nodes[name] for name in hidden.graph.ancestors(hidden.evidence.values)]
    return [node.expr for node in nodes] + [event.expr for event in hidden.evidence.events]


def _unchecked(expr: ir.Expr) -> ir.Expr:
    while isinstance(expr, ir.Check):
        expr = expr.args[0]
    return expr


def _is_row(hidden: Hidden, expr: ir.Expr, index: ir.Index) -> bool:
    """Tell whether an expression is one vector of a hidden node, whose elements run over an index."""
    if not isinstance(expr, ir.Read) or expr.name not in hidden.nodes or hidden.nodes[expr.name].event_rank != 1:
        return False
    *row, element = expr.args
    is_whole = element is index and hidden.nodes[expr.name].shape[-1] == index.size
    return is_whole and all(index not in subscript.free for subscript in row)


def _require_valid(hidden: Hidden, mixture: _Mixture) -> None:
    """The line itself is no longer evaluated, so it must be sound, as it is not if the counts miss their total."""
    term = next(term for term in hidden.observations if term.owner == mixture.node.name)
    tables = {mixture.weight.name, mixture.share.name}
    expr = replace_reads(term.expr, tables, lambda read: ir.Const(1 / hidden.nodes[read.name].shape[-1]))
    if expr.names & hidden.nodes.keys() or not np.isfinite(Scope(hidden.arrays).over(term.plates).evaluate(expr)).all():
        raise Unsupported(f"`{mixture.node.name}` may be impossible or invalid", term.span)


def _tokens(mixture: _Mixture, known: Mapping[str, Any], memory: float) -> tuple[Node, Node, np.ndarray]:
    """The nodes of the tokens' labels and of their outcomes, and the outcomes that were seen."""
    node = mixture.node
    counts = mixture.counts
    scope = Scope(known).over([*node.plates, *counts.over] or [ir.counter(1)])
    is_seen = node.defined & ~ir.apply("missing", counts.outcome)
    times = np.nan_to_num(scope.full(ir.select(is_seen, counts.times, 0))).astype(np.int64)
    if _BYTES_PER_TOKEN * float(times.sum()) > memory:
        raise TooLarge(f"`{node.name}` counts too many outcomes to give each a label")
    cells = np.nonzero(times)
    of_tokens = scope.where(tuple(np.repeat(positions, times[cells]) for positions in cells))

    token = ir.counter(int(times.sum()))
    places = {plate: ir.lookup(of_tokens.indexes[plate], token) for plate in node.plates}

    def categorical(suffix: str, index: ir.Index, probability: ir.Expr) -> Node:
        body = dist(CATEGORICAL, [ir.Array([index], ir.substitute(probability, places))], node.span)
        domain = Domain(range(index.size))
        return Node(f"{node.name}`{suffix}", "random", (token,), node.span, body, domain=domain, discrete=True)

    label = categorical("label", mixture.component, mixture.weight)
    outcome = categorical("outcome", mixture.outcome, ir.substitute(mixture.share, {mixture.component: label.cell}))
    return label, outcome, np.array(of_tokens.full(counts.outcome), dtype=float)
