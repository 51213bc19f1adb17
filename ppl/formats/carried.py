"""Write what a fit's data said of some unknowns, such as the effects of groups, as their distributions.

    data `mean of a given y` = {"A": 19.9, "B": 9.9}
    data `sd of a given y` = {"A": 0.1, "B": 0.2}
    a[c] ~ if `mean of a given y`[c] != missing then Normal(`mean of a given y`[c], `sd of a given y`[c]) else ...

After `else` stands the population's distribution, which a new group takes. The names of the inputs say which outcomes
they stand for, so that data for those can take their place, and no observation is counted twice.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ppl.elaborate.text.literals import array_literal, label_literal
from ppl.elaborate.text.outline import Outline
from ppl.errors import Span
from ppl.ir.domain import Domain, Label
from ppl.ir.graph import Node
from ppl.syntax import tree as t

_NAME = re.compile(r"(?:mean|sd|slope|covariance|probabilities) of .+? given (.+)")


class Carrier:
    """Rewrites the line of one unknown. Its arrays have the axes of the unknown's plates first."""

    def __init__(self, line: t.Definition, node: Node, outcomes: Sequence[str]) -> None:
        self._line = line
        self._node = node
        self._outcomes = ", ".join(outcomes)
        self._span = line.span
        self._plates = [index.domain for index in node.plates]
        self._declarations: list[t.Statement] = []

    def finite(self, probabilities: np.ndarray) -> list[t.Statement]:
        assert self._node.domain is not None
        row = self._stored(f"probabilities of {self._node.name}", probabilities, [self._node.domain])
        first = label_literal(self._node.domain.labels[0], self._span)
        return self._lines(self._subscripted(row, [first]), t.Call(self._span, "Categorical", (row,)))

    def multivariate_normal(self, mean: np.ndarray, covariance: np.ndarray) -> list[t.Statement]:
        elements = self._node.axes[-1].domain
        vector = self._stored(f"mean of {self._node.name}", mean, [elements])
        matrix = self._stored(f"covariance of {self._node.name}", covariance, [elements, elements])
        first = label_literal(elements.labels[0], self._span)
        return self._lines(self._subscripted(vector, [first]), t.Call(self._span, "MvNormal", (vector, matrix)))

    def normal(self, mean: np.ndarray, sd: np.ndarray, slopes: Mapping[str, np.ndarray]) -> list[t.Statement]:
        """A normal given the group's earlier unknowns, whose mean has `slopes` on their distances from their own."""
        span = self._span
        name = self._node.name
        own_mean = self._stored(f"mean of {name}", mean)
        terms = [own_mean]
        for other, slope in slopes.items():
            cell = self._subscripted(t.Name(span, other), self._line.target.subscripts)
            distance = t.Chain(span, (cell, self._read(f"mean of {other}")), ("-",))
            terms.append(t.Chain(span, (self._stored(f"slope of {name} on {other}", slope), distance), ("*",)))
        centre = t.Chain(span, tuple(terms), ("+",) * len(slopes)) if slopes else own_mean
        return self._lines(own_mean, t.Call(span, "Normal", (centre, self._stored(f"sd of {name}", sd))))

    def _lines(self, number: t.Expr, posterior: t.Expr) -> list[t.Statement]:
        """`number` is one of those that are stored for the cell, and so is missing for a new group."""
        is_known = t.Chain(self._span, (number, t.Name(self._span, "missing")), ("!=",))
        value = t.If(self._span, is_known, posterior, self._line.value)
        return [*self._declarations, replace(self._line, value=value)]

    def _stored(self, title: str, values: np.ndarray, inner_axes: Sequence[Domain] = ()) -> t.Expr:
        """Declare an input with some values, and give a read of it at the line's cell."""
        literal = _labelled(values, self._plates, inner_axes, self._span)
        target = t.Target(self._span, f"{title} given {self._outcomes}")
        self._declarations.append(t.Declaration(self._span, "data", target, literal))
        return self._read(title)

    def _read(self, title: str) -> t.Expr:
        return self._subscripted(t.Name(self._span, f"{title} given {self._outcomes}"), self._line.target.subscripts)

    def _subscripted(self, array: t.Expr, items: Sequence[t.Expr]) -> t.Expr:
        if isinstance(array, t.Subscript):
            return replace(array, items=(*array.items, *items))
        return t.Subscript(self._span, array, tuple(items)) if items else array


def _labelled(values: np.ndarray, plates: Sequence[Domain], inner_axes: Sequence[Domain], span: Span) -> t.Expr:
    """An array whose plates have their labels even if those count from 0, since more may follow."""
    if not plates:
        return array_literal(values, inner_axes, None, span)
    keys = tuple(label_literal(label, span) for label in plates[0].labels)
    return t.Labelled(span, keys, tuple(_labelled(part, plates[1:], inner_axes, span) for part in values))


def carried_inputs(names: Collection[str]) -> dict[str, list[str]]:
    """Those of some inputs that hold a posterior, each with the outcomes that it was given."""
    matches = {name: _NAME.fullmatch(name) for name in names}
    return {name: match[1].split(", ") for name, match in matches.items() if match}


def carried_unknowns(outline: Outline) -> set[str]:
    """The variables whose posteriors are written in a text."""
    inputs = carried_inputs(outline.data)
    return {name for name in outline.random if not outline.parents[name].isdisjoint(inputs)} if inputs else set()


class Groups(NamedTuple):
    """The members of a plate that a saved fit knows."""

    #: The index that runs over it.
    plate: str
    labels: Sequence[Label]


def groups_by_column(outline: Outline) -> dict[str, Groups]:
    """For each input that picks a member of a plate whose posteriors are written in, as `g` does in `a[g[i]]`."""
    reads = [part for part in t.walk(*outline.statements) if isinstance(part, t.Subscript)]
    carried = carried_inputs(outline.written)
    by_index = {}
    for read in reads:
        if isinstance(read.base, t.Name) and read.base.id in carried:
            for axis, item in enumerate(read.items):
                labels = outline.written[read.base.id].axis(axis)
                if isinstance(item, t.Name) and labels is not None:
                    by_index[item.id] = Groups(item.id, labels)

    columns = {}
    for read in reads:
        if not isinstance(read.base, t.Name) or read.base.id not in outline.lines:
            continue
        for index, item in zip(outline.lines[read.base.id][0].target.subscripts, read.items, strict=False):
            column = item.base if isinstance(item, t.Subscript) else item
            match column, index:
                case t.Name(id=name), t.Name(id=plate) if name in outline.inputs and plate in by_index:
                    columns[name] = by_index[plate]
    return columns


def without_carried(statements: Sequence[t.Statement], inputs: Collection[str]) -> list[t.Statement]:
    """The statements as they were before some inputs that hold a posterior were written into them."""
    kept: list[t.Statement] = []
    for line in statements:
        match line:
            case t.Declaration(target=target) if target.name in inputs:
                continue
            case t.Definition(value=t.If(condition=condition, otherwise=population)):
                if any(isinstance(part, t.Name) and part.id in inputs for part in t.walk(condition)):
                    line = replace(line, value=population)
        kept.append(line)
    return kept
