"""Sequences of unequal length, each with steps of its own.

A *sequence* is picked by the positions along one or more plates, its *owners*, as `s` picks one of `x[s, t]`. The plate
of time holds the labels of all sequences, and so is a *calendar*. A sequence has a step at only some of those labels.

`Sequences` keeps arrays over the whole calendar, and leaves the cells outside a sequence undefined. That is right where
no sequence skips a label and few cells are wasted. `packing.py` has the other cases.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ppl.data.nested import numbered_items
from ppl.elaborate.plates.axes import Axis
from ppl.errors import Span
from ppl.ir import expr as ir
from ppl.ir.domain import Label
from ppl.ir.expr import Expr, Index
from ppl.ir.layout import Layout
from ppl.ir.placeholders import decide, derive, derive_each


class Offset(NamedTuple):
    """A subscript such as `t - 1` or `last`, which counts in the steps of the sequence that is read."""

    #: A position on the calendar, or "first" or "last".
    anchor: Expr | str
    steps: Expr


class Cells(NamedTuple):
    """The cells that a line, an event or a reduction runs over."""

    axes: tuple[Index, ...]
    #: Whether a cell lies in a sequence.
    inside: Expr = ir.TRUE
    #: Rewrites an expression in the indexes of the text as one in `axes`.
    rewrite: Callable[[Expr], Expr] = lambda expr: expr
    layout: Layout | None = None


class Ragged(NamedTuple):
    """How an array runs along some sequences."""

    sequences: Sequences
    #: Which of its axes are the owners, and then time.
    axes: tuple[int, ...]

    @property
    def owner_axes(self) -> tuple[int, ...]:
        return self.axes[:-1]

    @property
    def time_axis(self) -> int:
        return self.axes[-1]


class _Steps(NamedTuple):
    """The arrays of some `Sequences`: three over the owners, and three over the steps."""

    length: np.ndarray
    first: np.ndarray
    last: np.ndarray
    sequence: np.ndarray
    step: np.ndarray
    position: np.ndarray


def _counted(sequence: np.ndarray, position: np.ndarray, shape: tuple[int, ...], labels: int, ahead: int) -> _Steps:
    """Count the steps of each sequence on a calendar of so many `labels`, and add some `ahead` of each."""
    length = np.bincount(sequence, minlength=math.prod(shape))
    has_steps = length > 0
    stop = np.cumsum(length)
    first = np.where(has_steps, position.take(stop - length, mode="clip"), labels)
    last = np.where(has_steps, position[stop - 1], -1)

    all_sequences, step = numbered_items(np.where(has_steps, length + ahead, 0))
    steps_ahead = step - length[all_sequences] + 1
    all_positions = last[all_sequences] + steps_ahead
    all_positions[steps_ahead <= 0] = position
    return _Steps(length.reshape(shape), first.reshape(shape), last.reshape(shape), all_sequences, step, all_positions)


def _skips_labels(length: np.ndarray, first: np.ndarray, last: np.ndarray) -> bool:
    return bool(np.any((length > 0) & (last - first + 1 > length)))


def _along_owner(sequence: np.ndarray, shape: tuple[int, ...], owner: int) -> np.ndarray:
    return sequence if len(shape) == 1 else np.unravel_index(sequence, shape)[owner]


def _all_equal(lengths: np.ndarray, length: int) -> bool:
    return bool(np.all(lengths == length))


class Sequences:
    """Where a method takes `axes`, those are the axes of an array that are the owners and then time, as in `Ragged`."""

    def __init__(self, owners: Sequence[Axis], time: Axis, sequence: np.ndarray, position: np.ndarray) -> None:
        """Each step is given by the number of its sequence and its position on the calendar, sorted by both."""
        self.owners = tuple(owners)
        self.time = time
        #: Sequences are numbered in C order over this shape.
        self.shape = tuple(axis.domain.size for axis in owners)
        #: Whether the steps are only the rows of a table with no time plate, whose other cells were too many to keep.
        self.is_table = False
        #: How many steps a forecast adds to each sequence.
        self.ahead = time.domain.size - time.past.size

        steps = derive_each(_Steps, _counted, sequence, position, self.shape, time.domain.size, self.ahead)
        #: For each sequence: how many steps its data has, and where the first and the last of those lie.
        self.length = steps.length
        self.ends = {"first": steps.first, "last": steps.last}
        self.skips_labels = decide(_skips_labels, steps.length, steps.first, steps.last)
        #: For each step, a forecast's too: its sequence, its number in that, and its position on the calendar.
        self.sequence = steps.sequence
        self.step = steps.step
        self.position = steps.position
        self._owner_rows = [derive(_along_owner, self.sequence, self.shape, n) for n in range(len(owners))]
        self._fill_calendar = decide(_all_equal, self.length, time.past.size)

    def labels_of(self, number: int) -> list[Label]:
        """The labels that pick one sequence."""
        positions = map(int, np.unravel_index(number, self.shape))
        return [axis.domain.labels[position] for axis, position in zip(self.owners, positions, strict=True)]

    def past_of(self, number: int) -> np.ndarray:
        """The positions on the calendar of the steps that one sequence's data has."""
        start = np.searchsorted(self.sequence, number)
        return self.position[start : start + self.length.flat[number]]

    def shown_rows(self) -> tuple[np.ndarray, ...]:
        """For each step, its position along each owner and along time."""
        return (*self._owner_rows, self.position)

    def from_end(self, word: str, owners: Sequence[Expr], steps: Expr) -> Expr:
        """The position on the calendar that lies some steps from a sequence's `first` or `last`."""
        return ir.lookup(self.ends[word], *owners) + steps

    def inside(self, owners: Sequence[Expr], position: Expr, ahead: bool = False) -> Expr:
        """Whether a sequence has a step at a position. With `ahead`, the steps of a forecast count."""
        if self._fill_calendar and (ahead or not self.ahead):
            return ir.TRUE
        first = ir.lookup(self.ends["first"], *owners)
        last = ir.lookup(self.ends["last"], *owners)
        if ahead:
            last = last + self.ahead
        return (position >= first) & (position <= last)

    def read(self, name: str, axes: Sequence[int], cell: Sequence[Expr], offset: Offset | None, span: Span) -> Expr:
        """A cell of an array. `offset` is how its time was written."""
        if offset is None or not isinstance(offset.anchor, str):
            return ir.Read(name, cell, span)
        *owner_axes, time_axis = axes
        position = self.from_end(offset.anchor, [cell[axis] for axis in owner_axes], offset.steps)
        if not ir.is_const(offset.steps, 0):
            position = ir.within(position, self.time.domain, name, span)
        subscripts = list(cell)
        subscripts[time_axis] = position
        return ir.Read(name, subscripts, span)

    def cell_of(self, read: ir.Read, axes: Sequence[int]) -> list[Expr]:
        """The owners and the position on the calendar that a read was made with. Empty if it is sure to exist."""
        return [read.args[axis] for axis in axes]

    def exists(self, read: ir.Read, axes: Sequence[int]) -> Expr:
        """Whether the sequence has the step that is read."""
        *owners, position = self.cell_of(read, axes)
        return self.inside(owners, position, ahead=True)

    def cells(self, indexes: Sequence[Index], axes: Sequence[int], ahead: bool) -> Cells:
        """The cells of an array over some indexes."""
        *owners, time = (indexes[axis] for axis in axes)
        rows = self.shown_rows()
        layout = Layout(tuple(indexes), tuple(indexes), tuple(axes), rows, rows)
        return Cells(tuple(indexes), self.inside(owners, time, ahead), layout=layout)

    def own_steps(self, owners: Sequence[Expr], time: Index) -> Cells:
        """The cells of one index over time, for the sequence that `owners` pick."""
        return Cells((time,), self.inside(owners, time))
