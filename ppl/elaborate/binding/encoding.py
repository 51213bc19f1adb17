"""Which value each entry of some data stands for: a label of its variable, a number, or nothing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ppl.data.arrays import Data
from ppl.data.sparse import SparseArray
from ppl.data.words import BOOL_WORDS, MISSING_WORDS, folded, parse_word
from ppl.elaborate.plates.matching import match_label
from ppl.errors import DataError, listing, plural
from ppl.ir.domain import Domain, Label, tidy
from ppl.ir.faults import first_cell
from ppl.ir.graph import CASE, Node
from ppl.ir.placeholders import derive
from ppl.syntax.printer import show_label

#: What a label of some data stands for: NaN if it is missing, and None if it stands for nothing.
Value = float | None


def encode(node: Node, data: Data, domain: Domain | None, notes: list[str] | None = None) -> np.ndarray:
    """Each entry of the data as a value of `domain` or, with none, as a number. NaN is missing.

    What the user should know of how a file's words were read is added to `notes`.
    """
    if data.raw:
        return _encode_labels(node, data, domain, notes)
    if isinstance(data.values, SparseArray):
        data = replace(data, values=data.values.dense)
    if data.labels is None and domain is None:
        return data.values
    return derive(_encode_values, node, data, domain, shape=data.values.shape)


def _encode_values(node: Node, data: Data, domain: Domain | None) -> np.ndarray:
    if data.labels is not None or domain is None:
        return _encode_labels(node, data, domain, None)
    if not domain.numeric:
        return _encode_labels(node, _numbers_as_labels(data), domain, None)
    numbers = data.whole_range
    if numbers and domain.origin is not None and numbers[0] in domain.labels and numbers[-1] in domain.labels:
        return data.values
    is_wrong = (domain.find(data.values) < 0) & ~np.isnan(data.values)
    if np.any(is_wrong):
        raise _wrong_value(node, data, is_wrong, domain)
    return data.values


def unknown_labels(data: Data, domain: Domain) -> list[Label]:
    """The labels in some data that `encode` would not find in a domain."""
    if data.labels is None or not data.raw:
        return [label for label in data.distinct() if match_label(domain, label) is None]
    unknown = []
    for word, value in zip(data.labels, _values_of_words("", data, domain, []), strict=True):
        if value is None:
            unknown.append(data.reading.meaning(word) if domain.numeric else word)
    return unknown


def _numbers_as_labels(data: Data) -> Data:
    distinct, codes = np.unique(data.values, return_inverse=True)
    labels = tuple(tidy(number) for number in distinct.tolist() if not math.isnan(number))
    codes = np.where(np.isnan(data.values), -1, codes.reshape(data.values.shape))
    return replace(data, values=codes, labels=labels)


def _encode_labels(node: Node, data: Data, domain: Domain | None, notes: list[str] | None) -> np.ndarray:
    """Each distinct label is looked up once."""
    if data.raw:
        values = _values_of_words(node.name, data, domain, [] if notes is None else notes)
    else:
        values = [_value_of(label, label, domain) for label in data.labels or ()]
    encoded = data.decode([np.nan if value is None else value for value in values])
    if data.raw and notes is not None and any(map(_is_missing, values)):
        is_blank = np.isnan(encoded) & (data.values >= 0)
        notes.append(missing_note(node.name, int(np.sum(is_blank))))
    if None in values:
        is_wrong = data.decode([value is None for value in values]) == 1
        if np.any(is_wrong):
            raise _wrong_value(node, data, is_wrong, domain)
    return encoded


def _is_missing(value: Value) -> bool:
    return value is not None and math.isnan(value)


def missing_note(name: str, count: int) -> str:
    return f"`{name}` has {plural(count, 'missing cell')}"


def _value_of(label: Label, spelling: Any, domain: Domain | None) -> Value:
    """`spelling` is the label as a number is plainly written, where a file has it with a decimal comma, say."""
    if domain is None:
        meaning = BOOL_WORDS.get(label.lower(), parse_word(spelling)) if isinstance(label, str) else label
        return None if isinstance(meaning, str) else float(meaning)
    candidates = (spelling, label) if domain.numeric else (label, spelling)
    for candidate in candidates:
        position = match_label(domain, candidate)
        if position is not None:
            return domain.value_at(position)
    return None


def _values_of_words(name: str, data: Data, domain: Domain | None, notes: list[str]) -> list[Value]:
    """The value of each word of a file. A declared label wins over any other reading, such as that NA is missing."""
    words = data.labels or ()
    reading = data.reading
    if reading.doubt is not None:
        present = [word for word in words if not reading.is_missing(word)]
        if domain is None or any(domain.position(word) is None for word in present):
            raise reading.doubt.error()
    if domain is None:
        numbers = reading.plain_numbers(words)
        if numbers:
            return list(numbers)
    values = {word: _value_of(word, reading.spelling(word), domain) for word in words}
    unknown = [word for word, value in values.items() if value is None]
    if unknown and domain is not None and not domain.numeric:
        positions = _match_in_any_case(unknown, words, domain)
        values |= {word: domain.value_at(position) for word, position in positions.items()}
        if positions:
            pairs = [f"{show_label(word)} as {show_label(domain.labels[n])}" for word, n in positions.items()]
            notes.append(f"`{name}` reads {listing(pairs, 4)}")
    for word in unknown:
        if values[word] is None and reading.is_missing(word):
            values[word] = np.nan
    return [values[word] for word in words]


def _match_in_any_case(unknown: Sequence[str], words: Sequence[str], domain: Domain) -> dict[str, int]:
    """The position of each of the `unknown` among some `words` that is just one label, but for the case of letters."""
    by_folded: dict[str, list[int]] = {}
    for position, label in enumerate(domain.labels):
        by_folded.setdefault(folded(str(label)), []).append(position)
    positions = {}
    for word in unknown:
        candidates = by_folded.get(folded(word), [])
        if len(candidates) != 1:
            continue
        label = domain.labels[candidates[0]]
        # n/a may spell the label "N/A", unless the file has both. But NA is never sodium.
        if word not in MISSING_WORDS or (label in MISSING_WORDS and label not in words):
            positions[word] = candidates[0]
    return positions


def _wrong_value(node: Node, data: Data, is_wrong: np.ndarray, domain: Domain | None) -> DataError:
    entry = first_cell(is_wrong, data.values.shape)
    stored = data.values[entry]
    label = tidy(stored) if data.labels is None else data.labels[stored]
    if data.raw and (domain is None or domain.numeric):
        label = parse_word(label)
    gives = f"the data gives `{_show_entry(node, data, entry)}` the value {show_label(label)}"
    span = data.span or node.span
    if domain is None:
        hint = "write a plain number such as -1234.5, and leave a missing cell empty (None in Python)"
        return DataError(f"{gives}, which is not a number", span, hint)
    hint = domain.suggest(label)
    if isinstance(label, str) and domain.numeric:
        hint += f'; to name them, give it a type: `{node.name}: {{"no", "yes"}}`'
    return DataError(f"{gives}, which is not one of its labels", span, hint)


def _show_entry(node: Node, data: Data, entry: Sequence[Any]) -> str:
    """An entry of some data as a cell of its node, by the data's own labels if it has some."""
    subscripts = []
    for number, (index, place) in enumerate(zip(node.axes, data.cell(entry), strict=False)):
        labels = data.axis(number)
        if index.name == CASE:
            subscripts.append(f"row {index.domain.labels[place]}")
        elif labels:
            subscripts.append(show_label(labels[place]))
        elif index.size == data.shape[number]:
            subscripts.append(show_label(index.domain.labels[place]))
        else:
            subscripts.append(show_label(int(place)))
    if not subscripts:
        return node.name
    return f"{node.name}[{', '.join(subscripts)}]"
