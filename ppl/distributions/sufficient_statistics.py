"""What an observation says about a parameter: each family's sufficient statistics, and its conjugate priors.

As a function of its last argument, with the others known, the likelihood of one observation has one of four forms.

    Trials      p^successes (1 - p)^failures
    Counts      the product over outcomes k of p[k]^(times k was seen)
    Events      rate^events exp(-rate exposure)
    Residual    |precision|^(1/2) exp(-residual' precision residual / 2)

A product of such likelihoods has the same form, with the statistics summed. Three algorithms rest on that. Maximum
likelihood is a function of the sums, EM takes their expectations, and a conjugate update adds them to the arguments
of a prior of the same form. All three read `EXPONENTIAL_FAMILIES`, so a family joins them by one entry there.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ppl.distributions.continuous import BETA, EXPONENTIAL, GAMMA, INVERSE_GAMMA, LOG_NORMAL, NORMAL, STUDENT_T
from ppl.distributions.densities import dist
from ppl.distributions.discrete import BERNOULLI, BINOMIAL, CATEGORICAL, GEOMETRIC, NEGATIVE_BINOMIAL, POISSON
from ppl.distributions.family import Family
from ppl.distributions.formulas import sqrt, total
from ppl.distributions.multivariate import DIRICHLET, INVERSE_WISHART, MULTINOMIAL, MV_NORMAL, WISHART, inverse
from ppl.distributions.predictive import BETA_GEOMETRIC, LOMAX, MV_STUDENT_T, beta_binomial, dirichlet_multinomial
from ppl.errors import Span
from ppl.ir import expr as ir
from ppl.ir.expr import Array, Dist, Expr, Index


class Increment(NamedTuple):
    """What one observation adds to one argument of a conjugate prior."""

    argument: int
    value: Expr
    #: Where in the argument it is added, if that is a vector or a matrix.
    place: tuple[Expr, ...] = ()
    #: The indexes that the value and the place run over, within the one observation.
    over: tuple[Index, ...] = ()


class Trials(NamedTuple):
    """The statistics of a probability."""

    successes: Expr
    trials: Expr

    def increments(self, factor: Expr) -> list[Increment]:
        """Beta(a, b) becomes Beta(a + successes, b + failures)."""
        return [Increment(0, self.successes), Increment(1, self.trials - self.successes)]


class Counts(NamedTuple):
    """The statistics of a vector of probabilities: `outcome` was seen so many `times`, for each value of `over`."""

    outcome: Expr
    times: Expr
    over: tuple[Index, ...] = ()

    def increments(self, factor: Expr) -> list[Increment]:
        """Dirichlet(alpha) becomes Dirichlet(alpha + counts)."""
        return [Increment(0, self.times, (self.outcome,), self.over)]


class Events(NamedTuple):
    """The statistics of a rate."""

    events: Expr
    exposure: Expr

    def increments(self, factor: Expr) -> list[Increment]:
        """Gamma(shape, rate) becomes Gamma(shape + events, rate + exposure). A factor of the rate scales exposure."""
        return [Increment(0, self.events), Increment(1, factor * self.exposure)]


class Residual(NamedTuple):
    """The statistic of a variance or a covariance: the observation less its mean, which may be a vector.

    The textbook's x and x x' would give the same sums, but lose their digits to cancellation for data far from 0.
    """

    residual: Expr
    #: What the log density gains if it is a function of the observation that is normal.
    log_jacobian: Expr = ir.ZERO

    def as_vector(self) -> Array:
        if isinstance(self.residual, Array):
            return self.residual
        return Array([ir.counter(1)], self.residual)

    def increments(self, factor: Expr) -> list[Increment]:
        """InverseGamma(a, b) becomes InverseGamma(a + 1/2, b + r²/2), and InverseWishart(n, S) gains 1 and r r'.

        `factor` multiplies the variance.
        """
        r = self.residual
        if not isinstance(r, Array):
            return [Increment(0, ir.Const(0.5)), Increment(1, r**2 / (2 * factor))]
        i = Index("_", r.domain)
        j = Index("_", r.domain)
        return [Increment(0, ir.ONE), Increment(1, r[i] * r[j] / factor, (i, j), (i, j))]


Statistics = Trials | Counts | Events | Residual


def _vector_residual(x: Array, mean: Array) -> Residual:
    return Residual(Array(x.binds, x.args[0] - mean[x.binds]))


def _log_residual(x: Expr, mu: Expr) -> Residual:
    log_x = ir.apply("log", x)
    return Residual(log_x - mu, log_jacobian=-log_x)


class Compound(NamedTuple):
    """The distribution of an observation, together with the posterior of the unknown in its last argument."""

    child: Dist
    posterior: Dist
    #: The known multiplier of the rate or of the variance.
    factor: Expr
    #: Gives the greatest value that a number of trials can take.
    most_trials: Callable[[Expr], int]


def _bernoulli_predictive(compound: Compound) -> Dist:
    child = compound.child
    a, b = compound.posterior.args[:2]
    return dist(BERNOULLI, [a / (a + b)], child.span, child.outcomes)


def _binomial_predictive(compound: Compound) -> Dist:
    trials = compound.child.args[0]
    a, b = compound.posterior.args[:2]
    return dist(beta_binomial(compound.most_trials(trials)), [trials, a, b], compound.child.span)


def _geometric_predictive(compound: Compound) -> Dist:
    a, b = compound.posterior.args[:2]
    return dist(BETA_GEOMETRIC, [a, b], compound.child.span)


def _categorical_predictive(compound: Compound) -> Dist:
    child = compound.child
    alpha = compound.posterior.args[0]
    assert isinstance(alpha, Array)
    shares = Array(alpha.binds, alpha.args[0] / total(alpha), normalised=True)
    return dist(CATEGORICAL, [shares], child.span, child.outcomes)


def _multinomial_predictive(compound: Compound) -> Dist:
    trials = compound.child.args[0]
    alpha = compound.posterior.args[0]
    return dist(dirichlet_multinomial(compound.most_trials(trials)), [trials, alpha], compound.child.span)


def _poisson_predictive(compound: Compound) -> Dist:
    shape, rate = compound.posterior.args[:2]
    return dist(NEGATIVE_BINOMIAL, [compound.factor * shape / rate, shape], compound.child.span)


def _exponential_predictive(compound: Compound) -> Dist:
    shape, rate = compound.posterior.args[:2]
    return dist(LOMAX, [shape, rate / compound.factor], compound.child.span)


def _normal_predictive(compound: Compound) -> Dist:
    return student_t(compound.child.args[0], compound.factor, compound.posterior, compound.child.span)


def student_t(mean: Expr, factor: Expr, variance: Dist, span: Span | None = None) -> Dist:
    """Integrate the variance out of Normal(mean, factor * variance).

    `variance` is an inverse gamma or an inverse Wishart, or else the gamma or the Wishart of the precision.
    """
    shape, scale = variance.args[:2]
    if not isinstance(scale, Array):
        return dist(STUDENT_T, [2 * shape, mean, sqrt(factor * scale / shape)], span)
    df = shape - scale.domain.size + 1
    if variance.family is WISHART:
        scale = inverse(scale)
    return dist(MV_STUDENT_T, [df, mean, scale.with_args([scale.args[0] * factor / df])], span)


class ExponentialFamily(NamedTuple):
    """How a family's last argument is learned from observations."""

    #: Takes an observation, and then the arguments before the last.
    statistics: Callable[..., Statistics]
    #: Each conjugate prior, with the power of its variable that the last argument must be a multiple of. A standard
    #: deviation is a variance to the power 1/2, and a precision to the power -1/2.
    priors: Mapping[Family, float] = {}
    #: Gives the distribution of one observation with the prior's variable integrated out.
    predictive: Callable[[Compound], Dist] | None = None


EXPONENTIAL_FAMILIES: dict[Family, ExponentialFamily] = {
    BERNOULLI: ExponentialFamily(
        statistics=lambda x: Trials(successes=x, trials=ir.ONE),
        priors={BETA: 1},
        predictive=_bernoulli_predictive,
    ),
    BINOMIAL: ExponentialFamily(
        statistics=lambda x, n: Trials(successes=x, trials=n),
        priors={BETA: 1},
        predictive=_binomial_predictive,
    ),
    GEOMETRIC: ExponentialFamily(
        statistics=lambda x: Trials(successes=ir.ONE, trials=x + 1),
        priors={BETA: 1},
        predictive=_geometric_predictive,
    ),
    CATEGORICAL: ExponentialFamily(
        statistics=lambda x: Counts(outcome=x, times=ir.ONE),
        priors={DIRICHLET: 1},
        predictive=_categorical_predictive,
    ),
    MULTINOMIAL: ExponentialFamily(
        statistics=lambda x, n: Counts(outcome=x.binds[0], times=x.args[0], over=x.binds),
        priors={DIRICHLET: 1},
        predictive=_multinomial_predictive,
    ),
    POISSON: ExponentialFamily(
        statistics=lambda x: Events(events=x, exposure=ir.ONE),
        priors={GAMMA: 1},
        predictive=_poisson_predictive,
    ),
    EXPONENTIAL: ExponentialFamily(
        statistics=lambda x: Events(events=ir.ONE, exposure=x),
        priors={GAMMA: 1, INVERSE_GAMMA: -1},
        predictive=_exponential_predictive,
    ),
    NORMAL: ExponentialFamily(
        statistics=lambda x, mean: Residual(x - mean),
        priors={GAMMA: -0.5, INVERSE_GAMMA: 0.5},
        predictive=_normal_predictive,
    ),
    LOG_NORMAL: ExponentialFamily(statistics=_log_residual),
    MV_NORMAL: ExponentialFamily(
        statistics=_vector_residual,
        priors={WISHART: -1, INVERSE_WISHART: 1},
        predictive=_normal_predictive,
    ),
}

#: The families that are conjugate to some other.
CONJUGATE_PRIORS = {prior for entry in EXPONENTIAL_FAMILIES.values() for prior in entry.priors}


def known_arguments(distribution: Dist) -> Sequence[Expr]:
    """Give the arguments before the last, which the statistics take to be known."""
    return distribution.args[: len(distribution.family.parameters) - 1]


def last_argument(distribution: Dist) -> Expr:
    """Give the argument that the statistics are about."""
    return distribution.args[len(distribution.family.parameters) - 1]


def sufficient_statistics(distribution: Dist, observation: Expr) -> Statistics | None:
    """Give the statistics of one observation, which is an `Array` if it is a vector, or None if there are none."""
    entry = EXPONENTIAL_FAMILIES.get(distribution.family)
    if entry is None or distribution.truncated:
        return None
    if distribution.outcomes is not None:
        observation = ir.position_of(distribution.outcomes, observation)
    return entry.statistics(observation, *known_arguments(distribution))


def conjugate_power(prior: Family, child: Family) -> float | None:
    """Give the power of the prior's variable that the child's last argument may hold, if the two are conjugate."""
    entry = EXPONENTIAL_FAMILIES.get(child)
    return None if entry is None else entry.priors.get(prior)


def conjugate_update(prior: Dist, sums: Sequence[Expr], event: tuple[Index, ...]) -> Dist:
    """Add to each argument of a prior the sum of its increments. A vector or matrix of sums runs over `event`."""
    args: list[Any] = []
    for argument, added in zip(prior.args, sums, strict=False):
        if not isinstance(argument, Array):
            args.append(argument + added)
        elif prior.family is WISHART:  # its scale is that of a precision, and the residuals add to the inverse
            args.append(inverse(Array(event, inverse(argument)[event] + added)))
        else:
            args.append(Array(event, argument[event] + added))
    return dist(prior.family, args, prior.span)


def posterior_predictive(compound: Compound) -> Dist:
    """Integrate the unknown out of a conjugate pair, as a gamma rate out of a Poisson leaves a negative binomial."""
    predictive = EXPONENTIAL_FAMILIES[compound.child.family].predictive
    assert predictive is not None
    return predictive(compound)
