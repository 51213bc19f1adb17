"""Find a point at which a density is finite, or say which line keeps it from being so."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ppl.errors import DataError, Error, ImpossibleEvidence, ModelError, Unsupported
from ppl.infer.density.propriety import require_held
from ppl.infer.density.target import Target
from ppl.infer.elimination.lowering.factors import Goal
from ppl.infer.elimination.queries import solve
from ppl.infer.forward.ancestral import draw
from ppl.infer.log_joint import cell_density
from ppl.infer.problem import Problem
from ppl.infer.rewriting.conditioning import conditioned, smooth_names
from ppl.ir import expr as ir
from ppl.ir.branching import branches
from ppl.ir.equalities import blame_equalities
from ppl.ir.evaluate import Scope
from ppl.ir.faults import blame, first_cell
from ppl.ir.graph import Graph, Node
from ppl.native.gradient import Evaluator

#: How far from zero each try may lie. Points near zero keep a long recurrence from exploding.
_FIRST_RADII = (2, 1, 2, 0.3, 2, 0.1)
_RADII = _FIRST_RADII + (0.01, 0.5, 3, 10, 30) * 40
_NO_START = f"no start with a finite density was found in {len(_RADII)} tries"


def find_start(target: Target, density: Evaluator, rng: np.random.Generator) -> np.ndarray:
    """Give the best of a few random points or, if none of them will do, the first that does of many more."""
    highest = -np.inf
    start = None
    for tries, radius in enumerate(_RADII, start=1):
        point = rng.uniform(-radius, radius, target.function.size)
        value, gradient = density(point)
        if highest < value < np.inf and np.isfinite(gradient).all():
            highest = value
            start = point
        if start is not None and tries >= len(_FIRST_RADII):
            require_proper(target, density, start)
            return start
    if target.block is not None:  # the fault is easier to find with the block's cells at hand
        target = Target(target.problem, [*target.names, *target.block.hidden])
    raise _why_no_start(target)


def require_proper(target: Target, density: Evaluator, start: np.ndarray) -> None:
    """Refuse a density that is seen at its start to be flat in some direction, and so to have no integral."""
    if target.block is not None:
        target.block.require_proper(target.function, start)
    require_held(target, density, start)


def _why_no_start(target: Target) -> Error:
    """At one point, blame a line whose density is not finite, or else the finite unknowns, or else the gradient."""
    problem = target.problem
    graph = problem.graph
    fixed = some_values(target)
    error = faulty_line(problem, fixed)
    if error is not None:
        return error
    blame_equalities(graph, problem.evidence)

    try:
        with contextlib.suppress(Unsupported):
            solve(conditioned(problem, fixed, 1), Goal())
    except ImpossibleEvidence as conflict:  # at this one point, which proves nothing of the others
        hint = "check the data, and write a limit on a continuous unknown as its type or as `observe x > 0`"
        return ModelError(f"{_NO_START}; at one of them {conflict.message}", conflict.span, hint)
    span = graph.nodes[target.names[0]].span
    return ModelError(f"{_NO_START}: its gradient is not finite", span, "look for a root or a log of 0")


def some_values(target: Target) -> dict[str, np.ndarray]:
    """Give one draw of the unknowns at which to look for a fault."""
    return target.values(np.random.default_rng(0).uniform(-1, 1, (1, target.function.size)))


def faulty_line(problem: Problem, fixed: Mapping[str, np.ndarray]) -> Error | None:
    """Blame the first line whose density is not finite at one draw of the continuous unknowns."""
    graph = problem.graph
    observed = problem.evidence.values
    smooth = smooth_names(problem, list(fixed))
    arrays = _values_given(problem, fixed, smooth)

    for name in graph.variables:
        node = graph.nodes[name]
        if (name not in observed and name not in fixed) or not _distributions(node):
            continue
        scope = Scope({name: observed.get(name), **arrays}).over(node.plates)
        error = _value_outside_support(node, scope)
        if error is None and node.parents <= smooth:
            error = _density_not_finite(graph, node, scope)
        if error is not None:
            return error
    return None


def _values_given(problem: Problem, fixed: Mapping[str, np.ndarray], smooth: set[str]) -> dict[str, Any]:
    """Compute the `smooth` names from the data and one draw of the unknowns."""
    constants = dict(problem.graph.constants)
    for name, values in problem.evidence.values.items():
        if name in smooth and name not in fixed:
            constants[name] = values  # or the cells that no line defines would be drawn
    graph = replace(problem.graph, constants=constants)
    names = [name for name in graph.variables if name in smooth]
    draws = draw(graph, 1, np.random.SeedSequence(0), names, fixed, {})
    return constants | {name: values[0] for name, values in draws.items()}


def _distributions(node: Node) -> list[ir.Dist]:
    return [branch for branch in branches(node.expr) if isinstance(branch, ir.Dist)]


def _value_outside_support(node: Node, scope: Scope) -> Error | None:
    """Look for a cell that no branch could give, whatever the unknowns are."""
    dists = _distributions(node)
    has_sure_branch = len(dists) < len(branches(node.body or ir.FAULT))
    if node.event_rank or has_sure_branch or any(dist.outcomes is not None for dist in dists):
        return None
    is_possible = ir.apply("or", *[_may_give(dist, node.cell) for dist in dists])
    is_outside = scope.full(ir.select(node.defined, is_possible, True)) == 0
    if not is_outside.any():
        return None
    cell = first_cell(is_outside, scope.shape)
    value = float(np.asarray(scope.arrays[node.name])[cell])
    message = f"`{node.show_cell(cell)}` is {value:g}, which {dists[0].family.name} cannot give here"
    return DataError(message, dists[0].span, "mend the data, or choose a distribution whose support has it")


def _may_give(dist: ir.Dist, value: ir.Expr) -> ir.Expr:
    """Test a value against those limits of a distribution that are plain numbers."""
    support = dist.family.observable or dist.family.support(*dist.args[:-2])
    lows, highs = zip(support, dist.args[-2:], strict=True)
    tests = [value >= low for low in lows if isinstance(low, ir.Const)]
    tests += [value <= high for high in highs if isinstance(high, ir.Const)]
    if dist.family.discrete:
        tests.append(ir.equal(value, ir.apply("floor", value)))
    return ir.apply("and", *tests)


def _density_not_finite(graph: Graph, node: Node, scope: Scope) -> Error | None:
    """Look for a cell that has a value, and whose density is 0, infinite or a fault."""
    density = ir.select(node.defined, cell_density(node, node.body or ir.FAULT, node.cell), 0)
    log_densities = scope.full(density)
    is_missing = np.isnan(scope.arrays[node.name]).reshape(*scope.shape, -1).any(axis=-1)
    is_wrong = ~np.isfinite(log_densities) & ~is_missing
    if not is_wrong.any():
        return None
    cell = first_cell(is_wrong, scope.shape)
    if np.isnan(log_densities[cell]):
        return blame(density, scope, is_wrong, graph.nodes, node.span)
    first_element = (*cell, *[0] * node.event_rank)
    message = f"{_NO_START}: the density of `{node.show_cell(first_element)}` is {np.exp(log_densities[cell]):g}"
    return ModelError(message, node.span, "check its data, and the priors of what it reads")
