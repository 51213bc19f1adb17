"""Change some of a text's statements, and keep its comments and layout."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from dataclasses import replace

from ppl.errors import Source, Span
from ppl.syntax import parser, tokens
from ppl.syntax import tree as t
from ppl.syntax.printer import show

_WIDEST_VALUE = 80  # characters, past which an array is broken into lines


def edited(source: Source, statements: Sequence[t.Statement], replacements: Sequence[Sequence[t.Statement]]) -> str:
    """The source, from which the statements were read, with each one's replacements in its place."""
    pieces = []
    copied_to = 0
    for span, old, new in zip(_extents(source), statements, replacements, strict=True):
        if list(new) == [old]:
            continue
        lines = "\n".join(map(_show_statement, new))
        pieces.append(source.text[copied_to : span.start])
        pieces.append(lines.replace("\n", "\n" + _indent_at(span)))
        copied_to = span.end
    pieces.append(source.text[copied_to:])
    return textwrap.dedent("".join(pieces)).strip("\n") + "\n"


def _extents(source: Source) -> list[Span]:
    """Each statement from its first token to its last. Its node's own span is only what an error points at."""
    extents: list[Span] = []
    open_braces = 0
    is_first = True
    for token in tokens.prepare(parser.lex(source), source):
        if token == "{":
            open_braces += 1
        elif token == "}":
            open_braces -= 1
        if token.type == "_SEPARATOR" and not open_braces:
            is_first = True
        elif is_first:
            extents.append(token.value)
            is_first = False
        else:
            extents[-1] = extents[-1].to(token.value)
    return extents


def _indent_at(span: Span) -> str:
    """The white space that starts the span's line."""
    before = span.source.text[span.line_start : span.start]
    return before.removesuffix(before.lstrip())


def _show_statement(line: t.Statement) -> str:
    if not isinstance(line, t.Declaration) or line.value is None:
        return show(line)
    left_side = show(replace(line, value=None, keys=()))
    keys = show(replace(line, value=None)).removeprefix(left_side)
    return f"{left_side} = {_show_value(line.value)}{keys}"


def _show_value(value: t.Expr) -> str:
    """A value's text. A long array has each row, or each labelled number, on a line of its own."""
    match value:
        case t.Numbers() if value.values.ndim > 1:
            rows = [_show_value(t.Numbers(value.span, row)) for row in value.values]
            return _enclosed("[", rows, "]")
        case t.Array():
            rows = [_show_value(item) for item in value.items]
            return _enclosed("[", rows, "]")
        case t.Labelled():
            pairs = zip(value.keys, value.items, strict=True)
            rows = [f"{show(key)}: {_show_value(item)}" for key, item in pairs]
            return _enclosed("{", rows, "}")
    return show(value)


def _enclosed(opener: str, rows: Sequence[str], closer: str) -> str:
    if sum(map(len, rows)) <= _WIDEST_VALUE:
        return opener + ", ".join(rows) + closer
    body = textwrap.indent(",\n".join(rows), "  ")
    return f"{opener}\n{body}\n{closer}"
