"""Read a question: elaborate the posterior's model again, with the question as one more line."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ppl.api.inferred import Inferred
from ppl.api.keys import normal
from ppl.api.old_or_new import refuse_unclear
from ppl.api.state import Text
from ppl.api.values import UnknownName
from ppl.elaborate.program import Program
from ppl.elaborate.text.measures import measures_in
from ppl.elaborate.text.outline import mentions, question_name
from ppl.errors import DataError, ModelError, Span, Unsupported, did_you_mean, warn
from ppl.infer.problem import Problem, is_unknown
from ppl.ir.graph import Graph, Node, Question
from ppl.syntax import tree as t
from ppl.syntax.parser import parse_questions


class Reading(NamedTuple):
    """The model with a question's lines."""

    program: Program
    #: It has the posterior's own evidence, which in a prediction is not that of the text.
    problem: Problem


def asked_nodes(inferred: Inferred) -> Sequence[str]:
    """The nodes whose marginals the posterior holds."""
    return inferred.problem.graph.visible if inferred.asked is None else list(inferred.asked.values())


def read_quantity(inferred: Inferred, text: object) -> tuple[Reading, Node]:
    """The node of a name, a cell or an expression. A text that is none of those is an `UnknownName`."""
    if not isinstance(text, str):
        raise UnknownName(f"this posterior has no `{text}`", hint="write a name, a cell or an expression as a string")
    text = normal(text)
    nodes = inferred.problem.graph.nodes
    if text in nodes:
        return Reading(inferred.state.require_program(), inferred.problem), nodes[text]

    expression = _expression(inferred, text)
    try:
        reading = _elaborated(inferred, expression)
    except (ModelError, DataError) as error:
        hint = _correction(inferred, mentions(expression)) or error.hint
        raise UnknownName(error.message, error.span, hint, error.also) from None
    _refuse_unclear(inferred, expression)
    return reading, reading.problem.graph.nodes[question_name(expression)]


def _expression(inferred: Inferred, text: str) -> t.Expr:
    try:
        first, *others = inferred.state.text.read_questions(text)
    except ModelError as error:
        correction = did_you_mean(text, inferred.problem.graph.visible)
        raise UnknownName(f"this posterior has no `{text}`", hint=correction or error.message) from None
    if others or measures_in(first):
        hint = "ask `P(...)` and `E(...)` with `query`, and about several names with `joint`"
        raise UnknownName("this is not one name, cell or expression", first.span, hint)
    if isinstance(first, t.Name) and first.id not in inferred.problem.graph.nodes:
        raise UnknownName(f"this posterior has no `{text}`", hint=_correction(inferred, [first.id]))
    return first


def _correction(inferred: Inferred, names: Iterable[str]) -> str | None:
    """A hint, if one of some names is not the model's: a prediction may have left it out, or it may be a slip."""
    known = [*(inferred.asked or ()), *inferred.problem.graph.visible]
    for name in sorted(names):
        is_old = inferred.source is not None and name in inferred.source.state.require_graph().visible
        if is_old and name not in inferred.problem.graph.nodes:
            return f"this prediction does not rest on `{name}`: ask the first posterior, or name it in `predict`"
        hint = None if inferred.state.text.outline.knows(name) else did_you_mean(name, known)
        if hint:
            return hint
    return None


def joint_subjects(graph: Graph, names: Sequence[str]) -> tuple[t.Expr, ...]:
    """What a joint is of. A variable's name may be one that the parser takes only in backticks."""
    if not names:
        raise ModelError("a joint needs some names or cells", hint='write `joint("a", "b")`')
    texts = [f"`{name}`" if name in graph.nodes else name for name in names]
    return parse_questions(", ".join(texts))


def read_joint(inferred: Inferred, subjects: tuple[t.Expr, ...]) -> tuple[Reading, Question]:
    span = subjects[0].span.to(subjects[-1].span)
    return read_measure(inferred, t.Measure(span, "joint", subjects, ()))


def read_measure(inferred: Inferred, measure: t.Measure) -> tuple[Reading, Question]:
    reading = _elaborated(inferred, measure)
    _refuse_unclear(inferred, measure)
    (question,) = reading.program.questions.values()
    return reading, question


def _refuse_unclear(inferred: Inferred, question: t.Expr) -> None:
    if inferred.source is not None:
        refuse_unclear(inferred.source, inferred.state, (), [question])


def _elaborated(inferred: Inferred, question: t.Expr) -> Reading:
    program, _ = inferred.state.asking([question])
    _refuse_other_model(inferred.problem.graph, program.graph, question.span)
    about_model = inferred.state.require_program().warnings
    warn(warning for warning in program.warnings if warning not in about_model)

    evidence = inferred.problem.evidence
    if evidence.events:  # they must have the new graph's indexes
        evidence = evidence._replace(events=program.evidence.events)
    return Reading(program, inferred.problem._replace(graph=program.graph, evidence=evidence))


def _refuse_other_model(old: Graph, new: Graph, span: Span) -> None:
    """A question is a clue to the plates like any line. One that changes them is not about this posterior."""
    for name in old.visible:
        if name in new.nodes and _labels(old.nodes[name]) != _labels(new.nodes[name]):
            hint = "write it as a line of the model, and infer again"
            raise ModelError(f"this would give `{name}` other labels than it has in this posterior", span, hint)


def _labels(node: Node) -> list[object]:
    return [node.domain if node.role == "random" else None, *[index.domain for index in node.shown_axes]]


def names_in(question: Question) -> set[str]:
    """All that a question's subjects and conditions read."""
    parts = [*question.subjects, *[event.expr for event in question.conditions]]
    return {name for part in parts for name in part.names}


def own_names(inferred: Inferred, graph: Graph) -> set[str]:
    """The variables that are a question's own: its line, and the lines of the defs that it calls."""
    names = {name for name in graph.variables if name not in inferred.problem.graph.nodes}
    text = inferred.state.text
    lines = [line for line in text.statements if not isinstance(line, t.Query)]
    if graph is not inferred.problem.graph and len(lines) < len(text.statements):
        # The text's `query` lines have given way to the question, whose defs may have taken the names of theirs.
        of_queries = text.outline.lines.keys() - Text(lines, text.source).outline.lines.keys()
        names |= of_queries.intersection(graph.variables)
    return names


def refuse_unpredicted(inferred: Inferred, problem: Problem, names: Iterable[str], span: Span | None) -> None:
    """A prediction carries over only what its names rest on. Any other unknown would have its prior."""
    if inferred.source is None:
        return
    graph = problem.graph
    carried = inferred.problem.graph.ancestors(asked_nodes(inferred))
    for name in sorted(graph.ancestors(names) - carried - own_names(inferred, graph)):
        if graph.nodes[name].role == "random" and is_unknown(problem, name):
            raise Unsupported(f"this prediction does not rest on `{name}`", span, "name that too in `predict`")
