"""The list of edges in a learned model's summary, which is written here and read back for diagrams.

A model's lines give every edge a direction. Only this list, in the comment that its text opens with, says which of
those directions the data left open. So a diagram reads it there, and a saved model is drawn as the learned one was.
"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import networkx as nx

OPENING = "Learned by"
_EDGE_LINE = re.compile(r"#   (?P<parent>.+?) (?P<mark>->|--) (?P<child>.+?)(?:  +(?P<confidence>[01]\.\d\d))?")


class ListedEdge(NamedTuple):
    """An edge of the list. The ends of a dynamic net's are such as `z[t-1]` and `z[t]`."""

    parent: str
    child: str
    compelled: bool
    #: After a bootstrap, the share of resamples that have it, as it is printed.
    confidence: str


def edge_lines(dag: nx.DiGraph) -> list[str]:
    """A line for each edge, with `--` if its direction is open, and with its confidence if it has one."""
    lines = {}
    for a, b, compelled in dag.edges(data="compelled"):
        mark = "->" if compelled else "--"
        lines[a, b] = f"  {a} {mark} {b}"
    width = max(map(len, lines.values()), default=0)
    for a, b, confidence in dag.edges(data="confidence"):
        if confidence is not None:
            lines[a, b] = f"{lines[a, b]:{width}}  {confidence:.2f}"
    return list(lines.values())


def is_learned(text: str) -> bool:
    """Whether a model's text has a learned model's summary."""
    return f"# {OPENING} " in text


def listed_edges(text: str) -> list[ListedEdge]:
    """The edges in the summary that a model's text opens with, if it has one."""
    _, _, rest = text.partition(f"# {OPENING} ")
    edges = []
    for line in rest.splitlines()[1:]:
        line = line.strip()
        if not line.startswith("#"):
            break
        if edge := _EDGE_LINE.fullmatch(line):
            edges.append(ListedEdge(edge["parent"], edge["child"], edge["mark"] == "->", edge["confidence"] or ""))
    return edges
