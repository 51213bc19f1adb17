"""List the rows of a piece of the log joint, and the finite cells that each row reads.

The rows of one term read their cells alike. So the rows are split by which reads are of known cells, and by which are
of one and the same cell, as the two ends of an edge are in a loop.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from typing import Any

import numpy as np

from ppl.errors import Span, TooLarge, Unsupported, as_written, listing
from ppl.infer.mean_field.lowering.unknowns import USE_A_SAMPLER, Unknowns
from ppl.infer.mean_field.terms import Slot
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope, as_positions, with_rank
from ppl.ir.expr import Expr, Index
from ppl.ir.faults import checked
from ppl.ir.inlining import signature
from ppl.ir.ops import OPS, real
from ppl.ir.traversal import replace_reads, rewrite

#: One row may read this many finite unknowns together. Its table has an axis for each.
MOST_SLOTS = 20
#: A sum or another reduction over finite unknowns is written out, if it has at most this many terms.
_MOST_WRITTEN_OUT = 200
#: In place of a cell's number, where a read is of no free cell.
_KNOWN = -1


def reads_of(exprs: Iterable[Expr], names: Set[str]) -> list[ir.Read]:
    """List the distinct reads of some names."""
    reads = {}
    for expr in exprs:
        for part in ir.leaves_first(expr, lambda part: not part.names.isdisjoint(names)):
            if isinstance(part, ir.Read) and part.name in names:
                reads[signature(part)] = part
    return list(reads.values())


def written_out(expr: Expr, names: Set[str], span: Span | None) -> Expr:
    """Write out each reduction that runs over cells of some finite unknowns, so that each has a read of its own."""

    def rule(part: Expr) -> Expr:
        if not isinstance(part, ir.Reduce):
            return part
        reads = [read for read in reads_of(part.args, names) if part.index in read.free]
        if not reads:
            return part
        if part.index.size > _MOST_WRITTEN_OUT:
            raise _too_wide(reads, span)
        term = ir.select(*part.args, OPS[part.op].identity or 0)
        return ir.apply(part.op, *[ir.substitute(term, {part.index: ir.Const(k)}) for k in range(part.index.size)])

    return rewrite(expr, rule, lambda part: not part.names.isdisjoint(names))


def _too_wide(reads: Sequence[ir.Read], span: Span | None) -> TooLarge:
    names = listing(dict.fromkeys(f"`{as_written(read.name)}`" for read in reads), 5)
    message = (
        f"mean field needs a table over the cells of {names} that this line reads together, and those are too many"
    )
    return TooLarge(message, span, USE_A_SAMPLER)


class RowSet:
    """Some rows that read their finite cells alike. It computes an expression for each entry of their table."""

    def __init__(
        self, unknowns: Unknowns, positions: Mapping[Index, np.ndarray], count: int, span: Span | None
    ) -> None:
        self.unknowns = unknowns
        self.count = count
        self.span = span
        self.slots: list[Slot] = []
        self._positions = positions
        #: For each slot, an index over its states.
        self._states: list[Index] = []
        #: The value that stands for each read of a slot, by the read's signature.
        self._values: dict[object, Expr] = {}
        self._scopes: dict[tuple[Index, ...], Scope] = {}

    @property
    def shape(self) -> tuple[int, ...]:
        return *[index.size for index in self._states], self.count

    def some(self, rows: np.ndarray) -> RowSet:
        positions = {index: values[rows] for index, values in self._positions.items()}
        return RowSet(self.unknowns, positions, len(rows), self.span)

    def add_slot(self, reads: Sequence[ir.Read], cells: np.ndarray) -> None:
        """Give the table an axis for the cell that some reads share."""
        name = reads[0].name
        domain = self.unknowns.by_name[name].node.domain
        assert domain is not None
        self.slots.append(Slot(name, (len(self.slots),), cells))
        self._states.append(Index(name, domain))
        self._scopes.clear()
        for read in reads:
            self._values[signature(read)] = ir.value_at(domain, self._states[-1])

    def values(self, expr: Expr, before: Sequence[Index] = (), after: tuple[Index, ...] = ()) -> np.ndarray:
        """Compute an expression whose faults are errors. The table's axes lie between those of some indexes."""
        scope = self._scope(before, after)
        values = checked(self._enumerated(expr), scope, self.unknowns.problem.graph.nodes, self.span)
        return with_rank(real(values), len(scope.shape))

    def cells(self, read: ir.Read, before: Sequence[Index] = (), after: tuple[Index, ...] = ()) -> np.ndarray:
        """Number the cell that a read picks in each entry, in C order. It is `_KNOWN` where there is no such cell."""
        scope = self._scope(before, after)
        shape = self.unknowns.by_name[read.name].node.shape[: len(read.args)]
        number: Any = 0
        for subscript, size in zip(read.args, shape, strict=True):
            number = number * size + real(scope.evaluate(self._enumerated(subscript)))
        return with_rank(as_positions(np.where(np.isnan(number), _KNOWN, number)), len(scope.shape))

    def _enumerated(self, expr: Expr) -> Expr:
        return replace_reads(expr, self.unknowns.finite, lambda read: self._values.get(signature(read), read))

    def _scope(self, before: Sequence[Index], after: tuple[Index, ...]) -> Scope:
        if after not in self._scopes:
            inner = Scope(self.unknowns.arrays).over(after)
            columns = {index: values.reshape(-1, *[1] * len(after)) for index, values in self._positions.items()}
            self._scopes[after] = inner.at(columns, (self.count, *inner.shape)).over(self._states)
        return self._scopes[after].over(before)


def live_rows(unknowns: Unknowns, plates: tuple[Index, ...], guard: Expr, span: Span | None) -> RowSet:
    """List the cells of some plates in which a known guard holds."""
    size = math.prod(index.size for index in plates)
    unknowns.reserve(size * (1 + len(plates)), "the rows of this line", span)
    is_live = Scope(unknowns.arrays).over(plates).full(guard) == 1
    positions = dict(zip(plates, np.nonzero(np.atleast_1d(is_live)), strict=False))
    return RowSet(unknowns, positions, int(np.count_nonzero(is_live)), span)


def with_slots(rows: RowSet, plates: Sequence[Index], reads: Sequence[ir.Read]) -> Iterator[RowSet]:
    """Split some rows into sets that read their cells alike, and give each set a slot for each free cell."""
    if not reads:
        yield rows
        return
    rows.unknowns.reserve(2 * rows.count * len(reads), "the cells that this line reads", rows.span)
    cells = [_free_cells(rows, plates, read) for read in reads]
    firsts = _first_readers(reads, cells)
    for chosen in _alike(firsts):
        subset = rows.some(chosen)
        pattern = firsts[:, chosen[0]]
        distinct = np.unique(pattern[pattern != _KNOWN]).tolist()
        if len(distinct) > MOST_SLOTS:
            raise _too_wide(reads, rows.span)
        for first in distinct:
            subset.add_slot([reads[n] for n in np.flatnonzero(pattern == first).tolist()], cells[first][chosen])
        yield subset


def require_known_subscripts(unknowns: Unknowns, read: ir.Read, span: Span | None) -> None:
    picking = sorted(name for subscript in read.args for name in subscript.names & unknowns.by_name.keys())
    if picking:
        picked = f"which cell of the finite `{as_written(read.name)}` this line reads"
        message = f"mean field must know {picked}, and that depends on `{as_written(picking[0])}`"
        raise Unsupported(message, span, USE_A_SAMPLER)


def _free_cells(rows: RowSet, plates: Sequence[Index], read: ir.Read) -> np.ndarray:
    """Number the cell that a read picks in each row, where that cell is free."""
    require_known_subscripts(rows.unknowns, read, rows.span)
    if not read.free.issubset(plates):
        message = f"mean field cannot take a vector or a matrix that is made of cells of `{as_written(read.name)}`"
        raise Unsupported(message, rows.span, USE_A_SAMPLER)
    cells = np.broadcast_to(rows.cells(read), rows.count)
    is_free = rows.unknowns.by_name[read.name].is_free.ravel()
    return np.where((cells != _KNOWN) & is_free[cells], cells, _KNOWN)


def _first_readers(reads: Sequence[ir.Read], cells: Sequence[np.ndarray]) -> np.ndarray:
    """For each read and each row, find the first of the reads that picks the same cell."""
    firsts = np.empty((len(reads), len(cells[0])), np.intp)
    for n, read in enumerate(reads):
        for earlier in range(n, -1, -1):
            if reads[earlier].name == read.name:
                firsts[n, cells[earlier] == cells[n]] = earlier
        firsts[n, cells[n] == _KNOWN] = _KNOWN
    return firsts


def _alike(patterns: np.ndarray) -> list[np.ndarray]:
    """Group the columns of an array that are equal."""
    order = np.lexsort(patterns)
    starts = np.flatnonzero(np.diff(patterns[:, order]).any(axis=0)) + 1
    return np.split(order, starts)
