"""The factor of an unknown with a conjugate prior: q(x) = exp(Σ natural · statistic(x)) / Z, in each cell.

Every array here has a first axis over the cells, and then those of a vector or a matrix.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import betaln, digamma, gammaln, multigammaln

from ppl.distributions.continuous import BETA, GAMMA, INVERSE_GAMMA
from ppl.distributions.family import Family
from ppl.distributions.multivariate import DIRICHLET, INVERSE_WISHART, WISHART
from ppl.infer.mean_field.terms import INVERSE, LOG, LOG_COMPLEMENT, VALUE, Belief, Beliefs, ExpectedTerm

#: An array for each sufficient statistic.
ByStatistic = Mapping[str, np.ndarray]


class Solved(NamedTuple):
    """What follows from some natural parameters."""

    #: The family's usual arguments.
    arguments: list[np.ndarray]
    moments: ByStatistic
    log_normaliser: np.ndarray


def _beta(natural: ByStatistic) -> Solved:
    a = natural[LOG] + 1
    b = natural[LOG_COMPLEMENT] + 1
    moments = {LOG: digamma(a) - digamma(a + b), LOG_COMPLEMENT: digamma(b) - digamma(a + b)}
    return Solved([a, b], moments, betaln(a, b))


def _dirichlet(natural: ByStatistic) -> Solved:
    alpha = natural[LOG] + 1
    total = alpha.sum(axis=-1)
    moments = {LOG: digamma(alpha) - digamma(total)[:, None]}
    return Solved([alpha], moments, gammaln(alpha).sum(axis=-1) - gammaln(total))


def _gamma(natural: ByStatistic) -> Solved:
    shape = natural[LOG] + 1
    rate = -natural[VALUE]
    moments = {LOG: digamma(shape) - np.log(rate), VALUE: shape / rate}
    return Solved([shape, rate], moments, gammaln(shape) - shape * np.log(rate))


def _inverse_gamma(natural: ByStatistic) -> Solved:
    """If x is InverseGamma(a, b), then 1 / x is Gamma(a, b)."""
    inverse = _gamma({LOG: -natural[LOG] - 2, VALUE: natural[INVERSE]})
    return inverse._replace(moments={LOG: -inverse.moments[LOG], INVERSE: inverse.moments[VALUE]})


def _wishart(natural: ByStatistic) -> Solved:
    size = natural[VALUE].shape[-1]
    df = 2 * natural[LOG] + size + 1
    scale = symmetric_inverse(-2 * natural[VALUE])
    log_determinant = np.linalg.slogdet(2 * scale)[1]
    digammas = digamma((df[:, None] - np.arange(size)) / 2).sum(axis=-1)
    moments = {LOG: digammas + log_determinant, VALUE: df[:, None, None] * scale}
    return Solved([df, scale], moments, df / 2 * log_determinant + multigammaln(df / 2, size))


def _inverse_wishart(natural: ByStatistic) -> Solved:
    """If x is InverseWishart(n, S), then its inverse is Wishart(n, S⁻¹)."""
    size = natural[INVERSE].shape[-1]
    inverse = _wishart({LOG: -natural[LOG] - size - 1, VALUE: natural[INVERSE]})
    df, scale = inverse.arguments
    moments = {LOG: -inverse.moments[LOG], INVERSE: inverse.moments[VALUE]}
    return Solved([df, symmetric_inverse(scale)], moments, inverse.log_normaliser)


def symmetric_inverse(matrices: np.ndarray) -> np.ndarray:
    """Invert some symmetric matrices, and leave no asymmetry from rounding."""
    inverses = np.linalg.inv(matrices)
    return (inverses + inverses.swapaxes(-1, -2)) / 2


class Form(NamedTuple):
    """A family in terms of its natural parameters."""

    solve: Callable[[ByStatistic], Solved]
    #: Gives the natural parameters of one broad member, from the length of its vector or matrix and a typical value.
    broad: Callable[[int, float], Mapping[str, float | np.ndarray]]


FORMS: dict[Family, Form] = {
    BETA: Form(_beta, lambda size, typical: {LOG: 0.0, LOG_COMPLEMENT: 0.0}),
    DIRICHLET: Form(_dirichlet, lambda size, typical: {LOG: np.zeros(size)}),
    GAMMA: Form(_gamma, lambda size, typical: {LOG: 0.0, VALUE: -1 / typical}),
    INVERSE_GAMMA: Form(_inverse_gamma, lambda size, typical: {LOG: -2.0, INVERSE: -typical}),
    WISHART: Form(_wishart, lambda size, typical: {LOG: 0.0, VALUE: -np.eye(size) / typical}),
    INVERSE_WISHART: Form(_inverse_wishart, lambda size, typical: {LOG: -size - 1.0, INVERSE: -np.eye(size) * typical}),
}


def statistics_of(family: Family) -> list[str]:
    return list(FORMS[family].broad(1, 1.0))


def _statistic_at(statistic: str, values: np.ndarray) -> np.ndarray:
    """Compute a statistic of the values of some cells."""
    are_matrices = values.ndim == 3
    with np.errstate(divide="ignore", invalid="ignore"):
        if statistic == LOG:
            return np.linalg.slogdet(values)[1] if are_matrices else np.log(values)
        if statistic == INVERSE:
            return np.linalg.inv(values) if are_matrices else 1 / values
        return np.log1p(-values) if statistic == LOG_COMPLEMENT else values


class ConjugateFactor:
    """The best natural parameters are the gradient of the expected log joint in the unknown's expected statistics."""

    def __init__(
        self,
        name: str,
        family: Family,
        observed: np.ndarray,
        colours: Sequence[np.ndarray],
        terms: Sequence[ExpectedTerm],
    ) -> None:
        """`observed` is NaN in the cells that have no value, and `colours` has the cells that are to be updated."""
        self.name = name
        self._form = FORMS[family]
        self._observed = observed
        self._colours = colours
        self._free = np.concatenate([np.zeros(0, np.intp), *colours])
        self._terms = terms

    def start(self, typical: float) -> Belief:
        """Give every cell a broad distribution around one value."""
        cells = len(self._observed)
        natural = {}
        for statistic, value in self._form.broad(self._observed.shape[-1], typical).items():
            natural[statistic] = np.tile(value, (cells, *[1] * np.ndim(value)))
        return self._belief(natural)

    def pinned(self, belief: Belief, values: np.ndarray) -> Belief:
        """Give the belief in which the cells that have values are sure of those."""
        values = values.reshape(self._observed.shape)
        has_value = ~np.isnan(values).reshape(len(values), -1).any(axis=1)
        if not has_value.any():
            return belief
        moments = {statistic: moment.copy() for statistic, moment in belief.moments.items()}
        for statistic, moment in moments.items():
            moment[has_value] = _statistic_at(statistic, values[has_value])
        return belief._replace(moments=moments)

    def update(self, q: Beliefs) -> None:
        for cells in self._colours:
            gradient = self._gradient(q)
            natural = {statistic: values.copy() for statistic, values in q[self.name].natural.items()}
            for statistic, values in natural.items():
                values[cells] = gradient[statistic][cells]
            q[self.name] = self._belief(natural)

    def arguments(self, q: Beliefs) -> list[np.ndarray]:
        return self._form.solve(q[self.name].natural).arguments

    def _gradient(self, q: Beliefs) -> ByStatistic:
        """Sum the messages from the prior and from all that read the unknown."""
        gradient = {statistic: np.zeros(values.shape) for statistic, values in q[self.name].natural.items()}
        for term in self._terms:
            for statistic, derivative in term.derivatives(q, self.name):
                statistic.add_gradient(q, derivative, gradient)
        return gradient

    def _belief(self, natural: ByStatistic) -> Belief:
        """The entropy is log Z - Σ natural · E[statistic]."""
        solved = self._form.solve(natural)
        entropies = solved.log_normaliser
        for statistic, moment in solved.moments.items():
            products = (natural[statistic] * moment).reshape(len(moment), math.prod(moment.shape[1:]))
            entropies = entropies - products.sum(axis=1)
        belief = Belief(solved.moments, float(entropies[self._free].sum()), natural)
        return self.pinned(belief, self._observed)
