"""Compare two sets of data for one text, and put placeholders where they differ.

What one `Data` says is in three parts. Its *form* is all but its numbers: their type, the labels of its axes and so on.
The others are the *lengths* of its axes, and its arrays: its *values* and, if it is stored by rows, their *places*.
Only the lengths and the arrays can have placeholders.
"""

from __future__ import annotations

import operator
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import fields
from typing import Any, Literal, NamedTuple

import numpy as np

from ppl.data.arrays import Data
from ppl.data.sparse import SparseArray
from ppl.elaborate.binding.given import Given
from ppl.ir.placeholders import Copies, Length, OpenArray, Placeholder, decide
from ppl.ir.templates import SMALL

#: All the data that a text is given, by the field of `Given` and the key there. None is a value that was withdrawn.
Inputs = Mapping[Any, Data | None]

_FIELDS_WITH_DATA = ("values", "interventions", "withheld")
#: The key of an array with an entry for each case, so that their number is a length like any other.
_ROWS = ("cases", "")

_OTHER_FIELDS = [field.name for field in fields(Data) if field.name not in ("values", "labels", "sizes", "places")]
_other_fields = operator.attrgetter(*_OTHER_FIELDS)


def as_inputs(given: Given, rows: int | None) -> Inputs:
    """All that is given, with the number of cases if there are any."""
    inputs = {(field, key): data for field in _FIELDS_WITH_DATA for key, data in getattr(given, field).items()}
    if rows is not None:
        inputs[_ROWS] = Data(np.broadcast_to(0.0, rows))
    return inputs


def from_inputs(given: Given, inputs: Inputs) -> Given:
    """What is given, with other data under each key."""
    by_field: dict[str, Any] = {}
    for field in _FIELDS_WITH_DATA:
        by_field[field] = {key: inputs[field, key] for key in getattr(given, field)}
    return given._replace(**by_field)


def count_rows(inputs: Inputs) -> int:
    rows = inputs[_ROWS]
    assert rows is not None
    return rows.shape[0]


class Part(NamedTuple):
    """Of the data under some key: its values, the places of its rows, or the length at some place in `_lengths`."""

    key: Hashable
    which: Literal["values", "places"] | int


class OpenData(Data):
    """Data whose values are a placeholder. So are its labels, if they are just those that happen to occur."""

    @property
    def is_text(self) -> bool:
        return decide(_has_text, self.labels)


def _has_text(labels: tuple[Any, ...] | None) -> bool:
    return any(isinstance(label, str) for label in labels or ())


def can_be_sketched(data: Data | None) -> bool:
    """Whether it is an array whose form is small. The words of a file are read afresh each time."""
    if data is None:
        return True
    if type(data) is not Data or data.by_key or data.raw or isinstance(data.values, SparseArray):
        return False
    listed = [*data.axes, data.labels if data.categorical else None]
    return all(items is None or len(items) <= SMALL for items in listed)


def _form(data: Data | None) -> Any:
    if data is None or type(data) is not Data:
        return type(data)
    labels = _typed(data.labels) if data.categorical else data.labels is None
    axes = list(map(_typed, data.axes))
    return type(data.values), data.values.dtype, data.values.ndim, labels, len(data.places), axes, _other_fields(data)


def _typed(labels: tuple[Any, ...] | None) -> list[tuple[type, Any]]:
    """Labels in a form in which True is not 1."""
    return [(type(label), label) for label in labels or ()]


def _lengths(data: Data) -> tuple[int, ...]:
    return data.sizes + data.values.shape


def _are_same(arrays: Sequence[np.ndarray], others: Sequence[np.ndarray]) -> bool:
    return all(array.tobytes() == other.tobytes() for array, other in zip(arrays, others, strict=True))


class Sketch:
    """What is remembered of one `Data`, which is all of it unless it is large."""

    def __init__(self, data: Data | None) -> None:
        self.form = _form(data)
        self.lengths = () if data is None else _lengths(data)
        self._is_large = data is not None and data.values.size > SMALL
        self._data = None if self._is_large else data

    def is_of(self, data: Data | None) -> bool:
        """Whether some data is known to be the same in all respects."""
        mine = self._data
        if data is mine:
            return not self._is_large
        if data is None or mine is None or _form(data) != self.form or not self.has_places_of(data):
            return False
        return _are_same([data.values], [mine.values]) and _typed(data.labels) == _typed(mine.labels)

    def has_places_of(self, data: Data) -> bool:
        """Whether some data of the same form is known to have its cells in the same places."""
        if _lengths(data) != self.lengths:
            return False
        return not data.places or (self._data is not None and _are_same(data.places, self._data.places))


def differences(sketches: Mapping[Hashable, Sketch], inputs: Inputs) -> frozenset[Part] | None:
    """The parts in which some data may differ from earlier data. None if they do not even have one form."""
    if list(sketches) != list(inputs):
        return None
    parts = set()
    for key, data in inputs.items():
        sketch = sketches[key]
        if sketch.is_of(data):
            continue
        if data is None or _form(data) != sketch.form:
            return None
        parts.add(Part(key, "values"))
        if data.places and not sketch.has_places_of(data):
            parts.add(Part(key, "places"))
        lengths = zip(_lengths(data), sketch.lengths, strict=True)
        parts.update(Part(key, n) for n, (new, old) in enumerate(lengths) if new != old)
    return frozenset(parts)


class _Opening(NamedTuple):
    """Where the data under one key goes in a template."""

    key: Hashable
    form: Any
    data: OpenData
    #: By their places in `_lengths`: each length that is fixed, and the id of the `Length` for each of the others.
    fixed_lengths: list[tuple[int, int]]
    open_lengths: list[tuple[int, int]]

    def fill(self, copies: Copies, data: Data | None) -> bool:
        """Put some data in the place of the placeholders, and say whether it fits."""
        _, form, open_data, fixed_lengths, open_lengths = self
        if data is None or _form(data) != form:
            return False
        lengths = _lengths(data)
        for n, length in fixed_lengths:
            if lengths[n] != length:
                return False
        for n, length_id in open_lengths:
            if copies.setdefault(length_id, lengths[n]) != lengths[n]:
                return False
        copies[id(open_data)] = data
        copies[id(open_data.values)] = data.values
        if type(open_data.labels) is Placeholder:
            copies[id(open_data.labels)] = data.labels
        if data.places and type(open_data.places[0]) is OpenArray:
            copies.update(zip(map(id, open_data.places), data.places, strict=True))
        elif data.places:
            return _are_same(data.places, open_data.places)
        return True


class Pattern:
    """Some data with placeholders for some of its parts. Open axes that have one length are taken to keep one."""

    def __init__(self, inputs: Inputs, open_parts: Collection[Part]) -> None:
        #: What to elaborate.
        self.inputs = dict(inputs)
        self._fixed: list[tuple[Hashable, Sketch]] = []
        self._openings: list[_Opening] = []
        self._lengths: dict[int, Length] = {}
        for key, data in inputs.items():
            if data is not None and Part(key, "values") in open_parts:
                self._open(key, data, open_parts)
            else:
                self._fixed.append((key, Sketch(data)))

    @property
    def lengths(self) -> dict[int, Length]:
        """By their ids."""
        return {id(length): length for length in self._lengths.values()}

    def _open(self, key: Hashable, data: Data, open_parts: Collection[Part]) -> None:
        lengths: list[Any] = list(_lengths(data))
        fixed_lengths = []
        open_lengths = []
        for n, length in enumerate(_lengths(data)):
            if Part(key, n) in open_parts:
                lengths[n] = self._lengths.setdefault(length, Length())
                open_lengths.append((n, id(lengths[n])))
            else:
                fixed_lengths.append((n, length))

        shape = lengths[len(data.sizes) :]
        parts: dict[str, Any] = {field.name: getattr(data, field.name) for field in fields(Data)}
        parts["sizes"] = tuple(lengths[: len(data.sizes)])
        parts["values"] = OpenArray(shape)
        if data.labels is not None and not data.categorical:
            parts["labels"] = Placeholder()
        if Part(key, "places") in open_parts:
            parts["places"] = tuple(OpenArray(shape[:1]) for _ in data.places)
        self.inputs[key] = open_data = OpenData(**parts)
        self._openings.append(_Opening(key, _form(data), open_data, fixed_lengths, open_lengths))

    def match(self, inputs: Inputs) -> Copies | None:
        """What each placeholder stands for in some data with the same keys, or None if that does not fit."""
        for key, sketch in self._fixed:
            if not sketch.is_of(inputs[key]):
                return None
        copies: Copies = {}
        for opening in self._openings:
            if not opening.fill(copies, inputs[opening.key]):
                return None
        return copies
