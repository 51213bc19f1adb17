"""Judge two peaks by trial jumps between them.

Let w be the log Metropolis ratio of a jump from peak A to peak B. The mean of exp(w) is B's mass over A's. So the mean
of w is a lower bound on the log of that ratio, and the jumps back give an upper one. Good jumps close the gap.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

#: A peak is of no account if the log of its mass is this far below another's.
NEGLIGIBLE = 12.0
#: With less overlap than this, jumps are too rare to give the masses.
POOR_OVERLAP = 0.03

_HUGE = 1e6


class Passage(NamedTuple):
    """What the jumps between a first peak and another show. The default is for the first peak itself."""

    #: Bounds on the log of the other's mass over the first's.
    at_least: float = 0.0
    at_most: float = 0.0
    #: The share of the jumps that would be accepted if the masses were equal.
    overlap: float = 1.0

    @property
    def log_mass(self) -> float:
        return (self.at_least + self.at_most) / 2


def passage_of(there: ArrayLike, back: ArrayLike) -> Passage:
    """Sum up some log ratios. Medians stand for the means, which one jump into a wall would spoil."""
    forwards = np.clip(there, -_HUGE, _HUGE)
    backwards = np.clip(back, -_HUGE, _HUGE)
    at_least, at_most = sorted([float(np.median(forwards)), -float(np.median(backwards))])
    log_mass = (at_least + at_most) / 2
    as_if_equal = np.concatenate([forwards - log_mass, backwards + log_mass])
    overlap = np.exp(np.minimum(as_if_equal, 0))[np.concatenate([forwards, backwards]) > -_HUGE].sum() / len(
        as_if_equal
    )
    return Passage(at_least, at_most, float(overlap))


def heaviest_first(passages: Sequence[Passage]) -> list[int]:
    """Give the numbers of the peaks that may be of some account."""
    floor = max(passage.at_least for passage in passages) - NEGLIGIBLE
    kept = [peak for peak, passage in enumerate(passages) if passage.at_most > floor]
    return sorted(kept, key=lambda peak: -passages[peak].log_mass)
