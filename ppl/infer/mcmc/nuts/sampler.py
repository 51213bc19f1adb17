"""Run NUTS on the continuous unknowns, and say in plain words whether its draws can be trusted."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from functools import partial
from typing import cast

import numpy as np

from ppl.errors import TooLarge, Unsupported, plural, show_bytes
from ppl.infer.continuous import continuous_unknowns
from ppl.infer.density.starts import find_start
from ppl.infer.density.target import Target, collapsed_target
from ppl.infer.elimination.completion import Completion
from ppl.infer.mcmc.convergence import Thresholds, interruption_warnings, mixing_warnings, require_some_draws
from ppl.infer.mcmc.nuts.centring import with_information
from ppl.infer.mcmc.nuts.chain import NutsChain, NutsRecord
from ppl.infer.mcmc.nuts.kernels.transition import STATS
from ppl.infer.mcmc.options import ChainOptions
from ppl.infer.mcmc.running import run_on_threads, run_on_worker
from ppl.infer.problem import Problem
from ppl.infer.result import DrawsResult, approximate_method
from ppl.ir import expr as ir
from ppl.ir.branching import branches
from ppl.ir.graph import Graph, Loop, Node, names_in
from ppl.native.gradient import Evaluator
from ppl.runtime.shipping import Recipe
from ppl.runtime.threads import seed_for
from ppl.runtime.workers import Job, available

NUTS = approximate_method("NUTS")

_GREATEST_RHAT = 1.01
_LEAST_ESS_PER_CHAIN = 100
#: The share of trajectories that may reach `max_depth` without a warning.
_MOST_CUT_SHORT = 0.05
_BYTES_PER_NUMBER = 40.0


def sampled_names(problem: Problem, wanted: Collection[str]) -> list[str]:
    """The continuous unknowns that the evidence bears on. If there are none, those that the question does."""
    names = continuous_unknowns(problem) or continuous_unknowns(problem, wanted)
    if not names:
        raise Unsupported("NUTS samples continuous unknowns, and there are none here", hint='use the method "auto"')
    for name in sorted(problem.graph.ancestors(wanted).difference(names)):
        node = problem.graph.nodes[name]
        if _has_improper_prior(node) and name not in problem.evidence.values:
            message = f"`{name}` has an improper prior and no evidence, so it has no posterior"
            raise Unsupported(message, node.span, "give it a proper prior")
    return names


def _has_improper_prior(node: Node) -> bool:
    return any(isinstance(branch, ir.Dist) and branch.family.draw is None for branch in branches(node.expr))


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


def run_nuts(problem: Problem, wanted: Collection[str], options: ChainOptions, seed: int | None) -> DrawsResult:
    """Sample the continuous unknowns. All others are drawn given those, when they are asked for."""
    names = sampled_names(problem, wanted)
    target = collapsed_target(problem, names)
    size = bytes_for(target, options)
    if size > problem.memory:
        message = f"these chains need about {show_bytes(size)}, past the budget of {show_bytes(problem.memory)}"
        raise TooLarge(message, hint="draw fewer, or raise `memory`")

    completion_seed, *chain_seeds = np.random.SeedSequence(seed).spawn(1 + options.chains)
    problem = with_information(target, options, seed_for(completion_seed, 3))
    target = collapsed_target(problem, names)
    if available():
        rebuilt_target = cast(Target, Recipe(collapsed_target, problem, names))  # it unpickles as one
        records = list(Job(partial(_chain_on_worker, rebuilt_target, options)).map(chain_seeds))
    else:
        chains = [_new_chain(target, options, chain_seed) for chain_seed in chain_seeds]
        run_on_threads(chains, "NUTS")
        records = [chain.record() for chain in chains]

    length = min(record.done for record in records) - options.warmup
    require_some_draws(length, options.draws)
    kept = slice(1 + options.warmup, 1 + options.warmup + length)
    positions = np.concatenate([record.positions[kept] for record in records])
    stats = stats_by_name(np.array([record.stats[kept] for record in records]))

    values = target.all_values(positions, np.random.default_rng(seed_for(completion_seed, 2)))
    draws = Completion(problem, values, len(positions), completion_seed, wanted)
    warnings = _warnings(target.problem.graph, values, stats, options)
    return DrawsResult(NUTS, draws, warnings, chains=len(records), stats=stats)


def stats_by_name(stats: np.ndarray) -> dict[str, np.ndarray]:
    """Split an array over (chain, draw, statistic) along its last axis."""
    return {name: stats[..., column] for column, name in enumerate(STATS)}


def _new_chain(target: Target, options: ChainOptions, seed: np.random.SeedSequence) -> NutsChain:
    density = Evaluator(target.function)
    rng = np.random.Generator(np.random.SFC64(seed))
    return NutsChain(density, find_start(target, density, rng), rng, options)


def _chain_on_worker(target: Target, options: ChainOptions, seed: np.random.SeedSequence) -> NutsRecord:
    chain = _new_chain(target, options, seed)
    run_on_worker(chain)
    return chain.record()


def _warnings(
    graph: Graph, values: Mapping[str, np.ndarray], stats: Mapping[str, np.ndarray], options: ChainOptions
) -> list[str]:
    diverged = stats["diverging"] > 0
    chains, length = diverged.shape
    warnings = interruption_warnings(length, options)

    advice = "try more `warmup` and `draws`, tighter priors, or an `ordered` type if components can swap places"
    if names_along_time(graph).issuperset(values):
        advice += '; along time, the method "particle" copes with several peaks'
    thresholds = Thresholds(_GREATEST_RHAT, _LEAST_ESS_PER_CHAIN * chains)
    warnings += mixing_warnings(graph, values, chains, thresholds, advice)

    if diverged.any():
        warnings.append(
            f"{int(diverged.sum()):,} of {plural(diverged.size, 'transition')} diverged, so the answers may be biased; "
            f"look first at `{_cause_of_divergences(graph, values, diverged)}`; "
            "try `target_accept=0.99`, give each scale the type `positive`, "
            "or write `x = mean + scale * z` with `z ~ Normal(0, 1)`"
        )
    cut_short = (stats["tree_depth"] >= options.max_depth).mean()
    if cut_short > _MOST_CUT_SHORT:
        warnings.append(
            f"{cut_short:.0%} of the trajectories were cut short at `max_depth`, which makes sampling slow; "
            "look for unknowns that the data cannot tell apart, or a prior that is improper"
        )
    return warnings


def _cause_of_divergences(graph: Graph, values: Mapping[str, np.ndarray], diverged: np.ndarray) -> str:
    """Name the cell whose draws just before a divergence lie most to one side of its median.

    Scales are the usual cause, so only the variables that are always positive are suspected, if there are any.
    """
    is_before_divergence = np.roll(diverged.ravel(), -1)
    scales = {name: draws for name, draws in values.items() if np.nanmin(draws) > 0}
    suspects = []
    for name, draws in (scales or values).items():
        sides = np.sign(draws[is_before_divergence] - np.median(draws, axis=0))
        imbalance = np.abs(np.nan_to_num(sides.mean(axis=0)))
        cell = np.unravel_index(imbalance.argmax(), imbalance.shape)
        suspects.append((imbalance[cell], graph.nodes[name].show_cell(cell)))
    _, worst = max(suspects)
    return worst
