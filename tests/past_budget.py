"""Make small models take the paths that are meant for those which elimination cannot afford."""

import contextlib

from ppl.errors import TooLarge
from ppl.infer.branch_and_bound.method import BranchAndBound
from ppl.infer.conditioning import choosing, cutset
from ppl.infer.conditioning.method import Conditioning
from ppl.infer.elimination.method import VariableElimination
from ppl.infer.elimination.queries import goal_of_draws
from ppl.infer.ground.answering import is_finite
from ppl.infer.ground.tables import FactorTables
from ppl.infer.minimum_cut.method import MinimumCut
from ppl.infer.query import DrawsQuery, filtered_plate

WAYS = ("propagation", "search", "cutset")


def refuse_elimination(monkeypatch, keeping=()):
    """Put every elimination of finite unknowns past the budget, and leave only some of the methods that follow."""
    plan = VariableElimination.plan

    def refuse(self, problem, query, context):
        is_forwards = isinstance(query, DrawsQuery) and goal_of_draws(problem, query.names) is None
        has_unknowns = any(problem.graph.nodes[name].domain for name in problem.graph.variables)
        if is_forwards or not has_unknowns or filtered_plate(query) or not is_finite(problem, query):
            return plan(self, problem, query, context)
        raise TooLarge("the test forbids elimination")

    monkeypatch.setattr(VariableElimination, "plan", refuse)
    monkeypatch.setattr("ppl.infer.planner._plan_simpler", lambda *_: None)
    for method in {MinimumCut, Conditioning, BranchAndBound}.difference(keeping):
        monkeypatch.setattr(method, "plan", lambda *_: None)


def condition(monkeypatch, way):
    """Force one of the `WAYS`. A cutset is made to save half of the memory, if any can."""
    refuse_elimination(monkeypatch, keeping=[Conditioning])
    monkeypatch.setattr(FactorTables, "has_many_zeros", way == "search")
    monkeypatch.setattr(choosing, "_CHEAP", -1)
    monkeypatch.setattr(choosing, "WORK_PER_STEP", 1e-6)
    choose = cutset._choose_cutset

    def choose_in_less(residual, tree, most_work, memory):
        whole = choose(residual, tree, most_work, memory)
        for share in (0.5, 0.9):
            with contextlib.suppress(TooLarge):
                return choose(residual, tree, 40 * whole[1], share * whole[2])
        return whole

    if way == "cutset":
        monkeypatch.setattr(cutset, "_choose_cutset", choose_in_less)
