"""Find the summaries in a model's text: the parts, such as `mean(x)`, that reduce all the rows to known values.

A reduction that has a value for each row, as `sum(x[i, j] for j)` has, is no summary of the rows `i`. Nor is one in
a line that no row and no prior reads: that is a question about whatever rows there are.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ppl.elaborate.plates.axes import Axis
from ppl.elaborate.rows import Rows, is_kept_in_reserve, live_parts, may_reduce, spelt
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
    #: The name in whose line it stands, if any.
    line: str | None = None

    @property
    def formula(self) -> str:
        """Its text, in which `mean(x[r] for r)` is spelt `mean(x)`."""
        match self.part:
            case t.Reduction(function=function, body=body, binders=(t.Binder(index=index),), where=None):
                whole = _without_subscript(body, index)
                if index.id not in mentions(whole):
                    return f"{function}({spelt(whole)})"
        return spelt(self.part)


Choice = Callable[[Summary], bool]


class Summaries(Rows):
    """The summaries of some plates of rows, in a model that has been elaborated."""

    def find(self, is_chosen: Choice) -> list[Summary]:
        """The outermost ones that are chosen, with the counts of rows that are in arithmetic with them."""

        def is_no_question(summary: Summary) -> bool:
            plates = self._reduced_plates(summary.part, picks_count=True)
            return is_chosen(summary) and not self._is_question(summary.line, plates)

        lines = [line for line in self._outline.statements if not isinstance(line, t.Query)]
        lines = [line for line in lines if not _answers_a_query(line)]
        summaries = {id(each.part): each for line in lines for each in self._in_statement(line, is_no_question)}
        if not summaries:
            return []

        formulas = {summary.formula for summary in summaries.values()}
        for line in lines:
            if _name_of(line) not in self.in_model:
                summaries |= {id(each.part): each for each in self._repeated_in([line], formulas, is_chosen)}
        counts = [self._summary(part, may_be_observed=False) for part in self._counts_beside(summaries)]
        owners = {id(part): _name_of(line) for line in lines for part in t.walk(line)}
        return [*summaries.values(), *[count._replace(line=owners.get(id(count.part))) for count in counts if count]]

    def _repeated_in(
        self, question: Sequence[t.Statement], formulas: Collection[str], is_chosen: Choice
    ) -> list[Summary]:
        """The model's own summaries, where a question has them again, as in `a - b * mean(x)`.

        One that stands beside another total over the rows, as in `sum(N * m) / sum(N)`, is of the same rows as that.
        """

        def is_repeated(summary: Summary) -> bool:
            return is_chosen(summary) and summary.formula in formulas

        repeated = [summary for line in question for summary in self._in_statement(line, is_repeated)]
        if not repeated:
            return []
        theirs = set(map(id, t.walk(*[summary.part for summary in repeated])))
        totals = [part for part in live_parts(*question) if id(part) not in theirs and self.totalled(part)]
        within_totals = set(map(id, t.walk(*totals)))
        return [summary for summary in repeated if not totals or id(summary.part) in within_totals]

    def unclear_in(
        self, question: Sequence[t.Statement], formulas: Collection[str], is_chosen: Choice
    ) -> list[Summary]:
        """The summaries in a question that a line would freeze: all if it is per row, and otherwise the model's own."""
        subjects = [part for part in t.walk(*question) if isinstance(part, t.Measure)]
        is_per_row = any(self.own_rows(subject) for measure in subjects for subject in measure.subjects)
        if is_per_row or any(self.rows_of(line.target.name) for line in question if isinstance(line, Line)):
            return [summary for line in question for summary in self._in_statement(line, is_chosen)]
        return self._repeated_in(question, formulas, is_chosen)

    def _in_statement(self, line: t.Statement, is_chosen: Choice) -> Iterator[Summary]:
        name = _name_of(line)
        picks_count = isinstance(line, Line) and self._is_constant_off_rows(line.target.name)
        is_asked = isinstance(line, t.Query) or _answers_a_query(line)
        stack: list[t.Node] = [line]
        seen = set()
        while stack:
            part = stack.pop()
            if id(part) in seen or (isinstance(part, t.If) and is_kept_in_reserve(part)):
                continue
            seen.add(id(part))
            summary = None
            if isinstance(part, t.Expr) and self._reduced_plates(part, picks_count):
                summary = self._summary(part, may_be_observed=is_asked or name in self._behind_outcomes)
            summary = summary and summary._replace(line=name)
            if summary is not None and is_chosen(summary):
                yield summary
            else:
                stack += t.children(part)

    def by_group(self, names: Collection[str]) -> Iterator[tuple[str, Summary]]:
        """The frozen summaries of groups in some lines: the input that holds each, and its value for every group."""
        for part in t.walk(*[line for name in names for line in self._outline.lines.get(name, ())]):
            match part:
                case t.If(then=t.Subscript(base=t.Name(id=stored)), condition=t.Chain()) if is_kept_in_reserve(part):
                    summary = self._summary(part, may_be_observed=True)
                    if summary is not None:
                        yield stored, summary

    def _is_constant_off_rows(self, name: str) -> bool:
        """Whether a name is as `start` is in `start = year[0]`, which stands for the same year whatever rows come."""
        lines = self._outline.lines[name]
        if name.startswith("`") or any(line.is_from_def or Returned in map(type, t.walk(line)) for line in lines):
            return False
        return name not in self._context.varying and not self._rows_among(self._context.symbols[name].axes)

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

    def counts_in(self, names: Collection[str]) -> Iterator[t.Expr]:
        """The counts of rows that the model's own lines use as numbers, and not as positions or sizes."""
        for name in sorted(self.in_model.intersection(names)):
            stack: list[t.Node] = [line.value for line in self._outline.lines.get(name, ())]
            while stack:
                part = stack.pop()
                has_value = isinstance(part, t.Name) and part.id in self._context.bindings
                if isinstance(part, t.Expr) and self._counted_plate(part) in self._rows and not has_value:
                    yield part
                elif _is_arithmetic(part):
                    stack += t.children(part)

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


def _is_arithmetic(part: t.Node) -> bool:
    if isinstance(part, t.Call):
        return not may_reduce(part) and part.function != "DiscreteUniform"
    if isinstance(part, t.Chain):
        return part.operators[0] in "+-*/^"
    return isinstance(part, t.Unary | t.Keyword | t.If | Returned)


def _name_of(line: t.Statement) -> str | None:
    return line.target.name if isinstance(line, Line | t.Declaration) else None


def _without_subscript(part: t.Expr, index: t.Name) -> t.Expr:
    if isinstance(part, t.Subscript) and part.items == (index,):
        return part.base
    return t.map_children(part, lambda child: _without_subscript(child, index))


def _answers_a_query(line: t.Statement) -> bool:
    return isinstance(line, Line) and line.target.name.startswith("`")
