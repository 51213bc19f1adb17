"""Numbers and dates as spreadsheets spell them, such as 1.234,5 and 31 Jan 2024.

A column keeps its cells as they were typed, since a model may have those as labels, and gains their standard spelling.
"""

from __future__ import annotations

import datetime
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from ppl.data.arrays import Data, floats, from_words
from ppl.data.words import MISSING_WORDS, NUMBER

_PLAIN = str.maketrans("\u2212\u00a0\u202f\u2009", "-   ")
_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}([, ]\d{3})+(\.\d+)?", re.ASCII),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}([. ]\d{3})+(,\d+)?", re.ASCII),
}
_DAYS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
_DATES = (*[day + time for day in _DAYS for time in ("", " %H:%M", " %H:%M:%S")], "%b %Y", "%B %Y")
_MANY = 1000

Spellings = dict[str, str]


def read_columns(cells: Iterable[Sequence[str]], separator: str) -> list[Data]:
    """A column that could have either decimal mark, as 1.200 could, follows the other columns of its file."""
    columns = [_column(words, separator) for words in cells]
    readings = [_numbers(_words(column), separator) for column in columns]
    marks = {mark for found in readings if len(found) == 1 for mark in found}
    shown = marks.pop() if len(marks) == 1 and separator != "," else None
    return [
        _with_numbers(column, found, shown, separator) if found else _with(column, _dates(_words(column)))
        for column, found in zip(columns, readings, strict=True)
    ]


def _column(words: Sequence[str], separator: str) -> Data:
    numbers = _measurements(words) if separator in ", " else None
    return numbers or from_words(words, (len(words),))


def _measurements(words: Sequence[str]) -> Data | None:
    """A long column of varied decimals, with none missing, goes straight to an array."""
    if len({word for word in words[:_MANY] if "." in word}) < _MANY / 2 or re.search(r"[^-+.0-9eE]", "".join(words)):
        return None
    try:
        return Data(floats(words))
    except ValueError:
        return None


def _words(column: Data) -> list[str]:
    return [word for word in column.labels or () if word not in MISSING_WORDS]


def _with(column: Data, spellings: Spellings) -> Data:
    return replace(column, spellings=tuple(spellings.get(x, x) for x in column.labels or ())) if spellings else column


def _with_numbers(column: Data, found: dict[str, Spellings], shown: str | None, separator: str) -> Data:
    if len(found) == 1:
        return _with(column, *found.values())
    word = next((word for word, number in found["."].items() if found[","].get(word) != number), None)
    if word is None or shown:
        return _with(column, found[shown or "."])
    if "," in word and separator != ";":
        return column  # it stays text, which is an error wherever a number is needed
    mark = "," if "," in word else "."
    doubt = f"{word} is read as the number {found[mark].get(word)}; if that mark separates thousands, remove it"
    return replace(_with(column, found[mark]), doubt=doubt if separator == ";" else None)


def _numbers(words: Sequence[str], separator: str) -> dict[str, Spellings]:
    """The words that are numbers, under the decimal mark or marks that make the most of them so."""
    if separator == "," and not re.search("[, \u2212\u00a0\u202f\u2009]", "".join(words)):
        return {}
    found = {mark: {word: number for word in words if (number := _number(word, mark))} for mark in _GROUPED}
    most = max(map(len, found.values()))
    return {mark: numbers for mark, numbers in found.items() if len(numbers) == most > len(words) / 2}


def _number(word: str, mark: str) -> str | None:
    word, other = word.translate(_PLAIN), "," if mark == "." else "."
    if _GROUPED[mark].fullmatch(word):
        word = word.replace(other, "").replace(" ", "")
    return word.replace(mark, ".") if other not in word and NUMBER.fullmatch(word.replace(mark, ".")) else None


def _dates(words: Sequence[str]) -> Spellings:
    """Dates in ISO form, if they can be read in one way only: 01/02/2024 needs a 13th or later in its column."""
    if not words or not re.search(r"\d{4}", words[0]) or re.match(r"\d{4}-\d\d-\d\d|[-+.\d]\d*+\.?\d*$", words[0]):
        return {}
    readings = set(_readings([re.sub(r"[-/., ]+", " ", word) for word in words]))
    return dict(zip(words, readings.pop(), strict=True)) if len(readings) == 1 else {}


def _readings(words: Sequence[str]) -> Iterator[tuple[str, ...]]:
    for format in _DATES:
        try:
            times = [datetime.datetime.strptime(word, format).isoformat() for word in words]
        except ValueError:
            continue
        yield tuple(time.removesuffix("T00:00:00") if "%d" in format else time[:7] for time in times)
