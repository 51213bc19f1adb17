"""A def's own density: a base distribution, times the exponential of some factors that read the drawn value."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from ppl.distributions.continuous import FLAT, NORMAL
from ppl.distributions.densities import dist, log_density
from ppl.distributions.discrete import CATEGORICAL, softmax
from ppl.distributions.family import Support, real_line
from ppl.distributions.own import Abstraction, Formula, own_dist
from ppl.elaborate.context import Context, Integral, Symbol
from ppl.elaborate.decimals import exact_term
from ppl.elaborate.distributions.families import of_type
from ppl.elaborate.distributions.normal import as_bell
from ppl.elaborate.distributions.outcomes import Outcome
from ppl.elaborate.domains.cell_types import CellType, read_type
from ppl.elaborate.plates.axes import Axis
from ppl.elaborate.terms import Builder, Origin, Term
from ppl.elaborate.text.right_sides import Density, Kind, family_of
from ppl.ir import expr as ir
from ppl.ir.branching import branches, map_branches
from ppl.ir.domain import Domain
from ppl.ir.expr import Dist, Expr
from ppl.ir.traversal import replace_reads, walk
from ppl.syntax import tree as t

ReadDistribution = Callable[[Context, t.Expr, Outcome], Builder]


def read_density(context: Context, node: Density, outcome: Outcome, read_base: ReadDistribution) -> Builder:
    if node.kind is Kind.LABEL and outcome.labels is not None:
        return _over_labels(context, node, outcome, read_base(context, node.base, outcome))
    if node.kind is Kind.ARRAY:
        return _over_arrays(context, node, outcome, read_base)
    return _over_numbers(context, node, outcome, read_base)


def _read_factors(context: Context, node: Density, axes: tuple[Axis, ...], labels: Axis | None = None) -> list[Term]:
    """Read the factors, in which the drawn value has these axes and labels."""
    context.drawn[node.key] = Symbol(node.key, node.span, axes, labels, Origin.VARIABLE)
    context.varying.add(node.key)
    context.denominators[node.key] = 1 if node.kind is Kind.COUNT else None
    return [context.term(factor) for factor in node.factors]


def _total(factors: Sequence[Term]) -> Expr:
    """The sum of all the factors' elements."""
    sums = []
    for factor in factors:
        indexes = [ir.Index("_", axis.domain) for axis in factor.axes]
        sums.append(_summed(factor.number(*indexes), indexes))
    return ir.apply("add", *sums)


def _summed(expr: Expr, indexes: Sequence[ir.Index]) -> Expr:
    for index in indexes:
        expr = ir.Reduce("add", index, ir.TRUE, expr)
    return expr


def _in_one_element(node: Density, factors: Sequence[Term], positions: Sequence[Expr]) -> Expr | None:
    """The factors on one of some independent draws, or None if they tie those together."""
    if not positions:
        return _total(factors)
    if any(factor.axes and len(factor.axes) != len(positions) for factor in factors):
        return None
    total = ir.apply("add", *[factor.number(*positions) for factor in factors])
    reads = [part for part in walk(total) if isinstance(part, ir.Read) and part.name == node.key]
    if any(read.args not in ((), tuple(positions)) for read in reads):
        return None
    return replace_reads(total, {node.key}, lambda _: ir.Read(node.key, []))


def _distribution(context: Context, node: Density, density: Expr, support: Support) -> Dist:
    def domain_of(read: ir.Read, axis: int) -> Domain:
        holder = context.nodes.get(read.name) or context.symbols[read.name]
        return holder.axes[axis - len(read.args)].domain

    family = family_of(node)
    assert family is not None
    abstracted = Abstraction(node.key, domain_of)
    density = abstracted(density)
    ends = abstracted(support[0]), abstracted(support[1])
    names = tuple(abstracted.arguments)
    formula = Formula(node.name, node.span, node.key, names, density, ends, family.discrete, node.has_valley)
    return own_dist(formula, list(abstracted.arguments.values()), family.event_rank, family.event_type)


# A real number or a count


def _over_numbers(context: Context, node: Density, outcome: Outcome, read_base: ReadDistribution) -> Builder:
    base = _read_base_over_numbers(context, node, outcome, read_base)
    factors = _read_factors(context, node, outcome.axes)
    for factor in factors:
        if len(factor.axes) == len(outcome.axes):  # an argument may have an element for each draw
            outcome.admit(factor, f"an argument of `{node.name}`")

    def build(*positions: Expr) -> Expr:
        plain = base(*positions)
        factor = _in_one_element(node, factors, positions)
        density = log_density(plain, ir.Read(node.key, [])) + (factor or ir.ZERO)
        least, greatest = _support(plain)
        if node.kind is not Kind.REAL:
            least = ir.apply("ceil", least)
        own = _distribution(context, node, density, (least, greatest))
        is_over_real_line = node.kind is Kind.REAL and ir.is_const(least, -math.inf) and ir.is_const(greatest, math.inf)
        bell = as_bell(density, node.key) if factor and is_over_real_line else None
        context.integrals.append(Integral(node, own if factor else None, bell))
        if node.is_normal and bell is not None:
            return of_type(context, dist(NORMAL, [bell.mean, bell.sd], node.span), outcome)
        return of_type(context, own, outcome)

    return build


def _read_base_over_numbers(context: Context, node: Density, outcome: Outcome, read_base: ReadDistribution) -> Builder:
    """The base within the def's own type. Over whole numbers, `Flat` counts 1 for each."""
    written = node.variable.type
    if isinstance(written, t.Interval):
        ends = [exact_term(context, context.term(end)) for end in (written.low, written.high)]
        type = CellType("real", written.span, limits=tuple(end.expect(0, "the end of a range") for end in ends))
    else:
        type = read_type(context, written, outcome.name)
    if family_of(node.base) is FLAT and type.word == "count":
        type = CellType("positive", type.span)
    axes = None if outcome.is_shape_open else outcome.axes
    inner = Outcome(context, [node.base], outcome.name, outcome.span, axes, type)
    inner.labels = None
    base = read_base(context, node.base, inner)
    if inner.axes:
        outcome.axes = inner.axes
        outcome.is_shape_open = False
    return base


def _support(base: Expr) -> Support:
    """The least and the greatest value of the branch that is taken."""

    def end(side: int, tighter: str) -> Expr:
        def of_branch(branch: Expr) -> Expr:
            assert isinstance(branch, Dist)
            *parameters, low, high = branch.args
            return ir.apply(tighter, branch.family.support(*parameters)[side], (low, high)[side])

        return map_branches(base, of_branch)

    return end(0, "max"), end(1, "min")


# A label


def _over_labels(context: Context, node: Density, outcome: Outcome, base: Builder) -> Builder:
    """Finitely many probabilities are a categorical distribution."""
    labels = outcome.labels
    assert labels is not None
    factors = _read_factors(context, node, outcome.axes, labels)

    def build(*positions: Expr) -> Expr:
        plain = base(*positions)
        factor = _in_one_element(node, factors, positions)
        if factor is None:
            context.integrals.append(Integral(node, None))
            return plain

        def score(k: Expr) -> Expr:
            value = ir.value_at(labels.domain, k)
            return log_density(plain, value) + replace_reads(factor, {node.key}, lambda _: value)

        scores = ir.array([labels.domain], score)
        context.integrals.append(Integral(node, scores))
        return dist(CATEGORICAL, [softmax(scores)], node.span, labels.domain)

    return build


# A vector or a matrix


def _over_arrays(context: Context, node: Density, outcome: Outcome, read_base: ReadDistribution) -> Builder:
    subscripts = context.scope
    type = read_type(context, node.variable.type, outcome.name)
    inner = Outcome(context, [node.base], outcome.name, outcome.span, outcome.axes, type)
    for axis, other in zip(inner.axes, outcome.axes, strict=True):
        axis.unify(other)
    base = read_base(context, node.base, inner)
    factors = _read_factors(context, node, outcome.axes)

    def base_density() -> Expr:
        indexes = [ir.Index("_", axis.domain) for axis in outcome.axes]
        element = ir.Read(node.key, indexes)
        if inner.event_rank:
            return log_density(base(), ir.Array(indexes, element))
        plain = base(*indexes)
        if type.index is not None and type.index not in subscripts:
            plain = ir.substitute(plain, {context.index(type.index): indexes[-1]})
        is_flat = all(isinstance(branch, Dist) and branch.family is FLAT for branch in branches(plain))
        return ir.ZERO if is_flat else _summed(log_density(plain, element), indexes)

    def build() -> Expr:
        context.integrals.append(Integral(node, None))
        return _distribution(context, node, base_density() + _total(factors), real_line())

    return build
