"""Lark's lexer and LALR parser for the grammar, and the file that keeps their tables.

Working the tables out takes longer than all the rest of a small query, so `hatch_build.py` does it when the package is
built. That runs this file alone, which therefore imports nothing of ppl's.
"""

from __future__ import annotations

from pathlib import Path

from lark import Lark, Transformer


def parser_of(folder: Path, builder: Transformer | None = None) -> Lark:
    """The parser for the grammar in a folder. It hands each rule that it completes to the builder.

    Lark marks the file with a digest of the grammar, its own version and Python's. If the file is absent, damaged or
    has another mark, lark works the tables out again, and writes them if it may.
    """
    grammar = (folder / "ppl.lark").read_text(encoding="utf-8")
    return Lark(grammar, parser="lalr", lexer="basic", transformer=builder, cache=str(folder / "ppl.tables"))
