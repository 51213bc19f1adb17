"""Search a large model for its best local optimum, and say whether there are others.

A topic model has many optima besides its relabellings. No chain leaves the one that it falls into, so the number of
chains in each says nothing of its mass, and their average would blur the topics. Instead, short *scouts* set out from
random starts, and all the chains begin where the best of them ended. If some scout ended far from all that the chains
then draw, the result says that it describes one optimum.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ppl.errors import plural
from ppl.infer.mcmc.collapsed.chain import CollapsedChain, Origin
from ppl.infer.mcmc.collapsed.lowering.collapsing import Collapsed
from ppl.infer.mcmc.collapsed.lowering.tables import Table
from ppl.infer.mcmc.collapsed.state import log_probability
from ppl.infer.mcmc.options import ChainOptions
from ppl.infer.mcmc.peak_notes import Findings
from ppl.infer.mcmc.running import Chains
from ppl.infer.options import USUAL_CHAINS
from ppl.infer.plan import shown
from ppl.infer.relabelling.matching import Relabelling
from ppl.runtime.threads import seed_for

_SCOUTS_PER_CHAIN = 2
#: Each scout is judged by this many draws, from the last quarter of its sweeps.
_DRAWS = 8
#: The least warm-up whose half has room for those.
_LEAST_WARMUP = 8 * _DRAWS
#: A scout ended elsewhere if its mean is so many standard deviations from that of the chains.
_FAR = 4.0
#: Chains that are further apart than this, in total variation, no longer have the same components.
_MOST_DRIFT = 0.1


class Scout(NamedTuple):
    """Where a short chain ended."""

    log_probability: float
    last: np.ndarray
    #: Over (draw, slot).
    counts: np.ndarray


def count_scouts(options: ChainOptions) -> int:
    """Fewer chains than usual have no fewer scouts, which might then all end in one of several optima."""
    return _SCOUTS_PER_CHAIN * max(options.chains, USUAL_CHAINS)


def sweeps_of_scouts(options: ChainOptions) -> int:
    """How much of the warm-up is spent on the search. One chain by itself is taken as it comes."""
    if options.chains == 1 or options.warmup < _LEAST_WARMUP:
        return 0
    return options.warmup // 2


def scouted(model: Collapsed, recipe: Any, options: ChainOptions, seed: np.random.SeedSequence) -> list[Scout]:
    """Run the scouts, and give the best first."""
    sweeps = sweeps_of_scouts(options)
    thin = sweeps // (4 * _DRAWS)
    own = options._replace(warmup=sweeps - thin * _DRAWS, draws=thin * _DRAWS)
    origins = [Origin(seed_for(seed, number)) for number in range(count_scouts(options))]
    new_chain = partial(CollapsedChain, options=own, thin=thin, room=0)
    records = Chains("Searching", new_chain, model, recipe, origins).run_to(own.draws)
    if any(record.done < sweeps for record in records):
        raise KeyboardInterrupt

    scouts = []
    for record in records:
        logs = [log_probability(model, *draw) for draw in zip(record.positions, record.counts, strict=True)]
        scouts.append(Scout(float(np.mean(logs)), record.positions[-1], record.counts))
    return sorted(scouts, key=lambda scout: -scout.log_probability)


def other_optima(
    model: Collapsed,
    scouts: Sequence[Scout],
    draws: Mapping[str, np.ndarray],
    relabelling: Relabelling,
    rng: np.random.Generator,
) -> Findings:
    """Compare the scouts with the chains' matched `draws` of the components or, with none, of all the tables."""
    tables = [table for table in model.tables if table.node.name in draws]
    tables = [table for table in tables if table.has_components] or tables
    draws = {table.node.name: draws[table.node.name] for table in tables}
    means = {name: values.mean(axis=0) for name, values in draws.items()}
    spreads = {name: _Spread.of(values) for name, values in draws.items()}

    differing: dict[str, None] = {}
    elsewhere = []
    for scout in scouts[1:]:
        own = relabelling.aligned({table.node.name: table.draw(scout.counts, rng) for table in tables}, means)
        names = [name for name, values in own.items() if spreads[name].is_far_from(values)]
        differing |= dict.fromkeys(names)
        if names:
            elsewhere.append(scout)

    diagnostics = {"starts": len(scouts), "starts_elsewhere": len(elsewhere)}
    if not elsewhere:
        return Findings(diagnostics=diagnostics)
    gap = scouts[0].log_probability - elsewhere[0].log_probability
    warning = (
        f"these answers describe one local optimum, the best found from {plural(len(scouts), 'start')}, and not the "
        f"whole posterior: {len(elsewhere)} of those ended elsewhere, with another {shown(differing)} and a log "
        f"probability lower by {gap:,.0f} or more; another `seed` may find another optimum, and more `chains` search "
        "harder"
    )
    return Findings(diagnostics=diagnostics, warnings=[warning])


def drifting(tables: Sequence[Table], draws: Mapping[str, np.ndarray], chains: int) -> Findings | None:
    """What to say of chains that began in one optimum and fail their checks, if they still describe it.

    An optimum has no sharp edge. Now and then a word changes its topic in one chain, which R-hat rejects. That is only
    a shortfall, so long as all the chains have much the same components.
    """
    drifts = [_drift(table, draws[table.node.name], chains) for table in tables if table.has_components]
    if not drifts or max(drifts) > _MOST_DRIFT:
        return None
    warning = (
        "the chains drift about the optimum in which they began, too slowly to agree, so these answers describe only "
        f"that region, and cells with a high `rhat` are rough; in the furthest chain, {max(drifts):.1%} of a "
        "component's probability lies elsewhere than on average"
    )
    return Findings(diagnostics={"drift": max(drifts)}, warnings=[warning])


def _drift(table: Table, draws: np.ndarray, chains: int) -> float:
    """The total variation between one chain's mean of a row and that of all, on average, in the worst chain."""
    means = draws.reshape(chains, -1, *draws.shape[1:]).mean(axis=1)
    gaps = np.abs(means - means.mean(axis=0))
    if table.node.event_rank:
        gaps = gaps.sum(axis=-1) / 2
    return float(gaps.reshape(chains, -1).mean(axis=1).max())


class _Spread(NamedTuple):
    """Where the draws of a table lie. On the scale of square roots, all the probabilities of a row vary alike."""

    means: np.ndarray
    #: The greatest in each row of the last axis, since a rare outcome's own says little.
    deviations: np.ndarray

    @staticmethod
    def of(draws: np.ndarray) -> _Spread:
        roots = np.sqrt(draws).reshape(len(draws), *draws.shape[1:] or [1])
        return _Spread(roots.mean(axis=0), roots.std(axis=0).max(axis=-1, keepdims=True))

    def is_far_from(self, draws: np.ndarray) -> bool:
        return bool(np.any(np.abs(np.sqrt(draws).mean(axis=0) - self.means) > _FAR * self.deviations))
