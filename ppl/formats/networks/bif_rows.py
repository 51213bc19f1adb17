"""Read a whole BIF table at once, if it is written as nearly all are: one entry for each row, and nothing amiss.

    (yes, no) 0.9, 0.1;

`bif.py` reads any other table an entry at a time, and can then say what is wrong with one.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Sequence

import numpy as np

from ppl.formats.networks.builder import ROW_TOLERANCE

_ROW = re.compile(r'\s*+\(([^()"]*+)\)([^;]*+);')
_ONLY_ROW = re.compile(r"\s*+table\b([^;]*+);\s*+")


def usual_table(body: str, parent_labels: Sequence[Sequence[str]], shape: tuple[int, ...]) -> np.ndarray | None:
    """The table in the body of a `probability` block, with an axis for each parent and then the variable's."""
    rows = _rows_in_order(body, parent_labels, math.prod(shape[:-1]))
    if rows is None:
        return None
    numbers: list[float] = []
    for row in rows:
        try:
            values = list(map(float, row.replace(",", " ").split()))
        except ValueError:
            return None
        if len(values) != shape[-1] or not abs(sum(values) - 1) <= ROW_TOLERANCE:
            return None
        numbers += values
    if "-" in body and min(numbers) < 0:
        return None
    return np.array(numbers).reshape(shape)


def _rows_in_order(body: str, parent_labels: Sequence[Sequence[str]], count: int) -> list[str] | None:
    """The text of each row's numbers, with the last parent varying fastest."""
    if not parent_labels:
        entry = _ONLY_ROW.fullmatch(body)
        return [entry[1]] if entry else None
    parts = _ROW.split(body)  # what lies before an entry, its labels and its numbers; and so on
    if len(parts) != 3 * count + 1 or "".join(parts[::3]).strip():
        return None
    by_labels = dict(zip(parts[1::3], parts[2::3], strict=True))
    spellings = map(", ".join, itertools.product(*parent_labels))
    try:
        return list(map(by_labels.pop, spellings))
    except KeyError:
        return None
