"""Condition on a switch, in each of whose *contexts* the graph is sparse.

    y[i] ~ Normal(if s then A[i] . x else B[i] . x, 1)

The edges of `A` may be a tree, and so may those of `B`, while the two together are too wide to eliminate. But given
`s`, one of the sets is idle. So the query is put once for each value of `s`, and the answers are mixed.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ppl.errors import TooLarge, Unsupported
from ppl.infer.elimination.partition import Directed, directed
from ppl.infer.log_joint import log_joint
from ppl.infer.options import Options
from ppl.infer.plan import Plan
from ppl.infer.problem import MOST_WORK, Problem, count_cells, unknowns
from ppl.infer.query import (
    ModeQuery,
    Query,
)
from ppl.infer.simplify.mixing import Contexts, PlanExact, can_be_mixed
from ppl.ir import expr as ir
from ppl.ir.expr import Expr
from ppl.ir.graph import Node
from ppl.ir.traversal import walk

MOST_CONTEXTS = 128
_SHARE_OF_WORK = 0.1
_MOST_TRIED_ALONE = 2  # switches
_SHARE_OF_LINES = 0.25
_MOST_LOOKED_AT = 5000  # lines


def plan_in_contexts(
    problem: Problem, query: Query, options: Options, plan_exact: PlanExact, work_to_beat: float
) -> Plan | None:
    """The plan that conditions on some switches, if that makes the query exact, in well under some multiply-adds."""
    if not can_be_mixed(problem, query):
        return None
    try:
        flat = directed(problem, query.names)
    except (TooLarge, Unsupported):  # a field's Z may be within reach in each context
        flat = Directed(problem, problem)
    most_work = min(_SHARE_OF_WORK * work_to_beat, MOST_WORK if options.is_auto else math.inf)
    for switches in _sets_to_try(flat.problem, query):
        contexts = Contexts(flat, list(_with_each_value(flat.problem, switches)), switches, options, plan_exact)
        plan = contexts.plan(query, most_work)
        if plan is not None:
            return plan
    return None


def _sets_to_try(problem: Problem, query: Query) -> Iterator[list[str]]:
    """The likeliest switches, each by itself, and then as many together as there is room for."""
    switches = _switches(problem, query)
    if isinstance(query, ModeQuery):  # a sum cannot be taken outside a maximum
        switches = [name for name in switches if name in (query.names or unknowns(problem))]
    yield from ([name] for name in switches[:_MOST_TRIED_ALONE])
    while _count_contexts(problem, switches) > MOST_CONTEXTS:
        switches = switches[:-1]
    if len(switches) > 1:
        yield switches


def _switches(problem: Problem, query: Query) -> list[str]:
    """The small unknowns that choose something along a plate, or in a good share of the lines. The busiest is first."""
    graph = problem.graph
    joint = log_joint(graph, problem.evidence, query.names)
    lines = [(node.expr, node.plates) for node in joint.nodes.values()]
    potentials = [event for field in graph.fields if field.names[0] in joint.nodes for event in field.potentials]
    lines += [(event.expr, event.plates) for event in (*problem.evidence.events, *potentials)]
    small = set()
    for name, node in joint.nodes.items():
        is_plain = node.domain is not None and node.defined is ir.TRUE and name not in problem.evidence.values
        if is_plain and node.field is None and _count_contexts(problem, [name]) <= MOST_CONTEXTS:
            small.add(name)
    if not small or len(lines) > _MOST_LOOKED_AT:
        return []

    cells: Counter[str] = Counter()
    for expr, plates in lines:
        for name in small & _choosers(expr):
            cells[name] += _cells_reached(expr, plates)
    least = _SHARE_OF_LINES * len(lines)
    ranked = sorted(cells, key=lambda name: (-cells[name], name))
    return [name for name in ranked if cells[name] >= least * count_cells(graph, [name])]


def _choosers(expr: Expr) -> set[str]:
    """The names in an expression's conditions, subscripts and products, where a value can make something else idle."""
    names: set[str] = set()
    for part in walk(expr):
        choices: Sequence[Expr] = ()
        if isinstance(part, ir.Select):
            choices = part.args[:-1:2]
        elif isinstance(part, ir.Reduce):
            choices = part.args[:1]
        elif isinstance(part, ir.Read | ir.Lookup) or getattr(part, "op", None) in ("mul", "and", "or"):
            choices = part.args
        for choice in choices:
            names |= choice.names
    return names


def _cells_reached(expr: Expr, plates: Sequence[ir.Index]) -> int:
    longest_sum = max((part.index.size for part in walk(expr) if isinstance(part, ir.Reduce)), default=1)
    return longest_sum * math.prod(index.size for index in plates)


def _count_contexts(problem: Problem, names: Sequence[str]) -> float:
    nodes = [problem.graph.nodes[name] for name in names]
    bits = sum(math.prod(node.shape) * math.log2(node.domain.size) for node in nodes if node.domain)
    return round(2 ** min(bits, 100))


def _with_each_value(problem: Problem, switches: Sequence[str]) -> Iterator[Problem]:
    """The problems in which some switches are observed, at each of their values in turn."""
    for values in itertools.product(*[_values_of(problem.graph.nodes[name]) for name in switches]):
        given = {**problem.evidence.values, **dict(zip(switches, values, strict=True))}
        yield problem._replace(evidence=problem.evidence._replace(values=given))


def _values_of(node: Node) -> list[Any]:
    assert node.domain is not None
    cells = itertools.product(node.domain.values.astype(float), repeat=math.prod(node.shape))
    return [np.reshape(values, node.shape)[()] for values in cells]
