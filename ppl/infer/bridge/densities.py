"""The joint density of a model's unknowns and its evidence, over real numbers. Its integral is the evidence.

The fewer the numbers, the better a proposal fits. So finite unknowns are summed out, and a normal block is integrated
out, where that can be done.
"""

from __future__ import annotations

import contextlib
from collections.abc import Mapping

import numpy as np

from ppl.distributions.circular import TURN
from ppl.errors import TooLarge, Unsupported
from ppl.infer.bridge.numbers import Spread, Values, positions_of
from ppl.infer.continuous import continuous_unknowns
from ppl.infer.density.block import largest_block
from ppl.infer.density.coordinates import Coordinates
from ppl.infer.density.target import Target, collapsed_target
from ppl.infer.forward.ancestral import draw, in_draws
from ppl.infer.hidden import Hidden
from ppl.infer.log_joint import log_joint, relevant
from ppl.infer.problem import Problem
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope
from ppl.ir.evidence import open_cells
from ppl.native.batches import replayed
from ppl.native.gradient import Evaluator

#: The multiply-adds for summing the finite unknowns out at one point.
_MOST_SUMMED = 2e7
#: With more numbers than this, a normal block is integrated out even if that would not have paid for NUTS.
_FEW_NUMBERS = 20
_CELLS_AT_ONCE = 1 << 21


class Density:
    """What the two kinds have in common: the numbers of the continuous unknowns, which come first in a position."""

    #: The random nodes that it is a function of, and the length of a position.
    names: list[str]
    size: int

    def __init__(self, coordinates: Coordinates) -> None:
        self.coordinates = coordinates
        self._angles = [unknown.node.name for unknown in coordinates.unknowns if unknown.is_wound]
        self._is_angle = coordinates.mask(self._angles)
        #: The middle of the one turn to which each angle's number is kept.
        self._middles = np.zeros(self._is_angle.sum())

    def positions(self, draws: Values, fitting: np.ndarray, rng: np.random.Generator) -> np.ndarray | None:
        """The position of each draw, if that can be told. Only those marked as `fitting` may shape the numbers."""
        names = self.coordinates.names
        if not names:
            return np.empty((len(fitting), 0))
        positions = positions_of(self.coordinates, {name: draws[name] for name in names})
        return None if positions is None else self.within_one_turn(positions)

    def within_one_turn(self, positions: np.ndarray) -> np.ndarray:
        """Give the same points, with each angle's number within half a turn of their mean direction."""
        angles = positions[:, self._is_angle]
        self._middles = np.angle(np.exp(1j * angles).mean(axis=0))
        positions[:, self._is_angle] = angles - TURN * np.round((angles - self._middles) / TURN)
        return positions

    def continuous_values(self, positions: np.ndarray) -> dict[str, np.ndarray]:
        return self.coordinates.values(positions) if self.coordinates.names else {}

    def log_density(self, positions: np.ndarray) -> np.ndarray:
        """Where an argument is invalid, the density is zero."""
        logs = self._with_angles_wound(positions)
        if self._angles:
            numbers = positions[:, : self.coordinates.size]
            is_in_turn = (np.abs(numbers[:, self._is_angle] - self._middles) <= TURN / 2).all(axis=1)
            logs = np.where(is_in_turn, logs - self.coordinates.log_jacobians(positions, self._angles), -np.inf)
        return np.where(np.isfinite(logs), logs, -np.inf)

    def _with_angles_wound(self, positions: np.ndarray) -> np.ndarray:
        """The log density as a sampler has it, in which an angle's number may go round many times."""
        raise NotImplementedError


class Summed(Density):
    """The compiled density of NUTS."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.target = target
        self.names = target.names
        self.size = target.size

    def _with_angles_wound(self, positions: np.ndarray) -> np.ndarray:
        evaluator = Evaluator(self.target.function)
        length = max(1, int(_CELLS_AT_ONCE / (self.size + self.target.plan.work + 1)))  # so that Ctrl-C is heard
        starts = range(0, len(positions), length)
        values = [replayed(evaluator, positions[start : start + length], evaluator.result[-1:]) for start in starts]
        return np.concatenate(values)[:, 0]


class Held(Density):
    """The log joint itself, in which each discrete cell is spread over a number of its own."""

    def __init__(self, problem: Problem, hidden: Hidden) -> None:
        random = [node for node in hidden.nodes.values() if node.role == "random"]
        continuous = [node.name for node in random if not node.discrete]
        super().__init__(Coordinates(problem, continuous, log_joint(problem.graph, problem.evidence), sampling=False))
        self._hidden = hidden
        self._discrete = [node for node in random if node.discrete]
        self._spreads: list[Spread] = []
        self.names = [node.name for node in random]
        free_cells = [open_cells(problem.graph, problem.evidence, node).sum() for node in self._discrete]
        self.size = self.coordinates.size + int(sum(free_cells))

    def positions(self, draws: Values, fitting: np.ndarray, rng: np.random.Generator) -> np.ndarray | None:
        continuous = super().positions(draws, fitting, rng)
        if continuous is None:
            return None
        self._spreads = [Spread(self._hidden, node, draws[node.name][fitting]) for node in self._discrete]
        return np.hstack([continuous, *(spread.numbers(draws[spread.node.name], rng) for spread in self._spreads)])

    def _with_angles_wound(self, positions: np.ndarray) -> np.ndarray:
        length = max(1, _CELLS_AT_ONCE // self._hidden.cells)
        starts = range(0, len(positions), length)
        return np.concatenate([self._at_some(positions[start : start + length]) for start in starts])

    def _at_some(self, positions: np.ndarray) -> np.ndarray:
        values = self.continuous_values(positions)
        logs = self.coordinates.log_jacobians(positions, self.coordinates.names)
        start = self.coordinates.size
        for spread in self._spreads:
            values[spread.node.name], of_numbers = spread.values(positions[:, start : start + spread.size])
            logs += of_numbers
            start += spread.size
        return logs + self._log_joint(values, len(positions))

    def _log_joint(self, values: Mapping[str, np.ndarray], count: int) -> np.ndarray:
        hidden = self._hidden
        if len(values) < len(hidden.nodes):  # the others are recurrences, which follow from these
            values = draw(hidden.graph, count, np.random.SeedSequence(0), hidden.nodes, values, {})
        row = ir.counter(count)
        total = np.zeros(count)
        for term in (*hidden.densities, *hidden.observations):
            scope = Scope({**hidden.arrays, **values}).over([row, *term.plates])
            total += scope.full(in_draws(term.expr, values, row)).reshape(count, -1).sum(axis=1)
        return total


def density_of(problem: Problem) -> Density:
    """The density of a model whose fields are directed, but for those whose Z rests on continuous unknowns."""
    graph = problem.graph
    names = continuous_unknowns(problem)
    if any(graph.nodes[name].field for name in relevant(graph, problem.evidence)):
        return Summed(_smallest_target(problem, names))

    hidden = Hidden(graph, problem.evidence)
    discrete = [node for node in hidden.nodes.values() if node.discrete and node.role == "random"]
    if names and all(node.domain for node in discrete):
        with contextlib.suppress(Unsupported, TooLarge):
            target = _smallest_target(problem, names)
            if not discrete or target.plan.work <= _MOST_SUMMED:
                return Summed(target)
    return Held(problem, hidden)


def _smallest_target(problem: Problem, names: list[str]) -> Target:
    target = collapsed_target(problem, names)
    block = None if target.block or target.size <= _FEW_NUMBERS else largest_block(problem, names)
    others = [name for name in names if block and name not in block.hidden]
    return Target(problem, others, block=block) if others else target
