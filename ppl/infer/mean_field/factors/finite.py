"""The factors of a finite unknown: a table for each cell, or a Markov chain for each run of steps that is kept whole.

The best table is the softmax of the messages that reach the cell. The best chain takes them as its log potentials, and
forward-backward gives its marginals. Every array here has its axes over states first, and then one over cells.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ppl.infer.mean_field.kernels.chains import forward_backward
from ppl.infer.mean_field.terms import (
    COVARIANCE,
    LOG_ZERO,
    PAIR,
    VALUE,
    Belief,
    Beliefs,
    ExpectedTerm,
    Rows,
    Slot,
    Square,
)

#: The log potential of a state that a flip rules out. It is below that of a state that is impossible.
_RULED_OUT = 1e50 * LOG_ZERO


class Flip(NamedTuple):
    """One cell of a finite unknown, and a state in which it is held."""

    name: str
    cell: int
    state: int


class _Route(NamedTuple):
    """The way by which one slot of a term sends messages to the cells of one colour."""

    term: ExpectedTerm
    slot: Slot
    rows: Rows
    #: For each of those rows, the place of its cell in the colour. It is None if row and place are the same.
    places: np.ndarray | None

    def deliver(self, q: Beliefs, potentials: np.ndarray) -> None:
        """Add the messages to the colour's log potentials."""
        messages = self.term.message(q, self.slot, self.rows)
        if self.places is None:
            potentials += messages
            return
        messages = np.broadcast_to(messages, (*potentials.shape[:-1], len(self.places)))
        for state in np.ndindex(potentials.shape[:-1]):
            potentials[state] += np.bincount(self.places, messages[state], potentials.shape[-1])


class _Colour(NamedTuple):
    """Some cells, or some whole chains end to end, that share no term."""

    cells: Rows
    size: int
    routes: list[_Route]


class FiniteFactor:
    """A factor for each cell of one finite unknown."""

    def __init__(
        self, name: str, fixed: np.ndarray, states: int, colours: Sequence[np.ndarray], terms: Sequence[ExpectedTerm]
    ) -> None:
        """`fixed` has the state of each cell that is not to be updated, and -1 for the others."""
        self.name = name
        self.states = states
        self.is_free = fixed < 0
        self._fixed = fixed
        self._colours = _with_routes(name, len(fixed), colours, terms)
        #: The terms in which it is one of many effects on a normal mean. It has no slot in those.
        self._sums = [term for term in terms if name in term.names]

    def start(self, weights: np.ndarray) -> Belief:
        """Give the belief in which the free cells are independent, and have some weights as their probabilities."""
        is_fixed_state = np.arange(self.states)[:, None] == self._fixed
        return self._belief({VALUE: np.where(self.is_free, weights, is_fixed_state)}, 0.0)

    def sure_of(self, states: np.ndarray) -> Belief:
        """Give the belief in which each free cell is sure of one state."""
        return self.start(1.0 * (np.arange(self.states)[:, None] == states))

    def update(self, q: Beliefs, temperature: float = 1.0, held: Flip | None = None) -> None:
        """A temperature above 1 weakens the messages to single cells, as a start may want."""
        moments = {statistic: values.copy() for statistic, values in q[self.name].moments.items()}
        entropy = 0.0
        for colour in self._colours:
            potentials = self._single_potentials(q, colour)
            if temperature != 1:
                potentials /= temperature
            if held is not None:
                places = np.flatnonzero(np.arange(len(self._fixed))[colour.cells] == held.cell)
                potentials[np.ix_(np.arange(self.states) != held.state, places)] = _RULED_OUT
            entropy += self._update_colour(q, colour, potentials, moments)
            q[self.name] = self._belief(moments, entropy)

    def log_potentials(self, q: Beliefs) -> np.ndarray:
        """Give the sum of the messages to each cell by itself."""
        potentials = np.zeros((self.states, len(self._fixed)))
        for colour in self._colours:
            potentials[:, colour.cells] = self._single_potentials(q, colour)
        return potentials

    def _update_colour(self, q: Beliefs, colour: _Colour, singles: np.ndarray, moments: dict[str, np.ndarray]) -> float:
        """Turn the log potentials of a colour's cells into beliefs in `moments`, and give their entropy."""
        singles -= singles.max(axis=0)
        probabilities = np.exp(singles)
        totals = probabilities.sum(axis=0)
        probabilities /= totals
        moments[VALUE][:, colour.cells] = probabilities
        return float(np.sum(np.log(totals) - np.einsum("kn,kn->n", probabilities, singles)))

    def _single_potentials(self, q: Beliefs, colour: _Colour) -> np.ndarray:
        potentials = np.zeros((self.states, colour.size))
        for route in colour.routes:
            if len(route.slot.axes) == 1:
                route.deliver(q, potentials)
        for term in self._sums:
            for square, derivative in term.derivatives(q, self.name):
                assert isinstance(square, Square)
                potentials += self._message_from_sum(q, square, derivative)[:, colour.cells]
        return potentials

    def _message_from_sum(self, q: Beliefs, square: Square, derivative: np.ndarray) -> np.ndarray:
        """Give the gradient in the probabilities p, which are the indicators' mean and also set their covariance."""
        p = q[self.name].moments[VALUE]
        loading = square.loadings[self.name]
        by_mean, by_covariance = square.gradients(q, derivative)
        through_mean = (loading.to_means @ by_mean.ravel()).reshape(p.shape)
        weights = (loading.to_covariances @ by_covariance.ravel()).reshape(self.states, *p.shape)
        return through_mean + np.einsum("kkn->kn", weights) - 2 * np.einsum("jkn,jn->kn", weights, p)

    def _belief(self, moments: dict[str, np.ndarray], entropy: float) -> Belief:
        """The covariance of a cell's indicators is diag(p) - p p'."""
        if not self._sums:
            return Belief(moments, entropy)
        p = moments[VALUE]
        covariances = (np.eye(self.states)[:, :, None] - p[:, None]) * p
        return Belief({**moments, COVARIANCE: covariances}, entropy)


class ChainFactor(FiniteFactor):
    """A factor for each chain of one finite unknown. Its colours have whole chains, fixed cells and all."""

    def __init__(
        self,
        name: str,
        fixed: np.ndarray,
        states: int,
        colours: Sequence[np.ndarray],
        terms: Sequence[ExpectedTerm],
        axis: int,
        chains: np.ndarray,
    ) -> None:
        """`chains` has the cells, with the axes (chain, step). The steps run along the unknown's `axis`."""
        super().__init__(name, fixed, states, colours, terms)
        self.axis = axis
        self._chains = chains

    def start(self, weights: np.ndarray) -> Belief:
        """A cell's weights may fall short of 1, or exceed it. A pair has as much weight as its later step."""
        belief = super().start(weights)
        singles = belief.moments[VALUE]
        previous = singles[:, self._chains[:, :-1]]
        pairs = np.zeros((self.states, *singles.shape))
        pairs[:, :, self._chains[:, 1:]] = (previous / previous.sum(axis=0))[:, None] * singles[:, self._chains[:, 1:]]
        return belief._replace(moments={**belief.moments, PAIR: pairs})

    def _update_colour(self, q: Beliefs, colour: _Colour, singles: np.ndarray, moments: dict[str, np.ndarray]) -> float:
        is_ruled_out = ~self.is_free[colour.cells] & (np.arange(self.states)[:, None] != self._fixed[colour.cells])
        singles[is_ruled_out] = -np.inf
        pairs = np.zeros((self.states, *singles.shape))
        for route in colour.routes:
            if len(route.slot.axes) == 2:
                route.deliver(q, pairs)

        entropy: float = forward_backward.call(singles, pairs, self._chains.shape[1])
        moments[VALUE][:, colour.cells] = singles
        moments[PAIR][:, :, colour.cells] = pairs
        return entropy


def _with_routes(name: str, size: int, classes: Sequence[np.ndarray], terms: Sequence[ExpectedTerm]) -> list[_Colour]:
    """Give each colour the rows that read its cells. A sweep then visits a row once for each of its slots."""
    colour_of = np.zeros(size, np.intp)
    place_of = np.zeros(size, np.intp)
    for number, cells in enumerate(classes):
        colour_of[cells] = number
        place_of[cells] = np.arange(len(cells))

    colours = [_Colour(_as_run(cells), len(cells), []) for cells in classes]
    for term in terms:
        for slot in term.slots:
            if slot.name != name:
                continue
            of_rows = colour_of[slot.cells]
            in_order = np.argsort(of_rows, kind="stable")
            for rows in np.split(in_order, np.flatnonzero(np.diff(of_rows[in_order])) + 1):
                colour = colours[of_rows[rows[0]]]
                places = place_of[slot.cells[rows]]
                is_one_each = np.array_equal(places, np.arange(colour.size))
                colour.routes.append(_Route(term, slot, _as_run(rows), None if is_one_each else places))
    return colours


def _as_run(positions: np.ndarray) -> Rows:
    """Give some positions as a slice if they are consecutive, so that taking them makes no copy."""
    if np.all(np.diff(positions) == 1):
        return slice(positions[0], positions[-1] + 1)
    return positions
