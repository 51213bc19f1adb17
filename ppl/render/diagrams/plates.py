"""The plate diagram of a model, from its text alone.

A plate that is read with a lag is opened into slices, as a dynamic net is drawn. Where a variable
depends on other cells of itself in any other way, as on a grid or in a pedigree, those are drawn as copies.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence

import networkx as nx

from ppl.elaborate.text.outline import Outline, mentions
from ppl.ir.domain import Domain
from ppl.render.diagrams import markup
from ppl.render.diagrams.coefficients import are_named_for_readers, coefficients_to_leave_out, without
from ppl.render.diagrams.reads import Part, Read, Role, all_reads, parts_of
from ppl.render.diagrams.sketch import Kind, Link, Shape, Sketch
from ppl.render.diagrams.slices import NOW, Offset, is_lag, offset_of, time_slices, written
from ppl.render.symbols import index_name
from ppl.syntax import tree as t

_KINDS: dict[Role, Kind] = {
    "random": "random",
    "var": "random",
    "deterministic": "deterministic",
    "param": "fixed",
    "input": "fixed",
    "potential": "factor",
    "event": "factor",
}


def plate_sketch(
    outline: Outline, known: Mapping[str, float], intervened: Collection[str], domains: Mapping[str, Domain]
) -> Sketch:
    """The sketch of a model's text. `known` says how much of each name is observed, and `domains` what data told."""
    parts = parts_of(outline, numbers=outline.named_numbers - known.keys())
    left_out = coefficients_to_leave_out(parts)
    parts = without(_without_sizes(parts, outline), left_out.keys() - set(intervened))
    for name in intervened:  # An intervention cuts the arrows into a variable.
        parts[name] = Part("input", parts[name].indexes)
    builder = _Builder(parts, known, intervened)
    sketch = builder.sketch()
    if not are_named_for_readers(left_out):
        sketch.caption = f"{len(left_out):,} parameters are not drawn"
    for index in sketch.members():
        extent = _extent(index, outline, domains.get(index))
        sketch.plates[index] = markup.formula(index_name(index) + extent)
    has_arrows = any(link.directed for link in sketch.links)
    sketch.layered = bool(sketch.plates or builder.time or has_arrows)
    return sketch


def _without_sizes(parts: Mapping[str, Part], outline: Outline) -> dict[str, Part]:
    """A name that is defined by numbers alone is an input, and is left out if it only says how large a plate is."""
    types = [node.type for node in t.walk(*outline.statements) if isinstance(node, t.Target)]
    sizes = mentions(*outline.of_kind(t.Plates), *outline.of_kind(t.DomainDef), *types)
    only_sizes = sizes - {read.name for _, read in all_reads(parts)}
    kept = {}
    for name, part in parts.items():
        if part.role == "deterministic":
            if name in only_sizes:
                continue
            if not part.reads:
                part = Part("input", part.indexes)
        kept[name] = part
    return kept


def _extent(index: str, outline: Outline, domain: Domain | None) -> str:
    """What a plate's label says after its index: what the text says that it runs over, or else its size in the data."""
    match _declared_domain(index, outline):
        case t.Name() as size if size.id not in outline.indexes:
            return f" ∈ {size.id}"
        case t.Interval() as interval:
            return f" = {written(interval.low)}…{written(interval.high)}"
        case t.Number() as size:
            return f" ({written(size)})"
        case t.Labels() as labels:
            return f" ({len(labels.items)})"
    if domain is None:
        return ""
    return f" ({domain.size:,})"


def _declared_domain(index: str, outline: Outline) -> t.Expr | None:
    for line in outline.of_kind(t.Plates):
        for binder in line.binders:
            if binder.index.id == index and binder.domain:
                return binder.domain
    return None


def _label(name: str, subscripts: Sequence[str]) -> str:
    return markup.name(name, [markup.formula(subscript) for subscript in subscripts])


def _cycles(parts: Mapping[str, Part]) -> dict[str, set[str]]:
    """For each name that reads or is read, itself and those that both depend on it and are depended on by it."""
    graph = nx.DiGraph()
    for name, part in parts.items():
        graph.add_edges_from((read.name, name) for read in part.reads)
    cycles: dict[str, set[str]] = {}
    for component in nx.strongly_connected_components(graph):
        cycles |= dict.fromkeys(component, component)
    return cycles


class _Builder:
    """It makes the shapes and links of a model's parts.

    A part on the plate of time has a shape in each slice, and any other has one. So a shape goes by its part's name
    and by `at`: the offset of its slice, or None.
    """

    def __init__(self, parts: Mapping[str, Part], known: Mapping[str, float], intervened: Collection[str]) -> None:
        self._parts = parts
        self._known = known
        self._intervened = intervened
        self._cycles = _cycles(parts)
        self.time, self._offsets = time_slices(parts)
        self._shapes: dict[str, Shape] = {}
        self._links: dict[Link, None] = {}  # a set that keeps its order

    def sketch(self) -> Sketch:
        for name in self._parts:
            for at in self._slices(name):
                self._shapes[self._id(name, at)] = self._shape(name, at)
        for name, part in self._parts.items():
            for at in self._slices(name):
                for read in part.reads:
                    if self.time not in read.pinned:
                        self._link_read(name, at, read)
        for name, part in self._parts.items():
            for read in part.reads:
                if self.time in read.pinned:
                    self._link_to_start(name, read)
        return Sketch(self._shapes, list(self._links))

    # Shapes

    def _is_in_time(self, name: str) -> bool:
        return self.time in self._parts[name].indexes

    def _slices(self, name: str) -> Sequence[Offset | None]:
        """Where a part is drawn: once if it is off the plate of time, and a factor only where all that it joins is."""
        part = self._parts[name]
        if not self._is_in_time(name):
            return [None]
        if _KINDS[part.role] != "factor":
            return self._offsets
        return [at for at in self._offsets if self._slices_read(part, at) <= set(self._offsets)]

    def _slices_read(self, part: Part, at: Offset) -> set[Offset]:
        """The slices that a part reads from one slice."""
        offsets = [offset_of(read, self.time) for read in part.reads]
        return {at.after(offset) for offset in offsets if offset is not None}

    def _subscripts(self, name: str, at: Offset | None) -> list[str]:
        subscripts = []
        for index in self._parts[name].indexes:
            subscript = index_name(index)
            if index == self.time:
                subscript += str(at)
            subscripts.append(subscript)
        return subscripts

    def _id(self, name: str, at: Offset | None) -> str:
        if at is None:
            return name
        return f"{name}[{', '.join(self._subscripts(name, at))}]"

    def _shape(self, name: str, at: Offset | None) -> Shape:
        part = self._parts[name]
        kind = _KINDS[part.role]
        label = ""
        if kind != "factor":
            label = _label(name, self._subscripts(name, at))
        if name in self._intervened:
            label = f"do({label})"
        known = 1 if part.role in ("input", "event") else self._known.get(name, 0)
        plates = tuple(index for index in part.indexes if index != self.time)
        if at is None:
            return Shape(kind, label, known, plates)
        time, row = self._time_and_row(name, at)
        return Shape(kind, label, known, plates, slice=time, row=row)

    def _time_and_row(self, name: str, at: Offset) -> tuple[float, str]:
        """A factor that joins several slices lies before the last of them, in the row of what it reads with a lag."""
        part = self._parts[name]
        slices = {at}
        if _KINDS[part.role] == "factor":
            slices = self._slices_read(part, at) or {at}
        last = max(self._offsets.index(offset) for offset in slices)
        if len(slices) == 1:
            return last, name
        lagged = next(read for read in part.reads if is_lag(offset_of(read, self.time)))
        return last - 0.5, lagged.name

    # Links

    def _add_link(self, tail: str, head: str, directed: bool = True) -> None:
        self._links[Link(tail, head, directed)] = None

    def _is_undirected(self, name: str, read: Read) -> bool:
        """Whether a read is a potential's of a field's variable."""
        return self._parts[name].role == "potential" and self._parts[read.name].role == "var"

    def _link_read(self, name: str, at: Offset | None, read: Read) -> None:
        reader = self._id(name, at)
        offset = None if at is None else offset_of(read, self.time)
        read_slices = self._slices(read.name)

        def link_from(source: str) -> None:
            if source == reader:
                return
            if self._is_undirected(name, read):
                self._add_link(reader, source, directed=False)
            else:
                self._add_link(source, reader)

        if not is_lag(offset) and self._needs_copy(name, read):
            if not is_lag(at):  # One slice is enough to show it.
                link_from(self._add_copy(read, beside=reader))
        elif at is None or offset is None or not self._is_in_time(read.name):
            for each in read_slices:
                link_from(self._id(read.name, each))
        elif at.after(offset) in read_slices:
            link_from(self._id(read.name, at.after(offset)))
            if is_lag(offset):
                self._continue_chain(read.name, name, offset)

    def _needs_copy(self, name: str, read: Read) -> bool:
        """Whether a read is of other cells than the shape's own, where one shape for both would mislead."""
        indexes = [index_name(index) for index in self._parts[read.name].indexes]
        if all(written(item) == index for item, index in zip(read.items, indexes, strict=False)):
            return False
        if not self._is_undirected(name, read):
            return name in self._cycles[read.name]
        ways_read = set()
        for other in self._parts[name].reads:
            if other.name == read.name:
                ways_read.add(tuple(map(written, other.items)))
        return len(ways_read) > 1

    def _add_copy(self, read: Read, beside: str) -> str:
        """Add a shape for the cells of a read, in the plates of its reader, and return its name."""
        subscripts = [written(item) for item in read.items]
        copy = f"{read.name}[{', '.join(subscripts)}]"
        if copy not in self._shapes:
            original = self._shape(read.name, self._slices(read.name)[0])
            label = _label(read.name, subscripts)
            self._shapes[copy] = Shape(original.kind, label, original.known, self._shapes[beside].plates, copy=True)
        return copy

    def _continue_chain(self, source: str, reader: str, offset: Offset) -> None:
        """Dots on either side say that a chain goes on."""
        is_field = self._parts[reader].role == "potential"
        if not is_field and source not in self._cycles[reader]:
            return
        runs_forwards = self._offsets.index(offset) < self._offsets.index(NOW)
        dots, first = self._add_dots(source if is_field else reader, before=runs_forwards)
        self._add_link(dots, first, directed=not is_field)
        dots, last = self._add_dots(source, before=not runs_forwards)
        self._add_link(last, dots, directed=not is_field)

    def _add_dots(self, name: str, before: bool) -> tuple[str, str]:
        """Add dots before or after a name's slices, and return their name and that of the shape beside them."""
        if before:
            dots = f"`{name} before"
            beside = self._id(name, self._offsets[0])
            time = -math.inf
        else:
            dots = f"`{name} after"
            beside = self._id(name, self._offsets[-1])
            time = math.inf
        self._shapes[dots] = Shape("dots", "· · ·", plates=self._shapes[beside].plates, slice=time, row=name)
        return dots, beside

    def _link_to_start(self, name: str, read: Read) -> None:
        """What only an initial line reads points at the start of the chain."""
        last = self._id(name, self._offsets[-1])
        if not self._is_in_time(read.name) and Link(read.name, last) not in self._links:
            dots, first = self._add_dots(name, before=True)
            self._add_link(read.name, dots)
            self._add_link(dots, first)
