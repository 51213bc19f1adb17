"""Write each term of the log joint as polynomials in the sufficient statistics of the continuous unknowns.

A term that reads none of those is its own constant, whatever its form. A likelihood has one of the four forms of
`sufficient_statistics.py`, and a prior is written as the textbook has it. All constants are kept, so that the bound is
one on the evidence itself.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ppl.distributions.atoms import mixes_measures
from ppl.distributions.continuous import BETA, FLAT, GAMMA, INVERSE_GAMMA
from ppl.distributions.densities import arguments, dist, log_density
from ppl.distributions.formulas import lgamma, total
from ppl.distributions.multivariate import DIRICHLET, INVERSE_WISHART, WISHART, inverse
from ppl.distributions.saddle import LOG_ROOT_2PI
from ppl.distributions.sufficient_statistics import (
    Counts,
    Events,
    Residual,
    Trials,
    known_arguments,
    last_argument,
    sufficient_statistics,
)
from ppl.errors import Span, Unsupported, as_written
from ppl.infer.log_joint import Term, seen, whole_value
from ppl.infer.mean_field.lowering.polynomials import (
    Expander,
    Monomial,
    Polynomial,
    SquareOf,
    multiplied,
    scaled,
    summands,
)
from ppl.infer.mean_field.lowering.rows import reads_of
from ppl.infer.mean_field.lowering.unknowns import USE_A_SAMPLER, Unknowns
from ppl.infer.mean_field.suitability import NORMAL_LINES, as_prior, is_sure, is_whole
from ppl.infer.mean_field.terms import INVERSE, LOG, VALUE
from ppl.ir import expr as ir
from ppl.ir.branching import branches, guarded_branches
from ppl.ir.expr import Array, Dist, Expr, Index
from ppl.ir.graph import Node


class Piece(NamedTuple):
    """A polynomial that is part of the log joint in each cell of some plates where a guard holds."""

    plates: tuple[Index, ...]
    guard: Expr
    polynomial: Polynomial
    owner: str | None
    span: Span | None


class _Part(NamedTuple):
    """A part of one density, which may be a sum over the elements of a vector or a matrix."""

    polynomial: Polynomial
    over: tuple[Index, ...] = ()


def pieces(unknowns: Unknowns) -> Iterator[Piece]:
    """Go through the whole log joint, but for the barren cells."""
    hidden = unknowns.hidden
    nodes = {node.name: node for node in hidden.counted}
    for term in [*hidden.densities, *hidden.observations]:
        expander = Expander(unknowns, term.span)
        if term.owner is None:
            yield from _of_event(unknowns, term)
            continue
        node = nodes[term.owner]
        is_counted = unknowns.counted_cells(node)
        if node.name in unknowns.by_name:
            is_counted = is_counted & ~unknowns.by_name[node.name].is_barren
        counted = ir.lookup(np.asarray(is_counted), *node.plates)
        is_sum_of_effects = _is_wide(unknowns, term) and all(map(_is_normal, branches(node.body or ir.FAULT)))
        if node.name in unknowns.continuous or not expander.is_known(term.expr) or is_sum_of_effects:
            yield from _of_node(unknowns, node, counted, expander)
        else:
            yield Piece(term.plates, counted, [Monomial(term.expr)], node.name, term.span)


def _is_wide(unknowns: Unknowns, term: Term) -> bool:
    """Tell whether a row of a term may read more than two finite cells."""
    reads = reads_of([term.expr], unknowns.finite)
    return len(reads) > 2 or not all(read.free.issubset(term.plates) for read in reads)


def _is_normal(branch: Expr) -> bool:
    return isinstance(branch, Dist) and branch.family in NORMAL_LINES and is_whole(branch)


def _of_event(unknowns: Unknowns, term: Term) -> Iterator[Piece]:
    """A potential that sums over many cells, as `factor sum(s[i] * s[j] for j)` does, needs no table over them all."""
    continuous = sorted(term.expr.names & unknowns.continuous)
    if continuous:
        name = as_written(continuous[0])
        message = f"mean field takes potentials and conditions on finite unknowns only, and this one reads `{name}`"
        raise Unsupported(message, term.span, USE_A_SAMPLER)
    for value, guard, over in summands(term.expr, unknowns.finite if _is_wide(unknowns, term) else set()):
        yield Piece(term.plates + over, guard, [Monomial(value)], None, term.span)


def _of_node(unknowns: Unknowns, node: Node, counted: Expr, expander: Expander) -> Iterator[Piece]:
    if mixes_measures(unknowns.problem.graph, node.body or ir.FAULT):
        message = (
            f"mean field cannot take `{as_written(node.name)}`, which has a density in one branch and none in another"
        )
        raise Unsupported(message, node.span, USE_A_SAMPLER)
    cell = node.cell if node.name in unknowns.by_name else ir.Read(seen(node.name), node.axes)
    value = whole_value(node, cell)
    for guard, branch in guarded_branches(node.body or ir.FAULT):
        if is_sure(branch) and node.name in unknowns.continuous:
            continue
        expander.known(guard)
        for polynomial, over in _log_density(branch, value, expander):
            yield Piece(node.plates + over, counted & guard, polynomial, node.name, branch.span or node.span)


def _log_density(branch: Expr, x: Expr, expander: Expander) -> list[_Part]:
    if branch is ir.FAULT:
        return [_Part([Monomial(branch)])]
    if expander.is_known(branch) and expander.is_known(x) and not _is_normal(branch):
        return [_Part([Monomial(log_density(branch, x))])]
    everything = ir.Apply("add", [branch, x])
    if not isinstance(branch, Dist) or not is_whole(branch):
        raise expander.refusal(everything)

    whole = ir.Dist(branch.family, [*branch.args[:-2], ir.NEVER, ir.INF], [branch.span, *branch.spans], branch.outcomes)
    if not expander.is_known(x):
        whole = as_prior(whole)
    parts = _log_prior(whole, x, expander)
    if parts is None:
        parts = _log_likelihood(whole, x, expander)
    if parts is None:
        raise expander.refusal(everything)
    return parts


# Likelihoods


def _log_likelihood(distribution: Dist, x: Expr, expander: Expander) -> list[_Part] | None:
    """What the statistics leave out is the base measure. It is found from the density at one simple parameter."""

    def log_density_at(parameter: Expr) -> Expr:
        family = distribution.family
        simple = dist(family, [*known_arguments(distribution), parameter], distribution.span, distribution.outcomes)
        return expander.known(log_density(simple, x))

    match sufficient_statistics(distribution, x):
        case Trials(successes, trials):
            p = arguments(distribution)[-1]
            base = log_density_at(ir.Const(0.5)) + trials * math.log(2)
            kernel = scaled(expander.log(p), successes) + scaled(expander.log_complement(p), trials - successes)
            return [_Part([Monomial(base), *kernel])]
        case Events(events, exposure):
            rate = arguments(distribution)[-1]
            base = log_density_at(ir.ONE) + exposure
            kernel = scaled(expander.log(rate), events) + scaled(expander.power(rate, 1), -exposure)
            return [_Part([Monomial(base), *kernel])]
        case Counts(outcome, times, over):
            shares = last_argument(distribution)
            assert isinstance(shares, Array)
            size = shares.domain.size
            base = log_density_at(Array(shares.binds, ir.Const(1 / size), normalised=True))
            outcome = ir.within(outcome, shares.domain, "the outcomes", distribution.span)
            kernel = scaled([Monomial(ir.Const(math.log(size))), *expander.log(shares[outcome])], times)
            if over:
                return [_Part([Monomial(base)]), _Part(kernel, over)]
            return [_Part([Monomial(base), *kernel])]
        case Residual() as residual:
            return [_Part(_log_normal(residual, distribution, expander))]
    return None


def _log_normal(statistics: Residual, distribution: Dist, expander: Expander) -> Polynomial:
    residual = statistics.as_vector()
    constant = Monomial(expander.known(statistics.log_jacobian) - residual.domain.size * LOG_ROOT_2PI)
    covariance = last_argument(distribution)
    if isinstance(covariance, Array):
        return [constant, *expander.gaussian_kernel(residual, covariance)]
    sd = arguments(distribution)[-1]
    unit = ir.array([residual.domain] * 2, lambda i, j: ir.ONE)
    square = multiplied(expander.power(sd, -2), [Monomial(ir.Const(-0.5), (SquareOf(residual, unit),))])
    return [constant, *square, *scaled(expander.log(sd), -1)]


# Priors


def _log_prior(distribution: Dist, x: Expr, expander: Expander) -> list[_Part] | None:
    family = distribution.family
    if family is FLAT:
        return []
    if family is BETA:
        a, b = map(expander.known, arguments(distribution))
        constant = Monomial(lgamma(a + b) - lgamma(a) - lgamma(b))
        return [_Part([constant, *scaled(expander.log(x), a - 1), *scaled(expander.log_complement(x), b - 1)])]
    if family in (GAMMA, INVERSE_GAMMA):
        return [_Part(_log_gamma(distribution, x, expander))]
    if family is DIRICHLET:
        return _log_dirichlet(distribution, x, expander)
    if family in (WISHART, INVERSE_WISHART):
        return _log_wishart(distribution, x, expander)
    return None


def _log_gamma(distribution: Dist, x: Expr, expander: Expander) -> Polynomial:
    """With u = x, or 1 / x for an inverse gamma, it is (rate u)^shape exp(-rate u) / (x Γ(shape))."""
    shape, rate = arguments(distribution)
    power = 1 if distribution.family is GAMMA else -1
    logs = scaled(expander.log(rate), expander.known(shape)) + scaled(expander.log(x), power * shape - 1)
    exponent = scaled(multiplied(expander.power(rate, 1), expander.power(x, power)), -1)
    return [Monomial(-lgamma(shape)), *logs, *exponent]


def _log_dirichlet(distribution: Dist, x: Expr, expander: Expander) -> list[_Part]:
    """Γ(Σ alpha) Π x[k]^(alpha[k] - 1) / Γ(alpha[k])"""
    alpha = expander.known(last_argument(distribution))
    assert isinstance(alpha, Array) and isinstance(x, Array)
    (checked,) = arguments(distribution)
    constant = lgamma(total(checked)) - total(alpha, lambda k: lgamma(alpha[k]))
    k = Index("_", x.domain)
    return [_Part([Monomial(constant)]), _Part(scaled(expander.log(x[k]), alpha[k] - 1), (k,))]


def _log_wishart(distribution: Dist, x: Expr, expander: Expander) -> list[_Part]:
    """It is a constant times |u|^(df / 2) exp(-trace(R u) / 2) / |x|^((d + 1) / 2).

    Here u is x, or x⁻¹ for an inverse Wishart. The constant is found from the density at the identity.
    """
    df, scale = map(expander.known, distribution.args[:2])
    assert isinstance(scale, Array) and isinstance(x, Array)
    is_inverse = distribution.family is INVERSE_WISHART
    rates = scale if is_inverse else inverse(scale)
    identity = ir.array([x.domain] * 2, lambda i, j: ir.select(ir.equal(i, j), 1.0, 0.0))
    constant = log_density(distribution, identity) + total(rates, lambda k: rates[k, k]) / 2

    entry = x.args[0]
    assert isinstance(entry, ir.Read)
    log_determinant = expander.statistic(ir.Read(entry.name, entry.args[:-2]), LOG)
    power = ((-df if is_inverse else df) - x.domain.size - 1) / 2
    i = Index("_", x.domain)
    j = Index("_", x.domain)
    of_entry = expander.statistic(ir.Read(entry.name, [*entry.args[:-2], i, j]), INVERSE if is_inverse else VALUE)
    trace = _Part([Monomial(-rates[i, j] / 2, (of_entry,))], (i, j))
    return [_Part([Monomial(constant), Monomial(power, (log_determinant,))]), trace]
