"""What the new data says of each plate: a length, or some labels."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ppl.api.predicting.old import Old
from ppl.api.predicting.plates import Plate
from ppl.data.arrays import Data
from ppl.errors import DataError, plural
from ppl.ir.domain import Label


class Mention(NamedTuple):
    """One axis of one new array."""

    name: str
    #: Counted from -1 for the last. It is None for the `N` of `plate i in N`.
    axis: int | None
    length: int
    labels: Sequence[Label] | None
    #: Whether the labels are those of an unnamed pandas index, which may only number the rows of some table.
    may_be_row_numbers: bool = False
    #: The plates of the array's other axes.
    beside: tuple[Plate, ...] = ()


def own_axes(old: Old, name: str) -> tuple[Plate, ...]:
    """The plates of a name in a single case."""
    return tuple(plate for plate in old.axes[name] if not plate.is_cases)


def is_column(old: Old, name: str, data: Data) -> bool:
    """Whether some data has an axis more than its name, which runs over cases."""
    return len(data.shape) == len(own_axes(old, name)) + 1


def by_their_keys(old: Old, new: Mapping[str, Data]) -> dict[str, Data]:
    """Lay each column out by a key of its table, if it runs over the plate of that key."""
    plate_of_key = {}
    for name, line in old.outline.data.items():
        if len(line.keys) == 1 and name in old.axes:
            plate_of_key[line.keys[0], own_axes(old, name)[0]] = name
    laid_out = {}
    for name, data in new.items():
        first = own_axes(old, name)[:1] if name in old.axes else ()
        keyed = [array for key, array in data.by_key if (key, *first) in plate_of_key]
        laid_out[name] = replace([*keyed, data][0], by_key=())
    return laid_out


def plate_mentions(old: Old, new: Mapping[str, Data]) -> dict[Plate, list[Mention]]:
    mentions = defaultdict(list)
    for name, data in new.items():
        for plate in old.sizes.get(name, ()):
            mentions[plate].append(_of_size(old, plate, name, data))
        if name in old.sizes:
            continue
        plates = own_axes(old, name)
        _check_rank(old, name, data)
        for axis in range(-len(plates), 0):
            number = len(data.shape) + axis
            plate = plates[axis]
            beside = tuple(other for other in plates if other is not plate)
            may_be_row_numbers = data.unnamed_axis == number
            mention = Mention(name, axis, data.shape[number], data.axis(number), may_be_row_numbers, beside)
            mentions[plate].append(mention)
    return dict(mentions)


def _of_size(old: Old, plate: Plate, name: str, data: Data) -> Mention:
    if data.shape:  # it lists the labels
        return Mention(name, None, data.shape[0], None)
    sizes = data.distinct()
    if len(sizes) != 1 or isinstance(sizes[0], str) or sizes[0] < 1 or sizes[0] % 1:
        raise DataError(f"`{name}` is the size of a plate, so it is a whole number of at least 1")
    before = old.graph.constants.get(name, plate.domain.size)
    return Mention(name, None, plate.domain.size + int(sizes[0] - before), None)


def _check_rank(old: Old, name: str, data: Data) -> None:
    rank = len(own_axes(old, name))
    can_be_column = old.state.cases is not None or rank == 0
    if len(data.shape) == rank or (can_be_column and is_column(old, name, data)):
        return
    has = f"shape {data.shape}" if data.shape else "a single value"
    hint = "give a list, with one entry for each new row" if len(data.shape) == rank - 1 else None
    raise DataError(f"`{name}` has {plural(rank, 'axis', 'axes')}, but its new data has {has}", hint=hint)
