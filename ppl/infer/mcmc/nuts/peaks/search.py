"""Take a first run's draws to an atlas of the posterior's peaks, or find that there is just one.

1. Look for signs: chains that stay apart, or a summit that the search for starts found and no chain visits.
2. Send a scout to each such place. If there are separate peaks, search for more until no new one turns up.
3. Fit a chart to each peak, and try jumps between the charts.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ppl.infer.density.target import Target
from ppl.infer.mcmc.nuts.peaks.atlas import Atlas, Split, draw_up, starts_in
from ppl.infer.mcmc.nuts.peaks.blocks import Blocks
from ppl.infer.mcmc.nuts.peaks.clouds import are_separate, cloud_of, has_valley, shortfall
from ppl.infer.mcmc.nuts.peaks.copies import Copies
from ppl.infer.mcmc.nuts.peaks.scouts import Scout, scout_of, scouted, sorted_by_peak
from ppl.infer.mcmc.nuts.peaks.signs import separate_stretches, unvisited
from ppl.infer.mcmc.options import ChainOptions
from ppl.infer.mcmc.passages import NEGLIGIBLE
from ppl.infer.starts.scales import scan_of
from ppl.infer.starts.survey import peaks_along_scales
from ppl.native.gradient import Evaluator
from ppl.runtime.threads import in_parallel, seed_for

_SCOUTS_AT_ONCE = 12
_MOST_ROUNDS = 12
#: In any one block.
_MOST_PEAKS = 64
#: The search ends after this many rounds in a row that find no new peak.
_QUIET_ROUNDS = 2
#: Of each chain, if their components must be matched first.
_MOST_MATCHED = 100
#: A scout that has fewer of its draws in the peak where it began is sent again, up to so many times.
_LEAST_SHARE_AT_HOME = 0.8
_MOST_RETRIES = 20

#: Searches the density afresh, and gives the local maxima that it finds.
FindSummits = Callable[[np.random.SeedSequence], Sequence[np.ndarray]]


class Search:
    """The search for the peaks of one density."""

    def __init__(
        self, target: Target, find_summits: FindSummits, options: ChainOptions, seed: np.random.SeedSequence
    ) -> None:
        self._target = target
        self._density = Evaluator(target.function)
        self._copies = Copies(target)
        self._find_summits = find_summits
        self._options = options
        self._seed = seed
        #: The best comes first.
        self._scouts: list[Scout] = []

    def atlas(self, positions: np.ndarray, summits: Sequence[np.ndarray]) -> Atlas | None:
        """Give None if the draws, over (chain, draw, coordinate), may be kept. Scouts are sent out only once."""
        if self._scouts or not positions.size:
            return None
        if self._copies:
            positions, summits = self._in_one_copy(positions, summits)
        apart = separate_stretches(self._density, positions)
        missed = unvisited(self._density, positions, summits)
        if len(peaks_along_scales(self._target)) > 1:  # a few visits to such a peak do not give its mass
            missed = list(summits)
        if not apart and not missed:
            return None

        self._send_scouts([*positions[:, -1], *apart, *missed[:_SCOUTS_AT_ONCE]])
        splits = self._splits()
        if not splits and not self._has_stray_chain(positions):
            return None
        splits, is_complete = self._explore(splits, missed[_SCOUTS_AT_ONCE:])
        if not splits or not is_complete:
            starts = starts_in([], self._scouts[0].draws, self._density, self._options.chains)
            return Atlas([], starts, is_complete=is_complete)
        turns = self._copies.one_turn(np.array([scout.draws for scout in self._scouts]))
        return draw_up(self._target, self._scouts, splits, turns, self._options.chains, seed_for(self._seed, 2))

    def _in_one_copy(self, positions: np.ndarray, summits: Sequence[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
        some = positions[:, :: max(1, positions.shape[1] // _MOST_MATCHED)]
        draws = some.reshape(-1, some.shape[-1])
        moved = self._copies.together(np.vstack([draws, *summits]))
        return moved[: len(draws)].reshape(some.shape), list(moved[len(draws) :])

    def _explore(self, splits: list[Split], waiting: Sequence[np.ndarray]) -> tuple[list[Split], bool]:
        """Search on, and say whether new peaks had stopped turning up."""
        quiet_rounds = known = 0
        for number in range(_MOST_ROUNDS):
            known = max(known, self._count_peaks(splits))
            new = self._in_new_peaks([*waiting, *self._find_summits(seed_for(self._seed, 0, number))])
            waiting = new[_SCOUTS_AT_ONCE:]
            if new:
                self._send_scouts(new[:_SCOUTS_AT_ONCE])
                splits = self._splits()
            quiet_rounds = quiet_rounds + 1 if self._count_peaks(splits) <= known else 0
            if any(len(split.peaks) > _MOST_PEAKS for split in splits):
                return splits, False
            if quiet_rounds == _QUIET_ROUNDS:
                break
        return splits, quiet_rounds > 0

    def _in_new_peaks(self, summits: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Give those of some summits that a valley parts from every scout and from each other, the highest first."""
        if not summits:
            return []
        clouds = [scout.cloud for scout in self._scouts]
        known = [cloud.centre for cloud in clouds]
        for summit in sorted(self._copies.near_any(np.array(summits), clouds), key=lambda at: -self._density(at)[0]):
            if all(has_valley(self._density, summit, other) for other in known):
                known.append(summit)
        return known[len(clouds) :]

    def _send_scouts(self, starts: Sequence[np.ndarray]) -> None:
        def send(numbered: tuple[int, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
            number, start = numbered
            draws, stats = scouted(self._target, start, self._options, seed_for(self._seed, 1, number))
            for retry in range(_MOST_RETRIES):
                if not self._has_left_scale_peak(start, draws):
                    break
                draws, stats = scouted(self._target, start, self._options, seed_for(self._seed, 3, number, retry))
            return draws, stats

        for draws, stats in list(in_parallel(send, list(enumerate(starts, start=len(self._scouts))))):
            share_swapped = self._copies.share_swapped(draws)
            if self._copies:
                clouds = [scout.cloud for scout in self._scouts[:_SCOUTS_AT_ONCE]]
                draws = self._copies.near(draws, self._copies.near_any(draws[-1:], clouds)[0])
            self._scouts.append(scout_of(draws, stats, share_swapped))
            self._scouts.sort(key=lambda scout: -scout.log_mass)

    def _has_left_scale_peak(self, start: np.ndarray, draws: np.ndarray) -> bool:
        """Tell whether a scout has slid out of a lesser peak along the scales, as it may over a low valley."""
        if len(peaks_along_scales(self._target)) < 2:
            return False
        scan = scan_of(self._target)
        return bool(np.mean(scan.nearest(draws) == scan.nearest(start[None])) < _LEAST_SHARE_AT_HOME)

    def _splits(self) -> list[Split]:
        clouds = [scout.cloud for scout in self._scouts]
        blocks = Blocks(self._density, len(clouds[0].centre))
        # A scout that crosses a valley is wide, so the best may have its centre there. The highest will not.
        highest = int(np.argmax(np.nan_to_num([self._density(cloud.centre)[0] for cloud in clouds], nan=-np.inf)))
        for reference in {0, highest}:
            for other in clouds[:reference] + clouds[reference + 1 :]:
                blocks.compare(clouds[reference], other)
        splits = [Split(block, sorted_by_peak(self._density, self._scouts, block)) for block in blocks.found()]
        return [split for split in splits if len(split.peaks) > 1 or 0 not in split.peaks[0]]

    def _has_stray_chain(self, positions: np.ndarray) -> bool:
        """Tell whether some chain began its draws outside the best peak."""
        everything = np.arange(positions.shape[-1])
        best = self._scouts[0].cloud
        beginnings = [self._copies.near(draws[: 1 + len(draws) // 5], best.centre) for draws in positions]
        return any(are_separate(self._density, best, cloud_of(draws), everything) for draws in beginnings)

    def _count_peaks(self, splits: Sequence[Split]) -> int:
        """Count the peaks that seem to matter, beyond the first of each block. There may be no end to the others."""
        count = 0
        for block, peaks in splits:
            first, *others = (self._scouts[peak[0]].cloud for peak in peaks)
            count += sum(not shortfall(self._density, first, other, block) > NEGLIGIBLE for other in others)
        return count
