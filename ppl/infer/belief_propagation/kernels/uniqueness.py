"""A cheap test that sum-product has just one fixed point.

A factor passes on at most some share of a change in the log odds that it is sent: tanh |J| for a pair of spins with
the coupling J. If the shares of all but any one of a variable's factors add up to less than 1, then a sweep is a
contraction (Mooij and Kappen, 2007, "Sufficient conditions for convergence of the sum-product algorithm"). On a square
grid that is 3 tanh |J| < 1, which is just where a second fixed point appears.
"""

from __future__ import annotations

import numpy as np

from ppl.infer.belief_propagation.kernels.network import Network


def amplifying_variables(network: Network) -> np.ndarray:
    """Mark the variables that may pass on more of a change than they take. With none, the fixed point is unique."""
    arities = np.diff(network.cardinalities.first)
    shares = [np.repeat(arities - 1.0, arities)]
    for slots, logs in network.tables:
        others = slots.shape[1] - 1
        strengths = _strengths(logs, network.sizes[slots[0]]).max(axis=0)
        shares.append(np.broadcast_to(others * strengths[:, None], slots.shape).ravel())
    of_edges = np.concatenate(shares)
    totals = np.bincount(network.variables, of_edges, len(network.sizes))
    is_amplified = totals[network.variables] - of_edges >= 1
    return np.bincount(network.variables[is_amplified], minlength=len(network.sizes)) > 0


def _strengths(logs: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Bound tanh of a quarter of each table's greatest log odds ratio, over (case, factor). A zero makes it 1."""
    with np.errstate(invalid="ignore"):
        log_odds_ratio = 2 * np.ptp(logs, axis=2)
        if len(sizes) == 2:  # what belongs to one variable alone cancels, so a tighter bound is at hand
            tables = logs.reshape(*logs.shape[:2], *sizes)
            from_first_row = np.ptp(tables - tables[:, :, :1], axis=3)
            two_widest = np.sort(from_first_row, axis=2)[:, :, -2:].sum(axis=2)
            log_odds_ratio = np.minimum(log_odds_ratio, two_widest)
    return np.nan_to_num(np.tanh(log_odds_ratio / 4), nan=1.0)
