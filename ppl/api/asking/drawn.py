"""Answers from joint draws. An expression is computed in each draw, and a condition selects draws."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ppl.errors import ModelError, Span, plural
from ppl.infer.estimates import empty_cases, estimate_marginals, standard_error
from ppl.infer.forward.ancestral import in_draws
from ppl.infer.marginals import Marginal
from ppl.infer.problem import Problem, is_unknown, require_room
from ppl.infer.result import DrawsResult, ValueResult
from ppl.infer.tails import about_tail
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope
from ppl.ir.faults import blame
from ppl.ir.graph import Node, Question
from ppl.ir.ops import faults

#: A condition must leave the worth of this many independent draws. With fewer than `_ENOUGH`, the error is told.
_FEWEST = 30
_ENOUGH = 400


class TooFewDraws(ModelError):
    """A condition holds in too few of a posterior's draws."""


def draws_of(problem: Problem, sample: DrawsResult, node: Node) -> np.ndarray:
    """A node's value in each draw. That of a question's line is computed here, and not kept with the sample."""
    if not node.name.startswith("`") or not is_unknown(problem, node.name):
        return sample.draws[node.name]
    return computed(problem, sample, node)


def computed(problem: Problem, sample: DrawsResult, node: Node) -> np.ndarray:
    """A deterministic node's value in each draw."""
    assert node.body is not None
    reads = _reads(problem, sample, node.body.names)
    require_room(problem, [node.name], _count(sample, reads), "ask about fewer cells, or raise `memory`")
    scope = Scope(problem.graph.constants).over(node.axes)
    return _values(problem, sample, node.body, node.axes, scope.evaluate(node.defined) == 1, node.span)


def marginal_from(problem: Problem, sample: DrawsResult, node: Node) -> Marginal:
    of_node = sample._replace(draws={node.name: draws_of(problem, sample, node)})
    return estimate_marginals(problem, of_node).marginal(node.name)


def _reads(problem: Problem, sample: DrawsResult, names: frozenset[str]) -> dict[str, np.ndarray]:
    return {name: sample.draws[name] for name in sorted(names) if is_unknown(problem, name)}


def _count(sample: DrawsResult, reads: Mapping[str, np.ndarray]) -> int:
    return max(map(len, reads.values())) if reads else sample.draws.count


def _values(
    problem: Problem, sample: DrawsResult, expr: ir.Expr, plates: Sequence[ir.Index], needed: Any, span: Span | None
) -> np.ndarray:
    """An expression's values, with the draws first and then some plates. They are NaN where they are not `needed`."""
    graph = problem.graph
    reads = _reads(problem, sample, expr.names)
    draw = ir.counter(_count(sample, reads))
    in_draw = in_draws(expr, reads, draw)
    scope = Scope({**graph.constants, **problem.evidence.values, **reads}).over([draw, *plates])
    values = scope.evaluate(in_draw)

    needed = needed & ~empty_cases(graph, reads, plates)
    is_fault = faults(values)
    if is_fault is not None and np.any(is_fault & needed):
        raise blame(in_draw, scope, is_fault & needed, graph.nodes, span)
    if not np.all(needed):
        values = np.where(needed, values, np.nan)
    if np.asarray(values).dtype == bool:
        values = np.asarray(values).view(np.int8)
    return np.broadcast_to(values, scope.shape)


# P(...) and E(...)


def measure_from(
    problem: Problem, sample: DrawsResult, subject: ir.Expr, question: Question, tells_error: bool
) -> ValueResult:
    """The mean of the subject over the draws in which the conditions hold. After `cases`, each row selects its own."""
    selected = _selected(problem, sample, question)
    values = _values(problem, sample, subject, question.plates, selected, question.span)
    has_value = ~np.isnan(values)
    counts = has_value.sum(axis=0)
    worth = counts * _efficiency(sample, len(values))

    warnings = []
    is_answered = worth >= _FEWEST if question.conditions else counts > 0
    if question.conditions and not is_answered.any():
        raise _too_few(question, int(counts.max()), len(values))
    if question.conditions and not is_answered.all():
        rows = plural(int(np.sum(~is_answered)), "case")
        warnings.append(f"the condition holds in too few draws in {rows}, whose results are left empty")

    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        mean = np.where(is_answered, np.sum(values, axis=0, where=has_value, dtype=float) / counts, np.nan)
        is_rough = bool(question.conditions) and worth[is_answered].min() < _ENOUGH
        if tells_error or is_rough:
            # To first order, a ratio of two means errs as the mean of these does.
            deviations = np.where(has_value & is_answered, (values - mean) * len(values) / counts, 0.0)
            fewest = int(counts[is_answered].min())
            error = standard_error(deviations, sample)
            if question.kind == "P":  # an event that no draw met may still have a chance of 1 / draws
                error = max(error, 1 / fewest)
            warnings.append(estimated(question.span.text, fewest, sample, error))
    warnings += about_tail(values, problem.graph, subject, question)
    return ValueResult(sample.method._replace(exact=False), mean, warnings)


def estimated(text: str, count: int, sample: DrawsResult, error: float | None = None) -> str:
    """The warning for an answer that is not exact, though the posterior is."""
    warning = f"`{text}` is estimated from {count:,} draws by {sample.method}"
    return warning if error is None else f"{warning}, with a standard error of {error:.2g}"


def _selected(problem: Problem, sample: DrawsResult, question: Question) -> Any:
    """Whether the conditions hold, over the draws and the question's plates. Each must hold in all of its own cells."""
    graph = problem.graph
    selected: Any = True
    for event in question.conditions:
        others = [index for index in event.plates if index not in question.plates]
        condition = ir.select(event.guard, event.expr, ir.TRUE)
        holds = _values(problem, sample, condition, [*question.plates, *others], True, event.span) == 1
        selected = selected & holds.all(axis=tuple(range(holds.ndim - len(others), holds.ndim)))

    random = [graph.nodes[name] for name in graph.variables if is_unknown(problem, name)]
    if question.conditions and graph.case is not None and any(graph.case not in node.axes for node in random):
        # As in the model's own query, the condition is evidence in every case, and they tell of a shared unknown.
        selected = selected.all(axis=1, keepdims=True)
    return selected


def _efficiency(sample: DrawsResult, count: int) -> Any:
    """What each draw is worth, in each case if they differ. Those that were resampled may be copies of a few."""
    worth = np.fmin(sample.worth, sample.diagnostics.get("ess", math.inf))
    return np.minimum(1.0, worth / count)


def _too_few(question: Question, selected: int, count: int) -> TooFewDraws:
    share = f"only {selected:,}" if selected else "none"
    message = f"the condition holds in {share} of this posterior's {count:,} draws"
    if selected:
        message += ", which are worth too few independent ones for an estimate"
    hint = "widen it, or put this query to the model, which takes the condition as evidence"
    return TooFewDraws(message, question.conditions[0].span, hint)
