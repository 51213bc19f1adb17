"""A run of belief propagation: its options, the report that each case keeps, and its result."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

# The columns of a report.
ITERATIONS = 0
CHANGE = 1  # the largest in any message, in the latest sweep
STATE = 2  # one of the three below
BETHE = 3  # the estimate of log Z

RUNNING, SETTLED, SATISFIED = range(3)

#: One call of a kernel is given about this many messages' states, or their worth in cells of tables.
WORK_PER_CALL = 4e6


class Options(NamedTuple):
    iterations: int = 200
    #: The share of its old value that a message keeps.
    damping: float = 0.0
    tolerance: float = 1e-8
    #: "flooding" or "sequential". By default it is two passes on a forest, and flooding otherwise.
    schedule: str | None = None
    #: Whether to stop once the most probable values break no constraint.
    until_satisfied: bool = False
    #: Whether this is max-product.
    maximum: bool = False

    @property
    def sequential(self) -> bool:
        """Whether each message is used as soon as it is sent. The sweeps then go backwards and forwards by turns."""
        return self.schedule == "sequential"


#: One pass in each direction, which is exact on a forest.
TWO_PASSES = Options(iterations=2, tolerance=-1.0, schedule="sequential")


class Result(NamedTuple):
    """Each array has the cases first."""

    #: The probabilities of all the variables' states, end to end.
    beliefs: np.ndarray
    reports: np.ndarray
    #: For max-product, each variable's state.
    decisions: np.ndarray | None
    exact: bool
    #: If they were asked for: the terms of the Bethe estimate, up to a constant, each with a variable that it reads.
    shares: np.ndarray | None = None


class Start(NamedTuple):
    """Other first messages than uniform ones."""

    #: The logarithm of the product of all the messages to each state. It may have one row for all cases.
    leanings: np.ndarray
    #: Which cases to run. The others are given no weight.
    cases: np.ndarray


#: Takes the beliefs, the reports and the messages' logarithms, after each sweep.
Watcher = Callable[[np.ndarray, np.ndarray, np.ndarray], None]


def sweep_until_done(sweep: Callable[[int], None], reports: np.ndarray, iterations: int, work: float) -> None:
    """Ask for sweeps until each case stops or reaches `iterations`, a few at a time so that Ctrl-C is heard.

    `work` is that of one sweep in one case.
    """
    while True:
        running = reports[:, STATE] == RUNNING
        if not running.any():
            return
        left = iterations - int(reports[running, ITERATIONS].max())
        if left <= 0:
            return
        affordable = max(1, WORK_PER_CALL // (work * running.sum()))
        sweep(int(min(left, affordable)))


def of_cases(array: np.ndarray, cases: slice) -> np.ndarray:
    """Take some cases' rows from an array that may have a single row for them all."""
    return array if len(array) == 1 else array[cases]
