"""toulbar2, as the planner sees it. It is asked for a mode that no method of ppl's own can afford."""

from __future__ import annotations

import numbers
from functools import partial
from typing import Any

import numpy as np

from ppl.errors import ModelError
from ppl.infer.branch_and_bound.solving import Toulbar2
from ppl.infer.ground.answering import is_finite, plan_query
from ppl.infer.notices import advice_on_toulbar2
from ppl.infer.options import Option, Options
from ppl.infer.plan import Context, Declined, Method, Plan, tried
from ppl.infer.problem import Problem
from ppl.infer.query import ModeQuery, Query
from ppl.infer.result import ModeResult, together

_USUAL_TIME_LIMIT = 10  # seconds


def _as_seconds(value: Any) -> float:
    if not isinstance(value, numbers.Real) or isinstance(value, bool) or not float(value) >= 1:
        raise ModelError(f"`time_limit` is a number of seconds, at least 1, but this is {value!r}")
    return float(value)


TIME_LIMIT = Option(
    "time_limit",
    f"the seconds that toulbar2 may spend on a hard mode (default {_USUAL_TIME_LIMIT})",
    float,
    _as_seconds,
    is_for_map=True,
)


class BranchAndBound(Method):
    title = "toulbar2"
    options = (TIME_LIMIT,)

    def plan(self, problem: Problem, query: Query, context: Context) -> Plan | Declined | None:
        refusal = context.refusal
        if not isinstance(query, ModeQuery) or refusal is None or not is_finite(problem, query):
            return None
        advice = advice_on_toulbar2()
        if advice is not None:
            return Declined(f"it is not installed; {advice}")

        time_limit = context.options.values.get(TIME_LIMIT.name, _USUAL_TIME_LIMIT)
        plan = plan_query(problem, query, context, partial(Toulbar2, time_limit, problem.memory))
        if plan is None or plan.method.exact:
            return plan
        if not context.options.is_auto:
            return Declined(f"it proved no values the best within {time_limit:g} s")

        mode = _or_max_product(plan.run(), problem, query, context)
        notice = (
            f"these values may not be the most probable: toulbar2 did not prove that within {time_limit:g} s, and the "
            f"best log probability could be higher by {np.nanmax(mode.diagnostics['gap']):.3g}; raise `time_limit`"
        )
        return tried(mode._replace(warnings=[notice, *mode.warnings]), plan.describe)


def _or_max_product(mode: ModeResult, problem: Problem, query: ModeQuery, context: Context) -> ModeResult:
    """Take the values of max-product if they are better, as they may be on a large model. The bound still holds."""
    plan = context.ask("bp", problem, query, Options("bp")) if problem.graph.case is None else None
    if not isinstance(plan, Plan):
        return mode
    other: ModeResult = plan.run()
    gain = other.diagnostics["log_weight"] - mode.diagnostics["log_weight"]
    if not gain > 0:
        return mode
    diagnostics = {"gap": mode.diagnostics["gap"] - gain, "log_weight": other.diagnostics["log_weight"]}
    log_prob = None if mode.log_prob is None else mode.log_prob + gain
    return ModeResult(together([mode.method, other.method]), other.values, log_prob, [], diagnostics)
