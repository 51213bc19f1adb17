"""Unroll a factor graph into one numbered variable for each cell, with its factors in blocks of one shape.

Cases that share no unknown stay folded, as rows that have the same graph and tables of their own.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ppl.errors import Unsupported
from ppl.infer.elimination.lowering.factors import Factor, Goal, factor_graph
from ppl.infer.elimination.lowering.idle import drop_idle_edges
from ppl.infer.elimination.lowering.regions import Region
from ppl.infer.elimination.lowering.split import split_reductions
from ppl.infer.elimination.lowering.stages import indicator
from ppl.infer.elimination.lowering.sums import split_sums
from ppl.infer.elimination.lowering.unrolling import MOST_TABLES, Block, Numbering, Unrolling
from ppl.infer.elimination.tables import Faults, log_tables
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope
from ppl.ir.faults import checked
from ppl.ir.graph import Evidence, Graph
from ppl.ir.layout import labels_at
from ppl.ir.traversal import replace_reads, walk
from ppl.syntax.printer import show_label


class GroundGraph:
    """The unrolled graph's structure. No table has been computed yet."""

    #: How a refusal speaks of the method that uses it.
    title = "this method"
    #: What was dropped from the factor graph, in words.
    simplifications: tuple[str, ...] = ()

    def __init__(self, graph: Graph, evidence: Evidence, goal: Goal) -> None:
        self.goal = goal
        self.model = model = factor_graph(graph, evidence, goal, sliced=True)
        taken_out = self._narrow_factors(evidence)
        self.arrays = model.arrays(evidence)
        #: The plate of the cases if it stays folded, and the number of those.
        self.batch: tuple[ir.Index, ...] = ()
        if graph.case is not None and self._folds(graph.case, taken_out):
            self.batch = (graph.case,)
        self.rows = math.prod(index.size for index in self.batch)

        # An observed cell is sliced out of its tables. But folded cases may observe different cells and must share one
        # graph, so there it stays a variable, with an indicator of its value.
        observed = [name for name in model.observed if name in model.variables]
        factors = [factor for factor in model.factors if factor.probe is None]
        self._sliced: set[str] = set()
        if self.batch:
            factors += [indicator(model.variables[name]) for name in observed]
        else:
            self._sliced.update(observed)

        self.numbering = Numbering(model, Region(self.batch, [], []), list(model.variables), MOST_TABLES)
        self.blocks = self._unrolled(factors)
        self.probes = [self._unrolled([factor]) for factor in model.factors if factor.probe is not None]

    def _narrow_factors(self, evidence: Evidence) -> list[ir.Expr]:
        """Rewrite the factors whose tables would be too wide. Return any terms that no factor holds any more."""
        self.simplifications = drop_idle_edges(self.model, self.model.arrays(evidence))
        split_sums(self.model)
        split_reductions(self.model)
        return []

    def _folds(self, case: ir.Index, taken_out: Sequence[ir.Expr]) -> bool:
        """Say whether each case has unknowns of its own, and the same graph and `taken_out` terms as the others."""
        variables = self.model.variables
        if not all(case in variable.axes for variable in variables.values()):
            return False
        structure = list(taken_out)
        for factor in self.model.factors:
            if factor.probe is not None:
                continue
            for part in walk(factor.expr):
                if isinstance(part, ir.Read) and part.name in variables:
                    structure += [subscript for subscript in part.args if subscript is not case]

        def within_case(read: ir.Read) -> ir.Expr:
            return read.with_args([subscript for subscript in read.args if subscript is not case])

        return not any(case in replace_reads(expr, variables, within_case).free for expr in structure)

    def _unrolled(self, factors: list[Factor]) -> list[Block]:
        region = Region(self.batch, list(self.model.variables), factors)
        return list(Unrolling(self.model, region, self.numbering, self._sliced, self.arrays).blocks(None))

    # Tables

    @property
    def entries(self) -> float:
        """The entries of all its tables, in all the cases that have tables of their own."""
        entries = 0
        for block in self.blocks:
            same_in_all_cases = block.factor.expr.free.isdisjoint(self.batch)
            entries += block.entries * (1 if same_in_all_cases else self.rows)
        return float(min(entries, 10**300))  # a table's size can be past the range of a float

    def log_tables(self, faults: Faults) -> Iterator[tuple[Block, np.ndarray]]:
        """Give each block with its log tables, as (case, table, cell). Cases that are alike share one row."""
        for block in self.blocks:
            logs = log_tables(block, Scope(self.arrays).over(self.batch), faults, None)
            logs = np.moveaxis(logs, 2, 0) if self.batch else logs[None]
            yield block, np.asarray(logs, dtype=float)

    # Results

    def in_axes(self, values: np.ndarray, axes: Sequence[ir.Index]) -> np.ndarray:
        """Rearrange an array with the axes (row, unrolled cell, last) to have `axes` and then the last."""
        if not all(index in axes for index in self.batch):
            raise Unsupported(f"{self.title} answers each case by itself, and this is about all of them")
        stored = [*self.batch, *[index for index in axes if index not in self.batch]]
        values = values.reshape(*[index.size for index in stored], values.shape[-1])
        return values.transpose(*[stored.index(index) for index in axes], len(stored))

    def of_variable(self, name: str, values: np.ndarray, starts: np.ndarray | range) -> np.ndarray:
        """Take a name's part of some rows, in which each variable has a run of entries that begins at its `starts`.

        The result has the name's axes, and then one along the run.
        """
        variable = self.model.variables[name]
        first = self.numbering.first[name]
        count = math.prod(self.numbering.shape(variable))
        runs = values[:, starts[first] : starts[first + count]]
        return self.in_axes(runs.reshape(self.rows, count, -1), variable.axes)

    def of_probe(self, n: int, posterior: Callable[[Block], np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
        """Give the probability of each outcome that a probe's cell can have, and its expressions' values in each.

        The arrays have the probe's plates, and then an axis of outcomes. `posterior` gives the probabilities for a
        block that reads some variable, as (case, cell of the block, outcome).
        """
        blocks = self.probes[n]
        factor = blocks[0].factor
        unrolled = [index for index in factor.plates if index not in self.batch]
        shape = (self.rows, math.prod(index.size for index in unrolled), max(block.size for block in blocks))
        weights = np.zeros(shape)
        values = [np.zeros(shape) for _ in factor.values]
        for block in blocks:
            entries = np.s_[:, block.cells(unrolled), : block.size]
            probabilities = posterior(block) if block.states else np.ones((self.rows, len(block.slots), 1))
            weights[entries] = probabilities
            for array, expr in zip(values, factor.values, strict=True):
                array[entries] = self._evaluate(expr, block, probabilities > 0)
        return self.in_axes(weights, factor.plates), [self.in_axes(array, factor.plates) for array in values]

    def _evaluate(self, expr: ir.Expr, block: Block, possible: np.ndarray) -> np.ndarray:
        """Compute an expression only in the possible outcomes, since in the others it may be a fault."""
        scope = block.scope(Scope(self.arrays).over(self.batch))  # its axes are those of `possible`, reversed
        where = np.nonzero(possible.T.reshape(scope.shape))
        values = np.zeros(scope.shape)
        values[where] = checked(expr, scope.where(where), self.model.graph.nodes, block.factor.span)
        return values.reshape(possible.T.shape).T

    def label(self, number: int) -> str:
        """Show a variable as the user would write its cell. One that lowering has added shows its role, as `<add3>`."""
        variable, cell, _ = self.numbering.describe(number)
        label, _, role = variable.name.partition("`")
        if role:
            label += f"<{role}>"
        axes = self.numbering.axes(variable)
        if axes:
            positions = np.unravel_index(cell, [index.size for index in axes])
            subscripts = [show_label(item) for item in labels_at(axes, positions)]
            label += f"[{', '.join(subscripts)}]"
        return label
