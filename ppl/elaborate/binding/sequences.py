"""Find the sequences of unequal length in a model's data, and the names that run along them.

Data that is stored by rows comes from lists of unequal length, nested dicts or a long table with keys. It is either
sequences, each of which ends where its rows do, or an array with missing cells, as a table of users' ratings is.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ppl.data.arrays import Data
from ppl.elaborate.binding.alignment import cells_with_rows, positions_of_rows
from ppl.elaborate.context import Context, Symbol
from ppl.elaborate.plates.axes import Axis, Kind
from ppl.elaborate.plates.matching import match_axes
from ppl.elaborate.sequences.calendar import Sequences
from ppl.elaborate.sequences.packing import MOST_CELLS_PER_ROW, laid_out
from ppl.elaborate.text.outline import mentions
from ppl.elaborate.time.steps import Steps, at_every_label, check_calendar, steps_of_rows
from ppl.errors import DataError, Incomplete
from ppl.ir.placeholders import decide, derive, derive_each

#: A long table with no time plate is an array with missing cells. Past this size, if most are missing, it is ragged.
MOST_CELLS_OF_A_TABLE = 1 << 24


class _Table(NamedTuple):
    """The rows of one name's data, as the steps of some sequences."""

    name: str
    #: Whether its rows have labels of time, as those of plain lists have not.
    is_keyed: bool
    #: Whether it is an array with missing cells, which is taken for sequences only since those are too many.
    is_vast: bool
    #: The plates that pick a sequence, and then time; and each row's position along those.
    axes: tuple[Axis, ...]
    positions: tuple[np.ndarray, ...]


def find_sequences(context: Context, given: Iterable[tuple[str, Data]]) -> None:
    """Lay out the sequences that some names' data has, and tell each symbol whether it runs along them."""
    tables = _find_tables(context, given)
    for axes in _kinds_of_sequence(context, tables):
        context.sequences.append(_sequences_along(context, axes, tables))
    with_tables = {table.name for table in tables}
    for symbol in context.symbols.values():
        if _can_be_ragged(context, symbol.name, with_tables):
            symbol.ragged = context.ragged(symbol.plates)
    for time in _calendars_stepped_through(context):
        with contextlib.suppress(Incomplete):  # which is reported later, when it can hide no fault in the text
            check_calendar(context, time)


def _can_be_ragged(context: Context, name: str, with_tables: Collection[str]) -> bool:
    """A parameter and an input that is given whole have all their cells. So has what a plate's size was read from."""
    if name in context.nodes or name in context.outline.params:
        return False
    return name in context.outline.lines or name in with_tables or name not in context.bindings


def _calendars_stepped_through(context: Context) -> list[Axis]:
    """The time plates that are stepped through as a whole, and not only within each sequence."""
    symbols = context.symbols
    only_in_sequences = {sequences.time.root for sequences in context.sequences}
    for name, axis in context.stepped:
        if name in symbols and symbols[name].ragged is None:
            only_in_sequences.discard(axis.root)
    roots = dict.fromkeys(axis.root for symbol in symbols.values() for axis in symbol.axes)
    return [root for root in roots if root.lagged and not root.is_window and root not in only_in_sequences]


# Which data is sequences


def _find_tables(context: Context, given: Iterable[tuple[str, Data]]) -> list[_Table]:
    """The data that has sequences. An array with missing cells counts as such if other data on its plates does."""
    tables = []
    arrays = []
    for name, data in given:
        symbol = context.symbols.get(name)
        if symbol is None or len(data.places) < 2 or len(data.shape) != len(symbol.axes):
            continue
        table = _as_sequences(context, symbol, data)
        if table is not None:
            tables.append(table)
        elif not data.is_from_dicts:
            arrays.append((symbol, data))
    for symbol, data in arrays:
        keys = _key_axes(symbol, data)
        beside = next((table for table in tables if _are_same_axes(table.axes, keys)), None)
        if beside is None:
            symbol.rows = cells_with_rows(symbol, data)
        else:
            time = [axis.root for axis in keys].index(beside.axes[-1].root)
            tables.append(_table(symbol, data, time, beside.is_vast))
    return tables


def _key_axes(symbol: Symbol, data: Data) -> tuple[Axis, ...]:
    return symbol.axes[: len(data.places)]


def _are_same_axes(some: Sequence[Axis], others: Sequence[Axis]) -> bool:
    """Whether they are the same, in any order."""
    return len(some) == len(others) and match_axes(some, others) is not None


def _as_sequences(context: Context, symbol: Symbol, data: Data) -> _Table | None:
    """None for data that is an array with missing cells."""
    keys = _key_axes(symbol, data)
    lagged = [number for number, axis in enumerate(keys) if axis.root.lagged]
    last = len(keys) - 1
    if data.is_from_dicts:
        if len(lagged) != 1 or _only_picks_cells(context, keys):
            return None
        return _table(symbol, data, time=lagged[0])
    if not data.ordered_keys:  # lists of unequal length
        _refuse_uneven_matrix(context, symbol, data)
        return _table(symbol, data, time=last)
    if len(lagged) == 1:
        return _table(symbol, data, time=lagged[0])

    cells = math.prod(data.sizes)
    rows = len(data.values)
    if lagged or cells == rows:
        return None
    if _is_needed_in_each_cell(context, symbol.name, keys):
        return _table(symbol, data, time=last)
    if cells > max(MOST_CELLS_OF_A_TABLE, MOST_CELLS_PER_ROW * rows):
        return _table(symbol, data, time=last, is_vast=True)
    return None


def _table(symbol: Symbol, data: Data, time: int, is_vast: bool = False) -> _Table:
    owners = [key for key in range(len(data.places)) if key != time]
    keys = [*owners, time]
    axes = tuple(symbol.axes[key] for key in keys)
    positions = tuple(positions_of_rows(symbol, data, key) for key in keys)
    is_keyed = bool(data.ordered_keys) or data.is_from_dicts
    return _Table(symbol.name, is_keyed, is_vast, axes, positions)


def _only_picks_cells(context: Context, axes: Sequence[Axis]) -> bool:
    """Nested dicts give some cells of an array if the text or other data says which cells that has."""
    if any(axis.root.lagged and axis.has(Kind.DECLARED, Kind.LENGTH) for axis in axes):
        return True
    others = [name for name, data in context.bindings.items() if not data.is_from_dicts]
    return any(_has_axes(context, name, axes) for name in others)


def _has_axes(context: Context, name: str, axes: Sequence[Axis]) -> bool:
    symbol = context.symbols.get(name)
    return symbol is not None and match_axes(axes, symbol.axes) is not None


def _is_needed_in_each_cell(context: Context, name: str, axes: Sequence[Axis]) -> bool:
    """Whether a variable over all its keys reads an input, which then has no cell where the input has no row."""
    outline = context.outline
    if name in outline.lines:
        return False
    for reader, lines in outline.lines.items():
        read = outline.parents[reader]
        if name not in read or "missing" in read:
            continue
        is_guarded = any(line.where is not None and name not in mentions(line.where) for line in lines)
        if not is_guarded and match_axes(axes, context.symbols[reader].plates):
            return True
    return False


def _refuse_uneven_matrix(context: Context, symbol: Symbol, data: Data) -> None:
    """Rows of unequal length are a slip where they are those of a matrix."""
    *owners, columns = (axis.root for axis in _key_axes(symbol, data))
    is_matrix = symbol.name in context.outline.params or columns in owners
    for other in context.symbols.values():
        within_a_value = [axis.root for axis in other.axes[len(other.plates) :]]
        are_its_labels = other.name in context.varying and other.takes_values_in(columns)
        if columns in within_a_value or (are_its_labels and not columns.lagged):
            is_matrix = True
    if is_matrix:
        raise DataError(
            f"the rows of `{symbol.name}` differ in length, but the model reads it as a matrix",
            data.span or symbol.span,
            f"give each row {data.sizes[-1]} entries, with None for one that is missing",
        )


# Which sequences there are


def _kinds_of_sequence(context: Context, tables: Sequence[_Table]) -> list[tuple[Axis, ...]]:
    """The owners and time of each kind of sequence, those with the most owners first.

    With `x[s, t, k] by id, day, sensor` and a hidden `z[s, t]`, a sequence is picked by `s` alone. Each sensor has
    steps of its own only if something along `k` reads another step.
    """
    kinds: list[tuple[Axis, ...]] = []
    for table in tables:
        candidates = list(_with_fewer_owners(context, table))
        if not candidates or not table.is_keyed or _is_stepped(context, table.axes):
            candidates.insert(0, table.axes)
        for axes in candidates:
            if not any(_are_same_axes(known, axes) for known in kinds):
                kinds.append(axes)
    return sorted(kinds, key=len, reverse=True)


def _with_fewer_owners(context: Context, table: _Table) -> Iterator[tuple[Axis, ...]]:
    """The axes of each variable that runs along a table's time, but has only some of its owners."""
    *owners, time = table.axes
    for name in context.outline.lines:
        plates = context.symbols[name].plates
        shared = [owner for owner in owners if match_axes([owner], plates)]
        if 0 < len(shared) < len(owners) and match_axes([*shared, time], plates):
            yield (*shared, time)


def _is_stepped(context: Context, axes: Sequence[Axis]) -> bool:
    """Whether some name that has all these axes is read at another step of the last of them."""
    time = axes[-1].root
    return any(axis.root is time and _has_axes(context, name, axes) for name, axis in context.stepped)


def _sequences_along(context: Context, axes: tuple[Axis, ...], tables: Sequence[_Table]) -> Sequences:
    """A sequence has a step wherever any table has a row for it."""
    *owners, time = axes
    shape = [axis.domain.size for axis in axes]
    cells_by_name: dict[str, np.ndarray] = {}  # numbered in C order
    lists = []
    for table in tables:
        places = match_axes(axes, table.axes)
        if places is not None:
            cells_by_name[table.name] = derive(_cells_at, [table.positions[place] for place in places], shape)
            if not table.is_keyed and len(table.axes) == len(axes):
                lists.append(table.name)
    _require_same_lengths(context, lists, cells_by_name)

    steps = derive_each(Steps, _steps_in, list(cells_by_name.values()), time.domain.size)
    if _is_stepped(context, [time]) and not _is_stepped(context, axes):  # only the calendar is stepped through
        steps = at_every_label(time, steps)
    elif time.root.lagged:
        steps = steps_of_rows(context, time, steps)
    sequences = laid_out(owners, time, steps.sequence, steps.position)
    sequences.is_table = all(table.is_vast for table in tables if table.name in cells_by_name)
    return sequences


def _cells_at(positions: Sequence[np.ndarray], shape: Sequence[int]) -> np.ndarray:
    return _sorted_distinct(np.ravel_multi_index(positions, shape))


def _steps_in(cells: Sequence[np.ndarray], calendar_size: int) -> Steps:
    return Steps(*np.divmod(_sorted_distinct(np.concatenate(cells)), calendar_size))


def _sorted_distinct(numbers: np.ndarray) -> np.ndarray:
    """Rows mostly come in order, which is far quicker to see than they are to sort."""
    return numbers if (numbers[1:] > numbers[:-1]).all() else np.unique(numbers)


def _require_same_lengths(context: Context, names: Sequence[str], cells_by_name: Mapping[str, np.ndarray]) -> None:
    for name in names[1:]:
        if not decide(np.array_equal, cells_by_name[name], cells_by_name[names[0]]):
            raise DataError(
                f"the lists of `{name}` differ in length from those of `{names[0]}`, which has the same sequences",
                context.symbols[name].span,
                "give each a value for every step of a sequence, with None for one that is missing",
            )
