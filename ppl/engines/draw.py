"""Draw from the rows of a table of probabilities."""

from __future__ import annotations

import numpy as np

from ppl.engines.native import kernel


def draw_rows(table: np.ndarray, rows: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    """For each of `rows`, the position at which its uniform number falls in that row of the table."""
    thresholds = np.cumsum(table, axis=1, dtype=float)
    thresholds /= thresholds[:, -1:]
    result = np.empty(len(rows), dtype=np.int64)
    _search.call(np.ascontiguousarray(thresholds), np.ascontiguousarray(rows, np.int64), uniforms, result)
    return result


@kernel("void(f8[:, ::1], Array(i8, 1, 'C', readonly=True), f8[::1], i8[::1])")
def _search(thresholds: np.ndarray, rows: np.ndarray, uniforms: np.ndarray, result: np.ndarray) -> None:
    """Bisection, one halving of all rows at a time, so that there is no branch for the processor to guess."""
    length = thresholds.shape[1]
    result[:] = 0
    while length > 1:
        half = length >> 1
        for n in range(len(rows)):
            result[n] += half * (thresholds[np.uint64(rows[n]), np.uint64(result[n] + half - 1)] <= uniforms[n])
        length -= half
