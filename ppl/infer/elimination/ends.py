"""The first and the last steps of a chain, in which initial and final lines apply.

The steps between are all alike, and so can share their tables. Most often an end differs from them only in tables that
read no data, as that of `z[0]` does. It then needs no tile of its own: it is run in the tile of its neighbours, with
those tables swapped for the one step.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from ppl.infer.elimination.fixed_tables import FixedBlocks, names_read, table_expr
from ppl.infer.elimination.kernels.workspace import Segment
from ppl.infer.elimination.loading import Loader, Tile, simplified
from ppl.infer.elimination.lowering.stages import Stage
from ppl.infer.elimination.lowering.unrolling import Block
from ppl.infer.elimination.tables import Inputs
from ppl.ir.copying import signature
from ppl.ir.expr import Expr
from ppl.ir.ranges import narrowed
from ppl.runtime.latest import Latest


def between(stage: Stage, head: int, tail: int) -> Callable[[Expr], Expr]:
    """What simplifies an expression for the steps of a chain but its first `head` and its last `tail`."""
    assert stage.region.time is not None
    return partial(narrowed, index=stage.region.time, run=(head, stage.steps - 1 - tail))


class _Swap(NamedTuple):
    """What one step has in the place of the usual tables, and what that adds to a tile's shift and depth."""

    #: Those at the far end are counted back from it, from -1.
    step: int
    tables: dict[int, np.ndarray]
    shift: float
    depth: float


class Swaps(NamedTuple):
    """The tables of the steps between, and those that take their place at the ends."""

    usual: dict[int, np.ndarray]
    in_order: list[_Swap]

    def applied(self, tile: Tile, steps: range, length: int) -> Tile:
        """Cut the iterations of a tile, which has some steps of a chain of some length, into segments."""
        workspace, shift, depth = tile
        segments = []
        start = 0
        for swap in self.in_order:
            iteration = swap.step % length - steps.start
            if not 0 <= iteration < len(steps):
                continue
            if start < iteration:
                segments.append(Segment(start, iteration, self.usual))
            segments.append(Segment(iteration, iteration + 1, swap.tables))
            start = iteration + 1
            if swap.shift:
                shift = shift + swap.shift
            depth = min(depth, tile.depth + swap.depth)
        if start < len(steps):
            segments.append(Segment(start, len(steps), self.usual))
        workspace.segments = segments
        return Tile(workspace, shift, depth)


class Ends:
    """The steps of a chain that have blocks of their own, each of which is fixed."""

    def __init__(self, middle: Loader, by_step: dict[int, dict[int, Block]]) -> None:
        self._middle = middle
        in_order = sorted(by_step, key=lambda step: (step < 0, step))
        self._by_step = [(step, FixedBlocks(by_step[step])) for step in in_order]
        self._swapped = {n for blocks in by_step.values() for n in blocks}
        every_block = [*middle.fixed_blocks, *(block for own in by_step.values() for block in own.values())]
        self._names = sorted({name for block in every_block for name in names_read(block)})
        #: Those of logarithms, and then the linear ones.
        self._latest: tuple[Latest[Swaps], ...] = (Latest(), Latest())

    def swaps(self, inputs: Inputs, linear: bool) -> Swaps | None:
        """The tables for one sweep, or None if there is a fault in one."""
        constants = inputs.faults.graph.constants
        arrays = list(map(constants.get, self._names))
        swaps = self._latest[linear].get(arrays)
        if swaps is None:
            swaps = self._arranged(inputs, linear)
            if swaps is not None and all(name in constants for name in self._names):
                self._latest[linear].put(arrays, swaps)
        return swaps

    def _arranged(self, inputs: Inputs, linear: bool) -> Swaps | None:
        usual = self._middle.fixed_tables(inputs, linear)
        own = [blocks.tables(inputs, linear) for _, blocks in self._by_step]
        tables = {n: fixed.tables[n] for fixed in usual for n in self._swapped.intersection(fixed.tables)}
        shifts = {n: shift for fixed in usual for n, shift in fixed.shifts.items()}
        if len(tables) < len(self._swapped):
            return None
        in_order = []
        for (step, blocks), fixed in zip(self._by_step, own, strict=True):
            if len(fixed.tables) < len(blocks.blocks):
                return None
            shift = fixed.shift - sum(shifts[n] for n in fixed.tables)
            in_order.append(_Swap(step, tables | fixed.tables, shift, fixed.depth))
        return Swaps(tables, in_order)


def swappable_ends(stage: Stage, middle: Loader, most: int) -> Ends | None:
    """The ends of a chain, if they differ from its middle in fixed tables only. An end has `most` steps at most."""
    by_step: dict[int, dict[int, Block]] = {}
    for n, block in enumerate(stage.blocks):
        for step, own in _own_steps(stage, block, middle.blocks[n], most):
            if not (_is_fixed(stage, own) and _is_fixed(stage, middle.blocks[n])):
                return None
            by_step.setdefault(step, {})[n] = own
    return Ends(middle, by_step)


def _own_steps(stage: Stage, block: Block, usual: Block, most: int) -> Iterator[tuple[int, Block]]:
    """Each step at an end in which a block may differ from the `usual` one, with the block as it is there."""
    expr = table_expr(block)
    if table_expr(usual) is expr:
        return
    usual_form = signature(table_expr(usual), {})

    def is_usual(head: int, tail: int) -> bool:
        return signature(between(stage, head, tail)(expr), {}) == usual_form

    last = stage.steps - 1
    for step in range(most):
        if is_usual(step, most):
            break
        yield step, simplified(block, between(stage, step, last - step))
    for back in range(most):
        if is_usual(most, back):
            break
        yield -1 - back, simplified(block, between(stage, last - back, back))


def _is_fixed(stage: Stage, block: Block) -> bool:
    return table_expr(block).free.isdisjoint(stage.region.folded)
