"""The real numbers that have names between the causes and the findings.

    fails[f, d] = 1 - q[f, d] * x[d]
    p[f] = 1 - 0.99 * prod(fails[f])

A cell of `fails` reads one cause, so its marginal is that cause's. A cell of `p` has a value for each assignment of
its causes, which is too many to list, so it is summarised from exact draws of those. Both are made only when read.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

import numpy as np

from ppl.distributions.densities import dist
from ppl.distributions.discrete import BERNOULLI
from ppl.errors import Unsupported
from ppl.infer.elimination.lowering.sure import OneCell, cells_of, with_value
from ppl.infer.marginals import Marginal, Sampled
from ppl.infer.mixtures import Component, Mixture
from ppl.infer.noisy_or.lowering.findings import Network, take_apart
from ppl.infer.noisy_or.lowering.links import FindingCells
from ppl.infer.problem import Problem, is_unknown, require_room, with_lines
from ppl.ir import expr as ir
from ppl.ir.domain import BOOL
from ppl.ir.evaluate import Scope, as_positions
from ppl.ir.graph import Node
from ppl.ir.inlining import Inliner
from ppl.ir.traversal import walk

_MOST_READS = 12  # of a cell whose values are listed
_MOST_PROBED = 10_000  # cells that each read one cause, and that the sweep watches


class NamedValues:
    """Sorts the computed real numbers among some names that are asked about."""

    def __init__(self, network: Network, asked: Collection[str]) -> None:
        problem = network.whole
        graph = problem.graph
        self._problem = problem
        above = graph.ancestors(asked)
        self._unknowns = {name for name in above if is_unknown(problem, name)}
        nodes = [graph.nodes[name] for name in self._unknowns - problem.evidence.values.keys()]
        inliner = Inliner(graph, {node.name for node in nodes if node.domain is None})
        self._nodes = {name: inliner.nodes[name] for name in asked if name in inliner.nodes}
        #: Those whose cells each read many unknown ones.
        self.wide = [name for name, node in self._nodes.items() if self._count_reads(node) > _MOST_READS]
        #: The large ones whose cells each read one cause, with that read.
        self.narrow: dict[str, ir.Read] = {}
        for name, node in self._nodes.items():
            is_plain = node.defined is ir.TRUE and graph.case is None
            read = OneCell(self._unknowns).read(node.expr)
            if read and read.name in network.causes and is_plain and math.prod(node.shape) > _MOST_PROBED:
                self.narrow[name] = read

    def _count_reads(self, node: Node) -> int:
        reads = [part for part in walk(node.expr) if isinstance(part, ir.Read) and part.name in self._unknowns]
        return sum(cells_of(read.free.difference(node.axes)) for read in reads)

    def of_narrow(self, name: str, marginal_of: Callable[[str], Marginal]) -> Marginal:
        """Each cell has one value for each of its cause's."""
        graph, evidence, *_ = self._problem
        node = self._nodes[name]
        cause = self.narrow[name]
        domain = graph.nodes[cause.name].domain
        assert domain is not None
        state = ir.Index("_", domain)
        scope = Scope({**graph.constants, **evidence.values}).over([*node.axes, state])
        values = scope.full(with_value(node.expr, cause, ir.value_at(domain, state)))
        cells = tuple(as_positions(scope.full(subscript)) for subscript in (*cause.args, state))
        weights = marginal_of(cause.name).probs[cells]
        return Mixture(graph.nodes[name], [Component(weights, None, [values])])

    def of_wide(self, name: str, draws: Mapping[str, np.ndarray], count: int) -> Marginal:
        """`draws` gives any name's. The chance of a noisy-or is far quicker to compute from its links."""
        node = self._problem.graph.nodes[name]
        require_room(self._problem, [name], count, f'ask about some of its cells, or for `query("E({name}[...])")`')
        with contextlib.suppress(Unsupported):
            return Sampled(node, _chances(self._problem, node, draws, count))
        return Sampled(node, draws[name])


def with_coin(problem: Problem, like: Node, heads: ir.Expr) -> tuple[Network, Node]:
    """The network with one more finding, whose probability is some expression. It raises if that is no noisy-or."""
    coin = replace(like, name="`coin", role="random", body=dist(BERNOULLI, [heads], like.span))
    coin = replace(coin, domain=BOOL, discrete=True)
    network = take_apart(with_lines(problem, [coin]), [coin.name], ())
    if network is None or coin.name not in network.taken_out or problem.graph.case is not None:
        raise Unsupported("it is not the probability of a noisy-or")
    return network, coin


def _chances(problem: Problem, node: Node, draws: Mapping[str, np.ndarray], count: int) -> np.ndarray:
    """The value of a probability in each draw. Its log complement is a sparse matrix times the causes' indicators."""
    from scipy.sparse import csr_array  # it is slow to import

    if node.defined is not ir.TRUE:
        raise Unsupported("some of its cells have no line")
    network, coin = with_coin(problem, node, node.cell)
    (finding,) = [finding for finding in network.findings if finding.node.name == coin.name]
    cells = FindingCells(network._replace(findings=[finding]), [coin.name])
    logs = np.tile(cells.log_no_leak, (count, 1))
    for name, links in cells.links.items():
        causes = draws[name].reshape(count, -1)
        for value, log_silent in zip(cells.domain(name).values, links.logs.T, strict=True):
            if log_silent.any():
                matrix = csr_array((log_silent, (links.causes, links.findings)), (causes.shape[1], logs.shape[1]))
                logs += (csr_array(causes == value) @ matrix).toarray()
    chances = np.exp(logs) if finding.negative else -np.expm1(logs)
    return chances.reshape(count, *node.shape)
