"""Tell whether a measure is one number or a table, and which of its parts are the table's axes.

A name whose values are 0 and 1 is the event that it is 1, so `P(rain | wet)` is a number. Any other variable with no
value makes a table, in which every such name is an axis too.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ppl.elaborate.context import Context
from ppl.elaborate.decimals import exact_term
from ppl.elaborate.terms import Term
from ppl.elaborate.text.lines import cell_of
from ppl.elaborate.text.measures import Part
from ppl.errors import ModelError
from ppl.ir import expr as ir
from ppl.ir.domain import BOOL, Domain


class ReadPart(NamedTuple):
    part: Part
    term: Term


def table_axes(context: Context, kind: str, parts: Sequence[ReadPart]) -> tuple[Domain | None, ...]:
    """For each part its labels, or None if it is no axis. For a measure that is one number, there are none at all."""
    axes = []
    is_table = False
    for part, term in parts:
        axis = None
        if _may_be_axis(kind, part):
            values = _values_of(context, term)
            is_event = not part.is_open and _is_event(context, part, values)
            is_table |= not is_event
            if not is_event or (part.is_bare_name and values is not None):
                axis = _axis(context, part, term, values)
        axes.append(axis)
    return tuple(axes) if is_table else ()


def _may_be_axis(kind: str, part: Part) -> bool:
    if part.role != "subject":
        return part.role == "condition" or part.is_open
    if kind != "P" and part.is_open:
        raise ModelError(f"`{kind}(...)` is of a number", part.node.span, "leave out the `= _`")
    return kind == "P"


def _values_of(context: Context, term: Term) -> Domain | None:
    """The values that each element of a term can take, if they are finitely many."""
    if term.domain is not None:
        return term.domain
    positions = [ir.Index("_", axis.domain) for axis in term.axes]
    return context.possible_values(exact_term(context, term).at(*positions))


def _is_event(context: Context, part: Part, values: Domain | None) -> bool:
    """What is computed from real numbers may yet be 0 or 1 in every draw, and is checked for that when it is run."""
    if values is not None:
        return values.size <= BOOL.size and set(values.labels) <= set(BOOL.labels)
    name, _ = cell_of(part.node)
    is_computed = name in context.outline.lines and name not in context.outline.random
    return is_computed or not part.is_bare_name


def _axis(context: Context, part: Part, term: Term, values: Domain | None) -> Domain | None:
    """After the bar, an array, an input or a real variable has no axis, and stands for the values that it is given."""
    name, _ = cell_of(part.node)
    is_bare_condition = part.role == "condition" and part.is_bare_name and not part.is_open
    if is_bare_condition and (term.axes or values is None or name not in context.varying):
        return None
    written = part.node.span.text
    term.expect(0, "a variable of a table")
    if values is not None:
        return values
    hint = f"give it a value or a range, as in `{written} > 0`"
    if part.role == "subject":
        hint += f"; for its whole distribution, write `query {written}` or use `infer`"
    raise ModelError(f"`{written}` has too many values for a table", part.node.span, hint)
