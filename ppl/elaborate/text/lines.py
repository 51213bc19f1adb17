"""Give all the lines for one name the same subscripts, and conditions that say which of them wins.

z[0] ~ A          z[t] ~ A where t is at 0
z[t] ~ B    ->    z[t] ~ B where not t is at 0

A line with more constant subscripts wins over one with fewer. Names that elaboration makes up hold a backtick, which
no name of a user's can.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeGuard

from ppl.errors import ModelError, plural
from ppl.syntax import tree as t
from ppl.syntax.printer import show

#: The words for the two ends of a plate.
EDGES = ("first", "last")
#: A `var` line is read as a draw from this.
VAR = "`var"


@t.node_class
class At(t.Expr):
    """Whether an index stands at a constant subscript."""

    index: t.Expr
    label: t.Expr


@t.node_class
class Line(t.Statement):
    """A definition whose subscripts are distinct indexes."""

    target: t.Target
    random: bool
    value: t.Expr
    where: t.Expr | None
    #: How many constant subscripts it was written with, after those of the lines that called its def.
    #: Only lines of one rank can overlap.
    rank: tuple[int, ...] = (0,)
    #: Whether it takes every cell that the other lines leave.
    total: bool = True

    @property
    def undirected(self) -> bool:
        return isinstance(self.value, t.Call) and self.value.function == VAR

    @property
    def is_from_def(self) -> bool:
        return len(self.rank) > 1


@t.node_class
class Factor(t.Observe):
    """An `observe factor` in a def that is evidence, although it is about the variable that the def returns."""

    #: A read of the caller's cell of that variable.
    cell: t.Expr | None = None
    #: Whether it is the constant that a density integrates to, which counts once for each cell.
    is_constant: bool = False


def read_of(target: t.Target) -> t.Expr:
    """A read of the cell that a left side defines."""
    name = t.Name(target.span, target.name)
    if not target.subscripts:
        return name
    return t.Subscript(target.span, name, target.subscripts)


def cell_of(node: t.Node) -> tuple[str, tuple[t.Expr, ...]]:
    """The name that a node reads, if any, and all its subscripts: `y[i][j]` is `y[i, j]`."""
    subscripts: tuple[t.Expr, ...] = ()
    while isinstance(node, t.Subscript):
        subscripts = node.items + subscripts
        node = node.base
    return node.id if isinstance(node, t.Name) else "", subscripts


def is_hidden(name: str) -> bool:
    """Whether elaboration made a name up."""
    return "`" in name


def written_name(name: str) -> str:
    """What the user wrote for a name that elaboration has made unique, as it does a def's indexes."""
    return name.partition("`")[0]


def is_index(subscript: t.Expr) -> TypeGuard[t.Name]:
    return isinstance(subscript, t.Name) and subscript.id not in EDGES


def bare_subscripts(*roots: t.Node | None) -> Iterator[t.Name]:
    """The names that are a whole subscript, as `i` is in `x[i]`."""
    for node in t.walk(*roots):
        if isinstance(node, t.Subscript):
            yield from filter(is_index, node.items)


def join(word: str, conditions: Iterable[t.Expr | None]) -> t.Expr | None:
    """The conditions that are not None, joined by `and` or `or`."""
    present = tuple(condition for condition in conditions if condition is not None)
    if not present:
        return None
    if len(present) == 1:
        return present[0]
    operators = (word,) * (len(present) - 1)
    return t.Chain(present[0].span, present, operators)


def normalise(statements: Sequence[t.Statement]) -> list[t.Statement]:
    """The statements with `Line`s for their definitions. All those of one name stand where its first did."""
    statements = [_var_as_definition(statement) for statement in statements]
    groups: dict[str, list[t.Definition]] = {}
    for statement in statements:
        if isinstance(statement, t.Definition):
            groups.setdefault(statement.target.name, []).append(statement)
    result: list[t.Statement] = []
    for statement in statements:
        if not isinstance(statement, t.Definition):
            result.append(statement)
        elif statement.target.name in groups:
            result += _lines_of_name(groups.pop(statement.target.name))
    return result


def _var_as_definition(statement: t.Statement) -> t.Statement:
    if not isinstance(statement, t.Var):
        return statement
    span = statement.span
    return t.Definition(span, statement.target, True, t.Call(span, VAR, ()), statement.where)


def _lines_of_name(group: list[t.Definition]) -> list[t.Statement]:
    first = group[0]
    if len(group) == 1 and not first.target.subscripts:
        return [Line(first.span, first.target, first.random, first.value, first.where, total=first.where is None)]
    indexes = _shared_indexes(group)
    same_plates: list[t.Binder] = []
    lines = [_with_indexes(definition, indexes, same_plates) for definition in group]
    result: list[t.Statement] = []
    if same_plates:
        result.append(t.Plates(first.span, tuple(same_plates)))
    return result + _by_precedence(lines)


def _by_precedence(lines: Sequence[Line]) -> list[t.Statement]:
    """The lines from the highest rank down, each kept off the cells that a higher one takes."""
    result: list[t.Statement] = []
    higher: list[t.Expr | None] = []
    for rank in sorted({line.rank for line in lines}, reverse=True):
        is_taken = join("or", higher)
        is_free = None if is_taken is None else t.Unary(is_taken.span, "not", is_taken)
        for line in lines:
            if line.rank == rank:
                result.append(replace(line, where=join("and", [is_free, line.where])))
                higher.append(line.where)
    return result


def _shared_indexes(group: list[t.Definition]) -> list[t.Name]:
    """For each axis, the first index that some line has there, or else a hidden one."""
    first = group[0].target
    for definition in group:
        count = len(definition.target.subscripts)
        if count != len(first.subscripts):
            raise ModelError(
                f"`{first.name}` has {plural(count, 'subscript')} here",
                definition.target.span,
                "give every line for one name the same number of subscripts",
                [(f"but {len(first.subscripts)} here", first.span)],
            )
    indexes: list[t.Name] = []
    for axis in range(len(first.subscripts)):
        written = [definition.target.subscripts[axis] for definition in group]
        unused = (item for item in written if is_index(item) and item not in indexes)
        hidden = t.Name(written[0].span, f"{first.name}.{axis}`axis")
        indexes.append(next(unused, hidden))
    return indexes


def _with_indexes(definition: t.Definition, indexes: list[t.Name], same_plates: list[t.Binder]) -> Line:
    """A definition as a line over `indexes`. Each index that this renames is added to `same_plates`."""
    renames: dict[str, str] = {}
    conditions: list[t.Expr] = []
    constants = 0
    for subscript, index in zip(definition.target.subscripts, indexes, strict=True):
        span = subscript.span
        if not is_index(subscript):
            _require_constant(subscript, definition.target)
            conditions.append(At(span, index, subscript))
            constants += 1
        elif subscript.id in renames:  # a diagonal, as in `A[i, i]`
            conditions.append(At(span, index, t.Name(span, renames[subscript.id])))
        else:
            renames[subscript.id] = index.id
            if subscript != index:
                same_plates.append(t.Binder(span, subscript, index))
    if any(old != new for old, new in renames.items()):
        definition = _renamed(definition, _as_permutation(renames))
    where = join("and", [*conditions, definition.where])
    target = replace(definition.target, subscripts=tuple(indexes))
    return Line(definition.span, target, definition.random, definition.value, where, (constants,), where is None)


def _require_constant(subscript: t.Expr, target: t.Target) -> None:
    if any(isinstance(node, t.Name) and node.id not in EDGES for node in t.walk(subscript)):
        hint = f"write `{target.name}[t]` on the left, and put the offset on the right: `{target.name}[t-1]`"
    elif isinstance(subscript, t.Whole | t.Interval):
        hint = "use an index, and `where` to restrict it"
    else:
        return
    raise ModelError(f"a left side takes indexes and labels, not `{show(subscript)}`", subscript.span, hint)


def _as_permutation(renames: dict[str, str]) -> dict[str, str]:
    """A renaming with each of its chains closed into a cycle, which keeps a `for` from capturing an index."""
    permutation = dict(renames)
    backwards = {new: old for old, new in renames.items()}
    for end in backwards.keys() - renames.keys():
        start = end
        while start in backwards:
            start = backwards[start]
        permutation[end] = start
    return permutation


def _renamed(definition: t.Definition, renames: dict[str, str]) -> t.Definition:
    def rename(node: Any) -> Any:
        if isinstance(node, t.Name):
            return t.Name(node.span, renames.get(node.id, node.id))
        return t.map_children(node, rename)

    return rename(definition)
