"""Cut a symmetry's cells into groups, each of which has a labelling of its own.

With `y[i] ~ Normal(mu[g[i], z[i]], 1)`, each site `g` is a mixture by itself, and its components can change places
while those of the others stay. A *row* is the cells of a node that differ only in their labels. Two rows are in one
group if some cell of a line reads both. A group that mixes no observed rows has no components, and is left alone.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ppl.errors import TooLarge
from ppl.infer.relabelling.candidates import Candidate
from ppl.infer.relabelling.lines import Line, Lines
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope, with_rank
from ppl.ir.reads import active_reads, edges
from ppl.ir.traversal import walk


class Groups(NamedTuple):
    """The groups are numbered from 0 to below `total`. What is in none of them has the number `total`."""

    total: int
    #: For each member: the group of each cell, in an array that has length 1 along the axes of a row.
    of_member: dict[str, np.ndarray]
    #: For each line that touches a member, by its number: the group of each of its cells, in C order.
    of_line: dict[int, np.ndarray]


def find_groups(lines: Lines, candidate: Candidate) -> Groups:
    numbers = lines.touching(candidate.members)
    rows = _numbered_rows(lines, candidate, numbers)
    count = 1 + max(int(numbered.max(initial=0)) for numbered in rows.values())

    cells = {}
    links = []
    for number in numbers:
        line = lines.all[number]
        cells[number] = count + np.arange(math.prod(index.size for index in line.plates))
        count += len(cells[number])
        links += [(cells[number][readers], read) for readers, read in _rows_read(lines, line, rows)]
    component = _components(count, links)

    of_member = {name: component[numbered] for name, numbered in rows.items()}
    of_line = {number: component[numbered] for number, numbered in cells.items()}
    is_mixture = _is_mixture(lines, candidate, Groups(int(component.max()) + 1, of_member, of_line))
    kept = int(is_mixture.sum())
    renumbered = np.where(is_mixture, np.cumsum(is_mixture) - 1, kept)
    return Groups(
        kept,
        {name: renumbered[groups] for name, groups in of_member.items()},
        {number: renumbered[groups] for number, groups in of_line.items()},
    )


def _numbered_rows(lines: Lines, candidate: Candidate, numbers: list[int]) -> dict[str, np.ndarray]:
    """Number the members' rows. A row also takes in each axis that some line reads at more than one known place."""
    hidden = lines.hidden
    whole = {}
    for name in candidate.members:
        event_axes = range(len(hidden[name].plates), len(hidden[name].axes))
        whole[name] = {*candidate.axes.get(name, ()), *event_axes}
    for number in numbers:
        line = lines.all[number]
        for read in walk(line.expr):
            if isinstance(read, ir.Read) and read.name in whole:
                for axis, subscript in enumerate(read.args):
                    if not (lines.is_known(subscript) and subscript.free <= set(line.plates)):
                        whole[read.name].add(axis)

    rows: dict[str, np.ndarray] = {}
    first = 0
    for name, axes in whole.items():
        partner = candidate.partners.get(name, name)
        if partner in rows:
            rows[name] = rows[partner]
            continue
        shape = [1 if axis in axes | whole[partner] else size for axis, size in enumerate(hidden[name].shape)]
        rows[name] = first + np.arange(math.prod(shape)).reshape(shape)
        first += rows[name].size
    return rows


def _rows_read(lines: Lines, line: Line, rows: dict[str, np.ndarray]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each read of a member, and for the line's own node: some of the line's cells, and the row that each reads."""
    scope = Scope(lines.known).over(line.plates)
    reads = [(read, mask) for read, _, mask in active_reads(line.expr, scope, rows, lines.is_known)]
    if line.node is not None and line.node.name in rows:
        reads.append((line.node.cell, np.True_))
    for read, mask in reads:
        numbered = rows[read.name]
        subscripts = [arg if size > 1 else ir.ZERO for arg, size in zip(read.args, numbered.shape, strict=True)]
        row = np.asarray(scope.full(ir.Lookup(numbered, subscripts)), dtype=float)
        mask = with_rank(mask, len(scope.shape))
        is_read = mask.any(axis=tuple(range(mask.ndim - len(scope.shape))))  # the axes of sums come first
        readers = np.flatnonzero(is_read & ~np.isnan(row))
        yield readers, row.ravel()[readers].astype(np.intp)


def _components(count: int, links: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Number the connected components of a graph, whose edges come as arrays of their two ends."""
    from scipy.sparse import coo_array, csgraph  # which is slow to load

    starts, ends = (np.concatenate(side) for side in zip(*links, strict=True))
    graph = coo_array((np.ones(len(starts), dtype=bool), (starts, ends)), (count, count))
    return csgraph.connected_components(graph, directed=False)[1]


def _is_mixture(lines: Lines, candidate: Candidate, groups: Groups) -> np.ndarray:
    """Tell of each group whether it shares several informed cells among its components, by several hidden labels."""
    informed = _Informed(lines)
    mixed = np.zeros(groups.total)
    for number in candidate.mixing & groups.of_line.keys():
        mixed += np.bincount(groups.of_line[number], informed.cells(number), groups.total)
    if not candidate.valued:
        return mixed > 1
    labels = np.zeros(groups.total)
    for name in candidate.valued:
        labels += np.bincount(groups.of_line[lines.own(name)], minlength=groups.total)
    return (mixed > 1) & (labels > 1)


class _Informed:
    """The cells of lines that the evidence bears on: those that are observed, and those that such cells read."""

    def __init__(self, lines: Lines) -> None:
        self._lines = lines
        self._masks: dict[int, np.ndarray] = {}

    def cells(self, number: int) -> np.ndarray:
        """Give a flat mask over a line's plates."""
        if number in self._masks:
            return self._masks[number]
        line = self._lines.all[number]
        shape = tuple(index.size for index in line.plates)
        if line.node is None:
            return np.ones(math.prod(shape), dtype=bool)
        # A line that reads itself, or is read by one that it reads, meets this mask as it then stands.
        mask = self._masks[number] = self._by_plates(self._with_evidence(line), shape)
        for reader in self._lines.reading(line.node.name):
            if not mask.all():
                mask |= self._by_plates(self._read_by(reader, line), shape)
        return mask

    @staticmethod
    def _by_plates(mask: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        return np.asarray(mask.reshape(math.prod(shape), -1).any(axis=1))

    def _with_evidence(self, line: Line) -> np.ndarray:
        assert line.node is not None
        evidence = self._lines.evidence
        low, high = evidence.bounds.get(line.node.name, (-np.inf, np.inf))
        is_observed = ~np.isnan(evidence.values.get(line.node.name, np.nan))
        return np.broadcast_to(is_observed | (low > -np.inf) | (high < np.inf), line.node.shape)

    def _read_by(self, number: int, line: Line) -> np.ndarray:
        assert line.node is not None
        reader = self._lines.all[number]
        scope = Scope(self._lines.known).over(reader.plates)
        mask = np.zeros(math.prod(line.node.shape), dtype=bool)
        try:
            for _, readers, cells in edges(reader.expr, scope, {line.node.name: line.node.shape}, self._lines.is_known):
                mask[cells[self.cells(number)[readers]]] = True
        except TooLarge:
            mask[:] = True
        return mask
