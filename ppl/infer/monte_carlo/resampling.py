"""Weighted draws: their effective sample size, and resampling to equal weights.

Weights have the axes (draw, row), and each row is treated by itself. `rows.py` says what the rows are.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ppl.infer.notices import PASSING_ESS, WeightsCollapsed
from ppl.infer.options import INDEPENDENT_DRAWS, Options

#: Draws that are worth fewer than this have collapsed, however short the run.
_ONE_OR_TWO = 2


class Weights(NamedTuple):
    """The weights of some draws."""

    #: Scaled so that the greatest in each row is 1. In a row with no weight at all, they are all 1.
    relative: np.ndarray
    #: For each row, the log of their true sum.
    log_sum: np.ndarray
    #: For each row, Kish's effective sample size (Σ w)² / Σ w². It is 0 in a row with no weight.
    ess: np.ndarray

    @classmethod
    def from_logs(cls, log_weights: np.ndarray) -> Weights:
        peak = log_weights.max(axis=0)
        is_empty = peak == -np.inf
        relative = np.exp(log_weights - np.where(is_empty, 0.0, peak))
        relative[:, is_empty] = 1.0
        sums = relative.sum(axis=0)
        ess = sums**2 / np.einsum("nr,nr->r", relative, relative)
        return cls(relative, peak + np.log(sums), np.where(is_empty, 0.0, ess))


def systematic_resample(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Choose `count` draws in each row, in proportion to their weights, and give their numbers as (choice, row).

    The weights are laid end to end, and evenly spaced points are put on them, from one random offset. So a draw whose
    share is w gets count × w copies, rounded up or down, which adds less noise than independent choices would.

    The copies of a draw stay side by side, so the diagnostics of a chain see them as the correlation that they are.
    """
    draws, rows = weights.shape
    running = np.cumsum(weights.T, axis=1)
    totals = running[:, -1:]
    offsets = rng.random((rows, 1))
    points_so_far = np.ceil(running * (count / totals) - offsets).astype(np.intp)
    # Rounding must neither lose a point, nor give one to a last draw that has no weight.
    points_so_far = np.where(running == totals, count, np.minimum(points_so_far, count))
    copies = np.diff(points_so_far, axis=1, prepend=0)
    chosen = np.tile(np.arange(draws), rows).repeat(copies.ravel())
    return chosen.reshape(rows, count).T


def effective_count(chosen: np.ndarray) -> np.ndarray:
    """How many independent draws some choices with repeats are worth in each row. A draw's weight is its copies."""
    count, rows = chosen.shape
    numbered_through_rows = chosen + count * np.arange(rows)
    copies = np.bincount(numbered_through_rows.ravel(), minlength=count * rows).reshape(rows, count)
    return count**2 / np.einsum("rn,rn->r", copies, copies)


class Worth(NamedTuple):
    """How many independent draws some weighted ones are worth where they are worst, and the words to warn of that."""

    #: What may have collapsed, such as "weights".
    what: str
    ess: float
    where: str
    advice: str

    def warnings(self, count: int, noun: str, failing_ess: float, options: Options) -> list[str]:
        """Judge `count` draws. If the user has named a small number, they fail only if as large a share is wasted."""
        counted = f"{count:,} {noun} are worth {self.ess:.3g} independent ones{self.where}"
        shortness = max(1, INDEPENDENT_DRAWS / count)
        if self.ess < failing_ess / shortness or self.ess < min(_ONE_OR_TWO, count / 20):
            message = f"the {self.what} have collapsed, so do not trust these answers: {counted}; {self.advice}"
            return [WeightsCollapsed(message)]
        passing_ess = min(failing_ess, count / 2) if options.draws else PASSING_ESS
        if self.ess < passing_ess:
            return [f"the {self.what} are uneven, so these answers are rough: {counted}; {self.advice}"]
        return []
