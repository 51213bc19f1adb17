"""The posterior of a Gaussian system: its evidence, means, variances, any covariances, and draws."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from ppl.infer.gaussian.kernels.cliques import FIRST, MEMBERS, TABLE, Tree
from ppl.infer.gaussian.kernels.passes import Posterior, collect, distribute
from ppl.infer.gaussian.kernels.system import CELLS, COEFFICIENTS, ROWS, VARIANCES, WIDTH, System, runs
from ppl.native.kernels import kernel, step
from ppl.native.simd import square

LEAST_DETERMINED = 1e-22  # the share of a flat cell's information that the other cells must leave to it


class Conditionals:
    """What `collect` leaves in its tables: each position's distribution, given the later ones.

    Together they say that U x = z + noise, where U is unit upper triangular and the noises are independent.
    """

    def __init__(self, tree: Tree, tables: np.ndarray, diagonal: np.ndarray) -> None:
        """`diagonal` is the tree's, from `diagonal_of`."""
        self._tree = tree
        self._tables = tables
        self._diagonal = diagonal

    @property
    def variances(self) -> np.ndarray:
        """The variance of each position's noise."""
        return self._tables[self._diagonal]

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Draw from the joint posterior, with the axes (position, draw)."""
        return self.given_noise(rng.standard_normal((len(self._diagonal), count)) * np.sqrt(self.variances)[:, None])

    def given_noise(self, noise: np.ndarray) -> np.ndarray:
        """Overwrite each column of noises with the positions' values, U^-1 (z + noise). No noise gives the means."""
        _substitute.call(self._tree.cells, self._tree.cliques, self._tables, noise)
        return noise

    def tilted_means(self, shifts: np.ndarray) -> np.ndarray:
        """Overwrite each column b with the means of the posterior times exp(b . x), which are m + covariance . b."""
        _substitute_transposed.call(self._tree.cells, self._tree.cliques, self._tables, shifts)
        shifts *= self.variances[:, None]
        return self.given_noise(shifts)

    def covariance(self, positions: np.ndarray) -> np.ndarray:
        """Give the covariance matrix of any positions, in which a negative one stands for a known cell.

        Each position is a weighted sum of the independent noises, and the weights are its row of U^-1.
        """
        weights = np.zeros((len(self._diagonal), len(positions)))
        unknown = np.flatnonzero(positions >= 0)
        weights[positions[unknown], unknown] = 1
        _substitute_transposed.call(self._tree.cells, self._tree.cliques, self._tables, weights)
        weights *= np.sqrt(self.variances)[:, None]
        return weights.T @ weights


def diagonal_of(tree: Tree) -> np.ndarray:
    """Give the place in the tables of each position's variance."""
    first, members, table = tree.cliques[:-1].T
    clique, row = runs(np.diff(first))
    stride = np.diff(members)[clique] + 1
    return table[clique] + row * stride + row


def draw_from_each(tree: Tree, tables: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw once from each of many posteriors, whose tables are the rows of an array. The axes are (draw, position)."""
    variances = tables[:, diagonal_of(tree)]
    draws = np.ascontiguousarray(rng.standard_normal(variances.shape) * np.sqrt(variances))
    _substitute_each.call(tree.cells, tree.cliques, np.ascontiguousarray(tables), draws[..., None])
    return draws


class Smoother:
    """Making one runs the first pass, which gives the evidence. The second waits until a moment is asked for."""

    def __init__(self, system: System, tree: Tree) -> None:
        self.system = system
        self.tree = tree
        self._numbers = np.empty(tree.numbers)
        self._numbers[: len(system.numbers)] = system.numbers
        self._tables = np.empty(tree.entries)
        totals = np.empty((system.groups, 2))
        #: How many equations with no noise followed from the others.
        self.redundant = collect.call(*self._shared_arguments(), totals)
        #: For each group. It is NaN if one of the group's numbers is not finite.
        self.log_evidence = totals[:, 0]

    def _shared_arguments(self) -> tuple[np.ndarray | int, ...]:
        """Both passes start with these."""
        tree = self.tree
        structure = (tree.factors, tree.cells, tree.head, tree.following, tree.cliques)
        first_message = len(self.system.factors)
        front = np.zeros((tree.widest + 1) ** 2)
        local = np.empty(len(tree.order), np.int32)
        return *structure, self._numbers, self.system.values, first_message, self._tables, front, local

    @cached_property
    def _posterior(self) -> Posterior:
        count = len(self.tree.order)
        posterior = Posterior(np.empty(count, np.int32), np.empty(len(self._tables)), np.empty((2, count)))
        no_gradient = np.empty(0)
        distribute.call(*self._shared_arguments(), *posterior, no_gradient)
        return posterior

    @cached_property
    def _conditionals(self) -> Conditionals:
        return Conditionals(self.tree, self._tables, diagonal_of(self.tree))

    @cached_property
    def means(self) -> np.ndarray:
        means = self.system.values.copy()
        means[self.tree.order] = self._posterior.moments[0]
        return means

    @cached_property
    def variances(self) -> np.ndarray:
        variances = 0 * self.system.values  # a cell that has no value keeps its NaN
        variances[self.tree.order] = self._posterior.moments[1]
        return variances

    def undetermined(self, flat: np.ndarray) -> int | None:
        """Find a cell that the equations leave free, if there is one among the `flat` cells, which have no prior."""
        if not flat.size:
            return None
        free = np.isinf(self._conditionals.variances)
        if free.any():
            return int(self.tree.order[free.argmax()])
        # Rounding can leave a free cell with a huge variance in place of an infinite one.
        system = self.system
        precisions = np.zeros(len(system.values))
        _add_precisions.call(system.factors, system.cells, system.numbers, precisions)
        nearly_free = self.variances[flat] * precisions[flat] * LEAST_DETERMINED > 1
        if nearly_free.any():
            return int(flat[nearly_free.argmax()])
        return None

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Draw from the joint posterior, with the axes (cell, draw)."""
        draws = np.repeat(self.system.values[:, None], count, axis=1)
        draws[self.tree.order] = self._conditionals.draw(rng, count)
        return draws

    def stored_covariances(self, cells: np.ndarray) -> np.ndarray | None:
        """Give a covariance matrix for each row of `cells`, or None unless each row's cells lie in one clique."""
        tree = self.tree
        posterior = self._posterior
        matrices = np.zeros((*cells.shape, cells.shape[1]))
        positions = tree.position[cells]
        if _look_up.call(tree.cells, tree.cliques, posterior.owner, posterior.covariances, positions, matrices):
            return matrices
        return None

    def covariance(self, cells: np.ndarray) -> np.ndarray:
        """Give the covariance matrix of any cells. It costs a pass over the whole tree for each of them."""
        return self._conditionals.covariance(self.tree.position[cells])


@kernel("void(i4[::1], i8[:, ::1], f8[::1], f8[:, ::1])")
def _substitute(cells: np.ndarray, cliques: np.ndarray, tables: np.ndarray, x: np.ndarray) -> None:
    """Replace each column of x by U^-1 (z + x), from the last position to the first."""
    for q in range(len(cliques) - 3, -1, -1):
        first = cliques[q, FIRST]
        members = cliques[q, MEMBERS]
        width = cliques[q + 1, MEMBERS] - members
        for i in range(cliques[q + 1, FIRST] - first - 1, -1, -1):
            row = cliques[q, TABLE] + i * (width + 1)
            for m in range(i + 1, width):
                _subtract_row(x, first + i, tables[row + m], cells[members + m])
            for c in range(x.shape[1]):
                x[first + i, c] += tables[row + width]


_substitute_one = _substitute.as_callee()


@kernel("void(i4[::1], i8[:, ::1], f8[:, ::1], f8[:, :, ::1])")
def _substitute_each(cells: np.ndarray, cliques: np.ndarray, tables: np.ndarray, x: np.ndarray) -> None:
    for n in range(len(tables)):
        _substitute_one(cells, cliques, tables[n], x[n])


@kernel("void(i4[::1], i8[:, ::1], f8[::1], f8[:, ::1])")
def _substitute_transposed(cells: np.ndarray, cliques: np.ndarray, tables: np.ndarray, x: np.ndarray) -> None:
    """Replace each column of x by U^-T x, from the first position to the last."""
    for q in range(len(cliques) - 2):
        first = cliques[q, FIRST]
        members = cliques[q, MEMBERS]
        width = cliques[q + 1, MEMBERS] - members
        for i in range(cliques[q + 1, FIRST] - first):
            row = cliques[q, TABLE] + i * (width + 1)
            for m in range(i + 1, width):
                _subtract_row(x, cells[members + m], tables[row + m], first + i)


@step
def _subtract_row(x: np.ndarray, into: int, multiple: float, source: int) -> None:
    for c in range(x.shape[1]):
        x[into, c] -= multiple * x[source, c]


@kernel("b1(i4[::1], i8[:, ::1], i4[::1], f8[::1], i4[:, ::1], f8[:, :, ::1])")
def _look_up(
    cells: np.ndarray,
    cliques: np.ndarray,
    owner: np.ndarray,
    covariances: np.ndarray,
    positions: np.ndarray,
    matrices: np.ndarray,
) -> bool:
    """Copy each pair's covariance from the clique that eliminates the earlier of them. Say whether all were there."""
    for n in range(len(positions)):
        for a in range(positions.shape[1]):
            early = positions[n, a]
            if early < 0:
                continue
            q = owner[early]
            i = early - cliques[q, FIRST]
            members = cliques[q, MEMBERS]
            width = cliques[q + 1, MEMBERS] - members
            row = cliques[q, TABLE] + i * (width + 1)
            for b in range(positions.shape[1]):
                late = positions[n, b]
                if late < early:
                    continue
                m = min(i + late - early, width - 1)  # members are in order, so it lies no further on
                while cells[members + m] > late:
                    m -= 1
                if cells[members + m] != late:
                    return False
                matrices[n, a, b] = matrices[n, b, a] = covariances[row + m]
    return True


@kernel("void(i4[:, ::1], i4[::1], f8[::1], f8[::1])")
def _add_precisions(factors: np.ndarray, cells: np.ndarray, numbers: np.ndarray, precisions: np.ndarray) -> None:
    """Add up each cell's precision given all the others. Identities are left out, so they make no cell look free."""
    for f in range(len(factors)):
        for k in range(factors[f, ROWS]):
            variance = numbers[factors[f, VARIANCES] + k]
            if not variance > 0:
                continue
            coefficients = factors[f, COEFFICIENTS] + k * factors[f, WIDTH]
            for c in range(factors[f, WIDTH]):
                cell = cells[factors[f, CELLS] + c]
                if cell >= 0:
                    precisions[cell] += square(numbers[coefficients + c]) / variance
