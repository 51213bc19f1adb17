"""A second bound on the mass outside the windows, for long chains with little evidence.

A tail's upper bounds add up to more than 1, and along a chain that excess compounds unless evidence holds it down. So:

    posterior mass outside  <=  P(some cell leaves its window under the prior) sup(likelihood) / Z-

A run is counted where it first leaves. What it does afterwards is of no account, so it is put back in mid-window.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ppl.infer.counts.kernels.logarithms import Semiring
from ppl.infer.counts.kernels.passes import Propagation
from ppl.infer.counts.kernels.potentials import Messages, Potential, States, Sum, Table, Thinning
from ppl.infer.counts.kernels.tree import Cells, Outline, junction_tree
from ppl.infer.counts.kernels.window import Window


class PriorBound:
    """`conditionals` are the numbers of the potentials that make up the prior. The others are the likelihood."""

    def __init__(self, outlines: Sequence[Outline], conditionals: Collection[int], wanted: Iterable[Cells]) -> None:
        self._prior = sorted(conditionals)
        self._likelihood = [number for number in range(len(outlines)) if number not in conditionals]
        self.tree = junction_tree([outlines[number] for number in self._prior], wanted)

    def log_masses(
        self, potentials: Sequence[Potential], windows: Mapping[int, Window], log_inside: float
    ) -> dict[Cells, np.ndarray]:
        """For each state of each wanted cell, a bound on the posterior mass of the runs that first leave there."""
        prior = Propagation(self.tree, [_put_back(potentials[number], windows) for number in self._prior], windows)
        log_supremum = math.fsum(_log_supremum(potentials[number]) for number in self._likelihood)
        log_scale = prior.log_total + log_supremum - log_inside
        return {cells: logs + log_scale for cells, logs in prior.marginals().items()}


def _log_supremum(likelihood: Potential) -> float:
    assert isinstance(likelihood, Table)
    return float(likelihood.logs.max())


def _middle(window: Window) -> int:
    return window.inner.start + window.width // 2


def _put_back(conditional: Potential, windows: Mapping[int, Window]) -> Potential:
    """The conditional of a last cell, which takes the middle of its window wherever a parent is in a tail."""
    if isinstance(conditional, Sum):
        return _SumPutBack(conditional.cells, conditional.windows)
    *parents, child = conditional.cells
    surely_middle = np.full(windows[child].size, -np.inf)
    surely_middle[_middle(windows[child])] = 0.0
    if isinstance(conditional, Thinning):
        return replace(conditional, tail_rows=np.broadcast_to(surely_middle, conditional.tail_rows.shape))

    logs = conditional.logs.copy()
    for axis, parent in enumerate(parents):
        np.moveaxis(logs, axis, 0)[windows[parent].tails] = surely_middle
    is_invalid = logs.max(axis=-1) == -np.inf  # as after a run that was put back, which must not be lost
    logs[is_invalid] = surely_middle
    return Table(conditional.cells, logs)


@dataclass(frozen=True)
class _SumPutBack(Sum):
    """A sum, or a difference, in which a term's tail stands for the middle of its window."""

    @property
    def _terms(self) -> dict[int, Window]:
        """The result is the cell that was made last."""
        return {cell: window for cell, window in zip(self.cells, self.windows, strict=True) if cell < max(self.cells)}

    def at(self, states: States) -> np.ndarray:
        moved = dict(states)
        for cell, window in self._terms.items():
            moved[cell] = np.where(np.isin(states[cell], window.tails), _middle(window), states[cell])
        return super().at(moved)

    def assignments(self) -> dict[int, np.ndarray]:
        triples = np.stack(list(super().assignments().values()), axis=1)
        for cell, window in self._terms.items():
            column = self.cells.index(cell)
            blocks = [triples[~np.isin(triples[:, column], window.tails)]]
            for tail in window.tails:
                blocks.append(triples[triples[:, column] == _middle(window)])
                blocks[-1][:, column] = tail
            triples = np.concatenate(blocks)
        return dict(zip(self.cells, triples.T, strict=True))

    def message(self, target: int, incoming: Messages, ring: Semiring) -> np.ndarray:
        moved = {cell: logs.copy() for cell, logs in incoming.items()}
        for cell, window in self._terms.items():
            moved[cell][_middle(window)] = ring.total(incoming[cell][[_middle(window), *window.tails]])
            moved[cell][window.tails] = -np.inf
        logs = super().message(target, moved, ring)
        if target in self._terms:
            window = self._terms[target]
            logs[window.tails] = logs[_middle(window)]
        return logs
