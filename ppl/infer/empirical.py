"""Summaries of draws, whose first axis runs over the draws and whose others over the cells.

A prediction may have thousands of draws of thousands of cells. They are worked out for a block of cells at a time, so
that no copy of them all is made and the work stays in the processor's cache.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ppl.ir.domain import Domain

_NUMBERS_AT_ONCE = 1 << 18
#: Up to this many labels, a pass over the draws for each is quicker than finding each draw's label.
_FEW_LABELS = 12


def variances_of(draws: np.ndarray) -> np.ndarray:
    return np.concatenate([block.var(axis=0, ddof=1) for block in _blocks(draws)]).reshape(draws.shape[1:])


def quantiles_of(draws: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """For each level and each cell, the least draw at or below which that share lies. One sort serves all levels."""
    ranks = np.quantile(np.arange(len(draws)), levels, method="inverted_cdf")
    quantiles = []
    for block in _blocks(draws):
        by_cell = np.array(block.T, dtype=float, order="C")
        by_cell.sort()
        has_no_value = np.isnan(by_cell[:, -1])  # NaN is sorted last
        quantiles.append(np.where(has_no_value, np.nan, by_cell[:, ranks].T))
    return np.concatenate(quantiles, axis=1).reshape(len(levels), *draws.shape[1:])


def shares_of(draws: np.ndarray, domain: Domain) -> np.ndarray:
    """For each cell, the share of its draws that have each label, which is the last axis."""
    counts = np.concatenate([_counts(block, domain) for block in _blocks(draws)])
    return counts.reshape(*draws.shape[1:], domain.size) / len(draws)


def _counts(block: np.ndarray, domain: Domain) -> np.ndarray:
    if domain.size <= _FEW_LABELS:
        block = np.ascontiguousarray(block)
        return np.stack([(block == value).sum(axis=0, dtype=np.int32) for value in domain.values], axis=-1)

    cells = block.shape[1]
    bins = 1 + domain.size  # for each cell. The first takes the draws that have no label.
    numbers = domain.find(block.astype(float, copy=False)) + (1 + bins * np.arange(cells))
    return np.bincount(numbers.ravel(), minlength=cells * bins).reshape(cells, bins)[:, 1:]


def _blocks(draws: np.ndarray) -> Iterator[np.ndarray]:
    """Arrays over (draw, cell) that cover the cells in C order. There is one even if there is no cell."""
    by_cell = draws.reshape(len(draws), -1)
    width = max(1, _NUMBERS_AT_ONCE // len(draws))
    for start in range(0, max(1, by_cell.shape[1]), width):
        yield by_cell[:, start : start + width]
