"""The E step as the textbook has it: complete each row in every way, and weigh each completion by its posterior.

The expected statistics are then the weighted sums of the completions' own. Every array of values or of totals here has
a first axis over the starts.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ppl.infer.elimination.statistics import Totals
from ppl.ir.expr import Index
from ppl.learning.parameters.methods.closed_form import ClosedForms
from ppl.learning.parameters.methods.completions.lines import CompletedLines, Lines
from ppl.learning.parameters.methods.completions.listing import Completions, Unsuited
from ppl.learning.parameters.methods.completions.posteriors import weigh_rows, weigh_steps
from ppl.learning.parameters.methods.completions.tables import Cells, NormalTables, RatioTables, Residuals
from ppl.learning.parameters.records import Values

_LEAST_MEMORY = 1e8  # bytes, which are enough for the largest problem that is taken
_LARGEST_LOG = 1e5  # any larger part of a row's log probability would take digits with it as it cancels


def by_completions(forms: ClosedForms, lines: CompletedLines) -> CompletedExpectation | None:
    """Give the E step of a group, unless its rows are too many or some completion cannot be computed."""
    if forms.group.whole.memory < _LEAST_MEMORY:
        return None
    try:
        with np.errstate(all="ignore"):
            return CompletedExpectation(forms, lines)
    except Unsuited:
        return None


class CompletedExpectation:
    """The E step of one group, with all that depends only on its data worked out."""

    def __init__(self, forms: ClosedForms, lines: CompletedLines) -> None:
        completions = lines.completions
        self._present = _Table(forms, completions, [completions.present], lines.present)
        self._pairs = None
        if completions.is_chain:
            self._pairs = _Table(forms, completions, [completions.previous, completions.present], lines.pairs)
        #: The size of the largest array for one start.
        self.cells = max(table.cells for table in (self._present, self._pairs) if table is not None)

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


class _Table:
    """The log probabilities that some lines give, as (start, completion, row), and those lines' statistics."""

    def __init__(self, forms: ClosedForms, completions: Completions, choices: Sequence[Index], lines: Lines) -> None:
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
        self.cells = max([linear_part.size, *(normal.cells for normal in self._normals)])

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
