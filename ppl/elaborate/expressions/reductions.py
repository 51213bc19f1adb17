"""Reductions, such as `sum(x)` and `max(x[i] for i where ...)`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ppl.elaborate.context import Context
from ppl.elaborate.domains.label_order import require_order
from ppl.elaborate.domains.reader import declare_plates
from ppl.elaborate.expressions.own_cells import reduced_cells
from ppl.elaborate.expressions.sparse_sums import sum_over_entries
from ppl.elaborate.plates.axes import Axis
from ppl.elaborate.terms import Builder, Origin, Term, truth_axis
from ppl.errors import ModelError, Span, did_you_mean
from ppl.ir import expr as ir
from ppl.ir.branching import conjuncts
from ppl.ir.domain import Domain
from ppl.ir.expr import Expr, Index, apply
from ppl.ir.traversal import walk
from ppl.syntax import tree as t

#: Each reduction, with the operation that it folds its terms by.
REDUCTIONS = {
    "sum": "add",
    "mean": "add",
    "sd": "add",
    "prod": "mul",
    "min": "min",
    "max": "max",
    "any": "or",
    "all": "and",
    "logsumexp": "logaddexp",
}

#: `fold(op, element, positions)` reduces `element` by `op` over the cells of one reduction.
Fold = Callable[[str, Builder, tuple[Expr, ...]], Expr]


class Bound(NamedTuple):
    """An index that a reduction binds, and the axis that it runs over."""

    binder: Index
    axis: Axis


def reduce_array(context: Context, function: str, array: Term, span: Span) -> Term:
    """`sum(x)`, which runs over all the axes of `x`."""
    if not array.axes:
        hint = f"name the index that it runs over: `{function}({array.span.text} for i)`"
        raise ModelError(f"`{function}` needs a vector, but this is a single value", array.span, hint)

    def fold(op: str, element: Builder, _: tuple[Expr, ...]) -> Expr:
        bound = [Bound(Index("_", axis.domain), axis) for axis in array.axes]
        cell = [each.binder for each in bound]
        return reduce_over(context, op, bound, ir.TRUE, element(*cell), array.at(*cell), span)

    return _reduction(context, function, array, fold, (), span)


def read_reduction(context: Context, node: t.Reduction) -> Term:
    """`sum(body for i where ...)`, which keeps any axes that the body has."""
    if node.function not in REDUCTIONS:
        hint = did_you_mean(node.function, REDUCTIONS) or f"those that can are {', '.join(REDUCTIONS)}"
        raise ModelError(f"`{node.function}` cannot run over `for`", node.span, hint)
    declare_plates(context, node.binders)
    names = [binder.index.id for binder in node.binders]
    outer_scope = context.scope
    scope = (*outer_scope, *names)
    context.scope = scope
    try:
        body = context.term(node.body)
        where = read_where(context, node.where)
    finally:
        context.scope = outer_scope

    def fold(op: str, element: Builder, positions: tuple[Expr, ...]) -> Expr:
        # The result's positions may mention the very indexes that it binds, so they go in last.
        holes = [Index("_", axis.domain) for axis in body.axes]
        bound = [Bound(context.index(name), context.axis(name)) for name in names]
        guard = where.truth() if where else ir.TRUE
        value = reduce_over(context, op, bound, guard, element(*holes), body.at(*holes), node.span, scope)
        return ir.substitute(value, dict(zip(holes, positions, strict=True)))

    return _reduction(context, node.function, body, fold, body.axes, node.span)


def read_where(context: Context, node: t.Expr | None) -> Term | None:
    if node is None:
        return None
    return context.term(node).expect(0, "a `where`")


def _reduction(context: Context, function: str, body: Term, fold: Fold, axes: tuple[Axis, ...], span: Span) -> Term:
    op = REDUCTIONS[function]

    def of_no_values() -> ModelError:
        return ModelError(f"this `{function}` is of no values", span, "make sure that its `where` holds somewhere")

    def extreme(*positions: Expr) -> Expr:
        require_order(context, body.labels, f"`{function}`", span)
        value = fold(op, body.at, positions)
        guards = [part.args[0] for part in walk(value) if isinstance(part, ir.Reduce)]
        if all(ir.is_const(guard, True) for guard in guards):
            return value
        has_terms = fold("or", lambda *_: ir.TRUE, positions)
        return ir.check(value, has_terms, of_no_values)

    def arithmetic(*positions: Expr) -> Expr:
        value = fold(op, body.number, positions)
        if function == "mean":
            return value / fold(op, lambda *_: ir.ONE, positions)
        return value

    if function == "sd":
        return Term(span, partial(_standard_deviation, body, fold, span), axes)
    if op in ("and", "or"):
        return Term(span, lambda *positions: fold(op, body.truth, positions), axes, truth_axis(span))
    labels = body.labels if op in ("min", "max") else None
    origin = Origin.INPUT if body.origin is Origin.INPUT and labels is body.labels else Origin.COMPUTED
    return Term(span, extreme if op in ("min", "max") else arithmetic, axes, labels, origin)


def _standard_deviation(body: Term, fold: Fold, span: Span, *positions: Expr) -> Expr:
    """The sample's, which divides by n - 1. It takes the mean first, so that a large offset costs no digits."""

    def too_few(count: float) -> ModelError:
        return ModelError(f"`sd` needs two values or more, but this has {count:g}", span, "it divides by n - 1")

    count = fold("add", lambda *_: ir.ONE, positions)
    mean = fold("add", body.number, positions) / count
    centre = ir.counter(1)  # it stands for the mean, whose positions the sum of squares must not bind
    squares = fold("add", lambda *cell: (body.number(*cell) - centre) ** 2, positions)
    variance = ir.substitute(squares, {centre: mean}) / (count - 1)
    return ir.check(apply("sqrt", variance), count >= 2, too_few, count)


def reduce_over(
    context: Context,
    op: str,
    bound: Sequence[Bound],
    guard: Expr,
    value: Expr,
    body: Expr,
    span: Span,
    scope: Sequence[str] = (),
) -> Expr:
    """Reduce `value` over some indexes. The sequences that `body` reads decide which cells there are.

    `scope` has the indexes of the line, and is empty for a reduction of an array.
    """
    times = {sequences.time.root for sequences in context.sequences}
    time_last = sorted(bound, key=lambda each: each.axis.root in times)
    for index, axis in reversed(time_last):  # from the innermost out
        cells = reduced_cells(context, index, axis, body, guard, scope, span)
        guard = cells.inside & cells.rewrite(guard)
        value = _reduce(context, op, cells.axes[0], guard, cells.rewrite(value), span)
        body = ir.Reduce(op, index, ir.TRUE, body)
        guard = ir.TRUE
    return value


def _reduce(context: Context, op: str, index: Index, guard: Expr, body: Expr, span: Span) -> Expr:
    """A reduction with a binder of its own. With `where key[e] == c`, it runs over the members of group c only."""
    over_entries = sum_over_entries(context, index, guard, body) if op == "add" else None
    if over_entries is not None:
        return over_entries
    conditions = conjuncts(guard)
    for condition in conditions:
        members = _group_members(context, index, condition, conditions, span)
        if members is not None:
            rest = apply("and", *[other for other in conditions if other is not condition])
            to_member = {index: members.position}
            guard = members.exists & ir.substitute(rest, to_member)
            return ir.Reduce(op, members.slot, guard, ir.substitute(body, to_member))
    fresh = Index(index.name, index.domain)
    to_fresh = {index: fresh}
    return ir.Reduce(op, fresh, ir.substitute(guard, to_fresh), ir.substitute(body, to_fresh))


class _Members(NamedTuple):
    """The members of one group, numbered by a `slot` that runs up to the size of the largest group."""

    slot: Index
    #: Whether the group has a member in that slot, and where on the plate it is.
    exists: Expr
    position: Expr


def _group_members(
    context: Context, index: Index, condition: Expr, conditions: Sequence[Expr], span: Span
) -> _Members | None:
    """If a condition is `key[e] == c`, sort the plate by that key, so that each group is one run of it."""
    if not isinstance(condition, ir.Apply) or condition.op != "eq" or not context.is_constant(condition):
        return None
    key, wanted = sorted(condition.args, key=lambda side: index not in side.free)
    if key.free != {index} or not key.names or not wanted.free or index in wanted.free:
        return None
    filters = [other for other in conditions if other.free == {index} and context.is_constant(other)]
    key_if_kept = ir.select(apply("and", *filters), key, ir.NEVER)
    keys = context.evaluate(key_if_kept, [index], span)
    distinct_keys, counts = np.unique(keys, return_counts=True)
    counts = np.concatenate([[0], counts])  # group 0 is for the values that no key has
    starts = np.cumsum(counts) - counts

    group = ir.Find(wanted, Domain(distinct_keys.tolist())) + 1
    slot = ir.counter(counts.max())
    rank = apply("min", ir.lookup(starts, group) + slot, len(keys) - 1)
    position = ir.lookup(np.argsort(keys, kind="stable"), rank)
    return _Members(slot, slot < ir.lookup(counts, group), position)
