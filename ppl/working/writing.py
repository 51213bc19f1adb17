"""Write a working's sections for a terminal, for a notebook and for JSON."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Sequence
from typing import Any

from ppl.errors import listing, plural
from ppl.render import text
from ppl.working.notation import Math, array, equation, number, phrase, words
from ppl.working.sheet import Block, Quantity, Section, Table

_WIDTH = 110
_INDENT = "  "


def _formula(block: Math | Quantity | Table) -> Math:
    """The line of mathematics that a block opens with."""
    if isinstance(block, Math):
        return block
    if isinstance(block, Table):
        return equation(block.name, block.formula)
    line = equation(block.name, block.formula, array(block.value))
    if block.shape == block.value.shape:
        return line
    return phrase(line, words(f"(cut short from {' by '.join(map(str, block.shape))})"))


def _grid(table: Table) -> list[list[Math]]:
    """The heading and the rows of a table, with a row of dots where some are left out."""
    rows = []
    for labels, values in zip(table.rows, table.values, strict=True):
        rows.append([*labels, *[value if isinstance(value, Math) else number(value) for value in values]])
    heading = [*table.axes, *table.columns]
    if table.gap is not None:
        rows.insert(table.gap, [Math("...", r"\vdots")] * len(heading))
    return [heading, *rows]


def _omissions(table: Table) -> list[str]:
    """The sentence that says what is left out of a table, if anything is."""
    counts = {"row": table.omitted_rows, "column": table.omitted_columns}
    omitted = [plural(count, noun) for noun, count in counts.items() if count]
    return [f"Cut short: {listing(omitted)} not shown."] if omitted else []


# For a terminal


def as_text(sections: Sequence[Section]) -> str:
    paragraphs = []
    for section in sections:
        lines = [text.plain(section.title)] if section.title else []
        for block in section.blocks:
            lines.append(textwrap.indent(_block_text(block), _INDENT if section.title else ""))
        paragraphs.append("\n".join(lines).rstrip("\n"))
    return "\n\n".join(paragraphs)


def _block_text(block: Block) -> str:
    if isinstance(block, str):
        return textwrap.fill(text.plain(block), _WIDTH, break_on_hyphens=False)
    if not isinstance(block, Table):
        return _formula(block).text
    rows = [[entry.text for entry in row] for row in _grid(block)]
    body = "\n".join([text.table(rows, left=len(block.axes)), *_omissions(block)])
    return f"{_formula(block).text}\n{textwrap.indent(body, 2 * _INDENT)}\n"


# For a notebook. It is Markdown, because every notebook typesets the mathematics in that.


def as_markdown(sections: Sequence[Section]) -> str:
    paragraphs = []
    for section in sections:
        if section.title:
            paragraphs.append(f"#### {_prose(section.title)}")
        for block in section.blocks:
            paragraphs += _block_markdown(block)
    return "\n\n".join(paragraphs)


def _block_markdown(block: Block) -> list[str]:
    if isinstance(block, str):
        return [_prose(block)]
    formula = f"$${_formula(block).tex}$$"
    if not isinstance(block, Table):
        return [formula]
    heading, *rows = [" & ".join(entry.tex for entry in row) for row in _grid(block)]
    alignment = "r" * len(block.columns)
    if block.axes:
        alignment = "l" * len(block.axes) + "|" + alignment
    body = r" \\ ".join(rows)
    return [
        formula,
        rf"$$\begin{{array}}{{{alignment}}} {heading} \\ \hline {body} \end{{array}}$$",
        *_omissions(block),
    ]


def _prose(sentence: str) -> str:
    """A sentence in which nothing is markup but the backticks, which set code."""
    pieces = [re.sub(r"[^\w ,;]|_", _entity, piece) for piece in text.plain(sentence).split("`")]
    pieces[1::2] = [f"<code>{piece}</code>" for piece in pieces[1::2]]
    return "".join(pieces)


def _entity(match: re.Match[str]) -> str:
    """MathJax reads the finished page, and an element of its own keeps a character from opening a formula there."""
    entity = f"&#{ord(match[0])};"
    return f"<span>{entity}</span>" if match[0] in "$\\" else entity


# For JSON


def as_records(sections: Sequence[Section]) -> list[dict[str, Any]]:
    return [{"title": section.title, "blocks": list(map(_block_record, section.blocks))} for section in sections]


def _block_record(block: Block) -> dict[str, Any]:
    if isinstance(block, str):
        return {"kind": "sentence", "text": block}
    if isinstance(block, Math):
        return {"kind": "formula", "text": block.text}
    named = {"name": block.name.text, "formula": block.formula.text}
    if isinstance(block, Quantity):
        return {"kind": "quantity", **named, "value": block.value.tolist(), "shape": list(block.shape)}
    return {
        "kind": "table",
        **named,
        "axes": _plain(block.axes),
        "rows": [_plain(row) for row in block.rows],
        "columns": _plain(block.columns),
        "values": [_plain(row) for row in block.values],
        "omitted_rows": block.omitted_rows,
        "omitted_columns": block.omitted_columns,
    }


def _plain(entries: Sequence[Any]) -> list[Any]:
    return [entry.text if isinstance(entry, Math) else entry for entry in entries]
