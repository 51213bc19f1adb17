"""Run a sweep: forwards for the total, and backwards for marginals and draws, as on a hidden Markov model.

The pass back needs the forward tables, which are too many to keep. So only the first of each *segment* of steps is
kept, and the rest are computed again. With segments of about √n steps, the memory is that of about 2√n tables.

The numbers are held as they are, and rescaled as they go. If underflow could have cost the total any digits, the sweep
is run again in logarithms.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import numpy as np

from ppl.infer.elimination.kernels.steps import TINY
from ppl.infer.noisy_or.kernels.order import Sweep
from ppl.infer.noisy_or.kernels.steps import LOGS, PLAIN, Arithmetic, Close, Step, SumOut, Watch

#: A segment may always have this many cells in its tables.
LEAST_SEGMENT = 1 << 20
_MOST_UNSCALED = 20.0  # the logarithm of a factor by which a table may drift from 1


def cells_held(sweep: Sweep) -> float:
    """About how many numbers the passes hold at once."""
    return 2 * _segment_cells(sweep) + 8 * max(sweep.cells, default=1)


def _segment_cells(sweep: Sweep) -> float:
    return max(LEAST_SEGMENT, math.sqrt(sum(sweep.cells) * max(sweep.cells, default=1)))


def _rescaled(table: np.ndarray, arithmetic: Arithmetic) -> tuple[np.ndarray, float]:
    """The table with a largest entry that is near 1, and the logarithm of what it was divided by."""
    log_most = float(arithmetic.to_logs(table.max()))
    if abs(log_most) < _MOST_UNSCALED or log_most == -math.inf:
        return table, 0.0
    return (table / table.max() if arithmetic is PLAIN else table - log_most), log_most


def _shrinks(step: Step) -> bool:
    return isinstance(step, SumOut | Close)


def advance(step: Step, table: np.ndarray, arithmetic: Arithmetic) -> tuple[np.ndarray, float]:
    """The table after a step, and the logarithm of what it has been divided by to keep it in range."""
    table = step.forwards(table, arithmetic)
    return _rescaled(table, arithmetic) if _shrinks(step) else (table, 0.0)


class Passes:
    """A sweep that has been run. Its total is known, and it can be asked for the rest."""

    def __init__(self, sweep: Sweep) -> None:
        self._sweep = sweep
        self._steps = sweep.steps
        segments = np.cumsum(sweep.cells) // _segment_cells(sweep)
        self._starts: list[int] = np.flatnonzero(np.diff(segments, prepend=-1)).tolist()
        with np.errstate(all="ignore"):
            self._run(PLAIN)
            if not self._is_accurate():
                self._run(LOGS)
        self.log_total = self._log_swept + sweep.log_constant

    def _run(self, arithmetic: Arithmetic) -> None:
        self.arithmetic = arithmetic
        self._go_forwards()
        #: The posterior of each watched scope.
        self.posteriors: list[np.ndarray] = [np.zeros(0)] * self._sweep.watched_count
        #: The logarithm of the most that an entry of 1, in the table of any step, could add to the total.
        self._log_reach = -math.inf
        if self._log_swept > -math.inf and (arithmetic is PLAIN or self.posteriors):
            self._go_backwards()

    def _is_accurate(self) -> bool:
        """An entry that underflows is off by about 1e-308, which is nothing beside a total above `TINY`."""
        return self._log_swept - self._log_reach > math.log(TINY)

    def _unit(self) -> np.ndarray:
        return self.arithmetic.from_logs(np.zeros((1, 1)))

    def _go_forwards(self) -> None:
        table = self._unit()
        starts = set(self._starts)
        #: The table before the first step of each segment, and the log scale of the table before each step.
        self._kept: dict[int, np.ndarray] = {}
        self._log_scales = [0.0]
        for number, step in enumerate(self._steps):
            if number in starts:
                self._kept[number] = table
            table, log_scale = advance(step, table, self.arithmetic)
            self._log_scales.append(self._log_scales[-1] + log_scale)
        self._log_swept = float(self.arithmetic.to_logs(table[0, 0])) + self._log_scales[-1]

    def _tables_backwards(self) -> Iterator[np.ndarray]:
        """The table before each step, from the last step to the first."""
        for start, stop in reversed(list(itertools.pairwise([*self._starts, len(self._steps)]))):
            tables = [self._kept[start]]
            for step in self._steps[start : stop - 1]:
                table, _ = advance(step, tables[-1], self.arithmetic)
                tables.append(table)
            yield from reversed(tables)

    def _go_backwards(self) -> None:
        arithmetic = self.arithmetic
        table = self._unit()
        log_scale = 0.0
        forward_tables = self._tables_backwards() if self.posteriors else itertools.repeat(table)
        for number, forward in zip(reversed(range(len(self._steps))), forward_tables, strict=False):
            step = self._steps[number]
            if _shrinks(step):
                table, log_most = _rescaled(table, arithmetic)
                log_scale += log_most
                self._log_reach = max(self._log_reach, self._log_scales[number] + log_scale)
                if table.max() == arithmetic.zero:  # all of it has underflowed
                    self._log_reach = math.inf
            if isinstance(step, Watch):
                self.posteriors[step.number] = step.posterior(forward, table, arithmetic)
            table = step.backwards(table, arithmetic)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Exact draws of all the variables, as (draw, variable), by tracing back from the total."""
        states = np.zeros((count, len(self._sweep.sizes)), np.intp)
        places = np.zeros((count, 1), np.intp)
        with np.errstate(all="ignore"):
            for step, before in zip(reversed(self._steps), self._tables_backwards(), strict=True):
                places = step.trace(before, self.arithmetic, places, rng)
                if isinstance(step, SumOut):
                    states[:, step.variable] = places[:, step.axis - 1]
        return states
