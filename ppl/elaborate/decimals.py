"""Decimal arithmetic on discrete values, so that 0.1 + 0.2 is 0.3 wherever a last digit would change an answer.

Sums and products of decimals are whole multiples of some 1/d, and d is their *denominator*. Floating point misses that
multiple by a few bits, so a value that is about to be compared, rounded or used as a label is first put back on it. The
result is the very float that the decimal is read as. Anything that reads a continuous unknown has no such d, and is
left as it is.
"""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ppl.elaborate.context import Context
from ppl.elaborate.terms import Origin, Term
from ppl.ir import expr as ir
from ppl.ir.branching import branches, map_branches
from ppl.ir.domain import Domain
from ppl.ir.evaluate import Scope
from ppl.ir.expr import Expr, apply
from ppl.ir.graph import Node
from ppl.ir.ops import OPS
from ppl.ir.order import components
from ppl.ir.placeholders import decide
from ppl.ir.support import Supports

if TYPE_CHECKING:
    from fractions import Fraction
from ppl.ir.traversal import rewrite

#: A whole number whose product with every value is whole, or None if there is no small one.
Denominator = int | None

_MOST_PLACES = 12
_LARGEST_DENOMINATOR = 10**_MOST_PLACES
#: The largest denominator of a constant such as 1/3.
_LARGEST_SIMPLE = 1000
#: A quotient by a variable can be any fraction. This covers those that a decimal or a simple fraction could equal.
_OF_A_QUOTIENT = math.lcm(*range(1, 11)) * 1000
#: How far from a multiple rounding can leave a value: in steps of 1/d after a sum, and relative to it after a product.
_SUM_SLACK = 1e-5
_PRODUCT_SLACK = 1e-13

ROUNDINGS = ("floor", "ceil", "round", "sign")
_PRODUCTS = ("mul", "div", "pow", "square")
#: The operations whose result is a multiple of 1/d if all their operands are.
_ON_THE_SAME_GRID = ("add", "sub", "neg", "abs", "min", "max", "mod", "held")
#: The operations whose result can jump with the last digit of an operand.
_DISCONTINUOUS = ("eq", "ne", "lt", "le", *ROUNDINGS)

# Putting values back on their grid


def exact_term(context: Context, term: Term) -> Term:
    """The term with the errors of binary rounding taken out of its values."""
    if term.origin in (Origin.LITERAL, Origin.INDEX, Origin.MISSING):
        return term

    def build(*positions: Expr) -> Expr:
        value = term.at(*positions)
        is_label = term.domain is not None and term.origin is not Origin.INPUT
        return value if is_label else exact(context, value)

    return Term(term.span, build, term.axes, term.labels, term.origin)


def exact(context: Context, value: Expr) -> Expr:
    """An expression for the decimal that `value` stands for."""
    if isinstance(value, ir.Const):
        fraction = _as_fraction(value.value)
        if fraction is None or float(fraction) == value.value:
            return value
        return ir.Const(float(fraction))
    if isinstance(value, ir.Select):
        return map_branches(value, lambda branch: exact(context, branch))
    if not _is_computed(context, value):
        return value
    denominators = _Denominators(context, value.names)
    denominator = denominators.of(value)
    if denominator is None or _is_exact_in_binary(denominator):
        return value
    if _is_product(value):
        return _exact_product(context, value, denominators)
    return _on_grid(value, denominator)


def _is_product(value: Expr) -> bool:
    return isinstance(value, ir.Apply) and value.op in _PRODUCTS


def _exact_product(context: Context, product: Expr, denominators: _Denominators) -> Expr:
    """Each product within it is made exact in turn, from the innermost. A long chain of divisions has many."""
    results: dict[Expr, Expr] = {}
    for part in ir.leaves_first(product, _is_product):
        denominator = denominators.of(part)
        if denominator is None or _is_exact_in_binary(denominator):
            results[part] = part
            continue
        factors = [results[factor] if factor in results else exact(context, factor) for factor in part.args]
        results[part] = _on_grid(part.with_args(factors), denominator, is_product=True)
    return results[product]


def _is_computed(context: Context, value: Expr) -> bool:
    """Whether it is the result of arithmetic. Data and labels are the floats that they were read as."""
    if isinstance(value, ir.Read):
        return value.name not in context.bindings or value.name in context.outline.lines
    return isinstance(value, ir.Apply | ir.Reduce | ir.Check | ir.Lookup)


def _is_exact_in_binary(denominator: int) -> bool:
    """Halves, quarters and so on are."""
    return denominator.bit_count() == 1


def _on_grid(value: Expr, denominator: int, is_product: bool = False) -> Expr:
    """The multiple of 1/`denominator` that a value misses by no more than rounding can."""
    steps = value * denominator
    whole = apply("round", steps)
    slack = _PRODUCT_SLACK * apply("abs", steps) if is_product else _SUM_SLACK
    is_finite = apply("abs", steps) < ir.INF
    is_near = apply("abs", whole - steps) <= slack
    # An intervention or a fit can put a value off the grid, and then it stays where it is.
    return ir.select(is_finite & is_near, whole / denominator, value)


def remainder(context: Context, dividend: Expr, divisor: Expr) -> Expr:
    """`dividend % divisor`, which for decimals is 0 where the one goes into the other: 0.3 % 0.1 is not 0.0999..."""
    denominators = _Denominators(context, dividend.names | divisor.names)
    common = _common([denominators.of(dividend), denominators.of(divisor)])
    if common is None or _is_exact_in_binary(common):
        return apply("mod", dividend, divisor)
    quotient = apply("floor", exact(context, dividend / divisor))
    return dividend - divisor * quotient


def with_decimal_labels(context: Context, node: Node, supports: Supports) -> Node:
    """A line such as `s = a + b` with exact values, which are its labels if they are few."""
    denominator = _Denominators(context, node.parents).of(node.expr)
    if denominator is None or denominator == 1:
        return node
    domain = None
    values = supports.values(node.expr)
    if values is not None and values.size:
        k = ir.counter(values.size)
        exact_value = _on_grid(ir.lookup(values, k), denominator)
        labels = Scope({}).over([k]).full(exact_value)
        domain = Domain(np.unique(labels).tolist())
    return replace(node, body=_on_grid(node.expr, denominator), domain=domain, discrete=True)


def mend_recurrences(context: Context) -> None:
    """Make exact the comparisons in lines that read each other, whose values were not known while those were built."""
    nodes = context.nodes
    parents = {name: node.parents for name, node in nodes.items() if name not in context.constants}
    for group in components(parents):
        if is_recurrence(group, parents):
            members = frozenset(group)
            for name in group:
                body = _with_exact_operands(context, nodes[name].body or ir.FAULT, members)
                nodes[name] = replace(nodes[name], body=body)


def is_recurrence(group: Sequence[str], parents: Mapping[str, frozenset[str]]) -> bool:
    """Whether a strongly connected group of names has a cycle, as it does unless it is one that never reads itself."""
    first, *others = group
    return bool(others) or first in parents[first]


def _with_exact_operands(context: Context, body: Expr, names: frozenset[str]) -> Expr:
    """The body with exact operands in each comparison or rounding that reads one of `names`."""

    def mended(expr: Expr) -> Expr:
        if not isinstance(expr, ir.Apply) or expr.op not in _DISCONTINUOUS:
            return expr
        operands = tuple(exact(context, operand) for operand in expr.args)
        return expr if operands == expr.args else expr.with_args(operands)

    return rewrite(body, mended, lambda expr: not expr.names.isdisjoint(names))


# The denominator of an expression


class _Denominators:
    """The denominators of the expressions that read some names."""

    def __init__(self, context: Context, names: Iterable[str]) -> None:
        self._context = context
        new: dict[str, Denominator] = {}
        self._of_names = ChainMap(new, context.denominators)
        self._of_exprs: dict[Expr, Denominator] = {}
        #: Whether every node that the names rest on has been built, so that what is learned of them is final.
        self._is_final = True
        parents = self._computed_sources(names)
        for group in components(parents):
            self._solve(group, is_recurrence(group, parents))
        if self._is_final:
            context.denominators.update(new)
            self._of_exprs = context.denominators_of_exprs

    def _computed_sources(self, names: Iterable[str]) -> dict[str, frozenset[str]]:
        """The computed nodes behind some names, each with those that it takes its values from.

        The nodes that are not computed get their denominators on the way.
        """
        context = self._context
        parents: dict[str, frozenset[str]] = {}
        stack = sorted(names)
        while stack:
            name = stack.pop()
            if name in parents or name in self._of_names:
                continue
            symbol = context.symbols[name]
            if name in context.outline.lines and symbol.domain is not None:
                self._of_names[name] = _of_array(symbol.domain.values[:_LARGEST_SIMPLE])
                continue
            if name not in context.nodes and (name in context.varying or symbol.build is None):
                self._of_names[name] = None
                self._is_final = False
                continue
            body = context.node(name).body
            if body is None:
                self._of_names[name] = decide(_of_array, context.constants.get(name))
                continue
            values = [branch for branch in branches(body) if not isinstance(branch, ir.Dist)]
            parents[name] = frozenset().union(*[value.names for value in values])
            stack += sorted(parents[name])
        return parents

    def _solve(self, group: Sequence[str], is_recurrent: bool) -> None:
        """A least fixed point: in a recurrence, denominators grow from 1 until they settle or pass the limit."""
        nodes = self._context.nodes
        current: dict[str, Denominator] = dict.fromkeys(group, 1)
        self._of_names.update(current)
        while True:
            self._of_exprs.clear()
            grown = {name: _common([current[name], self.of(nodes[name].expr)]) for name in group}
            self._of_names.update(grown)
            if grown == current or not is_recurrent:
                return
            current = grown

    def of(self, expr: Expr) -> Denominator:
        if expr.depth > ir.SHALLOW:  # from the bottom up, so that a long product needs no recursion
            for part in ir.leaves_first(expr, self._is_pending_arithmetic):
                self._work_out(part)
        if expr not in self._of_exprs:
            self._work_out(expr)
        return self._of_exprs[expr]

    def _is_pending_arithmetic(self, expr: Expr) -> bool:
        is_arithmetic = isinstance(expr, ir.Apply) and expr.op in (*_PRODUCTS, *_ON_THE_SAME_GRID)
        return is_arithmetic and expr not in self._of_exprs

    def _work_out(self, expr: Expr) -> None:
        denominator = self._by_kind(expr)
        if denominator is not None and denominator > _LARGEST_DENOMINATOR:
            denominator = None
        self._of_exprs[expr] = denominator

    def _by_kind(self, expr: Expr) -> Denominator:
        match expr:
            case ir.Const():
                return _of_number(expr.value)
            case ir.Index() | ir.Within() | ir.Find():
                return 1
            case ir.Read():
                return self._of_names[expr.name]
            case ir.Lookup():
                return _of_array(expr.array)
            case ir.Dist() if expr.outcomes is not None:
                return _of_array(expr.outcomes.values)
            case ir.Dist() if expr.family.discrete:
                return 1
            case ir.Select():
                return _common(map(self.of, expr.values))
            case ir.Check(args=(value, *_)):
                return self.of(value)
            case ir.Apply() | ir.Reduce() if OPS[expr.op].result in ("bool", "integer"):
                return 1
            case ir.Reduce(op="mul", args=(_, body)):
                return _power(self.of(body), expr.index.size)
            case ir.Reduce(args=(_, body)) if expr.op in _ON_THE_SAME_GRID:
                return self.of(body)
            case ir.Apply() if expr.op in _ON_THE_SAME_GRID:
                return _common(map(self.of, expr.args))
            case ir.Apply() if expr.op in _PRODUCTS:
                return self._of_product(expr)
        return None

    def _of_product(self, expr: ir.Apply) -> Denominator:
        denominators = []
        for operand in expr.args:
            denominator = self.of(operand)
            if denominator is None:
                return None
            denominators.append(denominator)
        first = denominators[0]
        match expr.op, expr.args[-1]:
            case "mul", _:
                return math.prod(denominators)
            case "square", _:
                return first**2
            case "div", ir.Const(value=number):
                divisor = _as_fraction(number)
                return first * abs(divisor.numerator) if divisor else None
            case "div", _:
                return math.lcm(first, _OF_A_QUOTIENT)
            case "pow", ir.Const(value=exponent) if denominators[1] == 1 and 0 <= exponent < math.inf:
                return _power(first, int(exponent))
        return None


def _common(denominators: Iterable[Denominator]) -> Denominator:
    common = 1
    for denominator in denominators:
        if denominator is None:
            return None
        common = math.lcm(common, denominator)
    return common if common <= _LARGEST_DENOMINATOR else None


def _power(denominator: Denominator, exponent: int) -> Denominator:
    if denominator is None or exponent * math.log10(denominator) > _MOST_PLACES:
        return None
    return denominator**exponent


# The denominators of constants


def _as_fraction(number: float) -> Fraction | None:
    """The short decimal or simple fraction that a constant is, but for rounding in the arithmetic that gave it."""
    from fractions import Fraction  # it is slow to import

    if not math.isfinite(number):
        return None
    binary = Fraction(number)
    if binary.denominator == 1:
        return binary
    decimal = Fraction(f"{number:.{_MOST_PLACES}g}")
    simple = binary.limit_denominator(_LARGEST_SIMPLE)
    for fraction in (decimal, simple):
        has_few_digits = abs(fraction.numerator) < _LARGEST_DENOMINATOR // 1000
        is_near = abs(fraction - binary) <= _PRODUCT_SLACK * abs(number)
        if fraction.denominator <= _LARGEST_DENOMINATOR and has_few_digits and is_near:
            return fraction
    return None


def _of_number(number: float) -> Denominator:
    if isinstance(number, int) or not math.isfinite(number):  # neither infinity nor a missing value is ever rounded
        return 1
    fraction = _as_fraction(number)
    return None if fraction is None else fraction.denominator


def _of_array(array: np.ndarray | None) -> Denominator:
    """The least power of ten that makes every entry whole. A few entries may also be simple fractions."""
    if array is None:
        return None
    values = np.ravel(array)
    if values.dtype.kind != "f":
        return 1
    values = values[np.isfinite(values)]
    sample = values[:100]  # which rules most places out, and so spares a pass over all the entries
    for places in range(_MOST_PLACES + 1):
        if _has_places(sample, places) and _has_places(values, places):
            return 10**places
    if values.size > _LARGEST_SIMPLE:
        return None
    return _common(map(_of_number, values.tolist()))


def _has_places(values: np.ndarray, places: int) -> bool:
    with np.errstate(over="ignore"):
        error = np.abs(np.round(values, places) - values)
        return bool(np.all(error <= _PRODUCT_SLACK * np.abs(values)))
