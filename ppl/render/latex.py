"""A model's statements as LaTeX, in the part of it that MathJax, KaTeX and amsmath all read alike.

Each expression is set together with its precedence, and is put in parentheses only where the one around it binds more
tightly. Whatever a user wrote goes through `text`, and so stays text.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ppl.errors import plural
from ppl.render.symbols import GREEK, symbol
from ppl.render.text import plain
from ppl.syntax import tree as t
from ppl.syntax.printer import show_label

_MOST_LINES = 30
_MOST_ITEMS = 10
_MOST_DIGITS = 6

# The precedences, from the loosest to the tightest.
_OR, _XOR, _AND, _NOT, _COMPARE, _SUM, _PRODUCT, _SIGN, _POWER, _ATOM = range(10)
_PRECEDENCE = {"or": _OR, "xor": _XOR, "and": _AND, "+": _SUM, "-": _SUM} | dict.fromkeys("*/%.", _PRODUCT)

_OPERATORS = {
    "or": r"\lor",
    "xor": r"\oplus",
    "and": r"\land",
    "==": "=",
    "!=": r"\ne",
    "<=": r"\le",
    ">=": r"\ge",
    "in": r"\in",
    ".": r"\cdot",
    "%": r"\bmod",
}
_REDUCTIONS = {"sum": r"\sum", "prod": r"\prod", "any": r"\bigvee", "all": r"\bigwedge"}
_SETS = {"real": r"\mathbb{R}", "positive": r"\mathbb{R}_{+}", "unit": "[0, 1]", "bool": r"\{0, 1\}"}
_LETTERS = {letter: f"\\{name}" for name, letter in GREEK.items()} | {"ε": r"\varepsilon", "φ": r"\varphi"}
#: Inside `\text`, the three disagree on escapes. So a special character is set outside it, as mathematics.
_SPECIAL = {"\\": r"\backslash", "^": r"\hat{\ }", "~": r"\sim", "`": r"\grave{\ }", '"': r"\text{”}"}
_SPECIAL |= {character: "\\" + character for character in "#$%&_{}"}
_SPECIAL |= {character: character for character in "<>|*[]"}
_SPECIAL |= _LETTERS
_WIDE_SPACE = r"\;\; "
_WIDE_COMMA = r",\; "


def typeset(statements: Sequence[t.Statement], notes: Mapping[str, Sequence[str]]) -> str:
    """One `aligned` block, with a row for each statement but the queries, and for each note that has any names."""
    shown = [line for line in statements if not isinstance(line, t.Query | t.Import)]
    rows = [_row(line) for line in shown[:_MOST_LINES]]
    if len(shown) > _MOST_LINES:
        rest = plural(len(shown) - _MOST_LINES, "more line")
        rows.append(r"&\;\vdots\quad " + text(rest))
    for words, names in notes.items():
        if names:
            listed = _WIDE_COMMA.join(_abridged(names, _name))
            rows.append(f"{text(words)} &{_WIDE_SPACE}{listed}")
    return _block("aligned", rows)


def text(words: object) -> str:
    """Any words as upright text."""
    pieces = []
    for is_special, run in itertools.groupby(plain(words), key=lambda character: character in _SPECIAL):
        if is_special:
            pieces += ["{" + _SPECIAL[character] + "}" for character in run]
        else:
            pieces.append(r"\text{" + "".join(run) + "}")
    return "".join(pieces)


def subscripted(name: str, subscripts: Sequence[str]) -> str:
    """A user's name, over some subscripts that are LaTeX already."""
    return _name(name, subscripts)


def _block(environment: str, rows: Iterable[str]) -> str:
    body = " \\\\\n".join(rows)
    return rf"\begin{{{environment}}} {body} \end{{{environment}}}"


def _abridged(items: Sequence[Any] | np.ndarray, show: Callable[[Any], str], gap: str = r"\dots") -> list[str]:
    """The LaTeX of some items, with `gap` in place of the middle of a long run."""
    if len(items) <= _MOST_ITEMS:
        return [show(item) for item in items]
    first = [show(item) for item in items[: _MOST_ITEMS - 4]]
    return [*first, gap, show(items[-1])]


# Statements


def _row(line: t.Statement) -> str:
    """A left side, a relation with its right side, and remarks."""
    left, right = _sides(line)
    row = f"{left} &{right}"
    remarks = _remarks(line)
    if remarks:
        row += " && " + _WIDE_COMMA.join(remarks)
    return row


def _sides(line: t.Statement) -> tuple[str, str]:
    match line:
        case t.Conditioned():
            return rf"{_tex(line.target)} \mid {_all(line.given)}", r"\sim " + _tex(line.value)
        case t.Definition():
            relation = r"\sim " if line.random else "= "
            return _tex(line.target), relation + _tex(line.value)
        case t.Declaration() | t.Var():
            return _declaration(line)
        case t.Potential():
            return text(line.word), _WIDE_SPACE + _tex(line.value)
        case t.Observe():
            word = "observe factor" if line.soft else "observe"
            return text(word), _WIDE_SPACE + _all(line.events, _WIDE_COMMA)
        case t.Plates():
            return text("plate"), _WIDE_SPACE + _all(line.binders, _WIDE_COMMA)
        case t.DomainDef():
            return _name(line.name), "= " + _tex(line.value)
        case t.Unordered():
            return text("unordered"), _WIDE_SPACE + _WIDE_COMMA.join(_abridged(line.names, _name))
        case t.Def():
            parameters = ", ".join(map(_name, line.parameters))
            return f"{_function(line.name)}({parameters})", "= " + _def_body(line)
    return "", ""


def _declaration(line: t.Declaration | t.Var) -> tuple[str, str]:
    """The right side is the value, or else the type."""
    word = line.word if isinstance(line, t.Declaration) else "var"
    left = text(f"{word} ") + _tex(line.target)
    if isinstance(line, t.Declaration) and line.value:
        return left, "= " + _tex(line.value)
    if line.target.type:
        return left, r"\in " + _type(line.target.type)
    return left, ""


def _def_body(line: t.Def) -> str:
    result = _tex(line.result)
    if not line.body:
        return result
    rows = [_row(statement) for statement in line.body]
    rows.append(f"{text('return')} &{_WIDE_SPACE}{result}")
    return rf"\left\{{ {_block('aligned', rows)} \right."


def _remarks(line: t.Statement) -> list[str]:
    """A line's type, unless that is its right side; its condition; and its keys."""
    remarks = []
    if isinstance(line, t.Definition | t.Declaration) and line.target.type and line.value:
        remarks.append(rf"{_tex(line.target)} \in {_type(line.target.type)}")
    where = getattr(line, "where", None)
    if where is not None:
        remarks.append(text("where ") + _tex(where))
    if isinstance(line, t.Declaration) and line.keys:
        remarks.append(text("by ") + ", ".join(map(_name, line.keys)))
    return remarks


def _type(node: t.Expr) -> str:
    """A type or a plate's size, as a set."""
    match node:
        case t.Name() if node.id in _SETS:
            return _SETS[node.id]
        case t.Call(function="real", args=(_, _)):
            return rf"\left[{_all(node.args)}\right]"
        case t.Number() if node.value in (1, 2, 3):
            members = ", ".join(str(n) for n in range(int(node.value)))
            return rf"\{{{members}\}}"
        case t.Number():
            return rf"\{{0, \dots, {_number(node.value - 1)}\}}"
    return _tex(node)


# Expressions


class _Formula(NamedTuple):
    latex: str
    precedence: int


def _tex(node: t.Node, at_least: int = _OR) -> str:
    """A node's LaTeX, in parentheses if it binds more loosely than `at_least`."""
    formula = _formula(node)
    if formula.precedence < at_least:
        return _parenthesised(formula.latex)
    return formula.latex


def _parenthesised(inner: str) -> str:
    is_tall = re.search(r"\\(frac|begin|sum|prod|big|left)", inner)
    if is_tall:
        return rf"\left({inner}\right)"
    return f"({inner})"


def _all(nodes: Iterable[t.Node], comma: str = ", ") -> str:
    return comma.join(map(_tex, nodes))


def _formula(node: t.Node) -> _Formula:
    match node:
        case t.Chain(operands=(base, exponent), operators=("^",)):
            return _Formula(f"{_tex(base, _ATOM)}^{{{_tex(exponent)}}}", _POWER)
        case t.Chain():
            return _chain(node)
        case t.Unary(operator="not"):
            return _Formula(r"\lnot " + _tex(node.operand, _POWER), _NOT)
        case t.Unary():
            return _Formula(node.operator + _tex(node.operand, _POWER), _SIGN)
        case t.Number():
            return _literal(node.value)
        case t.Reduction():
            return _Formula(_reduction(node), _PRODUCT)
        case t.Call(function="transpose", args=(matrix,)):
            return _Formula(_tex(matrix, _ATOM) + r"^{\top}", _POWER)
        case t.If():
            return _Formula(_branches(node), _OR)
        case t.Match():
            return _Formula(_arms(node.subjects, node.arms), _OR)
    return _Formula(_atom(node), _ATOM)


def _chain(node: t.Chain) -> _Formula:
    """Operands between operators of one precedence."""
    precedence = _PRECEDENCE.get(node.operators[0], _COMPARE)
    if precedence == _PRODUCT:
        return _Formula(_product(node), _PRODUCT)
    first, *rest = node.operands
    pieces = [_tex(first, precedence + 1)]
    for operator, operand in zip(node.operators, rest, strict=True):
        pieces.append(_OPERATORS.get(operator, operator))
        pieces.append(_tex(operand, precedence + 1))
    return _Formula(" ".join(pieces), precedence)


def _product(node: t.Chain) -> str:
    """A product is written side by side, which leaves the dot to the dot product."""
    first, *rest = node.operands
    is_numerator = node.operators[0] == "/"
    left = _tex(first, _OR if is_numerator else _SIGN)
    previous = ""
    for operator, operand in zip(node.operators, rest, strict=True):
        if operator == "/":
            left = rf"\frac{{{left}}}{{{_tex(operand)}}}"
        else:
            if previous == "%" or (previous == "." and operator == "*"):
                left = _parenthesised(left)
            right = _tex(operand, _POWER)
            left += f" {_product_sign(operator, left, right)} {right}"
        previous = operator
    return left


def _product_sign(operator: str, left: str, right: str) -> str:
    """A thin space; but a cross where that would join digits, or look like a call of a word."""
    if operator in _OPERATORS:
        return _OPERATORS[operator]
    if right[0].isdigit() or (right[0] == "(" and r"\text" in left):
        return r"\times"
    return r"\,"


def _reduction(node: t.Reduction) -> str:
    sign = _REDUCTIONS.get(node.function) or _function(node.function)
    below = _all(node.binders)
    if node.where:
        below += r" \,:\, " + _tex(node.where)
    return f"{sign}_{{{below}}} {_tex(node.body, _PRODUCT)}"


def _branches(node: t.If) -> str:
    links = node.links()
    rows = [f"{_tex(link.then)} & {text('if ')}{_tex(link.condition)}" for link in links]
    rows.append(f"{_tex(links[-1].otherwise)} & {text('otherwise')}")
    return _block("cases", rows)


def _arms(subjects: Sequence[t.Expr], arms: Sequence[t.Arm]) -> str:
    """The arms of a `match` or the rows of a `Table`."""

    def row(arm: t.Arm) -> str:
        tests = []
        for subject, pattern in zip(subjects, arm.patterns, strict=False):
            is_wildcard = isinstance(pattern, t.Name) and pattern.id == "_"
            if not is_wildcard:
                tests.append(f"{_tex(subject, _SUM)} = {_tex(pattern)}")
        condition = ""
        if tests:
            condition = text("if ") + _WIDE_COMMA.join(tests)
        elif subjects:
            condition = text("otherwise")
        return f"{_tex(arm.value)} & {condition}"

    return _block("cases", _abridged(arms, row, r"\vdots"))


def _atom(node: t.Node) -> str:
    """An expression that never needs parentheses."""
    match node:
        case t.Text():
            return text(f"“{node.value}”")
        case t.Name(id="inf"):
            return r"\infty"
        case t.Name():
            return _name(node.id)
        case t.Whole():
            return "{:}"
        case t.Target(name=name, subscripts=items) | t.Subscript(base=t.Name(id=name), items=items):
            return _name(name, [_tex(item) for item in items])
        case t.Subscript():
            return f"{_parenthesised(_tex(node.base))}_{{{_all(node.items)}}}"
        case t.Keyword():
            return f"{_name(node.name)} = {_tex(node.value)}"
        case t.Binder() if node.domain:
            return _tex(node.index) + r" \in " + _type(node.domain)
        case t.Binder():
            return _tex(node.index)
        case t.Call():
            return _call(node)
        case t.Table():
            return rf"\operatorname{{Table}}({_all(node.parents)}) {_arms(node.parents, node.arms)}"
        case t.DenseTable():
            return rf"\operatorname{{Table}}({_all(node.parents)})"
    return _collection(node)


def _call(node: t.Call) -> str:
    match node:
        case t.Call(function="sqrt", args=(inner,)):
            return rf"\sqrt{{{_tex(inner)}}}"
        case t.Call(function="abs", args=(inner,)):
            return rf"\left|{_tex(inner)}\right|"
    arguments = _all([*node.args, *node.keywords])
    return _function(node.function) + _parenthesised(arguments)


def _collection(node: t.Node) -> str:
    match node:
        case t.Interval():
            return rf"\{{{_tex(node.low)}, \dots, {_tex(node.high)}\}}"
        case t.Numbers():
            return "{" + _numbers(node.values) + "}"
        case t.Array():
            return r"\left[" + ", ".join(_abridged(node.items, _tex)) + r"\right]"
        case t.Labels():
            return r"\{" + ", ".join(_abridged(node.items, _tex)) + r"\}"
        case t.Labelled():
            pairs = list(zip(node.keys, node.items, strict=True))
            entries = _abridged(pairs, lambda pair: _all(pair, "{:}~"))
            return r"\left\{" + ", ".join(entries) + r"\right\}"
    raise TypeError(f"not a syntax node: {node!r}")


# Numbers and names


def _literal(value: float) -> _Formula:
    latex = _number(value)
    if r"\times" in latex:
        return _Formula(latex, _PRODUCT)
    if value < 0 or "^" in latex:
        return _Formula(latex, _SIGN)
    return _Formula(latex, _ATOM)


def _number(value: float) -> str:
    if isinstance(value, bool) or not np.isfinite(value):
        return text(show_label(value))
    if value % 1:  # A fitted value has 16 digits. Round it, unless that would make it look whole.
        rounded = float(f"{value:.{_MOST_DIGITS}g}")
        if rounded % 1:
            value = rounded
    digits, _, exponent = show_label(value).partition("e")
    if not exponent:
        return digits
    power = f"10^{{{int(exponent)}}}"
    if digits == "1":
        return power
    return rf"{digits} \times {power}"


def _numbers(values: np.ndarray) -> str:
    """An array of numbers: a list, a matrix, or a list of matrices."""

    def entries(row: np.ndarray) -> list[str]:
        return _abridged(row, lambda entry: _number(entry.item()))

    if values.ndim == 1:
        return f"[{', '.join(entries(values))}]"
    if values.ndim == 2:
        rows = _abridged(values, lambda row: " & ".join(entries(row)), r"\vdots")
        return _block("bmatrix", rows)
    return f"[{', '.join(_abridged(values, _numbers))}]"


def _function(name: str) -> str:
    if name == "N":
        return r"\mathcal{N}"
    if len(name) > 1 and name.isascii() and name.isalnum():
        return rf"\operatorname{{{name}}}"
    return _name(name)


def _name(name: str, subscripts: Sequence[str] = ()) -> str:
    """A name over some subscripts, which are LaTeX already."""
    stem, suffix = symbol(name)
    if suffix:
        subscripts = [_word(suffix), *subscripts]
    below = ",".join(subscripts)
    if not below:
        return _word(stem)
    return f"{_word(stem)}_{{{below}}}"


def _word(letters: str) -> str:
    """A number or a single letter is set as mathematics, and anything else as text."""
    if re.fullmatch("[0-9]+|[A-Za-z]", letters):
        return letters
    return _LETTERS.get(letters) or text(letters)
