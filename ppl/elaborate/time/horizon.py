"""Give a time plate other labels than its data has: more steps for a forecast, or a window for online filtering."""

from __future__ import annotations

import datetime
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ppl.data.arrays import Data
from ppl.elaborate.context import Context, Symbol
from ppl.elaborate.plates.axes import Axis, Kind, Stretch
from ppl.elaborate.plates.dates import can_be_continued, extended
from ppl.elaborate.plates.matching import match_axes
from ppl.elaborate.sequences.calendar import Ragged
from ppl.errors import Span, Unsupported
from ppl.ir import expr as ir
from ppl.ir.branching import conjuncts
from ppl.ir.domain import Domain
from ppl.ir.graph import Event, Graph
from ppl.ir.layout import shown_domain
from ppl.ir.traversal import walk


@dataclass(frozen=True)
class Forecast:
    index: str
    steps: int
    #: The values of inputs at the new steps.
    inputs: Mapping[str, Data]


@dataclass(frozen=True)
class Window:
    """Some consecutive labels of a plate that has no last one."""

    index: str
    labels: range
    #: The first label of the whole plate.
    first: int


Horizon = Forecast | Window

# Stretching the plate


def set_horizon(context: Context, horizon: Horizon) -> None:
    time = context.axis(horizon.index)
    for clue in time.clues_of(Kind.LENGTH, Kind.LABELLED):
        if clue.data is None:
            raise Unsupported(f"this has no entries for further steps of {time.title}", clue.span, "give it as data")
    if isinstance(horizon, Window):
        _require_counting_up(time, horizon.first)
        first_position = horizon.first - horizon.labels[0]
        time.stretch(Domain(horizon.labels), Stretch(past=None, first=first_position))
    else:
        past = time.domain
        time.stretch(extended(past, horizon.steps, _time_zone(context, time)), Stretch(past))


def _require_counting_up(time: Axis, first: int) -> None:
    for clue in time.declarations:
        labels = clue.find().labels
        if not isinstance(labels, range) or labels[0] != first:
            hint = "remove that line, or pass its first label as `start=`"
            raise Unsupported(f"online, {time.title} counts up from {first}", clue.span, hint)


def _time_zone(context: Context, time: Axis) -> datetime.tzinfo | None:
    for clue in time.root.clues:
        data = context.bindings.get(clue.data) if clue.data else None
        if data is not None and data.time_zone:
            return data.time_zone
    return None


# The models that cannot be stretched


def check_horizon(context: Context, graph: Graph, events: Sequence[Event], horizon: Horizon) -> None:
    time = context.axis(horizon.index)
    for node in graph.nodes.values():
        is_question = node.name.startswith("`")  # which no line reads, so it is no part of the model of the past
        if not (is_question and isinstance(horizon, Forecast)):
            _refuse_whole_plate(node.expr, node.span, time, horizon)
    for event in events:
        _refuse_whole_plate(event.expr, event.span, time, horizon)
    if any(sequences.time.root is time.root and sequences.skips_labels for sequences in context.sequences):
        _refuse_unknown_dates(context, time)


def _refuse_whole_plate(expr: ir.Expr, span: Span | None, time: Axis, horizon: Horizon) -> None:
    """What runs over the whole plate, such as `sum(x)`, would change with it, and so would the model of the past."""
    for part in walk(expr):
        runs_over_time = any(shown_domain(index) is time.domain for index in part.binds)
        has_its_steps = isinstance(horizon, Forecast) and _looks_back(part)  # a window lacks the earlier ones
        if runs_over_time and not _ends_in_zeros(part) and not has_its_steps:
            hint = "write a running result as a recurrence, and give a constant of the past as data"
            raise Unsupported(f"this runs over all of {time.title}, so it cannot take more steps", span, hint)


def _looks_back(expr: ir.Expr) -> bool:
    """Whether it is a reduction over the steps up to some step, as `cumsum` is. Later steps leave that as it was."""
    if not isinstance(expr, ir.Reduce):
        return False
    for condition in conjuncts(expr.args[0]):
        match condition:
            case ir.Apply(op="lt" | "le", args=(ir.Index() as earlier, ir.Index() as later)):
                if earlier is expr.index and later.domain is earlier.domain:
                    return True
    return False


def _ends_in_zeros(expr: ir.Expr) -> bool:
    """Whether it is a vector that has been padded for the new steps, as that of `DiscreteUniform(t)` is."""
    match expr:
        case ir.Array(args=(ir.Lookup(array=array),)):
            return not array.flat[-1]
    return False


def _refuse_unknown_dates(context: Context, time: Axis) -> None:
    """Sequences that keep their own dates go on to dates that the calendar does not tell."""
    symbols = context.symbols.values()
    on_calendar = [symbol.name for symbol in symbols if symbol.ragged is None and match_axes([time], symbol.axes)]
    if on_calendar:
        unknown = f"`{on_calendar[0]}`"
    elif time.root.counted:
        unknown = f"the value of `{time.name}`"
    else:
        return
    raise Unsupported(
        f"each sequence has labels of its own along {time.title}, so {unknown} is unknown at its next steps",
        hint="give each sequence rows for its next labels, with the outcomes missing, and infer",
    )


# The cells of a forecast


class Future(NamedTuple):
    """The cells of one name at the new steps of a forecast."""

    #: The axes of the result, and which of them is time.
    axes: tuple[ir.Index, ...]
    time: int
    #: Whether that axis has the labels of the new steps. If those are unknown, or differ between sequences, it counts.
    has_labels: bool
    #: For each cell of the result: its position in the name's array, and whether its sequence has any steps.
    cells: tuple[np.ndarray, ...]
    exists: np.ndarray


def futures(context: Context, horizon: Horizon | None) -> dict[str, Future]:
    """In a forecast, the new steps of each name that runs along time."""
    if not isinstance(horizon, Forecast):
        return {}
    by_name = {name: future_of(context, name, horizon) for name in context.nodes}
    return {name: future for name, future in by_name.items() if future is not None}


def future_of(context: Context, name: str, forecast: Forecast) -> Future | None:
    """The new steps of a name, if it runs along time. Those follow each sequence's own end."""
    symbol = context.symbols[name]
    node = context.node(name)
    places = match_axes([context.axis(forecast.index)], symbol.axes)
    if places is None:
        return None
    (time,) = places
    past = symbol.axes[time].past
    axes = list(node.shown_axes)
    axes[time] = ir.Index("ahead", Domain(range(1, forecast.steps + 1)))
    cells = list(np.indices([index.size for index in axes], sparse=True))

    ragged = sequences_along(context, symbol, time)
    if ragged is None:
        first_new = np.array(past.size)
    else:
        owners = tuple(cells[axis] for axis in ragged.owner_axes)
        first_new = ragged.sequences.ends["last"][owners] + 1
    cells[time] = first_new + cells[time]
    start = int(first_new.min())
    share_steps = start == first_new.max() and not (ragged and ragged.sequences.skips_labels)
    if share_steps:
        calendar = node.shown_axes[time]
        new_labels = calendar.domain.labels[start : start + forecast.steps]
        axes[time] = ir.Index(calendar.name, Domain(new_labels))
    has_labels = share_steps and (start < past.size or can_be_continued(past))

    shown_cells = np.broadcast_arrays(*cells)
    if node.layout is None:
        kept_cells = tuple(shown_cells)
        exists = np.ones(shown_cells[0].shape, dtype=bool)
    else:
        kept_cells, exists = node.layout.locate(shown_cells)
    return Future(tuple(axes), time, has_labels, kept_cells, exists)


def sequences_along(context: Context, symbol: Symbol, time: int) -> Ragged | None:
    """The sequences of unequal length that have one axis of a symbol as their time."""
    ragged = context.ragged(symbol.axes)
    return ragged if ragged is not None and ragged.time_axis == time else None
