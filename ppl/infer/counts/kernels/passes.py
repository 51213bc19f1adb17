"""The passes over a junction tree: up for the evidence, down for marginals, and back for draws and modes."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache

import numpy as np

from ppl.infer.counts.kernels.logarithms import log_sum
from ppl.infer.counts.kernels.potentials import Potential, Sum, Table, Thinning
from ppl.infer.counts.kernels.product import merged, product
from ppl.infer.counts.kernels.tree import Cells, Clique
from ppl.infer.counts.kernels.window import Window

#: Given log weights with the axes (row, choice), and a row for each draw, it gives a choice for each draw.
Choose = Callable[[np.ndarray, np.ndarray], np.ndarray]

_BLOCK = 1 << 21  # entries


class Propagation:
    """Making one runs the pass up. With `inside`, the tails have no weight, and the total is a lower bound.

    `extra` is one more potential, over one of the scopes that the tree was made for.
    """

    def __init__(
        self,
        tree: Sequence[Clique],
        potentials: Sequence[Potential],
        windows: Mapping[int, Window],
        inside: bool = False,
        extra: Table | None = None,
    ) -> None:
        self._tree = tree
        self._windows = windows
        #: For each clique, its own potentials and its children's messages.
        self._inputs: dict[Clique, list[Potential]] = {}
        #: For each clique, the message to its parent. Its greatest weight is 1.
        self._upward: dict[Clique, Table] = {}

        scales = []
        for clique in tree:
            inputs = [potentials[number] for number in clique.potentials]
            inputs += [self._upward[child] for child in clique.children]
            if inside:
                inputs += map(self._without_tails, clique.own)
            if extra is not None and extra.cells in clique.wanted:
                inputs.append(extra)
            self._inputs[clique] = merged(inputs)
            logs = product(clique, self._inputs[clique], windows).onto(clique.separator)
            scales.append(float(logs.max()))
            if scales[-1] == -math.inf:
                break
            self._upward[clique] = Table(clique.separator, logs - scales[-1])
        #: The log of the sum, or of the maximum, of the product of all the potentials.
        self.log_total = math.fsum(scales)

    def _without_tails(self, cell: int) -> Table:
        window = self._windows[cell]
        logs = np.full(window.size, -np.inf)
        logs[window.inner] = 0.0
        return Table((cell,), logs)

    def marginals(self) -> dict[Cells, np.ndarray]:
        """The log probabilities of the states of each scope that the tree was made for."""
        marginals = {}
        downward: dict[Clique, list[Table]] = {}
        for clique in reversed(self._tree):
            belief = product(clique, [*self._inputs[clique], *downward.pop(clique, [])], self._windows)
            onto = cache(belief.onto)
            for scope in clique.wanted:
                marginals[scope] = onto(scope) - log_sum(onto(scope))
            for child in clique.children:
                downward[child] = [_divided(onto(child.separator), self._upward[child])]
        return marginals

    def trace_back(self, count: int, choose: Choose) -> dict[int, np.ndarray]:
        """Choose `count` values in the window of each cell, from the roots down. A mode skips the summed cells."""
        has_maximum = any(clique.is_maximised for clique in self._tree)
        values: dict[int, np.ndarray] = {}
        for clique in reversed(self._tree):
            if clique.is_maximised or not has_maximum:
                values |= _Choices(clique, self._inputs[clique], self._windows).made(values, count, choose)
        return values


def _divided(belief: np.ndarray, message: Table) -> Table:
    """A belief without what one child has sent. As in the Hugin algorithm, 0 / 0 is 0."""
    logs = belief - belief.max() - np.where(message.logs > -np.inf, message.logs, 0.0)
    return Table(message.cells, logs)


class _Choices:
    """The values that a clique's own cells may take, given its separator. One that a sum fixes is not a choice."""

    def __init__(self, clique: Clique, potentials: Sequence[Potential], windows: Mapping[int, Window]) -> None:
        self._separator = clique.separator
        self._windows = windows
        self._potentials = [each.table() if isinstance(each, Thinning) else each for each in potentials]
        sums = [each for each in potentials if isinstance(each, Sum) and not set(each.cells).isdisjoint(clique.own)]
        self._fixed: dict[int, Sum] = {}
        if sums:
            candidates = [cell for cell in clique.own if cell in sums[0].cells]
            self._fixed[max(candidates, key=lambda cell: windows[cell].width)] = sums[0]
        self._free = [cell for cell in clique.own if cell not in self._fixed]
        self._own = clique.own
        self._count = math.prod(windows[cell].width for cell in self._free)

    def made(self, earlier: Mapping[int, np.ndarray], count: int, choose: Choose) -> dict[int, np.ndarray]:
        """Make a choice for each draw. Draws that agree in the separator share a row of weights."""
        keys = np.zeros(count, np.int64)
        for cell in self._separator:
            keys = keys * self._windows[cell].size + self._windows[cell].state_of(earlier[cell])
        _, examples, rows = np.unique(keys, return_index=True, return_inverse=True)

        choices = np.empty(count, np.intp)
        rows_at_once = max(1, _BLOCK // self._count)
        for start in range(0, len(examples), rows_at_once):
            block = examples[start : start + rows_at_once]
            given = {cell: earlier[cell][block, None] for cell in self._separator}
            logs = self._log_weights(self._values(given, np.arange(self._count)))
            draws = np.flatnonzero((rows >= start) & (rows < start + rows_at_once))
            choices[draws] = choose(np.broadcast_to(logs, (len(block), self._count)), rows[draws] - start)
        values = self._values({cell: earlier[cell] for cell in self._separator}, choices)
        return {cell: values[cell] for cell in self._own}

    def _values(self, given: Mapping[int, np.ndarray], choices: np.ndarray) -> dict[int, np.ndarray]:
        """The values of all the clique's cells, under some choices."""
        values = dict(given)
        for cell in self._free:
            window = self._windows[cell]
            choices, offsets = np.divmod(choices, window.width)
            values[cell] = window.first + offsets
        for cell, constraint in self._fixed.items():
            values[cell] = constraint.solved_for(cell, values)
        return values

    def _log_weights(self, values: Mapping[int, np.ndarray]) -> np.ndarray:
        states = {cell: self._windows[cell].state_of(of_cell) for cell, of_cell in values.items()}
        logs = sum((potential.at(states) for potential in self._potentials), np.zeros(()))
        for cell in self._fixed:
            window = self._windows[cell]
            logs = np.where((values[cell] >= window.first) & (values[cell] <= window.last), logs, -np.inf)
        return logs


def most_probable(logs: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Choose the greatest weight in each row."""
    return logs.argmax(axis=1)[rows]


def at_random(rng: np.random.Generator, logs: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Choose in proportion to the weights. Row r's cumulative shares are laid over r..r + 1, for one search."""
    cumulative = np.cumsum(np.exp(logs - logs.max(axis=1, keepdims=True)), axis=1)
    stacked = cumulative / cumulative[:, -1:] + np.arange(len(logs))[:, None]
    points = np.minimum(rows + rng.random(len(rows)), np.nextafter(rows + 1.0, 0))
    return np.searchsorted(stacked.ravel(), points, side="right") - rows * logs.shape[1]
