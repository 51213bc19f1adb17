"""Choose how to eliminate: cost a few ways of lowering the model, and keep the cheapest.

The first way folds plates and takes evidence as indicators. It does not depend on the values that are
observed, so it is cached, and new evidence costs only arithmetic. The others are tried only if that
arithmetic would take longer than planning afresh. Where it is long for the size of the model, they start from a
factor graph without its idle edges.
"""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from ppl.errors import TooLarge, Unsupported, as_written, listing, show_bytes, show_count
from ppl.infer.elimination.kernels.tree import Scope
from ppl.infer.elimination.lowering.anchors import anchor_cells
from ppl.infer.elimination.lowering.factors import FactorGraph, Goal, factor_graph
from ppl.infer.elimination.lowering.regions import regions, share_indexes
from ppl.infer.elimination.lowering.split import split_reductions
from ppl.infer.elimination.lowering.stages import Stage, lower_region
from ppl.infer.elimination.lowering.sums import split_sums
from ppl.infer.elimination.tiling import numbers_held
from ppl.infer.log_joint import is_complete, relevant
from ppl.infer.problem import DEFAULT_MEMORY
from ppl.ir.graph import Evidence, Graph
from ppl.ir.placeholders import AlwaysCopied
from ppl.ir.templates import kept

if TYPE_CHECKING:
    from ppl.infer.elimination.lowering.idle import Simplified

_WORK_TO_SIMPLIFY = 2e4  # for each cell, in multiply-adds: a plan that takes fewer has no wide table to make narrow
_WORK_PER_CELL = 2e6  # planning one unrolled cell takes as long as this many multiply-adds
_LEAST_SAVING = 0.01  # of the work
_WIDEST_COSTED = 2.0**62  # cells of a clique
_BEYOND_MACHINES = 1e18  # bytes
_BYTES = 8  # of a number


class Strategy(NamedTuple):
    """One way to lower a model."""

    #: Whether a plate is eliminated as one small problem that repeats, where it can be, and not unrolled.
    fold: bool
    #: Whether observed cells are cut out of the tables. The plan then holds for this evidence only.
    sliced: bool
    #: Whether a wide reduction, such as `any(causes)`, becomes a chain of running results.
    split: bool


_GENERAL = Strategy(fold=True, sliced=False, split=True)
_SLICED = Strategy(fold=True, sliced=True, split=True)
STRATEGIES = (
    _GENERAL,
    _SLICED,
    Strategy(fold=False, sliced=True, split=True),
    Strategy(fold=True, sliced=True, split=False),
    Strategy(fold=False, sliced=True, split=False),
)


@dataclass(eq=False)
class Elimination(AlwaysCopied):
    """A plan: the model as a tree of stages, each with its contraction tree. `exact.Solution` runs it."""

    model: FactorGraph
    root: Stage
    goal: Goal
    strategy: Strategy
    #: Whether some reduction was in fact split.
    was_split: bool
    #: What was dropped from the factor graph, in words.
    simplifications: tuple[str, ...] = ()
    #: What running it has compiled and allocated, for the next run.
    reusable: dict[Hashable, Any] = field(default_factory=dict)

    worked_out = ("stages", "singles", "work", "bytes")

    @cached_property
    def stages(self) -> dict[str, Stage]:
        """The stage that eliminates each variable."""
        return {name: stage for stage in self.root.all() for name in stage.cells}

    @cached_property
    def singles(self) -> dict[str, slice]:
        """Where each variable that is one cell lies among the root's marginals."""
        starts = self.root.columns
        return {
            name: slice(starts[name], starts[name] + variable.domain.size)
            for name, variable in self.model.variables.items()
            if name in starts and not variable.axes
        }

    @cached_property
    def work(self) -> float:
        """The multiply-adds of a run, or their worth in time."""
        return sum(stage.work for stage in self.root.all())

    @cached_property
    def bytes(self) -> float:
        """About what a run allocates."""
        numbers = 0.0
        for stage in self.root.all():
            tree = stage.tree
            if math.isinf(tree.work):  # the search gave up at its last clique
                return _BYTES * float(min(tree.cells(tree.cliques[-1]), 1e300))
            numbers += numbers_held(stage, self.goal)
        return _BYTES * numbers

    @cached_property
    def unrolled_cells(self) -> int:
        """The variables' cells with no plate folded, but for the cases, which stay so unless they share a variable."""
        variables = self.model.variables.values()
        case = self.model.graph.case
        folded = case if all(case in variable.axes for variable in variables) else None
        cells = 0
        for variable in variables:
            cells += math.prod(index.size for index in variable.axes if index is not folded)
        return cells


#: A plan, or the reason that a strategy gives none.
Attempt = Elimination | TooLarge | Unsupported


def plan(graph: Graph, evidence: Evidence, goal: Goal, memory: float = DEFAULT_MEMORY) -> Elimination:
    """The cheapest plan, preferring one that fits in memory."""
    general = _general(graph, evidence, goal)
    if isinstance(general, Elimination):
        planning_afresh = _WORK_PER_CELL * len(general.model.variables)
        if general.bytes <= memory and general.work <= planning_afresh:
            return general
    key = ("sliced", goal, memory)
    return graph.cached(key, lambda: _cheapest(graph, evidence, goal, memory, general), evidence)


def general_work(graph: Graph, evidence: Evidence, goal: Goal, memory: float) -> float:
    """The multiply-adds of the plan that is kept for any evidence, or infinity if there is none that fits."""
    general = _general(graph, evidence, goal)
    return general.work if isinstance(general, Elimination) and general.bytes <= memory else math.inf


def folded_plan(graph: Graph, evidence: Evidence, goal: Goal, memory: float) -> Elimination:
    """The plan that keeps plates folded, and does not depend on the observed values."""
    general = _required(_general(graph, evidence, goal))
    require_fit(general, memory)
    return general


def symbolic_plan(graph: Graph, evidence: Evidence, goal: Goal, memory: float) -> Elimination:
    """The cheapest plan among those that hold whatever the observed values are."""
    best = _attempt(graph, evidence, goal, _GENERAL)
    if not isinstance(best, Elimination) or best.was_split or best.bytes > memory:
        for fold in (True, False):
            candidate = _attempt(graph, evidence, goal, Strategy(fold, sliced=False, split=False))
            if _is_cheaper(candidate, best, memory):
                best = candidate
    chosen = _required(best)
    require_fit(chosen, memory)
    return chosen


def _general(graph: Graph, evidence: Evidence, goal: Goal) -> Attempt:
    """The attempt that folds plates and takes evidence as indicators, cached by all that it depends on."""
    scalars = graph.finite_scalars
    kept_nodes = None  # a small network is mostly asked about all of them, and finding them would take long
    if not len(goal.marginals) == len(scalars) == len(graph.variables):
        kept_nodes = frozenset(relevant(graph, evidence, goal.names))
    observed = [(name, is_complete(values)) for name, values in evidence.values.items() if name not in scalars]
    key = (goal, kept_nodes, tuple(observed), tuple(evidence.bounds), evidence.events)
    return graph.cached(key, lambda: _kept_attempt(graph, evidence, goal))


def _kept_attempt(graph: Graph, evidence: Evidence, goal: Goal) -> Attempt:
    """The general attempt, which the graphs for other lengths and other values share."""
    if not goal.probes and goal.filter is None:
        return kept(graph, evidence, goal, lambda graph, evidence: _attempt(graph, evidence, goal, _GENERAL))
    attempt = kept(
        graph, evidence, _GENERAL, lambda graph, evidence, goal: _attempt(graph, evidence, goal, _GENERAL), goal
    )
    if isinstance(attempt, Elimination):
        attempt.goal = goal  # whose probes are told by identity
    return attempt


def _cheapest(graph: Graph, evidence: Evidence, goal: Goal, memory: float, general: Attempt) -> Elimination:
    """The best of the general attempt and of the strategies that slice."""
    best = general
    refusals: dict[Hashable, Attempt] = {}
    simplified = _simplified(graph, evidence, goal) if _may_simplify(general, memory) else None
    for strategy in STRATEGIES[1:]:
        if not isinstance(best, Elimination):
            candidate = _attempt(graph, evidence, goal, strategy, _WIDEST_COSTED, refusals, simplified)
            if isinstance(candidate, Elimination):
                best = candidate
        elif (simplified or _differs(strategy, general, evidence)) and _may_repay(strategy, best, memory):
            limit = min(100 * memory, _WIDEST_COSTED)
            candidate = _attempt(graph, evidence, goal, strategy, limit, refusals, simplified)
            if isinstance(candidate, Elimination) and _is_clearly_cheaper(candidate, best, memory):
                best = candidate
    return _required(best)


def _may_simplify(general: Attempt, memory: float) -> bool:
    if not isinstance(general, Elimination) or general.bytes > memory:
        return True
    return general.work > _WORK_TO_SIMPLIFY * general.unrolled_cells


def _simplified(graph: Graph, evidence: Evidence, goal: Goal) -> Simplified | None:
    """The sliced factor graph without its idle edges, if it has any. A filter may not use what later steps force."""
    from ppl.infer.elimination.lowering.idle import without_idle_edges  # which an easy query starts without

    if goal.filter is not None:
        return None
    try:
        return without_idle_edges(graph, evidence, goal)
    except (TooLarge, Unsupported):  # which each strategy then meets, and reports
        return None


def _is_clearly_cheaper(candidate: Elimination, best: Elimination, memory: float) -> bool:
    """A plan that fits is not given up for a tiny saving: work is only an estimate, and unrolling has other costs."""
    if math.isinf(candidate.work) or not _is_cheaper(candidate, best, memory):
        return False
    return best.bytes > memory or candidate.work < (1 - _LEAST_SAVING) * best.work


def _attempt(
    graph: Graph,
    evidence: Evidence,
    goal: Goal,
    strategy: Strategy,
    limit: float = _WIDEST_COSTED,
    refusals: dict[Hashable, Attempt] | None = None,
    simplified: Simplified | None = None,
) -> Attempt:
    """Lower the model by one strategy. The search for an order gives up at a clique of `limit` cells.

    `refusals` keeps each refusal by the way that the model was lowered, since two strategies may come to the same.
    A strategy that slices may start from a `simplified` factor graph.
    """
    if refusals is None:
        refusals = {}
    lowered_as = None
    try:
        if simplified is None:
            model = factor_graph(graph, evidence, goal, strategy.sliced)
        else:  # lowering changes it in place
            model = replace(simplified.model, variables=dict(simplified.model.variables))
        split_sums(model)
        was_split = split_reductions(model) if strategy.split else False
        share_indexes(model, goal.filter)
        if strategy.fold or goal.filter:
            anchor_cells(model, goal.filter)
        arrays = model.arrays(evidence) if strategy.sliced else None
        outermost = regions(model, strategy.fold, goal.filter)
        lowered_as = (was_split, len(outermost.all()))
        if lowered_as in refusals:
            return refusals[lowered_as]
        root = lower_region(model, outermost, goal, arrays, limit)
    except (TooLarge, Unsupported) as refusal:
        refusals[lowered_as] = refusal.with_traceback(None)  # whose frames would keep the data alive
        return refusal
    return Elimination(model, root, goal, strategy, was_split, simplified.steps if simplified else ())


def _required(attempt: Attempt) -> Elimination:
    """The plan. A refusal may be cached, so it is raised as a copy, which has no old traceback."""
    if not isinstance(attempt, Elimination):
        raise type(attempt)(*attempt.args)
    return attempt


def _is_cheaper(candidate: Attempt, best: Attempt, memory: float) -> bool:
    """Compare by memory where either is over the budget, and otherwise by work. Any plan beats a refusal."""
    if not isinstance(candidate, Elimination):
        return False
    if not isinstance(best, Elimination):
        return True
    return (max(candidate.bytes, memory), candidate.work) < (max(best.bytes, memory), best.work)


def _differs(strategy: Strategy, general: Attempt, evidence: Evidence) -> bool:
    """Whether a strategy can give a plan that those before it did not."""
    if not isinstance(general, Elimination):
        return True
    model = general.model
    if not strategy.split and not general.was_split:
        return False
    if not strategy.fold and not any(variable.axes for variable in model.variables.values()):
        return False
    if strategy == _SLICED:
        can_be_cut = general.root.region.variables or not model.variables.keys().isdisjoint(evidence.values)
        return bool(can_be_cut and (evidence.values or model.steps))
    return True


def _may_repay(strategy: Strategy, best: Elimination, memory: float) -> bool:
    """Whether the best plan so far does not fit, or would take longer to run than a strategy takes to plan."""
    if not strategy.fold and any(_is_long_and_wide(stage, memory) for stage in best.root.all()):
        return False
    cells = len(best.model.variables) if strategy == _SLICED else best.unrolled_cells
    return best.bytes > memory or best.work > _WORK_PER_CELL * cells


def _is_long_and_wide(stage: Stage, memory: float) -> bool:
    """Whether a chain carries too much for memory, and is so long that no cut across it, unrolled, holds less."""
    carried = stage.sum_product.carried_in
    return _BYTES * stage.tree.cells(carried) > memory and stage.steps > 2 * len(carried)


def widest(plan: Elimination) -> tuple[Stage, Scope]:
    """The clique that has most cells, with its stage."""

    def largest_clique(stage: Stage) -> Scope:
        return max(stage.tree.cliques, key=stage.tree.cells, default=())

    stage = max(plan.root.all(), key=lambda stage: stage.tree.cells(largest_clique(stage)))
    return stage, largest_clique(stage)


def require_fit(plan: Elimination, memory: float) -> None:
    """Refuse a plan that needs more than `memory` bytes, and say what makes it large."""
    if plan.bytes <= memory:
        return
    stage, clique = widest(plan)
    cells = stage.tree.cells(clique)
    if _BYTES * cells < min(plan.bytes / 100, memory):
        cause = f"its tables repeat along plates of {stage.rows * stage.steps:,} cells"
    else:
        names = listing([stage.label(variable) for variable in clique], 6)
        cause = f"its largest clique joins {len(clique)} variables ({names}) in {show_count(cells)} cells"
        if stage.region.time:
            cause = f"a slice of `{as_written(stage.region.time.name)}` is too wide: {cause}"

    need = f"about {show_bytes(plan.bytes)}"
    if plan.bytes >= _BEYOND_MACHINES:
        need = "more memory than any machine has"
    node = plan.model.graph.nodes.get(stage.owner(clique[0]).name) if clique else None
    message = f"exact inference needs {need}, past the budget of {show_bytes(memory)}: {cause}"
    hint = "ask about fewer variables, observe more of them, or raise `memory`; `explain` shows the plan"
    raise TooLarge(message, node.span if node else None, hint)
