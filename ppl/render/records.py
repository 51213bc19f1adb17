"""Results as JSON and CSV."""

from __future__ import annotations

import csv
import io
import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ppl.data.words import escaped
from ppl.errors import DataError
from ppl.infer.marginals import Marginal
from ppl.render.text import Coords, labels_of
from ppl.syntax.printer import show_label

_OTHER_SEPARATORS = ";|\t"


def marginal_record(marginal: Marginal) -> dict[str, Any]:
    """What JSON says of a marginal."""
    record = marginal._record()
    if marginal.coords:
        record["coords"] = coords_record(marginal.coords)
    return record


def coords_record(coords: Mapping[Any, Sequence[Any]]) -> dict[str, Any]:
    """The labels along each axis. Ragged cells that are listed along one axis, "s, t", each have a list of labels."""
    record = {}
    for axis, labels in coords.items():
        name = ", ".join(axis) if isinstance(axis, tuple) else axis
        record[name] = labels
    return record


def query_record(value: Any) -> Any:
    """The value of a query, which may be a table."""
    return value if isinstance(value, float | np.ndarray) else value._as_json()


def to_json(record: Any) -> str:
    """A record as one line of JSON. That has no NaN or infinity, so those are null."""
    return json.dumps(_json_value(record), ensure_ascii=False)


def _json_value(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind != "f" or np.isfinite(value).all():
            return value.tolist()
        return _json_value(value.tolist())
    if isinstance(value, Mapping):
        return {key: _json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_json_value(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value


def by_cell(draws: Mapping[str, np.ndarray], coords: Mapping[str, Coords]) -> Iterator[tuple[str, np.ndarray]]:
    """The draws of each cell, named as `given` and `cases` take them. Each array's first axis runs over the draws."""
    for name, values in draws.items():
        for cell in np.ndindex(*values.shape[1:]):
            title = name
            if cell:
                labels = labels_of(coords[name], cell)
                title += f"[{', '.join(map(show_label, labels))}]"
            yield title, values[:, *cell]


def to_csv(draws: Mapping[str, np.ndarray], coords: Mapping[str, Coords], heading: bool = True) -> str:
    """A row for each draw and a column for each cell. No text in it is one that a spreadsheet would run."""
    headings = []
    columns = []
    words = set()
    for title, values in by_cell(draws, coords):
        headings.append(escaped(title))
        words.add(title)
        column = values.tolist()
        if values.dtype.kind in "fi":
            columns.append([value if value == value else "" for value in column])  # NaN is an empty cell.
        else:
            word_for = _words(set(column), title)
            columns.append([word_for[label] for label in column])
            words.update(word_for.values())
    out = io.StringIO()
    quote_all_text = _could_mislead(words)
    writer = csv.writer(out, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC if quote_all_text else csv.QUOTE_MINIMAL)
    if heading:
        writer.writerow(headings)
    writer.writerows(zip(*columns, strict=True))
    return out.getvalue()


def _could_mislead(words: Iterable[str]) -> bool:
    """Whether some word has a mark that a reader could take for the file's separator."""
    return any(mark in word for word in words for mark in _OTHER_SEPARATORS)


def _words(labels: set[Any], title: str) -> dict[Any, str]:
    """How each label of a column is written. A label that would not be read back as itself is refused."""
    word_for = {label: _word(label) for label in labels}
    uses = Counter(word_for.values())
    texts = [label for label in labels if isinstance(label, str)]
    for text in sorted(texts):
        is_ambiguous = uses[word_for[text]] > 1
        if not text or text != text.strip() or "\r" in text or is_ambiguous:
            raise DataError(f"CSV cannot hold the label {show_label(text)} of `{title}`", hint="write JSON instead")
    return word_for


def _word(label: Any) -> str:
    if label is None:
        return ""
    if isinstance(label, str):
        return escaped(label)
    return show_label(label)
