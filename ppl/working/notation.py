"""Mathematics that is written twice over: as plain text for a terminal, and as LaTeX for a notebook.

Users' names and labels come in only through `cell`, `label` and `words`, which keep them text in both.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ppl.render import latex
from ppl.render.symbols import GREEK
from ppl.render.text import plain

_MOST_ITEMS = 12  # of a list or a product


class Math(NamedTuple):
    text: str
    tex: str


NOTHING = Math("", "")
DOTS = Math("...", r"\dots")


def words(text: str) -> Math:
    return Math(plain(text), latex.text(text))


def symbol(letter: str, subscript: object = None) -> Math:
    """One of the book's own letters, such as tau_1."""
    tex = f"\\{letter}" if letter in GREEK else letter
    if subscript is None:
        return Math(letter, tex)
    return Math(f"{letter}_{subscript}", f"{tex}_{{{subscript}}}")


def cell(name: str, labels: Sequence[Any] = ()) -> Math:
    """A variable, with its labels along its plates."""
    subscripts = [label(each) for each in labels]
    text = plain(name)
    if subscripts:
        text += f"[{', '.join(each.text for each in subscripts)}]"
    return Math(text, latex.subscripted(name, [each.tex for each in subscripts]))


def label(value: Any) -> Math:
    if isinstance(value, int):
        return Math(str(value), str(value))
    return words(str(value))


def number(value: float) -> Math:
    """Four significant digits or four decimals, whichever says more. What is nearly 1 is not rounded to it."""
    if math.isnan(value):
        return words("-")
    if math.isinf(value):
        return Math("inf", r"\infty") if value > 0 else Math("-inf", r"-\infty")
    text = f"{value + 0.0:.4g}"  # adding 0 takes the sign off -0
    if 1 <= abs(value) < 1e9:
        text = f"{value:.4f}".rstrip("0").removesuffix(".")
    elif text == "1":
        text = f"{value:.10g}"
    digits, _, exponent = text.partition("e")
    if exponent:
        return Math(text, rf"{digits} \cdot 10^{{{int(exponent)}}}")
    return Math(text, text)


def array(values: np.ndarray) -> Math:
    """A number, a column vector or a matrix."""
    if values.size == 1:
        return number(values.item())
    rows = [[number(entry) for entry in row] for row in values.reshape(len(values), -1).tolist()]
    texts = [", ".join(entry.text for entry in row) for row in rows]
    if values.ndim == 2:
        texts = [f"[{text}]" for text in texts]
    body = r" \\ ".join(" & ".join(entry.tex for entry in row) for row in rows)
    return Math(f"[{', '.join(texts)}]", rf"\begin{{bmatrix}} {body} \end{{bmatrix}}")


def joined(items: Iterable[Math], text: str, tex: str | None = None) -> Math:
    """Some items with a separator between them. The middle of a long run is left out."""
    shown = [item for item in items if item.text]
    if len(shown) > _MOST_ITEMS:
        gap = joined([DOTS, words(f"({len(shown) - _MOST_ITEMS + 1:,} more)")], " ", r"\,")
        shown = [*shown[: _MOST_ITEMS - 2], gap, shown[-1]]
    return Math(text.join(item.text for item in shown), (tex or text).join(item.tex for item in shown))


def listed(items: Iterable[Math]) -> Math:
    return joined(items, ", ")


def equation(*sides: Math) -> Math:
    return joined(sides, " = ")


def phrase(*parts: Math) -> Math:
    return joined(parts, " ", r"\; ")


def product(factors: Sequence[Math]) -> Math:
    return joined(factors, " ", r"\, ") if factors else number(1)


def times(values: Iterable[float]) -> Math:
    return joined(map(number, values), " * ", r" \times ")


def ratio(above: Math, below: Math) -> Math:
    return Math(f"{above.text} / {below.text}", rf"\dfrac{{{above.tex}}}{{{below.tex}}}")


def braced(items: Iterable[Math]) -> Math:
    inside = listed(items)
    return Math(f"{{{inside.text}}}", rf"\{{{inside.tex}\}}")


def applied(function: Math, arguments: Sequence[Math]) -> Math:
    """A function of some arguments. With none, it is a number, and has no brackets."""
    if not arguments:
        return function
    inside = listed(arguments)
    return Math(f"{function.text}({inside.text})", f"{function.tex}({inside.tex})")


def given(subject: Math, conditions: Sequence[Math]) -> Math:
    return joined([subject, listed(conditions)], " | ", r" \mid ")


def probability(subjects: Sequence[Math], conditions: Sequence[Math] = (), letter: str = "P") -> Math:
    return applied(symbol(letter), [given(listed(subjects), conditions)])


def over(operator: str, variables: Sequence[Math], body: Math) -> Math:
    """The "sum", "max" or "argmax" of something over some variables."""
    if not variables:
        return body
    below = listed(variables)
    sign = r"\operatorname*{argmax}" if operator == "argmax" else f"\\{operator}"
    text = below.text if len(variables) == 1 else f"{{{below.text}}}"
    return Math(f"{operator}_{text} {body.text}", f"{sign}_{{{below.tex}}} {body.tex}")


def bracketed(inside: Math) -> Math:
    return Math(f"({inside.text})", rf"\Big({inside.tex}\Big)")
