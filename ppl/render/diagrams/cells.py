"""The views with a node for each cell: the unrolled graph, the factor graph, the moral graph and the junction tree.

Each starts from a graph of `ppl.infer.independence.cell_graphs`.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import networkx as nx

from ppl.graphs.chordal import moralise
from ppl.render.diagrams import markup
from ppl.render.diagrams.lattice import Spots, factor_spot
from ppl.render.diagrams.sketch import Kind, Link, Shape, Sketch

_NAMES_IN_A_LINE = 4  # of a clique

_Clique = tuple[str, ...]


def unrolled_sketch(graph: nx.Graph, spots: Spots) -> Sketch:
    """The graph of the cells as it is. A pair of opposite edges is drawn as one."""
    shapes = {cell: _variable(graph, cell, spots) for cell in graph}
    links: dict[frozenset[str], Link] = {}
    for tail, head, attributes in graph.edges(data=True):
        links.setdefault(frozenset((tail, head)), _link(graph, tail, head, attributes))
    return Sketch(shapes, list(links.values()), layered=_fits_rows(graph))


def _link(graph: nx.Graph, tail: str, head: str, attributes: Mapping[str, Any]) -> Link:
    """An edge has no arrow if it is a field's."""
    directed = graph.is_directed() and attributes.get("directed", True)
    return Link(tail, head, directed, loose=not directed)


def moral_sketch(graph: nx.Graph, spots: Spots) -> Sketch:
    """The edges that marry parents are dashed. The other edges keep the rows that their arrows gave them."""
    moral = moralise(graph)
    sketch = unrolled_sketch(graph, spots)
    sketch.links = [Link(link.tail, link.head, directed=False, loose=link.loose) for link in sketch.links]
    for a, b, added in moral.edges(data="added"):
        if added:
            sketch.links.append(Link(a, b, directed=False, dashed=True, loose=True))
    return sketch


def factor_sketch(graph: nx.Graph, spots: Spots, names: Mapping[Any, str]) -> Sketch:
    """The factor graph, in which a conditional lies below its parents and above its child. Most have `names`."""
    sketch = Sketch(layered=_has_no_field(graph))
    taken = set(spots.values())
    position = {node: n for n, node in enumerate(graph)}
    for node, attributes in graph.nodes(data=True):
        if not attributes["bipartite"]:
            sketch.shapes[node] = _variable(graph, node, spots)
            continue
        _, number = node
        name = f"`factor {number}"
        scope = sorted(graph[node], key=lambda cell: position[cell])
        child = attributes.get("child")
        spot = None
        if spots:
            spot = _spot_of_factor(scope, child, spots, taken)
            taken.add(spot)
        label = markup.small(names[node]) if node in names else ""
        sketch.shapes[name] = Shape("factor", label, known=attributes["kind"] == "observe", spot=spot)
        for cell in scope:
            if cell == child:
                sketch.links.append(Link(name, cell, directed=False))
            else:
                sketch.links.append(Link(cell, name, directed=False))
    return sketch


def _spot_of_factor(scope: Sequence[str], child: str | None, spots: Spots, taken: set[complex]) -> complex:
    """A factor lies beside its child, or else beside the last of its cells."""
    anchor = child
    if anchor is None and scope:
        anchor = scope[-1]
    others = [spots[cell] for cell in scope if cell != anchor]
    return factor_spot(spots.get(anchor, 0), others, taken)


def clique_sketch(graph: nx.Graph, tree: nx.Graph) -> Sketch:
    """A junction tree of the graph, which hangs from its centre. Each edge carries its separator."""
    names = {clique: "{" + ", ".join(clique) + "}" for clique in tree}
    sketch = Sketch()
    for clique in tree:
        sketch.shapes[names[clique]] = Shape("clique", _list_label(graph, clique))
    drawn: set[_Clique] = set()
    for clique in tree:
        if clique in drawn:
            continue
        drawn |= nx.node_connected_component(tree, clique)
        for upper, lower in nx.bfs_edges(tree, _centre(tree, clique)):
            separator = _list_label(graph, tree.edges[upper, lower]["separator"])
            sketch.links.append(Link(names[upper], names[lower], directed=False, label=separator))
    return sketch


def _centre(forest: nx.Graph, start: _Clique) -> _Clique:
    """The middle of a longest path in the tree of `start`. The node farthest from any node is an end of such a path."""
    *_, farthest = nx.single_source_shortest_path_length(forest, start)
    longest = max(nx.shortest_path(forest, farthest).values(), key=len)
    return longest[len(longest) // 2]


def cell_label(graph: nx.Graph, cell: str) -> str:
    """A cell's name over its labels, in markup."""
    attributes = graph.nodes[cell]
    subscripts = [markup.text(label) for label in attributes["labels"]]
    label = markup.name(attributes["name"], subscripts)
    if attributes["intervened"]:
        return f"do({label})"
    return label


def is_known(graph: nx.Graph, cell: str) -> bool:
    """Whether a cell is observed, or set by an intervention."""
    attributes = graph.nodes[cell]
    return attributes["observed"] or attributes["intervened"]


def _list_label(graph: nx.Graph, cells: Iterable[str]) -> str:
    labels = [cell_label(graph, cell) for cell in cells]
    lines = []
    for start in range(0, len(labels), _NAMES_IN_A_LINE):
        lines.append(", ".join(labels[start : start + _NAMES_IN_A_LINE]))
    return ",<BR/>".join(lines)


def _has_no_field(graph: nx.Graph) -> bool:
    return all(kind != "var" for _, kind in graph.nodes(data="kind"))


def _fits_rows(graph: nx.Graph) -> bool:
    """Whether a graph is best drawn in layers. A chain graph is if each field is a path, which can lie along a row."""
    if not graph.is_directed():
        return _has_no_field(graph)
    fields = nx.Graph()
    for a, b, directed in graph.edges(data="directed", default=True):
        if not directed:
            fields.add_edge(a, b)
    if not fields:
        return True
    return nx.is_forest(fields) and all(degree <= 2 for _, degree in fields.degree)


def _variable(graph: nx.Graph, cell: str, spots: Spots) -> Shape:
    attributes = graph.nodes[cell]
    kind: Kind = "random"
    if attributes["intervened"]:
        kind = "fixed"
    elif attributes["kind"] == "deterministic":
        kind = "deterministic"
    return Shape(kind, cell_label(graph, cell), is_known(graph, cell), spot=spots.get(cell))
