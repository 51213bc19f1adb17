"""Find real numbers that give some draws: undo each continuous unknown's bijector, and spread each discrete one."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np
from scipy.special import ndtr, ndtri

from ppl.distributions.bijectors import JOINT_TYPES
from ppl.distributions.draws import BELOW_ONE, HUGE, TINY
from ppl.distributions.saddle import LOG_ROOT_2PI
from ppl.infer.density.coordinates import Coordinates
from ppl.infer.density.transforms import Unknown, type_of
from ppl.infer.elimination.completion import Completion
from ppl.infer.forward.ancestral import in_draws
from ppl.infer.hidden import Hidden
from ppl.infer.real_fields.cells import FieldVector
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope
from ppl.ir.evidence import open_cells
from ppl.ir.graph import Node

Values = Mapping[str, np.ndarray]

#: The share of a cell's draws that may have been rounded onto an end of its support, which loses their numbers.
_MOST_ROUNDED = 0.01
#: What is added to the count of each label, so that every one can be proposed.
_PSEUDOCOUNT = 0.5


# Continuous unknowns


def positions_of(coordinates: Coordinates, draws: Values) -> np.ndarray | None:
    """The positions at which the unknowns have some draws, or None if those cannot be told from the draws."""
    problem = coordinates.problem
    count = len(next(iter(draws.values())))
    following = Completion(problem, draws, count, np.random.SeedSequence(0), ())
    positions = np.empty((count, coordinates.size))
    for unknown in coordinates.unknowns:
        if isinstance(unknown.node, FieldVector):
            return None
        if unknown.raw.name in coordinates.parts:
            with np.errstate(all="ignore"):
                numbers = _numbers_of(unknown, problem.graph.nodes[unknown.node.name], following)
            if numbers is None:
                return None
            positions[:, coordinates.parts[unknown.raw.name]] = numbers

    for name, again in coordinates.values(positions).items():
        if not np.allclose(again, draws[name], rtol=1e-6, atol=1e-9 * np.nanmax(np.abs(draws[name])), equal_nan=True):
            return None
    return positions


def _numbers_of(unknown: Unknown, written: Node, draws: Completion) -> np.ndarray | None:
    """One unknown's numbers, over (draw, number). Trials of its map show which cells are free, and their ends."""
    node = unknown.node
    values = np.asarray(draws[node.name], float)
    value_at = _map_of(unknown, draws)
    is_free = np.abs(value_at(1.0)[0] - value_at(0.0)[0]) > 0

    kind = type_of(written)
    is_rounded = np.zeros(values.shape, bool)
    if kind in JOINT_TYPES:
        is_free = is_free & JOINT_TYPES[kind].free_elements(node.shape[-1])
        numbers = _of_joint_type(kind, values)
        if kind == "simplex":
            is_rounded = values <= TINY
    elif written.event_rank or unknown.is_wound:  # if a vector is not centred, its draws will not come back from these
        numbers = values
    else:
        numbers = _within_interval(values, value_at(-np.inf), value_at(np.inf))
        is_rounded = ((values > 0) & (values <= TINY)) | (values == BELOW_ONE) | (values >= HUGE)

    numbers = numbers[:, is_free].reshape(len(values), -1)
    is_sound = np.isfinite(numbers).all() and is_rounded[:, is_free].mean(axis=0).max() <= _MOST_ROUNDED
    return numbers if is_sound and numbers.shape[1] == np.prod(unknown.raw.shape) else None


def _map_of(unknown: Unknown, draws: Completion) -> Callable[[float], np.ndarray]:
    """Give an unknown's value when all its numbers are one number, and all that it reads is as in each draw."""
    graph = draws.problem.graph
    node = unknown.node
    read = {name: draws[name] for name in node.expr.names if name in graph.variables}
    draw = ir.counter(draws.count)
    expr = in_draws(node.expr, read, draw)

    def value_at(number: float) -> np.ndarray:
        arrays = {**graph.constants, **read, unknown.raw.name: np.full(unknown.raw.shape, number)}
        return Scope(arrays).over([draw, *node.axes]).full(expr)

    return value_at


def _within_interval(values: np.ndarray, first_end: np.ndarray, last_end: np.ndarray) -> np.ndarray:
    """Undo `Interval`, whose number goes from minus infinity at one end to infinity at the other."""
    has_first = np.isfinite(first_end)
    has_last = np.abs(last_end) < HUGE
    from_first = np.log(np.abs(values - np.where(first_end == TINY, 0, first_end)))
    to_last = np.log(np.where(last_end == BELOW_ONE, 1, last_end) - values)
    return np.select([has_first & has_last, has_first], [from_first - to_last, from_first], values)


def _of_joint_type(kind: str, values: np.ndarray) -> np.ndarray:
    """Undo `Simplex`, `Covariance` or `Correlation`, in every element. Only some of those are free."""
    if kind == "simplex":
        return np.log(values) - np.log(values[..., -1:])
    is_diagonal = np.eye(values.shape[-1], dtype=bool)
    try:
        factors = np.linalg.cholesky(np.where(np.isnan(values), is_diagonal, values))
    except np.linalg.LinAlgError:  # a matrix has been rounded onto the edge
        return np.full(values.shape, np.nan)
    diagonals = np.einsum("...ii->...i", factors)[..., None]
    return np.where(is_diagonal, np.log(diagonals), factors) if kind == "covariance" else factors / diagonals


# Discrete unknowns


class Spread:
    """A discrete node's free cells as real numbers. Each value takes an interval, and spreads its probability there.

    A count n takes the interval within 1/2 of n. The labels of a finite cell cut a standard normal into shares like
    those that they have among some draws, so that the number looks normal.
    """

    def __init__(self, hidden: Hidden, node: Node, draws: np.ndarray) -> None:
        self.node = node
        self._is_free = open_cells(hidden.graph, hidden.evidence, node)
        self._observed = hidden.fixed.get(node.name, np.nan)
        self.size = int(self._is_free.sum())
        self._cells = np.arange(self.size)
        if node.domain is not None:
            counts = np.full((self.size, node.domain.size), _PSEUDOCOUNT)
            np.add.at(counts, (self._cells, node.domain.find(self._free(draws))), 1)
            self._shares = counts / counts.sum(axis=1, keepdims=True)
            self._below = np.cumsum(self._shares, axis=1) - self._shares

    def _free(self, draws: np.ndarray) -> np.ndarray:
        return np.asarray(draws, float)[:, self._is_free].reshape(len(draws), self.size)

    def numbers(self, draws: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw each value's number from its interval."""
        values = self._free(draws)
        uniforms = rng.random(values.shape)
        if self.node.domain is None:
            return values + uniforms - 0.5
        labels = self._cells, self.node.domain.find(values)
        return ndtri(self._below[labels] + uniforms * self._shares[labels])

    def values(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the node at each row of numbers, and the log density of the numbers given that."""
        values = np.full((len(numbers), *self.node.shape), self._observed, dtype=float)
        if self.node.domain is None:
            values[:, self._is_free] = np.round(numbers)
            return values, np.zeros(len(numbers))

        levels = ndtr(numbers)
        positions = np.zeros(numbers.shape, int)
        for below in self._below.T[1:]:
            positions += levels >= below
        values[:, self._is_free] = self.node.domain.values[positions]
        log_normals = -np.square(numbers) / 2 - LOG_ROOT_2PI
        return values, (log_normals - np.log(self._shares[self._cells, positions])).sum(axis=1)
