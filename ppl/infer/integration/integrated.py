"""Integrate the continuous unknowns out of a model, part by part, where each part is Gaussian or conjugate.

What is left is a model of the finite unknowns. In it, each part that reads some of those is one more factor, whose
table holds the part's evidence for each assignment of them.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from ppl.distributions.continuous import FLAT
from ppl.distributions.densities import dist
from ppl.infer.conjugate.posterior import Conjugates
from ppl.infer.continuous_parts import Part
from ppl.infer.gaussian.lowering.equations import is_gaussian
from ppl.infer.integration.splitting import find_parts
from ppl.infer.log_joint import relevant
from ppl.infer.problem import Problem, is_unknown
from ppl.infer.rewriting.constraints import with_gaps
from ppl.ir import expr as ir
from ppl.ir.faults import not_finite
from ppl.ir.graph import Event, Evidence, Graph
from ppl.ir.templates import kept

if TYPE_CHECKING:  # the Gaussian kernels are imported only where a part is Gaussian
    from ppl.infer.gaussian.lowering.linear_part import LinearLines
    from ppl.infer.gaussian.posterior import Gaussian

    SolvedPart = Gaussian | Conjugates


class Integrated:
    """A directed model, with the random nodes `hidden` integrated out for a question about `names`.

    Making one raises `Unsupported` unless each of those nodes has a closed form.
    """

    def __init__(self, directed: Problem, names: Sequence[str], hidden: Collection[str], time: ir.Index | None) -> None:
        self.directed = directed = with_gaps(directed)
        self.relevant = relevant(directed.graph, directed.evidence, names)
        memory = directed.memory
        write = partial(_written_parts, names, hidden, memory)
        key = ("parts", frozenset(names), frozenset(hidden), memory)
        about = () if time is None else (time,)
        self.parts = [_solved(written) for written in kept(directed.graph, directed.evidence, key, write, *about)]

        #: The part that answers for each name. A finite child that other lines read is the eliminator's.
        self.owners: dict[str, SolvedPart] = {}
        for solved in self.parts:
            self.owners |= {name: solved for name in solved.part.nodes if name not in solved.part.switches}

    def gaussian_owner(self, name: str) -> Gaussian | None:
        """The part that answers for a name, if there is one and it is Gaussian."""
        solved = self.owners.get(name)
        return None if isinstance(solved, Conjugates) else solved

    @cached_property
    def rest(self) -> Problem:
        """The model of the finite unknowns."""
        return self._rest_with([solved.log_evidence for solved in self.parts])

    def rest_without_parts(self) -> Problem:
        """A model with the structure of `rest`, in which the parts weigh nothing. It takes no arithmetic to make."""
        return self._rest_with([np.zeros(solved.part.shape) for solved in self.parts])

    def log_evidence_outside_rest(self) -> float:
        """The log evidence of the parts that are no factors of `rest`."""
        return sum(float(solved.log_evidence.sum()) for solved in self.parts if not self._is_factor(solved.part))

    def _is_factor(self, part: Part) -> bool:
        """Cases go through the eliminator too, which keeps their evidence apart."""
        return bool(part.switches) or self.directed.graph.case is not None

    def _rest_with(self, log_evidences: Sequence[np.ndarray]) -> Problem:
        graph = self.directed.graph
        evidence = self.directed.evidence
        inside = {name for solved in self.parts for name in solved.part.nodes}
        events = self._events_of_rest(log_evidences)

        read: set[str] = set()
        for name in self.relevant - inside:
            read |= graph.nodes[name].parents
        for event in events:
            read |= event.expr.names
        if inside & read:
            graph = self._without_densities(inside & read)
        if any(_ties_cases(solved.part) for solved in self.parts):
            graph = Graph(graph.nodes, graph.constants, graph.steps, None)  # so the cases are an ordinary plate

        dropped = inside - read
        values = {name: cells for name, cells in evidence.values.items() if name not in dropped}
        return self.directed._replace(graph=graph, evidence=Evidence(values, evidence.bounds, tuple(events)))

    def _events_of_rest(self, log_evidences: Sequence[np.ndarray]) -> list[Event]:
        """The events that no part has taken in, and then the parts' own factors."""
        hidden = {name for solved in self.parts for name in solved.part.hidden}
        events = [event for event in self.directed.evidence.events if event.expr.names.isdisjoint(hidden)]
        for solved, table in zip(self.parts, log_evidences, strict=True):
            part = solved.part
            if self._is_factor(part):
                entry = ir.lookup(table, part.chosen, *part.batch)
                events.append(Event(entry, part.batch, ir.TRUE, part.span, soft=True))
        return events

    def _without_densities(self, names: Collection[str]) -> Graph:
        """Make some nodes flat. The rest reads their values, but a part has counted their densities."""
        graph = self.directed.graph
        nodes = dict(graph.nodes)
        for name in names:
            node = nodes[name]
            if node.domain is None and is_unknown(self.directed, name):
                raise not_finite(node, name, None)
            nodes[name] = replace(node, body=dist(FLAT, [], node.span), event_rank=0)
        return Graph(nodes, graph.constants, graph.steps, graph.case)


def _written_parts(
    names: Sequence[str],
    hidden: Collection[str],
    memory: float,
    graph: Graph,
    evidence: Evidence,
    time: ir.Index | None = None,
) -> list[LinearLines | Conjugates]:
    """Find the parts, and do their algebra. This much holds for data of other values and other lengths."""
    written: list[LinearLines | Conjugates] = []
    for part in find_parts(graph, evidence, relevant(graph, evidence, names), hidden, memory):
        if is_gaussian(part.nodes[name] for name in part.hidden):
            from ppl.infer.gaussian.lowering.linear_part import LinearLines

            written.append(LinearLines(part, names, memory, time))
        else:
            written.append(Conjugates(part, names))
    return written


def _solved(written: LinearLines | Conjugates) -> SolvedPart:
    if isinstance(written, Conjugates):
        return written
    from ppl.infer.gaussian.posterior import Gaussian

    return Gaussian(written)


def _ties_cases(part: Part) -> bool:
    """Tell whether a part's one factor reads the finite unknowns of all the cases, as a shared unknown makes it."""
    case = part.graph.case
    return case not in part.batch and any(case in part.graph.nodes[name].axes for name in part.switches)
