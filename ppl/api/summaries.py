"""Freeze the summaries of a model's rows, such as the `mean(x)` that centres an input, before new rows come."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from ppl.api.plates import is_along, is_among
from ppl.api.state import FrozenSummary, State, Text
from ppl.elaborate.program import elaborate_with_context
from ppl.elaborate.rows import may_reduce
from ppl.elaborate.summaries import Choice, Summaries, Summary
from ppl.elaborate.text.outline import Outline, mentions
from ppl.formats.frozen import Copies, Freezer
from ppl.formats.unordered import without_stale_names
from ppl.ir.domain import Domain
from ppl.ir.graph import Graph
from ppl.syntax import tree as t

#: It makes a text from an old one, given what each of its statements becomes.
Editor = Callable[[Text, Sequence[Sequence[t.Statement]]], Text]


def with_summaries_frozen(state: State, plates: Sequence[Domain]) -> State:
    """An equal model, whose summaries of some plates keep their values whatever data is given later.

    It is the same object if there are none. Otherwise its graph has other domains, since it is elaborated again.
    """
    return frozen(state, plates, is_no_normaliser, _joined)


def _joined(old: Text, replacements: Sequence[Sequence[t.Statement]]) -> Text:
    return Text([line for lines in replacements for line in lines], old.source)


def is_no_normaliser(summary: Summary) -> bool:
    """What parameters give each group, as the total of a choice set's weights, is worked out for each new group."""
    return not (summary.is_by_group and summary.reads_parameter)


def frozen(state: State, plates: Sequence[Domain], is_chosen: Choice, edit: Editor) -> State:
    """The state with the chosen summaries frozen. Its text may no longer read all its inputs."""
    summaries = summaries_of(state, plates, is_chosen)
    if not summaries:
        return state
    text = edit(state.text, _frozen_lines(state, plates, is_chosen, summaries))
    values = {key: value for key, value in state.values.items() if _is_still_read(key, state.text, text)}
    records = [_record(summary) for summary in summaries if not summary.is_by_group]
    return state.changed(text=text, values=values, summaries=(*state.summaries, *records)).settled()


def _record(summary: Summary) -> FrozenSummary:
    return FrozenSummary(summary.line or "", summary.formula, tuple(sorted(mentions(summary.part))))


def _is_still_read(key: str, old: Text, new: Text) -> bool:
    return key not in old.outline.inputs or key in new.outline.inputs


def _frozen_lines(
    state: State, plates: Sequence[Domain], is_chosen: Choice, summaries: list[Summary]
) -> list[list[t.Statement]]:
    """What each statement becomes when the chosen summaries are frozen."""
    copies = Copies(state.text.statements)
    text = state.text
    if copies.defs:
        text = Text([*copies.lines, *copies.defs.values()], text.source)
        summaries = summaries_in(state._replace(text=text), plates).find(is_chosen)
    replacements = Freezer(copies, text.outline, summaries).replacements(state.text.statements)
    return without_stale_names(replacements)


def summaries_of(state: State, plates: Sequence[Domain], is_chosen: Choice) -> list[Summary]:
    if not _may_have_summaries(state, plates):
        return []
    return summaries_in(state, plates).find(is_chosen)


def summaries_in(state: State, plates: Sequence[Domain]) -> Summaries:
    """It elaborates the state's text, which may have more lines than its graph."""
    program, context = elaborate_with_context(*state.outline_and_data())
    rows = []
    for name, node in state.require_graph().nodes.items():
        if name in context.symbols and len(context.symbols[name].axes) == len(node.axes):  # a table has more
            pairs = zip(node.shown_axes, context.symbols[name].axes, strict=True)
            rows += [axis for index, axis in pairs if is_among(index.domain, plates)]
    return Summaries(program, context, rows)


def has_reductions(outline: Outline, names: Iterable[str]) -> bool:
    return any(map(may_reduce, t.walk(*[line for name in names for line in outline.lines.get(name, ())])))


def _may_have_summaries(state: State, plates: Sequence[Domain]) -> bool:
    """A quick look at the text, which spares most models a second elaboration."""
    graph = state.require_graph()
    outline = state.text.outline
    along_rows = {name for name, node in graph.nodes.items() if is_along(node, plates)}
    for name in outline.lines.keys() - along_rows:
        if name in graph.constants and outline.parents[name] & along_rows:
            return True
    row_indexes = _indexes_over(graph, plates) & outline.indexes.keys()
    for part in filter(may_reduce, t.walk(*outline.statements)):
        names = mentions(part)
        bound = mentions(*[binder for binder in t.walk(part) if isinstance(binder, t.Binder)])
        if (bound or names & along_rows) and row_indexes.isdisjoint(names - bound):
            return True
    return False


def _indexes_over(graph: Graph, plates: Sequence[Domain]) -> set[str]:
    names: set[str] = set()
    for node in graph.nodes.values():
        names.update(index.name for index in node.shown_axes if is_among(index.domain, plates))
    return names
