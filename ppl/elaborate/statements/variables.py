"""Turn a variable's lines into a symbol, and later into a node.

Its shape is found first, from as little of its lines as that takes, since they may read the variable itself.
"""

from __future__ import annotations

from collections.abc import Sequence, Set

from ppl.elaborate.context import Context, Symbol
from ppl.elaborate.distributions.families import within_bounds
from ppl.elaborate.distributions.outcomes import Outcome
from ppl.elaborate.distributions.reader import read_distribution
from ppl.elaborate.domains.cell_types import CellType, read_type
from ppl.elaborate.expressions.own_cells import named_steps_exist
from ppl.elaborate.expressions.reductions import read_where
from ppl.elaborate.plates.axes import Axis
from ppl.elaborate.statements.cells import build_guard, node_axes, read_cell_value, require_bound, target_indexes
from ppl.elaborate.terms import Builder, Origin, Term, first_that_holds
from ppl.elaborate.text.lines import Line, is_hidden
from ppl.elaborate.text.outline import mentions
from ppl.elaborate.text.right_sides import Returned, family_of, leaves
from ppl.errors import ModelError
from ppl.ir import expr as ir
from ppl.ir.expr import Expr, Index
from ppl.ir.faults import first_cell
from ppl.ir.graph import CASE, Node
from ppl.syntax import tree as t
from ppl.syntax.printer import show


class Variable:
    """The lines for one name. Its methods are the steps of their elaboration, in order."""

    def __init__(self, context: Context, name: str) -> None:
        self._context = context
        self._name = name
        self._lines = context.outline.lines[name]
        self._indexes = target_indexes(self._lines[0].target)
        self._type = CellType()
        self._is_random = False
        #: For a deterministic variable with no array type: the right side that shows its shape.
        self._shape_giver: t.Expr | None = None
        #: For a random variable: what it draws.
        self._outcome: Outcome | None = None
        #: For each line.
        self._right_sides: list[Builder] = []
        self._wheres: list[Term | None] = []

    # Its shape

    def read_left_side(self, unshaped: Set[str]) -> t.Expr | None:
        """Read its type. Return the right side that will show its shape, by preference one with no `unshaped` name."""
        context = self._context
        context.scope = self._indexes
        written_type = _one_type(self._lines, context.outline.data.get(self._name))
        self._type = read_type(context, written_type, self._name)
        for line in self._lines:
            draws = [leaf for leaf in leaves(line.value) if family_of(leaf)]
            _check_sign(context, line, draws)
            self._is_random |= bool(draws)
        if not self._is_random and not self._type.axes:
            self._shape_giver = _first_without(unshaped, [line.value for line in self._lines])
        return self._shape_giver

    def declare(self) -> None:
        """Find its axes and its labels, and give it its symbol."""
        self._context.scope = self._indexes
        if self._is_random:
            outcome = self._find_outcome()
            self.register(outcome.axes, outcome.labels)
        elif self._shape_giver is None:
            self.register(self._type.axes, None)
        else:
            term = self._context.term(self._shape_giver)
            labels = term.labels
            if labels is not None and (len(self._lines) > 1 or term.origin is Origin.INPUT):
                labels = Axis(span=self._shape_giver.span, needed=False)  # each line will add its own as a part
            self.register(term.axes, self._type.labels or labels)

    def _find_outcome(self) -> Outcome:
        """With no subscript, its arguments tell whether it is a vector, so those must be read now."""
        has_subscripts = any(index != CASE for index in self._indexes)
        values = [line.value for line in self._lines]
        span = self._lines[0].target.span
        outcome = Outcome(self._context, values, self._name, span, () if has_subscripts else None, self._type)
        if outcome.is_shape_open:
            self._right_sides = [read_distribution(self._context, value, outcome) for value in values]
            outcome.is_shape_open = False
        self._outcome = outcome
        return outcome

    def register(self, cell_axes: tuple[Axis, ...], labels: Axis | None) -> None:
        context = self._context
        name = self._name
        if name not in context.symbols:
            axes = (*map(context.axis, self._indexes), *cell_axes)
            context.symbols[name] = Symbol(name, context.outline.defined[name], axes, labels, Origin.VARIABLE)
            self._explain_indexes_of_def()
        elif cell_axes:  # but it has been read as a single value
            hint = "give it a type such as `vector[d]`, or write it with an index for each axis"
            raise ModelError(f"`{name}` is an array, and its shape rests on itself", self._lines[0].target.span, hint)

    def _explain_indexes_of_def(self) -> None:
        """`phi[r] ~ ICAR(...)` is a whole field for each `r`, where one field over `r` may have been meant."""
        name = self._name
        callers = ", ".join(index for index in self._indexes if not is_hidden(index))
        is_inner_variable = "." in name
        if not callers or is_inner_variable:
            return
        for index in self._indexes:
            if is_hidden(index) and index != CASE:
                self._context.axis(index).hint_if_extra = (
                    f"its def gives a whole array, so `{name}[{callers}] ~ ...` makes one for each `{callers}`; "
                    f"for just one, write `{name} ~ ...`, and otherwise add a subscript for each axis"
                )

    # Its lines

    def read_lines(self) -> None:
        context = self._context
        lines = self._lines
        symbol = self._symbol
        context.scope = self._indexes
        if any(target_indexes(line.target) != self._indexes for line in lines):
            message = f"the lines for `{self._name}` give it different shapes"
            raise ModelError(message, lines[-1].span, "give each a name of its own")
        if self._name in context.outline.data:
            _match_declaration(context, symbol, context.outline.data[self._name])
        if not self._right_sides:
            self._right_sides = [self._read_right_side(line.value) for line in lines]
        self._wheres = [read_where(context, line.where) for line in lines]
        symbol.value_rank = max(len(self._type.axes), self._event_rank)
        symbol.build = self._build

    def _read_right_side(self, value: t.Expr) -> Builder:
        if self._outcome is not None:
            return read_distribution(self._context, value, self._outcome)
        return read_cell_value(self._context, self._symbol, value, self._cell_axes, self._type)

    @property
    def _symbol(self) -> Symbol:
        return self._context.symbols[self._name]

    @property
    def _cell_axes(self) -> tuple[Axis, ...]:
        """The axes that have no subscript on the left side."""
        return self._symbol.axes[len(self._indexes) :]

    @property
    def _event_rank(self) -> int:
        return self._outcome.event_rank if self._outcome else 0

    # Its node

    def _build(self) -> Node:
        context = self._context
        symbol = self._symbol
        axes = node_axes(context, self._indexes, self._cell_axes, self._type.index)
        guards = self._build_guards(axes[: len(self._indexes)])
        values = self._build_values(axes[: len(axes) - self._event_rank])

        cells = context.cells(axes, symbol.axes, symbol.ragged, ahead=True)
        inside = cells.inside
        if self._outcome is None and symbol.ragged is None and len(values) == 1:
            inside = named_steps_exist(context, values[0])
        guards = [cells.rewrite(guard) for guard in guards]
        values = [cells.rewrite(value) for value in values]
        domain = symbol.domain
        node = Node(
            name=self._name,
            role="deterministic" if self._outcome is None else "random",
            axes=cells.axes,
            span=symbol.span,
            body=first_that_holds(guards[:-1], values),
            defined=self._defined_cells(guards, inside),
            domain=domain,
            discrete=domain is not None,
            event_rank=self._event_rank,
            ordered=self._outcome is not None and self._type.word == "ordered",
            type=self._type.word,
            layout=cells.layout,
        )
        if len(guards) > 1:
            _refuse_overlap(context, node, self._lines, [inside & guard for guard in guards])
        return node

    def _build_guards(self, subscripts: Sequence[Index]) -> list[Expr]:
        guards = []
        for line, where in zip(self._lines, self._wheres, strict=True):
            guard = build_guard(self._context, where)
            require_bound(guard, subscripts, line)
            guards.append(guard)
        return guards

    def _build_values(self, plates: Sequence[Index]) -> list[Expr]:
        positions = plates[len(self._indexes) :]
        values = [right_side(*positions) for right_side in self._right_sides]
        if self._outcome is not None:
            values = [within_bounds(value, self._outcome) for value in values]
        for line, value in zip(self._lines, values, strict=True):
            require_bound(value, plates, line, self._name)
        return values

    def _defined_cells(self, guards: Sequence[Expr], inside: Expr) -> Expr:
        """The cells inside their sequences to which some line applies."""
        if any(line.total for line in self._lines):
            return inside
        is_covered = ir.apply("or", *guards)
        is_no_gap = is_covered | ~inside
        if self._context.evaluate(is_no_gap, list(is_no_gap.free), self._symbol.span).all():
            return inside
        return inside & is_covered


def _first_without(names: Set[str], values: Sequence[t.Expr]) -> t.Expr:
    """The first value that mentions none of some names, or else just the first."""
    if len(values) > 1:
        for value in values:
            if names.isdisjoint(mentions(value)):
                return value
    return values[0]


def _one_type(lines: Sequence[Line], declaration: t.Declaration | None) -> t.Expr | None:
    targets = [line.target for line in lines]
    if declaration is not None:
        targets.append(declaration.target)
    types = [target.type for target in targets if target.type]
    if not types:
        return None
    first, *others = types
    for other in others:
        if other != first:
            also = [("and this one", first.span)]
            raise ModelError(f"`{targets[0].name}` has two types: this one", other.span, "write it once", also)
    return first


def _check_sign(context: Context, line: Line, draws: Sequence[t.Expr]) -> None:
    """A line has `~` just if it draws from a distribution. What a def gives may follow either sign."""
    if line.random == bool(draws):
        return
    parts = list(t.walk(line.value))
    if any(isinstance(part, Returned) for part in parts):
        return
    if draws:
        if line.is_from_def:
            return
        raise ModelError("a distribution follows `~`, not `=`", draws[0].span, f"write `{show(line.target)} ~ ...`")
    if any(isinstance(part, t.Call) for part in parts):
        context.term(line.value)  # an unknown function is the better error
    written = show(line.value)
    hint = f"for this value with noise, write a distribution such as `Normal({written}, sd)`; with none, write `=`"
    if isinstance(line.value, t.Name) and family_of(t.Call(line.span, line.value.id, ())):
        hint = f"give it its arguments: `{line.value.id}(...)`"
    raise ModelError("`~` needs a distribution", line.value.span, hint)


def _match_declaration(context: Context, symbol: Symbol, declaration: t.Declaration) -> None:
    """A variable may have a `data` line too, for its type or its keys."""
    name = symbol.name
    if declaration.value is not None:
        message = f"`{name}` has a line of its own, so it takes no default"
        raise ModelError(message, declaration.span, f"write `observe {name} = ...`")
    indexes = target_indexes(declaration.target)
    if len(indexes) > len(symbol.axes):
        raise ModelError(f"`{name}` has fewer axes than this", declaration.span, "use the subscripts of its line")
    for index, axis in zip(indexes, symbol.axes, strict=False):
        context.axis(index).unify(axis)


def _refuse_overlap(context: Context, node: Node, lines: Sequence[Line], guards: Sequence[Expr]) -> None:
    """Of two lines of one rank neither wins, so no cell may have both."""
    for rank in sorted({line.rank for line in lines}):
        rivals = [number for number, line in enumerate(lines) if line.rank == rank]
        if len(rivals) < 2:
            continue
        claims = ir.apply("add", *[guards[number] for number in rivals])
        indexes = [index for index in node.axes if index in claims.free]
        overlap = context.evaluate(claims > 1, indexes, lines[0].span)
        if not overlap.any():
            continue
        positions = dict(zip(indexes, map(int, first_cell(overlap, overlap.shape)), strict=True))
        cell = {index: ir.Const(position) for index, position in positions.items()}
        claimants = []
        for number in rivals:
            if context.evaluate(ir.substitute(guards[number], cell), (), lines[number].span):
                claimants.append(lines[number])
        first, second, *_ = claimants
        name = node.show_cell([positions.get(index, 0) for index in node.axes])
        hint = "make their `where`s exclude each other" if node.axes else "remove or rename one"
        raise ModelError(f"`{name}` is defined twice: here", second.span, hint, [("and here", first.span)])
