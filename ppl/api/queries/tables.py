"""A measure in which some variables have no value, and which is therefore a table over their labels.

Each row is one assignment of the variables after the bar, and is a query of its own.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ppl.api.queries.respondent import Respondent
from ppl.api.queries.writing import all_of, has_label, key_of, measure_of
from ppl.api.state import State
from ppl.elaborate.text.lines import cell_of
from ppl.elaborate.text.measures import Part, parts_of
from ppl.errors import ImpossibleEvidence, ModelError, TooLarge
from ppl.infer.elimination.conflict import conflicts_untraced
from ppl.infer.notices import ImpossibleRows
from ppl.infer.problem import is_unknown
from ppl.infer.result import ValueResult, from_several
from ppl.ir.domain import BOOL, Domain, Label
from ppl.render.conditionals import ConditionalTable
from ppl.syntax import tree as t
from ppl.syntax.printer import show

MOST_ROWS = 1000
MOST_ENTRIES = 100_000

#: Gives the value of a measure that is one number.
Number = Callable[[Respondent, t.Measure], ValueResult]


class _Axis(NamedTuple):
    part: Part
    domain: Domain

    @property
    def title(self) -> str:
        name = key_of(self.part.node)
        return f"do({name})" if self.part.role == "do" else name


def tabulate(
    respondent: Respondent, measure: t.Measure, domains: Sequence[Domain | None], number: Number
) -> ValueResult:
    """`domains` has the labels of each of the measure's parts that is to be an axis."""
    table = _Table(respondent, measure, domains, number)
    axes = [*table.row_axes, *table.column_axes]
    if not axes:
        return table.row(())
    _require_room(table.row_axes, axes, measure)
    rows = table.rows()
    present = [row for row in rows if row is not None]
    nothing = np.full(np.shape(present[0].value), np.nan)
    values = np.array([nothing if row is None else row.value for row in rows])

    graph = respondent.state.require_graph()
    has_cases = nothing.ndim > len(table.column_axes)
    plates = [graph.case] if graph.case is not None and has_cases else []
    values = np.moveaxis(values, 0, len(plates))
    values = values.reshape([plate.size for plate in plates] + [axis.domain.size for axis in axes])
    titles = [axis.title for axis in axes]
    answer = ConditionalTable(titles, [axis.domain for axis in axes], plates, values, len(table.row_axes), measure.kind)
    return _from_rows(answer, present)


def _from_rows(table: ConditionalTable, rows: Sequence[ValueResult]) -> ValueResult:
    """A row that one case rules out is NaN there. That is no fault of the case, unless it rules out every row."""
    result = from_several(table, rows)
    in_every_row = set.intersection(*[set(row.warnings) for row in rows])
    warnings = []
    for warning in result.warnings:
        if warning in in_every_row or not isinstance(warning, ImpossibleRows):
            warnings.append(warning)
    return result._replace(warnings=warnings)


class _Table:
    def __init__(
        self, respondent: Respondent, measure: t.Measure, domains: Sequence[Domain | None], number: Number
    ) -> None:
        self._respondent = respondent
        self._measure = measure
        self._number = number
        self.row_axes: list[_Axis] = []
        self.column_axes: list[_Axis] = []
        #: The parts that are the same in every entry.
        self._subjects: list[t.Expr] = []
        self._conditions: list[t.Expr] = []
        for part, domain in zip(parts_of(measure), domains, strict=True):
            if domain is not None:
                axes = self.column_axes if part.role == "subject" else self.row_axes
                axes.append(_Axis(part, domain))
            elif part.role == "subject":
                self._subjects.append(part.node)
            elif part.is_bare_name:
                _require_known(respondent.state, part.node)
            else:
                self._conditions.append(part.node)

    def rows(self) -> list[ValueResult | None]:
        """The rows in C order, with None for each whose condition is impossible. That cannot be all of them."""
        rows: list[ValueResult | None] = []
        assignments = list(itertools.product(*[axis.domain.labels for axis in self.row_axes]))
        for labels in assignments:
            try:
                with conflicts_untraced():
                    rows.append(self.row(labels))
            except ImpossibleEvidence:
                rows.append(None)
        if all(row is None for row in rows):
            self.row(assignments[-1])  # which raises again, and this time names the conflict
        return rows

    def row(self, labels: Sequence[Label]) -> ValueResult:
        measure = self._measure
        respondent = self._respondent
        conditions = list(self._conditions)
        for axis, label in zip(self.row_axes, labels, strict=True):
            variable = axis.part.node
            if axis.part.role == "do":
                respondent = respondent.after({key_of(variable): label}, measure)
            else:
                conditions.append(has_label(variable, label))
        if not self.column_axes:
            return self._number(respondent, measure_of(measure.kind, self._subjects, conditions, measure))
        return self._distribution(respondent, conditions)

    def _distribution(self, respondent: Respondent, conditions: Sequence[t.Expr]) -> ValueResult:
        """Events among the subjects are one more axis, of which only the side where they all hold is kept."""
        subjects = [axis.part.node for axis in self.column_axes]
        domains = [axis.domain for axis in self.column_axes]
        if not self._subjects:
            return respondent.distribution(measure_of("P", subjects, conditions, self._measure), domains)
        measure = measure_of("P", [*subjects, all_of(self._subjects)], conditions, self._measure)
        result = respondent.distribution(measure, [*domains, BOOL])
        return result._replace(value=result.value[..., 1])


def _require_known(state: State, node: t.Expr) -> None:
    """An array or a real number after the bar, as in `E[mu | y]`, can stand only for the values that it is given."""
    name, _ = cell_of(node)
    problem = state.problem()
    if name not in problem.graph.constants and is_unknown(problem, name):
        message = f"`{show(node)}` is not wholly observed, and has too many values for a row each"
        raise ModelError(message, node.span, f"give it a value, as in `{show(node)} = ...`, or leave it out")


def _require_room(row_axes: Sequence[_Axis], axes: Sequence[_Axis], measure: t.Measure) -> None:
    for counted, what, most in ((row_axes, "rows", MOST_ROWS), (axes, "entries", MOST_ENTRIES)):
        count = math.prod(axis.domain.size for axis in counted)
        if count > most:
            message = f"this table has {count:,} {what}, past the limit of {most:,}"
            raise TooLarge(message, measure.span, "give some of its variables values")
