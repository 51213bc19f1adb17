"""A sketch as a Graphviz graph, and that as SVG, PNG, PDF or DOT."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

from ppl.errors import TooLarge, optional
from ppl.render.diagrams.sketch import Box, Link, Shape, Size, Sketch
from ppl.render.text import plain

if TYPE_CHECKING:
    from ppl.render.diagrams.layout.placement import Placement

MOST_SHAPES = 1200
MOST_LINKS = 2500
_MOST_ROUTED = 200  # shapes, round which links are led
_LONGEST_PNG = 8000  # pixels
_PNG_DPI = 200

SHADE = "#c9ced6"
_INK = "#1a1a1a"
_FONT = {"fontname": "Times", "fontcolor": _INK}
_PLATE_STYLE = {"style": "rounded", "color": "#666666", "labelloc": "b", "labeljust": "r"}

# Sizes, in points. Graphviz takes some in inches.
_INCH = 72
_TEXT = 20
_PLATE_TEXT = 15
_CIRCLE = 52
_SQUARE = 36
_FACTOR = 13
_GAP = 40  # between the shapes of a lattice
_SECOND_OUTLINE = 8  # what it adds to the width of a deterministic node
_SPRING = 1.4  # inches


def check_size(shapes: int, links: int = 0) -> None:
    """Refuse a diagram that would be too large to lay out or to read."""
    for count, most, what in ((shapes, MOST_SHAPES, "nodes"), (links, MOST_LINKS, "edges")):
        if count > most:
            hint = 'draw it with less data, or with the view "plates"; `model.graph()` gives it to networkx'
            raise TooLarge(f"this diagram would have {count:,} {what}, past the limit of {most:,}", hint=hint)


def paint(sketch: Sketch) -> str:
    """The DOT text of a sketch. Its attribute `layout` names the Graphviz program that draws it."""
    check_size(len(sketch.shapes), len(sketch.links))
    return _Painter(sketch).dot()


def render(dot: str, form: str) -> bytes:
    """The content of a file in the format "svg", "png", "pdf" or "dot"."""
    if form == "dot":
        return dot.encode()
    graph = _graphviz().AGraph().from_string(dot)
    if form == "png":
        graph.graph_attr.update(dpi=_PNG_DPI, size=_LONGEST_PNG / _PNG_DPI)
    content = graph.draw(format=form, prog=graph.graph_attr["layout"])
    if form == "svg":
        return _portable(content.decode()).encode()
    return content


class _Painter:
    """It adds the shapes, plates and links of one sketch to a Graphviz graph.

    Of Graphviz's programs, `dot` lays out in layers, `neato` by springs, and `nop` keeps the places that it is given.
    """

    def __init__(self, sketch: Sketch) -> None:
        self._sketch = sketch
        self._ids = _identifiers(sketch)
        label_sizes = _measure({name: shape.label for name, shape in sketch.shapes.items()}, _TEXT)
        self._sizes = {name: _size(shape, *label_sizes[name]) for name, shape in sketch.shapes.items()}
        self._graph = _graphviz().AGraph(strict=False, directed=True)

    def dot(self) -> str:
        sketch = self._sketch
        graph = self._graph
        program = "dot" if sketch.layered else "neato"
        graph.graph_attr.update(_FONT, layout=program, pad=0.12, fontsize=_PLATE_TEXT)
        graph.node_attr.update(_FONT, fontsize=_TEXT, color=_INK, penwidth=1.3, style="filled", fillcolor="white")
        graph.edge_attr.update(_FONT, fontsize=_PLATE_TEXT, color=_INK, penwidth=1.2, arrowsize=0.85)
        for name, shape in sketch.shapes.items():
            graph.add_node(self._ids[name], **_node_attributes(shape, *self._sizes[name]))
        self._arrange()  # This comes before there are edges, which each plate would list again.
        for link in sketch.links:
            graph.add_edge(self._ids[link.tail], self._ids[link.head], **_edge_attributes(link))
        graph.graph_attr.update(splines="true" if len(sketch.shapes) <= _MOST_ROUTED else "line")
        if sketch.caption:
            graph.graph_attr.update(label=f"<{sketch.caption}>")
        return graph.string()

    def _arrange(self) -> None:
        if any(shape.spot is not None for shape in self._sketch.shapes.values()):
            self._pin_to_lattice()
            return
        if not self._sketch.layered:
            self._leave_to_springs()
            return
        placement = self._placement()
        if placement is None:
            self._leave_to_dot()
        else:
            self._pin_to_placement(placement)

    def _placement(self) -> Placement | None:
        """Our own layout, for a small diagram with plates or slices."""
        if not self._sketch.plates and not self._sketch.times():
            return None
        from ppl.render.diagrams.layout.placement import place  # It needs SciPy, which is slow to import.

        return place(self._sketch, self._sizes, _measure(self._sketch.plates, _PLATE_TEXT))

    def _pin_to_lattice(self) -> None:
        factors = [name for name, shape in self._sketch.shapes.items() if shape.kind == "factor"]
        across, down = self._room_for(self._sizes.keys() - factors)
        if factors:  # A factor stands half way between its variables.
            width, height = self._room_for(factors)
            across += width - _GAP / 2
            down += height
        self._graph.graph_attr.update(layout="nop", overlap="scale", sep="+9", esep="+7")
        for name, shape in self._sketch.shapes.items():
            spot = shape.spot or 0j
            self._pin(name, across * spot.real, down * spot.imag)

    def _room_for(self, names: Iterable[str]) -> Size:
        """The size of a place on a lattice that any of some shapes fits in, with a gap to the next."""
        widths, heights = zip(*(self._sizes[name] for name in names), strict=True)
        return _GAP + max(widths), _GAP + max(heights)

    def _leave_to_springs(self) -> None:
        length = _SPRING
        if self._sketch.has_factors():  # A factor stands half way between its variables.
            length /= 2
        self._graph.graph_attr.update(mode="sgd", overlap="scale", sep="+10")
        self._graph.edge_attr.update(len=length)

    def _leave_to_dot(self) -> None:
        """Plates become Graphviz's clusters, which can only nest."""
        self._graph.graph_attr.update(nodesep=0.4, ranksep=0.45)
        clusters: dict[Box, Any] = {(): self._graph}
        for n, (box, members) in enumerate(self._sketch.nesting().items()):
            nodes = [self._ids[name] for name in self._sketch.shapes if name in members]
            outer = clusters[box[:-1]]
            clusters[box] = outer.add_subgraph(nodes, f"cluster{n}", label=self._label(box), margin=12, **_PLATE_STYLE)

    def _pin_to_placement(self, placement: Placement) -> None:
        self._graph.graph_attr.update(layout="nop", esep="+6")
        for name, centre in placement.centres.items():
            self._pin(name, *centre)
        for n, (box, frame) in enumerate(placement.frames.items()):
            nodes = [self._ids[name] for name, centre in placement.centres.items() if frame.contains(centre)]
            corners = f"{_point(frame.left, frame.bottom)},{_point(frame.right, frame.top)}"
            label_at = _point(*placement.labels[box])
            label = self._label(box)
            self._graph.add_subgraph(nodes, f"cluster{n}", label=label, **_PLATE_STYLE, bb=corners, lp=label_at)

    def _pin(self, name: str, x: float, y: float) -> None:
        self._graph.get_node(self._ids[name]).attr["pos"] = _point(x, y)

    def _label(self, box: Box) -> str:
        return f"<{self._sketch.plates[box[-1]]}>"


def _point(x: float, y: float) -> str:
    """A point for Graphviz, whose y runs up where ours runs down."""
    return f"{x:.1f},{-y:.1f}"


def _identifiers(sketch: Sketch) -> dict[str, str]:
    """Nodes go by their names, but for the characters that DOT or its SVG would act on."""
    ids: dict[str, str] = {}
    taken: set[str] = set()
    for name in sketch.shapes:
        identifier = re.sub(r"[\\&%]", "_", plain(name).strip("`"))[:200]
        while identifier in taken:
            identifier += "'"
        taken.add(identifier)
        ids[name] = identifier
    return ids


def _measure(labels: Mapping[str, str], points: float) -> dict[str, Size]:
    """The size of each label, as Graphviz sets it."""
    graph = _graphviz().AGraph()
    graph.node_attr.update(_FONT, fontsize=points, shape="plain")
    for n, label in enumerate(labels.values()):
        graph.add_node(n, label=f"<{label or ' '}>", pos="0,0")
    graph.layout("nop")
    sizes = {}
    for n, name in enumerate(labels):
        attributes = graph.get_node(n).attr
        sizes[name] = (_INCH * float(attributes["width"]), _INCH * float(attributes["height"]))
    return sizes


def _size(shape: Shape, width: float, height: float) -> Size:
    """The size of a shape, from that of its label. A variable is a circle, or an ellipse if its label is too wide."""
    match shape.kind:
        case "factor" if shape.label:
            return width + 12, height + 8
        case "factor":
            return _FACTOR, _FACTOR
        case "fixed":
            return max(_SQUARE, width + 14), _SQUARE
        case "clique":
            return width + 24, height + 16
        case "dots":
            return width + 10, _FACTOR
        case "bars":
            return width, height
        case "deterministic" if width >= _CIRCLE - 14:
            return width + 26 + _SECOND_OUTLINE, _CIRCLE
        case "random" if width >= _CIRCLE - 8:
            return width + 26, _CIRCLE
    return _CIRCLE, _CIRCLE


def _node_attributes(shape: Shape, width: float, height: float) -> dict[str, object]:
    if shape.kind == "deterministic":  # Graphviz adds the second outline outside the first.
        width -= _SECOND_OUTLINE
        height -= _SECOND_OUTLINE
    attributes: dict[str, object] = {
        "label": f"<{shape.label}>" if shape.label else "",
        "fillcolor": _fill(shape),
        "fixedsize": "shape",
        "width": round(width / _INCH, 3),
        "height": round(height / _INCH, 3),
    }
    match shape.kind:
        case "deterministic":
            attributes.update(peripheries=2, penwidth=1)
        case "fixed":
            attributes.update(shape="box", penwidth=1)
        case "factor":
            attributes.update(shape="box", fontcolor=_INK if shape.known else "white")
        case "clique":
            attributes.update(shape="box", style="filled,rounded")
        case "dots" | "bars":
            attributes.update(shape="none", style="solid", margin=0)
    if shape.copy:
        attributes["style"] = "filled,dashed"
    return attributes


def _fill(shape: Shape) -> str:
    """What is known is shaded, and what is partly known is half shaded."""
    if shape.kind == "factor":
        return SHADE if shape.known else _INK
    if shape.known == 0:
        return "white"
    if shape.known == 1:
        return SHADE
    return f"{SHADE};0.5:white"


def _edge_attributes(link: Link) -> dict[str, str]:
    attributes = {}
    if not link.directed:
        attributes["dir"] = "none"
    if link.dashed:
        attributes["style"] = "dashed"
    if link.label:
        attributes["label"] = f"< {link.label} >"
    if link.loose:
        attributes["constraint"] = "false"
    return attributes


def _portable(svg: str) -> str:
    """Graphviz's SVG at the size of a page's text, with subscripts that follow their names in any font and program."""
    svg = svg[svg.index("<svg") :]
    svg = re.sub(r"<!--.*?-->\n", "", svg)
    svg = svg.replace('pt"', '"', 2)  # The width and the height become pixels.
    svg = re.sub(r'</text>(?:\n<text [^>]*baseline-shift="sub"[^>]*>[^<]*</text>)+', _inline_subscript, svg)
    return svg.replace('font-family="Times"', 'font-family="Times,serif"')


def _inline_subscript(run: re.Match[str]) -> str:
    """Graphviz places each piece of a subscript by its own measures. Make them spans at the end of the name instead."""
    pieces = re.findall(r'( font-style="italic")? baseline-shift="sub"( font-size="[\d.]+")[^>]*>([^<]*)', run[0])
    spans = ""
    for italic, _, words in pieces:
        spans += f"<tspan{italic}>{words}</tspan>" if italic else words
    _, font_size, _ = pieces[0]
    return f'<tspan dy="4" font-style="normal"{font_size}>{spans}</tspan></text>'


@cache
def _graphviz() -> Any:
    """The module pygraphviz, after a first layout with standard error turned off.

    The wheel's own fontconfig warns there, once, of whatever is new in the system's settings.
    """
    library = optional("pygraphviz", "draw", "a diagram")
    with contextlib.ExitStack() as stack, open(os.devnull, "w") as nowhere:
        standard_error = os.dup(2)
        stack.callback(os.close, standard_error)
        stack.callback(os.dup2, standard_error, 2)
        os.dup2(nowhere.fileno(), 2)
        library.AGraph({"a": []}).layout("dot")
    return library
