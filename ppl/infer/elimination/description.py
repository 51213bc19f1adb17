"""Describe an elimination for `explain`: its cliques, its cost, and what was done to the model."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

from ppl.errors import as_written, listing, plural, show_bytes
from ppl.infer.elimination.kernels.tree import Scope, Tree
from ppl.infer.elimination.lowering.stages import Stage
from ppl.infer.elimination.strategies import Elimination
from ppl.infer.plan import Description
from ppl.ir.graph import Graph

_ALL_FINITE = "every unknown that matters is finite, so they are summed out exactly"


def describe(elimination: Elimination, memory: float, mixtures: Collection[str] = ()) -> Description:
    """`mixtures` are the names that are asked about, and are not finite."""
    cliques = []
    cells = 0
    for stage in elimination.root.all():
        for clique in maximal_cliques(stage.tree):
            cliques.append(tuple(stage.label(variable) for variable in clique))
            cells += stage.tree.cells(clique) * stage.rows * stage.steps
    width = max(map(len, cliques), default=1) - 1
    reason = "; ".join(_reasons(elimination, memory, mixtures))
    return Description(reason, elimination.bytes, tuple(cliques), width, cells)


def describe_tree(graph: Graph, tree: Tree, names: Sequence[str], size: float) -> Description:
    """The plan that is one tree, whose variables have these `names`, and which takes `size` bytes."""
    maximal = maximal_cliques(tree)
    cliques = tuple(tuple(names[variable] for variable in clique) for clique in maximal)
    reasons = [_ALL_FINITE, *_pruning(graph, set().union(*cliques))]
    width = max(map(len, cliques)) - 1
    return Description("; ".join(reasons), size, cliques, width, sum(map(tree.cells, maximal)))


def maximal_cliques(tree: Tree) -> list[Scope]:
    """A clique that is not maximal lies inside one that was formed before it."""
    cliques = list(tree.cliques)
    if tree.sum_product.chained:  # what a step carries to the next is a clique too
        cliques.append(tree.scopes[tree.root])

    maximal = []
    holding: dict[int, list[set[int]]] = {}  # for each variable, the maximal cliques that it is in
    for clique in filter(None, cliques):
        members = set(clique)
        candidates = min((holding.get(variable, []) for variable in clique), key=len)
        if any(members <= other for other in candidates):
            continue
        maximal.append(clique)
        for variable in clique:
            holding.setdefault(variable, []).append(members)
    return maximal


def _reasons(elimination: Elimination, memory: float, mixtures: Collection[str]) -> list[str]:
    model = elimination.model
    if model.variables:
        reasons = [_ALL_FINITE]
    elif mixtures:
        reasons = ["there is nothing to sum out"]
    else:
        reasons = ["nothing that matters is unknown"]
    read_off = [f"`{name}`" for name in model.graph.visible if name in mixtures]
    if read_off:
        reasons.append(f"the distribution of {listing(read_off, 5)} follows from the lines as they are written")

    reasons += _pruning(model.graph, {*model.relevant, *mixtures})
    foldings = dict.fromkeys(_folding(stage) for stage in elimination.root.all())
    reasons += filter(None, foldings)
    reasons += elimination.simplifications
    if elimination.was_split:
        reasons.append("wide reductions are split into chains")
    if elimination.strategy.sliced:
        reasons.append("the tables are cut down to this evidence")

    if elimination.bytes > memory:
        needs = show_bytes(elimination.bytes)
        if math.isinf(elimination.work):  # the search was given up
            needs = f"at least {needs}"
        reasons.append(f"but it needs {needs}, past the budget of {show_bytes(memory)}")
    return reasons


def _pruning(graph: Graph, kept: Collection[str]) -> list[str]:
    """A reason that names the variables which are not kept, if there are any."""
    pruned = [f"`{name}`" for name in graph.visible if name not in kept]
    if not pruned:
        return []
    verb = "is" if len(pruned) == 1 else "are"
    return [f"{listing(pruned, 5)} cannot affect the answer, and {verb} pruned"]


def _folding(stage: Stage) -> str | None:
    """How a stage keeps its plate folded, if it has one."""
    region = stage.region
    if region.time is None and not region.batch:
        return None
    index = region.time or region.batch[-1]
    name = as_written(index.name)
    plate = "a reduction" if name == "_" else f"`{name}`"
    if region.time:
        return f"one slice repeats along {plate} for {plural(index.size, 'step')}"
    return f"the {plural(index.size, 'cell')} of {plate} are eliminated side by side"
