"""Compute the terms of a network's findings. Those of the negative ones are added up at once, for each cause."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from ppl.errors import Unsupported
from ppl.infer.elimination.lowering.sure import cells_of, with_value
from ppl.infer.noisy_or.kernels.order import Links
from ppl.infer.noisy_or.lowering.findings import Finding, Network
from ppl.infer.noisy_or.lowering.terms import Term
from ppl.infer.problem import defined_cells
from ppl.ir import expr as ir
from ppl.ir.domain import Domain
from ppl.ir.evaluate import Scope, as_positions, blocks
from ppl.ir.expr import Expr
from ppl.ir.ops import faults

NEGATIVE = 0
POSITIVE = 1
#: Of a finding that was not observed: whether its posterior is wanted, or it can be ignored.
ASKED = 2
IGNORED = 3


class TermCells(NamedTuple):
    """Some of the cells in which a term counts."""

    scope: Scope

    def of(self, expr: Expr) -> np.ndarray:
        return self.scope.full(expr).ravel()


class FindingCells:
    """The cells of all the findings, numbered end to end, with their links."""

    def __init__(self, network: Network, asked: Collection[str]) -> None:
        self._network = network
        self._graph = network.whole.graph
        self._values = network.whole.evidence.values
        #: The number of each node's first cell.
        self.first: dict[str, int] = {}
        statuses: list[np.ndarray] = []
        count = 0
        for finding in network.findings:
            self.first[finding.node.name] = count
            statuses.append(self._status(finding, asked).ravel())
            count += len(statuses[-1])
        self.status = np.concatenate(statuses)
        #: The log probability that each would be negative, if all its causes were at their most harmless.
        self.log_no_leak = np.zeros(count)
        #: For each cause, by name: what the negative findings add to the log weight of each cell and value.
        self.negative_logs: dict[str, np.ndarray] = {}
        #: How many links each has that listen to an unknown cause.
        self.link_counts = np.zeros(count, np.intp)
        self._links: dict[str, list[Links]] = {}
        self._coins_read: Counter[str] = Counter()

        for name in network.causes:
            values = self.domain(name).size
            self.negative_logs[name] = np.zeros((math.prod(self._graph.nodes[name].shape), values))
            self._links[name] = [Links(np.zeros(0, np.intp), np.zeros(0, np.intp), np.zeros((0, values)))]
        for finding in network.findings:
            for term in finding.terms:
                for cells in self.cells_of(term):
                    self._add(finding, term, cells)
        if not np.all(self.log_no_leak <= 0):
            raise _not_probabilities(network.findings[0])
        #: For each cause, by name: its links to the positive findings and to the asked ones.
        self.links = {name: _merged(parts) for name, parts in self._links.items()}

    def domain(self, name: str) -> Domain:
        domain = self._graph.nodes[name].domain
        assert domain is not None
        return domain

    def span(self, finding: Finding) -> slice:
        """The numbers of a node's cells."""
        first = self.first[finding.node.name]
        return slice(first, first + math.prod(finding.node.shape))

    def label(self, number: int) -> str:
        """A finding as the user would write its cell."""
        node = next(finding.node for finding in self._network.findings if number < self.span(finding).stop)
        return node.show_cell(np.unravel_index(number - self.first[node.name], node.shape))

    def has_link_for_each_cell(self, coins: str) -> bool:
        node = self._graph.nodes[coins]
        return self._coins_read[coins] == np.broadcast_to(defined_cells(self._graph, node), node.shape).sum()

    def _status(self, finding: Finding, asked: Collection[str]) -> np.ndarray:
        node = finding.node
        observed = np.broadcast_to(self._values.get(node.name, np.nan), node.shape)
        positions = self.domain(node.name).find(observed)
        if np.any((positions < 0) & ~np.isnan(observed)):
            raise Unsupported(f"`{node.name}` is observed at a value that it cannot have", node.span)
        status = np.where(positions == finding.negative, NEGATIVE, POSITIVE)
        status = np.where(np.isnan(observed), ASKED if node.name in asked else IGNORED, status)
        return np.where(defined_cells(self._graph, node), status, IGNORED)

    def cells_of(self, term: Term) -> Iterator[TermCells]:
        """The cells in which a term counts, a block at a time."""
        plates = term.place.plates
        outer = Scope(self._network.arrays)
        scopes: Any = [outer]
        if plates:
            first, *others = plates
            whole = [range(index.size) for index in others]
            scopes = (outer.over(plates, [run, *whole]) for run in blocks(first, cells_of(others)))
        for scope in scopes:
            guard = scope.full(term.place.guard)
            if faults(guard) is not None:
                raise Unsupported("a finding's `where` cannot be computed")
            if guard.all():
                yield TermCells(scope)
            elif guard.any():
                yield TermCells(scope.where(np.nonzero(guard)))

    def numbers(self, finding: Finding, cells: TermCells) -> np.ndarray:
        """The number of the finding that each of a term's cells belongs to."""
        node = finding.node
        return cells.of(ir.flat_position(node.axes, node.shape) + self.first[node.name]).astype(np.intp)

    def cause_cells(self, finding: Finding, cause: ir.Read, cells: TermCells) -> np.ndarray:
        """The cell of the cause in each of a term's cells, counted in C order."""
        positions = cells.of(ir.flat_position(cause.args, self._graph.nodes[cause.name].shape))
        if np.isnan(positions).any():
            raise _not_probabilities(finding)
        return as_positions(positions)

    def by_cause(self, expr: Expr, term: Term, cells: TermCells) -> np.ndarray:
        """An expression at each value of a term's cause, as (cell, value). With no cause there is one column."""
        versions = [expr]
        if term.cause is not None:
            values = self.domain(term.cause.name).values.tolist()
            versions = [with_value(expr, term.cause, ir.Const(value)) for value in values]
        return np.array([cells.of(version) for version in versions], dtype=float).T

    def _add(self, finding: Finding, term: Term, cells: TermCells) -> None:
        findings = self.numbers(finding, cells)
        if term.coin is not None:
            self._coins_read[term.coin.read.name] += len(findings)
        if term.cause is None:
            self._add_leaks(finding, findings, cells.of(term.log_silent))
            return
        name = term.cause.name
        causes = self.cause_cells(finding, term.cause, cells)
        logs = self.by_cause(term.log_silent, term, cells)
        logs = self._given_observed(finding, name, causes, logs)

        # What a link does whatever its cause is, is a leak. So is all of a link whose cause is observed.
        log_most = logs.max(axis=1)
        self._add_leaks(finding, findings, log_most)
        is_live = logs.min(axis=1) < log_most
        np.add.at(self.link_counts, findings[is_live], 1)
        status = self.status[findings]
        logs -= np.where(is_live, log_most, 0.0)[:, None]

        is_negative = is_live & (status == NEGATIVE)
        totals = self.negative_logs[name]
        for value, column in enumerate(logs.T):
            np.add.at(totals[:, value], causes[is_negative], column[is_negative])
        is_kept = is_live & ((status == POSITIVE) | (status == ASKED))
        self._links[name].append(Links(findings[is_kept], causes[is_kept], logs[is_kept]))

    def _given_observed(self, finding: Finding, name: str, causes: np.ndarray, logs: np.ndarray) -> np.ndarray:
        """The logs, with those of an observed cause's value in the place of all its others."""
        node = self._graph.nodes[name]
        if name not in self._values and node.defined is ir.TRUE:
            return logs
        observed = np.broadcast_to(self._values.get(name, np.nan), node.shape).ravel()[causes]
        positions = self.domain(name).find(observed)
        is_open = np.isnan(observed) & np.broadcast_to(defined_cells(self._graph, node), node.shape).ravel()[causes]
        if np.any(~is_open & (positions < 0)):
            raise _not_probabilities(finding)
        at_observed = np.take_along_axis(logs, positions[:, None], axis=1)
        return np.where(is_open[:, None], logs, at_observed)

    def _add_leaks(self, finding: Finding, findings: np.ndarray, logs: np.ndarray) -> None:
        if not np.all(logs < np.inf):
            raise _not_probabilities(finding)
        np.add.at(self.log_no_leak, findings, logs)


def _merged(parts: list[Links]) -> Links:
    """All the links in one list. Those that join the same finding and cause become one, silent if all are."""
    findings, causes, logs = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    count = int(causes.max(initial=0)) + 1
    pairs, which = np.unique(findings * count + causes, return_inverse=True)
    totals = np.zeros((len(pairs), logs.shape[1]))
    np.add.at(totals, which, logs)
    return Links(pairs // count, pairs % count, totals)


def _not_probabilities(finding: Finding) -> Unsupported:
    """This only declines. The eliminator then tells whether the fault has a probability, and what its cause is."""
    return Unsupported(f"some link of `{finding.node.name}` has no valid probability", finding.node.span)
