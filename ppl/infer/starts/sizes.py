"""How large the parts of an expression are likely to be, judging by the data that they read.

A size is an array with one random value for each candidate. A part that is proportional to an unknown has none.
"""

from __future__ import annotations

import math
from collections.abc import Collection

import numpy as np

from ppl.infer.problem import Problem
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope
from ppl.ir.expr import Expr

#: Parts of a sum with their signs, or of a product with their powers, each of which is 1 or -1.
Signed = list[tuple[Expr, int]]

_DEEPEST = 50
_CONSTANT_POWERS = {"square": 2, "sqrt": 0.5, "abs": 1}


class Sizes:
    def __init__(self, problem: Problem, unknowns: Collection[str], count: int, rng: np.random.Generator) -> None:
        self._graph = problem.graph
        self._unknowns = unknowns
        arrays = {**problem.graph.constants, **problem.evidence.values}
        self._arrays = {name: values for name, values in arrays.items() if name not in unknowns}
        self._count = count
        self._rng = rng
        self._sizes: dict[tuple[Expr, bool], np.ndarray | None] = {}
        self._exponents: dict[frozenset[str], np.ndarray] = {}
        self._depth = 0

    # Random numbers

    def between(self, least: float, greatest: float) -> np.ndarray:
        """Draw numbers whose logarithms are uniform."""
        return np.exp(self._rng.uniform(math.log(least), math.log(greatest), self._count))

    def signs(self, share_positive: float) -> np.ndarray:
        return np.where(self._rng.random(self._count) < share_positive, 1.0, -1.0)

    def moderate(self, share_positive: float = 0.5) -> np.ndarray:
        """Draw arguments at which an exponential or a sigmoid is neither level nor saturated."""
        return self.between(0.2, 15) * self.signs(share_positive)

    def phases(self, argument: Expr) -> np.ndarray:
        """Draw how far the argument of a sine may turn over all the data: at most half a turn from cell to cell."""
        fastest = math.pi * max([index.size - 1 for index in argument.free] + [2])
        is_even = self._rng.random(self._count) < 0.5
        return np.where(is_even, self._rng.uniform(1, fastest, self._count), self.between(1, fastest))

    def exponents(self, exponent: Expr) -> np.ndarray:
        """Draw powers. They are the same wherever the same unknowns are one, so that sizes and aims agree."""
        if self.is_known(exponent):
            return self.values(exponent)
        if exponent.names not in self._exponents:
            self._exponents[exponent.names] = self.between(0.2, 4) * self.signs(0.6)
        return self._exponents[exponent.names]

    def some_of(self, values: np.ndarray) -> np.ndarray:
        """Draw from those of some values that are numbers, or give ones if none is."""
        if len(values) > 100 * self._count:
            values = self._rng.choice(values, 100 * self._count)
        finite = values[np.isfinite(values)]
        return self._rng.choice(finite, self._count) if finite.size else np.ones(self._count)

    # Data

    def is_known(self, expr: Expr) -> bool:
        return self._arrays.keys() >= expr.names

    def values(self, known: Expr) -> np.ndarray:
        """Evaluate an expression of the data in random cells."""
        if isinstance(known, ir.Const):
            return np.full(self._count, float(known.value))
        indexes = sorted(known.free, key=lambda index: (index.name, index.size))  # a set's order differs between runs
        if any(index.size == 0 for index in indexes):
            return np.ones(self._count)
        cells = {index: self._rng.integers(index.size, size=self._count) for index in indexes}
        values = Scope(self._arrays).at(cells, (self._count,)).full(known)
        return self.some_of(values.astype(float))

    def offset(self, terms: Signed) -> np.ndarray | None:
        """Give values of the known part of a sum, if it has one."""
        known = [term * sign for term, sign in terms if self.is_known(term)]
        return self.values(ir.apply("add", *known)) if known else None

    def is_intercept(self, term: Expr) -> bool:
        """Tell whether a term is an unknown's cell, or a multiple or a sum that has one, with no data to scale it."""
        for _ in range(_DEEPEST):
            varying = [part for part, _ in signed_factors(term) if not isinstance(part, ir.Const)]
            if len(varying) != 1:
                return False
            terms = signed_terms(varying[0])
            if len(terms) > 1:
                return any(isinstance(part, ir.Read) and not self.is_known(part) for part, _ in terms)
            ((term, _),) = terms
            if not isinstance(term, ir.Read) or self.is_known(term):
                return False
            definition = self._definition(term)
            if definition is None:
                return True
            term = definition
        return False

    # Sizes

    def of(self, expr: Expr, periodic: bool = False) -> np.ndarray | None:
        """Give a part's size. In a `periodic` function, what counts of some data is its whole range."""
        key = (expr, periodic)
        if key not in self._sizes and self._depth < _DEEPEST:
            self._sizes[key] = None  # a recurrence reads itself
            self._depth += 1
            self._sizes[key] = self._size(expr, periodic)
            self._depth -= 1
        return self._sizes.get(key)

    def _size(self, expr: Expr, periodic: bool) -> np.ndarray | None:
        if self.is_known(expr):
            return self._of_data(self.values(expr), periodic)
        match expr:
            case ir.Read():
                definition = self._definition(expr)
                if definition is not None:
                    return self.of(definition, periodic)
                node = self._graph.nodes.get(expr.name)
                return None if node is not None and node.domain is None else np.ones(self._count)
            case ir.Apply(op="add" | "sub" | "neg"):
                return self._of_sum(signed_terms(expr), periodic)
            case ir.Apply(op="mul" | "times" | "div"):
                return self._of_product(signed_factors(expr), periodic)
            case ir.Apply(op="square" | "sqrt" | "abs" | "pow"):
                return self._of_power(expr, periodic)
            case ir.Apply(op="exp"):
                return None if self.is_intercept(expr.args[0]) else np.ones(self._count)
            case ir.Apply(op="min" | "max" | "softplus"):
                return self._of_first(expr.args, periodic)
            case ir.Select():
                return self._of_first(expr.values, periodic)
            case ir.Check() | ir.Array():
                return self.of(expr.args[0], periodic)
            case ir.Reduce():
                return self.of(expr.args[1], periodic)
        return np.ones(self._count)

    def _definition(self, read: ir.Read) -> Expr | None:
        node = self._graph.nodes.get(read.name)
        if node is None or node.role != "deterministic" or read.name in self._unknowns:
            return None
        return node.expr

    def _of_data(self, values: np.ndarray, periodic: bool) -> np.ndarray:
        """Data is as large as its range or, where it spans orders of magnitude or lies far from 0, as its values."""
        extent = np.ptp(values)
        if extent == 0:
            return np.where(values == 0, 1.0, values)
        takes_range = periodic | (values == 0) | (self._rng.random(self._count) < 0.5)
        return np.where(takes_range, extent, values)

    def _of_sum(self, terms: Signed, periodic: bool) -> np.ndarray | None:
        if len(terms) == 1:
            ((term, sign),) = terms
            size = self.of(term, periodic)
            return None if size is None else sign * size
        offset = self.offset(terms)
        if offset is not None and np.ptp(offset) > 0:  # a distance from some place among the data
            return np.ptp(offset) * (np.ones(self._count) if periodic else self.between(0.01, 1))
        if offset is not None and all(self.is_known(term) or self.is_intercept(term) for term, _ in terms):
            return None
        sizes = [self.of(term, periodic) for term, _ in terms]
        return next((np.abs(size) for size in sizes if size is not None), None)

    def _of_product(self, factors: Signed, periodic: bool) -> np.ndarray | None:
        product = np.ones(self._count)
        for factor, power in factors:
            size = self.of(factor, periodic)
            if size is None:
                return None
            product = product * size**power
        return product

    def _of_power(self, expr: ir.Apply, periodic: bool) -> np.ndarray | None:
        if expr.op == "pow" and isinstance(expr.args[0], ir.Const):
            return None if self.is_intercept(expr.args[1]) else np.ones(self._count)
        size = self.of(expr.args[0], periodic)
        if size is None:
            return None
        powers = self.exponents(expr.args[1]) if expr.op == "pow" else _CONSTANT_POWERS[expr.op]
        return np.abs(size) ** powers

    def _of_first(self, parts: Collection[Expr], periodic: bool) -> np.ndarray | None:
        """Give the size of the first part that is no plain number."""
        for part in parts:
            if not isinstance(part, ir.Const):
                return self.of(part, periodic)
        return np.ones(self._count)


def signed_terms(expr: Expr) -> Signed:
    """Write an expression as a sum of terms with signs."""
    return _flattened(expr, joining=("add",), opposing="sub", negating="neg")


def signed_factors(expr: Expr) -> Signed:
    """Write an expression as a product of factors and their reciprocals."""
    return _flattened(expr, joining=("mul", "times"), opposing="div", negating=None)


def _flattened(expr: Expr, joining: tuple[str, ...], opposing: str, negating: str | None) -> Signed:
    parts = []
    stack = [(expr, 1)]
    while stack:
        part, sign = stack.pop()
        op = part.op if isinstance(part, ir.Apply) and part.depth < _DEEPEST else ""
        if isinstance(part, ir.Check):
            stack.append((part.args[0], sign))
        elif op in joining:
            stack += [(arg, sign) for arg in part.args]
        elif op == opposing:
            stack += [(part.args[0], sign), (part.args[1], -sign)]
        elif op == negating:
            stack.append((part.args[0], -sign))
        else:
            parts.append((part, sign))
    return parts
