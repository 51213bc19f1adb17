"""The log probability of each completion of each row, as a function of the parameters; and its statistics.

All that depends on the data alone is worked out once. Each part here then has two steps, for all the starts at once:
it adds its log probabilities to a table, and it weighs its statistics by a posterior. Both have the axes (start,
completion, row). For a line that reads the step before, a "completion" is a pair of them.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ppl.infer.elimination.statistics import SufficientStatistic, Totals
from ppl.ir.evaluate import Scope
from ppl.ir.expr import Expr, Index
from ppl.learning.parameters.methods.completions.listing import Completions, Unsuited
from ppl.learning.parameters.methods.completions.posteriors import LOG_OF_ZERO
from ppl.learning.parameters.methods.normals import NormalTerm
from ppl.learning.parameters.methods.ratios import Ratios
from ppl.learning.parameters.records import Values

_MOST_CELLS = 1 << 16  # of one line, in all the completions of all the rows
_MOST_ENTRIES = 1 << 20  # of the matrix of statistics


class Cells:
    """Evaluates expressions in every completion of every row, as (completion, cell within the row, row)."""

    def __init__(self, completions: Completions, choices: Sequence[Index], arrays: Mapping[str, Any]) -> None:
        """`choices` has the index of the row's completion, perhaps after that of the row before."""
        self.count = math.prod(index.size for index in choices)
        self.rows = completions.rows
        self._completions = completions
        self._choices = choices
        self._arrays = arrays

    def _scope(self, plates: Sequence[Index], length: int = 1) -> Scope:
        within_row = math.prod(index.size for index in self._completions.within_row(plates))
        if not 0 < self.count * within_row * self.rows * length <= _MOST_CELLS:
            raise Unsuited
        return self._completions.scope(self._arrays, self._choices, plates)

    def _full(self, scope: Scope, expr: Expr) -> np.ndarray:
        return scope.full(expr).reshape(self.count, -1, self.rows)

    def sum_of_logs(self, expr: Expr, plates: Sequence[Index]) -> np.ndarray:
        """Add up a log density within each row."""
        logs = self._full(self._scope(plates), expr).sum(axis=1)
        if not (logs < np.inf).all():
            raise Unsuited
        return logs

    def weights_and_bins(self, statistic: SufficientStatistic) -> tuple[np.ndarray, np.ndarray]:
        """Give what each cell adds to a statistic, and the number of its bin. That is 0 where it adds nothing."""
        scope = self._scope(statistic.plates, statistic.length)
        weights = self._full(scope, statistic.weight).astype(float)
        if not np.isfinite(weights).all():
            raise Unsuited
        bins = np.zeros(weights.shape, np.intp)
        for position, size in zip(statistic.place, statistic.bins, strict=True):
            positions = np.where(weights != 0, self._full(scope, position), 0)
            if not 0 <= positions.min() <= positions.max() < size:
                raise Unsuited
            bins = bins * size + positions.astype(np.intp)
        return weights, bins

    def vectors(self, statistic: SufficientStatistic) -> np.ndarray:
        """Give a statistic's vector in each cell, with its elements first."""
        assert statistic.vector is not None
        scope = self._scope(statistic.plates, statistic.length).over(statistic.vector.binds)
        return scope.full(statistic.vector.args[0]).reshape(statistic.length, self.count, -1, self.rows)


class RatioTables:
    """The lines that read tables, probabilities and rates. Their log probabilities are linear in their statistics.

    So with each completion's own statistics in a matrix, either step is one product with that.
    """

    def __init__(self, ratios: Ratios, by_name: Mapping[str, Sequence[SufficientStatistic]], cells: Cells) -> None:
        """`by_name` has some of the parameters, each with all its statistics."""
        statistics = list(itertools.chain(*by_name.values()))
        self._shape = (cells.count, cells.rows)
        size = cells.count * cells.rows
        self._shapes = {statistic.key: statistic.shape for statistic in statistics}
        if size * sum(map(math.prod, self._shapes.values())) > _MOST_ENTRIES:
            raise Unsuited
        #: By key, the statistics of each completion of each row, as (bin, completion and row).
        self._own: Totals = {}
        column = np.arange(size).reshape(cells.count, 1, cells.rows)
        for statistic in statistics:
            weights, bins = cells.weights_and_bins(statistic)
            sums = np.bincount((bins * size + column).ravel(), weights.ravel(), math.prod(statistic.bins) * size)
            self._own[statistic.key] = self._own.get(statistic.key, 0) + sums.reshape(-1, size)
        self._ratios = ratios
        self._names = list(by_name)
        natural = [ratios.natural_statistics(name, self._own) for name in by_name]
        self._natural_statistics = np.concatenate([np.zeros((0, size)), *itertools.chain(*natural)])

    def logs(self, values: Values, starts: int) -> np.ndarray:
        """Give the log probabilities, but for a part that the parameters do not change."""
        natural = [np.zeros((starts, 0))]
        for name in self._names:
            natural += [each.reshape(starts, -1) for each in self._ratios.natural_parameters(name, values[name])]
        coefficients = np.maximum(np.concatenate(natural, axis=1), LOG_OF_ZERO)
        return (coefficients @ self._natural_statistics).reshape(starts, *self._shape)

    def totals(self, posterior: np.ndarray) -> Totals:
        weights = posterior.reshape(len(posterior), -1)
        return {key: (weights @ own.T).reshape(-1, *self._shapes[key]) for key, own in self._own.items()}


class _Sorting:
    """Which of some places each strip belongs to. Often each has one of its own, and there is nothing to do."""

    def __init__(self, place_of_strip: np.ndarray, places: int) -> None:
        self._place_of_strip = place_of_strip
        self._is_one_to_one = np.array_equal(place_of_strip, np.arange(places))
        if places * len(place_of_strip) > _MOST_ENTRIES:
            raise Unsuited
        self._belongs = (place_of_strip == np.arange(places)[:, None]).astype(float)

    def by_strip(self, by_place: np.ndarray) -> np.ndarray:
        """Give each strip what its place has. These run along the second axis."""
        return by_place if self._is_one_to_one else by_place[:, self._place_of_strip]

    def by_place(self, by_strip: np.ndarray) -> np.ndarray:
        """Add up the strips of each place. There must be three axes, and no infinity."""
        return by_strip if self._is_one_to_one else self._belongs @ by_strip


class Residuals(NamedTuple):
    """A normal line at some values of the parameters."""

    #: Those of x - mean, as (element, start, strip, row).
    elements: np.ndarray
    #: The log densities, but for a part that the parameters do not change.
    logs: np.ndarray


class NormalTables:
    """A line that reads a mean or a width.

    Its cells are cut into *strips* along the rows, within each of which the completion, the mean and the width are
    the same. A row that has no cell in a strip has a weight of 0 there.
    """

    def __init__(self, term: NormalTerm, statistic: SufficientStatistic, cells: Cells) -> None:
        """The means must be 0 in `cells`, so that the statistic's residuals are the observations."""
        self._term = term
        self._statistic = statistic
        self._ones = np.ones(cells.rows)  # a product with these is the quickest sum along the rows
        weights, bins = cells.weights_and_bins(statistic)
        bin_count = math.prod(statistic.bins)
        completions, within_row, _ = weights.shape
        cell_numbers = np.arange(completions * within_row).reshape(completions, within_row, 1)
        strips = np.flatnonzero(np.bincount((cell_numbers * bin_count + bins)[weights != 0]))
        if not 0 < len(strips) * cells.rows * term.length <= _MOST_CELLS:
            raise Unsuited
        cell_of_strip, bin_of_strip = np.divmod(strips, bin_count)
        completion, cell = np.divmod(cell_of_strip, within_row)
        self._completions = _Sorting(completion, completions)
        self._bins = _Sorting(bin_of_strip, bin_count)

        weights = np.where(bins[completion, cell] == bin_of_strip[:, None], weights[completion, cell], 0)
        #: By strip and row, or None if all are 1.
        self._weights = None if (weights == 1).all() else weights
        observations = cells.vectors(statistic)[:, completion, cell]
        #: By element, an axis for the starts, strip and row.
        self._observations = np.where(weights != 0, observations, 0.0)[:, None]
        if not np.isfinite(self._observations).all():
            raise Unsuited
        self.cells = self._observations.size

    def residuals(self, values: Values, starts: int) -> Residuals:
        term = self._term
        residuals = self._observations
        if term.mean is not None:
            residuals = residuals - self._by_strip(term.means(values), starts).transpose(2, 0, 1, 3)
        precisions = self._by_strip(term.precisions(values), starts) if term.width else np.ones((1, 1, 1, 1))
        if term.length == 1:
            logs = np.square(residuals[0]) * (-0.5 * precisions[..., 0])
            log_determinants = np.log(precisions[..., 0])
        else:
            vectors = residuals.transpose(1, 2, 0, 3)
            logs = np.einsum("smdn,smdn->smn", -0.5 * precisions @ vectors, vectors)
            log_determinants = np.linalg.slogdet(precisions)[1][..., None]
        logs += 0.5 * log_determinants
        if self._weights is not None:
            logs *= self._weights
        return Residuals(residuals, self._completions.by_place(logs))

    def _by_strip(self, by_bin: np.ndarray, starts: int) -> np.ndarray:
        return self._bins.by_strip(by_bin.reshape(starts, -1, *by_bin.shape[1:]))

    def totals(self, posterior: np.ndarray, residuals: Residuals) -> Totals:
        """Give each bin's weighted sum of (1, r)(1, r)'."""
        weights = self._completions.by_strip(posterior)
        if self._weights is not None:
            weights = weights * self._weights
        starts, strips, _ = weights.shape
        weighted = residuals.elements * weights
        moments = np.empty((starts, strips, 1 + self._term.length, 1 + self._term.length))
        moments[..., 0, 0] = weights @ self._ones
        moments[..., 0, 1:] = moments[..., 1:, 0] = (weighted @ self._ones).transpose(1, 2, 0)
        moments[..., 1:, 1:] = weighted.transpose(1, 2, 0, 3) @ residuals.elements.transpose(1, 2, 3, 0)
        by_bin = self._bins.by_place(moments.reshape(starts, strips, -1))
        return {self._statistic.key: by_bin.reshape(starts, *self._statistic.shape)}
