"""Choose how to condition, within a budget.

1. Propagate the zeros. That alone may leave a graph which is cheap to eliminate.
2. Otherwise, if there are many zeros, search: each value that is fixed may then fix many more.
3. Otherwise, or if the search does not end in time, eliminate what is left, with a cutset if it does not fit.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ppl.errors import TooLarge, Unsupported, show_bytes
from ppl.infer.conditioning.cutset import PROPAGATED, Cutset
from ppl.infer.conditioning.residual import Residual
from ppl.infer.conditioning.searching import WORK_PER_STEP, ComponentSearch, FirstSolution
from ppl.infer.ground.solution import Solver
from ppl.infer.ground.tables import Answer, FactorTables
from ppl.infer.plan import Description

#: Planning for more than this, in one case, takes seconds.
MOST_FACTORS = 20_000
_CHEAP = 1e8  # multiply-adds of an elimination, which no search is tried against
_MOST_GAIN_OF_A_BETTER_ORDER = 100
#: Planning for one factor takes about as long as this many multiply-adds.
_WORK_PER_FACTOR = 2e5


class Budget(NamedTuple):
    """What conditioning may take. No part of it is in seconds, so the same call has the same plan on any machine."""

    memory: float
    #: In multiply-adds: for the runs of a cutset, and for a search, which is lost if it does not end.
    work: float
    search_work: float
    #: Whether a cutset could help where there are no zeros. It can save memory, and never saves work.
    only_memory_lacks: bool


class _Settled(Solver):
    """The answer where there is nothing to condition on: no table has a variable, or no value is possible."""

    method = PROPAGATED

    def __init__(self, tables: FactorTables, log_total: float) -> None:
        self.work = _planning_work(tables)
        self._variable_count = len(tables.sizes)
        self._log_total = log_total

    def solve(self, draws: int, rng: np.random.Generator | None) -> Answer:
        return Answer(self._log_total, states=np.zeros((draws, self._variable_count), np.int64))

    def describe(self, label: Callable[[int], str]) -> Description:
        return Description("once the evidence and the zeros are propagated, nothing is left open")


def choose_solver(budget: Budget, tables: FactorTables, cases: int) -> Solver:
    """Give the exact solver for one of some cases that share a budget, or raise the reason for none."""
    if not tables.groups:
        return _Settled(tables, tables.constant)
    has_many_zeros = tables.has_many_zeros
    if not has_many_zeros and not budget.only_memory_lacks:
        raise Unsupported("too few tables have zeros to propagate, and a cutset saves no work")
    most_work = budget.work / cases - _planning_work(tables)
    if most_work < 0 or tables.factor_count > MOST_FACTORS:
        raise TooLarge("there are too many tables to plan for one by one")
    memory = _spare_memory(budget, tables, cases)
    residual = Residual(tables)
    if not residual.is_possible:
        return _Settled(tables, -math.inf)

    tree = residual.tree(repeats=0)
    fits = 16 * tree.work <= memory
    refusals = []
    if has_many_zeros and not (fits and tree.work <= min(_CHEAP, most_work)):
        search_work = budget.search_work / cases
        if fits:
            search_work = min(search_work, tree.work)
        try:
            search = ComponentSearch(residual, tree, search_work / WORK_PER_STEP, memory / cases)
        except TooLarge as refusal:
            refusals.append(refusal.message)
        else:
            return _with_planning(search, tables)

    if tree.work <= _MOST_GAIN_OF_A_BETTER_ORDER * most_work:
        tree = min(tree, residual.tree(repeats=1), key=lambda tree: tree.work)
    try:
        return _with_planning(Cutset(residual, tree, most_work, memory), tables)
    except TooLarge as refusal:
        raise TooLarge(", and ".join([*refusals, refusal.message])) from None


def first_solution(budget: Budget, tables: FactorTables, cases: int) -> Solver:
    """Give a solver that finds some assignment of positive weight, or proves that there is none."""
    if tables.sums_out:
        raise Unsupported("it cannot sum out the unknowns that are not asked about")
    if not tables.groups:
        return _Settled(tables, tables.constant)
    memory = _spare_memory(budget, tables, cases)
    residual = Residual(tables)
    if not residual.is_possible:
        return _Settled(tables, -math.inf)
    steps = budget.search_work / cases / WORK_PER_STEP
    return _with_planning(FirstSolution(residual, residual.tree(repeats=0), steps, memory / cases), tables)


def _planning_work(tables: FactorTables) -> float:
    return _WORK_PER_FACTOR * (1 + tables.factor_count)


def _with_planning(solver: Solver, tables: FactorTables) -> Solver:
    solver.work += _planning_work(tables)
    return solver


def _spare_memory(budget: Budget, tables: FactorTables, cases: int) -> float:
    """Give the memory that is left for a workspace or for traces, once every case has its residual."""
    size = cases * Residual.bytes_for(tables)
    if size > budget.memory:
        raise TooLarge(f"its tables need about {show_bytes(size)}, past the budget of {show_bytes(budget.memory)}")
    return budget.memory - size
