"""Results as HTML tables, for notebooks. They have the rows that a terminal shows, but fewer of them."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np

from ppl.errors import plural
from ppl.infer.marginals import Marginal
from ppl.render.text import Coords, amount, count_cells, first_cells, footer, marginal_rows, plain

_MOST_ROWS = 20
_MOST_COLUMNS = 12
_MOST_TABLES = 40
_TABLE_STYLE = "display: inline-table; vertical-align: top; margin: 0 1.5em 0.8em 0; width: auto"
_BAR_STYLE = "background: linear-gradient(to right, #3b75af55 {0:.0%}, transparent {0:.0%}); min-width: 4em"


@dataclass
class _Table:
    """A table of plain text, which is escaped as it is written."""

    headings: list[str]
    rows: list[list[str]]
    #: How many columns are flush left.
    naming_columns: int
    #: Whether the other columns hold probabilities, each of which is drawn over a bar.
    has_bars: bool = False

    def html(self) -> str:
        head = ""
        if self.headings:
            cells = [self._cell("th", column, text) for column, text in enumerate(self.headings)]
            head = f"<thead><tr>{''.join(cells)}</tr></thead>"
        body = "".join(self._row(row) for row in self.rows)
        return f'<table style="{_TABLE_STYLE}">{head}<tbody>{body}</tbody></table>'

    def _row(self, row: Sequence[str]) -> str:
        title, *entries = row
        cells = [self._cell("th", 0, title)]
        cells += [self._cell("td", column, text) for column, text in enumerate(entries, start=1)]
        return f"<tr>{''.join(cells)}</tr>"

    def _cell(self, tag: str, column: int, text: str) -> str:
        if column < self.naming_columns:
            style = "text-align: left"
        else:
            style = "text-align: right"
            if self.has_bars and tag == "td" and text != "-":
                style += "; " + _BAR_STYLE.format(_probability(text))
        return f'<{tag} style="{style}">{escape(text)}</{tag}>'


def _probability(text: str) -> float:
    """The length of the bar under a number. One that is nearly 1 is written as a difference."""
    return 1 if text.startswith("1 - ") else float(text)


def marginals_html(
    marginals: Mapping[str, Marginal], method: str, exact: bool, log_evidence: Any, warnings: Iterable[str]
) -> str:
    """A table for each marginal. Those in a run with the same columns share one."""
    tables: list[_Table] = []
    for name in itertools.islice(marginals, _MOST_TABLES):
        table = _marginal_table(name, marginals[name])
        if tables and _have_same_columns(tables[-1], table):
            tables[-1].rows += table.rows
        else:
            tables.append(table)
    notes = _left_out(len(marginals), "more variable")
    notes.append(footer(method, exact, log_evidence))
    notes += [f"warning: {message}" for message in warnings]
    return _page(tables, notes)


def _marginal_table(name: str, marginal: Marginal) -> _Table:
    rows, naming_columns = marginal_rows(name, marginal)
    if naming_columns == 1:  # There is a row for each cell, under headings.
        headings, *rows = rows
        rows = rows[:_MOST_ROWS] + _row_for_the_rest(count_cells(marginal.coords))
    else:
        headings = []
        if len(rows) > _MOST_ROWS:
            rows = [*rows[:_MOST_ROWS], ["… and more"]]
    return _Table(headings, rows, naming_columns, has_bars=marginal.finite)


def _have_same_columns(a: _Table, b: _Table) -> bool:
    return bool(a.headings) and a.headings == b.headings and a.has_bars == b.has_bars


def table_html(
    headings: list[str], rows: list[list[str]], naming_columns: int, has_bars: bool, notes: Iterable[str]
) -> str:
    """One table of plain text, with some notes under it."""
    return _page([_Table(headings, rows, naming_columns, has_bars)], notes)


def plan_html(facts: Mapping[str, str], cliques: Sequence[Sequence[str]], declined: Mapping[str, str]) -> str:
    """A plan's facts, its largest cliques, and the methods that declined."""
    tables = [_Table([], [list(fact) for fact in facts.items()], naming_columns=2)]
    if cliques:
        largest = sorted(cliques, key=len, reverse=True)[:_MOST_ROWS]
        rows = []
        for clique in largest:
            rows.append([str(len(clique)), ", ".join(map(plain, clique))])
        if len(cliques) > len(largest):
            rows.append(["", f"… {len(cliques) - len(largest):,} more"])
        tables.append(_Table(["size", "clique"], rows, naming_columns=2))
    if declined:
        rows = [[method, reason] for method, reason in declined.items()]
        tables.append(_Table(["declined", "reason"], rows, naming_columns=2))
    return _page(tables, notes=[])


def values_html(
    values: Mapping[str, Any],
    coords: Mapping[str, Coords],
    notes: Iterable[str],
    errors: Mapping[str, Any] | None = None,
) -> str:
    """A table for each array, such as a fitted parameter, after one for all the scalars."""
    scalars = _Table([], [], naming_columns=1)
    tables = []
    for name in itertools.islice(values, _MOST_TABLES):
        error = errors[name] if errors else np.nan
        table = _array_table(name, np.asarray(values[name]), coords[name], error)
        if coords[name]:
            tables.append(table)
        else:
            scalars.rows += table.rows
    if scalars.rows:
        tables.insert(0, scalars)
    remarks = _left_out(len(values), "more name")
    if errors and any(np.isfinite(error).any() for error in errors.values()):
        remarks.append("± is one standard error")
    return _page(tables, [*remarks, *notes])


def _array_table(name: str, values: np.ndarray, coords: Coords, error: Any) -> _Table:
    """The last of several axes runs across the table, if it is short."""
    errors = np.broadcast_to(error, values.shape)
    row_axes = dict(coords)
    headings = []
    if len(row_axes) > 1 and values.shape[-1] <= _MOST_COLUMNS:
        _, labels = row_axes.popitem()
        headings = ["", *map(plain, labels)]
    rows = []
    for title, cell in first_cells(name, row_axes, _MOST_ROWS):
        entries = map(_with_error, np.ravel(values[cell]).tolist(), np.ravel(errors[cell]))
        rows.append([title, *entries])
    rows += _row_for_the_rest(count_cells(row_axes))
    return _Table(headings, rows, naming_columns=1)


def _with_error(value: Any, error: float) -> str:
    if np.isnan(error):
        return plain(value)
    return f"{plain(value)} ± {amount(error)}"


def _row_for_the_rest(count: int) -> list[list[str]]:
    """The row that ends a table of `count` cells, if it shows only the first."""
    if count <= _MOST_ROWS:
        return []
    return [[f"… {count - _MOST_ROWS:,} more"]]


def _left_out(count: int, noun: str) -> list[str]:
    """The note that ends a page of `count` tables, if it shows only the first."""
    if count <= _MOST_TABLES:
        return []
    return [f"and {plural(count - _MOST_TABLES, noun)}"]


def _page(tables: Iterable[_Table], notes: Iterable[str]) -> str:
    """The classes keep MathJax from reading a label such as "$5 to $10" as mathematics."""
    body = "".join(table.html() for table in tables)
    lines = "<br>".join(escape(plain(note)) for note in notes)
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}<p>{lines}</p></div>'
