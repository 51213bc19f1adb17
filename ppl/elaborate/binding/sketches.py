"""Compare two sets of data for one text, and put placeholders where they differ.

What one `Data` says is in three parts. Its *form* is all but its numbers: their type, the labels of its axes and so on.
The others are the *lengths* of its axes, and its *values*. Only those two can have placeholders.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Collection, Hashable, Mapping
from dataclasses import fields
from typing import Any, NamedTuple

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

_OTHER_FIELDS = [field.name for field in fields(Data) if field.name not in ("values", "labels", "places")]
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
    """The length of one axis of the data under some key or, with no axis, its values."""

    key: Hashable
    axis: int | None = None


class OpenData(Data):
    """Data whose values are a placeholder. So are its labels, if they are just those that happen to occur."""

    @property
    def is_text(self) -> bool:
        return decide(_has_text, self.labels)


def _has_text(labels: tuple[Any, ...] | None) -> bool:
    return any(isinstance(label, str) for label in labels or ())


def can_be_sketched(data: Data | None) -> bool:
    """Whether it is an array of which all but the values is small. The words of a file are read afresh each time."""
    if data is None:
        return True
    if type(data) is not Data or data.by_key or data.raw or isinstance(data.values, SparseArray):
        return False
    listed = [*data.axes, *data.places, data.labels if data.categorical else None]
    return all(items is None or len(items) <= SMALL for items in listed)


def _form(data: Data | None) -> Any:
    if data is None or type(data) is not Data:
        return type(data)
    labels = _typed(data.labels) if data.categorical else data.labels is None
    places = [place.tolist() for place in data.places]
    axes = [_typed(labels) for labels in data.axes]
    return type(data.values), data.values.dtype, data.values.ndim, labels, places, axes, _other_fields(data)


def _typed(labels: tuple[Any, ...] | None) -> list[tuple[type, Any]]:
    """Labels in a form in which True is not 1."""
    return [(type(label), label) for label in labels or ()]


class Sketch:
    """What is remembered of one `Data`, which is all of it unless it is large."""

    def __init__(self, data: Data | None) -> None:
        self.form = _form(data)
        self.shape = () if data is None else data.values.shape
        self.is_large = math.prod(self.shape) > SMALL
        self._data = None if self.is_large else data

    def is_of(self, data: Data | None) -> bool:
        """Whether some data is known to be the same in all respects."""
        mine = self._data
        if data is mine:
            return not self.is_large
        if data is None or mine is None or data.values.shape != self.shape:
            return False
        has_same_form = _form(data) == self.form and _typed(data.labels) == _typed(mine.labels)
        return has_same_form and data.values.tobytes() == mine.values.tobytes()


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
        parts.add(Part(key))
        lengths = zip(data.values.shape, sketch.shape, strict=True)
        parts.update(Part(key, axis) for axis, (new, old) in enumerate(lengths) if new != old)
    return frozenset(parts)


class _Opening(NamedTuple):
    """Where the data under one key goes in a template."""

    key: Hashable
    form: Any
    data: OpenData
    #: Each axis that has a fixed length, with that; and each of the others, with the id of its `Length`.
    fixed_axes: list[tuple[int, int]]
    open_axes: list[tuple[int, int]]


class Pattern:
    """Some data with placeholders for some of its parts. Open axes that have one length are taken to keep one."""

    def __init__(self, inputs: Inputs, open_parts: Collection[Part]) -> None:
        #: What to elaborate.
        self.inputs = dict(inputs)
        self._fixed: list[tuple[Hashable, Sketch]] = []
        self._openings: list[_Opening] = []
        self._lengths: dict[int, Length] = {}
        for key, data in inputs.items():
            if data is not None and Part(key) in open_parts:
                self._open(key, data, open_parts)
            else:
                self._fixed.append((key, Sketch(data)))

    @property
    def lengths(self) -> dict[int, Length]:
        """By their ids."""
        return {id(length): length for length in self._lengths.values()}

    def _open(self, key: Hashable, data: Data, open_parts: Collection[Part]) -> None:
        shape: list[Any] = list(data.values.shape)
        fixed_axes = []
        open_axes = []
        for axis, length in enumerate(data.values.shape):
            if Part(key, axis) in open_parts:
                shape[axis] = self._lengths.setdefault(length, Length())
                open_axes.append((axis, id(shape[axis])))
            else:
                fixed_axes.append((axis, length))
        parts: dict[str, Any] = {field.name: getattr(data, field.name) for field in fields(Data)}
        parts["values"] = OpenArray(shape)
        if data.labels is not None and not data.categorical:
            parts["labels"] = Placeholder()
        self.inputs[key] = open_data = OpenData(**parts)
        self._openings.append(_Opening(key, _form(data), open_data, fixed_axes, open_axes))

    def match(self, inputs: Inputs) -> Copies | None:
        """What each placeholder stands for in some data with the same keys, or None if that does not fit."""
        for key, sketch in self._fixed:
            if not sketch.is_of(inputs[key]):
                return None
        copies: Copies = {}
        for key, form, open_data, fixed_axes, open_axes in self._openings:
            data = inputs[key]
            if data is None or _form(data) != form:
                return None
            shape = data.values.shape
            for axis, length in fixed_axes:
                if shape[axis] != length:
                    return None
            for axis, length_id in open_axes:
                if copies.setdefault(length_id, shape[axis]) != shape[axis]:
                    return None
            copies[id(open_data)] = data
            copies[id(open_data.values)] = data.values
            if type(open_data.labels) is Placeholder:
                copies[id(open_data.labels)] = data.labels
        return copies
