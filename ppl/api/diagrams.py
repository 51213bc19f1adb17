"""The diagrams of a model and of a posterior. Graphviz and the code that lays them out are imported with this file."""

from __future__ import annotations

import base64
import math
import os
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import networkx as nx

from ppl.api import structure
from ppl.api.arguments import as_order
from ppl.api.keys import normal
from ppl.api.learned_marks import with_learned_marks
from ppl.api.ordinal import ordinal_variables
from ppl.api.state import State
from ppl.elaborate.binding.given import Key, owner, split_key
from ppl.errors import DataError, Error, ModelError, TooLarge, Unsupported, did_you_mean, listing
from ppl.infer.marginals import Marginal
from ppl.ir.domain import Domain
from ppl.render.diagrams import cells, painting
from ppl.render.diagrams.bars import bar_sketch
from ppl.render.diagrams.lattice import Spots, lattice
from ppl.render.diagrams.plates import plate_sketch
from ppl.render.diagrams.reads import observations
from ppl.render.diagrams.sketch import Sketch
from ppl.runtime.guards import guarded_methods
from ppl.runtime.resources import write_bytes

VIEWS = ("plates", "unrolled", "factors", "moral", "cliques", "marginals")
_FORMATS = {".svg": "svg", ".png": "png", ".pdf": "pdf", ".dot": "dot", ".gv": "dot"}
_MOST_INSET = 60  # nodes
#: How much of a variable is observed, which is how darkly it is shaded.
_NONE = 0.0
_SOME = 0.5
_ALL = 1.0


@guarded_methods
class Diagram:
    """A drawing, which a notebook shows. `dot` and `svg` are its text in those formats."""

    def __init__(self, sketch: Sketch) -> None:
        self.dot = painting.paint(sketch)
        self._size = len(sketch.shapes)

    @cached_property
    def svg(self) -> str:
        return painting.render(self.dot, "svg").decode()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an .svg, .png, .pdf or .dot file."""
        form = _file_format(path)
        write_bytes(Path(path), painting.render(self.dot, form))

    def _repr_svg_(self) -> str:
        return self.svg

    def _repr_html_(self) -> str:
        """As an image, whose text no page can act on. Jupyter hides bare SVG in a notebook that someone else ran."""
        picture = base64.b64encode(self.svg.encode()).decode()
        style = "display: block; margin: auto; max-width: 100%"
        return f'<img alt="diagram" style="{style}" src="data:image/svg+xml;base64,{picture}">'

    def __str__(self) -> str:
        return self.dot

    def __repr__(self) -> str:
        return f'<Diagram of {self._size:,} nodes: `.save("name.svg")` writes it>'


def checked_request(
    state: State, path: Any, view: str, observed: Sequence[str], order: Sequence[str] = ()
) -> list[str]:
    """Check the arguments of `draw` before any work is done, and give the names to shade."""
    if view not in VIEWS:
        views = listing((f'"{name}"' for name in VIEWS), joiner="or")
        raise ModelError(f'there is no view "{view}"', hint=did_you_mean(str(view), VIEWS) or f"use {views}")
    if path is not None:
        _file_format(path)
    if order and view != "cliques":
        raise ModelError(f'the view "{view}" has no order of elimination', hint='use the view "cliques"')

    names = state.text.outline
    shaded = [normal(name) for name in observed]
    for name in shaded:
        if not names.accepts(name):
            hint = did_you_mean(name, [*names.lines, *names.params, *names.inputs])
            raise ModelError(f"the model has no variable `{name}` to shade", hint=hint)
    if view == "marginals" and shaded:
        raise ModelError("marginals need the observed values", hint="give those, and leave out `observed`")
    if view != "plates":
        _check_cells(state)
    return shaded


def draw(state: State, view: str, shaded: Sequence[str], order: Sequence[str], path: Any) -> Diagram:
    """Any view but "marginals"."""
    if view == "plates":
        return _written(_sketch_of_plates(state, shaded), path)
    if view == "cliques":
        return _written(_sketch_of_cliques(state, order), path)
    return _written(_sketch_of_cells(state, view, shaded), path)


def draw_marginals(state: State, marginal_of: Callable[[str], Marginal | None], caption: str, path: Any) -> Diagram:
    if state.cases is not None:
        raise Unsupported("a diagram has room for the marginals of one case", hint="pass that row to `given`")
    _check_cells(state)
    graph = structure.graph(state)
    sketch = bar_sketch(graph, _spots(state, graph), marginal_of, ordinal_variables(state), caption)
    return _written(with_learned_marks(sketch, state), path)


def inset(state: State) -> str:
    """For a notebook: the plate diagram as an image, or why there is none."""
    if len(state.text.outline.lines) > _MOST_INSET:
        return "`.draw()` gives the diagram."
    try:
        return Diagram(_sketch_of_plates(state, ()))._repr_html_()
    except (Unsupported, TooLarge) as error:
        return f"No diagram: {error.message}; {error.hint}."


def _file_format(path: Any) -> str:
    if isinstance(path, str | os.PathLike):
        suffix = Path(path).suffix.lower()
        if suffix in _FORMATS:
            return _FORMATS[suffix]
    hint = f'write `view="{path}"`' if path in VIEWS else "a diagram's file ends in .svg, .png, .pdf or .dot"
    raise DataError(f"cannot tell what format to draw {path} in", hint=hint)


def _written(sketch: Sketch, path: Any) -> Diagram:
    diagram = Diagram(sketch)
    if path is not None:
        diagram.save(path)
    return diagram


# The view of plates


def _sketch_of_plates(state: State, shaded: Sequence[str]) -> Sketch:
    names = state.text.outline
    shades = _shades(state)
    set_whole = []
    for key in state.interventions:
        if key in names.lines:
            set_whole.append(key)
        else:
            shades[owner(names, key)] = _SOME
    shades |= dict.fromkeys(shaded, _ALL)

    domains: dict[str, Domain] = {}
    if state.program is not None:
        for node in state.program.graph.nodes.values():
            domains |= {axis.name: axis.domain for axis in node.shown_axes}

    cases = state.cases
    if cases is not None:
        per_case = names.per_case([owner(names, key) for key in cases.columns], cases.shared)
        names = names.in_cases(per_case, cases.rows, state.text.span)
    return with_learned_marks(plate_sketch(names, shades, set_whole, domains), state)


def _shades(state: State) -> dict[str, float]:
    """How much of each name is observed: by the text, and then by what has been given or withdrawn."""
    names = state.text.outline
    shades: dict[str, float] = {}
    for name, is_whole in observations(names):
        shades[name] = _ALL if is_whole else shades.get(name, _SOME)
    shades |= dict.fromkeys([*names.written, *names.data], _ALL)

    for key, value in state.values.items():
        name, cell = split_key(names, key) or Key(key)
        before = shades.get(name, _NONE)
        if not cell:
            shades[name] = _NONE if value is None else _ALL
        elif value is not None:
            shades[name] = max(before, _SOME)
        elif before:
            shades[name] = _SOME
    return shades


# The views of cells


def _check_cells(state: State) -> None:
    """Refuse a large model before its cells are listed."""
    try:
        graph = state.require_graph()
    except Error as error:
        hint = 'the view "plates" needs no data'
        if error.hint:
            hint = f"{error.hint}; {hint}"
        raise type(error)(error.message, error.span, hint, error.also) from None
    count = 0
    for name in graph.visible:
        count += math.prod(index.size for index in graph.nodes[name].plates if index is not graph.case)
    painting.check_size(count)


def _sketch_of_cliques(state: State, order: Sequence[str]) -> Sketch:
    from ppl.working.trees import tree_as_worked  # the other views start without the working

    graph = structure.graph(state)
    painting.check_size(len(graph), graph.number_of_edges())
    problem = state.problem()
    tree = tree_as_worked(problem, graph, as_order(problem, [normal(name) for name in order]))
    return cells.clique_sketch(graph, tree)


def _sketch_of_cells(state: State, view: str, shaded: Sequence[str]) -> Sketch:
    graph = structure.graph(state)
    painting.check_size(len(graph), graph.number_of_edges())
    spots = _spots(state, graph)
    if view == "factors":
        graph = structure.factor_graph(state)
    for _, marks in graph.nodes(data=True):
        marks["observed"] = marks.get("observed") or marks.get("name") in shaded
    if view == "factors":
        from ppl.infer.belief_propagation.naming import names_of_factors  # No other view needs a method.

        return cells.factor_sketch(graph, spots, names_of_factors(state.problem(), graph))
    if view == "moral":
        return cells.moral_sketch(graph, spots)
    return with_learned_marks(cells.unrolled_sketch(graph, spots), state)


def _spots(state: State, cell_graph: nx.Graph) -> Spots:
    """Where each cell goes, if the cells lie on a lattice."""
    graph = state.require_graph()
    axes = {}
    for _, name in cell_graph.nodes("name"):
        axes[name] = [index.domain for index in graph.nodes[name].shown_axes if index is not graph.case]
    return lattice(cell_graph, axes)
