"""The log joint as a fit reads it: cut into terms that are each one distribution, in the cells where a guard holds.

A fit looks at how each distribution's arguments use the parameters, to find a closed form or a regression.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ppl.distributions.family import Parameter as Argument
from ppl.infer.log_joint import LogJoint, cell_density, whole_value
from ppl.ir import branching
from ppl.ir import expr as ir
from ppl.ir.expr import Dist, Expr
from ppl.ir.graph import Node

_MOST_BRANCHES = 64  # into which choices inside arguments may split one distribution


@dataclass(frozen=True, eq=False)
class Term:
    """One branch of a node's distribution, in the cells where `guard` holds."""

    node: Node
    guard: Expr
    #: A `Dist`, or a sure value.
    law: Any
    #: The node's cell, over all its axes.
    cell: Expr

    @property
    def value(self) -> Any:
        """What the distribution is a distribution of: the cell, or a vector or matrix of cells."""
        return whole_value(self.node, self.cell)

    @cached_property
    def density(self) -> Expr:
        """The term itself: the log density where the guard holds, and 0 elsewhere."""
        return self.where(cell_density(self.node, self.law, self.cell))

    def where(self, value: Expr | float) -> Expr:
        """Give a value where the guard holds, and 0 elsewhere."""
        return ir.select(self.guard, value, 0.0)

    def arguments(self) -> Iterator[tuple[Argument, Expr]]:
        """Go through the distribution's arguments, each after what its family says of it."""
        if isinstance(self.law, Dist):
            yield from zip(self.law.family.parameters, self.law.args, strict=False)


def branch_terms(joint: LogJoint, name: str, guard: Expr, cell: Expr) -> list[Term]:
    """Cut a random node's term into one for each branch. `guard` marks the cells that count, and `cell` reads one."""
    node = joint.graph.nodes[name]
    branches = _cases(joint.distribution(name), guard)
    return [Term(node, condition, branch, cell) for condition, branch in branches]


def _cases(distribution: Expr, guard: Expr) -> Iterator[tuple[Expr, Expr]]:
    """Go through the branches, each after its condition. `Bernoulli(if c then p else q)` counts as two."""
    if isinstance(distribution, Dist):
        lifted = _with_choice_outside(distribution)
        if len(branching.branches(lifted)) <= _MOST_BRANCHES:
            distribution = lifted
    if not isinstance(distribution, ir.Select):
        yield guard, distribution
        return
    for condition, branch in distribution.cases:
        yield from _cases(branch, guard & condition)
        guard = guard & ~condition
    yield from _cases(distribution.args[-1], guard)


def _with_choice_outside(dist: Dist) -> Expr:
    """Turn `D(if c then p else q)` into `if c then D(p) else D(q)`, for the first argument that has a choice."""
    for position, arg in enumerate(dist.args[:-2]):
        choice = arg.args[0] if isinstance(arg, ir.Array) else arg
        if not isinstance(choice, ir.Select):
            continue
        if any(condition.free.intersection(arg.binds) for condition, _ in choice.cases):
            continue  # the elements of one vector choose differently
        parts = []
        for condition, value in choice.cases:
            parts += [condition, _with_argument(dist, position, value)]
        return ir.Select([*parts, _with_argument(dist, position, choice.args[-1])])
    return dist


def _with_argument(dist: Dist, position: int, element: Expr) -> Expr:
    """Replace an argument or, if it is an array, the expression for its elements."""
    args = list(dist.args)
    if isinstance(args[position], ir.Array):
        element = args[position].with_args([element])
    args[position] = element
    return dist.with_args(args)


def direct(arg: Expr, names: Collection[str]) -> ir.Read | None:
    """If an argument is just a read of one of `names`, give that read.

    A number must be one cell, and an array must be the last axes in their order, as `Categorical(table[z])` is.
    """
    read = arg.args[0] if isinstance(arg, ir.Array) else arg
    if isinstance(read, ir.Check):
        read = read.args[0]
    if type(read) is not ir.Read or read.name not in names:
        return None
    leading = len(read.args) - len(arg.binds)
    if leading < 0 or read.args[leading:] != arg.binds:
        return None
    for subscript in read.args[:leading]:
        if not subscript.free.isdisjoint(arg.binds) or not subscript.names.isdisjoint(names):
            return None
    return read


def as_spread(arg: Expr, names: Collection[str]) -> tuple[ir.Read, int] | None:
    """If a scale is set by one parameter, give the read of that, and the power of it that is the variance.

    A standard deviation `s` has the power 2, `sqrt(v)` and a covariance have 1, and `1 / sqrt(precision)` has -1.
    """
    read = direct(arg, names)
    if read is not None:
        is_covariance = isinstance(arg, ir.Array)
        return read, (1 if is_covariance else 2)
    power = 1
    if isinstance(arg, ir.Apply) and arg.op == "div" and ir.is_const(arg.args[0], 1):
        arg = arg.args[1]
        power = -1
    if not isinstance(arg, ir.Apply) or arg.op != "sqrt":
        return None
    read = direct(arg.args[0], names)
    return None if read is None else (read, power)
