"""A finite model as the book has it: a variable for each cell, and a list of factors.

There is a factor for each cell's conditional, for each term of a potential, and for each observed event. The eliminator
folds plates and merges terms, so its own tables are not those that a student would write.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from ppl.errors import ModelError, Span, as_written
from ppl.formats.networks.tabulate import variables_in
from ppl.infer.elimination.lowering.fields import log_volume
from ppl.infer.elimination.partition import directed
from ppl.infer.independence.cell_graphs import summands
from ppl.infer.independence.cells import Cells
from ppl.infer.independence.separation import named
from ppl.infer.log_joint import LogJoint, relevant
from ppl.infer.problem import Problem, count_cells, unknowns
from ppl.ir import expr as ir
from ppl.ir.domain import Domain
from ppl.ir.evaluate import Scope, as_positions
from ppl.ir.expr import Expr, Index
from ppl.ir.graph import Event, Field, Graph, Node
from ppl.ir.inlining import Inliner
from ppl.working.sheet import NoWorking

_MOST_CELLS = 50_000
_MOST_TERMS = 200_000  # of one potential or event
SMALLER = "give it less data, or smaller plates"

#: A "support" says which values a `var` may take, and a "normaliser" is 1 / Z for a field with unknown parents.
Kind = Literal["conditional", "support", "potential", "normaliser", "event"]


class Term(NamedTuple):
    """The logarithm of a factor, or a part of it, in each place along some plates."""

    expr: Expr
    plates: tuple[Index, ...]


@dataclass(eq=False)
class Line:
    """What the model says of one factor, before its numbers are worked out."""

    kind: Kind
    #: The cells that it is a function of, observed or not. A conditional's own cell is the last.
    cells: tuple[int, ...]
    span: Span | None
    #: The terms that add up to its logarithm, each with its place along their plates, counted in C order.
    terms: list[tuple[Term, int]] = field(default_factory=list)


class Network:
    """The part of a model that bears on some names and on the evidence. Its variables are known by their numbers."""

    def __init__(self, problem: Problem, names: Sequence[str], order: Sequence[str] = ()) -> None:
        self.original = problem
        self.order = order
        wanted = [*names, *[_variable_in(problem.graph, text) for text in order]]
        self.directed = directed(problem, wanted)
        flat = self.directed.problem
        self.evidence = flat.evidence

        expressions = [name for name in names if "`" in name and _cell_read(flat.graph, name) is None]
        needed = relevant(flat.graph, flat.evidence, wanted)
        self._inliner = Inliner(flat.graph, [name for name in needed if _is_formula(flat, name, expressions)])
        self.graph = _graph_of(flat.graph, needed, self._inliner, expressions)
        self.cells = Cells(self.graph)
        self.variables = self.cells.cells

        observed, in_part = self.cells.evidence(self.evidence._replace(events=()))
        self.observed = set(observed)
        self.censored = {variable for scope in in_part for variable in scope} - self.observed
        self.lines = [*self._conditionals(), *self._events()]
        #: The variables that the question is about, and those that the user's order has, in that order.
        self.asked = list(dict.fromkeys(variable for name in names for variable in self._variables_of(name)))
        self.first = cells_in_order(self.cells, order)

    def domain(self, variable: int) -> Domain:
        node = self.variables[variable].node
        assert node.domain is not None
        return node.domain

    def is_unknown(self, variable: int) -> bool:
        """Whether it is a variable of the factors: finite, and not observed."""
        return variable not in self.observed and is_finite(self.variables[variable].node)

    def unknowns(self, variables: Iterable[int]) -> tuple[int, ...]:
        return tuple(filter(self.is_unknown, variables))

    def lines_for(self, variables: Iterable[int]) -> list[Line]:
        """The factors that matter to some variables. Those of barren variables sum to 1, and are left out."""
        roots = [*variables, *self.observed, *self.censored]
        for line in self.lines:
            if line.kind != "conditional":
                roots += line.cells
        kept = self._ancestors(roots)
        lines = [line for line in self.lines if kept.issuperset(line.cells)]
        for line in lines:
            is_censored = line.kind == "conditional" and line.cells[-1] in self.censored
            self.require_finite(line.cells[:-1] if is_censored else line.cells)
        return lines

    def require_finite(self, variables: Iterable[int]) -> None:
        for variable in variables:
            if variable not in self.observed and not self.is_unknown(variable):
                title = self.variables[variable].title
                raise NoWorking(f"`{title}` is not one of finitely many values, so it has no table")

    def _ancestors(self, variables: Iterable[int]) -> set[int]:
        reached = set(variables)
        stack = list(reached)
        while stack:
            parents = set(self.cells.parents[stack.pop()]) - reached
            reached |= parents
            stack += parents
        return reached

    def _variables_of(self, name: str) -> list[int]:
        """The variables of a name, or of the node that answers for a cell or an expression."""
        graph = self.directed.problem.graph
        read = _cell_read(graph, name) if "`" in name else None
        if read is None:
            numbers = self.cells.numbers.get(_title_of(name), np.array([], dtype=int))
        else:
            scope = Scope(graph.constants).over(graph.nodes[name].axes)
            numbers = self.cells.numbers[read.name][tuple(as_positions(scope.full(arg)) for arg in read.args)]
        return [number for number in np.ravel(numbers).tolist() if number >= 0]

    def _conditionals(self) -> Iterator[Line]:
        joint = LogJoint(self.graph, self.evidence, self.graph.nodes, self._inliner)
        terms = {}
        read = {}
        for name in self.cells.numbers:
            node = self.graph.nodes[name]
            read[name] = variables_in(self.graph, node.expr)
            if is_finite(node) or not joint.has_evidence(name):
                terms[name] = Term(joint.density(name, node.cell).expr, node.plates)
            else:
                values = np.broadcast_to(self.evidence.values.get(name, np.nan), node.shape)
                terms[name] = Term(joint.likelihood(name, ir.Lookup(values, node.axes)).expr, node.plates)

        in_fields = {name for field in self.original.graph.fields for name in field.names}
        for variable, cell in enumerate(self.variables):
            node = cell.node
            place = int(np.ravel_multi_index(cell.position, node.shape[: len(cell.position)]))
            kind: Kind = "support" if node.name in in_fields else "conditional"
            parents = self._as_read(self.cells.parents[variable], read[node.name])
            yield Line(kind, (*parents, variable), node.span, [(terms[node.name], place)])

    def _as_read(self, variables: Sequence[int], names: Sequence[str]) -> tuple[int, ...]:
        """Some variables in the order in which a line reads their names, which is how a student would list them."""
        return tuple(sorted(variables, key=lambda variable: names.index(self.variables[variable].node.name)))

    def _events(self) -> Iterator[Line]:
        """`directed` lists the observed events, then the potentials, and then a normaliser for some of the fields."""
        observed = len(self.original.evidence.events)
        varying = self._varying_fields()
        potentials_end = len(self.evidence.events) - len(varying)
        for event in self.evidence.events[:observed]:
            yield from self._split(event, "event")
        for event in self.evidence.events[observed:potentials_end]:
            yield from self._split(event, "potential")
        for event, its_field in zip(self.evidence.events[potentials_end:], varying, strict=True):
            # It divides by the mean weight of an assignment, and the book by the total.
            copies = math.prod(index.size for index in event.plates)
            volume = float(log_volume(self.original.graph, its_field)) / copies
            yield from self._split(event._replace(expr=event.expr - volume), "normaliser")

    def _varying_fields(self) -> list[Field]:
        """The fields that matter, and whose Z depends on unknown parents."""
        left_out = (*self.directed.problem.graph.fields, *self.directed.constant)
        return [each for each in self.original.graph.fields if each not in left_out]

    def _split(self, event: Event, kind: Kind) -> list[Line]:
        """A factor for each term of each repeat of an event. In one repeat, terms of the same cells make one factor."""
        expr = self._inliner(event.expr)
        parts = summands(expr, self.graph.variables, event.soft) if kind == "potential" else [((), expr)]
        lines: dict[tuple[int, tuple[int, ...]], Line] = {}
        for indexes, part in parts:
            log_weight = part if event.soft else ir.log_indicator(part)
            term = Term(ir.select(self._inliner(event.guard), log_weight, 0), (*event.plates, *indexes))
            count = math.prod(index.size for index in term.plates)
            if count > _MOST_TERMS:
                raise NoWorking(f"one line of this model has {count:,} terms, too many to write out", hint=SMALLER)
            scopes = dict(self.cells.reads(term.expr, term.plates))
            terms_in_a_repeat = math.prod(index.size for index in indexes)
            for place in range(count):
                cells = tuple(scopes.get(place, ()))
                repeat = place // terms_in_a_repeat if cells else 0  # all the constant terms make one factor
                if (repeat, cells) not in lines:
                    lines[repeat, cells] = Line(kind, cells, event.span)
                lines[repeat, cells].terms.append((term, place))
        return [lines[key] for key in sorted(lines)]


def is_finite(node: Node) -> bool:
    return node.domain is not None and not node.event_rank and not node.ordered


def finite_unknowns(problem: Problem) -> tuple[str, ...]:
    return tuple(name for name in unknowns(problem) if is_finite(problem.graph.nodes[name]))


def cells_in_order(cells: Cells, order: Sequence[str]) -> list[int]:
    """The cells that a user's order names. A whole variable stands for all of its cells that are not named earlier."""
    chosen: dict[int, None] = {}
    for text in order:
        whole, _ = named(cells, [text])
        if not whole:
            raise ModelError(f"`order` names `{text}`, which is not a variable that could be eliminated")
        if all(cell in chosen for cell in whole):
            raise ModelError(f"`order` has `{text}` twice", hint="each variable is eliminated once")
        chosen |= dict.fromkeys(whole)
    return list(chosen)


def _variable_in(graph: Graph, text: str) -> str:
    return text if text in graph.nodes else text.partition("[")[0]


def _cell_read(graph: Graph, name: str) -> ir.Read | None:
    """If the node of a question only reads some cells of a variable, as that of `z[2]` does: that read."""
    read = graph.nodes[name].expr
    if not isinstance(read, ir.Read) or read.name in graph.constants or "`" in read.name:
        return None
    return read if all(map(graph.is_constant, read.args)) else None


def _is_formula(problem: Problem, name: str, expressions: Collection[str]) -> bool:
    """Whether a node, if it is defined by `=`, goes into the lines that read it and has no factor of its own."""
    if name in expressions or name in problem.evidence.values or name in problem.evidence.bounds:
        return False
    return "`" in name or problem.graph.nodes[name].domain is None


def _title_of(name: str) -> str:
    """The name of a node as a variable of the network. An expression that is asked about goes by its text."""
    return f"({name.removeprefix('`')})" if "`" in name else name


def _graph_of(graph: Graph, needed: Collection[str], inliner: Inliner, expressions: Collection[str]) -> Graph:
    """The graph of the needed nodes, with the formulas written out."""
    names = [name for name in graph.variables if name in needed and name not in inliner.nodes]
    count = count_cells(graph, names)
    if count > _MOST_CELLS:
        raise NoWorking(f"this model has {count:,} cells, and a working has at most {_MOST_CELLS:,}", hint=SMALLER)
    nodes = {name: graph.nodes[name] for name in graph.constants}
    for name in names:
        node = inliner.node(graph.nodes[name])
        if name in expressions:
            node = replace(node, name=_title_of(name))
        if "`" in node.name or node.ordered or not graph.is_constant(node.defined):
            raise NoWorking(f"`{as_written(name)}` cannot be written as one table for each of its cells")
        nodes[node.name] = node
    return Graph(nodes, graph.constants)
