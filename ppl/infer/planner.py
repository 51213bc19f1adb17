"""The one place where a method is chosen.

1. Ask the exact methods, in order.
2. If they decline, drop the lines that define no cell, split the model into independent parts, and ask again.
   If elimination is still past its budget, or is dear, try each context of a switch, and then the
   methods that condition or search.
3. If an estimate will do, write each Gaussian field as a normal vector, and ask the other methods, in order.
4. If that gives a sampler which is past its budget, try the deterministic approximations ahead of it.
5. If an estimate fails its checks when it is run, go on to the next method, and to those approximations last of all.

`infer` runs the plan that comes out, and `explain` prints it. Nothing here depends on the user's seed.
"""

from __future__ import annotations

import math
import pkgutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, NamedTuple

from ppl.distributions.atoms import observed_with_atoms
from ppl.errors import Error, TooLarge, Unsupported
from ppl.infer.asking import Round, ask_in_turn, ask_to_do_better
from ppl.infer.glances import may_have_findings, selectors
from ppl.infer.log_joint import log_joint
from ppl.infer.options import EXACT, Options
from ppl.infer.plan import Context, Declined, Description, Method, Plan, declined_by, unless_refused
from ppl.infer.problem import Problem, real_fields
from ppl.infer.query import (
    DrawsQuery,
    EvidenceQuery,
    ExpectationQuery,
    FilterStepQuery,
    MarginalsQuery,
    ModeQuery,
    Query,
    filtered_plate,
)
from ppl.infer.retrying import Offer, with_retries
from ppl.infer.standing_in import StandIns, past_budget
from ppl.ir.equalities import with_equalities
from ppl.ir.graph import Field, Graph
from ppl.runtime.resources import age_objects, without_collecting


class Listed(NamedTuple):
    #: What a user passes as `method=`. With None, only "auto" takes it.
    key: str | None
    #: Its class, inside `ppl.infer`. A method is imported when it is first asked, so that a small query starts quickly.
    path: str
    #: For an exact method that takes a special structure: a quick test for that, without which it is not asked.
    glance: Callable[[Graph], object] | None = None
    #: Whether it is a deterministic approximation, which "auto" takes only if sampling is past its budget or fails.
    stands_in: bool = False
    #: Whether it is asked only where elimination is dear or past its budget, and no simpler problem helps.
    is_second: bool = False


#: Every method. Those with the key "exact" are asked first and then the others, each group in this order.
METHODS = (
    Listed("exact", "association.method:Association", glance=selectors),
    Listed("exact", "noisy_or.method:NoisyOr", glance=may_have_findings),
    Listed("exact", "counts.method:WideSums", glance=lambda graph: graph.has_wide_count),
    Listed("exact", "elimination.method:VariableElimination"),
    Listed("exact", "closed.method:ClosedForms"),
    Listed("exact", "counts.method:TruncatedSummation"),
    Listed("exact", "conditioning.first_try:FirstTry"),
    Listed("exact", "minimum_cut.method:MinimumCut", is_second=True),
    Listed("exact", "conditioning.method:Conditioning", is_second=True),
    Listed("exact", "branch_and_bound.method:BranchAndBound", is_second=True),
    Listed(None, "monte_carlo.exact_draws:AncestralSampling"),
    Listed(None, "mcmc.method:ConjugateGibbs"),
    Listed("nuts", "mcmc.method:Nuts"),
    Listed("importance", "monte_carlo.method:LikelihoodWeighting"),
    Listed("rejection", "monte_carlo.method:RejectionSampling"),
    Listed("particle", "monte_carlo.method:ParticleSampling"),
    Listed("gibbs", "mcmc.method:Gibbs"),
    Listed("bp", "belief_propagation.method:BeliefPropagation"),
    Listed(None, "mode_search.method:ModeSearch"),
    Listed(None, "conditioning.method:Backtracking"),
    Listed(None, "laplace.method:MarginalMode"),
    Listed("ep", "expectation_propagation.method:ExpectationPropagation", stands_in=True),
    Listed("laplace", "laplace.method:Laplace", stands_in=True),
    Listed("mean-field", "mean_field.method:MeanField", stands_in=True),
)
_EXACT = [listed for listed in METHODS if listed.key == "exact" and not listed.is_second]
_SECOND = [listed for listed in METHODS if listed.is_second]
#: A field with so many lines of potentials is written as plates first.
FEWEST_STACKED = 5000
_MOST_REFUSALS = 16  # that are kept for one model
_APPROXIMATE = [listed for listed in METHODS if listed.key != "exact" and not listed.stands_in]
_STAND_INS = [listed for listed in METHODS if listed.stands_in]


@cache
def load(listed: Listed) -> Method:
    with without_collecting():
        method = pkgutil.resolve_name(f"ppl.infer.{listed.path}")
        age_objects()
    return method()


def named(key: str) -> Method:
    """The one method that has a key other than "exact"."""
    (listed,) = [listed for listed in METHODS if listed.key == key]
    return load(listed)


def answer(problem: Problem, query: Query, options: Options = EXACT) -> Any:
    """Plan a query and run the plan. By default the result is exact, or else there is an error."""
    return plan(problem, query, options).run()


def plan(problem: Problem, query: Query, options: Options) -> Plan:
    problem = prepared(problem, query)
    for field in problem.graph.fields:
        if len(field.potentials) >= FEWEST_STACKED and (stacked := _plan_stacked(problem, query, options, field)):
            return stacked
    return _plan(problem, query, options)


def prepared(problem: Problem, query: Query) -> Problem:
    """The problem with its evidence as the methods take it."""
    if problem.graph.computed_reals:
        problem = problem._replace(evidence=with_equalities(problem.graph, problem.evidence))
    if problem.graph.has_continuous and observed_with_atoms(problem.graph, problem.evidence):
        problem = _with_possible_atoms(problem, query)
    return problem


def _plan_stacked(problem: Problem, query: Query, options: Options, field: Field) -> Plan | None:
    from ppl.infer.simplify.stacking import plan_stacked

    return None if options.init else plan_stacked(problem, query, field, partial(plan, options=options))


def _with_possible_atoms(problem: Problem, query: Query) -> Problem:
    """This is settled once. The smaller questions that a method asks then all have one measure, and can be compared."""
    from ppl.infer.rewriting.atoms import with_possible_atoms

    def log_evidence(version: Problem) -> Any:
        return _plan(version._replace(limits_work=True), EvidenceQuery(), EXACT).run().value

    if isinstance(query, FilterStepQuery):  # whose plan is kept for the data of later steps
        return problem
    return with_possible_atoms(problem, None if filtered_plate(query) else log_evidence)


def _plan(problem: Problem, query: Query, options: Options) -> Plan:
    if options.method not in ("auto", "exact"):
        return _plan_by_name(problem, query, options)

    exact = _ask_exact_methods(problem, query, options)
    simpler = None if exact.plan else _plan_simpler(problem, query, options)
    if simpler is not None:
        return simpler._replace(declined=exact.reasons | dict(simpler.declined))

    exact = _ask_second_methods(problem, query, options, exact)
    if exact.plan is not None:
        return exact.plan
    if options.is_auto:
        return _plan_estimate(problem, query, options, exact)
    return _refuse(exact)


def _ask_exact_methods(problem: Problem, query: Query, options: Options) -> Round:
    if options.is_auto:
        problem = Problem(problem.graph, problem.evidence, problem.memory, True, problem.traces_conflicts)
    context = Context(options, _plan, _ask_by_key)
    methods = (load(listed) for listed in _EXACT if listed.glance is None or listed.glance(problem.graph))
    if not isinstance(query, (MarginalsQuery, DrawsQuery)) or not problem.graph.has_continuous:
        return ask_in_turn(methods, problem, query, context)
    # A refusal is kept, since on a small model it takes as long as the sampler that follows it.
    refusals: dict[Any, Round] = problem.graph.cached("refusals", dict, problem.evidence)
    key = (query, problem.memory, problem.limits_work, options.method)
    exact = refusals.get(key) or ask_in_turn(methods, problem, query, context)
    if exact.plan is None and exact.too_large is None and len(refusals) < _MOST_REFUSALS:
        refusals[key] = exact
    return exact


def _plan_exact(problem: Problem, query: Query, options: Options) -> Plan | None:
    return _ask_exact_methods(problem, query, options).plan


def _ask_second_methods(problem: Problem, query: Query, options: Options, exact: Round) -> Round:
    if not exact.is_dear or getattr(query, "order", None):  # an order asks for that very elimination
        return exact
    from ppl.infer.simplify.contexts import plan_in_contexts

    work_to_beat = exact.plan.multiply_adds if exact.plan else math.inf
    in_contexts = plan_in_contexts(problem, query, options, _plan_exact, work_to_beat)
    if in_contexts is not None:
        return Round(in_contexts._replace(declined=exact.reasons), exact.declined)
    problem = problem._replace(limits_work=problem.limits_work or options.is_auto)
    return ask_to_do_better(exact, map(load, _SECOND), problem, query, Context(options, _plan, _ask_by_key))


def _ask_by_key(key: str, problem: Problem, query: Query, options: Options) -> Plan | Declined | None:
    if key == "exact":
        exact = _ask_exact_methods(problem, query, options)
        return exact.plan or declined_by(exact.refusal)
    return unless_refused(named(key).plan, problem, query, Context(options, _plan, _ask_by_key))


def _plan_by_name(problem: Problem, query: Query, options: Options) -> Plan:
    """The user has chosen, so a method that expects to do badly runs all the same."""
    _require_densities(problem)
    if options.method not in ("bp", "mean-field"):  # which take a field as its potentials
        directed = _plan_with_vectors(problem, query, partial(_plan_by_name, options=options))
        if directed is not None:
            return directed
    reply = _ask_by_key(options.method, problem, query, options)
    if isinstance(reply, Declined) and reply.last_resort:
        reply = reply.last_resort()
    if isinstance(reply, Plan):
        return reply
    if reply is None:
        kind = type(query).__name__.removesuffix("Query").lower()
        raise Unsupported(f'the method "{options.method}" gives no {kind}', hint='use the method "auto"')
    raise reply.error or Unsupported(reply.reason, hint=reply.hint)


def _require_densities(problem: Problem, refusal: Error | None = None) -> None:
    """Refuse the equalities on continuous unknowns, which no estimate can meet. The budget may be all that is amiss."""
    if not problem.graph.has_continuous:
        return
    try:
        log_joint(problem.graph, problem.evidence).require_densities()
    except Unsupported as error:
        if refusal is None:
            raise
        if isinstance(refusal, TooLarge):
            raise refusal from None
        raise Unsupported(f"{error.message}; here, {refusal.message}", error.span, error.hint) from None


def _plan_simpler(problem: Problem, query: Query, options: Options) -> Plan | None:
    """The plan for a problem that the exact methods have declined as it stands, if it can be made simpler."""
    from ppl.infer.simplify import apart, idle_lines  # a query that is exact at once starts without these

    plan_exact = partial(_plan_exact, options=options)
    pruned = idle_lines.without_idle_lines(problem, query)
    if pruned is not None:
        exact = plan_exact(pruned, query)
        if exact is not None:
            return exact
    return apart.plan_apart(problem, query, options, plan_exact, _plan_whole)


def _plan_whole(problem: Problem, query: Query, options: Options) -> Plan:
    """The plan under "auto" for a problem that is not to be split."""
    exact = _ask_second_methods(problem, query, options, _ask_exact_methods(problem, query, options))
    return exact.plan or _plan_estimate(problem, query, options, exact)


def _plan_estimate(problem: Problem, query: Query, options: Options, exact: Round) -> Plan:
    refusal = exact.refusal
    directed = _plan_with_vectors(problem, query, partial(_plan_whole, options=options), isinstance(refusal, TooLarge))
    if directed is not None:
        return directed._replace(declined={**directed.declined, **exact.reasons})
    context = Context(options, _plan, _ask_by_key, refusal)
    estimates = ask_in_turn(map(load, _APPROXIMATE), problem, query, context)
    first = estimates.offer
    if first is None:
        _require_densities(problem, refusal)
        with _after(refusal):
            estimate = StandIns(problem, query, context).in_place_of(estimates, refusal, map(load, _STAND_INS))
    elif cause := past_budget(first.plan, problem.memory, options):
        sampler = first._replace(plan=_with_other_methods(first, problem, query, context, stand_ins=()))
        estimate = StandIns(problem, query, context).ahead_of(sampler, cause, map(load, _STAND_INS))
    else:
        estimate = _with_other_methods(first, problem, query, context, _STAND_INS)

    def run() -> Any:
        with _after(refusal):
            return estimate.run()

    def describe() -> Description:
        return _with_cause(estimate.describe(), refusal, exact.too_large)

    return Plan(estimate.method, run, describe, exact.reasons | estimates.reasons | dict(estimate.declined))


def _with_other_methods(
    first: Offer, problem: Problem, query: Query, context: Context, stand_ins: Sequence[Listed]
) -> Plan:
    """A plan that turns to the other methods if its estimate fails. They are chosen among as they were at first."""
    if first.plan.method.exact or filtered_plate(query) is not None:
        return first.plan
    retry = context._replace(failed=first.method)

    def others() -> list[Method]:
        methods = [method for method in map(load, [*_APPROXIMATE, *stand_ins]) if method is not first.method]
        return [method for method in methods if method.could_take_over(problem, query)]

    def choose(methods: Sequence[Method]) -> Offer | None:
        samplers = [method for method in methods if not method.is_approximation]
        approximations = [method for method in methods if method.is_approximation]
        offer = ask_in_turn(samplers, problem, query, retry).offer
        return offer or StandIns(problem, query, retry).ask(approximations).offer

    return with_retries(first, others, choose)


def _plan_with_vectors(
    problem: Problem, query: Query, plan_query: Callable[[Problem, Query], Plan], is_past_budget: bool = False
) -> Plan | None:
    """The plan for the model in which the Gaussian fields are vectors, if it has any and a sampler or a search is due.

    A field that has an exact answer, but for the budget, is left as it is. Belief propagation may then take it.
    """
    graph = problem.graph
    fields = real_fields(graph)
    is_for_sampler = isinstance(query, MarginalsQuery | DrawsQuery | ExpectationQuery | ModeQuery)
    if not fields or not is_for_sampler or filtered_plate(query) is not None:
        return None
    from ppl.infer.real_fields import directing, planning  # these load SciPy

    if is_past_budget:
        fields = [field for field in fields if directing.needs_vector(problem, field)]
    return planning.plan_with_vectors(problem, query, fields, plan_query)


@contextmanager
def _after(refusal: Error) -> Iterator[None]:
    """If the estimate does not fit in memory either, the error says so of both."""
    try:
        yield
    except TooLarge as error:
        if not isinstance(refusal, TooLarge) or error.message == refusal.message:
            raise
        raise TooLarge(f"{refusal.message}; and for an estimate, {error.message}", refusal.span, refusal.hint) from None


def _with_cause(estimate: Description, refusal: Error, too_large: Plan | None) -> Description:
    """Where the budget is the cause, say so first, and show the cliques that were too large for it."""
    if not isinstance(refusal, TooLarge):
        return estimate
    reason = f"{refusal.message}; {estimate.reason}"
    if too_large is None:
        return estimate._replace(reason=reason)
    reason += "; the width, cells and cliques are those of the exact plan"
    return too_large.describe()._replace(reason=reason, bytes=estimate.bytes)


def _refuse(exact: Round) -> Plan:
    """Raise the refusal. A plan that is only too large can still be explained, so that raises when it is run."""
    too_large = exact.too_large
    if too_large is None:
        raise exact.refusal

    def run() -> Any:
        raise exact.refusal

    return too_large._replace(run=run)
