"""Draws of every variable, as a sampler gives them back."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from functools import cache

import numpy as np

from ppl.infer.elimination.completion import Completion
from ppl.infer.problem import Problem


class Draws(Completion):
    """Draws of every variable, given those of the hidden ones. The cases that are `empty` are NaN."""

    def __init__(
        self,
        problem: Problem,
        hidden: Mapping[str, np.ndarray],
        count: int,
        seed: np.random.SeedSequence,
        names: Collection[str],
        empty: np.ndarray | None = None,
        partial: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        super().__init__(problem, hidden, count, seed, names, partial or {})
        self._empty = empty

    def __getitem__(self, name: str) -> np.ndarray:
        values = super().__getitem__(name)  # with the axes (draw, case, ...), if it is in the cases
        graph = self.problem.graph
        if self._empty is None or not self._empty.any() or graph.case not in graph.nodes[name].axes:
            return values
        empty = self._empty.reshape(-1, *[1] * (values.ndim - 2))
        return np.where(empty, np.nan, values)


class Filtered:
    """A filter's particles, which are no joint draw. Whoever needs one, as a forecast does, gets the smoother's."""

    def __init__(self, steps: Mapping[str, np.ndarray], smoothed: Callable[[], Draws]) -> None:
        #: Draws of each step, given the evidence up to it.
        self.steps = steps
        self._smoothed = cache(smoothed)

    def __getitem__(self, name: str) -> np.ndarray:
        return self._smoothed()[name]
