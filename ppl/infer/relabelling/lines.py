"""The lines that make up a posterior, and an arbitrary point at which to evaluate them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ppl.infer.hidden import Hidden
from ppl.infer.problem import Problem
from ppl.ir import expr as ir
from ppl.ir.branching import branches
from ppl.ir.graph import Node

Values = dict[str, np.ndarray]


class Line(NamedTuple):
    """A node's distribution or an event, with the deterministic nodes written out."""

    plates: tuple[ir.Index, ...]
    expr: ir.Expr
    #: An event has none.
    node: Node | None


class Lines:
    """The lines that the evidence bears on. Any other is drawn afterwards, so it cannot break a symmetry."""

    def __init__(self, problem: Problem) -> None:
        hidden = Hidden(problem.graph, problem.evidence)
        self.evidence = problem.evidence
        self.known = hidden.arrays
        self.hidden = hidden.nodes
        self.all = [Line(node.plates, node.expr, node) for node in hidden.counted]
        fields = dict.fromkeys(node.field for node in hidden.counted if node.field)
        potentials = [potential for field in fields for potential in field.potentials]
        for event in (*problem.evidence.events, *potentials):
            self.all.append(Line(event.plates, hidden.inline(ir.select(event.guard, event.expr, 0)), None))

        self._readers: dict[str, list[int]] = defaultdict(list)
        self._own: dict[str, int] = {}
        for number, line in enumerate(self.all):
            for name in line.expr.names:
                self._readers[name].append(number)
            if line.node is not None:
                self._own[line.node.name] = number

    def reading(self, name: str) -> list[int]:
        """Give the numbers of the lines that read a node."""
        return self._readers.get(name, [])

    def own(self, name: str) -> int:
        """Give the number of a node's own line."""
        return self._own[name]

    def touching(self, names: Iterable[str]) -> list[int]:
        """Give the numbers of the lines that define or read some hidden nodes."""
        return sorted({number for name in names for number in (self.own(name), *self.reading(name))})

    def is_known(self, expr: ir.Expr) -> bool:
        return all(name in self.known for name in expr.names)

    def is_continuous(self, name: str) -> bool:
        """Tell whether a name is that of a continuous unknown with a distribution."""
        node = self.hidden.get(name)
        return node is not None and node.role == "random" and not node.discrete

    @cached_property
    def trial(self) -> Values:
        """Values for all that is hidden, which are valid for most purposes and have no symmetry of their own."""
        rng = np.random.default_rng(0)
        return {name: _arbitrary(node, rng) for name, node in self.hidden.items()}


def is_simplex(node: Node) -> bool:
    distributions = [branch for branch in branches(node.expr) if isinstance(branch, ir.Dist)]
    return node.type == "simplex" or any(branch.family.event_type == "simplex" for branch in distributions)


def _arbitrary(node: Node, rng: np.random.Generator) -> np.ndarray:
    if node.domain is not None:
        return np.asarray(node.domain.value_at(rng.integers(node.domain.size, size=node.shape)), dtype=float)
    if node.discrete:
        return np.asarray(rng.integers(1, 6, size=node.shape), dtype=float)
    values = np.asarray(rng.uniform(0.2, 0.8, node.shape))
    if is_simplex(node):
        return values / values.sum(axis=-1, keepdims=True)
    if node.event_rank == 2:  # a matrix with a dominant diagonal is positive definite
        size = node.shape[-1]
        return np.eye(size) + (values + values.swapaxes(-1, -2)) / (2 * size)
    return values
