"""Turn the log probabilities of completions into their posteriors, for several starts side by side.

A start's log likelihood is NaN where its numbers are too extreme for these sums to be trusted.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

#: It stands for the logarithm of 0, which could not be multiplied by a count of 0.
LOG_OF_ZERO = -1e30
_LEAST_LOG = -1e20  # a log likelihood below this may be a `LOG_OF_ZERO`
_LEAST_SCALE = 1e-80  # while no product is scaled up from less, whatever underflows in it is negligible


class Weighed(NamedTuple):
    #: By start.
    log_likelihood: np.ndarray
    #: In the shape of the log probabilities.
    posterior: np.ndarray


def weigh_rows(logs: np.ndarray) -> Weighed:
    """Apply Bayes' rule to each row. The axes are (start, completion, row), and the array is used up."""
    joint, log_scale = _exponentials(logs)
    evidence = joint.sum(axis=1, keepdims=True)
    joint /= evidence
    return Weighed(log_scale + np.log(evidence).sum(axis=(1, 2)), joint)


def weigh_steps(logs: np.ndarray) -> Weighed:
    """Run forward-backward. The axes are (start, previous completion, completion, step), and the array is used up."""
    starts, states, _, steps = logs.shape
    flat, log_scale = _exponentials(logs.reshape(starts, -1, steps))
    moves = flat.reshape(logs.shape)
    scaler = _Scaler(starts)
    forward, backward = _messages(moves, scaler)
    joint = moves * forward[:, :, None]
    evidence = joint.sum(axis=(1, 2))  # of each step, given those before it
    joint *= backward[:, None]
    log_likelihood = log_scale + np.log(evidence).sum(axis=1)
    posterior = scaler.normalised(joint)
    return Weighed(np.where(scaler.least > _LEAST_SCALE, log_likelihood, np.nan), posterior)


def _exponentials(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give each row's probabilities over the greatest of them, and the log of the product of those divisors."""
    peaks = logs.max(axis=1, keepdims=True)
    logs -= peaks
    log_scale = peaks.sum(axis=(1, 2))
    return np.exp(logs, out=logs), np.where(log_scale > _LEAST_LOG, log_scale, np.nan)


class _Scaler:
    """Scales tables to a sum of 1, and keeps for each start the least sum that it has met."""

    def __init__(self, starts: int) -> None:
        self._sums: list[np.ndarray] = []
        self._starts = starts

    def normalised(self, tables: np.ndarray) -> np.ndarray:
        """Scale in place. The first axis is the start and the last is the step, and those between are a table's."""
        sums = tables.sum(axis=tuple(range(1, tables.ndim - 1)), keepdims=True)
        self._sums.append(sums.reshape(self._starts, -1))
        tables /= sums
        return tables

    @property
    def least(self) -> np.ndarray:
        return np.concatenate(self._sums, axis=1).min(axis=1)


def _messages(moves: np.ndarray, scaler: _Scaler) -> tuple[np.ndarray, np.ndarray]:
    """Give the forward message into each step and the backward message into it, as (start, state, step).

    A loop over the steps would be slow in NumPy. So neighbouring steps are multiplied in pairs, which makes a chain of
    half the length, and the messages of that chain are carried one step further. This is a parallel prefix scan.
    """
    starts, states, _, steps = moves.shape
    forward = np.full((starts, states, steps), 1 / states)
    backward = np.ones((starts, states, steps))
    if steps == 1:
        return forward, backward
    firsts = np.ascontiguousarray(moves[..., :-1:2])
    seconds = np.ascontiguousarray(moves[..., 1::2])
    count = steps // 2
    pairs = np.einsum("sabt,sbct->sact", firsts, seconds)
    if steps % 2:  # the last step has no partner
        pairs = np.concatenate([pairs, moves[..., -1:]], axis=-1)
    into_pair, out_of_pair = _messages(scaler.normalised(pairs), scaler)

    forward[..., ::2] = into_pair
    forward[..., 1::2] = scaler.normalised(np.einsum("sat,sabt->sbt", into_pair[..., :count], firsts))
    backward[..., 1::2] = out_of_pair[..., :count]
    backward[..., :-1:2] = scaler.normalised(np.einsum("sabt,sbt->sat", seconds, out_of_pair[..., :count]))
    return forward, backward
