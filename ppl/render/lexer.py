"""Highlighting for Pygments, which finds this lexer by the name `ppl` and by the extension. It follows ppl.lark."""

from __future__ import annotations

import re

from pygments.lexer import RegexLexer, bygroups, words
from pygments.token import Comment, Keyword, Name, Number, Operator, Punctuation, String, Text, Whitespace

from ppl.elaborate.text.outline import ARRAY_TYPES, SCALAR_TYPES
from ppl.syntax.tokens import STATEMENT_WORDS

_LETTER = r"[\w\u0300-\u036f\u0900-\u0dff\u20d0-\u20dc]"
_NAME = rf"`[^`\n]+`|[^\W\d]{_LETTER}*(?:\.{_LETTER}+)*"
_END = rf"(?!\.?{_LETTER})"
#: A statement word that is followed by this is a variable's name, as in `data[i] ~ ...`.
_LEFT_SIDE = r"[^\S\n]*(?:\[[^\]\n]*\][^\S\n]*)?(?:[~∼:|]|=(?!=))"


class Lexer(RegexLexer):
    """It has two states: "root" at the start of a statement, where alone some words are keywords, and "line" after."""

    name = "ppl"
    aliases = ["ppl"]
    filenames = ["*.ppl"]
    mimetypes = ["text/x-ppl"]
    flags = re.MULTILINE

    tokens = {
        "root": [
            (r"[^\S\n]+|\n|[\u200b\ufeff]", Whitespace),
            (r"(observe)([^\S\n]+)(factor)(?= +[^\s=<>!])", bygroups(Keyword, Whitespace, Keyword), "line"),
            (words(STATEMENT_WORDS, suffix=rf"{_END}(?!{_LEFT_SIDE})"), Keyword, "line"),
            (r"(?=.)", Text, "line"),
        ],
        "line": [
            (r"#.*", Comment.Single),
            (r"\n", Whitespace, "#pop"),
            (r"[;{]", Punctuation, "#pop"),
            (r"[^\S\n]+|[\u200b\ufeff]", Whitespace),
            (r'"(?:[^"\\\n]|\\.)*"|[“”][^“”\n]*[“”]', String),
            (r"(?:[0-9]+(?:\.[0-9]+)?|(?<![\w.\])])\.[0-9]+)(?:[eE][+-]?[0-9]+)?", Number),
            (words(("if", "then", "else", "match", "for", "in", "where"), suffix=_END), Keyword),
            (r"(?<=[\]\w] )by(?= +[\w`])", Keyword),
            (words(("and", "or", "not", "xor"), suffix=_END), Operator.Word),
            (words(("true", "false", "inf", "first", "last"), suffix=_END), Keyword.Constant),
            (
                rf"(:)([^\S\n]*)({'|'.join((*SCALAR_TYPES, *ARRAY_TYPES))}){_END}",
                bygroups(Punctuation, Whitespace, Keyword.Type),
            ),
            (rf"(?=[A-Z])(?:{_NAME})(?=\()", Name.Class),
            (rf"(?:{_NAME})(?=\()", Name.Function),
            (_NAME, Name),
            (r"[=!<>]=|\.\.|[-+*/%^<>=~.|∣∼−–≤≥≠⊤]", Operator),
            (r"[()\[\]},:]", Punctuation),
        ],
    }
