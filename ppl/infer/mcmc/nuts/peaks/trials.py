"""Try some jumps, to drop the peaks that are of no account and to find how far the other jumps must be tempered."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ppl.infer.mcmc.nuts.peaks.chain import Jumper
from ppl.infer.mcmc.nuts.peaks.charts import Block, laid_out, peaks_at
from ppl.infer.mcmc.nuts.peaks.kernels.jumps import Turns
from ppl.infer.mcmc.passages import POOR_OVERLAP, Passage, heaviest_first, passage_of
from ppl.native.gradient import Evaluator

_LEAPFROG_STEPS = (0, 6, 16, 48, 128, 384)
#: For the jumps of one iteration, in all blocks together.
_MOST_LEAPFROG_STEPS = 800
_TRIALS = 32
#: The overlap that is wanted for a peak with much mass, and for one with little.
_GOOD_OVERLAP = 0.5
_FAIR_OVERLAP = 0.15
_LITTLE_MASS = 0.01


class Tried(NamedTuple):
    """Some blocks, in each of which the peaks are in order of mass."""

    blocks: list[Block]
    #: The numbers of the blocks that have a peak which jumps hardly ever reach.
    doubtful: list[int]


def tried(density: Evaluator, blocks: Sequence[Block], turns: Turns, rng: np.random.Generator) -> Tried:
    """Temper each block's jumps further, until they are accepted often enough or the budget is spent."""
    blocks = list(blocks)
    unsettled = [number for number, block in enumerate(blocks) if len(block.charts) > 1]
    doubtful = set()
    for steps in _LEAPFROG_STEPS:
        wider = [each._replace(leapfrog_steps=steps) if n in unsettled else each for n, each in enumerate(blocks)]
        if not unsettled or leapfrog_steps(wider) > _MOST_LEAPFROG_STEPS:
            break
        jumper = Jumper(density, laid_out(wider), turns, rng)
        for number in tuple(unsettled):
            passages = _passages(jumper, wider, number)
            kept = heaviest_first(passages)
            blocks[number] = wider[number]._replace(charts=[wider[number].charts[peak] for peak in kept])
            doubtful.discard(number)
            if any(passages[peak].overlap < POOR_OVERLAP for peak in kept) and len(kept) > 1:
                doubtful.add(number)
            if len(kept) == 1 or _are_easy([passages[peak] for peak in kept]):
                unsettled.remove(number)
    return Tried(blocks, sorted(doubtful))


def leapfrog_steps(blocks: Sequence[Block]) -> int:
    """About how many leapfrog steps the jumps of one iteration take."""
    return sum(block.leapfrog_steps * (len(block.charts) - 1) for block in blocks)


def _passages(jumper: Jumper, blocks: Sequence[Block], number: int) -> list[Passage]:
    block = blocks[number]
    has_fellows = sum(len(each.charts) > 1 for each in blocks) > 1

    def examples(peak: int) -> np.ndarray:
        return block.charts[peak].examples(_TRIALS)

    def log_ratios(positions: np.ndarray, start: int, end: int) -> np.ndarray:
        peaks = np.zeros((len(positions), len(blocks)), int)
        if block.leapfrog_steps:  # only then do the other blocks move
            peaks = np.transpose([peaks_at(each, positions) for each in blocks])
        peaks[:, number] = start
        ratios = []
        for position, its_peaks in zip(positions, peaks, strict=True):
            jumper.peaks[:] = its_peaks
            ratios.append(jumper.log_ratio(position, number, end))
        return np.array(ratios)

    def passage_to(peak: int) -> Passage:
        there = log_ratios(examples(0), 0, peak)
        passage = passage_of(there, log_ratios(examples(peak), peak, 0))
        if not has_fellows:
            return passage
        # The masses rest on which peaks the other blocks are in. So the jumps are compared where those are the same.
        moved = examples(0)
        moved[:, block.coordinates] = examples(peak)[:, block.coordinates]
        with np.errstate(invalid="ignore"):
            round_trips = np.nan_to_num(there + log_ratios(moved, peak, 0), nan=-np.inf)
        return passage._replace(overlap=float(np.exp(np.minimum(round_trips, 0) / 2).mean()))

    return [Passage(), *map(passage_to, range(1, len(block.charts)))]


def _are_easy(passages: Sequence[Passage]) -> bool:
    little = max(passage.at_least for passage in passages) + np.log(_LITTLE_MASS)
    return all(each.overlap > (_FAIR_OVERLAP if each.at_most < little else _GOOD_OVERLAP) for each in passages)
