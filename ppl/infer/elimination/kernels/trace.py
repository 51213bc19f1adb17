"""Walk a finished forward pass backwards, choosing a value for each variable where it was removed.

At a merge that removed some variables, all others have their values already. What is left of A * B is one term for
each assignment of the removed ones. At a maximum the best term is chosen, which decodes. At a sum a term is drawn in
proportion to its size, which gives an exact sample of the posterior.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ppl.infer.elimination.kernels.schedule import Schedule
from ppl.native.kernels import kernel, step, unsigned
from ppl.native.simd import get

# The columns of `choices`. Each operand has its address, its advance with each iteration, and its stride along the
# lanes. Three rows of `axes` bound the merge's kept variables and then its removed ones.
_A, _A_ADVANCE, _A_LANE, _B, _B_ADVANCE, _B_LANE, _KEPT, _REMOVED, _END, _TERMS, _MAXIMISE = range(11)
# The columns of `axes`.
_VARIABLE, _SIZE, _A_STRIDE, _B_STRIDE = range(4)


class TraceTables(NamedTuple):
    """A schedule as `trace_back` reads it."""

    #: A row for each merge that removes a variable, from the root down.
    choices: np.ndarray
    #: A row for each variable of each of those.
    axes: np.ndarray
    #: A row for each of `Schedule.links`.
    links: np.ndarray


def trace_tables(schedule: Schedule, addresses: np.ndarray, advances: np.ndarray) -> TraceTables:
    """Describe the choices of a schedule whose tables lie at these addresses."""
    tree = schedule.tree
    sum_product = tree.sum_product
    choices = []
    axes: list[tuple[int, ...]] = []
    for merge in reversed(schedule.choices):
        a, b, out, maximise = merge
        in_a = schedule.strides(a)
        in_b = schedule.strides(b)
        kept = tree.scopes[out]
        removed = schedule.removed(merge)
        choice = []
        for table in (a, b):
            choice += [addresses[table], advances[table], schedule.laned[table]]
        for variables in (kept, removed):
            choice.append(len(axes))
            axes += [(v, sum_product.sizes[v], in_a.get(v, 0), in_b.get(v, 0)) for v in variables]
        choices.append([*choice, len(axes), tree.cells(removed), maximise])

    return TraceTables(
        np.array(choices, dtype=np.int64).reshape(-1, _MAXIMISE + 1),
        np.array(axes, dtype=np.int64).reshape(-1, _B_STRIDE + 1),
        np.array(schedule.links, dtype=np.int64).reshape(-1, 2),
    )


@step
def _row_addresses(axes: np.ndarray, first: int, last: int, row: int, a: int, b: int) -> tuple[int, int]:
    """Where a row of terms starts in A and B. Axis `last` runs along a row, and those from `first` pick the row."""
    for k in range(last - 1, first - 1, -1):
        state = row % axes[k, _SIZE]
        row //= axes[k, _SIZE]
        a += state * axes[k, _A_STRIDE]
        b += state * axes[k, _B_STRIDE]
    return a, b


@step
def _choose_term(
    memory: np.ndarray, choices: np.ndarray, axes: np.ndarray, n: int, a: int, b: int, uniform: float, logs: bool
) -> int:
    """The number of the term that choice `n` takes, counted in C order over the removed variables.

    Up to three sweeps over the terms find the largest, add them all up, and stop at a random share of that sum.
    """
    first = choices[n, _REMOVED]
    last = choices[n, _END] - 1
    size = axes[last, _SIZE]
    a_stride = axes[last, _A_STRIDE]
    b_stride = axes[last, _B_STRIDE]
    first_sweep = 0 if logs else 1
    last_sweep = 0 if choices[n, _MAXIMISE] else 2
    peak = -math.inf
    total = 0.0
    chosen = 0
    for sweep in range(first_sweep, last_sweep + 1):
        remaining = total * uniform
        for row in range(choices[n, _TERMS] // size):
            a_row, b_row = _row_addresses(axes, first, last, row, a, b)
            for j in range(size):
                x = get(memory, a_row + j * a_stride)
                y = get(memory, b_row + j * b_stride)
                if sweep == 0:
                    chosen = row * size + j if x + y > peak else chosen
                    peak = x + y if x + y > peak else peak
                    continue
                term = math.exp(x + y - peak) if logs else x * y
                if sweep == 1:
                    total += term
                elif remaining >= 0 and term > 0:
                    chosen = row * size + j
                    remaining -= term
    return chosen


@step
def _best_state(memory: np.ndarray, axes: np.ndarray, axis: int, a: int, b: int) -> int:
    """The same for a maximum over one variable, as in each step of Viterbi's algorithm."""
    a_stride = axes[axis, _A_STRIDE]
    b_stride = axes[axis, _B_STRIDE]
    peak = -math.inf
    best = 0
    for j in range(axes[axis, _SIZE]):
        term = get(memory, a + j * a_stride) + get(memory, b + j * b_stride)
        best = j if term > peak else best  # selections, since a branch here would often be mispredicted
        peak = term if term > peak else peak
    return best


@kernel("void(f8[::1], i8[:, ::1], i8[:, ::1], i8[:, ::1], i4[:, :, :, ::1], f8[:, :, :, ::1], b1, i8, i8)")
def trace_back(
    memory: np.ndarray,
    choices: np.ndarray,
    axes: np.ndarray,
    links: np.ndarray,
    states: np.ndarray,
    uniforms: np.ndarray,
    logs: bool,
    start: int,
    stop: int,
) -> None:
    """Fill in `states`, which has the axes (draw, iteration, variable, lane), and one iteration to spare.

    It comes with the kept variables set: in a chain in that last iteration, along with what the last slice carried
    out. `uniforms` has the axes (draw, iteration, choice, lane), and is not read at maxima. It goes back from
    the iteration `start` to the one after `stop`.
    """
    draws, count, variables, lanes = states.shape
    flat = states.reshape(-1)  # its subscripts are unsigned, which spares Numba's test for negative ones
    for draw in range(draws):
        for lane in range(lanes):
            for iteration in range(start, stop, -1):
                here = (draw * count + iteration) * variables * lanes + lane
                after = here + variables * lanes
                for n in range(len(links)):
                    carried = flat[unsigned(after + links[n, 0] * lanes)]
                    flat[unsigned(here + links[n, 1] * lanes)] = carried

                for n in range(len(choices)):
                    a = choices[n, _A] + iteration * choices[n, _A_ADVANCE] + lane * choices[n, _A_LANE]
                    b = choices[n, _B] + iteration * choices[n, _B_ADVANCE] + lane * choices[n, _B_LANE]
                    first = choices[n, _REMOVED]
                    last = choices[n, _END] - 1
                    for k in range(unsigned(choices[n, _KEPT]), unsigned(first)):
                        state = flat[unsigned(here + axes[k, _VARIABLE] * lanes)]
                        a += state * axes[k, _A_STRIDE]
                        b += state * axes[k, _B_STRIDE]

                    if choices[n, _MAXIMISE] and first == last:
                        chosen = _best_state(memory, axes, last, a, b)
                    else:
                        uniform = 0.0 if choices[n, _MAXIMISE] else uniforms[draw, iteration, n, lane]
                        chosen = _choose_term(memory, choices, axes, n, a, b, uniform, logs)
                        for axis in range(last, first, -1):
                            flat[here + axes[axis, _VARIABLE] * lanes] = chosen % axes[axis, _SIZE]
                            chosen //= axes[axis, _SIZE]
                    flat[unsigned(here + axes[first, _VARIABLE] * lanes)] = chosen
