"""List the completions of a group's rows.

The *rows* are the cells of the plates along which each line reads only its own hidden cells. Along one of those plates
a line may also read the step before, and the rows are then the steps of a chain. The first step of a sequence reads no
other, so several sequences lie end to end as one chain.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ppl.distributions.densities import is_continuous
from ppl.ir import expr as ir
from ppl.ir.domain import Domain
from ppl.ir.evaluate import Scope
from ppl.ir.expr import Expr, Index
from ppl.ir.graph import Node
from ppl.ir.ranges import offset_from
from ppl.ir.traversal import replace_reads, walk
from ppl.learning.parameters.groups import Group

_MOST_COMPLETIONS = 1024  # of one row
_MOST_STATES = 12  # completions of one step of a chain


class Unsuited(Exception):
    """The completions are too many, or something is amiss in one. The eliminator can tell whether that matters."""


class Completions:
    """All the ways to give values to the hidden cells of one row."""

    def __init__(self, group: Group) -> None:
        self._hidden = {name: group.members[name] for name in group.hidden}
        if group.events or group.opaque or not all(map(_can_be_listed, self._hidden.values())):
            raise Unsuited
        kinds = {(term.node.name, is_continuous(term.law)) for term in group.terms}
        if len(kinds) > len(group.members) - len(group.computed):  # a density would be weighed against a probability
            raise Unsuited
        self._row_domains, time = _row_domains(group, self._hidden)
        self.is_chain = time is not None
        self.rows = math.prod(domain.size for domain in self._row_domains)
        self._values = self._list(_MOST_STATES if self.is_chain else _MOST_COMPLETIONS)
        self.count = len(next(iter(self._values.values())))
        #: These run over the completions of a row, and over those of the row before it.
        self.present = ir.counter(self.count)
        self.previous = ir.counter(self.count)

    def _list(self, most: int) -> dict[str, np.ndarray]:
        """Give the values of each hidden variable, by completion and then by its cells within a row."""
        shapes = {}
        sizes: list[int] = []
        for name, node in self._hidden.items():
            assert node.domain is not None
            shapes[name] = [index.size for index in self.within_row(node.axes)]
            if math.prod(shapes[name]) > math.log2(most):
                raise Unsuited
            sizes += [node.domain.size] * math.prod(shapes[name])
        if math.prod(sizes) > most or len(sizes) > math.log2(most):
            raise Unsuited
        by_cell = np.indices(sizes).reshape(len(sizes), -1)
        values = {}
        for name, node in self._hidden.items():
            assert node.domain is not None
            positions, by_cell = np.split(by_cell, [math.prod(shapes[name])])
            values[name] = node.domain.value_at(positions.T.reshape(-1, *shapes[name]))
        return values

    def _is_row_plate(self, index: Index) -> bool:
        return any(index.domain is domain for domain in self._row_domains)

    def within_row(self, plates: Sequence[Index]) -> list[Index]:
        """Give those of some plates that do not run over the rows."""
        return [index for index in plates if not self._is_row_plate(index)]

    def completed(self, expr: Expr) -> Expr:
        """Give an expression that reads the completions in the place of the hidden variables."""
        return replace_reads(expr, self._hidden, self._completed_read)

    def _completed_read(self, read: ir.Read) -> Expr:
        values = self._values[read.name]
        subscripts = []
        steps_back = []
        for index, subscript in zip(self._hidden[read.name].axes, read.args, strict=True):
            if not self._is_row_plate(index):
                subscripts.append(subscript)
            elif _lag(subscript, index.domain):
                steps_back.append(subscript)
        if not steps_back:
            return ir.Lookup(values, [self.present, *subscripts])
        # The step is still computed, so that one before the first is a fault.
        return ir.Apply("after", [steps_back[0], ir.Lookup(values, [self.previous, *subscripts])])

    def scope(self, arrays: Mapping[str, Any], choices: Sequence[Index], plates: Sequence[Index]) -> Scope:
        """Give a scope with axes for some choices of a completion, for the cells within a row, and for the rows."""
        row_plates = [_along(plates, domain)[0] for domain in self._row_domains]
        return Scope(arrays).over([*choices, *self.within_row(plates), *row_plates])


def _can_be_listed(node: Node) -> bool:
    return node.role == "random" and node.defined is ir.TRUE and not node.event_rank


def _along(plates: Sequence[Index], domain: Domain) -> list[Index]:
    return [index for index in plates if index.domain is domain]


def _row_domains(group: Group, hidden: Mapping[str, Node]) -> tuple[list[Domain], Domain | None]:
    """Find the plates of the rows, and that of time if there is one. Time comes last."""
    nodes = list(group.members.values())
    reads = [(term.node, read) for term in group.terms for read in _reads_of(hidden, term.guard, term.law)]
    independent = []
    times = []
    for index in next(iter(hidden.values())).plates:
        domain = index.domain
        if any(len(_along(node.plates, domain)) != 1 for node in nodes if node.role == "random"):
            continue
        lags = set()
        for reader, read in reads:
            (axis,) = _along(hidden[read.name].axes, domain)
            subscript = read.args[hidden[read.name].axes.index(axis)]
            is_own = subscript.free == set(_along(reader.plates, domain))
            lags.add(_lag(subscript, domain) if is_own else None)
        if lags <= {0}:
            independent.append(domain)
        elif lags <= {0, 1}:
            times.append(domain)
    if len(times) > 1 or not (independent or times):
        raise Unsuited
    return independent + times, times[0] if times else None


def _reads_of(names: Mapping[str, Node], *exprs: Expr) -> Iterator[ir.Read]:
    for expr in exprs:
        for part in walk(expr):
            if isinstance(part, ir.Read) and part.name in names:
                yield part


def _lag(subscript: Expr, domain: Domain) -> int | None:
    """Tell how many steps a subscript lies behind its index along a plate, if that is a plain number."""
    (index,) = _along(list(subscript.free), domain)
    offset = offset_from(subscript, index)
    return -int(offset.value) if isinstance(offset, ir.Const) and offset.value in (0, -1) else None
