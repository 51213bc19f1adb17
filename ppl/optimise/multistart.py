"""Look for the highest peak of a function that may have many, and wide plateaus between them.

`fit`, `map` and the chains of NUTS all start from what this finds. It goes in rounds:

1. Many candidates are evaluated, and the winners of some tournaments among them are improved by short ascents.
2. The best point so far is crossed with other candidates, each of which changes a few of its coordinates. With the rest
   already right, one evaluation tells whether a period or a change point is better.

It stops when enough ascents have ended at the same greatest height and few find new peaks, or when its gradients are
spent.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from ppl.optimise import short_ascents as native

#: The sizes of a round's tournaments. The small ones give poor starts a chance, as those of a narrow peak are.
_TOURNAMENTS = (1, 1, 2, 2, 4, 4, 8, 8, 16, 16)
_CROSSINGS = 32  # in the first round; each later round has twice as many, up to the most
_MOST_CROSSINGS = 1024
_HOPS = 3  # crossings from which an ascent starts however low they are
#: The search is sure when the number of ascents that reached the top, times their share of all, is this large.
_SURE_OF_PEAK = 8
_SURE_OF_PLATEAU = 60
_MOST_LONE = 0.05
_SAME_HEIGHT = 0.02
_FAR_LOGARITHM = 8.0
_MOST_SUMMITS = 32
#: Where to look for a valley between two points. These are no simple fractions, which a period might step over.
_BETWEEN = np.array([0.19, 0.47, 0.77])[:, None]


class Compiled(Protocol):
    """A function in machine code. It reads `position`, and writes its gradient and then its value to `result`."""

    addresses: tuple[int, int]
    position: np.ndarray
    result: np.ndarray


class Budget(NamedTuple):
    """About how many gradients a search takes."""

    least: int
    most: int


class Space(NamedTuple):
    """The coordinates of a search. Each is mapped onto the interval in which the function takes that argument."""

    #: Which are quantities themselves, in units of any size. The others are logarithms, logits and the like.
    plain: np.ndarray
    #: Which the search may change.
    free: np.ndarray
    low: np.ndarray | float = -math.inf
    high: np.ndarray | float = math.inf
    #: Whether to pass over ascents that run off along a logarithm, as when a mixture's part closes in on equal points.
    shuns_poles: bool = False


@dataclass
class Summit:
    """Where an ascent has ended."""

    position: np.ndarray
    height: float
    #: The width along each free axis, as `hessian.py` defines it.
    widths: np.ndarray
    has_settled: bool
    #: Whether the function curves down along every free axis. On a plateau, or at an edge, it does not.
    is_curved: bool
    #: How many ascents have ended here.
    visits: int = 1

    @cached_property
    def is_peak(self) -> bool:
        """Whether it is a local maximum, and no spike that only rounding keeps from rising for ever."""
        is_resolved = np.all(self.widths > 1e-13 * np.abs(self.position))
        return self.has_settled and self.is_curved and bool(is_resolved)


class Multistart:
    """One search. `propose` gives that many random candidates, as rows."""

    def __init__(
        self, function: Compiled, space: Space, propose: Callable[[int], np.ndarray], rng: np.random.Generator
    ) -> None:
        self._plain = space.plain
        self._free = space.free
        self._propose = propose
        self._rng = rng
        self._function = function  # the kernels have only its addresses, so it must be kept alive
        self._axes = np.zeros((4, len(space.free)))
        self._axes[native.LOW] = space.low
        self._axes[native.HIGH] = space.high
        some = propose(32)
        self._axes[native.SIZE] = space.plain * _usual_sizes(some)
        self._axes[native.IS_FREE] = space.free
        self._native = (np.array(function.addresses, np.int64), function.position, function.result, self._axes)
        self._middle = np.sort(some, axis=0)[len(some) // 2]
        self._shuns_poles = space.shuns_poles
        self._short = min(200 + 10 * int(space.free.sum()), 800)
        #: The ends of the ascents from fresh candidates, which are independent, and of all ascents.
        self._independent: list[Summit] = []
        self._ends: list[Summit] = []
        #: How many gradients it has taken.
        self.gradients = 0

    def run(self, budget: Budget) -> None:
        """Search until it is sure, or its gradients are spent."""
        crossings = _CROSSINGS
        while self.gradients < budget.most and not (self.gradients >= budget.least and self._is_done()):
            fresh = self._ascend(self._winners(), min(self._short, max(budget.most // len(_TOURNAMENTS), 50)))
            self._independent += fresh
            self._finish_best(budget)
            if self._ends and self._free.sum() > 1:
                self._cross_with_best(min(crossings, budget.most // 8))
                self._finish_best(budget)
            crossings = min(2 * crossings, _MOST_CROSSINGS)

    def _is_done(self) -> bool:
        """Tell whether the top is sure, and few ascents still lead to new peaks, which may be nearly as high.

        The chance that the next does is about the share of ascents whose peak no other has reached (Good 1953).
        """
        if not self.is_sure:
            return False
        heights = np.sort([end.height for end in self._independent if end.is_peak])
        is_apart = np.diff(heights, prepend=-math.inf, append=math.inf) > _SAME_HEIGHT
        lone = np.count_nonzero(is_apart[:-1] & is_apart[1:])
        return bool(lone <= _MOST_LONE * len(self._independent))

    @property
    def is_sure(self) -> bool:
        """Whether the top has been reached so often that a higher one, which no ascent has reached, is unlikely."""
        if not self._ends:
            return False
        best = self._best()
        needed = _SURE_OF_PEAK if best.is_peak else _SURE_OF_PLATEAU
        return self.arrivals**2 >= needed * len(self._independent)

    @property
    def arrivals(self) -> int:
        """How many independent ascents have reached the greatest height."""
        least = max((end.height for end in self._ends), default=math.inf) - _SAME_HEIGHT
        return sum(end.height > least for end in self._independent)

    def summits(self, depth: float) -> list[Summit]:
        """Give the distinct ends that are within `depth` of the highest, best first.

        Some may be equally high, as those of a symmetry are. Of those that many ascents reached, the one with the
        fewest negative coordinates comes first, so that a width or an amplitude is positive if it can be.
        """
        distinct: list[Summit] = []
        for end in sorted(self._ends, key=lambda end: -end.height):
            if distinct and (end.height < distinct[0].height - depth or len(distinct) == _MOST_SUMMITS):
                break
            same = self._same_hill(end, distinct)
            if same is None:
                distinct.append(end)
            else:
                same.visits += 1
        tied = [summit for summit in distinct if summit.height > distinct[0].height - _SAME_HEIGHT / 10]
        most_visits = max((summit.visits for summit in tied), default=0)

        def preference(summit: Summit) -> tuple[bool, int, int]:
            negatives = np.count_nonzero(summit.position[self._plain] < 0)
            return summit.visits < most_visits / 6, int(negatives), -summit.visits

        return sorted(tied, key=preference) + distinct[len(tied) :]

    def measured(self, position: np.ndarray) -> Summit | None:
        """Measure the widths at a point, and stay there. It gives None if the function is not finite there."""
        ends = self._ascend(position[None], most_gradients=2)
        if not ends:
            return None
        (height,) = self.heights(position[None])
        return Summit(position, height, ends[0].widths, has_settled=False, is_curved=ends[0].is_curved)

    def heights(self, points: np.ndarray) -> np.ndarray:
        """Evaluate the function at each row. It is -inf wherever the value or the gradient is not finite."""
        heights = np.zeros(len(points))
        native.evaluate_each.call(*self._native, np.ascontiguousarray(points), heights, np.zeros(points.shape[1]))
        self.gradients += len(points)
        return heights

    def _best(self) -> Summit:
        return max(self._ends, key=lambda end: end.height)

    def _winners(self) -> np.ndarray:
        """Give the best candidate of each tournament."""
        candidates = self._propose(sum(_TOURNAMENTS))
        heights = self.heights(candidates)
        winners = []
        start = 0
        for size in _TOURNAMENTS:
            winners.append(start + heights[start : start + size].argmax())
            start += size
        return candidates[winners]

    def _ascend(self, starts: np.ndarray, most_gradients: int) -> list[Summit]:
        """Make a short ascent from each row, and keep the ends of those that could start."""
        points = np.array(starts)
        count, size = points.shape
        widths = np.zeros((count, size))
        reports = np.zeros((count, 4))
        vectors = np.zeros((native.VECTORS, size))
        pairs = np.zeros((2, native.REMEMBERED_STEPS, size))
        scalars = np.zeros((2, native.REMEMBERED_STEPS))
        native.ascend_from_each.call(*self._native, points, widths, reports, vectors, pairs, scalars, most_gradients)
        self.gradients += int(reports[:, native.GRADIENTS].sum())

        ends = []
        for point, width, report in zip(points, widths, reports.tolist(), strict=True):
            has_settled = bool(report[native.HAS_SETTLED])
            end = Summit(point, report[native.HEIGHT], width, has_settled, bool(report[native.IS_CURVED]))
            if end.height > -math.inf and not (self._shuns_poles and self._has_run_off(end)):
                ends.append(end)
        self._ends += ends
        return ends

    def _has_run_off(self, end: Summit) -> bool:
        """Tell whether an ascent has taken a logarithm far beyond the candidates, and has found no peak there."""
        is_far = ~self._plain & (np.abs(end.position - self._middle) > _FAR_LOGARITHM)
        return bool(is_far.any()) and not end.is_peak

    def _finish_best(self, budget: Budget) -> None:
        """Let the highest ascent go on, if it was cut short. If it then runs off, the next is the highest."""
        while self._ends and not self._best().has_settled:
            best = self._best()
            self._ends = [end for end in self._ends if end is not best]
            if self._ascend(best.position[None], min(5 * self._short, budget.most // 4)):
                return

    def _cross_with_best(self, count: int) -> None:
        """Replace one or two of the best point's coordinates by a candidate's, many times, and ascend from a few."""
        best = self._best()
        candidates = self._propose(count)
        crossed = np.tile(best.position, (count, 1))
        rows = np.arange(count)
        first, second = self._rng.choice(np.flatnonzero(self._free), (2, count))
        second[::2] = first[::2]
        for column in (first, second):
            crossed[rows, column] = candidates[rows, column]

        heights = self.heights(crossed)
        hops = 0 if self.is_sure else _HOPS
        starts = crossed[:hops]
        if heights.max() > best.height:
            starts = np.vstack([starts, crossed[heights.argmax()]])
        self._ascend(starts, self._short)

    def _same_hill(self, end: Summit, higher: list[Summit]) -> Summit | None:
        """Find a higher summit from which no valley parts an end."""
        for summit in higher:
            if np.all(np.abs(summit.position - end.position) < summit.widths):
                return summit
        if not higher:
            return None
        between = [end.position + _BETWEEN * (summit.position - end.position) for summit in higher]
        lowest = self.heights(np.concatenate(between)).reshape(len(higher), -1).min(axis=1)
        for summit, height in zip(higher, lowest, strict=True):
            if height > end.height - _SAME_HEIGHT:
                return summit
        return None


def _usual_sizes(candidates: np.ndarray) -> np.ndarray:
    """Give a size for each coordinate, which is on the small side of its candidates'."""
    sizes = np.sort(np.abs(candidates), axis=0)[len(candidates) // 3]
    return np.where(sizes > 0, sizes, 1.0)
