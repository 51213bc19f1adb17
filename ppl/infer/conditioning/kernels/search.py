"""Search with propagation and cached components (Sang, Beame and Kautz, Solving Bayesian networks by model counting).

    total(component):
        if it is in the cache, return that
        choose one of its variables
        for each allowed value:
            fix the variable, and propagate
            multiply the factors that are constants by total(each component of the open variables)
        cache and return the sum of those products

The recursion is a stack of frames, so that the search can stop at any step and go on later.

A component is known by its variables' allowed values and its factors' offsets. Its key is the exclusive or of 126
random bits for each of those (Zobrist hashing), so two that differ have the same key with a chance of 2^-126.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ppl.infer.conditioning.kernels import circuit as c
from ppl.infer.conditioning.kernels.circuit import CIRCUIT, NONE, Circuit
from ppl.infer.conditioning.kernels.network import LIVE, NETWORK, RETIRED, STATE, STEPS, TRAIL, Arrays, Network, State
from ppl.infer.conditioning.kernels.propagation import propagate, rule_out, undo
from ppl.native.kernels import kernel, step

# The columns of `frames`: the node and its open branch, how many values are untried, the trail's length before those,
# the node's run of `members`, and the first of that run which the branch has not dealt with.
NODE, BRANCH, UNTRIED, MARK, START, END, CURSOR = range(7)
# The places of `progress`: the frames in use, the nodes in the cache, and the components that have been gathered.
DEPTH, CACHED, GATHERED = range(3)
#: The root is never looked up, so its number marks a free place in the cache.
_FREE = c.ROOT
_STEPS_PER_TURN = 10  # what a turn of the main loop counts for, besides the edges that it goes along

_SEARCH = f"Tuple((i8[:, ::1], i8[:, ::1], i8[:, ::1], {'i8[::1], ' * 7}b1[::1]))"


class Search(NamedTuple):
    frames: np.ndarray
    #: Two random numbers for each slot, and for each entry.
    slot_keys: np.ndarray
    entry_keys: np.ndarray
    #: The nodes, by open addressing on their keys. Its length is a power of two.
    cache: np.ndarray
    #: The variables, arranged so that each component in hand is one run; and each one's place there.
    members: np.ndarray
    places: np.ndarray
    #: For each factor, the number of the last component that it was found in.
    stamps: np.ndarray
    progress: np.ndarray
    #: For each variable: how early it is conditioned on, the value to try first, and whether it is maximised over.
    ranks: np.ndarray
    preferred: np.ndarray
    maximised: np.ndarray


@step
def _bring_to(search: Search, variable: int, place: int) -> None:
    """Swap a variable with the member at some place."""
    other = search.members[place]
    search.members[search.places[variable]] = other
    search.places[other] = search.places[variable]
    search.members[place] = variable
    search.places[variable] = place


@step
def _gather(network: Network, state: State, search: Search, start: int) -> tuple[int, int, int]:
    """Bring together the component of the member at `start`, breadth first. Give its end, and its two keys."""
    search.progress[GATHERED] += 1
    stamp = search.progress[GATHERED]
    key = 0
    second_key = 0
    place = start
    end = start + 1
    while place < end:
        variable = search.members[place]
        place += 1
        for slot in range(network.first_slot[variable], network.first_slot[variable + 1]):
            if state.allowed[slot]:
                key ^= search.slot_keys[slot, 0]
                second_key ^= search.slot_keys[slot, 1]
        for incident in range(network.first_incident[variable], network.first_incident[variable + 1]):
            edge = network.incident[incident]
            factor = network.factors[edge]
            state.counts[STEPS] += 1
            if state.pinned[edge] != LIVE or search.stamps[factor] == stamp:
                continue
            search.stamps[factor] = stamp
            key ^= search.entry_keys[state.offsets[factor], 0]
            second_key ^= search.entry_keys[state.offsets[factor], 1]
            for other in range(network.first_edge[factor], network.first_edge[factor + 1]):
                if state.pinned[other] == LIVE and search.places[network.variables[other]] >= end:
                    _bring_to(search, network.variables[other], end)
                    end += 1
    return end, key, second_key


@step
def _place_in_cache(search: Search, circuit: Circuit, key: int, second_key: int) -> int:
    """Give the place of the node that has these keys, or else the free place where it belongs."""
    mask = len(search.cache) - 1
    place = key & mask
    while search.cache[place] != _FREE:
        node = search.cache[place]
        if circuit.nodes[node, c.KEY] == key and circuit.nodes[node, c.SECOND_KEY] == second_key:
            break
        place = (place + 1) & mask
    return place


@step
def _best_variable(state: State, search: Search, start: int, end: int) -> int:
    """Give the member with the highest rank, and among equals the one with the fewest values left."""
    best = search.members[start]
    for place in range(start + 1, end):
        variable = search.members[place]
        lead = search.ranks[variable] - search.ranks[best]
        if lead > 0 or (lead == 0 and state.remaining[variable] < state.remaining[best]):
            best = variable
    return best


@step
def _take_component(network: Network, state: State, search: Search, circuit: Circuit, depth: int) -> None:
    """Multiply a frame's branch by the component at its cursor, if that is cached. Otherwise push a frame for it."""
    frames = search.frames
    start = frames[depth, CURSOR]
    end, key, second_key = _gather(network, state, search, start)
    frames[depth, CURSOR] = end
    place = _place_in_cache(search, circuit, key, second_key)
    if search.cache[place] != _FREE:
        c.add_arc(circuit, frames[depth, BRANCH], search.cache[place])
        return

    variable = _best_variable(state, search, start, end)
    search.cache[place] = c.add_node(circuit, variable, key, second_key)
    search.progress[CACHED] += 1
    search.progress[DEPTH] += 1
    frames[depth + 1, NODE] = search.cache[place]
    frames[depth + 1, BRANCH] = NONE
    frames[depth + 1, UNTRIED] = network.first_slot[variable + 1] - network.first_slot[variable]
    frames[depth + 1, MARK] = state.counts[TRAIL]
    frames[depth + 1, START] = start
    frames[depth + 1, END] = end


@step
def _try_value(network: Network, state: State, search: Search, circuit: Circuit, depth: int) -> None:
    """Fix a frame's variable at its next value, and open a branch unless propagation shows that to be impossible."""
    frames = search.frames
    variable = circuit.nodes[frames[depth, NODE], c.VARIABLE]
    first = network.first_slot[variable]
    size = network.first_slot[variable + 1] - first
    chosen = first + (search.preferred[variable] + size - frames[depth, UNTRIED]) % size
    frames[depth, UNTRIED] -= 1
    if not state.allowed[chosen]:
        return
    for slot in range(first, first + size):
        if slot != chosen and state.allowed[slot]:
            rule_out(network, state, slot)
    state.counts[RETIRED] = 0
    if not propagate(network, state):
        undo(network, state, frames[depth, MARK])
        return

    branch = c.add_branch(circuit, frames[depth, NODE])
    frames[depth, BRANCH] = branch
    frames[depth, CURSOR] = frames[depth, START]
    for n in range(state.counts[RETIRED]):
        factor = state.retired[n]
        if network.is_watched[factor]:
            c.add_arc(circuit, branch, ~state.offsets[factor])
        else:
            circuit.products[branch] += network.logs[state.offsets[factor]]


@step
def _close_branch(network: Network, state: State, search: Search, circuit: Circuit, depth: int) -> None:
    """Add a frame's finished branch to its node's total, and free the variable again."""
    node = search.frames[depth, NODE]
    product = circuit.products[search.frames[depth, BRANCH]]
    larger = max(circuit.totals[node], product)
    smaller = min(circuit.totals[node], product)
    circuit.totals[node] = larger
    if smaller > -math.inf and not search.maximised[circuit.nodes[node, c.VARIABLE]]:
        circuit.totals[node] += math.log1p(math.exp(smaller - larger))
    search.frames[depth, BRANCH] = NONE
    undo(network, state, search.frames[depth, MARK])


@step
def _has_room(circuit: Circuit, most_arcs: int) -> bool:
    """Tell whether the circuit can take all that one turn may add."""
    if circuit.lengths[c.NODES] == len(circuit.nodes) or circuit.lengths[c.BRANCHES] == len(circuit.branches):
        return False
    return circuit.lengths[c.ARCS] + most_arcs <= len(circuit.arcs)


@kernel(f"void({NETWORK}, {STATE}, {_SEARCH}, {CIRCUIT}, i8, b1)")
def go_on(
    network_arrays: Arrays,
    state_arrays: Arrays,
    search_arrays: Arrays,
    circuit_arrays: Arrays,
    until: int,
    stops_at_first: bool,
) -> None:
    """Search until no frame is left, or the steps reach `until`, or the circuit needs more room.

    With `stops_at_first`, a node tries no more values once one is possible. That finds one assignment, and no total.
    """
    network = Network(*network_arrays)
    state = State(*state_arrays)
    search = Search(*search_arrays)
    circuit = Circuit(*circuit_arrays)
    frames = search.frames

    for node in range(search.progress[CACHED], circuit.lengths[c.NODES]):  # which fills a cache that is new
        place = _place_in_cache(search, circuit, circuit.nodes[node, c.KEY], circuit.nodes[node, c.SECOND_KEY])
        search.cache[place] = node
    search.progress[CACHED] = circuit.lengths[c.NODES]

    while search.progress[DEPTH] and state.counts[STEPS] < until and _has_room(circuit, len(state.retired)):
        state.counts[STEPS] += _STEPS_PER_TURN
        depth = search.progress[DEPTH] - 1
        node = frames[depth, NODE]
        branch = frames[depth, BRANCH]
        if branch != NONE:
            while frames[depth, CURSOR] < frames[depth, END]:
                if state.remaining[search.members[frames[depth, CURSOR]]] > 1:
                    break
                frames[depth, CURSOR] += 1
            if frames[depth, CURSOR] < frames[depth, END] and circuit.products[branch] > -math.inf:
                _take_component(network, state, search, circuit, depth)
            else:
                _close_branch(network, state, search, circuit, depth)
        elif frames[depth, UNTRIED] and not (stops_at_first and circuit.totals[node] > -math.inf):
            _try_value(network, state, search, circuit, depth)
        else:
            search.progress[DEPTH] -= 1
            if depth:
                c.add_arc(circuit, frames[depth - 1, BRANCH], node)
