"""Means of exponentials of counts, as in E(exp(3 n)) or E(1.8^n), by exponential tilting.

Such a mean comes from far out in the tail, where the posterior has next to no mass. But p(n) exp(a n) is M(a) times
another distribution of the same family, where M is the moment generating function. So

    E[exp(a n) g] = (Z' / Z) E'[g]

for the network in which n has the tilted distribution and M(a) is one more factor. Its windows are found as any are. If
M(a) is an exponential of n's parents, as (1 - p + p e^a)^m is for a Binomial(m, p), then they are tilted in their turn.
"""

from __future__ import annotations

import copy
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ppl.distributions.discrete import BINOMIAL, GEOMETRIC, NEGATIVE_BINOMIAL, POISSON
from ppl.errors import Unsupported
from ppl.infer.counts.lowering.cells import Addition, Factor, Network, Place, Role, signed_terms
from ppl.infer.counts.lowering.formulas import Formula, as_cell, cell_names, read_of
from ppl.infer.counts.lowering.unrolling import Unrolling
from ppl.infer.counts.readings import Reading
from ppl.infer.counts.solution import Solution
from ppl.ir import expr as ir
from ppl.ir.branching import branches, guarded_branches, map_branches
from ppl.ir.expr import Expr
from ppl.ir.traversal import walk

#: Each term of a mean takes a run of its own.
_MOST_TERMS = 50
_FAMILIES = (POISSON, BINOMIAL, GEOMETRIC, NEGATIVE_BINOMIAL)


class Term(NamedTuple):
    """The product exp(exponent) × rest, whose mean is wanted."""

    exponent: Expr
    rest: Expr
    place: Place


def is_exponential(expr: Expr) -> bool:
    """Tell whether some exponent in an expression reads a cell."""
    powers = [part for part in walk(expr) if isinstance(part, ir.Apply) and part.op in ("exp", "pow")]
    return any(cell_names(power.args[-1]) for power in powers)


def expanded(expr: Expr, place: Place) -> list[Term]:
    """Multiply an expression out into terms, each of which has its exponentials gathered into one."""
    if not is_exponential(expr):
        return [Term(ir.ZERO, expr, place)]

    def product(*factors: Expr) -> list[Term]:
        terms = [Term(ir.ZERO, ir.ONE, place)]
        for factor in factors:
            pairs = itertools.product(terms, expanded(factor, place))
            terms = [Term(a.exponent + b.exponent, a.rest * b.rest, place) for a, b in pairs]
            _require_few(len(terms), place)
        return terms

    match expr:
        case ir.Apply(op="exp", args=(exponent,)):
            return [Term(exponent, ir.ONE, place)]
        case ir.Apply(op="pow", args=(ir.Const() as base, exponent)) if base.value:
            return [Term(math.log(abs(base.value)) * exponent, _sign_of_power(base.value, exponent), place)]
        case ir.Apply(op="add" | "sub" | "neg"):
            return [term for sign, part in signed_terms(expr) for term in product(ir.Const(sign), part)]
        case ir.Apply(op="mul"):
            return product(*expr.args)
        case ir.Apply(op="square", args=(base,)):
            return product(base, base)
        case ir.Apply(op="div", args=(numerator, denominator)) if len(below := expanded(denominator, place)) == 1:
            above = expanded(numerator, place)
            return [Term(term.exponent - below[0].exponent, term.rest / below[0].rest, place) for term in above]
        case ir.Select():
            guarded = [(guard, term) for guard, branch in guarded_branches(expr) for term in expanded(branch, place)]
            return [term._replace(rest=ir.select(guard, term.rest, 0)) for guard, term in guarded]
    return [Term(ir.ZERO, expr, place)]


def _require_few(terms: int, place: Place) -> None:
    if terms > _MOST_TERMS:
        raise Unsupported("this mean has too many terms to tilt each", place.span)


def _sign_of_power(base: float, exponent: Expr) -> Expr:
    return ir.ONE if base > 0 else ir.apply("pow", -1, exponent)


def _factors(product: Expr) -> Iterator[Expr]:
    match product:
        case ir.Apply(op="mul"):
            for arg in product.args:
                yield from _factors(arg)
        case ir.Apply(op="div", args=(numerator, denominator)):
            yield from _factors(numerator)
            yield 1 / denominator
        case ir.Apply(op="neg", args=(inner,)):
            yield from [ir.Const(-1), *_factors(inner)]
        case _:
            yield product


def tilted_means(untilted: Solution, unrolling: Unrolling, terms: Sequence[Term]) -> np.ndarray:
    """Give the mean of each term. Cases are independent, so one tilted network serves a term of each."""
    of_case = defaultdict(list)
    for number, term in enumerate(terms):
        of_case[term.place.case].append(number)

    turns = max(map(len, of_case.values()))
    _require_few(turns, terms[0].place)

    means = np.full(len(terms), np.nan)
    for turn in range(turns):
        numbers = [numbers[turn] for numbers in of_case.values() if turn < len(numbers)]
        solution = _tilted_solution(unrolling, [terms[number] for number in numbers])
        with np.errstate(invalid="ignore", over="ignore"):
            ratios = np.exp(np.ravel(solution.log_evidence - untilted.log_evidence))
        for reading, number in enumerate(numbers):
            if (posterior := solution.posterior(reading)) is not None:
                means[number] = ratios[terms[number].place.case] * posterior.mean()
    return means


def _tilted_solution(unrolling: Unrolling, terms: Sequence[Term]) -> Solution:
    tilted = copy.copy(unrolling)
    cells = [replace(cell) for cell in unrolling.network.cells]
    network = tilted.network = replace(unrolling.network, cells=cells, factors=list(unrolling.network.factors))
    tilting = _Tilting(network)
    for term in terms:
        tilting.weigh_by_exp(term.exponent, term.place)
    tilting.pass_to_parents()
    readings = [Reading(network.formula(term.rest), term.place, order=1, is_relative=True) for term in terms]
    return Solution(tilted, readings)


class _Tilting:
    """It multiplies a network by exponentials."""

    def __init__(self, network: Network) -> None:
        self._network = network
        #: For each cell n, the a of its factor exp(a n).
        self._slopes: dict[int, float] = defaultdict(float)

    def weigh_by_exp(self, exponent: Expr, place: Place, scale: float = 1.0) -> None:
        """A multiple of a cell adds to its slope. Any other part of the exponent becomes a factor."""
        for sign, term in signed_terms(exponent):
            factors = list(_factors(term))
            unknown = [factor for factor in factors if not isinstance(factor, ir.Const)]
            multiple = scale * sign * math.prod(factor.value for factor in factors if isinstance(factor, ir.Const))
            if len(unknown) == 1 and unknown[0] is not term:
                self.weigh_by_exp(unknown[0], place, multiple)
            elif (cell := as_cell(term)) is not None:
                self._slopes[cell] += multiple
            else:
                self._network.add_factor(Role.WEIGHT, [scale * sign * term], place)

    def pass_to_parents(self) -> None:
        """Take up each slope, from the last cell to the first."""
        network = self._network
        positions = {id(factor): position for position, factor in enumerate(network.factors)}
        for number, cell in reversed(list(enumerate(network.cells))):
            slope = self._slopes[number]
            conditional = cell.conditional
            if not slope:
                continue
            if isinstance(conditional, Addition):
                x, y, total = map(read_of, conditional.cells)
                self.weigh_by_exp(x + y if number == conditional.cells[-1] else total - y, cell.place, slope)
            elif (tilted := self._tilted(conditional, slope)) is not None:
                cell.conditional = network.factors[positions[id(conditional)]] = tilted
            else:
                network.add_factor(Role.WEIGHT, [slope * read_of(number)], cell.place)

    def _tilted(self, conditional: Factor, slope: float) -> Factor | None:
        """Give the tilted conditional, if its family has one, and weigh the network by its M."""
        distribution, value = _written_out(conditional.formula)
        if as_cell(value) is None or not all(map(_can_be_tilted, branches(distribution))):
            return None
        log_m = map_branches(distribution, lambda branch: _tilt(branch, slope)[1])
        self.weigh_by_exp(log_m, conditional.place)
        tilted = map_branches(distribution, lambda branch: _tilt(branch, slope)[0])
        return conditional._replace(formula=self._network.formula(tilted, value))


def _written_out(formula: Formula) -> list[Expr]:
    form, cells, numbers = formula
    values = [*map(read_of, cells), *map(ir.Const, numbers)]
    return [ir.substitute(part, dict(zip((*form.cells, *form.numbers), values, strict=True))) for part in form.parts]


def _can_be_tilted(branch: Expr) -> bool:
    return not isinstance(branch, ir.Dist) or (branch.family in _FAMILIES and not branch.truncated)


def _tilt(branch: Expr, slope: float) -> tuple[Expr, Expr]:
    """Give the tilted distribution and log M. Where M is infinite, the tilted arguments are not valid."""
    if not isinstance(branch, ir.Dist):
        return branch, slope * branch
    growth = ir.apply("exp", ir.Const(slope))
    excess = ir.apply("expm1", ir.Const(slope))
    *args, low, high = branch.args
    if branch.family is POISSON:
        (rate,) = args
        tilted = [rate * growth]
        log_m = rate * excess
    elif branch.family is BINOMIAL:
        trials, p = args
        tilted = [trials, ir.apply("min", p * growth / (1 + p * excess), 1)]
        log_m = trials * ir.apply("log1p", p * excess)
    elif branch.family is GEOMETRIC:
        (p,) = args
        tilted = [1 - (1 - p) * growth]
        log_m = ir.apply("log", p / tilted[0])
    else:
        mean, dispersion = args
        room = 1 - mean * excess / dispersion
        tilted = [mean * growth / room, dispersion]
        log_m = -dispersion * ir.apply("log", room)
    return branch.with_args([*tilted, low, high]), log_m
