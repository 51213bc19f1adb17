"""Recognise a generalised linear model in which nothing is hidden: least squares, logistic or Poisson regression.

This reads only the expressions. `regression.py` puts the data into what it finds.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from ppl.distributions.sufficient_statistics import Residual
from ppl.ir import expr as ir
from ppl.ir.domain import BOOL
from ppl.ir.expr import Dist, Expr
from ppl.learning.glm import regressions as glm
from ppl.learning.parameters.design import LinearPredictor, linear_form
from ppl.learning.parameters.groups import Group
from ppl.learning.parameters.methods.closed_form import statistics_of
from ppl.learning.parameters.methods.normals import Normals
from ppl.learning.parameters.terms import Term

#: The name of the array of predictors, which no model can have.
PREDICTORS = "`predictors"


class _Family(NamedTuple):
    #: The argument that holds the predictor, and the operation that is applied to the predictor there.
    argument: int
    inverse_link: str | None
    link: glm.Link


_FAMILIES = {
    "Normal": _Family(0, None, glm.identity),
    "LogNormal": _Family(0, None, glm.identity),
    "Bernoulli": _Family(0, "sigmoid", glm.logit),
    "Binomial": _Family(1, "sigmoid", glm.logit),
    "Poisson": _Family(0, "exp", glm.log),
}


class RegressionForm(NamedTuple):
    """The one term of a group that reads parameters, as a regression."""

    group: Group
    term: Term
    link: glm.Link
    predictor: LinearPredictor
    #: The names of the parameters in the predictor.
    coefficients: list[str]
    #: What the solver takes for each row's outcome and weight.
    outcome: Expr
    weight: Expr
    #: All the group's terms, with a read of `PREDICTORS` in the predictor's place.
    terms: list[Term]
    #: The closed form of the width, given those. It has no statistics if there is no width to fit.
    widths: Normals

    @property
    def has_no_constant(self) -> bool:
        """Whether the solver's objective leaves nothing out of the log likelihood, as with outcomes of 0 and 1."""
        law = self.term.law
        is_binary = law.family.name == "Bernoulli" and self.term.node.domain == (law.outcomes or BOOL)
        return is_binary and len(self.terms) == 1

    @property
    def widths_move_coefficients(self) -> bool:
        """Whether the best coefficients depend on the widths, which may weigh rows against others or a penalty."""
        is_penalised = any(self.group.parameters[name].penalised for name in self.coefficients)
        return is_penalised or not self.weight.free.isdisjoint(self.predictor.row_plates)


def regression_form(group: Group) -> RegressionForm | None:
    """Tell whether a group's parameters are the unbounded coefficients of one linear predictor, and perhaps a width."""
    if not group.observed or not group.explicit or len(group.terms_with_parameters) != 1:
        return None
    (term,) = group.terms_with_parameters
    expr = _predictor(term.law)
    if expr is None:
        return None
    form = linear_form(expr, group.parameters)
    coefficients = [name for name in group.parameters if name in expr.names]
    if form is None or not coefficients or not all(group.parameters[name].is_unbounded for name in coefficients):
        return None

    family = _FAMILIES[term.law.family.name]
    other_arguments = [arg for n, arg in enumerate(term.law.args) if n != family.argument]
    width_names = {name for arg in other_arguments for name in arg.names if name in group.parameters}
    if width_names and (family.link is not glm.identity or not width_names.isdisjoint(coefficients)):
        return None
    predictor = LinearPredictor(term.node.plates, form)
    known = _with_predictor(term, family, ir.Read(PREDICTORS, predictor.axes))
    widths = Normals(group)
    if width_names:
        observed = statistics_of(known)
        if not isinstance(observed, Residual) or not widths.add(known, observed):
            return None
    terms = [known if other is term else other for other in group.terms]
    outcome, weight = _outcome_and_weight(term)
    return RegressionForm(group, term, family.link, predictor, coefficients, outcome, weight, terms, widths)


def _predictor(distribution: Expr) -> Expr | None:
    """Find what a family's canonical inverse link is applied to."""
    if not isinstance(distribution, Dist) or distribution.truncated or distribution.family.name not in _FAMILIES:
        return None
    family = _FAMILIES[distribution.family.name]
    argument = distribution.args[family.argument]
    if family.inverse_link is None:
        return argument
    if isinstance(argument, ir.Apply) and argument.op == family.inverse_link:
        return argument.args[0]
    return None


def _with_predictor(term: Term, family: _Family, predictor: Expr) -> Term:
    args = list(term.law.args)
    args[family.argument] = predictor if family.inverse_link is None else ir.apply(family.inverse_link, predictor)
    return replace(term, law=term.law.with_args(args))


def _outcome_and_weight(term: Term) -> tuple[Expr, Expr]:
    """A binomial's outcome is its share of successes, weighted by its trials. A normal's weight is a precision."""
    distribution = term.law
    outcome = term.cell
    if distribution.outcomes is not None:
        outcome = ir.position_of(distribution.outcomes, outcome)
    if distribution.family.name == "Binomial":
        trials = distribution.args[0]
        return outcome / ir.apply("max", trials, 1), trials
    if distribution.family.discrete:
        return outcome, ir.ONE
    if distribution.family.name == "LogNormal":
        outcome = ir.apply("log", outcome)
    return outcome, 1 / distribution.args[1] ** 2
