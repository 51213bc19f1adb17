"""One form for whatever array a user gives: numbers or coded labels, and labels along its axes."""

from __future__ import annotations

import datetime
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ppl.data.readings import Reading
from ppl.errors import Span, TooLarge

MOST_CELLS = 1 << 26  # that are read one by one
MOST_DENSE_CELLS = 1 << 28  # that data stored by rows is spread over
MOST_AXES = 32  # which is as many as NumPy can broadcast
_FEW_CELLS = 4096


@dataclass(frozen=True, eq=False)
class Data:
    """An array of numbers or of labels, with all that its source said of its axes and their order."""

    #: Floats, with NaN where missing. With `labels`: positions in those, with -1 where missing.
    #: Floats may be a `SparseArray`, which stands for the dense one.
    values: Any
    labels: tuple[Any, ...] | None = None
    #: For each axis its labels, or None. Empty if no axis has any.
    axes: tuple[tuple[Any, ...] | None, ...] = ()
    #: Whether `labels` is a categorical type: all the labels that there are, in their order.
    categorical: bool = False
    #: Whether that type says that the order has a meaning.
    ordered: bool = False
    #: Whether `labels` are cells of a text file, which may yet stand for numbers or be missing.
    raw: bool = False
    #: For raw cells: how they are read, which was decided from their whole column.
    reading: Reading = Reading()
    #: For data stored by rows, as a long table and lists of unequal length are: the sizes of its first axes, and each
    #: row's position along those. `values` then has one axis over the rows in their place.
    sizes: tuple[int, ...] = ()
    places: tuple[np.ndarray, ...] = ()
    #: For each key of a long table, whether its column was categorical, which gives its labels an order.
    ordered_keys: tuple[bool, ...] = ()
    #: For a column with no `by` of its own: for each key that tells its table's rows apart, the column by that key.
    by_key: tuple[tuple[str, Data], ...] = ()
    #: Whether its first axis has pandas's default row numbers.
    numbered: bool = False
    #: The axis whose labels are the whole numbers of an unnamed pandas index, and so may be a larger table's rows.
    unnamed_axis: int | None = None
    #: Of the dates along its axes, or among its values.
    time_zone: datetime.tzinfo | None = None
    #: Where a model's text has it, if it is written there.
    span: Span | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        if self.places:
            return self.sizes + self.values.shape[1:]
        return self.values.shape

    @property
    def missing_value(self) -> float:
        """What `values` has in a cell that is missing."""
        return np.nan if self.labels is None else -1

    @property
    def is_from_dicts(self) -> bool:
        """Whether it is stored by rows only because some of its nested dicts lack a key."""
        if not self.places or self.ordered_keys:
            return False
        return self.axis(len(self.places) - 1) is not None

    def cell(self, entry: Sequence[Any]) -> tuple[Any, ...]:
        """The position along each axis of an entry of `values`, or of several."""
        if not self.places:
            return tuple(entry)
        row, *within_row = entry
        of_row = [place[row] for place in self.places]
        return (*of_row, *within_row)

    def dense(self) -> Data:
        """The same data as a whole array, whose cells are missing where it has no row."""
        if not self.places:
            return self
        check_dense_cells(self.shape)
        values = np.full(self.shape, self.missing_value)
        values[self.places] = self.values
        return replace(self, values=values, sizes=(), places=(), ordered_keys=())

    def axis(self, n: int) -> tuple[Any, ...] | None:
        """The labels along an axis, if it has any."""
        return self.axes[n] if self.axes else None

    @property
    def later_axes(self) -> list[tuple[Any, ...] | None]:
        """The labels along each axis but the first."""
        return [self.axis(n) for n in range(1, len(self.shape))]

    @cached_property
    def meanings(self) -> tuple[Any, ...]:
        """What each of `labels` stands for where no domain says otherwise. None is missing."""
        if not self.raw or self.labels is None:
            return self.labels or ()
        if self.reading.doubt is not None:
            raise self.reading.doubt.error()
        return tuple(map(self.reading.meaning, self.labels))

    @cached_property
    def whole_range(self) -> range | None:
        """From the least to the greatest of its values, if they are all whole numbers and none is missing."""
        if self.labels is not None or not self.values.size:
            return None
        least = np.minimum.reduce(self.values, axis=None)
        greatest = np.maximum.reduce(self.values, axis=None)
        if not -math.inf < least <= greatest < math.inf or (np.floor(self.values) != self.values).any():
            return None
        return range(int(least), int(greatest) + 1)

    @classmethod
    def of_floats(cls, array: np.ndarray) -> Data:
        """`Data(array)`, made sooner: the other fields are left to the class, which holds their defaults."""
        data = object.__new__(cls)
        vars(data)["values"] = array
        return data

    @classmethod
    def of_integers(cls, array: np.ndarray, whole_range: range) -> Data:
        """Integers whose range is known, which spares a search for it."""
        data = cls.of_floats(array.astype(float))
        vars(data)["whole_range"] = whole_range
        return data

    @property
    def is_text(self) -> bool:
        return any(isinstance(label, str) for label in self.meanings)

    @property
    def has_order(self) -> bool:
        """Whether the user chose the order of its labels. `astype("category")` only sorts text by the alphabet."""
        labels = self.labels or ()
        is_alphabetical = self.is_text and list(labels) == sorted(labels, key=str)
        return self.categorical and (self.ordered or not is_alphabetical)

    def decode(self, values: Sequence[float]) -> np.ndarray:
        """The array that has `values[n]` wherever this one has label n."""
        return np.append(np.asarray(values, dtype=float), np.nan)[self.values]

    def distinct(self) -> list[Any]:
        """The numbers or labels that it holds."""
        if self.labels is None:
            numbers = np.unique(self.values)
            return numbers[~np.isnan(numbers)].tolist()
        if self.raw:  # a block of a file has the words of the other blocks too
            meanings = self.meanings
        else:
            meanings = tuple(self.meanings[code] for code in np.unique(self.values) if code >= 0)
        return [meaning for meaning in meanings if meaning is not None]


def check_cells(title: str, count: int) -> None:
    if count > MOST_CELLS:
        raise TooLarge(f"{title} has more cells than the limit of {MOST_CELLS:,}", hint="give arrays, or an .npz file")


def check_dense_cells(shape: Sequence[int]) -> None:
    if math.prod(shape) > MOST_DENSE_CELLS:
        raise TooLarge(
            f"an array of shape {tuple(shape)} has more cells than the limit of {MOST_DENSE_CELLS:,}",
            hint="write the rows of its table as one plate, and use its keys as subscripts: `a[user[i]]`",
        )


def least(array: np.ndarray) -> Any:
    """The least of one or more numbers, or NaN if there is one. `argmin` starts sooner than `min`, but may copy."""
    return array.item(array.argmin()) if array.size <= _FEW_CELLS else array.min().item()


def greatest(array: np.ndarray) -> Any:
    """The greatest of one or more numbers, found as `least` is."""
    return array.item(array.argmax()) if array.size <= _FEW_CELLS else array.max().item()


def library(value: Any) -> str:
    """The package that a value's class is from, which tells it without importing that package."""
    return type(value).__module__.partition(".")[0]
