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
def _first_entry(network: Network, state: State, factor: int) -> int:
    """Clear the scratch of a factor's live variables, and give its entry at their lowest allowed values."""
    entry = state.offsets[factor]
    for edge in range(network.first_edge[factor], network.first_edge[factor + 1]):
        if state.pinned[edge] == LIVE:
            variable = network.variables[edge]
            lowest = _next_allowed(network, state, variable, 0)
            state.lowest[variable] = lowest
            state.digits[variable] = lowest
            state.matters[variable] = 0
            for slot in range(network.first_slot[variable], network.first_slot[variable + 1]):
                state.is_supported[slot] = 0
            entry += lowest * network.strides[edge]
    return entry


@step
def _next_entry(network: Network, state: State, factor: int, entry: int) -> int:
    """Move on to the next allowed entry, with the live variables as the digits of an odometer."""
    for edge in range(network.first_edge[factor + 1] - 1, network.first_edge[factor] - 1, -1):
        if state.pinned[edge] == LIVE:
            variable = network.variables[edge]
            digit = state.digits[variable]
            following = _next_allowed(network, state, variable, digit + 1)
            state.digits[variable] = state.lowest[variable] if following == _NO_MORE else following
            entry += (state.digits[variable] - digit) * network.strides[edge]
            if following != _NO_MORE:
                return entry
    return _NO_MORE


@step
def _scan(network: Network, state: State, factor: int) -> None:
    """Mark the values that some positive entry has, and the variables on which the entries depend."""
    entry = _first_entry(network, state, factor)
    while entry != _NO_MORE:
        log = network.logs[entry]
        for edge in range(network.first_edge[factor], network.first_edge[factor + 1]):
            if state.pinned[edge] == LIVE:
                variable = network.variables[edge]
                digit = state.digits[variable]
                if log > -math.inf:
                    state.is_supported[network.first_slot[variable] + digit] = 1
                if log != network.logs[entry - (digit - state.lowest[variable]) * network.strides[edge]]:
                    state.matters[variable] = 1
        state.counts[STEPS] += network.first_edge[factor + 1] - network.first_edge[factor]
        entry = _next_entry(network, state, factor, entry)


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
    """Revise a factor, and tell whether it has a positive entry. A watched one keeps each edge to an open variable."""
    is_watched = network.is_watched[factor]
    if not is_watched:
        _scan(network, state, factor)
    for edge in range(network.first_edge[factor], network.first_edge[factor + 1]):
        if state.pinned[edge] != LIVE:
            continue
        variable = network.variables[edge]
        if is_watched:
            is_idle = state.remaining[variable] == 1
        else:
            for slot in range(network.first_slot[variable], network.first_slot[variable + 1]):
                if state.allowed[slot] and not state.is_supported[slot]:
                    rule_out(network, state, slot)
            if state.remaining[variable] == 0:
                return False
            is_idle = state.matters[variable] == 0
        if is_idle:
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
