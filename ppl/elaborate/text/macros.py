"""Expand each `def` where it is called.

A block's variables become lines of the model, named `caller.name` and subscripted by the caller's indexes. A def's
indexes get names that no user can write. An argument is expanded once, and that one tree is shared by all its uses.

Defs may call each other thousands deep, which neither this pass nor later ones could follow by recursion. So a call or
an argument that lies too deep gets a hidden line of its own, and the chain of calls becomes a chain of definitions:

    s = f99(a)    ->    s = f59`value + 1 + ... + 1
                        f59`value = f19`value + 1 + ... + 1
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from ppl.elaborate.text.calls import match_arguments, returned_variable, with_callers_type
from ppl.elaborate.text.densities import Call, factors_in, in_place, with_arguments_in_place, with_density
from ppl.elaborate.text.imports import Macro
from ppl.elaborate.text.lines import Line, cell_of, is_hidden, join, normalise, read_of
from ppl.elaborate.text.naming import Namer
from ppl.elaborate.text.right_sides import LOG_PROBABILITIES, Returned, is_plain_value
from ppl.errors import ModelError, Span, TooLarge
from ppl.ir.graph import INNER_VALUE
from ppl.syntax import tree as t

MOST_EXPANSIONS = 20_000
#: How deep calls and operations nest inside defs, and operations inside an argument, before they get a line.
_DEEPEST_CALL = 80
_DEEPEST_ARGUMENT = 40


@dataclass(frozen=True)
class _Place:
    """Where an expression stands: in which def, and on which line."""

    namespace: Mapping[str, Macro]
    #: What the def's arguments, variables and indexes stand for.
    meanings: Mapping[str, t.Expr] = field(default_factory=dict)
    inside_def: bool = False
    #: The defs through whose calls it was reached.
    open_defs: frozenset[str] = frozenset()
    #: Inside stdlib/, errors point at this span, which is the user's call.
    blame: Span | None = None
    #: The name that the line defines, and the line's indexes. The other fields are as those of a `Line`.
    caller: str = ""
    indexes: tuple[t.Expr, ...] = ()
    where: t.Expr | None = None
    rank: tuple[int, ...] = ()
    total: bool = True


def expand(statements: Sequence[t.Statement], namespace: Mapping[str, Macro]) -> list[t.Statement]:
    """The statements with no def left in them, and with `Line`s for their definitions."""
    model = [statement for statement in statements if not isinstance(statement, t.Def)]
    expander = _Expander(model)
    for statement in normalise(model):
        if _calls_a_def(statement, namespace):
            expander.add(statement, _Place(namespace))
            expander.finish_postponed()
        else:
            expander.result.append(statement)
    return expander.result


def _calls_a_def(statement: t.Statement, namespace: Mapping[str, Macro]) -> bool:
    if isinstance(statement, Line) and isinstance(statement.value, t.DenseTable):  # from a network's file
        return False
    return any(isinstance(node, t.Call) and node.function in namespace for node in t.walk(statement))


class _Expander:
    def __init__(self, model: Sequence[t.Statement]) -> None:
        self.result: list[t.Statement] = []
        self._names = Namer(model)
        self._expansions = 0
        #: How many calls and operations inside defs enclose what is being expanded.
        self._depth = 0
        #: The work that lay too deep to be done where it was met.
        self._postponed: deque[Callable[[], None]] = deque()
        #: The variables of the defs with factors that were called inside an expression.
        self._unnamed: set[str] = set()

    def finish_postponed(self) -> None:
        while self._postponed:
            self._postponed.popleft()()

    def add(self, statement: t.Statement, place: _Place) -> None:
        """Expand a statement, and add it to the result after the lines of the defs that it calls."""
        span = place.blame or statement.span
        match statement:
            case Line():
                self._add_line(statement, place)
            case t.Observe() | t.Potential():
                expanded = self._expand_parts(statement, place)
                self.result.append(replace(expanded, where=join("and", [place.where, expanded.where])))
            case t.Declaration(word="data") if place.inside_def:
                raise ModelError("a def takes its data as arguments", span, "move this line out of the block")
            case t.Declaration() if place.inside_def:
                declaration = self._expand_parts(statement, place)
                self.result.append(replace(declaration, target=self._expand_target(statement.target, place)))
            case t.Query() | t.Import() | t.Def() | t.DomainDef() | t.Unordered() if place.inside_def:
                raise ModelError("this line cannot stand inside a def", span, "move it out of the block")
            case _:
                self.result.append(self._expand_parts(statement, place))

    def _add_line(self, line: Line, place: _Place, returned_as: t.Target | None = None) -> None:
        """`returned_as` is the caller's left side, if the line defines the variable that its def returns."""
        target = self._expand_target(line.target, place)
        if returned_as is not None:
            target = with_callers_type(target, returned_as.type)
        condition = self._expand(line.where, place) if line.where else None
        on_line = replace(
            place,
            caller=target.name,
            indexes=target.subscripts,
            where=join("and", [place.where, condition]),
            rank=place.rank + line.rank,
            total=place.total and line.total,
        )
        start = len(self.result)
        if isinstance(line.value, t.Call) and line.value.function in place.namespace:
            value = self._expand_call(line.value, on_line, target)
        else:
            value = self._expand(line.value, on_line)
        if value is not None:
            if line.random:
                value = self._as_distribution(value, start)
            span = place.blame or line.span
            self.result.append(Line(span, target, line.random, value, on_line.where, on_line.rank, on_line.total))
        if self._unnamed and not place.inside_def:
            self.result[start:] = with_arguments_in_place(self.result[start:], self._unnamed)

    def _as_distribution(self, value: t.Expr, start: int) -> t.Expr:
        """A call in a branch has added a variable since `start`. If that has a density, the branch is that density."""
        if not self._unnamed:
            return value
        added = self.result[start:]
        value = in_place(value, added, self._unnamed)
        self.result[start:] = added
        return value

    def _expand_target(self, target: t.Target, place: _Place) -> t.Target:
        target = self._expand_parts(target, place)
        match place.meanings.get(target.name):
            case t.Subscript(base=t.Name(id=name), items=callers_indexes):
                return replace(target, name=name, subscripts=callers_indexes + target.subscripts)
            case t.Name(id=name):
                return replace(target, name=name)
        return target

    def _expand_parts(self, node: t.N, place: _Place) -> t.N:
        node = t.map_children(node, partial(self._expand, place=place))
        return replace(node, span=place.blame) if place.blame else node

    def _expand(self, node: Any, place: _Place) -> Any:
        if isinstance(node, t.Name) and node.id in place.meanings:
            meaning = place.meanings[node.id]
            if isinstance(meaning, t.Name) and is_hidden(meaning.id):
                return replace(meaning, span=place.blame or node.span)
            return meaning
        if isinstance(node, t.Call) and node.function in place.namespace:
            if self._depth >= _DEEPEST_CALL:
                return self._postpone_call(node, place)
            return self._expand_call(node, place, None)
        outer_depth = self._depth
        if place.inside_def:
            self._depth += 1
        start = len(self.result)
        expanded: Any
        if isinstance(node, t.Reduction):
            expanded = self._expand_reduction(node, place)
        else:
            expanded = self._expand_parts(node, place)
        if isinstance(node, t.Call) and node.function in LOG_PROBABILITIES and node.args:
            distribution, *others = expanded.args
            expanded = replace(expanded, args=(self._as_distribution(distribution, start), *others))
        self._depth = outer_depth
        return expanded

    def _expand_reduction(self, node: t.Reduction, place: _Place) -> t.Reduction:
        """A def that is called in the body has its variables once for each term."""
        head = self._expand_parts(replace(node, body=t.Whole(node.span)), place)
        indexes = place.indexes + tuple(binder.index for binder in head.binders)
        in_body = replace(place, indexes=indexes, where=join("and", [place.where, head.where]))
        return replace(head, body=self._expand(node.body, in_body))

    def _expand_call(self, call: t.Call, place: _Place, target: t.Target | None) -> t.Expr | None:
        """The call's value. Where the call is all that defines `target`, it may define that itself and give None."""
        self._depth += 1
        inside, result = self._expand_body(call, place, target)
        while isinstance(result, t.Call) and result.function in inside.namespace:  # a tail call nests nothing
            call = result
            place = inside
            inside, result = self._expand_body(call, place, target)
        value = None
        if result is not None:
            value = Returned(place.blame or call.span, self._expand(result, inside))
        self._depth -= 1
        return value

    def _expand_body(self, call: t.Call, place: _Place, target: t.Target | None) -> tuple[_Place, t.Expr | None]:
        """Add the lines of a call's def. Give the place inside it, and its result unless that defined `target`."""
        macro = place.namespace[call.function]
        span = place.blame or call.span
        self._count_call(macro, place, span)
        body = normalise(macro.definition.body)
        result = macro.definition.result
        returned = returned_variable(body, result) if target else None
        inside = replace(
            place,
            namespace=macro.namespace,
            meanings=self._meanings(call, place, body, returned),
            inside_def=True,
            open_defs=place.open_defs | {call.function},
            blame=span if macro.standard else None,
        )
        if factors_in(body) and returned_variable(body, result) and self._depth < _DEEPEST_CALL:
            self._add_with_density(macro, body, inside, span, target)
        else:
            self._add_body(body, inside, returned, target)
        if returned is not None:
            return inside, None
        return inside, result

    def _add_with_density(
        self, macro: Macro, body: Sequence[t.Statement], inside: _Place, span: Span, target: t.Target | None
    ) -> None:
        """Add the lines of a def whose factors may be the density of the variable that it returns."""
        name = macro.definition.name
        key = f"{name}`drawn{self._expansions}"
        returned = returned_variable(body, macro.definition.result) or ""
        start = len(self.result)
        postponed = len(self._postponed)
        if target is None:
            self._add_body(body, inside, None, None)
            target = t.Target(span, *cell_of(inside.meanings[returned]))
            self._unnamed.add(target.name)
        else:
            self._add_body(body, inside, returned, replace(target, type=None))
        call = Call(name, span, target, key, self._names.is_index)
        self.result[start:] = with_density(self.result[start:], call, may_join=len(self._postponed) == postponed)

    def _add_body(
        self, body: Sequence[t.Statement], inside: _Place, returned: str | None, target: t.Target | None
    ) -> None:
        for statement in body:
            if isinstance(statement, Line) and statement.target.name == returned:
                add_statement = partial(self._add_line, statement, inside, target)
            else:
                add_statement = partial(self.add, statement, replace(inside, total=False))
            if self._depth >= _DEEPEST_CALL:
                self._postponed.append(add_statement)
            else:
                add_statement()

    def _count_call(self, macro: Macro, place: _Place, span: Span) -> None:
        name = macro.definition.name
        if name in place.open_defs and not macro.standard:
            raise ModelError(f"`{name}` calls itself", span, "write a recurrence as `x[t] = f(x[t-1])`")
        self._expansions += 1
        if self._expansions > MOST_EXPANSIONS:
            raise TooLarge(f"defs expand more often than the limit of {MOST_EXPANSIONS:,} times", span)

    def _meanings(
        self, call: t.Call, place: _Place, body: Sequence[t.Statement], returned: str | None
    ) -> dict[str, t.Expr]:
        """What a def's arguments, indexes and variables stand for in one call. The `returned` one is the caller."""
        definition = place.namespace[call.function].definition
        span = place.blame or call.span
        written = match_arguments(call, definition, span)
        arguments = {name: self._expand_argument(name, value, place) for name, value in written.items()}
        meanings = {**arguments, **self._fresh_indexes(definition, body, arguments, span)}
        for statement in body:
            if not isinstance(statement, Line | t.Declaration):
                continue
            name = statement.target.name
            if name in arguments:
                message = f"`{name}` is an argument of `{call.function}`, so it cannot be defined here"
                raise ModelError(message, statement.target.span, "give it another name")
            if name in meanings:
                continue
            if name == returned:
                variable = t.Name(span, place.caller)
            else:
                prefix = place.caller or call.function
                variable = t.Name(span, self._names.fresh(f"{prefix}.{name}"))
            has_one_per_cell = place.indexes and isinstance(statement, Line)
            meanings[name] = t.Subscript(span, variable, place.indexes) if has_one_per_cell else variable
        return meanings

    def _fresh_indexes(
        self, definition: t.Def, body: Sequence[t.Statement], arguments: Mapping[str, t.Expr], span: Span
    ) -> dict[str, t.Name]:
        """A hidden index for each of a def's. An argument that the def uses as an index gives that its plate."""
        names = self._names.indexes_in(definition, body)
        indexes = {name: t.Name(span, f"{name}`{self._expansions}") for name in names}
        binders = tuple(t.Binder(span, indexes[name], arguments[name]) for name in indexes if name in arguments)
        if binders:
            self.result.append(t.Plates(span, binders))
        return indexes

    # Hidden lines, for what lies too deep

    def _postpone_call(self, call: t.Call, place: _Place) -> t.Expr:
        """A read of a hidden line, which will have the call's value."""
        target = self._hidden_target(call.function, place, place.blame or call.span)
        self._postponed.append(partial(self._add_postponed_call, target, call, place))
        return read_of(target)

    def _add_postponed_call(self, target: t.Target, call: t.Call, place: _Place) -> None:
        value = self._expand(call, place)
        if not is_plain_value(value):
            message = "defs that choose among distributions or domains call each other too deeply"
            hint = f"write the choices as one `else if`; calls and choices may nest {_DEEPEST_CALL} deep in all"
            raise TooLarge(message, target.span, hint)
        self._add_hidden_line(target, value, place)

    def _expand_argument(self, parameter: str, written: t.Expr, place: _Place) -> t.Expr:
        """An argument deepens along a chain such as `def f2(x) = f1(x + 1)`, although the calls do not nest."""
        value = self._expand(written, place)
        if not place.inside_def or not _is_deeper_than(_DEEPEST_ARGUMENT, value) or not is_plain_value(value):
            return value
        target = self._hidden_target(parameter, place, value.span)
        self._add_hidden_line(target, value, place)
        return read_of(target)

    def _hidden_target(self, stem: str, place: _Place, span: Span) -> t.Target:
        """A left side with the indexes of its place, and any others that came in through the def's arguments."""
        others = [index for index in self._names.free_indexes(place.meanings.values()) if index not in place.indexes]
        return t.Target(span, self._names.fresh(stem + INNER_VALUE), (*place.indexes, *others))

    def _add_hidden_line(self, target: t.Target, value: t.Expr, place: _Place) -> None:
        self.result.append(Line(target.span, target, False, value, place.where, total=place.where is None))


def _is_deeper_than(depth: int, node: t.Node) -> bool:
    level = [node]
    for _ in range(depth):
        below = {id(child): child for parent in level for child in t.children(parent)}  # a shared tree counts once
        if not below:
            return False
        level = list(below.values())
    return True
