"""The terms whose sum is the log probability that a finding is negative."""

from __future__ import annotations

from typing import NamedTuple

from ppl.ir import expr as ir
from ppl.ir.expr import Expr, Index


class Place(NamedTuple):
    """Where a part of an expression stands in a sum."""

    #: The variable's plates, and then the indexes of the reductions around the part.
    plates: tuple[Index, ...]
    #: The cells of those in which it counts, and what it is multiplied by.
    guard: Expr
    scale: Expr = ir.ONE

    def where(self, condition: Expr) -> Place:
        return self._replace(guard=self.guard & condition)

    def times(self, factor: Expr | float) -> Place:
        return self._replace(scale=self.scale * factor)


class Coin(NamedTuple):
    """A hidden Bernoulli cell that one link has to itself, and that is summed out inside the link's term."""

    read: ir.Read
    #: The probability of heads, and whether the link fires on tails and on heads.
    heads: Expr
    fires: tuple[Expr, ...]


class Term(NamedTuple):
    """log P(silent | cause), for a link in each cell of a place. A leak has no cause."""

    place: Place
    log_silent: Expr
    cause: ir.Read | None
    coin: Coin | None = None
