"""The pass between lexer and parser, which settles what only context can tell.

It drops line breaks that continue a statement, marks the words that open a statement, and reads `=` as a comparison in
`observe`, in `query` and after the bar of `y | x = 1 ~ ...`. So words such as `data` and `factor` stay free to name
variables. Each token leaves with its `Span` as its value.
"""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Iterator

from lark import Token

from ppl.errors import ModelError, Source, Span, TooLarge
from ppl.syntax import superscripts

DEEPEST_BRACKETS = 60

#: The words that open a statement, each with its type in the grammar.
STATEMENT_WORDS = {
    "param": "PARAM",
    "data": "DATA",
    "var": "VAR",
    "plate": "PLATE",
    "domain": "DOMAIN",
    "unordered": "UNORDERED",
    "factor": "FACTOR",
    "potential": "POTENTIAL",
    "require": "REQUIRE",
    "observe": "OBSERVE",
    "query": "QUERY",
    "import": "IMPORT",
    "def": "DEF",
    "return": "_RETURN",
}
#: The words that ask for a number in a query, each with the usual one for it.
MEASURE_WORDS = {"P": "P", "p": "P", "Pr": "P", "Prob": "P", "E": "E", "Var": "Var"}

_CLOSER_OF = {"(": ")", "[": "]", "{": "}"}
_CLOSERS = set(_CLOSER_OF.values())
_OPENS_OPERAND = {"NAME", "NUMBER", "NUMBERS", "IF", "MATCH", "MINUS", "NOT", "LPAR", "OPEN_CURLY"}
_ENDS_OPERAND = {"NAME", "NUMBER", "NUMBERS", "TEXT", "TRUE", "FALSE", "CLOSE", "SQUARE", "CURLY", "TRANSPOSE"}
_CANNOT_OPEN_LINE = {"then", "else", "where", "{", "}", "\n", ";"}
_START = Token("_SEPARATOR", "")
_DEF_BLOCK = Token("DEF", "def")


def prepare(lexed: Iterable[Token], source: Source) -> list[Token]:
    """The tokens as the grammar wants them."""
    if not source.text.isascii():
        lexed = superscripts.split_names(list(lexed))
    tokens = list(_join_lines(lexed, source))
    if any(sign in source.text for sign in "^ᵀ⊤"):
        tokens = list(superscripts.mark_products(tokens, source))
    _Classifier(tokens).run()
    return tokens


def _join_lines(lexed: Iterable[Token], source: Source) -> Iterator[Token]:
    """Keep only the separators that end a statement or an arm, and check that brackets pair up."""
    brackets: list[Token] = []
    previous: Token | None = None
    separator: Token | None = None  # held back until the next line shows that it does not continue this one
    for token in lexed:
        token.value = Span(source, token.start_pos or 0, token.end_pos or 0)
        if token.type == "_SEPARATOR":
            if separator is None and previous is not None and _separates(token, previous, brackets):
                separator = token
            continue
        if separator is not None and token not in _CANNOT_OPEN_LINE:
            yield separator
        separator = None
        previous = token
        if token in _CLOSER_OF:
            _open(token, brackets)
        elif token in _CLOSERS:
            _close(token, brackets)
        yield token
    if brackets:
        raise _never_closed(brackets[-1])


def _separates(separator: Token, previous: Token, brackets: list[Token]) -> bool:
    """A `;` always does. A line break does not after an operator, or inside round or square brackets."""
    if separator == ";":
        return True
    if brackets and brackets[-1] != "{":
        return False
    return previous.type in _ENDS_OPERAND


def _open(opener: Token, brackets: list[Token]) -> None:
    brackets.append(opener)
    if len(brackets) > DEEPEST_BRACKETS:
        raise TooLarge(f"brackets nest deeper than the limit of {DEEPEST_BRACKETS}", opener.value)


def _close(closer: Token, brackets: list[Token]) -> None:
    if not brackets:
        raise ModelError(f"this `{closer}` closes nothing", closer.value, "remove it, or open it earlier")
    opener = brackets.pop()
    if _CLOSER_OF[opener] != closer:
        raise _never_closed(opener)


def _never_closed(opener: Token) -> ModelError:
    return ModelError(f"this `{opener}` is never closed", opener.value, f"add a `{_CLOSER_OF[opener]}`")


class _Classifier:
    """Goes through the tokens once, and changes the type of each whose meaning depends on where it stands."""

    def __init__(self, tokens: list[Token]) -> None:
        self._tokens = tokens
        #: The word that opened the statement in hand. It is empty for a definition, and after the `=` of a `def`.
        self._statement = ""
        #: Whether it is between the bar and the tilde of `y | x = 1 ~ ...`.
        self._is_after_bar = False
        #: For each open bracket, the token before it.
        self._brackets: list[Token] = []
        #: The depth in brackets of each `match` that still awaits its arms.
        self._matches: list[int] = []

    def run(self) -> None:
        previous = _START
        for n, token in enumerate(self._tokens):
            if token.type == "NAME":
                token.type = self._type_of_name(n, previous)
            elif token.type == "MATCH":
                self._matches.append(len(self._brackets))
            elif token.type == "EQUALS":
                self._meet_equals(n)
            elif token.type in ("BAR", "TILDE", "_SEPARATOR"):
                self._is_after_bar = token.type == "BAR"
            elif token in _CLOSER_OF:
                self._meet_opener(token, previous)
            elif token in _CLOSERS:
                self._brackets.pop()
            previous = token

    def _type_of_name(self, n: int, previous: Token) -> str:
        word = str(self._tokens[n])
        if self._starts_statement(previous):
            is_statement_word = word in STATEMENT_WORDS and not self._is_left_side(n)
            self._statement = word if is_statement_word else ""
            return STATEMENT_WORDS.get(self._statement, "NAME")
        if word == "factor" and previous.type == "OBSERVE" and self._opens_operand(n + 1):
            return "FACTOR"
        if word == "by" and self._statement == "data" and previous.type in _ENDS_OPERAND:
            return "_BY"
        if self._statement == "query" and self._opens_measure(n):
            return "MEASURE"
        return "NAME"

    def _opens_measure(self, n: int) -> bool:
        """Whether the word at `n` opens `P(...)`. With no bar in it, `E[x]` is parsed as a cell, which it may be."""
        if unicodedata.normalize("NFKC", self._tokens[n]) not in MEASURE_WORDS:
            return False
        if self._at(n + 1) == "[":
            inside = self._tokens[n + 2 : self._past_subscripts(n + 1)]
            return any(token.type == "BAR" for token in inside)
        return self._at(n + 1) == "("

    def _meet_equals(self, n: int) -> None:
        is_condition = self._statement in ("observe", "query") or self._is_after_bar
        if is_condition and not self._names_argument(n):
            self._tokens[n].type = "COMPARE"
        elif self._statement == "def":
            self._statement = ""

    def _meet_opener(self, opener: Token, previous: Token) -> None:
        awaits_arms = bool(self._matches) and self._matches[-1] == len(self._brackets)
        if opener == "{" and awaits_arms and previous.type in _ENDS_OPERAND:
            opener.type = "_ARMS"
            self._matches.pop()
        if opener == "{" and self._statement == "def":
            self._brackets.append(_DEF_BLOCK)
        else:
            self._brackets.append(previous)

    def _at(self, n: int) -> Token:
        """Token `n`, or a separator past the end."""
        return self._tokens[n] if n < len(self._tokens) else _START

    def _starts_statement(self, previous: Token) -> bool:
        if previous.type == "_SEPARATOR":
            return not self._brackets or self._brackets[-1] is _DEF_BLOCK
        return self._statement == "def" and previous == "{"

    def _is_left_side(self, n: int) -> bool:
        """Whether the word at `n` names a variable, as in `data ~ ...` or `factor[i] = ...`."""
        n += 1
        if self._at(n) == "[":
            n = self._past_subscripts(n)
        return self._at(n).type in ("TILDE", "EQUALS", "COLON", "BAR")

    def _past_subscripts(self, n: int) -> int:
        """The place after the `]` that closes the `[` at `n`."""
        depth = 1
        while depth:
            n += 1
            if self._tokens[n] == "[":
                depth += 1
            elif self._tokens[n] == "]":
                depth -= 1
        return n + 1

    def _opens_operand(self, n: int) -> bool:
        token = self._at(n)
        if token == "[":  # with no space before it, it opens a subscript
            return token.start_pos != self._tokens[n - 1].end_pos
        return token.type in _OPENS_OPERAND

    def _names_argument(self, n: int) -> bool:
        """Whether the `=` at `n` names an argument, as in `Normal(0, variance=2)`. That of `do(x = 1)` does not."""
        in_call = bool(self._brackets) and self._brackets[-1].type == "NAME" and self._brackets[-1] != "do"
        return in_call and self._tokens[n - 1].type == "NAME" and self._tokens[n - 2] in ("(", ",")
