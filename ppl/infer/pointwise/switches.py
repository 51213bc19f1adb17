"""Every unit's likelihood with some finite unknowns summed out, from one run of the eliminator.

The likelihood of unit j, given the others, is Z / Z[j]: the evidence of all the data, over the evidence without that
unit. To find all the ratios at once, each unit gets a *switch*, which when it is on puts a tiny constant e[j] in the
place of the unit's likelihood. Then

    the posterior odds that switch j is on  =  e[j] Z[j] / Z

if the odds of all the switches are small, since each then leaves the others' undisturbed. This serves a mixture, a row
of items with a latent class and a hidden Markov model alike, and it holds where a likelihood is 0 for some values.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ppl.distributions.densities import dist
from ppl.distributions.discrete import BERNOULLI
from ppl.errors import TooLarge, Unsupported, quoted, show_count
from ppl.infer.elimination.exact import Solution
from ppl.infer.elimination.lowering.factors import Goal
from ppl.infer.elimination.queries import Prepared, within_budget
from ppl.infer.pointwise.observations import data_cells, data_rows, in_cells
from ppl.infer.pointwise.terms import Likelihood, neighbours, unknowns_behind
from ppl.infer.problem import Problem, count_cells, is_unknown
from ppl.infer.rewriting.conditioning import as_observed, conditioned
from ppl.ir import expr as ir
from ppl.ir.domain import BOOL
from ppl.ir.graph import Event, Evidence, Graph, Node, restricted

#: The log odds that each switch is meant to have, and the range in which they give every digit that matters.
_AIM = -40.0
_LEAST_LOG_ODDS = -600.0
_MOST_LOG_ODDS = -25.0
_MOST_TRIES = 8

_CELLS_AT_ONCE = 1 << 20
_WORK_AT_ONCE = 1 << 27

#: By the name of a node or of an array of units: values with the draws first.
Arrays = Mapping[str, np.ndarray]


class Switched:
    """A model whose unknowns are the switches and those that are `summed`. Every other is given, draw by draw."""

    def __init__(
        self, problem: Problem, arrays: Sequence[Likelihood], constraints: Sequence[Event], summed: set[str]
    ) -> None:
        rest = _Rest(problem, summed)
        self.arrays = [array for array in arrays if rest.reads_summed(array.names)]
        events = [event for event in constraints if rest.reads_summed(event.expr.names)]
        rest.take(name for event in events for name in event.expr.names)
        rest.take(name for array in self.arrays for name in array.names)
        read = [name for array in arrays for name in array.names]
        rest.take_children(read + [name for event in constraints for name in event.expr.names])

        added = []
        for array in self.arrays:
            added += [_switch(array), _stand_in(array)]
            events += _switched_terms(array)
        self._drawn = rest.drawn
        self._problem = Problem(rest.graph(added), Evidence(rest.inputs, {}, tuple(events)), problem.memory)
        self._goal = Goal(marginals=tuple(_switch(array).name for array in self.arrays))

    def batch_length(self, count: int, most_work: float) -> int:
        """How many draws to take at once. It is an error for all `count` of them to be too much work."""
        graph = self._problem.graph
        given = [*self._drawn, *[_stand_in(array).name for array in self.arrays]]
        trial = self._planned({name: np.zeros((2, *graph.nodes[name].shape)) for name in given})
        work_of_one = max(1.0, trial.elimination.work / 2)
        work = work_of_one * (count if self._drawn else 1)
        if work > most_work:
            raise TooLarge(f"that takes {show_count(int(work))} multiply-adds")
        random = [name for name in graph.variables if graph.nodes[name].role == "random"]
        return max(1, int(min(_CELLS_AT_ONCE / count_cells(graph, random), _WORK_AT_ONCE / work_of_one)))

    def correct(self, values: Arrays, draws: Any, length: int) -> None:
        """Put the summed log likelihoods in the place of those that were given a draw of every unknown."""
        if self._drawn:
            count = len(values[self.arrays[0].name])
            batches = [slice(start, start + length) for start in range(0, count, length)]
        else:  # every draw has the same answer
            batches = [slice(None)]
            length = 1
        for batch in batches:
            given = {name: np.asarray(draws[name][batch], dtype=float) for name in self._drawn}
            guesses = {array.name: values[array.name][batch][:length] for array in self.arrays}
            for name, summed in self._log_likelihoods(given, guesses).items():
                values[name][batch] = summed

    def _log_likelihoods(self, given: Arrays, guesses: Arrays) -> Arrays:
        """Each constant is set from a guess at the answer. If a guess was far out, the result is the next guess."""
        for _ in range(_MOST_TRIES):
            stand_ins = {_stand_in(array).name: guesses[array.name] + _AIM for array in self.arrays}
            log_odds = self._log_odds({**given, **stand_ins})
            guesses = {name: guesses[name] + _AIM - log_odds[name] for name in guesses}
            if all(np.all((odds > _LEAST_LOG_ODDS) & (odds < _MOST_LOG_ODDS)) for odds in log_odds.values()):
                return guesses
        raise Unsupported(f"the likelihood of {quoted(guesses)} is too extreme to be summed", self.arrays[0].span)

    def _log_odds(self, given: Arrays) -> Arrays:
        prepared = self._planned(given)
        solution = Solution(prepared.elimination, prepared.directed.problem.evidence)  # no field's Z is needed
        log_odds = {}
        for array in self.arrays:
            probs = solution.marginal(_switch(array).name).clip(min=np.finfo(float).tiny)
            log_odds[array.name] = np.log(probs[..., 1]) - np.log(probs[..., 0])
        return log_odds

    def _planned(self, given: Arrays) -> Prepared:
        count = len(given[_stand_in(self.arrays[0]).name])
        return within_budget(conditioned(self._problem, given, count), self._goal)


def _switch(array: Likelihood) -> Node:
    fair_coin = dist(BERNOULLI, [ir.Const(0.5)], array.span)
    return Node(f"{array.name}`switch", "random", array.axes, array.span, fair_coin, domain=BOOL, discrete=True)


def _stand_in(array: Likelihood) -> Node:
    """The log of each unit's constant."""
    return as_observed(Node(f"{array.name}`stand-in", "random", array.axes, array.span))


def _switched_terms(array: Likelihood) -> list[Event]:
    assert array.span is not None
    switch = _switch(array)
    stand_in = ir.select(switch.cell, _stand_in(array).cell, 0.0)
    events = [Event(stand_in, array.axes, ir.TRUE, array.span, soft=True)]
    for term in array.terms:
        unless_on = ir.select(ir.Read(switch.name, term.unit), 0.0, term.expr)
        events.append(Event(unless_on, term.plates, ir.TRUE, array.span, soft=True))
    return events


class _Rest:
    """The part of a model that bears on the `summed` unknowns, without the likelihoods of its observations."""

    def __init__(self, problem: Problem, summed: set[str]) -> None:
        #: The unknowns whose draws must be given.
        self.drawn: list[str] = []
        #: The cells of `var`s that no line defines.
        self.inputs: dict[str, np.ndarray] = {}
        self._problem = problem
        self._summed = summed
        self._constants = dict(problem.graph.constants)
        self._nodes = {name: problem.graph.nodes[name] for name in self._constants}

    def reads_summed(self, names: Iterable[str]) -> bool:
        return not unknowns_behind(self._problem, names).isdisjoint(self._summed)

    def take(self, names: Iterable[str]) -> None:
        """Add some nodes, and all that those then read."""
        stack = sorted(names)
        while stack:
            name = stack.pop()
            if name not in self._nodes:
                self._nodes[name] = self._rewritten(self._problem.graph.nodes[name])
                stack += sorted(neighbours(self._nodes[name]))

    def take_children(self, read: Iterable[str]) -> None:
        """Add the unknowns, above what the evidence has `read`, whose draws say something of those that are summed."""
        graph = self._problem.graph
        for name in sorted(graph.ancestors(read)):
            node = graph.nodes[name]
            if node.role == "random" and is_unknown(self._problem, name) and self.reads_summed(node.parents):
                self.take([name])

    def graph(self, added: Sequence[Node]) -> Graph:
        original = self._problem.graph
        nodes = {name: self._nodes[name] for name in original.nodes if name in self._nodes}
        variables = nodes.keys() - self._constants.keys()
        steps = filter(None, [restricted(step, variables.__contains__) for step in original.steps])
        new = {node.name: node for node in added}
        return Graph(nodes | new, self._constants, (*steps, *new))

    def _rewritten(self, node: Node) -> Node:
        values = self._problem.evidence.values.get(node.name)
        if node.field and node.name in self._summed:
            if values is not None and node.defined is not ir.TRUE:
                self.inputs[node.name] = np.where(data_cells(self._problem, node), np.nan, values)
            return node
        if not is_unknown(self._problem, node.name):
            self._constants[node.name] = values
            return replace(node, role="input", body=None, field=None)
        if node.role == "deterministic" or node.name in self._summed:
            return node if values is None else _sure_where_observed(node, np.asarray(values))

        self.drawn.append(node.name)
        if not self.reads_summed(node.parents):
            return as_observed(node)
        has_data = in_cells(data_rows(self._problem, node), node.plates)
        return replace(node, defined=node.defined & ~has_data)


def _sure_where_observed(node: Node, values: np.ndarray) -> Node:
    is_observed = in_cells(~np.isnan(values), node.axes)
    body = ir.select(is_observed, ir.lookup(np.nan_to_num(values), *node.axes), node.body or ir.FAULT)
    return replace(node, body=body, defined=node.defined | is_observed)
