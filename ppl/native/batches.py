"""Evaluate a compiled objective at many positions in one call, and keep what it leaves in some of its arrays."""

from __future__ import annotations

import math
from collections.abc import Collection

import numpy as np

from ppl.native.gradient import Differentiable, Evaluator
from ppl.native.replay import replay

_DRAWS_OF_SAMPLER = 1000  # so many positions come only from a sampler, whose own kernels are native


def arrays_at(function: Differentiable, positions: np.ndarray, names: Collection[str]) -> dict[str, np.ndarray]:
    """Give each named array with the axes (position, cell). The cells are in the order in which they are stored."""
    sizes = [math.prod(function.storage[name].shape) for name in names]
    ends = np.cumsum(sizes, dtype=int)
    parts = {name: slice(end - size, end) for name, size, end in zip(names, sizes, ends, strict=True)}
    memory = np.zeros(sum(sizes))
    evaluator = Evaluator(function, {name: memory[part] for name, part in parts.items()})
    kept = replayed(evaluator, positions, memory)
    return {name: kept[:, part] for name, part in parts.items()}


def replayed(evaluator: Evaluator, positions: np.ndarray, watched: np.ndarray) -> np.ndarray:
    """Give what some of an evaluator's memory holds after a call at each position, as (position, cell)."""
    kept = np.empty((len(positions), len(watched)))
    if len(positions) >= _DRAWS_OF_SAMPLER:
        replay.expect_much_work()
    replay.call(*evaluator.addresses, np.array(positions, float, order="C"), evaluator.position, watched, kept)
    return kept
