"""Write a model that has no plates as a Markov net, or as a Bayes net, with the same distribution.

As a Markov net, each conditional is a factor, and so is 1 / Z of each field that has parents: this is moralising. As a
Bayes net, the graph is the minimal I-map for an order. A variable that keeps its parents keeps its conditional. Any
other's comes from the joint of its family, by exact inference, so that has to be finite or Gaussian.

See Koller and Friedman, "Probabilistic Graphical Models", section 4.5.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

import networkx as nx
import numpy as np

from ppl.distributions.densities import log_density
from ppl.elaborate.text.literals import array_literal, domain_literal, label_literal
from ppl.errors import ModelError, Span, Unsupported, listing, quoted, warn
from ppl.formats.expressions import places
from ppl.formats.networks.tabulate import Grid, finite_domain, is_kept, rounded
from ppl.formats.unrolled import LineWriter
from ppl.graphs.chordal import eliminate, moralise
from ppl.graphs.equivalence import extension
from ppl.graphs.imaps import minimal_imap
from ppl.infer import planner
from ppl.infer.elimination.partition import directed
from ppl.infer.independence.cell_graphs import summands
from ppl.infer.problem import Problem
from ppl.infer.query import Probe, ProbesQuery
from ppl.ir import expr as ir
from ppl.ir.branching import branches
from ppl.ir.degree import degree
from ppl.ir.evidence import NO_EVIDENCE
from ppl.ir.expr import Expr
from ppl.ir.graph import Event, Evidence, Graph, Node
from ppl.ir.inlining import Inliner
from ppl.syntax import tree as t

_LARGEST_LOG_WEIGHT = 700  # whose exponential is safely a float
_LEAST_VARIANCE_SHARE = 1e-10  # that a regression must leave unexplained, if it is to be more than rounding
_TYPES_BY_SUPPORT = {(-math.inf, math.inf): "real", (0, math.inf): "positive", (0, 1): "unit"}

#: The names of a variable's parents, and last its own.
Family = Sequence[str]


class Converted(NamedTuple):
    statements: list[t.Statement]
    #: The edges that the graph has gained.
    added: list[tuple[str, str]]


class Moments(Protocol):
    """The mean and the covariance of some Gaussian variables."""

    @property
    def mean(self) -> np.ndarray: ...

    @property
    def cov(self) -> np.ndarray: ...


class Conversion:
    """A model that is ready to be written in either form.

    Parameters become their present values. A deterministic name that is not finite goes into those that read it.
    """

    def __init__(self, graph: Graph, evidence: Evidence, span: Span) -> None:
        variables = _network_variables(graph)
        self._graph = graph
        self._evidence = evidence
        self._span = span
        self._kept = {node.name for node in variables}
        self._inline = Inliner(graph, graph.nodes.keys() - self._kept)
        inlined = [f"`{name}`" for name in graph.variables if name not in self._kept and "`" not in name]
        if inlined:
            warn([f"the converted model has no {listing(inlined)}: its formula is written out where it was read"])
        events = tuple(event._replace(expr=self._inline(event.expr)) for event in evidence.events)
        self._lines = LineWriter(graph, evidence._replace(events=events), self._kept, span)
        self._nodes = {node.name: self._inline.node(node) for node in variables}
        self._position = {name: n for n, name in enumerate(self._nodes)}

    def markov(self) -> Converted:
        """The model as `var`s and `factor`s."""
        lines: list[t.Statement] = []
        for node in self._nodes.values():
            lines.append(t.Var(self._span, self._target(node), None))
        for node in self._nodes.values():
            if not node.field:
                lines.append(self._factor(log_density(node.expr, node.cell), is_conditional=True))
        # In the directed form of a model, the evidence is the potentials, and 1 / Z of each field that has parents.
        problem = directed(Problem(self._graph, NO_EVIDENCE), self._graph.variables).problem
        for event in problem.evidence.events:
            lines += [self._factor(term) for term in self._log_terms(event) if self._scope(term)]
        moral_graph = moralise(self._original_graph())
        lines += self._evidence_lines()
        return Converted(lines, _added_edges(moral_graph))

    def bayes(self, order: Sequence[str] | None, joint: Callable[[Sequence[str]], Moments]) -> Converted:
        """The model as a conditional for each variable. `joint` gives the prior of some Gaussian variables."""
        original = self._original_graph()
        if order is None:
            order = _good_order(original)
        order = [name for name in order if name in self._kept]
        dag = minimal_imap(original, order)
        families = {name: [*dag.pred[name], name] for name in order}
        changed = [name for name in order if self._nodes[name].field or set(dag.pred[name]) != set(original.pred[name])]
        joint_tables = self._joint_tables([families[name] for name in changed if self._is_finite(families[name])])

        lines: list[t.Statement] = []
        for name, family in families.items():
            node = self._nodes[name]
            if name in joint_tables:
                lines.append(self._conditional_table(family, joint_tables[name]))
            elif self._is_finite(family):
                logs = self._table(log_density(node.expr, node.cell), family)
                lines.append(self._conditional_table(family, np.exp(logs)))
            elif name in changed:
                self._require_gaussian(original, family)
                lines.append(_regression(family, joint(family), self._span))
            else:
                lines += self._lines.definition(node, {})
        lines += self._evidence_lines()
        return Converted(lines, _added_edges(dag))

    # What both forms need

    def _scope(self, expr: Expr) -> list[str]:
        """The variables that an expression reads, in the order of the model."""
        return sorted(expr.names & self._kept, key=lambda name: self._position[name])

    def _constant(self, expr: Expr) -> float | None:
        return self._lines.expressions.constant(expr, {})

    def _log_terms(self, potential: Event) -> Iterator[Expr]:
        """The logarithm of a potential, as the terms of a sum."""
        if not self._constant(potential.guard):
            return
        for indexes, summand in summands(self._inline(potential.expr), self._kept, potential.soft):
            for place in places(indexes):
                positions = {index: ir.Const(position) for index, position in place.items()}
                term = ir.substitute(summand, positions)
                if not self._is_zero(term):
                    yield term if potential.soft else ir.log_indicator(term)

    def _is_zero(self, term: Expr) -> bool:
        """Whether it is a product with a zero in it, as most terms of `x . Q . x` are. A parameter's does not count."""
        if not isinstance(term, ir.Apply) or term.op not in ("mul", "neg"):
            return False
        for factor in term.args:
            reads_only_inputs = all(self._graph.nodes[name].role == "input" for name in factor.names)
            if reads_only_inputs and self._constant(factor) == 0:
                return True
        return any(map(self._is_zero, term.args))

    def _original_graph(self) -> nx.DiGraph:
        """The model's chain graph. An undirected edge, within a field, is an arrow each way."""
        graph = nx.DiGraph()
        graph.add_nodes_from(self._nodes)
        for name, node in self._nodes.items():
            if not node.field:
                graph.add_edges_from((parent, name) for parent in self._scope(node.expr))
        for field in self._graph.fields:
            for potential in field.potentials:
                for term in self._log_terms(potential):
                    pairs = itertools.permutations(self._scope(term), 2)
                    graph.add_edges_from((tail, head) for tail, head in pairs if head in field.names)
        return graph

    def _is_finite(self, names: Sequence[str]) -> bool:
        return all(self._nodes[name].domain for name in names)

    def _grid(self, names: Sequence[str]) -> Grid:
        hint = "convert a smaller model; or, for a Bayes net, try another order"
        return Grid(self._graph, names, f"a table over {quoted(names)}", None, hint)

    def _table(self, expr: Expr, names: Sequence[str]) -> np.ndarray:
        return self._grid(names).table(expr, expr.span)

    def _evidence_lines(self) -> Iterator[t.Statement]:
        for name, node in self._nodes.items():
            if name in self._evidence.values or name in self._evidence.bounds:
                yield from self._lines.observations(node, ())
        yield from self._lines.event_lines()

    def _target(self, node: Node) -> t.Target:
        return t.Target(self._span, node.name, (), self._type(node))

    def _type(self, node: Node) -> t.Expr:
        """A type that has all the values that a variable can take."""
        span = self._span
        if node.domain is not None:
            return domain_literal(node.domain, span)
        if node.discrete:
            message = f"`{node.name}` is a count with no bound, and a field's variables are finite or real"
            raise Unsupported(message, node.span, "give it a type such as `0..50`")
        low, high = self._support(node)
        word = _TYPES_BY_SUPPORT.get((low, high))
        if word and word not in self._kept:  # a variable of that name would hide the type
            return t.Name(span, word)
        return t.Call(span, "real", (label_literal(low, span), label_literal(high, span)))

    def _support(self, node: Node) -> tuple[float, float]:
        """The ends of an interval that holds a continuous variable, whatever its parents are."""
        lows = []
        highs = []
        for branch in branches(node.expr):
            if not isinstance(branch, ir.Dist):
                continue
            *parameters, lower_bound, upper_bound = branch.args
            least, greatest = branch.family.support(*parameters)
            low = self._constant(ir.apply("max", least, lower_bound))
            high = self._constant(ir.apply("min", greatest, upper_bound))
            lows.append(-math.inf if low is None else low)
            highs.append(math.inf if high is None else high)
        return min(lows), max(highs)

    # As a Markov net

    def _factor(self, term: Expr, is_conditional: bool = False) -> t.Statement:
        """The `factor` line for a term of the log density. Over finite variables, it is a table.

        A table that is a conditional, or has zeros, reads better as the log of its weights, if floats can hold those.
        """
        span = self._span
        names = self._scope(term)
        if not self._is_finite(names):
            return t.Potential(span, "factor", self._lines.expressions.write(term, {}), None)
        logs = self._table(term, names)
        has_zeros = np.isinf(logs).any()
        is_extreme = (np.abs(logs[np.isfinite(logs)]) > _LARGEST_LOG_WEIGHT).any()
        if (is_conditional or has_zeros) and not is_extreme:
            weight = self._entry(_rounded(np.exp(logs)), names)
            return t.Potential(span, "factor", t.Call(span, "log", (weight,)), None)
        return t.Potential(span, "factor", self._entry(logs, names), None)

    def _entry(self, table: np.ndarray, names: Sequence[str]) -> t.Expr:
        """A table with some variables as its subscripts."""
        span = self._span
        domains = [self._nodes[name].domain for name in names]
        subscripts = tuple(t.Name(span, name) for name in names)
        return t.Subscript(span, array_literal(table, domains, None, span), subscripts)

    # As a Bayes net

    def _joint_tables(self, families: Sequence[Family]) -> dict[str, np.ndarray]:
        """The joint distribution of each family, by the name of its child. One elimination gives them all."""
        if not families:
            return {}
        shapes = [self._grid(family).shape for family in families]
        probes = []
        for family in families:
            members = [self._nodes[name] for name in family]
            subjects = tuple(ir.position_of(finite_domain(node), node.cell) for node in members)
            probes.append(Probe(subjects, (), self._span))
        solution = planner.answer(Problem(self._graph, NO_EVIDENCE), ProbesQuery(tuple(probes)))
        tables = {}
        for n, family in enumerate(families):
            weights, positions = solution.probe(n)
            table = np.zeros(shapes[n])
            np.add.at(table, tuple(along.astype(np.intp) for along in positions), weights)
            tables[family[-1]] = table
        return tables

    def _conditional_table(self, family: Family, weights: np.ndarray) -> t.Statement:
        """The line for a table whose rows are in proportion to `weights`. An impossible row is uniform."""
        span = self._span
        *parents, child = family
        is_impossible = weights.sum(axis=-1, keepdims=True) == 0
        weights = np.where(is_impossible, 1.0, weights)
        rows = _rounded(weights / weights.sum(axis=-1, keepdims=True))
        names = tuple(t.Name(span, parent) for parent in parents)
        labels = tuple(tuple(finite_domain(self._nodes[parent]).labels) for parent in parents)
        table = t.DenseTable(span, names, labels, t.Numbers(span, rows))
        return t.Definition(span, self._target(self._nodes[child]), True, table)

    def _require_gaussian(self, original: nx.DiGraph, family: Family) -> None:
        """Refuse a family unless it and all its ancestors are Gaussian."""
        *parents, child = family
        ancestry = set(family)
        for name in family:
            ancestry |= nx.ancestors(original, name)
        for name, node in self._nodes.items():
            if name in ancestry and not self._is_gaussian(node):
                given = quoted(parents) or "nothing"
                message = f"`{child}` given {given} is neither a table nor Gaussian, because of `{name}`"
                raise Unsupported(message, node.span, "choose an order in which it keeps the parents that it has")

    def _is_gaussian(self, node: Node) -> bool:
        """Whether a variable is real, and its terms of the log density are quadratic."""
        if node.discrete or node.type != "real":
            return False
        terms = []
        if node.field:
            for potential in node.field.potentials:
                terms += [term for term in self._log_terms(potential) if node.name in term.names]
        else:
            terms.append(log_density(node.expr, node.cell))
        return all(degree(term, self._kept) <= 2 for term in terms)


def _network_variables(graph: Graph) -> list[Node]:
    """The nodes that the converted model has."""
    nodes = [graph.nodes[name] for name in graph.variables]
    kept = [node for node in nodes if is_kept(node)]
    if not kept:
        raise ModelError("this model has no random variable to convert")
    for node in kept:
        if node.axes:
            message = f"`{node.name}` is a vector that is drawn whole, so this model cannot be converted"
            raise Unsupported(message, node.span, "write a line for each of its elements")
    return kept


def _added_edges(graph: nx.Graph) -> list[tuple[str, str]]:
    return [(tail, head) for tail, head, is_added in graph.edges(data="added") if is_added]


def _regression(family: Family, joint: Moments, span: Span) -> t.Statement:
    """The line for a Gaussian variable y given its parents x, from their joint distribution.

    y ~ Normal(a + b . x, sd), where b = Cov(x)^-1 Cov(x, y), a = E(y) - b . E(x), and sd^2 = Var(y) - b . Cov(x, y).
    """
    *parents, child = family
    cross_covariance = joint.cov[:-1, -1]
    prior_variance = joint.cov[-1, -1]
    slopes = np.linalg.solve(joint.cov[:-1, :-1], cross_covariance)
    intercept = joint.mean[-1] - slopes @ joint.mean[:-1]
    variance = prior_variance - slopes @ cross_covariance
    if not variance > _LEAST_VARIANCE_SHARE * prior_variance:
        raise Unsupported(f"`{child}` is so nearly fixed by its new parents that rounding hides its variance")

    terms: list[t.Expr] = [t.Number(span, rounded(intercept))]
    signs = []
    for parent, slope in zip(parents, slopes, strict=True):
        coefficient = t.Number(span, rounded(abs(slope)))
        terms.append(t.Chain(span, (coefficient, t.Name(span, parent)), ("*",)))
        signs.append("-" if slope < 0 else "+")
    mean = t.Chain(span, tuple(terms), tuple(signs)) if parents else terms[0]
    sd = t.Number(span, rounded(variance**0.5))
    return t.Definition(span, t.Target(span, child), True, t.Call(span, "Normal", (mean, sd)))


def _good_order(graph: nx.DiGraph) -> list[str]:
    """An order that keeps the arrows of a chain graph.

    Within a field it adds no edge, if that can be done. Otherwise it is the reverse of an order of elimination by
    least fill.
    """
    dag, is_faithful = extension(graph)
    if is_faithful:
        position = {name: n for n, name in enumerate(graph)}
        return list(nx.lexicographical_topological_sort(dag, position.get))
    eliminated_at = {name: n for n, name in enumerate(eliminate(moralise(graph)))}
    components = nx.condensation(graph)
    order = []
    for component in nx.topological_sort(components):
        members = components.nodes[component]["members"]
        order += sorted(members, key=lambda name: -eliminated_at[name])
    return order


def _rounded(values: np.ndarray) -> np.ndarray:
    numbers = [rounded(number) for number in values.ravel().tolist()]
    return np.reshape(numbers, values.shape)
