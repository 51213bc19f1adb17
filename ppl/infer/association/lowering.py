"""Write a model source by source.

A *selector* `z` is replaced by two arrays over the sources i and its own cells j: `picked[i, j]`, which is z[j] = i,
and `done[i, j]`, which says that j was picked by i or before it. Each observation gets a copy for each source. The copy
has the observation's distribution if it is picked, and otherwise one whose density at the observed value is 1.

A value of `z` at which the observations read no unknown, such as clutter, counts as done before the first source.
A missing observation has the density 1 whether or not it is picked.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from ppl.distributions.atoms import mixes_measures
from ppl.distributions.continuous import NORMAL
from ppl.distributions.densities import dist
from ppl.distributions.discrete import BERNOULLI
from ppl.distributions.multivariate import MV_NORMAL
from ppl.infer.association.missing import Forecast, filled, some_value
from ppl.infer.elimination.lowering.sure import OneCell, with_value
from ppl.infer.log_joint import cell_density, is_complete, log_joint
from ppl.infer.problem import Problem, is_unknown, with_inputs
from ppl.ir import expr as ir
from ppl.ir.branching import branches, guarded_branches, map_branches
from ppl.ir.domain import BOOL
from ppl.ir.evaluate import Scope
from ppl.ir.expr import Expr, Index, select
from ppl.ir.graph import Event, Evidence, Graph, Node, restricted
from ppl.ir.inlining import Inliner
from ppl.ir.traversal import reads_any, rewrite, walk

_UNIT_VARIANCE = 1 / (2 * math.pi)  # of the normal whose density at its mean is 1


class NoSources(Exception):
    """A variable does not just pick one of some sources for its observations."""


class Selector(NamedTuple):
    """How to read a selector back."""

    node: Node
    #: For each source, the position of the selector's value that picks it, or -1.
    states: np.ndarray
    #: For each cell and value: its probability given that no source is picked.
    shares_of_clutter: np.ndarray
    #: Of the observations that are asked about, and have missing cells.
    forecasts: Sequence[Forecast]

    @property
    def picked(self) -> str:
        return f"{self.node.name}`picked"

    @property
    def done(self) -> str:
        return f"{self.node.name}`done"

    @property
    def clutter(self) -> str:
        """At the first source, this tells whether none is picked."""
        return f"{self.node.name}`clutter"

    @property
    def has_clutter(self) -> bool:
        return bool(self.shares_of_clutter.any())


class _Observation(NamedTuple):
    """An observed node that reads a selector."""

    node: Node
    read: ir.Read
    #: Its distribution, in terms of the position of the selector's value.
    body: Expr
    #: The cells of its plates that are not missing.
    is_seen: Expr


def by_sources(problem: Problem, name: str, asked: Collection[str]) -> tuple[Problem, Selector]:
    """The problem without one selector. It raises `NoSources` unless only observations depend on that."""
    lowering = _Lowering(problem, problem.graph.nodes[name], asked)
    return lowering.problem(), lowering.selector


class _Lowering:
    def __init__(self, problem: Problem, node: Node, asked: Collection[str]) -> None:
        assert node.domain is not None and node.span is not None
        graph, evidence, *_ = problem
        self._problem = problem
        self._node = node
        self._span = node.span
        self._joint = log_joint(graph, evidence, asked)
        self._unknowns = {name for name in self._joint.nodes if is_unknown(problem, name)}
        self._arrays = {**graph.constants, **evidence.values}
        self._state = Index("_", node.domain)
        self._value = ir.value_at(node.domain, self._state)

        self._below = self._definitions_below()
        read_by_events = {name for event in evidence.events for name in event.expr.names}
        if not self._below.isdisjoint(read_by_events | (set(asked) - {node.name})):
            raise NoSources
        self._observations = self._find_observations()
        self._arrays |= {node.name: filled(node, evidence.values[node.name]) for node, *_ in self._observations}
        self._source, self._positions = self._find_sources()
        self._asked = [part for part in self._observations if part.is_seen is not ir.TRUE and part.node.name in asked]

        states = np.full(self._source.size, -1)
        (picking,) = np.nonzero(self._positions >= 0)
        states[self._positions[picking]] = picking
        self._log_priors = self._find_log_priors()
        log_clutter = np.where(self._positions < 0, self._log_priors + self._log_likelihoods_of_clutter(), -np.inf)
        if np.sum(states >= 0) < len(picking) or not np.all(log_clutter < np.inf):
            raise NoSources
        self._log_clutter = np.asarray(np.logaddexp.reduce(log_clutter, axis=-1))
        with np.errstate(invalid="ignore"):
            shares = np.nan_to_num(np.exp(log_clutter - self._log_clutter[..., None]))
        self.selector = Selector(node, states, shares, [self._forecast(part) for part in self._asked])

    def _is_open(self, expr: Expr) -> bool:
        return reads_any(expr, self._unknowns)

    # Finding the sources

    def _definitions_below(self) -> set[str]:
        """The selector, and the deterministic nodes that are computed from it."""
        below = {self._node.name}
        for step in self._problem.graph.steps:
            node = self._joint.nodes.get(step) if isinstance(step, str) else None
            if node is None or node.role != "deterministic" or self._joint.has_evidence(node.name):
                continue
            if not below.isdisjoint(node.parents):
                below.add(node.name)
        return below

    def _find_observations(self) -> list[_Observation]:
        graph = self._problem.graph
        inliner = Inliner(graph, self._below)
        observations = []
        for name, node in self._joint.nodes.items():
            if name in self._below or self._below.isdisjoint(node.parents):
                continue
            body = inliner(node.expr)
            read = OneCell({self._node.name}).read(body)
            is_observed = name in self._problem.evidence.values
            is_plain = node.role == "random" and node.defined is ir.TRUE and not node.ordered and node.event_rank < 2
            if read is None or not is_observed or not is_plain or mixes_measures(graph, body):
                raise NoSources
            if name in self._problem.evidence.bounds or any(map(self._is_open, read.args)):
                raise NoSources
            observations.append(_Observation(node, read, with_value(body, read, self._value), self._is_seen(node)))
        return observations

    def _is_seen(self, node: Node) -> Expr:
        """Nothing may read a missing cell, and a vector must be missing whole."""
        observed = self._problem.evidence.values[node.name]
        if is_complete(observed):
            return ir.TRUE
        is_missing = np.isnan(observed).reshape(*[index.size for index in node.plates], -1)
        if node.name in self._joint.read or np.any(is_missing.any(axis=-1) != is_missing.all(axis=-1)):
            raise NoSources
        return ir.lookup(~is_missing[..., 0], *node.plates)

    def _find_sources(self) -> tuple[Index, np.ndarray]:
        """The plate of the sources, and the source that each of the selector's values picks, or -1."""
        nodes = self._problem.graph.nodes
        subscripts: list[tuple[Index, Expr]] = []
        is_picking = np.zeros(self._state.size, dtype=bool)
        for observation in self._observations:
            is_picking |= self._reads_unknowns(observation)
            for read in walk(observation.body):
                if isinstance(read, ir.Read) and read.name in self._unknowns:
                    along = zip(nodes[read.name].axes, read.args, strict=True)
                    subscripts += [(axis, subscript) for axis, subscript in along if self._state in subscript.free]
        if not subscripts:
            raise NoSources

        source, first = subscripts[0]
        scope = Scope(self._arrays).over([self._state])
        for axis, subscript in subscripts:
            if axis.domain is not source.domain or len(subscript.free) > 1 or self._is_open(subscript):
                raise NoSources
            if not np.array_equal(scope.full(subscript)[is_picking], scope.full(first)[is_picking]):  # or is a fault
                raise NoSources
        if any(source in node.axes for node in (self._node, *[observation.node for observation in self._observations])):
            raise NoSources
        self._subscripts = {subscript for _, subscript in subscripts}
        return source, np.where(is_picking, scope.full(first), -1).astype(np.intp)

    def _reads_unknowns(self, observation: _Observation) -> np.ndarray:
        """For each of the selector's values: whether some cell of an observation then reads an unknown."""
        scope = Scope(self._arrays).over([self._state, *observation.node.plates])
        is_taken = np.zeros(self._state.size, dtype=bool)
        for guard, branch in guarded_branches(observation.body):
            if self._is_open(guard):
                return np.ones_like(is_taken)
            if self._is_open(branch):
                is_taken |= (scope.full(guard) != 0).reshape(self._state.size, -1).any(axis=1)
        return is_taken

    # Their weights, as (*cell of the selector, value)

    def _find_log_priors(self) -> np.ndarray:
        node = self._node
        density = self._joint.density(node.name, self._value).expr
        if node.name in self._problem.evidence.values:
            density = density + ir.log_indicator(ir.apply("matches", node.cell, self._value))
        logs = Scope(self._arrays).over([*node.axes, self._state]).full(density)
        if np.isnan(logs).any():
            raise NoSources
        return logs

    def _log_likelihoods_of_clutter(self) -> np.ndarray:
        totals = np.zeros((math.prod(self._node.shape), self._state.size))
        for node, read, body, is_seen in self._observations:
            scope = Scope(self._arrays).over([*node.plates, self._state])
            cells = scope.full(ir.flat_position(read.args, self._node.shape))
            if np.isnan(cells).any():
                raise NoSources
            if np.any(self._positions < 0):
                logs = scope.full(select(is_seen, cell_density(node, self._without_sources(node, body), node.cell), 0))
                np.add.at(totals, (cells.astype(np.intp), scope.full(self._state)), logs)
        return totals.reshape(*self._node.shape, -1)

    def _without_sources(self, node: Node, body: Expr) -> Expr:
        return map_branches(body, lambda branch: self._unit(node) if self._is_open(branch) else branch)

    # The new model

    def problem(self) -> Problem:
        graph, evidence, *_ = self._problem
        observed = {observation.node.name: self._arrays[observation.node.name] for observation in self._observations}
        graph = with_inputs(graph, observed)
        kept = (self._joint.nodes.keys() - self._below) | graph.constants.keys()
        copies = [self._copy(observation) for observation in self._observations]
        forecasts = chain.from_iterable(map(self._forecast_nodes, self._asked, self.selector.forecasts))
        added = {node.name: node for node in (*self._chain_nodes(), *copies, *forecasts)}
        nodes = {name: node for name, node in graph.nodes.items() if name in kept}
        steps = [step for step in (restricted(step, kept.__contains__) for step in graph.steps) if step]

        values = {name: cells for name, cells in evidence.values.items() if name in kept and name not in observed}
        for copy, cells in zip(copies, observed.values(), strict=True):
            values[copy.name] = np.broadcast_to(cells, copy.shape)
        events = [event for observation in self._observations for event in self._known_branches(observation)]
        return self._problem._replace(
            graph=Graph(nodes | added, graph.constants, (*steps, *added)),
            evidence=Evidence(values, evidence.bounds, (*evidence.events, self._chain_factor(), *events)),
        )

    def _cell(self, name: str, source: Expr | None = None) -> ir.Read:
        return ir.Read(name, [source or self._source, *self._node.axes], self._span)

    def _chain_nodes(self) -> Sequence[Node]:
        selector = self.selector
        coin = Node(selector.picked, "random", (self._source, *self._node.axes), self._span, domain=BOOL, discrete=True)
        coin = replace(coin, body=dist(BERNOULLI, [ir.Const(0.5)], self._span))
        is_clutter = self._cell(selector.done) & ~self._cell(selector.picked)
        clutter = replace(coin, name=selector.clutter, role="deterministic", body=is_clutter)
        return [coin, replace(coin, name=selector.done), clutter]

    def _chain_factor(self) -> Event:
        """Each cell is picked once, with its prior, or else is clutter. The factor 4 undoes two fair coins."""
        source = self._source
        cell = self._node.axes
        states = self.selector.states
        log_priors = np.where(states >= 0, self._log_priors[..., states], -np.inf)
        picked = self._cell(self.selector.picked)
        done = self._cell(self.selector.done)
        earlier = ir.Within(source - 1, source.domain, self.selector.done, self._span)
        was_done = select(source > 0, self._cell(self.selector.done, earlier), 0)

        if_picked = select(done & ~was_done, ir.Lookup(log_priors, [*cell, source]), ir.NEVER)
        if_clutter = select(ir.equal(source, 0), ir.lookup(self._log_clutter, *cell), ir.NEVER)
        step = select(picked, if_picked, ir.equal(done, was_done), 0.0, if_clutter)
        is_done_in_time = done | (source < source.size - 1)
        log_weight = select(is_done_in_time, step + math.log(4), ir.NEVER)
        return Event(log_weight, (source, *cell), ir.TRUE, self._span, soft=True)

    def _at_source(self, observation: _Observation) -> tuple[Expr, Expr]:
        """Whether a source has picked an observation, and the distribution of that if it has."""
        body = _with_subscripts(observation.body, dict.fromkeys(self._subscripts, self._source))
        body = ir.substitute(body, {self._state: ir.Lookup(np.maximum(self.selector.states, 0), [self._source])})
        picked = ir.Read(self.selector.picked, [self._source, *observation.read.args], self._span)
        return picked & observation.is_seen, body

    def _copy(self, observation: _Observation) -> Node:
        """It has only the branches that read unknowns, so that clutter of any family leaves a closed form."""
        node = observation.node
        unit = self._unit(node)
        picked, body = self._at_source(observation)
        body = select(picked, map_branches(body, lambda branch: branch if self._is_open(branch) else unit), unit)
        return replace(node, name=f"{node.name}`copy", axes=(self._source, *node.axes), body=body, layout=None)

    def _known_branches(self, observation: _Observation) -> list[Event]:
        """The factor for the branches that its copy leaves out, if there are any."""
        node = observation.node
        picked, body = self._at_source(observation)
        if all(map(self._is_open, branches(body))):
            return []
        log_weight = select(picked, cell_density(node, self._without_sources(node, body), node.cell), 0.0)
        return [Event(log_weight, (self._source, *node.plates), ir.TRUE, self._span, soft=True)]

    def _forecast(self, observation: _Observation) -> Forecast:
        node = observation.node
        if not all(isinstance(branch, ir.Dist) for branch in branches(observation.body)):
            raise NoSources
        cells = Scope(self._arrays).over(node.axes).full(ir.flat_position(observation.read.args, self._node.shape))
        observed = np.asarray(self._problem.evidence.values[node.name])
        return Forecast(node, observed, self._node.name, cells.astype(np.intp), self._positions < 0)

    def _forecast_nodes(self, observation: _Observation, forecast: Forecast) -> list[Node]:
        node = replace(observation.node, layout=None)
        sure: Expr = ir.Const(some_value(node))
        if node.event_rank:
            sure = ir.Array(node.axes[-1:], sure)
        picked, body = self._at_source(observation._replace(is_seen=~observation.is_seen))
        by_source = replace(node, name=forecast.by_source, axes=(self._source, *node.axes))
        by_clutter = replace(node, name=forecast.by_clutter, axes=(self._state, *node.axes))
        nodes = [
            replace(by_source, body=select(picked, body, sure)),
            replace(by_clutter, body=self._without_sources(node, observation.body)),
        ]
        return nodes[: len(forecast.names)]

    def _unit(self, node: Node) -> Expr:
        """A distribution whose density, or probability, is 1 at a node's observed value."""
        if not node.event_rank:
            return node.cell if node.discrete else dist(NORMAL, [node.cell, ir.Const(_UNIT_VARIANCE**0.5)], node.span)
        element = node.axes[-1]
        vector = ir.Array([element], node.cell)
        if node.discrete:
            return vector
        covariance = ir.array([element.domain] * 2, lambda row, column: ir.equal(row, column) * _UNIT_VARIANCE)
        return dist(MV_NORMAL, [vector, covariance], node.span)


def _with_subscripts(expr: Expr, subscripts: Mapping[Expr, Expr]) -> Expr:
    """The expression with some subscripts of its reads replaced. The same parts elsewhere are left."""

    def replaced(part: Expr) -> Expr:
        if not isinstance(part, ir.Read):
            return part
        args = tuple(subscripts.get(arg, arg) for arg in part.args)
        return part if args == part.args else part.with_args(args)

    return rewrite(expr, replaced, lambda part: part.names and part not in subscripts)
