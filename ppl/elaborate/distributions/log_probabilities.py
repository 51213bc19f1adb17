"""The functions that take a distribution as an argument."""

from __future__ import annotations

from ppl.distributions.densities import log_density, log_probability
from ppl.elaborate.context import Context
from ppl.elaborate.decimals import exact_term
from ppl.elaborate.distributions.angles import is_untyped_angle, within_usual_turn
from ppl.elaborate.distributions.outcomes import Outcome
from ppl.elaborate.distributions.reader import read_distribution
from ppl.elaborate.domains.label_order import require_order
from ppl.elaborate.expressions.functions import check_argument_count
from ppl.elaborate.plates.axes import Kind
from ppl.elaborate.terms import Origin, Term, as_value
from ppl.elaborate.text.right_sides import draws_ordinal
from ppl.errors import ModelError
from ppl.ir import expr as ir
from ppl.ir.expr import Expr
from ppl.syntax import tree as t


def read_log_probability(context: Context, call: t.Call) -> Term:
    """`logpdf(D, x)`; `logcdf(D, x)`, which is log P(X <= x); and `logccdf(D, x)`, which is log P(X > x)."""
    check_argument_count(call)
    function = call.function
    written, point = call.args
    value = exact_term(context, context.term(point))
    outcome = Outcome(context, [written], function, call.span, value.axes)
    distribution = read_distribution(context, written, outcome)
    labels = outcome.labels
    if outcome.event_rank and function != "logpdf":
        raise ModelError(f"`{function}` needs a distribution over one number", written.span)
    if labels is not None and labels.has(Kind.LENGTH) and value.labels and value.origin is Origin.VARIABLE:
        labels.unify(value.labels)
    if draws_ordinal(written) and labels and value.labels and value.origin in (Origin.VARIABLE, Origin.INPUT):
        labels.unify(value.labels)
    if outcome.event_rank:
        return Term(call.span, lambda: log_density(distribution(), value.array()))

    def density(*positions: Expr) -> Expr:
        return log_density(distribution(*positions), as_value(value, labels, *positions))

    def tail(*positions: Expr) -> Expr:
        require_order(context, labels, f"`{function}`", call.span)
        is_number = labels is None or labels.domain.numeric  # and then any will do, be it a label or not
        x = value.number(*positions) if is_number else as_value(value, labels, *positions)
        drawn = distribution(*positions)
        if is_untyped_angle(drawn):
            x = within_usual_turn(x, value.span)
        if function == "logcdf":
            return log_probability(drawn, ir.NEVER, x)
        return log_probability(drawn, x, ir.INF, strict=True)

    return Term(call.span, density if function == "logpdf" else tail, outcome.axes)
