"""Choose how to fit a field: by its likelihood where Z is cheap enough to compute at each step, or else without Z."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ppl.errors import ImpossibleEvidence, TooLarge, plural, show_count
from ppl.infer.elimination.budget import variable_cells
from ppl.infer.elimination.lowering.factors import Goal
from ppl.infer.elimination.statistics import in_blocks
from ppl.infer.elimination.strategies import Elimination, folded_plan, plan, require_fit
from ppl.infer.problem import Problem
from ppl.infer.real_fields.cells import is_real_equation
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope
from ppl.ir.faults import blame, first_cell
from ppl.ir.graph import Event, Graph
from ppl.ir.layout import labels_at
from ppl.learning.parameters.design import linear_form
from ppl.learning.parameters.fields.eliminated import EliminatedLikelihood, Quotient
from ppl.learning.parameters.fields.gaussian import gaussian_likelihood
from ppl.learning.parameters.fields.intrinsic import intrinsic_likelihood, is_intrinsic
from ppl.learning.parameters.fields.log_linear.likelihood import LogLinearLikelihood
from ppl.learning.parameters.fields.pseudo import PseudoLikelihood, pseudo_likelihood
from ppl.learning.parameters.fields.refusals import Refusal, attempt
from ppl.learning.parameters.fields.search import maximise
from ppl.learning.parameters.groups import Group
from ppl.learning.parameters.likelihood import CompiledLikelihood, Likelihood, not_integrable
from ppl.learning.parameters.records import Estimate, Options, Values
from ppl.learning.parameters.search.starts import any_start

MOST_WORK = 2e8  # multiply-adds for one of a search's hundreds of steps
_WORK_PER_CELL = 5e4  # or this many for each cell, which a field that is costly only for its length stays within
_LARGEST_SEARCHED = 10_000  # cells of one copy: past this, looking for an order takes longer than the whole fit
# Past these, compiling takes longer than it saves.
_WIDEST_COMPILED = 6  # variables of one table
_LARGEST_COMPILED = 2000  # cells of one table
_MOST_MERGES_COMPILED = 100


def fit_field(group: Group, options: Options) -> Estimate | None:
    """Fit a group that has a field: by the exact likelihood unless that refuses, and then by pseudo-likelihood."""
    if not group.fields:
        return None
    if options.likelihood != "pseudo":
        log_linear = attempt(lambda: LogLinearLikelihood(group))
        if not isinstance(log_linear, Refusal):
            return _fit_log_linear(group, options, log_linear)
    start = any_start(group)
    _check_data(group, start)
    if options.restarts is None and _is_concave(group):
        options = options._replace(restarts=1)

    why_not_exact = None
    if options.likelihood != "pseudo":
        is_insisted_on = options.likelihood == "exact"
        exact = _exact_likelihood(group, start, math.inf if is_insisted_on else MOST_WORK)
        if not isinstance(exact, Refusal):
            return _fit_by_exact_likelihood(group, options, exact)
        if is_insisted_on:
            raise exact.error()
        why_not_exact = exact

    pseudo = pseudo_likelihood(group)
    if isinstance(pseudo, Refusal):
        raise _final_refusal(group, why_not_exact, pseudo).error()
    return _fit_by_pseudo_likelihood(group, options, pseudo, why_not_exact)


def _fit_by_exact_likelihood(group: Group, options: Options, likelihood: Likelihood) -> Estimate:
    estimate = maximise(group, options, likelihood, "exact likelihood")
    estimate.standard_errors = lambda: likelihood.standard_errors(estimate.values)
    return estimate


def _fit_log_linear(group: Group, options: Options, likelihood: LogLinearLikelihood) -> Estimate:
    """Go straight to the peak if there is sure to be one, and otherwise search as for any other likelihood."""
    estimate = likelihood.penalised_peak(options)
    if estimate is not None:
        return estimate
    if options.restarts is None and not group.hidden:
        options = options._replace(restarts=1)
    return _fit_by_exact_likelihood(group, options, likelihood)


def _potentials(group: Group) -> list[Event]:
    return [potential for field in group.fields for potential in field.potentials]


def _is_linear(potential: Event, group: Group) -> bool:
    return linear_form(potential.expr, group.parameters) is not None


def _is_concave(group: Group) -> bool:
    """The log likelihood of a log-linear model with nothing hidden is concave, so one start is enough."""
    if group.hidden or not all(node.field for node in group.members.values()):
        return False
    return all(_is_linear(potential, group) for potential in _potentials(group))


def _check_data(group: Group, start: Values) -> None:
    """Name an input that is missing, or data that the field rules out, before a search stumbles on it."""
    problem = group.given(start)
    graph = problem.graph
    arrays = {**graph.constants, **problem.evidence.values}
    for potential in _potentials(group):
        names = potential.expr.names
        if not names <= arrays.keys():
            continue
        has_parameters = not names.isdisjoint(start)
        # An equation between real cells holds only up to rounding, so the likelihood checks that.
        is_checked = not potential.soft and not has_parameters and not is_real_equation(graph, potential)
        expr = ir.select(potential.guard, potential.expr, 1)
        for scope in in_blocks(arrays, potential.plates):
            values = scope.full(expr)
            if names.isdisjoint(group.hidden) and np.isnan(values).any():
                if not has_parameters or _is_linear(potential, group):  # so the start is not at fault
                    raise blame(expr, scope, np.isnan(values), graph.nodes, potential.span)
            elif is_checked and (values == 0).any():
                raise _broken_constraint(graph, potential, scope.where(first_cell(values == 0, scope.shape)))


def _broken_constraint(graph: Graph, constraint: Event, point: Scope) -> ImpossibleEvidence:
    plates = constraint.plates
    labels = labels_at(plates, [point.indexes[plate] for plate in plates])
    places = []
    for plate, label in zip(plates, labels, strict=True):
        places.append(f"row {label}" if plate is graph.case else f"{plate.name} = {label}")
    message = "the data breaks this `require`"
    if places:
        message += f", at {', '.join(places)}"
    return ImpossibleEvidence(message, constraint.span)


# The exact likelihood


def _exact_likelihood(group: Group, start: Values, most_work: float) -> Likelihood | Refusal:
    """Small tables are fastest as native code, and large ones as the eliminator's matrix products."""
    variables = [group.members[name] for field in group.fields for name in field.names]
    if all(variable.domain is None for variable in variables):
        return intrinsic_likelihood(group) if is_intrinsic(group, start) else gaussian_likelihood(group, most_work)

    quotient = attempt(lambda: Quotient(group, start))
    if isinstance(quotient, Refusal):
        return quotient
    plans = []
    for problem in (*quotient.divisors, quotient.dividend):
        elimination = _affordable_plan(problem, most_work)
        if isinstance(elimination, Refusal):
            return elimination
        plans.append(elimination)

    if _has_small_tables(plans):
        compiled = attempt(lambda: CompiledLikelihood(group))
        if not isinstance(compiled, Refusal):
            return compiled
    eliminated = attempt(lambda: EliminatedLikelihood(group, quotient))
    if isinstance(eliminated, Refusal) and eliminated.kind is not TooLarge and most_work == math.inf:
        # Native code can differentiate more, and the user will wait for it to compile.
        return attempt(lambda: CompiledLikelihood(group))
    return eliminated


def _affordable_plan(problem: Problem, most_work: float) -> Elimination | Refusal:
    elimination = attempt(lambda: _plan_within_memory(problem, is_hurried=most_work < math.inf))
    if isinstance(elimination, Refusal):
        return elimination
    if elimination.work > most_work and elimination.work > _WORK_PER_CELL * variable_cells(elimination):
        message = f"each step of the search takes {show_count(int(elimination.work))} multiply-adds"
        return Refusal(message, hint='to wait for it, pass `likelihood="exact"`', kind=TooLarge, is_only_slow=True)
    return elimination


def _plan_within_memory(problem: Problem, is_hurried: bool) -> Elimination:
    graph = problem.graph
    unknown_cells = 0
    for name in graph.variables:
        if name not in problem.evidence.values:
            unknown_cells += math.prod(axis.size for axis in graph.nodes[name].axes if axis is not graph.case)
    planner = folded_plan if is_hurried and unknown_cells > _LARGEST_SEARCHED else plan
    elimination = planner(graph, problem.evidence, Goal(), problem.memory)
    require_fit(elimination, problem.memory)
    return elimination


def _has_small_tables(plans: Sequence[Elimination]) -> bool:
    trees = [stage.tree for elimination in plans for stage in elimination.root.all()]
    widest = 0
    largest = 0
    for tree in trees:
        for clique in tree.cliques:
            widest = max(widest, len(clique))
            largest = max(largest, tree.cells(clique))
    merges = sum(len(tree.merges) for tree in trees)
    return widest <= _WIDEST_COMPILED and largest <= _LARGEST_COMPILED and merges <= _MOST_MERGES_COMPILED


# Pseudo-likelihood


def _field_name(group: Group) -> str:
    return group.fields[0].names[0]


def _final_refusal(group: Group, exact: Refusal | None, pseudo: Refusal) -> Refusal:
    """Say why no likelihood will do. `exact` is None if that one was not tried."""
    name = _field_name(group)
    for node in group.members.values():
        is_latent = node.span == pseudo.span and node.name not in group.problem.evidence.values
        if is_latent and node.field and node.domain is None:
            error = not_integrable(node)
            return Refusal(error.message, error.span, error.hint)
    if pseudo.kind is TooLarge or pseudo == exact:
        return pseudo
    if exact is None:
        return Refusal(f"pseudo-likelihood cannot fit `{name}`: {pseudo.message}", pseudo.span)
    message = (
        f"the exact likelihood of `{name}` is out of reach, since {exact.message}; "
        f"and for pseudo-likelihood, {pseudo.message}"
    )
    hint = exact.hint if exact.is_only_slow else "observe the whole field, or give its parameters values"
    return Refusal(message, pseudo.span or exact.span, hint, exact.kind)


def _fit_by_pseudo_likelihood(
    group: Group, options: Options, likelihood: PseudoLikelihood, why_not_exact: Refusal | None
) -> Estimate:
    name = _field_name(group)
    estimate = maximise(group, options, likelihood, "pseudo-likelihood")
    if not estimate.converged and not estimate.warnings:
        estimate.warnings.append(f"the fit of `{name}` has not converged; raise `max_iterations`")
    if why_not_exact is not None:
        reason = why_not_exact.message
        if why_not_exact.is_only_slow:
            reason += f"; {why_not_exact.hint}"
        estimate.warnings.append(
            f"the field of `{name}` is fitted by pseudo-likelihood, and not by its likelihood: {reason}"
        )
    if likelihood.skipped:
        estimate.warnings.append(
            f"the pseudo-likelihood of `{name}` has no term for {plural(likelihood.skipped, 'observed cell')} next to "
            f"a missing one, and rests on the other {likelihood.used:,}"
        )
    # Its value is no likelihood, and its Hessian counts each potential more than once.
    estimate.log_likelihood = math.nan
    estimate.standard_errors = lambda: {}
    return estimate
