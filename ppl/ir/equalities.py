"""Equalities on continuous unknowns, such as `a + b == 3`.

Such an event mostly has probability zero. Where it is linear in Gaussians, the closed forms condition on it exactly.
Any other method would search in vain for values that meet it, so it refuses. An equality that can hold with some
probability, as `round(x) == 1` and `max(x, 0) == 0` can, is an event like any other.
"""

from __future__ import annotations

from collections.abc import Container, Iterable

import numpy as np

from ppl.errors import Span, Unsupported, as_written
from ppl.ir import expr as ir
from ppl.ir.evidence import open_cells
from ppl.ir.expr import Expr
from ppl.ir.graph import Event, Evidence, Graph, Node, with_descendants
from ppl.ir.traversal import memoised, reads_any, walk

_ROUNDING = 1e-13
#: The functions that are constant over no interval.
_NOWHERE_FLAT = frozenset((
    "add", "sub", "neg", "square", "pow", "sqrt", "abs", "exp", "expm1", "log", "log1p", "log2", "log10",
    "sin", "cos", "tan", "atan", "tanh", "sigmoid", "softplus", "logaddexp", "erf", "normal_cdf",
))  # fmt: skip


def is_equality(condition: Expr) -> bool:
    return isinstance(condition, ir.Apply) and condition.op == "eq"


def is_within_rounding(value: Expr, computed: Expr, formula: Expr | None = None) -> Expr:
    """Give the condition that a value is one that was computed, but for the rounding of the terms of its `formula`."""
    if isinstance(computed, ir.Const):
        return ir.equal(value, computed)
    formula = formula or computed
    is_sum = isinstance(formula, ir.Apply) and formula.op in ("add", "sub")
    size = ir.apply("add", *[ir.apply("abs", term) for term in (formula.args if is_sum else [formula])])
    return ir.apply("abs", value - computed) <= _ROUNDING * size


def with_equalities(graph: Graph, evidence: Evidence) -> Evidence:
    """Write the values of each real number that is defined by `=` as the event that it has them."""
    computed = [name for name in evidence.values if name in graph.computed_reals]
    if not computed:
        return evidence
    values = dict(evidence.values)
    given = {name: np.array(values.pop(name), dtype=float) for name in computed}
    rest = evidence._replace(values=values)
    equalities = [_having_values(graph, rest, graph.nodes[name], given[name]) for name in computed]
    return rest._replace(events=(*evidence.events, *equalities))


def _having_values(graph: Graph, evidence: Evidence, node: Node, values: np.ndarray) -> Event:
    """If the node rests on no real unknown, this is an ordinary event."""
    assert node.span is not None
    has_value = ir.lookup(np.asarray(~np.isnan(values)), *node.axes)
    value = ir.lookup(values, *node.axes)
    holds = ir.equal(node.cell, value)
    if not is_real_equality(graph, evidence, holds):
        holds = is_within_rounding(value, node.cell, node.body)
    return Event(holds, node.axes, has_value, node.span)


def real_unknowns(graph: Graph, evidence: Evidence, names: Iterable[str]) -> set[str]:
    """Find the unknown real variables that some names rest on, and the real numbers that are computed from them."""
    ancestors = [graph.nodes[name] for name in graph.ancestors(names)]
    reals = {node.name: node for node in ancestors if not node.discrete and node.domain is None}
    random = [node for node in reals.values() if node.role == "random"]
    unknown = [node.name for node in random if open_cells(graph, evidence, node).any()]
    return with_descendants(graph, unknown, reals)


def is_real_equality(graph: Graph, evidence: Evidence, condition: Expr) -> bool:
    """Tell whether a condition says that something which is computed from real unknowns has one value."""
    if not is_equality(condition) or not graph.has_continuous:
        return False
    return reads_any(condition, real_unknowns(graph, evidence, condition.names))


def is_constraint(graph: Graph, evidence: Evidence, event: Event) -> bool:
    """Tell whether an event is such an equality, and is not just a second value for a cell that has one."""
    if event.soft or not is_real_equality(graph, evidence, event.expr):
        return False
    name = _name_given_a_value(graph, event.expr)
    return name is None or graph.nodes[name].role != "random"


def never_holds(graph: Graph, evidence: Evidence, condition: Expr) -> bool:
    """Tell whether a condition is an equality that the text shows to have probability zero."""
    if not is_equality(condition) or not graph.has_continuous:
        return False
    with_density = real_unknowns(graph, evidence, condition.names)
    while without := [name for name in with_density if not _has_density(graph, graph.nodes[name].expr, with_density)]:
        with_density.difference_update(without)
    return any(_has_density(graph, side, with_density) for side in condition.args)


def _has_density(graph: Graph, value: Expr, with_density: Container[str]) -> bool:
    """Tell whether a value or a distribution surely has no point mass, if some names have none."""

    @memoised
    def is_spread(part: Expr) -> bool:
        match part:
            case ir.Dist():
                return not part.family.discrete
            case ir.Read():
                return part.name in with_density
            case ir.Select():
                return all(branch is ir.FAULT or is_spread(branch) for branch in part.values)
            case ir.Check():
                return is_spread(part.args[0])
            case ir.Reduce(op="add") | ir.Apply(op="after"):
                return is_spread(part.args[1])
            case ir.Apply(op="mul" | "div"):  # a factor that is discrete might be zero
                varying = [factor for factor in part.args if not graph.is_constant(factor)]
                return bool(varying) and all(map(is_spread, varying))
            case ir.Apply() if part.op in _NOWHERE_FLAT:
                return any(map(is_spread, part.args))
        return False

    return is_spread(value)


def _name_given_a_value(graph: Graph, equality: Expr) -> str | None:
    """Give the `x` of `x[i] == c`, if an equality has that form."""
    for side, other in (equality.args, equality.args[::-1]):
        if not isinstance(side, ir.Read) or side.name in graph.constants:
            continue
        if all(map(graph.is_constant, (other, *side.args))):
            return side.name
    return None


# Refusals

_RULE = (
    "an equality on continuous variables; that can be observed only if it is linear in normal unknowns, "
    "and the whole model has a closed form"
)


def require_probability(graph: Graph, evidence: Evidence, event: Event) -> None:
    """Refuse an event that only the closed forms can take."""
    if is_constraint(graph, evidence, event) and never_holds(graph, evidence, event.expr):
        raise _refusal(graph, event)


def refuse_computed_values(graph: Graph, evidence: Evidence) -> None:
    """Refuse the values of a real number that is defined by `=`, where they have not been made an event."""
    for name in sorted(graph.computed_reals.intersection(evidence.values)):
        raise _refusal_of_name(name, graph.nodes[name].span)


def blame_equalities(graph: Graph, evidence: Evidence) -> None:
    """Once a search has found nothing that meets the evidence, refuse any equality on real unknowns within it."""
    for event in evidence.events:
        if any(is_constraint(graph, evidence, event._replace(expr=part)) for part in walk(event.expr)):
            raise _refusal(graph, event)


def _refusal(graph: Graph, event: Event) -> Unsupported:
    name = _name_given_a_value(graph, event.expr) if is_equality(event.expr) else None
    if name is not None:
        return _refusal_of_name(name, event.span)
    hint = "solve it for one variable and define that with `=`, observe it through noise, or observe a range"
    return Unsupported(f"`{event.span.text}` is {_RULE}", event.span, hint)


def _refusal_of_name(name: str, span: Span | None) -> Unsupported:
    hint = "give it a distribution of its own with `~`, such as a normal around its present right side"
    return Unsupported(f"`{as_written(name)}` is defined by `=`, so its value is {_RULE}", span, hint)
