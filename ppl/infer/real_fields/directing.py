"""Put one normal vector in the place of each Gaussian field, so that the model is directed.

    var phi[r]: real                                    weights = [1, tau]
    factor -tau / 2 * (phi[a[e]] - phi[b[e]])^2    ->   vector ~ (the field's distribution, given the weights)
                                                        phi[r] = vector[r]

A real field that is not Gaussian stays as it is. Its `var`s are then flat and its potentials are evidence, which is
right so long as its partition function is a constant.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ppl.distributions.densities import dist
from ppl.errors import TooLarge, Unsupported
from ppl.infer.log_joint import relevant
from ppl.infer.problem import Problem, is_unknown
from ppl.infer.real_fields.cells import VECTOR, Cells, FieldVector, is_real_equation
from ppl.infer.real_fields.coordinates import open_cells
from ppl.infer.real_fields.distribution import GaussianField
from ppl.infer.real_fields.expansion import Expansion
from ppl.infer.rewriting.conditioning import as_observed
from ppl.ir import expr as ir
from ppl.ir.branching import branches
from ppl.ir.graph import Field, Graph, Node
from ppl.ir.inlining import Inliner


class Vectors(NamedTuple):
    """A model in which some fields have become vectors."""

    problem: Problem
    vectors: dict[Field, FieldVector]
    #: Why each of the other real fields has not.
    refusals: dict[Field, Unsupported | TooLarge]


def with_vectors(problem: Problem, fields: Sequence[Field], names: Collection[str]) -> Vectors:
    """Rewrite some real fields, for a question about `names`. One that matters and cannot be sampled is an error."""
    graph = problem.graph
    key = ("vectors", problem.memory, *fields)
    rewritten = graph.cached(key, lambda: _rewritten(problem, fields), problem.evidence)
    needed = relevant(graph, problem.evidence, names)
    for field, refusal in rewritten.refusals.items():
        if field.names[0] in needed:
            _require_sampled_as_it_is(problem, field, refusal)

    under_evidence = relevant(rewritten.problem.graph, rewritten.problem.evidence)
    for field, vector in rewritten.vectors.items():
        if vector.distribution.flat_count and field.names[0] in needed and vector.name not in under_evidence:
            raise vector.distribution.cannot_be_drawn()
    return rewritten


def needs_vector(problem: Problem, field: Field) -> bool:
    """Tell whether a sampler could not take a field's potentials as evidence."""
    has_equation = any(is_real_equation(problem.graph, potential) for potential in field.potentials)
    return has_equation or bool(continuous_parents(problem, field))


def continuous_parents(problem: Problem, field: Field) -> list[str]:
    """Find the continuous unknowns on which a field's partition function depends."""
    graph = problem.graph
    unknowns = []
    seen = set(field.names)
    stack = sorted(field.parents)
    while stack:
        name = stack.pop()
        if name in seen or not is_unknown(problem, name) or graph.nodes[name].domain is not None:
            continue
        seen.add(name)
        if graph.nodes[name].role == "random":
            unknowns.append(name)
        else:
            stack += sorted(graph.nodes[name].parents)
    return unknowns


def _require_sampled_as_it_is(problem: Problem, field: Field, refusal: Unsupported | TooLarge) -> None:
    """Refuse a field that has no vector, unless its potentials can serve as evidence."""
    if not needs_vector(problem, field):
        return
    if refusal.hint is not None:  # the field is Gaussian, and the refusal says what else is wrong
        raise type(refusal)(*refusal.args)
    name = field.names[0]
    parents = continuous_parents(problem, field)
    if parents:
        need = f"the partition function of `{name}` depends on the unknown `{parents[0]}`, and is known"
        hint = f"give `{parents[0]}` a value, or write the field with `~` lines"
    else:
        need = f"an equation between the real cells of `{name}` can be required"
        hint = "hold it by a `factor`, such as `-(sum(x) / 0.01)^2 / 2`, or fix a cell, as in `x[0] = 0`"
    raise Unsupported(f"{need} only for a Gaussian field: {refusal.message}", refusal.span, hint)


def _rewritten(problem: Problem, fields: Sequence[Field]) -> Vectors:
    vectors = {}
    refusals: dict[Field, Unsupported | TooLarge] = {}
    for field in fields:
        try:
            problem, vectors[field] = _with_vector(problem, field)
        except (Unsupported, TooLarge) as refusal:
            refusals[field] = refusal.with_traceback(None)
    return Vectors(problem, vectors, refusals)


def _with_vector(problem: Problem, field: Field) -> tuple[Problem, FieldVector]:
    graph = problem.graph
    _require_plain_cells(problem, field)
    cells = Cells(problem, field)
    expansion = _expanded(problem, field, cells)
    distribution = GaussianField(field, expansion)

    span = distribution.span
    added = expansion.weights.nodes(distribution.name, span)
    weights = ir.Array(added[-1].axes, added[-1].cell) if added else ir.Array([ir.counter(1)], ir.Const(1.0))
    vector = FieldVector(
        name=distribution.name + VECTOR,
        role="random",
        axes=(ir.counter(len(cells.free)),),
        span=span,
        body=dist(distribution.family, [weights], span),
        event_rank=1,
        cells=cells,
        distribution=distribution,
    )
    added.append(vector)

    nodes = {**graph.nodes, **{node.name: node for node in added}}
    values = dict(problem.evidence.values)
    for name, node in cells.nodes.items():
        if is_unknown(problem, name):
            nodes[name] = _reading(vector, node)
            values.pop(name, None)
        else:
            nodes[name] = replace(as_observed(node), defined=node.defined, layout=node.layout)
    observed = (cells.values - distribution.origin)[cells.free]
    if not np.isnan(observed).all():
        values[vector.name] = observed
        for block in distribution.blocks:
            open_cells(distribution, block, observed)  # which refuses values that break a constraint

    first = min(map(graph.steps.index, field.names))
    steps = (*graph.steps[:first], *[node.name for node in added], *graph.steps[first:])
    directed = Graph(nodes, graph.constants, steps, graph.case)
    return problem._replace(graph=directed, evidence=problem.evidence._replace(values=values)), vector


def _require_plain_cells(problem: Problem, field: Field) -> None:
    for name in field.names:
        node = problem.graph.nodes[name]
        dists = [branch for branch in branches(node.expr) if isinstance(branch, ir.Dist)]
        if node.domain is not None:
            raise Unsupported(f"`{name}` is finite", node.span)
        if name in problem.evidence.bounds or any(branch.truncated for branch in dists):
            raise Unsupported(f"`{name}` has bounds", node.span)
        if name not in problem.graph.steps:
            raise Unsupported(f"`{name}` is part of a recurrence", node.span)


def _expanded(problem: Problem, field: Field, cells: Cells) -> Expansion:
    """Arrays that are defined by `=`, such as a precision matrix, are written out so that their parts can be seen."""
    graph = problem.graph
    if not len(cells.free):
        raise Unsupported("it has no free cell", cells.nodes[field.names[0]].span)
    known: dict[str, Any] = dict(graph.constants)
    for name, values in problem.evidence.values.items():
        if name not in field.names and not is_unknown(problem, name):
            known[name] = values
    parents = [graph.nodes[name] for name in graph.ancestors(field.parents).difference(known)]
    inliner = Inliner(graph, {node.name for node in parents if node.axes and node.domain is None})
    potentials = [potential._replace(expr=inliner(potential.expr)) for potential in field.potentials]
    return Expansion(problem, known, cells, potentials)


def _reading(vector: FieldVector, node: Node) -> Node:
    """Give a `var` as a function of its field's vector."""
    cells = vector.cells

    def own(array: np.ndarray) -> np.ndarray:
        return array[cells.spans[node.name]].reshape(node.shape)

    origin = own(vector.distribution.origin)
    is_free = own(cells.is_free)
    value: ir.Expr = ir.Read(vector.name, [ir.lookup(own(cells.places), *node.axes)])
    if vector.shape == node.shape == (cells.one,):  # the vector is this `var`, cell for cell
        value = ir.Read(vector.name, node.axes)
    if not is_free.all():
        value = ir.select(ir.lookup(is_free, *node.axes), value, 0.0)
    if origin.any():
        value = value + ir.lookup(origin, *node.axes)
    has_value = is_free | ~np.isnan(own(cells.values))
    defined = ir.TRUE if has_value.all() else ir.lookup(has_value, *node.axes)
    return replace(node, role="deterministic", body=value, defined=defined, field=None)
