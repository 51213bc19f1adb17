"""The most probable set of independent causes, by branch and bound.

With a[d] for the log odds of cause d, given the negative findings, a set S of causes that are on scores

    sum over d in S of a[d]  +  sum over the positive findings of log P(positive | S)

The second sum is at most 0, and has diminishing returns: a cause adds no more to a set than to any subset of that. So a
cause that does not improve a set is of no use to any larger one, and the gains of the others bound what is left to win.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ppl.infer.noisy_or.kernels.steps import log_fires

#: The search gives up after it has computed this many probabilities of findings, which takes some seconds.
MOST_WORK = 3e8
_WORK_PER_NODE = 3000


class _Node(NamedTuple):
    """A set of causes, and those that may still be added to it."""

    #: The most that it, or any larger set, could score.
    bound: float
    causes: tuple[int, ...]
    candidates: np.ndarray


def best_explanation(log_odds: np.ndarray, log_silent: np.ndarray, log_no_leak: np.ndarray) -> np.ndarray | None:
    """Whether each cause is on in the mode, or None if the search is too long. `log_silent` is (cause, finding)."""
    is_on = log_odds >= 0  # such a cause can only help
    log_no_leak = log_no_leak + log_silent[is_on].sum(axis=0)
    best: tuple[int, ...] = ()
    best_score = -np.inf
    work = 0
    stack = [_Node(np.inf, (), np.flatnonzero(~is_on & (log_odds > -np.inf)))]
    with np.errstate(all="ignore"):
        while stack:
            bound, causes, candidates = stack.pop()
            if bound <= best_score:
                continue
            work += _WORK_PER_NODE + log_silent.shape[1] * len(candidates)
            if work > MOST_WORK:
                return None
            log_negative = log_no_leak + log_silent[list(causes)].sum(axis=0)
            log_prior = log_odds[list(causes)].sum()
            score = log_prior + log_fires(log_negative).sum()
            if score > best_score:
                best = causes
                best_score = score

            # A set must beat the best one by its priors alone, since the findings only take away.
            candidates = candidates[log_prior + log_odds[candidates] > best_score]
            log_priors = log_prior + log_odds[candidates]
            scores = log_priors + log_fires(log_negative + log_silent[candidates]).sum(axis=1)
            stack += _children(causes, score, candidates, scores, log_priors, log_odds, best_score)
    is_on[list(best)] = True
    return is_on


def _children(
    causes: tuple[int, ...],
    score: float,
    candidates: np.ndarray,
    scores: np.ndarray,
    log_priors: np.ndarray,
    log_odds: np.ndarray,
    best_score: float,
) -> list[_Node]:
    """The sets with one more cause that could beat the best, the most promising last. Each may add those before it.

    `scores` and `log_priors` are those of the sets, for each candidate. Where nothing explains some finding yet, the
    score is minus infinity, and no gain is known.
    """
    gains = np.where(score > -np.inf, scores - score, np.inf)
    (useful,) = np.nonzero(gains > 0)
    useful = useful[np.lexsort((log_priors[useful], scores[useful]))]
    candidates = candidates[useful]
    scores = scores[useful]
    gains_before = np.concatenate([[0.0], np.cumsum(gains[useful])])[:-1]
    odds_before = np.concatenate([[-np.inf], np.maximum.accumulate(log_odds[candidates])])[:-1]
    bounds = np.fmin(scores + gains_before, np.maximum(scores, log_priors[useful] + odds_before))
    places = np.flatnonzero(bounds > best_score).tolist()
    return [_Node(bounds[place], (*causes, candidates[place]), candidates[:place]) for place in places]
