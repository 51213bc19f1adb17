"""Find the continuous unknowns in which a density has a discontinuity, which no gradient shows.

A change point in `if t < tau` is one, and so are both sides of `observe a > b`. NUTS blunders into those, whereas
slice sampling does not mind them. This reads the text, so it may find a discontinuity where the pieces in fact meet.
That costs speed, and never accuracy.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable

from ppl.infer.hidden import Hidden
from ppl.infer.rewriting.affine import NotAffine, affine
from ppl.ir import expr as ir
from ppl.ir.expr import Expr
from ppl.ir.graph import Node
from ppl.ir.inlining import signature
from ppl.ir.traversal import memoised

_INEQUALITIES = ("lt", "le")
_STEP_FUNCTIONS = (*_INEQUALITIES, "floor", "ceil", "round", "sign")


def discontinuous_unknowns(hidden: Hidden) -> list[str]:
    """The hidden real numbers in which the density has a discontinuity, and which can move one cell at a time."""
    exprs = [hidden.inline(event.expr) for event in hidden.evidence.events]
    for node in hidden.counted:
        if not (node.name in hidden.evidence.values and _is_bound(node.expr, hidden)):
            exprs.append(node.expr)
    stepped = _union(stepped_names(expr) for expr in exprs)

    # A recurrence would have to be computed again after each move of a cell that it reads.
    nodes = hidden.nodes.values()
    recurrences = [node for node in nodes if node.role != "random" and not node.discrete]
    movable = stepped - _union(node.parents for node in recurrences)
    return [node.name for node in nodes if node.name in movable and _is_random_number(node)]


def _is_random_number(node: Node) -> bool:
    """Whether a node's cells are real numbers that are no part of a vector."""
    return node.role == "random" and not (node.discrete or node.event_rank or node.ordered)


def stepped_names(expr: Expr, hinges: Collection[frozenset[Hashable]] = ()) -> frozenset[str]:
    """The names that an expression compares or rounds. In `if a > 0 then a else 0`, the pieces are taken to meet.

    They meet too in `slope[x > c] * (x - c)`, since the product is zero at the place where one of its factors jumps.
    `hinges` has the sides of each such difference by which the whole expression is multiplied.
    """

    @memoised
    def within(part: Expr) -> frozenset[str]:
        if hinges and _is_inequality(part) and _sides(part) in hinges:
            return _union(map(within, part.args))
        if isinstance(part, ir.Apply) and part.op in _STEP_FUNCTIONS:
            return frozenset(part.names)
        if isinstance(part, ir.Check):
            return within(part.args[0])
        if isinstance(part, ir.Apply) and part.op == "mul":
            gaps = [_sides(factor) for factor in part.args if isinstance(factor, ir.Apply) and factor.op == "sub"]
            if gaps and any(map(within, part.args)):
                return _union(stepped_names(factor, [*hinges, *gaps]) for factor in part.args)
        if isinstance(part, ir.Select):
            tested = _union(within(condition) for condition, _ in part.cases)
            in_values = _union(value.names for value in part.values)
            return (tested - in_values) | _union(map(within, part.values))
        return _union(map(within, part.args))

    return within(expr)


def _sides(expr: Expr) -> frozenset[Hashable]:
    """What a comparison or a difference has on its two sides, in either order."""
    return frozenset(map(signature, expr.args))


def _union(sets: Iterable[Iterable[str]]) -> frozenset[str]:
    return frozenset[str]().union(*sets)


def _is_bound(expr: Expr, hidden: Hidden) -> bool:
    """Whether it compares one whole unknown with what is known. Observing `y = z > 0` only narrows the range of `z`."""
    sides = _varying_args(expr, hidden.nodes)
    if not _is_inequality(expr) or len(sides) != 1:
        return False
    return isinstance(sides[0], ir.Read) and all(isinstance(subscript, ir.Index) for subscript in sides[0].args)


def _is_inequality(expr: Expr) -> bool:
    return isinstance(expr, ir.Apply) and expr.op in _INEQUALITIES


def _varying_args(expr: Expr, unknowns: Collection[str]) -> list[Expr]:
    return [arg for arg in expr.args if not arg.names.isdisjoint(unknowns)]


def is_convex(expr: Expr, unknowns: Collection[str]) -> bool:
    """Whether a condition, or the log of its indicator, cuts by planes alone, and so leaves its region in one piece."""
    varying = _varying_args(expr, unknowns)
    if not varying:
        return expr.names.isdisjoint(unknowns)
    if _is_inequality(expr):
        return _is_affine(expr.args[0] - expr.args[1], unknowns)
    return _keeps_convexity(expr, varying, unknowns) and all(is_convex(arg, unknowns) for arg in varying)


def _is_affine(expr: Expr, unknowns: Collection[str]) -> bool:
    try:
        affine(expr, unknowns)
    except NotAffine:
        return False
    return True


def _keeps_convexity(expr: Expr, varying: list[Expr], unknowns: Collection[str]) -> bool:
    """Whether an expression's region is convex if those of its varying arguments are."""
    if isinstance(expr, ir.Select):
        is_indicator = varying == [expr.args[0]] and len(expr.args) == 3 and ir.is_const(expr.args[2], ir.NEVER.value)
        return is_indicator or all(condition.names.isdisjoint(unknowns) for condition, _ in expr.cases)
    if not isinstance(expr, ir.Apply | ir.Reduce):
        return False
    if expr.op in ("eq", "not"):  # either side of a plane will do
        return len(varying) == 1 and _is_inequality(varying[0])
    return expr.op == "and"
