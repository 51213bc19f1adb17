"""Exact predictions. The new rows are a model of their own, which shares some unknowns with the old one.

With no new evidence, the two models are simply joined at those unknowns. With new evidence, each row is given the old
data and its own: conjugate unknowns are integrated out of each line, which leaves the rows apart.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ppl.errors import TooLarge, Unsupported
from ppl.infer import planner
from ppl.infer.closed.collapsed import collapsed
from ppl.infer.conjugate.locations import match_all
from ppl.infer.conjugate.posterior import Conjugates
from ppl.infer.conjugate.predictive import LocationPosterior, Posteriors
from ppl.infer.continuous import integrated_names
from ppl.infer.options import EXACT, Options
from ppl.infer.problem import Problem, defined_cells, is_unknown
from ppl.infer.query import MarginalsQuery
from ppl.infer.result import MarginalsResult, exact_method, together
from ppl.infer.rewriting.conditioning import as_observed
from ppl.ir import expr as ir
from ppl.ir.domain import Domain
from ppl.ir.graph import Evidence, Graph, Loop, Node, Step, Waves, restricted, with_descendants
from ppl.ir.inlining import Inliner
from ppl.ir.traversal import replace_reads, walk

_OLD = "`old"  # the suffix of the old model's names in a joined one

#: The unknowns that two models share. Each has, along each of its axes, the old position of each of its new ones; or
#: None, if it has the same cells in both.
Kept = Mapping[str, tuple[np.ndarray, ...] | None]


def predicted(
    old: Problem, kept: Kept, new: Problem, wanted: Sequence[str], rows: Sequence[Domain], covariates: Collection[str]
) -> MarginalsResult:
    """The exact marginals in a new model. `rows` are its plates that have taken the place of old ones.

    `covariates` are observed in both models, so that only the old one may count them.
    """
    query = MarginalsQuery(tuple(wanted))
    try:
        result = planner.answer(joined(old, kept, new), query)
        return result._replace(log_evidence=None, rebase=partial(joined, old, kept))
    except (Unsupported, TooLarge):
        if not rows:  # all the new evidence is of one row
            return inferred_together(old, kept, new, wanted, covariates, EXACT)
        have_same_cells = all(positions is None for positions in kept.values())
        if len(rows) != 1 or not have_same_cells or not integrated_names(old, kept):
            raise

    result = planner.answer(row_by_row(old, list(kept), new, wanted, rows[0]), query)
    method = together([exact_method(Conjugates.method), result.method])
    return result._replace(method=method, log_evidence=None, rebase=_no_joint)


def inferred_together(
    old: Problem, kept: Kept, new: Problem, wanted: Sequence[str], inputs: Collection[str], options: Options
) -> MarginalsResult:
    """The marginals given all the evidence, old and new, by whichever method takes both models as one."""
    join = partial(joined, old, kept, inputs=inputs)
    result = planner.answer(join(new), MarginalsQuery(tuple(wanted)), options)
    return result._replace(log_evidence=None, rebase=join)


def _no_joint(_: Problem) -> Problem:
    raise Unsupported("these rows are predicted one by one, and have no exact joint", hint="use their `.draws`")


def _no_closed_form() -> Unsupported:
    return Unsupported("this prediction has no closed form that ppl knows")


# The two models as one


def joined(old: Problem, kept: Kept, new: Problem, inputs: Collection[str] | None = None) -> Problem:
    """One model, with the old rows' names hidden. All the new evidence counts as inputs, unless those are named."""
    if old.graph.fields or new.graph.fields:
        raise Unsupported("the predictions of a model with a field have no closed form that ppl knows")
    nodes = dict(new.graph.nodes)
    for name in _inputs(new, kept) if inputs is None else inputs:
        nodes[name] = as_observed(nodes[name])
    shared = {name for name, positions in kept.items() if positions is None}
    hidden = _renamed(old, {name: name if name in shared else name + _OLD for name in old.graph.nodes})
    nodes.update(hidden.graph.nodes)
    for name, positions in kept.items():
        if positions is not None:
            nodes[name] = _copy_of_old_cells(nodes[name], positions)

    steps = [*hidden.graph.steps, *(name for name in kept if name not in shared)]
    for step in new.graph.steps:
        remainder = restricted(step, lambda name: name not in kept)
        if remainder:
            steps.append(remainder)
    graph = Graph(nodes, {**hidden.graph.constants, **new.graph.constants}, tuple(steps), new.graph.case)

    values = dict(hidden.evidence.values)
    values.update({name: array for name, array in new.evidence.values.items() if name not in kept})
    evidence = hidden.evidence._replace(values=values)
    if inputs is not None:
        evidence = Evidence(values, {**evidence.bounds, **new.evidence.bounds}, evidence.events + new.evidence.events)
    return new._replace(graph=graph, evidence=evidence)


def _copy_of_old_cells(node: Node, positions: Sequence[np.ndarray]) -> Node:
    subscripts = [ir.lookup(along, index) for along, index in zip(positions, node.axes, strict=True)]
    cell = ir.Read(node.name + _OLD, subscripts, node.span)
    return Node(node.name, "deterministic", node.axes, node.span, cell, domain=node.domain, discrete=node.discrete)


def _renamed(problem: Problem, names: Mapping[str, str]) -> Problem:
    """The same problem with a new name for each node."""

    def in_expr(expr: ir.Expr) -> ir.Expr:
        return replace_reads(expr, names, lambda read: ir.Read(names[read.name], read.args, read.span))

    def in_keys(arrays: Mapping[str, Any]) -> dict[str, Any]:
        return {names[name]: array for name, array in arrays.items()}

    def in_step(step: Step) -> Step:
        if isinstance(step, Loop):
            return replace(step, steps=tuple(map(in_step, step.steps)))
        if isinstance(step, Waves):
            return Waves(in_keys(step.numbers))
        return names[step]

    graph = problem.graph
    nodes = {}
    for name, node in graph.nodes.items():
        body = None if node.body is None else in_expr(node.body)
        shown = node.name if name in graph.constants else names[name]  # only messages use a constant's own name
        nodes[names[name]] = replace(node, name=shown, body=body, defined=in_expr(node.defined))
    graph = Graph(nodes, in_keys(graph.constants), tuple(map(in_step, graph.steps)), graph.case)

    evidence = problem.evidence
    events = [event._replace(expr=in_expr(event.expr), guard=in_expr(event.guard)) for event in evidence.events]
    return Problem(graph, Evidence(in_keys(evidence.values), in_keys(evidence.bounds), tuple(events)))


def _inputs(new: Problem, kept: Collection[str]) -> set[str]:
    """The observed variables of the new model. This raises `Unsupported` if one bears on an unknown of its own."""
    graph = new.graph
    evidence = new.evidence
    observed = set()
    informed = set(evidence.bounds)  # the names that the new evidence says something of
    for name, values in evidence.values.items():
        node = graph.nodes[name]
        if name not in kept and np.any(~np.isnan(values) & defined_cells(graph, node)):
            observed.add(name)
            informed |= {name, *node.parents}
    for event in evidence.events:
        informed |= event.expr.names

    random = [name for name in graph.variables if graph.nodes[name].role == "random"]
    new_unknowns = [name for name in random if name not in kept and is_unknown(new, name)]
    if informed & with_descendants(graph, new_unknowns, graph.nodes):
        raise Unsupported("the new data is evidence on the new rows")
    return observed


# One row at a time


def row_by_row(old: Problem, kept: Sequence[str], new: Problem, wanted: Sequence[str], rows: Domain) -> Problem:
    """The new model with `kept` integrated out of each line. It is right for one row at a time."""
    graph = new.graph
    posteriors = _conjugate_posteriors(old, kept)
    below_kept = with_descendants(graph, kept, graph.nodes)
    observed = {*new.evidence.values, *new.evidence.bounds}
    if graph.fields or new.evidence.events or observed & below_kept:
        raise _no_closed_form()

    inliner = Inliner(graph, below_kept)
    lines = {}
    outside_rows = []
    for name in graph.variables:
        if name in inliner.nodes:
            continue
        line = inliner.node(graph.nodes[name])
        if name in kept or any(index.domain is rows for index in line.axes):
            lines[name] = line
        else:
            outside_rows.append(name)

    priors = _priors(lines, kept, rows)
    nodes = dict(graph.nodes)
    for name, line in lines.items():
        if name not in kept and not line.parents.isdisjoint(kept):
            nodes[name] = replace(line, body=posteriors.predictive(line, priors, graph.constants))
    counted = {name for name in outside_rows if not is_unknown(new, name)}  # the posteriors have taken these in
    for name in counted:
        nodes[name] = as_observed(nodes[name])

    graph = Graph(nodes, graph.constants, graph.steps, graph.case)
    needed = graph.ancestors([*observed, *wanted]) - counted
    if not all(_keeps_to_its_row(graph, graph.nodes[name], rows) for name in needed):
        raise _no_closed_form()
    return new._replace(graph=graph)


def _conjugate_posteriors(old: Problem, kept: Sequence[str]) -> Posteriors:
    """What the old rows say of the shared unknowns, each of which must be conjugate, and rest on no finite unknown."""
    owners = collapsed(old, kept, sorted({*integrated_names(old, kept), *kept})).owners
    conjugate = {}
    locations = {}
    for shared in kept:
        owner = owners.get(shared)
        if not isinstance(owner, Conjugates) or owner.part.switches:
            raise _no_closed_form()
        # The first axis is over the assignments of the switches, of which there is just one.
        for name, (family, args) in owner.posteriors.conjugate.items():
            conjugate[name] = (family, [arg[0] for arg in args])
        for name, location in owner.posteriors.locations.items():
            locations[name] = LocationPosterior(location.mean[0], location.weight[0])
    return Posteriors(conjugate, locations)


def _priors(lines: Mapping[str, Node], kept: Sequence[str], rows: Domain) -> list[Node]:
    """The shared unknowns. Integrating one out leaves a row's cells apart only if no two read the same cell of it."""
    pairs, _ = match_all(lines, kept)
    for pair in pairs.values():
        links = [link for link in pair.links if link.child.name not in kept]
        children = {link.child.name for link in links}
        if len(children) > 1 or (links and not _reads_apart(links, rows)):
            raise _no_closed_form()
    return [pair.node for pair in pairs.values()]


def _reads_apart(links: Sequence[Any], rows: Domain) -> bool:
    """Whether each plate of a child, other than the rows, is the same subscript of the prior in all its links."""
    for index in links[0].child.plates:
        places = [_places_of(index, link.subscripts) for link in links]
        if index.domain is not rows and not set.intersection(*places):
            return False
    return True


def _places_of(index: ir.Index, subscripts: Sequence[ir.Expr]) -> set[int]:
    return {place for place, subscript in enumerate(subscripts) if subscript is index}


def _keeps_to_its_row(graph: Graph, node: Node, rows: Domain) -> bool:
    """Whether a node has one plate over the rows, and reads no variable in another row."""
    over_rows = [index for index in node.plates if index.domain is rows]
    if len(over_rows) != 1:
        return False
    for read in walk(node.expr):
        if not isinstance(read, ir.Read) or read.name in graph.constants:
            continue
        for axis, subscript in zip(graph.nodes[read.name].axes, read.args, strict=True):
            if axis.domain is rows and subscript is not over_rows[0]:
                return False
    return True
