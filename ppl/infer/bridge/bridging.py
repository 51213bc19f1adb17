"""Bridge between the posterior of one connected model and a proposal.

The first half of each chain fits the proposal, and the second half makes the estimate. A proposal that had seen those
draws would be too close to them, and the estimate too low.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ppl.errors import ModelError, TooLarge, Unsupported, plural
from ppl.infer import planner
from ppl.infer.bridge.densities import Density, Summed, density_of
from ppl.infer.bridge.iteration import Estimate, bridge
from ppl.infer.bridge.priors import missing_constants
from ppl.infer.bridge.proposal import fit_proposal
from ppl.infer.density.target import collapsed_target
from ppl.infer.estimates import slabbed
from ppl.infer.mcmc.method import directed_for_gradients
from ppl.infer.mcmc.nuts.sampler import sample_target, sampled_names
from ppl.infer.mcmc.options import ChainOptions
from ppl.infer.notices import Failure, MassMayBeMissed, alarms
from ppl.infer.options import INDEPENDENT_DRAWS, Options
from ppl.infer.plan import shown
from ppl.infer.problem import Problem, real_fields
from ppl.infer.query import DrawsQuery
from ppl.infer.real_fields.directing import with_vectors
from ppl.infer.relabelling.matching import Copy, Relabelling
from ppl.infer.result import DrawsResult, MarginalsResult

#: A proposal is fitted to half the draws, and there must be so many of those for each number, and in each chain.
_DRAWS_PER_NUMBER = 2
_SHORTEST_HALF = 16
_MOST_NUMBERS = 2000
_FEWEST_PROPOSALS = 4000
_MOST_PROPOSED_NUMBERS = 1 << 23


class Sample(NamedTuple):
    """The draws of some Markov chains."""

    #: It gives a name's draws, with the chains end to end, or raises `KeyError`.
    draws_of: Callable[[str], np.ndarray]
    result: DrawsResult


class Bridged(NamedTuple):
    estimate: Estimate
    warnings: Sequence[str] = ()


class _Points(NamedTuple):
    """A sample's positions, over (chain, draw, number), all in one copy of the posterior."""

    positions: np.ndarray
    copy: Copy
    warnings: Sequence[str]


def bridged(problem: Problem, sample: Sample | None, rng: np.random.Generator) -> Bridged:
    """Estimate the log evidence. Without a `sample` that has every unknown, chains are run first."""
    fields = directed_for_gradients(_with_vectors(problem), ())
    constants = Estimate(float(fields.normalised(0.0, required=True)))
    flat = slabbed(fields.problem)
    constants = constants.plus(missing_constants(flat, rng))
    density = density_of(flat)
    if not density.size:
        raise Unsupported("there is no unknown to bridge over")
    _require_enough(density, math.inf)

    points = _points(density, sample, rng)
    half = points.positions.shape[1] // 2
    proposal = fit_proposal(points.positions[:, :half])
    draws = points.positions[:, half:].reshape(-1, density.size)
    count = max(_FEWEST_PROPOSALS, min(2 * len(draws), _MOST_PROPOSED_NUMBERS // density.size))
    proposals = proposal.draw(count, rng)

    at_draws = density.log_density(draws) - proposal.log_density(draws)
    if not np.isfinite(at_draws).all():
        raise Unsupported(f"the density cannot be computed at some draws of {shown(density.names)}")
    at_proposals = density.log_density(proposals) - proposal.log_density(proposals)
    if points.copy.log_count:
        at_proposals[~points.copy.holds(density.continuous_values(proposals))] = -np.inf

    estimate = bridge(at_draws.reshape(len(points.positions), -1), at_proposals)
    estimate = estimate.plus(Estimate(points.copy.log_count))
    return Bridged(estimate.plus(constants), points.warnings)


def _with_vectors(problem: Problem) -> Problem:
    """Write each Gaussian field as a normal vector, whose density has its partition function."""
    fields = real_fields(problem.graph)
    if not fields:
        return problem
    rewritten = with_vectors(problem, fields, ())
    for field, vector in rewritten.vectors.items():
        if vector.distribution.flat_count:
            message = f"the field of `{field.names[0]}` is improper, so the model has no evidence"
            raise ModelError(message, vector.span, "add a factor such as `-x^2 / 2`, or use `ICAR`")
    return rewritten.problem


def _require_enough(density: Density, draws: float) -> None:
    numbers = f"the {plural(density.size, 'number')} of {shown(density.names)}"
    if density.size > _MOST_NUMBERS:
        raise TooLarge(f"bridge sampling cannot fit a proposal to {numbers}, which is past {_MOST_NUMBERS:,}")
    needed = 2 * _DRAWS_PER_NUMBER * density.size
    if draws < needed:
        message = f"{draws:,} draws are too few for bridge sampling over {numbers}"
        raise TooLarge(message, hint=f"sample with at least {needed:,} draws in all")


def _points(density: Density, sample: Sample | None, rng: np.random.Generator) -> _Points:
    """Find the positions of a sample's draws or, failing that, of some new ones."""
    problem = density.coordinates.problem
    values = _values(sample, density.names) if sample else None
    if sample is None or values is None:
        method = "nuts" if isinstance(density, Summed) else "gibbs"
        options = Options(method, int(rng.integers(1 << 62)), enough=2 * _DRAWS_PER_NUMBER * density.size)
        result = planner.answer(problem, DrawsQuery(tuple(density.names), INDEPENDENT_DRAWS), options)
        values = {name: result.draws[name] for name in density.names}
    else:
        result = sample.result

    count = len(values[density.names[0]])
    _require_enough(density, count)
    length = count // result.chains
    if length < 2 * _SHORTEST_HALF:
        raise TooLarge(f"bridge sampling needs {2 * _SHORTEST_HALF} draws in each chain", hint="try more `draws`")

    copy = Relabelling(problem).one_copy(values)
    positions = density.positions(copy.moved_in(values), np.arange(count) % length < length // 2, rng)
    if positions is None:
        return _points_from_new_chains(density, copy, rng)
    return _Points(positions.reshape(result.chains, length, -1), copy, doubts_about(result))


def _values(sample: Sample, names: Sequence[str]) -> dict[str, np.ndarray] | None:
    """The draws of some names. A saved posterior lacks those of the nodes that only its sampler had."""
    try:
        return {name: sample.draws_of(name) for name in names}
    except KeyError:
        return None


def _points_from_new_chains(density: Density, copy: Copy, rng: np.random.Generator) -> _Points:
    """Run NUTS on the density itself, where values do not show their numbers, as those of a Gaussian process do not."""
    if not isinstance(density, Summed) or copy.log_count:
        message = f"bridge sampling cannot find the unconstrained numbers behind the draws of {shown(density.names)}"
        raise Unsupported(message, hint="if they are rounded to 0 or 1, give them priors that keep further from those")
    options = ChainOptions(may_go_on=True)
    problem = density.target.problem
    names = sampled_names(problem, ())
    sample = sample_target(problem, names, options, np.random.SeedSequence(int(rng.integers(1 << 62))))
    # The density may integrate out more than NUTS does.
    positions = density.within_one_turn(sample.positions[:, collapsed_target(problem, names).mask(density.names)])
    return _Points(positions.reshape(options.chains, sample.length, -1), copy, alarms(sample.warnings))


def doubts_about(result: DrawsResult | MarginalsResult) -> list[str]:
    """What the checks said of some draws. Those of a part of the posterior show only its share of the evidence."""
    if result.diagnostics.get("starts_elsewhere") or "drift" in result.diagnostics:
        return [Failure("the draws are of one local optimum among several, so this is only that one's evidence")]
    return [Failure(each) if isinstance(each, MassMayBeMissed) else each for each in alarms(result.warnings)]
