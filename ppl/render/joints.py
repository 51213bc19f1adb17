"""Joints as users get them: they print with their labels, as text or in a notebook, and give a pandas table.

Each has a row for each entry, or for each quantity, in each cell of its plates.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ppl.data.tidy import label_columns, pandas
from ppl.infer.marginals import Joint
from ppl.infer.mixtures import JointMoments
from ppl.render.text import number, plain, table
from ppl.runtime.guards import guarded_methods

_MOST_ROWS = 60
_MOST_COVARIANCES = 8  # in a row


class Listing(NamedTuple):
    """Some arrays of one shape, to be listed with a row for each entry."""

    #: The name and the labels of each axis. Those of an axis of ragged cells are tuples.
    axes: Sequence[tuple[Any, Sequence[Any]]]
    #: The heading and the values of each column of numbers.
    measures: Sequence[tuple[str, np.ndarray]]

    @property
    def shape(self) -> list[int]:
        return [len(labels) for _, labels in self.axes]

    def columns(self, most: int | None = None) -> list[tuple[str, Any]]:
        """The heading and the entries of each column, for all rows or for the first few."""
        count = math.prod(self.shape)
        rows = np.arange(count if most is None else min(count, most))
        cells = np.unravel_index(rows, self.shape)
        columns: list[tuple[str, Any]] = []
        for (axis, labels), positions in zip(self.axes, cells, strict=True):
            columns += label_columns(axis, [labels[at] for at in positions.tolist()]).items()
        return columns + [(heading, values[cells]) for heading, values in self.measures]

    def frame(self) -> Any:
        """A heading that is taken already gets a prime. Those of the numbers have the first claim."""
        headings, entries = zip(*self.columns(), strict=True)
        of_labels = headings[: -len(self.measures)]
        of_numbers = _distinct(headings[-len(self.measures) :], taken=())
        distinct = _distinct(of_labels, taken=of_numbers) + of_numbers
        return pandas().DataFrame(dict(zip(distinct, entries, strict=True)))


def _distinct(headings: Iterable[str], taken: Iterable[str]) -> list[str]:
    used = set(taken)
    distinct = []
    for heading in headings:
        while heading in used:
            heading += "'"
        used.add(heading)
        distinct.append(heading)
    return distinct


class Excerpt(NamedTuple):
    """As much of a listing as is printed."""

    headings: list[str]
    rows: list[list[str]]
    naming_columns: int
    notes: list[str]

    @classmethod
    def of(cls, listing: Listing, notes: Sequence[str] = ()) -> Excerpt:
        columns = listing.columns(_MOST_ROWS)
        naming_columns = len(columns) - len(listing.measures)
        texts = [list(map(plain, entries)) for _, entries in columns[:naming_columns]]
        texts += [list(map(number, entries)) for _, entries in columns[naming_columns:]]
        rows = [list(row) for row in zip(*texts, strict=True)]

        left_out = math.prod(listing.shape) - len(rows)
        if left_out:
            notes = [f"... and {left_out:,} more; to_frame() gives them all", *notes]
        return cls([plain(heading) for heading, _ in columns], rows, naming_columns, list(notes))

    def text(self) -> str:
        return "\n".join([table([self.headings, *self.rows], self.naming_columns), *self.notes])

    def html(self, has_bars: bool) -> str:
        from ppl.render.html import table_html

        return table_html(self.headings, self.rows, self.naming_columns, has_bars, self.notes)


@guarded_methods
class JointTable(Joint):
    """The joint of some finite cells. It has a column for each plate and each cell, and then the probability."""

    def _listing(self) -> Listing:
        axes = [*self.coords.items(), *zip(self.names, self.labels, strict=True)]
        return Listing(axes, [("prob", self.probs)])

    def to_frame(self) -> Any:
        """A tidy pandas table with a row for each assignment of labels."""
        return self._listing().frame()

    def __repr__(self) -> str:
        return Excerpt.of(self._listing()).text()

    def _repr_html_(self) -> str:
        return Excerpt.of(self._listing()).html(has_bars=True)


@guarded_methods
class JointSummary(JointMoments):
    """The moments of some continuous cells. Each has its mean, its sd, and its covariance with each of them."""

    def _listing(self, most: int | None = None) -> Listing:
        variances = np.diagonal(self.cov, axis1=-2, axis2=-1)
        measures = [("mean", self.mean), ("sd", np.sqrt(np.maximum(variances, 0)))]
        for column, name in enumerate(itertools.islice(self.names, most)):
            measures.append((f"cov {name}", self.cov[..., column]))
        return Listing([*self.coords.items(), ("variable", self.names)], measures)

    def _excerpt(self) -> Excerpt:
        left_out = len(self.names) - _MOST_COVARIANCES
        notes = [f"... and {left_out:,} more in each row; cov has them all"] if left_out > 0 else []
        return Excerpt.of(self._listing(_MOST_COVARIANCES), notes)

    def to_frame(self) -> Any:
        """A pandas table with a row for each cell, and a column for its covariance with each."""
        return self._listing().frame()

    def __repr__(self) -> str:
        return self._excerpt().text()

    def _repr_html_(self) -> str:
        return self._excerpt().html(has_bars=False)
