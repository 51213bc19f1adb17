"""The language's distributions as Python values, such as `Beta(7, 3)`. `Distribution` lists what they can do.

The modules here are private. Each family is defined in one of them once, as expressions that every back end shares.

family.py        What it takes to define a family.
constraints.py   What its arguments must be.
formulas.py      The functions that definitions are written in.
discrete.py, continuous.py, multivariate.py
                 The language's families.
predictive.py    The families that arise only as answers.
saddle.py, tails.py, draws.py
                 Densities, tails and draws that stay accurate at extreme arguments.
combinatorics.py The logs of the beta function and the binomial coefficient.
densities.py     The density and the tails of a `Dist` in a model, with its support, bounds and labels.
bijectors.py     The maps from free coordinates onto each type's values.
exponential.py   Natural parameters and sufficient statistics.
values.py        `Distribution`.
"""

from typing import Any

__all__ = [  # noqa: F822
    "Bernoulli", "Beta", "Binomial", "Categorical", "Cauchy", "Dirichlet", "Distribution", "Exponential", "Gamma",
    "Geometric", "InverseGamma", "InverseWishart", "Laplace", "LogNormal", "Logistic", "Multinomial", "MvNormal",
    "NegativeBinomial", "Normal", "Poisson", "StudentT", "Uniform", "Weibull", "Wishart",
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
