"""The table that a query gives when some of its variables have no value."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ppl.ir.domain import Domain
from ppl.ir.expr import Index
from ppl.render.joints import Excerpt, JointTable, Listing
from ppl.render.text import plain
from ppl.runtime.guards import guarded_methods

_MOST_COLUMNS = 12


@guarded_methods
class ConditionalTable(JointTable):
    """`probs` has an axis for each of `names`: first those after the bar, and then those before it.

    A row whose condition is impossible is NaN. Of a mean or a variance, the entries are called `values`.
    """

    def __init__(
        self,
        names: Sequence[str],
        domains: Sequence[Domain],
        plates: Sequence[Index],
        values: np.ndarray,
        conditions: int,
        kind: str,
    ) -> None:
        super().__init__(names, domains, plates, values)
        self._conditions = conditions
        self._kind = kind

    @property
    def values(self) -> np.ndarray:
        return self.probs

    @property
    def labels(self) -> list[Any]:
        """The labels of its one variable or, if it has several, a list for each."""
        by_axis = super().labels
        return by_axis[0] if len(by_axis) == 1 else by_axis

    def _axes(self) -> list[tuple[Any, Sequence[Any]]]:
        return [*self.coords.items(), *zip(self.names, super().labels, strict=True)]

    def _listing(self) -> Listing:
        return Listing(self._axes(), [("prob" if self._kind == "P" else self._kind, self.probs)])

    def _as_printed(self) -> Listing:
        """As in a textbook, one variable before the bar has a column for each of its labels."""
        *row_axes, (name, labels) = self._axes()
        has_one_subject = len(self.names) == self._conditions + 1
        if not row_axes or not has_one_subject or len(labels) > _MOST_COLUMNS:
            return self._listing()
        columns = [(f"{name} = {plain(label)}", self.probs[..., place]) for place, label in enumerate(labels)]
        return Listing(row_axes, columns)

    def __repr__(self) -> str:
        return Excerpt.of(self._as_printed()).text()

    def _repr_html_(self) -> str:
        return Excerpt.of(self._as_printed()).html(has_bars=self._kind == "P")

    def _as_json(self) -> dict[str, Any]:
        key = "probs" if self._kind == "P" else "values"
        return {"names": self.names, "labels": self.labels, "coords": self.coords, key: self.probs}
