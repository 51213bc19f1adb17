"""Given draws of some unknowns, draw the rest exactly: one of each for each.

The model is put inside a plate of draws, in which the drawn unknowns are observed. The eliminator then
recovers the finite unknowns of all draws side by side, and what lies below the evidence is drawn forwards.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ppl.errors import TooLarge
from ppl.infer.density import as_observed, smooth_names
from ppl.infer.planner import show_bytes
from ppl.infer.queries import Setting, is_unknown, solve, traced_values
from ppl.ir import expr as ir
from ppl.ir.domain import Domain
from ppl.ir.graph import CASE, Evidence, Graph
from ppl.lower.ancestral import draw
from ppl.lower.factors import Goal, relevant

_CELLS_AT_ONCE = 1 << 22


def conditioned(setting: Setting, fixed: Mapping[str, np.ndarray], count: int) -> Setting:
    """Every variable gets a first axis over `count` draws, and `fixed` is observed along it."""
    graph, evidence = setting.graph, setting.evidence
    index, varying, smooth = ir.Index(CASE, Domain(range(count))), set(graph.variables), smooth_names(setting, fixed)

    def in_draw(expr: ir.Expr) -> ir.Expr:
        return ir.replace_reads(expr, varying, lambda read: ir.Read(read.name, [index, *read.args], read.span))

    def spread(name: str, values: Any) -> np.ndarray:
        return np.broadcast_to(values, (count, *graph.nodes[name].shape))

    nodes = dict(graph.nodes)
    for name in varying:
        node = nodes[name]
        # The density of a drawn cell matters only where it bears on a finite unknown.
        node = as_observed(node) if name in fixed and node.parents <= smooth else node
        nodes[name] = replace(node, axes=(index, *node.axes), body=in_draw(node.body or ir.FAULT), ordered=False)
    values = {name: spread(name, x) for name, x in {**evidence.values, **fixed}.items()}
    bounds = {
        name: (spread(name, x[0]), spread(name, x[1])) for name, x in evidence.bounds.items() if name not in fixed
    }
    events = tuple(x._replace(expr=in_draw(x.expr), plates=(index, *x.plates)) for x in evidence.events)
    return Setting(Graph(nodes, graph.constants, graph.steps), Evidence(values, bounds, events), setting.memory)


class Completion:
    """Draws of every variable, each made when it is first wanted. What is wanted first makes no difference."""

    def __init__(
        self,
        setting: Setting,
        fixed: Mapping[str, np.ndarray],
        count: int,
        seed: np.random.SeedSequence,
        names: Collection[str],
        partial: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        """`partial` has draws of the cells that the evidence bears on, and NaN in those to be drawn forwards."""
        graph, self._partial = setting.graph, partial or {}
        self.setting, self.count, self.fixed, self._seeds = setting, count, fixed, seed.spawn(2)
        self._values = dict(fixed)
        with_evidence = relevant(graph, setting.evidence._replace(values={**setting.evidence.values, **fixed}), Goal())
        random = [
            x for x in graph.variables if graph.nodes[x].role == "random" and x not in fixed and is_unknown(setting, x)
        ]
        self._traced = [name for name in random if name in with_evidence and partial is None]
        self._forwards = graph.ancestors(names).intersection(random)

    def __getitem__(self, name: str) -> np.ndarray:
        graph, evidence = self.setting.graph, self.setting.evidence
        if name not in self._values:
            if not is_unknown(self.setting, name):
                known = graph.constants[name] if name in graph.constants else evidence.values[name]
                return np.broadcast_to(known, (self.count, *graph.nodes[name].shape))
            needed = self._needed(name)
            if needed & {*self._traced}:
                self._trace()
            if needed & self._forwards and name not in self._values:
                self._draw(self._forwards)
                self._forwards = set()
            if name not in self._values:
                self._draw({name})
        return self._values[name]

    def is_random(self, name: str) -> bool:
        """Whether the draws that were given leave some of its value open."""
        return not self._needed(name).isdisjoint({*self._traced, *self._forwards})

    def _needed(self, *names: str) -> set[str]:
        """The names, and their ancestors as far as those that have draws or are observed."""
        found, stack = set(), list(names)
        while stack:
            if (name := stack.pop()) not in found and name not in self.setting.graph.constants:
                found.add(name)
                stack += (
                    ()
                    if name in self.fixed or not is_unknown(self.setting, name)
                    else self.setting.graph.nodes[name].parents
                )
        return found

    def _require_room(self, names: Collection[str]) -> int:
        cells = sum(math.prod(self.setting.graph.nodes[name].shape) for name in names)
        if (size := 16.0 * cells * self.count) > self.setting.memory:
            budget = show_bytes(self.setting.memory)
            message = f"{self.count:,} draws need about {show_bytes(size)}, past the budget of {budget}"
            raise TooLarge(message, hint="ask about fewer variables, draw fewer, or raise `memory`")
        return cells

    def _trace(self) -> None:
        length = max(1, _CELLS_AT_ONCE // max(1, self._require_room(self._traced)))
        starts, parts = range(0, self.count, length), []
        for start, seed in zip(starts, self._seeds[0].spawn(len(starts)), strict=True):
            fixed = {name: x[start : start + length] for name, x in self.fixed.items()}
            setting = conditioned(self.setting, fixed, min(length, self.count - start))
            solution = solve(setting, Goal(sample=True), 1, seed)
            found = traced_values(setting, solution)
            parts.append({name: found[name][0] for name in self._traced if name in solution.plan.model.variables})
        self._values |= {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        self._forwards = self._forwards.union(self._traced).difference(self._values)
        self._traced = []

    def _draw(self, names: set[str]) -> None:
        graph, evidence = self.setting.graph, self.setting.evidence
        if self._needed(*names) & {*self._traced}:
            self._trace()
        needed = self._needed(*names)
        self._require_room([name for name in needed if is_unknown(self.setting, name)])
        fixed = {name: x for name, x in {**evidence.values, **self._partial, **self._values}.items() if name in needed}
        whole = {
            name: graph.nodes[name] if name not in self.fixed else as_observed(graph.nodes[name])
            for name in graph.nodes
        }
        found = draw(replace(graph, nodes=whole), self.count, self._seeds[1], needed, fixed, evidence.bounds)
        self._values |= {name: found[name] for name in names}
