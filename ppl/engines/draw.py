"""Draw from the rows of a table of probabilities."""

from __future__ import annotations

import numpy as np

from ppl.engines.native import kernel


def draw_rows(table: np.ndarray, rows: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    """For each of `rows`, the position at which its uniform number falls in that row of the table."""
    thresholds = np.cumsum(table, axis=1, dtype=float)
    thresholds /= thresholds[:, -1:]
    result = np.empty(len(rows), dtype=np.int64)
    _search.call(np.ascontiguousarray(thresholds), np.require(rows, np.int64, "CW"), uniforms, result)
    return result


@kernel("void(f8[:, ::1], i8[::1], f8[::1], i8[::1])")
def _search(thresholds: np.ndarray, rows: np.ndarray, uniforms: np.ndarray, result: np.ndarray) -> None:
    """Bisection with no branches, which the processor could only guess at."""
    for n in range(len(rows)):
        row, start, length = np.uint64(rows[n]), 0, thresholds.shape[1]
        while length > 1:
            half = length >> 1
            start += half * (thresholds[row, np.uint64(start + half - 1)] <= uniforms[n])
            length -= half
        result[n] = start
