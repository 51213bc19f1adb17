"""Draw from the rows of a table of probabilities, by inverting each row's distribution function."""

from __future__ import annotations

import numpy as np

from ppl.native.kernels import kernel


def draw_rows(table: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each of `rows`, draw a column of the table with the probabilities in that row."""
    thresholds = np.cumsum(table, axis=1, dtype=float)
    thresholds /= thresholds[:, -1:]
    draws = np.array(rows, dtype=np.int64)
    _search.call(np.ascontiguousarray(thresholds), draws, rng.random(len(rows)))
    return draws


@kernel("void(f8[:, ::1], i8[::1], f8[::1])")
def _search(thresholds: np.ndarray, rows: np.ndarray, uniforms: np.ndarray) -> None:
    """Replace each row's number by how many of its thresholds lie at or below a uniform draw.

    A binary search narrows the row to four columns, and the first three of those are counted. Comparisons are used as
    numbers, since the processor could only guess a branch on them. Unsigned subscripts need no test for being negative.
    """
    size = thresholds.shape[1]
    for n in range(len(rows)):
        row = np.uint64(rows[n])
        uniform = uniforms[n]
        start = 0
        length = size
        while length > 4:
            half = length >> 1
            start += half * (thresholds[row, np.uint64(start + half - 1)] <= uniform)
            length -= half
        # With fewer than four left, the last one is repeated. It lies above the draw, so it counts for nothing.
        first = thresholds[row, np.uint64(start)]
        second = thresholds[row, np.uint64(start + (length > 1))]
        third = thresholds[row, np.uint64(start + min(2, length - 1))]
        rows[n] = start + int(first <= uniform) + int(second <= uniform) + int(third <= uniform)
