"""Freeze the summaries of a model's rows, such as the `mean(x)` that centres an input, before new rows come."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ppl.api.plates import is_along, is_among
from ppl.api.state import State, Text
from ppl.elaborate.program import elaborate_with_context
from ppl.elaborate.summaries import Summaries, Summary, may_reduce
from ppl.elaborate.text.outline import mentions
from ppl.formats.frozen import Copies, Freezer
from ppl.formats.unordered import without_stale_names
from ppl.ir.domain import Domain
from ppl.ir.graph import Graph
from ppl.syntax import tree as t

Choice = Callable[[Summary], bool]


def with_summaries_frozen(state: State, plates: Sequence[Domain]) -> State:
    """An equal model, whose summaries of some plates keep their values whatever data is given later.

    It is the same object if there are none. Otherwise its graph has other domains, since it is elaborated again.
    """
    replacements = frozen_lines(state, plates, is_no_normaliser)
    if replacements is None:
        return state
    statements = [line for lines in replacements for line in lines]
    return with_text(state, Text(statements, state.text.source))


def is_no_normaliser(summary: Summary) -> bool:
    """What parameters give each group, as the total of a choice set's weights, is worked out for each new group."""
    return not (summary.is_by_group and summary.reads_parameter)


def with_text(state: State, text: Text) -> State:
    """The state with a text whose summaries are frozen, which may no longer read all its inputs."""
    values = {key: value for key, value in state.values.items() if _is_still_read(key, state.text, text)}
    return state.changed(text=text, values=values).settled()


def _is_still_read(key: str, old: Text, new: Text) -> bool:
    return key not in old.outline.inputs or key in new.outline.inputs


def frozen_lines(state: State, plates: Sequence[Domain], is_chosen: Choice) -> list[list[t.Statement]] | None:
    """What each statement becomes when the chosen summaries are frozen, or None if there are none."""
    summaries = summaries_of(state, plates, is_chosen)
    if not summaries:
        return None
    copies = Copies(state.text.statements)
    text = state.text
    if copies.defs:
        text = Text([*copies.lines, *copies.defs.values()], text.source)
        summaries = _summaries_in(text, state, plates, is_chosen)
    replacements = Freezer(copies, text.outline, summaries).replacements(state.text.statements)
    return without_stale_names(replacements)


def summaries_of(state: State, plates: Sequence[Domain], is_chosen: Choice) -> list[Summary]:
    if not _may_have_summaries(state, plates):
        return []
    return _summaries_in(state.text, state, plates, is_chosen)


def _summaries_in(text: Text, state: State, plates: Sequence[Domain], is_chosen: Choice) -> list[Summary]:
    """The summaries in a text that has the same names as the state's own."""
    program, context = elaborate_with_context(*state.changed(text=text).outline_and_data())
    rows = []
    for name, node in state.require_graph().nodes.items():
        if name in context.symbols:
            pairs = zip(node.shown_axes, context.symbols[name].axes, strict=True)
            rows += [axis for index, axis in pairs if is_among(index.domain, plates)]
    return Summaries(program, context, rows).find(is_chosen)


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
