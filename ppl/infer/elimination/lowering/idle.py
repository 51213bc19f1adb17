"""Drop the edges that known values make idle.

By its text, `y[i] ~ Bernoulli(logit=W[i] . x)` joins every `x[j]` to every other. But a term whose weight is 0 has a
sure value, and need not read its `x[j]`. So each part of a factor is replaced by its sure value in the cells where it
has one, and a reduction runs over its other terms only. The tables are then as narrow as the matrix is sparse.

The result holds for these inputs and this evidence only.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ppl.errors import plural
from ppl.infer.elimination.lowering.factors import Factor, FactorGraph, Goal, factor_graph, map_factor
from ppl.infer.elimination.lowering.sure import (
    MOST_CELLS,
    Propagation,
    SureValues,
    cells_of,
    is_never_sure,
    with_value,
    within_case,
)
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope
from ppl.ir.expr import Expr, Index, select
from ppl.ir.graph import Evidence, Graph
from ppl.ir.ops import OPS, reduce_first_axis
from ppl.ir.traversal import memoised, reads_any

#: The operations in which one argument may settle the result.
_ABSORBING = ("mul", "times", "pow", "and", "or")
#: Where no variable has a plate and no factor reads more than this, the tables are small enough to be looked at whole.
MOST_PLAIN_READS = 8


class Simplified(NamedTuple):
    model: FactorGraph
    #: What was done to it, as `explain` says that.
    steps: tuple[str, ...]


def without_idle_edges(graph: Graph, evidence: Evidence, goal: Goal) -> Simplified | None:
    """The sliced factor graph for a goal, if that has idle edges to drop."""
    model = factor_graph(graph, evidence, goal, sliced=True)
    steps = drop_idle_edges(model, model.arrays(evidence))
    return Simplified(model, steps) if steps else None


def drop_idle_edges(model: FactorGraph, arrays: Mapping[str, Any]) -> tuple[str, ...]:
    """Simplify a factor graph in place, for what its factors read in `arrays`, and say what was done."""
    if _is_plain_network(model):
        return ()
    propagation = Propagation(model, arrays)
    rewriter = _Rewriter(model, arrays, propagation)
    factors = [rewriter.factor(factor) for factor in model.factors]
    if not rewriter.idle_terms:
        return ()
    constraints = [_forcing(model, name, values) for name, values in propagation.forced.items()]
    model.factors = factors + constraints

    steps = []
    forced_cells = sum(int(np.sum(~np.isnan(values))) for values in propagation.forced.values())
    if forced_cells:
        steps.append(f"zeros leave {plural(forced_cells, 'cell')} with one value")
    steps.append(f"known values make {plural(rewriter.idle_terms, 'edge')} idle")
    return tuple(steps)


def _is_plain_network(model: FactorGraph) -> bool:
    case = model.graph.case
    if any(index is not case for variable in model.variables.values() for index in variable.axes):
        return False
    return all(len(model.variables.keys() & factor.expr.names) <= MOST_PLAIN_READS for factor in model.factors)


def _forcing(model: FactorGraph, name: str, values: np.ndarray) -> Factor:
    """The factor that holds forced cells to their values. It takes the place of the zeros that forced them."""
    axes = model.variables[name].axes
    forced = ir.lookup(values, *within_case(model, name, axes))
    agrees = ir.log_indicator(ir.equal(ir.Read(name, axes), forced))
    return Factor(axes, select(ir.apply("missing", forced), 0.0, agrees), None)


class _Computed(NamedTuple):
    """Sure values, as an array over some indexes."""

    indexes: tuple[Index, ...]
    values: np.ndarray

    def as_expr(self) -> Expr:
        return ir.lookup(self.values, *self.indexes)


class _Rewriter:
    """Writes the sure values into factors."""

    def __init__(self, model: FactorGraph, arrays: Mapping[str, Any], propagation: Propagation) -> None:
        self._model = model
        self._arrays = arrays
        self._forced = propagation.forced
        self._sure = SureValues(model, propagation.known)
        self._visit = memoised(self._rewritten)
        self.idle_terms = 0

    def factor(self, factor: Factor) -> Factor:
        if factor.probe is None and self._sure.sole_read(factor.expr) is not None:  # it is no edge
            return factor
        owner = self._model.variables.get(factor.owner or "")
        if owner is not None and owner.axes != factor.plates:
            return factor
        simpler = map_factor(factor, self._visit)
        if owner is None or simpler.expr is factor.expr:
            return simpler
        # A uniform table must still be summed over its own variable.
        return replace(simpler, expr=simpler.expr + 0.0 * ir.Read(owner.name, owner.axes))

    def _is_unknown(self, expr: Expr) -> bool:
        return reads_any(expr, self._model.variables)

    def _rewritten(self, expr: Expr) -> Expr:
        if not self._is_unknown(expr):
            return expr
        read = self._sure.sole_read(expr)
        if read is not None and not isinstance(expr, ir.Array):
            if read.span is None:  # the cell that the factor is about, which its table keeps in any case
                return expr
            return self._sure_or(expr, expr, [] if read.name in self._forced else [read])

        args = tuple(self._visit(arg) for arg in expr.args)
        simpler = expr if args == expr.args else expr.with_args(args)
        if isinstance(expr, ir.Reduce) and simpler is not expr:
            return self._over_live_terms(expr, *args) or simpler
        if isinstance(expr, ir.Apply) and expr.op in _ABSORBING:
            return self._sure_or(expr, simpler, expr.args)
        if isinstance(expr, ir.Select) and isinstance(simpler, ir.Select) and len(simpler.args) == len(args):
            return self._with_sure_choice(expr, simpler, range(0, len(args) - 1, 2))
        if isinstance(expr, ir.Read) and expr.name in self._model.variables:
            return self._by_cases(expr) or self._with_sure_choice(expr, simpler, range(len(args)))
        return simpler

    def _computed(self, sure: Expr) -> _Computed | None:
        """Some sure values as an array, or None if there are none."""
        if is_never_sure(sure) or cells_of(sure.free) > MOST_CELLS:
            return None
        indexes = tuple(sure.free)
        values = np.asarray(Scope(self._arrays).over(indexes).full(sure), dtype=float)
        return None if np.isnan(values).all() else _Computed(indexes, values)

    def _sure_or(self, expr: Expr, otherwise: Expr, parts: Sequence[Expr]) -> Expr:
        """An expression's sure value where it has one. Nothing is gained where its `parts` are all sure too."""
        computed = self._computed(self._sure(expr))
        if computed is None:
            return otherwise
        value = computed.as_expr()
        is_sure = ~ir.apply("missing", value)
        has_open_part = ir.apply("or", *[ir.apply("missing", self._sure(part)) for part in parts]) if parts else ir.TRUE
        if not self._count_idle(is_sure & has_open_part):
            return otherwise
        return select(is_sure, value, otherwise)

    def _count_idle(self, is_idle: Expr) -> int:
        if cells_of(is_idle.free) > MOST_CELLS:
            return 0
        count = int(np.count_nonzero(Scope(self._arrays).over(tuple(is_idle.free)).full(is_idle)))
        self.idle_terms += count
        return count

    def _with_sure_choice(self, expr: Expr, simpler: Expr, places: Sequence[int]) -> Expr:
        """Where the conditions of a selection, or the subscripts of a read, are sure, only what they pick is read."""
        args = list(simpler.args)
        tests = []
        for place in places:
            choice = expr.args[place]
            if not self._is_unknown(choice):
                continue
            read = self._sure.sole_read(choice)
            is_own_cell = read is not None and read.span is None
            computed = None if is_own_cell else self._computed(self._sure(choice))
            if computed is None:
                return simpler
            args[place] = computed.as_expr()
            tests.append(~ir.apply("missing", args[place]))
        is_sure = ir.apply("and", *tests)
        if not tests or not self._count_idle(is_sure):
            return simpler
        return select(is_sure, simpler.with_args(args), simpler)

    def _by_cases(self, read: ir.Read) -> Expr | None:
        """Write `x[a[s]]` as a choice among `x[a[0]]`, `x[a[1]]` and so on, if that leaves most cells of `x` unread."""
        switch = self._sure.sole_read(ir.Apply("add", read.args))
        if switch is None:
            return None
        variables = self._model.variables
        *values, last = variables[switch.name].domain.values.tolist()
        along = zip(variables[read.name].axes, read.args, strict=True)
        cells = cells_of([axis for axis, subscript in along if self._is_unknown(subscript)])
        if cells <= 2 * (len(values) + 1):
            return None
        self.idle_terms += (cells - len(values) - 1) * cells_of(read.free)
        cases = []
        for value in values:
            cases += [ir.equal(switch, value), with_value(read, switch, ir.Const(value))]
        choice = select(*cases, with_value(read, switch, ir.Const(last)))
        return self._visit(choice)

    def _over_live_terms(self, reduction: ir.Reduce, guard: Expr, term: Expr) -> Expr | None:
        """A reduction over a list of the terms that are not sure, as a sparse matrix keeps its rows.

        There is none unless that halves the longest row. The plate may fold if it is left as it is.
        """
        op = reduction.op
        index = reduction.index
        identity = OPS[op].identity
        assert identity is not None
        computed = self._computed(self._sure(select(*reduction.args, identity)))
        if computed is None or index not in computed.indexes:
            return None
        rows = [other for other in computed.indexes if other is not index]
        values = np.moveaxis(computed.values, computed.indexes.index(index), 0)  # (term, *rows)
        is_live = np.isnan(values)
        lengths = np.asarray(is_live.sum(axis=0))
        longest = max(1, int(lengths.max()))
        if 2 * longest > index.size:
            return None

        place = ir.counter(longest)
        live_first = np.argsort(~is_live, axis=0, kind="stable")[:longest].copy()
        position = {index: ir.Lookup(live_first, [place, *rows])}
        is_listed = place < ir.lookup(lengths, *rows)
        live = ir.Reduce(op, place, is_listed & ir.substitute(guard, position), ir.substitute(term, position))
        settled = np.asarray(reduce_first_axis(op, np.where(is_live, identity, values)))
        return live if (settled == identity).all() else ir.apply(op, live, ir.lookup(settled, *rows))
