"""Syntax errors in words, with a hint that guesses what was meant. Many slips are another language's spelling."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from lark import Token

from ppl.errors import ModelError, Source, Span, did_you_mean
from ppl.syntax.blackboard_slips import blackboard_slip
from ppl.syntax.mending import mended
from ppl.syntax.tokens import STATEMENT_WORDS


class _Slip(NamedTuple):
    """A known misspelling. Its pattern must cover the place at which the parser stopped."""

    pattern: str
    message: str
    hint: str


class _Stop(NamedTuple):
    """Where the parser stopped, and what it would have taken there."""

    token: Token
    previous: Token
    #: The first token of the statement, and how many tokens of the statement came before `token`.
    first: Token
    place: int
    expected: Collection[str]


_COMMENT = ("this is not how a comment starts", "start a comment with `#`")
_SLIPS = [
    _Slip(r"<-", "`<-` does not define a name", "write `=`"),
    _Slip(r":=", "`:=` does not define a name", "write `=`"),
    _Slip(r"\*\*", "`**` is not an operator", "write a power with `^`"),
    _Slip(r"%\*%|@", "this is not how a product is written", "write ` . ` for a dot or matrix product"),
    _Slip(r"[·⋅]", "this is not how a product is written", "write `*` for numbers, and ` . ` for a dot product"),
    _Slip(r"\.[*/^]", "this is not an operator", "`*`, `/` and `^` already work element by element"),
    _Slip(r"×", "`×` is not an operator", "write `*`"),
    _Slip(r"∗", "`∗` is not the keyboard's asterisk", "write `*`"),
    _Slip(r"…", "`…` does not make a range", "write `1..N`"),
    _Slip(r"(?<=\d)[eE][−–‑]\d", "this exponent has a dash for its minus", "write `1e-3`"),
    _Slip(r"(?<=[\w)\]]) ?//(?= ?[\d(])", "`//` is not an operator", "write `floor(a / b)`, or `#` for a comment"),
    _Slip(r"//|/\*", *_COMMENT),
    _Slip(r"^\s*%", *_COMMENT),
    _Slip(r"&&?|∩", "this is not an operator", "write `and`"),
    _Slip("∪", "this is not an operator", "write `or`"),
    _Slip(r"\|\|[^|]+\|\|", "these bars are not an operator", "write `sqrt(v . v)` for a length, and `or` for either"),
    _Slip(r"\|\|", "`||` is not an operator", "write `or`"),
    _Slip(r"(?<=[\w)\]])!(?!=)", "`!` is not an operator", "write a factorial as `exp(lgamma(n + 1))`"),
    _Slip(r"!(?!=)", "this is not an operator", "write `not`"),
    _Slip(r"∈", "`∈` is not an operator", "write `in` for a test or a plate, and `x: {0, 1}` for a type"),
    _Slip(r"∝", "`∝` does not define a distribution", "declare variables with `var`, and give each `potential` a line"),
    _Slip(r"=>|->", "an arrow has no meaning here", "write an arm as `0: value`, and an edge as `b ~ Table(a)`"),
    _Slip(r"\?", "`?` is not an operator", "write `if c then a else b`"),
    _Slip(r"'[^'\n]*'|‘[^‘’\n]*’", "a label takes double quotes", 'write it as "label"'),
    _Slip(r"'", "`'` is not an operator", "write `A^T` for a transpose, or a name in backticks"),
    _Slip(r'["“”][^"“”\n]*$', "this label is never closed", 'end it with `"`'),
    _Slip(r"`[^`\n]*$", "this name is never closed", "end it with a backtick"),
    _Slip(r"(?<![\w.])\d+\.(?![\d.])", "a number needs a digit after its point", "write `1.0` or `1`"),
    _Slip(r"(?<!\.)\.(?!\.)", "a dot product needs a space on each side", "write `w . x[i]`"),
    _Slip(r"(?<![\w.])\d+(\.\d+)?(?![eE][-+\d])[^\W\d]", "a number runs into a name", "write a product with `*`"),
    _Slip(r"\bin\s*\w+\s*:\s*\w", "`:` does not make a range", "write `1..N`"),
]

_QUOTED = r'"(?:[^"\\]|\\.)*"|[“”][^“”]*[“”]|`[^`]+`'
_PLATE_HINT = "a line repeats over the indexes on its left: write `y[i] ~ ...`, and `plate i in N` for the size"
_GAP_HINT = "an operator or a comma is missing before it: numbers multiply with `*`, and matrices with ` . `"
_LONGEST_MENDED = 200  # characters
_ENDS_VALUE = ("NAME", "NUMBER", "CLOSE", "SQUARE")
_SPELLINGS = {"CLOSE": ")", "SQUARE": "]", "CURLY": "}", "THEN": "then", "ELSE": "else", "_ARMS": "{"}


def stray_character(source: Source, position: int) -> ModelError:
    """The error for a character that starts no token."""
    span = Span(source, position, position + 1)
    hint = "a name with unusual characters goes in backticks, and a label in double quotes"
    error = _known_slip(span) or ModelError(f"unexpected character {span.text!r}", span, hint)
    return _with_line_mended(error, span)


def _with_line_mended(error: ModelError, place: Span) -> ModelError:
    """The error with its line as it should be written, if a slip with one meaning lies at or before the place."""
    line, _, _ = place.source.text[place.line_start :].partition("\n")
    line, _, _ = line.partition("#")
    if len(line) > _LONGEST_MENDED or re.search(_QUOTED, line):
        return error
    rewritten = mended(line.strip())
    if rewritten.startswith(line[: place.end - place.line_start].strip()):
        return error
    return ModelError(error.message, error.span, f"write `{rewritten}`")


def unexpected(stream: Sequence[Token], n: int, expected: Collection[str]) -> ModelError:
    """The error for a parser that wanted one of `expected`, and met token `n`."""
    start = n
    while start > 0 and stream[start - 1].type != "_SEPARATOR":
        start -= 1
    opening = _start_of_table(stream, start)
    token = stream[n]
    stop = _Stop(token, previous=stream[max(n - 1, 0)], first=stream[start], place=n - start, expected=expected)
    error = _foreign_block(stop) or blackboard_slip(stream[opening:], n - opening) or _known_slip(token.value)
    if error is not None:
        return error
    hint = _hint_on_opening(stop) or _hint_on_token(stop) or _hint_on_expected(stop)
    is_end = token.type in ("_SEPARATOR", "$END")
    message = "the statement ends too early" if is_end else f"unexpected `{token}`"
    return _with_line_mended(ModelError(message, token.value, hint), token.value)


def _start_of_table(stream: Sequence[Token], start: int) -> int:
    """Where the `Table` begins in whose braces the line at `start` lies, or else just `start`."""
    depth = 0
    for n in reversed(range(start)):
        if stream[n] == "}":
            depth += 1
        elif stream[n] == "{":
            depth -= 1
        elif stream[n].type == "TILDE" or (stream[n] == "def" and depth < 0):
            break
        elif stream[n] == "Table" and depth < 0:
            return n
    return start


def _foreign_block(stop: _Stop) -> ModelError | None:
    """The error for a loop or a block, as Stan, BUGS and Pyro write them."""
    first = stop.first
    if first == "for":
        return ModelError("the language has no `for` loop", first.value, _PLATE_HINT)
    opens_plate = first.type == "PLATE" and stop.token in ("{", ":", "(")
    if opens_plate or (first == "with" and stop.place == 1):
        return ModelError("a plate is not a block", first.value.to(stop.token.value), _PLATE_HINT)
    if first in ("model", "data", "parameters") and stop.token == "{":
        return ModelError(f"a model has no `{first}` block", first.value, "write one statement a line")
    return None


def _known_slip(span: Span) -> ModelError | None:
    start = span.line_start
    line = span.source.text[start:].partition("\n")[0]
    line = re.sub(_QUOTED, lambda quoted: " " * len(quoted[0]), line)  # or a closing quote would seem to open a label
    for slip in _SLIPS:
        for match in re.finditer(slip.pattern, line):
            covered = Span(span.source, start + match.start(), start + match.end())
            if covered.start <= span.start < covered.end:
                return ModelError(slip.message, covered, slip.hint)
    return None


def _hint_on_opening(stop: _Stop) -> str | None:
    """A hint for a statement that goes wrong at its first or second token."""
    first = stop.first
    if stop.place == 0 and first.type in ("PLUS", "MINUS", "TIMES", "DOT", "AND", "OR"):
        return "to continue a line, leave the operator at the end of the line before"
    if stop.place != 1 or first.type != "NAME":
        return None
    if stop.token.type == "NAME":
        if first in ("real", "int", "vector", "matrix", "simplex", "ordered"):
            return "a variable needs no declaration, and a type follows its name: `x: positive ~ ...`"
        return did_you_mean(first, STATEMENT_WORDS) or "a name with a space in it goes in backticks"
    if stop.token == "(":
        return "a subscript takes square brackets, and a function starts with `def`"
    return None


def _hint_on_token(stop: _Stop) -> str | None:
    """A hint from the token that the parser met. The first rule that fits gives it."""
    token, previous, first, place, expected = stop
    if token.type == "IF" and first.type == "NAME" and "WHERE" in expected:
        return "write `y ~ if c then A else B`, or a line for each case: `y | c = 1 ~ A` and `y | c = 0 ~ B`"
    if token.type == "IF" or (token in ("elif", "else") and "ELSE" not in expected):
        return "write `if c then a else b`, in parentheses when it is part of a larger expression"
    if token.type == "NOT" and previous.type in ("PLUS", "MINUS", "TIMES", "DOT", "POWER", "COMPARE"):
        return f"`not` binds more loosely than `{previous}`, so write `{previous} (not ...)`"
    if token.type in ("NAME", "NUMBER") and previous.type in _ENDS_VALUE and place > 2:
        return _GAP_HINT
    if token.type == "TILDE" and first.value.line < token.value.line and "NUMBER" not in expected:
        return f"line {first.value.line} is unfinished, so it runs on into this one"
    if token == "for":
        return "`for` stands in a reduction such as `sum(...)`; build a vector on a line of its own: `p[k] = ...`"
    if token.type == "BAR":
        return "a bar stands in `y | x ~ ...` and in `query P(a | b)`; elsewhere write `or`, or `abs(x)`"
    if "TILDE" in expected and token.type in ("PLUS", "MINUS", "TIMES"):
        return "a left side is one name: write `d ~ Distribution(...)`, and then `observe d = a - b` for its data"
    if "TILDE" in expected and token.type != "COMPARE":
        return "write `name ~ Distribution(...)` or `name = value`"
    if token in ("=", "=="):
        return "`==` compares, and `=` defines"
    if token == "}" and "_SEPARATOR" in expected and "CURLY" not in expected:
        return "a `def` block ends with `return value`"
    if token.type == "LPAR" and previous.type in _ENDS_VALUE:
        return _GAP_HINT
    return None


def _hint_on_expected(stop: _Stop) -> str:
    """A hint that says only what the parser would have taken."""
    if "NUMBER" in stop.expected:
        if stop.place == 0:
            return "a statement starts with a name"
        return f"a value should follow `{stop.previous}`"
    if "NAME" in stop.expected:
        return "a name should come here; a reserved word can be a name only in backticks"
    wanted = [spelling for name, spelling in _SPELLINGS.items() if name in stop.expected]
    if len(wanted) == 1:
        return f"`{wanted[0]}` is missing"
    return "check the brackets and commas before it"
