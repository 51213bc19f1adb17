"""Lines that say what they are conditioned on. The bar is checked against the right side, and then taken out.

y | x, s ~ Normal(x, s)              y ~ Normal(x, s)
x | z = c ~ Normal(mu[c], 1)    ->   x ~ Normal(mu[z], 1)
x | z = 0 ~ A;  x | z = 1 ~ B        x ~ match z { 0: A; 1: B }
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ppl.elaborate.text.lines import cell_of
from ppl.errors import ModelError, did_you_mean
from ppl.ir.reach import reachable
from ppl.syntax import tree as t
from ppl.syntax.printer import show


class BarCase(t.Arm):
    """An arm of a `match` that was written as a line of its own."""


class _Bar(NamedTuple):
    """What stands after a bar."""

    #: All the names and cells.
    parents: list[t.Expr]
    #: The labels that some of those are said to have.
    labels: dict[t.Expr, t.Expr]
    #: The names that stand for their values, as `c` does in `z[i] = c`.
    stand_ins: dict[str, t.Expr]


class _Case(NamedTuple):
    line: t.Definition
    labels: Mapping[t.Expr, t.Expr]


def without_bars(statements: Sequence[t.Statement]) -> Sequence[t.Statement]:
    """The statements as plain ones. All the cases of a variable stand where its first did."""
    statements = [_in_def(line) if isinstance(line, t.Def) else line for line in statements]
    if not any(isinstance(line, t.Conditioned) for line in statements):
        return statements
    names = _Names(statements)
    groups: dict[object, list[_Case] | t.Statement] = {}
    for number, line in enumerate(statements):
        if not isinstance(line, t.Conditioned):
            groups[number] = line
            continue
        case = _read_line(line, names)
        if case.labels:
            cases = groups.setdefault((line.target.name, line.target.subscripts, line.where), [])
            assert isinstance(cases, list)
            cases.append(case)
        else:
            groups[number] = case.line
    return [_as_match(group) if isinstance(group, list) else group for group in groups.values()]


def _in_def(definition: t.Def) -> t.Def:
    if not any(isinstance(line, t.Conditioned) for line in definition.body):
        return definition
    span = definition.span
    arguments = [t.Declaration(span, "data", t.Target(span, name)) for name in definition.parameters]
    body = without_bars([*arguments, *definition.body])
    return replace(definition, body=tuple(body[len(arguments) :]))


def _read_line(line: t.Conditioned, names: _Names) -> _Case:
    bar = _read_bar(line, names)

    def substitute(node: Any) -> Any:
        if isinstance(node, t.Name) and node.id in bar.stand_ins:
            return bar.stand_ins[node.id]
        if isinstance(node, t.Binder) and node.index.id in bar.stand_ins:
            message = f"`{node.index.id}` already stands for `{show(bar.stand_ins[node.index.id])}` on this line"
            raise ModelError(message, node.span, "give this index another name")
        return t.map_children(node, substitute)

    plain = t.Definition(line.span, line.target, True, line.value, line.where)
    if bar.stand_ins:
        plain = replace(substitute(plain), target=line.target)
    _check_parents(plain, bar, names)
    _check_cover(line, plain, bar, names)
    return _Case(plain, bar.labels)


def _read_bar(line: t.Conditioned, names: _Names) -> _Bar:
    bar = _Bar([], {}, {})
    for item in line.given:
        parent = item
        value = None
        if isinstance(item, t.Chain) and item.operators in (("=",), ("==",)):
            parent, value = item.operands
        name, _ = cell_of(parent)
        if not name:
            hint = "write `y | x ~ ...` or `y | x = 1 ~ ...`; for any other condition, `y ~ if x > 0 then ... else ...`"
            raise ModelError("after the bar come names and cells, each perhaps with a value", item.span, hint)
        if parent in bar.parents:
            raise ModelError(f"`{show(parent)}` stands twice after the bar", item.span, "give each case its own line")
        bar.parents.append(parent)
        if value is None:
            continue
        if t.literal(value) is not None:
            bar.labels[parent] = value
        else:
            bar.stand_ins[_stand_in(line, value, bar, names)] = parent
    return bar


def _stand_in(line: t.Conditioned, value: t.Expr, bar: _Bar, names: _Names) -> str:
    """The `c` of `z = c`, which must be a name that this line uses and that has no other meaning there."""
    if not isinstance(value, t.Name):
        raise ModelError("a value after the bar is a label, or a name for it", value.span, "write `z = 1` or `z = c`")
    name = value.id
    if name in names.defined or name in bar.stand_ins or value in line.target.subscripts:
        hint = "to name the value, choose a new name; to compare with it, write `if ... then ... else ...`"
        raise ModelError(f"`{name}` has a meaning already", value.span, hint)
    if value not in t.walk(line.value):
        hint = f'if it is a label, write "{name}" in double quotes'
        raise ModelError(f"`{name}` would name this value, but the line does not use it", value.span, hint)
    return name


# The checks


class _Names:
    """What the lines of a model say of its names."""

    def __init__(self, statements: Sequence[t.Statement]) -> None:
        lines = [line for line in statements if isinstance(line, t.Definition | t.Declaration | t.Var)]
        self.defined = {line.target.name for line in lines}
        self.random = {line.target.name for line in lines if isinstance(line, t.Var) or getattr(line, "random", False)}
        #: For each name, those that its right sides mention.
        self.parents: dict[str, set[str]] = {}
        for line in lines:
            if isinstance(line, t.Definition):
                mentioned = {node.id for node in t.walk(line.value) if isinstance(node, t.Name)}
                self.parents.setdefault(line.target.name, set()).update(mentioned)
        self.known = self.defined.union(*self.parents.values())

    def behind(self, name: str, stop: Collection[str] = ()) -> set[str]:
        """A name and all that it rests on, without going past those in `stop`."""
        return reachable([name], lambda reached: () if reached in stop else self.parents.get(reached, ()))


def _check_parents(line: t.Definition, bar: _Bar, names: _Names) -> None:
    """A name after the bar that the line does not read is harmless, unless it is a slip or comes later."""
    child = line.target.name
    before = names.behind(child)
    for parent in bar.parents:
        name, _ = cell_of(parent)
        is_used = parent in bar.labels or parent in bar.stand_ins.values()
        if is_used or name in before:
            continue
        if name not in names.known:
            hint = did_you_mean(name, names.known) or "use it on the right side, or take it out"
            raise ModelError(f"`{name}` stands after the bar, but nowhere else", parent.span, hint)
        if child in names.behind(name):
            message = f"`{child}` cannot be conditioned on `{name}`, which is drawn given `{child}`"
            hint = f"take it out; to ask about `{child}` given `{name}`, write a `query` or an `observe` line"
            raise ModelError(message, parent.span, hint)


def _check_cover(written: t.Conditioned, line: t.Definition, bar: _Bar, names: _Names) -> None:
    """Each random variable that the line reads, directly or through `=` lines, must stand after the bar."""
    listed = {cell_of(parent)[0] for parent in bar.parents}
    for read in _reads(line.value):
        name, _ = cell_of(read)
        if any(_covers(parent, read, line.target) for parent in bar.parents):
            continue
        others = listed - {name}
        sources = (names.behind(name, stop=names.random | others) & names.random) - others
        if sources:
            source = min(sources)
            lacking = show(read) if source == name and name in listed else source
            through = "" if source == name else f" through `{name}`"
            given = ", ".join([*map(show, written.given), lacking])
            message = f"this line reads `{lacking}`{through}, which is not after its bar"
            hint = f"write `{show(written.target)} | {given} ~ ...`, or leave the bar out"
            raise ModelError(message, read.span, hint)


def _reads(value: t.Expr) -> Iterator[t.Expr]:
    """The names and cells in an expression, each with all its subscripts."""
    bases = set()
    for node in t.walk(value):
        if isinstance(node, t.Subscript):
            bases.add(id(node.base))
        if isinstance(node, t.Name | t.Subscript) and id(node) not in bases and cell_of(node)[0]:
            yield node


def _covers(parent: t.Expr, read: t.Expr, target: t.Target) -> bool:
    """A subscript after the bar covers the same one. An index that the left side lacks covers all."""
    name, listed = cell_of(parent)
    read_name, subscripts = cell_of(read)
    if name != read_name:
        return False
    for subscript, read_subscript in itertools.zip_longest(listed, subscripts):
        is_free_index = isinstance(subscript, t.Name) and subscript not in target.subscripts
        if not (subscript is None or isinstance(subscript, t.Whole) or is_free_index or subscript == read_subscript):
            return False
    return True


# Several lines for one variable


def _as_match(cases: Sequence[_Case]) -> t.Definition:
    for one, other in itertools.combinations(cases, 2):
        _refuse_overlap(one, other)
    first = cases[0].line
    subjects = tuple(dict.fromkeys(subject for case in cases for subject in case.labels))
    arms = []
    for line, labels in cases:
        patterns = tuple(labels.get(subject, t.Name(line.span, "_")) for subject in subjects)
        arms.append(BarCase(line.span, patterns, line.value))
    target = replace(first.target, type=_one_type(cases))
    return replace(first, target=target, value=t.Match(first.span, subjects, tuple(arms)))


def _refuse_overlap(one: _Case, other: _Case) -> None:
    shared = one.labels.keys() & other.labels.keys()
    if all(t.literal(one.labels[subject]) == t.literal(other.labels[subject]) for subject in shared):
        message = f"`{one.line.target.name}` is defined twice for some values: here"
        hint = "give each line other values after its bar"
        raise ModelError(message, other.line.span, hint, [("and here", one.line.span)])


def _one_type(cases: Sequence[_Case]) -> t.Expr | None:
    types = list(dict.fromkeys(case.line.target.type for case in cases if case.line.target.type))
    if len(types) > 1:
        message = f"`{cases[0].line.target.name}` has two types: this one"
        raise ModelError(message, types[1].span, "write it once", [("and this one", types[0].span)])
    return types[0] if types else None
