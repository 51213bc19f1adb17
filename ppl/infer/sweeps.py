"""Run one stage over all its rows and steps, a tile at a time.

A tile is small enough to stay in the cache, and for Ctrl-C to be heard between two. Tiles of different
rows are independent and run on all cores. Sums of products are tried first; if the kernel sees that
underflow may have cost accuracy, those rows are run again in logarithms.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ppl.engines.schedule import Schedule
from ppl.engines.steps import SAW_TINY, SAW_ZERO, Semiring
from ppl.engines.threads import in_parallel
from ppl.engines.workspace import Layout, Workspace
from ppl.infer.tables import Faults, Tables, block_tables, depth, from_logs
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope
from ppl.lower.factors import Arrays
from ppl.lower.stages import Stage

TILE = 1 << 18  # numbers that go into and come out of one tile
_SHALLOW = math.log(1e-100)  # tables whose product stays above this cannot underflow to a false zero
_END_STEPS = 4  # initial and final lines apply in these, so the steps between can share their tables


class Request(NamedTuple):
    """One sweep's inputs. Arrays have an axis for the stage's rows, first or after the draws."""

    arrays: Arrays
    faults: Faults
    #: Each child's result, as logarithms.
    messages: Sequence[np.ndarray]
    #: For marginals: the posterior of the kept variables or, when filtering, their prior.
    weights: np.ndarray | None = None
    filtering: bool = False
    #: For a trace back: the values of the kept variables, as (draw, row, variable).
    given: np.ndarray | None = None
    seed: np.random.SeedSequence | None = None


class Outcome(NamedTuple):
    #: The log of the result, for each of the parent's rows and each value of the kept variables.
    message: np.ndarray
    marginals: np.ndarray | None  # (row, step, column)
    states: np.ndarray | None  # (draw, row, step, variable)


class Sweeper:
    """Runs one stage, and keeps what it compiles and allocates."""

    def __init__(self, stage: Stage, constants: Mapping[str, Any], keeps_rows: bool) -> None:
        self.stage, self.keeps_rows = stage, keeps_rows
        region, tree, problem = stage.region, stage.tree, stage.problem
        own = set(range(len(problem.sizes))).difference(problem.kept)
        maximised = own.intersection(problem.maximised)
        self.semiring = (
            Semiring.LINEAR if not maximised else Semiring.MAX if maximised == own else Semiring.LOG
        )
        self.rows, self.steps, self.kept_cells = stage.rows, stage.steps, tree.cells(problem.kept)

        exprs = [ir.ZERO if block.factor.probe is not None else block.factor.expr for block in stage.blocks]
        self.static = [
            expr.free.isdisjoint(region.folded)
            and all(x in constants or x == ir.Variable.NAME for x in expr.names)
            for expr in exprs
        ]
        self.fresh = [n for n, static in enumerate(self.static) if not static]
        self.laned = [not expr.free.isdisjoint(region.batch) for expr in exprs] + [True] * len(stage.children)
        self.laned += [False] * bool(stage.marked)
        self.marks, offset = {}, 0
        for variable in stage.marked:
            self.marks[variable.name] = offset, offset + variable.domain.size, variable.domain
            offset += variable.domain.size

        cells = sum(map(tree.cells, tree.scopes))
        self.lanes = (
            1
            if self.rows < 3 or cells > TILE // 4
            else min(-(-self.rows // 4) * 4, 32 if cells < TILE // 64 else 16 if cells < TILE // 16 else 4)
        )
        sizes = [sum(map(tree.cells, block)) for block in problem.blocks]
        moving = sum(
            size for size, expr in zip(sizes, exprs, strict=False) if _reads_along(expr, region.folded)
        )
        moving += sum(sizes[len(exprs) :]) + stage.width + 2 * tree.cells(tree.scopes[tree.root])
        self.length = max(
            1,
            int(min(TILE // moving, 16 * TILE // max(1, sum(sizes)), 1e8 // max(1, tree.work))) // self.lanes,
        )
        self._marks_only = self.semiring == Semiring.LINEAR and not (region.folded or stage.children)
        self._schedules: dict[tuple, Schedule] = {}
        self._layouts: dict[tuple, Layout] = {}
        self._constant: dict[bool, tuple[list[Tables | None], float]] = {}

    def sweep(self, request: Request) -> Outcome:
        stage = self.stage
        if self._marks_only and request.given is None and (outcome := self._rerun(request)):
            return outcome
        marginals = None if request.weights is None else np.empty((self.rows, self.steps, stage.width))
        states = None
        if request.given is not None:
            states = np.empty(
                (len(request.given), self.rows, self.steps, len(stage.problem.sizes)), dtype=np.int32
            )
        run = self._chain if stage.problem.chained else self._rows
        span = self.lanes * (1 if stage.problem.chained else self.length)
        group = (
            1
            if self.keeps_rows or stage.problem.chained or not stage.region.batch
            else stage.region.batch[-1].size
        )
        result = Outcome(np.zeros((self.rows // group, self.kept_cells)), marginals, states)

        def tile(start: int) -> tuple[np.ndarray, np.ndarray]:
            rows = range(start, min(start + span, self.rows))
            message = run(request, rows, self.semiring, result)
            message = run(request, rows, Semiring.LOG, result) if message is None else message
            assert message is not None
            parents, firsts = (
                np.unique(np.arange(rows.start, rows.stop) // group, return_index=True)
                if group > 1
                else (np.s_[rows.start : rows.stop], None)
            )
            return parents, message if firsts is None else np.add.reduceat(message, firsts)

        for parents, message in in_parallel(tile, range(0, self.rows, span)):
            result.message[parents] += message
        return result

    def _rerun(self, request: Request) -> Outcome | None:
        """Where only the marks change, a workspace of an earlier run needs nothing else, so skip the tiling."""
        layout = self._layouts.get((Semiring.LINEAR, request.weights is not None, False, False, 1, ()))
        if layout is None or self.fresh or (workspace := layout.spare()) is None:
            return None
        self._mark(workspace, request.arrays)
        workspace.weights[0, 0, 0] = 1
        outcome = None
        if not workspace.run(layout.both):
            message = np.array(math.log(workspace.scales.item()) + self._constant[True][1], ndmin=2)
            marginals = None if request.weights is None else workspace.marginals.reshape(1, 1, -1).copy()
            outcome = Outcome(message, marginals, None)
        workspace.release()
        return outcome

    def _scope(self, arrays: Mapping[str, Any], rows: range) -> Scope:
        batch = self.stage.region.batch
        if len(batch) == 1:
            return Scope(arrays).over(batch, [rows])
        positions = (
            np.unravel_index(np.arange(rows.start, rows.stop), [index.size for index in batch])
            if batch
            else ()
        )
        return Scope(arrays, dict(zip(batch, positions, strict=True)), (len(rows),))

    def _load(
        self, request: Request, scope: Scope, rows: range, semiring: Semiring
    ) -> tuple[Workspace, Any, list[Tables]]:
        """A workspace that holds the tile's tables, the sum of their shifts for each row, and those tables."""
        stage, linear, lanes, chained = (
            self.stage,
            semiring == Semiring.LINEAR,
            self.lanes,
            self.stage.problem.chained,
        )
        constant, shift = self._constants(request, linear)
        fresh = {
            n: block_tables(stage.blocks[n], scope, request.faults, linear)
            for n in self.fresh
            if constant[n] is None
        }
        for n, message in enumerate(request.messages, len(stage.blocks)):
            fresh[n] = from_logs(message[rows.start : rows.stop].T[None], linear)
        iterations = scope.shape[0] if chained else -(-len(rows) // lanes)
        varying = tuple([n for n, tables in fresh.items() if iterations > 1 and tables.values.shape[2] > 1])
        backward, traced = request.weights is not None, request.given is not None
        key = (semiring, backward, traced, request.filtering, iterations, varying)
        if key not in self._layouts:
            if key[:3] not in self._schedules:
                self._schedules[key[:3]] = Schedule(
                    stage.tree, semiring, lanes, self.laned, stage.wanted * backward, traced
                )
            flags = [n in varying for n in range(len(self.laned))]
            self._layouts[key] = Layout(
                self._schedules[key[:3]], iterations, flags, chained and not request.filtering
            )
        layout = self._layouts[key]
        if (workspace := layout.spare()) is None:
            workspace = Workspace(layout)
            for n, tables in enumerate(constant):
                if tables is not None:
                    workspace.block(n)[:] = tables.values.reshape(1, -1, 1)
        for n, tables in fresh.items():
            _put(workspace.block(n), tables.values, chained)
            shift = shift + tables.shift
        if self.marks:
            self._mark(workspace, request.arrays)
        shift = np.broadcast_to(shift, scope.shape).sum(axis=0) if chained else shift
        return workspace, shift, [*fresh.values(), *filter(None, constant)] if chained else []

    def _constants(self, request: Request, linear: bool) -> tuple[list[Tables | None], float]:
        """The tables that depend on neither the evidence nor the row, and the sum of their shifts."""
        if linear not in self._constant:
            constant: list[Tables | None] = [None] * len(self.static)
            for n in np.flatnonzero(self.static).tolist():
                noted = Faults(request.faults.graph, 0.0)
                tables = block_tables(self.stage.blocks[n], Scope(request.arrays), noted, linear)
                constant[n] = tables if noted.first is None else None
            self.fresh = [n for n, tables in enumerate(constant) if tables is None]
            self._constant[linear] = (
                constant,
                sum(float(tables.shift) for tables in constant if tables is not None),
            )
        return self._constant[linear]

    def _mark(self, workspace: Workspace, arrays: Arrays) -> None:
        marks, one = workspace.block(len(self.laned) - 1).reshape(-1), workspace.one
        marks.fill(one)
        for name, value in arrays.observed.items():
            if (found := self.marks.get(name)) is not None:
                start, stop, domain = found
                marks[start:stop] = 0.0 if one else -np.inf
                marks[start + (int(value) if domain.origin == 0 else domain.position(value))] = one

    def _rows(self, request: Request, rows: range, semiring: Semiring, result: Outcome) -> np.ndarray | None:
        """Independent rows: each iteration is a group of lanes. Gives their messages, or None on underflow."""
        workspace, shift, _ = self._load(request, self._scope(request.arrays, rows), rows, semiring)
        layout, part, linear = workspace.layout, slice(rows.start, rows.stop), semiring == Semiring.LINEAR
        with np.errstate(divide="ignore"):
            if request.weights is not None:
                _put(
                    workspace.weights,
                    (request.weights[part] if linear else np.log(request.weights[part])).T[None],
                    False,
                )
            if workspace.run(layout.both) and linear:
                return None
            scales = _get(workspace.scales, len(rows))
            message = (np.log(scales) if linear else scales) + np.reshape(shift, (-1, 1))
        if result.marginals is not None:
            marginals = _get(workspace.marginals, len(rows))
            result.marginals[part, 0] = marginals if linear else np.exp(marginals)
        if result.states is not None and request.given is not None:
            states = np.zeros(
                (len(request.given), layout.iterations + 1, result.states.shape[-1], self.lanes),
                dtype=np.int32,
            )
            padded = np.resize(np.arange(rows.start, rows.stop), (layout.iterations, self.lanes))
            states[:, :-1, self.stage.problem.kept] = request.given[:, padded].swapaxes(2, 3)
            workspace.trace(states, _generator(request, rows))
            by_row = states[:, :-1].swapaxes(2, 3).reshape(len(states), padded.size, states.shape[2])
            result.states[:, part, 0] = by_row[:, : len(rows)]
        workspace.release()
        return message

    def _chain(self, request: Request, rows: range, semiring: Semiring, result: Outcome) -> np.ndarray | None:
        """Sequences side by side: each iteration is a step. Gives their messages, or None on underflow."""
        time, linear, count = self.stage.region.time, semiring == Semiring.LINEAR, len(rows)
        assert time is not None
        sequences, part = self._scope(request.arrays, rows), slice(rows.start, rows.stop)
        message, tape = np.zeros((count, self.kept_cells)), []
        carry, least = self.initial(semiring), 1.0
        for steps in _runs(self.steps, self.length):
            workspace, shift, tables = self._load(request, sequences.over([time], [steps]), rows, semiring)
            workspace.carry_in[:], workspace.least_scale = carry, least
            seen = workspace.run(workspace.layout.forward)
            if linear and (seen & SAW_TINY or seen & SAW_ZERO and sum(map(depth, tables)) < _SHALLOW):
                return None
            carry, least = workspace.carry_out.copy(), workspace.least_scale
            with np.errstate(divide="ignore"):
                scales = (np.log(workspace.scales) if linear else workspace.scales)[:, :, :count]
                if request.filtering and request.weights is not None and result.marginals is not None:
                    so_far = (np.log(request.weights[part]) + message).T + np.cumsum(scales, axis=0)
                    self._backward(
                        workspace, _normalised(so_far), result.marginals[part, steps.start : steps.stop]
                    )
            message += scales.sum(axis=0).T + shift[:, None]
            if request.given is not None or request.weights is not None and not request.filtering:
                tape.append((steps, workspace))
            else:
                workspace.release()

        if request.given is not None and result.states is not None:
            rng = _generator(request, rows)
            ends = self._last_states(carry, request.given[:, part], semiring, rng)
            for steps, workspace in reversed(tape):
                states = np.empty((len(ends), len(steps) + 1, *ends.shape[1:]), dtype=np.int32)
                states[:, -1] = ends
                workspace.trace(states, rng)
                result.states[:, part, steps.start : steps.stop] = states[:, :-1, :, :count].transpose(
                    0, 3, 1, 2
                )
                ends = states[:, 0]
        elif request.weights is not None and result.marginals is not None:
            weights: Any = request.weights[part].T[None]
            for n, (steps, workspace) in enumerate(reversed(tape)):
                workspace.weights[:] = weights if n else 0
                self._backward(
                    workspace, None if n else weights, result.marginals[part, steps.start : steps.stop]
                )
                weights = workspace.weights
        for _, workspace in tape:
            workspace.release()
        return message

    def initial(self, semiring: Semiring) -> float:
        """What is carried into the first step. Nothing reads those cells, so they need only sum, or maximise, to 1."""
        problem = self.stage.problem
        cells = self.stage.tree.cells([into for into, _ in problem.carried if into not in problem.maximised])
        return 1 / cells if semiring == Semiring.LINEAR else -math.log(cells)

    def _backward(self, workspace: Workspace, weights: np.ndarray | None, marginals: np.ndarray) -> None:
        """`weights` are probabilities of the kept variables, as (iteration, value, row)."""
        if weights is not None:
            with np.errstate(divide="ignore"):
                weights = _padded(weights if workspace.one else np.log(weights), self.lanes)
            workspace.weights.reshape(len(workspace.weights), self.kept_cells, -1, self.lanes)[:] = weights[
                :, :, None
            ]
        workspace.run(workspace.layout.backward, backwards=True)
        found = workspace.marginals[:, :, : len(marginals)].transpose(2, 0, 1)
        marginals[:] = found if workspace.one else np.exp(found)

    def _last_states(
        self, carry: np.ndarray, given: np.ndarray, semiring: Semiring, rng: np.random.Generator | None
    ) -> np.ndarray:
        """Choose what the last step carries out, given the kept variables. The axes are (draw, variable, lane)."""
        problem = self.stage.problem
        kept, into = _padded(given.swapaxes(1, 2), self.lanes), [variable for variable, _ in problem.carried]
        row = np.zeros((len(given), self.lanes), dtype=np.intp)
        for n, variable in enumerate(problem.kept):
            row = row * problem.sizes[variable] + kept[:, n]
        scores = carry.reshape(self.kept_cells, -1, self.lanes)[row, :, np.arange(self.lanes)]
        with np.errstate(divide="ignore"):
            scores = np.log(scores) if semiring == Semiring.LINEAR else scores
        chosen = np.argmax(scores if rng is None else scores + rng.gumbel(size=scores.shape), axis=-1)
        states = np.zeros((len(given), len(problem.sizes), self.lanes), dtype=np.int32)
        states[:, problem.kept] = kept
        for variable in reversed(into):
            chosen, states[:, variable] = np.divmod(chosen, problem.sizes[variable])
        return states


def _reads_along(expr: ir.Expr, plates: Sequence[ir.Index]) -> bool:
    """Whether an expression reads data that varies along one of the plates."""
    return any(type(x) in (ir.Read, ir.Lookup) and not x.free.isdisjoint(plates) for x in ir.walk(expr))


def _runs(steps: int, length: int) -> list[range]:
    ends = (_END_STEPS, steps - _END_STEPS) if steps > 16 * _END_STEPS else (0, steps)
    cuts = sorted({0, *range(*ends, length), ends[1], steps})
    return [range(start, stop) for start, stop in zip(cuts, cuts[1:], strict=False)]


def _generator(request: Request, rows: range) -> np.random.Generator | None:
    seed = request.seed
    return seed and np.random.default_rng(
        np.random.SeedSequence(seed.entropy, spawn_key=(*seed.spawn_key, rows.start))
    )


def _normalised(logs: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        weights = np.exp(logs - logs.max(axis=1, keepdims=True))
        return np.nan_to_num(weights / weights.sum(axis=1, keepdims=True))


def _padded(values: np.ndarray, length: int) -> np.ndarray:
    """Spare lanes repeat the last row."""
    return (
        values
        if values.shape[-1] == length
        else values[..., np.minimum(np.arange(length), values.shape[-1] - 1)]
    )


def _put(view: np.ndarray, values: np.ndarray, chained: bool) -> None:
    """Copy tables with the axes (table, cell, [step,] row) into a view with the axes (iteration, cell, lane)."""
    iterations, _, lanes = view.shape
    if values.shape[-1] > 1:
        values = _padded(values, lanes if chained else iterations * lanes)
    if not chained:
        values = values.reshape(*values.shape[:2], -1, lanes if values.shape[-1] > 1 else 1)
    view.reshape(iterations, *values.shape[:2], lanes)[:] = values.transpose(2, 0, 1, 3)


def _get(view: np.ndarray, rows: int) -> np.ndarray:
    return view.transpose(0, 2, 1).reshape(-1, view.shape[1])[:rows]
