"""Settle which observations are explained by atoms, and which by densities.

An observation that lies on an atom is explained by that atom, as `distributions/atoms.py` says. But a grade of 4 is
no perfect grade if the student is known to be graded out of 10, and then its density must explain it. In general, the
explanations that count are those, of all that are possible, which put the most observations on atoms.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ppl.distributions.atoms import Atoms, observed_with_atoms, takes_atom
from ppl.distributions.densities import log_density
from ppl.errors import ImpossibleEvidence, TooLarge, Unsupported
from ppl.infer.log_joint import whole_value
from ppl.infer.problem import Problem, is_unknown
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope
from ppl.ir.expr import Expr, select
from ppl.ir.graph import Event, Graph, Node

#: Gives the exact log evidence of a problem as it stands. After `cases`, it has one for each row.
LogEvidence = Callable[[Problem], Any]
#: For each of some nodes, a mask of the cells of its plates.
Cells = Mapping[str, np.ndarray]


def with_possible_atoms(problem: Problem, log_evidence: LogEvidence | None) -> Problem:
    """Observed parents rule some atoms out at a glance. To find any others takes exact inference."""
    observed = problem.evidence.values
    mixed = observed_with_atoms(problem.graph, problem.evidence)
    try:
        on_atoms = {node.name: _cells_on_atoms(problem, node, {}) for node in mixed}
    except Unsupported:  # a branch is a function of real unknowns, which only the closed forms can take
        return problem
    left_open = {node.name: _cells_on_atoms(problem, node, observed) for node in mixed}
    ruled_out = {name: on_atoms[name] & ~left_open[name] for name in on_atoms}

    on_their_atoms = [_on_atoms(node, left_open[node.name]) for node in mixed if left_open[node.name].any()]
    settled = _with_events(_with_either_measure(problem, ruled_out), *on_their_atoms)
    if log_evidence is None or not on_their_atoms:
        return settled
    try:
        if np.all(_is_possible(settled, log_evidence)):
            return settled
    except (Unsupported, TooLarge):
        return settled
    try:
        return _with_most_atoms(_with_either_measure(problem, on_atoms), problem.graph, left_open, log_evidence)
    except (Unsupported, TooLarge):
        message = "the evidence is impossible if each value that lies on a point mass is explained by that mass"
        hint = "if a density explains some of them, observe the variable that picks the branch there"
        raise Unsupported(message, mixed[0].span, hint) from None


def _observation(problem: Problem, node: Node) -> Expr:
    values = np.asarray(problem.evidence.values[node.name], dtype=float)
    return whole_value(node, ir.lookup(values, *node.axes))


def _cells_on_atoms(problem: Problem, node: Node, parents: Mapping[str, Any]) -> np.ndarray:
    """Mark the cells whose values are atoms of some branch that the observed `parents` leave open."""
    atoms = Atoms(problem.graph, node, lambda name: not is_unknown(problem, name), parents)
    is_atom = select(node.defined, atoms.may_hold(_observation(problem, node)), False)
    scope = Scope({**problem.graph.constants, **problem.evidence.values}).over(node.plates)
    is_missing = np.isnan(problem.evidence.values[node.name]).reshape(*scope.shape, -1).any(axis=-1)
    return (scope.full(is_atom) == 1) & ~is_missing


def _on_atoms(node: Node, cells: np.ndarray) -> Event:
    """Give the event that some cells take no density. With it, a method may read each branch as it is written."""
    assert node.body is not None and node.span is not None
    return Event(takes_atom(node.body), node.plates, ir.lookup(cells, *node.plates), node.span)


def _with_either_measure(problem: Problem, chosen: Cells) -> Problem:
    """Weigh some observed cells by a mass or by a density, as their branch has it. That weight is soft evidence."""
    graph = problem.graph
    changed = {}
    events = []
    for name, cells in chosen.items():
        node = graph.nodes[name]
        if not cells.any() or node.body is None or node.span is None:
            continue
        is_chosen = ir.lookup(cells, *node.plates)
        value = _observation(problem, node)
        changed[name] = replace(node, body=select(is_chosen, value, node.body))
        events.append(Event(log_density(node.body, value), node.plates, is_chosen, node.span, soft=True))
    if not changed:
        return problem
    graph = Graph({**graph.nodes, **changed}, graph.constants, graph.steps, graph.case)
    return _with_events(problem._replace(graph=graph), *events)


def _with_most_atoms(relaxed: Problem, graph: Graph, candidates: Cells, log_evidence: LogEvidence) -> Problem:
    """Find by bisection the most of some cells that can be on atoms at once, and observe that so many are."""
    rows = () if graph.case is None else (graph.case,)
    nodes = [graph.nodes[name] for name in candidates]
    count = ir.apply("add", *[_count_atoms(node, candidates[node.name], rows) for node in nodes])
    span: Any = nodes[0].span

    def with_at_least(least: np.ndarray) -> Problem:
        return _with_events(relaxed, Event(count >= ir.lookup(least, *rows), rows, ir.TRUE, span))

    shape = [index.size for index in rows]
    possible = np.zeros(shape)
    too_many = np.full(shape, 1.0 + sum(cells.sum() for cells in candidates.values()))
    while np.any(too_many - possible > 1):
        middle = np.asarray((possible + too_many) // 2)
        is_possible = _is_possible(with_at_least(middle), log_evidence)
        possible = np.where(is_possible, middle, possible)
        too_many = np.where(is_possible, too_many, middle)
    return with_at_least(possible)


def _count_atoms(node: Node, cells: np.ndarray, rows: tuple[ir.Index, ...]) -> Expr:
    """Give the number of some cells that take a branch with no density, in each row."""
    count = select(ir.lookup(cells, *node.plates), takes_atom(node.body or ir.FAULT), 0)
    for index in node.plates:
        if index not in rows:
            fresh = ir.Index("_", index.domain)
            count = ir.Reduce("add", fresh, ir.TRUE, ir.substitute(count, {index: fresh}))
    return count


def _is_possible(problem: Problem, log_evidence: LogEvidence) -> Any:
    try:
        return log_evidence(problem) > -np.inf
    except ImpossibleEvidence:
        return False


def _with_events(problem: Problem, *events: Event) -> Problem:
    evidence = problem.evidence
    return problem._replace(evidence=evidence._replace(events=(*evidence.events, *events)))
