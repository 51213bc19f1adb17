"""Named columns, from a data frame, a dict or a file."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ppl.data.arrays import check_cells, library
from ppl.data.words import parse_word
from ppl.errors import DataError, did_you_mean, listing
from ppl.resources import extension, without_collecting

if TYPE_CHECKING:
    from ppl.data.sheets import Sheet

LONG_SHEET = 1 << 20  # bytes
_SHEETS = (".csv", ".tsv", ".tab", ".txt", ".dat")
_JSON = (".json", ".jsonl", ".ndjson")
_NUMPY = (".npz", ".npy")


class Table(NamedTuple):
    columns: Mapping[str, Any]
    #: What to call it, for a table or a file. A dict has no title, and all its keys must be used.
    title: str | None = None
    #: What was done in reading it.
    notes: tuple[str, ...] = ()
    #: Where a file's blank rows have been left out: the table that has them as rows of missing cells.
    with_blanks: Table | None = None


def as_table(value: Any) -> Table:
    if isinstance(value, Table):
        return value
    if library(value) == "xarray" and hasattr(value, "data_vars"):
        return Table({str(key): array for key, array in value.data_vars.items()}, "the dataset")
    if isinstance(value, Mapping):
        return Table({str(key): column for key, column in value.items()})
    if isinstance(value, list) and value and all(isinstance(row, Mapping) for row in value):
        names = dict.fromkeys(key for row in value for key in row)
        check_cells("the table", len(names) * len(value))
        return Table({str(name): [row.get(name) for row in value] for name in names}, "the table")
    if library(value) == "polars" and hasattr(value, "collect"):
        value = value.collect()
    if getattr(getattr(value, "index", None), "nlevels", 1) > 1:  # the levels of a pandas index are key columns
        value = value.reset_index()
    keys = value.dtype.names if isinstance(value, np.ndarray) else getattr(value, "columns", None)
    if keys is None:
        hint = "give a data frame or a dict of columns, or name the value: `given(x=...)`"
        raise DataError(f"a {type(value).__name__} is not a table", hint=hint)
    refuse_repeats(map(str, keys), "the table")
    return Table({str(key): value[key] for key in keys}, "the table")


def refuse_repeats(names: Iterable[str], title: str) -> None:
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise DataError(f"{title} has two columns named `{repeated[0]}`", hint="rename one of them")


@without_collecting()
def read_table(path: Path) -> Table:
    if extension(path) not in _SHEETS:
        content = _read_store(path)
        rows = isinstance(content, list) and content and all(isinstance(row, dict) for row in content)
        if not (rows or isinstance(content, dict) or isinstance(content, np.ndarray) and content.dtype.names):
            raise DataError(f"{path} does not name its values", hint=f"bind it to one name: `--data x={path}`")
        return as_table(content)._replace(title=str(path))
    from ppl.data.sheets import read_sheet

    return sheet_table(path, read_sheet(path))


def is_long_sheet(path: Path) -> bool:
    """Whether it is CSV that is worth reading in blocks. A pipe is not, since that takes two passes."""
    least = LONG_SHEET // 10 if path.suffix.lower() == ".gz" else LONG_SHEET
    return extension(path) in _SHEETS and os.path.isfile(path) and path.stat().st_size > least


def sheet_table(path: Path, sheet: Sheet) -> Table:
    from ppl.data.spellings import read_columns

    refuse_repeats(sheet.header, str(path))
    cells = {name: [row[n] for row in sheet.rows] for n, name in enumerate(sheet.header) if name}
    read = read_columns(cells.values(), sheet.separator)
    whole = Table(dict(zip(cells, read, strict=True)), str(path), sheet.notes)
    if not sheet.blanks:
        return whole
    kept = {name: replace(x, values=np.delete(x.values, list(sheet.blanks))) for name, x in whole.columns.items()}
    counted, left_out = (blank_note(path, [*sheet.blanks.values()], keeps) for keeps in (True, False))
    return Table(kept, str(path), (*sheet.notes, left_out), whole._replace(notes=(*sheet.notes, counted)))


def blank_note(path: Path, lines: Sequence[int], kept: bool) -> str:
    blank = (
        f"{path} is blank on line{'s' * (len(lines) > 1)} {listing([*map(str, lines[:9]), *[''] * (len(lines) - 9)])}"
    )
    if kept:
        return f"{blank}, which counts as missing cells; remove it if it is no row"
    return f"{blank}, which is left out; for a row of missing cells, write NA in it"


@without_collecting()
def read_array(path: Path, run: tuple[str, str] | None = None) -> Any:
    """A whole file, or the run of its columns from one name to another, as one array."""
    if extension(path) not in _SHEETS:
        content = _read_store(path)
        if run is not None:
            raise DataError(f"{path} has no run of columns", hint="`FILE:a..b` is for CSV; bind this file whole")
        if extension(path) == ".npz" and isinstance(content, dict):
            if len(content) != 1:
                raise DataError(f"{path} holds {len(content)} arrays", hint=f"bind them by name: `--data {path}`")
            (content,) = content.values()
        return content
    from ppl.data.sheets import read_sheet
    from ppl.data.spellings import read_columns

    header, rows, separator, *_ = read_sheet(path, needs_header=run is not None)
    refuse_repeats(header, str(path))
    chosen = [n for n in (_run(path, header, run) if run else range(len(rows[0]))) if not header or header[n]]
    shape = (len(rows),) if len(chosen) == 1 else (len(rows), len(chosen))
    (data,) = read_columns([[row[n] for row in rows for n in chosen]], separator)
    axes = (None, tuple(parse_word(header[n]) for n in chosen)) if header and len(chosen) > 1 else ()
    return replace(data, values=data.values.reshape(shape), axes=axes)


def _run(path: Path, header: list[str], run: tuple[str, str]) -> range:
    for name in run:
        if name not in header:
            raise DataError(f"{path} has no column `{name}`", hint=did_you_mean(name, header))
    if header.index(run[0]) > header.index(run[1]):
        raise DataError(f"in {path}, the column `{run[0]}` comes after `{run[1]}`", hint="swap the two")
    return range(header.index(run[0]), header.index(run[1]) + 1)


def _read_store(path: Path) -> Any:
    from ppl.data.stores import read_json, read_numpy

    if extension(path) not in (*_JSON, *_NUMPY):
        hint = "data files end in .csv, .tsv, .txt, .json, .jsonl, .npz or .npy; save a spreadsheet as CSV"
        raise DataError(f"cannot tell the format of {path}", hint=hint)
    return read_json(path) if extension(path) in _JSON else read_numpy(path)


def sort_labels(labels: Sequence[Any]) -> list[Any]:
    return sorted(set(labels), key=lambda label: (isinstance(label, str), label))
