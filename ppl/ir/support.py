"""The values that an expression can take, found by evaluating it on sets.

Correlations between operands are ignored, so a set may hold values that have probability zero.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ppl.ir import expr as ir
from ppl.ir.domain import Domain
from ppl.ir.evaluate import BLOCK, Scope
from ppl.ir.expr import Expr
from ppl.ir.graph import Node
from ppl.ir.ops import OPS

MOST_VALUES = 10_000
Values = np.ndarray | None  # None where they are too many, or not finite in number


class Supports:
    def __init__(self, node: Callable[[str], Node], known: Mapping[str, Any]) -> None:
        self._node, self._known = node, known
        self._assumed: dict[str, Values] = {}
        self._memo: dict[int, tuple[Expr, Values]] = {}

    def domain(self, expr: Expr) -> Domain | None:
        """A domain that holds every value of the expression, if those are a few whole numbers."""
        return _whole(self.values(expr))

    def domains(self, group: Sequence[Node]) -> list[Domain | None]:
        """The same for nodes that may read each other: values spread one cell further in each round."""
        self._assumed = {node.name: np.zeros(0) for node in group}
        recurrent = any(name in self._assumed for node in group for name in node.parents)
        for _ in range(sum(math.prod(node.shape) for node in group) if recurrent else 1):
            before = [np.size(values) if values is not None else -1 for values in self._assumed.values()]
            for node in group:
                self._memo.clear()
                self._assumed[node.name] = _union([self._assumed[node.name], self.values(node.expr)])
            if before == [np.size(values) if values is not None else -1 for values in self._assumed.values()]:
                break
        found, self._assumed = list(self._assumed.values()), {}
        self._memo.clear()
        return [_whole(values) for values in found]

    def discrete(self, expr: Expr, assumed: frozenset[str] = frozenset()) -> bool:
        """Whether every value of the expression is a whole number, given that those of `assumed` are."""
        match expr:
            case ir.Const():
                return not expr.value % 1 > 0
            case ir.Dist():
                return expr.family.discrete
            case ir.Read() if expr.name not in self._known:
                return expr.name in assumed or self._node(expr.name).discrete
            case ir.Read() | ir.Lookup():
                array = expr.array if isinstance(expr, ir.Lookup) else self._known[expr.name]
                return not np.any(np.floor(array) < array)
            case ir.Apply() | ir.Reduce() if OPS[expr.op].result != "closed":
                return OPS[expr.op].result != "real"
            case ir.Call():
                return False
        parts = ir.branches(expr) if isinstance(expr, ir.Select) else expr.args
        parts = parts[:1] if isinstance(expr, ir.Check) else () if isinstance(expr, ir.Find) else parts
        return all(self.discrete(part, assumed) for part in parts)

    def values(self, expr: Expr) -> Values:
        if id(expr) not in self._memo:
            with np.errstate(all="ignore"):
                self._memo[id(expr)] = expr, self._values(expr)
        return self._memo[id(expr)][1]

    def _values(self, expr: Expr) -> Values:
        if isinstance(expr, ir.Apply | ir.Reduce) and OPS[expr.op].result == "bool":
            return np.arange(2.0)
        if isinstance(expr, ir.Select):
            return _union([self.values(branch) for branch in ir.branches(expr)])
        if isinstance(expr, ir.Dist):
            return self._outcomes(expr)
        if all(name in self._known for name in expr.names) and math.prod(i.size for i in expr.free) <= BLOCK:
            return _distinct(Scope(self._known).over(list(expr.free)).evaluate(expr))
        match expr:
            case ir.Read():
                return self._of_node(expr.name)
            case ir.Lookup():
                return _distinct(expr.array)
            case ir.Within() | ir.Find():
                return _distinct(np.arange(-isinstance(expr, ir.Find), min(expr.domain.size, MOST_VALUES + 1)))
            case ir.Check():
                return self.values(expr.args[0])
            case ir.Reduce():
                return self.running(expr)
            case ir.Apply() if len(expr.args) <= 2 or OPS[expr.op].identity is not None:
                result = self.values(expr.args[0])
                if len(expr.args) == 1:
                    return None if result is None else _distinct(OPS[expr.op].compute(result))
                for arg in expr.args[1:]:
                    result = _combine(expr.op, result, self.values(arg))
                return result
        return None

    def running(self, expr: ir.Reduce) -> Values:
        """The values of a reduction and of each of its prefixes."""
        terms = self.values(expr.args[1])
        if terms is None or expr.op in ("min", "max"):
            return terms
        result: Values = np.array([OPS[expr.op].identity], dtype=float)
        for _ in range(expr.index.size):
            before, result = result, _union([result, _combine(expr.op, result, terms)])
            if result is None or np.size(before) == result.size:  # type: ignore[arg-type]
                break
        return result

    def _of_node(self, name: str) -> Values:
        if name in self._assumed:
            return self._assumed[name]
        if name in self._known:
            return _distinct(self._known[name])
        node = self._node(name)
        if node.domain is not None:
            return node.domain.values if node.domain.size <= MOST_VALUES else None
        if node.body is None:
            return None
        self._assumed[name] = None  # in case it reads itself
        values = self.values(node.body)
        del self._assumed[name]
        return values

    def _outcomes(self, dist: ir.Dist) -> Values:
        if dist.outcomes is not None:
            return dist.outcomes.values
        if not dist.family.discrete or dist.family.event_rank:
            return None
        low, high = map(self.values, dist.family.support(*dist.args[:-2]))
        if low is None or high is None:
            return None
        if not low.size or not high.size:
            return np.zeros(0)
        return np.arange(low.min(), high.max() + 1) if high.max() - low.min() < MOST_VALUES else None


def _distinct(values: Any) -> Values:
    found = np.unique(np.asarray(values, dtype=float))
    return found[~np.isnan(found)] if found.size <= MOST_VALUES else None


def _union(sets: Sequence[Values]) -> Values:
    return None if any(values is None for values in sets) else _distinct(np.concatenate(sets))  # type: ignore[arg-type]


def _combine(op: str, a: Values, b: Values) -> Values:
    if a is None or b is None or a.size * b.size > BLOCK:
        return None
    return _distinct(OPS[op].compute(a[:, None], b))


def _whole(values: Values) -> Domain | None:
    if values is None or not values.size or not np.all(np.isfinite(values) & (values == np.floor(values))):
        return None
    return Domain(values.tolist())
