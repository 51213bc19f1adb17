"""The variables' side of belief propagation: their beliefs, the messages that they send, and those that they take.

Only the messages from factors to variables are stored, as logarithms. A variable's belief is its prior plus those,
and its message to a factor, the cavity, is the belief less that factor's own. So a variable costs the number of its
factors, where the textbook's form costs the square of that. Zeros are counted apart, so that they can be taken out.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ppl.infer.belief_propagation.kernels.factors import NEVER, Scratch, Wiring, edge_span, plus
from ppl.native.kernels import step


class Case(NamedTuple):
    """One case's numbers. The kernels are given a batch, in which each of these has a first axis of cases."""

    #: All the tables end to end, as logarithms and as weights. In a batch, these two may have one row for all cases.
    logs: np.ndarray
    linear: np.ndarray
    priors: np.ndarray
    messages: np.ndarray
    beliefs: np.ndarray
    #: Each variable's most probable state.
    chosen: np.ndarray
    report: np.ndarray
    #: The terms of the Bethe estimate, gathered by variable.
    shares: np.ndarray


class Totals(NamedTuple):
    """For each state of each variable: the sum of its finite log prior and messages, and a count of the others."""

    finite: np.ndarray
    zeros: np.ndarray


@step
def gather(wiring: Wiring, case: Case, totals: Totals) -> None:
    """Add up each variable's prior and messages afresh."""
    for state in range(len(totals.finite)):
        totals.finite[state] = 0.0
        totals.zeros[state] = 0
        _include(totals, state, case.priors[state], 1)
    for edge in range(len(wiring.variables)):
        start = wiring.starts[wiring.variables[edge]]
        place = wiring.places[edge]
        for k in range(wiring.places[edge + 1] - place):
            _include(totals, start + k, case.messages[place + k], 1)


@step
def _include(totals: Totals, state: int, log_weight: float, sign: int) -> None:
    if log_weight == NEVER:
        totals.zeros[state] += sign
    else:
        totals.finite[state] += sign * log_weight


@step
def _without(totals: Totals, state: int, log_weight: float) -> float:
    """Give a state's total, with one of its messages left out."""
    if log_weight == NEVER:
        return NEVER if totals.zeros[state] > 1 else totals.finite[state]
    return NEVER if totals.zeros[state] > 0 else totals.finite[state] - log_weight


@step
def load_cavities(wiring: Wiring, f: int, case: Case, totals: Totals, scratch: Scratch) -> float:
    """Work out the messages to a factor, each with a greatest weight of 1.

    This gives the logarithm of the least product of them that is not zero.
    """
    cavities = scratch.cavities
    depth = 0.0
    for edge in range(wiring.first[f], wiring.first[f + 1]):
        at, size = edge_span(wiring, f, edge)
        start = wiring.starts[wiring.variables[edge]]
        greatest = NEVER
        for k in range(size):
            cavities[at + k] = _without(totals, start + k, case.messages[wiring.places[edge] + k])
            greatest = max(greatest, cavities[at + k])
        least = 0.0
        for k in range(at, at + size):
            if cavities[k] > NEVER:
                cavities[k] -= greatest
                least = min(least, cavities[k])
        depth += least
    return depth


@step
def hold_chosen(wiring: Wiring, f: int, chosen: np.ndarray, scratch: Scratch) -> None:
    """Make the cavity of each variable that has been given a state sure of it."""
    for edge in range(wiring.first[f], wiring.first[f + 1]):
        state = chosen[wiring.variables[edge]]
        if state >= 0:
            at, size = edge_span(wiring, f, edge)
            for k in range(size):
                scratch.cavities[at + k] = 0.0 if k == state else NEVER


@step
def send(
    wiring: Wiring,
    f: int,
    edge: int,
    case: Case,
    totals: Totals,
    scratch: Scratch,
    maximum: bool,
    sequential: bool,
    damping: float,
) -> float:
    """Normalise, damp and store one edge's outgoing message. Give the largest change in a weight, before damping."""
    at, size = edge_span(wiring, f, edge)
    outgoing = scratch.outgoing
    weights = scratch.spare
    greatest = NEVER
    for k in range(at, at + size):
        greatest = max(greatest, outgoing[k])
    if greatest == NEVER:  # the message rules out every state, and stays as it is
        greatest = 0.0
    total = 0.0
    for k in range(at, at + size):
        weights[k] = math.exp(outgoing[k] - greatest)
        total += weights[k]
    if maximum or total == 0:
        total = 1.0
    log_total = greatest + math.log(total)

    change = 0.0
    for k in range(size):
        place = wiring.places[edge] + k
        old = case.messages[place]
        change = max(change, abs(weights[at + k] / total - math.exp(old)))
        new = _damped(outgoing[at + k] - log_total, old, damping, maximum)
        case.messages[place] = new
        if sequential:
            state = wiring.starts[wiring.variables[edge]] + k
            _include(totals, state, old, -1)
            _include(totals, state, new, 1)
    return change


@step
def _damped(new: float, old: float, damping: float, maximum: bool) -> float:
    """Sum-product mixes the weights, and max-product their logarithms. A zero is certain, so it is taken at once."""
    if damping == 0 or new == NEVER:
        return new
    if maximum:
        return new + damping * (old - new)
    return plus(new + math.log1p(-damping), old + math.log(damping), False)


@step
def set_beliefs(wiring: Wiring, case: Case, totals: Totals, maximum: bool) -> float:
    """Set each variable's belief and its most probable state. Give the sum of the beliefs' log normalisers."""
    beliefs = case.beliefs
    log_normalisers = 0.0
    for v in range(len(case.chosen)):
        start = wiring.starts[v]
        end = wiring.starts[v + 1]
        greatest = NEVER
        case.chosen[v] = 0
        for state in range(start, end):
            beliefs[state] = NEVER if totals.zeros[state] else totals.finite[state]
            if beliefs[state] > greatest:
                greatest = beliefs[state]
                case.chosen[v] = state - start
        total = 0.0
        for state in range(start, end):
            beliefs[state] = math.exp(beliefs[state] - greatest)
            total += beliefs[state]
        for state in range(start, end):
            beliefs[state] /= total
        case.shares[v] = greatest if maximum or greatest == NEVER else greatest + math.log(total)
        log_normalisers += case.shares[v]
    return log_normalisers
