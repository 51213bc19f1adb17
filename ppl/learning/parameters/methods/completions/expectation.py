"""The E step as the textbook has it: complete each row in every way, and weigh each completion by its posterior.

The expected statistics are then the weighted sums of the completions' own. Every array of values or of totals here has
a first axis over the starts.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ppl.infer.elimination.statistics import SufficientStatistic, Totals
from ppl.ir import expr as ir
from ppl.ir.expr import Expr, Index
from ppl.learning.parameters.groups import Group
from ppl.learning.parameters.methods.closed_form import ClosedForms
from ppl.learning.parameters.methods.completions.listing import Completions, Unsuited
from ppl.learning.parameters.methods.completions.posteriors import weigh_rows, weigh_steps
from ppl.learning.parameters.methods.completions.tables import Cells, NormalTables, RatioTables, Residuals
from ppl.learning.parameters.methods.normals import NormalTerm
from ppl.learning.parameters.records import Values

_LEAST_MEMORY = 1e8  # bytes, which are enough for the largest problem that is taken
_LARGEST_LOG = 1e5  # any larger part of a row's log probability would take digits with it as it cancels


def by_completions(forms: ClosedForms) -> CompletedExpectation | None:
    """Give the E step of a group, if its rows have few completions and all of those can be computed."""
    if forms.group.whole.memory < _LEAST_MEMORY:
        return None
    try:
        with np.errstate(all="ignore"):
            return CompletedExpectation(forms)
    except Unsuited:
        return None


class CompletedExpectation:
    def __init__(self, forms: ClosedForms) -> None:
        completions = Completions(forms.group)
        lines = _completed_lines(forms, completions)
        self._present = _Table(forms, completions, [completions.present], lines[False])
        self._pairs = None
        if completions.is_chain:
            self._pairs = _Table(forms, completions, [completions.previous, completions.present], lines[True])

    def __call__(self, values: Values) -> tuple[np.ndarray, Totals]:
        """Give each start's log likelihood, and its expected statistics. The first is NaN if it needs more care."""
        with np.errstate(all="ignore"):
            logs, residuals = self._present.logs(values)
            if self._pairs is None:
                log_likelihood, posterior = weigh_rows(logs)
                return log_likelihood, self._present.totals(posterior, residuals)

            starts, states, steps = logs.shape
            pair_logs, pair_residuals = self._pairs.logs(values)
            log_likelihood, posterior = weigh_steps(pair_logs.reshape(starts, states, states, steps) + logs[:, None])
            totals = self._present.totals(posterior.sum(axis=1), residuals)
            return log_likelihood, totals | self._pairs.totals(posterior.reshape(pair_logs.shape), pair_residuals)


class _Lines(NamedTuple):
    """What goes into one table. It reads the completions, and no hidden variable."""

    #: Log densities, each over its plates. Of a normal line they have only what its parameters do not change.
    densities: list[tuple[Expr, Sequence[Index]]]
    ratios: dict[str, list[SufficientStatistic]]
    normals: list[tuple[NormalTerm, SufficientStatistic]]


def _completed_lines(forms: ClosedForms, completions: Completions) -> dict[bool, _Lines]:
    """Sort the densities and the statistics by whether they read the step before."""
    lines = {False: _Lines([], {}, []), True: _Lines([], {}, [])}

    def lines_for(*exprs: Expr) -> _Lines:
        return lines[any(completions.previous in expr.free for expr in exprs)]

    def completed(statistic: SufficientStatistic) -> SufficientStatistic:
        return statistic.with_exprs([completions.completed(expr) for expr in statistic.exprs])

    for density, plates in _densities(forms):
        density = completions.completed(density)
        lines_for(density).densities.append((density, plates))
    for name in forms.ratios.parameters:  # the two sums of a ratio must stay together
        statistics = [completed(statistic) for statistic in forms.ratios.statistics_of(name)]
        lines_for(*[expr for statistic in statistics for expr in statistic.exprs]).ratios[name] = statistics
    for term, statistic in zip(forms.normals.terms, map(completed, forms.normals.statistics), strict=True):
        lines_for(*statistic.exprs).normals.append((term, statistic))
    return lines


def _densities(forms: ClosedForms) -> list[tuple[Expr, Sequence[Index]]]:
    group = forms.group
    constants = {id(normal.term): normal.log_constant for normal in forms.normals.terms}
    densities: list[tuple[Expr, Sequence[Index]]] = []
    for term in group.terms:
        density = constants.get(id(term)) or term.density
        densities.append((density, term.node.plates))
    return densities + _agreements(group)


def _agreements(group: Group) -> list[tuple[Expr, Sequence[Index]]]:
    """Rule out the completions that go against an observed cell of a hidden variable."""
    indicators: list[tuple[Expr, Sequence[Index]]] = []
    for name in group.hidden:
        if name in group.whole.evidence.values:
            node = group.members[name]
            observed = ir.Lookup(group.whole.evidence.values[name], node.axes)
            indicators.append((ir.log_indicator(ir.Apply("matches", [observed, node.cell])), node.plates))
    return indicators


class _Table:
    """The log probabilities that some lines give, as (start, completion, row), and those lines' statistics."""

    def __init__(self, forms: ClosedForms, completions: Completions, choices: Sequence[Index], lines: _Lines) -> None:
        reference = forms.ratios.middle_values()
        reference |= {name: np.zeros(parameter.shape) for name, parameter in forms.normals.parameters.items()}
        cells = Cells(completions, choices, forms.group.arrays | reference)
        densities = sum(cells.sum_of_logs(density, plates) for density, plates in lines.densities)
        self._ratios = RatioTables(forms.ratios, lines.ratios, cells)
        self._normals = [NormalTables(term, statistic, cells) for term, statistic in lines.normals]
        # What the parameters do not change is what is left of the densities at any values of them.
        linear_part = self._ratios.logs(reference, starts=1)
        if not np.abs(linear_part).max() < _LARGEST_LOG:
            raise Unsuited
        self._constant = densities - linear_part

    def logs(self, values: Values) -> tuple[np.ndarray, list[Residuals]]:
        starts = len(next(iter(values.values())))
        logs = self._ratios.logs(values, starts)
        logs += self._constant
        all_residuals = [normal.residuals(values, starts) for normal in self._normals]
        for residuals in all_residuals:
            logs += residuals.logs
        return logs, all_residuals

    def totals(self, posterior: np.ndarray, all_residuals: Sequence[Residuals]) -> Totals:
        totals = self._ratios.totals(posterior)
        for normal, residuals in zip(self._normals, all_residuals, strict=True):
            totals |= normal.totals(posterior, residuals)
        return totals
