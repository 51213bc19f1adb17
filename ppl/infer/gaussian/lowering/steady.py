"""Write Gaussian equations as one step of a chain, if the text shows that only their right sides change with time.

The axes of each node here are its one assignment, time, and then any others. A step's *state* is the cells of all the
hidden nodes at that time.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ppl.infer.gaussian.kernels.kalman import Moments
from ppl.infer.gaussian.kernels.steady import Chain, Smoothed
from ppl.infer.gaussian.lowering.equations import Equations
from ppl.infer.gaussian.lowering.layout import Layout, end_to_end
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope
from ppl.ir.graph import Node
from ppl.ir.placeholders import derive
from ppl.ir.ranges import offset_from

SHORTEST = 30  # steps. A shorter chain is as quick without this


class _State:
    """Where each hidden node's cells lie in the state of a step."""

    def __init__(self, hidden: Mapping[str, Node]) -> None:
        self.shapes = {name: node.shape[2:] for name, node in hidden.items()}
        sizes = {name: math.prod(shape) for name, shape in self.shapes.items()}
        self.columns = end_to_end(sizes)
        self.size = sum(sizes.values())
        #: A step costs the square of its rows, so with more the junction tree is quicker.
        self.most_rows = 8 * self.size + 16


class Repeating(NamedTuple):
    """The rows that a block has in each step that takes it. They come in a group for each cell of its other plates."""

    #: On the state of the step before, and then on this step's.
    weights: np.ndarray
    variances: np.ndarray
    #: One for each row, unless they change with time.
    targets: np.ndarray | None


class _Rows(NamedTuple):
    """One block's equations within a step."""

    weights: np.ndarray
    variances: np.ndarray
    #: With the axes (group, step).
    taken: np.ndarray
    #: For each row; and if they change with time, with an axis of steps.
    targets: np.ndarray


class _Weight(NamedTuple):
    """A term of an equation, as a weight on a cell of the state `lag` steps on, which is 0 or -1."""

    coefficient: ir.Expr
    guard: ir.Expr
    lag: ir.Expr
    column: ir.Expr
    over: tuple[ir.Index, ...]


def repeating_rows(
    blocks: Sequence[Equations],
    hidden: Mapping[str, Node],
    arrays: Mapping[str, Any],
    time: ir.Index | None,
    memory: float,
) -> list[Repeating | None] | None:
    """Give each block's rows, if the chain is long and all its nodes run along time. This reads no step's data."""
    if time is None or time.size < SHORTEST:
        return None
    for node in [*hidden.values(), *[block.node for block in blocks]]:
        if len(node.plates) < 2 or node.plates[1].domain is not time.domain:
            return None
    state = _State(hidden)
    if 24.0 * time.size * (state.size + 2) * (state.size + 2) > memory:
        return None
    return [_repeating(block, state, arrays) for block in blocks]


def _repeating(block: Equations, state: _State, arrays: Mapping[str, Any]) -> Repeating | None:
    """There is no result unless the block has the same weights and variances at every step."""
    assignment, step, *other_plates = block.node.plates
    axes = (assignment, *other_plates, block.row)
    if math.prod(index.size for index in axes) > state.most_rows:
        return None
    weights = []
    for read, coefficient, guard, over in block.terms:
        if guard is ir.FALSE:
            continue
        lag = offset_from(read.args[1], step)
        if lag is None:
            return None
        column = ir.flat_position(read.args[2:], state.shapes[read.name]) + state.columns[read.name].start
        weights.append(_Weight(coefficient, guard, lag, column, over))
    exprs = [block.variance, *[expr for weight in weights for expr in weight[:-1]]]
    if any(step in expr.free for expr in exprs):
        return None
    target = None if step in block.target.free else block.target
    names = frozenset().union(*[expr.names for expr in (*exprs, target or ir.ZERO)])
    return derive(_evaluated, weights, block.variance, target, axes, state.size, {name: arrays[name] for name in names})


def _evaluated(
    weights: Sequence[_Weight],
    variance: ir.Expr,
    target: ir.Expr | None,
    axes: Sequence[ir.Index],
    state_size: int,
    arrays: Mapping[str, Any],
) -> Repeating | None:
    """There is no result unless the rows have noise, and read no step but their own and the one before."""
    scope = Scope(arrays).over(axes)
    variances = scope.full(variance).ravel().astype(float)
    matrix = _weight_matrix(weights, axes, state_size, arrays)
    if matrix is None or not (variances > 0).all():
        return None
    return Repeating(matrix, variances, None if target is None else scope.full(target).ravel())


def _weight_matrix(
    weights: Sequence[_Weight], axes: Sequence[ir.Index], state_size: int, arrays: Mapping[str, Any]
) -> np.ndarray | None:
    count = math.prod(index.size for index in axes)
    matrix = np.zeros((count, 2 * state_size))
    for weight in weights:
        scope = Scope(arrays).over((*axes, *weight.over))
        holds = scope.full(weight.guard).reshape(count, -1)
        used = np.nonzero(holds == 1)
        lags = scope.full(weight.lag).reshape(count, -1)[used]
        columns = scope.full(weight.column).reshape(count, -1)[used]
        if not ((lags == 0) | (lags == -1)).all() or not np.isfinite(columns + holds.sum()).all():
            return None
        columns = (1 + lags) * state_size + columns
        coefficients = scope.full(weight.coefficient).reshape(count, -1)[used]
        np.add.at(matrix, (used[0], columns.astype(np.intp)), coefficients)
    return matrix


def chain(
    blocks: Sequence[tuple[Equations, np.ndarray]],
    repeating: Sequence[Repeating | None],
    hidden: Mapping[str, Node],
    arrays: Mapping[str, Any],
) -> Chain | None:
    """Each block comes with the cells of its plates in which it is taken. No cell of `hidden` may be known."""
    state = _State(hidden)
    steps = next(iter(hidden.values())).shape[1]
    by_block = []
    for (block, taken), rows in zip(blocks, repeating, strict=True):
        if not taken.any():
            continue
        taken = taken.reshape(steps, -1).T
        if rows is None or (rows.weights[:, : state.size].any() and taken[:, 0].any()):  # no step is before the first
            return None
        targets = _targets(block, taken, arrays) if rows.targets is None else rows.targets
        by_block.append(_Rows(rows.weights, rows.variances, taken, targets))
    if not 0 < sum(len(rows.weights) for rows in by_block) <= state.most_rows:
        return None
    return _joined(by_block, steps)


def _targets(block: Equations, taken: np.ndarray, arrays: Mapping[str, Any]) -> np.ndarray:
    """Give a block's targets with the axes (row, step), and zeros where it is not taken."""
    assignment, step, *other_plates = block.node.plates
    scope = Scope(arrays).over((assignment, *other_plates, block.row, step))
    targets = scope.full(block.target).reshape(len(taken), -1, step.size)
    return np.where(taken[:, None], targets, 0.0).reshape(-1, step.size)


def _joined(by_block: Sequence[_Rows], steps: int) -> Chain:
    """The first input is 1 at every step, for the constant targets. Each target that changes is one more input."""
    inputs = [np.ones(steps)]
    constants = []
    changes = []
    groups = []
    taken: list[np.ndarray] = []
    for rows in by_block:
        count = len(rows.weights)
        changing = rows.targets.ndim == 2
        changes.append(np.full(count, changing))
        if changing:
            inputs.extend(rows.targets)
            constants.append(np.zeros(count))
        else:
            constants.append(rows.targets)
        rows_in_group = count // len(rows.taken)
        groups.append(len(taken) + np.arange(count) // rows_in_group)
        taken.extend(rows.taken)
    is_input = np.concatenate(changes)
    return Chain(
        weights=np.vstack([rows.weights for rows in by_block]),
        mix=np.column_stack([np.concatenate(constants), np.eye(len(is_input))[:, is_input]]),
        variances=np.concatenate([rows.variances for rows in by_block]),
        inputs=np.array(inputs),
        groups=np.concatenate(groups),
        taken=np.array(taken),
    )


class SteadyMoments:
    """The way back: what the steady smoother gives by step, read by the names and the numbers of a layout's cells."""

    def __init__(self, smoothed: Smoothed, layout: Layout) -> None:
        self._smoothed = smoothed
        self._layout = layout
        self._state = _State(layout.hidden)
        self.log_evidence = np.array([smoothed.log_evidence])

    def moments(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Give the mean and the variance of each of a node's cells."""
        smoothed = self._smoothed
        columns = self._state.columns[name]
        shape = self._layout.hidden[name].shape
        distinct_variances = np.diagonal(smoothed.covariances, axis1=1, axis2=2)[:, columns]
        variances = distinct_variances.take(smoothed.which, axis=0)
        return smoothed.means[:, columns].reshape(shape), variances.reshape(shape)

    def joint(self, cells: np.ndarray) -> Moments | None:
        """Give the moments of each row of `cells`, if each row has the same cells of the state from a single step."""
        if not cells.size:
            return None
        smoothed = self._smoothed
        first_row = [self._locate(cell) for cell in cells[0].tolist()]
        starts, columns, strides = np.array(first_row).T
        steps = starts[0] + (cells[:, 0] - cells[0, 0]) // strides[0]
        if steps.min() < 0 or steps.max() >= len(smoothed.means):
            return None
        if not np.array_equal(cells, cells[0] + (steps[:, None] - starts) * strides):
            return None
        means = smoothed.means.take(steps, axis=0).take(columns, axis=1)
        distinct_covariances = smoothed.covariances.take(columns, axis=1).take(columns, axis=2)
        return Moments(cells, means, distinct_covariances.take(smoothed.which[steps], axis=0))

    def _locate(self, cell: int) -> tuple[int, int, int]:
        """Give a cell's step, its column of the state, and how far its number moves with each step."""
        name = self._layout.node_of(cell)
        columns = self._state.columns[name]
        stride = columns.stop - columns.start
        step, within_step = divmod(cell - self._layout.spans[name].start, stride)
        return step, columns.start + within_step, stride
