"""Ask some methods in turn for a plan, and keep what each of those that decline has said."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from ppl.errors import Error, TooLarge, show_count
from ppl.infer.plan import Context, Declined, Method, Plan, tried, unless_refused
from ppl.infer.problem import DEAR_WORK, Problem
from ppl.infer.query import Query
from ppl.infer.retrying import Offer


class Round(NamedTuple):
    """What came of asking some methods in turn."""

    plan: Plan | None
    declined: dict[Method, Declined]
    #: The one that gave the plan.
    method: Method | None = None

    @property
    def reasons(self) -> dict[str, str]:
        return {method.title: declined.reason for method, declined in self.declined.items()}

    @property
    def offer(self) -> Offer | None:
        return Offer(self.method, self.plan) if self.method and self.plan else None

    @property
    def errors(self) -> list[Error]:
        return [declined.error for declined in self.declined.values() if declined.error]

    @property
    def refusal(self) -> Error:
        """Of the exact methods' errors: one that a larger budget would cure, or else the more general method's."""
        curable = [error for error in self.errors if isinstance(error, TooLarge)]
        return (curable or self.errors)[-1]

    @property
    def too_large(self) -> Plan | None:
        return next((declined.too_large for declined in self.declined.values() if declined.too_large), None)

    @property
    def is_dear(self) -> bool:
        """Whether the exact methods have declined for the budget's sake, or have given a long elimination."""
        if self.plan is not None:
            return self.plan.multiply_adds > DEAR_WORK
        return any(isinstance(error, TooLarge) for error in self.errors)


def ask_in_turn(methods: Iterable[Method], problem: Problem, query: Query, context: Context) -> Round:
    """Take the first method that gives a plan or, failing that, the best of the last resorts."""
    declined: dict[Method, Declined] = {}
    for method in methods:
        reply = unless_refused(method.plan, problem, query, context)
        if isinstance(reply, Plan):
            return _chosen(method, reply, declined)
        if reply is not None:
            declined[method] = reply

    for method in sorted(declined, key=lambda method: method.last_resort_rank):
        last_resort = declined[method].last_resort
        reply = unless_refused(last_resort) if last_resort else None
        if isinstance(reply, Plan):
            del declined[method]
            return _chosen(method, reply, declined)
        if reply is not None and isinstance(reply.error, TooLarge):
            declined[method] = reply
    return Round(None, declined)


def ask_to_do_better(
    first: Round, methods: Iterable[Method], problem: Problem, query: Query, context: Context
) -> Round:
    """Ask more methods after a round that `is_dear`. If they all decline, its plan or its refusal stands."""
    elimination = first.plan or first.too_large
    refusal = None if first.plan else first.refusal
    context = context._replace(refusal=refusal, elimination_work=elimination.multiply_adds if elimination else None)
    second = ask_in_turn(methods, problem, query, context)

    declined = dict(first.declined)
    if first.plan is not None and first.method is not None:
        if second.plan is None:
            return _settled(first.method, first.plan, first.declined)
        declined[first.method] = Declined(f"it would take {show_count(int(first.plan.multiply_adds))} multiply-adds")
    declined |= {method: Declined(reply.reason) for method, reply in second.declined.items()}
    if second.plan is None or second.method is None:
        return Round(None, declined)
    return _chosen(second.method, second.plan, declined)


def _settled(method: Method, plan: Plan, declined: dict[Method, Declined]) -> Round:
    """Run a plan that may yet refuse, while an estimate can still take its place."""
    reply = unless_refused(lambda: tried(plan.run(), plan.describe)) if plan.may_refuse else plan
    if isinstance(reply, Declined):
        return Round(None, {method: reply} | declined)
    assert reply is not None
    return _chosen(method, reply, declined)


def _chosen(method: Method, plan: Plan, declined: dict[Method, Declined]) -> Round:
    if declined:
        plan = plan._replace(declined=Round(plan, declined).reasons)
    return Round(plan, declined, method)
