"""The state of one collapsed chain: a position for each site, and the counts that follow from those."""

from __future__ import annotations

import numpy as np
from scipy.special import gammaln

from ppl.errors import ImpossibleEvidence
from ppl.infer.mcmc.collapsed.kernels.sweep import ALL_POSSIBLE, sweep
from ppl.infer.mcmc.collapsed.kernels.urns import LANES, Urns
from ppl.infer.mcmc.collapsed.lowering.collapsing import Collapsed


class State:
    """The kernel, bound to the memory of one chain."""

    def __init__(self, model: Collapsed, rng: np.random.Generator, start: np.ndarray | None = None) -> None:
        """With no `start`, the sites take their positions at random."""
        sizes = model.sites.sizes
        self._model = model
        self._rng = rng
        self.positions = np.array(rng.integers(sizes) if start is None else start, dtype=np.int32)

        self.counts = counts_at(model, self.positions)
        most_values = int(sizes.max())
        self._urns = Urns(
            rows=model.rows,
            counts=self.counts,
            priors=np.empty(len(model.rows)),
            row_counts=np.bincount(model.rows, self.counts).astype(np.int32),
            row_priors=np.empty(model.row_count),
            masses=np.zeros(len(model.rows) + LANES),
            shares=np.concatenate([np.ones(model.row_count + most_values), np.zeros(LANES)]),
        )
        self.set_priors(model.priors)

        self._uniforms = np.empty(len(sizes))
        self._weights = np.empty(most_values + LANES)
        self._lines = np.empty((int(np.diff(model.sites.starts).max()), 3), np.int64)
        self._holes = np.insert(np.ones(2 * (most_values + LANES)), most_values + LANES, 0)

    def set_priors(self, priors: np.ndarray) -> None:
        """Go on under other priors for the slots."""
        urns = self._urns
        urns.priors[:] = priors
        urns.row_priors[:] = np.bincount(urns.rows, priors)
        urns.masses[: len(priors)] = priors + urns.counts
        urns.shares[: len(urns.row_priors)] = 1 / (urns.row_priors + urns.row_counts)

    def move_to(self, positions: np.ndarray, counts: np.ndarray) -> None:
        """Go on from other positions, which have these counts."""
        urns = self._urns
        self.positions[:] = positions
        urns.counts[:] = counts
        urns.row_counts[:] = np.bincount(urns.rows, counts)
        self.set_priors(urns.priors)

    def sweep(self) -> None:
        """Update each site once, given all the others."""
        model = self._model
        self._rng.random(out=self._uniforms)
        room = (self._uniforms, self._weights, self._lines, self._holes)
        site = sweep.call(*model.factors, *model.entries, *model.sites, *self._urns, self.positions, *room)
        if site != ALL_POSSIBLE:  # a factor with zeros reads one site only, so no other state would do better
            node, cell = model.cells.place_of(site)
            raise ImpossibleEvidence(
                f"the evidence is impossible: no value of `{node.show_cell(cell)}` fits", node.span
            )


def counts_at(model: Collapsed, positions: np.ndarray) -> np.ndarray:
    """How many outcomes fall in each slot, when the sites have some positions."""
    entries, slots = model.slots_at(positions)
    return np.bincount(slots, model.entries.times[entries], len(model.rows)).astype(np.int32)


def log_probability(model: Collapsed, positions: np.ndarray, counts: np.ndarray) -> float:
    """log p(sites, evidence) with the tables integrated out, but for a constant."""
    entries, _ = model.slots_at(positions)
    return float(model.entries.logs[entries].sum() + log_urns(model.rows, model.priors[None], counts[None])[0])


def log_urns(rows: np.ndarray, priors: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The log of the chance of drawing some counts in one order, for each row of two arrays over (state, slot).

    For one urn that is Γ(Σ prior) / Γ(Σ prior + Σ count) · Π Γ(prior + count) / Γ(prior).
    """
    states = len(counts)
    row_count = int(rows.max()) + 1
    numbers = (rows + row_count * np.arange(states)[:, None]).ravel()
    row_priors = np.bincount(numbers, priors.ravel()).reshape(states, -1)
    row_counts = np.bincount(numbers, counts.ravel()).reshape(states, -1)
    return _log_rising(priors, counts) - _log_rising(row_priors, row_counts)


def _log_rising(priors: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The sum of the logs of the rising factorials in each state. Most counts are 0, and add nothing."""
    cells = np.nonzero(counts)
    logs = gammaln(priors[cells] + counts[cells]) - gammaln(priors[cells])
    return np.bincount(cells[0], logs, len(counts))
