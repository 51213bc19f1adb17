"""Take a problem apart into its findings, and the rest: the causes, with their own parents and other evidence."""

from __future__ import annotations

import math
from collections import ChainMap, Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ppl.infer.elimination.lowering.sure import MOST_CELLS, cells_of
from ppl.infer.log_joint import is_complete, log_joint, relevant
from ppl.infer.noisy_or.lowering.factorising import Factorisation, NotNoisyOr, is_bernoulli
from ppl.infer.noisy_or.lowering.terms import Place, Term
from ppl.infer.problem import Problem, with_inputs
from ppl.ir import expr as ir
from ppl.ir.domain import BOOL
from ppl.ir.evaluate import Scope
from ppl.ir.graph import Event, Evidence, Node
from ppl.ir.inlining import Inliner
from ppl.ir.traversal import substitute_checked


class Finding(NamedTuple):
    """A node all of whose cells are findings."""

    node: Node
    #: The position of the value whose probability is the product of its terms' exponentials.
    negative: int
    terms: Sequence[Term]
    #: The nodes whose cells are coins of its links.
    coins: Sequence[str]

    @property
    def causes(self) -> list[str]:
        return [term.cause.name for term in self.terms if term.cause]


class Network(NamedTuple):
    """A problem, taken apart."""

    whole: Problem
    findings: Sequence[Finding]
    #: The problem without the findings' evidence, in which every cause matters.
    rest: Problem
    #: The values that the terms read, besides their causes.
    arrays: Mapping[str, Any]

    @property
    def causes(self) -> list[str]:
        return list(dict.fromkeys(name for finding in self.findings for name in finding.causes))

    @property
    def taken_out(self) -> set[str]:
        """The findings and their coins, of which the rest knows nothing."""
        return {name for finding in self.findings for name in (finding.node.name, *finding.coins)}


def take_apart(problem: Problem, marginals: Collection[str], jointly: Collection[str]) -> Network | None:
    """The network of a directed problem, if it has findings. What is asked about `jointly` stays in the rest."""
    finder = _Finder(problem, marginals, jointly)
    findings = [finding for finding in map(finder.finding, finder.candidates()) if finding is not None]
    if not findings:
        return None
    network = Network(problem, findings, _rest(problem, findings), finder.arrays)
    asked = {*marginals, *jointly} - network.taken_out
    if not network.taken_out.isdisjoint(relevant(network.rest.graph, network.rest.evidence, asked)):
        return None
    return network


class _Finder:
    """Tells which of the nodes that matter are findings."""

    def __init__(self, problem: Problem, marginals: Collection[str], jointly: Collection[str]) -> None:
        graph, evidence, *_ = problem
        self._graph = graph
        self._evidence = evidence
        self._joint = log_joint(graph, evidence, [*marginals, *jointly])
        self._asked = set(marginals)
        complete = {name: values for name, values in evidence.values.items() if is_complete(values)}
        self.arrays: Mapping[str, Any] = ChainMap(complete, graph.constants)  # type: ignore[arg-type]
        self._unknowns = self._joint.nodes.keys() - complete.keys()

        #: What reads each name: nodes by their names, and events and the question as None.
        self._readers: dict[str, set[str | None]] = defaultdict(set)
        for node in self._joint.nodes.values():
            for parent in node.parents:
                self._readers[parent].add(node.name)
        for name in [*jointly, *[name for event in evidence.events for name in event.expr.names]]:
            self._readers[name].add(None)

        # A finite node may be a step on the way to a finding, as `x and fired` is, or a cause in its own right.
        self._inliners = [self._inliner(finite=True), self._inliner(finite=False)]

    def _inliner(self, finite: bool) -> Inliner:
        """It writes out the definitions that are not finite or read no unknown, and perhaps those with one reader."""
        inliner = Inliner(self._graph)
        for definition in self._joint.definitions(inliner, self.arrays):
            node = definition.nodes[0]
            if definition.is_recurrent or self._joint.has_evidence(node.name):
                continue
            if node.domain is None or not definition.unknowns or (finite and len(self._readers[node.name]) == 1):
                inliner.add(node)
        return inliner

    def candidates(self) -> list[Node]:
        """The two-valued nodes that are observed or asked about, and on whose unknown cells nothing else depends."""
        nodes = []
        for name, node in self._joint.nodes.items():
            is_leaf = name not in self._unknowns or not self._readers[name]
            matters = name in self._evidence.values or name in self._asked
            has_two_values = node.domain is not None and node.domain.size == 2
            if has_two_values and is_leaf and matters and name not in self._evidence.bounds:
                nodes.append(node)
        return nodes

    def finding(self, node: Node) -> Finding | None:
        """The node as a finding, if it factorises and has more than one link in a cell."""
        for inliner in self._inliners:
            heads_of = partial(self._heads, node.name, inliner)
            try:
                form = Factorisation(self._graph, inliner.node(node), self._unknowns, Scope(self.arrays), heads_of)
            except NotNoisyOr:
                continue
            finding = Finding(node, form.negative, form.terms, form.coins)
            if self._has_finite_causes(finding) and _has_private_coins(finding) and _joins_causes(finding):
                return finding
        return None

    def _has_finite_causes(self, finding: Finding) -> bool:
        return all(self._graph.nodes[name].domain is not None for name in finding.causes)

    def _heads(self, finding: str, inliner: Inliner, read: ir.Read, place: Place) -> ir.Expr | None:
        """The probability of heads, if a read is of hidden Bernoulli cells that each serve just one link."""
        node = inliner.node(self._graph.nodes[read.name])
        if node.role != "random" or node.domain != BOOL or node.body is None or not is_bernoulli(node.body):
            return None
        if self._joint.has_evidence(node.name) or not self._only_feeds(node.name, finding, inliner):
            return None
        if not self._unknowns.isdisjoint(name for subscript in read.args for name in subscript.names):
            return None
        if not self._reads_each_cell_once(read, place):
            return None
        heads = ir.select(node.defined, node.body.args[0], ir.FAULT)
        return substitute_checked(heads, dict(zip(node.axes, read.args, strict=True)))

    def _only_feeds(self, name: str, finding: str, inliner: Inliner) -> bool:
        """Whether the one way down from a node is to a finding, through definitions that are written out in it."""
        while len(self._readers[name]) == 1:
            (reader,) = self._readers[name]
            if reader is None or reader == finding or reader not in inliner.nodes:
                return reader == finding
            name = reader
        return False

    def _reads_each_cell_once(self, read: ir.Read, place: Place) -> bool:
        if not read.free.issubset(place.plates):
            return False
        if set(place.plates).issubset(read.args):
            return True
        if cells_of(place.plates) > MOST_CELLS:
            return False
        scope = Scope(self.arrays).over(place.plates)
        cells = scope.full(ir.flat_position(read.args, self._graph.nodes[read.name].shape))
        counted = cells[scope.full(place.guard) == 1]
        return len(np.unique(counted)) == len(counted)


def _has_private_coins(finding: Finding) -> bool:
    """Whether each node of coins serves one link, and is no cause."""
    uses = Counter([*finding.coins, *finding.causes])
    return all(uses[name] == 1 for name in finding.coins)


def _joins_causes(finding: Finding) -> bool:
    """Whether a cell may have several links. If it has not, its table is as small as a link's."""
    rank = len(finding.node.axes)
    links = [term for term in finding.terms if term.cause]
    return sum(math.prod(index.size for index in term.place.plates[rank:]) for term in links) > 1


def _rest(problem: Problem, findings: Sequence[Finding]) -> Problem:
    """The problem without the findings' evidence. One that is observed whole becomes an input to what reads it."""
    graph, evidence, *_ = problem
    names = {finding.node.name for finding in findings}
    inputs = {name: cells for name, cells in evidence.values.items() if name in names and is_complete(cells)}
    causes = dict.fromkeys(name for finding in findings for name in finding.causes)
    values = {name: cells for name, cells in evidence.values.items() if name not in names}
    events = (*evidence.events, *[_reading(graph.nodes[name]) for name in causes])
    return problem._replace(graph=with_inputs(graph, inputs), evidence=Evidence(values, evidence.bounds, events))


def _reading(node: Node) -> Event:
    """A factor of 1 that reads each cell of a node, which is then neither pruned nor summed out by itself."""
    assert node.span is not None
    return Event(0.0 * node.cell, node.axes, node.defined, node.span, soft=True)
