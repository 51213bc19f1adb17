"""`Table(parents) { rows }`: a conditional probability table.

Where all its rows are numbers, it is stored as a parameter with the axes (parents..., outcome), which `fit` can
estimate. Otherwise it is a choice between categorical distributions.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ppl.distributions.constraints import PROBABILITY, SIMPLEX
from ppl.distributions.densities import constrained, dist
from ppl.distributions.discrete import CATEGORICAL
from ppl.elaborate.context import Context, Symbol
from ppl.elaborate.distributions.outcomes import Outcome, check_constant_arguments
from ppl.elaborate.domains.success import success_position
from ppl.elaborate.expressions.choices import Rows
from ppl.elaborate.plates.axes import Axis, Clue, Kind
from ppl.elaborate.terms import Builder, Origin, Term, as_position
from ppl.errors import Incomplete, ModelError, Span, TooLarge
from ppl.ir import expr as ir
from ppl.ir.domain import Domain
from ppl.ir.expr import Dist, Expr
from ppl.ir.graph import Node
from ppl.syntax import tree as t
from ppl.syntax.printer import show_label

LARGEST_TABLE = 1 << 27
#: How far from 1 a row may sum, and still be normalised without a word.
_ROW_TOLERANCE = 0.001


class Blank(t.Table):
    """A table that is about to be fitted, and is uniform until then."""


def is_blank(node: t.Node) -> bool:
    """Whether a node is a `Table(...)` with no rows."""
    return isinstance(node, t.Call) and node.function == "Table"


def is_table(node: t.Node) -> bool:
    return isinstance(node, t.Table | t.DenseTable) or is_blank(node)


class _Row(NamedTuple):
    """A probability for each label, or one number, which is the probability of success."""

    #: Plain numbers are not read as terms, since a table may have very many.
    value: Term | np.ndarray
    span: Span


def read_table(context: Context, node: t.Table, outcome: Outcome) -> Builder:
    patterns = Rows(context, node.parents, node.arms, node.span)
    labels = _labels_of(outcome, node.span)
    rows = _read_rows(context, node.arms, labels)

    def build(*_: Expr) -> Expr:
        if not rows and not isinstance(node, Blank):
            hint = "`fit` it to data, or give it rows, as in `Table(a) { 0: 0.1; 1: 0.7 }`"
            raise Incomplete(f"the table of `{outcome.name}` has no values", node.span, hint)
        if any(isinstance(row.value, Term) for row in rows):
            vectors = [_checked_vector(context, row, labels) for row in rows]
            dists = [dist(CATEGORICAL, [vector], node.span, labels.domain) for vector in vectors]
            for categorical in dists:
                check_constant_arguments(context, categorical)
            return patterns.select(dists)
        domains = _parent_domains(context, patterns, labels.domain, node.span)
        table = _filled_table(context, patterns, rows, domains, labels, node.span)
        return _draw_from_table(context, outcome, table, patterns.subjects, domains, node.span)

    return build


def _labels_of(outcome: Outcome, span: Span) -> Axis:
    if outcome.labels is None:
        raise ModelError("this gives labels, while another branch gives numbers", span, "give it a finite type")
    return outcome.labels


def _read_rows(context: Context, arms: Sequence[t.Arm], labels: Axis) -> list[_Row]:
    """Read each row, and let it tell how many labels there are. Of plain numbers, one row of each shape tells that."""
    rows = []
    terms = []
    by_shape: dict[tuple[int, ...], t.Expr] = {}
    for arm in arms:
        node = arm.value
        numbers = node.values if isinstance(node, t.Numbers) else t.literal(node)
        if numbers is None or isinstance(numbers, str):
            terms.append(context.term(node))
            rows.append(_Row(terms[-1], node.span))
        else:
            by_shape[np.shape(numbers)] = node
            rows.append(_Row(np.asarray(numbers), node.span))
    terms += [context.term(node) for node in by_shape.values()]
    for term in terms:
        if term.axes:
            labels.unify(term.expect(1, "a row").axes[0])
        else:
            what = "a row of one number, the probability of success,"
            labels.add(Clue(Kind.LENGTH, lambda: 2, what, term.span, is_success_row=True))
    return rows


def _checked_vector(context: Context, row: _Row, labels: Axis) -> ir.Array:
    """A row as a probability for each label, which is a fault if the row is invalid."""
    term = row.value
    if not isinstance(term, Term):
        term = Term(row.span, partial(ir.lookup, term), (labels,) * term.ndim)
    if term.axes:
        return constrained(term.array(), SIMPLEX, "a row", row.span)
    p = constrained(term.number(), PROBABILITY, "a row of one number", row.span)
    success = success_position(context, labels, row.span)
    k = ir.Index("_", labels.domain)
    return ir.Array([k], ir.select(ir.equal(k, success), p, 1 - p))


def _filled_table(
    context: Context, patterns: Rows, rows: Sequence[_Row], domains: Sequence[Domain], labels: Axis, span: Span
) -> np.ndarray:
    """Rows of numbers as one array. They are written from the last to the first, so that the first that fits wins."""
    table = np.ones([domain.size for domain in (*domains, labels.domain)])
    if not rows:
        return table
    for pattern, row in reversed(list(zip(patterns.patterns(domains), rows, strict=True))):
        probabilities = _probabilities(context, row, labels, span)
        pairs = zip(pattern, domains, strict=True)
        cells = [slice(None) if value is None else domain.position_of_value(value) for value, domain in pairs]
        if None not in cells:  # a label that the data lacks has no position
            table[tuple(cells)] = probabilities
    return table


def _probabilities(context: Context, row: _Row, labels: Axis, span: Span) -> list[float]:
    probabilities = np.asarray(row.value).tolist()
    if not isinstance(probabilities, list):
        success = probabilities
        probabilities = [1 - success, 1 - success]
        probabilities[success_position(context, labels, row.span)] = success
    if not (min(probabilities) >= 0 and abs(sum(probabilities) - 1) <= _ROW_TOLERANCE):
        vector = _checked_vector(context, row, labels)
        context.evaluate(vector.args[0], vector.binds, span)  # which raises the error that says what is wrong
    return probabilities


def read_dense_table(context: Context, node: t.DenseTable, outcome: Outcome) -> Builder:
    """A table that came as an array."""
    patterns = Rows(context, node.parents, (), node.span)

    def build(*_: Expr) -> Expr:
        domains = _parent_domains(context, patterns, _labels_of(outcome, node.span).domain, node.span)
        return _draw_from_table(context, outcome, with_rows_for(node, domains), patterns.subjects, domains, node.span)

    return build


def with_rows_for(node: t.DenseTable, domains: Sequence[Domain]) -> np.ndarray:
    """A table's array, with its axes in the order of its parents' domains."""
    table = node.rows.values
    for axis, domain in enumerate(domains):
        if tuple(domain.labels) != node.labels[axis]:
            table = table.take(_rows_for(node.parents[axis], domain, Domain(node.labels[axis]), node.span), axis=axis)
    return table


def _rows_for(parent: t.Expr, domain: Domain, listed: Domain, span: Span) -> np.ndarray:
    positions = [listed.position(label) for label in domain.labels]
    if None in positions:
        label = domain.labels[positions.index(None)]
        message = f"no row covers {parent.span.text} = {show_label(label)}"
        raise ModelError(message, span, f"the table has rows for {listed}")
    return np.array(positions)


def _parent_domains(context: Context, patterns: Rows, outcomes: Domain, span: Span) -> list[Domain]:
    domains = []
    for parent, domain in zip(patterns.subjects, patterns.domains(), strict=True):
        if domain is None:
            hint = "give it a finite type, or compare it: `Table(x > 0)`"
            raise ModelError("the parent of a table needs finitely many values", parent.span, hint)
        domains.append(domain)
    size = outcomes.size * math.prod(domain.size for domain in domains)
    if size > LARGEST_TABLE:
        message = f"this table has {size:,} entries, past the limit of {LARGEST_TABLE:,}"
        raise TooLarge(message, span, "write it with `match`")
    context.rechecks.append(partial(_refuse_new_parent_values, patterns, domains))
    return domains


def _refuse_new_parent_values(patterns: Rows, domains: Sequence[Domain]) -> None:
    for parent, before, now in zip(patterns.subjects, domains, patterns.domains(), strict=True):
        if now is None or (now != before and (before.find(now.values) < 0).any()):
            message = f"the table has rows for {before}, but an intervention gives this another value"
            raise ModelError(message, parent.span, "give it a type with all its values, and the table their rows")


def _draw_from_table(
    context: Context,
    outcome: Outcome,
    table: np.ndarray,
    parents: Sequence[Term],
    domains: Sequence[Domain],
    span: Span,
) -> Dist:
    """Draw from the row of a table that the parents pick."""
    row = []
    for parent, domain in zip(parents, domains, strict=True):
        if parent.origin is Origin.INPUT and parent.labels is not None:
            row.append(as_position(parent, parent.labels, outcome.name))
        else:
            row.append(ir.position_of(domain, parent.at()))
    candidates = (table_name(outcome.name, number) for number in itertools.count())
    name = next(candidate for candidate in candidates if candidate not in context.symbols)
    stored = stored_table(name, table, row, [*domains, _labels_of(outcome, span).domain], span)
    context.symbols[name] = Symbol(name, span, (), None, Origin.INPUT)
    context.nodes[name] = stored.node
    context.constants[name] = stored.values
    return stored.draw


def table_name(variable: str, number: int) -> str:
    """The name of the parameter that holds one of a variable's tables."""
    return f"{variable}`table{number}"


class StoredTable(NamedTuple):
    """A table as a parameter of the model."""

    node: Node
    values: np.ndarray
    draw: Dist


def stored_table(
    name: str, table: np.ndarray, row: Sequence[Expr], domains: Sequence[Domain], span: Span
) -> StoredTable:
    """A table whose axes have these `domains`, with a draw from the row at some positions."""
    axes = tuple([ir.Index("_", domain) for domain in domains])
    column = axes[-1]
    probabilities = ir.Array([column], ir.Read(name, [*row, column], span), normalised=True)
    return StoredTable(
        Node(name, "param", axes, span, type="simplex"),
        table / np.add.reduce(table, axis=-1, keepdims=True),
        dist(CATEGORICAL, [probabilities], span, column.domain),
    )
