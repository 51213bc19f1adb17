"""Trace paths back through a chain's tiles: the most probable one, or draws from the posterior.

The best paths into all states soon merge as they are followed back. So a tile can be traced while it is
still in the cache, from the state that a short look into the next tile suggests. The pass back then only
confirms each guess, and a tile is computed again in the rare case that its guess was wrong.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ppl.infer.elimination.kernels.transfer import padded
from ppl.infer.elimination.kernels.workspace import Workspace
from ppl.infer.elimination.lowering.stages import Stage

LOOKAHEAD = 256  # steps


class _Guess(NamedTuple):
    """The states that a tile was traced from, and those at which the trace arrived."""

    at_end: np.ndarray
    at_start: np.ndarray


class Paths:
    """The paths of a group of lanes. States have the axes (draw, variable, lane), and tell what comes into a step."""

    def __init__(self, stage: Stage, given: np.ndarray, rng: np.random.Generator | None, paths: np.ndarray) -> None:
        """`given` has the kept variables' values. `paths` is to be filled, as (draw, row, step, variable)."""
        self._sum_product = stage.sum_product
        self._given = given
        self._rng = rng
        self._paths = paths
        #: The tile that waits for a look into the next.
        self._waiting: tuple[range, Workspace] | None = None
        self._guesses: dict[range, _Guess] = {}

    def guess(self, steps: range, workspace: Workspace) -> None:
        """Take a tile after its forward pass, and trace the one before it."""
        if self._waiting is not None:
            steps_before, workspace_before = self._waiting
            if len(workspace.carries) > 1:
                count = min(LOOKAHEAD, len(steps))
                carry = workspace.carries[count]
            else:  # it has kept only its last carry
                count = len(steps)
                carry = workspace.carry_out
            at_end = self._trace(workspace, count, self._choose(carry))[:, 0]
            at_start = self._record(steps_before, workspace_before, at_end)
            self._guesses[steps_before] = _Guess(at_end, at_start)
        self._waiting = (steps, workspace)

    def start(self, carry: np.ndarray, linear: bool) -> None:
        """Begin the pass back, from what the last step carries out."""
        with np.errstate(divide="ignore"):
            self._states = self._choose(np.log(carry) if linear else carry)

    def confirms(self, steps: range) -> bool:
        """Pass back over a tile if it was traced from the right states already, and say whether it was."""
        guess = self._guesses.get(steps)
        if guess is None or (guess.at_end != self._states).take(self._sum_product.carried_in, axis=1).any():
            return False
        self._states = guess.at_start
        return True

    def extend(self, steps: range, workspace: Workspace) -> None:
        """Pass back over a tile by tracing it."""
        self._states = self._record(steps, workspace, self._states)

    def _record(self, steps: range, workspace: Workspace, at_end: np.ndarray) -> np.ndarray:
        """Trace a whole tile into the paths, release it, and return the states at its start."""
        states = self._trace(workspace, len(steps), at_end)
        workspace.release()
        rows = self._paths.shape[1]
        self._paths[:, :, steps.start : steps.stop] = states[:, :-1, :, :rows].transpose(0, 3, 1, 2)
        return states[:, 0].copy()

    def _trace(self, workspace: Workspace, count: int, at_end: np.ndarray) -> np.ndarray:
        """The states of a tile's first `count` steps and of the one after, as (draw, step, variable, lane)."""
        draws, variables, lanes = at_end.shape
        states = np.empty((draws, count + 1, variables, lanes), dtype=np.int32)
        states[:, -1] = at_end
        workspace.trace(states, self._rng)
        return states

    def _choose(self, log_carry: np.ndarray) -> np.ndarray:
        """The best of a carry's states, or a draw from them, given the kept variables."""
        sum_product = self._sum_product
        sizes = sum_product.sizes
        draws = len(self._given)
        lanes = log_carry.shape[-1]
        kept = padded(self._given.swapaxes(1, 2), lanes)
        assignments = np.zeros((draws, lanes), dtype=np.intp)
        for n, variable in enumerate(sum_product.kept):
            assignments = assignments * sizes[variable] + kept[:, n]

        cells = math.prod(sizes[variable] for variable in sum_product.carried_in)
        logs = log_carry.reshape(-1, cells, lanes)
        if self._rng is None:
            chosen = logs.argmax(axis=1)[assignments, np.arange(lanes)]
        else:
            chosen = _drawn(logs, assignments, self._rng)

        states = np.zeros((draws, len(sizes), lanes), dtype=np.int32)
        states[:, sum_product.kept] = kept
        for variable in reversed(sum_product.carried_in):
            chosen, states[:, variable] = np.divmod(chosen, sizes[variable])
        return states


def _drawn(logs: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw a state for each (draw, lane) of `rows`, from log weights with the axes (row, state, lane).

    It bisects the running totals, so no draw needs a copy of its row.
    """
    lanes = np.arange(logs.shape[-1])
    peaks = logs.max(axis=1, keepdims=True)
    totals = np.exp(logs - np.where(np.isfinite(peaks), peaks, 0)).cumsum(axis=1)
    target = (1 - rng.random(rows.shape)) * totals[rows, -1, lanes]
    low = np.zeros_like(rows)
    high = np.full_like(rows, logs.shape[1] - 1)
    while (low < high).any():
        middle = (low + high) // 2
        falls_short = totals[rows, middle, lanes] < target
        low = np.where(falls_short, middle + 1, low)
        high = np.where(falls_short, high, middle)
    return low
