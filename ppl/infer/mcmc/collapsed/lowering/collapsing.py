"""Write a model as urns, sites and factors.

Each term of the log joint is cut in two. One part is what it would be if every table were uniform, which is a factor
that counts nothing. The other is the sum of log(size · probability) over the outcomes that it counts, where size is the
length of the row. So any binomial coefficient, and any check of an argument, is that of the line as it was written.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ppl.errors import TooLarge, Unsupported
from ppl.infer.hidden import Hidden
from ppl.infer.log_joint import Term
from ppl.infer.mcmc.collapsed.kernels.urns import NOT_PLAIN, Entries, Factors, Sites
from ppl.infer.mcmc.collapsed.lowering.cells import Cells, Tabulated
from ppl.infer.mcmc.collapsed.lowering.tables import Table, Tally
from ppl.infer.mcmc.conjugacy import conjugates
from ppl.infer.problem import Problem, require_room
from ppl.ir import expr as ir
from ppl.ir.branching import conjuncts
from ppl.ir.evaluate import Scope
from ppl.ir.traversal import replace_reads

#: A factor whose logarithms have a wider range than this ties its sites too tightly to draw them one at a time.
_STRONG_TIE = 4.0
_ROUNDING = 1e-12
#: The update of a plain site takes 1 from a prior plus a count, which would lose the digits of a smaller prior.
_LEAST_PLAIN_PRIOR = 1e-6
_GREATEST_NUMBER = np.iinfo(np.int32).max
#: What each factor takes while the arrays are made, and what it takes to tell whether a cell has one.
_BYTES_PER_FACTOR = 100
_BYTES_PER_CONDITION = 16


class _Line(NamedTuple):
    """The factors of one term or one tally, and their entries."""

    factors: Factors
    entries: Entries
    #: For each factor: the first slot, if it counts one of a run of slots for each value of one site. Else `NOT_PLAIN`.
    first_slots: np.ndarray


class Collapsed:
    """A model whose unknowns are all finite, but for some tables that can be integrated out."""

    def __init__(self, problem: Problem) -> None:
        hidden = Hidden(problem.graph, problem.evidence)
        require_room(problem, hidden.nodes, 1, "raise `memory`")
        self._memory = problem.memory
        self._factor_count = 0
        self.tables = _tables(hidden)
        self.cells = Cells(hidden, [node for node in hidden.nodes.values() if node.domain])
        if not self.tables or not len(self.cells.sizes):
            raise Unsupported("no Dirichlet or Beta lies above a finite unknown")

        #: The prior and the row of each slot.
        self.priors = np.concatenate([table.priors for table in self.tables])
        self.rows = _rows(self.tables)
        self.row_count = int(self.rows.max()) + 1

        integrated = {table.node.name for table in self.tables}
        terms = [term for term in (*hidden.densities, *hidden.observations) if term.owner not in integrated]
        lines = [self._counting(table, tally) for table in self.tables for tally in table.tallies]
        lines += [self._with_uniform_tables(term) for term in terms]
        joined = _joined([line for line in lines if line is not None])
        numbers = self.cells.reorder(self._order_of_sites(joined.factors))
        joined.factors.scopes[:] = numbers[joined.factors.scopes]
        self.factors = joined.factors
        self.entries = joined.entries
        self.sites = self._sites(joined)

    def _cells_where(self, plates: Sequence[ir.Index], condition: ir.Expr) -> Scope:
        """The cells of some plates in which a known condition holds, along one axis."""
        self._require_room(_BYTES_PER_CONDITION * math.prod(index.size for index in plates))
        scope = Scope(self.cells.known).over(plates or [ir.counter(1)])
        cells = np.nonzero(scope.full(condition) == 1)
        self._require_room(_BYTES_PER_FACTOR * len(cells[0]))
        return scope.where(cells)

    def _require_room(self, more_bytes: float) -> None:
        if _BYTES_PER_FACTOR * self._factor_count + more_bytes > self._memory:
            raise TooLarge("the factors that count would pass the budget of memory")

    def _counting(self, table: Table, tally: Tally) -> _Line | None:
        """The factors of a tally. The known subscripts give each its base, and the others give its entries' offsets."""
        is_known = self.cells.is_known
        conditions = [*conjuncts(tally.guard), tally.times > 0]
        scope = self._cells_where(tally.over, ir.apply("and", *filter(is_known, conditions)))
        if scope.shape == (0,):
            return None

        steps = [subscript * stride for subscript, stride in zip(tally.subscripts, table.strides, strict=True)]
        bases = table.slots.start + scope.full(ir.apply("add", *filter(is_known, steps)))
        offset = ir.apply("add", *[step for step in steps if not is_known(step)])
        is_counted = ir.apply("and", *[condition for condition in conditions if not is_known(condition)])
        tabulated = self.cells.tabulate(
            [ir.select(is_counted, offset, 0), ir.select(is_counted, tally.times, 0)], scope
        )
        offsets, times = tabulated.tables
        if not (np.isfinite(bases).all() and np.isfinite(offsets).all() and np.all(times % 1 == 0)):
            raise Unsupported(f"a child of `{table.node.name}` may read a cell that it lacks", table.node.span)
        if times.max() * len(bases) * len(table.tallies) > _GREATEST_NUMBER:
            raise TooLarge(f"the counts of `{table.node.name}` are too great")

        self._factor_count += len(bases)
        entries = Entries(offsets.ravel(), times.ravel(), times.ravel() * math.log(table.shape[-1]))
        factors = Factors(tabulated.scopes, tabulated.strides, tabulated.firsts, bases)
        return _Line(factors, entries, _first_slots(tabulated, bases))

    def _with_uniform_tables(self, term: Term) -> _Line | None:
        """The factors of a term if every row were uniform. Those that are the same for all values are left out."""
        sizes = {table.node.name: table.shape[-1] for table in self.tables}
        expr = replace_reads(term.expr, sizes, lambda read: ir.Const(1 / sizes[read.name]))
        if self.cells.is_known(expr):
            if not np.isfinite(Scope(self.cells.known).over(term.plates).evaluate(expr)).all():
                raise Unsupported("a line is impossible or invalid, whatever the unknowns are", term.span)
            return None

        scope = self._cells_where(term.plates, ir.TRUE)
        if scope.shape == (0,):
            return None
        tabulated = self.cells.tabulate([expr], scope)
        (logs,) = tabulated.tables
        greatest = logs.max(axis=1)
        if not np.isfinite(greatest).all():
            raise Unsupported("a line is impossible, or is invalid for some values", term.span)

        ranges = (greatest - logs.min(axis=1))[tabulated.firsts // logs.shape[1]]
        site_counts = np.count_nonzero(tabulated.strides, axis=1)
        if np.any((site_counts > 1) & (ranges > _STRONG_TIE)):
            raise Unsupported("a line ties unknowns together, so that they must be drawn in blocks", term.span)
        if np.isinf(logs.ravel()[tabulated.firsts[site_counts == 0]]).any():
            raise Unsupported("an observation is impossible", term.span)

        matters = (site_counts > 0) & (ranges > _ROUNDING)
        count = int(matters.sum())
        if not count:
            return None
        self._factor_count += count
        factors = Factors(
            tabulated.scopes[matters], tabulated.strides[matters], tabulated.firsts[matters], np.zeros(count)
        )
        entries = Entries(np.zeros(logs.size), np.zeros(logs.size), logs.ravel())
        return _Line(factors, entries, np.full(count, NOT_PLAIN))

    def _order_of_sites(self, factors: Factors) -> np.ndarray:
        """Visit the sites so as to go straight through the largest table. The others may then stay in the cache."""
        slots = max((table.slots for table in self.tables), key=lambda slots: slots.stop - slots.start)
        counts_there = (factors.bases >= slots.start) & (factors.bases < slots.stop)
        readers, columns = np.nonzero(factors.strides * counts_there[:, None])
        keys = np.zeros(len(self.cells.sizes), np.int32)
        np.maximum.at(keys, factors.scopes[readers, columns], factors.bases[readers])
        return np.argsort(keys, kind="stable")

    def _sites(self, line: _Line) -> Sites:
        """List each site's factors, once each, and find which sites are plain."""
        sizes = self.cells.sizes
        scopes = line.factors.scopes
        factors, columns = np.nonzero(line.factors.strides)
        keys = np.sort(scopes[factors, columns].astype(np.int64) * len(scopes) + factors)
        sites, factors = np.divmod(keys[np.diff(keys, prepend=-1) > 0], len(scopes))
        starts = np.searchsorted(sites, np.arange(len(sizes) + 1))

        first_slots = line.first_slots[factors]
        first_rows = self.rows[first_slots]
        rows_crossed = _rows_crossed(self.rows, first_slots, sizes[sites])
        is_fit = (first_slots != NOT_PLAIN) & (rows_crossed >= 0)
        is_fit &= ~_shares_a_row(sites, first_rows, rows_crossed)
        is_plain = (np.bincount(sites, ~is_fit, len(sizes)) == 0) & (np.diff(starts) > 1)
        is_plain &= self.priors.min() >= _LEAST_PLAIN_PRIOR

        # A row that is the same for every value scales all the weights alike, so ones do in the place of its share.
        first_shares = np.where(rows_crossed > 0, first_rows, self.row_count)
        first_slots = np.where(is_plain[sites], first_slots, NOT_PLAIN)
        return Sites(sizes, starts, *(array.astype(np.int32) for array in (factors, first_slots, first_shares)))

    def slots_at(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each factor's entry and slot, when the sites have some positions."""
        factors = self.factors
        entries = factors.firsts + np.einsum("fj,fj->f", factors.strides, positions[factors.scopes])
        return entries, factors.bases + self.entries.offsets[entries]


def _tables(hidden: Hidden) -> list[Table]:
    """The hidden nodes that are not finite, all of which must be tables."""
    pairs = conjugates(hidden)
    tables: list[Table] = []
    for name, node in hidden.nodes.items():
        if node.role == "random" and node.domain and not node.event_rank and not node.ordered:
            continue
        if name not in pairs:
            raise Unsupported(f"`{name}` is neither finite nor conjugate", node.span)
        tables.append(Table(hidden, pairs[name], tables[-1].slots.stop if tables else 0))
    return tables


def _rows(tables: Sequence[Table]) -> np.ndarray:
    """The row of each slot, counted through all the tables."""
    rows = []
    first = 0
    for table in tables:
        rows.append(first + table.rows)
        first += math.prod(table.shape[:-1])
    return np.concatenate(rows).astype(np.int32)


def _joined(lines: Sequence[_Line]) -> _Line:
    """Put the factors of some lines end to end, in the types that the kernel takes."""
    if not lines:
        raise Unsupported("no observation bears on the tables")
    width = max(line.factors.scopes.shape[1] for line in lines)
    factors = []
    first_entry = 0
    for line in lines:
        scopes, strides, firsts, bases = line.factors
        padding = ((0, 0), (0, width - scopes.shape[1]))
        factors.append((np.pad(scopes, padding), np.pad(strides, padding), first_entry + firsts, bases))
        first_entry += len(line.entries.logs)

    def whole_numbers(parts: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate(parts, dtype=np.int32, casting="unsafe")

    offsets, times, logs = zip(*(line.entries for line in lines), strict=True)
    return _Line(
        Factors(*map(whole_numbers, zip(*factors, strict=True))),
        Entries(whole_numbers(offsets), whole_numbers(times), np.concatenate(logs)),
        whole_numbers([line.first_slots for line in lines]),
    )


# Plain sites


def _first_slots(tabulated: Tabulated, bases: np.ndarray) -> np.ndarray:
    """The first slot of each factor that reads one site, and counts the next slot once for each next value."""
    if tabulated.scopes.shape[1] != 1:
        return np.full(len(bases), NOT_PLAIN)
    offsets, times = tabulated.tables
    is_run = (np.diff(offsets) == 1).all(axis=1) & (times == 1).all(axis=1)
    contexts = tabulated.firsts // offsets.shape[1]
    return np.where(is_run[contexts], bases + offsets[contexts, 0], NOT_PLAIN)


def _rows_crossed(rows: np.ndarray, first_slots: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """For some runs of slots: 0 if all are in one row, the length less 1 if each is in the next row, and else -1."""
    first_slots = np.maximum(first_slots, 0)
    last_slots = np.minimum(first_slots + lengths, len(rows)) - 1
    crossed = np.full(len(first_slots), -1)
    for step in (0, 1):
        steps_so_far = np.cumsum(np.diff(rows, prepend=rows[0]) == step)
        is_steady = steps_so_far[last_slots] - steps_so_far[first_slots] == lengths - 1
        crossed = np.where(is_steady, step * (lengths - 1), crossed)
    return crossed


def _shares_a_row(sites: np.ndarray, first_rows: np.ndarray, rows_crossed: np.ndarray) -> np.ndarray:
    """Mark an item of each site that has two whose ranges of rows overlap."""
    order = np.lexsort((first_rows, sites))
    is_same_site = np.diff(sites[order]) == 0
    overlaps = np.diff(first_rows[order]) <= rows_crossed[order[:-1]]
    marks = np.zeros(len(sites), bool)
    marks[order[1:]] = is_same_site & overlaps
    return marks
