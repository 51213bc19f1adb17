"""Errors for what a lecture writes and the language does not take. Each shows the form that it does take."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from lark import Token

from ppl.errors import ModelError, Span
from ppl.syntax.mending import as_bernoulli
from ppl.syntax.tokens import MEASURE_WORDS

TABLE_FORM = (
    "in braces, give each row its parents' values, a colon, and its probabilities in square brackets: "
    "`b ~ Table(a) { 0: [0.6, 0.4]; 1: [0.99, 0.01] }`"
)


class _Line(NamedTuple):
    """A statement that does not parse, as far as the end of the line in which the parser stopped."""

    tokens: Sequence[Token]
    stop: int

    @property
    def span(self) -> Span:
        return self.tokens[0].value.to(self.tokens[-1].value)

    @property
    def place(self) -> Span:
        return self.tokens[self.stop].value


def blackboard_slip(tokens: Sequence[Token], stop: int) -> ModelError | None:
    """The error for a statement that starts with these tokens, if the parser stopped at one of the known slips."""
    rest = itertools.takewhile(lambda token: token.type not in ("_SEPARATOR", "$END"), tokens[stop + 1 :])
    line = _Line([*tokens[: stop + 1], *rest], stop)
    for check in (
        _raised_index,
        _square_on_the_left,
        _argmax,
        _call_on_the_left,
        _bar_before_equals,
        _row_of_factors,
        _table_rows,
    ):
        error = check(line)
        if error is not None:
            return error
    return None


def _raised_index(line: _Line) -> ModelError | None:
    """`y^i ~ ...`, `y^(i) ~ ...` or `y^{(i)} ~ ...`"""
    left_side = re.match(r"[\w.]+\^\{?\(?([^\W\d]\w*)", line.span.text)
    if line.stop != 1 or left_side is None:
        return None
    index = left_side[1]
    mended = re.sub(rf"\^(\{{\({index}\)\}}|\{{{index}\}}|\({index}\)|{index}\b)", f"[{index}]", line.span.text)
    return ModelError("an index goes in square brackets, since `^` is a power", line.place, f"write `{mended}`")


def _square_on_the_left(line: _Line) -> ModelError | None:
    """`σ² ~ ...`"""
    if line.stop != 1 or not re.match(r"\w+?(²|\^2)\s*[~∼=]", line.span.text):
        return None
    hint = "give the variance a name, as in `v ~ InverseGamma(a, b)`, and then write `N(m, variance=v)`"
    return ModelError("a left side is one name, and cannot be a square", line.place, hint)


def _argmax(line: _Line) -> ModelError | None:
    if not any(re.fullmatch(r"arg_?max(_\w+)?|MAP|MPE", token) for token in line.tokens[: line.stop + 1]):
        return None
    hint = 'take this line out, and run `ppl map FILE z`; in Python, call `model.map("z")`'
    return ModelError("the most probable values are not asked for in the text", line.place, hint)


def _call_on_the_left(line: _Line) -> ModelError | None:
    """`log(y[i]) ~ ...`, `P(rain) = 0.2`, or a query with no `query` before it."""
    word = line.tokens[0]
    if line.stop != 1 or word.type != "NAME" or line.tokens[1] != "(":
        return None
    call = re.match(r"\w+\s*\((.*?)\)\s*([~∼=])\s*(.*)", line.span.text, re.DOTALL)
    if word in MEASURE_WORDS and (call is None or call[3].startswith("?")):
        return ModelError("a question needs the word `query`", line.place, f"ask with `query {word}(...)`")
    if call is None:
        return None
    inside, sign, right_side = call.groups()
    if word in MEASURE_WORDS:
        hint = "write `a ~ Bernoulli(0.2)`, or all of a variable's rows at once: `b ~ Table(a) { 0: 0.1; 1: 0.9 }`"
        event, _, conditions = inside.partition("|")
        if re.match(r"[^\W\d]\w*\(", right_side) and "=" not in event:
            hint = f"write `{inside} ~ {right_side}`"
        elif re.fullmatch(r"[\d./]+", right_side) and (bernoulli := as_bernoulli(event, conditions, right_side)):
            hint = f"write `{bernoulli}`, and likewise for each such line"
        return ModelError("a probability is not given by an equation", word.value, hint)
    if word not in ("log", "ln", "logit", "sqrt"):
        return None
    return ModelError("a left side is one name", word.value, _for_transformed(str(word), inside, sign, right_side))


def _for_transformed(function: str, cell: str, sign: str, right_side: str) -> str:
    inverse = {"logit": "sigmoid({})", "sqrt": "({})^2"}.get(function, "exp({})")
    if sign == "=":
        return f"write `{cell} = {inverse.format(right_side)}`"
    name = f"{function}_{cell}"
    formula = f"{'log' if function == 'ln' else function}({cell})"
    hint = (
        f"write `{name} ~ {right_side}`, and then `observe {name} = {formula}` if it is data, "
        f"or `{cell} = {inverse.format(name)}` if it is not"
    )
    if function in ("log", "ln"):
        return f"a normal logarithm is `{cell} ~ LogNormal(mu, sigma)`, of its mean and its sd; or {hint}"
    return hint


def _bar_before_equals(line: _Line) -> ModelError | None:
    """`y | x = 2 * x`, which has a bar and no tilde."""
    types = [token.type for token in line.tokens]
    if types[0] != "NAME" or "BAR" not in types[: line.stop] or "TILDE" in types:
        return None
    hint = "write `y | x ~ Distribution(...)`, or `y = value` with no bar"
    return ModelError("a line with a bar needs `~` and a distribution", line.place, hint)


def _table_rows(line: _Line) -> ModelError | None:
    """A `Table` with no parentheses, with its rows as a matrix, or with bare numbers in a row."""
    start = next((n for n, token in enumerate(line.tokens[: line.stop]) if token == "Table"), None)
    if start is None:
        return None
    rows = line.tokens[start + 1 : line.stop + 1]
    is_in_braces = "{" in rows[:-1] and rows[-1].type in ("NUMBER", "NUMBERS", "CURLY", "_SEPARATOR")
    ends_in_number = len(rows) > 1 and rows[-2].type in ("NUMBER", "NUMBERS", "SQUARE")
    if rows[0] == "{":
        bar = re.search(r"\|(.*?)[~∼]", line.span.text)
        hint = f"write `Table({bar[1].strip() if bar else ''}) {{`, with its parents, if any, in the parentheses"
        return ModelError("a table lists its parents", line.place, hint)
    if (is_in_braces and ends_in_number) or (rows[-1].type == "NUMBERS" and rows[-2] == ")"):
        return ModelError("this is not how a table's rows are written", line.place, TABLE_FORM)
    return None


def _row_of_factors(line: _Line) -> ModelError | None:
    """`x^T A x` or `x^T A^-1 x`"""
    follows_product = any(token.type == "TRANSPOSE_TIMES" for token in line.tokens[: line.stop])
    if not follows_product or line.tokens[line.stop].type not in ("NAME", "LPAR", "POWER", "TRANSPOSE_TIMES"):
        return None
    hint = "write `x^T A . x` for a third factor, `inverse(A)` for a matrix's inverse, and `(w^T x)^2` for a square"
    return ModelError("`^T` multiplies by just the one name, cell or bracket after it", line.place, hint)
