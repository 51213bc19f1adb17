"""Variable elimination (Koller and Friedman, Probabilistic Graphical Models, chapter 9).

To eliminate a variable Z from a set of factors, multiply those that hold it, and sum it out:

    psi = the product of the factors phi that have Z in their scope
    tau = the sum of psi over the values of Z

Then tau takes their place. Evidence is a factor like any other, so with every variable eliminated what is left is the
probability of the evidence. With a maximum in place of the sum, it is that of the most probable assignment.

The entries are plain numbers, so a product of very many underflows. The kernels rescale theirs.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from ppl.graphs.ordering import MinFill, greedy_order, interaction_graph
from ppl.infer.elimination.kernels.tree import Scope, SumProduct


class Factor(NamedTuple):
    """A table with one axis for each variable of its scope."""

    scope: Scope
    values: np.ndarray


class Step(NamedTuple):
    """The elimination of one variable: the factors that held it, their product psi, and the new factor tau."""

    variable: int
    factors: list[Factor]
    psi: Factor
    tau: Factor


class Eliminated(NamedTuple):
    """The steps of an elimination, and the product of the factors that it left, over the variables of the result."""

    steps: list[Step]
    result: Factor


def multiply(a: Factor, b: Factor) -> Factor:
    """The factor product: each entry is the product of the entries of `a` and `b` that agree with it."""
    scope = a.scope + tuple(variable for variable in b.scope if variable not in a.scope)
    return Factor(scope, _aligned(a, scope) * _aligned(b, scope))


def _aligned(factor: Factor, scope: Scope) -> np.ndarray:
    """A factor's values with their axes in the order of a larger scope, and of length 1 for variables that it lacks."""
    present = [factor.scope.index(variable) for variable in scope if variable in factor.scope]
    absent = [axis for axis, variable in enumerate(scope) if variable not in factor.scope]
    return np.expand_dims(np.transpose(factor.values, present), absent)


def sum_out(factor: Factor, variable: int, maximise: bool = False) -> Factor:
    """Marginalise a variable out of a factor, by a sum or else by a maximum."""
    axis = factor.scope.index(variable)
    scope = factor.scope[:axis] + factor.scope[axis + 1 :]
    if maximise:
        return Factor(scope, factor.values.max(axis))
    return Factor(scope, factor.values.sum(axis))


def variable_elimination(
    sum_product: SumProduct, tables: Sequence[np.ndarray], order: Iterable[int] | None = None
) -> Eliminated:
    """Eliminate all but the variables of the result, given a table for each of the sum-product's leaves.

    The `order` must name each of them, with sums before maxima. By default it is that of min-fill.
    """
    factors = [Factor(scope, table) for scope, table in zip(sum_product.leaves, tables, strict=True)]
    if order is None:
        order = min_fill_order(sum_product)
    steps = []
    for variable in order:
        holders = [phi for phi in factors if variable in phi.scope]
        others = [phi for phi in factors if variable not in phi.scope]
        psi = reduce(multiply, holders)
        tau = sum_out(psi, variable, maximise=variable in sum_product.maximised)
        factors = [*others, tau]
        steps.append(Step(variable, holders, psi, tau))

    shape = [sum_product.sizes[variable] for variable in sum_product.result]
    ones = Factor(sum_product.result, np.ones(shape))
    return Eliminated(steps, reduce(multiply, factors, ones))


def trace_back(steps: Sequence[Step]) -> dict[int, int]:
    """The most probable assignment, from the steps that maximised.

    The other variables of a step's psi were eliminated after it. So going backwards, they have their values already.
    """
    best: dict[int, int] = {}
    for step in reversed(steps):
        row = tuple(best.get(variable, slice(None)) for variable in step.psi.scope)
        best[step.variable] = int(step.psi.values[row].argmax())
    return best


def min_fill_order(sum_product: SumProduct) -> list[int]:
    """A greedy order of the variables to be eliminated, with the maximised ones moved to its end."""
    graph = interaction_graph((), [*sum_product.leaves, sum_product.result])
    order = [variable for variable, _ in greedy_order(MinFill(graph)) if variable not in sum_product.result]
    return sorted(order, key=lambda variable: variable in sum_product.maximised)


def evidence(sum_product: SumProduct, tables: Sequence[np.ndarray]) -> float:
    """P(e): the sum of the product of the tables, over all assignments."""
    eliminated = variable_elimination(replace(sum_product, kept=()), tables)
    return float(eliminated.result.values)


def marginal(sum_product: SumProduct, tables: Sequence[np.ndarray], query: Scope) -> np.ndarray:
    """P(Y | e) = P(Y, e) / P(e), with an axis for each of the variables Y of the query."""
    joint = variable_elimination(replace(sum_product, kept=query), tables).result.values
    return joint / joint.sum()
