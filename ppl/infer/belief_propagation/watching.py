"""What a user who watches belief propagation sees after each iteration."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from ppl.infer.belief_propagation.kernels.network import Network, starts_of
from ppl.infer.belief_propagation.kernels.runs import CHANGE, ITERATIONS
from ppl.infer.belief_propagation.lowering.grounding import Ground

_LINES_SHOWN = 40

#: The names of a message's sender and receiver, and its numbers.
Message = tuple[tuple[str, str], np.ndarray]


def factor_name(cells: Sequence[str]) -> str:
    """A factor is named for its variables."""
    return f"f({', '.join(cells)})"


class Sweep:
    """Each message and belief is a probability for each label. After `cases`, the rows come first."""

    def __init__(
        self, ground: Ground, network: Network, beliefs: np.ndarray, reports: np.ndarray, messages: np.ndarray
    ) -> None:
        self._ground = ground
        self._network = network
        self._beliefs = beliefs
        self._messages = messages
        self.iteration = int(reports[:, ITERATIONS].max())
        #: The largest change in any message.
        self.change = float(reports[:, CHANGE].max())

    @cached_property
    def beliefs(self) -> dict[str, np.ndarray]:
        """For each unknown's name: an array over its axes and then its labels."""
        ground = self._ground
        beliefs = {}
        for name, variable in ground.model.variables.items():
            if "`" in name:  # lowering added it
                continue
            probs = ground.of_variable(name, self._beliefs, self._network.starts)
            observed = np.asarray(ground.arrays[name], dtype=float)[..., None]
            beliefs[name] = np.where(np.isnan(observed), probs, observed == variable.domain.values)
        return beliefs

    @cached_property
    def messages(self) -> dict[tuple[str, str], np.ndarray]:
        """By sender and receiver. A factor is named for its variables, as in `("f(a, b)", "b")`."""
        return dict(self._each_message())

    def _each_message(self) -> Iterator[Message]:
        network = self._network
        for low, high in itertools.pairwise(network.first):
            cells = [self._ground.label(v) for v in network.variables[low:high].tolist()]
            factor = factor_name(cells)
            for edge, cell in enumerate(cells, low):
                yield (cell, factor), self._as_probabilities(self._to_factor(edge))
                yield (factor, cell), self._as_probabilities(self._to_variable(edge))

    def _to_variable(self, edge: int) -> np.ndarray:
        places = self._network.places
        return self._messages[:, places[edge] : places[edge + 1]]

    def _to_factor(self, edge: int) -> np.ndarray:
        """The kernels do not store this message. It is the variable's prior times the messages on its other edges."""
        network = self._network
        v = network.variables[edge]
        edges, starts = self._edges_by_variable
        logs = network.priors[:, network.starts[v] : network.starts[v + 1]]
        for other in edges[starts[v] : starts[v + 1]]:
            if other != edge:
                logs = logs + self._to_variable(other)
        return logs

    @cached_property
    def _edges_by_variable(self) -> tuple[np.ndarray, np.ndarray]:
        """The edges sorted by their variable, and where each variable's begin."""
        return np.argsort(self._network.variables, kind="stable"), starts_of(self._network.degrees)

    def _as_probabilities(self, logs: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            weights = np.exp(logs - logs.max(axis=1, keepdims=True))
        weights /= weights.sum(axis=1, keepdims=True)
        return weights if self._ground.batch else weights[0]

    def __repr__(self) -> str:
        return show_sweep(self.iteration, self.change, self._each_message(), 2 * len(self._network.variables))


def show_sweep(iteration: int, change: float, messages: Iterator[Message], count: int) -> str:
    """Show the first few of an iteration's `count` messages."""
    lines = [f"iteration {iteration}: the largest change is {change:.3g}"]
    with np.printoptions(precision=4, suppress=True, threshold=20):
        for (sender, receiver), numbers in itertools.islice(messages, _LINES_SHOWN):
            lines.append(f"  {sender} -> {receiver}: {numbers}")
    if count > _LINES_SHOWN:
        lines.append(f"  and {count - _LINES_SHOWN:,} more")
    return "\n".join(lines)
