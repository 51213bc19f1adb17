"""Elaborate a text once for data that differs only in its values and in its lengths.

The first data is elaborated as it is, and a sketch of it is kept. When the text meets data of that form again, it is
elaborated with placeholders for whatever has changed, as `ir/templates.py` describes. Later data is only bound to that
template. Data that does not suit it is elaborated as it is, and so every error and warning is that of the plain path.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from ppl.elaborate.binding.sketches import Inputs, Part, Pattern, Sketch, can_be_sketched, differences
from ppl.elaborate.program import Program
from ppl.errors import Incomplete
from ppl.ir.copying import Recipe
from ppl.ir.placeholders import Copies, Needed, is_open
from ppl.ir.templates import OpenGraph, Origin, Shelf, Template, Trace, is_worth_keeping

_MOST_TEMPLATES = 8  # of one text
_MOST_SIGHTINGS = 8

#: Elaborates the text with some data.
Elaborator = Callable[[Inputs], Program]


class _Sighting(NamedTuple):
    """Some data that the text has had."""

    circumstances: Any
    sketches: dict[Hashable, Sketch]
    #: What has changed so far among the data of this form, and each choice of placeholders that has failed.
    changing: frozenset[Part] = frozenset()
    failures: tuple[frozenset[Part], ...] = ()


class _OpenProgram(NamedTuple):
    """A template of a program. That and its graph are None if the text lacks some data."""

    circumstances: Any
    keys: list[Any]
    pattern: Pattern
    template: Template[Program | None]
    graph: OpenGraph | None

    def filled(self, copies: Copies) -> Program | None:
        program = self.template.filled(copies)
        if program is not None and self.graph is not None:
            parts = {key: copies[key] for key in self.graph.parts}
            program.graph.set_origin(Origin(self.graph, parts))
        return program


class Templates:
    """What one text remembers of its elaborations."""

    def __init__(self) -> None:
        self._programs: Shelf[_OpenProgram] = Shelf(_MOST_TEMPLATES)
        self._sightings: deque[_Sighting] = deque(maxlen=_MOST_SIGHTINGS)

    def program(self, inputs: Inputs, circumstances: Any, elaborate: Elaborator) -> Program | None:
        """What `elaborate` gives, or None if it lacks data. `circumstances` has all else that it reads."""
        keys = list(inputs)
        for known in self._programs.items:
            if known.keys == keys and known.circumstances == circumstances:
                copies = known.pattern.match(inputs)
                if copies is not None and known.template.suits(copies):
                    self._programs.note_hit()
                    return known.filled(copies)
        if all(map(can_be_sketched, inputs.values())):
            return self._learn_from(inputs, circumstances, elaborate)
        return _unless_incomplete(elaborate, inputs)

    def _learn_from(self, inputs: Inputs, circumstances: Any, elaborate: Elaborator) -> Program | None:
        """Elaborate some data: with placeholders, if data like it has been seen before."""
        sketches = {key: Sketch(data) for key, data in inputs.items()}
        earlier, changed = self._most_alike(inputs, circumstances)
        sighting = earlier._replace(sketches=sketches)
        open_parts = None if changed is None else _parts_to_open(changed, earlier)
        if open_parts is not None and self._programs.may_trace():
            try:
                program = self._traced(Pattern(inputs, open_parts), inputs, circumstances, elaborate)
            except Exception:
                sighting = sighting._replace(failures=(open_parts, *earlier.failures[:_MOST_TEMPLATES]))
            else:
                self._sightings.appendleft(sighting._replace(changing=open_parts))
                return program
        program = _unless_incomplete(elaborate, inputs)  # if this raises, the data was to blame for any failure above
        self._sightings.appendleft(sighting)
        return program

    def _most_alike(self, inputs: Inputs, circumstances: Any) -> tuple[_Sighting, frozenset[Part] | None]:
        """The latest of the sightings from which some data differs least, and the differences."""
        nearest = _Sighting(circumstances, {})
        fewest = None
        for sighting in self._sightings.copy():
            changed = differences(sighting.sketches, inputs) if sighting.circumstances == circumstances else None
            if changed is not None and (fewest is None or len(changed) < len(fewest)):
                nearest = sighting
                fewest = changed
        return nearest, fewest

    def _traced(self, pattern: Pattern, inputs: Inputs, circumstances: Any, elaborate: Elaborator) -> Program | None:
        """Make and keep a template, and give its program for the data at hand."""
        given = pattern.match(inputs)
        if given is None:
            raise Needed
        trace = Trace(given.copy(), pattern.lengths.values())
        template = trace.run(lambda: _with_fixed_labels(_unless_incomplete(elaborate, pattern.inputs)))
        leaves = {**given, **dict.fromkeys(template.derived_ids)}
        if not is_worth_keeping(template.result, leaves):
            raise Needed
        graph = None
        if template.result is not None:
            graph = _open_graph(template.result, pattern, leaves, trace.copies)
        known = _OpenProgram(circumstances, list(inputs), pattern, template, graph)
        self._programs.add(known)
        return known.filled(trace.copies)


def _open_graph(program: Program, pattern: Pattern, leaves: Copies, copies: Copies) -> OpenGraph:
    """A program's graph, with the parts that its plans may hold. It is none of those, or a copy would hold itself."""
    graph = program.graph
    reached = Recipe([graph, program.questions], leaves).open_parts
    parts = {key: part for key, part in reached.items() if key in copies and part is not graph}
    return OpenGraph(graph, {**parts, **pattern.lengths})


def _unless_incomplete(elaborate: Elaborator, inputs: Inputs) -> Program | None:
    try:
        return elaborate(inputs)
    except Incomplete:
        return None


def _parts_to_open(changed: frozenset[Part], earlier: _Sighting) -> frozenset[Part] | None:
    """By preference all that has ever changed, so that one template serves for all of it."""
    for parts in (changed | earlier.changing, changed):
        if not any(failed <= parts for failed in earlier.failures):
            return parts
    return None


def _with_fixed_labels(program: Program | None) -> Program | None:
    """Every plan rests on how many values each variable has, so a template that left that open could keep none."""
    if program is not None and is_open([node.domain for node in program.graph.nodes.values()]):
        raise Needed
    return program
