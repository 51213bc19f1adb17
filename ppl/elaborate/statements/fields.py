"""Join the `var`s that `factor` and `require` lines read into Markov random fields.

A field is a connected group of `var`s x, with the potentials that read them. Given its parents u, which are all else
that those read, its distribution is p(x | u) = exp(sum of factors) * [all requirements hold] / Z(u).
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from ppl.elaborate.context import Context
from ppl.elaborate.distributions.reader import FIELD
from ppl.elaborate.text.outline import mentions
from ppl.elaborate.time.horizon import Horizon, Window
from ppl.errors import ImpossibleEvidence, ModelError, Unsupported
from ppl.ir import branching
from ppl.ir import expr as ir
from ppl.ir.branching import map_branches, select_known
from ppl.ir.expr import Expr, Index
from ppl.ir.graph import CASE, Event, Field, Node
from ppl.ir.order import components, linked
from ppl.ir.traversal import replace_reads, substitute_checked, walk
from ppl.syntax import tree as t


def join_fields(context: Context, potentials: Sequence[Event], horizon: Horizon | None) -> None:
    """Give each `var`'s node its field. One that has been set by an intervention is a parent like any other."""
    nodes = context.nodes
    outline = context.outline
    declared = [name for name, lines in outline.lines.items() if any(line.undirected for line in lines)]
    if not declared and not potentials:
        return
    names = [name for name in declared if _is_still_var(context, nodes[name])]
    declared_set = frozenset(declared)
    inliner = _Inliner(nodes, declared_set)
    potentials = [event._replace(expr=inliner.inline(event.expr)) for event in potentials]
    for event, line in zip(potentials, outline.potentials, strict=True):
        if event.expr.names.isdisjoint(declared_set):
            _check_idle(context, event, line, declared_set)
    for component in connected_components(names, potentials):
        field = _field_of(context, component)
        _check_cases(context, field)
        if horizon is not None:
            _check_horizon(context, field, horizon)
        given = ir.apply("add", *[_reads_of_parents(context, event, field) for event in field.potentials])
        for name in field.names:
            body = map_branches(nodes[name].body or ir.FAULT, partial(_conditioned_on, given))
            nodes[name] = replace(nodes[name], body=body, field=field)


def _conditioned_on(given: Expr, branch: Expr) -> Expr:
    if not isinstance(branch, ir.Dist):
        return branch
    _, *bounds = branch.args
    return branch.with_args([given, *bounds])


def _is_still_var(context: Context, node: Node) -> bool:
    """Whether a `var` has a cell that is not fixed to a constant. Any other definition of a cell is refused."""
    branches = branching.branches(node.body or ir.FAULT)
    for branch in branches:
        is_allowed = branch.family is FIELD if isinstance(branch, ir.Dist) else context.is_constant(branch)
        if not is_allowed:
            message = f"`{node.name}` is a `var`, but another line gives it a definition"
            hint = f"write it as a `factor`; a line such as `{node.name}[0] = 1` may only fix a cell to a constant"
            raise ModelError(message, branch.span or node.span, hint)
    return any(isinstance(branch, ir.Dist) for branch in branches)


class _Inliner:
    """Writes out the `=` names that read a `var`, since those are part of the potential."""

    def __init__(self, nodes: dict[str, Node], variables: frozenset[str]) -> None:
        self._nodes = nodes
        #: None for a recurrence, and for what reads one.
        self._bodies: dict[str, Expr | None] = {}
        parents = {name: node.parents for name, node in nodes.items() if node.role == "deterministic"}
        for group in components(parents):
            read = frozenset().union(*[parents[name] for name in group])
            inlined = [self._bodies[name] for name in read if name in self._bodies]
            if not inlined and read.isdisjoint(variables):
                continue
            is_recurrent = None in inlined or not read.isdisjoint(group)
            for name in group:
                self._bodies[name] = None if is_recurrent else self.inline(nodes[name].expr)

    def inline(self, expr: Expr) -> Expr:
        return replace_reads(expr, self._bodies, self._definition)

    def _definition(self, read: ir.Read) -> Expr:
        body = self._bodies[read.name]
        if body is None:
            hint = "write it as a reduction, such as `sum(s[k] for k where k <= t)`"
            raise Unsupported(f"a field cannot read `{read.name}`, which is a recurrence on a `var`", read.span, hint)
        cell = dict(zip(self._nodes[read.name].axes, read.args, strict=True))
        return substitute_checked(body, cell)


def _check_idle(context: Context, event: Event, line: t.Potential, variables: Collection[str]) -> None:
    """A potential with no `var` left in it must be one such as `x or true`, which names one and rules nothing out."""
    word = line.word
    hint = f"for evidence on a directed model write `{'observe factor' if event.soft else 'observe'} ...`"
    if _mentioned_through_definitions(context, line.value).isdisjoint(variables):
        raise ModelError(f"this `{word}` reads no `var`", event.span, f"declare its variables with `var`, or {hint}")
    if not isinstance(event.expr, ir.Const):
        raise ModelError(f"this `{word}` is the same for every value of its `var`s", event.span, hint)
    is_satisfied = math.isfinite(event.expr.value) if event.soft else event.expr.value
    if not is_satisfied:
        message = f"no value of its `var`s satisfies this `{word}`"
        raise ImpossibleEvidence(message, event.span, "correct it, or remove it")


def _mentioned_through_definitions(context: Context, node: t.Expr) -> set[str]:
    reached: set[str] = set()
    stack = list(mentions(node))
    while stack:
        name = stack.pop()
        if name not in reached:
            reached.add(name)
            if name in context.nodes and context.nodes[name].role == "deterministic":
                stack += context.outline.parents.get(name, ())
    return reached


class _Component(NamedTuple):
    names: list[str]
    potentials: list[Event]


def connected_components(names: Sequence[str], potentials: Sequence[Event]) -> list[_Component]:
    """Two `var`s are neighbours if one potential reads both."""
    variables = set(names)
    scopes = [event.expr.names & variables for event in potentials]
    result = [_Component(group, []) for group in linked(names, scopes)]
    component_of = {name: component for component in result for name in component.names}
    for event, scope in zip(potentials, scopes, strict=True):
        if scope:
            component_of[min(scope)].potentials.append(event)
    return result


def _field_of(context: Context, component: _Component) -> Field:
    names, potentials = component
    read = frozenset().union(*[event.expr.names | event.guard.names for event in potentials])
    nodes = {name: context.nodes[name] for name in names}
    plates = [index for index in nodes[names[0]].axes if _is_independent_along(index, nodes, potentials)]
    return Field(tuple(names), tuple(potentials), read.difference(names), tuple(plates))


def _is_independent_along(index: Index, nodes: dict[str, Node], potentials: Sequence[Event]) -> bool:
    """Whether all of a field's `var`s have a plate, and no potential joins two of its cells."""
    if not all(index in node.axes for node in nodes.values()):
        return False
    for event in potentials:
        for read in walk(event.expr):
            if isinstance(read, ir.Read) and read.name in nodes:
                axis = nodes[read.name].axes.index(index)
                if read.args[axis] is not index:
                    return False
    return True


def _check_cases(context: Context, field: Field) -> None:
    if _has_cases(field.plates):
        return
    for event in field.potentials:
        if _has_cases(event.plates):
            name = next(name for name in field.names if not _has_cases(context.nodes[name].axes))
            hint = "share all the variables of a field and all that it reads, or none"
            raise ModelError(f"`{name}` is shared by all cases, but its field differs between them", event.span, hint)


def _has_cases(indexes: Sequence[Index]) -> bool:
    return any(index.name == CASE for index in indexes)


def _check_horizon(context: Context, field: Field, horizon: Horizon) -> None:
    """More steps of a field would change Z, and with it the distribution of the past."""
    time = context.axis(horizon.index)
    indexes = {index for name in field.names for index in context.nodes[name].axes}
    for event in field.potentials:
        for part in walk(event.expr):
            indexes.update(part.binds, part.free)
    joins_steps = any(index.domain is time.domain for index in indexes.difference(field.plates))
    if joins_steps or isinstance(horizon, Window):
        node = context.nodes[field.names[0]]
        message = f"the field of `{node.name}` is normalised as a whole, so {time.title} cannot take more steps"
        hint = "give the plate all its steps at once, with the later observations missing"
        raise Unsupported(message, node.span, hint)


def _reads_of_parents(context: Context, event: Event, field: Field) -> Expr:
    """An expression that reads just the cells of random parents that a potential reads, in one copy of its field.

    Its value means nothing. It gives the field's `var`s their place in the order of the graph's cells.
    """
    parents = context.varying.intersection(field.parents)
    reads: dict[Expr, Expr] = {}

    def reads_in(part: Expr) -> Expr:
        return reads.get(part, ir.ZERO)

    def combine(part: Expr) -> Expr:
        if isinstance(part, ir.Read) and part.name in parents:
            return ir.apply("add", _at_any_random_subscript(context, part), *map(reads_in, part.args))
        if isinstance(part, ir.Select) and all(context.is_constant(condition) for condition, _ in part.cases):
            return select_known(part, context.is_constant, reads_in, ir.ZERO)
        if isinstance(part, ir.Reduce) and context.is_constant(part.args[0]):
            guard, body = part.args
            return ir.Reduce("add", part.index, guard, reads_in(body))
        return _summed_over(ir.apply("add", *map(reads_in, part.args)), part.binds)

    for part in ir.leaves_first(event.expr, lambda part: not part.names.isdisjoint(parents)):
        reads[part] = combine(part)
    in_one_cell = reads_in(event.expr)
    if not in_one_cell.names:
        return ir.ZERO
    joined_plates = [index for index in event.plates if index not in field.plates]
    return _summed_over(ir.select(event.guard, in_one_cell, 0), joined_plates)


def _at_any_random_subscript(context: Context, read: ir.Read) -> Expr:
    """A subscript that is random may pick any cell along its axis, so all of those are read."""
    subscripts = list(read.args)
    summed = []
    for axis, index in enumerate(context.nodes[read.name].axes):
        if not context.is_constant(subscripts[axis]):
            summed.append(Index("_", index.domain))
            subscripts[axis] = summed[-1]
    return _summed_over(read.with_args(subscripts), summed)


def _summed_over(body: Expr, indexes: Sequence[Index]) -> Expr:
    for index in indexes:
        if index in body.free:
            body = ir.Reduce("add", index, ir.TRUE, body)
    return body
