"""The memory in which a schedule runs for some iterations, with views of what goes in and comes out.

All tables lie in one array. A `Layout` gives each its address, and is worked out once. A `Workspace` is one such array.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ppl.infer.elimination.kernels import steps as s
from ppl.infer.elimination.kernels.alignment import VECTOR, whole_vectors
from ppl.infer.elimination.kernels.schedule import Schedule
from ppl.infer.elimination.kernels.steps import Semiring
from ppl.infer.elimination.kernels.sum_product import KERNELS
from ppl.infer.elimination.kernels.trace import TraceTables, trace_back, trace_tables
from ppl.infer.elimination.kernels.tree import UNIT
from ppl.native.llvm import Native, address_of, address_table

if TYPE_CHECKING:
    from ppl.infer.elimination.kernels.specialised.passes import Recurrence

_LARGEST_KEPT = 1 << 26  # numbers in a workspace that is kept for the next run
_WORK_PER_CALL = 2e8  # a kernel cannot be interrupted, so it returns about every 100 ms
_RESERVED = 8  # addresses, for the unit and LEAST_SCALE
_MOST_LOOPS = 64


class _Group(NamedTuple):
    """Tables that lie side by side in each iteration: those of a block, or the marginals."""

    address: int
    iterations: int
    size: int
    lanes: int


class Segment(NamedTuple):
    """Some consecutive iterations, and the tables that some blocks have in those."""

    start: int
    stop: int
    tables: Mapping[int, np.ndarray]


class Layout:
    """The address of each table of a schedule, and the schedule's steps with those addresses written in."""

    def __init__(
        self, schedule: Schedule, iterations: int, varying: Sequence[bool], linked: bool, compiled: bool
    ) -> None:
        """`varying` says which blocks differ between iterations.

        With `linked`, the backward pass takes each slice's weights from the slice after it, so that no slice needs
        to be normalised by itself. With `compiled`, the steps run as code of their own.
        """
        self.schedule = schedule
        self.iterations = iterations
        self.linked = linked
        self.compiled = compiled and schedule.semiring != Semiring.LOG
        self._code: dict[int, Native] = {}
        self.spares: list[Workspace] = []

        #: The length of the memory.
        self.size = _RESERVED
        self.addresses = np.zeros(len(schedule.sizes), dtype=np.int64)
        #: How far each table moves with each iteration. One that does not is overwritten by the next.
        self.advances = np.zeros(len(schedule.sizes), dtype=np.int64)
        self.groups: list[_Group] = []
        first = UNIT + 1
        for block, varies in zip(schedule.tree.sum_product.blocks, varying, strict=True):
            self._place_group(slice(first, first + len(block)), varies)
            first += len(block)
        if schedule.marginals:
            self._place_group(slice(schedule.marginals[0], schedule.marginals[-1] + 1), varies=True)
        self._place_others(first)

        self.steps = self._addressed_steps()
        #: The steps of each pass, cut into calls of the kernel.
        self.forward = self._calls(0, schedule.forward_steps)
        self.backward = self._calls(schedule.forward_steps, len(self.steps))
        self.both = self._calls(0, len(self.steps))

    def _place_group(self, tables: slice, varies: bool) -> None:
        schedule = self.schedule
        sizes = schedule.sizes[tables]
        group = _Group(
            address=self.size,
            iterations=self.iterations if varies else 1,
            size=int(sizes.sum()),
            lanes=schedule.lanes if schedule.laned[tables.start] else 1,
        )
        self.addresses[tables] = group.address + np.cumsum(sizes) - sizes
        if varies:
            self.advances[tables] = group.size
        self.groups.append(group)
        self.size += whole_vectors(group.size * group.iterations)

    def _place_others(self, first: int) -> None:
        """Give room of its own to each table from `first` on, other than the marginals."""
        schedule = self.schedule
        taped = list(schedule.taped.difference(schedule.marginals))
        if not self.linked:
            taped.append(schedule.weights)
        self.advances[taped] = schedule.sizes[taped]

        others = np.arange(len(schedule.sizes)) >= first
        others[schedule.marginals] = False
        room = schedule.sizes + self.advances * (self.iterations - 1)
        room[schedule.carry] += self.advances[schedule.carry]  # for what the last iteration carries out
        room = whole_vectors(room[others])
        self.addresses[others] = self.size + np.cumsum(room) - room
        self.size += int(room.sum())
        if self.linked and schedule.marginals:
            self.addresses[schedule.adjoints[schedule.carry]] = self.addresses[schedule.weights]

    def _addressed_steps(self) -> np.ndarray:
        schedule = self.schedule
        steps = schedule.steps.copy()
        tables = schedule.steps[:, s.TABLES : s.TABLES + 3]
        steps[:, s.TABLES : s.TABLES + 3] = self.addresses[tables]
        steps[:, s.ADVANCES : s.ADVANCES + 3] = self.advances[tables]
        scaling = steps[:, s.KIND] >= s.SCALE
        others = steps[scaling, s.OTHER]
        steps[scaling, s.OTHER] = self.addresses[others]
        steps[scaling, s.OTHER_ADVANCE] = self.advances[others]
        # The forward pass ends by writing the carry of the next iteration.
        carrying = steps[schedule.forward_steps - 1]
        carrying[s.C] += self.advances[schedule.carry]
        carrying[s.LAZY] = self.linked and schedule.semiring != Semiring.LOG
        return steps

    def _calls(self, start: int, stop: int) -> list[np.ndarray]:
        """Cut a run of steps short enough for Ctrl-C to be heard. Steps that repeat are short already."""
        steps = self.steps[start:stop]
        if self.iterations > 1 or start == stop:
            return [steps]
        call_of_step = self.schedule.work[start:stop] // _WORK_PER_CALL
        return np.split(steps, np.flatnonzero(np.diff(call_of_step)) + 1)

    def code(self, steps: np.ndarray, backwards: bool) -> Native:
        """The native code for one of the layout's calls, which always runs in the same direction."""
        if id(steps) not in self._code:
            from ppl.infer.elimination.kernels.specialised.passes import specialise

            tropical = self.schedule.semiring == Semiring.MAX
            recurrence = self._recurrence(backwards)
            self._code[id(steps)] = specialise(steps, self.schedule.loops, tropical, backwards, recurrence)
        return self._code[id(steps)]

    def _recurrence(self, backwards: bool) -> Recurrence | None:
        from ppl.infer.elimination.kernels.specialised.passes import Recurrence
        from ppl.infer.elimination.kernels.specialised.views import Table

        schedule = self.schedule
        if not schedule.tree.sum_product.chained or (backwards and not self.linked):
            return None
        table = schedule.weights if backwards else schedule.carry
        return Recurrence(Table(int(self.addresses[table]), int(self.advances[table])), schedule.size(table))

    @cached_property
    def trace_code(self) -> Native | None:
        """The native code for the trace back, which a compiled chain of maxima has."""
        if self.compiled and self.linked and self.schedule.semiring == Semiring.MAX:
            from ppl.infer.elimination.kernels.specialised.trace import specialise_trace

            return specialise_trace(self.schedule, self.addresses, self.advances)
        return None

    def spare(self) -> Workspace | None:
        """The workspace of an earlier run, which still holds the tables that do not change."""
        try:
            return self.spares.pop()
        except IndexError:  # testing first would leave another thread time to take it
            return None

    @cached_property
    def trace_tables(self) -> TraceTables:
        return trace_tables(self.schedule, self.addresses, self.advances)


class Workspace:
    """The memory of a layout. Unless it says otherwise, a view has the axes (iteration, cell, lane)."""

    def __init__(self, layout: Layout) -> None:
        schedule = layout.schedule
        self.layout = layout
        #: The iterations in use, which may be fewer than there is room for.
        self.count = layout.iterations
        #: In order, if some tables that do not move with the iterations are to be swapped on the way.
        self.segments: Sequence[Segment] = ()
        #: Whether the tables hold probabilities, and not their logarithms; and how they write 1 and 0.
        self.linear = schedule.semiring == Semiring.LINEAR
        self.one = 1.0 if self.linear else 0.0
        self.zero = 0.0 if self.linear else -np.inf

        self.memory = _aligned(layout.size)
        self.memory[UNIT] = self.one
        self.memory[s.LEAST_SCALE] = 1
        self._address = address_of(self.memory)
        self._addresses = address_table(self._address, self._address)
        self._kernel = KERNELS[schedule.semiring]
        self._counters = np.zeros(_MOST_LOOPS, dtype=np.int64)
        self._scales = self._view(schedule.scales)
        self._weights = self._view(schedule.weights)
        self.carries = self._view(schedule.carry)
        self._blocks: dict[int, np.ndarray] = {}

    def _view(self, table: int) -> np.ndarray:
        layout = self.layout
        schedule = layout.schedule
        count = 1
        if layout.advances[table]:
            count = layout.iterations + (table == schedule.carry)
        start = layout.addresses[table]
        stop = start + count * schedule.sizes[table]
        return self.memory[start:stop].reshape(count, -1, schedule.lanes)

    def block(self, n: int) -> np.ndarray:
        """The tables of one of the sum-product's blocks, whose cells lie end to end."""
        return self._whole_block(n)[: self.count]

    def _whole_block(self, n: int) -> np.ndarray:
        if n not in self._blocks:
            address, iterations, size, lanes = self.layout.groups[n]
            self._blocks[n] = self.memory[address : address + iterations * size].reshape(iterations, -1, lanes)
        return self._blocks[n]

    @property
    def marginals(self) -> np.ndarray:
        return self.block(-1)

    @property
    def scales(self) -> np.ndarray:
        return self._scales[: self.count]

    @property
    def weights(self) -> np.ndarray:
        return self._weights[: self.count]

    @property
    def carry_in(self) -> np.ndarray:
        """What comes into the first iteration, as (cell, lane)."""
        return self.carries[0]

    @property
    def carry_out(self) -> np.ndarray:
        """What the last iteration carries out, as (cell, lane)."""
        return self.carries[min(self.count, len(self.carries) - 1)]

    @property
    def least_scale(self) -> float:
        return self.memory[s.LEAST_SCALE]

    @least_scale.setter
    def least_scale(self, value: float) -> None:
        self.memory[s.LEAST_SCALE] = value

    def encoded(self, probabilities: np.ndarray) -> np.ndarray:
        """Probabilities as the tables hold them."""
        if self.linear:
            return probabilities
        with np.errstate(divide="ignore"):
            return np.log(probabilities)

    def probabilities(self, values: np.ndarray) -> np.ndarray:
        """Values from the tables, as probabilities."""
        return values if self.linear else np.exp(values)

    def logarithms(self, values: np.ndarray) -> np.ndarray:
        """Values from the tables, as logarithms."""
        if not self.linear:
            return values
        with np.errstate(divide="ignore"):
            return np.log(values)

    def clear_sums(self) -> None:
        for table in self.layout.schedule.sums.values():
            self._view(table)[:] = self.zero

    def pooled(self, leaf: int) -> np.ndarray:
        """A pooled leaf's marginals, summed over the backward passes since `clear_sums`, as (cell, lane)."""
        schedule = self.layout.schedule
        adjoints = self._view(schedule.sums[leaf])[0]
        start = self.layout.addresses[leaf]
        table = self.memory[start : start + schedule.sizes[leaf]].reshape(len(adjoints), -1)
        if self.linear:
            return table * adjoints
        return np.exp(table + adjoints)

    def run(self, calls: Sequence[np.ndarray], backwards: bool = False, count: int | None = None) -> int:
        """Run some of the layout's calls, in all iterations or the first `count`. Return the signs of underflow."""
        layout = self.layout
        seen = 0
        for start, stop in self._in_segments(count or self.count, backwards):
            for steps in calls:
                if layout.compiled:
                    seen |= layout.code(steps, backwards).call(self._addresses, start, stop)
                else:
                    seen |= self._kernel.call(self.memory, steps, layout.schedule.loops, self._counters, start, stop)
        return seen

    def _in_segments(self, count: int, backwards: bool) -> Iterator[tuple[int, int]]:
        """For each segment of the first `count` iterations: put its tables in place, and give its start and stop."""
        segments = self.segments or [Segment(0, count, {})]
        for start, stop, tables in reversed(segments) if backwards else segments:
            if start >= count:
                continue
            for n, table in tables.items():
                self._whole_block(n)[:] = table
            end = min(stop, count)
            yield (end - 1, start - 1) if backwards else (start, end)

    def trace(self, states: np.ndarray, rng: np.random.Generator | None) -> None:
        """Fill in `states`, as `trace.trace_back` says. With no generator, only the maximised variables count."""
        schedule = self.layout.schedule
        draws, iterations, _, lanes = states.shape
        code = self.layout.trace_code
        segments = self._in_segments(iterations - 1, backwards=True)
        if code is not None:
            first = address_of(states)
            addresses = [address_table(self._address, first + draw * states.strides[0]) for draw in range(draws)]
            for start, stop in segments:
                for of_draw in addresses:
                    code.call(of_draw, start, stop)
            return
        shape = (draws, iterations - 1, len(schedule.choices), lanes)
        if rng is not None:
            uniforms = rng.random(shape)
        elif schedule.semiring == Semiring.MAX:  # they are never read
            uniforms = np.empty(shape)
        else:
            uniforms = np.zeros(shape)
        for start, stop in segments:
            trace_back.call(self.memory, *self.layout.trace_tables, states, uniforms, not self.linear, start, stop)

    def release(self) -> None:
        """Offer the memory, and the tables that it holds, to the layout's next run."""
        layout = self.layout
        if layout.size * (1 + len(layout.spares)) <= _LARGEST_KEPT:
            layout.spares.append(self)


def _aligned(size: int) -> np.ndarray:
    """An empty array that starts at a whole vector."""
    memory = np.empty(size + VECTOR)
    start = -memory.ctypes.data // memory.itemsize % VECTOR
    return memory[start : start + size]
