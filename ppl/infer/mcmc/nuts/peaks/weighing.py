"""Run chains of NUTS, put jumping chains in their place if there are separate peaks, and say what was found."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from ppl.errors import as_written
from ppl.infer.density.target import Target
from ppl.infer.density.transforms import RAW
from ppl.infer.mcmc.nuts.centring import Centring
from ppl.infer.mcmc.nuts.peaks.atlas import Atlas
from ppl.infer.mcmc.nuts.peaks.chain import JumpingChain
from ppl.infer.mcmc.nuts.peaks.charts import Block, laid_out
from ppl.infer.mcmc.nuts.peaks.kernels.jumps import Charts, Turns
from ppl.infer.mcmc.nuts.peaks.scouts import chain_from
from ppl.infer.mcmc.nuts.peaks.search import FindSummits, Search
from ppl.infer.mcmc.options import ChainOptions
from ppl.infer.mcmc.peak_notes import Findings, describe_peaks, impassable_warning, unfinished_warning
from ppl.infer.mcmc.running import Chain, Chains
from ppl.runtime.threads import seed_for


class _Origin(NamedTuple):
    seed: np.random.SeedSequence
    start: np.ndarray


def _keep_to_one_peak(atlas: Atlas, records: Sequence[Any]) -> bool:
    """Tell whether chains that can jump have found no mass outside one peak, so that plain ones would do better."""
    if not atlas.blocks or atlas.impassable:
        return False
    visits = np.sum([record.visits for record in records], axis=0)
    return bool(np.all(np.count_nonzero(visits, axis=1) == 1))


class Weighing:
    """The peaks of one posterior. They are searched for at most once, however often its chains are started again."""

    def __init__(
        self,
        target: Target,
        recipe: Any,
        summits: Sequence[np.ndarray],
        find_summits: FindSummits,
        options: ChainOptions,
        seed: np.random.SeedSequence,
    ) -> None:
        """`summits` are the local maxima that are known already. The `recipe` unpickles as the target."""
        self._target = target
        self._recipe = recipe
        self._summits = summits
        self._search = cache(partial(Search, target, find_summits, options, seed_for(seed, 0)))
        self._seed = seed
        self._atlas: Atlas | None = None

    @property
    def _is_settled(self) -> bool:
        return self._atlas is not None

    def runner(self, plain: Callable[[], Chains], options: ChainOptions) -> Callable[[int], list[Any]]:
        """Give a function like `Chains.run_to`. It runs the `plain` chains unless they prove to miss some peak."""
        chains = plain() if self._atlas is None else self._chains(self._atlas, options)

        def run_to(draws: int) -> list[Any]:
            nonlocal chains
            records = chains.run_to(draws)
            end = options.warmup + draws
            if self._is_settled or any(record.done < end for record in records):
                return records
            positions = np.array([record.positions[1 + options.warmup : 1 + end] for record in records])
            self._atlas = self._search().atlas(positions, self._summits)
            if self._atlas is None or not self._atlas.is_complete:
                return records
            chains = self._chains(self._atlas, options)
            records = chains.run_to(draws)
            if all(record.done >= end for record in records) and _keep_to_one_peak(self._atlas, records):
                self._atlas = Atlas([], [record.positions[end] for record in records])
                chains = self._chains(self._atlas, options)
                return chains.run_to(draws)
            return records

        return run_to

    def _chains(self, atlas: Atlas, options: ChainOptions) -> Chains:
        origins = [_Origin(seed_for(self._seed, 1, number), start) for number, start in enumerate(atlas.starts)]
        new_chain = partial(_plain_chain, options)
        if atlas.turns is not None:
            new_chain = partial(_jumping_chain, laid_out(atlas.blocks), atlas.turns, atlas.centring, options)
        return Chains("NUTS", new_chain, self._target, self._recipe, origins)

    def findings(self, records: Sequence[Any]) -> Findings:
        """Say which peaks the chains have been in."""
        atlas = self._atlas
        if atlas is not None and not atlas.is_complete:
            return Findings(warnings=[unfinished_warning()])
        if atlas is None or not atlas.blocks:
            return Findings()
        masses = {}
        for block, visits in zip(atlas.blocks, np.sum([record.visits for record in records], axis=0), strict=True):
            if len(block.charts) > 1:
                masses[self._name(block)] = visits[: len(block.charts)] / max(1, visits.sum())
        warnings = []
        if atlas.impassable:
            warnings.append(impassable_warning([self._name(atlas.blocks[number]) for number in atlas.impassable]))
        return describe_peaks(masses)._replace(warnings=warnings)

    def _name(self, block: Block) -> str:
        """Name the cell in which a block's peaks are furthest apart. Where cells are tied, its numbers are counted."""
        means = np.array([chart.mean for chart in block.charts])
        scales = np.array([chart.root.scale for chart in block.charts])
        coordinate = block.coordinates[(np.ptp(means, axis=0) / scales.mean(axis=0)).argmax()]
        name, part = next(each for each in self._target.function.parts.items() if coordinate < each[1].stop)
        graph = self._target.problem.graph
        node = graph.nodes[name.removesuffix(RAW)]
        number = coordinate - part.start
        if np.prod(node.shape) != part.stop - part.start:
            return f"{as_written(node.name)}, number {number}"
        cell = np.unravel_index(number, node.shape)
        if graph.case in node.axes:
            return f"{node.show_cell(cell)}, case {cell[node.axes.index(graph.case)]}"
        return node.show_cell(cell)


def _plain_chain(options: ChainOptions, target: Target, origin: _Origin) -> Chain:
    return chain_from(target, origin.start, options, origin.seed)


def _jumping_chain(
    charts: Charts, turns: Turns, centring: np.ndarray | None, options: ChainOptions, target: Target, origin: _Origin
) -> Chain:
    rng = np.random.Generator(np.random.SFC64(origin.seed))
    return JumpingChain(Centring(target, centring), charts, turns, origin.start, rng, options)
