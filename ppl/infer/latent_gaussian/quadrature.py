"""Adaptive quadrature, for a block that falls into independent groups of a few cells each.

Each group's integral is a weighted sum over some nodes, which are laid about its mode and scaled to its width. With one
node that is the Laplace integral, and with many it is exact. The nodes then stay where they are as the hyperparameters
change, so the gradient is the mean of the log joint's gradient over the nodes, each weighed by its share of its group.

The Gauss-Hermite rule suits an integrand that is nearly normal. It converges very slowly for one with a long tail or a
cliff, such as the logarithm of a gamma variable with a small shape. The trapezoid rule in asinh x suits those.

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

#: By the number of cells in a group: the fewest Gauss-Hermite points along each that serve, and the most worth having.
_POINTS = {1: (9, 41), 2: (5, 13), 3: (4, 7)}
_MOST_TERMS = 6e6  # nodes times rows, in one quadrature
_BYTES_PER_TERM = 150
_REACH = 1.2  # a stretched rule with n points goes out to about n ^ this / 2 standard deviations
_NO_SHARE = 1e-20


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


def affordable_points(model: LatentGaussian, groups: Groups) -> int:
    """Give the most points for each cell that a quadrature has room for."""
    terms = min(_MOST_TERMS, model.problem.memory / _BYTES_PER_TERM)
    return int((terms / model.rows.count) ** (1 / groups.dimension))


def points_for(model: LatentGaussian, groups: Groups) -> int:
    """Give the Gauss-Hermite points for each cell in an answer, or zero if quadrature would cost too much."""
    if groups.dimension not in _POINTS:
        return 0
    fewest, most = _POINTS[groups.dimension]
    affordable = affordable_points(model, groups)
    return min(most, affordable) if affordable >= fewest else 0


class Rule(NamedTuple):
    """A rule for the mean of a function of one standard normal."""

    points: int
    #: Whether it is the trapezoid rule in asinh x, and not Gauss-Hermite.
    is_stretched: bool = False

    def coarser(self) -> Rule:
        return self._replace(points=self.points * 3 // 4)

    def nodes(self) -> tuple[np.ndarray, np.ndarray]:
        """Give the abscissas, and the logs of their weights. With more points, they lie both closer and further out."""
        if self.is_stretched:
            steps = np.linspace(-1, 1, self.points) * _REACH * math.log(self.points)
            abscissas = np.sinh(steps)
            log_weights = np.log(np.cosh(steps)) - np.square(abscissas) / 2
        else:
            abscissas, weights = np.polynomial.hermite_e.hermegauss(self.points)
            log_weights = np.log(weights)
        return abscissas, log_weights - np.logaddexp.reduce(log_weights)


class _Sum(NamedTuple):
    """The log of an integral, and what its gradient needs."""

    value: float
    #: The variance of each equation.
    noise: np.ndarray
    #: With the axes (node, row).
    errors: np.ndarray
    #: Each node's share of each group's integral, with the axes (node, group).
    shares: np.ndarray


class Quadrature:
    """The integral over a block that has no identities, by nodes that are laid where a Laplace integral is."""

    def __init__(self, near: Integral, groups: Groups, rule: Rule) -> None:
        """Each cell has the rule's points, and each group has all the combinations of its own cells' points."""
        self.model = near.block.model
        self._groups = groups
        self._at_mode = np.concatenate([near.solution.errors, near.solution.predictors])
        abscissas, log_weights = rule.nodes()
        grid = np.array(list(itertools.product(range(rule.points), repeat=groups.dimension)))
        log_weights = log_weights[grid].sum(axis=1)

        axis = np.empty(len(groups.of_cells), np.intp)  # each cell's place in its group
        axis[np.argsort(groups.of_cells, kind="stable")] = runs(np.bincount(groups.of_cells))[1]
        normals = abscissas[grid].T[axis]
        #: With the axes (node, cell).
        self._nodes = np.ascontiguousarray(near.solution.from_normals(normals).T)
        # Each node's weight is divided by the normal density that the rule assumes. The axes are (node, group).
        squares = np.array([np.bincount(groups.of_cells, np.square(at_node), groups.size) for at_node in normals.T])
        self._log_weights = log_weights[:, None] + squares / 2
        self._log_volume = near.solution.log_volume

    def log_value(self, block: Block) -> float:
        """Give the log of the joint density of the data and the hyperparameters."""
        return self._summed(block).value

    @np.errstate(all="ignore")
    def __call__(self, values: Values) -> tuple[float, dict[str, np.ndarray]]:
        """Give that with its gradient."""
        block = self.model.at(values)
        value, noise, errors, shares = self._summed(block)
        return value, self._gradient(block, noise, errors, shares)

    @np.errstate(all="ignore")
    def _summed(self, block: Block) -> _Sum:
        rows = self.model.rows
        noise = block.numbers[rows.variances[: rows.first_site]]
        errors = np.array([rows.times(block.numbers, node) for node in self._nodes]) - block.numbers[rows.targets]
        log_equations = -(np.square(errors[:, : rows.first_site]) / noise + np.log(2 * math.pi * noise)) / 2
        log_rows = np.hstack([log_equations, block.log_likelihoods(errors[:, rows.first_site :])])

        groups = self._groups
        log_terms = self._log_weights + [np.bincount(groups.of_rows, at_node, groups.size) for at_node in log_rows]
        log_terms[~(log_terms < np.inf)] = -np.inf  # far out, a density's formula may overflow
        log_integrals = np.logaddexp.reduce(log_terms, axis=0)
        shares = np.exp(log_terms - log_integrals)
        value = float(log_integrals.sum()) + self._log_volume + block.log_rest
        return _Sum(value, noise, errors, shares)

    def _gradient(
        self, block: Block, noise: np.ndarray, errors: np.ndarray, shares: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Add up the gradient of each row's log density at each node, times that node's share of the row's group."""
        rows = self.model.rows
        equations = slice(rows.first_site)
        by_coefficient = np.zeros(len(rows.row))
        by_target = np.zeros(rows.count)
        by_variance = np.zeros(rows.first_site)
        direct: list[dict[str, Any]] = []
        for node, at_node, of_groups in zip(self._nodes, errors, shares, strict=True):
            if of_groups.max() < _NO_SHARE:
                continue
            share = of_groups[self._groups.of_rows]
            error = np.where(share < _NO_SHARE, self._at_mode, at_node)  # so that no slope overflows
            by_error = np.empty(rows.count)
            by_error[equations] = -share[equations] * error[equations] / noise
            for sites in self.model.sites:
                part = slice(rows.first_site + sites.part.start, rows.first_site + sites.part.stop)
                tape, run = sites.expanded(error[part], block.values)
                direct.append(tape.gradient(run, [share[part]]))
                by_error[part] = direct[-1].pop(PREDICTOR, 0.0)
            by_coefficient += by_error[rows.row] * node[rows.cell]
            by_target -= by_error
            by_variance += share[equations] * (np.square(error[equations]) / noise - 1) / (2 * noise)
        return block.pull_back(rows.by_number(len(block.numbers), by_coefficient, by_target, by_variance), direct)
