"""Calls of the builtin functions. Those of vectors and matrices are in `matrices.py`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ppl.distributions import formulas
from ppl.distributions.combinatorics import log_beta, log_choose
from ppl.distributions.constraints import POSITIVE
from ppl.distributions.densities import FAMILIES
from ppl.elaborate.context import Context
from ppl.elaborate.decimals import ROUNDINGS, exact_term
from ppl.elaborate.domains.label_order import require_order
from ppl.elaborate.expressions.matrices import ARRAY_FUNCTIONS
from ppl.elaborate.expressions.neighbours import read_components
from ppl.elaborate.expressions.reductions import REDUCTIONS, reduce_array
from ppl.elaborate.expressions.unknown_calls import hint_for
from ppl.elaborate.terms import Origin, Term, as_value, common_axes, elementwise, joined_labels
from ppl.elaborate.text.right_sides import LOG_PROBABILITIES
from ppl.elaborate.text.short_names import BLACKBOARD_NORMAL
from ppl.errors import ModelError, Span, plural
from ppl.ir.expr import Expr, apply, check
from ppl.ir.ops import OPS
from ppl.syntax import tree as t

_ELEMENTWISE: dict[str, Callable[[Expr], Expr]] = {
    **{name: partial(apply, name) for name, op in OPS.items() if op.in_language},
    "log": formulas.log,
    "logit": lambda p: formulas.log(p) - formulas.log_complement(p),
}


def _lbeta(span: Span, a: Expr, b: Expr) -> Expr:
    def error(a: float, b: float) -> ModelError:
        return ModelError(f"`lbeta` takes two positive numbers, but these are {a:g} and {b:g}", span)

    return check(log_beta(a, b), POSITIVE.holds(a) & POSITIVE.holds(b), error, a, b)


def _lchoose(span: Span, n: Expr, k: Expr) -> Expr:
    """Outside these limits a binomial coefficient may be negative, and then has no logarithm."""

    def error(n: float, k: float) -> ModelError:
        hint = "n must be above -1, and so must k and n - k unless they are whole"
        return ModelError(f"`lchoose(n, k)` has no value for n = {n:g} and k = {k:g}", span, hint)

    few = apply("min", k, n - k)
    is_valid = (n > -1) & ((few > -1) | formulas.is_whole(few))
    return check(log_choose(n, k), is_valid, error, n, k)


_OF_TWO_NUMBERS = {"lbeta": _lbeta, "lchoose": _lchoose}
#: These take a distribution, and so are read in `distributions/log_probabilities.py`.
_FUNCTIONS = dict.fromkeys(
    [*_ELEMENTWISE, *_OF_TWO_NUMBERS, *REDUCTIONS, *ARRAY_FUNCTIONS, *LOG_PROBABILITIES, "components"]
)
_WITH_TWO_ARGUMENTS = ("solve", "outer", *_OF_TWO_NUMBERS, *LOG_PROBABILITIES)


def read_call(context: Context, call: t.Call) -> Term:
    name = call.function
    if name not in _FUNCTIONS:
        raise unknown_function(context, name, call.span)
    if name in ("min", "max") and len(call.args) > 1 and not call.keywords:
        return _extreme(context, call)
    if name == "components":
        return read_components(context, call)
    check_argument_count(call)
    if name in ARRAY_FUNCTIONS:
        return ARRAY_FUNCTIONS[name](context, call)
    if name in _OF_TWO_NUMBERS:
        terms = [context.term(arg) for arg in call.args]
        return elementwise(call.span, terms, partial(_OF_TWO_NUMBERS[name], call.span))
    argument = context.term(call.args[0])
    if name in REDUCTIONS:
        return reduce_array(context, name, argument, call.span)
    if name in ROUNDINGS:
        argument = exact_term(context, argument)
    return elementwise(call.span, [argument], _ELEMENTWISE[name])


def check_argument_count(call: t.Call) -> None:
    name = call.function
    count = 2 if name in _WITH_TWO_ARGUMENTS else 1
    if call.keywords or len(call.args) != count:
        hint = f"for several values, write `{name}([a, b])`" if name in REDUCTIONS else "give them without names"
        raise ModelError(f"`{name}` takes {plural(count, 'argument')}", call.span, hint)


def unknown_function(context: Context, name: str, span: Span) -> ModelError:
    distributions = [*FAMILIES, "Table", "Learned"]
    if name in distributions or (name == BLACKBOARD_NORMAL and not context.outline.knows(name)):
        hint = "draw from it on a line of its own, `e ~ ...`, and then use `e`"
        if span.text.startswith("Exp("):
            hint = f"the function is `exp`; for the distribution, {hint}"
        return ModelError(f"`{name}` is a distribution, where a value is needed", span, hint)
    if context.outline.knows(name) and name not in context.outline.named_numbers:
        hint = f"a subscript takes square brackets, `{name}[i]`, and a product takes `*`"
    else:
        hint = hint_for(name, [*distributions, *_FUNCTIONS, *context.outline.functions])
    return ModelError(f"there is no function or distribution `{name}`", span, hint)


def _extreme(context: Context, call: t.Call) -> Term:
    """`min` or `max` of several values."""
    terms = [context.term(arg) for arg in call.args]
    literals_last = sorted(terms, key=lambda term: term.origin is Origin.LITERAL)  # so that the others give the order
    labels = joined_labels(literals_last, call.span)

    def build(*positions: Expr) -> Expr:
        require_order(context, labels, f"`{call.function}`", call.span)
        return apply(call.function, *[as_value(term, labels, *positions) for term in terms])

    return Term(call.span, build, common_axes(terms), labels)
