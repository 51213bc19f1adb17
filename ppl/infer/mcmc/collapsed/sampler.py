"""Run collapsed chains, draw the tables back given their counts, and say whether the draws can be trusted."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ppl.infer.draws import Draws
from ppl.infer.mcmc.collapsed.census import Census, take_census
from ppl.infer.mcmc.collapsed.chain import CollapsedChain, Origin, Record
from ppl.infer.mcmc.collapsed.lowering.collapsing import Collapsed
from ppl.infer.mcmc.collapsed.lowering.tables import Table, require_tables
from ppl.infer.mcmc.collapsed.lowering.tokens import with_tokens
from ppl.infer.mcmc.collapsed.optima import drifting, other_optima, scouted, sweeps_of_scouts
from ppl.infer.mcmc.collapsed.tempering import floors_for
from ppl.infer.mcmc.convergence import require_some_draws
from ppl.infer.mcmc.extending import Costs, Extender
from ppl.infer.mcmc.keeping import thinning
from ppl.infer.mcmc.options import ChainOptions, chain_options
from ppl.infer.mcmc.peak_notes import Findings
from ppl.infer.mcmc.running import Chains
from ppl.infer.notices import failures
from ppl.infer.options import Options
from ppl.infer.problem import Problem, count_cells
from ppl.infer.relabelling.lines import Values
from ppl.infer.relabelling.matching import Relabelling
from ppl.infer.result import DrawsResult, approximate_method
from ppl.runtime.shipping import Recipe
from ppl.runtime.threads import in_parallel, seed_for

COLLAPSED = approximate_method("collapsed Gibbs sampling")

#: Up to this many sites, jumps or tempering can weigh the optima. With more, the best is searched for.
_MOST_TEMPERED = 300
#: The cells in all the draws, past which they are thinned.
_MOST_KEPT = 1 << 25
#: A larger table that holds no components is drawn only once the chains have stopped.
_LARGEST_JUDGED = 1 << 14
_CELLS_AT_ONCE = 1 << 18
#: The work of a sweep, in the cells of a gradient that take as long: for any model, and for each value of each item.
_WORK_PER_SWEEP = 5000
_WORK_PER_VALUE = 1
#: Likewise for the offer of a swap between two rungs: for any model, and for each slot.
_WORK_PER_SWAP = 10_000
_WORK_PER_SLOT = 20
#: Chains are not tempered if a first round of the usual length would take more work than this.
_MOST_TEMPERING_WORK = 5e9

_JUMPS = "the posterior has separate optima; the chains jump between them, and a mean may lie between optima"


def collapsed_for(problem: Problem) -> tuple[Problem, Collapsed]:
    """The model with a label for each hidden choice, and its arrays. It raises `Unsupported` if there are none."""

    def lower() -> tuple[Problem, Collapsed]:
        require_tables(problem)
        labelled = with_tokens(problem)
        return labelled, Collapsed(labelled)

    return problem.graph.cached(("collapsed", problem.memory), lower, problem.evidence)


def _model_of(problem: Problem) -> Collapsed:
    return collapsed_for(problem)[1]


class _Sample(NamedTuple):
    """What all the chains have drawn so far, without their warm-up."""

    #: How many sweeps each has made.
    length: int
    #: The matched draws that the chains are judged by, with the chains end to end.
    values: Values
    #: Permutes the draws of other tables to match those.
    matched_likewise: Callable[[Values], Values]
    #: Each chain's counts, over (draw, slot).
    counts: Sequence[np.ndarray]
    thin: int
    stats: dict[str, np.ndarray] = {}


class CollapsedSampler:
    """One run of the chains on one model."""

    def __init__(self, problem: Problem, options: Options) -> None:
        self._problem = problem
        self.labelled, self.model = collapsed_for(problem)
        self.options = chain_options(options)
        self._seed = np.random.SeedSequence(options.seed)

        names = [*self.model.cells.nodes, *(table.node.name for table in self.model.tables)]
        self.cells = count_cells(self.labelled.graph, names)
        self._room = int(min(_MOST_KEPT, problem.memory / 32) / self.cells)
        self.thin = thinning(self.labelled, names, self._room, options)
        self.is_small = len(self.model.sites.sizes) <= _MOST_TEMPERED
        self._judged = [table for table in self.model.tables if _is_judged(table)]

    def run(self, wanted: Sequence[str]) -> DrawsResult:
        """Sample the hidden nodes. All others are drawn forwards from those, when they are asked for."""
        relabelling = Relabelling(self.labelled)
        explore = self._among_optima if self.is_small else self._in_best_optimum
        sample, findings = explore(relabelling)

        others = [table for table in self.model.tables if table not in self._judged]
        values = sample.values | sample.matched_likewise(self._tables_given(sample.counts, others))
        values = {name: draws for name, draws in values.items() if name in self._problem.graph.nodes}
        count = self.options.chains * (sample.length // sample.thin)
        return DrawsResult(
            COLLAPSED,
            Draws(self._problem, values, count, seed_for(self._seed, 2), wanted),
            findings.warnings,
            chains=self.options.chains,
            stats={},
            diagnostics={"sweeps": sample.length, "thin": sample.thin, **findings.diagnostics},
            notes=[*relabelling.notes, *findings.notes],
        )

    def _among_optima(self, relabelling: Relabelling) -> tuple[_Sample, Findings]:
        """Sample a small model. The chains begin in different optima, so that they disagree unless they can cross."""
        census = take_census(self.model, np.random.default_rng(seed_for(self._seed, 0)))
        starts: list[np.ndarray | None] = [optimum.last for optimum in census.optima]
        if not census.is_complete:  # chains that kept to the listed optima could agree, and yet miss the others
            census = census._replace(optima=census.optima[:1])
            starts = [starts[0], *[None] * self.options.chains]
        has_unlike_copies = census.has_relabellings and not relabelling
        jumps = census if has_unlike_copies or len(census.optima) > 1 else None

        sample, warnings = self._until_mixed(relabelling, self.options, starts, census=jumps)
        if not failures(warnings):
            return sample, Findings(notes=[_JUMPS] if jumps else [], warnings=warnings)

        floors = floors_for(self.model, sample.counts[0][0])
        usual = ChainOptions()
        if usual.chains * usual.iterations * self._work_per_sweep(floors) > _MOST_TEMPERING_WORK:
            return sample, Findings(warnings=warnings)
        sample, warnings = self._until_mixed(relabelling, self.options, starts, floors)
        note = f"the first chains did not mix, so each was run again beside {len(floors)} hotter ones"
        return sample, Findings([note], {"temperatures": 1 + len(floors)}, warnings)

    def _in_best_optimum(self, relabelling: Relabelling) -> tuple[_Sample, Findings]:
        """Sample a large model. The chains go on from the best scout, if there are any."""
        sweeps = sweeps_of_scouts(self.options)
        if not sweeps:
            sample, warnings = self._until_mixed(relabelling, self.options, [None])
            return sample, Findings(warnings=warnings)

        scouts = scouted(self.model, Recipe(_model_of, self._problem), self.options, seed_for(self._seed, 0))
        options = self.options._replace(warmup=self.options.warmup - sweeps)
        sample, warnings = self._until_mixed(relabelling, options, [scouts[0].last])
        rng = np.random.default_rng(seed_for(self._seed, 1))
        others = other_optima(self.model, scouts, sample.values, relabelling, rng)
        drift = drifting(self._judged, sample.values, self.options.chains) if failures(warnings) else None
        of_chains = drift or Findings(warnings=warnings)
        diagnostics = {**others.diagnostics, **of_chains.diagnostics}
        return sample, Findings(diagnostics=diagnostics, warnings=[*others.warnings, *of_chains.warnings])

    def _work_per_sweep(self, floors: Sequence[float]) -> float:
        """The work of one chain's sweep, with that of its hotter rungs and their swaps."""
        sites = self.model.sites
        of_sweep = _WORK_PER_SWEEP + _WORK_PER_VALUE * float(np.diff(sites.starts) @ sites.sizes)
        of_swap = _WORK_PER_SWAP + _WORK_PER_SLOT * len(self.model.rows)
        return of_sweep + len(floors) * (of_sweep + of_swap)

    def _until_mixed(
        self,
        relabelling: Relabelling,
        options: ChainOptions,
        starts: Sequence[np.ndarray | None],
        floors: Sequence[float] = (),
        census: Census | None = None,
    ) -> tuple[_Sample, Sequence[str]]:
        """Sample until the checks pass or the budget is spent. The chains take the `starts` in turn."""
        origins = [Origin(seed_for(self._seed, 3, n), starts[n % len(starts)]) for n in range(options.chains)]

        def start_chains(options: ChainOptions) -> Callable[[int], _Sample]:
            new_chain = partial(
                CollapsedChain, options=options, thin=self.thin, room=self._room, floors=floors, census=census
            )
            chains = Chains("Gibbs", new_chain, self.model, Recipe(_model_of, self._problem), origins)

            def sample_to(sweeps: int) -> _Sample:
                records = chains.run_to(sweeps)
                length = min(record.done for record in records) - options.warmup
                require_some_draws(length // records[0].thin, sweeps // records[0].thin)
                return self._sample(relabelling, records, length)

            return sample_to

        costs = Costs(self._work_per_sweep(floors), 0, longest=np.iinfo(np.int32).max)
        extender = Extender(self.labelled.graph, start_chains, costs, meets_wall=lambda _: False)
        return extender.run(options, "try more `warmup` and `draws`, fewer components, or greater priors")

    def _sample(self, relabelling: Relabelling, records: Sequence[Record], length: int) -> _Sample:
        """Join the first sweeps of each chain."""
        thin = records[0].thin
        positions = np.concatenate([record.positions[: length // thin] for record in records])
        counts = [record.counts[: length // thin] for record in records]
        values = {name: self.model.cells.values(name, positions) for name in self.model.cells.nodes}
        matched, likewise = relabelling.matching(values | self._tables_given(counts, self._judged))
        return _Sample(length, matched, likewise, counts, thin)

    def _tables_given(self, counts: Sequence[np.ndarray], tables: Sequence[Table]) -> Values:
        return {
            table.node.name: _drawn_back(table, counts, seed_for(self._seed, 4, table.slots.start)) for table in tables
        }


def _is_judged(table: Table) -> bool:
    """A large table without components, such as the topics' shares in each document, only follows its counts."""
    return table.has_components or math.prod(table.shape) <= _LARGEST_JUDGED


def _drawn_back(table: Table, counts: Sequence[np.ndarray], seed: np.random.SeedSequence) -> np.ndarray:
    """Draw a table given the counts in each chain, a few draws at a time and on all cores."""
    length = max(1, _CELLS_AT_ONCE // math.prod(table.shape))
    pieces = [chain[start : start + length] for chain in counts for start in range(0, len(chain), length)]
    ends = np.cumsum([len(piece) for piece in pieces])
    draws = np.empty((ends[-1], *table.node.shape))

    def draw(number: int) -> None:
        rng = np.random.Generator(np.random.SFC64(seed_for(seed, number)))
        draws[ends[number] - len(pieces[number]) : ends[number]] = table.draw(pieces[number], rng)

    list(in_parallel(draw, range(len(pieces))))
    return draws
