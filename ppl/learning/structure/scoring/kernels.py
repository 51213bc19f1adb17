"""The compiled loops of `counting.py`, which says what a lane is.

A *cell* is one combination of a family's labels. `starts` has each column's first lane, and `counted` how many of its
lanes are really counted: a last one that is not has the rows that the others leave. Indices are made unsigned where
that spares compiled code a test for a negative one.
"""

from __future__ import annotations

import math

import numpy as np

from ppl.native.kernels import inlined, kernel
from ppl.native.simd import add_words, bit_count, square


@kernel("i8[::1](i2[::1], i8)")
def histogram(numbers: np.ndarray, size: int) -> np.ndarray:
    """Four counters take turns, so that in a run of one number no addition waits for the last."""
    parts = np.zeros((size, 4), np.int64)
    for row in range(len(numbers)):
        parts[np.uint64(numbers[row]), row & 3] += 1
    counts = np.zeros(size, np.int64)
    for number in range(size):
        for part in range(4):
            counts[number] += parts[number, part]
    return counts


@kernel("i4[:, :, ::1](u8[:, ::1], i8[::1], i8[::1], i8[::1], i8[::1])")
def count_by_sets(
    row_sets: np.ndarray, starts: np.ndarray, counted: np.ndarray, family: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """Count a family against the lanes of some columns. Each count is the size of an intersection of sets of rows."""
    words = row_sets.shape[1]
    depth = len(family)
    cells = 1
    for column in family:
        cells *= starts[column + 1] - starts[column]
    lanes = 0
    for column in columns:
        lanes += starts[column + 1] - starts[column]
    counts = np.zeros((cells, lanes), np.int32)

    # `agreeing[n]` has the rows that agree with a cell's first n labels, so each cell shares most work with the last.
    agreeing = np.empty((depth + 1, words), np.uint64)
    for word in range(words):
        agreeing[0, word] = ~np.uint64(0)
    labels = np.zeros(depth, np.int64)
    first_changed = 0
    for cell in range(cells):
        in_cell = np.uint64(0)
        for n in range(first_changed, depth):
            lane = starts[family[n]] + labels[n]
            in_cell = np.uint64(0)
            for word in range(words):
                both = agreeing[n, word] & row_sets[lane, word]
                agreeing[n + 1, word] = both
                in_cell += bit_count(both)
        if in_cell:
            target = 0
            for column in columns:
                uncounted = in_cell
                for lane in range(starts[column], starts[column] + counted[column]):
                    count = np.uint64(0)
                    for word in range(words):
                        count += bit_count(agreeing[depth, word] & row_sets[lane, word])
                    counts[cell, target] = count
                    uncounted -= count
                    target += 1
                if starts[column] + counted[column] < starts[column + 1]:
                    counts[cell, target] = uncounted
                    target += 1
        # Go on to the next cell, as an odometer would.
        for first_changed in range(depth - 1, -1, -1):
            column = family[first_changed]
            labels[first_changed] += 1
            if labels[first_changed] < starts[column + 1] - starts[column]:
                break
            labels[first_changed] = 0
    child_size = starts[family[-1] + 1] - starts[family[-1]]
    return counts.reshape((cells // child_size, child_size, lanes))


@kernel("void(i2[:, ::1], i8[::1], u1[:, ::1], i4[::1])")
def fill_indicators(codes: np.ndarray, counted: np.ndarray, indicators: np.ndarray, lane_totals: np.ndarray) -> None:
    """Set each row's byte for each counted lane, and sum each lane over the rows."""
    rows, lanes = indicators.shape
    for first in range(0, rows, 128):  # a block of rows stays in the cache
        end = min(first + 128, rows)
        start = 0
        for column in range(len(counted)):
            last = counted[column] - 1
            if last >= 0:
                for row in range(first, end):
                    # A label that is not counted writes 0 to the nearest lane, which is quicker than a branch.
                    code = codes[column, np.uint64(row)]
                    lane = start + min(max(code, 0), last)
                    indicators[np.uint64(row), np.uint64(lane)] = (code >= 0) & (code <= last)
            start += counted[column]
        for row in range(first, end):
            for lane in range(lanes):
                lane_totals[lane] += indicators[row, lane]


@inlined
def _number_cells(codes: np.ndarray, sizes: np.ndarray, family: np.ndarray, cell_of_row: np.ndarray) -> int:
    """Write each row's cell, and give the number of cells. A row with a gap gets that number, as one more cell."""
    rows = codes.shape[1]
    cells = 1
    for column in family:
        cells *= sizes[column]
    gap = np.uint32(cells)
    for row in range(rows):
        cell_of_row[row] = 0
    for column in family:
        size = np.uint32(sizes[column])
        labels = codes[column]
        for row in range(rows):
            label = min(np.uint32(labels[row]), gap)  # with no sign, -1 is the greatest number
            cell_of_row[row] = min(np.uint32(cell_of_row[row] * size + label), gap)
    return cells


@inlined
def _commonest_cell(cell_of_row: np.ndarray, rows: int, cells: int) -> int:
    """Guess which cell has the most rows, from a sample of 64."""
    sampled = np.zeros(cells + 1, np.int32)
    commonest = cell_of_row[0]
    for row in range(0, rows, rows // 64 + 1):
        cell = cell_of_row[row]
        sampled[cell] += 1
        if sampled[cell] > sampled[commonest]:
            commonest = cell
    return commonest


@inlined
def _sum_rows(words: np.ndarray, rows: np.ndarray, cell_of_row: np.ndarray, in_cell: np.ndarray) -> np.ndarray:
    """Sum some rows' indicators by cell and counted lane, and add the rows to `in_cell`."""
    width = words.shape[1]
    lanes = 8 * width
    packed_sums = np.zeros((len(in_cell), width), np.uint64)
    byte_sums = packed_sums.view(np.uint8)
    sums = np.zeros((len(in_cell), lanes), np.int32)
    for n in range(len(rows)):
        row = rows[n]
        cell = cell_of_row[row]
        for vector in range(width // 4):
            add_words(packed_sums, cell * width + 4 * vector, words, row * width + 4 * vector)
        in_cell[cell] += 1
        if in_cell[cell] & 127 == 0:  # empty the bytes before one can overflow
            for lane in range(lanes):
                sums[cell, lane] += byte_sums[cell, lane]
            for word in range(width):
                packed_sums[cell, word] = 0
    for n in range(len(in_cell)):
        for lane in range(lanes):
            sums[n, lane] += byte_sums[n, lane]
    return sums


@inlined
def _with_every_lane(sums: np.ndarray, in_cell: np.ndarray, sizes: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """Put in the lanes that were not counted, and leave out the last cell, which is that of the gaps."""
    lanes = 0
    for size in sizes:
        lanes += size
    counts = np.zeros((len(in_cell) - 1, lanes), np.int32)
    for cell in range(len(counts)):
        if not in_cell[cell]:
            continue
        source = np.uint64(0)
        target = np.uint64(0)
        for column in range(len(sizes)):
            uncounted = in_cell[cell]
            for _ in range(counted[column]):
                counts[cell, target] = sums[cell, source]
                uncounted -= sums[cell, source]
                source += np.uint64(1)
                target += np.uint64(1)
            if counted[column] < sizes[column]:
                counts[cell, target] = uncounted
                target += np.uint64(1)
    return counts


@kernel("i4[:, ::1](i2[:, ::1], i8[::1], i8[::1], i8[::1], u8[:, ::1], i4[::1], u4[:, ::1])")
def count_by_rows(
    codes: np.ndarray,
    sizes: np.ndarray,
    counted: np.ndarray,
    family: np.ndarray,
    words: np.ndarray,
    lane_totals: np.ndarray,
    scratch: np.ndarray,
) -> np.ndarray:
    """Count a family by cell and lane, by adding each row's indicators to the sums of its cell.

    A machine word adds eight lanes, so the pass costs about as much as one contingency table would. The rows of the
    commonest cell are skipped, since its counts are the lanes' totals less all the rest.
    """
    rows = len(words)
    cell_of_row = scratch[0]
    cells = _number_cells(codes, sizes, family, cell_of_row)
    commonest = _commonest_cell(cell_of_row, rows, cells)
    other_rows = scratch[1]
    others = np.uint64(0)
    for row in range(rows):
        other_rows[others] = row
        others += np.uint64(cell_of_row[row] != commonest)  # a branch here would often be mispredicted

    in_cell = np.zeros(cells + 1, np.int32)
    sums = _sum_rows(words, other_rows[: np.int64(others)], cell_of_row, in_cell)
    rest = lane_totals.copy()
    for cell in range(cells + 1):
        for lane in range(len(rest)):
            rest[lane] -= sums[cell, lane]
    for lane in range(len(rest)):
        sums[commonest, lane] = rest[lane]
    in_cell[commonest] = rows - np.int64(others)
    return _with_every_lane(sums, in_cell, sizes, counted)


@kernel("f8[::1](i4[:, :, ::1], i8[::1], f8[::1])")
def log_likelihoods(counts: np.ndarray, starts: np.ndarray, n_log_n: np.ndarray) -> np.ndarray:
    """For each column, sum N log(N / total) over its table, where a total is over the child's labels."""
    combinations, labels, lanes = counts.shape
    by_lane = np.zeros(lanes)
    totals = np.zeros(lanes, np.uint32)
    for given in range(combinations):
        for label in range(labels):
            for lane in range(lanes):
                by_lane[lane] += n_log_n[np.uint32(counts[given, label, lane])]
                totals[lane] += counts[given, label, lane]
        for lane in range(lanes):
            by_lane[lane] -= n_log_n[totals[lane]]
            totals[lane] = 0
    by_column = np.zeros(len(starts) - 1)
    for column in range(len(by_column)):
        for lane in range(starts[column], starts[column + 1]):
            by_column[column] += by_lane[lane]
    return by_column


@kernel("f8[::1](i4[:, :, ::1], i8[::1], f8[::1], f8)")
def log_marginals(counts: np.ndarray, starts: np.ndarray, priors: np.ndarray, row_weight: float) -> np.ndarray:
    """For each column, give the Bayesian score of `families.py`. A count of zero adds nothing to it."""
    combinations, labels, _ = counts.shape
    scores = np.zeros(len(priors))
    for column in range(len(priors)):
        prior = priors[column]
        of_empty_cell = math.lgamma(prior)
        of_empty_row = math.lgamma(labels * prior)
        for given in range(combinations):
            for lane in range(starts[column], starts[column + 1]):
                total = 0
                for label in range(labels):
                    count = counts[given, label, lane]
                    if count > 0:
                        scores[column] += math.lgamma(row_weight * count + prior) - of_empty_cell
                        total += count
                if total:
                    scores[column] -= math.lgamma(row_weight * total + labels * prior) - of_empty_row
    return scores


@kernel("f8[:, ::1](i4[:, :, ::1], i8[::1], f8[::1], b1)")
def statistics(counts: np.ndarray, starts: np.ndarray, n_log_n: np.ndarray, pearson: bool) -> np.ndarray:
    """For each column, sum a statistic over its two-way tables with the child, and sum their degrees of freedom.

    With O for a count and E for its expectation under independence, G is 2 Σ O log(O / E), and Pearson's statistic is
    Σ O² / E - Σ O. A label that never occurs beside some values of the parents adds no degree of freedom there.
    """
    combinations, labels, _ = counts.shape
    result = np.zeros((2, len(starts) - 1))
    label_totals = np.zeros(labels, np.uint64)
    for given in range(combinations):
        for column in range(len(starts) - 1):
            first = np.uint64(starts[column])
            end = np.uint64(starts[column + 1])
            statistic = 0.0
            total = np.uint64(0)
            labels_seen = 0
            for label in range(labels):
                label_total = np.uint64(0)
                for lane in range(first, end):
                    label_total += np.uint64(counts[given, label, lane])
                label_totals[label] = label_total
                total += label_total
                labels_seen += int(label_total > 0)
                if not pearson:
                    statistic -= 2 * n_log_n[label_total]
            if labels_seen < 2:
                continue

            lanes_seen = 0
            for lane in range(first, end):
                lane_total = np.uint64(0)
                terms = 0.0
                for label in range(labels):
                    count = np.uint64(counts[given, label, lane])
                    lane_total += count
                    if pearson:
                        terms += square(float(count)) / max(label_totals[label], np.uint64(1))
                    else:
                        terms += n_log_n[count]
                if not lane_total:
                    continue
                lanes_seen += 1
                if pearson:
                    statistic += terms * total / lane_total - lane_total
                else:
                    statistic += 2 * (terms - n_log_n[lane_total])
            if not pearson:
                statistic += 2 * n_log_n[total]
            result[0, column] += statistic
            result[1, column] += (lanes_seen - 1) * (labels_seen - 1)
    return result


_count_by_sets = count_by_sets.as_callee()
_statistics = statistics.as_callee()


@kernel("f8[:, :, ::1](u8[:, ::1], i8[::1], i8[::1], i8, i8[::1], i8[:, ::1], f8[::1], b1)")
def statistics_by_sets(
    row_sets: np.ndarray,
    starts: np.ndarray,
    counted: np.ndarray,
    x: int,
    others: np.ndarray,
    sets: np.ndarray,
    n_log_n: np.ndarray,
    pearson: bool,
) -> np.ndarray:
    """Give the statistics, and then the degrees of freedom, by conditioning set and other column."""
    other_starts = np.zeros(len(others) + 1, np.int64)
    for n in range(len(others)):
        size = starts[others[n] + 1] - starts[others[n]]
        other_starts[n + 1] = other_starts[n] + size
    family = np.empty(sets.shape[1] + 1, np.int64)
    family[-1] = x
    result = np.empty((2, len(sets), len(others)))
    for given in range(len(sets)):
        for n in range(sets.shape[1]):
            family[n] = sets[given, n]
        counts = _count_by_sets(row_sets, starts, counted, family, others)
        of_set = _statistics(counts, other_starts, n_log_n, pearson)
        for n in range(len(others)):
            result[0, given, n] = of_set[0, n]
            result[1, given, n] = of_set[1, n]
    return result
