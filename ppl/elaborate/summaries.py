"""Find the summaries in a model's text: the parts, such as `mean(x)`, that reduce all the rows to known values.

A reduction that has a value for each row, as `sum(x[i, j] for j)` has, is no summary of the rows `i`.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ppl.elaborate.context import Context
from ppl.elaborate.expressions.matrices import ARRAY_FUNCTIONS
from ppl.elaborate.expressions.reductions import REDUCTIONS
from ppl.elaborate.plates.axes import Axis
from ppl.elaborate.program import Program
from ppl.elaborate.text.lines import Line
from ppl.elaborate.text.outline import mentions
from ppl.elaborate.text.right_sides import Returned, family_of
from ppl.ir import expr as ir
from ppl.ir.domain import Domain
from ppl.ir.evaluate import Scope
from ppl.ir.graph import CASE
from ppl.syntax import tree as t


class Summary(NamedTuple):
    """A part of the text, with its present values."""

    part: t.Expr
    #: A use of each index that the values differ along, as the `j` of `mean(x[:, j])`.
    indexes: tuple[t.Name, ...]
    #: The axes of the values: those of the indexes, and then any that the part has itself.
    axes: tuple[Domain, ...]
    values: np.ndarray
    #: The domain of the values, unless they are plain numbers.
    labels: Domain | None
    #: Whether its one index runs over the groups that the rows fall into.
    is_by_group: bool
    reads_parameter: bool


def may_reduce(part: t.Node) -> bool:
    """Whether a part of the text is of a kind that can make one value of many."""
    match part:
        case t.Call(function=function):
            return function in REDUCTIONS or function in ARRAY_FUNCTIONS
        case t.Chain(operators=operators):
            return "." in operators
    return isinstance(part, t.Reduction)


def is_kept_in_reserve(part: t.If) -> bool:
    """Whether this is a summary that has been frozen, with its formula after `else`."""
    match part.condition:
        case t.Number(value=True):
            return may_reduce(part.otherwise)
        case t.Chain(operands=(stored, t.Name(id="missing")), operators=("!=",)):
            return stored == part.then and may_reduce(part.otherwise)
    return False


class Summaries:
    """The summaries of some plates of rows, in a model that has been elaborated."""

    def __init__(self, program: Program, context: Context, rows: Collection[Axis]) -> None:
        self._program = program
        self._context = context
        self._rows = {axis.root for axis in rows}
        self._outline = context.outline

    def find(self, is_chosen: Callable[[Summary], bool]) -> list[Summary]:
        """The outermost ones that are chosen, with the counts of rows that are in arithmetic with them."""
        summaries: dict[int, Summary] = {}
        for line in self._outline.statements:
            if not isinstance(line, t.Query) and not _answers_a_query(line):
                summaries |= {id(summary.part): summary for summary in self._in_statement(line, is_chosen)}
        if not summaries:
            return []
        counts = [self._summary(part, may_be_observed=False) for part in self._counts_beside(summaries)]
        return [*summaries.values(), *filter(None, counts)]

    def _in_statement(self, line: t.Statement, is_chosen: Callable[[Summary], bool]) -> Iterator[Summary]:
        name = line.target.name if isinstance(line, Line) else None
        picks_count = name is not None and self._is_constant_off_rows(name)
        stack: list[t.Node] = [line]
        seen = set()
        while stack:
            part = stack.pop()
            if id(part) in seen or (isinstance(part, t.If) and is_kept_in_reserve(part)):
                continue
            seen.add(id(part))
            summary = None
            if isinstance(part, t.Expr) and self._reduced_plates(part, picks_count):
                summary = self._summary(part, may_be_observed=name in self._behind_outcomes)
            if summary is not None and is_chosen(summary):
                yield summary
            else:
                stack += t.children(part)

    def _is_constant_off_rows(self, name: str) -> bool:
        """Whether a name is as `start` is in `start = year[0]`, which stands for the same year whatever rows come."""
        lines = self._outline.lines[name]
        if any(line.is_from_def or Returned in map(type, t.walk(line)) for line in lines):
            return False
        return name not in self._context.varying and not self._rows_among(self._context.symbols[name].axes)

    def _reduced_plates(self, part: t.Expr, picks_count: bool = False) -> set[Axis]:
        """The plates of rows that a part runs over. With `picks_count`, to pick one row is to run over them."""
        context = self._context
        operands: Sequence[t.Expr] = ()
        match part:
            case t.Reduction(binders=binders):
                return self._rows_among([context.axis(binder.index.id) for binder in binders])
            case t.Call(args=args) if may_reduce(part) and part.function not in ("size", "eye", "zeros", "ones"):
                operands = args
            case t.Chain() if may_reduce(part):
                operands = part.operands
            case t.Subscript(base=t.Name(id=name)) if picks_count and name in context.symbols:
                operands = [part.base]
        return self._rows_among([axis for operand in operands for axis in context.term(operand).axes])

    def _rows_among(self, axes: Collection[Axis]) -> set[Axis]:
        return {axis.root for axis in axes} & self._rows

    # Values

    def _summary(self, part: t.Expr, may_be_observed: bool) -> Summary | None:
        """A part with its values, unless those differ between rows or are not known."""
        context = self._context
        term = context.term(part)
        if self._rows_among(term.axes):
            return None
        own_axes = [ir.Index("_", axis.domain) for axis in term.axes]
        expr = term.at(*own_axes)
        uses = {use.id: use for use in t.walk(part) if isinstance(use, t.Name)}
        free = sorted(expr.free.difference(own_axes), key=lambda index: index.name)
        if any(index.name == CASE or index.name not in uses for index in free):
            return None
        plates = [context.axis(index.name) for index in free]
        if self._rows_among(plates) or context.ragged([*plates, *term.axes]):
            return None

        is_constant = context.is_constant(expr)
        known = self._observed if may_be_observed and not is_constant else context.constants
        if not known.keys() >= expr.names:
            return None
        values = np.array(Scope(known).over([*free, *own_axes]).full(expr), dtype=float)
        if np.isnan(values).all() or (np.isnan(values).any() and not is_constant):
            return None
        return Summary(
            part=part,
            indexes=tuple(uses[index.name] for index in free),
            axes=tuple(index.domain for index in (*free, *own_axes)),
            values=values,
            labels=term.domain,
            is_by_group=len(plates) == 1 and not own_axes and self._groups_rows(plates[0]),
            reads_parameter=not self._from_parameters.isdisjoint(expr.names),
        )

    def _groups_rows(self, plate: Axis) -> bool:
        symbols = self._context.symbols.values()
        return any(symbol.takes_values_in(plate) and self._rows_among(symbol.axes) for symbol in symbols)

    @cached_property
    def _from_parameters(self) -> set[str]:
        return self._outline.descendants(self._outline.params, stop=self._outline.random)

    @cached_property
    def _observed(self) -> dict[str, Any]:
        """The constants, the observed values, and what `=` lines compute from those."""
        graph = self._program.graph
        known = {**graph.constants, **self._program.evidence.values}
        for step in graph.steps:
            if not isinstance(step, str) or step in known:
                continue
            node = graph.nodes[step]
            if node.role == "deterministic" and known.keys() >= node.parents:
                known[step] = Scope(known).over(node.axes).full(node.expr)
        return known

    @cached_property
    def _behind_outcomes(self) -> set[str]:
        """The random variables of the rows, and all that they read. Elsewhere, `sum(y)` is asked of whatever `y` is."""
        symbols = self._context.symbols
        along_rows = [name for name in self._outline.random if self._rows_among(symbols[name].axes)]
        return self._program.graph.ancestors(along_rows)

    # Counts of rows

    def _counts_beside(self, summaries: dict[int, Summary]) -> list[t.Expr]:
        """The `n` of `sum(x) / n`, which must go on counting the rows that were summed."""
        parts = list(t.walk(*self._outline.statements))
        if not any(map(self._counted_plate, parts)):
            return []
        counts: dict[int, t.Expr] = {}
        for chain in parts:
            if not isinstance(chain, t.Chain) or chain.operators[0] not in "*/":
                continue
            operands = list(self._arithmetic_operands(chain, summaries))
            reduced: set[Axis] = set()
            for operand in operands:
                if id(operand) in summaries:
                    reduced |= self._reduced_plates(operand)
            counts |= {id(operand): operand for operand in operands if self._counted_plate(operand) in reduced}
        return list(counts.values())

    def _arithmetic_operands(self, whole: t.Expr, summaries: Collection[int]) -> Iterator[t.Expr]:
        """The parts that some arithmetic starts from, through the lines of the constants that it reads."""
        stack: list[t.Node] = [whole]
        seen = set()
        while stack:
            part = stack.pop()
            if id(part) in seen or not isinstance(part, t.Expr):
                continue
            seen.add(id(part))
            name = part.base if isinstance(part, t.Subscript) else part
            if id(part) in summaries or may_reduce(part):
                yield part
            elif isinstance(name, t.Name) and name.id in self._outline.lines and name.id not in self._context.varying:
                stack += [line.value for line in self._outline.lines[name.id]]
            elif isinstance(part, t.Chain | t.Unary | t.Call | Returned) and not family_of(part):
                stack += t.children(part)
            else:
                yield part

    def _counted_plate(self, part: t.Node) -> Axis | None:
        """The plate whose size a part is: `size(x)`, `size(i)`, or the `n` of `plate i in n`."""
        context = self._context
        match part:
            case t.Call(function="size", args=(t.Name(id=name),)) if name in self._outline.indexes:
                return context.axis(name).root
            case t.Call(function="size", args=(vector,)) if not mentions(vector).isdisjoint(context.symbols):
                return next((axis.root for axis in context.term(vector).axes), None)
            case t.Name(id=name) if name in context.open_sizes:
                return context.open_sizes[name][0].axis.root
            case t.Name(id=name) if name in self._program.sizes:
                size = self._program.sizes[name]
                return next((axis for axis in self._rows if axis.domain is size), None)
        return None


def _answers_a_query(line: t.Statement) -> bool:
    return isinstance(line, Line) and line.target.name.startswith("`")
