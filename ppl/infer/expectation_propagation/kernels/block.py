"""A latent Gaussian model as sparse matrices, and the folding of each site's private cells into that site.

In TrueSkill, a performance is a skill plus noise, and only its own game reads it. So it can be integrated out at once:
the game's predictor becomes the difference of two skills, plus noise. The cells that remain are the *shared* ones.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import sparse

from ppl.infer.expectation_propagation.kernels.moments import LOG_ROOT_TWO_PI


class Forms(NamedTuple):
    """Some affine functions of the cells, one in each row."""

    matrix: sparse.csr_array
    offset: np.ndarray

    def at(self, cells: np.ndarray) -> np.ndarray:
        """`cells` may have a second axis, over draws."""
        return ((self.matrix @ cells).T + self.offset).T

    def followed_by(self, others: Forms) -> Forms:
        return Forms(sparse.vstack([self.matrix, others.matrix], format="csr"), np.append(self.offset, others.offset))

    def rows(self, chosen: np.ndarray | slice) -> Forms:
        return Forms(self.matrix[chosen], self.offset[chosen])

    def after(self, inner: Forms) -> Forms:
        """Give these forms of the values of some others."""
        matrix = self.matrix @ inner.matrix
        matrix.eliminate_zeros()
        return Forms(matrix, self.at(inner.offset))

    @property
    def widths(self) -> np.ndarray:
        return np.diff(self.matrix.indptr)


class Block(NamedTuple):
    """Each error is normal about 0. Each site's likelihood reads its predictor plus normal noise."""

    errors: Forms
    #: Of the errors. One that is 0 makes an identity.
    variances: np.ndarray
    #: For each error, the cell whose prior it is, which has the coefficient 1. That of an observation has -1.
    defined: np.ndarray
    predictors: Forms
    #: For each site, the variance of its noise.
    noise: np.ndarray

    @property
    def cell_count(self) -> int:
        return self.errors.matrix.shape[1]

    def log_prior(self, cells: np.ndarray) -> float:
        """Give the log density of the errors. It has no identity."""
        squares = self.errors.at(cells) ** 2 / self.variances
        return float(-0.5 * np.sum(squares + np.log(self.variances)) - LOG_ROOT_TWO_PI * len(squares))


class Folded(NamedTuple):
    """A block without its private cells, and how those depend on the shared ones."""

    block: Block
    #: Every cell of the whole block as a form of the shared ones, but for its own noise.
    cells: Forms
    #: For every cell, the variance of that noise. A shared cell has none.
    own_noise: np.ndarray
    #: With the axes (site, cell): each private cell's coefficient in its site's predictor.
    loadings: sparse.csr_array


def folded(whole: Block) -> Folded:
    """Fold in the private cells of each site that has a shared cell too."""
    is_private = _private_cells(whole)
    attempt = _without(whole, is_private)
    is_emptied = attempt.block.predictors.widths == 0
    if not is_emptied.any():
        return attempt
    is_private[attempt.loadings[is_emptied].indices] = False
    return _without(whole, is_private)


def _private_cells(block: Block) -> np.ndarray:
    """Mark each cell that is some other cells plus noise, and that nothing reads but one site at most."""
    in_equations = np.bincount(block.errors.matrix.indices, minlength=block.cell_count)
    in_sites = np.bincount(block.predictors.matrix.indices, minlength=block.cell_count)
    is_private = np.zeros(block.cell_count, bool)
    is_private[block.defined[(block.defined >= 0) & (block.errors.widths > 1) & (block.variances > 0)]] = True
    return is_private & (in_equations == 1) & (in_sites <= 1)


def _without(whole: Block, is_private: np.ndarray) -> Folded:
    """Solve each private cell's equation for it, and put that in its place."""
    count = whole.cell_count
    is_own = (whole.defined >= 0) & is_private[whole.defined]
    (own_rows,) = np.nonzero(is_own)
    private = whole.defined[own_rows]

    rest = Forms(whole.errors.matrix[:, ~is_private], whole.errors.offset)
    solving = sparse.csr_array((-np.ones(len(private)), (private, own_rows)), (count, len(is_own)))
    themselves = sparse.eye_array(count, format="csr")[:, ~is_private]
    cells = Forms(themselves + solving @ rest.matrix, solving @ rest.offset)
    own_noise = np.zeros(count)
    own_noise[private] = whole.variances[own_rows]
    loadings = whole.predictors.matrix @ sparse.diags_array(is_private.astype(float), format="csr")
    loadings.eliminate_zeros()

    block = Block(
        errors=rest.rows(~is_own),
        variances=whole.variances[~is_own],
        defined=renumbered(whole.defined[~is_own], ~is_private),
        predictors=whole.predictors.after(cells),
        noise=whole.noise + loadings.power(2) @ own_noise,
    )
    return Folded(block, cells, own_noise, loadings)


def renumbered(cells: np.ndarray, is_kept: np.ndarray) -> np.ndarray:
    """Give the numbers of some cells among those that are kept. Any other, and -1, becomes -1."""
    numbers = np.where(is_kept, np.cumsum(is_kept) - 1, -1)
    return np.append(numbers, -1)[cells]
