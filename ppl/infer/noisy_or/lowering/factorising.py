"""Write the log probability that a two-valued variable is negative as a sum of terms, which each read one unknown cell.

That is what makes it a noisy-or, however it is written:

    Bernoulli(1 - (1 - leak) * prod((1 - q[d])^x[d]))    log(1 - leak) + sum of x[d] * log(1 - q[d])
    Bernoulli(1 - exp(-(b + w . x)))                     -b + sum of -w[d] * x[d]
    any(fired), where fired[d] ~ Bernoulli(q[d] * x[d])  sum of log(1 - q[d] * x[d])

In a noisy-and, such as `Bernoulli(prod(...))` or `all(...)`, it is the other value that counts as negative.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Container, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ppl.distributions import formulas
from ppl.distributions.discrete import BERNOULLI
from ppl.infer.elimination.lowering.sure import OneCell, with_value
from ppl.infer.noisy_or.lowering.terms import Coin, Place, Term
from ppl.ir import expr as ir
from ppl.ir.branching import branches, guarded_branches
from ppl.ir.domain import BOOL, Domain
from ppl.ir.evaluate import Scope
from ppl.ir.expr import Expr, select
from ppl.ir.graph import Graph, Node
from ppl.ir.ops import OPS
from ppl.ir.traversal import reads_any, rewrite, walk

_ROUNDING = 5e-16  # by which `leak + (1 - leak)` may miss 1
_MOST_CHOICES = 100  # that are taken apart in one variable


class NotNoisyOr(Exception):
    """An expression does not factorise."""


class _Part(NamedTuple):
    """A part of an expression that is still to be split, by one of the rules."""

    rule: _Rule
    expr: Expr
    place: Place


#: Splits an expression one step further.
_Rule = Callable[[Expr, Place], Iterator[_Part | Term]]
#: Gives the probability of heads of a read that is a coin in some place, or else None.
HeadsOf = Callable[[ir.Read, Place], Expr | None]


class Factorisation:
    """The terms of one variable. Making one raises `NotNoisyOr` if there are none."""

    def __init__(self, graph: Graph, node: Node, unknowns: Container[str], known: Scope, heads_of: HeadsOf) -> None:
        """`known` evaluates what reads none of the `unknowns`."""
        self._graph = graph
        self._unknowns = unknowns
        self._known = known
        self._heads_of = heads_of
        self._one_cell = OneCell(unknowns)
        assert node.domain is not None
        #: The positions of failure and of success among the variable's values.
        self._places = _places_of_outcomes(node, node.domain)
        self._success = ir.value_at(node.domain, ir.Const(self._places[1]))
        self._negatives: set[int] = set()
        #: The branches whose probabilities are known, and so suit either value as the negative one.
        self._known_branches: list[tuple[Expr, Place]] = []
        self._choices_left = _MOST_CHOICES
        self.terms: list[Term] = []
        #: The name of the coins of each link that has some.
        self.coins: list[str] = []

        rule: _Rule = self._distribution if node.role == "random" else self._definition
        stack = [_Part(rule, node.body or ir.FAULT, Place(node.axes, node.defined))]
        while stack:  # a long sum of scalar lines may be too deep for recursion
            rule, expr, place = stack.pop()
            for part in self._by_cases(rule, expr, place):
                if isinstance(part, Term):
                    self.terms.append(part)
                else:
                    stack.append(part)
        if len(self._negatives) != 1:
            raise NotNoisyOr
        (outcome,) = self._negatives
        #: The position of the value whose probability is the product.
        self.negative = self._places[outcome]
        log_negative = formulas.log if outcome else formulas.log_complement
        self.terms += [Term(place, log_negative(p), None) for p, place in self._known_branches]

    def _is_known(self, expr: Expr) -> bool:
        return not reads_any(expr, self._unknowns)

    def _is_choice(self, expr: Expr) -> bool:
        """Whether the data chooses among some branches that read unknowns."""
        return isinstance(expr, ir.Select) and not self._is_known(expr) and all(map(self._is_known, expr.args[:-1:2]))

    def _by_cases(self, rule: _Rule, expr: Expr, place: Place) -> Iterator[_Part | Term]:
        """Apply a rule, or pass it on to each branch of a choice."""
        if self._is_choice(expr):
            return (_Part(rule, branch, where) for branch, where in _branches(expr, place))
        return rule(expr, place)

    def _terms(self, log_silent: Expr, place: Place, coin: Coin | None = None) -> list[Term]:
        """One term or, if the data chooses which cell is read, as in `[a, b, c][d]`, one for each choice."""
        cause = self._one_cell.read(log_silent)
        if cause is not None or self._is_known(log_silent):
            scaled = log_silent if place.scale is ir.ONE else formulas.times(place.scale, log_silent)
            return [Term(place, scaled, cause, coin)]

        choices = [part for part in walk(log_silent) if self._is_choice(part) and part.free.issubset(place.plates)]
        self._choices_left -= 1
        if not choices or self._choices_left < 0:
            raise NotNoisyOr
        terms = []
        for branch, where in _branches(choices[0], place):
            taken = partial(_with_branch, choice=choices[0], branch=branch)
            own_coin = coin and coin._replace(heads=taken(coin.heads), fires=tuple(map(taken, coin.fires)))
            terms += self._terms(taken(log_silent), where, own_coin)
        return terms

    def _inside(self, reduction: ir.Reduce, place: Place) -> Place:
        """The place of a reduction's terms."""
        guard, _ = reduction.args
        if reduction.index in place.plates or not self._is_known(guard):
            raise NotNoisyOr
        return place._replace(plates=(*place.plates, reduction.index)).where(guard)

    def _operands(self, rule: _Rule, expr: Expr, place: Place) -> Iterator[_Part]:
        """Pass a rule on to the operands of an associative operation, be they listed or along a plate."""
        if not isinstance(expr, ir.Reduce):
            return (_Part(rule, arg, place) for arg in expr.args)
        guard, term = expr.args
        if not self._is_known(guard):  # as in `prod(1 - q[d] for d where x[d])`
            term = select(guard, term, OPS[expr.op].identity or 0)
            expr = ir.Reduce(expr.op, expr.index, ir.TRUE, term)
        return iter([_Part(rule, term, self._inside(expr, place))])

    # A Bernoulli variable

    def _distribution(self, expr: Expr, place: Place) -> Iterator[_Part | Term]:
        for guard, branch in guarded_branches(expr):
            if not self._is_known(guard):
                raise NotNoisyOr
            if is_bernoulli(branch):
                yield _Part(self._probability, branch.args[0], place.where(guard))
            elif not isinstance(branch, ir.Dist) and self._is_known(branch):  # a sure value, such as `do` sets
                self._known_branches.append((select(ir.equal(branch, self._success), 1.0, 0.0), place.where(guard)))
            else:
                raise NotNoisyOr

    def _probability(self, p: Expr, place: Place) -> Iterator[_Part | Term]:
        """Peel off the layers of p = offset + sign * (known factors) * rest, until it is 1 less a product."""
        if self._is_known(p):
            self._known_branches.append((p, place))
            return
        offset: Expr = ir.ZERO
        sign = 1
        factors: list[Expr] = []
        rest = p
        while not (sign < 0 and self._equals(offset, 1)):
            layer = self._outer_layer(rest)
            if layer is None:
                break
            shift, flip, more_factors, rest = layer
            if shift is not None:
                offset = offset + ir.apply("mul", sign, *factors, shift)
            sign *= flip
            factors += more_factors

        if sign < 0 and self._equals(offset, 1):
            self._negatives.add(0)
            yield from (_Part(self._product, factor, place) for factor in (*factors, rest))
        else:
            self._negatives.add(1)
            yield _Part(self._product, p, place)

    def _outer_layer(self, expr: Expr) -> tuple[Expr | None, int, Sequence[Expr], Expr] | None:
        """The shift, the sign, the known factors and the rest, if expr = shift + sign * factors * rest."""
        if not isinstance(expr, ir.Apply):
            return None
        known = [arg for arg in expr.args if self._is_known(arg)]
        unknown = [arg for arg in expr.args if not self._is_known(arg)]
        if len(unknown) != 1:
            return None
        (rest,) = unknown
        match expr.op:
            case "add":
                return ir.apply("add", *known), 1, [], rest
            case "sub" if rest is expr.args[1]:
                return known[0], -1, [], rest
            case "sub":
                return -known[0], 1, [], rest
            case "neg":
                return None, -1, [], rest
            case "mul":
                return None, 1, known, rest
            case "expm1":
                return ir.Const(-1), 1, [], formulas.exp(rest)
        return None

    def _equals(self, known: Expr, value: float) -> bool:
        values = self._known.over(tuple(known.free)).evaluate(known)
        return bool(np.all(np.abs(values - value) <= _ROUNDING))

    def _product(self, expr: Expr, place: Place) -> Iterator[_Part | Term]:
        """The logarithm of a product is a sum."""
        op = getattr(expr, "op", None)
        if op == "mul":
            yield from self._operands(self._product, expr, place)
        elif op == "exp":
            yield _Part(self._sum, expr.args[0], place)
        elif op == "pow" and self._is_known(expr.args[0]):
            base, exponent = expr.args
            yield _Part(self._sum, exponent, place.times(formulas.log(base)))
        elif op == "pow" and self._is_known(expr.args[1]):
            base, exponent = expr.args
            yield _Part(self._product, base, place.times(exponent))
        else:
            yield from self._terms(formulas.log(expr), place)

    def _sum(self, expr: Expr, place: Place) -> Iterator[_Part | Term]:
        op = getattr(expr, "op", None)
        unknown = [arg for arg in expr.args if not self._is_known(arg)]
        if self._is_known(expr) or self._one_cell.read(expr) is not None:
            yield Term(place, formulas.times(expr, place.scale), self._one_cell.read(expr))
        elif op == "add":
            yield from self._operands(self._sum, expr, place)
        elif op in ("sub", "neg"):
            *added, subtracted = expr.args
            yield from (_Part(self._sum, arg, place) for arg in added)
            yield _Part(self._sum, subtracted, place.times(-1))
        elif op in ("mul", "times") and isinstance(expr, ir.Apply) and len(unknown) == 1:
            yield _Part(self._sum, unknown[0], place.times(ir.apply("mul", *filter(self._is_known, expr.args))))
        elif op == "div" and self._is_known(expr.args[1]):
            yield _Part(self._sum, expr.args[0], place.times(1 / expr.args[1]))
        else:
            raise NotNoisyOr

    # A variable that is defined by logic

    def _definition(self, expr: Expr, place: Place) -> Iterator[_Part | Term]:
        is_negated = False
        outermost = expr
        while isinstance(outermost, ir.Apply) and outermost.op == "not":
            is_negated = not is_negated
            (outermost,) = outermost.args
        is_conjunction = getattr(outermost, "op", None) in ("and", "min")
        negative = int(is_conjunction != is_negated)
        self._negatives.add(negative)
        yield _Part(self._true if negative else self._false, expr, place)

    def _false(self, test: Expr, place: Place) -> Iterator[_Part | Term]:
        """A disjunction is false if all its parts are, and so is the test that a count of them is above 0."""
        op = getattr(test, "op", None)
        count = _count_above_zero(test)
        if op in ("or", "max"):
            yield from self._operands(self._false, test, place)
        elif op == "not":
            yield _Part(self._true, test.args[0], place)
        elif count is not None:
            yield from self._operands(self._false, count, place)
        else:
            yield from self._link(test, place)

    def _true(self, test: Expr, place: Place) -> Iterator[_Part | Term]:
        op = getattr(test, "op", None)
        if op in ("and", "min"):
            yield from self._operands(self._true, test, place)
        elif op == "not":
            yield _Part(self._false, test.args[0], place)
        else:
            self._require_boolean(test)
            yield from self._link(~test, place)

    def _link(self, fires: Expr, place: Place) -> list[Term]:
        """The terms of a link that fires if a test holds. If the test reads a coin, that is summed out."""
        self._require_boolean(fires)
        reads = [part for part in walk(fires) if isinstance(part, ir.Read) and part.name in self._unknowns]
        for read in reversed(reads):
            heads = self._heads_of(read, place)
            if heads is None:
                continue
            on_tails = with_value(fires, read, ir.FALSE)
            on_heads = with_value(fires, read, ir.TRUE)
            log_silent = select(
                on_heads,
                select(on_tails, ir.NEVER, formulas.log_complement(heads)),
                select(on_tails, formulas.log(heads), 0.0),
            )
            log_silent = select((heads >= 0) & (heads <= 1), log_silent, ir.FAULT)
            with contextlib.suppress(NotNoisyOr):
                terms = self._terms(log_silent, place, Coin(read, heads, (on_tails, on_heads)))
                self.coins.append(read.name)
                return terms
        return self._terms(select(fires, ir.NEVER, 0.0), place)

    def _require_boolean(self, expr: Expr) -> None:
        if not self._is_boolean(expr):
            raise NotNoisyOr

    def _is_boolean(self, expr: Expr) -> bool:
        match expr:
            case ir.Const():
                return expr.value in (0, 1)
            case ir.Read() if expr.name in self._unknowns:
                return _are_truth_values(self._graph.nodes[expr.name].domain)
            case ir.Select():
                return all(map(self._is_boolean, expr.values))
            case ir.Apply() if OPS[expr.op].result == "bool":
                return True
            case _ if self._is_known(expr):
                return bool(np.isin(self._known.over(tuple(expr.free)).evaluate(expr), (0, 1)).all())
            case ir.Apply(op="mul"):
                return all(map(self._is_boolean, expr.args))
        return False


def _are_truth_values(domain: Domain | None) -> bool:
    return domain is not None and domain.size == 2 and set(domain.labels) == {0, 1}


def _places_of_outcomes(node: Node, domain: Domain) -> list[int]:
    """Where a two-valued variable has failure and success. In the type `{true, false}`, success comes first."""
    distributions = [branch for branch in branches(node.expr) if isinstance(branch, ir.Dist)]
    orders = {tuple((branch.outcomes or BOOL).labels) for branch in distributions} or {(0, 1)}
    outcomes = orders.pop()
    labels = list(domain.labels)
    if orders or set(outcomes) != set(labels):
        raise NotNoisyOr
    return [labels.index(outcome) for outcome in outcomes]


def _branches(choice: Expr, place: Place) -> Iterator[tuple[Expr, Place]]:
    """Each branch of a `Select`, with the place where it is taken."""
    assert isinstance(choice, ir.Select)
    for condition, value in (*choice.cases, (ir.TRUE, choice.default)):
        yield value, place.where(condition)
        place = place.where(~condition)


def _with_branch(expr: Expr, choice: Expr, branch: Expr) -> Expr:
    return rewrite(expr, lambda part: branch if part is choice else part, lambda part: part.depth >= choice.depth)


def _count_above_zero(test: Expr) -> Expr | None:
    """The sum, in `sum > 0` or `sum >= 1`."""
    match test:
        case ir.Apply(op="lt", args=(ir.Const(value=0), count)) | ir.Apply(op="le", args=(ir.Const(value=1), count)):
            return count if getattr(count, "op", None) == "add" else None
    return None


def is_bernoulli(distribution: Expr) -> bool:
    return isinstance(distribution, ir.Dist) and distribution.family is BERNOULLI and not distribution.truncated
