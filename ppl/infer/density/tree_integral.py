"""The integral over any block of normal unknowns, by the kernels of the Gaussian junction tree.

The density writes the numbers of the block's equations into an array. A kernel then gives their log evidence and its
gradient, and leaves each clique's conditional, from which the cells are drawn back.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from ppl.infer.gaussian.kernels.cliques import Tree
from ppl.infer.gaussian.kernels.passes import evidence_and_gradient
from ppl.infer.gaussian.kernels.smoother import Smoother, draw_from_each
from ppl.infer.gaussian.kernels.system import System
from ppl.infer.gaussian.lowering.layout import Layout
from ppl.infer.gaussian.posterior import require_proper
from ppl.ir import expr as ir
from ppl.ir.graph import Node
from ppl.native.batches import arrays_at
from ppl.native.gradient import Differentiable, Evaluator, Objective

_NUMBERS = "`equations"
_TABLES = "`conditionals"
_ENTRIES_AT_ONCE = 1 << 18  # of the tables from which the cells are drawn back


class TreeIntegral:
    def __init__(self, layout: Layout, system: System, tree: Tree, with_data: Callable[[ir.Expr], ir.Expr]) -> None:
        """`with_data` puts the known arrays into an expression, in place of their reads."""
        self._layout = layout
        self._system = system
        self._tree = tree
        self._with_data = with_data

    def add_to(self, objective: Objective) -> None:
        """Add the block's log evidence to a density."""
        objective.declare((self._tree.numbers,), _NUMBERS, plain=True)
        for start, strides, value in self._layout.pieces:
            offsets = [index * stride for index, stride in strides.items()]
            place = ir.apply("add", *offsets, ir.Const(start))
            objective.assign(ir.Read(_NUMBERS, [place]), self._with_data(value), strides)
        self._add_kernel_call(objective)

    def _add_kernel_call(self, objective: Objective) -> None:
        """Pass `evidence_and_gradient` its arguments in its order: their sizes, the tree, and room to work in."""
        tree = self._tree
        system = self._system
        positions = len(tree.head)
        entries = max(1, tree.entries)
        sizes = [tree.numbers, len(tree.factors), len(tree.cells), positions, len(tree.cliques)]
        sizes += [len(system.factors), entries, tree.widest, len(system.values)]
        structure = [tree.factors, tree.cells, tree.head, tree.following, tree.cliques, system.values]
        tables = objective.declare((entries,), _TABLES, plain=True)
        scratch_sizes = [entries, (tree.widest + 1) ** 2, 2 * positions, positions, positions, 2]
        scratch = [objective.declare((size,)) for size in scratch_sizes]
        objective.add_external(evidence_and_gradient(), _NUMBERS, np.array(sizes), *structure, tables, *scratch)

    def require_proper(self, function: Differentiable, position: np.ndarray, nodes: Mapping[str, Node]) -> None:
        """Refuse flat priors that the evidence does not pin down, as judged at one position of the density."""
        numbers = np.zeros(self._tree.numbers)
        fill_numbers = Evaluator(function, {_NUMBERS: numbers})
        fill_numbers(position)
        system = self._system._replace(numbers=numbers[: self._layout.size])
        require_proper(Smoother(system, self._tree), self._layout, nodes)

    def draw(self, function: Differentiable, positions: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw the system's cells once for each of the density's `positions`, as (draw, cell)."""
        cells = np.repeat(self._system.values[None], len(positions), axis=0)
        length = max(1, _ENTRIES_AT_ONCE // max(1, self._tree.entries))
        for start in range(0, len(positions), length):
            tables = arrays_at(function, positions[start : start + length], [_TABLES])[_TABLES]
            cells[start : start + length, self._tree.order] = draw_from_each(self._tree, tables, rng)
        return cells
