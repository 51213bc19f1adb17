"""Hints for a call of a name that nothing defines.

Distributions with similar names are different models, as `ZeroInflatedBeta` and `Beta` are. So a name is suggested only
if it means the same in another language, or if one slip of the fingers explains the difference.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from os.path import commonprefix

from ppl.distributions.densities import FAMILIES
from ppl.elaborate.text.constants import NAMED_NUMBERS

#: For each of our names and forms, what other languages call the same thing.
_FOREIGN_NAMES = {
    "Bernoulli": ("dbern",),
    "Beta": ("dbeta",),
    "Binomial": ("dbinom",),
    "Categorical": ("dcat",),
    "Dirichlet": ("ddirch", "ddirich"),
    "Exponential": ("dexp",),
    "Gamma": ("dgamma",),
    "InverseGamma": ("InvGamma",),
    "InverseGaussian": ("Wald", "InvGaussian"),
    "InverseWishart": ("InvWishart",),
    "MvNormal": ("multi_normal", "MultiNormal", "MultivariateNormal"),
    "MvStudentT": ("MvT", "MultivariateStudentT", "multi_student_t"),
    "OrderedLogistic": ("OrderedLogit",),
    "Poisson": ("dpois",),
    "SkewNormal": ("SkewNorm",),
    "StudentT": ("Student",),
    "Uniform": ("dunif",),
    "ZeroInflatedNegativeBinomial": ("ZINB",),
    "ZeroInflatedPoisson": ("ZIP",),
    "x: positive ~ Normal(0, s)": ("HalfNormal",),
    "x: positive ~ Cauchy(0, s)": ("HalfCauchy",),
    "sigmoid": ("inv_logit", "ilogit", "expit", "plogis"),
    "log": ("ln",),
    "size": ("len", "length"),
    "normal_cdf": ("Phi", "pnorm"),
    "lbeta": ("betaln",),
    "lgamma": ("gammaln",),
    "exp(lchoose(n, k))": ("choose",),
    "2 * normal_cdf(-x * sqrt(2))": ("erfc",),
    "x^y": ("pow",),
    "a . b": ("dot",),
    "A . B": ("matmul",),
    "[1, 2]": ("c",),
    "if c then a else b": ("ifelse",),
    "query P(...)": ("P", "p", "Pr"),
    "query E(...)": ("E",),
    "query Var(...)": ("Var",),
    "query E(x * y) - E(x) * E(y)": ("Cov", "cov"),
    "query P(y = 1 | do(x = 1))": ("do",),
}
_TRANSLATIONS = {foreign: ours for ours, names in _FOREIGN_NAMES.items() for foreign in names}

#: The names that mean different things to different people, or whose arguments are not ours.
_EXPLAINED_NAMES = {
    "write `Normal(mean, sd)`, or `Normal(mean, precision=tau)` as in JAGS and BUGS": ("dnorm",),
    "write `LogNormal(mu, sigma)`; JAGS and BUGS give a precision, and then sigma is `1 / sqrt(tau)`": ("dlnorm",),
    "write `MvNormal(mean, cov)`, or `MvNormal(mean, precision=Omega)` as in JAGS and BUGS": ("dmnorm",),
    "write `StudentT(df, loc, scale)`; JAGS and BUGS have `dt(loc, 1 / scale^2, df)`": ("dt",),
    "write `Binomial(n, p)`, with the number of trials first": ("dbin",),
    "write `Gamma(shape, rate=b)` if its mean is shape / b, and `Gamma(shape, scale=b)` if shape * b": ("Ga", "Gam"),
    "`Geometric(p)` counts the failures before a success, from 0; for the trials, add 1 to it": ("Geo", "Geom"),
    "write `NegativeBinomial(mean, dispersion)`; the failures before r successes are "
    "`NegativeBinomial(r * (1 - p) / p, r)`": ("NB", "NegBin", "NegBinomial", "dnegbin", "dnbinom"),
    "write `Beta(a, b)`, `Bernoulli(p)` or `Binomial(n, p)` in full": ("B", "Be"),
    "write `InverseGamma(shape, scale)` or `InverseGaussian(mean, shape)` in full": ("IG",),
    "write `Normal(mean, sd)` for the distribution, or `sqrt(v . v)` for a vector's length": ("norm",),
    "write `sigmoid(x)` for the function, or `Logistic(loc, scale)` for the distribution": ("logistic",),
    "write `Gamma(shape, rate)` for the distribution, or `exp(lgamma(x))` for the function": ("gamma",),
    "for the most probable values of some variables, run `ppl map` or call `model.map`": ("argmax", "MAP", "MPE"),
    "write `inverse(A)` for a matrix, or `1 / x` for a number": ("inv",),
    "write `0..n - 1` or `1..n`: a range has both its ends": ("range",),
    "write `sd`, which divides by n - 1, where NumPy's `std` divides by n": ("std",),
    "write `sd(x)^2` for the sample variance of a vector, or `query Var(x)` for that of a variable": ("var",),
}
_EXPLANATIONS = {name: explanation for explanation, names in _EXPLAINED_NAMES.items() for name in names}


def hint_for(name: str, known: Iterable[str]) -> str:
    """What to write in the place of an unknown function or distribution."""
    if name in NAMED_NUMBERS:
        return f"write `{name}`, with no parentheses"
    if name not in _EXPLANATIONS and name not in _TRANSLATIONS:
        meant = misspelt(name, known)
        if meant is not None:
            return f"did you mean `{meant}`?{_with_arguments(meant, ' It is written')}"
        name = misspelt(name, [word for word in (*_EXPLANATIONS, *_TRANSLATIONS) if len(word) > 4]) or name
    if name in _EXPLANATIONS:
        return _EXPLANATIONS[name]
    if name in _TRANSLATIONS:
        return f"write `{_TRANSLATIONS[name]}`{_with_arguments(_TRANSLATIONS[name], ', as in')}"
    return "define it with `def`"


def _with_arguments(name: str, opening: str) -> str:
    """Other languages give a distribution other arguments, so a hint that names one lists ours."""
    if name not in FAMILIES or len(FAMILIES[name].parameters) < 2:
        return ""
    arguments = ", ".join(parameter.name for parameter in FAMILIES[name].parameters)
    return f"{opening} `{name}({arguments})`"


def misspelt(name: str, known: Iterable[str]) -> str | None:
    """A known name that has the same letters, or failing that one that is a slip away."""
    by_letters = {_letters(other): other for other in known}
    letters = _letters(name)
    if letters in by_letters:
        return by_letters[letters]
    return next((other for spelling, other in by_letters.items() if _is_slip(letters, spelling)), None)


def _letters(name: str) -> str:
    """A name without its case, its underscores and its doubled letters."""
    return re.sub(r"(.)\1+", r"\1", name.casefold().replace("_", ""))


def _is_slip(typed: str, meant: str) -> bool:
    """Whether two neighbouring letters are swapped, or one is added, dropped or changed.

    A new first letter, a digit, or a change to a short name makes another name: `Zeta`, `Pareto2`, `sinh`.
    """
    place = len(commonprefix([typed, meant]))
    typed_rest = typed[place:]
    meant_rest = meant[place:]
    if typed_rest == meant_rest[1::-1] + meant_rest[2:]:
        return True
    if place == 0 or len(meant) <= 3 or typed_rest[:1].isdigit():
        return False
    return meant_rest in (typed_rest[1:], meant_rest[:1] + typed_rest, meant_rest[:1] + typed_rest[1:])
