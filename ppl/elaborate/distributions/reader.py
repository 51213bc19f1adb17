"""Read what stands after `~`: a distribution, a `Table`, or a choice between those and plain values.

Each case gives a `Builder`, which takes a position for each axis along which the draws are independent.
"""

from __future__ import annotations

from functools import partial

from ppl.distributions.constraints import ANY
from ppl.distributions.discrete import DISCRETE_UNIFORM
from ppl.distributions.family import Family, Parameter
from ppl.elaborate.context import Context
from ppl.elaborate.decimals import exact_term
from ppl.elaborate.distributions.families import read_discrete_uniform, read_family
from ppl.elaborate.distributions.outcomes import Outcome
from ppl.elaborate.distributions.spreads import with_spread_named
from ppl.elaborate.distributions.tables import read_dense_table, read_table
from ppl.elaborate.domains.cell_types import type_checked
from ppl.elaborate.expressions.choices import read_choice
from ppl.elaborate.plates.axes import Kind, anonymous
from ppl.elaborate.terms import Builder, Origin, Term, as_value, find_position
from ppl.elaborate.text.lines import VAR
from ppl.elaborate.text.right_sides import Density, Returned, family_of
from ppl.errors import ModelError, Unsupported
from ppl.ir import expr as ir
from ppl.ir.expr import Dist, Expr
from ppl.syntax import tree as t


def read_distribution(context: Context, node: t.Expr, outcome: Outcome) -> Builder:
    match node:
        case Returned():
            return read_distribution(context, node.value, outcome)
        case t.If() | t.Match():
            return _choice_of_distributions(context, node, outcome)
        case Density():
            from ppl.elaborate.distributions.own import read_density

            return read_density(context, node, outcome, read_distribution)
        case t.DenseTable():
            return read_dense_table(context, node, outcome)
        case t.Table():
            return read_table(context, node, outcome)
        case t.Call(function="Table"):
            return read_table(context, t.Table(node.span, node.args, ()), outcome)
        case t.Call(function="Learned"):
            from ppl.elaborate.distributions.learned import read_learned

            return read_learned(context, node, outcome)
        case t.Call() if node.function == VAR:
            return _var(node, outcome)
    node = with_spread_named(context, node)
    family = family_of(node)
    if family is None or not isinstance(node, t.Call):
        return _sure_value(context, node, outcome)
    if family is DISCRETE_UNIFORM:
        return read_discrete_uniform(context, node, outcome)
    return read_family(context, node, family, outcome)


def _choice_of_distributions(context: Context, node: t.If | t.Match, outcome: Outcome) -> Builder:
    choice = read_choice(context, node)
    for condition in choice.conditions:
        condition.expect(0, "a condition between distributions")
    branches = [read_distribution(context, branch, outcome) for branch in choice.branches]

    def build(*positions: Expr) -> Expr:
        return choice.select([branch(*positions) for branch in branches], ())

    return build


def _sure_value(context: Context, node: t.Expr, outcome: Outcome) -> Builder:
    """A plain value, which is drawn with probability 1."""
    term = exact_term(context, outcome.admit(context.term(node), f"the value of `{outcome.name}`"))
    if outcome.inferred_labels is not None:
        label = t.literal(node)
        if label is not None:
            outcome.inferred_labels.add(anonymous(Kind.WRITTEN, lambda: [label], "value", node.span))
        elif term.labels is not None:
            outcome.inferred_labels.root.parts.append(term.labels)
    element = type_checked(partial(_among_labels, term, outcome), outcome.type, outcome.name, node.span)
    if outcome.event_rank:
        return lambda: ir.array([axis.domain for axis in outcome.axes], element)

    def build(*positions: Expr) -> Expr:
        value = element(*positions)
        if isinstance(value, ir.Check) and not value.names and not value.free:
            context.evaluate(value, (), node.span)  # it is written out, so it is refused even if no query reaches it
        return value

    return build


def _among_labels(term: Term, outcome: Outcome, *positions: Expr) -> Expr:
    """A number that is computed adds no label to its variable, so it must be one of them."""
    labels = outcome.labels
    is_plain_number = term.labels is None and term.origin is not Origin.MISSING
    if labels is None or not is_plain_number or not labels.domain.numeric:
        return as_value(term, labels, *positions)
    value = term.number(*positions)
    domain = labels.domain

    def error(number: float) -> ModelError:
        hint = "give it a type with all its values, or draw on a line of its own and choose with `=`"
        return ModelError(f"this can give {number:g}, but `{outcome.name}` has the labels {domain}", term.span, hint)

    return ir.check(value, find_position(domain, value) >= 0, error, value)


def _refuse_field(*_: Expr) -> Expr:
    raise Unsupported("this cannot be done for a model with a `var`", hint="`infer`, `map` and `sample` take fields")


#: What stands in for the distribution of a `var`. Its argument reads the variables on which the field is conditioned.
#: It has no density and no draws, so a method that knows nothing of fields cannot leave the potentials out in silence.
FIELD = Family("var", (Parameter("given", ANY),), _refuse_field, _refuse_field)


def _var(node: t.Call, outcome: Outcome) -> Builder:
    type = outcome.type
    if type.word not in ("finite", "real", "positive", "unit", "vector"):
        hint = "give it a finite type such as `0..50`" if type.word == "count" else "restrict it with `require`"
        raise ModelError(f"a `var` is finite or real, and cannot be of type `{type.word}`", type.span, hint)

    def build(*_: Expr) -> Expr:
        bounds = type.bounds()
        domain = type.labels.domain if type.labels else None
        return Dist(FIELD, [ir.ZERO, *bounds], [node.span, node.span], domain)

    return build
