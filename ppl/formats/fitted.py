"""Write fitted values into a model's statements.

A fitted model is ordinary text in the language, with no format of its own: each `param` has its value and each
`Table` its rows, in digits that read back to the same bits. Wherever those took their labels from the data, the text
now declares the labels, so that no later data can shift or extend them.

Two domains with the same labels may still be two, so domains are told apart by their `id` here.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ppl.elaborate.distributions.tables import is_table
from ppl.elaborate.text.literals import array_literal, domain_literal
from ppl.elaborate.text.outline import Outline, mentions
from ppl.elaborate.text.right_sides import draws_ordinal
from ppl.errors import Span, Unsupported
from ppl.formats.saving import split_subscripts
from ppl.ir.domain import BOOL, Domain
from ppl.ir.graph import Evidence, Graph, Node
from ppl.ir.layout import shown_domain
from ppl.syntax import tree as t

_MOST_LABELLED = 5000  # numbers in a value that is written with its labels; a larger one has them in its plates


class Fitted:
    """The fitted values of a model, and how its text must change to hold them."""

    def __init__(self, outline: Outline, graph: Graph, evidence: Evidence, values: Mapping[str, np.ndarray]) -> None:
        """`values` are those of the graph's parameters and tables. The outline is that of the statements."""
        self._outline = outline
        self._graph = graph
        self._values = values
        #: The domain of each index, by its name.
        self._index_domains: dict[str, Domain] = {}
        #: The nodes that each part of the text gave, by the `id` of its span.
        self._nodes_at: dict[int, list[Node]] = {}
        for node in graph.nodes.values():
            if "`table" not in node.name:
                self._index_domains.update((index.name, index.domain) for index in node.shown_axes)
            if "`present" not in node.name:
                self._nodes_at.setdefault(id(node.span), []).append(node)

        fitted_domains: set[int] = set()
        for name in values:
            fitted_domains.update(id(index.domain) for index in graph.nodes[name].axes)
        observed_domains: set[int] = set()
        for name in (*evidence.values, *evidence.bounds):
            observed_domains.update(id(shown_domain(index)) for index in graph.nodes[name].plates)
        #: The domains that count the rows of the data.
        self._row_domains = observed_domains - fitted_domains
        #: The domains that the values run over and that the text does not fix. Each leaves once it is declared.
        self._loose_domains = fitted_domains | set(map(id, self._ordinal_domains()))
        self._loose_domains -= {id(BOOL), *map(id, self._declared_domains())}

    def replacements(self, statements: Sequence[t.Statement], in_def: bool = False) -> list[list[t.Statement]]:
        """What each statement becomes. A domain is best fixed by a plate, so types wait for a second pass."""
        with_values = [self._with_values(line, in_def) for line in statements]
        replacements = []
        for lines in with_values:
            replacements.append([self._with_type(line, in_def) for line in lines])
        return replacements

    def settings(self, given: Iterable[str]) -> set[str]:
        """Of the names that are given, the pinned parameters and the inputs that say nothing of the rows of data."""
        row_counts: set[str] = set()
        for line in self._outline.of_kind(t.Plates):
            for binder in line.binders:
                if id(self._index_domains.get(binder.index.id)) in self._row_domains:
                    row_counts |= mentions(binder.domain)
        kept = set()
        for name in given:
            node = self._graph.nodes.get(name)
            if node is None or name in row_counts:
                continue
            if node.role in ("input", "param") and not self._is_along_rows(name):
                kept.add(name)
        return kept

    # Domains

    def _ordinal_domains(self) -> Iterator[Domain | None]:
        """The labels of ordered outcomes, which lie between cutpoints although no value runs over them."""
        for name, lines in self._outline.lines.items():
            if any(draws_ordinal(line.value) for line in lines):
                yield self._graph.nodes[name].domain

    def _declared_domains(self) -> Iterator[Domain | None]:
        """The domains whose labels the text fixes, by a plate or by a type."""
        for line in self._outline.statements:
            if isinstance(line, t.Plates):
                for binder in line.binders:
                    if self._is_fixed(binder.domain):
                        yield self._index_domains.get(binder.index.id)
                continue
            target = getattr(line, "target", None)
            if target is None or target.name not in self._graph.nodes:
                continue
            node = self._graph.nodes[target.name]
            if isinstance(target.type, t.Subscript):
                if self._is_fixed(target.type.items[0]):
                    yield node.axes[-1].domain
            elif self._is_fixed(target.type):
                yield node.domain

    def _is_fixed(self, domain: t.Expr | None) -> bool:
        """Whether a domain's expression settles its labels, whatever the data is."""
        if domain is None:
            return False
        names = mentions(domain)
        named_domains = self._outline.domains
        definitions = [named_domains[name].value for name in names if name in named_domains]
        if definitions:
            return all(self._is_fixed(definition) for definition in definitions if definition != domain)
        return names <= {"bool"}

    def _fix(self, domain: Domain | None, span: Span) -> t.Expr | None:
        """The labels of a domain, if it is still loose. The caller must declare them."""
        if not domain or id(domain) not in self._loose_domains:
            return None
        self._loose_domains.remove(id(domain))
        return domain_literal(domain, span)

    def _fixing_plate(self, index: t.Name, domain: Domain) -> list[t.Statement]:
        """A line that gives an index its labels, if it needs one."""
        labels = self._fix(domain, index.span)
        if labels is None:
            return []
        return [t.Plates(index.span, (t.Binder(index.span, index, labels),))]

    def _is_along_rows(self, name: str) -> bool:
        axes = self._graph.nodes[name].shown_axes
        return any(id(index.domain) in self._row_domains for index in axes)

    # Lines

    def _node(self, target: t.Target, in_def: bool) -> Node | None:
        """The node that a line defines. A def's names are not the graph's, so its lines go by where they stand."""
        if not in_def:
            return self._graph.nodes.get(target.name)
        nodes = self._nodes_at.get(id(target.span))
        return nodes[0] if nodes else None

    def _with_values(self, line: t.Statement, in_def: bool) -> list[t.Statement]:
        """A line with its fitted values, after any lines that fix their labels."""
        if isinstance(line, t.Def):
            body = []
            for lines in self.replacements(line.body, in_def=True):
                body += lines
            return [replace(line, body=tuple(body), result=self._with_tables(line.result, None, []))]
        if isinstance(line, t.Declaration):
            node = self._node(line.target, in_def)
            if node is not None and node.name in self._values:
                return self._fitted_parameter(line, node)
        if not isinstance(line, t.Definition):
            return [line]
        owner = None if in_def else line.target.name
        declarations: list[t.Statement] = []
        value = self._with_tables(line.value, owner, declarations)
        return [*declarations, replace(line, value=value)]

    def _fitted_parameter(self, line: t.Declaration, node: Node) -> list[t.Statement]:
        """A `param` line with its value, after the plates that fix the labels of its axes."""
        target = line.target
        lines = []
        for subscript, index in zip(target.subscripts, node.axes, strict=False):
            lines += self._fixing_plate(subscript, index.domain)  # type: ignore[arg-type]
        if isinstance(target.type, t.Subscript):  # as in `simplex[k]`
            (size,) = target.type.items
            domain = node.axes[-1].domain
            index_names = {name.partition("`")[0] for name in self._outline.indexes}
            if isinstance(size, t.Name) and size.id in index_names:
                lines += self._fixing_plate(size, domain)
            elif id(domain) in self._loose_domains:
                array_type = replace(target.type, items=(domain_literal(domain, size.span),))
                target = replace(target, type=array_type)
        has_no_plates = not target.subscripts and target.type is None
        value = _literal(node, self._values[node.name], line.span, needs_labels=has_no_plates)
        return [*lines, replace(line, target=target, value=value)]

    def _with_type(self, line: t.Statement, in_def: bool) -> t.Statement:
        """A line with its variable's labels as its type, if those are still loose and no line gives it a type."""
        if not isinstance(line, t.Definition | t.Declaration) or line.target.type:
            return line
        node = self._node(line.target, in_def)
        if node is None:
            return line
        if any(other.target.type for other in self._outline.lines.get(node.name, ())):
            return line
        labels = self._fix(node.domain, line.span)
        if labels is None:
            return line
        return replace(line, target=replace(line.target, type=labels))

    # Tables

    def _with_tables(self, expr: t.Expr, owner: str | None, declarations: list[t.Statement]) -> t.Expr:
        """An expression with the rows of its fitted tables.

        `owner` is the variable that it defines, or None in a def. Lines that fix the labels of the tables' parents are
        added to `declarations`.
        """
        if isinstance(expr, t.Numbers):
            return expr
        node = self._fitted_table(expr, owner)
        if node is None:
            return t.map_children(expr, lambda child: self._with_tables(child, owner, declarations))
        parents = expr.args if isinstance(expr, t.Call) else expr.parents  # type: ignore[attr-defined]
        domains = [index.domain for index in node.axes]
        if owner:
            for parent, domain in zip(parents, domains, strict=False):
                declarations += self._fixing_parent(parent, domain)
        labels = tuple(tuple(domain.labels) for domain in domains[:-1])
        rows = t.Numbers(expr.span, self._values[node.name])
        return t.DenseTable(expr.span, parents, labels, rows)

    def _fitted_table(self, expr: t.Expr, owner: str | None) -> Node | None:
        """The node that has the fitted rows of an expression, if that is a table and has been fitted."""
        if not is_table(expr):
            return None
        nodes = [node for node in self._nodes_at.get(id(expr.span), ()) if node.name in self._values]
        if owner is not None and len(nodes) > 1:
            nodes = [node for node in nodes if node.name.partition("`")[0] == owner]
        if len(nodes) > 1:
            message = "this table is used in several places, each fitted apart"
            raise Unsupported(message, expr.span, "write it out in each")
        return nodes[0] if nodes else None

    def _fixing_parent(self, parent: t.Expr, domain: Domain) -> list[t.Statement]:
        """A line that fixes the labels of a table's parent, if that is an index or an input that no line declares."""
        outline = self._outline
        if isinstance(parent, t.Name) and parent.id in outline.indexes:
            return self._fixing_plate(parent, domain)
        base, subscripts = split_subscripts(parent)
        if not isinstance(base, t.Name) or base.id not in outline.inputs or base.id in outline.data:
            return []
        if not all(isinstance(item, t.Name) and item.id in outline.indexes for item in subscripts):
            return []
        labels = self._fix(domain, base.span)
        if labels is None:
            return []
        target = t.Target(base.span, base.id, subscripts, labels)
        return [t.Declaration(base.span, "data", target)]


def _literal(node: Node, values: np.ndarray, span: Span, needs_labels: bool = False) -> t.Expr:
    """A node's values, with the labels of its axes if it is small or nothing else would give them."""
    if needs_labels or np.size(values) <= _MOST_LABELLED:
        return array_literal(values, [index.domain for index in node.axes], None, span)
    return array_literal(values, [None] * len(node.axes), None, span)
