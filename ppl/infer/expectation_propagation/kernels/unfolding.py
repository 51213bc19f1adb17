"""The distribution of all the cells, private ones included, from that of the shared ones.

Before its site is taken in, a private cell is a form of the shared ones plus its own noise e, with the covariance D.
The site reads L e. Given the shared cells, and with them the site's predictor u, it leaves e normal, with

    the mean  D L' (shift - precision * u)        and the covariance  D - D L' precision L D.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy import sparse

from ppl.errors import TooLarge
from ppl.infer.expectation_propagation.kernels.block import Folded, Forms
from ppl.infer.expectation_propagation.kernels.factorised import FactorisedNormal
from ppl.infer.expectation_propagation.kernels.joint import JointNormal
from ppl.infer.expectation_propagation.kernels.moments import Normals
from ppl.infer.expectation_propagation.kernels.sweeps import SiteParameters

_MOST_SOLVES = 32


class Unfolded:
    """A normal distribution over all the unknown cells of a block."""

    def __init__(self, folded: Folded, sites: SiteParameters, q: JointNormal | FactorisedNormal) -> None:
        self.q = q
        self._folded = folded
        self._precision = sites.precision
        self._shift = sites.shift
        self.is_private = folded.own_noise > 0
        #: D L', with the axes (cell, site).
        self._gains = sparse.csr_array(sparse.diags_array(folded.own_noise) @ folded.loadings.T)
        pulls = Forms(sparse.diags_array(-sites.precision, format="csr"), sites.shift).after(folded.block.predictors)
        #: The mean of each cell, given the shared ones.
        self._given_shared = Forms(
            folded.cells.matrix + self._gains @ pulls.matrix, folded.cells.offset + self._gains @ pulls.offset
        )
        self.mean = self._given_shared.at(q.mean)

    @property
    def predictors(self) -> Normals:
        """The sites' predictors, with the noise of their private cells."""
        noise = self._folded.block.noise
        shared = self.q.predictors
        share_left = 1 - self._precision * noise
        variance = share_left * (share_left * shared.variance + noise)
        return Normals(share_left * shared.mean + noise * self._shift, variance)

    def variances(self, cells: slice) -> np.ndarray:
        """The private cells wait until one is asked for, since they take another solve."""
        variances = np.zeros(len(self.mean))
        variances[~self.is_private] = self.q.variances
        if self.is_private[cells].any():
            variances[self.is_private] = self._private_variances
        return variances[cells]

    @cached_property
    def _private_variances(self) -> np.ndarray:
        each = sparse.eye_array(len(self.mean), format="csr")[self.is_private]
        return self.of_forms(Forms(each, np.zeros(each.shape[0]))).variance

    def of_forms(self, forms: Forms) -> Normals:
        """Give the distribution of each of some forms of the cells."""
        with_sites = forms.matrix @ self._gains
        of_noise = forms.matrix.power(2) @ self._folded.own_noise - with_sites.power(2) @ self._precision

        read = sparse.csr_array(abs(forms.matrix) @ abs(self._gains) > 0, dtype=float)
        only_site = sparse.diags_array(1.0 * (np.diff(read.indptr) == 1), format="csr") @ read
        of_shared = self._variances_in_q(forms.matrix @ self._given_shared.matrix, only_site)
        return Normals(forms.at(self.mean), np.maximum(of_shared + of_noise, 0))

    def _variances_in_q(self, forms: sparse.csr_array, sites: sparse.csr_array) -> np.ndarray:
        is_worth_solving = isinstance(self.q, FactorisedNormal) and forms.shape[0] <= _MOST_SOLVES
        variances = None if is_worth_solving else self.q.variances_of(forms, sites)
        if variances is not None:
            return variances
        if forms.shape[0] > _MOST_SOLVES:
            raise TooLarge("each of these variances would take a solve of its own")
        return np.array([form @ self.q.covariances(form) for form in forms.toarray()])

    def covariances(self, form: np.ndarray) -> np.ndarray:
        """Give each cell's covariance with a form of the cells."""
        matrix = self._given_shared.matrix
        of_noise = self._folded.own_noise * form - self._gains @ (self._precision * (self._gains.T @ form))
        return matrix @ self.q.covariances(matrix.T @ form) + of_noise

    def draw_around(self, shared: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw all the cells, given draws of the shared ones. The axes are (cell, draw).

        Each site's noise L e is drawn with its prior variance, and then shrunk to what the site leaves of that.
        """
        own_noise = self._folded.own_noise
        noise = np.sqrt(own_noise)[:, None] * rng.standard_normal((len(own_noise), shared.shape[1]))
        share_left = np.maximum(1 - self._precision * self._folded.block.noise, 0)
        shrinking = self._precision / (1 + np.sqrt(share_left))
        noise -= self._gains @ (shrinking[:, None] * (self._folded.loadings @ noise))
        return self._given_shared.at(shared) + noise
