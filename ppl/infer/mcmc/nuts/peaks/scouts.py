"""Explore a peak by a scout, which is a short chain of NUTS, and sort many scouts by the peaks that they are in."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from ppl.infer.density.target import Target
from ppl.infer.mcmc.nuts.centring import Centring
from ppl.infer.mcmc.nuts.chain import NutsChain
from ppl.infer.mcmc.nuts.kernels.transition import LOG_DENSITY, STEP_SIZE_USED
from ppl.infer.mcmc.nuts.peaks.clouds import Cloud, cloud_of, has_valley, is_dwarfed, mixed, summit_from
from ppl.infer.mcmc.options import ChainOptions
from ppl.infer.mcmc.running import run_on_worker
from ppl.optimise.objective import Function

_WARMUP = 200
_DRAWS = 200
#: A scout is compared with this many of the peaks that are nearest to it.
_MOST_COMPARED = 3


class Scout(NamedTuple):
    """What a short chain has seen."""

    #: Over (draw, coordinate).
    draws: np.ndarray
    cloud: Cloud
    step_size: float
    #: A rough figure for the log of its peak's mass.
    log_mass: float
    #: The share of its draws in which a mixture's components had changed places, before they were matched.
    share_swapped: float


def chain_from(target: Target, start: np.ndarray, options: ChainOptions, seed: np.random.SeedSequence) -> NutsChain:
    centring = Centring(target)
    return NutsChain(centring.density, start, np.random.Generator(np.random.SFC64(seed)), options, centring)


def scouted(
    target: Target, start: np.ndarray, options: ChainOptions, seed: np.random.SeedSequence
) -> tuple[np.ndarray, np.ndarray]:
    """Run a short chain, and give its draws with their statistics."""
    chain = chain_from(target, start, options._replace(warmup=_WARMUP, draws=_DRAWS, target_accept=None), seed)
    run_on_worker(chain)
    record = chain.record()
    return record.positions[-_DRAWS:], record.stats[-_DRAWS:]


def scout_of(draws: np.ndarray, stats: np.ndarray, share_swapped: float) -> Scout:
    cloud = cloud_of(draws)
    log_mass = np.median(stats[:, LOG_DENSITY]) + np.log(cloud.spread).sum()
    return Scout(draws, cloud, float(stats[-1, STEP_SIZE_USED]), float(log_mass), share_swapped)


def sorted_by_peak(density: Function, scouts: Sequence[Scout], block: np.ndarray) -> list[list[int]]:
    """Give the numbers of the scouts in each peak of a block, but for dwarfed ones. The first scout is the best.

    The highest scout of a peak leads it, since one that has crossed a valley may have its centre there.
    """
    best = scouts[0].cloud
    clouds = [scout.cloud._replace(centre=mixed(best.centre, scout.cloud.centre, block)) for scout in scouts]
    heights = np.nan_to_num([density(cloud.centre)[0] for cloud in clouds], nan=-np.inf)

    @cache
    def summit(number: int) -> np.ndarray:
        return summit_from(density, clouds[number], block)

    def share_peak(first: int, second: int) -> bool:
        if _distance(clouds[first], clouds[second], block) < 1:
            return True
        if not has_valley(density, clouds[first].centre, clouds[second].centre):
            return True
        return not has_valley(density, summit(first), summit(second))

    peaks: list[list[int]] = []
    for number in np.argsort(-heights, kind="stable").tolist():
        if peaks and is_dwarfed(density, clouds[peaks[0][0]], scouts[number].cloud, block):
            continue
        nearest = sorted(peaks, key=lambda peak: _distance(clouds[peak[0]], clouds[number], block))[:_MOST_COMPARED]
        home = next((peak for peak in nearest if share_peak(peak[0], number)), None)
        if home is None:
            peaks.append([number])
        else:
            home.append(number)
    return peaks


def _distance(first: Cloud, second: Cloud, block: np.ndarray) -> float:
    """The distance between two centres in a block, in units of the narrower cloud's spread."""
    spread = np.minimum(first.spread[block], second.spread[block])
    return float(np.linalg.norm((first.centre[block] - second.centre[block]) / spread))
