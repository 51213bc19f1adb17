"""A part of a model: some continuous unknowns and the lines that read them, to be integrated out together.

A part may read finite unknowns, which are its switches. It has a first axis with a position for each assignment of
those, so that all assignments are solved at once. Along plates that the whole part repeats over, each cell counts only
the switches that it reads itself: n rows that each read one class of K cost n K, and not K^n.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl.errors import Span
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope
from ppl.ir.expr import Expr, Index
from ppl.ir.graph import Event, Graph, Loop, Node, names_in


@dataclass(eq=False)
class Part:
    """The terms of the log joint that depend on some continuous unknowns, in each assignment of the switches."""

    graph: Graph
    #: The unknowns to integrate out, with the deterministic nodes that read them.
    hidden: frozenset[str]
    #: Those and their children. Each has `assignment` as a first axis, and reads no finite unknown.
    nodes: Mapping[str, Node]
    #: The soft evidence on the hidden nodes, likewise.
    events: Sequence[Event]
    #: Where `arrays` looks for a name, in order.
    sources: tuple[Mapping[str, Any], ...]
    assignment: Index
    #: The plates whose cells are independent.
    batch: tuple[Index, ...]
    #: For each cell of the batch, the position of the assignment that holds, as an expression of the switches.
    chosen: Expr
    switches: tuple[str, ...]

    @property
    def arrays(self) -> Mapping[str, Any]:
        """What its lines read. A node of the part has its observations, and NaN elsewhere."""
        return ChainMap(*self.sources)  # type: ignore[arg-type]

    @property
    def shape(self) -> tuple[int, ...]:
        """The sizes of the axes (assignment, *batch)."""
        return tuple(index.size for index in (self.assignment, *self.batch))

    @property
    def span(self) -> Span:
        """The line of its first hidden node."""
        return next(node.span for name, node in self.nodes.items() if name in self.hidden)  # type: ignore[return-value]

    def group(self) -> Expr:
        """Give a number for each assignment in each cell of the batch."""
        return ir.flat_position((self.assignment, *self.batch), self.shape)

    def spread(self, values: np.ndarray, axes: Sequence[Index]) -> np.ndarray:
        """Lay an array over (assignment, *batch) out along a node's axes."""
        return Scope({}).over(axes).full(ir.Lookup(values, (self.assignment, *self.batch)))


def observations(name: str) -> str:
    """Give the name of the array that holds what is known of a part's node, in each assignment."""
    return name + "`observed"


def is_blank(observed: np.ndarray) -> bool:
    """Tell whether no cell has a value."""
    return bool(np.isnan(observed).all())


def time_of(graph: Graph, names: Collection[str]) -> Index | None:
    """Find the longest plate along which some of these nodes recur."""
    loops = [step for step in graph.steps if isinstance(step, Loop)]
    plates = [loop.index for loop in loops if any(name in names for name in names_in(loop))]
    return max(plates, key=lambda index: index.size, default=None)
