"""What is worked out for one connected part of the network, and how each finds that its windows are too narrow.

With the tails' weights at their upper bounds, the total Z+ is at least the true evidence Z. Without the tails, the
total Z- is at most Z. So the posterior mass outside the windows is at most 1 - Z- / Z+, which is in turn at most the
sum of the tails' marginals. Those marginals also say which windows to widen.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ppl.infer.counts.kernels.passes import Propagation, most_probable
from ppl.infer.counts.kernels.potentials import Potential
from ppl.infer.counts.kernels.tree import Cells, Clique, Outline, junction_tree
from ppl.infer.counts.kernels.window import Window
from ppl.infer.counts.lowering.cells import Addition, Factor
from ppl.infer.counts.lowering.intervals import Interval
from ppl.infer.counts.prior_bound import PriorBound
from ppl.infer.counts.readings import Posterior, Reading

#: The most that the mass outside all the windows may be.
TOLERANCE = 1e-13
#: The same where that mass is found as a difference, which rounding blurs.
TOLERANCE_OF_DIFFERENCE = 5e-13
_MOST_DOUBLINGS = 20
#: With more than this outside, the windows may not have found the posterior at all.
_MOST_IF_LOCATED = 0.5

Windows = Mapping[int, Window]


@dataclass(eq=False)
class Part:
    """Some cells that factors or readings join, and none of which is joined to any other."""

    cells: list[int] = field(default_factory=list)
    factors: list[Factor | Addition] = field(default_factory=list)
    #: The readings, by their numbers.
    readings: dict[int, Reading] = field(default_factory=dict)
    #: Its share of the tolerance.
    share: float = 1.0
    #: If the prior's bound is to be tried too: the numbers of the factors that make up the prior.
    conditionals: set[int] = field(default_factory=set)

    @property
    def case(self) -> int:
        return self.factors[0].place.case


class Leak(NamedTuple):
    """A tail that may hold too much, and by how many values its window should move out."""

    cell: int
    is_upper: bool
    growth: int


class Task(ABC):
    def __init__(self, part: Part, reaches: Sequence[Interval]) -> None:
        self.part = part
        self._reaches = reaches
        #: The log of the sum, or of the maximum.
        self.log_total = 0.0
        #: A bound on the posterior mass outside the windows.
        self.error = 0.0
        self.posteriors: dict[int, Posterior] = {}
        #: For each attempt that found most of the mass inside: the log of the factor by which it missed the tolerance.
        self._misses: list[float] = []

    @property
    def has_heavy_tail(self) -> bool:
        """Whether widening gains so little, and no more each time, that the tolerance is out of reach.

        Doubling a window takes a fixed amount off the log of a power law's tail, and ever more off a lighter one.
        """
        if len(self._misses) < 4:
            return False
        first, second, third = -np.diff(self._misses[-4:])
        is_steady = 0 < third < 1.3 * second < 1.7 * first
        return bool(is_steady and self._misses[-1] > _MOST_DOUBLINGS * third)

    @abstractmethod
    def plan(self, outlines: Sequence[Outline], windows: Windows) -> list[Clique]:
        """Lay the work out, and give all its cliques, so that their cost can be judged."""

    @abstractmethod
    def attempt(self, potentials: Sequence[Potential], windows: Windows) -> list[Leak]:
        """Do the work. If there is no leak, the results stand."""

    def _read(self, readings: Mapping[int, Reading], marginals: Mapping[Cells, np.ndarray], windows: Windows) -> float:
        """Keep the posteriors of some readings, and give the log of the mass that they allow outside the windows."""
        log_share = math.log(self.part.share)
        for number, reading in readings.items():
            posterior = self.posteriors[number] = Posterior.of(reading, marginals[reading.cells], windows)
            log_share = min(log_share, posterior.log_share_of_tolerance(self._reaches))
        return math.log(TOLERANCE) + log_share


class Tails:
    """The tails of some cells, with their marginals."""

    def __init__(self, cells: Iterable[int], marginals: Mapping[Cells, np.ndarray], windows: Windows) -> None:
        #: For each, the log probabilities of the cell's states from that tail inwards.
        self._inwards: dict[tuple[int, bool], np.ndarray] = {}
        for cell in cells:
            if windows[cell].has_lower_tail:
                self._inwards[cell, False] = marginals[(cell,)]
            if windows[cell].has_upper_tail:
                self._inwards[cell, True] = marginals[(cell,)][::-1]
        self.log_mass = float(np.logaddexp.reduce([-np.inf, *(logs[0] for logs in self._inwards.values())]))

    def leaks(self, log_tolerance: float) -> list[Leak]:
        if self.log_mass <= log_tolerance:
            return []
        log_target = log_tolerance - math.log(1000 * len(self._inwards))
        leaking = {tail: logs for tail, logs in self._inwards.items() if logs[0] > log_target}
        return [Leak(*tail, _growth(logs, log_target)) for tail, logs in leaking.items()]


def _growth(inwards: np.ndarray, log_target: float) -> int:
    """How far a window must go, if its tail falls as it does at the edge, or has from the peak. It at most doubles."""
    size = len(inwards)
    slopes = [(inwards[0] - log_target) / size]
    peak = int(inwards.argmax())
    if peak > 0:
        slopes.append((inwards[peak] - inwards[0]) / peak)
    if size > 3 and inwards[2] > inwards[1] > -np.inf:
        slopes.append(inwards[2] - inwards[1])
    return int(max((inwards[0] - log_target) / max(slopes), size / 16)) + 4


def with_tails(cells: Iterable[int], windows: Windows) -> list[Cells]:
    return [(cell,) for cell in cells if windows[cell].size > windows[cell].width]


def everywhere(cells: Iterable[int], windows: Windows) -> list[Leak]:
    """For a leak that no marginal points to: every tail."""
    leaks = [Leak(cell, False, windows[cell].size // 4 + 4) for cell in cells if windows[cell].has_lower_tail]
    return leaks + [Leak(cell, True, windows[cell].size // 4 + 4) for cell in cells if windows[cell].has_upper_tail]


class Summation(Task):
    """The evidence, and the posteriors of the readings."""

    def plan(self, outlines: Sequence[Outline], windows: Windows) -> list[Clique]:
        wanted = [*with_tails(self.part.cells, windows), *(reading.cells for reading in self.part.readings.values())]
        self._tree = junction_tree(outlines, wanted)
        if not self.part.conditionals:
            return self._tree
        self._prior_bound = PriorBound(outlines, self.part.conditionals, with_tails(self.part.cells, windows))
        return [*self._tree, *self._tree, *self._prior_bound.tree]

    def attempt(self, potentials: Sequence[Potential], windows: Windows) -> list[Leak]:
        propagation = Propagation(self._tree, potentials, windows)
        self.log_total = propagation.log_total
        if self.log_total == -math.inf:  # even the upper bound is zero
            return []
        marginals = propagation.marginals()
        tails = Tails(self.part.cells, marginals, windows)
        if tails.log_mass < math.log(TOLERANCE) and self.part.readings and len(self.part.cells) > 1:
            # The bounds would leave a trace of probability on values that are impossible.
            marginals = Propagation(self._tree, potentials, windows, inside=True).marginals()
        leaks = self._leaks(tails, marginals, windows)
        if leaks and self.part.conditionals:
            leaks = self._by_the_prior(potentials, windows, leaks)
        if self.error < _MOST_IF_LOCATED:
            self._misses.append(self._miss)
        return leaks

    def _leaks(self, tails: Tails, marginals: Mapping[Cells, np.ndarray], windows: Windows) -> list[Leak]:
        self.error = math.exp(min(tails.log_mass, 0.0))
        log_tolerance = self._read(self.part.readings, marginals, windows)
        self._miss = tails.log_mass - log_tolerance
        return tails.leaks(log_tolerance)

    def _by_the_prior(self, potentials: Sequence[Potential], windows: Windows, leaks: list[Leak]) -> list[Leak]:
        """Go by the prior's bound instead, unless the one that gave the `leaks` is of some use, and is the better."""
        inside = Propagation(self._tree, potentials, windows, inside=True)
        if inside.log_total == -math.inf:
            return leaks
        tails = Tails(self.part.cells, self._prior_bound.log_masses(potentials, windows, inside.log_total), windows)
        if self.error < min(_MOST_IF_LOCATED, math.exp(min(tails.log_mass, 0.0))):
            return leaks
        self.log_total = inside.log_total
        return self._leaks(tails, inside.marginals(), windows)


class Drawing(Summation):
    """The evidence, and the means to draw from the posterior within the windows."""

    def attempt(self, potentials: Sequence[Potential], windows: Windows) -> list[Leak]:
        leaks = super().attempt(potentials, windows)
        if not leaks:
            self.inside = Propagation(self._tree, potentials, windows, inside=True)
        return leaks


class Covariances(Summation):
    """The covariances of the readings, with no clique that holds a pair.

    Weighing the posterior by a positive x moves the mean of each y by Cov(x, y) / E[x]. So one run gives a whole row.
    """

    def plan(self, outlines: Sequence[Outline], windows: Windows) -> list[Clique]:
        return super().plan(outlines, windows) * (1 + len(self.part.readings))

    def attempt(self, potentials: Sequence[Potential], windows: Windows) -> list[Leak]:
        leaks = super().attempt(potentials, windows)
        #: By the numbers of two readings.
        self.covariances: dict[tuple[int, int], float] = {}
        if leaks or self.log_total == -math.inf:
            return leaks
        values = {number: found.checked(found.reading.parts[0]) for number, found in self.posteriors.items()}
        for row, x in self.posteriors.items():
            weights = values[row] - values[row].min() + (np.ptp(values[row]) or 1.0) / 8
            propagation = Propagation(self._tree, potentials, windows, inside=True, extra=x.as_table(weights))
            marginals = propagation.marginals()
            for column, y in self.posteriors.items():
                weighed = Posterior.of(y.reading, marginals[y.reading.cells], windows)
                shift = (weighed.probs - y.probs) @ (values[column] - y.probs @ values[column])
                self.covariances[row, column] = (x.probs @ weights) * shift
        return []


class Maximisation(Task):
    """The most probable values of some cells. They are the mode if no tail could do better."""

    def __init__(self, part: Part, maximised: Collection[int]) -> None:
        super().__init__(part, ())
        self._maximised = maximised
        self.values: dict[int, np.ndarray] = {}

    def plan(self, outlines: Sequence[Outline], windows: Windows) -> list[Clique]:
        self._tree = junction_tree(outlines, (), self._maximised)
        return self._tree

    def attempt(self, potentials: Sequence[Potential], windows: Windows) -> list[Leak]:
        upper = Propagation(self._tree, potentials, windows).log_total
        inside = Propagation(self._tree, potentials, windows, inside=True)
        if upper > inside.log_total + TOLERANCE_OF_DIFFERENCE + 4 * math.ulp(upper):
            return everywhere(self.part.cells, windows)
        self.log_total = inside.log_total
        self.values = inside.trace_back(1, most_probable)
        return []
