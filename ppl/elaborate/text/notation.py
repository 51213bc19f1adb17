"""Turn the blackboard's shorthands into the plain statements that the rest of elaboration reads."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from ppl.elaborate.text.bars import without_bars
from ppl.elaborate.text.measures import with_measures
from ppl.elaborate.text.short_names import has_short_name, with_full_names
from ppl.syntax import tree as t


def in_plain_notation(statements: Sequence[t.Statement]) -> list[t.Statement]:
    defs = {line.name for line in statements if isinstance(line, t.Def)}
    domains = {line.name for line in statements if isinstance(line, t.DomainDef)}
    plain: list[t.Statement] = []
    for line in without_bars(statements):
        if _may_call(line) and has_short_name(t.walk(line)):
            line = with_full_names(line, defs)
        if isinstance(line, t.Query):
            line = replace(line, questions=read_questions(line.questions, statements))
        plain += _with_indexes_for(domains, line)
    return plain


def _may_call(line: t.Statement) -> bool:
    """The lines of a network's file, which can be very many, have no call in them."""
    return not (isinstance(line, t.Definition) and isinstance(line.value, t.DenseTable))


def read_questions(questions: Sequence[t.Expr], statements: Sequence[t.Statement]) -> tuple[t.Expr, ...]:
    """Some questions about a model, in which `p(...)` and `E[...]` are measures unless it has those names itself."""
    defs = {line.name for line in statements if isinstance(line, t.Def)}

    def has_name(name: str) -> bool:
        nodes = t.walk(*[line for line in statements if not isinstance(line, t.Query)])
        return any(name in (getattr(node, "id", None), getattr(node, "name", None)) for node in nodes)

    return tuple(with_measures(question, defs, has_name) for question in questions)


def _with_indexes_for(domains: Collection[str], line: t.Statement) -> Iterator[t.Statement]:
    """`param A[Tag, Tag]` gets an index over the domain for each of its axes."""
    if not domains or not isinstance(line, t.Declaration | t.Definition | t.Var):
        yield line
        return
    uses: Counter[str] = Counter()
    binders = []
    subscripts = []
    for subscript in line.target.subscripts:
        if isinstance(subscript, t.Name) and subscript.id in domains:
            uses[subscript.id] += 1
            index = t.Name(subscript.span, f"{subscript.id}`axis{uses[subscript.id]}")
            binders.append(t.Binder(subscript.span, index, subscript))
            subscript = index
        subscripts.append(subscript)
    if binders:
        yield t.Plates(line.span, tuple(binders))
        line = replace(line, target=replace(line.target, subscripts=tuple(subscripts)))
    yield line
