"""Write an expression as a polynomial in the sufficient statistics of the continuous unknowns.

With `sd = sqrt(v / n)`, the logarithm of `sd` is `log v / 2 - log n / 2`, and its power -2 is `n` times `1 / v`. The
coefficients are expressions in the data and the finite unknowns. What has no such form is not conjugate.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Set
from functools import reduce
from typing import NamedTuple

from ppl.distributions.formulas import log, log_complement, times
from ppl.distributions.multivariate import inverse, logdet
from ppl.errors import Span, Unsupported, as_written, listing
from ppl.infer.mean_field.factors.conjugate import statistics_of
from ppl.infer.mean_field.lowering.unknowns import USE_A_SAMPLER, Unknowns
from ppl.infer.mean_field.terms import INVERSE, LOG, LOG_COMPLEMENT, VALUE
from ppl.ir import expr as ir
from ppl.ir.branching import guarded_branches
from ppl.ir.expr import Array, Expr, Index


class StatisticOf(NamedTuple):
    """A statistic of one cell of a conjugate unknown. A read of a whole matrix has only its plates' subscripts."""

    read: ir.Read
    statistic: str


class SquareOf(NamedTuple):
    """The statistic r' M r, for a residual that is affine in the normal unknowns."""

    residual: Array
    matrix: Array | StatisticOf


class Monomial(NamedTuple):
    coefficient: Expr
    statistics: tuple[StatisticOf | SquareOf, ...] = ()


Polynomial = list[Monomial]


def scaled(polynomial: Polynomial, factor: Expr | float) -> Polynomial:
    """Multiply by a number. A count of 0 takes away even the logarithm of 0."""
    return [Monomial(times(ir.lift(factor), coefficient), statistics) for coefficient, statistics in polynomial]


def guarded(polynomial: Polynomial, guard: Expr) -> Polynomial:
    """Give the polynomial where a condition holds, and 0 elsewhere."""
    return [Monomial(ir.select(guard, coefficient, 0.0), statistics) for coefficient, statistics in polynomial]


def multiplied(first: Polynomial, second: Polynomial) -> Polynomial:
    return [Monomial(a.coefficient * b.coefficient, a.statistics + b.statistics) for a in first for b in second]


class Expander:
    """It expands the expressions of one line, and refuses that line if an unknown is not conjugate to it."""

    def __init__(self, unknowns: Unknowns, span: Span | None) -> None:
        self._unknowns = unknowns
        self._span = span

    def is_known(self, expr: Expr) -> bool:
        """Tell whether the finite unknowns settle an expression's value."""
        return expr.names.isdisjoint(self._unknowns.continuous)

    def known(self, expr: Expr) -> Expr:
        """Give back an expression that must read no continuous unknown."""
        if not self.is_known(expr):
            raise self.refusal(expr)
        return expr

    def refusal(self, expr: Expr) -> Unsupported:
        names = listing(
            dict.fromkeys(f"`{as_written(name)}`" for name in sorted(expr.names & self._unknowns.continuous))
        )
        message = f"mean field needs conjugate conditionals, and this line is not conjugate in {names}"
        return Unsupported(message, self._span, USE_A_SAMPLER)

    def statistic(self, read: ir.Read, statistic: str) -> StatisticOf:
        """Give a statistic of a cell, if its factor has that."""
        family = self._unknowns.by_name[read.name].family if read.name in self._unknowns.continuous else None
        if family is None or read.name in self._unknowns.normal or statistic not in statistics_of(family):
            raise self.refusal(read)
        for subscript in read.args:
            self.known(subscript)
        return StatisticOf(read, statistic)

    def _of_number(self, read: ir.Read, statistic: str) -> Polynomial:
        """An entry of a matrix has no statistics of its own."""
        if self._is_matrix(read):
            raise self.refusal(read)
        return [Monomial(ir.ONE, (self.statistic(read, statistic),))]

    def _is_matrix(self, read: ir.Read) -> bool:
        return read.name in self._unknowns.continuous and self._unknowns.by_name[read.name].node.event_rank == 2

    def power(self, expr: Expr, exponent: float) -> Polynomial:
        """Expand a positive expression to a power."""
        if self.is_known(expr):
            return [Monomial(expr if exponent == 1 else expr**exponent)]
        match expr:
            case ir.Read() if exponent in (1, -1):
                return self._of_number(expr, VALUE if exponent == 1 else INVERSE)
        factors = _as_powers(expr)
        if factors is None:
            return self._by_branch(expr, lambda value: self.power(value, exponent))
        return reduce(multiplied, [self.power(base, power * exponent) for base, power in factors])

    def log(self, expr: Expr) -> Polynomial:
        """Expand the logarithm of an expression."""
        if self.is_known(expr):
            return [Monomial(log(expr))]
        match expr:
            case ir.Read():
                return self._of_number(expr, LOG)
            case ir.Apply(op="sub", args=(ir.Const(value=1), p)):
                return self.log_complement(p)
        factors = _as_powers(expr)
        if factors is None:
            return self._by_branch(expr, self.log)
        return [monomial for base, power in factors for monomial in scaled(self.log(base), power)]

    def log_complement(self, p: Expr) -> Polynomial:
        """Expand log(1 - p)."""
        if self.is_known(p):
            return [Monomial(log_complement(p))]
        match p:
            case ir.Read():
                return self._of_number(p, LOG_COMPLEMENT)
            case ir.Apply(op="sub", args=(ir.Const(value=1), complement)):
                return self.log(complement)
        return self._by_branch(p, self.log_complement)

    def _by_branch(self, expr: Expr, expand: Callable[[Expr], Polynomial]) -> Polynomial:
        """Expand each value that an expression may take. Any other form is refused."""
        if unchecked(expr) is not expr:
            return expand(unchecked(expr))
        if not isinstance(expr, ir.Select):
            raise self.refusal(expr)
        polynomial = []
        for guard, value in guarded_branches(expr):
            polynomial += guarded(expand(value), self.known(guard))
        return polynomial

    def gaussian_kernel(self, residual: Array, covariance: Array) -> Polynomial:
        """Expand -(r' C⁻¹ r + log |C|) / 2, where C is a number times a matrix or its inverse."""
        scale, core, power = self._as_scaled_matrix(covariance)
        matrix: Array | StatisticOf
        if isinstance(core, Array):
            matrix = inverse(core) if power == 1 else core
            log_determinant = [Monomial(logdet(core))]
        else:
            matrix = self.statistic(core, INVERSE if power == 1 else VALUE)
            log_determinant = [Monomial(ir.ONE, (self.statistic(core, LOG),))]
        square = multiplied(self.power(scale, -1), [Monomial(ir.ONE, (SquareOf(residual, matrix),))])
        return scaled(square + scaled(log_determinant, power) + scaled(self.log(scale), residual.domain.size), -0.5)

    def _as_scaled_matrix(self, matrix: Array) -> tuple[Expr, Array | ir.Read, int]:
        """Write a matrix as scale × core^power. The core is known or is one unknown matrix, and the power is ±1."""
        if self.is_known(matrix):
            return ir.ONE, matrix, 1
        entry = unchecked(matrix.args[0])
        match entry:
            case ir.Read() if self._is_matrix(entry) and _ends_with(entry.args, matrix.binds):
                return ir.ONE, ir.Read(entry.name, entry.args[:-2], entry.span), 1
            case ir.Call(op="inverse", args=(Array() as inverted, *_)) if _ends_with(entry.args, matrix.binds):
                scale, core, power = self._as_scaled_matrix(inverted)
                return 1 / scale, core, -power

        numbers: list[Expr] = []
        entries: list[Expr] = []
        for base, exponent in _as_powers(entry) or []:
            part = base if exponent == 1 else base**exponent
            (numbers if base.free.isdisjoint(matrix.binds) else entries).append(part)
        if not numbers:
            raise self.refusal(matrix)
        scale, core, power = self._as_scaled_matrix(Array(matrix.binds, ir.apply("mul", *entries)))
        return ir.apply("mul", scale, *numbers), core, power


def _ends_with(subscripts: tuple[Expr, ...], indexes: tuple[Index, ...]) -> bool:
    """Tell whether the last two subscripts are a matrix's own indexes, and no others read those."""
    return subscripts[-2:] == indexes and all(other.free.isdisjoint(indexes) for other in subscripts[:-2])


def unchecked(expr: Expr) -> Expr:
    """Take the checks off a value. They are made on the draws by which the approximation is judged."""
    match expr:
        case ir.Check():
            return unchecked(expr.args[0])
        case ir.Apply(op="after"):
            return unchecked(expr.args[-1])
    return expr


def _as_powers(expr: Expr) -> list[tuple[Expr, float]] | None:
    """Write an expression as a product of some bases to their powers, if it is one."""
    match expr:
        case ir.Apply(op="mul"):
            return [(factor, 1) for factor in expr.args]
        case ir.Apply(op="div", args=(numerator, denominator)):
            return [(numerator, 1), (denominator, -1)]
        case ir.Apply(op="sqrt", args=(base,)):
            return [(base, 0.5)]
        case ir.Apply(op="square", args=(base,)):
            return [(base, 2)]
        case ir.Apply(op="pow", args=(base, ir.Const(value=power))):
            return [(base, power)]
    return None


class Summand(NamedTuple):
    """A part of a sum: a value where a guard holds, for each position of some indexes of its own."""

    value: Expr
    guard: Expr = ir.TRUE
    over: tuple[Index, ...] = ()

    @property
    def expr(self) -> Expr:
        return ir.select(self.guard, self.value, 0.0)


def summands(expr: Expr, names: Set[str]) -> Iterator[Summand]:
    """Take a sum apart, as far as it reads some names. So `a * (x + sum(y[j] for j))` gives `a * x` and `a * y[j]`."""
    pending = [Summand(expr)]
    while pending:
        summand = pending.pop()
        parts = _parts(summand.value, names)
        if parts is None:
            yield summand
            continue
        for value, guard, over in reversed(parts):
            if not ir.is_const(value, 0):
                pending.append(Summand(value, summand.guard & guard, summand.over + over))


def _parts(expr: Expr, names: Set[str]) -> list[Summand] | None:
    """Take the outermost sum of an expression apart, if it has one."""
    if expr.names.isdisjoint(names):
        return None
    if unchecked(expr) is not expr:
        return [Summand(unchecked(expr))]
    match expr:
        case ir.Apply(op="add"):
            return [Summand(arg) for arg in expr.args]
        case ir.Apply(op="sub", args=(first, second)):
            return [Summand(first), Summand(-1 * second)]
        case ir.Apply(op="neg", args=(value,)):
            return [Summand(-1 * value)]
        case ir.Apply(op="div", args=(numerator, denominator)) if denominator.names.isdisjoint(names):
            return [Summand(numerator * (1 / denominator))]
        case ir.Select() if any(value.names & names for value in expr.values):
            return [Summand(value, guard) for guard, value in guarded_branches(expr)]
        case ir.Reduce(op="add"):
            index = Index(expr.index.name, expr.index.domain)  # the sum's own may be a plate of the line too
            guard, body = (ir.substitute(arg, {expr.index: index}) for arg in expr.args)
            return [Summand(body, guard, (index,))]
        case ir.Apply(op="mul"):
            for place, factor in enumerate(expr.args):
                parts = _parts(factor, names)
                if parts is not None:
                    others = ir.apply("mul", *expr.args[:place], *expr.args[place + 1 :])
                    return [part._replace(value=part.value * others) for part in parts]
    return None
