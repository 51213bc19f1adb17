"""Conditioning, as the planner sees it. It is asked once elimination has turned out to be dear, or past its budget."""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

from ppl.errors import TooLarge, Unsupported
from ppl.infer.conditioning.choosing import MOST_FACTORS, Budget, choose_solver, first_solution
from ppl.infer.ground.answering import WORK_PER_LINE, is_finite, plan_query
from ppl.infer.ground.solution import Solver
from ppl.infer.ground.tables import FactorTables
from ppl.infer.log_joint import relevant
from ppl.infer.notices import advice_on_toulbar2, may_not_be_best
from ppl.infer.plan import Context, Declined, Method, Plan, tried
from ppl.infer.problem import MOST_WORK, Problem, count_cells, is_unknown, unknowns
from ppl.infer.query import ModeQuery, PartitionQuery, Query

#: In multiply-adds, which take about a second. It is this many times more where no estimate would do.
_SEARCH_WORK = 1e9
_INSISTING = 10
#: Of an elimination that is within its budget: the shares of its work that conditioning may take in its place.
_SHARE_FOR_CUTSET = 0.25
_SHARE_FOR_SEARCH = 0.1
#: Planning for a cell takes about as long as this many multiply-adds.
_WORK_PER_CELL = 2e5
_MOST_ENTRIES = 5e6  # of all the tables
#: Where the eliminator has not said what it would cost, a cutset is looked for only among so many cells.
_MOST_CELLS_UNCOSTED = 2000


class _Size(NamedTuple):
    """How much there is to unroll, which is told from the graph alone."""

    lines: int
    cells: int
    cells_of_a_case: int
    #: The cells of the plates of one case's potentials and events, including those that a `where` leaves out.
    potential_cells: int

    @property
    def work(self) -> float:
        return WORK_PER_LINE * self.lines + _WORK_PER_CELL * self.cells

    @property
    def is_too_large(self) -> bool:
        """Whether it would take seconds to find out that conditioning does not help."""
        return max(self.lines, self.cells_of_a_case) > MOST_FACTORS or self.potential_cells > 10 * MOST_FACTORS


class Conditioning(Method):
    title = "conditioning"

    def plan(self, problem: Problem, query: Query, context: Context) -> Plan | Declined | None:
        if not is_finite(problem, query):
            return None
        size = _size(problem, query)
        budget = _budget(problem, context, size)
        if size.is_too_large or size.work > budget.work:
            return Declined("the model is too large to unroll for a search or a cutset")
        return plan_query(problem, query, context, partial(choose_solver, budget), _MOST_ENTRIES)


class Backtracking(Method):
    """The last way to a mode: any values that are possible."""

    title = "backtracking search"

    def plan(self, problem: Problem, query: Query, context: Context) -> Plan | Declined | None:
        refusal = context.refusal
        if not isinstance(query, ModeQuery) or not isinstance(refusal, TooLarge) or not is_finite(problem, query):
            return None
        budget = Budget(problem.memory, 0, _INSISTING * _SEARCH_WORK, only_memory_lacks=False)
        searched = []

        def make_solver(tables: FactorTables, cases: int) -> Solver:
            searched.append(tables.case)
            return first_solution(budget, tables, cases)

        try:
            plan = plan_query(problem._replace(limits_work=True), query, context, make_solver)
        except Unsupported as error:  # the user is better told that the exact mode is past the budget
            return Declined(error.message)
        except TooLarge:
            if not searched:  # toulbar2 would need the same tables
                raise TooLarge(f"its tables are too large for any search{_advice_on_names(problem, query)}") from None
            advice = advice_on_toulbar2() or "give toulbar2 a longer `time_limit`"
            raise TooLarge(f"the search for any values that are possible passes its budget too; {advice}") from None
        assert plan is not None
        notice = may_not_be_best(str(plan.method), refusal)
        mode = plan.run()
        return tried(mode._replace(warnings=[notice, *mode.warnings]), plan.describe)


def _advice_on_names(problem: Problem, query: ModeQuery) -> str:
    """The missing cells of an observed variable are decoded too, which is seldom meant, and can be far harder."""
    names = [name for name in query.names or unknowns(problem) if problem.graph.nodes[name].role == "random"]
    hidden = [name for name in names if name not in problem.evidence.values]
    if not hidden or hidden == names:
        return ""
    return f'; to sum the missing observations out, name what to decode, as in `map("{hidden[0]}")`'


def _size(problem: Problem, query: Query) -> _Size:
    graph = problem.graph
    is_about_all = isinstance(query, ModeQuery | PartitionQuery)
    names = relevant(graph, problem.evidence, query.names or (graph.visible if is_about_all else ()))
    unknown = [name for name in names if graph.nodes[name].domain is not None and is_unknown(problem, name)]
    potentials = [event for field in graph.fields if field.names[0] in names for event in field.potentials]
    potentials += problem.evidence.events
    lines = len(names.difference(graph.constants)) + len(potentials)

    cells = count_cells(graph, unknown)
    potential_cells = sum(math.prod(index.size for index in event.plates) for event in potentials)
    cases = 1
    if graph.case is not None and all(graph.case in graph.nodes[name].axes for name in unknown):
        cases = max(1, graph.case.size)
    return _Size(lines, cells, cells // cases, potential_cells // cases)


def _budget(problem: Problem, context: Context, size: _Size) -> Budget:
    rival = context.elimination_work
    if context.refusal is None:
        assert rival is not None
        search_work = min(_SHARE_FOR_SEARCH * rival, _INSISTING * _SEARCH_WORK)
        return Budget(problem.memory, min(_SHARE_FOR_CUTSET * rival, MOST_WORK), search_work, only_memory_lacks=False)

    search_work = _SEARCH_WORK if problem.limits_work else _INSISTING * _SEARCH_WORK
    only_memory_lacks = size.cells_of_a_case <= _MOST_CELLS_UNCOSTED if rival is None else rival <= MOST_WORK
    return Budget(problem.memory, MOST_WORK, search_work, only_memory_lacks)
