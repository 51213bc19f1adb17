"""Plan a sweep: an order in which to sum out the variables and close the findings, as a list of steps.

The order is that of a junction tree, in which a finding counts as one more two-valued variable. A sweep has only one
table, so it finishes each subtree before it starts the next, and the largest first. Its table then holds the
separators along one path of the tree. In a dense network that is all the positive findings, and one cause.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ppl.infer.elimination.kernels.ordering import elimination_order
from ppl.infer.ground.tables import FactorTables
from ppl.infer.noisy_or.kernels.steps import Close, Fire, Multiply, Open, Step, SumOut, Watch, log_fires

#: A cause with more links is better kept in the table while its findings are closed one by one.
MOST_FIRED_AT_ONCE = 22
_MOST_AXES = 30
_WORK_PER_STEP = 2e4  # multiply-adds that take as long as NumPy's calls for one step
_WORK_PER_GROUP = 4  # for each cell of the table


class Links(NamedTuple):
    """Links whose causes have the same number of values."""

    findings: np.ndarray
    causes: np.ndarray
    #: log P(silent), as (link, value of the cause).
    logs: np.ndarray

    def where(self, mask: np.ndarray) -> Links:
        return Links(self.findings[mask], self.causes[mask], self.logs[mask])

    def by_cause(self) -> Iterator[tuple[int, Links]]:
        order = np.argsort(self.causes, kind="stable")
        causes, starts = np.unique(self.causes[order], return_index=True)
        for cause, rows in zip(causes.tolist(), np.split(order, starts[1:]), strict=False):
            yield cause, self.where(rows)


class Findings(NamedTuple):
    """Some findings, which are numbered from 0."""

    log_no_leak: np.ndarray
    links: Sequence[Links]


class TooWide(Exception):
    """The table would have more cells than are allowed."""


class _Factor(NamedTuple):
    """A table, the links of one cause, or a scope to watch. A finding's number comes after those of the variables."""

    scope: tuple[int, ...]
    logs: np.ndarray | None = None
    links: Links | None = None
    watched: int | None = None


class Sweep:
    """The steps that sum a product of tables over all its variables, given that some findings are positive."""

    def __init__(self, tables: FactorTables, positive: Findings, most_cells: float) -> None:
        self.sizes: list[int] = tables.sizes.tolist()
        self.steps: list[Step] = []
        #: The cells of the table after each step.
        self.cells: list[int] = []
        #: What the steps leave out of the total.
        self.log_constant = tables.constant
        self.watched_count = sum(map(len, tables.watched))
        #: The multiply-adds of one pass, or their worth in time.
        self.work = 0.0
        #: The numbers of steps after which the table is one number again, since a connected component is finished.
        self.ends = [0]
        #: The variables and the findings that the table holds when it is largest.
        self.widest: tuple[list[int], list[int]] = ([], [])

        self.positive = positive
        self.links_of = {cause: links for part in positive.links for cause, links in part.by_cause()}
        table_factors = _table_factors(tables)
        #: The log weights of each variable that no table joins to another.
        self.independent = _independent(table_factors)
        self._most_cells = most_cells
        self._largest = 0
        self._variables: list[int] = []  # in the order of their axes
        self._open: list[int] = []  # in the order of their bits
        factors = [*table_factors, *self._link_factors(), *_watch_factors(tables)]
        for node, bucket in _depth_first(self._buckets(factors)):
            for factor in bucket:
                self._apply(factor)
            self._eliminate(node)
            if not self._variables and not self._open:
                self.ends.append(len(self.steps))

        is_linked = np.zeros(len(positive.log_no_leak), dtype=bool)
        for links in positive.links:
            is_linked[links.findings] = True
        with np.errstate(divide="ignore"):
            self.log_constant += float(log_fires(positive.log_no_leak[~is_linked]).sum())

    def _link_factors(self) -> Iterator[_Factor]:
        for cause, links in self.links_of.items():
            count = len(links.findings)
            for rows in np.split(np.arange(count), 1 if count <= MOST_FIRED_AT_ONCE else count):
                nodes = len(self.sizes) + links.findings[rows]
                yield _Factor((cause, *nodes.tolist()), links=links.where(rows))

    def _buckets(self, factors: Sequence[_Factor]) -> dict[int, list[_Factor]]:
        """The nodes in an order of elimination, each with the factors that it is the first node of."""
        sizes = self.sizes + [2] * len(self.positive.log_no_leak)
        scopes = list({factor.scope: None for factor in factors})
        nodes = {node for scope in scopes for node in scope}
        order = elimination_order(sizes, scopes, [nodes], limit=16 * self._most_cells)
        turns = {node: turn for turn, node in enumerate(order)}
        buckets: dict[int, list[_Factor]] = {node: [] for node in order}
        for factor in factors:
            buckets[min(factor.scope, key=turns.__getitem__)].append(factor)
        return buckets

    def _add(self, step: Step, work_per_cell: float = 1) -> None:
        cells = math.prod(self.sizes[variable] for variable in self._variables) << len(self._open)
        if cells > self._most_cells or len(self._variables) > _MOST_AXES:
            raise TooWide
        if cells > self._largest:
            self._largest = cells
            self.widest = (self._variables.copy(), self._open.copy())
        self.steps.append(step)
        self.cells.append(cells)
        self.work += _WORK_PER_STEP + work_per_cell * cells

    def _axis(self, variable: int) -> int:
        return 1 + self._variables.index(variable)

    def _apply(self, factor: _Factor) -> None:
        if factor.links is not None:
            self._fire(factor.scope[0], factor.links)
        elif factor.logs is not None:
            self._multiply(factor.scope, factor.logs)
        elif factor.watched is not None:
            self._bring_in(factor.scope)
            self._add(Watch(factor.watched, [self._axis(variable) for variable in factor.scope]))

    def _bring_in(self, scope: Sequence[int]) -> None:
        new = [variable for variable in scope if variable not in self._variables]
        if new:
            self._multiply(new, np.zeros([self.sizes[variable] for variable in new]))

    def _multiply(self, scope: Sequence[int], logs: np.ndarray) -> None:
        """The factor is scaled to a largest entry of 1."""
        new = [variable for variable in scope if variable not in self._variables]
        self._variables = new + self._variables
        in_order = logs.reshape([self.sizes[variable] for variable in scope]).transpose(
            np.argsort([self._axis(variable) for variable in scope])
        )
        shape = [self.sizes[variable] if variable in scope else 1 for variable in self._variables]
        log_most = float(logs.max())
        self.log_constant += log_most
        scaled = in_order - log_most if log_most > -math.inf else in_order
        self._add(Multiply(scaled.reshape(*shape, 1), len(new)))

    def _fire(self, cause: int, links: Links) -> None:
        self._bring_in([cause])
        for finding in links.findings.tolist():
            if finding not in self._open:
                self._open.append(finding)
                self._add(Open(float(self.positive.log_no_leak[finding])))
        bits = [self._open.index(finding) for finding in links.findings.tolist()]
        for value, logs in enumerate(links.logs.T):
            if logs.any():
                log_silent = np.zeros(len(self._open))
                log_silent[bits] = logs
                step = Fire(self._axis(cause), value, log_silent)
                self._add(step, 1 + _WORK_PER_GROUP * len(step.groups()) / self.sizes[cause])

    def _eliminate(self, node: int) -> None:
        if node < len(self.sizes):
            axis = self._axis(node)
            self._variables.remove(node)
            self._add(SumOut(node, axis, self.sizes[node]), self.sizes[node])
        else:
            bit = self._open.index(node - len(self.sizes))
            del self._open[bit]
            self._add(Close(bit))


def _table_factors(tables: FactorTables) -> list[_Factor]:
    """One factor for all the tables that have one scope."""
    products: dict[tuple[int, ...], np.ndarray] = {}
    for scopes, logs in tables.groups:
        for scope, table in zip(map(tuple, scopes.tolist()), logs, strict=True):
            products[scope] = products[scope] + table if scope in products else table
    return [_Factor(scope, logs=table) for scope, table in products.items()]


def _independent(factors: Sequence[_Factor]) -> dict[int, np.ndarray]:
    joined = {variable for factor in factors if len(factor.scope) > 1 for variable in factor.scope}
    return {scope[0]: logs for scope, logs, _, _ in factors if logs is not None and scope[0] not in joined}


def _watch_factors(tables: FactorTables) -> list[_Factor]:
    scopes = [tuple(scope) for block in tables.watched for scope in block.tolist()]
    return [_Factor(scope, watched=number) for number, scope in enumerate(scopes)]


def _depth_first(buckets: dict[int, list[_Factor]]) -> Iterator[tuple[int, list[_Factor]]]:
    """The same buckets, with each subtree of the elimination tree in one run, and the larger subtrees first."""
    turns = {node: turn for turn, node in enumerate(buckets)}
    separators: dict[int, set[int]] = defaultdict(set)
    children: dict[int | None, list[int]] = defaultdict(list)
    descendants = dict.fromkeys(buckets, 1)
    for node, bucket in buckets.items():
        separator = separators.pop(node, set()).union(*[factor.scope for factor in bucket]) - {node}
        if len(separator) > 2 * _MOST_AXES:
            raise TooWide
        parent = min(separator, key=turns.__getitem__, default=None)
        children[parent].append(node)
        if parent is not None:
            separators[parent] |= separator
            descendants[parent] += descendants[node]

    # This lists each parent before its children, and the smaller of those first. So it is the order backwards.
    backwards = []
    stack = list(children[None])
    while stack:
        node = stack.pop()
        backwards.append(node)
        stack += sorted(children[node], key=lambda child: -descendants[child])
    return ((node, buckets[node]) for node in reversed(backwards))
