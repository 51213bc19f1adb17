"""Labels in Graphviz's HTML-like markup. Whatever a user wrote goes through `text`, and so stays text."""

from __future__ import annotations

import html
import re
from collections.abc import Sequence

from ppl.render.symbols import greek, symbol
from ppl.render.text import abridged

_LONGEST = 60  # characters
SMALL = 13  # points


def text(words: object) -> str:
    """Any words as markup. Graphviz reads a backslash as an escape even here, and refuses an empty label."""
    escaped = html.escape(abridged(words, _LONGEST)).replace("\\", "\\\\")
    return escaped or " "


def small(words: object) -> str:
    """Any words as markup, in small type."""
    return f'<FONT POINT-SIZE="{SMALL + 1}">{text(words)}</FONT>'


def formula(words: str) -> str:
    """Indexes and arithmetic on them, with single letters in italics."""
    pieces = re.split(r"([^\W\d]\w*)", words.replace("-", "−"))
    return "".join(_italic_if_a_letter(greek(piece)) for piece in pieces if piece)


def name(word: str, subscripts: Sequence[str] = ()) -> str:
    """A name over some subscripts, which are markup already."""
    stem, suffix = symbol(word)
    if suffix:
        subscripts = [formula(suffix), *subscripts]
    label = _italic_if_a_letter(stem)
    below = ",".join(subscripts)
    if below:
        label += f'<FONT POINT-SIZE="{SMALL}"><SUB>{below}</SUB></FONT>'
    return label


def _italic_if_a_letter(word: str) -> str:
    if len(word) == 1 and word.isalpha():
        return f"<I>{word}</I>"
    return text(word)
