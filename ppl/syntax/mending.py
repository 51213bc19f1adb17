"""Rewrite a line that does not parse, where each of its slips has only one meaning. The result is shown as a hint."""

from __future__ import annotations

import re

_NAME = r"[^\W\d]\w*"
_NUMBER = r"[-+]?\d*\.?\d+"
_CELL = rf"{_NAME}(?:\[[^\]]*\])?"
_DOTS = r"(?:\.\.\.|…)"
_WORDS = "then|else|for|in|where|and|or|xor|by|if"

#: Each pattern, with what takes its place.
_REWRITES = [
    # phi(A, B) = [[30, 5], [1, 10]]
    (rf"^{_NAME}\(({_CELL}(?:, *{_CELL})*)\) *= *(\[[-+\d\s.,\[\]]*\])$", r"potential \2[\1]"),
    # x^{(i)}, and a^{-1}
    (r"\^\{\((\w+)\)\}", r"[\1]"),
    (r"\^\{([^{}]*)\}", r"^(\1)"),
    # (1, 0, 1)
    (rf"(?<![\w\])])\(({_NUMBER}(?:, *{_NUMBER})+)\)", r"[\1]"),
    # 2 x
    (rf"(?<![\w.])(\d*\.?\d+) +(?!(?:{_WORDS})\b)(?=[^\W\d]|\()", r"\1 * "),
    # ..., k = 1..K
    (rf"(?<=[)\]]), *({_NAME}) *(?:=|in|∈) *(\w+)(?:\.\.\.?|, *{_DOTS} *, *|:)(\w+) *$", r"; plate \1 in \2..\3"),
    # x = a + e, e ~ ...
    (rf"^([^|]*=[^|]*|.*[~∼].*), *(?={_CELL} *[~∼])", r"\1; "),
]


def mended(line: str) -> str:
    """The line as it should be written. It is unchanged if it has none of these slips."""
    line = _with_subscripts(line)
    line = re.sub(r"\b(?:Uniform|Unif|U)(?=\(\{)", "DiscreteUniform", line)
    line = re.sub(rf"\{{(?:\d+, *)+{_DOTS} *, *(\w+)\}}", _as_range, line)
    for pattern, replacement in _REWRITES:
        line = re.sub(pattern, replacement, line)
    return _declared_apart(line)


def _as_range(listing: re.Match[str]) -> str:
    """`{0, 1, ..., 10}` is a range, and `{0, 2, ..., 10}` is not."""
    first = [int(number) for number in re.findall(r"\d+(?=,)", listing[0])]
    is_by_ones = first == list(range(first[0], first[0] + len(first)))
    return f"{first[0]}..{listing[1]}" if is_by_ones else listing[0]


def _with_subscripts(line: str) -> str:
    """`R_{t-1}` shows that the line's other names with a one-letter ending, such as `R_t`, are subscripted too."""
    if "_{" not in line:
        return line
    line = re.sub(r"(?<=\w)_\{([^{}]*)\}", r"[\1]", line)
    return re.sub(r"(?<=[^\W_])_([^\W_])\b", r"[\1]", line)


def _declared_apart(line: str) -> str:
    """`A, B ∈ {0, 1}` declares the variables of a field."""
    domain = r"\{[^{}]*\}|\w+\.\.\w+"
    declaration = re.fullmatch(rf"(?:var +)?({_CELL}(?:, *{_CELL})*) *(?:∈|\bin\b|:) *({domain})", line)
    if declaration is None:
        return line
    cells = re.findall(_CELL, declaration[1])
    return "; ".join(f"var {cell}: {declaration[2]}" for cell in cells)


def as_bernoulli(event: str, conditions: str, probability: str) -> str | None:
    """The line for `P(A | B, ¬E) = 0.94`, if all its variables are binary."""
    outcome = _as_equation(event)
    parents = [_as_equation(condition) for condition in conditions.split(",") if condition.strip()]
    if outcome is None or None in parents:
        return None
    name, value = outcome
    given = ", ".join(" = ".join(parent) for parent in parents if parent)
    left_side = f"{name} | {given}" if given else name
    return f"{left_side} ~ Ber({probability if value == '1' else f'1 - {probability}'})"


def _as_equation(event: str) -> tuple[str, str] | None:
    """A name with its value, for `A`, `¬A` or `A = 0`."""
    parts = re.fullmatch(rf"\s*(¬|not |!|~)?\s*({_CELL})\s*(?:=\s*(0|1|true|false))?\s*", event)
    if parts is None:
        return None
    is_true = parts[3] not in ("0", "false")
    return parts[2], "1" if is_true != bool(parts[1]) else "0"
