"""The quick update of a plain site, whose weights are a product of runs of memory. Every word of LDA is one."""

from __future__ import annotations

import math

import numpy as np

from ppl.infer.mcmc.collapsed.kernels.urns import LANES, SMALL, Sites, Urns, count_in_row
from ppl.native import simd
from ppl.native.kernels import step, unsigned


@step
def update_plain(
    sites: Sites, urns: Urns, positions: np.ndarray, site: int, uniform: float, sums: np.ndarray, holes: np.ndarray
) -> bool:
    """Draw one plain site, unless its weights leave the range of floats. Tell whether it was drawn.

    Its own outcomes bear only on the weight of its present value, so they stay in the urns unless it moves.
    """
    first = sites.starts[unsigned(site)]
    end = sites.starts[unsigned(site + 1)]
    size = sites.sizes[unsigned(site)]
    present = positions[unsigned(site)]
    hole = len(holes) // 2 - present

    if end - first == 2:
        last = _sum_weights(sites, urns, first, size, holes, hole, sums)
    else:
        _multiply_runs(sites, urns, first, size, holes, hole, sums)
        for item in range(first + 1, end - 2):
            _multiply_runs(sites, urns, item, size, sums, 0, sums)
        last = _sum_weights(sites, urns, end - 2, size, sums, 0, sums)

    of_others = simd.across(simd.get4(sums, last), False)
    total = of_others + _weight_of_staying(sites, urns, first, end, present)
    if not SMALL < total < math.inf:
        return False

    point = uniform * total
    if point < of_others:
        chosen = min(_position_at(sums, last, point), size - 1)
        positions[unsigned(site)] = chosen
        for item in range(first, end):
            _move(urns, sites.first_slots[unsigned(item)], sites.first_shares[unsigned(item)], present, chosen)
    return True


@step
def _move(urns: Urns, first_slot: int, first_share: int, old: int, new: int) -> None:
    """Move one item's outcome. It looks up no row and no prior, for which the next site would have to wait."""
    urns.counts[unsigned(first_slot + old)] -= 1
    urns.counts[unsigned(first_slot + new)] += 1
    urns.masses[unsigned(first_slot + old)] -= 1
    urns.masses[unsigned(first_slot + new)] += 1
    if first_share < len(urns.row_counts):
        count_in_row(urns, first_share + old, -1)
        count_in_row(urns, first_share + new, 1)


@step
def _weight_of_staying(sites: Sites, urns: Urns, first: int, end: int, present: int) -> float:
    """The weight of a site's present value, with 1 taken from each mass. A share s then becomes s / (1 - s)."""
    weight = 1.0
    item = first
    while item < end:
        weight *= simd.get(urns.masses, sites.first_slots[unsigned(item)] + present) - 1
        if sites.first_shares[unsigned(item)] < len(urns.row_counts):
            share = simd.get(urns.shares, sites.first_shares[unsigned(item)] + present)
            weight *= share / (1 - share)
        item += 1
    return weight


@step
def _quad_of(urns: Urns, first_slot: int, first_share: int, place: int) -> np.ndarray:
    """The chances of one item's outcome, at four of its site's values."""
    masses = simd.get4(urns.masses, first_slot + place)
    return simd.times(masses, simd.get4(urns.shares, first_share + place), False)


@step
def _multiply_runs(
    sites: Sites, urns: Urns, item: int, size: int, source: np.ndarray, start: int, products: np.ndarray
) -> None:
    """Multiply the run of `source` that begins at `start` by the chances of one item."""
    slot = sites.first_slots[unsigned(item)]
    share = sites.first_shares[unsigned(item)]
    for place in range(0, size, LANES):
        quad = simd.times(simd.get4(source, start + place), _quad_of(urns, slot, share, place), False)
        simd.put(products, place, quad)


@step
def _sum_weights(
    sites: Sites, urns: Urns, item: int, size: int, source: np.ndarray, start: int, sums: np.ndarray
) -> int:
    """Do likewise for two items, and keep a running sum in each of the four lanes. Give the place of the last sums."""
    slot = sites.first_slots[unsigned(item)]
    share = sites.first_shares[unsigned(item)]
    next_slot = sites.first_slots[unsigned(item + 1)]
    next_share = sites.first_shares[unsigned(item + 1)]
    mask = len(urns.shares) - LANES - size  # so many ones, and then zeros

    running = simd.splat(0.0)
    place = 0
    while place < size:
        so_far = simd.times(simd.get4(source, start + place), simd.get4(urns.shares, mask + place), False)
        chances = simd.times(_quad_of(urns, slot, share, place), _quad_of(urns, next_slot, next_share, place), False)
        running = simd.plus(running, simd.times(so_far, chances, False), False)
        simd.put(sums, place, running)
        place += LANES
    return place - LANES


@step
def _position_at(sums: np.ndarray, last: int, point: float) -> int:
    """Invert the distribution function, with the values in the order of their lanes: find the lane, and bisect it."""
    lane = 0
    passed = 0.0
    below = 0.0
    for earlier in range(LANES - 1):
        below += simd.get(sums, last + earlier)
        is_passed = below <= point
        lane += is_passed
        passed = below if is_passed else passed

    quad = 0  # the lane's first sum that passes the point is among the `count` from here on
    count = last // LANES + 1
    while count > 1:
        half = count >> 1
        quad += half * (simd.get(sums, LANES * (quad + half - 1) + lane) <= point - passed)
        count -= half
    return LANES * quad + lane
