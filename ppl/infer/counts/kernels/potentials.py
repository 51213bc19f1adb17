"""The three kinds of potential. Each gives the logarithm of a weight for each assignment of states to its cells.

Where a state is a tail, the weight is an upper bound over all the values that the tail stands for.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ppl.infer.counts.kernels.logarithms import Semiring
from ppl.infer.counts.kernels.window import Window

#: For each cell, some of its states, in arrays that broadcast together.
States = Mapping[int, np.ndarray]
#: For each cell, a log weight for each of its states.
Messages = Mapping[int, np.ndarray]


class Table(NamedTuple):
    """A potential that lists its weights, with an axis for each cell."""

    cells: tuple[int, ...]
    logs: np.ndarray

    def at(self, states: States) -> np.ndarray:
        return self.logs[tuple(states[cell] for cell in self.cells)]

    def along(self, cells: Sequence[int]) -> np.ndarray:
        """The weights with an axis for each of some cells, among which are its own."""
        axes = [self.cells.index(cell) for cell in cells if cell in self.cells]
        spacing = tuple(slice(None) if cell in self.cells else None for cell in cells)
        return self.logs.transpose(axes)[spacing]


@dataclass(frozen=True)
class Sum:
    """The constraint x + y = total. Three states have the weight 1 if some of their values meet it."""

    #: x, y and the total.
    cells: tuple[int, ...]
    windows: tuple[Window, ...]

    def at(self, states: States) -> np.ndarray:
        x, y, total = (states[cell] for cell in self.cells)
        (x_low, x_high), (y_low, y_high), (low, high) = (window.open_ends() for window in self.windows)
        can_meet = (x_low[x] + y_low[y] <= high[total]) & (x_high[x] + y_high[y] >= low[total])
        return np.where(can_meet, 0.0, -np.inf)

    def solved_for(self, cell: int, values: States) -> np.ndarray:
        """The value of one cell, given those of the other two."""
        x, y, total = self.cells
        if cell == total:
            return values[x] + values[y]
        return values[total] - values[y if cell == x else x]

    def assignments(self) -> dict[int, np.ndarray]:
        """List the triples of states that have the weight 1. They are about as many as the pairs."""
        (x_low, x_high), (y_low, y_high), (low, high) = (window.open_ends() for window in self.windows)
        first = np.searchsorted(high, np.add.outer(x_low, y_low).ravel())
        stop = np.searchsorted(low, np.add.outer(x_high, y_high).ravel(), side="right")
        lengths = stop - first
        pairs = np.repeat(np.arange(len(lengths)), lengths)
        totals = np.arange(len(pairs)) + (stop - np.cumsum(lengths))[pairs]
        return dict(zip(self.cells, [*np.divmod(pairs, len(y_low)), totals], strict=True))

    def message(self, target: int, incoming: Messages, ring: Semiring) -> np.ndarray:
        """Sum the other two cells out. That convolves x with y, or the total with minus one of those."""
        x, y, total = (
            _Weighted(window, incoming[cell], ring) for cell, window in zip(self.cells, self.windows, strict=True)
        )
        if target == self.cells[2]:
            return _convolved(x, y, total.window)
        if target == self.cells[0]:
            return _convolved(total, y.negated(), x.window)
        return _convolved(total, x.negated(), y.window)


class _Weighted(NamedTuple):
    """A log weight for each state of a window."""

    window: Window
    logs: np.ndarray
    ring: Semiring

    def negated(self) -> _Weighted:
        return _Weighted(self.window.negated(), self.logs[::-1], self.ring)

    def without_tails(self) -> _Weighted:
        logs = self.logs.copy()
        logs[self.window.tails] = -np.inf
        return self._replace(logs=logs)

    def at_most(self, limits: np.ndarray) -> np.ndarray:
        """For each limit, the weight of the states that have a value at or below it."""
        low, _ = self.window.open_ends()
        cumulative = self.ring.plus.accumulate(np.concatenate([[-np.inf], self.logs]))
        return cumulative[np.searchsorted(low, limits, side="right")]

    def at_least(self, limits: np.ndarray) -> np.ndarray:
        return self.negated().at_most(-limits)


def _convolved(u: _Weighted, v: _Weighted, target: Window) -> np.ndarray:
    """For each state of a target, the weight of the pairs of states whose sum can lie in it."""
    ring = u.ring
    start = target.first - u.window.first - v.window.first
    inner = ring.convolve(u.logs[u.window.inner], v.logs[v.window.inner], start, target.width)
    inner = ring.plus(inner, _from_tails(u, v, target.values))
    inner = ring.plus(inner, _from_tails(v, u.without_tails(), target.values))

    logs = np.empty(target.size)
    logs[target.inner] = inner
    u_low, u_high = u.window.open_ends()
    if target.has_lower_tail:
        logs[0] = ring.total(u.logs + v.at_most(target.first - 1 - u_low))
    if target.has_upper_tail:
        logs[-1] = ring.total(u.logs + v.at_least(target.last + 1 - u_high))
    return logs


def _from_tails(u: _Weighted, v: _Weighted, sums: np.ndarray) -> np.ndarray:
    """For each sum, the weight of the pairs that can make it, and in which u is in a tail."""
    logs = np.full(len(sums), -np.inf)
    if u.window.has_lower_tail:
        logs = u.logs[0] + v.at_least(sums - (u.window.first - 1))
    if u.window.has_upper_tail:
        logs = u.ring.plus(logs, u.logs[-1] + v.at_most(sums - (u.window.last + 1)))
    return logs


@dataclass(frozen=True)
class Thinning:
    """The potential Binomial(k | n, p), which needs no table. For any rate λ,

        Binomial(k | n, p) = Poisson(k | p λ) Poisson(n - k | (1 - p) λ) / Poisson(n | λ),

    so summing over either cell is a convolution. A rate in the middle of n's window keeps all three well scaled.
    """

    #: n and k.
    cells: tuple[int, ...]
    windows: tuple[Window, ...]
    #: The logs of the three terms, over the windows of n and of k, and over their differences from the least up.
    of_trials: np.ndarray
    of_kept: np.ndarray
    of_lost: np.ndarray
    #: The bounds in the tails, with the axes (tail of n, state of k) and (value of n, tail of k).
    tail_rows: np.ndarray
    tail_columns: np.ndarray

    def table(self) -> Table:
        n, k = self.windows
        logs = np.empty((n.size, k.size))
        lost = sliding_window_view(self.of_lost, k.width)[:, ::-1]
        logs[n.inner, k.inner] = lost + self.of_kept - self.of_trials[:, None]
        logs[n.tails] = self.tail_rows
        logs[n.inner, k.tails] = self.tail_columns
        return Table(self.cells, logs)

    def at(self, states: States) -> np.ndarray:
        return self.table().at(states)

    def message(self, target: int, incoming: Messages, ring: Semiring) -> np.ndarray:
        """Sum the other cell out."""
        trials, kept = self.cells
        if target == kept:
            return self._to_kept(incoming[trials], ring)
        return self._to_trials(incoming[kept], ring)

    def _to_kept(self, of_n: np.ndarray, ring: Semiring) -> np.ndarray:
        n, k = self.windows
        logs = np.empty(k.size)
        weighted = of_n[n.inner] - self.of_trials
        logs[k.inner] = self.of_kept + ring.convolve(weighted, self.of_lost[::-1], n.width - 1, k.width)
        logs[k.tails] = ring.total(of_n[n.inner, None] + self.tail_columns, 0)
        for tail, row in zip(n.tails, self.tail_rows, strict=True):
            logs = ring.plus(logs, of_n[tail] + row)
        return logs

    def _to_trials(self, of_k: np.ndarray, ring: Semiring) -> np.ndarray:
        n, k = self.windows
        inner = ring.convolve(of_k[k.inner] + self.of_kept, self.of_lost, k.width - 1, n.width) - self.of_trials
        for tail, column in zip(k.tails, self.tail_columns.T, strict=True):
            inner = ring.plus(inner, of_k[tail] + column)
        logs = np.empty(n.size)
        logs[n.inner] = inner
        logs[n.tails] = ring.total(self.tail_rows + of_k, 1)
        return logs


Potential = Table | Sum | Thinning
