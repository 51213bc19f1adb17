"""Local searches from several starts. Each runs until it slows down, and only the best runs to the end.

The first starts from the present values. If every parameter has one, the others only perturb those, which breaks any
symmetry between hidden labels. They must do clearly better to be preferred, and the first of several is the same for
every seed, so the seed does not choose among equal peaks.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from ppl.errors import Error
from ppl.learning.parameters.floors import collapsed
from ppl.learning.parameters.groups import Group
from ppl.learning.parameters.records import Options, Report, Values, no_report
from ppl.learning.parameters.search.starts import LeastSquaresStarts, RandomStarts, Start
from ppl.runtime import workers
from ppl.runtime.threads import seed_for

_ROUGH_TOLERANCE = 1e-6  # of a search that may yet be dropped
_ROUGH_ITERATIONS = 150
_PERTURBATION = 0.3  # enough to leave a saddle, and little enough for hidden labels to keep their meaning


class Search(Protocol):
    @property
    def history(self) -> list[float]:
        """The objective after each iteration."""

    @property
    def values(self) -> Values: ...

    def run(self, options: Options) -> None:
        """Go on until it converges, or its history is as long as the options allow."""


S = TypeVar("S", bound=Search)
#: Makes a search. It is given a function that draws starts, and not one start, in case the first is no good.
Begin = Callable[[Callable[[], Start]], S]
#: Runs several new searches side by side.
Together = Callable[[Sequence[S], Options], None]


class Best(NamedTuple, Generic[S]):
    search: S
    #: How many searches there were.
    starts: int
    #: Where the others stood that came about as high.
    rivals: list[Values]
    #: Runs a rival to its end.
    finish: Callable[[Values], Values]

    def describe(self, method: str) -> str:
        if self.starts == 1:
            return method
        return f"{method}, the best of {self.starts} starts"


class _Position(NamedTuple):
    """Where a search stands."""

    objective: float
    values: Values
    #: Whether some width lies on its floor.
    has_collapsed: bool


def best_of(
    group: Group,
    options: Options,
    begin: Begin[S],
    usual_starts: int,
    surveyed: Sequence[Values] = (),
    together: Together[S] | None = None,
) -> Best[S]:
    """Run some searches roughly, and finish the best. Some of them start from the values that a survey has found."""
    restarts = _Restarts(group, options, begin, usual_starts, surveyed)
    count = restarts.count
    if count == 1:
        search = restarts.new_search(0)
        search.run(options)
        return Best(search, count, [], restarts.finish)

    def report_first_stage(what: str, share: float) -> None:
        options.report(what, share * count / (count + 1))

    searches: dict[int, S] = {}
    positions = []
    if together is not None:
        searches = {n: restarts.new_search(n) for n in range(count)}
        together(list(searches.values()), restarts.rough._replace(report=report_first_stage))
        positions = [_position(group, search) for search in searches.values()]
    elif workers.available():  # a search stays with its worker, so the best is run again below
        for n, position in enumerate(workers.spread(restarts.rough_position, range(count))):
            options.report("restarts", n / (count + 1))
            positions.append(position)
    else:
        for n in range(count):
            searches[n] = restarts.rough_search(n, options.report)
            positions.append(_position(group, searches[n]))

    def report_last_stage(what: str, share: float) -> None:
        options.report(what, (count + share) / (count + 1))

    # The best may yet collapse as it is finished, and then another is the best.
    finished = set()
    while (best := _highest(positions, restarts.rough)) not in finished:
        if best not in searches:
            searches[best] = restarts.rough_search(best, options.report)
        searches[best].run(options._replace(report=report_last_stage))
        positions[best] = _position(group, searches[best])
        finished.add(best)

    top = positions.pop(best).objective
    nearly = 10 * restarts.rough.margin(top)
    rivals = [position.values for position in positions if abs(position.objective - top) < nearly]
    return Best(searches[best], count, rivals, restarts.finish)


class _Restarts(Generic[S]):
    """The searches of one group, by number. Each has its own seed, so it is the same wherever it is run."""

    def __init__(
        self, group: Group, options: Options, begin: Begin[S], usual_starts: int, surveyed: Sequence[Values]
    ) -> None:
        self._group = group
        self._begin = begin
        self._tolerance = options.tolerance
        self._all_have_values = all(parameter.value is not None for parameter in group.parameters.values())
        self._random = RandomStarts(group)
        self._least_squares = LeastSquaresStarts(group, self._random.guessed)
        if self._all_have_values:
            usual_starts = min(usual_starts, 2)
        #: The surveyed starts by number. They come after any that the user has written, which win ties.
        first = min(usual_starts, 2) if _has_written_values(group) else 0
        self._surveyed = dict(enumerate(surveyed, first))
        self.count = options.restarts or max(usual_starts, first + len(surveyed) + (first == 0))
        if options.restarts and surveyed and first >= options.restarts > 1:
            self._surveyed = {options.restarts - 1: surveyed[0]}
        self.rough = options._replace(
            tolerance=max(options.tolerance, _ROUGH_TOLERANCE),
            max_iterations=min(options.max_iterations, _ROUGH_ITERATIONS),
            report=no_report,
        )

    def rough_search(self, n: int, report: Report = no_report) -> S:
        """Run the nth search until it slows down."""
        search = self.new_search(n)
        share_done = n / (self.count + 1)
        search.run(self.rough._replace(report=lambda what, _: report(what, share_done)))
        return search

    def new_search(self, n: int) -> S:
        is_seeded = n > 0 or self.rough.restarts == 1
        seed = self.rough.seed if is_seeded else np.random.SeedSequence(0)
        rng = np.random.default_rng(seed_for(seed, n))
        if n in self._surveyed:
            return self._begin(lambda: Start(self._surveyed[n], set()))
        try:
            return self._begin(lambda: self._draw_start(n, rng))
        except Error:  # the likelihood is not finite at small numbers
            if not self._surveyed:
                raise
            return self._begin(lambda: Start(next(iter(self._surveyed.values())), set()))

    def rough_position(self, n: int) -> _Position:
        return _position(self._group, self.rough_search(n))

    def _draw_start(self, n: int, rng: np.random.Generator) -> Start:
        """Where only some parameters have values, every other search keeps those as they are."""
        is_perturbed = n > 0 and (self._all_have_values or n % 2 == 1)
        values = self._random.draw(rng, _PERTURBATION if is_perturbed else 0.0, mirrored=n % 2 == 1)
        fitted = self._least_squares.draw(values, rng, varied=n > 0 or self._group.latent)
        return Start(values | fitted, self._random.guessed - fitted.keys())

    def finish(self, values: Values) -> Values:
        search = self._begin(lambda: Start(values, set()))
        search.run(self.rough._replace(tolerance=self._tolerance))
        return search.values


def _has_written_values(group: Group) -> bool:
    """Tell whether the user has given a start that a survey would not keep."""
    parameters = group.parameters.values()
    if all(parameter.value is not None for parameter in parameters):
        return not any(parameter.init is not None and np.isnan(parameter.init).any() for parameter in parameters)
    return any(parameter.value is not None and parameter.init is None for parameter in parameters)


def _position(group: Group, search: Search) -> _Position:
    return _Position(search.history[-1], search.values, bool(collapsed(group.parameters, search.values)))


def _highest(positions: Sequence[_Position], rough: Options) -> int:
    """Pick the first search that no later one clearly betters.

    A width that has collapsed makes a peak as high as its floor lets it be, which says nothing. So such searches are
    passed over, unless they are most of them.
    """
    candidates = [n for n, position in enumerate(positions) if not position.has_collapsed]
    if 2 * len(candidates) < len(positions):
        candidates = list(range(len(positions)))
    best = candidates[0]
    for n in candidates[1:]:
        to_beat = positions[best].objective
        if positions[n].objective > to_beat + 2 * rough.margin(to_beat):
            best = n
    return best
