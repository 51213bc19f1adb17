"""Find the lines that are alike: those that differ only in their numbers, and in the names that they read."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from ppl.infer.problem import Problem
from ppl.ir import expr as ir
from ppl.ir.expr import Expr, Index
from ppl.ir.graph import Event, Node

_FEWEST = 4  # like lines that are worth a plate
_KNOWN_KINDS = (ir.Apply, ir.Select, ir.Reduce, ir.Array, ir.Call, ir.Within, ir.Find, ir.Check, ir.Dist)
_FIELDS = ("op", "domain", "outcomes", "normalised")

T = TypeVar("T")


def like_nodes(problem: Problem, names: Iterable[str]) -> list[list[Node]]:
    """Group some nodes. Those whose names differ only in their digits go together first, since they play one part."""
    graph = problem.graph
    evidence = problem.evidence
    forms = _Forms(graph.constants)
    kinds = {}
    for name in names:
        node = graph.nodes[name]
        is_plain = type(node) is Node and node.layout is None and node.defined is ir.TRUE and name not in node.parents
        if is_plain:
            form = forms.of([node.expr], node.axes)
            traits = (node.role, node.domain, node.discrete, node.event_rank, node.ordered, node.type)
            kinds[node] = (form, traits, node.is_inner_value, name in evidence.values, name in evidence.bounds)

    by_stem = _groups({node: (kind, re.sub(r"\d+", "", node.name)) for node, kind in kinds.items()})
    taken = {node for group in by_stem for node in group}
    return by_stem + _groups({node: kind for node, kind in kinds.items() if node not in taken})


def like_events(problem: Problem) -> list[list[int]]:
    """Group the events, by their numbers."""
    forms = _Forms(problem.graph.constants)
    kinds = {}
    for number, event in enumerate(problem.evidence.events):
        if type(event) is Event and event.owner is None:
            kinds[number] = (forms.of([event.expr, event.guard], event.plates), event.soft)
    return _groups(kinds)


def _groups(kinds: Mapping[T, Hashable]) -> list[list[T]]:
    groups = defaultdict(list)
    for item, kind in kinds.items():
        groups[kind].append(item)
    return [group for group in groups.values() if len(group) >= _FEWEST]


def as_data(part: Expr, constants: Mapping[str, Any]) -> Expr:
    """Write a read of a constant as its value, or as a lookup in its values. Anything else stays as it is."""
    if not isinstance(part, ir.Read) or part.name not in constants:
        return part
    return ir.lookup(np.asarray(constants[part.name]), *part.args)


class _Forms:
    """Gives each form of expression a number."""

    def __init__(self, constants: Mapping[str, Any]) -> None:
        self._constants = constants
        self._numbers: dict[Hashable, int] = {}

    def of(self, exprs: Sequence[Expr], axes: Sequence[Index]) -> Hashable:
        """Give a key that is equal for expressions which are alike. Indexes count by the order in which they come."""
        if any(expr.depth > ir.SHALLOW for expr in exprs):
            return object()
        indexes = {index: n for n, index in enumerate(axes)}
        forms: dict[Expr, int] = {}

        def form(expr: Expr) -> int:
            if expr not in forms:
                part = as_data(expr, self._constants)
                label = (
                    (indexes.setdefault(part, len(indexes)), part.domain) if isinstance(part, Index) else _label(part)
                )
                key = (label, *map(form, part.binds), *map(form, part.args))
                forms[expr] = self._numbers.setdefault(key, len(self._numbers))
            return forms[expr]

        return tuple(map(form, [*axes, *exprs]))


def _label(part: Expr) -> Hashable:
    """What must be equal in two parts that are alike, besides the forms of their operands."""
    if isinstance(part, ir.Const):  # a truth value or an infinity may decide what kind of thing its parent is
        is_number = not isinstance(part.value, bool | np.bool_) and math.isfinite(part.value)
        return "number" if is_number else repr(part.value)
    if isinstance(part, ir.Lookup):
        return "lookup", part.array.shape, part.array.dtype.kind
    if type(part) is ir.Read:
        return "read"
    if type(part) in _KNOWN_KINDS:
        family = id(part.family) if isinstance(part, ir.Dist) else None
        return type(part).__name__, family, tuple(getattr(part, field, None) for field in _FIELDS)
    return part
