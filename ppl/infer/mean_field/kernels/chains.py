"""Forward-backward in the form that mean field needs: from log potentials to marginals, and to the entropy.

The pass back turns the potentials into the transitions q(z[t] | z[t-1]) of a Markov chain, and the pass forwards runs
that chain. So the marginals are those of one distribution, however extreme the potentials are.
"""

from __future__ import annotations

import math

import numpy as np

from ppl.native.kernels import kernel, step


@step
def _condition_backwards(
    singles: np.ndarray, pairs: np.ndarray, first: int, end: int, future: np.ndarray, ahead: np.ndarray
) -> None:
    """Replace the pair potentials of one chain by its transitions.

    `future` holds the log of the total weight of the later steps, given each state, and `ahead` adds the step's own.
    """
    states = singles.shape[0]
    for state in range(states):
        future[state] = 0.0
    for t in range(end - 1, first - 1, -1):
        for state in range(states):
            ahead[state] = singles[state, t] + future[state]
        for previous in range(states):
            peak = -math.inf
            for state in range(states):
                peak = max(peak, pairs[previous, state, t] + ahead[state])
            total = 0.0
            for state in range(states):
                pairs[previous, state, t] = math.exp(pairs[previous, state, t] + ahead[state] - peak)
                total += pairs[previous, state, t]
            for state in range(states):
                pairs[previous, state, t] /= total
            future[previous] = peak + math.log(total)

        greatest = -math.inf
        for state in range(states):
            greatest = max(greatest, future[state])
        for state in range(states):
            future[state] -= greatest


@step
def _run_forwards(singles: np.ndarray, pairs: np.ndarray, first: int, end: int) -> float:
    """Replace one chain's transitions by its marginals, and give its entropy, Σ H(z[t] | z[t-1])."""
    states = singles.shape[0]
    entropy = 0.0
    for t in range(first, end):
        for state in range(states):
            marginal = 0.0
            for previous in range(states):
                before = singles[previous, t - 1] if t > first else 1.0 / states
                transition = pairs[previous, state, t]
                joint = before * transition
                if joint > 0:
                    entropy -= joint * math.log(transition)
                pairs[previous, state, t] = joint
                marginal += joint
            singles[state, t] = marginal
    return entropy


@kernel("f8(f8[:, ::1], f8[:, :, ::1], i8)")
def forward_backward(singles: np.ndarray, pairs: np.ndarray, length: int) -> float:
    """Turn the log potentials of some chains into their marginals, in place, and give their entropy.

    `singles` has the axes (state, step) and `pairs` has (previous state, state, step). The chains lie end to end, and
    the pair potentials of each one's first step are 0.
    """
    future = np.empty(singles.shape[0])
    ahead = np.empty(singles.shape[0])
    entropy = 0.0
    for chain in range(singles.shape[1] // length):
        first = chain * length
        _condition_backwards(singles, pairs, first, first + length, future, ahead)
        entropy += _run_forwards(singles, pairs, first, first + length)
    return entropy
