"""The normal distribution of a block, given a pseudo-observation exp(shift η - precision η² / 2) at each site.

That is one more equation, η ~ Normal(shift / precision, 1 / precision), whose variance may be negative. The junction
tree is built once. Each solution is by the information form, unless that loses too many digits or an equation has no
noise. Then it is by the rotations that exact inference uses, which fill the same tables.
"""

from __future__ import annotations

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ppl.infer.gaussian.kernels.cliques import FIRST, MEMBERS, Tree
from ppl.infer.gaussian.kernels.passes import collect
from ppl.infer.gaussian.kernels.precision import factorise, spread
from ppl.infer.gaussian.kernels.smoother import LEAST_DETERMINED, Conditionals, diagonal_of
from ppl.infer.gaussian.kernels.system import ROWS, System, runs
from ppl.infer.latent_gaussian.kernels.rows import Rows

_LEAST_PIVOT = 1e-8  # as a share of the terms that went into it. A smaller one has lost half of its digits
_NO_PRECISION = 1e-100  # stands in for zero, which has no variance
_UNDETERMINED = 1e80  # only such a stand-in leaves a variance this large
_ROUNDING = 1e-13  # an error that is a smaller share of its terms cannot be told from zero
_STIFF = 1e-5  # the variance of an equation, as a share of the largest squared mean
_LOG_2PI = math.log(2 * math.pi)


class Solver:
    """A system's junction tree, which serves for all values of its numbers."""

    def __init__(self, system: System, rows: Rows, tree: Tree, flat: np.ndarray) -> None:
        """`flat` has the cells with no prior."""
        self.system = system
        self.rows = rows
        self.tree = tree
        self.flat = flat
        #: How many cells are unknown.
        self.size = len(tree.order)
        self.order = tree.order.astype(np.intp)
        self.diagonal = diagonal_of(tree)
        own = np.diff(tree.cliques[:-1, FIRST])
        widths = np.diff(tree.cliques[:-1, MEMBERS])
        owner, row = runs(own)
        self.owner = owner.astype(np.int32)
        #: The place in the tables of each position's target, which ends its row.
        self.targets = self.diagonal + widths[owner] - row
        self.first_rows = np.cumsum(system.factors[:, ROWS], dtype=np.int64) - system.factors[:, ROWS]
        #: The multiply-adds of one solution, roughly.
        self.work = float(own @ widths**2.0 + len(rows.row))

    @property
    def last_members(self) -> np.ndarray:
        """For each position, the last one in the clique that eliminates it. Only a root of the tree is its own."""
        return self.tree.cells[self.tree.cliques[self.owner + 1, MEMBERS] - 1]

    def solve(self, numbers: np.ndarray, precision: np.ndarray, shift: np.ndarray) -> Solution | None:
        """Give the block's distribution, or None unless its precision is finite and positive definite."""
        rows = self.rows
        with_sites = np.empty(self.tree.numbers)
        with_sites[: len(numbers)] = numbers
        if len(precision):
            variances = 1 / np.where(np.abs(precision) < _NO_PRECISION, _NO_PRECISION, precision)
            with_sites[rows.variances[rows.first_site :]] = variances
            with_sites[rows.targets[rows.first_site :]] += shift * variances

        tables = np.zeros(self.tree.entries)
        least_pivot = factorise.call(*self.arguments(with_sites, tables), self.owner, np.zeros(self.size))
        if least_pivot < -_LEAST_PIVOT:
            return None
        is_accurate = least_pivot > _LEAST_PIVOT
        if not is_accurate:
            collect.call(*self.arguments(with_sites, tables), np.empty((1, 2)))
        variances = tables[self.diagonal]
        if np.count_nonzero((variances >= 0) & (variances < _UNDETERMINED)) < self.size:
            return None
        solution = Solution(self, numbers, with_sites, tables, precision, shift)
        if not math.isfinite(solution.log_volume + solution.log_equations):
            return None
        return solution if is_accurate or solution.determines(self.flat) else None

    def arguments(self, numbers: np.ndarray, tables: np.ndarray) -> tuple[np.ndarray | int, ...]:
        """Every pass over the tree starts with these."""
        tree = self.tree
        structure = (tree.factors, tree.cells, tree.head, tree.following, tree.cliques)
        front = np.zeros((tree.widest + 1) ** 2)
        local = np.empty(self.size, np.int32)
        return *structure, numbers, self.system.values, len(self.system.factors), tables, front, local


class Spreads(NamedTuple):
    """The second moments of a solution."""

    #: The variance of each cell, and of each row's error.
    cells: np.ndarray
    rows: np.ndarray
    #: The derivative of -log |precision| / 2 in each of the system's numbers that is a coefficient.
    gradient: np.ndarray


class Solution:
    """A normal distribution over the block. Its variances wait until they are asked for."""

    @np.errstate(all="ignore")
    def __init__(
        self,
        solver: Solver,
        numbers: np.ndarray,
        with_sites: np.ndarray,
        tables: np.ndarray,
        precision: np.ndarray,
        shift: np.ndarray,
    ) -> None:
        self._solver = solver
        self._numbers = numbers
        self._with_sites = with_sites
        self._tables = tables
        self._conditionals = Conditionals(solver.tree, tables, solver.diagonal)
        self.precision = precision
        self.shift = shift
        rows = solver.rows

        #: For every cell. A known one has its value.
        self.means = solver.system.values.copy()
        self.means[solver.order] = self._conditionals.given_noise(np.zeros((solver.size, 1)))[:, 0]
        tables[solver.targets] = 0  # so that what follows is about the means, and loses no digits to them
        errors = rows.times(numbers, self.means) - numbers[rows.targets]
        #: The mean of each site's predictor.
        self.predictors = errors[rows.first_site :]
        #: Each equation's error at the means, and the variance of its noise.
        self.errors = errors[: rows.first_site]
        self.noise = numbers[rows.variances[: rows.first_site]]
        self.least_noise = np.minimum.reduce(self.noise, initial=math.inf)
        #: Whether some error may be so much smaller than its terms that it has few correct digits.
        self.is_stiff = self.least_noise <= _STIFF * np.fmax.reduce(np.square(self.means))
        if self.is_stiff:
            magnitudes = rows.sums(np.abs(numbers[rows.coefficients] * self.means[rows.cell]))[: rows.first_site]
            self.errors = np.where(np.abs(self.errors) <= _ROUNDING * magnitudes, 0.0, self.errors)

        #: One over each equation's variance, or zero for an identity.
        self.weights = 1 / self.noise
        if self.least_noise == 0:
            self.weights[self.noise == 0] = 0.0
        self._log_constant = -_log_volume(self.noise)
        #: The log of the product of the equations' densities, at the means.
        self.log_equations = self.log_density(self.errors)
        #: The log of the integral of exp(-(x - means)' precision (x - means) / 2).
        self.log_volume = _log_volume(self._conditionals.variances)

    def log_density(self, errors: np.ndarray) -> float:
        """Give the log of the product of the equations' densities, at some errors."""
        return self._log_constant - float(self.weights.dot(errors * errors)) / 2

    @property
    def log_normaliser(self) -> float:
        """The log of the integral of the equations' densities times the pseudo-observations."""
        log_sites = (self.shift - self.precision * self.predictors / 2) @ self.predictors
        return self.log_equations + float(log_sites) + self.log_volume

    def spreads(self, first_factor: int = 0) -> Spreads:
        """Find the second moments. The rows of the factors before `first_factor` get none."""
        solver = self._solver
        moments = np.empty((2, solver.size))
        by_row = np.zeros(solver.rows.count)
        gradient = np.zeros(len(self._numbers))
        posterior = (solver.owner, np.empty(len(self._tables)), moments)
        arguments = solver.arguments(self._with_sites, self._tables)
        spread.call(*arguments, *posterior, first_factor, solver.first_rows, by_row, gradient)
        by_cell = 0 * solver.system.values  # a cell that has no value keeps its NaN
        by_cell[solver.order] = moments[1]
        return Spreads(by_cell, by_row, gradient)

    @cached_property
    def _spreads_of_sites(self) -> Spreads:
        return self.spreads(len(self._solver.system.factors) - len(self.predictors))

    @property
    def variances(self) -> np.ndarray:
        return self._spreads_of_sites.cells

    @property
    def predictor_variances(self) -> np.ndarray:
        return self._spreads_of_sites.rows[self._solver.rows.first_site :]

    def determines(self, flat: np.ndarray) -> bool:
        """Tell whether the rows hold these cells, or whether only rounding has kept their variances finite."""
        if not flat.size:
            return True
        rows = self._solver.rows
        weights = np.append(self.weights, np.abs(self.precision))
        precisions = rows.transposed_times(np.square(self._numbers), weights)
        return bool(np.all(self.variances[flat] * precisions[flat] * LEAST_DETERMINED < 1))

    def covariance_times(self, vector: np.ndarray) -> np.ndarray:
        """Solve with the precision, for a vector over the cells. The known cells get zero."""
        order = self._solver.order
        product = np.zeros(len(vector))
        product[order] = self._conditionals.tilted_means(vector[order][:, None].copy())[:, 0]
        return product

    def covariance(self, cells: np.ndarray) -> np.ndarray:
        """Give the covariance matrix of any cells. It costs a pass over the whole tree for each of them."""
        return self._conditionals.covariance(self._solver.tree.position[cells])

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Draw the block, with the axes (cell, draw)."""
        return self.from_normals(rng.standard_normal((self._solver.size, count)))

    def from_normals(self, normals: np.ndarray) -> np.ndarray:
        """Turn each column of standard normals, which has one for each unknown cell, into a draw of all the cells."""
        noise = np.multiply(normals, np.sqrt(self._conditionals.variances)[:, None], order="C")
        draws = np.repeat(self.means[:, None], normals.shape[1], axis=1)
        draws[self._solver.order] += self._conditionals.given_noise(noise)
        return draws

    def predictors_at(self, cells: np.ndarray) -> np.ndarray:
        """Give the sites' predictors for values with the axes (cell, draw). The result has the axes (draw, site)."""
        rows = self._solver.rows
        return (self._site_matrix @ cells).T - self._numbers[rows.targets[rows.first_site :]]

    @cached_property
    def _site_matrix(self) -> np.ndarray:
        rows = self._solver.rows
        return rows.matrix(self._numbers)[rows.first_site :]


def _log_volume(variances: np.ndarray) -> float:
    """Add up log sqrt(2 pi v) over the variances that are not zero."""
    if np.count_nonzero(variances) < len(variances):
        variances = variances[variances != 0]
    return (float(np.add.reduce(np.log(variances))) + len(variances) * _LOG_2PI) / 2
