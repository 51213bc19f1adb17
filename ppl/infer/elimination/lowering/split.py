"""Split a wide reduction over unknowns into a chain of running results.

`any(fired)` over 200 causes would be one table of 2^200 cells. With a variable for "any so far" it is
200 tables of 8. The same goes for `all`, `xor`, `min`, `max` and sums of whole numbers, and for `x[z]`,
which picks one of many unknowns.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Sequence

import numpy as np

from ppl.infer.elimination.lowering.factors import Factor, FactorGraph, Variable, map_factor
from ppl.ir import expr as ir
from ppl.ir.branching import conjuncts
from ppl.ir.domain import Domain
from ppl.ir.expr import Expr, Index, select
from ppl.ir.graph import Node
from ppl.ir.ops import OPS
from ppl.ir.ranges import from_nearer_end
from ppl.ir.support import Supports
from ppl.ir.traversal import walk

WIDEST_UNSPLIT = 256  # cells
_CHAINABLE = ("or", "and", "xor", "min", "max", "add", "mul")
_MOST_BITS = 1000  # 2 to a higher power is no float

Conditions = tuple[Expr, ...]


def split_reductions(model: FactorGraph) -> bool:
    """Change the factor graph in place, and say whether anything was split."""
    count = len(model.variables)
    Splitter(model).split_all()
    return len(model.variables) > count


def width(model: FactorGraph, expr: Expr, outer: Collection[Index]) -> float:
    """About how many cells a table over the variables that an expression reads would have, in one cell of `outer`."""
    bits: dict[Hashable, float] = {}
    for read in _variable_reads(model, expr):
        variable = model.variables[read.name]
        cells = math.prod(index.size for index in read.free.difference(outer))
        subscripts: list[Hashable] = []
        for axis, subscript in zip(variable.axes, read.args, strict=False):
            if not model.variables.keys().isdisjoint(subscript.names):  # it may pick any cell
                cells *= axis.size
            subscripts.append(from_nearer_end(subscript.value, axis) if isinstance(subscript, ir.Const) else subscript)
        bits[read.name, *subscripts] = cells * math.log2(variable.domain.size)
    return 2.0 ** min(sum(bits.values()), _MOST_BITS)


def _variable_reads(model: FactorGraph, expr: Expr) -> list[ir.Read]:
    return [part for part in walk(expr) if isinstance(part, ir.Read) and part.name in model.variables]


class Splitter:
    """Rewrites a factor graph's wide reductions. A subclass may change what is wide, and what takes its place."""

    #: The factor that is being rewritten.
    _factor: Factor

    def __init__(self, model: FactorGraph) -> None:
        self.model = model
        self.supports = Supports(self._node, model.graph.constants)
        self._rewritten: dict[tuple[Expr, Conditions], Expr] = {}

    def _node(self, name: str) -> Node:
        """What `Supports` is to know of a name, which may be that of a new variable."""
        if name in self.model.variables:
            return Node(name, "random", (), None, domain=self.model.variables[name].domain, discrete=True)
        return self.model.graph.nodes.get(name) or Node(name, "random", (), None)

    def split_all(self) -> None:
        """Rewrite each wide factor. The factors of its chains come just before it."""
        originals = self.model.factors
        self.model.factors = []
        for factor in originals:
            if width(self.model, factor.expr, factor.plates) > self._widest(factor):
                self._factor = factor
                self._rewritten = {}
                factor = map_factor(factor, lambda expr: self._visit(expr, ()))
            self.model.factors.append(factor)

    def _widest(self, factor: Factor) -> float:
        """The most cells that a factor, or a reduction in it, may have and be left alone."""
        return WIDEST_UNSPLIT

    def _unknown(self, expr: Expr) -> bool:
        return any(name in self.model.variables for name in expr.names)

    def _visit(self, expr: Expr, conditions: Conditions) -> Expr:
        """The expression with its wide reductions replaced, from the inside out.

        `conditions` are known to hold here. Elsewhere the expression may be a fault, so no chain may compute it.
        """
        if not self._unknown(expr):
            return expr
        key = (expr, conditions)
        if key not in self._rewritten:
            args = self._visit_args(expr, conditions)
            if any(new is not old for new, old in zip(args, expr.args, strict=True)):
                expr = expr.with_args(args)
            reduction = self._as_reduction(expr)
            if reduction is not None and self._repays(reduction):
                expr = self._chain(reduction, conditions) or expr
            self._rewritten[key] = expr
        return self._rewritten[key]

    def _visit_args(self, expr: Expr, conditions: Conditions) -> list[Expr]:
        """Visit each argument. In a selection or a reduction, every second one is guarded by the one before."""
        is_guarded = isinstance(expr, ir.Select | ir.Reduce)
        args: list[Expr] = []
        for n, arg in enumerate(expr.args):
            if not is_guarded or n % 2 == 0:
                args.append(self._visit(arg, conditions))
                continue
            guard = args[-1]
            known = [part for part in conjuncts(guard) if not self._unknown(part)]
            args.append(self._visit(arg, (*conditions, *known)))
            if not self._unknown(guard):
                conditions = (*conditions, ~guard)
        return args

    def _as_reduction(self, expr: Expr) -> ir.Reduce | None:
        """The expression as a reduction that a chain could compute, if it is one in some form."""
        if isinstance(expr, ir.Reduce) and expr.op in _CHAINABLE:
            return expr
        if isinstance(expr, ir.Apply) and expr.op in _CHAINABLE and sum(map(self._unknown, expr.args)) > 2:
            # `a + b + c` is the sum over k of its k-th argument.
            k = ir.counter(len(expr.args))
            *others, last = expr.args
            cases = []
            for n, arg in enumerate(others):
                cases += [ir.equal(k, n), arg]
            return ir.Reduce(expr.op, k, ir.TRUE, select(*cases, last))
        if isinstance(expr, ir.Read) and expr.name in self.model.variables:
            # `x[z]` is the maximum of x[k] over the one k that equals z.
            for n, subscript in enumerate(expr.args):
                if self._unknown(subscript):
                    k = Index("_", self.model.variables[expr.name].axes[n].domain)
                    read = expr.with_args([*expr.args[:n], k, *expr.args[n + 1 :]])
                    return ir.Reduce("max", k, ir.equal(subscript, k), read)
        return None

    def _repays(self, reduction: ir.Reduce) -> bool:
        """Whether a reduction is wide, and its terms read different unknowns, as those of `sum(A[z])` do not."""
        _, term = reduction.args
        reads = _variable_reads(self.model, reduction)
        terms_differ = isinstance(term, ir.Select) or any(reduction.index in read.free for read in reads)
        return terms_differ and width(self.model, reduction, reduction.free) > self._widest(self._factor)

    def _chain(self, reduction: ir.Reduce, conditions: Sequence[Expr]) -> Expr | None:
        """Add a variable r with r[k] = op(r[k-1], term[k]), and return a read of its last cell.

        There is none unless the running results are a known set of whole numbers.
        """
        op = reduction.op
        k = reduction.index
        guard, term = reduction.args
        values = self.supports.values(reduction) if OPS[op].result == "bool" else self.supports.running(reduction)
        if values is None or not values.size or (values % 1 != 0).any():
            return None
        identity = _identity(op, values)
        name, plates = self._new_variable(reduction, conditions)
        axes = (*plates, k)
        span = self._factor.span

        before = select(k > 0, ir.Read(name, [*plates, ir.Within(k - 1, k.domain, name, span)]), identity)
        counted = select(ir.apply("and", *conditions, guard), term, identity)
        recurrence = ir.equal(ir.Read(name, axes), ir.apply(op, before, counted))
        self.model.variables[name] = Variable(name, axes, Domain(values.tolist()), self._is_maximised(reduction))
        self.model.factors.append(Factor(axes, ir.log_indicator(recurrence), span, owner=name))
        return ir.Read(name, [*plates, ir.Const(k.size - 1)])

    def _new_variable(self, reduction: ir.Reduce, conditions: Sequence[Expr]) -> tuple[str, tuple[Index, ...]]:
        """A name for the reduction's result, and the plates along which that varies."""
        factor = self._factor
        used = reduction.free.union(*[condition.free for condition in conditions])
        plates = [index for index in factor.plates if index in used]
        plates += sorted(used.difference(factor.plates), key=self._place)
        return f"{factor.owner or ''}`{reduction.op}{len(self.model.variables)}", tuple(plates)

    def _is_maximised(self, expr: Expr) -> bool:
        return all(self.model.variables[name].maximised for name in expr.names if name in self.model.variables)

    def _place(self, index: Index) -> int:
        """Where an index of a reduction is bound in the factor, which orders those the same way on every run."""
        return next(n for n, part in enumerate(walk(self._factor.expr)) if index in part.binds)


def _identity(op: str, values: np.ndarray) -> float:
    """A number that leaves any running result as it is. For `min` and `max` it is one of their finite values."""
    if op == "min":
        return values.max()
    if op == "max":
        return values.min()
    identity = OPS[op].identity
    assert identity is not None
    return identity
