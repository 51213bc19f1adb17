"""Candidates for a start, as rows of unconstrained numbers.

Each unknown in a candidate comes from one of three sources: a guess from the data, a draw from its prior, or a blind
number. Blind numbers have every size from a millionth to a million, and cover a bounded interval evenly.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ppl.distributions.densities import arguments
from ppl.distributions.own import OwnFamily
from ppl.errors import Error
from ppl.infer.forward.ancestral import draw_block
from ppl.infer.problem import Problem
from ppl.ir import expr as ir
from ppl.ir.branching import branches, map_branches
from ppl.ir.graph import Node

Values = dict[str, np.ndarray]

_SHARE_BLIND = 0.08
#: Each candidate takes its unknowns from the priors with one of these probabilities.
_SHARES_FROM_PRIORS = (0, 0, 0.4, 1)
_FIRST_BATCH = 1024
_LATER_BATCH = 4096
_MIXED_AT_ONCE = 256
_LARGEST_BATCH = 1 << 18  # numbers
_LONGEST_VECTOR = 10
_FARTHEST_LOGARITHM = 50.0  # a vague prior's draws go far beyond this


class Sources(NamedTuple):
    """Numbers over (candidate, coordinate), with NaN where a source has none."""

    guessed: np.ndarray
    drawn: np.ndarray

    def usable(self, plain: np.ndarray) -> Sources:
        """Leave out the numbers that are too far away to be of use."""
        farthest = np.where(plain, 1e100, _FARTHEST_LOGARITHM)
        return Sources(*[np.where(np.abs(numbers) < farthest, numbers, np.nan) for numbers in self])


def first_batch(coordinates: int) -> int:
    """Say how many candidates to make at first, which are enough for an easy search."""
    return min(_FIRST_BATCH, _most_rows(coordinates))


def _most_rows(coordinates: int) -> int:
    return max(_LARGEST_BATCH // coordinates, 32)


class Candidates:
    """An endless supply of candidates, which are made in batches."""

    def __init__(
        self,
        make: Callable[[int], Sources],
        plain: np.ndarray,
        parts: Iterable[slice],
        rng: np.random.Generator,
        first: Sources | None = None,
    ) -> None:
        """`make` gives that many rows from each source. The coordinates of one of the `parts` share a source."""
        self._make = make
        self._plain = plain
        self._rng = rng
        self._owners = np.zeros(len(plain), int)
        for number, part in enumerate(parts):
            self._owners[part] = number
        #: The numbers that every candidate has, with NaN in the coordinates that vary.
        self.held = np.full(len(plain), np.nan)
        self._sources = first or make(first_batch(len(plain))).usable(plain)
        self._unused = rng.permutation(len(self._sources.guessed))
        self._stock = np.zeros((0, len(plain)))

    def __call__(self, count: int) -> np.ndarray:
        while len(self._stock) < count:
            self._stock = np.concatenate([self._stock, self._mixed(self._next_rows(max(count, _MIXED_AT_ONCE)))])
        taken = self._stock[:count]
        self._stock = self._stock[count:]
        return np.where(np.isnan(self.held), taken, self.held)

    def _next_rows(self, most: int) -> Sources:
        if not self._unused.size:
            count = min(_LATER_BATCH, _most_rows(len(self._plain)))
            self._sources = self._make(count).usable(self._plain)
            self._unused = np.arange(count)
        rows = self._unused[:most]
        self._unused = self._unused[most:]
        return Sources(self._sources.guessed[rows], self._sources.drawn[rows])

    def _mixed(self, sources: Sources) -> np.ndarray:
        guessed, drawn = sources
        count = len(guessed)
        share = self._rng.choice(_SHARES_FROM_PRIORS, (count, 1))
        is_from_prior = (self._for_each_part(count) < share) | np.isnan(guessed)
        numbers = np.where(is_from_prior & ~np.isnan(drawn), drawn, guessed)
        is_blind = (self._for_each_part(count) < _SHARE_BLIND) | np.isnan(numbers)
        return np.where(is_blind, self._blind(count), numbers)

    def _for_each_part(self, count: int) -> np.ndarray:
        """Draw a uniform number for each part of each candidate, and repeat it along the part's coordinates."""
        return self._rng.random((count, self._owners.max() + 1))[:, self._owners]

    def _blind(self, count: int) -> np.ndarray:
        logits = self._rng.logistic(size=(count, len(self._plain)))
        is_mild = self._for_each_part(count) < 0.6
        orders = np.where(is_mild, 0, 12 * self._for_each_part(count) - 6)
        return np.where(self._plain, logits * 10**orders, logits + np.log(10) * orders)


def prior_draws(problem: Problem, names: Collection[str], count: int, rng: np.random.Generator) -> Values:
    """Draw roughly from the priors of those unknowns whose priors are proper and quick. No recurrence's is."""
    graph = problem.graph
    observed = problem.evidence.values
    drawable = set(graph.constants)
    for step in graph.steps:
        if isinstance(step, str) and graph.nodes[step].parents <= drawable and _is_drawable(graph.nodes[step]):
            drawable.add(step)
    wanted = [name for name in names if name in drawable]
    needed = graph.ancestors(wanted)
    fixed = {}
    for name in needed.intersection(observed):
        fixed[name] = np.broadcast_to(observed[name], (count, *graph.nodes[name].shape))

    rough = replace(graph, nodes={**graph.nodes, **{name: _roughly(graph.nodes[name]) for name in needed}})
    with contextlib.suppress(Error, np.linalg.LinAlgError), np.errstate(all="ignore"):
        draws = draw_block(rough, count, rng, needed, fixed, {}, lenient=True)
        return {name: np.sort(draws[name]) if graph.nodes[name].ordered else draws[name] for name in wanted}
    return {}


def _is_drawable(node: Node) -> bool:
    """A long vector would take a factorisation for each draw, and a def's own density an integral."""
    families = [branch.family for branch in branches(node.expr) if isinstance(branch, ir.Dist)]
    if node.field or (node.event_rank and node.shape[-1] > _LONGEST_VECTOR):
        return False
    return all(family.draw is not None and not isinstance(family, OwnFamily) for family in families)


def _roughly(node: Node) -> Node:
    """Give a node whose draws are in any order, and are moved inside any truncation, as rejection is slower."""

    def folded(branch: ir.Expr) -> ir.Expr:
        if not isinstance(branch, ir.Dist) or not branch.truncated or branch.family.discrete:
            return branch
        low, high = branch.args[-2:]
        draw = branch.family.draw(*arguments(branch))
        inside = ir.apply("min", ir.apply("max", draw, low), high)
        reflected = 2 * inside - draw
        return ir.select((low < reflected) & (reflected < high), reflected, (low + high) / 2)

    if node.body is None or node.event_rank:
        return node
    return replace(node, body=map_branches(node.body, folded), ordered=False)
