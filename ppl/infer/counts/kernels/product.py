"""The product of the potentials of one clique, from which its messages and marginals are summed.

It takes the cheapest of three forms:

    Convolution   one sum or thinning, and otherwise weights on single cells    nothing is laid out
    Listed        a sum among other potentials                                  only what meets the sum is laid out
    Dense         anything else                                                 a table over all the cells
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from ppl.infer.counts.kernels.potentials import Potential, Sum, Table, Thinning
from ppl.infer.counts.kernels.tree import Clique, Layout
from ppl.infer.counts.kernels.window import Window


def merged(potentials: Iterable[Potential]) -> list[Potential]:
    """The same product, with one table for each scope."""
    tables: dict[tuple[int, ...], np.ndarray] = {}
    others: list[Potential] = []
    for potential in potentials:
        if not isinstance(potential, Table):
            others.append(potential)
        elif potential.cells in tables:
            tables[potential.cells] = tables[potential.cells] + potential.logs
        else:
            tables[potential.cells] = potential.logs
    return [*others, *map(Table, tables, tables.values())]


class Convolution:
    """A sum or a thinning, with a weight on each state of each of its cells."""

    def __init__(self, clique: Clique, potentials: Sequence[Potential], windows: Mapping[int, Window]) -> None:
        self._ring = clique.ring
        self._incoming = {cell: np.zeros(windows[cell].size) for cell in clique.cells}
        for potential in potentials:
            if isinstance(potential, Table):
                (cell,) = potential.cells
                self._incoming[cell] = potential.logs
            else:
                self._link = potential

    def onto(self, cells: tuple[int, ...]) -> np.ndarray:
        (cell,) = cells
        return self._incoming[cell] + self._link.message(cell, self._incoming, self._ring)


class Listed:
    """A table whose first axis lists the triples that meet a sum, and which has an axis for each other cell."""

    def __init__(self, clique: Clique, potentials: Sequence[Potential], windows: Mapping[int, Window]) -> None:
        self._windows = windows
        self._ring = clique.ring
        constraint = next(potential for potential in potentials if isinstance(potential, Sum))
        triples = constraint.assignments()
        others = [cell for cell in clique.cells if cell not in triples]
        places, *grid = np.indices([len(triples[constraint.cells[0]]), *self._shape(others)], sparse=True)
        self._states = {cell: states.reshape(places.shape) for cell, states in triples.items()}
        self._states.update(zip(others, grid, strict=True))

        self._logs = np.zeros([len(places), *self._shape(others)])
        for potential in potentials:
            if potential is not constraint:
                self._logs += potential.at(self._states)

    def _shape(self, cells: Sequence[int]) -> list[int]:
        return [self._windows[cell].size for cell in cells]

    def onto(self, cells: tuple[int, ...]) -> np.ndarray:
        shape = self._shape(cells)
        entries = np.zeros((), np.intp)
        for cell, size in zip(cells, shape, strict=True):
            entries = entries * size + self._states[cell]
        groups = np.broadcast_to(entries, self._logs.shape).ravel()
        return self._ring.by_group(self._logs.ravel(), groups, math.prod(shape)).reshape(shape)


class Dense:
    """A table with an axis for each cell."""

    def __init__(self, clique: Clique, potentials: Sequence[Potential], windows: Mapping[int, Window]) -> None:
        self._clique = clique
        self._logs = np.zeros([windows[cell].size for cell in clique.cells])
        for potential in potentials:
            table = potential.table() if isinstance(potential, Thinning) else potential
            assert isinstance(table, Table)
            self._logs += table.along(clique.cells)

    def onto(self, cells: tuple[int, ...]) -> np.ndarray:
        own = self._clique.cells
        axes = tuple(axis for axis, cell in enumerate(own) if cell not in cells)
        logs = self._logs
        if axes:
            logs = self._clique.ring.total(logs, axes)
        kept = tuple(cell for cell in own if cell in cells)
        return logs if kept == cells else Table(kept, logs).along(cells)


Product = Convolution | Listed | Dense
_FORMS: dict[Layout, type[Product]] = {Layout.CONVOLUTION: Convolution, Layout.LISTED: Listed, Layout.DENSE: Dense}


def product(clique: Clique, potentials: Iterable[Potential], windows: Mapping[int, Window]) -> Product:
    """The product of some potentials. Its `onto(cells)` gives the table that is left when the other cells are gone."""
    return _FORMS[clique.layout](clique, merged(potentials), windows)
