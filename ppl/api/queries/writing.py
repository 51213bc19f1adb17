"""Write the plain measures that a query comes down to, and the title under which its answer is shown."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ppl.elaborate.text.measures import parts_of
from ppl.syntax import tree as t
from ppl.syntax.parser import parse_questions
from ppl.syntax.printer import show


def measure_of(kind: str, subjects: Iterable[t.Expr], conditions: Iterable[t.Expr], like: t.Expr) -> t.Measure:
    """A measure that has a text of its own, by which it is cached and at which its errors point."""
    text = show(t.Measure(like.span, kind, tuple(subjects), tuple(conditions)))
    (measure,) = parse_questions(text)
    assert isinstance(measure, t.Measure)
    return measure


def has_label(variable: t.Expr, label: float | str) -> t.Expr:
    """The event `variable = label`."""
    span = variable.span
    value = t.Text(span, label) if isinstance(label, str) else t.Number(span, label)
    return t.Chain(span, (variable, value), ("=",))


def all_of(events: Sequence[t.Expr]) -> t.Expr:
    """The event that they all hold. It ends in `and true`, so that even one alone is read as a condition."""
    span = events[0].span
    return t.Chain(span, (*events, t.Number(span, True)), ("and",) * len(events))


def key_of(variable: t.Expr) -> str:
    """A name or a cell, as `given` and `do` take it."""
    return variable.id if isinstance(variable, t.Name) else show(variable)


def title_of(question: t.Expr, events: Iterable[t.Measure]) -> str:
    """A question's text, with `= 1` after each name that stands for that event in some of its measures."""
    ends = []
    for measure in events:
        for part in parts_of(measure):
            is_event = part.role == "condition" or (part.role == "subject" and measure.kind == "P")
            if is_event and part.is_bare_name:
                ends.append(part.node.span.end - question.span.start)
    title = question.span.text
    for end in sorted(ends, reverse=True):
        title = f"{title[:end]} = 1{title[end:]}"
    return " ".join(title.split())
