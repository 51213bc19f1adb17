"""`factor`, `potential` and `require` lines.

A potential skips the cells in which an offset leaves its plate, so `factor s[i] * s[i+1]` needs no `where`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np

from ppl.distributions import formulas
from ppl.elaborate.context import Context
from ppl.elaborate.expressions.reductions import read_where
from ppl.elaborate.statements.cells import build_guard
from ppl.elaborate.statements.questions import build_event, indexes_in
from ppl.elaborate.terms import elementwise
from ppl.errors import ModelError, Span
from ppl.ir import expr as ir
from ppl.ir.branching import conjuncts, select_known
from ppl.ir.evaluate import Scope
from ppl.ir.expr import Expr
from ppl.ir.graph import Event
from ppl.ir.ranges import offset_from
from ppl.ir.traversal import walk
from ppl.syntax import tree as t

#: What each kind of line is made of.
_PARTS = {"factor": "added terms", "potential": "parts", "require": "conditions"}


def read_potential(context: Context, line: t.Potential) -> Callable[[], Event]:
    context.scope = indexes_in(context, line)
    term = context.term(line.value)
    if line.word == "potential":
        term = elementwise(term.span, [term], partial(_log_weight, term.span))
    where = read_where(context, line.where)

    def build() -> Event:
        event = build_event(context, term, build_guard(context, where), soft=line.word != "require")
        return _skipping_edges(context, event._replace(span=line.span), line.word)

    return build


def _log_weight(span: Span, weight: Expr) -> Expr:
    """The logarithm of a `potential`. A factor that is an exponential gives its exponent, which cannot overflow."""

    def error(value: float) -> ModelError:
        hint = "a `potential` is a weight; for the logarithm of one, write `factor`"
        return ModelError(f"a weight cannot be below 0, but this can be {value:g}", span, hint)

    factors = weight.args if _is_apply(weight, "mul") else (weight,)
    terms = [factor.args[0] for factor in factors if _is_apply(factor, "exp")]
    others = [factor for factor in factors if not _is_apply(factor, "exp")]
    if others:
        rest = ir.apply("mul", *others)
        terms.append(ir.check(formulas.log(rest), rest >= 0, error, rest))
    return ir.apply("add", *terms)


def _is_apply(expr: Expr, op: str) -> bool:
    return isinstance(expr, ir.Apply) and expr.op == op


def _skipping_edges(context: Context, event: Event, word: str) -> Event:
    """The event without the cells in which an offset leaves its plate. That must not lose a term which stays inside."""
    if not any(isinstance(part, ir.Within) for part in walk(event.expr)):
        return event
    edges = _Edges(context, event)
    all_inside = edges.inside(event.expr)
    if all_inside is ir.TRUE:
        return event
    terms = edges.of_summands(event.expr) if event.soft else edges.of_conjuncts(event.expr)
    for term_inside in terms:
        if term_inside is not all_inside and _holds_somewhere(context, event.guard & term_inside & ~all_inside):
            parts = _PARTS[word]
            message = f"the {parts} of this `{word}` leave the plate in different cells, and all would be skipped there"
            raise ModelError(message, event.span, f"split the line, with a `{word}` for each, or add a `where`")
    return event._replace(guard=event.guard & all_inside)


def _holds_somewhere(context: Context, condition: Expr) -> bool:
    holds = ir.apply("holds", condition)
    context.compute_constants(sorted(holds.names))
    scope = Scope(context.constants).over(list(holds.free))
    return bool(np.any(scope.evaluate(holds)))


def _all_of(conditions: Iterable[Expr]) -> Expr:
    """Their conjunction, with none repeated."""
    distinct = dict.fromkeys(part for condition in conditions for part in conjuncts(condition))
    return ir.apply("and", *distinct)


class _Edges:
    """Finds the cells of a potential in which its offsets stay inside their plates."""

    def __init__(self, context: Context, event: Event) -> None:
        self._context = context
        self._plates = frozenset(event.plates)
        self._inside: dict[Expr, Expr] = {}

    def inside(self, expr: Expr) -> Expr:
        """Whether every offset that the expression takes stays in its plate."""
        if expr not in self._inside:
            if isinstance(expr, ir.Select) and all(self._is_fixed(condition) for condition, _ in expr.cases):
                conditions = self._inside_branch_taken(expr)
            else:
                conditions = [*map(self.inside, expr.args), *self._limits(expr)]
            self._inside[expr] = _all_of(conditions)
        return self._inside[expr]

    def _inside_branch_taken(self, select: ir.Select) -> list[Expr]:
        """Only the branch that is taken counts, and a condition only if all those before it fail."""
        value_inside = select_known(select, self._is_fixed, self.inside, ir.TRUE)
        later_inside: Expr = ir.TRUE
        for condition, _ in reversed(list(select.cases)):
            if later_inside is not ir.TRUE:
                later_inside = condition | later_inside
            later_inside = self.inside(condition) & later_inside
        return [value_inside, later_inside]

    def _is_fixed(self, expr: Expr) -> bool:
        """Whether it has one known value in each cell of the potential."""
        return expr.free <= self._plates and self._context.is_constant(expr)

    def _is_offset(self, expr: Expr) -> bool:
        if not isinstance(expr, ir.Within) or not self._is_fixed(expr):
            return False
        return any(offset_from(expr, index) not in (None, ir.ZERO) for index in expr.free)

    def _limits(self, expr: Expr) -> Iterator[Expr]:
        """What keeps an offset inside its plate, or a read at an offset inside its sequence."""
        if isinstance(expr, ir.Within) and self._is_offset(expr):
            position = expr.args[0]
            if isinstance(position, ir.Check):
                position = position.args[0]
            yield position >= 0
            yield position < expr.domain.size
        if type(expr) is ir.Read and any(map(self._is_offset, expr.args)):
            ragged = self._context.symbols[expr.name].ragged
            exists = ragged.sequences.exists(expr, ragged.axes) if ragged else ir.TRUE
            if self._is_fixed(exists):
                yield exists

    def _varying(self, exprs: Iterable[Expr]) -> list[Expr]:
        return [expr for expr in exprs if not self._context.is_constant(expr)]

    def of_conjuncts(self, expr: Expr) -> Iterator[Expr]:
        """For each condition of a `require`, where that alone stays inside."""
        if isinstance(expr, ir.Apply) and expr.op == "and":
            yield from map(self.inside, self._varying(expr.args))
        else:
            yield self.inside(expr)

    def of_summands(self, expr: Expr) -> Iterator[Expr]:
        """For each term that a `factor` adds up, once its products are multiplied out: where that stays inside."""
        match expr:
            case ir.Apply(op="add" | "sub" | "neg"):
                for summand in self._varying(expr.args):
                    yield from self.of_summands(summand)
            case ir.Apply(op="mul") if self._varying(expr.args):
                for place, factor in enumerate(expr.args):
                    if not self._context.is_constant(factor):
                        others = expr.args[:place] + expr.args[place + 1 :]
                        yield from self._of_scaled(factor, others)
            case ir.Apply(op="div", args=(numerator, denominator)) if not self._context.is_constant(numerator):
                yield from self._of_scaled(numerator, [denominator])
            case ir.Check(args=(ir.Apply(op="log", args=(ir.Apply(op="mul") as product,)), *_)):  # from a `potential`
                yield from map(self.inside, self._varying(product.args))
            case _:
                yield self.inside(expr)

    def _of_scaled(self, expr: Expr, scales: Iterable[Expr]) -> Iterator[Expr]:
        scales_inside = [self.inside(scale) for scale in scales]
        for inside in self.of_summands(expr):
            yield ir.apply("and", inside, *scales_inside)
