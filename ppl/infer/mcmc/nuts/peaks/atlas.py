"""Draw up an atlas from what the scouts have seen. It has all that the jumping chains need."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ppl.infer.density.target import Target
from ppl.infer.mcmc.nuts.centring import Centring
from ppl.infer.mcmc.nuts.peaks.charts import Block, Sightings, charted
from ppl.infer.mcmc.nuts.peaks.copies import onto_turns
from ppl.infer.mcmc.nuts.peaks.kernels.jumps import Turns
from ppl.infer.mcmc.nuts.peaks.scouts import Scout
from ppl.infer.mcmc.nuts.peaks.trials import Tried, leapfrog_steps, tried
from ppl.native.batches import replayed
from ppl.native.gradient import Evaluator

#: A scout whose components swapped in more of its draws than this has seen several copies of its peak as one.
_MOST_SWAPPED = 0.1


class Split(NamedTuple):
    """The coordinates of a block, with the numbers of the scouts in each of its peaks."""

    coordinates: np.ndarray
    peaks: list[list[int]]


class Atlas(NamedTuple):
    """What is known of the peaks."""

    #: The blocks, which share out the coordinates. There are none if just one peak is of any account.
    blocks: list[Block]
    #: A start for each chain.
    starts: list[np.ndarray]
    #: The settings of the `Centring` in whose coordinates those two are, if not in the shared ones.
    centring: np.ndarray | None = None
    turns: Turns | None = None
    #: The numbers of the blocks between whose peaks jumps are hardly ever accepted.
    impassable: Sequence[int] = ()
    #: Whether the search had stopped finding new peaks when it ended.
    is_complete: bool = True


def draw_up(
    target: Target,
    scouts: Sequence[Scout],
    splits: Sequence[Split],
    turns: Turns,
    chains: int,
    seed: np.random.SeedSequence,
) -> Atlas:
    """All the peaks are charted in the coordinates that suit the first scout, which is the best."""
    shared = onto_turns(np.array([scout.draws for scout in scouts]), turns)
    centring = Centring(target)
    if centring:
        centring.refit(shared[0].copy(), np.zeros((shared.shape[1], shared.shape[2] + 1)))
    for (
        split
    ) in splits:  # a cell that jumps by itself must find its other peak in one place, whatever its prior's scale
        centring.release(split.coordinates)
    density = centring.density
    positions = np.array([centring.own(draws) for draws in shared])
    gradients = np.array([replayed(density, draws, density.result)[:, :-1] for draws in positions])
    seen = Sightings(positions, gradients, np.array([scout.step_size for scout in scouts]))

    trial = _best_trial(density, seen, splits, turns, np.random.Generator(np.random.SFC64(seed)))
    starts = starts_in(trial.blocks, positions[0], density, chains)
    leaders = [chart.leader for block in trial.blocks if len(block.charts) > 1 for chart in block.charts]
    if not leaders or any(scouts[leader].share_swapped > _MOST_SWAPPED for leader in leaders):
        # Jumps would count such a peak's mass once for each copy. Plain chains start in the peaks, and must agree.
        return Atlas([], list(centring.shared(np.array(starts))))
    return Atlas(trial.blocks, starts, centring.settings, turns, trial.doubtful)


def _best_trial(
    density: Evaluator, seen: Sightings, splits: Sequence[Split], turns: Turns, rng: np.random.Generator
) -> Tried:
    """A single block may also jump with all the other coordinates, whose shape may differ from peak to peak."""
    everything = np.arange(seen.positions.shape[-1])
    rest = np.setdiff1d(everything, np.concatenate([split.coordinates for split in splits]))
    blocks = [charted(seen, *split) for split in splits]
    if not len(rest):
        return tried(density, blocks, turns, rng)
    in_blocks = tried(density, [*blocks, charted(seen, rest, [[0]])], turns, rng)
    if len(splits) > 1:
        return in_blocks
    whole = tried(density, [charted(seen, everything, splits[0].peaks)], turns, rng)
    return min(whole, in_blocks, key=lambda trial: (len(trial.doubtful), leapfrog_steps(trial.blocks)))


def starts_in(blocks: Sequence[Block], draws: np.ndarray, density: Evaluator, chains: int) -> list[np.ndarray]:
    """Move some of the best scout's draws into different peaks, so that the chains will disagree if the jumps fail."""
    starts = []
    for chain in range(chains):
        typical = draws[chain * len(draws) // chains]
        start = typical.copy()
        for number, block in enumerate(blocks):
            peak = chain + number * (chain > 1)  # from the third chain on, the blocks are in unlike peaks
            examples = block.charts[peak % len(block.charts)].examples(chains)
            start[block.coordinates] = examples[chain, block.coordinates]
        starts.append(start if np.isfinite(density(start)[0]) else typical)
    return starts
