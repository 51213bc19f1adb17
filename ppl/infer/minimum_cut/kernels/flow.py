"""The maximum flow, by Boykov and Kolmogorov's algorithm (An experimental comparison of min-cut/max-flow algorithms).

One tree grows from the source and one from the sink, along arcs that have capacity left. Three steps repeat:

    grow      until the trees touch, which gives a path from the source to the sink
    augment   push flow along it, which fills some arcs and leaves the nodes below those as orphans
    adopt     find each orphan a new parent in its tree, or else set it free

Once neither tree can grow, the sink's tree is one side of a minimum cut. Capacities are floats, and may be infinite.
The arc that limits a path is left with exactly 0, so nothing is rounded to whole numbers and there is no tolerance.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ppl.native.kernels import kernel, step

# The trees.
SOURCE = 1
SINK = -1
FREE = 0
# What a node has in the place of an arc.
_NONE = -1
_TERMINAL = -2
_ORPHAN = -3
# The places of the `counts`, after the first of each queue and its length.
_ACTIVE = 0
_ORPHANS = 2
_TIME = 4
_LINKED = 5

_FAR = 1 << 60
_NODES_PER_CALL = 200_000  # a kernel cannot be interrupted


class _Flow(NamedTuple):
    #: What is left of the capacities.
    terminals: np.ndarray
    capacities: np.ndarray
    heads: np.ndarray
    #: A linked list of each node's arcs.
    first_arc: np.ndarray
    next_arc: np.ndarray
    #: For each node: its tree, its arc to its parent, and its distance from the terminal at the time of its stamp.
    trees: np.ndarray
    parents: np.ndarray
    distances: np.ndarray
    stamps: np.ndarray
    #: Two circular queues: the nodes from which a tree may grow, with a flag for each node; and the orphans.
    active: np.ndarray
    is_active: np.ndarray
    orphans: np.ndarray
    counts: np.ndarray


def sink_side(terminals: np.ndarray, heads: np.ndarray, capacities: np.ndarray) -> np.ndarray | None:
    """Tell which nodes are on the sink's side of a minimum cut, or give None if every cut is infinite.

    The arguments are those of a `FlowNetwork`. The capacities are used up.
    """
    count = len(terminals)
    trees = np.sign(terminals).astype(np.int64)
    counts = np.zeros(6, np.int64)
    counts[_ACTIVE + 1] = count
    flow = _Flow(
        terminals,
        capacities,
        heads,
        first_arc=np.full(count, _NONE),
        next_arc=np.zeros(len(heads), np.int64),
        trees=trees,
        parents=np.where(trees == FREE, _NONE, _TERMINAL),
        distances=np.ones(count, np.int64),
        stamps=np.zeros(count, np.int64),
        active=np.arange(count),
        is_active=np.ones(count, np.int64),
        orphans=np.zeros(count, np.int64),
        counts=counts,
    )
    while counts[_ACTIVE + 1]:
        if not _go_on.call(flow, _NODES_PER_CALL):
            return None
    return trees == SINK


@step
def _push(queue: np.ndarray, counts: np.ndarray, which: int, node: int) -> None:
    queue[(counts[which] + counts[which + 1]) % len(queue)] = node
    counts[which + 1] += 1


@step
def _pop(queue: np.ndarray, counts: np.ndarray, which: int) -> int:
    node = queue[counts[which]]
    counts[which] = (counts[which] + 1) % len(queue)
    counts[which + 1] -= 1
    return node


@step
def _activate(flow: _Flow, node: int) -> None:
    if not flow.is_active[node]:
        flow.is_active[node] = 1
        _push(flow.active, flow.counts, _ACTIVE, node)


@step
def _make_orphan(flow: _Flow, node: int) -> None:
    flow.parents[node] = _ORPHAN
    _push(flow.orphans, flow.counts, _ORPHANS, node)


@step
def _carrying(arc: int, tree: int) -> int:
    """Of an arc from a parent to its child and its reverse, give the one along which that tree's flow goes."""
    return arc if tree == SOURCE else arc ^ 1


@step
def _grow(flow: _Flow, node: int) -> int:
    """Add a node's free neighbours to its tree. If it meets the other tree, give the arc from the source's side."""
    tree = flow.trees[node]
    arc = flow.first_arc[node]
    while arc != _NONE:
        other = flow.heads[arc]
        if flow.capacities[_carrying(arc, tree)] > 0:
            if flow.trees[other] == -tree:
                return _carrying(arc, tree)
            is_free = flow.trees[other] == FREE
            is_shortcut = flow.stamps[other] <= flow.stamps[node] and flow.distances[other] > flow.distances[node]
            if is_free or is_shortcut:
                flow.trees[other] = tree
                flow.parents[other] = arc ^ 1
                flow.stamps[other] = flow.stamps[node]
                flow.distances[other] = flow.distances[node] + 1
            if is_free:
                _activate(flow, other)
        arc = flow.next_arc[arc]
    return _NONE


@step
def _bottleneck(flow: _Flow, node: int) -> float:
    """Give the least capacity between a node and the terminal of its tree."""
    tree = flow.trees[node]
    least = math.inf
    while flow.parents[node] != _TERMINAL:
        least = min(least, flow.capacities[_carrying(flow.parents[node] ^ 1, tree)])
        node = flow.heads[flow.parents[node]]
    return min(least, tree * flow.terminals[node])


@step
def _send(flow: _Flow, arc: int, amount: float) -> None:
    flow.capacities[arc] -= amount
    flow.capacities[arc ^ 1] += amount


@step
def _augment(flow: _Flow, node: int, amount: float) -> None:
    """Send flow between a node and the terminal of its tree."""
    tree = flow.trees[node]
    while flow.parents[node] != _TERMINAL:
        parent = flow.heads[flow.parents[node]]
        arc = _carrying(flow.parents[node] ^ 1, tree)
        _send(flow, arc, amount)
        if flow.capacities[arc] == 0:
            _make_orphan(flow, node)
        node = parent
    flow.terminals[node] -= tree * amount
    if flow.terminals[node] == 0:
        _make_orphan(flow, node)


@step
def _distance(flow: _Flow, node: int) -> int:
    """Give a node's distance from its terminal, or _FAR if it is below an orphan. The nodes on the way are stamped."""
    time = flow.counts[_TIME]
    above = node
    distance = 0
    while flow.stamps[above] != time:
        if flow.parents[above] == _ORPHAN:
            return _FAR
        if flow.parents[above] == _TERMINAL:
            flow.stamps[above] = time
            flow.distances[above] = 1
        else:
            above = flow.heads[flow.parents[above]]
            distance += 1
    distance += flow.distances[above]

    left = distance
    while flow.stamps[node] != time:
        flow.stamps[node] = time
        flow.distances[node] = left
        left -= 1
        node = flow.heads[flow.parents[node]]
    return distance


@step
def _adopt(flow: _Flow, orphan: int) -> bool:
    """Give an orphan the parent that is nearest to the terminal, and tell whether it can have any."""
    tree = flow.trees[orphan]
    nearest = _FAR
    best = _ORPHAN
    arc = flow.first_arc[orphan]
    while arc != _NONE:
        other = flow.heads[arc]
        if flow.trees[other] == tree and flow.capacities[_carrying(arc ^ 1, tree)] > 0:
            distance = _distance(flow, other)
            if distance < nearest:
                nearest = distance
                best = arc
        arc = flow.next_arc[arc]
    if best == _ORPHAN:
        return False
    flow.parents[orphan] = best
    flow.stamps[orphan] = flow.counts[_TIME]
    flow.distances[orphan] = nearest + 1
    return True


@step
def _set_free(flow: _Flow, orphan: int) -> None:
    """Take an orphan out of its tree. Its children are orphans in turn, and its neighbours may grow into it again."""
    tree = flow.trees[orphan]
    flow.trees[orphan] = FREE
    flow.parents[orphan] = _NONE
    arc = flow.first_arc[orphan]
    while arc != _NONE:
        other = flow.heads[arc]
        if flow.trees[other] == tree:
            if flow.capacities[_carrying(arc ^ 1, tree)] > 0:
                _activate(flow, other)
            if flow.parents[other] == arc ^ 1:
                _make_orphan(flow, other)
        arc = flow.next_arc[arc]


@kernel(f"b1(Tuple((f8[::1], f8[::1], {'i8[::1], ' * 11})), i8)")
def _go_on(arrays: tuple[np.ndarray, ...], turns: int) -> bool:
    """Grow from an active node, at most so many times. Give false if a path has infinite capacity."""
    flow = _Flow(*arrays)
    counts = flow.counts
    for arc in range(counts[_LINKED], len(flow.heads)):
        tail = flow.heads[arc ^ 1]
        flow.next_arc[arc] = flow.first_arc[tail]
        flow.first_arc[tail] = arc
    counts[_LINKED] = len(flow.heads)

    for _ in range(turns):
        if not counts[_ACTIVE + 1]:
            break
        node = flow.active[counts[_ACTIVE]]
        bridge = _NONE if flow.trees[node] == FREE else _grow(flow, node)
        if bridge == _NONE:
            flow.is_active[_pop(flow.active, counts, _ACTIVE)] = 0
            continue

        tail = flow.heads[bridge ^ 1]
        head = flow.heads[bridge]
        amount = min(flow.capacities[bridge], _bottleneck(flow, tail), _bottleneck(flow, head))
        if amount == math.inf:
            return False
        _send(flow, bridge, amount)
        _augment(flow, tail, amount)
        _augment(flow, head, amount)

        counts[_TIME] += 1
        while counts[_ORPHANS + 1]:
            orphan = _pop(flow.orphans, counts, _ORPHANS)
            if not _adopt(flow, orphan):
                _set_free(flow, orphan)
    return True
