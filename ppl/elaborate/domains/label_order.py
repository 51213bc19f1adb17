"""Whether labels are in an order that the user gave.

Those that come from data are sorted, which gives them none. A text that lists such labels, as a fitted model does, says
so in an `unordered` line.
"""

from __future__ import annotations

from ppl.elaborate.context import Context, Symbol
from ppl.elaborate.plates.axes import Axis, Kind
from ppl.elaborate.plates.dates import are_dates
from ppl.elaborate.text.lines import is_hidden
from ppl.errors import ModelError, Span, did_you_mean
from ppl.ir.domain import Domain
from ppl.syntax import tree as t


def read_unordered(context: Context, line: t.Unordered) -> None:
    """Mark the axes whose labels a line says to have no order."""
    for name in line.names:
        _labels_of(context, name, line.span).root.unordered = True


def _labels_of(context: Context, name: str, span: Span) -> Axis:
    """The axis that an index runs over, or in which a variable takes its values."""
    outline = context.outline
    if name in outline.indexes:
        return context.axis(name)
    if not outline.accepts(name):
        hint = did_you_mean(name, [*outline.lines, *outline.inputs, *outline.indexes])
        raise ModelError(f"`unordered` takes variables and plates, but the model has none named `{name}`", span, hint)
    labels = context.term(t.Name(span, name)).labels
    if labels is None:
        raise _has_numbers(name, span)
    return labels


def _has_numbers(name: str, span: Span) -> ModelError:
    return ModelError(f"`{name}` takes numbers, which always have an order", span, "take it off this line")


def has_order(context: Context, axis: Axis) -> bool:
    """Numbers and dates have an order of their own. Other labels have one if the user listed them."""
    if axis.root.stretched is not None:  # the steps of a forecast follow labels whose order has been checked
        return True
    domain = axis.domain
    source = axis.root.source
    if domain.numeric or domain.size == 1 or source is None:
        return True
    if (source.kind == Kind.DECLARED and not axis.root.unordered) or are_dates(domain):
        return True
    if axis.root.unordered:
        return False
    match source.kind:
        case Kind.WRITTEN:
            return _has_order_of_a_part(context, axis.root)
        case Kind.VALUES:
            return False
        case Kind.KEYS:
            return source.is_categorical
    is_alphabetical = list(domain.labels) == sorted(domain.labels, key=str)
    if source.data is None or not is_alphabetical:
        return True
    data = context.bindings.get(source.data)
    return data is not None and data.ordered and data.labels == domain.labels


def _has_order_of_a_part(context: Context, root: Axis) -> bool:
    """Labels that are gathered from the branches of an `if` have an order if one branch has them all in order."""
    for part in root.parts:
        source = part.root.source
        if source is None or source.kind == Kind.WRITTEN:
            continue
        if part.domain == root.domain and has_order(context, part):
            return True
    return False


def unordered_labels(context: Context) -> dict[str, Domain]:
    """The variables and the indexes whose labels have no order, each with those labels."""
    axes = {name: symbol.labels for name, symbol in context.symbols.items()}
    axes |= {name: context.axis(name) for name in context.outline.indexes}
    unordered = {}
    for name, axis in axes.items():
        if axis is None or axis.root.source is None or is_hidden(name):
            continue
        if not has_order(context, axis):
            unordered[name] = axis.domain
    return unordered


def ordinal_names(context: Context) -> frozenset[str]:
    """The variables with text labels whose order means something: the model rests on it, or the data came ordered.

    That the text lists them is not enough, since it has to list them in some order.
    """
    names = set()
    for name, symbol in context.symbols.items():
        axis = symbol.labels
        if axis is None or axis.root.source is None or axis.domain.numeric:
            continue
        is_listed = axis.root.source.kind in (Kind.DECLARED, Kind.WRITTEN)
        if axis.root.ranked or (not is_listed and has_order(context, axis)):
            names.add(name)
    return frozenset(names)


def require_order(context: Context, axis: Axis | None, what: str, span: Span | None) -> None:
    """Refuse something that rests on the order of labels, such as `<`, if they have none."""
    if axis is None or not axis.finite:
        return
    if has_order(context, axis):
        axis.root.ranked = True
        return
    message = f"{what} needs an order, but nothing gives one to the labels {axis.domain}"
    hint = f"list them from lowest to highest, as in `{declaration(context, axis)}`, or give an ordered categorical"
    if any(part.root.unordered for part in (axis, *axis.root.parts)):
        hint += ", before the model is fitted, learned or saved; or reorder its text, and edit its `unordered` line"
    raise ModelError(message, span, hint)


def require_orders(context: Context) -> None:
    """Check the axes whose order the model rests on: those that it steps along, and those of `ordered` vectors."""
    for name, symbol in context.symbols.items():
        for axis in symbol.axes:
            if axis.root.lagged:
                require_order(context, axis, f"stepping along {axis.title}", symbol.span)
        if symbol.axes and context.nodes[name].type == "ordered":
            require_order(context, symbol.axes[-1], "the type `ordered`", symbol.span)


def check_unordered(context: Context) -> None:
    """Refuse an `unordered` line that names numbers, on which it could have no effect."""
    for line in context.outline.of_kind(t.Unordered):
        for name in line.names:
            axis = _labels_of(context, name, line.span)
            if not axis.finite or axis.domain.numeric:
                raise _has_numbers(name, line.span)


def declaration(context: Context, axis: Axis, labels: str = "{...}") -> str:
    """For a hint: the start of a line that would declare the labels of an axis."""
    for symbol in context.symbols.values():
        if symbol.takes_values_in(axis) and not is_hidden(symbol.name):
            return _typed_line(context, symbol, labels)
    if axis.name:
        return f"plate {axis.name} in {labels}"
    return f"x: {labels} = ..."


def _typed_line(context: Context, symbol: Symbol, labels: str) -> str:
    indexes = [axis.name or "i" for axis in symbol.axes if axis.name or not axis.root.names]
    target = symbol.name
    if indexes:
        target += f"[{', '.join(indexes)}]"
    if symbol.name not in context.outline.lines:
        return f"data {target}: {labels}"
    sign = "~" if symbol.name in context.outline.random else "="
    return f"{target}: {labels} {sign} ..."
