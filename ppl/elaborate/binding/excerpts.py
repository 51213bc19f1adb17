"""The model of a prediction: some of the lines of an earlier model, on plates that keep the labels which they had."""

from __future__ import annotations

from typing import NamedTuple

from ppl.elaborate.context import Context
from ppl.elaborate.plates.axes import Kind, declared
from ppl.elaborate.text.lines import Line
from ppl.elaborate.text.outline import Outline, mentions
from ppl.errors import Span
from ppl.ir.domain import Domain
from ppl.syntax import tree as t


class Pin(NamedTuple):
    """The labels of one plate, whatever the text declares. The plate is found by a name that has it."""

    name: str
    #: The axis of that name, counted from -1 for the last, since `cases` add one in front. None is for its values.
    axis: int | None
    #: With None, the labels are those of the data.
    domain: Domain | None
    #: What to call the plate in a message.
    title: str


class Excerpt(NamedTuple):
    #: The variables, parameters and inputs that stay.
    names: frozenset[str]
    #: The places of the `observe` lines and the potentials that stay.
    statements: frozenset[Span]
    pins: tuple[Pin, ...]
    #: The variables whose lines go, so that their data is an input.
    as_inputs: frozenset[str] = frozenset()


def excerpted(whole: Outline, excerpt: Excerpt, span: Span) -> Outline:
    """The outline with only the lines that stay, and with any questions."""

    def stays(statement: t.Statement) -> bool:
        match statement:
            case Line(target=target) if target.name in excerpt.as_inputs:
                return False
            case Line(target=target) | t.Declaration(target=target):
                is_question = target.name.startswith("`")
                return is_question or target.name in excerpt.names
            case t.Observe() | t.Potential():
                return statement.span in excerpt.statements and reads_only(whole, statement, excerpt.names)
            case t.Unordered():
                return False
        return True

    # An index stays one, though every line that made it so may be gone.
    binders = [t.Binder(span, t.Name(place, index), None) for index, place in whole.indexes.items()]
    statements = [t.Plates(span, tuple(binders)), *filter(stays, whole.statements)]
    written = {name: data for name, data in whole.written.items() if name in excerpt.names}
    return Outline(statements, whole.functions, written)


def reads_only(outline: Outline, statement: t.Statement, names: frozenset[str]) -> bool:
    return all(name in names for name in mentions(statement) if outline.accepts(name))


def pin_plates(context: Context, excerpt: Excerpt) -> None:
    for pin in excerpt.pins:
        symbol = context.symbols.get(pin.name)
        if symbol is None:
            continue
        axis = symbol.labels if pin.axis is None else symbol.axes[pin.axis]
        if axis is None:
            continue
        root = axis.root
        root.clues = [clue for clue in root.clues if clue.kind != Kind.DECLARED]
        if pin.domain is not None:
            root.add(declared(pin.domain, f"{pin.title}, as it was inferred,", symbol.span))
            root.needed = True
