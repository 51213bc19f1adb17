"""What a diagram shows of how its model was learned: no arrow where the direction is open, and each confidence."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from ppl.api.edge_lists import ListedEdge, listed_edges
from ppl.api.state import State
from ppl.elaborate.text.outline import Outline
from ppl.render.diagrams.reads import parts_of
from ppl.render.diagrams.sketch import Sketch

_AT_A_STEP = re.compile(r"(?P<name>.+)\[(?P<step>t|t-\d+|\d+)\]")


class _Edge(NamedTuple):
    """An edge between two variables, which in a dynamic net may span some steps."""

    parent: str
    child: str
    lag: int


def with_learned_marks(sketch: Sketch, state: State) -> Sketch:
    """The sketch with the marks of the summary that the model's text opens with.

    An intervention takes the model's arrows as causes, so after one they are all drawn. So are they if the text has
    been edited to another graph than the summary's.
    """
    listed = listed_edges(state.text.source.text)
    if not listed or state.interventions:
        return sketch
    names = state.text.outline
    edges = {_edge(names, edge.parent, edge.child): edge for edge in listed}
    if not _is_graph_of(names, edges):
        return sketch
    for n, link in enumerate(sketch.links):
        edge = edges.get(_edge(names, link.tail, link.head))
        if edge is not None:
            is_dynamic = edge.child not in names.lines  # Its slices leave no room for a confidence.
            sketch.links[n] = link._replace(directed=edge.compelled, label="" if is_dynamic else edge.confidence)
    return sketch


def _edge(names: Outline, tail: str, head: str) -> _Edge:
    parent, start = _name_and_step(names, tail)
    child, end = _name_and_step(names, head)
    return _Edge(parent, child, end - start)


def _name_and_step(names: Outline, node: str) -> tuple[str, int]:
    """`z[t-1]` is `z` at step -1, and `z[3]` is `z` at step 3. Any other node is at step 0."""
    cell = _AT_A_STEP.fullmatch(node)
    if cell is None or node in names.lines:
        return node, 0
    return cell["name"], int(cell["step"].removeprefix("t") or 0)


def _is_graph_of(names: Outline, edges: Mapping[_Edge, ListedEdge]) -> bool:
    """Whether the edges join just the variables that the lines do. A dynamic net's initial lines are not listed."""
    joined = set()
    for child, part in parts_of(names).items():
        for read in part.reads:
            if child in names.random and read.name in names.random and not read.pinned:
                joined.add((read.name, child))
    return joined == {(edge.parent, edge.child) for edge in edges}
