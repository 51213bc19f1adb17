"""All that a fit works out from the model's expressions, before it does any arithmetic on the data.

A plan looks at data only through `decide` and `derive`, so `ir/templates.py` can keep it for new data of any length.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ppl.infer.log_joint import log_joint
from ppl.infer.problem import Problem
from ppl.ir.expr import Expr
from ppl.learning.parameters.groups import Group, split
from ppl.learning.parameters.methods.closed_form import ClosedForms, closed_forms
from ppl.learning.parameters.methods.completions.lines import CompletedLines, completed_lines
from ppl.learning.parameters.methods.regression_form import RegressionForm, regression_form
from ppl.learning.parameters.penalties import Penalty, penalised
from ppl.learning.parameters.records import Parameter
from ppl.learning.parameters.search.starts import started_at_init
from ppl.learning.parameters.terms import Term
from ppl.learning.parameters.uses import narrow_types


class GroupPlan(NamedTuple):
    """A group, and whatever form it has that a quick method needs."""

    group: Group
    closed_forms: ClosedForms | None = None
    #: With closed forms and hidden variables: its lines, if each row has few completions.
    completed_lines: CompletedLines | None = None
    regression: RegressionForm | None = None
    #: The log densities that its method will add up. Each term keeps its own, so they are not written again.
    densities: Sequence[Expr] = ()


class FitPlan(NamedTuple):
    #: The model, in which the parameters are unknowns.
    problem: Problem
    #: With their types, floors and penalties.
    parameters: dict[str, Parameter]
    groups: list[GroupPlan]


def plan_fit(
    problem: Problem, parameters: Mapping[str, Parameter], penalties: Mapping[str, Penalty], floor: float | None
) -> FitPlan:
    """`floor` is the user's least variance, as a share of the data's."""
    log_joint(problem.graph, problem.evidence).require_likelihoods()
    parameters = dict(parameters)
    groups = split(problem, parameters)
    for group in groups:
        narrow_types(group, floor)
        group.parameters |= started_at_init(group)
        parameters |= group.parameters
    for keyword, penalty in penalties.items():
        parameters |= penalised(parameters, keyword, penalty)
    for group in groups:
        group.parameters = {name: parameters[name] for name in group.parameters}
    return FitPlan(problem, parameters, [plan_group(group) for group in groups])


def plan_group(group: Group) -> GroupPlan:
    if not group.parameters:
        return GroupPlan(group)
    forms = closed_forms(group)
    if forms is not None and group.observed:
        return GroupPlan(group, forms, densities=_densities(forms.unsummarised))
    if forms is not None:
        return GroupPlan(group, forms, completed_lines(forms))
    regression = regression_form(group)
    if regression is not None:
        return GroupPlan(group, regression=regression, densities=_densities(regression.terms))
    return GroupPlan(group)


def _densities(terms: Sequence[Term]) -> list[Expr]:
    return [term.density for term in terms]
