"""Adaptive Gauss-Hermite quadrature, for a block that falls into independent groups of a few cells each.

Each group's integral is a weighted sum over some nodes, which are laid about its mode and scaled to its width. With one
node that is the Laplace integral, and with many it is exact. The nodes then stay where they are as the hyperparameters
change, so the gradient is the mean of the log joint's gradient over the nodes, each weighed by its share of its group.

See Rabe-Hesketh, Skrondal and Pickles (2005), "Maximum likelihood estimation of limited and discrete dependent variable
models with nested random effects".
"""

from __future__ import annotations

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from ppl.infer.gaussian.kernels.system import runs
from ppl.infer.latent_gaussian.integral import Integral
from ppl.infer.latent_gaussian.lowering.predictors import PREDICTOR
from ppl.infer.latent_gaussian.model import Block, LatentGaussian, Values

#: By the number of cells in a group: the points along each that a check needs, and those that an answer can use.
_POINTS = {1: (9, 41), 2: (5, 13), 3: (4, 7)}
_MOST_TERMS = 6e6  # nodes times rows, in one quadrature
_BYTES_PER_TERM = 150


class Groups(NamedTuple):
    """The connected parts of a block."""

    #: How many there are.
    size: int
    #: The group of each row, and of each unknown cell in the solver's order.
    of_rows: np.ndarray
    of_cells: np.ndarray

    @property
    def dimension(self) -> int:
        """The number of cells in the largest."""
        return int(np.bincount(self.of_cells).max())


def groups_of(model: LatentGaussian) -> Groups:
    """Find the connected parts. A cell joins the group of the last member of its clique, which is eliminated later."""
    rows = model.rows
    solver = model.solver
    roots = solver.last_members
    while not np.array_equal(further := roots[roots], roots):
        roots = further
    is_root = roots == np.arange(len(roots))
    of_cells = (np.cumsum(is_root) - 1)[roots]
    positions = solver.tree.position[rows.cell]
    of_rows = np.zeros(rows.count, np.intp)  # a row that reads no unknown can be in any group
    of_rows[rows.row[positions >= 0]] = of_cells[positions[positions >= 0]]
    return Groups(int(is_root.sum()), of_rows, of_cells)


def points_for(model: LatentGaussian, groups: Groups) -> tuple[int, int]:
    """Give the points for each cell in a check and in an answer, or zeros if quadrature would cost too much."""
    if groups.dimension not in _POINTS:
        return 0, 0
    fewest, most = _POINTS[groups.dimension]
    terms = min(_MOST_TERMS, model.problem.memory / _BYTES_PER_TERM)
    affordable = int((terms / model.rows.count) ** (1 / groups.dimension))
    return (fewest, min(most, affordable)) if affordable >= fewest else (0, 0)


class Quadrature:
    """The integral over a block that has no identities, by nodes that are laid where a Laplace integral is."""

    def __init__(self, near: Integral, groups: Groups, points: int) -> None:
        """Each cell has so many `points`, and each group has all the combinations of its own cells' points."""
        self._model = near.block.model
        self._groups = groups
        abscissas, weights = np.polynomial.hermite_e.hermegauss(points)
        grid = np.array(list(itertools.product(range(points), repeat=groups.dimension)))
        log_weights = np.log(weights / weights.sum())[grid].sum(axis=1)

        axis = np.empty(len(groups.of_cells), np.intp)  # each cell's place in its group
        axis[np.argsort(groups.of_cells, kind="stable")] = runs(np.bincount(groups.of_cells))[1]
        normals = abscissas[grid].T[axis]
        #: With the axes (node, cell).
        self._nodes = np.ascontiguousarray(near.solution.from_normals(normals).T)
        # Each node's weight is divided by the normal density that the rule assumes. The axes are (node, group).
        squares = np.array([np.bincount(groups.of_cells, np.square(at_node), groups.size) for at_node in normals.T])
        self._log_weights = log_weights[:, None] + squares / 2
        self._log_volume = near.solution.log_volume

    @np.errstate(all="ignore")
    def __call__(self, values: Values) -> tuple[float, dict[str, np.ndarray]]:
        """Give the log of the joint density of the data and the hyperparameters, and its gradient."""
        block = self._model.at(values)
        value, noise, errors, shares = self._summed(block)
        return value, self._gradient(block, noise, errors, shares)

    @np.errstate(all="ignore")
    def log_value(self, block: Block) -> float:
        return self._summed(block)[0]

    def _summed(self, block: Block) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
        """Give the log integral, the equations' variances, and at each node the rows' errors and the groups' shares."""
        rows = self._model.rows
        noise = block.numbers[rows.variances[: rows.first_site]]
        errors = np.array([rows.times(block.numbers, node) for node in self._nodes]) - block.numbers[rows.targets]
        log_equations = -(np.square(errors[:, : rows.first_site]) / noise + np.log(2 * math.pi * noise)) / 2
        log_rows = np.hstack([log_equations, block.log_likelihoods(errors[:, rows.first_site :])])

        groups = self._groups
        log_terms = self._log_weights + [np.bincount(groups.of_rows, at_node, groups.size) for at_node in log_rows]
        log_integrals = np.logaddexp.reduce(log_terms, axis=0)
        shares = np.exp(log_terms - log_integrals)
        value = float(log_integrals.sum()) + self._log_volume + block.log_rest
        return value, noise, errors, shares

    def _gradient(
        self, block: Block, noise: np.ndarray, errors: np.ndarray, shares: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Add up the gradient of each row's log density at each node, times that node's share of the row's group."""
        rows = self._model.rows
        equations = slice(rows.first_site)
        by_coefficient = np.zeros(len(rows.row))
        by_target = np.zeros(rows.count)
        by_variance = np.zeros(rows.first_site)
        direct: list[dict[str, Any]] = []
        for node, error, of_groups in zip(self._nodes, errors, shares, strict=True):
            share = of_groups[self._groups.of_rows]
            by_error = np.empty(rows.count)
            by_error[equations] = -share[equations] * error[equations] / noise
            for sites in self._model.sites:
                part = slice(rows.first_site + sites.part.start, rows.first_site + sites.part.stop)
                tape, run = sites.expanded(error[part], block.values)
                direct.append(tape.gradient(run, [share[part]]))
                by_error[part] = direct[-1].pop(PREDICTOR, 0.0)
            by_coefficient += by_error[rows.row] * node[rows.cell]
            by_target -= by_error
            by_variance += share[equations] * (np.square(error[equations]) / noise - 1) / (2 * noise)
        return block.pull_back(rows.by_number(len(block.numbers), by_coefficient, by_target, by_variance), direct)
