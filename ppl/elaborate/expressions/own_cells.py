"""The cells that an expression has along an index, where it reads sequences of unequal length or a long table."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ppl.elaborate.context import Context
from ppl.elaborate.plates.axes import Axis
from ppl.elaborate.sequences.calendar import Cells, Sequences
from ppl.errors import ModelError, Span, TooLarge
from ppl.ir import expr as ir
from ppl.ir.expr import Expr, Index
from ppl.ir.traversal import walk


class _Step(NamedTuple):
    """A read of one step of a sequence."""

    read: ir.Read
    sequences: Sequences
    #: The axes of the name that are the owners and time, and the subscripts that it has there.
    axes: tuple[int, ...]
    owners: Sequence[Expr]
    time: Expr

    @property
    def owner_indexes(self) -> frozenset[Index]:
        return frozenset().union(*[owner.free for owner in self.owners])

    @property
    def exists(self) -> Expr:
        return self.sequences.exists(self.read, self.axes)


def _parts(*exprs: Expr) -> Iterator[Expr]:
    for expr in exprs:
        yield from walk(expr)


def _steps_read(context: Context, *exprs: Expr) -> Iterator[_Step]:
    if not context.sequences:
        return
    for read in _parts(*exprs):
        if not isinstance(read, ir.Read):
            continue
        ragged = context.symbol(read.name).ragged
        cell = ragged.sequences.cell_of(read, ragged.axes) if ragged else []
        if ragged and cell:
            *owners, time = cell
            yield _Step(read, ragged.sequences, ragged.axes, owners, time)


# Reductions


def reduced_cells(
    context: Context, index: Index, axis: Axis, body: Expr, guard: Expr, scope: Sequence[str], span: Span
) -> Cells:
    """A reduction *along* time runs over one sequence's steps, and one *across* sequences over those with that step."""
    free = body.free | guard.free
    steps = [step for step in _steps_read(context, body, guard) if _is_known_outside(context, step, free)]
    along = []
    across = []
    for step in steps:
        if index in step.owner_indexes:
            if isinstance(step.time, Index | ir.Const):
                across.append(step)
        elif index in step.time.free and step.sequences.time.root is axis.root:
            along.append(step)
    for step in (*along, *across):
        _refuse_vast_table(context, step, span)

    of_line = _sequence_of_line(context, axis, scope)
    if of_line is not None:
        sequences, owners = of_line
        reads_it = any(step.owners == owners for step in along)
        is_implied = not along and (not steps or free.issuperset(owners))
        if reads_it or is_implied:
            return sequences.own_steps(owners, index)
    if along:
        return along[0].sequences.own_steps(along[0].owners, index)
    if across:
        return Cells((index,), ir.apply("and", *[step.exists for step in across]))
    return Cells((index,), _rows_read(context, index, body, guard, bool(scope), span))


def _is_known_outside(context: Context, step: _Step, free: frozenset[Index]) -> bool:
    """Whether a step rests on no inner reduction's index, and its sequence on no random variable."""
    indexes = step.owner_indexes | step.time.free
    return indexes <= free and all(map(context.is_constant, step.owners))


def _refuse_vast_table(context: Context, step: _Step, span: Span) -> None:
    if step.sequences.is_table and step.read.name in context.varying:
        raise TooLarge(
            f"this runs over cells of `{step.read.name}` that its table has no row for, and those are too many",
            span,
            "write the rows of the table as one plate, and use its keys as subscripts: `a[user[i]]`",
        )


def _sequence_of_line(context: Context, time: Axis, scope: Sequence[str]) -> tuple[Sequences, list[Index]] | None:
    """The sequences along `time` that the indexes of a line pick one of, and those indexes."""
    if not scope:
        return None
    ragged = context.ragged([time, *map(context.axis, scope)])
    if ragged is None or ragged.time_axis != 0 or ragged.sequences.is_table:
        return None
    return ragged.sequences, [context.index(scope[axis - 1]) for axis in ragged.owner_axes]


def _rows_read(context: Context, index: Index, body: Expr, guard: Expr, names_index: bool, span: Span) -> Expr:
    """A reduction of nothing but the inputs of long tables runs over their rows."""
    parts = list(_parts(body, guard))
    reads = [part for part in parts if isinstance(part, ir.Read) and index in part.free]
    with_gaps = [read for read in reads if context.has_row(read) is not ir.TRUE]
    tests_for_gaps = any(isinstance(part, ir.Apply) and part.op == "missing" for part in parts)
    if not with_gaps or tests_for_gaps:
        return ir.TRUE
    variables = [read.name for read in with_gaps if read.name in context.varying]
    if variables and not names_index:
        name = variables[0]
        raise ModelError(
            f"this could run over the rows that the table has for `{name}`, or over all its cells",
            span,
            f"for all cells, with the others inferred, name the index: `sum({name}[s, t] for t)`; "
            "for the rows, give an input `seen` with the same keys, and add `where seen[s, t] != missing`",
        )
    if variables or len(with_gaps) < len(reads):
        return ir.TRUE
    has_rows = [context.has_row(read) for read in with_gaps if read.free <= body.free | guard.free]
    return ir.apply("or", *has_rows) if has_rows else ir.TRUE


# Vectors


def size_along(context: Context, index: Index, axis: Axis, element: Expr) -> Expr:
    """The length of a vector, which is `element` at each position `index`."""
    steps = list(_steps_read(context, element))
    for step in steps:
        if step.time is index and index not in step.owner_indexes and step.owner_indexes <= element.free:
            return ir.lookup(step.sequences.length, *step.owners)
    if isinstance(element, ir.Read):
        exists = next((step.exists for step in steps if step.read is element), context.has_row(element))
        if index in exists.free:
            return ir.Reduce("add", index, exists, ir.ONE)
    return ir.Const(axis.past.size)


def runs_along_a_sequence(context: Context, index: Index, element: Expr) -> bool:
    return any(step.time is index for step in _steps_read(context, element))


def named_steps_exist(context: Context, expr: Expr) -> Expr:
    """Where the steps exist that an expression reads of sequences that it names, as `z["a", t]` does."""
    conditions = []
    for step in _steps_read(context, expr):
        is_named = all(isinstance(owner, ir.Const) for owner in step.owners)
        if is_named and step.time in expr.free:
            conditions.append(step.exists)
    return ir.apply("and", *conditions)
