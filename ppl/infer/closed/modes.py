"""The mode, where continuous unknowns have closed forms.

The mode of a Gaussian is its mean. Once that is observed, what is left is a question about finite unknowns.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ppl.errors import Unsupported
from ppl.infer.closed.collapsed import collapsed
from ppl.infer.continuous import continuous_unknowns, integrated_names
from ppl.infer.elimination.answers import Exactly
from ppl.infer.elimination.queries import most_probable
from ppl.infer.problem import Problem, is_unknown, known_values, unknowns
from ppl.infer.query import EvidenceQuery, ModeQuery
from ppl.infer.result import ModeResult, exact_method, together
from ppl.ir import expr as ir
from ppl.ir.branching import branches, map_branches
from ppl.ir.equalities import is_constraint
from ppl.ir.evaluate import Scope

if TYPE_CHECKING:
    from ppl.infer.gaussian.posterior import Gaussian


def mode(problem: Problem, query: ModeQuery, exactly: Exactly) -> ModeResult:
    nodes = problem.graph.nodes
    wanted = list(query.names) or unknowns(problem)
    free = [name for name in wanted if is_unknown(problem, name)]
    finite = [name for name in free if nodes[name].domain is not None]
    reals = [name for name in free if nodes[name].domain is None]

    values = {name: known_values(problem, name) for name in wanted}
    methods = []
    if reals:
        below_summed_out = _below_summed_out(problem, reals)
        for name, solved in _gaussian_owners(problem, reals, below_summed_out).items():
            (means,), _ = solved.moments(name)
            values[name] = means
            methods.append(exact_method(solved.method))
        at_mode = {name: values[name] for name in reals if nodes[name].role == "random"}
        for name in at_mode.keys() - below_summed_out:
            at_mode[name] = _without_computed_cells(problem, name, at_mode[name])
        problem = _with_values(problem, at_mode)

    if not finite:
        density = exactly(problem, EvidenceQuery())
        return ModeResult(together(methods or [density.method]), values, density.value, density.warnings)
    rest = _finite_mode(problem, finite, query.order)
    return rest._replace(method=together([*methods, rest.method]), values={**values, **rest.values})


def _with_values(problem: Problem, at_mode: Mapping[str, np.ndarray]) -> Problem:
    """Observe the mode. It meets each constraint but for rounding, so one that is left with no unknown is dropped."""
    graph = problem.graph
    before = problem.evidence
    after = before._replace(values={**before.values, **at_mode})
    events = []
    for event in before.events:
        if is_constraint(graph, after, event) or not is_constraint(graph, before, event):
            events.append(event)
    return problem._replace(evidence=after._replace(events=tuple(events)))


def _gaussian_owners(problem: Problem, reals: Sequence[str], below_summed_out: set[str]) -> dict[str, Gaussian]:
    """The Gaussian part of each name. It is an error for one to have a mode that is not its mean."""
    graph = problem.graph
    model = collapsed(problem, reals, continuous_unknowns(problem, reals))
    owners = {}
    for name in reals:
        node = graph.nodes[name]
        solved = model.gaussian_owner(name)
        if solved is None or solved.part.switches:
            raise Unsupported(f"the mode of `{name}` has no closed form that ppl knows", node.span)
        if node.role != "random" and name in below_summed_out:
            raise Unsupported(f"`{name}` depends on unknowns that are summed out", node.span, "name those too")
        owners[name] = solved
    return owners


def _below_summed_out(problem: Problem, named: Sequence[str]) -> set[str]:
    """Those of the `named` that rest on some random unknown which is not named."""
    graph = problem.graph
    unnamed = graph.ancestors(named).difference(named)
    summed_out = {name for name in unnamed if graph.nodes[name].role == "random" and is_unknown(problem, name)}
    if not summed_out:
        return set()
    return {name for name in named if not summed_out.isdisjoint(graph.ancestors([name]))}


def _without_computed_cells(problem: Problem, name: str, mode: np.ndarray) -> np.ndarray:
    """A variable's mode, without the cells that `=` lines compute from the other named cells.

    Those add nothing to the density, and to observe them would ask that an equation hold beyond rounding.
    """
    node = problem.graph.nodes[name]
    body = node.expr
    if all(isinstance(branch, ir.Dist) for branch in branches(body)):
        return mode
    has_equation = map_branches(body, lambda branch: ir.Const(not isinstance(branch, ir.Dist)))
    scope = Scope({**problem.graph.constants, **problem.evidence.values}).over(node.axes)
    is_computed = scope.full(has_equation) == 1
    return np.where(is_computed, problem.evidence.values.get(name, np.nan), mode)


def _finite_mode(problem: Problem, finite: Sequence[str], order: tuple[str, ...]) -> ModeResult:
    hidden = integrated_names(problem, finite)
    if not hidden:
        return most_probable(problem, finite, order)
    model = collapsed(problem, finite, hidden)
    if not model.owners.keys().isdisjoint(finite):
        raise Unsupported("these cells share a continuous unknown, and have no exact mode together")
    result = most_probable(model.rest, finite, order)
    method = together(exact_method(solved.method) for solved in model.parts)
    return result._replace(method=method, log_prob=model.whole(result.log_prob))
