"""The factors' potentials over some windows: exact between single values, and upper bounds wherever a tail comes in.

Factors of one form, whose windows are about as wide, are computed together along a first axis.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ppl.distributions.densities import dist, log_density, log_probability
from ppl.distributions.discrete import BINOMIAL, POISSON
from ppl.infer.counts.kernels.potentials import Potential, Sum, Table, Thinning
from ppl.infer.counts.kernels.tree import Kind, Outline
from ppl.infer.counts.kernels.window import Window
from ppl.infer.counts.lowering.bounds import binomial_bound, log_density_bound, log_probability_bound
from ppl.infer.counts.lowering.cells import Addition, Factor, Role
from ppl.infer.counts.lowering.formulas import Form
from ppl.infer.counts.lowering.intervals import Box, Interval
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope
from ppl.ir.expr import Expr

Windows = Mapping[int, Window]

#: A binomial with fewer entries than this is quicker as a table than as a convolution.
FEWEST_FOR_THINNING = 4000
_BLOCK = 1 << 18  # entries
_COUNT = ir.counter(1)
_RATE = ir.counter(1)
_LOG_POISSON = log_density(dist(POISSON, [_RATE]), _COUNT)


class Tabulated(NamedTuple):
    potential: Potential
    #: A mask of the entries in which an argument is invalid, if there are any. The potential gives them no weight.
    faults: np.ndarray | None = None
    #: Whether its weights have a finite bound.
    is_bounded: bool = True


def outline(factor: Factor | Addition, windows: Windows) -> Outline:
    if isinstance(factor, Addition):
        return Outline(factor.cells, Kind.SUM)
    return Outline(factor.cells, Kind.TABLE if _thinning_chance(factor, windows) is None else Kind.THINNING)


def tabulate(factors: Sequence[Factor | Addition], windows: Windows) -> list[Tabulated]:
    done: dict[int, Tabulated] = {}
    alike: dict[Any, dict[int, Factor]] = defaultdict(dict)
    for number, factor in enumerate(factors):
        own_windows = tuple(windows[cell] for cell in factor.cells)
        if isinstance(factor, Addition):
            done[number] = Tabulated(Sum(factor.cells, own_windows))
        elif (chance := _thinning_chance(factor, windows)) is not None:
            done[number] = Tabulated(_thinning(factor.cells, own_windows, chance))
        else:
            shape = tuple(_rounded_up(window.size) for window in own_windows)
            alike[factor.formula.form, factor.role, shape][number] = factor
    for (_, _, shape), group in alike.items():
        done.update(zip(group, _tables(list(group.values()), windows, math.prod(shape)), strict=True))
    return [done[number] for number in range(len(factors))]


def _rounded_up(size: int) -> int:
    """Sizes that agree in their first three bits count as alike."""
    spare_bits = max(0, size.bit_length() - 3)
    return -(-size >> spare_bits) << spare_bits


def log_weight(form: Form, role: Role) -> Expr:
    """The exact log weight of the factors of one form."""
    if role not in form.log_weights:
        form.log_weights[role] = _written_out(form, role)
    return form.log_weights[role]


def _written_out(form: Form, role: Role) -> Expr:
    if role is Role.DENSITY:
        return log_density(*form.parts)
    if role is Role.CENSORED:
        distribution, low, high = form.parts
        return log_probability(distribution, low, high)
    return form.parts[0]


def _log_bound(box: Box, form: Form, role: Role) -> Any:
    if role is Role.DENSITY:
        return log_density_bound(box, *form.parts)
    if role is Role.CENSORED:
        distribution, low, high = form.parts
        return log_probability_bound(box, distribution, Interval(box(low).low, box(high).high))
    return box(form.parts[0]).high


def numbers_of(factors: Sequence[Factor], rank: int) -> list[np.ndarray]:
    """Each number of some factors of one form, along a first axis that is followed by `rank` more."""
    numbers = np.array([factor.formula.numbers for factor in factors], dtype=float)
    return [column.reshape(-1, *[1] * rank) for column in numbers.T]


class _Axis:
    """The states of the same cell of several factors. Shorter windows are padded by repeating their last state."""

    def __init__(self, windows: Sequence[Window], axis: int, rank: int) -> None:
        columns = np.array([(w.first, w.last, w.least, w.greatest, w.origin, w.size) for w in windows], dtype=float)
        first, last, least, greatest, origin, size = columns.T[..., None]
        shape = [len(windows), *[1] * rank]
        shape[1 + axis] = -1

        values = origin + np.minimum(np.arange(size.max()), size - 1)
        #: A value of each state.
        self.values = values.reshape(shape)
        low = np.where(values < first, least, values)
        high = np.where(values > last, greatest, values)
        self.states = Interval(low.reshape(shape), high.reshape(shape))
        #: For each factor, its first state and its last, and whether each is a tail.
        self.ends = np.hstack([0 * size, size - 1]).astype(np.intp).reshape(shape)
        self.are_tails = np.hstack([least < first, last < greatest]).reshape(shape)


def _tables(factors: Sequence[Factor], windows: Windows, entries: int) -> Iterator[Tabulated]:
    length = max(1, _BLOCK // entries)
    for start in range(0, len(factors), length):
        block = factors[start : start + length]
        logs = _log_weights(block, windows)
        is_regular = logs.reshape(len(block), -1).max(axis=1) < np.inf  # which is false if one is NaN
        for row, factor in enumerate(block):
            own = np.asarray(logs[row][tuple(slice(windows[cell].size) for cell in factor.cells)])
            if is_regular[row]:
                yield Tabulated(Table(factor.cells, own))
            else:
                faults = np.isnan(own)
                table = Table(factor.cells, np.where(faults, -np.inf, own))
                yield Tabulated(table, faults, is_bounded=not np.any(own == np.inf))


def _log_weights(factors: Sequence[Factor], windows: Windows) -> np.ndarray:
    """The tables of some factors of one form, with the axes (factor, state of the first cell, and so on)."""
    form = factors[0].formula.form
    role = factors[0].role
    rank = len(form.cells)
    axes = [_Axis([windows[factor.cells[n]] for factor in factors], n, rank) for n in range(rank)]
    numbers = numbers_of(factors, rank)
    logs = np.empty([len(factors), *[axis.values.shape[1 + n] for n, axis in enumerate(axes)]])
    logs[...] = form.scope([axis.values for axis in axes], numbers).evaluate(log_weight(form, role))

    for n, axis in enumerate(axes):
        if axis.are_tails.any():
            ranges = [other.states for other in axes]
            ranges[n] = Interval(*[np.take_along_axis(ends, axis.ends, 1 + n) for ends in axis.states])
            bounds = _log_bound(Box(form, ranges, numbers), form, role)
            at_ends = np.where(axis.are_tails, bounds, np.take_along_axis(logs, axis.ends, 1 + n))
            np.put_along_axis(logs, axis.ends, at_ends, 1 + n)
    return logs


def _thinning_chance(factor: Factor, windows: Windows) -> float | None:
    """The chance p, if a factor is a wide Binomial(k | n, p) in which n and k are cells and p is a number."""
    form, cells, numbers = factor.formula
    if factor.role is not Role.DENSITY or len(cells) != 2 or len(numbers) != 1:
        return None
    distribution, value = form.parts
    if not isinstance(distribution, ir.Dist) or distribution.family is not BINOMIAL or distribution.truncated:
        return None
    is_plain = (*distribution.args[:2], value) == (form.cells[0], form.numbers[0], form.cells[1])
    n, k = (windows[cell] for cell in cells)
    is_valid = 0 < numbers[0] < 1 and n.least >= 0
    return numbers[0] if is_plain and is_valid and n.size * k.size >= FEWEST_FOR_THINNING else None


def _thinning(cells: tuple[int, ...], windows: tuple[Window, ...], chance: float) -> Thinning:
    n, k = windows
    rate = (n.first + n.last + 1) / 2
    lost = np.arange(n.first - k.last, n.last - k.first + 1, dtype=float)
    counts = np.concatenate([n.values, k.values, lost])
    rates = np.repeat([rate, rate * chance, rate * (1 - chance)], [n.width, k.width, len(lost)])
    logs = Scope({}, {_COUNT: counts, _RATE: rates}, counts.shape).full(_LOG_POISSON)
    of_trials, of_kept, of_lost = np.split(logs, [n.width, n.width + k.width])

    trials = Interval(*[ends[:, None] for ends in n.ends(n.least, n.greatest)])
    kept = Interval(*k.ends(k.least, k.greatest))

    def bounds(rows: Any, columns: Any) -> np.ndarray:
        within = Interval(kept.low[columns], kept.high[columns])
        with np.errstate(all="ignore"):
            bound = binomial_bound(within, Interval(trials.low[rows], trials.high[rows]), Interval(chance, chance))
        return np.fmin(bound, 0.0)

    return Thinning(cells, windows, of_trials, of_kept, of_lost, bounds(n.tails, slice(None)), bounds(n.inner, k.tails))
