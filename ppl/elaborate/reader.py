"""Read an expression into a `Term`, unifying domains on the way. There is one case for each kind of expression."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ppl.elaborate.context import Context, Symbol
from ppl.elaborate.decimals import remainder
from ppl.elaborate.distributions.log_probabilities import read_log_probability
from ppl.elaborate.domains.reader import distinct_labels
from ppl.elaborate.expressions.choices import read_choice
from ppl.elaborate.expressions.comparisons import read_comparison
from ppl.elaborate.expressions.functions import read_call, unknown_function
from ppl.elaborate.expressions.matrices import dot
from ppl.elaborate.expressions.matrix_notation import (
    is_transpose,
    read_operand,
    read_transpose,
    refuse_slips_of_matrices,
)
from ppl.elaborate.expressions.reductions import read_reduction
from ppl.elaborate.expressions.subscripts import read_position, read_subscript
from ppl.elaborate.near_one import one_minus
from ppl.elaborate.plates.axes import Axis, Kind, anonymous
from ppl.elaborate.terms import (
    Origin,
    Term,
    as_value,
    common_axes,
    elementwise,
    first_that_holds,
    joined_labels,
    label_position,
    truth_axis,
)
from ppl.elaborate.text.constants import NAMED_NUMBERS
from ppl.elaborate.text.lines import EDGES, At
from ppl.elaborate.text.right_sides import LOG_PROBABILITIES, Drawn, Returned
from ppl.errors import ModelError, Span
from ppl.ir import expr as ir
from ppl.ir.expr import Expr, apply
from ppl.syntax import tree as t
from ppl.syntax.printer import show, show_label

_OPERATIONS = {"+": "add", "-": "sub", "*": "mul", "/": "div", "^": "pow"}


class Reader:
    def __init__(self, context: Context, symbol_of: Callable[[t.Name], Symbol]) -> None:
        self._context = context
        self._symbol_of = symbol_of
        #: By `id`. The node is kept beside its term, so that no other node can get that `id`.
        self._read: dict[int, tuple[t.Expr, Term]] = {}

    def term(self, node: t.Expr) -> Term:
        """A def's argument is one shared tree, and so is read once."""
        if id(node) not in self._read:
            term = self._name(node) if isinstance(node, t.Name) else _compound(self._context, node)
            self._read[id(node)] = (node, term)
        _, term = self._read[id(node)]
        return term

    def _name(self, node: t.Name) -> Term:
        context = self._context
        name = node.id
        span = node.span
        if name in context.outline.indexes:
            axis = context.axis(name)
            return Term(span, lambda: ir.value_at(axis.domain, context.index(name)), labels=axis, origin=Origin.INDEX)
        if name in context.outline.domains:
            raise ModelError(f"`{name}` is a domain, where a value is needed", span, f"its size is `size({name})`")
        if not context.outline.knows(name):
            return _builtin_constant(name, span)
        if name in NAMED_NUMBERS and name in context.outline.named_numbers and context.lacks_data(name):
            return Term(span, lambda: ir.Const(NAMED_NUMBERS[name]))
        symbol = self._symbol_of(node)
        return Term(span, lambda *cell: context.read(name, cell, span), symbol.axes, symbol.labels, symbol.origin)


def _builtin_constant(name: str, span: Span) -> Term:
    if name == "inf":
        return Term(span, lambda: ir.INF)
    if name == "missing":
        return Term(span, lambda: ir.FAULT, origin=Origin.MISSING)
    if name in EDGES:
        raise ModelError(f"`{name}` stands in a subscript, or is compared with an index", span, f"write `x[{name}]`")
    raise ModelError(f"`{name}` is not a value", span, "`_` is a pattern, for an arm of `match`")


def _compound(context: Context, node: t.Expr) -> Term:
    if id(node) in context.transposed_vectors:
        return context.transposed_vectors[id(node)]
    match node:
        case t.Number(value=number):
            return _number(number, node.span)
        case t.Unary(operator="-", operand=t.Number(value=number)):
            return _number(-number, node.span)
        case t.Text():
            return _label(node)
        case t.Numbers(values=values):
            axes = tuple(_counted_axis(length, node.span) for length in values.shape)
            return Term(node.span, partial(ir.lookup, values), axes, origin=Origin.LITERAL)
        case t.Array(items=items):
            return _array(context, node, _counted_axis(len(items), node.span), lambda: items)
        case t.Labelled():
            return _labelled_array(context, node)
        case t.Subscript():
            return read_subscript(context, node)
        case t.Unary(operator="not"):
            return _logic("not", [context.term(node.operand)], node.span)
        case t.Unary(operator="-"):
            return elementwise(node.span, [context.term(node.operand)], lambda value: -value)
        case t.Unary():
            return elementwise(node.span, [context.term(node.operand)], lambda value: value)
        case t.Chain():
            return _chain(context, node)
        case t.If() | t.Match():
            return _conditional(context, node)
        case t.Call() if node.function in LOG_PROBABILITIES:
            return read_log_probability(context, node)
        case t.Call():
            return read_call(context, node)
        case t.Reduction():
            return read_reduction(context, node)
        case Returned():
            return context.term(node.value)
        case Drawn(key=key):
            drawn = context.drawn[key]
            return Term(node.span, lambda *cell: ir.Read(key, cell), drawn.axes, drawn.labels, drawn.origin)
        case At(index=t.Name(id=index)):
            return _index_is_at(context, index, node)
        case t.Table():
            raise unknown_function(context, "Table", node.span)
    hint = "a vector is written `[1, 2]`, and a test `x in {1, 2}`"
    raise ModelError(f"`{show(node)}` is a domain, where a value is needed", node.span, hint)


# Literals


def _number(number: float, span: Span) -> Term:
    return Term(span, lambda: ir.Const(number), origin=Origin.LITERAL)


def _label(node: t.Text) -> Term:
    axis = Axis.of(anonymous(Kind.WRITTEN, lambda: [node.value], "label", node.span))

    def build() -> Expr:
        position = label_position(axis, node.value, node.span)
        return ir.Const(axis.domain.value_at(position))

    return Term(node.span, build, labels=axis, origin=Origin.LITERAL)


def _counted_axis(length: int, span: Span) -> Axis:
    return Axis.of(anonymous(Kind.LENGTH, lambda: length, "array", span))


def _labelled_array(context: Context, node: t.Labelled) -> Term:
    """`{"sun": 0.7, "rain": 0.3}`, whose entries go in the order of the domain that its axis turns out to have."""
    keys = distinct_labels(node.keys)
    axis = Axis.of(anonymous(Kind.LABELLED, lambda: keys, "vector", node.span))

    def in_order() -> list[t.Expr]:
        items = {}
        for key, written, item in zip(keys, node.keys, node.items, strict=True):
            items[label_position(axis, key, written.span)] = item
        for position, label in enumerate(axis.domain.labels):
            if position not in items:
                raise ModelError(f"this vector has no entry for {show_label(label)}", node.span, "list every label")
        return [items[position] for position in sorted(items)]

    return _array(context, node, axis, in_order)


def _array(context: Context, node: t.Array | t.Labelled, axis: Axis, in_order: Callable[[], Sequence[t.Expr]]) -> Term:
    """Some entries stacked along a new first axis."""
    entries = [context.term(item) for item in node.items]
    for entry in entries:
        entry.expect(len(entries[0].axes), "each entry of an array, like the first,")
    labels = joined_labels(entries, node.span)
    texts = [item.value for item in node.items if isinstance(item, t.Text)]
    if texts and len(texts) == len(entries):
        labels = Axis.of(anonymous(Kind.WRITTEN, lambda: texts, "array", node.span))

    def build(position: Expr, *inner: Expr) -> Expr:
        values = [as_value(context.term(item), labels, *inner) for item in in_order()]
        numbers = [value.value for value in values if isinstance(value, ir.Const)]
        if len(numbers) == len(values):
            return ir.lookup(np.array(numbers, dtype=float), position)
        is_at = [ir.equal(position, number) for number in range(len(values) - 1)]
        return first_that_holds(is_at, values)

    return Term(node.span, build, (axis, *common_axes(entries)), labels, _origin_of_array(entries))


def _origin_of_array(entries: Sequence[Term]) -> Origin:
    origins = {entry.origin for entry in entries}
    if origins == {Origin.MISSING}:
        return Origin.MISSING
    if origins <= {Origin.LITERAL, Origin.MISSING}:
        return Origin.LITERAL
    return Origin.COMPUTED


# Operators


def _chain(context: Context, node: t.Chain) -> Term:
    """Operands that are joined by operators of one precedence."""
    operator = node.operators[0]
    if operator not in (*_OPERATIONS, "%", ".", "and", "or", "xor"):
        return read_comparison(context, node)
    if is_transpose(context, node):
        return read_transpose(context, node)
    operands = [read_operand(context, node, place) for place in range(len(node.operands))]
    if operator in ("and", "or", "xor"):
        return _logic(operator, operands, node.span)
    if operator in ("+", "-"):
        return elementwise(node.span, operands, partial(_sum, context, node.operators))
    refuse_slips_of_matrices(context, node, operands)
    return _left_to_right(context, node, operands)


def _logic(op: str, operands: Sequence[Term], span: Span) -> Term:
    def build(*positions: Expr) -> Expr:
        return apply(op, *[operand.truth(*positions) for operand in operands])

    return Term(span, build, common_axes(operands), truth_axis(span))


def _sum(context: Context, signs: Sequence[str], first: Expr, *others: Expr) -> Expr:
    if list(signs) == ["-"] and _is_one(first):
        return one_minus(context, *others)
    if len(others) == 1:
        return apply(_OPERATIONS[signs[0]], first, *others)
    terms = [first]
    for sign, term in zip(signs, others, strict=True):
        terms.append(-term if sign == "-" else term)
    return apply("add", *terms)


def _is_one(expr: Expr) -> bool:
    return isinstance(expr, ir.Const) and type(expr.value) in (int, float) and expr.value == 1


def _left_to_right(context: Context, node: t.Chain, operands: Sequence[Term]) -> Term:
    """A product or a power. Each stretch between dots is one term, so that a long one needs no recursion."""
    stretch = [operands[0]]
    operators: list[str] = []
    for operator, operand in zip(node.operators, operands[1:], strict=True):
        if operator != ".":
            stretch.append(operand)
            operators.append(operator)
            continue
        left = _stretch(context, node, stretch, operators)
        if sum(1 for term in stretch if term.axes) > 1:
            hint = "write `(u * v) . w` or `u * (v . w)`"
            raise ModelError("this product of vectors can be read in two ways", node.span, hint)
        stretch = [dot(context, left, operand, _span_within(node, left, operand))]
        operators = []
    return _stretch(context, node, stretch, operators)


def _stretch(context: Context, node: t.Chain, operands: Sequence[Term], operators: Sequence[str]) -> Term:
    if not operators:
        return operands[0]
    is_whole = len(operators) == len(node.operators)
    span = node.span if is_whole else _span_within(node, operands[0], operands[-1])
    return elementwise(span, operands, partial(_product, context, operators))


def _span_within(node: t.Chain, first: Term, last: Term) -> Span:
    """From one operand to another. A def's argument may stand in another file, and then the whole chain serves."""
    if first.span.source is last.span.source:
        return first.span.to(last.span)
    return node.span


def _product(context: Context, operators: Sequence[str], first: Expr, *others: Expr) -> Expr:
    """Apply each operator to the result so far. Multiplications in a row are gathered, and make one flat node."""
    factors = [first]
    for operator, operand in zip(operators, others, strict=True):
        if operator == "*":
            factors.append(operand)
            continue
        so_far = _multiplied(factors)
        if operator == "%":
            factors = [remainder(context, so_far, operand)]
        else:
            factors = [apply(_OPERATIONS[operator], so_far, operand)]
    return _multiplied(factors)


def _multiplied(factors: Sequence[Expr]) -> Expr:
    return apply("mul", *factors) if len(factors) > 1 else factors[0]


# Conditions


def _conditional(context: Context, node: t.If | t.Match) -> Term:
    choice = read_choice(context, node)
    branches = [context.term(branch) for branch in choice.branches]
    labels = joined_labels(branches, node.span)

    def build(*positions: Expr) -> Expr:
        values = [as_value(branch, labels, *positions) for branch in branches]
        return choice.select(values, positions)

    return Term(node.span, build, common_axes([*choice.conditions, *branches]), labels)


def _index_is_at(context: Context, index: str, node: At) -> Term:
    """The condition under which a line such as `z[0] ~ ...` applies."""
    axis = context.axis(index)
    label = t.literal(node.label)
    place = read_position(context, node.label, axis, axis.name or index, context.picked_by_scope()).expect(0, "a label")

    def position_from_window() -> Expr:
        """The label may lie outside the window, and then no cell is at it."""
        if isinstance(label, int | float):
            return ir.Const(label - axis.domain.labels[0])
        position = place.at()
        return position.args[0] if isinstance(position, ir.Within) else position

    def build() -> Expr:
        return ir.equal(context.index(index), position_from_window() if axis.is_window else place.at())

    return Term(node.span, build)
