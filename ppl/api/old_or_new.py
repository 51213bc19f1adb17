"""Refuse a question about new rows in which a summary could be that of the old rows or that of the new."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterable, Sequence
from functools import partial

import numpy as np

from ppl.api.inferred import Source
from ppl.api.state import FrozenSummary, State, Text
from ppl.api.summaries import has_reductions, summaries_in
from ppl.elaborate.rows import ancestors, live_parts, may_reduce, spelt
from ppl.elaborate.summaries import Summaries, Summary
from ppl.elaborate.text.lines import Line
from ppl.elaborate.text.outline import Outline, mentions, question_name
from ppl.errors import Error, ModelError, as_written
from ppl.ir.domain import Domain
from ppl.ir.evaluate import Scope
from ppl.syntax import tree as t
from ppl.syntax.parser import parse_questions

_MOST_NUMBERS_SHOWN = 6


def refuse_unclear(source: Source, new: State, names: Collection[str], questions: Sequence[t.Expr]) -> None:
    """Check some lines and some expressions that are asked of a prediction, whose model is `new`."""
    if source.request.steps is not None:  # a forecast has the old steps too, and its own checks
        return
    whole = _with_questions(new, questions)
    outline = whole.text.outline
    own_names = outline.lines.keys() - _with_questions(new, ()).text.outline.lines.keys()
    question = [*outline.of_kind(t.Query), *_lines_of(outline, own_names)]
    subjects = {*names, *mentions(*questions)} & outline.lines.keys() if new.summaries else set()
    behind = ancestors(outline, subjects) - _in_model(outline)
    if not any(map(may_reduce, t.walk(*question, *_lines_of(outline, subjects | behind)))):
        return

    if questions:
        whole = whole._replace(program=new.asking(questions)[0])
    nodes = whole.require_graph().nodes
    plates = [index.domain for name in source.request.new if name in nodes for index in nodes[name].shown_axes[:1]]
    summaries = summaries_in(whole, plates)
    formulas = {frozen.formula for frozen in new.summaries}
    for summary in summaries.unclear_in(question, formulas, partial(_is_of_new_inputs, outline, source)):
        raise _either(source.state, new, summary.part)
    for lines in (question, *[_lines_of(outline, [name]) for name in sorted(subjects | behind)]):
        frozen = _mixed_with_new_rows(whole, summaries, lines)
        if frozen is not None:
            raise _mixture(source.state, frozen, lines[0])


def mixtures(state: State, plates: Sequence[Domain]) -> list[str]:
    """A warning for each line of a fitted model that would put an old summary beside a total over new rows."""
    outline = state.text.outline
    names = sorted(outline.lines.keys() - _in_model(outline)) if state.summaries else []
    if not has_reductions(outline, names):
        return []
    summaries = summaries_in(state, plates)
    warnings = []
    for name in names:
        frozen = _mixed_with_new_rows(state, summaries, outline.lines[name])
        if frozen is not None:
            warnings.append(f"`{as_written(name)}` {_is_mixed(frozen)}; {_for_new_rows(frozen)}")
    return warnings


def _lines_of(outline: Outline, names: Iterable[str]) -> list[t.Statement]:
    return [line for name in sorted(names) for line in outline.lines.get(name, ())]


def _with_questions(state: State, questions: Sequence[t.Expr]) -> State:
    lines = [line for line in state.text.statements if not isinstance(line, t.Query)]
    if not questions and len(lines) == len(state.text.statements):
        return state
    if questions:
        lines.append(t.Query(questions[0].span, tuple(questions)))
    return state._replace(text=Text(lines, state.text.source))


def _in_model(outline: Outline) -> set[str]:
    """The random variables and all that they rest on, whether or not a prediction needs them."""
    return ancestors(outline, [*outline.random, *mentions(*outline.of_kind(t.Observe), *outline.potentials)])


def _is_of_new_inputs(outline: Outline, source: Source, summary: Summary) -> bool:
    """Whether a summary reads new data, and no outcome: `mean(y)` is always about the outcomes that are predicted."""
    read = ancestors(outline, mentions(summary.part))
    explaining = ancestors(outline, [parent for name in outline.random for parent in outline.parents[name]])
    return not read.isdisjoint(source.request.new) and read.intersection(outline.random) <= explaining


def _mixed_with_new_rows(state: State, summaries: Summaries, roots: Sequence[t.Statement]) -> FrozenSummary | None:
    """A summary of the old rows that some lines use with a total over the new, as `sum(N * m) / total` does."""
    outline = state.text.outline
    in_model = _in_model(outline)
    names = {root.target.name for root in roots if isinstance(root, Line)}
    from_unknowns = outline.descendants([*outline.random, *outline.params])
    stack = list(mentions(*roots))
    while stack:
        name = stack.pop()
        is_plain_constant = name not in from_unknowns and not summaries.rows_of(name)
        if name not in names and name not in outline.random and (is_plain_constant or name not in in_model):
            names.add(name)
            stack += outline.parents.get(name, ())

    elaborated = _lines_of(outline, filter(summaries.has, names))
    totalled = {plate for part in live_parts(*roots, *elaborated) for plate in summaries.totalled(part)}
    of_model = {frozen.formula for frozen in state.summaries if frozen.line in in_model}
    for frozen in state.summaries:
        is_as_in_model = bool(summaries.rows_of(frozen.line)) and frozen.formula in of_model
        is_of_same_rows = any(summaries.rows_of(name) & totalled for name in frozen.reads)
        if frozen.line in names and is_of_same_rows and not is_as_in_model:
            return frozen
    return None


# Messages


def _is_mixed(frozen: FrozenSummary) -> str:
    return f"runs over the new rows, but the `{frozen.formula}` in `{as_written(frozen.line)}` is that of the old ones"


def _for_new_rows(frozen: FrozenSummary) -> str:
    return f"for the new rows, write `{frozen.formula}` beside the other reduction, as in `sum(w * m) / sum(w)`"


def _mixture(old: State, frozen: FrozenSummary, place: t.Node) -> ModelError:
    value = "its value"
    with contextlib.suppress(Error):  # it may read a name that a def made up
        value = _value_in(old, parse_questions(frozen.formula)[0])
    hint = f"{_for_new_rows(frozen)}; for the old rows, write {value}"
    return ModelError(f"this {_is_mixed(frozen)}", place.span, hint)


def _either(old: State, new: State, part: t.Expr) -> ModelError:
    hint = (
        f"for the old rows, write {_value_in(old, part)}, or ask for a line of the model that has it; "
        f"for the new rows, write {_value_in(new, part)}"
    )
    return ModelError(f"`{spelt(part)}` could be of the old rows or of the new ones", part.span, hint)


def _value_in(state: State, part: t.Expr) -> str:
    """A summary's value as a user could write it, if it is known and short."""
    try:
        program, evidence = state.asking([part])
    except Error:
        return "its value"
    node = program.graph.nodes[question_name(part)]
    known = {**program.graph.constants, **evidence.values}
    if not known.keys() >= node.expr.names or np.prod(node.shape) > _MOST_NUMBERS_SHOWN:
        return "its value"
    values = Scope(known).over(node.axes).full(node.expr)
    return f"`{np.asarray(values).tolist()}`"
