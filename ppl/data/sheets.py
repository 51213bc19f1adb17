"""The table in a CSV file. Python's reader splits the cells, and this finds the header and the rows among them."""

from __future__ import annotations

import csv
import io
import itertools
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ppl.data.arrays import check_cells
from ppl.data.words import MISSING_WORDS, composed, parse_word, unescaped
from ppl.errors import DataError, Source, Span, plural
from ppl.resources import extension, read_source, without_collecting

_SAMPLE = 50  # rows, which settle the separator and the header
Row = list[str]
Place = Callable[[int], Span]  # gives a line by its number


class Sheet(NamedTuple):
    #: Empty if there is none.
    header: Row
    rows: list[Row]
    separator: str
    notes: tuple[str, ...]
    #: The rows that have nothing in them, with their line numbers. They may or may not be meant as missing values.
    blanks: dict[int, int]


def read_sheet(path: Path, needs_header: bool = True) -> Sheet:
    source = read_source(path)
    separator = find_separator(source.text, extension(path))
    check_cells(str(path), source.text.count(separator) + source.text.count("\n"))
    rows, lines = _rows(source, separator)
    if not rows:
        raise DataError(f"{path} is empty")
    place = partial(_line, source)
    header, start, width, notes = heading(path, rows, lines, place, needs_header)
    check_cells(str(path), sum(map(bool, rows)) * width)  # a short blank row counts in full
    found, blanks = body(place, rows[start:], lines[start:], width)
    if not found:
        raise DataError(f"{path} has no rows of data")
    refuse_totals(found[-1], len(found), [found], place, lines[-1])
    return Sheet(header, found, separator, notes, blanks)


def heading(
    path: Path, rows: list[Row], lines: Sequence[int], place: Place, needs_header: bool
) -> tuple[Row, int, int, tuple[str, ...]]:
    """The header, the first row below it, the table's width, and notes."""
    if _has_row_names(place, rows, lines):
        rows[0] = ["", *rows[0]]
    top = _top(rows[:_SAMPLE], needs_header)
    notes = [f"{path} is read from line {lines[top]}, below its title"] * bool(top)
    headed = needs_header or _is_header(rows[top:])
    names = [rows[top][0].removeprefix("# "), *rows[top][1:]]  # as NumPy marks a header
    return [unescaped(composed(cell.strip())) for cell in names] * headed, top + headed, len(rows[top]), tuple(notes)


def reader(lines: Iterable[str], separator: str, strict: bool) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def not_csv(error: csv.Error, line: Span) -> DataError:
    return DataError(f"this is not CSV: {error}", line, "check its double quotes")


def find_separator(text: str, extension: str) -> str:
    """The mark that splits the most rows into one number of cells."""
    sample = text.lstrip("\n")[: csv.field_size_limit()]
    first, *rest = sample.split("\n", _SAMPLE)[:_SAMPLE]
    if "," not in first and any("," in x for x in rest) and all(re.fullmatch(r"-?\d+(,\d+)?|NA|", x) for x in rest):
        return ";"  # one column, with decimal commas

    def share(mark: str) -> float:
        widths = [len(row) for row in itertools.islice(reader(io.StringIO(sample), mark, False), _SAMPLE) if row]
        return max(Counter(width for width in widths if width > 1).values(), default=0) / max(1, len(widths))

    best = max("\t;,|" + " " * (extension in (".txt", ".dat")), key=share)
    usual = "\t" if extension in (".tsv", ".tab") else ","
    return best if share(best) > 0.5 or share(usual) == 0 and best in first else usual


@without_collecting()
def _rows(source: Source, separator: str) -> tuple[list[Row], list[int]]:
    """From the first row that holds anything to the last, each with its line number."""
    text = source.text.rstrip("\n")
    each = (line[0] for line in re.finditer(r".*\n|.+", text))  # a `StringIO` would copy all at four bytes a letter
    records, rows, lines = reader(each, separator, True), [], [0]
    try:
        for row in records:
            rows.append(row)
            lines.append(records.line_num)
    except csv.Error as error:
        raise not_csv(error, _line(source, lines[-1] + 1)) from None
    start = next((n for n, row in enumerate(rows) if filled(row)), len(rows))
    end = next((n + 1 for n in reversed(range(len(rows))) if filled(rows[n])), 0)
    if text.endswith('\n""'):  # as pandas writes a missing cell of a lone column
        end = len(rows)
    return rows[start:end], [line + 1 for line in lines[start:end]]


def filled(row: Row) -> int:
    return sum(map(bool, map(str.strip, row)))


def _is_word(cell: str) -> bool:
    cell = cell.strip()
    return cell not in MISSING_WORDS and isinstance(parse_word(cell), str) and not re.fullmatch(r"[-+−\d.,\s]+", cell)


def _all_words(row: Row) -> bool:
    return filled(row) > 0 and all(_is_word(cell) for cell in row if cell.strip())


def _has_row_names(place: Place, rows: Sequence[Row], lines: Sequence[int]) -> bool:
    """R's `write.table` starts each row with its name in quotes, and gives those no heading."""
    if len(rows) < 2 or any(len(row) != len(rows[0]) + 1 for row in rows[1:_SAMPLE]):
        return False
    return all(place(line).text.startswith('"') for line in lines[:3])


def _top(rows: Sequence[Row], needs_header: bool) -> int:
    """Where the table starts, below any title, comments or headings of groups."""
    for n, (before, row, after) in enumerate(zip(rows[:10], rows[1:], rows[2:], strict=False), 1):
        full = filled(row) >= max(map(filled, rows[n:])) and filled(after)
        if not filled(before) and full and _all_words(row) and not _all_words(after):
            return n
    width = Counter(len(row) for row in rows if row).most_common(1)[0][0]
    widest = max(filled(row) for row in rows if len(row) == width)

    def is_title(row: Row, after: Row) -> bool:
        if row and row[0].startswith("#") and (len(row) != width or row[0].startswith("# ") and _all_words(after)):
            return True
        used = filled(row) + (len(row) > 1 and not row[0].strip() and bool(row[1].strip()))  # R's unnamed column
        sparse = used < widest and used <= max(2, widest / 2)
        return not used or any(map(_is_word, row)) and sparse

    top = next((n for n, row in enumerate(rows) if not is_title(row, rows[min(n + 1, len(rows) - 1)])), 0)
    if needs_header:
        return top if _all_words(rows[top]) else 0
    comments = all(row[0].startswith("#") for row in rows[:top] if row)
    return top if comments or _all_words(rows[top]) and not _all_words(rows[-1]) else 0


def _is_header(rows: Sequence[Row]) -> bool:
    """Whether a first row names the columns of an array: it has a word that does not come again below it."""
    first, rest = rows[0], [row for row in rows[1:] if len(row) == len(rows[0])]
    if not first[0].strip() and len(first) > 1 and rest and all(row[0] == str(n) for n, row in enumerate(rest)):
        return True  # pandas's row numbers
    return any(_is_word(cell) and all(row[n].strip() != cell.strip() for row in rest) for n, cell in enumerate(first))


def body(place: Place, rows: Sequence[Row], lines: Sequence[int], width: int) -> tuple[list[Row], dict[int, int]]:
    kept: list[Row] = []
    blanks = {}
    for row, line in zip(rows, lines, strict=True):
        if not any(row) or not row[0].strip() and not filled(row):
            if len(row) <= 1 < width:
                continue  # an empty line, where a row of this table would have separators
            blanks[len(kept)], row = line, [""] * width
        elif len(row) != width:
            if len(row) < width or filled(row[width:]):
                message = f"this row has {plural(len(row), 'cell')}, but the first row has {width}"
                hint = "the first row names the columns; put a cell that holds the separator in double quotes"
                raise DataError(message, place(line), hint)
            row = row[:width]
        kept.append(row)
    return kept, blanks


def refuse_totals(last: Row, count: int, runs: Iterable[Sequence[Row]], place: Place, line: int) -> None:
    """If the last row is headed as totals, and some cell of it is the sum of its column. `runs` have all the rows."""
    title = next((cell for cell in last if cell.strip()), "")
    if count < 3 or not re.fullmatch(r"\s*((grand )?totals?|sum):?\s*", title, re.I):
        return
    sums = [0.0] * len(last)
    for rows in filter(None, runs):
        sums = [total + sum(_amounts(column)) for total, column in zip(sums, zip(*rows, strict=True), strict=True)]
    pairs = zip(sums, last, strict=True)
    if any(math.isclose(total - own, own, rel_tol=1e-4) for total, cell in pairs for own in _amounts([cell])):
        raise DataError("this row holds totals, not data", place(line), "remove it")


def _amounts(cells: Sequence[str]) -> Iterator[float]:
    values = (parse_word(cell.strip().replace(",", ".")) for cell in cells)
    return (value for value in values if not isinstance(value, str))


def _line(source: Source, number: int) -> Span:
    lines = source.text.split("\n", number)
    start = sum(len(line) + 1 for line in lines[: number - 1])
    return Span(source, start, start + len(lines[number - 1]))
