"""The arrays that a sweep works on, and how outcomes are put in the urns and taken out."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ppl.native.kernels import step, unsigned

#: In `Sites.first_slots`, the mark of a site that is not plain.
NOT_PLAIN = -1
#: The floats in one vector instruction.
LANES = 4

#: A product that falls below this is worked with in logarithms.
SMALL = 1e-150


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


@step
def count(urns: Urns, slot: int, times: int) -> None:
    """Put some outcomes in a slot or, if `times` is negative, take them out."""
    at = unsigned(slot)
    urns.counts[at] += times
    urns.masses[at] = urns.priors[at] + urns.counts[at]
    count_in_row(urns, urns.rows[at], times)


@step
def count_in_row(urns: Urns, row: int, times: int) -> None:
    at = unsigned(row)
    urns.row_counts[at] += times
    urns.shares[at] = 1 / (urns.row_priors[at] + urns.row_counts[at])
