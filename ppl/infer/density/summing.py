"""Write the eliminator's contraction trees as stages of a density, so that finite unknowns are summed out of it.

The plan is the one that exact inference would run if the continuous unknowns were observed. Here it works
in logarithms, and the density's reverse pass stands in for the pass that would give its marginals.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ppl.autodiff.staging import Stages
from ppl.infer.elimination.kernels.tree import UNIT, Merge, Scope, SumProduct, Tree
from ppl.infer.elimination.lowering.stages import Stage
from ppl.infer.elimination.lowering.unrolling import Block
from ppl.ir import expr as ir
from ppl.ir.domain import Domain
from ppl.ir.evaluate import Scope as Cells
from ppl.ir.expr import Expr, Index, select
from ppl.ir.traversal import replace_reads, rewrite, walk

#: For each of some variables, by its number: the position of its value.
Assignment = Mapping[int, Expr]
#: A table as a function, which gives the logarithm of one entry.
Table = Callable[[Assignment], Expr]
_MOST_PROBED = 1 << 22  # cells


def log_total(stages: Stages, stage: Stage, observed: Mapping[str, Any]) -> Table:
    """Give a stage's result for each of its parent's rows, as a table over the variables that it keeps."""
    leaves = _leaves(stages, stage, observed)
    if stage.region.time is not None:
        return _forward_algorithm(stages, stage, stage.region.time, leaves)
    root = _contract(stages, stage.tree, leaves)
    if stage.divisors:
        log_normalisers = [log_total(stages, divisor, {})({}) * count for divisor, count in stage.divisors]
        return lambda at: root(at) - ir.apply("add", *log_normalisers)
    if stage.region.batch:
        return lambda at: ir.Reduce("add", stage.region.batch[-1], ir.TRUE, root(at))
    return root


def _leaves(stages: Stages, stage: Stage, observed: Mapping[str, Any]) -> list[Table]:
    """List the tables in the tree's order: the unit, the factors, the children's results, and the indicators."""
    scopes = iter(stage.sum_product.blocks)
    tables: list[Table] = [lambda at: ir.ZERO]
    for block in stage.blocks:
        tables += _block_tables(stages, block, next(scopes), stage.region.folded)
    for child in stage.children:
        (scope,) = next(scopes)
        tables.append(_renamed(log_total(stages, child, observed), child.sum_product.kept, scope))
    for variable, (number,) in zip(stage.marked, next(scopes, ()), strict=True):
        tables.append(_indicator(number, variable.domain, observed.get(variable.name)))
    return tables


def _contract(stages: Stages, tree: Tree, leaves: list[Table]) -> Table:
    """Merge the tables in pairs, as the tree says, and give the last."""
    tables = list(leaves)
    for merge in tree.merges:
        tables.append(_merged(stages, tree, merge, tables[merge.a], tables[merge.b]))
    return tables[tree.root if tree.merges else UNIT]


def _merged(stages: Stages, tree: Tree, merge: Merge, first: Table, second: Table) -> Table:
    """Multiply two tables, and eliminate the variables that no later table needs."""
    scope = tree.scopes[merge.out]
    indexes = _indexes(tree.sum_product, scope)
    eliminated = sorted(tree.union(merge).difference(scope))
    entry = _eliminate(tree.sum_product, lambda at: first(at) + second(at), eliminated, indexes)
    if scope and isinstance(entry, ir.Reduce) and merge.out != tree.root:
        entry = stages.define(entry)  # it is stored, or each of its readers would take the sum again
    return _table_of(entry, list(indexes.values()), scope)


def _eliminate(sum_product: SumProduct, table: Table, variables: Sequence[int], at: Assignment) -> Expr:
    """Sum some variables out of a table, and then maximise over those that are to be maximised."""
    indexes = _indexes(sum_product, variables)
    entry = table({**at, **indexes})
    for variable in variables:
        if variable not in sum_product.maximised:
            entry = ir.Reduce("logaddexp", indexes[variable], ir.TRUE, entry)
    for variable in variables:
        if variable in sum_product.maximised:
            entry = ir.Reduce("max", indexes[variable], ir.TRUE, entry)
    return entry


def _forward_algorithm(stages: Stages, stage: Stage, time: Index, leaves: list[Table]) -> Table:
    """Sum along a chain: each step's message is the contraction of the message before it with the step's tables."""
    tree = stage.tree
    sum_product = stage.sum_product
    batch = stage.region.batch
    scope = tree.scopes[tree.root]
    states = _indexes(sum_product, scope)
    axes = (*stage.region.folded, *states.values())  # (*batch, time, *states)
    forward = stages.declare([index.size for index in axes], f"`forward{len(stages.storage)}")

    def message(step: Expr, variables: Scope, at: Assignment) -> Expr:
        return ir.Read(forward, [*batch, step, *[at[variable] for variable in variables]])

    # The first step reads nothing before it, so its incoming message is uniform, and sums or maximises to 1.
    summed = [variable for variable, _ in sum_product.carried if variable not in sum_product.maximised]
    uniform = -math.log(tree.cells(summed))
    previous = ir.Within(time - 1, time.domain, forward, None)
    incoming_scope = tree.scopes[len(leaves)]

    def incoming(at: Assignment) -> Expr:
        return select(ir.equal(time, 0), uniform, message(previous, incoming_scope, at))

    with stages.scan(time, False, [forward]):
        outgoing = _contract(stages, tree, [*leaves, incoming])
        stages.assign(ir.Read(forward, axes), outgoing(states), axes)

    def last(at: Assignment) -> Expr:
        return message(ir.Const(time.size - 1), scope, at)

    carried = scope[len(sum_product.kept) :]
    return lambda at: _eliminate(sum_product, last, carried, at)


def _indexes(sum_product: SumProduct, variables: Sequence[int]) -> dict[int, Index]:
    """Make a fresh index over the values of each variable."""
    return {variable: ir.counter(sum_product.sizes[variable]) for variable in variables}


def _table_of(entry: Expr, indexes: Sequence[Index], scope: Scope) -> Table:
    """Make a table of an expression in which each index stands for one variable of the scope."""

    def table(at: Assignment) -> Expr:
        positions = [at[variable] for variable in scope]
        return ir.substitute(entry, dict(zip(indexes, positions, strict=True)))

    return table


def _indicator(variable: int, domain: Domain, value: Any) -> Table:
    """Give the table that is 1 at a variable's observed value, or everywhere if it has none."""
    if value is None:
        return lambda at: ir.ZERO
    position = int(domain.find(value))
    return lambda at: ir.log_indicator(ir.equal(at[variable], position))


def _renamed(table: Table, inner: Scope, outer: Scope) -> Table:
    """Give a child's table under the numbers that its parent has for the same variables."""

    def renamed(at: Assignment) -> Expr:
        positions = [at[variable] for variable in outer]
        return table(dict(zip(inner, positions, strict=True)))

    return renamed


def _block_tables(stages: Stages, block: Block, scopes: Sequence[Scope], folded: Sequence[Index]) -> list[Table]:
    """A block of one cell stays an expression. Otherwise one stage computes all its tables."""
    states = [Index("_", Domain(values.tolist())) for values in block.states]
    if len(block.slots) == 1:
        return [_table_of(_without_idle_faults(stages, _block_entry(block, ir.ZERO, states)), states, scopes[0])]
    cell = ir.counter(len(block.slots))
    entry = _block_entry(block, cell, states)
    _, table_numbers = block.tables
    if table_numbers is None:
        table_numbers = np.arange(cell.size)
    axes = [*states, *[index for index in folded if index in entry.free]]
    # Cells that read the same variables are added into one table.
    stored = stages.declare([len(scopes), *[index.size for index in axes]], initial=0)
    destination = ir.Read(stored, [ir.lookup(table_numbers, cell), *axes])
    stages.assign(destination, entry, (cell, *axes), "add")
    tables = []
    for number, scope in enumerate(scopes):
        stored_entry = ir.Read(stored, [ir.Const(number), *axes])
        tables.append(_table_of(stored_entry, states, scope))
    return tables


def _block_entry(block: Block, cell: Expr, states: Sequence[Index]) -> Expr:
    """Give a factor's value in one cell of a block, when each variable that the cell reads is in its state."""

    def value_of(read: ir.Read) -> Expr:
        assert isinstance(read, ir.Variable)
        number = ir.flat_position(read.args, read.shape)
        cases = []
        for slot, state in enumerate(states):
            variable = ir.lookup(block.slots[:, slot], cell)
            cases += [ir.equal(number + read.first, variable), ir.value_at(state.domain, state)]
        return select(*cases, ir.FAULT)

    positions = {index: ir.lookup(along, cell) for index, along in block.positions.items()}
    placed = ir.substitute(block.factor.expr, positions)
    return replace_reads(placed, [ir.Variable.NAME], value_of)


def _without_idle_faults(stages: Stages, entry: Expr) -> Expr:
    """Drop the faults that arise only where the data choose another branch.

    `A[z[t-1]]` is a fault at t = 0, where it is not used. Without that, the table of `A` no longer varies with t, and
    is computed once for the whole chain.
    """

    def is_idle(part: Expr, condition: Expr) -> bool:
        if not (isinstance(part, ir.Apply) and part.op == "after") or stages.is_live(part.args[0]):
            return False
        matters = ir.apply("missing", part.args[0]) & ~ir.apply("holds", condition)
        if math.prod(index.size for index in matters.free) > _MOST_PROBED:
            return False
        return not Cells(stages.constants).over(list(matters.free)).full(matters).any()

    def simplified(choice: Expr) -> Expr:
        if not isinstance(choice, ir.Select):
            return choice
        tests = [test for test, _ in choice.cases if not stages.is_live(test)]
        idle = {part for part in walk(choice.default) if tests and is_idle(part, ir.apply("or", *tests))}
        if not idle:
            return choice
        kept = {part: part.args[1] for part in idle}
        return choice.with_args([*choice.args[:-1], _replaced(choice.default, kept)])

    has_faults = any(isinstance(part, ir.Apply) and part.op == "after" for part in walk(entry))
    return rewrite(entry, simplified, stages.is_live) if has_faults else entry


def _replaced(expr: Expr, parts: Mapping[Expr, Expr]) -> Expr:
    """Put some of their own operands in the place of some parts of an expression."""
    results: dict[Expr, Expr] = {}
    for part in ir.leaves_first(expr, lambda part: part.args):
        args = tuple(results.get(arg, arg) for arg in part.args)
        if part in parts:
            results[part] = results.get(parts[part], parts[part])
        elif args != part.args:
            results[part] = part.with_args(args)
    return results.get(expr, expr)
