"""Answer a query: arithmetic on measures, each of which may intervene, ask for a variance, or be a table."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ppl.api.queries.respondent import Respondent
from ppl.api.queries.writing import key_of, measure_of, title_of
from ppl.api.state import State
from ppl.elaborate.text.measures import Part, measures_in, parts_of
from ppl.elaborate.text.notation import read_questions
from ppl.elaborate.text.outline import mentions
from ppl.errors import ImpossibleEvidence, ModelError
from ppl.infer.notices import failures
from ppl.infer.problem import is_unknown
from ppl.infer.result import ValueResult, from_several
from ppl.ir.domain import Domain
from ppl.ir.ops import OPS
from ppl.syntax import tree as t
from ppl.syntax.printer import show

_OPERATORS = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.power}


class Answer(NamedTuple):
    #: Its value is a number, one for each case, or a table.
    result: ValueResult
    #: The question as it was understood.
    title: str


def texts_of_queries(state: State) -> list[str]:
    """The questions in a model's `query` lines that are measures, or arithmetic on those."""
    lines = [line for line in state.text.statements if isinstance(line, t.Query)]
    questions = read_questions([question for line in lines for question in line.questions], state.text.statements)
    texts = [" ".join(question.span.text.split()) for question in questions if measures_in(question)]
    return list(dict.fromkeys(texts))


def answer_query(respondent: Respondent, text: object, hint_for_name: str) -> Answer:
    if not isinstance(text, str):
        raise ModelError(f"a query is a string, and {text!r} is not", hint='write it as `"P(a = 1 | b = 0)"`')
    question, *others = respondent.state.text.read_questions(text)
    if others or not measures_in(question):
        raise ModelError("a query is one `P(...)` or `E(...)`, or arithmetic on those", question.span, hint_for_name)
    evaluation = _Evaluation(respondent)
    if isinstance(question, t.Measure):
        result = evaluation.measure(question)
    else:
        with np.errstate(all="ignore"):
            value = evaluation.arithmetic(question)
        result = from_several(value if np.ndim(value) else float(value), evaluation.results)
    return Answer(result, title_of(question, evaluation.numbers))


class Reading(NamedTuple):
    """A measure that is ready to be answered."""

    #: After the measure's interventions.
    respondent: Respondent
    #: Without those, and without the conditions that only name data.
    measure: t.Measure
    #: The same with its interventions, in the user's text.
    as_written: t.Measure
    #: If it is a table: for each of its parts, the labels or None.
    axes: Sequence[Domain | None]


def read_measure(respondent: Respondent, measure: t.Measure) -> Reading:
    conditions = tuple(node for node in measure.conditions if not _names_data(respondent.state, node))
    as_written = replace(measure, conditions=conditions)
    if len(conditions) < len(measure.conditions):
        measure = measure_of(measure.kind, measure.subjects, conditions, measure)
    respondent, measure = _intervened(respondent, measure)
    program, _ = respondent.state.asking([measure])
    (question,) = program.questions.values()
    return Reading(respondent, measure, as_written, question.domains)


class _Evaluation:
    def __init__(self, respondent: Respondent) -> None:
        self._respondent = respondent
        #: Those that the arithmetic has used.
        self.results: list[ValueResult] = []
        #: The measures in which a bare name was the event that it is 1.
        self.numbers: list[t.Measure] = []

    def measure(self, measure: t.Measure) -> ValueResult:
        reading = read_measure(self._respondent, measure)
        if reading.axes:
            from ppl.api.queries.tables import tabulate  # which a plain query does without

            return tabulate(reading.respondent, reading.measure, reading.axes, _number)
        self.numbers.append(reading.as_written)
        return _number(reading.respondent, reading.measure)

    def arithmetic(self, node: t.Expr) -> Any:
        if not measures_in(node):
            return self._used(_constant(self._respondent, node), node)
        match node:
            case t.Measure():
                return self._used(self.measure(node), node)
            case t.Unary(operator="-"):
                return -self.arithmetic(node.operand)
            case t.Chain() if set(node.operators) <= _OPERATORS.keys():
                value = self.arithmetic(node.operands[0])
                for operator, operand in zip(node.operators, node.operands[1:], strict=True):
                    value = _applied(_OPERATORS[operator], [value, self.arithmetic(operand)], node)
                return value
            case t.Call(args=(argument,), keywords=()) if self._is_builtin(node.function):
                return _applied(OPS[node.function].compute, [self.arithmetic(argument)], node)
        hint = "they take `+ - * / ^`, and functions of one number such as `log` and `sqrt`"
        raise ModelError("this cannot be done with the values of queries", node.span, hint)

    def _is_builtin(self, function: str) -> bool:
        is_def = function in self._respondent.state.text.outline.functions
        return not is_def and function in OPS and OPS[function].in_language

    def _used(self, result: ValueResult, node: t.Expr) -> Any:
        if not isinstance(result.value, float | np.ndarray):
            raise ModelError("this is a table, and arithmetic takes numbers", node.span, "give each variable a value")
        self.results.append(result)
        return np.asarray(result.value, dtype=float)


def _applied(function: Any, values: Sequence[Any], node: t.Expr) -> Any:
    """A case that has no value is NaN, as an impossible one is. A single number that has none is an error."""
    value = function(*values)
    if np.ndim(value) == 0 and np.isnan(value):
        operands = " and ".join(f"{float(operand):g}" for operand in values)
        raise ModelError(f"this has no value for {operands}", node.span)
    return value


def _constant(respondent: Respondent, node: t.Expr) -> ValueResult:
    """A part of a query that stands outside its measures."""
    label = t.literal(node)
    if isinstance(label, int | float):
        return from_several(float(label), [])
    random = _random_names(respondent.state, node)
    if random:
        message = f"`{min(random)}` is random, and stands outside every `P(...)` and `E(...)`"
        raise ModelError(message, node.span, f"for its mean, write `E({show(node)})`")
    return respondent.value(measure_of("E", [node], [], node))


def _random_names(state: State, node: t.Expr) -> set[str]:
    """The names in an expression that are random, or that rest on one which is."""
    names = state.text.outline
    return mentions(node) & names.descendants(names.random)


def _names_data(state: State, condition: t.Expr) -> bool:
    """Whether a condition only names data that the model has already, as the `y` of `E[p | y]` may.

    One binary variable is the event that it is 1, whatever its data.
    """
    if not isinstance(condition, t.Name):
        return False
    problem = state.problem()
    node = problem.graph.nodes.get(condition.id)
    if node is None:
        return False
    is_array = any(index is not problem.graph.case for index in node.axes)
    has_many_labels = node.domain is not None and not set(node.domain.labels[:3]) <= {0, 1}
    is_one_binary_cell = not node.axes and node.domain is not None and not has_many_labels
    if is_one_binary_cell and problem.evidence.values.get(node.name) == 0:
        message = f"`{node.name}` stands for `{node.name} = 1`, but is observed to be 0"
        hint = f"for the value that it has, leave it out or write `{node.name} = 0`"
        raise ImpossibleEvidence(message, condition.span, hint)
    if not is_unknown(problem, node.name):
        return is_array or has_many_labels
    if is_array and node.name in problem.evidence.values:
        hint = f"the data is a condition already, so leave it out; to say that every cell is 1, write `{node.name} = 1`"
        raise ModelError(f"`{node.name}` is not wholly observed", condition.span, hint)
    return False


# Interventions


def _intervened(respondent: Respondent, measure: t.Measure) -> tuple[Respondent, t.Measure]:
    """What answers after each `do(x = 1)` among a measure's conditions, and the measure without those."""
    parts = parts_of(measure)
    settings = [part for part in parts if part.role == "do" and not part.is_open]
    if not settings:
        return respondent, measure
    values = {}
    for setting in settings:
        assert isinstance(setting.node, t.Chain)
        variable, value = setting.node.operands
        key = key_of(variable)
        if key in values:
            raise ModelError(f"`{key}` is set twice", setting.node.span, "give it one value")
        values[key] = _set_value(respondent, value)
    conditions = [_as_condition(part) for part in parts if part.role != "subject" and part not in settings]
    return respondent.after(values, measure), measure_of(measure.kind, measure.subjects, conditions, measure)


def _set_value(respondent: Respondent, node: t.Expr) -> Any:
    if isinstance(node, t.Numbers):
        return node.values
    if isinstance(node, t.Array):
        return [_set_value(respondent, item) for item in node.items]
    label = t.literal(node)
    if label is not None:
        return label
    if _random_names(respondent.state, node):
        raise ModelError("`do` sets a variable to a fixed value, and this is random", node.span, "write `do(x = 1)`")
    return _constant(respondent, node).value


def _as_condition(part: Part) -> t.Expr:
    span = part.node.span
    if part.role == "do":
        return t.Call(span, "do", (part.node,))
    if part.is_open:
        return t.Chain(span, (part.node, t.Name(span, "_")), ("=",))
    return part.node


# Single numbers


def _number(respondent: Respondent, measure: t.Measure) -> ValueResult:
    if measure.kind in ("P", "E"):
        return respondent.value(measure)
    return _variance(respondent, measure)


def _variance(respondent: Respondent, measure: t.Measure) -> ValueResult:
    """E[(x - c)^2] - (E[x] - c)^2, for a c that is near the mean. With 0 for c, every digit could cancel."""
    span = measure.span
    mean = respondent.value(measure_of("E", measure.subjects, measure.conditions, measure))
    finite = np.extract(np.isfinite(mean.value), mean.value)
    centre = float(np.median(finite)) if finite.size else 0.0  # one number must serve all the cases
    deviation = t.Chain(span, (*measure.subjects, t.Number(span, centre)), ("-",))
    square = t.Chain(span, (deviation, t.Number(span, 2)), ("^",))
    moment = respondent.value(replace(measure, kind="E", subjects=(square,)))
    variance = np.maximum(moment.value - (mean.value - centre) ** 2, 0)
    doubts = mean._replace(warnings=failures(mean.warnings))  # the mean's own error hardly bears on the variance
    return from_several(variance if np.ndim(variance) else float(variance), [doubts, moment])
