"""The trace of a search, which is an arithmetic circuit for the total (Darwiche, A differential approach to inference).

A *node* is a component that the search has solved. Its total is the sum, or the maximum, of its *branches*: one for
each possible value of the variable that was conditioned on. A branch is a constant times its *arcs*, each of which
leads to a smaller component or to an entry of a watched table. A component that was met again has several arcs to it.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ppl.infer.conditioning.kernels.network import Arrays
from ppl.native.kernels import kernel, step

NONE = -1
ROOT = 0
# The columns of `nodes`. A node's branches are a linked list, and so are a branch's arcs.
VARIABLE, LAST_BRANCH, KEY, SECOND_KEY = range(4)
# The columns of `branches`.
NODE, LAST_ARC, EARLIER_BRANCH = range(3)
# The columns of `arcs`. The target is a node, or the complement of an entry.
BRANCH, TARGET, EARLIER_ARC = range(3)
# The places of the `lengths`.
NODES, BRANCHES, ARCS = range(3)

CIRCUIT = "Tuple((i8[:, ::1], i8[:, ::1], i8[:, ::1], f8[::1], f8[::1], i8[::1]))"


class Circuit(NamedTuple):
    nodes: np.ndarray
    branches: np.ndarray
    #: An arc is added once its target is finished, so it comes after all the arcs below it.
    arcs: np.ndarray
    #: The logarithms of each node's total, and of each branch's product.
    totals: np.ndarray
    products: np.ndarray
    #: How many rows of the first three are in use.
    lengths: np.ndarray


def root_alone() -> Circuit:
    """Give the circuit that is one node with one empty branch."""
    return Circuit(
        nodes=np.array([[0, 0, NONE, NONE]]),
        branches=np.array([[ROOT, NONE, NONE]]),
        arcs=np.zeros((0, 3), np.int64),
        totals=np.full(1, -math.inf),
        products=np.zeros(1),
        lengths=np.array([1, 1, 0]),
    )


@step
def add_node(circuit: Circuit, variable: int, key: int, second_key: int) -> int:
    node = circuit.lengths[NODES]
    circuit.lengths[NODES] += 1
    circuit.nodes[node, VARIABLE] = variable
    circuit.nodes[node, LAST_BRANCH] = NONE
    circuit.nodes[node, KEY] = key
    circuit.nodes[node, SECOND_KEY] = second_key
    circuit.totals[node] = -math.inf
    return node


@step
def add_branch(circuit: Circuit, node: int) -> int:
    branch = circuit.lengths[BRANCHES]
    circuit.lengths[BRANCHES] += 1
    circuit.branches[branch, NODE] = node
    circuit.branches[branch, LAST_ARC] = NONE
    circuit.branches[branch, EARLIER_BRANCH] = circuit.nodes[node, LAST_BRANCH]
    circuit.nodes[node, LAST_BRANCH] = branch
    circuit.products[branch] = 0.0
    return branch


@step
def add_arc(circuit: Circuit, branch: int, target: int) -> None:
    """Multiply a branch by a finished node, or by a watched entry."""
    arc = circuit.lengths[ARCS]
    circuit.lengths[ARCS] += 1
    circuit.arcs[arc, BRANCH] = branch
    circuit.arcs[arc, TARGET] = target
    circuit.arcs[arc, EARLIER_ARC] = circuit.branches[branch, LAST_ARC]
    circuit.branches[branch, LAST_ARC] = arc
    if target >= 0:
        circuit.products[branch] += circuit.totals[target]


@kernel(f"void({CIRCUIT}, f8[::1])")
def add_marginals(circuit_arrays: Arrays, by_entry: np.ndarray) -> None:
    """Add the posterior probability of each watched entry to `by_entry`, in one reverse pass.

    The root has probability 1. A node shares its probability among its branches in proportion to their products, and a
    branch passes all of its share along each arc.
    """
    circuit = Circuit(*circuit_arrays)
    reaching = np.zeros(circuit.lengths[NODES])
    reaching[ROOT] = 1.0
    for arc in range(circuit.lengths[ARCS] - 1, -1, -1):
        branch = circuit.arcs[arc, BRANCH]
        if circuit.products[branch] == -math.inf:
            continue
        node = circuit.branches[branch, NODE]
        share = reaching[node] * math.exp(circuit.products[branch] - circuit.totals[node])
        target = circuit.arcs[arc, TARGET]
        if target >= 0:
            reaching[target] += share
        else:
            by_entry[~target] += share


@step
def _chosen_branch(circuit: Circuit, node: int, is_maximum: bool, uniform: float) -> int:
    """Give the best branch of a node, or else one that is drawn in proportion to its product."""
    chosen = NONE
    branch = circuit.nodes[node, LAST_BRANCH]
    while branch != NONE:
        product = circuit.products[branch]
        if is_maximum:
            if product == circuit.totals[node]:
                chosen = branch
        elif product > -math.inf and uniform >= 0:
            chosen = branch
            uniform -= math.exp(product - circuit.totals[node])
        branch = circuit.branches[branch, EARLIER_BRANCH]
    return chosen


@kernel(f"void({CIRCUIT}, b1[::1], i8[::1], i8, f8[:, ::1], i8[:, ::1])")
def descend(
    circuit_arrays: Arrays,
    maximised: np.ndarray,
    owners: np.ndarray,
    first_watched: int,
    uniforms: np.ndarray,
    slots: np.ndarray,
) -> None:
    """Go down from the root, by one branch of each node, and write the slots that are reached as (draw, variable).

    The watched entries, from `first_watched` on, must be the variables' slots. There is a uniform for each of those.
    """
    circuit = Circuit(*circuit_arrays)
    pending = np.zeros(len(maximised) + 1, np.int64)
    for draw in range(len(slots)):
        pending[0] = ROOT
        count = 1
        while count:
            count -= 1
            node = pending[count]
            variable = circuit.nodes[node, VARIABLE]
            branch = _chosen_branch(circuit, node, maximised[variable], uniforms[draw, variable])
            arc = circuit.branches[branch, LAST_ARC]
            while arc != NONE:
                target = circuit.arcs[arc, TARGET]
                if target >= 0:
                    pending[count] = target
                    count += 1
                else:
                    slot = ~target - first_watched
                    slots[draw, owners[slot]] = slot
                arc = circuit.arcs[arc, EARLIER_ARC]
