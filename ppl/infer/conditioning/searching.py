"""Run the search with cached components within a budget, and answer from its trace."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ppl.errors import TooLarge, plural, show_bytes
from ppl.infer.conditioning.kernels import circuit as c
from ppl.infer.conditioning.kernels import search as s
from ppl.infer.conditioning.kernels.network import STEPS, TRAIL, State
from ppl.infer.conditioning.residual import Residual
from ppl.infer.elimination.kernels.tree import Tree
from ppl.infer.ground.solution import Solver
from ppl.infer.ground.tables import IMPOSSIBLE, Answer
from ppl.infer.plan import Description
from ppl.infer.result import approximate_method, exact_method

COMPONENT_SEARCH = exact_method("search with cached components")
FIRST_SOLUTION = approximate_method("backtracking search")

#: A step of the search takes about as long as this many multiply-adds of an elimination.
WORK_PER_STEP = 20
_STEPS_PER_CALL = 10_000_000  # a kernel cannot be interrupted
_CELLS_PER_CALL = 1 << 20  # of draws
_LEAST_ROOM = 64  # rows


class ComponentSearch(Solver):
    """Making one runs the search, since nothing else can tell whether that ends within the budget."""

    method = COMPONENT_SEARCH
    stops_at_first = False

    def __init__(self, residual: Residual, tree: Tree, most_steps: float, memory: float) -> None:
        """The variables that `tree` eliminates last are conditioned on first."""
        self._residual = residual
        self._circuit = c.root_alone()
        state = State(*[array.copy() for array in residual.state])  # a search that gives up leaves it half way
        search = _start(residual, _ranks(tree, residual.tables.maximised), self._preferred_values())
        while search.progress[s.DEPTH]:
            steps = int(state.counts[STEPS])
            if steps >= most_steps:
                raise TooLarge(f"the search does not end within {plural(int(most_steps), 'step')}")
            search = self._with_room(search, memory)
            until = int(min(most_steps + 1, steps + _STEPS_PER_CALL))
            s.go_on.call(residual.network, state, search, self._circuit, until, self.stops_at_first)
        self.work = WORK_PER_STEP * float(state.counts[STEPS])

    def _preferred_values(self) -> np.ndarray:
        return np.zeros_like(self._residual.tables.sizes)

    def _with_room(self, search: s.Search, memory: float) -> s.Search:
        """Double each part of the circuit that one more turn could fill, and the cache with the nodes."""
        circuit = self._circuit
        lengths = np.array([len(circuit.nodes), len(circuit.branches), len(circuit.arcs)])
        needed = circuit.lengths + [1, 1, len(self._residual.state.retired)]
        if (needed <= lengths).all():
            return search
        doubled = [max(_LEAST_ROOM, 1 << int(count).bit_length()) for count in needed]
        nodes, branches, arcs = np.where(needed <= lengths, lengths, doubled).tolist()
        if _bytes_of(nodes, branches, arcs) + _bytes_of(*lengths.tolist()) > memory:  # both are held while it is copied
            raise TooLarge(f"the trace of the search passes the budget of {show_bytes(memory)}")

        self._circuit = circuit._replace(
            nodes=_lengthened(circuit.nodes, nodes),
            branches=_lengthened(circuit.branches, branches),
            arcs=_lengthened(circuit.arcs, arcs),
            totals=_lengthened(circuit.totals, nodes),
            products=_lengthened(circuit.products, branches),
        )
        if len(search.cache) == 2 * nodes:
            return search
        search.progress[s.CACHED] = 1  # the kernel puts all but the root in the new one
        return search._replace(cache=np.zeros(2 * nodes, np.int64))

    def solve(self, draws: int, rng: np.random.Generator | None) -> Answer:
        residual = self._residual
        log_total = residual.constant + float(self._circuit.totals[c.ROOT])
        if log_total == -math.inf:
            return IMPOSSIBLE
        if residual.tables.watched:
            by_entry = np.zeros(len(residual.network.logs))
            c.add_marginals.call(self._circuit, by_entry)
            return Answer(log_total, residual.marginals(by_entry))
        if rng is None and not residual.tables.maximised.any():
            return Answer(log_total)
        return Answer(log_total, states=self._descend(draws, rng))

    def _descend(self, draws: int, rng: np.random.Generator | None) -> np.ndarray:
        """Give the maximiser or the draws. A variable that propagation has fixed is in no branch."""
        residual = self._residual
        network = residual.network
        slots = np.tile(residual.slots[residual.first_allowed], (draws, 1))
        for part in np.array_split(slots, 1 + slots.size // _CELLS_PER_CALL):
            uniforms = np.zeros(part.shape) if rng is None else rng.random(part.shape)
            maximised = residual.tables.maximised
            c.descend.call(self._circuit, maximised, network.owners, residual.first_watched, uniforms, part)
        slots -= network.first_slot[:-1]
        return slots

    def describe(self, label: Callable[[int], str]) -> Description:
        circuit = self._circuit
        variables = plural(len(self._residual.open_variables), "variable")
        components = plural(int(circuit.lengths[c.NODES]) - 1, "component")
        reason = f"zeros are propagated, and a search conditions on the {variables} that they leave open"
        reason += f"; it has solved {components}, each of them once"
        size = _bytes_of(len(circuit.nodes), len(circuit.branches), len(circuit.arcs))
        return Description(reason, Residual.bytes_for(self._residual.tables) + size)


class FirstSolution(ComponentSearch):
    """The same search, which stops at the first assignment whose weight is positive."""

    method = FIRST_SOLUTION
    stops_at_first = True

    def _preferred_values(self) -> np.ndarray:
        """Prefer the value with the highest bound: the product of the greatest entries that its tables have at it."""
        tables = self._residual.tables
        network = self._residual.network
        bounds = np.zeros(len(network.owners))
        for scopes, logs in tables.groups:
            shape = tables.sizes[scopes[0]]
            by_axis = logs.reshape(len(scopes), *shape)
            for axis, size in enumerate(shape):
                greatest = np.moveaxis(by_axis, 1 + axis, 1).reshape(len(scopes), size, -1).max(axis=2)
                np.add.at(bounds, network.first_slot[scopes[:, axis], None] + np.arange(size), greatest)
        best_first = np.lexsort((-bounds, network.owners))
        return best_first[network.first_slot[:-1]] - network.first_slot[:-1]

    def describe(self, label: Callable[[int], str]) -> Description:
        reason = "a search with propagation stops at the first values that are possible"
        return super().describe(label)._replace(reason=reason)


def _start(residual: Residual, ranks: np.ndarray, preferred: np.ndarray) -> s.Search:
    """Give the search whose one frame is the root's, with its branch open over all the variables."""
    count = len(ranks)
    frames = np.zeros((len(residual.open_variables) + 1, s.CURSOR + 1), np.int64)
    frames[0, s.MARK] = residual.state.counts[TRAIL]
    frames[0, s.END] = count
    progress = np.zeros(3, np.int64)
    progress[s.DEPTH] = 1
    rng = np.random.default_rng(0)
    return s.Search(
        frames=frames,
        slot_keys=rng.integers(1 << 63, size=(len(residual.network.owners), 2)),
        entry_keys=rng.integers(1 << 63, size=(len(residual.network.logs), 2)),
        cache=np.zeros(0, np.int64),
        members=np.arange(count),
        places=np.arange(count),
        stamps=np.zeros_like(residual.state.arities),
        progress=progress,
        ranks=ranks,
        preferred=preferred,
        maximised=residual.tables.maximised,
    )


def _ranks(tree: Tree, maximised: np.ndarray) -> np.ndarray:
    """Rank the variables by how late a tree eliminates them, so that the search is no wider than the tree.

    Those of one clique tie, and so do all that an unfinished tree does not reach. Maxima must come outside sums.
    """
    last = len(tree.merges)
    ranks = np.full(len(maximised), last)
    readers: dict[int, tuple[int, int]] = {}  # for each table: the rank and the width of the merge that reads it
    for n, merge in reversed(list(enumerate(tree.merges))):
        union = tree.union(merge)
        kept = tree.scopes[merge.out]
        reader_rank, reader_width = readers.get(merge.out, (n, 0))
        rank = reader_rank if reader_width == len(kept) else n
        ranks[list(union.difference(kept))] = rank
        readers[merge.a] = readers[merge.b] = (rank, len(union))
    return ranks + (last + 1) * maximised


def _bytes_of(nodes: int, branches: int, arcs: int) -> float:
    """A node has eight numbers, with its places in the cache and in the reverse pass."""
    return 8.0 * (8 * nodes + 4 * branches + 3 * arcs)


def _lengthened(rows: np.ndarray, length: int) -> np.ndarray:
    if length == len(rows):
        return rows
    longer = np.zeros((length, *rows.shape[1:]), rows.dtype)
    longer[: len(rows)] = rows
    return longer
