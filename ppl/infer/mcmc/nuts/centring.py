"""Choose one chain's coordinates during its warm-up. `infer/density/centring.py` says what those are.

At the end of a window, the density is evaluated again at the window's draws, and each cell's site is fitted to what is
seen there. The draws are then written in the new coordinates, so that the mass matrix can be fitted to them as well.

Positions have the axes (draw, coordinate).
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from ppl.errors import as_written
from ppl.infer.density.target import Target
from ppl.infer.density.transforms import RAW
from ppl.infer.sites import Arrays
from ppl.native.batches import replayed
from ppl.native.gradient import Evaluator


class _Memory:
    """Some arrays of a compiled density, end to end in one vector."""

    def __init__(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        self._shapes = shapes
        self._parts = {}
        size = 0
        for name, shape in shapes.items():
            self._parts[name] = slice(size, size + math.prod(shape))
            size += math.prod(shape)
        self.vector = np.zeros(size)

    def pieces(self) -> dict[str, np.ndarray]:
        """Give the stretch of the vector in which each array lies."""
        return {name: self.vector[part] for name, part in self._parts.items()}

    def arrays(self, vectors: np.ndarray) -> dict[str, np.ndarray]:
        """View rows like the vector as arrays over (row, *shape). In memory, the longest axes come last."""
        arrays = {}
        for name, shape in self._shapes.items():
            stored = vectors[:, self._parts[name]].reshape(len(vectors), *sorted(shape))
            if len(shape) > 1:
                places = np.argsort(np.argsort(shape, kind="stable"))
                stored = stored.transpose(0, *(1 + places))
            arrays[name] = stored
        return arrays


class Centring:
    """A density for one chain, whose coordinates can change. At first they are the shared ones."""

    def __init__(self, target: Target, like: np.ndarray | None = None) -> None:
        """It starts `like` another, whose `settings` those are."""
        self._target = target
        self._tunables = target.tunables
        self._parts = [target.function.parts[tunable.name + RAW] for tunable in self._tunables]
        self._watched = _Memory({name: shape for each in self._tunables for name, shape in each.watched.items()})
        settings = _Memory({name: shape for each in self._tunables for name, shape in each.sites.items()})
        self._settings = settings.vector
        self._sites = {name: rows[0, ...] for name, rows in settings.arrays(settings.vector[None]).items()}
        self.density = Evaluator(target.function, self._watched.pieces() | settings.pieces())
        #: Whether the coordinates are no longer the shared ones.
        self.has_moved = like is not None
        if like is not None:
            self._settings[:] = like

    def __bool__(self) -> bool:
        """Tell whether there is anything to choose."""
        return bool(self._tunables)

    def refit(self, positions: np.ndarray, results: np.ndarray) -> None:
        """Change to the coordinates that suit some draws. Their positions and the density's results are rewritten."""
        seen = self._seen_at(positions)
        with np.errstate(all="ignore"):
            sites = {name: array for tunable in self._tunables for name, array in tunable.fit(seen).items()}
            moved = self._renumbered(positions, seen, sites)
        before = self._settings.copy()
        for name, array in sites.items():
            self._sites[name][...] = array
        new_results = replayed(self.density, moved, self.density.result)
        if not np.isfinite(new_results).all():  # a chain that is still far out can be beyond the range of floats
            self._settings[:] = before
            return
        positions[:] = moved
        results[:] = new_results
        self.has_moved = True

    def shared(self, positions: np.ndarray) -> np.ndarray:
        """Give some of this chain's positions in the shared coordinates."""
        if not self.has_moved:
            return positions
        return self._renumbered(positions, self._seen_at(positions), None)

    def release(self, coordinates: np.ndarray) -> None:
        """Give the shared coordinates back to an unknown, if all of these are its own."""
        for tunable, part in zip(self._tunables, self._parts, strict=True):
            if part.start <= coordinates.min() and coordinates.max() < part.stop:
                for name in tunable.sites:
                    self._sites[name][...] = 0

    def own(self, shared: np.ndarray) -> np.ndarray:
        """Give some positions, which are in the shared coordinates, in this chain's."""
        if not self.has_moved:
            return shared
        unmoved = Centring(self._target)
        seen = unmoved._seen_at(shared)
        moved = shared.copy()
        for tunable, part in zip(self._tunables, self._parts, strict=True):
            if any(self._sites[name].any() for name in tunable.sites):
                moved[:, part] = tunable.renumbered(shared[:, part], seen, unmoved._sites, self._sites)
        return moved

    @property
    def settings(self) -> np.ndarray | None:
        return self._settings.copy() if self.has_moved else None

    def degrees(self, positions: np.ndarray) -> dict[str, float]:
        """Give each unknown's degree of centring, as a mean over its cells and some draws."""
        if not self.has_moved:
            return {}
        seen = self._seen_at(positions)
        with np.errstate(all="ignore"):
            return {each.name: float(np.nan_to_num(each.degrees(seen, self._sites)).mean()) for each in self._tunables}

    def _renumbered(self, positions: np.ndarray, seen: Arrays, sites: Arrays | None) -> np.ndarray:
        moved = positions.copy()
        for tunable, part in zip(self._tunables, self._parts, strict=True):
            moved[:, part] = tunable.renumbered(positions[:, part], seen, self._sites, sites)
        return moved

    def _seen_at(self, positions: np.ndarray) -> Arrays:
        return self._watched.arrays(replayed(self.density, positions, self._watched.vector))


def centring_diagnostics(degrees: Sequence[Mapping[str, float]]) -> dict[str, dict[str, float]]:
    """Give the entry of a posterior's diagnostics that says how far each unknown was centred, from each chain's."""
    tuned = [of_chain for of_chain in degrees if of_chain]
    if not tuned:
        return {}
    means = {as_written(name): sum(of_chain[name] for of_chain in tuned) / len(tuned) for name in tuned[0]}
    return {"centring": {name: round(mean, 2) for name, mean in means.items()}}
