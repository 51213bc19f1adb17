"""The steps of a sweep, each of which is a linear map of the one running table.

The table has an axis of rows, then an axis for each variable that has been brought in and not yet summed out, and last
an axis over the subsets of the *open* findings. Bit b of a subset tells whether finding b has fired so far.

Each step can go forwards; backwards, by its transposed map; and back for some draws, from their places in the table
after it to places in the table before it. A place is a row of numbers, one for each axis but that of the rows.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple, Protocol

import numpy as np

#: How many findings one product of matrices fires at once.
GROUP = 4


class Arithmetic(NamedTuple):
    """How the running table holds its numbers: as they are, or as their logarithms."""

    from_logs: Callable[[np.ndarray], np.ndarray]
    to_logs: Callable[[np.ndarray], np.ndarray]
    plus: np.ufunc
    times: np.ufunc
    zero: float


PLAIN = Arithmetic(np.exp, np.log, np.add, np.multiply, 0.0)
LOGS = Arithmetic(np.asarray, np.asarray, np.logaddexp, np.add, -math.inf)


class Step(Protocol):
    def forwards(self, table: np.ndarray, arithmetic: Arithmetic) -> np.ndarray: ...

    def backwards(self, table: np.ndarray, arithmetic: Arithmetic) -> np.ndarray: ...

    def trace(
        self, before: np.ndarray, arithmetic: Arithmetic, places: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray: ...


def log_fires(log_silent: np.ndarray) -> np.ndarray:
    """log(1 - exp(log_silent)), which keeps the digits of a weak link."""
    return np.log(-np.expm1(log_silent))


def choose(logs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw a column for each row of log weights."""
    cumulative = np.exp(logs - logs.max(axis=1, keepdims=True)).cumsum(axis=1)
    thresholds = rng.random((len(logs), 1)) * cumulative[:, -1:]
    return (cumulative <= thresholds).sum(axis=1)


class Multiply(NamedTuple):
    """Multiply by a factor. The variables that it brings in get the first axes."""

    #: With an axis for each variable of the table after it, and a last one of length 1.
    logs: np.ndarray
    new_axes: int

    def forwards(self, table: np.ndarray, arithmetic: Arithmetic) -> np.ndarray:
        widened = table.reshape(len(table), *[1] * self.new_axes, *table.shape[1:])
        return arithmetic.times(widened, arithmetic.from_logs(self.logs))

    def backwards(self, table: np.ndarray, arithmetic: Arithmetic) -> np.ndarray:
        product = arithmetic.times(table, arithmetic.from_logs(self.logs))
        return arithmetic.plus.reduce(product, axis=tuple(range(1, 1 + self.new_axes))) if self.new_axes else product

    def trace(
        self, before: np.ndarray, arithmetic: Arithmetic, places: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        return places[:, self.new_axes :]


class SumOut(NamedTuple):
    """Sum a variable out."""

    variable: int
    axis: int
    size: int

    def forwards(self, table: np.ndarray, arithmetic: Arithmetic) -> np.ndarray:
        return arithmetic.plus.reduce(table, axis=self.axis)

    def backwards(self, table: np.ndarray, arithmetic: Arithmetic) -> np.ndarray:
        return np.expand_dims(table, self.axis).repeat(self.size, axis=self.axis)

    def trace(
        self, before: np.ndarray, arithmetic: Arithmetic, places: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        weights = np.moveaxis(before[0], self.axis - 1, -1)[tuple(places.T)]
        return np.insert(places, self.axis - 1, choose(arithmetic.to_logs(weights), rng), axis=1)


class Open(NamedTuple):
    """Give a finding the highest bit. So far, only its leak can have fired."""

    log_no_leak: float

    def _weights(self, arithmetic: Arithmetic) -> np.ndarray:
        return arithmetic.from_logs(np.array([[self.log_no_leak], [log_fires(np.array(self.log_no_leak))]]))

    def forwards(self, table: np.ndarray, arithmetic: Arithmetic) -> np.ndarray:
        return arithmetic.times(table[..., None, :], self._weights(arithmetic)).reshape(*table.shape[:-1], -1)

    def backwards(self, table: np.ndarray, arithmetic: Arithmetic) -> np.ndarray:
        halves = table.reshape(*table.shape[:-1], 2, -1)
        return arithmetic.plus.reduce(arithmetic.times(halves, self._weights(arithmetic)), axis=-2)

    def trace(
        self, before: np.ndarray, arithmetic: Arithmetic, places: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        return _with_subsets(places, places[:, -1] % before.shape[-1])


class Close(NamedTuple):
    """Keep the subsets in which a finding has fired, once all its links are in, and take its bit away."""

    bit: int

    def forwards(self, table: np.ndarray, arithmetic: Arithmetic) -> np.ndarray:
        fired = table.reshape(-1, 2, 1 << self.bit)[:, 1]
        return fired.reshape(*table.shape[:-1], -1)

    def backwards(self, table: np.ndarray, arithmetic: Arithmetic) -> np.ndarray:
        fired = table.reshape(-1, 1 << self.bit)
        both = np.stack([np.full_like(fired, arithmetic.zero), fired], axis=1)
        return both.reshape(*table.shape[:-1], -1)

    def trace(
        self, before: np.ndarray, arithmetic: Arithmetic, places: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        higher, lower = np.divmod(places[:, -1], 1 << self.bit)
        return _with_subsets(places, ((2 * higher + 1) << self.bit) + lower)


class Fire(NamedTuple):
    """Where a cause has one value, let each of its links fire.

    For one link that is the matrix [[silent, 0], [fires, 1]] on its finding's bit, since what has fired stays so. For a
    few neighbouring bits it is the Kronecker product of theirs.
    """

    axis: int
    value: int
    #: For each bit, log P(silent). It is 0 for a finding that the cause has no link to.
    log_silent: np.ndarray

    def forwards(self, table: np.ndarray, arithmetic: Arithmetic) -> np.ndarray:
        return self._on_value(table, arithmetic, transposed=False)

    def backwards(self, table: np.ndarray, arithmetic: Arithmetic) -> np.ndarray:
        return self._on_value(table, arithmetic, transposed=True)

    def groups(self, size: int = GROUP) -> list[tuple[int, np.ndarray]]:
        """Each run of bits that has a link: its lowest bit, and its logs."""
        runs = [(low, self.log_silent[low : low + size]) for low in range(0, len(self.log_silent), size)]
        return [(low, logs) for low, logs in runs if logs.any()]

    def _on_value(self, table: np.ndarray, arithmetic: Arithmetic, transposed: bool) -> np.ndarray:
        result = table.copy()
        part = result[(slice(None),) * self.axis + (self.value,)]
        part[...] = self.fired(part, arithmetic, transposed)
        return result

    def fired(self, table: np.ndarray, arithmetic: Arithmetic, transposed: bool = False) -> np.ndarray:
        """Fire the links in all of a table, which has no axis for the cause."""
        for low, logs in self.groups(_group_size(arithmetic)):
            table = _fired(table, low, logs, arithmetic, transposed)
        return table

    def trace(
        self, before: np.ndarray, arithmetic: Arithmetic, places: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        (draws,) = np.nonzero(places[:, self.axis - 1] == self.value)
        if not len(draws):
            return places
        groups = self.groups(_group_size(arithmetic))
        tables = [before[0]]
        for low, logs in groups[:-1]:
            tables.append(_fired(tables[-1], low, logs, arithmetic, transposed=False))

        *variables, subsets = places[draws].T[:, :, None]
        for table, (low, logs) in zip(reversed(tables), reversed(groups), strict=True):
            size = 1 << len(logs)
            after = (subsets >> low) % size
            candidates = subsets + ((np.arange(size) - after) << low)
            log_moves = _entries(logs)[_entry_numbers(len(logs))].sum(axis=0)[after[:, 0]]
            chosen = choose(arithmetic.to_logs(table[(*variables, candidates)]) + log_moves, rng)
            subsets = np.take_along_axis(candidates, chosen[:, None], axis=1)
        places = places.copy()
        places[draws, -1] = subsets[:, 0]
        return places


def _group_size(arithmetic: Arithmetic) -> int:
    return GROUP if arithmetic is PLAIN else 1


def _fired(table: np.ndarray, low: int, log_silent: np.ndarray, arithmetic: Arithmetic, transposed: bool) -> np.ndarray:
    """Apply the matrix of some links to their bits, from bit `low` up."""
    view = table.reshape(-1, 1 << len(log_silent), 1 << low)
    if arithmetic is LOGS:
        return _fired_in_logs(view, log_silent[0], transposed).reshape(table.shape)
    matrix = np.exp(_entries(log_silent))[_entry_numbers(len(log_silent))].prod(axis=0)
    if transposed:
        matrix = matrix.T
    product = matrix @ view if low else view[:, :, 0] @ matrix.T
    return product.reshape(table.shape)


def _fired_in_logs(view: np.ndarray, log_silent: np.ndarray, transposed: bool) -> np.ndarray:
    not_yet = view[:, 0]
    already = view[:, 1]
    if transposed:
        return np.stack([np.logaddexp(not_yet + log_silent, already + log_fires(log_silent)), already], axis=1)
    return np.stack([not_yet + log_silent, np.logaddexp(not_yet + log_fires(log_silent), already)], axis=1)


def _entries(log_silent: np.ndarray) -> np.ndarray:
    """The logarithms of the four entries of each link's matrix, end to end."""
    entries = np.zeros((len(log_silent), 4))
    entries[:, 0] = log_silent
    entries[:, 1] = -math.inf
    entries[:, 2] = log_fires(log_silent)
    return entries.ravel()


@cache
def _entry_numbers(count: int) -> np.ndarray:
    """Which of the `_entries` each link gives to each cell of the Kronecker product, as (link, after, before)."""
    links = np.arange(count)[:, None, None]
    subsets = np.arange(1 << count)
    after = (subsets[:, None] >> links) & 1
    before = (subsets >> links) & 1
    return 4 * links + 2 * after + before


def _with_subsets(places: np.ndarray, subsets: np.ndarray) -> np.ndarray:
    return np.column_stack([places[:, :-1], subsets])


class Watch(NamedTuple):
    """Leave the table as it is. The posterior of some of its variables is read here."""

    #: Where that goes among the results.
    number: int
    axes: Sequence[int]

    def forwards(self, table: np.ndarray, arithmetic: Arithmetic) -> np.ndarray:
        return table

    def backwards(self, table: np.ndarray, arithmetic: Arithmetic) -> np.ndarray:
        return table

    def trace(
        self, before: np.ndarray, arithmetic: Arithmetic, places: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        return places

    def posterior(self, forward: np.ndarray, backward: np.ndarray, arithmetic: Arithmetic) -> np.ndarray:
        """The product of the two passes' tables, summed over all other axes and normalised, in C order."""
        if arithmetic is PLAIN:
            every_axis = list(range(forward.ndim))
            weights = np.einsum(forward, every_axis, backward, every_axis, list(self.axes)).ravel()
        else:
            product = np.moveaxis(forward + backward, self.axes, range(len(self.axes)))
            cells = math.prod(product.shape[: len(self.axes)])
            weights = np.exp(product - product.max()).reshape(cells, -1).sum(axis=1)
        return weights / weights.sum()
