"""The likelihood of many generalised linear models that share their inputs.

A row with the linear predictor η = offset + xᵀβ has the log likelihood weight · (y η - A(η)), less a constant. A is the
family's log normaliser, whose first two derivatives are the mean and the variance of y. So the gradient by β is
Xᵀ weight (y - mean), and the Hessian is -Xᵀ diag(weight · variance) X.
See McCullagh and Nelder, Generalized Linear Models.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ppl.learning.glm.whitening import gram_matrix


class Cumulants(NamedTuple):
    """The log normaliser at some linear predictors, and its first two derivatives."""

    log_normaliser: np.ndarray
    mean: np.ndarray
    variance: np.ndarray


#: A family goes by the name of its canonical link.
Link = Callable[[np.ndarray], Cumulants]


def identity(predictors: np.ndarray) -> Cumulants:
    """The normal family, with a variance of 1, has A(η) = η² / 2."""
    return Cumulants(predictors * predictors / 2, predictors, np.broadcast_to(1.0, predictors.shape))


def logit(predictors: np.ndarray) -> Cumulants:
    """The Bernoulli family has A(η) = log(1 + exp η), which is computed here so that it cannot overflow."""
    # These are the odds of the rarer outcome, and then the two outcomes' probabilities. Arrays are reused for speed.
    odds = np.exp(-np.abs(predictors))
    commoner = np.reciprocal(odds + 1.0)
    rarer = np.multiply(odds, commoner, out=odds)
    mean = np.where(predictors > 0.0, commoner, rarer)
    variance = np.multiply(rarer, commoner, out=rarer)
    log_normaliser = np.maximum(predictors, 0.0)
    log_normaliser -= np.log(commoner, out=commoner)
    return Cumulants(log_normaliser, mean, variance)


def log(predictors: np.ndarray) -> Cumulants:
    """The Poisson family has A(η) = exp η."""
    rate = np.exp(predictors)
    return Cumulants(rate, rate, rate)


_LARGEST = np.finfo(float).max
_RANGES: dict[Link, tuple[float, float]] = {identity: (-_LARGEST, _LARGEST), logit: (0, 1), log: (0, _LARGEST)}


class Evaluation(NamedTuple):
    """A batch of regressions at some coefficients."""

    #: For each regression, its log likelihood less a constant and its L2 penalty.
    objective: np.ndarray
    #: By row and regression: the first derivative by the predictor, and minus the second. Both are weighted.
    residuals: np.ndarray
    variances: np.ndarray


@dataclass
class Regressions:
    """A batch of regressions. Their coefficients are an array by input and regression."""

    link: Link
    #: By row and input.
    inputs: np.ndarray
    #: By input and regression: whether the regression has a coefficient for the input.
    reads: np.ndarray
    #: These three are by row and regression. A row that a regression lacks has a weight of 0.
    y: np.ndarray
    weights: np.ndarray
    offsets: np.ndarray
    #: The penalties on each input's coefficients.
    l1: np.ndarray
    l2: np.ndarray

    def subset(self, chosen: np.ndarray, inputs: np.ndarray | slice = slice(None)) -> Regressions:
        """Give some of the regressions, with some of the inputs."""
        return Regressions(
            link=self.link,
            inputs=self.inputs[:, inputs],
            reads=self.reads[inputs][:, chosen],
            y=self.y[:, chosen],
            weights=self.weights[:, chosen],
            offsets=self.offsets[:, chosen],
            l1=self.l1[inputs],
            l2=self.l2[inputs],
        )

    # Most regressions have no ridge, no weights and no input that they do not read. Small ones gain by skipping those.

    @cached_property
    def has_ridge(self) -> bool:
        return bool(np.count_nonzero(self.l2))

    @cached_property
    def is_weighted(self) -> bool:
        return bool(np.count_nonzero(self.weights != 1))

    @cached_property
    def reads_all(self) -> bool:
        return np.count_nonzero(self.reads) == self.reads.size

    def is_within_range(self) -> bool:
        """Tell whether every weight is a number of at least 0, and every outcome one that the link's mean can near."""
        least, greatest = _RANGES[self.link]
        if self.is_weighted and not 0 <= self.weights.min() <= self.weights.max() < np.inf:
            return False
        return least <= self.y.min(initial=0) and self.y.max(initial=0) <= greatest

    def predictors(self, coefficients: np.ndarray) -> np.ndarray:
        """Give the linear predictors, by row and regression."""
        return self.offsets + self.inputs @ (coefficients * self.reads)

    def evaluate(self, coefficients: np.ndarray, predictors: np.ndarray | None = None) -> Evaluation:
        """Give the objectives and their derivatives. A caller that knows the `predictors` saves a matrix product."""
        if predictors is None:
            predictors = self.predictors(coefficients)
        with np.errstate(all="ignore"):
            log_normalisers, means, variances = self.link(predictors)
            errors = self.y - means
            # For a normal, y η - η² / 2 would lose the digits of a large y.
            is_normal = self.link is identity
            log_likelihoods = -np.square(errors) / 2 if is_normal else self.y * predictors - log_normalisers
            if self.is_weighted:
                log_likelihoods *= self.weights
                errors *= self.weights
                variances = self.weights * variances
            objective = np.add.reduce(log_likelihoods)
            if self.has_ridge:
                objective -= self.l2 @ np.square(coefficients) / 2
            return Evaluation(objective, errors, variances)

    def gradients(self, coefficients: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        """Give the gradient of each objective, by input and regression."""
        gradients = self.inputs.T @ residuals
        if self.has_ridge:
            gradients -= self.l2[:, None] * coefficients
        return gradients if self.reads_all else gradients * self.reads

    def read_by(self, n: int) -> np.ndarray | slice:
        """Give what picks the inputs of one regression."""
        return slice(None) if self.reads_all else self.reads[:, n]

    def information(self, variances: np.ndarray, read: np.ndarray | slice) -> np.ndarray:
        """Give minus the Hessian of one regression, over the inputs that it reads."""
        matrix = gram_matrix(self.inputs[:, read], variances)
        return matrix + np.diag(self.l2[read]) if self.has_ridge else matrix
