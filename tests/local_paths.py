"""Make small models take the paths that are meant for large ones with local structure."""

import math

from ppl.infer import glances, planner
from ppl.infer.elimination import strategies
from ppl.infer.elimination.lowering import idle
from ppl.infer.noisy_or import method as noisy_or
from ppl.infer.noisy_or.kernels import passes
from ppl.infer.simplify import contexts


def drop_idle_edges(monkeypatch):
    monkeypatch.setattr(idle, "MOST_PLAIN_READS", 0)

    def plan(graph, evidence, goal, memory):
        simplified = strategies._simplified(graph, evidence, goal)
        strategy = strategies.STRATEGIES[1 + len(graph.nodes) % 4]
        found = simplified and strategies._attempt(graph, evidence, goal, strategy, simplified=simplified)
        is_feasible = isinstance(found, strategies.Elimination) and found.work < 1e7
        return found if is_feasible else strategies.plan(graph, evidence, goal, memory)

    monkeypatch.setattr("ppl.infer.elimination.budget.plan", plan)


def sweep_noisy_ors(monkeypatch):
    """In several segments."""
    monkeypatch.setattr(glances, "FEWEST_CELLS", 0)
    monkeypatch.setattr(noisy_or, "LEAST_WORK", -1)
    monkeypatch.setattr(noisy_or, "WORK_PER_CAUSE", 0)
    monkeypatch.setattr(passes, "LEAST_SEGMENT", 1)


def condition_on_switches(monkeypatch):
    drop_idle_edges(monkeypatch)
    monkeypatch.setattr(contexts, "MOST_CONTEXTS", 9)

    def ask(problem, query, options, exact):
        plan = contexts.plan_in_contexts(problem, query, options, planner._plan_exact, math.inf)
        return exact._replace(plan=plan or exact.plan)

    monkeypatch.setattr(planner, "_ask_second_methods", ask)


def go_by_sources(monkeypatch):
    monkeypatch.setattr(glances, "FEWEST_ASSIGNMENTS", 1)
    monkeypatch.setattr(glances, "FEWEST_VALUES", 2)


LOCAL_PATHS = {
    "idle edges": drop_idle_edges,
    "noisy-or": sweep_noisy_ors,
    "contexts": condition_on_switches,
    "sources": go_by_sources,
}
#: What `explain` says where each path was taken.
SIGNS = {"idle edges": " idle", "noisy-or": "noisy-ors of", "contexts": "contexts of", "sources": "one source"}
