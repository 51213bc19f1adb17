"""Simplify an expression for a part of a plate.

Away from the ends of a time plate, `t == 0` is false and `t - 1` is a valid subscript. A transition
table then no longer depends on `t`, and is computed once for all those steps.
"""

from __future__ import annotations

from ppl.ir import expr as ir
from ppl.ir.expr import Expr, Index

Bounds = tuple[float, float]


def narrowed(expr: Expr, index: Index, run: range) -> Expr:
    """An expression that is equal to `expr` wherever `index` lies in `run`."""

    def bounds(part: Expr) -> Bounds | None:
        """The least and the greatest value of a whole number that cannot be a fault."""
        if isinstance(part, Index):
            return (run[0], run[-1]) if part is index else (0, part.size - 1)
        if isinstance(part, ir.Const):
            return (part.value, part.value) if part.value % 1 == 0 else None
        if not isinstance(part, ir.Apply) or part.op not in ("add", "sub", "neg"):
            return None
        low = high = 0.0
        for n, arg in enumerate(part.args):
            if (found := bounds(arg)) is None:
                return None
            negated = part.op == "neg" or part.op == "sub" and n == 1
            low, high = (low - found[1], high - found[0]) if negated else (low + found[0], high + found[1])
        return low, high

    def simplify(part: Expr) -> Expr:
        if isinstance(part, ir.Within):
            found = bounds(part.args[0])
            return part.args[0] if found and found[0] >= 0 and found[1] < part.domain.size else part
        if isinstance(part, ir.Apply) and part.op == "after" and bounds(part.args[0]):
            return part.args[1]
        if isinstance(part, ir.Apply) and part.op in ("eq", "ne", "lt", "le"):
            a, b = map(bounds, part.args)
            if a and b and (a[1] < b[0] or a[1] == b[0] and part.op == "le"):
                return ir.FALSE if part.op == "eq" else ir.TRUE
            if a and b and (a[0] > b[1] or a[0] == b[1] and part.op == "lt"):
                return ir.TRUE if part.op == "ne" else ir.FALSE
        return part

    return ir.rewrite(expr, simplify, lambda part: index in part.free)
