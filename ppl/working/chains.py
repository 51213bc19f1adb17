"""The working of a chain: the forward, backward, smoothed and Viterbi tables, in Rabiner's notation.

A model is a chain if its hidden variables run along one plate of time, and no factor reaches back more than a step.
The state is all the hidden variables of a step together.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from ppl.infer.continuous_parts import time_of
from ppl.infer.elimination.textbook.forward_backward import Smoothed, Trellis, forward_backward, viterbi
from ppl.infer.elimination.textbook.variable_elimination import Factor, multiply
from ppl.ir.expr import Index
from ppl.working import notation as n
from ppl.working.factors import Factors
from ppl.working.network import Line, Network
from ppl.working.notation import NOTHING, Math
from ppl.working.sheet import Axis, Block, Section, Table, axis_of, headings, quantity, table
from ppl.working.tabulation import require_room

_LARGEST_LOG = 600  # past this a product is near the end of the range of numbers, and its logarithm is shown
_MOST_STATES_IN_EXAMPLE = 4

_WEIGHTS = Math("M_t(i, j)", "M_t(i, j)")
_ALPHA = Math("alpha_t(j)", r"\alpha_t(j)")
_BETA = Math("beta_t(j)", r"\beta_t(j)")
_DELTA = Math("delta_t(j)", r"\delta_t(j)")
_FORWARD = Math("sum_i alpha_t-1(i) M_t(i, j)", r"\sum_i \alpha_{t-1}(i)\, M_t(i, j)")
_BACKWARD = Math("sum_k M_t+1(j, k) beta_t+1(k)", r"\sum_k M_{t+1}(j, k)\, \beta_{t+1}(k)")
_EXTENDED = Math("delta_t-1(i) M_t(i, j)", r"\delta_{t-1}(i)\, M_t(i, j)")


class Chain(NamedTuple):
    time: Index
    #: The variables of the state, as (step, name).
    states: np.ndarray
    #: For each step, the factors that end there.
    slices: list[list[Line]]


def as_chain(network: Network, time: Index | None, names: Sequence[str]) -> Chain | None:
    """The network as a chain whose state has the asked `names`, and all else that is hidden and read. Or None."""
    time = time or time_of(network.original.graph, network.graph.variables)
    if time is None or network.directed.constant:
        return None
    members = list(network.asked) if names else []
    for line in network.lines:
        members += line.cells[:-1] if line.kind == "conditional" else line.cells
    nodes = {network.variables[variable].node for variable in network.unknowns(members)}
    if not nodes or any(len(node.axes) != 1 or node.axes[0].domain is not time.domain for node in nodes):
        return None
    in_order = [name for name, node in network.graph.nodes.items() if node in nodes]
    states = np.stack([network.cells.numbers[name] for name in in_order], axis=1)
    if (states < 0).any():
        return None

    in_state = set(states.ravel().tolist())
    slices: list[list[Line]] = [[] for _ in states]
    for line in network.lines_for(in_state):
        step = max((_step_of(network, variable, time) for variable in line.cells), default=0)
        for variable in network.unknowns(line.cells):
            if variable not in in_state or _step_of(network, variable, time) < step - 1:
                return None
        slices[step].append(line)
    return Chain(time, states, slices)


def _step_of(network: Network, variable: int, time: Index) -> int:
    """When a cell happens. One outside time is there from the start."""
    cell = network.variables[variable]
    along = zip(cell.node.axes, cell.position, strict=False)
    return next((position for index, position in along if index.domain is time.domain), 0)


class ChainWorking:
    """The sections of one chain's working. Making it runs forward-backward."""

    def __init__(self, network: Network, chain: Chain) -> None:
        self._network = network
        self._chain = chain
        states = chain.states.tolist()
        self._shape = [network.domain(variable).size for variable in states[0]]
        self._count = math.prod(self._shape)
        self._names = [n.cell(network.variables[variable].node.name) for variable in states[0]]
        self._factors = Factors(network, chain.states.ravel().tolist())
        require_room(network, [[*state, *state] for state in states])

        transitions = np.zeros((len(states), self._count, self._count))
        for step in range(1, len(states)):
            transitions[step] = self._slice(step, states[step - 1] + states[step]).reshape(self._count, self._count)
        self._trellis = Trellis(self._slice(0, states[0]).ravel(), transitions)
        self._smoothed: Smoothed = forward_backward(self._trellis)
        self._factors.confirm(self._smoothed.log_evidence)

    def _slice(self, step: int, variables: Sequence[int]) -> np.ndarray:
        """The product of a step's factors, over some variables. An observed part of its state can have one value."""
        network = self._network
        factors = [self._factors.tables[line] for line in self._lines(step)]
        for variable in self._chain.states[step].tolist():
            if variable in network.observed:
                factors.append(
                    Factor((variable,), network.domain(variable).values == self._factors.observation(variable))
                )
        ones = Factor(tuple(variables), np.ones([network.domain(variable).size for variable in variables]))
        return reduce(multiply, factors, ones).values

    def _lines(self, step: int) -> list[Line]:
        return [line for line in self._chain.slices[step] if line in self._factors.tables]

    # Tables over the steps and the states

    def _state(self, number: int) -> Math:
        positions = np.unravel_index(number, self._shape)
        variables = self._chain.states[0].tolist()
        return n.listed(self._factors.axis(v).label(int(at)) for v, at in zip(variables, positions, strict=True))

    def _state_is_j(self) -> Math:
        return n.equation(n.listed(self._names), n.symbol("j"))

    def _state_axis(self) -> Axis:
        return Axis(n.listed(self._names), self._count, self._state)

    def _time_axis(self, start: int = 0) -> Axis:
        whole = axis_of(n.symbol("t"), self._chain.time.domain)
        return Axis(whole.name, whole.size - start, lambda position: whole.label(position + start))

    def _table(self, name: Math, formula: Math, values: np.ndarray) -> Table:
        return table(name, formula, [self._time_axis()], self._state_axis(), values)

    def _from_logs(self, name: Math, formula: Math, logs: np.ndarray) -> list[Block]:
        """A table of products or, in a long chain, of their logarithms."""
        if np.abs(logs[np.isfinite(logs)]).max() < _LARGEST_LOG:
            return [self._table(name, formula, np.exp(logs))]
        return [n.equation(name, formula), self._table(_log(name), NOTHING, logs)]

    def _total(self, name: Math, formula: Math, log_value: float) -> Block:
        if abs(log_value) < _LARGEST_LOG:
            return quantity(name, formula, math.exp(log_value))
        return quantity(_log(name), _log(formula), log_value)

    # Sections

    def opening(self) -> list[Section]:
        blocks: list[Block] = [
            "Each step's factors, which are its transition and its evidence, multiply to one matrix.",
            n.phrase(_WEIGHTS, n.words("is their product when"), n.listed(self._names), n.words("goes from i to j")),
        ]
        lines = self._lines(0)
        if len(self._chain.states) > 1:
            lines += self._lines(1)
            second = self._time_axis().label(1)
            before = self._state_axis()._replace(name=n.symbol("i"))
            after = self._state_axis()._replace(name=n.symbol("j"))
            name = n.applied(_at("M", second), [before.name, after.name])
            formula = n.product([self._factors.name(line) for line in self._lines(1)])
            blocks.append(table(name, formula, [before], after, self._trellis.transitions[1]))
        return [
            self._factors.section(lines, "The factors of the chain's first two steps"),
            Section("The chain", blocks),
        ]

    def forward(self) -> Section:
        smoothed = self._smoothed
        log_alpha = np.log(smoothed.alpha) + np.cumsum(np.log(smoothed.scales))[:, None]
        filtered = n.probability([self._state_is_j()], [n.words("the evidence up to t")])
        total = Math("sum_k alpha_t(k)", r"\sum_k \alpha_t(k)")
        blocks = [
            "The first row is the product of the first step's factors.",
            *self._from_logs(_ALPHA, _FORWARD, log_alpha),
            *self._forward_example(np.exp(log_alpha[:2])),
            self._table(filtered, n.ratio(_ALPHA, total), smoothed.alpha),
        ]
        if self._factors.evidence:
            last_row = n.words("the sum of the last row of alpha")
            blocks.append(self._total(self._factors.joint([]), last_row, smoothed.log_evidence))
        return Section("Forward", blocks)

    def _forward_example(self, alpha: np.ndarray) -> list[Math]:
        """The arithmetic of the second row's first entry."""
        if len(alpha) < 2 or self._count > _MOST_STATES_IN_EXAMPLE:
            return []
        terms = [n.times(pair) for pair in zip(alpha[0], self._trellis.transitions[1][:, 0], strict=True)]
        entry = n.applied(_at("alpha", self._time_axis().label(1)), [self._state(0)])
        worked = n.equation(entry, n.joined(terms, " + "), n.number(alpha[1, 0]))
        return [n.phrase(n.words("For example,"), worked)]

    def backward(self) -> Section:
        smoothed = self._smoothed
        later = smoothed.log_evidence - np.cumsum(np.log(smoothed.scales))
        later[-1] = 0
        log_beta = np.log(smoothed.beta) + later[:, None]
        return Section("Backward", ["The last row is 1.", *self._from_logs(_BETA, _BACKWARD, log_beta)])

    def smoothed(self) -> Section:
        factors = self._factors
        formula = n.product([_ALPHA, _BETA])
        if factors.evidence:
            formula = n.ratio(formula, factors.joint([]))
        gamma = self._smoothed.gamma
        blocks: list[Block] = [self._table(n.probability([self._state_is_j()], factors.evidence), formula, gamma)]
        if len(self._names) > 1:
            blocks += self._each_name(gamma)
        return Section("Smoothed", blocks)

    def _each_name(self, joint: np.ndarray) -> list[Table]:
        """The marginal of each variable of the state."""
        joint = joint.reshape(-1, *self._shape)
        tables = []
        for axis, variable in enumerate(self._chain.states[0].tolist()):
            others = tuple(other + 1 for other in range(len(self._shape)) if other != axis)
            columns = axis_of(self._names[axis], self._network.domain(variable))
            name = n.probability([columns.name], self._factors.evidence)
            tables.append(table(name, NOTHING, [self._time_axis()], columns, joint.sum(axis=others)))
        return tables

    def viterbi(self) -> Section:
        decoded = viterbi(self._trellis)
        i = [n.symbol("i")]
        blocks = self._from_logs(_DELTA, n.over("max", i, _EXTENDED), decoded.log_delta)
        if len(decoded.path) > 1:
            psi = Math("psi_t(j)", r"\psi_t(j)")
            pointers = table(
                psi, n.over("argmax", i, _EXTENDED), [self._time_axis(1)], self._state_axis(), decoded.psi[1:]
            )
            blocks.append(self._as_states(pointers))
        how = n.words("the best of the last row of delta, and then back along psi")
        path = table(n.words("the best path"), how, [self._time_axis()], headings(n.listed(self._names)), decoded.path)
        joint = self._factors.joint([n.words("the best path")])
        blocks += [self._as_states(path), self._total(joint, NOTHING, decoded.log_probability)]
        return Section("Viterbi", blocks)

    def _as_states(self, numbers: Table) -> Table:
        return numbers._replace(values=[[self._state(entry) for entry in row] for row in numbers.values])


def _at(letter: str, step: Math) -> Math:
    plain = n.symbol(letter)
    return Math(f"{plain.text}_{step.text}", f"{plain.tex}_{{{step.tex}}}")


def _log(inside: Math) -> Math:
    return n.phrase(Math("log", r"\log"), inside) if inside.text else NOTHING
