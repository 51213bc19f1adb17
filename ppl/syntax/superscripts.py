"""Superscripts as slides have them: the transposes of `w^T x` and `wᵀx`, and the square of `σ²`.

A lone `A^T` is left as a power, since `T` may be the user's own.
`elaborate/expressions/matrix_notation.py` settles that.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence

from lark import Token

from ppl.errors import Source, Span

_RAISED = re.compile("([ᵀ²³])")
_EXPONENTS = {"²": "2", "³": "3"}
_OPENS_FACTOR = ("NAME", "LPAR", "NUMBERS")
_DECLARING_WORDS = ("param", "data", "var", "domain", "def")


def split_names(tokens: Sequence[Token]) -> Iterator[Token]:
    """The tokens with each raised letter apart from its name, unless the text defines a name such as `Aᵀ`."""
    defined = set(_first_names(tokens))
    for token in tokens:
        is_plain_name = token.type == "NAME" and not token.startswith("`")
        is_own = "ᵀ" in token and token in defined
        if is_plain_name and not is_own and _RAISED.search(token):
            yield from _pieces(token)
        else:
            yield token


def _first_names(tokens: Sequence[Token]) -> Iterator[str]:
    """What each line starts with, or declares."""
    yield from tokens[:1]
    for previous, token in itertools.pairwise(tokens):
        if previous.type == "_SEPARATOR" or previous in _DECLARING_WORDS:
            yield token


def _pieces(name: Token) -> Iterator[Token]:
    start = name.start_pos or 0
    for piece in filter(None, _RAISED.split(name)):
        end = start + len(piece)
        if piece in _EXPONENTS:
            yield Token("POWER", "^", start_pos=start, end_pos=end)
            yield Token("NUMBER", _EXPONENTS[piece], start_pos=start, end_pos=end)
        elif piece == "ᵀ":
            yield Token("TRANSPOSE", piece, start_pos=start, end_pos=end)
        else:
            yield Token("NAME", piece, start_pos=start, end_pos=end)
        start = end


def mark_products(tokens: Sequence[Token], source: Source) -> Iterator[Token]:
    """The tokens with each transpose that stands right before a factor as one token, which multiplies the two."""
    defines_t = any(word == "def" and name == "T" for word, name in itertools.pairwise(tokens))

    def is_factor_at(n: int) -> bool:
        return n < len(tokens) and tokens[n].type in _OPENS_FACTOR and tokens[n] != "by"

    n = 0
    while n < len(tokens):
        token = tokens[n]
        if token.type == "TRANSPOSE" and is_factor_at(n + 1):
            token.type = "TRANSPOSE_TIMES"
        elif token.type == "POWER" and is_factor_at(n + 2) and tokens[n + 1] == "T":
            is_call = defines_t and tokens[n + 2] == "("
            if not is_call:
                n += 1
                span = Span(source, token.value.start, tokens[n].value.end)
                token = Token("TRANSPOSE_TIMES", "^T")
                token.value = span
        yield token
        n += 1
