"""`observe` lines, and the queries `P(...)`, `E(...)` and joints.

Each is read at once, and gives a function that builds it when the domains are known.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence

from ppl.elaborate.context import Context
from ppl.elaborate.expressions.own_cells import named_steps_exist
from ppl.elaborate.expressions.reductions import read_where
from ppl.elaborate.statements.cells import build_guard, require_bound
from ppl.elaborate.statements.inputs import unknown_name
from ppl.elaborate.statements.step_checks import as_conditions
from ppl.elaborate.statements.table_axes import ReadPart, table_axes
from ppl.elaborate.terms import Term
from ppl.elaborate.text.lines import Factor, cell_of
from ppl.elaborate.text.measures import parts_of
from ppl.elaborate.text.outline import mentions
from ppl.errors import ModelError, TooLarge
from ppl.ir import expr as ir
from ppl.ir.expr import Expr, Index
from ppl.ir.graph import CASE, Event, Question
from ppl.ir.traversal import replace_reads
from ppl.syntax import tree as t
from ppl.syntax.printer import show

#: The most cells in a joint: of finite quantities, and of real ones.
MOST_JOINT_AXES = 30
MOST_JOINT_REALS = 1000


def indexes_in(context: Context, node: t.Node) -> tuple[str, ...]:
    """The scope of a statement with no left side: it holds in each cell of every index that it mentions."""
    mentioned = mentions(node)
    return tuple(name for name in context.outline.indexes if name in mentioned)


def _free_plates(context: Context, *exprs: Expr) -> tuple[Index, ...]:
    """The model's indexes that some expressions rest on: that of the cases, and then in the order of the text."""
    first_uses = context.outline.indexes
    free = {index for expr in exprs for index in expr.free if index.name in first_uses}

    def precedence(index: Index) -> tuple[bool, int, str]:
        return index.name != CASE, first_uses[index.name].start, index.name

    return tuple(sorted(free, key=precedence))


# Observations


def read_observation(context: Context, line: t.Observe) -> Callable[[], list[Event]]:
    context.scope = indexes_in(context, line)
    terms = [context.term(event) for event in line.events]
    where = read_where(context, line.where)
    for event, term in zip(line.events, terms, strict=True):
        match event:
            case t.Chain(operands=(_, value), operators=("=" | "==",)) if term.axes:
                context.term(value).expect(len(term.axes), "the value for a whole array")

    if isinstance(line, Factor):
        return _read_factor(context, line, terms, where)

    def build() -> list[Event]:
        guard = build_guard(context, where)
        return [build_event(context, term, guard, line.soft) for term in terms]

    return build


def _read_factor(context: Context, line: Factor, terms: list[Term], where: Term | None) -> Callable[[], list[Event]]:
    """A def's factor on the variable that it returns is part of that variable's mechanism, so `do` cuts it off."""
    assert line.cell is not None
    name, _ = cell_of(line.cell)
    cell = context.term(line.cell)
    if line.is_constant:
        terms = [Term(term.span, term.at, cell.axes) for term in terms]

    def build() -> list[Event]:
        guard = build_guard(context, where)
        elements = [Index("_", axis.domain) for axis in cell.axes]
        read = cell.at(*elements)
        if line.is_constant:  # it reads no index, and yet is in every cell
            guard = ir.apply("and", guard, *[index >= 0 for index in _free_plates(context, read)])
        if name in context.interventions:
            imposed = replace_reads(read, {name}, lambda part: ir.lookup(context.interventions[name], *part.args))
            is_drawn = ir.apply("missing", imposed)
            for index in elements:
                is_drawn = ir.Reduce("or", index, ir.TRUE, is_drawn)
            guard = guard & is_drawn
        events = [build_event(context, term, guard, soft=True) for term in terms]
        if line.is_constant:
            return [event._replace(constant_of=name) for event in events]
        return [event._replace(owner=name) for event in events]

    return build


def build_event(context: Context, term: Term, guard: Expr, soft: bool = False) -> Event:
    """A condition or, if `soft`, a log-likelihood, in each cell of its plates and of its own axes."""
    positions = [Index("_", axis.domain) for axis in term.axes]
    expr = term.number(*positions) if soft else term.truth(*positions)
    plates = _free_plates(context, expr, guard)
    indexes = [*plates, *positions]
    axes = [context.axis(index.name) for index in plates] + list(term.axes)
    for index, axis in zip(indexes, axes, strict=True):
        if axis.root.stretched and not axis.is_window:  # nothing is observed at the steps of a forecast
            guard = guard & (index < axis.past.size)
    cells = context.cells(indexes, axes, context.ragged(axes), ahead=False)
    guard = cells.inside & cells.rewrite(named_steps_exist(context, expr) & guard)
    return Event(cells.rewrite(expr), cells.axes, guard, term.span, soft)


# Queries


def check_asked(context: Context, asked: t.Expr) -> None:
    """Refuse `query x` if there is no `x`. Any other expression that is asked for has been given a line."""
    if not isinstance(asked, t.Name):
        return
    if context.lacks_data(asked.id) and asked.id not in context.outline.data:
        raise unknown_name(context, asked)
    context.term(asked)


def read_question(context: Context, node: t.Measure) -> Callable[[], Question]:
    context.scope = indexes_in(context, node)
    parts = [ReadPart(part, context.term(part.variable)) for part in parts_of(node)]
    subjects = [term for part, term in parts if part.role == "subject"]
    if node.kind == "joint":
        conditions = [term for part, term in parts if part.role == "condition"]
        return lambda: _build_joint(context, subjects, node)._replace(conditions=_events(context, conditions))
    if node.kind != "P" and len(subjects) != 1:
        raise ModelError(f"`{node.kind}(...)` takes one expression", node.span, "ask for each in turn")
    for part, _ in parts:
        if part.role == "condition" or (part.role == "subject" and node.kind == "P"):
            _refuse_unclear_event(context, part.node)
    for subject in subjects:
        if subject.axes:
            written = subject.span.text
            hint = f"for the marginals of all its cells, write `query {written}` or use `infer`; or ask about one cell"
            raise ModelError(f"`{node.kind}(...)` asks about single values, and this is an array", subject.span, hint)
    return lambda: _build_measure(context, node, parts)


def _refuse_unclear_event(context: Context, event: t.Expr) -> None:
    match event:
        case t.Chain(operands=(t.Name() | t.Subscript() as variable, t.Number() as value), operators=("^",)):
            hint = f"for a value as Koller and Friedman write it, write `{show(variable)} = {show(value)}`"
            raise ModelError("a power is no event", event.span, hint)
        case t.Chain(operands=sides, operators=("!=",)) if all(context.term(side).axes for side in sides):
            hint = f"write `any({show(event)})` if some cell differs, or `all({show(event)})` if each does"
            raise ModelError("`!=` between arrays can be read in two ways", event.span, hint)


def _build_measure(context: Context, node: t.Measure, parts: Sequence[ReadPart]) -> Question:
    """Of a table, it builds only the parts that have values, to check them. Each entry is then asked for by itself."""
    domains = table_axes(context, node.kind, parts)
    plates = (context.index(CASE),) if CASE in context.outline.indexes else ()
    subjects = []
    conditions = []
    for number, (part, term) in enumerate(parts):
        if domains and domains[number] is not None:
            require_bound(term.at(), plates, node)
        elif part.role == "subject":
            subjects.append(term.truth() if node.kind == "P" else term.number())
            require_bound(subjects[-1], plates, node)
        elif part.role == "condition" and not (domains and part.is_bare_name):
            conditions.append(term)
    return Question(node.kind, tuple(subjects), _events(context, conditions), node.span, domains, plates)


def _events(context: Context, conditions: Sequence[Term]) -> tuple[Event, ...]:
    return tuple(build_event(context, condition, ir.TRUE) for condition in conditions)


def _build_joint(context: Context, subjects: Sequence[Term], node: t.Measure) -> Question:
    """The joint distribution of all the elements of the subjects, in each cell of the plates that they mention."""
    elements: list[Expr] = []
    domains = []
    for subject in subjects:
        shape = [axis.domain.size for axis in subject.axes]
        most = MOST_JOINT_AXES if subject.domain else MOST_JOINT_REALS
        if len(elements) + math.prod(shape) > most:
            hint = "for a joint in each cell of a plate, write its index: `z[t-1]`, `z[t]`"
            raise TooLarge(f"a joint has at most {most:,} cells", subject.span, hint)
        for cell in itertools.product(*map(range, shape)):
            element = subject.at(*map(ir.Const, cell))
            elements.append(element)
            domains.append(subject.domain or context.possible_values(element))
    plates = _free_plates(context, *elements)
    axes = [context.axis(index.name) for index in plates]
    cells = context.cells(plates, axes, context.ragged(axes), ahead=True)
    elements, exists = as_conditions([cells.rewrite(element) for element in elements])
    return Question(
        kind="joint",
        subjects=tuple(elements),
        conditions=(),
        span=node.span,
        domains=tuple(domains),
        plates=cells.axes,
        layout=cells.layout,
        exists=exists,
    )
