"""The first and the last steps of a chain, in which initial and final lines apply.

The steps between are all alike, and so can share their tables. Most often an end differs from them only in tables that
read no data, as that of `z[0]` does. It then needs no tile of its own: it is run in the tile of its neighbours, with
those tables swapped for the one step.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from ppl.infer.elimination.fixed_tables import Fixed, FixedBlocks, table_expr
from ppl.infer.elimination.kernels.workspace import Segment
from ppl.infer.elimination.loading import Loader, Tile, simplified
from ppl.infer.elimination.lowering.stages import Stage
from ppl.infer.elimination.lowering.unrolling import Block
from ppl.infer.elimination.tables import Inputs
from ppl.ir.copying import signature
from ppl.ir.expr import Expr
from ppl.ir.ranges import narrowed


def between(stage: Stage, head: int, tail: int) -> Callable[[Expr], Expr]:
    """What simplifies an expression for the steps of a chain but its first `head` and its last `tail`."""
    assert stage.region.time is not None
    return partial(narrowed, index=stage.region.time, run=(head, stage.steps - 1 - tail))


class Swaps(NamedTuple):
    """For one sweep: the tables of the steps between, and those that take their place at some steps."""

    usual: Fixed
    by_step: list[tuple[int, Fixed]]

    def applied(self, tile: Tile, steps: range) -> Tile:
        """Cut a tile's iterations into segments, each with its own tables."""
        usual = self.usual
        workspace, shift, depth = tile
        segments = []
        start = 0
        for step, own in self.by_step:
            if step not in steps:
                continue
            iteration = step - steps.start
            if start < iteration:
                segments.append(Segment(start, iteration, usual.tables))
            segments.append(Segment(iteration, iteration + 1, usual.tables | own.tables))
            start = iteration + 1
            change = own.shift - sum(usual.shifts[n] for n in own.shifts)
            if change:
                shift = shift + change
            depth = min(depth, tile.depth + own.depth)
        if start < len(steps):
            segments.append(Segment(start, len(steps), usual.tables))
        workspace.segments = segments
        return Tile(workspace, shift, depth)


class Ends:
    """The steps of a chain that have tables of their own. Those at the far end are counted back from it, from -1."""

    def __init__(self, middle: Loader, by_step: dict[int, dict[int, Block]]) -> None:
        self._middle = middle
        in_order = sorted(by_step, key=lambda step: (step < 0, step))
        self._by_step = [(step, FixedBlocks(by_step[step])) for step in in_order]
        self._swapped = {n for blocks in by_step.values() for n in blocks}

    def swaps(self, inputs: Inputs, linear: bool, length: int) -> Swaps | None:
        """The tables for a chain of some length, or None if there is a fault in one."""
        tables = {}
        shifts = {}
        for fixed in self._middle.fixed_tables(inputs, linear):
            for n in self._swapped.intersection(fixed.tables):
                tables[n] = fixed.tables[n]
                shifts[n] = fixed.shifts[n]
        if len(tables) < len(self._swapped):
            return None
        by_step = []
        for step, blocks in self._by_step:
            own = blocks.tables(inputs, linear)
            if len(own.tables) < len(blocks.blocks):
                return None
            by_step.append((step % length, own))
        return Swaps(Fixed(tables, shifts, 0.0, 0.0), by_step)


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
