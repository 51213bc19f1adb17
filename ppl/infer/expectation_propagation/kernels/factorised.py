"""A stand-in for q where its sparse factor would fill in, in time and memory linear in the block's entries.

TrueSkill's messages are to one skill at a time. That is EP with a factorised q, and has the same fixed points as EP
whose Gaussian part is solved by belief propagation. At such a point the means are exactly those of the Gaussian part,
and only the variances are approximate (Weiss and Freeman, 2001). So here messages carry the precisions alone, which
settle in a few sweeps. The means would creep for thousands, and come from conjugate gradients instead.

A *row* is an equation or a site. Either is a normal density of one form of the cells, whose precision is its *weight*.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree
from scipy.sparse.linalg import LinearOperator, cg, splu

from ppl.infer.expectation_propagation.kernels.block import Block
from ppl.infer.expectation_propagation.kernels.lanczos import missing_spread
from ppl.infer.expectation_propagation.kernels.moments import LOG_ROOT_TWO_PI, Normals
from ppl.infer.expectation_propagation.kernels.perturbing import Perturbed
from ppl.infer.expectation_propagation.kernels.sweeps import SiteParameters
from ppl.infer.gaussian.kernels.superlu import factorised
from ppl.native.kernels import kernel

#: An identity gets this share of the least variance of any other equation.
_IDENTITY_SHARE = 1e-7
#: A cavity keeps at least this share of its cell's precision, so that rounding cannot make it negative.
_LEAST_SHARE = 1e-13
_MESSAGE_TOLERANCE = 1e-6
_MOST_MESSAGE_SWEEPS = 100
#: Each solve starts from the last mean, and cuts the residual by this factor.
_RESIDUAL_SHARE = 1e-4
_MOST_GRADIENT_STEPS = 2000
#: So many batches of draws test the messages' variances of forms. One is in doubt if it is so many standard errors off.
_TESTING_BATCHES = 8
_DOUBTFUL = 3.5
#: The entries of the rows, times the forms in doubt that are solved for.
_MOST_SOLVED_ENTRIES = 2e8


class Factorised:
    """What does not change from one q to the next."""

    def __init__(self, block: Block) -> None:
        least = block.variances[block.variances > 0].min(initial=1.0)
        self.block = block._replace(variances=np.where(block.variances > 0, block.variances, _IDENTITY_SHARE * least))
        self.rows = block.errors.followed_by(block.predictors)
        self.first_site = len(block.variances)
        self.row_of_entry = np.repeat(np.arange(len(self.rows.offset)), self.rows.widths)
        self.forest = _forest(self.block)
        #: Marks the entries of the rows that are not in the forest.
        self.is_off_forest = ~np.isin(self.row_of_entry, self.forest)

    def combine(self, sites: SiteParameters, near: FactorisedNormal | None = None) -> FactorisedNormal | None:
        """Give the q of some sites, none of negative precision, unless it is not proper."""
        weights = np.append(1 / self.block.variances, sites.precision)
        matrix = self.rows.matrix
        messages = weights[self.row_of_entry] * matrix.data**2 if near is None else near.messages.copy()
        if not np.all(self.by_cell(messages) > 0):
            return None
        q = FactorisedNormal(self, weights, messages)
        if q.forest_factor is None:
            return None
        q.find_mean(sites, np.zeros(self.block.cell_count) if near is None else near.mean)
        return q

    def are_tied(self, forms: sparse.csr_array, sites: sparse.csr_array) -> bool:
        """Tell whether some form reads a cell that its site does not, and another cell in the same tree as that."""
        in_forest = abs(self.rows.matrix[self.forest])
        _, tree_of_cell = connected_components(in_forest.T @ in_forest, directed=False)
        in_tree = sparse.eye_array(self.block.cell_count, format="csr")[tree_of_cell]
        reads = (forms != 0).astype(float)
        outside_site = reads - reads.multiply(sites @ self.block.predictors.matrix != 0)
        return bool(((outside_site @ in_tree > 0).multiply(reads @ in_tree > 1)).count_nonzero())

    def by_cell(self, of_entries: np.ndarray) -> np.ndarray:
        return np.bincount(self.rows.matrix.indices, of_entries, self.block.cell_count)


def _forest(block: Block) -> np.ndarray:
    """Choose equations that make no loop, the tightest first. For skills over time, those are each player's chain."""
    entries = block.errors.matrix.tocoo()
    count = len(block.variances)
    rank = 1.0 + np.argsort(np.argsort(block.variances, kind="stable"))
    size = count + block.cell_count
    ends = (entries.row.astype(np.int32), (count + entries.col).astype(np.int32))
    tree = minimum_spanning_tree(sparse.csr_array((rank[entries.row], ends), (size, size))).tocoo()
    entries_in_tree = np.bincount(np.minimum(tree.row, tree.col), minlength=count)
    return np.flatnonzero(entries_in_tree == block.errors.widths)


class FactorisedNormal:
    """The q of some sites.

    The forest's equations, times the messages of all the other rows, make a normal distribution that has the same
    variances and is cheap to factorise. It is the preconditioner for the conjugate gradients.
    """

    def __init__(self, shape: Factorised, weights: np.ndarray, messages: np.ndarray) -> None:
        self._shape = shape
        self._matrix = shape.rows.matrix
        self._weights = weights
        #: For each entry of the rows, the precision that its row gives its cell.
        self.messages = messages
        #: Whether the messages and the mean have both converged.
        self.has_settled = self._pass_messages()
        #: Each cell's variance, as the messages have it.
        self._beliefs = 1 / shape.by_cell(messages)

        self._diagonal = shape.by_cell(messages * shape.is_off_forest)
        self._root = sparse.diags_array(np.sqrt(weights[shape.forest])) @ self._matrix[shape.forest]
        self._forest_precision = sparse.csc_matrix(self._root.T @ self._root + sparse.diags_array(self._diagonal))
        self.forest_factor = factorised(splu, self._forest_precision, permc_spec="MMD_AT_PLUS_A")

    def _pass_messages(self) -> bool:
        matrix = self._matrix
        structure = (matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), matrix.data**2)
        for _ in range(_MOST_MESSAGE_SWEEPS):
            precisions = self._shape.by_cell(self.messages)
            before = precisions.copy()
            _sweep.call(*structure, self._weights, self.messages, precisions)
            if np.all(np.abs(precisions - before) <= _MESSAGE_TOLERANCE * before):
                return True
        return False

    def find_mean(self, sites: SiteParameters, start: np.ndarray) -> None:
        shifts = np.append(np.zeros(self._shape.first_site), sites.shift)
        gradient = self._matrix.T @ (shifts - self._weights * self._shape.rows.at(start))
        self.mean = start + self.covariances(gradient)

    def covariances(self, form: np.ndarray) -> np.ndarray:
        """Give each cell's covariance with a form of the cells. This is of the whole q, with nothing factorised."""
        square = (len(form), len(form))
        precision = LinearOperator(square, self._times_precision, dtype=float)
        preconditioner = LinearOperator(square, self.forest_factor.solve, dtype=float)
        solution, steps_spent = cg(
            precision, form, rtol=_RESIDUAL_SHARE, maxiter=_MOST_GRADIENT_STEPS, M=preconditioner
        )
        self.has_settled &= not steps_spent
        return solution

    def _times_precision(self, cells: np.ndarray) -> np.ndarray:
        return self._matrix.T @ (self._weights * (self._matrix @ cells))

    @cached_property
    def _spread(self) -> np.ndarray:
        """What the messages miss of the covariance is about this matrix times its transpose. The sites need none."""
        start = self._draw_on_forest(np.random.default_rng(0), 1)[:, 0]
        return missing_spread(self._times_precision, self._forest_precision.dot, self.forest_factor.solve, start)

    @cached_property
    def variances(self) -> np.ndarray:
        return self._beliefs + np.square(self._spread).sum(axis=1)

    @cached_property
    def _cavity_variances(self) -> np.ndarray:
        """For each entry, the variance of its cell without its row."""
        precisions = 1 / self._beliefs[self._matrix.indices]
        return 1 / np.maximum(precisions - self.messages, _LEAST_SHARE * precisions)

    @cached_property
    def _row_cavities(self) -> np.ndarray:
        """For each row, the variance of its form without it, if its cells are independent."""
        return np.bincount(self._shape.row_of_entry, self._matrix.data**2 * self._cavity_variances, len(self._weights))

    @cached_property
    def predictors(self) -> Normals:
        variances = self._row_cavities / (1 + self._weights * self._row_cavities)
        return Normals(self._shape.block.predictors.at(self.mean), variances[self._shape.first_site :])

    @property
    def log_prior_over_q(self) -> float:
        """At the mean. The log determinant is Bethe's: the cells' own, and a correction for each row."""
        of_cells = -np.log(self._beliefs).sum()
        of_rows = np.log1p(self._weights * self._row_cavities).sum()
        of_entries = np.log(self._beliefs[self._matrix.indices] / self._cavity_variances).sum()
        log_q = 0.5 * (of_cells + of_rows + of_entries) - LOG_ROOT_TWO_PI * len(self.mean)
        return self._shape.block.log_prior(self.mean) - log_q

    def variances_of(self, forms: sparse.csr_array, sites: sparse.csr_array) -> np.ndarray | None:
        """Give the variances of some forms. A row of `sites` marks the one site, if any, that ties a form's cells.

        It is None if the forest ties two other cells, as it does one player's skills. Exact draws find the forms that
        are tied in further ways, as frequent opponents are. The worst are solved for, and the rest keep that estimate.
        """
        if self._shape.are_tied(forms, sites):
            return None
        by_messages = self._variances_by_messages(forms, sites)
        excess = self._exact.excess(forms, _TESTING_BATCHES)
        by_draws = forms.power(2) @ self._beliefs + np.square(forms @ self._spread).sum(axis=1) + excess.mean
        gaps = np.abs(by_draws - by_messages)
        (doubtful,) = np.nonzero(gaps > _DOUBTFUL * excess.standard_error + _MESSAGE_TOLERANCE * by_messages)
        worst_first = doubtful[np.argsort(-gaps[doubtful] / by_messages[doubtful])]
        solved = worst_first[: int(_MOST_SOLVED_ENTRIES / self._matrix.nnz)]

        variances = by_messages.copy()
        variances[doubtful] = np.maximum(by_draws, excess.standard_error)[doubtful]
        variances[solved] = self._exact.variances(forms[solved])
        return variances

    def doubts(self) -> np.ndarray:
        """Give a rough estimate of the relative error in each cell's variance."""
        each = sparse.eye_array(len(self.mean), format="csr")
        return np.abs(self._exact.excess(each, batches=1).mean) / self.variances

    def _variances_by_messages(self, forms: sparse.csr_array, sites: sparse.csr_array) -> np.ndarray:
        """The cells of a form count as independent, but for its site and the spread."""
        matrix = self._matrix
        first = self._shape.first_site
        widening = self._cavity_variances - self._beliefs[matrix.indices]
        wider = sparse.csr_array((widening, matrix.indices, matrix.indptr), matrix.shape)[first:]
        with_site = sparse.csr_array(
            (matrix.data * self._cavity_variances, matrix.indices, matrix.indptr), matrix.shape
        )

        squares = forms.power(2)
        in_cavity = squares @ self._beliefs + squares.multiply(sites @ wider).sum(axis=1)
        covariances = forms.multiply(sites @ with_site[first:]).sum(axis=1)
        gains = self._weights / (1 + self._weights * self._row_cavities)
        return in_cavity - (sites @ gains[first:]) * covariances**2 + np.square(forms @ self._spread).sum(axis=1)

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """The axes are (cell, draw)."""
        return self.mean[:, None] + self._exact.draw(rng, count)

    @cached_property
    def _exact(self) -> Perturbed:
        factor = self.forest_factor
        spread = self._spread
        root = sparse.diags_array(np.sqrt(self._weights), format="csr") @ self._matrix
        return Perturbed(root, lambda shifts: spread @ (spread.T @ shifts) + factor.solve(shifts))

    def _draw_on_forest(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Perturb each factor of the forest's normal, and solve."""
        shift = np.sqrt(self._diagonal)[:, None] * rng.standard_normal((len(self.mean), count))
        shift += self._root.T @ rng.standard_normal((self._root.shape[0], count))
        return self.forest_factor.solve(shift)


@kernel("void(i8[::1], i8[::1], f8[::1], f8[::1], f8[::1], f8[::1])")
def _sweep(
    starts: np.ndarray,
    cells: np.ndarray,
    squares: np.ndarray,
    weights: np.ndarray,
    messages: np.ndarray,
    precisions: np.ndarray,
) -> None:
    """Update each row's messages, forwards and then backwards, which on a chain is the Kalman smoother.

    A row of the weight w sends a cell with the coefficient a the precision a^2 / (1 / w + s), where s is the variance
    of the rest of its form. That is summed from both ends, since a difference would lose it beside a vague cell.
    """
    count = len(weights)
    earlier = np.empty(len(cells))
    for turn in range(2 * count):
        row = min(turn, 2 * count - 1 - turn)
        total = 0.0
        for entry in range(starts[row], starts[row + 1]):
            cell = cells[entry]
            precisions[cell] = max(precisions[cell] - messages[entry], _LEAST_SHARE * precisions[cell])
            earlier[entry] = total
            total += squares[entry] / precisions[cell]
        later = 0.0
        for entry in range(starts[row + 1] - 1, starts[row] - 1, -1):
            cell = cells[entry]
            messages[entry] = weights[row] * squares[entry] / (1 + weights[row] * (earlier[entry] + later))
            later += squares[entry] / precisions[cell]
            precisions[cell] += messages[entry]
