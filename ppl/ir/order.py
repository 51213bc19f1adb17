"""Order the cells so that each comes after those that it reads, or find a cycle.

Nodes that read each other are ordered by an index where that is enough (`z[t]` reads `z[t-1]`), at a cost that does not
depend on the plates' sizes. Only otherwise are their cells sorted one by one.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ppl.errors import ModelError, TooLarge
from ppl.ir import expr as ir
from ppl.ir.evaluate import BLOCK, Scope
from ppl.ir.graph import Loop, Node, Step, Waves
from ppl.ir.ranges import offset_from
from ppl.ir.reads import MOST_EDGES, Edges, edges, guarded_reads
from ppl.runtime.sorting import distinct

Constants = Mapping[str, Any]

_MOST_SHOWN = 6  # cells of a cycle


def components(parents: Mapping[str, Iterable[str]]) -> Iterator[list[str]]:
    """The strongly connected components: groups of names that read each other, each after the groups that it reads."""
    rank = {name: n for n, name in enumerate(parents)}
    if _is_in_order(parents, rank):
        return ([name] for name in rank)
    others = {}
    for name in rank:
        read = {parent for parent in parents[name] if parent in rank and parent != name}
        others[name] = sorted(read, key=rank.__getitem__)
    order = _parents_first(others)
    if len(order) < len(others):
        return _condensed(others, rank)
    return ([name] for name in order)


def _is_in_order(parents: Mapping[str, Iterable[str]], rank: Mapping[str, int]) -> bool:
    """Whether no name reads a later one."""
    for name, place in rank.items():
        for parent in parents[name]:
            if rank.get(parent, place) > place:
                return False
    return True


def _parents_first(parents: Mapping[str, list[str]]) -> list[str]:
    """Kahn's topological sort. It leaves out the names that lie on a cycle, or below one."""
    children: dict[str, list[str]] = {}
    for name, read in parents.items():
        children.setdefault(name, [])
        for parent in read:
            children.setdefault(parent, []).append(name)
    waiting_for = {name: len(read) for name, read in parents.items()}
    order = [name for name in children if not waiting_for[name]]
    for name in order:  # which grows
        for child in children[name]:
            waiting_for[child] -= 1
            if not waiting_for[child]:
                order.append(child)
    return order


def _condensed(parents: Mapping[str, list[str]], rank: Mapping[str, int]) -> Iterator[list[str]]:
    """The components of a graph with cycles. Where the order is free, it is that of the ranks."""
    import networkx as nx  # slow to import, and most models have no need of it

    dag = nx.condensation(nx.DiGraph(parents).reverse())
    groups = {n: sorted(dag.nodes[n]["members"], key=lambda name: rank[name]) for n in dag}
    order = nx.lexicographical_topological_sort(dag, key=lambda n: rank[groups[n][0]])
    return (groups[n] for n in order)


def linked(names: Iterable[Any], links: Iterable[Collection[Any]]) -> list[list[Any]]:
    """The connected components: groups that some links join. They and their names keep the order of `names`."""
    group_of = {name: [name] for name in names}
    for link in links:
        if not link:
            continue
        largest = max((group_of[name] for name in link), key=len)
        for name in link:
            smaller = group_of[name]
            if smaller is not largest:
                largest += smaller
                group_of.update(dict.fromkeys(smaller, largest))
    ordered: dict[int, list[Any]] = {}
    for name, group in group_of.items():
        ordered.setdefault(id(group), []).append(name)
    return list(ordered.values())


def order_cells(group: Sequence[Node], constants: Constants) -> Step:
    """The step that makes one of the `components`."""
    if len(group) == 1 and group[0].name not in group[0].parents:
        return group[0].name
    nodes = {node.name: node for node in group}
    uses = []
    for node in group:
        for read, conditions in guarded_reads(node.expr, nodes):
            uses.append(_Use(node.name, read, conditions))
    return _by_index(nodes, uses, constants) or _by_cell(nodes, constants)


# Ordering by an index


class _Use(NamedTuple):
    """A read that one node of a group makes of another or of itself, with conditions that hold whenever it does."""

    reader: str
    read: ir.Read
    conditions: tuple[ir.Expr, ...]


def _by_index(nodes: Mapping[str, Node], uses: Sequence[_Use], constants: Constants) -> Step | None:
    """A loop along a plate in which no read looks ahead, or None if no plate will do."""
    first = next(iter(nodes.values()))
    if not uses:
        return first.name
    for index in first.plates:
        if not all(index in node.plates for node in nodes.values()):
            continue
        ranges = [_offset_range(use, nodes[use.read.name], index, constants) for use in uses]
        for backwards in (False, True):
            # How far ahead each read can look, in the direction of the loop.
            leads = [-low if backwards else high for low, high in ranges]
            if max(leads) > 0 or min(leads) == 0:
                continue
            simultaneous = [use for use, lead in zip(uses, leads, strict=True) if lead == 0]
            steps = _loop_body(nodes, simultaneous, constants)
            if steps is not None:
                return Loop(index, backwards, steps)
    return None


def _loop_body(nodes: Mapping[str, Node], uses: Sequence[_Use], constants: Constants) -> tuple[Step, ...] | None:
    """The steps at one position of a loop, given the reads that may stay at that position."""
    parents: dict[str, list[str]] = {name: [] for name in nodes}
    for use in uses:
        parents[use.reader].append(use.read.name)
    steps = []
    for names in components(parents):
        group = {name: nodes[name] for name in names}
        inside = [use for use in uses if use.reader in group and use.read.name in group]
        step = _by_index(group, inside, constants)
        if step is None:
            return None
        steps.append(step)
    return tuple(steps)


def _offset_range(use: _Use, node: Node, index: ir.Index, constants: Constants) -> tuple[float, float]:
    """The least and the greatest distance along `index` from a reader to the cell that it reads."""
    subscript = use.read.args[node.axes.index(index)]
    values = offsets(subscript, index, use.conditions, constants)
    if values is not None:
        if not values.size:  # it never happens, so any order suits it
            return -1, -1
        return values.min(), values.max()
    distances = _possible_values(subscript - index, use.conditions, constants)
    if distances is not None and not distances.any():  # as where the line for `y[0]` reads `x[0]`
        return 0, 0
    for condition in use.conditions:
        if isinstance(condition, ir.Apply) and condition.op in ("lt", "le"):
            gap = 1 if condition.op == "lt" else 0
            if condition.args == (subscript, index):
                return -math.inf, -gap
            if condition.args == (index, subscript):
                return gap, math.inf
    return -math.inf, math.inf


def offsets(
    subscript: ir.Expr, index: ir.Index, conditions: Sequence[ir.Expr], constants: Constants
) -> np.ndarray | None:
    """The values of `d` in a subscript of the form `index + d`, or None if they cannot be listed."""
    offset = offset_from(subscript, index)
    if offset is None:
        return None
    return _possible_values(offset, conditions, constants)


def _possible_values(offset: ir.Expr, conditions: Sequence[ir.Expr], constants: Constants) -> np.ndarray | None:
    """The values that an offset takes where some conditions hold, or None if they cannot be listed."""
    if not _is_constant(offset, constants):
        return None
    if math.prod(index.size for index in offset.free) > BLOCK:
        return None
    usable = [part for part in conditions if part.free <= offset.free and _is_constant(part, constants)]
    scope = Scope(constants).over(list(offset.free))
    values = scope.full(ir.select(ir.apply("and", *usable), offset, ir.FAULT))
    return distinct(values[~np.isnan(values)])


def _is_constant(expr: ir.Expr, constants: Constants) -> bool:
    return all(name in constants for name in expr.names)


# Ordering cell by cell


class _Numbering:
    """One number for each cell of some nodes: node after node, and within a node in C order."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self.cells: dict[Node, range] = {}
        self.count = 0
        for node in nodes:
            size = math.prod(node.shape)
            self.cells[node] = range(self.count, self.count + size)
            self.count += size

    def show(self, cell: int) -> str:
        node = next(node for node, cells in self.cells.items() if cell in cells)
        positions = np.unravel_index(cell - self.cells[node].start, node.shape)
        return f"`{node.show_cell(positions)}`"


class Successors:
    """Edges sorted by their source, so that those of many sources can be followed at once."""

    def __init__(self, sources: np.ndarray, targets: np.ndarray, count: int) -> None:
        self._targets = targets[np.argsort(sources, kind="stable")]
        self._counts = np.bincount(sources, minlength=count)
        self._starts = np.cumsum(self._counts) - self._counts

    def of(self, sources: np.ndarray) -> np.ndarray:
        """The target of every edge from the sources."""
        counts = self._counts[sources]
        starts_in_result = np.cumsum(counts) - counts
        shifts = np.repeat(self._starts[sources] - starts_in_result, counts)
        return self._targets[shifts + np.arange(len(shifts))]


def _by_cell(nodes: Mapping[str, Node], constants: Constants) -> Waves:
    numbering = _Numbering(nodes.values())
    if numbering.count > MOST_EDGES:
        message = f"ordering these cells one by one would pass the limit of {MOST_EDGES:,}"
        raise TooLarge(message, next(iter(nodes.values())).span, "let each cell read earlier labels only")
    reads = _numbered_edges(nodes, numbering, constants)
    waves = _waves(reads, numbering.count)
    if (waves < 0).any():
        raise _cycle_error(reads, waves < 0, numbering)
    by_node = {}
    for node, cells in numbering.cells.items():
        by_node[node.name] = waves[cells.start : cells.stop].reshape(node.shape)
    return Waves(by_node)


def _numbered_edges(nodes: Mapping[str, Node], numbering: _Numbering, constants: Constants) -> list[Edges]:
    """The reads among some nodes, with both ends of each counted by the numbering."""
    shapes = {name: node.shape for name, node in nodes.items()}
    first = {node.name: cells.start for node, cells in numbering.cells.items()}
    numbered = []
    for name, node in nodes.items():
        scope = Scope(constants).over(node.axes)
        for read, readers, cells in edges(node.expr, scope, shapes, lambda part: _is_constant(part, constants)):
            numbered.append(Edges(read, readers + first[name], cells + first[read.name]))
    return numbered


def _waves(reads: Sequence[Edges], count: int) -> np.ndarray:
    """Kahn's topological sort, a whole wave of ready cells at a time. A cell on or after a cycle has wave -1."""
    none = np.zeros(0, int)
    sources = np.concatenate([none, *[read.cells for read in reads]])
    readers = np.concatenate([none, *[read.readers for read in reads]])
    successors = Successors(sources, readers, count)
    in_degree = np.bincount(readers, minlength=count)
    waves = np.full(count, -1)
    ready = np.flatnonzero(in_degree == 0)
    wave = 0
    while ready.size:
        waves[ready] = wave
        reached, times = np.unique(successors.of(ready), return_counts=True)
        in_degree[reached] -= times
        ready = reached[in_degree[reached] == 0]
        wave += 1
    return waves


def _find_cycle(reads: Sequence[Edges], stuck: np.ndarray) -> dict[int, ir.Read]:
    """The cells of one cycle, each with its read of the next.

    Every stuck cell reads another stuck cell, so following those reads must come round.
    """
    source_of = np.zeros(len(stuck), int)
    read_of = np.zeros(len(stuck), int)
    for n, (_, readers, sources) in enumerate(reads):
        is_stuck = stuck[sources]
        source_of[readers[is_stuck]] = sources[is_stuck]
        read_of[readers[is_stuck]] = n
    place_on_path: dict[int, int] = {}
    cell = int(np.argmax(stuck))
    while cell not in place_on_path:
        place_on_path[cell] = len(place_on_path)
        cell = int(source_of[cell])
    cycle = list(place_on_path)[place_on_path[cell] :]
    return {cell: reads[read_of[cell]].read for cell in cycle}


def _cycle_error(reads: Sequence[Edges], stuck: np.ndarray, numbering: _Numbering) -> ModelError:
    cycle = _find_cycle(reads, stuck)
    cells = list(cycle)
    start, *others = map(numbering.show, cells[:_MOST_SHOWN])
    if len(cells) > _MOST_SHOWN:
        others.append("...")
    message = f"a cycle: {start} reads " + ", which reads ".join([*others, start])
    for read in cycle.values():
        if any(map(_looks_ahead, read.args)):
            hint = "this reads the future, which in turn reads the present: remove one of the two reads"
            return ModelError(message, read.span, hint)
    return ModelError(message, cycle[cells[0]].span, "a model is a DAG: remove one of these reads")


def _looks_ahead(subscript: ir.Expr) -> bool:
    steps = [offset_from(subscript, index) for index in subscript.free]
    return any(isinstance(step, ir.Const) and step.value > 0 for step in steps)
