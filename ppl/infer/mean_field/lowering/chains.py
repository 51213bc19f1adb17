"""Find the cells of an unknown that share a term, and the axis along which a finite one can be kept whole.

The cells along an axis can share a Markov chain as their factor if no row reads two of them, other than two steps in
succession. So each chain of a factorial HMM is kept whole, and a grid is not: its links run along both of its axes.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_matrix

from ppl.infer.mean_field.factors.colouring import Links
from ppl.infer.mean_field.terms import ExpectedTerm, Moment, Slot, Square


def slot_links(name: str, terms: Sequence[ExpectedTerm]) -> list[Links]:
    """Link the cells of a finite unknown that are slots of one row."""
    return [(first.cells, second.cells) for term in terms for first, second in _slot_pairs(name, term)]


def _slot_pairs(name: str, term: ExpectedTerm) -> Iterator[tuple[Slot, Slot]]:
    return itertools.combinations([slot for slot in term.slots if slot.name == name], 2)


def sum_links(name: str, size: int, terms: Sequence[ExpectedTerm]) -> list[Links]:
    """Link the different cells of a finite unknown whose effects are added up in one residual."""
    statistics = [statistic for term in terms for product in term.products for statistic in product.statistics]
    links = []
    for square in dict.fromkeys(statistic for statistic in statistics if isinstance(statistic, Square)):
        if name not in square.loadings:
            continue
        entries = square.loadings[name].of_means.tocoo()
        residuals = entries.row // square.shape[-1]
        incidence = coo_matrix((np.ones(entries.nnz), (residuals, entries.col % size)), (entries.shape[0], size))
        together = (incidence.T @ incidence).tocoo()
        is_once = together.row < together.col
        links.append((together.row[is_once], together.col[is_once]))
    return links


def product_links(name: str, term: ExpectedTerm) -> Iterator[Links]:
    """Link the cells of a conjugate unknown whose statistics are multiplied together."""
    for coefficient, statistics in term.products:
        cells = [each.cells for each in statistics if isinstance(each, Moment) and each.name == name]
        for pair in itertools.combinations(cells, 2):
            is_live, first, second = np.broadcast_arrays(coefficient != 0, *pair)
            yield first[is_live], second[is_live]


class Chains(NamedTuple):
    """The runs of cells along one axis of an unknown."""

    shape: tuple[int, ...]
    axis: int

    @property
    def stride(self) -> int:
        """How far the numbers of two steps in succession lie apart."""
        return math.prod(self.shape[self.axis + 1 :])

    @property
    def cells(self) -> np.ndarray:
        """The numbers of the cells, with the axes (chain, step)."""
        numbers = np.arange(math.prod(self.shape)).reshape(self.shape)
        return np.moveaxis(numbers, self.axis, -1).reshape(-1, self.shape[self.axis])

    def chain_of(self, cells: np.ndarray) -> np.ndarray:
        before, after = np.divmod(cells, self.stride)
        return before // self.shape[self.axis] * self.stride + after

    def are_together(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return self.chain_of(first) == self.chain_of(second)

    def are_in_succession(self, first: np.ndarray, second: np.ndarray) -> bool:
        """Tell whether each `second` cell is the step after its `first`."""
        return bool(np.all(second - first == self.stride) and self.are_together(first, second).all())


def keep_chains_whole(
    name: str, shape: tuple[int, ...], terms: Sequence[ExpectedTerm], sums: Sequence[Links]
) -> Chains | None:
    """Find an unknown's chains, if it has any, and join each pair of slots that are steps in succession."""
    defining = slot_links(name, [term for term in terms if term.owner == name]) or slot_links(name, terms)
    if not defining:
        return None
    for axis in range(len(shape)):
        chains = Chains(shape, axis)
        if not all(chains.are_in_succession(np.minimum(*ends), np.maximum(*ends)) for ends in defining):
            continue
        joined = [_with_steps_joined(name, term, chains) for term in terms]
        if any(slots is None for slots in joined) or any(chains.are_together(*ends).any() for ends in sums):
            return None
        for term, slots in zip(terms, joined, strict=True):
            term.slots = slots or []
        return chains
    return None


def _with_steps_joined(name: str, term: ExpectedTerm, chains: Chains) -> list[Slot] | None:
    """Give a term's slots with one for each two steps in succession, or None if it reads a chain in another way."""
    slots = {slot.axes: slot for slot in term.slots}
    for pair in _slot_pairs(name, term):
        earlier, later = sorted(pair, key=lambda slot: slot.cells[0])
        if not chains.are_together(earlier.cells, later.cells).any():
            continue
        are_still_single = earlier.axes in slots and later.axes in slots
        if not are_still_single or not chains.are_in_succession(earlier.cells, later.cells):
            return None
        del slots[earlier.axes], slots[later.axes]
        slots[earlier.axes + later.axes] = Slot(name, earlier.axes + later.axes, later.cells)
    return list(slots.values())
