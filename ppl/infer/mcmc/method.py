"""NUTS and Gibbs sampling, as the planner sees them."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from functools import partial

import numpy as np

from ppl.errors import DataError, Error, ModelError, TooLarge, Unsupported, plural, show_bytes
from ppl.infer.continuous import continuous_unknowns
from ppl.infer.density.starts import faulty_line, find_start, some_values
from ppl.infer.density.target import Target, collapsed_target, target_for
from ppl.infer.elimination.budget import variable_cells
from ppl.infer.elimination.completion import Completion
from ppl.infer.elimination.description import describe
from ppl.infer.elimination.partition import Directed, directed
from ppl.infer.estimates import Sampler, slabbed
from ppl.infer.hidden import Hidden
from ppl.infer.log_joint import relevant
from ppl.infer.mcmc.change_points import ChangePoints, as_choices
from ppl.infer.mcmc.extending import describe_rounds
from ppl.infer.mcmc.gibbs.lowering.discontinuities import discontinuous_unknowns, stepped_names
from ppl.infer.mcmc.nuts.sampler import NUTS, bytes_for, run_nuts, sampled_names
from ppl.infer.mcmc.options import CHAIN_OPTIONS, ChainOptions, chain_options
from ppl.infer.mcmc.peak_notes import JUMPS
from ppl.infer.mcmc.work import nuts_work
from ppl.infer.plan import Context, Declined, Description, Plan, shown
from ppl.infer.problem import Problem, count_cells, fields_under, is_unknown, real_fields
from ppl.infer.query import DrawsQuery, MarginalsQuery, Query
from ppl.infer.result import DrawsResult
from ppl.infer.simplify.rolling import Rolled, rolled
from ppl.infer.standing_in import MOST_SAMPLING_WORK
from ppl.infer.starts.scales import scales_of
from ppl.infer.starts.survey import needs_search
from ppl.ir.evidence import open_cells
from ppl.native.gradient import Evaluator

#: Multiply-adds for summing the finite unknowns out of each gradient: in all, or for each of their cells if more.
_MOST_SUMMED = 1e7
_MOST_SUMMED_PER_CELL = 1e5
#: Numbers, if they are all conjugate and some finite unknown lies below them.
_MOST_FOR_NUTS = 1000
#: Unknown cells, if belief propagation can answer instead.
_MOST_FOR_GIBBS = 50_000


class Nuts(Sampler):
    title = "NUTS"
    options = CHAIN_OPTIONS
    last_resort_rank = 2
    runs_chains = True

    def plan_draws(self, problem: Problem, query: DrawsQuery, context: Context) -> Plan | Declined:
        is_auto = context.options.is_auto
        if is_auto and not _has_continuous_under_evidence(problem, query.names):
            return Declined("no evidence lies below a continuous unknown")

        flat = _differentiable(problem, query.names)
        change_points = _change_points(flat)
        smooth = change_points.problem if change_points else flat
        names = sampled_names(smooth, query.names)
        in_plates = None if change_points else _in_plates(flat)
        target = _target_of(in_plates) if in_plates else collapsed_target(smooth, names)
        _refuse_open_counts(target)
        chain = chain_options(context.options)
        size = bytes_for(target, chain)

        def run() -> DrawsResult:
            if change_points:
                return _run_over_intervals(flat, change_points, query.names, chain, context.options.seed)
            if in_plates:
                return _run_in_plates(flat, in_plates, query.names, chain, context.options.seed)
            return run_nuts(flat, query.names, chain, context.options.seed)

        def describe_nuts() -> Description:
            from ppl.infer.relabelling.matching import Relabelling

            reason = Relabelling(target.problem).explained(_what_nuts_samples(target))
            if change_points:
                reason += f"; for {shown(change_points.intervals)}, that sum is over the intervals between thresholds"
            if in_plates:
                reason += f"; {sum(map(len, in_plates.lines.values())):,} like lines are compiled as plates"
            if needs_search(target) or scales_of(target):
                reason += f"; {JUMPS}"
            reason += f"; {describe_rounds(chain)}"
            if size > problem.memory:  # the run refuses, since any other sampler would do badly
                reason += f"; but it needs {show_bytes(size)}, past the budget of {show_bytes(problem.memory)}"
            return describe(target.plan, problem.memory)._replace(reason=reason, bytes=size)

        work = nuts_work(flat, target.block.reduced if target.block else ())
        plan = Plan(NUTS, run, describe_nuts, work=work, bytes=0 if context.options.draws else size)
        if is_auto and not _is_cheap_to_sum(target):
            last_resort = None if context.failed else lambda: plan
            return Declined("summing the finite unknowns out of each gradient would be slow", last_resort=last_resort)
        if is_auto and not change_points and unknowns_at_jumps(problem, query.names):
            return Declined("the density has a jump, which no gradient shows", last_resort=lambda: plan)
        return plan

    def suits_retry(self, problem: Problem, query: Query) -> bool:
        """Where it was not the first choice, it is worth a try only on a few numbers."""
        names = continuous_unknowns(problem, fields_under(problem.graph, query.names))
        return 0 < count_cells(problem.graph, names) <= _MOST_FOR_NUTS


def _has_continuous_under_evidence(problem: Problem, names: Sequence[str]) -> bool:
    return bool(continuous_unknowns(problem, fields_under(problem.graph, names)))


def _differentiable(problem: Problem, names: Sequence[str]) -> Problem:
    return slabbed(directed_for_gradients(problem, names).problem)


def directed_for_gradients(problem: Problem, names: Sequence[str]) -> Directed:
    """The directed model, unless a finite field's Z rests on continuous unknowns. The density then follows Z itself."""
    try:
        return directed(problem, names)
    except (Unsupported, TooLarge):
        needed = relevant(problem.graph, problem.evidence, names)
        if any(field.names[0] in needed for field in real_fields(problem.graph)):
            raise
    return Directed(problem, problem)


def _in_plates(flat: Problem) -> Rolled | None:
    """The model with its like lines rolled into plates, if it has many and its density can be compiled so."""
    in_plates = rolled(flat)
    if in_plates is not None:
        with contextlib.suppress(Unsupported, TooLarge):  # as for a tree of `=` lines, which no loop can follow
            _target_of(in_plates)
            return in_plates
    return None


def _target_of(in_plates: Rolled) -> Target:
    return collapsed_target(in_plates.problem, sampled_names(in_plates.problem, ()))


def _run_in_plates(
    flat: Problem, in_plates: Rolled, wanted: Sequence[str], options: ChainOptions, seed: int | None
) -> DrawsResult:
    """Sample the plates, and give the draws of the lines as they were written."""
    problem = in_plates.problem
    try:
        result = run_nuts(problem, (), options._replace(init=in_plates.stacked(options.init)), seed)
    except (ModelError, DataError) as error:  # a plate would point at the first of its lines, whichever is at fault
        values = some_values(target_for(problem, sampled_names(problem, ())))
        raise faulty_line(flat, in_plates.unrolled(values)) or error from None
    values = in_plates.unrolled(result.draws.fixed)
    own_seed = np.random.SeedSequence(seed, spawn_key=(0, 0))
    return result._replace(draws=Completion(flat, values, result.draws.count, own_seed, wanted))


def _change_points(flat: Problem) -> ChangePoints | None:
    """The model with its change points made finite, if that leaves NUTS some numbers and a density with no jump."""

    def rewrite() -> ChangePoints | None:
        with contextlib.suppress(Unsupported, TooLarge):
            hidden = Hidden(flat.graph, flat.evidence)
            change_points = as_choices(flat, hidden, discontinuous_unknowns(hidden))
            if change_points and change_points.intervals and continuous_unknowns(change_points.problem):
                smooth = change_points.problem
                if _is_cheap_to_sum(collapsed_target(smooth, sampled_names(smooth, ()))):
                    return change_points
        return None

    if flat.graph.fields or not _compares_unknowns(flat):
        return None
    return flat.graph.cached(f"change points within {flat.memory}", rewrite, flat.evidence)


def _run_over_intervals(
    flat: Problem, change_points: ChangePoints, wanted: Sequence[str], options: ChainOptions, seed: int | None
) -> DrawsResult:
    """Sample with the change points summed out. Then draw the interval of each, and its place in that interval."""
    intervals = change_points.intervals
    init = {name: start for name, start in options.init.items() if name not in intervals}
    result = run_nuts(change_points.problem, tuple(intervals), options._replace(init=init), seed)
    place_seed, completion_seed = np.random.SeedSequence(seed, spawn_key=(0, 0)).spawn(2)
    rng = np.random.default_rng(place_seed)
    values = dict(result.draws.fixed)
    for name, of_name in intervals.items():
        values[name] = of_name.draw_within(result.draws[name], flat.graph.constants, rng)
    return result._replace(draws=Completion(flat, values, result.draws.count, completion_seed, wanted))


def _summed_names(target: Target) -> list[str]:
    return [name for name in target.plan.model.variables if "`" not in name]


def _what_nuts_samples(target: Target) -> str:
    numbers = f"the {plural(target.function.size, 'number')} of {shown(target.names)}"
    reason = f"evidence lies below continuous unknowns, so NUTS samples {numbers}"
    if target.block:
        reason += f"; the normal cells of {shown(target.block.hidden)} are integrated out exactly, and drawn back"
    if target.tunables:
        tuned = shown(tunable.name for tunable in target.tunables)
        reason += f"; the warm-up chooses how far to centre each cell of {tuned}"
    finite = _summed_names(target)
    if finite:
        verb = "is" if len(finite) == 1 else "are"
        reason += f"; {shown(finite)} {verb} finite, and summed out exactly"
    return reason


def _is_cheap_to_sum(target: Target) -> bool:
    if not _summed_names(target):
        return True
    return target.plan.work <= max(_MOST_SUMMED, _MOST_SUMMED_PER_CELL * variable_cells(target.plan))


def _compares_unknowns(problem: Problem) -> bool:
    """Whether any line compares or rounds what is not a constant. Without that, the density has no jump."""
    graph = problem.graph
    exprs = [graph.nodes[name].expr for name in graph.variables]
    exprs += [event.expr for event in problem.evidence.events]
    return any(name not in graph.constants for expr in exprs for name in stepped_names(expr))


def unknowns_at_jumps(problem: Problem, names: Sequence[str]) -> list[str]:
    """The continuous unknowns in which the density has a discontinuity."""
    if not _compares_unknowns(problem):
        return []
    with contextlib.suppress(Unsupported, TooLarge):  # no sampler that slices could take such a model either
        flat = slabbed(directed(problem, names).problem)
        return discontinuous_unknowns(Hidden(flat.graph, flat.evidence))
    return []


def _refuse_open_counts(target: Target) -> None:
    """Of a count that is partly observed, only a value of the density tells whether a missing cell is read."""
    graph = target.problem.graph
    evidence = target.problem.evidence
    observed = [graph.nodes[name] for name in evidence.values]
    counts = [node for node in observed if node.role == "random" and node.discrete and node.domain is None]
    if not counts:
        return
    read = {parent for name in relevant(graph, evidence) for parent in graph.nodes[name].parents}
    gappy = [node for node in counts if node.name in read and open_cells(graph, evidence, node).any()]
    if not gappy:
        return
    try:
        find_start(target, Evaluator(target.function), np.random.default_rng(0))
    except Error:
        message = f"`{gappy[0].name}` is a count with missing cells, and NUTS can sum over finite variables only"
        raise Unsupported(message, gappy[0].span, 'use the method "auto", or give it a finite type') from None


class Gibbs(Sampler):
    title = "Gibbs sampling"
    options = CHAIN_OPTIONS
    last_resort_rank = 1
    runs_chains = True

    def plan(self, problem: Problem, query: Query, context: Context) -> Plan | Declined | None:
        make_plan = partial(super().plan, problem, query, context)
        if not (context.options.is_auto and isinstance(query, MarginalsQuery) and query.time is None):
            return make_plan()
        graph = problem.graph
        cells = count_cells(graph, [name for name in graph.variables if is_unknown(problem, name)])
        if cells <= _MOST_FOR_GIBBS:
            return make_plan()
        return Declined(f"belief propagation is quicker on {cells:,} unknown cells", last_resort=make_plan)

    def plan_draws(self, problem: Problem, query: DrawsQuery, context: Context) -> Plan | Declined:
        from ppl.infer.mcmc.gibbs.planning import plan_gibbs  # NUTS starts without it

        flat = slabbed(directed(problem, query.names).problem)
        return _plan_collapsed(flat, query, context) or plan_gibbs(flat, query, context)

    def suits_retry(self, problem: Problem, query: Query) -> bool:
        """With no discrete unknown and no jump, it would only run NUTS again."""
        graph = problem.graph
        needed = relevant(graph, problem.evidence, fields_under(graph, query.names))
        random = [name for name in needed if graph.nodes[name].role != "deterministic" and is_unknown(problem, name)]
        has_discrete = any(graph.nodes[name].discrete for name in random)
        return has_discrete or bool(unknowns_at_jumps(problem, query.names))


class ConjugateGibbs(Sampler):
    """Gibbs sampling ahead of its turn. A topic model has too many numbers for NUTS, and each can be drawn exactly."""

    title = "conjugate Gibbs sampling"
    runs_chains = True

    def plan_draws(self, problem: Problem, query: DrawsQuery, context: Context) -> Plan | Declined | None:
        if not _has_continuous_under_evidence(problem, query.names):
            return None
        flat = _differentiable(problem, query.names)
        names = sampled_names(flat, query.names)
        if flat.graph.fields:
            return None
        if count_cells(flat.graph, names) <= _MOST_FOR_NUTS:
            has_too_much_data = nuts_work(flat) > MOST_SAMPLING_WORK
            return _plan_collapsed(flat, query, context) if has_too_much_data else None
        from ppl.infer.mcmc.gibbs.planning import plan_if_conjugate

        return _plan_collapsed(flat, query, context) or plan_if_conjugate(flat, names, query, context)


def _plan_collapsed(flat: Problem, query: DrawsQuery, context: Context) -> Plan | None:
    """The plan that integrates the continuous unknowns out, if they are all Dirichlets or Betas."""
    if not _has_continuous_under_evidence(flat, ()):
        return None
    from ppl.infer.mcmc.collapsed.planning import plan_collapsed

    return plan_collapsed(flat, query, context.options)
