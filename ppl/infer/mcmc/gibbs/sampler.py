"""Run chains of a Gibbs sampler, and say in plain words whether their draws can be trusted."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ppl.errors import TooLarge, Unsupported, listing
from ppl.infer.draws import Draws
from ppl.infer.elimination.lowering.factors import Goal
from ppl.infer.elimination.queries import solve
from ppl.infer.hidden import Hidden
from ppl.infer.mcmc.convergence import require_some_draws
from ppl.infer.mcmc.extending import Costs, Extender, gradient_cost
from ppl.infer.mcmc.gibbs.chain import GibbsChain, GibbsRecord, Origin, starting_corner
from ppl.infer.mcmc.gibbs.peaks import Place, are_apart, find_places, telling_name
from ppl.infer.mcmc.gibbs.placing import placements_for
from ppl.infer.mcmc.gibbs.state import Scheme
from ppl.infer.mcmc.keeping import thinning
from ppl.infer.mcmc.nuts.sampler import run_nuts, stats_by_name
from ppl.infer.mcmc.options import ChainOptions, chain_options
from ppl.infer.mcmc.peak_notes import Findings, describe_peaks, unfinished_warning
from ppl.infer.mcmc.running import Chains
from ppl.infer.notices import MassMayBeMissed
from ppl.infer.options import Options
from ppl.infer.problem import BYTES_PER_DRAWN_CELL, Problem, count_cells, require_room
from ppl.infer.relabelling.matching import Relabelling
from ppl.infer.result import DrawsResult, approximate_method
from ppl.infer.starts.concavity import is_tame
from ppl.runtime.shipping import Recipe
from ppl.runtime.threads import seed_for

GIBBS = approximate_method("Gibbs sampling")

#: The cells in all the draws, past which they are thinned.
_MOST_KEPT = 1 << 26
#: The factors whose lines are looked up for a warning.
_MOST_TRACED = 1000
#: The work of a sweep, in the cells of a gradient that take as long: for any model, and for each of its cells.
_WORK_PER_SWEEP = 20_000
WORK_PER_CELL = 10


class _Sample(NamedTuple):
    """What all the chains have drawn so far, without their warm-up."""

    #: How many sweeps each has made.
    length: int
    thin: int
    #: The draws that were kept, with the chains end to end.
    values: dict[str, np.ndarray]
    #: The statistics of NUTS over (chain, sweep), if it moves any node.
    stats: dict[str, np.ndarray]
    warnings: Sequence[str]
    of_peaks: Findings = Findings()


def scheme_for(problem: Problem, names: Sequence[str]) -> Scheme:
    """The scheme for the unknowns that the evidence bears on or, if there are none, those that the question does."""
    graph = problem.graph
    remembered = graph.cache.get("gibbs")
    if remembered is not None and remembered.hidden.evidence is problem.evidence:
        return remembered

    hidden = Hidden(graph, problem.evidence)
    serves_any_question = bool(hidden.nodes)
    if not serves_any_question:
        random = [name for name in graph.ancestors(names) if graph.nodes[name].role == "random"]
        hidden = Hidden(graph, problem.evidence, random)
    require_room(problem, hidden.nodes, 1, "raise `memory`")
    scheme = Scheme(hidden)
    if serves_any_question:
        graph.remember("gibbs", scheme)
    return scheme


def thinning_for(problem: Problem, scheme: Scheme, options: Options) -> int:
    """How many sweeps there are to each draw that is kept."""
    thin = thinning(problem, scheme.hidden.nodes, _room_for_draws(problem, scheme), options)
    if scheme.nuts_names:  # NUTS holds its whole chain, with the gradients
        chain = chain_options(options)
        require_room(problem, scheme.nuts_names, 2 * chain.chains * chain.iterations, "draw fewer, or raise `memory`")
    return thin


def _room_for_draws(problem: Problem, scheme: Scheme) -> float:
    """How many draws may be kept, in all the chains together."""
    return min(_MOST_KEPT, problem.memory / 32) / max(1, scheme.sites.length)


def run_gibbs(problem: Problem, names: Sequence[str], options: Options) -> DrawsResult:
    """Sample the hidden nodes. All others are drawn forwards from those, when they are asked for."""
    scheme = scheme_for(problem, names)
    chain = chain_options(options)
    if _is_one_rugged_block(problem, scheme):
        return run_nuts(problem, names, chain, options.seed)._replace(method=GIBBS)
    thin = thinning_for(problem, scheme, options)
    room = int(_room_for_draws(problem, scheme))
    completion_seed, *seeds = np.random.SeedSequence(options.seed).spawn(1 + chain.chains)
    placements = placements_for(problem, scheme, chain, seed_for(completion_seed, 14))
    origins = [Origin(seed, starting_corner(n, chain.chains), placements[n]) for n, seed in enumerate(seeds)]
    recipe = Recipe(scheme_for, problem, names)
    relabelling = Relabelling(problem)
    #: The separate peaks, once they have been searched for.
    places: list[Place] | None = [] if relabelling or _has_constraint(problem) else None
    missed_peaks: list[str] = []

    def new_chains(tuned: ChainOptions) -> Chains:
        peaks = [place.peak for place in places or ()]
        new_chain = partial(GibbsChain, options=tuned._replace(draws=chain.draws), thin=thin, room=room, peaks=peaks)
        return Chains("Gibbs", new_chain, scheme, recipe, _in_places(origins, places) if places else origins)

    def start_chains(tuned: ChainOptions) -> Callable[[int], _Sample]:
        """Make new chains. After divergences this is called again, with options for smaller steps."""
        chains = new_chains(tuned)

        def sample_to(sweeps: int) -> _Sample:
            """Run the chains to a length. This may be called again with a greater one."""
            nonlocal chains, places
            records = chains.run_to(sweeps)
            sample = _draw(records, scheme, chain._replace(draws=sweeps))
            if places is None and sample.length == sweeps and _may_be_in_peaks(sample, scheme, chain):
                ends = [record.last for record in records]
                agree = not are_apart(sample.values, chain.chains)
                places, are_too_many = find_places(scheme, ends, chain, seed_for(completion_seed, 5), agree)
                if are_too_many and agree:
                    missed_peaks.append(unfinished_warning())
                if places:
                    chains = new_chains(tuned)
                    return sample_to(sweeps)
            of_peaks = _findings(scheme, places or [], records)
            return sample._replace(values=relabelling.matched(sample.values), of_peaks=of_peaks)

        return sample_to

    try:
        sample = _judged(problem, scheme, start_chains, chain)
    except Unsupported:  # no start was found, and elimination may be able to prove that there is none
        with contextlib.suppress(Unsupported, TooLarge):
            solve(problem._replace(limits_work=True), Goal())
        raise

    # The density and the energy are of a conditional distribution, which changes with every sweep.
    kept = slice(sample.thin - 1, None, sample.thin)
    stats = {name: values[:, kept] for name, values in sample.stats.items() if name not in ("lp", "energy")}
    draws = Draws(problem, sample.values, chain.chains * (sample.length // sample.thin), completion_seed, names)
    diagnostics = {"sweeps": sample.length, "thin": sample.thin, **sample.of_peaks.diagnostics}
    return DrawsResult(
        GIBBS,
        draws,
        [*sample.warnings, *missed_peaks],
        chains=chain.chains,
        stats=stats,
        diagnostics=diagnostics,
        notes=[*relabelling.notes, *sample.of_peaks.notes],
    )


def _is_one_rugged_block(problem: Problem, scheme: Scheme) -> bool:
    """Whether a sweep is just a transition of NUTS, on a density that may have peaks. NUTS weighs those far better."""
    if scheme.sites.names or scheme.conjugate_updates or not scheme.nuts_names:
        return False
    return not is_tame(problem, scheme.nuts_names)


def _has_constraint(problem: Problem) -> bool:
    return any(not event.soft for event in problem.evidence.events)


def _may_be_in_peaks(sample: _Sample, scheme: Scheme, options: ChainOptions) -> bool:
    """Whether to search for peaks. A sliced number moves only locally, so its chains may agree and all miss one.

    Where zeros shut the chains in, as a warning then says, no search could tell that it had found every part.
    """
    if sample.warnings:
        return False
    return bool(scheme.sites.reals) or are_apart(sample.values, options.chains)


def _in_places(origins: Sequence[Origin], places: Sequence[Place]) -> list[Origin]:
    """The chains start in different peaks, so that they will disagree if the jumps fail."""
    return [origin._replace(start=places[number % len(places)].last) for number, origin in enumerate(origins)]


def _findings(scheme: Scheme, places: Sequence[Place], records: Sequence[GibbsRecord]) -> Findings:
    if len(places) < 2:
        return Findings()
    visits = np.sum([record.visits for record in records], axis=0)
    return describe_peaks({telling_name(scheme, places): visits / visits.sum()})


def _draw(records: Sequence[GibbsRecord], scheme: Scheme, options: ChainOptions) -> _Sample:
    """Join what the chains have drawn since their warm-up, which is `options.draws` sweeps unless they were stopped."""
    sweeps = min(record.done for record in records) - options.warmup
    thin = records[0].thin
    require_some_draws(sweeps // thin, options.draws // thin)
    values = {}
    for name in records[0].draws:
        values[name] = np.concatenate([record.draws[name][: sweeps // thin] for record in records])

    after_warmup = slice(1 + options.warmup, 1 + options.warmup + sweeps)
    of_nuts = [record.nuts_stats[after_warmup] for record in records if record.nuts_stats is not None]
    stats = stats_by_name(np.array(of_nuts)) if of_nuts else {}
    return _Sample(sweeps, thin, values, stats, _sticking_warnings(scheme, records))


def _judged(
    problem: Problem,
    scheme: Scheme,
    start_chains: Callable[[ChainOptions], Callable[[int], _Sample]],
    options: ChainOptions,
) -> _Sample:
    """Sample until the checks pass or the budget is spent, and add what the checks make of the draws."""
    has_constraint = _has_constraint(problem)
    per_gradient = gradient_cost(problem, scheme.hidden.nodes)
    nuts_cells = count_cells(problem.graph, scheme.nuts_names)  # NUTS holds its whole chain, with the gradients
    longest = int(problem.memory / (2 * BYTES_PER_DRAWN_CELL * options.chains * max(1, nuts_cells))) - options.warmup
    costs = Costs(_WORK_PER_SWEEP + WORK_PER_CELL * per_gradient, per_gradient, longest)

    advice = "try more `warmup` and `draws`"
    if has_constraint:
        advice = (
            "a constraint may tie unknowns together: write one of them as a function of the others, or give counts "
        )
        advice += "a finite type such as `0..200`"
    if scheme.sites.names and scheme.sites.others:
        advice += "; if components can swap places, give one an `ordered` type, or read one chain with `chains=1`"
    sample, warnings = Extender(problem.graph, start_chains, costs, lambda _: has_constraint).run(options, advice)
    return sample._replace(warnings=[*sample.warnings, *warnings])


def _sticking_warnings(scheme: Scheme, records: Sequence[GibbsRecord]) -> list[str]:
    """Chains that are all shut in the same part of the states agree, so agreement is no proof that none is."""
    factors = scheme.factors
    has_vanished = np.any([record.vanished[factors.watched] for record in records], axis=0)
    suspects = [*factors.blocking.unblocked[:_MOST_TRACED], *factors.watched[has_vanished][:_MOST_TRACED]]
    if not suspects:
        return []
    spans = [factors.span(factor) for factor in suspects]
    lines = dict.fromkeys(f"line {span.line}" for span in spans if span)
    where = listing(lines, 4) if lines else "the tables"
    warning = MassMayBeMissed(
        f"the chains may be stuck: the zeros in {where} tie together more unknowns than Gibbs sampling can draw at "
        'once, so some possible values may be out of its reach; compare with the method "importance" or "bp"'
    )
    return [warning]
