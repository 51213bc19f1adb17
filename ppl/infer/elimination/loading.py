"""Fill a workspace with the tables of one tile: some of a stage's rows, and of a chain some steps.

A block of tables is computed no more often than it changes:

    constant   it reads neither evidence nor the tile, so it stays in the workspaces that are used again
    steady     it reads evidence, but is the same in every tile, so it is computed once in each sweep
    changing   it is computed for each tile, as the children's messages are copied in for each

For sums of products each table is divided by its largest cell, whose logarithm is kept aside, so that
every number in the kernel lies between 0 and 1.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from ppl.infer.elimination.fixed_tables import (
    Fixed,
    FixedBlocks,
    infinite_density,
    names_read,
    needs_scaling,
    table_expr,
)
from ppl.infer.elimination.kernels.schedule import Schedule
from ppl.infer.elimination.kernels.steps import Semiring
from ppl.infer.elimination.kernels.transfer import copy_in, normalise
from ppl.infer.elimination.kernels.workspace import Layout, Workspace
from ppl.infer.elimination.lowering.factors import Arrays, map_factor
from ppl.infer.elimination.lowering.stages import Stage
from ppl.infer.elimination.lowering.unrolling import Block
from ppl.infer.elimination.tables import Inputs, log_tables
from ppl.infer.elimination.tiling import lane_count, pool_marginals, repays_compiling, room_for, tile_length
from ppl.ir import expr as ir
from ppl.ir.domain import Domain
from ppl.ir.evaluate import Scope, with_rank
from ppl.ir.placeholders import decide

if TYPE_CHECKING:
    from ppl.infer.elimination.compiled_tables import Cells, TableWriter, Writer


class Mode(NamedTuple):
    """What a workspace must have room for."""

    semiring: Semiring
    backward: bool = False
    traced: bool = False
    filtering: bool = False


class Tile(NamedTuple):
    """A workspace that is ready to run."""

    workspace: Workspace
    #: The log of what the tables were divided by: an array with one for each row or, from `reload`, a number.
    shift: Any
    #: At most the log of the smallest product that one nonzero cell from each of an iteration's tables makes.
    depth: float


class _Compiled(NamedTuple):
    """Whether a tile's steps run as compiled code, and whether such code computes its tables."""

    steps: bool
    tables: bool
    #: Whether that may round otherwise than NumPy does.
    may_round: bool


_WORTH_OF_PAST = 0.2  # of an iteration in an earlier sweep, towards compiling
#: A block's log tables for one tile, or native code that writes them.
_Source: TypeAlias = "np.ndarray | Writer"
Simplifier = Callable[[ir.Expr], ir.Expr]


class Loader:
    """Loads the tiles of one stage. A block is known by its place in the stage's sum-product."""

    def __init__(self, stage: Stage, constants: Container[str], simplify: Simplifier | None = None) -> None:
        """The `constants` are the same in all its sweeps. `simplify` may hold for some steps of a chain only."""
        self.stage = stage
        self._simplify = simplify
        self.blocks = [self.narrowed(block) for block in stage.blocks]
        region = stage.region
        exprs = [table_expr(block) for block in self.blocks]
        same_in_all = [expr.free.isdisjoint(region.folded) for expr in exprs]
        constant = {}
        steady = {}
        for n, block in enumerate(self.blocks):
            if same_in_all[n] and all(name in constants for name in names_read(block)):
                constant[n] = block
            elif same_in_all[n] and region.folded:
                steady[n] = block
        self._constant_blocks = FixedBlocks(constant)
        self._steady_blocks = FixedBlocks(steady)
        self._fixed_blocks = {*constant, *steady}
        self._changing = tuple(n for n in range(len(self.blocks)) if n not in self._fixed_blocks)
        #: Whether each block differs between lanes: those of the factors, of the children, and of the marks.
        self._laned = [not expr.free.isdisjoint(region.batch) for expr in exprs] + [True] * len(stage.children)
        if stage.marked:
            self._laned.append(False)
        self._marks = _places_of_marks(stage)

        varying = {
            block for block in stage.statistics if not self.narrowed(block).factor.expr.free.isdisjoint(region.folded)
        }
        self.wanted, self.pooled = pool_marginals(stage, same_in_all, varying)
        self.lanes = decide(int, lane_count(stage))
        self._is_one_sequence = region.time is not None and stage.rows == 1
        #: The iterations in a tile.
        self.length = tile_length(stage, self.lanes, self._fixed_blocks, self.pooled)
        #: The iterations that it has loaded in all its sweeps, of those that could be compiled.
        self._served = 0
        #: None for a block that can have none.
        self._writers: dict[int, TableWriter | None] = {}
        self._schedules: dict[Mode, Schedule] = {}
        self._layouts: dict[tuple[Mode, int, tuple[int, ...], bool], Layout] = {}
        #: The constant tables, by whether they are linear or logarithms.
        self._constants: dict[bool, Fixed] = {}

    def narrowed(self, block: Block) -> Block:
        """The block, simplified for the steps that this serves."""
        return block if self._simplify is None else simplified(block, self._simplify)

    @property
    def fixed_blocks(self) -> list[Block]:
        """Those that are the same in every tile."""
        return [self.blocks[n] for n in self._fixed_blocks]

    def fixed_tables(self, inputs: Inputs, linear: bool) -> tuple[Fixed, Fixed]:
        """The constant tables, and the steady ones."""
        if linear not in self._constants:
            self._constants[linear] = self._constant_blocks.tables(inputs, linear)
        return self._constants[linear], self._steady_blocks.tables(inputs, linear)

    def load(self, inputs: Inputs, scope: Scope, rows: range, mode: Mode, repeats: int = 0) -> Tile:
        """Load the tile that a scope covers. Its axes are (row,) or, in a chain, (step, row).

        `repeats` are the iterations of the whole sweep, if they may run as compiled code.
        """
        linear = mode.semiring == Semiring.LINEAR
        chained = self.stage.sum_product.chained
        compiled = self._compiled(mode, repeats)
        constant, steady = self.fixed_tables(inputs, linear)
        changing = [n for n in range(len(self.blocks)) if n not in constant.tables and n not in steady.tables]
        sources = {n: self._source(inputs, scope, n, compiled) for n in changing}
        for n, message in enumerate(inputs.messages, len(self.blocks)):
            sources[n] = message[rows.start : rows.stop].T[None]

        iterations = scope.shape[0] if chained else math.ceil(len(rows) / self.lanes)
        if repeats:
            self._served += iterations
        workspace = self._workspace(mode, iterations, sources, constant, compiled.steps)
        steady.copy_to(workspace)
        workspace.count = iterations
        workspace.segments = ()
        shifts = np.zeros((iterations if linear or not chained else 1, self.lanes))  # logarithms are never shifted
        depth = constant.depth + steady.depth
        for n, source in sources.items():
            least = self._fill(workspace, n, source, inputs, scope, shifts)
            depth += least * len(self.stage.sum_product.blocks[n])
        self._mark(workspace, inputs.arrays)
        if not linear and chained:
            return Tile(workspace, shifts[0, : len(rows)], depth)
        fixed_shift = constant.shift + steady.shift
        by_row = shifts.sum(axis=0) + iterations * fixed_shift if chained else shifts.ravel() + fixed_shift
        return Tile(workspace, by_row[: len(rows)], depth)

    def reload(self, arrays: Arrays, mode: Mode) -> Tile | None:
        """Load new evidence into the workspace of an earlier run, if there is one and only the marks ever change."""
        layout = self._layouts.get((mode, 1, (), False))
        if layout is None:
            return None
        tables, _, shift, depth = self._constants[mode.semiring == Semiring.LINEAR]
        if len(tables) < len(self.blocks):
            return None
        workspace = layout.spare()
        if workspace is None:
            return None
        self._mark(workspace, arrays)
        return Tile(workspace, shift, depth)

    def reload_sequence(self, inputs: Inputs, mode: Mode, steps: int) -> Tile | None:
        """Load a new sequence of one tile into the workspace of an earlier run, by native code alone.

        The workspace still holds the constant tables. A steady one, or one with a fault, is left to `load`.
        """
        layout = self._layouts.get((mode, self.length, self._changing, True))
        if layout is None or self._marks:
            return None
        tables, _, shift, depth = self._constants[mode.semiring == Semiring.LINEAR]
        workspace = layout.spare() if len(tables) == len(self._fixed_blocks) else None
        if workspace is None:
            return None
        workspace.count = steps
        shifts = np.zeros((steps if workspace.linear else 1, 1))
        for n in self._changing:
            write = self._bound_writer(inputs, n, may_round=workspace.linear and not mode.traced)
            if write is not None:
                write(workspace.block(n), range(steps))
                depth += self._normalise(workspace, n, shifts) * len(self.stage.sum_product.blocks[n])
            if write is None or math.isnan(depth):
                workspace.release()
                return None
        return Tile(workspace, shifts.sum(axis=0) + steps * shift if workspace.linear else shifts[0], depth)

    def bytes(self, mode: Mode) -> int:
        """At most what the workspace of one tile takes."""
        count = len(self.blocks) + len(self.stage.children)
        varying = tuple(n for n in range(count) if n not in self._fixed_blocks)
        return 8 * self._layout(mode, self.length, varying, compiled=False).size

    # Memory

    def _workspace(
        self, mode: Mode, iterations: int, sources: Mapping[int, _Source], constant: Fixed, compiled: bool
    ) -> Workspace:
        """A workspace with room for a tile's sources, and with the constant tables in place."""
        room = self.length if compiled else room_for(iterations, self.length)  # each layout would need its own code
        varying: tuple[int, ...] = ()
        if room > 1:
            varying = tuple(n for n, source in sources.items() if callable(source) or source.shape[2] > 1)
        layout = self._layout(mode, room, varying, compiled)
        workspace = layout.spare()
        if workspace is None:
            workspace = Workspace(layout)
            constant.copy_to(workspace)
        return workspace

    def _layout(self, mode: Mode, iterations: int, varying: tuple[int, ...], compiled: bool) -> Layout:
        key = (mode, iterations, varying, compiled)
        if key not in self._layouts:
            varies = [n in varying for n in range(len(self._laned))]
            linked = self.stage.sum_product.chained and not mode.filtering
            self._layouts[key] = Layout(self._schedule(mode), iterations, varies, linked, compiled)
        return self._layouts[key]

    def _schedule(self, mode: Mode) -> Schedule:
        mode = mode._replace(filtering=False)  # that changes only the layout
        if mode not in self._schedules:
            wanted = self.wanted if mode.backward else []
            pooled = list(self.pooled.values()) if mode.backward else []
            tree = self.stage.tree
            self._schedules[mode] = Schedule(tree, mode.semiring, self.lanes, self._laned, wanted, mode.traced, pooled)
        return self._schedules[mode]

    # The tables of one tile

    def _source(self, inputs: Inputs, scope: Scope, n: int, compiled: _Compiled) -> _Source:
        block = self.blocks[n]
        if compiled.tables and block.tables.which is None and not self.has_spare_lanes(scope):
            key = (block, "writer", compiled.may_round)
            if key not in inputs.shared:
                inputs.shared[key] = self._writer(inputs, scope, n, compiled.may_round)
            if inputs.shared[key] is not None:
                return inputs.shared[key]
        return log_tables(block, scope, inputs.faults, inputs.shared)

    def _fill(
        self, workspace: Workspace, n: int, source: _Source, inputs: Inputs, scope: Scope, shifts: np.ndarray
    ) -> float:
        """Put a block's tables in the workspace, and add what they were divided by to `shifts`.

        Return the least finite logarithm among their cells.
        """
        if callable(source):
            source(workspace.block(n), self.run_of(scope))
            least = self._normalise(workspace, n, shifts)
            if not math.isnan(least):
                return least
            # NumPy finds out what is wrong with a cell, and whether that matters.
            source = log_tables(self.blocks[n], scope, inputs.faults, None)
        copy_in(workspace.block(n), source, self.stage.sum_product.chained)
        least = self._normalise(workspace, n, shifts)
        if math.isnan(least):
            raise infinite_density(self.blocks[n])
        return least

    def _normalise(self, workspace: Workspace, n: int, shifts: np.ndarray) -> float:
        """Apply `transfer.normalise` to a block, which may have one iteration or lane that stands for all."""
        view = workspace.block(n)
        iterations, _, lanes = view.shape
        tables = view.reshape(iterations, len(self.stage.sum_product.blocks[n]), -1, lanes)
        is_message = n >= len(self.blocks)
        scale = is_message or needs_scaling(self.blocks[n])
        if shifts.shape == (iterations, lanes) or not workspace.linear:
            return normalise.call(tables, shifts, workspace.linear, scale)
        fewer_shifts = np.zeros((iterations, lanes))
        least = normalise.call(tables, fewer_shifts, workspace.linear, scale)
        shifts += fewer_shifts
        return least

    def _mark(self, workspace: Workspace, arrays: Arrays) -> None:
        """Write each marked variable's indicator: one at its observed value, or at every value if it has none."""
        if not self._marks:
            return
        marks = workspace.block(len(self._laned) - 1).reshape(-1)
        marks.fill(workspace.one)
        for name, value in arrays.observed.items():
            if name in self._marks:
                cells, domain = self._marks[name]
                position = value if domain.origin == 0 else domain.find(value)
                marks[cells] = workspace.zero
                marks[cells.start + int(position)] = workspace.one

    # Native code

    def _compiled(self, mode: Mode, repeats: int) -> _Compiled:
        """What to run as compiled code: all, if this sweep repays it or, more slowly, if the earlier ones would have.

        Compiled code rounds in its own way, but for its maxima. A path, a draw and a fit must not depend on what ran
        before them, so for those the earlier sweeps count only where no bit can change.
        """
        if repays_compiling(self.stage, repeats):
            return _Compiled(steps=True, tables=True, may_round=True)
        if not repeats or self.stage.statistics or not repays_compiling(self.stage, self._served * _WORTH_OF_PAST):
            return _Compiled(steps=False, tables=False, may_round=False)
        may_round = mode.semiring == Semiring.LINEAR and not mode.traced
        return _Compiled(steps=may_round or mode.semiring == Semiring.MAX, tables=True, may_round=may_round)

    def run_of(self, scope: Scope) -> range:
        """A tile's steps or, outside a chain, its rows."""
        run = scope.runs[self.stage.region.folded[-1]][0]
        return range(run.start, run.stop)

    def has_spare_lanes(self, scope: Scope) -> bool:
        """Whether a tile of independent rows leaves some lanes of its last iteration empty."""
        return self.stage.region.time is None and scope.shape[0] % self.lanes != 0

    def native_cells(self, block: Block, scope: Scope) -> Cells | None:
        """What native code for a block loops over, if this tile is of one long sequence or of whole lanes of rows."""
        from ppl.infer.elimination.compiled_tables import Cells

        region = self.stage.region
        if self._is_one_sequence and region.time is not None:
            cells = block.scope(Scope(scope.arrays, dict.fromkeys(region.batch, 0)))
            return Cells(_tables_first(cells), region.time, 1)
        if region.time is None and len(region.batch) == 1 and not self.has_spare_lanes(scope):
            cells = block.scope(Scope(scope.arrays))
            return Cells(_tables_first(cells), region.batch[0], self.lanes)
        return None

    def _writer(self, inputs: Inputs, scope: Scope, n: int, may_round: bool) -> Writer | None:
        """Native code for a block's tables, if they change from one iteration to the next and can have that."""
        if n not in self._writers:
            from ppl.infer.elimination.compiled_tables import TableWriter

            expr = table_expr(self.blocks[n])
            cells = self.native_cells(self.blocks[n], scope)
            self._writers[n] = TableWriter(expr, cells) if cells and cells.along in expr.free else None
        return self._bound_writer(inputs, n, may_round)

    def _bound_writer(self, inputs: Inputs, n: int, may_round: bool) -> Writer | None:
        writer = self._writers.get(n)
        if writer is None or not (may_round or writer.is_exact):
            return None
        return writer.bound(inputs.arrays, inputs.faults.graph.constants)


def simplified(block: Block, simplify: Simplifier) -> Block:
    return replace(block, factor=map_factor(block.factor, simplify))


def _places_of_marks(stage: Stage) -> dict[str, tuple[slice, Domain]]:
    """Where each marked variable's indicator lies in the block of marks, and the values that its cells stand for."""
    places = {}
    start = 0
    for variable in stage.marked:
        stop = start + variable.domain.size
        places[variable.name] = (slice(start, stop), variable.domain)
        start = stop
    return places


def _tables_first(cells: Scope) -> Scope:
    """A block's scope with the axis of its tables moved from the end to the front."""

    def moved(array: np.ndarray) -> np.ndarray:
        return np.moveaxis(with_rank(array, len(cells.shape)), -1, 0)

    indexes = {index: moved(positions) for index, positions in cells.indexes.items()}
    slots = [(moved(numbers), moved(values)) for numbers, values in cells.slots]
    *states, tables = cells.shape
    return Scope(cells.arrays, indexes, (tables, *states), slots)
