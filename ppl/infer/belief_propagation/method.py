"""Belief propagation, as the planner sees it. Under "auto" it gives marginals, and modes that are past the budget."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from ppl.errors import Error, ModelError, TooLarge, Unsupported, listing
from ppl.infer.belief_propagation import answers
from ppl.infer.belief_propagation.options import BP_OPTIONS
from ppl.infer.continuous import continuous_unknowns
from ppl.infer.notices import BrokenValues, Failure, advice_on_toulbar2, failures, may_not_be_best, not_exact
from ppl.infer.plan import Context, Declined, Method, Plan, tried, unless_refused
from ppl.infer.problem import Problem, is_unknown
from ppl.infer.query import DrawsQuery, ExpectationQuery, MarginalsQuery, ModeQuery, PartitionQuery, Query
from ppl.infer.result import MarginalsResult, ModeResult

#: The options with which "auto" tries again, if the messages do not settle.
_DAMPED = {"damping": 0.5, "iterations": 1000}


class BeliefPropagation(Method):
    title = "belief propagation"
    options = BP_OPTIONS
    options_need_key = True

    def without_option(self, key: str, name: str) -> ModelError:
        hint = f"it takes {listing(f'`{option.name}`' for option in self.options)}"
        return ModelError(f"belief propagation draws nothing, so it has no `{name}`", hint=hint)

    def could_take_over(self, problem: Problem, query: Query) -> bool:
        return isinstance(query, MarginalsQuery) and not continuous_unknowns(problem, query.names)

    def plan(self, problem: Problem, query: Query, context: Context) -> Plan | Declined | None:
        is_auto = context.options.is_auto
        options = {} if is_auto else context.options.values
        match query:
            case MarginalsQuery(time=None):
                names = [name for name in query.names if is_unknown(problem, name)]
                plan = answers.plan_marginals(problem, names, options, context.exactly)

                def run() -> MarginalsResult:
                    result = plan.run()
                    if is_auto and failures(result.warnings):
                        result = answers.plan_marginals(problem, names, _DAMPED, context.exactly).run()
                    return _with_cause(result, context.refusal)

                return plan._replace(run=run)
            case MarginalsQuery():
                whose = "it" if is_auto else 'the method "bp"'
                return Declined(f"{whose} cannot filter", 'use "auto", "exact" or "particle"')
            case DrawsQuery():
                return Declined("belief propagation gives marginals, and no draws", 'use the method "gibbs"')
            case ModeQuery() if is_auto:
                return _plan_mode_past_budget(problem, query.names, context.refusal)
            case ModeQuery():
                return tried(answers.max_product(problem, query.names, options))
            case ExpectationQuery() if not is_auto:
                return tried(answers.expectation(problem, query, options))
            case PartitionQuery() if not is_auto:
                return tried(answers.bethe_log_partition(problem, options))
        return None


def _with_cause(result: MarginalsResult, refusal: Error | None) -> MarginalsResult:
    if refusal is None or result.method.exact:
        return result
    return result._replace(warnings=[not_exact(str(result.method), refusal), *result.warnings])


def _plan_mode_past_budget(problem: Problem, names: Sequence[str], refusal: Error | None) -> Plan | Declined | None:
    if not isinstance(refusal, TooLarge) or continuous_unknowns(problem, names or problem.graph.visible):
        return None

    def make_plan() -> Plan | Declined:
        mode = _settled_max_product(problem, names)
        if mode.method.exact:
            return tried(mode)
        if any(isinstance(warning, BrokenValues) for warning in mode.warnings):
            return Declined("in some cases, the values that it chose have probability zero")
        warnings = [may_not_be_best(str(mode.method), refusal), *map(_with_advice, mode.warnings)]
        return tried(mode._replace(warnings=warnings))

    reply = unless_refused(make_plan)
    if isinstance(reply, Declined):  # the user is better told that the exact mode is past the budget
        return reply._replace(error=None)
    return reply


def _settled_max_product(problem: Problem, names: Sequence[str]) -> ModeResult:
    """Run max-product, and again with damping if it does not settle on values that are possible."""
    with contextlib.suppress(Unsupported):
        mode = answers.max_product(problem, names, {})
        if not failures(mode.warnings):
            return mode
    return answers.max_product(problem, names, _DAMPED)


def _with_advice(warning: str) -> str:
    """Add to the remedy for a failure that toulbar2 can be installed, if it is not."""
    advice = advice_on_toulbar2()
    return Failure(f"{warning}; {advice}") if advice and isinstance(warning, Failure) else warning
