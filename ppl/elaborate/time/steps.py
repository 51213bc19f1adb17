"""What one step along a time plate is, and the refusals where its labels leave that in doubt.

Whole numbers count steps, so a gap between them is missing steps. With dates each row is a step, and so is a date that
a sequence with a steady pace leaves out.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ppl.data.arrays import MOST_DENSE_CELLS
from ppl.data.nested import numbered_items
from ppl.elaborate.context import Context
from ppl.elaborate.plates.axes import Axis, Clue, Kind
from ppl.elaborate.plates.dates import are_dates_as_numbers, clocks
from ppl.errors import DataError, TooLarge
from ppl.ir.placeholders import derive_each
from ppl.syntax.printer import show_label

_FROM_DATA = (Kind.KEYS, Kind.LABELLED, Kind.VALUES)


class Intervals(NamedTuple):
    """For each two steps that follow each other: their sequence, and their positions on the calendar."""

    sequence: np.ndarray
    before: np.ndarray
    after: np.ndarray

    def lengths(self, readings: np.ndarray) -> np.ndarray:
        return readings[self.after] - readings[self.before]


class Steps(NamedTuple):
    """For each step of some sequences: the number of its sequence and its position on the calendar, sorted by both."""

    sequence: np.ndarray
    position: np.ndarray

    def intervals(self) -> Intervals:
        earlier = np.flatnonzero(self.sequence[1:] == self.sequence[:-1])
        return Intervals(self.sequence[earlier], self.position[earlier], self.position[earlier + 1])


def check_calendar(context: Context, time: Axis) -> None:
    """Check a plate that is stepped through as a whole, as one sequence."""
    source = _source_in_data(time)
    if source is None:
        return
    calendar = time.past
    labels = {label for clue in time.clues_of(source.kind) for label in clue.find()}
    matches = map(calendar.position, labels)
    positions = np.sort([position for position in matches if position is not None])
    rows = Steps(np.zeros_like(positions), positions)
    if isinstance(calendar.labels, range):
        _check_whole_numbers(context, time, source, rows)
    else:
        _at_own_pace(context, time, source, rows)


def steps_of_rows(context: Context, time: Axis, rows: Steps) -> Steps:
    """The steps of some sequences, given their rows. Labels that the user has listed count steps, as numbers do."""
    source = _source_in_data(time)
    if source is None:
        return at_every_label(time, rows)
    if isinstance(time.past.labels, range):
        _check_whole_numbers(context, time, source, rows)
        return at_every_label(time, rows)
    return _at_own_pace(context, time, source, rows)


def _source_in_data(time: Axis) -> Clue | None:
    """The data that the labels of a plate were read from. None if the text or a categorical type lists them."""
    _ = time.past  # the source is known once the labels are
    source = time.root.source
    if source is None or source.data is None or source.kind not in _FROM_DATA or source.is_categorical:
        return None
    return source


# Labels that count steps


def at_every_label(time: Axis, rows: Steps) -> Steps:
    """A step at every position from each sequence's first to its last."""
    return derive_each(Steps, _with_gaps_filled, rows, time.title)


def _with_gaps_filled(rows: Steps, title: str) -> Steps:
    numbers, first_row, row_count = np.unique(rows.sequence, return_index=True, return_counts=True)
    first = rows.position[first_row]
    last = rows.position[first_row + row_count - 1]
    lengths = last - first + 1
    if lengths.sum() > MOST_DENSE_CELLS:
        raise TooLarge(
            f"with their gaps, the sequences along {title} have {lengths.sum():,} steps, "
            f"past the limit of {MOST_DENSE_CELLS:,}",
            hint="count time in larger units, or number each sequence's rows",
        )
    sequence, step = numbered_items(lengths)
    return Steps(numbers[sequence], first[sequence] + step)


def _check_whole_numbers(context: Context, time: Axis, source: Clue, rows: Steps) -> None:
    """Refuse numbers whose gaps are unlikely to be missing steps."""
    _, before, after = rows.intervals()
    gaps = after - before
    if gaps.max(initial=1) == 1:
        return
    _refuse_row_numbers(context, time, has_gaps=True)
    labels = time.past.labels
    widest = int(np.argmax(gaps))
    example = f"{labels[before[widest]]} to {labels[after[widest]]}"
    counted = f"to count every whole number as a step, write `plate {time.name or 't'} in {labels[0]}..{labels[-1]}`"
    if are_dates_as_numbers([labels[position] for position in np.union1d(before, after)]):
        message = f"the labels of {time.title} look like dates, but as numbers {example} is {gaps[widest]:,} steps"
        raise DataError(message, source.span, f"write dates as 2024-01-31, and months as 2024-01; or, {counted}")
    is_sparse = gaps.sum() > max(10 * len(gaps), 50)
    if not is_sparse:
        return
    unit = np.gcd.reduce(gaps)
    if unit > 1:
        message = f"the labels of {time.title} go up by multiples of {unit:,}, so a step could be 1 or {unit:,}"
        raise DataError(message, source.span, f"for steps of {unit:,}, divide them by that; {counted}")
    context.warnings.append(
        f"{time.title} has a step for each whole number, so most of its steps are missing, as those from {example} are"
    )


def refuse_counted_row_numbers(context: Context) -> None:
    """An index that is used as a number must not run over what may be only the row numbers of a larger table."""
    for name in context.outline.indexes:
        if context.axis(name).root.counted:
            _refuse_row_numbers(context, context.axis(name), has_gaps=False)


def _refuse_row_numbers(context: Context, time: Axis, has_gaps: bool) -> None:
    """Rows picked from a larger table keep their row numbers, which look like times with gaps between them."""
    source = time.root.source
    if source is None or source.kind not in _FROM_DATA:
        return
    numbers = _unnamed_index(context, source.data, time)
    if not numbers:
        return
    is_consecutive = numbers[-1] - numbers[0] < len(numbers)
    if is_consecutive and not has_gaps:
        return
    shown = ", ".join(map(str, numbers[:4]))
    if len(numbers) > 4:
        shown += ", ..."
    raise DataError(
        f"the index of `{source.data}` has gaps, and could be times or the row numbers of a larger table: {shown}",
        source.span,
        "for one step to a row, write `.reset_index(drop=True)`; "
        f'for times whose gaps are missing steps, name the index: `.rename_axis("{time.name or "t"}")`',
    )


def _unnamed_index(context: Context, name: str | None, time: Axis) -> list[int]:
    """The sorted numbers of the unnamed pandas index that a name's data has along time, if it has one."""
    if name not in context.bindings or name not in context.symbols:
        return []
    data = context.bindings[name]
    axes = context.symbols[name].axes
    if data.unnamed_axis is None or len(axes) != len(data.shape):
        return []
    if axes[data.unnamed_axis].root is not time.root:
        return []
    return sorted(data.axis(data.unnamed_axis) or ())


# Dates, at the pace that each sequence keeps


class Pace(NamedTuple):
    """By one clock, for each interval between two rows."""

    #: The shortest interval of its sequence, and how many of those it is, or 0 if no whole number.
    shortest: np.ndarray
    multiple: np.ndarray
    #: Whether all the intervals of its sequence are the shortest.
    is_even: np.ndarray
    #: Whether most are, and the others are multiples of it.
    is_steady: np.ndarray


def _at_own_pace(context: Context, time: Axis, source: Clue, rows: Steps) -> Steps:
    """Each row is a step. So is each date that a sequence with a steady pace leaves out, if another row has that date.

    A date that no row has may be no step at all, as a market's holiday is not. That is an error.
    """
    all_readings = clocks(time.past).values()
    intervals = rows.intervals()
    if not all_readings or not intervals.sequence.size:
        return rows
    paces = [pace_of(intervals.sequence, intervals.lengths(readings)) for readings in all_readings]
    is_settled = np.any([pace.is_even for pace in paces], axis=0)
    is_in_doubt = np.zeros_like(is_settled)
    parts = [rows]
    for readings, pace in zip(all_readings, paces, strict=True):
        is_candidate = pace.is_steady & ~is_settled
        gap, position = _left_out(intervals, readings, pace, is_candidate)
        unknown_gaps = gap[position < 0]
        is_filled = is_candidate & ~np.isin(intervals.sequence, intervals.sequence[unknown_gaps])
        is_step = is_filled[gap]
        parts.append(Steps(intervals.sequence[gap[is_step]], position[is_step]))
        is_settled |= is_filled
        is_in_doubt[unknown_gaps] = True

    is_in_doubt &= ~is_settled
    if is_in_doubt.any():
        example = _widest(time, intervals, is_in_doubt)
        raise DataError(
            f"{time.title} keeps a steady pace but for gaps, and {example} could be one step or several",
            source.span,
            "for a gap of missing steps, add its rows with their values missing (`.asfreq(...)` in pandas); "
            "for one step to a row, number the rows in place of their dates",
        )
    if not is_settled.all():
        context.warnings.append(
            f"the labels of {time.title} are unevenly spaced, and each counts as one step, even that from "
            f"{_widest(time, intervals, ~is_settled)}; to model a gap, add its rows with missing values"
        )
    return _merged(parts)


def pace_of(sequence: np.ndarray, lengths: np.ndarray) -> Pace:
    """Measure some intervals, sorted by sequence, in steps. A sequence's step is its shortest interval."""
    _, starts, owner, counts = np.unique(sequence, return_index=True, return_inverse=True, return_counts=True)
    with np.errstate(divide="ignore", invalid="ignore"):
        shortest = np.minimum.reduceat(lengths, starts)[owner]
        ratio = lengths / shortest
        is_whole = np.abs(ratio - np.round(ratio)) < 1e-6
        multiple = np.where(is_whole, np.round(ratio), 0).astype(np.int64)
    shortest_counts = np.add.reduceat(multiple == 1, starts, dtype=int)
    is_even = shortest_counts == counts
    is_steady = np.logical_and.reduceat(multiple > 0, starts) & (2 * shortest_counts > counts)
    return Pace(shortest, multiple, is_even[owner], is_steady[owner])


def _left_out(
    intervals: Intervals, readings: np.ndarray, pace: Pace, is_candidate: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each step that some intervals leave out: its interval, and its position on the calendar, or -1."""
    counts = np.where(is_candidate, pace.multiple.clip(max=len(readings)) - 1, 0)
    gap, number = numbered_items(counts)
    if not gap.size:
        return gap, np.zeros(0, dtype=np.intp)
    wanted = readings[intervals.before[gap]] + (number + 1) * pace.shortest[gap]
    position_at = {round(reading, 6): position for position, reading in enumerate(readings.tolist())}
    positions = [position_at.get(round(reading, 6), -1) for reading in wanted.tolist()]
    return gap, np.array(positions)


def _widest(time: Axis, intervals: Intervals, among: np.ndarray) -> str:
    lengths = intervals.lengths(clocks(time.past)["elapsed"])
    widest = int(np.argmax(np.where(among, lengths, -np.inf)))
    start = time.past.labels[intervals.before[widest]]
    end = time.past.labels[intervals.after[widest]]
    return f"{show_label(start)} to {show_label(end)}"


def _merged(parts: list[Steps]) -> Steps:
    sequence = np.concatenate([part.sequence for part in parts])
    position = np.concatenate([part.position for part in parts])
    order = np.lexsort([position, sequence])
    return Steps(sequence[order], position[order])
