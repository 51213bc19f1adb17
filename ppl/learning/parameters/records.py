"""What every method of fitting is given, and what it gives back."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ppl.errors import listing
from ppl.ir.graph import Node
from ppl.learning.parameters.frames import Frame

#: An array for each parameter, by its name.
Values = dict[str, np.ndarray]
#: Hears what is being done, and what share of it is done.
Report = Callable[[str, float], None]

_MATRICES = ("covariance", "correlation")
_CELLS_SHOWN = 5


class Spread(NamedTuple):
    """How a parameter that sets the width of some observations does so."""

    #: The parameter to this power is a variance: 2 for a standard deviation, -1 for a precision.
    power: int
    #: The least variance, for each cell or, of a covariance, for each element of its diagonal.
    floor: np.ndarray
    #: A variance below this multiple of the floor counts as on it.
    margin: float = 1.1
    #: The variance of all the data, if the floor is to be raised should the width collapse.
    data_variance: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Parameter:
    """A `param` or a `Table` that is being fitted."""

    node: Node
    #: What the user calls it. A table goes by the name of its variable.
    title: str
    #: "real", "ordered", "simplex", "covariance" or "correlation".
    kind: str
    #: Its present value, if it has one.
    value: np.ndarray | None
    low: np.ndarray | float = -np.inf
    high: np.ndarray | float = np.inf
    spread: Spread | None = None
    pseudocount: float = 0
    l1: float = 0
    l2: float = 0
    #: The cells of its value that came from `init`, with NaN in the others.
    init: np.ndarray | None = None
    #: For a covariance of random effects, the frame in which a search sees it.
    frame: Frame | None = None

    @cached_property
    def name(self) -> str:
        return self.node.name

    @property
    def shape(self) -> tuple[int, ...]:
        return self.node.shape

    @cached_property
    def rank(self) -> int:
        """How many of its last axes are constrained together."""
        if self.kind == "real":
            return 0
        return 2 if self.kind in _MATRICES else 1

    def spans(self, low: float, high: float) -> bool:
        """Tell whether its type is just that interval."""
        return self.kind == "real" and _is_everywhere(self.low, low) and _is_everywhere(self.high, high)

    @cached_property
    def is_unbounded(self) -> bool:
        return self.spans(-np.inf, np.inf)

    @cached_property
    def is_positive(self) -> bool:
        return self.spans(0, np.inf)

    @cached_property
    def is_probability(self) -> bool:
        return self.spans(0, 1)

    @property
    def holds_probabilities(self) -> bool:
        return self.kind == "simplex" or self.is_probability

    @property
    def outcomes(self) -> int:
        """Of a simplex or a probability: the number of outcomes that it chooses among."""
        return self.shape[-1] if self.kind == "simplex" else 2

    @property
    def penalised(self) -> bool:
        return bool(self.pseudocount or self.l1 or self.l2)

    @property
    def freedom(self) -> int:
        """The number of its elements that the others do not determine."""
        size = math.prod(self.shape)
        if self.kind in ("real", "ordered"):
            return size
        n = self.shape[-1]
        if self.kind == "simplex":
            return size // n * (n - 1)
        in_one_matrix = n * (n - 1) // 2
        if self.kind == "covariance":
            in_one_matrix += n
        return size // n**2 * in_one_matrix

    def allows(self, value: np.ndarray) -> bool:
        """Tell whether a value keeps to its bounds, and to what its type asks beyond those."""
        if self.kind == "simplex":
            return bool(np.all(value >= 0))
        if self.kind in _MATRICES:
            return bool(np.isfinite(value).all() and np.all(np.linalg.eigvalsh(value) > 0))
        if self.kind == "ordered" and not np.all(np.diff(value) >= 0):
            return False
        return bool(np.all((self.low <= value) & (value <= self.high)))

    def penalty(self, value: np.ndarray) -> float:
        """Give what the objective adds to the log likelihood. It is the log of a prior, but for a constant."""
        total = 0.0
        if self.l1 or self.l2:
            total -= self.l1 * np.abs(value).sum()
            total -= self.l2 / 2 * np.square(value).sum()
        if self.pseudocount:
            probabilities = value if self.kind == "simplex" else value * (1 - value)
            with np.errstate(divide="ignore"):
                total += self.pseudocount * np.log(probabilities).sum()
        return float(total)

    def smooth_penalty(self, value: np.ndarray) -> float:
        """Give that without the part of `l1`, which the optimiser itself sees to."""
        return self.penalty(value) + self.l1 * float(np.abs(value).sum())

    def show(self, mask: np.ndarray) -> str:
        """Write the cells of a mask over its first axes as the user would."""
        mask = np.asarray(mask)
        if mask.all():
            return f"`{self.title}`"
        name, _, _ = self.title.partition("[")
        rows = Node(name, "param", self.node.axes[: mask.ndim], None)
        cells = np.argwhere(mask)
        shown = [f"`{rows.show_cell(cell)}`" for cell in cells[:_CELLS_SHOWN]]
        only_counted = [""] * (len(cells) - len(shown))
        return listing(shown + only_counted, _CELLS_SHOWN)


def _is_everywhere(bound: np.ndarray | float, value: float) -> bool:
    if isinstance(bound, np.ndarray) and bound.ndim:
        return bool((bound == value).all())
    return float(bound) == value


def no_report(what: str, share: float) -> None:
    pass


class Options(NamedTuple):
    seed: np.random.SeedSequence
    #: How many starts, or None to let the method choose.
    restarts: int | None = None
    max_iterations: int = 5000
    #: A search has converged once it can gain no more than this share of the objective.
    tolerance: float = 1e-11
    #: The least variance in a model with hidden variables, as a share of the data's, if the user has set one.
    floor: float | None = None
    report: Report = no_report
    #: Of a field: "exact", "pseudo", or "auto" for the first if it is affordable.
    likelihood: str = "auto"

    def margin(self, objective: float) -> float:
        """Give the gain that is too small to go on for."""
        return self.tolerance * max(1, abs(objective))


@dataclass
class Estimate:
    """The fit of one group of parameters."""

    method: str
    values: Values
    log_likelihood: float
    #: The objective, which is the log likelihood with the penalties, after each iteration.
    history: Sequence[float]
    converged: bool = True
    warnings: list[str] = field(default_factory=list)
    #: What is said of other fits that are as good: calmly, or as a warning that has no bearing on convergence.
    notes: list[str] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)
    #: For each parameter that the data does not reach everywhere, a mask of the cells or rows that it misses.
    unreached: Values = field(default_factory=dict)
    #: How many numbers were estimated, if not all that the parameters have.
    freedom: int | None = None
    #: Gives the standard errors, if the method has a quicker way to them than the Hessian of the likelihood.
    standard_errors: Callable[[], Values] | None = None
    #: Where the run of EM that won began, so that its first steps can be shown.
    start: Values | None = None
    #: Whether the likelihood was computed exactly, and not approximated.
    is_exact: bool = True
    #: For each scale whose best value is 0 in some cells, a mask of those. `values` has tiny numbers there.
    zeros: Values = field(default_factory=dict)
    #: Whether the best value of some covariance or correlation matrix is singular. `values` has one that is nearly so.
    is_singular: bool = False
