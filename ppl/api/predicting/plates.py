"""The plates of the model that is predicted from: what runs along each, and how the text uses it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from ppl.api.state import State
from ppl.elaborate.plates.axes import Axis, Kind
from ppl.elaborate.program import elaborate_with_context
from ppl.elaborate.text.lines import is_hidden, written_name
from ppl.elaborate.text.outline import mentions
from ppl.errors import Span
from ppl.ir.domain import Domain
from ppl.ir.graph import CASE
from ppl.syntax import tree as t


@dataclass(eq=False)
class Plate:
    """A plate, an array's axis or a variable's labels. Two with equal labels may still be two."""

    domain: Domain
    #: The indexes that run over it, as the user writes them.
    indexes: list[str]
    #: Whether the model steps through it, as in `z[t-1]`.
    is_lagged: bool
    #: Whether the model uses its index as a number, as in `b * t`.
    is_counted: bool
    #: Whether the text declares its labels or its size, and whether it does so by more than a name that has data.
    has_declaration: bool
    is_declared: bool
    #: Whether a line spells out some of its labels or entries, as `skill["Ann"]` and `[1, 2][k]` do.
    is_spelt_out: bool
    #: Whether its labels name its members. Positions do not, and nor do the row numbers of a data frame.
    has_names: bool
    is_cases: bool
    #: The names that run along it, and those whose values are its labels.
    along: list[str] = field(default_factory=list)
    subscripts: list[str] = field(default_factory=list)

    @property
    def index(self) -> str:
        """What a user calls it in `along` and `new_labels`. One with no index goes by a name that runs along it."""
        return [*self.indexes, *self.subscripts, *self.along][0]

    @property
    def title(self) -> str:
        if self.indexes:
            return f"the plate `{self.index}`"
        return f"an axis of `{self.along[0]}`" if self.along else f"the domain of `{self.index}`"


class Plates:
    def __init__(self, state: State) -> None:
        self.graph = state.require_graph()
        self.outline = state.text.outline
        _, self._context = elaborate_with_context(*state.outline_and_data())
        self._plates: dict[Axis, Plate] = {}
        #: For each name, the plate of each of its axes; and of its values, if they are labels.
        self.axes: dict[str, tuple[Plate, ...]] = {}
        self.labels: dict[str, Plate] = {}
        self._find_plates()

    @property
    def plates(self) -> list[Plate]:
        return list(self._plates.values())

    def is_along(self, name: str, plates: Iterable[Plate]) -> bool:
        return any(plate in self.axes.get(name, ()) for plate in plates)

    def _find_plates(self) -> None:
        symbols = {name: symbol for name, symbol in self._context.symbols.items() if name in self.graph.nodes}
        tables = [name for name, symbol in symbols.items() if len(symbol.axes) < len(self.graph.nodes[name].axes)]
        for name in tables:
            del symbols[name]
        for name, symbol in symbols.items():
            pairs = zip(symbol.axes, self.graph.nodes[name].shown_axes, strict=True)
            self.axes[name] = tuple(self._plate(axis, index.domain) for axis, index in pairs)
            for plate in dict.fromkeys(self.axes[name]):
                plate.along.append(name)
        with_rows = {id(index.domain) for name in tables for index in self.graph.nodes[name].axes}
        for plate in self.plates:
            plate.is_spelt_out |= id(plate.domain) in with_rows
        for name, symbol in symbols.items():
            node = self.graph.nodes[name]
            if symbol.labels is None or node.role == "deterministic":
                continue
            if symbol.labels.root in self._plates:
                self.labels[name] = self._plates[symbol.labels.root]
            elif node.domain is not None and (node.role == "random" or self._is_categorical(name)):
                self.labels[name] = self._plate(symbol.labels, node.domain)
            else:
                continue
            self.labels[name].subscripts.append(name)

    def _plate(self, axis: Axis, domain: Domain) -> Plate:
        root = axis.root
        if root not in self._plates:
            indexes = [
                written_name(name)
                for name in sorted(root.names, key=lambda name: (is_hidden(name), name not in self._first_indexes))
            ]
            self._plates[root] = Plate(
                domain,
                indexes=[index for index in dict.fromkeys(indexes) if index],
                is_lagged=root.lagged,
                is_counted=root.counted,
                has_declaration=bool(root.declarations),
                is_declared=any(not self._is_size(clue.span) for clue in root.declarations),
                is_spelt_out=self._is_spelt_out(root),
                has_names=not isinstance(domain.labels, range) and not self._has_row_numbers(root),
                is_cases=CASE in root.names,
            )
        return self._plates[root]

    @cached_property
    def _first_indexes(self) -> set[str]:
        """Of two indexes over one plate, these are the ones that the left sides have first."""
        targets = [lines[0].target for lines in self.outline.lines.values()]
        return mentions(*[target.subscripts[0] for target in targets if target.subscripts])

    def _is_size(self, span: Span | None) -> bool:
        """Whether a declaration is only a name that has data, as in `plate i in N`."""
        return span is not None and span.text in self._context.bindings

    def _is_spelt_out(self, root: Axis) -> bool:
        kinds = [Kind.LABELLED, Kind.LENGTH]
        if not root.lagged:  # any sequence has a first step
            kinds.append(Kind.WRITTEN)
        for clue in root.clues_of(*kinds):
            if clue.data is None and not any(_contains(line, clue.span) for line in self._lines_of_data):
                return True
        return False

    @cached_property
    def _lines_of_data(self) -> list[Span]:
        """The lines that other data can take the place of, or that a prediction leaves out."""
        return [line.span for line in self.outline.statements if isinstance(line, t.Declaration | t.Observe | t.Query)]

    def _has_row_numbers(self, root: Axis) -> bool:
        for name, data in self._context.bindings.items():
            symbol = self._context.symbols.get(name)
            if symbol is None or data.unnamed_axis is None or len(symbol.axes) != len(data.shape):
                continue
            if symbol.axes[data.unnamed_axis].root is root:
                return True
        return False

    def _is_categorical(self, name: str) -> bool:
        data = self._context.bindings.get(name)
        return data is not None and data.has_order

    @cached_property
    def sizes(self) -> dict[str, list[Plate]]:
        """For the `N` of each `plate i in N`, the plates that it gives."""
        sizes: dict[str, list[Plate]] = {}
        for line in self.outline.of_kind(t.Plates):
            for binder in line.binders:
                plate = self._plates.get(self._context.axis(binder.index.id).root)
                for name in self._inputs_in(binder.domain):
                    if plate is not None:
                        sizes.setdefault(name, []).append(plate)
        return sizes

    def _inputs_in(self, domain: t.Expr | None) -> set[str]:
        """The inputs that a domain is given by. An array that is only measured, as in `size(x)`, is none."""
        if isinstance(domain, t.Name) and domain.id in self.outline.domains:
            return self._inputs_in(self.outline.domains[domain.id].value)
        inputs = mentions(domain) & self.outline.inputs.keys()
        return inputs if isinstance(domain, t.Name) else {name for name in inputs if not self.axes.get(name)}


def _contains(outer: Span, inner: Span | None) -> bool:
    if inner is None or inner.source is not outer.source:
        return False
    return outer.start <= inner.start and inner.end <= outer.end
