"""A linear-Gaussian model as the kernels take it: factors, each a few equations over the same cells.

Row k of a factor says that `sum(coefficient[k, c] * cell[c] for c) ~ Normal(target[k], variance[k])`, independently
of every other row. A variance of zero makes it an identity. A factor's first cells, one for each row, are those that
it defines: row k has the coefficient 1 for cell k, and 0 for the later ones.

For example, `x[1] ~ Normal(0.9 * x[0] + 2, variance=4)` is one row over the cells (x[1], x[0]), with the coefficients
(1, -0.9), the target 2 and the variance 4.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

# The columns of `System.factors`.
CELLS = 0  # where the factor's cells start in `cells`
WIDTH = 1  # how many cells it has
ROWS = 2  # how many equations it has
COEFFICIENTS = 3  # where those start in `numbers`, row by row
TARGETS = 4  # likewise
VARIANCES = 5  # likewise
GROUP = 6  # the group whose evidence it counts towards. Connected factors share a group
COLUMNS = 7


class System(NamedTuple):
    #: With the axes (factor, column).
    factors: np.ndarray
    #: A cell's number, or -1 for a coefficient that is not used.
    cells: np.ndarray
    numbers: np.ndarray
    #: For each cell: whether it is unknown, and if not, its value.
    unknown: np.ndarray
    values: np.ndarray
    #: The factors, in about the order in which they happen.
    sequence: np.ndarray
    groups: int

    def identities(self) -> np.ndarray:
        """Mark the factors that define cells with no noise."""
        has_no_noise = self.numbers[self.factors[:, VARIANCES]] == 0
        return has_no_noise & (self.cells[self.factors[:, CELLS]] >= 0)

    def defining_factors(self) -> np.ndarray:
        """Give the factor that defines each unknown cell, and -1 for a cell that is known or has a flat prior."""
        defining = np.full(len(self.unknown) + 1, -1, np.int32)  # the last entry takes what is written to cell -1
        factors = np.arange(len(self.factors), dtype=np.int32)
        for k in range(self.factors[:, ROWS].max(initial=0)):
            factors = factors[self.factors[factors, ROWS] > k]
            defining[self.cells[self.factors[factors, CELLS] + k]] = factors
        return np.where(self.unknown, defining[:-1], np.int32(-1))

    def with_ties(self, cells: np.ndarray) -> System:
        """Add a factor with no equations over each row of `cells`. That puts the row's cells in one clique."""
        count, width = cells.shape
        ties = np.zeros((count, COLUMNS), np.int32)
        ties[:, CELLS] = len(self.cells) + width * np.arange(count)
        ties[:, WIDTH] = width
        numbers = len(self.factors) + np.arange(count)
        return self._replace(
            factors=np.concatenate([self.factors, ties]),
            cells=np.append(self.cells, cells).astype(np.int32),
            sequence=np.append(self.sequence, numbers).astype(np.int32),
        )


def runs(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Put runs of these lengths end to end. Give the run that each item is in, and its place within that."""
    run = np.repeat(np.arange(len(lengths)), lengths)
    starts = np.cumsum(lengths) - lengths
    return run, np.arange(len(run)) - starts[run]
