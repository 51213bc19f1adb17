"""What the readers of discrete Bayesian networks share: names, labels and tables are checked and become statements."""

from __future__ import annotations

import math
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ppl.data.words import composed
from ppl.elaborate.distributions.tables import LARGEST_TABLE
from ppl.errors import ModelError, Source, Span, TooLarge, Unsupported, did_you_mean, listing, plural
from ppl.ir.domain import Label
from ppl.syntax import tree as t

MOST_PARENTS = 30
TABLE_LIMITS = f"{LARGEST_TABLE:,} entries or {MOST_PARENTS} parents"
MOST_IMPLIED = 1 << 24  # entries that a file does not list, as in a `default` row or a noisy-max node
ROW_TOLERANCE = 0.001  # by which a row may miss a sum of 1, since a file's numbers are rounded


def is_too_large(shape: Sequence[int]) -> bool:
    """Whether a table over a variable and its parents is past a limit."""
    return math.prod(shape) > LARGEST_TABLE or len(shape) > MOST_PARENTS + 1


def sums_to_one(table: np.ndarray) -> np.ndarray:
    """Whether each row does, to within the rounding of a file's numbers."""
    with np.errstate(all="ignore"):
        return abs(table.sum(axis=-1) - 1) <= ROW_TOLERANCE


def parse_numbers(text: str, span: Span) -> np.ndarray:
    """The numbers in a text, which has spaces between them."""
    try:
        return np.array(text.split(), dtype=float)
    except ValueError as error:
        word = str(error).rpartition(": ")[2]
        raise ModelError(f"{word[:40]} is not a number", span) from None


class OtherNode(NamedTuple):
    """A node that is not a chance variable with a table, such as a decision or a utility."""

    kind: str
    name: str
    span: Span


def refuse_other_nodes(nodes: Sequence[OtherNode]) -> None:
    if nodes:
        described = listing(f"the {node.kind} node `{node.name}`" for node in nodes)
        hint = "only a Bayesian network of discrete chance nodes can be read"
        raise Unsupported(f"this network has {described}", nodes[0].span, hint)


class NetworkBuilder:
    """A network that is being read. Its variables are declared first, and then given their tables.

    A variable goes by its `key`, the identifier that the file uses. That is also its name, unless it is given another.
    """

    def __init__(self, source: Source) -> None:
        self.labels: dict[str, tuple[Label, ...]] = {}
        self._source = source
        self._names: dict[str, t.Name] = {}
        self._tables: dict[str, t.DenseTable] = {}
        #: How many more entries the tables may have. This keeps a small file from asking for a vast network.
        self._room = len(source.text) + MOST_IMPLIED

    def declare(self, key: str, labels: Iterable[Label], span: Span, name: str | None = None) -> None:
        """Add a variable."""
        name = unicodedata.normalize("NFKC", composed(name or key))
        if not name or name != name.strip() or "`" in name or "\n" in name:
            raise ModelError(f"{name!r} cannot name a variable", span, "give it a name of one line, with no backtick")
        if key in self.labels:
            raise ModelError(f"`{name}` is declared twice", span, "remove one")
        labels = [composed(label) if isinstance(label, str) else label for label in labels]
        if not labels or len(set(labels)) < len(labels):
            raise ModelError(f"`{name}` needs labels that all differ", span, "name each of its states")
        self.labels[key] = tuple(labels)
        self._names[key] = t.Name(span, name)

    def shape(self, key: str, parents: Sequence[str], span: Span) -> tuple[int, ...]:
        """The shape of the table that a variable is about to get: an axis for each parent, and then its own."""
        shape = []
        for member in (*parents, key):
            if member not in self.labels:
                hint = did_you_mean(member, self.labels) or "declare it"
                raise ModelError(f"`{member}` is not declared", span, hint)
            shape.append(len(self.labels[member]))
        if key in self._tables:
            raise ModelError(f"`{key}` has a second table", span, "remove one")
        if len(set(parents)) < len(parents):
            raise ModelError(f"`{key}` has one parent twice", span, "remove one")
        if is_too_large(shape):
            raise TooLarge(f"the table of `{key}` is past the limit of {TABLE_LIMITS}", span)
        if math.prod(shape) > self._room:
            message = f"with that of `{key}`, the tables imply more entries than the limit of {MOST_IMPLIED:,}"
            raise TooLarge(message, span)
        return tuple(shape)

    def fill(self, key: str, parents: Sequence[str], values: np.ndarray, span: Span, weights: bool = False) -> None:
        """Give a variable a table from its numbers, among which its own labels vary fastest.

        Numbers that are `weights` need not sum to 1, and are normalised.
        """
        shape = self.shape(key, parents, span)
        needed = math.prod(shape)
        if values.size != needed:
            message = f"the table of `{key}` has {plural(values.size, 'number')}, where {needed:,} are needed"
            raise ModelError(message, span, "it has one for each label, in each combination of its parents' labels")
        table = values.reshape(shape)
        self._check_rows(key, parents, table, span, weights)
        if weights:
            table = table / table.sum(axis=-1, keepdims=True)
        self.define(key, parents, table, span)

    @np.errstate(all="ignore")  # a sum of infinities is refused with the rest
    def _check_rows(self, key: str, parents: Sequence[str], table: np.ndarray, span: Span, weights: bool) -> None:
        """Refuse the first row that is not a distribution or, for `weights`, cannot be scaled to one."""
        sums = table.sum(axis=-1)
        if weights:
            rule = "have a positive sum"
            has_good_sum = (sums > 0) & np.isfinite(sums)
        else:
            rule = "sum to 1"
            has_good_sum = sums_to_one(table)
        is_good = has_good_sum & (table.min(axis=-1) >= 0)
        if is_good.all():
            return
        row = np.unravel_index(np.argmin(is_good), is_good.shape)
        message = f"the probabilities of `{key}` must be zero or more and {rule}, but they sum to {sums[row]:.6g}"
        if parents:
            assignment = [f"{parent} = {self.labels[parent][n]}" for parent, n in zip(parents, row, strict=True)]
            message += f" where {listing(assignment)}"
        raise ModelError(message, span)

    def define(self, key: str, parents: Sequence[str], table: np.ndarray, span: Span) -> None:
        """Give a variable a table that has been checked."""
        names = tuple([t.Name(span, self._names[parent].id) for parent in parents])
        axes = tuple([self.labels[parent] for parent in parents])
        self._tables[key] = t.DenseTable(span, names, axes, t.Numbers(span, table))
        self._room -= table.size

    def statements(self) -> list[t.Statement]:
        """A definition for each variable, in the order of their declarations."""
        if not self.labels:
            raise ModelError("this network has no variables", Span(self._source, 0, 1))
        definitions: dict[str, t.Statement] = {}
        for key, name in self._names.items():
            span = name.span
            if key not in self._tables:
                raise ModelError(f"`{key}` has no table of probabilities", span, "add one")
            if name.id in definitions:
                raise ModelError(f"`{name.id}` is declared twice", span, "rename one")
            target = t.Target(span, name.id, (), _labels_literal(self.labels[key], span))
            definitions[name.id] = t.Definition(span, target, True, self._tables[key])
        return list(definitions.values())


def _labels_literal(labels: Sequence[Label], span: Span) -> t.Labels:
    literals = [t.Text(span, label) if isinstance(label, str) else t.Number(span, label) for label in labels]
    return t.Labels(span, tuple(literals))
