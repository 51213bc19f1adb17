"""What each name in a model is, as far as the text tells without any data.

A name is a variable if a line defines it, a parameter or a domain if it is declared so, and an index if it stands on a
left side or after `plate` or `for`. Any other name is an input, which data may give.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from ppl.data.arrays import Data
from ppl.elaborate.text.constants import USUAL_MEANINGS, users_own
from ppl.elaborate.text.imports import namespace
from ppl.elaborate.text.lines import EDGES, Line, bare_subscripts
from ppl.elaborate.text.literals import extract_data
from ppl.elaborate.text.macros import expand
from ppl.elaborate.text.measures import measures_in
from ppl.elaborate.text.naming import group_names, index_names
from ppl.elaborate.text.notation import in_plain_notation
from ppl.elaborate.text.sequence_keys import for_one_sequence
from ppl.errors import ModelError, Span, did_you_mean
from ppl.ir.graph import CASE
from ppl.ir.reach import reachable
from ppl.syntax import tree as t
from ppl.syntax.printer import show

SCALAR_TYPES = ("real", "positive", "unit", "count", "bool")
#: Each type of array, with its number of axes.
ARRAY_TYPES = {"vector": 1, "simplex": 1, "ordered": 1, "covariance": 2, "correlation": 2}
CONSTANTS = (*EDGES, "inf", "missing", "_")


def outline(statements: Sequence[t.Statement]) -> Outline:
    statements = in_plain_notation(statements)
    macros = namespace(statements)
    statements, written = extract_data(for_one_sequence(statements))
    statements = list(_with_named_questions(statements))
    return Outline(expand(statements, macros), tuple(macros), written)


def question_name(question: t.Expr) -> str:
    """The node that answers `query y[3]` or `query a + b` is a hidden one, named after that text."""
    if isinstance(question, t.Name):
        return question.id
    return "`" + show(question)


def _with_named_questions(statements: Sequence[t.Statement]) -> Iterator[t.Statement]:
    """The statements, with a definition for each expression that a `query` asks about."""
    named: set[str] = set()
    for statement in statements:
        yield statement
        if not isinstance(statement, t.Query):
            continue
        for question in statement.questions:
            if isinstance(question, t.Name) or measures_in(question):
                continue
            name = question_name(question)
            if name not in named:
                named.add(name)
                yield t.Definition(question.span, t.Target(question.span, name), False, question)


def mentions(*nodes: t.Node | None) -> set[str]:
    """The names that occur in some trees."""
    return {node.id for node in t.walk(*nodes) if isinstance(node, t.Name)}


class Outline:
    def __init__(
        self, statements: Sequence[t.Statement], functions: tuple[str, ...], written: Mapping[str, Data]
    ) -> None:
        self.statements = statements
        #: The names of the defs, whose calls have been expanded.
        self.functions = functions
        #: The arrays that the text gives as data.
        self.written = written
        self.lines: dict[str, list[Line]] = {}
        self.params: dict[str, t.Declaration] = {}
        self.data: dict[str, t.Declaration] = {}
        self.domains: dict[str, t.DomainDef] = {}
        self.potentials: list[t.Potential] = []
        #: Where each variable, parameter and domain is first defined, in the order of the text.
        self.defined: dict[str, Span] = {}
        for statement in statements:
            self._enter(statement)
        self.indexes = self._find_indexes()
        #: The names that nothing defines, each with its first use. Data may give them.
        self.inputs = self._find_inputs()
        #: The inputs that have their usual meanings, as `pi` may, while no data gives them.
        self.named_numbers = self._find_named_numbers()

    def with_statements(self, statements: Sequence[t.Statement]) -> Outline:
        changed = Outline(statements, self.functions, self.written)
        changed.named_numbers = self.named_numbers
        return changed

    def knows(self, name: str) -> bool:
        return name in self.defined or name in self.indexes or name in self.inputs

    def accepts(self, name: str) -> bool:
        """Whether data can be given under this name."""
        return name in self.lines or name in self.params or name in self.inputs

    def of_kind(self, kind: type[t.N]) -> list[t.N]:
        return [statement for statement in self.statements if isinstance(statement, kind)]

    @cached_property
    def random(self) -> list[str]:
        """The names that have a `~` or a `var` line."""
        return [name for name, lines in self.lines.items() if any(line.random for line in lines)]

    @cached_property
    def parents(self) -> dict[str, set[str]]:
        """For each name that has a line or a declaration, the names that its text mentions."""
        parents = {}
        for name, declaration in (self.data | self.params).items():
            parents[name] = self._mentioned_in([declaration])
        for name, lines in self.lines.items():
            parents[name] = self._mentioned_in(lines)
        return parents

    def descendants(self, names: Iterable[str], stop: Collection[str] = ()) -> set[str]:
        """Some names and all that read them, without going through those in `stop`."""
        children = defaultdict(list)
        for name, parents in self.parents.items():
            for parent in parents:
                children[parent].append(name)
        return reachable(names, lambda name: () if name in stop else children.get(name, ())).difference(stop)

    @cached_property
    def mentioned_labels(self) -> dict[str, set[str]]:
        """For each name, the texts that it is compared or matched with, as `g` is in `g[i] == "n/a"`."""
        labels = defaultdict[str, set[str]](set)
        for node in self._nodes:
            for subject, others in _compared(node):
                while isinstance(subject, t.Subscript):
                    subject = subject.base
                if isinstance(subject, t.Name):
                    labels[subject.id] |= others
        return dict(labels)

    # Telling the names apart

    @cached_property
    def _nodes_by_statement(self) -> dict[int, list[t.Node]]:
        return {id(statement): list(t.walk(statement)) for statement in self.statements}

    @cached_property
    def _nodes(self) -> list[t.Node]:
        return [node for nodes in self._nodes_by_statement.values() for node in nodes]

    def _mentioned_in(self, statements: Sequence[t.Statement]) -> set[str]:
        names: set[str] = set()
        for statement in statements:
            nodes = self._nodes_by_statement[id(statement)]
            names.update([node.id for node in nodes if isinstance(node, t.Name)])
        return names

    def _enter(self, statement: t.Statement) -> None:
        match statement:
            case Line(target=target):
                if target.name not in self.lines:
                    self._define(target.name, target.span)
                self.lines.setdefault(target.name, []).append(statement)
            case t.Declaration(word="param", target=target):
                self._define(target.name, target.span)
                self.params[target.name] = statement
            case t.Declaration(target=target):
                if target.name in self.data:
                    raise _defined_twice(target.name, target.span, self.data[target.name].span)
                if len(statement.keys) > len(target.subscripts):
                    hint = "give one key column for each subscript"
                    raise ModelError(f"`{target.name}` has more keys than subscripts", statement.span, hint)
                self.data[target.name] = statement
            case t.DomainDef(name=name):
                self._define(name, statement.span)
                self.domains[name] = statement
            case t.Potential():
                self.potentials.append(statement)

    def _define(self, name: str, span: Span) -> None:
        if name in self.defined:
            raise _defined_twice(name, span, self.defined[name])
        self.defined[name] = span

    def _find_indexes(self) -> dict[str, Span]:
        """Each index, with its first use."""
        uses = [*index_names(self._nodes), *self._implicit_indexes()]
        for use in uses:
            if use.id in EDGES:
                raise ModelError(f"`{use.id}` cannot be an index", use.span, "give the index another name")
            if not self._is_free(use):
                place = self.defined.get(use.id) or self.data[use.id].target.span
                hint = "rename one of them; to single out a cell by a value, write `x[i] ... where i == k`"
                raise ModelError(f"`{use.id}` is an index here", use.span, hint, [("but is defined here", place)])
        return {use.id: use.span for use in reversed(uses)}

    def _implicit_indexes(self) -> Iterator[t.Name]:
        """The indexes that no left side, `plate` or `for` binds."""
        yield from filter(self._is_free, bare_subscripts(*self.of_kind(t.Observe), *self.potentials))
        yield from filter(self._is_free, group_names(self.potentials))
        for line in self.of_kind(Line):
            if isinstance(line.target.type, t.Subscript):  # as the `k` of `mu: ordered[k] ~ Normal(m[k], 1)`
                in_type = {use.id for use in bare_subscripts(line.target.type) if self._is_free(use)}
                yield from (use for use in bare_subscripts(line.value) if use.id in in_type)

    def _is_free(self, use: t.Name) -> bool:
        return use.id not in self.defined and use.id not in self.data

    def _find_inputs(self) -> dict[str, Span]:
        inputs = {name: line.target.span for name, line in self.data.items() if name not in self.lines}
        uses = [node for node in self._nodes if isinstance(node, t.Name)]
        undefined = [use for use in uses if use.id not in self.defined and use.id not in self.indexes]
        builtins = _builtin_uses(self._nodes) if undefined else set()
        for use in undefined:
            if id(use) not in builtins:
                inputs.setdefault(use.id, use.span)
        return inputs

    def _find_named_numbers(self) -> set[str]:
        names = {name for name in USUAL_MEANINGS if name in self.inputs and name not in self.data}
        if not names:
            return names
        return names - users_own(self._nodes)

    # Cases: the same model for each row of a table

    def per_case(self, columns: Collection[str], shared: Collection[str]) -> set[str]:
        """The names that have a value of their own in each case."""
        for name in shared:
            if name not in self.lines and name not in self.params:
                raise ModelError(f"the model has no variable `{name}` to share", None, did_you_mean(name, self.lines))
        names = self.descendants([*self.random, *columns], stop=shared)
        for name in (*shared, *self.params):
            is_shared = f"`{name}` is shared by all cases"
            if name in columns:
                raise ModelError(f"{is_shared}, but is a column of the cases", self.defined[name])
            unshared = self.parents[name] & names
            if unshared:
                parent = min(unshared)
                message = f"{is_shared}, but reads `{parent}`, which is not"
                raise ModelError(message, self.defined[name], f"share `{parent}` too")
        return names

    def in_cases(self, names: Collection[str], rows: int, span: Span, first_row: int = 0) -> Outline:
        """The model inside one more plate, along which each of `names` has a first axis."""
        case = t.Name(span, CASE)
        row_numbers = t.Interval(span, t.Number(span, first_row), t.Number(span, first_row + rows - 1))
        plate = t.Plates(span, (t.Binder(span, case, row_numbers),))
        statements = subscripted(self.statements, names, case)
        return Outline([plate, *statements], self.functions, self.written)


def subscripted(statements: Sequence[t.Statement], names: Collection[str], index: t.Name) -> list[t.Statement]:
    """The statements with `index` as a first subscript on each of `names`. A subtree that was shared stays so."""
    done: dict[int, Any] = {}

    def visit(node: Any) -> Any:
        if id(node) not in done:
            done[id(node)] = change(node)
        return done[id(node)]

    def change(node: Any) -> Any:
        match node:
            case t.Query():  # a name that is asked for is asked for whole
                questions = [visit(asked) if measures_in(asked) else asked for asked in node.questions]
                return replace(node, questions=tuple(questions))
            case t.Name() if node.id in names:
                return t.Subscript(node.span, node, (index,))
            case t.Subscript(base=t.Name() as base) if base.id in names:
                return t.Subscript(node.span, base, (index, *map(visit, node.items)))
            case t.Target() if node.name in names:
                return replace(t.map_children(node, visit), subscripts=(index, *node.subscripts))
        return t.map_children(node, visit)

    return [visit(statement) for statement in statements]


def _builtin_uses(nodes: Sequence[t.Node]) -> set[int]:
    """The `id` of each name node that means a builtin, if the user has no such name."""
    constants = set()
    subscripted = set()
    types = set()
    for node in nodes:
        match node:
            case t.Name():
                if node.id in CONSTANTS:
                    constants.add(id(node))
            case t.Subscript():
                subscripted.add(id(node.base))
            case t.Target(type=t.Name() as word) | t.Call(function="DiscreteUniform", args=(t.Name() as word,)):
                if word.id in SCALAR_TYPES:
                    types.add(id(word))
            case t.Target(type=t.Subscript(base=t.Name() as word)) if word.id in ARRAY_TYPES:
                types.add(id(word))
    return (constants - subscripted) | types


def _compared(node: t.Node) -> Iterator[tuple[t.Expr, set[str]]]:
    """Each expression that a node compares, with the texts that it is compared with."""
    match node:
        case t.Chain(operands=operands):
            texts = set(_texts(operands))
            yield from ((operand, texts) for operand in operands)
        case t.Table(parents=subjects, arms=arms) | t.Match(subjects=subjects, arms=arms):
            for column, subject in enumerate(subjects):
                patterns = [arm.patterns[column] for arm in arms if column < len(arm.patterns)]
                yield subject, set(_texts(patterns))


def _texts(exprs: Sequence[t.Expr]) -> Iterator[str]:
    for expr in exprs:
        if isinstance(expr, t.Text):
            yield expr.value
        elif isinstance(expr, t.Labels):
            yield from _texts(expr.items)


def _defined_twice(name: str, span: Span, earlier: Span) -> ModelError:
    return ModelError(f"`{name}` is defined twice: here", span, "remove or rename one", [("and here", earlier)])
