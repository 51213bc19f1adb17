"""A model's density, as other samplers take it."""

from __future__ import annotations

import math
import threading
from typing import Any

import numpy as np

from ppl.errors import DataError
from ppl.infer.density.target import target_for
from ppl.infer.mcmc.nuts.sampler import sampled_names
from ppl.infer.problem import Problem, real_fields
from ppl.infer.real_fields.cells import FieldVector
from ppl.native.gradient import Evaluator


class Density:
    """The log density of a model's continuous unknowns and its evidence, over `size` unconstrained numbers.

    Finite unknowns are summed out, and the Jacobian of the constraints is included.
    """

    def __init__(self, problem: Problem) -> None:
        if real_fields(problem.graph):
            from ppl.infer.real_fields.planning import with_density  # it loads SciPy

            problem = with_density(problem)
        self._problem = problem
        self._target = target_for(problem, sampled_names(problem, problem.graph.visible))
        self._thread = threading.local()  # an evaluator has scratch arrays, so each thread needs its own
        self.size = self._target.function.size

    def __call__(self, position: Any) -> tuple[float, np.ndarray]:
        """The log density and its gradient. Where an argument is invalid, the former is minus infinity."""
        if not hasattr(self._thread, "evaluate"):
            self._thread.evaluate = Evaluator(self._target.function)
        value, gradient = self._thread.evaluate(self._checked(position, several=False))
        if math.isnan(value):
            value = -math.inf
        return value, gradient

    def log_density(self, position: Any) -> float:
        value, _ = self(position)
        return value

    def gradient(self, position: Any) -> np.ndarray:
        _, gradient = self(position)
        return gradient

    def values(self, positions: Any) -> dict[str, np.ndarray]:
        """Each unknown in its own coordinates, at one position or along the leading axes of many."""
        positions = self._checked(positions, several=True)
        leading_shape = positions.shape[:-1]
        unknowns = {}
        values: dict[str, np.ndarray] = {}
        for name, draws in self._target.values(positions.reshape(-1, self.size)).items():
            node = self._problem.graph.nodes[name]
            values |= node.of_vars(draws) if isinstance(node, FieldVector) else {name: draws}
        for name, draws in values.items():
            layout = self._problem.graph.nodes[name].layout
            if layout is not None:
                draws = layout.spread(draws, self._problem.memory, leading=1)
            unknowns[name] = draws.reshape(leading_shape + draws.shape[1:])
        return unknowns

    def _checked(self, position: Any, several: bool) -> np.ndarray:
        array = np.asarray(position, dtype=float)
        shape_of_one = array.shape[-1:] if several else array.shape
        if shape_of_one != (self.size,):
            raise DataError(f"a position has {self.size} numbers, but this has shape {array.shape}")
        return array
