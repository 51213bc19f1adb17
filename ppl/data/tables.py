"""Named columns, from a data frame, a dict, or a CSV or JSON file; and long tables as arrays."""

from __future__ import annotations

import csv
import io
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ppl.data.arrays import Data, from_words, parse_word
from ppl.errors import DataError, Source, Span, TooLarge, did_you_mean, listing, plural
from ppl.resources import extension, read_source

LARGEST_PIVOT = 1 << 28  # cells


class Table(NamedTuple):
    columns: Mapping[str, Any]
    #: What to call it, for a table or a file. A dict has no title, and all its keys must be used.
    title: str | None = None


def as_table(value: Any) -> Table:
    if isinstance(value, Table):
        return value
    if isinstance(value, Mapping):
        return Table({str(key): column for key, column in value.items()})
    if isinstance(value, list) and value and all(isinstance(row, Mapping) for row in value):
        names = dict.fromkeys(key for row in value for key in row)
        return Table({str(name): [row.get(name) for row in value] for name in names}, "the table")
    if getattr(getattr(value, "index", None), "nlevels", 1) > 1:  # the levels of a pandas index are key columns
        value = value.reset_index()
    keys = value.dtype.names if isinstance(value, np.ndarray) else getattr(value, "columns", None)
    if keys is None:
        hint = "give a data frame or a dict of columns, or name the value: `given(x=...)`"
        raise DataError(f"a {type(value).__name__} is not a table", hint=hint)
    _refuse_repeats([str(key) for key in keys], "the table")
    return Table({str(key): value[key] for key in keys}, "the table")


def _refuse_repeats(names: Sequence[str], title: str) -> None:
    if repeated := [name for n, name in enumerate(names) if name and name in names[:n]]:
        raise DataError(f"{title} has two columns named `{repeated[0]}`", hint="rename one of them")


def read_table(path: Path) -> Table:
    if extension(path) == ".json":
        content = _read_json(path)
        if not isinstance(content, dict) and not (
            content and isinstance(content, list) and isinstance(content[0], dict)
        ):
            raise DataError(f"{path} does not name its values", hint=f"bind it to one name: `--data x={path}`")
        return as_table(content)._replace(title=str(path))
    header, rows = _read_csv(path)
    columns = {name: from_words([row[n] for row in rows], (len(rows),)) for n, name in enumerate(header) if name}
    return Table(columns, str(path))


def read_array(path: Path, run: tuple[str, str] | None = None) -> Any:
    """A whole file, or the run of its columns from one name to another, as one array."""
    if extension(path) == ".json" and run is None:
        return _read_json(path)
    header, rows = _read_csv(path, numbers_head=run is not None)
    for name in run or ():
        if name not in header:
            raise DataError(f"{path} has no column `{name}`", hint=did_you_mean(name, header))
    if run and header.index(run[0]) > header.index(run[1]):
        raise DataError(f"in {path}, the column `{run[0]}` comes after `{run[1]}`", hint="swap the two")
    chosen = range(header.index(run[0]), header.index(run[1]) + 1) if run else range(len(rows[0]))
    chosen = [n for n in chosen if not header or header[n]]  # type: ignore[assignment]
    words = [row[n] for row in rows for n in chosen]
    if len(chosen) == 1:
        return from_words(words, (len(rows),))
    labels = tuple(parse_word(header[n]) for n in chosen) if header else None
    return replace(from_words(words, (len(rows), len(chosen))), axes=(None, labels))


def _read_json(path: Path) -> Any:
    source = read_source(path)

    def pairs(items: list[tuple[str, Any]]) -> dict[Any, Any]:
        _refuse_repeats([key for key, _ in items], str(path))
        return {int(key) if str(parse_word(key)) == key and key.isdigit() else key: item for key, item in items}

    try:
        return json.loads(source.text, object_pairs_hook=pairs)
    except json.JSONDecodeError as error:
        raise DataError(f"this is not JSON: {error.msg}", Span(source, error.pos, error.pos + 1)) from None


def _read_csv(path: Path, numbers_head: bool = True) -> tuple[list[str], list[list[str]]]:
    """The header and the rows. Without `numbers_head`, a first row of numbers is no header."""
    if extension(path) not in (".csv", ".tsv", ".txt"):
        raise DataError(f"cannot tell the format of {path}", hint="data files end in .csv, .tsv or .json")
    source = read_source(path)
    delimiter = "\t" if extension(path) == ".tsv" else ","
    reader = csv.reader(io.StringIO(source.text.strip("\n")), delimiter=delimiter, skipinitialspace=True, strict=True)
    rows: list[list[str]] = []
    try:
        for row in reader:
            width = len(rows[0]) if rows else len(row)
            if not rows and width == 1 and any(mark in row[0] for mark in ";\t"):
                hint = "save the file with commas between its cells, or with tabs as a .tsv"
                raise DataError("the cells of this file are not separated by commas", _line(source, 1), hint)
            if len(row) == width or width == 1 and not row:
                rows.append(row or [""])
            elif any(cell.strip() for cell in row):
                message = f"this row has {plural(len(row), 'cell')}, but the first row has {width}"
                hint = "the first row names the columns; put a cell that holds a comma in double quotes"
                raise DataError(message, _line(source, reader.line_num), hint)
    except csv.Error as error:
        raise DataError(f"this is not CSV: {error}", _line(source, reader.line_num)) from None
    header = [cell.strip() for cell in rows[0]] if rows else []
    if not numbers_head and rows and not from_words(header, (len(header),)).is_text:
        return [], rows
    if len(rows) < 2:
        raise DataError(f"{path} has no rows of data")
    _refuse_repeats(header, str(path))
    return header, rows[1:]


def _line(source: Source, number: int) -> Span:
    blank = len(source.text) - len(source.text.lstrip("\n"))
    lines = source.text.split("\n", blank + number)
    start = sum(len(line) + 1 for line in lines[: blank + number - 1])
    return Span(source, start, start + len(lines[blank + number - 1]))


def pivot(name: str, column: Data, keys: Mapping[str, Data], may_repeat: bool) -> Data:
    """A column of a long table as an array with an axis for each key column.

    With `may_repeat`, rows may share their keys if they also share their value.
    """
    axes, places = zip(*[_sorted_keys(name, key, data, len(column.values)) for key, data in keys.items()], strict=True)
    shape = tuple(map(len, axes))
    if math.prod(shape) > LARGEST_PIVOT:
        message = f"`{name}` by {listing(keys)} has {math.prod(shape):,} cells, past the limit of {LARGEST_PIVOT:,}"
        raise TooLarge(message, hint="count each sequence's steps from its own start")
    blank = np.nan if column.labels is None else -1
    values = np.full(shape + column.shape[1:], blank)
    owner = np.full(shape, -1)
    values[places], owner[places] = column.values, np.arange(len(column.values))
    repeats = owner[places] != np.arange(len(column.values))
    if may_repeat:
        same = np.isclose(values[places], column.values, rtol=0, atol=0, equal_nan=True)
        repeats &= ~same.reshape(len(repeats), -1).all(axis=1)
    if repeats.any():
        row = int(np.argmax(repeats))
        where = listing(f"{key} = {axis[place[row]]}" for key, axis, place in zip(keys, axes, places, strict=True))
        other = owner[tuple(place[row] for place in places)]
        message = f"duplicate key: rows {row + 1} and {other + 1} both give `{name}` at {where}"
        raise DataError(message, hint="remove one of them, or add the key column that tells them apart")
    rest = [column.axis(n) for n in range(1, column.values.ndim)]
    ordered = tuple(key.categorical for key in keys.values())
    return replace(column, values=values, axes=(*axes, *rest), present=owner >= 0, ordered_keys=ordered)


def _sorted_keys(name: str, key: str, data: Data, rows: int) -> tuple[tuple[Any, ...], np.ndarray]:
    if data.shape != (rows,):
        raise DataError(f"the key `{key}` has shape {data.shape}, but `{name}` has {plural(rows, 'row')}")
    if data.labels is None:
        distinct, places = np.unique(data.values, return_inverse=True)
        labels, absent = [int(x) if x % 1 == 0 else x for x in distinct.tolist()], np.isnan(data.values)
    else:
        labels = list(data.labels) if data.categorical else sort_labels(data.distinct())
        order = {label: n for n, label in enumerate(labels)}
        coded = data.decode([order.get(label, np.nan) for label in data.meanings])
        places, absent = np.nan_to_num(coded).astype(np.intp), np.isnan(coded)
    if absent.any():
        raise DataError(f"the key `{key}` is missing in row {np.argmax(absent) + 1}", hint="every row needs its keys")
    return tuple(labels), places


def sort_labels(labels: Sequence[Any]) -> list[Any]:
    return sorted(set(labels), key=lambda label: (isinstance(label, str), label))
