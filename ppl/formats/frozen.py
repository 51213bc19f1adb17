"""Write the values of summaries into a model's statements, in the place of their formulas.

    b * (x[i] - mean(x))          ->    b * (x[i] - 4.5)
    x[i, j] - mean(x[:, j])       ->    x[i, j] - mean_x[j]        with    data mean_x = [4.5, 170]

A summary in a def has another value in each call, so each call first gets a copy of the def. The def itself stays as it
was, for later questions to call. The summaries are found in the text whose defs are expanded, and are traced back to
these statements by the identity of their spans.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ppl.elaborate.rows import may_reduce
from ppl.elaborate.summaries import Summary
from ppl.elaborate.text.imports import namespace
from ppl.elaborate.text.literals import array_literal, label_literal
from ppl.elaborate.text.outline import Outline, mentions
from ppl.errors import Span
from ppl.syntax import tree as t


def _fresh(wanted: str, taken: Collection[str]) -> str:
    name = wanted
    number = 1
    while name in taken:
        number += 1
        name = f"{wanted}.{number}"
    return name


def _called(*roots: t.Node) -> set[str]:
    return {part.function for part in t.walk(*roots) if isinstance(part, t.Call)}


class Copies:
    """Some statements in which each call of a def that may reduce has a copy of that def to itself."""

    def __init__(self, statements: Sequence[t.Statement]) -> None:
        self._macros = namespace(statements)
        self._reduces: dict[str, bool] = {}
        #: The copies by their names, and the name of the def that each was made from.
        self.defs: dict[str, t.Def] = {}
        self.originals: dict[str, str] = {}
        self._taken = {*self._macros, *_called(*statements)}
        #: One for each of the statements.
        self.lines = [self._calling_copies(line) if self._needs_copies(line) else line for line in statements]

    def _needs_copies(self, line: t.Statement) -> bool:
        return not isinstance(line, t.Def) and any(map(self._may_reduce, _called(line)))

    def _may_reduce(self, function: str) -> bool:
        if function not in self._macros:
            return False
        if function not in self._reduces:
            definition = self._macros[function].definition
            self._reduces[function] = any(map(may_reduce, t.walk(definition)))
            self._reduces[function] |= any(map(self._may_reduce, _called(definition)))
        return self._reduces[function]

    def _calling_copies(self, part: Any, in_copy: bool = False) -> Any:
        part = t.map_children(part, lambda child: self._calling_copies(child, in_copy))
        if isinstance(part, t.Call) and self._may_reduce(part.function):
            name = _fresh(part.function, self._taken)
            self._taken.add(name)
            copy = self._calling_copies(self._macros[part.function].definition, in_copy=True)
            self.defs[name] = replace(copy, name=name)
            self.originals[name] = part.function
            part = replace(part, function=name)
        return replace(part, span=Span(*part.span)) if in_copy else part


class _PassedIndex(NamedTuple):
    """An index of a caller, which a def has to be passed in order to pick a summary's value."""

    parameter: str
    #: The span of a use of it, in the text of whoever has it.
    span: Span


class Freezer:
    """Rewrites the statements of some `Copies`, whose outline the summaries were found in."""

    def __init__(self, copies: Copies, outline: Outline, summaries: Iterable[Summary]) -> None:
        self._copies = copies
        summaries = list(summaries)
        self._summaries = {_place(summary.part): summary for summary in summaries}
        self._sole_inputs = outline.inputs.keys() - _names_outside(outline, summaries)
        self._names = {*mentions(*copies.lines, *copies.defs.values()), *outline.defined, *outline.inputs}
        #: The `data` lines and the defs that must stand before the statement in hand.
        self._needed: list[t.Statement] = []

    def replacements(self, statements: Sequence[t.Statement]) -> list[list[t.Statement]]:
        """What each of the statements that the copies were made from becomes."""
        replacements = []
        for old, line in zip(statements, self._copies.lines, strict=True):
            self._needed = []
            has_summary = any(self._summary_at(part) for part in t.walk(line))
            if isinstance(line, t.Def) or (line is old and not has_summary):
                replacements.append([old])
            else:
                frozen = self._frozen(line, _names_by_span(line), [])
                replacements.append([*self._needed, frozen])
        return replacements

    def _summary_at(self, part: t.Node) -> Summary | None:
        return self._summaries.get(_place(part))

    def _frozen(self, part: Any, own: Mapping[int, t.Name], passed: list[_PassedIndex]) -> Any:
        """A part of a statement or of a def, whose names are `own`. It adds the indexes that it lacks to `passed`."""
        summary = self._summary_at(part)
        if summary is not None:
            indexes = [self._index(use.span, own, passed) for use in summary.indexes]
            return self._value(summary, indexes, self._calling_originals(part))
        part = t.map_children(part, lambda child: self._frozen(child, own, passed))
        if isinstance(part, t.Call) and part.function in self._copies.defs:
            return self._frozen_call(part, own, passed)
        return part

    def _frozen_call(self, call: t.Call, own: Mapping[int, t.Name], passed: list[_PassedIndex]) -> t.Call:
        copy = self._copies.defs[call.function]
        wanted: list[_PassedIndex] = []
        frozen = self._frozen(copy, _names_by_span(copy), wanted)
        if frozen == self._calling_originals(copy):
            return replace(call, function=self._copies.originals[call.function])
        frozen = replace(frozen, parameters=(*copy.parameters, *[index.parameter for index in wanted]))
        self._needed.append(frozen)
        keywords = [t.Keyword(call.span, name, self._index(span, own, passed)) for name, span in wanted]
        return replace(call, keywords=(*call.keywords, *keywords))

    def _calling_originals(self, part: Any) -> Any:
        return _with_functions(part, self._copies.originals)

    def _index(self, span: Span, own: Mapping[int, t.Name], passed: list[_PassedIndex]) -> t.Name:
        """The name that an index has here."""
        if id(span) in own:
            return own[id(span)]
        known = next((index.parameter for index in passed if index.span is span), None)
        parameter = known or self._new_name("at")
        if known is None:
            passed.append(_PassedIndex(parameter, span))
        return t.Name(span, parameter)

    def _new_name(self, wanted: str) -> str:
        name = _fresh(wanted, self._names)
        self._names.add(name)
        return name

    def _value(self, summary: Summary, indexes: Sequence[t.Name], formula: t.Expr) -> t.Expr:
        """What stands for a summary. The formula stays for a group that is new, or if nothing else reads its input."""
        span = formula.span
        value = _literal(summary, span)
        if summary.axes:
            name = self._new_name(_name_for(summary.part))
            self._needed.append(t.Declaration(span, "data", t.Target(span, name), value))
            value = t.Name(span, name)
        if indexes:
            value = t.Subscript(span, value, tuple(indexes))
        if summary.is_by_group:
            is_known = t.Chain(span, (value, t.Name(span, "missing")), ("!=",))
            return t.If(span, is_known, value, formula)
        if may_reduce(formula) and not self._sole_inputs.isdisjoint(mentions(summary.part)):
            return t.If(span, t.Number(span, True), value, formula)
        return value


def _place(part: t.Node) -> tuple[int, type]:
    """What a part of the expanded text has in common with the part that it came from, and with no other."""
    return id(part.span), type(part)


def _with_functions(part: Any, names: Mapping[str, str]) -> Any:
    """A part whose calls go to other defs."""
    part = t.map_children(part, lambda child: _with_functions(child, names))
    if isinstance(part, t.Call) and part.function in names:
        return replace(part, function=names[part.function])
    return part


def _names_by_span(root: t.Node) -> dict[int, t.Name]:
    return {id(part.span): part for part in t.walk(root) if isinstance(part, t.Name)}


def _names_outside(outline: Outline, summaries: Iterable[Summary]) -> set[str]:
    """The names that the text would still have without its summaries."""
    seen = {id(summary.part) for summary in summaries}
    names = set(outline.data)
    stack: list[t.Node] = list(outline.statements)
    while stack:
        part = stack.pop()
        if id(part) not in seen:
            seen.add(id(part))
            stack += t.children(part)
            if isinstance(part, t.Name):
                names.add(part.id)
    return names


def _name_for(part: t.Expr) -> str:
    """`mean_x`, for the values of `mean(x[:, j])`."""
    names = [use.id for use in t.walk(part) if isinstance(use, t.Name) and "`" not in use.id]
    return "_".join([getattr(part, "function", "summary"), *names[:1]])


def _literal(summary: Summary, span: Span) -> t.Expr:
    """A summary's values. Those of groups have their labels even if these count from 0, since more may follow."""
    if not summary.is_by_group:
        return array_literal(summary.values, summary.axes, summary.labels, span)
    (groups,) = summary.axes
    keys = tuple(label_literal(label, span) for label in groups.labels)
    return t.Labelled(span, keys, tuple(array_literal(value, (), summary.labels, span) for value in summary.values))
