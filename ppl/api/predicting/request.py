"""The arguments of `predict`, checked and in one form."""

from __future__ import annotations

import secrets
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ppl.api.arguments import Names, as_names
from ppl.api.columns import select_columns
from ppl.api.inferred import Request
from ppl.api.keys import checked_keys, normal
from ppl.api.plates import is_along
from ppl.api.state import State
from ppl.data.arrays import Data
from ppl.data.conversion import as_data
from ppl.data.scalars import as_count
from ppl.data.tables import Table, as_table
from ppl.errors import DataError, ModelError
from ppl.infer.options import Options


def as_request(
    state: State,
    arguments: Sequence[Any],
    keywords: Mapping[str, Any],
    steps: int | None,
    along: Names | None,
    new_labels: Names,
    options: Options,
) -> Request:
    """The `arguments` are names and tables, and the `keywords` are more new data."""
    names: list[str] = []
    tables = []
    for argument in arguments:
        if _is_names(argument):
            names += as_names(argument)
        else:
            tables.append(as_table(argument, "`predict` takes names, tables of new rows, and keywords"))
    if options.seed is None:
        options = options._replace(seed=secrets.randbits(62))
    new, notes = _new_data(state, list(map(normal, names)), tables, keywords)
    return Request(
        names=tuple(map(normal, names)),
        new=new,
        steps=None if steps is None else as_count(steps, 1, "`steps`"),
        along=None if along is None else as_names(along),
        new_labels=as_names(new_labels),
        options=options,
        notes=notes,
    )


def _is_names(argument: Any) -> bool:
    if isinstance(argument, list | tuple):
        return all(isinstance(item, str) for item in argument)
    return isinstance(argument, str)


def _new_data(
    state: State, asked: Sequence[str], tables: Sequence[Table], keywords: Mapping[str, Any]
) -> tuple[dict[str, Data], tuple[str, ...]]:
    """What some tables and keywords give the model, and the notes on that. None takes a table's column out."""
    names = state.text.outline
    has_cases = state.cases is not None
    *others, last = tables or [Table({})]
    values: dict[str, Any] = {}
    notes: tuple[str, ...] = ()
    for table in (*others, last):
        selection = select_columns(state, table, keywords if table is last else {}, has_cases)
        twice = selection.values.keys() & values.keys() - keywords.keys()
        if twice:
            raise DataError(f"`{min(twice)}` is in two of the tables", hint="remove it from one")
        values |= selection.values
        notes += selection.notes

    for table in (*tables, Table(keywords)):
        values |= _keys_as_rows(state, asked, table, values)

    new = {}
    for key, value in checked_keys(names, values, has_cases).items():
        if not names.accepts(key):
            raise ModelError(
                f"new data is for whole names, and `{key}` is a cell", hint="give a dict from labels to values"
            )
        if value is not None:
            new[key] = as_data(key, value)
    return new, notes


def _keys_as_rows(state: State, asked: Sequence[str], table: Table, given: Collection[str]) -> dict[str, Any]:
    """The keys of a table that are new rows too.

    One with a row for each county, and only the counties' inputs, is for looking those up. But if a county is all that
    a row needs, and nothing else gives the rows, then it is a table of new rows like any other.
    """
    outline = state.text.outline
    keys = {key for line in outline.data.values() for key in line.keys}
    rows = {}
    for heading, column in table.columns.items():
        key = normal(heading)
        if key not in keys or key in given or key not in outline.inputs or column is None:
            continue
        if state.program is None:  # a saved fit, which has no rows of its own
            rows[key] = column
            continue
        graph = state.program.graph
        plates = [index.domain for index in graph.nodes[key].shown_axes]
        beside = [name for name in outline.inputs.keys() & graph.nodes.keys() if is_along(graph.nodes[name], plates)]
        others = outline.descendants(set(beside) - {key})
        if others.isdisjoint(asked or graph.variables):
            rows[key] = column
    return rows
