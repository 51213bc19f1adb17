"""One sweep of a blocked Gibbs sampler over finite cells, counts and single real numbers.

A cell's full conditional is proportional to the product of the factors that read it, with all other cells held at
their present values. Drawing each cell in turn from that leaves the posterior as it is (Geman and Geman, 1984).

A block of finite cells is drawn jointly by bucket elimination. Forwards, each bucket sums its cell out and leaves a
message. Backwards, each cell is drawn given those that were eliminated after it. A block of one cell is the usual
single-site update. A count or a real number has no list of values, and is moved by slice sampling.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ppl.native.calls import draw, run
from ppl.native.kernels import kernel, step, unsigned

#: The worst that the factors say of a value: nothing, that one of them is a fault (NaN), or that one is zero.
SOUND, FAULT, ZERO = range(3)
#: In `first_labels`, the mark of a real number.
REAL = -1
#: In `Factors.functions`, the mark of a table.
TABLE = -1
#: In `Buckets.messages`, the mark of a bucket that reads no later cell of its block.
NO_MESSAGE = -1

#: The first interval of slice sampling is 2 to the power of 1, 2, ... or this.
_WIDEST_SLICE = 16


class Factors(NamedTuple):
    """Factor f reads the cells `cells[starts[f]:starts[f + 1]]`, and gives a logarithm."""

    starts: np.ndarray
    cells: np.ndarray
    #: If it is a table: how far each of those cells steps through it. If not: 1 for the cell whose density it is.
    strides: np.ndarray
    #: Where its table starts or, if it is computed, the number to call its function with.
    bases: np.ndarray
    #: The number of its function, or `TABLE`.
    functions: np.ndarray


class Buckets(NamedTuple):
    """Bucket b eliminates `cells[b]` from the factors `items[starts[b]:starts[b + 1]]`."""

    cells: np.ndarray
    starts: np.ndarray
    items: np.ndarray
    #: The factor that it fills in, or `NO_MESSAGE`.
    messages: np.ndarray
    #: The first bucket of each block, and then their number.
    blocks: np.ndarray


class Cells(NamedTuple):
    """The values that each cell can take, and the one that it has."""

    #: How many values a finite cell has. It is 0 for a count or a real number.
    sizes: np.ndarray
    #: Where a finite cell's values start in `labels`, or `REAL`.
    first_labels: np.ndarray
    labels: np.ndarray
    #: Which of its values a finite cell has. Tables are read by these.
    positions: np.ndarray
    #: The value itself, which is what functions read.
    values: np.ndarray


class Workspace(NamedTuple):
    """The rest of one chain's memory."""

    #: The addresses of NumPy's uniform and of the generator that it takes.
    random: np.ndarray
    #: For each function, its address and that of its table of arrays.
    functions: np.ndarray
    #: The log tables of the factors and the messages, end to end.
    tables: np.ndarray
    #: For each value of the cell in hand: its weight, and whether it is `SOUND`.
    weights: np.ndarray
    flaws: np.ndarray
    #: For each factor, whether it has been seen to be zero.
    vanished: np.ndarray
    #: How many of the values that were drawn were `SOUND`, or had a `FAULT` or a `ZERO`. The first is not counted.
    flaw_counts: np.ndarray


@kernel(
    "i8(i8[::1], i4[::1], i4[::1], i8[::1], i4[::1], "
    "i4[::1], i8[::1], i4[::1], i4[::1], i8[::1], "
    "i4[::1], i4[::1], f8[::1], i4[::1], f8[::1], "
    "i8[::1], i8[:, ::1], f8[::1], f8[::1], f8[::1], u1[::1], i8[::1], "
    "f8, i8, i8)",
    native=True,
)
def sweep(
    factor_starts: np.ndarray,
    factor_cells: np.ndarray,
    strides: np.ndarray,
    bases: np.ndarray,
    function_numbers: np.ndarray,
    bucket_cells: np.ndarray,
    bucket_starts: np.ndarray,
    items: np.ndarray,
    messages: np.ndarray,
    blocks: np.ndarray,
    sizes: np.ndarray,
    first_labels: np.ndarray,
    labels: np.ndarray,
    positions: np.ndarray,
    values: np.ndarray,
    random: np.ndarray,
    functions: np.ndarray,
    tables: np.ndarray,
    weights: np.ndarray,
    flaws: np.ndarray,
    vanished: np.ndarray,
    flaw_counts: np.ndarray,
    floor: float,
    first_block: int,
    budget: int,
) -> int:
    """Update the blocks from `first_block` on, until factors have been read `budget` times, and give the next block.

    The arrays are the fields of the four records above. A factor of zero counts as exp(`floor`).
    """
    factors = Factors(factor_starts, factor_cells, strides, bases, function_numbers)
    buckets = Buckets(bucket_cells, bucket_starts, items, messages, blocks)
    cells = Cells(sizes, first_labels, labels, positions, values)
    work = Workspace(random, functions, tables, weights, flaws, vanished, flaw_counts)

    for block in range(first_block, len(blocks) - 1):
        first = blocks[block]
        end = blocks[block + 1]
        if sizes[bucket_cells[first]] == 0:
            budget -= _slice_sample(factors, buckets, cells, work, first, floor)
        else:
            for bucket in range(first, end - 1):
                if messages[bucket] != NO_MESSAGE:
                    budget -= _sum_out(factors, buckets, cells, work, bucket, floor)
            for bucket in range(end - 1, first - 1, -1):
                budget -= _draw_cell(factors, buckets, cells, work, bucket, floor)
        if budget <= 0:
            return block + 1
    return len(blocks) - 1


@step
def _draw_cell(factors: Factors, buckets: Buckets, cells: Cells, work: Workspace, bucket: int, floor: float) -> int:
    """Draw a bucket's cell from its conditional, by inverting the distribution function. Give the number of reads."""
    cell = buckets.cells[bucket]
    size = cells.sizes[cell]
    reads = _full_conditional(factors, buckets, cells, work, bucket, floor)
    _accumulate(work.weights, size)
    point = work.weights[size - 1] * _uniform(work)
    chosen = 0
    for k in range(size - 1):
        chosen += work.weights[k] <= point
    _assign(cells, cell, chosen)
    _count_flaw(work, int(work.flaws[chosen]))
    return reads


@step
def _sum_out(factors: Factors, buckets: Buckets, cells: Cells, work: Workspace, bucket: int, floor: float) -> int:
    """Fill in a bucket's message, and give the number of reads.

    For each assignment of the later cells that it reads, the message is the log of the sum, over the bucket's cell,
    of the product of its factors.
    """
    size = cells.sizes[buckets.cells[bucket]]
    message = buckets.messages[bucket]
    first_slot = factors.starts[message]
    for slot in range(first_slot, factors.starts[message + 1]):
        _assign(cells, factors.cells[slot], 0)

    reads = 0
    entries = factors.strides[first_slot] * cells.sizes[factors.cells[first_slot]]
    for entry in range(entries):
        reads += _full_conditional(factors, buckets, cells, work, bucket, floor)
        peak = _accumulate(work.weights, size)
        work.tables[factors.bases[message] + entry] = peak + math.log(work.weights[size - 1])
        _next_assignment(factors, cells, message)
    return reads


@step
def _full_conditional(
    factors: Factors, buckets: Buckets, cells: Cells, work: Workspace, bucket: int, floor: float
) -> int:
    """For each value of a bucket's cell, add up its log factors in `work.weights`. Give the number of reads."""
    cell = buckets.cells[bucket]
    size = cells.sizes[cell]
    first_label = cells.first_labels[cell]
    for k in range(size):
        work.weights[k] = 0.0
        work.flaws[k] = SOUND

    first_item = buckets.starts[bucket]
    end_item = buckets.starts[bucket + 1]
    for item in range(first_item, end_item):
        factor = buckets.items[item]
        if factors.functions[factor] == TABLE:
            start, stride = _line_through_table(factors, cells, factor, cell)
            for k in range(size):
                _add_log_factor(work, factor, k, work.tables[unsigned(start + k * stride)], floor)
        else:
            function, arrays, number = _call_for(factors, work, factor)
            for k in range(size):
                cells.values[cell] = cells.labels[first_label + k]
                _add_log_factor(work, factor, k, run(function, arrays, number), floor)
    return size * (end_item - first_item)


@step
def _line_through_table(factors: Factors, cells: Cells, factor: int, cell: int) -> tuple[int, int]:
    """The start and the stride of the entries of a table in which one cell varies, and the others are as they are."""
    start = factors.bases[factor]
    stride = 0
    for slot in range(factors.starts[factor], factors.starts[factor + 1]):
        other = factors.cells[slot]
        # Multiplying by a truth value spares a branch that the processor could not predict.
        stride += factors.strides[slot] * (other == cell)
        start += factors.strides[slot] * cells.positions[other] * (other != cell)
    return start, stride


@step
def _add_log_factor(work: Workspace, factor: int, k: int, log_factor: float, floor: float) -> None:
    if not log_factor > -math.inf:
        flaw = _flaw_of(log_factor)
        work.vanished[factor] |= flaw == ZERO
        work.flaws[k] = max(work.flaws[k], flaw)
        log_factor = _floored(log_factor, floor)
    work.weights[k] += log_factor


@step
def _accumulate(weights: np.ndarray, size: int) -> float:
    """Turn log weights into running totals of weights that are relative to the greatest, and give the log of that."""
    peak = weights[0]
    for k in range(1, size):
        peak = max(peak, weights[k])
    total = 0.0
    for k in range(size):
        total += 1.0 if weights[k] == peak else math.exp(weights[k] - peak)
        weights[k] = total
    return peak


@step
def _next_assignment(factors: Factors, cells: Cells, factor: int) -> None:
    """Move the cells of a table on to its next entry, as an odometer counts."""
    for slot in range(factors.starts[factor + 1] - 1, factors.starts[factor] - 1, -1):
        cell = factors.cells[slot]
        position = cells.positions[cell] + 1
        if position < cells.sizes[cell]:
            _assign(cells, cell, position)
            return
        _assign(cells, cell, 0)


@step
def _slice_sample(factors: Factors, buckets: Buckets, cells: Cells, work: Workspace, bucket: int, floor: float) -> int:
    """Move a count or a real number by slice sampling with shrinkage (Neal, 2003), and give the number of reads.

    A level is drawn uniformly under the density at the present value, and an interval is placed at random around that
    value. Points are tried in it until one lies above the level, and each that fails becomes an end of the interval.
    The first width is a random power of 2, so that no scale need be known.
    """
    cell = buckets.cells[bucket]
    present = cells.values[cell]
    is_count = cells.first_labels[cell] != REAL
    width = 2.0 ** int(1 + _WIDEST_SLICE * _uniform(work))
    low = present - _uniform_below(work, width, is_count)
    high = low + width
    log_density, flaw = _log_conditional(factors, buckets, work, bucket, floor)
    level = log_density + math.log(1 - _uniform(work))

    evaluations = 1
    while True:
        tried = low + _uniform_below(work, high - low, is_count)
        cells.values[cell] = tried
        log_density, flaw = _log_conditional(factors, buckets, work, bucket, floor)
        evaluations += 1
        if log_density > level or tried == present:
            break
        if tried > present:
            high = tried
        elif is_count:
            low = tried + 1
        else:
            low = tried
    _count_flaw(work, flaw)
    return evaluations * (buckets.starts[bucket + 1] - buckets.starts[bucket])


@step
def _log_conditional(
    factors: Factors, buckets: Buckets, work: Workspace, bucket: int, floor: float
) -> tuple[float, int]:
    """The sum of a bucket's log factors at the present values, and their worst flaw. None of them is a table."""
    total = 0.0
    flaw = SOUND
    for item in range(buckets.starts[bucket], buckets.starts[bucket + 1]):
        factor = buckets.items[item]
        function, arrays, number = _call_for(factors, work, factor)
        log_factor = run(function, arrays, number)
        if log_factor > -math.inf:
            total += log_factor
            continue
        flaw = max(flaw, _flaw_of(log_factor))
        if log_factor == -math.inf and _is_density_of(factors, factor, buckets.cells[bucket]):
            total = -math.inf  # on a floor outside its own support, the cell would drift for ever
        else:
            total += _floored(log_factor, floor)
    return total, flaw


@step
def _is_density_of(factors: Factors, factor: int, cell: int) -> bool:
    is_density = False
    for slot in range(factors.starts[factor], factors.starts[factor + 1]):
        if factors.cells[slot] == cell and factors.strides[slot]:
            is_density = True
    return is_density


@step
def _call_for(factors: Factors, work: Workspace, factor: int) -> tuple[int, int, int]:
    """The arguments with which `run` computes the log of a factor that is a function, at the present values."""
    function = factors.functions[factor]
    return work.functions[function, 0], work.functions[function, 1], factors.bases[factor]


@step
def _flaw_of(log_factor: float) -> int:
    """What is wrong with a log factor that is NaN or -inf."""
    return FAULT if math.isnan(log_factor) else ZERO


@step
def _floored(log_factor: float, floor: float) -> float:
    """What a log factor of NaN or -inf counts as. A fault is possible, so that it is found if it can be reached."""
    return 0.0 if math.isnan(log_factor) else floor


@step
def _count_flaw(work: Workspace, flaw: int) -> None:
    if flaw != SOUND:
        work.flaw_counts[flaw] += 1


@step
def _assign(cells: Cells, cell: int, position: int) -> None:
    cells.positions[cell] = position
    cells.values[cell] = cells.labels[cells.first_labels[cell] + position]


@step
def _uniform(work: Workspace) -> float:
    return draw(work.random[0], work.random[1])


@step
def _uniform_below(work: Workspace, width: float, is_whole: bool) -> float:
    """A uniform draw from 0 up to a width, among the whole numbers or among all."""
    shift = width * _uniform(work)
    return math.floor(shift) if is_whole else shift
