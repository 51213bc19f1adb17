"""Questions for a posterior that has no joint. A filter keeps each step by itself, and belief propagation each cell.

A function of one cell has its distribution from that cell's marginal. A function of several cells of one step is
filtered in its turn, or is computed in each particle. What reads several steps has no one past, and is refused.
"""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ppl.api.asking import drawn, exactly
from ppl.api.asking.exactly import NO_EXACT_ANSWER
from ppl.api.asking.reading import asked_nodes, own_names
from ppl.api.asking.sources import seed_of
from ppl.api.inferred import Inferred
from ppl.api.plates import time_index
from ppl.errors import ImpossibleEvidence, Span, Unsupported
from ppl.infer import planner
from ppl.infer.marginals import Marginal, Sampled
from ppl.infer.mixtures import Component, Mixture
from ppl.infer.options import INDEPENDENT_DRAWS, Options
from ppl.infer.problem import Problem, is_unknown, require_room, unknowns_read, with_lines
from ppl.infer.query import MarginalsQuery
from ppl.infer.questions import measures
from ppl.infer.result import DrawsResult, ValueResult
from ppl.infer.tails import about_tail
from ppl.ir import expr as ir
from ppl.ir.domain import BOOL
from ppl.ir.evaluate import Scope
from ppl.ir.faults import checked
from ppl.ir.graph import Node, Question
from ppl.ir.inlining import Inliner
from ppl.ir.traversal import replace_reads, walk

_CELL = "`cell"
_BP = Options("bp")


def cellwise_for(inferred: Inferred, problem: Problem, names: Collection[str]) -> Cellwise | None:
    """What answers a question about some names, if the posterior has no joint of those."""
    result = inferred.result
    if inferred.time is not None:
        return _ExactFilter(inferred) if result.sampled is None else _Particles(inferred)
    if result.method.exact or (result.sampled is not None and len(result.method.algorithms) == 1):
        return None

    # The model may have parts, each of which took a method of its own.
    inexact = unknowns_read(problem, names) - result.exact_names
    if result.exact_names and not inexact:
        return None
    held = [exactly.in_hand(inferred, problem, name) for name in inexact]
    are_beliefs = bool(held) and not any(marginal is None or isinstance(marginal, Sampled) for marginal in held)
    return _Beliefs(inferred) if result.sampled is None or are_beliefs else None


class Cellwise:
    """It answers from the marginals in hand where it can. A subclass says what it does otherwise."""

    def __init__(self, inferred: Inferred) -> None:
        self._inferred = inferred
        #: What the user should be told of the answers so far.
        self.warnings: list[str] = []

    def marginal(self, problem: Problem, node: Node) -> Marginal:
        held = exactly.in_hand(self._inferred, problem, node.name) or exactly.of_data(problem, node)
        if held is not None:
            return held
        if exactly.is_selection(problem, node) and self._follows_its_line(problem, node):
            (name,) = node.expr.names.difference(problem.graph.constants)
            return exactly.selection(problem, node, self.marginal(problem, problem.graph.nodes[name]))
        return self._further_marginal(problem, node)

    def _further_marginal(self, problem: Problem, node: Node) -> Marginal:
        raise NotImplementedError

    def _follows_its_line(self, problem: Problem, node: Node) -> bool:
        """Whether a node can be computed from what the posterior keeps of the cells that it reads."""
        return node.role == "deterministic"

    def measure(self, problem: Problem, subject: ir.Expr, question: Question) -> ValueResult:
        """E(x | c) is E(x if c else 0) / P(c)."""
        if question.conditions:
            condition = _condition(question)
            chance = self._mean(problem, condition, question._replace(kind="P"))
            if not np.any(chance > 0):
                raise ImpossibleEvidence("the condition has probability zero", question.conditions[0].span)
            both = condition & subject if question.kind == "P" else ir.select(condition, subject, 0)
            with np.errstate(invalid="ignore"):
                value = self._mean(problem, both, question) / chance
        else:
            value = self._mean(problem, subject, question)
        return ValueResult(self._inferred.result.method, value)

    def _mean(self, problem: Problem, subject: ir.Expr, question: Question) -> Any:
        with contextlib.suppress(*NO_EXACT_ANSWER):
            return exactly.from_marginals(self._inferred, problem, subject, question, self.marginal)
        domain = BOOL if question.kind == "P" else None
        line = Node(f"`{question.span.text}", "deterministic", question.plates, question.span, subject, domain=domain)
        marginal = self.marginal(with_lines(problem, [line]), line)
        if isinstance(marginal, Sampled):
            self.warnings += about_tail(marginal._values, problem.graph, subject, question)
        return np.asarray(marginal.mean)

    def _written_out(self, problem: Problem, expr: ir.Expr) -> ir.Expr:
        """An expression in terms of the marginals in hand, as far as definitions can take it."""
        held = set(asked_nodes(self._inferred)) - own_names(self._inferred, problem.graph)
        others = [name for name in problem.graph.ancestors(expr.names) - held if is_unknown(problem, name)]
        computed = [name for name in others if self._follows_its_line(problem, problem.graph.nodes[name])]
        return Inliner(problem.graph, computed)(expr)

    def _of_one_cell(self, problem: Problem, node: Node) -> Marginal:
        """The marginal of a node, each cell of which is a function of just one unknown cell."""
        if not self._follows_its_line(problem, node):
            raise Unsupported(f"this posterior has no marginal of `{node.name}`", hint="name it in `infer`")
        if exactly.is_condition(node):
            with contextlib.suppress(*NO_EXACT_ANSWER):
                question = exactly.as_question(node)
                chance = exactly.from_marginals(self._inferred, problem, question.subjects[0], question, self.marginal)
                return exactly.true_or_false(problem, node, chance)

        body = node.body or ir.FAULT
        with contextlib.suppress(Unsupported):
            written_out = self._written_out(problem, body)
            _only_cell(problem, node, written_out)
            body = written_out
        read = _only_cell(problem, node, body)
        whole = problem.graph.nodes[read.name]
        subscripts = [ir.select(ir.apply("missing", at), 0, at) for at in read.args]  # as a lag is, at the first step
        picked = replace(node, body=ir.Read(read.name, subscripts))
        cell = exactly.selection(problem, replace(picked, domain=whole.domain), self.marginal(problem, whole))
        if cell.finite:
            return _over_labels(problem, node, body, read.name, cell)

        require_room(problem, [node.name], INDEPENDENT_DRAWS, "ask about fewer cells, or raise `memory`")
        levels = (np.arange(INDEPENDENT_DRAWS) + 0.5) / INDEPENDENT_DRAWS  # one draw from each stratum
        rng = np.random.default_rng(seed_of(self._inferred))
        draws = rng.permuted(cell.quantile(levels), axis=0)
        text = node.name.removeprefix("`")
        self.warnings.append(f"`{text}` is estimated from {INDEPENDENT_DRAWS:,} draws of each cell by itself")
        return Sampled(node, _in_each(problem, node, body, read.name, draws))


def _condition(question: Question) -> ir.Expr:
    for event in question.conditions:
        if not set(event.plates) <= set(question.plates):
            raise _no_joint(event.span)
    return ir.apply("and", *[ir.select(event.guard, event.expr, ir.TRUE) for event in question.conditions])


def _no_joint(span: Span | None) -> Unsupported:
    hint = "give that quantity a line of its own in the model, and name it in `infer`"
    return Unsupported("this reads several unknown cells together, and this posterior keeps each by itself", span, hint)


def _unknown_reads(problem: Problem, expr: ir.Expr) -> list[ir.Read]:
    return [part for part in walk(expr) if isinstance(part, ir.Read) and is_unknown(problem, part.name)]


def _positions(problem: Problem, subscript: ir.Expr, plates: Sequence[ir.Index]) -> np.ndarray | None:
    """Where a subscript points in each cell of some plates. It is None unless that is one known place."""
    if not problem.graph.is_constant(subscript) or not subscript.free.issubset(plates):
        return None
    return Scope(problem.graph.constants).over(plates).full(subscript).astype(float)


def _are_alike(problem: Problem, subscripts: Sequence[ir.Expr], plates: Sequence[ir.Index]) -> bool:
    """Whether some subscripts all point at one known place, in each cell of some plates."""
    first, *others = [_positions(problem, subscript, plates) for subscript in subscripts]
    if first is None:
        return False
    return all(other is not None and np.array_equal(first, other, equal_nan=True) for other in others)


def _only_cell(problem: Problem, node: Node, body: ir.Expr) -> ir.Read:
    reads = _unknown_reads(problem, body)
    if len({read.name for read in reads}) != 1 or reads[0].name == node.name:
        raise _no_joint(node.span)
    for subscripts in zip(*[read.args for read in reads], strict=True):
        if not _are_alike(problem, subscripts, node.axes):
            raise _no_joint(node.span)
    return reads[0]


def _in_each(problem: Problem, node: Node, body: ir.Expr, name: str, values: np.ndarray) -> np.ndarray:
    """A node's value for each of some values of the one cell that it reads. Those have an axis in front of its own."""
    graph = problem.graph
    each = ir.counter(len(values))
    cell = ir.Read(_CELL, [each, *node.axes])
    exists = node.defined & ~ir.apply("missing", cell)
    expr = ir.select(exists, replace_reads(body, {name}, lambda _: cell), 0)
    scope = Scope({**graph.constants, **problem.evidence.values, _CELL: values}).over([each, *node.axes])
    return np.where(scope.full(exists) == 1, checked(expr, scope, graph.nodes, node.span), np.nan)


def _over_labels(problem: Problem, node: Node, body: ir.Expr, name: str, cell: Marginal) -> Marginal:
    """The exact distribution of a function of a finite cell: each label gives its probability to its image."""
    weights = np.nan_to_num(cell.probs)
    possible = np.where(weights > 0, cell._domain().values, np.nan)
    images = np.moveaxis(_in_each(problem, node, body, name, np.moveaxis(possible, -1, 0)), 0, -1)
    weights = np.where(np.isnan(images), 0.0, weights)
    if node.domain is None:
        return Mixture(node, [Component(weights, None, [np.nan_to_num(images, posinf=np.inf, neginf=-np.inf)])])
    probs = np.stack([np.sum(weights, axis=-1, where=images == value) for value in node.domain.values], axis=-1)
    return Marginal(node, np.where(weights.any(axis=-1, keepdims=True), probs, np.nan))


class _Beliefs(Cellwise):
    """The beliefs of loopy belief propagation. For what they do not tell, messages are passed again."""

    def _further_marginal(self, problem: Problem, node: Node) -> Marginal:
        with contextlib.suppress(*NO_EXACT_ANSWER):
            return self._of_one_cell(problem, node)
        if node.name in own_names(self._inferred, problem.graph):  # its belief would take the cells as independent
            raise _no_joint_beliefs(node.span)
        result = planner.answer(problem, MarginalsQuery((node.name,)), _BP)
        self._passed_again(node.name, result.warnings)
        return result.marginal(node.name)

    def measure(self, problem: Problem, subject: ir.Expr, question: Question) -> ValueResult:
        if not question.conditions:
            with contextlib.suppress(*NO_EXACT_ANSWER):
                value = exactly.from_marginals(self._inferred, problem, subject, question, self.marginal)
                return ValueResult(self._inferred.result.method, value)
        together = ir.apply("add", subject, *[event.expr for event in question.conditions])
        with contextlib.suppress(*NO_EXACT_ANSWER):
            _only_cell(problem, Node("", "deterministic", question.plates, question.span), together)
            return super().measure(problem, subject, question)

        try:
            result = measures.measure(problem, question, _BP)
        except Unsupported:
            raise _no_joint_beliefs(question.span) from None
        self._passed_again(question.span.text, result.warnings)
        return result._replace(warnings=())

    def _passed_again(self, text: str, warnings: Sequence[str]) -> None:
        self.warnings += [f"the beliefs in hand do not tell `{text}`, so it takes a run of its own", *warnings]


def _no_joint_beliefs(span: Span | None) -> Unsupported:
    message = "this reads several unknown cells together, and belief propagation keeps each by itself"
    return Unsupported(message, span, 'infer with a method that gives joint draws, such as "gibbs"')


class _Filter(Cellwise):
    """Each step is given its own past."""

    def _time_axis(self, problem: Problem, name: str) -> int | None:
        assert self._inferred.time is not None
        time = time_index(problem.graph, self._inferred.time.name)
        axes = problem.graph.nodes[name].axes
        return next((axis for axis, index in enumerate(axes) if index.domain is time.domain), None)

    def _follows_its_line(self, problem: Problem, node: Node) -> bool:
        """A line of the model that reads another step than its own is given more, or less, than that step is."""
        if node.role != "deterministic":
            return False
        if node.name in own_names(self._inferred, problem.graph):
            return True
        own_axis = self._time_axis(problem, node.name)
        own_step = None if own_axis is None else node.axes[own_axis]
        return all(self._step_of(problem, read) is own_step for read in _unknown_reads(problem, node.expr))

    def _step_of(self, problem: Problem, read: ir.Read) -> ir.Expr | None:
        axis = self._time_axis(problem, read.name)
        return None if axis is None else read.args[axis]

    def _step(self, problem: Problem, expr: ir.Expr, plates: Sequence[ir.Index], span: Span | None) -> ir.Expr | None:
        """The one step that an expression reads, in each cell of its plates. It is None if it reads nothing in time."""
        subscripts = [self._step_of(problem, read) for read in _unknown_reads(problem, expr)]
        steps = [step for step in subscripts if step is not None]
        if steps and not _are_alike(problem, steps, plates):
            hint = "infer without `filter`, or give that quantity a line of its own along time, and filter it"
            raise Unsupported("this reads several steps, and a filter gives each step its own past", span, hint)
        return steps[0] if steps else None

    def _one_step(self, problem: Problem, subject: ir.Expr, question: Question) -> None:
        together = ir.apply("add", subject, *[event.expr for event in question.conditions])
        self._step(problem, together, question.plates, question.span)


class _ExactFilter(_Filter):
    def measure(self, problem: Problem, subject: ir.Expr, question: Question) -> ValueResult:
        self._one_step(problem, subject, question)
        return super().measure(problem, subject, question)

    def _further_marginal(self, problem: Problem, node: Node) -> Marginal:
        step = None
        if node.name in own_names(self._inferred, problem.graph):
            step = self._step(problem, node.expr, node.axes, node.span)
        with contextlib.suppress(*NO_EXACT_ANSWER):
            return self._filtered(problem, node, step)
        return self._of_one_cell(problem, node)

    def _filtered(self, problem: Problem, node: Node, step: ir.Expr | None) -> Marginal:
        """The planner filters what runs along time. So a question about one step becomes a line that has just that."""
        assert self._inferred.time is not None
        time = time_index(problem.graph, self._inferred.time.name)
        own_axis = self._time_axis(problem, node.name)
        if step is None or (own_axis is not None and step is node.axes[own_axis]):
            return planner.answer(problem, MarginalsQuery((node.name,), time)).marginal(node.name)
        if step.free or own_axis is not None:
            raise _no_joint(node.span)

        def along_time(read: ir.Read) -> ir.Expr:
            axis = self._time_axis(problem, read.name)
            subscripts = [time if place == axis else subscript for place, subscript in enumerate(read.args)]
            return ir.Read(read.name, subscripts, read.span)

        body = replace_reads(node.expr, {read.name for read in _unknown_reads(problem, node.expr)}, along_time)
        line = replace(node, name=node.name + _CELL, axes=(*node.axes, time), body=body, defined=ir.equal(time, step))
        longer = with_lines(problem, [line])
        whole = planner.answer(longer, MarginalsQuery((line.name,), time)).marginal(line.name)
        return exactly.selection(longer, replace(node, body=ir.Read(line.name, [*node.axes, step])), whole)


class _Particles(_Filter):
    """The particles of one step are joint draws of that step."""

    def _further_marginal(self, problem: Problem, node: Node) -> Marginal:
        if node.name in self._steps and node.name not in own_names(self._inferred, problem.graph):
            return Sampled(node, self._steps[node.name])
        if not self._follows_its_line(problem, node):
            raise Unsupported(f"the filter kept no particles of `{node.name}`", hint="name it in `infer`")
        body = self._written_out(problem, node.body or ir.FAULT)
        sample = self._sample(problem, body, node.axes, node.span)
        return Sampled(node, drawn.computed(problem, sample, replace(node, body=body)))

    def measure(self, problem: Problem, subject: ir.Expr, question: Question) -> ValueResult:
        subject = self._written_out(problem, subject)
        conditions = [event._replace(expr=self._written_out(problem, event.expr)) for event in question.conditions]
        together = ir.apply("add", subject, *[event.expr for event in conditions])
        sample = self._sample(problem, together, question.plates, question.span)
        if not sample.draws:
            return super().measure(problem, subject, question)
        return drawn.measure_from(problem, sample, subject, question._replace(conditions=tuple(conditions)), False)

    @property
    def _steps(self) -> Any:
        assert self._inferred.result.sampled is not None
        return self._inferred.result.sampled.draws.steps

    def _sample(self, problem: Problem, expr: ir.Expr, plates: Sequence[ir.Index], span: Span | None) -> DrawsResult:
        """The particles of all that an expression reads, which must be of one step."""
        names = {read.name for read in _unknown_reads(problem, expr)}
        for name in sorted(names - self._steps.keys()):
            raise Unsupported(f"the filter kept no particles of `{name}`", span, "name it in `infer`")
        self._step(problem, expr, plates, span)
        if len({self._time_axis(problem, name) is None for name in names}) > 1:  # only the last step's are kept
            raise _no_joint(span)
        assert self._inferred.result.sampled is not None
        return self._inferred.result.sampled._replace(draws={name: self._steps[name] for name in names})
