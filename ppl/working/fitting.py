"""The working of a fit: the counts behind a closed form, and EM's expected counts and new values at each iteration.

EM keeps only the start of the run that won. Its first steps are plain ones, and are taken again from there.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator
from typing import Any

import numpy as np

from ppl.distributions.sufficient_statistics import Residual
from ppl.errors import plural, quoted
from ppl.infer.elimination.expectation import Expectation
from ppl.infer.elimination.statistics import SufficientStatistic, Totals, observed_totals
from ppl.ir import expr as ir
from ppl.learning.parameters.estimation import Estimation
from ppl.learning.parameters.groups import Group
from ppl.learning.parameters.methods.closed_form import ClosedForms, closed_forms, statistics_of
from ppl.learning.parameters.records import Estimate, Parameter, Values
from ppl.learning.parameters.terms import Term, as_spread, direct
from ppl.working import notation as n
from ppl.working.arrays import by_cell
from ppl.working.notation import NOTHING
from ppl.working.sheet import Block, Section, abridged, blocks_for, quantity

_MOST_ITERATIONS = 10  # after these, EM may extrapolate
_LOG_LIKELIHOOD = n.words("log likelihood")
_WIDTHS = {
    2: "the root of the mean squared residual",
    1: "the mean squared residual",
    -1: "1 / the mean squared residual",
}


def fit_sections(estimation: Estimation) -> list[Section]:
    """The working of each group of parameters that was fitted together."""
    fitted = estimation.fitted
    if not fitted:
        return [Section("", ["There is no working to show: nothing here is fitted by counting or by EM."])]
    groups = abridged(len(fitted), lambda k: _group_sections(*fitted[k]), "group", lambda gap: [Section("", [gap])])
    return [section for sections in groups for section in sections]


def _group_sections(group: Group, estimate: Estimate) -> list[Section]:
    names = quoted(parameter.title for parameter in group.parameters.values())
    forms = closed_forms(group) if not group.fields else None
    if forms is None or not (group.observed or estimate.start is not None):
        sentence = f"There is no working to show for {names}: {estimate.method} is neither counting nor EM."
        return [Section("", [sentence])]
    statistics = [*forms.statistics, *_normal_statistics(forms)]
    if not group.observed:
        return list(_em_sections(forms, statistics, estimate, names))
    totals = observed_totals(statistics, ChainMap(estimate.values, group.arrays))
    return [Section(f"Counting, for {names}", _tables(forms, totals, estimate.values, "", "estimate"))]


def _em_sections(
    forms: ClosedForms, statistics: list[SufficientStatistic], estimate: Estimate, names: str
) -> Iterator[Section]:
    group = forms.group
    assert estimate.start is not None
    values = estimate.start
    expectation = Expectation(group.given(values), statistics)

    def e_step(at: Values) -> tuple[Block, Totals]:
        by_case, totals = expectation(group.given(at).evidence)
        return quantity(_LOG_LIKELIHOOD, NOTHING, np.sum(by_case)), totals

    opening = (
        f"The E step finds the counts that the present values expect, with {quoted(group.hidden)} summed out. "
        "The M step takes those as if they had been observed. These values are where the best run began."
    )
    yield Section(f"EM, for {names}", [opening, *_values(group, values, "start")])

    iterations = len(estimate.history) - 1
    shown = min(iterations, _MOST_ITERATIONS)
    for iteration in range(1, shown + 1):
        log_likelihood, totals = e_step(values)
        values = forms.maximise(totals, values)
        yield Section(
            f"Iteration {iteration}", [log_likelihood, *_tables(forms, totals, values, "expected ", "new value")]
        )
    if iterations > shown:
        rest = plural(iterations - shown, "more iteration")
        yield Section("", [f"Cut short: {rest} not shown. Some of those extrapolate, to get there sooner."])

    log_likelihood, totals = e_step(estimate.values)
    blocks = [log_likelihood, *_tables(forms, totals, estimate.values, "expected ", "estimate")]
    if group.latent:
        blocks.append("Hidden labels that could change places may have been put in order since the last iteration.")
    yield Section(f"At the end, after {plural(iterations, 'iteration')}", blocks)


def _values(group: Group, values: Values, heading: str) -> list[Block]:
    parameters = list(group.parameters.values())

    def write(position: int) -> Block:
        parameter = parameters[position]
        return _table(parameter, "", {heading: values[parameter.name]})

    return blocks_for(len(parameters), write, "parameter")


def _tables(forms: ClosedForms, totals: Totals, values: Values, adjective: str, heading: str) -> list[Block]:
    """For each parameter, its statistics beside the value that they give."""
    parameters = list(forms.group.parameters.values())

    def write(position: int) -> Block:
        parameter = parameters[position]
        is_ratio = parameter.name in forms.ratios.parameters
        formula, sums = _ratio(parameter, totals) if is_ratio else _moments(parameter, totals)
        columns = {adjective + name: column for name, column in sums.items()}
        return _table(parameter, formula, columns | {heading: values[parameter.name]})

    return blocks_for(len(parameters), write, "parameter")


def _table(parameter: Parameter, formula: str, columns: dict[str, Any]) -> Block:
    name, _, _ = parameter.title.partition("[")
    return by_cell(n.words(parameter.title), n.words(formula), name, parameter.node.axes, columns)


def _ratio(parameter: Parameter, totals: Totals) -> tuple[str, dict[str, Any]]:
    """The formula of a table, a probability or a rate, and its two sums by name."""
    name = parameter.name
    if parameter.kind == "simplex":
        counts = totals[name, "counts"]
        sums = {"count": counts, "total": counts.sum(axis=-1, keepdims=True)}
    elif parameter.is_probability:
        sums = {"successes": totals[name, "numerator"], "trials": totals[name, "denominator"]}
    else:
        sums = {"events": totals[name, "numerator"], "exposure": totals[name, "denominator"]}
    above, below = sums
    if parameter.pseudocount:
        above = f"({above} + {parameter.pseudocount:g})"
        below = f"({below} + {parameter.pseudocount * parameter.outcomes:g})"
    return f"{above} / {below}", sums


def _moments(parameter: Parameter, totals: Totals) -> tuple[str, dict[str, Any]]:
    """The formula of a normal's mean or width, and the plain sums that stand behind it."""
    count = totals[parameter.name, "plain count"]
    count = count.reshape(count.shape + (1,) * (len(parameter.shape) - count.ndim))
    if parameter.spread is None:
        formula = "sum / count, weighted if the precisions differ"
        return formula, {"count": count, "sum": totals[parameter.name, "plain sum"]}
    if parameter.kind == "covariance":
        return "the mean outer product of the residuals", {"count": count}
    return _WIDTHS[parameter.spread.power], {"count": count}


def _normal_statistics(forms: ClosedForms) -> Iterator[SufficientStatistic]:
    """The count and the sum that a student works with. The fit itself takes weighted moments of the residuals."""
    parameters = forms.group.parameters
    for term in forms.group.terms_with_parameters:
        if not isinstance(statistics_of(term), Residual):
            continue
        rank = term.node.event_rank
        mean = direct(term.law.args[0], parameters)
        if mean is not None:
            yield _count(term, mean, parameters[mean.name], rank)
            yield _sum(term, mean, parameters[mean.name], rank)
        spread = as_spread(term.law.args[1], parameters)
        if spread is not None:
            width, _ = spread
            yield _count(term, width, parameters[width.name], 2 * rank)


def _count(term: Term, read: ir.Read, parameter: Parameter, rank: int) -> SufficientStatistic:
    plates = len(read.args) - rank
    key = (read.name, "plain count")
    return SufficientStatistic(key, parameter.shape[:plates], term.node.plates, read.args[:plates], term.where(1.0))


def _sum(term: Term, read: ir.Read, parameter: Parameter, rank: int) -> SufficientStatistic:
    place = (*read.args[: len(read.args) - rank], *term.node.axes[len(term.node.plates) :])
    return SufficientStatistic((read.name, "plain sum"), parameter.shape, term.node.axes, place, term.where(term.cell))
