"""Lark's lexer and LALR parser for the grammar, and the file that keeps their tables.

Working the tables out takes longer than all the rest of a small query, so `grammar/build_hook.py` does it when the
package is built. That runs this file alone, which therefore imports nothing of ppl's. Lark's own `cache` option
would not serve, since it takes a file that has been moved for a stale one.

The file is a digest and then the tables. The digest covers those, the grammar and lark's version. So a file that is
stale, damaged or half written counts as absent.
"""

from __future__ import annotations

import contextlib
import hashlib
import io
import pickle
from pathlib import Path

import lark

_DIGEST_BYTES = hashlib.sha256().digest_size


def parser_of(folder: Path, builder: lark.Transformer) -> lark.Lark:
    """The parser for the grammar in a folder. It hands each rule that it completes to the builder."""
    saved = pickle.loads(kept_tables(folder))
    # This is how the parsers of `lark.tools.standalone` start. `Lark.load` would take no builder.
    return lark.Lark._load_from_dict(saved["data"], saved["memo"], transformer=builder)


def kept_tables(folder: Path) -> bytes:
    """Read the tables of the grammar in a folder, or else work them out, and write them there if that is allowed."""
    grammar = (folder / "ppl.lark").read_text(encoding="utf-8")
    path = folder / "ppl.tables"
    with contextlib.suppress(OSError):
        content = path.read_bytes()
        tables = content[_DIGEST_BYTES:]
        if content.startswith(_digest(grammar, tables)):
            return tables
    tables = _worked_out(grammar)
    with contextlib.suppress(OSError):
        path.write_bytes(_digest(grammar, tables) + tables)
    return tables


def _worked_out(grammar: str) -> bytes:
    saved = io.BytesIO()
    lark.Lark(grammar, parser="lalr", lexer="basic").save(saved)
    return saved.getvalue()


def _digest(grammar: str, tables: bytes) -> bytes:
    return hashlib.sha256(f"{lark.__version__}\n{grammar}".encode() + tables).digest()
