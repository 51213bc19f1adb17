"""What a working is made of: sections, which hold sentences, formulas, quantities and tables.

Whatever is long is cut short here, before its words are made, and says how much is left out.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ppl.errors import Unsupported, plural
from ppl.ir.domain import Domain
from ppl.working.notation import NOTHING, Math, equation, label

T = TypeVar("T")

_MOST_ROWS = 20
_MOST_COLUMNS = 8
_MOST_STEPS = 24
_LAST = 3  # the rows or steps that are shown after a gap


class NoWorking(Unsupported):
    """The question has an answer, but no working that can be shown. The message says why."""


class Axis(NamedTuple):
    """What the rows or the columns of a table run over."""

    name: Math
    size: int
    label: Callable[[int], Math]


class Table(NamedTuple):
    name: Math
    #: How it is worked out, if it is.
    formula: Math
    #: The headings of the columns that name a row, and each row's labels in those.
    axes: list[Math]
    rows: list[list[Math]]
    columns: list[Math]
    #: By row and column: a number, or a label.
    values: list[list[Any]]
    omitted_rows: int
    omitted_columns: int

    @property
    def gap(self) -> int | None:
        """The row before which some are left out."""
        return len(self.rows) - _LAST if self.omitted_rows else None


class Quantity(NamedTuple):
    """A number, a vector or a matrix. Of a large one, `value` is only the first rows and columns."""

    name: Math
    formula: Math
    value: np.ndarray
    shape: tuple[int, ...]


#: A `str` is a sentence, and a `Math` is a formula on a line of its own.
Block = str | Math | Quantity | Table


class Section(NamedTuple):
    title: str
    blocks: Sequence[Block]


def axis_of(name: Math, domain: Domain) -> Axis:
    return Axis(name, domain.size, lambda position: label(domain.labels[position]))


def headings(*names: Math) -> Axis:
    """Columns that each hold a quantity of their own."""
    return Axis(NOTHING, len(names), lambda position: names[position])


def quantity(name: Math, formula: Math, value: Any) -> Quantity:
    whole = np.asarray(value, dtype=float)
    corner = whole[(slice(_MOST_COLUMNS),) * whole.ndim]
    return Quantity(name, formula, np.array(corner), whole.shape)


def table(name: Math, formula: Math, axes: Sequence[Axis], columns: Axis, values: np.ndarray) -> Table:
    """A table with a row for each combination of some axes' labels. `values` has those axes, and then the columns'."""
    shape = [axis.size for axis in axes]
    count = math.prod(shape)
    shown = _ends(count, _MOST_ROWS)
    width = min(columns.size, _MOST_COLUMNS)
    rows = []
    for row in shown:
        positions = np.unravel_index(row, shape)
        rows.append([axis.label(int(position)) for axis, position in zip(axes, positions, strict=True)])
    return Table(
        name=name,
        formula=formula,
        axes=[axis.name for axis in axes],
        rows=rows,
        columns=[equation(columns.name, columns.label(column)) for column in range(width)],
        values=values.reshape(count, columns.size)[shown, :width].tolist(),
        omitted_rows=count - len(shown),
        omitted_columns=columns.size - width,
    )


def abridged(count: int, write: Callable[[int], T], noun: str, gap: Callable[[str], T]) -> list[T]:
    """Write each of some numbered things or, if they are many, the first and the last few with a `gap` between."""
    written = [write(n) for n in _ends(count, _MOST_STEPS)]
    if len(written) < count:
        omitted = plural(count - len(written), noun)
        written.insert(-_LAST, gap(f"Cut short: {omitted} not shown."))
    return written


def blocks_for(count: int, write: Callable[[int], Block], noun: str) -> list[Block]:
    return abridged(count, write, noun, gap=lambda sentence: sentence)


def sections_for(count: int, write: Callable[[int], Section], noun: str) -> list[Section]:
    return abridged(count, write, noun, gap=lambda sentence: Section("", [sentence]))


def _ends(count: int, most: int) -> list[int]:
    if count <= most:
        return list(range(count))
    return [*range(most // 2), *range(count - _LAST, count)]
