"""Decide the shape of a stage's tiles: how many rows lie side by side, and how many iterations run at once.

A tile is some of a stage's rows, and of a chain some steps. It is small enough to stay in the cache, and for Ctrl-C to
be heard between two. The figures here were found by measurement, and change only the speed.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from ppl.infer.elimination.kernels.alignment import whole_vectors
from ppl.infer.elimination.kernels.tree import Scope
from ppl.infer.elimination.lowering.factors import Goal
from ppl.infer.elimination.lowering.stages import Stage
from ppl.infer.elimination.lowering.unrolling import Block

TILE = 1 << 18  # numbers that go into and come out of one tile
FEWEST_COMPILED = 50_000  # iterations of a small slice: with fewer, compiling it costs more than it saves
_MOST_WORK = 1e8  # multiply-adds in one tile
_SMALL_TREE = 6  # merges
_LARGEST_COMPILED = 39  # merges


def lane_count(stage: Stage) -> int:
    """The rows that lie side by side. Larger tables take fewer, since their own axes fill the vectors."""
    tree = stage.tree
    cells = sum(tree.cells(scope) for scope in tree.scopes)
    if stage.rows < 3 or cells > 1 << 16:
        return 1
    if cells < 1 << 12:
        widest = 32
    elif cells < 1 << 14:
        widest = 16
    else:
        widest = 4
    return min(whole_vectors(stage.rows), widest)


def tile_length(stage: Stage, lanes: int, fixed: Collection[int], pooled: Collection[Scope]) -> int:
    """The iterations in a tile. The `fixed` blocks and the `pooled` marginals take no room in each."""
    tree = stage.tree
    moving = stage.width + 2 * tree.table_cells(tree.root)
    for n, block in enumerate(stage.sum_product.blocks):
        if n not in fixed:
            moving += sum(tree.cells(scope) for scope in block)
    moving -= sum(tree.cells(scope) for scope in pooled)

    # Each statistic costs each tile some time in Python, so many of them call for larger tiles.
    growth = min(max(1, len(stage.statistics) // 4), 8)
    if stage.statistics and stage.region.time is not None:  # kept for the way back, these leave the cache anyway
        growth = max(growth, 4)
    cells = min(growth * TILE // moving, _MOST_WORK // max(1, tree.work))
    length = max(1, int(cells) // lanes)
    if length % 256 == 0:  # such a stride would put a table's cells in one cache set
        length -= 8
    return length


def room_for(iterations: int, length: int) -> int:
    """The iterations to make room for: a tile's `length`, halved while they still fit. So a few layouts serve all."""
    while length // 2 >= iterations:
        length //= 2
    return length


def repays_compiling(stage: Stage, repeats: float) -> bool:
    """Whether so many iterations of the stage's tree are enough for it to have code of its own."""
    merges = len(stage.tree.merges)
    fewest = FEWEST_COMPILED if merges <= _SMALL_TREE else 10 * FEWEST_COMPILED
    return repeats >= fewest and merges <= _LARGEST_COMPILED


class Marginals(NamedTuple):
    """How the kernel gives the marginals that a stage wants."""

    #: The scopes of those that it writes out for each iteration.
    stored: list[Scope]
    #: The scopes of those that it sums over a tile's iterations, each with the leaf that it is read off.
    pooled: dict[Scope, int]


def pool_marginals(stage: Stage, steady: Sequence[bool], varying_statistics: Collection[Block]) -> Marginals:
    """Pool each marginal whose table, and whose statistics, are the same in all rows and steps: its sum will do.

    `steady` says which of the stage's blocks of factors are the same in all.
    """
    if not (stage.region.folded and stage.statistics):
        return Marginals(stage.wanted, {})
    steady_leaves = {}
    leaf = 0
    for is_steady, (_, scopes) in zip(steady, stage.factor_scopes(), strict=True):
        for scope in scopes:
            leaf += 1
            if is_steady and scope:
                steady_leaves[scope] = leaf

    stored: set[Scope] = set()
    for block, scopes in stage.statistics.items():
        if block in varying_statistics or not steady_leaves.keys() >= set(scopes):
            stored.update(scopes)
    # A block's marginals are all stored or all pooled, and blocks may share some.
    count = 0
    while count < len(stored):
        count = len(stored)
        for scopes in stage.statistics.values():
            if not stored.isdisjoint(scopes):
                stored.update(scopes)

    summed = dict.fromkeys(scope for scopes in stage.statistics.values() for scope in scopes)
    wanted = stage.wanted[: -len(summed)] + [scope for scope in summed if scope in stored]
    pooled = {scope: steady_leaves[scope] for scope in summed if scope not in stored}
    return Marginals(wanted or [()], pooled)  # with no marginal at all, there would be no backward pass


def numbers_held(stage: Stage, goal: Goal) -> float:
    """About how many numbers a stage needs: for its tables, for what a chain keeps of its steps, and for results."""
    tree = stage.tree
    leaves = sum(tree.cells(scope) for scope in stage.sum_product.leaves)
    products = sum(tree.table_cells(merge.out) for merge in tree.merges)
    numbers: float = 4 * leaves + products
    if stage.wanted:
        numbers += products / 2  # the adjoints that cannot take their table's place
    if stage.wanted or goal.sample or goal.maximise:
        # For the pass back, a chain keeps what is carried into each tile, and a few tiles whole.
        carried = tree.table_cells(tree.root)
        tiles = (stage.steps - 1) * min(1, 3 * carried / TILE)
        numbers += tiles * carried + min(tiles, 8) * products
    slices = stage.rows * stage.steps
    numbers += slices * stage.width + 2 * (stage.rows - 1)
    if goal.maximise:
        numbers += slices - 1
    return numbers
