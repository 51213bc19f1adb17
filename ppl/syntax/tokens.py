"""The pass between lexer and parser: it settles what only context can tell.

It drops line breaks that continue a statement, marks the words that open a statement, and reads
`=` as a comparison in `observe` and `query`. Each token leaves with its `Span` as its value.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from lark import Token

from ppl.errors import ModelError, Source, Span, TooLarge

DEEPEST_NESTING = 60

STATEMENT_WORDS = {
    word: word.upper() for word in ("param", "data", "var", "plate", "domain", "factor", "require", "observe", "query")
} | {"import": "IMPORT", "def": "DEF", "return": "_RETURN"}

_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_ENDS_OPERAND = {"NAME", "NUMBER", "NUMBERS", "TEXT", "TRUE", "FALSE", "CLOSE", "SQUARE", "CURLY"}
_CANNOT_OPEN_LINE = {"then", "else", "where", "{", "}", "\n", ";"}


def prepare(lexed: Iterable[Token], source: Source) -> Iterator[Token]:
    tokens = list(_join_lines(lexed, source))
    brackets: list[Token] = []  # the token before each open bracket
    matches: list[int] = []  # the depth of each `match` that still awaits its arms
    word = ""
    for n, token in enumerate(tokens):
        before = tokens[n - 1] if n else Token("_SEPARATOR", "")
        if token.type == "NAME":
            opens_block = before == "{" and word == "def"
            if opens_block or (before.type == "_SEPARATOR" and (not brackets or brackets[-1] == "def")):
                word = str(token) if token in STATEMENT_WORDS and not _names_variable(tokens, n) else ""
                token.type = STATEMENT_WORDS.get(word, "NAME")
            elif before.type == "OBSERVE" and token == "factor" and _opens_operand(tokens, n + 1):
                token.type = "FACTOR"
            elif token == "by" and word == "data" and before.type in _ENDS_OPERAND:
                token.type = "_BY"
            elif token in ("P", "E") and word == "query" and not brackets and tokens[n + 1 : n + 2] == ["("]:
                token.type = "MEASURE"
        elif token == "=":
            if word in ("observe", "query") and not (brackets and _is_keyword(tokens, n, brackets[-1])):
                token.type = "COMPARE"
            word = word if word != "def" else ""
        elif token.type == "MATCH":
            matches.append(len(brackets))
        elif token in _CLOSERS:
            if token == "{" and matches[-1:] == [len(brackets)] and before.type in _ENDS_OPERAND:
                token.type = "_ARMS"
                matches.pop()
            brackets.append(Token("DEF", "def") if token == "{" and word == "def" else before)
        elif token in _CLOSERS.values():
            brackets.pop()
        yield token


def _join_lines(lexed: Iterable[Token], source: Source) -> Iterator[Token]:
    """Keep only the separators that end a statement or an arm, and check that brackets pair up."""
    brackets: list[Token] = []
    separator = last = None
    for token in lexed:
        token.value = Span(source, token.start_pos or 0, token.end_pos or 0)
        if token.type == "_SEPARATOR":
            inside = brackets and brackets[-1] != "{"
            if last is not None and (token == ";" or (not inside and last.type in _ENDS_OPERAND)):
                separator = separator or token
            continue
        if separator is not None and token not in _CANNOT_OPEN_LINE:
            yield separator
        separator, last = None, token
        if token in _CLOSERS:
            brackets.append(token)
            if len(brackets) > DEEPEST_NESTING:
                raise TooLarge(f"brackets nest deeper than the limit of {DEEPEST_NESTING}", token.value)
        elif token in _CLOSERS.values():
            if not brackets:
                raise ModelError(f"this `{token}` closes nothing", token.value, "remove it, or open it earlier")
            if _CLOSERS[brackets[-1]] != token:
                break
            brackets.pop()
        yield token
    if brackets:
        opener = brackets[-1]
        raise ModelError(f"this `{opener}` is never closed", opener.value, f"add a `{_CLOSERS[opener]}`")


def _names_variable(tokens: list[Token], n: int) -> bool:
    """Whether the word at `n` is a left side, as in `data ~ ...` or `factor[i] = ...`."""
    n += 1
    if n < len(tokens) and tokens[n] == "[":
        depth = 1
        while depth:
            n += 1
            depth += (tokens[n] == "[") - (tokens[n] == "]")
        n += 1
    return n < len(tokens) and tokens[n].type in ("TILDE", "EQUALS", "COLON")


def _opens_operand(tokens: list[Token], n: int) -> bool:
    if n == len(tokens):
        return False
    if tokens[n] == "[":
        return tokens[n].start_pos != tokens[n - 1].end_pos
    starters = ("NAME", "NUMBER", "NUMBERS", "IF", "MATCH", "MINUS", "NOT", "LPAR", "OPEN_CURLY")
    return tokens[n].type in starters


def _is_keyword(tokens: list[Token], n: int, callee: Token) -> bool:
    """Whether the `=` at `n` names an argument, as in `Normal(0, variance=2)`."""
    return callee.type == "NAME" and tokens[n - 1].type == "NAME" and tokens[n - 2] in ("(", ",")
