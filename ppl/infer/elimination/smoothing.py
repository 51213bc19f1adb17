"""Run the backward algorithm over a long chain's tiles, each while it is still in the cache.

Most chains forget: beta at one step hardly depends on the evidence some hundreds of steps later. So a tile can be
smoothed soon after its forward pass, from the beta that a short look into the next tile gives. The pass back then only
confirms each guess, to within rounding, and a tile is computed again where its guess was wrong.

Each marginal is a sum of positive terms, one for each cell of beta. Its relative error is therefore at most beta's.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ppl.infer.elimination import paths
from ppl.infer.elimination.kernels.workspace import Workspace

_ROUNDING = 1e-13  # the relative difference between two betas that count as the same
_FIRST_SHARE = 1 / 8  # of a tile: the longest look ahead, until one proves too short
_GROWTH = 3  # of the look ahead, after one that was too short


class _Guess(NamedTuple):
    """What a tile was smoothed from, and the beta at which that arrived. The arrays have the axes (cell, lane)."""

    alpha_at_end: np.ndarray
    beta_at_end: np.ndarray
    beta_at_start: np.ndarray
    #: Whether that agrees with the guess for the tile before.
    bears_out: bool

    @np.errstate(all="ignore")
    def agrees_with(self, beta: np.ndarray) -> bool:
        """Whether another beta at the tile's end is the same, in the states that are possible."""
        beta = _normalised(beta, self.alpha_at_end)
        return bool((abs(beta - self.beta_at_end) <= _ROUNDING * beta).all())


class EarlySmoother:
    """Smooths the tiles of a group of lanes, in a chain of probabilities that keeps no variable."""

    def __init__(self, marginals: np.ndarray, tile_length: int) -> None:
        """`marginals` is to be filled, as (row, step, column)."""
        self._marginals = marginals
        #: It gives up on a chain that remembers for longer than a tile.
        self.is_guessing = True
        self._lookahead = min(paths.LOOKAHEAD, math.ceil(tile_length * _FIRST_SHARE))
        #: The tile that waits for a look into the next.
        self._waiting: tuple[range, Workspace] | None = None
        self._guesses: dict[range, _Guess] = {}
        #: On the pass back, the true beta at the end of the next tile. At the end of the chain it is 1.
        self._beta = np.ones((1, 1))
        self._is_borne_out = False

    def guess(self, steps: range, workspace: Workspace) -> None:
        """Take a tile after its forward pass, and smooth the one before it."""
        if self._waiting is not None:
            workspace.weights[:] = 1
            workspace.run(workspace.layout.backward, backwards=True, count=min(self._lookahead, len(steps)))
            self._smooth_waiting(*self._waiting, workspace.weights[0])
        self._waiting = (steps, workspace)

    @np.errstate(all="ignore")
    def _smooth_waiting(self, steps: range, workspace: Workspace, beta: np.ndarray) -> None:
        """Smooth a tile from a guess. That gives a far better beta for the tile before, which tests the look ahead."""
        alpha = workspace.carry_out.copy()
        beta_at_end = _normalised(beta, alpha)
        beta_at_start = self._smooth(steps, workspace, beta_at_end)
        before = next(reversed(self._guesses.values()), None)
        bears_out = before is None or before.agrees_with(beta_at_start)
        if not bears_out:
            self.is_guessing = self._lookahead < len(steps)
            self._lookahead *= _GROWTH
        self._guesses[steps] = _Guess(alpha, beta_at_end, beta_at_start, bears_out)

    def confirms(self, steps: range) -> bool:
        """Pass back over a tile if it was smoothed from the right beta already, and say whether it was."""
        guess = self._guesses.get(steps)
        if guess is None or not (self._is_borne_out or guess.agrees_with(self._beta)):
            return False
        self._beta = guess.beta_at_start
        self._is_borne_out = guess.bears_out
        return True

    def extend(self, steps: range, workspace: Workspace) -> None:
        """Pass back over a tile by smoothing it."""
        self._beta = self._smooth(steps, workspace, self._beta)
        self._is_borne_out = False

    def _smooth(self, steps: range, workspace: Workspace, beta: np.ndarray) -> np.ndarray:
        """Write a tile's marginals, release it, and return the beta at its start."""
        workspace.weights[:] = beta
        run_backward(workspace, self._marginals[:, steps.start : steps.stop])
        beta_at_start = workspace.weights[0].copy()
        workspace.release()
        return beta_at_start


def _normalised(beta: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Beta, scaled so that its product with alpha is a distribution, and zero in the states that are impossible."""
    possible = np.where(alpha > 0, beta, 0.0)
    totals = (alpha * possible).sum(axis=0)
    totals[totals == 0] = 1  # impossible evidence
    return possible / totals


def run_backward(workspace: Workspace, marginals: np.ndarray) -> None:
    """Run a tile's backward pass, and copy out its marginals, as (row, step, column)."""
    workspace.clear_sums()
    workspace.run(workspace.layout.backward, backwards=True)
    rows, _, columns = marginals.shape
    stored = workspace.marginals[:, :columns, :rows]
    marginals[:] = workspace.probabilities(stored.transpose(2, 0, 1))
