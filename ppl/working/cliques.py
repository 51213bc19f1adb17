"""The working of the junction tree: its cliques, the messages inward and outward, and the beliefs.

The tree is that of the whole model, as `draw(view="cliques")` shows it. Evidence reduces the factors, and so leaves an
observed variable in its cliques with a single value.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce

import networkx as nx
import numpy as np

from ppl.graphs.chordal import junction_tree
from ppl.infer.elimination.textbook.junction_tree import Message, calibrate, onto
from ppl.infer.elimination.textbook.variable_elimination import Factor, multiply
from ppl.working import notation as n
from ppl.working.factors import Factors
from ppl.working.network import Line, Network
from ppl.working.notation import Math
from ppl.working.sheet import Block, Section, blocks_for
from ppl.working.tabulation import require_room
from ppl.working.trees import eliminations, moral_graph

MOST_VARIABLES = 400


def message_passing(network: Network, cell_graph: nx.Graph) -> list[Section]:
    """The posterior of each of the network's asked variables."""
    work = _MessagePassing(network, cell_graph)
    inward, outward, _ = work.calibrated
    sections = [
        work.cliques_section(),
        work.factors.section(),
        work.potentials_section(),
        work.messages_section("Messages inward, to the root", inward),
        work.messages_section("Messages outward, from the root", outward),
        work.beliefs_section(),
        work.marginals_section(),
    ]
    return [section for section in sections if section.blocks]


class _MessagePassing:
    """One calibration. Cliques are numbered as elimination makes them, so that each comes before its parent."""

    def __init__(self, network: Network, cell_graph: nx.Graph) -> None:
        self._network = network
        self.factors = Factors(network, [*network.asked, *network.first])
        in_factors = {variable for line in self.factors.tables for variable in line.cells}
        self._numbers = {network.variables[variable].title: variable for variable in in_factors | network.observed}
        self._cell_graph = cell_graph
        self._order: list[str] = []
        moral = moral_graph(cell_graph, network)
        require_room(network, self._eliminate(moral))

        tree = junction_tree(moral, self._order)
        self._cliques = list(reversed(list(tree)))
        position = {clique: number for number, clique in enumerate(self._cliques)}
        self._parents = []
        for number, clique in enumerate(self._cliques):
            later = [position[other] for other in tree[clique] if position[other] > number]
            self._parents.append(later[0] if later else None)
        #: For each cell, the clique in which it is eliminated, which is the last that holds it.
        self._homes = {title: number for number, clique in enumerate(self._cliques) for title in clique}

        self._assigned: list[list[Line]] = [[] for _ in self._cliques]
        for line in self.factors.tables:
            homes = [self._homes[network.variables[variable].title] for variable in line.cells]
            self._assigned[min(homes, default=-1)].append(line)
        self._potentials = [self._potential(number) for number in range(len(self._cliques))]
        self.calibrated = calibrate(self._potentials, self._parents)

        self._roots = [number for number, parent in enumerate(self._parents) if parent is None]
        self._log_total = sum(np.log(self.calibrated.beliefs[root].values.sum()) for root in self._roots)
        self.factors.confirm(self._log_total)

    def _eliminate(self, moral: nx.Graph) -> Iterator[tuple[int, ...]]:
        first = [self._network.variables[variable].title for variable in self._network.first]
        for clique in eliminations(moral, first):
            self._order.append(clique[0])
            yield self._scope(clique)

    def _scope(self, titles: Iterable[str]) -> tuple[int, ...]:
        """The variables among some cells that the tables run over."""
        return self._network.unknowns(self._numbers[title] for title in titles if title in self._numbers)

    def _potential(self, clique: int) -> Factor:
        scope = self._scope(self._cliques[clique])
        ones = Factor(scope, np.ones([self._network.domain(variable).size for variable in scope]))
        return reduce(multiply, [self.factors.tables[line] for line in self._assigned[clique]], ones)

    # Names

    def _cell(self, title: str) -> Math:
        if title in self._numbers:
            return self.factors.variable(self._numbers[title])
        marks = self._cell_graph.nodes.get(title, {"name": title, "labels": ()})
        return n.cell(marks["name"], marks["labels"])

    def _of_clique(self, letter: str, clique: int) -> Math:
        return n.applied(n.symbol(letter, clique + 1), self.factors.variables(self._potentials[clique].scope))

    def _message_name(self, message: Message) -> Math:
        source = message.source + 1
        target = message.target + 1
        delta = Math(f"delta_{source}->{target}", rf"\delta_{{{source} \to {target}}}")
        return n.applied(delta, self.factors.variables(message.delta.scope))

    def _with_messages(self, clique: int, but_from: int | None = None) -> Math:
        """The product of a clique's potential and the messages that it has had."""
        messages = [*self.calibrated.inward, *self.calibrated.outward]
        heard = [message for message in messages if message.target == clique and message.source != but_from]
        return n.product([self._of_clique("psi", clique), *map(self._message_name, heard)])

    # Sections

    def cliques_section(self) -> Section:
        def write(number: int) -> Block:
            clique = self._cliques[number]
            members = n.equation(n.symbol("C", number + 1), n.braced(map(self._cell, clique)))
            parent = self._parents[number]
            if parent is None:
                return n.phrase(members, n.words("is a root"))
            separator = n.braced(self._cell(title) for title in clique if title in self._cliques[parent])
            return n.phrase(members, n.words("joins"), n.symbol("C", parent + 1), n.words("through"), separator)

        order = n.phrase(n.words("The cliques come from the order"), n.listed(map(self._cell, self._order)))
        return Section("The junction tree", [order, *blocks_for(len(self._cliques), write, "clique")])

    def potentials_section(self) -> Section:
        def write(clique: int) -> Block:
            product = n.product([self.factors.name(line) for line in self._assigned[clique]])
            return self.factors.written(self._of_clique("psi", clique), product, self._potentials[clique])

        return Section("Each clique multiplies its factors", blocks_for(len(self._cliques), write, "clique"))

    def messages_section(self, title: str, messages: Sequence[Message]) -> Section:
        def write(position: int) -> Block:
            message = messages[position]
            scope = self._potentials[message.source].scope
            summed = self.factors.variables(variable for variable in scope if variable not in message.delta.scope)
            formula = n.over("sum", summed, self._with_messages(message.source, but_from=message.target))
            return self.factors.written(self._message_name(message), formula, message.delta)

        return Section(title, blocks_for(len(messages), write, "message"))

    def beliefs_section(self) -> Section:
        def write(clique: int) -> Block:
            belief = self.calibrated.beliefs[clique]
            return self.factors.written(self._of_clique("beta", clique), self._with_messages(clique), belief)

        return Section("The beliefs", blocks_for(len(self._cliques), write, "belief"))

    def marginals_section(self) -> Section:
        factors = self.factors
        asked = self._network.unknowns(self._network.asked)

        def write(position: int) -> Block:
            variable = asked[position]
            clique = self._homes[self._network.variables[variable].title]
            belief = self.calibrated.beliefs[clique]
            marginal = onto(belief, [variable])
            normalised = Factor(marginal.scope, marginal.values / marginal.values.sum())
            formula = self._belief_summed(clique, but=variable)
            if factors.evidence or factors.is_unnormalised:
                formula = n.ratio(formula, factors.joint([]) if len(self._roots) == 1 else self._belief_summed(clique))
            return factors.written(n.probability([factors.variable(variable)], factors.evidence), formula, normalised)

        sums = [self._belief_summed(root) for root in self._roots]
        total = sums[0] if len(sums) == 1 else n.product([n.bracketed(each) for each in sums])
        normalisation = factors.normalisation(total, np.exp(self._log_total))
        return Section("The marginals", [*normalisation, *blocks_for(len(asked), write, "marginal")])

    def _belief_summed(self, clique: int, but: int | None = None) -> Math:
        summed = [variable for variable in self._potentials[clique].scope if variable != but]
        return n.over("sum", self.factors.variables(summed), self._of_clique("beta", clique))
