"""How far to centre a Gaussian field. Each of its blocks has one site, which all its cells share.

A block's numbers are multiplied by 1 / sqrt(q + I), where q is the prior precision of a typical cell given its
neighbours, and I is the information that the evidence has on a typical cell.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from ppl.autodiff.reverse import adjoint_name
from ppl.infer.sites import Arrays, fit_sites
from ppl.ir.graph import Node

PRIOR_PRECISION = "prior precision"


class FieldSites:
    """A field's coordinates, as a `Tunable`. Its arrays have a row for the centred cells, and one for each block."""

    def __init__(self, node: Node, blocks: Sequence[np.ndarray], has_number: np.ndarray, flat: sparse.sparray) -> None:
        """`blocks` has the cells of each. The rows of `flat` are the directions among the numbers with no spread."""
        self.name = node.name
        self.information = f"{node.name}`information"
        self._precision = f"{node.name}`{PRIOR_PRECISION}"
        self._blocks = blocks
        self._flat = flat
        rows = np.zeros(node.shape, np.intp)
        for row, cells in enumerate(blocks, start=1):
            rows[cells] = row
        self._row_of_number = rows[has_number]

        shape: tuple[int, ...] = (1 + len(blocks),)
        self.sites = {self.information: shape}
        self.watched = {self.name: node.shape, adjoint_name(self.name): node.shape, self._precision: shape}

    def fit(self, seen: Arrays) -> dict[str, np.ndarray]:
        information, _ = fit_sites(seen[self.name], seen[adjoint_name(self.name)])
        typical = [np.median(information[cells]) for cells in self._blocks]
        return {self.information: np.array([0.0, *typical])}

    def renumbered(self, numbers: np.ndarray, seen: Arrays, old: Arrays, new: Arrays | None) -> np.ndarray:
        precision = seen[self._precision]
        new_precision = precision if new is None else precision + new[self.information]
        ratio = np.sqrt(new_precision / (precision + old[self.information]))
        along_flat = (self._flat.T @ (self._flat @ numbers.T)).T
        return along_flat + ratio[:, self._row_of_number] * (numbers - along_flat)

    def degrees(self, seen: Arrays, sites: Arrays) -> np.ndarray:
        information = sites[self.information]
        of_rows = information / (information + seen[self._precision])
        of_rows[:, 0] = 1
        return of_rows[:, self._row_of_number]
