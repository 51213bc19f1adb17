"""Make the factors that a def puts on the variable which it returns a part of that variable's distribution.

    y[i] ~ Normal(m[i], 1)                          y[i] ~ Density(Normal(m[i], 1), factor: -(drawn - m[i])^4)
    y.z[i] = y[i] - m[i]                    ->      y.z[i] = y[i] - m[i]
    observe factor -y.z[i]^4

This works on a call's lines once they are expanded. Whether the product integrates to 1 is known only with the data.
If it does not, `factors.py` takes it apart again.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ppl.distributions.continuous import FLAT
from ppl.elaborate.text.calls import with_callers_type
from ppl.elaborate.text.lines import Factor, Line, cell_of, is_index, read_of
from ppl.elaborate.text.right_sides import Density, Drawn, Kind, Returned, family_of, leaves
from ppl.errors import Span
from ppl.syntax import tree as t

_ARRAYS = ("vector", "simplex", "covariance", "correlation")
_REALS = ("real", "positive", "unit")


class Call(NamedTuple):
    """A call of a def that returns one of its variables."""

    name: str
    span: Span
    #: The variable, with the caller's subscripts and type.
    target: t.Target
    #: A name for its value that no other call has.
    key: str
    #: Tells whether a name is an index.
    is_index: Callable[[str], bool]


def factors_in(statements: Sequence[t.Statement]) -> list[t.Observe]:
    return [statement for statement in statements if isinstance(statement, t.Observe) and statement.soft]


def with_density(statements: Sequence[t.Statement], call: Call, may_join: bool) -> list[t.Statement]:
    """The lines of a call, which lack the caller's type so far. Factors that can be no part of a density stay."""
    lines = [line for line in statements if isinstance(line, Line) and line.target.name == call.target.name]
    readers = _readers(statements, call.target)
    factors = factors_in(statements)
    on_variable = [factor for factor in factors if _reads(factor, call.target, readers)]
    if may_join and len(lines) == 1 and on_variable and _is_plain_draw(lines[0]):
        for line in _readings(lines[0], call):
            terms = {id(factor): _terms(factor, line, readers, call) for factor in factors}
            if all(terms[id(factor)] for factor in on_variable):
                joined = _joined(line, [term for some in terms.values() for term in some], call)
                return [joined if other is lines[0] else other for other in statements if not terms.get(id(other))]

    def as_evidence(statement: t.Statement) -> t.Statement:
        if isinstance(statement, Line) and statement.target.name == call.target.name:
            return replace(statement, target=with_callers_type(statement.target, call.target.type))
        if isinstance(statement, t.Observe) and any(statement is factor for factor in on_variable):
            return Factor(statement.span, statement.events, True, statement.where, read_of(call.target))
        return statement

    return list(map(as_evidence, statements))


def _is_plain_draw(line: Line) -> bool:
    """Whether each branch draws from a named family, or the whole is a density already."""
    if isinstance(line.value, Density):
        return line.target.type is None or line.value.kind in (Kind.LABEL, Kind.ARRAY)  # as it is not truncated
    for leaf in leaves(line.value):
        if not isinstance(leaf, t.Call) or not family_of(leaf) or leaf.function in ("Table", "Learned"):
            return False
    return line.random and not line.undirected and _word(line.target.type) != "ordered"


def _readings(line: Line, call: Call) -> Iterator[Line]:
    """The factors on `y[j] ~ Flat()` may be for each cell, or else for the whole vector."""
    yield line
    callers = call.target.subscripts
    own = line.target.subscripts[len(callers) :]
    if len(own) == 1 and _is_flat(line.value) and line.target.type is None and line.where is None:
        vector = t.Subscript(line.span, t.Name(line.span, "vector"), own)
        yield replace(line, target=replace(line.target, subscripts=callers, type=vector))


# What reads the variable


def _further_subscripts(node: t.Node, target: t.Target) -> tuple[t.Expr, ...] | None:
    """If a node reads the cell that a left side names, the subscripts that it has beyond those."""
    name, subscripts = cell_of(node)
    count = len(target.subscripts)
    if name != target.name or subscripts[:count] != target.subscripts:
        return None
    return subscripts[count:]


def _reads(root: t.Node, variable: t.Target, readers: dict[str, list[Line]]) -> bool:
    """Whether a tree reads the caller's cell of the variable. An argument may read another cell, such as `y[t-1]`."""
    for node in t.walk(root):
        if isinstance(node, t.Name) and node.id in readers:
            return True
        if _further_subscripts(node, variable) is not None:
            return True
    return False


def _readers(statements: Sequence[t.Statement], variable: t.Target) -> dict[str, list[Line]]:
    """The lines of the other names that rest on the variable."""
    others = [line for line in statements if isinstance(line, Line) and line.target.name != variable.name]
    readers: dict[str, list[Line]] = {}
    while new := {line.target.name for line in others if _reads(line, variable, readers)} - readers.keys():
        readers |= {name: [line for line in others if line.target.name == name] for name in new}
    return readers


# A factor in terms of the drawn value


def _terms(factor: t.Observe, line: Line, readers: dict[str, list[Line]], call: Call) -> list[t.Expr]:
    """A factor's terms with the drawn value in them, or none if they do not belong to one cell of the line."""
    drawn = Drawn(line.span, line.value.key if isinstance(line.value, Density) else call.key)
    formulas: list[tuple[t.Target, t.Expr]] = [(line.target, drawn)]
    for first, *others in readers.values():
        is_formula = not first.random and not any(map(family_of, leaves(first.value)))
        if is_formula and not others and first.target.type is None and first.where == line.where:
            formulas.append((first.target, first.value))
    done: dict[int, t.Node] = {}

    def written_out(node: Any) -> Any:
        if id(node) not in done:
            done[id(node)] = node  # a formula that reads itself is left unfinished
            done[id(node)] = change(node)
        return done[id(node)]

    def change(node: t.Node) -> t.Node:
        for target, value in formulas:
            further = _further_subscripts(node, target)
            if further:
                return t.Subscript(node.span, written_out(value), tuple(map(written_out, further)))
            if further is not None:
                return written_out(value)
        return t.map_children(node, written_out)

    own_indexes = line.target.subscripts[len(call.target.subscripts) :]
    terms = list(map(written_out, factor.events))
    if factor.where is not None and factor.where != line.where:
        terms = [t.If(factor.span, factor.where, term, t.Number(factor.span, 0)) for term in terms]
    for term in terms:
        if _reads(term, call.target, readers) or _has_other_index(term, line.target, call):
            return []
        if any(isinstance(node, t.Binder) and node.index in own_indexes for node in t.walk(term)):
            return []
    return terms


def _has_other_index(term: t.Expr, target: t.Target, call: Call) -> bool:
    """Whether a factor repeats over an index that its variable lacks."""
    nodes = list(t.walk(term))
    bound = {node.index.id for node in nodes if isinstance(node, t.Binder)}
    bound.update(subscript.id for subscript in target.subscripts if is_index(subscript))
    domains: list[t.Node | None] = [node.domain for node in nodes if isinstance(node, t.Binder)]
    domains += [node.args[0] for node in nodes if isinstance(node, t.Call) and node.function == "size" and node.args]
    domains += [node.variable for node in nodes if isinstance(node, Density)]
    as_domains = set(map(id, t.walk(*domains)))
    names = {node.id for node in nodes if isinstance(node, t.Name) and id(node) not in as_domains}
    return any(map(call.is_index, names - bound))


# The line with its density


def _joined(line: Line, terms: Sequence[t.Expr], call: Call) -> Line:
    """The def's type is the support of the density. The caller's type then truncates it."""
    callers_type = call.target.type
    if isinstance(line.value, Density):
        inner = line.value
        density = replace(inner, name=call.name, factors=(*inner.factors, *terms))
        return replace(line, target=with_callers_type(line.target, callers_type), value=density)

    target = line.target
    takes_any_type = target.type is None and _is_flat(line.value)
    if takes_any_type and _word(callers_type) not in (*_REALS, "vector", "ordered"):
        target = replace(target, type=callers_type)
    kind = _kind(target.type, line.value, terms)
    variable = t.Target(target.span, call.key, (), target.type)
    density = Density(call.span, call.name, variable, line.value, tuple(terms), kind)
    if kind in (Kind.LABEL, Kind.ARRAY):
        return replace(line, target=with_callers_type(target, callers_type), value=density)
    outer_type = None if callers_type == target.type else callers_type
    return replace(line, target=replace(target, type=outer_type), value=density)


def _kind(type: t.Expr | None, base: t.Expr, terms: Sequence[t.Expr]) -> Kind:
    families = [family for family in map(family_of, leaves(base)) if family]
    word = _word(type)
    if word in _ARRAYS or families[0].event_rank:
        return Kind.ARRAY
    if isinstance(type, t.Interval) and _is_flat(base) and not _needs_labels(type, terms):
        return Kind.COUNT
    if type is not None and word not in (*_REALS, "count"):
        return Kind.LABEL
    if all(family.name in ("Bernoulli", "Categorical", "DiscreteUniform") for family in families):
        return Kind.LABEL
    if word == "count" or all(family.discrete for family in families):
        return Kind.COUNT
    return Kind.REAL


def _needs_labels(type: t.Interval, terms: Sequence[t.Expr]) -> bool:
    """A range such as `0..n` may differ between cells, unless it is written in numbers or labels an array."""
    subscripts = [item for node in t.walk(*terms) if isinstance(node, t.Subscript) for item in node.items]
    is_subscript = any(isinstance(item, Drawn) for item in subscripts)

    def is_written(end: t.Expr) -> bool:
        is_argument = not type.span.start <= end.span.start < type.span.end
        return t.literal(end) is not None and not is_argument

    return is_subscript or (is_written(type.low) and is_written(type.high))


def _is_flat(value: t.Expr) -> bool:
    return family_of(value) is FLAT


def _word(type: t.Expr | None) -> str | None:
    """The word that a type begins with, such as the `real` of `real(0, 1)`."""
    if isinstance(type, t.Subscript):
        type = type.base
    match type:
        case t.Name(id=word) | t.Call(function=word):
            return word
    return None


# A call that stands where a distribution does


def in_place(value: t.Expr, statements: list[t.Statement], unnamed: set[str]) -> t.Expr:
    """Put a call's density in the place of its variable, in each branch that is nothing but the call.

    `statements` are the lines that the value's calls have added, and lose those of such a variable.
    """
    for line in list(statements):
        if not isinstance(line, Line) or line.target.name not in unnamed or not isinstance(line.value, Density):
            continue
        if line.value.kind is Kind.LABEL and line.target.type is not None:  # only a line can say its labels
            continue
        changed = with_leaf(value, read_of(line.target), line.value)
        readers = _readers(statements, line.target)
        gone = [line, *[other for lines in readers.values() for other in lines if not other.random]]
        kept = [other for other in statements if not any(other is one for one in gone)]
        if not any(_reads(other, line.target, readers) for other in (changed, *kept)):
            value = changed
            statements[:] = kept
    return value


def with_arguments_in_place(statements: list[t.Statement], unnamed: set[str]) -> list[t.Statement]:
    """Do the same where a call was passed to another def, which draws from it once for each of the call's cells."""
    for line in [line for line in statements if isinstance(line, Line) and line.random]:
        subscripts = line.target.subscripts
        drawn = {name for name, cell in map(cell_of, leaves(line.value)) if name in unnamed and cell == subscripts}
        if drawn:
            others = [other for other in statements if other is not line]
            changed = replace(line, value=in_place(line.value, others, drawn))
            kept = {id(other): other for other in others} | {id(line): changed}
            statements = [kept[id(other)] for other in statements if id(other) in kept]
    return statements


def with_leaf(value: t.Expr, old: t.Expr, new: t.Expr) -> t.Expr:
    """A right side with another value in the place of one that it can yield."""
    match value:
        case Returned():
            return replace(value, value=with_leaf(value.value, old, new))
        case t.Match():
            arms = [replace(arm, value=with_leaf(arm.value, old, new)) for arm in value.arms]
            return replace(value, arms=tuple(arms))
        case t.If():
            links = value.links()
            chain = with_leaf(links[-1].otherwise, old, new)
            for link in reversed(links):
                chain = t.If(link.span, link.condition, with_leaf(link.then, old, new), chain)
            return chain
    return new if value == old else value
