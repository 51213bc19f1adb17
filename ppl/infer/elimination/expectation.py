"""Expected sufficient statistics under the posterior of the finite unknowns: the E step of EM, and of Baum-Welch.

A factor's marginal is the derivative of the log evidence by its log table, which the eliminator's backward
pass gives. Each tile's marginals are added to the totals at once, so memory does not grow with the data.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ppl.infer.elimination.compiled_tables import LONGEST_UNROLLED, Adder, Cells, marginal_adder
from ppl.infer.elimination.exact import Solution
from ppl.infer.elimination.kernels.contraction import contract
from ppl.infer.elimination.kernels.workspace import Workspace
from ppl.infer.elimination.loading import Loader
from ppl.infer.elimination.lowering.factors import Goal
from ppl.infer.elimination.lowering.stages import Stage
from ppl.infer.elimination.lowering.unrolling import Block
from ppl.infer.elimination.statistics import SufficientStatistic, Totals, add_up
from ppl.infer.elimination.strategies import Elimination, plan, require_fit
from ppl.infer.elimination.sweeps import Outcome, Request, Sweeper
from ppl.infer.elimination.tables import Inputs
from ppl.infer.problem import Problem
from ppl.infer.query import Probe
from ppl.ir import expr as ir
from ppl.ir.evaluate import BLOCK, Scope
from ppl.ir.graph import Evidence
from ppl.native.instructions import NotNative
from ppl.runtime.shipping import Rebuilt

_MOST_KEPT = 3e8  # bytes of a chain's tiles


class Expectation(Rebuilt):
    """The E step: one plan, for evidence that differs only in the values of continuous nodes, such as parameters."""

    def __init__(self, problem: Problem, statistics: Sequence[SufficientStatistic]) -> None:
        probes = tuple(Probe(statistic.exprs, statistic.plates, None) for statistic in statistics)
        probing = plan(problem.graph, problem.evidence, Goal(probes=probes), math.inf)
        self._shapes = {statistic.key: statistic.shape for statistic in statistics}
        self._accumulators = {stage: _Accumulator(stage, statistics) for stage in probing.root.all()}

        self._plan = replace(probing)  # the stages have changed, so its costs are worked out afresh
        unstored = 0
        for stage, accumulator in self._accumulators.items():
            unstored += stage.rows * stage.steps * (stage.width - accumulator.stored)
        self._plan.bytes -= 8 * unstored
        require_fit(self._plan, problem.memory)
        spare = min(problem.memory - self._plan.bytes, _MOST_KEPT)
        for accumulator in self._accumulators.values():
            accumulator.spare = spare / max(1, len(self._plan.root.children))

    def __call__(self, evidence: Evidence) -> tuple[Any, Totals]:
        """The log evidence, as a `Solution` has it, and the totals, which mean nothing if that is not finite."""
        solution = _Accumulated(self._plan, evidence, self._accumulators)
        totals = {key: np.zeros(shape) for key, shape in self._shapes.items()}
        for statistic, sums in solution.totals():
            totals[statistic.key] += sums.reshape(statistic.shape)
        return solution.log_total, totals


class _Accumulated(Solution):
    """A solution whose stages add up their marginals as they find them."""

    _shares_loaders = False

    def __init__(self, plan: Elimination, evidence: Evidence, accumulators: Mapping[Stage, _Accumulator]) -> None:
        self._accumulators = accumulators
        super().__init__(plan, evidence)

    def _run(self, sweeper: Sweeper, request: Request) -> Outcome:
        return super()._run(sweeper, request._replace(accumulator=self._accumulators[sweeper.stage]))

    def totals(self) -> Iterator[tuple[SufficientStatistic, np.ndarray]]:
        """The flattened totals of each part of each statistic."""
        for outcome in self._outcomes.values():
            for part, sums in outcome.totals.get(0, {}).items():
                if part.leaves:
                    sums = part.add_up(Scope(self._arrays), sums)
                yield part.statistic, sums


@dataclass(eq=False)
class _Part:
    """The cells of a statistic that one block holds."""

    block: Block
    statistic: SufficientStatistic
    #: The first column of the marginal of each cell: among the workspace's marginals, or among those of `leaves`.
    starts: np.ndarray
    #: The pooled leaves, if the kernel has summed the marginals along the tile.
    leaves: list[int]

    def add_up(self, outer: Scope, columns: np.ndarray) -> np.ndarray:
        """The flattened totals, from marginals that have an axis of columns and then those of the scope."""
        block = self.block
        table_shape = [len(states) for states in block.states]
        length = max(1, BLOCK // (block.size * math.prod(outer.shape) * self.statistic.length))
        totals = np.zeros(math.prod(self.statistic.shape))
        for first in range(0, len(self.starts), length):
            cells = slice(first, first + length)
            starts = self.starts[cells]
            if (starts == starts[0]).all():  # the cells share one marginal, which needs no copy
                weights = columns[starts[0] : starts[0] + block.size, None]
            else:
                weights = columns[starts + np.arange(block.size)[:, None]]
            weights = weights.reshape(*table_shape, *weights.shape[1:])
            totals += add_up(self.statistic, block.scope(outer, cells), weights)
        return totals

    def compile(self, cells: Cells | None, width: int) -> Adder | None:
        """The same as one native loop over a tile's marginals, which have `width` columns, if it can be compiled."""
        statistic = self.statistic
        if cells is None or statistic.length > LONGEST_UNROLLED:
            return None
        place: ir.Expr = ir.ZERO
        for position, size in zip(statistic.place, statistic.bins, strict=True):
            place = place * size + position
        terms, term_of_entry = _moment_terms(statistic)
        columns = (self.starts[:, None] + np.arange(self.block.size)).ravel()
        try:
            add = marginal_adder(terms, place, math.prod(statistic.bins), cells, columns, width)
        except NotNative:
            return None
        return lambda marginals, run: add(marginals, run)[:, term_of_entry].ravel()


def _moment_terms(statistic: SufficientStatistic) -> tuple[list[ir.Expr], np.ndarray]:
    """The distinct entries of a bin's symmetric matrix of moments, and which of them each entry is, in C order."""

    def zero_if_missing(expr: ir.Expr) -> ir.Expr:
        return ir.select(ir.apply("missing", expr), 0.0, expr)

    weight = zero_if_missing(statistic.weight)
    elements: list[ir.Expr] = [ir.ONE]
    if statistic.vector is not None:
        elements += [zero_if_missing(statistic.vector[n]) for n in range(statistic.length)]
    terms: list[ir.Expr] = []
    term_of_entry = np.zeros((len(elements), len(elements)), np.intp)
    for a in range(len(elements)):
        for b in range(a + 1):
            term_of_entry[a, b] = term_of_entry[b, a] = len(terms)
            terms.append(weight * elements[a] * elements[b])
    return terms, term_of_entry.ravel()


class _Sums(dict[_Part, np.ndarray]):
    """For each part, its totals or, if it is pooled, the sums of its marginals."""

    def __add__(self, other: _Sums) -> _Sums:
        both = _Sums(self)
        for part, sums in other.items():
            both[part] = both[part] + sums if part in both else sums
        return both


class _Accumulator:
    """Turns the marginals of one stage's tiles into statistics. It is a `sweeps.Accumulator`."""

    def __init__(self, stage: Stage, statistics: Sequence[SufficientStatistic]) -> None:
        """The stage is changed: it loses the tables of its probes, and each marginal is wanted only once."""
        self._stage = stage
        self._statistics = statistics
        self._parts: dict[Loader, list[_Part]] = {}
        self.spare = 0.0

        children = [(child, scope) for child, scope in stage.child_scopes() if child in stage.columns]
        stage.want_nothing()
        for child, scope in children:
            stage.want(child, [scope])
        self.stored = stage.width
        stage.statistics = {block: scopes for block, scopes in stage.factor_scopes() if block.factor.probe is not None}
        for scope in dict.fromkeys(itertools.chain.from_iterable(stage.statistics.values())):
            stage.want(scope, [scope])
        _drop_needless_probes(stage)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_parts": {}}

    def __call__(self, loader: Loader, inputs: Inputs, outer: Scope, workspace: Workspace) -> _Sums:
        """Add up each part of a tile in the quickest way that it allows: pooled, by native code, or by NumPy."""
        totals = _Sums()
        rows = outer.shape[-1]
        marginals = workspace.probabilities(workspace.marginals)
        columns = None
        for part in self._parts_of(loader):
            if part.leaves:
                by_lane = np.concatenate([workspace.pooled(leaf) for leaf in part.leaves])
                totals[part] = by_lane[:, :rows].sum(axis=1)
                continue
            key = (part, loader.has_spare_lanes(outer))
            if key not in inputs.shared:
                cells = loader.native_cells(part.block, outer) if workspace.layout.compiled else None
                inputs.shared[key] = part.compile(cells, marginals.shape[1])
            adder = inputs.shared[key]
            if adder is not None:
                totals[part] = adder(marginals, loader.run_of(outer))
                continue
            if columns is None:
                columns = self._columns_first(marginals, rows)
            totals[part] = part.add_up(outer, columns)
        return totals

    def _columns_first(self, marginals: np.ndarray, rows: int) -> np.ndarray:
        """Turn the axes (iteration, column, lane) into (column, row) or, in a chain, (column, step, row)."""
        columns = marginals.transpose(1, 0, 2)
        if self._stage.region.time is None:
            columns = columns.reshape(len(columns), -1)
        return columns[..., :rows]

    def to_plain(self, loaders: Sequence[Loader], totals: _Sums) -> dict[int, np.ndarray]:
        number = {part: n for n, part in enumerate(self._all_parts(loaders))}
        return {number[part]: sums for part, sums in totals.items()}

    def from_plain(self, loaders: Sequence[Loader], plain: dict[int, np.ndarray]) -> _Sums:
        parts = self._all_parts(loaders)
        return _Sums({parts[n]: sums for n, sums in plain.items()})

    def _all_parts(self, loaders: Sequence[Loader]) -> list[_Part]:
        return [part for loader in loaders for part in self._parts_of(loader)]

    def _parts_of(self, loader: Loader) -> list[_Part]:
        if loader not in self._parts:
            self._parts.setdefault(loader, list(self._new_parts(loader)))  # another thread may have come first
        return self._parts[loader]

    def _new_parts(self, loader: Loader) -> Iterator[_Part]:
        """The parts of the statistics, simplified for a loader's steps, but for those that have no weight there."""
        first_column = {}
        width = 0
        for scope in loader.wanted:
            first_column[scope] = width
            width += self._stage.tree.cells(scope)
        for block, scopes in self._stage.statistics.items():
            assert block.factor.probe is not None
            statistic = self._statistics[block.factor.probe].with_exprs(loader.narrowed(block).factor.values)
            if ir.is_const(statistic.weight, 0):
                continue
            leaves = [loader.pooled[scope] for scope in scopes if scope in loader.pooled]
            if leaves:
                starts = block.size * np.arange(len(leaves))
            else:
                starts = np.array([first_column[scope] for scope in scopes])
            if block.tables.which is not None:
                starts = starts[block.tables.which]
            yield _Part(block, statistic, starts, leaves)


def _drop_needless_probes(stage: Stage) -> None:
    """Take out each probe whose marginals can be read off other tables, and build the stage's tree again."""
    holders: dict[int, list[set[int]]] = {}
    for block, scopes in stage.factor_scopes():
        if block not in stage.statistics:
            for scope in scopes:
                for variable in scope:
                    holders.setdefault(variable, []).append(set(scope))

    def is_held(scope: Sequence[int]) -> bool:
        return not scope or any(holder.issuperset(scope) for holder in holders.get(scope[0], ()))

    needless = {block for block, scopes in stage.statistics.items() if all(is_held(scope) for scope in scopes)}
    if not needless or math.isinf(stage.tree.work):
        return
    factor_scopes = [scopes for block, scopes in stage.factor_scopes() if block not in needless]
    other_scopes = stage.sum_product.blocks[len(stage.blocks) :]
    stage.blocks = [block for block in stage.blocks if block not in needless]
    stage.sum_product = replace(stage.sum_product, blocks=[*factor_scopes, *other_scopes])
    stage.tree = contract(stage.sum_product, stage.repeats)
