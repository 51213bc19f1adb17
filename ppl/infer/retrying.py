"""Under "auto", go on to the next method when an estimate fails its checks.

A failure shows that the posterior is hard, so a method that takes over is held to more: it must pass its checks with no
shortfall, and reach wherever the failed chains went. If none does, the first estimate is given, with its failures, for
`vouching.py` to raise.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ppl.errors import Error, listing
from ppl.infer.notices import Caveat, ChainsApart, Failure, HeavyTail, PeaksUnweighed, alarms, failures, interrupted
from ppl.infer.plan import Description, Method, Plan
from ppl.infer.result import DrawsResult


class Offer(NamedTuple):
    """A plan, and the method that gave it."""

    method: Method
    plan: Plan


#: Gives the plan that "auto" would take if it had only some methods, unless they all decline.
Choose = Callable[[Sequence[Method]], Offer | None]


def with_retries(first: Offer, others: Callable[[], list[Method]], choose: Choose) -> Plan:
    """The plan that runs `first`, and then the `others` as long as the answers fail. Those are planned when needed."""

    def run() -> Any:
        attempt = first.plan.run()
        is_hopeless = any(isinstance(warning, PeaksUnweighed | HeavyTail) for warning in attempt.warnings)
        if is_hopeless or not failures(attempt.warnings):
            return attempt
        try:
            return _retry(attempt, first.method, others(), choose)
        except KeyboardInterrupt:
            return attempt._replace(warnings=interrupted("while another method was tried", attempt.warnings))

    def describe() -> Description:
        description = first.plan.describe()
        titles = [method.title for method in others()]
        if not titles:
            return description
        outlook = f'if its checks fail, "auto" tries {listing(titles, joiner="or")}'
        return description._replace(reason=f"{description.reason}; {outlook}")

    return first.plan._replace(run=run, describe=describe)


def _retry(attempt: Any, first: Method, untried: list[Method], choose: Choose) -> Any:
    """Give the first result of another method that passes outright, or else the `attempt`."""
    later_failures: list[str] = []
    failed_chains = [attempt] if first.runs_chains else []
    latest = attempt
    while True:
        if any(isinstance(warning, ChainsApart) for warning in latest.warnings):
            # Other chains could agree, and an approximation pass, only by missing a region that these have found.
            untried = [method for method in untried if not (method.runs_chains or method.is_approximation)]
        offer = choose(untried)
        if offer is None:
            return attempt._replace(warnings=[*attempt.warnings, *later_failures])
        untried.remove(offer.method)
        if offer.plan.method == attempt.method:
            continue
        try:
            latest = offer.plan.run()
        except Error:  # as when none of its draws fits the evidence
            continue
        objection = _objection(latest, offer.method, failed_chains)
        if objection is None:
            why = f"{latest.method} was used, since {attempt.method} failed its checks"
            return latest._replace(warnings=[*latest.warnings, Caveat(why)])
        later_failures.append(Failure(f"{latest.method} was tried next, and {objection}"))
        if offer.method.runs_chains:
            failed_chains.append(latest)


def _objection(result: Any, method: Method, failed_chains: Sequence[Any]) -> str | None:
    """Say why a result cannot take the place of those that failed, if it cannot."""
    from ppl.infer import corroboration  # an exact query starts without the samplers' modules

    if failures(result.warnings):
        return "failed its checks too"
    sample = _sample_of(result)
    if sample is None and not method.is_approximation:
        return None
    if alarms(checks_of(result)):
        return "fell short of its checks"
    for chains in filter(None, map(_sample_of, failed_chains)):
        if sample is None:
            is_missed = corroboration.marginals_miss_a_region(result, chains)
        else:
            is_missed = corroboration.misses_a_region(sample, chains)
        if is_missed:
            return f"missed a region that {chains.method} had found"
    return None


def checks_of(result: Any) -> Sequence[str]:
    """The warnings of a method's own checks. An answer from draws has others besides, such as its standard error."""
    return (_sample_of(result) or result).warnings


def _sample_of(result: Any) -> DrawsResult | None:
    """The draws behind a result, if it has any."""
    if isinstance(result, DrawsResult):
        return result
    return getattr(result, "sampled", None)
