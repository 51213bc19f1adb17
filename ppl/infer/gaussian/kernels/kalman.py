"""The Kalman filter, for any Gaussian system whose factors come in the order of time.

It keeps the *live* cells, which are those that will be read again, as `mean + root @ noise`, with standard normal
noise. A new cell is one more row of `root`, which is the textbook's prediction. An observation is Potter's update,
one number at a time. Working with a square root of the covariance keeps that positive, with deterministic cells too.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ppl.infer.gaussian.kernels.system import CELLS, COEFFICIENTS, GROUP, ROWS, TARGETS, VARIANCES, WIDTH, System
from ppl.native.kernels import kernel, step
from ppl.native.simd import dot


class Moments(NamedTuple):
    """The means and covariances of some cells, which are the last axis of `cells` and of `mean`."""

    cells: np.ndarray
    mean: np.ndarray
    cov: np.ndarray


NOTHING = Moments(np.zeros(0, int), np.zeros(0), np.zeros((0, 0)))


class Watch(NamedTuple):
    """Look at each row of `cells` once `when` factors have been taken. Those numbers do not decrease."""

    cells: np.ndarray
    when: np.ndarray


class Filter:
    """A run that is planned but not yet made, so that its size can be checked first."""

    def __init__(self, system: System, sequence: np.ndarray, watch: Watch, carried: np.ndarray = NOTHING.cells) -> None:
        """It takes the factors in `sequence`, each after those that it reads, unless those are `carried` in."""
        self._system = system
        self._sequence = sequence
        self._watched = np.ascontiguousarray(watch.cells, np.int32)
        self._when = np.ascontiguousarray(watch.when, np.int32)
        self._last_read = np.full(len(system.values), -1, np.int32)
        _find_last_reads.call(system.factors, system.cells, sequence, self._watched, self._when, self._last_read)
        self._no_slots = np.full(len(system.values), -1, np.int32)
        #: The most cells that it holds at once.
        self.widest = max(1, len(carried), self._most_live(carried))

    def _most_live(self, carried: np.ndarray) -> int:
        turns = len(self._sequence)
        turn_of_factor = np.full(len(self._system.factors) + 1, -1)  # the last entry is for the factor -1
        turn_of_factor[self._sequence] = np.arange(turns)
        born = turn_of_factor[self._system.defining_factors()]
        born[carried] = 0
        ever_live = born >= 0
        births = np.bincount(born[ever_live], minlength=turns + 2)
        deaths = np.bincount(self._last_read[ever_live] + 1, minlength=turns + 2)
        return int(np.cumsum(births - deaths).max())

    def run(self, start: Moments = NOTHING) -> tuple[Moments, np.ndarray]:
        """Give the moments of the watched cells, and each group's log evidence. `start` has some carried cells.

        Between runs the system's numbers may be overwritten, and any of its unknown cells may be given a value.
        """
        system = self._system
        shape = self._watched.shape
        seen = Moments(self._watched, np.empty(shape), np.zeros((*shape, shape[1])))
        log_evidence = np.zeros(system.groups)
        equations = (system.factors, system.cells, system.numbers, system.unknown, system.values)
        schedule = (self._sequence, self._watched, self._when, self._last_read)
        count = len(start.cells)
        _filter.call(*equations, *schedule, *self._initial_belief(start), count, seen.mean, seen.cov, log_evidence)
        return seen, log_evidence

    def _initial_belief(self, start: Moments) -> _Belief:
        count = len(start.cells)
        slots = self._no_slots.copy()
        slots[start.cells] = np.arange(count)
        live = np.zeros(self.widest, np.int32)
        live[:count] = start.cells
        rows = np.zeros((self.widest + 2, 2 * self.widest + 3))
        rows[:count, 0] = start.mean
        rows[:count, 1 : 1 + count] = _square_root(start.cov)
        return _Belief(slots, live, rows)


def _square_root(cov: np.ndarray) -> np.ndarray:
    """The matrix may be singular. Going by its correlations keeps the digits of cells on a small scale."""
    if len(cov) < 2:
        return np.sqrt(cov)
    scale = np.sqrt(np.maximum(cov.diagonal(), 1e-300))
    eigenvalues, eigenvectors = np.linalg.eigh(cov / scale / scale[:, None])
    return scale[:, None] * eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))


class _Belief(NamedTuple):
    """The live cells. Of `rows`, the first `count` are in use, and the columns up to `end`."""

    #: Each cell's row, or -1; and each row's cell.
    slots: np.ndarray
    live: np.ndarray
    #: A live cell's mean, and then its row of the root.
    rows: np.ndarray


@kernel("void(i4[:, ::1], i4[::1], i4[::1], i4[:, ::1], i4[::1], i4[::1])")
def _find_last_reads(
    factors: np.ndarray,
    cells: np.ndarray,
    sequence: np.ndarray,
    watched: np.ndarray,
    when: np.ndarray,
    last_read: np.ndarray,
) -> None:
    """Find the last turn through which each cell must stay live."""
    for turn, f in enumerate(sequence):
        for c in range(factors[f, CELLS], factors[f, CELLS] + factors[f, WIDTH]):
            if cells[c] >= 0:
                last_read[cells[c]] = turn
    for n in range(len(when)):
        for cell in watched[n]:
            last_read[cell] = max(last_read[cell], when[n] - 1)


@kernel(
    "void(i4[:, ::1], i4[::1], f8[::1], b1[::1], f8[::1], i4[::1], i4[:, ::1], i4[::1], i4[::1], i4[::1], i4[::1], "
    "f8[:, ::1], i8, f8[:, ::1], f8[:, :, ::1], f8[::1])"
)
def _filter(
    factors: np.ndarray,
    cells: np.ndarray,
    numbers: np.ndarray,
    unknown: np.ndarray,
    values: np.ndarray,
    sequence: np.ndarray,
    watched: np.ndarray,
    when: np.ndarray,
    last_read: np.ndarray,
    slots: np.ndarray,
    live: np.ndarray,
    rows: np.ndarray,
    count: int,
    means: np.ndarray,
    covariances: np.ndarray,
    log_evidence: np.ndarray,
) -> None:
    """Take one factor in each turn. Each of its equations either defines a new cell or is an observation."""
    system = System(factors, cells, numbers, unknown, values, sequence, len(log_evidence))
    belief = _Belief(slots, live, rows)
    seen = Moments(watched, means, covariances)
    end = 1 + count
    looks = 0
    for turn in range(len(sequence) + 1):
        while looks < len(when) and when[looks] == turn:
            _look(belief, end, values, seen, looks)
            looks += 1
        if turn == len(sequence):
            break
        count = _forget(belief, count, end, last_read, turn)
        f = sequence[turn]
        for k in range(factors[f, ROWS]):
            if end == rows.shape[1]:
                end = _compress(rows, count, end)
            cell = cells[factors[f, CELLS] + k]
            is_new = cell >= 0 and unknown[cell]
            variance = numbers[factors[f, VARIANCES] + k]
            _rearrange(system, f, k, is_new, belief, count, end)
            if is_new:
                _predict(belief, count, end, cell, variance)
                log_evidence[factors[f, GROUP]] += 0 * (rows[count, 0] + variance)  # NaN, if either is not finite
                count += 1
                end += 1
            else:
                log_evidence[factors[f, GROUP]] += _update(rows, count, end, variance)


@step
def _look(belief: _Belief, end: int, values: np.ndarray, seen: Moments, n: int) -> None:
    """Fill in row `n` of `seen`. A watched cell that is not live is a known one."""
    rows = belief.rows
    for a in range(seen.cells.shape[1]):
        i = belief.slots[seen.cells[n, a]]
        if i < 0:
            seen.mean[n, a] = values[seen.cells[n, a]]
            continue
        seen.mean[n, a] = rows[i, 0]
        for b in range(seen.cells.shape[1]):
            j = belief.slots[seen.cells[n, b]]
            if j >= 0:
                seen.cov[n, a, b] = _covariance(rows, i, j, end)


@step
def _covariance(rows: np.ndarray, i: int, j: int, end: int) -> float:
    width = rows.shape[1]
    return dot(rows, i * width + 1, rows, j * width + 1, end - 1)


@step
def _forget(belief: _Belief, count: int, end: int, last_read: np.ndarray, turn: int) -> int:
    """Integrate out the cells that nothing will read again, by dropping their rows. Give the number that are left."""
    slots, live, rows = belief
    for i in range(count - 1, -1, -1):
        dead = live[i]
        if last_read[dead] < turn:
            count -= 1
            live[i] = live[count]  # the last row fills the gap
            slots[live[i]] = i
            slots[dead] = -1
            for m in range(end):
                rows[i, m] = rows[count, m]
    return count


@step
def _compress(rows: np.ndarray, count: int, end: int) -> int:
    """Make the root triangular by Givens rotations, so that it has no more noises than cells. Give its new end."""
    for i in range(count):
        pivot = i + 1
        for m in range(pivot + 1, end):
            if rows[i, m] == 0:
                continue
            length = math.hypot(rows[i, pivot], rows[i, m])
            cos = rows[i, pivot] / length
            sin = rows[i, m] / length
            for j in range(i, count):
                x = rows[j, pivot]
                y = rows[j, m]
                rows[j, pivot] = cos * x + sin * y
                rows[j, m] = cos * y - sin * x
    return 1 + count


@step
def _rearrange(system: System, f: int, k: int, is_new: bool, belief: _Belief, count: int, end: int) -> None:
    """Write an equation's target less its other terms in the first free row.

    That is the new cell before its own noise is added, or for an observation, the innovation.
    """
    factors = system.factors
    rows = belief.rows
    for m in range(end):
        rows[count, m] = 0.0
    rows[count, 0] = system.numbers[factors[f, TARGETS] + k]
    coefficients = factors[f, COEFFICIENTS] + k * factors[f, WIDTH]
    for c in range(factors[f, WIDTH]):
        cell = system.cells[factors[f, CELLS] + c]
        is_defined_later = k < c < factors[f, ROWS]
        if cell < 0 or is_defined_later or (is_new and c == k):
            continue
        a = system.numbers[coefficients + c]
        slot = belief.slots[cell]
        if slot < 0:
            rows[count, 0] -= a * system.values[cell]
        else:
            for m in range(end):
                rows[count, m] -= a * rows[slot, m]


@step
def _predict(belief: _Belief, count: int, end: int, cell: int, variance: float) -> None:
    """Make the first free row that of a new cell, and give it a noise of its own in the first free column."""
    for i in range(count):
        belief.rows[i, end] = 0.0
    belief.rows[count, end] = math.sqrt(variance)
    belief.slots[cell] = count
    belief.live[count] = cell


@step
def _update(rows: np.ndarray, count: int, end: int, noise: float) -> float:
    """Condition on the innovation in the first free row, whose own variance is `noise`. Give its log density.

    With S the innovation's whole variance and K the gain, Potter's update takes K / (1 + sqrt(noise / S)) times the
    innovation's row from the root. That takes K S K' from the covariance, as the textbook's update does.
    """
    innovation = rows[count, 0]
    variance = noise + _covariance(rows, count, count, end)
    shrink = 1 / (1 + math.sqrt(noise / variance))
    for i in range(count):
        gain = _covariance(rows, i, count, end) / variance
        rows[i, 0] -= gain * innovation
        for m in range(1, end):
            rows[i, m] -= shrink * gain * rows[count, m]
    return -(math.log(2 * math.pi * variance) + innovation * innovation / variance) / 2
