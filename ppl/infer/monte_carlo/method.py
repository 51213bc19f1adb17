"""The samplers that draw forwards, as the planner sees them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ppl.errors import ModelError, as_written
from ppl.infer.elimination.partition import Directed, directed, refuse_filtering
from ppl.infer.estimates import Sampler, slabbed
from ppl.infer.hidden import Hidden
from ppl.infer.monte_carlo.importance import IMPORTANCE, run_importance
from ppl.infer.monte_carlo.particles import FILTER, SMOOTHER, particle_count, run_particles
from ppl.infer.monte_carlo.proposals import Proposals
from ppl.infer.monte_carlo.rejection import REJECTION, draws_to_accept, rejection_proposals, run_rejection
from ppl.infer.monte_carlo.timeline import timeline_for
from ppl.infer.options import DRAWS
from ppl.infer.plan import Context, Declined, Description, Plan, shown
from ppl.infer.problem import BYTES_PER_DRAWN_CELL, Problem, require_room
from ppl.infer.query import DrawsQuery, Query
from ppl.infer.relabelling.matching import Relabelling
from ppl.infer.result import DrawsResult
from ppl.ir.graph import Loop

#: The least share of the draws in a trial of likelihood weighting that must be effective.
_LEAST_EFFICIENCY = 0.002


class _Chainless(Sampler):
    options = (DRAWS,)

    def without_option(self, key: str, name: str) -> ModelError:
        return ModelError(f'the method "{key}" runs no chains, so it has no `{name}`', hint="it takes `draws`")


class LikelihoodWeighting(_Chainless):
    title = "likelihood weighting"
    last_resort_rank = 4

    def suits_retry(self, problem: Problem, query: Query) -> bool:
        return True

    def plan_draws(self, problem: Problem, query: DrawsQuery, context: Context) -> Plan | Declined:
        fields = directed(problem, query.names)
        flat = slabbed(fields.problem)
        hidden = Hidden(flat.graph, flat.evidence)
        count = context.options.independent_draws()
        proposals = Proposals(hidden, hidden.weights)
        size = _bytes_for(flat, hidden, 3 * count)

        efficiency = 0.0
        if context.options.is_auto and proposals.most >= count:
            efficiency = proposals.efficiency()
        reason = "the unknowns are drawn from their priors, and weighed by the evidence"
        if efficiency > 0:
            reason += f"; in a trial, {efficiency:.1%} of the draws were effective"

        run = _normalising(fields, partial(run_importance, flat, query.names, context.options))
        plan = Plan(IMPORTANCE, run, lambda: Description(Relabelling(flat).explained(reason), size))
        if efficiency < _LEAST_EFFICIENCY or efficiency * proposals.most < count:
            return Declined("too few of its draws would be effective", last_resort=lambda: plan)
        return plan


class RejectionSampling(_Chainless):
    title = "rejection sampling"

    def plan(self, problem: Problem, query: Query, context: Context) -> Plan | Declined | None:
        if context.options.is_auto:  # likelihood weighting is never worse, so this runs only by name
            return None
        return super().plan(problem, query, context)

    def plan_draws(self, problem: Problem, query: DrawsQuery, context: Context) -> Plan:
        fields = directed(problem, query.names)
        flat = slabbed(fields.problem)
        size = _bytes_for(flat, rejection_proposals(flat).hidden, 2 * draws_to_accept(context.options))
        reason = "everything is drawn forwards, and the draws that match the evidence are kept"
        run = _normalising(fields, partial(run_rejection, flat, query.names, context.options))
        return Plan(REJECTION, run, lambda: Description(reason, size))


class ParticleSampling(_Chainless):
    title = "particles"
    can_filter = True
    last_resort_rank = 3

    def suits_retry(self, problem: Problem, query: Query) -> bool:
        """Along time a path may have many peaks, and particles follow them all."""
        return any(isinstance(step, Loop) for step in problem.graph.steps)

    def plan_draws(self, problem: Problem, query: DrawsQuery, context: Context) -> Plan | Declined:
        fields = directed(problem, query.names)
        if query.time is not None:
            refuse_filtering(fields, query.time)
        flat = slabbed(fields.problem)
        timeline = timeline_for(flat, query.names, query.time)
        count = particle_count(flat, timeline, context.options)
        size = _bytes_for(flat, timeline.hidden, count)
        reason = f"{count:,} particles follow {shown(timeline.time_axes)} along `{as_written(timeline.time.name)}`"

        run = _normalising(fields, partial(run_particles, flat, query.names, context.options, query.time))
        if query.time is not None:
            return Plan(FILTER, run, lambda: Description(reason, size))
        plan = Plan(SMOOTHER, run, lambda: Description(f"{reason}, and whole paths are then drawn backwards", size))

        nodes = timeline.hidden.nodes
        if not all(nodes[name].domain for name in timeline.static):
            last_resort = None if context.failed else lambda: plan
            return Declined("a number that lies outside time would wear the particles out", last_resort=last_resort)
        if all(nodes[name].domain for name in timeline.time_axes):
            return Declined("finite chains suit Gibbs sampling better", last_resort=lambda: plan)
        return plan


def _bytes_for(problem: Problem, hidden: Hidden, copies: int) -> float:
    """The memory for some copies of the hidden nodes. Past the budget, it raises `TooLarge`."""
    cells = require_room(problem, hidden.nodes, copies, "draw fewer, or raise `memory`")
    return BYTES_PER_DRAWN_CELL * copies * cells


def _normalising(fields: Directed, sample: Callable[[], DrawsResult]) -> Callable[[], DrawsResult]:
    """A run whose log evidence is that of the model with its fields, and not of the directed one that it samples."""

    def run() -> DrawsResult:
        result = sample()
        return result._replace(log_evidence=fields.normalised(result.log_evidence))

    return run
