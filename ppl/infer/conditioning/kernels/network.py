"""A factor graph as flat arrays, and the state of a search in it.

An *edge* joins a factor to one of its variables. A *slot* is one value of one variable. An *entry* is one cell of one
factor's table. Each scope whose posterior is wanted has a *watched* factor, whose table is all ones: the posterior is
the share of the total that passes through each of its entries.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ppl.infer.ground.tables import FactorTables

#: What an edge has in the place of a pinned value, while its table still depends on its variable.
LIVE = -1
#: The places of the `counts`: the lengths of the three stacks, and the steps that have been taken.
TRAIL, QUEUE, RETIRED, STEPS = range(4)

#: A kernel takes the fields of a `Network` and of a `State` as these tuples.
NETWORK = f"Tuple(({'i8[::1], ' * 10}f8[::1]))"
STATE = "UniTuple(i8[::1], 11)"
Arrays = tuple[np.ndarray, ...]


class Network(NamedTuple):
    #: For each variable, its first slot; and for each slot, its variable.
    first_slot: np.ndarray
    owners: np.ndarray
    #: For each factor: its first edge, whether it has a zero, and whether it is watched. The watched ones come last.
    first_edge: np.ndarray
    has_zero: np.ndarray
    is_watched: np.ndarray
    #: For each edge: its two ends, and the stride of its variable in the table.
    variables: np.ndarray
    factors: np.ndarray
    strides: np.ndarray
    #: The edges in the order of their variables, and where each variable's begin.
    incident: np.ndarray
    first_incident: np.ndarray
    #: The logarithm of each entry.
    logs: np.ndarray


class State(NamedTuple):
    #: Whether each slot is still possible, and how many of each variable's are. One that has several is *open*.
    allowed: np.ndarray
    remaining: np.ndarray
    #: For each edge: LIVE, or else the value at which its table is read from now on.
    pinned: np.ndarray
    #: For each factor: its entry at the pinned values and at 0 along the live edges, and the number of those edges.
    offsets: np.ndarray
    arities: np.ndarray
    #: The changes, so that they can be undone: each slot that was ruled out, and the complement of each pinned edge.
    trail: np.ndarray
    #: The factors that are to be revised, and whether each is among them.
    queue: np.ndarray
    is_queued: np.ndarray
    #: The factors that have just lost their last live edge, and so are constants.
    retired: np.ndarray
    counts: np.ndarray
    #: For each edge of the factor that is being revised, the value that it has got to.
    digits: np.ndarray


def network_of(tables: FactorTables) -> tuple[Network, State]:
    """Give the network, and the state in which all is open and every factor is to be revised.

    If no scope is watched then each variable is, in order, so that a maximiser or a draw can be read off.
    """
    sizes = tables.sizes
    all_scopes = [*[group.scopes for group in tables.groups], *tables.watched]
    if not tables.watched:
        all_scopes.append(np.arange(len(sizes))[:, None])
    variables = np.concatenate(all_scopes, axis=None)
    arities = np.concatenate([np.full(len(scopes), scopes.shape[1]) for scopes in all_scopes])
    cells_from_axis = [np.cumprod(sizes[scopes][:, ::-1], axis=1)[:, ::-1] for scopes in all_scopes]
    strides = np.concatenate(cells_from_axis, axis=None) // sizes[variables]
    first_entry = _starts(np.concatenate([cells[:, 0] for cells in cells_from_axis]))

    given_logs = np.concatenate([group.logs for group in tables.groups], axis=None)
    logs = np.zeros(first_entry[-1])
    logs[: len(given_logs)] = given_logs
    network = Network(
        first_slot=_starts(sizes),
        owners=np.repeat(np.arange(len(sizes)), sizes),
        first_edge=_starts(arities),
        has_zero=(np.minimum.reduceat(logs, first_entry[:-1]) == -np.inf).astype(np.int64),
        is_watched=(first_entry[:-1] >= len(given_logs)).astype(np.int64),
        variables=variables,
        factors=np.repeat(np.arange(len(arities)), arities),
        strides=strides,
        incident=np.argsort(variables, kind="stable"),
        first_incident=_starts(np.bincount(variables, minlength=len(sizes))),
        logs=logs,
    )
    return network, _open_state(network, first_entry[:-1])


def _open_state(network: Network, first_entry: np.ndarray) -> State:
    slots = len(network.owners)
    edges = len(network.variables)
    factors = len(first_entry)
    counts = np.zeros(4, np.int64)
    counts[QUEUE] = factors
    return State(
        allowed=np.ones(slots, np.int64),
        remaining=np.diff(network.first_slot),
        pinned=np.full(edges, LIVE),
        offsets=first_entry.copy(),
        arities=np.diff(network.first_edge),
        trail=np.zeros(slots + edges, np.int64),
        queue=np.arange(factors)[::-1].copy(),
        is_queued=np.ones(factors, np.int64),
        retired=np.zeros(factors, np.int64),
        counts=counts,
        digits=np.zeros(edges, np.int64),
    )


def _starts(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)
