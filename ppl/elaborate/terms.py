"""An elaborated expression, and conversions between labels, numbers and positions.

Domains are known only once the whole model has been read. So reading an expression gives a `Term`, which says what axes
it has, and holds a function that will build its IR later.

In the IR everything is a number. The *position* of a label is its place in its domain. Its *value* is the label itself
if that is a number, and otherwise its position.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial

import numpy as np

from ppl.data.words import why_text
from ppl.elaborate.plates.axes import Axis, Kind, anonymous
from ppl.elaborate.plates.matching import match_label
from ppl.errors import Error, Incomplete, ModelError, Span
from ppl.ir import expr as ir
from ppl.ir.domain import BOOL, Domain, Label
from ppl.ir.expr import Expr
from ppl.ir.ops import OPS
from ppl.syntax.printer import show_label

#: Builds the element of an array at some positions, one for each axis.
Builder = Callable[..., Expr]

_RANK_NAMES = ("a single value", "a vector", "a matrix")


class Origin(Enum):
    """What a term is, or is a part of."""

    INDEX = auto()
    #: Data with no finite type, whose numbers may therefore be any, even where they are used as labels.
    INPUT = auto()
    #: A variable, or an input with a finite type.
    VARIABLE = auto()
    LITERAL = auto()
    #: The word `missing`, in every cell.
    MISSING = auto()
    COMPUTED = auto()


@dataclass(eq=False)
class Term:
    span: Span
    build: Builder
    axes: tuple[Axis, ...] = ()
    #: The domain of the values, unless they are plain numbers.
    labels: Axis | None = None
    origin: Origin = Origin.COMPUTED
    _built: dict[tuple[Expr, ...], Expr] = field(default_factory=dict, init=False)

    @property
    def domain(self) -> Domain | None:
        if self.labels is None or not self.labels.finite:
            return None
        return self.labels.domain

    def at(self, *positions: Expr) -> Expr:
        """The element at some positions. A single value is the same at all, which is how it broadcasts."""
        if not self.axes:
            positions = ()
        if positions not in self._built:
            self._built[positions] = self.build(*positions)
        return self._built[positions]

    def number(self, *positions: Expr) -> Expr:
        """An element that is used in arithmetic."""
        domain = self.domain
        if domain is not None and not domain.numeric:
            hint = f"compare it, as in `{self.span.text} == {show_label(domain.labels[0])}`, or use it as a subscript"
            message = f"this is one of the labels {domain}, where a number is needed"
            raise ModelError(message, self.span, why_text(domain.labels) or hint)
        if self.origin is Origin.INDEX and self.labels is not None:
            self.labels.root.counted = True
        return self.at(*positions)

    def truth(self, *positions: Expr) -> Expr:
        """An element that is used as a condition, and so must be 0 or 1."""
        value = self.number(*positions)
        if isinstance(value, ir.Apply | ir.Reduce) and OPS[value.op].result == "bool":
            return value
        domain = self.domain
        if domain is not None and self.origin is not Origin.INPUT:
            other_label = next((label for label in domain.labels if label not in (0, 1)), None)
            if other_label is None:
                return value
            if self.origin is Origin.VARIABLE:
                raise _not_a_condition(self.span, other_label)
        is_truth = ir.equal(value, 0) | ir.equal(value, 1)
        return ir.check(value, is_truth, partial(_not_a_condition, self.span), value)

    def array(self) -> ir.Array:
        return ir.array([axis.domain for axis in self.axes], self.number)

    def expect(self, rank: int, what: str) -> Term:
        """The term, which must have `rank` axes."""
        if len(self.axes) == rank:
            return self
        hints = [axis.hint_if_extra for axis in self.axes if axis.hint_if_extra]
        hint = hints[0] if hints else "add a subscript for each axis"
        if len(self.axes) < rank:
            hint = "leave out a subscript to keep that axis"
        from_data = [clue for axis in self.axes for clue in axis.root.clues if clue.data]
        also = [(f"it takes an axis from {from_data[0].what}", None)] if from_data else []
        message = f"{what} must be {_rank_name(rank)}, but this is {_rank_name(len(self.axes))}"
        raise ModelError(message, self.span, hint, also)


def _not_a_condition(span: Span, value: Label) -> Error:
    hint = f"compare it, as in `{span.text} > 0`"
    return ModelError(f"a condition is true or false (1 or 0), but this can be {value:g}", span, hint)


def _rank_name(rank: int) -> str:
    if rank < len(_RANK_NAMES):
        return _RANK_NAMES[rank]
    return f"an array with {rank} axes"


# Combining terms


def truth_axis(span: Span) -> Axis:
    """The labels of a condition."""
    return Axis.of(anonymous(Kind.DECLARED, lambda: BOOL, "condition", span))


def common_axes(terms: Sequence[Term]) -> tuple[Axis, ...]:
    """The axes of an elementwise operation. Only single values broadcast."""
    arrays = [term for term in terms if term.axes]
    if not arrays:
        return ()
    first, *others = arrays
    for term in others:
        if len(term.axes) != len(first.axes):
            message = f"{_rank_name(len(term.axes))} cannot be combined element by element"
            hint = "subscript the larger one, or write ` . ` for a matrix product"
            raise ModelError(message, term.span, hint, [(f"with {_rank_name(len(first.axes))}", first.span)])
        for axis, other in zip(first.axes, term.axes, strict=True):
            axis.unify(other)
    return first.axes


def elementwise(span: Span, terms: Sequence[Term], combine: Callable[..., Expr]) -> Term:
    """A function of some numbers, applied to each element."""

    def build(*positions: Expr) -> Expr:
        return combine(*[term.number(*positions) for term in terms])

    return Term(span, build, common_axes(terms))


def joined_labels(terms: Sequence[Term], span: Span) -> Axis | None:
    """The domain of a value that is one of `terms`."""
    parts = []
    for term in terms:
        if term.origin is Origin.MISSING:
            continue
        if term.labels is None:
            return None
        parts.append(term.labels)
    if not parts:
        return None
    if all(part.root is parts[0].root for part in parts):
        return parts[0]
    return Axis(span=span, parts=parts, needed=False)


def first_that_holds(conditions: Sequence[Expr], values: Sequence[Expr]) -> Expr:
    """The value of the first condition that holds. There is one more value, for when none does."""
    *chosen, default = values
    cases: list[Expr] = []
    for condition, value in zip(conditions, chosen, strict=True):
        cases += [condition, value]
    return ir.select(*cases, default)


# From one domain to another


def as_value(term: Term, labels: Axis | None, *positions: Expr) -> Expr:
    """An element of a term, as a value of `labels` or, with none, as a number."""
    if labels is None or not labels.finite or term.origin is Origin.MISSING:
        return term.number(*positions)
    if term.labels is not None and term.labels.root is labels.root and term.origin is not Origin.INPUT:
        return term.at(*positions)
    return ir.value_at(labels.domain, as_position(term, labels, term.span.text, *positions))


def as_position(term: Term, axis: Axis, name: str, *positions: Expr) -> Expr:
    """An element of a term, as a position along an axis of `name`. It is a fault if the axis lacks that label."""
    value = term.at(*positions)
    source = term.domain
    target = axis.domain
    may_be_any_number = term.origin is Origin.INPUT and target.numeric
    if source == target and not may_be_any_number:
        return ir.position_of(target, value)

    def label_of(value: float) -> Label:
        return source.label_of(value) if source else value

    if isinstance(value, ir.Const) and not math.isnan(value.value):
        return ir.Const(label_position(axis, label_of(value.value), term.span))
    if source is not None and not (source.numeric and target.numeric):
        if term.origin is Origin.LITERAL:
            for label in source.labels:
                label_position(axis, label, term.span)  # which refuses one that the axis lacks
        position = ir.lookup(translation(source, target), ir.position_of(source, value))
    elif not target.numeric:
        hint = f"the labels are {target}"
        raise ModelError("this is a number, where a label is needed: labels are not positions", term.span, hint)
    elif target.origin is not None:
        return ir.Within(value - target.origin, target, name, term.span)
    else:
        position = ir.Find(value, target)

    def error(value: float) -> Error:
        return unknown_label(axis, label_of(value), term.span)

    return ir.check(position, position >= 0, error, value)


def find_position(domain: Domain, value: Expr) -> Expr:
    """The position of a value in a domain, or -1."""
    if isinstance(value, ir.Const):
        return ir.Const(int(domain.find(value.value)))
    return ir.Find(value, domain)


def translation(source: Domain, target: Domain) -> np.ndarray:
    """For each label of one domain, its position in another, or -1."""
    positions = [match_label(target, label) for label in source.labels]
    return np.array([-1 if position is None else position for position in positions])


def label_position(axis: Axis, label: Label, span: Span) -> int:
    position = match_label(axis.domain, label)
    if position is None:
        raise unknown_label(axis, label, span)
    return position


def unknown_label(axis: Axis, label: Label, span: Span) -> Error:
    hint = axis.domain.suggest(label)
    source = axis.root.source
    owner = "this"
    if axis.name:
        owner = axis.title
    elif source:
        owner = source.located
    if label in (0, 1, -1) and axis.name:
        hint += "; `first` and `last` stand for the two ends"
    if isinstance(label, str) and source and source.kind == Kind.LENGTH:
        hint += '; to name them, declare a type or a plate such as `{"low", "high"}`'
    data_could_give_it = source is None or source.kind == Kind.LENGTH
    error = Incomplete if data_could_give_it else ModelError
    return error(f"{show_label(label)} is not a label of {owner}", span, hint)
