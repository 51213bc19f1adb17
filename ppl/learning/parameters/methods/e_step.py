"""The E step for several starts: all at once by listing completions, or else one at a time by the eliminator."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import TypeVar

import numpy as np

from ppl.infer.elimination.expectation import Expectation
from ppl.infer.elimination.statistics import Totals
from ppl.learning.parameters.methods.closed_form import ClosedForms
from ppl.learning.parameters.methods.completions.expectation import by_completions
from ppl.learning.parameters.methods.completions.lines import CompletedLines
from ppl.learning.parameters.records import Values
from ppl.learning.parameters.search.starts import any_start

K = TypeVar("K", bound=Hashable)

_CELLS_AT_ONCE = 1 << 17  # in one array, for all the starts: more would not stay in the cache


def stacked(starts: Sequence[Mapping[K, np.ndarray]]) -> dict[K, np.ndarray]:
    """Put the arrays of several starts along a new first axis."""
    return {key: np.array([arrays[key] for arrays in starts]) for key in starts[0]}


def of_starts(arrays: Mapping[K, np.ndarray], chosen: int | list[int]) -> dict[K, np.ndarray]:
    """Take from stacked arrays those of one start, or the stacks of some."""
    return {key: array[chosen, ...] for key, array in arrays.items()}


class EStep:
    """Gives the log likelihood of some values, and the sufficient statistics that they expect."""

    def __init__(self, forms: ClosedForms, lines: CompletedLines | None) -> None:
        self._forms = forms
        self._by_completions = None if lines is None else by_completions(forms, lines)
        self._by_elimination = None if self._by_completions else self._plan()

    def _plan(self) -> Expectation:
        group = self._forms.group
        return Expectation(group.given(any_start(group)), self._forms.statistics)

    @property
    def is_small(self) -> bool:
        """Whether many starts take little longer than one."""
        return self._by_completions is not None

    @property
    def most_starts(self) -> int:
        """How many starts it is best given at once."""
        return 1 if self._by_completions is None else max(1, _CELLS_AT_ONCE // self._by_completions.cells)

    def __call__(self, values: Values) -> tuple[np.ndarray, Totals]:
        """Take stacked values, and give stacked results."""
        if self._by_completions is None:
            starts = len(next(iter(values.values())))
            log_likelihoods = np.full(starts, np.nan)
            totals = {statistic.key: np.zeros((starts, *statistic.shape)) for statistic in self._forms.statistics}
        else:
            log_likelihoods, totals = self._by_completions(values)
        for n in np.isnan(log_likelihoods).nonzero()[0].tolist():
            log_likelihoods[n], own_totals = self._eliminate(of_starts(values, n))
            for key, sums in own_totals.items():
                totals[key][n] = sums
        return log_likelihoods, totals

    def _eliminate(self, values: Values) -> tuple[float, Totals]:
        if self._by_elimination is None:
            self._by_elimination = self._plan()
        by_case, totals = self._by_elimination(self._forms.group.given(values).evidence)
        return float(np.sum(by_case)), totals

    def log_likelihood(self, values: Values) -> float:
        """Give that of one start's values."""
        log_likelihoods, _ = self(stacked([values]))
        return float(log_likelihoods[0])
