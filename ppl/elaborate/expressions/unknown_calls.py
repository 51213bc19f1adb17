"""Hints for a call of a name that nothing defines.

Distributions with similar names are different models, as `ZeroInflatedBeta` and `Beta` are. So a name is suggested only
if it means the same in another language, or if one slip of the fingers explains the difference.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from os.path import commonprefix

from ppl.elaborate.text.constants import NAMED_NUMBERS

#: What to write for a name from another language.
_TRANSLATIONS = {
    "normal": "Normal", "N": "Normal", "Gaussian": "Normal", "norm": "Normal",
    "dbern": "Bernoulli", "dbin": "Binomial", "dbinom": "Binomial", "dcat": "Categorical", "dpois": "Poisson",
    "dgamma": "Gamma", "dbeta": "Beta", "dunif": "Uniform", "dexp": "Exponential", "ddirch": "Dirichlet",
    "dmnorm": "MvNormal", "multi_normal": "MvNormal", "MultivariateNormal": "MvNormal", "dt": "StudentT",
    "Cat": "Categorical", "Bern": "Bernoulli", "inv_logit": "sigmoid", "ilogit": "sigmoid", "expit": "sigmoid",
    "logistic": "sigmoid", "plogis": "sigmoid", "ln": "log", "inv": "inverse", "len": "size", "length": "size",
    "Phi": "normal_cdf", "pnorm": "normal_cdf", "pow": "x^y", "dot": "a . b", "matmul": "A . B", "c": "[1, 2]",
    "ifelse": "if c then a else b", "range": "0..n", "HalfNormal": "x: positive ~ Normal(0, s)",
    "HalfCauchy": "x: positive ~ Cauchy(0, s)", "P": "query P(...)", "E": "query E(...)",
    "betaln": "lbeta", "gammaln": "lgamma", "choose": "exp(lchoose(n, k))", "erfc": "2 * normal_cdf(-x * sqrt(2))",
    "OrderedLogit": "OrderedLogistic", "Wald": "InverseGaussian", "InvGaussian": "InverseGaussian",
    "InverseNormal": "InverseGaussian", "InvGamma": "InverseGamma", "InvWishart": "InverseWishart",
    "NegBinomial": "NegativeBinomial", "NegBin": "NegativeBinomial", "MultiNormal": "MvNormal",
    "ZIP": "ZeroInflatedPoisson", "ZINB": "ZeroInflatedNegativeBinomial", "SkewNorm": "SkewNormal",
    "MvT": "MvStudentT", "MultivariateStudentT": "MvStudentT", "multi_student_t": "MvStudentT", "Student": "StudentT",
}  # fmt: skip
_EXPLANATIONS = {
    "dnorm": "write `Normal(mean, sd)`, or `Normal(mean, precision=tau)` as in JAGS and BUGS",
    "std": "write `sd`, which divides by n - 1, where NumPy's `std` divides by n",
}


def hint_for(name: str, known: Iterable[str]) -> str:
    """What to write in the place of an unknown function or distribution."""
    if name in _EXPLANATIONS:
        return _EXPLANATIONS[name]
    if name in NAMED_NUMBERS:
        return f"write `{name}`, with no parentheses"
    if name in _TRANSLATIONS:
        return f"write `{_TRANSLATIONS[name]}`"
    meant = _misspelt(name, known)
    if meant is not None:
        return f"did you mean `{meant}`?"
    foreign = _misspelt(name, [word for word in _TRANSLATIONS if len(word) > 4])
    if foreign is not None:
        return f"write `{_TRANSLATIONS[foreign]}`"
    return "define it with `def`"


def _misspelt(name: str, known: Iterable[str]) -> str | None:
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
