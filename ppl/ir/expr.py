"""Scalar expressions over indexes.

An expression gives one number for each assignment of its free indexes, so a whole plate is one expression:
`a + b * x[i]` has five nodes, however long `i` is. Nodes are immutable, shared, and compared by identity. Build them
with the lower-case functions and with Python's operators, which fold constants and keep sums and products flat.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ppl.errors import Error, Span
from ppl.ir.domain import Domain
from ppl.ir.ops import OPS
from ppl.ir.placeholders import Length, whole

#: A pass may recurse through an expression of this depth. Long chains of definitions give far deeper ones.
SHALLOW = 100


def _operator(op: str) -> Callable[[Expr, Expr | float], Expr]:
    return lambda left, right: apply(op, left, right)


def _reflected(op: str) -> Callable[[Expr, Expr | float], Expr]:
    return lambda right, left: apply(op, left, right)


class Expr:
    """A node of an expression. It carries a summary of all that lies below it, so that passes can skip whole parts."""

    args: tuple[Expr, ...] = ()
    #: The indexes that it runs over by itself, as a sum does.
    binds: tuple[Index, ...] = ()
    #: The indexes on which its value depends.
    free: frozenset[Index] = frozenset()
    #: The names of the graph's nodes that it reads.
    names: frozenset[str] = frozenset()
    #: The length of the longest path from here to a leaf.
    depth: int = 0
    span: Span | None = None

    def _adopt(self, args: Sequence[Expr]) -> None:
        """Take some arguments, and summarise them."""
        free: set[Index] = set()
        names: set[str] = set()
        depth = 0
        for arg in args:
            free |= arg.free
            names |= arg.names
            if arg.depth >= depth:
                depth = arg.depth + 1
        free.difference_update(self.binds)
        self.args = tuple(args)
        self.free = frozenset(free)
        self.names = frozenset(names)
        self.depth = depth

    def with_args(self, args: Sequence[Expr]) -> Expr:
        """A node like this one, with other arguments. The subclasses that can fold constants do so."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        twin._adopt(args)
        return twin

    __array_ufunc__ = None  # so that a NumPy scalar on the left defers to the operators below
    __add__ = _operator("add")
    __radd__ = _reflected("add")
    __sub__ = _operator("sub")
    __rsub__ = _reflected("sub")
    __mul__ = _operator("mul")
    __rmul__ = _reflected("mul")
    __truediv__ = _operator("div")
    __rtruediv__ = _reflected("div")
    __pow__ = _operator("pow")
    __and__ = _operator("and")
    __or__ = _operator("or")
    __lt__ = _operator("lt")
    __gt__ = _reflected("lt")
    __le__ = _operator("le")
    __ge__ = _reflected("le")

    def __neg__(self) -> Expr:
        return apply("neg", self)

    def __invert__(self) -> Expr:
        return apply("not", self)


class Const(Expr):
    """A number or a truth value."""

    def __init__(self, value: float) -> None:
        self.value = value


class Index(Expr):
    """A position along a plate or an axis, counted from 0."""

    def __init__(self, name: str, domain: Domain) -> None:
        self.name = name
        self.domain = domain
        self.size = domain.size
        self.free = frozenset([self])

    def __repr__(self) -> str:
        return self.name


class Read(Expr):
    """The cell of a graph's node at the positions `args`."""

    def __init__(self, name: str, subscripts: Sequence[Expr], span: Span | None = None) -> None:
        self.name = name
        self.span = span
        self._adopt(subscripts)

    def _adopt(self, args: Sequence[Expr]) -> None:
        if args or self.args:
            super()._adopt(args)
            self.names |= {self.name}
        else:
            self.names = frozenset([self.name])


class Variable(Read):
    """A read of an unknown whose cells are numbered from `first`, and whose values are being enumerated."""

    NAME = "`variable"  # no name of a user's holds a backtick

    def __init__(self, subscripts: Sequence[Expr], shape: tuple[int, ...], first: int) -> None:
        super().__init__(self.NAME, subscripts)
        self.shape = shape
        self.first = first


class Lookup(Expr):
    """The element of a constant array at the positions `args`."""

    #: If the array holds the entries of a sparse input: its name, which then counts as read.
    source: str | None = None

    def __init__(self, array: np.ndarray, subscripts: Sequence[Expr], source: str | None = None) -> None:
        self.array = array
        self._adopt(subscripts)
        if source is not None:
            self.source = source
            self.names |= {source}

    def with_args(self, args: Sequence[Expr]) -> Expr:
        if self.source is not None:
            return Lookup(self.array, args, self.source)
        return lookup(self.array, *args)


class Apply(Expr):
    """One of the operations of `ops.OPS`. An associative one takes any number of arguments."""

    def __init__(self, op: str, args: Sequence[Expr]) -> None:
        self.op = op
        self._adopt(args)

    def with_args(self, args: Sequence[Expr]) -> Expr:
        return apply(self.op, *args)


class Select(Expr):
    """The value of the first case whose condition holds: `args` is condition, value, ..., default."""

    def __init__(self, args: Sequence[Expr]) -> None:
        self._adopt(args)

    @property
    def cases(self) -> Iterator[tuple[Expr, Expr]]:
        """Each condition, with its value."""
        return zip(self.args[:-1:2], self.args[1::2], strict=True)

    @property
    def default(self) -> Expr:
        return self.args[-1]

    @property
    def values(self) -> tuple[Expr, ...]:
        """The values of the cases, and then the default."""
        return *self.args[1::2], self.default

    def with_args(self, args: Sequence[Expr]) -> Expr:
        return select(*args)


class Reduce(Expr):
    """An associative operation over the positions of `index` where a guard holds: `args` is guard, body."""

    def __init__(self, op: str, index: Index, guard: Expr, body: Expr) -> None:
        self.op = op
        self.index = index
        self.binds = (index,)
        self._adopt((guard, body))


class Array(Expr):
    """A vector or matrix, as an argument of a `Call` or a `Dist`. Its one argument gives each element."""

    def __init__(self, indexes: Sequence[Index], body: Expr, normalised: bool = False) -> None:
        self.binds = tuple(indexes)
        #: Whether it is known to hold probabilities that sum to 1, so that nothing need check that again.
        self.normalised = normalised
        self._adopt((body,))

    def __getitem__(self, subscripts: Any) -> Expr:
        if not isinstance(subscripts, tuple):
            subscripts = (subscripts,)
        positions = dict(zip(self.binds, map(lift, subscripts), strict=True))
        return substitute(self.args[0], positions)

    @property
    def domain(self) -> Domain:
        """The domain of the last axis."""
        return self.binds[-1].domain


class Call(Expr):
    """An element of a matrix function's result: `args` is the `Array`s, then the subscripts."""

    def __init__(self, op: str, args: Sequence[Expr]) -> None:
        self.op = op
        self._adopt(args)


class Within(Expr):
    """A position along an axis of `name`, which is a fault if it lies outside `domain`."""

    def __init__(self, position: Expr, domain: Domain, name: str, span: Span | None) -> None:
        self.domain = domain
        self.name = name
        self.span = span
        self._adopt((position,))

    def with_args(self, args: Sequence[Expr]) -> Expr:
        return within(args[0], self.domain, self.name, self.span)


class Find(Expr):
    """The position of a value in a domain, or -1."""

    def __init__(self, value: Expr, domain: Domain) -> None:
        self.domain = domain
        self._adopt((value,))


class Check(Expr):
    """A value that is a fault unless a condition holds: `args` is value, condition, then what to show."""

    def __init__(self, value: Expr, ok: Expr, error: Callable[..., Error], *shown: Expr) -> None:
        #: Makes the error for the user, from the values of `shown`.
        self.error = error
        self._adopt((value, ok, *shown))

    def with_args(self, args: Sequence[Expr]) -> Expr:
        value, ok, *shown = args
        return check(value, ok, self.error, *shown)


class Noise(Expr):
    """A fresh draw from one of NumPy's primitive generators, for every cell."""

    NAME = "`noise"

    def __init__(self, kind: str, *args: Expr | float) -> None:
        self.kind = kind
        self._adopt([lift(arg) for arg in args])

    def _adopt(self, args: Sequence[Expr]) -> None:
        super()._adopt(args)
        self.names |= {self.NAME}


class Dist(Expr):
    """A distribution, cut down to `low..high`: `args` is the family's arguments, then those two bounds.

    With `outcomes`, a draw of n stands for the label at position n of that domain.
    """

    def __init__(
        self, family: Any, args: Sequence[Expr], spans: Sequence[Span | None], outcomes: Domain | None = None
    ) -> None:
        """`spans` has the place of the whole call, and then that of each argument."""
        self.family = family
        self.outcomes = outcomes
        self.span = spans[0]
        self.spans = tuple(spans[1:])
        self._adopt(args)

    @property
    def truncated(self) -> bool:
        low, high = self.args[-2:]
        return not (is_const(low, -np.inf) and is_const(high, np.inf))


#: There is one `TRUE` and one `FALSE`, so that "every cell" can be told by identity.
TRUE = Const(True)
FALSE = Const(False)
ZERO = Const(0)
ONE = Const(1)
INF = Const(np.inf)
NEVER = Const(-np.inf)  # the log of zero
FAULT = Const(np.nan)


# Building expressions


def lift(value: Expr | float) -> Expr:
    """A number as an expression."""
    return value if isinstance(value, Expr) else Const(value)


def counter(size: int) -> Index:
    """A fresh index that runs from 0, and is no plate of the model."""
    return Index("_", Domain(range(size)))


def is_const(expr: Expr, value: float) -> bool:
    return isinstance(expr, Const) and expr.value == value


def apply(op: str, *operands: Expr | float) -> Expr:
    """An operation on some operands, with what is constant in it worked out."""
    args = [lift(operand) for operand in operands]
    if OPS[op].identity is not None:
        return _associative(op, args)
    if op == "sub" and isinstance(args[1], Const):
        return apply("add", args[0], -args[1].value)
    constants = [arg.value for arg in args if isinstance(arg, Const)]
    if len(constants) == len(args):
        return _fold(op, constants)
    if op == "pow" and is_const(args[1], 2):
        return Apply("square", [args[0]])
    if op == "div" and is_const(args[1], 1):
        return args[0]
    return Apply(op, args)


def _associative(op: str, args: Sequence[Expr]) -> Expr:
    """One flat node with its constants folded into a last argument, so that (a + 1) + (b + 2) is a + b + 3."""
    flat: list[Expr] = []
    for arg in args:
        if isinstance(arg, Apply) and arg.op == op:
            flat += arg.args
        else:
            flat.append(arg)
    identity = OPS[op].identity
    constants = [arg.value for arg in flat if isinstance(arg, Const)]
    if constants:
        folded = _fold(op, constants)
        is_decisive = op in ("and", "or") and folded.value == (not identity)
        if is_decisive or len(constants) == len(flat):
            return folded
        flat = [arg for arg in flat if not isinstance(arg, Const)]
        if folded.value != identity:
            flat.append(folded)
    if not flat:
        return _constant(identity)
    return flat[0] if len(flat) == 1 else Apply(op, flat)


def _fold(op: str, values: Sequence[float]) -> Const:
    if op == "add" and Length in map(type, values):  # as in `last - 1`, where the plate's length is left open
        return Const(sum(values))
    with np.errstate(all="ignore"):
        result = OPS[op].compute(*values)
    return _constant(np.asarray(result).item())


def _constant(value: Any) -> Const:
    if isinstance(value, bool):
        return TRUE if value else FALSE
    return Const(value)


def equal(a: Expr | float, b: Expr | float) -> Expr:
    return apply("eq", a, b)


def select(*parts: Expr | float) -> Expr:
    """A `Select` of condition, value, ..., default, without the cases that cannot be taken."""
    *cases, default = map(lift, parts)
    kept: list[Expr] = []
    for condition, value in zip(cases[::2], cases[1::2], strict=True):
        if is_const(condition, True):
            default = value
            break
        if not is_const(condition, False):
            kept += [condition, value]
    return Select([*kept, default]) if kept else default


def lookup(array: np.ndarray, *subscripts: Expr) -> Expr:
    """A `Lookup`, or the element itself if its positions are known."""
    positions = []
    for subscript in subscripts:
        if not isinstance(subscript, Const) or math.isnan(subscript.value):
            return Lookup(array, subscripts)
        positions.append(int(subscript.value))
    return Const(array[tuple(positions)].item())


def within(position: Expr, domain: Domain, name: str, span: Span | None) -> Expr:
    """A `Within`, or the position itself if it is known to be valid."""
    if isinstance(position, Const) and 0 <= position.value < domain.size and position.value % 1 == 0:
        return Const(whole(position.value))
    return Within(position, domain, name, span)


def check(value: Expr, ok: Expr, error: Callable[..., Error], *shown: Expr) -> Expr:
    """A `Check`, or the value itself if the condition is known to hold."""
    if is_const(ok, True):
        return value
    return Check(value, ok, error, *shown)


def reduce(op: str, domain: Domain, body: Callable[[Index], Expr]) -> Expr:
    """An associative operation over `body(k)`, for each position k of a domain."""
    index = Index("_", domain)
    return Reduce(op, index, TRUE, body(index))


def array(domains: Sequence[Domain], body: Callable[..., Expr]) -> Array:
    """The array with these axes whose elements are `body(j, k, ...)`."""
    indexes = [Index("_", domain) for domain in domains]
    return Array(indexes, body(*indexes))


def value_at(domain: Domain, position: Expr) -> Expr:
    """The value of a domain's label at a position."""
    if domain.origin is None:
        return lookup(domain.values, position)
    return position + domain.origin


def position_of(domain: Domain, value: Expr) -> Expr:
    """The position of a value that is known to be in the domain."""
    if domain.origin == 0:
        return value
    if domain.origin is not None:
        return value - domain.origin
    if isinstance(value, Lookup) and np.array_equal(value.array, domain.values):
        return value.args[0]
    if isinstance(value, Const):
        return Const(int(domain.find(value.value)))
    return Find(value, domain)


def flat_position(subscripts: Sequence[Expr], shape: Sequence[int]) -> Expr:
    """The number of a cell, counted in C order."""
    terms = []
    for axis, (subscript, size) in enumerate(zip(subscripts, shape, strict=True)):
        is_zero = size <= 1 and isinstance(subscript, Index)
        if not is_zero:
            stride = math.prod(shape[axis + 1 :])
            terms.append(subscript * stride)
    return apply("add", *terms)


def log_indicator(condition: Expr) -> Expr:
    """0 where a condition holds, and minus infinity elsewhere."""
    return select(condition, 0.0, NEVER)


def leaves_first(expr: Expr, enters: Callable[[Expr], object]) -> Iterator[Expr]:
    """Each part of an expression once, after its arguments. A part that fails `enters` is skipped whole.

    It keeps its own stack, so an expression may be of any depth.
    """
    if not enters(expr):
        return
    seen = {expr}
    stack = [(expr, iter(expr.args))]
    while stack:
        part, remaining = stack[-1]
        for arg in remaining:
            if arg not in seen and enters(arg):
                seen.add(arg)
                stack.append((arg, iter(arg.args)))
                break
        else:
            stack.pop()
            yield part


def substitute(expr: Expr, indexes: Mapping[Index, Expr]) -> Expr:
    """The expression with other positions in the place of some of its free indexes."""
    changed = {old for old, new in indexes.items() if old is not new}
    results: dict[Expr, Expr] = {}
    for part in leaves_first(expr, lambda part: not changed.isdisjoint(part.free)):
        if isinstance(part, Index):
            results[part] = indexes[part]
        else:
            results[part] = part.with_args([results.get(arg, arg) for arg in part.args])
    return results.get(expr, expr)
