"""The step of the forward algorithm that an online filter repeats, with all its tables and its memory kept.

A step computes only the tables that read its own data. Then messages go up the stages, from the chain along time to
the unknowns outside time, and posteriors come down again, as in `exact.py`. All of it is in logarithms.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence, Set
from functools import partial

import numpy as np

from ppl.infer.elimination.answers import known_marginal
from ppl.infer.elimination.chains import Carried, ChainSweeper
from ppl.infer.elimination.kernels.steps import Semiring
from ppl.infer.elimination.loading import Mode
from ppl.infer.elimination.lowering.stages import Stage
from ppl.infer.elimination.lowering.unrolling import Block
from ppl.infer.elimination.online import Belief, carried_cells
from ppl.infer.elimination.reading import read_marginal
from ppl.infer.elimination.strategies import Elimination
from ppl.infer.elimination.sweeps import Sweeper
from ppl.infer.elimination.tables import Faults, Inputs, log_tables
from ppl.infer.marginals import Marginal
from ppl.infer.problem import Problem, defined_cells
from ppl.infer.result import StepResult
from ppl.infer.steps import LazyMarginals, at_position, without_time
from ppl.ir.evaluate import Scope
from ppl.ir.graph import Node
from ppl.ir.repeated import Repeated

_MOST_CELLS_KEPT = 1 << 21  # with more, a step's arithmetic takes far longer than to load its tables
_MOST_REMEMBERED = 64  # versions of one block's tables
_MOST_CELLS_REMEMBERED = 1 << 12  # in all of those


class _Table:
    """A block whose tables read the step's data, and their place in a workspace."""

    def __init__(self, block: Block, outer: Scope, view: np.ndarray, changing: Set[str]) -> None:
        """`outer` has the axis of the lanes. The `view` has the axes (iteration, cell, lane)."""
        scope = block.scope(outer)
        self._scope = Repeated(scope, changing)
        self._expr = block.factor.expr
        self._cells = view.reshape(-1)
        distinct, self._which = block.tables
        *states, cells, _ = scope.shape
        lanes = view.shape[-1]
        self._tables = view.reshape(len(distinct), *states, lanes)
        #: The table of each of the factor's cells. They need room of their own only if some multiply into one table.
        self._of_cells = self._tables if self._which is None else np.empty((cells, *states, lanes))
        self._in_scope_order = np.moveaxis(self._of_cells, 0, -2)
        #: Labels and counts soon recur, so the tables for the first few values of the data are remembered.
        self._read = self._scope.changing_cells(self._expr)
        self._by_data: dict[tuple[bytes, ...], np.ndarray] = {}
        self._room = min(_MOST_REMEMBERED, _MOST_CELLS_REMEMBERED // view.size)

    def fill(self) -> bool:
        """Put the step's tables in place, and say whether they are free of faults and of infinite densities."""
        if self._read is None:
            return self._compute()
        data = tuple([array[cells].tobytes() for array, cells in self._read])
        if data in self._by_data:
            self._cells[:] = self._by_data[data]
            return True
        is_sound = self._compute()
        if is_sound and len(self._by_data) < self._room:
            self._by_data[data] = self._cells.copy()
        return is_sound

    def _compute(self) -> bool:
        self._in_scope_order[...] = self._scope.again(self._expr)
        if self._which is not None:
            self._tables[...] = 0
            np.add.at(self._tables, self._which, self._of_cells)
        return self._cells[self._cells.argmax()] < math.inf  # `argmax` finds a NaN too


class _Tile:
    """Some of a stage's rows, in a workspace that they keep. Its arrays have the axes (row, cell)."""

    def __init__(self, sweeper: Sweeper, rows: range, inputs: Inputs, position: int, changing: Set[str]) -> None:
        stage = sweeper.stage
        loader = sweeper.loader
        time = stage.region.time
        scope = sweeper.scope(inputs.arrays, rows)
        if time is not None:
            scope = scope.over([time], [range(position, position + 1)])
        mode = Mode(Semiring.LOG, backward=bool(stage.wanted), filtering=time is not None)
        self.workspace = workspace = loader.load(inputs, scope, rows, mode).workspace
        self.rows = slice(rows.start, rows.stop)
        self._count = len(rows)
        self._forward = workspace.layout.forward
        self._backward = workspace.layout.backward

        #: The row in each lane of each iteration. Spare lanes repeat the last row.
        lanes = np.arange(workspace.count * loader.lanes).reshape(-1, loader.lanes)
        self._row_of_lane = np.minimum(rows.start + lanes, rows[-1])
        self._tables = []
        faults = Faults(inputs.faults.graph, 0.0)
        for n, block in enumerate(stage.blocks):
            if block.factor.expr.names.isdisjoint(changing):
                log_tables(block, scope, faults, None)
            else:
                self._tables.append(_Table(block, self._lanes(stage, inputs, position), workspace.block(n), changing))
        #: Whether a table that never changes has a fault.
        self.is_faulty = faults.first is not None

        first_child = len(stage.blocks)
        self._messages = [_by_lane(workspace.block(first_child + n)) for n in range(len(stage.children))]
        self._scales = _by_lane(workspace.scales)
        iterations, lane_count, kept_cells = self._scales.shape
        self._weights = workspace.weights.reshape(iterations, kept_cells, -1, lane_count).transpose(2, 0, 3, 1)
        self._weights[...] = 0
        self._marginals = _by_lane(workspace.marginals)[..., : stage.width] if stage.wanted else None

    def _lanes(self, chain: Stage, inputs: Inputs, position: int) -> Scope:
        """A scope at one step of a chain, with an axis over the lanes."""
        assert chain.region.time is not None
        (rows,) = self._row_of_lane
        batch = chain.region.batch
        positions = np.unravel_index(rows, [index.size for index in batch]) if batch else ()
        indexes = {chain.region.time: position, **dict(zip(batch, positions, strict=True))}
        return Scope(inputs.arrays, indexes, rows.shape)

    def forward(self, messages: Sequence[np.ndarray]) -> np.ndarray | None:
        """Run the pass up on the children's messages. Give the rows' own, or None if a table cannot be computed."""
        for table in self._tables:
            if not table.fill():
                return None
        for view, message in zip(self._messages, messages, strict=True):
            view[...] = message[self._row_of_lane]
        self.workspace.run(self._forward)
        return self._by_row(self._scales)

    def backward(self, weights: np.ndarray | None) -> np.ndarray:
        """Run the pass down from the log posterior of the kept variables, if there are any. Give the log marginals."""
        assert self._marginals is not None
        if weights is not None:
            self._weights[...] = weights[self._row_of_lane]
        self.workspace.run(self._backward, backwards=True)
        return self._by_row(self._marginals)

    def _by_row(self, view: np.ndarray) -> np.ndarray:
        return view.reshape(-1, view.shape[-1])[: self._count]


def _by_lane(view: np.ndarray) -> np.ndarray:
    """Turn the axes (iteration, cell, lane) into (iteration, lane, cell)."""
    return view.transpose(0, 2, 1)


def _stacked(parts: Sequence[np.ndarray]) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


class ForwardStep:
    """The step at `position`, for data that is written over the `changing` arrays. It serves one thread at a time."""

    def __init__(self, plan: Elimination, problem: Problem, position: int, changing: Set[str]) -> None:
        self._plan = plan
        self._problem = problem
        self._position = position
        stages = list(plan.root.all())
        self._chain = next(stage for stage in stages if stage.region.time is plan.goal.filter)
        self._cells = carried_cells(self._chain)
        self._is_alone = not any(stage.blocks or stage.marked for stage in stages if stage is not self._chain)
        self._tiles = {stage: self._tiles_of(stage, changing) for stage in stages if self._is_run(stage)}
        self._is_faulty = any(tile.is_faulty for tiles in self._tiles.values() for tile in tiles)
        nodes = [problem.graph.nodes[name] for name in problem.graph.visible]
        self._readers = {node.name: self._reader(node) for node in nodes if node.domain}

    @staticmethod
    def serves(plan: Elimination, problem: Problem, changing: Set[str]) -> bool:
        """Whether only the tables of the chain along time change, and each finite cell of the step has a line."""
        time = plan.goal.filter
        cells = sum(stage.rows * stage.tree.cells(scope) for stage in plan.root.all() for scope in stage.tree.scopes)
        if plan.model.steps or cells > _MOST_CELLS_KEPT:
            return False
        for stage in plan.root.all():
            reads_step = any(not block.factor.expr.names.isdisjoint(changing) for block in stage.blocks)
            if stage.region.time is not time and (reads_step or stage.region.time is not None):
                return False
        nodes = [problem.graph.nodes[name] for name in problem.graph.visible]
        return all(np.all(defined_cells(problem.graph, node)) for node in nodes if node.domain)

    def _is_run(self, stage: Stage) -> bool:
        """Stages with no tables of their own would only add the sequences' messages up."""
        return stage is self._chain or not self._is_alone

    def _tiles_of(self, stage: Stage, changing: Set[str]) -> list[_Tile]:
        constants = self._problem.graph.constants
        sweeper = ChainSweeper(stage, constants) if stage is self._chain else Sweeper(stage, constants, keeps_rows=True)
        messages = [np.zeros((stage.rows, child.tree.cells(child.sum_product.kept))) for child in stage.children]
        arrays = self._plan.model.arrays(self._problem.evidence)
        inputs = Inputs(arrays, Faults(self._problem.graph, -math.inf), messages, {})
        tiles = []
        for start in sweeper.starts:
            rows = range(stage.rows)[start : start + sweeper.starts.step]
            tiles.append(_Tile(sweeper, rows, inputs, self._position, changing))
        return tiles

    def take(self, before: Belief) -> StepResult | None:
        """There is no result if a table has a fault, or if the evidence is impossible."""
        if self._is_faulty or before.cells != self._cells:
            return None
        carried = self._along_chain(before.carried)
        if carried is None:
            return None
        if self._is_alone:
            log_evidence = sum(carried.message.ravel().tolist())
        else:
            log_evidence = self._up(self._plan.root, carried.message).item()
        if not log_evidence > -math.inf:
            return None
        marginals: dict[Stage, np.ndarray] = {}
        self._down(self._chain if self._is_alone else self._plan.root, None, marginals)
        return StepResult(Belief(self._cells, carried), log_evidence, LazyMarginals(self._readers, marginals))

    def _along_chain(self, before: Carried) -> Carried | None:
        """Multiply what the last step carried out by this step's tables, and sum the last step's variables out."""
        carries = []
        growths = []
        for tile, carry in zip(self._tiles[self._chain], before.carries, strict=True):
            tile.workspace.carry_in[...] = carry
            growth = tile.forward(())
            if growth is None:
                return None
            growths.append(growth)
            carries.append(tile.workspace.carry_out.copy())
        return Carried(carries, before.message + _stacked(growths))

    def _up(self, stage: Stage, of_chain: np.ndarray) -> np.ndarray:
        """Give a stage's message, as (row, assignment of its kept variables)."""
        if stage is self._chain:
            return of_chain
        messages = []
        for child in stage.children:
            by_row = self._up(child, of_chain)
            messages.append(np.add.reduce(by_row.reshape(stage.rows, -1, by_row.shape[-1]), 1))
        return _stacked([tile.forward(messages) for tile in self._tiles[stage]])  # type: ignore[misc]

    def _down(self, stage: Stage, weights: np.ndarray | None, marginals: dict[Stage, np.ndarray]) -> None:
        """Find the marginals of a stage and of all below it, from the log posterior of its kept variables."""
        if stage.wanted:
            logs = _stacked([tile.backward(weights) for tile in self._tiles[stage]])
            marginals[stage] = np.exp(logs)
        for child in stage.children:
            kept = None
            if child in stage.columns:
                start = stage.columns[child]
                stop = start + child.tree.cells(child.sum_product.kept)
                kept = logs[:, start:stop].repeat(child.rows // stage.rows, axis=0)
            self._down(child, kept, marginals)

    def _reader(self, node: Node) -> Callable[[Mapping[Stage, np.ndarray]], Marginal]:
        """The function that gives a node's marginal from those of the stages."""
        if node.name not in self._plan.model.variables:
            return lambda _: known_marginal(self._problem, node.name)
        time = self._plan.goal.filter
        assert time is not None
        stage = self._plan.stages[node.name]
        numbers = np.arange(stage.rows * stage.width).reshape(stage.rows, 1, stage.width)
        in_window = read_marginal(stage, numbers.repeat(stage.steps, axis=1), self._plan.model.variables[node.name])
        places = at_position(in_window, node, time, self._position).astype(np.intp)
        return partial(_read, without_time(node, time), stage, places)


def _read(node: Node, stage: Stage, places: np.ndarray, marginals: Mapping[Stage, np.ndarray]) -> Marginal:
    return Marginal(node, marginals[stage].take(places))
