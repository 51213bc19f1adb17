"""What a joint calls its cells."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence, Set
from dataclasses import replace

import numpy as np

from ppl.api.state import State
from ppl.elaborate.text.outline import mentions, question_name
from ppl.errors import Error
from ppl.ir.graph import Graph, Node, Question
from ppl.syntax import tree as t


def cell_titles(state: State, graph: Graph, subjects: Sequence[t.Expr], question: Question) -> list[str]:
    """A title for each of a joint's cells. A whole array stands for all of its own."""
    count = len(question.domains)
    indexes = {index.name for index in question.plates}
    titles = [title for subject in subjects for title in _of_subject(graph, subject)]
    if len(titles) != count:  # some subject is an array with no name, such as `x[0, :]` or `exp(x)`
        titles = [title for subject in subjects for title in _of_array(state, subject, indexes)]
    if len(titles) != count:
        return [f"cell {n}" for n in range(count)]
    return titles


def _of_subject(graph: Graph, subject: t.Expr) -> list[str]:
    if isinstance(subject, t.Name) and subject.id in graph.nodes:
        return _of_cells(graph, graph.nodes[subject.id], subject.id)
    return [subject.span.text]


def _of_array(state: State, subject: t.Expr, indexes: Set[str]) -> list[str]:
    """The axes of an expression show only once it has a line of its own. One that has an index can have no line."""
    if not indexes.isdisjoint(mentions(subject)):
        return [subject.span.text]
    with contextlib.suppress(Error):
        program, _ = state.asking([subject])
        node = program.graph.nodes[question_name(subject)]
        if isinstance(subject, t.Name):
            return _of_cells(program.graph, node, subject.id)
        if any(index is not program.graph.case for index in node.axes):
            text = subject.span.text
            return _of_cells(program.graph, node, text if isinstance(subject, t.Subscript | t.Call) else f"({text})")
    return [subject.span.text]


def _of_cells(graph: Graph, node: Node, name: str) -> list[str]:
    as_shown = replace(node, name=name, axes=node.shown_axes)
    shape = [1 if index is graph.case else index.size for index in node.shown_axes]
    return [as_shown.show_cell(cell) for cell in np.ndindex(*shape)]
