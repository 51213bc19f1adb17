"""Text to syntax tree, by lark's LALR parser and grammar/ppl.lark.

There are three steps. Lark's lexer cuts the text into tokens, `tokens.prepare` settles what only their context can
tell, and the parser takes them one at a time. Whenever it completes a rule, `_Builder` makes that rule's node.
"""

from __future__ import annotations

import json
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

import numpy as np
from lark import Lark, Token, Transformer, UnexpectedCharacters, UnexpectedToken, v_args

from ppl.data.conversion import floats
from ppl.data.words import composed
from ppl.errors import ModelError, Source, Span, TooLarge
from ppl.runtime.resources import shipped
from ppl.syntax import hints, tokens
from ppl.syntax import tree as t
from ppl.syntax.blackboard_slips import TABLE_FORM
from ppl.syntax.tables import parser_of

#: Of operations within operations. Later passes recurse, and this keeps them inside Python's usual limit.
DEEPEST_TREE = 100

_PLAIN_OPERATORS = {"−": "-", "–": "-", "‑": "-", "≤": "<=", "≥": ">=", "≠": "!=", "∨": "or", "∧": "and", "¬": "not"}
_MOST_INTEGER_DIGITS = 18  # a longer number may not fit 64 bits, and is read as a float

Exprs = tuple[t.Expr, ...]


def parse(source: Source) -> tuple[t.Statement, ...]:
    """The statements of a model's text."""
    return _parse(lex(source), source)


@lru_cache(maxsize=128)
def parse_questions(text: str) -> Exprs:
    """Parse what may follow `query`: names, cells and expressions, which may hold `P(...)` and the like."""
    source = Source("<query>", text)
    opening = Token("NAME", "query", start_pos=0, end_pos=0)
    match _parse([opening, *lex(source)], source):
        case (t.Query() as query,):
            return query.questions
    raise ModelError("a query is one expression", Span(source, 0, len(text)), "write P(a = 1 | b = 0)")


def lex(source: Source) -> list[Token]:
    """The tokens of a text, without its spaces and comments."""
    lexer = _lark().parse_interactive(source.text).lexer_thread  # `Lark.lex` would build a new one for each text
    try:
        return list(lexer.lex(None))
    except UnexpectedCharacters as error:
        raise hints.stray_character(source, error.pos_in_stream or 0) from None


def _parse(lexed: Iterable[Token], source: Source) -> tuple[t.Statement, ...]:
    stream = [*tokens.prepare(lexed, source), _end_of(source)]
    parser = _lark().parse_interactive("")
    for n, token in enumerate(stream):
        try:
            statements = parser.feed_token(token)  # the last token completes the whole text
        except UnexpectedToken as error:
            raise hints.unexpected(stream, n, error.expected) from None
    _check_depth(statements)
    return statements


def _end_of(source: Source) -> Token:
    length = len(source.text.rstrip())
    end = Token("$END", "")
    end.value = Span(source, length, length)
    return end


def _check_depth(statements: Sequence[t.Statement]) -> None:
    """Refuse true nesting past the limit. A sum, a product or an `else if` is one level, however long it is."""
    level: list[t.Node] = list(statements)
    for _ in range(DEEPEST_TREE + 2):  # the statement and the leaves are no operations
        below: list[t.Node] = []
        for node in level:
            below += node.parts() if isinstance(node, t.If) else t.children(node)
        if not below:
            return
        level = below
    hint = "give some of the inner parts names, on lines of their own"
    raise TooLarge(f"operations nest deeper than the limit of {DEEPEST_TREE}", level[0].span, hint)


@cache
def _lark() -> Lark:
    return parser_of(shipped("grammar"), _Builder())


@v_args(inline=True)
class _Builder(Transformer):
    """One method for each rule of the grammar.

    A method takes the rule's parts in order: named tokens, the nodes of inner rules, and None for an optional part
    that is absent.
    """

    # Lists

    def start(self, *items: t.Node) -> tuple[t.Node, ...]:
        return items

    exprs = binders = pair = block = start

    def names(self, *names: Token) -> tuple[str, ...]:
        return tuple(map(_identifier, names))

    # Statements

    def target(self, name: Token, subscripts: Exprs | None, type: t.Expr | None) -> t.Target:
        return t.Target(_span_of(name), _identifier(name), subscripts or (), type)

    def definition(self, target: t.Target, sign: Token, value: t.Expr, where: t.Expr | None) -> t.Definition:
        is_random = sign.type == "TILDE"
        return t.Definition(_span(target, value, where), target, is_random, value, where)

    def conditioned(
        self, target: t.Target, _bar: Token, given: Exprs, _tilde: Token, value: t.Expr, where: t.Expr | None
    ) -> t.Conditioned:
        return t.Conditioned(_span(target, value, where), target, True, value, where, given)

    def param(self, word: Token, target: t.Target, *assignment: Token | t.Expr | None) -> t.Declaration:
        return self.input(word, target, *assignment, None)

    def input(self, word: Token, target: t.Target, *rest: Any) -> t.Declaration:
        *assignment, keys = rest
        value = assignment[-1] if assignment else None
        return t.Declaration(_span(word, target, value), str(word), target, value, keys or ())

    def var(self, word: Token, target: t.Target, where: t.Expr | None) -> t.Var:
        return t.Var(_span(word, target), target, where)

    def binder(self, name: Token, domain: t.Expr | None) -> t.Binder:
        return t.Binder(_span(name, domain), self.name(name), domain)

    def plates(self, word: Token, *binders: t.Binder) -> t.Plates:
        return t.Plates(_span(word, *binders), binders)

    def domain(self, word: Token, name: Token, _equals: Token, value: t.Expr) -> t.DomainDef:
        return t.DomainDef(_span(word, value), _identifier(name), value)

    def unordered(self, word: Token, names: tuple[str, ...]) -> t.Unordered:
        return t.Unordered(_span_of(word), names)

    def potential(self, word: Token, value: t.Expr, where: t.Expr | None) -> t.Potential:
        return t.Potential(_span(word, value, where), str(word), value, where)

    def observe(self, word: Token, events: Exprs, where: t.Expr | None) -> t.Observe:
        return t.Observe(_span(word, *events, where), events, soft=False, where=where)

    def observe_factor(self, word: Token, _factor: Token, value: t.Expr, where: t.Expr | None) -> t.Observe:
        return t.Observe(_span(word, value, where), (value,), soft=True, where=where)

    def query(self, word: Token, *questions: t.Expr) -> t.Query:
        return t.Query(_span(word, *questions), questions)

    def measure(
        self, kind: Token, subjects: Exprs, _bar: Token | None, conditions: Exprs | None, close: Token
    ) -> t.Measure:
        return t.Measure(_span(kind, close), _identifier(kind), subjects, conditions or ())

    def import_(self, word: Token, path: Token) -> t.Import:
        return t.Import(_span(word, path), self.text(path).value)

    def function(
        self, word: Token, name: Token, names: tuple[str, ...] | None, _equals: Token, result: t.Expr
    ) -> t.Def:
        return self.submodel(word, name, names, (result,))

    def submodel(self, word: Token, name: Token, names: tuple[str, ...] | None, block: tuple[Any, ...]) -> t.Def:
        *body, result = block
        return t.Def(_span(word, name), _identifier(name), names or (), tuple(body), result)

    # Operators

    def bracketed(self, opener: Token, inner: t.Expr, close: Token) -> t.Expr:
        """Brackets have no node. They join the span of what they hold, and so of whatever begins or ends with that."""
        return replace(inner, span=_span(opener, close))

    def conditional(self, word: Token, condition: t.Expr, then: t.Expr, otherwise: t.Expr) -> t.If:
        return t.If(_span(word, otherwise), condition, then, otherwise)

    def sum(self, *parts: Any) -> t.Chain:
        operands = parts[::2]
        operators = tuple(map(_operator, parts[1::2]))
        return t.Chain(_span(*parts), operands, operators)

    disjunction = parity = conjunction = comparison = product = power = sum

    def membership(self, value: t.Expr, domain: t.Expr) -> t.Chain:
        return t.Chain(_span(value, domain), (value, domain), ("in",))

    def interval(self, low: t.Expr, high: t.Expr) -> t.Interval:
        return t.Interval(_span(low, high), low, high)

    def unary(self, operator: Token, operand: t.Expr) -> t.Unary:
        return t.Unary(_span(operator, operand), _operator(operator), operand)

    def subscript(self, base: t.Expr, *rest: Any) -> t.Subscript:
        *items, close = rest
        if isinstance(base, t.Call) and base.function == "Table":
            raise ModelError("a table's rows are not a matrix", _span(base, close), TABLE_FORM)
        return t.Subscript(_span(base, close), base, tuple(items))

    def transposed(self, base: t.Expr, sign: Token) -> t.Call:
        return t.Call(_span(base, sign), "transpose", (base,))

    def transposed_product(self, left: t.Expr, sign: Token, right: t.Expr) -> t.Chain:
        return t.Chain(_span(left, right), (self.transposed(left, sign), right), (".",))

    def whole(self, colon: Token) -> t.Whole:
        return t.Whole(_span_of(colon))

    # Names and literals

    def name(self, token: Token) -> t.Name:
        return t.Name(_span_of(token), _identifier(token))

    def number(self, token: Token) -> t.Number:
        if token.isdigit() and len(token) <= _MOST_INTEGER_DIGITS:
            return t.Number(_span_of(token), int(token))
        return t.Number(_span_of(token), float(token))

    def truth(self, token: Token) -> t.Number:
        return t.Number(_span_of(token), token == "true")

    def text(self, token: Token) -> t.Text:
        return t.Text(_span_of(token), composed(_unquoted(token)))

    def numbers(self, token: Token) -> t.Numbers:
        """A row of plain numbers, which the lexer gives as one token."""
        return t.Numbers(_span_of(token), floats(token[1:-1].split(",")))

    def array(self, *parts: Any) -> t.Array | t.Numbers:
        items = parts[1:-1]
        values = _plain_numbers(items)
        if values is None:
            return t.Array(_span(*parts), items)
        return t.Numbers(_span(*parts), values)

    def labels(self, *parts: Any) -> t.Labels:
        return t.Labels(_span(*parts), parts[1:-1])

    def labelled(self, *parts: Any) -> t.Labelled:
        keys, items = zip(*parts[1:-1], strict=True)
        return t.Labelled(_span(*parts), keys, items)

    # Calls and choices

    def keyword(self, name: Token, _equals: Token, value: t.Expr) -> t.Keyword:
        return t.Keyword(_span(name, value), _identifier(name), value)

    def call(self, name: Token, *rest: Any) -> t.Call:
        *arguments, close = rest
        args = tuple(part for part in arguments if isinstance(part, t.Expr))
        keywords = tuple(part for part in arguments if isinstance(part, t.Keyword))
        if keywords and args and args[-1].span.start > keywords[0].span.start:
            hint = "put the named arguments last"
            raise ModelError("an argument without a name follows a named one", args[-1].span, hint)
        return t.Call(_span(name, close), _identifier(name), args, keywords)

    def reduction(
        self, name: Token, body: t.Expr, binders: tuple[t.Binder, ...], where: t.Expr | None, close: Token
    ) -> t.Reduction:
        return t.Reduction(_span(name, close), _identifier(name), body, binders, where)

    def table(self, call: t.Call, *rest: Any) -> t.Table:
        if call.function != "Table" or call.keywords:
            hint = "to choose between distributions, write `match a { 0: ...; 1: ... }`"
            raise ModelError("only `Table(parents)` takes rows in braces", call.span, hint)
        *rows, close = rest
        if isinstance(rows[0], t.Expr):  # with no parents, the one row has no patterns
            rows = [t.Arm(rows[0].span, (), rows[0])]
        return t.Table(_span(call, close), call.args, tuple(rows))

    def match(self, word: Token, subjects: Exprs, *rest: Any) -> t.Match:
        *arms, close = rest
        return t.Match(_span(word, close), subjects, tuple(arms))

    def arm(self, patterns: Exprs, value: t.Expr) -> t.Arm:
        return t.Arm(_span(patterns[0], value), patterns, value)


def _span_of(part: Token | t.Node) -> Span:
    """The place of a token or a node. `tokens.prepare` has made each token's value its span."""
    return part.value if isinstance(part, Token) else part.span


def _span(first: Token | t.Node, *rest: Token | t.Node | None) -> Span:
    """The span from the first of a rule's parts to the last that is present."""
    for last in reversed(rest):
        if last is not None:
            return _span_of(first).to(_span_of(last))
    return _span_of(first)


def _identifier(token: Token) -> str:
    """A name without its backticks, in the normal form in which look-alike letters are equal."""
    if token.startswith("`"):
        return unicodedata.normalize("NFKC", token[1:-1])
    if not token.isascii() and not token.replace(".", "_").isidentifier():
        hint = "write a value as `x = 0` and a power with `^`, or put the name in backticks"
        raise ModelError(f"`{token}` is not a name", _span_of(token), hint)
    return unicodedata.normalize("NFKC", str(token))


def _operator(token: Token) -> str:
    return _PLAIN_OPERATORS.get(token, str(token))


def _unquoted(token: Token) -> str:
    """The text between quotes. Straight ones take JSON's escapes, and a word processor's take none."""
    if not token.startswith('"'):
        return token[1:-1]
    try:
        return json.loads(token, strict=False)
    except ValueError:
        hint = "write a backslash as `\\\\`, and a path with `/`"
        raise ModelError("this text has a backslash that escapes nothing", _span_of(token), hint) from None


def _plain_numbers(items: Exprs) -> np.ndarray | None:
    """The items as one array, if they are all numbers, or all arrays of numbers of one shape."""
    rows = []
    for item in items:
        row = item.values if isinstance(item, t.Numbers) else t.literal(item)
        if row is None or isinstance(row, str):
            return None
        rows.append(row)
    shapes = {np.shape(row) for row in rows}
    return np.array(rows, dtype=float) if len(shapes) == 1 else None
