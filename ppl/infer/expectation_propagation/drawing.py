"""Draws from EP's normal distribution, made for one name at a time.

100,000 games have 200,000 performances, whose draws would fill the memory, and which few questions read. So a name is
drawn when it is first wanted. Each batch of draws has a seed of its own, which keeps all the names in step.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from ppl.infer.expectation_propagation.kernels.unfolding import Unfolded
from ppl.infer.expectation_propagation.lowering.matrices import Lowered
from ppl.infer.problem import require_room
from ppl.runtime.threads import seed_for

_NUMBERS_AT_ONCE = 1 << 22


class BlockDraws(Mapping[str, np.ndarray]):
    """From each name in the block to its draws."""

    def __init__(self, lowered: Lowered, normal: Unfolded, count: int, seed: np.random.SeedSequence) -> None:
        self._lowered = lowered
        self._layout = lowered.model.layout
        self._normal = normal
        self._count = count
        self._seed = seed
        self._batch = max(1, _NUMBERS_AT_ONCE // len(normal.mean))
        self._drawn: dict[str, np.ndarray] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self._layout.spans)

    def __len__(self) -> int:
        return len(self._layout.spans)

    def __contains__(self, name: object) -> bool:
        return name in self._layout.spans

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._drawn and name in self:
            self._drawn |= self._draw(list(self) if self._count <= self._batch else [name])
        return self._drawn[name]

    def is_private(self, name: str) -> bool:
        """Tell whether most of a name's cells each belong to one site, as the performances do."""
        is_private = self._normal.is_private[self._lowered.cells_of(name)]
        return bool(2 * is_private.sum() > len(is_private))

    def _draw(self, names: list[str]) -> dict[str, np.ndarray]:
        hint = "ask about fewer variables, draw fewer, or raise `memory`"
        require_room(self._lowered.model.problem, names, self._count, hint)
        layout = self._layout
        cells = {name: self._lowered.cells_of(name) for name in names}
        needs_private = any(self._normal.is_private[span].any() for span in cells.values())
        draws = {name: np.tile(layout.values[layout.spans[name]], (self._count, 1)) for name in names}
        for start in range(0, self._count, self._batch):
            stop = min(start + self._batch, self._count)
            batch = self._draw_batch(start, stop, needs_private)
            for name in names:
                draws[name][start:stop, layout.unknown[layout.spans[name]]] = batch[cells[name]].T
        return {name: draws[name].reshape(self._count, *layout.hidden[name].shape) for name in names}

    def _draw_batch(self, start: int, stop: int, needs_private: bool) -> np.ndarray:
        """The axes are (cell, draw). The private cells are left unwritten unless they are needed."""
        rng = np.random.default_rng(seed_for(self._seed, start))
        shared = self._normal.q.draw(rng, stop - start)
        if needs_private:
            return self._normal.draw_around(shared, rng)
        batch = np.empty((len(self._normal.mean), stop - start))
        batch[~self._normal.is_private] = shared
        return batch
