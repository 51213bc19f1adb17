"""Hold the draws of a method that has taken over against those of the chains that failed before it.

Chains that fail cannot tell how much of the posterior lies in each region, but they do show where some of it is.
Weights can look even while no draw has come near such a region, so their own checks are not enough.
"""

from __future__ import annotations

import numpy as np

from ppl.errors import Error
from ppl.infer.elimination.completion import Completion
from ppl.infer.forward.ancestral import in_draws
from ppl.infer.hidden import Hidden
from ppl.infer.result import DrawsResult, MarginalsResult, ValueResult
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope

#: The share of the chains' draws that may lie beyond all the new ones.
_MOST_BEYOND = 0.02
#: How many standard deviations from a marginal's mean count as beyond it.
_FAR_OUT = 6.0
#: How far a log likelihood must pass all those of the new draws to count as beyond them.
_LIKELIHOOD_MARGIN = 1.0
#: The likelihood is found for as many draws as these allow.
_MOST_CELLS = 20_000_000
_FEWEST_DRAWS = 200


def misses_a_region(new: DrawsResult, chains: DrawsResult) -> bool:
    """Tell whether some chains spent real time where the new draws never came, or where the evidence fits better."""
    if not (isinstance(new.draws, Completion) and isinstance(chains.draws, Completion)):
        return False
    shared = new.draws.fixed.keys() & chains.draws.fixed.keys()
    if any(_lie_beyond(chains.draws[name], new.draws[name]) for name in sorted(shared)):
        return True
    return _fit_better(chains.draws, new.draws)


def marginals_miss_a_region(new: MarginalsResult | ValueResult, chains: DrawsResult) -> bool:
    """Tell whether some chains spent real time far out in the tail of a marginal, where a result has no draws."""
    if not (isinstance(new, MarginalsResult) and isinstance(chains.draws, Completion)):
        return False
    nodes = chains.draws.problem.graph.nodes
    for name, visited in chains.draws.fixed.items():
        if nodes[name].discrete:
            continue
        try:
            marginal = new.marginal(name)
            is_beyond = np.abs(visited - marginal.mean) > _FAR_OUT * marginal.sd
        except (Error, KeyError):  # it has only the names that were asked for
            continue
        if np.any((is_beyond & (marginal.sd > 0)).mean(axis=0) > _MOST_BEYOND):
            return True
    return False


def _lie_beyond(visited: np.ndarray, new: np.ndarray) -> bool:
    """Tell whether, in some cell, many visited values are over a standard deviation outside the range of the new."""
    new = np.asarray(new, float)
    with np.errstate(all="ignore"):
        margin = new.std(axis=0)
        is_beyond = (visited < new.min(axis=0) - margin) | (visited > new.max(axis=0) + margin)
    return bool(np.any(is_beyond.mean(axis=0) > _MOST_BEYOND))


def _fit_better(visited: Completion, new: Completion) -> bool:
    """Tell whether many visited points have a higher likelihood than any new draw, which shows a narrow peak."""
    hidden = Hidden(new.problem.graph, new.problem.evidence)
    if not hidden.nodes.keys() <= visited.problem.graph.nodes.keys():
        return False
    try:
        best = _log_likelihoods(hidden, new).max()
        is_better = _log_likelihoods(hidden, visited) > best + _LIKELIHOOD_MARGIN
    except Error:  # as when the finite unknowns of the chains' draws would not fit in memory
        return False
    return bool(is_better.mean() > _MOST_BEYOND)


def _log_likelihoods(hidden: Hidden, draws: Completion) -> np.ndarray:
    """The log likelihood of the evidence in some evenly spaced draws."""
    count = min(draws.count, max(_FEWEST_DRAWS, _MOST_CELLS // hidden.cells))
    chosen = np.arange(count) * draws.count // count
    values = {name: np.asarray(draws[name][chosen], float) for name in hidden.nodes}
    draw = ir.counter(count)
    root = Scope({**hidden.arrays, **values})
    total = np.zeros(count)
    for term in hidden.weights:
        cells = root.over([draw, *term.plates]).full(in_draws(term.expr, values, draw))
        total += cells.reshape(count, -1).sum(axis=1)
    return np.where(np.isnan(total), -np.inf, total)
