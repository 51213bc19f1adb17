"""One more step of the forward algorithm, from what the step before carried out."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ppl.errors import Unsupported
from ppl.infer.elimination.chains import Carried, ChainSweeper
from ppl.infer.elimination.exact import Solution
from ppl.infer.elimination.lowering.factors import Goal
from ppl.infer.elimination.lowering.stages import Stage
from ppl.infer.elimination.strategies import Elimination, folded_plan
from ppl.infer.elimination.sweeps import Outcome, Request, Sweeper
from ppl.infer.problem import Problem
from ppl.ir.domain import Domain
from ppl.ir.expr import Index
from ppl.ir.graph import Evidence


class Belief(NamedTuple):
    """All that the past tells about the future."""

    #: The cells that it is a table over, with their domains.
    cells: tuple[tuple[str, Domain], ...]
    carried: Carried


class OneStep(Solution):
    """A solution in which the time plate takes only the step at `position`."""

    #: The belief after that step.
    belief: Belief

    _shares_loaders = False

    def __init__(self, problem: Problem, time: Index, position: int, before: Belief | None) -> None:
        self._position = position
        self._before = before
        super().__init__(*plan_step(problem, time))

    def _run(self, sweeper: Sweeper, request: Request) -> Outcome:
        """Take one step of the chain along time. Any other stage runs as usual."""
        if not isinstance(sweeper, ChainSweeper) or sweeper.stage.region.time is not self.plan.goal.filter:
            return super()._run(sweeper, request)
        cells = carried_cells(sweeper.stage)
        carried = None
        if self._before is not None:
            if self._before.cells != cells:
                hint = "give each unknown a finite type of its own"
                raise Unsupported("the values that the unknowns can take change with the data", hint=hint)
            carried = self._before.carried
        outcome, carried = sweeper.step(request, self._position, carried)
        if request.inputs.faults.stand_in == -np.inf:  # and not in the run that only tests whether a fault matters
            self.belief = Belief(cells, carried)
        return outcome


def plan_step(problem: Problem, time: Index) -> tuple[Elimination, Evidence]:
    """Give the plan for a step, and the evidence to run it on.

    Whatever is observed at this step, every variable counts, so that the same cells are carried on.
    """
    graph = problem.graph
    nodes = [graph.nodes[name] for name in graph.variables]
    values = {}
    for node in nodes:
        runs_along_time = any(index.domain is time.domain for index in node.axes)
        if runs_along_time and (node.role == "random" or node.domain):
            values[node.name] = np.broadcast_to(np.nan, node.shape)
    values.update(problem.evidence.values)
    evidence = problem.evidence._replace(values=values)
    goal = Goal(tuple(node.name for node in nodes if node.domain), filter=time)
    return folded_plan(graph, evidence, goal, problem.memory), evidence


def carried_cells(chain: Stage) -> tuple[tuple[str, Domain], ...]:
    """Name the cells that a chain's belief is a table over."""
    return tuple((chain.label(variable), chain.owner(variable).domain) for variable in chain.sum_product.result)
