"""How far to trust a run of EP.

At a fixed point, q has the mean and the variance of each tilted distribution, and misses their higher cumulants. To
first order, the true posterior of any form y of the cells has the skewness sum_i skewness_i * rho_i^3, where rho_i is
the correlation in q between y and site i's predictor, and likewise for the excess kurtosis with rho_i^4. Each y costs
one solve, so a few *probes* are tried, where normality is most in doubt.

The same solves give some cells' true variances in q, which a factorised q can be held against. A few exact draws of q
point to the cells that it has most wrong.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ppl.infer.expectation_propagation.kernels.block import Block
from ppl.infer.expectation_propagation.kernels.factorised import FactorisedNormal
from ppl.infer.expectation_propagation.kernels.joint import JointNormal
from ppl.infer.expectation_propagation.kernels.moments import Moments
from ppl.infer.notices import Failure

_PROBES_OF_EACH_KIND = 3

#: An answer falls short past the first of each pair, and fails past the second.
_SKEWNESS = (0.9, 2.0)
_KURTOSIS = (1.5, 6.0)
_SD_ERROR = (0.1, 0.3)


class Quality(NamedTuple):
    """The worst that the probes show."""

    skewness: float
    excess_kurtosis: float
    #: The relative error in a standard deviation that is due to factorising q.
    sd_error: float

    @property
    def is_harmed_by_factorising(self) -> bool:
        return self.sd_error > _SD_ERROR[0]

    def warnings(self) -> list[str]:
        warnings = []
        if not (self.skewness <= _SKEWNESS[0] and self.excess_kurtosis <= _KURTOSIS[0]):
            kind = Failure if self.skewness > _SKEWNESS[1] or self.excess_kurtosis > _KURTOSIS[1] else str
            shape = f"a skewness of about {self.skewness:.1f} and an excess kurtosis of {self.excess_kurtosis:.1f}"
            cause = f"the posterior is not near normal, with {shape}, so expectation propagation misses its tails"
            warnings.append(kind(f"{cause}; compare it with a sampler"))
        if self.is_harmed_by_factorising:
            kind = Failure if self.sd_error > _SD_ERROR[1] else str
            cause = f"factorising has put some standard deviations out by {self.sd_error:.0%}"
            warnings.append(kind(f"{cause}; the means suffer less, and a larger `memory` may keep the correlations"))
        return warnings


def quality(block: Block, q: JointNormal | FactorisedNormal, tilted: Moments) -> Quality:
    """The probes are some cells, and the predictors that are tilted furthest from normal."""
    matrix = block.predictors.matrix
    skewness = tilted.skewness
    kurtosis = tilted.excess_kurtosis
    cells = _telling_cells(block, q, skewness)
    sites = _largest(np.abs(skewness) + np.abs(kurtosis) / 2)
    forms = [np.eye(1, block.cell_count, cell)[0] for cell in cells] + list(matrix[sites].toarray())

    variances = np.zeros(len(forms))
    shapes = np.zeros((len(forms), 2))
    for probe, form in enumerate(forms):
        covariances = q.covariances(form)
        variances[probe] = form @ covariances
        if variances[probe] > 0:
            rho = matrix @ covariances / np.sqrt(q.predictors.variance * variances[probe])
            cubes = rho * rho * rho
            shapes[probe] = skewness @ cubes, kurtosis @ (cubes * rho)

    true_variances = variances[: len(cells)]
    errors = np.sqrt(q.variances[cells] / true_variances)[true_variances > 0] - 1
    worst_skewness, worst_kurtosis = np.abs(shapes).max(axis=0).tolist()
    return Quality(worst_skewness, worst_kurtosis, float(np.abs(errors).max(initial=0)))


def _telling_cells(block: Block, q: JointNormal | FactorisedNormal, skewness: np.ndarray) -> np.ndarray:
    """Choose the cells to which their own sites pass the most skewness, those that most sites read, and a few more."""
    matrix = block.predictors.matrix
    passed_on = matrix.power(3).T @ (skewness / q.predictors.variance**1.5) * q.variances**1.5
    readers = np.bincount(matrix.indices, minlength=block.cell_count)
    spaced = np.linspace(0, block.cell_count - 1, _PROBES_OF_EACH_KIND).astype(int)
    cells = [_largest(np.abs(passed_on)), _largest(readers), spaced]
    if isinstance(q, FactorisedNormal) and q.has_settled:
        cells.append(_largest(q.doubts()))
    return np.unique(np.concatenate(cells))


def _largest(values: np.ndarray) -> np.ndarray:
    return np.argsort(values, kind="stable")[-_PROBES_OF_EACH_KIND:]
