"""Read what stands where a domain is wanted.

A domain is a list of labels, a range, a size, an index or the name of one of those. A size that nothing gives, such as
the `n` of `plate i in n`, is *open*, and is read off the data.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from ppl.data.arrays import Data
from ppl.elaborate.context import Context, SizedAxis
from ppl.elaborate.decimals import exact_term
from ppl.elaborate.plates.axes import LARGEST_DOMAIN, Axis, Clue, Kind
from ppl.elaborate.text.lines import written_name
from ppl.elaborate.text.outline import mentions
from ppl.errors import DataError, Incomplete, ModelError, Span, TooLarge, nearest, plural
from ppl.ir import placeholders
from ppl.ir.domain import Domain, Label, tidy
from ppl.syntax import tree as t
from ppl.syntax.printer import show_label


def declare_plates(context: Context, binders: Sequence[t.Binder]) -> None:
    """Read the `i in 10` of a `plate` line or a `for`."""
    for binder in binders:
        if binder.domain is not None:
            index = binder.index.id
            plate = context.axis(index)
            plate.unify(read_domain(context, binder.domain, f"the plate `{written_name(index)}`", shared=False))


def is_domain(context: Context, node: t.Expr) -> bool:
    """Whether an expression can be nothing but a domain."""
    if isinstance(node, t.Name):
        return node.id in context.outline.domains
    return isinstance(node, t.Interval | t.Labels)


def read_domain(context: Context, written: t.Expr, what: str, shared: bool = True, anonymous: bool = False) -> Axis:
    """The axis that a domain stands for. With `shared`, an open size is one axis throughout the model.

    `what` and `anonymous` say who declares it, as in a `Clue`.
    """
    node = _follow_domain_names(context, written)

    def clue(find: Callable[[], Domain | None], data: str | None = None) -> Clue:
        return Clue(Kind.DECLARED, find, what, node.span, data, is_anonymous=anonymous)

    match node:
        case t.Name() if node.id in context.outline.indexes:
            return context.axis(node.id)
        case t.Name() if is_open(context, node):
            axis = context.axis(node.id) if shared or node is not written else Axis(span=node.span)
            return _sized_by(context, SizedAxis(axis, None), node, what, anonymous)
        case t.Interval(high=t.Name() as size) if is_open(context, size):
            start = whole_number(context, node.low, "the start of a range")
            return _sized_by(context, SizedAxis(Axis(span=node.span), start), size, what, anonymous)
        case t.Interval():
            low = whole_number(context, node.low, "the end of a range")
            high = whole_number(context, node.high, "the end of a range")
            return Axis.of(clue(lambda: _range(low(), high() + 1, node.span)))
        case t.Labels():
            domain = Domain(distinct_labels(node.items))
            return Axis.of(clue(lambda: domain))
        case t.Name() if node.id in context.bindings and len(context.bindings[node.id].shape) == 1:
            labels = _labels_listed_by(node, context.bindings[node.id].dense())
            return Axis.of(clue(lambda: Domain(labels), data=node.id))
        case t.Array() | t.Numbers():
            raise ModelError("a domain lists its labels in braces", node.span, 'write `{"low", "high"}` or `{-1, 1}`')
    count = whole_number(context, node, "the size of a domain")
    return Axis.of(clue(lambda: _range(0, count(), node.span)))


def _follow_domain_names(context: Context, node: t.Expr) -> t.Expr:
    domains = context.outline.domains
    followed = set()
    while isinstance(node, t.Name) and node.id in domains:
        if node.id in followed:
            raise ModelError(f"the domain `{node.id}` is defined by itself", node.span, "list its labels")
        followed.add(node.id)
        node = domains[node.id].value
    return node


def _labels_listed_by(name: t.Name, data: Data) -> list[Label]:
    labels = [data.meanings[code] for code in data.values] if data.labels else data.values.tolist()
    if len(data.distinct()) != len(labels):
        raise DataError(f"`{name.id}` lists a domain, so its labels must all differ", name.span)
    return labels


def label_of(node: t.Expr) -> Label:
    label = t.literal(node)
    if label is None:
        hint = f'write "{node.id}" in double quotes' if isinstance(node, t.Name) else "write a number or a quoted text"
        raise ModelError("a label is needed here", node.span, hint)
    return label


def distinct_labels(nodes: Sequence[t.Expr]) -> list[Label]:
    labels: dict[Label, None] = {}
    for node in nodes:
        label = node.value if isinstance(node, t.Text) else tidy(label_of(node))
        if label in labels:
            raise ModelError(f"the label {show_label(label)} is listed twice", node.span, "remove one")
        labels[label] = None
    return list(labels)


def whole_number(context: Context, node: t.Expr, what: str) -> Callable[[], int]:
    """Read a constant now, and give a function that computes it once the whole text has been read."""
    if isinstance(node, t.Number) and isinstance(node.value, int):
        written = node.value
        return lambda: written
    term = exact_term(context, context.term(node)).expect(0, what)

    def compute() -> int:
        context.build_single_constants(mentions(node))
        expr = term.number()
        if expr.free or not context.is_constant(expr):
            hint = "give the plate its greatest size, and leave cells out with `where`"
            raise ModelError(f"{what} must be a constant", node.span, hint)
        number = context.evaluate(expr, (), node.span)
        if placeholders.is_open(number):
            return placeholders.as_length(number)
        value = float(number)
        if math.isinf(value):
            hint = (
                "a domain lists its labels, so give it finitely many, as in `1..100`; "
                "to bound a count on one side only, give it a type such as `real(1, inf)`, which keeps it whole"
            )
            raise ModelError(f"{what} must be finite, but it is {value:g}", node.span, hint)
        if math.isnan(value):
            raise ModelError(f"{what} is missing", node.span, "give it a whole number")
        if not value.is_integer():
            raise ModelError(f"{what} must be a whole number, but it is {value:g}", node.span, "round it with `floor`")
        return int(value)

    return compute


def _range(start: int, stop: int, span: Span) -> Domain:
    if stop <= start:
        raise ModelError("this domain has no labels", span, "a size is at least 1, and a range counts upwards")
    is_exact_as_float = max(-start, stop) <= 2**53
    if stop - start > LARGEST_DOMAIN or not is_exact_as_float:
        raise TooLarge(f"this domain has more labels than the limit of {LARGEST_DOMAIN:,}", span, "make it smaller")
    return Domain(placeholders.counting(start, stop))


# Open sizes


def is_open(context: Context, name: t.Name) -> bool:
    """Whether nothing gives a name a value, so that as a size it is read off the data."""
    declaration = context.outline.data.get(name.id)
    has_default = declaration is not None and declaration.value is not None
    return context.lacks_data(name.id) and not has_default


def _sized_by(context: Context, sized: SizedAxis, size: t.Name, what: str, anonymous: bool) -> Axis:
    axis, start = sized
    context.open_sizes.setdefault(size.id, []).append(sized)

    def find() -> Domain | None:
        value = _size_from_data(context, size.id)
        from_data = axis.from_clues(Kind.KEYS, Kind.LABELLED, Kind.LENGTH, Kind.VALUES)
        if value is None:
            return None
        if start is not None:
            return _range(start(), value + 1, size.span)
        has_as_many_labels = from_data is not None and from_data.domain.size == value
        if has_as_many_labels or _declared_size(axis) == value:
            return None  # a size alone does not replace those labels by numbers
        return _range(0, value, size.span)

    what = f"{what}, whose size is `{size.id}`,"
    axis.add(Clue(Kind.DECLARED, find, what, size.span, is_anonymous=anonymous, is_open_size=True))
    return axis


def _declared_size(axis: Axis) -> int | None:
    declarations = axis.declarations
    return declarations[0].find().size if declarations else None


def open_size(context: Context, name: str) -> int:
    """The value of a size that is read off the data."""
    value = _size_from_data(context, name)
    if value is not None:
        return value
    typo = nearest(name, context.outline.defined)
    if typo:
        hint = f"did you mean `{typo}`?"
    else:
        hint = f"give `{name}`, or data for one of its {plural(len(context.open_sizes[name]), 'plate')}"
    raise Incomplete(f"nothing determines the size `{name}`", context.outline.inputs[name], hint)


def _size_from_data(context: Context, name: str) -> int | None:
    """What the strongest clue on any of a size's axes makes it."""
    uses = context.open_sizes[name]
    for sized in uses:
        if sized.axis.is_window:
            return sized.axis.past.size  # which is refused
        count = _declared_size(sized.axis)
        if count is not None:
            return sized.size_for(count)
    for kinds in ((Kind.KEYS, Kind.LABELLED, Kind.LENGTH), (Kind.VALUES,)):
        for sized in uses:
            solution = sized.axis.from_clues(*kinds)
            if solution is None:
                continue
            domain, source = solution
            if sized.start and source.kind != Kind.LENGTH and domain.numeric:
                return int(max(domain.labels))
            return sized.size_for(domain.size)
    return None
