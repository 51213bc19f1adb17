"""A model whose continuous unknowns are integrated out, with the eliminator to answer for the finite ones."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ppl.infer.continuous_parts import Part
from ppl.infer.elimination.lowering.factors import Goal
from ppl.infer.elimination.partition import directed
from ppl.infer.elimination.queries import solve
from ppl.infer.integration.integrated import Integrated
from ppl.infer.problem import Problem
from ppl.infer.query import Probe
from ppl.ir import expr as ir

if TYPE_CHECKING:
    from ppl.infer.elimination.exact import Solution


class Solved(NamedTuple):
    #: The eliminator's solution for the finite unknowns, if any of them matter.
    finite: Solution | None
    #: Of the whole model. It is None if a partition function is out of reach.
    log_evidence: Any


class Collapsed(Integrated):
    """Unlike `Integrated`, it takes a model with fields too."""

    def __init__(self, problem: Problem, names: Sequence[str], hidden: Collection[str], time: ir.Index | None) -> None:
        self.problem = problem
        self._fields = directed(problem, names)
        super().__init__(self._fields.problem, names, hidden, time)

    @cached_property
    def probes(self) -> dict[Part, Probe]:
        """For each part that reads finite unknowns, the request for the posterior of their assignments."""
        switched = [solved.part for solved in self.parts if solved.part.switches]
        return {part: Probe((part.chosen,), part.batch, part.span) for part in switched}

    def solve(self, goal: Goal, *trace: Any, required: bool = False) -> Solved:
        """Eliminate the finite unknowns. A `required` log evidence that is out of reach is an error."""
        solution = None
        log_total: Any = 0.0
        if self.rest.has_evidence or goal.names or goal.probes:
            solution = solve(self.rest, goal, *trace)
            log_total = solution.log_total
        if not self.problem.has_evidence:
            return Solved(solution, 0.0 * log_total + 0.0)  # a zero for each case, and never -0.0
        return Solved(solution, self.whole(log_total, required))

    def whole(self, log_total: Any, required: bool = False) -> Any:
        """A log probability in the whole model, from one in the rest."""
        return self._fields.normalised(log_total + self.log_evidence_outside_rest(), required)

    def weights(self, part: Part, solution: Solution | None) -> np.ndarray:
        """The posterior of a part's assignments, with the axes (assignment, *batch)."""
        if solution is None or not part.switches:
            return np.ones(part.shape)
        number = solution.plan.goal.probes.index(self.probes[part])
        weights, (chosen,) = solution.probe(number)

        batch_shape = part.shape[1:]
        batch_size = math.prod(batch_shape)
        place_in_batch = np.arange(batch_size).reshape(*batch_shape, 1)
        places = np.nan_to_num(chosen).astype(np.intp) * batch_size + place_in_batch
        totals = np.bincount(places.ravel(), weights.ravel(), math.prod(part.shape))
        return totals.reshape(part.shape)


def collapsed(
    problem: Problem, names: Sequence[str], hidden: Collection[str], time: ir.Index | None = None
) -> Collapsed:
    """The collapsed model for a question about `names`. That for the latest question and evidence is kept."""
    key = (frozenset(names), frozenset(hidden), time, problem.memory, problem.limits_work)
    kept_key, kept = problem.graph.cache.get("collapsed", (None, None))
    if kept_key == key and kept.problem.evidence is problem.evidence:
        return kept
    model = Collapsed(problem, names, hidden, time)
    problem.graph.remember("collapsed", (key, model))
    return model
