"""The factors of the normal unknowns: one for each cell, or for each vector that is drawn whole.

Given the other factors, the expected log joint is a quadratic in these with some precision Λ. The best covariance of a
factor is the inverse of its own block of Λ. The best means are those of the quadratic itself, whatever the blocks are.
Taken one at a time they would crawl wherever they are correlated, so conjugate gradients move them all together.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ppl.errors import Span, Unsupported, as_written
from ppl.infer.mean_field.factors.conjugate import symmetric_inverse
from ppl.infer.mean_field.terms import (
    COVARIANCE,
    NORMALS,
    VALUE,
    Belief,
    Beliefs,
    ExpectedTerm,
    Loading,
    Square,
    times_matrix,
)

#: The steps of conjugate gradients in one update. Each raises the bound, and the next sweep goes on from the last.
_MOST_STEPS = 100
#: They stop once the bound has about this share of its first gain still to gain.
_SOLVED = 1e-16
#: The whole of Λ is written out for at most this many cells.
_MOST_JOINED = 64

LinearMap = Callable[[np.ndarray], np.ndarray]


class Vectors(NamedTuple):
    """Where one normal unknown lies among the means and the covariances of all. A number is a vector of length 1."""

    first_mean: int
    first_covariance: int
    #: The observed values, with the axes (vector, element). They are NaN where there is none.
    observed: np.ndarray
    #: A mask of the vectors that are to be updated.
    is_free: np.ndarray
    span: Span | None

    def means(self, of_all: np.ndarray) -> np.ndarray:
        """Give a view of its part of an array that is laid out as the means are."""
        return of_all[self.first_mean : self.first_mean + self.observed.size].reshape(self.observed.shape)

    def covariances(self, of_all: np.ndarray) -> np.ndarray:
        """Give a view of its part of an array that is laid out as the covariances are."""
        count, size = self.observed.shape
        return of_all[self.first_covariance : self.first_covariance + count * size**2].reshape(count, size, size)


class _Quadratic(NamedTuple):
    """The expected log joint as a function of the normal unknowns."""

    #: At the present means.
    gradient: np.ndarray
    #: The diagonal blocks of Λ, laid out as the covariances are.
    blocks: np.ndarray
    #: Λ is the sum of A' W A over these loadings A and weights W.
    parts: list[tuple[Loading, np.ndarray]]

    def times_precision(self, direction: np.ndarray) -> np.ndarray:
        product = np.zeros_like(direction)
        for loading, weights in self.parts:
            residuals = (loading.of_means @ direction).reshape(weights.shape[:-1])
            product += loading.to_means @ times_matrix(residuals, weights).ravel()
        return product


class NormalFactor:
    """All the normal unknowns. A vector that is not free has no variance, and so its mean is never moved."""

    name = NORMALS

    def __init__(self, layout: Mapping[str, Vectors], terms: Sequence[ExpectedTerm]) -> None:
        self.layout = layout
        self._terms = terms

    def start(self) -> Belief:
        """Make each cell sure of its observed value, or else of 0."""
        observed = [vectors.observed for vectors in self.layout.values()]
        means = np.nan_to_num(np.concatenate([values.ravel() for values in observed]))
        covariances = np.zeros(sum(values.size * values.shape[1] for values in observed))
        return Belief({VALUE: means, COVARIANCE: covariances}, 0.0)

    def pinned(self, belief: Belief, values: Mapping[str, np.ndarray]) -> Belief:
        """Give the belief whose free cells have some values as their means, where those are not NaN."""
        means = belief.moments[VALUE].copy()
        for name in self.layout.keys() & values.keys():
            vectors = self.layout[name]
            given = np.reshape(values[name], vectors.observed.shape)
            np.copyto(vectors.means(means), given, where=~np.isnan(given) & vectors.is_free[:, None])
        return belief._replace(moments={**belief.moments, VALUE: means})

    def update(self, q: Beliefs) -> None:
        quadratic = self._quadratic(q)
        covariances, entropy = self._inverted(quadratic.blocks)

        def times_covariances(gradient: np.ndarray) -> np.ndarray:
            product = np.empty_like(gradient)
            for vectors in self.layout.values():
                vectors.means(product)[:] = times_matrix(vectors.means(gradient), vectors.covariances(covariances))
            return product

        step = _conjugate_gradients(quadratic.times_precision, quadratic.gradient, times_covariances)
        q[NORMALS] = Belief({VALUE: q[NORMALS].moments[VALUE] + step, COVARIANCE: covariances}, entropy)

    def gain_from_dependence(self, q: Beliefs) -> float:
        """Give the rise in the bound from one joint normal factor, which is all entropy. For many cells, give 0."""
        is_free = [np.repeat(vectors.is_free, vectors.observed.shape[1]) for vectors in self.layout.values()]
        free = np.flatnonzero(np.concatenate(is_free))
        if not 1 < len(free) <= _MOST_JOINED:
            return 0.0
        quadratic = self._quadratic(q)
        positions = np.arange(len(quadratic.gradient))
        precision = np.array([quadratic.times_precision(1.0 * (positions == cell))[free] for cell in free])
        sign, log_determinant = np.linalg.slogdet(precision)
        joint_entropy = (len(free) * math.log(2 * math.pi * math.e) - log_determinant) / 2
        return float(joint_entropy - self._inverted(quadratic.blocks)[1]) if sign > 0 else 0.0

    def _quadratic(self, q: Beliefs) -> _Quadratic:
        """A variance v costs the bound Λ v / 2, so the precision is -2 times the gradient in the covariances."""
        gradient = np.zeros_like(q[NORMALS].moments[VALUE])
        blocks = np.zeros_like(q[NORMALS].moments[COVARIANCE])
        parts = []
        for term in self._terms:
            for square, derivative in term.derivatives(q, NORMALS):
                assert isinstance(square, Square)
                loading = square.loadings[NORMALS]
                by_mean, by_covariance = square.gradients(q, derivative)
                weights = -2 * by_covariance
                gradient += loading.to_means @ by_mean.ravel()
                blocks += loading.to_covariances @ weights.ravel()
                parts.append((loading, weights))
        return _Quadratic(gradient, blocks, parts)

    def _inverted(self, blocks: np.ndarray) -> tuple[np.ndarray, float]:
        """Give the covariances, and the sum of their entropies, log |2 π e Σ| / 2."""
        covariances = np.zeros_like(blocks)
        entropy = 0.0
        for name, vectors in self.layout.items():
            precisions = vectors.covariances(blocks)[vectors.is_free]
            count, size, _ = precisions.shape
            eigenvalues = precisions if size == 1 else np.linalg.eigvalsh(precisions)
            if not np.all(eigenvalues > 0):
                message = f"mean field finds nothing that holds some cell of `{as_written(name)}` in place"
                raise Unsupported(message, vectors.span, "give it a proper prior")
            inverses = 1 / precisions if size == 1 else symmetric_inverse(precisions)
            vectors.covariances(covariances)[vectors.is_free] = inverses
            entropy += (count * size * math.log(2 * math.pi * math.e) - np.log(eigenvalues).sum()) / 2
        return covariances, entropy


def _conjugate_gradients(times_precision: LinearMap, gradient: np.ndarray, precondition: LinearMap) -> np.ndarray:
    """Find the step that maximises gradient' step - step' Λ step / 2. Each iteration raises that."""
    step = np.zeros_like(gradient)
    direction = precondition(gradient)
    slope = np.sum(gradient * direction)
    negligible = _SOLVED * slope
    for _ in range(_MOST_STEPS):
        change_of_gradient = times_precision(direction)
        curvature = np.sum(direction * change_of_gradient)
        if not curvature > 0:
            break
        step += slope / curvature * direction
        gradient = gradient - slope / curvature * change_of_gradient

        steepest = precondition(gradient)
        previous_slope = slope
        slope = np.sum(gradient * steepest)
        if slope <= negligible:
            break
        direction = steepest + slope / previous_slope * direction
    return step
