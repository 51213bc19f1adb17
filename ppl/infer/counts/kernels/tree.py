"""The junction tree of some potentials. It depends on their scopes alone, so one tree serves for any windows."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from ppl.graphs.ordering import InStages, greedy_order, interaction_graph
from ppl.infer.counts.kernels.logarithms import MAXIMA, SUMS, Semiring
from ppl.infer.counts.kernels.window import Window

Cells = tuple[int, ...]

#: A clique of more cells than this is past any budget, and the search for an order stops at it.
WIDEST = 24
# What one entry costs, beside an entry of a dense table.
_COST_IN_CONVOLUTION = 0.02
_COST_IN_MAX_CONVOLUTION = 0.2
_COST_IN_LIST = 3.0


class Kind(Enum):
    TABLE = auto()
    SUM = auto()
    THINNING = auto()


class Outline(NamedTuple):
    """What the tree needs to know of a potential."""

    cells: Cells
    kind: Kind


class Layout(Enum):
    """The form of a clique's product. `product.py` explains them."""

    CONVOLUTION = auto()
    LISTED = auto()
    DENSE = auto()


class TooWide(Exception):
    """The order has come to a clique of more than `WIDEST` cells."""


@dataclass(eq=False)
class Clique:
    #: The cells that are eliminated here, and those that it shares with its parent.
    own: Cells
    separator: Cells
    is_maximised: bool
    children: list[Clique] = field(default_factory=list)
    #: The numbers of its potentials.
    potentials: list[int] = field(default_factory=list)
    #: The scopes whose marginals are read from it.
    wanted: list[Cells] = field(default_factory=list)
    layout: Layout = Layout.DENSE
    #: The cells of the first sum among its potentials, if it has one.
    summed: Cells = ()

    @property
    def cells(self) -> Cells:
        return self.own + self.separator

    @property
    def ring(self) -> Semiring:
        return MAXIMA if self.is_maximised else SUMS

    def entries(self, windows: Mapping[int, Window]) -> float:
        """How many numbers its product lays out."""
        sizes = {cell: float(windows[cell].size) for cell in self.cells}
        if self.layout is Layout.CONVOLUTION:
            return sum(sizes.values())
        if self.layout is Layout.DENSE:
            return math.prod(sizes.values())
        x, y, total = (windows[cell] for cell in self.summed)
        in_tails = (len(x.tails) * y.size + len(y.tails) * x.size) * total.size / 2
        return (x.size * y.size + in_tails) * math.prod(sizes[cell] for cell in sizes if cell not in self.summed)

    def work(self, windows: Mapping[int, Window]) -> float:
        """About what it costs, in entries of a dense table."""
        entries = self.entries(windows)
        if self.layout is Layout.CONVOLUTION:
            least, second, *_ = sorted(windows[cell].size for cell in self.cells)
            cost = _COST_IN_MAX_CONVOLUTION if self.is_maximised else _COST_IN_CONVOLUTION
            return 4 * entries + cost * least * second
        return entries * _COST_IN_LIST if self.layout is Layout.LISTED else entries


def junction_tree(
    outlines: Sequence[Outline], wanted: Iterable[Cells], maximised: Collection[int] = ()
) -> list[Clique]:
    """The cliques, each after its children. Each of the `wanted` scopes lies in one. The `maximised` cells go last."""
    wanted = list(dict.fromkeys(wanted))
    scopes = {*(outline.cells for outline in outlines), *wanted}
    steps = list(_elimination(scopes, maximised))
    rank = {cell: number for number, (cell, _) in enumerate(steps)}

    def first_of(cells: Cells) -> int:
        return min(cells, key=rank.__getitem__)

    cliques: dict[int, Clique] = {}  # by the last cell that each eliminates
    waiting: dict[int, list[Clique]] = defaultdict(list)  # by the first cell that is eliminated of each separator
    for cell, separator in steps:
        clique = Clique((cell,), separator, cell in maximised, waiting.pop(cell, []))
        child = next((child for child in clique.children if _can_absorb(child, clique)), None)
        if child is not None:
            clique.children.remove(child)
            clique.children += child.children
            clique.own = (*child.own, cell)
            del cliques[child.own[-1]]
        cliques[cell] = clique
        if separator:
            waiting[first_of(separator)].append(clique)

    homes = {cell: clique for clique in cliques.values() for cell in clique.own}
    for number, outline in enumerate(outlines):
        homes[first_of(outline.cells)].potentials.append(number)
    for scope in wanted:
        homes[first_of(scope)].wanted.append(scope)
    for clique in cliques.values():
        _choose_layout(clique, [outlines[number] for number in clique.potentials])
    return list(cliques.values())


def _elimination(scopes: Collection[Cells], maximised: Collection[int]) -> Iterator[tuple[int, Cells]]:
    """Each cell in a min-fill order, with its neighbours when it is eliminated."""
    cells = sorted({cell for scope in scopes for cell in scope})
    if max(map(len, scopes), default=0) > WIDEST:
        raise TooWide
    summed = [cell for cell in cells if cell not in maximised]
    for cell, neighbours in greedy_order(InStages(interaction_graph(cells, scopes), [summed])):
        if len(neighbours) >= WIDEST:
            raise TooWide
        yield cell, tuple(sorted(neighbours))


def _can_absorb(child: Clique, parent: Clique) -> bool:
    """A clique that lies within its child is merged with it. A root is left as one cell, which draws start from."""
    lies_within = len(child.separator) == len(parent.cells)
    return lies_within and bool(parent.separator) and child.is_maximised == parent.is_maximised


def _choose_layout(clique: Clique, outlines: Sequence[Outline]) -> None:
    links = [outline for outline in outlines if outline.kind is not Kind.TABLE]
    others = [outline.cells for outline in outlines if outline.kind is Kind.TABLE]
    others += [clique.separator, *clique.wanted, *(child.separator for child in clique.children)]
    clique.summed = next((link.cells for link in links if link.kind is Kind.SUM), ())

    has_one_link = len(links) == 1 and len(links[0].cells) == len(clique.cells)
    if has_one_link and all(len(cells) == 1 for cells in others):
        clique.layout = Layout.CONVOLUTION
    elif clique.summed:
        clique.layout = Layout.LISTED
