"""A domain: a finite, ordered set of labels.

A label has a *position*, counted from 0, which is what arrays are subscripted by. It also has a *value*, which is what
expressions compute with: the label itself where all labels are numbers, and otherwise its position.

    domain             positions   values
    {"sun", "rain"}    0, 1        0, 1
    1..3               0, 1, 2     1, 2, 3
    {-1, 1}            0, 1        -1, 1
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ppl.errors import nearest
from ppl.ir.placeholders import length_of
from ppl.syntax.printer import show_label

Label = Any  # an int, a float or a str

_MOST_SHOWN = 10
_MOST_SEARCHED = 10_000  # labels, for the one that a misspelling is nearest to


class Domain:
    """Some labels in order. Consecutive whole numbers are kept as a `range`, which takes no room."""

    def __init__(self, labels: Iterable[Label]) -> None:
        self.labels = _compact(labels)
        self.size = length_of(self.labels)
        self.numeric = True
        #: The value at position 0 where values count up by one from there, and otherwise None.
        self.origin: int | None = None
        if isinstance(self.labels, range):
            self.origin = self.labels.start
        elif any(isinstance(label, str) for label in self.labels):
            self.numeric = False
            self.origin = 0

    @cached_property
    def values(self) -> np.ndarray:
        if self.origin is None:
            return np.array(self.labels)
        return np.arange(self.size) + self.origin

    @cached_property
    def _positions(self) -> dict[Label, int]:
        return {label: position for position, label in enumerate(self.labels)}

    def position(self, label: Label) -> int | None:
        """The position of a label, or None if the domain lacks it."""
        if not isinstance(self.labels, range):
            return self._positions.get(label)
        is_whole = not isinstance(label, str) and label % 1 == 0
        if is_whole and int(label) in self.labels:
            return int(label) - self.labels.start
        return None

    def position_of_value(self, value: float) -> int | None:
        """The position of the label that has one value, or None if no label has it."""
        if self.numeric:
            return self.position(value)
        return int(value) if 0 <= value < self.size else None

    def value_at(self, positions: Any) -> Any:
        """The value at each of some positions."""
        if self.origin is None:
            return self.values[positions]
        if self.origin == 0:
            return positions
        return np.add(positions, self.origin, dtype=np.int64)

    def find(self, values: Any) -> np.ndarray:
        """The position of each value, or -1 where no label has it."""
        if self.origin is not None:
            positions = np.asarray(values) - self.origin
            return np.where(self.has_position(positions), positions, -1).astype(np.intp)
        order = np.argsort(self.values)
        rank = np.searchsorted(self.values, values, sorter=order)
        candidate = order[rank.clip(max=self.size - 1)]
        return np.where(self.values[candidate] == values, candidate, -1)

    def has_position(self, positions: Any) -> Any:
        """Whether each number is a position: whole, at least 0, and less than the size."""
        is_whole = positions == np.floor(positions)
        return (positions >= 0) & (positions < self.size) & is_whole

    def label_of(self, value: float) -> Label:
        """The label that has a value."""
        return tidy(value) if self.numeric else self.labels[int(value)]

    def suggest(self, label: Label) -> str:
        """A hint for a label that is not in the domain."""
        if isinstance(label, str) or not self.numeric:
            match = nearest(label, self.labels[:_MOST_SEARCHED])
            if match is not None:
                return f"did you mean {show_label(match)}?"
        return f"the labels are {self}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Domain) and self.labels == other.labels

    def __hash__(self) -> int:
        return hash(self.labels)

    def __repr__(self) -> str:
        if isinstance(self.labels, range) and self.size > 2:
            return f"{self.labels[0]}..{self.labels[-1]}"
        shown = [show_label(label) for label in self.labels[:_MOST_SHOWN]]
        if self.size > _MOST_SHOWN:
            shown.append("...")
        return "{" + ", ".join(shown) + "}"


def tidy(label: Label) -> Label:
    """A label in its one spelling: `1.0` and `True` are `1`."""
    if isinstance(label, str):
        return label
    if abs(label) < 2**63 and label % 1 == 0:
        return int(label)
    return float(label)


def _compact(labels: Iterable[Label]) -> Sequence[Label]:
    """The labels, tidied, and as a range if they make one."""
    if isinstance(labels, range):
        return labels
    tidied = tuple([label if type(label) is str else tidy(label) for label in labels])
    if tidied and type(tidied[0]) is int:
        run = range(tidied[0], tidied[0] + len(tidied))
        if tidied == tuple(run):
            return run
    return tidied


BOOL = Domain(range(2))
