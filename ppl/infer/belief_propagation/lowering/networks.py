"""Compute the tables of a ground factor graph, and pack them for belief propagation.

Factors of one variable go into its prior, and factors of the same variables are multiplied together. A total is
given no more states than its table tells apart, so `sum(x) % 2 == 0` has two and `sum(x) <= 3` has five.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from ppl.errors import TooLarge, show_bytes, show_count
from ppl.infer.belief_propagation.kernels.network import Cardinalities, Network, Tables, starts_of
from ppl.infer.belief_propagation.lowering.cardinality import Cardinality
from ppl.infer.belief_propagation.lowering.grounding import Ground
from ppl.infer.elimination.lowering.unrolling import Block, distinct_rows
from ppl.infer.elimination.tables import Faults
from ppl.ir.evaluate import Scope
from ppl.ir.faults import checked

_LONGEST_PERIOD = 16
_LARGE_TABLE = 10_000  # cells
_MOST_GROUPS_OF_A_SHAPE = 8


def bytes_for(ground: Ground) -> float:
    """Estimate what a run allocates: tables, messages with their indexes, and priors and beliefs for each case."""
    blocks = list(ground.blocks)
    for _, terms in ground.cardinalities:
        blocks += terms
    numbers = 2 * ground.rows * int(ground.numbering.sizes.sum())
    for block in blocks:
        same_in_all_cases = block.factor.expr.free.isdisjoint(ground.batch)
        copies = 1 if same_in_all_cases else ground.rows
        numbers += 2 * block.entries * copies
        numbers += len(block.slots) * sum(len(states) + 2 for states in block.states)
    return 8.0 * min(numbers, 10**300)  # a table's size can be past the range of a float


def require_room(ground: Ground, size: float, memory: float) -> None:
    if size <= memory:
        return
    largest = max(ground.blocks, key=lambda block: block.entries)
    message = f"belief propagation needs about {show_bytes(size)}, past the budget of {show_bytes(memory)}"
    hint = "use fewer cases at once, or raise `memory`"
    if largest.size > _LARGE_TABLE:
        message += f": a factor joins {len(largest.states)} variables in {show_count(largest.size)} cells"
        hint = "break the factor up with variables of its own"
    raise TooLarge(message, largest.factor.span, hint)


def network_of(ground: Ground, faults: Faults, memory: float) -> Network:
    require_room(ground, bytes_for(ground), memory)
    groups, constant = _all_tables(ground, faults)
    sizes = ground.numbering.sizes
    cardinalities = _pack_cardinalities(ground, groups, sizes)

    starts = starts_of(sizes)
    priors = np.zeros((ground.rows, starts[-1]))
    unread = np.ones(len(sizes), dtype=bool)
    unread[cardinalities.variables] = False
    joining = []
    for group in groups:
        unread[group.slots] = False
        if group.slots.shape[1] == 1:
            _add_priors(priors, starts[group.slots[:, 0]], group.logs)
        else:
            joining.append(group)
    if not ground.goal.maximise:  # no factor reads a cell that was observed, and summing over it must count for nothing
        constant -= np.log(sizes[unread]).sum()

    network = Network(sizes, priors, constant, list(_merged(joining, sizes)), cardinalities)
    if len(cardinalities.starts):
        require_room(ground, bytes_for(ground) + 40.0 * network.room, memory)
    return network


def is_forest(ground: Ground) -> bool:
    """Say whether the network has no loop, from the factors' variables and with no table computed."""
    return skeleton_of(ground).forest_order is not None


def skeleton_of(ground: Ground) -> Network:
    """Give the network with its factors' variables, but with empty tables."""
    sizes = ground.numbering.sizes
    nothing = np.zeros((1, 1, 0))
    groups = [Tables(block.tables[0], nothing) for block in ground.blocks if len(block.states) > 1]
    cardinalities = _pack_cardinalities(ground, [], sizes)
    return Network(sizes, nothing, nothing, list(_merged(groups, sizes)), cardinalities)


def _all_tables(ground: Ground, faults: Faults) -> tuple[list[Tables], np.ndarray]:
    """Give the tables of the factors that have variables, and for each case the log weight of those that have none."""
    groups = []
    constant = np.zeros(ground.rows)
    for block, logs in ground.log_tables(faults):
        slots, _ = block.tables
        if not slots.shape[1]:
            constant += logs.sum(axis=(1, 2))
            continue
        if (logs == logs[:, :1]).all():  # the factors share one table
            logs = logs[:, :1].copy()
        groups.append(Tables(slots, logs))
    return groups, constant


def _add_priors(priors: np.ndarray, starts: np.ndarray, logs: np.ndarray) -> None:
    """Add tables of one variable each, whose states begin at `starts`."""
    size = logs.shape[2]
    if (np.diff(starts) == size).all():  # the usual case is a slice, which is much quicker
        by_variable = priors[:, starts[0] : starts[-1] + size].reshape(len(priors), -1, size)
        by_variable += logs
    else:
        priors[:, starts[:, None] + np.arange(size)] += logs


def _merged(groups: Sequence[Tables], sizes: np.ndarray) -> Iterator[Tables]:
    """Multiply together any factors of the same variables, which would otherwise make a loop."""
    by_shape: dict[tuple[int, ...], list[Tables]] = {}
    for group in groups:
        shape = tuple(sizes[group.slots[0]].tolist())
        by_shape.setdefault(shape, []).append(group)
    for alike in by_shape.values():
        slots, which = distinct_rows(np.concatenate([group.slots for group in alike]))
        if which is None and len(alike) <= _MOST_GROUPS_OF_A_SHAPE:  # left apart, each can go on sharing its table
            yield from alike
            continue
        cases = max(len(group.logs) for group in alike)
        logs = np.zeros((cases, len(slots), alike[0].logs.shape[2]))
        start = 0
        for group in alike:
            rows = slice(start, start + len(group.slots))
            logs[:, rows if which is None else which[rows]] += group.logs
            start = rows.stop
        yield Tables(slots, logs)


def _pack_cardinalities(ground: Ground, groups: list[Tables], sizes: np.ndarray) -> Cardinalities:
    """This also cuts down the totals' `sizes`, and their tables among `groups`."""
    terms = []
    for _, blocks in ground.cardinalities:
        terms += [block.slots.ravel() for block in blocks]
    all_terms = _joined(terms)
    packer = _Packer(ground, sizes)
    for cardinality, blocks in ground.cardinalities:
        totals = ground.numbering.numbers(cardinality.total)
        modular = cardinality.modular
        if not modular and not np.isin(totals, all_terms).any():  # a total that is itself a term needs all its states
            modular = _cut_down(totals, groups, sizes)
        packer.add(cardinality, blocks, modular)
    return packer.packed()


def _joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.zeros(0, np.int64), *arrays])


class _Packer:
    """Gathers the edges of the cardinality factors, in any order. There is one such factor for each cell of a total."""

    def __init__(self, ground: Ground, sizes: np.ndarray) -> None:
        self._ground = ground
        self._sizes = sizes
        self._count = 0
        # These are for each edge, and for each state of its variable.
        self._factors: list[np.ndarray] = []
        self._variables: list[np.ndarray] = []
        self._weights: list[np.ndarray] = []
        # These are for each factor.
        self._starts: list[np.ndarray] = []
        self._modular: list[np.ndarray] = []

    def add(self, cardinality: Cardinality, blocks: Sequence[Block], modular: bool) -> None:
        """Each term's least weight goes into the sum's start, so that a running sum can only grow."""
        numbering = self._ground.numbering
        totals = numbering.numbers(cardinality.total)
        starts = np.full(len(totals), -cardinality.total.domain.values[0])
        for block in blocks:
            cells = block.cells(numbering.axes(cardinality.total))
            weights = self._term_weights(block)
            least = weights.min(axis=1)
            np.add.at(starts, cells, least)
            if block.states:
                self._add_edges(cells, block.slots[:, 0], weights - least[:, None])
        self._add_edges(np.arange(len(totals)), totals, np.zeros(self._sizes[totals].sum(), np.int64))
        self._starts.append(starts)
        self._modular.append(np.full(len(totals), modular))
        self._count += len(totals)

    def _term_weights(self, block: Block) -> np.ndarray:
        """With the axes (term, state of its variable). They are the same in every case, so the first will do."""
        ground = self._ground
        first_case = Scope(ground.arrays).over(ground.batch, [range(1)] * len(ground.batch))
        scope = block.scope(first_case)
        values = checked(block.factor.values[0], scope, ground.model.graph.nodes, block.factor.span)
        return np.broadcast_to(values, scope.shape).reshape(-1, len(block.slots)).T.astype(np.int64)

    def _add_edges(self, cells: np.ndarray, variables: np.ndarray, weights: np.ndarray) -> None:
        self._factors.append(self._count + cells)
        self._variables.append(variables)
        self._weights.append(weights.ravel())

    def packed(self) -> Cardinalities:
        """Sort the edges by factor and variable. A total is numbered after its terms, so it comes last.

        A variable that is a term twice gets one edge, with the sum of the weights.
        """
        sizes = self._sizes
        base = max(1, len(sizes))
        given_variables = _joined(self._variables)
        edges, edge_of_given = np.unique(_joined(self._factors) * base + given_variables, return_inverse=True)
        factors, variables = np.divmod(edges, base)

        places = starts_of(sizes[variables])
        given_places = starts_of(sizes[given_variables])
        moves = np.repeat(places[edge_of_given] - given_places[:-1], sizes[given_variables])
        weights = np.zeros(places[-1], np.int64)
        np.add.at(weights, np.arange(len(moves)) + moves, _joined(self._weights))
        first = starts_of(np.bincount(factors))
        return Cardinalities(first, variables, weights, _joined(self._starts), _joined(self._modular) > 0)


def _cut_down(totals: np.ndarray, groups: list[Tables], sizes: np.ndarray) -> bool:
    """Keep only the totals' states up to where their tables repeat, or stop changing. Say whether they repeat."""
    size = int(sizes[totals[0]])
    # For each group that reads the totals: its tables with an axis for each variable, and the totals' axis.
    reading = {}
    for n, (slots, logs) in enumerate(groups):
        is_total = (slots >= totals[0]) & (slots <= totals[-1])
        if is_total.sum(axis=1).max() > 1 or (is_total != is_total[0]).any():  # they have no one axis
            return False
        if is_total.any():
            cases, factors, _ = logs.shape
            reading[n] = (logs.reshape(cases, factors, *sizes[slots[0]]), 2 + int(is_total[0].argmax()))

    by_state = [np.moveaxis(tables, axis, 0).reshape(size, -1) for tables, axis in reading.values()]
    count = _states_until_constant(by_state)
    period = _period(by_state, min(count, size - 1, _LONGEST_PERIOD))
    kept = period or count
    sizes[totals] = kept
    for n, (tables, axis) in reading.items():
        cases, factors, _ = groups[n].logs.shape
        groups[n] = Tables(groups[n].slots, tables.take(range(kept), axis).reshape(cases, factors, -1))
    return period is not None


def _states_until_constant(by_state: Sequence[np.ndarray]) -> int:
    """Count the states up to the first from which no table changes any more. Each table has a row for each state."""
    count = 1
    for table in by_state:
        changes = np.flatnonzero((table[1:] != table[:-1]).any(axis=1))
        if changes.size:
            count = max(count, int(changes[-1]) + 2)
    return count


def _period(by_state: Sequence[np.ndarray], longest: int) -> int | None:
    for period in range(2, longest + 1):
        if all((table[period:] == table[:-period]).all() for table in by_state):
            return period
    return None
