"""Estimate how far the bound lies below the log evidence. That gap is KL(q || posterior).

The bound is E[log w] and the log evidence is log E[w], for the weights w = p / q of draws from q. The same draws serve
both, so an exact q has no gap and no noise. A poor q hides its largest weights, and its gap is then underestimated.
"""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ppl.errors import ImpossibleEvidence
from ppl.infer.forward.ancestral import draw, in_draws
from ppl.infer.log_joint import Term, log_joint
from ppl.infer.mean_field.lowering.unknowns import Unknowns
from ppl.infer.pareto_smoothing import smoothed
from ppl.infer.problem import Problem
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope
from ppl.ir.expr import Expr, Index
from ppl.ir.faults import blame
from ppl.ir.graph import Node
from ppl.ir.inlining import signature
from ppl.ir.traversal import rewrite, walk
from ppl.runtime.threads import seed_for

#: A first few draws tell whether more are worth making. A large model has fewer of each, to keep within some cells.
_FIRST_DRAWS = (12, 100)
_FIRST_CELLS = 1 << 20
_FURTHER_DRAWS = (100, 4000)
_FURTHER_CELLS = 1 << 22
_CELLS_AT_ONCE = 1 << 21
_MOST_AT_ONCE = 4000
#: If the first log weights have a standard deviation outside this range, more would not change the verdict.
_DOUBTFUL_SPREAD = (0.15, 1.5)
_FEWEST_FOR_TAIL = 100


def estimate_gap(unknowns: Unknowns, approximation: Problem, seed: np.random.SeedSequence) -> dict[str, float]:
    """Give the "gap" and, if there were draws enough to tell it, the "pareto_k" of the weights."""
    weights = _Weights(unknowns, approximation)
    first = int(np.clip(_FIRST_CELLS // weights.cells, *_FIRST_DRAWS))
    logs = weights.logs(first, seed_for(seed, 0))
    least, greatest = _DOUBTFUL_SPREAD
    is_cheap = weights.cells * max(_FURTHER_DRAWS) <= _FIRST_CELLS
    if is_cheap or least < logs.std() < greatest:
        further = int(np.clip(_FURTHER_CELLS // weights.cells, *_FURTHER_DRAWS))
        logs = np.append(logs, weights.logs(further - first, seed_for(seed, 1)))

    logs -= logs.mean()
    estimates = {"gap": max(0.0, float(np.logaddexp.reduce(logs) - math.log(len(logs))))}
    k = smoothed(logs).k if len(logs) >= _FEWEST_FOR_TAIL else math.inf
    if math.isfinite(k):
        estimates["pareto_k"] = k
    return estimates


class _Weights:
    """It weighs draws by the model's own log joint, so the checks on that model's arguments are made here."""

    def __init__(self, unknowns: Unknowns, approximation: Problem) -> None:
        hidden = unknowns.hidden
        self._unknowns = unknowns
        self._q = log_joint(approximation.graph, approximation.evidence, hidden.nodes)
        of_p = [*hidden.densities, *hidden.observations]
        of_q = [self._q.density(name, node.cell) for name, node in hidden.nodes.items()]
        #: About how many numbers one draw's weight takes.
        self.cells = 1 + sum(map(_cells, [*of_p, *of_q]))
        self._draw = ir.counter(int(np.clip(_CELLS_AT_ONCE // self.cells, 1, _MOST_AT_ONCE)))
        self._of_p = [self._in_draws(term) for term in of_p]
        self._of_q = [self._in_draws(term) for term in of_q]

    def _in_draws(self, term: Term) -> _TermInDraws:
        """A barren cell has the same density in p and in q, and is left out of both."""
        by_name = self._unknowns.by_name
        expr = in_draws(term.expr, by_name, self._draw)
        if term.owner in by_name and by_name[term.owner].is_barren.any():
            expr = ir.select(ir.lookup(by_name[term.owner].is_barren, *term.plates), 0.0, expr)
        shapes = {name: np.shape(self._unknowns.arrays[name]) for name in expr.names}
        shapes |= {name: (self._draw.size, *shapes[name]) for name in expr.names & by_name.keys()}
        return _TermInDraws(replace(term, expr=expr), shapes)

    def logs(self, count: int, seed: np.random.SeedSequence) -> np.ndarray:
        """Give log p - log q at some new draws."""
        batches = []
        for start in range(0, count, self._draw.size):
            size = min(self._draw.size, count - start)
            draws = draw(self._q.graph, size, seed_for(seed, start), self._q.nodes, {}, {}, self._unknowns.by_name)
            scope = Scope({**self._unknowns.hidden.arrays, **draws}).over([self._draw], [range(size)])
            batches.append(self._sum(self._of_p, scope) - self._sum(self._of_q, scope))
        return np.concatenate(batches)

    def _sum(self, terms: Sequence[_TermInDraws], of_draws: Scope) -> np.ndarray:
        total = np.zeros(of_draws.shape)
        for term in terms:
            total += term.sums(of_draws, self._unknowns.problem.graph.nodes)
        return total


class _TermInDraws:
    """A term in each of some draws. A matrix such as `S[z[i]]` is inverted and checked once for each value of `z`."""

    def __init__(self, term: Term, shapes: Mapping[str, tuple[int, ...]]) -> None:
        self._term = term
        self._shapes = dict(shapes)
        #: By the names under which the term reads them: the tables to compute first, each with its indexes.
        self._tables: dict[str, tuple[list[Index], Expr]] = {}
        self._expr = rewrite(term.expr, self._tabulated, self._varies_by_row)

    def sums(self, of_draws: Scope, nodes: Mapping[str, Node]) -> np.ndarray:
        """Sum the term over its plates, in each draw."""
        arrays = ChainMap[str, Any]({}, of_draws.arrays)  # type: ignore[arg-type]
        (each_draw,) = of_draws.indexes
        runs = {each_draw: range(*of_draws.shape)}

        def scope_over(indexes: Sequence[Index]) -> Scope:
            return Scope(arrays).over(indexes, [runs.get(index, range(index.size)) for index in indexes])

        for name, (indexes, expr) in self._tables.items():
            arrays[name] = scope_over(indexes).full(expr)
        scope = scope_over([each_draw, *self._term.plates])
        values = scope.full(self._expr)
        if np.isnan(values).any():
            raise blame(self._term.expr, scope, np.isnan(values), nodes, self._term.span)
        if np.isinf(values).any():
            hint = "mend the data, or choose a distribution whose support has it"
            raise ImpossibleEvidence("the evidence is impossible: this line gives it no density", self._term.span, hint)
        return values.reshape(len(values), -1).sum(axis=1)

    def _varies_by_row(self, part: Expr) -> bool:
        return not part.free.isdisjoint(self._term.plates)

    def _tabulated(self, part: Expr) -> Expr:
        """Give a read of a table in the place of a costly part, if that varies by row only through its subscripts."""
        if not isinstance(part, ir.Call | ir.Reduce):
            return part
        general, picks = self._with_picks_as_indexes(part)
        if not picks or self._varies_by_row(general) or _size(picks) > _size(self._term.plates):
            return part
        name = f"`table {len(self._tables)}"
        indexes = list(general.free)
        self._tables[name] = indexes, general
        self._shapes[name] = tuple(index.size for index in indexes)
        return ir.Read(name, [picks.get(index, index) for index in indexes])

    def _with_picks_as_indexes(self, expr: Expr) -> tuple[Expr, dict[Index, Expr]]:
        """Put an index in the place of each subscript that is computed in each row. Give too what each stands for."""
        indexes: dict[object, Index] = {}
        picks = {}

        def general(part: Expr) -> Expr:
            if not isinstance(part, ir.Read):
                return part
            subscripts = list(part.args)
            for axis, (subscript, size) in enumerate(zip(part.args, self._shapes[part.name], strict=True)):
                is_computed = not isinstance(subscript, Index) and self._varies_by_row(subscript)
                if is_computed and subscript.free <= expr.free:
                    index = indexes.setdefault((signature(subscript), size), ir.counter(size))
                    picks[index] = subscript
                    subscripts[axis] = index
            return part.with_args(subscripts)

        return rewrite(expr, general, self._varies_by_row), picks


def _cells(term: Term) -> int:
    """Count a term's cells, times the terms of its largest nest of sums."""
    indexes = max((part.free for part in walk(term.expr)), key=lambda free: _size(free.union(term.plates)))
    return _size(indexes.union(term.plates))


def _size(indexes: Iterable[Index]) -> int:
    return math.prod(index.size for index in indexes)
