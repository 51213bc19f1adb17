"""The equations of a Gaussian system as the rows of one sparse matrix A. Row r has the *error* `(A x)[r] - target[r]`.

The last rows are sites, and the error of one of those is its predictor. The pattern is fixed, and each array here says
where in the system's `numbers` a value lies.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ppl.infer.gaussian.kernels.system import CELLS, COEFFICIENTS, ROWS, TARGETS, VARIANCES, WIDTH, System, runs

if TYPE_CHECKING:
    from scipy import sparse


class Rows:
    """The pattern of a system whose last `site_count` factors are sites, with one row each."""

    def __init__(self, system: System, site_count: int) -> None:
        factor, k = runs(system.factors[:, ROWS])
        factors = system.factors[factor]
        self.count = len(factors)
        self.first_site = self.count - site_count
        self.cell_count = len(system.values)
        #: The places of each row's target and variance.
        self.targets = factors[:, TARGETS] + k
        self.variances = factors[:, VARIANCES] + k

        row, column = runs(factors[:, WIDTH])
        cells = system.cells[factors[:, CELLS][row] + column]
        coefficients = (factors[:, COEFFICIENTS] + k * factors[:, WIDTH])[row] + column
        is_used = cells >= 0
        #: For each entry of the matrix: its row, its cell, and the place of its coefficient.
        self.row = row[is_used]
        self.cell = cells[is_used].astype(np.intp)
        self.coefficients = coefficients[is_used]

    def sums(self, terms: np.ndarray) -> np.ndarray:
        """Add up a number for each entry, row by row."""
        return np.bincount(self.row, terms, self.count)

    def times(self, numbers: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """Give A x."""
        return self.sums(numbers[self.coefficients] * cells[self.cell])

    def transposed_times(self, numbers: np.ndarray, by_row: np.ndarray) -> np.ndarray:
        """Give A' y."""
        return np.bincount(self.cell, numbers[self.coefficients] * by_row[self.row], self.cell_count)

    def by_number(self, count: int, by_entry: np.ndarray, by_target: np.ndarray, by_variance: np.ndarray) -> np.ndarray:
        """Gather derivatives in the entries, the targets and the equations' variances into one in `count` numbers."""
        gradient = np.bincount(self.coefficients, by_entry, count)
        gradient += np.bincount(self.targets, by_target, count)
        gradient += np.bincount(self.variances[: self.first_site], by_variance, count)
        return gradient

    def matrix(self, numbers: np.ndarray) -> sparse.csr_array:
        """Give A, with a column for every cell, known or not."""
        from scipy import sparse  # SciPy is slow to load, and a fit can do without it

        return sparse.csr_array((numbers[self.coefficients], (self.row, self.cell)), (self.count, self.cell_count))
