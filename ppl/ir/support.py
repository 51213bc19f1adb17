"""The values that an expression can take, found by evaluating it on sets.

If `a` is in {0, 1} and `b` in {0, 2}, then `a + b` is in {0, 1, 2, 3}. That is how a quantity with no declared type
gets a finite domain. Correlations between operands are ignored, so a set may hold values that have probability zero.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ppl.ir import expr as ir
from ppl.ir.domain import Domain
from ppl.ir.evaluate import BLOCK, Scope
from ppl.ir.expr import Expr
from ppl.ir.graph import Node
from ppl.ir.ops import OPS
from ppl.ir.placeholders import decide
from ppl.ir.traversal import memoised
from ppl.runtime.sorting import distinct

MOST_VALUES = 10_000
_MOST_ROUNDS = 1000  # along an endless plate

Values = np.ndarray | None  # None where they are too many, or not finite in number


class Supports:
    """The sets of values of expressions over some nodes. `known` has the values of those that are constant."""

    def __init__(self, node: Callable[[str], Node], known: Mapping[str, Any]) -> None:
        self._node = node
        self._known = known
        #: What is taken to be the values of the nodes whose own values are being found.
        self._assumed: dict[str, Values] = {}
        #: Whether some result that is kept rests on that.
        self._used_assumption = False
        self._of_parts = memoised(self._from_arguments)
        self._of_bodies: dict[str, Values] = {}

    def values(self, expr: Expr) -> Values:
        """A set that holds every value of the expression."""
        with np.errstate(all="ignore"):
            return self._of_parts(expr)

    def domain(self, expr: Expr) -> Domain | None:
        """A domain that holds every value of the expression, if those are a few whole numbers."""
        return _as_domain(self.values(expr))

    def domains(self, group: Sequence[Node], endless: bool = False) -> list[Domain | None]:
        """The `domain` of each of some nodes that may read each other, as a least fixed point.

        Their sets start empty. Each round takes values one cell further, so there need be no more rounds than cells.
        But if their plate is `endless`, as in an online filter, then a set that is still growing gives no domain.
        """
        self._forget()
        self._assumed = {node.name: np.zeros(0) for node in group}
        cells = sum(math.prod(node.shape) for node in group)
        most_rounds = _MOST_ROUNDS if endless else max(1, cells)
        rounds = 0
        while rounds < most_rounds:
            rounds += 1
            grew = recurs = False
            for node in group:
                before = self._assumed[node.name]
                after = _union([before, self.values(node.expr)])
                self._assumed[node.name] = after
                grew |= _count(after) != _count(before)
                recurs |= self._used_assumption
                self._forget()
            if not (grew and recurs):
                break
        else:
            if endless:
                self._assumed = dict.fromkeys(self._assumed)
        domains = [_as_domain(values) for values in self._assumed.values()]
        self._assumed = {}
        return domains

    def discrete(self, expr: Expr, assumed: frozenset[str] = frozenset()) -> bool:
        """Whether every value of the expression is a whole number, given that those of `assumed` are."""
        stack = [expr]
        seen = {expr}
        of_data = []  # which is looked at last, since a plan that has not looked holds for other data too
        while stack:
            part = stack.pop()
            if isinstance(part, ir.Read) and part.name in self._known:
                of_data.append(part)
                continue
            is_whole = self._is_whole(part, assumed)
            if is_whole is None:
                sources = [source for source in _sources_of_value(part) if source not in seen]
                seen.update(sources)
                stack += reversed(sources)
            elif not is_whole:
                return False
        return all(self._is_whole(read, assumed) for read in of_data)

    def running(self, expr: ir.Reduce) -> Values:
        """The values of a reduction and of each of its prefixes."""
        _guard, body = expr.args
        terms = self.values(body)
        if terms is None or expr.op in ("min", "max"):
            return terms
        totals: Values = np.array([OPS[expr.op].identity], dtype=float)
        for _ in range(expr.index.size):
            before = totals
            totals = _union([totals, _combine(expr.op, totals, terms)])
            if totals is None or _count(totals) == _count(before):
                break
        return totals

    def _forget(self) -> None:
        """Drop the sets of expressions' parts, and those of nodes too if they rest on an assumption."""
        self._of_parts = memoised(self._from_arguments)
        if self._used_assumption:
            self._of_bodies.clear()
        self._used_assumption = False

    def _is_whole(self, expr: Expr, assumed: frozenset[str]) -> bool | None:
        """Whether an expression gives whole numbers, or None if that is up to its arguments."""
        match expr:
            case ir.Const():
                return not expr.value % 1 > 0  # an infinity or a fault counts as whole
            case ir.Dist():
                return bool(expr.family.discrete)
            case ir.Read() if expr.name not in self._known:
                return expr.name in assumed or bool(self._node(expr.name).discrete)
            case ir.Read():
                return decide(_all_whole, self._known[expr.name])
            case ir.Lookup():
                return _all_whole(expr.array)
            case ir.Apply() | ir.Reduce() if OPS[expr.op].result != "closed":
                return OPS[expr.op].result != "real"
            case ir.Call():
                return False
            case ir.Find():
                return True
        return None

    def _from_arguments(self, expr: Expr) -> Values:
        match expr:
            case ir.Apply() | ir.Reduce() if OPS[expr.op].result == "bool":
                return np.arange(2.0)
            case ir.Select():
                return _union([self._of_parts(branch) for branch in expr.values])
            case ir.Dist():
                return self._outcomes(expr)
            case ir.Array():
                return None
            case _ if self._can_list(expr):
                scope = Scope(self._known).over(list(expr.free))
                return _distinct(scope.evaluate(expr))
            case ir.Read():
                return self._of_node(expr.name)
            case ir.Lookup():
                return _distinct(expr.array)
            case ir.Within():
                return _between(0, expr.domain.size - 1)
            case ir.Find():
                return _between(-1, expr.domain.size - 1)
            case ir.Check():
                return self._of_parts(expr.args[0])
            case ir.Reduce():
                return self.running(expr)
            case ir.Apply() if len(expr.args) <= 2 or OPS[expr.op].identity is not None:
                return self._of_operation(expr)
        return None

    def _can_list(self, expr: Expr) -> bool:
        """Whether an expression is constant, and has few enough cells to evaluate them all."""
        is_constant = all(name in self._known for name in expr.names)
        return is_constant and math.prod(index.size for index in expr.free) <= BLOCK

    def _of_operation(self, expr: ir.Apply) -> Values:
        first, *others = expr.args
        values = self._of_parts(first)
        if not others and values is not None:
            return _distinct(OPS[expr.op].compute(values))
        for other in others:
            values = _combine(expr.op, values, self._of_parts(other))
        return values

    def _outcomes(self, dist: ir.Dist) -> Values:
        if dist.outcomes is not None:
            return dist.outcomes.values
        if not dist.family.discrete or dist.family.event_rank:
            return None
        *parameters, _low, _high = dist.args
        least, greatest = map(self._of_parts, dist.family.support(*parameters))
        if least is None or greatest is None:
            return None
        if not least.size or not greatest.size:
            return np.zeros(0)
        return _between(least.min(), greatest.max())

    def _of_node(self, name: str) -> Values:
        if name in self._assumed:
            self._used_assumption = True
            return self._assumed[name]
        if name in self._known:
            return _distinct(self._known[name])
        node = self._node(name)
        if node.domain is not None:
            return node.domain.values if node.domain.size <= MOST_VALUES else None
        if node.body is None:
            return None
        if name not in self._of_bodies:
            self._follow_definitions(node)
        return self._of_bodies[name]

    def _follow_definitions(self, start: Node) -> None:
        """Find the values of a node's body, after those of the `=` lines that it reads, however long their chain."""
        stack = [(start, _names_in_value(start.expr))]
        self._assumed[start.name] = None  # in case it reads itself
        while stack:
            node, parents = stack[-1]
            name = next(filter(self._is_unvisited_definition, parents), None)
            if name is None:
                stack.pop()
                self._of_bodies[node.name] = self._of_parts(node.body or ir.FAULT)
                del self._assumed[node.name]
            else:
                parent = self._node(name)
                stack.append((parent, _names_in_value(parent.expr)))
                self._assumed[name] = None

    def _is_unvisited_definition(self, name: str) -> bool:
        if name in self._assumed or name in self._known or name in self._of_bodies:
            return False
        node = self._node(name)
        return node.role == "deterministic" and node.domain is None and node.body is not None


def _sources_of_value(expr: Expr) -> Sequence[Expr]:
    """The arguments from which an expression's value is computed, as against those that choose or check it."""
    if isinstance(expr, ir.Select):
        return expr.values
    if isinstance(expr, ir.Check):
        return [expr.args[0]]
    return expr.args


def _names_in_value(expr: Expr) -> Iterator[str]:
    """The nodes whose values an expression does arithmetic on. What it only compares does not bear on its set."""
    stack = [expr]
    seen = {expr}
    while stack:
        part = stack.pop()
        is_arithmetic = isinstance(part, ir.Apply | ir.Reduce) and OPS[part.op].result != "bool"
        if isinstance(part, ir.Read):
            yield part.name
        elif is_arithmetic or isinstance(part, ir.Select | ir.Check):
            sources = [source for source in _sources_of_value(part) if source not in seen]
            seen.update(sources)
            stack += sources


def _all_whole(array: Any) -> bool:
    return not np.any(np.floor(array) < array)


def _count(values: Values) -> float:
    return math.inf if values is None else values.size


def _between(low: float, high: float) -> Values:
    """The whole numbers from `low` to `high`."""
    if high - low < MOST_VALUES:
        return np.arange(low, high + 1, dtype=float)
    return None


def _distinct(values: Any) -> Values:
    """The set of an array's values, without its faults."""
    numbers = np.asarray(values, dtype=float)
    in_order = distinct(numbers[~np.isnan(numbers)])
    return None if in_order.size > MOST_VALUES else in_order


def _union(sets: Sequence[Values]) -> Values:
    listed = [values for values in sets if values is not None]
    if len(listed) < len(sets):
        return None
    return _distinct(np.concatenate(listed))


def _combine(op: str, a: Values, b: Values) -> Values:
    """The results of an operation on every pair of values from two sets."""
    if a is None or b is None or a.size * b.size > BLOCK:
        return None
    return _distinct(OPS[op].compute(a[:, None], b))


def _as_domain(values: Values) -> Domain | None:
    if values is None or not values.size:
        return None
    if np.all(np.isfinite(values)) and _all_whole(values):
        return Domain(values.tolist())
    return None
