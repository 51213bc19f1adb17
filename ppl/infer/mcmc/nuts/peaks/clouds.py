"""Sum up some draws as a cloud, and tell whether two clouds lie in separate peaks.

Two peaks have a valley between them. So do two places on a curved ridge, but a climb from each ends at one summit.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ppl.infer.mcmc.passages import NEGLIGIBLE
from ppl.optimise.lbfgs import lbfgs
from ppl.optimise.objective import Function, restricted

#: Where the line between two points is looked at, from its middle outwards. No period fits these shares.
_SHARES = sorted(np.arange(1, 14) * (math.sqrt(5) - 1) / 2 % 1, key=lambda share: abs(share - 0.5))
#: How far the log density must dip below the lower end. NUTS crosses a shallower valley freely.
_LEAST_DIP = 0.7
_QUARTILES_APART = 1.349  # in a standard normal
_CLIMBING_STEPS = 200


class Cloud(NamedTuple):
    """Where some draws lie, by figures that a few draws from another peak do not move."""

    centre: np.ndarray
    #: For each coordinate, the standard deviation of a normal with the same quartiles.
    spread: np.ndarray


def cloud_of(draws: np.ndarray) -> Cloud:
    ranked = np.sort(draws, axis=0)
    count = len(ranked)
    centre = ranked[count // 2]
    spread = (ranked[3 * count // 4] - ranked[count // 4]) / _QUARTILES_APART
    return Cloud(centre, np.maximum(spread, 1e-12 * (np.abs(centre) + 1e-100)))


def mixed(point: np.ndarray, other: np.ndarray, block: np.ndarray) -> np.ndarray:
    """Give a point with some of its coordinates taken from another."""
    changed = point.copy()
    changed[block] = other[block]
    return changed


def has_valley(density: Function, first: np.ndarray, second: np.ndarray) -> bool:
    """Tell whether the density dips well below both ends, on the straight line between two points."""
    floor = min(density(first)[0], density(second)[0]) - _LEAST_DIP
    if not math.isfinite(floor):
        return False
    return any(not density(first + share * (second - first))[0] > floor for share in _SHARES)


def are_separate(density: Function, first: Cloud, second: Cloud, block: np.ndarray) -> bool:
    """Tell whether two clouds are in separate peaks of a block. The other coordinates are held as in the first."""
    moved = second._replace(centre=mixed(first.centre, second.centre, block))
    if not has_valley(density, first.centre, moved.centre):
        return False
    return has_valley(density, summit_from(density, first, block), summit_from(density, moved, block))


def summit_from(density: Function, cloud: Cloud, block: np.ndarray) -> np.ndarray:
    """Climb within a block. A climb that gains far more than a normal allows, and goes on, is in a funnel's neck."""
    start, spread = cloud
    if len(block) == 1:  # a line has no ridge
        return start
    summit = start.copy()
    within = restricted(density, start, block)
    summit[block] = lbfgs(within, start[block], spread[block], np.zeros(len(block)), _CLIMBING_STEPS, 1e-10)
    is_in_funnel = density(summit)[0] - density(start)[0] > NEGLIGIBLE + len(block)
    if is_in_funnel and not _is_level(density, summit, spread, block):
        return start
    return summit


def _is_level(density: Function, point: np.ndarray, spread: np.ndarray, block: np.ndarray) -> bool:
    _, gradient = density(point)
    return bool(np.abs(gradient * spread)[block].max() < 0.5)


def shortfall(density: Function, first: Cloud, second: Cloud, block: np.ndarray) -> float:
    """Guess from heights and widths how far, in a block, the log of the second cloud's mass is below the first's.

    The other coordinates are held as in either cloud, whichever is kinder to the second.
    """
    drop_at_first = density(first.centre)[0] - density(mixed(first.centre, second.centre, block))[0]
    drop_at_second = density(mixed(second.centre, first.centre, block))[0] - density(second.centre)[0]
    gain_in_width = np.log(second.spread[block] / first.spread[block]).sum()
    return float(np.fmin(drop_at_first, drop_at_second) - gain_in_width)


def is_dwarfed(density: Function, first: Cloud, second: Cloud, block: np.ndarray) -> bool:
    """Tell whether the second cloud is surely of no account beside the first. The guess is worse in a larger block."""
    return shortfall(density, first, second, block) > NEGLIGIBLE + 2 * len(block)
