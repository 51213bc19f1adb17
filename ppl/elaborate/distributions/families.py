"""A named family, such as `Normal(m, s)`, and how a variable's type cuts it down.

A type truncates a distribution: `x: positive ~ Normal(0, 1)` is a half-normal. Over numbers, the bounds go into the
`Dist`. Over finitely many labels, the distribution becomes a categorical whose probabilities are renormalised.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ppl.distributions import ordinal
from ppl.distributions.constraints import COUNT, PROBABILITY, SIMPLEX
from ppl.distributions.continuous import FLAT
from ppl.distributions.densities import constrained, log_density
from ppl.distributions.discrete import BERNOULLI, CATEGORICAL, DISCRETE_UNIFORM, categorical_over, softmax
from ppl.distributions.family import Family, Parameter, Spelling
from ppl.distributions.formulas import is_whole
from ppl.elaborate.context import Context
from ppl.elaborate.decimals import exact_term
from ppl.elaborate.distributions.ordinal import read_ordinal
from ppl.elaborate.distributions.outcomes import Outcome, check_constant_arguments, has_moving_range
from ppl.elaborate.distributions.variants import variant_for
from ppl.elaborate.domains.reader import read_domain
from ppl.elaborate.domains.success import success_position
from ppl.elaborate.expressions.unknown_calls import misspelt
from ppl.elaborate.near_one import as_probability
from ppl.elaborate.plates.axes import Axis, declared
from ppl.elaborate.plates.matching import match_label
from ppl.elaborate.terms import Builder, Term, translation
from ppl.errors import ModelError, Span
from ppl.ir import expr as ir
from ppl.ir.branching import map_branches
from ppl.ir.domain import BOOL, Domain
from ppl.ir.evaluate import Scope
from ppl.ir.expr import Dist, Expr
from ppl.ir.placeholders import decide
from ppl.syntax import tree as t
from ppl.syntax.printer import show_label

_UNBOUNDED = (ir.NEVER, ir.INF)

# Arguments


class _Written(NamedTuple):
    value: t.Expr
    #: The parameter, or another way to give it, as `precision=` is for `sd`.
    way: Parameter | Spelling


class _Argument(NamedTuple):
    term: Term
    way: Parameter | Spelling


def read_family(context: Context, call: t.Call, family: Family, outcome: Outcome) -> Builder:
    arguments = []
    for value, way in _match_arguments(call, family):
        term = context.term(value)
        if way.constraint is COUNT:
            term = exact_term(context, term)
        arguments.append(_Argument(term, way))
    if family in ordinal.FAMILIES:
        score, cutpoints = arguments
        categorical = read_ordinal(context, family, score.term, cutpoints.term, outcome, call.span)
        return lambda *positions: of_type(context, categorical(*positions), outcome)
    if family.name in ("Normal", "StudentT"):
        _refuse_covariance(family, arguments, outcome)
    for argument in arguments:
        _unify_axes(argument, family, outcome)
    if family is BERNOULLI:
        _offer_labels(outcome, Axis.of(declared(BOOL, f"`{outcome.name}`", call.span)))

    def build(*positions: Expr) -> Expr:
        values = [_build_argument(context, argument, family, outcome, positions) for argument in arguments]
        spans = [call.span, *[argument.term.span for argument in arguments]]
        categories = arguments[0].term.axes[0].domain if family is CATEGORICAL else None
        dist = Dist(variant_for(context, family, values, outcome), [*values, *_UNBOUNDED], spans, categories)
        check_constant_arguments(context, dist)
        return of_type(context, dist, outcome)

    return build


def _match_arguments(call: t.Call, family: Family) -> list[_Written]:
    """What a call gives for each of the family's parameters, by position or by name."""
    parameters = family.parameters
    if family.name == "Uniform" and len(call.args) == 1 and isinstance(call.args[0], t.Interval | t.Labels):
        hint = (
            f"write `DiscreteUniform({call.args[0].span.text})` for these labels, or `Uniform(lo, hi)` for an interval"
        )
        raise ModelError("Uniform is over real numbers, and takes two ends", call.span, hint)
    if len(call.args) > len(parameters):
        hint = (
            "put the probabilities in brackets: `Categorical([0.2, 0.8])`" if family is CATEGORICAL else _usage(family)
        )
        raise ModelError(f"{family.name} is given too many arguments", call.span, hint)
    given = {number: _Written(value, parameters[number]) for number, value in enumerate(call.args)}
    for keyword in call.keywords:
        number, way = _named_parameter(family, keyword)
        if number in given:
            message = f"`{keyword.name}` says again what `{given[number].way.name}` says"
            raise ModelError(message, keyword.span, _usage(family))
        given[number] = _Written(keyword.value, way)
    for number, parameter in enumerate(parameters):
        if number not in given:
            raise ModelError(f"{family.name} needs `{parameter.name}`", call.span, _usage(family))
    return [given[number] for number in sorted(given)]


def _named_parameter(family: Family, keyword: t.Keyword) -> tuple[int, Parameter | Spelling]:
    ways: dict[str, tuple[int, Parameter | Spelling]] = {}
    for number, parameter in enumerate(family.parameters):
        ways[parameter.name] = (number, parameter)
    for number, parameter in enumerate(family.parameters):
        ways |= {spelling.name: (number, spelling) for spelling in parameter.spellings}
    if keyword.name not in ways:
        meant = misspelt(keyword.name, ways) or next((way for way in ways if way.startswith(keyword.name)), None)
        hint = f"did you mean `{meant}`?" if meant else _usage(family)
        raise ModelError(f"{family.name} has no argument `{keyword.name}`", keyword.span, hint)
    return ways[keyword.name]


def _usage(family: Family) -> str:
    parameters = []
    for parameter in family.parameters:
        keywords = [f"{spelling.name}=" for spelling in parameter.spellings]
        parameters.append(" | ".join([parameter.name, *keywords]))
    return f"write `{family.name}({', '.join(parameters)})`"


def _refuse_covariance(family: Family, arguments: list[_Argument], outcome: Outcome) -> None:
    """A matrix as the spread is meant as a covariance, unless a matrix of independent numbers is being drawn."""
    *_, centre, spread = arguments
    may_draw_matrix = len(outcome.axes) == 2 or (outcome.is_shape_open and len(centre.term.axes) != 1)
    if len(spread.term.axes) == 2 and not may_draw_matrix:
        message = f"{family.name}'s `{spread.way.name}` must be a single value, but this is a matrix"
        hint = f"for a vector whose components vary together, write `Mv{family.name}`"
        raise ModelError(message, spread.term.span, hint)


def _unify_axes(argument: _Argument, family: Family, outcome: Outcome) -> None:
    term, way = argument
    what = f"{family.name}'s `{way.name}`"
    rank = way.constraint.rank
    if family is CATEGORICAL:
        (categories,) = term.expect(1, what).axes
        if outcome.labels is not None:
            outcome.labels.unify(categories)
    elif not family.event_rank:
        outcome.admit(term, what)
    elif term.axes or rank != 1:  # one number may stand for a vector of that number
        for axis in term.expect(rank, what).axes:
            axis.unify(outcome.axes[0])


def _build_argument(
    context: Context, argument: _Argument, family: Family, outcome: Outcome, positions: tuple[Expr, ...]
) -> Expr:
    term, way = argument
    if not way.constraint.rank:
        value = term.number(*positions)
    elif term.axes:
        value = term.array()
    else:
        value = ir.array([outcome.axes[0].domain], term.number)
    if way.constraint is SIMPLEX and _is_row_of_valid_table(context, value):
        return ir.Array(value.binds, value.args[0], normalised=True)
    if isinstance(way, Spelling):
        checked = constrained(value, way.constraint, f"{family.name}'s `{way.name}`", term.span)
        return way.convert(checked)
    if way.constraint is PROBABILITY:
        return as_probability(context, value)
    return value


def _is_row_of_valid_table(context: Context, probabilities: Expr) -> bool:
    """Whether a vector is a row of a constant table all of whose rows sum to 1, so that no cell need check it."""
    read = probabilities.args[0]
    if type(read) is not ir.Read or read.name in context.varying or not read.args:
        return False
    *row, column = read.args
    if (column,) != probabilities.binds:
        return False
    context.compute_constants([read.name])
    if any(column in subscript.free for subscript in row):
        return False
    return decide(_has_valid_rows, context.constants[read.name])


def _has_valid_rows(table: np.ndarray) -> bool:
    errors = np.abs(table.sum(axis=-1) - 1)
    return bool(table.min() >= 0 and errors.max() < 1e-14)


def _offer_labels(outcome: Outcome, labels: Axis) -> None:
    """Let a branch's labels count among those of a variable that has no type."""
    inferred = outcome.inferred_labels
    if inferred is None:
        return
    if outcome.has_one_branch:
        inferred.unify(labels)
    else:
        inferred.root.parts.append(labels)


# The uniform distribution over labels


def read_discrete_uniform(context: Context, call: t.Call, outcome: Outcome) -> Builder:
    given = [*call.args, *[keyword.value for keyword in call.keywords]]
    if len(given) != 1 or any(keyword.name != "domain" for keyword in call.keywords):
        raise ModelError("DiscreteUniform takes one domain", call.span, "write `DiscreteUniform(1..6)`")
    (over,) = given
    if has_moving_range(context, call):
        return _uniform_over_moving_range(context, over, call.span, outcome)
    if isinstance(over, t.Name) and over.id == "bool" and not context.outline.knows("bool"):
        support = Axis.of(declared(BOOL, "`bool`", call.span))
    else:
        support = read_domain(context, over, f"`{outcome.name}`")
    _offer_labels(outcome, support)

    def build(*_: Expr) -> Expr:
        domain = (outcome.labels or support).domain
        if domain == support.domain:
            is_possible = np.arange(domain.size) < support.past.size  # not the steps that a forecast adds
            return of_type(context, uniform(domain, is_possible.astype(float), call.span), outcome)
        is_possible = translation(domain, support.domain) >= 0
        if not is_possible.any() or (outcome.has_one_branch and not is_possible.all()):
            impossible = domain.labels[int(np.argmin(is_possible))]
            message = f"DiscreteUniform cannot give the label {show_label(impossible)}"
            raise ModelError(message, outcome.type.span or call.span, "leave it out of the type")
        _refuse_lost_labels(support.domain, outcome, call.span)
        return uniform(domain, is_possible.astype(float), call.span)

    return build


def _uniform_over_moving_range(context: Context, over: t.Expr, span: Span, outcome: Outcome) -> Builder:
    """Over `a..b`, or over `0..n-1` for a size `n`."""
    is_size = not isinstance(over, t.Interval)
    ends = over if isinstance(over, t.Interval) else t.Interval(span, t.Number(span, 0), over)

    def read_end(node: t.Expr) -> Term:
        return exact_term(context, context.term(node)).expect(0, "the end of a range")

    low = read_end(ends.low)
    high = read_end(ends.high)

    def build(*_: Expr) -> Expr:
        least = low.number()
        greatest = high.number() - 1 if is_size else high.number()
        dist = Dist(DISCRETE_UNIFORM, [least, greatest, *_UNBOUNDED], [span, low.span, high.span])
        return of_type(context, dist, outcome)

    return build


def uniform(domain: Domain, weights: np.ndarray, span: Span) -> Dist:
    """The categorical distribution that is uniform over the labels whose weight is 1."""
    k = ir.Index("_", domain)
    probabilities = ir.Array([k], ir.lookup(weights / weights.sum(), k), normalised=True)
    return _categorical(probabilities, domain, span)


def _categorical(probabilities: Expr, domain: Domain, span: Span | None) -> Dist:
    return Dist(CATEGORICAL, [probabilities, *_UNBOUNDED], [span, span], domain)


# Cutting a distribution down to a type


def of_type(context: Context, dist: Dist, outcome: Outcome) -> Expr:
    if dist.family.event_rank:
        return dist
    if outcome.labels is None:
        return _over_numbers(dist, outcome)
    if dist.family is CATEGORICAL:
        return dist
    return _over_labels(context, dist, outcome.labels, outcome)


def _over_numbers(dist: Dist, outcome: Outcome) -> Dist:
    """The distribution with the bounds of the type, where those are tighter than its own."""
    family = dist.family
    type = outcome.type
    if family is FLAT and type.word == "count":
        raise ModelError("Flat cannot give a count with no bound", type.span, "give it a finite type such as `0..50`")
    if dist.outcomes is not None:
        family = _categorical_among_numbers(dist.outcomes, dist.span)
    low, high = type.bounds()
    if type.word == "positive" and family.discrete:
        low = ir.ONE
    *parameters, _, _ = dist.args
    least, greatest = family.support(*parameters)
    if ir.is_const(low <= least, True):
        low = ir.NEVER
    if ir.is_const(high >= greatest, True):
        high = ir.INF
    return Dist(family, [*parameters, low, high], [dist.span, *dist.spans])


def _categorical_among_numbers(labels: Domain, span: Span | None) -> Family:
    """The family of a branch that draws one of some labels, where another branch draws numbers."""
    if not labels.numeric:
        raise ModelError("this gives labels, while another branch gives numbers", span, "give it a finite type")
    if (labels.values % 1).any():
        hint = "draw each branch on a line of its own, and choose between those with `=`"
        raise ModelError("this gives a few fractions, while another branch gives other numbers", span, hint)
    if labels.labels == range(labels.size):
        return CATEGORICAL
    return categorical_over(labels)


def _over_labels(context: Context, dist: Dist, labels: Axis, outcome: Outcome) -> Dist:
    """The distribution given that it draws one of the labels. For a Bernoulli, two labels just name its outcomes."""
    family = dist.family
    domain = labels.domain
    has_two_declared_labels = domain.size == 2 and outcome.type.labels is not None
    if family is BERNOULLI and (domain == BOOL or has_two_declared_labels):
        if success_position(context, labels, outcome.type.span or outcome.span) == 0:
            domain = Domain(domain.labels[::-1])
        return Dist(family, dist.args, [dist.span, *dist.spans], domain)
    if family is FLAT:
        return uniform(domain, np.ones(domain.size), outcome.span)
    if outcome.has_one_branch:
        _refuse_impossible_labels(dist, domain, outcome)
    if not domain.numeric:
        raise ModelError(f"{family.name} gives numbers, but `{outcome.name}` has the labels {domain}", dist.span)
    _refuse_lost_labels(BOOL, outcome, dist.span)  # with no type, only a Bernoulli comes here
    scores = ir.array([domain], lambda k: log_density(dist, ir.value_at(domain, k)))
    return _categorical(softmax(scores), domain, dist.span)


def _refuse_impossible_labels(dist: Dist, domain: Domain, outcome: Outcome) -> None:
    *parameters, _, _ = dist.args
    low, high = dist.family.support(*parameters)
    hint = "leave it out of the type"
    if dist.family is BERNOULLI:
        hint = "two labels name its outcomes, the second being success"
    for label in domain.labels:
        is_whole_number = not isinstance(label, str) and label % 1 == 0
        if not is_whole_number or ir.is_const((low > label) | (high < label), True):
            message = f"{dist.family.name} cannot give the label {show_label(label)}"
            raise ModelError(message, outcome.type.span or dist.span, hint)


def _refuse_lost_labels(support: Domain, outcome: Outcome, span: Span | None) -> None:
    """A type may cut a branch down. Labels that come from elsewhere, such as another branch's vector, may not."""
    if outcome.inferred_labels is None:
        return
    domain = outcome.inferred_labels.domain
    for label in support.labels:
        if match_label(domain, label) is None:
            message = f"this can give {show_label(label)}, but `{outcome.name}` has the labels {domain}"
            raise ModelError(message, span, "give it a type with all its labels, and each vector an entry for each")


def within_bounds(right_side: Expr, outcome: Outcome) -> Expr:
    """A type such as `positive` cuts down the distributions over labels too, by taking some labels' shares away."""
    type = outcome.type
    if outcome.labels is None or not type.is_bounded:
        return right_side
    low, high = type.bounds()
    domain = outcome.labels.domain
    if not domain.numeric:
        raise ModelError(f"this type is of numbers, but `{outcome.name}` has the labels {domain}", type.span)
    k = ir.Index("_", domain)
    value = ir.value_at(domain, k)
    is_above = value > low if type.word == "positive" else value >= low
    is_kept = is_above & (value <= high)
    if type.word == "count":
        is_kept = is_kept & is_whole(value)
    are_bounds_written = not is_kept.names and is_kept.free <= {k}
    if are_bounds_written and Scope({}).over([k]).full(is_kept).all():
        return right_side

    def error(_: float) -> ModelError:
        return ModelError("the variable's type leaves this distribution no probability", type.span)

    def renormalised(branch: Expr) -> Expr:
        if not isinstance(branch, Dist):
            return branch
        scores = ir.Array([k], ir.select(is_kept, log_density(branch, value), ir.NEVER))
        best = ir.reduce("max", domain, lambda position: scores[position])
        shares = softmax(scores)
        share = ir.check(shares.args[0], best > ir.NEVER, error, best)
        return _categorical(shares.with_args([share]), domain, branch.span)

    return map_branches(right_side, renormalised)
