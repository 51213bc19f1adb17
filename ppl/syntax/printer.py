"""Syntax tree to text. Parsing what it writes gives the same tree."""

from __future__ import annotations

import itertools
import json
import math
import re
from collections.abc import Iterable

import numpy as np

from ppl.errors import ModelError
from ppl.syntax import tree as t

_PLAIN_NAME = re.compile(r"[^\W\d]\w*(\.\w+)*")
_RESERVED = {"if", "then", "else", "match", "for", "in", "where", "and", "or", "not", "xor", "true", "false"}

#: The grammar's precedences, from the loosest binding to the tightest.
_IF, _OR, _XOR, _AND, _NOT, _COMPARE, _INTERVAL, _SUM, _PRODUCT, _SIGN, _POWER, _ATOM = range(12)
#: The operators of a `Chain` that are not listed are comparisons.
_PRECEDENCE = {
    "or": _OR,
    "xor": _XOR,
    "and": _AND,
    **dict.fromkeys("+-", _SUM),
    **dict.fromkeys("*/%.", _PRODUCT),
    "^": _POWER,
}


def write(statements: Iterable[t.Statement]) -> str:
    """The text of a whole model."""
    return "".join(show(statement) + "\n" for statement in statements)


def show(node: t.Node, at_least: int = _IF) -> str:
    """A node's text, in parentheses if it binds more loosely than `at_least`."""
    if isinstance(node, t.Statement):
        return _statement(node)
    text = _expression(node)
    return text if _precedence(node) >= at_least else f"({text})"


def show_name(name: str) -> str:
    """A name as a model's text has it: in backticks, if it needs them."""
    if _PLAIN_NAME.fullmatch(name) and name not in _RESERVED:
        return name
    if "`" in name or "\n" in name:
        raise ModelError(f"the name {name!r} cannot be written in a model", hint="rename it")
    return f"`{name}`"


def show_label(label: object) -> str:
    """A label or a number as a model's text has it."""
    if isinstance(label, str):
        return json.dumps(label, ensure_ascii=False)
    if isinstance(label, bool):
        return str(label).lower()
    if isinstance(label, float) and math.isnan(label):
        return "missing"
    return repr(label).removesuffix(".0")


def _statement(node: t.Statement) -> str:
    where = _optional(" where ", getattr(node, "where", None))
    match node:
        case t.Conditioned():
            return f"{show(node.target)} | {_list(node.given)} ~ {show(node.value)}{where}"
        case t.Definition():
            sign = "~" if node.random else "="
            return f"{show(node.target)} {sign} {show(node.value)}{where}"
        case t.Declaration():
            text = f"{node.word} {show(node.target)}" + _optional(" = ", node.value)
            return f"{text} by {_names(node.keys)}" if node.keys else text
        case t.Var():
            return f"var {show(node.target)}{where}"
        case t.Potential():
            return f"{node.word} {show(node.value)}{where}"
        case t.Plates():
            return f"plate {_list(node.binders)}"
        case t.DomainDef():
            return f"domain {show_name(node.name)} = {show(node.value)}"
        case t.Unordered():
            return f"unordered {_names(node.names)}"
        case t.Observe(soft=True):
            return f"observe factor {_list(node.events)}{where}"
        case t.Observe():
            return f"observe {_list(node.events)}{where}"
        case t.Query():
            return f"query {_list(node.questions)}"
        case t.Import():
            return f"import {show_label(node.path)}"
        case t.Def():
            return _def(node)
    raise TypeError(f"not a statement: {node!r}")


def _def(node: t.Def) -> str:
    head = f"def {show_name(node.name)}({_names(node.parameters)})"
    if not node.body:
        return f"{head} = {show(node.result)}"
    lines = [show(line) for line in node.body]
    lines.append(f"return {show(node.result)}")
    return f"{head} {_block(lines)}"


def _precedence(node: t.Node) -> int:
    match node:
        case t.Chain():
            return _PRECEDENCE.get(node.operators[0], _COMPARE)
        case t.Unary(operator="not"):
            return _NOT
        case t.Unary():
            return _SIGN
        case t.Number() if node.value < 0:
            return _SIGN
        case t.Interval():
            return _INTERVAL
        case t.If():
            return _IF
    return _ATOM


def _expression(node: t.Node) -> str:
    match node:
        case t.Number():
            return show_label(node.value)
        case t.Chain(operands=(base, exponent), operators=("^",)):
            return f"{show(base, _ATOM)}^{show(exponent, _SIGN)}"
        case t.Chain():
            return _chain(node)
        case t.Unary(operator="not"):
            return "not " + show(node.operand, _NOT)
        case t.Unary():
            return node.operator + show(node.operand, _SIGN)
        case t.Interval():
            return f"{show(node.low, _SUM)}..{show(node.high, _SUM)}"
        case t.If():
            links = node.links()
            cases = [f"if {show(link.condition)} then {show(link.then)} else " for link in links]
            return "".join(cases) + show(links[-1].otherwise)
    return _atom(node)


def _chain(node: t.Chain) -> str:
    tighter = _precedence(node) + 1
    first, *rest = node.operands
    words = [show(first, tighter)]
    for operator, operand in zip(node.operators, rest, strict=True):
        words += [operator, show(operand, tighter)]
    return " ".join(words)


def _atom(node: t.Node) -> str:
    """The text of a node that never needs parentheses."""
    match node:
        case t.Text():
            return show_label(node.value)
        case t.Name():
            return show_name(node.id)
        case t.Numbers():
            return _numbers(node.values)
        case t.Array():
            return "[" + _list(node.items) + "]"
        case t.Labels():
            return "{" + _list(node.items) + "}"
        case t.Labelled():
            pairs = zip(node.keys, node.items, strict=True)
            return "{" + ", ".join(f"{show(key)}: {show(item)}" for key, item in pairs) + "}"
        case t.Subscript():
            return f"{show(node.base, _ATOM)}[{_list(node.items)}]"
        case t.Call():
            arguments = _list([*node.args, *node.keywords])
            return f"{show_name(node.function)}({arguments})"
        case t.Reduction():
            clauses = _list(node.binders) + _optional(" where ", node.where)
            return f"{show_name(node.function)}({show(node.body)} for {clauses})"
        case t.Match():
            return f"match {_list(node.subjects)} {_block(map(show, node.arms))}"
        case t.Table():
            return f"Table({_list(node.parents)}) {_block(map(show, node.arms))}"
        case t.DenseTable():
            return f"Table({_list(node.parents)}) {_block(_dense_rows(node))}"
        case t.Measure(conditions=()):
            return f"{node.kind}({_list(node.subjects)})"
        case t.Measure():
            return f"{node.kind}({_list(node.subjects)} | {_list(node.conditions)})"
    return _fragment(node)


def _fragment(node: t.Node) -> str:
    """The text of a node that stands only inside another."""
    match node:
        case t.Whole():
            return ":"
        case t.Keyword():
            return f"{show_name(node.name)}={show(node.value)}"
        case t.Binder():
            return show(node.index) + _optional(" in ", node.domain)
        case t.Arm():
            return _row(_list(node.patterns), show(node.value))
        case t.Target():
            text = show_name(node.name)
            if node.subscripts:
                text += f"[{_list(node.subscripts)}]"
            return text + _optional(": ", node.type)
        case t.Expr():  # one that elaboration has put in the place of what was written, such as a def's result
            return node.span.text
    raise TypeError(f"not a syntax node: {node!r}")


def _dense_rows(table: t.DenseTable) -> list[str]:
    values = table.rows.values
    rows = values.reshape(-1, values.shape[-1])
    lines = []
    for labels, row in zip(itertools.product(*table.labels), rows, strict=True):
        patterns = ", ".join(map(show_label, labels))
        lines.append(_row(patterns, _numbers(row)))
    return lines


def _row(patterns: str, value: str) -> str:
    return f"{patterns}: {value}" if patterns else value


def _numbers(values: np.ndarray) -> str:
    if values.ndim > 1:
        return "[" + ", ".join(map(_numbers, values)) + "]"
    return "[" + ", ".join(map(show_label, values.tolist())) + "]"


def _list(nodes: Iterable[t.Node]) -> str:
    return ", ".join(map(show, nodes))


def _names(names: Iterable[str]) -> str:
    return ", ".join(map(show_name, names))


def _optional(prefix: str, node: t.Node | None) -> str:
    return "" if node is None else prefix + show(node)


def _block(lines: Iterable[str]) -> str:
    """Some lines, indented between braces."""
    indented = ["  " + line.replace("\n", "\n  ") for line in lines]
    return "\n".join(["{", *indented, "}"])
