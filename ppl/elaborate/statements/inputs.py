"""Turn an input, a parameter or the size of a plate into a symbol, and later into a node.

The values of an input or a parameter are its data, or else the default that its line gives.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NoReturn

import numpy as np

from ppl.data.arrays import Data
from ppl.data.sparse import SparseArray
from ppl.elaborate.binding.alignment import add_clues, in_sequences, lay_out, lay_out_rows, positions_along, wrong_rank
from ppl.elaborate.binding.encoding import encode
from ppl.elaborate.context import Context, Symbol
from ppl.elaborate.domains.cell_types import read_type, type_checked
from ppl.elaborate.domains.reader import open_size
from ppl.elaborate.plates.axes import Axis, Clue, Kind
from ppl.elaborate.plates.matching import match_label
from ppl.elaborate.statements.cells import node_axes, read_cell_value, require_bound, target_indexes
from ppl.elaborate.terms import Builder, Origin, Term
from ppl.elaborate.text.constants import NAMED_NUMBERS
from ppl.elaborate.text.lines import is_hidden
from ppl.elaborate.text.outline import mentions
from ppl.elaborate.text.right_sides import family_of
from ppl.errors import Incomplete, ModelError, Span, nearest
from ppl.ir import expr as ir
from ppl.ir.expr import Expr, Index
from ppl.ir.graph import Node
from ppl.ir.placeholders import derive
from ppl.syntax import tree as t
from ppl.syntax.printer import show, show_name


class Misspelt(Incomplete):
    """A name that data could still supply, but that looks like a slip."""


def declare_input(context: Context, use: t.Name) -> None:
    """Give a symbol to a name that no line defines."""
    line = _declaration_of(context, use.id)
    if line is None and use.id not in context.bindings:
        _declare_size(context, use)
        return
    bare_line = t.Declaration(use.span, "data", t.Target(use.span, use.id))
    context.symbols[use.id] = _Input(context, line or bare_line).symbol


def _declaration_of(context: Context, name: str) -> t.Declaration | None:
    return context.outline.params.get(name) or context.outline.data.get(name)


def default_of(context: Context, name: str) -> t.Expr | None:
    """The value that a declaration gives, unless data takes its place."""
    line = _declaration_of(context, name)
    if line is None or name in context.bindings:
        return None
    return line.value


class _Input:
    """An input or a parameter."""

    def __init__(self, context: Context, line: t.Declaration) -> None:
        name = line.target.name
        self._context = context
        self._line = line
        self._role: Literal["param", "input"] = "param" if line.word == "param" else "input"
        self._data = context.bindings.get(name)
        self._indexes = target_indexes(line.target)
        context.scope = self._indexes
        self._type = read_type(context, line.target.type, name)
        written = default_of(context, name)
        default = context.term(written) if written else None

        axes = self._find_axes(default)
        origin = Origin.VARIABLE if self._type.labels else Origin.INPUT
        labels = self._find_labels(default)
        self.symbol = Symbol(name, line.target.span, axes, labels, origin, self._build, len(self._type.axes))
        if self._data is not None:
            add_clues(context, self.symbol, self._data, axes)
            self._keep_written_groups(axes)

        #: A default is either for the whole array, or for each cell.
        self._is_default_whole = default is not None and len(default.axes) == len(axes)
        self._default: Builder | None = None
        if written is not None:
            default_axes = axes if self._is_default_whole else self._type.axes
            self._default = read_cell_value(context, self.symbol, written, default_axes, self._type)
        if self._role == "input" and labels is not None:
            self._note_labels(labels)

    def _find_axes(self, default: Term | None) -> tuple[Axis, ...]:
        """With no subscript and no type, it has the shape of its value."""
        target = self._line.target
        if target.subscripts or target.type is not None:
            return (*map(self._context.axis, self._indexes), *self._type.axes)
        if default is not None:
            return default.axes
        if self._data is not None:
            return tuple(Axis(span=target.span) for _ in self._data.shape)
        return ()

    def _find_labels(self, default: Term | None) -> Axis | None:
        if self._type.labels is not None:
            return self._type.labels
        if default is not None:
            return default.labels
        is_text = self._data is not None and self._data.is_text
        return Axis(span=self._line.target.span, needed=is_text)

    def _keep_written_groups(self, axes: Sequence[Axis]) -> None:
        """A key column may list only some groups. Their plate keeps the rest if the text has other values for them."""
        name = self.symbol.name
        written = self._context.outline.written
        if len(self._line.keys) != 1 or name not in written or self._data is None or not self._data.ordered_keys:
            return
        groups = written[name].axis(0) or tuple(range(written[name].shape[0]))
        if any(data.axis(0) == groups for other, data in written.items() if other != name):
            axes[0].add(Clue(Kind.KEYS, lambda: groups, f"the values of `{name}`", self._line.span, name))

    def _note_labels(self, labels: Axis) -> None:
        target = self._line.target
        is_written = self._default is not None or target.name in self._context.outline.written
        if is_written and isinstance(target.type, t.Labels):
            self._context.listed[labels] = target.name
        if self._data is None and self._default is None and target.type is None:
            # Only data tells numbers from labels, so whatever asks which these are must wait for it.
            labels.add(Clue(Kind.VALUES, self._refuse_without_value, f"`{target.name}`", target.span))
            labels.root.needed = True

    def _refuse_without_value(self) -> NoReturn:
        line = self._line
        hint = "give it one, "
        is_in_def = any(map(is_hidden, mentions(line)))
        if not is_in_def:
            hint += f"as in `{show(replace(line, keys=()))} = ...`, "
        if self._role == "param":
            message = f"the parameter `{line.target.name}` has no value"
            hint += "or estimate it with `fit` or `--fit`"
        else:
            message = f"the input `{line.target.name}` has no value"
            hint += "or pass it as data"
        raise Incomplete(message, line.target.span, hint)

    def _build(self) -> Node:
        context = self._context
        symbol = self.symbol
        data = self._data
        if data is not None and len(data.shape) != len(symbol.axes):
            raise wrong_rank(symbol, data, symbol.axes)
        if data is None and self._default is None:
            self._refuse_without_value()
        axes = node_axes(context, self._indexes, symbol.axes[len(self._indexes) :])
        domain = symbol.domain
        if domain is not None and domain.numeric and self._type.labels is None:
            domain = None  # the numbers that some data happens to have are not all that it may have
        cells = context.cells(axes, symbol.axes, symbol.ragged, ahead=True)
        node = Node(
            symbol.name, self._role, cells.axes, symbol.span, domain=domain, type=self._type.word, layout=cells.layout
        )
        if data is None:
            return replace(node, body=cells.rewrite(self._build_default(axes)), defined=cells.inside)
        self._store(node, data, axes)
        if self._type.word not in ("real", "vector", "finite") or self._type.limits:
            self._check_stored(node)
        return node

    def _build_default(self, axes: Sequence[Index]) -> Expr:
        assert self._default is not None
        name = self.symbol.name
        positions = axes if self._is_default_whole else axes[len(self._indexes) :]
        value = self._default(*positions)
        require_bound(value, axes, self._line, name)
        if not self._context.is_constant(value):
            message = f"the value of `{name}` cannot depend on a random variable"
            raise ModelError(message, self._line.span, "define it with `=` alone")
        return value

    def _store(self, node: Node, data: Data, axes: tuple[Index, ...]) -> None:
        if _can_stay_sparse(node, data, axes):
            self._context.constants[node.name] = lay_out_rows(node, data, axes)
            return
        values = encode(replace(node, axes=axes), data, node.domain, self._context.notes)
        if node.layout is None:
            array = lay_out(node.name, data, axes, values, node.span)
            if len(self._line.keys) == 1 and data.shape and data.axis(0) is not None:
                array = self._with_written_rows(node, data, array)
        else:
            array = in_sequences(node, data, values)
        self._context.constants[node.name] = array

    def _with_written_rows(self, node: Node, data: Data, array: np.ndarray) -> np.ndarray:
        """With `data u[c] = {...} by county`, a county that the data does not list keeps the value in the text."""
        written = self._context.outline.written.get(node.name)
        if written is None or written is data or written.values.shape[1:] != array.shape[1:]:
            return array
        groups = node.axes[0].domain
        listed = set(positions_along(node.name, data, 0, groups, node.span).tolist())
        array = np.array(array)
        for row, label in enumerate(written.axis(0) or range(written.shape[0])):
            position = match_label(groups, label)
            if position is not None and position not in listed:
                array[position] = encode(node, replace(written, values=written.values[row], axes=()), node.domain)
        return array

    def _check_stored(self, node: Node) -> None:
        """Refuse data that breaks its type, and normalise a simplex. Missing cells stay so."""
        context = self._context
        plate_count = len(node.axes) - len(self._type.axes)
        plates = node.axes[:plate_count]

        def stored(*inner: Expr) -> Expr:
            return ir.Read(node.name, (*plates, *inner))

        element = type_checked(stored, self._type, node.name, node.span)
        checked = element(*node.axes[plate_count:])
        zero_if_missing = ir.select(ir.apply("missing", node.cell), 0, checked)
        context.nodes[node.name] = node
        values = context.evaluate(zero_if_missing, node.axes, node.span)
        context.constants[node.name] = derive(_with_gaps_of, context.constants[node.name], values, shape=node.shape)


def _with_gaps_of(data: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(data), np.nan, values)


def _can_stay_sparse(node: Node, data: Data, axes: Sequence[Index]) -> bool:
    """Whether some data is a sparse matrix for an input of plain numbers, whose last axis is just its columns."""
    if not isinstance(data.values, SparseArray) or node.role != "input" or node.domain is not None:
        return False
    has_ragged_columns = node.layout is not None and len(axes) - 1 in node.layout.ragged
    return not has_ragged_columns and data.axis(len(axes) - 1) is None and axes[-1].size == data.shape[-1]


# Names that nothing gives


def _declare_size(context: Context, use: t.Name) -> None:
    """A name with no value, which is in order only as the size of a plate."""
    name = use.id
    if name not in context.open_sizes and name not in _possible_sizes(context.outline.statements):
        raise unknown_name(context, use)

    def build() -> Node:
        if name not in context.open_sizes:
            raise unknown_name(context, use)
        return Node(name, "input", (), use.span, ir.Const(open_size(context, name)))

    context.symbols[name] = Symbol(name, use.span, (), None, Origin.INPUT, build)


def _possible_sizes(statements: Sequence[t.Statement]) -> set[str]:
    """The names that stand where data can settle a size, as `n` does in `plate i in n`, `1..n` and `vector[n]`."""
    domains: list[t.Expr | None] = []
    for node in t.walk(*statements):
        match node:
            case t.Target(type=t.Subscript(items=items)):
                domains += items
            case t.Binder(domain=domain) | t.Target(type=domain) | t.DomainDef(value=domain):
                domains.append(domain)
    sizes = set()
    for domain in domains:
        match domain:
            case t.Name(id=name) | t.Interval(high=t.Name(id=name)):
                sizes.add(name)
    return sizes


def unknown_name(context: Context, use: t.Name) -> Incomplete:
    message = f"`{use.id}` is not defined, and no data gives it"
    correction = _correction(context, use.id, use.span)
    if correction is not None:
        return Misspelt(message, use.span, correction)
    hint = "define it, or give it as data"
    if _is_observed(context, use.id):
        hint = f"only a variable can be observed; for an input, write `{use.id} = ...` with no `observe`"
    if use.id == "I":
        hint += "; the identity matrix of size 3 is `eye(3)`"
    if use.id in NAMED_NUMBERS:
        hint += f"; it is not the number in a model that has `{use.id}[k]` or `1 - {use.id}`"
    return Incomplete(message, use.span, hint)


def _is_observed(context: Context, name: str) -> bool:
    """Whether the text has `observe name = ...`."""
    events = [event for line in context.outline.of_kind(t.Observe) for event in line.events]
    equations = [event for event in events if isinstance(event, t.Chain) and event.operators == ("=",)]
    return any(isinstance(left, t.Name) and left.id == name for left, _ in (event.operands for event in equations))


def _correction(context: Context, name: str, span: Span) -> str | None:
    """A hint, if an unknown name looks like a slip for something else."""
    outline = context.outline
    known = [other for other in (*outline.defined, *context.bindings, *outline.indexes) if not is_hidden(other)]
    left, _, right = name.partition(".")
    if right and (left in known or right in known):
        return f"a dot product needs a space on each side: `{left} . {right}`"
    is_raised = span.source.text[: span.start].endswith("^")
    if is_raised and name.startswith("T") and name[1:] in known:
        return f"a transpose needs a space after it: `^T {name[1:]}`"
    if _is_a_label(context, name):
        return f'a label takes double quotes: "{name}"'
    if name in ("True", "False", "TRUE", "FALSE", "Inf"):
        return f"write `{name.lower()}`"
    if family_of(t.Call(span, name, ())):
        return f"a distribution takes its arguments in parentheses: `{name}(...)`"
    near = nearest(name, known)
    if near is not None:
        return f"did you mean `{show_name(near)}`?"
    return None


def _is_a_label(context: Context, word: str) -> bool:
    """Whether the text or the data has a word as a label."""
    for node in t.walk(*context.outline.statements):
        items = node.items if isinstance(node, t.Labels) else [node]
        if any(isinstance(item, t.Text) and item.value == word for item in items):
            return True
    return any(word in data.labels for data in context.bindings.values() if data.labels)
