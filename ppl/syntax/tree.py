"""The syntax tree. Nodes are immutable, and compare equal wherever in a file they stand."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, ClassVar, TypeVar, cast, dataclass_transform

import numpy as np

from ppl.errors import Span

N = TypeVar("N", bound="Node")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def node_class(kind: type[N]) -> type[N]:
    """Make a dataclass that compares and prints as `Node` does, and that the type checker takes as frozen.

    Each method that `dataclass` writes is compiled at every start, so it is asked only for `__init__`.
    """
    dataclass(eq=False, repr=False)(kind)
    kind._content = attrgetter("__class__", *_parts_of(kind))
    return kind


def _parts_of(kind: type[Node]) -> list[str]:
    return [part.name for part in fields(kind) if part.compare]


@node_class
class Node:
    """A piece of a model's text. Its span is the place at which an error about it points."""

    span: Span = field(compare=False, repr=False)
    #: Gives a node's class, and all its fields but the span.
    _content: ClassVar[attrgetter[Any]]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Node) and self._content(self) == other._content(other)

    def __hash__(self) -> int:
        return hash(self._content(self))

    def __repr__(self) -> str:
        parts = ", ".join(f"{name}={getattr(self, name)!r}" for name in _parts_of(type(self)))
        return f"{type(self).__name__}({parts})"


class Expr(Node):
    """A value, a distribution or a domain. Only elaboration tells which."""


class Statement(Node):
    """A line of a model."""


@node_class
class Number(Expr):
    """`3`, `0.5` or `true`"""

    value: float  # an int or a bool where it was written as one


@node_class
class Text(Expr):
    """A label, as in `x == "sun"`."""

    value: str


@node_class
class Name(Expr):
    """A variable, an index or a domain, by its name."""

    id: str


@node_class
class Numbers(Expr):
    """An array literal of plain numbers, kept as one array."""

    values: np.ndarray

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Numbers) and np.array_equal(self.values, other.values)

    def __hash__(self) -> int:
        return hash(self.values.shape)


@node_class
class Array(Expr):
    """`[a, 1 - a]`"""

    items: tuple[Expr, ...]


@node_class
class Labels(Expr):
    """`{"sun", "rain"}`"""

    items: tuple[Expr, ...]


@node_class
class Labelled(Expr):
    """`{"sun": 0.7, "rain": 0.3}`"""

    keys: tuple[Expr, ...]
    items: tuple[Expr, ...]


@node_class
class Interval(Expr):
    """`1..N`"""

    low: Expr
    high: Expr


@node_class
class Whole(Expr):
    """The subscript `:`."""


@node_class
class Subscript(Expr):
    """`x[i, j]`"""

    base: Expr
    items: tuple[Expr, ...]


@node_class
class Unary(Expr):
    """`-x`, `+x` or `not x`"""

    operator: str
    operand: Expr


@node_class
class Chain(Expr):
    """Operands joined by operators of one precedence. It is flat, so a long sum is not a deep tree."""

    operands: tuple[Expr, ...]
    operators: tuple[str, ...]


@node_class
class If(Expr):
    """`if condition then a else b`. An `else if` may go on for thousands of links, so loop over `links()`."""

    condition: Expr
    then: Expr
    otherwise: Expr

    def links(self) -> list[If]:
        """This node, and then each `if` that follows an `else`."""
        links = [self]
        while isinstance(links[-1].otherwise, If):
            links.append(links[-1].otherwise)
        return links

    def parts(self) -> tuple[Expr, ...]:
        """The condition and the value of each link, and then the value after the last `else`."""
        links = self.links()
        parts = []
        for link in links:
            parts += [link.condition, link.then]
        return *parts, links[-1].otherwise

    def __eq__(self, other: object) -> bool:
        return isinstance(other, If) and self.parts() == other.parts()

    def __hash__(self) -> int:
        return hash(self.parts())


@node_class
class Keyword(Node):
    """A named argument, as in `Normal(0, variance=2)`."""

    name: str
    value: Expr


@node_class
class Call(Expr):
    """A call of a function, a distribution or a `def`."""

    function: str
    args: tuple[Expr, ...]
    keywords: tuple[Keyword, ...] = ()


@node_class
class Binder(Node):
    """`k` or `k in 1..3`, after `for` or `plate`."""

    index: Name
    domain: Expr | None


@node_class
class Reduction(Expr):
    """`sum(x[k] for k in 1..3 where k != i)`"""

    function: str
    body: Expr
    binders: tuple[Binder, ...]
    where: Expr | None


@node_class
class Arm(Node):
    """A row of a `match` or a `Table`: `0, 1: value`."""

    patterns: tuple[Expr, ...]
    value: Expr


@node_class
class Match(Expr):
    """`match a, b { arms }`"""

    subjects: tuple[Expr, ...]
    arms: tuple[Arm, ...]


@node_class
class Table(Expr):
    """`Table(parents) { rows }`"""

    parents: tuple[Expr, ...]
    arms: tuple[Arm, ...]


@node_class
class DenseTable(Expr):
    """A table that another format gave as an array: an axis for each parent, then the variable's."""

    parents: tuple[Expr, ...]
    labels: tuple[tuple[str, ...], ...]
    rows: Numbers


@node_class
class Measure(Expr):
    """`P(subjects | conditions)`, or the like with `E` or `Var` as its kind."""

    kind: str
    subjects: tuple[Expr, ...]
    conditions: tuple[Expr, ...]


@node_class
class Target(Node):
    """A left side."""

    name: str
    subscripts: tuple[Expr, ...] = ()
    type: Expr | None = None


@node_class
class Definition(Statement):
    """`x[i] ~ Normal(0, 1)`, which is random, or `x[i] = a + b`, which is not."""

    target: Target
    random: bool
    value: Expr
    where: Expr | None = None


@node_class
class Conditioned(Definition):
    """`x[i] | z[i] = c, s ~ Normal(mu[c], s)`, which lists what it is conditioned on."""

    given: tuple[Expr, ...] = ()


@node_class
class Declaration(Statement):
    """A `param` or `data` line."""

    word: str
    target: Target
    value: Expr | None = None
    keys: tuple[str, ...] = ()


@node_class
class Var(Statement):
    """`var s[i]: {-1, 1}`, a variable whose distribution comes from potentials."""

    target: Target
    where: Expr | None


@node_class
class Potential(Statement):
    """A `factor`, `potential` or `require` line."""

    word: str
    value: Expr
    where: Expr | None


@node_class
class Plates(Statement):
    """`plate i in N, j in M`"""

    binders: tuple[Binder, ...]


@node_class
class DomainDef(Statement):
    """`domain Weather = {"sun", "rain"}`"""

    name: str
    value: Expr


@node_class
class Unordered(Statement):
    """`unordered g, k`, which says that the labels of some variables or plates are listed in no order."""

    names: tuple[str, ...]


@node_class
class Observe(Statement):
    """`observe a = 1, b > 0`, or the soft `observe factor log_likelihood`."""

    events: tuple[Expr, ...]
    soft: bool = False
    where: Expr | None = None


@node_class
class Query(Statement):
    """`query a, P(b = 1 | c = 0)`"""

    questions: tuple[Expr, ...]


@node_class
class Import(Statement):
    """The statements of another file, by its path."""

    path: str


@node_class
class Def(Statement):
    """`def f(a) = result`, or `def f(a) { body; return result }`."""

    name: str
    parameters: tuple[str, ...]
    body: tuple[Statement, ...]
    result: Expr


_CHILDLESS = frozenset([Name, Number, Text, Numbers, Labels])


def children(node: Node) -> list[Node]:
    """The nodes that a node holds, in reading order. A domain's labels, which can be very many, are left out."""
    if type(node) in _CHILDLESS:
        return []
    held = []
    for value in vars(node).values():
        if isinstance(value, Node):
            held.append(value)
        elif type(value) is tuple and value and isinstance(value[0], Node):
            held += value
    return held


def walk(*roots: Node | None) -> Iterator[Node]:
    """The roots and all their descendants, in reading order. A shared subtree is visited once."""
    stack = [root for root in reversed(roots) if root is not None]
    seen = set()
    while stack:
        node = stack.pop()
        if id(node) not in seen:
            seen.add(id(node))
            yield node
            if type(node) not in _CHILDLESS:
                stack += reversed(children(node))


def map_children(node: N, change: Callable[[Any], Any]) -> N:
    """The node with `change` applied to each of its children. Those of an `else if` are its `parts()`."""
    if isinstance(node, If):
        return cast(N, _map_links(node, change))
    parts = dict(vars(node))
    for name, value in parts.items():
        if isinstance(value, Node):
            parts[name] = change(value)
        elif type(value) is tuple and value and isinstance(value[0], Node):
            parts[name] = tuple(change(item) for item in value)
    return type(node)(**parts)


def _map_links(node: If, change: Callable[[Expr], Expr]) -> Expr:
    links = node.links()
    changed = [(link.span, change(link.condition), change(link.then)) for link in links]
    result = change(links[-1].otherwise)
    for span, condition, then in reversed(changed):
        result = If(span, condition, then, result)
    return result


def literal(node: Expr) -> float | str | None:
    """The label that a node spells out, if it is a plain number or text."""
    match node:
        case Number(value=value) | Text(value=value):
            return value
        case Unary(operator="-", operand=Number(value=number)):
            return -number
    return None
