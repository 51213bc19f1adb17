"""Choose where the answer to a further question comes from.

the posterior                       the answer
sampled                             its own draws; but exact for the parts that were solved exactly
exact                               exact if it can be, and otherwise from independent draws, with a warning
filtered, or beliefs                each step or each cell by itself
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ppl.api.asking import drawn, reading
from ppl.api.asking.cellwise import cellwise_for
from ppl.api.asking.exactly import NO_EXACT_ANSWER, Exactly
from ppl.api.asking.forecasts import at_new_steps, refuse_old_steps
from ppl.api.asking.sources import sample_behind, sample_for, seed_of
from ppl.api.asking.titles import cell_titles
from ppl.api.inferred import Inferred
from ppl.api.plates import time_index
from ppl.api.queries.answering import Answer, answer_query
from ppl.api.queries.writing import has_label, measure_of
from ppl.api.state import State
from ppl.errors import Unsupported, warn
from ppl.infer import planner
from ppl.infer.marginals import Marginal, Sampled, as_labels
from ppl.infer.options import AUTO, Options
from ppl.infer.problem import Problem, is_unknown, unknowns_read
from ppl.infer.query import DrawsQuery
from ppl.infer.questions import joints
from ppl.infer.questions.measures import subject_of
from ppl.infer.result import DrawsResult, ValueResult, from_several
from ppl.infer.vouching import report
from ppl.ir import expr as ir
from ppl.ir.domain import Domain
from ppl.ir.evidence import absorb
from ppl.ir.graph import Node, Question
from ppl.render.joints import JointSummary, JointTable
from ppl.syntax import tree as t

#: How many of the latest marginals are kept, so that `post[text].mean` and then `post[text].sd` do the work once.
_MOST_KEPT = 4


class _Kept(NamedTuple):
    marginal: Marginal
    warnings: Sequence[str] = ()


class Inquiry:
    """The further questions that are put to one posterior. It keeps the draws that their answers share."""

    def __init__(self, inferred: Inferred) -> None:
        self._inferred = inferred
        self._kept: dict[str, _Kept] = {}

    @cached_property
    def _sample(self) -> DrawsResult:
        return sample_behind(self._inferred)

    def _sample_for(self, problem: Problem, names: Collection[str]) -> DrawsResult:
        return sample_for(self._inferred, self._sample, problem, names)

    @property
    def _is_exact(self) -> bool:
        return self._inferred.result.method.exact

    def _may_be_exact(self, problem: Problem, names: Collection[str]) -> bool:
        exact_names = self._inferred.result.exact_names
        return self._is_exact or (bool(exact_names) and exact_names >= unknowns_read(problem, names))

    # post["..."]

    def marginal(self, text: Any) -> Marginal:
        """The marginal of a name, a cell or an expression."""
        answer = self._kept.get(text) if isinstance(text, str) else None
        if answer is None:
            read, node = reading.read_quantity(self._inferred, text)
            reading.refuse_unpredicted(self._inferred, read.problem, [node.name], None)
            if node.name.startswith("`"):
                refuse_old_steps(read, [node.expr], node.span)
            whole, warnings = self._marginal(read.problem, node)
            answer = _Kept(at_new_steps(read, node, whole), warnings)
            self._kept = dict([*self._kept.items(), (text, answer)][-_MOST_KEPT:])
        warn(dict.fromkeys(answer.warnings))
        return answer.marginal

    def _marginal(self, problem: Problem, node: Node) -> _Kept:
        cellwise = cellwise_for(self._inferred, problem, [node.name])
        if cellwise is not None:
            marginal = cellwise.marginal(problem, node)
            return _Kept(marginal, cellwise.warnings)
        if self._may_be_exact(problem, [node.name]):
            with contextlib.suppress(*NO_EXACT_ANSWER):
                exact = Exactly(self._inferred).marginal(problem, node)
                return _Kept(self._with_draws(problem, node, exact))

        sample = self._sample_for(problem, [node.name])
        marginal = drawn.marginal_from(problem, sample, node)
        if self._is_exact and isinstance(marginal, Sampled):
            return _Kept(marginal, [_estimated(marginal, sample)])
        return _Kept(marginal)

    def _with_draws(self, problem: Problem, node: Node, exact: Marginal) -> Marginal:
        """In a prediction, and beside sampled parts, an exact marginal has draws too. They are made when wanted."""

        def draws() -> np.ndarray:
            sample = self._sample_for(problem, [node.name])
            return as_labels(node, drawn.draws_of(problem, sample, node)).reshape(sample.chains, -1, *node.shape)

        if self._inferred.source is not None or self._inferred.result.sampled is not None:
            exact._draws = draws
        return exact

    # post.query("...")

    def query(self, text: Any) -> Answer:
        reply = answer_query(self, text, hint_for_name='for a distribution, write `post["..."]`')
        report(list(dict.fromkeys(reply.result.warnings)), AUTO)
        return reply

    @property
    def state(self) -> State:
        return self._inferred.state

    def after(self, settings: Mapping[str, Any], measure: t.Measure) -> Inquiry:
        hint = "ask the model itself, or `post.predict(...)` with an input set to that value"
        raise Unsupported("a posterior is of the model as it was, and cannot be intervened on", measure.span, hint)

    def distribution(self, measure: t.Measure, domains: Sequence[Domain]) -> ValueResult:
        """Each entry is asked for by itself, since nothing is run again for that."""
        entries = []
        for labels in itertools.product(*[domain.labels for domain in domains]):
            events = map(has_label, measure.subjects, labels)
            entries.append(self.value(measure_of("P", events, measure.conditions, measure)))
        probs = np.stack([entry.value for entry in entries], axis=-1)
        return from_several(probs.reshape(*probs.shape[:-1], *[domain.size for domain in domains]), entries)

    def value(self, measure: t.Measure) -> ValueResult:
        """The value of a plain `P(...)` or `E(...)`: a number or, after `cases`, one for each row."""
        read, question = reading.read_measure(self._inferred, measure)
        subject = subject_of(read.problem, question)
        reading.refuse_unpredicted(self._inferred, read.problem, reading.names_in(question), question.span)
        refuse_old_steps(read, [subject, *[event.expr for event in question.conditions]], question.span)
        result = self._measure(read.problem, subject, question)
        value = np.array(result.value, dtype=float) if np.ndim(result.value) else float(result.value)
        return result._replace(value=value)

    def _measure(self, problem: Problem, subject: ir.Expr, question: Question) -> ValueResult:
        names = reading.names_in(question)
        cellwise = cellwise_for(self._inferred, problem, names)
        if cellwise is not None:
            result = cellwise.measure(problem, subject, question)
            return result._replace(warnings=[*cellwise.warnings, *result.warnings])
        if self._may_be_exact(problem, names):
            with contextlib.suppress(*NO_EXACT_ANSWER):
                return Exactly(self._inferred).measure(problem, subject, question)

        sample = self._sample_for(problem, names)
        try:
            return drawn.measure_from(problem, sample, subject, question, tells_error=self._is_exact)
        except drawn.TooFewDraws:
            if self._is_exact:
                with contextlib.suppress(*NO_EXACT_ANSWER):
                    return self._given_condition(problem, subject, question, sample.draws.count)
            raise

    def _given_condition(self, problem: Problem, subject: ir.Expr, question: Question, count: int) -> ValueResult:
        """An exact posterior can take a rare condition as evidence, and be drawn from given that."""
        problem = Exactly(self._inferred).about(problem, reading.names_in(question))
        given = problem._replace(evidence=absorb(problem.graph, problem.evidence, question.conditions))
        names = tuple(sorted(name for name in subject.names if is_unknown(given, name)))
        if not names:
            raise Unsupported("the condition leaves nothing to draw")
        sample = planner.answer(given, DrawsQuery(names, count), Options("exact", seed_of(self._inferred)))
        return drawn.measure_from(given, sample, subject, question._replace(conditions=()), tells_error=True)

    # post.joint("...", "...")

    def joint(self, names: Sequence[str], must_be_exact: bool = False) -> JointTable | JointSummary:
        """The joint of some names, cells or expressions."""
        inferred = self._inferred
        subjects = reading.joint_subjects(inferred.problem.graph, names)
        read, question = reading.read_joint(inferred, subjects)
        reading.refuse_unpredicted(inferred, read.problem, reading.names_in(question), question.span)
        refuse_old_steps(read, question.subjects, question.span)

        answer = self._joint(read.problem, question, ", ".join(names), must_be_exact)
        titles = cell_titles(inferred.state, read.problem.graph, subjects, question)
        if isinstance(answer, joints.Table):
            return JointTable(titles, question.domains, answer.plates, answer.probs)
        return JointSummary(titles, answer.plates, answer.mean, answer.cov)

    def _joint(
        self, problem: Problem, question: Question, text: str, must_be_exact: bool
    ) -> joints.Table | joints.Moments:
        inferred = self._inferred
        result = inferred.result
        time = inferred.time and time_index(problem.graph, inferred.time.name)
        joints.is_finite(question)  # which refuses a mix before anything is drawn
        has_no_draws = time is not None or (result.sampled is None and not self._is_exact)
        if must_be_exact or has_no_draws:
            return joints.joint(problem, question, time, result)
        if result.joint_draws is None:
            with contextlib.suppress(Unsupported):
                return joints.joint(problem, question, None, result)

        sample = self._sample_for(problem, reading.names_in(question))
        answer = joints.joint(problem, question, None, result._replace(sampled=sample, rebase=None))
        if self._is_exact:
            warn([drawn.estimated(text, sample.draws.count, sample)])
        return answer


def _estimated(marginal: Sampled, sample: DrawsResult) -> str:
    """The warning for a marginal of an exact posterior. Its error is that of the mean, or at most of a probability."""
    draws = marginal._values
    if marginal.finite:
        error = 0.5 / np.sqrt(len(draws))
    else:
        with np.errstate(over="ignore", invalid="ignore"):
            error = np.fmax.reduce(np.ravel(marginal.sd), initial=0) / np.sqrt(len(draws))
    return drawn.estimated(marginal.name, len(draws), sample, error)
