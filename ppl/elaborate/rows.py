"""How a model's text reads its plates of rows: which parts run over them, and which lines serve the model itself."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from ppl.elaborate.context import Context
from ppl.elaborate.expressions.matrices import ARRAY_FUNCTIONS
from ppl.elaborate.expressions.reductions import REDUCTIONS
from ppl.elaborate.plates.axes import Axis
from ppl.elaborate.program import Program
from ppl.elaborate.text.outline import Outline, mentions
from ppl.errors import as_written
from ppl.ir.reach import reachable
from ppl.syntax import tree as t
from ppl.syntax.printer import show

#: The functions of arrays whose every entry rests on one entry of each argument, or on none.
_ENTRY_BY_ENTRY = ("size", "eye", "zeros", "ones", "outer", "transpose", "diag")


class CrossRead(NamedTuple):
    """A part in which a row reads other rows, as `cumsum(u)` and `sum(x[e] > x[i] for e)` do."""

    part: t.Expr
    #: The name in whose line it stands.
    name: str
    #: The columns that those rows must agree in: `g`, for `where g[e] == g[i]`.
    groups: tuple[str, ...]
    #: Whether it is one total for each group that rests on parameters or unknowns, as that of a choice set is.
    is_normaliser: bool


def may_reduce(part: t.Node) -> bool:
    """Whether a part of the text is of a kind that can make one value of many."""
    match part:
        case t.Call(function=function):
            return function in REDUCTIONS or function in ARRAY_FUNCTIONS
        case t.Chain(operators=operators):
            return "." in operators
    return isinstance(part, t.Reduction)


def is_kept_in_reserve(part: t.If) -> bool:
    """Whether this is a summary that has been frozen, with its formula after `else`."""
    match part.condition:
        case t.Number(value=True):
            return may_reduce(part.otherwise)
        case t.Chain(operands=(stored, t.Name(id="missing")), operators=("!=",)):
            return stored == part.then and may_reduce(part.otherwise)
    return False


def live_parts(*roots: t.Node) -> Iterator[t.Expr]:
    """All the expressions in some trees, but for the summaries that have been frozen."""
    stack = list(roots)
    seen = set()
    while stack:
        part = stack.pop()
        if id(part) in seen or (isinstance(part, t.If) and is_kept_in_reserve(part)):
            continue
        seen.add(id(part))
        if isinstance(part, t.Expr):
            yield part
        stack += t.children(part)


def spelt(part: t.Expr) -> str:
    """The text of a part, in which the names from a def are as the user wrote them."""

    def with_written_names(node: t.Node) -> t.Node:
        if isinstance(node, t.Name):
            return replace(node, id=as_written(node.id))
        return t.map_children(node, with_written_names)

    return show(with_written_names(part))


def ancestors(outline: Outline, names: Iterable[str]) -> set[str]:
    """Some names and all that their lines rest on, constants included."""
    return reachable(names, lambda name: outline.parents.get(name, ()))


class Rows:
    """Some plates of rows, in a model that has been elaborated."""

    def __init__(self, program: Program, context: Context, rows: Collection[Axis]) -> None:
        self._program = program
        self._context = context
        self._rows = {axis.root for axis in rows}
        self._outline = context.outline

    def _rows_among(self, axes: Collection[Axis]) -> set[Axis]:
        return {axis.root for axis in axes} & self._rows

    def has(self, name: str) -> bool:
        """Whether a name was elaborated. A prediction's model leaves out those that it does not need."""
        return name in self._context.symbols

    def rows_of(self, name: str) -> set[Axis]:
        symbol = self._context.symbols.get(name)
        return self._rows_among(symbol.axes) if symbol else set()

    def _reduced_plates(self, part: t.Expr, picks_count: bool = False) -> set[Axis]:
        """The plates of rows that a part runs over. With `picks_count`, to pick one row is to run over them."""
        context = self._context
        operands: Sequence[t.Expr] = ()
        match part:
            case t.Reduction(binders=binders):
                return self._rows_among([context.axis(binder.index.id) for binder in binders])
            case t.Call(args=args) if may_reduce(part) and part.function not in _ENTRY_BY_ENTRY:
                operands = args
            case t.Chain() if may_reduce(part):
                operands = part.operands
            case t.Subscript(base=t.Name(id=name)) if picks_count and name in context.symbols:
                operands = [part.base]
        return self._rows_among([axis for operand in operands for axis in context.term(operand).axes])

    def _free_indexes(self, part: t.Expr) -> set[str]:
        bound = {binder.index.id for binder in t.walk(part) if isinstance(binder, t.Binder)}
        return (mentions(part) & self._outline.indexes.keys()) - bound

    def own_rows(self, part: t.Expr) -> set[Axis]:
        """The plates of rows for each of which a part has a value."""
        context = self._context
        return self._rows_among([*context.term(part).axes, *map(context.axis, self._free_indexes(part))])

    def totalled(self, part: t.Expr) -> set[Axis]:
        """The plates of rows that a part makes one value of."""
        reduced = self._reduced_plates(part)
        return reduced and reduced - self.own_rows(part)

    # What a line is for

    @cached_property
    def in_model(self) -> set[str]:
        """The random variables of the rows, the observed names, and all that those rest on."""
        outline = self._outline
        evidence = self._program.evidence
        roots = {*evidence.values, *evidence.bounds, *filter(self.rows_of, outline.random)}
        for line in outline.statements:
            if isinstance(line, t.Observe | t.Potential | t.Plates | t.DomainDef):
                roots |= mentions(line)
        return ancestors(outline, roots)

    def _is_question(self, name: str | None, plates: Collection[Axis]) -> bool:
        """Whether a line only asks about whatever rows some plates have. A constant that a row reads does more."""
        if name is None or name in self.in_model or not self.rows_of(name).isdisjoint(plates):
            return False
        if name in self._context.varying or name in self._from_parameters:
            return True
        return all(self.rows_of(reader).isdisjoint(plates) for reader in self._outline.descendants([name]))

    @cached_property
    def _from_parameters(self) -> set[str]:
        return self._outline.descendants(self._outline.params, stop=self._outline.random)

    # Rows that read other rows

    def cross_reads(self, names: Iterable[str]) -> Iterator[CrossRead]:
        """Those in the lines of some names."""
        for name in sorted(filter(self.rows_of, names)):
            for part in live_parts(*self._outline.lines.get(name, ())):
                if self._reads_across(part):
                    groups, is_one_for_group = self._groups_in(part)
                    is_known = mentions(part).isdisjoint({*self._context.varying, *self._from_parameters})
                    yield CrossRead(part, name, groups, is_one_for_group and not is_known)

    def _reads_across(self, part: t.Expr) -> bool:
        reduced = self._reduced_plates(part)
        if reduced and isinstance(part, t.Chain):  # a product runs over the last axis of each operand but the last
            inner = [axis for operand in part.operands[:-1] for axis in self._context.term(operand).axes[-1:]]
            reduced = self._rows_among(inner)
        return bool(reduced and reduced & self.own_rows(part))

    def _groups_in(self, part: t.Expr) -> tuple[tuple[str, ...], bool]:
        """The columns that a reduction groups its rows by, and whether it reads its own row for nothing else."""
        if not isinstance(part, t.Reduction):
            return (), False
        own = {index for index in self._free_indexes(part) if self._rows_among([self._context.axis(index)])}
        groups = []
        others = [part.body]
        for condition in _conjuncts(part.where):
            match condition:
                case t.Chain(operands=(t.Subscript(base=t.Name() as key) as a, t.Subscript() as b), operators=("==",)):
                    if b.base == key and bool(mentions(a) & own) != bool(mentions(b) & own):
                        groups.append(key.id)
                        continue
            others.append(condition)
        return tuple(groups), bool(groups) and own.isdisjoint(mentions(*others))

    def picks(self, names: Iterable[str]) -> Iterator[t.Expr]:
        """The parts, such as `x[0]`, in which some rows' lines read one particular row that is no step in time."""
        context = self._context
        for name in sorted(filter(self.rows_of, names)):
            for part in live_parts(*self._outline.lines.get(name, ())):
                match part:
                    case t.Subscript(base=t.Name(id=read), items=items) if read in context.symbols:
                        pairs = zip(items, context.symbols[read].axes, strict=False)
                        picked = self._rows_among([axis for item, axis in pairs if self._is_one_label(item)])
                        if any(not axis.lagged for axis in picked):
                            yield part

    def _is_one_label(self, subscript: t.Expr) -> bool:
        return not isinstance(subscript, t.Whole) and not any(map(self._outline.knows, mentions(subscript)))


def _conjuncts(condition: t.Expr | None) -> list[t.Expr]:
    if isinstance(condition, t.Chain) and condition.operators[0] == "and":
        return [part for operand in condition.operands for part in _conjuncts(operand)]
    return [] if condition is None else [condition]
