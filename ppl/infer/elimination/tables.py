"""Compute a stage's tables for some of its rows and steps, as logarithms."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ppl.errors import Error
from ppl.infer.elimination.lowering.factors import Arrays
from ppl.infer.elimination.lowering.unrolling import Block
from ppl.ir.evaluate import BLOCK, Scope, with_rank
from ppl.ir.faults import blame
from ppl.ir.graph import Graph
from ppl.ir.ops import faults


class Faults:
    """The first cell of a table that could not be computed, which is an error only if it has some probability.

    Such cells are given one log value in a first run and another in a second. If the two runs agree, the
    cells were out of reach.
    """

    def __init__(self, graph: Graph, stand_in: float) -> None:
        self.graph = graph
        self.stand_in = stand_in
        self.first: Error | None = None


class Inputs(NamedTuple):
    """What one sweep's tables are computed from."""

    arrays: Arrays
    faults: Faults
    #: Each child's result, as logarithms, with the stage's rows first.
    messages: Sequence[np.ndarray]
    #: What the sweep's tiles share: steady tables, scopes that remember the parts that do not vary, and native code.
    shared: dict[Any, Any]


def log_tables(block: Block, outer: Scope, noted: Faults, shared: dict[Block, Scope] | None) -> np.ndarray:
    """A block's tables, with the axes (table, cell) and then those of `outer`, of length 1 where nothing varies.

    `shared` keeps, from one tile to the next, the parts of the factor that do not depend on the tile.
    """
    distinct, which = block.tables
    if block.factor.probe is not None:
        return np.zeros((len(distinct), block.size, *[1] * len(outer.shape)))

    count = len(block.slots)
    length = max(1, 4 * BLOCK // (block.size * math.prod(outer.shape)))
    if count <= length:
        scope = block.scope(outer) if shared is None else _shared_scope(block, outer, shared)
        tables = _evaluate(block, scope, noted)
        if which is None:
            return tables
        merged = np.zeros((len(distinct), *tables.shape[1:]))
        np.add.at(merged, which, tables)  # the cells that read the same variables multiply into one table
        return merged

    # A large block goes a few cells at a time, so that the arrays in between stay small.
    merged = np.zeros((len(distinct), block.size, *outer.shape))
    for start in range(0, count, length):
        cells = slice(start, start + length)
        tables = _evaluate(block, block.scope(outer, cells), noted)
        if which is None:
            merged[cells] = tables
        else:
            np.add.at(merged, which[cells], tables)
    return merged


def _shared_scope(block: Block, outer: Scope, shared: dict[Block, Scope]) -> Scope:
    """A block's scope in one tile, made from a scope that remembers whatever does not read the tile's indexes."""
    if block not in shared:
        shared[block] = block.scope(Scope(outer.arrays, shape=(1,) * len(outer.shape)))
    block_shape = shared[block].shape[: len(block.states) + 1]
    scope = shared[block].at(outer.indexes, block_shape + outer.shape)
    scope.runs |= outer.runs
    return scope


def _evaluate(block: Block, scope: Scope, noted: Faults) -> np.ndarray:
    """The table of each of the factor's cells in a scope from `Block.scope`, with any fault noted and replaced."""
    factor = block.factor
    values = with_rank(scope.evaluate(factor.expr), len(scope.shape))
    faulty = faults(values)
    if faulty is not None:
        if noted.first is None:
            noted.first = blame(factor.expr, scope, faulty, noted.graph.nodes, factor.span)
        values = np.where(faulty, noted.stand_in, values)
    block_rank = len(block.states) + 1
    outer_shape = values.shape[block_rank:]
    if values.shape[:block_rank] != scope.shape[:block_rank]:
        values = np.broadcast_to(values, scope.shape[:block_rank] + outer_shape)
    return values.reshape(block.size, -1, *outer_shape).swapaxes(0, 1)
