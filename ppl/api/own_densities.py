"""Say where a def's own density keeps a score from being compared with that of another model."""

from __future__ import annotations

from collections import defaultdict

from ppl.distributions.own import OwnFamily
from ppl.infer.problem import Problem
from ppl.ir import expr as ir
from ppl.ir.branching import branches
from ppl.ir.evaluate import Scope

#: A constant that moves a whole log likelihood by less than this changes no comparison.
_NEGLIGIBLE = 0.005


def caveats_on_fit(problem: Problem) -> list[str]:
    """A fit's log likelihood has each density as it was written, just as the log evidence does."""
    warnings = []
    for name, amount in _stray_constants(problem).items():
        if abs(amount) > _NEGLIGIBLE:
            warnings.append(
                f"the density of `{name}` does not integrate to 1, which adds {amount:.6g} to `log_likelihood` and "
                f"{-2 * amount:.6g} to `bic`; take those off, or normalise its def, to compare with another model"
            )
    for name in dict.fromkeys(event.owner for event in problem.evidence.events if event.owner):
        if name in problem.evidence.values:
            warnings.append(
                f"the density of `{name}` is not known to integrate to a constant, so `log_likelihood` and `bic` "
                "cannot be compared with another model's; add the normalising constant to its def"
            )
    return warnings


def _stray_constants(problem: Problem) -> dict[str, float]:
    """For each variable whose density integrates to another constant than 1: the sum of its log over the cells."""
    known = {**problem.graph.constants, **problem.evidence.values}
    amounts: dict[str, float] = defaultdict(float)
    for event in problem.evidence.events:
        if event.constant_of is not None:
            in_each_cell = Scope(known).over(event.plates).full(ir.select(event.guard, event.expr, 0.0))
            amounts[event.constant_of] += float(in_each_cell.sum())
    return amounts


def caveats_on_terms(problem: Problem) -> list[str]:
    """A density over a whole array cannot be integrated, so nothing shows whether it lacks its constant."""
    warnings = []
    for name in problem.evidence.values:
        node = problem.graph.nodes[name]
        families = [branch.family for branch in branches(node.expr) if isinstance(branch, ir.Dist)]
        if node.event_rank and any(isinstance(family, OwnFamily) for family in families):
            warnings.append(
                f"the density of `{name}` is over a whole array, so it is taken as written; "
                "`loo` can be compared with another model's only if it integrates to 1"
            )
    return warnings
