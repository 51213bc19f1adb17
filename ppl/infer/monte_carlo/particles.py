"""The bootstrap particle filter, and a smoother that draws whole paths backwards through its particles.

At each step the filter propagates every particle by the model's own transition, weighs it by that step's evidence, and
resamples (Gordon, Salmond and Smith, 1993). The product of the steps' mean weights estimates the probability of the
evidence.

Tracing the last particles' ancestors would give paths that all share one distant past. So the smoother lets each path
change its past for another particle's, by a few Metropolis moves at every step (Bunch and Godsill, 2013). Both take
time linear in the steps and in the particles.

A choice of particles is an array of their numbers, with the axes (choice, row). `rows.py` says what the rows are.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ppl.errors import as_written
from ppl.infer.draws import Draws, Filtered
from ppl.infer.forward.ancestral import Sampler
from ppl.infer.hidden import Hidden
from ppl.infer.monte_carlo.proposals import nothing_fitted, observed_in_each
from ppl.infer.monte_carlo.resampling import Weights, Worth, effective_count, systematic_resample
from ppl.infer.monte_carlo.rows import Rows
from ppl.infer.monte_carlo.timeline import Timeline, timeline_for
from ppl.infer.notices import PASSING_ESS, failures, interrupted
from ppl.infer.options import INDEPENDENT_DRAWS, Options
from ppl.infer.problem import BYTES_PER_DRAWN_CELL, Problem, count_cells, require_room
from ppl.infer.result import DrawsResult, approximate_method
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope
from ppl.ir.graph import Node, Step
from ppl.native.generate import batches
from ppl.syntax.printer import show_label

FILTER = approximate_method("particle filter")
SMOOTHER = approximate_method("particle smoother")

#: The smoother's moves at one step end after so many, or once this share of the paths has moved.
_MOST_MOVES = 8
_ENOUGH_MOVED = 0.75

_FEWEST_PARTICLES = 500
#: Particles that are worth fewer independent ones than this have collapsed.
_LEAST_ESS = 50
#: How many times over the particles' cells are held.
_COPIES = 2
#: The cells that a further run, with more particles, may take, and how many times as many it has at least and at most.
_MOST_CELLS = 40_000_000
_LEAST_FACTOR = 2
_GREATEST_FACTOR = 10
_MOST_RUNS = 3


class ParticleFilter:
    """Some particles, and their history."""

    def __init__(self, timeline: Timeline, count: int, rng: np.random.Generator) -> None:
        hidden = timeline.hidden
        self.timeline = timeline
        self.count = count
        self.rng = rng
        self.rows = Rows(hidden, timeline.time.domain)

        #: Each particle's static cells and its last few steps, as (particle, *axes).
        self.ring = {name: np.full((count, *timeline.ring_shape(name)), np.nan) for name in hidden.nodes}
        self._sampler = _ring_sampler(timeline, count, rng)
        self._sampler.arrays.update(self.ring)
        self._nodes = self._sampler.nodes(hidden.nodes)
        self._scope = Scope(self._sampler.arrays, noise=self._sampler.noise)
        #: The axis of particles.
        self.index = self._sampler.index

        steps = timeline.time.size
        #: Each step's cells once they are resampled, as (step, particle, *other axes).
        self.history = {name: np.empty((steps, *self.cells_at(name, 0).shape)) for name in timeline.time_axes}
        #: For each step, the parent of each of those particles among the ones of the step before.
        self.parents = np.empty((steps, count, self.rows.count), np.int32)
        #: The static cells as they were first drawn and, for each step, which of those each particle has.
        self.first_statics: dict[str, np.ndarray] = {}
        self.roots = np.empty((steps if timeline.static else 0, count, self.rows.count), np.int32)
        #: The effective sample size of the weights, as (step, row).
        self.ess = np.zeros((steps, self.rows.count))
        self.log_evidence = np.zeros(self.rows.count)

    def run(self) -> None:
        """Filter to the last step, or until no particle fits the evidence."""
        timeline = self.timeline
        evidence = timeline.schedule(timeline.hidden.weights, self.index)
        self._draw(timeline.static_program, self._scope)
        self.first_statics = {name: self.ring[name].copy() for name in timeline.static}
        for step in range(timeline.time.size):
            now = self.scope_at(step)
            self._propagate(now)
            weights = self._weigh(step, self.rows.log_weights(evidence.due_at(step), now, self.index))
            self._resample(step, weights)
            if self.rows.leave_no_answer(self.is_empty):
                return

    def _propagate(self, now: Scope) -> None:
        """Draw each particle's cells of one step from the transition, given its past."""
        self._draw(self.timeline.step_program, now)

    def _weigh(self, step: int, log_likelihoods: np.ndarray) -> Weights:
        """The transition is the proposal, so a weight is just a likelihood. Their mean estimates p(yₜ | past y)."""
        weights = Weights.from_logs(log_likelihoods)
        self.ess[step] = weights.ess
        self.log_evidence += weights.log_sum - math.log(self.count)
        return weights

    def _resample(self, step: int, weights: Weights) -> None:
        """Replace the particles by copies in proportion to their weights, and note where each came from."""
        chosen = systematic_resample(weights.relative, self.count, self.rng)
        for name, values in self.rows.take_all(self.ring, chosen).items():
            self.ring[name][:] = values
        self.store(step)
        self.parents[step] = chosen
        if self.timeline.static:
            self.roots[step] = _look_up(self.roots[step - 1], chosen) if step else chosen

    def _draw(self, program: Sequence[Step], scope: Scope) -> None:
        for part in program:
            for node, cells in batches(part, self._nodes, scope, [self.index]):
                self._put_in_ring(node, cells, self._sampler.produce(node, cells))

    def _put_in_ring(self, node: Node, cells: Scope, values: np.ndarray) -> None:
        timeline = self.timeline
        subscripts = []
        is_whole_step = node.name in timeline.time_axes
        for index in node.plates:
            if index in timeline.indexes:
                subscripts.append(cells.indexes[index] % timeline.window)
            else:
                subscripts.append(cells.indexes[index])
                is_whole_step &= index in cells.runs
        if is_whole_step:  # a view is much quicker to fill than a list of cells
            self.cells_at(node.name, subscripts[timeline.time_axes[node.name]])[:] = values
        else:
            self.ring[node.name][(cells.indexes[self.index], *subscripts)] = values

    @property
    def is_empty(self) -> np.ndarray:
        """For each row, whether there was a step at which no particle fitted the evidence."""
        return self.log_evidence == -np.inf

    def scope_at(self, step: int) -> Scope:
        return self._scope.at(dict.fromkeys(self.timeline.indexes, step))

    def cells_at(self, name: str, step: int) -> np.ndarray:
        """A view of one step's cells in the ring."""
        subscripts: list[Any] = [slice(None)] * (1 + self.timeline.time_axes[name])
        subscripts.append(step % self.timeline.window)
        return self.ring[name][tuple(subscripts)]

    def store(self, step: int) -> None:
        """Copy one step from the ring to the history."""
        for name, history in self.history.items():
            history[step] = self.cells_at(name, step)

    def all_steps(self, name: str) -> np.ndarray:
        """A node's cells in the history, as (particle, *axes)."""
        if name in self.timeline.static:
            return self.ring[name]
        return np.moveaxis(self.history[name], 0, 1 + self.timeline.time_axes[name])


def _ring_sampler(timeline: Timeline, count: int, rng: np.random.Generator) -> Sampler:
    """An ancestral sampler of the hidden nodes, whose lines read the ring."""
    hidden = timeline.hidden
    nodes = dict(hidden.graph.nodes)
    for name, node in hidden.nodes.items():
        nodes[name] = replace(node, body=timeline.in_ring(node.body or ir.FAULT))
    graph = replace(hidden.graph, nodes=nodes)
    return Sampler(graph, count, rng, hidden.nodes, observed_in_each(hidden, count), hidden.evidence.bounds)


def _look_up(by_particle: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """The entries of an array over (particle, row) for a choice of particles."""
    return np.take_along_axis(by_particle, chosen, axis=0)


class BackwardSmoother:
    """It turns a finished filter's history into whole paths, from the last step to the first.

    Given a path's future, its past is one of the filter's particles, with a probability in proportion to the density
    of that future given that particle. The ring holds the start of each path's future, beside the past that is tried.
    """

    def __init__(self, particles: ParticleFilter) -> None:
        self._particles = particles
        self._timeline = particles.timeline
        self._rows = particles.rows
        hidden = self._timeline.hidden
        self._terms = self._timeline.schedule([*hidden.densities, *hidden.observations], particles.index)

    def run(self) -> np.ndarray:
        """Rewrite the history, and give the effective number of distinct particles in the paths, as (step, row)."""
        particles = self._particles
        last = self._timeline.time.size - 1
        distinct = np.empty_like(particles.ess)
        distinct[last] = effective_count(particles.parents[last])
        ancestors = particles.parents[last]
        for step in range(last - 1, -1, -1):
            chosen = self._metropolis(step, ancestors)
            self._recall(step, chosen, 1)
            particles.store(step)
            ancestors = _look_up(particles.parents[step], chosen)
            distinct[step] = effective_count(ancestors)
        return distinct

    def _metropolis(self, step: int, chosen: np.ndarray) -> np.ndarray:
        """Offer each path the past of a random particle of a step, a few times, and give those that they end with."""
        rng = self._particles.rng
        log_density = self._log_future(step, chosen)
        has_moved = np.zeros(chosen.shape, bool)
        for _ in range(_MOST_MOVES):
            offered = rng.integers(self._particles.count, size=chosen.shape)
            log_offered = np.where(self._has_same_statics(step, offered), self._log_future(step, offered), -np.inf)
            # This is the test u < offered / present, in logarithms.
            is_accepted = log_offered + rng.standard_exponential(chosen.shape) > log_density
            chosen = np.where(is_accepted, offered, chosen)
            log_density = np.where(is_accepted, log_offered, log_density)
            has_moved |= is_accepted
            if has_moved.mean(axis=0).min() > _ENOUGH_MOVED:
                break
        return chosen

    def _log_future(self, step: int, pasts: np.ndarray) -> np.ndarray:
        """The log density of each path's next few steps, if it had the past of some particle of a step."""
        particles = self._particles
        lag = self._timeline.lag
        self._recall(step, pasts, lag)
        total = np.zeros(pasts.shape)
        for later in range(step + 1, min(step + 1 + lag, self._timeline.time.size)):
            scope = particles.scope_at(later)
            total += self._rows.log_weights(self._terms.due_at(later), scope, particles.index, strict=False)
        return total

    def _recall(self, step: int, chosen: np.ndarray, length: int) -> None:
        """Put in the ring the last `length` steps of some particles of a step."""
        particles = self._particles
        timeline = self._timeline
        for earlier in range(step, max(step - length, -1), -1):
            if earlier < step:
                chosen = _look_up(particles.parents[earlier + 1], chosen)
            for name, history in particles.history.items():
                axes = [index for index in timeline.hidden.nodes[name].axes if index not in timeline.indexes]
                particles.cells_at(name, earlier)[:] = self._rows.take(axes, history[earlier], chosen)

    def _has_same_statics(self, step: int, offered: np.ndarray) -> np.ndarray:
        """The whole future rests on a path's static cells, so it can take only a past that has the same."""
        particles = self._particles
        is_same = np.ones(offered.shape, bool)
        for name, first in particles.first_statics.items():
            axes = self._timeline.hidden.nodes[name].axes
            theirs = self._rows.take(axes, first, _look_up(particles.roots[step], offered))
            is_same &= self._rows.every(axes, (theirs == particles.ring[name]) | np.isnan(theirs))
        return is_same


def particle_count(problem: Problem, timeline: Timeline, options: Options) -> int:
    """How many particles to use. Unless the user has named the number, it shrinks a little to fit in memory."""
    nodes = timeline.hidden.nodes
    cells = sum(math.prod(node.shape) for node in nodes.values())
    fitting = int(min(problem.memory / (16 * _COPIES * max(1, cells)), INDEPENDENT_DRAWS))
    count = options.draws or max(options.enough_to_judge(), fitting, _FEWEST_PARTICLES)
    require_room(problem, nodes, _COPIES * count, "ask for fewer `draws`, or raise `memory`")
    return count


def run_particles(problem: Problem, names: Sequence[str], options: Options, time: ir.Index | None) -> DrawsResult:
    """Filter along `time`, or else smooth. Unless their number is named, particles that are worth too few get more."""
    timeline = timeline_for(problem, names, time)
    run = partial(_smooth if time is None else _filter, problem, timeline, names, options)
    result = run(particle_count(problem, timeline, options))
    if options.draws:
        return result

    cells = max(1, timeline.hidden.cells, count_cells(problem.graph, timeline.hidden.nodes))
    most = int(min(_MOST_CELLS, problem.memory / (BYTES_PER_DRAWN_CELL * _COPIES)) / cells)
    for _ in range(_MOST_RUNS - 1):
        count = result.diagnostics["draws"]
        ess = result.diagnostics["ess"]
        if ess >= PASSING_ESS or most < _LEAST_FACTOR * count:
            break
        factor = min(math.ceil(_LEAST_FACTOR * PASSING_ESS / ess), _GREATEST_FACTOR)
        try:
            result = run(min(factor * count, most))
        except KeyboardInterrupt:
            return result._replace(warnings=interrupted(f"after a run with {count:,} particles", result.warnings))
        if result.diagnostics["ess"] * _GREATEST_FACTOR < _LEAST_ESS:  # one more run would fail too
            break
    return result


def _filter(problem: Problem, timeline: Timeline, names: Sequence[str], options: Options, count: int) -> DrawsResult:
    """Draws of each step, given the evidence up to it."""
    particles, completion_seed = _run_filter(problem, timeline, options, count)
    worths = [_worth_of_weights(particles), *_worth_of_statics(particles)]

    values = {name: particles.all_steps(name) for name in timeline.hidden.nodes}
    draws = Draws(problem, values, count, completion_seed, names, particles.rows.empty_cases(particles.is_empty))

    def smoothed() -> Draws:
        whole = Timeline(Hidden(problem.graph, problem.evidence), timeline.time)
        return _smooth(problem, whole, (), options, count).draws

    return DrawsResult(
        FILTER,
        Filtered({name: draws[name] for name in values}, smoothed),
        _warnings(particles, worths, options),
        particles.rows.each_or_sum(particles.log_evidence),
        diagnostics={"draws": count, "ess": min(worth.ess for worth in worths)},
        source=f"a {FILTER}",
    )


def _smooth(problem: Problem, timeline: Timeline, names: Sequence[str], options: Options, count: int) -> DrawsResult:
    """Draws of whole paths, given all the evidence."""
    particles, completion_seed = _run_filter(problem, timeline, options, count)
    weights = _worth_of_weights(particles)
    distinct = BackwardSmoother(particles).run()
    paths = _least_worth(particles, "paths", distinct, 'try more `draws`, or the method "nuts"')
    worths = [weights, *_worth_of_statics(particles), paths]
    ess = min(worth.ess for worth in worths)

    random = [name for name, node in timeline.hidden.nodes.items() if node.role == "random"]
    values = {name: particles.all_steps(name) for name in random}
    return DrawsResult(
        SMOOTHER,
        Draws(problem, values, count, completion_seed, names, particles.rows.empty_cases(particles.is_empty)),
        _warnings(particles, worths, options),
        particles.rows.each_or_sum(particles.log_evidence),
        stats={},
        diagnostics={"draws": count, "ess": ess},
        worth=ess,  # all the paths rest on one run of the filter
        source=f"a {SMOOTHER}",
    )


def _run_filter(
    problem: Problem, timeline: Timeline, options: Options, count: int
) -> tuple[ParticleFilter, np.random.SeedSequence]:
    """Give a finished filter, and a seed for the nodes that are drawn forwards from its particles."""
    filter_seed, completion_seed = np.random.SeedSequence(options.seed).spawn(2)
    rng = np.random.Generator(np.random.SFC64(filter_seed))
    particles = ParticleFilter(timeline, count, rng)
    particles.run()
    if particles.rows.leave_no_answer(particles.is_empty):
        where = _where_least(particles, np.where(particles.is_empty, particles.ess, np.inf))
        raise nothing_fitted(problem, f"none of {particles.count:,} particles fits the evidence{where}")
    return particles, completion_seed


def _worth_of_weights(particles: ParticleFilter) -> Worth:
    return _least_worth(particles, "weights", particles.ess, "try more `draws`, or allow for outliers and more noise")


def _worth_of_statics(particles: ParticleFilter) -> list[Worth]:
    """Each resampling can only lose values of a static number. A finite one has few to lose."""
    nodes = particles.timeline.hidden.nodes
    numbers = [name for name in particles.timeline.static if nodes[name].domain is None]
    if not numbers:
        return []
    ess = effective_count(particles.roots[-1])[~particles.is_empty].min()
    advice = 'a filter never draws it again, so try the method "nuts", or give its value'
    return [Worth("particles", ess, f" for `{as_written(numbers[0])}`", advice)]


def _least_worth(particles: ParticleFilter, what: str, ess: np.ndarray, advice: str) -> Worth:
    """The least of some effective sample sizes over (step, row), in the rows that have an answer."""
    ess = np.where(particles.is_empty, np.inf, ess)
    return Worth(what, float(ess.min()), _where_least(particles, ess), advice)


def _where_least(particles: ParticleFilter, ess: np.ndarray) -> str:
    step, row = np.unravel_index(ess.argmin(), ess.shape)
    time = particles.timeline.time
    label = show_label(time.domain.labels[int(step)])
    return f" at {as_written(time.name)} = {label}{particles.rows.describe(int(row))}"


def _warnings(particles: ParticleFilter, worths: Sequence[Worth], options: Options) -> list[str]:
    """Warn of the cases that are left empty, and of the first collapse, from which any others follow."""
    doubts = [text for worth in worths for text in worth.warnings(particles.count, "particles", _LEAST_ESS, options)]
    return [*particles.rows.emptiness_warnings(particles.is_empty), *(failures(doubts) or doubts)[:1]]
