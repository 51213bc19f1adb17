"""Hold an elimination to its budget: of memory always, and of work where an estimate would do instead."""

from __future__ import annotations

from ppl.errors import TooLarge, show_count
from ppl.infer.elimination.lowering.factors import Goal
from ppl.infer.elimination.strategies import Elimination, plan, require_fit
from ppl.infer.problem import DEAR_WORK, MOST_WORK, Problem

_WORK_PER_CELL = 1e6  # sampling one unknown cell takes about as long as this many multiply-adds


class Dear(Exception):
    """An elimination is within the budget, but is worth a look at other methods."""

    def __init__(self, work: float) -> None:
        self.work = work


def cheapest_elimination(directed: Problem, goal: Goal) -> Elimination:
    return plan(directed.graph, directed.evidence, goal, directed.memory)


def require_affordable(elimination: Elimination, problem: Problem) -> None:
    """A plan that is long only because the data is large passes, since a sampler would take longer still."""
    require_fit(elimination, problem.memory)
    if problem.limits_work and elimination.work > MOST_WORK:
        _require_work_within_budget(elimination)
    if problem.stops_if_dear and elimination.work > DEAR_WORK:
        raise Dear(elimination.work)


def _require_work_within_budget(elimination: Elimination) -> None:
    budget = max(MOST_WORK, _WORK_PER_CELL * variable_cells(elimination))
    if elimination.work > budget:
        needs = f"exact inference takes {show_count(int(elimination.work))} multiply-adds"
        raise TooLarge(f"{needs}, past the budget of {show_count(int(budget))}", hint='insist with the method "exact"')


def variable_cells(elimination: Elimination) -> int:
    """How many unknown cells it sums out."""
    return sum(len(stage.sum_product.sizes) * stage.rows * stage.steps for stage in elimination.root.all())
