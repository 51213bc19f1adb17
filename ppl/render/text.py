"""Results as aligned tables, for a terminal."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ppl.infer.marginals import Marginal, Sampled
from ppl.ir import expr as ir

MOST_ROWS = 200  # of one variable
_MOST_COLUMNS = 12

#: The labels along each axis of an array, by the axis's name.
Coords = Mapping[str, Sequence[Any]]
Position = tuple[int, ...]


class Rows(NamedTuple):
    """The text of a table, and how many of its columns name a row."""

    rows: list[list[str]]
    naming_columns: int


def number(value: Any) -> str:
    """A value that may be a probability, which four decimals must not make look certain."""
    if 1e-14 < 1 - value < 5e-5:
        return f"1 - {1 - value:.1e}"
    return amount(value)


def amount(value: Any) -> str:
    """Four decimals, or four significant digits where those would hide a value's size."""
    if math.isnan(value):
        return "-"
    if 0 < 1 - value <= 1e-14:
        return "1"
    if value != 0 and not 1e-3 <= abs(value) < 1e6:
        return f"{value:.4g}"
    if value % 1 == 0:
        return f"{value:.0f}"
    return f"{value:.4f}"


def plain(label: Any) -> str:
    """A label or a name, with nothing in it that a terminal would act on."""
    if label is None or label != label:  # Only NaN differs from itself.
        return "-"
    if isinstance(label, float):
        return number(label)
    text = str(label)
    if text.isprintable():
        return text
    return repr(text)[1:-1]


def abridged(label: Any, longest: int) -> str:
    """The plain text of a label, without its middle if it is too long. Long labels often differ only at their ends."""
    text = plain(label)
    if len(text) > longest:
        half = longest // 2
        return text[:half] + "…" + text[1 - half :]
    return text


def table(rows: Sequence[Sequence[str]], left: int = 1) -> str:
    """Rows of text in aligned columns. The first `left` are flush left, and the rest flush right."""
    columns = itertools.zip_longest(*rows, fillvalue="")
    widths = [max(map(len, column)) for column in columns]
    lines = []
    for row in rows:
        padded = []
        for column, entry in enumerate(row):
            if column < left:
                padded.append(entry.ljust(widths[column]))
            else:
                padded.append(entry.rjust(widths[column]))
        lines.append("  ".join(padded).rstrip())
    return "\n".join(lines)


def labels_of(coords: Mapping[Any, Sequence[Any]], cell: Sequence[int]) -> list[Any]:
    """A cell's label along each axis. Ragged cells are listed along one axis, whose labels are tuples."""
    labels = [axis[at] for axis, at in zip(coords.values(), cell, strict=True)]
    if labels and isinstance(labels[0], tuple):
        return list(labels[0])
    return labels


def count_cells(coords: Coords) -> int:
    return math.prod(len(labels) for labels in coords.values())


def cells(name: str, coords: Coords) -> Iterator[tuple[str, Position]]:
    """Each cell's title, such as `x[3]`, and its position."""
    ranges = [range(len(labels)) for labels in coords.values()]
    for cell in itertools.product(*ranges):
        title = plain(name)
        labels = labels_of(coords, cell)
        if labels:
            title += f"[{', '.join(map(plain, labels))}]"
        yield title, cell


def first_cells(name: str, coords: Coords, most: int = MOST_ROWS) -> list[tuple[str, Position]]:
    """The titles and positions of as many cells as a table shows."""
    return list(itertools.islice(cells(name, coords), most))


def more_rows(count: int) -> str:
    """The line to add to a table of `count` cells, if it shows only the first."""
    if count <= MOST_ROWS:
        return ""
    return f"\n... and {count - MOST_ROWS:,} more; --json gives them all"


def marginal_rows(name: str, marginal: Marginal) -> Rows:
    """The rows of a marginal's first cells. One column names a row, under a row of headings; or else two do."""
    shown = first_cells(name, marginal.coords)
    has_more = math.prod(marginal._node.shape) > len(shown)
    if has_more and isinstance(marginal, Sampled):  # each cell's summary takes a pass over its draws
        marginal = _at_cells(marginal, [cell for _, cell in shown])
        shown = [(title, (row,)) for row, (title, _) in enumerate(shown)]
    if not marginal.finite:
        return _rows_of_moments(marginal, shown)
    labels = [plain(label) for label in marginal.labels]
    if marginal.probs.ndim > 1 and len(labels) <= _MOST_COLUMNS:
        return _row_for_each_cell(labels, marginal.probs, shown)
    return _row_for_each_label(labels, marginal.probs, shown)


def _at_cells(marginal: Marginal, cells: Sequence[Position]) -> Marginal:
    """The marginal of some cells, along one axis."""
    node = replace(marginal._node, axes=(ir.counter(len(cells)),), layout=None)
    positions = tuple(np.transpose(cells))
    return marginal._cut(node, lambda array: array[positions])


def _rows_of_moments(marginal: Marginal, shown: Sequence[tuple[str, Position]]) -> Rows:
    columns = {"mean": marginal.mean, "sd": marginal.sd}
    if isinstance(marginal, Sampled):
        columns["5%"], columns["95%"] = marginal.quantile([0.05, 0.95])
        columns["mcse"] = marginal.mcse
        columns["ess"] = np.round(marginal.ess_bulk)
        columns["rhat"] = np.round(marginal.rhat, 4)
    headings = ["", *columns]
    # The mean and the standard deviation say all that there is to say of a normal distribution.
    distribution = marginal.distribution
    has_parameters = distribution is not None and type(distribution).__name__ != "Normal"
    if has_parameters:
        headings.append("distribution")
    arrays = [np.asarray(column) for column in columns.values()]
    rows = [headings]
    for title, cell in shown:
        row = [title]
        row += [amount(array[cell]) for array in arrays]
        if has_parameters:
            row.append(_distribution_at(distribution, cell))
        rows.append(row)
    return Rows(rows, naming_columns=1)


def _distribution_at(distribution: Any, cell: Position) -> str:
    """The distribution of a vector stands in the row of its first component only."""
    batch_axes = len(distribution.shape)
    component = cell[batch_axes:]
    if any(component):
        return ""
    return str(distribution[cell[:batch_axes]])


def _row_for_each_cell(labels: list[str], probs: np.ndarray, shown: Sequence[tuple[str, Position]]) -> Rows:
    rows = [["", *labels]]
    for title, cell in shown:
        rows.append([title, *map(number, probs[cell])])
    return Rows(rows, naming_columns=1)


def _row_for_each_label(labels: list[str], probs: np.ndarray, shown: Sequence[tuple[str, Position]]) -> Rows:
    """Of many labels, the impossible ones are left out."""
    rows = []
    for title, cell in shown:
        for label, prob in zip(labels, probs[cell], strict=True):
            if prob or len(labels) <= _MOST_COLUMNS:
                rows.append([title, label, number(prob)])
                title = ""  # Only a cell's first row names it.
    return Rows(rows, naming_columns=2)


def footer(method: str, exact: bool, log_evidence: Any) -> str:
    """The line that says how an answer was found, and the log evidence if there was any evidence."""
    line = f"{method}, {'exact' if exact else 'approximate'}"
    if log_evidence is None:
        return line
    total = float(np.sum(log_evidence))
    if abs(total) > 1e-12:
        line += f"; log evidence {number(total)}"
        if np.ndim(log_evidence):
            line += " over all cases"
    return line


def measure_lines(text: str, value: Any, first: int = 0) -> list[str]:
    """The line for a measure such as an entropy, or a line for each case, counted from `first`."""
    values = np.asarray(value)
    coords = {}
    if values.ndim:
        coords["case"] = range(first, first + len(values))
    return [f"{title} = {number(values[cell])}" for title, cell in cells(text, coords)]


def show_marginals(
    marginals: Mapping[str, Marginal],
    method: str,
    exact: bool,
    log_evidence: Any,
    measures: Mapping[str, Any] | None = None,
) -> str:
    """A table for each marginal, then the measures, and then how they were found."""
    paragraphs = []
    for name, marginal in marginals.items():
        rows, naming_columns = marginal_rows(name, marginal)
        paragraphs.append(table(rows, naming_columns) + more_rows(count_cells(marginal.coords)))
    lines = []
    for text, value in (measures or {}).items():
        if isinstance(value, float | np.ndarray):
            lines += measure_lines(text, value)
        else:
            paragraphs.append(f"{plain(text)}\n{value!r}")
    if lines:
        paragraphs.append("\n".join(lines))
    paragraphs.append(footer(method, exact, log_evidence))
    return "\n\n".join(paragraphs)


def show_values(
    values: Mapping[str, Any], coords: Mapping[str, Coords], log_prob: Any, method: str, exact: bool
) -> str:
    """A line for each cell of a most probable assignment, and then how it was found."""
    parts = []
    for name, value in values.items():
        array = np.asarray(value, dtype=object)
        lines = [f"{title} = {plain(array[cell])}" for title, cell in first_cells(name, coords[name])]
        parts.append("\n".join(lines) + more_rows(count_cells(coords[name])))
    how = "exact" if exact else f"{method}, a local search"
    if log_prob is not None:  # A field's Z may be out of reach.
        total = float(np.sum(log_prob))
        how += f"; log probability with the evidence {number(total)}"
    return "\n".join([*parts, "", how]).lstrip("\n")
