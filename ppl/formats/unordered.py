"""Keep labels that came from data without an order, once a text lists them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ppl.elaborate.text.outline import outline
from ppl.errors import Span
from ppl.ir.domain import Domain
from ppl.syntax import tree as t


def with_unordered(
    groups: Sequence[Sequence[t.Statement]], labels: Mapping[str, Domain], span: Span
) -> list[list[t.Statement]]:
    """A text's statements, in their groups, which also say that the labels of some names have no order.

    Only labels that the text lists need that said. Their names join its `unordered` line, or go on a new last line.
    """
    result = [list(group) for group in groups]
    names = _unsaid([line for group in groups for line in group], labels)
    if not names:
        return result
    for group in result:
        for place, line in enumerate(group):
            if isinstance(line, t.Unordered):
                group[place] = replace(line, names=line.names + names)
                return result
    result[-1].append(t.Unordered(span, names))
    return result


def with_unordered_cells(
    statements: Sequence[t.Statement], labels: Mapping[str, Domain], span: Span
) -> list[t.Statement]:
    """The same for an unrolled text, in which a variable such as `g[3]` has the labels of `g`."""
    of_cells = {}
    for line in statements:
        if isinstance(line, t.Definition | t.Var):
            name, _, _ = line.target.name.partition("[")
            if name in labels:
                of_cells[line.target.name] = labels[name]
    [result] = with_unordered([statements], of_cells, span)
    return result


def without_stale_names(groups: Sequence[Sequence[t.Statement]]) -> list[list[t.Statement]]:
    """A text's statements, in their groups, whose `unordered` lines no longer name what the others have lost."""
    statements = [line for group in groups for line in group]
    if not any(isinstance(line, t.Unordered) for line in statements):
        return [list(group) for group in groups]
    knows = outline(statements).knows

    def kept(line: t.Statement) -> list[t.Statement]:
        if not isinstance(line, t.Unordered):
            return [line]
        names = tuple(filter(knows, line.names))
        return [replace(line, names=names)] if names else []

    return [[new for line in group for new in kept(line)] for group in groups]


def _unsaid(statements: Sequence[t.Statement], labels: Mapping[str, Domain]) -> tuple[str, ...]:
    """The names whose labels a text lists, and which no `unordered` line has yet."""
    if not labels:
        return ()
    listed = set()
    said: set[str] = set()
    for node in t.walk(*statements):
        if isinstance(node, t.Labels):
            listed.add(tuple(map(t.literal, node.items)))
        elif isinstance(node, t.Unordered):
            said.update(node.names)
    names = [name for name, domain in labels.items() if name not in said and tuple(domain.labels) in listed]
    if not names:
        return ()
    return tuple(filter(outline(statements).knows, names))
