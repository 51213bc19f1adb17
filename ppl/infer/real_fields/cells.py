"""Number the cells of a field, and name the vector that holds those which are free."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ppl.infer.problem import Problem
from ppl.ir import expr as ir
from ppl.ir.branching import conjuncts, map_branches
from ppl.ir.degree import degree
from ppl.ir.evaluate import Scope
from ppl.ir.graph import Event, Field, Graph, Node

#: Follows the name of a field's first `var`, in the name of its vector.
VECTOR = "`field"


def is_real_equation(graph: Graph, potential: Event) -> bool:
    """Tell whether a potential is a `require` that real `var`s meet only on a surface, as `sum(x) == 0` is."""
    if potential.soft:
        return False
    real = [name for name in potential.expr.names if graph.nodes[name].field and graph.nodes[name].domain is None]
    equations = [part for part in conjuncts(potential.expr) if isinstance(part, ir.Apply) and part.op == "eq"]
    return any(0 < degree(side, real) < math.inf for equation in equations for side in equation.args)


class Cells:
    """The cells of a field's `var`s, end to end. One more follows them, which holds the number 1.

    A cell is *free* if a `var` line gives it. Any other has a value, from a line such as `x[0] = 0` or from the data.
    """

    def __init__(self, problem: Problem, field: Field) -> None:
        self.nodes = {name: problem.graph.nodes[name] for name in field.names}
        self.spans: dict[str, slice] = {}
        #: The number of the cell that holds 1.
        self.one = 0
        for name, node in self.nodes.items():
            self.spans[name] = slice(self.one, self.one + math.prod(node.shape))
            self.one = self.spans[name].stop

        self.is_free = np.zeros(self.one + 1, bool)
        #: Of each cell that is fixed or observed. It is NaN in the others.
        self.values = np.ones(self.one + 1)
        for node in self.nodes.values():
            self._fill(problem, node)
        self.free = np.flatnonzero(self.is_free)
        #: For a free cell, its place among those.
        self.places = np.maximum(np.cumsum(self.is_free) - 1, 0)

    def _fill(self, problem: Problem, node: Node) -> None:
        scope = Scope(problem.graph.constants).over(node.axes)
        is_var = map_branches(node.expr, lambda branch: ir.Const(isinstance(branch, ir.Dist)))
        fixed = scope.full(map_branches(node.expr, lambda branch: ir.FAULT if isinstance(branch, ir.Dist) else branch))
        observed = problem.evidence.values.get(node.name, np.nan)
        span = self.spans[node.name]
        self.is_free[span] = np.ravel(scope.full(is_var) == 1)
        self.values[span] = np.ravel(np.where(np.isnan(fixed), observed, fixed))

    def number(self, read: ir.Read) -> ir.Expr:
        """Give the number of the cell that is read."""
        return ir.flat_position(read.args, self.nodes[read.name].shape) + self.spans[read.name].start

    def show(self, cell: int) -> str:
        """Give a cell as the user would write it."""
        name = next(name for name, span in self.spans.items() if cell < span.stop)
        node = self.nodes[name]
        return node.show_cell(np.unravel_index(cell - self.spans[name].start, node.shape))


class FlatDirection(NamedTuple):
    """A direction in which an intrinsic field's density is constant, among the numbers that a sampler moves."""

    places: np.ndarray
    values: np.ndarray
    #: The place, in the field's vector, of the cell that it moves most.
    cell: int


@dataclass(frozen=True, eq=False, kw_only=True)
class FieldVector(Node):
    """The free cells of a Gaussian field, as one vector. Messages speak of the cells that it stands for."""

    cells: Cells
    #: Its `GaussianField`. That module loads SciPy, which a model with no field does without.
    distribution: Any

    def of_vars(self, draws: np.ndarray) -> dict[str, np.ndarray]:
        """Give each of the field's `var`s, from some draws of the vector. The draws are the first axis."""
        cells = np.tile(self.cells.values, (len(draws), 1))
        cells[:, self.cells.free] = draws + self.distribution.origin[self.cells.free]
        return {
            name: cells[:, self.cells.spans[name]].reshape(-1, *var.shape) for name, var in self.cells.nodes.items()
        }

    def show_cell(self, positions: Sequence[Any]) -> str:
        return self.cells.show(self.cells.free[int(positions[-1])])
