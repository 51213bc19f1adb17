"""Cutset conditioning: eliminate once for each assignment of a few variables, and add up the results.

    total = sum over c of total(c)          P(x) = sum over c of P(x | c) total(c) / total

With the cutset fixed, each table of the contraction tree loses those axes, so one run fits in memory. The runs share
one tree and one workspace, and the eliminator's own kernels do the arithmetic.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import cached_property, reduce

import numpy as np

from ppl.errors import TooLarge, listing, plural, show_bytes, show_count
from ppl.infer.conditioning.residual import Residual
from ppl.infer.elimination.description import maximal_cliques
from ppl.infer.elimination.kernels.axes import order_axes
from ppl.infer.elimination.kernels.schedule import Schedule
from ppl.infer.elimination.kernels.steps import Semiring
from ppl.infer.elimination.kernels.tree import Tree
from ppl.infer.elimination.kernels.workspace import Layout, Workspace
from ppl.infer.ground.solution import Solver
from ppl.infer.ground.tables import IMPOSSIBLE, Answer
from ppl.infer.plan import Description
from ppl.infer.result import MethodName, exact_method

CUTSET = exact_method("cutset conditioning")
PROPAGATED = MethodName(("constraint propagation", "junction tree"), exact=True)

# What loading a run is worth in multiply-adds: once, and for each cell of the leaves.
_WORK_PER_RUN = 1e5
_WORK_PER_LEAF_CELL = 50


class _Cells:
    """The cells of some tables, which shrink as variables are conditioned on."""

    def __init__(self, scopes: Sequence[Collection[int]], sizes: np.ndarray) -> None:
        self._sizes = sizes
        self._tables = np.repeat(np.arange(len(scopes)), [len(scope) for scope in scopes])
        self._variables = np.fromiter(itertools.chain.from_iterable(scopes), np.int64)
        self._cells = np.ones(len(scopes))
        np.multiply.at(self._cells, self._tables, sizes[self._variables])

    @property
    def total(self) -> float:
        return float(self._cells.sum())

    def totals_without(self) -> np.ndarray:
        """Give, for each variable, what the total would be if that one were conditioned on."""
        holding = np.bincount(self._variables, self._cells[self._tables], len(self._sizes))
        return self.total - holding * (1 - 1 / self._sizes)

    def condition_on(self, variable: int) -> None:
        self._cells[self._tables[self._variables == variable]] /= self._sizes[variable]


class Cutset(Solver):
    """The cutset is empty if the tree fits in memory as it is."""

    def __init__(self, residual: Residual, tree: Tree, most_work: float, memory: float) -> None:
        self._residual = residual
        self._cutset, self.work, self._bytes = _choose_cutset(residual, tree, most_work, memory)
        self.method = CUTSET if self._cutset else PROPAGATED
        sizes = list(tree.sum_product.sizes)
        for variable in self._cutset:
            sizes[variable] = 1
        self._tree = replace(tree, sum_product=replace(tree.sum_product, sizes=sizes), scopes=list(tree.scopes))
        order_axes(self._tree)

    def solve(self, draws: int, rng: np.random.Generator | None) -> Answer:
        """Sums of products are tried first, and the runs that may have underflowed are made again in logarithms."""
        residual = self._residual
        tables = residual.tables
        semiring = Semiring.LINEAR
        if self._tree.sum_product.maximised:
            semiring = Semiring.LOG if tables.sums_out else Semiring.MAX

        runs = _Runs(residual, self._tree, self._cutset, draws, rng)
        underflowed = runs.add_all(itertools.product(*map(residual.values, self._cutset)), semiring)
        if underflowed:
            runs.add_all(underflowed, Semiring.LOG)
        if runs.log_total == -math.inf:
            return IMPOSSIBLE
        marginals = residual.marginals(runs.by_entry) if tables.watched else None
        return Answer(residual.constant + runs.log_total, marginals, runs.states)

    def describe(self, label: Callable[[int], str]) -> Description:
        residual = self._residual
        runs = math.prod(len(residual.values(variable)) for variable in self._cutset)
        if self._cutset:
            names = listing([label(variable) for variable in self._cutset], 6)
            reason = f"to fit in memory, the rest is eliminated once for each of the {runs:,} assignments of {names}"
        else:
            variables = plural(len(residual.open_variables), "variable")
            reason = f"zeros are propagated and idle edges are cut, and then the {variables} left open are eliminated"
        maximal = maximal_cliques(self._tree)
        cliques = tuple(tuple(label(v) for v in clique if v not in self._cutset) for clique in maximal)
        width = max(map(len, cliques), default=1) - 1
        cells = runs * sum(map(self._tree.cells, maximal))
        return Description(reason, Residual.bytes_for(residual.tables) + self._bytes, cliques, width, cells)


def _choose_cutset(residual: Residual, tree: Tree, most_work: float, memory: float) -> tuple[list[int], float, float]:
    """Give a cutset with which one run fits in memory, the work of all the runs, and the bytes of one.

    Greedily, each variable is the one that saves the most memory for the work that it adds, both as ratios.
    """
    if math.isinf(tree.work):
        raise TooLarge("the graph is too wide for any cutset")
    tables = residual.tables
    sizes = residual.state.remaining
    stored = _Cells(tree.scopes, sizes)
    multiplied = _Cells([tree.union(merge) for merge in tree.merges], sizes)
    passes = 3 if tables.watched else 1  # the pass back has two contractions for each that goes forwards
    bytes_per_cell = 16 if tables.watched else 8  # and an adjoint for each table
    loading = _WORK_PER_RUN + _WORK_PER_LEAF_CELL * sum(map(tree.cells, tree.sum_product.leaves))
    is_candidate = sizes > 1
    if tree.sum_product.maximised:  # a sum cannot be taken outside a maximum
        is_candidate &= tables.maximised

    cutset: list[int] = []
    runs = 1
    while (work := runs * (passes * multiplied.total + loading)) <= most_work:
        if bytes_per_cell * stored.total <= memory:
            return cutset, work, bytes_per_cell * stored.total
        if not is_candidate.any():
            break
        saved = np.log(stored.total / stored.totals_without())
        added = np.log(sizes * multiplied.totals_without() / multiplied.total)
        variable = int(np.argmax(np.where(is_candidate, saved / (added + 0.01), -1)))
        cutset.append(variable)
        is_candidate[variable] = False
        runs *= int(sizes[variable])
        stored.condition_on(variable)
        multiplied.condition_on(variable)
    within = f"{show_bytes(memory)} and {show_count(int(most_work))} multiply-adds"
    raise TooLarge(f"no cutset was found that keeps within {within}")


class _Runs:
    """Eliminations for some assignments of a cutset, with their results mixed as they come."""

    def __init__(
        self, residual: Residual, tree: Tree, cutset: Sequence[int], draws: int, rng: np.random.Generator | None
    ) -> None:
        self._residual = residual
        self._tree = tree
        self._cutset = list(cutset)
        self._rng = rng
        tables = residual.tables
        self._is_maximum = bool(tree.sum_product.maximised)
        self._lengths = np.array([tree.cells(scope) for scope in residual.scopes], np.int64)
        self._is_watched = residual.network.is_watched[residual.factors] == 1

        self.log_total = -math.inf
        #: The posterior of each watched entry, and the maximiser or the draws, given one of the assignments so far.
        self.by_entry = np.zeros(len(residual.network.logs))
        self.states = None
        if rng is not None or tables.maximised.any():
            self.states = np.zeros((draws, len(tables.sizes)), np.int64)

    @cached_property
    def _entries_and_strides(self) -> tuple[np.ndarray, np.ndarray]:
        """The entry of each cell of the leaves if the cutset is at 0, and its strides as (factor, cutset variable)."""
        residual = self._residual
        entries = [np.zeros(0, np.int64)]
        strides = np.zeros((len(residual.factors), len(self._cutset)), np.int64)
        for n, (factor, edges) in enumerate(zip(residual.factors, residual.edges, strict=True)):
            moves = []
            for variable, stride in zip(residual.scopes[n], residual.network.strides[edges], strict=True):
                if variable in self._cutset:
                    strides[n, self._cutset.index(variable)] = stride
                else:
                    moves.append(stride * residual.values(variable))
            entries.append(np.ravel(reduce(np.add.outer, moves, residual.state.offsets[factor])))
        return np.concatenate(entries), strides

    def add_all(self, assignments: Iterable[Sequence[int]], semiring: Semiring) -> list[Sequence[int]]:
        """Run some assignments in one workspace. Return those that may have underflowed, which are left out."""
        residual = self._residual
        wanted = list(itertools.compress(residual.scopes, self._is_watched)) if residual.tables.watched else []
        schedule = Schedule(self._tree, semiring, 1, [True], wanted, traced=self.states is not None)
        workspace = Workspace(Layout(schedule, 1, [False], linked=False, compiled=False))
        first_entries, strides = self._entries_and_strides
        underflowed = []
        for assignment in assignments:
            entries = first_entries + np.repeat(strides @ np.array(assignment, np.int64), self._lengths)
            log_scale = self._load(workspace, residual.network.logs[entries])
            if log_scale == -math.inf:
                continue
            if workspace.run(workspace.layout.both) and workspace.linear:
                underflowed.append(assignment)
                continue
            log_before = self.log_total
            share = self._count(log_scale + workspace.logarithms(workspace.scales).item())
            if share and wanted:
                marginals = workspace.probabilities(workspace.marginals).ravel()
                self.by_entry *= math.exp(log_before - self.log_total)
                self.by_entry[entries[len(entries) - len(marginals) :]] += share * marginals
            if share and self.states is not None:
                self._trace(workspace, assignment, share, self.states)
        return underflowed

    def _load(self, workspace: Workspace, logs: np.ndarray) -> float:
        """Put the leaves in place, scaled so that no sum can pass 1. Return the log of what they were divided by."""
        peaks = np.maximum.reduceat(logs, np.cumsum(self._lengths) - self._lengths)
        if peaks.min(initial=0) == -math.inf:
            return -math.inf
        sizes = self._open_sizes
        scaled = np.concatenate([logs - np.repeat(peaks, self._lengths), np.repeat(-np.log(sizes), sizes)])
        workspace.block(0)[0, :, 0] = np.exp(scaled) if workspace.linear else scaled
        workspace.weights[:] = workspace.one
        return float(peaks.sum() + np.log(sizes).sum())

    @cached_property
    def _open_sizes(self) -> np.ndarray:
        return np.array(self._tree.sum_product.sizes, np.int64)[self._residual.open_variables]

    def _count(self, log_total: float) -> float:
        """Add a run's total to the others', and give its share of them all. A new maximum has the whole."""
        before = self.log_total
        if self._is_maximum or log_total == -math.inf:
            self.log_total = max(before, log_total)
            return float(log_total > before)
        self.log_total = float(np.logaddexp(before, log_total))
        return math.exp(log_total - self.log_total)

    def _trace(self, workspace: Workspace, assignment: Sequence[int], share: float, states: np.ndarray) -> None:
        """Replace each draw by one from this run, with its share as the chance. That is reservoir sampling."""
        residual = self._residual
        draws = np.arange(len(states))
        if self._rng is not None:
            draws = draws[self._rng.random(len(draws)) < share]
        if not draws.size:
            return
        traced = np.zeros((len(draws), 2, states.shape[1], 1), np.int32)
        workspace.trace(traced, self._rng)
        states[draws] = residual.slots[residual.first_allowed + traced[:, 0, :, 0]] - residual.network.first_slot[:-1]
        states[draws[:, None], self._cutset] = assignment
