"""Reverse-mode differentiation of one cell's expression. The derivatives are expressions too.

The *adjoint* of a subexpression is the derivative of the final result in it. The chain rule passes adjoints from the
root to the leaves: an operand gets its parent's adjoint times the parent's partial derivative in that operand, and a
shared subexpression adds up what all its parents pass it.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Container, Mapping, Sequence

from ppl.distributions.densities import FAMILIES
from ppl.ir import expr as ir
from ppl.ir.expr import Expr, apply, select
from ppl.ir.ops import OPS, Operations

Product = Callable[[Expr, Expr], Expr]
_WIDEST_PLAIN = 16  # operands


class Finite(ir.Lookup):
    """An element of an array that has no fault or infinity."""


class _Expressions(Operations):
    """The `f` with which the rules in the table of operations build expressions."""

    select = staticmethod(select)

    def density(self, family: str, x: Expr, *args: Expr | float) -> Expr:
        return apply("exp", FAMILIES[family].log_density(x, *map(ir.lift, args)))


EXPRESSIONS = _Expressions(apply)


def adjoints(
    expr: Expr, seed: Expr, names: Container[str], stored: Mapping[Expr, Expr], is_regular: bool = False
) -> dict[ir.Read, Expr]:
    """For each read of one of `names`, give `seed` times the derivative in it.

    `stored` gives results that can be read instead of being computed again. The expression has no reduction, and
    `min`, `max` and `logaddexp` have two operands. A zero seed gives zero even where the derivative is a fault, as it
    may be in a branch that is not taken. With `is_regular`, the caller knows that no such fault can be left unused.
    """
    order = list(ir.leaves_first(expr, lambda part: any(name in names for name in part.names)))
    active = set(order)
    incoming: dict[Expr, list[Expr]] = {expr: [seed]}
    # In a polynomial, a derivative that is not finite leaves the value so too, and no product need test for a zero.
    beyond_polynomial: set[Expr] = set() if isinstance(seed, ir.Const) else {expr}
    result = {}
    for part in reversed(order):
        if part not in incoming:
            continue
        adjoint = apply("add", *incoming.pop(part))
        if isinstance(part, ir.Read):  # its subscripts have no derivative
            result[part] = adjoint
            continue
        product: Product = operator.mul
        if not is_regular and (part in beyond_polynomial or not _is_polynomial_step(part)):
            beyond_polynomial.update(part.args)
            product = times
        shares = _pass_back(part, adjoint, stored.get(part, part), product, active)
        for operand, share in zip(part.args, shares, strict=True):
            if operand in active and share is not None:
                incoming.setdefault(operand, []).append(share)
    return result


def times(adjoint: Expr, partial: Expr) -> Expr:
    """The chain rule's product, in which a zero on either side wins. It tests for a zero only where it must.

    With a dose of 0, (dose / k)^h does not move with k, although the power is infinitely steep there.
    """
    if ir.is_const(adjoint, 0) or ir.is_const(partial, 0):
        return ir.Const(0.0)
    if _is_ordinary(adjoint) or _is_ordinary(partial):
        return adjoint * partial
    return apply("times", adjoint, partial)


def _is_ordinary(factor: Expr) -> bool:
    """Whether a factor is known to be neither zero, infinite nor a fault."""
    if isinstance(factor, ir.Const):
        return factor.value != 0 and math.isfinite(factor.value)
    return isinstance(factor, Finite) and bool(factor.array.all())


def _is_polynomial_step(part: Expr) -> bool:
    if isinstance(part, ir.Apply):
        return part.op in ("add", "sub", "neg", "mul", "square")
    return isinstance(part, ir.Check)


def _pass_back(
    part: Expr, adjoint: Expr, result: Expr, product: Product, active: Container[Expr]
) -> Sequence[Expr | None]:
    """Give what each operand gets of an expression's adjoint, or None. Only the `active` ones need anything."""
    if len(part.args) > _WIDEST_PLAIN:
        if isinstance(part, ir.Select):
            return _through_long_choice(part, adjoint)
        if isinstance(part, ir.Apply) and part.op == "mul":
            return _through_long_product(part.args, adjoint)

    def share(n: int) -> Expr | None:
        match part:
            case ir.Select():
                return _through_choice(part, n, adjoint)
            case ir.Apply():
                return _through_operation(part, n, adjoint, result, product)
            case ir.Check() if n == 0:
                return adjoint
        return None

    return [share(n) if operand in active else None for n, operand in enumerate(part.args)]


def _through_operation(part: ir.Apply, n: int, adjoint: Expr, result: Expr, product: Product) -> Expr | None:
    """The chain rule for operand n."""
    operands = part.args
    if part.op == "add":
        return adjoint
    if part.op == "mul":
        return product(adjoint, apply("mul", *operands[:n], *operands[n + 1 :]))
    if part.op == "div" and n == 1:  # -a / b^2 may overflow where its product with the adjoint does not
        return times(times(adjoint, -result), 1 / operands[1])

    rules = OPS[part.op].partials
    rule = rules[n] if rules else None
    if rule is None:
        return None
    partial = ir.lift(rule(EXPRESSIONS, result, *operands))
    if part.op == "abs":  # as in |z[i] - z[j]|^0.5 at i = j, where the infinite derivatives of the two sides cancel
        at_cusp = ir.equal(operands[0], 0) & ir.equal(apply("abs", adjoint), ir.INF)
        return product(select(at_cusp, 0.0, adjoint), partial)
    if part.op == "log_fraction":  # it is dear, and few cells use it
        is_used = apply("rarely", apply("ne", adjoint, 0))
        return select(is_used, adjoint * partial, 0.0)
    return product(adjoint, partial)


def _through_choice(choice: ir.Select, n: int, adjoint: Expr) -> Expr | None:
    """A value gets the adjoint where its case is the first to hold, and a condition gets nothing."""
    is_default = n == len(choice.args) - 1
    if n % 2 == 0 and not is_default:
        return None
    tests = [apply("holds", condition) for condition, _ in choice.cases]  # a fault there is in the value already
    earlier_cases: list[Expr | float] = []
    for test in tests[: n // 2]:
        earlier_cases += [test, 0.0]
    if is_default:
        return select(*earlier_cases, adjoint)
    return select(*earlier_cases, tests[n // 2], adjoint, 0.0)


def _through_long_choice(choice: ir.Select, adjoint: Expr) -> list[Expr | None]:
    """Each case takes from what the earlier ones left, or the cost would be the square of their number."""
    shares: list[Expr | None] = []
    left = adjoint
    for condition, _ in choice.cases:
        test = apply("holds", condition)
        shares += [None, select(test, left, 0.0)]
        left = select(test, 0.0, left)
    return [*shares, left]


def _through_long_product(factors: Sequence[Expr], adjoint: Expr) -> list[Expr]:
    """The product of the other factors is that of those before times that of those after, which all factors share."""
    before = _running_products(factors)
    after = _running_products(factors[::-1])[::-1]
    return [apply("times", adjoint, ir.Apply("mul", pair)) for pair in zip(before, after, strict=True)]


def _running_products(factors: Sequence[Expr]) -> list[Expr]:
    """For each factor, the product of those before it. `apply` would flatten these, and they would share nothing."""
    products = [ir.lift(1.0)]
    for factor in factors[:-1]:
        products.append(ir.Apply("mul", (products[-1], factor)))
    return products
