"""The normal distribution q of some sites, with all its correlations, from the solver of latent Gaussian models."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy import sparse

from ppl.infer.expectation_propagation.kernels.block import Block, Forms
from ppl.infer.expectation_propagation.kernels.fill import fills_in
from ppl.infer.expectation_propagation.kernels.moments import Normals
from ppl.infer.expectation_propagation.kernels.sweeps import SiteParameters
from ppl.infer.gaussian.kernels.ordering import junction_tree
from ppl.infer.gaussian.kernels.system import CELLS, COEFFICIENTS, COLUMNS, ROWS, TARGETS, VARIANCES, WIDTH, System
from ppl.infer.latent_gaussian.kernels.rows import Rows
from ppl.infer.latent_gaussian.kernels.solver import Solution, Solver

_USUAL_SWEEPS = 10
#: The messages of a tree whose widest clique has w cells take up to about this many bytes times w^2.
_BYTES_PER_SQUARE = 200
_BYTES_PER_ENTRY = 800


class Joint:
    """A block's junction tree, which serves for all values of its sites."""

    def __init__(self, block: Block, solver: Solver, memory: float) -> None:
        self.block = block
        self.solver = solver
        self.memory = memory

    def combine(self, sites: SiteParameters, near: JointNormal | None = None) -> JointNormal | None:
        """Give the q of some sites, unless it is not proper. Knowing one that is `near` is no help."""
        solution = self.solver.solve(self.solver.system.numbers, *sites)
        return None if solution is None else JointNormal(self, sites, solution)


def joint_within(block: Block, work: float, memory: float) -> Joint | None:
    """Build the tree, unless one solution would pass some multiply-adds, or its tables some bytes."""
    rows = block.errors.followed_by(block.predictors)
    if fills_in(rows.matrix, work):
        return None
    system = _system(block, rows)
    enough = _BYTES_PER_SQUARE * work ** (2 / 3) + _BYTES_PER_ENTRY * len(system.cells)
    tree = junction_tree(system, system.identities(), min(memory, enough), _USUAL_SWEEPS)
    if tree is None:
        return None
    flat = np.setdiff1d(np.arange(block.cell_count), block.defined)
    solver = Solver(system, Rows(system, len(block.noise)), tree, flat)
    return Joint(block, solver, memory) if solver.work <= work else None


def _system(block: Block, rows: Forms) -> System:
    """Write each row as a factor. Its first place is for the cell that it defines, and is unused if there is none."""
    matrix, offset = rows
    count = len(offset)
    defined = np.append(block.defined, np.full(len(block.noise), -1))
    is_other = matrix.indices != np.repeat(defined, np.diff(matrix.indptr))
    others_before = np.append(0, np.cumsum(is_other))[matrix.indptr]
    cells = np.insert(matrix.indices[is_other], others_before[:-1], defined)
    coefficients = np.insert(matrix.data[is_other], others_before[:-1], 1.0)

    factors = np.zeros((count, COLUMNS), np.int32)
    factors[:, CELLS] = factors[:, COEFFICIENTS] = others_before[:-1] + np.arange(count)
    factors[:, WIDTH] = 1 + np.diff(others_before)
    factors[:, ROWS] = 1
    factors[:, TARGETS] = len(cells) + np.arange(count)
    factors[:, VARIANCES] = factors[:, TARGETS] + count
    numbers = np.concatenate([coefficients, -offset, block.variances, np.ones(len(block.noise))])
    unknown = np.ones(block.cell_count, bool)
    sequence = np.arange(count, dtype=np.int32)
    return System(factors, cells.astype(np.int32), numbers, unknown, np.zeros(block.cell_count), sequence, groups=1)


class JointNormal:
    """The q of some sites."""

    has_settled = True  # nothing in it is iterated

    def __init__(self, joint: Joint, sites: SiteParameters, solution: Solution) -> None:
        self._joint = joint
        self._sites = sites
        self._solution = solution
        self.mean = solution.means
        #: Gives each cell's covariance with a form of the cells.
        self.covariances = solution.covariance_times
        self.draw = solution.draw

    @property
    def variances(self) -> np.ndarray:
        return self._solution.variances

    @cached_property
    def predictors(self) -> Normals:
        return Normals(self._solution.predictors, self._solution.predictor_variances)

    @property
    def log_prior_over_q(self) -> float:
        """At the mean."""
        return self._solution.log_equations + self._solution.log_volume

    def variances_of(self, forms: sparse.csr_array, sites: sparse.csr_array) -> np.ndarray | None:
        """Give the variances of some forms, by making each a site that has no effect. `sites` is not needed.

        It is None if the forms tie together too many cells that were far apart.
        """
        block = self._joint.block
        nothing = np.zeros(forms.shape[0])
        longer = block.predictors.followed_by(Forms(forms, nothing))
        block = block._replace(predictors=longer, noise=np.append(block.noise, nothing))
        work = _USUAL_SWEEPS * (self._joint.solver.work + np.sum(np.diff(forms.indptr) ** 2.0))
        joint = joint_within(block, work, self._joint.memory)
        if joint is None:
            return None
        q = joint.combine(SiteParameters(*[np.append(array, nothing) for array in self._sites]))
        return None if q is None else q.predictors.variance[len(self._sites.shift) :]
