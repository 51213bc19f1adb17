"""Which labels of a finite variable get a bar, and in what order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

#: So few labels are taken in at a glance, and stay as they are listed.
FEW_LABELS = 12


class Ranking(NamedTuple):
    """The positions of the labels that get a bar, from the top down, and those of the rest."""

    shown: np.ndarray
    rest: np.ndarray

    @property
    def name_of_rest(self) -> str:
        return f"{len(self.rest):,} more"


def ranking(probs: np.ndarray, most: int, keep_order: bool) -> Ranking:
    """The `most` likeliest labels, with the likeliest first unless they keep their order."""
    likeliest_first = np.argsort(-probs, kind="stable")
    shown = likeliest_first[:most]
    if keep_order:
        shown = np.sort(shown)
    return Ranking(shown, likeliest_first[most:])


def keeps_order(labels: Sequence[Any], is_ordinal: bool) -> bool:
    """Whether labels are not to be sorted: they are few, or ordinal, or numbers, or begin as "5-9" and dates do."""
    if is_ordinal or len(labels) <= FEW_LABELS:
        return True
    return all(not isinstance(label, str) or label.lstrip("<>=≤≥([-+ ")[:1].isdigit() for label in labels)
