"""Marginals, most probable values, expectations and log Z by belief propagation."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.errors import Unsupported, listing, plural
from ppl.infer.belief_propagation.kernels.runs import ITERATIONS
from ppl.infer.belief_propagation.lowering.grounding import Ground
from ppl.infer.belief_propagation.lowering.networks import bytes_for, is_forest, require_room
from ppl.infer.belief_propagation.propagating import FOREST, LOOPY, Beliefs, ground_for
from ppl.infer.continuous import integrated_names
from ppl.infer.elimination.answers import Exactly, goal_for, marginals_from
from ppl.infer.elimination.conflict import explain_conflict
from ppl.infer.elimination.lowering.factors import Goal
from ppl.infer.elimination.lowering.fields import log_volume
from ppl.infer.elimination.measures import finite_expectation
from ppl.infer.elimination.partition import constant_normaliser, directed, unsatisfiable
from ppl.infer.elimination.queries import mode_from, to_decode
from ppl.infer.notices import BrokenValues, Caveat, alarms
from ppl.infer.plan import Description, Plan
from ppl.infer.problem import Problem, unknowns
from ppl.infer.query import ExpectationQuery
from ppl.infer.result import MarginalsResult, ModeResult, ValueResult
from ppl.ir import expr as ir
from ppl.ir.branching import conjuncts
from ppl.ir.evidence import absorb
from ppl.ir.graph import Event, Evidence, Field

if TYPE_CHECKING:
    from ppl.infer.belief_propagation.gaussian import GaussianBeliefs

_FACTORS_SHOWN = 1000


def plan_marginals(problem: Problem, names: Sequence[str], options: Mapping[str, Any], exactly: Exactly) -> Plan:
    gaussian = _gaussian(problem, names, options)
    if gaussian is not None:
        return Plan(gaussian.method, gaussian.run, gaussian.describe)

    goal = goal_for(problem, tuple(names), None, ())
    _, ground = ground_for(problem, goal)
    require_room(ground, bytes_for(ground), problem.memory)
    is_exact = is_forest(ground) and "schedule" not in options

    def run() -> MarginalsResult:
        beliefs: Any = _propagate(problem, goal, options)  # it answers as a `Solution` does
        report = beliefs.report()
        result = marginals_from(problem, beliefs, exactly)
        return result._replace(method=beliefs.method, warnings=report.warnings, diagnostics=report.diagnostics)

    return Plan(FOREST if is_exact else LOOPY, run, lambda: _describe(ground, is_exact))


def _describe(ground: Ground, is_exact: bool) -> Description:
    """The cliques are the factors, or the first of them."""
    blocks = [block for block in ground.blocks if len(block.states) > 1]
    shown_of_each = _FACTORS_SHOWN // max(1, len(blocks)) + 1
    scopes = [scope for block in blocks for scope in block.slots[:shown_of_each].tolist()]
    cliques = tuple(dict.fromkeys(tuple(map(ground.label, scope)) for scope in scopes))

    # A cardinality factor has a variable of its own for its total, which the user does not know of.
    totals = sum(len(ground.numbering.numbers(cardinality.total)) for cardinality, _ in ground.cardinalities)
    factors = sum(len(block.slots) for block in blocks) + totals
    variables = ground.numbering.count - totals
    reason = f"messages pass between {plural(variables, 'variable')} and {plural(factors, 'factor')}"
    if ground.batch:
        reason += f", in each of {plural(ground.rows, 'case')}"
    if is_exact:
        reason += "; those form no loop, so it is exact"
    else:
        reason += "; those form loops, so it is approximate"
        reason += "; if it could have several fixed points, it is run from opposed starts, and they are weighed"

    width = max(map(len, cliques), default=1) - 1
    cells = sum(block.entries for block in ground.blocks) * ground.rows
    return Description(reason, bytes_for(ground), cliques, width, cells)


def max_product(problem: Problem, names: Sequence[str], options: Mapping[str, Any]) -> ModeResult:
    wanted = names or unknowns(problem)
    gaussian = _gaussian(problem, wanted, options)
    if gaussian is not None:  # the mode of a Gaussian is its mean
        posterior = gaussian.run()
        means = {name: posterior.marginal(name).mean for name in wanted}
        return ModeResult(posterior.method, means, None, alarms(posterior.warnings), posterior.diagnostics)

    goal = Goal(maximise=to_decode(problem, names))
    _, ground = ground_for(problem, goal)
    variables = ground.model.variables
    summed = [f"`{name}`" for name, variable in variables.items() if not variable.maximised and "`" not in name]
    if summed:
        message = f"max-product maximises over every unknown that matters, and cannot sum out {listing(summed, 5)}"
        raise Unsupported(message, hint="name those too, or give no names")

    beliefs: Any = _propagate(problem, goal, options, maximum=True)
    report = beliefs.report()
    warnings = [*alarms(report.warnings), *_withhold_broken_values(beliefs)]
    mode = mode_from(problem, names, beliefs)
    return mode._replace(method=beliefs.method, warnings=warnings, diagnostics=report.diagnostics)


def _withhold_broken_values(beliefs: Beliefs) -> list[str]:
    """Values of probability zero are never given. They are an error or, in some cases of several, are left empty."""
    broken = beliefs.broke_constraint
    if not broken.any():
        return []
    cause = "the values that belief propagation chose have probability zero"
    remedy = 'use the method "auto", which searches for values that are possible'
    if beliefs.impossible is None:
        raise Unsupported(f"{cause}: they break a constraint", hint=remedy)
    beliefs.impossible = beliefs.impossible | broken
    rows = np.flatnonzero(broken)
    where = f"{plural(len(rows), 'case')} (counting from 0: {listing(map(str, rows[:100]), 6)})"
    return [BrokenValues(f"{cause} in {where}, whose results are left empty; {remedy}")]


def expectation(problem: Problem, query: ExpectationQuery, options: Mapping[str, Any]) -> ValueResult:
    """P(a, b) is P(a) P(b | a), which takes a run for each."""
    question = query.question
    is_conjunction = question.kind == "P" and not question.plates
    subjects = conjuncts(query.subject) if is_conjunction else (query.subject,)
    runs: list[Beliefs] = []

    def solve(given: Problem, goal: Goal) -> Any:
        runs.append(_propagate(given, goal, options))
        return runs[-1]

    value = finite_expectation(problem, subjects[0], question, solve).value
    for earlier, subject in itertools.pairwise(subjects):
        if not value > 0:
            break
        evidence = absorb(problem.graph, problem.evidence, [Event(earlier, (), ir.TRUE, question.span)])
        problem = problem._replace(evidence=evidence)
        value = value * finite_expectation(problem, subject, question, solve).value

    warnings = dict.fromkeys(warning for run in runs for warning in run.report().warnings)
    method = FOREST if all(run.method.exact for run in runs) else LOOPY
    return ValueResult(method, value, list(warnings))


def bethe_log_partition(problem: Problem, options: Mapping[str, Any]) -> ValueResult:
    """The Bethe estimate of log Z, for all the fields together."""
    total = 0.0
    warnings = []
    is_exact = True
    for field in problem.graph.fields:
        estimate = _bethe_log_mean_weight(problem, field, options)
        total = total + estimate.value + log_volume(problem.graph, field)
        is_exact &= estimate.method.exact
        for warning in estimate.warnings:
            is_caveat = isinstance(warning, Caveat)
            warnings.append(f"this is the Bethe estimate of log Z: {warning}" if is_caveat else warning)
    return ValueResult(FOREST if is_exact else LOOPY, total, list(dict.fromkeys(warnings)))


def _bethe_log_mean_weight(problem: Problem, field: Field, options: Mapping[str, Any]) -> ValueResult:
    """A field's log Z, less the log of the number of its assignments."""
    normaliser = constant_normaliser(problem, field)
    alone = problem._replace(graph=normaliser.graph, evidence=normaliser.evidence)
    gaussian = _gaussian(alone, (), options)
    if gaussian is None:
        return _finite_log_mean_weight(problem, field, options)
    if normaliser.graph.case is not None:
        raise Unsupported("a Gaussian field that differs between rows has no Bethe estimate", hint='use "exact"')
    posterior = gaussian.run()
    value = normaliser.total(np.array(posterior.diagnostics["bethe"]))
    return ValueResult(posterior.method, value, posterior.warnings)


def _finite_log_mean_weight(problem: Problem, field: Field, options: Mapping[str, Any]) -> ValueResult:
    normaliser = constant_normaliser(problem, field)
    beliefs = Beliefs(problem._replace(graph=normaliser.graph, evidence=normaliser.evidence), Goal(), options)
    if np.any(beliefs.log_weight == -np.inf):
        raise unsatisfiable(field)
    value = normaliser.total(np.broadcast_to(beliefs.log_weight, np.prod(normaliser.shape).item()))
    return ValueResult(beliefs.method, value, beliefs.report().warnings)


def _gaussian(problem: Problem, names: Sequence[str], options: Mapping[str, Any]) -> GaussianBeliefs | None:
    """Gaussian belief propagation, or None if the unknowns that matter are finite."""
    if not integrated_names(directed(problem, names).problem, names):
        return None
    from ppl.infer.belief_propagation.gaussian import GaussianBeliefs  # which imports SciPy

    try:
        return GaussianBeliefs(problem, names, options)
    except Unsupported:
        with contextlib.suppress(Unsupported):  # their missing cells may be ones that nothing reads
            ground_for(problem, goal_for(problem, tuple(names), None, ()))
            return None
        raise


def _propagate(problem: Problem, goal: Goal, options: Mapping[str, Any], maximum: bool = False) -> Beliefs:
    """A run, with its `log_total` filled in where that can be trusted."""
    beliefs = Beliefs(problem, goal, options, maximum)
    if beliefs.contradicted or np.all(beliefs.impossible):
        _find_contradiction(problem, beliefs, {**options, "watch": None, "until": None})

    fields = beliefs.flat.constant
    if not fields:
        beliefs.log_total = beliefs.log_weight
    elif not maximum and not problem.has_evidence:
        beliefs.log_total = np.zeros_like(beliefs.log_weight)[()]
    elif beliefs.method.exact and all(_is_finite(problem, field) for field in fields):
        log_zs = [_finite_log_mean_weight(problem, field, {}) for field in fields]
        if all(log_z.method.exact for log_z in log_zs):  # a ratio of two estimates of Z could be far off
            values = [log_z.value if beliefs.plan.batch else np.sum(log_z.value) for log_z in log_zs]
            beliefs.log_total = beliefs.log_weight - sum(values)
    return beliefs


def _is_finite(problem: Problem, field: Field) -> bool:
    """Any other field that finite belief propagation meets is observed."""
    return all(problem.graph.nodes[name].domain for name in field.names)


def _find_contradiction(problem: Problem, beliefs: Beliefs, options: Mapping[str, Any]) -> None:
    """Raise the error that names the cause. A zero that belief propagation finds is a true one."""
    for field in beliefs.flat.constant:
        if _is_finite(problem, field):
            _finite_log_mean_weight(problem, field, options)  # which raises if the field is impossible by itself
    if not beliefs.contradicted:
        return

    def is_impossible(evidence: Evidence) -> bool:
        return Beliefs(problem._replace(evidence=evidence), Goal(), options).contradicted

    work_of_a_try = beliefs.network.work * beliefs.result.reports[0, ITERATIONS] + 1e5 * (1 + len(beliefs.plan.blocks))
    raise explain_conflict(problem.graph, problem.evidence, is_impossible, int(min(200, 1e8 / work_of_a_try)))
