"""Run a sweep: forwards for the total, and backwards for marginals and draws, as on a hidden Markov model.

The pass back needs the forward tables, which are too many to keep. So only the first of each *segment* of steps is
kept, and the rest are computed again. With segments of about √n steps, the memory is that of about 2√n tables.

The numbers are held as they are, and rescaled as they go. If underflow could have cost the total any digits, the sweep
is run again in logarithms.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ppl.infer.elimination.kernels.steps import TINY
from ppl.infer.noisy_or.kernels.order import Findings, Links, Sweep
from ppl.infer.noisy_or.kernels.steps import LOGS, PLAIN, Arithmetic, Close, Step, SumOut, Watch, log_fires

#: A segment may always have this many cells in its tables.
LEAST_SEGMENT = 1 << 20
_MOST_CELLS_SIDE_BY_SIDE = 1 << 16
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
        self._arithmetic = arithmetic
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
        return self._arithmetic.from_logs(np.zeros((1, 1)))

    def _advance(self, step: Step, table: np.ndarray) -> tuple[np.ndarray, float]:
        table = step.forwards(table, self._arithmetic)
        return _rescaled(table, self._arithmetic) if _shrinks(step) else (table, 0.0)

    def _go_forwards(self) -> None:
        table = self._unit()
        starts = set(self._starts)
        #: The table before the first step of each segment, and the log scale of the table before each step.
        self._kept: dict[int, np.ndarray] = {}
        self._log_scales = [0.0]
        for number, step in enumerate(self._steps):
            if number in starts:
                self._kept[number] = table
            table, log_scale = self._advance(step, table)
            self._log_scales.append(self._log_scales[-1] + log_scale)
        self._log_swept = float(self._arithmetic.to_logs(table[0, 0])) + self._log_scales[-1]

    def _tables_backwards(self) -> Iterator[np.ndarray]:
        """The table before each step, from the last step to the first."""
        for start, stop in reversed(list(itertools.pairwise([*self._starts, len(self._steps)]))):
            tables = [self._kept[start]]
            for step in self._steps[start : stop - 1]:
                table, _ = self._advance(step, tables[-1])
                tables.append(table)
            yield from reversed(tables)

    def _go_backwards(self) -> None:
        arithmetic = self._arithmetic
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
                places = step.trace(before, self._arithmetic, places, rng)
                if isinstance(step, SumOut):
                    states[:, step.variable] = places[:, step.axis - 1]
        return states

    def predict(self, findings: Findings) -> np.ndarray:
        """The posterior of some findings that were not observed, as (finding, negative or positive).

        Each has two rows of the table, for whether it has fired so far, so that a small probability is no difference.
        """
        links_of = {cause: links for part in findings.links for cause, links in part.by_cause()}
        with np.errstate(all="ignore"):
            logs = np.column_stack([findings.log_no_leak, log_fires(findings.log_no_leak)])
            for start, stop in itertools.pairwise(self._sweep.ends):
                steps = self._steps[start:stop]
                causes = [step.variable for step in steps if isinstance(step, SumOut) and step.variable in links_of]
                if not causes:
                    continue
                linked = np.unique(np.concatenate([links_of[cause].findings for cause in causes]))
                length = max(1, _MOST_CELLS_SIDE_BY_SIDE // (2 * max(self._sweep.cells[start:stop])))
                for rows in np.split(linked, range(length, len(linked), length)):
                    logs[rows] = self._carried_through(steps, links_of, rows, logs[rows])
        return np.exp(logs)

    def _carried_through(
        self, steps: Sequence[Step], links_of: Mapping[int, Links], findings: np.ndarray, logs: np.ndarray
    ) -> np.ndarray:
        """Some findings' log probabilities, of not having fired and of having fired, after one connected component."""
        arithmetic = self._arithmetic
        table = arithmetic.from_logs(logs.reshape(-1, 1))
        for step in steps:
            if isinstance(step, SumOut) and step.variable in links_of:
                links = links_of[step.variable]
                links = links.where((links.findings >= findings[0]) & (links.findings <= findings[-1]))
                rows = np.searchsorted(findings, links.findings)
                _fire_rows(table, rows, step.axis, links.logs, arithmetic)
            table, _ = self._advance(step, table)
        logs = arithmetic.to_logs(table.reshape(-1, 2))
        return logs - np.logaddexp.reduce(logs, axis=1, keepdims=True)


def _fire_rows(table: np.ndarray, rows: np.ndarray, axis: int, log_silent: np.ndarray, arithmetic: Arithmetic) -> None:
    """Let the cause on some axis fire the findings that have some pairs of rows, in place."""
    shape = [1] * table.ndim
    shape[0] = len(rows)
    shape[axis] = table.shape[axis]
    log_silent = log_silent.reshape(shape)
    not_yet = table[2 * rows]
    newly = arithmetic.times(not_yet, arithmetic.from_logs(log_fires(log_silent)))
    table[2 * rows + 1] = arithmetic.plus(table[2 * rows + 1], newly)
    table[2 * rows] = arithmetic.times(not_yet, arithmetic.from_logs(log_silent))
