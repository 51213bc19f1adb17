"""A domain: a finite, ordered set of labels.

A label has a *position*, counted from 0, which is what arrays are subscripted by. It also has a
*value*, which is what expressions compute with: the label itself where all labels are numbers, and
otherwise its position.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ppl.errors import nearest
from ppl.syntax.printer import show_label

Label = Any  # an int, a float or a str


class Domain:
    def __init__(self, labels: Iterable[Label]) -> None:
        self.labels: Sequence[Label] = labels if isinstance(labels, range) else _compact(tuple(labels))
        self.size = len(self.labels)
        self.numeric = isinstance(self.labels, range) or not any(isinstance(x, str) for x in self.labels)
        #: The value at position 0 where values count up by one from there, and otherwise None.
        self.origin = self.labels.start if isinstance(self.labels, range) else None if self.numeric else 0

    @cached_property
    def values(self) -> np.ndarray:
        return np.array(self.labels) if self.origin is None else np.arange(self.size) + self.origin

    @cached_property
    def _positions(self) -> dict[Label, int]:
        return {label: n for n, label in enumerate(self.labels)}

    def position(self, label: Label) -> int | None:
        if not isinstance(self.labels, range):
            return self._positions.get(label)
        whole = not isinstance(label, str) and label % 1 == 0
        return int(label) - self.labels.start if whole and int(label) in self.labels else None

    def value_at(self, positions: Any) -> Any:
        if self.origin is None:
            return self.values[positions]
        return np.add(positions, self.origin, dtype=np.int64) if self.origin else positions

    def find(self, values: Any) -> np.ndarray:
        """The position of each value, or -1 where no label has it."""
        if self.origin is not None:
            shifted = np.asarray(values) - self.origin
            found = (shifted >= 0) & (shifted < self.size) & (shifted == np.floor(shifted))
            return np.where(found, shifted, -1).astype(np.intp)
        order = np.argsort(self.values)
        guess = order[np.searchsorted(self.values, values, sorter=order).clip(max=self.size - 1)]
        return np.where(self.values[guess] == values, guess, -1)

    def label_of(self, value: float) -> Label:
        return tidy(value) if self.numeric else self.labels[int(value)]

    def suggest(self, label: Label) -> str:
        """A hint for a label that is not in the domain."""
        match = nearest(label, self.labels[:10_000]) if isinstance(label, str) or not self.numeric else None
        return f"the labels are {self}" if match is None else f"did you mean {show_label(match)}?"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Domain) and self.labels == other.labels

    def __hash__(self) -> int:
        return hash(self.labels)

    def __repr__(self) -> str:
        if isinstance(self.labels, range) and self.size > 2:
            return f"{self.labels[0]}..{self.labels[-1]}"
        shown = [show_label(label) for label in self.labels[:10]]
        return "{" + ", ".join(shown + ["..."] * (self.size > 10)) + "}"


def tidy(label: Label) -> Label:
    """A label in its one spelling: `1.0` and `True` are `1`."""
    if isinstance(label, str):
        return label
    return int(label) if abs(label) < 2**63 and label % 1 == 0 else float(label)


def _compact(labels: tuple[Label, ...]) -> Sequence[Label]:
    labels = tuple([x if type(x) is str else tidy(x) for x in labels])
    if labels and type(labels[0]) is int and labels == tuple(run := range(labels[0], labels[0] + len(labels))):
        return run
    return labels


BOOL = Domain(range(2))
