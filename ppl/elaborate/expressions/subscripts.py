"""Subscripts: labels, indexes, offsets, `first` and `last`, and values that come from data."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from ppl.elaborate.context import Context, Picked, SteppedRead
from ppl.elaborate.decimals import exact_term
from ppl.elaborate.plates.axes import Axis, Kind
from ppl.elaborate.sequences.calendar import Offset
from ppl.elaborate.terms import Origin, Term, as_position
from ppl.elaborate.text.lines import EDGES
from ppl.errors import Incomplete, ModelError, plural
from ppl.ir import expr as ir
from ppl.ir.expr import Expr
from ppl.ir.graph import CASE
from ppl.syntax import tree as t
from ppl.syntax.printer import show


def read_subscript(context: Context, node: t.Subscript) -> Term:
    """`x[a, b]`. A subscript that is left out, or is `:` or a vector, leaves an axis in the result."""
    array = context.term(node.base)
    innermost = node.base
    while isinstance(innermost, t.Subscript):
        innermost = innermost.base
    name = innermost.id if isinstance(innermost, t.Name) else "this array"
    if len(node.items) > len(array.axes):
        raise _too_many_subscripts(context, node, array, innermost)

    left_out = [t.Whole(node.span)] * (len(array.axes) - len(node.items))
    items = [*node.items, *left_out]
    beside: list[Picked] = []  # which is read only once it is filled, when the positions are built
    subscripts = [
        read_position(context, item, axis, name, beside) for item, axis in zip(items, array.axes, strict=True)
    ]
    vectors = 0
    for item, axis, subscript in zip(items, array.axes, subscripts, strict=True):
        if not subscript.axes:
            beside.append(Picked(axis, subscript.at))
        elif not isinstance(item, t.Whole):
            vectors += 1
    if vectors > 1:
        raise ModelError("only one subscript at a time can be a vector", node.span, "write `A[a[i], b[i]]`")

    def build(*positions: Expr) -> Expr:
        unused = iter(positions)
        cell = [subscript.at(*islice(unused, len(subscript.axes))) for subscript in subscripts]
        return array.at(*cell)

    axes = tuple(axis for subscript in subscripts for axis in subscript.axes)
    return Term(node.span, build, axes, array.labels, array.origin)


def _too_many_subscripts(context: Context, node: t.Subscript, array: Term, innermost: t.Expr) -> ModelError:
    name = innermost.id if isinstance(innermost, t.Name) else show(innermost)
    unwritten = sum(isinstance(item, t.Name) and item.id == CASE for item in node.items)
    axes = plural(len(array.axes) - unwritten, "axis", "axes")
    subscripts = plural(len(node.items) - unwritten, "subscript")
    hint = "write a product with `*`" if array.origin is Origin.INDEX else "take a subscript off, or give it that axis"
    also = []
    if name in context.bindings:
        also.append((f"its data has shape {context.bindings[name].shape}", None))
    return ModelError(f"`{name}` has {axes}, but is given {subscripts}", node.span, hint, also)


def read_position(context: Context, item: t.Expr, axis: Axis, name: str, beside: Sequence[Picked]) -> Term:
    """One subscript, as a term whose values are positions along an axis of `name`."""
    if isinstance(item, t.Whole):
        return Term(item.span, lambda position: position, (axis,))
    if isinstance(item, t.Interval):
        raise ModelError("a subscript cannot be a range", item.span, "write `sum(x[i] for i where i <= 3)`")
    if context.is_edge(item):
        return _edge(context, item, axis, name, beside)
    shift = _as_shift(context, item)
    if shift is not None:
        return _shifted(context, shift, axis, name, beside)
    term = exact_term(context, context.term(item))
    if term.labels is not None and context.is_index(item):
        _tie_to_plate(context, axis, term.labels)
    elif term.labels is not None and term.origin is not Origin.LITERAL:
        axis.unify(term.labels)
    return Term(term.span, lambda *positions: as_position(term, axis, name, *positions), term.axes)


def _tie_to_plate(context: Context, axis: Axis, plate: Axis) -> None:
    """An index runs over the axis that it subscripts. Between two declared ranges it is a number, as an offset is.

    An array that is never read at an offset is not cut short in that way, since the wrong index is more likely.
    """
    if axis.root is plate.root or not (axis.declarations and plate.declarations):
        axis.unify(plate)
        return
    cells = _declared_range(axis)
    indexes = _declared_range(plate)
    if cells is None or indexes is None or cells == indexes:
        axis.unify(plate)
        return

    def tie_if_cut_short() -> None:
        is_cut_short = indexes[0] in cells and indexes[-1] in cells
        if is_cut_short and not any(read.axis.root is axis.root for read in context.stepped):
            axis.unify(plate)

    context.deferred.append(tie_if_cut_short)


def _declared_range(axis: Axis) -> range | None:
    """The labels of an axis, if a declaration has made them a range by now."""
    for clue in axis.declarations:
        with suppress(Incomplete):
            domain = clue.find()
            if domain is not None and isinstance(domain.labels, range) and domain.size:
                return domain.labels
    return None


def _edge(context: Context, word: t.Name, axis: Axis, name: str, beside: Sequence[Picked]) -> Term:
    axis.root.lagged = True
    context.stepped.append(SteppedRead(name, axis))

    def build() -> Expr:
        position = context.edge(word.id, axis, beside)
        context.offsets[position] = Offset(word.id, ir.ZERO)
        if axis.is_window:
            return ir.Within(position, axis.domain, name, word.span)
        return position

    return Term(word.span, build)


class _Shift(NamedTuple):
    """A sum such as `t - 1` or `last - k`: an index or an end of the plate, and some steps from there."""

    written: t.Chain
    anchor: str
    #: The other terms, and the sign before each.
    steps: Sequence[t.Expr]
    signs: Sequence[str]


def _as_shift(context: Context, item: t.Expr) -> _Shift | None:
    if not isinstance(item, t.Chain) or item.operators[0] not in ("+", "-"):
        return None
    signs = ["+", *item.operators]
    terms = list(item.operands)
    for place, term in enumerate(terms):
        if signs[place] == "+" and (context.is_index(term) or context.is_edge(term)):
            del signs[place], terms[place]
            return _Shift(item, term.id, terms, signs)
    return None


def _signed(sign: str, step: Term) -> Expr:
    return step.number() if sign == "+" else -step.number()


def _shifted(context: Context, shift: _Shift, axis: Axis, name: str, beside: Sequence[Picked]) -> Term:
    """`t - 1` steps along the plate of `t`. Between two declared domains it is plain arithmetic."""
    span = shift.written.span
    steps = [context.term(step).expect(0, "an offset") for step in shift.steps]
    is_from_edge = shift.anchor in EDGES
    plate = axis if is_from_edge else context.axis(shift.anchor)

    def merge() -> None:
        if not (plate.has(Kind.DECLARED) and axis.has(Kind.DECLARED)):
            plate.unify(axis)
        axis.root.lagged = True
        plate.root.lagged = True

    context.deferred.append(merge)
    context.stepped.append(SteppedRead(name, axis))

    def build() -> Expr:
        if plate.domain != axis.domain:
            return as_position(context.term(shift.written), axis, name)
        distance = ir.apply("add", *map(_signed, shift.signs, steps))
        if is_from_edge:
            offset = Offset(shift.anchor, distance)
            position = context.edge(shift.anchor, axis, beside, distance)
        else:
            index = context.index(shift.anchor)
            offset = Offset(index, distance)
            position = index + distance
        position = ir.within(position, axis.domain, name, span)
        context.offsets[position] = offset
        return position

    return Term(span, build)
