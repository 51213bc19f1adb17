"""The states that stand for the values of one whole number.

Each value in the window is a state. All the values below it are one more state, and so are all those above:

    support 0..inf, window 3..6:    0..2 | 3 | 4 | 5 | 6 | 7..inf
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class Window:
    """The values `first..last` of a cell that can take the values `least..greatest`."""

    first: int
    last: int
    least: float
    greatest: float

    @property
    def has_lower_tail(self) -> bool:
        return self.least < self.first

    @property
    def has_upper_tail(self) -> bool:
        return self.last < self.greatest

    @property
    def width(self) -> int:
        return self.last - self.first + 1

    @cached_property
    def size(self) -> int:
        """The number of states."""
        return self.width + int(self.has_lower_tail) + int(self.has_upper_tail)

    @property
    def origin(self) -> int:
        """State k stands for the value `origin + k`, and a tail for those beyond that too."""
        return self.first - int(self.has_lower_tail)

    @cached_property
    def inner(self) -> slice:
        """The states that are single values."""
        start = int(self.has_lower_tail)
        return slice(start, start + self.width)

    @property
    def tails(self) -> list[int]:
        """The other states."""
        lower = [0] if self.has_lower_tail else []
        return [*lower, self.size - 1] if self.has_upper_tail else lower

    @property
    def values(self) -> np.ndarray:
        return np.arange(self.first, self.last + 1, dtype=float)

    def ends(self, least: float, greatest: float) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and the highest value of each state, if the tails run to `least` and `greatest`."""
        low = np.arange(self.origin, self.origin + self.size, dtype=float)
        high = low.copy()
        if self.has_lower_tail:
            low[0] = least
        if self.has_upper_tail:
            high[-1] = greatest
        return low, high

    def open_ends(self) -> tuple[np.ndarray, np.ndarray]:
        """The same, with tails that have no end."""
        return self.ends(-math.inf, math.inf)

    def state_of(self, values: np.ndarray) -> np.ndarray:
        """The state that is nearest to each of some values."""
        return np.clip(values - self.origin, 0, self.size - 1).astype(np.intp)

    def negated(self) -> Window:
        return Window(-self.last, -self.first, -self.greatest, -self.least)

    def widened(self, below: float, above: float) -> Window:
        """The window with more values on either side, as far as the cell has those."""
        first = max(self.first - below, self.least)
        last = min(self.last + above, self.greatest)
        return replace(self, first=int(first), last=int(last))
