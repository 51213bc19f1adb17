"""A product of tables over numbered variables, as plain arrays, and what a solver makes of one.

A solver finds the total

    log  max over the maximised variables of  sum over the others of  exp(constant + sum over f of logs_f(x_f))

and with it the posterior over some scopes, a maximiser, or draws. Nothing here knows of the language.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

_LEAST_SHARE_WITH_ZEROS = 0.05


class Tables(NamedTuple):
    """Factors whose tables have one shape."""

    #: The variables, with a row for each factor.
    scopes: np.ndarray
    #: With a row for each factor, and the cells of its table in C order.
    logs: np.ndarray


class FactorTables(NamedTuple):
    #: The number of each variable's states. One that has been sliced out of its tables has a single state.
    sizes: np.ndarray
    groups: Sequence[Tables]
    constant: float
    #: Whether each variable is maximised over.
    maximised: np.ndarray
    #: The scopes whose posteriors are wanted. Each array has a row for each of some scopes of one shape.
    watched: Sequence[np.ndarray] = ()
    #: Which of the cases it is.
    case: int = 0

    @property
    def factor_count(self) -> int:
        return sum(len(group.scopes) for group in self.groups)

    @property
    def entry_count(self) -> int:
        return sum(group.logs.size for group in self.groups)

    @property
    def has_many_zeros(self) -> bool:
        """Whether enough of the tables that join variables have a zero for propagation to spread.

        A table does not count if it alone holds one of its variables, as that of an `=` line which nothing reads does.
        """
        joining = [group for group in self.groups if group.scopes.shape[1] > 1]
        if not joining:
            return False
        degrees = np.bincount(np.concatenate([group.scopes for group in self.groups], axis=None))
        counted = 0
        with_zeros = 0
        for scopes, logs in joining:
            is_inner = (degrees[scopes] > 1).all(axis=1)
            counted += int(is_inner.sum())
            with_zeros += int((is_inner & (logs.min(axis=1) == -math.inf)).sum())
        return with_zeros > _LEAST_SHARE_WITH_ZEROS * counted

    @property
    def sums_out(self) -> bool:
        """Whether some variable with a choice of states is summed over."""
        return bool(np.any(~self.maximised & (self.sizes > 1)))

    def log_weight(self, states: np.ndarray) -> float:
        """Give the logarithm of the product at one assignment."""
        total = self.constant
        for scopes, logs in self.groups:
            cells = np.ravel_multi_index(tuple(states[scopes].T), self.sizes[scopes[0]])
            total += float(logs[np.arange(len(scopes)), cells].sum())
        return total


class Answer(NamedTuple):
    """What a solver gives. If the total is minus infinity, it may leave out all the rest."""

    log_total: float
    #: The posterior of each watched scope in turn, end to end.
    marginals: np.ndarray | None = None
    #: The maximiser or the draws, as (draw, variable).
    states: np.ndarray | None = None
    diagnostics: Mapping[str, Any] = {}


IMPOSSIBLE = Answer(-math.inf)
