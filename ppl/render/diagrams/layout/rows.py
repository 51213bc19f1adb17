"""The first step, layer assignment: give each shape a row, so that links point down and are short."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

import networkx as nx

from ppl.render.diagrams.layout.linear import Program
from ppl.render.diagrams.sketch import Sketch

#: The row of each shape, counted from the top.
Rows = dict[str, int]
#: The plates around each shape.
_Plates = Mapping[str, set[str]]


def assign_rows(sketch: Sketch) -> Rows:
    """The rows of all shapes, numbered from 0 with none left empty."""
    graph = nx.DiGraph()
    graph.add_nodes_from(sketch.shapes)
    graph.add_edges_from((link.tail, link.head) for link in sketch.links)
    if sketch.times():
        return _ranks(_dynamic_rows(sketch, graph), sketch.shapes)
    return _ranks(_static_rows(sketch, graph), sketch.shapes)


def _shortest_layering(graph: nx.DiGraph) -> Rows:
    """Minimise the sum of row(head) - row(tail) over the edges, subject to each being at least 1.

    The constraints are differences of two unknowns, so the linear program has a solution in whole numbers. An edge that
    would close a cycle counts for nothing, and those with `between_slices` are the first to give way.
    """
    if not graph:
        return {}
    program = Program()
    for name in graph:  # All else being equal, a shape lies high.
        program.cost({name: 1e-3})
        program.at_least({name: 1}, 0)
    acyclic = nx.DiGraph()
    acyclic.add_nodes_from(graph)
    for tail, head in sorted(graph.edges, key=lambda edge: graph.edges[edge].get("between_slices", False)):
        if not nx.has_path(acyclic, head, tail):
            acyclic.add_edge(tail, head)
            program.separate(tail, head, 1)
            program.cost({head: 1, tail: -1})
    return {name: round(row) for name, row in program.solve().items()}


def _ranks(heights: Mapping[str, Any], names: Iterable[str]) -> Rows:
    """For each name, how many distinct heights come before its own."""
    distinct = sorted(set(heights.values()))
    return {name: distinct.index(heights[name]) for name in names}


# Diagrams without slices


def _static_rows(sketch: Sketch, graph: nx.DiGraph) -> Rows:
    """As in textbooks, parents from outside a variable's plates come at it from below or from the sides."""
    plates = {name: set(shape.plates) for name, shape in sketch.shapes.items()}
    in_plates = [name for name in graph if plates[name]]
    turned = graph.copy()
    for child in in_plates:
        if graph.out_degree(child) == 0:
            below = _ancestors_below(graph, plates, child)
            edges = [(tail, head) for tail, head in turned.edges if tail in below and graph.has_edge(tail, head)]
            turned.remove_edges_from(edges)
            turned.add_edges_from((head, tail) for tail, head in edges)
    rows = _shortest_layering(turned)
    for child in in_plates:
        for parent in _parents_beside(graph, plates, child, rows):
            rows[parent] = rows[child]
    return rows


def _ancestors_below(graph: nx.DiGraph, plates: _Plates, child: str) -> set[str]:
    """The shapes to hang below a leaf: branches in plates of their own, as a mixture's means are.

    Where the leaf's plates cross there is no room at its sides, so its lone parents go below too.
    """
    if not _parents_inside(graph, plates, child):
        return set()
    below = set()
    if _plates_cross(graph, plates, child):
        below.update(_lone_parents(graph, plates, child))
    without_child = nx.restricted_view(graph.to_undirected(), [child], [])
    for parent in graph.predecessors(child):
        branch = nx.node_connected_component(without_child, parent)
        if plates[parent] and all(plates[name].isdisjoint(plates[child]) for name in branch):
            below |= branch
    return below


def _parents_beside(graph: nx.DiGraph, plates: _Plates, child: str, rows: Rows) -> list[str]:
    """Of three or more parents, the lone ones that move to a shape's free sides. One parent always stays above."""
    parents = graph.in_degree(child)
    if parents <= 2 or _plates_cross(graph, plates, child):
        return []
    lone = _lone_parents(graph, plates, child)
    if len(lone) == parents:
        del lone[0]
    in_row = [name for name in graph if name != child and rows[name] == rows[child]]
    plate_mates = [name for name in in_row if plates[name] & plates[child]]
    free_sides = max(0, 2 - len(plate_mates))
    lone.reverse()
    return lone[:free_sides]


def _lone_parents(graph: nx.DiGraph, plates: _Plates, child: str) -> list[str]:
    """The parents that lie in no plate and have no other link."""
    return [name for name in graph.predecessors(child) if graph.degree(name) == 1 and not plates[name]]


def _parents_inside(graph: nx.DiGraph, plates: _Plates, child: str) -> list[str]:
    """The parents that share a plate with a shape."""
    return [name for name in graph.predecessors(child) if plates[name] & plates[child]]


def _plates_cross(graph: nx.DiGraph, plates: _Plates, child: str) -> bool:
    """Whether two of the parents inside a shape's plates each lie in a plate that the other does not."""
    inside = [plates[name] for name in _parents_inside(graph, plates, child)]
    return any(a - b and b - a for a in inside for b in inside)


# Dynamic nets


def _dynamic_rows(sketch: Sketch, graph: nx.DiGraph) -> Rows:
    """A name has one row in every slice, and what all slices share lies above or below them."""
    rows = _rows_of_slices(sketch)
    last = max(rows.values())
    rows_of_chains = {row for name, row in rows.items() if sketch.shapes[name].kind == "dots"}
    open_rows = set(rows.values()) - rows_of_chains
    shared = graph.copy()
    shared.remove_nodes_from(rows)
    for group in nx.weakly_connected_components(shared):
        part = shared.copy()  # Unlike a subgraph, a copy keeps the order of its nodes.
        part.remove_nodes_from(sketch.shapes.keys() - group)
        children = [rows[head] for _, head in graph.edges(group) if head in rows]
        rows |= _rows_of_shared(_shortest_layering(part), children, last, open_rows)
    return rows


def _rows_of_shared(layers: Rows, children: Sequence[int], last: int, open_rows: Collection[int]) -> Rows:
    """The rows of a connected group outside the slices, from its own layers and the rows of its children in them.

    The slices have the rows from 0 to `last`, and no chain runs along the `open_rows`.
    """
    depth = max(layers.values())
    if not children:  # It hangs from the slices.
        return {name: last + 1 + layer for name, layer in layers.items()}
    under_children = max(children) + 1
    if depth == 0 and min(children) > 0 and under_children in open_rows:  # Its links need not cross a chain.
        return dict.fromkeys(layers, under_children)
    if fmean(children) > last / 2:  # It lies below, upside down.
        return {name: last + 1 + depth - layer for name, layer in layers.items()}
    return {name: layer - depth - 1 for name, layer in layers.items()}


def _rows_of_slices(sketch: Sketch) -> Rows:
    """Lay out the graph in which all shapes with the same `row` are one node."""
    sliced = {name: sketch.shapes[name] for name in sketch.times()}
    graph = nx.DiGraph()
    graph.add_nodes_from(shape.row for shape in sliced.values())
    chains = set()
    for link in sketch.links:
        if link.tail not in sliced or link.head not in sliced:
            continue
        tail = sliced[link.tail]
        head = sliced[link.head]
        is_within_a_slice = tail.slice == head.slice or head.kind == "factor"
        if tail.row == head.row:
            chains.add(tail.row)
        elif is_within_a_slice or not graph.has_edge(head.row, tail.row):
            graph.add_edge(tail.row, head.row, between_slices=not is_within_a_slice)
    # A chain has a row to itself, or its links would run through its neighbours.
    heights = {}
    for n, (row, layer) in enumerate(_shortest_layering(graph).items()):
        if row in chains and not graph.degree(row):  # It goes on top, and not between two rows that are linked.
            layer = -1
        heights[row] = (layer, n if row in chains else -1)
    return _ranks({name: heights[shape.row or name] for name, shape in sliced.items()}, sliced)
