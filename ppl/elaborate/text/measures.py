"""A *measure* is a `P(...)`, `E(...)` or `Var(...)` in a query. These functions find them, and their parts."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any, NamedTuple

from ppl.errors import ModelError
from ppl.syntax import tree as t
from ppl.syntax.tokens import MEASURE_WORDS


def with_measures(question: t.Expr, defs: Collection[str], has_name: Callable[[str], bool]) -> t.Expr:
    """A question in which `p(x)` is a call if `p` is among the `defs`, and `E[x]` is a cell if the model has an `E`."""

    def read(node: Any) -> Any:
        is_whole_question = node is question
        node = t.map_children(node, read)
        match node:
            case t.Measure(kind="P" | "E") if is_whole_question:
                return node
            case t.Measure(conditions=()) if node.kind in defs and node.kind in MEASURE_WORDS:
                return _as_call(node)
            case t.Measure() if node.kind in MEASURE_WORDS:
                return replace(node, kind=MEASURE_WORDS[node.kind])
            case t.Subscript(base=t.Name(id=word)) if word in MEASURE_WORDS and not has_name(word):
                return t.Measure(node.span, MEASURE_WORDS[word], node.items, ())
        return node

    question = read(question)
    for measure in measures_in(question):
        for inner in measures_in(*measure.subjects, *measure.conditions):
            raise ModelError("one query cannot stand inside another", inner.span, "ask this first, and use its value")
    return question


def _as_call(measure: t.Measure) -> t.Call:
    args = []
    keywords = []
    for item in measure.subjects:
        match item:
            case t.Chain(operands=(t.Name(id=name), value), operators=("=",)):
                keywords.append(t.Keyword(item.span, name, value))
            case _:
                args.append(item)
    return t.Call(measure.span, measure.kind, tuple(args), tuple(keywords))


def measures_in(*questions: t.Expr) -> list[t.Measure]:
    return [node for node in t.walk(*questions) if isinstance(node, t.Measure)]


class Part(NamedTuple):
    """One of the things that a measure lists: an event, or a variable with no value."""

    #: "subject", "condition", or "do" for what stands inside `do(...)`.
    role: str
    node: t.Expr
    #: Whether it asks for all the values of `node`, as `x = _` and `do(x)` do.
    is_open: bool = False

    @property
    def is_bare_name(self) -> bool:
        return isinstance(self.node, t.Name | t.Subscript)

    @property
    def variable(self) -> t.Expr:
        """The part itself, or the `x` of `do(x = 1)`."""
        if self.role == "do" and isinstance(self.node, t.Chain):
            return self.node.operands[0]
        return self.node


def parts_of(measure: t.Measure) -> list[Part]:
    parts = [_part("subject", subject) for subject in measure.subjects]
    for condition in measure.conditions:
        if isinstance(condition, t.Call) and condition.function == "do":
            parts += [_part("do", setting) for setting in condition.args]
        else:
            parts.append(_part("condition", condition))
    return parts


def _part(role: str, node: t.Expr) -> Part:
    match node:
        case t.Chain(operands=(variable, t.Name(id="_")), operators=("=" | "==",)):
            return Part(role, variable, is_open=True)
        case t.Name() | t.Subscript() if role == "do":
            return Part(role, node, is_open=True)
        case t.Chain(operands=(t.Name() | t.Subscript(), _), operators=("=" | "==",)):
            return Part(role, node)
    if role == "do":
        raise ModelError("`do` sets names and cells to values", node.span, "write `do(x = 1)`")
    return Part(role, node)
