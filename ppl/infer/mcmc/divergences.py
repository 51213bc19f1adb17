"""Divergent transitions: how to cure them, and what to say of those that remain.

A trajectory diverges where the density curves too sharply for its steps, as in the neck of a funnel. The chain then
stays out of that region, and its answers are biased. It also diverges at a wall, past which the density is zero. That
does no harm, and no step is small enough to prevent it.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ppl.errors import plural
from ppl.infer.mcmc.options import ChainOptions
from ppl.infer.notices import Failure
from ppl.ir.graph import Graph
from ppl.native.gradient import Evaluator

#: A run has failed if more than this share of its transitions diverged, and more than this number.
_FAILING_SHARE = 0.01
_FAILING_COUNT = 10
#: New chains aim at this share of the rejections that the last ones had, within these bounds.
_FEWER_REJECTIONS = 0.25
_LEAST_TARGET_ACCEPT = 0.95
_GREATEST_TARGET_ACCEPT = 0.999
#: There is a wall if the density is zero at this many of so many points near the draws.
_PROBES_PAST_WALL = 2
_PROBES = 200


def smaller_steps(options: ChainOptions, stats: Mapping[str, np.ndarray]) -> ChainOptions:
    """The options for chains that aim at fewer rejections than some others had."""
    accepted = max(float(np.median(stats["acceptance_rate"].mean(axis=1))), options.target_accept or 0)
    target = 1 - _FEWER_REJECTIONS * (1 - accepted)
    return options._replace(target_accept=min(max(target, _LEAST_TARGET_ACCEPT), _GREATEST_TARGET_ACCEPT))


def is_near_wall(density: Evaluator, positions: np.ndarray) -> bool:
    """Whether the density is zero near some draws. Each probe moves a draw by half the gap between two others."""
    rng = np.random.default_rng(0)
    here, first, second = positions[rng.integers(len(positions), size=(3, _PROBES))]
    log_densities = np.array([density(point)[0] for point in here + (first - second) / 2])
    return int(np.count_nonzero(~(log_densities > -np.inf))) >= _PROBES_PAST_WALL


def divergence_warnings(
    graph: Graph, values: Mapping[str, np.ndarray], stats: Mapping[str, np.ndarray], meets_wall: bool
) -> list[str]:
    """The warning for chains in which some transitions diverged."""
    diverged = stats["diverging"] > 0
    count = int(diverged.sum())
    counted = f"{count:,} of {plural(diverged.size, 'transition')} diverged"
    if meets_wall:
        return [
            f"{counted}, at a wall past which the density is zero, so the sampler may have missed what lies close to "
            "it; write a limit on an unknown as its type, such as `positive`"
        ]
    advice = (
        "try tighter priors, give each scale the type `positive`, "
        "or write `x = mean + scale * z` with `z ~ Normal(0, 1)`"
    )
    suspect = _suspect(graph, values, diverged)
    if suspect is not None:
        advice = f"look first at `{suspect}`; {advice}"
    if count > max(_FAILING_COUNT, _FAILING_SHARE * diverged.size):
        return [Failure(f"{counted}, so do not trust these answers; {advice}")]
    return [f"{counted}, so the answers may be slightly biased; {advice}"]


def _suspect(graph: Graph, values: Mapping[str, np.ndarray], diverged: np.ndarray) -> str | None:
    """Name the cell whose draws just before a divergence lie most to one side of its median.

    Scales are the usual cause, so only the variables that are always positive are suspected, if there are any.
    """
    is_before_divergence = np.roll(diverged.ravel(), -1)
    numbers = {}
    for name, draws in values.items():
        is_thinned = len(draws) != diverged.size
        if draws.size and not is_thinned and not graph.nodes[name].discrete:
            numbers[name] = draws
    scales = {name: draws for name, draws in numbers.items() if not (draws <= 0).any()}
    suspects = []
    for name, draws in (scales or numbers).items():
        sides = np.sign(draws[is_before_divergence] - np.median(draws, axis=0))
        imbalance = np.abs(np.nan_to_num(sides.mean(axis=0)))
        cell = np.unravel_index(imbalance.argmax(), imbalance.shape)
        suspects.append((imbalance[cell], graph.nodes[name].show_cell(cell)))
    return max(suspects)[1] if suspects else None
