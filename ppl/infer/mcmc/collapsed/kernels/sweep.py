"""One sweep of a collapsed Gibbs sampler (Liu, 1994; Griffiths and Steyvers, 2004).

A *row* is a vector of probabilities with a Dirichlet prior, and a *slot* is one of its outcomes. A Beta is a row of two
slots. With the rows integrated out, the next outcome of a row falls in a slot with the probability

    (prior[slot] + count[slot]) / (prior[row] + count[row]),

as in Pólya's urn. A *site* is a finite unknown. To update one, its outcomes are taken out of the urns, and each of its
values is weighed by the chance of drawing its outcomes again, one after another. Where several fall in one row, each
sees those before it, which makes the rising factorial. In LDA a word has two outcomes, and topic k has the weight

    (alpha[k] + count[document, k]) (beta[word] + count[k, word]) / (sum of beta + count[k]).
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ppl.native import simd
from ppl.native.kernels import kernel, step, unsigned

#: What a sweep gives if every site had a possible value.
ALL_POSSIBLE = -1
#: In `Sites.first_slots`, the mark of a site that is not plain.
NOT_PLAIN = -1
#: The floats in one vector instruction.
LANES = 4

#: A product that falls below this is moved into its logarithm.
_SMALL = 1e-150
#: A rising factorial of more terms than this is taken from log gamma functions.
_MOST_MULTIPLIED = 8


class Factors(NamedTuple):
    """Factor f takes the entry `firsts[f]` + Σ_j `strides[f, j]` · (the position of the site `scopes[f, j]`)."""

    scopes: np.ndarray
    strides: np.ndarray
    firsts: np.ndarray
    #: The slot from which its entries' offsets count.
    bases: np.ndarray


class Entries(NamedTuple):
    """An entry counts one slot so many `times`, and multiplies the joint probability by exp(`logs`)."""

    offsets: np.ndarray
    times: np.ndarray
    logs: np.ndarray


class Sites(NamedTuple):
    """Site s has `sizes[s]` values, and the factors `factors[starts[s]:starts[s + 1]]`. Each of those is an *item*.

    A site is *plain* if it has several factors, each counts one slot of a row of its own, and its values step through
    slots that lie side by side. Its weights are then a product of runs of memory.
    """

    sizes: np.ndarray
    starts: np.ndarray
    factors: np.ndarray
    #: For each item of a plain site: the slot at its first value, and where the run of that slot's `shares` starts.
    first_slots: np.ndarray
    first_shares: np.ndarray


class Urns(NamedTuple):
    """The counts and the priors of each slot, and their sums in each row."""

    rows: np.ndarray
    counts: np.ndarray
    priors: np.ndarray
    row_counts: np.ndarray
    row_priors: np.ndarray
    #: For each slot, its prior plus its count. A few zeros follow.
    masses: np.ndarray
    #: For each row, 1 / its mass. Then come ones, as many as the largest site has values, and `LANES` zeros.
    shares: np.ndarray


@kernel(
    "i8(i4[:, ::1], i4[:, ::1], i4[::1], i4[::1], "
    "i4[::1], i4[::1], f8[::1], "
    "i4[::1], i8[::1], i4[::1], i4[::1], i4[::1], "
    "i4[::1], i4[::1], f8[::1], i4[::1], f8[::1], f8[::1], f8[::1], "
    "i4[::1], f8[::1], f8[::1], i8[:, ::1], f8[::1])",
    native=True,
)
def sweep(
    scopes: np.ndarray,
    strides: np.ndarray,
    firsts: np.ndarray,
    bases: np.ndarray,
    offsets: np.ndarray,
    times: np.ndarray,
    logs: np.ndarray,
    sizes: np.ndarray,
    starts: np.ndarray,
    site_factors: np.ndarray,
    first_slots: np.ndarray,
    first_shares: np.ndarray,
    rows: np.ndarray,
    counts: np.ndarray,
    priors: np.ndarray,
    row_counts: np.ndarray,
    row_priors: np.ndarray,
    masses: np.ndarray,
    shares: np.ndarray,
    positions: np.ndarray,
    uniforms: np.ndarray,
    weights: np.ndarray,
    lines: np.ndarray,
    holes: np.ndarray,
) -> int:
    """Draw each site's position by its own uniform number. Give `ALL_POSSIBLE`, or a site that has no possible value.

    The first arrays are the fields of the four records above. `weights` and `lines` are room to work in. `holes`
    is all ones, but for a zero in its middle.
    """
    factors = Factors(scopes, strides, firsts, bases)
    entries = Entries(offsets, times, logs)
    sites = Sites(sizes, starts, site_factors, first_slots, first_shares)
    urns = Urns(rows, counts, priors, row_counts, row_priors, masses, shares)

    for site in range(len(sizes)):
        is_plain = starts[site] < starts[site + 1] and first_slots[unsigned(starts[site])] != NOT_PLAIN
        if is_plain and _update_plain(sites, urns, positions, site, uniforms[site], weights, holes):
            continue
        if not _update(factors, entries, sites, urns, positions, site, uniforms[site], weights, lines):
            return site
    return ALL_POSSIBLE


@step
def _count(urns: Urns, slot: int, times: int) -> None:
    """Put some outcomes in a slot or, if `times` is negative, take them out."""
    at = unsigned(slot)
    urns.counts[at] += times
    urns.masses[at] = urns.priors[at] + urns.counts[at]
    _count_in_row(urns, urns.rows[at], times)


@step
def _count_in_row(urns: Urns, row: int, times: int) -> None:
    at = unsigned(row)
    urns.row_counts[at] += times
    urns.shares[at] = 1 / (urns.row_priors[at] + urns.row_counts[at])


# Any site


@step
def _update(
    factors: Factors,
    entries: Entries,
    sites: Sites,
    urns: Urns,
    positions: np.ndarray,
    site: int,
    uniform: float,
    weights: np.ndarray,
    lines: np.ndarray,
) -> bool:
    """Draw one site from its full conditional, and tell whether it has a possible value."""
    size = sites.sizes[site]
    degree = _find_lines(factors, sites, positions, site, lines)
    _count_all(entries, urns, lines, degree, positions[site], -1)

    greatest = -math.inf
    for position in range(size):
        weights[position] = _log_weight(entries, urns, lines, degree, position)
        greatest = max(greatest, weights[position])
    if greatest == -math.inf:
        return False

    total = 0.0
    for position in range(size):
        total += math.exp(weights[position] - greatest)
        weights[position] = total
    chosen = 0
    for position in range(size - 1):
        chosen += weights[position] <= uniform * total and weights[position] < total

    positions[site] = chosen
    _count_all(entries, urns, lines, degree, chosen, 1)
    return True


@step
def _find_lines(factors: Factors, sites: Sites, positions: np.ndarray, site: int, lines: np.ndarray) -> int:
    """With the other sites held, each factor's entries lie on a line. Give the number of the site's factors.

    For each, `lines` gets the first entry, the step to the next, and the slot from which their offsets count.
    """
    first = sites.starts[site]
    degree = sites.starts[site + 1] - first
    for item in range(degree):
        factor = unsigned(sites.factors[first + item])
        entry = factors.firsts[factor]
        stride = 0
        for j in range(factors.scopes.shape[1]):
            other = factors.scopes[factor, j]
            if other == site:
                stride += factors.strides[factor, j]
            else:
                entry += factors.strides[factor, j] * positions[unsigned(other)]
        lines[item, 0] = entry
        lines[item, 1] = stride
        lines[item, 2] = factors.bases[factor]
    return degree


@step
def _count_all(entries: Entries, urns: Urns, lines: np.ndarray, degree: int, position: int, sign: int) -> None:
    """Put in, or take out, the outcomes that a site has at one position."""
    for item in range(degree):
        entry = unsigned(lines[item, 0] + lines[item, 1] * position)
        if entries.times[entry]:
            _count(urns, lines[item, 2] + entries.offsets[entry], sign * entries.times[entry])


@step
def _log_weight(entries: Entries, urns: Urns, lines: np.ndarray, degree: int, position: int) -> float:
    """The log of the chance of drawing the outcomes of one position in turn, times its other factors."""
    log_weight = 0.0
    for item in range(degree):
        log_weight += entries.logs[unsigned(lines[item, 0] + lines[item, 1] * position)]
    if log_weight == -math.inf:
        return log_weight

    product = 1.0
    for item in range(degree):
        entry = unsigned(lines[item, 0] + lines[item, 1] * position)
        times = entries.times[entry]
        if times:
            slot = unsigned(lines[item, 2] + entries.offsets[entry])
            row = unsigned(urns.rows[slot])
            mass = urns.priors[slot] + urns.counts[slot]
            row_mass = urns.row_priors[row] + urns.row_counts[row]
            if times > _MOST_MULTIPLIED:
                log_weight += _log_rising(mass, times) - _log_rising(row_mass, times)
            else:
                for earlier in range(times):
                    product *= (mass + earlier) / (row_mass + earlier)
                    if product < _SMALL:
                        log_weight += math.log(product)
                        product = 1.0
            urns.counts[slot] += times
            urns.row_counts[row] += times

    for item in range(degree):
        entry = unsigned(lines[item, 0] + lines[item, 1] * position)
        if entries.times[entry]:
            slot = unsigned(lines[item, 2] + entries.offsets[entry])
            urns.counts[slot] -= entries.times[entry]
            urns.row_counts[unsigned(urns.rows[slot])] -= entries.times[entry]
    return log_weight + math.log(product)


@step
def _log_rising(mass: float, times: int) -> float:
    """The log of the rising factorial, mass (mass + 1) ... (mass + times - 1)."""
    return math.lgamma(mass + times) - math.lgamma(mass)


# A plain site


@step
def _update_plain(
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
    if not _SMALL < total < math.inf:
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
        _count_in_row(urns, first_share + old, -1)
        _count_in_row(urns, first_share + new, 1)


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
