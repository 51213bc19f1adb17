"""Sequences packed into lanes, so that their arrays grow with the rows of data, and not with the calendar.

    on the calendar    a a a . . . .        in lanes    a a a .        in shared lanes    a a a b
                       . . b . . . .                    b . . .                           c c c c
                       . c . c . c c                    c c c c

A sequence's steps lie side by side in its lane, so `z[s, t-1]` is the *place* before, and every method sees an ordinary
chain. Each sequence has a lane of its own if that wastes little. Otherwise short ones share a lane, end to end. A cell
is *shown* to the user by its owners and its time, and *kept* at its lane and its place.

The text is first read in its own indexes, `s` and `t`. A read then works out its lane and place from those, which is
right wherever it stands. Once it is known which cells a line runs over, the reads of the line's own sequence are
rewritten as plain offsets from its place.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, TypeVar

import numpy as np

from ppl.elaborate.plates.axes import Axis
from ppl.elaborate.sequences.calendar import Cells, Offset, Sequences
from ppl.elaborate.terms import find_position
from ppl.errors import ModelError, Span, plural
from ppl.ir import expr as ir
from ppl.ir.domain import Domain
from ppl.ir.expr import Expr, Index
from ppl.ir.graph import CASE
from ppl.ir.layout import Layout, Slots
from ppl.ir.placeholders import decide
from ppl.ir.ranges import offset_from
from ppl.ir.traversal import rewrite, walk
from ppl.syntax.printer import show_label, show_name

T = TypeVar("T")

#: A layout may have this many cells for each row of data, or so few in all, however few the rows.
MOST_CELLS_PER_ROW = 8
FEW_CELLS = 1 << 17


def laid_out(owners: Sequence[Axis], time: Axis, sequence: np.ndarray, position: np.ndarray) -> Sequences:
    """Some sequences in the simplest layout that suits them."""
    on_calendar = Sequences(owners, time, sequence, position)
    count = math.prod(on_calendar.shape)
    if decide(_is_affordable, count * time.past.size, sequence) and not on_calendar.skips_labels:
        return on_calendar
    are_cases = any(CASE in axis.root.names for axis in owners)  # each case has its own evidence, and so its own lane
    shares_lanes = not _is_affordable(count * on_calendar.length.max(), sequence) and not are_cases
    return PackedSequences(owners, time, sequence, position, shares_lanes)


def _is_affordable(cells: int, rows: np.ndarray) -> bool:
    return bool(cells <= max(MOST_CELLS_PER_ROW * len(rows), FEW_CELLS))


class _Cell(NamedTuple):
    """One cell of a line or of a reduction, in both systems of coordinates."""

    #: Its owners and its time; its lanes and its place.
    shown: Sequence[Expr]
    kept: Sequence[Expr]
    #: Its number among the steps of its sequence.
    step: Expr
    #: What each shown index is, in terms of the kept ones.
    values: Mapping[Index, Expr]


class PackedSequences(Sequences):
    def __init__(
        self, owners: Sequence[Axis], time: Axis, sequence: np.ndarray, position: np.ndarray, shares_lanes: bool
    ) -> None:
        super().__init__(owners, time, sequence, position)
        self.shares_lanes = shares_lanes
        total = np.bincount(self.sequence, minlength=math.prod(self.shape))
        width = int(total.max())
        if shares_lanes:
            lane, first_place = _next_fit(total, width)
            lane_count = int(lane.max()) + 1
            lanes_shape = (lane_count, *[1 for _ in owners[1:]])  # an array keeps its number of axes
        else:
            lane = np.arange(len(total))
            first_place = np.zeros_like(total)
            lanes_shape = self.shape

        #: For each sequence: its steps with a forecast's, its first row, its lane, and the places of its ends.
        self._total = total.reshape(self.shape)
        self._first_row = (np.cumsum(total) - total).reshape(self.shape)
        self._lane = lane.reshape(self.shape)
        self._first_place = first_place.reshape(self.shape)
        self._last_place = (self._first_place + self.length - 1).clip(min=0)

        #: For each step: where it is kept.
        lanes = np.unravel_index(lane[self.sequence], lanes_shape)
        self._kept_rows = (*lanes, first_place[self.sequence] + self.step)
        self._kept_shape = (*lanes_shape, width)

        #: For each slot, which is a place in a lane: its step's number, and whether it holds one, or one of the data.
        self._step_at = self._by_slot(self.step)
        self._holds_step = self._by_slot(np.ones(len(self.step), dtype=bool))
        self._holds_past_step = self._by_slot(self.step < self.length.ravel()[self.sequence])

        self._kept_domains = self._make_kept_domains()
        self._places = self._kept_domains[-1]
        self._kept_indexes: dict[Index, Index] = {}

    def _by_slot(self, of_each_step: np.ndarray) -> np.ndarray:
        table = np.zeros(self._kept_shape, of_each_step.dtype)
        table[self._kept_rows] = of_each_step
        return table

    def _make_kept_domains(self) -> tuple[Domain, ...]:
        """With a lane for each sequence, the owners keep their domains."""
        domains: list[Domain] = []
        for axis, size, positions in zip((*self.owners, self.time), self._kept_shape, self.shown_rows(), strict=True):
            if axis is self.time or self.shares_lanes:
                domains.append(Slots(size, axis.domain, self._by_slot(positions)))
            else:
                domains.append(axis.domain)
        for domain in domains:
            if isinstance(domain, Slots):
                domain.among = tuple(domains)
        return tuple(domains)

    # Between positions on the calendar and numbers of steps

    @cached_property
    def _row_keys(self) -> Domain:
        """A number for each step, made of its sequence and its position, under which its row can be found."""
        keys = self.sequence * self.time.domain.size + self.position
        return Domain(keys.tolist())

    def _step_number(self, owners: Sequence[Expr], position: Expr) -> Expr:
        """Which of a sequence's steps lies at a position. If none does, a number that is no step of it."""
        if not self.skips_labels:
            return position - ir.lookup(self.ends["first"], *owners)
        key = ir.flat_position([*owners, position], [*self.shape, self.time.domain.size])
        return find_position(self._row_keys, key) - ir.lookup(self._first_row, *owners)

    def _has_step(self, owners: Sequence[Expr], step: Expr, ahead: bool = True) -> Expr:
        counts = self._total if ahead else self.length
        return (step >= 0) & (step < ir.lookup(counts, *owners))

    def _position_of_step(self, owners: Sequence[Expr], step: Expr) -> Expr:
        """Past either end of the sequence, the positions go on one by one, so that they still compare as steps do."""
        last_step = ir.lookup(self._total, *owners) - 1
        nearest = ir.apply("max", ir.apply("min", step, last_step), 0)
        row = ir.lookup(self._first_row, *owners) + nearest
        row = ir.apply("min", row, len(self.position) - 1)  # for a sequence with no steps
        return ir.lookup(self.position, row) + (step - nearest)

    def _step_at_end(self, word: str, owners: Sequence[Expr]) -> Expr:
        if word == "first":
            return ir.ZERO
        return ir.lookup(self.length, *owners) - 1

    def from_end(self, word: str, owners: Sequence[Expr], steps: Expr) -> Expr:
        if not self.skips_labels or ir.is_const(steps, 0):
            return super().from_end(word, owners, steps)
        return self._position_of_step(owners, self._step_at_end(word, owners) + steps)

    def inside(self, owners: Sequence[Expr], position: Expr, ahead: bool = False) -> Expr:
        return self._has_step(owners, self._step_number(owners, position), ahead)

    # Reads

    def read(self, name: str, axes: Sequence[int], cell: Sequence[Expr], offset: Offset | None, span: Span) -> Expr:
        *owners, position = (cell[axis] for axis in axes)
        offset = offset or Offset(position, ir.ZERO)
        is_an_end = isinstance(offset.anchor, str) and ir.is_const(offset.steps, 0)
        if is_an_end and self.length.all():
            places = self._first_place if offset.anchor == "first" else self._last_place
            place = ir.lookup(places, *owners)
        else:
            shown_domains = [axis.domain for axis in (*self.owners, self.time)]
            error = _OutsideSequence(name, span, tuple(axes), self._places, shown_domains)
            place = ir.within(self._checked_place(owners, offset, error), self._places, name, span)
        return ir.Read(name, _replaced(cell, axes, [*self._lanes(owners), place]), span)

    def _checked_place(self, owners: Sequence[Expr], offset: Offset, error: _OutsideSequence) -> Expr:
        """The place of a step, which is a fault if the sequence lacks it. `StepCheck` takes this apart again."""
        anchor, steps = offset
        if isinstance(anchor, str):
            start = self._step_at_end(anchor, owners)
            anchor = ir.lookup(self.ends[anchor], *owners)
        else:
            start = self._step_number(owners, anchor)
        exists = self._has_step(owners, start + steps)
        if self.skips_labels and not ir.is_const(steps, 0):  # there is no counting from a label that it lacks
            exists = exists & self._has_step(owners, start)
        place = ir.lookup(self._first_place, *owners) + start + steps
        return ir.check(place, exists, error, *owners, anchor, steps)

    def _lanes(self, owners: Sequence[Expr]) -> list[Expr]:
        if not self.shares_lanes:
            return list(owners)
        lane = ir.lookup(self._lane, *owners)
        return [lane, *[ir.ZERO for _ in owners[1:]]]

    def cell_of(self, read: ir.Read, axes: Sequence[int]) -> list[Expr]:
        check = step_check(read)
        if check is None:
            return []
        return [*check.owners, check.anchor + check.steps]

    def exists(self, read: ir.Read, axes: Sequence[int]) -> Expr:
        check = step_check(read)
        return ir.TRUE if check is None else check.exists

    # The cells of a line or of a reduction

    def cells(self, indexes: Sequence[Index], axes: Sequence[int], ahead: bool) -> Cells:
        shown = [indexes[axis] for axis in axes]
        kept = list(map(self._kept_index, shown, self._kept_domains))
        values = {}
        for index, domain in zip(shown, self._kept_domains, strict=True):
            if isinstance(domain, Slots):
                values[index] = ir.lookup(domain.positions, *kept)
        step = ir.lookup(self._step_at, *kept) if self.shares_lanes else kept[-1]
        is_used = self._holds_step if ahead else self._holds_past_step
        inside = ir.TRUE if is_used.all() else ir.lookup(is_used, *kept)
        kept_indexes = tuple(_replaced(indexes, axes, kept))
        layout = Layout(tuple(indexes), kept_indexes, tuple(axes), self.shown_rows(), self._kept_rows)
        return Cells(kept_indexes, inside, partial(self._rewritten, _Cell(shown, kept, step, values)), layout)

    def _kept_index(self, index: Index, domain: Domain) -> Index:
        """All lines that share an index share the one that stands in for it."""
        if not isinstance(domain, Slots):
            return index
        return self._kept_indexes.setdefault(index, Index(index.name, domain))

    def own_steps(self, owners: Sequence[Expr], time: Index) -> Cells:
        calendar = self.time.domain
        longest = int(self.length.max())
        step = Index(time.name, Slots(longest, calendar, np.zeros(0)))
        place: Expr = step
        if self.shares_lanes:
            first_place = ir.lookup(self._first_place, *owners)
            place = ir.within(first_place + step, self._places, time.name, None)
        position = ir.within(self._position_of_step(owners, step), calendar, time.name, None)
        cell = _Cell(shown=[*owners, time], kept=[*self._lanes(owners), place], step=step, values={time: position})
        inside = step < ir.lookup(self.length, *owners)
        return Cells((step,), inside, partial(self._rewritten, cell))

    def _rewritten(self, cell: _Cell, expr: Expr) -> Expr:
        """An expression about a cell as it is shown, as one about the same cell as it is kept."""
        time = cell.shown[-1]
        expr = rewrite(expr, partial(self._from_own_place, cell), lambda part: time in part.free)
        if self.skips_labels and isinstance(time, Index):
            self._refuse_calendar_steps(expr, time)
        return ir.substitute(expr, cell.values)

    def _from_own_place(self, cell: _Cell, read: Expr) -> Expr:
        """A read at some steps from a cell, as one at as many places from where that is kept. All else stays."""
        check = step_check(read)
        if check is None or check.error.places is not self._places:
            return read
        if [*check.owners, check.anchor] != list(cell.shown):
            return read
        *lanes, place = cell.kept
        if not ir.is_const(check.steps, 0):
            exists = self._has_step(check.owners, cell.step + check.steps)
            place = ir.check(place + check.steps, exists, check.error, *cell.shown, check.steps)
            place = ir.within(place, self._places, check.error.name, read.span)
        return read.with_args(_replaced(read.args, check.error.axes, [*lanes, place]))

    def _refuse_calendar_steps(self, expr: Expr, time: Index) -> None:
        """In a sequence that skips labels, `u[t-1]` could be at its own step before, or at the calendar's."""
        for subscript in walk(expr):
            if not isinstance(subscript, ir.Within) or subscript.domain is not self.time.domain:
                continue
            if offset_from(subscript, time) not in (None, ir.ZERO):
                name = show_name(subscript.name)
                raise ModelError(
                    f"a step of `{name}` could be one of this sequence, or one among the labels of all sequences",
                    subscript.span,
                    f"for the first, copy it to each sequence, `own[s, t] = {name}[t]`, and read `own[s, t-1]`; "
                    f"for the second, write `before[t] = {name}[t-1] where t > first`, and read `before[t]`",
                )


def _replaced(items: Sequence[T], places: Sequence[int], new: Sequence[T]) -> list[T]:
    result = list(items)
    for place, item in zip(places, new, strict=True):
        result[place] = item
    return result


def _next_fit(lengths: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Each sequence's lane and first place, by next-fit bin packing, which wastes at most about half.

    A sequence that does not fit in the current lane opens a new one.
    """
    lanes = []
    places = []
    lane = 0
    filled = 0
    for length in lengths.tolist():
        if filled + length > width:
            lane += 1
            filled = 0
        lanes.append(lane)
        places.append(min(filled, width - 1))  # a sequence with no steps must still have a place
        filled += length
    return np.array(lanes), np.array(places)


@dataclass(frozen=True, eq=False)
class _OutsideSequence:
    """Makes the error for a read of a step that a sequence does not have. It also marks the `Check` of such a read."""

    name: str
    span: Span
    #: The axes of the name that are the owners and time.
    axes: tuple[int, ...]
    #: The domain of the places, which tells one packing from another.
    places: Domain
    shown_domains: Sequence[Domain]

    def __call__(self, *values: float) -> ModelError:
        *cell, steps = map(int, values)
        labels = []
        for domain, position in zip(self.shown_domains, cell, strict=True):
            labels.append(domain.labels[min(position, domain.size - 1)])
        *owners, time = map(show_label, labels)
        if steps < 0:
            where = f"{plural(-steps, 'step')} before {time}"
            hint = "add a line for its `first` step, or end this line with a `where` such as `t > first`"
        elif steps > 0:
            where = f"{plural(steps, 'step')} after {time}"
            hint = "end this line with a `where` such as `t < last`"
        else:
            where = f"at {time}"
            hint = "give the table a row for that step, or leave the cell out with `where`"
        message = f"`{show_name(self.name)}` is read {where}, which lies outside the sequence {', '.join(owners)}"
        return ModelError(message, self.span, hint)


class StepCheck(NamedTuple):
    """The check that a packed sequence has the step that is read, which still tells how that read was written."""

    expr: ir.Check
    error: _OutsideSequence
    exists: Expr
    owners: Sequence[Expr]
    #: The read is `steps` from this position on the calendar.
    anchor: Expr
    steps: Expr


def step_check(read: Expr) -> StepCheck | None:
    if not isinstance(read, ir.Read):
        return None
    for subscript in read.args:
        match subscript:
            case ir.Within(args=(ir.Check(error=_OutsideSequence() as error) as check,)):
                _, exists, *owners, anchor, steps = check.args
                return StepCheck(check, error, exists, owners, anchor, steps)
    return None
