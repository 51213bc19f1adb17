"""The approximation q, written as a model with no evidence.

Each cell that has a factor is drawn from that factor, and each observed cell is sure of its value. Every other line is
as the user wrote it. So the planner can answer any question about q, exactly if it can, or else by draws.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ppl.distributions.continuous import NORMAL
from ppl.distributions.densities import dist
from ppl.distributions.discrete import CATEGORICAL
from ppl.distributions.family import Family
from ppl.distributions.multivariate import MV_NORMAL
from ppl.infer.log_joint import whole_value
from ppl.infer.mean_field.factors.finite import ChainFactor
from ppl.infer.mean_field.lowering.factorising import Factorisation
from ppl.infer.mean_field.lowering.unknowns import Unknown
from ppl.infer.mean_field.terms import COVARIANCE, NORMALS, PAIR, VALUE, Beliefs
from ppl.infer.problem import Problem, is_unknown
from ppl.ir import expr as ir
from ppl.ir.evidence import NO_EVIDENCE
from ppl.ir.expr import Dist, Expr
from ppl.ir.graph import Graph, Node
from ppl.ir.order import components, order_cells


def as_model(model: Factorisation, q: Beliefs) -> Problem:
    problem = model.unknowns.problem
    nodes = dict(problem.graph.nodes)
    constants = dict(problem.graph.constants)
    for name, unknown in model.unknowns.by_name.items():
        body = _factor(model, q, unknown)
        keeps_its_line = np.asarray(unknown.is_barren | unknown.is_sure)
        if keeps_its_line.any():
            body = ir.select(ir.lookup(keeps_its_line, *unknown.node.plates), unknown.node.body or ir.FAULT, body)
        nodes[name] = replace(unknown.node, role="random", body=body)
    for name, values in problem.evidence.values.items():
        if not is_unknown(problem, name):
            nodes[name] = replace(nodes[name], role="input", body=None, field=None)
            constants[name] = values
        elif nodes[name].role == "random":
            nodes[name] = _sure_of(nodes[name], values)

    parents = {name: node.parents for name, node in nodes.items() if name not in constants}
    steps = [order_cells([nodes[name] for name in group], constants) for group in components(parents)]
    return Problem(Graph(nodes, constants, tuple(steps)), NO_EVIDENCE, problem.memory, limits_work=True)


def _sure_of(node: Node, values: np.ndarray) -> Node:
    """Give the node whose observed cells are sure of their values."""
    has_value = ~np.isnan(values).any(axis=tuple(range(len(node.plates), len(node.axes))))
    is_observed = ir.lookup(np.asarray(has_value), *node.plates)
    body = ir.select(is_observed, whole_value(node, ir.lookup(values, *node.axes)), node.body or ir.FAULT)
    return replace(node, body=body, defined=node.defined | is_observed)


def probabilities(q: Beliefs, node: Node) -> np.ndarray:
    """Give a finite unknown's marginals, with its own axes and then one over its states."""
    by_state = q[node.name].moments[VALUE]
    return by_state.T.reshape(*node.shape, len(by_state))


def continuous_factor(model: Factorisation, q: Beliefs, unknown: Unknown) -> tuple[Family, list[np.ndarray]]:
    """Give the family of a continuous unknown's factor, and its arguments, whose first axes are the plates."""
    node = unknown.node
    if node.name in model.conjugate:
        family = unknown.family
        arguments = model.conjugate[node.name].arguments(q)
    else:
        assert model.normal is not None
        vectors = model.normal.layout[node.name]
        means = vectors.means(q[NORMALS].moments[VALUE])
        covariances = vectors.covariances(q[NORMALS].moments[COVARIANCE])
        covariances = np.where(vectors.is_free[:, None, None], covariances, np.eye(means.shape[1]))  # all must be valid
        family = MV_NORMAL if node.event_rank else NORMAL
        arguments = [means, covariances] if node.event_rank else [means[:, 0], np.sqrt(covariances[:, 0, 0])]
    assert family is not None
    return family, [array.reshape(unknown.is_free.shape + array.shape[1:]) for array in arguments]


def as_distribution(node: Node, family: Family, arguments: Sequence[np.ndarray]) -> Dist:
    """Give the distribution of a node's cells whose arguments are looked up in some arrays."""

    def looked_up(array: np.ndarray) -> Expr:
        rank = array.ndim - len(node.plates)
        if not rank:
            return ir.lookup(array, *node.plates)
        return ir.array([node.axes[-1].domain] * rank, lambda *element: ir.lookup(array, *node.plates, *element))

    return dist(family, [looked_up(array) for array in arguments], node.span)


def _factor(model: Factorisation, q: Beliefs, unknown: Unknown) -> Expr:
    node = unknown.node
    if node.name not in model.finite:
        return as_distribution(node, *continuous_factor(model, q, unknown))
    alone = _categorical(node, probabilities(q, node))
    factor = model.finite[node.name]
    if not isinstance(factor, ChainFactor):
        return alone

    assert node.domain is not None
    time = node.axes[factor.axis]
    one_step_back = {time: ir.within(time - 1, time.domain, node.name, node.span)}
    previous = ir.position_of(node.domain, ir.substitute(node.cell, one_step_back))
    follows_free_cell = (time > 0) & ir.lookup(np.roll(unknown.is_free, 1, factor.axis), *node.axes)
    return ir.select(follows_free_cell, _categorical(node, _transitions(q, node), previous), alone)


def _transitions(q: Beliefs, node: Node) -> np.ndarray:
    """Give q(z[t] | z[t-1]), with the node's axes and then those of the two states. It is uniform where it is moot."""
    pairs = np.moveaxis(q[node.name].moments[PAIR], -1, 0)
    pairs = np.where(pairs.any(axis=-1, keepdims=True), pairs, 1.0)
    return (pairs / pairs.sum(axis=-1, keepdims=True)).reshape(node.shape + pairs.shape[1:])


def _categorical(node: Node, table: np.ndarray, *given: Expr) -> Dist:
    assert node.domain is not None
    state = ir.counter(node.domain.size)
    row = ir.Array([state], ir.lookup(table, *node.axes, *given, state), normalised=True)
    return dist(CATEGORICAL, [row], node.span, node.domain)
