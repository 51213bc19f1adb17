"""Under "auto", let a deterministic approximation stand in for a sampler that is past its budget.

Sampling comes as near to the posterior as one can afford, whereas an approximation has an error that no patience
removes. So one is tried only where the sampler would take too long, or too much memory, and its answer is
kept only if its own check passes with no shortfall. Otherwise the sampler runs all the same. `retrying.py` has the
other occasion for an approximation, which is that the samplers have failed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from ppl.errors import Error, TooLarge, listing, show_bytes
from ppl.infer.asking import Round, ask_in_turn
from ppl.infer.notices import Caveat, alarms
from ppl.infer.options import Options
from ppl.infer.plan import Context, Description, Method, Plan
from ppl.infer.problem import Problem
from ppl.infer.query import Query, filtered_plate
from ppl.infer.retrying import Offer, checks_of

#: The cells that a sampler may be expected to compute, which take a minute or two on one core.
MOST_SAMPLING_WORK = 2e10


def past_budget(sampler: Plan, memory: float, options: Options) -> str | None:
    """Say how a sampler is past its budget, if it is. Whoever has set up its chains wants it, whatever it takes."""
    if not options.values.keys() <= {"draws"}:
        return None
    if sampler.work > MOST_SAMPLING_WORK:
        need = f"{sampler.method} would compute about {sampler.work / 1e9:,.0f} billion cells"
        return f"{need}, past the budget of {MOST_SAMPLING_WORK / 1e9:,.0f} billion"
    if sampler.bytes > memory:
        return f"{sampler.method} needs about {show_bytes(sampler.bytes)}, past the budget of {show_bytes(memory)}"
    return None


class StandIns(NamedTuple):
    """One question, to be put to the deterministic approximations."""

    problem: Problem
    query: Query
    context: Context

    def ask(self, methods: Iterable[Method]) -> Round:
        """They are not told why the answer is not exact, so that all their warnings are those of their own checks."""
        return ask_in_turn(methods, self.problem, self.query, self.context._replace(refusal=None))

    def ahead_of(self, sampler: Offer, cause: str, methods: Iterable[Method]) -> Plan:
        """The plan that tries some approximations, and runs a sampler which is past its budget if none passes."""
        suited = self._suited(methods)
        asked = self.ask(suited)
        if asked.offer is not None:
            plan = self._in_turn(asked.offer, suited, cause, sampler.plan.run, f"runs {sampler.plan.method}")
            return plan._replace(declined={sampler.method.title: "it is past its budget"} | asked.reasons)

        def describe() -> Description:
            description = sampler.plan.describe()
            return description._replace(reason=f"{description.reason}; {cause}, but no approximation applies")

        return sampler.plan._replace(describe=describe, declined=asked.reasons)

    def in_place_of(self, samplers: Round, refusal: Error, methods: Iterable[Method]) -> Plan:
        """The plan of an approximation, where the samplers have declined for lack of memory. If none, it raises."""
        causes = [error.message for error in samplers.errors if isinstance(error, TooLarge)]

        def refuse() -> Any:
            raise [*samplers.errors, refusal][0]

        suited = self._suited(methods) if causes else []
        asked = self.ask(suited)
        if asked.offer is None:
            return refuse()
        plan = self._in_turn(asked.offer, suited, f"for a sampler, {causes[0]}", refuse, "refuses")
        return plan._replace(declined=asked.reasons)

    def _suited(self, methods: Iterable[Method]) -> list[Method]:
        if filtered_plate(self.query) is not None:
            return []
        return [method for method in methods if method.could_take_over(self.problem, self.query)]

    def _in_turn(self, first: Offer, suited: list[Method], cause: str, last: Callable[[], Any], words: str) -> Plan:
        """The plan that runs the `first` approximation, and those after it until one passes, or else the `last`."""

        def after(offer: Offer) -> list[Method]:
            return suited[suited.index(offer.method) + 1 :]

        def run() -> Any:
            rejected = []
            offer: Offer | None = first
            while offer is not None:
                result, objection = _attempt(offer.plan)
                if objection is None:
                    return result._replace(warnings=[f"{result.method} was used, since {cause}", *result.warnings])
                rejected.append(Caveat(f"{offer.plan.method} was tried first, but {objection}"))
                offer = self.ask(after(offer)).offer
            return _run_after(last, rejected)

        def describe() -> Description:
            description = first.plan.describe()
            steps = [*(f"tries {method.title}" for method in after(first)), words]
            outlook = f'unless its check passes, "auto" {listing(steps, joiner="and then")}'
            return description._replace(reason=f"{cause}; {description.reason}; {outlook}")

        return Plan(first.plan.method, run, describe)


def _attempt(plan: Plan) -> tuple[Any, str | None]:
    """Give an approximation's result, and the first cause for which it cannot be kept, if there is one."""
    try:
        result = plan.run()
    except Error as error:
        return None, error.message
    causes = [alarm.partition("; ")[0] for alarm in alarms(checks_of(result))]
    return result, next(iter(causes), None)


def _run_after(run: Callable[[], Any], rejected: list[Caveat]) -> Any:
    """Run a sampler. Its result, or its refusal for lack of memory, tells what was tried before it."""
    try:
        result = run()
    except TooLarge as error:
        raise TooLarge("; ".join([error.message, *rejected]), error.span, error.hint) from None
    return result._replace(warnings=[*result.warnings, *rejected])
