"""Choose the unknowns to sum out of the likelihoods, and refuse where draws cannot stand in for a sum."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ppl.errors import TooLarge, Unsupported, quoted
from ppl.infer.pointwise.switches import Arrays, Switched
from ppl.infer.pointwise.terms import Likelihood, neighbours, unknowns_behind
from ppl.infer.problem import MOST_WORK, Problem
from ppl.ir.graph import Event, Node

#: Beyond this many multiply-adds, the finite unknowns that all the rows share keep their draws.
_MOST_WORK_FOR_SHARED = 5e9


def sum_out(
    problem: Problem, arrays: Sequence[Likelihood], constraints: Sequence[Event], draws: Any, values: Arrays
) -> None:
    """Change log likelihoods that are given a draw of every unknown, in place, to have the finite ones summed out."""
    count = len(values[arrays[0].name])
    _refuse_unbounded_counts(problem, arrays)
    summed = _summable(problem, arrays, constraints)
    _refuse_decided(problem, arrays, summed)
    own = _own(problem, arrays, summed)

    attempts = [(own, MOST_WORK)] if own == summed else [(summed, _MOST_WORK_FOR_SHARED), (own, MOST_WORK)]
    for names, most_work in attempts:
        model = Switched(problem, arrays, constraints, names)
        if not model.arrays:
            return
        try:
            length = model.batch_length(count, most_work)
        except (TooLarge, Unsupported) as error:
            refusal = error
        else:
            model.correct(values, draws, length)
            return
    message = f"{quoted(sorted(own))} cannot be summed out of {quoted(array.name for array in model.arrays)}"
    raise type(refusal)(f"{message}: {refusal.message}", refusal.span)


def _summable(problem: Problem, arrays: Sequence[Likelihood], constraints: Sequence[Event]) -> set[str]:
    """The finite unknowns that the evidence reads, with their finite parents, and so on."""
    nodes = problem.graph.nodes
    terms = [term for array in arrays for term in array.terms]
    kept = unknowns_behind(problem, [name for term in terms if not term.is_factor for name in term.expr.names])
    read = {name for array in arrays for name in array.names}
    read |= {name for event in constraints for name in event.expr.names}
    summed: set[str] = set()
    while new := {name for name in unknowns_behind(problem, read) - summed - kept if nodes[name].domain is not None}:
        summed |= new
        read = {parent for name in new for parent in neighbours(nodes[name])}
    return summed


def _own(problem: Problem, arrays: Sequence[Likelihood], summed: set[str]) -> set[str]:
    """Those that a few observations have to themselves. Draws of the others may stand in for a sum."""
    nodes = problem.graph.nodes
    own = {name for name in summed if any(_shares_a_plate(nodes[name], array) for array in arrays)}
    for array in arrays:
        own |= _deciding(problem, array)
    for name in list(own):
        field = nodes[name].field
        own.update(field.names if field else ())
    return own & summed


def _shares_a_plate(node: Node, array: Likelihood) -> bool:
    plates = [index.domain for term in array.terms for index in term.plates]
    return any(index.domain is plate for index in node.axes for plate in plates)


def _deciding(problem: Problem, array: Likelihood) -> set[str]:
    return unknowns_behind(problem, [name for term in array.terms for name in term.deciding])


def _refuse_decided(problem: Problem, arrays: Sequence[Likelihood], summed: set[str]) -> None:
    for array in arrays:
        drawn = sorted(_deciding(problem, array) - summed)
        if drawn:
            message = f"what is observed of `{array.name}` is decided by {quoted(drawn)}, which cannot be summed out"
            raise Unsupported(message, array.span, "write it with a distribution, as in `y[i] ~ Bernoulli(p[i])`")


def _refuse_unbounded_counts(problem: Problem, arrays: Sequence[Likelihood]) -> None:
    """A row's hidden count is like its hidden class: the draws have only the values that the row allows."""
    for array in arrays:
        for name in sorted(unknowns_behind(problem, array.names) - problem.evidence.values.keys()):
            node = problem.graph.nodes[name]
            if node.discrete and node.domain is None and not node.event_rank and _shares_a_plate(node, array):
                message = f"`{name}` has no upper bound, so it cannot be summed out of `{array.name}`"
                raise Unsupported(message, node.span, "give it a range as its type, such as `0..200`")
