"""Results as JSON and CSV."""

from __future__ import annotations

import csv
import io
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ppl.data.arrays import MISSING_WORDS, parse_word
from ppl.errors import DataError
from ppl.infer.marginals import Marginal, Sampled
from ppl.syntax.printer import show_label

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def marginal_record(marginal: Marginal) -> dict[str, Any]:
    record = (
        {"labels": marginal.labels, "probs": marginal.probs}
        if marginal.finite
        else {"mean": marginal.mean, "sd": marginal.sd}
    )
    if isinstance(marginal, Sampled):
        record |= {key: getattr(marginal, key) for key in ("rhat", "ess_bulk", "ess_tail", "mcse")}
    return record | ({"coords": marginal.coords} if marginal.coords else {})


def to_json(record: Any) -> str:
    """JSON has no NaN or infinity, so those are null."""

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic):
            finite = value.dtype.kind != "f" or np.isfinite(value).all()
            return value.tolist() if finite else plain(value.tolist())
        if isinstance(value, Mapping):
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        return None if isinstance(value, float) and not math.isfinite(value) else value

    return json.dumps(plain(record), ensure_ascii=False)


def to_csv(draws: Mapping[str, np.ndarray], coords: Mapping[str, Mapping[str, Sequence[Any]]]) -> str:
    """A row for each draw and a column for each cell, named as `given` and `cases` take them."""
    header, columns = [], []
    for name, values in draws.items():
        axes = list(coords[name].values())
        for cell in np.ndindex(*values.shape[1:]):
            labels = ", ".join(show_label(axis[n]) for axis, n in zip(axes, cell, strict=True))
            header.append(as_text(name + f"[{labels}]" * bool(cell)))
            column = values[(slice(None), *cell)].tolist()
            columns.append([x if x == x else "" for x in column] if values.dtype.kind in "fi" else _words(column, name))
    out = io.StringIO()
    csv.writer(out, lineterminator="\n").writerows([header, *zip(*columns, strict=True)])
    return out.getvalue()


def _words(labels: list[Any], name: str) -> list[Any]:
    written = {
        label: as_text(label) if isinstance(label, str) else "" if label is None else label for label in set(labels)
    }
    for label in sorted(x for x in written if isinstance(x, str)):
        if label != label.strip() or None in written and label == MISSING_WORDS[0]:
            raise DataError(f"CSV cannot hold the label {show_label(label)} of `{name}`", hint="write JSON instead")
    return [written[label] for label in labels]


def as_text(word: str) -> str:
    """An apostrophe keeps a spreadsheet from taking text for a formula. A label is read back without it."""
    return "'" + word if word.lstrip("'").startswith(_FORMULA_STARTS) and isinstance(parse_word(word), str) else word
