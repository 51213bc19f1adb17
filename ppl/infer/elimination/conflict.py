"""When evidence is impossible, find a small part of it that is impossible by itself."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from ppl.errors import Error, ImpossibleEvidence, listing
from ppl.ir.graph import Evidence, Graph

_MOST_CELLS_NAMED = 1000  # of one variable
_is_traced = ContextVar("is_traced", default=True)


@contextmanager
def conflicts_untraced() -> Iterator[None]:
    """For a caller that expects impossible evidence, and shows no error for it. The search can take many runs."""
    token = _is_traced.set(False)
    try:
        yield
    finally:
        _is_traced.reset(token)


def explain_conflict(
    graph: Graph, evidence: Evidence, is_impossible: Callable[[Evidence], bool], tries: int
) -> ImpossibleEvidence:
    """Drop runs of observations, shorter and shorter ones, for as long as the rest stays impossible.

    This is delta debugging. It asks `is_impossible` at most `tries` times, and the error names what is left.
    """
    facts = _Facts(graph, evidence)
    if not _is_traced.get():
        tries = 0

    def conflicts(numbers: np.ndarray) -> bool:
        try:
            return is_impossible(facts.evidence(numbers))
        except Error:  # what was dropped is needed as an input
            return False

    kept = np.arange(facts.count)
    length = len(kept)
    while length > 1 and tries > 0:
        length = (length + 1) // 2
        start = 0
        while start < len(kept) and tries > 0:
            tries -= 1
            fewer = np.delete(kept, slice(start, start + length))
            if conflicts(fewer):
                kept = fewer
            else:
                start += length
    return _error(graph, facts.evidence(kept))


class _Facts:
    """Evidence as a numbered list: the observed cells of each variable in turn, then the bounds, then the events."""

    def __init__(self, graph: Graph, evidence: Evidence) -> None:
        self._graph = graph
        self._whole = evidence
        names = [name for name in graph.nodes if name in evidence.values]
        self._cells = {name: np.flatnonzero(~np.isnan(evidence.values[name])) for name in names}
        self.count = sum(len(cells) for cells in self._cells.values()) + len(evidence.bounds) + len(evidence.events)

    def evidence(self, numbers: np.ndarray) -> Evidence:
        """The evidence that holds only the facts with these numbers, which are in order."""
        whole = self._whole
        first = 0

        def among_next(count: int) -> np.ndarray:
            """Which of the next `count` facts are wanted."""
            nonlocal first
            start, stop = np.searchsorted(numbers, [first, first + count])
            places = numbers[start:stop] - first
            first += count
            return places

        values = {}
        for name, observed in self._cells.items():
            cells = observed[among_next(len(observed))]
            if cells.size:
                array = np.full(self._graph.nodes[name].shape, np.nan)
                array.reshape(-1)[cells] = np.ravel(whole.values[name])[cells]
                values[name] = array[()]
        bounds = list(whole.bounds.items())
        kept_bounds = dict(bounds[n] for n in among_next(len(bounds)))
        kept_events = tuple(whole.events[n] for n in among_next(len(whole.events)))
        return Evidence(values, kept_bounds, kept_events)


def _error(graph: Graph, conflict: Evidence) -> ImpossibleEvidence:
    """The error that lists some evidence, and points at the last of it."""
    facts = []
    span = None
    for name, values in conflict.values.items():
        node = graph.nodes[name]
        for cell in np.argwhere(~np.isnan(values))[:_MOST_CELLS_NAMED]:
            facts.append(f"{node.show_cell(cell)} = {node.show_value(values[tuple(cell)])}")
        span = node.span
    for name in conflict.bounds:
        facts.append(f"the bounds on {name}")
        span = graph.nodes[name].span
    for event in conflict.events:
        facts.append(f"`{event.span.text}`")
        span = event.span
    verdict = "has probability zero" if len(facts) == 1 else "cannot all hold"
    hint = "check the data against what the model allows, or give the model room for noise"
    return ImpossibleEvidence(f"the evidence is impossible: {listing(facts, 12)} {verdict}", span, hint)
