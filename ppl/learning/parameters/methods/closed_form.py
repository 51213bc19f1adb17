"""Maximum likelihood in closed form: the parameters as a function of sufficient statistics.

With nothing hidden the statistics are summed over the data, and that is the fit. EM takes their expectations instead,
and has the same function as its M step.
"""

from __future__ import annotations

from collections import ChainMap

import numpy as np

from ppl.distributions.sufficient_statistics import Residual, Statistics, sufficient_statistics
from ppl.infer.elimination.statistics import Totals, observed_totals
from ppl.ir.expr import Dist
from ppl.learning.parameters.groups import Group
from ppl.learning.parameters.methods.normals import Normals
from ppl.learning.parameters.methods.ratios import Ratios
from ppl.learning.parameters.records import Estimate, Options, Parameter, Values
from ppl.learning.parameters.search.starts import any_start
from ppl.learning.parameters.terms import Term


def statistics_of(term: Term) -> Statistics | None:
    if not isinstance(term.law, Dist):
        return None
    return sufficient_statistics(term.law, term.value)


class ClosedForms:
    """The closed forms of all the parameters of one group."""

    def __init__(self, group: Group, ratios: Ratios, normals: Normals) -> None:
        self.group = group
        self.ratios = ratios
        self.normals = normals
        self.statistics = ratios.statistics + normals.statistics
        #: The parts whose statistics tell the log likelihood of all their terms, and the terms that are left.
        self.summarising = [part for part in (ratios, normals) if 0 < len(part.summarised) == len(part.statistics)]
        summarised = {term for part in self.summarising for term in part.summarised}
        self.unsummarised = [term for term in group.terms if term not in summarised]

    def maximise(self, totals: Totals, values: Values) -> Values:
        estimates = self.ratios.maximise(totals, values)
        return estimates | self.normals.maximise(totals, values) if self.normals.parameters else estimates

    def standard_errors(self, totals: Totals, values: Values) -> Values:
        return self.ratios.standard_errors(totals, values) | self.normals.standard_errors(totals, values)

    def fill_unreached(self, totals: Totals, values: Values) -> tuple[Values, Values]:
        """Give the values with defaults wherever there is no data, and masks of the cells that are not estimated."""
        values = dict(values)
        unreached = {}
        for name, cells in self.ratios.unreached(totals).items():
            parameter = self.group.parameters[name]
            has_gaps = np.count_nonzero(cells) > 0
            if has_gaps and parameter.kind == "simplex":
                values[name] = np.where(cells[..., None], self._uniform_rows(values[name]), values[name])
            elif has_gaps:
                values[name] = np.where(cells, _default(parameter), values[name])
            if not parameter.pseudocount:
                unreached[name] = cells
        return values, unreached | self.normals.unreached(totals)

    def _uniform_rows(self, rows: np.ndarray) -> np.ndarray:
        """Under EM a row keeps its zeros. They may be why no data reaches it, so filling them would change the fit."""
        possible = np.ones(rows.shape) if self.group.observed else rows > 0
        return possible / possible.sum(axis=-1, keepdims=True)


def _default(parameter: Parameter) -> np.ndarray | float:
    """Give the value of a probability or a rate that has no data."""
    if parameter.value is not None and not parameter.pseudocount:
        return parameter.value
    return 0.5 if parameter.is_probability else 1.0


def closed_forms(group: Group) -> ClosedForms | None:
    """Find a closed form for every parameter of a group, or give None."""
    if not group.explicit:
        return None
    ratios = Ratios(group)
    normals = Normals(group)
    for term in group.terms_with_parameters:
        observed = statistics_of(term)
        if observed is None:
            return None
        is_added = normals.add(term, observed) if isinstance(observed, Residual) else ratios.add(term, observed)
        if not is_added:
            return None
    if sorted([*ratios.parameters, *normals.parameters]) != sorted(group.parameters):
        return None  # some parameter has no closed form, or has two
    return ClosedForms(group, ratios, normals)


def fit_in_closed_form(forms: ClosedForms, options: Options) -> Estimate:
    """Fit a group in which nothing is hidden.

    Ratios take one pass over the data. Normals take another about the new means, and more if widths weigh those.
    """
    group = forms.group
    values = any_start(group) if forms.normals.parameters else {}
    totals = observed_totals(forms.ratios.statistics, group.arrays)
    converged = False
    for _ in range(options.max_iterations):
        totals |= observed_totals(forms.normals.statistics, ChainMap(values, group.arrays))
        if not all(np.isfinite(total).all() for total in totals.values()):
            group.log_likelihood(any_start(group))  # this says which cell is at fault
        previous = values
        values = forms.maximise(totals, values)
        converged = not previous or _has_settled(previous, values, forms.normals.standard_errors(totals, values))
        if converged:
            break
    values, unreached = forms.fill_unreached(totals, values)
    log_likelihood = _log_likelihood(forms, totals, values) if converged else group.log_likelihood(values)
    return Estimate(
        method="closed form" if forms.normals.parameters else "counting",
        values=values,
        log_likelihood=log_likelihood,
        history=[log_likelihood + group.penalty(values)],
        converged=converged,
        unreached=unreached,
        standard_errors=lambda: forms.standard_errors(totals, values),
    )


def _has_settled(previous: Values, values: Values, errors: Values) -> bool:
    """Tell whether no value has moved by more than a sliver of its standard error, or than rounding."""
    for name, error in errors.items():
        change = np.abs(values[name] - previous[name])
        if np.any(change > 1e-7 * error + 1e-15 * np.abs(values[name])):
            return False
    return True


def _log_likelihood(forms: ClosedForms, totals: Totals, values: Values) -> float:
    """Take what the statistics tell of the log likelihood, and pass over the data only for the rest."""
    from_statistics = sum(part.log_likelihood(totals, values) for part in forms.summarising)
    return from_statistics + forms.group.log_likelihood(values, forms.unsummarised)
