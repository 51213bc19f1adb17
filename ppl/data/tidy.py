"""Labelled arrays as one tidy pandas table: a row for each cell, and a column for each thing that is said of it."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ppl.errors import optional

if TYPE_CHECKING:
    from pandas import DataFrame, Series


class Variable(NamedTuple):
    name: str
    #: The labels along each axis, by the axis's name.
    coords: Mapping[Any, Sequence[Any]]
    #: What is said of it, by the heading. All arrays run over its axes, and perhaps then over its labels.
    measures: Mapping[str, Any]


def long_frame(variables: Sequence[Variable], **about: Any) -> DataFrame:
    frame = pandas().DataFrame({heading: _series(entries) for heading, entries in long_columns(variables).items()})
    frame.attrs.update(about)
    return frame


def long_columns(variables: Sequence[Variable]) -> dict[str, list[Any]]:
    """The variables' rows, one below another. A column is empty in the rows of those that lack it."""
    measures = dict.fromkeys(heading for variable in variables for heading in variable.measures)
    columns: dict[str, list[Any]] = {"variable": []}
    for variable in variables:
        start = len(columns["variable"])
        for heading, entries in _columns(variable, taken={"variable", *measures}).items():
            column = columns.setdefault(heading, [])
            _pad(column, start)
            column += entries
    for column in columns.values():
        _pad(column, len(columns["variable"]))
    headings = [heading for heading in columns if heading not in measures]
    headings += measures
    return {heading: columns[heading] for heading in headings}


def _columns(variable: Variable, taken: Collection[str]) -> dict[str, list[Any]]:
    """One variable's name, labels and measures. An axis whose name is `taken` gets a prime."""
    shape = np.shape(next(iter(variable.measures.values())))
    columns = {"variable": [variable.name] * math.prod(shape)}
    for (axis, labels), positions in zip(variable.coords.items(), np.indices(shape), strict=False):
        label_in_row = [labels[at] for at in positions.ravel().tolist()]
        for heading, entries in label_columns(axis, label_in_row).items():
            if heading in taken:
                heading += "'"
            columns[heading] = entries
    for heading, values in variable.measures.items():
        columns[heading] = np.ravel(values).tolist()
    return columns


def label_columns(axis: str | tuple[str, ...], labels: list[Any]) -> dict[str, list[Any]]:
    """Ragged cells are listed along one axis, which has a tuple of names, and a tuple of labels for each cell."""
    if not isinstance(axis, tuple):
        return {axis: labels}
    columns = {}
    for n, name in enumerate(axis):
        columns[name] = [of_cell[n] for of_cell in labels]
    return columns


def distribution_column(distribution: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Each cell's own family and parameters. The components of a vector all have those of the vector."""
    batch = distribution.shape
    count = math.prod(batch)
    columns = {"family": [type(distribution).__name__] * count}
    for name, values in distribution.parameters.items():
        columns[name] = np.reshape(values, (count, *np.shape(values)[len(batch) :])).tolist()
    records = np.array([dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)])
    within_vector = (1,) * (len(shape) - len(batch))
    return np.broadcast_to(records.reshape(batch + within_vector), shape)


def _pad(column: list[Any], length: int) -> None:
    column.extend([None] * (length - len(column)))


def _series(entries: list[Any]) -> Series:
    """Whole numbers stay whole beside empty cells."""
    if set(map(type, entries)) == {int, type(None)}:
        return pandas().Series(entries, dtype="Int64")
    return pandas().Series(entries)


def pandas() -> Any:
    return optional("pandas", "data", "a DataFrame")
