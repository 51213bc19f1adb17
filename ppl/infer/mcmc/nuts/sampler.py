"""Run NUTS on the continuous unknowns, and say in plain words whether its draws can be trusted."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ppl.errors import TooLarge, Unsupported, show_bytes
from ppl.infer.continuous import continuous_unknowns
from ppl.infer.density.starts import find_start
from ppl.infer.density.target import Target, collapsed_target
from ppl.infer.elimination.completion import Completion
from ppl.infer.mcmc.convergence import has_improper_prior, require_some_draws
from ppl.infer.mcmc.divergences import is_near_wall
from ppl.infer.mcmc.extending import Costs, Extender, gradient_cost
from ppl.infer.mcmc.nuts.centring import Centring, centring_diagnostics
from ppl.infer.mcmc.nuts.chain import NutsChain, NutsRecord
from ppl.infer.mcmc.nuts.kernels.transition import STATS
from ppl.infer.mcmc.nuts.peaks.shares import scale_failures
from ppl.infer.mcmc.options import ChainOptions
from ppl.infer.mcmc.peak_notes import Findings
from ppl.infer.mcmc.running import Chains
from ppl.infer.problem import Problem
from ppl.infer.relabelling.glance import may_mix
from ppl.infer.result import DrawsResult, approximate_method
from ppl.infer.starts.survey import Survey, needs_search, require_held_scales
from ppl.ir.graph import Graph, Loop, names_in
from ppl.native.gradient import Evaluator
from ppl.runtime.shipping import Recipe
from ppl.runtime.threads import seed_for

if TYPE_CHECKING:
    from ppl.infer.mcmc.nuts.peaks.weighing import Weighing

NUTS = approximate_method("NUTS")

_BYTES_PER_NUMBER = 40.0
#: How many of the eliminator's multiply-adds take as long as one cell of a gradient.
_MULTIPLY_ADDS_PER_CELL = 25
_SURVEYED_PER_TRANSITION = 5  # gradients
_LEAST_SURVEYED = 10_000


def sampled_names(problem: Problem, wanted: Collection[str]) -> list[str]:
    """The continuous unknowns that the evidence bears on. If there are none, those that the question does."""
    names = continuous_unknowns(problem) or continuous_unknowns(problem, wanted)
    if not names:
        raise Unsupported("NUTS samples continuous unknowns, and there are none here", hint='use the method "auto"')
    for name in sorted(problem.graph.ancestors(wanted).difference(names)):
        node = problem.graph.nodes[name]
        if has_improper_prior(node) and name not in problem.evidence.values:
            message = f"`{name}` has an improper prior and no evidence, so it has no posterior"
            raise Unsupported(message, node.span, "give it a proper prior")
    return names


def names_along_time(graph: Graph) -> set[str]:
    """The nodes that are made one step after another, in a loop."""
    loops = [step for step in graph.steps if isinstance(step, Loop)]
    return {name for loop in loops for name in names_in(loop)}


def bytes_for(target: Target, options: ChainOptions) -> float:
    """The memory for the chains, and for the draws of the normal cells that the density integrates out."""
    numbers = options.iterations * target.function.size
    if target.block:
        nodes = target.problem.graph.nodes
        numbers += options.draws * sum(math.prod(nodes[name].shape) for name in target.block.hidden)
    return _BYTES_PER_NUMBER * options.chains * numbers


class Origin(NamedTuple):
    """What tells one chain from the others."""

    seed: np.random.SeedSequence
    #: Its first position. With None, the chain looks for one.
    start: np.ndarray | None


class Sample(NamedTuple):
    """The draws of all the chains so far, without their warm-up."""

    #: The unconstrained numbers, over (draw, coordinate), with the chains end to end.
    positions: np.ndarray
    #: The unknowns in the user's terms, each with the chains end to end.
    values: dict[str, np.ndarray]
    #: The statistics of each transition, over (chain, draw).
    stats: dict[str, np.ndarray]
    #: What the steps that made it have to tell the user.
    warnings: Sequence[str] = ()
    diagnostics: Mapping[str, Any] = {}
    notes: Sequence[str] = ()

    @property
    def length(self) -> int:
        """How many draws each chain has."""
        return self.stats["diverging"].shape[1]


def run_nuts(problem: Problem, wanted: Collection[str], options: ChainOptions, seed: int | None) -> DrawsResult:
    """Sample the continuous unknowns. All others are drawn given those, when they are asked for."""
    names = sampled_names(problem, wanted)
    root_seed = np.random.SeedSequence(seed)
    sample = sample_target(problem, names, options, root_seed)
    draws = Completion(problem, sample.values, len(sample.positions), seed_for(root_seed, 0), wanted)
    return DrawsResult(
        NUTS,
        draws,
        sample.warnings,
        chains=options.chains,
        stats=sample.stats,
        diagnostics=sample.diagnostics,
        notes=sample.notes,
    )


def sample_target(problem: Problem, names: list[str], options: ChainOptions, seed: np.random.SeedSequence) -> Sample:
    """Run chains on the density of some unknowns, until their checks pass or the budget is spent."""
    target = collapsed_target(problem, names)
    _require_room(target, options)
    shared_seed, *chain_seeds = seed.spawn(1 + options.chains)

    require_held_scales(target)
    survey = Survey(target, np.random.default_rng(seed_for(shared_seed, 4)), _survey_budget(options))
    starts = survey.starts(options.chains, options.init)
    origins = [Origin(*pair) for pair in zip(chain_seeds, starts, strict=True)]
    recipe = Recipe(collapsed_target, problem, names)
    weighing = _weighing(target, recipe, survey, options, seed_for(shared_seed, 5))

    def start_chains(options: ChainOptions) -> Callable[[int], Sample]:
        """Make new chains. After divergences this is called again, with options for smaller steps."""
        plain = partial(Chains, "NUTS", partial(_new_chain, options=options), target, recipe, origins)
        run_to = weighing.runner(plain, options) if weighing else plain().run_to

        def sample_to(draws: int) -> Sample:
            """Run the chains to a length. This may be called again with a greater one."""
            records = run_to(draws)
            sample = _draw(records, target, options._replace(draws=draws), seed_for(shared_seed, 2))
            sample = _match_components(problem, sample)
            return _with_findings(sample, weighing.findings(records)) if weighing else sample

        return sample_to

    sample = _judged(target, start_chains, options)
    return sample._replace(warnings=[*sample.warnings, *scale_failures(target, sample.positions, sample.warnings)])


def _require_room(target: Target, options: ChainOptions) -> None:
    size = bytes_for(target, options)
    memory = target.problem.memory
    if size > memory:
        message = f"these chains need about {show_bytes(size)}, past the budget of {show_bytes(memory)}"
        raise TooLarge(message, hint="draw fewer, or raise `memory`")


def _survey_budget(options: ChainOptions) -> int:
    """Allow the search for starts about as many gradients as the chains will take at the least."""
    return max(_SURVEYED_PER_TRANSITION * options.chains * options.iterations, _LEAST_SURVEYED)


def _weighing(
    target: Target, recipe: Recipe, survey: Survey, options: ChainOptions, seed: np.random.SeedSequence
) -> Weighing | None:
    """Prepare to weigh the posterior's peaks, unless it is known to have just one."""
    summits = [peak.position for peak in survey.peaks]
    if not summits and not needs_search(target):
        return None
    from ppl.infer.mcmc.nuts.peaks.weighing import Weighing

    return Weighing(target, recipe, summits, partial(_find_summits, target, options), options, seed)


def _find_summits(target: Target, options: ChainOptions, seed: np.random.SeedSequence) -> list[np.ndarray]:
    survey = Survey(target, np.random.default_rng(seed), _survey_budget(options))
    return [peak.position for peak in survey.peaks]


def _new_chain(target: Target, origin: Origin, options: ChainOptions) -> NutsChain:
    centring = Centring(target)
    density = centring.density
    rng = np.random.Generator(np.random.SFC64(origin.seed))
    start = find_start(target, density, rng) if origin.start is None else origin.start
    return NutsChain(density, start, rng, options, centring)


def _draw(records: Sequence[NutsRecord], target: Target, options: ChainOptions, seed: np.random.SeedSequence) -> Sample:
    """Join what the chains have drawn since their warm-up, which is `options.draws` each unless they were stopped."""
    length = min(record.done for record in records) - options.warmup
    require_some_draws(length, options.draws)
    kept = slice(1 + options.warmup, 1 + options.warmup + length)
    positions = np.concatenate([record.positions[kept] for record in records])
    stats = stats_by_name(np.array([record.stats[kept] for record in records]))
    values = target.all_values(positions, np.random.default_rng(seed))
    return Sample(positions, values, stats, diagnostics=centring_diagnostics([record.centring for record in records]))


def _match_components(problem: Problem, sample: Sample) -> Sample:
    """Where components can swap labels, give each the same label in every draw."""
    if not may_mix(problem):
        return sample
    from ppl.infer.relabelling.matching import Relabelling

    relabelling = Relabelling(problem)
    return sample._replace(values=relabelling.matched(sample.values), notes=[*sample.notes, *relabelling.notes])


def _with_findings(sample: Sample, of_peaks: Findings) -> Sample:
    return sample._replace(
        warnings=[*sample.warnings, *of_peaks.warnings],
        diagnostics={**sample.diagnostics, **of_peaks.diagnostics},
        notes=[*sample.notes, *of_peaks.notes],
    )


def _judged(
    target: Target, start_chains: Callable[[ChainOptions], Callable[[int], Sample]], options: ChainOptions
) -> Sample:
    """Sample until the checks pass or the budget is spent, and add what the checks make of the draws."""
    problem = target.problem

    def meets_wall(sample: Sample) -> bool:
        return is_near_wall(Evaluator(target.function), sample.positions)

    without_draws = bytes_for(target, options._replace(draws=0))
    per_draw = bytes_for(target, options._replace(warmup=0, draws=1))
    longest = int((problem.memory - without_draws) / max(per_draw, 1))
    costs = Costs(0, gradient_cost(problem, target.names) + target.plan.work / _MULTIPLY_ADDS_PER_CELL, longest)

    advice = "try tighter priors, more `warmup`, or a form in which the data can tell the unknowns apart"
    if names_along_time(problem.graph).issuperset(target.names):
        advice += '; along time, the method "particle" copes with several peaks'
    sample, warnings = Extender(problem.graph, start_chains, costs, meets_wall).run(options, advice)
    return sample._replace(warnings=[*sample.warnings, *warnings])


def stats_by_name(stats: np.ndarray) -> dict[str, np.ndarray]:
    """Split an array over (chain, draw, statistic) along its last axis."""
    return {name: stats[..., column] for column, name in enumerate(STATS)}
