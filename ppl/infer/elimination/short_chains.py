"""A shorter way through a kept plan that is one sequence, and so short as to be one tile.

A thousand steps take the kernels some tens of microseconds, which is far less than it takes to copy a plan and to
arrange its stages, rows and tiles. So this goes straight to the template's loader. It runs the same kernels on the same
tables as `chains.py` does, and leaves to that whatever is out of the ordinary: a fault, underflow, impossible evidence.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ppl.infer.elimination.answers import known_marginal
from ppl.infer.elimination.chains import initial_carry, log_growth, underflows
from ppl.infer.elimination.kernels.steps import Semiring
from ppl.infer.elimination.kernels.workspace import Workspace
from ppl.infer.elimination.loading import Loader, Mode, Tile
from ppl.infer.elimination.lowering.factors import Arrays
from ppl.infer.elimination.lowering.stages import Stage
from ppl.infer.elimination.lowering.unrolling import Block
from ppl.infer.elimination.queries import JUNCTION_TREE
from ppl.infer.elimination.sharing import is_narrow, template_loaders
from ppl.infer.elimination.strategies import Elimination
from ppl.infer.elimination.sweeps import first_semiring
from ppl.infer.elimination.tables import Faults, Inputs
from ppl.infer.marginals import Marginal
from ppl.infer.problem import Problem
from ppl.infer.result import MarginalsResult, ModeResult, ValueResult
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope
from ppl.runtime.latest import Latest

_ONE_ROW = range(1)


class ShortChain:
    """The one stage of a template's plan, ready to run on any data that suits the template."""

    def __init__(self, plan: Elimination, stage: Stage) -> None:
        self._stage = stage
        self._goal = plan.goal
        self._loaders = template_loaders(stage, plan.model.graph)
        self._mode = Mode(first_semiring(stage.sum_product), bool(plan.goal.marginals), bool(plan.goal.maximise))
        self._initial = initial_carry(stage, self._mode.semiring)
        self._scopes: Latest[dict[Block, Scope]] = Latest()
        sizes = stage.sum_product.sizes
        #: The variables that one step hands to the next, with their sizes, from the last to the first.
        self._carried = [(variable, sizes[variable]) for variable in reversed(stage.sum_product.carried_in)]

    @property
    def is_one_tile(self) -> bool:
        _, middle, _, ends = self._loaders
        return middle is not None and ends is not None and self._stage.steps <= middle.length

    def answer(self, problem: Problem, steps: int) -> MarginalsResult | ModeResult | ValueResult | None:
        """The result for the goal: marginals, a mode, or just the evidence. None if it takes the general way."""
        try:
            workspace, log_total = self._forward(problem, steps)
        except Exception:  # the length was needed after all, or there is an error to be worded
            return None
        if workspace is None or not math.isfinite(log_total):
            return None
        result: MarginalsResult | ModeResult | ValueResult
        if self._mode.backward:
            result = self._smoothed(problem, workspace, log_total)
        elif self._mode.traced:
            result = ModeResult(JUNCTION_TREE, self._best_path(problem, workspace), log_total, [])
        else:
            result = ValueResult(JUNCTION_TREE, log_total, [])
        workspace.release()
        return result

    def _forward(self, problem: Problem, steps: int) -> tuple[Workspace | None, float]:
        """Load the tile, and run the forward algorithm on it. Give its workspace and the log evidence."""
        _, loader, _, ends = self._loaders
        assert loader is not None and ends is not None
        arrays = Arrays(problem.graph, problem.evidence.values)
        inputs = Inputs(arrays, Faults(problem.graph, 0.0), (), {})
        swaps = ends.swaps(inputs, self._mode.semiring == Semiring.LINEAR)
        if swaps is None:
            return None, math.nan
        tile = loader.reload_sequence(inputs, self._mode, steps) or self._load(loader, inputs, steps)
        tile = swaps.applied(tile, range(steps), steps)
        workspace = tile.workspace
        workspace.carry_in[:] = self._initial
        workspace.least_scale = 1.0
        if inputs.faults.first is not None or underflows(tile, workspace.run(workspace.layout.forward)):
            return None, math.nan
        return workspace, log_growth(tile).item()

    def _load(self, loader: Loader, inputs: Inputs, steps: int) -> Tile:
        """Load the tile afresh. What NumPy works out from the constants alone is kept while those stay the same."""
        time = self._stage.region.time
        assert time is not None
        constants = inputs.faults.graph.constants
        unchanged = {*constants, ir.Variable.NAME}
        arrays = list(constants.values())
        earlier = self._scopes.get(arrays) or {}
        for block, scope in earlier.items():
            inputs.shared[block] = scope.on(inputs.arrays, unchanged)

        over_steps = Scope(inputs.arrays, shape=(1,)).over([time], [range(steps)])
        tile = loader.load(inputs, over_steps, _ONE_ROW, self._mode, steps)
        if not earlier:
            evaluated = filter(inputs.shared.__contains__, loader.blocks)
            self._scopes.put(arrays, {block: inputs.shared[block].on({}, unchanged) for block in evaluated})
        return tile

    def _smoothed(self, problem: Problem, workspace: Workspace, log_total: float) -> MarginalsResult:
        """Run the backward algorithm, from a beta of 1."""
        workspace.weights[:] = 1.0
        workspace.run(workspace.layout.backward, backwards=True)
        columns = workspace.marginals[:, : self._stage.width, 0].copy()
        starts = self._stage.columns

        def marginal(name: str) -> Marginal:
            node = problem.graph.nodes[name]
            if name not in starts:
                return known_marginal(problem, name)
            assert node.domain is not None
            return Marginal(node, columns[:, starts[name] : starts[name] + node.domain.size])

        return MarginalsResult(JUNCTION_TREE, marginal, log_total, [])

    def _best_path(self, problem: Problem, workspace: Workspace) -> dict[str, Any]:
        """Trace back from the best state of the last step, as Viterbi's algorithm does."""
        stage = self._stage
        states = np.empty((1, workspace.count + 1, len(stage.sum_product.sizes), 1), dtype=np.int32)
        best = int(workspace.carry_out.argmax())
        for variable, size in self._carried:
            best, states[0, -1, variable, 0] = divmod(best, size)
        workspace.trace(states, None)

        path = {}
        for name in self._goal.maximise:
            domain = problem.graph.nodes[name].domain
            assert domain is not None
            path[name] = domain.value_at(states[0, :-1, stage.cells[name].variables[0], 0])
        return path


def short_chain(plan: Elimination, problem: Problem, asked: Sequence[str]) -> ShortChain | None:
    """The shorter way for a template's plan, if it has one. `asked` has the unknowns that the result will tell of."""
    root = plan.root
    if not root.only_multiplies or len(root.children) != 1 or plan.model.steps or problem.evidence.bounds:
        return None
    (stage,) = root.children
    if stage.region.time is None or stage.region.batch or stage.children or not is_narrow(stage):
        return None
    if first_semiring(stage.sum_product) == Semiring.LOG or set(asked) != {*plan.goal.marginals, *plan.goal.maximise}:
        return None
    if not all(_is_a_cell_at_each_step(problem, stage, name) for name in asked):
        return None
    chain = ShortChain(plan, stage)
    return chain if chain.is_one_tile else None


def _is_a_cell_at_each_step(problem: Problem, stage: Stage, name: str) -> bool:
    """Whether a variable's results can be read off the stage's as they stand."""
    node = problem.graph.nodes[name]
    is_whole = len(node.axes) == 1 and node.defined is ir.TRUE and name not in problem.evidence.values
    return is_whole and name in stage.cells and len(stage.cells[name].variables) == 1
