"""`N(m, s)`, whose second argument is a variance in most books and a standard deviation in most programs.

It is read only where the two agree, or where the text shows which it is.
"""

from __future__ import annotations

from dataclasses import replace

from ppl.elaborate.context import Context
from ppl.elaborate.text.lines import cell_of
from ppl.elaborate.text.short_names import BLACKBOARD_NORMAL
from ppl.errors import ModelError
from ppl.syntax import tree as t
from ppl.syntax.printer import show

_POSITIVE = ("Exponential", "Gamma", "InverseGamma", "LogNormal")


def with_spread_named(context: Context, node: t.Expr) -> t.Expr:
    """A call of `N` as the `Normal` or the `MvNormal` that it stands for. Any other node is left as it is."""
    if not isinstance(node, t.Call):
        return node
    if node.function in ("Normal", "LogNormal") and len(node.args) == 2:
        _doubt_square(context, node)
    if node.function != BLACKBOARD_NORMAL:
        return node
    spreads = [*node.args[1:], *[keyword.value for keyword in node.keywords if keyword.name != "mean"]]
    if len(spreads) != 1:
        return replace(node, function="Normal")  # which says what is lacking
    (spread,) = spreads
    if len(context.term(spread).axes) == 2:
        return _over_vectors(node, spread)
    if len(node.args) < 2 or t.literal(spread) == 1:
        return replace(node, function="Normal")
    match spread:
        case t.Chain(operands=(sd, t.Number(value=2)), operators=("^",)) if _is_positive(context, sd):
            return t.Call(node.span, "Normal", (node.args[0], sd))  # the form that the closed forms of fits know
    if _is_sum_of_squares(spread):
        return t.Call(node.span, "Normal", node.args[:1], (t.Keyword(spread.span, "variance", spread),))
    raise _in_doubt(node)


def _doubt_square(context: Context, call: t.Call) -> None:
    """`Normal(m, s^2)` has s^2 as its standard deviation, which is seldom what was meant."""
    mean, spread = call.args
    if not _is_sum_of_squares(spread):
        return
    doubt = f"`{spread.span.text}` looks like a variance, but `{call.function}` takes a standard deviation"
    if call.function == "Normal":
        forms = f"write `Normal({show(mean)}, variance={show(spread)})`, or `sd=` if that is meant"
    else:
        forms = f"write `sqrt({show(spread)})`, or `sigma=` if that is meant"
    if "²" in spread.span.text:
        raise ModelError(doubt, spread.span, forms)
    context.warnings.append(f"{doubt}; {forms}")


def _is_positive(context: Context, node: t.Expr) -> bool:
    """Whether the text shows that a name or a cell is positive, by its type or by its distribution."""
    name, _ = cell_of(node)
    outline = context.outline
    declaration = outline.params.get(name) or outline.data.get(name)
    lines = outline.lines.get(name, [])
    types = [statement.target.type for statement in (declaration, *lines) if statement is not None]
    if any(isinstance(type, t.Name) and type.id == "positive" for type in types):
        return True
    values = [line.value for line in lines]
    return bool(values) and all(isinstance(value, t.Call) and value.function in _POSITIVE for value in values)


def _over_vectors(call: t.Call, spread: t.Expr) -> t.Call:
    match spread:
        case t.Chain(operands=(base, t.Number(value=2)), operators=("^",)):
            hint = f"write `{show(base)} . {show(base)}`, or `{show(base)}^(+2)` for the square of each entry"
            raise ModelError("the square of this matrix can be read in two ways", spread.span, hint)
    keywords = [replace(keyword, name="cov") if keyword.name == "variance" else keyword for keyword in call.keywords]
    return t.Call(call.span, "MvNormal", call.args, tuple(keywords))


def _is_sum_of_squares(spread: t.Expr) -> bool:
    """Whether it is written as a variance is: `s^2`, `s^2 / n` or `s^2 + t^2`, but not `1 / s^2`."""
    match spread:
        case t.Chain(operands=(_, t.Number(value=2)), operators=("^",)):
            return True
        case t.Chain() if set(spread.operators) == {"+"}:
            return all(map(_is_sum_of_squares, spread.operands))
        case t.Chain() if set(spread.operators) <= {"*", "/"}:
            factors = zip(("*", *spread.operators), spread.operands, strict=True)
            return {operator for operator, factor in factors if _is_sum_of_squares(factor)} == {"*"}
    return False


def _in_doubt(call: t.Call) -> ModelError:
    mean, spread = map(show, call.args)
    message = f"`{spread}` may be a variance, as in most books, or a standard deviation, as in most programs"
    hint = f"write `N({mean}, variance={spread})` or `N({mean}, sd={spread})`"
    return ModelError(message, call.args[1].span, hint)
