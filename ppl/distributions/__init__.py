"""The language's distributions as Python values, such as `Beta(7, 3)`. `Distribution` lists what they can do.

The modules here are private. Each family is defined in one of them once, as expressions that every back end shares.

family.py        What it takes to define a family.
constraints.py   What its arguments must be.
formulas.py      The functions that definitions are written in.
discrete.py, continuous.py, multivariate.py
                 The families that most models use.
ordinal.py, zeros.py, skewed.py, circular.py
                 Those for ordered labels, for counts with many zeros, for a long tail on one side, and for angles.
predictive.py    The families that arise as answers.
saddle.py, tails.py, draws.py
                 Densities, tails and draws that stay accurate at extreme arguments.
quadrature.py    Integrals, for the tails that have no closed form.
combinatorics.py The logs of the beta function and the binomial coefficient.
densities.py     The density and the tails of a `Dist` in a model, with its support, bounds and labels.
own.py           The family of a density that a `def` writes out.
own_tails.py, rows.py, polygons.py
                 Its tails; its values at many rows of arguments; and its integral, by adaptive quadrature.
bijectors.py     The maps from free coordinates onto each type's values.
exponential.py   Natural parameters and sufficient statistics.
values.py        `Distribution`.
"""

from typing import Any

__all__ = [  # noqa: F822
    "Bernoulli", "Beta", "BetaBinomial", "Binomial", "Categorical", "Cauchy", "Dirichlet", "Distribution",
    "Exponential", "Gamma", "Geometric", "Gumbel", "HurdleNegativeBinomial", "HurdlePoisson", "InverseGamma",
    "InverseGaussian", "InverseWishart", "Laplace", "LogNormal", "Logistic", "Multinomial", "MvNormal", "MvStudentT",
    "NegativeBinomial", "Normal", "OrderedLogistic", "OrderedProbit", "Pareto", "Poisson", "SkewNormal", "StudentT",
    "Uniform", "VonMises", "Weibull", "Wishart", "ZeroInflatedBinomial", "ZeroInflatedNegativeBinomial",
    "ZeroInflatedPoisson",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    """The classes are made on first use, so that importing one module of this package does not load them all."""
    if name not in __all__:
        raise AttributeError(f"module 'ppl.distributions' has no attribute {name!r}")
    from ppl.distributions.densities import FAMILIES
    from ppl.distributions.values import Distribution, class_of

    if name == "Distribution":
        return Distribution
    return class_of(FAMILIES[name])


def __dir__() -> list[str]:
    return __all__
