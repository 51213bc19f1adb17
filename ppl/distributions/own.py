"""The family of a density that a `def` writes out.

Each part of the formula that does not read the drawn value becomes an argument of the family:

    -log(b) - (y - m[i]) / b        becomes        first - (y - second) / third

So the `Dist` is like any other. All that it reads is among its arguments, where every pass finds it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from ppl.distributions.constraints import ANY, ANY_VECTOR
from ppl.distributions.family import Family, Parameter, Support
from ppl.distributions.own_tails import tails_by_quadrature, tails_by_summing
from ppl.distributions.tails import Tails
from ppl.errors import Span, Unsupported
from ppl.ir import expr as ir
from ppl.ir.domain import Domain
from ppl.ir.expr import Dist, Expr, Index
from ppl.ir.traversal import replace_reads

#: Gives the domain that a read's subscript runs over, given which subscript it is.
DomainOf = Callable[[ir.Read, int], Domain]


@dataclass(frozen=True, eq=False)
class Formula:
    """A log density and its support, as expressions that read only the drawn value and the arguments."""

    #: The def's name, and the place of its call.
    name: str
    span: Span
    #: The names under which the expressions read the value and each argument.
    value: str
    arguments: tuple[str, ...]
    density: Expr
    ends: Support
    is_discrete: bool
    #: Whether it has peaks with a deep valley between them. The quadrature of a tail could miss one of those.
    has_valley: bool

    def log_density(self, x: Any, *args: Expr) -> Expr:
        return _filled(self.density, {self.value: x, **dict(zip(self.arguments, args, strict=True))})

    def support(self, *args: Expr) -> Support:
        by_name = dict(zip(self.arguments, args, strict=True))
        least, greatest = self.ends
        return _filled(least, by_name), _filled(greatest, by_name)

    def log_tails(self, x: Expr, *args: Expr) -> Tails:
        if self.has_valley:
            message = f"`{self.name}` has several peaks, so its tails cannot be computed accurately"
            raise Unsupported(message, self.span, "write it as a choice between distributions that have one each")
        tails = tails_by_summing if self.is_discrete else tails_by_quadrature
        return tails(lambda point: self.log_density(point, *args), self.support(*args), x, self._no_tails)

    def draw(self, *args: Expr) -> Expr:
        return OwnNoise(self, [*args, ir.NEVER, ir.INF])

    def refuse_draw(self, *_: Any) -> NoReturn:
        message = f"`{self.name}` gives only the density of a whole array, so it cannot be drawn from"
        hint = "to draw it, write it as builtin distributions of its parts, each given those before it"
        raise Unsupported(message, self.span, hint)

    def _no_tails(self, x: float) -> Unsupported:
        message = f"the probability that `{self.name}` gives to each side of {x:g} cannot be computed accurately"
        hint = "say its support by its variable's type, or write that probability into its factor as a formula"
        return Unsupported(message, self.span, hint)


@dataclass(frozen=True, eq=False, kw_only=True)
class OwnFamily(Family):
    formula: Formula


class OwnNoise(ir.Noise):
    """A draw from a formula: `args` is its arguments, and then two bounds."""

    def __init__(self, formula: Formula, args: Sequence[Expr]) -> None:
        self.formula = formula
        super().__init__("own", *args)


def own_dist(formula: Formula, args: Sequence[Expr], event_rank: int, event_type: str) -> Dist:
    """The distribution of a formula. Its name is quoted, so that it is never taken for a builtin one that it hides."""
    parameters = [Parameter("argument", ANY_VECTOR if isinstance(arg, ir.Array) else ANY) for arg in args]
    family = OwnFamily(
        f"`{formula.name}`",
        tuple(parameters),
        formula.log_density,
        draw=formula.refuse_draw if event_rank else formula.draw,
        support=formula.support,
        discrete=formula.is_discrete,
        log_tails=None if event_rank else formula.log_tails,
        event_rank=event_rank,
        event_type=event_type,
        formula=formula,
    )
    return Dist(family, [*args, ir.NEVER, ir.INF], [formula.span] * (1 + len(args)))


def _filled(expr: Expr, values: dict[str, Any]) -> Expr:
    """The expression with a number or an array in the place of each name."""

    def element(read: ir.Read) -> Expr:
        value = values[read.name]
        return value[read.args] if isinstance(value, ir.Array) else value

    return replace_reads(expr, values, element)


class Abstraction:
    """It takes out of expressions the largest parts that do not read `value`, and collects them as `arguments`."""

    def __init__(self, value: str, domain_of: DomainOf) -> None:
        self.arguments: dict[str, Expr] = {}
        self._value = value
        self._domain_of = domain_of
        #: The indexes that the formula itself runs over. A part that uses some is an array over those.
        self._inner: list[Index] = []
        self._results: dict[Expr, Expr] = {}

    def __call__(self, expr: Expr) -> Expr:
        kept = list(ir.leaves_first(expr, self._stays))
        for part in kept:
            self._inner += [index for index in part.binds if index not in self._inner]
        for part in kept:
            self._results[part] = self._rebuilt(part)
        return self._result(expr)

    def _stays(self, part: Expr) -> bool:
        return self._value in part.names or isinstance(part, ir.Array)

    def _rebuilt(self, part: Expr) -> Expr:
        if not isinstance(part, ir.Read) or part.name == self._value:
            return part.with_args([self._result(arg) for arg in part.args])
        # The value picks the cell, as in `weight[y]`, so the argument has every cell that it may pick.
        cell = list(part.args)
        picks: dict[Index, Expr] = {}
        for axis, subscript in enumerate(part.args):
            if self._value in subscript.names:
                index = Index("_", self._domain_of(part, axis))
                picks[index] = self._result(subscript)
                cell[axis] = index
        return self._argument(part.with_args(cell), picks)

    def _result(self, part: Expr) -> Expr:
        if part not in self._results:
            is_closed = not part.names and part.free.issubset(self._inner)
            self._results[part] = part if is_closed else self._argument(part, {})
        return self._results[part]

    def _argument(self, part: Expr, picks: dict[Index, Expr]) -> Expr:
        """Add an argument, and give the formula's read of it."""
        positions = picks | {index: index for index in self._inner if index in part.free}
        name = f"{self._value}.{len(self.arguments)}"
        self.arguments[name] = part
        if positions:
            fresh = {index: Index("_", index.domain) for index in positions}
            self.arguments[name] = ir.Array(list(fresh.values()), ir.substitute(part, fresh))
        return ir.Read(name, list(positions.values()))
