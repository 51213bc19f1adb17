"""Draws from EP's normal distribution, carried over to its tilted ones, and made for one name at a time.

100,000 games have 200,000 performances, whose draws would fill the memory, and which few questions read. So a name is
drawn when it is first wanted. Each batch of draws has a seed of its own, which keeps all the names in step.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np
from scipy.special import softmax

from ppl.infer.expectation_propagation.kernels.transport import Transport, labels_with_chances, shared_slack
from ppl.infer.expectation_propagation.kernels.unfolding import Unfolded
from ppl.infer.expectation_propagation.lowering.matrices import Lowered
from ppl.infer.expectation_propagation.lowering.switches import Switch
from ppl.infer.expectation_propagation.tilted import Tilted
from ppl.infer.forward.ancestral import in_draws
from ppl.infer.problem import require_room
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope
from ppl.runtime.threads import seed_for

_NUMBERS_AT_ONCE = 1 << 22
#: A switch's labels are shared out among at least this many draws at a time.
_FEWEST_RANKED = 200
_HINT = "ask about fewer variables, draw fewer, or raise `memory`"


class BlockDraws(Mapping[str, np.ndarray]):
    """From each name in the block to its draws."""

    def __init__(
        self, lowered: Lowered, normal: Unfolded, tilted: Tilted, count: int, seed: np.random.SeedSequence
    ) -> None:
        self._lowered = lowered
        self._layout = lowered.model.layout
        self._normal = normal
        self._tilted = tilted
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
        require_room(self._lowered.model.problem, names, self._count, _HINT)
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
        self._tilt_shared(shared)
        if needs_private:
            batch = self._normal.draw_around(shared, rng)
            self._tilt_private(batch)
            return batch
        batch = np.empty((len(self._normal.mean), stop - start))
        batch[~self._normal.is_private] = shared
        return batch

    @cached_property
    def _tilt_shared(self) -> Transport:
        block = self._lowered.block
        return Transport(block.predictors, shared_slack(block), self._normal.predictors, self._tilted.quantiles)

    @cached_property
    def _tilt_private(self) -> Transport:
        own_noise = self._lowered.folded.own_noise
        return Transport(self._lowered.predictors, own_noise, self._normal.predictors, self._tilted.quantiles)


class SwitchDraws(Mapping[str, np.ndarray]):
    """From each switch to its draws, which go with those of the block, and have the tilted chances."""

    def __init__(
        self,
        lowered: Lowered,
        switches: Mapping[str, Switch],
        tilted: Tilted,
        of_block: BlockDraws,
        count: int,
        seed: np.random.SeedSequence,
    ) -> None:
        self._lowered = lowered
        self._switches = switches
        self._tilted = tilted
        self._of_block = of_block
        self._count = count
        self._seed = seed
        self._drawn: dict[str, np.ndarray] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self._switches)

    def __len__(self) -> int:
        return len(self._switches)

    def __contains__(self, name: object) -> bool:
        return name in self._switches

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._drawn:
            self._drawn[name] = self._draw(self._switches[name])
        return self._drawn[name]

    def chances(self, name: str) -> np.ndarray:
        """The axes are (*cell, label). A cell that has no site reads no unknown, so any values of those serve."""
        switch = self._switches[name]
        layout = self._lowered.model.layout
        anywhere = self._lowered.model.by_name(np.where(layout.unknown, 0.0, layout.values)[:, None])
        without_site = np.moveaxis(self._log_weights(switch, anywhere, 1)[:, 0], 0, -1)
        tilted = self._tilted.of_switch(switch)
        return softmax(np.where(np.isnan(tilted), without_site, tilted), axis=-1)

    def _draw(self, switch: Switch) -> np.ndarray:
        node = switch.node
        assert node.domain is not None
        size = node.domain.size
        require_room(self._lowered.model.problem, [node.name], self._count, _HINT)
        rng = np.random.default_rng(seed_for(self._seed, switch.event))
        chances = self.chances(node.name).reshape(-1, size).T
        read = [name for name in self._of_block if any(name in term.names for term in switch.terms)]

        labels = np.empty((self._count, chances.shape[1]), np.int8)
        batches = math.ceil(self._count / max(_FEWEST_RANKED, _NUMBERS_AT_ONCE // chances.size))
        for some in np.array_split(np.arange(self._count), batches):
            log_weights = self._log_weights(switch, {name: self._of_block[name][some] for name in read}, len(some))
            labels[some] = labels_with_chances(log_weights.reshape(size, len(some), -1), chances, rng)
        return node.domain.values[labels].reshape(self._count, *node.shape)

    @np.errstate(all="ignore")
    def _log_weights(self, switch: Switch, draws: Mapping[str, np.ndarray], count: int) -> np.ndarray:
        """Evaluate each label's term in some draws of the block. The axes are (label, draw, *cell)."""
        draw = ir.counter(count)
        scope = Scope({**self._lowered.arrays, **draws}).over([draw, *switch.plates])
        return np.array([scope.full(in_draws(term, draws, draw)) for term in switch.terms], float)
