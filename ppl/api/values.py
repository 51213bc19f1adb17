"""Results that are a value for each cell: draws, the mode, and fitted parameters."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ppl.api import stored
from ppl.api.records.nodes import node_from, node_record
from ppl.errors import Error, ModelError, did_you_mean, listing
from ppl.infer.marginals import as_labels, coords_of
from ppl.infer.problem import DEFAULT_MEMORY
from ppl.infer.ragged import is_vast, listed_values
from ppl.infer.result import ModeResult
from ppl.ir.graph import Node
from ppl.render.text import show_values

#: For each name, the labels along each of its axes.
Coords = dict[str, dict[str, list[Any]]]
V = TypeVar("V", bound="Values")


class UnknownName(ModelError, KeyError):
    """A result is asked for a name that it lacks."""

    __str__ = Error.__str__


class Labelled(NamedTuple):
    """Some arrays by name, as a table or a file has them."""

    arrays: dict[str, Any]
    coords: Coords


class Values(dict[str, Any]):
    """Names to labels or numbers, as arrays over each variable's axes."""

    def __init__(self, values: Mapping[str, Any], nodes: Mapping[str, Node], memory: float = DEFAULT_MEMORY) -> None:
        """The arrays are over the nodes' own axes. Those of ragged nodes are spread out only when they are read."""
        super().__init__(values)
        self._nodes = nodes
        self._memory = memory

    def __getitem__(self, name: str) -> Any:
        kept = super().__getitem__(name)
        node = self._nodes.get(name)
        if node is None or node.layout is None:
            return kept
        return node.layout.spread(kept, self._memory, leading=np.ndim(kept) - len(node.axes))

    def __missing__(self, name: str) -> Any:
        raise UnknownName(f"this result has no `{name}`", hint=did_you_mean(str(name), self))

    def __iter__(self) -> Iterator[str]:
        return super().__iter__()  # with an iterator of its own, a dict is copied through `__getitem__`

    # A dict's own would not go through `__getitem__`.
    get = Mapping.get  # type: ignore[assignment]
    items = Mapping.items  # type: ignore[assignment]
    values = Mapping.values  # type: ignore[assignment]

    def __repr__(self) -> str:
        if any(node.layout is not None and node.layout.is_packed for node in self._nodes.values()):
            return f"<values of {listing(self)}>"
        return super().__repr__()

    def __reduce__(self) -> tuple[Any, ...]:
        return stored.reduced("values", **self._record())

    def _record(self) -> stored.Record:
        nodes = {name: node_record(node) for name, node in self._nodes.items() if name in self}
        return {"arrays": dict(super().items()), "nodes": nodes, "memory": self._memory}

    @property
    def coords(self) -> Coords:
        """For each name, the labels along its axes."""
        return {name: coords_of(self._nodes[name].shown_axes) for name in self}

    def to_frame(self) -> Any:
        """A pandas table with a row for each draw and a column for each cell."""
        from ppl.render.frames import draws_frame

        return draws_frame(*self._listed())

    def _listed(self, only_vast: bool = False) -> Labelled:
        """The arrays, of which a ragged one lists only the cells that there are: always, or `only_vast` ones."""
        arrays = {}
        coords = {}
        for name, kept in super().items():
            node = self._nodes[name]
            if only_vast and not is_vast(node):
                arrays[name] = self[name]
                coords[name] = coords_of(node.shown_axes)
            else:
                arrays[name], axes = listed_values(node, kept)
                coords[name] = coords_of(axes)
        return Labelled(arrays, coords)


class Mode(Values):
    """The most probable values."""

    def __init__(self, result: ModeResult, nodes: Mapping[str, Node], memory: float) -> None:
        values = {}
        for name, node in nodes.items():
            labels = as_labels(node, result.values[node.name])
            values[name] = labels if labels.shape else labels.item()
        super().__init__(values, nodes, memory)
        #: The log of their joint probability with the evidence.
        self.log_prob = result.log_prob
        self.method = str(result.method)
        self.exact = result.method.exact
        #: Figures on how an approximation went.
        self.diagnostics = result.diagnostics

    def __reduce__(self) -> tuple[Any, ...]:
        how = {"log_prob": self.log_prob, "method": self.method, "exact": self.exact}
        return stored.reduced("mode", **self._record(), **how, diagnostics=dict(self.diagnostics))

    def summary(self) -> str:
        return show_values(*self._listed(), self.log_prob, self.method, self.exact)

    def to_frame(self) -> Any:
        """A tidy pandas table with a row for each cell."""
        from ppl.render.frames import values_frame

        return values_frame(*self._listed(), method=self.method, exact=self.exact)

    def _repr_html_(self) -> str:
        from ppl.render.html import values_html

        footer = self.summary().splitlines()[-1]
        return values_html(*self._listed(), [footer])


class Estimates(Values):
    """Names to arrays of fitted values, or of their standard errors."""

    def to_frame(self) -> Any:
        """A pandas table with a row for each cell."""
        from ppl.render.frames import values_frame

        return values_frame(self, self.coords)

    def __reduce__(self) -> tuple[Any, ...]:
        return stored.reduced("estimates", **self._record())


# From their records


def values_from(record: stored.Record) -> Values:
    return _filled(Values, record)


def estimates_from(record: stored.Record) -> Estimates:
    return _filled(Estimates, record)


def mode_from(record: stored.Record) -> Mode:
    mode = _filled(Mode, record)
    mode.log_prob = record["log_prob"]
    mode.method = record["method"]
    mode.exact = record["exact"]
    mode.diagnostics = record["diagnostics"]
    return mode


def _filled(kind: type[V], record: stored.Record) -> V:
    values = kind.__new__(kind)
    nodes = {name: node_from(node) for name, node in record["nodes"].items()}
    Values.__init__(values, record["arrays"], nodes, record["memory"])
    return values
