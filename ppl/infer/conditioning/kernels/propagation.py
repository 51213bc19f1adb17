"""Propagate the zeros of a factor graph, and cut the edges that have become idle.

A factor is *revised* by going through its entries at the values that are still allowed:

- A value is ruled out if all the entries that have it are zero. This is generalised arc consistency.
- An edge is *pinned* if the entries no longer depend on its variable. This is context-specific independence.

Ruling a value out has the variable's other factors revised in turn. Neither step changes the product of the tables.
"""

from __future__ import annotations

import math

from ppl.infer.conditioning.kernels.network import (
    LIVE,
    NETWORK,
    QUEUE,
    RETIRED,
    STATE,
    STEPS,
    TRAIL,
    Arrays,
    Network,
    State,
)
from ppl.native.kernels import kernel, step

_NO_MORE = -1


@step
def _next_allowed(network: Network, state: State, variable: int, value: int) -> int:
    """Give a variable's first allowed value from `value` on."""
    first = network.first_slot[variable]
    for slot in range(first + value, network.first_slot[variable + 1]):
        if state.allowed[slot]:
            return slot - first
    return _NO_MORE


@step
def _first_row(network: Network, state: State, edge: int) -> int:
    """Give where a table's first *row* along an edge starts: the other live variables have their lowest values."""
    factor = network.factors[edge]
    row = state.offsets[factor]
    for other in range(network.first_edge[factor], network.first_edge[factor + 1]):
        if other != edge and state.pinned[other] == LIVE:
            state.digits[other] = _next_allowed(network, state, network.variables[other], 0)
            row += state.digits[other] * network.strides[other]
        state.counts[STEPS] += 1
    return row


@step
def _next_row(network: Network, state: State, edge: int, row: int) -> int:
    """Move on to the next row along an edge, with the other live variables as the digits of an odometer."""
    factor = network.factors[edge]
    state.counts[STEPS] += 1
    for other in range(network.first_edge[factor], network.first_edge[factor + 1]):
        if other != edge and state.pinned[other] == LIVE:
            variable = network.variables[other]
            digit = _next_allowed(network, state, variable, state.digits[other] + 1)
            is_carried = digit == _NO_MORE
            if is_carried:
                digit = _next_allowed(network, state, variable, 0)
            row += (digit - state.digits[other]) * network.strides[other]
            state.digits[other] = digit
            if not is_carried:
                return row
    return _NO_MORE


@step
def _is_supported(network: Network, state: State, edge: int, value: int) -> bool:
    """Tell whether some row along an edge has a positive entry at a value."""
    row = _first_row(network, state, edge)
    while row != _NO_MORE:
        if network.logs[row + value * network.strides[edge]] > -math.inf:
            return True
        row = _next_row(network, state, edge, row)
    return False


@step
def _is_idle(network: Network, state: State, edge: int) -> bool:
    """Tell whether each row along an edge is constant. A watched table keeps its edge to any variable that is open."""
    variable = network.variables[edge]
    if state.remaining[variable] == 1:
        return True
    if network.is_watched[network.factors[edge]]:
        return False
    lowest = _next_allowed(network, state, variable, 0)
    stride = network.strides[edge]
    row = _first_row(network, state, edge)
    while row != _NO_MORE:
        value = _next_allowed(network, state, variable, lowest + 1)
        while value != _NO_MORE:
            state.counts[STEPS] += 1
            if network.logs[row + value * stride] != network.logs[row + lowest * stride]:
                return False
            value = _next_allowed(network, state, variable, value + 1)
        row = _next_row(network, state, edge, row)
    return True


@step
def _record(state: State, change: int) -> None:
    state.trail[state.counts[TRAIL]] = change
    state.counts[TRAIL] += 1


@step
def rule_out(network: Network, state: State, slot: int) -> None:
    """Forbid one value, and queue the factors that depend on its variable."""
    variable = network.owners[slot]
    state.allowed[slot] = 0
    state.remaining[variable] -= 1
    _record(state, slot)
    for place in range(network.first_incident[variable], network.first_incident[variable + 1]):
        edge = network.incident[place]
        factor = network.factors[edge]
        if state.pinned[edge] == LIVE and not state.is_queued[factor]:
            state.is_queued[factor] = 1
            state.queue[state.counts[QUEUE]] = factor
            state.counts[QUEUE] += 1
        state.counts[STEPS] += 1


@step
def _pin(network: Network, state: State, edge: int) -> None:
    """Cut an edge. Its table is read from now on at the lowest value that its variable is allowed."""
    factor = network.factors[edge]
    value = _next_allowed(network, state, network.variables[edge], 0)
    state.pinned[edge] = value
    state.offsets[factor] += value * network.strides[edge]
    state.arities[factor] -= 1
    _record(state, ~edge)
    if state.arities[factor] == 0:
        state.retired[state.counts[RETIRED]] = factor
        state.counts[RETIRED] += 1


@step
def _revise(network: Network, state: State, factor: int) -> bool:
    """Revise a factor, and tell whether it has a positive entry."""
    for edge in range(network.first_edge[factor], network.first_edge[factor + 1]):
        if state.pinned[edge] != LIVE:
            continue
        variable = network.variables[edge]
        if network.has_zero[factor]:
            first = network.first_slot[variable]
            for slot in range(first, network.first_slot[variable + 1]):
                if state.allowed[slot] and not _is_supported(network, state, edge, slot - first):
                    rule_out(network, state, slot)
            if state.remaining[variable] == 0:
                return False
        if _is_idle(network, state, edge):
            _pin(network, state, edge)
    return True


@step
def propagate(network: Network, state: State) -> bool:
    """Revise the queued factors until there are none, and tell whether every variable has a value left."""
    is_possible = True
    while state.counts[QUEUE]:
        state.counts[QUEUE] -= 1
        factor = state.queue[state.counts[QUEUE]]
        state.is_queued[factor] = 0
        if is_possible and state.arities[factor]:
            is_possible = _revise(network, state, factor)
    return is_possible


@step
def undo(network: Network, state: State, length: int) -> None:
    """Take back the changes, until the trail has this length."""
    while state.counts[TRAIL] > length:
        state.counts[TRAIL] -= 1
        change = state.trail[state.counts[TRAIL]]
        if change >= 0:
            state.allowed[change] = 1
            state.remaining[network.owners[change]] += 1
        else:
            edge = ~change
            factor = network.factors[edge]
            state.offsets[factor] -= state.pinned[edge] * network.strides[edge]
            state.arities[factor] += 1
            state.pinned[edge] = LIVE


@kernel(f"b1({NETWORK}, {STATE})")
def propagate_all(network_arrays: Arrays, state_arrays: Arrays) -> bool:
    """Propagate before any choice is made. If this gives false, the product of the tables is zero everywhere."""
    return propagate(Network(*network_arrays), State(*state_arrays))
