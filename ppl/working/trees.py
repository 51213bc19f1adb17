"""The junction tree of a model's cells for a user's order. The working and the view "cliques" share it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

import networkx as nx

from ppl.errors import TooLarge, Unsupported
from ppl.graphs.chordal import junction_tree, moralise
from ppl.graphs.ordering import InStages, greedy_order, interaction_graph
from ppl.infer.continuous import integrated_names
from ppl.infer.independence.cells import Cells
from ppl.infer.problem import Problem
from ppl.working.network import Network, cells_in_order, finite_unknowns


def moral_graph(cell_graph: nx.Graph, network: Network | None) -> nx.Graph:
    """The moral graph of a model's cells, in which each factor of its network lies within a clique."""
    moral = moralise(cell_graph)
    if network is not None:
        for line in network.lines:
            titles = [network.variables[variable].title for variable in line.cells]
            moral.update(nx.complete_graph(titles))
    return moral


def eliminations(moral: nx.Graph, first: Sequence[str]) -> Iterator[list[str]]:
    """Eliminate some cells, and then the others by min-fill. Yield each, followed by the neighbours that it had."""
    titles = list(moral)
    number = {title: position for position, title in enumerate(titles)}
    graph = interaction_graph(range(len(titles)), [(number[a], number[b]) for a, b in moral.edges])
    stages = [[number[title]] for title in first]
    for node, neighbours in greedy_order(InStages(graph, stages)):
        yield [titles[member] for member in (node, *neighbours)]


def tree_as_worked(problem: Problem, cell_graph: nx.Graph, order: Sequence[str]) -> nx.Graph:
    """The tree that the working of all the marginals has. A model that has no such working gets one all the same."""
    network = None
    if _may_join_more(problem):
        with contextlib.suppress(Unsupported, TooLarge):
            network = Network(problem, finite_unknowns(problem))
    moral = moral_graph(cell_graph, network)
    cells = Cells(problem.graph)
    first = [cells.cells[cell].title for cell in cells_in_order(cells, order)]
    return junction_tree(moral, [cell for cell, *_ in eliminations(moral, first)])


def _may_join_more(problem: Problem) -> bool:
    """Whether a factor may hold cells that the moral graph does not join, as an event or a formula's inputs do."""
    graph = problem.graph
    if graph.case is not None or integrated_names(problem, graph.visible):
        return False
    formulas = [name for name in graph.variables if graph.nodes[name].role != "random" and not graph.nodes[name].domain]
    return bool(formulas or problem.evidence.events)
