"""Write linear-Gaussian nodes as a system of equations: a factor for each cell of their plates.

Each branch of each node is written once, as expressions. NumPy evaluates those, or a density compiles them.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

import numpy as np

from ppl.distributions.continuous import FLAT, NORMAL
from ppl.distributions.densities import arguments
from ppl.distributions.formulas import cholesky
from ppl.distributions.multivariate import MV_NORMAL
from ppl.elaborate.binding.evidence import sure_cells
from ppl.errors import Span, Unsupported
from ppl.infer.rewriting.affine import Affine, Term, affine, total
from ppl.ir import expr as ir
from ppl.ir.branching import branches, guarded_branches
from ppl.ir.domain import Domain
from ppl.ir.expr import Array, Dist, Expr, Index, select
from ppl.ir.graph import Graph, Node

#: Gives an equal expression that reads an array, so that a matrix function is computed once.
Define = Callable[[Expr], Expr]


class NotGaussian(Unsupported):
    """A node is not linear-Gaussian. `names` are the hidden nodes that stand in the way."""

    def __init__(self, message: str, span: Span | None, names: Collection[str] = ()) -> None:
        super().__init__(message, span)
        self.names = names


class Equations(NamedTuple):
    """One branch of a node. Where `taken` holds, for each `row`, the terms add up to `target` plus noise."""

    node: Node
    leaf: Expr
    taken: Expr
    row: Index
    #: The first is the node's own cell.
    terms: tuple[Term, ...]
    target: Expr
    variance: Expr


def is_gaussian(hidden: Iterable[Node]) -> bool:
    """Say whether these unknowns all have normal or flat priors."""
    for node in hidden:
        for leaf in branches(node.expr):
            if isinstance(leaf, Dist) and (leaf.truncated or leaf.family not in (NORMAL, MV_NORMAL, FLAT)):
                return False
    return True


def equations(node: Node, hidden: Collection[str], value: Expr, define: Define = lambda expr: expr) -> list[Equations]:
    """Write each branch of a node as equations, or raise `Unsupported`. `value` is its cell, if it is not hidden."""
    if node.ordered or node.event_rank > 1:
        raise _not_normal(node, node.span)
    blocks = []
    for guard, leaf in guarded_branches(node.body or ir.FAULT):
        unknowns = guard.names.intersection(hidden)
        if unknowns:
            name = min(unknowns)
            raise NotGaussian(f"`{node.name}` has a condition on the continuous `{name}`", node.span, [name])
        is_flat = isinstance(leaf, Dist) and leaf.family is FLAT and not leaf.truncated
        if is_flat and node.name in hidden:
            continue
        _require_normal(node, leaf, hidden)
        blocks.append(_branch(node, node.defined & guard, leaf, hidden, value, define))
    return blocks


def fixed_cells(graph: Graph, name: str, seen: np.ndarray | float) -> np.ndarray | np.bool_:
    """Mark the cells of a node's plates that hold the value which `x[0] = 0`, or `do`, gives. They need no equation."""
    node = graph.nodes[name]
    sure = sure_cells(graph, node)
    if sure is None:
        return np.False_
    if node.event_rank:
        return (sure == seen).all(axis=-1)
    return sure == seen


def _not_normal(node: Node, span: Span | None) -> NotGaussian:
    message = f"`{node.name}` is not a plain normal, so what it reads has no Gaussian posterior"
    return NotGaussian(message, span, {node.name, *node.parents})


def _require_normal(node: Node, leaf: Expr, hidden: Collection[str]) -> None:
    """A branch must be a normal with a known spread, or else say that the cell is a function of hidden ones."""
    if not isinstance(leaf, Dist):
        if node.name not in hidden and leaf.names.isdisjoint(hidden):
            raise _not_normal(node, node.span)
        return
    if leaf.family not in (NORMAL, MV_NORMAL) or leaf.truncated:
        raise _not_normal(node, leaf.span)
    unknowns = leaf.args[1].names.intersection(hidden)
    if unknowns:
        name = min(unknowns)
        raise NotGaussian(f"the spread of `{node.name}` depends on the unknown `{name}`", leaf.span, [name])


def _branch(node: Node, taken: Expr, leaf: Expr, hidden: Collection[str], value: Expr, define: Define) -> Equations:
    """Write `cell - mean ~ Normal(0, spread)` as independent rows. A scalar is a vector of one element."""
    elements = node.axes[-1].domain if node.event_rank else Domain(range(1))
    row = Index("_", elements)
    j = Index("_", elements)
    cell = ir.Read(node.name, [*node.plates, j] if node.event_rank else node.plates)
    is_hidden = node.name in hidden

    # This is element j of the error, but for the node's own cell if that is hidden.
    mean = leaf.args[0] if isinstance(leaf, Dist) else leaf
    if isinstance(mean, Array):
        mean = mean[j]
    observed: Expr = ir.ZERO
    if not is_hidden:
        observed = ir.substitute(value, dict(zip(node.axes, cell.args, strict=True)))
    error = total(Affine(observed), affine(mean, hidden).negated())

    # Each row is the sum over j of `weight` times that element.
    weight = ir.lift(1)
    spread = arguments(leaf)[1] if isinstance(leaf, Dist) else ir.ZERO
    if isinstance(spread, Array):
        weight, spread = _decorrelation(spread, row, j, define)
        error = error.scaled(lambda part: weight * part).summed(j)
    elif node.event_rank:
        weight = ir.equal(j, row)
        error = _element(error, j, row)
    first = Term(cell, weight, ir.TRUE if is_hidden else ir.FALSE, (j,))
    return Equations(node, leaf, taken, row, (first, *error.terms), -error.offset, spread**2)


def _decorrelation(cov: Array, row: Index, j: Index, define: Define) -> tuple[Expr, Expr]:
    """Give the weights that turn correlated errors into independent ones, and the standard deviation of each of those.

    With cov = L L', the weights are diag(L) L^-1, which has ones on its diagonal, and the deviations are diag(L).
    """
    root = cholesky(cov)
    root = Array(root.binds, define(root.args[0]))
    inverse = define(ir.Call("inverse", [root, row, j]))
    return define(select(j < row, root[row, row] * inverse, ir.equal(j, row))), root[row, row]


def _element(vector: Affine, j: Index, row: Index) -> Affine:
    """Pick element `row` of a vector over `j`, with terms over cells that are the same for every row."""
    picked = vector.scaled(lambda part: select(ir.equal(j, row), part, 0.0)).summed(j)
    return Affine(ir.substitute(vector.offset, {j: row}), picked.terms)
