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

import numpy as np

from ppl.infer.mcmc.collapsed.kernels.plain import update_plain
from ppl.infer.mcmc.collapsed.kernels.urns import NOT_PLAIN, SMALL, Entries, Factors, Sites, Urns, count
from ppl.native.kernels import kernel, step, unsigned

#: What a sweep gives if every site had a possible value.
ALL_POSSIBLE = -1
#: A rising factorial of more terms than this is taken from log gamma functions.
_MOST_MULTIPLIED = 8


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

    The first arrays are the fields of the four records of `urns.py`. `weights` and `lines` are room to work in. `holes`
    is all ones, but for a zero in its middle.
    """
    factors = Factors(scopes, strides, firsts, bases)
    entries = Entries(offsets, times, logs)
    sites = Sites(sizes, starts, site_factors, first_slots, first_shares)
    urns = Urns(rows, counts, priors, row_counts, row_priors, masses, shares)

    for site in range(len(sizes)):
        is_plain = starts[site] < starts[site + 1] and first_slots[unsigned(starts[site])] != NOT_PLAIN
        if is_plain and update_plain(sites, urns, positions, site, uniforms[site], weights, holes):
            continue
        if not _update(factors, entries, sites, urns, positions, site, uniforms[site], weights, lines):
            return site
    return ALL_POSSIBLE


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
            count(urns, lines[item, 2] + entries.offsets[entry], sign * entries.times[entry])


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
                    if product < SMALL:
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
