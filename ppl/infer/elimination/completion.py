"""Given draws of some unknowns, draw the rest exactly: one of each for each.

The model is put inside a plate of draws, in which the drawn unknowns are observed. The eliminator then
recovers the finite unknowns of all draws side by side, and what lies below the evidence is drawn forwards.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from ppl.infer.elimination.lowering.factors import Goal
from ppl.infer.elimination.queries import solve, traced_values
from ppl.infer.forward.ancestral import draw
from ppl.infer.log_joint import relevant
from ppl.infer.problem import Problem, is_unknown, known_values, require_room
from ppl.infer.rewriting.conditioning import as_observed, conditioned
from ppl.ir.graph import names_in
from ppl.runtime.threads import seed_for

_CELLS_AT_ONCE = 1 << 22


class Completion:
    """Draws of every variable, each made when it is first wanted. What is wanted first makes no difference."""

    #: Given names whose draws are made only when they are read. A saved posterior goes without those if they are many.
    dispensable: Collection[str] = ()

    def __init__(
        self,
        problem: Problem,
        fixed: Mapping[str, np.ndarray],
        count: int,
        seed: np.random.SeedSequence,
        names: Collection[str],
        partial: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        """`fixed` has the draws that are given. `names` are drawn jointly, and any other name by itself.

        `partial` has draws of the finite cells that the evidence bears on, if the caller has made those, and NaN in the
        cells to be drawn forwards.
        """
        graph = problem.graph
        self.problem = problem
        self.count = count
        self.fixed = fixed
        self._seed = seed
        self._values: ChainMap[str, np.ndarray] = ChainMap({}, fixed)  # type: ignore[arg-type]
        self._partial = dict(partial or {})
        #: The random nodes that have cells still to be drawn.
        self._random = {name for name in graph.variables if graph.nodes[name].role == "random" and self._is_open(name)}
        self._asked = self._needed(names) & self._random
        #: Those of them that the eliminator has yet to draw.
        self._untraced: set[str] = set()
        if partial is None:
            above_evidence = relevant(graph, problem.evidence, fixed)
            self._untraced = {name for name in self._random & above_evidence if graph.nodes[name].domain}

    def __getitem__(self, name: str) -> np.ndarray:
        graph = self.problem.graph
        if not is_unknown(self.problem, name):
            return np.broadcast_to(known_values(self.problem, name), (self.count, *graph.nodes[name].shape))
        if name in self._values:
            return self._values[name]
        are_asked_drawn = self._asked <= self._values.keys()
        if not are_asked_drawn and self.is_random(name):
            self._draw_forwards(self._asked, stream=0)
        if name not in self._values:
            self._draw_forwards({name}, stream=1 + graph.variables.index(name))
        return self._values[name]

    def is_random(self, name: str) -> bool:
        """Tell whether the draws that were given leave some of a node's value open."""
        return not self._needed([name]).isdisjoint(self._random)

    @cached_property
    def _step_numbers(self) -> dict[str, int]:
        return {name: number for number, step in enumerate(self.problem.graph.steps) for name in names_in(step)}

    def _is_open(self, name: str) -> bool:
        return name not in self.fixed and is_unknown(self.problem, name)

    def _needed(self, names: Iterable[str]) -> set[str]:
        """Give the names, and their ancestors as far as those that were given draws or are observed."""
        graph = self.problem.graph
        needed = set()
        stack = list(names)
        while stack:
            name = stack.pop()
            if name in needed or name in graph.constants:
                continue
            needed.add(name)
            if self._is_open(name):
                stack += graph.nodes[name].parents
        return needed

    def _require_room(self, names: Collection[str]) -> int:
        return require_room(self.problem, names, self.count, "ask about fewer variables, draw fewer, or raise `memory`")

    def _trace(self) -> None:
        """Draw the finite cells that the evidence bears on, for as many draws at once as is cheap in memory."""
        cells = self._require_room(self._untraced)
        length = max(1, _CELLS_AT_ONCE // max(1, cells))
        batches = []
        for start in range(0, self.count, length):
            stop = min(start + length, self.count)
            batches.append(self._trace_batch(start, stop))
        for name in batches[0]:
            self._partial[name] = np.concatenate([batch[name] for batch in batches])
        self._untraced = set()

    def _trace_batch(self, start: int, stop: int) -> dict[str, np.ndarray]:
        fixed = {name: draws[start:stop] for name, draws in self.fixed.items()}
        problem = conditioned(self.problem, fixed, stop - start)
        solution = solve(problem, Goal(sample=True), 1, seed_for(self._seed, 0, start))
        traced = traced_values(problem, solution)
        return {name: traced[name][0] for name in self._untraced if name in solution.plan.model.variables}

    def _draw_forwards(self, names: set[str], stream: int) -> None:
        """Draw some names, and keep the random nodes drawn on the way, so that later draws agree with them."""
        graph = self.problem.graph
        evidence = self.problem.evidence
        needed = self._needed(names)
        wanted = names.union(needed & self._random)
        self._require_room([name for name in wanted if is_unknown(self.problem, name)])
        if needed & self._untraced:
            self._trace()

        # Only the needed steps are looked at, since a model may have thousands of lines, each read in turn.
        all_known: Mapping[str, np.ndarray] = ChainMap(self._values, self._partial, evidence.values)  # type: ignore[arg-type]
        known = {name: all_known[name] for name in sorted(needed) if name in all_known}
        complete = {name for name in known if name in self._values or not is_unknown(self.problem, name)}
        stand_ins = {name: as_observed(graph.nodes[name]) for name in complete}
        numbers = {self._step_numbers[name] for name in needed if name in self._step_numbers}
        steps = tuple(graph.steps[number] for number in sorted(numbers))
        rest = replace(graph, nodes={**graph.nodes, **stand_ins}, steps=steps)
        draws = draw(
            rest, self.count, seed_for(self._seed, 1, stream), needed, known, evidence.bounds, wanted - complete
        )
        for name in wanted - complete:
            self._values[name] = draws[name]
