"""Number the free cells of the finite unknowns, and tabulate expressions over the values of those that they read.

Most cells of a line have the same table. In `phi[z[n], word[n]]`, the row that is picked depends on the value of `z[n]`
alone, so one table of k entries serves every word. A cell's *context* is all else that its table depends on.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ppl.errors import TooLarge, Unsupported
from ppl.infer.hidden import Hidden
from ppl.ir import expr as ir
from ppl.ir.domain import Domain
from ppl.ir.evaluate import Scope
from ppl.ir.evidence import open_cells
from ppl.ir.graph import Node
from ppl.ir.inlining import signature
from ppl.ir.traversal import reads_any, replace_reads, walk

#: The entries in the tables of one line.
_MOST_ENTRIES = 1 << 24
_MOST_READS = 8


class Tabulated(NamedTuple):
    """Cell c takes the entry `firsts[c]` + Σ_j `strides[c, j]` · (the position of the site `scopes[c, j]`)."""

    scopes: np.ndarray
    #: They are 0 where the cell that is read is not free.
    strides: np.ndarray
    firsts: np.ndarray
    #: Each expression's entries, over (context, assignment).
    tables: list[np.ndarray]


class Cells:
    """The cells of some finite nodes. Those that are free are the kernel's sites."""

    def __init__(self, hidden: Hidden, nodes: Sequence[Node]) -> None:
        self.nodes = {node.name: node for node in nodes}
        #: All that is known. A node that is not hidden has NaN in its missing cells.
        self.known = {name: values for name, values in hidden.evidence.values.items() if name not in hidden.nodes}
        self.known |= hidden.arrays
        self._observed = {}
        self._is_free = {}
        self._sites = {}
        #: For each cell: the number of its site, or -1 less its observed position, or NaN if it has no value.
        self._codes = {}

        count = 0
        for node in nodes:
            observed = np.broadcast_to(hidden.fixed.get(node.name, np.nan), node.shape)
            is_free = open_cells(hidden.graph, hidden.evidence, node)
            positions = _domain(node).find(observed)
            if np.any((positions < 0) & ~np.isnan(observed)):
                raise Unsupported(f"`{node.name}` is given a value outside its type", node.span)
            sites = count + np.arange(is_free.sum())
            codes = np.where(positions < 0, np.nan, -1.0 - positions)
            codes[is_free] = sites

            self._observed[node.name] = observed
            self._is_free[node.name] = is_free
            self._sites[node.name] = sites
            self._codes[node.name] = codes
            count += len(sites)

        lengths = [len(sites) for sites in self._sites.values()]
        #: How many values each site has.
        self.sizes = np.repeat([_domain(node).size for node in nodes], lengths).astype(np.int32)

    def reorder(self, order: np.ndarray) -> np.ndarray:
        """Number the sites in another order, once all is tabulated. Give the new number of each."""
        numbers = np.argsort(order).astype(np.int32)
        self.sizes = self.sizes[order]
        self._sites = {name: numbers[sites] for name, sites in self._sites.items()}
        return numbers

    def values(self, name: str, positions: np.ndarray) -> np.ndarray:
        """A node's draws, from an array over (draw, site). A byte holds each cell of most nodes."""
        node = self.nodes[name]
        is_free = self._is_free[name]
        labels = _domain(node).values
        has_gaps = np.isnan(self._codes[name]).any()
        is_narrow = not has_gaps and np.array_equal(labels, labels.astype(np.int8))
        labels = labels.astype(np.int8 if is_narrow else float)

        draws = np.empty((len(positions), *node.shape), labels.dtype)
        draws[:] = np.where(is_free, 0, self._observed[name])
        draws[:, is_free] = labels[positions[:, self._sites[name]]]
        return draws

    def place_of(self, site: int) -> tuple[Node, tuple[int, ...]]:
        """The node that a site belongs to, and its cell there."""
        name = next(name for name, sites in self._sites.items() if site in sites)
        return self.nodes[name], tuple(np.argwhere(self._is_free[name])[self._sites[name] == site][0])

    def is_known(self, expr: ir.Expr) -> bool:
        return not reads_any(expr, self.nodes)

    def tabulate(self, exprs: Sequence[ir.Expr], scope: Scope) -> Tabulated:
        """Tabulate some expressions, in each cell of a scope that has one axis."""
        reads = self._reads(exprs, scope)
        indexes = {key: ir.Index("_", _domain(self.nodes[read.name])) for key, read in reads.items()}

        def enumerated(read: ir.Read) -> ir.Expr:
            index = indexes[signature(read)]
            has_no_value = ir.apply("missing", ir.Lookup(self._codes[read.name], read.args))
            return ir.select(has_no_value, ir.FAULT, ir.value_at(index.domain, index))

        exprs = [replace_reads(expr, self.nodes, enumerated) for expr in exprs]
        examples, contexts = _distinct_contexts(exprs, scope)
        sizes = [index.size for index in indexes.values()]
        assignments = math.prod(sizes)
        if len(examples) * assignments > _MOST_ENTRIES:
            raise TooLarge("the tables of a line are too large")
        inner = scope.where((examples,)).over(list(indexes.values()))
        tables = [np.asarray(inner.full(expr), float).reshape(assignments, len(examples)).T for expr in exprs]

        codes = np.empty((len(contexts), len(reads)), np.int32)
        for j, read in enumerate(reads.values()):
            codes[:, j] = np.nan_to_num(scope.full(ir.Lookup(self._codes[read.name], read.args)), nan=-1)
        strides = np.array([math.prod(sizes[j + 1 :]) for j in range(len(sizes))], np.int32)
        is_site = codes >= 0
        firsts = contexts * assignments + np.where(is_site, 0, -1 - codes) @ strides
        return Tabulated(codes * is_site, strides * is_site, firsts, tables)

    def _reads(self, exprs: Sequence[ir.Expr], scope: Scope) -> dict[object, ir.Read]:
        """The distinct reads of the finite nodes. Each must be of one known cell."""
        reads = {}
        for expr in exprs:
            for part in walk(expr):
                if isinstance(part, ir.Read) and part.name in self.nodes:
                    if not all(map(self.is_known, part.args)) or not part.free <= scope.indexes.keys():
                        raise Unsupported(f"a line reads `{part.name}` in a sum, or at an unknown place", part.span)
                    reads[signature(part)] = part
        if len(reads) > _MOST_READS:
            raise TooLarge("a line reads too many unknowns")
        return reads


def _domain(node: Node) -> Domain:
    assert node.domain is not None
    return node.domain


def _distinct_contexts(exprs: Sequence[ir.Expr], scope: Scope) -> tuple[np.ndarray, np.ndarray]:
    """Give one cell that has each distinct context, and the number of each cell's context."""
    (count,) = scope.shape
    examples = np.zeros(1, np.intp)
    contexts = np.zeros(count, np.intp)
    for part in _known_parts(exprs, set(scope.indexes)):
        values = scope.full(part)
        if np.any(values != values[0]):
            distinct, numbers = np.unique(values, return_inverse=True)
            _, examples, contexts = np.unique(contexts * len(distinct) + numbers, True, True)
    return examples, contexts


def _known_parts(exprs: Sequence[ir.Expr], plates: set[ir.Index]) -> Iterator[ir.Expr]:
    """The largest parts of some expressions that are one known number in each cell of the plates."""
    stack = list(exprs)
    visited = set()
    while stack:
        part = stack.pop()
        if part in visited or part.free.isdisjoint(plates):
            continue
        visited.add(part)
        if part.free <= plates and not isinstance(part, ir.Array):
            yield part
        else:
            stack += part.args
